"""Products of bits or spins, and the clauses that state them to the constraint network.

A clause is a row of ±1 that forbids one pattern: its bits with 1 all on, and those with −1 all off.
"""

import itertools
import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._matrices import Matrix
from jaxneuro.quadratic._problems import real
from jaxneuro.quadratic._rows import Rows

Factors = tuple[int, ...]

_MOST_SPINS = 12  # in one product, which is 2,048 clauses
_MOST_LITERALS = 50_000_000  # in the clauses of an objective


def checked(products: Mapping[Any, Any] | None) -> dict[Factors, float]:
    """Each product's positions in rising order, and its coefficient."""
    if products is None:
        return {}
    if not isinstance(products, Mapping):
        raise ValueError(f"products must be a dict such as {{(0, 1): 2.5}}, got a {type(products).__name__}")
    coefficients = real(list(products.values()), "the coefficients of products")
    if coefficients.ndim != 1:
        raise ValueError(f"a product has one coefficient, got shape {coefficients.shape[1:]}")
    found: dict[Factors, float] = {}
    for key, coefficient in zip(products, coefficients.tolist(), strict=True):
        try:
            factors = tuple(sorted(map(operator.index, key)))
        except TypeError:
            factors = ()
        if not factors:
            raise ValueError(f"a product is a tuple of variables' positions, such as (0, 1); got {key!r}")
        found[factors] = found.get(factors, 0.0) + coefficient
    return found


def without_powers(factors: Factors, *, spins: bool = False) -> Factors:
    """A bit's square is the bit, and a spin's is 1."""
    if len(set(factors)) == len(factors):
        return factors
    return tuple(own for own, same in itertools.groupby(factors) if not spins or len(list(same)) % 2)


def incidence(products: Collection[Factors], size: int) -> Matrix:
    """A row for each product, with 1 at each of its factors."""
    columns = np.fromiter(itertools.chain.from_iterable(products), np.int64)
    starts = np.cumsum([0, *map(len, products)])
    return scipy.sparse.csr_array((np.ones(len(columns)), columns, starts), (len(products), size))


def factors_off(factors: Matrix, bits: np.ndarray) -> np.ndarray:
    """How many of each product's factors are 0, for a state or for each of a batch."""
    return np.diff(factors.indptr) - (factors @ bits.T).T


def clause_rows(signs: Matrix, high: np.ndarray, weights: np.ndarray) -> Rows:
    """signs @ x ≤ high, which is whole and in its lowest terms as it stands. A weight of 0 is hard."""
    zeros = np.zeros(len(high))
    return Rows(signs, zeros - np.inf, zeros + high, zeros, zeros.copy(), weights, zeros > 0)


def _forbidding(patterns: np.ndarray, columns: np.ndarray, weights: np.ndarray, size: int) -> Rows:
    """The clauses that forbid each of the `patterns` on each row of `columns`, at that row's weight."""
    listed, count = scipy.sparse.csr_array(patterns.astype(float)), len(columns)
    starts = np.concatenate([[0], np.tile(np.diff(listed.indptr), count).cumsum()])
    entries = np.tile(listed.data, count), columns[:, listed.indices].ravel(), starts
    signs = scipy.sparse.csr_array(entries, (count * len(patterns), size))
    high = np.tile((patterns > 0).sum(axis=1) - 1, count)
    return clause_rows(signs, high, np.repeat(weights, len(patterns)))


def _by_degree(factors: Matrix, chosen: Any = True) -> Iterable[tuple[int, np.ndarray, np.ndarray]]:
    """For each degree above 0: the degree, its chosen products, and a row of factors for each of them."""
    degrees = np.diff(factors.indptr) * chosen
    for degree in np.unique(degrees[degrees > 0]).tolist():
        (own,) = np.nonzero(degrees == degree)
        yield degree, own, factors[own].indices.reshape(-1, degree)


def ties(factors: Matrix, rows: Rows) -> Iterable[Rows]:
    """Hard clauses that keep the last bits of the `rows` from straying from their products to a row's gain.

    This is Plaisted and Greenbaum's encoding. A tie on the other side would only hinder the network's moves.
    """
    count, size = factors.shape
    if not count:
        return
    uses = rows.one_sided().matrix[:, size:]
    for sign in 1, -1:
        for degree, own, columns in _by_degree(factors, (sign * uses > 0).sum(axis=0) > 0):
            # The bit is not off while all its factors are on; or else not on while one is off.
            patterns = np.ones((1, degree)) if sign > 0 else -np.eye(degree)
            patterns = np.pad(patterns, ((0, 0), (0, 1)), constant_values=-sign)
            yield _forbidding(patterns, np.c_[columns, size + own], np.zeros(len(own)), size + count)


class Polynomial(NamedTuple):
    """Σ coefficient · Π factors, over bits or over spins. Its methods take a spin as its bit."""

    factors: Matrix
    coefficients: np.ndarray
    spins: bool

    @classmethod
    def of(cls, products: Mapping[Factors, float], size: int, *, spins: bool) -> "Polynomial":
        terms: dict[Factors, float] = {}
        for factors, coefficient in products.items():
            factors = without_powers(factors, spins=spins)
            terms[factors] = terms.get(factors, 0.0) + coefficient
        terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
        return cls(incidence(terms, size), np.array(list(terms.values())), spins)

    def terms(self, bits: np.ndarray) -> np.ndarray:
        """The value of each term, for a state or for each of a batch."""
        off = factors_off(self.factors, bits)
        return self.coefficients * (1 - 2 * (off % 2) if self.spins else off == 0)

    def least(self) -> float:
        """The sum of each term's lower value, to which the `clauses` add."""
        if not self.spins:
            return self.coefficients.clip(max=0).sum()
        return np.where(np.diff(self.factors.indptr), -np.abs(self.coefficients), self.coefficients).sum()

    def clauses(self, size: int) -> Iterable[Rows]:
        """Soft clauses on the first of `size` bits. A term at its higher value breaks exactly one."""
        self._check_size()
        for positive in True, False:
            for degree, own, columns in _by_degree(self.factors, (self.coefficients > 0) == positive):
                if self.spins:
                    patterns = np.array(list(itertools.product((1, -1), repeat=degree)))
                    patterns = patterns[(patterns.prod(axis=1) > 0) == positive]
                else:  # all are on; or else the first that is off is this one
                    patterns = np.ones((1, degree)) if positive else np.tri(degree) - 2 * np.eye(degree)
                yield _forbidding(patterns, columns, (1 + self.spins) * np.abs(self.coefficients[own]), size)

    def _check_size(self) -> None:
        degrees = np.diff(self.factors.indptr).astype(float)
        if self.spins and (most := degrees.max(initial=0)) > _MOST_SPINS:
            raise ValueError(f"a product has at most {_MOST_SPINS} spins, got one of {most:,.0f}")
        each = 2 ** (degrees - 1) if self.spins else np.where(self.coefficients > 0, 1, (degrees + 1) / 2)
        if (literals := degrees @ each) > _MOST_LITERALS:
            raise ValueError(
                f"as clauses the products have {literals:,.0f} literals, past the limit of {_MOST_LITERALS:,}"
            )
