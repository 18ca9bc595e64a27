"""Amplifiers: the transfer curve x = φ(v), and its term of the energy."""

import abc
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxneuro._arrays import Parameter, as_float, as_pytree_callable
from jaxneuro._saveable import saveable

Vector = Float[Array, " neurons"]


class Amplifier(eqx.Module):
    """Turns the voltages of all neurons into their outputs. Subclass it to supply your own.

    An amplifier with a state of its own also overrides `init` and `respond`.
    """

    @abc.abstractmethod
    def __call__(self, v: Vector, gain: Array) -> Vector:
        """The outputs φ(v), once any state has come to rest."""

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


@saveable("dynamics.Linear")
class Linear(Amplifier):
    """φ(v) = gain · v, clipped to the rails `low` and `high`. `Linear(low=0)` is a rectifier."""

    low: Parameter = eqx.field(converter=as_float, default=-math.inf)
    high: Parameter = eqx.field(converter=as_float, default=math.inf)

    def __call__(self, v: Vector, gain: Array) -> Vector:
        return jnp.clip(gain * v, self.low, self.high)

    def integral(self, v: Vector, gain: Array) -> Vector:
        return self(v, gain) ** 2 / (2 * gain)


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
