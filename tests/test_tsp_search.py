"""The search as a kernel, and the splicing of its moves."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from jaxneuro import tsp
from jaxneuro.tsp import _bank, _chart, _moves, _tours, _windows
from jaxneuro.tsp._roads import Roads, Table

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
    assert found.length.mean() < 30.2 and found.first_length.mean() > 31


@pytest.mark.optimized
def test_failure_is_flagged_in_its_own_place_of_a_batch(search):
    ten = tsp.ten_cities().matrix()
    cut_off, spoilt = ten.copy(), ten.copy()
    cut_off[3], spoilt[1, 2] = np.inf, np.nan
    found = search([ten, cut_off, spoilt, ten], [10, 10, 10, SIZE + 1])
    assert found.valid[:4].tolist() == [True, False, False, False] and np.isinf(found.length[1:4]).all()
    assert found.length[0] == pytest.approx(2.690671)


def test_the_search_and_its_gradient_export_for_accelerators(monkeypatch, x64):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # so that the batch is not taken in turn
    batch = jax.vmap(jax.value_and_grad(lambda d: tsp.search(KEY, d).length))
    with jax.numpy_rank_promotion("raise"), jax.checking_leaks():
        exported = jax.export.export(jax.jit(batch), platforms=("cuda", "tpu"))(np.ones((2, 5, 5)))
    assert "callback" not in exported.mlir_module()


@jax.jit
def reconnected(costs, order, stops, path):
    """The tour after a window's answer, given as a path over its stops in tour order.

    The move counts as made only if it is then refused, since the roads that it cuts are gone.
    """
    roads = Roads(Table(costs, False), jnp.array(len(costs)), jnp.array(0), jnp.array(0))
    tours = jax.tree.map(lambda x: x[None], _tours.from_order(roads, order))
    stops, tied = _windows.in_tour_order(roads, stops[:, None], tours.place[0, stops][:, None])
    later, earlier = _bank.ends(len(stops))
    taken = jnp.abs(jnp.argsort(path)[later] - jnp.argsort(path)[earlier]) == 1
    moves = _moves.read(_windows.pose(roads, stops, tied), taken[:, None], jnp.full(1, jnp.inf))
    move = 0, stops[_moves.end_places(len(stops)), 0], moves.mates[0, :, 0]
    after, made = _moves.splice(roads, tours, *move)
    again = _moves.splice(roads, after, *move)[1]
    return tied[:, 0], moves.gain[0, 0], made & ~again, jax.tree.map(lambda x: x[0], after)


@given(st.integers(0, 10**6))
def test_any_answer_splices_into_one_tour_with_the_gain_that_was_promised(seed):
    rng, size = np.random.default_rng(seed), _windows.STOPS
    costs = np.triu(rng.random((64, 64)), 1)
    costs, order = costs + costs.T, rng.permutation(64)
    stops = order[(rng.integers(64, size=size // 2 + 1)[:, None] + [0, 1]).ravel()[:size] % 64]
    tied = reconnected(costs, order, stops, np.arange(size))[0]
    first, *middle, last = np.split(np.arange(size), np.flatnonzero(~tied) + 1)
    shuffled = [middle[k][:: rng.choice([1, -1])] for k in rng.permutation(len(middle))]
    _, gain, made, after = jax.device_get(
        reconnected(costs, order, stops, np.hstack([first, *shuffled, last]))
    )
    new = np.argsort(after.place)
    assert made and sorted(after.place) == list(range(64))
    assert gain == pytest.approx(
        costs[order, np.roll(order, 1)].sum() - costs[new, np.roll(new, 1)].sum(), abs=1e-4
    )
    assert (np.sort(after.links[new]) == np.sort(np.c_[np.roll(new, 1), np.roll(new, -1)])).all()
    np.testing.assert_allclose(after.costs, costs[np.arange(64)[:, None], after.links], rtol=1e-6)


def test_a_move_that_would_leave_two_loops_is_refused():
    roads = Roads(Table(jnp.ones((8, 8)), False), np.int32(8), np.int32(0), np.int32(0))

    @jax.jit
    def places(mates):
        tours = jax.tree.map(lambda x: x[None], _tours.from_order(roads, jnp.arange(8)))
        after, made = _moves.splice(roads, tours, 0, jnp.array([1, 2, 5, 6]), mates)
        return made, after.place[0]

    made, place = places(np.array([3, 2, 1, 0]))  # 1 to 6, and 2 to 5
    assert not made and place.tolist() == list(range(8))
    made, place = places(np.array([2, 3, 0, 1]))  # 1 to 5, and 2 to 6
    assert made and np.argsort(place).tolist() == [1, 0, 7, 6, 2, 3, 4, 5]


def test_a_large_directed_tables_shortlist_keeps_each_stops_nearest():
    costs = np.random.default_rng(0).random((1504, 1504), np.float32)
    roads = Roads(Table(costs, True), np.int32(1500), np.int32(1), np.int32(0))
    chart = jax.jit(_chart.chart)(KEY, roads)
    real = costs[:1500, :1500] + np.diag(np.full(1500, np.inf))
    assert (chart.near[1:3000:2, 0] == 2 * real.argmin(axis=1)).all()
    assert (chart.near[0:3000:2, 0] == 2 * real.argmin(axis=0) + 1).all()
    np.testing.assert_array_less(chart.costs[1:3000:2, 7], np.sort(real)[:, 12])
