"""The probe: a small perturbation that travels with the state, under the same error control.

Near an equilibrium the state has no error to control, so without a probe adaptive steps outgrow the time
constants and gradients go wrong.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxneuro._random import jitter
from jaxneuro._roots import frozen, max_norm

Rate = Callable[[PyTree], PyTree]
Linearisation = Callable[[Rate, PyTree, PyTree], tuple[PyTree, PyTree]]

_SLACK = 30.0  # gradients may be this many times less accurate than values
_CEILING = 1e6


def direction(state: PyTree, turn: Any = 0) -> PyTree:
    """A direction that excites every mode, having no symmetry and no small entry. Each `turn` has one."""

    def one(y: Array) -> Array:
        noise = jitter(jax.random.key(0), turn, y.shape, y.dtype) / 3**0.5
        return jnp.copysign(0.25, noise) + 0.75 * noise

    return jax.tree.map(one, state)


def error_norm(errors: tuple[PyTree, PyTree]) -> Array:
    """Of the state and of the probe, each as much as it counts."""
    state, probe = errors
    return max_norm((state, jax.tree.map(lambda e: e / _SLACK, probe)))


def capped(probe: Array) -> Array:
    """The probe, scaled down if it has grown past the ceiling."""
    return probe / jnp.maximum(jnp.abs(probe).max() / _CEILING, 1)


def _by_jacobian(rate: Rate, state: PyTree, probe: PyTree) -> tuple[PyTree, PyTree]:
    return jax.jvp(rate, (state,), (probe,))


def _by_transpose(rate: Rate, state: PyTree, probe: PyTree) -> tuple[PyTree, PyTree]:
    """For a field with a `custom_vjp`. The transposed Jacobian has the same time constants."""
    state_rate, pull_back = jax.vjp(rate, state)
    return state_rate, pull_back(probe)[0]


def linearisation(rate: Rate, state: PyTree) -> Linearisation:
    """Forward mode, if `rate` has it."""
    batch = jax.tree.map(lambda y: jax.ShapeDtypeStruct((1, *y.shape), y.dtype), state)
    try:  # Without the vmap, forward mode through a custom_vjp would be refused only when it compiles.
        jax.eval_shape(jax.vmap(lambda probe: _by_jacobian(rate, state, probe)), batch)
    except (TypeError, NotImplementedError):
        return _by_transpose
    return _by_jacobian


def rates(
    way: Linearisation, rate: Rate, state: PyTree, probe: PyTree, implicit: bool
) -> tuple[PyTree, PyTree]:
    """The rates of change of the state and of the probe.

    No gradient passes through the probe, but an `implicit` solver needs the derivative of its rate by itself.
    """
    if implicit:
        fixed = jax.lax.stop_gradient(state)
        state_rate, probe_rate = rate(state), way(frozen(rate, fixed), fixed, probe)[1]
    else:
        state_rate, probe_rate = way(rate, state, probe)
    # A field may lack a derivative at a point, as a norm does at zero.
    probe_rate = jax.tree.map(lambda r: jnp.where(jnp.isfinite(r), r, 0), probe_rate)
    # On a chaotic orbit the probe would overflow; near the ceiling, its growth is cancelled.
    along, growth = jax.lax.stop_gradient((ravel_pytree(probe)[0], ravel_pytree(probe_rate)[0]))
    damping = jnp.maximum(jnp.sum(along * growth), 0) / (jnp.sum(along**2) + _CEILING**2)
    damped = jax.tree.map(lambda r, p: (r - damping * p).astype(p.dtype), probe_rate, probe)
    return state_rate, damped if implicit else jax.lax.stop_gradient(damped)
