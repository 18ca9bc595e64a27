"""Eigenvalues of a general matrix on any device: JAX's own routine does not lower for a TPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxneuro._arrays import matmul

_PATIENCE = 60  # iterations for one eigenvalue


def eigenvalues(matrix: Float[Array, "n n"]) -> Complex[Array, " n"]:
    """The eigenvalues of a general matrix, in no particular order, on any kind of device."""
    return jax.lax.platform_dependent(matrix, cpu=jnp.linalg.eigvals, default=by_shifted_qr)


def by_shifted_qr(matrix: Float[Array, "n n"]) -> Complex[Array, " n"]:
    """The QR algorithm with Wilkinson's shift; NaN if it stalls.

    Each iteration factors the whole matrix, so the time grows as n⁴. An eigenvalue that has converged leaves
    the matrix, and a row of zeros takes its place.

    Reference: Golub and Van Loan, "Matrix Computations", section 7.5.
    """
    size, index = jnp.abs(matrix).max(), jnp.arange(len(matrix))
    size = jnp.where(size > 0, size, 1)
    start = _hessenberg(matrix / size) + 0j
    eps = jnp.finfo(matrix.dtype).eps

    def take_last(count: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (h, values), last = state, len(matrix) - 1 - count
        active = index <= last

        def coupled(h: Array) -> Array:
            beside = jnp.abs(h[last, last]) + jnp.abs(h[last - 1, last - 1])
            return (last > 0) & (jnp.abs(h[last, last - 1]) > eps * (beside + eps))

        def iterate(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            h, done = carry
            shift = _wilkinson_shift(jax.lax.dynamic_slice(h, (last - 1, last - 1), (min(len(h), 2),) * 2))
            shift += (done % 10 == 9) * (0.6 + 0.5j) * h[last, last - 1]  # breaks a cycle
            shift = jnp.diag(shift * active)
            q, r = jnp.linalg.qr(h - shift)
            return jnp.triu(matmul(r, q) + shift, -1), done + 1

        h, _ = jax.lax.while_loop(lambda c: coupled(c[0]) & (c[1] < _PATIENCE), iterate, (h, jnp.int32(0)))
        value, rest = jnp.where(coupled(h), jnp.nan, h[last, last]), index < last
        return jnp.where(rest[:, None] & rest[None], h, 0), values.at[last].set(value)

    return size * jax.lax.fori_loop(0, len(matrix), take_last, (start, jnp.diag(start)))[1]


def _wilkinson_shift(corner: Array) -> Array:
    """The eigenvalue of a 2 × 2 corner that is nearer its last entry."""
    half = (corner[0, 0] - corner[-1, -1]) / 2
    root = jnp.sqrt(half**2 + corner[0, -1] * corner[-1, 0])
    return corner[-1, -1] + half - jnp.where((half * root.conj()).real < 0, -root, root)


def _hessenberg(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A similar matrix with zeros below its first subdiagonal, by Householder's reflections."""
    index = jnp.arange(len(matrix))

    def reflect(column: Any, h: Array) -> Array:
        below = jnp.where(index > column, h[:, column], 0)
        normal = below.at[column + 1].add(jnp.copysign(jnp.linalg.norm(below), below[column + 1]))
        length = jnp.linalg.norm(normal)
        normal /= jnp.where(length > 0, length, 1)
        h -= 2 * jnp.outer(normal, matmul(normal, h))
        return h - 2 * jnp.outer(matmul(h, normal), normal)

    return jnp.triu(jax.lax.fori_loop(0, len(matrix) - 2, reflect, matrix), -1)
