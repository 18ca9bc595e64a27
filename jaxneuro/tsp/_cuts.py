"""Where to cut: random walks that pick edges whose loose ends could be joined in another way.

A walk alternates between crossing a tour edge, which it cuts, and hopping to a nearby stop. It never looks
at what a reconnection would gain; that is left to the network. Walks start most often where the tour has
lately improved.
"""

import numpy as np

from jaxneuro.tsp._roads import Roads
from jaxneuro.tsp._tours import Tours

_CARRY_ON = 0.5  # chance that a hop leaves from the latest cut, and not from an earlier one
_NEAREST = 0.25  # chance that a hop goes to the nearest stop; each further one is less likely
_JUMP_RATES = (0.0, 0.05, 0.15, 0.5)  # each walk jumps to a long edge at one of these rates
_LONG_EDGE_POWER = 1.5
_LOCAL_FROM = 1000  # in longer tours, a walk's jumps stay within a random reach
_PATIENCE = 30.0  # after so many cuts that gained nothing, a stop draws a quarter as many walks
_GUIDED = 0.5  # share of walks that follow another tour's edges
_FOLLOW = 0.85  # share of a guided walk's hops that do so


class _Ends:
    """The edges of a whole population, numbered so that a walk needs only array look-ups.

    Edge e has the ends 2e and 2e + 1, so `end ^ 1` crosses it. `stops[end]` is the stop at an end, and
    `of_stop[tour, stop]` holds that stop's two ends.
    """

    def __init__(self, tours: Tours) -> None:
        population, self.size = tours.order.shape
        self.stops = np.stack([tours.order, np.roll(tours.order, -1, axis=1)], axis=-1).ravel()
        self.of_stop = np.stack([2 * tours.place, (2 * tours.place - 1) % (2 * self.size)], axis=-1)
        self.of_stop += 2 * self.size * np.arange(population)[:, None, None]

    def differences(self, shift: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compare each tour with the one `shift` before it. All results are indexed like `of_stop`, flat.

        Returns whether the other tour lacks that end's edge, an end of the stop that it lacks if there is
        one, and a stop that only the other tour joins to this one, or −1.
        """
        ours = self.stops[self.of_stop ^ 1]
        theirs = np.roll(ours, shift, axis=0)
        new = (theirs != ours) & (theirs != ours[..., ::-1])
        lacked = (ours != theirs) & (ours != theirs[..., ::-1])
        exits = np.where(~lacked & lacked[..., ::-1], self.of_stop[..., ::-1], self.of_stop)
        leads = np.where(new, theirs, np.where(new[..., ::-1], theirs[..., ::-1], -1))
        return lacked.ravel(), exits.ravel(), leads.ravel()


def _draw(rng: np.random.Generator, weights: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Indices from `low` up to `high`, exclusive, in proportion to `weights`."""
    total = np.concatenate([[0], np.cumsum(weights)])
    wanted = total[low] + (total[high] - total[low]) * rng.random(len(low))
    return np.clip(np.searchsorted(total, wanted, side="right") - 1, low, high - 1)


def _geometric(rng: np.random.Generator, chance: float, shape: tuple[int, int]) -> np.ndarray:
    """Failures before a success; several times faster than `rng.geometric`."""
    return (np.log(1 - rng.random(shape, np.float32)) / np.float32(np.log(1 - chance))).astype(np.intp)


def choose(rng: np.random.Generator, roads: Roads, tours: Tours, count: int, cuts: int) -> np.ndarray:
    """The ends of `count` windows. Window w belongs to tour w modulo the population."""
    population, size = tours.order.shape
    ends = _Ends(tours)
    pairs, of_stop = ends.stops.reshape(-1, 2), ends.of_stop.ravel()
    walkers, shape = np.arange(count), (2 * cuts, count)  # twice the steps needed, as walks revisit edges
    base, steps = walkers % population * size, np.arange(2 * cuts)[:, None]

    promise = (1 + np.take_along_axis(tours.tried, tours.order, axis=1).ravel() / _PATIENCE) ** -2
    centre = _draw(rng, promise, base, base + size) - base

    # Jumps. Clusters can change order only if several long edges are cut at once.
    reach = (100 * (size / 50) ** rng.random(count)).astype(int) if size > _LOCAL_FROM else size
    low, high = base + np.maximum(centre - reach, 0), base + np.minimum(centre + reach, size)
    lengths = roads.cost(*pairs.T)
    weights = np.clip((lengths - lengths.min()) / roads.unit, 1e-9, 2) ** _LONG_EDGE_POWER * promise
    jumps = rng.random(shape, np.float32) < rng.choice(_JUMP_RATES, count)
    jumps[0] = rng.random(count) < 0.5
    walk = np.tile(2 * (base + centre), (len(steps), 1))
    jumpers = np.nonzero(jumps)[1]
    walk[jumps] = 2 * _draw(rng, weights, low[jumpers], high[jumpers])
    if roads.has_hub:  # it is next to every stop, so any window may gain by including it
        linked = np.flatnonzero(rng.random(count) < 0.2)
        jumps[1, linked], walk[1, linked] = (
            True,
            of_stop[2 * base[linked] + rng.integers(2, size=len(linked))],
        )

    # Guided walks start where two tours differ, and hop along the other tour's edges.
    follows = np.zeros(shape, bool)
    if population > 1:
        lacked, exits, leads = ends.differences(int(rng.integers(1, population)))
        differs = np.count_nonzero(lacked.reshape(population, -1), axis=1) > 0
        guided = (rng.random(count) < _GUIDED) & differs[walkers % population]
        walk[0] = np.where(guided, of_stop[_draw(rng, lacked, 2 * base, 2 * (base + size))], walk[0])
        jumps &= ~guided
        follows = guided & (rng.random(shape, np.float32) < _FOLLOW)

    back = np.where(follows, 0, _geometric(rng, _CARRY_ON, shape))
    source = np.maximum(steps - 1 - back, 0) * count + walkers
    width = roads.neighbours.shape[1]
    rank = _geometric(rng, _NEAREST, shape) % width
    cross, side, branch = rng.integers(2, size=(3, *shape), dtype=np.int8).astype(np.intp)
    cross |= back == 0
    near, walked, hops, side = roads.neighbours.ravel(), walk.ravel(), ~jumps, 2 * base + side
    for k in range(1, len(steps)):
        stop = ends.stops[walked[source[k]] ^ cross[k]]
        end = of_stop[2 * near[stop * width + rank[k]] + side[k]]
        if population > 1:
            lead = leads[2 * (base + stop) + branch[k]]
            np.copyto(end, exits[2 * lead + side[k]], where=follows[k] & (lead >= 0))
        np.copyto(walk[k], end, where=hops[k])

    spare = base + (walk[0] // 2 + np.arange(1, min(size, cuts + 2))[:, None]) % size
    edges = np.concatenate([walk // 2, spare]).T
    return pairs[_first_distinct(edges, ~roads.is_pinned(*pairs.T)[edges], cuts)].reshape(count, -1)


def _first_distinct(values: np.ndarray, wanted: np.ndarray, count: int) -> np.ndarray:
    """The first `count` different wanted values of each row, in rising order."""
    packed = np.sort((np.where(wanted, values, -1) << 8) + np.arange(values.shape[1]), axis=1)
    values, turn = packed >> 8, packed & 255
    turn[np.diff(values, axis=1, prepend=-1) == 0] = 255
    return values[turn <= np.sort(turn, axis=1)[:, count - 1, None]].reshape(-1, count)
