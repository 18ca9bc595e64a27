"""Bare Euler steps and cheap noise, for searches, which use long steps as a discrete algorithm."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree


def euler(
    rate: Callable[[Int[Array, ""], PyTree], PyTree],
    state: PyTree,
    stop: Any,
    *,
    step: Any = 1.0,
    start: Any = 0,
    move: Callable[[PyTree, PyTree], PyTree] | None = None,
) -> PyTree:
    """The state after state ← state + step · rate(k, state), for each whole k from `start` to `stop` − 1.

    These are the steps of `integrate(..., solver=diffrax.Euler(), step=step)`, with none of its checks, and
    so quicker to compile. Each k gives the same step wherever a run is cut into parts. `jax.grad` needs
    `start` and `stop` to be Python integers, and keeps every step.

    Args:
        move: `move(state, change)` takes the place of the sum, for instance to stop at a rail. The change,
            step · rate, may then be any pytree.

    Examples:
        >>> from jaxneuro import dynamics
        >>> float(dynamics.euler(lambda k, y: -y, 1.0, 3, step=0.5))
        0.125
    """

    def advance(k: Array, state: PyTree) -> PyTree:
        change = jax.tree.map(lambda r: step * r, rate(k, state))
        if move is not None:
            return move(state, change)
        return jax.tree.map(lambda y, moved: y + jnp.asarray(moved, jnp.result_type(y, 1.0)), state, change)

    return jax.lax.fori_loop(start, stop, advance, state)


def jitter(key: PRNGKeyArray, tick: Any, shape: tuple[int, ...], dtype: Any = float) -> Float[Array, "..."]:
    """Uniform noise of mean 0 and variance 1: an integer hash of the key, `tick` and each entry's index.

    `tick` is any whole number, such as that of a step. The noise breaks ties and shakes a search, where
    `jax.random` would outlast the rest of a step. For statistics, use `jax.random`.

    Examples:
        >>> import jax
        >>> from jaxneuro import dynamics
        >>> print(f"{dynamics.jitter(jax.random.key(0), 7, (100, 100)).std():.1f}")
        1.0
    """
    words, tick = jax.random.key_data(key), jnp.asarray(tick).astype(jnp.uint32)
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32) + tick * jnp.uint32(0x9E3779B9)
    bits = (bits ^ words[0]) * jnp.uint32(0x9E3779B1)
    bits = ((bits ^ (bits >> 16) ^ words[-1]) + tick) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0xC2B2AE35)
    signed = jax.lax.bitcast_convert_type(bits, jnp.int32).astype(float)
    return (signed * (3**0.5 / 2**31)).astype(dtype).reshape(shape)
