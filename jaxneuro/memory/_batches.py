"""Working through many probes or trials a batch at a time, so that memory does not grow with their number."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

_MOST_NUMBERS = 2**21
_CACHED_NUMBERS = 2**16
_FULL_SPEED = 256  # rows with which a matrix product no longer waits for the other matrix to be read


def batch_size(count: int, numbers: int) -> int:
    """How many of `count` jobs of `numbers` numbers each to run at once, in equal shares."""
    most = min(max(_CACHED_NUMBERS // numbers, _FULL_SPEED), max(_MOST_NUMBERS // numbers, 1))
    return math.ceil(count / math.ceil(count / most)) if count else 0


def in_chunks(function: Callable[..., PyTree], inputs: tuple[PyTree, ...], numbers: int) -> PyTree:
    """Call a function of batches, which holds `numbers` numbers for each row, on the rows of `inputs`.

    The last batch is filled with copies, where `jax.lax.map(batch_size=)` would compile the function again.
    """
    count = len(jax.tree.leaves(inputs)[0])
    size = batch_size(count, numbers)
    if size == count:
        return function(*inputs)
    index = np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)
    results = jax.lax.map(lambda rows: function(*jax.tree.map(lambda x: x[rows], inputs)), index)
    return jax.tree.map(lambda x: x.reshape(index.size, *x.shape[2:])[:count], results)


def in_batches(function: Callable[..., PyTree], inputs: tuple[PyTree, ...], numbers: int) -> PyTree:
    """`vmap(function)(*inputs)`, for a function that holds `numbers` numbers at a time."""
    return in_chunks(jax.vmap(function), inputs, numbers)
