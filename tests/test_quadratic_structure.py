"""What rows mean however they are written, the networks that follow from that, and their race."""

import itertools

import dimod
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import io, quadratic
from jaxneuro.quadratic import IQP, QAP, QUBO, Constrained, Constraint, at_least, at_most, one_hot, solve
from jaxneuro.quadratic._penalties import Squares, penalties_as_choices
from jaxneuro.quadratic._presolve import Presolved, open_rows
from jaxneuro.quadratic._structure import Assignment, Choices, Orders
from jaxneuro.quadratic.ocean import HopfieldSampler

pytestmark = pytest.mark.optimized
KEY = jax.random.key(0)
seeds = st.integers(0, 2**32 - 1)


def every_state(size):
    return np.arange(2**size)[:, None] >> np.arange(size) & 1


def optimum(problem):
    states = every_state(problem.size)
    return problem.value(states[problem.violations(states) == 0]).min()


def reworded(rng, rows):
    """The same rows in another order, each in another unit or sign, and some as two."""
    words = []
    for row in rng.permutation(len(rows)):
        own, unit = rows[row], rng.choice([1, -1, 0.25, -30])
        sides = [(own.low, own.high)] if rng.random() < 0.5 else [(own.low, np.inf), (-np.inf, own.high)]
        for ends in sides:
            words.append(Constraint(own.variables, unit * own.coefficients, *np.sort(unit * np.array(ends))))
    return words


def written_out(rng, problem):
    """A QAP on shuffled bits, with any costs between bits that cannot both be on."""
    n = problem.size
    grid, matrix = rng.permutation(n * n).reshape(n, n), np.zeros((n * n, n * n))
    matrix[np.ix_(grid.ravel(), grid.ravel())] = np.kron(problem.flows, problem.distances)
    matrix[grid, grid] += problem.costs
    matrix[grid[0, 0], grid[0, 1]] += 1000
    return Constrained(QUBO(matrix, constant=7), reworded(rng, [*map(one_hot, [*grid, *grid.T])])), grid


def as_assignment(problem):
    presolved = Presolved.of(problem)
    return Assignment.of(presolved.cost, Choices.of(open_rows(presolved.rows)))


@given(seeds, st.integers(3, 5), st.booleans(), st.sampled_from([0.0, 0.4, 1.0]))
def test_an_assignment_is_recognised_with_every_permutations_cost(seed, size, symmetric, density):
    rng = np.random.default_rng(seed)
    flows, distances, costs = rng.normal(size=(3, size, size))
    flows *= rng.random(flows.shape) < density
    problem, _ = written_out(rng, QAP(flows + symmetric * flows.T, distances, costs))
    found, orders = as_assignment(problem), np.array(list(itertools.permutations(range(size))))
    states = np.eye(size * size, dtype=int)[found.grid[np.arange(size), orders]].sum(axis=1)
    assert not problem.violations(states).any()
    np.testing.assert_allclose(found.problem.value(orders) + found.constant, problem.value(states), atol=1e-9)


def test_couplings_that_are_no_product_are_not_taken_for_one():
    rng = np.random.default_rng(0)
    problem, grid = written_out(rng, QAP(*rng.integers(1, 9, (2, 4, 4))))
    problem.objective.matrix[grid[0, 1], grid[2, 3]] += 1e-6
    assert as_assignment(problem) is None
    assert solve(KEY, problem).value == pytest.approx(optimum(problem), abs=1e-9)


def test_one_assignment_gets_one_network_as_a_qap_a_file_and_a_dimod_model(tmp_path):
    rng = np.random.default_rng(0)
    qap = QAP(*rng.integers(9, size=(3, 6, 6)))
    least = qap.value(list(itertools.permutations(range(6)))).min() + 7
    problem, grid = written_out(rng, qap)
    model = dimod.ConstrainedQuadraticModel()
    model.set_objective(dimod.BQM(np.zeros(36), problem.objective.matrix, 7, "BINARY"))
    for line in [*grid, *grid.T]:
        model.add_constraint([(int(bit), 1) for bit in line], "==", 1)
    assert HopfieldSampler().sample_cqm(model, seed=0).first.energy == least
    (tmp_path / "qap.lp").write_text(dimod.lp.dumps(model.relabel_variables({k: f"x{k}" for k in range(36)})))
    for posed in problem, io.read_programme(tmp_path / "qap.lp"):
        found = solve(KEY, posed, keep_states=True)
        assert (found.method, found.value, found.feasible) == ("rc", least, True)
        assert not posed.violations(found.states).any()
        assert solve(KEY, posed, initial=[found.state, 0 * found.state], reheat=0).value == least


def test_a_row_that_nothing_keeps_is_not_lost_beside_a_permutation():
    problem, _ = written_out(np.random.default_rng(0), QAP(np.eye(3), np.eye(3)))
    found = solve(
        KEY, Constrained(problem.objective, [*problem.constraints, at_least([0], 2, name="too much")])
    )
    assert found.broken == ("too much",) and found.violations.min() == 1


@given(seeds)
def test_combining_rows_keeps_each_states_feasibility_and_cost(seed):
    rng, states = np.random.default_rng(seed), every_state(5)
    sums = rng.integers(-2, 3, (3, 5)) * np.array([[1], [1], [0]])
    rows = [at_most(range(5), 1, sums[0], weight=2.0)]
    rows += reworded(rng, [Constraint(range(5), own, -2, rng.integers(3)) for own in sums[[0, 0, 1, 2]]])
    problem = Constrained(5, rows)
    combined = open_rows(Presolved.on(problem, problem.encoding).rows)
    misses = combined.misses(states)
    assert ((misses * combined.hard).any(axis=1) == (problem.violations(states) > 0)).all()
    assert (combined.penalties(misses).sum(axis=1) == problem.value(states)).all()


def test_a_problem_without_rows_runs_as_its_qubo():
    objective = QUBO(np.random.default_rng(0).normal(size=(30, 30)))
    plain = solve(KEY, objective, restarts=64, steps=20, keep_states=True)
    for rows in [], [at_most(range(30), 30)]:
        posed = solve(KEY, Constrained(IQP(objective.matrix), rows), restarts=64, steps=20, keep_states=True)
        assert posed.method == plain.method and (posed.states == plain.states).all()


def ordering_rows(rng, sizes, loose=0):
    """With shuffled bits, each of which may say "before" or "after"."""
    pairs = [(k, *pair) for k, size in enumerate(sizes) for pair in itertools.combinations(range(size), 2)]
    bit = dict(zip(pairs, rng.permutation(len(pairs) + loose), strict=False))
    sign, rows = rng.choice([-1, 1], len(pairs) + loose), []
    for k, size in enumerate(sizes):
        for a, b, c in itertools.combinations(range(size), 3):
            own = [bit[k, a, b], bit[k, b, c], bit[k, a, c]]
            low = -np.dot(sign[own] < 0, [1, 1, -1])
            rows.append(Constraint(own, sign[own] * [1, 1, -1], low, low + 1))
    return len(sign), rows, bit, sign


def as_orders(size, rows):
    return Orders.of(open_rows(Presolved.of(Constrained(size, rows)).rows))


@given(seeds, st.lists(st.integers(3, 7), min_size=1, max_size=2), st.integers(0, 2))
def test_orders_are_recognised_unless_a_row_is_missing_or_wrong(seed, sizes, loose):
    rng = np.random.default_rng(seed)
    size, rows, _, _ = ordering_rows(rng, sizes, loose)
    orders = as_orders(size, reworded(rng, rows))
    assert sorted(orders.sizes) == sorted([*np.repeat(sizes, sizes), *[2] * 2 * loose])
    places = rng.random((50, len(orders.sizes)))
    assert not Constrained(size, rows).violations(places[:, orders.before] < places[:, orders.after]).any()
    if sizes[0] > 3:
        first, *rest = rows
        turned = first.coefficients * [-1, 1, 1]
        wrong = Constraint(first.variables, turned, *(turned.clip(max=0).sum() + np.array([1, 2])))
        assert as_orders(size, rest) is None and as_orders(size, [wrong, *rest]) is None


def test_the_ordering_network_matches_brute_force():
    rng = np.random.default_rng(0)
    size, rows, bit, sign = ordering_rows(rng, [9])
    problem = Constrained(QUBO(rng.integers(-9, 10, (size, size))), rows)
    places, states = np.array(list(itertools.permutations(range(9))), np.int8), np.zeros((362880, size))
    for (_, a, b), own in bit.items():
        states[:, own] = (places[:, a] < places[:, b]) == (sign[own] > 0)
    found = solve(KEY, problem, restarts=512, keep_states=True)
    assert found.method == "orders" and not problem.violations(found.states).any()
    assert found.value == ((states @ problem.objective.matrix) * states).sum(axis=1).min()


@settings(max_examples=10)
@given(seeds, st.sampled_from([1e-6, 1, 1e9]))
def test_potts_neurons_match_brute_force_and_never_break_a_group(seed, unit):
    rng = np.random.default_rng(seed)
    bits, weights = rng.permutation(14), rng.integers(1, 9, 14)
    groups = [one_hot(bits[:4]), one_hot(bits[4:6]), at_most(bits[6:9])]
    rows = [at_most(bits[[0, 4]]), at_most(bits[[7, 12]]), at_most(range(14), 24, weights)]
    rows.append(at_least(bits[9:], 4, weight=2 * unit))
    problem = Constrained(QUBO(unit * rng.normal(size=(14, 14))), reworded(rng, groups) + rows)
    found = solve(KEY, problem, method="potts", restarts=256, keep_states=True)
    assert found.feasible and found.value == pytest.approx(optimum(problem), rel=1e-12)
    assert not Constrained(14, groups).violations(found.states).any()


def planted_colouring(nodes, colours, density):
    rng, has = np.random.default_rng(0), np.arange(nodes * colours).reshape(nodes, colours)
    hidden = np.arange(nodes) % colours
    edges = np.argwhere(np.triu(hidden[:, None] != hidden) & (rng.random((nodes, nodes)) < density))
    return Constrained(
        has.size, [*map(one_hot, has), *map(at_most, has[edges].swapaxes(1, 2).reshape(-1, 2))]
    )


def test_potts_neurons_colour_a_graph_given_by_rows_or_by_penalties():
    problem = planted_colouring(60, 5, 0.3)
    found = solve(KEY, problem)
    assert found.feasible and found.method == "potts"
    found = solve(KEY, problem.to_qubo(), target=0)
    assert problem.violations(found.state) == 0


def test_penalties_far_above_the_costs_run_as_the_groups_or_the_permutation_that_they_stand_for():
    rng, has = np.random.default_rng(0), np.arange(49).reshape(7, 7)
    qap = QAP(*rng.integers(9, size=(2, 7, 7)))
    objective = QUBO(np.kron(qap.flows, qap.distances))
    found = solve(KEY, Constrained(objective, map(one_hot, [*has, *has.T]), strength=1e7).to_qubo())
    assert found.method == "rc" and found.value == qap.value(list(itertools.permutations(range(7)))).min()
    objective, has = QUBO(rng.integers(99, size=(36, 36))), np.arange(36).reshape(6, 6)
    states = np.eye(6, dtype=int)[list(itertools.product(range(6), repeat=6))].reshape(-1, 36)
    found = solve(KEY, Constrained(objective, map(one_hot, has), strength=1e7).to_qubo())
    assert found.method == "potts" and found.value == objective.value(states).min()


def test_the_networks_run_in_double_precision(x64):
    size, rows, _, _ = ordering_rows(np.random.default_rng(0), [9])
    for problem, method in (jobs(), "potts"), (Constrained(QUBO(np.eye(size)), rows), None):
        assert solve(KEY, problem, method=method, restarts=2000, steps=200).feasible


def test_dense_conflicts_are_counted_as_bits():
    rng = np.random.default_rng(0)
    hidden = np.arange(520) < 24
    edges = np.argwhere(np.triu(rng.random((520, 520)) < 0.4, 1) & ~np.outer(hidden, hidden))
    found = solve(KEY, Constrained(IQP(None, np.ones(520), maximize=True), map(at_most, edges)), target=24)
    assert (found.state == hidden).all()


@given(seeds)
def test_penalties_as_conflicts_keep_the_least_value(seed):
    rng = np.random.default_rng(seed)
    penalties = rng.integers(8, 30, (9, 9)) * (rng.random((9, 9)) < 0.4)
    problem, states = (
        QUBO(np.triu(penalties + rng.integers(-1, 2, (9, 9)), 1), -rng.integers(9, size=9)),
        every_state(9),
    )
    if (found := penalties_as_choices(problem)) is not None:
        cost, choices = found
        allowed = ~((states @ choices.conflicts) * states).any(axis=1)
        allowed &= ~choices.groups.stacked(choices.rest).misses(states).any(axis=1)
        assert (cost.value(states[allowed]) == problem.value(states[allowed])).all()
        assert cost.value(states[allowed]).min() == problem.value(states).min()


def as_dimod_writes_it(problem, strength):
    model, size = dimod.ConstrainedQuadraticModel(), problem.size
    model.set_objective(dimod.BQM(problem.objective.matrix, "BINARY"))
    for row in problem.constraints:
        terms = list(zip(row.variables.tolist(), row.coefficients, strict=True))
        model.add_constraint(terms, *(("<=", row.high) if row.low == -np.inf else (">=", row.low)))
    bqm = dimod.cqm_to_bqm(model, strength)[0]
    linear, pairs, offset = bqm.to_numpy_vectors([*range(size), *list(bqm.variables)[size:]])
    matrix = np.zeros((len(linear),) * 2)
    matrix[pairs[0], pairs[1]] = pairs[2]
    return QUBO(matrix, linear, offset)


@settings(max_examples=10)
@given(seeds, st.booleans(), st.sampled_from([1, 1e-9, 3.7e5]))
def test_slack_bits_give_away_their_inequalities(seed, by_dimod, unit):
    rng, own = np.random.default_rng(seed), every_state(9)
    weights = rng.permuted(np.tile([1, 2, 3, 5, 8, 9, 11, 12, 17], (2, 1)), axis=1) * [
        [1] * 9,
        [-1, *[1] * 8],
    ]
    rows = [at_most(range(9), rng.integers(15, 40), weights[0]), at_least(range(9), 20, weights[1])]
    problem = Constrained(QUBO(np.triu(rng.normal(size=(9, 9)))), rows, strength=40)
    written = as_dimod_writes_it(problem, 40) if by_dimod else problem.to_qubo()
    squares = Squares.of(QUBO(unit * written.matrix, unit * written.linear))
    assert squares.is_slack.tolist() == [k >= 9 for k in range(written.size)]

    found, slack = squares.as_constraints()
    states, feasible = np.pad(own, ((0, 0), (0, written.size - 9))), problem.violations(own) == 0
    assert (~found.misses(states).any(axis=1) == feasible).all()
    assert np.allclose(squares.cost.value(states) / unit, problem.value(own), atol=1e-6)
    filled = np.asarray(slack.filled(jnp.array(states > 0)))[feasible]
    assert np.allclose(written.value(filled), problem.value(own[feasible]), atol=1e-6)


def test_a_knapsack_and_a_count_given_as_penalties_reach_their_optima():
    rng = np.random.default_rng(0)
    worth, weights = rng.integers(1, 100, (2, 60))
    for rule in at_most(range(60), 1200, weights), Constraint(range(60), 1, 20, 20):
        problem = Constrained(IQP(None, -worth), [rule])
        limits = rule.coefficients[None], rule.low, rule.high
        best = scipy.optimize.milp(-worth, integrality=1, bounds=(0, 1), constraints=limits).fun
        found = solve(KEY, problem.to_qubo(), keep_states=True)
        assert found.method == "constraints" and found.value == pytest.approx(best, abs=1e-4)
        assert (
            found.values == pytest.approx(problem.to_qubo().value(found.states))
            and not found.violations.any()
        )


def test_a_weak_penalty_is_not_mistaken_for_a_rule():
    """The least value breaks the row that its slack stands for."""
    rule = at_most(range(40), 8)
    weak = Constrained(IQP(None, -np.linspace(10, 11, 40)), [rule], strength=1).to_qubo()
    states = np.pad(np.tri(40)[:, ::-1], ((0, 0), (0, weak.size - 40)))
    assert solve(KEY, weak).value == pytest.approx(weak.value(states).min())


def jobs():
    rng, runs = np.random.default_rng(0), np.arange(60).reshape(4, 15)
    hours = rng.integers(5, 26, runs.shape)
    limits = [at_most(own, took.sum() // 5, took) for own, took in zip(runs, hours, strict=True)]
    return Constrained(IQP(None, rng.integers(10, 51, 60)), [*map(one_hot, runs.T), *limits])


def test_a_race_reaches_what_highs_proves_and_more_restarts_only_add_to_it():
    problem, reports = jobs(), []
    rows = problem.rows
    least = scipy.optimize.milp(
        problem.cost().linear, integrality=1, bounds=(0, 1), constraints=(rows.matrix, rows.low, rows.high)
    ).fun
    few, many = (
        solve(KEY, problem, restarts=count, steps=300, keep_states=True, progress=reports.append)
        for count in (700, 2000)
    )
    assert many.restarts == 2000 and (many.states[:700] == few.states).all()
    assert many.value == pytest.approx(least) == reports[-1].best and reports[-1].done == 1
    assert (problem.value(many.states) == many.values).all()
    assert many.warm.any() and not solve(KEY, problem, restarts=2000, steps=30, merge=False).warm.any()
    assert (problem.violations(many.states) == many.violations).all()
    assert solve(KEY, problem, seconds=1e6, target=least).value == pytest.approx(least)
    assert solve(KEY, problem, seconds=1e6, stop=lambda: True).stopped


def test_an_objective_that_pulls_away_from_every_feasible_state_is_dropped_for_a_while():
    rng = np.random.default_rng(0)
    planted, rows = rng.random(60) < 0.4, []
    for _ in range(5):
        products = {tuple(rng.choice(60, 2, replace=False)): rng.integers(-9, 10) for _ in range(60)}
        rows.append(
            at_most([], sum(c for own, c in products.items() if planted[[*own]].all()) - 9, products=products)
        )
    assert solve(
        KEY, Constrained(QUBO(rng.integers(-20, 15, (60, 60))), rows), restarts=256, steps=1000
    ).feasible


@pytest.mark.parametrize("kind", [QUBO, quadratic.Ising, lambda m: quadratic.MaxCut(jnp.triu(m))])
def test_traced_problems_match_brute_force(kind):
    rng, keys = np.random.default_rng(0), jax.random.split(KEY, 32)
    matrices = rng.normal(size=(6, 10, 10)) * 10.0 ** rng.integers(-9, 9, (6, 1, 1))
    matrices[0], matrices[1] = 0, np.diag(matrices[1, 0])
    matrices[2] = np.abs(matrices[2])
    spins = jax.jit(jax.vmap(lambda m: quadratic.bifurcate(keys, quadratic.prepare(kind(m)), steps=300)))(
        matrices
    )
    for matrix, own in zip(matrices, spins, strict=True):
        ising = kind(matrix).to_ising()
        assert ising.value(own).min() == pytest.approx(ising.value(2 * every_state(10) - 1).min(), rel=1e-6)


def test_a_traced_spectrum_is_near_the_hosts_and_solve_refuses_it():
    matrix = np.random.default_rng(0).normal(size=(40, 40)) + np.array([0, 3])[:, None, None]
    traced = jax.vmap(lambda m: quadratic.prepare(QUBO(m, m[0])))(matrix)
    for k, own in enumerate(matrix):
        exact = quadratic.prepare(QUBO(own, own[0]))
        np.testing.assert_allclose(traced.weights[k], exact.weights, atol=1e-5)
        np.testing.assert_allclose(traced.fields[k], exact.fields, atol=1e-4)
        assert traced.stiffness[k] == pytest.approx(float(exact.stiffness), rel=0.15)
        assert traced.highest[k] == pytest.approx(float(exact.highest), rel=0.2)
    linear = jax.jit(lambda m: quadratic.prepare(QUBO(m), graded=True))(matrix[1])
    assert linear.graded and float(linear.highest) == pytest.approx(1.7, rel=1e-5)
    with pytest.raises(ValueError, match="use prepare"):
        jax.jit(lambda linear: solve(KEY, QUBO(np.eye(2), linear)))(np.ones(2))


def test_a_traced_objective_keeps_hard_and_soft_constraints_and_whole_numbers():
    rng, keys = np.random.default_rng(0), jax.random.split(KEY, 64)
    bounds = {"low": [-2, 0, 0, 0, 0, 1], "high": [2, 3, 1, 1, 1, 1]}
    rows = [
        one_hot([2, 3, 4]),
        at_most([0, 1], 3),
        at_least([1], 2, weight=1.5),
        at_most([], 0, products={(2, 5): 1}),
    ]
    wiring = quadratic.prepare_constrained(Constrained(IQP(1e4 * np.eye(6), **bounds), rows))
    states = np.array(list(itertools.product(*map(range, bounds["low"], np.add(bounds["high"], 1)))))
    matrices = rng.normal(size=(5, 6, 6)) * np.array([0, 0.1, 1, 1, 1e5])[:, None, None]
    latched = jax.vmap(lambda m: quadratic.satisfy(keys, wiring.with_objective(QUBO(m, m[0])), steps=300))(
        matrices
    )
    for matrix, found, feasible in zip(matrices, *latched, strict=True):
        problem = Constrained(IQP(matrix, matrix[0], **bounds), rows)
        least = problem.value(states[problem.violations(states) == 0]).min()
        assert not problem.violations(found[feasible]).any()
        assert problem.value(found[feasible]).min() == pytest.approx(least)
    with pytest.raises(ValueError, match="of 6 variables, got 2"):
        wiring.with_objective(QUBO(np.eye(2)))
