"""Tours on the device, and the classical construction that starts each one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro.tsp._chart import NEAREST, Chart, uniform
from jaxneuro.tsp._roads import FORBIDDEN, Roads, Table, put, split_sum, take, wrapped

_BLOCKS = (2**12, 2**15)  # of stops, in which the nearest is sought before all are
_CHOICE = 8  # ends that a block must hold for its nearest to stand for the nearest of all


class Tours(NamedTuple):
    """Round trips of the stops. Each array may have a first axis of tours."""

    place: Int[Array, "*tours stops"]
    """Where each stop stands in the tour, from 0."""
    links: Int[Array, "*tours stops 2"]
    """The two stops beside it, in either order."""
    costs: Float[Array, "*tours stops 2"]
    """The costs of those two roads; −∞ for a tie, and for a stop that is not there."""

    def totals(self) -> tuple[Array, Array]:
        """How many forbidden roads each tour takes, and the cost of its other roads."""
        forbidden, cost = split_sum(self.costs, (-2, -1))
        return forbidden >> 1, cost / 2


def lacks(links: Int[Array, "... 2"], other: Array) -> Bool[Array, "..."]:
    """Whether a stop with these links has no road to the `other`."""
    return (links[..., 0] != other) & (links[..., 1] != other)


def from_order(roads: Roads, order: Int[Array, " stops"]) -> Tours:
    """The tour of the stops in this order. Those that are not there must come last, each in its own place."""
    stop = jnp.arange(roads.room)
    place = stop.at[order].set(stop)
    links = take(order, wrapped(place[:, None] + jnp.array([[1, -1]]), roads.stops))
    costs = roads.cost(stop[:, None], links)
    return Tours(place, links, jnp.where(stop[:, None] < roads.stops, costs, -jnp.inf))


def city_order(roads: Roads, place: Int[Array, " stops"]) -> Int[Array, " stops"]:
    """The cities in the order of a tour, from city 0. Those that are not there come last."""
    city = jnp.arange(roads.room)
    along = (place[jnp.minimum(city << roads.directed, roads.room - 1)] - place[0]) % roads.stops
    backwards = (place[1] - place[0]) % roads.stops != 1
    along = jnp.where(backwards & (roads.directed + roads.pinned > 0), -along % roads.stops, along)
    return city.at[jnp.where(city < roads.cities, along >> roads.directed, city)].set(city)


def stop_order(roads: Roads, cities: Int[Array, " stops"]) -> Int[Array, " stops"]:
    """The order of stops for an order of cities."""
    place = jnp.arange(roads.room)
    stops = (cities[place >> roads.directed] << roads.directed) + (place & roads.directed)
    return jnp.where(place < roads.stops, stops, place)


def ties(roads: Roads) -> Int[Array, "stops 2"]:
    """The links that every tour has, with the stop itself for one that is missing."""
    stop = jnp.arange(roads.room)[:, None]
    beside = stop + jnp.array([[-1, 1]])
    return jnp.where(roads.tied(stop, beside) & (beside >= 0), beside, stop)


def nearest_neighbour(
    key: PRNGKeyArray, roads: Roads, chart: Chart, kept: Int[Array, "stops 2"], noise: Any
) -> Int[Array, " stops"]:
    """A tour's order: along the `kept` links, and from each of their ends to the nearest end that is left.

    `kept` is like `ties`, and includes them. Near costs are disturbed by up to `noise` gaps.
    """
    stop = jnp.arange(roads.room)
    ends = (kept == stop[:, None]).any(axis=1) & (stop < roads.stops)
    first = jnp.where(ends, uniform(key, -1, roads.room), 0).argmax()

    def scan(here: Array, left: Array, blocks: tuple[int, ...]) -> Array:
        """The nearest end that is left. Points are numbered by region, so it is mostly near in number too."""
        if not blocks or isinstance(roads.source, Table) or blocks[0] >= roads.room:
            return jnp.where(left & ends, roads.cost(here, stop), jnp.inf).argmin()
        block = jnp.clip(here - blocks[0] // 2, 0, roads.room - blocks[0]) + jnp.arange(blocks[0])
        costs = jnp.where(take(left, block) & take(ends, block), roads.cost(here, block), jnp.inf)
        return jax.lax.cond(
            (costs < jnp.inf).sum() >= _CHOICE,
            lambda: take(block, costs.argmin()),
            lambda: scan(here, left, blocks[1:]),
        )

    def visit(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, left = state
        here = take(order, k - 1)
        near = jnp.append(take(chart.near, here)[:NEAREST], take(kept, here))
        costs = take(chart.costs, here)[:NEAREST] + noise * take(chart.gaps, here) * uniform(key, k, NEAREST)
        costs = jnp.append(jnp.where(take(ends, near[:NEAREST]), costs, jnp.inf), jnp.full(2, -jnp.inf))
        costs = jnp.where(take(left, near), costs, jnp.inf)
        onward = jax.lax.cond(
            costs.min() < FORBIDDEN / 2, lambda: take(near, costs.argmin()), lambda: scan(here, left, _BLOCKS)
        )
        return put(order, onward, True, k), put(left, False, True, onward)

    start = jnp.where(stop == 0, first, stop), (stop < roads.stops) & (stop != first)
    return jax.lax.fori_loop(1, roads.stops, visit, start)[0]
