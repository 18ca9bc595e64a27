"""The storage rules that need more than the patterns themselves. All take rows of ±1."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int8

from jaxneuro import training
from jaxneuro._arrays import matmul

Spins = Int8[Array, "patterns neurons"]
Weights = Float[Array, "neurons neurons"]

# Momentum starts low, since overshooting the margin leaves larger weights and smaller basins.
_NESTEROV = optax.inject_hyperparams(optax.sgd)(1.0, momentum=lambda step: step / (step + 10), nesterov=True)
_ROUNDING = 128  # singular values below this many roundings of the largest count as zero
_SHORTFALL = 0.1  # training stops once no margin can be this far below 1


@jax.jit
def storkey(spins: Spins, weights: Weights) -> Weights:
    """Add patterns in turn: N Δw_ij = ξ_i ξ_j − ξ_i h_ji − h_ij ξ_j, with h_ij = Σ_{k≠i,j} w_ik ξ_k.

    Reference: Storkey, "Increasing the capacity of a Hopfield network without sacrificing functionality",
    1997.
    """
    size = len(weights)

    def add(weights: Weights, pattern: Array) -> tuple[Weights, None]:
        lack = pattern / 2 - matmul(weights, pattern)
        change = jnp.outer(pattern, lack) + jnp.outer(lack, pattern) + 2 * weights
        return jnp.where(jnp.eye(size, dtype=bool), 0, weights + change / size), None

    return jax.lax.scan(add, weights, spins.astype(weights.dtype))[0]


def _span(patterns: Array) -> tuple[Array, Array]:
    """Orthonormal columns that span the patterns, then columns of zeros; and the pseudo-inverse, roughly.

    The decomposition is of the patterns themselves. Their Gram matrix would square the condition number,
    and single precision would then merge large pictures that differ by a pixel.
    """
    _, values, mixtures = jnp.linalg.svd(patterns.T, full_matrices=False)
    kept = values > _ROUNDING * jnp.finfo(values.dtype).eps * values[0]
    mixtures = jnp.where(kept, 1 / values, 0)[:, None] * mixtures
    # Mixing the patterns keeps the columns in their span, and a Newton-Schulz step mends their angles.
    basis = matmul(patterns.T, mixtures.T)
    basis = 1.5 * basis - 0.5 * matmul(basis, matmul(basis.T, basis))
    return basis, matmul(basis, mixtures)


@jax.jit
def projection_basis(spins: Spins) -> Float[Array, "neurons rank"]:
    """Columns B such that B Bᵀ is the projector onto the patterns, off the diagonal.

    Reference: Personnaz, Guyon and Dreyfus, "Information storage and retrieval in spin-glass like neural
    networks", 1985.
    """
    basis = _span(spins.astype(float))[0]
    # A neuron that the others say nothing about has no synapses, where rounding would leave it noise. The
    # projector passes it unchanged in any vector, a far finer test than that its diagonal entry is 1.
    trials = jax.random.normal(jax.random.key(0), (len(basis), 2), basis.dtype)
    change = jnp.abs(trials - matmul(basis, matmul(basis.T, trials))).max(axis=1)
    unchanged = change < 16 * jnp.finfo(basis.dtype).eps * len(basis) ** 0.5
    alone = unchanged & (jnp.sum(basis**2, axis=1) > 0.99)
    return jnp.where(alone[:, None], 0, basis)


@jax.jit
def pseudo_inverse(spins: Spins) -> Float[Array, "neurons patterns"]:
    """The Moore-Penrose inverse D of the patterns X, after one step D ← 2 D − D X D against rounding."""
    patterns = spins.astype(float)
    duals = _span(patterns)[1]
    return 2 * duals - jnp.linalg.multi_dot([duals, patterns, duals], precision="highest")


def _margins(weights: Weights, patterns: Array) -> Array:
    return patterns * matmul(patterns, weights.T)


def _hinge(weights: Weights, patterns: Array, curvature: Array) -> Array:
    return jnp.sum(jax.nn.relu(1 - _margins(weights, patterns)) ** 2) / (2 * curvature)


def _hollow(weights: Weights) -> Weights:
    return jnp.where(jnp.eye(len(weights), dtype=bool), 0, weights)


def _symmetric(weights: Weights) -> Weights:
    return _hollow(weights + weights.T) / 2


@eqx.filter_jit
def perceptron(spins: Spins, symmetric: bool | None, epochs: int) -> Weights:
    """Minimise Σ max(0, 1 − ξ_i h_i)², so that every field points the right way by a margin of 1.

    Reference: Gardner, "The space of interactions in neural network models", 1988.
    """
    patterns = spins.astype(float)
    count, size = patterns.shape
    gram = matmul(patterns, patterns.T) if count < size else matmul(patterns.T, patterns)
    curvature = jnp.linalg.eigvalsh(gram)[-1]

    def train(project: Any) -> Weights:
        target = _SHORTFALL**2 / (2 * curvature)
        start = jnp.zeros((size, size))
        return training.minimize(
            _hinge, start, _NESTEROV, patterns, curvature, epochs=epochs, project=project, target=target
        ).params

    def lost(weights: Weights) -> Array:
        return (_margins(weights, patterns) <= 0).sum()

    if symmetric is not None:
        return train(_symmetric if symmetric else _hollow)
    first = train(_symmetric)
    second = jax.lax.cond(lost(first) > 0, lambda: train(_hollow), lambda: first)
    return jnp.where(2 * lost(second) < lost(first), second, first)
