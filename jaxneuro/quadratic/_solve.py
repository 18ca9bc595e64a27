"""The driver: from a problem to the best state that the network finds."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import as_float, whole
from jaxneuro.quadratic import _merging
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._costs import RESOLUTION
from jaxneuro.quadratic._engines import SECOND, Engine, Problem, engine_for
from jaxneuro.quadratic._integers import IQP
from jaxneuro.quadratic._problems import Binary, Ising
from jaxneuro.quadratic._schedule import MAX_STEPS, SETTLING
from jaxneuro.restarts import Budget, Found, Progress, lanes, search

REHEAT = 0.5
_SETTLING_WORK = 0.5 * SECOND  # a stop waits for it
_FAIR_STEPS = 2000
_MERGING_SHARE = 0.2  # of the time, at most
_FIRST_STEPS = 100
_FIRST_WORK = 0.25 * SECOND  # a dearer trial run would take time that the long one needs


class Solution(NamedTuple):
    """What `solve` returns."""

    state: np.ndarray
    """Spins for an Ising problem, bits for a QUBO, sides for a cut, an IQP's numbers, or a permutation."""
    value: float
    """The state's exact value, from the original problem, with what its soft constraints cost."""
    feasible: bool
    """Whether the state keeps every hard constraint, as checked on the host."""
    values: np.ndarray
    """Each restart's value. Without `keep_states` it is the device's, to 14 digits of the terms' total."""
    violations: np.ndarray
    """How many hard constraints each restart broke."""
    states: np.ndarray | None
    """Each restart's state, if `keep_states` was set."""
    rounded: bool
    """For a QAP, whether the outputs were no permutation, so that `state` had to be rounded to one."""
    steps: int
    """The steps of the longest restart."""
    device: str
    compile_seconds: float = 0.0
    """The part of the time that went to compiling."""
    stopped: bool = False
    """Whether `stop` or Ctrl-C ended the search."""
    broken: tuple[Hashable, ...] = ()
    """The hard constraints that `state` breaks: their names, or else their positions."""
    merged: bool = False
    """Whether classical merging made `state` better than any restart. `values` are the network's own."""

    @property
    def restarts(self) -> int:
        return len(self.values)


def solve(
    key: PRNGKeyArray,
    problem: Problem | IQP,
    *,
    restarts: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Any = None,
    reheat: float = REHEAT,
    method: str | None = None,
    merge: bool = True,
    keep_states: bool = False,
    chunk: int | None = None,
    progress: Callable[[Progress], Any] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Solution:
    """Find a good state of an `Ising`, `QUBO`, `MaxCut`, `IQP`, `Constrained` or `QAP` by restarts.

    Without `seconds`, one key and one number of restarts give one result on one kind of device, and more
    restarts never give a worse one, unless they are merged. Feasible states come before all others. No local
    search follows.

    Args:
        restarts: runs of the network; by default hundreds, fewer for a larger problem, but enough to fill
            every core or device; or as many as `seconds` allows.
        steps: the steps of a restart. By default they follow from the spectrum, or from `seconds`.
        seconds: spend this long. Compiling, and settling the restarts under way, happen even if they take
            longer.
        target: stop after the first chunk that has a feasible state of this value or better. Where only
            hard constraints matter and `restarts` is not given, any feasible state is the target.
        initial: a starting state, or several that the restarts take in turn. The result is never worse.
        reheat: with `initial`, the share of the cooling that is run, from 0 (only settle) to 1.
        method: "bifurcation", the default, which is "discrete" or "ballistic" as the spectrum suggests;
            either of those; "rc", which is a QAP's only method; or "constraints", the default for a
            `Constrained` problem, which the others treat by penalties.
        merge: on a large lattice, run more and shorter restarts, and then combine their best regions on the
            host. That is a classical stage; the result says whether it helped.
        keep_states: return every restart's state.
        chunk: restarts that run together on a device. The default fills the device that is present.
        progress: called with a `restarts.Progress` several times a second.
        stop: polled as often; when it returns true, the restarts under way settle and the best is returned.
            Ctrl-C does the same.

    Examples:
        >>> import jax
        >>> from jaxneuro import quadratic
        >>> ring = quadratic.MaxCut.from_edges([(k, (k + 1) % 5) for k in range(5)])
        >>> quadratic.solve(jax.random.key(0), ring).value
        4.0
    """
    budget = Budget(seconds, stop)
    for name, count in {"restarts": restarts, "steps": steps, "chunk": chunk}.items():
        if count is not None:
            whole(count, name, 1, MAX_STEPS)
    if not 0 <= reheat <= 1:
        raise ValueError(f"reheat must lie between 0 and 1, got {reheat}")
    problem = Constrained(problem, []) if isinstance(problem, IQP) else problem
    if isinstance(problem, Constrained) and problem.is_puzzle and restarts is None and target is None:
        target = problem.value(problem.states(problem.encoding.low.astype(int)))
    with budget.catching_interrupt():
        engine = engine_for(problem, method)
        judge = _Judge(problem, engine)
        starts = None if initial is None else np.atleast_2d(problem.check_states(initial))
        given = None if starts is None else judge.best(starts)
        chunk = engine.chunk if chunk is None else min(chunk, restarts or chunk)
        lattice = engine.lattice if merge else None
        if restarts is None and seconds is None:
            restarts = _default_restarts(engine, chunk)
        if lattice is not None and seconds is not None:
            restarts = restarts or _population(engine, chunk, seconds)
            merging = _merging.SECONDS_A_SPIN * lattice.size * min(restarts, _merging.POPULATION)
            budget.seconds = seconds - min(merging, _MERGING_SHARE * seconds)
        trials = steps is None and (target is not None or _FIRST_STEPS * engine.work < _FIRST_WORK)
        steps = steps or (engine.steps if seconds is None else engine.most_steps)
        begin = 0 if starts is None else 1 - reheat
        settling = int(np.clip(_SETTLING_WORK / engine.work, 4, SETTLING))
        model = engine.model._replace(
            begin=as_float(begin),
            settling=np.int32(settling),
            keep_states=bool(keep_states) or lattice is not None,
        )
        found = search(
            key,
            engine.algorithm,
            model,
            steps=0 if begin == 1 else steps,
            restarts=restarts,
            seconds=budget,
            target=None if target is None else judge.cost_to_reach(target, given),
            initial=None if starts is None else engine.encode(starts),
            chunk=chunk,
            progress=progress and (lambda now: progress(now._replace(best=judge.so_far(now.best, given)))),
            settling=settling,
            first_steps=_FIRST_STEPS if trials else None,
            stage="annealing",
        )
        solution, budget.seconds = judge.solution(found, given), seconds
        if lattice is not None and (target is None or judge.sign * (solution.value - target) > 0):
            solution = judge.merged(solution, lattice, budget)
        return solution if keep_states else solution._replace(states=None)


def _default_restarts(engine: Engine, chunk: int) -> int:
    """A few seconds of work, rounded up so that no core or device idles."""
    affordable = engine.narrowest * engine.default_work / (engine.work * engine.steps)
    width = chunk * lanes()
    return width * math.ceil(int(np.clip(affordable, 2 * engine.narrowest, engine.most_restarts)) / width)


def _population(engine: Engine, chunk: int, seconds: float) -> int:
    """As many restarts for merging as have time for a fair run, in whole rounds."""
    affordable = engine.narrowest * lanes() * seconds * SECOND / (engine.work * _FAIR_STEPS)
    width = chunk * lanes()
    return width * max(1, int(min(affordable, _merging.POPULATION)) // width)


class _Scored(NamedTuple):
    state: np.ndarray
    value: float
    feasible: bool


class _Judge:
    """Turns the device's costs into the problem's values and back, and computes exact ones on the host."""

    def __init__(self, problem: Problem, engine: Engine) -> None:
        self.problem, self.engine = problem, engine
        self.sign = -1 if getattr(self.problem, "maximize", False) else 1

    def value(self, cost: Any) -> Any:
        return self.sign * (cost * self.engine.scale + self.engine.constant)

    def best(self, states: np.ndarray) -> _Scored:
        """The first of the states that break the fewest constraints and, but for rounding, cost least."""
        if not len(states):
            raise ValueError("initial holds no state")
        costs, broken = self.sign * self.problem.value(states), np.zeros(len(states), int)
        if isinstance(self.problem, Constrained):
            broken = self.problem.violations(states)
        ranked = np.where(broken == broken.min(), costs, np.inf)
        first = np.argmax(ranked <= ranked.min() + self.problem.rounding)
        return _Scored(states[first], float(self.sign * costs[first]), not broken[first])

    def cost_to_reach(self, target: float, given: _Scored | None) -> float:
        limit = self.sign * target + self.problem.rounding
        if given is not None and given.feasible and self.sign * given.value <= limit:
            return math.inf
        return (limit - self.engine.constant) / self.engine.scale + RESOLUTION

    def so_far(self, cost: float, given: _Scored | None) -> float:
        start = [given.value] if given is not None and given.feasible else []
        return min([self.value(cost), *start], key=lambda value: self.sign * value)

    def solution(self, found: Found, given: _Scored | None) -> Solution:
        records, state = found.records, self.engine.decode(found.answer)
        best = self.best(np.stack([state] if given is None else [given.state, state]))
        states = None if records.answer is None else self.engine.decode(records.answer)
        if states is None:
            costs = records.cost.astype(float) + records.remainder
            values = np.where(costs == found.cost[-1], self.problem.value(state), self.value(costs))
        else:
            rows = np.ascontiguousarray(records.answer).view(f"V{records.answer[0].nbytes}").ravel()
            _, distinct, copies = np.unique(rows, return_index=True, return_inverse=True)
            values = self.problem.value(states[distinct])[copies]
        return Solution(
            best.state.astype(int),
            best.value,
            best.feasible,
            values,
            records.violations.astype(int),
            states,
            bool(records.rounded[found.index]) and np.array_equal(best.state, state),
            found.steps,
            found.device,
            found.compile_seconds,
            found.stopped,
            self.problem.broken(best.state) if isinstance(self.problem, Constrained) else (),
        )

    def merged(self, solution: Solution, lattice: Ising, budget: Budget) -> Solution:
        assert isinstance(self.problem, Binary) and solution.states is not None
        leading = solution.states[
            np.argsort(self.sign * solution.values, kind="stable")[: _merging.POPULATION]
        ]
        spins = _merging.merge(lattice, lattice.from_bits(leading == 1), budget.spent)
        best = self.best(np.stack([solution.state, self.problem.from_bits(spins == 1)]))
        gained = best.value != solution.value
        return solution._replace(state=best.state, value=best.value, merged=gained, stopped=budget.stopped)
