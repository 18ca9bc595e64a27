"""Generated route problems: whole-number matrices, with infinity for an edge that is not there."""

import numpy as np
import scipy.sparse.csgraph
import scipy.spatial

SIDE = 100_000


def between(points: np.ndarray) -> np.ndarray:
    return np.rint(scipy.spatial.distance.cdist(points, points))


def uniform(rng: np.random.Generator, cities: int) -> np.ndarray:
    return between(rng.uniform(0, SIDE, (cities, 2)))


def clustered(rng: np.random.Generator, cities: int) -> np.ndarray:
    """Clusters of about 40 cities, of widths that differ 25-fold."""
    count = max(2, cities // 40)
    centres, widths = rng.uniform(0, SIDE, (count, 2)), SIDE / 500 * 25 ** rng.random((count, 1))
    cluster = rng.integers(count, size=cities)
    return between(centres[cluster] + widths[cluster] * rng.normal(size=(cities, 2)))


def drilled(rng: np.random.Generator, cities: int) -> np.ndarray:
    """A circuit board: single and double rows of holes on a grid, so that many tours are equally long."""
    holes: set[tuple[int, ...]] = set()
    while len(holes) < cities:
        corner, turn = rng.integers(4 * cities**0.5, size=2), rng.choice([1, -1])
        for pin, row in np.ndindex(rng.choice([1, 2, 4, 8, 14, 20]), rng.integers(1, 3)):
            holes.add(tuple(corner + np.array([pin, 3 * row])[::turn]))
    return between(100 * rng.permutation(sorted(holes))[:cities])


def towns(rng: np.random.Generator, cities: int) -> np.ndarray:
    """Ten stops in each town, and towns thousands of times further apart."""
    centres = rng.uniform(0, SIDE, (-(-cities // 10), 2))
    return between(np.repeat(centres, 10, axis=0)[:cities] + rng.uniform(0, 10, (cities, 2)))


def outliers(rng: np.random.Generator, cities: int) -> np.ndarray:
    """Three of the cities lie a hundred map widths away."""
    points = rng.uniform(0, SIDE / 100, (cities, 2))
    points[:3] = rng.normal(0, SIDE, (3, 2))
    return between(points)


def depot(rng: np.random.Generator, cities: int) -> np.ndarray:
    """A third of the stops are at one place."""
    points = rng.uniform(0, SIDE, (cities, 2))
    points[: cities // 3] = SIDE / 2
    return between(points)


def sparse(rng: np.random.Generator, cities: int) -> np.ndarray:
    """Only the sides of a Delaunay triangulation are edges."""
    points = rng.uniform(0, SIDE, (cities, 2))
    corners = scipy.spatial.Delaunay(points).simplices
    edges = np.full((cities, cities), np.inf)
    edges[corners[:, :, None], corners[:, None]] = 0
    return edges + between(points)


def two_costs(rng: np.random.Generator, cities: int) -> np.ndarray:
    """About four edges from each city cost 1, and the others 10,000."""
    cheap = np.triu(rng.random((cities, cities)) < 4 / cities, 1)
    return np.where(cheap | cheap.T, 1.0, 10_000.0)


def hidden_cycle(rng: np.random.Generator, cities: int) -> np.ndarray:
    """A cycle through all cities, hidden among as many random edges. All edges cost 1."""
    ring, edges = rng.permutation(cities), np.full((cities, cities), np.inf)
    edges[ring, np.roll(ring, 1)] = edges[tuple(rng.integers(cities, size=(2, cities)))] = 1
    return np.minimum(edges, edges.T)


def streets(rng: np.random.Generator, cities: int) -> np.ndarray:
    """Driving times between corners of a grid of one-way streets, with a two-way street round it."""
    side = 2 * round(1.4 * cities**0.5)
    corner = np.arange(side * side).reshape(side, side)
    lines = [line for grid in (corner, corner.T) for line in (*grid[::2], *grid[1::2, ::-1])]
    lines += [line for grid in (corner, corner.T) for line in (grid[0, ::-1], grid[-1])]
    ends = np.hstack([[line[:-1], line[1:]] for line in lines])
    graph = scipy.sparse.csr_array((rng.integers(20, 60, ends.shape[1]), ends), shape=(side * side,) * 2)
    stops = rng.choice(side * side, cities, replace=False)
    return scipy.sparse.csgraph.dijkstra(graph, indices=stops)[:, stops]


def crane(rng: np.random.Generator, cities: int) -> np.ndarray:
    """A crane's empty runs, from putting one load down to lifting the next: few distinct costs."""
    lifted, dropped = rng.integers(12, size=(2, cities, 2))
    return scipy.spatial.distance.cdist(dropped, lifted, "chebyshev")


def random_directed(rng: np.random.Generator, cities: int) -> np.ndarray:
    return rng.integers(1, 1000, (cities, cities)).astype(float)


PLAIN = (uniform, clustered, drilled)
AWKWARD = (towns, outliers, depot, sparse, two_costs, hidden_cycle, streets, crane, random_directed)
