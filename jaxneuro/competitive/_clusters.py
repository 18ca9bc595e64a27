"""Winner-take-all clustering: units compete for each pattern, and only the winner moves towards it.

tuning/learning.py compares the defaults with their neighbours, on generated problems.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, jit, whole
from jaxneuro._random import uniform
from jaxneuro._saveable import saveable
from jaxneuro._xla import block_length, dot_rows, fold
from jaxneuro.competitive import _winner
from jaxneuro.competitive._winner import MAX_PRESENTED, MAX_UNITS, Epoch, Frame, matching, nearest, winning
from jaxneuro.restarts import Budget, Kernel, Limits, Progress, Reading, Span

Prototypes = Float[Array, "units features"]

_RESTARTS, _EPOCHS, _RATE = 8, 10, 0.1
_SAMPLE = 20_000  # the most rows presented in each epoch of a seeded restart
_SMALL_WEIGHTS = 0.01  # the lecture form's start, as a share of the data's reach
_SEARCHING = 0.8  # of the time allowed; the rest is for settling
_FEW_FEATURES = 12  # up to which a sum over them that is written out is 3 to 8 times as fast as XLA's
_MOST_SEEDS = 256  # in a step of the kernel, which a stop must wait for
_MOST_ITERATIONS = 300
# Units have settled once their moves, each as a share of its own rows' spread, are this small.
_TYPICAL_MOVE, _LARGEST_MOVE = 3e-3, 1e-2


def step(prototypes: Any, x: Any, rate: Any, by: str = "distance") -> Prototypes:
    """Move the winner of one pattern towards it: Δw = η (x − w)."""
    prototypes, x = matching(prototypes, x)
    if x.ndim != 1:
        raise ValueError(f"expected one pattern, got shape {x.shape}")
    unit = winning(prototypes, x, by)
    return prototypes.at[unit].add((rate * (x - prototypes[unit])).astype(x.dtype))


class _Seeding(NamedTuple):
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007), some way through."""

    seeds: Prototypes
    """Rows at even intervals stand in for those that a stop leaves unplaced."""
    costs: Float[Array, " patterns"]
    """Each row's squared distance from the seeds placed so far."""
    owners: Int[Array, " patterns"]
    """The nearest of those seeds."""

    @classmethod
    def start(cls, data: Array, k: int) -> "_Seeding":
        costs = jnp.full(len(data), jnp.inf, data.dtype)
        return cls(data[np.arange(k) * len(data) // k], costs, jnp.zeros(len(data), int))

    def placed(self, key: PRNGKeyArray, data: Array, units: Array) -> "_Seeding":
        """With the seeds of these `units`, each the best of a few rows. Units past the last place none."""

        lengths = jnp.sum(data**2, axis=1)

        def place(old: _Seeding, unit: Array) -> tuple[_Seeding, None]:
            totals = jnp.cumsum(jnp.where(unit == 0, 1, old.costs))
            draws = uniform(key, unit, (_trials(len(old.seeds)),), data.dtype) * totals[-1]
            rows = data[jnp.searchsorted(totals, draws, method="compare_all")]
            if few := data.shape[1] <= _FEW_FEATURES:
                squares = fold(jnp.add, (rows.T[:, :, None] - data.T[:, None]) ** 2)
            else:  # a matrix product is good enough to choose by, but rounds away the costs in a remote group
                squares = lengths[None] + jnp.sum(rows**2, axis=1)[:, None] - 2 * dot_rows(data, rows).T
            tried = jnp.minimum(old.costs[None], squares)
            best = jnp.where(unit == 0, 0, tried.sum(axis=1).argmin())
            costs = (
                tried[best]
                if few
                else jnp.minimum(old.costs, jnp.sum((data - rows[best][None]) ** 2, axis=1))
            )
            owners = jnp.where((costs < old.costs) & (unit < len(old.seeds)), unit, old.owners)
            return _Seeding(old.seeds.at[unit].set(rows[best], mode="drop"), costs, owners), None

        return jax.lax.scan(place, self, units)[0]

    def means(self, data: Array) -> Prototypes:
        """Each seed moved to the mean of its rows.

        Among many noisy features a mean is nearer to every row than any other row is. So from the seeds
        themselves, the first few units to learn would win everything.
        """
        k = len(self.seeds)
        sums = _winner.tally(_winner.even_sample(data, k), _winner.even_sample(self.owners, k), k)
        return jnp.where(sums[:, -1:] > 0, sums[:, :-1] / jnp.maximum(sums[:, -1:], 1), self.seeds)


def _trials(k: int) -> int:
    """The rows that are tried for each seed."""
    return 2 + int(math.log(k))


def init(key: PRNGKeyArray, data: Any, k: int) -> Prototypes:
    """`k` rows of the data, spread out by greedy k-means++ seeding (Arthur and Vassilvitskii, 2007)."""
    return _seeds(key, matching(data, data)[0], k)


@jit
def _seeds(key: PRNGKeyArray, data: Array, k: int) -> Prototypes:
    return _Seeding.start(data, k).placed(key, data, jnp.arange(k)).seeds


class _Plan(NamedTuple):
    epoch: Epoch
    epochs: int
    k: int
    rate: Array
    decay: bool
    by: str
    seeds: int = 0
    """The seeds that a step places, if a run begins with them. If one step would place all, `init` does."""
    columns: Array | None = None
    """A transposed copy of the data, from which seeding reads few features 2.5 times as fast."""

    def seeded(self, key: PRNGKeyArray, seeding: _Seeding, k: Any) -> _Seeding:
        """With the seeds of step k."""
        data = self.epoch.data if self.columns is None else self.columns.T
        return seeding.placed(key, data, k * self.seeds + jnp.arange(self.seeds))

    @property
    def seeding_steps(self) -> int:
        """The last of them moves the seeds to their means."""
        return math.ceil(self.k / self.seeds) + 1 if 0 < self.seeds < self.k else 0


class _Run(NamedTuple):
    path: Float[Array, "times units features"]
    """The prototypes at the start, and after each epoch so far."""
    epochs: Int[Array, ""]
    """The epochs that have begun."""
    seeding: _Seeding | None


def _init(key: PRNGKeyArray, plan: _Plan, prototypes: Array | None = None) -> _Run:
    data, seeding = plan.epoch.data, None
    if plan.seeding_steps:
        seeding = _Seeding.start(data, plan.k)
        prototypes = seeding.seeds
    elif plan.seeds:
        prototypes = plan.seeded(key, _Seeding.start(data, plan.k), 0).means(data)
    elif prototypes is None:
        prototypes = _SMALL_WEIGHTS * (2 * uniform(key, 0, (plan.k, data.shape[1]), data.dtype) - 1)
    return _Run(jnp.repeat(prototypes[None], plan.epochs + 1, axis=0), jnp.int32(0), seeding)


def _step(key: PRNGKeyArray, run: _Run, k: Array, span: Span, plan: _Plan) -> _Run:
    """Place a block of seeds, move them all to their means, or present a block of rows."""
    data, seeding, first = plan.epoch.data, run.seeding, plan.seeding_steps

    def update(prototypes: Array, x: Array, to_come: Array) -> Array:
        return step(prototypes, x, plan.rate * to_come if plan.decay else plan.rate, plan.by)

    def present() -> _Run:
        end, epochs = span.end - first, ((k - first) // plan.epoch.steps + 1).astype(jnp.int32)
        learning = span._replace(end=end, rate=1 / end.astype(data.dtype))
        prototypes = plan.epoch.present(key, run.path[run.epochs], k - first, learning, update)
        return _Run(run.path.at[epochs].set(prototypes), epochs, seeding)

    if seeding is None:
        return present()

    def seed() -> _Run:
        after = plan.seeded(key, seeding, k)
        return _Run(run.path.at[0].set(after.seeds), run.epochs, after)

    def centre() -> _Run:
        return run._replace(path=run.path.at[0].set(seeding.means(data)))

    return jax.lax.switch(jnp.sign(k + 1 - first) + 1, (seed, centre, present))


def _read(run: _Run, plan: _Plan) -> Reading:
    prototypes, rows = run.path[run.epochs], _winner.even_sample(plan.epoch.data, plan.k)
    if plan.by == "distance":
        costs = _winner.costs(prototypes, rows)
    else:
        costs = jnp.sum((rows - prototypes[winning(prototypes, rows, plan.by)]) ** 2, axis=1)
    return Reading(costs.mean(), (run.path, run.epochs))


_COMPETING = Kernel(_init, _step, _read, block=1)


def learn(
    key: PRNGKeyArray,
    prototypes: Any,
    data: Any,
    *,
    epochs: int = 10,
    rate: Any = 0.1,
    decay: bool = True,
    by: str = "distance",
) -> Float[Array, "times units features"]:
    """The prototypes at the start and after each epoch of `step`. With `decay`, the rate falls to zero.

    A traced `rate` that is not above 0 and at most 1 makes them all NaN.
    """
    prototypes, data = matching(prototypes, data)
    return _path(key, prototypes, data, epochs, _winner.checked_rate(rate), decay, by)


@jit
def _path(
    key: PRNGKeyArray, prototypes: Array, data: Array, epochs: int, rate: Array, decay: bool, by: str
) -> Array:
    plan = _Plan(Epoch(data, len(data), len(data)), epochs, len(prototypes), rate, decay, by)
    run = plan.epoch.repeat(key, _COMPETING, plan, prototypes, epochs)
    return jnp.where(jnp.isnan(rate), jnp.nan, run.path)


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
    limits = Limits.of(restarts, seconds, target, chunk, progress, stop)
    data, k = as_rows(data, "the data"), operator.index(k)
    if not 1 <= k <= min(len(data), MAX_UNITS):
        raise ValueError(f"the clusters must number from 1 to {min(len(data), MAX_UNITS):,}, got {k:,}")
    if form not in ("seeded", "lecture"):
        raise ValueError(f"the form must be 'seeded' or 'lecture', got {form!r}")
    lecture = form == "lecture"
    frame, inside = Frame.around(data, centred=not lecture)
    starts = frame.starts(initial, (k, data.shape[1]))
    rows = len(data) if lecture else min(len(data), _SAMPLE)
    epoch, epochs = Epoch.online(as_float(inside), k, rows), whole(epochs, "epochs", 1, MAX_PRESENTED // rows)
    plan = _Plan(
        epoch, epochs, k, _winner.checked_rate(rate), not lecture, "output" if lecture else "distance"
    )
    if not lecture and starts is None:
        seeds = block_length(k, _trials(k) * len(data) * (data.shape[1] + 8), _MOST_SEEDS)
        columns = as_float(inside.T) if data.shape[1] <= _FEW_FEATURES else None
        plan = plan._replace(seeds=seeds, columns=columns)
    with limits.budget.catching_interrupt():
        found = _winner.best_restart(
            key,
            _COMPETING,
            plan,
            limits.until(seconds and _SEARCHING * seconds),
            restarts=1 if lecture else _RESTARTS,
            initial=starts,
            numbers=data.size + epochs * k * data.shape[1],
            unit=len(data) * frame.size * frame.size,
            steps=plan.seeding_steps + epochs * epoch.steps,
            stage="competing",
        )
        path, begun = found.answer
        path = np.asarray(path[: begun + 1], float)
        if lecture:
            labels = np.asarray(winning(as_float(path[-1]), epoch.data, by="output"), int)
        else:
            prototypes, labels = _settle(path[-1], inside, limits.budget)
            first = np.full(k, len(labels))
            np.minimum.at(first, labels, np.arange(len(labels)))
            order = first.argsort()  # as the clusters first appear
            path, labels = np.concatenate([path, [prototypes]])[:, order], order.argsort()[labels]
    path = frame.outside(path)
    sse = float(_winner.squared_errors(path[-1], data, labels).sum())
    return Clustering(path[-1], labels, np.bincount(labels, minlength=k), sse, path, found.device)


def _settle(prototypes: np.ndarray, data: np.ndarray, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The rule's limit of small steps, with each unit at the mean of the rows it wins; and their labels.

    This is Lloyd's algorithm. As in Hamerly's variant (2010), a row is looked at again only once the units
    have moved far enough to use up its winner's lead.
    """
    prototypes, units, iterations, settled = prototypes.copy(), len(prototypes), 0, False
    while True:
        labels, _, lead = _revived(prototypes, data)
        sums, sizes = _winner.sums(data, labels, units), np.bincount(labels)
        spreads = np.full(units, np.finfo(float).max)
        while sizes.all():
            if settled or iterations == _MOST_ITERATIONS or budget.spent():
                return prototypes, labels
            means = sums / sizes[:, None]
            moves = np.linalg.norm(means - prototypes, axis=1)
            prototypes, iterations = means, iterations + 1

            lead -= (moves + moves.max())[labels]
            doubtful = np.flatnonzero(lead <= 0)
            winners, _, lead[doubtful] = nearest(prototypes, data.take(doubtful, axis=0))

            changed = winners != labels[doubtful]
            rows, old, new = data[doubtful[changed]], labels[doubtful[changed]], winners[changed]
            sums += _winner.sums(rows, new, units) - _winner.sums(rows, old, units)
            sizes += np.bincount(new, minlength=units) - np.bincount(old, minlength=units)
            labels[doubtful] = winners
            settled = not changed.any()
            if not settled and sizes.all() and _are_small(moves, spreads):
                # The spreads take a pass over all the rows, so they are measured only when they would decide.
                spreads = np.sqrt(
                    np.bincount(labels, _winner.squared_errors(prototypes, data, labels)) / sizes
                )
                settled = _are_small(moves, spreads)


def _are_small(moves: np.ndarray, spreads: np.ndarray) -> bool:
    """Each unit has a scale of its own, so that a wide cluster cannot end the settling of tight ones."""
    if (moves > _LARGEST_MOVE * spreads).any():
        return False
    return bool(np.mean((moves / np.where(spreads > 0, spreads, 1)) ** 2) <= _TYPICAL_MOVE**2)


def _revived(prototypes: np.ndarray, data: np.ndarray) -> _winner.Nearest:
    """The winners, once each unit that wins nothing has been moved onto the row with the largest error."""
    while True:
        found = nearest(prototypes, data)
        sizes = np.bincount(found.winner, minlength=len(prototypes))
        if sizes.all():
            return found
        costs = _winner.squared_errors(prototypes, data, found.winner)
        if not costs.any():
            raise ValueError(f"{len(sizes)} clusters need as many different rows, got {(sizes > 0).sum()}")
        for unit in np.flatnonzero(sizes == 0):
            prototypes[unit] = data[costs.argmax()]
            costs = np.minimum(costs, ((data - prototypes[unit]) ** 2).sum(axis=1))
