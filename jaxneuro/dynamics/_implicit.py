"""Derivatives of an equilibrium, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy.sparse.linalg
import lineax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, PyTree

from jaxneuro.dynamics._network import Network

_RELAXATIONS = 5
_DENSE = 512  # the largest state whose Jacobian is formed by default
_BASIS, _CYCLES = 40, 200  # vectors that GMRES keeps, and the most times that it starts again
_EXACT, _ROUGH = 1e-4, 1e-2  # residuals that are accepted from any solve, and from one that reports success


def harmless(model: Any) -> Any:
    """The model with finite numbers in place of those that fail a run, so that a zero cotangent stays 0."""
    if isinstance(model, Network):
        model = eqx.tree_at(
            lambda net: (net.resistance, net.capacitance), model, replace_fn=lambda x: jnp.where(x > 0, x, 1)
        )
    return jax.tree.map(lambda x: jnp.where(jnp.isnan(x), 1, x) if eqx.is_inexact_array(x) else x, model)


def implicit_root(
    rate: Callable[[PyTree], PyTree],
    found: PyTree,
    ok: Bool[Array, ""],
    seconds: PyTree,
    adjoint: diffrax.ImplicitAdjoint | None = None,
    horizon: Array | None = None,
) -> PyTree:
    """`found`, with the derivatives of a root of `rate`. They are NaN unless `ok`, or if the solve fails.

    Args:
        seconds: each entry's time constant, which scales its equation.
        adjoint: holds the linear solver. By default that is dense for a small state, and otherwise GMRES.
        horizon: for a rate that may conserve something, and so have a singular Jacobian: a time in which all
            else decays. The linearised equation then relaxes by backward Euler steps of this length.
    """
    root, unravel = ravel_pytree(found)
    scale = jax.lax.stop_gradient(ravel_pytree(seconds)[0]).astype(root.dtype)
    scale = jnp.where(ok, scale, 1)

    def imbalance(y: Array) -> Array:
        return (ravel_pytree(rate(unravel(y)))[0] * scale).astype(y.dtype)

    def solve(jacobian: Any, right: Array) -> Array:
        size = jnp.abs(right).max()
        unit_right = right / jnp.where(size > 0, size, 1)  # out of reach of an absolute tolerance
        if horizon is None:
            answer = _linear_solver(jacobian, right, adjoint)(unit_right)
        else:
            inertia = (scale / jax.lax.stop_gradient(horizon)).astype(root.dtype)
            step = _linear_solver(lambda x: jacobian(x) - inertia * x, right, adjoint)
            answer = jax.lax.fori_loop(
                0, _RELAXATIONS, lambda _, x: step(unit_right - inertia * x), jnp.zeros_like(right)
            )
        return jnp.where(size == 0, 0, jnp.where(ok, answer * size, jnp.nan))

    def solve_either_way(jacobian: Any, right: Array) -> Array:
        return jax.lax.custom_linear_solve(jacobian, right, solve, solve)  # lineax's own transpose throws

    return unravel(jax.lax.custom_root(imbalance, root, lambda _, y: y, solve_either_way))


def _linear_solver(
    matrix: Any, like: Array, adjoint: diffrax.ImplicitAdjoint | None
) -> Callable[[Array], Array]:
    """A function that solves matrix(x) = right, and gives NaN in place of a wrong x."""
    if adjoint is None and like.size > _DENSE:
        return functools.partial(_gmres, matrix)
    adjoint = adjoint or diffrax.ImplicitAdjoint()
    shape = jax.ShapeDtypeStruct(like.shape, like.dtype)
    operator = lineax.FunctionLinearOperator(matrix, shape, adjoint.tags)
    factors = adjoint.linear_solver.init(operator, {})

    def solve(right: Array) -> Array:
        answer = lineax.linear_solve(operator, right, adjoint.linear_solver, state=factors, throw=False)
        allowed = jnp.where(answer.result == lineax.RESULTS.successful, _ROUGH, _EXACT)
        sound = jnp.abs(matrix(answer.value) - right).max() <= allowed * jnp.abs(right).max()
        return jnp.where(sound, answer.value, jnp.nan)

    return solve


def _gmres(matrix: Callable[[Array], Array], right: Array) -> Array:
    """Solve with products alone, for as long as the residual falls.

    lineax's GMRES asks every entry to meet its tolerance, which single precision seldom allows.
    """
    length = jnp.linalg.norm(right)
    goal = jnp.finfo(right.dtype).eps ** 0.8

    def cycle(carry: tuple) -> tuple:
        x, residual, _, count = carry
        with jax.default_matmul_precision("highest"):
            x, _ = jax.scipy.sparse.linalg.gmres(
                matrix, right, x, tol=goal, restart=_BASIS, maxiter=1, solve_method="incremental"
            )
        return x, jnp.linalg.norm(matrix(x) - right), residual, count + 1

    def unfinished(carry: tuple) -> Array:
        _, residual, before, count = carry
        return (residual > 2 * goal * length) & (residual < before) & (count < _CYCLES)

    x, residual, *_ = jax.lax.while_loop(unfinished, cycle, (jnp.zeros_like(right), length, 2 * length, 0))
    return jnp.where(residual <= _EXACT * length, x, jnp.nan)
