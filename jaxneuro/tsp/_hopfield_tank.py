"""Hopfield and Tank's own salesman network, whose constraints are penalties in its energy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, jit, matmul, positive_or, whole
from jaxneuro._saveable import saveable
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
from jaxneuro.tsp._problem import ten_cities

# The published constants are for the ten cities, so every map is scaled to their mean distance.
_MEAN_DISTANCE = float(ten_cities().matrix().sum() / 90)


class Constants(NamedTuple):
    """The constants of Hopfield and Tank's energy, for V[i, x] = "city x is visited i-th".

    E = A/2 Σ_x Σ_{i≠j} V[i,x] V[j,x] + B/2 Σ_i Σ_{x≠y} V[i,x] V[i,y] + C/2 (Σ V − ñ)²
        + D Σ_i Σ_{x≠y} d[x,y] V[i,x] V[i+1,y],    with ñ = excess · N.

    For symmetric distances the last term is the paper's D/2 Σ d[x,y] V[i,x] (V[i+1,y] + V[i−1,y]).
    """

    A: float
    B: float
    C: float
    D: float
    excess: float = 1.5
    u0: float = 0.02
    """The width of the amplifier, V = ½ (1 + tanh(u / u0))."""
    duration: float = 0.2
    """The length of a run, in time constants."""
    widening: float | None = None
    """If given, the amplifier starts this many times wider, and narrows geometrically through the run."""

    @classmethod
    def paper(cls) -> "Constants":
        """The constants of the 1985 paper, chosen there for ten cities."""
        return cls(500.0, 500.0, 200.0, 500.0)

    @classmethod
    def lecture(cls, cities: int) -> "Constants":
        """The constants of Gómez Gil's lecture: A = B = D = 1000 and C = 0.75 D N."""
        return cls(1000.0, 1000.0, 750.0 * cities, 1000.0)

    @classmethod
    def graded(cls) -> "Constants":
        """The paper's energy, with an amplifier so wide that the outputs condense slowly, as it narrows."""
        return cls.paper()._replace(u0=50.0, duration=10.0, widening=4.0)

    @classmethod
    def learnt(cls) -> "Constants":
        """What `learn` makes of `graded()` on random maps of ten cities; see tuning/tsp.py."""
        return cls(507.0, 517.0, 147.0, 353.0, 1.39, 74.5, 25.3, 5.25)


@saveable("tsp.PenaltyWeights")
class _PenaltyWeights(dynamics.Operator):
    """`near`, plus inhibition between all positions of a city and between all neurons."""

    near: TourWeights
    same_city: Float[Array, ""]
    everyone: Float[Array, ""]

    @property
    def size(self) -> int:
        return self.near.size

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        grid = x.reshape(self.near.positions, -1)
        elsewhere = grid.sum(axis=0, keepdims=True) - grid
        return self.near @ x - self.same_city * elsewhere.ravel() - self.everyone * x.sum()

    def symmetrized(self) -> "_PenaltyWeights":
        return _PenaltyWeights(self.near.symmetrized(), self.same_city, self.everyone)


def _scaled(distances: Array) -> Array:
    """An edge that is NaN or −∞ stays NaN, so that the run ends on no tour."""
    allowed = distances != jnp.inf
    edges = jnp.where(allowed, distances, 0)
    edges = edges / positive_or(jnp.abs(edges).max(), 1)
    mean = jnp.abs(edges).sum() / jnp.maximum(allowed.sum() - len(edges), 1)
    return jnp.where(allowed, edges, FORBIDDEN_COST) * _MEAN_DISTANCE / positive_or(mean, 1)


def hopfield_tank_network(distances: Any, constants: Constants | None = None) -> dynamics.Network:
    """The circuit du/dt = −u − ∂E/∂V. Neuron i · N + x stands for city x at position i."""
    return _network(as_distances(distances), constants or Constants.paper())


@jit
def _network(distances: Array, c: Constants) -> dynamics.Network:
    costs = _scaled(compressed(without_diagonal(distances)))
    size = len(costs)
    near = TourWeights.from_costs(c.D * costs, -c.B * (1 - jnp.eye(size)), size)
    weights = _PenaltyWeights(near, as_float(c.A), as_float(c.C))
    gain = (
        1 / c.u0 if c.widening is None else dynamics.Geometric(1 / (c.u0 * c.widening), 1 / c.u0, c.duration)
    )
    return dynamics.Network(weights, c.C * c.excess * size, gain=gain, amplifier=dynamics.Unipolar())


def hopfield_tank_energy(output: Any, distances: Any, constants: Constants | None = None) -> Float[Array, ""]:
    """The energy E of `Constants` for a positions × cities grid of outputs."""
    c = constants or Constants.paper()
    net, x = hopfield_tank_network(distances, c), as_float(output).ravel()
    return c.C / 2 * (c.excess**2 * x.size) - matmul(
        x, (net.weights @ x) / 2 + dynamics.value_at(net.current, 0)
    )


def hopfield_tank_start(
    key: PRNGKeyArray, cities: int, constants: Constants | None = None
) -> Float[Array, " neurons"]:
    """Voltages at which every output is 1 / N, disturbed by up to a tenth of the amplifier's width."""
    c, level = constants or Constants.paper(), -jnp.log(max(cities - 1, 1)) / 2
    width = c.u0 if c.widening is None else c.u0 * c.widening
    return width * (level + jax.random.uniform(key, (cities**2,), minval=-0.1, maxval=0.1))


def hopfield_tank(
    key: PRNGKeyArray,
    distances: Any,
    constants: Constants | None = None,
    *,
    steps: int = 20_000,
    solver: Any = None,
) -> Restart:
    """Run Hopfield and Tank's network once, by `steps` Euler steps over `constants.duration`.

    `solver` may be any other of diffrax's. An adaptive one chooses its own steps.

    Most runs end on no tour: `jax.vmap` it over keys and take the mean of `valid` for the share that do.

    Reference: Hopfield and Tank, "'Neural' computation of decisions in optimization problems", 1985.
    """
    return _run(
        key, as_distances(distances), constants or Constants.paper(), whole(steps, "steps", 1), solver
    )


@jit
def _run(key: PRNGKeyArray, distances: Array, constants: Constants, steps: int, solver: Any) -> Restart:
    net, v0 = hopfield_tank_network(distances, constants), hopfield_tank_start(key, len(distances), constants)
    return read_tour(outputs(net, v0, constants.duration / steps, steps, solver), distances)
