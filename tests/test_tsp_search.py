"""The search as a kernel, and the splicing of its moves."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse.csgraph
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from jaxneuro import restarts, tsp
from jaxneuro.tsp import _tours
from jaxneuro.tsp._graph import Graph, Table, neighbours

KEY = jax.random.key(0)
SIZE = 32


def shortest(distances):
    tours = np.array([(0, *rest) for rest in itertools.permutations(range(1, len(distances)))])
    return distances[tours, np.roll(tours, -1, axis=1)].sum(axis=1).min() * (len(distances) > 1)


@pytest.fixture(scope="module")
def search():
    """One program serves a padded batch of every size and kind."""
    batch = jax.vmap(tsp.search)
    compiled = jax.jit(batch)

    def run(matrices, cities):
        padded = np.full((8, SIZE, SIZE), np.nan, np.float32)
        for room, distances in zip(padded, itertools.cycle(matrices)):
            room[: len(distances), : len(distances)] = distances
        return jax.device_get(compiled(jax.random.split(KEY, 8), padded, np.resize(cities, 8)))

    return run


@pytest.mark.optimized
@pytest.mark.parametrize("directed", [False, True])
def test_mixed_sizes_in_one_batch_match_brute_force(search, directed):
    matrices = [np.random.default_rng(n).integers(-20, 99, (n, n)) * 1.0 for n in range(1, 9)]
    matrices = matrices if directed else [d + d.T for d in matrices]
    found = search(matrices, np.arange(1, 9))
    assert found.valid.all() and found.length.tolist() == [shortest(d) for d in matrices]
    for tour, length, d in list(zip(found.tour, found.length, matrices, strict=True))[1:]:
        real = tour[: len(d)]
        assert (
            tour[0] == 0 and sorted(tour) == list(range(SIZE)) and d[real, np.roll(real, -1)].sum() == length
        )


@pytest.mark.optimized
def test_the_network_improves_on_the_first_tours(search):
    grid = np.random.default_rng(0).permutation(list(np.ndindex(5, 6)))
    found = search([cdist(grid, grid)], [30])
    assert found.network_length.mean() < 30.2 and found.first_length.mean() > 30.5


@pytest.mark.optimized
def test_failure_is_flagged_in_its_own_place_of_a_batch(search):
    ten = tsp.ten_cities().matrix()
    cut_off, spoilt = ten.copy(), ten.copy()
    cut_off[3], spoilt[1, 2] = np.inf, np.nan
    found = search([ten, cut_off, spoilt, ten], [10, 10, 10, SIZE + 1])
    assert found.valid[:4].tolist() == [True, False, False, False] and np.isinf(found.length[1:4]).all()
    assert found.length[0] == pytest.approx(2.690671)


def test_the_search_and_its_gradient_export_for_accelerators(monkeypatch, x64):
    monkeypatch.setattr(restarts.Device, "present", lambda: restarts.Device("gpu", 8e10))
    batch = jax.vmap(jax.value_and_grad(lambda d: tsp.search(KEY, d).length))
    with jax.numpy_rank_promotion("raise"), jax.checking_leaks():
        exported = jax.export.export(jax.jit(batch), platforms=("cuda", "tpu"))(np.ones((2, 5, 5)))
    assert "callback" not in exported.mlir_module()


def graph_of(costs):
    return Graph(Table(jnp.asarray(costs, jnp.float32), False), *map(jnp.int32, (len(costs), 0, 0)))


def edges_of(order):
    return {frozenset(pair) for pair in zip(order.tolist(), np.roll(order, 1).tolist(), strict=True)}


def is_one_tour(edges, size):
    a, b = np.array([sorted(edge) for edge in edges]).T
    joined = scipy.sparse.coo_array((np.ones(len(a)), (a, b)), shape=(size, size))
    return len(edges) == size and scipy.sparse.csgraph.connected_components(joined)[0] == 1


def random_move(rng, order, most):
    """A reordering of some segments: its cuts, its mates, and the edges that it removes and adds."""
    cuts = np.sort(rng.choice(len(order), rng.integers(2, most + 1), replace=False))
    ends = (np.arange(1, 2 * len(cuts) + 1) % (2 * len(cuts))).reshape(-1, 2)
    path = np.concatenate([segment[:: rng.choice([1, -1])] for segment in rng.permutation(ends)])
    mates = np.zeros(2 * most, int)
    mates[path[1::2]], mates[np.roll(path, -1)[1::2]] = np.roll(path, -1)[1::2], path[1::2]
    nodes = order[(np.repeat(cuts, 2) + np.arange(2 * len(cuts)) % 2) % len(order)].tolist()
    removed, added = (
        {frozenset((a, nodes[to[k]])) for k, a in enumerate(nodes)} for to in (np.arange(2 * most) ^ 1, mates)
    )
    return np.pad(cuts, (0, most - len(cuts)), constant_values=_tours.UNUSED), mates, removed, added


SPLICE = jax.jit(_tours.splice)


@given(st.integers(0, 10**6))
def test_moves_that_are_spliced_at_once_leave_one_tour_made_of_whole_moves(seed):
    rng, size, count = np.random.default_rng(seed), 96, 8
    order, scores = rng.permutation(size), rng.random(count, np.float32)
    cuts, mates, removed, added = zip(*(random_move(rng, order, 4) for _ in range(count)), strict=True)
    moves = _tours.Moves(np.int32(cuts).T, np.int32(mates).T, scores)
    graph, tour, before = graph_of(np.ones((size, size))), _tours.Tours.of(jnp.int32(order)), edges_of(order)

    def after(chosen):
        return before.difference(*(removed[k] for k in chosen)).union(*(added[k] for k in chosen))

    found = jax.device_get(SPLICE(graph, tour, moves))
    assert found.order[found.place].tolist() == list(range(size))
    subsets = [np.flatnonzero(flags) for flags in itertools.product([0, 1], repeat=count)]
    assert any(after(chosen) == edges_of(found.order) for chosen in subsets)
    pair = moves._replace(score=np.where(np.arange(count) < 2, scores, -np.inf).astype("f4"))
    together = not removed[0] & removed[1] and is_one_tour(after([0, 1]), size)
    expected = after([0, 1] if together else [scores[:2].argmax()])
    assert edges_of(np.asarray(SPLICE(graph, tour, pair).order)) == expected


def keep_the_tour(key, costs):
    later, earlier = np.tril_indices(math.isqrt(2 * len(costs)) + 1, -1)
    return jnp.broadcast_to((later == earlier + 1)[:, None], costs.shape)


@pytest.mark.optimized
def test_the_descent_gains_only_what_its_kernel_finds_and_crossover_is_reported_apart():
    points = np.random.default_rng(0).random((60, 2))
    idle = tsp.search(KEY, cdist(points, points), reconnect=keep_the_tour)
    assert idle.length < 0.97 * idle.network_length and idle.network_length == pytest.approx(
        idle.first_length
    )


def test_a_large_directed_tables_shortlist_keeps_each_nodes_nearest():
    costs = np.random.default_rng(0).random((1504, 1504), np.float32)
    near = jax.jit(neighbours)(KEY, Graph(Table(costs, True), np.int32(1500), np.int32(1), np.int32(0)))
    real = costs[:1500, :1500] + np.diag(np.full(1500, np.inf))
    assert (near.near[1:3000:2, 0] == 2 * real.argmin(axis=1)).all()
    assert (near.near[0:3000:2, 0] == 2 * real.argmin(axis=0) + 1).all()
    np.testing.assert_array_less(near.costs[1:3000:2, 7], np.sort(real)[:, 12])
