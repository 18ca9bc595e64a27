"""The parts list."""

from collections import Counter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxneuro._units import engineering
from jaxneuro.hardware import _stages
from jaxneuro.hardware._circuit import RESISTORS, Circuit, check, schedules_end
from jaxneuro.hardware._op_amp import FEEDBACK, UNITY
from jaxneuro.hardware._rails import Rails
from jaxneuro.hardware._signals import peak_value, steepest_slope


class Part(NamedTuple):
    """A line of the parts list."""

    kind: str
    value: float
    """To four figures. An amplifier's is its voltage gain where its curve is steepest, and an op-amp's
    its gain-bandwidth product."""
    unit: str
    quantity: int

    def __str__(self) -> str:
        return f"{self.quantity} × {self.kind}, {engineering(self.value, self.unit)}"


def parts(circuit: Circuit) -> list[Part]:
    """The parts list, by kind and then by value."""
    check(circuit)
    c = jax.device_get(circuit)
    resistors = [getattr(c, name) for name in RESISTORS]
    devices = [] if c.synapse_curve is None else [resistors.pop(0), resistors.pop(0)]
    kinds: dict[tuple[str, str], Any] = {
        ("resistor", "Ω"): _ohms(*resistors, *([] if c.op_amp is None else _board_conductances(circuit))),
        ("nonlinear synapse", "Ω"): _ohms(*devices),
        ("capacitor", "F"): c.capacitance,
        ("inductor", "H"): [] if c.inductance is None else c.inductance,
        ("noise source", "A"): [] if c.noise_current is None else _noise_peaks(circuit),
        **(_ideal_parts(circuit) if c.op_amp is None else _active_parts(circuit)),
        **({} if c.converters is None else _converters(c)),
    }
    return [
        Part(kind, value, unit, quantity)
        for (kind, unit), values in kinds.items()
        for value, quantity in sorted(Counter(float(f"{value:.4g}") for value in values).items())
    ]


def _ohms(*conductances: Any) -> np.ndarray:
    siemens = np.abs(np.concatenate([np.zeros(0), *map(np.ravel, conductances)]))
    return 1 / siemens[siemens > 0]


def _converters(c: Any) -> dict[tuple[str, str], Any]:
    kinds = zip(("input converter", "output converter"), c.converters.bits, (0, -1), strict=True)
    return {(kind, "bit"): [bits] * c.tiles.sizes[layer] for kind, bits, layer in kinds if bits}


def _noise_peaks(circuit: Any) -> np.ndarray:
    return np.full(circuit.size, peak_value(circuit.noise_current, schedules_end(circuit)).max())


def _ideal_parts(circuit: Circuit) -> dict[tuple[str, str], Any]:
    c = jax.device_get(circuit)
    kinds = {
        ("current source", "A"): c.current[c.current != 0],
        ("input transconductor", "A/V"): [] if c.input_gain is None else c.input_gain[c.input_gain != 0],
    }
    if isinstance(c.curve, Rails):
        kinds["exponential amplifier", "/V"] = c.gain
        kinds["rail", "s"] = [c.curve.lag] * (2 * c.curve.size)
    else:
        kinds["amplifier", "V/V"] = c.gain * c.swing * steepest_slope(circuit.curve, c.size)
    return kinds | {("buffer", "V/V"): [2] * int((c.leak < 0).sum())}


def _board_conductances(c: Any) -> list[Any]:
    """Those that a board has beside its synapses and leaks."""
    pairs = c.size + int((c.leak < 0).sum())  # an inverter or a buffer has two equal resistors
    inputs = [] if c.input_gain is None else c.input_gain
    gain_stage = np.full(c.size, 1 / FEEDBACK), *_stages.legs(c)
    return [c.current / c.supply, inputs, *gain_stage, np.full(2 * pairs, 1 / UNITY)]


def _active_parts(c: Any) -> dict[tuple[str, str], Any]:
    rails = np.concatenate([[c.supply, -c.supply], *_stages.supplies(c)])
    return {
        ("op-amp", "Hz"): [c.op_amp.gain_bandwidth] * int(_stages.count(c)),
        ("analog multiplier", "/V"): [] if c.gain_control is None else [1] * c.size,
        ("supply", "V"): {float(f"{volts:.4g}") for volts in rails} - {0},
    }
