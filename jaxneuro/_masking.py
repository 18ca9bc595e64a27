"""Failed runs: their values are NaN, yet one can be masked out of a batch without spoiling the gradient.

Masking sends back a cotangent of 0, or of 0 · NaN if the loss came before the mask, so both count as masked.
Any other cotangent means that the run was taken for an answer, and makes the gradient NaN.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

Outcome = tuple[PyTree, Bool[Array, ""], PyTree]
"""A run's values, whether it succeeded, and diagnostics that hold either way."""


def nan_unless(ok: Bool[Array, ""], values: PyTree) -> PyTree:
    """`values` if `ok`, and otherwise NaN, whose cotangents come back as 0 if masked and NaN if not."""

    def forwards(_: Any, value: Array) -> Array:
        return jnp.where(ok, value, jnp.nan)

    def backwards(_: Any, cotangent: Array) -> Array:
        return jnp.where(ok, cotangent, jnp.where(jnp.abs(cotangent) > 0, jnp.nan, 0))

    # This is JAX's one way to give a map its own transpose, and keep both modes of differentiation.
    # It takes one leaf at a time, because it fails on a pytree of which only some leaves have a derivative.
    return jax.tree.map(
        lambda leaf: jax.lax.custom_linear_solve(lambda x: x, leaf, forwards, backwards), values
    )


def maskable(run: Callable[[], Outcome], *, reverse_only: bool = True) -> Outcome:
    """The outcome of `run()`, with NaN values if it failed.

    With `reverse_only`, overflows inside a failed run stay out of the gradient too, but there is then
    no forward mode.
    """
    values, ok, diagnostics = _contained(eqx.filter_closure_convert(lambda: run())) if reverse_only else run()
    return nan_unless(ok, values), ok, diagnostics


@eqx.filter_custom_vjp
def _contained(run: Any) -> Outcome:
    return run()


@_contained.def_fwd
def _contained_forwards(perturbed: PyTree, run: Any) -> tuple[Outcome, Any]:
    varied, fixed = eqx.partition(run, perturbed)
    outcome, pull_back = eqx.filter_vjp(lambda varied: eqx.combine(varied, fixed)(), varied)
    return outcome, (outcome, pull_back)


@_contained.def_bwd
def _contained_backwards(residuals: Any, cotangents: Any, perturbed: PyTree, run: Any) -> PyTree:
    outcome, pull_back = residuals
    zeros = jax.tree.map(jnp.zeros_like, eqx.filter(outcome, eqx.is_inexact_array))
    (gradient,) = pull_back(eqx.combine(cotangents, zeros))
    zero_or_nan = sum(jnp.abs(c).sum() for c in jax.tree.leaves(cotangents[0]))
    return jax.tree.map(lambda g: jnp.where(outcome[1], g, jnp.asarray(zero_or_nan, g.dtype)), gradient)
