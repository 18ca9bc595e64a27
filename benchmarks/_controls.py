"""Classical kernels to stand in for the road network, as `reconnect=` in the same search."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxneuro import dynamics
from jaxneuro._xla import fold
from jaxneuro.tsp import _bank
from jaxneuro.tsp._windows import STOPS

STOP = np.arange(STOPS)
LATER, EARLIER = _bank.ends(STOPS)
ROAD = np.minimum(_bank.number(STOP[:, None], STOP[None]), len(LATER) - 1)
NEVER = 8.0  # a cost beyond that of any allowed road


def for_each_window(path_of: Callable) -> Callable:
    """A kernel for a bank, from `path_of(key, window, costs)`, which orders the stops of one matrix."""

    @functools.wraps(path_of)
    def kernel(key: jax.Array, costs: jax.Array) -> jax.Array:
        squares = jnp.clip(costs, -NEVER * 2**25, NEVER * 2**25)[ROAD]
        paths = jax.vmap(path_of, (None, 0, 2))(key, jnp.arange(costs.shape[1]), squares)
        places = jax.vmap(lambda path: jnp.zeros_like(path).at[path].set(STOP), out_axes=1)(paths)
        return jnp.abs(places[LATER] - places[EARLIER]) == 1

    return kernel


def shaken(key: jax.Array, costs: jax.Array) -> jax.Array:
    """Costs with noise of a tenth of a typical cut road's, without which a window has one answer."""
    given = costs[ROAD[STOP[:-1], STOP[1:]]]
    size = jnp.where(jnp.abs(given) < NEVER, jnp.abs(given), 0).mean(axis=0, keepdims=True)
    return costs + 0.1 * size * dynamics.jitter(key, 0, costs.shape, costs.dtype)


@for_each_window
def _nearest(key: jax.Array, window: jax.Array, costs: jax.Array) -> jax.Array:
    tied_on = costs[STOP[:-1], STOP[1:]] < -NEVER
    tail = jnp.append(jnp.cumprod(tied_on[::-1])[::-1], 1) == 1  # the stops that are tied to the last
    inner = jnp.pad(tied_on[1:] & tied_on[:-1], 1)

    def visit(state: tuple, _: None) -> tuple:
        here, left = state
        row = jnp.where(inner & (costs[here] > -NEVER), jnp.inf, costs[here])
        onward = jnp.where(left, jnp.where(tail, 2.0**30 + 2.0**10 * STOP, row), jnp.inf).argmin()
        return (onward, left & (onward != STOP)), here

    return jax.lax.scan(visit, (jnp.array(0), STOP > 0), length=STOPS)[1]


def nearest_neighbour(key: jax.Array, costs: jax.Array) -> jax.Array:
    return _nearest(key, shaken(key, costs))


def greedy_matching(key: jax.Array, costs: jax.Array) -> jax.Array:
    """Take the cheapest road that gives no stop a third road and closes no loop, until there is a path."""
    costs, stop = jnp.minimum(shaken(key, costs), 2.0**30), STOP[:, None]
    square = jnp.where((stop == STOP)[..., None], jnp.inf, costs[ROAD])

    # Each turn leaves its offers in the loop's state, or XLA would compute them again for every use.
    def add(count: jax.Array, state: tuple) -> tuple:
        offers, taken, degrees, far = state  # `far` is the other end of each end's fragment
        a = fold(jnp.minimum, offers).argmin(axis=0)[None]
        b = jnp.take_along_axis(offers, a[None], axis=0)[0].argmin(axis=0)[None]
        far_a, far_b = (jnp.take_along_axis(far, end, axis=0) for end in (a, b))
        far = jnp.where(stop == far_a, far_b, jnp.where(stop == far_b, far_a, far))
        degrees = degrees + (stop == a) + (stop == b)
        return offered(count + 1, degrees, far), taken.at[count].set(_bank.number(a, b)[0]), degrees, far

    def offered(count: jax.Array, degrees: jax.Array, far: jax.Array) -> jax.Array:
        spare, outer = degrees < 2, (far % (STOPS - 1) == 0) & (count < STOPS - 2)
        usable = spare[:, None] & spare[None] & (far[:, None] != stop[None]) & ~(outer[:, None] & outer[None])
        return jnp.where(usable, square, jnp.inf)

    far = jnp.broadcast_to(stop, (STOPS, costs.shape[1]))
    degrees = (far % (STOPS - 1) == 0).astype(int)
    start = offered(0, degrees, far), far[1:], degrees, far
    taken = jax.lax.fori_loop(0, STOPS - 1, add, start)[1]
    return jnp.zeros(costs.shape, bool).at[taken, jnp.arange(costs.shape[1])].set(True)


def _two_opt(costs: jax.Array, path: jax.Array, moves: int) -> jax.Array:
    """The best reversal of a part of the path, so many times."""
    first, second = np.triu_indices(STOPS - 1, 2)

    def reverse(_: int, path: jax.Array) -> jax.Array:
        flat, legs = costs.ravel(), costs[path[:-1], path[1:]]
        joined = flat[path[first] * STOPS + path[second]] + flat[path[first + 1] * STOPS + path[second + 1]]
        change = joined - (legs[first] + legs[second])
        best = change.argmin()
        low, high = jnp.asarray(first)[best] + 1, jnp.asarray(second)[best]
        return path[jnp.where((change[best] < 0) & (low <= STOP) & (high >= STOP), low + high - STOP, STOP)]

    return jax.lax.fori_loop(0, moves, reverse, path)


@for_each_window
def two_opt(key: jax.Array, window: jax.Array, costs: jax.Array) -> jax.Array:
    return _two_opt(costs, jnp.asarray(STOP), 3)


@for_each_window
def kicked_two_opt(key: jax.Array, window: jax.Array, costs: jax.Array) -> jax.Array:
    """Swap two neighbouring parts of the path, between three near cuts, and repair that by 2-opt."""
    is_cut = costs[STOP[:-1], STOP[1:]] > -NEVER
    noise = dynamics.jitter(key, window, (2, STOPS - 1))
    centre = jnp.where(is_cut, noise[0], -jnp.inf).argmax()
    nearness = jnp.where(STOP[:-1] == centre, jnp.inf, -jnp.abs(costs[centre, :-1]) * (2 + noise[1]))
    a, b, c = jnp.sort(jax.lax.top_k(jnp.where(is_cut, nearness, -jnp.inf), 3)[1]) + 1
    swapped = jnp.where(a + c - b > STOP, STOP + b - a, STOP + b - c)
    return _two_opt(costs, jnp.where((a <= STOP) & (c > STOP), swapped, STOP), 6)


CONTROLS = {f.__name__: f for f in (nearest_neighbour, greedy_matching, two_opt, kicked_two_opt)}
