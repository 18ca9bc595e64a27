"""Sparse Gaussian elimination that is planned once on the host, so that a device only gathers and scatters.

Pivots are chosen by Markowitz's rule, among entries that are large enough in each of several sample matrices.
Those that do not touch one another form a level, so equal cells are eliminated side by side. What is left
when levels stop paying, or when no pivot is safe, is solved densely with pivoting.

The matrix and the right side lie in one array m, whose last axis is a batch of lanes. Elimination and back
substitution are then both a list of updates m[a] −= m[b] m[c] / m[d].
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Inexact

from jaxneuro._xla import add_rows, take

MAX_CORE = 4096

_ZERO, _ONE, RIGHT = 0, 1, 2
"""Places in m: two constants, and the start of the right side."""
_THRESHOLD = 1e-6  # of the largest entry in a pivot's row or column
_LEVEL = 20  # the updates that take as long as starting a level
_MOST_LEVELS = 100  # each takes time to compile
_CHEAP = 16  # updates, which any pivot may cost


class _Program(NamedTuple):
    forwards: list[np.ndarray]
    """For each level, 4 × updates."""
    core: np.ndarray
    """The places of the dense system, with its right side as the last column."""
    backwards: list[np.ndarray]
    quotients: np.ndarray
    """The places whose ratio is then each unknown."""


class _Level(NamedTuple):
    pivots: np.ndarray
    """Their rows, columns and places."""
    lower: np.ndarray
    """For each other entry in a pivot's column: that pivot's number, its row and its place."""
    upper: np.ndarray
    """The same for the pivots' rows, with columns."""
    updates: np.ndarray

    @property
    def transposed(self) -> "_Level":
        return _Level(self.pivots[[1, 0, 2]], self.upper, self.lower, self.updates)


class Elimination:
    """For matrices of `size` rows, of which row and column 0 are left out.

    Args:
        rows, columns: where each number of `samples` is added; its columns are the sample matrices.
    """

    def __init__(self, size: int, rows: np.ndarray, columns: np.ndarray, samples: np.ndarray) -> None:
        self.size, self.slots = size, RIGHT + size
        left = _Entries(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), samples[:0])
        left, self.places = self._added(left, rows, columns, samples)
        levels: list[_Level] = []
        free = np.tile(np.arange(size) > 0, (2, 1))
        while len(levels) < _MOST_LEVELS and len(chosen := _pivots(left, size)):
            in_row, in_column = (np.bincount(line)[line[chosen]] for line in left[:2])
            count, work = free[0].sum(), (in_row * in_column).sum()
            if 2 * _LEVEL + work > _dense_work(count) - _dense_work(count - len(chosen)):
                break
            free[0, left.rows[chosen]] = free[1, left.columns[chosen]] = False
            level, left = self._eliminated(left, chosen)
            levels.append(level)
        ends = [np.flatnonzero(side) for side in free]
        if (count := len(ends[0])) > MAX_CORE:
            raise ValueError(f"{count:,} of its unknowns are densely coupled, and the limit is {MAX_CORE:,}")
        core = np.full((count, count), _ZERO)
        core[np.searchsorted(ends[0], left.rows), np.searchsorted(ends[1], left.columns)] = left.places
        self.programs = (
            self._program(levels, core, *ends),
            self._program([level.transposed for level in levels], core.T, *ends[::-1]),
        )

    def _added(self, old: "_Entries", rows: Any, columns: Any, values: Any) -> tuple["_Entries", np.ndarray]:
        """The entries with these values added, and the place of each."""
        keys = np.append(old.rows * self.size + old.columns, rows * self.size + columns)
        keys, where = np.unique(keys, return_inverse=True)
        places = np.full(len(keys), -1)
        places[where[: len(old.places)]] = old.places
        new = np.flatnonzero(places < 0)
        places[new], self.slots = self.slots + np.arange(len(new)), self.slots + len(new)
        summing = _ones(where, np.arange(len(where)), (len(keys), len(where)))
        entries = _Entries(*np.divmod(keys, self.size), places, summing @ np.vstack([old.samples, values]))
        return entries, places[where[len(old.places) :]]

    def _eliminated(self, a: "_Entries", chosen: np.ndarray) -> tuple[_Level, "_Entries"]:
        by_row, by_column = np.full((2, self.size), -1)
        by_row[a.rows[chosen]] = by_column[a.columns[chosen]] = np.arange(len(chosen))
        by_row, by_column = by_row[a.rows], by_column[a.columns]
        lower = np.flatnonzero((by_column >= 0) & (by_row < 0))
        upper = np.flatnonzero((by_row >= 0) & (by_column < 0))
        shape = len(a.rows), len(chosen)
        pairs = _ones(lower, by_column[lower], shape) @ _ones(upper, by_row[upper], shape).T
        below, beside = pairs.nonzero()
        pivot = chosen[by_row[beside]]
        changes = -a.samples[below] * a.samples[beside] / a.samples[pivot]
        others = _Entries(*(field[(by_row < 0) & (by_column < 0)] for field in a))
        left, targets = self._added(others, a.rows[below], a.columns[beside], changes)
        level = _Level(
            np.stack(a[:3])[:, chosen],
            np.stack([by_column, a.rows, a.places])[:, lower],
            np.stack([by_row, a.columns, a.places])[:, upper],
            np.stack([targets, a.places[below], a.places[beside], a.places[pivot]]),
        )
        return level, left

    def _program(self, levels: list[_Level], core: np.ndarray, rows: Any, columns: Any) -> _Program:
        quotients = np.tile([[_ZERO], [_ONE]], self.size)
        quotients[0, columns] = RIGHT + rows
        forwards, backwards = [], []
        for level in levels:
            own, row, place = level.lower
            right = np.stack([RIGHT + row, place, RIGHT + level.pivots[0, own], level.pivots[2, own]])
            forwards.append(np.hstack([level.updates, right]))
            quotients[:, level.pivots[1]] = RIGHT + level.pivots[0], level.pivots[2]
        for level in reversed(levels):
            own, column, place = level.upper
            backwards.append(np.stack([RIGHT + level.pivots[0, own], place, *quotients[:, column]]))
        return _Program(forwards, np.column_stack([core, RIGHT + rows]), backwards, quotients)

    def empty(self) -> Array:
        return jnp.zeros(self.slots).at[_ONE].set(1)

    def solve(self, m: Inexact[Array, "slots lanes"], transposed: bool = False) -> Inexact[Array, "x lanes"]:
        program = self.programs[transposed]
        m = _updated(m, program.forwards)
        if len(program.core):
            m = m.at[program.core[:, -1]].set(_solved_densely(take(m, program.core.astype(np.int32))))
        above, below = take(_updated(m, program.backwards), program.quotients.astype(np.int32))
        return above / below


class _Entries(NamedTuple):
    """In order of rows."""

    rows: np.ndarray
    columns: np.ndarray
    places: np.ndarray
    samples: np.ndarray


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _dense_work(size: int) -> float:
    """In updates."""
    return size**3 / 40 + 2 * size**2 + 30 * size


def _pivots(a: _Entries, size: int) -> np.ndarray:
    """The cheapest safe entries that are independent: no entry joins one's row to another's column."""
    sizes, peaks = np.abs(a.samples), np.zeros((2, size, a.samples.shape[1]))
    for peak, line in zip(peaks, a[:2], strict=True):
        np.maximum.at(peak, line, sizes)
    shares = (sizes / (np.minimum(peaks[0, a.rows], peaks[1, a.columns]) + 1e-300)).min(axis=1)
    if not len(safe := np.flatnonzero(shares >= _THRESHOLD)):
        return safe
    costs = (np.bincount(a.rows)[a.rows[safe]] - 1) * (np.bincount(a.columns)[a.columns[safe]] - 1)
    offers = safe[np.lexsort((-shares[safe], costs))[: (costs <= max(_CHEAP, 3 * costs.min())).sum()]]
    by_rows = _ones(a.rows, a.columns, (size, size))
    by_columns, busy, chosen = by_rows.tocsc(), np.zeros((2, size), bool), []
    for entry, row, column in zip(offers, a.rows[offers], a.columns[offers], strict=True):
        if not busy[0, row] and not busy[1, column]:
            busy[0, by_columns.indices[by_columns.indptr[column] : by_columns.indptr[column + 1]]] = True
            busy[1, by_rows.indices[by_rows.indptr[row] : by_rows.indptr[row + 1]]] = True
            chosen.append(entry)
    return np.array(chosen)


def _updated(m: Array, levels: list[np.ndarray]) -> Array:
    for a, b, c, d in (level.astype(np.int32) for level in levels if level.size):
        m = add_rows(m, a, -take(m, b) * take(m, c) / take(m, d))
    return m


def _solved_densely(system: Inexact[Array, "rows columns lanes"]) -> Inexact[Array, "rows lanes"]:
    """The right side is factored with the matrix, since a CPU is slow to apply a permutation."""
    factors = jax.lax.linalg.lu(jnp.moveaxis(system, 2, 0))[0]
    return jax.lax.linalg.triangular_solve(factors[..., :-1], factors[..., -1:], left_side=True)[..., 0].T
