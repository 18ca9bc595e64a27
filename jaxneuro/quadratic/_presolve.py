"""Exact simplifications of a problem, made on the host before the network runs."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._bounds import narrowed
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._integers import WIDE, Encoding
from jaxneuro.quadratic._matrices import each_entry, each_row, largest
from jaxneuro.quadratic._problems import QUBO, Binary
from jaxneuro.quadratic._rows import Rows

_BIG = 8  # a coefficient is a big M if it is so many times what it need be; smaller ones do no harm
_MOST_COMPARED = 24  # candidates for a clique's next member; the rest wait for another clique


class Presolved(NamedTuple):
    """A constrained problem in bits, without the variables that the constraints fix."""

    encoding: Encoding
    cost: QUBO
    rows: Rows
    """All of the problem's, in order."""

    @classmethod
    def of(cls, problem: Constrained) -> "Presolved":
        declared = problem.encoding
        loose = declared.high - declared.low > WIDE
        bounds = narrowed(problem.cost(), problem.rows, declared.low, declared.high, loose)
        return cls.on(problem, Encoding.of(*bounds))

    @classmethod
    def on(cls, problem: Constrained, encoding: Encoding) -> "Presolved":
        return cls(encoding, encoding.substituted(problem.cost()), problem.rows.on_bits(encoding))

    def open_rows(self) -> Rows:
        """The rows that the bits decide, tightened, and with cliques for pairs."""
        rows, (least, most) = self.rows, self.rows.reach()
        below, above = rows.tolerance - rows.rounding * least, rows.tolerance + rows.rounding * most
        impossible = (rows.low > rows.high) | (rows.low - above > most) | (rows.high + below < least)
        low = np.where(rows.low - below > least, rows.low, -np.inf)
        high = np.where(rows.high + above < most, rows.high, np.inf)
        undecided = ~(impossible & rows.hard) & (least < most) & (np.isfinite(low) | np.isfinite(high))
        rows = rows._replace(low=low, high=high, tolerance=np.where(np.isfinite(high), above, below))
        return _with_cliques(_tightened(rows.only(undecided)))


def _tightened(rows: Rows) -> Rows:
    """Shrink a coefficient that keeps its hard row by itself, as a big M does, to what that takes.

    If a row has two sides, each becomes a row for this.
    """
    (least, most), sizes = rows.reach(), each_row(np.maximum, np.abs(rows.matrix.data), rows.matrix, 0)
    upper, lower = np.isfinite(rows.high), np.isfinite(rows.low)
    needs = np.where(upper, most - rows.high, np.inf), np.where(lower, rows.low - least, np.inf)
    big = rows.hard & (rows.low < rows.high) & (sizes > _BIG * np.minimum(*needs))
    if not big.any():
        return rows
    negated = rows._replace(matrix=-rows.matrix, high=-rows.low)
    sides = rows.only(big & upper).stacked(negated.only(big & lower))
    need = sides.reach()[1] - sides.high
    sides.matrix.data = sides.matrix.data.clip(
        -each_entry(need, sides.matrix), each_entry(need, sides.matrix)
    )
    return rows.only(~big).stacked(
        sides._replace(low=np.full(len(need), -np.inf), high=sides.reach()[1] - need)
    )


def tamed(problem: Binary) -> Binary:
    """The problem with the same best states, where a QUBO's penalty on a pair is no greater than it need be.

    Beside a big M, the network could not feel which of the two bits should be on.
    """
    if not isinstance(problem, QUBO):
        return problem
    matrix, own = problem.matrix, problem.matrix.diagonal()
    rewards = matrix.minimum(0) if scipy.sparse.issparse(matrix) else matrix.clip(max=0)
    gains = -(
        problem.linear + np.abs(own) + rewards.sum(axis=0) + rewards.sum(axis=1)
    )  # the most, of each bit
    if largest(matrix) <= _BIG * gains[gains > 0].min(initial=np.inf):
        return problem
    listed = scipy.sparse.coo_array(matrix, copy=True)
    gain = np.maximum(gains[listed.row], gains[listed.col])
    big = (listed.row != listed.col) & (gain > 0) & (listed.data > _BIG * gain)
    listed.data[big] = 2 * gain[big]
    return QUBO(listed, problem.linear) if big.any() else problem


def are_packings(rows: Rows) -> np.ndarray:
    """Whether each row says that at most one of its bits is on."""
    ones = each_row(np.logical_and, rows.matrix.data == 1, rows.matrix, False)
    return rows.hard & ones & (rows.high == 1) & (rows.low == -np.inf)


def _with_cliques(rows: Rows) -> Rows:
    """Replace the rows that forbid a pair by rows that allow one bit of a clique: fewer, and tighter."""
    pairs = are_packings(rows) & (np.diff(rows.matrix.indptr) == 2)
    if not pairs.any():
        return rows
    cliques = _clique_cover(rows.matrix[pairs].indices.reshape(-1, 2).tolist())
    members, starts = [bit for own in cliques for bit in own], np.cumsum([0, *map(len, cliques)])
    matrix = scipy.sparse.csr_array(
        (np.ones(len(members)), members, starts), (len(cliques), rows.matrix.shape[1])
    )
    like_pairs = rows.only(np.flatnonzero(pairs)[: len(cliques)])
    return rows.only(~pairs).stacked(like_pairs._replace(matrix=matrix))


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
                some = (other for other, _ in zip(candidates, range(_MOST_COMPARED), strict=False))
                clique.append(max((len(uncovered[other] & candidates), other) for other in some)[1])
                candidates &= uncovered[clique[-1]]
            for member in clique:
                uncovered[member].difference_update(clique)
            cliques.append(clique)
    return cliques
