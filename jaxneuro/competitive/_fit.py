"""The driver of winner-take-all clustering.

benchmarks/tune_learning.py compares the defaults with their neighbours, on generated problems.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, whole
from jaxneuro._epochs import shuffled, through_epochs, uniform
from jaxneuro._saveable import saveable
from jaxneuro.competitive._labels import settle, squared_errors
from jaxneuro.competitive._rows import (
    Frame,
    check_rate,
    each_row,
    even_sample,
    group_sums,
    in_units,
    restart_count,
    squared_distances,
    with_ones,
)
from jaxneuro.competitive._winner import (
    MAX_PRESENTED,
    MAX_UNITS,
    Prototypes,
    next_seed,
    seeding_draws,
    seeding_trials,
    step,
    winning,
)
from jaxneuro.restarts import Algorithm, Budget, Progress, Reading, Span, chunk_size, search

_RESTARTS, _EPOCHS, _RATE = 8, 10, 0.1
_SAMPLE = 20_000  # the most rows presented in each epoch of a seeded restart
_SMALL_WEIGHTS = 0.01  # the lecture form's start, as a share of the data's reach
_SEARCHING = 0.8  # of the time allowed; the rest is for settling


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


class _Plan(NamedTuple):
    """A restart's first steps each place one of `seeds` units. The others each present a block of rows."""

    data: Array
    k: int
    seeds: int
    epochs: int
    rate: Array
    lecture: bool

    @property
    def rows(self) -> int:
        """In an epoch."""
        return len(self.data) if self.lecture else min(len(self.data), _SAMPLE)

    @property
    def block(self) -> int:
        """A step's rows: about the work of placing a seed, which tries a few against all the rows."""
        return min(math.ceil(len(self.data) * seeding_trials(self.k) / self.k), self.rows, _SAMPLE)


class _Run(NamedTuple):
    prototypes: Prototypes
    costs: Float[Array, " patterns"]
    """Each row's squared distance from the seeds placed so far."""
    owners: Int[Array, " patterns"]
    """The nearest of those seeds."""
    order: Int[Array, " rows"]
    """The rows that this epoch presents."""
    epoch: Int[Array, ""]
    path: Float[Array, "epochs units features"]
    """The prototypes before each epoch that has begun."""


def _init(key: PRNGKeyArray, plan: _Plan, prototypes: Array | None = None) -> _Run:
    data = plan.data
    if prototypes is None and plan.lecture:
        prototypes = _SMALL_WEIGHTS * (2 * uniform(key, (plan.k, data.shape[1]), data.dtype) - 1)
    elif prototypes is None:  # these stand in for the seeds that a stop leaves unplaced
        prototypes = data[np.arange(plan.k) * len(data) // plan.k]
    return _Run(
        prototypes,
        costs=jnp.full(len(data), jnp.inf, data.dtype),
        owners=jnp.zeros(len(data), int),
        order=jnp.zeros(plan.rows, int),
        epoch=jnp.int32(0),
        path=jnp.zeros((plan.epochs, *prototypes.shape), data.dtype),
    )


def _centred(seeds: Prototypes, owners: Array, data: Array) -> Prototypes:
    """Each seed moved to the mean of its rows.

    Among many noisy features a mean is nearer to every row than any other row is. So from the seeds
    themselves, the first few units to learn would win everything.
    """
    rows, owners = even_sample(data, len(seeds)), even_sample(owners, len(seeds))
    sums = group_sums(with_ones(rows), owners, len(seeds))
    return jnp.where(sums[:, -1:] > 0, sums[:, :-1] / jnp.maximum(sums[:, -1:], 1), seeds)


def _advance(key: PRNGKeyArray, run: _Run, span: Span, plan: _Plan) -> _Run:
    data, draws = plan.data, seeding_draws(key, plan.k, plan.data.dtype)

    def presented(steps: Array) -> Array:
        return jnp.clip((steps - plan.seeds) * plan.block, 0, plan.epochs * plan.rows)

    first, last, end = presented(span.start), presented(span.stop), presented(span.end)

    def seed(unit: Array, run: _Run) -> _Run:
        costs, row = next_seed(data, run.costs, draws[unit])
        seeds, owners = run.prototypes.at[unit].set(row), jnp.where(costs < run.costs, unit, run.owners)
        seeds = jax.lax.cond(unit == plan.k - 1, _centred, lambda seeds, *_: seeds, seeds, owners, data)
        return run._replace(prototypes=seeds, costs=costs, owners=owners)

    def begin(epoch: Array, run: _Run) -> _Run:
        order = shuffled(key, epoch, len(data), plan.rows)
        return run._replace(order=order, epoch=epoch + 1, path=run.path.at[epoch].set(run.prototypes))

    def present(epoch: Array, index: Array, run: _Run) -> _Run:
        rate = plan.rate if plan.lecture else plan.rate * (1 - (epoch * plan.rows + index) / end)
        by = "output" if plan.lecture else "distance"
        return run._replace(prototypes=step(run.prototypes, data[run.order[index]], rate, by))

    if plan.seeds:
        run = jax.lax.fori_loop(span.start, jnp.minimum(span.stop, plan.seeds), seed, run)
    return through_epochs(first, last, plan.rows, run, begin, present)


def _read(run: _Run, plan: _Plan) -> Reading:
    rows = even_sample(plan.data, plan.k)
    if plan.lecture:
        costs = jnp.sum((rows - run.prototypes[winning(run.prototypes, rows, "output")]) ** 2, axis=1)
    else:
        costs = each_row(lambda row: squared_distances(run.prototypes, row, many=True).min(), rows, plan.k)
    return Reading(costs.mean(), (run.prototypes, run.epoch, run.path))


_COMPETING = Algorithm(_init, _advance, _read)


def _settled(path: np.ndarray, data: np.ndarray, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The path up to the settled prototypes, and the labels. Clusters are numbered as they first appear."""
    prototypes, labels = settle(path[-1], data, budget)
    order = np.unique(labels, return_index=True)[1].argsort()
    return np.concatenate([path, [prototypes]])[:, order], order.argsort()[labels]


def fit(
    key: PRNGKeyArray,
    data: Any,
    k: int,
    *,
    form: str = "seeded",
    epochs: int = _EPOCHS,
    rate: float = _RATE,
    restarts: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Any = None,
    chunk: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Clustering:
    """Find `k` prototypes of the rows of `data`.

    The "seeded" form starts each of 8 restarts from the means of the rows round the seeds of `init`, and lets
    the nearest unit learn at a falling rate. It then settles the best restart's units on the means of their
    rows, and leaves no dead unit.

    The "lecture" form is one run from small random weights, in which the largest output wins and the rate
    is constant. It separates directions from the origin, not places, and may leave units dead.

    `restarts`, `seconds`, `chunk`, `progress` and `stop` are those of `restarts.search`. No more restarts
    begin once one has an `sse` as low as `target`. `initial` gives prototypes to start from, or a stack of
    them with a restart for each.

    Examples:
        >>> fit(jax.random.key(0), [[0, 0], [0, 2], [9, 9]], 2).labels.tolist()
        [0, 0, 1]
    """
    budget, data, k = Budget(seconds, stop), as_rows(data, "the data"), operator.index(k)
    if not 1 <= k <= min(len(data), MAX_UNITS):
        raise ValueError(f"the clusters must number from 1 to {min(len(data), MAX_UNITS):,}, got {k:,}")
    if form not in ("seeded", "lecture"):
        raise ValueError(f"the form must be 'seeded' or 'lecture', got {form!r}")
    lecture = form == "lecture"
    frame = Frame.of(data, centred=not lecture)
    inside, starts = frame.inside(data), frame.starts(initial, (k, data.shape[1]))
    seeds = 0 if lecture or starts is not None else k
    plan = _Plan(as_float(inside), k, seeds, epochs, check_rate(rate), lecture)
    whole(epochs, "epochs", 1, MAX_PRESENTED // plan.rows)
    count = restart_count(restarts, starts, usual=1 if lecture else _RESTARTS)
    with budget.catching_interrupt():
        found = search(
            key,
            _COMPETING,
            plan,
            steps=seeds + math.ceil(epochs * plan.rows / plan.block),
            restarts=count if seconds is None else restarts,
            seconds=None if seconds is None else max(_SEARCHING * seconds - budget.elapsed(), 0),
            stop=budget.spent,
            initial=starts,
            chunk=chunk_size(data.size + epochs * k * data.shape[1], count // 2) if chunk is None else chunk,
            stage="competing",
            **in_units(target, progress, len(data) * frame.size * frame.size),
        )
        learnt, begun, before = found.answer
        path = np.concatenate([before[:begun], [learnt]], dtype=float)
        if lecture:
            labels = np.asarray(winning(learnt, plan.data, by="output"))
        else:
            path, labels = _settled(path, inside, budget)
    path = frame.outside(path)
    sse = float(squared_errors(path[-1], data, labels).sum())
    return Clustering(path[-1], labels, np.bincount(labels, minlength=k), sse, path, found.device)
