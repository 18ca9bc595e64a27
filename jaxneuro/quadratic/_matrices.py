"""What the set-up on the host does with a matrix, whether it is dense or sparse."""

from typing import Any

import numpy as np
import scipy.sparse

Matrix = Any
"""A NumPy array, or a SciPy sparse array in CSR form."""

_EXACT_SPECTRUM = 128  # rows, up to which all eigenvalues take no longer than two


def entries(matrix: Matrix) -> np.ndarray:
    """The stored numbers of a matrix."""
    return matrix.data if scipy.sparse.issparse(matrix) else matrix


def largest(matrix: Matrix) -> float:
    """The greatest size of an entry."""
    return max(entries(matrix).max(initial=0), -entries(matrix).min(initial=0))


def filled_share(matrix: Matrix) -> float:
    """The share of the entries that are not zero."""
    return np.count_nonzero(entries(matrix)) / matrix.shape[0] / matrix.shape[1]


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def off_diagonal(matrix: Matrix) -> Matrix:
    """Clear the diagonal of a matrix that nobody else holds."""
    if scipy.sparse.issparse(matrix):
        return matrix - scipy.sparse.diags_array(matrix.diagonal(), format="csr")
    np.fill_diagonal(matrix, 0)
    return matrix


def pairs(matrix: Matrix) -> Matrix:
    """The symmetric matrix with no diagonal that gives each pair of variables the same total."""
    symmetric = off_diagonal(matrix + matrix.T)
    symmetric /= 2
    return symmetric


def is_symmetric(matrix: Matrix) -> bool:
    """But for rounding: to six digits of each pair, or of the median entry where that is larger."""
    gaps = abs(matrix - matrix.T)
    if not largest(gaps):
        return True
    sizes = abs(matrix)
    typical = np.median(entries(sizes)[entries(sizes) > 0])
    return entries(gaps - 1e-6 * sizes).max(initial=0) <= 1e-6 * typical


def each_row(ufunc: np.ufunc, values: np.ndarray, matrix: Matrix, empty: float) -> np.ndarray:
    """Reduce `values`, one for each stored entry of a sparse matrix, along its rows."""
    reduced, filled = np.full(matrix.shape[0], empty, values.dtype), np.diff(matrix.indptr) > 0
    reduced[filled] = ufunc.reduceat(values, matrix.indptr[:-1][filled])
    return reduced


def each_entry(values: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Repeat `values`, one for each row of a matrix, so that they line up with its `entries`."""
    return np.repeat(values, np.diff(matrix.indptr)) if scipy.sparse.issparse(matrix) else values[:, None]


def rounded(values: Any) -> np.ndarray:
    """To about four digits, so that the input's last ones change nothing."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 2**13) / 2**13, exponents)


def outer_eigenvalues(matrix: Matrix, loads: np.ndarray) -> tuple[float, float]:
    """Roughly the lowest and the highest, of a symmetric matrix whose rows have been divided by `loads`."""
    root = np.sqrt(loads / loads.max()).clip(min=1e-15).astype(matrix.dtype)
    if len(root) <= _EXACT_SPECTRUM:
        values = np.linalg.eigvalsh(root[:, None] * dense(matrix) / root)
    else:
        from scipy.sparse import linalg  # a tenth of a small job's imports

        symmetric = linalg.LinearOperator(
            matrix.shape, lambda v: root * (matrix @ (v / root)), dtype=matrix.dtype
        )
        start = np.cos(np.arange(len(root)) ** 1.5).astype(matrix.dtype)
        values = linalg.eigsh(symmetric, 2, which="BE", v0=start, tol=0.05, return_eigenvectors=False)
    # Three digits, so that the input's last ones change nothing.
    return float(f"{values.min():.3g}"), float(f"{values.max():.3g}")
