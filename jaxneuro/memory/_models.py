"""The binary memories: each is an energy, and the fields that follow from it."""

import abc
import math
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import matmul
from jaxneuro._saveable import saveable
from jaxneuro.memory._patterns import Patterns, unless_spoilt

MAX_WEIGHTS = 2**15
"""The most neurons whose weight matrix is formed on request: 4 GB in float32."""
_LEAST_SCALE = 1e-15
SHORT_SUM = 1024  # terms

Rows = Float[Array, "neurons width"]
Spins = Float[Array, " neurons"]


def check_weights_size(size: int) -> None:
    if size > MAX_WEIGHTS:
        raise ValueError(f"a weight matrix for {size:,} neurons is past the limit of {MAX_WEIGHTS:,}")


class Wiring(NamedTuple):
    """What the fields of some neurons are computed from. It is worked out once for a whole run."""

    rows: Rows
    """Each neuron's weights, or its bits of the patterns, or its row of their basis."""
    diagonal: Any = None
    """The weight on itself that the rows imply, which its field leaves out."""
    slack: Any = None
    """The rounding within which its field counts as zero."""


def _epsilon(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


def dot_rows(x: Array, rows: Array) -> Array:
    """`x @ rows.T`, for which XLA would transpose the matrix if `x` were a single row."""
    return jnp.tensordot(x, rows, (-1, 1), precision="highest")


def over_neurons(x: Array, rows: Array) -> Array:
    """`x @ rows`, a block of neurons at a time. One long sum would round away the pixels that differ."""
    block = max(SHORT_SUM, math.isqrt(len(rows)))
    count, rest = divmod(len(rows), block)
    if count < 2:
        return matmul(x, rows)

    def part(start: Any, size: int) -> Array:
        return matmul(
            *(jax.lax.dynamic_slice_in_dim(y, start, size, axis) for y, axis in ((x, -1), (rows, 0)))
        )

    return jax.lax.fori_loop(
        0, count, lambda k, total: total + part(k * block, block), part(count * block, rest)
    )


def _total(terms: Array) -> Array:
    """The sum of the last axis, as a product, which XLA vectorises at any size."""
    return matmul(terms, jnp.ones(terms.shape[-1], terms.dtype))


def first_largest(x: Array) -> Int[Array, ""]:
    """`argmax`, which XLA takes ten times as long over on a CPU."""
    return jnp.where(x == x.max(), jnp.arange(len(x)), len(x) - 1).min()


class Memory(eqx.Module):
    """A memory of binary patterns, made by `store`.

    Its private methods serve the recall kernels. A neuron's field depends on its row of numbers, its own
    spin and a summary of the state, which is linear in the spins, so that a flip changes it cheaply.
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
        return jax.lax.optimization_barrier(self.stored.spins.T).astype(float)  # turn bytes, not floats

    def _wiring(self) -> Wiring:
        return Wiring(self._rows())

    @staticmethod
    def _summary(rows: Rows, spins: Array) -> Array:
        """Of one state or a batch: here its overlaps with the patterns, or with their basis."""
        return matmul(spins, rows)

    @abc.abstractmethod
    def _fields(self, summary: Array, wiring: Wiring, spins: Spins) -> tuple[Spins, Any]:
        """The fields of the neurons so wired and with these spins, and the rounding that counts as zero."""

    @abc.abstractmethod
    def _energy(self, summary: Array, wiring: Wiring, spins: Spins) -> Float[Array, ""]: ...


class Quadratic(Memory):
    """A memory with pairwise weights W, fields W x and energy −½ xᵀWx."""

    if TYPE_CHECKING:

        @property
        def weights(self) -> Float[Array, "neurons neurons"]: ...


class Factored(Quadratic):
    """Weights of low rank with a zero diagonal, which recall never forms."""

    @property
    def weights(self) -> Float[Array, "neurons neurons"]:
        """The dense matrix, built when asked for."""
        check_weights_size(self.size)
        return jax.jit(type(self)._dense)(self)

    def _dense(self) -> Float[Array, "neurons neurons"]:
        rows = self._rows()
        unit = unless_spoilt(self.stored.spins, self._unit)
        return jnp.where(jnp.eye(self.size, dtype=bool), 0, matmul(rows, rows.T) * unit)


@saveable("memory.Hebb")
class Hebb(Factored):
    """w_ij = (1/N) Σ_p ξ_i^p ξ_j^p. Fields are summed as whole numbers, so a zero is exactly zero."""

    rule: ClassVar[str] = "hebb"

    @property
    def _unit(self) -> float:
        return 1 / self.size

    def _fields(self, summary: Array, wiring: Wiring, spins: Spins) -> tuple[Spins, Any]:
        return dot_rows(summary, wiring.rows) - self.count * spins, 0.0

    def _energy(self, summary: Array, wiring: Wiring, spins: Spins) -> Float[Array, ""]:
        return (float(self.count * self.size) - jnp.sum(summary**2)) * (self._unit / 2)


@saveable("memory.Projection")
class Projection(Factored):
    """The projector onto the span of the patterns, without its diagonal."""

    basis: Float[Array, "neurons rank"]
    rule: ClassVar[str] = "projection"

    def _dense(self) -> Float[Array, "neurons neurons"]:
        """What is only rounding is zero in it, so that it needs no resistor."""
        weights, lengths = super()._dense(), jnp.linalg.norm(self._rows(), axis=1)
        rounding = jnp.abs(weights) < 64 * _epsilon(weights) * jnp.outer(lengths, lengths)
        return weights - jax.lax.stop_gradient(jnp.where(rounding, weights, 0))

    def _rows(self) -> Rows:
        return jnp.asarray(self.basis)

    @staticmethod
    def _summary(rows: Rows, spins: Array) -> Array:
        return over_neurons(spins, rows)

    def _wiring(self) -> Wiring:
        rows = self._rows()
        diagonal = jnp.einsum("np,np->n", rows, rows, precision="highest")  # with no copy of the rows
        return Wiring(rows, diagonal, 16 * _epsilon(rows) * jnp.sqrt(diagonal * self.size))

    def _fields(self, summary: Array, wiring: Wiring, spins: Spins) -> tuple[Spins, Any]:
        return dot_rows(summary, wiring.rows) - spins * wiring.diagonal, wiring.slack

    def _energy(self, summary: Array, wiring: Wiring, spins: Spins) -> Float[Array, ""]:
        return (jnp.sum(wiring.diagonal) - jnp.sum(summary**2)) / 2


@saveable("memory.Matrix")
class Matrix(Quadratic):
    """A memory that holds its whole weight matrix; `weights[j, i]` carries neuron i into neuron j."""

    weights: Float[Array, "neurons neurons"]
    rule: str = eqx.field(static=True, default="given")
    options: tuple[tuple[str, Any], ...] = eqx.field(static=True, default=())

    def _rows(self) -> Rows:
        return jnp.asarray(self.weights)

    def _wiring(self) -> Wiring:
        rows = self._rows()
        return Wiring(rows, slack=4 * _epsilon(rows) * jnp.abs(rows).sum(axis=1))

    @staticmethod
    def _summary(rows: Rows, spins: Array) -> Array:
        """The fields themselves."""
        return dot_rows(spins, rows)

    def _fields(self, summary: Array, wiring: Wiring, spins: Spins) -> tuple[Spins, Any]:
        return summary, wiring.slack

    def _energy(self, summary: Array, wiring: Wiring, spins: Spins) -> Float[Array, ""]:
        return -jnp.sum(spins * summary) / 2


@saveable("memory.Polynomial")
class Polynomial(Memory):
    """A dense memory with energy −(N/n) Σ_p (ξ^p · x / N)^n, for the degree n. Degree 2 recalls as Hebb's.

    Reference: Krotov and Hopfield, "Dense associative memory for pattern recognition", 2016.
    """

    degree: int = eqx.field(static=True)
    rule: ClassVar[str] = "polynomial"

    def _fields(self, summary: Array, wiring: Wiring, spins: Spins) -> tuple[Spins, Any]:
        rows = wiring.rows
        # Overlaps are taken as shares of `top`, which keeps their powers within range.
        in_range = float(self.size) ** (1 - self.degree) > _LEAST_SCALE
        top = self.size if in_range else jnp.abs(summary).max() + 2

        def slope(a: Array, b: Array) -> Array:
            """(aⁿ − bⁿ) / n (a − b), with nothing subtracted."""
            return sum((a**k * b ** (self.degree - 1 - k) for k in range(self.degree)), 0 * a) / self.degree

        # Turning a neuron over lowers its overlap with the patterns that agree with it, and raises the rest.
        agree, differ = (slope(summary / top, (summary + shift) / top) for shift in (-2, 2))
        if len(rows) == 1:
            fields = _total(rows * (agree + differ)[None] + spins[:, None] * (agree - differ)[None]) / 2
        else:
            fields = (dot_rows(agree + differ, rows) + spins * _total(agree - differ)) / 2
        scale = jnp.maximum((top / self.size) ** (self.degree - 1), _LEAST_SCALE)
        return scale * fields, scale * 4 * _epsilon(rows) * _total(jnp.abs(agree) + jnp.abs(differ))

    def _energy(self, summary: Array, wiring: Wiring, spins: Spins) -> Float[Array, ""]:
        return -self.size / self.degree * jnp.sum((summary / self.size) ** self.degree)


@saveable("memory.Exponential")
class Exponential(Memory):
    """A dense memory with energy −log Σ_p exp(ξ^p · x); the logarithm keeps it finite.

    If `sharp`, the energy is the largest term's, −max_p ξ^p · x, so every stored pattern is a lowest state.

    Reference: Demircigil and others, "On a model of associative memory with huge storage capacity", 2017.
    """

    sharp: bool = eqx.field(static=True, default=False)
    rule: ClassVar[str] = "exponential"

    def _fields(self, summary: Array, wiring: Wiring, spins: Spins) -> tuple[Spins, Any]:
        if self.sharp:
            on, off = (self._gain(summary, wiring.rows, spins, spin) for spin in (1, -1))
            return (on - off) / 2, 0.0
        vote, own = dot_rows(jax.nn.softmax(summary), wiring.rows), math.tanh(1) * spins
        without_own = (vote - own) / (1 - vote * own)
        return jnp.arctanh(math.tanh(1) * without_own), 32 * _epsilon(wiring.rows)

    @staticmethod
    def _gain(summary: Array, rows: Rows, spins: Spins, spin: int) -> Spins:
        """How far the largest overlap would rise if each neuron alone were set to `spin`.

        Overlaps differ by multiples of 2, so only the leading patterns and those 2 behind can matter.
        """

        def has_spin(behind: int) -> Array:
            patterns = (summary == summary.max() - behind).astype(rows.dtype)
            return spin * dot_rows(patterns, rows) > -patterns.sum()

        move = jnp.abs(spin - spins)
        return jnp.where(has_spin(0), move, jnp.where(has_spin(2), jnp.maximum(move - 2, -move), -move))

    def _has_winner(self, summary: Array) -> Bool[Array, ""]:
        """Whether one pattern outweighs all others together at every neuron.

        Each flip towards it then keeps its lead, so a pass in any order ends on it. A neuron's own spin
        accounts for up to 2 of the lead.
        """
        lead = summary.max() - summary
        return jnp.sum(lead <= 2) == 1 if self.sharp else jnp.sum(jnp.exp(-lead)) - 1 < math.exp(-2) / 2

    def _energy(self, summary: Array, wiring: Wiring, spins: Spins) -> Float[Array, ""]:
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
