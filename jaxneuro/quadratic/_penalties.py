"""The constraints that a QUBO's penalties stand for: conflicts, one-hot groups, and squares of long sums.

These are guesses. Their networks race against the spins, and every restart is scored by the QUBO itself.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import as_float, is_traced
from jaxneuro._xla import once
from jaxneuro.quadratic._constraints import Constrained, at_most, equality
from jaxneuro.quadratic._matrices import (
    Ellpack,
    Matrix,
    dense,
    each_entry,
    each_row,
    entries,
    largest,
    pairs,
    xp_of,
)
from jaxneuro.quadratic._presolve import BIG_M, MOST_COMPARED
from jaxneuro.quadratic._problems import QUBO, Binary, Ising
from jaxneuro.quadratic._rows import Rows
from jaxneuro.quadratic._structure import Choices

_EQUAL = 1e-12  # a share by which rounding may part a penalty from a gain
_PROPORTIONAL = 1e-10  # the same for ratios of couplings, which a file may hold to 12 digits
_MOST_GROUPED = 30_000  # bits, among which cliques are sought one by one
_MOST_COUPLINGS = 10_000_000  # among which squares are sought
_MOST_SLACK = 64  # bits of one row
_SMALLEST_SQUARE = 17  # spins; the restarts of a smaller problem see enough of its states
_MOST_SPREAD = 0.25  # of a cardinality penalty: nine in ten couplings lie as near to it as this


def _gains(problem: QUBO) -> Any:
    """The most that turning each bit on can gain."""
    matrix = problem.matrix
    rewards = matrix.minimum(0) if scipy.sparse.issparse(matrix) else matrix.clip(max=0)
    return -(problem.linear + abs(matrix.diagonal()) + rewards.sum(axis=0) + rewards.sum(axis=1))


def with_tight_penalties(problem: Binary) -> Binary:
    """The problem with the same best states, where a QUBO's penalty on a pair is no greater than it need be.

    Beside a big M, the network could not feel which of the two bits should be on.
    """
    if not isinstance(problem, QUBO):
        return problem
    matrix, gains, xp = problem.matrix, _gains(problem), xp_of(problem.matrix)

    def tightened(values: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
        gain = xp.maximum(gains[rows], gains[columns])
        return xp.where((rows != columns) & (gain > 0) & (values > BIG_M * gain), 2 * gain, values)

    if is_traced(matrix):
        return QUBO(once(tightened(matrix, *np.indices(matrix.shape, sparse=True))), problem.linear)
    if largest(matrix) <= BIG_M * gains[gains > 0].min(initial=np.inf):
        return problem
    listed = scipy.sparse.coo_array(matrix, copy=True)
    listed.data = tightened(listed.data, *listed.coords)
    return QUBO(listed, problem.linear)


def penalties_as_choices(problem: QUBO) -> tuple[QUBO, Choices] | None:
    """The same best states with conflicts and groups, if penalties forbid pairs among most of the bits.

    A pair is forbidden if it costs no less than either bit can gain. The heaviest cliques become groups. If
    the pairs that are left are all in other cliques, as a permutation's columns are, those become rows.
    """
    if 2 * largest(problem.matrix) < np.median(gains := _gains(problem)) * (1 - _EQUAL):
        return None
    listed = scipy.sparse.coo_array(2 * pairs(problem.matrix))
    gain = np.maximum(gains[listed.row], gains[listed.col])
    forbidden = (gain > 0) & (listed.data >= gain * (1 - _EQUAL))
    if 2 * len(np.unique(listed.row[forbidden])) < problem.size:
        return None
    penalties, others = (
        scipy.sparse.csr_array((listed.data[own], (listed.row[own], listed.col[own])), listed.shape)
        for own in (forbidden, ~forbidden)
    )
    groups = _disjoint_cliques(penalties)
    left = (penalties - penalties * (groups.matrix.T @ groups.matrix)).sign()
    rows, cost = groups.only(np.arange(0)), QUBO(others / 2, problem.linear + problem.matrix.diagonal())
    if groups.matrix.nnz == problem.size and (lines := _disjoint_cliques(left)).matrix.nnz == problem.size:
        counts = np.diff(lines.matrix.indptr)
        rows, left = (lines, 0 * left) if counts @ (counts - 1) == left.count_nonzero() else (rows, left)
    left.eliminate_zeros()
    groups, _, too_long = Choices.of(groups)
    return cost, Choices(groups, left, too_long.stacked(rows))


def _disjoint_cliques(penalties: Matrix) -> Rows:
    """At most one bit of each may be on. Each grows by the heaviest of the pairs that its first bit is in.

    Pairs come first that no earlier clique's bit is joined to, so that rows are not mixed with columns.
    """
    free, cliques = np.ones(penalties.shape[0], bool), []
    starts = penalties.indptr.tolist() if len(free) <= _MOST_GROUPED else []
    spans = list(itertools.starmap(slice, itertools.pairwise(starts)))
    for bit, own in enumerate(spans):
        neighbours = penalties.indices[own]
        if not free[bit] or free[neighbours].sum() < 2:
            continue
        taken = neighbours[~free[neighbours]][:MOST_COMPARED]
        crossing = np.isin(neighbours, penalties[taken].indices, kind="table")
        candidates = neighbours[np.lexsort((-penalties.data[own], crossing))]
        clique, candidates = [bit], candidates[free[candidates]]
        while len(candidates):
            clique.append(candidates[0])
            candidates = candidates[
                np.isin(candidates, penalties.indices[spans[candidates[0]]], kind="table")
            ]
        if len(clique) > 2:
            free[clique] = False
            cliques.append(clique)
    return Constrained(len(free), map(at_most, cliques)).rows


def as_soft_equality(ising: Ising) -> Constrained | None:
    """The same energy on bits, if it is (aᵀs − t)² and a constant, with no zero in a.

    Splitting numbers into two equal heaps is such a problem. Its good states lie scattered, so annealing
    cannot home in on one. But a constraint neuron keeps the sum near zero while the bits wander, and the
    latch judges every step.
    """
    size, matrix = ising.size, ising.matrix
    if size < _SMALLEST_SQUARE or np.count_nonzero(entries(matrix)) < size * (size - 1):
        return None
    matrix = dense(matrix)
    own = matrix[0, 1] / matrix[1, 2] * matrix[0, 2]  # what the first diagonal entry would be
    sizes = np.concatenate([[1], matrix[0, 1:] / own])
    fields = ising.linear[0] * sizes
    noise = 1e-13 * np.abs(own * sizes) * np.abs(sizes).sum()
    if own > 0 or (np.abs(ising.linear - fields) > noise).any():
        return None
    for row in range(1, size):
        if not np.allclose(matrix[row, :row], own * sizes[row] * sizes[:row], rtol=1e-13, atol=0):
            return None
    weight, target = -own / 2, -ising.linear[0] / own
    constant = ising.constant - weight * (sizes @ sizes + target**2)
    heaps = equality(range(size), (target + sizes.sum()) / 2, sizes, weight=4 * weight, squared=True)
    return Constrained(QUBO(scipy.sparse.csr_array((size, size)), constant=constant), [heaps])


class Slack(NamedTuple):
    """The slack bits of some squares, in units of each square's lightest."""

    sums: Ellpack
    """Of the other bits."""
    targets: Float[Array, "rows 1"]
    weights: Float[Array, "ranks rows 1"]
    """The heaviest first, padded with zeros."""
    places: Int[Array, "ranks rows"]

    def filled(self, bits: Bool[Array, "restarts bits"]) -> Bool[Array, "restarts bits"]:
        """With the slack that brings each sum nearest to its target, chosen greedily."""

        def choose(gap: Array, weight: Array) -> tuple[Array, Array]:
            taken = gap > jnp.abs(weight) - 0.5
            return gap - jnp.where(taken, jnp.abs(weight), 0), taken != (weight < 0)

        gaps = self.targets - self.sums.times(bits.T.astype(self.targets.dtype))
        chosen = jax.lax.scan(choose, gaps, self.weights)[1]
        return bits.T.at[self.places].set(chosen, mode="drop").T


class Squares(NamedTuple):
    """A QUBO as `cost` + Σ (terms @ x − targets)², but for a constant. No slack bit is in the cost."""

    cost: QUBO
    terms: Matrix
    targets: np.ndarray
    is_slack: np.ndarray

    @classmethod
    def of(cls, problem: QUBO) -> "Squares":
        none = cls(
            problem, scipy.sparse.csr_array((0, problem.size)), np.zeros(0), np.zeros(problem.size, bool)
        )
        if np.count_nonzero(entries(problem.matrix)) > _MOST_COUPLINGS:
            return none
        return none._less_inequalities()._less_cardinality()

    def _parts(self) -> tuple[Matrix, np.ndarray]:
        """Half of each pair's coefficient, and each bit's own."""
        couplings = scipy.sparse.csr_array(pairs(self.cost.matrix))
        couplings.eliminate_zeros()
        return couplings.sorted_indices(), self.cost.linear + self.cost.matrix.diagonal()

    def _less(self, terms: Matrix, targets: np.ndarray) -> "Squares":
        couplings, linear = self._parts()
        rest = couplings - pairs(scipy.sparse.csr_array(terms.T @ terms))
        rest = rest * (abs(rest) > _PROPORTIONAL * abs(couplings))
        costs = linear - (terms * terms).sum(axis=0) + 2 * targets @ terms
        costs *= np.abs(costs) > _PROPORTIONAL * np.abs(linear)
        stacked = scipy.sparse.vstack([self.terms, terms], "csr"), np.append(self.targets, targets)
        return Squares(QUBO(rest, costs), *stacked, self.is_slack)

    def _less_inequalities(self) -> "Squares":
        """A slack bit's only couplings are its square's, u_i u_j. So two of them, side by side, give u."""
        couplings, linear = self._parts()
        labels = np.random.default_rng(0).integers(2**40, size=len(linear))
        neighbourhoods = labels + (couplings != 0).astype(np.int64) @ labels
        order = np.argsort(neighbourhoods, kind="stable")
        (tried,) = np.nonzero(
            (np.diff(neighbourhoods[order]) == 0) & (np.diff(couplings.indptr)[order[1:]] > 1)
        )
        first, second = order[tried], order[tried + 1]
        if not len(tried):
            return self

        # Apart from the coupling of the two, one's row must be a multiple of the other's.
        own, other = couplings[first], couplings[second]
        between, mirrored = own.indices == each_entry(second, own), other.indices == each_entry(first, other)
        ratios = own.data[~between] / other.data[~mirrored]
        starts = own.indptr[:-1] - np.arange(len(tried))
        ratio, highest = np.minimum.reduceat(ratios, starts), np.maximum.reduceat(ratios, starts)
        squared = own.data[between] * ratio
        weight = np.sqrt(np.abs(squared))
        weights = np.stack([weight, weight / ratio])
        targets = (weights**2 - linear[[first, second]]) / (2 * weights)
        twins = (squared > 0) & (highest - ratio <= _PROPORTIONAL * np.abs(ratio))
        twins &= np.abs(targets[0] - targets[1]) <= _PROPORTIONAL * (np.abs(targets[0]) + weight)

        # Of each neighbourhood, the longest run of twins is the slack.
        linked = np.isin(np.arange(len(order)), tried[twins] + 1)
        runs = np.cumsum(~linked)
        lengths = np.bincount(runs)[runs[tried]]
        (found,) = np.nonzero(twins & (lengths <= _MOST_SLACK))
        found = found[np.argsort(-lengths[found], kind="stable")]
        found = found[np.unique(neighbourhoods[first[found]], return_index=True)[1]]
        is_slack = np.zeros(len(order), bool)
        is_slack[order] = np.isin(runs, runs[tried[found]])
        diagonal = scipy.sparse.eye_array(len(order), format="csr")[first[found]] * weight[found, None]
        terms = scipy.sparse.csr_array(own[found] / weight[found, None] + diagonal)
        return self._replace(is_slack=is_slack)._less(terms, targets[0, found])

    def _less_cardinality(self) -> "Squares":
        """A penalty on the number of bits that are on couples every pair alike."""
        count = np.sum(~self.is_slack)
        if count < _SMALLEST_SQUARE or np.count_nonzero(entries(self.cost.matrix)) < count * (count - 1) / 2:
            return self
        couplings, linear = self._parts()
        penalty = np.median(couplings.data) if couplings.nnz == count * (count - 1) else 0
        if penalty <= 0 or np.quantile(np.abs(couplings.data - penalty), 0.9) > _MOST_SPREAD * penalty:
            return self
        # The count that would cost least if every bit were the mean one.
        total = np.rint(np.mean(1 - linear[~self.is_slack] / couplings.data.mean()) / 2)
        terms = scipy.sparse.csr_array(np.sqrt(penalty) * ~self.is_slack[None])
        return self._less(terms, np.sqrt([penalty]) * total) if 1 < total < count else self

    def as_constraints(self) -> tuple[Rows, Slack | None]:
        """The sums of the other bits that the slack can make up, to within half of its step."""
        slack, others = (scipy.sparse.csr_array(self.terms * own) for own in (self.is_slack, ~self.is_slack))
        slack.eliminate_zeros()
        steps = each_row(np.minimum, np.abs(slack.data), slack, np.inf)
        steps = np.where(np.isfinite(steps), steps, each_row(np.maximum, self.terms.data, self.terms, 1))
        slack, others = (scipy.sparse.csr_array(own / steps[:, None]) for own in (slack, others))
        targets = self.targets / steps - slack.minimum(0).sum(axis=1)
        bounds, zeros = np.stack([targets - abs(slack).sum(axis=1) - 0.5, targets + 0.5]), 0 * targets
        rows = Rows.of(others.copy(), bounds, zeros, zeros, zeros > 0, np.ones(len(self.is_slack)))
        if not slack.nnz:
            return rows, None
        owners = each_entry(np.arange(len(steps)), slack)
        heaviest = np.lexsort((-np.abs(slack.data), owners))
        ranks = np.arange(slack.nnz) - slack.indptr[owners]
        weights = np.zeros((ranks.max() + 1, len(steps)))
        places = np.full(weights.shape, np.iinfo(np.int32).max, np.int32)
        weights[ranks, owners], places[ranks, owners] = slack.data[heaviest], slack.indices[heaviest]
        sums = Ellpack.of(others, jnp.result_type(float))
        return rows, Slack(
            sums, as_float(targets[:, None]), as_float(weights[..., None]), jax.device_put(places)
        )
