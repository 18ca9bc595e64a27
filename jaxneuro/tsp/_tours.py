"""A population of tours, and the bookkeeping that splices the network's answers into them."""

import numpy as np


class Tours:
    """`order[t]` lists tour t's stops, and `place[t, s]` is where stop s stands in it.

    `tried[t, s]` counts the windows that have cut beside stop s since one last shortened the tour there.
    """

    def __init__(self, order: np.ndarray, directed: bool) -> None:
        self.order = np.array(order, dtype=np.intp)
        self.place = np.argsort(self.order, axis=1)
        self.tried = np.zeros(self.order.shape)
        self.directed = directed

    def replace(self, tour: int, order: np.ndarray) -> None:
        self.order[tour] = order
        self.place[tour, order] = np.arange(len(order))

    def splice(self, tour: int, ends: np.ndarray, mates: np.ndarray) -> np.ndarray:
        """Apply reconnections to one tour in turn, and say which of them still fitted.

        Reconnection r cuts the edges (ends[r, 2c], ends[r, 2c + 1]) and joins end e to end mates[r, e]. It
        was worked out on an earlier state of the tour, and fits if the edges that it changes are still there
        and the result is one loop.

        The work is done on a small tour in which each untouched run of stops is one item, so the cost is
        one pass over the tour however many reconnections there are.
        """
        size = self.order.shape[1]
        places = self.place[tour, ends]
        starts = np.unique(np.concatenate([places.ravel(), places.ravel() + 1, [0, 1, size - 1, size]]))
        items = _Loop(len(starts) - 1, self.directed)
        work = zip(np.searchsorted(starts, places), mates.tolist(), strict=True)
        fitted = np.array([items.reconnect(*job) for job in work])
        if fitted.any():
            lengths = np.diff(starts)[items.order]
            forwards = np.roll(items.order, 1) == items.order - 1
            step = np.where(forwards, 1, -1)
            first = np.where(forwards, starts[items.order], starts[items.order + 1] - 1)
            offsets = first - step * (np.cumsum(lengths) - lengths)
            sources = np.repeat(offsets, lengths) + np.repeat(step, lengths) * np.arange(size)
            self.replace(tour, self.order[tour][sources])
        return fitted


class _Loop:
    """One closed tour of the items 0, 1, …, which starts in that order."""

    def __init__(self, size: int, directed: bool) -> None:
        self.every = np.arange(size)
        self.order, self.place = self.every.copy(), self.every.copy()
        self.directed = directed

    def reconnect(self, ends: np.ndarray, mates: list[int]) -> bool:
        size, place = len(self.order), self.place[ends].tolist()
        cuts = []  # (the place before the cut, the end there)
        for end in range(0, len(mates), 2):
            if mates[end] == end + 1:
                continue
            if (place[end] + 1) % size == place[end + 1]:
                cuts.append((place[end], end))
            elif (place[end + 1] + 1) % size == place[end] and not self.directed:
                cuts.append((place[end + 1], end + 1))
            else:
                return False
        cuts.sort()
        twice = np.concatenate([self.order, self.order])
        onward = {}  # the end by which a stretch is entered: its stops, and the end by which it is left
        for (before, head), (last, tail) in zip(
            cuts, [*cuts[1:], (cuts[0][0] + size, cuts[0][1])], strict=True
        ):
            stretch = twice[before + 1 : last + 1]
            onward[head ^ 1], onward[tail] = (stretch, tail), (stretch[::-1], head ^ 1)
        entry = first = cuts[0][1] ^ 1
        stretches = []
        while True:
            stretch, way_out = onward[entry]
            stretches.append(stretch)
            if (entry := mates[way_out]) == first:
                break
        if len(stretches) < len(cuts):
            return False
        self.order = np.concatenate(stretches)
        self.place[self.order] = self.every
        return True
