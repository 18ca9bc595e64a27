"""The driver: from a problem to the best state that the network finds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import flag, whole
from jaxneuro.quadratic import _merging
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._engines import ALGORITHM, SECOND, Engine, Problem, engine_for
from jaxneuro.quadratic._integers import IQP
from jaxneuro.quadratic._schedule import MAX_STEPS, SETTLING
from jaxneuro.quadratic._solution import Judge, Solution
from jaxneuro.restarts import Budget, Progress, lanes, search

REHEAT = 0.5
_SETTLING_WORK = 0.5 * SECOND  # a stop waits for it
_LEAST_SETTLING = 4  # steps
_FAIR_STEPS = 2000  # of a restart that is to be merged
_MERGING_SHARE = 0.2  # of the time, at most
_FIRST_STEPS = 100
_FIRST_WORK = 0.25 * SECOND  # a dearer trial run would take time that the long one needs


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
        engine = engine_for(problem, method)
        judge, lattice = Judge(problem, engine), engine.lattice if merge else None
        starts = None if initial is None else np.atleast_2d(problem.check_states(initial))
        given = None if starts is None else judge.best(starts)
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
