"""Chromatic Gibbs sampling of a whole weight matrix: neurons that share no weight update together."""

import functools
import operator
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxneuro._arrays import is_traced, matmul
from jaxneuro._devices import on_cpu
from jaxneuro._xla import dot_rows, take
from jaxneuro.memory import _sweeps
from jaxneuro.memory._sweeps import Spins, State, Sweep, Update, Weights, block_at, hollow, with_block

_TILE = 128  # neurons
_LEFT_OVER = 31  # the last colour, one for each bit of a word. Its neurons may share weights.
_MOST_PLANNED = 12  # colours, each of which is compiled apart
_GATHER_COST = 32  # weights of a matrix product that take as long as one that is looked up
_MOST_NEIGHBOURS = 32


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


def plan_of(weights: Any) -> Colouring | None:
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
    square lattice's the squares of a checkerboard. A neuron's weight on itself is left out.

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
            spins = with_block(spins, new, own.start)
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
    tile, neurons = min(_TILE if on_cpu() else _sweeps.ACCELERATOR_BLOCK, size), jnp.arange(size)
    ends = _block_ends(colours, tile)
    starts = jnp.append(0, ends[:-1])
    members = (starts[:, None] <= neurons[None]) & (neurons[None] < ends[:, None])
    heard = matmul(members.astype(weights.dtype), jnp.abs(weights)) > 0
    coupled = (heard & members).any(axis=1)  # whether a block has weights among its own neurons
    heard = jnp.pad(heard, ((0, 0), (0, tile)))
    next_heard = lax.cummin(jnp.where(heard, jnp.arange(size + tile)[None], size), 1, reverse=True)

    def visit(update: Update, block: Array, spins: Spins) -> Spins:
        start = take(starts, block)
        pick = block_at(start, tile)
        own = (pick(neurons) >= start) & (pick(neurons) < take(ends, block))

        def weights_from(source: Array) -> Array:
            return lax.dynamic_slice(weights, (start, source), (tile, tile), allow_negative_indices=False)

        def add_tile(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            source, fields = carry
            sources = block_at(source, tile)
            uncounted = jnp.where(sources(neurons) >= source, sources(spins), 0)
            return take(next_heard, block, source + tile), fields + dot_rows(uncounted, weights_from(source))

        def sign(fields: Array) -> Array:
            return jnp.where(own, update.sign(fields, 0, old, pick), old)

        def in_turn(_: Array) -> Array:
            return _sweeps.settled(sign, fields, weights_from(start), old)

        old, first = pick(spins), take(next_heard, block, 0)
        _, fields = _sweeps.repeat(add_tile, lambda carry: carry[0] < size, (first, jnp.zeros_like(old)))
        return with_block(spins, _sweeps.only_if(take(coupled, block), in_turn, sign(fields)), start)

    return lambda update, state: state._replace(
        spins=lax.fori_loop(0, jnp.sum(starts < size), functools.partial(visit, update), state.spins)
    )
