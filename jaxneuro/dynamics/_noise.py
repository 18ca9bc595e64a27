"""Noise: white, as a term of a stochastic differential equation, and cheap, to shake a search."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree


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


class Noise(NamedTuple):
    """The term `amplitude` · dW of an equation, with an independent Wiener process W for each number."""

    key: PRNGKeyArray
    amplitude: PyTree
    """In the state's units per √time: one number, or a pytree prefix of the state."""
