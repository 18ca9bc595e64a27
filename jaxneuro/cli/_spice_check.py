"""`jaxneuro spice --check`: ngspice's run beside ours, and why they differ if they do."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxneuro._units import engineering as si

if TYPE_CHECKING:
    from jaxneuro import hardware

_AGREEMENT = 0.01  # of the peak voltage
_NOISE_REACH = 20.0  # deviations of a lone node's thermal noise
_NUDGE = 1e-4  # of the peak voltage
_INCLUDE = re.compile(r"""^(\s*\.(?:inc\w*|lib)\s+)("[^"\n]+"|'[^'\n]+'|\S+)""", re.IGNORECASE | re.MULTILINE)


class Comparison(NamedTuple):
    waveforms: "hardware.Waveforms"
    difference: float
    """The largest at any node, in volts."""
    agrees: bool


def with_includes_found(text: str, source: Path, netlist: Path) -> str:
    """The text of the file `source`, with each file that it includes named so that `netlist` finds it.

    A file is sought beside `source`, then beside the netlist, then in the working folder.
    """

    def renamed(line: re.Match[str]) -> str:
        name = line[2].strip("\"'")
        places = [(folder / name).resolve() for folder in (source.parent, netlist.parent, Path())]
        found = next((place for place in places if place.is_file()), places[1])
        return line[0] if found == places[1] else f'{line[1]}"{found}"'

    return _INCLUDE.sub(renamed, text)


def compare(circuit: "hardware.Circuit", run: Any, spice: "hardware.Waveforms") -> Comparison:
    import numpy as np
    import scipy.constants

    difference = float(np.abs(spice.at(run.times).trajectory - run.trajectory).max())
    allowed = _AGREEMENT * float(np.abs(run.trajectory).max())
    if circuit.temperature is not None:
        variance = scipy.constants.k * float(circuit.temperature) / float(circuit.capacitance.min())
        allowed += _NOISE_REACH * variance**0.5
    return Comparison(spice, difference, difference <= allowed)


def cause(circuit: "hardware.Circuit", run: Any, comparison: Comparison) -> str:
    """Why the two disagree. A run from a start close by shows whether any two simulators would."""
    import numpy as np

    from jaxneuro import hardware

    nudge = _NUDGE * float(np.abs(comparison.waveforms.trajectory).max())
    start = run.trajectory[0] + nudge * np.random.default_rng(0).uniform(-1, 1, circuit.size)
    nearby = hardware.simulate(circuit, start, run.times[-1], save=len(run.times), probe=False)
    apart = float(np.abs(nearby.trajectory - run.trajectory).max())
    if apart > max(comparison.difference / 10, 10 * nudge):
        decider = "rounding" if circuit.temperature is None else "noise"
        return (
            f"this run is unstable, so each simulator's own {decider} decides it: moving the start by "
            f"{si(nudge, 'V')} changes it by {si(apart, 'V')}. Give a --start that is not balanced between "
            "two states, or a shorter --duration"
        )
    if circuit.temperature is not None:
        return "the circuit magnifies its thermal noise, and each simulator draws its own"
    return "the run is not sensitive to its start, so one of the two is inaccurate: try a shorter --duration"
