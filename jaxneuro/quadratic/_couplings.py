"""An Ising problem without a unit, as a device runs it: restarts last, and tables of neighbours."""

import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its subpackages load on first use
from jaxtyping import Array, Float, Int, Real

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, matmul
from jaxneuro.quadratic._problems import Binary, Matrix, entries
from jaxneuro.quadratic._signs import Signs, as_signs

_SMALL = 128  # spins; up to here the product is dense, and sizes are rounded up to share compiled kernels
_SMALL_STEP = 32
_DENSE_SHARE = 0.25  # of entries that are not zero, above which a dense product is the faster
# Rows of unit length and random signs have eigenvalues from −2 to 2. Penalties push the highest towards 0.
_HIGHEST = 1.7
_FLAT = 1.3
_LOPSIDED = 6.0
_HUB_POWER = 0.62
_LIGHTNESS = (0.2, 2.0)
_WIDEST = 16  # neighbours in one sum; the compiler unrolls no more
_FULL_SCALE = 2**15 - _WIDEST
_MOST_TABLES = 7  # XLA joins up to eight tables in one loop
_TABLE_COST = 400  # the padding, in entries, that takes as long as one more table


class Table(NamedTuple):
    """Rows of neighbours, padded with zero weights."""

    columns: Int[Array, "rows width"]
    weights: Real[Array, "rows width"]

    def sums(self, x: Array) -> Array:
        near = x.at[self.columns].get(mode="promise_in_bounds", wrap_negative_indices=False)
        terms = self.weights[..., None].astype(x.dtype) * near
        if jnp.issubdtype(x.dtype, jnp.integer):
            return terms.sum(axis=1, dtype=x.dtype)
        return jax.lax.reduce(terms, x.dtype.type(0), lambda a, b: b + a, (1,))


class Neighbours(dynamics.Operator):
    """A sparse matrix as tables of neighbours, each of which serves consecutive rows.

    For comparators, a row's weights are whole multiples of its `unit`, and any row of a table sums within
    16 bits. So one vector instruction adds a neighbour to 16 restarts, exactly.
    """

    tables: tuple[Table, ...]
    overflow: Table
    """The rest of the longer rows, in full lines."""
    owners: Int[Array, " lines"]
    """The row that each line of `overflow` belongs to."""
    unit: Float[Array, " spins"]

    @property
    def size(self) -> int:
        return len(self.unit)

    def __matmul__(self, x: Array) -> Float[Array, "spins restarts"]:
        def product(flat: Array) -> Array:
            tables = [*self.tables, self.overflow] if len(self.owners) else self.tables
            return jnp.concatenate([table.sums(flat.reshape(x.shape)) for table in tables])

        # The condition always holds. It keeps XLA from computing x afresh for every neighbour.
        shape = (len(x) + len(self.owners), x.shape[1])
        sums = jax.lax.cond(self.unit[0] >= 0, product, lambda _: jnp.zeros(shape, x.dtype), x.ravel())
        total = sums[: len(x)].astype(self.unit.dtype)
        if len(self.owners):
            wide = jnp.promote_types(x.dtype, jnp.int32)
            rows = sums[: len(x)].astype(wide).at[self.owners]
            total = rows.add(sums[len(x) :].astype(wide), indices_are_sorted=True, mode="promise_in_bounds")
        return total.astype(self.unit.dtype) * self.unit[:, None]


class Couplings(eqx.Module):
    """What the kernels run: each spin's couplings and field, divided by that spin's load."""

    weights: Float[Array, "spins spins"] | Neighbours | Signs
    fields: Float[Array, " spins"]
    lightness: Float[Array, " spins"]
    """Below 1 for hubs, which would otherwise freeze long before the other spins."""
    stiffness: Float[Array, ""]
    """Minus the lowest eigenvalue of `weights`, which limits the step."""
    highest: Float[Array, ""]
    """The highest eigenvalue of `weights`. Clusters of spins that move as one raise it."""
    places: Int[Array, " variables"]
    """The row of each variable of the problem. Any other rows are padding."""
    graded: bool = eqx.field(static=True)
    """Whether `bifurcate` uses linear amplifiers instead of comparators."""

    @property
    def work(self) -> int:
        """The cost of a step of 16 restarts, in entries of a dense matrix; a core does 2·10⁹ a second."""
        spins = 30 * len(self.fields)
        if isinstance(self.weights, Neighbours):
            return (8 if self.graded else 3) * sum(
                t.columns.size for t in (*self.weights.tables, self.weights.overflow)
            ) + spins
        return len(self.fields) ** 2 // (5 if isinstance(self.weights, Signs) else 1) + spins

    def drive(self, x: Array) -> Float[Array, "spins restarts"]:
        """The scaled J x + h, for outputs of any real type."""
        if isinstance(self.weights, Neighbours | Signs):
            return self.weights @ x + self.fields[:, None]
        return matmul(self.weights, x.astype(self.weights.dtype)) + self.fields[:, None]


class Scaled(NamedTuple):
    """An Ising problem without a unit."""

    matrix: Matrix
    """The couplings over the largest of them, with each row divided by its load."""
    fields: np.ndarray
    loads: np.ndarray
    """The typical current into each spin, over its `lightness`."""
    lightness: np.ndarray
    stiffness: float
    highest: float
    graded: bool


def scaled(problem: Binary, graded: bool | None) -> Scaled:
    ising = problem.to_ising()
    numbers, size = entries(ising.matrix), ising.size
    largest = max(numbers.max(initial=0), -numbers.min(initial=0)) or 1.0
    matrix, fields = ising.matrix / largest, ising.linear / largest
    if size <= _SMALL or np.count_nonzero(numbers) > _DENSE_SHARE * size**2:
        matrix = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
        lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    else:
        matrix = scipy.sparse.csr_array(matrix).sorted_indices()
        lengths = np.sqrt((matrix * matrix).sum(axis=1))
    coupled = lengths > 0
    typical = np.sqrt(np.mean(lengths[coupled] ** 2)) if coupled.any() else 1.0
    lightness = np.clip((typical / np.where(coupled, lengths, typical)) ** _HUB_POWER, *_LIGHTNESS)
    loads = np.where(coupled, lengths, np.where(fields != 0, np.abs(fields), 1.0)) / lightness
    if fields.any():  # a field that outweighs all of a spin's couplings decides it, and need be no stronger
        limit = abs(matrix).sum(axis=1) + 2 * loads
        fields = np.clip(fields, -limit, limit)
    entries(matrix)[...] /= (
        np.repeat(loads, np.diff(matrix.indptr)) if scipy.sparse.issparse(matrix) else loads[:, None]
    )
    matrix = matrix.astype(as_float(0.0).dtype)

    lowest, highest = (
        _spectrum(matrix, np.where(coupled, loads, typical)) if coupled.any() else (-1, _HIGHEST)
    )
    if graded is None:
        graded = highest < _FLAT or -lowest > _LOPSIDED * highest
    if graded and highest < _HIGHEST:
        boost = _HIGHEST / max(highest, 1 / size)
        matrix, loads, lowest, highest = matrix * boost, loads / boost, lowest * boost, _HIGHEST
    return Scaled(matrix, fields / loads, loads, lightness, max(-lowest, 1), highest, graded)


def _spectrum(weights: Matrix, loads: np.ndarray) -> tuple[float, float]:
    """The two outer eigenvalues of a symmetric matrix whose rows have been divided by `loads`."""
    root = np.sqrt(loads / loads.max()).clip(min=1e-15).astype(weights.dtype)
    if len(root) <= _SMALL:
        values = np.linalg.eigvalsh(root[:, None] * weights / root)
    else:
        symmetric = scipy.sparse.linalg.LinearOperator(
            weights.shape, lambda v: root * (weights @ (v / root)), dtype=weights.dtype
        )
        start = np.cos(np.arange(len(root)) ** 1.5).astype(weights.dtype)
        values = scipy.sparse.linalg.eigsh(
            symmetric, 2, which="BE", v0=start, tol=0.05, return_eigenvectors=False
        )
    return float(f"{values.min():.3g}"), float(
        f"{values.max():.3g}"
    )  # the input's last digits change nothing


def prepare(problem: Binary, *, graded: bool | None = None) -> Couplings:
    """Scale an Ising, QUBO or Max-Cut problem, and lay it out for `bifurcate` and `anneal`.

    `graded` chooses linear amplifiers for `bifurcate` instead of comparators. By default they are chosen
    when the spectrum is lopsided, as penalties make it: there comparators would swing all spins together.
    """
    matrix, fields, _, lightness, stiffness, highest, graded = scaled(problem, graded)
    size, spins = len(fields), np.stack([fields, lightness])
    weights: Any
    places = np.arange(size)
    if size <= _SMALL:
        padding = -size % _SMALL_STEP
        weights, spins = as_float(np.pad(matrix, (0, padding))), np.pad(spins, ((0, 0), (0, padding)))
    elif not scipy.sparse.issparse(matrix):
        weights = (None if graded else as_signs(matrix)) or as_float(matrix)
    else:
        matrix.eliminate_zeros()
        order = np.argsort(_remainders(matrix), kind="stable")
        places = np.argsort(order)
        weights, spins = _neighbours(matrix[order], places, whole=not graded), spins[:, order]
    own, light, stiff, high = map(as_float, (*spins, stiffness, highest))
    return Couplings(weights, own, light, stiff, high, jnp.asarray(places), graded)


def _table_edges(degrees: np.ndarray) -> list[int]:
    """The rows at which tables start and end: merge the two that add least padding, while that pays."""
    edges = np.flatnonzero(np.diff(degrees, prepend=-1, append=-1))
    while len(edges) > 2:
        padding = np.diff(edges)[:-1] * np.diff(degrees[edges[1:] - 1])
        if padding.min() > _TABLE_COST and len(edges) <= _MOST_TABLES + 1:
            break
        edges = np.delete(edges, padding.argmin() + 1)
    return edges.tolist()


def _remainders(rows: Matrix) -> np.ndarray:
    """How many neighbours of each row are left once full lines have gone to the overflow."""
    return (np.maximum(np.diff(rows.indptr), 1) - 1) % _WIDEST + (np.diff(rows.indptr) > 0)


def _neighbours(rows: Matrix, places: np.ndarray, *, whole: bool) -> Neighbours:
    degrees, kept = np.diff(rows.indptr), _remainders(rows)
    owners = np.repeat(np.arange(len(degrees)), (degrees - kept) // _WIDEST)
    spills = np.arange(rows.nnz) >= np.repeat(rows.indptr[:-1] + kept, degrees)
    values, unit = rows.data, np.ones(len(kept))
    if whole:
        sizes = np.abs(values)
        unit[:] = np.bincount(np.repeat(np.arange(len(kept)), kept), sizes[~spills], len(kept))
        np.maximum.at(unit, owners, sizes[spills].reshape(-1, _WIDEST).sum(axis=1, dtype=float))
        unit /= _FULL_SCALE
        values = np.rint(values / np.repeat(unit, degrees)).astype(np.int16)
    listed = places[rows.indices].astype(np.int32), values
    padded = [np.pad(numbers, (0, 1)) for numbers in listed]

    def table(first: int, last: int) -> Table:
        slots = np.arange(max(1, kept[last - 1]))
        index = np.where(slots < kept[first:last, None], rows.indptr[first:last, None] + slots, -1)
        return Table(*(jnp.asarray(numbers[index]) for numbers in padded))

    return Neighbours(
        tuple(itertools.starmap(table, itertools.pairwise(_table_edges(kept)))),
        Table(*(jnp.asarray(numbers[spills].reshape(-1, _WIDEST)) for numbers in listed)),
        jnp.asarray(owners, jnp.int32),
        as_float(unit),
    )
