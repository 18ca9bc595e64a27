"""Ready-made hierarchies in a chain of layers: dense, convolutional, and of resistors and diodes.

In the first two, layer l of the neurons, counted from 0 above the clamped inputs, has the fixed point

    x_l = φ(W_l x_{l−1} + γ W_{l+1}ᵀ x_{l+1} + b_l)

where φ clips to [0, 1], except in the linear output layer. Those are the stationary points of the energy

    E = Σ_l γ^l (½ x_l · x_l − x_l · W_l x_{l−1} − b_l · x_l)
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import matmul, whole
from jaxneuro._fitting import as_floats, as_inputs, check_layers, check_sizes, random_layers, sizes_of
from jaxneuro._saveable import saveable
from jaxneuro.layered._hierarchy import Hierarchy
from jaxneuro.layered._parts import Convolution, Dense, Layer, Projection, Resistors, Shape
from jaxneuro.layered._settle import Layers, settle

FEEDBACK = 0.02
_BROAD, WEAKEST = 512, 0.002  # the layer that gets all of FEEDBACK, and what the narrowest get
_FAINTEST = 1e-4  # the least share of a nudge that may reach the first layer, for a chip to measure it
_CLIP, _LINEAR = dynamics.Diode(0, 1), dynamics.Diode(-math.inf, math.inf)

CHANNELS = 32, 64
_FIRST_SIDE, _SIDE = 3, 4  # of the convolutions' kernels

_DIODES = dynamics.Diode((0, -math.inf), (math.inf, 0))
_SWING = 20.0  # about the volts on the last hidden nodes, at first
_LEAST_GAIN = 150.0  # of the sources. A few inputs need more swing, since their boundaries are sharper
_BLEED = 1e-4  # to ground, so that no node floats when training has taken all its resistors away


@saveable("layered.Network")
class Network(eqx.Module):
    """A continuous Hopfield network in layers. Calling it gives the output layer at equilibrium, or NaN.

    The weights and biases are the only leaves, so plain `jax.grad` and optax train it, by implicit gradients.

    Attributes:
        weights: `weights[l][j, i]` joins neuron i of the layer below, or input i, with neuron j of layer l.
        biases: a vector for each layer.
        feedback: γ, the strength with which a synapse acts on the lower of its neurons.

    Reference: Xie and Seung, "Equivalence of backpropagation and contrastive Hebbian learning in a layered
    network", 2003.
    """

    weights: tuple[Array, ...] = eqx.field(converter=as_floats)
    biases: tuple[Array, ...] = eqx.field(converter=as_floats)
    feedback: float = eqx.field(static=True, default=FEEDBACK, converter=float)

    def __check_init__(self) -> None:
        check_layers(self.weights, self.biases, "biases")
        _checked(self.feedback)

    def hierarchy(self) -> Hierarchy:
        """The same network as layers and `Dense` synapses."""
        if self.weights[0].ndim != 2:
            raise ValueError("this is a batch of networks: use jax.vmap")
        layers = enumerate(zip(self.weights, self.biases, strict=True))
        synapses = [Dense((k, k + 1), weights, biases) for k, (weights, biases) in layers]
        return _chain([(size,) for size in self.sizes], synapses, self.feedback)

    def stabilized(self) -> "Network":
        """See `stabilize`."""
        synapses: Any = self.hierarchy().stabilized().synapses
        return dataclasses.replace(self, weights=tuple(synapse.weights for synapse in synapses))

    @property
    def sizes(self) -> tuple[int, ...]:
        """From the inputs to the outputs."""
        return sizes_of(self.weights)

    def layers(self, x: Any) -> Layers:
        """The outputs at equilibrium of each layer above the inputs."""
        return settle(self, x).layers

    def __call__(self, x: Any) -> Float[Array, "... outputs"]:
        return self.layers(x)[-1]


def _checked(feedback: float) -> float:
    if not 0 < feedback <= 1:
        raise ValueError(f"feedback must be above 0 and at most 1, got {feedback}")
    return feedback


def _chain(shapes: Sequence[Shape], synapses: Sequence[Projection], feedback: float) -> Hierarchy:
    """Clipped layers and a linear one, each of which counts `feedback` times the one below."""
    curves = [_CLIP] * (len(synapses) - 1) + [_LINEAR]
    layers = [Layer(shapes[k + 1], curve, leak=feedback**k) for k, curve in enumerate(curves)]
    synapses = [dataclasses.replace(synapse, strength=feedback**k) for k, synapse in enumerate(synapses)]
    return Hierarchy([Layer(shapes[0]), *layers], synapses)


def init(key: PRNGKeyArray, sizes: Sequence[int], *, feedback: float | None = None) -> Network:
    """A random network with `sizes` such as (784, 512, 10), counted from the inputs to the outputs.

    `feedback` is by default 0.02 with 512 neurons below the outputs, and down to 0.002 with fewer, which need
    larger weights. From three hidden layers on it is more, so that a nudge still reaches the first.

    Examples:
        >>> net = init(jax.random.key(0), (2, 5, 1))
        >>> net([[0, 1], [1, 1], [1, 0]]).shape
        (3, 1)
    """
    sizes = check_sizes(sizes)
    if feedback is None:
        reaching = _FAINTEST ** (1 / max(len(sizes) - 3, 1))
        feedback = max(FEEDBACK * min(sizes[-2] / _BROAD, 1), WEAKEST, reaching)
    weights, biases = random_layers(key, sizes, 0.5)
    return stabilize(Network(weights, biases, feedback))


def init_convolutional(
    key: PRNGKeyArray,
    image: Sequence[int],
    outputs: int,
    *,
    channels: Sequence[int] = CHANNELS,
    feedback: float | None = None,
) -> Hierarchy:
    """A random network for an `image` of the shape (height, width) or (height, width, channels).

    Each convolution halves the sides: the first by a 3 × 3 kernel and max pooling, and the others by a
    4 × 4 kernel with a stride of 2. The outputs are dense. `feedback` is 0.002 by default.
    """
    if len(image) not in (2, 3):
        raise ValueError(f"an image's shape is height × width, or × channels too; got {tuple(image)}")
    shapes, depth = [check_sizes((*image, 1)[:3])], len(channels)
    synapses: list[Projection] = []
    for k, (own, count) in enumerate(zip(jax.random.split(key, depth), channels, strict=True)):
        (*sides, below), side = shapes[-1], _SIDE if k else _FIRST_SIDE
        shapes.append((*(-(-length // 2) for length in sides), whole(count, "channels", 1)))
        scale, halving = (1.2, {"stride": 2}) if k else (0.6, {"pool": 2})
        kernel = jax.random.normal(own, (side, side, below, count)) * scale / (side * below**0.5)
        synapses.append(Convolution((k, k + 1), kernel, jnp.zeros(count), **halving))
    (weights,), (biases,) = random_layers(key, check_sizes((math.prod(shapes[-1]), outputs)), 0.5)
    synapses.append(Dense((depth, depth + 1), weights, biases))
    feedback = _checked(WEAKEST if feedback is None else feedback)
    return stabilize(_chain([*shapes, (outputs,)], synapses, feedback))


def init_resistive(key: PRNGKeyArray, sizes: Sequence[int], *, feedback: float | None = None) -> Hierarchy:
    """A random network of resistors and diodes, with `sizes` as in `init`.

    A node takes a weighted mean of its neighbours, which shrinks the signal, so the inputs' sources make up
    for that. They come in both signs. Every second diode is reversed, and an output is the difference of
    two nodes. Each layer's conductances are `feedback` times those before, which is 1 by default.
    """
    sizes, feedback = check_sizes(sizes), _checked(1.0 if feedback is None else feedback)
    shapes = [*((size,) for size in sizes[:-1]), (2, sizes[-1])]
    gain = max(_SWING * sizes[0] ** 0.5, _LEAST_GAIN) * math.prod(sizes[1:-2]) ** 0.5
    layers, synapses = [Layer(shapes[0], gain=gain)], []
    for k, own in enumerate(jax.random.split(key, len(sizes) - 1)):
        draws = jax.random.uniform(own, (math.prod(shapes[k + 1]), sizes[k] + 1), minval=-1) / sizes[k] ** 0.5
        synapses.append(Resistors((k, k + 1), draws[:, 1:], None if k else draws[:, 0], feedback**k, gain))
        curve = _DIODES if k < len(sizes) - 2 else _LINEAR
        layers.append(Layer(shapes[k + 1], curve, leak=_BLEED * feedback**k))
    return stabilize(Hierarchy(layers, synapses, differential=True))


_Net = TypeVar("_Net", Network, Hierarchy)


@jax.jit
def stabilize(net: _Net) -> _Net:
    """Scale down any weights that could give the network a second equilibrium. Apply it after each step.

    The energy is convex while the matrix of all couplings √γ W between neurons has a norm below 1. This
    holds its square to ½, with each layer's norm estimated by power iteration. The inputs' weights are free.
    Between free layers, a negative conductance becomes 0. Other kinds of synapse are left alone.
    Weights into a layer with no leak are refused, since only zeros would do.
    """
    return net.stabilized()


@saveable("layered.Synapses")
class Synapses(dynamics.Operator):
    """Symmetric weights that join only neighbouring layers: `blocks[l]` joins layer l with layer l + 1."""

    blocks: tuple[Array, ...]

    @property
    def size(self) -> int:
        return self.blocks[0].shape[-1] + sum(block.shape[-2] for block in self.blocks)

    def __matmul__(self, x: Float[Array, " neurons"]) -> Float[Array, " neurons"]:
        layers = jnp.split(x, list(itertools.accumulate(block.shape[1] for block in self.blocks)))
        upwards = [matmul(block, below) for block, below in zip(self.blocks, layers[:-1], strict=True)]
        downwards = [matmul(above, block) for block, above in zip(self.blocks, layers[1:], strict=True)]
        first, last = jnp.zeros_like(layers[0]), jnp.zeros_like(layers[-1])
        return jnp.concatenate([first, *upwards]) + jnp.concatenate([*downwards, last])

    def symmetrized(self) -> "Synapses":
        return self


def to_network(net: Network, x: Any) -> dynamics.Network:
    """The RC network whose equilibrium outputs are those of `net` for one pattern `x`, hidden layers first.

    The pattern enters as current. Layer l has a leak and a capacitance of γ^l, so every time constant is 1,
    and the weights γ^l W_l are symmetric. Gradients pass through to `net` and `x`.
    """
    if not isinstance(net, Network):
        raise ValueError("this is for a layered.Network: dynamics.simulate runs a Hierarchy as it is")
    if net.weights[0].ndim != 2 or (x := as_inputs(x, net.sizes[0])).ndim > 1:
        raise ValueError("expected one network and one pattern, got a batch; use jax.vmap")
    sizes, levels = net.sizes[1:], [net.feedback**k for k in range(len(net.weights))]
    blocks = tuple(level * w for level, w in zip(levels[1:], net.weights[1:], strict=True))
    drive = jnp.concatenate([matmul(net.weights[0], x) + net.biases[0], *net.biases[1:]])
    leak = jnp.asarray(np.repeat(levels, sizes), drive.dtype)
    hidden = jnp.arange(len(drive)) < sum(sizes[:-1])
    rails = (jnp.where(hidden, rail, none).astype(drive.dtype) for rail, none in [(0, -np.inf), (1, np.inf)])
    weights = Synapses(blocks) if blocks else jnp.zeros(2 * drive.shape, drive.dtype)
    return dynamics.Network(weights, leak * drive, 1 / leak, leak, amplifier=dynamics.Linear(*rails))
