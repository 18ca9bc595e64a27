"""Each stop's promising roads, along which first tours and windows grow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._xla import pick
from jaxneuro.tsp._ops import uniform
from jaxneuro.tsp._roads import FORBIDDEN, Roads

NEIGHBOURS = 12
NEAREST = 8
"""Of the neighbours. The others lie in directions that these leave out."""
_ROWS_AT_ONCE = 64
_SHORTLIST = 512  # of a stop's candidates, if it has over twice as many
_COVERED = 8.0  # a surcharge that puts a road behind every other that is allowed


class Chart(NamedTuple):
    near: Int[Array, "stops neighbours"]
    costs: Float[Array, "stops neighbours"]
    gaps: Float[Array, " stops"]
    """The scale of costs round each stop: how much they differ among its nearest roads."""


def chart(key: PRNGKeyArray, roads: Roads) -> Chart:
    """Each stop's cheapest roads, with ties broken at random, and then some in other directions.

    A direction is covered if a stop there is nearer to a chosen neighbour than to this stop. So the edge of
    a cluster gets roads to other clusters, as in a relative neighbourhood graph.
    """

    def around(stop: Array) -> tuple[Array, Array]:
        others = roads.candidates(stop)
        costs = roads.cost(stop, others)
        costs = jnp.where((others < roads.stops) & (costs > -jnp.inf), costs, jnp.inf)
        shake = (1e-6 * jnp.minimum(jnp.abs(costs), FORBIDDEN) + 1e-30) * uniform(key, stop, len(costs))
        merits = -(costs + shake)
        if len(others) > 2 * _SHORTLIST:  # only the best of each residue goes on
            spare = 0, -len(others) % _SHORTLIST
            padded = (
                jnp.pad(merits, spare, constant_values=-jnp.inf),
                jnp.pad(others, spare),
                jnp.pad(costs, spare),
            )
            merits, others, costs = pick(*(x.reshape(-1, _SHORTLIST) for x in padded), axis=0)

        def choose(
            state: tuple[Array, Array], rank: Array
        ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            left, covered = state
            merit, best, cost = pick(left - _COVERED * (covered & (rank >= NEAREST)), others, costs)
            covered |= roads.cost(best, others) < costs
            found = best, jnp.where(merit > -jnp.inf, cost, jnp.inf)
            return (jnp.where(others == best, -jnp.inf, left), covered), found

        return jax.lax.scan(choose, (merits, jnp.zeros(len(others), bool)), jnp.arange(NEIGHBOURS))[1]

    near, costs = jax.lax.map(around, jnp.arange(roads.room), batch_size=_ROWS_AT_ONCE)
    nearest = costs[:, : NEIGHBOURS // 2]
    gaps = jnp.where(
        (nearest < FORBIDDEN / 2) & (jnp.arange(roads.room) < roads.stops)[:, None], nearest - costs[:, :1], 0
    ).max(axis=1)
    typical = gaps.sum() / jnp.maximum((gaps > 0).sum(), 1)
    return Chart(near, costs, jnp.where(gaps > 0, gaps, jnp.where(typical > 0, typical, 1)))
