"""The storage rules that need more than the patterns themselves. All take rows of ±1."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from jaxneuro._arrays import matmul, straight_through
from jaxneuro.memory._models import SHORT_SUM, over_neurons

Spins = Int8[Array, "patterns neurons"]
Weights = Float[Array, "neurons neurons"]

_ROUNDING = 128  # singular values below this many roundings of the largest count as zero
_SHORTFALL = 0.1  # training stops once no margin can be this far below 1
_CHUNK = 16  # patterns whose fields Storkey's rule takes in one matrix product


def _hollow(weights: Weights) -> Weights:
    return jnp.where(jnp.eye(len(weights), dtype=bool), 0, weights)


def _outer_products(a: Array, b: Array) -> Weights:
    """Σ_p a_p b_pᵀ + b_p a_pᵀ, off the diagonal.

    Half of it is formed with spare columns: in rows of 2ᵏ numbers, a column would fall in one set of a cache.
    """
    size = a.shape[1]
    half = matmul(a.T, jnp.pad(b, ((0, 0), (0, (16 - size) % 32))))[:, :size]
    return _hollow(half + half.T)


@jax.jit
def storkey(spins: Spins, weights: Weights | None = None) -> Weights:
    """Add patterns in turn: N Δw_ij = ξ_i ξ_j − ξ_i h_ji − h_ij ξ_j, with h_ij = Σ_{k≠i,j} w_ik ξ_k.

    Reference: Storkey, "Increasing the capacity of a Hopfield network without sacrificing functionality",
    1997.
    """
    count, size = spins.shape
    group = max(size // 2, 1)  # in a larger one, the terms would cancel and leave their rounding
    if count <= group:
        return _add_group(spins, count, weights)
    groups = jnp.pad(spins, ((0, -count % group), (0, 0))).reshape(-1, group, size)
    counts = np.minimum(count - group * np.arange(len(groups)), group)
    weights = jnp.zeros((size, size)) if weights is None else weights
    return jax.lax.scan(lambda weights, each: (_add_group(*each, weights), None), weights, (groups, counts))[
        0
    ]


def _add_group(spins: Array, count: Any, weights: Weights | None) -> Weights:
    """The rule multiplies W by g = 1 + 2 / N, and adds ξ lᵀ + l ξᵀ off the diagonal: l = (ξ/2 − W ξ) / N.

    So after k patterns, W / gᵏ is the old weights plus a sum of outer products. Only each pattern's `lack`,
    l / gᵏ⁺¹, has to be found in turn, and the matrix is formed once. Rows of zeros after the first `count`
    add nothing.
    """
    size = spins.shape[1]
    dtype = float if weights is None else weights.dtype
    patterns = jnp.pad(spins, ((0, -len(spins) % _CHUNK), (0, 0))).astype(dtype)
    growth = 1 + 2 / size
    shrunk = jnp.asarray(growth ** -np.arange(len(patterns) + 1), dtype)

    def fields(of: Array, patterns: Array, lacks: Array) -> Array:
        return matmul(matmul(of, lacks.T), patterns) + matmul(matmul(of, patterns.T), lacks)

    def add_chunk(start: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        lacks, diagonal = carry
        start *= _CHUNK
        chunk, earlier = (jax.lax.dynamic_slice_in_dim(x, start, _CHUNK) for x in (patterns, from_old))
        earlier += fields(chunk, patterns, lacks)

        def add(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            new, diagonal = carry
            field = earlier[k] + fields(chunk[k], chunk, new) - diagonal * chunk[k]
            lack = (shrunk[start + k] * chunk[k] / 2 - field) / (growth * size)
            return new.at[k].set(lack), diagonal + 2 * chunk[k] * lack

        new, diagonal = jax.lax.fori_loop(0, _CHUNK, add, (jnp.zeros_like(chunk), diagonal))
        return jax.lax.dynamic_update_slice_in_dim(lacks, new, start, 0), diagonal

    none = jnp.zeros_like(patterns)
    from_old = none if weights is None else matmul(patterns, weights.T)
    lacks, _ = jax.lax.fori_loop(0, len(patterns) // _CHUNK, add_chunk, (none, none[0]))
    added = _outer_products(patterns, lacks)
    return (added if weights is None else weights + added) / shrunk[count]


def _straightened(basis: Array, angles: Array) -> Array:
    """A Newton-Schulz step, which squares the error of nearly orthonormal columns; `angles` is BᵀB."""
    return 1.5 * basis - 0.5 * matmul(basis, angles)


def _shortened(tall: Array) -> Array:
    """A matrix with the same singular values and right vectors: the triangles of its blocks' QR factors.

    LAPACK's own sums along a million neurons are too rough for patterns that differ by a pixel.
    """
    block = max(SHORT_SUM, 4 * tall.shape[1])
    while len(tall) > block:
        blocks = jnp.pad(tall, ((0, -len(tall) % block), (0, 0))).reshape(-1, block, tall.shape[1])
        tall = jnp.linalg.qr(blocks, mode="r").reshape(-1, tall.shape[1])
    return tall


def _span(patterns: Array) -> tuple[Array, Array]:
    """Orthonormal columns that span the patterns, then columns of zeros; and the pseudo-inverse, roughly.

    The decomposition is of the patterns themselves. Their Gram matrix would square the condition number,
    and single precision would then merge large pictures that differ by a pixel.
    """
    _, values, mixtures = jnp.linalg.svd(_shortened(patterns.T), full_matrices=False)
    kept = values > _ROUNDING * jnp.finfo(values.dtype).eps * values[0]
    mixtures = jnp.where(kept, 1 / values, 0)[:, None] * mixtures
    # Mixing the patterns keeps the columns in their span, and a Newton-Schulz step mends their angles.
    basis = matmul(patterns.T, mixtures.T)
    basis = _straightened(basis, over_neurons(basis.T, basis))
    return basis, matmul(basis, mixtures)


def _orthonormal(patterns: Array) -> Array:
    """The basis of `_span`, by Cholesky's quicker method if the patterns prove far enough from dependent."""
    count, size = patterns.shape
    if count > size:
        return _span(patterns)[0]
    identity = jnp.eye(count, dtype=patterns.dtype)
    factor = jnp.linalg.cholesky(matmul(patterns, patterns.T), symmetrize_input=False)
    basis = matmul(patterns.T, jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T)
    angles = over_neurons(basis.T, basis)
    mendable = jnp.sum((angles - identity) ** 2) < jnp.finfo(patterns.dtype).eps
    return jax.lax.cond(mendable, lambda: _straightened(basis, angles), lambda: _span(patterns)[0])


@jax.jit
def projection_basis(spins: Spins) -> Float[Array, "neurons rank"]:
    """Columns B such that B Bᵀ is the projector onto the patterns, off the diagonal.

    Reference: Personnaz, Guyon and Dreyfus, "Information storage and retrieval in spin-glass like neural
    networks", 1985.
    """
    basis = _orthonormal(spins.astype(float))
    # A neuron that the others say nothing about has no synapses, where rounding would leave it noise. The
    # projector passes it unchanged in any vector, a far finer test than that its diagonal entry is 1.
    trials = jax.random.normal(jax.random.key(0), (len(basis), 2), basis.dtype)
    change = jnp.abs(trials - matmul(basis, over_neurons(basis.T, trials))).max(axis=1)
    unchanged = change < 16 * jnp.finfo(basis.dtype).eps * len(basis) ** 0.5
    alone = unchanged & (jnp.sum(basis**2, axis=1) > 0.99)
    return jnp.where(alone[:, None], 0, basis)


@jax.jit
def pseudo_inverse(spins: Spins) -> Float[Array, "neurons patterns"]:
    """The Moore-Penrose inverse D of the patterns X, after one step D ← 2 D − D X D against rounding."""
    patterns = spins.astype(float)
    duals = _span(patterns)[1]
    if len(patterns) > len(duals):
        return 2 * duals - matmul(matmul(duals, patterns), duals)
    return 2 * duals - matmul(duals, over_neurons(patterns, duals))


@functools.cache
def _nesterov() -> Any:
    """Momentum starts low, since overshooting the margin leaves larger weights and smaller basins."""
    import optax

    return optax.inject_hyperparams(optax.sgd)(1.0, momentum=lambda step: step / (step + 10), nesterov=True)


def _hinge(fields: Array, patterns: Array, curvature: Array) -> Array:
    return jnp.sum(jax.nn.relu(1 - patterns * fields) ** 2) / (2 * curvature)


def _symmetric(weights: Weights) -> Weights:
    return _hollow(weights + weights.T) / 2


def _weights_loss(weights: Weights, patterns: Array, curvature: Array) -> Array:
    return _hinge(matmul(patterns, weights.T), patterns, curvature)


def _mixtures_loss(mixtures: Array, patterns: Array, curvature: Array, gram: Array, symmetric: bool) -> Array:
    """The same descent as that of `_weights_loss`, with far less work if there are few patterns.

    Each step adds patterns to a neuron's weights, in proportion to the slope of the loss by its fields. So
    W is Aᵀ X for a mixture A of the patterns X, and it is enough to give A that slope.
    """
    fields = matmul(gram, mixtures)
    if symmetric:
        fields = (fields + matmul(matmul(patterns, mixtures.T), patterns)) / 2
    fields -= patterns * matmul(jnp.ones((1, len(patterns)), patterns.dtype), mixtures * patterns)
    return _hinge(straight_through(mixtures, fields), patterns, curvature)


@functools.partial(jax.jit, static_argnames=("symmetric", "epochs"))
def perceptron(spins: Spins, symmetric: bool | None, epochs: int) -> Weights:
    """Minimise Σ max(0, 1 − ξ_i h_i)², so that every field points the right way by a margin of 1.

    Reference: Gardner, "The space of interactions in neural network models", 1988.
    """
    from jaxneuro import training

    patterns = spins.astype(float)
    count, size = patterns.shape
    gram = matmul(patterns, patterns.T) if count < size else matmul(patterns.T, patterns)
    curvature = jnp.linalg.eigvalsh(gram)[-1]
    target = _SHORTFALL**2 / (2 * curvature)
    minimize = functools.partial(training.minimize, epochs=epochs, target=target)

    def train(symmetric: bool) -> Weights:
        problem = _nesterov(), patterns, curvature
        if 2 * count >= size:
            project = _symmetric if symmetric else _hollow
            return minimize(_weights_loss, jnp.zeros((size, size)), *problem, project=project).params
        mixtures = minimize(_mixtures_loss, jnp.zeros_like(patterns), *problem, gram, symmetric).params
        return _outer_products(patterns, mixtures / 2) if symmetric else _hollow(matmul(mixtures.T, patterns))

    def lost(weights: Weights) -> Array:
        return (patterns * matmul(patterns, weights.T) <= 0).sum()

    def the_better() -> Weights:
        second = train(False)
        return jnp.where(2 * lost(second) < lost(first), second, first)

    if symmetric is not None:
        return train(symmetric)
    first = train(True)
    return jax.lax.cond(lost(first) > 0, the_better, lambda: first)
