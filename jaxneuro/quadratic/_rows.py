"""Linear constraints as the rows of one sparse matrix, without their units.

Their variables are whole numbers. The rows narrow their bounds, and an `Encoding` turns them into bits.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro._limits import check_variables
from jaxneuro.quadratic._matrices import Matrix, each_entry, each_row
from jaxneuro.quadratic._problems import QUBO

_COARSE_BITS = 8  # about so many bits share the top weight, since one huge step is hard to take or undo
_EPSILON = np.finfo(float).eps
_MOST_ROUNDING = 2.0**-44  # of a sum, as a share of its terms' sizes
_MOST_SNAPPED = 2.0**-10  # of a unit: a bound that is further from a whole number is not meant as one
_LARGEST_DENOMINATOR = 10**7
_ROUNDS = 30  # of bound propagation
_MARGIN = 2.0**-42  # of the sizes of a sum's terms: more than any row's rounding


def _bit_weights(span: int) -> list[int]:
    """Rising weights whose subsets add up to every number from 0 to `span`, and to no other."""
    doubling = [2**k for k in range((max(span - 1, 0) // _COARSE_BITS).bit_length())]
    top = 2 ** len(doubling)
    count, rest = divmod(span - sum(doubling), top)
    return sorted([*doubling, *[top] * count, *[rest] * (rest > 0)])


class Encoding(NamedTuple):
    """Whole numbers as `low + matrix @ bits`. A variable that has one value takes no bit."""

    low: np.ndarray
    high: np.ndarray
    matrix: Matrix

    @classmethod
    def of(cls, low: np.ndarray, high: np.ndarray) -> "Encoding":
        spans, kinds = np.unique(high - low, return_inverse=True)
        table = [_bit_weights(int(span)) for span in spans]
        counts = np.array([len(own) for own in table])[kinds]
        check_variables(max(counts.sum(), 1))
        weights = np.array([weight for kind in kinds.tolist() for weight in table[kind]], float)
        listed = weights, np.arange(len(weights)), np.cumsum([0, *counts])
        return cls(low, high, scipy.sparse.csr_array(listed, shape=(len(low), max(len(weights), 1))))

    @property
    def size(self) -> int:
        """The number of bits, which is at least 1."""
        return self.matrix.shape[1]

    def decode(self, bits: np.ndarray) -> np.ndarray:
        return (self.low + (self.matrix @ bits.T).T).astype(np.int64)

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        """The bits of each row of numbers, or of the nearest within the bounds."""
        left = np.clip(numbers, self.low, self.high) - self.low
        bits, counts = np.zeros((len(numbers), self.size), bool), np.diff(self.matrix.indptr)
        for rank in range(counts.max()):  # the heaviest bit of every variable first
            owners = np.flatnonzero(counts > rank)
            places = self.matrix.indptr[owners + 1] - 1 - rank
            bits[:, places] = left[:, owners] >= self.matrix.data[places]
            left[:, owners] -= bits[:, places] * self.matrix.data[places]
        return bits

    def substituted(self, cost: QUBO) -> QUBO:
        """A polynomial in the whole numbers, as a QUBO in their bits."""
        if not self.low.any() and (self.high == 1).all() and (self.matrix.data == 1).all():
            return cost
        pull = cost.matrix @ self.low
        linear = self.matrix.T @ (cost.linear + pull + cost.matrix.T @ self.low)
        constant = cost.constant + self.low @ (pull + cost.linear)
        return QUBO(self.matrix.T @ cost.matrix @ self.matrix, linear, constant)


def _is_whole(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values)) <= 8 * _EPSILON * size


def _denominators(shares: np.ndarray) -> np.ndarray:
    """The denominator of each number from 0 to 1, by its continued fraction; 1 where none is small enough."""
    found, unsettled = np.ones(len(shares), np.int64), np.arange(len(shares))
    previous, current, rest = np.zeros(len(shares)), np.ones(len(shares)), shares
    while len(unsettled):
        small = current <= _LARGEST_DENOMINATOR
        exact = small & _is_whole(shares[unsettled] * current, current)
        found[unsettled[exact]] = current[exact]
        going = small & ~exact & (rest > 0)
        term, rest = np.divmod(1 / rest[going], 1)
        unsettled, previous, current = (
            unsettled[going],
            current[going],
            term * current[going] + previous[going],
        )
    return found


def _common_units(matrix: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The largest unit in which each row is whole, or else its largest entry; whether it is whole in that
    unit; and whether it is so as it stands."""
    sizes = np.abs(matrix.data)
    largest = each_row(np.maximum, sizes, matrix, 1)
    integral = each_row(np.logical_and, (sizes == np.rint(sizes)) & (sizes < 2**53), matrix, True)
    divisors = each_row(np.gcd, np.where(each_entry(integral, matrix), sizes, 1).astype(np.int64), matrix, 1)
    shares = np.where(each_entry(integral, matrix), 1, sizes / each_entry(largest, matrix))
    parts = each_row(np.lcm, _denominators(shares), matrix, 1).clip(1, _LARGEST_DENOMINATOR)
    multiples = shares * each_entry(parts, matrix)
    whole = each_row(np.logical_and, _is_whole(multiples, multiples), matrix, True)
    return np.where(integral, divisors, largest / np.where(whole, parts, 1)), whole, integral


class Rows(NamedTuple):
    """low ≤ matrix @ x ≤ high. A row whose coefficients have a common unit is whole, in its lowest terms."""

    matrix: Matrix
    low: np.ndarray
    high: np.ndarray
    tolerance: np.ndarray
    """The miss that is excused in any state: 0 where a row and its bounds are whole."""
    rounding: np.ndarray
    """The share of the sizes of a state's terms that is excused besides: 0 just for a whole row."""
    weights: np.ndarray
    """What a soft row costs when it misses by 1, and 0 for a hard row."""
    squared: np.ndarray
    """Whether that cost grows with the square of the miss."""

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        bounds: np.ndarray,
        tolerance: np.ndarray,
        weights: np.ndarray,
        squared: np.ndarray,
        reach: np.ndarray,
    ) -> "Rows":
        """Rows in any units, on variables whose size is at most `reach`; `matrix` changes."""
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        outward = np.array([[-1], [1]])
        bounds = np.where(outward * bounds > 2 * (abs(matrix) @ reach), outward * np.inf, bounds)
        paid_from = np.nan_to_num(bounds, posinf=0, neginf=0) * (weights > 0)  # a soft row pays for fractions
        numbers = scipy.sparse.hstack([matrix, scipy.sparse.csr_array(paid_from.T)], "csr")
        units, whole, integral = _common_units(numbers)
        matrix.data /= each_entry(units, matrix)
        matrix.data = np.where(each_entry(whole, matrix), np.rint(matrix.data), matrix.data)
        bounds, tolerance = bounds / units, tolerance / units

        # A whole row's bounds move inward to whole numbers, each unless its own rounding explains the gap.
        noise = _MOST_ROUNDING * (np.abs(bounds) + np.where(integral, 1, abs(matrix).sum(axis=1)))
        noise = np.minimum(noise, _MOST_SNAPPED / np.where(integral, units, 1))
        inward = outward * np.floor(outward * bounds + tolerance + noise)
        low, high = np.where(whole, inward, bounds)
        rounding = np.minimum(_EPSILON * (8 + np.diff(matrix.indptr)), _MOST_ROUNDING)
        weights = weights * units ** (1 + squared)
        return cls(matrix, low, high, tolerance * ~whole, rounding * ~whole, weights, squared)

    @property
    def hard(self) -> np.ndarray:
        return self.weights == 0

    def only(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(field[chosen] for field in self))

    def stacked(self, other: "Rows") -> "Rows":
        fields = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        return Rows(scipy.sparse.vstack([self.matrix, other.matrix], format="csr"), *fields)

    def divided(self, units: np.ndarray) -> "Rows":
        """The same constraints, each in another unit."""
        matrix = scipy.sparse.csr_array(self.matrix, copy=True)
        matrix.data /= each_entry(units, matrix)
        low, high, tolerance = np.stack([self.low, self.high, self.tolerance]) / units
        weights = self.weights * units ** (1 + self.squared)
        return self._replace(matrix=matrix, low=low, high=high, tolerance=tolerance, weights=weights)

    def one_sided(self) -> "Rows":
        """A row with only a `high` for each finite bound."""
        upper, lower = self.only(np.isfinite(self.high)), self.only(np.isfinite(self.low))
        sides = upper.stacked(lower._replace(matrix=-lower.matrix, high=-lower.low))
        return sides._replace(low=np.full(len(sides.low), -np.inf))

    def misses(self, states: np.ndarray) -> np.ndarray:
        """How far each sum lies outside its bounds, for a state or for each of a batch."""
        sums = (self.matrix @ states.T).T
        misses = np.maximum(self.low - sums, sums - self.high)
        excused = self.tolerance + self.rounding * (abs(self.matrix) @ np.abs(states).T).T
        return np.where(misses > excused, misses, 0)

    def penalties(self, misses: np.ndarray) -> np.ndarray:
        """What each row costs for missing by so much."""
        return self.weights * np.where(self.squared, misses**2, misses)

    def on_bits(self, encoding: Encoding) -> "Rows":
        """The same constraints on the bits of an encoding."""
        matrix, shift = scipy.sparse.csr_array(self.matrix @ encoding.matrix), self.matrix @ encoding.low
        tolerance = self.tolerance + self.rounding * (abs(self.matrix) @ np.abs(encoding.low))
        return self._replace(matrix=matrix, low=self.low - shift, high=self.high - shift, tolerance=tolerance)

    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest sum that bits can give each row."""
        return self.matrix.minimum(0).sum(axis=1), self.matrix.maximum(0).sum(axis=1)

    def worst_misses(self) -> np.ndarray:
        """The most by which bits can miss each row."""
        least, most = self.reach()
        return np.maximum(self.low - least, most - self.high).clip(min=0)


def narrowed(
    cost: QUBO, rows: Rows, low: np.ndarray, high: np.ndarray, loose: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bounds that keep every feasible value of a variable, or of a `loose` one at least a best value.

    It stops before a round that would leave a variable no value.
    """
    hard, every = rows.only(rows.hard).one_sided(), rows.one_sided()
    for _ in range(_ROUNDS):
        new_low, new_high = _propagated(hard, low, high)
        if (new_low > new_high).any():
            break
        if loose.any():
            enough = _dual_bound(cost.matrix, cost.linear, every, new_low, new_high)
            new_high = np.where(loose, enough, new_high)
            mirrored = cost.matrix, -cost.linear, every._replace(matrix=-every.matrix), -new_high, -new_low
            new_low = np.where(loose, -_dual_bound(*mirrored), new_low)
        if ((new_low == low) & (new_high == high)).all():
            break
        low, high = new_low, new_high
    return low, high


def _least_of_others(matrix: Matrix, inexact: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each entry, no more than the least sum of the other terms of its row."""
    terms = matrix.data * np.where(matrix.data > 0, low[matrix.indices], high[matrix.indices])
    endless = np.isinf(terms)
    terms[endless] = 0
    sums, sizes, count = (each_row(np.add, own, matrix, 0) for own in (terms, np.abs(terms), 1 * endless))
    sums -= _MARGIN * sizes * (inexact | (sizes >= 2**52))
    return np.where(each_entry(count, matrix) > endless, -np.inf, each_entry(sums, matrix) - terms)


def _propagated(rows: Rows, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each row leaves for a variable when the others ask least: bound propagation."""
    matrix, inexact, rising = rows.matrix, rows.rounding > 0, rows.matrix.data > 0
    limits = rows.high + rows.tolerance + _MARGIN * np.abs(rows.high) * inexact
    reach = (each_entry(limits, matrix) - _least_of_others(matrix, inexact, low, high)) / matrix.data
    low, high = low.copy(), high.copy()
    np.minimum.at(high, matrix.indices[rising], np.floor(reach[rising]))
    np.maximum.at(low, matrix.indices[~rising], np.ceil(reach[~rising]))
    return low, high


def _dual_bound(
    products: Matrix, linear: np.ndarray, rows: Rows, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The value above which a step down harms neither the cost nor a row, whatever the other variables are.

    This is dual bound strengthening.
    """
    squares = products.diagonal()
    pairs = scipy.sparse.csr_array(products + products.T) - scipy.sparse.diags_array(2 * squares)
    pairs.eliminate_zeros()
    pulls = pairs.data * np.where(pairs.data > 0, low[pairs.indices], high[pairs.indices])
    gradient = linear + each_row(np.add, pulls, pairs, 0)
    vertex = np.ceil(-gradient / np.where(squares > 0, 2 * squares, 1) - 0.5)
    enough = np.where(squares > 0, vertex, np.where((squares == 0) & (gradient >= 0), -np.inf, np.inf))

    matrix, falling = rows.matrix, rows.matrix.data < 0
    most = -_least_of_others(-matrix, rows.rounding > 0, low, high)
    needed = np.ceil((each_entry(rows.high, matrix) - most) / matrix.data)
    np.maximum.at(enough, matrix.indices[falling], needed[falling])
    enough = np.maximum(enough, low)
    return np.minimum(np.where(enough == -np.inf, 0, enough), high)
