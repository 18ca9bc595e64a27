"""Binary patterns: from the user's coding to ±1 spins, and back."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int8, PyTree

from jaxneuro._arrays import is_traced
from jaxneuro._saveable import saveable

MAX_NEURONS = 2**24  # overlaps are whole numbers, which float32 holds exactly up to here
MAX_RECORDED = 2**29
_BATCH_NUMBERS = 2**21
_FEWEST = 64
_CACHED_NUMBERS = 2**16


class Binary(NamedTuple):
    """An array as ±1 spins, with what it takes to give it back as it came."""

    spins: Any
    off: Any
    """What stands for an inactive neuron: −1 or 0."""
    dtype: str
    valid: Any = True
    """Which entries were binary. Only traced ones can fail; concrete ones raise an error."""


def as_array(values: Any, name: str) -> Any:
    if any(map(is_traced, jax.tree.leaves(values))):
        return jnp.asarray(values)
    try:
        array = np.asarray(values)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        raise ValueError(f"{name} must all have one shape") from None


def to_spins(values: Any, name: str, off: Any = -1, known: Any = None) -> Binary:
    """Read ±1, 0/1 or booleans. `off` settles the coding of all ones; entries not `known` are ignored."""
    values = as_array(values, name)
    if not any(jnp.issubdtype(values.dtype, kind) for kind in (jnp.bool_, jnp.integer, jnp.floating)):
        raise ValueError(f"{name} must be ±1, 0/1 or boolean, got values of type {values.dtype}")
    xp: Any = jnp if is_traced(values) or is_traced(known) else np
    on, zero, minus = values == 1, values == 0, values < 0
    valid = on | zero | (minus & (abs(values) == 1))
    if known is not None:
        known = xp.broadcast_to(known, values.shape)
        zero, minus, valid = zero & known, minus & known, valid | ~known
    if xp is np and not valid.all():
        index = np.unravel_index(valid.argmin(), valid.shape)
        raise ValueError(f"{name} must be ±1, 0/1 or boolean, got {values[index]} at {list(map(int, index))}")
    if xp is np and zero.any() and minus.any():
        raise ValueError(f"{name} must be ±1 or 0/1, got a mixture of −1 and 0")
    choose = jnp.where if is_traced(off) else xp.where
    unsigned = values.dtype.kind in "bu"
    off = choose(minus.any(), -1, choose(zero.any() | unsigned, 0, off)).astype(np.int8)
    valid = True if xp is np else valid & ~(zero & minus.any())
    return Binary(2 * on.astype(np.int8) - 1, off, values.dtype.name, valid)


def from_spins(spins: Any, off: Any, dtype: str) -> Any:
    """Spins in the user's coding: a NumPy array if JAX, in 32-bit mode, cannot hold their type."""
    held = jax.dtypes.canonicalize_dtype(float if jnp.dtype(dtype).itemsize > 8 else jnp.dtype(dtype))
    if held != jnp.dtype(dtype) and not is_traced(spins) and not is_traced(off):
        return np.maximum(np.asarray(spins), np.asarray(off)).astype(dtype)
    return jnp.maximum(spins, off).astype(held)


@saveable("memory.Patterns")
class Patterns(eqx.Module):
    """Stored patterns as rows of ±1, with the shape, coding and names that they came with."""

    spins: Int8[Array, "patterns neurons"]
    off: Int8[Array, ""]
    shape: tuple[int, ...] = eqx.field(static=True)
    dtype: str = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

    @classmethod
    def read(cls, patterns: Any, names: Iterable[str] | None = None) -> "Patterns":
        binary = to_spins(patterns, "patterns")
        shape = binary.spins.shape
        if len(shape) < 2 or not math.prod(shape):
            raise ValueError(f"expected one or more patterns along axis 0, got an array of shape {shape}")
        if math.prod(shape[1:]) > MAX_NEURONS:
            raise ValueError(f"patterns of shape {shape[1:]} are past the limit of {MAX_NEURONS:,} neurons")
        spins = jnp.asarray(binary.spins.reshape(shape[0], -1))
        return cls(spins, jnp.asarray(binary.off), shape[1:], binary.dtype, _as_names(names, shape[0]))

    def extended(self, patterns: Any, names: Iterable[str] | None) -> "Patterns":
        """These patterns, and then one or several more."""
        new = self.states(patterns, "patterns")[0]
        if (names is None) != (self.names is None):
            raise ValueError("give names for all of a memory's patterns or for none")
        labels = _as_names(names, len(new.spins))
        # Patterns of all ones have not shown whether off is −1 or 0.
        off = jnp.where((self.spins == 1).all(), jnp.maximum(self.off, new.off), self.off)
        spins = jnp.concatenate([self.spins, new.spins])
        return Patterns(spins, off, self.shape, self.dtype, self.names and self.names + (labels or ()))

    def states(self, states: Any, name: str, known: Any = None) -> tuple[Binary, tuple[int, ...]]:
        """One state or a batch as rows of spins, and the shape of the batch."""
        states = as_array(states, name)
        batch = states.shape[: max(states.ndim - len(self.shape), 0)]
        if states.shape[len(batch) :] != self.shape:
            raise ValueError(f"{name} must have shape {self.shape}, or a batch of such, got {states.shape}")
        binary = to_spins(states, name, self.off, known)
        rows = (math.prod(batch), self.spins.shape[-1])
        valid = np.ones(rows[0], bool) if binary.valid is True else binary.valid.reshape(rows).all(axis=1)
        return binary._replace(spins=binary.spins.reshape(rows), valid=valid), batch

    def as_given(self, spins: Any) -> Any:
        """Rows of spins in the shape and coding of the stored patterns."""
        return from_spins(spins.reshape(*spins.shape[:-1], *self.shape), self.off, self.dtype)


def _as_names(names: Iterable[str] | None, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    labels = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(labels) != count:
        raise ValueError(f"expected {count} names, one a pattern, got {len(labels)}")
    return labels


def check_recorded(spins: Any, states: int) -> None:
    """Refuse to record `states` states for each row of `spins`, if they would fill the machine."""
    if spins.size * states > MAX_RECORDED:
        raise ValueError(
            f"recording {states:,} states of {spins.size:,} neurons in all is past the limit of "
            f"{MAX_RECORDED:,} values; allow fewer steps"
        )


def as_mask(known: Any, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    mask = to_spins(known, "known").spins > 0
    if not mask.ndim or mask.shape != shape[-mask.ndim :]:
        raise ValueError(f"known must have the shape of a probe or of the batch, {shape}, got {mask.shape}")
    return (jnp if is_traced(mask) else np).broadcast_to(mask, shape)


def batch_size(count: int, numbers: int) -> int:
    """How many of `count` jobs of `numbers` numbers each to run at once: equal shares that fit a cache."""
    most = min(max(_CACHED_NUMBERS // numbers, _FEWEST), max(_BATCH_NUMBERS // numbers, 1))
    return math.ceil(count / math.ceil(count / most)) if count else 0


def in_batches(function: Callable[..., PyTree], inputs: tuple[PyTree, ...], numbers: int) -> PyTree:
    """`vmap(function)(*inputs)` in equal batches, for a function that holds `numbers` numbers at a time."""
    count = len(jax.tree.leaves(inputs)[0])
    size = batch_size(count, numbers)
    if size == count:
        return jax.vmap(function)(*inputs)
    index = np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)
    results = jax.lax.map(lambda rows: jax.vmap(function)(*jax.tree.map(lambda x: x[rows], inputs)), index)
    return jax.tree.map(lambda x: x.reshape(index.size, *x.shape[2:])[:count], results)
