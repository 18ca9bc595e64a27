"""The driver, against brute force and published optima."""

import itertools

import jax
import numpy as np
import pytest
import scipy.sparse.csgraph
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp
from scipy.spatial.distance import cdist

from jaxneuro import io, tsp
from jaxneuro.tsp._route import Route, prepare

pytestmark = pytest.mark.optimized
KEY = jax.random.key(0)
SHORT = {"windows": 2400, "chunk": 8}  # one size of population, so that the tests share their programs


def proven(distances):
    """The optimum of a symmetric map, by Dantzig, Fulkerson and Johnson's cuts."""
    ends = np.array(np.triu_indices(len(distances), 1))
    rows = [LinearConstraint([(ends == k).any(axis=0) for k in range(len(distances))], 2, 2)]
    while True:
        best = milp(distances[*ends], integrality=1, bounds=(0, 1), constraints=rows)
        taken = scipy.sparse.coo_array((best.x.round(), ends), distances.shape).toarray()
        count, labels = scipy.sparse.csgraph.connected_components(taken)
        if count == 1:
            return best.fun
        leaving = [(labels[ends] == k).sum(axis=0) == 1 for k in range(count)]
        rows.append(LinearConstraint(leaving, 2))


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


@pytest.mark.parametrize(("effort", "last"), [({}, []), ({"restarts": 16, "windows": 200}, ["crossover"])])
def test_ten_cities_get_a_crossover_only_with_an_effort_of_ones_own(effort, last):
    solution = tsp.solve(jax.random.key(0), tsp.ten_cities(), **effort)
    assert solution.length == pytest.approx(2.690671, abs=1e-6)
    assert solution.valid_restarts == solution.restarts > 1
    assert [stage.name for stage in solution.stages] == ["greedy matching", "rewiring", *last]


ENDS = [
    {},
    {"start": 3},
    {"open_path": True},
    {"start": 2, "open_path": True},
    {"end": 0},
    {"start": 6, "end": 1},
]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("ends", ENDS)
def test_every_kind_of_route_matches_brute_force(directed, ends):
    assert_optimal(random_matrix(ENDS.index(ends), 7, directed), **ends)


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


@pytest.mark.parametrize("huge", [np.inf, 999_999, 1e12, 1e100])
def test_forbidden_edges_are_avoided_or_reported(huge):
    distances = random_matrix(2, 7, directed=True)
    closed = np.random.default_rng(5).random((7, 7)) < 0.6
    closed[np.arange(7), (np.arange(7) + 1) % 7] = False
    distances[closed] = huge
    assert_optimal(distances)
    distances[:, 4] = huge
    if huge < np.inf:
        assert_optimal(distances)
    with pytest.raises(tsp.NoTourError, match=r"1 forbidden edge, city . to city 5"):
        tsp.solve(KEY, tsp.Problem.from_matrix(distances, forbidden=999_999))


def test_enormous_edges_do_not_hide_the_ordinary_ones():
    rng = np.random.default_rng(0)
    angles = rng.permutation(30) * 2 * np.pi / 30
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    distances = cdist(circle, circle)
    distances[distances > 1.5] *= 1e12
    assert tsp.solve(KEY, distances).length == pytest.approx(60 * np.sin(np.pi / 30))


def test_a_long_edge_is_an_edge():
    problem = tsp.Problem.from_matrix([[0, 1, 1e6], [1, 0, 1], [1e6, 1, 0]])
    assert tsp.solve(KEY, problem).length == 1_000_002


@pytest.mark.parametrize("ends", [{}, {"start": 0, "end": 1}])
def test_a_grid_is_solved_and_one_key_gives_one_tour(ends):
    problem = tsp.Problem.from_points(list(itertools.product(range(10), range(12))))
    seen = []
    first, second = (
        tsp.solve(KEY, problem, **SHORT, **ends, progress=watch) for watch in (None, seen.append)
    )
    assert first.tour.tolist() == second.tour.tolist()
    assert first.stages[0].length > first.stages[1].length >= first.length == 120 - len(ends) // 2
    assert not ends or (first.tour[0], first.tour[-1]) == (0, 1)
    assert seen[-1].best == pytest.approx(first.length, rel=1e-5)


def test_a_hamiltonian_cycle_is_found_among_few_edges():
    rng = np.random.default_rng(0)
    ring, edges = rng.permutation(200), np.full((200, 200), np.inf)
    edges[ring, np.roll(ring, 1)] = edges[tuple(rng.integers(200, size=(2, 200)))] = 1
    solution = tsp.solve(KEY, np.minimum(edges, edges.T), target=200, **SHORT | {"windows": 10**6})
    assert solution.length == 200 and solution.stages[0].length == np.inf


def test_directed_ties_reach_the_assignment_bound():
    lifted, dropped = np.random.default_rng(0).integers(6, size=(2, 100, 2))
    distances = cdist(dropped, lifted, "chebyshev") + np.diag(np.full(100, np.inf))
    bound = distances[linear_sum_assignment(distances)].sum()
    assert tsp.solve(KEY, distances, target=bound).length == bound


def test_given_tours_are_kept_or_bettered_and_a_target_ends_the_search():
    distances = cdist(*[np.random.default_rng(0).random((60, 2))] * 2)
    best = tsp.solve(KEY, distances, **SHORT)
    kept = tsp.solve(KEY, distances, **SHORT | {"windows": 64}, tour=best.tour)
    assert kept.length <= best.length == kept.stages[0].length and kept.stages[0].name == "given"
    early = tsp.solve(
        KEY, distances, **SHORT | {"windows": 10**9}, tour=np.arange(60), target=best.length * 1.01
    )
    assert early.length <= best.length * 1.01 and early.windows < 10**6 and early.stages[0].length > 20


@pytest.mark.parametrize("metric", ["euclidean", "great_circle", "MAN_2D", "ATT", "GEO", "XRAY2"])
def test_computed_costs_follow_the_metric(metric):
    points = np.random.default_rng(0).uniform(0, 9 if tsp.METRICS[metric].radians else 360, (2100, 3))
    problem = tsp.Problem.from_points(points[:, : 2 + (metric == "XRAY2")], metric)
    route = Route.of(problem, None, None, False)
    graph, scale, shift = prepare(route)
    tour = np.arange(2100)
    cost = np.asarray(jax.jit(type(graph).cost)(graph, tour, np.roll(tour, -1)), float).sum()
    rough = metric in ("great_circle", "GEO", "ATT")  # chords for arcs; one edge in 1,000 is not rounded up
    assert cost * scale + shift == pytest.approx(
        problem.length(route.path(tour)), rel=1e-3 if rough else 1e-5
    )


def test_many_cities_are_never_tabulated_and_stopping_returns_a_whole_path():
    problem, seen = tsp.Problem.from_points(np.random.default_rng(0).random((3000, 2))), []
    solution = tsp.solve(
        KEY,
        problem,
        start=5,
        end=7,
        restarts=2,
        progress=seen.append,
        stop=lambda: seen and seen[-1].done > 0.02,
    )
    assert (
        solution.stopped
        and sorted(solution.tour) == list(range(3000))
        and solution.tour[[0, -1]].tolist() == [5, 7]
    )
    assert solution.length < 1.1 * 0.72 * 3000**0.5 < solution.stages[0].length
    assert seen[-1].best == pytest.approx(solution.length, rel=1e-4)


def test_published_instances(data):
    assert tsp.solve(KEY, io.read_tsp(data / "tsplib" / "berlin52.tsp")).length == 7542
    assert tsp.solve(KEY, io.read_tsp(data / "tsplib" / "ftv33.atsp"), target=1286).length == 1286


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


def test_a_tour_that_would_fit_one_window_is_still_searched():
    maps = [cdist(points, points) for points in np.random.default_rng(0).random((40, 20, 4))]
    missed = [tsp.solve(KEY, d, restarts=4).length > proven(d) + 1e-6 for d in maps]
    assert sum(missed) <= 1
