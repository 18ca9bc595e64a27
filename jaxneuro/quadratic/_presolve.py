"""Exact simplifications of a constrained problem, made on the host before the network runs."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._integers import Encoding
from jaxneuro.quadratic._matrices import each_row
from jaxneuro.quadratic._problems import QUBO
from jaxneuro.quadratic._rows import Rows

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
        return cls.on(problem, Encoding.of(*problem.rows.implied_bounds(declared.low, declared.high)))

    @classmethod
    def on(cls, problem: Constrained, encoding: Encoding) -> "Presolved":
        return cls(encoding, encoding.substituted(problem.cost()), problem.rows.on_bits(encoding))

    def open_rows(self) -> tuple[Rows, int]:
        """The rows that the bits decide, with cliques for pairs, and how many hard rows no bits keep."""
        rows, (least, most) = self.rows, self.rows.reach()
        impossible = rows.hard & (rows.low.clip(least) - rows.tolerance > rows.high.clip(max=most))
        low = np.where(rows.low - rows.tolerance > least, rows.low, -np.inf)
        high = np.where(rows.high + rows.tolerance < most, rows.high, np.inf)
        undecided = ~impossible & (least < most) & (np.isfinite(low) | np.isfinite(high))
        return _with_cliques(rows._replace(low=low, high=high).only(undecided)), int(impossible.sum())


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
    kept, like_pairs = rows.only(~pairs), rows.only(np.flatnonzero(pairs)[: len(cliques)])
    fields = (np.concatenate(parts) for parts in zip(kept[1:], like_pairs[1:], strict=True))
    return Rows(scipy.sparse.vstack([kept.matrix, matrix], format="csr"), *fields)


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
