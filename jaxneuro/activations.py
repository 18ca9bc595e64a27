"""Activation functions. Each takes the net input x and a gain c, and passes NaN on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxneuro._arrays import as_float

__all__ = ["Activation", "get", "linear", "logistic", "relu", "sign", "step", "tanh"]

Activation = str | Callable[[Array], Array]
"""The name of a function of this module, or a function of your own."""


def linear(x: Any, gain: Any = 1.0) -> Array:
    """c x."""
    return gain * as_float(x)


def sign(x: Any, gain: Any = 1.0) -> Array:
    """−1 below zero and +1 from zero up: sgn(0) = +1."""
    return 2 * step(x, gain) - 1


def step(x: Any, gain: Any = 1.0) -> Array:
    """0 below zero and 1 from zero up: Θ(0) = 1.

    Examples:
        >>> step([-2, 0, 3]).tolist()
        [0.0, 1.0, 1.0]
    """
    x = jax.lax.stop_gradient(linear(x, gain))
    return jnp.where(jnp.isnan(x), x, x >= 0)


def logistic(x: Any, gain: Any = 1.0) -> Array:
    """f = 1 / (1 + e^(−c x)), whose derivative is c f (1 − f)."""
    return jax.nn.sigmoid(linear(x, gain))


def tanh(x: Any, gain: Any = 1.0) -> Array:
    """f = tanh(c x), whose derivative is c (1 − f²)."""
    return jnp.tanh(linear(x, gain))


def relu(x: Any, gain: Any = 1.0) -> Array:
    """max(c x, 0)."""
    return jax.nn.relu(linear(x, gain))


_BY_NAME: dict[str, Callable[..., Array]] = {
    function.__name__: function for function in (linear, sign, step, logistic, tanh, relu)
}


def get(activation: Activation) -> Callable[[Array], Array]:
    """The function of that name. A function is returned as it is."""
    if callable(activation):
        return activation
    if activation not in _BY_NAME:
        raise ValueError(f"unknown activation {activation!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[activation]
