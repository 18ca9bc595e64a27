"""Edge assembly crossover, in fixed shapes: each child is a move on its parent, and is never laid out.

Where two tours differ, their edges form cycles in which the two alternate. A child follows such a cycle for a
while, taking the mate's edges in place of its parent's, and closes it. That may leave subtours, which the
cheapest 2-exchanges merge.

A child is accepted if it lowers the population's *free energy*: its length, less a temperature times the
entropy of its edges. So common edges cost more while it is warm, and no good edge dies out early.

References: Nagata and Kobayashi, "A powerful genetic algorithm using edge assembly crossover for the
traveling salesman problem", 2013; Mori, Yoshida, Tamaki and Kita, "A thermodynamical selection rule for the
genetic algorithm", 1995.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._arrays import matmul
from jaxneuro._random import fork, gumbel, hashed, uniform
from jaxneuro._xla import best_index, once, over_rows, own, take, wrapped
from jaxneuro.tsp._graph import FORBIDDEN, NEAREST, Graph, Neighbours
from jaxneuro.tsp._tours import UNUSED, Moves, Tours, cut_before, each_move, interleaved, subtours, total_cost

CHILDREN = 4
"""That compete for each move."""
_MATE_TRIES = 16
_BLOCK = 32  # moves whose children a CPU makes at once
_FAR = 1e4  # gaps: what a longer edge counts for when a cycle is closed
_TIE = 1e-5  # gaps: a gain this small is rounding


class Cooling(NamedTuple):
    """The temperature falls from `hot` to `cold`, in gaps, as a power of the time that is left."""

    hot: float = 0.6
    cold: float = -0.02
    """Below zero, the tours draw together."""
    curve: float = 2.0
    reach: float = 0.3
    """The share of an edge's cost that widens its gap, so that long edges vary as freely as short ones."""
    spread: float = 0.3
    """The noise, in gaps, in the choice of where a cycle is closed."""

    def temperature(self, progress: Array) -> Array:
        return self.cold + (self.hot - self.cold) * jnp.maximum(1 - progress, 0) ** self.curve


class Shape(NamedTuple):
    """The most that a child does."""

    cuts: int
    """Of its alternating cycle."""
    merges: int
    samples: int
    """The nodes of its subtours from which merges are sought."""

    @classmethod
    def of(cls, nodes: int) -> "Shape":
        return cls(64, 5, 64) if nodes > 128 else cls(24, 3, 16) if nodes > 64 else cls(16, 2, 12)

    @property
    def all_cuts(self) -> int:
        return self.cuts + 2 * self.merges


class Pool(NamedTuple):
    """The edges of the whole population."""

    links: Int[Array, "tours 2 nodes"]
    sketch: Int[Array, " slots"]
    """A count-min sketch of them, which is as quick for any number of tours. 1 count in 200 is too high."""
    key: PRNGKeyArray

    @classmethod
    def of(cls, key: PRNGKeyArray, links: Int[Array, "tours 2 nodes"]) -> "Pool":
        empty = cls(links, jnp.zeros(1 << (48 * links.shape[-1]).bit_length(), jnp.int16), key)
        slots = empty._slots(np.arange(links.shape[-1], dtype=np.int32)[None], links[:, 1])
        sketch = empty.sketch.at[slots].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
        return empty._replace(sketch=sketch)

    def _slots(self, a: Any, b: Array) -> Array:
        bits = hashed(self.key, jnp.minimum(a, b), jnp.maximum(a, b))
        both = bits[None] * np.expand_dims(
            np.array([1, 0x9E3779B1], np.uint32), tuple(range(1, bits.ndim + 1))
        )
        return (both >> 33 - len(self.sketch).bit_length()).astype(jnp.int32)

    def uses(self, a: Array, b: Array) -> Array:
        """How many tours have each edge."""
        first, second = take(self.sketch, self._slots(a, b)).astype(jnp.int32)
        return jnp.minimum(jnp.minimum(first, second), len(self.links))


def recombine(
    key: PRNGKeyArray,
    graph: Graph,
    near: Neighbours,
    tours: Tours,
    links: Int[Array, "everyone 2 nodes"],
    first: Array,
    temperatures: Float[Array, " tours"],
    cooling: Cooling,
    shape: Shape,
    moves: int,
) -> Moves:
    """So many moves for each tour. The tours are those of the population's `links` from number `first` on."""
    pool = Pool.of(key, links)
    starts = _starts(key, graph, tours, pool, moves * CHILDREN).reshape(-1, CHILDREN)

    def best_child(key: PRNGKeyArray, tour: Array, move: Array) -> Moves:
        start, tour = take(starts, tour * moves + move).T.ravel(), jnp.tile(tour, CHILDREN)
        edge = tours.node_at(graph, tour[None], start[None] + np.arange(2, dtype=np.int32)[:, None])
        here, there, exists = _alternating_walk(key, pool, first + tour, edge, shape.cuts)
        size = jnp.where(exists, _closing(key, graph, near, here, there, cooling), 0)
        cuts, mates = _as_move(graph, tours, tour, here, there, size)
        cuts, mates, whole = _merged(key, graph, near, tours, tour, cuts, mates, shape)
        gain = _free_gain(
            graph, near, tours, pool, tour, cuts, mates, take(temperatures, tour), cooling.reach
        )
        score = jnp.where(whole & (gain > _TIE), gain, -jnp.inf)
        best = jnp.maximum(best_index(score.reshape(CHILDREN, -1)), 0) * len(move) + jnp.arange(len(move))
        return jax.tree.map(lambda x: x[..., best], Moves(cuts, mates, score))

    return each_move(fork(key, 0), best_child, len(tours.order), moves, _BLOCK)


def _starts(
    key: PRNGKeyArray, graph: Graph, tours: Tours, pool: Pool, count: int
) -> Int[Array, "tours count"]:
    """Places spread along each tour, where an edge is the likelier the more tours lack it."""
    lacking = len(pool.links) - pool.uses(tours.order, tours.following(graph))
    reach = jnp.cumsum(jnp.where(np.arange(graph.room)[None] < graph.nodes, lacking, 0), axis=1)
    marks = (
        (np.arange(count, dtype="f4")[None] + uniform(key, 0, (len(reach), count))) / count * reach[:, -1:]
    )
    tour = np.arange(len(reach), dtype=np.int32)[:, None]

    def halve(k: Array, place: Array) -> Array:
        further = jnp.minimum(
            place + (1 << graph.room.bit_length() - 1 >> k).astype(jnp.int32), graph.nodes - 1
        )
        return jnp.where(take(reach, tour, jnp.maximum(further - 1, 0)) <= marks, further, place).astype(
            jnp.int32
        )

    return jax.lax.fori_loop(0, graph.room.bit_length(), halve, jnp.zeros(marks.shape, jnp.int32))


def _alternating_walk(
    key: PRNGKeyArray, pool: Pool, parent: Array, edge: Int[Array, "2 children"], length: int
) -> tuple[Int[Array, "cuts children"], Int[Array, "cuts children"], Bool[Array, " children"]]:
    """From a parent's `edge`, take edges of a mate and of the parent in turn that the other lacks.

    Gives the two nodes of each of the parent's edges, and whether a mate was found that lacks the first.
    """
    side, lane = np.arange(2, dtype=np.int32)[:, None, None], jnp.arange(len(parent))
    tries = (uniform(key, 0, (_MATE_TRIES, len(parent))) * len(pool.links)).astype(jnp.int32)
    lacks = (take(pool.links, tries[None], side, edge[:1, None]) != edge[1:, None]).all(axis=0)
    found = jnp.where(lacks, np.arange(_MATE_TRIES, dtype=np.int32)[:, None] << 16 | tries, -1).max(axis=0)
    mate = jnp.maximum(found, 0) & 0xFFFF

    def onward(k: Array, nodes: Array) -> Array:
        """Arriving along one tour, leave along the other. Where there are two ways, a coin pairs them off."""
        came, node = jax.lax.dynamic_slice_in_dim(nodes, k, 2, allow_negative_indices=False)
        along = jnp.where(side ^ k & 1 == 0, parent[None, None], mate[None, None])
        (a, b), (c, d) = take(pool.links, along, side.reshape(1, 2, 1), node[None, None])
        new_c, new_d = (c != a) & (c != b), (d != a) & (d != b)
        coin = hashed(key, lane, node) >> 31 == 1
        return nodes.at[k + 2].set(jnp.where(jnp.where(new_c & new_d, (b == came) ^ coin, new_d), d, c))

    nodes = jax.lax.fori_loop(0, 2 * length - 2, onward, jnp.tile(edge, (length, 1)))
    return nodes[::2], nodes[1::2], found >= 0


def _closing(
    key: PRNGKeyArray, graph: Graph, near: Neighbours, here: Array, there: Array, cooling: Cooling
) -> Array:
    """After how many cuts to join the walk back to its start: about where that gains most."""
    k = np.arange(len(here), dtype=np.int32)[:, None]
    others = jnp.stack([here, jnp.roll(here, -1, axis=0), jnp.broadcast_to(here[:1], here.shape)])
    costs = graph.cost(there[None], others)
    cut, joined, closing = jnp.clip(costs / take(near.gaps, here[0])[None, None], -_FAR, _FAR)
    gains = _running_sum(cut - joined) + joined - closing
    again = jnp.where((here == here[:1]) & (there == there[:1]) & (k > 0), k, len(k)).min(axis=0)
    possible = (k > 0) & (k < again[None]) & jnp.isfinite(costs[2])
    return best_index(jnp.where(possible, gains + cooling.spread * gumbel(key, 1, gains.shape), -jnp.inf)) + 1


def _running_sum(rows: Float[Array, "cuts children"]) -> Float[Array, "cuts children"]:
    return matmul(jnp.asarray(np.tri(len(rows), dtype="f4")), rows)  # far quicker than cumsum


def _as_move(
    graph: Graph, tours: Tours, tour: Array, here: Array, there: Array, size: Array
) -> tuple[Array, Array]:
    """The cuts and the mates of the cycle of a walk's first `size` edges."""
    k, size = np.arange(len(here), dtype=np.int32)[:, None], size[None]
    here, there = take(tours.place, tour[None, None], jnp.stack([here, there]))
    forward = wrapped(here + 1, graph.nodes) == there
    cuts = jnp.where(k < size, jnp.where(forward, here, there), UNUSED)

    # The walk joins each cut's `there` to the next one's `here`. Going forward, `there` is its second end.
    is_there = interleaved(~forward, forward)
    cut = np.repeat(k, 2, axis=0)
    other = wrapped(jnp.where(is_there, cut + 1, cut - 1), jnp.maximum(size, 1)) * (cut < size)
    return cuts, 2 * other + (own(forward, other) ^ is_there)


def _merged(
    key: PRNGKeyArray,
    graph: Graph,
    near: Neighbours,
    tours: Tours,
    tour: Array,
    cuts: Array,
    mates: Array,
    shape: Shape,
) -> tuple[Array, Array, Bool[Array, " children"]]:
    """The move with its subtours merged, by Kruskal's rule over some 2-exchanges; and if one is left."""
    labels, lengths = subtours(graph.nodes, cuts, mates)
    p, label = _samples(key, graph, cuts, labels, lengths, shape.samples)

    # Each sample's nearest node in another subtour, at the place q.
    rank, nothing = np.arange(NEAREST, dtype=np.int32)[:, None, None], np.int32(2**31 - 1)
    here = take(tours.order, tour[None], p)
    qs = take(tours.place, tour[None, None], take(near.near, here[None], rank))
    theirs = cut_before(cuts, qs.reshape(-1, len(tour)), jnp.maximum(labels, 0)).reshape(qs.shape)
    code = jnp.where((theirs != label[None]) & (qs < graph.nodes), rank << 27 | theirs << 20 | qs, nothing)
    code = code.min(axis=0)
    exists = (code < nothing) & (label >= 0)
    places, other = jnp.stack([p, jnp.where(exists, code & UNUSED - 1, 0)]), code >> 20 & 127

    # The exchange joins the two, and cuts the edge after each or the one before, if that is still whole.
    steps = np.array([1, -1, 0], np.int32)[:, None, None, None]
    nodes = tours.node_at(graph, tour[None, None, None], places[None] + steps).reshape(6, *p.shape)
    ends = np.array([[4, 0], [4, 2], [5, 1], [5, 3], [0, 1], [0, 3], [2, 1], [2, 3], [4, 5]]).T
    edges = graph.cost(*(jnp.stack([nodes[k] for k in row]) for row in ends))
    sites = wrapped(places[:, None] - np.arange(2, dtype=np.int32)[None, :, None, None], graph.nodes)
    whole = over_rows(jnp.minimum, lambda cuts: cuts ^ sites[None], cuts[:, None, None, None]) > 0
    saved = once(jnp.where(whole, edges[:4].reshape(sites.shape), -jnp.inf))
    costs = edges[4:8] + edges[8:] - (saved[0, :, None] + saved[1, None]).reshape(4, *p.shape)
    costs = jnp.where(exists[None] & jnp.isfinite(costs), costs, jnp.inf)
    way = jnp.maximum(best_index(-costs), 0)
    sites = wrapped(places - jnp.stack([way >> 1, way & 1]), graph.nodes)
    table = jnp.concatenate([sites, (way >> 1 ^ way & 1)[None]])

    def merge(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        cost, pair = state
        best = best_index(jnp.where(pair[0] != pair[1], -cost, -jnp.inf))
        rows = np.arange(5, dtype=np.int32)[:, None]
        chosen = take(
            jnp.concatenate([table, pair]), rows, jnp.maximum(best, 0)[None], jnp.arange(len(best))[None]
        )
        clash = (sites[:, None] == chosen[None, :2, None]).any(axis=(0, 1))
        after = (
            jnp.where(clash, jnp.inf, cost),
            jnp.where(pair == chosen[3][None, None], chosen[4][None, None], pair),
        )
        return after, jnp.where(best[None] >= 0, chosen[:3], UNUSED)

    _, made = jax.lax.scan(merge, (costs.min(axis=0), jnp.stack([label, other])), length=shape.merges)
    left = (labels == np.arange(len(cuts))[:, None]).sum(axis=0) - (made[:, 0] < UNUSED).sum(axis=0)
    # End e of an exchange's first cut is joined to end e of its second, or with a twist to the other.
    end = (2 * len(cuts) + np.arange(4 * shape.merges, dtype=np.int32))[:, None]
    joined = end ^ 2 ^ jnp.repeat(made[:, 2] & 1, 4, axis=0)
    return (
        jnp.concatenate([cuts, made[:, :2].reshape(-1, len(tour))]),
        jnp.concatenate([mates, joined]),
        left == 1,
    )


def _samples(
    key: PRNGKeyArray, graph: Graph, cuts: Array, labels: Array, lengths: Array, count: int
) -> tuple[Array, Array]:
    """Places in all subtours but the largest, in numbers like the roots of their sizes; and their labels."""
    # A segment adds its length to its own subtour's size, and `UNUSED` to the others'.
    names = (labels + 1) * UNUSED
    codes = once(names | lengths)[:, None]
    sizes = over_rows(jnp.add, lambda codes: jnp.minimum(codes ^ names[None], UNUSED), codes) & UNUSED - 1
    largest = (sizes << 7 | jnp.maximum(labels, 0)).max(axis=0, keepdims=True) & 127
    density = jnp.where((labels >= 0) & (labels != largest), jax.lax.rsqrt(sizes.astype(jnp.float32)), 0)
    reach = _running_sum(lengths * density)
    marks = (np.arange(count, dtype="f4")[:, None] + uniform(key, 2, largest.shape)) / count * reach[-1:]
    segment = over_rows(jnp.add, lambda reach: (reach <= marks[None]).astype(jnp.int32), reach[:-1, None])
    table = jnp.stack([reach, density, cuts, lengths, labels], dtype=jnp.float32)
    rows = np.arange(len(table), dtype=np.int32)[:, None, None]
    reach, density, cut, length, label = take(
        table, rows, segment[None], jnp.arange(cuts.shape[1])[None, None]
    )
    back = jnp.clip(jnp.floor((reach - marks) / density), 0, length - 1)
    place = jnp.where(density > 0, wrapped((cut + length - back).astype(jnp.int32), graph.nodes), 0)
    return place, jnp.where(density > 0, label, -1).astype(jnp.int32)


def _free_gain(
    graph: Graph,
    near: Neighbours,
    tours: Tours,
    pool: Pool,
    tour: Array,
    cuts: Array,
    mates: Array,
    temperature: Array,
    reach: Any,
) -> Float[Array, " children"]:
    """By how much each move lowers the free energy, in its nodes' mean gap."""
    used = jnp.repeat(cuts < UNUSED, 2, axis=0)
    nodes = tours.node_at(graph, tour[None], jnp.where(used, interleaved(cuts, cuts + 1), 0))
    others = own(nodes, jnp.stack([jnp.broadcast_to(np.arange(len(nodes))[:, None] ^ 1, mates.shape), mates]))
    signs = np.array([0.5, -0.5], "f4")[:, None, None] * used[None]  # each edge has two ends
    rivals = pool.uses(nodes[None], others) - np.array([1, 0], np.int32)[:, None, None]
    gaps = take(near.gaps, nodes)
    # One more use of an edge that c other tours have costs (c + 1) log(c + 1) − c log c of entropy.
    count = np.arange(len(pool.links) + 2)
    crowding = take(jnp.asarray(np.diff(count * np.log(np.maximum(count, 1))), "f4"), jnp.maximum(rivals, 0))
    costs = graph.cost(nodes[None], others)
    widths = gaps[None] + reach * jnp.where(costs < FORBIDDEN / 2, jnp.maximum(costs, 0), 0)
    gain = total_cost(costs + temperature[None, None] * widths * crowding, signs, (0, 1))
    return gain * used.sum(axis=0) / jnp.where(used, gaps, 0).sum(axis=0)
