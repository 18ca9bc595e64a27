"""The edge network, against enumeration of trees and tours."""

import itertools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import softmax

from jaxneuro import dynamics, tsp
from jaxneuro.tsp._tree import LogTree, SpanningTree, tree_shares

KEY = jax.random.key(0)
TEN = tsp.ten_cities().matrix()


def trees(stops):
    """Every spanning tree, as a row of flags over the roads."""
    later, earlier = np.tril_indices(stops, -1)
    for roads in map(list, itertools.combinations(range(len(later)), stops - 1)):
        joined = np.zeros((stops, stops))
        joined[later[roads], earlier[roads]] = 1
        if connected_components(joined)[0] == 1:
            yield np.isin(np.arange(len(later)), roads)


def best_tour(distances):
    tours = np.array([(0, *rest) for rest in itertools.permutations(range(1, len(distances)))])
    best = tours[distances[tours, np.roll(tours, -1, axis=1)].sum(axis=1).argmin()]
    return np.eye(len(best))[np.roll(best, -1)][np.argsort(best)]


def test_shares_are_those_among_all_spanning_trees_in_single_precision():
    levels = np.random.default_rng(0).uniform(-1, 1, (15, 40)) * np.linspace(0, 40, 40)
    every = np.array(list(trees(6)))
    assert len(every) == 6**4  # Cayley's count
    np.testing.assert_allclose(
        jax.jit(tree_shares)(levels), every.T @ softmax(every @ levels, axis=0), atol=2e-5
    )


def test_shares_from_logarithms_have_no_bounds():
    levels = np.random.default_rng(0).uniform(-1, 1, (40, 15, 1)) * np.geomspace(1, 300, 40)[:, None, None]
    every = np.array(list(trees(6)))
    found = jax.jit(jax.vmap(LogTree(1, 1.0).shares))(levels)
    np.testing.assert_allclose(found, every.T @ softmax(every @ levels, axis=1), atol=2e-4)


def test_the_amplifiers_energy_is_minus_the_trees_entropy(x64):
    amplifier, v = SpanningTree(1, 1.0), np.random.default_rng(0).normal(size=10)
    parts = amplifier.__call__, amplifier._resting_logits, amplifier.integral
    x, levels, integral = jax.jit(lambda v: [part(v, 2.0) for part in parts])(v)
    every = np.array(list(trees(5)))
    weights = softmax(every @ np.ravel(levels))
    np.testing.assert_allclose(x, weights @ every, atol=1e-9)
    assert integral.sum() == pytest.approx(weights @ np.log(weights) / 2)


def test_the_weights_are_a_symmetric_matrix():
    weights = tsp.road_network(KEY, TEN[:4, :4])[0].weights
    incidence = (np.arange(5)[:, None, None] == np.tril_indices(5, -1)).any(axis=1)
    expected = np.eye(10) - tsp.RoadRecipe().penalty * (1.0 * incidence.T @ incidence)
    np.testing.assert_allclose(weights.dense(), expected, atol=1e-6)


def test_the_network_alone_ends_on_the_best_tour_of_small_maps():
    maps = np.array([cdist(p, p) for p in np.random.default_rng(0).random((60, 8, 2))])

    def roads(key, distances):
        net, v0 = tsp.road_network(key, distances)
        options = {"solver": diffrax.Euler(), "step": tsp.RoadRecipe().step}
        return dynamics.simulate(net, v0, net.gain.duration, **options).output > 0.5

    later, earlier = np.tril_indices(9, -1)
    taken = np.array(jax.jit(jax.vmap(roads))(jax.random.split(KEY, len(maps)), maps))
    lengths = (taken * maps[:, later % 8, earlier]).sum(axis=1)
    assert np.isclose(lengths, [(best_tour(d) * d).sum() for d in maps]).mean() >= 0.7  # about 4 in 5


def test_a_soft_tour_gives_each_city_two_roads_in_any_unit():
    towns = cdist(*[np.random.default_rng(0).random((10, 2)) + 50 * (np.arange(10)[:, None] % 2)] * 2)
    for distances in TEN, towns, np.where(TEN > 0.6, np.inf, TEN), np.ones((10, 10)):
        shares = np.array(tsp.soft_tour(distances))
        np.testing.assert_allclose(shares.sum(axis=1), 2, atol=0.02)
        np.testing.assert_allclose(tsp.soft_tour(1e12 * distances + 3e11), shares, atol=1e-3)
        assert (shares == shares.T).all() and shares[np.isinf(distances)].sum() < 1e-6
        assert shares[::2, 1::2].sum() > 1.98  # no subtour


def test_a_soft_tour_with_ties_has_one_answer_in_any_unit():
    addresses = cdist(*[np.repeat(np.random.default_rng(0).random((2, 2)), 5, axis=0)] * 2)
    corners = 0.1 * np.eye(10) + 0.7  # equally far apart, but for rounding
    corners = cdist(*[corners @ np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]] * 2)
    for unit in 1e-20, 1e-3, 1, 1e3, 1e20:
        assert tsp.soft_tour(unit * addresses)[:5, 5:].sum() == pytest.approx(2, abs=0.02)
        rounded = unit * corners.astype(np.float32) * (1 + 1e-7 * (TEN > 0.5))
        np.testing.assert_allclose(tsp.soft_tour(rounded), 2 / 9 * (1 - np.eye(10)), atol=0.01)


def test_remote_cities_and_long_roads_do_not_blur_the_rest_of_a_soft_tour():
    points = np.array(tsp.ten_cities().points)
    for far in 1e2, 1e4:
        moved = [points + [[far, 0]] * (np.arange(10) >= first)[:, None] for first in (9, 8)]
        alone, pair = (np.array(tsp.soft_tour(cdist(p, p), temperature=0.02)) for p in moved)
        np.testing.assert_allclose(alone, (best := best_tour(cdist(moved[0], moved[0]))) + best.T, atol=0.2)
        assert pair[1, 2] > 0.99 and pair[1, 6] < 0.01
    cut = np.where(np.arange(10)[:, None] == 3, np.sort(TEN[3])[3] < TEN, False)
    long, forbidden = (tsp.soft_tour(np.where(cut | cut.T, length, TEN)) for length in (1e9, np.inf))
    assert np.abs(long - forbidden).max() < 0.35


@pytest.mark.parametrize("directed", [False, True])
def test_a_soft_tour_is_nan_just_where_no_tour_exists(directed):
    rng = np.random.default_rng(0)
    maps, roads = rng.random((100, 7, 7)), rng.random((100, 7, 7)) < (0.4 if directed else 0.3)
    maps = np.where(roads, maps, np.inf) if directed else np.where(roads | roads.mT, maps + maps.mT, np.inf)
    exists = np.array([np.isfinite(d[best_tour(d) > 0].sum()) for d in maps])
    shares = np.array(jax.vmap(lambda d: tsp.soft_tour(d, directed=directed))(maps))
    assert 20 < exists.sum() < 80 and np.isnan(shares[~exists]).all()
    np.testing.assert_allclose(shares[exists].sum(axis=1), 2 - directed, atol=0.02)
    assert not shares[exists][np.isinf(maps[exists])].any()


def test_a_directed_soft_tour_comes_to_rest_on_clusters_and_lines():
    rng = np.random.default_rng(0)
    places = [rng.random((7, 1)), rng.random((7, 1)) * 1e-3 + np.arange(7)[:, None] % 2] * 50
    maps = np.array([cdist(p, p) for p in places]) * rng.uniform(1, 1.3, (100, 7, 7))
    shares = jax.vmap(lambda d: tsp.soft_tour(d, directed=True))(maps)
    np.testing.assert_allclose([shares.sum(axis=1), shares.sum(axis=2)], 1, atol=0.02)


def test_a_bad_map_in_a_batch_is_nan_and_can_be_masked_out():
    maps, temperatures = np.repeat(TEN[None, :6, :6], 7, axis=0), np.array([0.3] * 6 + [0])
    maps[1, 2, 3], maps[2, 3, 4], maps[3, 4, 5], maps[4] = np.nan, -np.inf, 9, np.nan
    maps[5, :3, 3:] = maps[5, 3:, :3] = np.inf

    def loss(maps):
        shares = jax.vmap(lambda d, t: tsp.soft_tour(d, temperature=t))(maps, temperatures)
        return jnp.sum(jnp.where(jnp.isnan(shares), 0, shares) ** 2), shares

    slopes, shares = jax.jit(jax.grad(loss, has_aux=True))(maps)
    assert np.isfinite(shares[0]).all() and np.isnan(shares[1:]).all()
    assert np.isfinite(slopes).all() and slopes[0].any() and not slopes[1:].any()
    starts = jax.vmap(tsp.road_network, (None, 0))(KEY, maps[:5]).v0
    assert np.isfinite(starts[0]).all() and np.isnan(starts[1:]).all()


def test_too_few_steps_give_no_soft_tour():
    assert np.isnan(tsp.soft_tour(TEN, steps=2)).all()


def test_a_cold_soft_tour_is_the_best_tour():
    circle = np.exp(2j * np.pi * np.random.default_rng(0).permutation(10) / 10)
    distances = np.abs(circle[:, None] - circle)
    np.testing.assert_allclose(
        tsp.soft_tour(distances, temperature=0.02), abs(distances - 0.618) < 0.01, atol=0.02
    )
    one_way = np.random.default_rng(1).uniform(1, 2, (6, 6)) - 0.9 * np.roll(np.eye(6), 1, axis=1)
    shares = tsp.soft_tour(one_way, temperature=0.05, directed=True)
    np.testing.assert_allclose(shares, best_tour(one_way), atol=0.02)


def test_a_soft_tours_gradient_matches_finite_differences(x64):
    direction, weights = np.random.default_rng(0).normal(size=(2, 5, 5))
    distances = np.where(TEN > 0.7, np.inf, TEN)[:5, :5]
    value = jax.jit(jax.value_and_grad(lambda d: jnp.vdot(tsp.soft_tour(d, steps=30), weights)))
    slope = float(value(distances + 1e-6 * direction)[0] - value(distances - 1e-6 * direction)[0]) / 2e-6
    assert abs(slope) > 0.1 and float(jnp.vdot(value(distances)[1], direction)) == pytest.approx(
        slope, rel=1e-4
    )


@pytest.mark.parametrize(
    ("distances", "options", "cause"),
    [
        (np.triu(TEN), {}, "directed=True"),
        (np.triu(TEN) + 1000, {}, "directed=True"),
        (np.where(np.triu(TEN) > 0.8, np.inf, TEN), {}, "directed=True"),
        (TEN, {"temperature": 0.01}, "at least 0.02"),
        (TEN[:2, :2], {}, "from 3 to 500"),
        (np.ones((251, 251)), {"directed": True}, "from 3 to 250"),
    ],
)
def test_a_soft_tour_names_bad_input(distances, options, cause):
    with pytest.raises(ValueError, match=cause):
        tsp.soft_tour(distances, **options)
