"""Bounded whole-number variables, and the bits that stand for them."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro._limits import check_variables
from jaxneuro.quadratic._matrices import Matrix
from jaxneuro.quadratic._problems import QUBO

LARGEST = 2**30
"""No variable may reach beyond this, to either side."""
WIDE = 64
"""Over a wider range than this, the network cannot feel a variable's fine steps beside its coarse ones."""
_COARSE_BITS = 8  # about so many bits share the top weight, since one huge step is hard to take or undo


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


def _bounds(values: Any, size: int) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf" or values.shape not in ((), (size,)) or np.isnan(values).any():
        raise ValueError(f"a bound must be one number or {size}, got {values.dtype} of shape {values.shape}")
    return np.broadcast_to(values.astype(float), (size,))


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class IQP:
    """An integer quadratic programme: minimise xᵀQx + linearᵀx + constant, over whole x from `low` to `high`.

    Q may be dense or sparse, or None for a linear objective. A bound may be infinite if the constraints of a
    `Constrained` problem imply a finite one.

    Examples:
        >>> from jaxneuro import quadratic
        >>> quadratic.IQP([[1, 0], [0, 2]], [-6, 0], low=-5, high=5).value([3, -1])
        -7.0
    """

    terms: QUBO
    """The polynomial's `matrix`, `linear` terms and `constant`."""
    low: np.ndarray
    high: np.ndarray
    maximize: bool

    def __init__(
        self,
        matrix: Any,
        linear: Any = 0.0,
        constant: Any = 0.0,
        *,
        low: Any = 0,
        high: Any = 1,
        maximize: bool = False,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        if matrix is None:
            check_variables(np.size(linear))
            matrix = scipy.sparse.csr_array((np.size(linear),) * 2)
        terms = QUBO(matrix, linear, constant, labels=labels)
        low, high = np.ceil(_bounds(low, terms.size)) + 0.0, np.floor(_bounds(high, terms.size))
        vars(self).update(terms=terms, low=low, high=high, maximize=bool(maximize))
        if len(empty := np.flatnonzero((low > high) | (low == np.inf) | (high == -np.inf))):
            raise ValueError(f"no whole number lies within the bounds of variable {self.name(empty[0])}")

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.terms.size

    @property
    def labels(self) -> Sequence[Hashable] | None:
        return self.terms.labels

    def name(self, variable: int) -> str:
        return str(variable) if self.labels is None else repr(self.labels[variable])

    def within(self, low: np.ndarray, high: np.ndarray) -> "IQP":
        """The same objective with other bounds."""
        terms = self.terms.matrix, self.terms.linear, self.terms.constant
        return IQP(*terms, low=low, high=high, maximize=self.maximize, labels=self.labels)

    def rounding(self, state: np.ndarray) -> float:
        """How far rounding alone may move the value of this state."""
        return self.terms.rounding(state)

    def check_states(self, states: Any) -> np.ndarray:
        """One state or a batch of them, as integers."""
        states = self.terms.check_shape(states)
        wrong = np.argwhere(~np.isfinite(states) | (states != np.clip(np.rint(states), self.low, self.high)))
        if len(wrong):
            variable = wrong[0, -1]
            raise ValueError(
                f"variable {self.name(variable)} is a whole number from {self.low[variable]:g} to "
                f"{self.high[variable]:g}, got {states[tuple(wrong[0])]}"
            )
        return states.astype(np.int64)

    def value(self, states: Any) -> Any:
        """The value of a state, or of each in a batch, in float64."""
        states, terms = self.check_states(states), self.terms
        rows = np.atleast_2d(states).astype(float)
        values = [terms.constant + np.sum(row * (terms.matrix @ row + terms.linear)) for row in rows]
        return np.array(values) if states.ndim == 2 else float(values[0])

    def cost(self) -> QUBO:
        """The polynomial to minimise."""
        terms = self.terms
        return QUBO(-terms.matrix, -terms.linear, -terms.constant) if self.maximize else terms
