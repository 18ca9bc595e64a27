"""ngspice: as the reference at tight tolerances, and as the peer at its fastest settings."""

import contextlib
import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import hardware

WITHIN = 5e-3
"""The volts by which the peer may miss the reference."""

_TICK = 1e-3  # seconds
_RESCUES = "method=trap", "method=gear", "abstol=1e-10", "method=gear abstol=1e-10"


class Transient(NamedTuple):
    netlist: hardware.Netlist
    v0: Any
    duration: float
    nodes: list[str]


def with_cards(text: str, cards: str) -> str:
    return text.replace("\n.end\n", f"\n{cards}\n.end\n")


def reference(case: Transient, points: int = 20_000) -> hardware.Waveforms:
    """At the tightest tolerance that ngspice can meet. Its last point may be wrong, so it runs on."""
    for steps, tolerance, options in itertools.product([points, 2000], [1e-6, 1e-5, 1e-4, 1e-3], _RESCUES):
        text = hardware.to_spice(
            case.netlist, case.v0, 1.01 * case.duration, points=steps, tolerance=tolerance
        )
        seconds = 2 + steps * case.netlist.layout.size / 1e6
        with contextlib.suppress(hardware.SpiceError):
            return hardware.run_spice(with_cards(text, f".options {options}"), seconds=seconds)
    raise hardware.SpiceError("ngspice fails at every tolerance")


def _analysis_times(text: str, repeats: int) -> list[float]:
    """The seconds that ngspice reports, without starting and parsing."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.cir").write_text(text)
        script = "source a.cir\nrun\nrusage all\n" * repeats + "quit\n"
        log = subprocess.run(
            ["ngspice", "-n", "-p"], input=script, cwd=folder, capture_output=True, text=True
        )
    return sorted(map(float, re.findall(r"Total analysis time.*= *([\d.e-]+)", log.stdout)))


def _analysis_seconds(text: str, repeats: int) -> float:
    """The mean of the quicker half of some runs; or of 200, if they are too short for ngspice's clock."""
    seconds = np.mean(_analysis_times(text, repeats)[: (repeats + 1) // 2])
    return float(seconds if seconds > 2 * _TICK else np.mean(_analysis_times(text, 200)))


def fastest(case: Transient, true: hardware.Waveforms) -> tuple[float, float]:
    """The seconds and the error in volts of the quickest settings that are accurate enough."""
    found = []
    for tolerance, method in itertools.product([1e-2, 1e-3, 1e-4, 1e-5], ["trap", "gear"]):
        for points in 10, 50, 200, 1000:
            text = hardware.to_spice(*case[:3], points=points, tolerance=tolerance)
            text = re.sub(r"\.print.*(\n\+.*)*", f".save {' '.join(case.nodes)}", text)
            text = with_cards(text, f".options method={method} abstol=1e-10")
            with contextlib.suppress(hardware.SpiceError):
                run = hardware.run_spice(text, seconds=20)
                error = np.abs(run.voltage(case.nodes) - true.at(run.times).voltage(case.nodes)).max()
                if error <= WITHIN:
                    found.append((_analysis_seconds(text, 1), error, text))
                    break
    return min((_analysis_seconds(text, 5), error) for _, error, text in sorted(found)[:3])
