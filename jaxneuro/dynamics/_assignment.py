"""The winner-take-all amplifier of permutation problems."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxneuro._arrays import Parameter, as_float, matmul
from jaxneuro._saveable import saveable
from jaxneuro.dynamics._amplifiers import Amplifier, Vector

Offsets = tuple[Float[Array, " slots"], Float[Array, " sided_items"]]

_EXPONENT_LIMIT = 40.0  # the product of two such exponentials still fits in float32
_RESTING_SWEEPS = 200


def _sweep(_: Any, logs: Array) -> Array:
    return jax.nn.log_softmax(jax.nn.log_softmax(logs, axis=(0, 1)), axis=(1, 2))


@saveable("dynamics.Assignment")
class Assignment(Amplifier):
    """exp(gain · (v + slot offset + item offset)), scaled so that each slot and each item sums to 1.

    The neurons form a grid of slots × sides × items, flattened in that order, with `size` slots and `size`
    items. An item may have several `sides` (a stretch of road has two directions), which share its sum.
    At high gain the outputs are a permutation. The gain must be one number for all neurons.

    The offsets are the amplifier's state. Each response refines them by `sweeps` rounds of Sinkhorn
    scaling, and they move towards the refined values with time constant `lag`. Make `lag` the Euler step:
    slower offsets oscillate.
    """

    size: int = eqx.field(static=True)
    lag: Parameter = eqx.field(converter=as_float)
    sides: int = eqx.field(static=True, default=1)
    sweeps: int = eqx.field(static=True, default=3)

    def init(self, v: Vector) -> Offsets:
        return jnp.zeros(self.size, v.dtype), jnp.zeros(self.sides * self.size, v.dtype)

    def respond(self, v: Vector, gain: Array, state: Offsets) -> tuple[Vector, Offsets]:
        # Written for XLA on a CPU: sums are products with vectors, and no grid is tiled or sliced.
        level = v.reshape(self.size, -1) + state[0][:, None] + state[1][None]
        raw = jnp.exp(jnp.clip(gain * level, -_EXPONENT_LIMIT, _EXPONENT_LIMIT))
        slots = 1 + 0 * state[0]  # batched under vmap, unlike jnp.ones, which would cost a transpose
        for _ in range(self.sweeps):
            totals = functools.reduce(jnp.add, jnp.split(matmul(slots, raw), self.sides))
            items = jnp.tile(1 / totals, self.sides)
            slots = 1 / matmul(raw, items)
        rate = 1 / (gain * self.lag)
        return (raw * slots[:, None] * items[None]).ravel(), (rate * jnp.log(slots), rate * jnp.log(items))

    def __call__(self, v: Vector, gain: Array) -> Vector:
        logs = (gain * v).reshape(self.size, self.sides, self.size)
        return jnp.exp(jax.lax.fori_loop(0, _RESTING_SWEEPS, _sweep, logs)).ravel()

    def integral(self, v: Vector, gain: Array) -> Vector:
        x = self(v, gain)
        return x * jnp.log(jnp.where(x > 0, x, 1)) / gain
