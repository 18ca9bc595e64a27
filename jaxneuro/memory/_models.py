"""The binary memories: each is an energy, and the fields that follow from it."""

import abc
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import matmul
from jaxneuro._saveable import saveable
from jaxneuro._xla import dot_rows, once, total
from jaxneuro.memory import _sweeps
from jaxneuro.memory._gibbs import Colouring, chromatic, plan_of
from jaxneuro.memory._patterns import Patterns, States, in_batches, read_states, unless_spoilt
from jaxneuro.memory._sweeps import Pick, Spins, State, Sweep, Weights, Wiring, everyone, hollow

MAX_WEIGHTS = 2**15
"""The most neurons whose weight matrix is formed on request: 4 GB in float32."""
_LEAST_SCALE = 1e-15
SHORT_SUM = 1024  # terms


def check_weights_size(size: int) -> None:
    if size > MAX_WEIGHTS:
        raise ValueError(f"a weight matrix for {size:,} neurons is past the limit of {MAX_WEIGHTS:,}")


def _epsilon(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


def as_columns(spins: Array) -> Float[Array, "neurons patterns"]:
    return jax.lax.optimization_barrier(spins.T).astype(float)  # transposing bytes is quicker than floats


def dot_spins(x: Array, rows: Array) -> Array:
    """`x @ rows.T` for spins, in integers. Bytes multiply sooner than floats, and need no wider copy."""
    return jnp.tensordot(x.astype(jnp.int8), rows, (-1, 1), preferred_element_type=jnp.int32)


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


class Memory(eqx.Module):
    """A memory of binary patterns, made by `store`.

    Its private methods serve the recall kernels, and are written for one state.
    """

    stored: Patterns
    _lookahead: ClassVar[int] = 8
    """The neurons whose fields `flip_by_flip` takes at once."""
    _drifts: ClassVar[bool] = False
    """Whether a running summary would gather more rounding than the fields allow for."""
    _counts_overlaps: ClassVar[bool] = True
    """Whether the summary is the overlaps with the patterns."""
    _has_winner: ClassVar[Any] = None
    """A method, in a memory where one pattern can decide every field."""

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

    def _wiring(self) -> Wiring:
        return Wiring(as_columns(self.stored.spins))

    @staticmethod
    def _summary(rows: Array, spins: Spins, pick: Pick = everyone) -> Array:
        """What the picked neurons add to the summary, with these spins."""
        return matmul(spins, pick(rows))

    def _outgoing(self, wiring: Wiring) -> Array:
        """A row for each neuron, with what its spin adds to the summary."""
        return wiring.rows

    def _state(self, wiring: Wiring, spins: Array) -> State:
        spins = spins.astype(wiring.rows.dtype)
        return State(spins, unless_spoilt(self.stored.spins, self._summary(wiring.rows, spins)))

    def _overlaps(self, spins: Spins) -> Float[Array, " patterns"]:
        """ξ · x for each stored pattern."""
        return dot_spins(spins, self.stored.spins).astype(spins.dtype)

    def _renumbered(self, order: Int[Array, " neurons"]) -> "Memory":
        """The same memory, whose neuron k is the old `order[k]`."""
        return eqx.tree_at(lambda memory: memory.stored.spins, self, self.stored.spins[:, order])

    def _sweep(self) -> Sweep:
        """The quickest pass in index order."""
        return _sweeps.flip_by_flip

    def _plan(self) -> Colouring | None:
        """What `_gibbs` can use of concrete weights."""
        return None

    def _gibbs(self, wiring: Wiring, plan: Colouring | None) -> tuple[Array | None, Sweep]:
        """The order in which to sample, if not index order, and the sweep."""
        return None, self._sweep()

    @abc.abstractmethod
    def _fields(self, wiring: Wiring, state: State, pick: Pick = everyone) -> tuple[Array, Any]:
        """The fields of the picked neurons, and the rounding within which they count as zero."""

    @abc.abstractmethod
    def _energy(self, wiring: Wiring, state: State) -> Float[Array, ""]: ...


class Pairwise(Memory):
    """A memory with weights W, fields W x and energy −½ xᵀWx."""

    if TYPE_CHECKING:

        @property
        def weights(self) -> Weights: ...

    def _sweep(self) -> Sweep:
        return _sweeps.in_blocks

    @abc.abstractmethod
    def _among(self, wiring: Wiring, pick: Pick) -> Array:
        """The weights among the picked neurons, in the fields' unit and with any diagonal."""


class Factored(Pairwise):
    """Weights of low rank with a zero diagonal, which recall never forms."""

    @property
    def weights(self) -> Weights:
        """The dense matrix, built when asked for."""
        check_weights_size(self.size)
        return jax.jit(type(self)._dense)(self)

    def _dense(self) -> Weights:
        return hollow(self._among(self._wiring(), everyone) * unless_spoilt(self.stored.spins, self._unit))

    def _among(self, wiring: Wiring, pick: Pick) -> Array:
        return dot_rows(pick(wiring.rows), pick(wiring.rows))


@saveable("memory.Hebb")
class Hebb(Factored):
    """w_ij = (1/N) Σ_p ξ_i^p ξ_j^p. Fields are summed as whole numbers, so a zero is exactly zero."""

    rule: ClassVar[str] = "hebb"

    @property
    def _unit(self) -> float:
        return 1 / self.size

    def _fields(self, wiring: Wiring, state: State, pick: Pick = everyone) -> tuple[Array, Any]:
        return dot_rows(state.summary, pick(wiring.rows)) - self.count * pick(state.spins), 0.0

    def _energy(self, wiring: Wiring, state: State) -> Float[Array, ""]:
        return (float(self.count * self.size) - jnp.sum(state.summary**2)) * (self._unit / 2)


@saveable("memory.Projection")
class Projection(Factored):
    """The projector onto the span of the patterns, without its diagonal."""

    basis: Float[Array, "neurons rank"]
    rule: ClassVar[str] = "projection"
    _drifts: ClassVar[bool] = True
    _counts_overlaps: ClassVar[bool] = False

    def _dense(self) -> Weights:
        """What is only rounding is zero in it, so that it needs no resistor."""
        weights, lengths = super()._dense(), jnp.linalg.norm(self.basis, axis=1)
        rounding = jnp.abs(weights) < 64 * _epsilon(weights) * jnp.outer(lengths, lengths)
        return weights - jax.lax.stop_gradient(jnp.where(rounding, weights, 0))

    def _wiring(self) -> Wiring:
        rows = jnp.asarray(self.basis)
        diagonal = once(jnp.sum(rows * rows, axis=1))  # or XLA would keep all the squares
        return Wiring(rows, diagonal, 16 * _epsilon(rows) * jnp.sqrt(diagonal * self.size))

    @staticmethod
    def _summary(rows: Array, spins: Spins, pick: Pick = everyone) -> Array:
        return over_neurons(spins, pick(rows))

    def _renumbered(self, order: Int[Array, " neurons"]) -> Memory:
        return Projection(super()._renumbered(order).stored, self.basis[order])

    def _fields(self, wiring: Wiring, state: State, pick: Pick = everyone) -> tuple[Array, Any]:
        own = pick(state.spins) * pick(wiring.diagonal)
        return dot_rows(state.summary, pick(wiring.rows)) - own, pick(wiring.tolerance)

    def _energy(self, wiring: Wiring, state: State) -> Float[Array, ""]:
        return (jnp.sum(wiring.diagonal) - jnp.sum(state.summary**2)) / 2


@saveable("memory.Matrix")
class Matrix(Pairwise):
    """A memory that holds its whole weight matrix; `weights[j, i]` carries neuron i into neuron j."""

    weights: Weights
    rule: str = eqx.field(static=True, default="given")
    options: tuple[tuple[str, Any], ...] = eqx.field(static=True, default=())
    _lookahead: ClassVar[int] = 32
    _counts_overlaps: ClassVar[bool] = False

    def _wiring(self) -> Wiring:
        rows = jnp.asarray(self.weights)
        return Wiring(rows, tolerance=4 * _epsilon(rows) * jnp.abs(rows).sum(axis=1))

    @staticmethod
    def _summary(rows: Array, spins: Spins, pick: Pick = everyone) -> Array:
        return dot_rows(spins, pick(rows, axis=1))

    def _outgoing(self, wiring: Wiring) -> Array:
        return wiring.rows.T

    def _plan(self) -> Colouring | None:
        return plan_of(self.weights)

    def _gibbs(self, wiring: Wiring, plan: Colouring | None) -> tuple[Array | None, Sweep]:
        return chromatic(wiring.rows, plan)

    def _among(self, wiring: Wiring, pick: Pick) -> Array:
        return pick(pick(wiring.rows, axis=1))

    def _renumbered(self, order: Int[Array, " neurons"]) -> Memory:
        return Matrix(super()._renumbered(order).stored, self.weights[order][:, order])

    def _fields(self, wiring: Wiring, state: State, pick: Pick = everyone) -> tuple[Array, Any]:
        return pick(state.summary), pick(wiring.tolerance)

    def _energy(self, wiring: Wiring, state: State) -> Float[Array, ""]:
        return -jnp.sum(state.spins * state.summary) / 2


@saveable("memory.Polynomial")
class Polynomial(Memory):
    """A dense memory with energy −(N/n) Σ_p (ξ^p · x / N)^n, for the degree n. Degree 2 recalls as Hebb's.

    Reference: Krotov and Hopfield, "Dense associative memory for pattern recognition", 2016.
    """

    degree: int = eqx.field(static=True)
    rule: ClassVar[str] = "polynomial"

    def _sweep(self) -> Sweep:
        """With more patterns, the bound on a flip's effect is too loose to leap on."""
        return _sweeps.in_leaps if 8 * self.count <= self.size else _sweeps.flip_by_flip

    def _scales(self, summary: Array) -> tuple[Any, Array]:
        """A divisor that keeps the overlaps' powers within range, and the factor that undoes it."""
        in_range = float(self.size) ** (1 - self.degree) > _LEAST_SCALE
        top = self.size if in_range else jnp.abs(summary).max() + 2
        return top, jnp.maximum((top / self.size) ** (self.degree - 1), _LEAST_SCALE)

    def _lipschitz(self, summary: Array, flips: Array) -> Array:
        """The most that one of the next `flips` can change a field. Each moves every overlap by 2."""
        top, scale = self._scales(summary)
        powers = ((jnp.abs(summary) + 2 * flips + 2) / top) ** (self.degree - 2)
        return scale * 2 * (self.degree - 1) / top * total(powers, 0)

    def _fields(self, wiring: Wiring, state: State, pick: Pick = everyone) -> tuple[Array, Any]:
        (top, scale), rows = self._scales(state.summary), pick(wiring.rows)

        def secant(a: Array, b: Array) -> Array:
            """(aⁿ − bⁿ) / n (a − b), with nothing subtracted."""
            return sum((a**k * b ** (self.degree - 1 - k) for k in range(self.degree)), 0 * a) / self.degree

        # Turning a neuron over lowers its overlap with the patterns that agree with it, and raises the rest.
        agree, differ = (secant(state.summary / top, (state.summary + shift) / top) for shift in (-2, 2))
        fields = (dot_rows(agree + differ, rows) + pick(state.spins) * total(agree - differ, 0)) / 2
        return scale * fields, scale * 4 * _epsilon(fields) * total(jnp.abs(agree) + jnp.abs(differ), 0)

    def _energy(self, wiring: Wiring, state: State) -> Float[Array, ""]:
        return -self.size / self.degree * jnp.sum((state.summary / self.size) ** self.degree)


@saveable("memory.Exponential")
class Exponential(Memory):
    """A dense memory with energy −log Σ_p exp(ξ^p · x); the logarithm keeps it finite.

    If `sharp`, the energy is the largest term's, −max_p ξ^p · x, so every stored pattern is a lowest state.

    Reference: Demircigil and others, "On a model of associative memory with huge storage capacity", 2017.
    """

    sharp: bool = eqx.field(static=True, default=False)
    rule: ClassVar[str] = "exponential"
    _lookahead: ClassVar[int] = 4

    def _state(self, wiring: Wiring, spins: Array) -> State:
        """It leaves the wiring unused, so that none is formed while one pattern decides every field."""
        spins = spins.astype(wiring.rows.dtype)
        return State(spins, unless_spoilt(self.stored.spins, self._overlaps(spins)))

    def _fields(self, wiring: Wiring, state: State, pick: Pick = everyone) -> tuple[Array, Any]:
        rows, spins = pick(wiring.rows), pick(state.spins)
        if self.sharp:
            on, off = (self._gain(state.summary, rows, spins, spin) for spin in (1, -1))
            return (on - off) / 2, 0.0
        vote, own = dot_rows(jax.nn.softmax(state.summary), rows), math.tanh(1) * spins
        without_own = (vote - own) / (1 - vote * own)
        return jnp.arctanh(math.tanh(1) * without_own), 32 * _epsilon(rows)

    @staticmethod
    def _gain(summary: Array, rows: Array, spins: Spins, spin: int) -> Spins:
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

    def _energy(self, wiring: Wiring, state: State) -> Float[Array, ""]:
        return -(state.summary.max() if self.sharp else jax.nn.logsumexp(state.summary))


def require_memory(memory: Any) -> Memory:
    if not isinstance(memory, Memory):
        raise ValueError(f"expected a memory made by memory.store, got a {type(memory).__name__}")
    return memory


def require_pairwise(memory: Any, purpose: str) -> Pairwise:
    if not isinstance(require_memory(memory), Pairwise):
        raise ValueError(
            f"{purpose} needs pairwise weights, which the {memory.rule} rule does not make; "
            "store the patterns with another, such as projection"
        )
    return memory


def field(memory: Memory, states: Any) -> Float[Array, "*batch"]:
    """The field on each neuron, in the states' shape: W x, or half the energy saved by being on, not off."""
    return _of_each(_field, memory, read_states(require_memory(memory).stored, states, "states"))


def energy(memory: Memory, states: Any) -> Float[Array, "*batch"]:
    """The energy of one state or a batch, taken as ±1: −½ xᵀWx, or that of a dense memory."""
    states = read_states(require_memory(memory).stored, states, "states")
    return _of_each(type(memory)._energy, memory, states)


def _field(memory: Memory, wiring: Wiring, state: State) -> Array:
    fields, tolerance = memory._fields(wiring, state)
    fields -= jax.lax.stop_gradient(jnp.where(jnp.abs(fields) > tolerance, 0, fields))
    return jnp.where(jnp.isfinite(state.summary).all(), fields * memory._unit, jnp.nan).reshape(memory.shape)


@partial(jax.jit, static_argnames="measure")
def _of_each(measure: Callable[[Memory, Wiring, State], Array], memory: Memory, states: States) -> Array:
    wiring = memory._wiring()

    def of_one(spins: Array, valid: Array) -> Array:
        return jnp.where(valid, measure(memory, wiring, memory._state(wiring, spins)), jnp.nan)

    return states.in_shape(in_batches(of_one, memory.size + memory.count, states.spins, states.valid))
