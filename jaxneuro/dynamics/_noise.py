"""Noise: white, as a term of a stochastic differential equation, and cheap, to shake a search."""

import math
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

_TICKS = 4  # diffrax shortens fixed steps to fit the duration, but to no less than a third


def jitter(key: PRNGKeyArray, tick: Any, shape: tuple[int, ...], dtype: Any = float) -> Float[Array, "..."]:
    """Uniform noise of mean 0 and variance 1: an integer hash of the key, `tick` and each entry's index.

    `tick` is any whole number, such as that of a step. The noise breaks ties and shakes a search, where
    `jax.random` would outlast the rest of a step. For statistics, use `jax.random`.

    Examples:
        >>> import jax
        >>> from jaxneuro import dynamics
        >>> print(f"{dynamics.jitter(jax.random.key(0), 7, (100, 100)).std():.1f}")
        1.0
    """
    words, tick = jax.random.key_data(key), jnp.asarray(tick).astype(jnp.uint32)
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32) + tick * jnp.uint32(0x9E3779B9)
    bits = (bits ^ words[0]) * jnp.uint32(0x9E3779B1)
    bits = ((bits ^ (bits >> 16) ^ words[-1]) + tick) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0xC2B2AE35)
    signed = jax.lax.bitcast_convert_type(bits, jnp.int32).astype(float)
    return (signed * (3**0.5 / 2**31)).astype(dtype).reshape(shape)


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
    held: bool = eqx.field(static=True, default=False)
    """Whether the solver may take several steps within one `step`, over which the noise then holds still."""

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return self.amplitude

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> PyTree:
        leaves, structure = jax.tree.flatten(self.amplitude)
        if self.held:
            tick, size = jnp.floor((t0 + t1) / 2 / self.step), (t1 - t0) / jnp.sqrt(self.step)
        else:
            tick, size = jnp.round(_TICKS * t0 / self.step), jnp.sqrt(t1 - t0)
        keys = jax.random.split(jax.random.fold_in(self.key, tick.astype(jnp.uint32)), len(leaves))
        draws = [jax.random.normal(key, x.shape, x.dtype) for key, x in zip(keys, leaves, strict=True)]
        return jax.tree.unflatten(structure, [size * draw for draw in draws])

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return jax.tree.map(jnp.multiply, vf, control)
