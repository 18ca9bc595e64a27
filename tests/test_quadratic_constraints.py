"""Constrained problems against their definitions, on every state. Tiny ones share one compiled program."""

import itertools

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import quadratic
from jaxneuro.quadratic import (
    IQP,
    QUBO,
    Constrained,
    Constraint,
    Ising,
    MaxCut,
    at_least,
    at_most,
    equality,
    solve,
)
from jaxneuro.quadratic._matrices import Ellpack
from jaxneuro.quadratic._presolve import Presolved, open_rows

pytestmark = pytest.mark.optimized
KEY = jax.random.key(0)
FEW = {"restarts": 64, "chunk": 64}
seeds = st.integers(0, 2**32 - 1)


def grid(low, high):
    return np.array(list(itertools.product(*map(range, low, np.add(high, 1)))))


class Drawn:
    """A random problem on whole numbers, with its value and its broken rows from first principles."""

    def __init__(self, seed, *, real=False, size=4):
        rng = np.random.default_rng(seed)
        low = rng.integers(-2, 2, size)
        high = low + rng.integers(0, 4, size)
        matrix, linear, maximize = rng.integers(-3, 4, (size, size)), rng.integers(-9, 10, size), seed % 2
        self.objective = IQP(matrix, linear, 5, low=low, high=high, maximize=maximize)
        self.x, self.rows = grid(low, high), []
        self.costs = (-1) ** maximize * (
            np.einsum("ki,ij,kj->k", self.x, matrix, self.x) + self.x @ linear + 5.0
        )
        self.broken, planted = np.zeros(len(self.x), int), rng.choice(self.x)
        for weight, squared in (None, False), (None, False), (3, False), (2, True):
            own = rng.normal(size=size) if real else rng.integers(-2, 3, size)
            centre = own @ planted + (rng.integers(-3, 4) if weight else 0)
            bounds = centre - rng.choice([0, 2, np.inf]), centre + rng.choice([0, 1, np.inf])
            self.rows.append((own, *bounds, weight, squared))
            miss = np.maximum(bounds[0] - self.x @ own, self.x @ own - bounds[1]).clip(min=0)
            self.costs += (weight or 0) * miss ** (1 + squared)
            self.broken += (miss > 1e-12) & (weight is None)

    def problem(self, units=(1, 1, 1, 1)):
        rows = [
            Constraint(range(len(a)), u * a, u * low, u * high, weight=w and w / u ** (1 + sq), squared=sq)
            for (a, low, high, w, sq), u in zip(self.rows, units, strict=True)
        ]
        return Constrained(self.objective, rows)


@given(seeds, st.booleans())
def test_every_kind_of_constraint_matches_brute_force(seed, real):
    drawn = Drawn(seed, real=real)
    problem, sign = drawn.problem((1e-7, np.pi, 0.1, 1e5)), (-1) ** (seed % 2)
    np.testing.assert_allclose(sign * problem.value(drawn.x), drawn.costs, atol=1e-9)
    assert (problem.violations(drawn.x) == drawn.broken).all()
    solution = solve(KEY, problem, **FEW)
    assert solution.feasible and solution.broken == () and solution.value == problem.value(solution.state)
    assert sign * solution.value == pytest.approx(drawn.costs[drawn.broken == 0].min(), abs=1e-9)
    assert (sign * solution.values)[solution.violations == 0].min() == pytest.approx(sign * solution.value)


@given(seeds)
def test_the_qubo_is_exact_for_whole_numbers_and_soft_rows(seed):
    drawn = Drawn(seed, size=2)
    problem = drawn.problem((0.1, 7, 1 / 3, 2))
    qubo, bits = problem.to_qubo(), np.array([problem.with_slack(state) for state in drawn.x])
    penalty = qubo.value(bits) - drawn.costs
    assert (np.abs(penalty[drawn.broken == 0]) < 1e-8).all()
    assert (penalty >= problem.strength * drawn.broken - 1e-8).all()
    own = min(problem.encoding.matrix.nnz, qubo.size)
    for row in bits:  # no other setting of the further bits undercuts it
        others = np.random.default_rng(seed).random((50, qubo.size)) < 0.2
        others[:, :own] = False
        assert qubo.value(row ^ others).min() >= qubo.value(row) - 1e-8


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(0, 300)), min_size=1, max_size=3))
def test_bits_reach_every_whole_number_within_the_bounds_and_no_other(bounds):
    low, spans = np.array(bounds, float).T
    encoding = Constrained(IQP(None, 0 * low, low=low, high=low + spans), []).encoding
    numbers = low + np.minimum(np.arange(301)[:, None], spans)
    assert (encoding.decode(encoding.encode(numbers)) == numbers).all()
    assert (encoding.decode(np.ones(encoding.size)) == low + spans).all() and encoding.size <= 14 * len(low)


@given(seeds)
def test_presolve_keeps_exactly_the_feasible_states(seed):
    rng, x = np.random.default_rng(seed), grid([0] * 8, [1] * 8)
    pairs = [at_most(rng.choice(8, 2, replace=False)) for _ in range(rng.integers(20))]
    others = [
        at_least(rng.choice(8, k, replace=False), rng.integers(2), rng.choice([-1, 0, 1, 2, 3, 99], k))
        for k in (1, 2, 4)
    ]
    problem = Constrained(8, pairs + others)
    presolved = Presolved.of(problem)
    rows = open_rows(presolved.rows)
    bits = grid([0] * presolved.encoding.size, [1] * presolved.encoding.size)
    kept, feasible = (
        presolved.encoding.decode(bits[~rows.misses(bits).any(axis=1)]),
        problem.violations(x) == 0,
    )
    assert set(map(tuple, kept)) == set(map(tuple, x[feasible])) or not feasible.any()


@pytest.mark.parametrize(("seed", "width"), [(0, None), (1, None), (2, 4)])
def test_ellpack_tables_multiply_as_the_matrix_does(seed, width):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-9, 10, (30, 70)) * (rng.random((30, 70)) < rng.random((30, 1)) ** 3)
    x = rng.integers(-9, 10, (70, 2))
    product = jax.jit(Ellpack.times)(Ellpack.of(scipy.sparse.csr_array(matrix), np.int32, width), x)
    assert (product == matrix @ x).all()


@pytest.mark.parametrize("real", [False, True])
def test_no_unit_changes_any_restart(real):
    rng = np.random.default_rng(0)
    matrix, sizes = rng.normal(size=(16, 16)), rng.uniform(1, 9, 16) if real else rng.integers(1, 99, 16)

    def states(cost, first, second):
        rows = [
            at_most(range(16), first * sizes.sum() / 2, first * sizes),
            equality(range(9), 4 * second, second),
        ]
        return solve(KEY, Constrained(QUBO(cost * matrix), rows), steps=20, keep_states=True, **FEW).states

    plain = states(1, 1, 1)
    assert len(np.unique(plain, axis=0)) > 5
    assert (states(1e-9, 0.1, 1e12) == plain).all() and (states(np.pi * 1e9, 1e7 / 3, 0.007) == plain).all()


def test_feasibility_is_exact_but_for_rounding():
    assert Constrained(2, [at_most([0, 1], 0.3, [0.1, 0.2])]).violations([1, 1]) == 0
    for unit in 1e-12, 1, 1e12:
        tight = at_most([0, 1], unit * (np.e + np.pi - 1e-10), unit * np.array([np.e, np.pi]))
        assert Constrained(2, [tight]).violations([1, 1]) == 1
    huge = Constrained(QUBO(-np.eye(3)), [at_most(range(3), 2**51 + 1, [2**50, 2**50 + 1, 1])])
    assert huge.violations([[1, 1, 0], [1, 1, 1]]).tolist() == [0, 1]
    solution = solve(KEY, huge, **FEW)
    assert solution.feasible and solution.value == -2


def lopsided(seed):
    """Bits under rows with far bounds, big Ms and coefficients of any size; which states keep them; costs."""
    rng, x = np.random.default_rng(seed), grid([0] * 8, [1] * 8)
    rows, feasible, planted = [], np.ones(len(x), bool), rng.choice(x)
    for _ in range(3):
        own = (
            rng.integers(1, 20, 8)
            * rng.choice([-1.0, 1], 8)
            * 10 ** (rng.integers(2) * rng.integers(0, 9, 8))
        )
        own[rng.choice(np.flatnonzero(planted == 0)) if not planted.all() else 0] *= rng.choice([1, 1e4])
        own += rng.integers(2) * rng.uniform(0, 0.01, 8)
        low, high = rng.choice([-np.inf, -1e15, -1e30, own @ planted - 7.5]), own @ planted + 0.6
        feasible &= (low <= x @ own) & (x @ own <= high)
        sign, unit = rng.choice([-1, 1]), 2.0 ** rng.integers(-60, 60)
        rows.append(Constraint(range(8), sign * unit * own, *sorted(sign * unit * np.array([low, high]))))
    costs = rng.normal(size=8) * 10 ** rng.uniform(0, 5, 8)
    return Constrained(QUBO(np.diag(costs)), rows), x, feasible, x @ costs


@given(seeds)
def test_no_size_sets_the_tolerance_of_another(seed):
    problem, x, feasible, costs = lopsided(seed)
    assert ((problem.violations(x) == 0) == feasible).all()
    solution = solve(KEY, problem, keep_states=True, **FEW)
    assert solution.feasible == feasible[(x == solution.state).all(axis=1)]
    if all(
        abs(own).max() < 1e7 * abs(own).min() for own in (row.coefficients for row in problem.constraints)
    ):
        assert solution.feasible and solution.value == pytest.approx(costs[feasible].min(), rel=1e-12)
    assert (solution.violations == problem.violations(solution.states)).all()


@pytest.mark.parametrize("low", [-np.inf, -1e15, -1e30])
@pytest.mark.parametrize("weight", [None, 100])
def test_a_far_bound_leaves_the_other_alone(low, weight):
    for sizes, limit, most in (np.sqrt([2, 3, 5, 7, 11]), 4, 3**0.5 + 5**0.5), (np.arange(2, 7), 7.6, 7):
        problem = Constrained(QUBO(np.diag(-sizes)), [Constraint(range(5), sizes, low, limit, weight=weight)])
        assert solve(KEY, problem, **FEW).value == pytest.approx(-most)


def test_a_term_that_is_off_excuses_nothing_and_a_tolerance_just_its_size():
    sizes = [1e18 * np.pi, np.e, 1]
    assert Constrained(3, [at_most(range(3), 3.7, sizes)]).violations([0, 1, 1]) == 1
    assert Constrained(3, [at_most(range(3), 1.9999, [1e15, 1, 1])]).violations([0, 1, 1]) == 1
    for sizes in [1, 2.7], [1, np.e]:
        rows = [at_most([0, 1], sum(sizes) - 0.01, sizes, tolerance=own) for own in (0.009, 0.011)]
        assert Constrained(2, rows).broken([1, 1]) == (0,)


def test_the_kernel_calls_feasible_only_what_is():
    sizes = [2**50, 2**50 + 1, 2**50 + 2, 2**50 + 4]
    problem = Constrained(QUBO(-np.diag([1, 2, 3, 4])), [equality(range(4), 2**51 + 3, sizes)])
    found = quadratic.satisfy(jax.random.split(KEY, 8), quadratic.prepare_constrained(problem), steps=300)
    assert (found.feasible == (problem.violations(found.state) == 0)).all() and not found.feasible.all()


@given(seeds)
def test_bounds_from_the_costs_keep_a_best_state(seed):
    rng, x = np.random.default_rng(seed), grid([0] * 3, [25] * 3)
    needs, matrix = rng.integers(1, 5, (2, 3)), np.triu(rng.integers(0, 2, (3, 3)))
    linear = np.where(matrix.diagonal(), rng.integers(-20, 9, 3), rng.integers(0, 9, 3))
    rows = [at_least(range(3), 20, needs[0]), at_least(range(3), 17, needs[1], weight=2)]
    narrow = Constrained(IQP(matrix, linear, high=np.inf), rows).objective.high
    whole = Constrained(IQP(matrix, linear, high=25), rows)
    values = np.sum(x @ matrix * x, axis=1) + x @ linear + 2 * (17 - x @ needs[1]).clip(min=0)
    values[whole.violations(x) > 0] = 10**6
    assert values[(x <= narrow).all(axis=1)].min() == values.min()


@pytest.mark.parametrize("limit", [10**3, 10**9])
@pytest.mark.parametrize("total", [False, True])
def test_a_wide_range_is_searched_down_to_its_units(limit, total):
    best, metric = np.array([0.3071, -0.0413]) * limit // 1, np.array([[2, 1], [1, 3]])
    objective = IQP(-metric, 2 * metric @ best, low=-limit, high=limit, maximize=True)
    rows = [equality([0, 1], best @ [1, 2], [1, 2])] if total else []
    solution = solve(KEY, Constrained(objective, rows), keep_states=True, **FEW)
    assert solution.feasible and solution.state.tolist() == best.tolist()
    assert (solution.values == objective.value(solution.states)).all()


def test_penalties_are_searched_on_grids_too():
    problem = IQP([[1, 1], [0, 1]], [-11, -1], low=-1e6, high=1e6)
    assert solve(KEY, problem, method="ballistic", **FEW).state.tolist() == [7, -3]


def test_a_grid_widens_until_it_holds_a_rare_solution():
    coins = Constrained(IQP(None, [1, 1], high=10**6), [equality([0, 1], 100_003, [47, 53])])
    fewest = min(a + (100_003 - 47 * a) // 53 for a in range(2000) if (100_003 - 47 * a) % 53 == 0)
    solution = solve(KEY, coins, **FEW)
    assert solution.feasible and solution.value == fewest


def test_a_wide_range_does_not_blur_a_start_or_a_target():
    problem = IQP(np.eye(2), [-14, 6], 58, low=-1e9, high=1e9)
    assert solve(KEY, problem, initial=[9, 0], target=0, **FEW).value == 0
    coupled = IQP([[2, 1], [1, 3]], [-14, 6], low=-1e9, high=1e9)
    assert solve(KEY, coupled, seconds=0, chunk=64).value == coupled.value(grid([-9] * 2, [9] * 2)).min()
    stopped = solve(KEY, coupled, initial=[5, -3], stop=lambda: True, **FEW)
    assert stopped.stopped and stopped.value <= coupled.value([5, -3])


def test_an_infeasible_problem_names_what_is_broken():
    rows = [at_least(range(4), 3, name="many"), at_most([0, 1], name="left"), at_most([2, 3], name="right")]
    solution = solve(KEY, Constrained(4, rows), **FEW)
    assert (
        not solution.feasible
        and len(solution.broken) == 1
        and solution.broken[0] in ("many", "left", "right")
    )
    for hopeless in equality([0, 1], 3), equality([0, 1], 1, 2), quadratic.one_hot([]), at_least([0], 1, 0):
        problem = Constrained(QUBO(np.diag([1, 1, 1])), [at_least([2]), hopeless])
        solution = solve(KEY, problem, **FEW)
        assert not solution.feasible and solution.broken == (1,) and solution.value == 1
        with pytest.raises(ValueError, match="no state keeps constraint 1"):
            problem.to_qubo()


def test_soft_clauses_pose_max_sat():
    rng, x = np.random.default_rng(0), grid([0] * 5, [1] * 5)
    variables = [rng.choice(5, 2, replace=False) for _ in range(16)]
    wanted, weights = rng.integers(2, size=(16, 2)), rng.integers(1, 50, 16)
    rows = [
        at_least(v, w.sum() - 1, 2 * w - 1, weight=c)
        for v, w, c in zip(variables, wanted, weights, strict=True)
    ]
    problem, false = Constrained(5, rows), (x[:, variables] != wanted).all(axis=2)
    solution = solve(KEY, problem, **FEW)
    assert solution.feasible and solution.value == (false @ weights).min() > 0
    assert weights[list(problem.broken(solution.state, soft=True))].sum() == solution.value


def test_spins_and_cuts_keep_their_own_states_in_the_driver_and_the_kernel():
    matrix, x = np.triu(np.random.default_rng(0).integers(1, 9, (8, 8))), grid([0] * 8, [1] * 8)
    for objective in Ising(matrix, np.arange(8)), MaxCut(matrix):
        problem = Constrained(objective, [equality(range(8), 3), at_least([0])])
        values = objective.value(objective.from_bits(x[(x.sum(axis=1) == 3) & (x[:, 0] == 1)]))
        best = values.max() if objective.maximize else values.min()
        assert solve(KEY, problem, **FEW).value == best
        found = quadratic.satisfy(jax.random.split(KEY, 8), quadratic.prepare_constrained(problem), steps=300)
        assert found.feasible.all() and not problem.violations(found.state).any()
        assert best in problem.value(found.state)


def test_bounds_come_from_the_constraints_or_are_asked_for():
    objective = IQP(None, [3, 5], high=np.inf, maximize=True, labels="ab")
    assert solve(KEY, Constrained(objective, [at_most([0, 1], 11, [2, 3])]), **FEW).state.tolist() == [1, 3]
    with pytest.raises(ValueError, match="variable 'b' needs bounds"):
        Constrained(objective, [at_most([0], 4)])
    assert solve(KEY, IQP([[1]], [-2 * 617], low=-1000, high=1000), **FEW).state.tolist() == [617]


def test_a_start_is_kept_and_a_puzzle_stops_once_solved():
    problem = Constrained(IQP(None, -np.arange(4), high=3), [at_most(range(4), 5)])
    assert (solve(KEY, problem, initial=[0, 0, 2, 3], reheat=0, **FEW).values == -13).all()
    assert solve(KEY, Constrained(4, [quadratic.one_hot(range(4))]), seconds=1e6, chunk=64).feasible


def test_small_knapsacks_share_a_program_and_match_dynamic_programming():
    shapes = set()
    for items in 19, 24, 30:
        worth, weights = np.random.default_rng(items).integers(1, 60, (2, items))
        best = np.zeros(301)
        for gain, weight in zip(worth, weights, strict=True):
            best[weight:] = np.maximum(best[weight:], best[:-weight] + gain)
        problem = Constrained(IQP(None, worth, maximize=True), [at_most(range(items), 300, weights)])
        assert solve(KEY, problem, **FEW).value == best[-1]
        wiring = quadratic.prepare_constrained(problem)._replace(readout=None)
        shapes.add(tuple(leaf.shape for leaf in jax.tree.leaves(wiring)))
    assert len(shapes) == 1


def test_a_cover_with_side_limits_comes_near_the_proven_optimum():
    rng = np.random.default_rng(0)
    covers, costs, sizes = rng.random((60, 150)) < 0.08, rng.integers(1, 50, 150), rng.uniform(1, 9, 150)
    rows = [*(at_least(np.flatnonzero(row)) for row in covers), at_most(range(150), 60.5, sizes)]
    limits = [scipy.optimize.LinearConstraint(covers, 1), scipy.optimize.LinearConstraint(sizes, ub=60.5)]
    proven = scipy.optimize.milp(costs, constraints=limits, integrality=1, bounds=(0, 1)).fun
    solution = solve(KEY, Constrained(IQP(None, costs), rows), **FEW)
    assert solution.feasible and proven - 1e-6 <= solution.value <= 1.01 * proven


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: at_most([0.5]), "whole"),
        (lambda: at_most([0, 1], np.nan), "no state"),
        (lambda: at_most([0, 1], "1"), "one real number"),
        (lambda: at_most([0, 1], 1, [1, np.inf]), "finite"),
        (lambda: at_most([0, 1], 1, [1, 2, 3]), "one coefficient or 2"),
        (lambda: at_most([0, 1], weight=0), "positive"),
        (lambda: at_most([0, 1], squared=True), "give it a weight"),
        (lambda: at_most([0, 1], tolerance=-1), "from 0 up"),
        (lambda: at_most([0, 1], tolerance=1, weight=1), "for a hard constraint"),
        (lambda: IQP(None, [1], low=0.2, high=0.8, labels=["n"]), "no whole number.*'n'"),
        (lambda: IQP(None, [1, 1], high=[1, 2, 3]), "one number or 2"),
        (lambda: IQP(None, [1], high=3).value([1.5]), "from 0 to 3, got 1.5"),
        (
            lambda: Constrained(3, [at_most(range(3), 4, [1, np.e, np.pi], name="w")]).to_qubo(),
            "'w' is whole in no",
        ),
        (lambda: quadratic.prepare_constrained(QUBO([[1]])), "expected a Constrained"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
