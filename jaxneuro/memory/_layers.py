"""Memory layers, whose update is attention: for association, pooling and lookup.

Reference: Ramsauer and others, "Hopfield networks is all you need", 2020; for sparse retrieval, Hu and
others, "On sparse modern Hopfield model", 2023.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro._arrays import as_float, flag, whole
from jaxneuro._saveable import saveable
from jaxneuro.memory._modern import SEPARATIONS, Separation, as_inexact, check_beta


@saveable("memory.Association")
class Association(eqx.Module):
    """Queries retrieve from stored patterns, and both are inputs.

    Each head projects the queries to q and the patterns to the rows of K, and makes `steps` updates
    q ← Kᵀ softmax(β K q). The last update mixes the projected values in place of K, so one step is attention.
    The heads' answers are joined and projected. The results have the queries' dtype.

    Args:
        features: of a query.
        stored: the features of a pattern; by default those of a query.
        values: the features of its value; by default those of a pattern.
        outputs: the features of an answer; by default those of a query.
        size: the features within a head; by default `features` / `heads`.
        beta: the inverse temperature to start from, one for all heads or one each; 1 / √size by default. It
            is learnt as its logarithm, and so stays positive.
        sparse: use `sparsemax`, which gives one pattern exactly once its score β k · q leads by 1.
        project: if false, there are no matrices: each head takes its own slice of the features.

    Examples:
        >>> from jaxneuro import memory
        >>> layer = memory.Association(jax.random.key(0), 2, beta=4.0, sparse=True, project=False)
        >>> layer([[0.8, 0.3]], [[1.0, 0.0], [0.0, 1.0]]).tolist()
        [[1.0, 0.0]]
    """

    query: Float[Array, "inner features"] | None
    key: Float[Array, "inner stored"] | None
    value: Float[Array, "inner values"] | None
    output: Float[Array, "outputs inner"] | None
    log_beta: Float[Array, " heads"]
    widths: tuple[int, int, int] = eqx.field(static=True)
    """The features of a query, a stored pattern and a value."""
    steps: int = eqx.field(static=True)
    sparse: bool = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        features: int,
        *,
        stored: int | None = None,
        values: int | None = None,
        outputs: int | None = None,
        heads: int = 1,
        size: int | None = None,
        beta: Any = None,
        steps: int = 1,
        sparse: bool = False,
        project: bool = True,
    ) -> None:
        features, heads = whole(features, "features", 1), whole(heads, "heads", 1)
        stored = features if stored is None else whole(stored, "stored", 1)
        values = stored if values is None else whole(values, "values", 1)
        self.widths = (features, stored, values)
        self.steps, self.sparse = whole(steps, "steps", 1), flag(sparse, "sparse")
        if size is None and features % heads:
            raise ValueError(f"{heads} heads cannot share {features} features equally")
        inner = features if size is None else heads * whole(size, "size", 1)
        if flag(project, "project"):
            outputs = features if outputs is None else whole(outputs, "outputs", 1)
            shapes = [*((inner, width) for width in self.widths), (outputs, inner)]
            matrices = map(_random_matrix, jax.random.split(key, 4), shapes)
            self.query, self.key, self.value, self.output = matrices
        elif stored != features or inner != features or outputs not in (None, values) or values % heads:
            raise ValueError(
                "without projections, patterns must be as wide as queries, answers as wide as values, "
                "and the heads must share each equally"
            )
        else:
            self.query = self.key = self.value = self.output = None
        beta = as_float((inner / heads) ** -0.5 if beta is None else beta)
        if beta.shape not in ((), (heads,)):
            raise ValueError(f"beta must be one number or {heads}, got shape {beta.shape}")
        check_beta(beta)
        self.log_beta = jnp.broadcast_to(jnp.log(beta), (heads,))

    @property
    def beta(self) -> Float[Array, " heads"]:
        return jnp.exp(as_float(self.log_beta))

    def __call__(
        self, queries: Any, stored: Any = None, values: Any = None, *, mask: Any = None, allowed: Any = None
    ) -> Float[Array, "... queries outputs"]:
        """An answer for each query. Leading batch axes broadcast.

        Args:
            queries: of shape (..., queries, features). One that is not finite is answered by NaN, unless
                `mask` is false in its place. Either way, it can be masked out of a loss.
            stored: of shape (..., patterns, features); by default the queries themselves.
            values: what each pattern stands for; by default itself.
            mask: of shape (..., patterns), and false for padding, which may hold anything, even NaN.
            allowed: of shape (..., queries, patterns), and false where a query may not see a pattern.
                A query that sees none is answered by zeros.
        """
        heads, keys, allowed, values, lost = self._read(queries, stored, values, mask, allowed)
        weights = self._updates(heads, keys, allowed)
        mixed = _product("...hqp,...phd->...qhd", weights, self._heads(values, self.value))
        answers = _projected(mixed.astype(weights.dtype).reshape(*mixed.shape[:-2], -1), self.output)
        return jnp.where(lost, jnp.nan, answers)

    def attention(
        self, queries: Any, stored: Any = None, *, mask: Any = None, allowed: Any = None
    ) -> Float[Array, "... heads queries patterns"]:
        """The share of each pattern in the last update."""
        heads, keys, allowed, _, lost = self._read(queries, stored, None, mask, allowed, answering=False)
        return jnp.where(lost[..., None, :, :], jnp.nan, self._updates(heads, keys, allowed))

    def energy(
        self, queries: Any, stored: Any = None, *, mask: Any = None, allowed: Any = None
    ) -> Float[Array, "... queries"]:
        """The sum over the heads of E = ½ q · q − (1/β) log Σ exp(β k · q), which no update of q raises.

        With `sparse`, the conjugate of sparsemax stands for the logarithm. A query that sees no pattern has
        only the first term. The result has at least single precision.
        """
        heads, keys, allowed, _, lost = self._read(queries, stored, None, mask, allowed, answering=False)
        with jax.numpy_rank_promotion("allow"):
            scores, some = self._scores(heads, keys, allowed)
            wells = jnp.where(some[..., 0], self._separation.potential(scores), 0) / self.beta[:, None]
            energy = _product("...qhd,...qhd->...q", heads, heads) / 2 - wells.sum(axis=-2).astype(
                scores.dtype
            )
            return jnp.where(lost[..., 0], jnp.nan, energy)

    @property
    def _separation(self) -> Separation:
        return SEPARATIONS["sparsemax" if self.sparse else "softmax"]

    def _read(
        self, queries: Any, stored: Any, values: Any, mask: Any, allowed: Any, answering: bool = True
    ) -> tuple[Array, Array, Array | None, Array, Array]:
        """The heads' queries and keys, what each may see, the cleared values, and the lost queries."""
        queries, own = _rows(queries, "queries", self.widths[0]), stored is None
        stored = _rows(queries if own else stored, "stored patterns", self.widths[1]).astype(queries.dtype)
        values = stored if values is None else values
        values = _rows(values, "values", self.widths[2]).astype(queries.dtype) if answering else stored
        count = stored.shape[-2]
        if values.shape[-2] != count or not count:
            raise ValueError(f"expected patterns with a value each, got {count} and {values.shape[-2]}")
        with jax.numpy_rank_promotion("allow"):
            if allowed is not None:
                allowed = _flags(allowed, "allowed", (queries.shape[-2], count))[..., None, :, :]
            if mask is not None:
                mask = _flags(mask, "mask", (count,))
                stored, values = (jnp.where(mask[..., None], rows, 0) for rows in (stored, values))
                queries = stored if own else queries
                allowed = mask[..., None, None, :] & (True if allowed is None else allowed)
            queries, lost = self._projected_queries(queries)
            if mask is not None and queries.shape[-3] == count:  # then they are padded as the patterns are
                lost &= mask[..., None]
            if allowed is not None:
                lost &= allowed[..., 0, :, :].any(axis=-1, keepdims=True)
            return queries, self._heads(stored, self.key), allowed, values, lost

    @eqx.filter_jit
    def _projected_queries(self, queries: Array) -> tuple[Array, Array]:
        """A query that is NaN or overflows is *lost*. Zeros stand in, to keep it out of the gradient."""
        unread = ~jnp.isfinite(queries).all(axis=-1, keepdims=True)
        heads = self._heads(jnp.where(unread, 0, queries), self.query)
        squares = jnp.square(heads.astype(jnp.promote_types(heads.dtype, jnp.float32))).sum(axis=(-2, -1))
        lost = unread | ~jnp.isfinite(squares)[..., None]
        return jnp.where(lost[..., None], 0, heads), lost

    def _scores(self, queries: Array, keys: Array, allowed: Array | None) -> tuple[Array, Array]:
        """β k · q, and whether each query may see any pattern. If not, its scores are zeros."""
        scores = _product("...qhd,...phd->...hqp", queries, keys)
        scores *= self.beta.astype(scores.dtype)[:, None, None]
        if allowed is None:
            return scores, jnp.ones(1, bool)
        some = allowed.any(axis=-1, keepdims=True)
        return jnp.where(allowed, scores, jnp.where(some, -jnp.inf, 0)), some

    @eqx.filter_jit
    def _updates(self, queries: Array, keys: Array, allowed: Array | None) -> Array:
        """The last update's shares."""

        def attend(state: Array) -> Array:
            with jax.numpy_rank_promotion("allow"):
                scores, some = self._scores(state, keys, allowed)
                return jnp.where(some, self._separation.shares(scores), 0).astype(keys.dtype)

        def update(_: int, weights: Array) -> Array:
            return attend(_product("...hqp,...phd->...qhd", weights, keys).astype(keys.dtype))

        first = attend(queries)
        return first if self.steps == 1 else jax.lax.fori_loop(1, self.steps, update, first)

    def _heads(self, rows: Array, matrix: Array | None) -> Array:
        rows, heads = _projected(rows, matrix), len(self.log_beta)
        return rows.reshape(*rows.shape[:-1], heads, rows.shape[-1] // heads)


@saveable("memory.Pooling")
class Pooling(eqx.Module):
    """Learnt queries sum up a set of any size and order, such as a bag of instances.

    `queries` says how many there are, and their answers are joined. The options are those of `Association`.
    """

    queries: Float[Array, "queries features"]
    association: Association

    def __init__(self, key: PRNGKeyArray, features: int, *, queries: int = 1, **options: Any) -> None:
        own, other = jax.random.split(key)
        self.association = Association(other, features, **options)
        self.queries = _random_matrix(own, (whole(queries, "queries", 1), features))

    def __call__(self, stored: Any, values: Any = None, *, mask: Any = None) -> Float[Array, "... outputs"]:
        """One vector for each set of shape (..., patterns, features); `mask` is false for its padding."""
        stored = as_inexact(stored)
        answers = self.association(self.queries.astype(stored.dtype), stored, values, mask=mask)
        return answers.reshape(*answers.shape[:-2], answers.shape[-2] * answers.shape[-1])

    def attention(self, stored: Any, *, mask: Any = None) -> Float[Array, "... heads queries patterns"]:
        """The share of each member in the answer."""
        stored = as_inexact(stored)
        return self.association.attention(self.queries.astype(stored.dtype), stored, mask=mask)

    def energy(self, stored: Any, *, mask: Any = None) -> Float[Array, "... queries"]:
        """That of `Association`, for each learnt query."""
        stored = as_inexact(stored)
        return self.association.energy(self.queries.astype(stored.dtype), stored, mask=mask)


@saveable("memory.Lookup")
class Lookup(eqx.Module):
    """Queries retrieve from so many learnt `patterns`, each with a learnt value.

    It can stand in for a dense layer. The options are those of `Association`.
    """

    patterns: Float[Array, "patterns stored"]
    values: Float[Array, "patterns values"]
    association: Association

    def __init__(self, key: PRNGKeyArray, features: int, patterns: int, **options: Any) -> None:
        keys, count = jax.random.split(key, 3), whole(patterns, "patterns", 1)
        self.association = Association(keys[0], features, **options)
        self.patterns = jax.random.normal(keys[1], (count, self.association.widths[1]))
        self.values = jax.random.normal(keys[2], (count, self.association.widths[2]))

    def __call__(self, queries: Any, *, mask: Any = None) -> Float[Array, "... outputs"]:
        """An answer for each query of shape (..., features); `mask` is false for patterns to pass over."""
        queries = jnp.atleast_1d(as_inexact(queries))[..., None, :]
        return self.association(queries, self.patterns, self.values, allowed=_for_one(mask))[..., 0, :]

    def attention(self, queries: Any, *, mask: Any = None) -> Float[Array, "... heads patterns"]:
        """The share of each pattern in the answer."""
        queries = jnp.atleast_1d(as_inexact(queries))[..., None, :]
        return self.association.attention(queries, self.patterns, allowed=_for_one(mask))[..., 0, :]

    def energy(self, queries: Any, *, mask: Any = None) -> Float[Array, "..."]:
        """That of `Association`, among the learnt patterns."""
        queries = jnp.atleast_1d(as_inexact(queries))[..., None, :]
        return self.association.energy(queries, self.patterns, allowed=_for_one(mask))[..., 0]


def _product(subscripts: str, a: Array, b: Array) -> Array:
    """An `einsum` of factors in the type of `a`, whose sums and result have at least single precision."""
    wide, b = jnp.promote_types(a.dtype, jnp.float32), b.astype(a.dtype)
    einsum = functools.partial(jnp.einsum, subscripts, precision="highest", preferred_element_type=wide)
    with jax.numpy_rank_promotion("allow"):
        if a.dtype == wide:
            return einsum(a, b)
        # On a CPU, XLA has no product of half-precision factors for some shapes.
        return jax.lax.platform_dependent(
            a, b, cpu=lambda a, b: einsum(a.astype(wide), b.astype(wide)), default=einsum
        )


def _for_one(mask: Any) -> Array | None:
    """A mask as what one query is allowed, so that a batch of masks shares the projected patterns."""
    return None if mask is None else jnp.atleast_1d(jnp.asarray(mask))[..., None, :]


def _random_matrix(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
    return jax.random.normal(key, shape) * shape[1] ** -0.5


def _projected(rows: Array, matrix: Array | None) -> Array:
    return rows if matrix is None else _product("...i,ji->...j", rows, matrix).astype(rows.dtype)


def _rows(x: Any, name: str, width: int) -> Array:
    x = as_inexact(x)
    if x.ndim < 2 or x.shape[-1] != width:
        raise ValueError(f"the {name} must be rows of {width} features, got shape {x.shape}")
    return x


def _flags(x: Any, name: str, shape: tuple[int, ...]) -> Array:
    x = jnp.asarray(x)
    if x.dtype != bool or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name} must be booleans whose shape ends in {shape}, got {x.dtype} {x.shape}")
    return x
