"""Real parts against ngspice: boards round a vendor's model, a stiff circuit, and the three analyses.

python benchmarks/hardware_boards.py [designs] [tutorial] [stiff] [analyses]
"""

import re
import runpy
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import jax
import numpy as np
import scipy.stats
from _common import describe_machine, print_header, print_row, timed
from hardware_spice import random_circuit

from jaxneuro import hardware

ROOT = Path(__file__).parent.parent
BENCH = runpy.run_path(str(ROOT / "circuits" / "_bench.py"))
MODEL = BENCH["MODEL"].read_text()
HEADINGS = ["board", "at rest, of the supply", "settling time", "in ngspice"]
CHIPS = 100


def compare(name: str, bench: object) -> None:
    found = bench.compare(hardware.run_spice(bench.netlist()))
    print_row([name, f"{found.at_rest:.1%}", *(BENCH["si"](t, "s") for t in found.settling_times)])


def designs() -> None:
    print_header(HEADINGS)
    for folder in sorted(path.parent for path in ROOT.glob("circuits/*/board.cir")):
        compare(folder.name, runpy.run_path(str(folder / "design.py"))["board"]())


def tutorial() -> None:
    """The tutorial's own code makes the board. A second, harder limit is the median chip's margin."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/tutorial-circuit.md").read_text("utf-8"))
    page: dict = {"print": lambda *_, **__: None}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        exec("\n".join(block for block in blocks if "run_spice" not in block), page)
    print(f"\nthe tutorial's yield is {page['before']} before design, and {page['after']} after")
    print_header(HEADINGS)
    bench = BENCH["Bench"]("", page["second"], page["starts"][0], 2e-4)
    compare("tutorial", bench)
    chips = jax.device_get(hardware.sample(jax.random.key(3), page["second"], page["assemble"], CHIPS))
    ours = np.asarray(jax.jit(jax.vmap(page["margins"]))(chips)).min(axis=(1, 2))

    def least_margin(k: int) -> float:
        chip = jax.tree.map(lambda x: x[k], chips)
        options = {"op_amp": MODEL, "points": 30, "tolerance": 1e-3}
        ends = [hardware.run_spice(hardware.to_spice(chip, v0, 30e-6, **options)) for v0 in page["starts"]]
        return (np.array([end.trajectory[-1] for end in ends]) * page["letters"]).min()

    with ThreadPoolExecutor(2) as pool:
        theirs = np.array(list(pool.map(least_margin, range(CHIPS))))
    print_header(["limit, V", f"of {CHIPS} chips, ours pass", "ngspice's", "its 95% interval"])
    for limit in 1.1, float(np.median(ours)):
        low, high = scipy.stats.binomtest(int((theirs > limit).sum()), CHIPS).proportion_ci()
        print_row([limit, (ours > limit).sum(), (theirs > limit).sum(), f"{low:.1%} to {high:.1%}"])
    print(f"a chip's least margin differs by at most {1e3 * np.abs(ours - theirs).max():.0f} mV")


def stiff() -> None:
    """25 neurons with nodes of 1 ms and amplifiers of 10 MHz, for 10 ms."""
    circuit, v0 = random_circuit(25)
    circuit = hardware.bandwidth(circuit.replace(capacitance=100 * circuit.capacitance), 1e7)
    ours = timed(lambda: hardware.simulate(circuit, v0, 1e-2, save=200), 20)
    print_header(["stiff: steps", "ms", "compiling, s"])
    print_row([ours.result.steps, 1e3 * ours.seconds, ours.compiling])
    print_header(["ngspice reltol", "fewest steps", "s", "difference, mV", "ratio"])
    for tolerance, points in (1e-6, 1000), (1e-3, 200), (1e-3, 50):
        netlist = hardware.to_spice(circuit, v0, 1e-2, tolerance=tolerance, points=points)
        began = time.perf_counter()
        spice = hardware.run_spice(netlist)
        seconds = time.perf_counter() - began
        volts = np.abs(spice.at(ours.result.times).trajectory - ours.result.trajectory).max()
        print_row(
            [
                f"{tolerance:g}",
                points,
                f"{seconds:.3f}",
                f"{1e3 * volts:.3f}",
                f"{seconds / ours.seconds:.0f}×",
            ]
        )


def analyses() -> None:
    """16 neurons at a sixth of the gain, so that every amplifier is in its linear range; 10 Hz to 1 MHz."""
    circuit, _ = random_circuit(16)
    circuit, rest = circuit.replace(gain=circuit.gain / 6), np.zeros(16)
    cases = {
        "one pole, wires": (hardware.wire_resistance(hardware.bandwidth(circuit, 1e5), 20.0), None),
        "op-amps of 18 nV/√Hz": (hardware.op_amp(circuit, **BENCH["DATA_SHEET"], noise=18e-9), None),
        "op-amps, vendor's model": (hardware.op_amp(circuit, **BENCH["DATA_SHEET"]), MODEL),
    }
    print_header(["circuit", ".op, mV", ".ac, dB", ".noise"])
    for name, (c, model) in cases.items():
        op, ac, noise = (
            hardware.run_spice(
                hardware.analysis_to_spice(c, rest, kind, hertz=(10, 1e6), into=0, op_amp=model)
            )
            for kind in ("op", "ac", "noise")
        )
        volts = np.abs(hardware.operating_point(c, rest).v - op.v).max()
        ratios = np.abs(hardware.frequency_response(c, rest, ac.hertz, into=0).v / ac.v)
        share = np.abs(hardware.noise_spectrum(c, rest, noise.hertz).v[:, 0] / noise.v - 1).max()
        print_row([name, f"{1e3 * volts:.4f}", f"{np.abs(20 * np.log10(ratios)).max():.4f}", f"{share:.2%}"])


if __name__ == "__main__":
    describe_machine()
    for part in designs, tutorial, stiff, analyses:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
