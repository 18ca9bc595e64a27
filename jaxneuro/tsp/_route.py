"""Chosen ends and open paths, restated as a round trip."""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro.tsp._problem import Problem

TABULATED = 2048
"""Below this many cities, looking distances up beats computing them."""
HUB = -1
"""The city that joins the two ends of an open path, equally far from all others."""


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

    def order(self, tour: Any) -> np.ndarray:
        """The order of the search's cities for a user's tour."""
        tour = self.problem.check_tour(tour)
        if not self.closed:
            for city, found, verb in (self.start, tour[0], "start"), (self.end, tour[-1], "end"):
                if city not in (None, found):
                    raise ValueError(f"the given tour must {verb} at {self.problem.name(city)}")
            tour = np.append(0, tour + 1)
        return np.argsort(self.cities)[tour]
