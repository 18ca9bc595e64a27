"""Each stop's promising roads, along which first tours and windows grow."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro.tsp._roads import FORBIDDEN, Roads, take

NEIGHBOURS = 12
NEAREST = 8
"""Of the neighbours. The others lie in directions that these leave out."""
_ROWS_AT_ONCE = 64


class Chart(NamedTuple):
    near: Int[Array, "stops neighbours"]
    costs: Float[Array, "stops neighbours"]
    gaps: Float[Array, " stops"]
    """The scale of costs round each stop: how much they differ among its nearest roads."""


def uniform(key: PRNGKeyArray, tick: Any, *shape: int) -> Array:
    """Cheap noise between 0 and 1, exclusive."""
    return jnp.clip(dynamics.jitter(key, tick, shape, jnp.float32) / 12**0.5 + 0.5, 1e-7, 1 - 1e-7)


def fork(key: PRNGKeyArray, branch: Any) -> PRNGKeyArray:
    """Another key for `uniform`. Each use of `jax.random.fold_in` would be a loop to compile."""
    words = (jax.random.key_data(key) ^ jnp.asarray(branch).astype(jnp.uint32)) * jnp.uint32(0x9E3779B1)
    return jax.random.wrap_key_data((words ^ (words >> 15)) + 1, impl=jax.random.key_impl(key))


def below(uniform: Array, count: Any) -> Array:
    """Whole numbers from 0 up to `count`, exclusive."""
    return jnp.minimum((uniform * count).astype(int), count - 1)


def chart(key: PRNGKeyArray, roads: Roads) -> Chart:
    """Each stop's cheapest roads, with ties broken at random, and then some in other directions.

    A direction is covered if a stop there is nearer to a chosen neighbour than to this stop. So the edge of
    a cluster gets roads to other clusters, as in a relative neighbourhood graph.
    """

    def around(stop: Array) -> tuple[Array, Array]:
        others = roads.source.candidates(stop)
        costs = roads.cost(stop, others)
        costs = jnp.where((others < roads.stops) & (costs > -jnp.inf), costs, jnp.inf)
        shake = (1e-6 * jnp.minimum(jnp.abs(costs), FORBIDDEN) + 1e-30) * uniform(key, stop, len(costs))

        def pick(state: tuple[Array, Array], rank: Array) -> tuple[tuple[Array, Array], Array]:
            left, covered = state
            best = jnp.where(covered & (rank >= NEAREST), left + 8, left).argmin()
            covered |= roads.cost(take(others, best), others) < costs
            return (jnp.where(others == take(others, best), jnp.inf, left), covered), best

        _, picks = jax.lax.scan(pick, (costs + shake, jnp.zeros(len(others), bool)), jnp.arange(NEIGHBOURS))
        return jnp.minimum(take(others, picks), roads.stops - 1), take(costs, picks)

    near, costs = jax.lax.map(around, jnp.arange(roads.room), batch_size=_ROWS_AT_ONCE)
    nearest = costs[:, : NEIGHBOURS // 2]
    gaps = jnp.where(
        (nearest < FORBIDDEN / 2) & (jnp.arange(roads.room) < roads.stops)[:, None], nearest - costs[:, :1], 0
    ).max(axis=1)
    typical = gaps.sum() / jnp.maximum((gaps > 0).sum(), 1)
    return Chart(near, costs, jnp.where(gaps > 0, gaps, jnp.where(typical > 0, typical, 1)))
