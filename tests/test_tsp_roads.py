"""The road network, against enumeration of trees and tours."""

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
from jaxneuro.tsp._tree import SpanningTree, tree_shares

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


def test_the_amplifiers_energy_is_minus_the_trees_entropy(x64):
    amplifier, v = SpanningTree(1, 1.0), np.random.default_rng(0).normal(size=10)
    parts = amplifier.__call__, amplifier._resting_levels, amplifier.integral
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


def test_a_cold_soft_tour_is_the_best_tour(x64):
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
        (TEN, {"temperature": 0.01}, "at least 0.1"),
        (TEN[:2, :2], {}, "from 3 to 500"),
        (np.ones((251, 251)), {"directed": True}, "from 3 to 250"),
    ],
)
def test_a_soft_tour_names_bad_input(distances, options, cause):
    with pytest.raises(ValueError, match=cause):
        tsp.soft_tour(distances, **options)
