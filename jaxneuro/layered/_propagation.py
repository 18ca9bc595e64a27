"""Equilibrium propagation: a gradient from Hebb's rule on two settled states.

A current pushes the outputs along the loss's slope, and then against it. By the symmetry of the energy, the
gradient of a weight is the change in the product of its two neurons, up to the square of the push.

References: Scellier and Bengio, "Equilibrium propagation", 2017; for the two opposite nudges, Laborieux and
others, "Scaling equilibrium propagation to deep ConvNets by drastically reducing its gradient estimator
bias", 2021.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import as_float, matmul, require
from jaxneuro._roots import default_tolerance
from jaxneuro.layered._network import Descent, Layers, Network, as_patterns, input_drive

NUDGE = 0.05
_ROUGHEST = 1e-3  # the error in the free outputs and in the nudges' displacements, at the default nudge

Settle = Callable[[Array, Array, Layers | None], Sequence[Any]]


def as_nudge(nudge: Any) -> Array:
    require(nudge, lambda size: (size > 0) & np.isfinite(size), "nudge must be positive and finite")
    return as_float(nudge)


def equilibrium_propagation(
    net: Network, x: Any, loss: Callable[[Array], Array], *, nudge: Any = NUDGE, settle: Settle | None = None
) -> tuple[Float[Array, ""], Network]:
    """The value of `loss(outputs)` for the patterns `x`, and its gradient, which any optax optimiser takes.

    Args:
        nudge: each pattern's largest output is pushed by a current of ± `nudge` / `net.feedback`.
        settle: something to train in place of the network's own equation, such as a chip.
            `settle(x, current, start)` gets rows of inputs, rows of currents for the output neurons, and the
            layers of the free phase to start from, or None. It returns every layer's outputs at rest. It need
            not be differentiable, or written in JAX. Only the shapes and the feedback of `net` are then used.

    Examples:
        >>> from jaxneuro import layered
        >>> net, x = layered.init(jax.random.key(0), (2, 5, 1)), [[0.0, 1.0], [1.0, 1.0]]
        >>> value, gradient = layered.equilibrium_propagation(net, x, lambda y: jnp.sum((y - 1) ** 2))
        >>> gradient.weights[0].shape
        (5, 2)
    """
    (x, batch), nudge = as_patterns(net, x), as_nudge(nudge)

    def loss_of_rows(outputs: Array) -> Array:
        return loss(outputs.reshape(*batch, net.sizes[-1]))

    if settle is None:
        return jax.value_and_grad(lambda net: loss_of_rows(nudged_outputs(net, x, nudge)))(net)

    def measure(current: Array, start: Layers | None) -> Layers:
        layers = tuple(map(as_float, settle(x, current, start)))
        shapes, expected = [layer.shape for layer in layers], [(len(x), size) for size in net.sizes[1:]]
        if shapes != expected:
            raise ValueError(f"settle must return layers of shapes {expected}, got {shapes}")
        return layers

    free = measure(jnp.zeros((len(x), net.sizes[-1]), x.dtype), None)
    value, slope = jax.value_and_grad(loss_of_rows)(free[-1])
    current, weight = _push(net, slope, nudge)
    plus, minus = (jax.tree.map(jnp.subtract, measure(push, free), free) for push in (current, -current))
    return value, _hebb(net, x, free, plus, minus, weight)[0]


def _push(net: Network, slope: Array, nudge: Array) -> tuple[Array, Array]:
    """The currents, and what each pattern's contrast then counts for.

    Every pattern gets a push of one size, so that neither rounding nor a chip's noise hides a small slope.
    """
    size, push = jnp.abs(slope).max(axis=1, keepdims=True), nudge.astype(slope.dtype) / net.feedback
    return slope / jnp.where(size > 0, size, 1) * push, size / (2 * push)


def _hebb(
    net: Network, x: Array, free: Layers, plus: Layers, minus: Layers, weight: Array
) -> tuple[Network, Array]:
    """The gradient, from the products' contrast; and the gradient by the first layer's drive.

    `plus` and `minus` are displacements from `free`. The contrast a⁺b⁺ − a⁻b⁻ is taken as
    (a⁺ − a⁻) b̄ + ā (b⁺ − b⁻), which is the same but does not cancel.
    """
    changes = [(up - down) * weight for up, down in zip(plus, minus, strict=True)]
    means = [rest + (up + down) / 2 for rest, up, down in zip(free, plus, minus, strict=True)]
    weights, biases = [], []
    for k, change in enumerate(changes):
        share = net.feedback ** (k + 1 - len(changes))  # makes up for the nudge's fading on its way down
        contrast = matmul(share * change.T, means[k - 1] if k else x)
        weights.append(contrast + matmul(share * means[k].T, changes[k - 1]) if k else contrast)
        biases.append(share * change.sum(axis=0))
    gradient = eqx.tree_at(lambda net: (net.weights, net.biases), net, (tuple(weights), tuple(biases)))
    gradient = jax.tree.map(lambda slope, leaf: slope.astype(leaf.dtype), gradient, net)
    return gradient, changes[0] * net.feedback ** (1 - len(changes))


def _tolerance(nudge: Array, dtype: Any) -> Array:
    """A smaller nudge asks for a more exact gradient, and so for more exact resting states."""
    return jnp.clip(_ROUGHEST * nudge / NUDGE, 10 * default_tolerance(dtype), _ROUGHEST).astype(dtype)


@jax.custom_vjp
def nudged_outputs(net: Network, x: Array, nudge: Array) -> Array:
    """The outputs for rows of inputs, whose gradient is found by equilibrium propagation."""
    return _free_phase(net, x, nudge)[0]


@jax.jit
def _free_phase(net: Network, x: Array, nudge: Array) -> tuple[Array, tuple]:
    drive = input_drive(net, x)
    free = Descent.of(net, drive).rest(None, _tolerance(nudge, drive.dtype))
    return free[-1], (net, x, nudge, drive, free)


@jax.jit
def _nudged_phases(kept: tuple, slope: Array) -> tuple[Network, Array, None]:
    net, x, nudge, drive, free = kept
    current, weight = _push(net, slope, nudge)
    # As one batch, the two phases take the same number of rounds.
    currents, (drive, *start) = jnp.vstack([current, -current]), (jnp.vstack([a, a]) for a in (drive, *free))
    nudged = Descent.of(net, drive).around(tuple(start), currents)
    both = nudged.rest((*map(jnp.zeros_like, start[:-1]), currents), _tolerance(nudge, drive.dtype))
    plus, minus = zip(*(jnp.split(layer, 2) for layer in both), strict=True)
    gradient, by_drive = _hebb(net, x, free, plus, minus, weight)
    return gradient, matmul(by_drive, net.weights[0]).astype(x.dtype), None


nudged_outputs.defvjp(_free_phase, _nudged_phases)
