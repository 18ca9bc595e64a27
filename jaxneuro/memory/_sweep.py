"""The update rule, on one flat state of ±1 floats."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxneuro._arrays import matmul
from jaxneuro.memory._models import Memory, Quadratic, Rows, Spins

_BLOCK = 32


class Neurons(NamedTuple):
    """What an update needs to know of each neuron."""

    spins: Spins
    free: Bool[Array, " neurons"] | None = None
    """Which may change; all, if None."""
    noise: Spins | None = None
    """Added to the fields."""


def decide(fields: Spins, slack: Any, neurons: Neurons, zero: str) -> Spins:
    """sgn(field). A field within `slack` of zero keeps the state, or gives +1 if `zero` is "plus"."""
    if neurons.noise is not None:
        fields = fields + neurons.noise
    tie = neurons.spins if zero == "keep" else jnp.ones_like(neurons.spins)
    new = jnp.where(fields > slack, 1, jnp.where(fields < -slack, -1, tie))
    return new if neurons.free is None else jnp.where(neurons.free, new, neurons.spins)


def together(memory: Memory, rows: Rows, summary: Array, neurons: Neurons, zero: str) -> Spins:
    """Update all neurons at once."""
    return decide(*memory._fields(summary, rows, neurons.spins), neurons, zero)


def in_turn(
    memory: Memory,
    rows: Rows,
    summary: Array,
    neurons: Neurons,
    zero: str,
    order: Int[Array, " neurons"] | None,
    *,
    shared_order: bool,
) -> tuple[Spins, Array]:
    """Update each neuron once, one at a time, exactly as the plain loop does; also give the new summary.

    With pairwise weights, a block of neurons is settled by matrix products. Each neuron's new spin depends
    only on the changes of those before it, so the block's updates are a triangular system with one
    solution. Iterating it fixes at least one more neuron a round, and in practice all within a few.
    """
    size = memory.size
    block = min(_BLOCK, size) if isinstance(memory, Quadratic) and shared_order else 1

    def in_blocks(x: Array) -> Array:
        # Padding has spin 0 and, being last, influences nothing within its block.
        return jnp.pad(x if order is None else x[order], (0, -size % block)).reshape(-1, block)

    def visit(summary: Array, inputs: tuple[Array, Neurons]) -> tuple[Array, Spins]:
        index, old = inputs
        own = rows[index]
        fields, slack = memory._fields(summary, own, old.spins)
        new = decide(fields, slack, old, zero)
        if isinstance(memory, Quadratic) and block > 1:
            earlier = jnp.tril(memory._couplings(own, index), -1)

            def refine(guesses: tuple[Spins, Spins]) -> tuple[Spins, Spins]:
                latest = guesses[1]
                return latest, decide(fields + matmul(earlier, latest - old.spins), slack, old, zero)

            _, new = jax.lax.while_loop(lambda pair: (pair[0] != pair[1]).any(), refine, (old.spins, new))
        return memory._advance(summary, own, index, (new - old.spins) * jnp.abs(old.spins)), new

    summary, new = jax.lax.scan(visit, summary, jax.tree.map(in_blocks, (jnp.arange(size), neurons)))
    new = new.ravel()[:size]
    return new if order is None else jnp.zeros_like(new).at[order].set(new, unique_indices=True), summary
