"""Windows: a few stops of a tour, posed as a small problem of their own.

A window lists `STOPS` stops in the order of the tour. Two that follow one another in the list are *tied* if
the tour has other stops between them; otherwise the road between them is *cut*, and the network may replace
it. The last stop is tied to the first, so the answer is a path between the two. A stop may be listed twice,
and is then tied to itself: that is how a window fits a smaller tour.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxneuro.tsp import _bank
from jaxneuro.tsp._roads import Roads, take, wrapped

STOPS = 31
"""Not a power of two, whose rows would compete for the same places in a CPU's cache."""


def in_tour_order(
    roads: Roads, stops: Int[Array, " stops"], places: Int[Array, " stops"]
) -> tuple[Int[Array, " stops"], Bool[Array, " stops"]]:
    """Sort a window, starting after its longest stretch. Also says which stops are tied to the next one."""
    places, stops = jax.lax.sort((places, stops), num_keys=1)
    onward = np.roll(np.arange(STOPS), -1)
    steps = take(places, onward) - places + roads.stops * (onward == 0)
    fixed = roads.tied(stops, take(stops, onward))
    last = jnp.where(steps == 1, fixed, 2 + steps).argmax()
    order = wrapped(jnp.arange(STOPS) + last + 1, STOPS)
    return take(stops, order), take((steps != 1) | fixed, order) | (onward == 0)


def pose(
    roads: Roads, stops: Int[Array, "stops bank"], tied: Bool[Array, "stops bank"]
) -> Float[Array, "roads bank"]:
    """The costs of a bank of windows: −∞ for a tie, and ∞ for a road that no answer can take."""
    later, earlier = _bank.ends(STOPS)
    full = tied & take(tied, np.roll(np.arange(STOPS), 1))
    costs = roads.cost(take(stops, later), take(stops, earlier))
    barred = (_bank.both_ends(full.astype(costs.dtype)) > 0) | (later - earlier == STOPS - 1)[:, None]
    is_tie = (later - earlier == 1)[:, None] & (take(tied.astype(costs.dtype), earlier) > 0)
    return jnp.where(is_tie, -jnp.inf, jnp.where(barred | (costs == -jnp.inf), jnp.inf, costs))
