"""What the packed forms of a matrix of couplings share: they are operators with a fast path for a batch."""

import abc
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, matmul


class Packed(dynamics.Operator):
    """A matrix whose rows are held in multiples of their `unit`. A batch has a column for each restart."""

    unit: eqx.AbstractVar[Float[Array, " spins"]]

    @property
    def size(self) -> int:
        return len(self.unit)

    @abc.abstractmethod
    def times(self, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
        """W x, for a batch."""

    @abc.abstractmethod
    def times_signs(self, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
        """W sgn x, for a batch, in integers. A zero may count as −1, unless its whole column is zero."""

    def __matmul__(self, x: Any) -> Float[Array, " spins"]:
        x = as_float(x)
        if x.shape != (self.size,):
            raise ValueError(f"expected {self.size} outputs, got shape {x.shape}; use jax.vmap for a batch")
        return self.times(x[:, None])[:, 0]

    def symmetrized(self) -> dynamics.Operator:
        return _Symmetrized(self)


class _Symmetrized(dynamics.Operator):
    weights: Packed

    @property
    def size(self) -> int:
        return self.weights.size

    def __matmul__(self, x: Any) -> Float[Array, " spins"]:
        x = as_float(x)
        product, transposed = jax.vjp(self.weights.__matmul__, x)
        return (product + transposed(x.astype(product.dtype))[0]) / 2

    def symmetrized(self) -> dynamics.Operator:
        return self


def signs(x: Array, dtype: Any) -> Array:
    """The outputs of comparators. They are 0 at rest, so that only the noise picks a side."""
    return (x > 0).astype(dtype) - (x < 0).astype(dtype)


def times(weights: Array | Packed, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
    """W x for a batch, whether W is packed or plain."""
    return weights.times(x) if isinstance(weights, Packed) else matmul(weights, x)


class SideBySide(dynamics.Operator):
    """Unconnected copies of one network as a single operator, on a batch that has been flattened."""

    weights: Float[Array, "spins spins"] | Packed
    spins: int = eqx.field(static=True)
    copies: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.spins * self.copies

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        return times(self.weights, x.reshape(self.spins, self.copies)).ravel()
