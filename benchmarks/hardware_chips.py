"""Imperfect chips: Monte Carlo speed, the converter before and after calibration, and a fit.

python benchmarks/hardware_chips.py [sampling] [ramp] [calibration] [fitting] [symmetric_calibration]
"""

import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from _common import describe_machine, print_header, print_row, timed
from hardware_spice import DURATION, random_circuit

from jaxneuro import hardware

KEY = jax.random.key(0)
CHIPS = 20
SPICE_INPUTS = 200


def five_percent(key: jax.Array, circuit: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(key, circuit, 0.05)


def sampling() -> None:
    """It comes first, so that nothing has been compiled yet."""
    letters = runpy.run_path(str(Path(__file__).parent.parent / "circuits" / "letter_memory" / "design.py"))
    began = time.perf_counter()
    design = letters["bench"]()
    building = time.perf_counter() - began
    found = timed(lambda: hardware.monte_carlo(KEY, design.circuit, five_percent, letters["recalls"]))
    chip = five_percent(KEY, design.circuit)
    netlist = hardware.to_spice(chip, design.v0, design.duration, points=50, tolerance=1e-3)
    spice = timed(lambda: hardware.run_spice(netlist).times)
    print_header(["yield", "storing and building, s", "first call, s", "again, s", "ngspice × 1,000, s"])
    print_row([found.result, building, found.seconds + found.compiling, found.seconds, 1000 * spice.seconds])


def ramp() -> None:
    print_header(["converter", "bits", "right, of 2,000 inputs"])
    for bits in 4, 6:
        for name, adc in (
            ("symmetric, fixed gain", hardware.converter(bits, rising=False)),
            ("symmetric, rising gain", hardware.converter(bits)),
            ("triangular", hardware.converter(bits, "triangular")),
        ):
            print_row([name, bits, f"{adc.accuracy(adc.circuit, 2000):.2%}"])


def in_ngspice(adc: hardware.Converter, chip: hardware.Circuit) -> float:
    inputs = adc.ramp(SPICE_INPUTS)
    netlists = [
        hardware.to_spice(adc.driven(chip, x), np.zeros(4), adc.duration, points=100, tolerance=1e-4)
        for x in inputs
    ]
    with ThreadPoolExecutor(2) as pool:
        final = [spice.trajectory[-1] for spice in pool.map(hardware.run_spice, netlists)]
    return float(np.mean(adc.read(np.array(final)) == np.round(inputs)))


def calibration(topology: str = "triangular") -> None:
    adc, rows = hardware.converter(4, topology), []
    print_header([f"{topology} chip", "before", "after", f"after, ngspice on {SPICE_INPUTS} inputs", "s"])
    for number in range(CHIPS):
        chip = five_percent(jax.random.fold_in(KEY, number), adc.circuit)
        began = time.perf_counter()
        tuned = jax.block_until_ready(hardware.calibrate(chip, adc.loss)).circuit
        seconds = time.perf_counter() - began
        rows.append([adc.accuracy(chip, 1000), adc.accuracy(tuned, 1000), in_ngspice(adc, tuned)])
        print_row([number, *(f"{share:.1%}" for share in rows[-1]), seconds])
    for name, summary in ("mean", np.mean), ("worst", np.min):
        print_row([name, *(f"{share:.1%}" for share in summary(rows, axis=0)), ""])


def symmetric_calibration() -> None:
    calibration("symmetric")


def fitting() -> None:
    """Each chip is measured for two time constants from 16 starts, then tested for ten from 8 others."""
    print_header(["chip", "design's error, mV", "fit's error, mV: median start", "worst start", "steps", "s"])
    times, later = np.linspace(0, DURATION / 5, 21), np.linspace(0, DURATION, 201)
    for number in range(3):
        design, _ = random_circuit(16, number)
        chip = five_percent(jax.random.fold_in(KEY, number), design)
        design = design.replace(capacitance=chip.capacitance)
        starts = 0.5 * float(design.volt_scale) * np.random.default_rng(number).normal(size=(24, 16))

        def measured(v0: np.ndarray, times: np.ndarray, chip: hardware.Circuit = chip) -> np.ndarray:
            netlist = hardware.to_spice(chip, v0, times[-1], points=2000)
            return hardware.run_spice(netlist).at(times).trajectory

        voltages = np.array([measured(v0, times) for v0 in starts[:16]])
        began = time.perf_counter()
        fitted = jax.block_until_ready(hardware.fit(design, times, voltages))
        seconds = time.perf_counter() - began
        truths = [measured(v0, later) for v0 in starts[16:]]
        before, after = (
            [
                1e3
                * float(np.abs(hardware.simulate(circuit, v0, DURATION, save=later).trajectory - truth).max())
                for v0, truth in zip(starts[16:], truths, strict=True)
            ]
            for circuit in (design, fitted.circuit)
        )
        errors = f"{np.median(before):.0f}", f"{np.median(after):.3f}", f"{max(after):.3f}"
        print_row([number, *errors, np.isfinite(fitted.losses).sum(), seconds])


if __name__ == "__main__":
    describe_machine()
    for part in sampling, ramp, calibration, fitting, symmetric_calibration:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
