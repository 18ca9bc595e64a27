"""Equilibrium propagation in a hierarchy.

A current nudges the outputs along the loss's gradient, and then against it. The gradient is the change in
∂E/∂weights between the two equilibria, up to the square of the nudge. `dynamics` knows only a total energy,
and must subtract two states. This iterates on the displacements, so that a small nudge loses no digits.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import as_float, positive_or, require
from jaxneuro._roots import default_tolerance, phase_rounds
from jaxneuro._xla import once
from jaxneuro.layered._settle import ByLayer, Descent, Layers, Net, as_patterns, leaky, over_leak

Settle = Callable[[Array, Array, Layers | None], Sequence[Any]]

NUDGE = 0.05
"""One that a chip's noise does not hide."""
_SLIGHT = 1e-6  # a nudge that takes next to no neuron past a rail


def as_nudge(nudge: Any) -> Array:
    require(nudge, lambda size: (size > 0) & np.isfinite(size), "nudge must be positive and finite")
    return as_float(nudge)


def equilibrium_propagation(
    net: Net,
    x: Any,
    loss: Callable[[Array], Array],
    *,
    nudge: Any = None,
    rounds: int | tuple[int, int] | None = None,
    settle: Settle | None = None,
) -> tuple[Float[Array, ""], Net]:
    """The value of `loss(net(x))` for the patterns `x`, and its gradient, which any optax optimiser takes.

    Args:
        nudge: each pattern's largest output is pushed by a current of ± `nudge` / `net.feedback`. By default
            it is 10⁻⁶, or with `settle`, 0.05.
        rounds: update every layer so many times, with no convergence test. A pair gives those of the free
            phase, and of each nudged one.
        settle: something to train in place of the network's own equation, such as a chip.
            `settle(x, current, start)` gets rows of inputs, rows of currents for the output neurons, and the
            layers of the free phase to start from, or None. It returns every free layer's outputs. It
            need not be differentiable, or written in JAX.

    Examples:
        >>> from jaxneuro import layered
        >>> net, x = layered.init(jax.random.key(0), (2, 5, 1)), [[0.0, 1.0], [1.0, 1.0]]
        >>> value, gradient = layered.equilibrium_propagation(net, x, lambda y: jnp.sum((y - 1) ** 2))
        >>> gradient.weights[0].shape
        (5, 2)
    """
    rounds = phase_rounds(rounds, settle)
    parts, as_gradient = jax.vjp(leaky, net)
    x, batch = as_patterns(parts, x)
    push = as_nudge((NUDGE if settle else _SLIGHT) if nudge is None else nudge) / net.feedback

    def loss_of(last: Array) -> Array:
        return loss(parts.read(last).reshape(*batch, *parts.output_shape))

    if settle is None:
        limits = rounds or 2 * (10 * default_tolerance(x.dtype),)
        value, gradient = jax.value_and_grad(lambda net: loss_of(nudged_outputs(limits, net, x, push)))(parts)
    else:
        value, gradient = _measured(settle, loss_of, parts, x, push)
    return value, as_gradient(gradient)[0]


def _measured(
    settle: Settle, loss: Callable[[Array], Array], net: Net, x: Array, push: Array
) -> tuple[Array, Net]:
    expected = [(len(x), *net.neurons[k].shape) for k in net.free]

    def measure(current: Array, start: Layers | None) -> Layers:
        layers = tuple(map(as_float, settle(x, current, start)))
        if (shapes := [layer.shape for layer in layers]) != expected:
            raise ValueError(f"settle must return layers of shapes {expected}, got {shapes}")
        return layers

    free = measure(jnp.zeros(expected[-1], x.dtype), None)
    value, by_outputs = jax.value_and_grad(loss)(free[-1])
    current, weight = _currents(net, by_outputs, push)
    plus, minus = (jax.tree.map(jnp.subtract, measure(own, free), free) for own in (current, -current))
    rest, up, down = (dict(zip(net.free, own, strict=True)) for own in (free, plus, minus))
    return value, _contrast(net, x, rest, up, down, weight)[0]


def _currents(net: Net, by_outputs: Array, push: Array) -> tuple[Array, Array]:
    """The nudges, and what each pattern's contrast then counts for.

    Every pattern gets a push of one size, so that neither rounding nor a chip's noise hides a small gradient.
    """
    way, push = over_leak(net, len(net.neurons) - 1, by_outputs), push.astype(by_outputs.dtype)
    size = jnp.abs(way).max(axis=range(1, way.ndim), keepdims=True)
    return way / positive_or(size, 1) * push, size.ravel() / (2 * push)


def _contrast(
    net: Net, x: Array, free: ByLayer, plus: ByLayer, minus: ByLayer, weight: Array
) -> tuple[Net, Array]:
    """The gradients by the network and by `x`, from the displacements `plus` and `minus` from `free`.

    E(x⁻) − E(x⁺) is taken as the change in the outputs times the current midway, which does not cancel. For
    weights and resistors the two are equal.
    """
    # XLA would fuse these into their transposition, which doubles the time of a whole step.
    changes = {k: once(jax.vmap(jnp.multiply)(plus[k] - minus[k], weight)) for k in free}
    means = {k: free[k] + (plus[k] + minus[k]) / 2 for k in free}

    def work(net: Net, x: Array, means: ByLayer, changes: ByLayer) -> Array:
        given = {0: net.neurons[0](x.reshape(net.input_shape))}
        return jax.jvp(lambda moved: net.interaction(given | moved), (means,), (changes,))[1]

    def contrast(net: Net, x: Array) -> Array:
        # Each neuron's sum over the patterns comes first, since its leak is the same for all of them.
        leaks = (
            (net.leak(k) * (changes[k] * means[k]).sum(axis=0)).sum() / net.neurons[k].gain for k in free
        )
        return -jax.vmap(work, (None, 0, 0, 0))(net, x, means, changes).sum() - sum(leaks)

    return jax.grad(contrast, (0, 1))(net, x)


_Limits = tuple[int | float, int | float]
"""For the free phase and for the nudged ones: a number of rounds, or a tolerance."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def nudged_outputs(limits: _Limits, net: Net, x: Array, push: Array) -> Array:
    """The last layer's outputs for rows of inputs, whose gradient is found by equilibrium propagation."""
    return _free_phase(limits, net, x, push)[0]


@functools.partial(jax.jit, static_argnums=0)
def _free_phase(limits: _Limits, net: Net, x: Array, push: Array) -> tuple[Array, tuple]:
    descent = Descent.of(net, x)
    free = descent.settled(limits[0])
    return free.x[net.free[-1]], (descent, x, push, free)


@functools.partial(jax.jit, static_argnums=0)
def _nudged_phases(limits: _Limits, kept: tuple, by_outputs: Array) -> tuple[Net, Array, None]:
    descent, x, push, free = kept
    current, weight = _currents(descent.net, by_outputs, push)
    both = descent.around(free, current).settled(limits[1]).x  # as one batch, they take the same rounds
    plus, minus = ({k: jnp.split(rows, 2)[half] for k, rows in both.items()} for half in (0, 1))
    return *_contrast(descent.net, x, free.x, plus, minus, weight), None


nudged_outputs.defvjp(_free_phase, _nudged_phases)
