"""The spanning-tree amplifier of `soft_tour`: `_tree`'s elimination for one problem, in logarithms.

At rest on a whole map, the conductances that matter can lie further apart than any float reaches.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Float

from jaxneuro._xla import take, with_row
from jaxneuro.tsp import _bank
from jaxneuro.tsp._tree import SpanningTree

TIED, BARRED = 1e6, -1e6
"""The voltages of a road that every tree takes, and of one that none takes if it can help it."""
_NOTHING = -1e4  # the logarithm of zero, since −∞ would make the gradient NaN
_SURELY = 30.0  # how far a tie's level is above all others


def _eliminate(levels: Float[Array, "stops stops"]) -> tuple[Array, Array]:
    """Remove the stops from the last to the second. Gives each one's star, as a column, and its total."""
    stops = len(levels)

    def remove(stars: Array, k: Array) -> tuple[Array, Array]:
        mesh = logsumexp(stars + take(stars, k)[None], axis=1)
        star = jnp.where(np.arange(stops) < k, jnp.logaddexp(take(levels, k), mesh), 2 * _NOTHING)
        total = logsumexp(star)
        return with_row(stars, k, star - total / 2, axis=1), total

    return jax.lax.scan(remove, jnp.full_like(levels, _NOTHING), jnp.arange(1, stops), reverse=True)


def _resistances(stars: Array, totals: Array) -> Float[Array, "stops stops"]:
    """Put the stops back: R[k, j] = 1/D + (p R)[j] − ½ p R p, with p a star's shares and D its total."""
    stops = len(stars)

    def restore(across: Array, turn: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, star, total = turn
        shares = star - total / 2
        mean = logsumexp(across + shares[None], axis=1)
        most = jnp.logaddexp(-total, mean)
        new = most + jnp.log1p(-jnp.exp(logsumexp(shares + mean) - most) / 2)
        new = jnp.where(np.arange(stops) < k, new, _NOTHING)
        return with_row(with_row(across, k, new), k, new, axis=1), None

    turns = jnp.arange(1, stops), stars.T[1:], totals
    return jax.lax.scan(restore, jnp.full_like(stars, _NOTHING), turns)[0]


def _plain_shares(levels: Float[Array, " roads"]) -> Float[Array, " roads"]:
    stops = _bank.count_stops(len(levels))
    stop = jnp.arange(stops)
    square = levels.at[_bank.number(stop[:, None], stop[None])].get(mode="clip")
    return jnp.exp(levels + _resistances(*_eliminate(square))[_bank.ends(stops)])


# The shares are a gradient, so their Jacobian is symmetric, and a forward pass gives the backward one. That
# keeps no turn of the elimination, and is several times quicker.
_shares = jax.custom_vjp(_plain_shares)
_shares.defvjp(
    lambda levels: (_plain_shares(levels), levels),
    lambda levels, pull: (jax.jvp(_plain_shares, (levels,), (pull,))[1],),
)


class LogTree(SpanningTree):
    """A `SpanningTree` with a bank of one, and no bounds on its levels. It has no forward-mode gradient."""

    def shares(self, levels: Array) -> Array:
        highest = jax.lax.stop_gradient(jnp.where(levels < -_NOTHING, levels, _NOTHING).max())
        return _shares(jnp.clip(levels - highest, _NOTHING / 2, _SURELY)[:, 0])[:, None]
