"""The driver and its kernels. Problems of up to 32 variables share one compiled kernel of each kind."""

import itertools
import runpy
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse
from crossing import counting
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import dynamics, hardware, io, plot, quadratic
from jaxneuro.quadratic import QAP, QUBO, Constrained, Ising, MaxCut, _qap, solve

pytestmark = pytest.mark.optimized
KEY = jax.random.key(0)
EXAMPLES = Path(__file__).parent.parent / "examples"
seeds = st.integers(0, 2**32 - 1)


def optimum(problem):
    if isinstance(problem, QAP):
        return problem.value(list(itertools.permutations(range(problem.size)))).min()
    objective = getattr(problem, "objective", problem)
    states = objective.from_bits(np.array(list(itertools.product([0, 1], repeat=problem.size))))
    values = problem.value(states if objective is problem else states[problem.violations(states) == 0])
    return values.max() if objective.maximize else values.min()


def glass(size=30, unit=1.0):
    return Ising(unit * np.triu(np.random.default_rng(1).integers(-3, 4, (size, size))))


@given(seeds, st.integers(1, 9), st.sampled_from([0.2, 1.0]), st.sampled_from([0, 3]))
def test_small_problems_match_brute_force(seed, size, density, decades):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(size, size)) * 10 ** rng.uniform(-decades, decades, (size, size))
    matrix *= rng.random((size, size)) < density
    for problem in QUBO(matrix), Ising(matrix, rng.normal(size=size)), MaxCut(np.triu(matrix)):
        solution = solve(KEY, problem, restarts=32)
        assert solution.value == problem.value(solution.state) == pytest.approx(optimum(problem), rel=1e-12)


@pytest.mark.parametrize("method", ["discrete", "ballistic", "rc"])
def test_awkward_problems(method):
    for problem in (
        QUBO(np.zeros((4, 4)), constant=2),
        QUBO([[-3.0]]),
        QUBO(np.diag([1e-9, -1e9, -1e-9, 0, 5])),
        QUBO([[1, -5, 0], [2, 1, 0], [0, 0, 0]]),
        Ising(np.zeros((3, 3)), [1e140, -1e-140, 2]),
        Ising([[0, 1e-30], [0, 0]], [1e30, -1]),
        MaxCut.from_edges([(0, 1), (1, 0), (1, 2), (2, 0), (3, 3)], nodes=6),
        MaxCut.from_edges([], nodes=1),
        glass(10),
    ):
        solution = solve(KEY, problem, restarts=16, method=method)
        assert solution.value == optimum(problem) and solution.method == method


@pytest.mark.parametrize("shape", [(5, 4), (4, 4), (3, 6), (2, 9)])
@pytest.mark.parametrize("zigzag", [False, True])
def test_restarts_differ_enough_to_cut_a_lattice_of_triangles(shape, zigzag):
    sites = np.arange(np.prod(shape)).reshape(shape)
    edges = [*zip(sites[1:].flat, sites[:-1].flat), *zip(sites[:, 1:].flat, sites[:, :-1].flat)]  # noqa: B905
    for row, (upper, lower) in enumerate(itertools.pairwise(sites)):
        edges += zip(upper[1:], lower[:-1]) if zigzag and row % 2 == 0 else zip(upper[:-1], lower[1:])  # noqa: B905
    most = sum((np.arange(2**sites.size) >> a ^ np.arange(2**sites.size) >> b) & 1 for a, b in edges).max()
    assert np.sum(solve(KEY, MaxCut.from_edges(edges), restarts=256).values == most) >= 5


@pytest.mark.parametrize("penalty", [1e3, 1e7, 1e11])
def test_a_big_penalty_does_not_hide_which_of_a_pair_is_better(penalty):
    worth = np.random.default_rng(0).permutation(30).reshape(15, 2) + 1
    matrix = np.kron(np.eye(15), [[0, penalty], [0, 0]]) - np.diag(worth.ravel())
    assert solve(KEY, QUBO(matrix), restarts=32).value == -worth.max(axis=1).sum()


def test_the_spectrum_chooses_the_amplifiers():
    assert solve(KEY, glass(), steps=1).method == "discrete"
    assert solve(KEY, MaxCut(np.ones((30, 30))), steps=1, method="bifurcation").method == "ballistic"


@pytest.mark.parametrize("method", ["discrete", "ballistic", "rc"])
def test_clusters_take_the_best_of_their_joint_sides(method):
    clusters = np.arange(120) % 12
    upper = np.triu(np.random.default_rng(0).choice([-1.0, 1.0], (120, 120)), 1)
    problem = Ising(np.where(clusters[:, None] == clusters, 8, upper + upper.T) * (1 - np.eye(120)))
    sides = 2 * (np.arange(2**12)[:, None] >> np.arange(12) & 1) - 1
    solution = solve(KEY, problem, method=method, restarts=2048, keep_states=True)
    assert solution.value <= problem.value(sides[:, clusters]).min()
    assert abs(solution.states.mean()) < 0.2  # with no field, neither side is preferred


def test_a_large_problem_without_couplings():
    signs = np.resize([1, -1, -1], 300)
    assert (solve(KEY, Ising(scipy.sparse.csr_array((300, 300)), signs), restarts=1).state == signs).all()


def test_the_unit_changes_nothing():
    flows, distances = np.random.default_rng(0).integers(0, 3, (2, 6, 6))
    for build in lambda unit: glass(unit=unit).to_qubo(), lambda unit: QAP(unit * flows, distances):
        runs = [solve(KEY, build(unit), restarts=32, steps=30, keep_states=True) for unit in (1, 1e6, 1e-6)]
        assert len(np.unique(runs[0].states, axis=0)) > 1
        assert all(
            (run.states == runs[0].states).all() and (run.state == runs[0].state).all() for run in runs
        )


def test_more_restarts_only_add_to_the_earlier_ones():
    problem = glass()
    few, many = (solve(KEY, problem, restarts=count, steps=3, keep_states=True) for count in (5, 70))
    assert len(set(many.values)) > 1 and many.restarts == 70
    assert (many.states[:5] == few.states).all() and many.value == many.values.min() <= few.value
    assert (problem.value(many.states) == many.values).all()
    assert plot.restart_values(many).get_title() == "70 restarts"


def test_a_target_and_a_stop_end_the_run():
    problem, reports = glass(), []
    best = solve(KEY, problem, progress=reports.append)
    assert reports[-1].done == 1 and reports[-1].best == best.value
    assert solve(KEY, problem, restarts=10**9, chunk=256, target=best.value).restarts == 256
    assert solve(KEY, problem, restarts=600, target=best.value - 1e-6).restarts == 600
    for limit in {"stop": lambda: True}, {"seconds": 0}:
        cut_short = solve(KEY, problem, restarts=10**9, steps=10**9, **limit)
        assert cut_short.stopped == ("stop" in limit) and cut_short.compile_seconds > 0
        assert cut_short.steps == 0 and cut_short.value == problem.value(cut_short.state) < 0
    assert solve(KEY, problem, seconds=1e6, target=best.value).value == best.value


def test_a_cut_reports_and_reaches_its_own_value():
    problem, reports = MaxCut(np.triu(np.random.default_rng(0).random((12, 12))), constant=-50), []
    solution = solve(KEY, problem, restarts=10**9, target=optimum(problem), progress=reports.append)
    assert solution.value == solution.values.max() == pytest.approx(optimum(problem), rel=1e-14)
    assert reports[-1].best == pytest.approx(solution.value, rel=1e-12)


def test_ctrl_c_returns_the_best_so_far():
    def interrupt(report):
        if not sent:
            sent.append(signal.raise_signal(signal.SIGINT))

    problem, sent = glass(), []
    with pytest.warns(RuntimeWarning, match="interrupted"):
        solution = solve(KEY, problem, steps=10**9, progress=interrupt)
    assert solution.stopped and solution.steps == 1 and solution.value == problem.value(solution.state) < 0


@pytest.mark.parametrize("span", [0.0, 1e9])
def test_where_the_clock_cuts_a_run_changes_nothing(span, monkeypatch):
    flows, distances = np.random.default_rng(0).integers(0, 9, (2, 6, 6))
    for problem in glass(), QAP(flows, distances):
        usual = solve(KEY, problem, restarts=64, steps=97, keep_states=True)
        with monkeypatch.context() as patch:
            patch.setattr("jaxneuro.restarts._budget._SPAN_SECONDS", span)
            assert (solve(KEY, problem, restarts=64, steps=97, keep_states=True).states == usual.states).all()


def test_only_a_few_numbers_of_each_restart_come_to_the_host():
    flows, distances = np.random.default_rng(0).integers(0, 9, (2, 6, 6))

    def crossing(problem, restarts):
        with counting() as crossed:
            solve(KEY, problem, restarts=restarts, steps=200)
        return crossed.bytes

    for problem in glass(), QAP(flows, distances):
        assert 0 < crossing(problem, 1536) - crossing(problem, 512) < 16 * 1024


def test_a_large_chunk_is_kept_whole():
    solution = solve(KEY, glass(), chunk=4096, steps=1)
    assert solution.restarts % 4096 == 0 and len(set(solution.values[-256:])) > 1


@given(seeds, st.sampled_from([1, 10**9, 0.1]))
def test_the_device_ranks_restarts_as_exact_values_do(seed, unit):
    rng = np.random.default_rng(seed)
    flows, distances, costs = rng.integers(-9, 10, (3, 6, 6))
    objective = QUBO(unit * rng.integers(-2, 3, (20, 20)), rng.integers(-9, 10, 20), 7)
    bounds = [
        quadratic.Constraint(range(20), rng.integers(1, 2**30, 20), 2**32, 2**33),
        quadratic.one_hot([0, 1]),
    ]
    for problem in objective, Constrained(objective, bounds), QAP(unit * flows, distances, costs):
        options = {"restarts": 64, "steps": 1, "method": None if isinstance(problem, QAP) else "bifurcation"}
        plain, kept = (solve(KEY, problem, keep_states=keep, **options) for keep in (False, True))
        exact = problem.value(kept.states)
        broken = problem.violations(kept.states) if isinstance(problem, Constrained) else np.zeros(64)
        np.testing.assert_allclose(plain.values, exact, rtol=0, atol=1e-11)
        assert (kept.values == exact).all() and (plain.violations == broken).all()
        assert plain.value == pytest.approx(exact[broken == broken.min()].min(), rel=0, abs=1e-11)


def every_restart(problem):
    """The device's values, and the states that they belong to."""
    plain, kept = (solve(KEY, problem, keep_states=keep, restarts=64, steps=1) for keep in (False, True))
    return plain.values, kept.states


@settings(max_examples=12)
@given(seeds, st.sampled_from([1e-200, 1.0, 1e60]))
def test_the_device_scores_to_14_digits_at_any_mix_of_scales(seed, unit):
    rng = np.random.default_rng(seed)

    def numbers(*shape):
        return rng.normal(size=shape) * 10 ** rng.uniform(-6, 6, shape)

    matrix, (flows, distances, costs), sums = unit * numbers(12, 12), numbers(3, 6, 6), numbers(4, 12)
    totals, assigned = np.abs(sums).sum(axis=1), abs(flows).sum() * abs(distances).max() + abs(costs).sum()
    rows = [
        quadratic.equality(range(12), 0, own, weight=unit * 1e6 / total ** (1 + k % 2), squared=k % 2)
        for k, (own, total) in enumerate(zip(sums, totals, strict=True))
    ]
    for problem, total in (
        (QUBO(matrix), np.abs(matrix).sum()),
        (Constrained(QUBO(matrix), rows), np.abs(matrix).sum() + 4e6 * unit),
        (QAP(unit * flows, distances, unit * costs), unit * assigned),
    ):
        values, states = every_restart(problem)
        np.testing.assert_allclose(values, problem.value(states), rtol=0, atol=2e-14 * total)


def test_the_device_scores_large_whole_numbers_exactly():
    rng = np.random.default_rng(0)
    edges, sums = rng.integers(3000, size=(20_000, 2)), rng.integers(99, size=(14, 12))
    rows = [quadratic.equality(range(12), 300, sums[k], weight=2**24 + k, squared=k % 2) for k in range(14)]
    for problem in (
        MaxCut.from_edges(edges, rng.integers(2**31, size=len(edges))),
        Ising(2 * rng.integers(-(2**35), 2**35, (30, 30))),
        QAP(*rng.integers(2**20, size=(3, 6, 6))),
        Constrained(12, rows),
    ):
        values, states = every_restart(problem)
        assert len(set(values)) > 1 and (values == problem.value(states)).all()


def test_outputs_that_are_no_permutation_are_rounded_surest_first():
    places, rounded = _qap.permutation(np.array([[0.5, 0.1, 0.4], [0.9, 0.1, 0], [0.6, 0.3, 0.1]]))
    assert places.tolist() == [2, 0, 1] and rounded


def test_restarts_begin_at_the_starting_states():
    ring = Ising(np.roll(np.eye(12), 1, axis=0))
    starts = np.array([[1] * 12, [-1] * 12])
    run = solve(KEY, ring, initial=starts, reheat=0, restarts=20, keep_states=True)
    assert (run.states == np.tile(starts, (10, 1))).all()
    problem = Ising(-np.outer(*[np.arange(30) ** 2] * 2))  # splitting numbers evenly is hard to repeat
    best = solve(KEY, problem)
    again = solve(KEY, problem, initial=[best.state] * 2, reheat=1, restarts=1, steps=100)
    assert again.value == best.value < again.values[0]
    loop = np.roll(np.eye(6), 1, axis=0)  # every rotation is best
    kept = solve(KEY, QAP(loop, -loop), initial=[2, 3, 4, 5, 0, 1], reheat=0, restarts=4, keep_states=True)
    assert kept.states.tolist() == [[2, 3, 4, 5, 0, 1]] * 4


@settings(max_examples=8)
@given(seeds)
def test_penalties_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    objective, weights = QUBO(rng.normal(size=(9, 9))), rng.integers(1, 20, 9)
    for problem in (
        Constrained(objective, [quadratic.one_hot(row) for row in np.arange(9).reshape(3, 3)]),
        Constrained(objective, [quadratic.at_most(range(9), 3), quadratic.equality([0, 1, 2], 2)]),
        Constrained(MaxCut(np.triu(objective.matrix)), [quadratic.equality(range(9), 4)]),
        Constrained(QUBO(np.diag(-rng.integers(1, 30, 9))), [quadratic.at_most(range(9), 40, weights)]),
    ):
        solution = solve(KEY, problem, restarts=512, method="bifurcation")
        assert solution.feasible and solution.value == pytest.approx(optimum(problem))


def test_a_global_constraint_does_not_swing_every_spin():
    cheapest = np.random.default_rng(0).permutation(64)
    solution = solve(
        KEY,
        Constrained(QUBO(np.diag(cheapest)), [quadratic.equality(range(64), 20)]),
        restarts=32,
        method="bifurcation",
    )
    assert (solution.state == (cheapest < 20)).all() and solution.method == "ballistic"


def test_examples(capsys):
    board = runpy.run_path(str(EXAMPLES / "queens.py"))["solution"].state.reshape(8, 8)
    rows, columns = np.nonzero(board)
    assert len(rows) == 8 and all(
        len(set(line)) == 8 for line in (rows, columns, rows + columns, rows - columns)
    )
    names = runpy.run_path(str(EXAMPLES / "colouring.py"))
    assert all(names["found"][a] != names["found"][b] for a, b in names["edges"])
    assert "2 colours: none found" in capsys.readouterr().out


@settings(max_examples=10)
@given(seeds, st.booleans())
def test_assignments_match_brute_force(seed, with_costs):
    flows, distances, costs = np.random.default_rng(seed).integers(-5, 20, (3, 6, 6))
    problem = QAP(flows, distances, 10 * costs * with_costs)
    solution = solve(KEY, problem, restarts=32)
    p = solution.state
    cost = sum(flows[i, j] * distances[p[i], p[j]] for i in range(6) for j in range(6))
    assert solution.value == optimum(problem) == cost + 10 * with_costs * costs[range(6), p].sum()
    assert not solution.rounded


@given(seeds, st.integers(1, 5), st.booleans())
def test_the_assignment_networks_energy_ranks_permutations_as_the_cost_does(seed, size, symmetric):
    flows, distances, costs = np.random.default_rng(seed).normal(size=(3, size, size))
    problem = QAP(flows + symmetric * flows.T, distances, costs)
    weights, current = jax.device_get(quadratic.prepare_qap(problem))
    orders = list(itertools.permutations(range(size)))
    grids, values = np.eye(size)[np.array(orders)], problem.value(orders)
    pulls = sum(left @ grids @ right for left, right in zip(weights.left, weights.right, strict=True))
    energies = (grids * (pulls / 2 - current)).sum(axis=(1, 2))
    scale = np.ptp(values) / (np.ptp(energies) or 1)
    np.testing.assert_allclose(scale * (energies - energies[0]), values - values[0], atol=1e-3)


def test_kernels_work_under_vmap_in_double_precision(x64):
    problem, keys = glass(10), jax.random.split(KEY, 8)
    spins = jax.vmap(lambda key: quadratic.bifurcate(key, quadratic.prepare(problem), steps=200))(keys)
    assert problem.value(spins).min() == optimum(problem)
    assert problem.value(quadratic.anneal(keys, quadratic.prepare(problem))).min() == optimum(problem)
    pair = QAP([[0, 3], [0, 0]], [[0, 5], [2, 0]])
    grids = quadratic.assign(keys.reshape(2, 4), quadratic.prepare_qap(pair))
    np.testing.assert_allclose(grids, np.tile([[0, 1], [1, 0]], (2, 4, 1, 1)), atol=1e-3)


def test_the_annealed_network_solves_as_a_circuit(tmp_path):
    problem = io.read_graph(EXAMPLES / "rivals.csv")
    net, v0 = quadratic.annealed_network(KEY, problem)
    io.save(tmp_path / "net", net)
    circuit = hardware.build(io.load(tmp_path / "net"))
    assert isinstance(net, dynamics.Network) and " n9 " in hardware.to_spice(circuit, v0, net.gain.duration)
    assert problem.value(hardware.simulate(circuit, v0, net.gain.duration).v > 0) == optimum(problem)


def test_bad_options_name_their_cause():
    for options, cause in (
        ({"restarts": 0}, "restarts"),
        ({"steps": 1.5}, "steps"),
        ({"method": "sb"}, "one of bifurcation"),
        ({"initial": [0] * 30}, "holds -1 and 1"),
        ({"merge": "no"}, "True or False"),
        ({"reheat": 2}, "reheat"),
        ({"seconds": -1}, "seconds"),
    ):
        with pytest.raises(ValueError, match=cause):
            solve(KEY, glass(), **options)
    with pytest.raises(ValueError, match="say what it means"):
        solve(KEY, np.eye(3))
    for kernel in quadratic.bifurcate, quadratic.anneal, quadratic.satisfy, quadratic.assign:
        with pytest.raises(ValueError, match=r"what quadratic\.prepare"):
            kernel(KEY, glass())
    for prepare in quadratic.prepare, quadratic.prepare_qap:
        with pytest.raises(ValueError, match="got a ndarray"):
            prepare(np.eye(3))


def test_a_two_sided_constraint_holds_from_below():
    problem = Constrained(QUBO(np.eye(8)), [quadratic.Constraint(np.arange(8), np.ones(8, int), 3, 5)])
    solution = solve(KEY, problem, restarts=16, method="bifurcation")
    assert solution.feasible and solution.value == 3


def test_merging_finds_a_planted_ground_state_that_no_restart_does():
    rng, chain = np.random.default_rng(0), np.arange(599)
    hidden = rng.choice([-1, 1], 600)
    couplings = scipy.sparse.coo_array((2 * hidden[:-1] * hidden[1:], (chain, chain + 1)), shape=(600, 600))
    problem = Ising(couplings, 0.01 * hidden)
    for posed in problem, problem.to_qubo():
        alone, merged = (
            solve(KEY, posed, restarts=64, steps=10, method="discrete", merge=merge)
            for merge in (False, True)
        )
        assert merged.merged and not alone.merged and merged.states is None
        assert merged.value == posed.value(merged.state) == pytest.approx(problem.value(hidden))
        assert merged.values.min() == pytest.approx(alone.value) and alone.value > merged.value


def test_only_local_couplings_count_as_a_lattice():
    rng, sites = np.random.default_rng(0), np.arange(1600).reshape(40, 40)
    edges = np.vstack([np.column_stack([sites.flat, np.roll(sites, 1, axis).flat]) for axis in (0, 1)])
    for pairs, merged in (edges, True), (rng.integers(1600, size=edges.shape), False):
        assert solve(KEY, MaxCut.from_edges(pairs), restarts=16, steps=1).merged == merged


def test_numbers_split_as_evenly_as_dynamic_programming_can():
    numbers, reached = np.random.default_rng(0).integers(1, 10**5, 30), 1
    for number in numbers.tolist():
        reached |= reached << number
    target = 12345
    misses = [
        abs(2 * heap - numbers.sum() - target) for heap, bit in enumerate(bin(reached)[:1:-1]) if bit == "1"
    ]
    problem = Ising(-2 * np.outer(numbers, numbers), 2 * target * numbers, target**2).to_qubo()
    solution = solve(KEY, problem, restarts=256)
    assert solution.value == min(misses) ** 2 and solution.method == "constraints"
    problem.matrix[3, 7] += 1
    assert solve(KEY, problem, steps=1).method != "constraints"
