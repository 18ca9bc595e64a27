"""An island: a few restarts that share a bank of windows and breed with one another.

Each restart keeps its best tour, the *parent*, and works on a *child*. A child keeps the roads that its
parent shares with another, less those round one stop, and nearest neighbours close the gaps: Freisleben and
Merz's distance-preserving crossover. The network then rewires the child's windows until its life is spent.
A child that is no longer than its parent takes its place.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._random import fork
from jaxneuro._xla import once, pick, put, sums, take, with_row, wrapped
from jaxneuro.tsp import _moves, _walk, _windows
from jaxneuro.tsp._chart import Chart, chart
from jaxneuro.tsp._ops import below, uniform
from jaxneuro.tsp._roads import Roads
from jaxneuro.tsp._tactics import Tactics
from jaxneuro.tsp._tours import Tours, from_order, lacks, nearest_neighbour, stop_order, ties

Reconnect = Callable[[PRNGKeyArray, Float[Array, "roads bank"]], Bool[Array, "roads bank"]]
"""A kernel that picks the roads of a path through each window of a bank, as `settle_roads` does."""

_TIE = 1e-5  # gaps: a change of length this small is rounding
_STOPS_A_ROUND = 2**13  # a step looks over all tours once, so it has a round of windows for so many stops


class Task(NamedTuple):
    """A problem, and how to search it."""

    roads: Roads
    tactics: Tactics
    reconnect: Reconnect
    bank: int
    """The windows that are settled at once."""

    def rounds(self, members: int) -> int:
        """In a step."""
        return max(1, members * self.roads.room // _STOPS_A_ROUND)


class _Children(NamedTuple):
    tours: Tours
    tried: Float[Array, "tours stops"]
    life: Float[Array, " tours"]
    """The windows that each has left."""


class Island(NamedTuple):
    chart: Chart
    parents: Tours
    children: _Children
    migrants: Int[Array, "migrants stops 2"]
    """The links of other islands' parents."""


def found(
    key: PRNGKeyArray, task: Task, members: int, given: Int[Array, "tours stops"] | None = None
) -> Island:
    """An island and its first tours: the `given` orders of cities, but drawn for any that starts with −1."""
    roads, near = task.roads, chart(key, task.roads)

    def first_tour(member: Array) -> Tours:
        def drawn() -> Array:
            return nearest_neighbour(fork(key, member), roads, near, ties(roads), task.tactics.noise)

        if given is None:
            return from_order(roads, drawn())
        cities = take(given, member)
        return from_order(roads, jax.lax.cond(cities[0] < 0, drawn, lambda: stop_order(roads, cities)))

    tours = jax.lax.map(first_tour, jnp.arange(members))
    life = jnp.full(members, task.tactics.first_life * roads.stops, jnp.float32)
    return Island(
        near, tours, _Children(tours, jnp.zeros(tours.place.shape, jnp.float32), life), tours.links[:0]
    )


def step(key: PRNGKeyArray, task: Task, island: Island) -> Island:
    """Replace the children whose life is spent, rewire all, and promote those that match their parents."""
    members = len(island.parents.place)
    guides = jnp.concatenate([island.parents.links, island.migrants])
    children = jax.lax.while_loop(
        lambda children: children.life.min() <= 0,
        lambda children: _breed(key, task, island, guides, children),
        island.children,
    )
    dear = _walk.dear_roads(key, children.tours, children.tried, task.tactics)

    def one_round(k: Array, children: _Children) -> _Children:
        scene = _walk.Scene(
            task.roads, island.chart, children.tours, children.tried, dear, guides, task.tactics
        )
        return _rewire(fork(key, k), task, scene, children)

    children = jax.lax.fori_loop(0, task.rounds(members), one_round, children)
    return island._replace(parents=_promoted(island.parents, children.tours), children=children)


def _breed(key: PRNGKeyArray, task: Task, island: Island, mates: Array, children: _Children) -> _Children:
    """Replace the child with the least life."""
    roads, tactics, stop = task.roads, task.tactics, np.arange(task.roads.room)
    overdue, member = pick(-children.life, jnp.arange(len(children.life)))
    # The key depends on the life, or with one member XLA would hoist all this out of its loop.
    key = fork(key, ~(member + len(children.life) * overdue.astype(int)))
    for_mate, for_centre, for_radius = once(uniform(key, ~member, 3))
    own = take(island.parents.links, member)
    mate = take(mates, wrapped(member + 1 + below(for_mate, max(len(mates) - 1, 1)), len(mates)))

    centre = below(for_centre, roads.stops)
    radius = tactics.ruin * for_radius * take(island.chart.gaps, centre)
    ruined = (roads.cost(centre, stop) < radius) | (stop == centre)
    lost = lacks(mate[:, None], own) | ruined[:, None] | take(ruined, own)
    kept = jnp.where(lost & (take(island.parents.costs, member) > -jnp.inf), stop[:, None], own)

    child = from_order(roads, nearest_neighbour(key, roads, island.chart, kept, tactics.noise))
    new = (lacks(own, child.links[:, 0]) | lacks(own, child.links[:, 1])) & (stop < roads.stops)
    born = _Children(child, jnp.where(new, 0, tactics.inherited), tactics.life * new.sum() + 1)
    return jax.tree.map(lambda everyone, one: with_row(everyone, member, one), children, born)


def _rewire(key: PRNGKeyArray, task: Task, scene: _walk.Scene, children: _Children) -> _Children:
    """One round: choose a bank of windows, settle them, and make their moves, greatest gain first."""
    roads = task.roads
    owners, stops = _walk.choose(key, scene, task.bank)
    stops, tied = _windows.in_tour_order(roads, stops.T, take(children.tours.place, owners[None], stops.T))
    costs = _windows.pose(roads, stops, tied)
    ties = _TIE * take(scene.chart.gaps, stops[0])
    moves = _moves.read(costs, task.reconnect(fork(key, 0), costs), ties)

    def make(state: tuple[_Children, _moves.Queue]) -> tuple[_Children, _moves.Queue]:
        (children, queue), ends = state, _moves.end_places(len(stops))
        tour, at = take(owners, queue.window), take(stops, ends, queue.window)
        mates = take(moves.mates, queue.choice, np.arange(len(ends)), queue.window)
        tours, made = _moves.splice(roads, children.tours, tour, at, mates)
        gained = made & (queue.gain > take(ties, queue.window))
        tried = put(children.tried, 0, gained & _moves.changed(mates), tour, at)
        life = with_row(children.life, tour, take(children.life, tour) + task.tactics.reprieve * gained)
        return _Children(tours, tried, life), queue.rest()

    # These sums of ones are exact in any order, so they repeat on a GPU too.
    tried = children.tried.ravel().at[owners[None] * roads.room + stops].add(1, wrap_negative_indices=False)
    life = children.life.at[owners].add(-1, wrap_negative_indices=False)
    start = _Children(children.tours, tried.reshape(-1, roads.room), life), _moves.Queue.of(moves.gain)
    return jax.lax.while_loop(lambda state: state[1].gain > -jnp.inf, make, start)[0]


def _promoted(parents: Tours, children: Tours) -> Tours:
    """Compare stop by stop, so that the roads that two tours share cancel exactly, however long they are."""
    forbidden, cost = sums(*map(jnp.subtract, children.at_stops(), parents.at_stops()), axis=1)
    wins = (forbidden < 0) | ((forbidden == 0) & (cost <= 0))
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(wins, range(1, a.ndim)), a, b), children, parents
    )
