"""The driver: from a problem to the best state that the network finds, and its exact value."""

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import flag, is_traced, whole
from jaxneuro.quadratic import _lattices
from jaxneuro.quadratic._annealing import MAX_STEPS, SECOND, Workload
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._entrants import METHODS, SPIN_METHODS, AnyProblem, entries
from jaxneuro.quadratic._presolve import IntegerGrid
from jaxneuro.quadratic._problems import IQP, QAP, Binary
from jaxneuro.quadratic._race import Heat, Plan, Race, chunk_for
from jaxneuro.restarts import Limits, Progress, lanes

REHEAT = 0.5
_MOST_GRIDS = 100  # after so many, each is finer than the last

_FAIR_STEPS = 2000  # of each restart that is merged
_MERGING_SECONDS = 5e-7  # for each spin of each restart
_MERGING_SHARE = 0.2  # of the time, at most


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
    method: str = ""
    """The network that found `state`: "discrete", "ballistic", "rc", "constraints", "potts" or "orders"."""
    warm: np.ndarray = np.zeros(0, bool)
    """Whether each restart began at an earlier one's state. Only the others are independent evidence."""

    @property
    def restarts(self) -> int:
        return len(self.values)


def solve(
    key: PRNGKeyArray,
    problem: AnyProblem | IQP,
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
    restarts never give a worse one, except on a lattice. Feasible states come before all others. No local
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
        method: the network. By default the problem's structure chooses, and where several may suit, their
            restarts do. "bifurcation" is of the second order, and is "discrete" or "ballistic". "rc" is
            Hopfield's own, and a QAP's only method. Those treat constraints by penalties, where
            "constraints" gives each a neuron, and "potts" gives one-hot groups an amplifier too.
        merge: let restarts share their states. With constraints, some then start warm from the best so far.
            On a large lattice, their best regions are combined on the host: that is a classical stage, and
            the result says whether it helped.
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
    limits = Limits.of(restarts, seconds, target, chunk, progress, stop)
    steps = None if steps is None else whole(steps, "steps", 1, MAX_STEPS)
    if not 0 <= reheat <= 1:
        raise ValueError(f"reheat must lie between 0 and 1, got {reheat}")
    merge, keep_states = flag(merge, "merge"), flag(keep_states, "keep_states")
    problem = Constrained(problem, []) if isinstance(problem, IQP) else problem
    _check_kind(problem, method)
    if isinstance(problem, Constrained) and restarts is None and target is None and problem.is_puzzle:
        limits = limits._replace(target=problem.value(problem.states(problem.encoding.low.astype(int))))

    with limits.budget.catching_interrupt():
        starts = None if initial is None else np.atleast_2d(problem.check_states(initial))
        plan = Plan(steps, starts, float(reheat), merge, keep_states)
        if isinstance(problem, Constrained):
            grid = IntegerGrid.coarsest(problem, presolves=method not in SPIN_METHODS)
            if grid is not None:
                return _on_grids(key, problem, grid, limits, method, plan)
        return _annealed(key, problem, limits, method, plan)


def _check_kind(problem: Any, method: str | None) -> None:
    if not isinstance(problem, AnyProblem):
        raise ValueError(
            "expected an Ising, QUBO, MaxCut, IQP, Constrained or QAP problem, "
            f"got a {type(problem).__name__}; say what it means, as in "
            "QUBO(matrix) or MaxCut.from_networkx(graph)"
        )
    if isinstance(problem, QAP) and method not in (None, "rc"):
        raise ValueError(f'the only method for a QAP is "rc", got {method!r}')
    if method not in (None, *METHODS):
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    if isinstance(problem, Binary) and is_traced(problem.matrix):
        raise ValueError("solve runs on the host; under jit, vmap or grad, use prepare and bifurcate")


def _annealed(
    key: PRNGKeyArray, problem: AnyProblem, limits: Limits, method: str | None, plan: Plan
) -> Solution:
    """One race of restarts, and on a lattice their merging."""
    entry, *others = entries(problem, method)
    first, sign, target, seconds = entry(), _sign(problem), limits.target, limits.seconds
    given = None if plan.starts is None else _best_of(problem, plan.starts)
    lattice = (
        first.ising if plan.shares_states and first.ising and _lattices.is_lattice(first.ising) else None
    )

    search = limits._replace(
        target=math.inf if _reaches(problem, given, target) else target and sign * target
    )
    if lattice is not None and seconds is not None:  # time is kept back for merging
        restarts = limits.restarts or _population(first.load, chunk_for(first.load, limits), seconds)
        merging = _MERGING_SECONDS * lattice.size * min(restarts, _lattices.POPULATION)
        search = search._replace(restarts=restarts).until(seconds - min(merging, _MERGING_SHARE * seconds))
    known = sign * given.value if given is not None and given.feasible else math.inf
    keeping = plan._replace(keep_states=plan.keep_states or lattice is not None)
    heats = Race(first, others, search, keeping, lambda cost: sign * min(cost, known)).run(key)
    solution = _solution(problem, given, heats)

    if lattice is not None and (target is None or sign * (solution.value - target) > 0):
        assert solution.states is not None
        leading = np.argsort(sign * solution.values, kind="stable")[: _lattices.POPULATION]
        spins = lattice.from_bits(first.coding.encode(solution.states[leading])[:, : lattice.size])
        state = first.coding.decode(_lattices.merged(lattice, spins, limits.budget) == 1)
        best = _best_of(problem, np.stack([solution.state, state]))
        gained, stopped = best.value != solution.value, limits.budget.stopped
        solution = solution._replace(state=best.state, value=best.value, merged=gained, stopped=stopped)
    return solution if plan.keep_states else solution._replace(states=None)


def _population(load: Workload, chunk: int, seconds: float) -> int:
    """As many restarts for merging as have time for a fair run, in whole rounds."""
    affordable = load.narrowest * lanes() * seconds * SECOND / (load.work * _FAIR_STEPS)
    width = chunk * lanes()
    return width * max(1, int(min(affordable, _lattices.POPULATION)) // width)


class _Valued(NamedTuple):
    state: np.ndarray
    value: float
    feasible: bool


def _sign(problem: AnyProblem) -> int:
    """What turns a value into a cost."""
    return -1 if getattr(problem, "maximize", False) else 1


def _best_of(problem: AnyProblem, states: np.ndarray) -> _Valued:
    """The first of the states that break the fewest constraints and, but for rounding, cost least."""
    if not len(states):
        raise ValueError("initial holds no state")
    costs = _sign(problem) * problem.value(states)
    broken = problem.violations(states) if isinstance(problem, Constrained) else np.zeros(len(states), int)
    ranked = np.where(broken == broken.min(), costs, np.inf)
    first = np.argmax(ranked <= ranked.min() + problem.rounding(states[ranked.argmin()]))
    return _Valued(states[first], float(_sign(problem) * costs[first]), not broken[first])


def _reaches(problem: AnyProblem, found: _Valued | None, target: float | None) -> bool:
    if found is None or target is None or not found.feasible:
        return False
    return _sign(problem) * (found.value - target) <= problem.rounding(found.state)


def _restarts(
    problem: AnyProblem, heat: Heat, winner: Heat, value: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """A generation's values and any kept states. Those that tie with the `winner`'s best have its `value`."""
    if (answers := heat.found.records[2]) is None:
        return np.where(heat.costs == winner.rank[1], value, _sign(problem) * heat.costs), None
    states, rows = heat.entrant.coding.decode(answers), np.ascontiguousarray(answers)
    _, distinct, copies = np.unique(rows.view(f"V{answers[0].nbytes}").ravel(), True, True)
    return problem.value(states[distinct])[copies], states


def _solution(problem: AnyProblem, given: _Valued | None, heats: list[Heat]) -> Solution:
    winner = min(heats, key=lambda heat: heat.rank)
    (entrant, found, _), notes = winner, winner.found.records[1]
    state = entrant.coding.decode(found.answer)
    best, value = (
        _best_of(problem, np.stack([state] if given is None else [given.state, state])),
        problem.value(state),
    )
    values, states = zip(*(_restarts(problem, heat, winner, value) for heat in heats), strict=True)
    method = entrant.method
    if method == "bifurcation":
        method = "ballistic" if notes["graded"][found.index] else "discrete"
    return Solution(
        state=best.state.astype(int),
        value=best.value,
        feasible=best.feasible,
        values=np.concatenate(values),
        violations=np.concatenate([heat.broken for heat in heats]),
        states=None if states[0] is None else np.concatenate(states),
        rounded="rounded" in notes
        and bool(notes["rounded"][found.index])
        and np.array_equal(best.state, state),
        steps=max(heat.found.steps for heat in heats),
        device=found.device,
        compile_seconds=sum(heat.found.compile_seconds for heat in heats),
        stopped=heats[-1].found.stopped,
        broken=problem.broken(best.state) if isinstance(problem, Constrained) else (),
        method=method,
        warm=np.concatenate([np.full(heat.found.restarts, heat.warm) for heat in heats]),
    )


def _on_grids(
    key: PRNGKeyArray, problem: Constrained, grid: IntegerGrid, limits: Limits, method: str | None, plan: Plan
) -> Solution:
    """A search on each grid, until the finest gains nothing. The restarts that it reports are the last's."""
    budget, levels, compiling = limits.budget, grid.levels, 0.0
    best = None if plan.starts is None else _best_of(problem, plan.starts)

    def report(now: Progress) -> None:
        if limits.progress is not None:
            value = best.value if best is not None and best.feasible else _sign(problem) * math.inf
            limits.progress(now._replace(done=(levels - grid.levels + now.done) / levels, best=value))

    on_a_grid = plan._replace(starts=None, keep_states=True)
    for count in itertools.count():
        posed, now = grid.posed(problem), budget.elapsed()
        target = 0.0 if posed.is_puzzle and limits.restarts is None else None
        own = limits._replace(target=target, progress=report)
        if limits.seconds is not None:
            own = own.until(now + max(limits.seconds - now, 0) / (grid.levels + 1))
        found = _annealed(jax.random.fold_in(key, count), posed, own, method, on_a_grid)
        compiling += found.compile_seconds
        assert found.states is not None
        states = problem.states(grid.states(found.states))

        # Near the middle the posed problem has digits that the whole one's value lacks, so it decides.
        step = _best_of(posed, np.stack([0 * found.state, found.state]))
        earlier = [] if best is None else [best.state]
        best = _best_of(problem, np.vstack([problem.states(grid.states(step.state)), states, *earlier]))
        going = count < _MOST_GRIDS and not budget.spent()
        gained = going and bool(step.state.any())
        if budget.stopped or _reaches(problem, best, limits.target):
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
        states=states if plan.keep_states else None,
        compile_seconds=compiling,
        stopped=budget.stopped,
        broken=problem.broken(best.state),
    )
