"""Circuits against ngspice: agreement with each imperfection, and speed.

python benchmarks/hardware_spice.py [agreement] [speed]
"""

import sys
import time
from collections.abc import Callable

import jax
import numpy as np
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import dynamics, hardware

DURATION = 1e-4
KEY = jax.random.key(0)
KNEE = np.linspace(-2, 2, 41)

IMPERFECTIONS: dict[str, Callable[[hardware.Circuit], hardware.Circuit]] = {
    "none": lambda c: c,
    "5% tolerance": lambda c: hardware.tolerance(KEY, c, 0.05),
    "5% mismatch": lambda c: hardware.mismatch(KEY, c, 0.05),
    "E12 values": lambda c: hardware.e_series(c, 12),
    "8-level memristors, on/off 50": lambda c: hardware.memristors(c, 8, 50),
    "3% open, 3% stuck": lambda c: hardware.faults(KEY, c, open=0.03, stuck=0.03),
    "a day's drift": lambda c: hardware.drift(c, 86400),
    "20 mV offsets": lambda c: hardware.random_offset(KEY, c, 0.02),
    "100 kHz bandwidth": lambda c: hardware.bandwidth(c, 1e5),
    "0.3 V/µs slew": lambda c: hardware.slew(c, 3e5),
    "1 kΩ outputs": lambda c: hardware.output_resistance(c, 1e3),
    "41-point measured curve": lambda c: hardware.transfer_curve(
        c, KNEE, 3.2 * np.arctan(c.gain[0] * KNEE) + 0.1 * KNEE**2
    ),
    "20 Ω wires": lambda c: hardware.wire_resistance(c, 20.0),
}


def random_circuit(neurons: int, seed: int = 0) -> tuple[hardware.Circuit, np.ndarray]:
    """A fully connected symmetric network with Gaussian weights on ±5 V, R C = 10 µs, and a start."""
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.normal(size=(neurons, neurons)), 1) / neurons**0.5
    net = dynamics.Network(1e-4 * (weights + weights.T), 1e-5 * rng.normal(size=neurons), 1e4, 1e-9, gain=2.0)
    circuit = hardware.build(net, supply=5.0)
    return circuit, 0.3 * float(circuit.volt_scale) * rng.normal(size=neurons)


def difference(circuit: hardware.Circuit, v0: np.ndarray, spice: hardware.Waveforms) -> tuple[float, float]:
    """The largest difference at any of ngspice's own times, in volts and as a share of the peak."""
    times = np.pad(spice.times, (0, -len(spice.times) % 4096), "edge")  # one shape compiles once
    ours = hardware.simulate(circuit, v0, DURATION, save=times).trajectory[: len(spice.times)]
    worst = float(np.abs(ours - spice.trajectory).max())
    return worst, worst / np.abs(spice.trajectory).max()


def agreement() -> None:
    print_header(["neurons", "imperfection", "its effect, mV", "difference, mV", "of the peak"])
    for neurons, names in (16, IMPERFECTIONS), (100, ["none"]):
        ideal, v0 = random_circuit(neurons)
        for name in names:
            circuit = IMPERFECTIONS[name](ideal)
            spice = hardware.run_spice(hardware.to_spice(circuit, v0, DURATION))
            volts, share = difference(circuit, v0, spice)
            effect = "" if name == "none" else f"{1e3 * difference(ideal, v0, spice)[0]:.0f}"
            print_row([neurons, name, effect, f"{1e3 * volts:.3f}", f"{share:.4%}"])


def speed() -> None:
    """ngspice runs at several settings, so that its fastest one that is accurate enough can be seen."""
    circuit, v0 = random_circuit(100)
    ours = timed(lambda: hardware.simulate(circuit, v0, DURATION, save=200), 30)
    print_header(["100 neurons, 200 saved times, ms", "compiling, s"])
    print_row([1e3 * ours.seconds, ours.compiling])
    print_header(["ngspice reltol", "fewest steps", "s", "difference, mV", "of the peak", "ratio"])
    for tolerance, points in (1e-5, 50), (1e-3, 200), (1e-3, 100), (1e-3, 50):
        netlist = hardware.to_spice(circuit, v0, DURATION, tolerance=tolerance, points=points)
        began = time.perf_counter()
        spice = hardware.run_spice(netlist)
        seconds = time.perf_counter() - began
        volts, share = difference(circuit, v0, spice)
        errors = f"{1e3 * volts:.3f}", f"{share:.4%}"
        print_row([f"{tolerance:g}", points, seconds, *errors, f"{seconds / ours.seconds:,.0f}×"])


if __name__ == "__main__":
    describe_machine()
    for part in agreement, speed:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
