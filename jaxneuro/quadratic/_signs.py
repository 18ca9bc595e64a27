"""Dense couplings of one size, such as ±1, held as bits."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxneuro._arrays import as_float

_WORDS = 16  # in one unrolled sum; XLA vectorises fewer badly, and more spill from the registers
_BITS = np.arange(32, dtype=np.uint32)
_BLOCK = len(_BITS) * _WORDS


class Signs(eqx.Module):
    """A matrix whose entries are 0 or ± their row's `unit`, for the outputs of comparators.

    A product counts the bits in which a row and the spins disagree, 32 at a time, and is exact.
    """

    positive: UInt32[Array, "blocks spins words"]
    present: UInt32[Array, "blocks spins words"]
    degrees: Float[Array, " spins"]
    unit: Float[Array, " spins"]

    def dense(self) -> Float[Array, "spins spins"]:
        size = len(self.unit)
        positive, present = (
            (words.swapaxes(0, 1)[..., None] >> _BITS & 1).reshape(size, -1)[:, :size] > 0
            for words in (self.positive, self.present)
        )
        return jnp.where(positive, 1, -1) * present * self.unit[:, None]

    def __matmul__(self, x: Array) -> Float[Array, "spins restarts"]:
        """Each column of `x` is ±1, or all zero for a network at rest. A stray zero counts as −1."""
        high = jnp.pad(x > 0, ((0, -len(x) % _BLOCK), (0, 0))).reshape(-1, _WORDS, 32, x.shape[1])
        words = (high.astype(jnp.uint32) << _BITS[:, None]).sum(2, jnp.uint32)

        def add(count: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
            positive, present, spins = block
            differing = ((positive[:, k, None] ^ spins[k]) & present[:, k, None] for k in range(_WORDS))
            return sum(map(jax.lax.population_count, differing), count), None

        count = jax.lax.scan(add, jnp.zeros(x.shape, jnp.uint32), (self.positive, self.present, words))[0]
        total = self.degrees[:, None] - 2 * count.astype(jnp.int32).astype(self.unit.dtype)
        return jnp.where(x.any(axis=0), total * self.unit[:, None], 0)


def as_signs(matrix: np.ndarray) -> Signs | None:
    """The matrix as bits, unless a row has entries of two sizes, or it is too small to gain."""
    if len(matrix) < _BLOCK:
        return None
    unit, present = np.maximum(matrix.max(axis=1), -matrix.min(axis=1)), matrix != 0
    positive = matrix == unit[:, None]
    if (present & ~positive & (matrix != -unit[:, None])).any():
        return None
    return Signs(_packed(positive), _packed(present), as_float(present.sum(axis=1)), as_float(unit))


def _packed(bits: np.ndarray) -> Array:
    octets = np.packbits(np.pad(bits, ((0, 0), (0, -len(bits) % _BLOCK))), axis=1, bitorder="little")
    return jnp.asarray(octets.view("<u4").reshape(len(bits), -1, _WORDS).swapaxes(0, 1))
