"""Kohonen's feature map: the winner's neighbours on a grid learn with it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro._arrays import as_float, matmul, positive_or, require
from jaxneuro._epochs import in_any_run, uniform
from jaxneuro.competitive._labels import nearest, squared_errors
from jaxneuro.competitive._rows import (
    block_rows,
    each_row,
    group_sums,
    lowest,
    matching,
    on_host,
    squared_distances,
    with_ones,
)
from jaxneuro.competitive._winner import online, winning

Weights = Float[Array, "rows columns features"]

_POWER_STEPS = 12
_ROUGHNESS = 0.035  # the width of the noise on a new map, in deviations of each feature
_FEW_FEATURES = 3  # up to which differences are as quick as a product
_MISRANKED = 0.01  # the share of a row's squared distance from its winner that rounding may come to
_UNREACHED = 1e-20  # a total of h below which a unit has no rows to learn from


def _on_grid(weights: Any, x: Any) -> tuple[Array, Array]:
    weights, x = matching(weights, x)
    if weights.ndim != 3:
        raise ValueError(f"a map's weights must have shape (rows, columns, features), got {weights.shape}")
    return weights, x


def _flat(weights: Array) -> Array:
    return weights.reshape(-1, weights.shape[-1])


def init_map(key: PRNGKeyArray, data: Any, shape: Sequence[int]) -> Weights:
    """A grid across the data's two principal directions, its longer side along the first, with some noise."""
    return _principal_grid(key, matching(data, data)[0], tuple(shape))


@eqx.filter_jit
def _principal_grid(key: PRNGKeyArray, data: Array, shape: tuple[int, ...]) -> Weights:
    features, centre = data.shape[1], data.mean(axis=0)
    size = positive_or(jnp.abs(data - centre[None]).max(), 1)  # the iteration takes fourth powers
    centred = (data - centre[None]) / size
    noise = uniform(key, (math.prod(shape) + 2, features), data.dtype) - 0.5
    axes = _principal_axes(centred, noise[: min(2, features)])
    places = jnp.asarray(_grid_places(shape)[:, : len(axes)], data.dtype)
    roughness = _ROUGHNESS * jnp.sqrt(jnp.mean(centred**2, axis=0))[None] * noise[2:]
    return (centre[None] + size * (matmul(places, axes) + roughness)).reshape(*shape, features)


def _grid_places(shape: tuple[int, ...]) -> np.ndarray:
    """Each unit's two coordinates within ±1, that along the longer side first."""
    sides = np.meshgrid(*(np.linspace(-1, 1, n) * (n > 1) for n in shape), indexing="ij")
    return np.stack(sides if shape[0] >= shape[1] else sides[::-1], axis=-1).reshape(-1, 2)


def _principal_axes(centred: Array, guesses: Array) -> Array:
    """The leading directions, each as long as the deviation along it.

    They come from subspace iteration, which needs no features × features matrix.
    """

    def unit(v: Array) -> Array:
        return v / jnp.maximum(jnp.linalg.norm(v), jnp.finfo(v.dtype).tiny)

    def iterate(_: int, axes: Array) -> Array:
        axes = matmul(matmul(centred, axes.T).T, centred)
        major = unit(axes[0])
        return jnp.stack([major, *(unit(v - matmul(v, major) * major) for v in axes[1:])])

    axes = jax.lax.fori_loop(0, _POWER_STEPS, iterate, guesses)
    return axes * jnp.sqrt(jnp.mean(matmul(centred, axes.T) ** 2, axis=0))[:, None]


def _bell(size: int, centre: Any, radius: Any, dtype: Any) -> Array:
    """The neighbourhood along one side of the grid; on the grid it is the product of two."""
    return jnp.exp(-0.5 * ((jnp.arange(size, dtype=dtype) - centre) / radius) ** 2).astype(dtype)


def map_step(weights: Any, x: Any, rate: Any, radius: Any) -> Weights:
    """Learn one pattern: Δw = η h (x − w), with h = exp(−d² / 2σ²) at grid distance d from the winner."""
    weights, x = _on_grid(weights, x)
    rows, columns, _ = weights.shape
    row, column = divmod(winning(_flat(weights), x), columns)
    near = jnp.outer(_bell(rows, row, radius, x.dtype), _bell(columns, column, radius, x.dtype))
    return weights + (rate * near).astype(x.dtype)[..., None] * (x[None, None] - weights)


def _winners(prototypes: Array, rows: Array, centre: Array) -> Array:
    """With many features one matrix product ranks the units, and `centre` spares its precision.

    Where its rounding could still matter, as within groups that lie far apart, the differences decide.
    """
    if rows.shape[1] <= _FEW_FEATURES:
        return winning(prototypes, rows)
    units, centred = jax.lax.stop_gradient((prototypes - centre[None], rows - centre[None]))
    ranked = jax.vmap(lowest)(0.5 * jnp.sum(units**2, axis=1)[None] - matmul(centred, units.T))
    rounding = jnp.finfo(rows.dtype).eps * jnp.sum(centred**2, axis=1)
    doubtful = rounding > _MISRANKED * jnp.sum((centred - units[ranked]) ** 2, axis=1)
    exact = jax.lax.cond(in_any_run(doubtful.any()), lambda: winning(prototypes, rows), lambda: ranked)
    return jnp.where(doubtful, exact, ranked)


def tally(weights: Weights, data: Array, first: Any, centre: Array) -> Float[Array, "units features+1"]:
    """For the block of rows from `first`: the sum of those that each unit wins, and last their count."""
    prototypes = _flat(weights)
    units, size = len(prototypes), min(block_rows(len(prototypes)), len(data))
    start = jnp.minimum(first, len(data) - size)  # the last block reaches back, over rows that do not count
    block, counts = jax.lax.dynamic_slice_in_dim(data, start, size), start + jnp.arange(size) >= first
    winners = _winners(prototypes, block, centre)
    return group_sums(jnp.where(counts[:, None], with_ones(block), 0), winners, units)


def smoothed(weights: Weights, sums: Float[Array, "units features+1"], radius: Any) -> Weights:
    """Each unit at the mean of the tallied rows, weighted by h. One that none reaches stays."""
    rows, columns, _ = weights.shape
    down, across = (
        jax.vmap(_bell, (None, 0, None, None))(n, jnp.arange(n), radius, sums.dtype) for n in (rows, columns)
    )
    sums = jnp.einsum("ri,cj,ijf->rcf", down, across, sums.reshape(rows, columns, -1), precision="highest")
    reached = sums[..., -1:] > _UNREACHED
    return jnp.where(reached, sums[..., :-1] / jnp.where(reached, sums[..., -1:], 1), weights)


def map_batch_step(weights: Any, data: Any, radius: Any) -> Weights:
    """Learn all patterns at once: each unit becomes their mean, weighted by h from each one's winner."""
    return _batch_step(*_on_grid(weights, data), as_float(radius))


@jax.jit
def _batch_step(weights: Weights, data: Array, radius: Array) -> Weights:
    units, centre = len(_flat(weights)), jnp.median(_flat(weights), axis=0)
    sums, _ = jax.lax.scan(
        lambda sums, first: (sums + tally(weights, data, first, centre), None),
        jnp.zeros((units, data.shape[1] + 1), data.dtype),
        jnp.arange(0, len(data), block_rows(units)),
    )
    return smoothed(weights, sums, radius)


def apart(first: Any, second: Any, columns: int) -> Any:
    """Whether the units with these numbers are not next to each other, even diagonally."""
    down, across = abs(first // columns - second // columns), abs(first % columns - second % columns)
    return (down > 1) | (across > 1)


def quantization_error(weights: Any, data: Any) -> Float[Array, ""]:
    """The mean distance from a pattern to its winner, for a map or for plain prototypes."""
    if rows := on_host(weights, data):
        return as_float(np.sqrt(squared_errors(*rows, nearest(*rows).winner)).mean())
    weights, data = matching(weights, data)
    return jnp.linalg.norm(data - _flat(weights)[winning(_flat(weights), data)], axis=-1).mean()


def topographic_error(weights: Any, data: Any) -> Float[Array, ""]:
    """The share of patterns whose two nearest units are not neighbours; diagonal neighbours count."""
    if (rows := on_host(weights, data)) and np.ndim(weights) == 3:
        return as_float(apart(*nearest(*rows)[:2], np.shape(weights)[1]).mean())
    return _topographic_error(*_on_grid(weights, data))


@jax.jit
def _topographic_error(weights: Weights, data: Array) -> Array:
    units = _flat(weights)

    def is_torn(row: Array) -> Array:
        distances = squared_distances(units, row, many=True)
        first = lowest(distances)
        second = lowest(jnp.where(jnp.arange(len(units)) == first, jnp.inf, distances))
        return jnp.where(jnp.isfinite(distances).all(), apart(first, second, weights.shape[1]), jnp.nan)

    return each_row(is_torn, data, len(units)).mean()


def u_matrix(weights: Any) -> Float[Array, "rows columns"]:
    """Each unit's mean distance from its neighbours above, below and beside. Ridges separate clusters."""
    if rows := on_host(weights, weights):
        weights = weights - np.median(rows[0], axis=0)
    weights = _on_grid(weights, weights)[0]
    down, across = (jnp.linalg.norm(jnp.diff(weights, axis=axis), axis=-1) for axis in (0, 1))

    def around(down: Array, across: Array) -> Array:
        down, across = jnp.pad(down, ((1, 1), (0, 0))), jnp.pad(across, ((0, 0), (1, 1)))
        return down[1:] + down[:-1] + across[:, 1:] + across[:, :-1]

    return around(down, across) / jnp.maximum(around(jnp.ones_like(down), jnp.ones_like(across)), 1)


def learn_map(
    key: PRNGKeyArray,
    weights: Any,
    data: Any,
    *,
    epochs: int,
    radius: tuple[Any, Any],
    rate: Any = 0.5,
    method: str = "batch",
) -> Weights:
    """Train while σ falls geometrically from `radius[0]` to `radius[1]`.

    "batch" repeats `map_batch_step`. "online" shuffles the rows for `map_step`, and its rate falls to zero.
    """
    weights, data = _on_grid(weights, data)
    return _learn_map(key, weights, data, epochs, check_radius(radius), as_float(rate), method)


def check_radius(radius: Any) -> Float[Array, " 2"]:
    require(radius, lambda radius: (radius > 0) & (radius < np.inf), "the radius must be positive")
    if (radius := as_float(radius)).shape != (2,):
        raise ValueError(f"the radius must be a pair, its first value and its last, got shape {radius.shape}")
    return radius


def shrunk(radius: Float[Array, " 2"], done: Array) -> Array:
    """σ, once this share of the run is done."""
    return radius[0] * (radius[1] / radius[0]) ** done


@eqx.filter_jit
def _learn_map(
    key: PRNGKeyArray, weights: Array, data: Array, epochs: int, radius: Array, rate: Array, method: str
) -> Weights:
    sigma = functools.partial(shrunk, radius)
    if method == "online":
        return online(key, lambda w, x, t: map_step(w, x, rate * (1 - t), sigma(t)), weights, data, epochs)[0]
    if method != "batch" or epochs < 1:
        raise ValueError(f"expected at least one epoch of 'batch' or 'online', got {epochs} of {method!r}")
    radii = sigma(jnp.arange(1, epochs + 1) / epochs)
    return jax.lax.scan(lambda w, radius: (map_batch_step(w, data, radius), None), weights, radii)[0]
