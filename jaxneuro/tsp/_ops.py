"""Look-ups, choices, sums and noise, in the forms that XLA compiles and runs soonest on a CPU.

Compiling takes about as long for a fused operation on one number as for one on a million. So the search
uses NumPy for what is constant, and does in one pass what could be done in several.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import dynamics

_WRITTEN_OUT = 48  # longer sums take too long to compile term by term


def _flat(table: Array, index: tuple[Any, ...]) -> Any:
    flat = index[0]
    for size, inner in zip(table.shape[1:], index[1:], strict=False):
        flat = flat * size + inner
    return flat


def take(table: Array, *index: Any) -> Array:
    """`table[index]` by one flat index, unchecked."""
    flat, row = _flat(table, index), table.shape[len(index) :]
    rows, rank = table.reshape(-1, *row), np.ndim(flat)
    if not rank:
        return lax.dynamic_index_in_dim(rows, flat, keepdims=False, allow_negative_indices=False)
    axes = lax.GatherDimensionNumbers(tuple(range(rank, rank + len(row))), (0,), (0,))
    return lax.gather(rows, flat.reshape(*flat.shape, 1), axes, (1, *row), mode="promise_in_bounds")


def once(table: Array) -> Array:
    """`table`, computed once. XLA repeats plain arithmetic wherever it is used, but never a look-up."""
    return take(table, np.arange(len(table)))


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


def pick(merits: Array, *options: Any, axis: int | None = None) -> tuple[Array, ...]:
    """The greatest merit, and each of the `options` there; zeros if every merit is −∞."""

    def better(old: tuple[Array, ...], new: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(map(functools.partial(lax.select, lax.gt(new[0], old[0])), new, old))

    possible = merits > -np.inf  # the rest must equal `nothing`, since a device may reduce in any order
    columns = merits, *(jnp.where(possible, option, np.zeros((), option.dtype)) for option in options)
    nothing = (np.array(-np.inf, merits.dtype), *(np.zeros((), column.dtype) for column in columns[1:]))
    return lax.reduce(columns, nothing, better, range(merits.ndim) if axis is None else (axis,))


def sums(*terms: Array, axis: int) -> tuple[Array, ...]:
    """The sums of several arrays of one shape."""
    zeros = tuple(np.zeros((), term.dtype) for term in terms)
    return lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), (axis,))


def fold(combine: Any, terms: Array) -> Array:
    """Reduce the first axis, written out in pairs. XLA's own reductions take that axis a number at a time."""
    if len(terms) > _WRITTEN_OUT:
        return combine.reduce(terms, axis=0)
    return _in_pairs(combine, lax.split(terms, [1] * len(terms)))


def weighted_sum(weights: Float[Array, "terms bank"], terms: Float[Array, "terms *rest bank"]) -> Array:
    if len(terms) > _WRITTEN_OUT:
        return jnp.einsum("tb,t...b->...b", weights, terms, precision="highest")
    rows = zip(*(lax.split(x, [1] * len(x)) for x in (weights, terms)), strict=True)
    return _in_pairs(lax.add, [lax.mul(lax.expand_dims(w, range(terms.ndim - 2)), term) for w, term in rows])


def _in_pairs(combine: Callable[[Array, Array], Array], parts: Sequence[Array]) -> Array:
    while len(parts) > 1:
        parts = [*map(combine, parts[::2], parts[1::2]), *parts[len(parts) & ~1 :]]
    return lax.squeeze(parts[0], (0,))


def uniform(key: PRNGKeyArray, tick: Any, *shape: int) -> Array:
    """Cheap noise between 0 and 1, exclusive."""
    return dynamics.jitter(key, tick, shape, jnp.float32) * (0.999999 / 12**0.5) + 0.5


def fork(key: PRNGKeyArray, branch: Any) -> PRNGKeyArray:
    """Another key for `uniform`. Each use of `jax.random.fold_in` would be a loop to compile."""
    words = (jax.random.key_data(key) ^ jnp.asarray(branch).astype(jnp.uint32)) * np.uint32(0x9E3779B1)
    return jax.random.wrap_key_data((words ^ (words >> 15)) + 1, impl=jax.random.key_impl(key))


def below(uniform: Array, count: Any) -> Array:
    """Whole numbers from 0 up to `count`, exclusive."""
    return (uniform * count).astype(int)
