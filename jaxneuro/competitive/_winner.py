"""Winner-take-all learning: units compete for each pattern, and only the winner moves towards it."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, matmul, require
from jaxneuro._saveable import saveable
from jaxneuro.competitive._rows import each_row, matching, nearest, normalized, squared_distances
from jaxneuro.restarts import Budget, Progress, device_name, run

Prototypes = Float[Array, "units features"]

MAX_UNITS = 10_000
_SAMPLE = 20_000  # rows presented in each epoch of a restart
_SETTLING = 300


def init(key: PRNGKeyArray, data: Any, k: int) -> Prototypes:
    """`k` rows of the data, spread out by greedy k-means++ seeding (Arthur and Vassilvitskii, 2007)."""
    return _seeds(key, matching(data, data)[0], k)


@eqx.filter_jit
def _seeds(key: PRNGKeyArray, data: Array, k: int) -> Prototypes:
    draws = jax.random.uniform(key, (k, 2 + int(math.log(k))), data.dtype)

    def add(costs: Array, draw: Array) -> tuple[Array, Array]:
        totals = jnp.cumsum(jnp.where(jnp.isinf(costs), 1, costs))
        rows = data[jnp.searchsorted(totals, (1 - draw) * totals[-1], method="compare_all")]
        after = jnp.minimum(costs, jax.vmap(squared_distances, (None, 0))(data, rows))
        chosen = jnp.where(jnp.isinf(costs[0]), 0, after.sum(axis=1).argmin())
        return after[chosen], rows[chosen]

    return jax.lax.scan(add, jnp.full(len(data), jnp.inf, data.dtype), draws)[1]


def winner(prototypes: Any, x: Any, by: str = "distance") -> Int[Array, "..."]:
    """The unit that wins each pattern: the nearest, or `by="output"` the largest w·x. Ties go to the first.

    Examples:
        >>> prototypes = [[1, 0], [5, 0]]
        >>> int(winner(prototypes, [1, 0])), int(winner(prototypes, [1, 0], by="output"))
        (0, 1)
    """
    prototypes, x = matching(prototypes, x)
    if by == "distance":
        return each_row(lambda row: squared_distances(prototypes, row).argmin(), x, len(prototypes))
    if by == "output":
        return each_row(lambda row: matmul(prototypes, row).argmax(), x, len(prototypes))
    raise ValueError(f"the winner is chosen by 'distance' or by 'output', got {by!r}")


def step(prototypes: Any, x: Any, rate: Any, by: str = "distance") -> Prototypes:
    """Move the winner of one pattern towards it: Δw = η (x − w)."""
    prototypes, x = matching(prototypes, x)
    if x.ndim != 1:
        raise ValueError(f"expected one pattern, got shape {x.shape}")
    unit = winner(prototypes, x, by)
    return prototypes.at[unit].add((rate * (x - prototypes[unit])).astype(x.dtype))


def online(
    key: PRNGKeyArray,
    update: Callable[[Array, Array, Array], Array],
    weights: Array,
    data: Array,
    epochs: int,
) -> tuple[Array, Array]:
    """Present the rows singly, reshuffled every epoch, to `update(weights, row, share of the run done)`."""
    if epochs < 1 or data.ndim != 2:
        raise ValueError(f"expected at least one epoch over a matrix, got {epochs} over shape {data.shape}")

    def epoch(weights: Array, number: Array) -> tuple[Array, Array]:
        order = jax.random.permutation(jax.random.fold_in(key, number), len(data))
        done = (number + jnp.arange(len(data), dtype=data.dtype) / len(data)) / epochs
        weights = jax.lax.scan(lambda w, at: (update(w, data[at[0]], at[1]), None), weights, (order, done))[0]
        return weights, weights

    return jax.lax.scan(epoch, weights, jnp.arange(epochs))


def learn(
    key: PRNGKeyArray,
    prototypes: Any,
    data: Any,
    *,
    epochs: int = 10,
    rate: Any = 0.1,
    decay: bool = True,
    by: str = "distance",
) -> Float[Array, "epochs+1 units features"]:
    """The prototypes at the start and after each epoch of `step`. With `decay`, the rate falls to zero."""
    prototypes, data = matching(prototypes, data)
    require(rate, lambda rate: (rate > 0) & (rate <= 1), "the rate must be above 0 and at most 1")
    return _path(key, prototypes, data, epochs, as_float(rate), decay, by)


@eqx.filter_jit
def _path(
    key: PRNGKeyArray, prototypes: Array, data: Array, epochs: int, rate: Array, decay: bool, by: str
) -> Array:
    path = online(
        key, lambda w, x, done: step(w, x, rate * (1 - decay * done), by), prototypes, data, epochs
    )[1]
    return jnp.concatenate([prototypes[None], path])


@saveable("competitive.Clustering")
class Clustering(NamedTuple):
    """Prototypes in the data's units, and the cluster of each row, recomputed in float64."""

    prototypes: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray
    """The rows that each unit wins; 0 for a dead unit."""
    sse: float
    """The sum of squared distances from the rows to their winners."""
    path: np.ndarray
    """The prototypes at the start, after each epoch and at the end."""
    device: str


def _restart(key: PRNGKeyArray, data: Array, k: int, epochs: int, rate: Array) -> tuple[Array, Array]:
    first, second, third = jax.random.split(key, 3)
    sample = data if len(data) <= _SAMPLE else jax.random.choice(third, data, (_SAMPLE,))
    path = learn(second, init(first, data, k), sample, epochs=epochs, rate=rate)
    return path, each_row(lambda row: squared_distances(path[-1], row).min(), data, k).sum()


@eqx.filter_jit
def _lecture(key: PRNGKeyArray, data: Array, k: int, epochs: int, rate: Array) -> Array:
    first, second = jax.random.split(key)
    small = 0.01 * jax.random.uniform(first, (k, data.shape[1]), data.dtype, -1, 1)
    return learn(second, small, data, epochs=epochs, rate=rate, decay=False, by="output")


def _settle(prototypes: np.ndarray, data: np.ndarray, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The rule's limit of small steps, with each unit at the mean of the rows it wins; and their labels.

    A unit that wins nothing is moved onto the row that is served worst.
    """
    before, sweeps = np.inf, 0
    while True:
        labels, costs = nearest(prototypes, data)
        sizes = np.bincount(labels, minlength=len(prototypes))
        if not sizes.all():
            if not costs.any():
                raise ValueError(
                    f"{len(sizes)} clusters need as many different rows, got {(sizes > 0).sum()}"
                )
            for unit in np.flatnonzero(sizes == 0):
                prototypes[unit] = data[costs.argmax()]
                costs = np.minimum(costs, ((data - prototypes[unit]) ** 2).sum(axis=1))
        elif costs.sum() >= (1 - 1e-5) * before or sweeps == _SETTLING or budget.spent():
            return prototypes, labels
        else:
            shifts = (data - prototypes[labels]).T
            prototypes += np.stack([np.bincount(labels, shift) for shift in shifts], axis=1) / sizes[:, None]
            before, sweeps = costs.sum(), sweeps + 1


def fit(
    key: PRNGKeyArray,
    data: Any,
    k: int,
    *,
    form: str = "seeded",
    epochs: int = 10,
    rate: float = 0.1,
    restarts: int = 8,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Clustering:
    """Find `k` prototypes of the rows of `data`.

    The "seeded" form starts each restart from `init`, lets the nearest unit learn at a falling rate, and
    settles the best restart's units on the means of their rows. It leaves no dead unit.

    The "lecture" form is one run from small random weights, in which the largest output wins and the rate
    is constant. It separates directions from the origin, not places, and may leave units dead.

    Examples:
        >>> fit(jax.random.key(0), [[0, 0], [0, 2], [9, 9]], 2).labels.tolist()
        [0, 0, 1]
    """
    data, k, budget = as_rows(data, "the data"), operator.index(k), Budget(stop=stop)
    if not 1 <= k <= min(len(data), MAX_UNITS):
        raise ValueError(f"the clusters must number from 1 to {min(len(data), MAX_UNITS):,}, got {k:,}")
    require(rate, lambda rate: (rate > 0) & (rate <= 1), "the rate must be above 0 and at most 1")
    if form == "lecture":
        size = float(np.abs(data).max()) or 1.0
        path = size * np.asarray(_lecture(key, as_float(data / size), k, epochs, as_float(rate)), float)
        labels = np.asarray(winner(path[-1] / size, data / size, by="output"))
    elif form == "seeded":
        unit, centre, size = normalized(data)
        best, lowest = None, np.inf
        results = run(key, _restart, restarts, as_float(unit), k, epochs, as_float(rate), chunk=1)
        for count, (paths, costs) in enumerate(results, 1):
            best, lowest = (paths[0], costs[0]) if costs[0] < lowest else (best, lowest)
            if progress is not None:
                progress(Progress("competing", count / restarts, float(lowest) * size * size))
            if budget.spent():
                break
        path = np.asarray(best, float)
        prototypes, labels = _settle(path[-1].copy(), unit, budget)
        order = np.argsort(np.unique(labels, return_index=True)[1])  # clusters are numbered as they appear
        path, labels = np.concatenate([path, [prototypes]])[:, order] * size + centre, order.argsort()[labels]
    else:
        raise ValueError(f"the form must be 'seeded' or 'lecture', got {form!r}")
    sse = float(((data - path[-1][labels]) ** 2).sum())
    return Clustering(path[-1], labels, np.bincount(labels, minlength=k), sse, path, device_name())
