"""Kohonen's feature map: the winner's neighbours on a grid learn with it.

tuning/learning.py compares the defaults with their neighbours, on generated problems.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, jit, matmul, positive_or, whole
from jaxneuro._devices import on_cpu
from jaxneuro._random import uniform
from jaxneuro._saveable import saveable
from jaxneuro._xla import argmax, block_length, in_any_run
from jaxneuro.competitive import _winner
from jaxneuro.competitive._winner import MAX_PRESENTED, MAX_UNITS, Epoch, matching, nearest, on_host, winning
from jaxneuro.restarts import Kernel, Limits, Progress, Reading, Span

Weights = Float[Array, "rows columns features"]

_FIRST_RADIUS = 0.25  # of the grid's longer side, and at least one unit
_LAST_RADIUS = 0.65
_BATCH_EPOCHS = 30
_ONLINE_RATE, _ONLINE_PATTERNS = 0.5, 20_000  # the first rate, and the fewest rows presented
_MOST_TALLIED = 2**28  # rows × units in a step of the kernel, which an accelerator holds as one matrix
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


@jit
def _principal_grid(key: PRNGKeyArray, data: Array, shape: tuple[int, ...]) -> Weights:
    features, centre = data.shape[1], data.mean(axis=0)
    size = positive_or(jnp.abs(data - centre[None]).max(), 1)  # the iteration takes fourth powers
    centred = (data - centre[None]) / size
    noise = uniform(key, 0, (math.prod(shape) + 2, features), data.dtype) - 0.5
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
    An accelerator always takes those, so that its host need not wait to hear whether it must.
    """
    if rows.shape[1] <= _FEW_FEATURES or not on_cpu():
        return winning(prototypes, rows)
    units, centred = jax.lax.stop_gradient((prototypes - centre[None], rows - centre[None]))
    ranked = argmax(matmul(_winner.with_ones(centred), jnp.vstack([units.T, -0.5 * jnp.sum(units**2, 1)])))
    rounding = jnp.finfo(rows.dtype).eps * jnp.sum(centred**2, axis=1)
    doubtful = rounding > _MISRANKED * jnp.sum((centred - units[ranked]) ** 2, axis=1)
    exact = jax.lax.cond(in_any_run(doubtful.any()), lambda: winning(prototypes, rows), lambda: ranked)
    return jnp.where(doubtful, exact, ranked)


def _smoothed(weights: Weights, sums: Float[Array, "units features+1"], radius: Any) -> Weights:
    """Each unit at the mean of the tallied rows, weighted by h. One that none reaches stays."""
    rows, columns, _ = weights.shape
    down, across = (
        jax.vmap(_bell, (None, 0, None, None))(n, jnp.arange(n), radius, sums.dtype) for n in (rows, columns)
    )
    sums = jnp.einsum("ri,cj,ijf->rcf", down, across, sums.reshape(rows, columns, -1), precision="highest")
    reached = sums[..., -1:] > _UNREACHED
    return jnp.where(reached, sums[..., :-1] / jnp.where(reached, sums[..., -1:], 1), weights)


class _Plan(NamedTuple):
    epoch: Epoch
    shape: tuple[int, ...]
    radius: Float[Array, " 2"]
    rate: Array
    centre: Float[Array, " features"]
    """A point among the rows, from which the batch method measures them."""

    def sigma(self, done: Array) -> Array:
        """σ, once this share of the run is done."""
        return self.radius[0] * (self.radius[1] / self.radius[0]) ** done


class _Run(NamedTuple):
    weights: Weights
    sums: Float[Array, "units features+1"]
    """The batch method's tally of this epoch's rows so far."""


def _init(key: PRNGKeyArray, plan: _Plan, weights: Array | None = None) -> _Run:
    data = plan.epoch.data
    weights = init_map(key, data, plan.shape) if weights is None else weights
    return _Run(weights, jnp.zeros((math.prod(plan.shape), data.shape[1] + 1), data.dtype))


def _online_step(key: PRNGKeyArray, run: _Run, k: Array, span: Span, plan: _Plan) -> _Run:
    def update(weights: Array, x: Array, to_come: Array) -> Array:
        return map_step(weights, x, plan.rate * to_come, plan.sigma(1 - to_come))

    return run._replace(weights=plan.epoch.present(key, run.weights, k, span, update))


def _batch_step(_: PRNGKeyArray, run: _Run, k: Array, span: Span, plan: _Plan) -> _Run:
    """Tally a block of rows. After an epoch's last, the units move."""
    data, block, steps, units = plan.epoch.data, plan.epoch.block, plan.epoch.steps, _flat(run.weights)
    first = k % steps * block
    start = jnp.minimum(first, len(data) - block)  # the last block reaches back, over rows that do not count
    rows = jax.lax.dynamic_slice_in_dim(data, start, block)
    winners = _winner.by_blocks(functools.partial(_winners, units, centre=plan.centre), rows, len(units))
    winners = jnp.where(start + jnp.arange(block) >= first, winners, len(units))
    sums = run.sums + _winner.tally(rows, winners, len(units))

    def move() -> _Run:
        last = k + steps >= span.end  # a deadline may fall within the next epoch, which is lost
        radius = plan.sigma(jnp.where(last, 1, span.progress(k)))
        return _Run(_smoothed(run.weights, sums, radius), jnp.zeros_like(sums))

    return move() if steps == 1 else jax.lax.cond((k + 1) % steps == 0, move, lambda: _Run(run.weights, sums))


def _read(run: _Run, plan: _Plan) -> Reading:
    rows = _winner.even_sample(plan.epoch.data, math.prod(plan.shape))
    return Reading(quantization_error(run.weights, rows), run.weights)


_KERNELS = {
    "batch": Kernel(_init, _batch_step, _read, block=1),
    "online": Kernel(_init, _online_step, _read, block=1),
}


def _kernel(method: str) -> Kernel:
    if method not in _KERNELS:
        raise ValueError(f"the method must be 'batch' or 'online', got {method!r}")
    return _KERNELS[method]


def _epoch(method: str, data: Array, units: int) -> Epoch:
    if method == "online":
        return Epoch.online(data, units, len(data))
    work = units * (data.shape[-1] / 8 + 8)  # a matrix product is quicker than the choice of a winner
    return Epoch(data, len(data), block_length(len(data), work, _MOST_TALLIED // units))


def _checked_radius(radius: Any) -> Float[Array, " 2"]:
    radius = _winner.checked(radius, lambda size: (size > 0) & (size < np.inf), "the radius must be positive")
    if radius.shape != (2,):
        raise ValueError(f"the radius must be a pair, its first value and its last, got shape {radius.shape}")
    return radius


def map_batch_step(weights: Any, data: Any, radius: Any) -> Weights:
    """Learn all patterns at once: each unit becomes their mean, weighted by h from each one's winner."""
    unused = jax.random.key(0)
    return _learn_map(unused, *_on_grid(weights, data), 1, as_float([radius, radius]), as_float(1), "batch")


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
    A traced `radius` or `rate` that is out of range makes every weight NaN.
    """
    weights, data = _on_grid(weights, data)
    return _learn_map(key, weights, data, epochs, _checked_radius(radius), _winner.checked_rate(rate), method)


@jit
def _learn_map(
    key: PRNGKeyArray, weights: Array, data: Array, epochs: int, radius: Array, rate: Array, method: str
) -> Weights:
    epoch = _epoch(method, data, len(_flat(weights)))
    plan = _Plan(epoch, weights.shape[:2], radius, rate, jnp.median(_flat(weights), axis=0))
    run = epoch.repeat(key, _kernel(method), plan, weights, epochs)
    return jnp.where(jnp.isnan(radius.sum() + rate), jnp.nan, run.weights)


def _apart(first: Any, second: Any, columns: int) -> Any:
    """Whether the units with these numbers are not next to each other, even diagonally."""
    down, across = abs(first // columns - second // columns), abs(first % columns - second % columns)
    return (down > 1) | (across > 1)


def quantization_error(weights: Any, data: Any) -> Float[Array, ""]:
    """The mean distance from a pattern to its winner, for a map or for plain prototypes."""
    if rows := on_host(weights, data):
        return as_float(np.sqrt(_winner.squared_errors(*rows, nearest(*rows).winner)).mean())
    weights, data = matching(weights, data)
    return jnp.sqrt(_winner.costs(_flat(weights), _flat(data))).mean()


def topographic_error(weights: Any, data: Any) -> Float[Array, ""]:
    """The share of patterns whose two nearest units are not neighbours; diagonal neighbours count."""
    if (rows := on_host(weights, data)) and np.ndim(weights) == 3:
        return as_float(_apart(*nearest(*rows)[:2], np.shape(weights)[1]).mean())
    return _topographic_error(*_on_grid(weights, data))


@jax.jit
def _topographic_error(weights: Weights, data: Array) -> Array:
    units = _flat(weights)

    def are_torn(rows: Array) -> Array:
        scores = -_winner.squared_distances(rows, units)
        first = argmax(scores)
        second = argmax(jnp.where(jnp.arange(len(units))[None] == first[:, None], -jnp.inf, scores))
        return jnp.where(jnp.isfinite(scores).all(axis=1), _apart(first, second, weights.shape[1]), jnp.nan)

    return _winner.by_blocks(are_torn, _flat(data), units.size).mean()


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


def fit_map(
    key: PRNGKeyArray,
    data: Any,
    shape: Sequence[int],
    *,
    method: str = "batch",
    epochs: int | None = None,
    radius: tuple[float, float] | None = None,
    rate: float = _ONLINE_RATE,
    restarts: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Any = None,
    chunk: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> FeatureMap:
    """Train a map of `shape` (rows, columns) from `init_map`; a chain has one row.

    By default σ falls from a quarter of the longer side to 0.65, over 30 batch epochs, or online over as
    many as present 20,000 patterns. A smaller last σ lowers the quantisation error and raises the other.

    `restarts` (one by default), `seconds`, `chunk`, `progress` and `stop` are those of `restarts.search`.
    The lowest quantisation error wins, and training ends once it is as low as `target`. `initial` gives
    weights to start from, or a stack of them; a small first `radius` keeps their order.
    """
    limits = Limits.of(restarts, seconds, target, chunk, progress, stop)
    data, shape, kernel = as_rows(data, "the data"), tuple(map(operator.index, shape)), _kernel(method)
    if len(shape) != 2 or min(shape) < 1 or (units := math.prod(shape)) > MAX_UNITS:
        raise ValueError(f"a map has rows and columns, and from 1 to {MAX_UNITS:,} units; got {shape}")
    if radius is None:
        radius = max(_FIRST_RADIUS * max(shape), 1.0), _LAST_RADIUS
    if epochs is None:
        epochs = math.ceil(_ONLINE_PATTERNS / len(data)) if method == "online" else _BATCH_EPOCHS
    (frame, inside), features = _winner.Frame.around(data), data.shape[1]
    epoch, centre = _epoch(method, as_float(inside), units), as_float(np.zeros(features))
    most_epochs = MAX_PRESENTED // (len(data) if method == "online" else epoch.steps)
    with limits.budget.catching_interrupt():
        found = _winner.best_restart(
            key,
            kernel,
            _Plan(epoch, shape, _checked_radius(radius), _winner.checked_rate(rate), centre),
            limits,
            restarts=1,
            initial=frame.starts(initial, (*shape, features)),
            numbers=units * (features + (1 if method == "online" else epoch.block)) + len(data),
            unit=frame.size,
            steps=whole(epochs, "epochs", 1, most_epochs) * epoch.steps,
            period=None if target is None else epoch.steps,
            stage="mapping",
        )
        weights = np.asarray(found.answer, float).reshape(units, features)
        labels, runners_up, _ = nearest(weights, inside)
    return FeatureMap(
        weights=frame.outside(found.answer),
        labels=labels,
        quantization_error=frame.size
        * float(np.sqrt(_winner.squared_errors(weights, inside, labels)).mean()),
        topographic_error=float(_apart(labels, runners_up, shape[1]).mean()),
        device=found.device,
    )
