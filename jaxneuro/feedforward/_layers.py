"""The neuron, and layers of them: the perceptron and the multilayer perceptron."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxneuro import activations
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro._fitting import as_floats, as_inputs, check_layers, check_sizes, random_layers, sizes_of
from jaxneuro._saveable import saveable
from jaxneuro.activations import Activation

_NARROW = 32  # neurons in a layer, up to which they leave a CPU's vectors part empty


def neuron(weights: Any, threshold: Any, x: Any, activation: Activation = "step", gain: Any = 1.0) -> Array:
    """y = f(c (Σ w_j x_j − θ)) over the last axis of `x`. With the step, it is the McCulloch-Pitts unit.

    Examples:
        >>> neuron([1, 1], 2, [[0, 0], [0, 1], [1, 0], [1, 1]]).tolist()  # AND
        [0.0, 0.0, 0.0, 1.0]
    """
    weights = as_float(weights)
    net = matmul(as_inputs(x, weights.shape[0]), weights) - threshold
    return activations.get(activation)(gain * net)


@saveable("feedforward.Network")
class Network(eqx.Module):
    """Layers of neurons. `weights[l][j, i]` carries input i of layer l into its neuron j.

    The weights and thresholds are the only leaves, so plain `jax.grad` and optax train it.
    """

    weights: tuple[Array, ...] = eqx.field(converter=as_floats)
    thresholds: tuple[Array, ...] = eqx.field(converter=as_floats)
    activation: Activation = eqx.field(static=True, default="tanh")
    """Of the hidden layers."""
    output: Activation = eqx.field(static=True, default="linear")
    gain: float = eqx.field(static=True, default=1.0, converter=float)

    def __check_init__(self) -> None:
        activations.get(self.activation), activations.get(self.output)
        check_layers(self.weights, self.thresholds, "thresholds")

    @property
    def sizes(self) -> tuple[int, ...]:
        return sizes_of(self.weights)

    def net_input(self, x: Any) -> Float[Array, "... outputs"]:
        """The output layer's c (Σ w h − θ), before its activation."""
        return _layers(self, self._inputs(x), "linear")[-1]

    def layers(self, x: Any) -> tuple[Array, ...]:
        """The outputs of each layer above the inputs."""
        return _layers(self, self._inputs(x), self.output)

    def _inputs(self, x: Any) -> Array:
        if self.weights[0].ndim != 2:
            raise ValueError("this is a batch of networks: pick one with `best`, or use jax.vmap")
        return as_inputs(x, self.sizes[0])

    def __call__(self, x: Any) -> Float[Array, "... outputs"]:
        return self.layers(x)[-1]


@functools.partial(jax.jit, static_argnames="output", inline=True)
def _layers(network: Network, x: Array, output: Activation) -> tuple[Array, ...]:
    """The outputs of each layer, with this activation in the last."""
    # Narrow layers are much faster with the patterns along the last axis, where they fill vectors.
    by_columns = x.ndim == 2 and max(network.sizes[1:]) <= _NARROW and not callable(network.activation)
    x, layers = x.T if by_columns else x, []
    for layer, (weights, thresholds) in enumerate(zip(network.weights, network.thresholds, strict=True), 1):
        if by_columns:
            x = matmul(weights, x) - thresholds[:, None]
        else:
            x = matmul(x, weights.T) - jax.lax.broadcast_to_rank(thresholds, x.ndim)
        x = network.gain * x
        x = activations.get(network.activation)(x) if layer < len(network.weights) else x
        layers.append(x.T if by_columns else x)
    return (*layers[:-1], activations.get(output)(layers[-1]))


def init(
    key: PRNGKeyArray,
    sizes: Sequence[int],
    *,
    activation: Activation = "tanh",
    output: Activation = "linear",
    gain: float = 1.0,
    scale: Any = 1.0,
) -> Network:
    """A multilayer perceptron with `sizes` such as (2, 5, 1), counted from the inputs to the outputs.

    A layer of n inputs starts with normal weights and thresholds of deviation `scale` / √(n + 1).

    Examples:
        >>> params = init(jax.random.key(0), (2, 5, 1))
        >>> apply(params, [[0, 1], [1, 1], [1, 0]]).shape
        (3, 1)
    """
    weights, thresholds = random_layers(key, check_sizes(sizes), scale)
    return Network(weights, thresholds, activation, output, gain)


def init_perceptron(
    key: PRNGKeyArray, inputs: int, outputs: int = 1, *, activation: Activation = "step", gain: float = 1.0
) -> Network:
    """One layer of neurons with small random weights."""
    return init(key, (inputs, outputs), output=activation, gain=gain, scale=0.1)


def apply(params: Any, x: Any) -> Array:
    """The outputs of any network of this package, for one pattern or any stack of them.

    Integers and booleans are converted to floats first, so uint8 images cannot overflow.
    """
    return params(x)


def damage(key: PRNGKeyArray, params: PyTree, share: Any) -> PyTree:
    """Cut each weight and threshold, by setting it to zero, with probability `share`."""
    require(share, lambda p: (p >= 0) & (p <= 1), "share must be between 0 and 1")
    leaves, structure = jax.tree.flatten(params)
    keys = jax.random.split(key, len(leaves))
    cut = [jax.random.uniform(own, leaf.shape) < share for own, leaf in zip(keys, leaves, strict=True)]
    return jax.tree.map(
        lambda leaf, gone: jnp.where(gone, 0, leaf), params, jax.tree.unflatten(structure, cut)
    )
