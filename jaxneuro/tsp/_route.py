"""Chosen ends and open paths, restated as a round trip."""

import dataclasses

import numpy as np

from jaxneuro.tsp._problem import Problem
from jaxneuro.tsp._roads import HUB, Roads


@dataclasses.dataclass(frozen=True)
class Route:
    """The kind of answer wanted. An open path is a round trip through a hub, pinned to any chosen ends."""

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
    def ends(self) -> list[int]:
        """The cities that are pinned to the hub."""
        return [] if self.closed else [city for city in (self.start, self.end) if city is not None]

    def stops(self, rng: np.random.Generator) -> np.ndarray:
        """The hub and its pinned ends, then the others shuffled, so that the first few are a fair sample."""
        others = rng.permutation(np.setdiff1d(np.arange(self.problem.size), self.ends))
        return others if self.closed else np.concatenate([[HUB], self.ends, others]).astype(np.intp)

    def roads(self, stops: np.ndarray) -> Roads:
        return Roads(self.problem, stops, len(self.ends))

    def _pinned_stretch(self) -> list[int]:
        """The stops that always follow one another: the end, the hub and the start."""
        if self.closed:
            return [0]
        return [len(self.ends)] * (self.end is not None) + [0] + [1] * (self.start is not None)

    def contracted(self, roads: Roads) -> np.ndarray:
        """The distances for the annealed network, in which the pinned stretch is one city."""
        stretch, free = self._pinned_stretch(), np.arange(len(self.ends) + 1, roads.size)
        costs = roads.cost(np.append(stretch[-1], free)[:, None], np.append(stretch[0], free)[None])
        return np.where(costs < roads.penalty, costs / roads.unit, np.inf)

    def expanded(self, tour: np.ndarray) -> np.ndarray:
        """The order of stops for a tour of `contracted`."""
        rest = np.roll(tour, -int(tour.argmin()))[1:] + len(self.ends)
        return np.concatenate([self._pinned_stretch(), rest])

    def path(self, roads: Roads, order: np.ndarray) -> np.ndarray:
        """The cities of an order of stops, from the start to the end."""
        cities = roads.cities[order]
        anchor = (self.start or 0) if self.closed else HUB
        cities = np.roll(cities, -int(np.argmax(cities == anchor)))
        if self.closed:
            return cities
        forwards = self.start in (None, cities[1]) and self.end in (None, cities[-1])
        return cities[1:] if forwards else cities[:0:-1]

    def order(self, roads: Roads, tour: np.ndarray) -> np.ndarray:
        """The order of stops for a user's tour."""
        tour = self.problem.check_tour(tour)
        if not self.closed:
            for city, found, verb in (self.start, tour[0], "start"), (self.end, tour[-1], "end"):
                if city not in (None, found):
                    raise ValueError(f"the given tour must {verb} at {self.problem.name(city)}")
            tour = np.append(0, tour + 1)
        return np.argsort(roads.cities)[tour]
