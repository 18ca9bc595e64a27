"""The road network for a whole problem, and its resting state as a differentiable layer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, flag, is_traced, jit, require, whole
from jaxneuro.tsp import _bank
from jaxneuro.tsp._grid import as_distances
from jaxneuro.tsp._potentials import HALVES, reduce_costs
from jaxneuro.tsp._road_network import NEAR_ROADS, ROAD_RECIPE, Knots, RoadRecipe, bank_network
from jaxneuro.tsp._roads import as_costs
from jaxneuro.tsp._tree import SpanningTree

MOST_STOPS = 500
"""A step costs the cube of the stops in time."""

# Logarithms of conductances, within the amplifier's range.
_TIED, _BARRED = 1e6, -1e6
_BEST = 25.0
_LEAF = -12.0  # added at the path's two ends, so that each takes one road
_BEND = 30.0  # roads further than this below the best, and than three gaps, fall off as a power
_COLDEST = {np.dtype("f4"): 0.1, np.dtype("f8"): 0.02}  # any colder, and good roads would leave the range
_FIRST_TEMPERATURE = 2.0  # above the last, which is reached half way
_RATE, _MOMENTUM = 1.5, 0.7  # of the offsets; benchmarks/tune_tsp_networks.py tries their neighbours


def _path(cities: int, directed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A round trip as a path from city 0 to a copy of it: each road's two cities, and 1 for a tie.

    A road that is barred joins a city to itself. If `directed`, each city is an arrival and a departure.
    """
    stops = 2 * cities if directed else cities + 1
    most = MOST_STOPS >> directed
    if not 3 <= cities <= most:
        raise ValueError(f"the road network takes from 3 to {most} cities, got {cities}")
    later, earlier = _bank.ends(stops)
    if not directed:
        return earlier, later % cities, np.zeros(len(later), bool)
    leaving, arriving = (np.where(earlier % 2 == parity, earlier, later) for parity in (0, 1))
    origin, goal = leaving // 2, (arriving + 1) // 2 % cities
    crosses = (later - earlier) % 2 == 1
    return origin, np.where(crosses, goal, origin), (later - earlier == 1) & (earlier % 2 == 1)


def _check_symmetric(distances: Array, remedy: str) -> None:
    if not is_traced(distances):
        values = np.asarray(distances)
        if not (np.isclose(values, values.T, rtol=1e-2, atol=0) | np.eye(len(values), dtype=bool)).all():
            raise ValueError(f"the distances differ from the way back; {remedy}")


def _roads(distances: Array, directed: bool) -> Array:
    """The mean of the two ways unless `directed`, with no road from a city to itself."""
    mean = distances if directed else (distances + distances.T) / 2
    return jnp.where(np.eye(len(distances), dtype=bool), jnp.inf, mean)


def road_network(
    key: PRNGKeyArray, distances: Any, *, steps: int = 100, recipe: RoadRecipe = ROAD_RECIPE
) -> dynamics.Setup:
    """The network that settles a window, for a whole symmetric problem, and its starting voltages.

    The round trip is a path from city 0 to a copy of it, number N. Neuron i (i − 1) / 2 + j stands for the
    road between i and an earlier j. Simulate it with Euler steps of `recipe.step`, for
    `network.gain.duration`.

    Examples:
        >>> import diffrax, jax
        >>> from jaxneuro import dynamics, tsp
        >>> net, v0 = tsp.road_network(jax.random.key(0), tsp.ten_cities().matrix())
        >>> step = tsp.RoadRecipe().step
        >>> run = dynamics.simulate(net, v0, net.gain.duration, solver=diffrax.Euler(), step=step)
        >>> int((run.output > 0.5).sum())
        10
    """
    distances = as_distances(distances)
    _check_symmetric(distances, "use tsp.search or tsp.soft_tour")
    return _road_network(key, distances, whole(steps, "steps", 1), recipe)


@jit
def _road_network(key: PRNGKeyArray, distances: Array, steps: int, recipe: RoadRecipe) -> dynamics.Setup:
    origin, goal, _ = _path(len(distances), directed=False)
    costs = as_costs(_roads(distances, directed=False), jnp)[0]
    costs = jnp.where(origin == goal, jnp.inf, costs[origin, goal]).astype(distances.dtype)
    return dynamics.Setup(*bank_network(key, costs[:, None], steps, recipe))


def soft_tour(
    distances: Any, *, temperature: Any = 0.3, directed: bool = False, steps: int = 100
) -> Float[Array, "cities cities"]:
    """Each road's share of the tour, as a smooth function of the distances.

    It is the resting state of the road network with no feedback: the shares x that minimise
    Σ d x − temperature · entropy, among mixtures of trees in which every city has two roads on average.
    As the temperature falls, that becomes Held and Karp's relaxation, which is often the best tour itself.
    The matrix is symmetric, and each row sums to 2.

    Args:
        distances: in any unit. The diagonal is ignored, and infinite entries are forbidden roads.
        temperature: in units of the mean gap between a city's nearest and fourth nearest roads. It is
            at least 0.1, or 0.02 in double precision. Roads beyond 30 temperatures and three gaps count by
            the logarithm of their length.
        directed: take `distances[a, b]` as the road from a to b alone; rows and columns then sum to 1.
            Without it, distances that are being traced count as the mean of the two ways.
        steps: Euler steps, through which the gradient is taken. A colder network needs more.

    Reference: Held and Karp, "The traveling-salesman problem and minimum spanning trees", 1970.

    Examples:
        >>> from jaxneuro import tsp
        >>> shares = tsp.soft_tour(tsp.ten_cities().matrix())
        >>> print(f"{shares[0].sum():.2f}", shares[1].argmax())
        2.00 2
    """
    distances, temperature = as_distances(distances), as_float(temperature)
    coldest = _COLDEST[distances.dtype]
    rule = f"temperature must be finite, and at least {coldest} in {distances.dtype}"
    require(temperature, lambda t: (t >= 0.999 * coldest) & np.isfinite(t), rule)
    if not flag(directed, "directed"):
        _check_symmetric(distances, "pass directed=True")
    return _soft_tour(distances, temperature, directed, whole(steps, "steps", 2))


def _levels(distances: Array, temperature: Array) -> Array:
    """The logarithm of each road's conductance, before the offsets."""
    allowed = jnp.isfinite(distances)
    costs = jnp.where(allowed, distances, jnp.inf)
    nearest = -jax.lax.top_k(-costs, min(NEAR_ROADS + 1, len(costs)))[0]
    gap = jnp.where(jnp.isfinite(nearest), nearest - nearest[:, :1], 0).max(axis=1).mean()
    costs, _ = reduce_costs(costs, HALVES, jnp)  # which leaves the offsets less far to go
    depth = jnp.where(allowed, costs, 0) / (jnp.where(gap > 0, gap, 1) * temperature)
    bend = jnp.maximum(_BEND, 3 / temperature)
    bent = jnp.minimum(depth, bend) + 2 * jnp.log1p(jnp.maximum(depth - bend, 0) / 2)
    return jnp.where(allowed, -bent, _BARRED)


@jit
def _soft_tour(distances: Array, temperature: Array, directed: bool, steps: int) -> Array:
    cities = len(distances)
    origin, goal, tied = _path(cities, directed)
    later, earlier = _bank.ends(_bank.count_stops(len(tied)))
    leaves = (later == later[-1]).astype(int) + (earlier == 0)
    levels = _levels(_roads(distances, directed), temperature)[origin, goal]
    levels = jnp.where(tied, _TIED, levels).astype(distances.dtype)
    cooling = jnp.log(temperature / (temperature + _FIRST_TEMPERATURE)) * jnp.array([1, 0], levels.dtype)
    # The lifts are in the amplifier's own units, so their current falls as the gain rises.
    current = Knots(-cooling, steps / 2, (_BEST + _LEAF * leaves).astype(levels.dtype), levels)
    net = dynamics.Network(
        dynamics.LowRank(jnp.zeros((1, len(levels)), levels.dtype)),
        current,
        gain=Knots(cooling, steps / 2),
        amplifier=SpanningTree(1, lag=1.0, rate=_RATE, momentum=_MOMENTUM, for_grad=True),
    )
    v0 = current(jnp.zeros(()))
    start = v0, net.amplifier.init(v0)
    v, offsets = dynamics.euler(lambda k, state: dynamics.field(k * 1.0, state, net), start, steps)
    output, _ = net.amplifier.respond(v, jnp.ones((), v.dtype), offsets)
    roads = np.flatnonzero(origin != goal)
    shares = jnp.zeros_like(distances).at[origin[roads], goal[roads]].set(output[roads], unique_indices=True)
    return shares if directed else shares + shares.T
