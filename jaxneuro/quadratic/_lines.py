"""A sparse matrix of any shape, laid out so that its products vectorise across restarts."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Real

from jaxneuro.quadratic._matrices import Matrix, each_entry

WIDEST = 16  # entries in a line; the compiler unrolls no more
_OVERFLOW_COST = 6  # of adding a line to its row, in entries

Pick = Callable[[Array], Array]
Term = Callable[..., Array]
"""`term(value, of_column, of_row, *operands)` is one entry's share of its row's sum. The two functions pick
what belongs to that entry from an array with a first axis of columns, or of rows."""


def _picker(places: Array) -> Pick:
    return lambda x: x.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Lines(NamedTuple):
    """Each row's first entries form one line, and any more form lines of overflow. Zeros pad them."""

    columns: tuple[Int[Array, "width rows"], Int[Array, "width lines"]]
    values: tuple[Real[Array, "width rows"], Real[Array, "width lines"]]
    owners: Int[Array, " lines"]
    """The row of each line of overflow."""

    @classmethod
    def of(cls, matrix: Matrix, dtype: Any, width: int | None = None) -> "Lines":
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

        return cls(
            tables(matrix.indices, np.int32),
            tables(matrix.data, dtype),
            jax.device_put(owners.astype(np.int32)),
        )

    def sums(self, term: Term, *operands: Any) -> Real[Array, "rows restarts"]:
        """The sum of `term` along each row. It must be zero where the value is."""

        def table(part: int, of_row: Pick) -> Array:
            slots = zip(self.columns[part], self.values[part], strict=True)
            first, *others = (term(value[:, None], _picker(own), of_row, *operands) for own, value in slots)
            return sum(others, first)

        total = table(0, lambda x: x)
        if len(self.owners):
            overflow = table(1, _picker(self.owners))
            total = total.at[self.owners].add(overflow, indices_are_sorted=True, mode="promise_in_bounds")
        return total

    def sums_of_stored(self, term: Term, *operands: Any) -> Real[Array, "rows restarts"]:
        """`sums`, behind a condition that always holds. XLA would compute operands afresh for every entry."""
        sums = functools.partial(self.sums, term)
        like = jax.eval_shape(sums, *operands)
        return jax.lax.cond(self.columns[0][0, 0] >= 0, sums, lambda *_: jnp.zeros_like(like), *operands)

    def times(self, x: Real[Array, "columns restarts"]) -> Real[Array, "rows restarts"]:
        return self.sums(lambda value, of_column, _, x: value * of_column(x), x)

    @property
    def entries(self) -> int:
        """The cost of a product."""
        return sum(table.size for table in self.values) + _OVERFLOW_COST * len(self.owners)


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
