"""The edge network: a neuron for each edge of a small problem, behind the spanning-tree amplifier."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import Parameter, as_float, jit
from jaxneuro._random import uniform
from jaxneuro._xla import fold, once, sums, take
from jaxneuro.tsp import _edges
from jaxneuro.tsp._graph import FORBIDDEN
from jaxneuro.tsp._tree import SpanningTree, wanted_degrees

STEPS = 20
_CERTAIN = 1e4  # a cost that decides an edge at any gain
NEAR_EDGES = 3
"""A *gap*, the unit of costs, lies between a node's cheapest edge and the one so many further on."""


class RoadRecipe(NamedTuple):
    """The edge network's constants, which `tuning/tsp.py` fits. None has a unit.

    Schedules list their values at evenly spaced times, and are geometric between them.
    """

    gains: tuple[float, ...] = (4.91, 15.6, 16.8, 23.4, 16.9)
    """The amplifier's gain."""
    sharpness: tuple[float, ...] = (3.12, 6.27, 4.56, 7.23, 5.53)
    """The gain times the current that a unit of cost draws from its edge."""
    penalty: float = 0.17
    """The inhibition between edges that share a node, beside a self-excitation of 1."""
    rate: float = 2.66
    momentum: float = 0.457
    step: float = 0.284
    """The Euler step, in time constants."""
    noise: tuple[float, float] = (0.00301, 0.0282)
    """The spread of the costs' fixed disturbance, which breaks ties. Each window draws one in this range."""
    ceiling: tuple[float, float] = (4.37, 10.6)
    """Costs saturate here. Each window draws one too."""
    forbidden: float = 1.18
    """The cost of a forbidden edge, and the ceiling, where the given order takes one."""
    novelty: float = 0.0285
    """The surcharge on the edges of the given order."""
    slack_share: tuple[float, float] = (0.15, 0.6)
    """How much the given order's costs count towards the unit, beside the gaps between near edges; drawn."""
    threshold: float = 0.48
    """The last voltage above which an edge counts as taken."""
    leaf: float = 0.309
    """The surcharge that keeps the two ends of the path from taking a second edge."""


ROAD_RECIPE = RoadRecipe()


class Knots(dynamics.Schedule):
    """`base`, plus `pattern` times a factor that is geometric between evenly spaced knots."""

    logs: Float[Array, " knots"]
    duration: Parameter = eqx.field(converter=as_float)
    pattern: Parameter = eqx.field(converter=as_float, default=1.0)
    base: Parameter = eqx.field(converter=as_float, default=0.0)

    def __call__(self, t: Float[Array, ""]) -> Array:
        total = self.base + self.varying(t)
        return total.ravel() if total.ndim else total

    def varying(self, t: Any) -> Array:
        last = len(self.logs) - 1
        nearness = 1 - jnp.abs(jnp.clip(t / self.duration, 0, 1) * last - np.arange(last + 1.0))
        factor = jnp.exp(fold(jnp.add, jnp.maximum(nearness, 0).astype(self.logs.dtype) * self.logs))
        return self.pattern * factor

    def corners(self) -> Float[Array, " corners"]:
        return jnp.linspace(0, 1, len(self.logs))[1:] * self.duration

    def end(self) -> Float[Array, ""]:
        return self.duration


class _EdgeWeights(dynamics.Operator):
    """Each edge excites itself, and is inhibited by the edges at its two nodes.

    With N the nodes × edges incidence matrix, W = 1 − penalty · Nᵀ N.
    """

    penalty: Parameter = eqx.field(converter=as_float)
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        shares = x.reshape(self.shape)
        return (shares - self.penalty * _edges.both_ends(_edges.degrees(shares))).ravel()

    def symmetrized(self) -> "_EdgeWeights":
        return self


def _cheapest_above(costs: Array, floor: Array) -> Array:
    """Each node's cheapest cost above its `floor`, or the floor if it has none."""
    around = _edges.at_nodes(costs)
    found = fold(jnp.minimum, jnp.where(around > floor[None], around, jnp.inf))
    return jnp.where(found < FORBIDDEN / 2, found, floor)


def _scaled(
    key: PRNGKeyArray, costs: Float[Array, "edges batch"], recipe: RoadRecipe
) -> Float[Array, "edges batch"]:
    """Shift each node's costs until its cheapest is about 0, and divide by what a wrong choice costs."""
    nodes, batch = _edges.count_nodes(len(costs)), costs.shape[1]
    free = jnp.where(costs == -jnp.inf, jnp.inf, costs)
    low, high = jnp.log(jnp.array([recipe.slack_share, recipe.ceiling, recipe.noise])).T[..., None]
    for_windows, for_edges = jnp.split(once(uniform(key, 0, (3 + len(costs), batch))), [3])
    slack_share, ceiling, noise = jnp.exp(low + (high - low) * for_windows)

    def climb(floor: Array, _: None) -> tuple[Array, Array]:
        return (floor := _cheapest_above(free, floor)), floor

    _, near = jax.lax.scan(climb, jnp.full((nodes, batch), -FORBIDDEN, costs.dtype), length=NEAR_EDGES + 1)
    connected = near[0] > -FORBIDDEN
    free = free - _edges.both_ends(jnp.where(connected, near[0] / 2, 0))
    given = take(free, _edges.number(np.arange(nodes - 1), np.arange(1, nodes)))
    forbidden = ((given > FORBIDDEN / 2) & (given < jnp.inf)).astype(int)
    slack, forbidden = sums(jnp.where(given < FORBIDDEN / 2, jnp.abs(given), 0), forbidden, axis=0)
    gaps, count = sums(near[-1] - near[0], connected.astype(int), axis=0)
    unit = (gaps + slack_share * slack) / jnp.maximum(count, 1)

    ceiling = jnp.where(forbidden > 0, recipe.forbidden, ceiling)[None]
    ratio = free / (jnp.where(unit > 0, unit, 1)[None] * ceiling)
    scaled = ceiling * jnp.where(free < FORBIDDEN / 2, ratio / (1 + jnp.abs(ratio)), 1)
    scaled += noise[None] * (for_edges - 0.5) * 12**0.5
    later, earlier = _edges.ends(nodes)
    at_ends = (later == nodes - 1).astype(int) + (earlier == 0)
    scaled += (recipe.leaf * at_ends + recipe.novelty * (later == earlier + 1))[:, None]
    return jnp.where(jnp.isinf(costs), jnp.sign(costs) * _CERTAIN, scaled).astype(costs.dtype)


def window_network(
    key: PRNGKeyArray, costs: Float[Array, "edges batch"], steps: int, recipe: RoadRecipe
) -> tuple[dynamics.Network, Array]:
    """The network for a batch of windows, and its starting voltages."""
    gains, sharpness = (jnp.log(jnp.array(knots, costs.dtype)) for knots in (recipe.gains, recipe.sharpness))
    duration = steps * recipe.step
    bias = recipe.penalty * _edges.both_ends(
        jnp.asarray(wanted_degrees(_edges.count_nodes(len(costs))), costs.dtype)
    )
    current = Knots(sharpness - gains, duration, once(-_scaled(key, costs, recipe)), bias)
    net = dynamics.Network(
        _EdgeWeights(recipe.penalty, costs.shape),
        current,
        gain=Knots(gains, duration),
        amplifier=SpanningTree(costs.shape[1], recipe.step, recipe.rate, recipe.momentum),
    )
    return net, current.varying(0.0).ravel()


@jit
def settle_roads(
    key: PRNGKeyArray,
    costs: Float[Array, "edges batch"],
    recipe: RoadRecipe = ROAD_RECIPE,
    steps: int = STEPS,
) -> Bool[Array, "edges batch"]:
    """The edges that the network takes in each window of a batch: those whose voltages end high."""
    net, v0 = window_network(key, costs, steps, recipe)
    v = _run_steps(net, v0.reshape(costs.shape), steps, recipe.step)
    feedback = v - net.current.varying((steps - 1) * recipe.step)  # type: ignore[union-attr]
    return jnp.where(jnp.isinf(costs), costs < 0, feedback > recipe.threshold)


def _run_steps(net: dynamics.Network, v0: Float[Array, "edges batch"], steps: int, step: Any) -> Array:
    """The voltages after Euler steps. They keep two axes, without which XLA takes twice as long."""

    def rate(k: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
        charging, inner = dynamics.field(k * step, (state[0].ravel(), state[1]), net)
        return charging.reshape(v0.shape), inner

    return dynamics.euler(rate, (v0, net.amplifier.init(v0.ravel())), steps, step=step)[0]
