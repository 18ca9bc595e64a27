"""Choosing a window: a random walk that cuts a road, hops to a near stop, and cuts a road there.

As in Lin and Kernighan's search, hops that gain more by their cut than they pay are likelier. But the walk
never closes a tour: whether any reconnection of its cuts is shorter, and which, is left to the network.
Every choice is drawn in proportion to the exponential of a *merit*.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro.tsp._chart import NEIGHBOURS, Chart, below, uniform
from jaxneuro.tsp._roads import FORBIDDEN, Roads, put, take
from jaxneuro.tsp._tactics import Tactics
from jaxneuro.tsp._tours import Tours, lacks
from jaxneuro.tsp._windows import STOPS

_HOPS = STOPS * 3 // 4  # each adds one or two stops
_STARTS = 16  # candidates for a window's first cut
_DEAR = 32  # roads of each tour that are kept at hand for jumps
_LEAPS = 8  # differences from the guide that a window keeps at hand, and the tries at finding each
_SLOTS = 512  # of the hash table that remembers a window's stops
_MOST_GAIN = 3.0  # gaps: what a very dear or a forbidden road counts for
_SURELY = 1e3  # a merit

# A hop's goals are the stop's neighbours, then its two links in the guide, a far difference and a dear road.
_NEAR, _GUIDE, _LEAP, _JUMP = range(4)
_KINDS = np.array([_NEAR] * NEIGHBOURS + [_GUIDE, _GUIDE, _LEAP, _JUMP, _JUMP])[:, None]


class Scene(NamedTuple):
    """What all the walks of a round look at."""

    roads: Roads
    chart: Chart
    tours: Tours
    tried: Float[Array, "tours stops"]
    """The windows that have held each stop since one last gained there."""
    dear: Int[Array, "tours dear"]
    guides: Int[Array, "guides stops 2"]
    """The links of other good tours."""
    tactics: Tactics


class _Window(NamedTuple):
    stops: Int[Array, " stops"]
    gains: Float[Array, " stops"]
    """What the walk had gained when it reached each."""
    size: Int[Array, ""]
    seen: Bool[Array, " slots"]


def dear_roads(key: PRNGKeyArray, tours: Tours, tried: Array, tactics: Tactics) -> Int[Array, "tours dear"]:
    """A random few of each tour's dearest roads, as 2 · stop + side: the dearest of each residue."""
    weights = (tours.costs * jax.lax.rsqrt(1 + tried[..., None] / tactics.patience)).reshape(len(tried), -1)
    weights = (weights * uniform(key, 0, *weights.shape) ** 2).reshape(len(tried), -1, _DEAR)
    best = weights.argmax(axis=1) * _DEAR + jnp.arange(_DEAR)[None]
    return jnp.where(weights.max(axis=1) > -jnp.inf, best, weights[:, 0].argmax(axis=1)[:, None])


def _pair(first: Array, second: Array) -> Array:
    return jnp.where(np.array([True, False]), first, second)  # unlike a stack, it needs no kernel of its own


def _gumbel(key: PRNGKeyArray, tick: int, *shape: int) -> Array:
    return -jnp.log(-jnp.log(uniform(key, tick, math.prod(shape)))).reshape(shape)


def _draw(merits: Array, gumbel: Array) -> Array:
    """An index into the flattened merits, in proportion to their exponentials."""
    return (merits.ravel() + gumbel).argmax()


class _Walk:
    """One window's walk over one tour. Each window draws habits of its own."""

    def __init__(self, key: PRNGKeyArray, scene: Scene, tour: Array, guide: Array) -> None:
        self.key, self.scene, self.tour, self.guide = key, scene, tour, guide
        tactics, habits = scene.tactics, uniform(key, -1, 3)
        self.guided, self.jump_rate = habits[0] < tactics.guided, tactics.jump * habits[1] ** 3
        self.first, cost = self._first_cut(habits[2] < tactics.dear_start + self.jump_rate)
        slack = jnp.where(cost < FORBIDDEN / 2, jnp.maximum(cost, 0), 0)
        self.gap = take(scene.chart.gaps, self.first).mean() + tactics.reach * slack
        self.noise = _gumbel(key, -5, _HOPS, STOPS + 2 * len(_KINDS))  # in the loop, it would be far slower
        tries = below(uniform(key, -2, _LEAPS, _LEAPS), scene.roads.stops)
        differs = self._foreign(tries, take(scene.tours.links, tour, tries)).any(axis=-1)
        self.leaps = take(tries, jnp.arange(_LEAPS), differs.argmax(axis=1))

    def _foreign(self, stops: Array, others: Array) -> Array:
        """For each stop and each of its `others`, whether the window follows a guide that lacks that road."""
        return self.guided & lacks(take(self.scene.guides, self.guide, stops)[..., None, :], others)

    def _first_cut(self, among_dear: Array) -> tuple[Array, Array]:
        roads, chart, tours, tried, dear, _, tactics = self.scene
        draws = uniform(self.key, -3, _STARTS)
        road = jnp.where(
            among_dear, take(dear, self.tour, below(draws, _DEAR)), below(draws, 2 * roads.stops)
        )
        stop, side = road >> 1, road & 1
        cost, other = take(tours.costs, self.tour, stop, side), take(tours.links, self.tour, stop, side)
        merit = (
            tactics.dearness * jnp.clip(cost / take(chart.gaps, stop), -1, _MOST_GAIN)
            - tactics.fatigue * jnp.log1p(take(tried, self.tour, stop) / tactics.patience)
            + tactics.follow * self._foreign(stop, other[:, None])[:, 0]
        )
        best = _draw(jnp.where(cost > -jnp.inf, merit, -jnp.inf), _gumbel(self.key, -4, _STARTS))
        return _pair(take(stop, best), take(other, best)), take(cost, best)

    def _in_gaps(self, cost: Array) -> Array:
        return jnp.where(cost < FORBIDDEN / 2, cost / self.gap, _MOST_GAIN + 1)

    def _goals(self, k: Array, here: Array, draws: Array) -> tuple[Array, Array]:
        """The stops to which a hop may go, and the costs of the roads there."""
        roads, chart, _, _, dear, guides, _ = self.scene
        far = take(self.leaps, k & (_LEAPS - 1))[None], take(dear, self.tour, below(draws, _DEAR)) >> 1
        others = jnp.concatenate([take(guides, self.guide, here), *far])
        goals = jnp.concatenate([take(chart.near, here), others])
        return goals, jnp.concatenate([take(chart.costs, here), roads.cost(here, others)])

    def _habit(self, draw: Array) -> Array:
        """The merit of each kind of goal."""
        tactics = self.scene.tactics
        follow = jnp.where(self.guided, tactics.follow, -1)
        leap = jnp.where(self.guided & (1 - draw < tactics.leap), _SURELY, -_SURELY)
        jump = jnp.where(draw < self.jump_rate, _SURELY, 0)
        return (_KINDS == _GUIDE) * follow + (_KINDS == _LEAP) * leap + (_KINDS == _JUMP) * jump

    def hop(self, k: Array, window: _Window) -> _Window:
        tours, tactics, slot = self.scene.tours, self.scene.tactics, jnp.arange(STOPS)
        for_source, for_goal = jnp.split(take(self.noise, k), [STOPS])
        for_jumps, for_habit = jnp.split(uniform(self.key, k, 3), [2])

        merit = tactics.depth * window.gains + tactics.recency * slot
        source = _draw(jnp.where(slot < window.size, merit, -jnp.inf), for_source)
        here = take(window.stops, source)

        # A row for each goal, and a column for each of the two roads that could be cut there.
        goals, joined = self._goals(k, here, for_jumps)
        beyond, cut = take(tours.links, self.tour, goals), take(tours.costs, self.tour, goals)
        gain = jnp.clip(self._in_gaps(cut) - self._in_gaps(joined)[:, None], -100, _MOST_GAIN)
        merit = (
            tactics.greed * gain
            + self._habit(for_habit[0])
            + tactics.follow / 2 * self._foreign(goals, beyond)
        )
        merit = jnp.where(lacks(beyond, here)[:, None], merit, -tactics.along)
        new_goal, new_beyond = ~take(window.seen, goals & _SLOTS - 1), ~take(window.seen, beyond & _SLOTS - 1)
        usable = (new_goal[:, None] | new_beyond) & (cut > -jnp.inf) & jnp.isfinite(joined)[:, None]
        choice = _draw(jnp.where(usable, merit, -jnp.inf), for_goal)
        row, side = choice >> 1, choice & 1

        pair = _pair(take(goals, row), take(beyond, row, side))
        wanted = _pair(take(new_goal, row), take(new_beyond, row, side)) & take(usable, row, side)
        wanted &= window.size + wanted.sum() <= STOPS
        reached = (take(window.gains, source) + take(gain, row, side)).astype(window.gains.dtype)
        is_goal, is_beyond = wanted[0] & (slot == window.size), wanted[1] & (slot == window.size + wanted[0])
        return _Window(
            jnp.where(is_goal, pair[0], jnp.where(is_beyond, pair[1], window.stops)),
            jnp.where(is_goal, reached - 1, jnp.where(is_beyond, reached, window.gains)),
            window.size + wanted.sum(),
            put(window.seen, True, wanted, pair & _SLOTS - 1),
        )


def choose(key: PRNGKeyArray, scene: Scene, tour: Array, guide: Array) -> Int[Array, " stops"]:
    """The stops of one window of a tour, in no order."""
    walk = _Walk(key, scene, tour, guide)
    stops = jnp.where(jnp.arange(STOPS) == 1, walk.first[1], walk.first[0])
    seen = put(jnp.zeros(_SLOTS, bool), True, True, walk.first & _SLOTS - 1)
    return jax.lax.fori_loop(
        0, _HOPS, walk.hop, _Window(stops, jnp.zeros(STOPS, jnp.float32), jnp.array(2), seen)
    ).stops
