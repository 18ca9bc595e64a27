"""The amplifier that forbids subtours: a network of resistors, one for each road."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import Parameter, as_float
from jaxneuro._xla import fold, take, weighted_sum, with_row
from jaxneuro.tsp import _bank

Offsets = tuple[Float[Array, "stops bank"], Float[Array, "stops bank"]]

_LOWEST, _HIGHEST = -40.0, 45.0  # logarithms of conductances, whose ratio must fit in single precision
_RESTING_STEPS = 300


def _column(table: Array, k: Array) -> Array:
    return lax.dynamic_index_in_dim(table, k, 1, keepdims=False, allow_negative_indices=False)


def _eliminate(conductances: Float[Array, "roads bank"]) -> tuple[Array, Array]:
    """Remove the stops from the last to the second, replacing each one's star of resistors by a mesh.

    Returns each star's conductances times `scales`, and `scales`, the inverse root of their sum. Nothing is
    ever subtracted, so conductances of any ratio keep their digits.
    """
    stops, bank = _bank.count_stops(len(conductances)), conductances.shape[1]
    index = np.arange(stops)[:, None]
    padded = jnp.pad(conductances, ((0, 1), (0, 0)))

    def star_of(k: Any, mesh: Array) -> Array:
        own = lax.dynamic_slice_in_dim(padded, k * (k - 1) >> 1, stops, allow_negative_indices=False)
        return jnp.where(index < k, own + mesh, 0)

    # Each turn leaves the next star in the loop's state, or XLA would compute it again for every use.
    def remove(turn: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (stars, scales, star), k = state, stops - 1 - turn
        scale = lax.rsqrt(fold(jnp.add, star))
        stars = with_row(stars, k, star * scale[None])
        mesh = weighted_sum(_column(stars, k - 1), stars)
        return stars, with_row(scales, k, scale), star_of(k - 1, mesh)

    zero = jnp.zeros((stops, bank), conductances.dtype)
    start = jnp.zeros((stops, *zero.shape), zero.dtype), zero, star_of(stops - 1, zero)
    return lax.fori_loop(0, stops - 1, remove, start)[:2]


def _resistances(stars: Array, scales: Array) -> Float[Array, "roads bank"]:
    """Put the stops back, and find the effective resistance from each to those before it.

    With p its star's shares and D their total, R[k, j] = 1/D + (p R)[j] − ½ p R p. The usual formula, from
    the inverse of the Laplacian, would cancel.
    """
    stops = len(stars)
    index = np.arange(stops)[:, None]

    def restore(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        across, mean, inner = state
        scale = take(scales, k)[None]
        new = jnp.where(index < k, scale * (mean + scale * (1 - inner[None] / 2)), 0)
        across = with_row(with_row(across, k, new), k, new, axis=1)
        star = take(stars, k + 1)
        mean = weighted_sum(star, across)
        return across, mean, weighted_sum(star, mean)

    start = jnp.zeros_like(stars), jnp.zeros_like(scales), jnp.zeros_like(scales[0])
    later, earlier = _bank.ends(stops)
    across = lax.fori_loop(1, stops, restore, start)[0]
    return take(across.reshape(stops * stops, -1), later * stops + earlier)


def _in_range(levels: Array) -> Array:
    reach = jnp.finfo(levels.dtype).maxexp // 128  # double precision has eight times the range
    return jnp.clip(levels, reach * _LOWEST, reach * _HIGHEST)


def tree_shares(levels: Float[Array, "roads bank"]) -> Float[Array, "roads bank"]:
    """Each road's share among all spanning trees, if a tree weighs the exponential of its roads' `levels`.

    By Kirchhoff's theorem, that is its conductance times the effective resistance between its stops.
    """
    conductances = jnp.exp(_in_range(levels))
    return conductances * _resistances(*_eliminate(conductances))


def wanted_degrees(stops: int) -> np.ndarray:
    """A column of each stop's roads in a path from the first stop to the last."""
    return np.pad(np.full(stops - 2, 2, np.float32), 1, constant_values=1)[:, None]


class SpanningTree(dynamics.Amplifier):
    """Each road's share among the spanning trees, at a conductance of exp(gain · (v − its stops' offsets)).

    The neurons are the roads of `bank` separate problems, laid out as in `_bank`. A tree has no subtour,
    and one in which the first and last stops have one road, and all others two, is a path through them all.
    The offsets, Held and Karp's multipliers, are the amplifier's state. Each charges on its stop's excess
    degree e, as in the heavy-ball method: `lag` seconds change the offset by a speed, which itself changes
    to `momentum` · speed + `rate` · e / gain. Make `lag` the Euler step. The gain is one number.
    """

    iterates: ClassVar[bool] = True

    bank: int = eqx.field(static=True)
    lag: Parameter = eqx.field(converter=as_float)
    rate: Parameter = eqx.field(converter=as_float, default=1.0)
    momentum: Parameter = eqx.field(converter=as_float, default=0.5)

    def init(self, v: Array) -> Offsets:
        zero = jnp.zeros((_bank.count_stops(len(v) // self.bank), self.bank), v.dtype)
        return zero, zero

    def _levels(self, v: Array, gain: Array, offsets: Array) -> Array:
        return gain * (v.reshape(-1, self.bank) - _bank.both_ends(offsets))

    def shares(self, levels: Array) -> Array:
        return tree_shares(levels)

    def respond(self, v: Array, gain: Array, state: Offsets) -> tuple[Array, Offsets]:
        offsets, speeds = state
        shares = self.shares(self._levels(v, gain, offsets))
        excess = _bank.degrees(shares) - wanted_degrees(len(offsets))
        wanted = self.momentum * speeds + self.rate / gain * excess
        return shares.ravel(), (wanted / self.lag, (wanted - speeds) / self.lag)

    def _resting_levels(self, v: Array, gain: Array) -> Array:
        def charge(_: int, state: Offsets) -> Offsets:
            rates = SpanningTree(self.bank, 1.0).respond(v, gain, state)[1]
            return jax.tree.map(jnp.add, state, rates)

        return self._levels(v, gain, lax.fori_loop(0, _RESTING_STEPS, charge, self.init(v))[0])

    def __call__(self, v: Array, gain: Array) -> Array:
        return tree_shares(self._resting_levels(v, gain)).ravel()

    def integral(self, v: Array, gain: Array) -> Array:
        """Minus the trees' entropy, over the gain. Its term log det of the Laplacian is split evenly."""
        levels = self._resting_levels(v, gain)
        log_trees = -2 * jnp.log(_eliminate(jnp.exp(_in_range(levels)))[1][1:]).sum(axis=0, keepdims=True)
        return ((tree_shares(levels) * levels - log_trees / len(levels)) / gain).ravel()
