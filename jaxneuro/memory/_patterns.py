"""Binary patterns and states: from the user's coding to rows of ±1 spins, and back."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int8, PyTree

from jaxneuro._arrays import is_traced
from jaxneuro._devices import chunk_size
from jaxneuro._saveable import saveable
from jaxneuro._xla import in_blocks

MAX_NEURONS = 2**24  # overlaps are whole numbers, which float32 holds exactly up to here
MAX_RECORDED = 2**29
_FULL_SPEED = 128  # rows with which a CPU's matrix product no longer waits for the other matrix to be read
_MOST_NUMBERS = 2**22  # that a batch may hold for the sake of that speed


class Binary(NamedTuple):
    """An array as ±1 spins, with what it takes to give it back as it came."""

    spins: Any
    off: Any
    """What stands for an inactive neuron: −1 or 0."""
    dtype: np.dtype
    valid: Any = None
    """Which entries were binary, if they are traced. Concrete ones that are not raise an error."""


def as_array(values: Any, name: str) -> Any:
    if not isinstance(values, np.ndarray) and any(map(is_traced, jax.tree.leaves(values))):
        return jnp.asarray(values)
    try:
        array = np.asarray(values)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        raise ValueError(f"{name} must all have one shape") from None


def to_spins(values: Any, name: str, off: Any = -1, known: Any = None) -> Binary:
    """Read ±1, 0/1 or booleans. `off` settles the coding of all ones; entries not `known` are ignored."""
    values = as_array(values, name)
    if values.dtype.kind not in "biuf" and not jnp.issubdtype(values.dtype, jnp.floating):  # as bfloat16
        raise ValueError(f"{name} must be ±1, 0/1 or boolean, got values of type {values.dtype}")
    if is_traced(values) or is_traced(known):
        return _traced_spins(jnp.asarray(values), off, known)
    on = np.asarray(values == 1)
    read = values if known is None else values[np.broadcast_to(known, values.shape)]
    offs = read.size - np.count_nonzero(on if known is None else read == 1)
    if values.dtype.kind in "bu":
        off = np.int8(0)
    if offs and values.dtype.kind != "b":
        candidates = (0,) if values.dtype.kind == "u" else (-1, 0)
        off = next((np.int8(value) for value in candidates if np.count_nonzero(read == value) == offs), None)
        if off is None:
            raise ValueError(f"{name} must be {_fault(values, known)}")
    spins = on.view(np.int8)
    spins += spins - 1
    return Binary(spins, np.int8(off) if isinstance(off, int) else off, jnp.dtype(values.dtype.name))


def _fault(values: np.ndarray, known: Any) -> str:
    wrong = ~np.isin(values, (-1, 0, 1)) & (True if known is None else known)
    if not wrong.any():
        return "±1 or 0/1, got a mixture of −1 and 0"
    index = np.unravel_index(wrong.argmax(), wrong.shape)
    return f"±1, 0/1 or boolean, got {values[index]} at {list(map(int, index))}"


def _traced_spins(values: Array, off: Any, known: Any) -> Binary:
    on, zero, minus = values == 1, values == 0, values < 0
    valid = on | zero | (minus & (abs(values) == 1))
    if known is not None:
        known = jnp.broadcast_to(known, values.shape)
        zero, minus, valid = zero & known, minus & known, valid | ~known
    off = jnp.where(minus.any(), -1, jnp.where(zero.any() | (values.dtype.kind in "bu"), 0, off))
    return Binary(
        2 * on.astype(np.int8) - 1, off.astype(np.int8), values.dtype, valid & ~(zero & minus.any())
    )


def from_spins(spins: Any, off: Any, dtype: Any) -> Any:
    """Spins in the user's coding. If JAX cannot hold their type, it is narrower while they are traced."""
    held = jax.dtypes.canonicalize_dtype(float if jnp.dtype(dtype).itemsize > 8 else jnp.dtype(dtype))
    if is_traced(spins) or is_traced(off):
        return jnp.maximum(spins, off).astype(held)
    values = np.maximum(np.asarray(spins), np.asarray(off)).astype(dtype)  # on the host, nothing compiles
    return jax.device_put(values) if held == values.dtype else values


class Probe(NamedTuple):
    """One row of `States`."""

    number: Any
    """Its place among them, which decides its random numbers."""
    spins: Any
    known: Any
    valid: Any

    @property
    def free(self) -> Bool[Array, " neurons"]:
        return jnp.ones(self.spins.shape, bool) if self.known is None else ~self.known


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class States:
    """One state or a batch as rows of ±1, with what it takes to give results back as they came."""

    spins: Int8[Array, "states neurons"]
    known: Bool[Array, "states neurons"] | None
    traced_valid: Bool[Array, " states"] | None
    off: Int8[Array, ""]
    batch: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    dtype: np.dtype = dataclasses.field(metadata={"static": True})

    @property
    def valid(self) -> Bool[Array, " states"]:
        """Which were binary. Concrete ones that were not have been refused."""
        return jnp.ones(len(self.spins), bool) if self.traced_valid is None else self.traced_valid

    @property
    def rows(self) -> Probe:
        return Probe(jnp.arange(len(self.spins)), self.spins, self.known, self.valid)

    def valid_if(self, valid: Bool[Array, ""]) -> "States":
        return dataclasses.replace(self, traced_valid=self.valid & valid)

    def in_shape(self, results: PyTree) -> PyTree:
        """Results with a row for each state, with the batch axes in its place."""
        return jax.tree.map(lambda x: x.reshape((*self.batch, *x.shape[1:])), results)

    def widened(self, x: Any) -> Any:
        """What `from_spins` gave inside a kernel, as a NumPy array if JAX cannot hold its type."""
        return x if x is None or is_traced(x) or x.dtype == self.dtype else np.asarray(x).astype(self.dtype)

    def check_recorded(self, times: int) -> None:
        """Refuse to record each state so many times, if that would fill the machine."""
        if self.spins.size * times > MAX_RECORDED:
            raise ValueError(
                f"recording {times:,} states of {self.spins.size:,} neurons in all is past the limit of "
                f"{MAX_RECORDED:,} values; allow fewer steps"
            )


def batch_size(numbers: int) -> int:
    """How many probes or trials to run at once on the present device, if each holds so many numbers."""
    return chunk_size(numbers, least=min(_FULL_SPEED, _MOST_NUMBERS // numbers))


def in_batches(function: Callable[..., PyTree], numbers: int, *rows: PyTree) -> PyTree:
    """`vmap(function)(*rows)`, in batches so that memory does not grow with the rows."""
    return in_blocks(lambda rows: jax.vmap(function)(*rows), rows, batch_size(numbers))


@saveable("memory.Patterns")
class Patterns(eqx.Module):
    """Stored patterns as rows of ±1, with the shape, coding and names that they came with.

    The spins are all 0 if a traced value was not binary. That spoils the memory: its fields are NaN.
    """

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
        spins = binary.spins if binary.valid is None else binary.spins * binary.valid.all()
        spins, off = jax.device_put((spins.reshape(shape[0], -1), binary.off))
        return cls(spins, off, shape[1:], binary.dtype.name, _as_names(names, shape[0]))

    def extended(self, patterns: Any, names: Iterable[str] | None) -> "Patterns":
        """These patterns, and then one or several more."""
        new = read_states(self, patterns, "patterns")
        if (names is None) != (self.names is None):
            raise ValueError("give names for all of a memory's patterns or for none")
        labels = _as_names(names, len(new.spins))
        # Patterns of all ones have not shown whether off is −1 or 0.
        off = jnp.where((self.spins == 1).all(), jnp.maximum(self.off, new.off), self.off)
        spins = jnp.concatenate([self.spins, new.spins])
        if is_traced(spins):
            spins *= (self.spins[0, 0] != 0) & new.valid.all()
        return Patterns(spins, off, self.shape, self.dtype, self.names and self.names + (labels or ()))

    def as_given(self, spins: Any) -> Any:
        """Rows of spins in the shape and coding of the stored patterns."""
        return from_spins(spins.reshape(*spins.shape[:-1], *self.shape), self.off, self.dtype)


def read_states(stored: Patterns, states: Any, name: str, known: Any = None) -> States:
    """One state or a batch, in the patterns' shape. Its entries that are not `known` are ignored."""
    states = as_array(states, name)
    known = None if known is None else _as_mask(known, states.shape)
    batch = states.shape[: max(states.ndim - len(stored.shape), 0)]
    if states.shape[len(batch) :] != stored.shape:
        raise ValueError(f"{name} must have shape {stored.shape}, or a batch of such, got {states.shape}")
    spins, off, dtype, valid = to_spins(states, name, stored.off, known)
    rows = (math.prod(batch), stored.spins.shape[-1])
    known = None if known is None else known.reshape(rows)
    valid = None if valid is None else valid.reshape(rows).all(axis=1)
    return States(spins.reshape(rows), known, valid, off, batch, dtype)


def unless_spoilt(spins: Array, values: Any) -> Array:
    """`values`, or NaN if these stored spins were not binary."""
    return values * jnp.where(spins[0, 0] == 0, jnp.nan, 1.0)


def _as_names(names: Iterable[str] | None, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    labels = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(labels) != count:
        raise ValueError(f"expected {count} names, one a pattern, got {len(labels)}")
    return labels


def _as_mask(known: Any, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    mask = to_spins(known, "known").spins > 0
    if not mask.ndim or mask.shape != shape[-mask.ndim :]:
        raise ValueError(f"known must have the shape of a probe or of the batch, {shape}, got {mask.shape}")
    return (jnp if is_traced(mask) else np).broadcast_to(mask, shape)
