"""White noise, as a term of a stochastic differential equation."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxneuro._arrays import positive_or

_TICKS = 4  # diffrax shortens fixed steps to fit the duration, but to no less than a third


class NoiseTerm(diffrax.AbstractTerm):
    """Draws each fixed step's increment from that step's own key.

    A step that is run again draws the same increment, so every adjoint sees one path. diffrax's
    `UnsafeBrownianPath` is refused in reverse mode, and its `VirtualBrownianTree` is many times slower.
    """

    key: PRNGKeyArray
    amplitude: PyTree
    step: Array
    held: bool = eqx.field(static=True, default=False)
    """Whether the solver may take several steps within one `step`, over which the noise then holds still."""

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return self.amplitude

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> PyTree:
        flat, unravel = ravel_pytree(self.amplitude)
        if self.held:
            tick, size = jnp.floor((t0 + t1) / 2 / self.step), (t1 - t0) / jnp.sqrt(self.step)
        else:
            # In a batch, a run that has ended takes steps of no length, where a root has no slope.
            tick = jnp.round(_TICKS * t0 / self.step)
            size = jnp.where(t1 > t0, jnp.sqrt(positive_or(t1 - t0, 1)), 0)
        key = jax.random.fold_in(self.key, tick.astype(jnp.uint32))
        return unravel(size * jax.random.normal(key, flat.shape, flat.dtype))

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return jax.tree.map(jnp.multiply, vf, control)
