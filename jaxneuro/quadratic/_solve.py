"""The driver: from a problem to the best state that the network finds."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._devices import place
from jaxneuro.quadratic._engines import Engine, Problem, engine_for
from jaxneuro.quadratic._leg import SETTLING, Leg, settling_steps
from jaxneuro.restarts import Budget, Progress, device_name, lanes, stream

REHEAT = 0.5
_LEG_WORK = 3e8  # about a sixth of a second on one core
_LEG_STEPS = (10, 20_000)
_FIRST_STEPS = 100
_MEMORY = 0.7  # the weight that the timing of earlier legs keeps after each new one
# How fast the runs before the last one grow, and the most of the time left that one of them may take.
_TRIALS = (4, 0.06)
_TRIALS_FOR_A_TARGET = (2, 0.25)


class Solution(NamedTuple):
    """What `solve` returns."""

    state: np.ndarray
    """Spins for an Ising problem, bits for a QUBO, sides for a cut, and a permutation for a QAP."""
    value: float
    """The state's exact value, from the original problem and without penalties."""
    feasible: bool
    """Whether the state keeps every constraint."""
    values: np.ndarray
    """Each restart's value."""
    violations: np.ndarray
    """How many constraints each restart broke."""
    states: np.ndarray | None
    """Each restart's state, if `keep_states` was set."""
    rounded: bool
    """For a QAP, whether the outputs were no permutation, so that `state` is the nearest one to them."""
    steps: int
    """The steps of the longest restart."""
    device: str

    @property
    def restarts(self) -> int:
        return len(self.values)


def solve(
    key: PRNGKeyArray,
    problem: Problem,
    *,
    restarts: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Any = None,
    reheat: float = REHEAT,
    method: str | None = None,
    keep_states: bool = False,
    chunk: int | None = None,
    progress: Callable[[Progress], Any] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Solution:
    """Find a good state of an `Ising`, `QUBO`, `MaxCut`, `Constrained` or `QAP` by batched restarts.

    Without `seconds`, one key gives one result on one kind of device, and more restarts never give a worse
    one. Feasible states come before all others. No local search follows the network.

    Args:
        restarts: runs of the network; by default from two chunks to 256, fewer for a larger problem, or
            as many as `seconds` allows.
        steps: the cooling steps of a restart. By default they follow from the spectrum, or from `seconds`.
        seconds: spend this long. Compiling, and settling the restarts under way, happen even if they take
            longer.
        target: stop after the first chunk that has a feasible state of this value or better.
        initial: a starting state, or several that the restarts take in turn. The result is never worse.
        reheat: with `initial`, the share of the cooling that is run, from 0 (only settle) to 1.
        method: "bifurcation", the default, which is "discrete" or "ballistic" as the spectrum suggests;
            either of those; or "rc", which is a QAP's only method.
        keep_states: return every restart's state.
        chunk: restarts that run together on a device. The default suits a CPU; accelerators want hundreds.
        progress: called with a `restarts.Progress` several times a second.
        stop: polled as often; when it returns true, the restarts under way settle and the best is returned.

    Examples:
        >>> import jax
        >>> from jaxneuro import quadratic
        >>> ring = quadratic.MaxCut.from_edges([(k, (k + 1) % 5) for k in range(5)])
        >>> quadratic.solve(jax.random.key(0), ring).value
        4.0
    """
    budget = Budget(seconds, stop)
    for name, count in {"restarts": restarts, "steps": steps, "chunk": chunk}.items():
        if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
            raise ValueError(f"{name} must be a whole number of at least 1, got {count}")
    if not 0 <= reheat <= 1:
        raise ValueError(f"reheat must lie between 0 and 1, got {reheat}")
    if target is not None and math.isnan(target):
        raise ValueError("target must be a number, got nan")
    engine = engine_for(problem, method)
    record = _Record(engine, target, keep_states)
    if initial is not None:
        initial = np.atleast_2d(engine.objective.check_states(initial))
        if not len(initial):
            raise ValueError("initial holds no state")
        record.offer(initial, np.zeros(len(initial), bool))
    search = _Search(key, engine, record, budget, chunk or engine.chunk, progress or (lambda _: None))
    if seconds is None:
        restarts, steps = restarts or engine.restarts, steps or engine.steps
    search.run(restarts, steps, initial, 0.0 if initial is None else 1 - reheat)
    return record.solution(search.longest)


class _Best(NamedTuple):
    state: np.ndarray
    value: float
    violations: float
    rounded: bool


class _Record:
    """The restarts so far, and the best among them and the starting states."""

    def __init__(self, engine: Engine, target: float | None, keep_states: bool) -> None:
        self._engine, self.target, self._keep_states = engine, target, keep_states
        self._chunks: list[tuple[np.ndarray, ...]] = []
        self.best = _Best(np.zeros(0), engine.sign * np.inf, np.inf, False)
        self.count = 0

    def offer(self, states: np.ndarray, rounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        engine = self._engine
        values, violations = engine.score(states)
        for new in map(_Best, states, values, violations, rounded):
            gain = engine.sign * (self.best.value - new.value)  # ties go to the earlier one, in any unit
            if (new.violations, engine.rounding) < (self.best.violations, gain):
                self.best = new
        return values, violations

    def add(self, states: np.ndarray, rounded: np.ndarray) -> None:
        self._chunks.append(
            (*self.offer(states, rounded), states if self._keep_states else states[:0].copy())
        )
        self.count += len(states)

    def on_target(self) -> bool:
        if self.target is None or self.best.violations:
            return False
        return self._engine.sign * (self.best.value - self.target) <= self._engine.rounding

    def solution(self, steps: int) -> Solution:
        values, violations, states = map(np.concatenate, zip(*self._chunks, strict=True))
        state, value, broken, rounded = self.best
        kept = states if self._keep_states else None
        return Solution(
            state.astype(int),
            float(value),
            not broken,
            values,
            violations,
            kept,
            bool(rounded),
            steps,
            device_name(),
        )


class _Search:
    """Runs rounds of as many chunks as fit side by side, each round leg by leg."""

    def __init__(
        self,
        key: PRNGKeyArray,
        engine: Engine,
        record: _Record,
        budget: Budget,
        chunk: int,
        progress: Callable[[Progress], Any],
    ) -> None:
        self.key, self.engine, self.record, self.budget = key, engine, record, budget
        self.chunk, self.progress, self.model = chunk, progress, place(engine.model)
        self.leg_steps = int(np.clip(_LEG_WORK // engine.work, *_LEG_STEPS))
        self.timed = np.zeros(2)
        """The seconds and the steps of recent legs."""
        self.compiled, self.stopped, self.longest = False, False, 0

    def _spent(self) -> bool:
        self.stopped = self.stopped or self.budget.spent()
        return self.stopped

    def run(self, restarts: int | None, steps: int | None, initial: np.ndarray | None, begin: float) -> None:
        engine, record, chunk = self.engine, self.record, self.chunk
        width, total = chunk * lanes(), restarts or math.inf
        for trial in itertools.count():
            wanted = int(min(width, total - record.count))
            ids = (record.count + np.arange(-(-wanted // chunk) * chunk)).reshape(-1, chunk)
            states = [
                engine.start(chunk, None if initial is None else initial[i % len(initial)]) for i in ids
            ]
            length, deadline = self._plan(trial, restarts, steps, width)
            for leg in self._legs(begin, length, deadline):
                self._advance(ids, states, leg)
                share = (record.count + wanted * min(float(leg.end), 1)) / total
                share = max(share, self.budget.elapsed() / (self.budget.seconds or math.inf))
                self.progress(Progress("annealing", min(share, 1), record.best.value))
            for state in states:
                record.add(*engine.read(state[: int(min(chunk, total - record.count))]))
                if record.on_target():
                    return
            if record.count == total or self._spent() or self._affordable(self.budget.seconds) < 1:
                return

    def _plan(
        self, trial: int, restarts: int | None, steps: int | None, width: int
    ) -> tuple[int, float | None]:
        """The most cooling steps of the next round, and the time by which it must have ended."""
        seconds = self.budget.seconds
        if steps is not None or seconds is None:
            return steps or self.engine.steps, seconds
        longest = self.engine.most_steps
        if restarts is not None:
            now, rounds = self.budget.elapsed(), -(-(restarts - self.record.count) // width)
            return longest, now + (seconds - now) / rounds
        # Short runs come first: they give an early answer, and reach an easy target soon.
        growth, share = _TRIALS if self.record.target is None else _TRIALS_FOR_A_TARGET
        short = _FIRST_STEPS * growth ** min(trial, 40)
        return (min(short, longest) if short < share * self._affordable(seconds) else longest), seconds

    def _affordable(self, deadline: float | None) -> float:
        """The cooling steps that leave time to settle by the deadline."""
        if deadline is None or not self.timed.all():
            return math.inf
        steps = (deadline - self.budget.elapsed()) / self.timed[0] * self.timed[1]
        return max(0, steps - settling_steps(int(max(steps, 0))))

    def _legs(self, begin: float, steps: int, deadline: float | None) -> Iterator[Leg]:
        """Cool in `steps`, or faster if the deadline demands it, then settle."""
        taken, at = 0, begin
        for end in 1.0, 2.0:
            left = steps if end == 1 else settling_steps(taken)
            while at < end:
                if self._spent():
                    left = 0 if end == 1 else min(left, SETTLING)
                elif end == 1:
                    left = int(min(steps - taken, self._affordable(deadline)))
                if not left:
                    break
                count = min(left, self.leg_steps)
                if deadline is not None and not self.timed.all():
                    count = min(count, _FIRST_STEPS)
                until = end if count == left else at + (end - at) * count / left
                numbers: Any = map(np.asarray, (at, until, np.int32(count), np.uint32(taken % 2**32)))
                yield Leg(*numbers)
                taken, at, left = taken + count, until, left - count
            at = end
            if end == 1:
                self.longest = max(self.longest, taken)

    def _advance(self, ids: np.ndarray, states: list[np.ndarray], leg: Leg) -> None:
        began = self.budget.elapsed()
        chunks = ((c, own, (states[c],)) for c, own in enumerate(ids))
        for c, state in stream(self.key, self.engine.kernel, chunks, leg, self.model, ahead=len(ids)):
            states[c] = state
        if self.compiled:
            self.timed = _MEMORY * self.timed + (self.budget.elapsed() - began, int(leg.steps))
        self.compiled = True
