"""Tours on the device, and how many moves are spliced into one at once.

A *move* cuts some edges of a tour and joins their ends anew. A cut is named by its place p: it removes the
edge from the node at p to the next. Cut number c of a move has the *ends* 2c, before it, and 2c + 1, after
it, and the move joins each end to a `mate`. A *segment* is the part of the tour from one cut up to the next.

A batch of moves lies along the last axis, so that each instruction of a CPU serves several.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._devices import on_cpu
from jaxneuro._random import fork
from jaxneuro._xla import in_blocks, once, over_rows, own, put, take, wrapped
from jaxneuro.tsp._graph import FORBIDDEN, Graph

UNUSED = 2**20
"""The place of a cut that a move does not make."""
_WIDEST = 2**16  # moves that an accelerator proposes at once, in about 2 GB
_CUTS_A_MOVE = 16  # on average, for which a splice has room


class Tours(NamedTuple):
    """Round trips of the nodes, with a first axis of tours. Nodes that are not there come last, in order."""

    order: Int[Array, "*tours nodes"]
    place: Int[Array, "*tours nodes"]
    """Where each node stands in `order`."""

    @classmethod
    def of(cls, order: Int[Array, " nodes"]) -> "Tours":
        return cls(order, put(order, np.arange(len(order), dtype=order.dtype), True, order))

    def node_at(self, graph: Graph, tour: Any, place: Array) -> Array:
        """The place may be up to one round too far either way."""
        return take(self.order, tour, wrapped(place, graph.nodes))

    def links(self, graph: Graph) -> Int[Array, "tours 2 nodes"]:
        """The node before each, and the one after it."""
        tour, side = np.arange(len(self.order))[:, None, None], np.array([-1, 1], np.int32)[None, :, None]
        return self.node_at(graph, tour, self.place[:, None] + side)

    def following(self, graph: Graph) -> Int[Array, "tours places"]:
        """The node after each place."""
        last = np.arange(graph.room)[None] == graph.nodes - 1
        return jnp.where(last, self.order[:, :1], jnp.roll(self.order, -1, axis=1))

    def edge_costs(self, graph: Graph) -> Float[Array, "tours places"]:
        """Of the edge after each place; −∞ for one that is fixed or not there."""
        there = (np.arange(graph.room)[None] < graph.nodes) & (graph.nodes > 1)
        return jnp.where(there, graph.cost(self.order, self.following(graph)), -jnp.inf)


def city_order(graph: Graph, order: Any, xp: Any) -> Any:
    """The cities of orders of nodes, from city 0, in NumPy or JAX. Those that are not there come last."""
    city = np.expand_dims(np.arange(graph.room), tuple(range(order.ndim - 1)))
    first, second = (xp.argmax(order == node, axis=-1, keepdims=True) for node in range(2))
    backwards = (graph.directed + graph.pinned > 0) & ((second - first) % graph.nodes != 1)
    places = (first + xp.where(backwards, -city, city) * (1 << graph.directed)) % graph.nodes
    return xp.where(city < graph.cities, xp.take_along_axis(order, places, axis=-1) >> graph.directed, city)


def node_order(graph: Graph, cities: Int[Array, " nodes"]) -> Int[Array, " nodes"]:
    """The order of nodes for an order of cities."""
    place = jnp.arange(graph.room)
    nodes = (take(cities, place >> graph.directed) << graph.directed) + (place & graph.directed)
    return jnp.where(place < graph.nodes, nodes, place).astype(jnp.int32)


def split_cost(costs: Array, signs: Any = 1, axis: Any = 0) -> tuple[Array, Array]:
    """The signed count of forbidden edges, and the signed cost of the others, which they would round away."""
    count = jnp.where(costs > FORBIDDEN / 2, signs, 0).sum(axis, dtype=costs.dtype)
    return count, jnp.where(jnp.abs(costs) < FORBIDDEN / 2, signs * costs, 0).sum(axis)


def total_cost(costs: Array, signs: Any, axis: Any) -> Array:
    forbidden, cost = split_cost(costs, signs, axis)
    return FORBIDDEN * forbidden + cost


class Moves(NamedTuple):
    cuts: Int[Array, " cuts *batch"]
    mates: Int[Array, " ends *batch"]
    score: Float[Array, "*batch"]
    """Where two moves clash, the higher wins. −∞ for one that is not to be made."""

    def padded(self, cuts: int) -> "Moves":
        """The moves of each tour, with room for at least so many cuts."""
        spare = max(cuts - self.cuts.shape[1], 0)
        return self._replace(
            cuts=jnp.pad(self.cuts, ((0, 0), (0, spare), (0, 0)), constant_values=UNUSED),
            mates=jnp.pad(self.mates, ((0, 0), (0, 2 * spare), (0, 0))),
        )


def each_move(key: PRNGKeyArray, propose: Callable[..., Moves], tours: int, moves: int, block: int) -> Moves:
    """So many moves for each tour, with a first axis of tours.

    `propose(key, tour, move)` makes a batch: a `block` that stays in a CPU's cache, or all at once.
    """

    def of_block(number: Array) -> Moves:
        found = propose(fork(key, number[0]), number // moves, number % moves)
        return jax.tree.map(jnp.transpose, found)

    found = in_blocks(of_block, jnp.arange(tours * moves, dtype=jnp.int32), block if on_cpu() else _WIDEST)
    return jax.tree.map(lambda x: jnp.moveaxis(x.reshape(tours, moves, *x.shape[1:]), 1, -1), found)


def _least_on_cycle(labels: Array, onward: Array, lookup: Any) -> Array:
    """The least label on each entry's cycle of the permutation `onward`, by pointer jumping."""
    bits = len(onward).bit_length()
    pointer = (1 << bits) - 1  # the low bits of a number point ahead, and the others hold the least label

    def double(_: int, state: Array) -> Array:
        ahead = lookup(state, state & pointer)
        return jnp.minimum(state, ahead) & ~pointer | ahead & pointer

    return jax.lax.fori_loop(0, (len(onward) // 2 - 1).bit_length(), double, labels << bits | onward) >> bits


def alternating_cycles(
    mates: Int[Array, "ends batch"], labels: Int[Array, "ends batch"]
) -> Int[Array, "cuts batch"]:
    """Old and new edges alternate in closed cycles. This gives the least label of the ends on each cut's."""
    least = _least_on_cycle(labels, mates ^ 1, own)
    return jnp.minimum(least[::2], least[1::2])


def cut_before(cuts: Int[Array, "cuts batch"], places: Int[Array, "places batch"], tags: Any) -> Array:
    """The tag, from 0 to 127, of the cut at which each place's segment begins."""
    # Unsigned, a cut that lies behind wraps round above all those ahead. An unused one repeats the last.
    codes = jnp.where(cuts < UNUSED, cuts << 7 | tags, 0)
    codes = once(jnp.where(cuts < UNUSED, codes, codes.max(axis=0, keepdims=True))).astype(jnp.uint32)
    origins = (places << 7).astype(jnp.uint32)[None]
    return (over_rows(jnp.maximum, lambda codes: codes - origins, codes[:, None]) & 127).astype(jnp.int32)


def subtours(
    nodes: Array, cuts: Int[Array, "cuts batch"], mates: Int[Array, "ends batch"]
) -> tuple[Array, Array]:
    """For the segment after each cut: a label of the subtour that the move puts it in, and its length.

    The label is the number of the subtour's first cut. An unused cut has −1.
    """
    number, used = np.arange(len(cuts), dtype=np.int32)[:, None], cuts < UNUSED
    nearest = over_rows(
        jnp.minimum,
        lambda other, tag: jnp.where(other > cuts[None], other, other + nodes) << 7 | tag,
        cuts[:, None],
        number[..., None],
    )
    following, previous = nearest & 127, cut_before(cuts, cuts, number)
    segment, far_end = interleaved(previous, number), interleaved(2 * previous + 1, 2 * following)
    labels = _least_on_cycle(segment, own(mates, far_end), own)[1::2]
    return jnp.where(used, labels, -1), jnp.where(used, (nearest >> 7) - cuts, 0)


def interleaved(before: Any, after: Any) -> Array:
    """A row for each end, from a row for each cut on either side."""
    before, after = (x[:, None] for x in jnp.broadcast_arrays(before, after))
    pairs = jnp.where(np.expand_dims([True, False], (0, *range(2, before.ndim))), before, after)
    return pairs.reshape(-1, *pairs.shape[2:])


def splice(graph: Graph, tour: Tours, moves: Moves) -> Tours:
    """One tour after as many of its moves as go together.

    Each move alone must leave one tour. Of those that cut the same edge, the best stays. The rest are all
    made; then the subtours are labelled, and each loses the worst of the moves that part it from another.
    """
    size, count, nodes = *moves.cuts.shape, graph.nodes
    move = np.arange(count, dtype=np.int32)
    beats = (moves.score[:, None] > moves.score[None]) | (
        (moves.score[:, None] == moves.score[None]) & (move[:, None] < move[None])
    )
    rank, used = beats.sum(axis=0, dtype=jnp.int32), (moves.cuts < UNUSED) & (moves.score > -jnp.inf)[None]
    first = jnp.full(graph.room, count).at[jnp.where(used, moves.cuts, UNUSED)].min(rank[None], mode="drop")
    used &= (~used | (take(first, jnp.where(used, moves.cuts, 0)) == rank[None])).all(axis=0)[None]
    room = max(size, min(size, _CUTS_A_MOVE) * count)
    used &= (jnp.where(rank[:, None] <= rank[None], used.sum(axis=0)[:, None], 0).sum(axis=0) <= room)[None]

    # From here on the cuts of all the moves are numbered together, in the order of the tour.
    marks = put(jnp.zeros(graph.room, jnp.int32), 1, used, moves.cuts)
    cuts_before = jnp.cumsum(marks) - marks
    total, end = cuts_before[-1] + marks[-1], np.arange(2 * room, dtype=np.int32)
    number = take(cuts_before, jnp.where(used, moves.cuts, 0))
    ends = interleaved(2 * number, 2 * number + 1)
    mates = put(jnp.asarray(end ^ 1), own(ends, moves.mates), jnp.repeat(used, 2, axis=0), ends)
    places, owner = (put(jnp.zeros(room, jnp.int32), x, used, number) for x in (moves.cuts, move[None]))
    real = end < 2 * total
    segment = jnp.where(real, wrapped(end - 1, 2 * total), end) >> 1
    far_end = jnp.where(real, wrapped(end - 1 + 2 * (end & 1), 2 * total), end)

    def onward(made: Array) -> Array:
        """The end by which a walk enters its next segment, if it entered this one by each end."""
        return jnp.where(take(made, take(owner, far_end >> 1)), take(mates, far_end), far_end ^ 1)

    def drop_some(_: int, made: Array) -> Array:
        labels = _least_on_cycle(segment, onward(made), take)
        theirs = take(labels, ends)
        parts = made & (used & (theirs[::2] != theirs[1::2])).any(axis=0)
        suspects = jnp.where(jnp.repeat(used, 2, axis=0) & parts[None], rank[None], -1)
        worst = jnp.full(room, -1).at[theirs].max(suspects, mode="promise_in_bounds")
        return made & ~((suspects >= 0) & (take(worst, theirs) == suspects)).any(axis=0)

    made = jax.lax.fori_loop(0, (count - 1).bit_length(), drop_some, used.any(axis=0))
    lengths = (
        wrapped(take(places, wrapped(end[:room] + 1, jnp.maximum(total, 1)) % room) - places - 1, nodes) + 1
    )
    left, reached = _to_the_end(onward(made), jnp.where(real, take(lengths, segment), 0))
    whole = (left[1] == nodes) & (total > 0)

    # A segment's node at place p goes to base ± p. The first places belong to the last segment.
    backwards = ~reached[1::2]
    entry = jnp.where(backwards, take(far_end, end[1::2]), end[1::2])
    offset = nodes - take(left, entry)
    base = jnp.where(backwards, offset + lengths + places, offset - places - 1)
    place = np.arange(graph.room, dtype=np.int32)
    code = take(2 * base + backwards, jnp.where(cuts_before > 0, cuts_before, jnp.maximum(total, 1)) - 1)
    along = place + jnp.where(cuts_before > 0, 0, nodes)
    new = jnp.where(whole & (place < nodes), (code >> 1) + jnp.where(code & 1 == 1, -along, along), place)
    return Tours(put(tour.order, tour.order, True, new), take(new, tour.place))


def _to_the_end(onward: Int[Array, " ends"], lengths: Int[Array, " ends"]) -> tuple[Array, Array]:
    """List ranking, on the cycle of `onward` that starts from entry 1: the lengths left, and who is on it."""
    last = len(onward)
    start = jnp.append(jnp.where(onward == 1, last, onward), last), jnp.append(lengths, 0)

    def double(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead, left = state
        return take(ahead, ahead), left + take(left, ahead)

    ahead, left = jax.lax.fori_loop(0, (last // 2 - 1).bit_length(), double, start)
    return left[:-1], ahead[:-1] == last


def from_links(graph: Graph, links: Int[Array, "2 nodes"]) -> Int[Array, " nodes"]:
    """The order of a tour in which each node has these two neighbours, in either order."""
    node, arc = np.arange(graph.room, dtype=np.int32), np.arange(2 * graph.room, dtype=np.int32)
    goal = take(links, arc & 1, arc >> 1)
    onward = 2 * goal + (take(links, 0, goal) == arc >> 1)
    left, reached = _to_the_end(jnp.where(arc < 2 * graph.nodes, onward, arc), jnp.ones_like(onward))
    place = graph.nodes - jnp.where(reached[::2], left[::2], left[1::2])
    return put(
        jnp.asarray(node), node, True, jnp.where((node < graph.nodes) & (graph.nodes > 2), place, node)
    )
