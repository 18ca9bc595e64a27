"""Dense couplings of one size, such as ±1, held as bits."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxneuro._arrays import as_float, matmul
from jaxneuro.quadratic._packed import Packed

_WORDS = 16  # in one unrolled sum; XLA vectorises fewer badly, and more spill from the registers
_BITS = np.arange(32, dtype=np.uint32)
_BLOCK = len(_BITS) * _WORDS


class Signs(Packed):
    """A matrix whose entries are 0 or ± their row's `unit`.

    A product with the outputs of comparators counts the bits in which they and a row disagree, and is exact.
    """

    positive: UInt32[Array, "blocks spins words"]
    present: UInt32[Array, "blocks spins words"]
    degrees: Float[Array, " spins"]
    unit: Float[Array, " spins"]

    def dense(self) -> Float[Array, "spins spins"]:
        size = len(self.unit)
        positive, present = (
            (words.swapaxes(0, 1)[..., None] >> _BITS[None, None, None] & 1).reshape(size, -1)[:, :size] > 0
            for words in (self.positive, self.present)
        )
        return jnp.where(present, jnp.where(positive, self.unit[:, None], -self.unit[:, None]), 0)

    def times(self, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
        return matmul(self.dense(), as_float(x))

    def times_signs(self, x: Float[Array, "spins restarts"]) -> Float[Array, "spins restarts"]:
        high = jnp.pad(x > 0, ((0, -len(x) % _BLOCK), (0, 0))).reshape(-1, _WORDS, 32, x.shape[1])
        words = (high.astype(jnp.uint32) << _BITS[None, None, :, None]).sum(2, jnp.uint32)

        def add(count: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
            positive, present, spins = block
            differing = ((positive[:, k, None] ^ spins[None, k]) & present[:, k, None] for k in range(_WORDS))
            return sum(map(jax.lax.population_count, differing), count), None

        count = jax.lax.scan(add, jnp.zeros(x.shape, jnp.uint32), (self.positive, self.present, words))[0]
        total = self.degrees[:, None] - 2 * count.astype(jnp.int32).astype(self.unit.dtype)
        return jnp.where(x.any(axis=0, keepdims=True), total * self.unit[:, None], 0)


def as_signs(matrix: np.ndarray) -> Signs | None:
    """The matrix as bits, unless a row has entries of two sizes, or it is too small to gain."""
    if len(matrix) < _BLOCK:
        return None
    unit, present = np.maximum(matrix.max(axis=1), -matrix.min(axis=1)), matrix != 0
    positive = matrix == unit[:, None]
    if (present & ~positive & (matrix != -unit[:, None])).any():
        return None
    degrees = as_float(present.sum(axis=1))
    return Signs(positive=_packed(positive), present=_packed(present), degrees=degrees, unit=as_float(unit))


def _packed(bits: np.ndarray) -> Array:
    octets = np.packbits(np.pad(bits, ((0, 0), (0, -len(bits) % _BLOCK))), axis=1, bitorder="little")
    return jax.device_put(octets.view("<u4").reshape(len(bits), -1, _WORDS).swapaxes(0, 1))
