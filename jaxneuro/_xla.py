"""Workarounds for XLA, each with its reason. The measurements are from a CPU, with JAX 0.10.

Compiling takes 10 to 15 ms for each fused operation, whether on one number or on a million. A reduction along
any axis but the last, or along a short one, is not vectorised.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxneuro._arrays import matmul
from jaxneuro._devices import on_cpu

_WRITTEN_OUT = 48  # longer sums take too long to compile term by term
_CPU_WORK, _ACCELERATOR_WORK = 2**27, 2**33  # multiplications that take 15 to 50 ms
_NARROW = 32  # channels below which one product for all the taps of a convolution is the quicker


def _flat(table: Array, index: tuple[Any, ...]) -> Any:
    flat = index[0]
    for size, inner in zip(table.shape[1:], index[1:], strict=False):
        flat = flat * size + inner
    return flat


def take(table: Array, *index: Any) -> Array:
    """`table[index]` by one flat index, unchecked. Plain indexing costs the salesman's search 7%."""
    flat, row = _flat(table, index), table.shape[len(index) :]
    rows, rank = table.reshape(-1, *row), np.ndim(flat)
    if not rank:
        return lax.dynamic_index_in_dim(rows, flat, keepdims=False, allow_negative_indices=False)
    axes = lax.GatherDimensionNumbers(tuple(range(rank, rank + len(row))), (0,), (0,))
    return lax.gather(rows, flat.reshape(*flat.shape, 1), axes, (1, *row), mode="promise_in_bounds")


def once(table: Array) -> Array:
    """`table`, computed once. XLA repeats plain arithmetic wherever it is used, but never a look-up."""
    return take(table, np.arange(len(table)))


def apart(always: Array, function: Callable[..., Array], *operands: PyTree) -> Array:
    """`function(*operands)`, with each operand computed once. `always` is a truth that XLA cannot foresee.

    A CPU calls it behind that condition, which nothing is fused across. `once` for each operand costs the
    constraint network 7 to 18%. An accelerator's host would wait on the condition, so there it has none.
    """

    def guarded(*operands: PyTree) -> Array:
        like = jax.eval_shape(function, *operands)
        return lax.cond(always, function, lambda *_: jnp.zeros_like(like), *operands)

    return lax.platform_dependent(*operands, cpu=guarded, default=function)


def put(table: Array, values: Any, wanted: Any, *index: Any) -> Array:
    """`table` with these single entries set, where they are `wanted`."""
    flat = jnp.where(wanted, _flat(table, index), table.size)
    return table.ravel().at[flat].set(values, mode="drop", wrap_negative_indices=False).reshape(table.shape)


def with_row(table: Array, k: Any, row: Any, axis: int = 0) -> Array:
    """`table` with its row k replaced, unchecked."""
    row = jnp.asarray(row, table.dtype)
    return lax.dynamic_update_index_in_dim(table, row, k, axis, allow_negative_indices=False)


def wrapped(place: Any, size: Any) -> Array:
    """`place` modulo `size`, if it is at most one `size` out of range. Division is slow."""
    return place + size * (place < 0) - size * (place >= size)


def pick(scores: Array, *options: Any, axis: int | None = None) -> tuple[Array, ...]:
    """The greatest score, and each of the `options` there; zeros if every score is −∞."""

    def better(old: tuple[Array, ...], new: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(map(functools.partial(lax.select, lax.gt(new[0], old[0])), new, old))

    possible = scores > -np.inf  # the rest must equal `nothing`, since a device may reduce in any order
    columns = scores, *(jnp.where(possible, option, np.zeros((), option.dtype)) for option in options)
    nothing = (np.array(-np.inf, scores.dtype), *(np.zeros((), column.dtype) for column in columns[1:]))
    return lax.reduce(columns, nothing, better, range(scores.ndim) if axis is None else (axis,))


def sums(*terms: Array, axis: int) -> tuple[Array, ...]:
    """The sums of several arrays of one shape."""
    zeros = tuple(np.zeros((), term.dtype) for term in terms)
    return lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), (axis,))


def peak(x: Array, axis: int) -> Array:
    """The maximum, or 0 if that is more. As a pair, XLA keeps it from a library that is four times slower."""
    nothing = (np.zeros((), x.dtype),) * 2
    return lax.reduce((x, x), nothing, lambda a, b: (lax.max(a[0], b[1]),) * 2, (axis,))[0]


def fold(combine: Any, terms: Array) -> Array:
    """Reduce the first axis, written out in pairs. XLA's own reduction takes five times as long."""
    if len(terms) > _WRITTEN_OUT:
        return combine.reduce(terms, axis=0)
    return _in_pairs(combine, lax.split(terms, [1] * len(terms)))


def weighted_sum(weights: Float[Array, "terms batch"], terms: Float[Array, "terms *rest batch"]) -> Array:
    if len(terms) > _WRITTEN_OUT:
        return jnp.einsum("tb,t...b->...b", weights, terms, precision="highest")
    rows = zip(*(lax.split(x, [1] * len(x)) for x in (weights, terms)), strict=True)
    return _in_pairs(lax.add, [lax.mul(lax.expand_dims(w, range(terms.ndim - 2)), term) for w, term in rows])


def _in_pairs(combine: Callable[[Array, Array], Array], parts: Sequence[Array]) -> Array:
    while len(parts) > 1:
        parts = [*map(combine, parts[::2], parts[1::2]), *parts[len(parts) & ~1 :]]
    return lax.squeeze(parts[0], (0,))


def argmax(x: Array) -> Int[Array, "..."]:
    """Along the last axis, ten times as fast as XLA's. With a NaN it gives the last index."""
    index = lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)
    return jnp.where(x == x.max(axis=-1, keepdims=True), index, x.shape[-1] - 1).min(axis=-1)


def total(x: Array, axis: int) -> Array:
    """A sum as a product with ones, which XLA vectorises along any axis and at any size."""
    return jnp.tensordot(x, jnp.ones(x.shape[axis], x.dtype), (axis, 0), precision="highest")


def dot_rows(x: Array, rows: Array) -> Array:
    """`x @ rows.T`, for which XLA would transpose the matrix if `x` were a single row."""
    return jnp.tensordot(x, rows, (-1, 1), precision="highest")


def group_sums(values: Array, groups: Int[Array, " rows"], count: int) -> Array:
    """The sum of the rows of `values` in each of `count` groups."""

    def by_product(values: Array, groups: Array) -> Array:
        return matmul(jax.nn.one_hot(groups, count, dtype=values.dtype, axis=0), values)

    # A GPU adds a scatter's floats in any order, so that a run would not repeat.
    by_scatter = functools.partial(jax.ops.segment_sum, num_segments=count)
    return jax.lax.platform_dependent(values, groups, cpu=by_scatter, default=by_product)


def in_blocks(function: Callable[[PyTree], PyTree], rows: PyTree, most: int) -> PyTree:
    """A function of a batch of rows, called on equal blocks of at `most` so many.

    The last is filled with copies, where `lax.map(batch_size=)` would compile the function a second time.
    """
    count = len(jax.tree.leaves(rows)[0])
    if count <= most:
        return function(rows)
    size = math.ceil(count / math.ceil(count / most))

    def block(first: Array) -> PyTree:
        index = jnp.minimum(first + jnp.arange(size), count - 1)
        return function(jax.tree.map(lambda x: jnp.asarray(x)[index], rows))

    results = lax.map(block, jnp.arange(0, count, size))
    return jax.tree.map(lambda x: x.reshape(len(x) * size, *x.shape[2:])[:count], results)


def block_length(count: int, work: float, most: int) -> int:
    """How many of a loop's `count` trips, of so many multiplications each, to compile as one block.

    An accelerator's host waits on every trip of a loop whose count is data, and a stop waits for a whole
    block. The last block may reach past `count`, so a length is chosen that wastes few trips.
    """
    most = int(np.clip((_CPU_WORK if on_cpu() else _ACCELERATOR_WORK) // work, 1, most))
    fewest = math.ceil(count / most)
    return min((math.ceil(count / blocks) for blocks in range(fewest, 2 * fewest)), key=lambda n: -count % n)


@jax.custom_batching.custom_vmap
def in_any_run(flag: Array) -> Array:
    """`flag`; under `vmap`, whether it holds anywhere, so that `cond` still skips work and shares data."""
    return flag


@in_any_run.def_vmap
def _(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return in_any_run(flags.any()), False


def best_index(scores: Array, axis: int = 0) -> Int[Array, "..."]:
    """Where the scores are greatest, to all but their last few bits; −1 if every one is −∞.

    The index rides in those bits through one plain maximum, which is nine times as fast as `pick`.
    """
    low = (1 << (scores.shape[axis] - 1).bit_length()) - 1
    bits = lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.int32)
    ordered = jnp.where(bits < 0, bits ^ np.int32(2**31 - 1), bits)
    index = lax.broadcasted_iota(jnp.int32, scores.shape, axis % scores.ndim)
    least = np.int32(-(2**31))
    found = jnp.where(scores > -np.inf, ordered & ~low | index, least).max(axis=axis)
    return jnp.where(found == least, -1, found & low)


def own(table: Array, rows: Array) -> Array:
    """`table[rows]`, where each column of `rows` looks in its own column of the table."""
    return take(table, rows, lax.broadcasted_iota(rows.dtype, rows.shape, rows.ndim - 1))


def over_rows(combine: Any, function: Callable[..., Array], *tables: Any) -> Array:
    """Reduce the first axis of `function(*tables)` by a ufunc such as `jnp.minimum`, without storing it.

    XLA fuses a reduction with its operand only up to 32 rows, and takes ten times as long otherwise. So this
    takes 32 rows of the tables at a time. It never fuses a sum of floats. With AVX2 it takes twenty times as
    long unless `function` is only an operation or two, on a table that is computed `once`.
    """
    pieces = (function(*(table[k : k + 32] for table in tables)) for k in range(0, len(tables[0]), 32))
    return functools.reduce(combine, (combine.reduce(piece, axis=0) for piece in pieces))


def correlate(
    image: Float[Array, "height width channels"],
    kernel: Float[Array, "rows columns channels out"],
    stride: int,
) -> Array:
    """A convolutional layer's sums, with the padding that XLA calls "SAME".

    Inside a loop, a CPU takes 40 times as long for the gradient of XLA's own. So there each square of the
    stride becomes one pixel, and each tap of the kernel that is left is a matrix product.
    """
    if not on_cpu():
        axes = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(
            image[None], kernel, (stride, stride), "SAME", dimension_numbers=axes, precision="highest"
        )[0]

    def squares(x: Array, before: Sequence[int], counts: Sequence[int]) -> Array:
        ends = [
            (low, n * stride - low - size, 0) for low, n, size in zip(before, counts, x.shape, strict=False)
        ]
        x = lax.pad(x, np.zeros((), x.dtype), ends + [(0, 0, 0)] * (x.ndim - 2))
        x = x.reshape(counts[0], stride, counts[1], stride, *x.shape[2:]).swapaxes(1, 2)
        return x.reshape(*counts, -1, *x.shape[5:])

    sides, taps = ([-(-size // stride) for size in x.shape[:2]] for x in (image, kernel))
    pads = lax.padtype_to_pads(image.shape[:2], kernel.shape[:2], (stride, stride), "SAME")
    image = squares(
        image, [low for low, _ in pads], [side + tap - 1 for side, tap in zip(sides, taps, strict=True)]
    )
    kernel = squares(kernel, (0, 0), taps)
    views = {(i, j): image[i : i + sides[0], j : j + sides[1]] for i, j in np.ndindex(*taps)}
    if image.shape[2] < _NARROW:
        patches = jnp.concatenate(list(views.values()), axis=2)
        sums: Any = matmul(patches.reshape(math.prod(sides), -1), kernel.reshape(-1, kernel.shape[3]))
    else:
        sums = sum(matmul(view.reshape(math.prod(sides), -1), kernel[tap]) for tap, view in views.items())
    return jnp.reshape(sums, (*sides, -1))


def max_pool(image: Float[Array, "height width channels"], side: int) -> Array:
    """The greatest entry of each square, as a chain of choices, whose gradient needs no scatter."""
    image = jnp.pad(
        image, [(0, -size % side) for size in image.shape[:2]] + [(0, 0)], constant_values=-np.inf
    )
    squares = image.reshape(len(image) // side, side, -1, side * image.shape[2])
    entries = [x for row in jnp.unstack(squares, axis=1) for x in jnp.split(row, side, axis=2)]
    return functools.reduce(lambda a, b: jnp.where(a >= b, a, b), entries)


def add_rows(table: Array, rows: Any, values: Array) -> Array:
    """`table.at[rows].add(values)`, unchecked."""
    axes = lax.ScatterDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    return lax.scatter_add(table, rows[:, None], values.astype(table.dtype), axes, mode="promise_in_bounds")


def in_lanes(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """A function of one case, from one whose arrays all have a last axis of cases, into which `vmap` goes.

    `vmap` itself puts the batch first, where a gather or a scatter moves one number at a time.
    """
    laned = jax.custom_batching.custom_vmap(lambda *args: function(*args))

    @laned.def_vmap
    def _(size: int, batched: Any, *args: PyTree) -> tuple[PyTree, PyTree]:
        def merged(x: Array, has_batch: bool) -> Array:
            x = jnp.moveaxis(x, 0, -1) if has_batch else jnp.broadcast_to(x[..., None], (*x.shape, size))
            return x.reshape(*x.shape[:-2], x.shape[-2] * size)

        def parted(y: Array) -> Array:
            return jnp.moveaxis(y.reshape(*y.shape[:-1], y.shape[-1] // size, size), -1, 0)

        results = jax.tree.map(parted, laned(*jax.tree.map(merged, list(args), list(batched))))
        return results, jax.tree.map(lambda _: True, results)

    return lambda *args: jax.tree.map(lambda y: y[..., 0], laned(*jax.tree.map(lambda x: x[..., None], args)))
