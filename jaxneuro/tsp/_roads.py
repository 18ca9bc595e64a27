"""The costs that the search sees, on the device, in arrays whose shapes serve many sizes of problem.

The search knows only symmetric problems, over *stops*. In a directed problem city c is two stops, 2c to
arrive at and 2c + 1 to leave from, *tied* together by a road that is never cut; roads between two arrivals
or two departures are barred. The first few cities can be tied in a chain, to pin the ends of an open path.

A cost is a distance less the potentials of its two cities, scaled to 1 or less.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._xla import take
from jaxneuro.tsp._potentials import WHOLLY, reduce_costs

FORBIDDEN = 2.0**24
"""The cost of a forbidden road. Other costs are scaled to about 1 or less."""
_RANGE = 1e8  # costs grow as a logarithm from this many typical ones, where single precision is blind anyway


class Table(eqx.Module):
    """Costs that are looked up."""

    costs: Float[Array, "cities cities"]
    may_be_directed: bool = eqx.field(static=True)

    @property
    def room(self) -> int:
        """For stops."""
        return len(self.costs) << self.may_be_directed

    def cost(self, a: Array, b: Array) -> Array:
        last = len(self.costs) - 1
        return take(self.costs, jnp.minimum(a, last), jnp.minimum(b, last))


class Points(NamedTuple):
    """Costs that are computed from coordinates."""

    columns: Float[Array, "cities 4"]
    """Three coordinates and the potential."""
    norm: Float[Array, " 3"]
    """The weights of the straight, the city-block and the greatest of the three distances."""
    period: Float[Array, ""]
    """After which the first coordinate wraps round."""
    quantum: Float[Array, ""]
    """Distances are rounded to a multiple of this, unless it is 0."""
    lift: Float[Array, ""]
    """Added before rounding down, in quanta."""
    hub: Int[Array, ""]
    """A city at no distance from any other, or −1."""
    near: Int[Array, "cities candidates"]

    @property
    def room(self) -> int:
        return len(self.columns)

    def cost(self, a: Array, b: Array) -> Array:
        here, there = jnp.broadcast_arrays(take(self.columns, a), take(self.columns, b))
        x, y, z = (jnp.abs(here[..., axis] - there[..., axis]) for axis in range(3))
        x = jnp.minimum(x, jnp.abs(x - self.period))
        norms = jnp.sqrt(x * x + y * y + z * z), x + y + z, jnp.maximum(jnp.maximum(x, y), z)
        exact = self.norm[0] * norms[0] + self.norm[1] * norms[1] + self.norm[2] * norms[2]
        distance = jnp.where(
            self.quantum > 0, jnp.floor(exact / self.quantum + self.lift) * self.quantum, exact
        )
        return jnp.where((a == self.hub) | (b == self.hub), 0, distance) - (here[..., 3] + there[..., 3])


class Roads(NamedTuple):
    """A problem as the search takes it. Its arrays have room for more stops than it has."""

    source: Table | Points
    cities: Int[Array, ""]
    directed: Int[Array, ""]
    """1 or 0."""
    pinned: Int[Array, ""]
    """Cities 0 to this one follow one another."""

    @property
    def room(self) -> int:
        return self.source.room

    @property
    def stops(self) -> Array:
        return self.cities << self.directed

    def candidates(self, stop: Array) -> Int[Array, " candidates"]:
        """The stops among which to seek this one's neighbours."""
        if isinstance(self.source, Points):
            return take(self.source.near, stop)
        return (np.arange(len(self.source.costs)) << self.directed) + (~stop & self.directed)

    def tied(self, a: Array, b: Array) -> Bool[Array, "..."]:
        later = jnp.maximum(a, b)
        return (jnp.abs(a - b) == 1) & (
            (later <= self.pinned << self.directed) | (later & self.directed == 1)
        )

    def cost(self, a: Any, b: Any) -> Array:
        """The cost between two stops: −∞ if they are tied, and ∞ if the road is barred."""
        if isinstance(self.source, Table) and self.source.may_be_directed:
            leaves = (a & self.directed) == self.directed
            origin, goal = jnp.where(leaves, a, b) >> self.directed, jnp.where(leaves, b, a) >> self.directed
            cost, barred = self.source.cost(origin, goal), (a == b) | (~(a ^ b) & self.directed == 1)
        else:
            cost, barred = self.source.cost(a, b), a == b
        return jnp.where(self.tied(a, b), -jnp.inf, jnp.where(barred, jnp.inf, cost))


def as_costs(distances: Any, xp: Any) -> tuple[Any, Any, Any]:
    """The costs for a matrix with ∞ for each road that is not there, in NumPy or JAX as `xp` says.

    Also returns the factor and the shift that turn the cost of a tour back into its length. A NumPy matrix
    is overwritten.
    """
    sizes = xp.abs(distances).min(axis=1, where=distances != 0, initial=xp.inf)
    typical = xp.sort(sizes)[xp.isfinite(sizes).sum() // 4]  # a quarter of the cities have a shorter road
    knee = _RANGE * xp.where(xp.isfinite(typical), typical, 1)
    costs, potentials = reduce_costs(distances, WHOLLY, xp)
    largest = xp.abs(costs).max(where=xp.isfinite(costs), initial=0)

    def bent(x: Any) -> Any:
        far = xp.sign(x) * knee * (1 + xp.log(xp.maximum(xp.abs(x), knee)) - xp.log(knee))
        return xp.where(xp.abs(x) > knee, far, x)

    if xp is jnp or largest > knee:
        costs, largest = bent(costs), bent(largest)
    scale = xp.where(largest > 0, largest, 1)
    costs /= scale
    return xp.minimum(costs.astype(xp.float32), FORBIDDEN), scale, 2 * potentials.sum()


def split_sum(first: Array, second: Array) -> tuple[Array, Array]:
    """How many of two roads are forbidden, and the cost of the others, which a plain sum would round away."""
    (a, b), (c, d) = (
        ((cost > FORBIDDEN / 2).astype(cost.dtype), jnp.where(jnp.abs(cost) < FORBIDDEN / 2, cost, 0))
        for cost in (first, second)
    )
    return a + c, b + d
