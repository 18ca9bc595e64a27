"""Every state of a small memory: its fixed points, and the exact sizes of their basins."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxneuro.memory._models import Memory, require_memory
from jaxneuro.memory._recall import recall
from jaxneuro.memory._result import Recall
from jaxneuro.memory._sweep import Inputs, is_fixed, keeps_ties, state_of

MAX_SEARCHED = 28
MAX_RECALLED = 20
MAX_FIXED_POINTS = 2**20
_NUMBERS = 2**19


def _spell(codes: Any, size: int) -> Any:
    """The states whose bits are those of the numbers `codes`."""
    return (2 * (codes[:, None] >> np.arange(size, dtype=np.int32)[None] & 1) - 1).astype(np.int8)


def _all_codes(memory: Memory, limit: int) -> Iterator[np.ndarray]:
    if require_memory(memory).size > limit:
        raise ValueError(f"trying every state of {memory.size} neurons is past the limit of {limit}")
    chunk = 2 ** min(memory.size, (_NUMBERS // (memory.size + memory.count)).bit_length())
    for start in range(0, 2**memory.size, chunk):
        yield np.arange(start, start + chunk, dtype=np.int32)


@eqx.filter_jit
def _are_fixed(memory: Memory, codes: Int[np.ndarray, " states"], zero: str) -> Bool[Array, " states"]:
    wiring = memory._wiring()
    return is_fixed(
        memory, wiring, state_of(memory, wiring, _spell(codes, memory.size)), Inputs(keep=keeps_ties(zero))
    )


def _fixed_codes(memory: Memory, zero: str, limit: int) -> np.ndarray:
    found, count = [], 0
    for codes in _all_codes(memory, limit):
        found.append(codes[np.asarray(_are_fixed(memory, codes, zero))])
        if (count := count + len(found[-1])) > MAX_FIXED_POINTS:
            raise ValueError(f"this memory has more fixed points than the limit of {MAX_FIXED_POINTS:,}")
    return np.concatenate(found)


def _picked(values: Any, order: np.ndarray) -> Any:
    """`values[order]`, taken on the host, where a new shape compiles nothing."""
    picked = np.asarray(values)[order]
    return jax.device_put(picked) if isinstance(values, jax.Array) else picked


def _described(memory: Memory, codes: np.ndarray, zero: str) -> tuple[Recall, np.ndarray]:
    result = recall(memory, memory.stored.as_given(_spell(codes, memory.size)), synchronous=True, zero=zero)
    order = np.argsort(result.energy, kind="stable")
    return jax.tree.map(lambda x: _picked(x, order), result), codes[order]


def fixed_points(memory: Memory, *, zero: str = "keep") -> Recall:
    """All fixed points of a memory of up to 28 neurons, lowest energy first, described as by `recall`.

    Examples:
        >>> from jaxneuro import memory
        >>> memory.fixed_points(memory.store([[1, 1, -1]])).state.tolist()
        [[1, 1, -1], [-1, -1, 1]]
    """
    return _described(memory, _fixed_codes(memory, zero, MAX_SEARCHED), zero)[0]


class Attractors(NamedTuple):
    """The fixed points of a memory, and how many of all its states lead to each."""

    points: Recall
    sizes: np.ndarray
    unsettled: int
    """The states that lead to a cycle, or run out of steps."""


def attractors(memory: Memory, *, zero: str = "keep", **options: Any) -> Attractors:
    """Recall from every state of a memory of up to 20 neurons. `options` go to `recall`."""
    points, fixed = _described(memory, _fixed_codes(memory, zero, MAX_RECALLED), zero)
    ends = []
    for codes in _all_codes(memory, MAX_RECALLED):
        result = recall(memory, _spell(codes, memory.size).reshape(-1, *memory.shape), zero=zero, **options)
        on = np.asarray(result.state).reshape(len(codes), -1) > 0
        ends.append(on[np.asarray(result.converged)] @ 2 ** np.arange(memory.size))
    sizes = np.bincount(np.concatenate(ends), minlength=2**memory.size)[fixed]
    return Attractors(points, sizes, 2**memory.size - int(sizes.sum()))
