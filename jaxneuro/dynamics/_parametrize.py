"""Unconstrained, unitless parameters for training a network with optax."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxneuro.dynamics._network import Network, check
from jaxneuro.dynamics._schedules import value_at
from jaxneuro.dynamics._weights import Operator

_POSITIVE = ("resistance", "capacitance", "gain")
_TRAINABLE = ("weights", "current", *_POSITIVE)
_TIMING = ("times", "duration", "curve", "frequency", "phase")


def parametrize(
    net: Network, train: Sequence[str] = _TRAINABLE, *, symmetric: bool = True
) -> tuple[dict[str, PyTree], Callable[[dict[str, PyTree]], Network]]:
    """Return `(params, build)`, where `build(params)` is a valid network whatever an optimiser does.

    The parameters start at zero and measure the change from `net` in its own scale, so one learning rate
    suits siemens, nanofarads and ones. Resistance, capacitance and gain change by a factor and stay
    positive. The weights are made symmetric unless `symmetric` is false. A schedule's levels are trained
    and its timing is kept.

    Args:
        net: the starting point.
        train: the fields that may change.

    Examples:
        >>> from jaxneuro import dynamics
        >>> params, build = dynamics.parametrize(dynamics.Network([[0, 2], [0, 0]]), ["weights"])
        >>> build(params).weights.tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """
    check(net)
    if unknown := [name for name in train if name not in _TRAINABLE]:
        raise ValueError(f"cannot train {unknown}; choose from {list(_TRAINABLE)}")
    # A field that is all zeros takes its scale from the leak current at the amplifiers' knee.
    leak = jnp.mean(1 / (net.resistance * jnp.abs(value_at(net.gain, 0.0))))
    fallback = jnp.where(jnp.isfinite(leak) & (leak > 0), leak, 1)

    def zeros(path: tuple[Any, ...], leaf: Any) -> Array | None:
        fixed = not eqx.is_inexact_array(leaf) or getattr(path[-1], "name", None) in _TIMING
        return None if fixed else jnp.zeros_like(leaf)

    def change(name: str, delta: Array | None, leaf: Any) -> Any:
        if delta is None:
            return leaf
        if name in _POSITIVE:
            return leaf * jnp.exp(jnp.clip(delta, -20, 20))  # no underflow to zero
        size = jnp.abs(leaf).max()
        return leaf + delta * jnp.where(size > 0, size, fallback)

    def build(params: dict[str, PyTree]) -> Network:
        fields = {name: getattr(net, name) for name in _TRAINABLE}
        for name, deltas in params.items():
            fields[name] = jax.tree.map(
                partial(change, name), deltas, fields[name], is_leaf=lambda x: x is None
            )
        if symmetric:
            weights = fields["weights"]
            fields["weights"] = (
                weights.symmetrized() if isinstance(weights, Operator) else (weights + weights.T) / 2
            )
        return Network(**fields, amplifier=net.amplifier)

    return jax.tree.map_with_path(zeros, {name: getattr(net, name) for name in train}), build
