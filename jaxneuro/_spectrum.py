"""Eigenvalues of a general matrix, however stiff, on any device, and their derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxneuro._arrays import as_float, matmul
from jaxneuro._devices import Device

_PATIENCE = 60  # iterations for one eigenvalue
_STIFF = 100.0  # the ratio of eigenvalues past which the smallest has lost digits that matter


def eigenvalues(matrix: Float[Array, "n n"]) -> Complex[Array, " n"]:
    """The eigenvalues of a general matrix, in no particular order, with their derivatives, on any device."""

    def without_lapack(matrix: Array) -> Array:  # JAX's own routine does not lower for a TPU
        values = by_shifted_qr(jax.lax.stop_gradient(matrix))
        return jax.lax.map(lambda value: eigenvalue_near(matrix, value), values)

    if Device.present().platform == "gpu":  # JAX's routine runs there, though it cannot be exported
        return jnp.linalg.eigvals(as_float(matrix))
    return jax.lax.platform_dependent(as_float(matrix), cpu=jnp.linalg.eigvals, default=without_lapack)


def stiff_eigenvalues(matrix: Float[Array, "n n"]) -> Complex[Array, " n"]:
    """`eigenvalues` by falling real part, for a matrix whose modes may be many decades apart.

    An eigenvalue's error is a share of the largest, so the slow ones are then taken from the inverse matrix.
    """

    def by_size(values: Array) -> Array:
        return values[jnp.argsort(jnp.abs(values))]

    def sharpened(matrix: Array, fast: Array) -> Array:
        inverse = jnp.linalg.inv(matrix)
        slow = by_size(1 / eigenvalues(jnp.nan_to_num(inverse, posinf=0, neginf=0)))
        middle = jnp.sqrt(jnp.abs(slow[0])) * jnp.sqrt(jnp.abs(fast[-1]))
        return jnp.where(jnp.isfinite(inverse).all() & (jnp.abs(slow) < middle / 2), slow, fast)

    values = by_size(eigenvalues(jnp.nan_to_num(matrix, posinf=0, neginf=0)))
    fixed, rough = jax.lax.stop_gradient((matrix, values))
    stiff = jnp.abs(rough[0]) * _STIFF < jnp.abs(rough[-1])
    values = jax.lax.cond(stiff, sharpened, lambda _, same: same, fixed, rough) + (values - rough)
    return values[jnp.argsort(-values.real)]


@jax.custom_jvp
def eigenvalue_near(matrix: Float[Array, "n n"], value: Array) -> Array:
    """`value`, with the derivative of that eigenvalue of `matrix`.

    Saturated amplifiers repeat their poles, so the matrix of all eigenvectors, which JAX's own derivative
    inverts, is often singular. Inverse iteration finds this value's two vectors alone.
    """
    return value


@eigenvalue_near.defjvp
def _eigenvalue_near_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    matrix, value = jax.lax.stop_gradient(primals)
    size, count = jnp.where(value == 0, 1, jnp.abs(value)), len(matrix)
    beside = value / size + (1 + 1j) * 30 * jnp.finfo(matrix.dtype).eps
    factors = jax.scipy.linalg.lu_factor(matrix / size - beside * jnp.eye(count, dtype=matrix.dtype))

    def vector(side: int) -> Array:
        x = jnp.cos(jnp.arange(count, dtype=matrix.dtype) ** 1.5) + 0j
        for _ in range(2):
            x = jax.scipy.linalg.lu_solve(factors, x, trans=side)
            x /= jnp.abs(x).max()
        return x

    right, left = vector(0), vector(1)
    left /= matmul(left, right)
    sound = jnp.isfinite(left).all() & jnp.isfinite(right).all()
    left, right = jnp.where(sound, left, 0), jnp.where(sound, right, 0)
    return primals[1], matmul(left, matmul(tangents[0] + 0j, right))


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
