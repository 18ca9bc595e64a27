"""The amplifier that forbids subtours: a network of resistors, one for each edge."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import Parameter, as_float
from jaxneuro._xla import fold, take, weighted_sum, with_row
from jaxneuro.tsp import _edges

Multipliers = tuple[Float[Array, "nodes batch"], Float[Array, "nodes batch"]]

_LOWEST, _HIGHEST = -40.0, 45.0  # logarithms of conductances, whose ratio must fit in single precision
_RESTING_STEPS = 300

TIED, BARRED = 1e6, -1e6
"""The voltages of an edge that every tree takes, and of one that none takes if it can help it."""
_NOTHING = -1e4  # the logarithm of zero, since −∞ would make the gradient NaN
_SURELY = 30.0  # how far a fixed edge's logit is above all others


def _column(table: Array, k: Array) -> Array:
    return lax.dynamic_index_in_dim(table, k, 1, keepdims=False, allow_negative_indices=False)


def _eliminate(conductances: Float[Array, "edges batch"]) -> tuple[Array, Array]:
    """Remove the nodes from the last to the second, replacing each one's star of resistors by a mesh.

    Returns each star's conductances times `scales`, and `scales`, the inverse root of their sum. Nothing is
    ever subtracted, so conductances of any ratio keep their digits.
    """
    nodes, batch = _edges.count_nodes(len(conductances)), conductances.shape[1]
    index = np.arange(nodes)[:, None]
    padded = jnp.pad(conductances, ((0, 1), (0, 0)))

    def star_of(k: Any, mesh: Array) -> Array:
        own = lax.dynamic_slice_in_dim(padded, k * (k - 1) >> 1, nodes, allow_negative_indices=False)
        return jnp.where(index < k, own + mesh, 0)

    # Each turn leaves the next star in the loop's state, or XLA would compute it again for every use.
    def remove(turn: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (stars, scales, star), k = state, nodes - 1 - turn
        scale = lax.rsqrt(fold(jnp.add, star))
        stars = with_row(stars, k, star * scale[None])
        mesh = weighted_sum(_column(stars, k - 1), stars)
        return stars, with_row(scales, k, scale), star_of(k - 1, mesh)

    zero = jnp.zeros((nodes, batch), conductances.dtype)
    start = jnp.zeros((nodes, *zero.shape), zero.dtype), zero, star_of(nodes - 1, zero)
    return lax.fori_loop(0, nodes - 1, remove, start)[:2]


def _resistances(stars: Array, scales: Array) -> Float[Array, "edges batch"]:
    """Put the nodes back, and find the effective resistance from each to those before it.

    With p its star's shares and D their total, R[k, j] = 1/D + (p R)[j] − ½ p R p. The usual formula, from
    the inverse of the Laplacian, would cancel.
    """
    nodes = len(stars)
    index = np.arange(nodes)[:, None]

    def restore(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        across, mean, inner = state
        scale = take(scales, k)[None]
        new = jnp.where(index < k, scale * (mean + scale * (1 - inner[None] / 2)), 0)
        across = with_row(with_row(across, k, new), k, new, axis=1)
        star = take(stars, k + 1)
        mean = weighted_sum(star, across)
        return across, mean, weighted_sum(star, mean)

    start = jnp.zeros_like(stars), jnp.zeros_like(scales), jnp.zeros_like(scales[0])
    later, earlier = _edges.ends(nodes)
    across = lax.fori_loop(1, nodes, restore, start)[0]
    return take(across.reshape(nodes * nodes, -1), later * nodes + earlier)


def _in_range(logits: Array) -> Array:
    reach = jnp.finfo(logits.dtype).maxexp // 128  # double precision has eight times the range
    return jnp.clip(logits, reach * _LOWEST, reach * _HIGHEST)


def tree_shares(logits: Float[Array, "edges batch"]) -> Float[Array, "edges batch"]:
    """Each edge's marginal among spanning trees, if a tree weighs the exponential of its edges' `logits`.

    By Kirchhoff's theorem, that is its conductance times the effective resistance between its nodes.
    """
    conductances = jnp.exp(_in_range(logits))
    return conductances * _resistances(*_eliminate(conductances))


def wanted_degrees(nodes: int) -> np.ndarray:
    """A column of each node's edges in a path from the first node to the last."""
    return np.pad(np.full(nodes - 2, 2, np.float32), 1, constant_values=1)[:, None]


class SpanningTree(dynamics.Amplifier):
    """Each edge's marginal among spanning trees, at a conductance of exp(gain · (v − multipliers)).

    The neurons are the edges of `batch` separate problems, laid out as in `_edges`. A tree has no subtour,
    and one in which the first and last nodes have one edge, and all others two, is a path through them all.
    Held and Karp's Lagrange multipliers are the amplifier's state. Each charges on its node's excess
    degree e, as in the heavy-ball method: `lag` seconds change the multiplier by a speed, which itself
    changes to `momentum` · speed + `rate` · e / gain. Make `lag` the Euler step. The gain is one number.
    """

    iterates: ClassVar[bool] = True

    batch: int = eqx.field(static=True)
    lag: Parameter = eqx.field(converter=as_float)
    rate: Parameter = eqx.field(converter=as_float, default=1.0)
    momentum: Parameter = eqx.field(converter=as_float, default=0.5)

    def init(self, v: Array) -> Multipliers:
        zero = jnp.zeros((_edges.count_nodes(len(v) // self.batch), self.batch), v.dtype)
        return zero, zero

    def _logits(self, v: Array, gain: Array, multipliers: Array) -> Array:
        return gain * (v.reshape(-1, self.batch) - _edges.both_ends(multipliers))

    def shares(self, logits: Array) -> Array:
        return tree_shares(logits)

    def respond(self, v: Array, gain: Array, state: Multipliers) -> tuple[Array, Multipliers]:
        multipliers, speeds = state
        shares = self.shares(self._logits(v, gain, multipliers))
        excess = _edges.degrees(shares) - wanted_degrees(len(multipliers))
        wanted = self.momentum * speeds + self.rate / gain * excess
        return shares.ravel(), (wanted / self.lag, (wanted - speeds) / self.lag)

    def _resting_logits(self, v: Array, gain: Array) -> Array:
        def charge(_: int, state: Multipliers) -> Multipliers:
            rates = SpanningTree(self.batch, 1.0).respond(v, gain, state)[1]
            return jax.tree.map(jnp.add, state, rates)

        return self._logits(v, gain, lax.fori_loop(0, _RESTING_STEPS, charge, self.init(v))[0])

    def __call__(self, v: Array, gain: Array) -> Array:
        return tree_shares(self._resting_logits(v, gain)).ravel()

    def integral(self, v: Array, gain: Array) -> Array:
        """Minus the trees' entropy, over the gain. Its term log det of the Laplacian is split evenly."""
        logits = self._resting_logits(v, gain)
        log_trees = -2 * jnp.log(_eliminate(jnp.exp(_in_range(logits)))[1][1:]).sum(axis=0, keepdims=True)
        return ((tree_shares(logits) * logits - log_trees / len(logits)) / gain).ravel()


def _log_eliminate(logits: Float[Array, "nodes nodes"]) -> tuple[Array, Array]:
    """Remove the nodes from the last to the second. Gives each one's star, as a column, and its total."""
    nodes = len(logits)

    def remove(stars: Array, k: Array) -> tuple[Array, Array]:
        mesh = logsumexp(stars + take(stars, k)[None], axis=1)
        star = jnp.where(np.arange(nodes) < k, jnp.logaddexp(take(logits, k), mesh), 2 * _NOTHING)
        total = logsumexp(star)
        return with_row(stars, k, star - total / 2, axis=1), total

    return jax.lax.scan(remove, jnp.full_like(logits, _NOTHING), jnp.arange(1, nodes), reverse=True)


def _log_resistances(stars: Array, totals: Array) -> Float[Array, "nodes nodes"]:
    """Put the nodes back: R[k, j] = 1/D + (p R)[j] − ½ p R p, with p a star's shares and D its total."""
    nodes = len(stars)

    def restore(across: Array, turn: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, star, total = turn
        shares = star - total / 2
        mean = logsumexp(across + shares[None], axis=1)
        most = jnp.logaddexp(-total, mean)
        new = most + jnp.log1p(-jnp.exp(logsumexp(shares + mean) - most) / 2)
        new = jnp.where(np.arange(nodes) < k, new, _NOTHING)
        return with_row(with_row(across, k, new), k, new, axis=1), None

    turns = jnp.arange(1, nodes), stars.T[1:], totals
    return jax.lax.scan(restore, jnp.full_like(stars, _NOTHING), turns)[0]


def _plain_shares(logits: Float[Array, " edges"]) -> Float[Array, " edges"]:
    nodes = _edges.count_nodes(len(logits))
    node = jnp.arange(nodes)
    square = logits.at[_edges.number(node[:, None], node[None])].get(mode="clip")
    return jnp.exp(logits + _log_resistances(*_log_eliminate(square))[_edges.ends(nodes)])


# The marginals are a gradient, so their Jacobian is symmetric, and a forward pass gives the backward one.
# That keeps no turn of the elimination, and is several times quicker.
_shares = jax.custom_vjp(_plain_shares)
_shares.defvjp(
    lambda logits: (_plain_shares(logits), logits),
    lambda logits, pull: (jax.jvp(_plain_shares, (logits,), (pull,))[1],),
)


class LogTree(SpanningTree):
    """A `SpanningTree` for one problem, whose elimination is in logarithms. It has no forward-mode gradient.

    At rest on a whole map, the conductances that matter can lie further apart than any float reaches.
    """

    def shares(self, logits: Array) -> Array:
        highest = jax.lax.stop_gradient(jnp.where(logits < -_NOTHING, logits, _NOTHING).max())
        return _shares(jnp.clip(logits - highest, _NOTHING / 2, _SURELY)[:, 0])[:, None]
