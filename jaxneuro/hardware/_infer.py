"""Running data through a model's circuit."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, is_traced, jit
from jaxneuro._xla import in_any_run
from jaxneuro.hardware._build import positive
from jaxneuro.hardware._circuit import Circuit, check
from jaxneuro.hardware._converters import Converters
from jaxneuro.hardware._crossbar import crossbar_of, wires_of
from jaxneuro.hardware._failures import noted
from jaxneuro.hardware._mapping import parts_of
from jaxneuro.hardware._signals import Staged
from jaxneuro.hardware._sweeps import Rest, at_rest
from jaxneuro.hardware._wires import Admittance

_EDGE = 0.01  # the share of a pattern's time in which the inputs change to it
_CLIPPED = (
    "the circuit clips {}, and so departs from its model: hardware.clipped says which. "
    "Build it with such rows among its examples="
)


def infer(circuit: Circuit, x: Any) -> Float[Array, "... outputs"]:
    """The outputs at rest of a model's circuit, for each row of `x`. A classifier's largest is its class.

    The rows are those that the model's `predict` takes. Inputs and outputs are in the data's units, and pass
    through the converters. Every imperfection that moves the resting state counts, and each row meets the
    next sample of any noise. A row that finds no rest is NaN, and one that is `clipped` gives a warning. It
    is a kernel, with gradients by `x` and by every component.

    Examples:
        >>> import jax
        >>> from jaxneuro import feedforward, hardware
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [False, True, True, False]
        >>> model = feedforward.fit(jax.random.key(0), x, y, hidden=(8,)).model
        >>> hardware.infer(hardware.build(model), x).argmax(axis=1).tolist()
        [0, 1, 1, 0]
    """
    if parts_of(circuit)[0].feedback and circuit.inductance is not None:
        raise ValueError("with inductors in its loops a chip may never rest: simulate it, with `present`")
    outputs, ok, clips = _run(circuit, x)
    noted(ok)
    _warn_of(clips)
    return parts_of(circuit)[1].unscaled(outputs)


def clipped(circuit: Circuit, x: Any) -> Bool[Array, "..."]:
    """For each row of `x`, whether an input converter or an amplifier meets a limit that the model lacks."""
    return _run(circuit, x)[2]


def _run(circuit: Circuit, x: Any) -> tuple[Array, Array, Array]:
    _, converters = parts_of(circuit)
    check(circuit)
    bare = dataclasses.replace(circuit, converters=converters.bare())
    return _infer(bare, wires_of(circuit), converters.scaled(x))


@jit
def _infer(circuit: Circuit, wires: list[Admittance], scaled: Array) -> tuple[Array, Array, Array]:
    """The outputs in the network's units, whether every row came to rest, and which are clipped."""
    tiles, converters = parts_of(circuit)
    rows = scaled.reshape(-1, tiles.sizes[0])
    rest = _rest(circuit, rows, wires)
    outputs = converters.read(rest.outputs[-1])
    ok = ~(jnp.isnan(outputs).any(axis=1) & jnp.isfinite(rows).all(axis=1)).any()
    clips = converters.beyond(rows).any(axis=1) | _saturated(circuit, rest.v)
    return outputs.reshape(*scaled.shape[:-1], tiles.sizes[-1]), ok, clips.reshape(scaled.shape[:-1])


def _rest(circuit: Circuit, scaled: Array, wires: list[Admittance] | None) -> Rest:
    _, converters = parts_of(circuit)
    return at_rest(circuit, crossbar_of(circuit, wires), converters.applied(scaled) * converters.volts[0])


def network_outputs(circuit: Circuit, scaled: Array) -> Array:
    """`infer`, in the network's own units and with no warning."""
    return parts_of(circuit)[1].read(_rest(circuit, scaled, None).outputs[-1])


def _saturated(circuit: Circuit, v: list[Array]) -> Array:
    """For each row, whether an amplifier that stands for a straight line is driven beyond its rail."""
    tiles, _ = parts_of(circuit)
    curve = circuit.curve.hidden if isinstance(circuit.curve, Staged) else circuit.curve
    rails = 1.0 if circuit.op_amp is None else jnp.minimum(circuit.op_amp.reach / circuit.swing, 1)[None]
    gain, offset, saturated = tiles.layers(circuit.gain), tiles.layers(circuit.offset), []
    for layer, rail in enumerate(tiles.layers(rails * jnp.ones((1, circuit.size), circuit.gain.dtype))):
        z = gain[layer][None] * (v[layer] + offset[layer][None])
        if layer in (0, len(v) - 1):
            saturated.append((jnp.abs(z) > rail).any(axis=1))
        elif isinstance(curve, dynamics.Linear):
            # A rectifier's floor is the model's own, and so is the ceiling of a layered model's neurons.
            unplanned = rail < 1 if tiles.feedback else True
            saturated.append((((z > rail) & unplanned) | ((z < -rail) & (curve.low < 0))).any(axis=1))
    return jnp.stack(saturated).any(axis=0)


def _warn_of(clips: Array) -> None:
    if is_traced(clips):
        _warn_when_run(clips)
    elif count := np.count_nonzero(clips):
        warnings.warn(_CLIPPED.format(f"{count:,} of {clips.size:,} rows"), RuntimeWarning, stacklevel=3)


@jax.jit
def _warn_when_run(clips: Array) -> None:
    """On a CPU only: a program for an accelerator that called the host could not be exported."""

    def warn() -> None:
        jax.debug.callback(lambda: warnings.warn(_CLIPPED.format("some rows"), RuntimeWarning, stacklevel=1))

    somewhere = in_any_run(clips.any())
    jax.lax.platform_dependent(cpu=lambda: jax.lax.cond(somewhere, warn, lambda: None), default=lambda: None)


def present(circuit: Circuit, x: Any, *, hold: Any = None) -> Circuit:
    """The circuit with the row `x` on its inputs, for `simulate`, `report` and `to_spice`.

    It warns of a row that is `clipped`.

    Args:
        hold: `x` has several rows, and each is held for so many seconds.
    """
    _, converters = parts_of(circuit)
    scaled = converters.scaled(x)
    if scaled.ndim != 1 + (hold is not None):
        raise ValueError(f"expected one row of inputs, or several with hold=, got shape {np.shape(x)}")
    _warn_of(clipped(circuit, x))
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
