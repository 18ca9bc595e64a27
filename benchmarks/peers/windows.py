"""Classical kernels to stand in for the edge network, as `reconnect=` in the same search."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxneuro import dynamics
from jaxneuro._xla import fold
from jaxneuro.tsp import _edges
from jaxneuro.tsp._descend import NODES

NODE = np.arange(NODES)
LATER, EARLIER = _edges.ends(NODES)
EDGE = np.minimum(_edges.number(NODE[:, None], NODE[None]), len(LATER) - 1)
NEVER = 8.0  # a cost beyond that of any allowed edge


def for_each_window(path_of: Callable) -> Callable:
    """A kernel for a batch, from `path_of(key, window, costs)`, which orders the nodes of one matrix."""

    @functools.wraps(path_of)
    def kernel(key: jax.Array, costs: jax.Array) -> jax.Array:
        squares = jnp.clip(costs, -NEVER * 2**25, NEVER * 2**25)[EDGE]
        paths = jax.vmap(path_of, (None, 0, 2))(key, jnp.arange(costs.shape[1]), squares)
        places = jax.vmap(lambda path: jnp.zeros_like(path).at[path].set(NODE), out_axes=1)(paths)
        return jnp.abs(places[LATER] - places[EARLIER]) == 1

    return kernel


def disturbed(key: jax.Array, costs: jax.Array) -> jax.Array:
    """Costs with noise of a tenth of a typical cut edge's, without which a window has one answer."""
    given = costs[EDGE[NODE[:-1], NODE[1:]]]
    size = jnp.where(jnp.abs(given) < NEVER, jnp.abs(given), 0).mean(axis=0, keepdims=True)
    return costs + 0.1 * size * dynamics.jitter(key, 0, costs.shape, costs.dtype)


@for_each_window
def _nearest(key: jax.Array, window: jax.Array, costs: jax.Array) -> jax.Array:
    fixed_on = costs[NODE[:-1], NODE[1:]] < -NEVER
    tail = jnp.append(jnp.cumprod(fixed_on[::-1])[::-1], 1) == 1  # the nodes that are fixed to the last
    inner = jnp.pad(fixed_on[1:] & fixed_on[:-1], 1)

    def visit(state: tuple, _: None) -> tuple:
        here, left = state
        row = jnp.where(inner & (costs[here] > -NEVER), jnp.inf, costs[here])
        onward = jnp.where(left, jnp.where(tail, 2.0**30 + 2.0**10 * NODE, row), jnp.inf).argmin()
        return (onward, left & (onward != NODE)), here

    return jax.lax.scan(visit, (jnp.array(0), NODE > 0), length=NODES)[1]


def nearest_neighbour(key: jax.Array, costs: jax.Array) -> jax.Array:
    return _nearest(key, disturbed(key, costs))


def greedy_matching(key: jax.Array, costs: jax.Array) -> jax.Array:
    """Take the cheapest edge that gives no node a third edge and closes no loop, until there is a path."""
    costs, node = jnp.minimum(disturbed(key, costs), 2.0**30), NODE[:, None]
    square = jnp.where((node == NODE)[..., None], jnp.inf, costs[EDGE])

    # Each turn leaves its offers in the loop's state, or XLA would compute them again for every use.
    def add(count: jax.Array, state: tuple) -> tuple:
        offers, taken, degrees, far = state  # `far` is the other end of each end's fragment
        a = fold(jnp.minimum, offers).argmin(axis=0)[None]
        b = jnp.take_along_axis(offers, a[None], axis=0)[0].argmin(axis=0)[None]
        far_a, far_b = (jnp.take_along_axis(far, end, axis=0) for end in (a, b))
        far = jnp.where(node == far_a, far_b, jnp.where(node == far_b, far_a, far))
        degrees = degrees + (node == a) + (node == b)
        return offered(count + 1, degrees, far), taken.at[count].set(_edges.number(a, b)[0]), degrees, far

    def offered(count: jax.Array, degrees: jax.Array, far: jax.Array) -> jax.Array:
        spare, outer = degrees < 2, (far % (NODES - 1) == 0) & (count < NODES - 2)
        usable = spare[:, None] & spare[None] & (far[:, None] != node[None]) & ~(outer[:, None] & outer[None])
        return jnp.where(usable, square, jnp.inf)

    far = jnp.broadcast_to(node, (NODES, costs.shape[1]))
    degrees = (far % (NODES - 1) == 0).astype(int)
    start = offered(0, degrees, far), far[1:], degrees, far
    taken = jax.lax.fori_loop(0, NODES - 1, add, start)[1]
    return jnp.zeros(costs.shape, bool).at[taken, jnp.arange(costs.shape[1])].set(True)


def _two_opt(costs: jax.Array, path: jax.Array, moves: int) -> jax.Array:
    """The best reversal of a part of the path, so many times."""
    first, second = np.triu_indices(NODES - 1, 2)

    def reverse(_: int, path: jax.Array) -> jax.Array:
        flat, legs = costs.ravel(), costs[path[:-1], path[1:]]
        joined = flat[path[first] * NODES + path[second]] + flat[path[first + 1] * NODES + path[second + 1]]
        change = joined - (legs[first] + legs[second])
        best = change.argmin()
        low, high = jnp.asarray(first)[best] + 1, jnp.asarray(second)[best]
        return path[jnp.where((change[best] < 0) & (low <= NODE) & (high >= NODE), low + high - NODE, NODE)]

    return jax.lax.fori_loop(0, moves, reverse, path)


@for_each_window
def two_opt(key: jax.Array, window: jax.Array, costs: jax.Array) -> jax.Array:
    return _two_opt(costs, jnp.asarray(NODE), 3)


@for_each_window
def kicked_two_opt(key: jax.Array, window: jax.Array, costs: jax.Array) -> jax.Array:
    """Swap two neighbouring parts of the path, between three near cuts, and repair that by 2-opt."""
    is_cut = costs[NODE[:-1], NODE[1:]] > -NEVER
    noise = dynamics.jitter(key, window, (2, NODES - 1))
    centre = jnp.where(is_cut, noise[0], -jnp.inf).argmax()
    nearness = jnp.where(NODE[:-1] == centre, jnp.inf, -jnp.abs(costs[centre, :-1]) * (2 + noise[1]))
    a, b, c = jnp.sort(jax.lax.top_k(jnp.where(is_cut, nearness, -jnp.inf), 3)[1]) + 1
    swapped = jnp.where(a + c - b > NODE, NODE + b - a, NODE + b - c)
    return _two_opt(costs, jnp.where((a <= NODE) & (c > NODE), swapped, NODE), 6)


CONTROLS = {
    "a swap of two segments, repaired by 2-opt": kicked_two_opt,
    "nearest neighbour": nearest_neighbour,
    "greedy matching": greedy_matching,
    "2-opt": two_opt,
}
