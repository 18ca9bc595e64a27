"""Passes that go a neuron at a time: for dense memories, and for probes with orders of their own."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxneuro.memory._models import Exponential, Memory, Wiring
from jaxneuro.memory._sweep import (
    Batch,
    Inputs,
    State,
    all_won,
    decide,
    is_fixed,
    unless_won,
    winners,
)


def by_flips(outgoing: Array, memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Update in an order of each probe's own, jumping from one neuron that flips to the next.

    Each neuron gets a random time, whose last bits are its index, so that the earliest names its neuron.
    """
    size, before = memory.size, state.spins
    index_mask, never = 2 ** (size - 1).bit_length() - 1, jnp.iinfo(jnp.int32).max
    neurons = jnp.arange(size, dtype=jnp.int32)[None]
    bits = jax.vmap(lambda key: jax.random.bits(key, (size,), jnp.uint32))(inputs.keys)
    times = (bits >> 2).astype(jnp.int32) & ~index_mask | neurons

    def next_flip(fields: Batch, now: Array) -> Array:
        wanted = decide(fields, wiring.slack[None], before, inputs)
        return jnp.where((wanted != before) & (times > now[:, None]), times, never).min(axis=1)

    def flip(carry: tuple[State, Array]) -> tuple[State, Array]:
        (spins, fields), now = carry
        probes, neuron = jnp.arange(len(now)), jnp.minimum(now & index_mask, size - 1)
        change = jnp.where(now < never, -2 * before[probes, neuron], 0)
        fields = fields + change[:, None] * outgoing[neuron]
        return State(spins.at[probes, neuron].add(change), fields), next_flip(fields, now)

    first = next_flip(state.summary, jnp.full(len(before), -1, jnp.int32))
    state, _ = jax.lax.while_loop(lambda carry: (carry[1] < never).any(), flip, (state, first))
    return state.spins


def _shuffled(key: PRNGKeyArray, size: int) -> Array:
    """A random order, by Fisher and Yates's method. `jax.random.permutation` sorts, which outlasts a pass."""
    places = jnp.arange(size, dtype=jnp.uint32)
    picks = jax.random.bits(key, (size,), jnp.uint32) % (places + 1)

    def insert(place: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """What is displaced was read a step ahead, since a read before a write makes XLA copy the array."""
        order, displaced = carry
        order = order.at[place].set(displaced).at[picks[place]].set(place.astype(order.dtype))
        return order, order[picks[jnp.minimum(place + 1, size - 1)]]

    return jax.lax.fori_loop(0, size, insert, (places, places[0]))[0]


def in_turn(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    return unless_won(memory, wiring, state, inputs, lambda: _one_by_one(memory, wiring, state, inputs))


def _one_by_one(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Update one neuron a step, in index order or in an order of each probe's own."""
    size = memory.size
    orders = None if inputs.keys is None else jax.vmap(partial(_shuffled, size=size))(inputs.keys)
    may_win = isinstance(memory, Exponential) and inputs.noise is None
    at_rest = inputs.noise is None and not may_win and is_fixed(memory, wiring, state, inputs).all()

    def by_turn(x: Array) -> Array:
        """A row for each step, and a column for each probe."""
        return (x if orders is None else jnp.take_along_axis(x, orders, axis=1, mode="clip")).T

    def by_neuron(x: Array) -> Array:
        return x.T if orders is None else jax.vmap(lambda row, order: row.at[order].set(row))(x.T, orders)

    before, inputs_by_turn = by_turn(state.spins), inputs.within(by_turn)

    def fields(neuron: Array, summary: Array, spin: Array) -> tuple[Array, Array, Array]:
        """Of one probe."""
        own = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, neuron, 1), wiring)
        field, slack = memory._fields(summary, own, spin[None])
        return field[0], jnp.reshape(slack, ()), own.rows[0]

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, after, summary = carry
        neuron, axis = (turn, None) if orders is None else (orders[:, turn], 0)
        field, slack, row = jax.vmap(fields, (axis, 0, 0))(neuron, summary, before[turn])
        new = decide(field, slack, before[turn], inputs_by_turn.within(lambda x: x[turn]))
        return turn + 1, after.at[turn].set(new), summary + (new - before[turn])[:, None] * row

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        turn, _, summary = carry
        if isinstance(memory, Exponential) and may_win:
            return (turn < size) & ~all_won(memory, summary)
        return turn < size

    first_turn = jnp.where(at_rest, size, 0)
    turn, after, summary = jax.lax.while_loop(unfinished, step, (first_turn, before, state.summary))
    if may_win:
        won = by_turn(winners(wiring, State(state.spins, summary), inputs))
        after = jnp.where(jnp.arange(size)[:, None] < turn, after, won)
    return by_neuron(after)
