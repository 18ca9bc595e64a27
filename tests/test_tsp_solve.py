"""The driver, against brute force and published optima."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from jaxneuro import io, tsp

pytestmark = pytest.mark.optimized
KEY = jax.random.key(0)


def brute_force(distances, start=None, end=None, open_path=False):
    tours = np.array(list(itertools.permutations(range(len(distances)))))
    for city, column in (start, 0), (end, -1):
        tours = tours if city is None else tours[tours[:, column] == city]
    legs = distances[tours, np.roll(tours, -1, axis=1)]
    return legs[:, : -1 if open_path or end is not None else None].sum(axis=1).min()


def random_matrix(seed, cities, directed):
    d = np.random.default_rng(seed).integers(1, 100, (cities, cities)).astype(float)
    return (d if directed else d + d.T) * (1 - np.eye(cities))


def assert_optimal(distances, **ends):
    solution = tsp.solve(KEY, distances, **ends)
    tour = solution.tour
    assert sorted(tour) == list(range(len(distances)))
    assert ends.get("start") in (None, tour[0]) and ends.get("end") in (None, tour[-1])
    assert solution.length == distances[tour, np.roll(tour, -1)][: None if solution.closed else -1].sum()
    assert solution.length == brute_force(distances, **ends)


@pytest.mark.parametrize("seed", range(4))
def test_ten_cities(seed):
    solution = tsp.solve(jax.random.key(seed), tsp.ten_cities())
    assert solution.length == pytest.approx(2.690671, abs=1e-6)
    assert solution.valid_restarts == solution.restarts == 16 and not solution.rounded
    assert [stage.name for stage in solution.stages] == ["annealing", "rewiring"]


@example(200, True, {"end": 0})  # every restart ends on one poor tour
@given(
    st.integers(0, 999),
    st.booleans(),
    st.sampled_from(
        [
            {},
            {"start": 3},
            {"open_path": True},
            {"start": 2, "open_path": True},
            {"end": 0},
            {"start": 6, "end": 1},
        ]
    ),
)
def test_every_kind_of_route_matches_brute_force(seed, directed, ends):
    # Sizes that share their compiled kernels: a path has a hub, and a chosen end merges with it.
    pinned = sum(name in ends for name in ("start", "end")) if set(ends) - {"start"} else 1
    assert_optimal(random_matrix(seed, 6 + pinned, directed), **ends)


@pytest.mark.parametrize("cities", [1, 2, 3])
@pytest.mark.parametrize("ends", [{}, {"open_path": True}, {"end": 0}])
def test_tiny_problems(cities, ends):
    assert_optimal(random_matrix(1, cities, directed=True), **ends)


@pytest.mark.parametrize("unit", [1e-140, 1, 1e140])
def test_collinear_and_coincident_cities_in_any_unit(unit):
    x = np.array([5, 0, 9, 5, 2, 2, 7, 5, 1, 9]) * unit
    assert tsp.solve(KEY, tsp.Problem.from_points(np.stack([3 * x, 4 * x], axis=1))).length == pytest.approx(
        90 * unit
    )
    assert tsp.solve(KEY, tsp.Problem.from_points(np.full((10, 2), unit))).length == 0


@pytest.mark.parametrize("huge", [np.inf, 999_999, 1e12])
def test_forbidden_roads_are_avoided_or_reported(huge):
    distances = random_matrix(2, 7, directed=True)
    closed = np.random.default_rng(5).random((7, 7)) < 0.6
    closed[np.arange(7), (np.arange(7) + 1) % 7] = False
    distances[closed] = huge
    assert_optimal(distances)
    distances[:, 4] = huge
    if huge < np.inf:
        assert_optimal(distances)
    with pytest.raises(tsp.NoTourError, match=r"1 forbidden road, city . to city 5"):
        tsp.solve(KEY, tsp.Problem.from_matrix(distances, forbidden=999_999))


def test_enormous_roads_do_not_hide_the_ordinary_ones():
    rng = np.random.default_rng(0)
    angles = rng.permutation(30) * 2 * np.pi / 30
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    distances = cdist(circle, circle)
    distances[distances > 1.5] *= 1e12
    assert tsp.solve(KEY, distances).length == pytest.approx(60 * np.sin(np.pi / 30))


def test_a_long_road_is_a_road():
    problem = tsp.Problem.from_matrix([[0, 1, 1e6], [1, 0, 1], [1e6, 1, 0]])
    assert tsp.solve(KEY, problem).length == 1_000_002


def test_rounding_is_reported(monkeypatch):
    monkeypatch.setattr(
        "jaxneuro.tsp._start.anneal", lambda key, d: tsp.anneal(key, d, steps=1, recipe=tepid)
    )
    tepid = tsp.Recipe(*[0.1] * len(tsp.Recipe._fields))._replace(cold=100.0)
    solution = tsp.solve(KEY, tsp.ten_cities(), windows=0)
    assert solution.rounded and solution.valid_restarts == 0
    assert sorted(solution.tour) == list(range(10))


@pytest.mark.parametrize("ends", [{}, {"start": 0, "end": 1}])
def test_a_grid_is_solved_from_a_sample_and_one_key_gives_one_tour(ends):
    problem = tsp.Problem.from_points(list(itertools.product(range(12), range(14))))
    first, second = (tsp.solve(KEY, problem, windows=15_000, **ends) for _ in range(2))
    assert first.tour.tolist() == second.tour.tolist()
    assert first.length <= (168 - len(ends) // 2) * 1.01
    assert first.annealed_cities <= 64 and first.stages[0].length > first.stages[1].length == first.length
    assert not ends or (first.tour[0], first.tour[-1]) == (0, 1)


def test_the_network_does_the_rewiring():
    points = np.random.default_rng(0).random((60, 2))

    def at_random(key, costs, sides):
        return jax.random.permutation(key, len(costs) // sides)

    options = {"tour": np.arange(60), "windows": 8000}
    network, control = (
        tsp.solve(KEY, cdist(points, points), **options, **extra) for extra in ({}, {"reconnect": at_random})
    )
    assert network.length < 7 and control.length > 2 * network.length
    assert network.restarts == 0 and network.stages[0].name == "given"


def test_stopping_returns_a_whole_tour():
    problem = tsp.Problem.from_points(np.random.default_rng(0).random((3000, 2)))
    seen = []
    solution = tsp.solve(KEY, problem, progress=seen.append, stop=lambda: seen[-1].stage == "rewiring")
    assert sorted(solution.tour) == list(range(3000))
    assert [step.stage for step in seen].count("rewiring") == 1
    assert tsp.solve(KEY, problem, seconds=0).windows == 0


@pytest.mark.parametrize(("name", "optimum"), [("berlin52.tsp", 7542), ("ftv33.atsp", 1286)])
def test_published_instances(data, name, optimum):
    assert optimum <= tsp.solve(KEY, io.read_tsp(data / "tsplib" / name)).length <= optimum * 1.02


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": 10}, "from 0 to 9"),
        ({"start": "Oz"}, "no cities are named"),
        ({"start": 1, "end": 1, "open_path": True}, "cannot end where it starts"),
        ({"restarts": 0}, "restarts"),
        ({"seconds": np.nan}, "seconds"),
        ({"tour": [0] * 10}, "leaves out city 2"),
        ({"tour": list(range(10)), "end": 3}, "must end at city 4"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        tsp.solve(KEY, tsp.ten_cities(), **options)
