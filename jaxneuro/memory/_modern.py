"""The modern continuous Hopfield memory, whose update is attention."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import as_float, matmul, require, whole
from jaxneuro._saveable import saveable


@saveable("memory.Modern")
class Modern(eqx.Module):
    """Real-valued patterns X, recalled by q ← Xᵀ softmax(β X q).

    Calling it makes one update, of one query or a batch. Both fields are floats, so `jax.grad` trains it as
    a layer. Patterns are compared by inner product: give them one length, or the longest attracts the rest.

    Args:
        patterns: of any shape; axis 0 counts them.
        beta: the sharpness; 1 / √neurons by default, as in attention. A large one recalls single patterns,
            and a small one their averages.

    Examples:
        >>> from jaxneuro import memory
        >>> layer = memory.Modern([[1.0, 0.0], [0.0, 1.0]], beta=50)
        >>> layer([0.8, 0.3]).round(3).tolist()
        [1.0, 0.0]

    Reference: Ramsauer and others, "Hopfield networks is all you need", 2020.
    """

    patterns: Float[Array, "patterns ..."]
    beta: Float[Array, ""]

    def __init__(self, patterns: Any, beta: Any = None) -> None:
        self.patterns = as_float(patterns)
        if self.patterns.ndim < 2 or not self.patterns.size:
            raise ValueError(f"expected one or more patterns along axis 0, got shape {self.patterns.shape}")
        self.beta = as_float(math.prod(self.patterns.shape[1:]) ** -0.5 if beta is None else beta)
        if self.beta.ndim:
            raise ValueError(f"beta must be one number, got shape {self.beta.shape}")
        require(self.patterns, np.isfinite, "patterns must be finite")
        require(self.beta, lambda beta: (beta > 0) & np.isfinite(beta), "beta must be positive and finite")

    def __call__(self, queries: Any, steps: int = 1) -> Float[Array, "*batch"]:
        """The queries after `steps` updates."""
        queries = as_float(queries)
        return self._updated(self._flat(queries), whole(steps, "steps", 0)).reshape(queries.shape)

    @eqx.filter_jit
    def _updated(self, flat: Array, steps: int) -> Array:
        def update(flat: Array, _: None) -> tuple[Array, None]:
            return matmul(jax.nn.softmax(self._scores(flat)), self._rows()), None

        return jax.lax.scan(update, flat, length=steps)[0]

    def attention(self, queries: Any) -> Float[Array, "*batch patterns"]:
        """The share of each pattern in the next update; its `argmax` is the pattern being recalled."""
        return jax.nn.softmax(self._scores(self._flat(queries)))

    def energy(self, queries: Any) -> Float[Array, "*batch"]:
        """E = ½ q · q − (1/β) log Σ_p exp(β x_p · q), which no update raises."""
        flat = self._flat(queries)
        return jnp.sum(flat**2, axis=-1) / 2 - jax.nn.logsumexp(self._scores(flat), axis=-1) / self.beta

    def add(self, patterns: Any) -> "Modern":
        """A new memory that also holds `patterns`, one or several."""
        more = self._flat(patterns).reshape(-1, *self.patterns.shape[1:])
        return Modern(jnp.concatenate([self.patterns, more]), self.beta)

    def _rows(self) -> Array:
        return self.patterns.reshape(len(self.patterns), -1)

    def _scores(self, flat: Array) -> Array:
        return self.beta * matmul(flat, self._rows().T)

    def _flat(self, queries: Any) -> Array:
        queries, shape = as_float(queries), self.patterns.shape[1:]
        if queries.shape[-len(shape) :] != shape:
            raise ValueError(f"expected shape {shape}, or a batch of such, got {queries.shape}")
        require(queries, np.isfinite, "values must be finite")
        dtype = jnp.result_type(queries, self.patterns, self.beta)
        return queries.reshape(*queries.shape[: -len(shape)], math.prod(shape)).astype(dtype)
