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

from jaxneuro._xla import pick, take, wrapped
from jaxneuro.tsp import _bank
from jaxneuro.tsp._roads import Roads

STOPS = 31
"""Not a power of two, whose rows would compete for the same places in a CPU's cache."""


def in_tour_order(
    roads: Roads, stops: Int[Array, "stops bank"], places: Int[Array, "stops bank"]
) -> tuple[Int[Array, "stops bank"], Bool[Array, "stops bank"]]:
    """Sort each window, starting after its longest stretch. Also says which stops are tied to the next."""
    places, stops = jax.lax.sort((places, stops), dimension=0, num_keys=1)
    rank, window = np.arange(STOPS)[:, None], jnp.arange(stops.shape[1])[None]
    onward = np.roll(np.arange(STOPS), -1)
    steps = take(places, onward) - places + roads.stops * (onward == 0)[:, None]
    stretches = jnp.where(steps == 1, roads.tied(stops, take(stops, onward)), 2 + steps)  # 0 for a cut road
    _, last = pick(stretches.astype(jnp.float32), rank, axis=0)
    turned = take(2 * stops + (stretches > 0), wrapped(rank + last[None] + 1, STOPS), window)
    return turned >> 1, (turned & 1 == 1) | (rank == STOPS - 1)


def pose(
    roads: Roads, stops: Int[Array, "stops bank"], tied: Bool[Array, "stops bank"]
) -> Float[Array, "roads bank"]:
    """The costs of a bank of windows: −∞ for a tie, and ∞ for a road that no answer can take."""
    later, earlier = _bank.ends(STOPS)
    full = tied & take(tied, np.roll(np.arange(STOPS), 1))
    marked = 4 * stops + 2 * full + tied  # so that one look-up serves all three
    here, there = take(marked, later), take(marked, earlier)
    costs = roads.cost(here >> 2, there >> 2)
    barred = ((here | there) & 2 == 2) | (later - earlier == STOPS - 1)[:, None]
    is_tie = (later - earlier == 1)[:, None] & (there & 1 == 1)
    return jnp.where(is_tie, -jnp.inf, jnp.where(barred | (costs == -jnp.inf), jnp.inf, costs))
