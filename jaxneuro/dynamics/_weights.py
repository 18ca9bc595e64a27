"""Weight matrices that are applied without being formed."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import Parameter, as_float, matmul, require
from jaxneuro._saveable import saveable


class Operator(eqx.Module):
    """A structured weight matrix. Subclass it with `size` and `@` to supply your own."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of neurons."""

    @abc.abstractmethod
    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        """The current that the outputs `x` drive into each neuron."""

    def dense(self) -> Float[Array, "neurons neurons"]:
        """The full matrix; entry [j, i] carries neuron i into neuron j."""
        return jax.vmap(self.__matmul__, out_axes=1)(jnp.eye(self.size))

    def symmetrized(self) -> "Operator":
        """The operator (W + Wᵀ) / 2."""
        raise ValueError(f"{type(self).__name__} does not define symmetrized(); pass symmetric=False")


@saveable("dynamics.LowRank")
class LowRank(Operator):
    """W = Σ_p strengths[p] · patterns[p] patterns[p]ᵀ + diag(diagonal)."""

    patterns: Float[Array, "rank neurons"] = eqx.field(converter=as_float)
    strengths: Parameter = eqx.field(converter=as_float, default=1.0)
    diagonal: Parameter = eqx.field(converter=as_float, default=0.0)

    @property
    def size(self) -> int:
        return self.patterns.shape[-1]

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        return matmul(self.strengths * matmul(self.patterns, x), self.patterns) + self.diagonal * x

    def symmetrized(self) -> "LowRank":
        return self


@saveable("dynamics.Sparse")
class Sparse(Operator):
    """W[rows[k], columns[k]] = values[k]; repeated entries add up.

    The indices are integer leaves, so differentiate with `equinox.filter_grad` or through
    `dynamics.parametrize`.
    """

    rows: Int[Array, " entries"] = eqx.field(converter=jnp.asarray)
    columns: Int[Array, " entries"] = eqx.field(converter=jnp.asarray)
    values: Float[Array, " entries"] = eqx.field(converter=as_float)
    neurons: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        require(
            (self.rows, self.columns),
            lambda index: (index >= 0) & (index < self.neurons),
            f"rows and columns must lie between 0 and {self.neurons - 1}",
        )

    @classmethod
    def from_matrix(cls, matrix: Any) -> "Sparse":
        """Take the non-zero entries of a square NumPy or SciPy matrix."""
        import scipy.sparse  # slow to import, and few programs need it

        entries = scipy.sparse.coo_array(matrix if scipy.sparse.issparse(matrix) else np.asarray(matrix))
        if entries.ndim != 2 or entries.shape[0] != entries.shape[1]:
            raise ValueError(f"weights must be square, got shape {entries.shape}")
        return cls(entries.row, entries.col, entries.data, entries.shape[0])

    @property
    def size(self) -> int:
        return self.neurons

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        return jax.ops.segment_sum(self.values * x[self.columns], self.rows, self.neurons)

    def symmetrized(self) -> "Sparse":
        rows, columns = jnp.append(self.rows, self.columns), jnp.append(self.columns, self.rows)
        return Sparse(rows, columns, jnp.tile(self.values / 2, 2), self.neurons)


Weights = Float[Array, "neurons neurons"] | Operator


def as_weights(weights: Any) -> Weights:
    if isinstance(weights, Operator):
        return weights
    return Sparse.from_matrix(weights) if hasattr(weights, "tocoo") else as_float(weights)


def as_matrix(weights: Weights) -> Float[Array, "neurons neurons"]:
    return weights.dense() if isinstance(weights, Operator) else weights


def synaptic_current(weights: Weights, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
    """W x, for a matrix or an operator."""
    return weights @ x if isinstance(weights, Operator) else matmul(weights, x)
