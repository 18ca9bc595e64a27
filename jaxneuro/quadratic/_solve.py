"""The driver: from a problem to the best state that the network finds."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import flag, whole
from jaxneuro.quadratic import _merging
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._engines import ALGORITHM, SECOND, Engine, Problem, engine_for
from jaxneuro.quadratic._integers import IQP
from jaxneuro.quadratic._presolve import IntegerGrid
from jaxneuro.quadratic._schedule import MAX_STEPS, SETTLING
from jaxneuro.quadratic._solution import Judge, Solution, best_of, reaches, sign_of
from jaxneuro.restarts import Budget, Progress, lanes, search

REHEAT = 0.5
_SETTLING_WORK = 0.5 * SECOND  # a stop waits for it
_LEAST_SETTLING = 4  # steps
_FAIR_STEPS = 2000  # of a restart that is to be merged
_MERGING_SHARE = 0.2  # of the time, at most
_FIRST_STEPS = 100
_FIRST_WORK = 0.25 * SECOND  # a dearer trial run would take time that the long one needs
_MOST_GRIDS = 100  # after so many, each is finer than the last


class _Options(NamedTuple):
    """Those of `solve`, with `initial` as a batch of `starts`."""

    restarts: int | None
    steps: int | None
    chunk: int | None
    target: float | None
    starts: np.ndarray | None
    reheat: float
    method: str | None
    merge: bool
    keep_states: bool
    progress: Callable[[Progress], Any] | None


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
        method: the equation. The default, "bifurcation", is of the second order, and is "discrete" or
            "ballistic" as the spectrum suggests. "rc" is Hopfield's own, and a QAP's only method.
            "constraints" is the default for a `Constrained` problem, which the others treat by penalties.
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
    merge, keep_states = flag(merge, "merge"), flag(keep_states, "keep_states")
    problem = Constrained(problem, []) if isinstance(problem, IQP) else problem
    if isinstance(problem, Constrained) and restarts is None and target is None and problem.is_puzzle:
        target = problem.value(problem.states(problem.encoding.low.astype(int)))

    with budget.catching_interrupt():
        starts = None if initial is None else np.atleast_2d(problem.check_states(initial))
        options = _Options(
            restarts, steps, chunk, target, starts, reheat, method, merge, keep_states, progress
        )
        if isinstance(problem, Constrained):
            grid = IntegerGrid.coarsest(problem, presolves=method in (None, "constraints"))
            if grid is not None:
                return _on_grids(key, problem, grid, options, budget)
        return _annealed(key, problem, options, budget)


def _annealed(key: PRNGKeyArray, problem: Problem, options: _Options, budget: Budget) -> Solution:
    """One search by restarts."""
    restarts, steps, chunk, target, starts, reheat, method, merge, keep_states, progress = options
    seconds, engine = budget.seconds, engine_for(problem, method)
    judge, lattice = Judge(problem, engine), engine.lattice if merge else None
    given = None if starts is None else best_of(problem, starts)
    begin = 0.0 if starts is None else 1 - float(reheat)

    # The effort: how many restarts, how long each is, and what time is kept back for merging.
    chunk = engine.chunk if chunk is None else min(chunk, restarts or chunk)
    if seconds is None:
        restarts = restarts or _default_restarts(engine, chunk)
    elif lattice is not None:
        restarts = restarts or _population(engine, chunk, seconds)
        merging = _merging.SECONDS_A_SPIN * lattice.size * min(restarts, _merging.POPULATION)
        budget.seconds = seconds - min(merging, _MERGING_SHARE * seconds)
    trials = steps is None and (target is not None or _FIRST_STEPS * engine.work < _FIRST_WORK)
    steps = steps or (engine.steps if seconds is None else engine.most_steps)
    settling = int(np.clip(_SETTLING_WORK / engine.work, _LEAST_SETTLING, SETTLING))

    model = engine.model._replace(
        begin=begin, settling=np.int32(settling), keep_states=keep_states or lattice is not None
    )
    found = search(
        key,
        ALGORITHM,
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


def _on_grids(
    key: PRNGKeyArray, problem: Constrained, grid: IntegerGrid, options: _Options, budget: Budget
) -> Solution:
    """A search on each grid, until the finest gains nothing. The restarts that it reports are the last's."""
    seconds, levels, compiling = budget.seconds, grid.levels, 0.0
    best = None if options.starts is None else best_of(problem, options.starts)

    def report(now: Progress) -> None:
        if options.progress is not None:
            value = best.value if best is not None and best.feasible else sign_of(problem) * math.inf
            options.progress(now._replace(done=(levels - grid.levels + now.done) / levels, best=value))

    for count in itertools.count():
        if seconds is not None:
            budget.seconds = budget.elapsed() + max(seconds - budget.elapsed(), 0) / (grid.levels + 1)
        posed = grid.posed(problem)
        goal = 0.0 if posed.is_puzzle and options.restarts is None else None
        own = options._replace(target=goal, starts=None, keep_states=True, progress=report)
        found = _annealed(jax.random.fold_in(key, count), posed, own, budget)
        budget.seconds, compiling = seconds, compiling + found.compile_seconds
        assert found.states is not None
        states = grid.states(found.states)

        # Near the middle the posed problem has digits that the whole one's value lacks, so it decides.
        step = best_of(posed, np.stack([0 * found.state, found.state]))
        earlier = [] if best is None else [best.state]
        best = best_of(problem, np.vstack([grid.states(step.state), states, *earlier]))
        going = count < _MOST_GRIDS and not budget.spent()
        gained = going and bool(step.state.any())
        if budget.stopped or reaches(problem, best, options.target):
            break
        if step.feasible and (gained or not grid.is_finest):
            grid = grid.around(step.state, gained=gained and count > 0)
        elif not step.feasible and (going or not grid.is_finest) and (wider := grid.wider()) is not None:
            grid = wider
        else:
            break
    assert best is not None
    return found._replace(
        state=best.state,
        value=best.value,
        feasible=best.feasible,
        values=problem.value(states),
        violations=problem.violations(states),
        states=states if options.keep_states else None,
        compile_seconds=compiling,
        stopped=budget.stopped,
        broken=problem.broken(best.state),
    )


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
