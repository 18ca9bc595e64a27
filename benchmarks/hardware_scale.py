"""Large circuits: wire resistance, beside badcrossbar if it is installed, and a sparse circuit's memory.

python benchmarks/hardware_scale.py [sparse] [wires]
"""

import importlib.util
import logging
import resource
import sys
import time

import jax
import numpy as np
import scipy.sparse
from _common import describe_machine, print_header, print_row, timed
from hardware_spice import DURATION, random_circuit

from jaxneuro import dynamics, hardware

WIRE = 2.0  # ohms


def run_and_gradient(circuit: hardware.Circuit, v0: np.ndarray, repeats: int) -> tuple[float, float]:
    def loss(circuit: hardware.Circuit) -> jax.Array:
        return (hardware.simulate(circuit, v0, DURATION).v ** 2).mean()

    run, gradient = (timed(lambda f=f: f(circuit), repeats) for f in (jax.jit(loss), jax.jit(jax.grad(loss))))
    if not (np.isfinite(run.result) and np.isfinite(gradient.result.normal).all()):
        raise RuntimeError("the run failed")
    return run.seconds, gradient.seconds


def sparse() -> None:
    """20,000 neurons with about ten synapses each. It runs first, since the peak is that of the process."""
    rng, neurons = np.random.default_rng(0), 20_000
    half = scipy.sparse.coo_array(
        (rng.normal(size=5 * neurons), rng.integers(neurons, size=(2, 5 * neurons))), (neurons, neurons)
    )
    circuit = hardware.build(dynamics.Network(3e-5 * (half + half.T), 0, 1e4, 1e-9, gain=2.0), supply=5.0)
    seconds = run_and_gradient(circuit, 0.1 * rng.normal(size=neurons), 1)
    print_header(["synapses", "run, s", "gradient, s", "peak memory, MB"])
    print_row([len(circuit.normal), *seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000])


def wires() -> None:
    print_header(["neurons with wires", "run, ms", "gradient, ms", "in runs"])
    for neurons in 64, 128:
        circuit, v0 = random_circuit(neurons)
        circuit = hardware.wire_resistance(circuit, WIRE)
        run, gradient = run_and_gradient(circuit, v0, 5)
        print_row([neurons, 1e3 * run, 1e3 * gradient, gradient / run])
    if importlib.util.find_spec("badcrossbar"):
        beside_badcrossbar(circuit)


def beside_badcrossbar(circuit: hardware.Circuit) -> None:
    """Each amplifier is held at half its swing. A leak of 1 mΩ grounds each row and senses its current."""
    import badcrossbar

    logging.disable(logging.INFO)
    n, siemens = circuit.size, 1e3
    volts = np.random.default_rng(0).uniform(0.1, 1, n)
    held = circuit.replace(curve=dynamics.Unipolar(), gain=0.0, swing=2 * volts, leak=siemens, current=0.0)
    ours = siemens * hardware.operating_point(held, np.zeros(n)).v
    devices = np.stack([circuit.normal, circuit.inverted], axis=-1).reshape(n, -1).astype(float)
    sources = np.stack([volts, -volts], axis=-1).reshape(-1, 1)
    began = time.perf_counter()
    with np.errstate(divide="ignore"):  # its bit lines end beside its last word line
        theirs = badcrossbar.compute(sources[::-1], 1 / devices.T[::-1], WIRE).currents.output[0]
    seconds, peak = time.perf_counter() - began, np.abs(theirs).max()
    print_header(["badcrossbar, s for one set of inputs", "the wires' effect, of the peak", "difference"])
    ideal = devices @ sources[:, 0]
    print_row(
        [seconds, f"{np.abs(ideal - theirs).max() / peak:.1%}", f"{np.abs(ours - theirs).max() / peak:.1e}"]
    )


if __name__ == "__main__":
    describe_machine()
    for part in sparse, wires:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
