"""Bare Euler steps and cheap noise, for searches, which use long steps as a discrete algorithm."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from jaxneuro._random import jitter as jitter


def euler(
    rate: Callable[[Int[Array, ""], PyTree], PyTree],
    state: PyTree,
    stop: Any,
    *,
    step: Any = 1.0,
    start: Any = 0,
    move: Callable[[PyTree, PyTree], PyTree] | None = None,
) -> PyTree:
    """The state after state ← state + step · rate(k, state), for each whole k from `start` to `stop` − 1.

    These are the steps of `integrate(..., solver=diffrax.Euler(), step=step)`, with none of its checks, and
    so quicker to compile. Each k gives the same step wherever a run is cut into parts. `jax.grad` needs
    `start` and `stop` to be Python integers, and keeps every step.

    Args:
        move: `move(state, change)` takes the place of the sum, for instance to stop at a rail. The change,
            step · rate, may then be any pytree.

    Examples:
        >>> from jaxneuro import dynamics
        >>> float(dynamics.euler(lambda k, y: -y, 1.0, 3, step=0.5))
        0.125
    """

    def advance(k: Array, state: PyTree) -> PyTree:
        change = jax.tree.map(lambda r: step * r, rate(k, state))
        if move is not None:
            return move(state, change)
        return jax.tree.map(lambda y, moved: y + jnp.asarray(moved, jnp.result_type(y, 1.0)), state, change)

    return jax.lax.fori_loop(start, stop, advance, state)
