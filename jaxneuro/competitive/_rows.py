"""What both kinds of competitive network do with rows of data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxneuro._arrays import as_float

_BLOCK = 2**20  # distances held at once


def normalized(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The data, centred and brought within ±1 so that float32 will do; then the centre and the factor."""
    centre = data.mean(axis=0)
    size = float(np.abs(data - centre).max()) or 1.0
    return (data - centre) / size, centre, size


def matching(weights: Any, x: Any) -> tuple[Array, Array]:
    """Both as floats of one precision, checked to have the same features."""
    weights, x = as_float(weights), as_float(x)
    if weights.ndim < 2 or x.shape[-1:] != weights.shape[-1:]:
        raise ValueError(f"weights {weights.shape} and patterns {x.shape} must share their last axis")
    dtype = jnp.result_type(weights, x)
    return weights.astype(dtype), x.astype(dtype)


def squared_distances(prototypes: Float[Array, "units features"], x: Float[Array, " features"]) -> Array:
    return jnp.sum((prototypes - x) ** 2, axis=-1)


def each_row(function: Callable[[Array], PyTree], x: Array, units: int) -> PyTree:
    """`function` of each pattern in `x`, a block of patterns at a time."""
    rows, block = x.reshape(-1, x.shape[-1]), max(1, _BLOCK // units)
    results = (
        jax.vmap(function)(rows) if len(rows) <= 2 * block else jax.lax.map(function, rows, batch_size=block)
    )
    return jax.tree.map(lambda leaf: leaf.reshape(x.shape[:-1] + leaf.shape[1:]), results)


def nearest(prototypes: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest prototype and its squared distance, on the host."""
    from scipy.spatial.distance import cdist

    block = max(1, _BLOCK // len(prototypes))
    firsts = range(0, len(data), block)
    labels = np.concatenate([cdist(data[k : k + block], prototypes, "sqeuclidean").argmin(1) for k in firsts])
    return labels, ((data - prototypes[labels]) ** 2).sum(axis=1)
