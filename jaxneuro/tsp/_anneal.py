"""The annealed network: the RC equation with a winner-take-all amplifier whose gain rises."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import jit, whole
from jaxneuro.tsp._graph import HALVES, reduce_costs
from jaxneuro.tsp._grid import (
    FORBIDDEN_COST,
    Restart,
    TourWeights,
    as_distances,
    compressed,
    outputs,
    read_tour,
    without_diagonal,
)


class Recipe(NamedTuple):
    """The constants of the annealed network. None has a unit: costs are scaled by the neighbour gap.

    `tuning/tsp.py` compares each with its neighbours, on generated maps.
    """

    step: float = 0.69
    """The Euler step, in time constants."""
    hot: float = 1.95
    """The first temperature, 1 / gain, for a mean cost of 2."""
    hot_growth: float = 0.57
    """The power of the mean cost by which the first temperature grows."""
    cold: float = 0.07
    """The last temperature."""
    curve: float = 3.6
    """How long the schedule lingers near the first temperature."""
    feedback: float = 1.9
    """Each neuron's weight onto itself, which pushes outputs to 0 or 1."""
    feedback_locality: float = 0.48
    """How far a city's feedback follows its own neighbour gap."""
    stay: float = 0.2
    """The cost of one city at two adjacent positions."""
    mean_share: float = 0.29
    """The share of the mean cost, against the neighbour gap, in the geometric mean that sets the scale."""
    ceiling: float = 17.0
    """Costs saturate here, so that remote cities do not make the steps unstable."""
    noise: float = 0.045
    """The spread of the starting voltages."""
    bias: float = 0.003
    """The spread of the constant currents that break ties."""


RECIPE = Recipe()

_NEAR_EDGES = 3  # whose mean cost is a city's neighbour gap
_STEPS, _STEPS_A_CITY = 120, 5
# These keep a map whose edges are all alike from a scale and a temperature of 0.
_LEAST_GAP, _LEAST_MEAN = 1e-3, 0.05


def _reduced(costs: Array, same: Array) -> Array:
    """The reduced costs, scaled to a mean of 1. They are all NaN if one is NaN or −∞."""
    allowed = (costs != jnp.inf) & ~same
    largest = jnp.where(allowed, jnp.abs(costs), 0).max()
    costs = jnp.where(allowed, costs, 0) / jnp.where(largest > 0, largest, 1)
    costs = jnp.where(same, jnp.inf, jnp.where(allowed, costs, FORBIDDEN_COST))
    # Dividing an infinity would spoil the gradient.
    costs = jnp.where(same, 0, reduce_costs(costs, HALVES, jnp)[0])
    return jnp.where(same, jnp.inf, costs / (costs.mean() + 1e-9))


def _neighbour_gap(costs: Array) -> Array:
    """Each city's mean cost over its few cheapest edges, in and out."""
    count = min(_NEAR_EDGES, len(costs) - 1)
    rows = jnp.concatenate([costs, costs.T])
    rows = rows + 1e-5 * jnp.arange(len(costs), dtype=rows.dtype)[None] / len(costs)  # part equal costs

    def next_cheapest(floor: Array, _: None) -> tuple[Array, Array]:  # a sort would outlast a short anneal
        found = jnp.where(rows > floor[:, None], rows, jnp.inf).min(axis=1)
        found = jnp.where(jnp.isfinite(found), found, floor)
        return found, found

    _, cheapest = jax.lax.scan(next_cheapest, jnp.full(len(rows), -jnp.inf, rows.dtype), length=count)
    return cheapest.reshape(count * 2, -1).mean(axis=0)


@jit
def _network(key: PRNGKeyArray, costs: Array, steps: int, recipe: Recipe) -> dynamics.Setup:
    """The network for a matrix of costs, and its starting voltages."""
    size = len(costs)
    same = jnp.eye(size, dtype=bool)
    costs = _reduced(compressed(without_diagonal(costs)), same)
    gaps = _neighbour_gap(costs) + _LEAST_GAP
    costs = jnp.where(same, 0, costs) / gaps.mean() ** (1 - recipe.mean_share)
    costs = costs / jnp.sqrt(1 + (costs / recipe.ceiling) ** 2)
    hot = recipe.hot * (costs.mean() / 2 + _LEAST_MEAN) ** recipe.hot_growth
    costs = jnp.where(same, recipe.stay, costs)
    feedback = recipe.feedback * (1 + recipe.feedback_locality * (gaps / gaps.mean() - 1))
    v0, bias = dynamics.jitter(key, 0, (2, size * size), costs.dtype)
    net = dynamics.Network(
        TourWeights.from_costs(costs, feedback, size),
        recipe.bias * bias,
        gain=dynamics.Geometric(1 / hot, 1 / recipe.cold, steps * recipe.step, recipe.curve),
        amplifier=dynamics.Assignment(size, recipe.step),
    )
    return dynamics.Setup(net, recipe.noise * v0)


def _steps(cities: int, steps: int | None) -> int:
    return _STEPS + _STEPS_A_CITY * cities if steps is None else whole(steps, "steps", 1)


def annealed_network(
    key: PRNGKeyArray, distances: Any, *, steps: int | None = None, recipe: Recipe = RECIPE
) -> dynamics.Setup:
    """The network that `anneal` runs for three or more cities, and its starting voltages.

    Simulate it with Euler steps of `recipe.step` for `network.gain.duration`.
    """
    distances = as_distances(distances)
    if len(distances) < 3:
        raise ValueError(f"the network needs three or more cities, got {len(distances)}")
    return _network(key, distances, _steps(len(distances), steps), recipe)


def anneal(
    key: PRNGKeyArray,
    distances: Any,
    *,
    steps: int | None = None,
    recipe: Recipe = RECIPE,
    solver: Any = None,
) -> Restart:
    """Run the annealed network once: a pure function that `jax.vmap` batches over keys or problems.

    With V the outputs of the position × city neurons and d the scaled distances, it integrates

        du/dt = −u − Σ_y (d[x, y] V[i + 1, y] + d[y, x] V[i − 1, y]) + γ V[i, x],

    where V is exp(gain · u) scaled so that each row and column sums to 1, while the gain rises.

    Args:
        distances: `distances[a, b]` is the edge from a to b, in any unit. The diagonal is ignored.
            Infinite entries are forbidden edges.
        steps: Euler steps; by default 120 plus 5 for each city. Each costs time in the cube of the cities.
        solver: any diffrax solver, in place of Euler's. An adaptive one chooses its own steps, over the same
            time.

    Examples:
        >>> import jax
        >>> from jaxneuro import tsp
        >>> keys = jax.random.split(jax.random.key(0), 32)
        >>> runs = jax.vmap(tsp.anneal, (0, None))(keys, tsp.ten_cities().matrix())
        >>> print(f"{runs.length.min():.4f}")
        2.6907
    """
    distances = as_distances(distances)
    return _anneal(key, distances, _steps(len(distances), steps), recipe, solver)


@jit
def _anneal(key: PRNGKeyArray, distances: Array, steps: int, recipe: Recipe, solver: Any) -> Restart:
    if len(distances) < 3:  # there is one tour, and nothing to decide
        return read_tour(jnp.eye(len(distances)), distances)
    net, v0 = _network(key, distances, steps, recipe)
    return read_tour(outputs(net, v0, recipe.step, steps, solver), distances)


def anneal_frames(
    key: PRNGKeyArray, distances: Any, frames: int = 60, *, steps: int | None = None, recipe: Recipe = RECIPE
) -> Float[Array, "frames positions cities"]:
    """The outputs of the run that `anneal` makes, at evenly spaced steps, for `plot.condensation`."""
    distances = as_distances(distances)
    return _frames(key, distances, whole(frames, "frames", 2), _steps(len(distances), steps), recipe)


@jit
def _frames(key: PRNGKeyArray, distances: Array, frames: int, steps: int, recipe: Recipe) -> Array:
    net, v0 = annealed_network(key, distances, steps=steps, recipe=recipe)
    return outputs(net, v0, recipe.step, steps, frames=frames)
