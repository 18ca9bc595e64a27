"""Choosing a window: a random walk that cuts a road, hops to a near stop, and cuts a road there.

As in Lin and Kernighan's search, hops that gain more by their cut than they pay are likelier. But the walk
never closes a tour: whether any reconnection of its cuts is shorter, and which, is left to the network.
Every choice is drawn in proportion to the exponential of a *merit*.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._xla import once, pick, take, wrapped
from jaxneuro.tsp._chart import NEIGHBOURS, Chart
from jaxneuro.tsp._ops import below, uniform
from jaxneuro.tsp._roads import FORBIDDEN, Roads
from jaxneuro.tsp._tactics import Tactics
from jaxneuro.tsp._tours import Tours
from jaxneuro.tsp._windows import STOPS

_HOPS = STOPS * 3 // 4  # each adds one or two stops
_STARTS = 16  # candidates for a window's first cut
_DEAR = 32  # roads of each tour that are kept at hand for jumps
_LEAPS = 8  # differences from the guide that a window keeps at hand, and the tries at finding each
_SLOTS = 512  # of the hash table that remembers a window's stops
_MOST_GAIN = 3.0  # gaps: what a very dear or a forbidden road counts for
_MOST_LOSS = 100.0
_SURELY = 1e3  # a merit
# A hop's goals: the stop's neighbours, its two links in the guide, a far difference and two dear roads.
_GOALS = NEIGHBOURS + 5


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

    @classmethod
    def at(cls, stop: Array, other: Array) -> "_Window":
        """The window of one road."""
        stops = jnp.where(np.arange(STOPS) == 1, other, stop)
        return cls(stops, jnp.zeros(STOPS, jnp.float32), jnp.array(2), _slot_of(stop) | _slot_of(other))

    def extended(
        self, goal: Array, beyond: Array, new_goal: Array, new_beyond: Array, gain: Array
    ) -> "_Window":
        """With those of a hop's two stops that are new, if they fit."""
        slot, size = jnp.arange(STOPS), self.size + new_goal + new_beyond
        fits = size <= STOPS
        is_goal, is_beyond = fits & new_goal & (slot == self.size), fits & new_beyond & (slot == size - 1)
        return _Window(
            jnp.where(is_goal, goal, jnp.where(is_beyond, beyond, self.stops)),
            jnp.where(is_goal, gain - 1, jnp.where(is_beyond, gain, self.gains)),
            jnp.where(fits, size, self.size),
            self.seen | fits & (new_goal & _slot_of(goal) | new_beyond & _slot_of(beyond)),
        )


def _slot_of(stop: Array) -> Bool[Array, " slots"]:
    return jnp.arange(_SLOTS) == stop & _SLOTS - 1


class _Draws(NamedTuple):
    """One window's uniform noise."""

    tours: Float[Array, " 3"]
    habits: Float[Array, " 3"]
    starts: Float[Array, " starts"]
    leaps: Float[Array, " tries"]
    hops: Float[Array, " far_goals"]
    choices: Float[Array, " choices"]


def dear_roads(key: PRNGKeyArray, tours: Tours, tried: Array, tactics: Tactics) -> Array:
    """A random few of each tour's dearest roads, as 2 · stop + side: the dearest of each residue."""
    weights = tours.costs * jax.lax.rsqrt(1 + tried[..., None] / tactics.patience)
    weights = (weights * uniform(key, 0, *weights.shape) ** 2).reshape(len(tried), -1, _DEAR)
    return pick(weights, np.arange(weights[0].size).reshape(1, -1, _DEAR), axis=1)[1]


class _Walk:
    """One window's walk over one tour. Each window draws habits of its own."""

    def __init__(self, scene: Scene, tour: Array, guide: Array, draws: _Draws) -> None:
        self.scene, self.tour, self.guide = scene, tour, guide
        # Gumbel's trick: less this noise, the greatest merit is a draw in proportion to the exponentials.
        self.noise = jnp.log(-jnp.log(draws.choices)).reshape(_HOPS + 1, -1)
        tactics, (for_guide, for_jumps, for_start) = scene.tactics, draws.habits
        self.guided, jump_rate = for_guide < tactics.guided, tactics.jump * for_jumps**3
        cost, *self.first = self._first_cut(draws.starts, for_start < tactics.dear_start + jump_rate)
        slack = jnp.where(cost < FORBIDDEN / 2, jnp.maximum(cost, 0), 0)
        self.gap = sum(take(scene.chart.gaps, stop) for stop in self.first) / 2 + tactics.reach * slack
        self.far_goals, self.far_merits = self._far_goals(draws, jump_rate)

    def _guide_lacks(self, stops: Array, others: Array) -> Array:
        """Whether the window follows a guide that has no road from these stops to the others."""
        left, right = (take(self.scene.guides, self.guide, stops, side) for side in (0, 1))
        return self.guided & (left != others) & (right != others)

    def _first_cut(self, draws: Array, among_dear: Array) -> tuple[Array, ...]:
        """The cost and the two stops of the best of a few random roads."""
        roads, chart, tours, tried, dear, _, tactics = self.scene
        road = jnp.where(
            among_dear, take(dear, self.tour, below(draws, _DEAR)), below(draws, 2 * roads.stops)
        )
        stop, side = road >> 1, road & 1
        cost, other = take(tours.costs, self.tour, stop, side), take(tours.links, self.tour, stop, side)
        merit = (
            tactics.dearness * jnp.clip(cost / take(chart.gaps, stop), -1, _MOST_GAIN)
            - tactics.fatigue * jnp.log1p(take(tried, self.tour, stop) / tactics.patience)
            + tactics.follow * self._guide_lacks(stop, other)
            - self.noise[_HOPS, :_STARTS]
        )
        return pick(jnp.where(cost > -jnp.inf, merit, -jnp.inf), cost, stop, other)[1:]

    def _far_goals(self, draws: _Draws, jump_rate: Array) -> tuple[Array, Array]:
        """For each hop, a stop where the guide differs and two at dear roads; and their merits."""
        roads, _, tours, _, dear, _, tactics = self.scene
        tries = below(draws.leaps.reshape(_LEAPS, _LEAPS), roads.stops)
        left, right = (self._guide_lacks(tries, take(tours.links, self.tour, tries, side)) for side in (0, 1))
        _, differences = pick((left | right).astype(jnp.float32), tries, axis=1)
        hops, is_leap = draws.hops.reshape(_HOPS, 3), np.array([[True, False, False]])
        leaps = take(differences, np.arange(_HOPS)[:, None] % _LEAPS)
        goals = jnp.where(is_leap, leaps, take(dear, self.tour, below(hops, _DEAR)) >> 1)
        leap = jnp.where(self.guided & (1 - hops[:, :1] < tactics.leap), _SURELY, -_SURELY)
        return goals, jnp.where(is_leap, leap, _SURELY * (hops[:, :1] < jump_rate)).astype(jnp.float32)

    def _in_gaps(self, cost: Array) -> Array:
        return jnp.where(cost < FORBIDDEN / 2, cost / self.gap, _MOST_GAIN + 1)

    def _goals(self, k: Array, here: Array) -> tuple[Array, Array]:
        """A column of the stops to which hop k may go, and one of their merits by kind."""
        chart, guides, tactics = self.scene.chart, self.scene.guides, self.scene.tactics
        goals = [take(chart.near, here), take(guides, self.guide, here), take(self.far_goals, k)]
        follow = jnp.full(2, jnp.where(self.guided, tactics.follow, -1), jnp.float32)
        merits = [jnp.zeros(NEIGHBOURS, np.float32), follow, take(self.far_merits, k)]
        return jnp.concatenate(goals)[:, None], jnp.concatenate(merits)[:, None]

    def hop(self, k: Array, window: _Window) -> _Window:
        """Leave from a stop of the window, join a road to a goal, and cut one there to a stop beyond."""
        roads, _, tours, _, _, _, tactics = self.scene
        slot, noise = jnp.arange(STOPS), take(self.noise, k)
        merit = tactics.depth * window.gains + tactics.recency * slot - noise[:STOPS]
        _, here, gained = pick(jnp.where(slot < window.size, merit, -jnp.inf), window.stops, window.gains)

        # A row for each goal, and a column for each of the two roads that could be cut there.
        goals, habit = self._goals(k, here)
        joined = roads.cost(here, goals)
        beyond, cut = take(tours.links, self.tour, goals[:, 0]), take(tours.costs, self.tour, goals[:, 0])
        gain = jnp.clip(self._in_gaps(cut) - self._in_gaps(joined), -_MOST_LOSS, _MOST_GAIN)
        merit = tactics.greed * gain + habit + tactics.follow / 2 * self._guide_lacks(goals, beyond)
        along_the_tour = (beyond[:, :1] == here) | (beyond[:, 1:] == here)
        merit = jnp.where(along_the_tour, -tactics.along, merit) - noise[STOPS:].reshape(-1, 2)
        new_goal, new_beyond = (~take(window.seen, stops & _SLOTS - 1) for stops in (goals, beyond))
        usable = (new_goal | new_beyond) & (cut > -jnp.inf) & jnp.isfinite(joined)
        reached = (gained + gain).astype(window.gains.dtype)
        _, *best = pick(jnp.where(usable, merit, -jnp.inf), goals, beyond, new_goal, new_beyond, reached)
        return window.extended(*best)


def choose(
    key: PRNGKeyArray, scene: Scene, bank: int
) -> tuple[Int[Array, " bank"], Int[Array, "bank stops"]]:
    """A bank of windows, shared evenly among the tours: the tour of each, and its stops in no order."""

    def window(tour: Array, draws: _Draws) -> Array:
        _, for_own, for_other = draws.tours
        guide = jnp.where(for_own < scene.tactics.own_guide, tour, below(for_other, len(scene.guides)))
        walk = _Walk(scene, tour, guide, draws)
        return jax.lax.fori_loop(0, _HOPS, walk.hop, _Window.at(*walk.first)).stops

    sizes = 3, 3, _STARTS, _LEAPS**2, 3 * _HOPS, (_HOPS + 1) * (STOPS + 2 * _GOALS)
    draws = _Draws(*jax.lax.split(once(uniform(key, 0, bank, sum(sizes))), sizes, axis=1))
    members = len(scene.tried)
    tours = wrapped(below(draws.tours[0, 0], members) + np.arange(bank) % members, members)
    return tours, jax.vmap(window)(tours, draws)
