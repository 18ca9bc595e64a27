"""A neuron's amplifier made of op-amps: a non-inverting gain stage, and an inverter after it.

The gain stage's inverting input has `FEEDBACK` ohms from its output, a leg to ground that sets the gain, and
for a unipolar amplifier a leg to the negative rail that lifts the output. Its own saturation bends the curve.
Every function here takes a circuit that has an `op_amp`.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import require
from jaxneuro.hardware._op_amp import FEEDBACK, UNITY
from jaxneuro.hardware._signals import Staged

BOARD_RESISTORS = ("current", "input_gain", "gain", "centre")
"""What a board sets with a resistor, beside its synapses and leaks."""

_FOLLOWER = 1e-4  # a gain this close to the least needs no leg to ground


def shape_of(curve: Any) -> tuple[Any, ...]:
    """A curve's lowest and highest output, and its value and slope at zero."""
    if type(curve) is Staged:
        shapes = zip(shape_of(curve.hidden), shape_of(curve.of(0)), strict=True)
        return tuple(jnp.where(curve.is_hidden, hidden, other) for hidden, other in shapes)
    if type(curve) is dynamics.Tanh:
        return -1.0, 1.0, 0.0, 1.0
    if type(curve) is dynamics.Unipolar:
        return 0.0, 1.0, 0.5, 0.5
    if type(curve) is dynamics.Linear:
        return curve.low, curve.high, 0.0, 1.0
    raise ValueError(
        f"op-amps cannot stand for a {type(curve).__name__} amplifier, only for Tanh, Unipolar and Linear"
    )


def closed_loop_gain(c: Any) -> Array:
    return c.gain * c.swing * shape_of(c.curve)[3]


def limits(c: Any) -> tuple[Array, Array]:
    """The gain stage's lowest and highest output: the curve's, if the supply leaves room for them."""

    def volts(level: Any) -> Array:
        finite = jnp.isfinite(level)
        wanted = jnp.where(finite, jnp.where(finite, level, 0) * c.swing, level)
        return jnp.clip(wanted, -c.op_amp.reach, c.op_amp.reach)

    low, high, *_ = shape_of(c.curve)
    return volts(low), volts(high)


def supplies(c: Any) -> tuple[Array, Array]:
    """The gain stage's negative and positive rail."""
    low, high = limits(c)
    return low - c.op_amp.headroom, high + c.op_amp.headroom


def _spare_gain(c: Any) -> Array:
    return closed_loop_gain(c) - 1 - c.op_amp.centre / c.supply


def legs(c: Any) -> tuple[Array, Array]:
    """Siemens from the gain stage's inverting input to ground, and to the negative rail."""
    spare = _spare_gain(c)
    return jnp.where(spare > _FOLLOWER, spare, 0) / FEEDBACK, c.op_amp.centre / c.supply / FEEDBACK


def shunts(c: Any) -> Array:
    """The siemens with which the stages' own resistors load the normal and the inverted output."""
    feedback = (1 - 1 / closed_loop_gain(c)) / FEEDBACK
    return jnp.stack([feedback + 1 / UNITY, jnp.full_like(feedback, 1 / UNITY)])


def count(c: Any) -> Array:
    """The op-amps of the board: two for each neuron, and a buffer for each negative leak."""
    return 2 * c.size + (c.leak < 0).sum()


@eqx.filter_jit
def _room(c: Any) -> tuple[Array, Array]:
    """Each stage's spare gain, and the volts through which it can swing."""
    low, high = limits(c)
    return _spare_gain(c), high - low


def check_buildable(c: Any) -> None:
    spare, volts = _room(c)
    require(
        spare,
        lambda spare: spare >= -_FOLLOWER,
        "a non-inverting op-amp cannot attenuate or invert, so each voltage gain must be at least 1 (1.5 if "
        "unipolar): raise the gain. Its excess over that must not be negative",
    )
    require(
        c.input_gain, lambda g: g >= 0, "a board's input is a resistor, so input_gain must not be negative"
    )
    require(volts, np.bool_, "the headroom must leave each amplifier some volts to swing")


@eqx.filter_jit
def conductances(c: Any) -> dict[str, Array]:
    """The siemens of each of `BOARD_RESISTORS`; those of a bias have its sign."""
    gain, centre = legs(c)
    values = {"current": c.current / c.supply, "gain": gain, "centre": centre}
    return values if c.input_gain is None else values | {"input_gain": c.input_gain}


@eqx.filter_jit
def fields(c: Any, values: dict[str, Array]) -> dict[str, Any]:
    """The circuit's fields for `values`, of which any among `BOARD_RESISTORS` are conductances."""
    changed: dict[str, Any] = dict(values)
    if "current" in values:
        changed["current"] = values["current"] * c.supply
    if "gain" in values:
        centre = changed.pop("centre", legs(c)[1])
        changed["gain"] = (1 + FEEDBACK * (values["gain"] + centre)) / (c.swing * shape_of(c.curve)[3])
        changed["op_amp"] = dataclasses.replace(c.op_amp, centre=centre * FEEDBACK * c.supply)
    return changed
