"""The binary memories: each is an energy, and the fields that follow from it."""

import abc
import math
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import matmul
from jaxneuro._saveable import saveable
from jaxneuro.memory._patterns import Patterns

MAX_WEIGHTS = 2**15
"""The most neurons whose weight matrix is formed on request: 4 GB in float32."""

Rows = Float[Array, "neurons width"]
Spins = Float[Array, " neurons"]


def check_weights_size(size: int) -> None:
    if size > MAX_WEIGHTS:
        raise ValueError(f"a weight matrix for {size:,} neurons is past the limit of {MAX_WEIGHTS:,}")


def _epsilon(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


class Memory(eqx.Module):
    """A memory of binary patterns, made by `store`.

    Its methods serve the recall kernels. Each neuron has a row of numbers, and its field depends on that
    row, its own spin and a summary of the state, which a flip changes cheaply.
    """

    stored: Patterns

    if TYPE_CHECKING:  # a field in some subclasses, which a real property here would block

        @property
        def rule(self) -> str: ...

    @property
    def patterns(self) -> Any:
        """The stored patterns, as they were given."""
        return self.stored.as_given(self.stored.spins)

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.stored.names

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one pattern."""
        return self.stored.shape

    @property
    def size(self) -> int:
        """The number of neurons."""
        return math.prod(self.shape)

    @property
    def count(self) -> int:
        """The number of stored patterns."""
        return self.stored.spins.shape[-2]

    @property
    def _unit(self) -> float:
        """What `_fields` counts in."""
        return 1.0

    def _rows(self) -> Rows:
        return self.stored.spins.T.astype(float)

    def _summary(self, rows: Rows, spins: Spins) -> Array:
        return matmul(spins, rows)

    def _advance(self, summary: Array, rows: Rows, index: Int[Array, " neurons"], change: Spins) -> Array:
        """The summary after the neurons `index`, whose rows these are, have changed."""
        return summary + matmul(change, rows)

    @abc.abstractmethod
    def _fields(self, summary: Array, rows: Rows, spins: Spins) -> tuple[Spins, Any]:
        """The fields of the neurons with these rows and spins, and the rounding below which they are zero."""

    @abc.abstractmethod
    def _energy(self, summary: Array, rows: Rows) -> Float[Array, ""]: ...


class Quadratic(Memory):
    """A memory with pairwise weights W, fields W x and energy −½ xᵀWx."""

    if TYPE_CHECKING:

        @property
        def weights(self) -> Float[Array, "neurons neurons"]: ...

    @abc.abstractmethod
    def _couplings(self, rows: Rows, index: Int[Array, " neurons"]) -> Float[Array, "neurons neurons"]:
        """The weights among the neurons `index`, whose rows these are; the diagonal is arbitrary."""


class Factored(Quadratic):
    """Weights of low rank with a zero diagonal, which recall never forms."""

    @property
    def weights(self) -> Float[Array, "neurons neurons"]:
        """The dense matrix, built when asked for."""
        check_weights_size(self.size)
        rows = self._rows()
        return jnp.fill_diagonal(matmul(rows, rows.T) / (1 / self._unit), 0, inplace=False)

    def _couplings(self, rows: Rows, index: Int[Array, " neurons"]) -> Float[Array, "neurons neurons"]:
        return matmul(rows, rows.T)

    def _energy(self, summary: Array, rows: Rows) -> Float[Array, ""]:
        return (jnp.sum(rows**2) - jnp.sum(summary**2)) * (self._unit / 2)


@saveable("memory.Hebb")
class Hebb(Factored):
    """w_ij = (1/N) Σ_p ξ_i^p ξ_j^p. Fields are summed as whole numbers, so a zero is exactly zero."""

    rule: ClassVar[str] = "hebb"

    @property
    def _unit(self) -> float:
        return 1 / self.size

    def _fields(self, summary: Array, rows: Rows, spins: Spins) -> tuple[Spins, Any]:
        return matmul(rows, summary) - self.count * spins, 0.0


@saveable("memory.Projection")
class Projection(Factored):
    """The projector onto the span of the patterns, without its diagonal."""

    basis: Float[Array, "neurons rank"]
    rule: ClassVar[str] = "projection"

    @property
    def weights(self) -> Float[Array, "neurons neurons"]:
        """The dense matrix. What is only rounding is zero in it, so that it needs no resistor."""
        weights, lengths = super().weights, jnp.linalg.norm(self._rows(), axis=1)
        rounding = jnp.abs(weights) < 64 * _epsilon(weights) * jnp.outer(lengths, lengths)
        return weights - jax.lax.stop_gradient(jnp.where(rounding, weights, 0))

    def _rows(self) -> Rows:
        return jnp.asarray(self.basis)

    def _fields(self, summary: Array, rows: Rows, spins: Spins) -> tuple[Spins, Any]:
        diagonal = jnp.sum(rows**2, axis=1)
        return matmul(rows, summary) - diagonal * spins, 16 * _epsilon(rows) * jnp.sqrt(diagonal * self.size)


@saveable("memory.Matrix")
class Matrix(Quadratic):
    """A memory that holds its whole weight matrix; `weights[j, i]` carries neuron i into neuron j."""

    weights: Float[Array, "neurons neurons"]
    rule: str = eqx.field(static=True, default="given")
    options: tuple[tuple[str, Any], ...] = eqx.field(static=True, default=())

    def _rows(self) -> Rows:
        return jnp.asarray(self.weights)

    def _summary(self, rows: Rows, spins: Spins) -> Array:
        return spins

    def _advance(self, summary: Array, rows: Rows, index: Int[Array, " neurons"], change: Spins) -> Array:
        return summary.at[index].add(change)

    def _fields(self, summary: Array, rows: Rows, spins: Spins) -> tuple[Spins, Any]:
        return matmul(rows, summary), 4 * _epsilon(rows) * jnp.abs(rows).sum(axis=1)

    def _couplings(self, rows: Rows, index: Int[Array, " neurons"]) -> Float[Array, "neurons neurons"]:
        return rows[:, index]

    def _energy(self, summary: Array, rows: Rows) -> Float[Array, ""]:
        return -matmul(summary, matmul(rows, summary)) / 2


@saveable("memory.Polynomial")
class Polynomial(Memory):
    """A dense memory with energy −(N/n) Σ_p (ξ^p · x / N)^n, for the degree n. Degree 2 recalls as Hebb's.

    Reference: Krotov and Hopfield, "Dense associative memory for pattern recognition", 2016.
    """

    degree: int = eqx.field(static=True)
    rule: ClassVar[str] = "polynomial"

    def _fields(self, summary: Array, rows: Rows, spins: Spins) -> tuple[Spins, Any]:
        top = jnp.abs(summary).max() + 2  # keeps high powers within range

        def slope(a: Array, b: Array) -> Array:
            """(aⁿ − bⁿ) / n (a − b), with nothing subtracted."""
            return sum((a**k * b ** (self.degree - 1 - k) for k in range(self.degree)), 0 * a) / self.degree

        # Turning a neuron over lowers its overlap with the patterns that agree with it, and raises the rest.
        agree, differ = (slope(summary / top, (summary + shift) / top) for shift in (-2, 2))
        fields = (matmul(rows, agree + differ) + spins * jnp.sum(agree - differ)) / 2
        scale = jnp.maximum((top / self.size) ** (self.degree - 1), 1e-15)
        return scale * fields, scale * 4 * _epsilon(rows) * jnp.sum(jnp.abs(agree) + jnp.abs(differ))

    def _energy(self, summary: Array, rows: Rows) -> Float[Array, ""]:
        return -self.size / self.degree * jnp.sum((summary / self.size) ** self.degree)


@saveable("memory.Exponential")
class Exponential(Memory):
    """A dense memory with energy −log Σ_p exp(ξ^p · x); the logarithm keeps it finite.

    If `sharp`, the energy is the largest term's, −max_p ξ^p · x, so every stored pattern is a lowest state.

    Reference: Demircigil and others, "On a model of associative memory with huge storage capacity", 2017.
    """

    sharp: bool = eqx.field(static=True, default=False)
    rule: ClassVar[str] = "exponential"

    def _fields(self, summary: Array, rows: Rows, spins: Spins) -> tuple[Spins, Any]:
        if self.sharp:
            on, off = (jnp.max(summary[None] + rows * (spin - spins[:, None]), axis=1) for spin in (1, -1))
            return (on - off) / 2, 0.0
        vote, own = matmul(rows, jax.nn.softmax(summary)), math.tanh(1) * spins
        without_own = (vote - own) / (1 - vote * own)
        return jnp.arctanh(math.tanh(1) * without_own), 32 * _epsilon(rows)

    def _energy(self, summary: Array, rows: Rows) -> Float[Array, ""]:
        return -(summary.max() if self.sharp else jax.nn.logsumexp(summary))


def require_memory(memory: Any) -> Memory:
    if not isinstance(memory, Memory):
        raise ValueError(f"expected a memory made by memory.store, got a {type(memory).__name__}")
    return memory


def require_quadratic(memory: Any, purpose: str) -> Quadratic:
    if not isinstance(require_memory(memory), Quadratic):
        raise ValueError(
            f"{purpose} needs pairwise weights, which the {memory.rule} rule does not make; "
            "store the patterns with another, such as projection"
        )
    return memory
