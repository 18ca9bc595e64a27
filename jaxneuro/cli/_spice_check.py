"""`jaxneuro spice --check`: ngspice's run beside ours, and why they differ if they do."""

from typing import TYPE_CHECKING, Any, NamedTuple

from jaxneuro._units import engineering as si

if TYPE_CHECKING:
    from jaxneuro import hardware

_POINTS = 500
_AGREEMENT = 0.01  # of each node's peak voltage
_NOISE_REACH = 20.0  # deviations of a lone node's thermal noise
_NUDGE = 0.01  # of the difference that is allowed


class Comparison(NamedTuple):
    waveforms: "hardware.Waveforms"
    difference: float
    """The largest at any node, in volts."""
    allowed: Any
    """The volts by which each node may differ."""
    excess: float
    """The largest ratio of a node's difference to that."""

    @property
    def agrees(self) -> bool:
        return self.excess <= 1


def times(circuit: "hardware.Circuit", duration: float) -> Any:
    """Even times, and some that crowd towards the start, where the quickest node does its work."""
    import numpy as np

    first = min(float(circuit.time_constants.min()), duration / _POINTS)
    early = np.geomspace(first, duration, _POINTS // 5, endpoint=False)
    return np.sort(np.append(np.linspace(0, duration, _POINTS), early))


def compare(
    circuit: "hardware.Circuit", run: Any, report: "hardware.Report", spice: "hardware.Waveforms"
) -> Comparison:
    import numpy as np
    import scipy.constants

    differences = np.abs(spice.at(run.times).trajectory - run.trajectory).max(axis=0)
    # The report's band is wider for a node whose currents cancel. One that stays at 0 V has none.
    allowed = np.fmax(_AGREEMENT * np.abs(run.trajectory).max(axis=0), report.band).astype(float) + 1e-15
    if circuit.op_amp is not None:  # an op-amp's pins are held to SPICE's own vntol
        allowed += 1e-6
    if circuit.temperature is not None:
        variance = scipy.constants.k * float(circuit.temperature) / np.asarray(circuit.capacitance, float)
        allowed += _NOISE_REACH * variance**0.5
    return Comparison(spice, float(differences.max()), allowed, float((differences / allowed).max()))


def cause(circuit: "hardware.Circuit", run: Any, comparison: Comparison) -> str:
    """Why the two disagree. A run from a start close by shows whether any two simulators would."""
    import numpy as np

    from jaxneuro import hardware

    nudges = _NUDGE * comparison.allowed * np.random.default_rng(0).uniform(-1, 1, circuit.size)
    nearby = hardware.simulate(
        circuit, run.trajectory[0] + nudges, run.times[-1], save=run.times, probe=False
    )
    changes = np.abs(nearby.trajectory - run.trajectory).max(axis=0)
    if (changes / comparison.allowed).max() > comparison.excess / 10:
        decider = "rounding" if circuit.temperature is None else "noise"
        return (
            f"this run is unstable, so each simulator's own {decider} decides it: moving the start by "
            f"{si(np.abs(nudges).max(), 'V')} changes it by {si(changes.max(), 'V')}. Give a --start that "
            "is not balanced between two states, or a shorter --duration"
        )
    if circuit.temperature is not None:
        return "the circuit magnifies its thermal noise, and each simulator draws its own"
    return "the run is not sensitive to its start, so one of the two is inaccurate: try a shorter --duration"
