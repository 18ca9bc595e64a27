"""Packed couplings, against the plain matrices that they hold."""

import jax
import numpy as np
import pytest

from jaxneuro import quadratic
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
def test_neighbour_tables_hold_the_matrix(graded):
    problem = hub_graph()
    couplings = quadratic.prepare(problem, graded=graded)
    places, matrix = np.asarray(couplings.places), -problem.matrix.toarray()
    assert len(couplings.weights.owners)
    x = np.random.default_rng(0).normal(size=(300, 200)).astype("f4")
    product = np.asarray(jax.jit(lambda c, x: c.drive(x))(couplings, x))[places]
    exact = matrix @ (x if graded else np.sign(x))[places]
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


@pytest.mark.parametrize(("sparse", "graded"), [(True, False), (True, True), (False, False)])
def test_packed_couplings_keep_the_operators_contract(sparse, graded):
    weights = quadratic.prepare(hub_graph() if sparse else Ising(gappy_signs(512)), graded=graded).weights
    rng = np.random.default_rng(0)
    real = rng.normal(size=weights.size) * (rng.random(weights.size) < 0.7)
    inputs = real, (40 * real).astype("i1"), (5000 * real).astype("i2"), real > 0

    @jax.jit
    def products(w, inputs):
        slope = jax.grad(lambda x: (w @ x) @ inputs[0])(inputs[0])
        return w.dense(), [w @ x for x in inputs], w.symmetrized() @ inputs[0], slope

    dense, found, symmetric, slope = jax.device_get(products(weights, inputs))
    for product, x in zip(found, inputs, strict=True):
        np.testing.assert_allclose(product, dense @ x.astype(float), atol=1e-5 * float(x.max()))
    np.testing.assert_allclose(symmetric, (dense + dense.T) @ real / 2, atol=1e-5)
    np.testing.assert_allclose(slope, real @ dense, atol=1e-5)
    for wrong, cause in (np.ones((weights.size, 2)), "vmap"), (real[1:], "expected"), (1j * real, "real"):
        with pytest.raises(ValueError, match=cause):
            weights @ wrong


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
