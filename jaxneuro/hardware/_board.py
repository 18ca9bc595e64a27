"""A board of op-amps. Each neuron's amplifier is a non-inverting gain stage, and an inverter after it.

The gain stage's inverting input has `FEEDBACK` ohms from its output, a leg to ground that sets the gain, and
for a unipolar amplifier a leg to the negative rail that lifts the output. Its own saturation bends the curve.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import jit, require
from jaxneuro._saveable import saveable
from jaxneuro.hardware._curves import shape_of
from jaxneuro.hardware._stage import BOLTZMANN, InnerState, Loaded, Parts, Stage

FEEDBACK = 1e5  # ohms from a gain stage's output to its inverting input
UNITY = 1e4  # ohms in each of the two resistors of an inverter or a buffer

_FOLLOWER = 1e-4  # a gain this close to the least needs no leg to ground
_LOADED_ROUNDS = 8  # for an output whose load is nonlinear, or shares wires with others


@saveable("hardware.OpAmp")
class OpAmp(eqx.Module):
    """The figures that `hardware.op_amp` was given. With e between its inputs, an op-amp's output a obeys

        da/dt = slew · tanh(ω (e + offset) / slew) − ω a / open_loop_gain,        ω = 2π · gain_bandwidth,

    but nears a limit, `headroom` short of each rail, no faster than ω times the distance left.
    """

    gain_bandwidth: Float[Array, ""]
    open_loop_gain: Float[Array, ""]
    slew: Float[Array, ""] | None
    headroom: Float[Array, ""]
    offset: Float[Array, ""]
    noise: Float[Array, ""]
    supply: Float[Array, ""]
    supply_current: Float[Array, ""]
    centre: Float[Array, " neurons"]
    """Each gain stage's output for an input of 0 V, which a resistor from the negative rail sets."""

    @property
    def unity(self) -> Float[Array, ""]:
        """ω, the radians a second at which the gain has fallen to 1."""
        return 2 * math.pi * self.gain_bandwidth

    @property
    def reach(self) -> Float[Array, ""]:
        """The highest output on the board's own rails."""
        return self.supply - self.headroom

    def rate(self, between: Array, output: Array, gain: Any, low: Any, high: Any, tick: Array) -> Array:
        """Volts a second at the output of a stage of this `gain`, with no lag shorter than `tick`."""
        drive = between + self.offset
        if self.slew is not None:
            drive = self.slew / self.unity * jnp.tanh(drive * (self.unity / self.slew))
        speed = (drive - output / self.open_loop_gain) / jnp.maximum(1 / self.unity, tick / gain)
        lag = jnp.maximum(1 / self.unity, tick)
        return jnp.clip(speed, (low - output) / lag, (high - output) / lag)


class OpAmps(Stage):
    """The gain stages and the inverters of a board's `neurons`. A pair of values is for those two."""

    lags = 2
    own_resistors = ("current", "input_gain", "gain", "centre")

    def check(self) -> None:
        for name in "bandwidth", "slew":
            if getattr(self.circuit, name) is not None:
                raise ValueError(f"a board cannot also have {name}: its op-amps have their own")

    def held(self, t: Any) -> dict[str, Any]:
        """A board keeps its gain resistors."""
        if self.circuit.gain_control is None:
            return {}
        return {"gain_control": dynamics.Ramp(self.control(t), self.control(t), self.circuit.time_scale)}

    @property
    def supply(self) -> Array:
        return self.circuit.op_amp.supply

    @property
    def reach(self) -> Array:
        return self.circuit.op_amp.reach

    def bias_load(self, amperes: Array) -> Array:
        return jnp.abs(amperes) / self.supply

    @property
    def feeds(self) -> Array:
        c = self.circuit
        return self.bias_load(c.current) + (0 if c.input_gain is None else c.input_gain)

    @property
    def slowest(self) -> Any:
        return self.gain / self.circuit.op_amp.unity

    @property
    def fastest(self) -> Any:
        return self.circuit.op_amp.unity

    @property
    def shunts(self) -> Array:
        feedback = (1 - 1 / closed_loop_gain(self.circuit)) / FEEDBACK
        return jnp.stack([feedback + 1 / UNITY, jnp.full_like(feedback, 1 / UNITY)])

    @property
    def rails(self) -> Array:
        return jnp.minimum(self.circuit.op_amp.reach / self.circuit.swing, 1)

    @property
    def feels_load(self) -> bool:
        return self.circuit.output_resistance is not None

    @property
    def count(self) -> Array:
        """Two op-amps for each neuron, and a buffer for each negative leak."""
        return 2 * self.circuit.size + (self.circuit.leak < 0).sum()

    @property
    def gain(self) -> Array:
        return closed_loop_gain(self.circuit)[self.neurons]

    @property
    def limits(self) -> tuple[Array, Array]:
        """The gain stage's lowest and highest output: the curve's, if the supply leaves room for them."""
        shape, reach = shape_of(self.circuit.curve), self.circuit.op_amp.reach

        def volts(level: Any) -> Array:
            finite = jnp.isfinite(level)
            wanted = jnp.where(finite, jnp.where(finite, level, 0) * self.circuit.swing, level)
            return jnp.clip(wanted[self.neurons], -reach, reach)

        return volts(shape.low), volts(shape.high)

    def _plus(self, t: Any, v: Array) -> Array:
        """The volts on the non-inverting input of each gain stage."""
        c = self.circuit
        return jnp.broadcast_to(self.control(t), (c.size,))[self.neurons] * (v + c.offset[self.neurons])

    def between_inputs(self, plus: Array, pins: Array) -> tuple[Array, Array]:
        """The volts between each op-amp's inputs, with `plus` on the gain stage's and these output `pins`."""
        fed_back = (pins[0] - self.circuit.op_amp.centre[self.neurons]) / self.gain
        return plus - fed_back, -(pins[0] + pins[1]) / 2

    def resting(self, v: Array, loaded: Loaded) -> tuple[Array, Array]:
        board, part, plus = self.circuit, self.circuit.op_amp, self._plus(0.0, v)

        def balanced(outputs: tuple[Array, Array], side: int, low: Any, high: Any) -> Array:
            """One Newton step for the gain stages or for the inverters."""

            def error(own: Array) -> Array:
                pins = loaded((own, outputs[1]) if side == 0 else (outputs[0], own))
                return self.between_inputs(plus, pins)[side] + part.offset - own / part.open_loop_gain

            left, derivative = jax.jvp(error, (outputs[side],), (jnp.ones_like(plus),))
            return jnp.clip(outputs[side] - left / derivative, low, high)

        def sweep(_: Any, outputs: tuple[Array, Array]) -> tuple[Array, Array]:
            normal = balanced(outputs, 0, *self.limits)
            return normal, balanced((normal, outputs[1]), 1, -part.reach, part.reach)

        alone = all(part is None for part in (board.wire_resistance, board.synapse_curve, board.inductance))
        rounds = 1 if board.output_resistance is None or alone else _LOADED_ROUNDS
        return jax.lax.fori_loop(0, rounds, sweep, (jnp.zeros_like(plus), jnp.zeros_like(plus)))

    def start(self, v: Array, loaded: Loaded) -> InnerState:
        return InnerState(None, None, *self.resting(v, loaded))

    def rates(
        self, t: Any, v: Array, inner: InnerState, pins: Callable[[], Array], errors: Any, tick: Array
    ) -> InnerState:
        part, (first, second) = self.circuit.op_amp, self.between_inputs(self._plus(t, v), pins())
        return InnerState(
            normal=part.rate(first + errors[0], inner.normal, self.gain, *self.limits, tick),
            inverted=part.rate(second + errors[1], inner.inverted, 2, -part.reach, part.reach, tick),
        )

    def leak_current(self, v: Array) -> Array:
        """With that through the resistors for the bias and the input."""
        c, leak = self.circuit, self.circuit.leak[self.neurons]
        buffer = jnp.clip(2 * (v + c.op_amp.offset), -c.op_amp.reach, c.op_amp.reach)
        return self.feeds[self.neurons] * v + leak * jnp.where(leak < 0, buffer - v, v)

    def without_slew(self) -> Any:
        return dataclasses.replace(self.circuit, op_amp=dataclasses.replace(self.circuit.op_amp, slew=None))

    def noise(self, kelvin: Array) -> tuple[Array, Array]:
        c = self.circuit
        own = (c.op_amp.noise / (2 * math.sqrt(BOLTZMANN))) ** 2 / kelvin  # as the ohms that make such noise
        buffers = (2 * jnp.minimum(c.leak, 0)) ** 2 * (own + UNITY / 2)
        return buffers, own + jnp.append(FEEDBACK / closed_loop_gain(c), jnp.full(c.size, UNITY / 2))

    def watts(self, amperes: Array, highest: Array) -> Array:
        """An idle op-amp's current passes from rail to rail."""
        return (amperes + 2 * self.count * self.circuit.op_amp.supply_current) * self.circuit.supply

    def conductances(self) -> dict[str, Array]:
        """A bias's have its sign; "gain" and "centre" are the legs."""
        return _conductances(self.circuit)

    def fields(self, values: dict[str, Array]) -> dict[str, Any]:
        return _fields(self.circuit, values)

    def resistors(self) -> list[Any]:
        c = self.circuit
        pairs = int(self.count) - c.size  # an inverter or a buffer has two equal resistors
        return [*_conductances(c).values(), np.full(c.size, 1 / FEEDBACK), np.full(2 * pairs, 1 / UNITY)]

    def parts(self) -> Parts:
        c = self.circuit
        rails = np.concatenate([[c.supply, -c.supply], *supplies(c)])
        return {
            ("op-amp", "Hz"): [c.op_amp.gain_bandwidth] * int(self.count),
            ("analog multiplier", "/V"): [] if c.gain_control is None else [1] * c.size,
            ("supply", "V"): {float(f"{volts:.4g}") for volts in rails} - {0},
        }


def closed_loop_gain(board: Any) -> Array:
    """The voltage gain of each gain stage."""
    return board.gain * board.swing * shape_of(board.curve).slope


def supplies(board: Any) -> tuple[Array, Array]:
    """Each gain stage's negative and positive rail."""
    low, high = OpAmps(board).limits
    return low - board.op_amp.headroom, high + board.op_amp.headroom


def _spare_gain(board: Any) -> Array:
    return closed_loop_gain(board) - 1 - board.op_amp.centre / board.supply


@jit
def _conductances(board: Any) -> dict[str, Array]:
    spare = _spare_gain(board)
    values = {
        "current": board.current / board.supply,
        "gain": jnp.where(spare > _FOLLOWER, spare, 0) / FEEDBACK,
        "centre": board.op_amp.centre / board.supply / FEEDBACK,
    }
    return values if board.input_gain is None else values | {"input_gain": board.input_gain}


@jit
def _fields(board: Any, values: dict[str, Array]) -> dict[str, Any]:
    changed: dict[str, Any] = dict(values)
    if "current" in values:
        changed["current"] = values["current"] * board.supply
    if "gain" in values:
        centre = changed.pop("centre", _conductances(board)["centre"])
        voltage_gain = 1 + FEEDBACK * (values["gain"] + centre)
        changed["gain"] = voltage_gain / (board.swing * shape_of(board.curve).slope)
        changed["op_amp"] = dataclasses.replace(board.op_amp, centre=centre * FEEDBACK * board.supply)
    return changed


@jit
def _room(board: Any) -> tuple[Array, Array]:
    """Each stage's spare gain, and the volts through which it can swing."""
    low, high = OpAmps(board).limits
    return _spare_gain(board), high - low


def check_buildable(board: Any) -> None:
    spare, volts = _room(board)
    require(
        spare,
        lambda spare: spare >= -_FOLLOWER,
        "a non-inverting op-amp cannot attenuate or invert, so each voltage gain must be at least 1 (1.5 if "
        "unipolar): raise the gain. Its excess over that must not be negative",
    )
    require(
        board.input_gain, lambda g: g >= 0, "a board's input_gain is a resistor's, and must not be negative"
    )
    require(volts, np.bool_, "the headroom must leave each amplifier some volts to swing")
