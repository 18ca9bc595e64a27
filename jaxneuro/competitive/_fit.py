"""The driver of winner-take-all clustering."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, whole
from jaxneuro._epochs import through_epochs
from jaxneuro._saveable import saveable
from jaxneuro.competitive._rows import (
    Frame,
    check_rate,
    each_row,
    even_sample,
    in_units,
    nearest,
    shuffled,
    squared_distances,
)
from jaxneuro.competitive._winner import (
    MAX_PRESENTED,
    MAX_UNITS,
    Prototypes,
    next_seed,
    seeding_draws,
    seeding_trials,
    step,
    winner,
)
from jaxneuro.restarts import Algorithm, Budget, Progress, Reading, Span, chunk_size, search

_SAMPLE = 20_000  # rows presented in each epoch of a seeded restart
_SETTLING = 300  # the most sweeps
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
    sample: Int[Array, " rows"]
    order: Int[Array, " rows"]
    """The sample, as this epoch presents it."""
    epoch: Int[Array, ""]
    path: Float[Array, "epochs units features"]
    """The prototypes before each epoch that has begun."""


def _init(key: PRNGKeyArray, plan: _Plan, prototypes: Array | None = None) -> _Run:
    data, (first, _, third) = plan.data, jax.random.split(key, 3)
    sample = (
        jnp.arange(plan.rows) if plan.rows == len(data) else jax.random.choice(third, len(data), (plan.rows,))
    )
    if prototypes is None and plan.lecture:
        prototypes = 0.01 * jax.random.uniform(first, (plan.k, data.shape[1]), data.dtype, -1, 1)
    elif prototypes is None:  # these stand in for the seeds that a stop leaves unplaced
        prototypes = data[np.arange(plan.k) * len(data) // plan.k]
    costs, path = (
        jnp.full(len(data), jnp.inf, data.dtype),
        jnp.zeros((plan.epochs, *prototypes.shape), data.dtype),
    )
    return _Run(prototypes, costs, sample, sample, jnp.int32(0), path)


def _advance(key: PRNGKeyArray, run: _Run, span: Span, plan: _Plan) -> _Run:
    data, (seeding, shuffling, _) = plan.data, jax.random.split(key, 3)
    draws, total = seeding_draws(seeding, plan.k, data.dtype), plan.epochs * plan.rows
    first, last, end = (jnp.clip((at - plan.seeds) * plan.block, 0, total) for at in span[:3])

    def seed(unit: Array, run: _Run) -> _Run:
        costs, row = next_seed(data, run.costs, draws[unit])
        return run._replace(prototypes=run.prototypes.at[unit].set(row), costs=costs)

    def begin(epoch: Array, run: _Run) -> _Run:
        order = run.sample[shuffled(shuffling, epoch, plan.rows)]
        return run._replace(order=order, epoch=epoch + 1, path=run.path.at[epoch].set(run.prototypes))

    def present(epoch: Array, index: Array, run: _Run) -> _Run:
        rate = plan.rate if plan.lecture else plan.rate * (1 - (epoch * plan.rows + index) / end)
        by = "output" if plan.lecture else "distance"
        return run._replace(prototypes=step(run.prototypes, data[run.order[index]], rate, by))

    run = jax.lax.fori_loop(span.start, jnp.minimum(span.stop, plan.seeds), seed, run)
    return through_epochs(first, last, plan.rows, run, begin, present)


def _read(run: _Run, plan: _Plan) -> Reading:
    rows = even_sample(plan.data, plan.k)
    if plan.lecture:
        costs = jnp.sum((rows - run.prototypes[winner(run.prototypes, rows, "output")]) ** 2, axis=1)
    else:
        costs = each_row(lambda row: squared_distances(run.prototypes, row, many=True).min(), rows, plan.k)
    return Reading(costs.mean(), (run.prototypes, run.epoch, run.path))


_COMPETING = Algorithm(_init, _advance, _read)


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
    restarts: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Any = None,
    chunk: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Clustering:
    """Find `k` prototypes of the rows of `data`.

    The "seeded" form starts each of 8 restarts from `init`, lets the nearest unit learn at a falling rate,
    and settles the best restart's units on the means of their rows. It leaves no dead unit.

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
    unit, starts = frame.inside(data), frame.starts(initial, (k, data.shape[1]))
    seeds = 0 if lecture or starts is not None else k
    plan = _Plan(as_float(unit), k, seeds, epochs, check_rate(rate), lecture)
    whole(epochs, "epochs", 1, MAX_PRESENTED // plan.rows)
    usual = len(starts) if starts is not None else 1 if lecture else 8
    count = usual if restarts is None else whole(restarts, "restarts", 1)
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
            chunk=chunk_size(unit.size + epochs * k * data.shape[1], count // 2) if chunk is None else chunk,
            stage="competing",
            **in_units(target, progress, len(data) * frame.size * frame.size),
        )
        learnt, begun, before = found.answer
        path = np.concatenate([before[:begun], [learnt]], dtype=float)
        if lecture:
            labels = np.asarray(winner(learnt, plan.data, by="output"))
        else:
            prototypes, labels = _settle(path[-1].copy(), unit, budget)
            order = np.argsort(
                np.unique(labels, return_index=True)[1]
            )  # clusters are numbered as they appear
            path, labels = np.concatenate([path, [prototypes]])[:, order], order.argsort()[labels]
    path = frame.outside(path)
    sse = float(((data - path[-1][labels]) ** 2).sum())
    return Clustering(path[-1], labels, np.bincount(labels, minlength=k), sse, path, found.device)
