"""Narrower bounds on whole-number variables, from the constraints and from the objective."""

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._matrices import Matrix, each_entry, each_row
from jaxneuro.quadratic._problems import QUBO
from jaxneuro.quadratic._rows import Rows

_ROUNDS = 30
_MARGIN = 2.0**-42  # of the sizes of a sum's terms: more than any row's rounding


def narrowed(
    cost: QUBO, rows: Rows, low: np.ndarray, high: np.ndarray, loose: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bounds that keep every feasible value of a variable, or of a `loose` one at least a best value.

    It stops before a round that would leave a variable no value.
    """
    hard, every = _one_sided(rows.only(rows.hard)), _one_sided(rows)
    for _ in range(_ROUNDS):
        new_low, new_high = _feasible(hard, low, high)
        if (new_low > new_high).any():
            break
        if loose.any():
            new_high = np.where(loose, _enough(cost.matrix, cost.linear, every, new_low, new_high), new_high)
            mirrored = cost.matrix, -cost.linear, every._replace(matrix=-every.matrix), -new_high, -new_low
            new_low = np.where(loose, -_enough(*mirrored), new_low)
        if ((new_low == low) & (new_high == high)).all():
            break
        low, high = new_low, new_high
    return low, high


def _one_sided(rows: Rows) -> Rows:
    """A row with only a `high` for each finite bound."""
    upper, lower = rows.only(np.isfinite(rows.high)), rows.only(np.isfinite(rows.low))
    return upper.stacked(lower._replace(matrix=-lower.matrix, high=-lower.low))


def _least_of_others(matrix: Matrix, inexact: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each entry, no more than the least sum of the other terms of its row."""
    terms = matrix.data * np.where(matrix.data > 0, low[matrix.indices], high[matrix.indices])
    endless = np.isinf(terms)
    terms[endless] = 0
    sums, sizes, count = (each_row(np.add, own, matrix, 0) for own in (terms, np.abs(terms), 1 * endless))
    sums -= _MARGIN * sizes * (inexact | (sizes >= 2**52))
    return np.where(each_entry(count, matrix) > endless, -np.inf, each_entry(sums, matrix) - terms)


def _feasible(rows: Rows, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each row leaves for a variable when the others ask least: bound propagation."""
    matrix, inexact, rising = rows.matrix, rows.rounding > 0, rows.matrix.data > 0
    limits = rows.high + rows.tolerance + _MARGIN * np.abs(rows.high) * inexact
    reach = (each_entry(limits, matrix) - _least_of_others(matrix, inexact, low, high)) / matrix.data
    low, high = low.copy(), high.copy()
    np.minimum.at(high, matrix.indices[rising], np.floor(reach[rising]))
    np.maximum.at(low, matrix.indices[~rising], np.ceil(reach[~rising]))
    return low, high


def _enough(
    products: Matrix, linear: np.ndarray, rows: Rows, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The value above which a step down harms neither the cost nor a row, whatever the other variables are.

    This is dual bound strengthening.
    """
    squares = products.diagonal()
    pairs = scipy.sparse.csr_array(products + products.T) - scipy.sparse.diags_array(2 * squares)
    pairs.eliminate_zeros()
    pulls = pairs.data * np.where(pairs.data > 0, low[pairs.indices], high[pairs.indices])
    slope = linear + each_row(np.add, pulls, pairs, 0)
    vertex = np.ceil(-slope / np.where(squares > 0, 2 * squares, 1) - 0.5)
    enough = np.where(squares > 0, vertex, np.where((squares == 0) & (slope >= 0), -np.inf, np.inf))

    matrix, falling = rows.matrix, rows.matrix.data < 0
    most = -_least_of_others(-matrix, rows.rounding > 0, low, high)
    needed = np.ceil((each_entry(rows.high, matrix) - most) / matrix.data)
    np.maximum.at(enough, matrix.indices[falling], needed[falling])
    enough = np.maximum(enough, low)
    return np.minimum(np.where(enough == -np.inf, 0, enough), high)
