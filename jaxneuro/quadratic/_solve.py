"""The driver: from a problem to the best state that the network finds, and its exact value."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import jax
import numpy as np
import scipy  # its subpackages load on first use
from jaxtyping import PRNGKeyArray, PyTree

from jaxneuro._arrays import flag, whole
from jaxneuro.quadratic import _neurons, _qap, _spins
from jaxneuro.quadratic._annealing import MAX_STEPS, SECOND, SETTLING, Annealing, Workload
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._presolve import IntegerGrid, Presolved, as_soft_equality
from jaxneuro.quadratic._problems import IQP, QAP, QUBO, Binary, Ising
from jaxneuro.quadratic._scoring import RESOLUTION, AssignmentCost, Energy
from jaxneuro.restarts import Budget, Found, Limits, Progress, chunk_size, lanes

AnyProblem = Binary | Constrained | QAP

_GRADED = {"bifurcation": None, "discrete": False, "ballistic": True, "rc": True}
"""The methods for spins, and whether each has linear amplifiers."""

REHEAT = 0.5
_SETTLING_WORK = 0.5 * SECOND  # a stop waits for it
_LEAST_SETTLING = 4  # steps
_FIRST_STEPS = 100
_FIRST_WORK = 0.25 * SECOND  # a longer trial run would take time that the long one needs
_MOST_GRIDS = 100  # after so many, each is finer than the last

_POPULATION = 256  # the most restarts that are merged
_FAIR_STEPS = 2000  # of each of them
_MERGING_SECONDS = 5e-7  # for each spin of each restart
_MERGING_SHARE = 0.2  # of the time, at most
_SURVIVING = 0.9  # the share of a round of merging that goes on to the next
_TIE = 2.0**-44  # of the bonds round a cluster: a smaller change is rounding
_SMALLEST_LATTICE = 500  # spins; the network alone solves smaller problems
_MOST_NEIGHBOURS = 8.5  # in a lattice, on average
_LEAST_DEPTH = 2.5  # of a lattice, times log₂(spins), which is about the depth of a random graph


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
    """The equation that ran: "discrete" or "ballistic" bifurcation, "rc", or "constraints"."""

    @property
    def restarts(self) -> int:
        return len(self.values)


class _SolveOptions(NamedTuple):
    """The options of `solve` that are no `Limits`, with `initial` as a batch of `starts`."""

    steps: int | None
    starts: np.ndarray | None
    reheat: float
    method: str | None
    merge: bool
    keep_states: bool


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
        options = _SolveOptions(steps, starts, reheat, method, merge, keep_states)
        if isinstance(problem, Constrained):
            grid = IntegerGrid.coarsest(problem, presolves=method not in _GRADED)
            if grid is not None:
                return _on_grids(key, problem, grid, limits, options)
        return _annealed(key, problem, limits, options)


def _check_kind(problem: Any, method: str | None) -> None:
    if not isinstance(problem, AnyProblem):
        raise ValueError(
            "expected an Ising, QUBO, MaxCut, IQP, Constrained or QAP problem, "
            f"got a {type(problem).__name__}; say what it means, as in "
            "QUBO(matrix) or MaxCut.from_networkx(graph)"
        )
    if isinstance(problem, QAP) and method not in (None, "rc"):
        raise ValueError(f'the only method for a QAP is "rc", got {method!r}')
    if method not in (None, *_GRADED, "constraints"):
        raise ValueError(f"method must be one of {', '.join(_GRADED)}, constraints, got {method!r}")


def _prepared(problem: AnyProblem, method: str | None) -> tuple[PyTree, Workload, "_Judge"]:
    """The network that suits the problem and the method, how to run it, and what judges its answers."""
    if isinstance(problem, QAP):
        layout = _qap.prepare_qap(problem)
        return layout, _qap.workload(layout), _Judge(problem, "rc", problem, problem.size)
    if method == "constraints" or (method is None and isinstance(problem, Constrained)):
        return _on_neurons(problem, problem if isinstance(problem, Constrained) else Constrained(problem, []))
    ising = (problem.to_qubo() if isinstance(problem, Constrained) else problem).to_ising()
    if method is None and (square := as_soft_equality(ising)):
        return _on_neurons(problem, square)

    graded = _GRADED[method or "bifurcation"]
    couplings = _spins.prepare(problem if isinstance(problem, QUBO) else ising, graded=graded)
    load = _spins.workload(couplings, _spins.RC if method == "rc" else _spins.BIFURCATION)
    method = "rc" if method == "rc" else "ballistic" if couplings.graded else "discrete"
    scored = Presolved.on(problem, problem.encoding) if isinstance(problem, Constrained) else ising
    no_places = jax.device_put(np.arange(0))  # so that sizes which are padded alike share their programs
    network = dataclasses.replace(couplings, places=no_places)
    return network, load, _Judge(problem, method, scored, len(couplings.fields))


def _on_neurons(problem: Binary | Constrained, posed: Constrained) -> tuple[PyTree, Workload, "_Judge"]:
    presolved = Presolved.of(posed)
    wiring = _neurons.wiring_of(presolved)
    load = _neurons.workload(wiring, presolved.encoding.size)
    return wiring, load, _Judge(problem, "constraints", presolved, len(wiring.costs))


def _annealed(key: PRNGKeyArray, problem: AnyProblem, limits: Limits, options: _SolveOptions) -> Solution:
    """One search by restarts, and on a lattice their merging."""
    network, load, judge = _prepared(problem, options.method)
    lattice = judge.scored if options.merge and _is_lattice(judge.scored) else None
    starts, target, seconds = options.starts, limits.target, limits.seconds
    given = None if starts is None else _best_of(problem, starts)
    begin = 0.0 if starts is None else 1 - float(options.reheat)

    # The effort: how many restarts, how long each is, and what time is kept back for merging.
    chunk = chunk_size(load.numbers, least=load.narrowest)
    chunk = chunk if limits.chunk is None else min(limits.chunk, limits.restarts or limits.chunk)
    search = limits._replace(chunk=chunk).by_default(restarts=_default_restarts(load, chunk))
    if lattice is not None and seconds is not None:
        restarts = limits.restarts or _population(load, chunk, seconds)
        merging = min(_MERGING_SECONDS * lattice.size * min(restarts, _POPULATION), _MERGING_SHARE * seconds)
        search = search._replace(restarts=restarts).until(seconds - merging)
    steps = options.steps or (load.steps if seconds is None else load.most_steps)
    trials = options.steps is None and (target is not None or _FIRST_STEPS * load.work < _FIRST_WORK)
    settling = int(np.clip(_SETTLING_WORK / load.work, _LEAST_SETTLING, SETTLING))

    keeps = options.keep_states or lattice is not None
    found = search.in_costs(partial(judge.cost_to_reach, given), partial(judge.so_far, given)).search(
        key,
        load.kernel,
        Annealing(network, begin, np.int32(settling), judge.score, keeps),
        steps=0 if begin == 1 else steps,
        initial=None if starts is None else judge.encode(starts),
        settling=settling,
        first_steps=_FIRST_STEPS if trials else None,
        stage="annealing",
    )
    solution = judge.solution(given, found)
    if lattice is not None and (target is None or _sign(problem) * (solution.value - target) > 0):
        solution = _merged(problem, lattice, solution, limits.budget)
    return solution if options.keep_states else solution._replace(states=None)


def _default_restarts(load: Workload, chunk: int) -> int:
    """A few seconds of work, rounded up so that no core or device idles."""
    affordable = load.narrowest * load.default_work / (load.work * load.steps)
    width = chunk * lanes()
    return width * math.ceil(int(np.clip(affordable, 2 * load.narrowest, load.most_restarts)) / width)


def _population(load: Workload, chunk: int, seconds: float) -> int:
    """As many restarts for merging as have time for a fair run, in whole rounds."""
    affordable = load.narrowest * lanes() * seconds * SECOND / (load.work * _FAIR_STEPS)
    width = chunk * lanes()
    return width * max(1, int(min(affordable, _POPULATION)) // width)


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


class _Judge:
    """Translates between a kernel's answers and costs, and the problem's states and exact values.

    The kernel's answers are permutations, or else `size` bits. Those of the `scored` form of the problem come
    first, and any slack and padding follow. `given` is the best of the user's starting states.
    """

    def __init__(self, problem: AnyProblem, method: str, scored: QAP | Ising | Presolved, size: int) -> None:
        self.problem, self.method, self.scored, self.size = problem, method, scored, size
        self.score: Any
        if isinstance(scored, QAP):
            self.score, self.unit = AssignmentCost.of(scored)
            self.constant = 0.0
        else:
            ising = scored if isinstance(scored, Ising) else scored.cost.to_ising()
            self.score, self.unit = Energy.of(ising, None if isinstance(scored, Ising) else scored.rows, size)
            self.constant = ising.constant

    def encode(self, states: np.ndarray) -> np.ndarray:
        problem = self.problem
        if isinstance(problem, QAP):
            return states.astype(np.int32)
        if isinstance(problem, Constrained) and isinstance(self.scored, Presolved):
            if self.method == "constraints":
                states = self.scored.encoding.encode(problem.numbers(states))
            else:
                states = np.array(list(map(problem.with_slack, states)))
        return np.pad(states == 1, ((0, 0), (0, self.size - states.shape[1])))

    def decode(self, answers: np.ndarray) -> np.ndarray:
        problem = self.problem
        if isinstance(problem, QAP):
            return answers.astype(int)
        if isinstance(problem, Binary):
            return problem.from_bits(answers[..., : problem.size])
        assert isinstance(self.scored, Presolved)
        return problem.states(self.scored.encoding.decode(answers[..., : self.scored.encoding.size]))

    def value(self, cost: Any) -> Any:
        return _sign(self.problem) * (cost * self.unit + self.constant)

    def cost_to_reach(self, given: _Valued | None, target: float) -> float:
        if _reaches(self.problem, given, target):
            return math.inf
        rounding = 4 * np.finfo(float).eps * abs(self.constant)
        return (_sign(self.problem) * target - self.constant + rounding) / self.unit + 2 * RESOLUTION

    def so_far(self, given: _Valued | None, cost: float) -> float:
        start = [given.value] if given is not None and given.feasible else []
        return min([self.value(cost), *start], key=lambda value: _sign(self.problem) * value)

    def solution(self, given: _Valued | None, found: Found) -> Solution:
        problem, (costs, rounded, answers), state = self.problem, found.records, self.decode(found.answer)
        best = _best_of(problem, np.stack([state] if given is None else [given.state, state]))
        states = None if answers is None else self.decode(answers)
        if states is None:
            totals = costs.whole + costs.fraction.astype(float)
            values = np.where(totals == found.cost[-1], problem.value(state), self.value(totals))
        else:
            rows = np.ascontiguousarray(answers).view(f"V{answers[0].nbytes}").ravel()
            _, distinct, copies = np.unique(rows, return_index=True, return_inverse=True)
            values = problem.value(states[distinct])[copies]
        return Solution(
            state=best.state.astype(int),
            value=best.value,
            feasible=best.feasible,
            values=values,
            violations=np.zeros(len(values), int) if costs.broken is None else costs.broken.astype(int),
            states=states,
            rounded=rounded is not None and bool(rounded[found.index]) and np.array_equal(best.state, state),
            steps=found.steps,
            device=found.device,
            compile_seconds=found.compile_seconds,
            stopped=found.stopped,
            broken=problem.broken(best.state) if isinstance(problem, Constrained) else (),
            method=self.method,
        )


def _on_grids(
    key: PRNGKeyArray, problem: Constrained, grid: IntegerGrid, limits: Limits, options: _SolveOptions
) -> Solution:
    """A search on each grid, until the finest gains nothing. The restarts that it reports are the last's."""
    budget, levels, compiling = limits.budget, grid.levels, 0.0
    best = None if options.starts is None else _best_of(problem, options.starts)

    def report(now: Progress) -> None:
        if limits.progress is not None:
            value = best.value if best is not None and best.feasible else _sign(problem) * math.inf
            limits.progress(now._replace(done=(levels - grid.levels + now.done) / levels, best=value))

    on_a_grid = options._replace(starts=None, keep_states=True)
    for count in itertools.count():
        posed, now = grid.posed(problem), budget.elapsed()
        target = 0.0 if posed.is_puzzle and limits.restarts is None else None
        own = limits._replace(target=target, progress=report)
        if limits.seconds is not None:
            own = own.until(now + max(limits.seconds - now, 0) / (grid.levels + 1))
        found = _annealed(jax.random.fold_in(key, count), posed, own, on_a_grid)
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
        states=states if options.keep_states else None,
        compile_seconds=compiling,
        stopped=budget.stopped,
        broken=problem.broken(best.state),
    )


def _is_lattice(ising: Any) -> TypeGuard[Ising]:
    """Whether these are spins whose couplings are few and local, so that restarts are worth merging."""
    if not isinstance(ising, Ising) or not scipy.sparse.issparse(matrix := ising.matrix):
        return False
    if ising.size < _SMALLEST_LATTICE or matrix.nnz > _MOST_NEIGHBOURS * ising.size:
        return False
    order, parents = scipy.sparse.csgraph.breadth_first_order(matrix, np.diff(matrix.indptr).argmax())
    depth, node = 0, order[-1]
    while (node := parents[node]) >= 0:
        depth += 1
    return depth > _LEAST_DEPTH * np.log2(ising.size)


def _merged(problem: Any, lattice: Ising, solution: Solution, budget: Budget) -> Solution:
    """The solution after rounds in which each restart takes the better regions of another, on the host.

    The worst drop out after each round. Every other round the partner is mirrored, so that the regions in
    which the two agree get their turn.
    """
    assert solution.states is not None
    leading = np.argsort(_sign(problem) * solution.values, kind="stable")[:_POPULATION]
    spins, mirror = lattice.from_bits(solution.states[leading] == 1), 1
    edges, rng = scipy.sparse.triu(lattice.matrix, format="coo"), np.random.default_rng(0)
    while (count := len(spins)) > 1 and not budget.spent():
        for own, offset in enumerate(rng.integers(1, count, count)):
            partner = mirror * spins[(own + offset) % count]
            spins[own] = _cluster_move(rng, edges, lattice.linear, spins[own], partner)
        survivors = np.argsort(lattice.value(spins), kind="stable")[: int(_SURVIVING * count)]
        spins, mirror = spins[survivors], -mirror
    best = _best_of(problem, np.stack([solution.state, problem.from_bits(spins[0] == 1)]))
    gained = best.value != solution.value
    return solution._replace(state=best.state, value=best.value, merged=gained, stopped=budget.stopped)


def _cluster_move(
    rng: np.random.Generator, edges: Any, fields: np.ndarray, own: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """`own`, with the clusters of `other` that lower its energy, and half of those that tie.

    Where two states differ, the spins fall into clusters that no coupling joins (Houdayer and Martin's), so
    each can be taken from whichever is the better there.
    """
    (first, second), differ = edges.coords, own != other
    here, there = differ[first], differ[second]
    inside, border = np.flatnonzero(here & there), np.flatnonzero(here ^ there)
    links = scipy.sparse.coo_array((np.ones(len(inside)), (first[inside], second[inside])), edges.shape)
    count, clusters = scipy.sparse.csgraph.connected_components(links, directed=False)
    first, second = first[border], second[border]
    bonds = edges.data[border] * own[first] * own[second]
    owners = clusters[np.where(here[border], first, second)]
    rise = np.bincount(clusters, fields * own, count) + np.bincount(owners, bonds, count)
    sizes = np.bincount(clusters, np.abs(fields), count) + np.bincount(owners, np.abs(bonds), count)
    taken = np.where(np.abs(rise) <= _TIE * sizes, rng.random(count) < 0.5, rise < 0)
    return np.where(taken[clusters], other, own)
