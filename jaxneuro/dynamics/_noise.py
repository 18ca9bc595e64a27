"""Additive white noise, as a term of a stochastic differential equation."""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

_TICKS = 4  # diffrax shortens fixed steps to fit the duration, but to no less than a third


class Noise(NamedTuple):
    """The term `amplitude` · dW of an equation, with an independent Wiener process W for each number."""

    key: PRNGKeyArray
    amplitude: PyTree
    """In the state's units per √time: one number, or a pytree prefix of the state."""


class NoiseTerm(diffrax.AbstractTerm):
    """Draws each fixed step's increment from that step's own key.

    A step that is run again draws the same increment, so every adjoint sees one path. diffrax's
    `UnsafeBrownianPath` is refused in reverse mode, and its `VirtualBrownianTree` is many times slower.
    """

    key: PRNGKeyArray
    amplitude: PyTree
    step: Array

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return self.amplitude

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> PyTree:
        leaves, structure = jax.tree.flatten(self.amplitude)
        tick = jnp.round(_TICKS * t0 / self.step).astype(jnp.uint32)
        keys = jax.random.split(jax.random.fold_in(self.key, tick), len(leaves))
        draws = [jax.random.normal(key, x.shape, x.dtype) for key, x in zip(keys, leaves, strict=True)]
        return jax.tree.unflatten(structure, [jnp.sqrt(t1 - t0) * draw for draw in draws])

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return jax.tree.map(jnp.multiply, vf, control)
