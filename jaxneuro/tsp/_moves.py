"""From the network's answers to changes of a tour.

Cut c of a window is the road from its stop c to its stop c + 1. It has the ends 2c, at the first of these,
and 2c + 1, so `end ^ 1` crosses it. A *move* joins each end to a `mate`; an end whose mate is `end ^ 1` keeps
its road. Old and new roads alternate in closed cycles, and each cycle can be taken or left on its own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._xla import pick, put, sums, take, with_row, wrapped
from jaxneuro.tsp import _bank
from jaxneuro.tsp._roads import FORBIDDEN, Roads, split_sum
from jaxneuro.tsp._tours import Tours


class Moves(NamedTuple):
    """Two from each window: its cycles that do not lose, and all its cycles."""

    mates: Int[Array, "2 ends bank"]
    gain: Float[Array, "2 bank"]
    """By how much it would shorten the tour; −∞ for a move that is not to be made."""


class Queue(NamedTuple):
    """The moves that are still to be made, and the one that gains most."""

    gains: Float[Array, "2 bank"]
    gain: Float[Array, ""]
    """−∞ once there is none."""
    choice: Int[Array, ""]
    window: Int[Array, ""]

    @classmethod
    def of(cls, gains: Array) -> "Queue":
        return cls(gains, *pick(gains, *jnp.indices(gains.shape, sparse=True)))

    def rest(self) -> "Queue":
        choice, window = np.indices(self.gains.shape, sparse=True)
        return self.of(jnp.where((choice == self.choice) & (window == self.window), -jnp.inf, self.gains))


def end_places(size: int) -> np.ndarray:
    """The place in the window of the stop at each end."""
    return (np.arange(2 * size) + 1) // 2 % size


def changed(mates: Int[Array, " ends"]) -> Bool[Array, " ends"]:
    return mates != np.arange(len(mates)) ^ 1


def _own(table: Array, rows: Array) -> Array:
    """`table[rows]`, with each window looking in its own column."""
    return take(table, rows, jnp.arange(table.shape[1])[None])


def read(
    costs: Float[Array, "roads bank"], taken: Bool[Array, "roads bank"], tie: Float[Array, " bank"]
) -> Moves:
    """The moves that the roads `taken` spell. One that loses no more than `tie` is made too."""
    size = _bank.count_stops(len(costs))
    end, at = np.arange(2 * size)[:, None], end_places(size)[:, None]
    across = at[end[:, 0] ^ 1]
    goal = _goals(*_partners(taken))
    there = jnp.maximum(goal, 0)
    old = take(costs, _bank.number(at, across)[:, 0])
    new = _own(costs, jnp.minimum(_bank.number(at, there), len(costs) - 1))

    kept = (goal == across) | (old == -jnp.inf) | (end >= 2 * size - 2)
    mates = jnp.where(_own(goal, 2 * there) == at, 2 * there, wrapped(2 * there - 1, 2 * size))
    mates = jnp.where(kept, end ^ 1, mates)
    cycle = _cycles(mates, broken=~kept & ((goal < 0) | (_own(mates, mates) != end) | jnp.isinf(new)))
    cut = ~kept[::2] & (cycle >= 0)

    # What each cut saves: its own road, less half of each of the two new roads at its ends.
    saved = [(a - b) / 2 for a, b in zip(*(split_sum(x[::2], x[1::2]) for x in (old, new)), strict=True)]

    def total(sets: Bool[Array, "sets cuts bank"], *more: Array) -> tuple[Array, ...]:
        forbidden, cost, *rest = sums(*(jnp.where(sets, x[None], 0) for x in (*saved, *more)), axis=1)
        return forbidden * FORBIDDEN + cost, *rest

    (of_cycle,) = total(cut[None] & (cycle[:, None] == cycle[None]))
    chosen = cut[None] & ((of_cycle >= -tie[None])[None] | np.array([False, True])[:, None, None])
    gain, cuts = total(chosen, jnp.ones_like(cycle))
    worthwhile = jnp.where(np.array([[True], [False]]), cuts > 0, (cuts > cuts[:1]) & (gain >= -tie[None]))
    return Moves(
        jnp.where(jnp.repeat(chosen, 2, axis=1), mates[None], (end ^ 1)[None]),
        jnp.where(worthwhile, gain, -jnp.inf),
    )


def _partners(taken: Bool[Array, "roads bank"]) -> tuple[Array, Array]:
    """Each stop's two neighbours along the roads taken, as "stops bank"; −1 unless it has just two."""
    size = _bank.count_stops(len(taken))
    others = _bank.others(size)[..., None]
    closing = abs(others - np.arange(size)[:, None]) == size - 1
    joined = _bank.at_stops(taken) | closing
    count, low, high = jax.lax.reduce(
        (joined.astype(int), jnp.where(joined, others, size), jnp.where(joined, others, 0)),
        (0, size, 0),
        lambda a, b: (a[0] + b[0], jax.lax.min(a[1], b[1]), jax.lax.max(a[2], b[2])),
        (0,),
    )
    return jnp.where(count == 2, low, -1), jnp.where(count == 2, high, -1)


def _goals(low: Array, high: Array) -> Int[Array, "ends bank"]:
    """The stop to which each end is to lead. A stop's two ends keep their roads if they can."""
    size = len(low)
    stop, is_backward = np.arange(size)[:, None], np.arange(2 * size) % 2
    swapped = (low == (stop + 1) % size) | (high == (stop - 1) % size)
    forward_and_backward = jnp.where(
        swapped[None] == np.array([True, False])[:, None, None], low[None], high[None]
    )
    return take(forward_and_backward, is_backward, end_places(size))


def _cycles(mates: Array, broken: Array) -> Int[Array, "cuts bank"]:
    """The first cut on each cut's cycle, or −1 if that has a broken end. By pointer jumping."""
    bits = len(mates).bit_length()
    pointer = (1 << bits) - 1  # the low bits of a number point ahead, and the others hold the least label

    def double(_: int, state: Array) -> Array:
        ahead = _own(state, state & pointer)
        return jnp.minimum(state, ahead) & ~pointer | ahead & pointer

    labels = jnp.where(broken, -1, np.arange(len(mates))[:, None] >> 1)
    state = jax.lax.fori_loop(0, (len(mates) // 2 - 1).bit_length(), double, labels << bits | mates ^ 1)
    return jnp.minimum(state[::2], state[1::2]) >> bits


def splice(roads: Roads, tours: Tours, tour: Array, stops: Array, mates: Array) -> tuple[Tours, Array]:
    """Make a move whose ends are at these stops, and say if it was made.

    It was worked out on an earlier state of the tour, and is made only if the roads that it cuts are still
    there and the result is one loop.
    """
    place, across = take(tours.place, tour), take(stops, np.arange(len(mates)) ^ 1)
    here, there = take(tours.place, tour, stops), take(tours.place, tour, across)
    new, made = _new_places(place, roads.stops, here, there, mates)
    side = (take(tours.links, tour, stops, 1) == across).astype(place.dtype)
    where, joined = (changed(mates) & made, tour, stops, side), take(stops, mates)
    return Tours(
        with_row(tours.place, tour, jnp.where(made & (place < roads.stops), new, place)),
        put(tours.links, joined, *where),
        put(tours.costs, roads.cost(stops, joined), *where),
    ), made


def _new_places(place: Array, size: Array, here: Array, there: Array, mates: Array) -> tuple[Array, Array]:
    """Lay the stretches between the cuts one after another, as the mates lead, and say if that is a tour.

    The ends stand at the places `here`, and the other ends of their cuts `there`.
    """
    end, cut, step = jnp.arange(len(mates)), changed(mates), wrapped(there - here, size)
    gone = cut & (step != 1) & (step != size - 1)
    _, first, spoilt = pick(cut.astype(jnp.float32) + gone, end, gone)

    # A stretch runs from an end, away from its cut, to the nearest end that faces the other way.
    way = jnp.where(step == 1, -1, 1)
    apart = wrapped((here[None] - here[:, None]) * way[:, None], size)
    facing = cut[None] & (way[None] != way[:, None])
    _, span, onward = pick(
        jnp.where(facing, -apart.astype(jnp.float32), -jnp.inf), apart, mates[None], axis=1
    )

    def lay(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        entry, laid, new = state
        depth = wrapped((place - take(here, entry)) * take(way, entry), size)
        stretch = take(span, entry) + 1
        return take(onward, entry), laid + stretch, jnp.where(depth < stretch, laid + depth, new)

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        entry, laid, _ = state
        return ~spoilt & ((entry != first) | (laid == 0)) & (laid < size)

    _, laid, new = jax.lax.while_loop(unfinished, lay, (first, jnp.zeros((), place.dtype), place))
    return new, laid == size
