"""Chromatic Gibbs sampling of a weight matrix.

The neurons are coloured so that no two of a colour share a weight. Updating a colour at once is then the
same as updating its neurons in turn: a restricted Boltzmann machine's colours are its layers, and a square
lattice's the squares of a chessboard. A pass goes through the colours in order.

Concrete weights get a `Plan`, with a product of just the right shape for each colour. Traced weights cannot
decide a shape, so their pass works in tiles and skips the empty ones. Both make the same updates.

Reference: Gonzalez and others, "Parallel Gibbs sampling: from colored fields to thin junction trees", 2011.
"""

import weakref
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import is_traced, matmul
from jaxneuro.memory._blocks import from_earlier, settle_block
from jaxneuro.memory._sweep import Batch, Inputs, State, Sweep, decide

Weights = Float[Array, "neurons neurons"]

_LEFT_OVER = 31  # the last colour, one for each bit of a word. Its neurons may share weights.
_MOST_PLANNED = 12  # colours, each of which is compiled apart
_GATHER_COST = 32  # weights of a matrix product that take as long as one that is looked up
_MOST_NEIGHBOURS = 32
_TILE = 128


class Colour(eqx.Module):
    """Neurons that share no weight. They lie side by side in a state that is sorted by colour."""

    span: tuple[int, int] = eqx.field(static=True)
    sources: tuple[tuple[int, int], ...] = eqx.field(static=True)
    """The spans of the colours that they hear."""
    weights: Any
    """A column for each neuron, and a row for each of the sources' neurons or of the `neighbours`."""
    neighbours: Any = None
    """For sparse weights, whom each of them comes from."""

    def fields(self, spins: Batch) -> Batch:
        if self.neighbours is None:
            heard = [spins[:, slice(*span)] for span in self.sources]
            return matmul(jnp.concatenate(heard, axis=1), self.weights)
        chains = spins.T  # so that each neighbour's spins are read side by side
        links = zip(self.neighbours, self.weights, strict=True)
        terms = (chains.at[index].get(mode="promise_in_bounds") * weight[:, None] for index, weight in links)
        return sum(terms, jnp.zeros_like(chains[slice(*self.span)])).T


class Plan(NamedTuple):
    order: Any
    """The neurons, sorted by colour."""
    colours: tuple[Colour, ...]


@jax.jit
def _colouring(weights: Weights) -> Int[Array, " neurons"]:
    """Give each neuron in turn the first colour that none of its neighbours has."""
    linked = (weights != 0).astype(jnp.uint8)

    def colour(taken: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        """`taken` has a word for each neuron, with a bit for each colour among its neighbours."""
        neuron, neighbours = turn
        first_free = ~taken[neuron] & (taken[neuron] + 1)
        return taken | neighbours.astype(jnp.uint32) * first_free, first_free

    size = len(weights)
    _, bits = jax.lax.scan(colour, jnp.zeros(size, jnp.uint32), (jnp.arange(size), linked | linked.T))
    return jnp.minimum(jax.lax.population_count(bits - 1), _LEFT_OVER).astype(int)


_PLANS: dict[int, Plan | None] = {}


def plan(weights: Any) -> Plan | None:
    """None if the weights are traced, or need many colours. A JAX array keeps its plan while it lives."""
    if is_traced(weights):
        return None
    with jax.ensure_compile_time_eval():
        if not isinstance(weights, jax.Array):
            return _plan(weights)
        if id(weights) not in _PLANS:
            _PLANS[id(weights)] = _plan(weights)
            weakref.finalize(weights, _PLANS.pop, id(weights), None)
        return _PLANS[id(weights)]


def _plan(weights: Any) -> Plan | None:
    colours = np.asarray(_colouring(weights))
    if colours.max() >= _MOST_PLANNED:
        return None
    weights, order = np.asarray(weights), np.argsort(colours, kind="stable")
    spans = list(pairwise([0, *np.cumsum(np.bincount(colours)).tolist()]))

    def planned(own: tuple[int, int]) -> Colour:
        members = order[slice(*own)]
        rows = weights[members]
        rows[np.arange(len(members)), members] = 0
        linked = rows != 0
        sources = tuple(spans[colour] for colour in np.unique(colours[linked.any(axis=0)]))
        heard = np.concatenate([order[:0], *(order[slice(*span)] for span in sources)])
        most = min(len(heard) // _GATHER_COST, _MOST_NEIGHBOURS)
        if np.count_nonzero(linked, axis=1).max() > most:
            return Colour(own, sources, rows.take(heard, axis=1).T)
        neighbours, strengths = _neighbour_lists(rows, linked)
        return Colour(own, (), strengths, np.argsort(order)[neighbours])

    return jax.device_put(Plan(order, tuple(map(planned, spans))))


def _neighbour_lists(rows: np.ndarray, linked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nonzero columns and their weights, as a column of two tables that are padded with zeros."""
    neuron, source = np.divmod(np.flatnonzero(linked), rows.shape[1])
    rank = np.arange(len(neuron)) - np.searchsorted(neuron, neuron)
    shape = (rank.max(initial=-1) + 1, len(rows))
    neighbours, strengths = np.zeros(shape, int), np.zeros(shape, rows.dtype)
    neighbours[rank, neuron], strengths[rank, neuron] = source, rows[neuron, source]
    return neighbours, strengths


def sampler(weights: Weights, plan: Plan | None) -> tuple[Array, Sweep]:
    """An order of the neurons, and a pass over a state that is in that order."""
    if plan is not None:
        return plan.order, partial(_by_colours, plan.colours)
    colours = _colouring(weights)
    order = jnp.argsort(colours, stable=True)
    hollow = jnp.where(jnp.eye(len(order), dtype=bool), 0, weights[order][:, order])
    return order, _by_tiles(hollow, colours[order])


def _by_colours(colours: tuple[Colour, ...], state: State, inputs: Inputs) -> State:
    spins = state.spins
    for colour in colours:
        own = np.s_[:, slice(*colour.span)]
        new = decide(colour.fields(spins), 0, spins[own], inputs.within(lambda x, own=own: x[own]))  # type: ignore[misc]
        spins = jax.lax.dynamic_update_slice_in_dim(spins, new, colour.span[0], 1)
    return state._replace(spins=spins)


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
    return jax.lax.scan(cut, jnp.zeros((), int), length=2 * (size // tile) + 1)[1]


def _by_tiles(weights: Weights, colours: Array) -> Sweep:
    """A pass for weights that are sorted by colour, which reads only the tiles that hold some."""
    size = len(weights)
    tile, neurons = min(_TILE, size), jnp.arange(size)
    ends = _block_ends(colours, tile)
    starts = jnp.append(0, ends[:-1])
    members = (starts[:, None] <= neurons[None]) & (neurons[None] < ends[:, None])
    heard = matmul(members.astype(weights.dtype), jnp.abs(weights)) > 0
    entangled = (heard & members).any(axis=1)

    def columns(start: Array, x: Array) -> Array:
        """A tile that would pass the last neuron reaches back instead."""
        return jax.lax.dynamic_slice_in_dim(x, start, tile, 1)

    def weights_at(start: Array, source: Array) -> Array:
        return jax.lax.dynamic_slice(weights, (start, source), (tile, tile))

    def fields_of(block: Array, spins: Batch) -> Batch:
        def first_heard(least: Any) -> Array:
            return jnp.where(heard[block] & (neurons >= least), neurons, size).min()

        def add_tile(carry: tuple[Array, Batch]) -> tuple[Array, Batch]:
            source, fields = carry
            uncounted = jnp.where(columns(source, neurons[None]) >= source, columns(source, spins), 0)
            return first_heard(source + tile), fields + matmul(uncounted, weights_at(starts[block], source).T)

        none = jnp.zeros((len(spins), tile), spins.dtype)
        return jax.lax.while_loop(lambda carry: carry[0] < size, add_tile, (first_heard(0), none))[1]

    def visit(inputs: Inputs, block: Array, spins: Batch) -> Batch:
        start = starts[block]
        own = partial(columns, start)
        fields, old, inputs = (
            fields_of(block, spins),
            own(spins),
            inputs.within(own).only(own(members[block][None])),
        )
        new = jax.lax.cond(
            entangled[block],
            lambda: settle_block(fields, 0, from_earlier(weights_at(start, start)), old, inputs),
            lambda: decide(fields, 0, old, inputs),
        )
        return jax.lax.dynamic_update_slice_in_dim(spins, new, start, 1)

    count = jnp.sum(starts < size)
    return lambda state, inputs: state._replace(
        spins=jax.lax.fori_loop(0, count, partial(visit, inputs), state.spins)
    )
