"""The grid of position × city neurons that both salesman networks share."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, matmul
from jaxneuro._saveable import saveable
from jaxneuro.tsp._problem import check_matrix

_TOLERANCE = 1e-4  # of adaptive steps: only the side of ½ on which each output ends counts

FORBIDDEN_COST = 3.0
"""What a forbidden edge costs these networks, as a multiple of the longest allowed one."""


class Restart(NamedTuple):
    """One run of a salesman network, with no repair."""

    tour: Int[Array, " cities"]
    """The strongest city at each position. It may repeat a city unless `valid`."""
    length: Float[Array, ""]
    """The length of the round trip; infinite unless `valid`."""
    valid: Bool[Array, ""]
    """Whether the outputs above ½ form a tour, and that tour takes no forbidden edge."""
    output: Float[Array, "positions cities"]
    """The final outputs: `output[i, x]` near 1 means that city x is visited i-th."""


def as_distances(distances: Any) -> Float[Array, "cities cities"]:
    """`distances` as a checked array. Kernels clear its diagonal once they are inside `jit`."""
    distances = as_float(distances)
    check_matrix(distances)
    return distances


def without_diagonal(distances: Array) -> Array:
    return jnp.where(jnp.eye(len(distances), dtype=bool), 0, distances)


@jax.jit
def compressed(distances: Array) -> Array:
    """The distances, with edges longer than any detour brought closer, in order, so as not to drown the rest.

    No two cities are further apart than the longest ways to and from the first one, so distances that obey
    the triangle inequality do not change.
    """
    floor = jnp.minimum(distances.min(), 0)
    edges = distances - floor

    def relax(ways: Array, _: None) -> tuple[Array, None]:  # Bellman and Ford's rounds
        return jnp.stack([(ways[0, :, None] + edges).min(0), (edges + ways[1, None]).min(1)]), None

    ways, _ = jax.lax.scan(relax, jnp.stack([edges[0], edges[:, 0]]), length=len(edges))
    reach = jnp.maximum(ways.max(axis=1).sum(), jnp.where(edges > 0, edges, jnp.inf).min())
    long = (edges > reach) & jnp.isfinite(edges)
    reach = jnp.where(jnp.isfinite(reach), reach, 1)
    return jnp.where(long, floor + reach * (2 - reach / jnp.where(long, edges, reach)), distances)


@saveable("tsp.TourWeights")
class TourWeights(dynamics.Operator):
    """Weights that join each position to itself and to the positions on either side, which wrap round.

    `blocks` stacks three cities × cities matrices: from the next position, the previous one and the same one.
    """

    blocks: Float[Array, "thrice_cities cities"]
    positions: int = eqx.field(static=True)
    diagonal: bool = eqx.field(static=True, default=False)
    """Whether only the diagonal of the last matrix counts, which saves a third of the product."""

    @classmethod
    def from_costs(cls, costs: Array, within: Array, positions: int) -> "TourWeights":
        """The weights whose energy is the tour's cost, less ½ xᵀ `within` x at each position.

        A vector `within` stands for a diagonal matrix.
        """
        diagonal = within.ndim == 1
        blocks = -costs.T, -costs, jnp.diag(within) if diagonal else within
        return cls(jnp.concatenate(blocks), positions, diagonal)

    @property
    def size(self) -> int:
        return self.positions * self.blocks.shape[-1]

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        grid = x.reshape(self.positions, -1)
        # Shifting before one product is faster on a CPU than shifting the results of three.
        sources = [jnp.roll(grid, -1, axis=0), jnp.roll(grid, 1, axis=0)]
        if not self.diagonal:
            return matmul(jnp.hstack([*sources, grid]), self.blocks).ravel()
        across, within = jnp.split(self.blocks, [2 * grid.shape[1]])
        return (matmul(jnp.hstack(sources), across) + jnp.diag(within)[None] * grid).ravel()

    def symmetrized(self) -> "TourWeights":
        onward, backward, within = jnp.split(self.blocks, 3)
        within = jnp.diag(within) if self.diagonal else (within + within.T) / 2
        return self.from_costs(-(onward.T + backward) / 2, within, self.positions)


def outputs(
    net: dynamics.Network, v0: Array, step: Any, steps: int, solver: Any = None, frames: int | None = None
) -> Float[Array, "*frames positions cities"]:
    """The grid of outputs after `steps` times `step`; or at evenly spaced steps, from the start to that end.

    A solver that estimates its error chooses its own steps. Others take these, and the default is Euler's.
    """
    import diffrax  # loading a saved network needs no solver

    solver = diffrax.Euler() if solver is None else solver
    if not isinstance(solver, diffrax.AbstractSolver):
        raise ValueError(f"solver must be an instance such as diffrax.Tsit5(), got {solver!r}")
    options: dict[str, Any] = {"step": step, "max_steps": steps + 1, "watch": False}
    if isinstance(solver, diffrax.AbstractAdaptiveSolver):
        knee = 1 / dynamics.value_at(net.gain, steps * step)
        options = {"tolerance": _TOLERANCE, "time_unit": step, "state_unit": knee}
    times = None if frames is None else jnp.asarray(np.arange(frames) * steps // (frames - 1)) * step
    start = v0, net.amplifier.init(v0)
    end = dynamics.integrate(dynamics.field, start, steps * step, net, solver=solver, times=times, **options)

    def grid(t: Any, state: tuple) -> Array:
        output = net.amplifier.respond(state[0], dynamics.value_at(net.gain, t), state[1])[0]
        return output.reshape(math.isqrt(net.size), -1)

    return grid(steps * step, end.state) if times is None else jax.vmap(grid)(times, end.saved)


def read_tour(output: Float[Array, "positions cities"], distances: Float[Array, "cities cities"]) -> Restart:
    """Read the tour that a grid of outputs spells.

    Examples:
        >>> import numpy as np
        >>> from jaxneuro import tsp
        >>> tsp.read_tour(np.eye(4)[[2, 0, 3, 1]], np.ones((4, 4))).tour.tolist()
        [2, 0, 3, 1]
    """
    return _read_tour(as_float(output), as_float(distances))


@jax.jit
def _read_tour(output: Array, distances: Array) -> Restart:
    tour, on = output.argmax(axis=1), output > 0.5
    length = without_diagonal(distances)[tour, jnp.roll(tour, -1)].sum()
    valid = (on.sum(axis=0) == 1).all() & (on.sum(axis=1) == 1).all() & jnp.isfinite(length)
    return Restart(tour, jnp.where(valid, length, jnp.inf), valid, output)
