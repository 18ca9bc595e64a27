"""Matrices: dense or sparse on the host, and on a device dense, as ELLPACK tables, or as bits.

A device multiplies a batch that has a column for each restart, so that a CPU's vectors run across restarts.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int, Real, UInt32

from jaxneuro._arrays import as_float, is_traced, matmul
from jaxneuro._xla import once, take
from jaxneuro.restarts import Device

Matrix = Any
"""A NumPy array, a SciPy sparse array in CSR form, or a dense one that is being traced."""

_EXACT_SPECTRUM = 128  # rows, up to which all eigenvalues take no longer than two
_LANCZOS, _HALVINGS = 8, 12  # steps, for a matrix that is being traced
WIDEST = 16  # entries in a line of a table; the compiler unrolls no more
_OVERFLOW_COST = 6  # of adding a line to its row, in entries
_INT16_SCALE = 2**15 - WIDEST  # the most that a line's entries add up to, before each is rounded

# An H100's data sheet gives it 25 dense products in the time in which memory delivers one neighbour, and
# lines of overflow cross the memory three times more. A TPU favours the dense product further still.
_ACCELERATOR_DENSE_SHARE = 0.01
_BYTES_AN_ENTRY = 256  # of an accelerator's memory: the host must hold several copies in float64 too

_WORDS = 16  # of bits in one unrolled sum; XLA vectorises fewer badly, and more spill from the registers
_BITS = np.arange(32, dtype=np.uint32)
_BLOCK = len(_BITS) * _WORDS

Pick = Callable[[Array], Array]
Term = Callable[[Array, Pick, Pick], Array]
"""`term(value, of_column, of_row)` is one entry's share of its row's sum. The two functions pick what belongs
to that entry from an array with a first axis of columns, or of rows."""


def xp_of(values: Any) -> Any:
    """The module that computes on these: NumPy, unless they are being traced."""
    return jnp if is_traced(values) else np


def entries(matrix: Matrix) -> np.ndarray:
    """The stored numbers of a matrix."""
    return matrix.data if scipy.sparse.issparse(matrix) else matrix


def largest(matrix: Matrix) -> Any:
    """The greatest size of an entry."""
    return xp_of(matrix).maximum(entries(matrix).max(initial=0), -entries(matrix).min(initial=0))


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def off_diagonal(matrix: Matrix) -> Matrix:
    """Clear the diagonal of a matrix that nobody else holds."""
    if scipy.sparse.issparse(matrix):
        return matrix - scipy.sparse.diags_array(matrix.diagonal(), format="csr")
    if is_traced(matrix):
        return once(jnp.where(np.eye(len(matrix), dtype=bool), 0, matrix))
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


def rounded(values: Any) -> Any:
    """To about four digits, so that the input's last ones change nothing."""
    if is_traced(values):
        return jax.lax.reduce_precision(values, jnp.finfo(values.dtype).nexp, 12)
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 2**13) / 2**13, exponents)


def outer_eigenvalues(matrix: Matrix, loads: Any) -> tuple[Any, Any]:
    """Roughly the lowest and the highest, of a symmetric matrix whose rows have been divided by `loads`."""
    root = ((loads / loads.max()) ** 0.5).clip(min=1e-15).astype(matrix.dtype)
    if is_traced(matrix):
        return _ritz_values(root[:, None] * matrix / root[None])
    if not largest(matrix):
        return 0.0, 0.0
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


def _ritz_values(matrix: Float[Array, "n n"]) -> tuple[Array, Array]:
    """The lowest and the highest after a few steps of Lanczos's method: a tenth of `eigvalsh`'s time."""

    def step(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], Array]:
        before, vector, beta = carry
        image = (matrix * vector[None]).sum(axis=1) - beta * before
        image -= (alpha := matmul(image, vector)) * vector
        length = jnp.sqrt(matmul(image, image))
        return (vector, image / (length + 1e-20), length), jnp.stack([alpha, beta])

    start = np.cos(np.arange(len(matrix)) ** 1.5)
    first = jnp.asarray(start / np.linalg.norm(start), matrix.dtype)
    alphas, betas = jax.lax.scan(step, (0 * first, first, 0 * first[0]), length=min(_LANCZOS, len(matrix)))[
        1
    ].T

    # Bisection from both sides: T − x is positive definite just if all its pivots are positive.
    signs = np.array([1, -1], matrix.dtype)

    def halve(k: Array, below: Array) -> Array:
        def pivot(last: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            return jnp.where(last > 0, signs * row[0] - trial - row[1] ** 2 / last, -1), None

        trial = below + bound * 0.5 ** k.astype(matrix.dtype)
        return jnp.where(
            jax.lax.scan(pivot, jnp.ones_like(trial), (alphas, betas), unroll=True)[0] > 0, trial, below
        )

    bound = jnp.abs(alphas).max() + 2 * betas.max()
    lowest, minus_highest = jax.lax.fori_loop(0, _HALVINGS, halve, jnp.full(2, -bound))
    return lowest, -minus_highest


def is_better_dense(matrix: Matrix, cpu_share: float) -> bool:
    """Whether to hold a square matrix dense: on a CPU, if over `cpu_share` of its entries are not zero."""
    device, area = Device.present(), matrix.shape[0] ** 2
    has_room = device.platform != "cpu" and _BYTES_AN_ENTRY * area <= device.memory
    return np.count_nonzero(entries(matrix)) / area > (_ACCELERATOR_DENSE_SHARE if has_room else cpu_share)


class Ellpack(NamedTuple):
    """A sparse matrix. Each row's first entries form one line, and any more form lines of overflow.

    Zeros pad the lines to one width.
    """

    columns: tuple[Int[Array, "width rows"], Int[Array, "width lines"]]
    values: tuple[Real[Array, "width rows"], Real[Array, "width lines"]]
    owners: Int[Array, " lines"]
    """The row of each line of overflow."""
    unit: Float[Array, "rows 1"] | None = None
    """What a row's values are multiples of, if they are held as whole numbers."""

    @classmethod
    def of(cls, matrix: Matrix, dtype: Any, width: int | None = None) -> "Ellpack":
        """Given a `width`, the overflow is padded too, so that like matrices share a shape."""
        lengths = np.diff(matrix.indptr)
        first, rest = _cheapest_widths(lengths) if width is None else (width, width)
        counts = _overflow_lines(lengths, first, rest)
        rows, owners = each_entry(np.arange(len(lengths)), matrix), np.repeat(np.arange(len(lengths)), counts)
        if width is not None and len(owners):
            owners = np.pad(owners, (0, max(power_of_two(len(owners)), WIDEST) - len(owners)), "edge")
        ranks = np.arange(matrix.nnz) - matrix.indptr[rows]
        spills = ranks >= first
        lines, slots = np.divmod(ranks[spills] - first, rest)
        lines += (np.cumsum(counts) - counts)[rows[spills]]

        def tables(numbers: np.ndarray, dtype: Any) -> tuple[Array, Array]:
            own, overflow = np.zeros((first, len(lengths)), dtype), np.zeros((rest, len(owners)), dtype)
            own[ranks[~spills], rows[~spills]], overflow[slots, lines] = numbers[~spills], numbers[spills]
            return jax.device_put((own, overflow))

        columns, values = tables(matrix.indices, np.int32), tables(matrix.data, dtype)
        return cls(columns, values, jax.device_put(owners.astype(np.int32)))

    @classmethod
    def for_signs(cls, matrix: Matrix) -> "Ellpack":
        """Rounded so that any line sums within 16 bits: one instruction then adds an entry to 16 restarts."""
        sizes, whole = np.abs(matrix.data, dtype=float), matrix.copy()
        most = np.minimum(each_row(np.add, sizes, matrix, 1), WIDEST * each_row(np.maximum, sizes, matrix, 1))
        whole.data = np.rint(matrix.data / each_entry(most / _INT16_SCALE, matrix))
        return cls.of(whole, np.int16)._replace(unit=as_float(most[:, None] / _INT16_SCALE))

    def sums(self, term: Term) -> Real[Array, "rows restarts"]:
        """The sum of `term` along each row. It must be zero where the value is."""

        def table(part: int, of_row: Pick) -> Array:
            slots = zip(self.columns[part], self.values[part], strict=True)
            first, *others = (term(value[:, None], _picker(own), of_row) for own, value in slots)
            return sum(others, first)

        return self._with_overflow(table(0, lambda x: x), lambda: table(1, _picker(self.owners)))

    def times(self, x: Real[Array, "columns restarts"]) -> Real[Array, "rows restarts"]:
        total = self.sums(lambda value, of_column, _: value.astype(x.dtype) * of_column(x))
        return total if self.unit is None else total * self.unit

    def times_signs(self, x: Float[Array, "columns restarts"]) -> Float[Array, "rows restarts"]:
        """W sgn x, for a matrix from `for_signs`. By `sums`, short lines take twice as long."""
        assert self.unit is not None
        signs = once(sgn(x, jnp.int16))

        def table(part: int) -> Array:
            terms = self.values[part].T[..., None] * take(signs, self.columns[part].T)
            return terms.sum(axis=1, dtype=jnp.int16).astype(jnp.int32)

        return self._with_overflow(table(0), lambda: table(1)).astype(x.dtype) * self.unit

    def _with_overflow(self, total: Array, overflow: Callable[[], Array]) -> Array:
        if not len(self.owners):
            return total
        return total.at[self.owners].add(overflow(), indices_are_sorted=True, mode="promise_in_bounds")

    @property
    def entries(self) -> int:
        """The cost of a product."""
        return sum(table.size for table in self.values) + _OVERFLOW_COST * len(self.owners)


def _picker(places: Array) -> Pick:
    return lambda x: take(x, places)


def power_of_two(count: int) -> int:
    """The least that is no less than `count`."""
    return 1 << (count - 1).bit_length()


def _overflow_lines(lengths: np.ndarray, first: int, rest: int) -> np.ndarray:
    return -(-np.maximum(lengths - first, 0) // rest)


def _cheapest_widths(lengths: np.ndarray) -> tuple[int, int]:
    """Of the rows' own lines, and of the overflow."""
    kinds, counts = np.unique(lengths, return_counts=True)

    def cost(choice: tuple[int, int]) -> int:
        first, rest = choice
        return first * len(lengths) + (rest + _OVERFLOW_COST) * counts @ _overflow_lines(kinds, first, rest)

    widths = range(1, WIDEST + 1)
    return min(itertools.product(widths, widths), key=cost)


class Signs(NamedTuple):
    """A dense matrix whose entries are 0 or ± their row's `unit`, as bits.

    A product with the outputs of comparators counts the bits in which they and a row disagree, and is exact.
    """

    positive: UInt32[Array, "blocks spins words"]
    present: UInt32[Array, "blocks spins words"]
    degrees: Float[Array, " spins"]
    unit: Float[Array, " spins"]

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Signs | None":
        """None if a row has entries of two sizes, or the matrix is too small to gain."""
        if len(matrix) < _BLOCK:
            return None
        unit, present = np.maximum(matrix.max(axis=1), -matrix.min(axis=1)), matrix != 0
        positive = matrix == unit[:, None]
        if (present & ~positive & (matrix != -unit[:, None])).any():
            return None
        return cls(_packed(positive), _packed(present), as_float(present.sum(axis=1)), as_float(unit))

    def dense(self) -> Float[Array, "spins spins"]:
        size = len(self.unit)
        positive, present = (
            (words.swapaxes(0, 1)[..., None] >> _BITS[None, None, None] & 1).reshape(size, -1)[:, :size] > 0
            for words in (self.positive, self.present)
        )
        return jnp.where(present, jnp.where(positive, self.unit[:, None], -self.unit[:, None]), 0)

    def times_signs(self, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
        """W sgn x. A zero counts as −1, unless its whole column is zero."""
        high = jnp.pad(x > 0, ((0, -len(x) % _BLOCK), (0, 0))).reshape(-1, _WORDS, 32, x.shape[1])
        words = (high.astype(jnp.uint32) << _BITS[None, None, :, None]).sum(2, jnp.uint32)

        def add(count: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
            positive, present, spins = block
            differing = ((positive[:, k, None] ^ spins[None, k]) & present[:, k, None] for k in range(_WORDS))
            return sum(map(jax.lax.population_count, differing), count), None

        count = jax.lax.scan(add, jnp.zeros(x.shape, jnp.uint32), (self.positive, self.present, words))[0]
        total = self.degrees[:, None] - 2 * count.astype(jnp.int32).astype(self.unit.dtype)
        return jnp.where(x.any(axis=0, keepdims=True), total * self.unit[:, None], 0)


def _packed(bits: np.ndarray) -> Array:
    octets = np.packbits(np.pad(bits, ((0, 0), (0, -len(bits) % _BLOCK))), axis=1, bitorder="little")
    return jax.device_put(octets.view("<u4").reshape(len(bits), -1, _WORDS).swapaxes(0, 1))


def sgn(x: Array, dtype: Any) -> Array:
    """The outputs of comparators. They are 0 at rest, so that only the noise picks a side."""
    return (x > 0).astype(dtype) - (x < 0).astype(dtype)
