"""Linear constraints as the rows of one sparse matrix, without their units."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._integers import Encoding
from jaxneuro.quadratic._matrices import Matrix, each_entry, each_row

_ROUNDING = 2.0**-44  # of a row's total: so 0.1 + 0.2 is at most 0.3
_LARGEST_DENOMINATOR = 10**7
_PROPAGATIONS = 30


def _is_whole(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values)) <= 8 * np.finfo(float).eps * size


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


def common_units(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The largest unit in which each row is whole, and whether there is one; if not, its largest entry."""
    sizes = np.abs(matrix.data)
    largest = each_row(np.maximum, sizes, matrix, 1)
    integral = each_row(np.logical_and, (sizes == np.rint(sizes)) & (sizes < 2**53), matrix, True)
    divisors = each_row(np.gcd, np.where(each_entry(integral, matrix), sizes, 1).astype(np.int64), matrix, 1)
    shares = np.where(each_entry(integral, matrix), 1, sizes / each_entry(largest, matrix))
    parts = each_row(np.lcm, _denominators(shares), matrix, 1).clip(1, _LARGEST_DENOMINATOR)
    multiples = shares * each_entry(parts, matrix)
    whole = each_row(np.logical_and, _is_whole(multiples, multiples), matrix, True)
    return np.where(integral, divisors, largest / np.where(whole, parts, 1)), whole


class Rows(NamedTuple):
    """low ≤ matrix @ x ≤ high. A row whose coefficients have a common unit is whole, in its lowest terms."""

    matrix: Matrix
    low: np.ndarray
    high: np.ndarray
    tolerance: np.ndarray
    """The miss that rounding can explain: 0 where a row and its bounds are whole."""
    weights: np.ndarray
    """What a soft row costs when it misses by 1, and 0 for a hard row."""
    squared: np.ndarray
    """Whether that cost grows with the square of the miss."""

    @classmethod
    def of(
        cls, matrix: Matrix, low: np.ndarray, high: np.ndarray, weights: np.ndarray, squared: np.ndarray
    ) -> "Rows":
        """Rows in any units; `matrix` changes. A soft row pays for fractions, so its bounds count too."""
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        paid_from = np.nan_to_num(np.column_stack([low, high]), posinf=0, neginf=0) * (weights > 0)[:, None]
        units, whole = common_units(scipy.sparse.hstack([matrix, scipy.sparse.csr_array(paid_from)], "csr"))
        matrix.data /= each_entry(units, matrix)
        matrix.data = np.where(each_entry(whole, matrix), np.rint(matrix.data), matrix.data)
        bounds = np.stack([low, high]) / units
        finite = np.where(np.isfinite(bounds), bounds, 0)
        tolerance = _ROUNDING * (abs(matrix).sum(axis=1) + np.abs(finite).max(axis=0))
        near = np.abs(finite - np.rint(finite)) <= tolerance
        inward = np.where(near, np.rint(bounds), np.stack([np.ceil(bounds[0]), np.floor(bounds[1])]))
        low, high = np.where(whole, inward, bounds)
        return cls(
            matrix, low, high, np.where(whole, 0, tolerance), weights * units ** (1 + squared), squared
        )

    @property
    def hard(self) -> np.ndarray:
        return self.weights == 0

    def only(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(field[chosen] for field in self))

    def misses(self, states: np.ndarray) -> np.ndarray:
        """How far each sum lies outside its bounds, for a state or for each of a batch."""
        sums = (self.matrix @ states.T).T
        misses = np.maximum(self.low - sums, sums - self.high)
        return np.where(misses > self.tolerance, misses, 0)

    def penalties(self, misses: np.ndarray) -> np.ndarray:
        """What each row costs for missing by so much."""
        return self.weights * np.where(self.squared, misses**2, misses)

    def on_bits(self, encoding: Encoding) -> "Rows":
        """The same constraints on the bits of an encoding."""
        matrix, shift = scipy.sparse.csr_array(self.matrix @ encoding.matrix), self.matrix @ encoding.low
        return self._replace(matrix=matrix, low=self.low - shift, high=self.high - shift)

    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest sum that bits can give each row."""
        return self.matrix.minimum(0).sum(axis=1), self.matrix.maximum(0).sum(axis=1)

    def worst_misses(self) -> np.ndarray:
        """The most by which bits can miss each row."""
        least, most = self.reach()
        return np.maximum(self.low - least, most - self.high).clip(min=0)

    def implied_bounds(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whole bounds on the variables, narrowed by each hard row in turn: bound propagation.

        It stops before a round that would leave a variable no value.
        """
        hard = self.only(self.hard)
        limits = np.concatenate([hard.high + hard.tolerance, hard.tolerance - hard.low])
        below = scipy.sparse.vstack([hard.matrix, -hard.matrix], format="csr")[np.isfinite(limits)]
        limits, columns, rising = limits[np.isfinite(limits)], below.indices, below.data > 0
        for _ in range(_PROPAGATIONS):
            terms = below.data * np.where(rising, low[columns], high[columns])
            endless = np.isinf(terms)
            terms[endless] = 0
            room = each_entry(limits - each_row(np.add, terms, below, 0), below) + terms
            room[each_entry(each_row(np.add, 1 * endless, below, 0), below) > endless] = np.inf
            new_low, new_high = low.copy(), high.copy()
            np.minimum.at(new_high, columns[rising], np.floor(room / below.data)[rising])
            np.maximum.at(new_low, columns[~rising], np.ceil(room / below.data)[~rising])
            if (new_low > new_high).any() or ((new_low == low) & (new_high == high)).all():
                break
            low, high = new_low, new_high
        return low, high
