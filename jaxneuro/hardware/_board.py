"""A board of op-amps. Each neuron's amplifier is a non-inverting gain stage, and an inverter after it.

The gain stage's inverting input has `FEEDBACK` ohms from its output, a leg to ground that sets the gain, and
for a unipolar amplifier a leg to the negative rail that lifts the output. Its own saturation bends the curve.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import jit, require
from jaxneuro.hardware._circuit import (
    BOLTZMANN,
    Circuit,
    OpAmp,
    check,
    closed_loop_gain,
    control_at,
    longest_time_constant,
    not_negative,
    one_number,
    positive,
)
from jaxneuro.hardware._curves import Scaled, peak_value, shape_of
from jaxneuro.hardware._stage import InnerState, Loaded, OnePole, Parts, Stage

FEEDBACK = 1e5  # ohms from a gain stage's output to its inverting input
UNITY = 1e4  # ohms in each of the two resistors of an inverter or a buffer

BOARD_RESISTORS = ("current", "input_gain", "gain", "centre")
"""What a board sets with a resistor, beside its synapses and leaks."""

_FOLLOWER = 1e-4  # a gain this close to the least needs no leg to ground
_NO_LEAK = 1e-5  # of the feeds' conductance; what is left below this is rounding
_WIRED_ROUNDS = 8  # only shared wires let one output load another


class OpAmps(Stage):
    """The gain stages and the inverters of a board's `neurons`. A pair of values is for those two."""

    @property
    def lags(self) -> int:
        return 2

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
        return jnp.broadcast_to(control_at(c, t), (c.size,))[self.neurons] * (v + c.offset[self.neurons])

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

        rounds = 1 if board.output_resistance is None or board.wire_resistance is None else _WIRED_ROUNDS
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
        return c.feeds[self.neurons] * v + leak * jnp.where(leak < 0, buffer - v, v)

    def without_slew(self) -> Circuit:
        return dataclasses.replace(self.circuit, op_amp=dataclasses.replace(self.circuit.op_amp, slew=None))

    def noise(self, kelvin: Array) -> tuple[Array, Array]:
        c = self.circuit
        own = (c.op_amp.noise / (2 * math.sqrt(BOLTZMANN))) ** 2 / kelvin  # as the ohms that make such noise
        buffers = (2 * jnp.minimum(c.leak, 0)) ** 2 * (own + UNITY / 2)
        return buffers, own + jnp.append(FEEDBACK / closed_loop_gain(c), jnp.full(c.size, UNITY / 2))

    def watts(self, amperes: Array, highest: Array) -> Array:
        """An idle op-amp's current passes from rail to rail."""
        return (amperes + 2 * self.count * self.circuit.op_amp.supply_current) * self.circuit.supply

    def resistors(self) -> list[Any]:
        c = self.circuit
        pairs = int(self.count) - c.size  # an inverter or a buffer has two equal resistors
        return [*board_conductances(c).values(), np.full(c.size, 1 / FEEDBACK), np.full(2 * pairs, 1 / UNITY)]

    def parts(self) -> Parts:
        c = self.circuit
        rails = np.concatenate([[c.supply, -c.supply], *supplies(c)])
        return {
            ("op-amp", "Hz"): [c.op_amp.gain_bandwidth] * int(self.count),
            ("analog multiplier", "/V"): [] if c.gain_control is None else [1] * c.size,
            ("supply", "V"): {float(f"{volts:.4g}") for volts in rails} - {0},
        }


def stage_of(circuit: Circuit, neurons: slice = slice(None)) -> Stage:
    """The amplifiers that a circuit's fields describe."""
    lags = circuit.bandwidth is not None or circuit.slew is not None
    return (OpAmps if circuit.op_amp is not None else OnePole if lags else Stage)(circuit, neurons)


def supplies(board: Any) -> tuple[Array, Array]:
    """Each gain stage's negative and positive rail."""
    low, high = OpAmps(board).limits
    return low - board.op_amp.headroom, high + board.op_amp.headroom


def _spare_gain(board: Any) -> Array:
    return closed_loop_gain(board) - 1 - board.op_amp.centre / board.supply


@jit
def board_conductances(board: Any) -> dict[str, Array]:
    """The siemens of each of `BOARD_RESISTORS`. A bias's have its sign; "gain" and "centre" are the legs."""
    spare = _spare_gain(board)
    values = {
        "current": board.current / board.supply,
        "gain": jnp.where(spare > _FOLLOWER, spare, 0) / FEEDBACK,
        "centre": board.op_amp.centre / board.supply / FEEDBACK,
    }
    return values if board.input_gain is None else values | {"input_gain": board.input_gain}


@jit
def board_fields(board: Any, values: dict[str, Array]) -> dict[str, Any]:
    """The circuit's fields for `values`, of which any among `BOARD_RESISTORS` are conductances."""
    changed: dict[str, Any] = dict(values)
    if "current" in values:
        changed["current"] = values["current"] * board.supply
    if "gain" in values:
        centre = changed.pop("centre", board_conductances(board)["centre"])
        voltage_gain = 1 + FEEDBACK * (values["gain"] + centre)
        changed["gain"] = voltage_gain / (board.swing * shape_of(board.curve).slope)
        changed["op_amp"] = dataclasses.replace(board.op_amp, centre=centre * FEEDBACK * board.supply)
    return changed


@jit
def _room(board: Circuit) -> tuple[Array, Array]:
    """Each stage's spare gain, and the volts through which it can swing."""
    low, high = OpAmps(board).limits
    return _spare_gain(board), high - low


def check_buildable(board: Circuit) -> None:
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


def op_amp(
    circuit: Circuit,
    gain_bandwidth: Any,
    *,
    open_loop_gain: Any = 2e5,
    slew: Any = None,
    headroom: Any = 0.0,
    offset: Any = 0.0,
    output_resistance: Any = None,
    noise: Any = 0.0,
    supply: Any = None,
    supply_current: Any = 0.0,
) -> Circuit:
    """Make the circuit a board of op-amps with these figures from a data sheet.

    Each amplifier becomes a non-inverting stage with the curve's slope, which clips, and an inverter. The
    bias and the input come through resistors, whose load comes out of the leak. A scheduled input is rescaled
    to reach the rails. A gain that varies needs an analog multiplier, which is taken as ideal.

    Args:
        gain_bandwidth: in hertz.
        open_loop_gain: in volts per volt.
        slew: in volts a second.
        headroom: the volts by which the output stops short of each rail.
        offset: volts at the input of every op-amp. `random_offset` scatters those of the gain stages.
        output_resistance: ohms, inside the loop.
        noise: white, at the input, in V/√Hz. `noise_spectrum` counts it.
        supply: the rails, ±. By default they lie `headroom` beyond the circuit's, so that the outputs
            stay as designed.
        supply_current: the amperes that one idle op-amp draws.

    Examples:
        >>> from jaxneuro import dynamics, hardware
        >>> net = dynamics.Network([[0, -1], [-1, 0]], gain=3.0)
        >>> circuit = hardware.build(net, supply=5.0, resistance=(1e4, 1e5), time_constant=1e-5)
        >>> board = hardware.op_amp(circuit, gain_bandwidth=3e6, slew=13e6, headroom=1.5)
        >>> print(*(part for part in hardware.parts(board) if part.kind == "op-amp"))
        4 × op-amp, 3 MHz
    """
    check(circuit)
    sizes = {"headroom": headroom, "noise": noise, "supply_current": supply_current}
    sizes = {name: not_negative(one_number(value, name), name) for name, value in sizes.items()}
    designed = circuit.supply if circuit.op_amp is None else circuit.op_amp.reach
    part = OpAmp(
        gain_bandwidth=positive(gain_bandwidth, "gain_bandwidth"),
        open_loop_gain=positive(open_loop_gain, "open_loop_gain"),
        slew=positive(slew, "slew"),
        offset=one_number(offset, "offset"),
        supply=designed + sizes["headroom"] if supply is None else positive(supply, "supply"),
        centre=shape_of(circuit.curve).middle * circuit.swing,
        **sizes,
    )
    require(part.offset, np.isfinite, "offset must be finite")
    require(part.open_loop_gain, lambda gain: gain > 200, "open_loop_gain is in V/V, not dB, and above 200")
    require(part.reach, lambda volts: volts > 0, "the supply less the headroom must be positive")
    board = circuit.replace(op_amp=part)
    if output_resistance is not None:
        board = board.replace(output_resistance=output_resistance)
    board = _with_feeds(circuit, board)
    check_buildable(board)
    return board


@jit
def _with_feeds(circuit: Circuit, board: Circuit) -> Circuit:
    """The board with a scheduled input that reaches its rails, and its feeds' load taken out of its leaks."""
    if isinstance(board.input, dynamics.Schedule) and board.input_gain is not None and board.tiles is None:
        peak = peak_value(board.input, 10 * longest_time_constant(circuit))
        level = board.supply / jnp.where(peak > 0, peak, board.supply)
        gain = jnp.where(peak > 0, board.input_gain / level, 0)
        board = board.replace(input=Scaled(board.input, level, 1.0), input_gain=gain)
    leak = circuit.leak + circuit.feeds - board.feeds
    return dataclasses.replace(board, leak=jnp.where(jnp.abs(leak) < _NO_LEAK * board.feeds, 0, leak))
