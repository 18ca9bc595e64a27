"""The driver: rounds of restarts side by side, and the best of them."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxneuro._arrays import float_as_array, whole
from jaxneuro._devices import chunk_size, device_name, lanes
from jaxneuro.restarts._budget import MAX_STEPS, Budget, Pace, Progress
from jaxneuro.restarts._kernel import Algorithm, Kernel, Reading
from jaxneuro.restarts._programs import Group, Programs, Summary

_MAX_RESTARTS = 2**31 - 2**24
_CHECKPOINT_SECONDS = 20.0
_LOOK_SHARE = 0.01  # of the time, for reading unfinished restarts only to report on them
_SHORT_ROUND = 0.03  # seconds
_MOST_CHUNKS = 32  # for each thread, in a round
# How fast the trial runs before the last one grow, and the most of the time left that one may take.
_TRIALS = (4, 0.06)
_TRIALS_FOR_A_TARGET = (2, 0.25)


class Found(NamedTuple):
    """What `search` returns, on the host."""

    answer: PyTree
    """The best restart's. Of equals, the earliest wins."""
    cost: np.ndarray
    """Its cost, as a vector."""
    index: int  # type: ignore[assignment]
    """Its number."""
    records: PyTree
    """The record of each restart that ran, stacked."""
    restarts: int
    """How many ran."""
    steps: int
    """The steps of the longest, without its settling."""
    stopped: bool
    """Whether `stop` or Ctrl-C ended the search."""
    compile_seconds: float
    started_seconds: float
    """When the first restarts were ready for their first step, by the budget's clock."""
    device: str
    timeline: list[tuple[int, float]]
    """Some counts of the steps that the first restarts had taken, and when, by that clock."""


def search(
    key: PRNGKeyArray,
    algorithm: Kernel | Algorithm,
    problem: PyTree = None,
    *,
    steps: int = 0,
    restarts: int | None = None,
    seconds: float | Budget | None = None,
    target: float | None = None,
    initial: PyTree = None,
    chunk: int | None = None,
    progress: Callable[[Progress], Any] | None = None,
    stop: Callable[[], bool] | None = None,
    checkpoint: Callable[[PyTree], Any] | None = None,
    settling: int = 0,
    first_steps: int | None = None,
    period: int | None = None,
    stage: str = "searching",
) -> Found:
    """Run restarts of a `Kernel` or an `Algorithm` on every core, device and host, and return the best.

    Restart i has the key `fold_in(key, i)`. States stay on their devices. Ctrl-C acts as `stop` does.

    Args:
        problem: any pytree. Its arrays and floats are data, and its other leaves are compiled in.
        steps: the steps of a restart. A restart that would outlast `seconds` runs its schedule in fewer.
        restarts: by default a chunk for each core or device, and then as many more as `seconds` allows.
        seconds: a limit on wall time, or a `Budget` that began earlier, with its own `stop`. Compiling,
            and starting and settling the first restarts, happen even if they take longer.
        target: end once a cost is this low. In a vector it is the last number, and the others must be 0.
        initial: starts for `init`, stacked. Restart i gets number i, modulo their count.
        chunk: the restarts that run together on a device; by default `chunk_size` of the state's size.
        progress: called with a `Progress` several times a second.
        stop: polled as often; once it returns true, the restarts under way settle and are read.
        checkpoint: called with the best answer so far, about every 20 seconds.
        settling: further steps that always follow the end of the schedule, even after a stop.
        first_steps: with `seconds` but no `restarts`, begin with runs this short and let them grow, for an
            early answer and an easy target.
        period: the steps between merges, and between comparisons of unfinished restarts with `target`.
        stage: the name that `progress` is told.

    Raises:
        ValueError: if not even one chunk fits in a device's memory.
    """
    given = Limits.of(
        restarts, None if isinstance(seconds, Budget) else seconds, target, chunk, progress, stop
    )
    budget, restarts = seconds if isinstance(seconds, Budget) else given.budget, given.restarts
    steps, settling = whole(steps, "steps", 0, MAX_STEPS), whole(settling, "settling", 0, 2**19)
    if algorithm.advance is None and steps + settling:
        raise ValueError("an algorithm with no `advance` takes no steps")
    if algorithm.merge is not None and period is None:
        raise ValueError("an algorithm that merges needs a period")
    if any(not len(rows) for rows in jax.tree.leaves(initial)):
        raise ValueError("initial holds no state")
    chunk = given.chunk or chunk_size(_numbers(key, algorithm, problem, initial))
    if restarts is None and (budget.seconds is None or algorithm.merge is not None):
        restarts = chunk * lanes()
    pace = Pace(budget, settling, None if period is None else whole(period, "period", 1))
    with budget.catching_interrupt():
        began = budget.elapsed()
        with Programs(key, algorithm, problem, initial, chunk, restarts or _MAX_RESTARTS) as programs:
            compiling = budget.elapsed() - began
            board = _Board(programs, budget, target, stage, progress, checkpoint)
            rounds = _Rounds(programs, budget, pace, board, algorithm.merge is not None, period)
            rounds.run(steps, restarts, first_steps)
            return board.found(rounds.longest, compiling, rounds.timeline)


class Limits(NamedTuple):
    """The options that every driver takes, checked, with the clock running. See `search` for each."""

    budget: Budget
    restarts: int | None
    target: float | None
    chunk: int | None
    progress: Callable[[Progress], Any] | None

    @classmethod
    def of(
        cls,
        restarts: int | None = None,
        seconds: float | None = None,
        target: float | None = None,
        chunk: int | None = None,
        progress: Callable[[Progress], Any] | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> "Limits":
        if target is not None and math.isnan(target):
            raise ValueError("target must be a number, got nan")
        restarts = None if restarts is None else whole(restarts, "restarts", 1, _MAX_RESTARTS)
        chunk = None if chunk is None else whole(chunk, "chunk", 1, _MAX_RESTARTS)
        return cls(Budget(seconds, stop), restarts, target, chunk, progress)

    @property
    def seconds(self) -> float | None:
        return self.budget.seconds

    def by_default(self, *, restarts: int | None = None, chunk: int | None = None) -> "Limits":
        """With these where the user gave none. A budget of time takes the place of a default count."""
        usual = restarts if self.seconds is None else None
        return self._replace(restarts=self.restarts or usual, chunk=self.chunk or chunk)

    def until(self, seconds: float | None) -> "Limits":
        """For a stage that must end sooner."""
        return self._replace(budget=self.budget.until(seconds))

    def in_costs(self, to_cost: Callable[[float], float], to_value: Callable[[float], float]) -> "Limits":
        """For a kernel whose costs are not the user's values: the target goes in, and progress comes out."""
        progress = self.progress
        return self._replace(
            target=None if self.target is None else to_cost(self.target),
            progress=progress and (lambda now: progress(now._replace(best=to_value(now.best)))),
        )

    def search(
        self, key: PRNGKeyArray, algorithm: Kernel | Algorithm, problem: PyTree, **schedule: Any
    ) -> Found:
        """`search` within these limits."""
        limits = {name: getattr(self, name) for name in self._fields[1:]}
        return search(key, algorithm, problem, seconds=self.budget, **limits, **schedule)


def _numbers(key: PRNGKeyArray, algorithm: Kernel | Algorithm, problem: PyTree, initial: PyTree) -> int:
    """The size of one restart's state."""
    pick = slice(1) if algorithm.batched else 0

    def init(key: PRNGKeyArray, problem: PyTree, initial: PyTree) -> PyTree:
        start = () if initial is None else (jax.tree.map(lambda rows: rows[pick], initial),)
        return algorithm.init(key[None][pick], problem, *start)

    state = eqx.filter_eval_shape(init, key, *jax.tree.map(float_as_array, (problem, initial)))
    return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(state))


class _Best(NamedTuple):
    cost: tuple[float, ...]
    number: int
    answers: PyTree
    """Those of its group, on the devices."""
    row: int


class _Board:
    """The results so far, and the reports on them."""

    def __init__(
        self,
        programs: Programs,
        budget: Budget,
        target: float | None,
        stage: str,
        progress: Callable[[Progress], Any] | None,
        checkpoint: Callable[[PyTree], Any] | None,
    ) -> None:
        self._programs, self._budget, self.target, self._stage = programs, budget, target, stage
        self._progress, self._checkpoint = progress, checkpoint
        self._best: _Best | None = None
        self._leader: _Best | None = None  # unfinished restarts count too
        self._records: list[PyTree] = []
        self._next_look, self._next_checkpoint = 0.0, _CHECKPOINT_SECONDS
        self.count = 0

    def _chunks(self, summaries: list[Summary]) -> Iterator[_Best]:
        fetched = self._programs.fetch([summary[:3] for summary in summaries])
        for summary, columns in zip(summaries, fetched, strict=True):
            rows = zip(*(column.tolist() for column in columns), strict=True)
            for row, (cost, remainder, number) in enumerate(rows):
                if remainder:  # whole numbers stay whole
                    cost = (
                        [math.inf] * len(cost)
                        if math.isinf(remainder)
                        else [*cost[:-1], cost[-1] + remainder]
                    )
                if number < self._programs.count:
                    yield _Best(tuple(cost), number, summary.answer, row)

    def _reached(self, best: _Best | None) -> bool:
        if best is None or self.target is None:
            return False
        return best.cost[-1] <= self.target and not any(best.cost[:-1])

    def on_target(self) -> bool:
        return self._reached(self._best)

    def add(self, summaries: list[Summary]) -> None:
        """Take finished chunks in order, up to one that reaches the target."""
        programs = self._programs
        records = programs.fetch([summary.records for summary in summaries])
        for k, best in enumerate(self._chunks(summaries)):
            wanted = min(programs.chunk, programs.count - self.count)
            self._records.append(_cut(records[k // programs.width], best.row, wanted))
            self._best = self._leader = _better(self._best, best)
            self.count += wanted
            if self.on_target():
                return

    def look(self, summaries: list[Summary]) -> bool:
        """Note the best of some unfinished chunks, and say whether it has reached the target."""
        self._leader = self._best
        for best in self._chunks(summaries):
            self._leader = _better(self._leader, best)
        return self._reached(self._leader)

    def report(self, done: float, groups: list[Group] | None = None) -> None:
        if self._progress is None and self._checkpoint is None:
            return
        now = self._budget.elapsed()
        if groups is not None and now >= self._next_look:
            self.look(self._programs.read(groups))
            self._next_look = now + (self._budget.elapsed() - now) / _LOOK_SHARE
        leader = self._leader
        if self._checkpoint is not None and leader is not None and now >= self._next_checkpoint:
            self._checkpoint(self._programs.fetch(leader.answers, leader.row))
            self._next_checkpoint = now + _CHECKPOINT_SECONDS
        if self._progress is not None:
            cost = math.inf if leader is None or any(leader.cost[:-1]) else leader.cost[-1]
            done = max(done, now / (self._budget.seconds or math.inf))
            self._progress(Progress(self._stage, min(done, 1), cost))

    def found(self, steps: int, compiling: float, timeline: list[tuple[int, float]]) -> Found:
        best = self._best
        assert best is not None
        return Found(
            self._programs.fetch(best.answers, best.row),
            np.array(best.cost),
            best.number,
            jax.tree.map(lambda *parts: np.concatenate(parts), *self._records),
            self.count,
            steps,
            self._budget.stopped,
            compiling,
            timeline[0][1],
            device_name(),
            timeline,
        )


def _better(old: _Best | None, new: _Best) -> _Best:
    return new if old is None or new.cost < old.cost else old


def _cut(records: PyTree, row: int, count: int) -> PyTree:
    return jax.tree.map(lambda x: x[row, :count], records)


class _Rounds:
    """Runs as many chunks as fit side by side, span by span, and then the next ones."""

    def __init__(
        self, programs: Programs, budget: Budget, pace: Pace, board: _Board, merges: bool, period: int | None
    ) -> None:
        self._programs, self._budget, self._pace, self._board = programs, budget, pace, board
        self._merges, self._period = merges, period
        self._width = programs.count if merges else programs.chunk * programs.width * programs.threads
        self.longest = 0
        self.timeline: list[tuple[int, float]] = []

    def run(self, steps: int, restarts: int | None, first_steps: int | None) -> None:
        board, budget, seconds = self._board, self._budget, self._budget.seconds
        growth, share = _TRIALS if board.target is None else _TRIALS_FOR_A_TARGET
        for trial in itertools.count():
            length, deadline, left = steps, seconds, self._programs.count - board.count
            if seconds is not None and restarts is not None:  # the rounds share the time
                now = budget.elapsed()
                deadline = now + (seconds - now) / -(-left // self._width)
            elif seconds is not None and first_steps is not None:
                short = first_steps * growth ** min(trial, 40)
                length = min(short, steps) if short < share * self._pace.affordable(seconds) else steps
            began = budget.elapsed()
            self._round(min(left, self._width), length, deadline)
            if length == steps and budget.elapsed() - began < _SHORT_ROUND:
                self._widen()
            board.report(board.count / self._programs.count)
            if board.count == self._programs.count or board.on_target() or budget.spent():
                return
            if self._pace.affordable(seconds) < 1:
                return

    def _widen(self) -> None:
        """Put twice the chunks in a round, so that the host's work between rounds counts for less."""
        programs = self._programs
        chunks = 2 * self._width // (programs.chunk * programs.width)
        # With a period, a result depends on which restarts run side by side, which the clock must not choose.
        if self._period is None and chunks <= min(programs.room, _MOST_CHUNKS * programs.threads):
            self._width *= 2

    def _round(self, restarts: int, steps: int, deadline: float | None) -> None:
        programs, board = self._programs, self._board
        groups = programs.start(board.count, restarts)
        timeline = [] if board.count else self.timeline
        timeline.append((0, self._budget.elapsed()))
        for start, stop, end, rate in self._pace.spans(steps, deadline):
            groups, finished = programs.advance(groups, start, stop, end, rate)
            timeline.append((stop, self._budget.elapsed()))
            self.longest = max(self.longest, min(stop, end))
            if finished:
                break
            if self._period is not None and stop % self._period == 0 and stop < end:
                summaries = programs.read(groups)
                if board.look(summaries):
                    break
                if self._merges:
                    groups = programs.merge(groups, summaries, stop)
            share = 1 - max(end - stop, 0) * rate
            board.report((board.count + restarts * share) / programs.count, groups)
        board.add(programs.read(groups))


class _Call(NamedTuple):
    kernel: Callable[..., PyTree]
    shared: tuple


_ONE_CALL = Algorithm(
    lambda key, call: call.kernel(key, *call.shared),
    None,
    lambda result, _: Reading(jnp.zeros(()), None, result),
)


def run(
    key: PRNGKeyArray, kernel: Callable[..., PyTree], count: int, *shared: Any, chunk: int
) -> Iterator[PyTree]:
    """Yield `kernel(fold_in(key, i), *shared)` for i below `count`, stacked `chunk` restarts at a time.

    The last chunk is computed whole and then cut, because the shape of a batch changes its rounding.
    """
    count, chunk = whole(count, "restarts", 1, _MAX_RESTARTS), whole(chunk, "chunk", 1)
    with Programs(key, _ONE_CALL, _Call(kernel, shared), None, chunk, count) as programs:
        width = chunk * programs.width * programs.threads
        for first in range(0, count, width):
            groups = programs.start(first, min(width, count - first))
            results = programs.fetch([group.state for group in groups])
            for k, number in enumerate(range(first, min(first + width, count), chunk)):
                yield _cut(results[k // programs.width], k % programs.width, count - number)
