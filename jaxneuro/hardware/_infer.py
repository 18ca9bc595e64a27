"""Running data through a model's circuit."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, jit
from jaxneuro.hardware._build import positive
from jaxneuro.hardware._circuit import Circuit, check
from jaxneuro.hardware._converters import Converters
from jaxneuro.hardware._crossbar import crossbar_of, wires_of
from jaxneuro.hardware._failures import note
from jaxneuro.hardware._mapping import parts_of
from jaxneuro.hardware._sweeps import outputs_at_rest
from jaxneuro.hardware._wires import Admittance

_EDGE = 0.01  # the share of a pattern's time in which the inputs change to it


def infer(circuit: Circuit, x: Any) -> Float[Array, "... outputs"]:
    """The outputs at rest of a model's circuit, for each row of `x`. A classifier's largest is its class.

    The rows are those that the model's `predict` takes. Inputs and outputs are in the data's units, and pass
    through the converters. Every imperfection that moves the resting state counts, and each row meets the
    next sample of any noise. A row that finds no rest is NaN. It is a kernel, with gradients by `x` and by
    every component.

    Examples:
        >>> import jax
        >>> from jaxneuro import feedforward, hardware
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [False, True, True, False]
        >>> model = feedforward.fit(jax.random.key(0), x, y, hidden=(8,)).model
        >>> hardware.infer(hardware.build(model), x).argmax(axis=1).tolist()
        [0, 1, 1, 0]
    """
    _, converters = parts_of(circuit)
    check(circuit)
    bare = dataclasses.replace(circuit, converters=converters.bare())
    outputs, ok = _infer(bare, wires_of(circuit), converters.scaled(x))
    note(ok)
    return converters.unscaled(outputs)


@jit
def _infer(circuit: Circuit, wires: list[Admittance], scaled: Array) -> tuple[Array, Array]:
    tiles, _ = parts_of(circuit)
    outputs = network_outputs(circuit, scaled.reshape(-1, tiles.sizes[0]), wires)
    ok = ~(jnp.isnan(outputs).any() & jnp.isfinite(scaled).all())
    return outputs.reshape(*scaled.shape[:-1], tiles.sizes[-1]), ok


def network_outputs(circuit: Circuit, scaled: Array, wires: list[Admittance] | None = None) -> Array:
    """`infer`, in the network's own units. `wires` is as in `crossbar_of`."""
    _, converters = parts_of(circuit)
    inputs = converters.applied(scaled) * converters.volts[0]
    return converters.read(outputs_at_rest(circuit, crossbar_of(circuit, wires), inputs)[-1])


def present(circuit: Circuit, x: Any, *, hold: Any = None) -> Circuit:
    """The circuit with the row `x` on its inputs, for `simulate`, `report` and `to_spice`.

    Args:
        hold: `x` has several rows, and each is held for so many seconds.
    """
    _, converters = parts_of(circuit)
    scaled = converters.scaled(x)
    if scaled.ndim != 1 + (hold is not None):
        raise ValueError(f"expected one row of inputs, or several with hold=, got shape {np.shape(x)}")
    return circuit.replace(input=_signal(converters.bare(), scaled, positive(hold, "hold"), circuit.size))


@jit
def _signal(
    converters: Converters, scaled: Array, hold: Array | None, size: int
) -> Array | dynamics.Schedule:
    volts = converters.applied(scaled) * converters.volts[0]
    volts = jnp.pad(volts, [(0, 0)] * (volts.ndim - 1) + [(0, size - volts.shape[-1])])
    if hold is None:
        return volts
    times = (np.arange(len(volts))[:, None] + np.array([[_EDGE, 1]])).ravel() * hold
    return dynamics.Piecewise(times, jnp.repeat(volts, 2, axis=0))


def read_out(circuit: Circuit, volts: Any) -> Float[Array, "... outputs"]:
    """What `infer` would return for these `volts` of all the normal outputs, as a run or ngspice has them."""
    tiles, converters = parts_of(circuit)
    if (volts := as_float(volts)).shape[-1:] != (circuit.size,):
        raise ValueError(f"expected {circuit.size} voltages along the last axis, got shape {volts.shape}")
    return converters.unscaled(_read(converters.bare(), volts, tiles.sizes[-1]))


@jit
def _read(converters: Converters, volts: Array, outputs: int) -> Array:
    return converters.read(volts[..., -outputs:])
