"""Other solvers of quadratic problems. Each gets seconds of CPU time, and gives None if it does not apply.

The samplers get a QUBO. Its penalty matters more than anything else, so short trials choose it, with the
annealer's temperatures, and are not timed.
"""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from benchmarks.harness import CORES
from jaxneuro import quadratic

_STRENGTHS = 4.0 ** -np.arange(9)  # times the default, which is safe
_TRIAL_SECONDS = 0.06
_MOST_FOR_TABU = 5000  # bits; it holds a dense matrix
_MOST_PAIRS = 1_000_000  # the exact solvers take a variable for each
_DIGITS = 10**7  # CP-SAT takes whole costs


class Found(NamedTuple):
    states: np.ndarray
    remark: str = ""


def constrained(problem: Any) -> quadratic.Constrained:
    """The form that every peer takes. A permutation becomes its matrix of bits."""
    if isinstance(problem, quadratic.QAP):
        grid = np.arange(problem.size**2).reshape(problem.size, -1)
        cost = quadratic.QUBO(np.kron(problem.flows, problem.distances), problem.costs.ravel())
        return quadratic.Constrained(cost, map(quadratic.one_hot, [*grid, *grid.T]))
    return problem if isinstance(problem, quadratic.Constrained) else quadratic.Constrained(problem, [])


class _Penalised:
    """A problem as dimod's model, at a share of the default strength."""

    def __init__(self, problem: quadratic.Constrained, share: float) -> None:
        import dimod

        strength = share * problem.strength
        ising = (
            quadratic.Constrained(problem.objective, problem.constraints, problem.products, strength=strength)
            .to_qubo()
            .to_ising()
        )
        pairs = scipy.sparse.triu(ising.matrix, format="coo")
        self.problem = problem
        self.model = dimod.BinaryQuadraticModel.from_numpy_vectors(
            -ising.linear, (pairs.row, pairs.col, -pairs.data), 0, dimod.SPIN
        )

    def states(self, reads: Any) -> np.ndarray:
        own = [reads.variables.index(bit) for bit in range(self.problem.encoding.size)]
        return self.problem.states(self.problem.encoding.decode(reads.record.sample[:, own] > 0))

    def rank(self, states: np.ndarray) -> tuple[int, float]:
        costs = self.problem.value(states) * (-1 if self.problem.maximize else 1)
        return min(zip(self.problem.violations(states).tolist(), costs.tolist(), strict=True))


def _annealed(posed: _Penalised, betas: Any, reads: int, seconds: float) -> np.ndarray:
    from dwave.samplers import SimulatedAnnealingSampler

    sample = partial(SimulatedAnnealingSampler().sample, posed.model, beta_range=betas, seed=0)
    sweeps = 20
    while (took := sample(num_sweeps=sweeps).info["timing"]["sampling_ns"] / 1e9) < seconds / 50:
        sweeps *= 4
    return posed.states(sample(num_reads=reads, num_sweeps=max(1, round(sweeps * seconds / took / reads))))


def _suits_samplers(problem: quadratic.Constrained) -> bool:
    """Soft clauses have smaller QUBOs than `to_qubo` writes, so it would be no fair test."""
    return bool(problem.rows.hard.all())


def _candidates(problem: quadratic.Constrained) -> list[_Penalised]:
    varied = problem.rows.hard.any() and not problem.is_puzzle
    return [_Penalised(problem, share) for share in (_STRENGTHS if varied else [1])]


def annealer(problem: quadratic.Constrained, seconds: float, reads: int) -> Found | None:
    """dwave-samplers' simulated annealing, from its own range of temperatures or from a narrower one."""
    from dwave.samplers.sa.sampler import default_beta_range

    def ranges(posed: _Penalised) -> list[Any]:
        hot, cold = default_beta_range(posed.model)
        return [(hot, cold), (hot**0.5 * cold**0.5, cold), (hot**0.75 * cold**0.25, cold)]

    def trial(choice: tuple[_Penalised, Any], length: float) -> tuple[int, float]:
        return choice[0].rank(_annealed(*choice, 4, length))

    if not _suits_samplers(problem):
        return None
    posed = min(_candidates(problem), key=lambda posed: trial((posed, None), _TRIAL_SECONDS))
    best = min(
        itertools.product([posed], ranges(posed)), key=lambda choice: trial(choice, 4 * _TRIAL_SECONDS)
    )
    return Found(_annealed(*best, reads, seconds))


def tabu(problem: quadratic.Constrained, seconds: float) -> Found | None:
    """dwave-samplers' multistart tabu search."""
    from dwave.samplers import TabuSampler

    def run(posed: _Penalised, seconds: float) -> np.ndarray:
        return posed.states(
            TabuSampler().sample(posed.model, num_reads=2, timeout=round(500 * seconds), seed=0)
        )

    if problem.size > _MOST_FOR_TABU or not _suits_samplers(problem):
        return None
    return Found(run(min(_candidates(problem), key=lambda own: own.rank(run(own, _TRIAL_SECONDS))), seconds))


def _pairs_and_costs(problem: quadratic.Constrained) -> tuple[Any, np.ndarray]:
    """A problem on bits: the coefficient of each pair's product, and of each bit."""
    cost = problem.cost()
    matrix = scipy.sparse.csr_array(cost.matrix)
    pairs = scipy.sparse.triu(matrix + matrix.T, 1, format="coo")
    pairs.eliminate_zeros()
    return pairs, cost.linear + matrix.diagonal()


def _proof(proved: bool, began: float) -> str:
    return f", proved in {time.process_time() - began:.1f} s" if proved else ""


def highs(problem: quadratic.Constrained, seconds: float) -> Found | None:
    """HiGHS, through SciPy, for linear objectives under hard constraints."""
    import scipy.optimize

    (pairs, costs), rows, began = _pairs_and_costs(problem), problem.rows, time.process_time()
    if pairs.nnz or not rows.hard.all():
        return None
    result = scipy.optimize.milp(
        costs,
        integrality=1,
        bounds=(problem.encoding.low, problem.encoding.high),
        constraints=(rows.matrix, rows.low, rows.high),
        options={"time_limit": seconds, "mip_rel_gap": 0},
    )
    numbers = np.zeros((0, problem.size)) if result.x is None else np.rint(result.x)[None]
    return Found(problem.states(numbers), _proof(result.status == 0, began))


def cp_sat(problem: quadratic.Constrained, seconds: float) -> Found | None:
    """OR-Tools' CP-SAT, with its portfolio of eight workers, which share the CPU time."""
    from ortools.sat.python import cp_model

    model, rows, (pairs, costs) = cp_model.CpModel(), problem.rows, _pairs_and_costs(problem)
    if pairs.nnz > _MOST_PAIRS:
        return None
    bits, weighted_sum = [model.new_bool_var("") for _ in costs], cp_model.LinearExpr.weighted_sum
    terms, costs = list(bits), [*costs, *pairs.data]
    for first, second, cost in zip(*pairs.coords, pairs.data, strict=True):
        terms.append(both := model.new_bool_var(""))  # only the side that the objective presses on is tied
        if cost > 0:
            model.add_bool_or([~bits[first], ~bits[second], both])
        else:
            model.add_bool_and([bits[first], bits[second]]).only_enforce_if(both)
    lows, highs = np.clip([rows.low, rows.high], -(2**40), 2**40).astype(int).tolist()
    for row, (start, stop) in enumerate(itertools.pairwise(rows.matrix.indptr)):
        own = [bits[k] for k in rows.matrix.indices[start:stop]]
        total = weighted_sum(own, rows.matrix.data[start:stop].astype(int).tolist())
        held = model.add_linear_constraint(total, lows[row], highs[row])
        if not rows.hard[row]:  # a clause, which can only miss by 1
            terms.append(excused := model.new_bool_var(""))
            costs.append(rows.weights[row])
            held.only_enforce_if(~excused)
    unit = 1 if np.array_equal(costs, np.rint(costs)) else np.abs(costs).max() / _DIGITS
    if any(costs):
        model.minimize(weighted_sum(terms, np.rint(np.divide(costs, unit)).astype(int).tolist()))

    solver, began = cp_model.CpSolver(), time.process_time()
    solver.parameters.num_workers = 8
    watchdog = threading.Thread(target=_stop_after, args=(solver, began + seconds), daemon=True)
    watchdog.start()
    status = solver.solve(model)
    solved = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    numbers = np.array([[solver.value(bit) for bit in bits]]) if solved else np.zeros((0, len(bits)))
    return Found(problem.states(numbers), _proof(status == cp_model.OPTIMAL, began))


def scip(problem: quadratic.Constrained, seconds: float) -> Found | None:
    """SCIP, which linearises products in its own way, with its heuristics set to aggressive."""
    import pyscipopt

    model, rows, (pairs, costs) = pyscipopt.Model(), problem.rows, _pairs_and_costs(problem)
    if pairs.nnz > _MOST_PAIRS or not rows.hard.all():
        return None
    bits, ceiling = [model.addVar(vtype="B", obj=cost) for cost in costs], model.addVar(lb=None, obj=1)
    products = zip(*pairs.coords, pairs.data, strict=True)
    model.addCons(pyscipopt.quicksum(cost * bits[a] * bits[b] for a, b, cost in products) <= ceiling)
    for row, (start, stop) in enumerate(itertools.pairwise(rows.matrix.indptr)):
        terms = zip(rows.matrix.data[start:stop], rows.matrix.indices[start:stop], strict=True)
        low, high = (float(side[row]) if np.isfinite(side[row]) else None for side in (rows.low, rows.high))
        if low is not None or high is not None:
            model.addCons(
                pyscipopt.ExprCons(pyscipopt.quicksum(size * bits[k] for size, k in terms), low, high)
            )
    model.hideOutput()
    model.setHeuristics(pyscipopt.SCIP_PARAMSETTING.AGGRESSIVE)
    model.setParams({"timing/clocktype": 1, "limits/time": seconds})
    began = time.process_time()
    model.optimize()
    numbers = np.rint([[found[bit] for bit in bits] for found in model.getSols()[:1]]).reshape(-1, len(bits))
    return Found(problem.states(numbers), _proof(model.getStatus() == "optimal", began))


def _stop_after(solver: Any, deadline: float) -> None:
    """CP-SAT's own limit is on wall time, and its threads may use any core."""
    while time.process_time() < deadline:
        time.sleep(0.05)
    solver.stop_search()


def faq(problem: quadratic.QAP, seconds: float) -> Found:
    """SciPy's `quadratic_assignment`, restarted from random points."""
    import scipy.optimize

    options, end, runs = (
        {"P0": "randomized", "rng": np.random.default_rng(0)},
        time.process_time() + seconds,
        [],
    )
    while time.process_time() < end:
        runs.append(scipy.optimize.quadratic_assignment(problem.flows, problem.distances, options=options))
    return Found(np.eye(problem.size, dtype=int)[min(runs, key=lambda run: run.fun).col_ind].reshape(1, -1))


def anneal_on_each_core(ising: quadratic.Ising, sweeps: int) -> tuple[float, float]:
    """The best energy of one read on each core, and the seconds spent sampling."""
    from dwave.samplers import SimulatedAnnealingSampler

    posed = _Penalised(constrained(ising), 1)
    sample = partial(SimulatedAnnealingSampler().sample, posed.model)
    betas = sample(num_sweeps=1).info["beta_range"]
    with ThreadPoolExecutor(CORES) as pool:
        runs = list(
            pool.map(lambda core: sample(beta_range=betas, num_sweeps=sweeps, seed=core), range(CORES))
        )
    energy = min(ising.value(posed.states(run)).min() for run in runs)
    return energy, max(run.info["timing"]["sampling_ns"] for run in runs) / 1e9
