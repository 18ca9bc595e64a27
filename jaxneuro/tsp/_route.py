"""Chosen ends and open paths, restated as a round trip, and that as the graph that the search takes."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro.tsp._graph import WHOLLY, Graph, Points, Table, as_costs, reduce_costs
from jaxneuro.tsp._problem import METRICS, Problem, on_sphere

TABULATED = 2048
"""Below this many cities, looking distances up beats computing them."""
HUB = -1
"""The city that joins the two ends of an open path, equally far from all others."""
_FEWEST = 256
_CANDIDATES = 12  # nearest cities, for each city that is given by coordinates
_SAMPLES = 6  # each a quarter of the last, which give it two more candidates


@dataclasses.dataclass(frozen=True)
class Route:
    """The kind of answer wanted. An open path is a round trip through a hub, tied to any chosen ends."""

    problem: Problem
    start: int | None
    end: int | None
    closed: bool

    @classmethod
    def of(cls, problem: Problem, start: int | str | None, end: int | str | None, open_path: bool) -> "Route":
        first, last = (None if city is None else problem.index(city) for city in (start, end))
        if last is not None and last == first:
            if open_path and problem.size > 1:
                raise ValueError("an open path cannot end where it starts")
            return cls(problem, first, None, closed=True)
        return cls(problem, first, last, closed=last is None and not open_path)

    @property
    def chain(self) -> list[int]:
        """The cities that always follow one another: the end, the hub and the start."""
        return [0] if self.closed else [city for city in (self.end, HUB, self.start) if city is not None]

    @property
    def computed(self) -> bool:
        """Whether the search computes distances, instead of looking them up."""
        return self.problem.table is None and self.problem.size >= TABULATED

    @functools.cached_property
    def cities(self) -> np.ndarray:
        """The problem's city for each of the search's, which begin with the chain.

        If distances are computed, the others follow region by region.
        """
        others = np.arange(self.problem.size)
        if self.computed:
            others = scipy.spatial.KDTree(self.problem.points).indices
        return np.concatenate([self.chain, others[~np.isin(others, self.chain)]]).astype(np.intp)

    def path(self, order: np.ndarray) -> np.ndarray:
        """The problem's cities from the start to the end, for an order of the search's."""
        cities = self.cities[order[: len(self.cities)]]
        cities = np.roll(cities, -int(np.argmax(cities == ((self.start or 0) if self.closed else HUB))))
        return cities if self.closed else cities[1:]

    def length(self, path: np.ndarray) -> float:
        return self.problem.length(path, closed=self.closed)

    def order(self, tour: Any) -> np.ndarray:
        """The order of the search's cities for a user's tour."""
        tour = self.problem.check_tour(tour)
        if not self.closed:
            for city, found, verb in (self.start, tour[0], "start"), (self.end, tour[-1], "end"):
                if city not in (None, found):
                    raise ValueError(f"the given tour must {verb} at {self.problem.name(city)}")
            tour = np.append(0, tour + 1)
        return np.argsort(self.cities)[tour]


class Prepared(NamedTuple):
    graph: Graph
    scale: float
    shift: float
    """A tour's length is about its cost times the scale, plus this."""


def _room(cities: int) -> int:
    """Sizes that round up to the same room share their compiled programs."""
    step = max(_FEWEST, 1 << max(0, (cities - 1).bit_length() - (1 if cities <= TABULATED else 3)))
    return -(-cities // step) * step


def prepare(route: Route) -> Prepared:
    problem, count = route.problem, len(route.cities)
    source, scale, shift = (_points if route.computed else _table)(route, _room(count))
    numbers: Any = (np.asarray(x, np.int32) for x in (count, problem.directed, len(route.chain) - 1))
    return Prepared(Graph(source, *numbers), float(scale), float(shift))


def _table(route: Route, room: int) -> tuple[Table, float, float]:
    distances, far = route.problem.distance(route.cities[:, None], route.cities[None]), 0
    if not route.closed:  # were the hub near, it would hide each city's own scale
        hub, far = route.chain.index(HUB), distances.max(where=np.isfinite(distances), initial=0)
        distances[hub] = distances[:, hub] = far
    np.fill_diagonal(distances, np.inf)
    costs, scale, shift = as_costs(distances, np)
    ties = costs.diagonal(1)[: len(route.chain) - 1].sum()  # which the search leaves out of a tour's cost
    padded: Any = np.pad(costs, (0, room - len(costs)))
    table = Table(padded, route.problem.directed)
    return table, scale, shift + scale * float(ties) - 2 * far


def _points(route: Route, room: int) -> tuple[Points, float, float]:
    problem = route.problem
    assert problem.points is not None and problem.metric is not None
    metric, points = METRICS[problem.metric], problem.points[route.cities]
    points = (points if metric.radians is None else on_sphere(metric.radians(points.T)).T) * metric.stretch
    points = np.pad(points - np.median(points, axis=0), ((0, 0), (0, 3 - points.shape[1])))
    scale = np.ldexp(1.0, np.frexp(np.abs(points).max())[1] + 3)  # a power of two keeps whole numbers exact
    points, hub = points / scale, -1 if route.closed else route.chain.index(HUB)
    near = _candidates(points, metric.norm)
    lengths = np.linalg.norm(points[near] - points[:, None], metric.norm, axis=-1)
    lengths[near == np.arange(len(near))[:, None]] = np.inf
    _, potentials = reduce_costs(lengths, WHOLLY, np, near)
    if not route.closed:
        potentials[hub] = -potentials.max()
        near[hub] = np.argsort(-potentials)[: near.shape[1]]
    shift = 2 * potentials.sum() - sum(potentials[a : a + 2].sum() for a in range(len(route.chain) - 1))
    numbers: Any = (
        [metric.norm == p for p in (2, 1, np.inf)],
        np.ravel(metric.stretch)[0] * metric.period / scale,
        0 if metric.lift is None else 1 / scale,
        metric.lift or 0,
    )
    padding = ((0, room - len(points)), (0, 0))
    columns: Any = np.pad(np.column_stack([points, potentials]), padding).astype(np.float32)
    indices: Any = np.asarray(hub, np.int32), np.pad(near, padding).astype(np.int32)
    numbers = [np.asarray(x, np.float32) for x in numbers]
    return Points(columns, *numbers, *indices), scale, scale * shift


def _candidates(points: np.ndarray, norm: float) -> np.ndarray:
    """Each city's nearest others, and its nearest in ever smaller samples, which reach across gaps."""
    rng = np.random.default_rng(0)
    points = points + 1e-12 * rng.random(points.shape)  # equal points make a k-d tree quadratic
    shuffled, found = rng.permutation(len(points)), []
    for level in range(_SAMPLES + 1):
        sample = shuffled[: max(len(points) >> 2 * level, 4)]
        count = 2 if level else _CANDIDATES + 1
        found.append(sample[scipy.spatial.KDTree(points[sample]).query(points, count, p=norm)[1]])
    return np.hstack(found)
