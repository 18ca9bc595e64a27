"""From ideal amplifiers to a board of op-amps."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, require
from jaxneuro.hardware import _stages
from jaxneuro.hardware._build import positive
from jaxneuro.hardware._circuit import Circuit, check
from jaxneuro.hardware._op_amp import OpAmp
from jaxneuro.hardware._rest import longest_time_constant
from jaxneuro.hardware._signals import Scaled, peak_value

_NO_LEAK = 1e-5  # of the feeds' conductance; what is left below this is rounding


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
    middle = _stages.shape_of(circuit.curve)[2]
    sizes = {"headroom": headroom, "noise": noise, "supply_current": supply_current, "offset": offset}
    for name, value in sizes.items():
        sizes[name] = as_float(value)
        if sizes[name].ndim:
            raise ValueError(f"{name} must be one number, got shape {sizes[name].shape}")
        require(sizes[name], np.isfinite, f"{name} must be finite")
        if name != "offset":
            require(sizes[name], lambda x: x >= 0, f"{name} must not be negative")
    designed = circuit.supply if circuit.op_amp is None else circuit.op_amp.reach
    part = OpAmp(
        gain_bandwidth=positive(gain_bandwidth, "gain_bandwidth"),
        open_loop_gain=positive(open_loop_gain, "open_loop_gain"),
        slew=positive(slew, "slew"),
        supply=designed + sizes["headroom"] if supply is None else positive(supply, "supply"),
        centre=middle * circuit.swing,
        **sizes,
    )
    require(part.open_loop_gain, lambda gain: gain > 200, "open_loop_gain is in V/V, not dB, and above 200")
    require(part.reach, lambda volts: volts > 0, "the supply less the headroom must be positive")
    board = circuit.replace(op_amp=part)
    if output_resistance is not None:
        board = board.replace(output_resistance=output_resistance)
    board = _with_feeds(circuit, board)
    _stages.check_buildable(board)
    return board


@eqx.filter_jit
def _with_feeds(circuit: Circuit, board: Circuit) -> Circuit:
    """The board with a scheduled input that reaches its rails, and its feeds' load taken out of its leaks."""
    if isinstance(board.input, dynamics.Schedule) and board.input_gain is not None and board.tiles is None:
        peak = peak_value(board.input, 10 * longest_time_constant(circuit))
        level = board.supply / jnp.where(peak > 0, peak, board.supply)
        gain = jnp.where(peak > 0, board.input_gain / level, 0)
        board = board.replace(input=Scaled(board.input, level, 1.0), input_gain=gain)
    leak = circuit.leak + circuit.feeds - board.feeds
    return dataclasses.replace(board, leak=jnp.where(jnp.abs(leak) < _NO_LEAK * board.feeds, 0, leak))
