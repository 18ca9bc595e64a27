"""Sweeps: ways to make one pass over the neurons, each with exactly the result of the plain loop.

A sweep is written for one probe, and runs under `vmap`. Its loops and branches then serve the whole batch, so
a step must leave a probe that does not need it unchanged. `flip_by_flip` serves any memory, and each memory
names a quicker sweep if it has one. The ratios are from one CPU core.
"""

import functools
import operator
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import is_traced, matmul
from jaxneuro._devices import on_cpu
from jaxneuro._xla import argmax, dot_rows, in_any_run, take

_BLOCK, _TILE = 64, 128  # neurons; on a CPU, XLA leaves a shorter inner axis scalar
_ACCELERATOR_BLOCK = 1024  # for both
_LEFT_OVER = 31  # the last colour, one for each bit of a word. Its neurons may share weights.
_MOST_PLANNED = 12  # colours, each of which is compiled apart
_GATHER_COST = 32  # weights of a matrix product that take as long as one that is looked up
_MOST_NEIGHBOURS = 32

_Carry = TypeVar("_Carry")
Spins = Float[Array, " neurons"]
Weights = Float[Array, "neurons neurons"]
Pick = Callable[..., Array]
"""Takes some of the neurons from an array that has them all along its first axis, or along `axis`."""


def everyone(x: Array, axis: int = 0) -> Array:
    return x


def differ(a: Spins, b: Spins) -> Bool[Array, ""]:
    """XLA fuses this, where `(a != b).any()` takes two passes."""
    return (a * b).min() < 0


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
        return self.unless_won(self.each, state)

    def is_fixed(self, state: State) -> Bool[Array, ""]:
        return ~differ(self.together(state), state.spins)

    @property
    def may_win(self) -> bool:
        """Whether one pattern can come to decide every field. Stopping there is 2 to 7 times as fast."""
        return self.memory._has_winner is not None and self.noise is None

    def to_winner(self, state: State) -> Spins:
        winner = take(self.memory.stored.spins, argmax(state.summary))
        return jnp.where(self.free, winner.astype(state.spins.dtype), state.spins)

    def unless_won(self, spins_after: Callable[[State], Spins], state: State) -> Spins:
        if not self.may_win:
            return spins_after(state)
        contested = in_any_run(~self.memory._has_winner(state.summary))
        return lax.cond(contested, spins_after, self.to_winner, state)


Sweep = Callable[[Update, State], State]


def synchronous(update: Update, state: State) -> State:
    return update.memory._state(update.wiring, update.together(state))


def flip_by_flip(update: Update, state: State, order: Callable[[], Array] | None = None) -> State:
    """Look a few neurons ahead, in index order or in the probe's own `order()`, and jump to the next flip.

    That is 1.5 to 3 times as fast as a step for each neuron, if a tenth of them flip.
    """
    memory, wiring, before = update.memory, update.wiring, state.spins
    size, window = memory.size, min(memory._lookahead, memory.size)
    outgoing = memory._outgoing(wiring)

    def step(neurons: Array, carry: tuple[Array, State]) -> tuple[Array, State]:
        turn, (spins, summary) = carry
        start, places = jnp.minimum(turn, size - window), jnp.arange(window, dtype=jnp.int32)
        ahead = _block(start, window)(neurons)
        changes = update.each(State(before, summary), lambda x: take(x, ahead)) - take(before, ahead)
        first = jnp.where((changes != 0) & (start + places >= turn), places, window).min()
        last = jnp.minimum(first, window - 1)
        neuron, change = ahead[last], jnp.where(first < window, changes[last], 0)
        return start + last + 1, State(spins.at[neuron].add(change), summary + change * outgoing[neuron])

    def unfinished(carry: tuple[Array, State]) -> Array:
        turn, state = carry
        return (turn < size) & ~memory._has_winner(state.summary) if update.may_win else turn < size

    def sweep(state: State) -> Spins:
        neurons = jnp.arange(size) if order is None else order()
        first = jnp.where(differ(update.each(state), before), jnp.int32(0), size)
        turn, state = repeat(functools.partial(step, neurons), unfinished, (first, state), span=64)
        return update.only(inverse(neurons) >= turn).to_winner(state) if update.may_win else state.spins

    return memory._state(wiring, update.unless_won(sweep, state))


def inverse(order: Any) -> Any:
    """The place of each neuron in an `order`. None, for index order, is its own inverse."""
    return None if order is None else jnp.zeros_like(order, int).at[order].set(jnp.arange(len(order)))


def _block(start: Array, size: int) -> Pick:
    """A block that would pass the last neuron reaches back instead."""
    return lambda x, axis=0: lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)


def _with_block(spins: Spins, block: Array, start: Any) -> Spins:
    return lax.dynamic_update_slice_in_dim(spins, block, start, 0, allow_negative_indices=False)


def _settle(sign: Callable[[Array], Array], fields: Array, weights: Array, old: Array) -> Array:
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
    size, block = memory.size, min(_BLOCK if on_cpu() else _ACCELERATOR_BLOCK, memory.size)

    def visit(k: Array, state: State) -> State:
        start = jnp.minimum(k * block, size - block)
        pick, unvisited = _block(start, block), start + jnp.arange(block) >= k * block
        old, (fields, tolerance) = pick(state.spins), memory._fields(wiring, state, pick)

        def sign(fields: Array) -> Array:
            return jnp.where(unvisited, update.sign(fields, tolerance, old, pick), old)

        def settle(state: State) -> State:
            new = _settle(sign, fields, memory._among(wiring, pick), old)
            spins = _with_block(state.spins, new, start)
            return State(spins, state.summary + memory._summary(wiring.rows, new - old, pick))

        return only_if(differ(sign(fields), old), settle, state)

    state = lax.fori_loop(0, -(-size // block), visit, state)
    return memory._state(wiring, state.spins) if memory._drifts else state


@jax.jit
def _colouring(linked: Bool[Array, "neurons neurons"]) -> Int[Array, " neurons"]:
    """Give each neuron in turn the first colour that none of its neighbours has."""

    def colour(taken: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        """`taken` has a word for each neuron, with a bit for each colour among its neighbours."""
        neuron, neighbours = turn
        first_free = ~taken[neuron] & (taken[neuron] + 1)
        return taken | neighbours.astype(jnp.uint32) * first_free, first_free

    size, linked = len(linked), linked.astype(jnp.uint8)
    _, bits = lax.scan(colour, jnp.zeros(size, jnp.uint32), (jnp.arange(size), linked | linked.T))
    return jnp.minimum(lax.population_count(bits - 1), _LEFT_OVER).astype(int)


class Colour(eqx.Module):
    """Neurons that share no weight. They lie side by side in a state that is sorted by colour."""

    span: tuple[int, int] = eqx.field(static=True)
    sources: tuple[tuple[int, int], ...] = eqx.field(static=True)
    """The spans of the colours that they have weights from."""
    neighbours: Any
    """Or, if those weights are few, whom each is from. A neuron pads its column with itself."""


class Colouring(NamedTuple):
    order: Any
    """The neurons, sorted by colour."""
    colours: tuple[Colour, ...]


def plan(weights: Any) -> Colouring | None:
    """For `chromatic`; None if the weights are traced, or need many colours."""
    if is_traced(weights):
        return None
    with jax.ensure_compile_time_eval():
        return _plan(np.packbits(np.asarray(weights) != 0).tobytes(), len(weights))


@functools.lru_cache(4)
def _plan(graph: bytes, size: int) -> Colouring | None:
    """It depends only on which weights are not zero, so it lasts while they are trained."""
    linked = np.unpackbits(np.frombuffer(graph, np.uint8), count=size**2).reshape(size, size).view(bool)
    np.fill_diagonal(linked, False)
    colours = np.asarray(_colouring(linked))
    if colours.max() >= _MOST_PLANNED:
        return None
    order = np.argsort(colours, kind="stable")
    spans = list(pairwise([0, *np.cumsum(np.bincount(colours)).tolist()]))

    def planned(own: tuple[int, int]) -> Colour:
        links = linked[order[slice(*own)]]
        sources = tuple(spans[colour] for colour in np.unique(colours[links.any(axis=0)]))
        degree = links.sum(axis=1).max()
        if degree > min(sum(end - start for start, end in sources) // _GATHER_COST, _MOST_NEIGHBOURS):
            return Colour(own, sources, None)
        member, source = np.nonzero(links)
        neighbours = np.tile(np.arange(*own), (degree, 1))
        rank = np.arange(len(member)) - np.searchsorted(member, member)
        neighbours[rank, member] = np.argsort(order)[source]
        return Colour(own, (), neighbours)

    return jax.device_put(Colouring(order, tuple(map(planned, spans))))


def chromatic(weights: Weights, plan: Colouring | None) -> tuple[Array, Sweep]:
    """For Gibbs sampling: an order of the neurons, and a sweep of spins in that order, with no summary.

    The neurons are coloured so that no two of a colour share a weight. Updating a colour at once is then the
    same as updating its neurons in turn: a restricted Boltzmann machine's colours are its layers, and a
    square lattice's the squares of a chessboard. A neuron's weight on itself is left out.

    For 128 chains on those two graphs, tiles are 3 to 4 times as fast as `in_blocks`. For one chain, a plan
    is 2.5 to 8 times as fast as tiles.

    Reference: Gonzalez and others, "Parallel Gibbs sampling: from colored fields to thin junction trees",
    2011.
    """
    if plan is not None:
        return plan.order, _by_colours(weights, plan)
    colours = _colouring(weights != 0)
    order = jnp.argsort(colours, stable=True)
    return order, _by_tiles(hollow(weights[order][:, order]), colours[order])


def hollow(weights: Weights) -> Weights:
    return jnp.where(jnp.eye(len(weights), dtype=bool), 0, weights)


def _neighbour_sums(chains: Array, neighbours: Array, weights: Array) -> Array:
    """With the chains along the last axis, a neighbour's spins are read side by side, three times as fast."""
    terms = (take(chains, index) * weight[:, None] for index, weight in zip(neighbours, weights, strict=True))
    return sum(terms, jnp.zeros((neighbours.shape[1], chains.shape[1]), chains.dtype))


@jax.custom_batching.custom_vmap
def _from_neighbours(spins: Spins, neighbours: Array, weights: Array) -> Array:
    return _neighbour_sums(spins[:, None], neighbours, weights)[:, 0]


@_from_neighbours.def_vmap
def _(_size: int, _batched: Any, spins: Array, neighbours: Array, weights: Array) -> tuple[Array, bool]:
    return _neighbour_sums(spins.T, neighbours, weights).T, True  # a plan's weights are never batched


def _by_colours(weights: Weights, plan: Colouring) -> Sweep:
    """A product of just the right shape for each colour, or a look-up of neighbours."""

    def heard(colour: Colour, x: Array) -> Array:
        return jnp.concatenate([x[slice(*span)] for span in colour.sources])

    def fields_of(colour: Colour) -> Callable[[Spins], Array]:
        members = plan.order[slice(*colour.span)]
        if colour.neighbours is None:
            block = weights[members][:, heard(colour, plan.order)]
            return lambda spins: dot_rows(heard(colour, spins), block)
        sources = plan.order[colour.neighbours]
        strengths = jnp.where(sources == members[None], 0, weights[members[None], sources])
        return lambda spins: _from_neighbours(spins, colour.neighbours, strengths)

    groups = [(slice(*colour.span), fields_of(colour)) for colour in plan.colours]

    def sweep(update: Update, state: State) -> State:
        spins = state.spins
        for own, fields in groups:
            new = update.sign(fields(spins), 0, spins[own], operator.itemgetter(own))
            spins = _with_block(spins, new, own.start)
        return state._replace(spins=spins)

    return sweep


def _block_ends(colours: Array, tile: int) -> Array:
    """Cut sorted `colours` into blocks of up to `tile`, each at its last change of colour if it has one."""
    size = len(colours)
    cuts = jnp.arange(1, size + 1)
    changes = jnp.append(colours[1:] != colours[:-1], True)

    def cut(start: Array, _: None) -> tuple[Array, Array]:
        last = jnp.where(changes & (cuts <= start + tile), cuts, 0).max()
        end = jnp.where(last > start, last, jnp.minimum(start + tile, size))
        return end, end

    # Any two blocks in a row hold more than a tile. The spare ones are empty.
    return lax.scan(cut, jnp.zeros((), int), length=2 * (size // tile) + 1)[1]


def _by_tiles(weights: Weights, colours: Array) -> Sweep:
    """Traced weights cannot decide a shape, so this sweep works in square tiles, and skips the empty ones."""
    size = len(weights)
    tile, neurons = min(_TILE if on_cpu() else _ACCELERATOR_BLOCK, size), jnp.arange(size)
    ends = _block_ends(colours, tile)
    starts = jnp.append(0, ends[:-1])
    members = (starts[:, None] <= neurons[None]) & (neurons[None] < ends[:, None])
    heard = matmul(members.astype(weights.dtype), jnp.abs(weights)) > 0
    coupled = (heard & members).any(axis=1)  # whether a block has weights among its own neurons
    heard = jnp.pad(heard, ((0, 0), (0, tile)))
    next_heard = lax.cummin(jnp.where(heard, jnp.arange(size + tile)[None], size), 1, reverse=True)

    def visit(update: Update, block: Array, spins: Spins) -> Spins:
        start = take(starts, block)
        pick = _block(start, tile)
        own = (pick(neurons) >= start) & (pick(neurons) < take(ends, block))

        def weights_from(source: Array) -> Array:
            return lax.dynamic_slice(weights, (start, source), (tile, tile), allow_negative_indices=False)

        def add_tile(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            source, fields = carry
            sources = _block(source, tile)
            uncounted = jnp.where(sources(neurons) >= source, sources(spins), 0)
            return take(next_heard, block, source + tile), fields + dot_rows(uncounted, weights_from(source))

        def sign(fields: Array) -> Array:
            return jnp.where(own, update.sign(fields, 0, old, pick), old)

        def in_turn(_: Array) -> Array:
            return _settle(sign, fields, weights_from(start), old)

        old, first = pick(spins), take(next_heard, block, 0)
        _, fields = repeat(add_tile, lambda carry: carry[0] < size, (first, jnp.zeros_like(old)))
        return _with_block(spins, only_if(take(coupled, block), in_turn, sign(fields)), start)

    return lambda update, state: state._replace(
        spins=lax.fori_loop(0, jnp.sum(starts < size), functools.partial(visit, update), state.spins)
    )
