"""First tours, by the greedy matching heuristic on disturbed costs.

Paths grow side by side. In each round every path picks the cheapest edge from one of its ends to the end of
another, and two that pick each other join. So no loop is ever closed, and the rounds are about log N.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._random import hashed
from jaxneuro._xla import best_index, own, put, take
from jaxneuro.tsp._graph import FORBIDDEN, NEAREST, Graph, Neighbours
from jaxneuro.tsp._tours import from_links

_NEAR_ROUNDS = 12
_REACH = 32  # the ends on either side, in the order of their numbers, that an end sees in the later rounds


class _Paths(NamedTuple):
    links: Int[Array, "2 nodes"]
    """−1 where a node has no neighbour yet. The second is filled last."""
    far: Int[Array, " nodes"]
    """The other end of an end's path."""


def greedy(key: PRNGKeyArray, graph: Graph, near: Neighbours, spread: Any) -> Int[Array, " nodes"]:
    """The order of a tour. Costs are disturbed by up to `spread`: some gaps, and a share of themselves."""
    node = jnp.arange(graph.room, dtype=jnp.int32)

    def disturbed(ends: Array, others: Array) -> Array:
        """The same both ways."""
        noise = hashed(key, jnp.minimum(ends[None], others), jnp.maximum(ends[None], others)) >> 8
        share = noise.astype(jnp.int32) / np.float32(2**24)
        costs, gap = (
            graph.cost(ends[None], others),
            (take(near.gaps, ends)[None] + take(near.gaps, others)) / 2,
        )
        return jnp.where(
            costs > FORBIDDEN / 2,
            costs * (1 + share),
            costs + (spread[0] * gap + spread[1] * jnp.maximum(costs, 0)) * share,
        )

    listed = near.near[:, :NEAREST].T
    costs = disturbed(node, listed)
    costs = jnp.where((costs < FORBIDDEN / 2) & (jnp.inf > near.costs[:, :NEAREST].T), costs, jnp.inf)
    paths = jax.lax.fori_loop(
        0, _NEAR_ROUNDS, lambda _, paths: _join(paths, node, listed, costs, False), _fixed_paths(graph)
    )

    def join_any(paths: _Paths) -> _Paths:
        """Nodes that are given by coordinates are numbered region by region, so these ends are near."""
        free = paths.links[1] < 0
        rank, count = jnp.cumsum(free, dtype=jnp.int32) - 1, free.sum()
        ends = put(jnp.zeros(max(graph.room // 4, 2), jnp.int32), node, free, rank)
        count, slot = jnp.minimum(count, len(ends)), np.arange(len(ends), dtype=np.int32)
        width = min(2 * _REACH, len(ends))
        seen = (
            jnp.clip(slot - width // 2, 0, jnp.maximum(count - width, 0))[None]
            + np.arange(width, dtype=np.int32)[:, None]
        )
        others = take(ends, seen)
        costs = jnp.where((seen < count) & (slot < count)[None], disturbed(ends, others), jnp.inf)
        return _join(paths, ends, others, costs, True)

    paths = jax.lax.while_loop(lambda paths: (paths.links < 0).sum() > 2, join_any, paths)
    return from_links(graph, jnp.where(paths.links < 0, paths.far[None], paths.links))


def _fixed_paths(graph: Graph) -> _Paths:
    """The paths that the fixed edges make. A node that is not there is linked to itself."""
    node = jnp.arange(graph.room, dtype=jnp.int32)
    before, after = graph.fixed(node, node - 1) & (node > 0), graph.fixed(node, node + 1)
    first = jnp.where(before, node - 1, jnp.where(after, node + 1, -1))
    links = jnp.where(
        (node < graph.nodes)[None], jnp.stack([first, jnp.where(before & after, node + 1, -1)]), node[None]
    )
    last = ((graph.pinned + 1) << graph.directed) - 1
    return _Paths(links, jnp.where(node <= last, last - node, node ^ graph.directed).astype(jnp.int32))


def _join(
    paths: _Paths,
    ends: Int[Array, " ends"],
    others: Int[Array, "options ends"],
    costs: Float[Array, "options ends"],
    forced: bool,
) -> _Paths:
    """One round, among these edges. If `forced`, the cheapest is taken though only one end lists it."""
    links, far = paths
    free = links[1] < 0
    usable = (
        take(free, ends)[None]
        & take(free, others)
        & (others != take(far, ends)[None])
        & (others != ends[None])
    )
    choice = best_index(jnp.where(usable, -costs, -jnp.inf))
    goal, cost = (own(table, jnp.maximum(choice, 0)) for table in (others, costs))
    goal, cost = (
        put(jnp.full(len(far), none, x.dtype), x, choice >= 0, ends)
        for x, none in ((goal, -1), (cost, jnp.inf))
    )

    node = jnp.arange(len(far), dtype=jnp.int32)
    speaks = (goal >= 0) & ((cost < take(cost, far)) | ((cost == take(cost, far)) & (node <= far)))
    goal = jnp.where(speaks, goal, -1)
    mutual = speaks & (take(goal, jnp.maximum(goal, 0)) == node)
    if forced:
        lone = jnp.where(mutual.any(), -1, jnp.where(speaks, cost, jnp.inf).argmin())
        other = jnp.where(lone >= 0, goal[lone], -1)
        mutual, goal = mutual | (node == lone) | (node == other), jnp.where(node == other, lone, goal)
    goal = jnp.maximum(goal, 0).astype(jnp.int32)
    links = jnp.stack(
        [
            jnp.where(mutual & (links[0] < 0), goal, links[0]),
            jnp.where(mutual & (links[0] >= 0), goal, links[1]),
        ]
    )
    return _Paths(links, put(far, take(far, goal), mutual, far))
