"""Between a model's numbers and a circuit's volts."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import as_float, is_traced, require, straight_through
from jaxneuro._fitting import Model, with_width
from jaxneuro._saveable import saveable

_ROUNDING = 1e-6


@saveable("hardware.Converters")
class Converters(eqx.Module):
    """A digital-to-analog converter for each input, and an analog-to-digital one for each output."""

    model: Model
    """The scaling, labels and extents of the model, without its network."""
    volts: Float[Array, " layers"]
    """At each layer's outputs, for an activity of 1 in the network."""
    reach: Float[Array, " layers"]
    """The network's net input for which the argument of each layer's curve is 1."""
    bits: tuple[int | None, int | None] = eqx.field(static=True)
    """Of the inputs and of the outputs. None is exact."""

    def scaled(self, x: Any) -> Float[Array, "... inputs"]:
        """Inputs as the model's `predict` takes them, as its network does."""
        scaling = self.model.input_scaling
        width = len(scaling.scale)
        # On the host they are scaled in float64, which keeps the digits of a column far from zero.
        x = as_float(x) if any(map(is_traced, jax.tree.leaves(x))) else encoded(self.model, x)
        if x.ndim > 2 and x.shape[-1] != width == math.prod(x.shape[1:]):  # such as pictures
            x = x.reshape(len(x), width)
        return as_float(scaling.apply(with_width(x, width)))

    def bare(self) -> "Converters":
        """Without the model's scaling, labels and names, for which a kernel would be compiled anew."""
        return dataclasses.replace(self, model=Model(None, None, None, extents=self.model.extents))  # type: ignore[arg-type]

    def applied(self, scaled: Array) -> Array:
        """What the input converters make of such inputs. Each one's codes span its column's extent."""
        extents: Any = self.model.extents
        inputs = scaled.shape[-1]
        return _coded(scaled, extents[0, :inputs], extents[1, :inputs], self.bits[0])

    def beyond(self, scaled: Array) -> Array:
        """Whether each input lies further outside its converter's codes than rounding would move it."""
        extents: Any = self.model.extents
        if self.bits[0] is None:
            return jnp.zeros(scaled.shape, bool)
        low, high = (jnp.broadcast_to(end[: scaled.shape[-1]], scaled.shape) for end in extents)
        slack = (high - low) / (2 ** self.bits[0] - 1) / 2 + _ROUNDING * jnp.abs(scaled)
        return (scaled < low - slack) | (scaled > high + slack)

    def read(self, volts: Array) -> Array:
        """The network's outputs for these volts on the output pins. The codes span the rails."""
        return _coded(volts / self.volts[-1], -self.reach[-1], self.reach[-1], self.bits[1])

    def unscaled(self, outputs: Array) -> Array:
        """The network's outputs in the data's units."""
        scaling = self.model.output_scaling
        return outputs if scaling is None else as_float(scaling.invert(outputs))


def encoded(model: Model, x: Any) -> np.ndarray:
    """One row of inputs or many, as finite numbers on the host. Categories become their indicators."""
    x = np.asarray(x)
    if model.categories is not None and x.dtype.kind in "OU":
        x = model.encode(x)[0] if x.ndim == 1 else model.encode(x)
    if x.dtype.kind in "cmM":
        raise ValueError(f"the inputs must be real numbers, got {x.dtype}")
    x = x if x.dtype.kind == "f" else x.astype(float)
    require(x, np.isfinite, "the inputs must be finite")
    return x


def _coded(x: Array, low: Array, high: Array, bits: int | None) -> Array:
    """The nearest of 2^bits even levels from `low` to `high`."""
    if bits is None:
        return x
    low, high = (jnp.broadcast_to(end, x.shape) for end in (low, high))
    x, step = jnp.clip(x, low, high), jnp.where(high > low, high - low, 1) / (2**bits - 1)
    return straight_through(x, low + step * jnp.round((x - low) / step))
