"""What a problem's rows mean, however they were written: groups, conflicts, a permutation or orders.

Everything here takes the rows that `open_rows` leaves, whose first coefficients are positive.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro._limits import MAX_FACILITIES
from jaxneuro.quadratic._matrices import Matrix, each_entry, each_row, pairs
from jaxneuro.quadratic._problems import QAP, QUBO
from jaxneuro.quadratic._rows import Rows

_MOST_PADDING = 8  # times the bits: the most that a table of the groups' members may hold
_EXACT = 1e-12  # of a sum's terms


def are_choices(rows: Rows) -> np.ndarray:
    """Whether each row says that one of its bits is on, or at most one."""
    ones = each_row(np.logical_and, rows.matrix.data == 1, rows.matrix, False)
    return rows.hard & ones & (rows.high == 1) & (np.diff(rows.matrix.indptr) > 1)


def are_conflicts(rows: Rows) -> np.ndarray:
    """Whether each row forbids two bits to be on together."""
    return are_choices(rows) & (rows.low < 1) & (np.diff(rows.matrix.indptr) == 2)


class Choices(NamedTuple):
    """Rows as groups that share no bit, conflicts between pairs, and the rest."""

    groups: Rows
    conflicts: Matrix
    """Symmetric, with 1 for each pair."""
    rest: Rows

    @classmethod
    def of(cls, rows: Rows) -> "Choices":
        """One-hot rows become groups before those that may be empty, and long ones before short."""
        matrix, size, clashing = rows.matrix, rows.matrix.shape[1], are_conflicts(rows)
        lengths, taken, chosen = np.diff(matrix.indptr), np.zeros(size, bool), []
        order = np.lexsort((-lengths, rows.low < 1))
        for row in order[(are_choices(rows) & ~clashing)[order]].tolist():
            if not taken[members := matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]].any():
                taken[members] = True
                chosen.append(row)
        chosen.sort(key=lambda row: lengths[row])
        while chosen and lengths[chosen[-1]] * len(chosen) > _MOST_PADDING * size:
            chosen.pop()
        grouped = np.isin(np.arange(len(lengths)), chosen)
        first, second = matrix[clashing].indices.reshape(-1, 2).T
        conflicts = scipy.sparse.csr_array((np.ones(len(first)), (first, second)), (size, size))
        return cls(rows.only(grouped), conflicts + conflicts.T, rows.only(~grouped & ~clashing))


class Assignment(NamedTuple):
    """A `QAP` whose value, plus `constant`, is the cost of the bits."""

    problem: QAP
    constant: float
    grid: np.ndarray
    """The bit that puts each facility at each place."""

    @classmethod
    def of(cls, cost: QUBO, choices: Choices) -> "Assignment | None":
        """None unless the bits are a permutation matrix, and their couplings are flows times distances."""
        sides, count = (choices.groups, choices.rest), math.isqrt(cost.size)
        if count**2 != cost.size or count > MAX_FACILITIES or choices.conflicts.nnz:
            return None
        for side in sides:
            once = side.matrix.nnz == cost.size and (side.matrix.sum(axis=0) == 1).all()
            if not once or len(side.low) != count or not are_choices(side).all():
                return None
        if not any((side.low == 1).all() for side in sides):  # then those of the other side are all full too
            return None
        facility, place = (side.matrix.tocsc().indices.astype(np.int64) for side in sides)
        grid = np.full((count, count), -1)
        grid[facility, place] = np.arange(cost.size)
        if (grid < 0).any() or (factors := _kronecker(pairs(cost.matrix), facility, place, count)) is None:
            return None
        costs = (cost.linear + cost.matrix.diagonal())[grid]
        return cls(QAP(factors[0], factors[1], costs), cost.constant, grid)


def _kronecker(couplings: Matrix, facility: np.ndarray, place: np.ndarray, count: int) -> np.ndarray | None:
    """Flows and distances whose products are the couplings of bits that can be on together.

    Rearranged with a row for each pair of facilities and a column for each pair of places, the couplings are
    of rank one where they are even in the places' order, and so too where they are odd (Van Loan and
    Pitsianis). An even matrix times an odd one adds nothing to any permutation's cost.
    """
    listed = scipy.sparse.coo_array(couplings)
    (i, j), (k, m) = facility[np.stack(listed.coords)], place[np.stack(listed.coords)]
    halves = listed.data * ((i != j) & (k != m)) / 2
    forward, backward = (
        scipy.sparse.csr_array((halves, (i * count + j, places)), (count**2,) * 2)
        for places in (k * count + m, m * count + k)
    )
    factors, probe = np.zeros((2, count**2)), np.cos(np.arange(count**2) ** 1.5)
    rounding = _EXACT * (abs(forward) @ np.abs(probe)).max()
    for part in forward + backward, forward - backward:
        if np.abs(product := part @ probe).max() <= rounding:
            continue
        top = np.abs(part.data).argmax()
        row, root = np.searchsorted(part.indptr, top, "right") - 1, np.sqrt(np.abs(part.data[top]))
        flows = part[:, [part.indices[top]]].toarray()[:, 0] / root
        distances = part[[row]].toarray()[0] * root / part.data[top]
        if np.abs(product - flows * (distances @ probe)).max() > rounding:
            return None
        factors += flows, distances
    return factors.reshape(2, count, count)


class Orders(NamedTuple):
    """Each bit says that one item comes before another, and the rows say only that there is no cycle."""

    before: np.ndarray
    after: np.ndarray
    sizes: np.ndarray
    """For each item, the number in its order. A bit that is in no row orders two items of its own."""

    @classmethod
    def of(cls, rows: Rows) -> "Orders | None":
        matrix = rows.matrix
        if not (len(rows.low) and rows.hard.all() and (np.diff(matrix.indptr) == 3).all()):
            return None
        signs, triangles = matrix.data.reshape(-1, 3), matrix.indices.reshape(-1, 3)
        least = signs.clip(max=0).sum(axis=1)
        if (np.abs(signs) != 1).any() or (rows.low != least + 1).any() or (rows.high != least + 2).any():
            return None
        # A row forbids its three bits to be all as their signs say, or all the opposite.
        links = scipy.sparse.coo_array(
            (np.ones(matrix.nnz), (each_entry(triangles[:, 0], matrix), matrix.indices)),
            (matrix.shape[1],) * 2,
        )
        count, parts = scipy.sparse.csgraph.connected_components(links, directed=False)
        bits, own = (_split_by(labels, count) for labels in (parts, parts[triangles[:, 0]]))
        ends, sizes = np.zeros((2, matrix.shape[1]), int), list[int]()
        for members, chosen in zip(bits, own, strict=True):
            found = _order(np.searchsorted(members, triangles[chosen]), signs[chosen], len(members))
            if found is None:
                return None
            ends[:, members] = len(sizes) + found
            sizes += [found.max() + 1] * (found.max() + 1)
        return cls(ends[0], ends[1], np.array(sizes))


def _split_by(labels: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=count))[:-1])


def _order(triangles: np.ndarray, signs: np.ndarray, bits: int) -> np.ndarray | None:
    """The two items of each bit, if the rows are just those that forbid the cycles of three items."""
    if bits == 1:
        return np.array([[0], [1]])
    items = (1 + math.isqrt(1 + 8 * bits)) // 2
    if math.comb(items, 2) != bits or math.comb(items, 3) != len(triangles):
        return None
    # Bit 0 puts item 0 before item 1. Each of its triangles brings another item, and two bits that reach it.
    turns = list(itertools.permutations(range(3)))
    (a, b, c), (of_a, _, of_c) = (own[:, turns].reshape(-1, 3).T for own in (triangles, signs))
    fan, ends = (a == 0) & (b < c), np.full((2, bits), -1)
    if fan.sum() != items - 2:
        return None
    reaching = np.stack([b[fan], c[fan]])
    # Those that reach item 0 are the ones that share a triangle with the first of them.
    spokes = np.where(np.isin(reaching[1], b[np.isin(a, reaching[0, :1])]), *reaching[::-1])
    spokes[:1] = reaching[0, :1]
    spokes, item, leaves = np.append(0, spokes), np.zeros(bits, int), np.ones(bits)
    item[spokes] = np.arange(1, items)
    leaves[c[a == 0]] = -(of_a * of_c)[a == 0]  # 1 if a spoke's bit puts item 0 first
    ends[:, spokes] = np.where(leaves[spokes] > 0, [[0], [1]], [[1], [0]]) * item[spokes]
    rim = (item[a] > 0) & (item[b] > 0) & (leaves[a] * of_a * of_c > 0)
    ends[:, c[rim]] = item[a[rim]], item[b[rim]]

    # In each row, as the signs turn its bits, every item must come first once and second once.
    first, second = np.sort(np.where(signs > 0, ends[:, triangles], ends[::-1, triangles]), axis=2)
    if (first != second).any() or not np.diff(first, axis=1).all() or (ends < 0).any():
        return None
    each_once = len(np.unique(first, axis=0)), np.unique(np.sort(ends, axis=0), axis=1).shape[1]
    return ends if each_once == (len(triangles), bits) else None
