"""The forms in which a CPU or an accelerator holds a problem, against the plain matrices."""

import functools
import re

import jax
import numpy as np
import pytest
import scipy.sparse

from jaxneuro import quadratic, restarts
from jaxneuro.quadratic import Ising, MaxCut

pytestmark = pytest.mark.optimized
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def no_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


def hub_graph():
    """A bipartite graph with hubs and lone nodes, so that every edge can be cut."""
    rng = np.random.default_rng(0)
    edges = np.column_stack([rng.integers(20, size=500) ** 2 // 4, rng.integers(100, 190, size=500)])
    return MaxCut.from_edges(edges, rng.uniform(1, 3, 500), nodes=300)


def gappy_signs(size):
    """Couplings of ±1 and 0, and a lone spin."""
    upper = np.triu(np.random.default_rng(size).integers(-1, 2, (size, size)), 1)
    upper[0] = 0
    return upper + upper.T


@pytest.mark.parametrize("graded", [False, True])
def test_sparse_tables_hold_the_matrix(graded):
    problem = hub_graph()
    couplings = quadratic.prepare(problem, graded=graded)
    matrix = -problem.matrix.toarray()
    assert len(couplings.weights.owners)
    x = np.random.default_rng(0).normal(size=(300, 200)).astype("f4")
    product = np.asarray(jax.jit(lambda c, x: c.drive(x))(couplings, x))
    exact = matrix @ (x if graded else np.sign(x))
    scales = (product * exact).sum(axis=1) / np.maximum((exact**2).sum(axis=1), 1e-9)  # a row's own load
    assert (scales[matrix.any(axis=1)] > 0).all()
    np.testing.assert_allclose(product, scales[:, None] * exact, atol=1e-5 if graded else 2e-3)


@pytest.mark.parametrize("size", [512, 1100])
def test_couplings_of_one_size_are_multiplied_exactly_as_bits(size):
    matrix = gappy_signs(size)
    weights = quadratic.prepare(Ising(0.3 * matrix)).weights
    spins = np.random.default_rng(0).choice([-1, 1], (size, 4)) * [1, 1, 1, 0]
    unit = np.asarray(weights.unit)[:, None]
    product, dense = jax.jit(lambda w, x: (w.times_signs(x), w.dense()))(weights, 0.7 * spins)
    np.testing.assert_array_equal(product, np.float32(matrix @ spins) * unit)
    np.testing.assert_array_equal(dense, matrix * unit)
    assert (unit[1:] > 0).all()

    matrix[1, 2] = matrix[2, 1] = 2
    assert quadratic.prepare(Ising(matrix)).weights.shape == matrix.shape


def test_the_rc_network_runs_on_tables_made_for_comparators():
    problem = hub_graph()
    spins = quadratic.anneal(jax.random.split(KEY, 16), quadratic.prepare(problem, graded=False))
    assert problem.value(spins > 0).max() > 0.95 * problem.matrix.sum() / 2


@pytest.mark.parametrize("kernel", [quadratic.bifurcate, quadratic.anneal])
def test_both_circuits_find_a_state_planted_in_bits(kernel):
    matrix, rng = gappy_signs(512), np.random.default_rng(1)
    planted, agreeing = rng.choice([-1, 1], 512), np.triu(rng.random((512, 512)) < 0.2)
    problem = Ising(np.where(agreeing | agreeing.T, np.abs(matrix), matrix) * np.outer(planted, planted))
    couplings = quadratic.prepare(problem, graded=False)
    assert couplings.weights.positive.dtype == np.uint32
    assert problem.value(kernel(KEY, couplings, steps=200)) <= problem.value(planted)


def test_a_sparse_bipartite_graph_is_cut_whole():
    problem = hub_graph()
    solution = quadratic.solve(KEY, problem, restarts=16, steps=1000)
    assert solution.value == pytest.approx(problem.matrix.sum() / 2)
    assert solution.values.min() > 0.9 * solution.value


def test_sparse_restarts_are_scored_in_the_problems_own_order():
    graph = hub_graph()
    limits = [quadratic.at_most([k, k + 100, 199 - k], 2) for k in range(40)]
    problem = quadratic.Constrained(Ising(graph.matrix, np.arange(300) / 99), limits, strength=1e-3)
    options = {"restarts": 16, "steps": 1, "method": "bifurcation"}  # weak penalties leave some broken
    plain, kept = (quadratic.solve(KEY, problem, keep_states=keep, **options) for keep in (False, True))
    np.testing.assert_allclose(plain.values, problem.value(kept.states), rtol=1e-12)
    assert plain.violations.any() and (plain.violations == problem.violations(kept.states)).all()


@pytest.fixture
def accelerator(monkeypatch):
    """The library lays its work out for a GPU, though the CPU runs it."""
    monkeypatch.setattr(restarts.Device, "present", lambda: restarts.Device("gpu", 16e9))


def band(size, reach):
    """Each spin is coupled to so many on either side."""
    return Ising(sum(scipy.sparse.eye_array(size, k=k + 1) for k in range(reach)))


def knapsack():
    worth = scipy.sparse.eye_array(200, k=1) + scipy.sparse.eye_array(200, k=2) + scipy.sparse.eye_array(200)
    return quadratic.Constrained(quadratic.QUBO(-worth), [quadratic.at_most(range(200), 50)])


def test_an_accelerator_goes_dense_sooner_while_it_has_room(request):
    def are_dense():
        problems = band(400, 10), band(400, 1), band(8000, 45)
        held = [quadratic.prepare(problem, graded=True).weights for problem in problems]
        held.append(quadratic.prepare_constrained(knapsack()).objective.couplings)
        return [isinstance(own, jax.Array) for own in held]

    assert are_dense() == [False, False, False, False]
    request.getfixturevalue("accelerator")
    assert are_dense() == [True, False, False, True]


def test_an_accelerators_kernels_have_no_condition_and_a_known_count(accelerator):
    sparse, assignment = quadratic.prepare(hub_graph()), quadratic.QAP(*np.ones((2, 3, 3)))
    condition = r"stablehlo.convert.*i1>.*\n.*stablehlo.case"
    for kernel, network in (
        (quadratic.bifurcate, sparse),
        (quadratic.anneal, sparse),
        (quadratic.satisfy, quadratic.prepare_constrained(knapsack())),
        (quadratic.assign, quadratic.prepare_qap(assignment)),
    ):
        traced = jax.jit(functools.partial(kernel, steps=77)).trace(KEY, network)
        assert "length=127" in str(traced.jaxpr) and "while[" not in str(traced.jaxpr)
        cuda, cpu = (traced.lower(lowering_platforms=(own,)).as_text() for own in ("cuda", "cpu"))
        assert "f64>" not in cuda and not re.search(condition, cuda)
        assert bool(re.search(condition, cpu)) == (kernel is quadratic.satisfy)


def test_an_accelerators_search_gives_the_cpus_restarts_without_double_precision(request, monkeypatch):
    rng, texts, real = np.random.default_rng(0), [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda own: texts.append(own.as_text()) or real(own))
    choice = quadratic.Constrained(Ising(rng.normal(size=(9, 9))), [quadratic.equality(range(9), 4)])
    problems = choice, choice.objective, quadratic.QAP(*rng.integers(9, size=(2, 6, 6)))

    def values():
        return [quadratic.solve(KEY, own, restarts=64, chunk=64, steps=40).values for own in problems]

    usual = values()
    request.getfixturevalue("accelerator")
    np.testing.assert_array_equal(values(), usual)
    assert len(texts) == 21 and not any(re.search(r"[x<][fi]64>", text) for text in texts)
