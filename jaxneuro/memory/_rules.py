"""The storage rules that need more than the patterns themselves. All take rows of ±1."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int8

from jaxneuro import training
from jaxneuro._arrays import is_traced, matmul

Spins = Int8[Array, "patterns neurons"]
Weights = Float[Array, "neurons neurons"]

# Momentum starts low, since overshooting the margin leaves larger weights and smaller basins.
_NESTEROV = optax.inject_hyperparams(optax.sgd)(1.0, momentum=lambda step: step / (step + 10), nesterov=True)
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


def on_host(function: Any, spins: Spins, shape: tuple[int, ...]) -> Array:
    """`function(spins)` in NumPy's float64, which similar patterns need and JAX may not have."""
    dtype = jnp.result_type(float)

    def compute(values: Any) -> np.ndarray:
        return function(np.asarray(values, np.float64)).astype(dtype, order="C")

    if is_traced(spins):
        return jax.pure_callback(compute, jax.ShapeDtypeStruct(shape, dtype), spins, vmap_method="sequential")
    return jnp.asarray(compute(spins))


def projection_basis(patterns: np.ndarray) -> np.ndarray:
    """Columns B such that B Bᵀ is the projector onto the patterns, off the diagonal."""
    few = len(patterns) <= patterns.shape[1]
    values, vectors = np.linalg.eigh(patterns @ patterns.T if few else patterns.T @ patterns)
    kept = values > values[-1] * len(values) * np.finfo(float).eps
    basis = patterns.T @ (vectors * kept / np.sqrt(np.where(kept, values, 1))) if few else vectors * kept
    # A neuron that the others say nothing about has no synapses, where rounding would leave it noise.
    basis[np.einsum("ij,ij->i", basis, basis) > 1 - 1e-7] = 0
    return basis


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
