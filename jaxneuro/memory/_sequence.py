"""Sequence memory: asymmetric weights that carry each pattern into the next."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import flag, is_traced, jit, matmul, whole
from jaxneuro._saveable import saveable
from jaxneuro._xla import argmax, dot_rows
from jaxneuro.memory._models import check_weights_size, over_neurons
from jaxneuro.memory._patterns import Patterns, States, from_spins, in_batches, read_states, unless_spoilt
from jaxneuro.memory._rules import pseudo_inverse


@saveable("memory.Sequence")
class Sequence(eqx.Module):
    """W = Σ_p ξ^(p+1) (d^p)ᵀ, where d^p detects pattern p. Made by `store_sequence`."""

    stored: Patterns
    duals: Float[Array, "neurons patterns"] | None
    """The pseudo-inverse of the patterns; None for Hebb's d^p = ξ^p / N."""
    cyclic: bool = eqx.field(static=True)

    @property
    def patterns(self) -> Any:
        """The stored patterns, as they were given."""
        return self.stored.as_given(self.stored.spins)

    @property
    def size(self) -> int:
        """The number of neurons."""
        return self.stored.spins.shape[-1]

    @property
    def weights(self) -> Float[Array, "neurons neurons"]:
        """The dense matrix, built when asked for; `weights[j, i]` carries neuron i into neuron j."""
        check_weights_size(self.size)
        detectors, successors = self._factors()
        return matmul(detectors, successors).T / (len(detectors) if self.duals is None else 1)

    def _floats(self) -> Array:
        return unless_spoilt(self.stored.spins, self.stored.spins.astype(float))

    def _factors(self) -> tuple[Array, Array]:
        patterns = self._floats()
        successors = jnp.concatenate([patterns[1:], patterns[:1] if self.cyclic else patterns[-1:]])
        return patterns.T if self.duals is None else jnp.asarray(self.duals), successors


class Replay(NamedTuple):
    """A run of a sequence memory. Time 0 is the probe."""

    states: Any
    """The state at each time, in the probes' shape, coding and dtype."""
    nearest: Int[Array, "*batch times"]
    """The stored pattern nearest to each state."""
    overlap: Float[Array, "*batch times"]
    """ξ · x / N with that pattern; NaN if a traced probe or pattern was not binary."""


def store_sequence(patterns: Any, rule: str = "projection", *, cyclic: bool = True) -> Sequence:
    """Store patterns so that each leads to the next. The last leads to the first, or if not `cyclic` stays.

    "projection" holds up to N independent patterns, however similar; "hebb", the asymmetric form of Hebb's
    rule, holds 0.269 N random ones. A pattern may not appear twice, since the state alone decides what
    follows.

    Reference: Düring, Coolen and Sherrington, "Phase diagram and storage capacity of sequence processing
    neural networks", 1998.
    """
    if rule not in ("hebb", "projection"):
        raise ValueError(f'the rule of a sequence must be "hebb" or "projection", got {rule!r}')
    stored, cyclic = Patterns.read(patterns), flag(cyclic, "cyclic")
    if not is_traced(stored.spins):
        first: dict[bytes, int] = {}
        for index, row in enumerate(np.asarray(stored.spins)):
            if (seen := first.setdefault(row.tobytes(), index)) != index:
                raise ValueError(f"patterns {seen} and {index} are the same, so what follows is ambiguous")
    return Sequence(stored, None if rule == "hebb" else pseudo_inverse(stored.spins), cyclic)


def replay(sequence: Sequence, probes: Any, steps: int) -> Replay:
    """Update all neurons at once, `steps` times, from one probe or a batch. A zero field keeps the state.

    Examples:
        >>> from jaxneuro import memory
        >>> frames = [[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1]]
        >>> memory.replay(memory.store_sequence(frames), frames[1], 4).nearest.tolist()
        [1, 2, 0, 1, 2]
    """
    if not isinstance(sequence, Sequence):
        raise ValueError(f"expected a memory made by memory.store_sequence, got a {type(sequence).__name__}")
    states, steps = read_states(sequence.stored, probes, "probes"), whole(steps, "steps", 0)
    states.check_recorded(steps + 1)
    result = _replay(sequence, states, steps)
    return result._replace(states=from_spins(result.states, states.off, states.dtype))


@jit
def _replay(sequence: Sequence, states: States, steps: int) -> Replay:
    patterns, (detectors, successors) = sequence._floats(), sequence._factors()

    def step(spins: Array, _: None) -> tuple[Array, Replay]:
        sums = dot_rows(spins, patterns)
        shares = sums if sequence.duals is None else over_neurons(spins, detectors)
        tolerance = 0 if sequence.duals is None else 16 * jnp.finfo(shares.dtype).eps * jnp.abs(shares).sum()
        fields, state = matmul(shares, successors), spins.astype(jnp.int8).reshape(sequence.stored.shape)
        now = Replay(state, argmax(sums).astype(int), sums.max() / len(spins))
        return jnp.where(jnp.abs(fields) > tolerance, jnp.sign(fields), spins), now

    def run(probe: Array, valid: Array) -> Replay:
        result = jax.lax.scan(step, probe.astype(float), length=steps + 1)[1]
        return result._replace(overlap=jnp.where(valid, result.overlap, jnp.nan))

    return states.in_shape(in_batches(run, sum(patterns.shape), states.spins, states.valid))
