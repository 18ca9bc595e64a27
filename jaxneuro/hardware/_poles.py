"""The poles of a stiff circuit, and their derivatives."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxneuro import dynamics
from jaxneuro._arrays import matmul

Square = Float[Array, "states states"]


def poles_of(jacobian: Square) -> Complex[Array, " states"]:
    """By falling real part.

    An eigenvalue's error is a share of the largest, so the slow ones are taken from the inverse matrix.
    """
    inverse = jnp.linalg.inv(jacobian)
    regular = jnp.isfinite(inverse).all()
    direct, reciprocal = jax.vmap(dynamics.eigenvalues)(
        jnp.nan_to_num(jnp.stack([jacobian, inverse]), posinf=0, neginf=0)
    )
    fast, slow = (values[jnp.argsort(jnp.abs(values))] for values in (direct, 1 / reciprocal))
    middle = jnp.sqrt(jnp.abs(slow[0])) * jnp.sqrt(jnp.abs(fast[-1]))
    poles = jnp.where(regular & (jnp.abs(slow) < middle / 2), slow, fast)
    return poles[jnp.argsort(-poles.real)]


def damping(poles: Array) -> Array:
    """The damping ratios; zero for a pole at the origin."""
    safe = jnp.where(poles == 0, 1j, poles)
    return -safe.real / jnp.abs(safe)


@jax.custom_jvp
def pole_near(jacobian: Square, pole: Array) -> Array:
    """`pole`, with the derivative of that eigenvalue of `jacobian`.

    Saturated amplifiers repeat their poles, so the matrix of all eigenvectors, which JAX's own derivative
    inverts, is often singular. Inverse iteration finds this pole's two vectors alone.
    """
    return pole


@pole_near.defjvp
def _pole_near_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    jacobian, pole = jax.lax.stop_gradient(primals)
    size, count = jnp.where(pole == 0, 1, jnp.abs(pole)), len(jacobian)
    beside = pole / size + (1 + 1j) * 30 * jnp.finfo(jacobian.dtype).eps
    factors = jax.scipy.linalg.lu_factor(jacobian / size - beside * jnp.eye(count, dtype=jacobian.dtype))

    def vector(side: int) -> Array:
        x = jnp.cos(jnp.arange(count, dtype=jacobian.dtype) ** 1.5) + 0j
        for _ in range(2):
            x = jax.scipy.linalg.lu_solve(factors, x, trans=side)
            x /= jnp.abs(x).max()
        return x

    right, left = vector(0), vector(1)
    left /= matmul(left, right)
    sound = jnp.isfinite(left).all() & jnp.isfinite(right).all()
    left, right = jnp.where(sound, left, 0), jnp.where(sound, right, 0)
    return primals[1], matmul(left, matmul(tangents[0] + 0j, right))
