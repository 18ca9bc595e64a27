"""Retrieval from a continuous memory, by softmax or sparsemax, in the precision of its input."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import as_float


def as_inexact(x: Any) -> Array:
    """`x` as floats. Unlike `as_float`, it leaves half precision as it is."""
    return jnp.asarray(x) if getattr(x, "dtype", None) in (jnp.bfloat16, jnp.float16) else as_float(x)


def product(subscripts: str, a: Array, b: Array) -> Array:
    """An `einsum` of factors in the type of `a`, whose sums and result have at least single precision."""
    wide, b = jnp.promote_types(a.dtype, jnp.float32), b.astype(a.dtype)
    einsum = functools.partial(jnp.einsum, subscripts, precision="highest", preferred_element_type=wide)
    with jax.numpy_rank_promotion("allow"):
        if a.dtype == wide:
            return einsum(a, b)
        # On a CPU, XLA has no product of half-precision factors for some shapes.
        return jax.lax.platform_dependent(
            a, b, cpu=lambda a, b: einsum(a.astype(wide), b.astype(wide)), default=einsum
        )


def sparsemax(scores: Any) -> Array:
    """The probabilities nearest to `scores`, along the last axis. A score of −∞ gets none.

    They are max(score − τ, 0), with τ such that they sum to 1. A score that leads by 1 or more gets all.

    Examples:
        >>> from jaxneuro import memory
        >>> memory.sparsemax([[1.0, 0.5, -1.0], [2.0, 0.5, -1.0]]).tolist()
        [[0.75, 0.25, 0.0], [1.0, 0.0, 0.0]]

    Reference: Martins and Astudillo, "From softmax to sparsemax", 2016.
    """
    scores = as_inexact(scores)
    return _sparsemax(scores.astype(jnp.promote_types(scores.dtype, jnp.float32))).astype(scores.dtype)


@jax.jit
def _sparsemax(scores: Array) -> Array:
    scores = scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    fixed = jax.lax.stop_gradient(scores)

    def threshold(scores: Array, support: Array) -> Array:
        total = jnp.where(support, scores, 0).sum(axis=-1, keepdims=True)
        return (total - 1) / support.sum(axis=-1, keepdims=True, dtype=scores.dtype)

    def narrow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        support = carry[0] & (fixed > threshold(fixed, carry[0]))
        return support, (support != carry[0]).any()

    # Michelot's method: the support only shrinks, and ends exact after a few passes, with no sorting.
    support, _ = jax.lax.while_loop(lambda carry: carry[1], narrow, (fixed > -1, jnp.array(True)))
    return jnp.where(support | jnp.isnan(scores), scores - threshold(scores, support), 0)


def shares(scores: Array, allowed: Array | None, sparse: bool) -> Array:
    """Each pattern's share in an update. A query that is allowed no pattern gets none of any."""
    separate = sparsemax if sparse else jax.nn.softmax
    if allowed is None:
        return separate(scores)
    some = allowed.any(axis=-1, keepdims=True)
    return jnp.where(some, separate(jnp.where(allowed, scores, jnp.where(some, -jnp.inf, 0))), 0)
