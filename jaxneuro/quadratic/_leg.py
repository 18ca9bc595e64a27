"""What the kernels share: a leg of a schedule, its noise, and its fixed steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxneuro import dynamics

MAX_STEPS = 2**20
"""The most steps in one leg; single precision counts no further with room to spare."""
SETTLING = 50
"""The fewest steps of settling."""


class Leg(NamedTuple):
    """A stretch of a schedule, which cools from 0 to 1 and then settles from 1 to 2.

    A driver reports, and can stop, between two legs.
    """

    begin: Float[Array, ""]
    end: Float[Array, ""]
    steps: Int[Array, ""]
    before: Int[Array, ""]
    """The steps already taken, so that the noise does not repeat."""


def settling_steps(steps: int) -> int:
    """How many steps of settling follow this many of cooling."""
    return SETTLING + steps // 25


def whole_run(advance: Callable[[PyTree, Leg], PyTree], state: PyTree, steps: int) -> PyTree:
    """Cool and settle in one call."""
    if not 1 <= steps <= MAX_STEPS:
        raise ValueError(f"steps must be from 1 to {MAX_STEPS:,}, got {steps}")
    ends = jnp.arange(3.0)
    legs = Leg(ends[:2], ends[1:], jnp.array([steps, settling_steps(steps)]), jnp.array([0, steps]))
    return jax.lax.scan(lambda state, leg: (advance(state, leg), None), state, legs)[0]


def between(progress: Array, first: Any, last: Any) -> Array:
    """A value that goes from `first` to `last` while cooling, and to zero in the first half of settling."""
    return (first + (last - first) * jnp.minimum(progress, 1)) * jnp.clip(3 - 2 * progress, 0, 1)


def noise(seeds: Array, tick: Array, count: int, dtype: Any) -> Float[Array, "count restarts"]:
    """Uniform noise of unit variance: an integer hash of the step, the neuron and each restart's two seeds.

    `jax.random` would take several times as long as the rest of a sparse step.
    """
    bits = (jnp.arange(count, dtype=jnp.uint32) + tick * jnp.uint32(count))[:, None]
    bits = (bits ^ seeds[None, :, 0]) * jnp.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15) ^ seeds[None, :, 1]) * jnp.uint32(0x85EBCA6B)
    return jax.lax.bitcast_convert_type(bits, jnp.int32).astype(dtype) * (3**0.5 / 2**31)


def travel(
    keys: PRNGKeyArray,
    change: Callable[[Array, PyTree, Callable[[int], Array]], PyTree],
    state: PyTree,
    leg: Leg,
    solver: diffrax.AbstractSolver,
) -> PyTree:
    """Integrate over a leg, in a time that counts steps.

    `change(progress, state, draw)` is the field, where `draw(count)` gives that step's noise.
    """
    seeds = jax.vmap(lambda key: jax.random.bits(key, (2,), jnp.uint32))(keys)

    def field(t: Array, state: PyTree, _: None) -> PyTree:
        tick = jnp.round(t).astype(jnp.uint32) + leg.before.astype(jnp.uint32)
        progress = leg.begin + (leg.end - leg.begin) * (t + 1) / leg.steps.astype(t.dtype)
        return change(progress.astype(t.dtype), state, lambda count: noise(seeds, tick, count, t.dtype))

    adjoint = diffrax.ForwardMode()  # a plain loop, which keeps no checkpoints
    return dynamics.integrate(
        field, state, leg.steps, step=1.0, solver=solver, adjoint=adjoint, max_steps=MAX_STEPS + 1
    ).state
