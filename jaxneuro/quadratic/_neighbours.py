"""Sparse couplings, held as tables of neighbours."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from jaxneuro._arrays import as_float
from jaxneuro.quadratic._matrices import Matrix
from jaxneuro.quadratic._packed import Packed, signs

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


class Neighbours(Packed):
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

    def times(self, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
        return self._product(as_float(x))

    def times_signs(self, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
        whole = jnp.issubdtype(self.overflow.weights.dtype, jnp.integer)
        return self._product(signs(x, jnp.int16 if whole else x.dtype))

    def _product(self, x: Array) -> Float[Array, "spins restarts"]:
        def product(flat: Array) -> Array:
            tables = [*self.tables, self.overflow] if len(self.owners) else self.tables
            return jnp.concatenate([table.sums(flat.reshape(x.shape)) for table in tables])

        # The condition always holds. It keeps XLA from computing x afresh for every neighbour.
        shape = (len(x) + len(self.owners), x.shape[1])
        sums = jax.lax.cond(self.unit[0] >= 0, product, lambda _: jnp.zeros(shape, x.dtype), x.ravel())
        total = sums[: len(x)]
        if len(self.owners):
            wide = jnp.int32 if x.dtype == jnp.int16 else x.dtype
            rows = total.astype(wide).at[self.owners]
            total = rows.add(sums[len(x) :].astype(wide), indices_are_sorted=True, mode="promise_in_bounds")
        return (total.astype(self.unit.dtype) if x.dtype == jnp.int16 else total) * self.unit[:, None]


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


def as_neighbours(matrix: Matrix, *, whole: bool) -> tuple[Neighbours, np.ndarray]:
    """The matrix with its spins sorted into tables, and the row of each. `whole` suits comparators."""
    matrix.eliminate_zeros()
    order = np.argsort(_remainders(matrix), kind="stable")
    rows, places = matrix[order], np.argsort(order)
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
        return Table(*(jax.device_put(numbers[index]) for numbers in padded))

    neighbours = Neighbours(
        tables=tuple(itertools.starmap(table, itertools.pairwise(_table_edges(kept)))),
        overflow=Table(*(jax.device_put(numbers[spills].reshape(-1, _WIDEST)) for numbers in listed)),
        owners=jax.device_put(owners.astype(np.int32)),
        unit=as_float(unit),
    )
    return neighbours, places
