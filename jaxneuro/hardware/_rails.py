"""The winner-take-all of permutation problems as hardware."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import Parameter, as_float
from jaxneuro._saveable import saveable

RAIL_LAG = 0.003  # of the shortest R C; slow rails let a row hold two winners (benchmarks/tune_rails.py)
HIGHEST_EXPONENT = math.log(4.0)  # the element saturates well above a winner's output of 1

_RESTING_SWEEPS = 50


@saveable("hardware.Rails")
class Rails(dynamics.Amplifier):
    """Exponential elements, V = exp(gain · (v − row − column)), as transistors below threshold are.

    The neurons form the grid of `dynamics.Assignment`. Each row and each column shares a rail, which every
    element charges by its excess over an even share: `lag` · d(rail)/dt = Σ (V − share) / gain.
    """

    size: int = eqx.field(static=True)
    lag: Parameter = eqx.field(converter=as_float)
    sides: int = eqx.field(static=True, default=1)

    @property
    def neurons(self) -> int:
        return self.sides * self.size**2

    @property
    def share(self) -> float:
        """Each output, if all are equal."""
        return 1 / (self.sides * self.size)

    def _grid(self, values: Any) -> Float[Array, "rows sides columns"]:
        return jnp.broadcast_to(values, (self.neurons,)).reshape(self.size, self.sides, self.size)

    def _exponents(self, v: Array, gain: Array, rails: Array) -> Array:
        rows, columns = jnp.split(rails, 2)
        return self._grid(gain) * (self._grid(v) - rows[:, None, None] - columns[None, None])

    def init(self, v: Array) -> Float[Array, " rails"]:
        return jnp.zeros(2 * self.size, v.dtype)

    def respond(self, v: Array, gain: Array, state: Array) -> tuple[Array, Array]:
        x = jnp.exp(jnp.minimum(self._exponents(v, gain, state), HIGHEST_EXPONENT))
        excess = (x - self.share) / self._grid(gain)
        return x.ravel(), jnp.append(excess.sum((1, 2)), excess.sum((0, 1))) / self.lag

    def resting(self, v: Array, gain: Array) -> Float[Array, " rails"]:
        """The rails that hold still at these inputs, by Sinkhorn's scaling."""
        knees = 1 / self._grid(gain)

        def sweep(_: Any, rails: Array) -> Array:
            for first, axes in (0, (1, 2)), (self.size, (0, 1)):
                knee = knees.mean(axes)
                total = jax.nn.logsumexp(self._exponents(v, gain, rails), axes, b=knees)
                rails = rails.at[first : first + self.size].add(knee * (total - jnp.log(knee)))
            return rails

        return jax.lax.fori_loop(0, _RESTING_SWEEPS, sweep, self.init(v * knees.ravel()))

    def __call__(self, v: Array, gain: Array) -> Array:
        return self.respond(v, gain, self.resting(v, gain))[0]

    def integral(self, v: Array, gain: Array) -> Array:
        return dynamics.Assignment(self.size, self.lag, self.sides).integral(v, gain)
