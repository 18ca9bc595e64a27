"""Cheap randomness: an integer hash of a key, a tick and each entry's index.

On a CPU it is 5 to 125 times as fast as `jax.random`, each of whose draws and splits is also a loop that
takes a tenth of a second to compile. It breaks ties, perturbs searches and shuffles rows. Statistics, such as
thermal noise, mismatch and Gibbs sampling, use `jax.random`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

_SWAPS = 20  # rounds of a shuffle; two rows move as one through all of them once in 2²⁰ times


def hashed(key: PRNGKeyArray, tick: Any, index: Any) -> UInt32[Array, "..."]:
    """32 random bits for each whole number in `index`. `tick` is any whole number, such as that of a step."""
    words, tick = jax.random.key_data(key), jnp.asarray(tick).astype(jnp.uint32)
    bits = jnp.asarray(index).astype(jnp.uint32) + tick * np.uint32(0x9E3779B9)
    bits = (bits ^ words[0]) * np.uint32(0x9E3779B1)
    bits = ((bits ^ (bits >> 16) ^ words[-1]) + tick) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 15)) * np.uint32(0xC2B2AE35)


def bits(key: PRNGKeyArray, tick: Any, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    return hashed(key, tick, jnp.arange(math.prod(shape), dtype=jnp.uint32)).reshape(shape)


def uniform(
    key: PRNGKeyArray, tick: Any, shape: tuple[int, ...], dtype: Any = jnp.float32
) -> Float[Array, "..."]:
    """Between 0 and 1, exclusive."""
    return (((bits(key, tick, shape) >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) / 2**23).astype(dtype)


def gumbel(key: PRNGKeyArray, tick: Any, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """With this noise added, the greatest logit is a draw from their softmax."""
    return -jnp.log(-jnp.log(uniform(key, tick, shape)))


def jitter(key: PRNGKeyArray, tick: Any, shape: tuple[int, ...], dtype: Any = float) -> Float[Array, "..."]:
    """Uniform noise of mean 0 and variance 1: an integer hash of the key, `tick` and each entry's index.

    `tick` is any whole number, such as that of a step. The noise breaks ties and perturbs a search, where
    `jax.random` would outlast the rest of a step. For statistics, use `jax.random`.

    Examples:
        >>> import jax
        >>> from jaxneuro import dynamics
        >>> print(f"{dynamics.jitter(jax.random.key(0), 7, (100, 100)).std():.1f}")
        1.0
    """
    signed = jax.lax.bitcast_convert_type(bits(key, tick, shape), jnp.int32).astype(float)
    return (signed * (3**0.5 / 2**31)).astype(dtype)


def fork(key: PRNGKeyArray, branch: Any) -> PRNGKeyArray:
    """Another key for this module's functions, for each whole number."""
    return jax.random.wrap_key_data(
        bits(key, ~jnp.asarray(branch), jax.random.key_data(key).shape), impl=jax.random.key_impl(key)
    )


def shuffled(key: PRNGKeyArray, tick: Any, rows: int, places: Int[Array, "..."]) -> Int[Array, "..."]:
    """The rows that a random order of them puts in these `places`, which wrap round.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). Each round pairs the rows off round a
    random pivot, and tosses a coin for each pair. It needs no sort, and no place depends on another.
    """
    key = fork(key, tick)

    def swap_or_not(turn: Array, row: Array) -> Array:
        pivot = (hashed(key, ~turn, 0) >> 1) % np.uint32(rows)
        partner = jnp.where(row > pivot, pivot + rows, pivot) - row
        return jnp.where(hashed(key, turn, jnp.maximum(row, partner)) >> 31 == 1, partner, row)

    return jax.lax.fori_loop(0, _SWAPS, swap_or_not, (places % rows).astype(jnp.uint32)).astype(int)


def logistic(key: PRNGKeyArray, size: int, dtype: Any) -> Float[Array, " size"]:
    """Logistic noise from JAX's own generator, 1.6 times as fast as `jax.random.logistic`.

    That folds the two words of each hash into one, where `split` gives both, and it takes two logarithms.
    """
    words = jax.random.key_data(jax.random.split(key, -(-size // 2))).ravel()[:size]
    digits = min(jnp.finfo(dtype).nmant, 32)
    share = ((words >> 32 - digits).astype(dtype) + 0.5) * 2.0**-digits
    return jnp.log(share / (1 - share))
