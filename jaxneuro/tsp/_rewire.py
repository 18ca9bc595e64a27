"""Rewiring: the annealed network reconnects windows of a population of tours, many at a time."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import restarts
from jaxneuro.tsp import _cuts, _windows
from jaxneuro.tsp._roads import Roads
from jaxneuro.tsp._tours import Tours

Reconnect = Callable[[PRNGKeyArray, Array, int], Array]
"""A kernel `(key, costs, sides)` that orders a window's stretches, as `anneal_window` does."""

_CUTS = 12
_CHUNK = 256
RENEWED_UP_TO = 200  # stops; a longer random tour takes too long to catch up
_MARKS = np.random.default_rng(0).integers(2**27, size=RENEWED_UP_TO)
_STOPS_A_CHUNK = 4096  # choosing windows reads every tour, so one reading serves several chunks


class Rewiring:
    """Runs windows through one compiled kernel, whatever the size of the tours."""

    def __init__(self, key: PRNGKeyArray, roads: Roads, reconnect: Reconnect) -> None:
        self._key, self._rng = key, restarts.host_generator(key)
        self._reconnect, self._sides = reconnect, 1 if roads.directed else 2
        free_edges = roads.size - roads.pinned
        # A window that always covered the whole tour would pose one problem again and again.
        self._cuts = min(_CUTS, max(3, 2 * free_edges // 3))
        self.possible = free_edges >= 3
        """Whether the problem has more than one tour."""
        self.windows = 0
        """How many windows have been answered."""

    def warm_up(self) -> None:
        side = self._sides * self._cuts
        restarts.warm_up(
            self._key, self._reconnect, (np.zeros((_CHUNK, side, side), np.float32),), self._sides
        )

    def improve(
        self, roads: Roads, orders: np.ndarray, carry_on: Callable[[float, np.ndarray], bool]
    ) -> np.ndarray:
        """Rewire while `carry_on(best cost, best order)`. The best tour never gets longer."""
        tours = Tours(orders, roads.directed)
        costs = roads.total(tours.order)
        going = carry_on(costs.min(), tours.order[costs.argmin()])
        batch = -(-orders.size // _STOPS_A_CHUNK)
        owners = np.arange(batch * _CHUNK) % len(orders)

        def chunks() -> Iterator[tuple[np.ndarray, np.ndarray, tuple]]:
            ids = itertools.count(self.windows, _CHUNK)
            while going:
                for ends in np.split(_cuts.choose(self._rng, roads, tours, len(owners), self._cuts), batch):
                    yield ends, next(ids) + np.arange(_CHUNK), (_windows.costs(roads, ends),)

        answered = restarts.stream(self._key, self._reconnect, chunks(), self._sides)
        while group := list(itertools.islice(answered, batch)):
            ends, answers = map(np.concatenate, zip(*group, strict=True))
            mates, change = _windows.reconnections(roads, ends, answers)
            taken = np.argsort(change, kind="stable")[: np.count_nonzero(change <= 0)]  # greatest gain first
            np.add.at(tours.tried.ravel(), (ends + roads.size * owners[:, None]).ravel(), 1.0)
            for tour in np.unique(owners[taken]):
                own = taken[owners[taken] == tour]
                costs[tour] += change[own][tours.splice(tour, ends[own], mates[own])].sum()
                gains = own[change[own] < 0]
                tours.tried[tour, ends[gains][mates[gains] != np.arange(mates.shape[1]) ^ 1]] = 0
            if roads.size <= RENEWED_UP_TO:
                self._renew_twins(roads, tours, costs)
            self.windows += len(ends)
            going = going and carry_on(costs.min(), tours.order[costs.argmin()])
        return tours.order

    def _renew_twins(self, roads: Roads, tours: Tours, costs: np.ndarray) -> None:
        """Shuffle each tour that has come to equal another, so that the search goes on."""
        marks = _MARKS[tours.order]
        prints = (marks * np.roll(marks, 1, axis=1)).sum(axis=1)  # equal for equal sets of edges
        ranked = np.lexsort((costs, prints))
        for tour in ranked[1:][np.diff(prints[ranked]) == 0]:
            order = tours.order[tour].copy()
            free = order > roads.pinned
            order[free] = self._rng.permutation(order[free])
            tours.replace(tour, order)
            tours.tried[tour] = 0
            costs[tour] = roads.total(order)
