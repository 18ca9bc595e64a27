"""Amplifiers: the transfer curve x = φ(v), and its term of the energy."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxneuro._arrays import Parameter, as_float, as_pytree_callable, matmul
from jaxneuro._saveable import saveable

Vector = Float[Array, " neurons"]
Offsets = tuple[Float[Array, " slots"], Float[Array, " sided_items"]]

_EXPONENT_LIMIT = 40.0  # the product of two such exponentials still fits in float32
_RESTING_SWEEPS = 200


class Amplifier(eqx.Module):
    """Turns the voltages of all neurons into their outputs. Subclass it to supply your own.

    An output may depend on several voltages, as in a softmax. Those neurons then share one gain and one R.
    An amplifier with a state of its own also overrides `init` and `respond`.
    """

    iterates: ClassVar[bool] = False
    """Whether that state is meant to take one round of an iteration in each long Euler step."""

    @abc.abstractmethod
    def __call__(self, v: Vector, gain: Array) -> Vector:
        """The outputs φ(v), once any state has settled."""

    @abc.abstractmethod
    def integral(self, v: Vector, gain: Array) -> Vector:
        """Each neuron's ∫ φ⁻¹(s) ds up to φ(v); the energy weighs it by 1/R."""

    def init(self, v: Vector) -> PyTree:
        """The amplifier's own state at the start, in volts."""
        return None

    def respond(self, v: Vector, gain: Array, state: PyTree) -> tuple[Vector, PyTree]:
        """The outputs, and the state's rate of change per second."""
        return self(v, gain), None


def _tanh_integral(z: Array) -> Array:
    """z tanh z − log cosh z, whose two terms cancel both near zero and in saturation."""
    size = jnp.abs(z)
    near = jnp.where(size < 1, z, 0)
    small = near * jnp.tanh(near) - jnp.log1p(2 * jnp.sinh(near / 2) ** 2)
    large = math.log(2) - jax.nn.softplus(-2 * size) - 2 * size * jax.nn.sigmoid(-2 * size)
    return jnp.where(size < 1, small, large)


@saveable("dynamics.Tanh")
class Tanh(Amplifier):
    """φ(v) = tanh(gain · v), between −1 and 1."""

    def __call__(self, v: Vector, gain: Array) -> Vector:
        return jnp.tanh(gain * v)

    def integral(self, v: Vector, gain: Array) -> Vector:
        return _tanh_integral(gain * v) / gain


@saveable("dynamics.Unipolar")
class Unipolar(Amplifier):
    """φ(v) = ½ (1 + tanh(gain · v)), between 0 and 1: Hopfield and Tank's amplifier."""

    def __call__(self, v: Vector, gain: Array) -> Vector:
        return jax.nn.sigmoid(2 * gain * v)

    def integral(self, v: Vector, gain: Array) -> Vector:
        return _tanh_integral(gain * v) / (2 * gain)


class _Clipped(Amplifier):
    def integral(self, v: Array, gain: Array) -> Array:
        return self(v, gain) ** 2 / (2 * gain)


@saveable("dynamics.Linear")
class Linear(_Clipped):
    """φ(v) = gain · v, clipped to the rails `low` and `high`. `Linear(low=0)` is a rectifier."""

    low: Parameter = eqx.field(converter=as_float, default=-math.inf)
    high: Parameter = eqx.field(converter=as_float, default=math.inf)

    def __call__(self, v: Vector, gain: Array) -> Vector:
        return jnp.clip(gain * v, self.low, self.high)


def _static(values: Any) -> tuple[float, ...]:
    return tuple(np.ravel(np.asarray(values, float)).tolist())


@saveable("dynamics.Diode")
class Diode(_Clipped):
    """A node that ideal diodes hold between two rails: `Linear`, with rails that are never trained.

    By default it is a rectifier. Several rails are dealt to the neurons in turn, so
    `Diode((0, -inf), (inf, 0))` reverses every second diode.
    """

    low: Parameter = eqx.field(static=True, converter=_static, default=(0.0,))
    high: Parameter = eqx.field(static=True, converter=_static, default=(math.inf,))

    def __check_init__(self) -> None:
        count = math.lcm(len(self.low), len(self.high))
        if not count or not np.less_equal(np.resize(self.low, count), np.resize(self.high, count)).all():
            raise ValueError(f"a low rail must not be above its high rail, got {self.low} and {self.high}")

    def rails(self, v: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest outputs, which broadcast against the voltages `v`."""
        low, high = (np.resize(rail, v.shape if rail[1:] else ()) for rail in (self.low, self.high))
        return low.astype(v.dtype), high.astype(v.dtype)

    def __call__(self, v: Array, gain: Array) -> Array:
        return jnp.clip(gain * v, *self.rails(v))


@saveable("dynamics.Softmax")
class Softmax(Amplifier):
    """φ(v) = softmax(gain · v) along the last axis. Its Lagrangian is log Σ exp(gain · v) / gain."""

    def __call__(self, v: Array, gain: Array) -> Array:
        return jax.nn.softmax(gain * v)

    def integral(self, v: Array, gain: Array) -> Array:
        return self(v, gain) * jax.nn.log_softmax(gain * v) / gain


@saveable("dynamics.Sphere")
class Sphere(Amplifier):
    """φ(v) = u / √(|u|² + ε) along the last axis, with u = gain · v. Its Lagrangian is that root / gain."""

    epsilon: float = eqx.field(static=True, converter=float, default=1e-6)

    def __call__(self, v: Array, gain: Array) -> Array:
        return gain * v / self._length(gain * v)

    def _length(self, u: Array) -> Array:
        return jnp.sqrt((u**2).sum(axis=-1, keepdims=True) + self.epsilon)

    def integral(self, v: Array, gain: Array) -> Array:
        return jnp.broadcast_to(-self.epsilon / (gain * v.shape[-1] * self._length(gain * v)), v.shape)


@saveable("dynamics.LayerNorm")
class LayerNorm(Amplifier):
    """φ(v) = (u − ū) / √(var u + ε) along the last axis, with u = gain · v.

    Its Lagrangian is n √(var u + ε) / gain, for n neurons.
    """

    epsilon: float = eqx.field(static=True, converter=float, default=1e-5)

    def __call__(self, v: Array, gain: Array) -> Array:
        return gain * (v - v.mean(axis=-1, keepdims=True)) / self._deviation(gain * v)

    def _deviation(self, u: Array) -> Array:
        return jnp.sqrt(u.var(axis=-1, keepdims=True) + self.epsilon)

    def integral(self, v: Array, gain: Array) -> Array:
        return jnp.broadcast_to(-self.epsilon / (gain * self._deviation(gain * v)), v.shape)


class Lagrangian(Amplifier):
    """φ(v) = ∇L(gain · v), for a convex function L that gives one number for all the neurons.

    Reference: Krotov and Hopfield, "Large associative memory problem in neurobiology and machine learning",
    2021.
    """

    function: Callable[[Array], Array] = eqx.field(converter=as_pytree_callable)

    def __call__(self, v: Array, gain: Array) -> Array:
        if shape := jnp.shape(jax.eval_shape(self.function, v)):
            raise ValueError(f"a Lagrangian must be one number, got shape {shape}: sum it over the neurons")
        return jax.grad(self.function)(gain * v)

    def integral(self, v: Array, gain: Array) -> Array:
        return v * self(v, gain) - self.function(gain * v) / (gain * v.size)


def _sweep(_: Any, logs: Array) -> Array:
    return jax.nn.log_softmax(jax.nn.log_softmax(logs, axis=(0, 1)), axis=(1, 2))


@saveable("dynamics.Assignment")
class Assignment(Amplifier):
    """exp(gain · (v + slot offset + item offset)), scaled so that each slot and each item sums to 1.

    The neurons form a grid of slots × sides × items, flattened in that order, with `size` slots and `size`
    items. An item may have several `sides` (a path has two directions), which share its sum.
    At high gain the outputs are a permutation. The gain must be one number for all neurons.

    The offsets are the amplifier's state. Each response refines them by `sweeps` rounds of Sinkhorn
    scaling, and they move towards the refined values with time constant `lag`. Make `lag` the Euler step:
    slower offsets oscillate.
    """

    iterates: ClassVar[bool] = True

    size: int = eqx.field(static=True)
    lag: Parameter = eqx.field(converter=as_float)
    sides: int = eqx.field(static=True, default=1)
    sweeps: int = eqx.field(static=True, default=3)

    def init(self, v: Vector) -> Offsets:
        return jnp.zeros(self.size, v.dtype), jnp.zeros(self.sides * self.size, v.dtype)

    def respond(self, v: Vector, gain: Array, state: Offsets) -> tuple[Vector, Offsets]:
        # Written for XLA on a CPU: sums are products with vectors, and no grid is tiled or sliced.
        level = v.reshape(self.size, -1) + state[0][:, None] + state[1][None]
        raw = jnp.exp(jnp.clip(gain * level, -_EXPONENT_LIMIT, _EXPONENT_LIMIT))
        slots = 1 + 0 * state[0]  # batched under vmap, unlike jnp.ones, which would cost a transpose
        for _ in range(self.sweeps):
            totals = functools.reduce(jnp.add, jnp.split(matmul(slots, raw), self.sides))
            items = jnp.tile(1 / totals, self.sides)
            slots = 1 / matmul(raw, items)
        rate = 1 / (gain * self.lag)
        return (raw * slots[:, None] * items[None]).ravel(), (rate * jnp.log(slots), rate * jnp.log(items))

    def __call__(self, v: Vector, gain: Array) -> Vector:
        logs = (gain * v).reshape(self.size, self.sides, self.size)
        return jnp.exp(jax.lax.fori_loop(0, _RESTING_SWEEPS, _sweep, logs)).ravel()

    def integral(self, v: Vector, gain: Array) -> Vector:
        x = self(v, gain)
        return x * jnp.log(jnp.where(x > 0, x, 1)) / gain


class CustomAmplifier(Amplifier):
    """φ(v) = function(gain · v) for any elementwise function; its energy comes from quadrature."""

    function: Callable[[Array], Array] = eqx.field(converter=as_pytree_callable)

    def __call__(self, v: Vector, gain: Array) -> Vector:
        return self.function(gain * v)

    def integral(self, v: Vector, gain: Array) -> Vector:
        return integral_from_zero(lambda s: self(v, gain) - self.function(s), gain * v) / gain


def integral_from_zero(function: Callable[[Vector], Vector], z: Vector) -> Vector:
    """∫₀ᶻ function(s) ds for each neuron, with s = sinh(r) to crowd the nodes where a curve bends."""
    nodes, weights = (jnp.asarray(a[:, None] / 2, z.dtype) for a in np.polynomial.legendre.leggauss(96))
    span = jnp.arcsinh(z)[None]
    r = span * (nodes + 0.5)
    return jnp.sum(weights * span * jnp.cosh(r) * jax.vmap(function)(jnp.sinh(r)), axis=0)


def as_amplifier(amplifier: Any) -> Amplifier:
    if isinstance(amplifier, Amplifier):
        return amplifier
    if isinstance(amplifier, type) or not callable(amplifier):
        raise ValueError(f"amplifier must be an instance such as Tanh(), or a function, got {amplifier!r}")
    return CustomAmplifier(amplifier)
