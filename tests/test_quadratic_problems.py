"""Values, conversions and penalties, against their definitions on every state."""

import itertools

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import quadratic
from jaxneuro.quadratic import QAP, QUBO, Constrained, Ising, MaxCut

seeds = st.integers(0, 2**32 - 1)
forms = st.sampled_from([np.asarray, scipy.sparse.coo_array, scipy.sparse.csr_matrix])


def every_state(size):
    return np.array(list(itertools.product([0, 1], repeat=size)))


@given(seeds, st.integers(1, 5), forms)
def test_conversions_keep_every_value(seed, size, form):
    rng, x = np.random.default_rng(seed), every_state(size)
    matrix, linear, s = rng.integers(-9, 10, (size, size)), rng.integers(-9, 10, size), 2 * x - 1
    weights = np.triu(matrix)
    costs = {
        QUBO(form(matrix), linear, 3): np.einsum("ki,ij,kj->k", x, matrix, x) + x @ linear + 3,
        Ising(form(matrix), linear, 3): 3 - np.einsum("ki,ij,kj->k", s, matrix, s) / 2 - s @ linear,
        MaxCut(form(weights), 3): -3 - (weights * (x[:, :, None] != x[:, None])).sum(axis=(1, 2)),
    }
    for problem, cost in costs.items():
        assert (problem.value(problem.from_bits(x)) == (-cost if problem.maximize else cost)).all()
        assert (problem.to_qubo().value(x) == cost).all() and (problem.to_ising().value(s) == cost).all()
        graph = problem.to_maxcut()
        assert (graph.value(np.pad(x, ((0, 0), (0, graph.size - size)), constant_values=1)) == -cost).all()


def test_a_batch_changes_no_digit_and_inputs_are_left_alone():
    rng = np.random.default_rng(0)
    matrix, states = rng.normal(size=(70, 70)), rng.integers(2, size=(20, 70))
    before = matrix.copy()
    for problem in QUBO(matrix), Ising(matrix).to_qubo(), MaxCut(matrix + matrix.T):
        assert problem.value(states).tolist() == [problem.value(state) for state in states]
    assert (matrix == before).all()


def test_small_integer_types_do_not_overflow():
    repeated = scipy.sparse.coo_array((np.int8([100, 100]), ([0, 0], [1, 1])), shape=(2, 2))
    assert QUBO(repeated).value([1, 1]) == QUBO(np.int8([[0, 100], [100, 0]])).value([1, 1]) == 200


def test_graphs_add_repeated_edges_and_keep_lone_nodes():
    graph = nx.MultiDiGraph([("a", "b", {"weight": 2}), ("b", "a"), ("a", "b"), ("c", "c"), ("b", "c")])
    graph.add_node("lone", field=2, bias=5)
    problem = MaxCut.from_networkx(graph)
    assert problem.labels == ("a", "b", "c", "lone")
    for state in every_state(4):
        side = [node for node, bit in zip(graph, state, strict=True) if bit]
        assert problem.value(state) == nx.cut_size(graph, side, set(graph) - set(side), weight="weight")
    assert MaxCut.from_edges([(0, 1), (1, 0), (2, 2)], [1, 2, 7], nodes=4).value([0, 1, 0, 0]) == 3
    assert Ising.from_networkx(graph).value([1, 1, -1, 1]) == -4 + 1 - 1 - 2
    assert QUBO.from_networkx(graph).value([1, 1, 1, 1]) == 4 + 1 + 1 + 5


@given(seeds, st.booleans())
def test_a_penalty_is_zero_exactly_on_feasible_states(seed, exact):
    rng, x = np.random.default_rng(seed), every_state(4)
    coefficients = rng.integers(-4, 7, 4)
    bound = int(x[rng.integers(16)] @ coefficients)
    constraint = (quadratic.equality if exact else quadratic.at_most)(range(4), bound, coefficients)
    objective = QUBO(rng.integers(-5, 6, (4, 4)))
    problem = Constrained(objective, [constraint, quadratic.at_most([0, 1])], strength=8)
    broken = 1 * (x @ coefficients != bound if exact else x @ coefficients > bound) + x[:, 0] * x[:, 1]
    assert (problem.violations(x) == broken).all()
    qubo = problem.to_qubo()
    least = qubo.value(every_state(qubo.size)).reshape(16, -1).min(axis=1)
    penalty = least - objective.value(x)
    assert (penalty[broken == 0] == 0).all() and (penalty >= 8 * broken).all()
    assert (qubo.value([problem.with_slack(state) for state in x]) == least).all()


def test_at_most_one_takes_no_slack():
    assert Constrained(9, [quadratic.at_most(range(9))]).to_qubo().size == 9


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: QUBO(np.ones((2, 3))), "square"),
        (lambda: QUBO([[np.nan]]), "finite"),
        (lambda: QUBO([[1j]]), "real"),
        (lambda: QUBO(np.zeros((0, 0))), "from 1 to"),
        (lambda: QUBO(scipy.sparse.coo_array((10**9, 10**9))), "from 1 to"),
        (lambda: Ising(np.eye(2), [1, 2, 3]), "one number or 2"),
        (lambda: Ising(np.eye(2)).value([0, 1]), "holds -1 and 1"),
        (lambda: MaxCut([[0, 1], [2, 0]]), "symmetric or hold each edge once"),
        (lambda: MaxCut.from_edges([(0, -1)]), "numbered from 0"),
        (lambda: quadratic.equality([0, 1], 3), "no state"),
        (lambda: quadratic.equality([0, 1], 1, [0.5, 0.5]), "whole"),
        (lambda: quadratic.one_hot([]), "no state"),
        (lambda: quadratic.one_hot([True, False]), "mask"),
        (lambda: Constrained(2, [quadratic.one_hot([1, 2])]), "numbered from 0 to 1"),
        (lambda: QAP(np.eye(2), np.eye(3)), "shape"),
        (lambda: QAP(np.eye(2), np.eye(2)).value([1, 1]), "each place"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
