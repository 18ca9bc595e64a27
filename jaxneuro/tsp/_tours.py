"""Tours on the device, and the classical construction that starts each one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._xla import pick, put, take, with_row, wrapped
from jaxneuro.tsp._chart import NEAREST, Chart
from jaxneuro.tsp._ops import uniform
from jaxneuro.tsp._roads import FORBIDDEN, Roads, Table, split_sum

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

    def at_stops(self) -> tuple[Array, Array]:
        """How many forbidden roads each stop has, and the cost of its other roads."""
        return split_sum(self.costs[..., 0], self.costs[..., 1])

    def totals(self) -> tuple[Array, Array]:
        """How many forbidden roads each tour takes, and the cost of its other roads."""
        forbidden, cost = self.at_stops()
        return forbidden.sum(axis=-1) / 2, cost.sum(axis=-1) / 2


def lacks(links: Int[Array, "... 2"], other: Any) -> Bool[Array, "..."]:
    """Whether a stop with these links has no road to the `other`."""
    return (links[..., 0] != other) & (links[..., 1] != other)


def from_order(roads: Roads, order: Int[Array, " stops"]) -> Tours:
    """The tour of the stops in this order. Those that are not there must come last, each in its own place."""
    stop = np.arange(roads.room)
    place = put(order, stop, True, order)
    links = take(order, wrapped(place[:, None] + np.array([[1, -1]]), roads.stops))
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
    stop = np.arange(roads.room)
    ends = ~lacks(kept, stop) & (stop < roads.stops)
    _, first = pick(jnp.where(ends, uniform(key, 0, roads.room), -jnp.inf), stop)

    def scan(here: Array, left: Array, blocks: tuple[int, ...]) -> Array:
        """The nearest end that is left. Points are numbered by region, so it is mostly near in number too."""
        if not blocks or isinstance(roads.source, Table) or blocks[0] >= roads.room:
            return pick(jnp.where(left & ends, -roads.cost(here, stop), -jnp.inf), stop)[1]
        block = jnp.clip(here - blocks[0] // 2, 0, roads.room - blocks[0]) + jnp.arange(blocks[0])
        costs = jnp.where(take(left, block) & take(ends, block), roads.cost(here, block), jnp.inf)
        return jax.lax.cond(
            (costs < jnp.inf).sum() >= _CHOICE,
            lambda: take(block, costs.argmin()),
            lambda: scan(here, left, blocks[1:]),
        )

    def visit(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        here, order, left = state
        option = np.arange(NEAREST + 2)  # the nearest stops, and then the two links
        is_link = option >= NEAREST
        near = jnp.where(is_link, take(kept, here, option & 1), take(chart.near, here, option))
        costs = take(chart.costs, here, option) + noise * take(chart.gaps, here) * uniform(
            key, k, len(option)
        )
        merits = jnp.where(is_link, jnp.inf, jnp.where(take(ends, near), -costs, -jnp.inf))
        merit, nearest = pick(jnp.where(take(left, near), merits, -jnp.inf), near)
        onward = jax.lax.cond(merit > -FORBIDDEN / 2, lambda: nearest, lambda: scan(here, left, _BLOCKS))
        return onward, with_row(order, k, onward), with_row(left, onward, False)

    start = first, jnp.where(stop == 0, first, stop), (stop < roads.stops) & (stop != first)
    return jax.lax.fori_loop(1, roads.stops, visit, start)[1]
