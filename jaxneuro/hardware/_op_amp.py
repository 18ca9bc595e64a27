"""One op-amp, as its data sheet describes it."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxneuro._saveable import saveable

BOLTZMANN = 1.380649e-23
FEEDBACK = 1e5  # ohms from a gain stage's output to its inverting input
UNITY = 1e4  # ohms in each of the two resistors of an inverter or a buffer

Number = Float[Array, ""]


@saveable("hardware.OpAmp")
class OpAmp(eqx.Module):
    """The figures that `hardware.op_amp` was given. With e between its inputs, an op-amp's output a obeys

        da/dt = slew · tanh(ω (e + offset) / slew) − ω a / open_loop_gain,        ω = 2π · gain_bandwidth,

    but nears a limit, `headroom` short of each rail, no faster than ω times the distance left.
    """

    gain_bandwidth: Number
    open_loop_gain: Number
    slew: Number | None
    headroom: Number
    offset: Number
    noise: Number
    supply: Number
    supply_current: Number
    centre: Float[Array, " neurons"]
    """Each gain stage's output for an input of 0 V, which a resistor from the negative rail sets."""

    @property
    def unity(self) -> Number:
        """ω, the radians a second at which the gain has fallen to 1."""
        return 2 * math.pi * self.gain_bandwidth

    @property
    def reach(self) -> Number:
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
