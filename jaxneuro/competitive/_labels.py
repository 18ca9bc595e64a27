"""Labelling rows and settling clusters, on the host and in float64."""

from typing import NamedTuple

import numpy as np

from jaxneuro.restarts import Budget

_BLOCK, _FEWEST_ROWS = 2**16, 128  # distances held at once, so that they stay in the cache
_MOST_SWEEPS = 300
_SETTLED = 3e-3  # a unit has settled once it moves by less than this share of its own rows' spread


class Nearest(NamedTuple):
    """Each row's two nearest prototypes."""

    winner: np.ndarray
    runner_up: np.ndarray
    """The winner again, if there is no other."""
    lead: np.ndarray
    """By how much the winner is nearer, at least."""


def _two_lowest(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The columns of each row's two lowest entries, and their values. It spoils `squares`."""
    rows, first = np.arange(len(squares)), squares.argmin(axis=1)
    lowest = squares[rows, first]
    squares[rows, first] = np.inf
    second = squares.argmin(axis=1)
    return first, second, lowest, squares[rows, second]


def nearest(prototypes: np.ndarray, data: np.ndarray) -> Nearest:
    """A matrix product ranks the units; where its rounding could matter, the differences decide."""
    winner, runner_up, lead = np.empty(len(data), int), np.empty(len(data), int), np.empty(len(data))
    lengths, pull = np.sum(prototypes**2, axis=1), -2 * prototypes.T
    rounding = 4 * (data.shape[1] + 2) * np.finfo(float).eps
    size = max(_BLOCK // len(prototypes), _FEWEST_ROWS)
    for start in range(0, len(data), size):
        block = slice(start, start + size)
        rows, squares = data[block], data[block] @ pull
        squares += lengths
        first, second, near, far = _two_lowest(squares)
        own = np.einsum("ij,ij->i", rows, rows)
        error = rounding * (own + lengths.max())
        gap = np.sqrt(np.maximum(far + own - error, 0)) - np.sqrt(near + own + error)
        if (close := gap <= 0).any():
            from scipy.spatial.distance import cdist

            first[close], second[close], near, far = _two_lowest(cdist(rows[close], prototypes))
            gap[close] = far - near
        winner[block], runner_up[block], lead[block] = first, second, gap
    return Nearest(winner, runner_up, lead)


def squared_errors(prototypes: np.ndarray, data: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's squared distance from its prototype."""
    errors = prototypes[labels]
    errors -= data
    return np.einsum("ij,ij->i", errors, errors)


def _sums(rows: np.ndarray, labels: np.ndarray, units: int) -> np.ndarray:
    """For each unit, the sum of the rows that it wins."""
    features = rows.shape[1]
    cells = labels[:, None] * features + np.arange(features)
    return np.bincount(cells.ravel(), rows.ravel(), units * features).reshape(units, features)


def _revived(prototypes: np.ndarray, data: np.ndarray) -> Nearest:
    """The winners, once each unit that wins nothing has been moved onto the row that is served worst."""
    while True:
        found = nearest(prototypes, data)
        sizes = np.bincount(found.winner, minlength=len(prototypes))
        if sizes.all():
            return found
        costs = squared_errors(prototypes, data, found.winner)
        if not costs.any():
            raise ValueError(f"{len(sizes)} clusters need as many different rows, got {(sizes > 0).sum()}")
        for unit in np.flatnonzero(sizes == 0):
            prototypes[unit] = data[costs.argmax()]
            costs = np.minimum(costs, ((data - prototypes[unit]) ** 2).sum(axis=1))


def settle(prototypes: np.ndarray, data: np.ndarray, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The rule's limit of small steps, with each unit at the mean of the rows it wins; and their labels.

    These are Lloyd's sweeps. As in Hamerly's (2010), a row is looked at again only once the units have moved
    far enough to use up its winner's lead.
    """
    prototypes, units, sweeps, settled = prototypes.copy(), len(prototypes), 0, False
    while True:
        labels, _, lead = _revived(prototypes, data)
        sums, sizes = _sums(data, labels, units), np.bincount(labels)
        spreads = np.full(units, np.finfo(float).max)
        while sizes.all():
            if settled or sweeps == _MOST_SWEEPS or budget.spent():
                return prototypes, labels
            means = sums / sizes[:, None]
            moves = np.linalg.norm(means - prototypes, axis=1)
            prototypes, sweeps = means, sweeps + 1

            lead -= (moves + moves.max())[labels]
            doubtful = np.flatnonzero(lead <= 0)
            winners, _, lead[doubtful] = nearest(prototypes, data.take(doubtful, axis=0))

            changed = winners != labels[doubtful]
            rows, old, new = data[doubtful[changed]], labels[doubtful[changed]], winners[changed]
            sums += _sums(rows, new, units) - _sums(rows, old, units)
            sizes += np.bincount(new, minlength=units) - np.bincount(old, minlength=units)
            labels[doubtful] = winners
            settled = not changed.any()
            if not settled and sizes.all() and (moves <= _SETTLED * spreads).all():
                # The spreads take a pass over all the rows, so they are measured only when they would decide.
                spreads = np.sqrt(np.bincount(labels, squared_errors(prototypes, data, labels)) / sizes)
                settled = (moves <= _SETTLED * spreads).all()
