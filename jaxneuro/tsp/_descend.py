"""The descent: the edge network reconnects many windows of each tour at once.

A *window* lists some nodes of a tour in its order. Two that follow one another in the list are joined by a
fixed edge if the tour has other nodes between them; otherwise their edge is cut, and the network may replace
it. The last node is fixed to the first, so the answer is a path between the two. A node may be listed twice,
and is then fixed to itself: that is how a window fits a smaller tour.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._random import fork, gumbel, hashed, uniform
from jaxneuro._xla import best_index, own, take, wrapped
from jaxneuro.tsp import _edges
from jaxneuro.tsp._graph import FORBIDDEN, NEIGHBOURS, Graph, Neighbours
from jaxneuro.tsp._tours import UNUSED, Moves, Tours, alternating_cycles, each_move, subtours, total_cost

Reconnect = Callable[[PRNGKeyArray, Float[Array, "edges windows"]], Bool[Array, "edges windows"]]
"""A kernel that picks the edges of a path through each window of a batch, as `settle_roads` does."""

NODES = 21
"""In a window. Not a power of two, whose rows would compete for the same places in a CPU's cache."""
BLOCK = 64
"""Windows that a CPU settles at once: enough to fill its vectors, and few enough for its cache."""
_LONG, _JUMPS = 32, 6  # long edges that each tour lists, and those that a hop may go to
_STARTS = 16  # candidates for a window's first cut
_SPARE, _FEWEST = 0.5, 8  # the most of a tour that a window may leave out by choice, and its fewest nodes
_MOST_GAIN, _MOST_LOSS = 3.0, 100.0  # gaps: what a very long or a forbidden edge counts for
_TIE = 1e-5  # gaps: a change of length this small is rounding


class Walk(NamedTuple):
    """The logits by which a window's nodes are drawn."""

    length: float = 0.56
    """Of starting at an edge, for each gap that it costs."""
    longest: float = 4.0
    """The most gaps that count for that."""
    greed: float = 5.0
    """Of a hop, for each gap that it gains by joining one edge and cutting another."""
    along: float = 6.0
    """Against a hop along the tour."""
    reach: float = 0.3
    """No logit: the share of the first cut's cost that widens the window's gap."""
    depth: float = 0.73
    """Of leaving from a node, for each gap that was gained on the way there."""
    recency: float = 0.32
    """The same, for each node that was drawn before it."""


def descend(
    key: PRNGKeyArray,
    graph: Graph,
    near: Neighbours,
    tours: Tours,
    costs: Float[Array, "tours places"],
    reconnect: Reconnect,
    walk: Walk,
    moves: int,
) -> Moves:
    """The network's moves in so many windows of each tour, whose edges have these `costs`."""
    noisy = (costs * uniform(key, 0, costs.shape)).reshape(len(costs), -1, _LONG)
    long = jnp.maximum(best_index(noisy, axis=1), 0) * _LONG + np.arange(_LONG, dtype=np.int32)[None]

    def reconnected(key: PRNGKeyArray, tour: Array, move: Array) -> Moves:
        shares = (move[None] + uniform(key, -1, (_STARTS, len(tour)))) / moves
        starts = jnp.minimum((shares * graph.nodes).astype(jnp.int32), graph.nodes - 1)
        places = _window(key, graph, near, tours, costs, long, walk, tour, starts)
        places, nodes, fixed = _in_order(graph, tours, tour, places)
        posed = _pose(graph, nodes, fixed)
        return _read(graph, places, posed, reconnect(fork(key, 0), posed), _TIE * take(near.gaps, nodes[0]))

    return each_move(fork(key, 0), reconnected, len(costs), moves, BLOCK)


def _window(
    key: PRNGKeyArray,
    graph: Graph,
    near: Neighbours,
    tours: Tours,
    costs: Array,
    long: Array,
    walk: Walk,
    tour: Array,
    starts: Array,
) -> Int[Array, "nodes windows"]:
    """The places of each window's nodes: a random walk that cuts an edge, hops to another, and cuts that.

    It begins at one of the `starts`, and hops to a near node or to one of the tour's `long` edges. As in Lin
    and Kernighan's search, hops that gain more by their cut than they pay are likelier. But the walk never
    closes a tour: whether any reconnection of its cuts is shorter, and which, is left to the network.
    """
    slot, count = np.arange(NODES, dtype=np.int32)[:, None], len(tour)
    cost, gap = take(costs, tour[None], starts), take(near.gaps, take(tours.order, tour[None], starts))
    logits = walk.length * jnp.clip(cost / gap, -1, walk.longest) + gumbel(key, -2, cost.shape)
    chosen = jnp.maximum(best_index(jnp.where(cost > -jnp.inf, logits, -jnp.inf)), 0)
    first = own(starts, chosen)
    gap = own(gap + walk.reach * jnp.where(cost < FORBIDDEN / 2, jnp.maximum(cost, 0), 0), chosen)
    # A window that held all of a small tour would pose the same problem each time, and get the same answer.
    most = jnp.clip(jnp.rint((1 - _SPARE * uniform(key, -3, (1, count))) * graph.nodes), _FEWEST, NODES)

    # A hop has a row for each edge that it could cut: two at each near node, and long ones from either end.
    row = np.arange(2 * (NEIGHBOURS + _JUMPS), dtype=np.int32)[:, None]
    option, side, is_near = row >> 1, row & 1, row < 2 * NEIGHBOURS

    def hop(k: Array, window: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        places, gains, size = window
        logits = walk.depth * gains + walk.recency * slot + gumbel(key, 2 * k, gains.shape)
        origin = best_index(jnp.where(slot < size[None], logits, -jnp.inf))
        place = own(places, origin)
        here = take(tours.order, tour, place)[None]

        turn = (hashed(key, k, np.arange(count))[None] >> 16).astype(jnp.int32)
        jumps = take(long, tour[None], turn + option & _LONG - 1) + 1 - side
        steps = take(tours.place, tour[None], take(near.near, here, np.minimum(option, NEIGHBOURS - 1)))
        there = jnp.where(is_near, steps, wrapped(jumps, graph.nodes))
        beyond = wrapped(there + 2 * side - 1, graph.nodes)
        joined, cut = (
            graph.cost(here, take(tours.order, tour[None], there)),
            take(costs, tour[None], jnp.where(side == 1, there, beyond)),
        )
        in_gaps = (jnp.where(x < FORBIDDEN / 2, x / gap[None], _MOST_GAIN + 1) for x in (cut, joined))
        gain = jnp.clip(jnp.subtract(*in_gaps), -_MOST_LOSS, _MOST_GAIN)
        apart = jnp.abs(there - place[None])
        logits = jnp.where((apart == 1) | (apart == graph.nodes - 1), -walk.along, walk.greed * gain)
        fresh = sum(
            bit * ((places[:, None] ^ x[None]).min(axis=0) > 0) for bit, x in ((1, there), (2, beyond))
        )
        usable = (fresh > 0) & (cut > -jnp.inf) & jnp.isfinite(joined) & (there < graph.nodes)
        best = best_index(jnp.where(usable, logits + gumbel(key, 2 * k + 1, gain.shape), -jnp.inf))

        code, gain = (own(x, jnp.maximum(best, 0))[None] for x in (there << 2 | fresh, gain))
        there, gain = code >> 2, gain + own(gains, origin)[None]
        beyond, grown = (
            wrapped(there + 2 * (best[None] & 1) - 1, graph.nodes),
            size[None] + (code & 1) + (code >> 1 & 1),
        )
        fits = (best[None] >= 0) & (grown <= most)
        is_goal, is_beyond = (
            fits & (code & 1 > 0) & (slot == size[None]),
            fits & (code & 2 > 0) & (slot == grown - 1),
        )
        return (
            jnp.where(is_goal, there, jnp.where(is_beyond, beyond, places)).astype(places.dtype),
            jnp.where(is_goal, gain - 1, jnp.where(is_beyond, gain, gains)).astype(gains.dtype),
            jnp.where(fits[0], grown[0], size).astype(size.dtype),
        )

    places = jnp.where(slot == 1, wrapped(first + 1, graph.nodes)[None], first[None])
    start = places, jnp.zeros(places.shape, jnp.float32), jnp.full(count, 2, jnp.int32)
    return jax.lax.fori_loop(0, NODES * 3 // 4, hop, start)[0]  # each hop adds one or two nodes


def _in_order(graph: Graph, tours: Tours, tour: Array, places: Array) -> tuple[Array, Array, Array]:
    """Each window's places, from after its longest segment; its nodes; and which are fixed to the next."""
    places, slot = jnp.sort(places, axis=0, stable=False), np.arange(len(places), dtype=np.int32)[:, None]
    onward, last = np.roll(slot[:, 0], -1), slot == len(places) - 1
    steps, nodes = take(places, onward) - places + graph.nodes * last, take(tours.order, tour[None], places)
    lengths = jnp.where(steps == 1, graph.fixed(nodes, take(nodes, onward)), 2 + steps)  # 0 for a cut edge
    longest = (lengths << 7 | slot).max(axis=0, keepdims=True) & 127
    turned = own(2 * places + (lengths > 0), wrapped(slot + longest + 1, len(places)))
    return turned >> 1, take(tours.order, tour[None], turned >> 1), (turned & 1 == 1) | last


def _pose(
    graph: Graph, nodes: Int[Array, "nodes windows"], fixed: Bool[Array, "nodes windows"]
) -> Float[Array, "edges windows"]:
    """The costs of a batch of windows: −∞ for a fixed edge, and ∞ for one that no answer can take."""
    later, earlier = _edges.ends(len(nodes))
    full = fixed & take(fixed, np.roll(np.arange(len(nodes)), 1))
    marked = 4 * nodes + 2 * full + fixed  # so that one look-up serves all three
    here, there = take(marked, later), take(marked, earlier)
    costs = graph.cost(here >> 2, there >> 2)
    barred = ((here | there) & 2 == 2) | (later - earlier == len(nodes) - 1)[:, None]
    is_fixed = (later - earlier == 1)[:, None] & (there & 1 == 1)
    return jnp.where(is_fixed, -jnp.inf, jnp.where(barred | (costs == -jnp.inf), jnp.inf, costs))


def _read(
    graph: Graph, places: Array, costs: Array, taken: Bool[Array, "edges windows"], tie: Array
) -> Moves:
    """The move that the edges `taken` spell, if it loses no more than `tie`. Cut c follows node c.

    Each alternating cycle can be taken or left on its own. The move has those that do not lose, if they leave
    one tour, and otherwise all of them.
    """
    size = len(places)
    end = np.arange(2 * size, dtype=np.int32)[:, None]
    at = (end + 1) // 2 % size
    across = at[end[:, 0] ^ 1]
    goal = _goals(taken, at)
    there = jnp.maximum(goal, 0)
    old = take(costs, _edges.number(at, across)[:, 0])
    new = own(costs, jnp.minimum(_edges.number(at, there), len(costs) - 1))

    kept = (goal == across) | (old == -jnp.inf) | (end >= 2 * size - 2)
    mates = jnp.where(own(goal, 2 * there) == at, 2 * there, wrapped(2 * there - 1, 2 * size))
    mates = jnp.where(kept, end ^ 1, mates)
    broken = ~kept & ((goal < 0) | (own(mates, mates) != end) | jnp.isinf(new))
    cycle = jnp.repeat(alternating_cycles(mates, jnp.where(broken, -1, end >> 1)), 2, axis=0)
    cut = ~kept & (cycle >= 0)

    def gains(sets: Bool[Array, "ends sets windows"]) -> Array:
        return total_cost(
            jnp.stack([old, new])[:, :, None],
            np.array([0.5, -0.5], "f4")[:, None, None, None] * sets[None],
            (0, 1),
        )

    wins = gains(cut[:, None] & (cycle[:, None] == cycle[None, ::2])) >= -tie[None]
    chosen = cut[:, None] & (jnp.repeat(wins, 2, axis=0)[:, None] | np.array([False, True])[None, :, None])
    cuts = jnp.where(chosen[::2], places[:, None], UNUSED).reshape(size, -1)
    labels, _ = subtours(graph.nodes, cuts, jnp.tile(mates, (1, 2)))
    whole = (labels.max(axis=0) == jnp.where(labels < 0, size, labels).min(axis=0)).reshape(2, -1)
    scores = jnp.where(whole & ((gain := gains(chosen)) >= -tie[None]), gain, -jnp.inf)
    some, every = jnp.split(cuts, 2, axis=1)
    return Moves(jnp.where(scores[:1] >= scores[1:], some, every), mates, scores.max(axis=0))


def _goals(taken: Bool[Array, "edges windows"], at: np.ndarray) -> Int[Array, "ends windows"]:
    """The node to which each end is to lead, if it can its old one; −1 unless its node has two edges."""
    size = len(at) // 2
    node, others = np.arange(size, dtype=np.int32)[:, None], _edges.others(size).astype(np.int32)[..., None]
    joined = _edges.at_nodes(taken) | (abs(others - node[None]) == size - 1)
    # One sum gives the count of a node's neighbours, and the sum of their numbers.
    both = jnp.where(joined, 1 << 16 | others << 8, 0).sum(axis=0, dtype=jnp.int32)
    high = jnp.where(joined, others, 0).max(axis=0)
    low = (both >> 8 & 255) - high
    swapped = (low == (node + 1) % size) | (high == (node - 1) % size)
    two = both >> 16 == 2
    ways = jnp.where(
        two[None],
        jnp.where(swapped[None] == np.array([True, False])[:, None, None], low[None], high[None]),
        -1,
    )
    return take(ways, np.arange(2 * size) % 2, at[:, 0])
