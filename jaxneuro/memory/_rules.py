"""Making a memory by one of the storage rules, and adding to one."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from jaxneuro._arrays import as_float, flag, matmul, require, straight_through, whole
from jaxneuro._random import jitter
from jaxneuro._xla import dot_rows
from jaxneuro.memory._models import (
    SHORT_SUM,
    Exponential,
    Hebb,
    Matrix,
    Memory,
    Polynomial,
    Projection,
    as_columns,
    dot_spins,
    over_neurons,
    require_memory,
)
from jaxneuro.memory._patterns import Patterns, unless_spoilt
from jaxneuro.memory._sweeps import Weights, hollow

Rows = Int8[Array, "patterns neurons"]

RULES = ("hebb", "storkey", "projection", "perceptron", "polynomial", "exponential")
MAX_MATRIX = 2**13
"""The most neurons for which a rule trains, or `damage` edits, a whole weight matrix."""
MAX_DEGREE = 50
_FEW = 4  # patterns that keep their weights by default, however few the neurons
_OPTIONS = {"degree": "polynomial", "sharp": "exponential", "symmetric": "perceptron", "epochs": "perceptron"}
_ROUNDING = 128  # singular values below this many roundings of the largest count as zero
_WELL_CONDITIONED = 8  # half the roundings that a projection's fields allow for
_ALONE = 0.99  # the projector's diagonal entry, above which a neuron may be independent of the others
_TOLERANCE = 0.1  # training stops once no margin can be this far below 1
_CHUNK = 32  # patterns whose fields Storkey's rule takes in one matrix product


def store(
    patterns: Any,
    rule: str | None = None,
    *,
    names: Iterable[str] | None = None,
    degree: int | None = None,
    sharp: bool | None = None,
    symmetric: bool | None = None,
    epochs: int | None = None,
) -> Memory:
    """Store binary patterns in a Hopfield memory.

    With no `rule`, every pattern is a fixed point, however similar they are. The rule is then "projection"
    for up to half as many patterns as neurons, or up to four. More would leave it hardly any basins, so they
    go to the `sharp` "exponential" rule.

    Args:
        patterns: ±1, 0/1 or booleans, of any shape and dtype; axis 0 counts the patterns. Under `jit` or
            `vmap` other values give a memory whose fields are NaN, and in which no recall converges.
        rule: "hebb" and "storkey" suit patterns that look random; "projection" and "perceptron" also hold
            similar ones; "polynomial" and "exponential" are dense memories, which hold far more patterns
            than neurons but have no weight matrix.
        names: one for each pattern, kept as `names`.
        degree: of the polynomial; 3 by default.
        sharp: keep only the exponential's largest term, so that patterns a bit or two apart cannot merge.
        symmetric: whether the perceptron's weights are symmetric, so that the energy never rises. By
            default they are, unless they lose stored bits and asymmetric ones lose under half as many.
        epochs: the perceptron's most gradient steps; 2,000 by default.

    Examples:
        >>> from jaxneuro import memory
        >>> mem = memory.store([[1, 1, 1, -1], [-1, -1, -1, 1]], "hebb")
        >>> (4 * mem.weights[0]).tolist()
        [0.0, 2.0, 2.0, -2.0]
    """
    if rule is not None and rule not in RULES:
        raise ValueError(f"there is no rule {rule!r}; choose from {', '.join(RULES)}")
    given = {"degree": degree, "sharp": sharp, "symmetric": symmetric, "epochs": epochs}
    options = {name: value for name, value in given.items() if value is not None}
    for name in options:
        if _OPTIONS[name] != rule:
            raise ValueError(f"{name} belongs to the {_OPTIONS[name]} rule, not to {rule or 'the default'}")
    stored = Patterns.read(patterns, names)
    if rule is None:
        count, size = stored.spins.shape
        crowded = count > max(size / 2, _FEW)
        rule, options = ("exponential", {"sharp": True}) if crowded else ("projection", {})
    return _learn(stored, rule, options)


def check_matrix_size(size: int, purpose: str, advice: str = "") -> None:
    if size > MAX_MATRIX:
        raise ValueError(
            f"{purpose} forms the whole weight matrix, and {size:,} neurons are past its limit of "
            f"{MAX_MATRIX:,}{advice}"
        )


def _learn(stored: Patterns, rule: str, options: dict[str, Any]) -> Memory:
    size = stored.spins.shape[1]
    match rule:
        case "hebb":
            return Hebb(stored)
        case "projection":
            return Projection(stored, _projection_basis(stored.spins))
        case "polynomial":
            return Polynomial(stored, whole(options.get("degree", 3), "degree", 2, MAX_DEGREE))
        case "exponential":
            return Exponential(stored, flag(options.get("sharp", False), "sharp"))
    check_matrix_size(size, f"the {rule} rule", "; the projection rule does not")
    if rule == "storkey":
        return Matrix(stored, _storkey(stored.spins), rule)
    epochs, symmetric = whole(options.get("epochs", 2000), "epochs", 1), options.get("symmetric")
    symmetric = None if symmetric is None else flag(symmetric, "symmetric")
    weights = _perceptron(stored.spins, symmetric, epochs)
    return Matrix(stored, weights, rule, (("symmetric", symmetric), ("epochs", epochs)))


def add(memory: Memory, patterns: Any, *, names: Iterable[str] | None = None) -> Memory:
    """A new memory that also holds `patterns`, one or several, as if its rule had stored all at once."""
    if require_memory(memory).rule not in RULES:
        raise ValueError("a memory made from weights, or a damaged one, has no rule to add patterns with")
    stored = memory.stored.extended(patterns, names)
    if isinstance(memory, Polynomial):
        return Polynomial(stored, memory.degree)
    if isinstance(memory, Exponential):
        return Exponential(stored, memory.sharp)
    if isinstance(memory, Matrix) and memory.rule == "storkey":
        return Matrix(stored, _storkey(stored.spins[memory.count :], memory.weights), memory.rule)
    return _learn(stored, memory.rule, dict(memory.options) if isinstance(memory, Matrix) else {})


def from_weights(weights: Any, patterns: Any, *, names: Iterable[str] | None = None) -> Matrix:
    """A memory with weights of your own. `patterns` are those that recall is judged against."""
    stored, weights = Patterns.read(patterns, names), as_float(weights)
    size = stored.spins.shape[1]
    if weights.shape != (size, size):
        raise ValueError(f"expected weights of shape {(size, size)}, got {weights.shape}")
    require(weights, np.isfinite, "weights must be finite")
    return Matrix(stored, weights)


def _outer_products(a: Array, b: Array) -> Weights:
    """Σ_p a_p b_pᵀ + b_p a_pᵀ, off the diagonal.

    Half of it is formed with spare columns: in rows of 2ᵏ numbers, a column would fall in one set of a cache.
    """
    size = a.shape[1]
    half = matmul(jax.lax.optimization_barrier(a.T), jnp.pad(b, ((0, 0), (0, (16 - size) % 32))))[:, :size]
    return hollow(half + half.T)


@jax.jit
def _storkey(spins: Rows, weights: Weights | None = None) -> Weights:
    """Add patterns in turn: N Δw_ij = ξ_i ξ_j − ξ_i h_ji − h_ij ξ_j, with h_ij = Σ_{k≠i,j} w_ik ξ_k.

    Reference: Storkey, "Increasing the capacity of a Hopfield network without sacrificing functionality",
    1997.
    """
    count, size = spins.shape
    group = max(size // 2, 1)  # in a larger one, the terms would cancel and leave their rounding
    if count <= group:
        return unless_spoilt(spins, _add_group(spins, count, weights))
    groups = jnp.pad(spins, ((0, -count % group), (0, 0))).reshape(-1, group, size)
    counts = np.minimum(count - group * np.arange(len(groups)), group)
    weights = jnp.zeros((size, size)) if weights is None else weights
    weights, _ = jax.lax.scan(lambda old, each: (_add_group(*each, old), None), weights, (groups, counts))
    return unless_spoilt(spins, weights)


def _add_group(spins: Array, count: Any, weights: Weights | None) -> Weights:
    """The rule multiplies W by g = 1 + 2 / N, and adds ξ lᵀ + l ξᵀ off the diagonal: l = (ξ/2 − W ξ) / N.

    So after k patterns, W / gᵏ is the old weights plus a sum of outer products. Only each pattern's
    `correction`, l / gᵏ⁺¹, has to be found in turn, and the matrix is formed once. Rows of zeros after the
    first `count` add nothing.
    """
    size = spins.shape[1]
    dtype = float if weights is None else weights.dtype
    patterns = jnp.pad(spins, ((0, -len(spins) % _CHUNK), (0, 0))).astype(dtype)
    growth = 1 + 2 / size
    shrunk = jnp.asarray(growth ** -np.arange(len(patterns) + 1), dtype)

    def fields(of: Array, patterns: Array, corrections: Array) -> Array:
        return matmul(dot_rows(of, corrections), patterns) + matmul(dot_rows(of, patterns), corrections)

    def add_chunk(start: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        corrections, diagonal = carry
        start *= _CHUNK
        chunk, earlier = (jax.lax.dynamic_slice_in_dim(x, start, _CHUNK) for x in (patterns, from_old))
        earlier += fields(chunk, patterns, corrections)

        def add(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            new, diagonal = carry
            field = earlier[k] + fields(chunk[k], chunk, new) - diagonal * chunk[k]
            correction = (shrunk[start + k] * chunk[k] / 2 - field) / (growth * size)
            return new.at[k].set(correction), diagonal + 2 * chunk[k] * correction

        new, diagonal = jax.lax.fori_loop(0, _CHUNK, add, (jnp.zeros_like(chunk), diagonal))
        return jax.lax.dynamic_update_slice_in_dim(corrections, new, start, 0), diagonal

    none = jnp.zeros_like(patterns)
    from_old = none if weights is None else matmul(patterns, weights.T)
    corrections, _ = jax.lax.fori_loop(0, len(patterns) // _CHUNK, add_chunk, (none, none[0]))
    added = _outer_products(patterns, corrections)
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


def _span(spins: Rows) -> tuple[Array, Array]:
    """Orthonormal columns that span the patterns, then columns of zeros; and the pseudo-inverse, roughly.

    The decomposition is of the patterns themselves. Their Gram matrix would square the condition number,
    and single precision would then merge large pictures that differ by a pixel.
    """
    patterns = spins.astype(float)
    _, values, mixtures = jnp.linalg.svd(_shortened(patterns.T), full_matrices=False)
    kept = values > _ROUNDING * jnp.finfo(values.dtype).eps * values[0]
    mixtures = jnp.where(kept, 1 / values, 0)[:, None] * mixtures
    # Mixing the patterns keeps the columns in their span, and a Newton-Schulz step corrects their angles.
    basis = matmul(patterns.T, mixtures.T)
    basis = _straightened(basis, over_neurons(basis.T, basis))
    return basis, matmul(basis, mixtures)


def _norm(matrix: Array) -> Array:
    """The largest eigenvalue of a positive definite matrix, roughly, by the power method."""

    def step(vector: Array, _: None) -> tuple[Array, Array]:
        length = jnp.linalg.norm(vector)
        return matmul(matrix, vector / length), length

    return jax.lax.scan(step, jitter(jax.random.key(0), 0, (len(matrix),), matrix.dtype), length=8)[1][-1]


def _disconnected(basis: Array) -> Array:
    """The basis, with no synapses for a neuron that the others say nothing about; rounding would leave noise.

    The projector passes such a neuron unchanged in any vector, a far finer test than that its diagonal is 1.
    """
    trials = jitter(jax.random.key(0), 0, (2, len(basis)), basis.dtype)
    change = jnp.abs(trials - dot_rows(over_neurons(trials, basis), basis)).max(axis=0)
    unchanged = change < 16 * jnp.finfo(basis.dtype).eps * len(basis) ** 0.5
    return jnp.where((unchanged & (jnp.sum(basis**2, axis=1) > _ALONE))[:, None], 0, basis)


@jax.jit
def _projection_basis(spins: Rows) -> Float[Array, "neurons rank"]:
    """Columns B such that B Bᵀ is the projector onto the patterns, off the diagonal.

    They are those of `_span`, by Cholesky's quicker method if the patterns prove far enough from dependent.
    Its columns miss being orthonormal by the Gram matrix's condition number in roundings. Where that is
    small, as for random patterns, they need no correction, which would double the time.

    Reference: Personnaz, Guyon and Dreyfus, "Information storage and retrieval in spin-glass like neural
    networks", 1985.
    """
    count, size = spins.shape
    if count > size:
        return _disconnected(_span(spins)[0])
    gram, identity = dot_spins(spins, spins).astype(float), jnp.eye(count)
    factor = jnp.linalg.cholesky(gram, symmetrize_input=False)
    inverse = jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
    basis = dot_rows(as_columns(spins), inverse)

    def corrected() -> Array:
        rows = jax.lax.optimization_barrier(basis.T)  # XLA sums along columns with four times the rounding
        angles = over_neurons(rows, basis)
        close = jnp.sum((angles - identity) ** 2) < jnp.finfo(basis.dtype).eps
        return _disconnected(
            jax.lax.cond(close, lambda: _straightened(basis, angles), lambda: _span(spins)[0])
        )

    least = 1 / _norm(dot_rows(inverse, inverse))  # eigenvalue of the Gram matrix
    sound = (_norm(gram) < _WELL_CONDITIONED * least) & (jnp.sum(basis**2, axis=1).max() <= _ALONE)
    return jax.lax.cond(sound, lambda: basis, corrected)


@jax.jit
def pseudo_inverse(spins: Rows) -> Float[Array, "neurons patterns"]:
    """The Moore-Penrose inverse D of the patterns X, after one step D ← 2 D − D X D against rounding."""
    patterns, duals = spins.astype(float), _span(spins)[1]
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
    return hollow(weights + weights.T) / 2


def _weights_loss(weights: Weights, patterns: Array, curvature: Array) -> Array:
    return _hinge(matmul(patterns, weights.T), patterns, curvature)


def _mixtures_loss(mixtures: Array, patterns: Array, curvature: Array, gram: Array, symmetric: bool) -> Array:
    """The same descent as that of `_weights_loss`, with far less work if there are few patterns.

    Each step adds patterns to a neuron's weights, in proportion to the gradient of the loss by its fields. So
    W is Aᵀ X for a mixture A of the patterns X, and it is enough to give A that gradient.
    """
    fields = matmul(gram, mixtures)
    if symmetric:
        fields = (fields + matmul(matmul(patterns, mixtures.T), patterns)) / 2
    fields -= patterns * matmul(jnp.ones((1, len(patterns)), patterns.dtype), mixtures * patterns)
    return _hinge(straight_through(mixtures, fields), patterns, curvature)


@functools.partial(jax.jit, static_argnames=("symmetric", "epochs"))
def _perceptron(spins: Rows, symmetric: bool | None, epochs: int) -> Weights:
    """Minimise Σ max(0, 1 − ξ_i h_i)², so that every field points the right way by a margin of 1.

    Reference: Gardner, "The space of interactions in neural network models", 1988.
    """
    from jaxneuro import training

    patterns = spins.astype(float)
    count, size = patterns.shape
    gram = matmul(patterns, patterns.T) if count < size else matmul(patterns.T, patterns)
    curvature = jnp.linalg.eigvalsh(gram)[-1]
    target = _TOLERANCE**2 / (2 * curvature)
    minimize = functools.partial(training.minimize, epochs=epochs, target=target)

    def train(symmetric: bool) -> Weights:
        problem = _nesterov(), patterns, curvature
        if 2 * count >= size:
            project = _symmetric if symmetric else hollow
            return minimize(_weights_loss, jnp.zeros((size, size)), *problem, project=project).params
        mixtures = minimize(_mixtures_loss, jnp.zeros_like(patterns), *problem, gram, symmetric).params
        return _outer_products(patterns, mixtures / 2) if symmetric else hollow(matmul(mixtures.T, patterns))

    def lost(weights: Weights) -> Array:
        return (patterns * matmul(patterns, weights.T) <= 0).sum()

    def the_better() -> Weights:
        second = train(False)
        return jnp.where(2 * lost(second) < lost(first), second, first)

    if symmetric is not None:
        return unless_spoilt(spins, train(symmetric))
    first = train(True)
    return unless_spoilt(spins, jax.lax.cond(lost(first) > 0, the_better, lambda: first))
