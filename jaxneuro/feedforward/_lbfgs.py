"""L-BFGS, set up for small networks."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

_HALVINGS = 20  # of the step, in one line search
_REGROWTH = 1e9  # so that every search starts from a whole step
_MOST_RISE = 0.01  # as a share of the loss


@functools.cache
def lbfgs(memory: int = 30) -> optax.GradientTransformationExtraArgs:
    """`optax.lbfgs` on the weights as one vector, with a longer memory and a backtracking line search.

    Under `vmap` every run waits for the slowest line search, and optax's default one is slow in a run that
    has reached a minimum. This one compiles sooner too. Use it with full batches.
    """
    search = optax.scale_by_backtracking_linesearch(_HALVINGS, decrease_factor=0.5, increase_factor=_REGROWTH)
    inner = optax.lbfgs(memory_size=memory, linesearch=search)

    def update(grads: PyTree, state: Any, params: Any = None, **extra: Any) -> tuple[PyTree, optax.OptState]:
        (vector, unravel), grad = ravel_pytree(params), ravel_pytree(grads)[0]
        loss: Callable[[PyTree], Array] = extra["value_fn"]
        changes, state = inner.update(
            grad, state, vector, value=extra["value"], grad=grad, value_fn=lambda v: loss(unravel(v))
        )
        # A search that fails still offers its last step. A small rise teaches the curvature, and is kept.
        climbs = optax.tree.get(state, "decrease_error") > _MOST_RISE * jnp.abs(extra["value"])
        return unravel(jnp.where(climbs, 0, changes)), state

    return optax.GradientTransformationExtraArgs(lambda params: inner.init(ravel_pytree(params)[0]), update)
