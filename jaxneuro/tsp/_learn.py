"""Learning a salesman network's constants and schedule by differentiating through its equation."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxneuro import training
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro.tsp._anneal import Recipe, anneal_frames
from jaxneuro.tsp._grid import compressed, outputs, read_tour, without_diagonal
from jaxneuro.tsp._hopfield_tank import Constants, hopfield_tank_network, hopfield_tank_start
from jaxneuro.tsp._problem import check_matrix

_BATCH = 16
_HELD_OUT = 4  # one problem in so many
_STEPS_A_CITY = 60  # the global inhibition grows stiffer with the cities
_FRAMES = 32
_EMPTY = 1e-3  # a position with less output than this holds no city


class Learnt(NamedTuple):
    """What `learn` returns."""

    constants: Any
    """The `Constants` or `Recipe` with the best score; the starting ones, if no epoch beat them."""
    losses: np.ndarray
    """The mean `soft_loss` of each epoch."""
    scores: np.ndarray
    """The held-out score before training and after each epoch: the mean length, as a share of a random
    tour's. A run that ends on no tour counts as 1."""


def _relative(distances: Array) -> Array:
    """Distances in which a random tour has the length 1, and a forbidden edge costs as much."""
    allowed = distances != jnp.inf
    edges = jnp.where(allowed, distances, 0)
    mean = jnp.abs(edges).sum() / jnp.maximum(allowed.sum() - len(edges), 1)
    return jnp.where(allowed, edges / jnp.where(mean > 0, mean * len(edges), 1), 1)


def soft_loss(frames: Float[Array, "frames positions cities"], distances: Any) -> Float[Array, ""]:
    """A smooth score of one run: its expected length while it condenses, plus how far it ends from a tour.

    The final length has no gradient, because a small change of the constants leaves the tour as it was.
    So each frame's expected length counts by how much more decided its outputs are than the last frame's.
    That favours runs in which short edges, and not noise, make the decisions, whatever their speed.
    Lengths are shares of a random tour's.
    """
    frames = as_float(frames)
    shares = frames / (frames.sum(axis=2, keepdims=True) + _EMPTY)
    costs = _relative(compressed(without_diagonal(as_float(distances))))
    lengths = jnp.sum(matmul(shares, costs) * jnp.roll(shares, -1, axis=1), axis=(1, 2))
    decided = jnp.sum(shares**2, axis=2).mean(axis=1)
    length = jnp.trapezoid(lengths, decided) + decided[0] * lengths[0] + (1 - decided[-1]) * lengths[-1]
    # Each position and each city needs one output on and the rest off. Logs keep a gradient at the rails.
    first, second = jax.lax.top_k(jnp.vstack([frames[-1], frames[-1].T]), 2)[0].T
    return length - 2 * jnp.mean(jnp.log(first + 1e-20) + jnp.log(jnp.maximum(1 - second, 1e-7)))


@jax.custom_vjp
def _clip_gradient(tree: PyTree) -> PyTree:
    """`tree`, with its gradient cut to unit length: a run that hesitates between two tours has a huge one."""
    return tree


def _clipped(_: None, gradient: PyTree) -> tuple[PyTree]:
    size = jnp.maximum(optax.tree.norm(gradient), 1)
    return (jax.tree.map(lambda part: jnp.where(jnp.isfinite(size), part / size, 0), gradient),)


_clip_gradient.defvjp(lambda tree: (tree, None), _clipped)


def _film(key: PRNGKeyArray, logs: Any, distances: Array, steps: int | None) -> Array:
    # Without the barrier, XLA rewrites the products of exponentials in circles, and logs an error each time.
    constants = jax.lax.optimization_barrier(jax.tree.map(jnp.exp, logs))
    if isinstance(constants, Recipe):
        return anneal_frames(key, distances, _FRAMES, steps=steps, recipe=constants)
    net, v0 = hopfield_tank_network(distances, constants), hopfield_tank_start(key, len(distances), constants)
    steps = steps or _STEPS_A_CITY * len(distances)
    return outputs(net, v0, constants.duration / steps, steps, frames=_FRAMES)


def _loss(key: PRNGKeyArray, logs: Any, family: Array, steps: int | None) -> Array:
    def one(key: PRNGKeyArray, logs: Any, distances: Array) -> Array:
        return soft_loss(_film(key, _clip_gradient(logs), distances, steps), distances)

    copies = jax.tree.map(lambda log: jnp.full(len(family), log), logs)
    return jax.vmap(one)(jax.random.split(key, len(family)), copies, family).mean()


@eqx.filter_jit
def _score(key: PRNGKeyArray, family: Array, steps: int | None, logs: Any) -> Array:
    def one(key: PRNGKeyArray, distances: Array) -> Array:
        run = read_tour(_film(key, logs, distances, steps)[-1], distances)
        return jnp.where(run.valid, _relative(distances)[run.tour, jnp.roll(run.tour, -1)].sum(), 1)

    return jax.vmap(one)(jax.random.split(key, len(family)), family).mean()


def learn(
    key: PRNGKeyArray,
    family: Any,
    constants: Constants | Recipe | None = None,
    *,
    epochs: int = 10,
    steps: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Learnt:
    """Tune a network's constants and gain schedule to a family of problems, by the gradient of `soft_loss`.

    The constants are trained as logarithms, so they stay positive. A quarter of the problems is held out,
    and the constants that find the shortest real tours on those are returned.

    Args:
        family: four or more matrices of distances, all of one size. A few hundred serve well.
        constants: where to start. `Constants` train Hopfield and Tank's network, and a `Recipe` the annealed
            one. The default is `Constants.graded()`: saturated outputs have no gradient, so start from an
            amplifier that is wide enough to leave them graded.
        epochs: passes over the problems, 16 at a time.
        steps: Euler steps of each run; by default 60 a city for `Constants`, and `anneal`'s for a `Recipe`.
        optimizer: by default Adam, at a rate that falls from 0.05.
    """
    family = as_float(family)
    if family.ndim != 3 or len(family) < _HELD_OUT or family.shape[1] < 3:
        raise ValueError(
            f"family must stack {_HELD_OUT} or more matrices of 3 or more cities, got shape {family.shape}"
        )
    for distances in np.asarray(family):
        check_matrix(distances)
    constants = constants or Constants.graded()
    require(constants, lambda c: (c > 0) & np.isfinite(c), "the constants to learn must be positive")
    order_key, score_key, train_key = jax.random.split(key, 3)
    family = jax.random.permutation(order_key, jax.vmap(without_diagonal)(family))
    held_out, train = jnp.split(family, [len(family) // _HELD_OUT])
    if optimizer is None:
        updates = max(epochs, 1) * -(-len(train) // _BATCH)
        optimizer = optax.adam(optax.cosine_decay_schedule(0.05, updates, 0.1), b2=0.95)

    logs = jax.tree.map(lambda c: jnp.log(as_float(c)), constants)
    score = partial(_score, score_key, held_out, steps)
    result = training.minimize_stochastic(
        train_key,
        _loss,
        logs,
        optimizer,
        steps,
        epochs=epochs,
        data=train,
        batch_size=_BATCH,
        validation=score,
    )
    if result.diverged:
        raise ValueError("the network's outputs did not stay finite: pass more steps, or a gentler optimizer")
    scores = np.append(score(logs), np.asarray(result.validation_losses))
    if scores.argmin() > 0:
        constants = jax.tree.map(lambda log: float(jnp.exp(log)), result.params)
    return Learnt(constants, np.asarray(result.losses), scores)
