"""A pass in index order over pairwise weights, by matrix products, with the plain loop's exact result."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import matmul
from jaxneuro.memory._models import Matrix, Memory, Wiring
from jaxneuro.memory._sweep import (
    Batch,
    Inputs,
    State,
    Sweep,
    decide,
    differ,
    fields_of,
)

_BLOCK = 64  # neurons; XLA leaves a shorter inner axis scalar
_MOST_TABLED = 2**16  # neurons whose blocks' weights are kept for the whole run


def from_earlier(weights: Array) -> Array:
    """A column for each neuron of a block, with its weights from those before it."""
    return jnp.triu(weights.T, 1)


def settle_block(fields: Batch, slack: Any, earlier: Array, old: Batch, inputs: Inputs) -> Batch:
    """Update a block of neurons in turn, given their fields at the start and the weights `from_earlier`.

    Each new spin depends only on the changes before it, so the updates are a triangular system with one
    solution. Iterating it fixes at least one more neuron a round, and in practice all within a few.
    """

    def refine(guesses: tuple[Batch, Batch]) -> tuple[Batch, Batch]:
        latest = guesses[1]
        return latest, decide(fields + matmul(latest - old, earlier), slack, old, inputs)

    first = decide(fields, slack, old, inputs)
    return jax.lax.while_loop(lambda pair: differ(*pair).any(), refine, (old, first))[1]


def in_blocks(memory: Memory, wiring: Wiring) -> Sweep:
    """Settle a block of neurons, bring the summary up to date, and go on to the next."""
    size, block = memory.size, min(_BLOCK, memory.size)
    is_matrix = isinstance(memory, Matrix)  # whose summary is the fields, and whose columns carry a change
    ends = jnp.arange(size % block or block, size + 1, block)
    starts = jnp.maximum(ends - block, 0)  # a short first block is filled with clamped neurons of the next

    def part(start: Array, x: Array, axis: int = 0) -> Array:
        return jax.lax.dynamic_slice_in_dim(x, start, block, axis, allow_negative_indices=False)

    def weights_within(start: Array) -> Array:
        if is_matrix:
            return from_earlier(jax.lax.dynamic_slice(wiring.rows, (start, start), (block, block)))
        rows = part(start, wiring.rows)
        return from_earlier(matmul(rows, rows.T))

    table = jax.lax.map(weights_within, starts) if size <= _MOST_TABLED else None

    def visit(before: Batch, inputs: Inputs, state: State, turn: tuple) -> tuple[State, None]:
        start, end, earlier = turn
        columns = partial(part, start, axis=1)
        own, old = jax.tree.map(partial(part, start), wiring), columns(before)
        inputs = inputs.within(columns)
        if size % block:
            inputs = inputs.only(start + jnp.arange(block)[None] < end)
        summary = columns(state.summary) if is_matrix else state.summary
        fields, slack = fields_of(memory, own, State(old, summary))
        new = settle_block(fields, slack, weights_within(start) if earlier is None else earlier, old, inputs)
        change = memory._summary(columns(wiring.rows) if is_matrix else own.rows, new - old)
        spins = jax.lax.dynamic_update_slice_in_dim(state.spins, new, start, 1)
        return State(spins, state.summary + change), None

    def sweep(state: State, inputs: Inputs) -> State:
        return jax.lax.scan(partial(visit, state.spins, inputs), state, (starts, ends, table))[0]

    return sweep
