"""Iterating rows of patterns to a fixed point, with the derivatives of that point.

A state is a pytree of matrices that share their first axis, and no row may depend on another.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

Outcome = tuple[PyTree, Bool[Array, " rows"], Int[Array, ""]]
"""The last state, whether each row came to rest, and the steps taken."""


def repeat(
    step: Callable[[PyTree], PyTree], start: PyTree, tolerance: Any, unit: float, most: int
) -> Outcome:
    """Take steps until no row of any leaf moves by `tolerance` times `unit` plus its largest entry."""

    def excess(old: Array, new: Array) -> Array:
        return jnp.abs(new - old).max(axis=1) - tolerance * (unit + jnp.abs(new).max(axis=1))

    def advance(carry: tuple) -> tuple:
        state, _, count = carry
        after = step(state)
        worst = functools.reduce(jnp.maximum, jax.tree.leaves(jax.tree.map(excess, state, after)))
        return after, worst.astype(last.dtype), count + 1

    last = jax.tree.leaves(start)[-1]
    state, worst, count = jax.lax.while_loop(
        lambda carry: (carry[1] > 0).any() & (carry[2] < most),
        advance,
        (start, jnp.ones_like(last[:, 0]), jnp.int32(0)),
    )
    return state, worst <= 0, count


def fixed_point(step: Callable[[PyTree], PyTree], start: PyTree, tolerance: Any, most: int) -> Outcome:
    """`repeat`, with derivatives by the implicit function theorem, found by the same iteration."""

    def solve(_: Any, start: PyTree) -> tuple[PyTree, tuple[Array, Array]]:
        state, ok, count = repeat(step, start, tolerance, 1, most)
        return state, (ok.astype(float), count.astype(float))  # custom_root takes only floats

    def solve_linear(change: Callable[[PyTree], PyTree], right: PyTree) -> PyTree:
        def improved(guess: PyTree) -> PyTree:
            return jax.tree.map(lambda x, moved, goal: x + moved - goal, guess, change(guess), right)

        answer, ok, _ = repeat(improved, jax.tree.map(jnp.negative, right), tolerance, 0, most)
        return jax.tree.map(lambda x: jnp.where(ok[:, None], x, jnp.nan), answer)

    state, (ok, count) = jax.lax.custom_root(
        lambda state: jax.tree.map(jnp.subtract, step(state), state),
        start,
        solve,
        lambda change, right: jax.lax.custom_linear_solve(change, right, solve_linear, solve_linear),
        has_aux=True,
    )
    return state, ok > 0, count.astype(int)
