"""Seeing the simulations that fail inside a user's function, which may hide them.

A failed run's voltages are NaN, but a comparison turns NaN into a plain true or false.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import checkify
from jaxtyping import Array, Bool

# JAX's caches are keyed on it, so a function that the user has compiled already is traced anew.
_watching = jax.make_user_context(False)


def note(ok: Bool[Array, ""]) -> None:
    """Tell `watched` how a simulation ended. Anywhere else this does nothing."""
    if _watching.value:
        checkify.check(ok, "a circuit's simulation failed")


def watched(function: Callable[[Any], Any], argument: Any) -> tuple[Any, Bool[Array, ""]]:
    """`function(argument)`, and whether any simulation failed on the way."""
    try:
        with _watching(True):
            error, result = checkify.checkify(lambda: function(argument))()
    except ValueError:  # checkify cannot follow every while loop; the function's own error comes again
        return function(argument), jnp.array(False)
    raised = [leaf.any() for leaf in jax.tree.leaves(error) if leaf.dtype == bool]
    return result, jnp.array([False, *raised]).any()
