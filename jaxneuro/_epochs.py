"""Loops over epochs that can pause at any step, and that skip the work of runs that have ended."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


@jax.custom_batching.custom_vmap
def in_any_run(flag: Array) -> Array:
    """`flag`; under `vmap`, whether it holds anywhere, so that `cond` still skips work and shares data."""
    return flag


@in_any_run.def_vmap
def _(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return in_any_run(flags.any()), False


def through_epochs(
    first: Array,
    last: Array,
    steps: int,
    state: PyTree,
    begin: Callable[[Array, PyTree], PyTree],
    step: Callable[[Array, Array, PyTree], PyTree],
    end: Callable[[Array, Array, PyTree], PyTree] | None = None,
    *,
    final: Any = False,
    ended: Callable[[PyTree], Array] | None = None,
) -> PyTree:
    """Take the steps from `first` up to `last` of a run whose epochs have `steps` each.

    A driver's span can start and stop within an epoch. `begin(epoch, state)` comes before an epoch's first
    `step(epoch, index, state)`, and `end(epoch, steps taken, state)` after its last, or in a `final` span
    after the last there is. No more epochs begin once every run has `ended(state)`.
    """

    def unfinished(carry: tuple[Array, PyTree]) -> Array:
        more = (carry[0] * steps < last) & (first < last)
        return more if ended is None else more & in_any_run(~ended(carry[1]))

    def when(flag: Array, action: Callable[..., PyTree], *arguments: Any) -> PyTree:
        return (
            action(*arguments) if steps == 1 else jax.lax.cond(flag, action, lambda *all: all[-1], *arguments)
        )

    def one(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        epoch, state = carry
        start, stop = (jnp.clip(bound - epoch * steps, 0, steps) for bound in (first, last))
        state = when(start == 0, begin, epoch, state)
        if steps == 1:
            state = step(epoch, start, state)
        else:
            state = jax.lax.fori_loop(start, stop, functools.partial(step, epoch), state)
        return epoch + 1, state if end is None else when((stop == steps) | final, end, epoch, stop, state)

    return jax.lax.while_loop(unfinished, one, (first // steps, state))[1]
