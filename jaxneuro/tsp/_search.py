"""The whole search as one pure function of a matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, is_traced, jit, require, whole
from jaxneuro._limits import check_cities
from jaxneuro._random import fork
from jaxneuro.tsp import _island
from jaxneuro.tsp._effort import BANK, kernel_windows
from jaxneuro.tsp._grid import check_matrix
from jaxneuro.tsp._island import Reconnect, Task
from jaxneuro.tsp._road_network import settle_roads
from jaxneuro.tsp._roads import Roads, Table, as_costs
from jaxneuro.tsp._tactics import TACTICS
from jaxneuro.tsp._tours import city_order


class Tour(NamedTuple):
    """What `search` returns."""

    tour: Int[Array, " cities"]
    """Each city once, from city 0. In a padded matrix, the cities that are not there follow, in order."""
    length: Float[Array, ""]
    """The length of the round trip; infinite unless `valid`."""
    valid: Bool[Array, ""]
    """Whether the tour takes no forbidden road, and the input was sound."""
    first_length: Float[Array, ""]
    """The length of the best first tour, by nearest neighbours, from which the network started."""


def in_turn_on_a_cpu(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Have `vmap` run a function's cases one after another on a CPU, whose cache would not hold a batch."""

    def call(*arguments: PyTree) -> PyTree:
        if jax.default_backend() != "cpu":
            return function(*arguments)
        arrays, rest = eqx.partition(arguments, eqx.is_array)
        return jax.custom_batching.sequential_vmap(lambda arrays: function(*eqx.combine(arrays, rest)))(
            arrays
        )

    return call


def search(
    key: PRNGKeyArray,
    distances: Any,
    cities: Any = None,
    *,
    restarts: int = 4,
    windows: Any = None,
    reconnect: Reconnect = settle_roads,
) -> Tour:
    """Find a short round trip: a large-neighbourhood search in which the road network solves each window.

    A pure function for `jax.jit` and `jax.vmap`, over keys or problems. The gradient of `length` by the
    distances marks the roads of the tour; for a smooth one, see `soft_tour`.

    Args:
        distances: `distances[a, b]` is the road from a to b, in any unit, symmetric or not. The diagonal
            is ignored, and infinite entries are forbidden roads.
        cities: how many of the matrix's first cities are real. The rest of it is ignored.
        restarts: the tours that are worked on side by side.
        windows: the effort; by default N² / 16 for N cities, from 128 up to about 20 N.
            A directed city counts twice.
        reconnect: the kernel that solves a bank of windows, for experiments and controls.

    Examples:
        >>> import jax
        >>> from jaxneuro import tsp
        >>> print(f"{tsp.search(jax.random.key(0), tsp.ten_cities().matrix()).length:.4f}")
        2.6907
    """
    distances = as_float(distances)
    check_matrix(np.broadcast_to(0.0, distances.shape))  # the shape alone, since padding may hold anything
    if not is_traced(cities):
        real = len(distances) if cities is None else whole(int(cities), "cities", 1, len(distances))
        check_matrix(distances if is_traced(distances) else np.asarray(distances)[:real, :real])
    check_cities(len(distances), matrix=True)
    require(windows, lambda count: count >= 0, "windows must not be negative")
    numbers = (None if x is None else x if is_traced(x) else np.asarray(x, int) for x in (cities, windows))
    return _search(key, distances, *numbers, whole(restarts, "restarts", 1), reconnect)


@jit
def _search(
    key: PRNGKeyArray, distances: Array, cities: Any, windows: Any, restarts: int, reconnect: Reconnect
) -> Tour:
    size, city = len(distances), jnp.arange(len(distances))
    count = jnp.asarray(size) if cities is None else jnp.clip(cities, 1, size)
    real = (city[:, None] < count) & (city[None] < count) & (city[:, None] != city[None])
    sound = (~real | (distances > -jnp.inf)).all() & (True if cities is None else cities == count)
    plain = jnp.where(real & (distances > -jnp.inf), jax.lax.stop_gradient(distances), jnp.inf)
    orders = in_turn_on_a_cpu(_orders)(key, plain, count, windows, restarts, reconnect)[..., :size]
    onward = jnp.take(orders, jnp.where(city + 1 < count, city + 1, 0), axis=-1)
    legs = jnp.where((city < count)[None, None] & (count > 1), distances[orders, onward], 0)
    first_lengths, lengths = legs.sum(axis=-1)
    best = jnp.lexsort((lengths, jnp.isinf(legs[1]).sum(axis=-1)))[0]
    valid = sound & jnp.isfinite(lengths[best])
    return Tour(orders[1, best], jnp.where(valid, lengths[best], jnp.inf), valid, first_lengths.min())


def _orders(
    key: PRNGKeyArray, distances: Array, cities: Array, windows: Any, restarts: int, reconnect: Reconnect
) -> Int[Array, "2 restarts stops"]:
    """Each restart's first and last order of cities."""
    table = Table(jnp.pad(as_costs(distances, jnp)[0], (0, -len(distances) % 32)), may_be_directed=True)
    roads = Roads(table, cities, (distances != distances.T).any().astype(int), jnp.array(0))
    task = Task(roads, TACTICS, reconnect, BANK)
    if windows is None:
        windows = kernel_windows(roads.stops)
    steps = -(-windows // (BANK * task.rounds(restarts)))
    first = _island.found(key, task, restarts)
    last = jax.lax.fori_loop(0, steps, lambda k, island: _island.step(fork(key, k), task, island), first)
    places = jnp.stack([first.parents.place, last.parents.place])
    return jax.vmap(jax.vmap(lambda place: city_order(roads, place)))(places)
