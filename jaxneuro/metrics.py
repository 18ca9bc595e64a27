"""Errors of predictions b̂ against targets b. Axis 0 counts patterns; (r,) and (r, 1) are the same shape.

With a JAX array among the arguments these are kernels. Otherwise they are computed on the host, in float64.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxneuro._arrays import as_float

__all__ = ["accuracy", "max_error", "rmse", "sse"]


def _paired(predictions: Any, targets: Any, *, floats: bool) -> tuple[Any, Any]:
    """Both as matrices with a row a pattern."""
    if isinstance(predictions, jax.Array) or isinstance(targets, jax.Array):
        pair = [as_float(x) if floats else jnp.asarray(x) for x in (predictions, targets)]
    else:
        pair = [np.asarray(x, float if floats else None) for x in (predictions, targets)]  # type: ignore[misc]
    a, b = (x.reshape(*x.shape[:1] or (1,), math.prod(x.shape[1:])) for x in pair)
    if a.shape != b.shape or not a.size:
        raise ValueError(
            f"predictions and targets must have one shape, not empty; got {pair[0].shape} and {pair[1].shape}"
        )
    return a, b


def _squared_distances(predictions: Any, targets: Any) -> Any:
    a, b = _paired(predictions, targets, floats=True)
    return ((a - b) ** 2).sum(axis=1)


def sse(predictions: Any, targets: Any) -> Any:
    """The sum of squared errors, Σ_p ‖b_p − b̂_p‖²."""
    return _squared_distances(predictions, targets).sum()


def rmse(predictions: Any, targets: Any) -> Any:
    """√(SSE / r) for r patterns, however many outputs each has.

    Examples:
        >>> float(rmse([[0, 0], [0, 0]], [[3, 4], [4, 3]]))
        5.0
    """
    return _squared_distances(predictions, targets).mean() ** 0.5


def max_error(predictions: Any, targets: Any) -> Any:
    """The worst pattern's error, max_p ‖b_p − b̂_p‖."""
    return _squared_distances(predictions, targets).max() ** 0.5


def accuracy(predictions: Any, targets: Any) -> Any:
    """The share of patterns whose predicted label, a number or text, is exactly the target's."""
    a, b = _paired(predictions, targets, floats=False)
    if "O" not in (a.dtype.kind, b.dtype.kind) and (a.dtype.kind in "US") != (b.dtype.kind in "US"):
        raise ValueError(f"cannot compare text labels with numbers, got {a.dtype} and {b.dtype}")
    return (a == b).all(axis=1).mean(dtype=float)
