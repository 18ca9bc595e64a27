"""How the host poses a problem to a network: presolved, and on grids if its integers are wide."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._matrices import each_entry, each_row
from jaxneuro.quadratic._problems import IQP, QUBO
from jaxneuro.quadratic._rows import Encoding, Rows, narrowed
from jaxneuro.quadratic._structure import are_conflicts

BIG_M = 8  # a coefficient is a big M if it is so many times what it need be; smaller ones do no harm
_HASHED = 2**30  # rows of larger coefficients could differ by less than their sums' rounding
MOST_COMPARED = 24  # candidates for a clique's next member; the rest wait for another clique

# `python -m tuning.quadratic grids` shows the first three beside their neighbours.
_WIDE = 64  # over a wider range, the network cannot feel a variable's fine steps beside its coarse ones
_REACH = 16  # values to either side of a grid's middle
_FINER = 4  # the factor by which the spacing falls
_WIDER = (128, 1024)  # reaches to try where nothing was feasible, as between an equality's rare solutions


class Presolved(NamedTuple):
    """A constrained problem in bits, without the variables that the constraints fix."""

    encoding: Encoding
    cost: QUBO
    rows: Rows
    """All of the problem's, in order."""

    @classmethod
    def of(cls, problem: Constrained, *, by_cost: bool = True) -> "Presolved":
        """`by_cost` also takes from a wide variable the values that can only cost more."""
        declared = problem.encoding
        loose = by_cost & (declared.high - declared.low > _WIDE)
        bounds = narrowed(problem.cost(), problem.rows, declared.low, declared.high, loose)
        return cls.on(problem, Encoding.of(*bounds))

    @classmethod
    def on(cls, problem: Constrained, encoding: Encoding) -> "Presolved":
        return cls(encoding, encoding.substituted(problem.cost()), problem.rows.on_bits(encoding))


def open_rows(rows: Rows) -> Rows:
    """The rows that the bits decide, in one form however they were written."""
    rows = _combined(rows)
    least, most = rows.reach()
    below, above = rows.tolerance - rows.rounding * least, rows.tolerance + rows.rounding * most
    impossible = (rows.low > rows.high) | (rows.low - above > most) | (rows.high + below < least)
    low = np.where(rows.low - below > least, rows.low, -np.inf)
    high = np.where(rows.high + above < most, rows.high, np.inf)
    undecided = ~(impossible & rows.hard) & (least < most) & (np.isfinite(low) | np.isfinite(high))
    rows = rows._replace(low=low, high=high, tolerance=np.where(np.isfinite(high), above, below))
    return _combined(_tightened(rows.only(undecided)))


def _combined(rows: Rows) -> Rows:
    """Each row with a positive first coefficient, and whole, hard rows that have one sum as one row."""
    matrix = rows.matrix.sorted_indices()
    flipped = np.append(matrix.data, 0)[matrix.indptr[:-1]] < 0
    matrix.data *= each_entry(1 - 2 * flipped, matrix)
    low, high = np.where(flipped, [-rows.high, -rows.low], [rows.low, rows.high])
    # Equal rows have equal sums of random numbers, and no others do.
    sums = matrix @ np.random.default_rng(0).normal(size=(matrix.shape[1], 2))
    exact = rows.hard & (rows.rounding == 0) & (np.abs(matrix).sum(axis=1) < _HASHED)
    keys = np.where(exact, sums[:, 0] + 1j * sums[:, 1], 1 + np.arange(len(low)))
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    np.maximum.at(low, first[copies], low.copy())
    np.minimum.at(high, first[copies], high.copy())
    return rows._replace(matrix=matrix, low=low, high=high).only(np.sort(first))


def _tightened(rows: Rows) -> Rows:
    """Shrink a coefficient that keeps its hard row by itself, as a big M does, to what that takes.

    If a row has two sides, each becomes a row for this.
    """
    (least, most), sizes = rows.reach(), each_row(np.maximum, np.abs(rows.matrix.data), rows.matrix, 0)
    upper, lower = np.isfinite(rows.high), np.isfinite(rows.low)
    needs = np.where(upper, most - rows.high, np.inf), np.where(lower, rows.low - least, np.inf)
    big = rows.hard & (rows.low < rows.high) & (sizes > BIG_M * np.minimum(*needs))
    if not big.any():
        return rows
    sides = rows.only(big).one_sided()
    need = sides.reach()[1] - sides.high
    limits = each_entry(need, sides.matrix)
    sides.matrix.data = sides.matrix.data.clip(-limits, limits)
    return rows.only(~big).stacked(sides._replace(high=sides.reach()[1] - need))


def with_cliques(rows: Rows) -> Rows:
    """Replace the rows that forbid a pair by rows that allow one bit of a clique: fewer, and tighter."""
    clashing = are_conflicts(rows)
    if not clashing.any():
        return rows
    cliques = _clique_cover(rows.matrix[clashing].indices.reshape(-1, 2).tolist())
    members, starts = [bit for own in cliques for bit in own], np.cumsum([0, *map(len, cliques)])
    matrix = scipy.sparse.csr_array(
        (np.ones(len(members)), members, starts), (len(cliques), rows.matrix.shape[1])
    )
    like_pairs = rows.only(np.flatnonzero(clashing)[: len(cliques)])
    return rows.only(~clashing).stacked(like_pairs._replace(matrix=matrix))


def _clique_cover(edges: list[list[int]]) -> list[list[int]]:
    """Cliques that hold every edge once, each grown by the node that leaves it the most candidates."""
    uncovered: dict[int, set[int]] = {}
    for a, b in edges:
        uncovered.setdefault(a, set()).add(b)
        uncovered.setdefault(b, set()).add(a)
    cliques = []
    for node, neighbours in uncovered.items():
        while neighbours:
            clique, candidates = [node], set(neighbours)
            while candidates:
                some = (other for other, _ in zip(candidates, range(MOST_COMPARED), strict=False))
                clique.append(max((len(uncovered[other] & candidates), other) for other in some)[1])
                candidates &= uncovered[clique[-1]]
            for member in clique:
                uncovered[member].difference_update(clique)
            cliques.append(clique)
    return cliques


class IntegerGrid(NamedTuple):
    """The states `middle + spacing · z`, for whole z, within the bounds `low` and `high`.

    The network cannot feel a step of 1 beside steps of a million. So it first chooses among a few evenly
    spaced values of each wide variable, and then among closer ones round its answer, until they are 1 apart.
    """

    low: np.ndarray
    high: np.ndarray
    middle: np.ndarray
    spacing: np.ndarray
    reach: float
    """The largest z of a wide variable."""

    @classmethod
    def coarsest(cls, problem: Constrained, *, presolves: bool) -> "IntegerGrid | None":
        """One that spans the whole problem; None if the method would meet no wide variable."""
        if (problem.encoding.high - problem.encoding.low <= _WIDE).all():
            return None
        low, high, _ = Presolved.of(problem).encoding
        wide = high - low > _WIDE
        if presolves and not wide.any():
            return None
        spacing = np.where(wide, np.ceil((high - low) / (2 * _REACH)), 1)
        return cls(low, high, low + spacing * ((high - low) // (2 * spacing)) * wide, spacing, _REACH)

    @property
    def is_finest(self) -> bool:
        return bool((self.spacing == 1).all())

    @property
    def levels(self) -> int:
        """The number of spacings from this to the finest, both included."""
        return 1 + int(np.ceil(np.log(self.spacing.max()) / np.log(_FINER)))

    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest z."""
        reach = np.where(self.high - self.low > _WIDE, self.reach, np.inf)
        least, most = np.trunc((np.stack([self.low, self.high]) - self.middle) / self.spacing)
        return least.clip(min=-reach), most.clip(max=reach)

    def posed(self, problem: Constrained) -> Constrained:
        """The problem in z, whose value is the cost above the middle's.

        A hard row gives way by half a step of each variable, so the point nearest a feasible state keeps it.
        """
        change = Encoding(self.middle, self.middle, scipy.sparse.diags_array(self.spacing, format="csr"))
        cost, rows, (least, most) = change.substituted(problem.cost()), problem.rows, self._steps()
        give = rows.hard * (abs(rows.matrix) @ (self.spacing // 2))
        rows = rows._replace(low=rows.low - give, high=rows.high + give).on_bits(change)
        return problem.replaced(IQP(cost.matrix, cost.linear, low=least, high=most), rows)

    def states(self, steps: np.ndarray) -> np.ndarray:
        return (self.middle + self.spacing * steps).astype(np.int64)

    def around(self, steps: np.ndarray, *, gained: bool) -> "IntegerGrid":
        """The next grid. It is finer, unless the answer has gained by going far, and may want to go on."""
        far = gained and (np.abs(steps[self.high - self.low > _WIDE]) > self.reach / 2).any()
        spacing = self.spacing if far else np.minimum(self.spacing, np.ceil(self.spacing.max() / _FINER))
        reach = _REACH if self.reach == np.inf else self.reach
        return self._replace(middle=self.states(steps).astype(float), spacing=spacing, reach=reach)

    def wider(self) -> "IntegerGrid | None":
        """The next grid after one where nothing was feasible. The last holds every state."""
        least, most = self._steps()
        spans_all = ((most - least + 2) * self.spacing > self.high - self.low + 1).all()
        if spans_all and self.is_finest:
            return None
        if spans_all or self.reach >= _WIDER[-1]:
            return self._replace(spacing=np.ones_like(self.spacing), reach=np.inf)
        return self._replace(reach=next(reach for reach in _WIDER if reach > self.reach))
