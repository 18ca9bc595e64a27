"""What both kinds of competitive network do with rows of data."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxneuro._arrays import as_float, as_rows, matmul, require, whole
from jaxneuro.restarts import Progress

_BLOCK = 2**20  # distances held at once
_JUDGED = 2**25  # distances on which a restart is judged
_CENTRED = 1001  # rows, at most, whose median is taken
_FEW = 64  # units, beyond which it pays to lay them along a CPU's vectors


class Frame(NamedTuple):
    """A shift and a factor that bring data within ±1, so that float32 will do.

    The shift is to a median, so that a few remote rows do not cost the others their digits.
    """

    centre: np.ndarray
    size: float

    @classmethod
    def of(cls, data: np.ndarray, centred: bool = True) -> "Frame":
        centre = (
            np.median(data[:: math.ceil(len(data) / _CENTRED)], axis=0)
            if centred
            else np.zeros(data.shape[1])
        )
        reach = np.maximum(data.max(axis=0) - centre, centre - data.min(axis=0))
        return cls(centre, float(reach.max()) or 1.0)

    def inside(self, points: np.ndarray) -> np.ndarray:
        shifted = points - self.centre
        shifted /= self.size
        return shifted

    def outside(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points, float) * self.size + self.centre

    def starts(self, initial: Any, shape: tuple[int, ...]) -> Array | None:
        """One set of starting weights or a stack of them, as a stack within the frame."""
        if initial is None:
            return None
        if np.shape(initial)[-len(shape) :] != shape:
            raise ValueError(
                f"initial must have shape {shape}, or be a stack of such, got {np.shape(initial)}"
            )
        return as_float(self.inside(as_rows(initial, "initial").reshape(-1, *shape)))


def in_units(
    target: float | None, progress: Callable[[Progress], None] | None, unit: float
) -> dict[str, Any]:
    """The driver's `target` and `progress`, where a cost of 1 in the frame is `unit` to the caller."""
    return {
        "target": None if target is None else target / unit,
        "progress": progress and (lambda now: progress(now._replace(best=now.best * unit))),
    }


def restart_count(restarts: int | None, starts: Array | None, usual: int) -> int:
    """As many as were asked for, or else one for each of the `starts`, or else the `usual`."""
    if restarts is not None:
        return whole(restarts, "restarts", 1)
    return usual if starts is None else len(starts)


def check_rate(rate: Any) -> Array:
    require(rate, lambda rate: (rate > 0) & (rate <= 1), "the rate must be above 0 and at most 1")
    return as_float(rate)


def _check_features(weights: Any, x: Any) -> None:
    if weights.ndim < 2 or x.shape[-1:] != weights.shape[-1:]:
        raise ValueError(f"weights {weights.shape} and patterns {x.shape} must share their last axis")


def matching(weights: Any, x: Any) -> tuple[Array, Array]:
    """Both as floats of one precision, checked to have the same features."""
    weights, x = as_float(weights), as_float(x)
    _check_features(weights, x)
    dtype = jnp.result_type(weights, x)
    return weights.astype(dtype), x.astype(dtype)


def on_host(weights: Any, x: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Both as checked matrices in float64, where a large offset does no harm; None if one is JAX's."""
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((weights, x))) or not np.size(x):
        return None
    weights, x = np.asarray(weights), np.asarray(x)
    _check_features(weights, x)
    weights, x = (rows.reshape(-1, x.shape[-1]) for rows in (weights, x))
    return as_rows(weights, "the weights"), as_rows(x, "the patterns")


def squared_distances(points: Float[Array, "points features"], x: Array, *, many: bool = False) -> Array:
    """From one pattern. If it is one of `many`, it pays to lay the points along a CPU's vectors."""
    if many and len(points) > max(_FEW, len(x)):
        return jnp.sum((points.T - x[:, None]) ** 2, axis=0)
    return jnp.sum((points - x[None]) ** 2, axis=1)


def lowest(values: Float[Array, " units"]) -> Int[Array, ""]:
    """`argmin`, which is slow on a CPU, of the groups' minima and then within one group."""
    if len(values) <= _FEW:
        return values.argmin()
    groups = jnp.pad(values, (0, -len(values) % _FEW), constant_values=jnp.inf).reshape(-1, _FEW)
    group = groups.min(axis=1).argmin()
    return group * _FEW + groups[group].argmin()


def group_sums(values: Array, groups: Int[Array, " rows"], count: int) -> Array:
    """The sum of the rows of `values` in each of `count` groups."""

    def by_product(values: Array, groups: Array) -> Array:
        return matmul(jax.nn.one_hot(groups, count, dtype=values.dtype, axis=0), values)

    # A GPU adds a scatter's floats in any order, so that a run would not repeat.
    by_scatter = functools.partial(jax.ops.segment_sum, num_segments=count)
    return jax.lax.platform_dependent(values, groups, cpu=by_scatter, default=by_product)


def with_ones(rows: Array) -> Array:
    """The rows with a last column of ones, whose sum counts them."""
    return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)


def block_rows(units: int) -> int:
    """The patterns whose distances from so many units are held at once."""
    return max(1, _BLOCK // units)


def even_sample(data: Array, units: int) -> Array:
    """All the rows, or as many as can be compared with the units in a moment."""
    return data[:: math.ceil(len(data) * units / _JUDGED)]


def each_row(function: Callable[[Array], PyTree], x: Array, units: int) -> PyTree:
    """`function` of each pattern in `x`, a block of patterns at a time."""
    features = x.shape[-1]
    # Sums along many features are ten times as fast if a block's differences fit in the cache.
    rows, block = x.reshape(-1, features), block_rows(units * features if features >= units else units)
    if len(rows) <= 2 * block:  # a block and a remainder would compile `function` twice
        results = jax.vmap(function)(rows)
    else:
        results = jax.lax.map(function, rows, batch_size=block)
    return jax.tree.map(lambda leaf: leaf.reshape(x.shape[:-1] + leaf.shape[1:]), results)
