"""Held and Karp's bound, against brute force, its linear programme and published values."""

import itertools

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from test_tsp_solve import brute_force

from jaxneuro import io, tsp

ENDS = [{}, {"open_path": True}, {"start": 0, "open_path": True}, {"end": 0}, {"start": 1, "end": 0}]


@given(
    st.integers(0, 10**6),
    st.integers(2, 7),
    st.booleans(),
    st.sampled_from(ENDS),
    st.sampled_from([1, 1e-9, 1e9 / 7]),
)
def test_no_route_is_shorter(seed, cities, directed, ends, unit):
    rng = np.random.default_rng(seed)
    distances = unit * rng.integers(-20, 100, (cities, cities)) + np.where(
        rng.random((cities, cities)) < 0.1, np.inf, 0
    )
    distances = distances if directed else distances + distances.T
    np.fill_diagonal(distances, 0)
    shortest, bound = brute_force(distances, **ends), tsp.lower_bound(distances, **ends)
    assert bound <= shortest + 1e-12 * unit and (shortest == np.inf or bound > shortest - 30 * unit)


@pytest.mark.parametrize("directed", [False, True])
def test_it_is_the_optimum_of_the_programme_with_every_subtour_forbidden(directed):
    size, rng = 10, np.random.default_rng(0)
    tails, heads = np.nonzero(1 - np.eye(size))
    sets = np.array(list(itertools.product([0, 1], repeat=size - 1))[1:]) @ np.eye(size - 1, size)
    degrees = np.vstack([np.eye(size)[tails].T, np.eye(size)[heads].T])
    for _ in range(10):
        points = rng.random((size, 2)) + 20 * rng.integers(2, size=(size, 2))
        distances = cdist(points, points) + directed * rng.random((size, size))
        inner = sets[:, tails] * sets[:, heads]
        programme = scipy.optimize.linprog(
            distances[tails, heads], inner, sets.sum(axis=1) - 1, degrees, np.ones(2 * size)
        )
        assert programme.fun * (1 - 2e-3) <= tsp.lower_bound(distances) <= programme.fun * (1 + 1e-9)


def test_the_smallest_problems_and_one_with_no_tour():
    assert tsp.lower_bound([[0]]) == tsp.lower_bound([[0]], open_path=True) == 0
    assert tsp.lower_bound([[0, 2], [3, 0]]) == 5
    assert tsp.lower_bound(np.where(np.arange(6)[:, None] // 3 == np.arange(6) // 3, 1, np.inf)) == np.inf
    with pytest.raises(ValueError, match="limit of 5,000"):
        tsp.lower_bound(tsp.Problem.from_points(np.zeros((5001, 2))))


@pytest.mark.parametrize(("name", "optimum", "gap"), [("berlin52", 7542, 0), ("fl417", 11861, 0.007)])
def test_published_instances(data, name, optimum, gap):
    assert optimum * (1 - gap) <= tsp.lower_bound(io.read_tsp(data / "tsplib" / f"{name}.tsp")) <= optimum
