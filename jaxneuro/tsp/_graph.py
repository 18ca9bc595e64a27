"""A problem as the search sees it: a symmetric graph on the device, whose shapes serve many sizes.

In a directed problem city c is two nodes, 2c to arrive at and 2c + 1 to leave from, joined by a *fixed* edge
that is never cut; edges between two arrivals or two departures are barred (Jonker and Volgenant, 1983). The
first few cities can be fixed in a chain, to pin the ends of an open path.

Costs are *reduced*: each is a distance less a potential at each end, scaled to 1 or less. Every tour leaves
and enters each city once, so potentials change all tours alike, and they make good edges cost about 0.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._devices import on_cpu
from jaxneuro._random import uniform
from jaxneuro._xla import in_blocks, pick, take

FORBIDDEN = 2.0**24
"""The cost of a forbidden edge. Other costs are scaled to about 1 or less."""
_RANGE = 1e8  # costs grow as a logarithm from this many typical ones, where single precision is blind anyway
HALVES = (0.5, 0.5, 0.5)
"""Shares that leave no cost negative, since an edge has two ends."""
WHOLLY = (0.5, 0.5, 1.0)
"""Shares that leave nothing of the way to a remote city."""

NEIGHBOURS = 12
NEAREST = 8
"""Of the neighbours. The others lie in directions that these leave out."""
_PAIRS_AT_ONCE = 2**16, 2**26  # on a CPU, and on an accelerator
_SHORTLIST = 512  # of a node's candidates, if it has over twice as many
_COVERED = 8.0  # a surcharge that puts an edge behind every other that is allowed


class Table(eqx.Module):
    """Costs that are looked up."""

    costs: Float[Array, "cities cities"]
    may_be_directed: bool = eqx.field(static=True)

    @property
    def room(self) -> int:
        """For nodes."""
        return len(self.costs) << self.may_be_directed

    def cost(self, a: Array, b: Array) -> Array:
        last = len(self.costs) - 1
        return take(self.costs, jnp.minimum(a, last), jnp.minimum(b, last))


class Points(NamedTuple):
    """Costs that are computed from coordinates."""

    columns: Float[Array, "cities 4"]
    """Three coordinates and the potential."""
    norm: Float[Array, " 3"]
    """The weights of the straight, the city-block and the greatest of the three distances."""
    period: Float[Array, ""]
    """After which the first coordinate wraps round."""
    quantum: Float[Array, ""]
    """Distances are rounded to a multiple of this, unless it is 0."""
    lift: Float[Array, ""]
    """Added before rounding down, in quanta."""
    hub: Int[Array, ""]
    """A city at no distance from any other, or −1."""
    near: Int[Array, "cities candidates"]

    @property
    def room(self) -> int:
        return len(self.columns)

    def cost(self, a: Array, b: Array) -> Array:
        here, there = jnp.broadcast_arrays(take(self.columns, a), take(self.columns, b))
        x, y, z = (jnp.abs(here[..., axis] - there[..., axis]) for axis in range(3))
        x = jnp.minimum(x, jnp.abs(x - self.period))
        norms = jnp.sqrt(x * x + y * y + z * z), x + y + z, jnp.maximum(jnp.maximum(x, y), z)
        exact = self.norm[0] * norms[0] + self.norm[1] * norms[1] + self.norm[2] * norms[2]
        distance = jnp.where(
            self.quantum > 0, jnp.floor(exact / self.quantum + self.lift) * self.quantum, exact
        )
        return jnp.where((a == self.hub) | (b == self.hub), 0, distance) - (here[..., 3] + there[..., 3])


class Graph(NamedTuple):
    """A problem as the search takes it. Its arrays have room for more nodes than it has."""

    source: Table | Points
    cities: Int[Array, ""]
    directed: Int[Array, ""]
    """1 or 0."""
    pinned: Int[Array, ""]
    """Cities 0 to this one follow one another."""

    @property
    def room(self) -> int:
        return self.source.room

    @property
    def nodes(self) -> Array:
        return self.cities << self.directed

    def candidates(self, node: Array) -> Int[Array, " candidates"]:
        """The nodes among which to seek this one's neighbours."""
        if isinstance(self.source, Points):
            return take(self.source.near, node)
        return (np.arange(len(self.source.costs), dtype=np.int32) << self.directed) + (~node & self.directed)

    def fixed(self, a: Array, b: Array) -> Bool[Array, "..."]:
        later = jnp.maximum(a, b)
        return (jnp.abs(a - b) == 1) & (
            (later <= self.pinned << self.directed) | (later & self.directed == 1)
        )

    def cost(self, a: Any, b: Any) -> Array:
        """The cost between two nodes: −∞ if they are fixed together, and ∞ if the edge is barred."""
        if isinstance(self.source, Table) and self.source.may_be_directed:
            leaves = (a & self.directed) == self.directed
            origin, goal = jnp.where(leaves, a, b) >> self.directed, jnp.where(leaves, b, a) >> self.directed
            cost, barred = self.source.cost(origin, goal), (a == b) | (~(a ^ b) & self.directed == 1)
        else:
            cost, barred = self.source.cost(a, b), a == b
        return jnp.where(self.fixed(a, b), -jnp.inf, jnp.where(barred, jnp.inf, cost))


def reduce_costs(costs: Any, shares: tuple[float, ...], xp: Any, near: Any = None) -> tuple[Any, Any]:
    """Subtract these shares of each city's cheapest edges, out and in, one after another.

    Args:
        costs: a row for each city, with ∞ for an edge that is not there. A NumPy array is overwritten.
        xp: `numpy` or `jax.numpy`.
        near: the city to which each edge leads, if the rows list only some edges of a symmetric problem.

    Returns:
        The reduced costs, and each city's mean potential. A tour has lost twice the sum of those.
    """
    potentials = 0
    for share in shares:
        leaving = share * _finite(costs.min(axis=1), xp)
        arriving = share * _finite(costs.min(axis=0), xp) if near is None else leaving
        costs -= leaving[:, None] + (arriving[None] if near is None else arriving[near])
        potentials += (leaving + arriving) / 2
    return costs, potentials


def _finite(cheapest: Any, xp: Any) -> Any:
    return xp.where(cheapest < xp.inf, cheapest, 0)


def as_costs(distances: Any, xp: Any) -> tuple[Any, Any, Any]:
    """The costs for a matrix with ∞ for each edge that is not there, in NumPy or JAX as `xp` says.

    Also returns the factor and the shift that turn the cost of a tour back into its length. A NumPy matrix
    is overwritten.
    """
    sizes = xp.abs(distances).min(axis=1, where=distances != 0, initial=xp.inf)
    typical = xp.sort(sizes)[xp.isfinite(sizes).sum() // 4]  # a quarter of the cities have a shorter edge
    knee = _RANGE * xp.where(xp.isfinite(typical), typical, 1)
    costs, potentials = reduce_costs(distances, WHOLLY, xp)
    largest = xp.abs(costs).max(where=xp.isfinite(costs), initial=0)

    def bent(x: Any) -> Any:
        far = xp.sign(x) * knee * (1 + xp.log(xp.maximum(xp.abs(x), knee)) - xp.log(knee))
        return xp.where(xp.abs(x) > knee, far, x)

    if xp is jnp or largest > knee:
        costs, largest = bent(costs), bent(largest)
    scale = xp.where(largest > 0, largest, 1)
    costs /= scale
    return xp.minimum(costs.astype(xp.float32), FORBIDDEN), scale, 2 * potentials.sum()


class Neighbours(NamedTuple):
    near: Int[Array, "nodes neighbours"]
    costs: Float[Array, "nodes neighbours"]
    gaps: Float[Array, " nodes"]
    """The scale of costs round each node: how much they differ among its nearest edges."""


def neighbours(key: PRNGKeyArray, graph: Graph) -> Neighbours:
    """Each node's cheapest edges, with ties broken at random, and then some in other directions.

    A direction is covered if a node there is nearer to a chosen neighbour than to this node. So the edge of
    a cluster gets edges to other clusters, as in a relative neighbourhood graph.
    """

    def around(node: Array) -> tuple[Array, Array]:
        others = graph.candidates(node)
        costs = graph.cost(node, others)
        costs = jnp.where((others < graph.nodes) & (costs > -jnp.inf), costs, jnp.inf)
        noise = (1e-6 * jnp.minimum(jnp.abs(costs), FORBIDDEN) + 1e-30) * uniform(key, node, costs.shape)
        scores = -(costs + noise)
        if len(others) > 2 * _SHORTLIST:  # only the best of each residue goes on
            spare = 0, -len(others) % _SHORTLIST
            padded = (
                jnp.pad(scores, spare, constant_values=-jnp.inf),
                jnp.pad(others, spare),
                jnp.pad(costs, spare),
            )
            scores, others, costs = pick(*(x.reshape(-1, _SHORTLIST) for x in padded), axis=0)

        def choose(
            state: tuple[Array, Array], rank: Array
        ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            left, covered = state
            score, best, cost = pick(left - _COVERED * (covered & (rank >= NEAREST)), others, costs)
            covered |= graph.cost(best, others) < costs
            found = best, jnp.where(score > -jnp.inf, cost, jnp.inf)
            return (jnp.where(others == best, -jnp.inf, left), covered), found

        return jax.lax.scan(choose, (scores, jnp.zeros(len(others), bool)), jnp.arange(NEIGHBOURS))[1]

    rows = max(_PAIRS_AT_ONCE[not on_cpu()] // len(graph.candidates(jnp.array(0))), 64)
    near, costs = in_blocks(jax.vmap(around), jnp.arange(graph.room, dtype=jnp.int32), rows)
    nearest = costs[:, : NEIGHBOURS // 2]
    gaps = jnp.where(
        (nearest < FORBIDDEN / 2) & (jnp.arange(graph.room) < graph.nodes)[:, None], nearest - costs[:, :1], 0
    ).max(axis=1)
    typical = gaps.sum() / jnp.maximum((gaps > 0).sum(), 1)
    return Neighbours(near, costs, jnp.where(gaps > 0, gaps, jnp.where(typical > 0, typical, 1)))
