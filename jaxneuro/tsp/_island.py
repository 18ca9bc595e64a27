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

from jaxneuro.tsp import _moves, _walk, _windows
from jaxneuro.tsp._chart import Chart, below, chart, fork, uniform
from jaxneuro.tsp._roads import Roads, put, split_sum, take, wrapped
from jaxneuro.tsp._tactics import Tactics
from jaxneuro.tsp._tours import Tours, from_order, lacks, nearest_neighbour, stop_order, ties

Reconnect = Callable[[PRNGKeyArray, Float[Array, "roads bank"]], Bool[Array, "roads bank"]]
"""A kernel that picks the roads of a path through each window of a bank, as `settle_roads` does."""

_TIE = 1e-5  # gaps: a change of length this small is rounding
_STOPS_A_ROUND = (
    2**13
)  # a step looks over all tours once, so it has a round of windows for every so many stops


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


def found(key: PRNGKeyArray, task: Task, given: Int[Array, "tours stops"]) -> Island:
    """An island with a restart for each `given` order of cities. One that starts with −1 is drawn."""
    roads, near = task.roads, chart(key, task.roads)

    def first_tour(job: tuple[Array, Array]) -> Tours:
        order = jax.lax.cond(
            job[1][0] < 0,
            lambda: nearest_neighbour(fork(key, job[0]), roads, near, ties(roads), task.tactics.noise),
            lambda: stop_order(roads, job[1]),
        )
        return from_order(roads, order)

    tours = jax.lax.map(first_tour, (jnp.arange(len(given)), given))
    life = jnp.full(len(given), task.tactics.first_life * roads.stops, jnp.float32)
    return Island(near, tours, _Children(tours, jnp.zeros(given.shape, jnp.float32), life), tours.links[:0])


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
        draws = uniform(key, k + 1, 3, task.bank)
        owners = wrapped(below(draws[0, 0], members) + np.arange(task.bank) % members, members)
        guide = jnp.where(draws[1] < task.tactics.own_guide, owners, below(draws[2], len(guides)))
        scene = _walk.Scene(
            task.roads, island.chart, children.tours, children.tried, dear, guides, task.tactics
        )
        return _rewire(fork(key, k), task, scene, children, owners, guide)

    children = jax.lax.fori_loop(0, task.rounds(members), one_round, children)
    return island._replace(parents=_promoted(island.parents, children.tours), children=children)


def _breed(key: PRNGKeyArray, task: Task, island: Island, mates: Array, children: _Children) -> _Children:
    """Replace the child with the least life."""
    roads, tactics, member = task.roads, task.tactics, children.life.argmin()
    # The key depends on the life, or with one member XLA would hoist all this out of its loop.
    key, stop = fork(fork(key, ~member), children.life.min().astype(int)), jnp.arange(roads.room)
    draws = uniform(key, -2, 3)
    own = take(island.parents.links, member)
    mate = take(mates, wrapped(member + 1 + below(draws[0], max(len(mates) - 1, 1)), len(mates)))
    centre = below(draws[1], roads.stops)
    radius = tactics.ruin * draws[2] * take(island.chart.gaps, centre)
    ruined = (roads.cost(centre, stop) < radius) | (stop == centre)
    lost = lacks(mate[:, None], own) | ruined[:, None] | take(ruined, own)
    kept = jnp.where(lost & (take(island.parents.costs, member) > -jnp.inf), stop[:, None], own)
    child = from_order(roads, nearest_neighbour(key, roads, island.chart, kept, tactics.noise))
    new = lacks(own[:, None], child.links).any(axis=1) & (stop < roads.stops)
    born = _Children(child, jnp.where(new, 0, tactics.inherited), tactics.life * new.sum() + 1)
    return jax.tree.map(lambda all_, one: all_.at[member].set(one.astype(all_.dtype)), children, born)


def _rewire(
    key: PRNGKeyArray, task: Task, scene: _walk.Scene, children: _Children, owners: Array, guides: Array
) -> _Children:
    """One round: choose a bank of windows, settle them, and make their moves, greatest gain first."""
    roads = task.roads

    def window(number: Array, tour: Array, guide: Array) -> tuple[Array, Array]:
        stops = _walk.choose(fork(key, number), scene, tour, guide)
        return _windows.in_tour_order(roads, stops, take(children.tours.place, tour, stops))

    stops, tied = jax.vmap(window)(jnp.arange(task.bank), owners, guides)
    costs = _windows.pose(roads, stops.T, tied.T)
    ties = _TIE * take(scene.chart.gaps, stops[:, 0])
    moves = _moves.read(costs, task.reconnect(key, costs), ties)
    queue = jnp.argsort(-moves.gain.ravel())

    def make(turn: Array, children: _Children) -> _Children:
        which, choice = take(queue, turn) >> 1, take(queue, turn) & 1
        tour, mates = take(owners, which), take(moves.mates, which, choice)
        at = _moves.end_stops(take(stops, which))
        tours, made = _moves.splice(roads, children.tours, tour, at, mates)
        gained = made & (take(moves.gain, which, choice) > take(ties, which))
        return _Children(
            tours,
            put(children.tried, 0, gained & _moves.changed(mates), tour, at),
            children.life.at[tour].add((task.tactics.reprieve * gained).astype(jnp.float32)),
        )

    # These sums of ones are exact in any order, so they repeat on a GPU too.
    tried = children.tried.ravel().at[owners[:, None] * roads.room + stops].add(1).reshape(-1, roads.room)
    life = children.life.at[owners].add(-1)
    return jax.lax.fori_loop(0, (moves.gain > -jnp.inf).sum(), make, _Children(children.tours, tried, life))


def _promoted(parents: Tours, children: Tours) -> Tours:
    """Compare stop by stop, so that the roads that two tours share cancel exactly, however long they are."""
    new, old = split_sum(children.costs, -1), split_sum(parents.costs, -1)
    forbidden, cost = ((a - b).sum(axis=-1) for a, b in zip(new, old, strict=True))
    wins = (forbidden < 0) | ((forbidden == 0) & (cost <= 0))
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(wins, range(1, a.ndim)), a, b), children, parents
    )
