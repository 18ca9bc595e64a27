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

from jaxneuro._arrays import matmul
from jaxneuro.tsp import _bank
from jaxneuro.tsp._roads import FORBIDDEN, Roads, put, split_sum, take, wrapped
from jaxneuro.tsp._tours import Tours


class Moves(NamedTuple):
    """Two from each window: its cycles that do not lose, and all its cycles."""

    mates: Int[Array, "*bank 2 ends"]
    gain: Float[Array, "*bank 2"]
    """By how much it would shorten the tour; −∞ for a move that is not to be made."""


def _end_places(size: int) -> np.ndarray:
    """The place in the window of the stop at each end."""
    return (np.arange(2 * size) + 1) // 2 % size


def end_stops(stops: Array) -> Array:
    """The stop at each end."""
    return take(stops, _end_places(len(stops)))


def changed(mates: Int[Array, " ends"]) -> Bool[Array, " ends"]:
    return mates != jnp.arange(len(mates)) ^ 1


def read(
    costs: Float[Array, "roads bank"], taken: Bool[Array, "roads bank"], tie: Float[Array, " bank"]
) -> Moves:
    """The moves that the roads `taken` spell. One that loses no more than `tie` is made too."""
    return jax.vmap(_moves, (1, 1, 1, 0))(costs, *_partners(taken), tie)


def _partners(taken: Bool[Array, "roads bank"]) -> tuple[Array, Array]:
    """Each stop's two neighbours along the roads taken, as "stops bank"; −1 unless it has just two."""
    stops = _bank.count_stops(len(taken))
    others = _bank.others(stops)[..., None]
    # The sums of their numbers and of their squares tell two neighbours, and one sum costs a third of three.
    codes = jnp.where(_bank.at_stops(taken), (1 << 24) + (others * others << 10) + others, 0)
    closing = np.zeros((stops, 1), int)
    closing[0], closing[-1] = (1 << 24) + ((stops - 1) ** 2 << 10) + stops - 1, 1 << 24
    code = _bank.fold(jnp.add, codes) + closing
    total, squares = code & 1023, (code >> 10) & 16383
    apart = jnp.round(jnp.sqrt(jnp.abs(2 * squares - total * total).astype(jnp.float32))).astype(code.dtype)
    low, high = (jnp.where(code >> 24 == 2, (total + sign * apart) >> 1, -1) for sign in (-1, 1))
    return low, high


def _mates(low: Array, high: Array) -> tuple[Array, Array]:
    """Each end's new stop and new mate. A stop's forward and backward ends keep their roads if they can."""
    size = len(low)
    stop, end = np.arange(size), np.arange(2 * size)
    at = _end_places(size)
    swapped = (low == (stop + 1) % size) | (high == (stop - 1) % size)
    forward, backward = jnp.where(swapped, low, high), jnp.where(swapped, high, low)
    goal = jnp.where(end % 2, take(backward, at), take(forward, at))
    there = jnp.maximum(goal, 0)
    return goal, jnp.where(take(forward, there) == at, 2 * there, wrapped(2 * there - 1, 2 * size))


def _cycles(mates: Array, broken: Array) -> Int[Array, " cuts"]:
    """The first cut on each cut's cycle, or −1 if that has a broken end. By pointer jumping."""

    def double(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead, label = state
        return take(ahead, ahead), jnp.minimum(label, take(label, ahead))

    start = mates ^ 1, jnp.where(broken, -1, jnp.arange(len(mates)) >> 1)
    return (
        jax.lax.fori_loop(0, (len(mates) // 2 - 1).bit_length(), double, start)[1].reshape(-1, 2).min(axis=1)
    )


def _moves(costs: Float[Array, " roads"], low: Array, high: Array, tie: Array) -> Moves:
    size = len(low)
    end = np.arange(2 * size)
    at = _end_places(size)
    goal, mates = _mates(low, high)
    old = take(costs, _bank.number(at, at[end ^ 1]))
    new = take(costs, jnp.minimum(_bank.number(at, jnp.maximum(goal, 0)), len(costs) - 1))
    kept = (goal == at[end ^ 1]) | (old == -jnp.inf) | (end >= 2 * size - 2)
    mates = jnp.where(kept, end ^ 1, mates)
    cycle = _cycles(mates, ~kept & ((goal < 0) | (take(mates, mates) != end) | jnp.isinf(new)))
    cut = ~kept[::2] & (cycle >= 0)

    # Forbidden roads are counted apart from the other costs, in a row of their own.
    before, after = (jnp.stack(split_sum(side.reshape(size, 2), 1)) for side in (old, new))
    gains = jnp.where(cut[None], (before - after) / 2, 0).astype(costs.dtype)

    def total(members: Array) -> Array:
        forbidden, cost = matmul(gains, members.astype(gains.dtype))
        return forbidden * FORBIDDEN + cost

    good = cut & (total(cycle[:, None] == cycle[None]) >= -tie)
    chosen = jnp.stack([good, cut])
    gain = total(chosen.T)
    worthwhile = jnp.stack([good.any(), (good != cut).any() & (gain[1] >= -tie)])
    return Moves(
        jnp.where(jnp.repeat(chosen, 2, axis=1), mates[None], end[None] ^ 1),
        jnp.where(worthwhile, gain, -jnp.inf),
    )


def splice(roads: Roads, tours: Tours, tour: Array, stops: Array, mates: Array) -> tuple[Tours, Array]:
    """Make a move whose ends are at these stops, and say if it was made.

    It was worked out on an earlier state of the tour, and is made only if the roads that it cuts are still
    there and the result is one loop.
    """
    end, place = jnp.arange(len(mates)), take(tours.place, tour)
    new, made = _new_places(place, roads.stops, take(place, stops), mates)
    side = (take(tours.links, tour, stops, 1) == take(stops, end ^ 1)).astype(place.dtype)
    where, joined = (changed(mates) & made, tour, stops, side), take(stops, mates)
    return Tours(
        tours.place.at[tour].set(jnp.where(made & (place < roads.stops), new, place)),
        put(tours.links, joined, *where),
        put(tours.costs, roads.cost(stops, joined), *where),
    ), made


def _new_places(place: Array, size: Array, here: Array, mates: Array) -> tuple[Array, Array]:
    """Lay the stretches between the cuts one after another, as the mates lead. The ends stand at `here`."""
    end, cut = jnp.arange(len(mates)), changed(mates)
    step = wrapped(take(here, end ^ 1) - here, size)
    intact = (~cut | (step == 1) | (step == size - 1)).all()
    closes = step == 1  # its stretch, since the cut lies after it
    origin = take(here, (cut & ~closes).argmax())
    keys = jnp.where(cut, 2 * wrapped(here - origin, size) + closes, 2 * size + end)
    keys, by_rank = jax.lax.sort((keys, end), num_keys=1)  # stretch s has the ends of rank 2s and 2s + 1
    onward = take(put(end, end, True, by_rank), take(mates, by_rank))
    old = wrapped(place - origin, size)

    def lay(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        entry, laid, new = state
        low, high = take(keys, entry & ~1) >> 1, take(keys, entry | 1) >> 1
        moved = laid + jnp.where(entry & 1, high - old, old - low)
        return (
            take(onward, entry ^ 1),
            laid + high - low + 1,
            jnp.where((old >= low) & (old <= high), moved, new),
        )

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        entry, laid, _ = state
        return intact & ((entry != 0) | (laid == 0)) & (laid < size)

    zero = jnp.zeros((), place.dtype)
    _, laid, new = jax.lax.while_loop(unfinished, lay, (zero, zero, place))
    return new, laid == size
