"""Saying where a run ended, in the shape and coding that its probes came in."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Int8

from jaxneuro._arrays import is_traced
from jaxneuro.memory._batches import in_batches
from jaxneuro.memory._energy import energies
from jaxneuro.memory._models import Matrix, Memory, Projection, Wiring, dot_rows, first_largest
from jaxneuro.memory._patterns import Binary, held_type


class Recall(NamedTuple):
    """Where recall ended. Every field has the probes' batch axes in front."""

    state: Any
    """The final state, in the probes' shape, coding and dtype."""
    converged: Bool[Array, "*batch"]
    """Whether it is a fixed point."""
    cycled: Bool[Array, "*batch"]
    """Whether it fell into a 2-cycle."""
    steps: Int[Array, "*batch"]
    """The passes over the neurons; 0 for a probe that is a fixed point."""
    stored: Bool[Array, "*batch"]
    """Whether the state is a stored pattern."""
    inverse: Bool[Array, "*batch"]
    """Whether it is not, but is a stored pattern with every bit flipped."""
    nearest: Int[Array, "*batch"]
    """The stored pattern nearest in Hamming distance; the first of equals."""
    distance: Int[Array, "*batch"]
    """The bits by which the state differs from that pattern."""
    overlaps: Float[Array, "*batch patterns"]
    """ξ · x / N for each stored pattern: 1 on it, and −1 on its inverse."""
    energy: Float[Array, "*batch"]
    trajectory: Any = None
    """The state at the start and after each of `max_steps` steps, the last one repeated after `steps`."""
    energies: Float[Array, "*batch times"] | None = None
    """The energy along `trajectory`."""
    probe_distance: Int[Array, "*batch"] | None = None
    """The known bits by which the probe differs from the pattern `nearest`. Noise too can end on a stored
    pattern, and this tells it from a damaged copy."""

    @property
    def spurious(self) -> Bool[Array, "*batch"]:
        """Whether the state is a fixed point that is neither a stored pattern nor an inverse."""
        return self.converged & ~self.stored & ~self.inverse

    @property
    def out_of_steps(self) -> Bool[Array, "*batch"]:
        return ~self.converged & ~self.cycled


class Ending(NamedTuple):
    """What a run leaves, with a row for each probe."""

    spins: Int8[Array, "probes neurons"]
    summary: Float[Array, "probes width"]
    steps: Int[Array, " probes"]
    fixed: Bool[Array, " probes"]
    cycled: Bool[Array, " probes"]
    history: Int8[Array, "probes times neurons"] | None = None
    """The state after each pass, up to `steps`."""


class Coding(NamedTuple):
    """The static part of how the probes were given."""

    batch: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, binary: Binary, batch: tuple[int, ...]) -> "Coding":
        """A type that JAX cannot hold leaves the kernel as bytes, for `widened` to restore."""
        held = held_type(binary.dtype)
        return cls(batch, held if held == binary.dtype else np.dtype(np.int8))


def widened(result: Recall, dtype: np.dtype) -> Recall:
    if result.state.dtype == dtype:
        return result

    def widen(x: Array) -> Any:
        return x.astype(held_type(dtype)) if is_traced(x) else np.asarray(x).astype(dtype)

    trajectory = None if result.trajectory is None else widen(result.trajectory)
    return result._replace(state=widen(result.state), trajectory=trajectory)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_slope(kind: type[Memory], summary: Array, rows: Array, spins: Array) -> Array:
    """The summary that a run has found, with the derivative by the rows that its loops cannot give."""
    return summary


@_with_slope.defjvp
def _slope(kind: type[Memory], values: tuple, changes: tuple) -> tuple[Array, Array]:
    summary, _, spins = values
    return summary, kind._summary(changes[1], spins)


def describe(
    memory: Memory,
    wiring: Wiring,
    ending: Ending,
    clues: Array,
    valid: Array | None,
    off: Any,
    coding: Coding,
) -> Recall:
    """Compare the final states with the stored patterns. `clues` are the probes, 0 where unknown."""
    patterns, size = jnp.asarray(memory.stored.spins), memory.size
    summary_is_overlaps = not isinstance(memory, Matrix | Projection)
    float_patterns = patterns.astype(wiring.rows.dtype)

    def decoded(spins: Array) -> Array:
        return jnp.maximum(spins, off).astype(coding.dtype).reshape(*spins.shape[:-1], *memory.shape)

    def one(end: Ending, clue: Array) -> Recall:
        spins = end.spins.astype(wiring.rows.dtype)
        sums = end.summary if summary_is_overlaps else dot_rows(spins, float_patterns)
        nearest, stored = first_largest(sums), sums.max() == size
        result = Recall(
            state=decoded(end.spins),
            converged=end.fixed & jnp.isfinite(end.summary).all(),
            cycled=end.cycled,
            steps=end.steps,
            stored=stored,
            inverse=~stored & (sums.min() == -size),
            nearest=nearest,
            distance=(size - sums.max().astype(int)) // 2,
            overlaps=sums / size,
            energy=memory._energy(_with_slope(type(memory), end.summary, wiring.rows, spins), wiring, spins),
            probe_distance=jnp.sum(clue * patterns[nearest] < 0, dtype=spins.dtype).astype(int),
        )
        if end.history is None:
            return result
        states = end.history[jnp.minimum(jnp.arange(len(end.history)), end.steps)]
        return result._replace(trajectory=decoded(states), energies=energies(memory, wiring, states))

    ending = ending if valid is None else ending._replace(fixed=ending.fixed & valid)
    times = 1 if ending.history is None else ending.history.shape[1]
    result = in_batches(one, (ending, clues), times * (size + memory.count))
    return jax.tree.map(lambda x: x.reshape((*coding.batch, *x.shape[1:])), result)
