"""A pytree state as one vector in its own units, for the functions that search for an equilibrium."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int, PyTree

from jaxneuro._arrays import as_float, require, whole
from jaxneuro._masking import nan_unless
from jaxneuro._roots import LinearSolver, Map, default_tolerance, implicit_root, vector_solver

MAX_EVALUATIONS = 10_000


class Rest(NamedTuple):
    """What `relax`, `relax_field` and `relax_energy` return."""

    state: PyTree
    """The equilibrium; a network's voltages. NaN unless `ok`, or `keep_last`."""
    ok: Bool[Array, ""]
    """Whether every entry has converged within the tolerance, and no perturbation of the state grows."""
    steps: Int[Array, ""]
    """Evaluations of the field or of its derivative."""


def checked_limits(tolerance: Any, max_steps: int) -> tuple[Array | None, int]:
    require(tolerance, lambda tolerance: tolerance > 0, "tolerance must be positive")
    return jax.tree.map(as_float, tolerance), whole(max_steps, "max_steps", 1)


def is_numbers(node: Any) -> bool:
    """Whether a part of a pytree is an array that was written as a list."""
    return isinstance(node, list) and all(isinstance(x, int | float) or is_numbers(x) for x in node)


def state_and_unit(state: PyTree, unit: PyTree) -> tuple[PyTree, PyTree]:
    require(unit, lambda unit: unit > 0, "state_unit must be positive")
    return jax.tree.map(as_float, (state, unit), is_leaf=is_numbers)


class Units(NamedTuple):
    """Turns a pytree state into one vector of entries in their own units, and back."""

    units: Array
    unravel: Callable[[Array], PyTree]

    @classmethod
    def of(cls, state: PyTree, unit: PyTree) -> "Units":
        spread = jax.tree.map(jnp.full_like, state, jax.tree.broadcast(unit, state))
        return cls(*ravel_pytree(jax.lax.stop_gradient(spread)))

    def reduce(self, state: PyTree) -> Array:
        return (ravel_pytree(state)[0] / self.units).astype(self.units.dtype)

    def restore(self, y: Array) -> PyTree:
        return self.unravel(y * self.units)

    def root(
        self, field: Map, end: Any, start: Array, solve: LinearSolver | None = None, keep_last: bool = False
    ) -> Rest:
        """Where a search from `start` ended, with the derivatives of a root of `field`."""
        found = end.y if keep_last else jnp.where(end.ok, end.y, jnp.nan_to_num(start))
        root = implicit_root(field, jax.lax.stop_gradient(found), vector_solver(end.ok, solve))
        return Rest(self.restore(root if keep_last else nan_unless(end.ok, root)), end.ok, end.steps)


def tolerance_for(tolerance: Array | None, like: Array) -> Array:
    chosen = default_tolerance(like.dtype) if tolerance is None else tolerance
    return jax.lax.stop_gradient(jnp.asarray(chosen, like.dtype))


def power_of_two(unit: Any, dtype: np.dtype) -> Array:
    """The power of two at or below `unit`, by which scaling is exact; 1 if it is zero or not finite.

    A step that ends just before a corner then stays before it. And a state is the same whether or not XLA
    fuses its scaling into a sum, without which the gradient of a maximum can be 0 / 0.
    """
    unit, integer = jax.lax.stop_gradient(as_float(unit)).astype(dtype), np.dtype(f"i{dtype.itemsize}")
    exponent_bits = np.array(np.inf, dtype).view(integer)
    power = jax.lax.bitcast_convert_type(jax.lax.bitcast_convert_type(unit, integer) & exponent_bits, dtype)
    return jnp.where((power > 0) & (power < jnp.inf), power, 1)
