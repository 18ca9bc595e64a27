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

_TILE = 128  # neurons
_ACCELERATOR_BLOCK = 1024  # neurons in a block or a tile
_OWN_WINDOW = 16  # neurons, of an order that no other probe shares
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

    @property
    def dtype(self) -> Any:
        """That of the fields."""
        return float if self.rows.dtype == jnp.int8 else self.rows.dtype


class State(NamedTuple):
    spins: Spins
    summary: Any
    """Linear in the spins, so that a flip changes it cheaply: the overlaps with the patterns or with their
    basis, or the fields of a whole matrix. None in a sweep that does not keep it up to date."""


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
        return lax.cond(
            in_any_run(~self.memory._has_winner(state.summary)), contested, lambda: self.to_winner(state)
        )


Sweep = Callable[..., State]
"""`sweep(update, state)`. One that serves any order of the neurons also takes a function that gives it."""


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
        ahead = _block(start, window)(neurons)
        changes = update.each(State(before, summary), lambda x: take(x, ahead)) - take(before, ahead)
        first = jnp.where((changes != 0) & (start + places >= turn), places, window).min()
        last = jnp.minimum(first, window - 1)
        neuron, change = ahead[last], jnp.where(first < window, changes[last], 0)
        return start + last + 1, State(
            spins.at[neuron].add(change), summary + change * outgoing[neuron].astype(change.dtype)
        )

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


def _block_size(wiring: Wiring) -> int:
    """On a CPU, XLA leaves an inner axis under 64 scalar. Long rows make a larger block worthwhile."""
    size, width = wiring.rows.shape
    return min((64 if width < 256 else 128) if on_cpu() else _ACCELERATOR_BLOCK, size)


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

    A whole matrix has no use for one: the block's own rows give its fields. Skipping the blocks in which
    nothing flips gains a factor of up to 1.7, on 8,192 neurons.
    """
    memory, wiring = update.memory, update.wiring
    size, block = memory.size, _block_size(wiring)

    def visit(k: Array, state: State) -> State:
        start = jnp.minimum(k * block, size - block)
        pick, unvisited = _block(start, block), start + jnp.arange(block) >= k * block
        old, (fields, tolerance) = pick(state.spins), memory._fields(wiring, state, pick)

        def sign(fields: Array) -> Array:
            return jnp.where(unvisited, update.sign(fields, tolerance, old, pick), old)

        def settle(state: State) -> State:
            new, summary = _settle(sign, fields, memory._among(wiring, pick), old), state.summary
            if summary is not None:
                summary += memory._summary(wiring.rows, new - old, pick)
            return State(_with_block(state.spins, new, start), summary)

        return only_if(differ(sign(fields), old), settle, state)

    state = lax.fori_loop(
        0, -(-size // block), visit, state if memory._low_rank else State(state.spins, None)
    )
    return state if memory._exact else memory._state(wiring, state.spins)


def in_leaps(update: Update, state: State, order: Callable[[], Array] | None = None) -> State:
    """Update a window of neurons at once, up to the first whose field the flips before it could overturn.

    The memory bounds what a flip does to a field. In index order all probes share a window, so that its
    fields are one matrix product.
    """
    memory, wiring, size = update.memory, update.wiring, update.memory.size
    window = _block_size(wiring) if order is None else min(_OWN_WINDOW, size)
    places, neurons = jnp.arange(window, dtype=jnp.int32), order and order()

    def step(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
        start, turn, state = carry
        start = jnp.minimum(start, size - window)
        ahead = None if neurons is None else _block(start, window)(neurons)
        pick: Pick = _block(start, window) if ahead is None else lambda x: take(x, ahead)
        old, (fields, tolerance) = pick(state.spins), memory._fields(wiring, state, pick)
        changes = jnp.where(start + places >= turn, update.sign(fields, tolerance, old, pick) - old, 0)

        earlier = matmul(jnp.abs(changes) / 2, jnp.tri(window, k=-1, dtype=old.dtype).T)  # flips
        margins = jnp.abs(fields if update.noise is None else fields + pick(update.noise)) - 2 * tolerance
        certain = margins > earlier * memory._lipschitz(state.summary, earlier[-1])
        taken = jnp.where(certain | (earlier == 0) | ~pick(update.free), window, places).min()
        changes, turn = jnp.where(places < taken, changes, 0), jnp.maximum(turn, start + taken)

        summary = state.summary + memory._summary(wiring.rows, changes, pick)
        if ahead is not None:
            return turn, turn, State(state.spins.at[ahead].add(changes), summary)
        following = jnp.where(in_any_run(taken < window), start, start + window)
        return following, turn, State(_with_block(state.spins, old + changes, start), summary)

    return repeat(step, lambda carry: carry[1] < size, (jnp.int32(0), jnp.int32(0), state), span=4)[2]


@jax.jit
def _colouring(linked: Bool[Array, "neurons neurons"]) -> Int[Array, " neurons"]:
    """Give each neuron in turn the first colour that none of its neighbours has."""

    def colour(taken: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        """`taken` has a word for each neuron, with a bit for each colour among its neighbours."""
        neuron, neighbours = turn
        first_free = ~taken[neuron] & (taken[neuron] + 1)
        return taken | neighbours.astype(jnp.uint32) * first_free, first_free

    size = len(linked)  # spare columns speed up the transpose; see `_rules._outer_products`
    linked = lax.optimization_barrier(jnp.pad(linked.astype(jnp.uint8), ((0, 0), (0, 64))))[:, :size]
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
