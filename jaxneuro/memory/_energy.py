"""The fields and energies of given states."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxneuro.memory._batches import in_chunks
from jaxneuro.memory._models import Memory, Wiring, require_memory
from jaxneuro.memory._patterns import read_states, unless_invalid
from jaxneuro.memory._sweep import fields_of, state_of


def field(memory: Memory, states: Any) -> Float[Array, "*batch"]:
    """The field on each neuron, in the states' shape: W x, or half the energy saved by being on, not off."""
    binary, batch = read_states(require_memory(memory).stored, states, "states")
    return _field(memory, binary.spins, binary.valid, batch)


@partial(jax.jit, static_argnames="batch")
def _field(memory: Memory, spins: Array, valid: Array | None, batch: tuple[int, ...]) -> Array:
    wiring = memory._wiring()

    def of_chunk(spins: Array) -> Array:
        state = state_of(memory, wiring, spins)
        fields, slack = fields_of(memory, wiring, state)
        fields -= jax.lax.stop_gradient(jnp.where(jnp.abs(fields) > slack, 0, fields))
        return unless_invalid(jnp.isfinite(state.summary).all(axis=1), fields * memory._unit)

    fields = in_chunks(of_chunk, (spins,), memory.size + memory.count)
    return unless_invalid(valid, fields).reshape(*batch, *memory.shape)


def energy(memory: Memory, states: Any) -> Float[Array, "*batch"]:
    """The energy of one state or a batch, taken as ±1: −½ xᵀWx, or that of a dense memory."""
    binary, batch = read_states(require_memory(memory).stored, states, "states")
    return _energy(memory, binary.spins, binary.valid, batch)


@partial(jax.jit, static_argnames="batch")
def _energy(memory: Memory, spins: Array, valid: Array | None, batch: tuple[int, ...]) -> Array:
    return unless_invalid(valid, energies(memory, memory._wiring(), spins)).reshape(batch)


def energies(memory: Memory, wiring: Wiring, spins: Array) -> Float[Array, " states"]:
    def of_chunk(spins: Array) -> Array:
        state = state_of(memory, wiring, spins)
        return jax.vmap(memory._energy, (0, None, 0))(state.summary, wiring, state.spins)

    return in_chunks(of_chunk, (spins,), memory.size + memory.count)
