"""Sweeps: ways to make one pass over the neurons, each with exactly the result of the plain loop.

A sweep is written for one probe, and runs under `vmap`. Its loops and branches then serve the whole batch, so
a step must leave a probe that does not need it unchanged. `flip_by_flip` serves any memory, and each memory
names a quicker sweep if it has one. The ratios are from one CPU core.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxneuro._arrays import matmul
from jaxneuro._devices import on_cpu
from jaxneuro._xla import argmax, dot_rows, in_any_run, take

ACCELERATOR_BLOCK = 1024  # neurons in a block or a tile

_Carry = TypeVar("_Carry")
Spins = Float[Array, " neurons"]
Weights = Float[Array, "neurons neurons"]
Pick = Callable[..., Array]
"""Takes some of the neurons from an array that has them all along its first axis, or along `axis`."""


def everyone(x: Array, axis: int = 0) -> Array:
    return x


def hollow(weights: Weights) -> Weights:
    return jnp.where(jnp.eye(len(weights), dtype=bool), 0, weights)


def differ(a: Spins, b: Spins) -> Bool[Array, ""]:
    return (a != b).astype(jnp.uint8).max() > 0  # twice as fast as `any`


def only_if(needed: Array, step: Callable[[_Carry], _Carry], carry: _Carry) -> _Carry:
    return lax.cond(in_any_run(needed), step, lambda carry: carry, carry)


def repeat(
    step: Callable[[_Carry], _Carry], unfinished: Callable[[_Carry], Array], carry: _Carry, span: int = 1
) -> _Carry:
    """Step until no probe is `unfinished`. An accelerator tests once a `span`, since its host must wait."""

    def steps(carry: _Carry) -> _Carry:
        return lax.fori_loop(0, span, lambda _, carry: step(carry), carry)

    return lax.while_loop(lambda carry: in_any_run(unfinished(carry)), step if on_cpu() else steps, carry)


class Wiring(NamedTuple):
    """What the fields are computed from, with a row for each neuron. It is worked out once for a run."""

    rows: Float[Array, "neurons width"]
    """Each neuron's weights, or its bits of the patterns, or its row of their basis."""
    diagonal: Any = None
    """The weight on itself that the rows imply, which its field leaves out."""
    tolerance: Any = None
    """The rounding within which its field counts as zero."""


class State(NamedTuple):
    spins: Spins
    summary: Float[Array, " width"]
    """Linear in the spins, so that a flip changes it cheaply: the overlaps with the patterns or with their
    basis, or the fields of a whole matrix."""


class Update(NamedTuple):
    """The rule x_i ← sgn(field_i + noise_i), for the neurons of one probe that are `free`."""

    memory: Any
    """A `Memory`, whose private methods give the fields."""
    wiring: Wiring
    free: Bool[Array, " neurons"]
    keep: bool = True
    """Whether a zero field keeps the state, and does not give +1."""
    noise: Spins | None = None
    batch: int = 1
    """The probes that run together, as far as that is known."""

    def only(self, free: Any) -> "Update":
        return self._replace(free=self.free & free)

    def sign(self, fields: Array, tolerance: Any, spins: Array, pick: Pick = everyone) -> Array:
        """The picked neurons' new spins, given their fields. One within `tolerance` of zero is a tie."""
        fields = fields if self.noise is None else fields + pick(self.noise)
        tie = spins if self.keep else jnp.ones_like(spins)
        new = jnp.where(fields > tolerance, 1, jnp.where(fields < -tolerance, -1, tie))
        return jnp.where(pick(self.free), new, spins)

    def each(self, state: State, pick: Pick = everyone) -> Array:
        """What each picked neuron would become, if it were the next to update."""
        fields, tolerance = self.memory._fields(self.wiring, state, pick)
        return self.sign(fields, tolerance, pick(state.spins), pick)

    def together(self, state: State) -> Spins:
        return self.unless_won(Update.each, state)

    def is_fixed(self, state: State) -> Bool[Array, ""]:
        return ~differ(self.together(state), state.spins)

    @property
    def may_win(self) -> bool:
        """Whether one pattern can come to decide every field. Stopping there is 2 to 7 times as fast."""
        return self.memory._has_winner is not None and self.noise is None

    def to_winner(self, state: State) -> Spins:
        winner = take(self.memory.stored.spins, argmax(state.summary))
        return jnp.where(self.free, winner.astype(state.spins.dtype), state.spins)

    def unless_won(self, spins_after: Callable[["Update", State], Spins], state: State) -> Spins:
        def contested() -> Spins:  # only this branch pays for transposing the patterns
            return spins_after(self._replace(wiring=self.memory._wiring()), state)

        if not self.may_win:
            return spins_after(self, state)
        undecided = in_any_run(~self.memory._has_winner(state.summary))
        return lax.cond(undecided, contested, lambda: self.to_winner(state))


Sweep = Callable[[Update, State], State]


def synchronous(update: Update, state: State) -> State:
    return update.memory._state(update.wiring, update.together(state))


def flip_by_flip(update: Update, state: State, order: Callable[[], Array] | None = None) -> State:
    """Look a few neurons ahead, in index order or in the probe's own `order()`, and jump to the next flip.

    That is 1.5 to 3 times as fast as a step for each neuron, if a tenth of them flip.
    """
    memory, before = update.memory, state.spins
    size, window = memory.size, min(memory._lookahead, memory.size)

    def step(
        update: Update, neurons: Array, outgoing: Array, carry: tuple[Array, State]
    ) -> tuple[Array, State]:
        turn, (spins, summary) = carry
        start, places = jnp.minimum(turn, size - window), jnp.arange(window, dtype=jnp.int32)
        ahead = block_at(start, window)(neurons)
        changes = update.each(State(before, summary), lambda x: take(x, ahead)) - take(before, ahead)
        first = jnp.where((changes != 0) & (start + places >= turn), places, window).min()
        last = jnp.minimum(first, window - 1)
        neuron, change = ahead[last], jnp.where(first < window, changes[last], 0)
        summary += change * outgoing[neuron]
        return start + last + 1, State(spins.at[neuron].add(change), summary)

    def unfinished(carry: tuple[Array, State]) -> Array:
        turn, state = carry
        return (turn < size) & ~memory._has_winner(state.summary) if update.may_win else turn < size

    def sweep(update: Update, state: State) -> Spins:
        neurons = jnp.arange(size) if order is None else order()
        first = jnp.where(differ(update.each(state), before), jnp.int32(0), size)
        advance = functools.partial(step, update, neurons, memory._outgoing(update.wiring))
        turn, state = repeat(advance, unfinished, (first, state), span=64)
        return update.only(inverse(neurons) >= turn).to_winner(state) if update.may_win else state.spins

    return memory._state(update.wiring, update.unless_won(sweep, state))


def inverse(order: Any) -> Any:
    """The place of each neuron in an `order`. None, for index order, is its own inverse."""
    return None if order is None else jnp.zeros_like(order, int).at[order].set(jnp.arange(len(order)))


def _block_size(update: Update) -> int:
    """On a CPU, XLA leaves an inner axis under 64 scalar.

    With many patterns, a larger block pays if enough probes share the work of forming its weights.
    """
    size, width = update.wiring.rows.shape
    large = width >= 768 and update.batch >= 32 and width < size
    return min((128 if large else 64) if on_cpu() else ACCELERATOR_BLOCK, size)


def block_at(start: Array, size: int) -> Pick:
    """A block that would pass the last neuron reaches back instead."""
    return lambda x, axis=0: lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)


def with_block(spins: Spins, block: Array, start: Any) -> Spins:
    return lax.dynamic_update_slice_in_dim(spins, block, start, 0, allow_negative_indices=False)


def settled(sign: Callable[[Array], Array], fields: Array, weights: Array, old: Array) -> Array:
    """Update a block of neurons in turn, given their `fields` at the start and the `weights` among them.

    Each new spin depends only on the changes before it, so the updates are a triangular system with one
    solution. Iterating it fixes at least one more neuron a round, and in practice all within a few.
    """
    from_earlier = jnp.tril(weights, -1)

    def refine(guesses: tuple[Array, Array]) -> tuple[Array, Array]:
        latest = guesses[1]
        return latest, sign(fields + dot_rows(latest - old, from_earlier))

    return repeat(refine, lambda guesses: differ(*guesses), (old, sign(fields)), span=4)[1]


def in_blocks(update: Update, state: State) -> State:
    """For pairwise weights in index order: settle a block of neurons, and bring the summary up to date.

    In batches it is 1.5 to 2.3 times as fast as `flip_by_flip`. Skipping the blocks in which nothing
    flips gains a factor of up to 1.7, on 8,192 neurons.
    """
    memory, wiring = update.memory, update.wiring
    size, block = memory.size, _block_size(update)

    def visit(k: Array, state: State) -> State:
        start = jnp.minimum(k * block, size - block)
        pick, unvisited = block_at(start, block), start + jnp.arange(block) >= k * block
        old, (fields, tolerance) = pick(state.spins), memory._fields(wiring, state, pick)

        def sign(fields: Array) -> Array:
            return jnp.where(unvisited, update.sign(fields, tolerance, old, pick), old)

        def settle(state: State) -> State:
            new = settled(sign, fields, memory._among(wiring, pick), old)
            spins = with_block(state.spins, new, start)
            return State(spins, state.summary + memory._summary(wiring.rows, new - old, pick))

        return only_if(differ(sign(fields), old), settle, state)

    state = lax.fori_loop(0, -(-size // block), visit, state)
    return memory._state(wiring, state.spins) if memory._drifts else state


def in_leaps(update: Update, state: State) -> State:
    """Update a block of neurons at once, up to the first whose field the flips before it could overturn.

    The memory bounds what a flip does to a field. All probes share a block, so its fields are one product.
    """
    memory, wiring, size, block = update.memory, update.wiring, update.memory.size, _block_size(update)
    places = jnp.arange(block, dtype=jnp.int32)

    def step(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
        start, turn, state = carry
        start = jnp.minimum(start, size - block)
        pick = block_at(start, block)
        old, (fields, tolerance) = pick(state.spins), memory._fields(wiring, state, pick)
        changes = jnp.where(start + places >= turn, update.sign(fields, tolerance, old, pick) - old, 0)

        earlier = matmul(jnp.abs(changes) / 2, jnp.tri(block, k=-1, dtype=old.dtype).T)  # flips
        margins = jnp.abs(fields if update.noise is None else fields + pick(update.noise)) - 2 * tolerance
        certain = margins > earlier * memory._lipschitz(state.summary, earlier[-1])
        taken = jnp.where(certain | (earlier == 0) | ~pick(update.free), block, places).min()
        changes = jnp.where(places < taken, changes, 0)

        summary = state.summary + memory._summary(wiring.rows, changes, pick)
        state = State(with_block(state.spins, old + changes, start), summary)
        following = jnp.where(in_any_run(taken < block), start, start + block)
        return following, jnp.maximum(turn, start + taken), state

    return repeat(step, lambda carry: carry[1] < size, (jnp.int32(0), jnp.int32(0), state), span=16)[2]
