"""Winner-take-all learning: units compete for each pattern, and only the winner moves towards it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxneuro._arrays import matmul
from jaxneuro._epochs import shuffled, uniform
from jaxneuro.competitive._labels import nearest
from jaxneuro.competitive._rows import check_rate, each_row, lowest, matching, on_host, squared_distances

Prototypes = Float[Array, "units features"]

MAX_UNITS = 10_000
MAX_PRESENTED = 2**30
"""Epochs × rows, which a driver counts in 32 bits."""


def init(key: PRNGKeyArray, data: Any, k: int) -> Prototypes:
    """`k` rows of the data, spread out by greedy k-means++ seeding (Arthur and Vassilvitskii, 2007)."""
    return _seeds(key, matching(data, data)[0], k)


@eqx.filter_jit
def _seeds(key: PRNGKeyArray, data: Array, k: int) -> Prototypes:
    unserved = jnp.full(len(data), jnp.inf, data.dtype)
    return jax.lax.scan(functools.partial(next_seed, data), unserved, seeding_draws(key, k, data.dtype))[1]


def seeding_draws(key: PRNGKeyArray, k: int, dtype: Any) -> Float[Array, "units trials"]:
    return uniform(key, (k, seeding_trials(k)), dtype)


def seeding_trials(k: int) -> int:
    """The rows that are tried for each seed."""
    return 2 + int(math.log(k))


def next_seed(data: Array, costs: Array, draws: Array) -> tuple[Array, Array]:
    """The rows' squared distances from their nearest seed once one more is added, and that seed."""
    totals = jnp.cumsum(jnp.where(jnp.isinf(costs), 1, costs))
    rows = data[jnp.searchsorted(totals, (1 - draws) * totals[-1], method="compare_all")]
    after = jnp.minimum(costs[None], jax.vmap(squared_distances, (None, 0))(data, rows))
    chosen = jnp.where(jnp.isinf(costs[0]), 0, after.sum(axis=1).argmin())
    return after[chosen], rows[chosen]


def winner(prototypes: Any, x: Any, by: str = "distance") -> Int[Array, "..."]:
    """The unit that wins each pattern: the nearest, or `by="output"` the largest w·x. Ties go to the first.

    With a JAX array among the arguments this is a kernel, which gives −1 where a value is not finite.
    Otherwise the nearest unit is found on the host, in float64.

    Examples:
        >>> prototypes = [[1, 0], [5, 0]]
        >>> int(winner(prototypes, [1, 0])), int(winner(prototypes, [1, 0], by="output"))
        (0, 1)
    """
    if by == "distance" and (rows := on_host(prototypes, x)):
        return jnp.asarray(nearest(*rows).winner.reshape(np.shape(x)[:-1]))
    prototypes, x = matching(prototypes, x)
    return jnp.where(
        jnp.isfinite(x).all(axis=-1) & jnp.isfinite(prototypes).all(), winning(prototypes, x, by), -1
    )


def winning(prototypes: Array, x: Array, by: str = "distance") -> Int[Array, "..."]:
    """`winner`, unchecked."""
    if by == "distance":
        many = x.ndim > 1
        return each_row(lambda row: lowest(squared_distances(prototypes, row, many=many)), x, len(prototypes))
    if by == "output":
        return each_row(lambda row: lowest(-matmul(prototypes, row)), x, len(prototypes))
    raise ValueError(f"the winner is chosen by 'distance' or by 'output', got {by!r}")


def step(prototypes: Any, x: Any, rate: Any, by: str = "distance") -> Prototypes:
    """Move the winner of one pattern towards it: Δw = η (x − w)."""
    prototypes, x = matching(prototypes, x)
    if x.ndim != 1:
        raise ValueError(f"expected one pattern, got shape {x.shape}")
    wins = jnp.arange(len(prototypes)) == winning(prototypes, x, by)
    return prototypes + jnp.where(wins[:, None], rate * (x[None] - prototypes), 0).astype(x.dtype)


def online(
    key: PRNGKeyArray,
    update: Callable[[Array, Array, Array], Array],
    weights: Array,
    data: Array,
    epochs: int,
) -> tuple[Array, Array]:
    """Present the rows singly, reshuffled every epoch, to `update(weights, row, share of the run done)`."""
    if epochs < 1 or data.ndim != 2:
        raise ValueError(f"expected at least one epoch over a matrix, got {epochs} over shape {data.shape}")

    def epoch(weights: Array, number: Array) -> tuple[Array, Array]:
        order = shuffled(key, number, len(data))
        done = (number + jnp.arange(len(data), dtype=data.dtype) / len(data)) / epochs
        weights = jax.lax.scan(lambda w, at: (update(w, data[at[0]], at[1]), None), weights, (order, done))[0]
        return weights, weights

    return jax.lax.scan(epoch, weights, jnp.arange(epochs))


def learn(
    key: PRNGKeyArray,
    prototypes: Any,
    data: Any,
    *,
    epochs: int = 10,
    rate: Any = 0.1,
    decay: bool = True,
    by: str = "distance",
) -> Float[Array, "times units features"]:
    """The prototypes at the start and after each epoch of `step`. With `decay`, the rate falls to zero."""
    prototypes, data = matching(prototypes, data)
    return _path(key, prototypes, data, epochs, check_rate(rate), decay, by)


@eqx.filter_jit
def _path(
    key: PRNGKeyArray, prototypes: Array, data: Array, epochs: int, rate: Array, decay: bool, by: str
) -> Array:
    def update(prototypes: Array, x: Array, done: Array) -> Array:
        return step(prototypes, x, rate * (1 - decay * done), by)

    _, path = online(key, update, prototypes, data, epochs)
    return jnp.concatenate([prototypes[None], path])
