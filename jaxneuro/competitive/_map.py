"""Kohonen's feature map: the winner's neighbours on a grid learn with it."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, matmul, require
from jaxneuro._saveable import saveable
from jaxneuro.competitive._rows import each_row, matching, normalized, squared_distances
from jaxneuro.competitive._winner import MAX_UNITS, online, winner
from jaxneuro.restarts import device_name

Weights = Float[Array, "rows columns features"]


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
    centred = data - data.mean(axis=0)
    first, second = jax.random.split(key)
    axes = jax.random.normal(first, (min(2, data.shape[1]), data.shape[1]), data.dtype)

    def unit(v: Array) -> Array:
        return v / jnp.maximum(jnp.linalg.norm(v), jnp.finfo(v.dtype).tiny)

    def iterate(_: int, axes: Array) -> Array:
        """Subspace iteration, which needs no features × features matrix."""
        axes = matmul(matmul(axes, centred.T), centred)
        major = unit(axes[0])
        return jnp.stack([major, *(unit(v - matmul(v, major) * major) for v in axes[1:])])

    axes = jax.lax.fori_loop(0, 12, iterate, axes)
    axes *= matmul(centred, axes.T).std(axis=0)[:, None]
    sides = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) * (n > 1) for n in shape), indexing="ij"), axis=-1)
    places = jnp.asarray(sides[..., :: 1 if shape[0] >= shape[1] else -1][..., : len(axes)], data.dtype)
    noise = 0.01 * centred.std(axis=0) * jax.random.normal(second, (*shape, data.shape[1]), data.dtype)
    return data.mean(axis=0) + matmul(places, axes) + noise


def _bell(size: int, centre: Any, radius: Any, dtype: Any) -> Array:
    """The neighbourhood along one side of the grid; on the grid it is the product of two."""
    return jnp.exp(-0.5 * ((jnp.arange(size, dtype=dtype) - centre) / radius) ** 2).astype(dtype)


def map_step(weights: Any, x: Any, rate: Any, radius: Any) -> Weights:
    """Learn one pattern: Δw = η h (x − w), with h = exp(−d² / 2σ²) at grid distance d from the winner."""
    weights, x = _on_grid(weights, x)
    rows, columns, _ = weights.shape
    row, column = divmod(winner(_flat(weights), x), columns)
    near = jnp.outer(_bell(rows, row, radius, x.dtype), _bell(columns, column, radius, x.dtype))
    return weights + (rate * near).astype(x.dtype)[..., None] * (x - weights)


def _scores(prototypes: Array, centre: Array) -> Any:
    """A function that ranks the units by distance with one matrix product; `centre` spares its precision."""
    prototypes = prototypes - centre
    half = 0.5 * jnp.sum(prototypes**2, axis=1)
    return lambda row: half - matmul(row - centre, prototypes.T)


def map_batch_step(weights: Any, data: Any, radius: Any) -> Weights:
    """Learn all patterns at once: each unit becomes their mean, weighted by h from each one's winner."""
    weights, data = _on_grid(weights, data)
    rows, columns, features = weights.shape
    score = _scores(_flat(weights), data.mean(axis=0))
    winners = each_row(lambda row: score(row).argmin(), data, rows * columns)
    counted = jnp.pad(data, ((0, 0), (0, 1)), constant_values=1)
    sums = jax.ops.segment_sum(counted, winners, rows * columns).reshape(rows, columns, features + 1)
    down, across = (_bell(n, jnp.arange(n)[:, None], radius, data.dtype) for n in (rows, columns))
    sums = jnp.einsum("ri,cj,ijf->rcf", down, across, sums, precision="highest")
    reached = sums[..., -1:] > 1e-20
    return jnp.where(reached, sums[..., :-1] / jnp.where(reached, sums[..., -1:], 1), weights)


def _assess(weights: Array, data: Array) -> tuple[Int[Array, " patterns"], Array]:
    """Each pattern's winner, and whether the runner-up is not next to it."""
    units, columns = math.prod(weights.shape[:2]), weights.shape[1]

    def two(row: Array) -> tuple[Array, Array]:
        distances = squared_distances(_flat(weights), row)
        first = distances.argmin()
        return first, jnp.where(jnp.arange(units) == first, jnp.inf, distances).argmin()

    first, second = each_row(two, data, units)
    return first, (abs(first // columns - second // columns) > 1) | (
        abs(first % columns - second % columns) > 1
    )


def quantization_error(weights: Any, data: Any) -> Float[Array, ""]:
    """The mean distance from a pattern to its winner, for a map or for plain prototypes."""
    weights, data = matching(weights, data)
    return jnp.linalg.norm(data - _flat(weights)[winner(_flat(weights), data)], axis=-1).mean()


def topographic_error(weights: Any, data: Any) -> Float[Array, ""]:
    """The share of patterns whose two nearest units are not neighbours; diagonal neighbours count."""
    return _assess(*_on_grid(weights, data))[1].mean()


def u_matrix(weights: Any) -> Float[Array, "rows columns"]:
    """Each unit's mean distance from its neighbours above, below and beside. Ridges separate clusters."""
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
    require(radius, lambda radius: (radius > 0) & (radius < np.inf), "the radius must be positive")
    return _learn_map(key, weights, data, epochs, as_float(radius), as_float(rate), method)


@eqx.filter_jit
def _learn_map(
    key: PRNGKeyArray, weights: Array, data: Array, epochs: int, radius: Array, rate: Array, method: str
) -> Weights:
    def sigma(done: Array) -> Array:
        return radius[0] * (radius[1] / radius[0]) ** done

    if method == "online":
        return online(key, lambda w, x, t: map_step(w, x, rate * (1 - t), sigma(t)), weights, data, epochs)[0]
    if method != "batch" or epochs < 1:
        raise ValueError(f"expected at least one epoch of 'batch' or 'online', got {epochs} of {method!r}")
    radii = sigma(jnp.arange(1, epochs + 1) / epochs)
    return jax.lax.scan(lambda w, radius: (map_batch_step(w, data, radius), None), weights, radii)[0]


@saveable("competitive.FeatureMap")
class FeatureMap(NamedTuple):
    """A trained map in the data's units."""

    weights: np.ndarray
    """Of shape (rows, columns, features)."""
    labels: np.ndarray
    """Each row's winner, as row × columns + column."""
    quantization_error: float
    topographic_error: float
    device: str


@eqx.filter_jit
def _fit(
    key: PRNGKeyArray, data: Array, shape: tuple[int, ...], options: dict[str, Any]
) -> tuple[Array, ...]:
    first, second = jax.random.split(key)
    weights = learn_map(second, init_map(first, data, shape), data, **options)
    return weights, *_assess(weights, data)


def fit_map(
    key: PRNGKeyArray,
    data: Any,
    shape: Sequence[int],
    *,
    method: str = "batch",
    epochs: int | None = None,
    radius: tuple[float, float] | None = None,
    rate: float = 0.5,
) -> FeatureMap:
    """Train a map of `shape` (rows, columns) from `init_map`; a chain has one row.

    By default σ falls from a quarter of the longer side to 0.65, over 30 batch epochs, or online over as
    many as present 20,000 patterns. A smaller last σ lowers the quantisation error and raises the other.
    """
    data, shape = as_rows(data, "the data"), tuple(map(operator.index, shape))
    if len(shape) != 2 or min(shape) < 1 or math.prod(shape) > MAX_UNITS:
        raise ValueError(f"a map has rows and columns, and from 1 to {MAX_UNITS:,} units; got {shape}")
    radius = (max(max(shape) / 4, 1.0), 0.65) if radius is None else radius
    require(radius, lambda radius: (radius > 0) & (radius < np.inf), "the radius must be positive")
    require(rate, lambda rate: (rate > 0) & (rate <= 1), "the rate must be above 0 and at most 1")
    if epochs is None:
        epochs = math.ceil(20_000 / len(data)) if method == "online" else 30
    unit, centre, size = normalized(data)
    options = {
        "epochs": epochs,
        "radius": tuple(map(as_float, radius)),
        "rate": as_float(rate),
        "method": method,
    }
    weights, labels, apart = jax.device_get(_fit(key, as_float(unit), shape, options))
    error = size * np.linalg.norm(unit - _flat(weights)[labels], axis=1).mean()
    return FeatureMap(
        weights.astype(float) * size + centre, labels, float(error), float(apart.mean()), device_name()
    )
