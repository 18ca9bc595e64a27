"""Continuous memories: a query moves to the patterns that are most like it, and so lowers an energy.

A *similarity* scores each pattern, and a *separation* turns β times those scores into weights, the *shares*.
They are the gradient of the separation's *potential*, up to a factor, and the energy is −potential / β. An
update minimises an upper bound that touches the energy at the query, so it never raises the energy.

References: Ramsauer and others, "Hopfield networks is all you need", 2020; Millidge and others, "Universal
Hopfield networks", 2022; Hu and others, "On sparse modern Hopfield model", 2023; Hoover and others, "Dense
associative memory with Epanechnikov energy", 2025.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import as_float, matmul, require, whole
from jaxneuro._devices import on_cpu
from jaxneuro._saveable import saveable
from jaxneuro._xla import argmax, dot_rows, in_any_run, in_blocks, take

SIMILARITIES = ("dot", "l2", "l1")
_SAMPLED = 256  # patterns, whose nearest neighbours set the default β
_CPU_QUERIES = 64  # whose l1 distances or medians are found together, within the cache
_UNROLLED = 8  # terms of such a sum, which XLA then fuses
_ROUNDING = 100.0  # errors in the last place of a pattern's score for itself: a lesser gap is none
_FLOOR = 1e-9  # under the logarithm of Epanechnikov's kernels, which are 0 out of their reach


def as_inexact(x: Any) -> Array:
    """`x` as floats. Unlike `as_float`, it leaves half precision as it is."""
    return jnp.asarray(x) if getattr(x, "dtype", None) in (jnp.bfloat16, jnp.float16) else as_float(x)


def check_beta(beta: Array) -> None:
    require(beta, lambda beta: (beta > 0) & np.isfinite(beta), "beta must be positive and finite")


def sparsemax(scores: Any) -> Array:
    """The probabilities nearest to `scores`, along the last axis. A score of −∞ gets none.

    They are max(score − τ, 0), with τ such that they sum to 1. A score that leads by 1 or more gets all.

    Examples:
        >>> from jaxneuro import memory
        >>> memory.sparsemax([[1.0, 0.5, -1.0], [2.0, 0.5, -1.0]]).tolist()
        [[0.75, 0.25, 0.0], [1.0, 0.0, 0.0]]

    Reference: Martins and Astudillo, "From softmax to sparsemax", 2016.
    """
    scores = as_inexact(scores)
    return _sparsemax(scores.astype(jnp.promote_types(scores.dtype, jnp.float32))).astype(scores.dtype)


@jax.jit
def _sparsemax(scores: Array) -> Array:
    scores = scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    fixed = jax.lax.stop_gradient(scores)

    def threshold(scores: Array, support: Array) -> Array:
        total = jnp.where(support, scores, 0).sum(axis=-1, keepdims=True)
        return (total - 1) / support.sum(axis=-1, keepdims=True, dtype=scores.dtype)

    def narrow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        support = carry[0] & (fixed > threshold(fixed, carry[0]))
        return support, (support != carry[0]).any()

    # Michelot's method: the support only shrinks, and ends exact after a few passes, with no sorting.
    support, _ = jax.lax.while_loop(lambda carry: carry[1], narrow, (fixed > -1, jnp.array(True)))
    return jnp.where(support | jnp.isnan(scores), scores - threshold(scores, support), 0)


def _sparse_potential(scores: Array) -> Array:
    shares = jax.lax.stop_gradient(_sparsemax(scores))  # they maximise this, and so pass on no gradient
    return (shares * (jnp.where(shares == 0, 0, scores) - shares / 2)).sum(axis=-1) + 0.5


def _equal_within_reach(scores: Array) -> Array:
    reached = (scores > -1).astype(scores.dtype)
    return reached / jnp.maximum(reached.sum(axis=-1, keepdims=True), 1)


class Separation(NamedTuple):
    shares: Callable[[Array], Array]
    potential: Callable[[Array], Array]
    lead: float
    """By which a pattern's own score must beat the next, for it to be recalled alone."""


SEPARATIONS = {
    "softmax": Separation(jax.nn.softmax, lambda scores: jax.nn.logsumexp(scores, axis=-1), math.log(1e4)),
    "sparsemax": Separation(_sparsemax, _sparse_potential, 1.1),
    "epanechnikov": Separation(
        _equal_within_reach, lambda scores: jnp.log(_FLOOR + jax.nn.relu(1 + scores).sum(axis=-1)), 1.1
    ),
}


@saveable("memory.Modern")
class Modern(eqx.Module):
    """Real-valued patterns X, recalled by q ← Xᵀ separation(β · similarity(X, q)).

    Calling it makes one update, of one query or a batch. Its leaves are floats, so `jax.grad` trains it as a
    layer.

    Args:
        patterns: of any shape; axis 0 counts them.
        beta: the inverse temperature. A large one recalls single patterns, and a small one their averages.
            By default it just keeps the closest two apart, judging by 256 of them; for "dot" it is
            1 / √neurons, as in attention.
        similarity: "l2" is −½ |q − x|². "dot" is q · x, under which the longest patterns attract the rest.
            "l1" is −Σ |q − x|, and its update is the weighted median of the patterns in place of their mean.
        separation: "softmax", "sparsemax", or "epanechnikov", which shares equally among the patterns whose
            score is above −1 / β. A query that has none in reach stays where it is.

    Examples:
        >>> from jaxneuro import memory
        >>> memory.Modern([[1.0, 0.0], [5.0, 1.0]])([1.2, 0.3]).round(2).tolist()
        [1.0, 0.0]
    """

    patterns: Float[Array, "patterns ..."]
    beta: Float[Array, ""]
    similarity: str = eqx.field(static=True, default="dot")  # that of a saved file which names none
    separation: str = eqx.field(static=True, default="softmax")

    def __init__(
        self, patterns: Any, beta: Any = None, *, similarity: str = "l2", separation: str = "softmax"
    ) -> None:
        for name, choice, choices in (
            ("similarity", similarity, SIMILARITIES),
            ("separation", separation, SEPARATIONS),
        ):
            if choice not in choices:
                raise ValueError(f"unknown {name} {choice!r}; choose from {', '.join(choices)}")
        if (similarity, separation) == ("dot", "epanechnikov"):
            raise ValueError("Epanechnikov's kernel needs a distance: choose the similarity l2 or l1")
        self.patterns, self.similarity, self.separation = as_float(patterns), similarity, separation
        if self.patterns.ndim < 2 or not self.patterns.size:
            raise ValueError(f"expected one or more patterns along axis 0, got shape {self.patterns.shape}")
        require(self.patterns, np.isfinite, "patterns must be finite")
        if beta is None and similarity == "dot":
            beta = math.prod(self.patterns.shape[1:]) ** -0.5
        elif beta is None:
            rows = jax.lax.stop_gradient(self.patterns).reshape(len(self.patterns), -1)
            beta = SEPARATIONS[separation].lead / _least_gap(rows, similarity)
        self.beta = as_float(beta)
        if self.beta.ndim:
            raise ValueError(f"beta must be one number, got shape {self.beta.shape}")
        check_beta(self.beta)

    def __call__(self, queries: Any, steps: int = 1) -> Float[Array, "*batch"]:
        """The queries after `steps` updates."""
        queries = as_float(queries)
        return self._updated(self._flat(queries), whole(steps, "steps", 0)).reshape(queries.shape)

    @eqx.filter_jit
    def _updated(self, flat: Array, steps: int) -> Array:
        rows = self._rows().astype(flat.dtype)

        def update(carry: tuple[Array, _Ranks | None], _: None) -> tuple[tuple[Array, _Ranks | None], None]:
            flat, ranks = carry
            shares = self._shares(flat)
            new, ranks = (matmul(shares, rows), None) if ranks is None else _medians(shares, rows, ranks)
            if self.separation == "epanechnikov":
                new = jnp.where(shares.any(axis=-1, keepdims=True), new, flat)
            return (new, ranks), None

        ranks = _Ranks.of(rows) if self.similarity == "l1" else None
        return jax.lax.scan(update, (flat, ranks), length=steps)[0][0]

    def attention(self, queries: Any) -> Float[Array, "*batch patterns"]:
        """The share of each pattern in the next update; its `argmax` is the pattern being recalled."""
        return self._shares(self._flat(queries))

    def energy(self, queries: Any) -> Float[Array, "*batch"]:
        """With softmax, −(1/β) log Σ_p exp(β · similarity), plus ½ q · q for "dot". No update raises it."""
        flat = self._flat(queries)
        wells = SEPARATIONS[self.separation].potential(self._scores(flat)) / self.beta
        return jnp.sum(flat**2, axis=-1) / 2 - wells if self.similarity == "dot" else -wells

    def add(self, patterns: Any) -> "Modern":
        """A new memory that also holds `patterns`, one or several, at the same β."""
        more = self._flat(patterns).reshape(-1, *self.patterns.shape[1:])
        both = jnp.concatenate([self.patterns, more])
        return Modern(both, self.beta, similarity=self.similarity, separation=self.separation)

    def _rows(self) -> Array:
        return self.patterns.reshape(len(self.patterns), -1)

    def _scores(self, flat: Array) -> Array:
        return self.beta * _similarities(flat, self._rows(), self.similarity)

    def _shares(self, flat: Array) -> Array:
        return SEPARATIONS[self.separation].shares(self._scores(flat))

    def _flat(self, queries: Any) -> Array:
        queries, shape = as_float(queries), self.patterns.shape[1:]
        if queries.shape[-len(shape) :] != shape:
            raise ValueError(f"expected shape {shape}, or a batch of such, got {queries.shape}")
        require(queries, np.isfinite, "values must be finite")
        dtype = jnp.result_type(queries, self.patterns, self.beta)
        return queries.reshape(*queries.shape[: -len(shape)], math.prod(shape)).astype(dtype)


def _by_blocks(function: Callable[[Array], Array], batch: Array) -> Array:
    """A function of a matrix with a row for each query, for a batch with any leading axes."""
    rows = batch.reshape(-1, batch.shape[-1])
    found = in_blocks(function, rows, _CPU_QUERIES) if on_cpu() else function(rows)
    return found.reshape(*batch.shape[:-1], found.shape[-1])


def _l1_distances(columns: Float[Array, "features patterns"], queries: Array) -> Array:
    def add(total: Array, feature: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.abs(feature[0][:, None] - feature[1][None]), None

    zeros = jnp.zeros((len(queries), columns.shape[1]), jnp.result_type(queries, columns))
    return jax.lax.scan(add, zeros, (queries.T, columns), unroll=_UNROLLED)[0]


def _similarities(flat: Array, rows: Array, similarity: str) -> Float[Array, "*batch patterns"]:
    if similarity == "dot":
        return dot_rows(flat, rows)
    if similarity == "l1":
        return -_by_blocks(partial(_l1_distances, rows.T), flat)
    centre = jax.lax.stop_gradient(rows.mean(axis=0))  # an offset would round the distances away
    with jax.numpy_rank_promotion("allow"):
        flat, rows = flat - centre, rows - centre
        return dot_rows(flat, rows) - ((rows**2).sum(axis=1) + (flat**2).sum(axis=-1, keepdims=True)) / 2


class _Ranks(NamedTuple):
    """The order of each column of the patterns. A CPU sorts them only once an update needs it."""

    order: Array
    known: Array

    @classmethod
    def of(cls, rows: Array, needed: bool = False) -> "_Ranks":
        known = needed or not on_cpu()  # an accelerator's host would wait to hear whether it must
        order = jnp.argsort(jax.lax.stop_gradient(rows), axis=0) if known else jnp.zeros(rows.shape)
        return cls(order.astype(jnp.int32), jnp.bool_(known))


def _medians(shares: Float[Array, "*batch patterns"], rows: Array, ranks: _Ranks) -> tuple[Array, _Ranks]:
    """The weighted median of each column. A pattern with over half of the weight is every median."""

    def contested(shares: Array) -> Array:
        most = shares.max(axis=-1)  # with no weight at all, the query stays
        return in_any_run(((most > 0) & (most <= 0.5)).any())

    def of_block(shares: Array) -> Array:
        columns = shares.T

        def add(carry: tuple[Array, Array], patterns: Array) -> tuple[tuple[Array, Array], None]:
            total = carry[0] + take(columns, patterns)
            return (total, carry[1] + (total < 0.5).astype(jnp.int32)), None

        def by_rank() -> Array:
            zeros = jnp.zeros((rows.shape[1], len(shares)), shares.dtype)
            below = jax.lax.scan(add, (zeros, zeros.astype(jnp.int32)), ranks.order)[0][1]
            return jnp.take_along_axis(rows, jnp.take_along_axis(ranks.order, below.T, 0, mode="clip"), 0)

        if not on_cpu():
            return by_rank()
        return jax.lax.cond(contested(shares), by_rank, lambda: rows[argmax(shares)])

    if on_cpu():
        ranks = jax.lax.cond(contested(shares) & ~ranks.known, lambda: _Ranks.of(rows, True), lambda: ranks)
    medians = _by_blocks(of_block, jax.lax.stop_gradient(shares))
    return medians + 0 * shares.sum(axis=-1, keepdims=True), ranks  # keeps a NaN


@eqx.filter_jit
def _least_gap(rows: Array, similarity: str) -> Array:
    """The least by which a sampled pattern's score for itself leads its score for another that is no copy."""
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED)).round().astype(int)]
    gaps = -_similarities(sample, rows, similarity)
    own = -_similarities(sample, rows.mean(axis=0, keepdims=True), similarity)
    apart = gaps > _ROUNDING * jnp.finfo(rows.dtype).eps * (own + own.mean())
    return jnp.where(apart.any(), jnp.where(apart, gaps, jnp.inf).min(), 1)
