"""What both kinds of competitive network do with rows of data."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, as_rows, matmul, require
from jaxneuro.restarts import Progress

_BLOCK = 2**20  # distances held at once
_JUDGED = 2**25  # distances on which a restart is judged
_FEW = 64


class Frame(NamedTuple):
    """A shift and a factor that bring data within ±1, so that float32 will do."""

    centre: np.ndarray
    size: float

    @classmethod
    def of(cls, data: np.ndarray, centred: bool = True) -> "Frame":
        centre = data.mean(axis=0) if centred else np.zeros(data.shape[1])
        return cls(centre, float(np.abs(data - centre).max()) or 1.0)

    def inside(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) / self.size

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


def check_rate(rate: Any) -> Array:
    require(rate, lambda rate: (rate > 0) & (rate <= 1), "the rate must be above 0 and at most 1")
    return as_float(rate)


def shuffled(key: PRNGKeyArray, epoch: Any, rows: int) -> Int[Array, " rows"]:
    """The order in which an epoch presents the rows."""
    return jax.random.permutation(jax.random.fold_in(key, epoch), rows)


def matching(weights: Any, x: Any) -> tuple[Array, Array]:
    """Both as floats of one precision, checked to have the same features."""
    weights, x = as_float(weights), as_float(x)
    if weights.ndim < 2 or x.shape[-1:] != weights.shape[-1:]:
        raise ValueError(f"weights {weights.shape} and patterns {x.shape} must share their last axis")
    dtype = jnp.result_type(weights, x)
    return weights.astype(dtype), x.astype(dtype)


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


def two_nearest(prototypes: Array, data: Array, rough: bool) -> tuple[Array, Array]:
    """Each pattern's winner and runner-up, found by groups as in `lowest`.

    If `rough`, a matrix product picks the pair. That is far quicker for many features, but it cannot tell
    apart units that are much closer to each other than to the origin.
    """
    spare = -len(prototypes) % _FEW
    padded = jnp.pad(prototypes, ((0, spare), (0, 0)), constant_values=0 if rough else jnp.inf)
    halves = jnp.pad(0.5 * jnp.sum(prototypes**2, axis=1), (0, spare), constant_values=jnp.inf)

    def pair(row: Array) -> Array:
        scores = halves - matmul(padded, row) if rough else squared_distances(padded, row, many=True)
        groups = scores.reshape(-1, _FEW)
        minima = groups.min(axis=1)
        group = minima.argmin()
        place = groups[group].argmin()
        others = groups[group].at[place].set(jnp.inf)
        next_group = minima.at[group].set(others.min()).argmin()
        next_place = jnp.where(next_group == group, others, groups[next_group]).argmin()
        both = jnp.stack([group * _FEW + place, next_group * _FEW + next_place])
        return jnp.roll(both, squared_distances(prototypes[both], row).argmin()) if rough else both

    pairs = each_row(pair, data, len(padded))
    return pairs[..., 0], pairs[..., 1]


def block_rows(units: int) -> int:
    """The patterns whose distances from so many units are held at once."""
    return max(1, _BLOCK // units)


def even_sample(data: Array, units: int) -> Array:
    """All the rows, or as many as can be compared with the units in a moment."""
    return data[:: math.ceil(len(data) * units / _JUDGED)]


def each_row(function: Callable[[Array], PyTree], x: Array, units: int) -> PyTree:
    """`function` of each pattern in `x`, a block of patterns at a time."""
    rows, block = x.reshape(-1, x.shape[-1]), block_rows(units)
    results = (
        jax.vmap(function)(rows) if len(rows) <= 2 * block else jax.lax.map(function, rows, batch_size=block)
    )
    return jax.tree.map(lambda leaf: leaf.reshape(x.shape[:-1] + leaf.shape[1:]), results)


def nearest(prototypes: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest prototype and its squared distance, on the host."""
    from scipy.spatial.distance import cdist

    block = block_rows(len(prototypes))
    firsts = range(0, len(data), block)
    labels = np.concatenate([cdist(data[k : k + block], prototypes, "sqeuclidean").argmin(1) for k in firsts])
    return labels, ((data - prototypes[labels]) ** 2).sum(axis=1)
