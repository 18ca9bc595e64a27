"""Values, conversions and penalties, against their definitions on every state."""

import itertools

import dimod
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import quadratic
from jaxneuro.quadratic import QAP, QUBO, Constrained, Constraint, Ising, MaxCut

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


def test_every_pair_of_bounds_is_penalised_on_both_sides():
    x, free = every_state(4), QUBO(np.zeros((4, 4)))
    sums = x @ [1, 2, 4, -8]
    for low, high in itertools.combinations_with_replacement([-np.inf, *range(-8, 8), np.inf], 2):
        if low == np.inf or high == -np.inf:
            continue
        problem = Constrained(free, [Constraint([0, 1, 2, 3], [1, 2, 4, -8], low, high)], strength=2)
        qubo, miss = problem.to_qubo(), np.maximum(np.maximum(low - sums, sums - high), 0)
        least = qubo.value(every_state(qubo.size)).reshape(16, -1).min(axis=1)
        assert (least >= 2 * miss).all() and not least[miss == 0].any()
        assert (problem.violations(x) == (miss > 0)).all()
        assert (qubo.value([problem.with_slack(state) for state in x]) == least).all()


def test_a_constraint_is_held_in_its_lowest_terms():
    for unit in 1, 0.1, np.pi:
        held = Constrained(3, [Constraint([2, 0, 2], unit * np.array([3, 3, 3]), unit, 8 * unit)]).rows
        assert (held.matrix.toarray().tolist(), held.low, held.high, held.tolerance) == ([[1, 0, 2]], 1, 2, 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("kind", [QUBO, Ising])
def test_dimods_graphs_keep_their_energies(kind, vartype):
    bqm, x = dimod.generators.gnp_random_bqm(list("dcba"), 0.8, vartype, random_state=1), every_state(4)
    for graph, names in (
        (dimod.to_networkx_graph(bqm), {}),
        (dimod.to_networkx_graph(bqm, edge_attribute_name="weight"), {}),
        (dimod.to_networkx_graph(bqm, edge_attribute_name="J"), {"weight": "J"}),
    ):
        problem = kind.from_networkx(graph, **names)
        energies = bqm.energies((x if vartype == "BINARY" else 2 * x - 1, list(problem.labels)))
        np.testing.assert_allclose(problem.value(problem.from_bits(x)), energies)
    with pytest.raises(ValueError, match=r"no node has a 'bias'.*'h'"):
        kind.from_networkx(dimod.to_networkx_graph(bqm, node_attribute_name="h"))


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
        (lambda: Constraint([0, 1], 1, 2, 1), "no state"),
        (lambda: MaxCut.from_networkx(nx.Graph([(0, 1, {"cost": 3})])), "'cost'.*weight=None"),
        (lambda: MaxCut.from_networkx(nx.path_graph(2), weight="cost"), "no edge has a 'cost'"),
        (lambda: Ising.from_networkx(nx.path_graph(2), field="h"), "no node has a 'h'"),
        (lambda: quadratic.one_hot([True, False]), "mask"),
        (lambda: Constrained(2, [quadratic.one_hot([1, 2])]), "numbered from 0 to 1"),
        (lambda: QAP(np.eye(2), np.eye(3)), "shape"),
        (lambda: QAP(np.eye(2), np.eye(2)).value([1, 1]), "each place"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_one_heavy_edge_does_not_make_the_others_symmetric(form):
    weights = np.array([[0, 1e12, 1], [1e12, 0, 2], [1, 2 + 1e-7, 0]])
    assert MaxCut(form(weights)).value([0, 0, 1]) == pytest.approx(3)
    weights[2, 1] = 5
    with pytest.raises(ValueError, match="must be symmetric"):
        MaxCut(form(weights))
