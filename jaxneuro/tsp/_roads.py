"""The round trip that the driver really solves: some of a problem's cities, and a hub that closes a path."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from jaxneuro.tsp._metrics import METRICS, on_sphere
from jaxneuro.tsp._problem import Problem

HUB = -1
"""The stop that joins the two ends of an open path, at no distance from any city."""

_NEIGHBOURS = 24
_TABULATED = 1500  # up to this many stops, looking distances up in an 18 MB table beats computing them
_ROWS_AT_ONCE = 256


class Roads:
    """Costs and neighbours among stops 0, 1, …, where stop s is the city `cities[s]`.

    If there is a hub it is stop 0, and stops 1 to `pinned` are the chosen ends of the path, whose edges to
    the hub are never cut. A forbidden road costs `penalty`, which outweighs any allowed tour.
    """

    def __init__(self, problem: Problem, cities: np.ndarray, pinned: int = 0) -> None:
        self.problem, self.cities, self.pinned = problem, cities, pinned
        self.size = len(cities)
        self.has_hub = cities[0] == HUB
        self.directed, self.penalty = problem.directed, np.inf
        if (table := problem.table) is not None:
            self.penalty = 4 * problem.size * (np.abs(table).max(where=np.isfinite(table), initial=0) or 1)
        self._table: np.ndarray | None = None
        if self.size <= _TABULATED:
            self._table = self.cost(*np.ogrid[: self.size, : self.size])

    def cost(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The cost from stops `a` to stops `b`, which broadcast against each other."""
        if self._table is not None:
            return self._table.take(a * self.size + b)
        costs = self.problem.distance(self.cities[a], self.cities[b])
        if self.has_hub:
            costs = np.where((a == 0) | (b == 0), 0, costs)
        return costs if self.problem.table is None else np.minimum(costs, self.penalty)

    def total(self, tours: np.ndarray) -> np.ndarray:
        return self.cost(tours, np.roll(tours, -1, axis=-1)).sum(axis=-1)

    def takes_forbidden(self, tour: np.ndarray) -> bool:
        return bool((self.cost(tour, np.roll(tour, -1)) >= self.penalty).any())

    def is_pinned(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Whether the edge between `a` and `b` must stay."""
        return (np.minimum(a, b) == 0) & (np.maximum(a, b) <= self.pinned)

    def nearest(self, stops: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
        """For each of `stops`, the `count` nearest of `among`, nearest first. Neither holds the hub."""
        problem = self.problem
        if problem.table is None:
            assert problem.points is not None and problem.metric is not None
            radians = METRICS[problem.metric].radians
            points = problem.points[self.cities]
            points = points if radians is None else on_sphere(radians(points.T)).T
            points = (points - points[-1]) / (np.ptp(points, axis=0).max() or 1)
            points += 1e-9 * np.random.default_rng(0).random(
                points.shape
            )  # equal points make a k-d tree quadratic
            return among[KDTree(points[among]).query(points[stops], list(range(1, count + 1)))[1]]
        rows = []
        for block in np.array_split(stops, -(-len(stops) // _ROWS_AT_ONCE)):
            costs = np.minimum(self.cost(block[:, None], among[None]), self.cost(among[None], block[:, None]))
            costs[block[:, None] == among[None]] = -np.inf
            rows.append(among[np.argsort(costs, axis=1, kind="stable")[:, :count]])
        return np.concatenate(rows)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """Each stop's nearest others, nearest first. The hub's are spread over the map."""
        stops = np.arange(int(self.has_hub), self.size)
        near = self.nearest(stops, stops, min(_NEIGHBOURS + 1, len(stops)))[:, 1:]
        return np.vstack([stops[-near.shape[1] :], near]) if self.has_hub else near

    @cached_property
    def unit(self) -> float:
        """About the longest allowed road: the longest among the first stops, which are a fair sample."""
        costs = self.cost(*np.ogrid[: min(self.size, 100), : min(self.size, 100)])
        return float(np.abs(costs).max(where=costs < self.penalty, initial=0)) or 1.0
