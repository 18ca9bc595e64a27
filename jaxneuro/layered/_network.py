"""Hopfield networks in layers, and their resting states.

Layer l of the neurons, counted from 0 above the clamped inputs, rests at

    x_l = φ(W_l x_{l−1} + γ W_{l+1}ᵀ x_{l+1} + b_l)

where φ clips to [0, 1], except in the linear output layer. Those are the stationary points of the energy

    E = Σ_l γ^l (½ x_l · x_l − x_l · W_l x_{l−1} − b_l · x_l)

Given its neighbours, that equation is a layer's exact minimum of E. So updating every second layer, and then
the others, is block coordinate descent: it needs no step size, and never raises the energy.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_float, matmul, require, whole
from jaxneuro._fitting import as_floats, as_inputs, check_layers, check_sizes, random_layers, sizes_of
from jaxneuro._masking import nan_unless
from jaxneuro._roots import fixed_point, iterate
from jaxneuro._saveable import saveable

Layers = tuple[Array, ...]
"""The outputs of each layer above the inputs."""
_Half = tuple[Array | None, ...]  # every second layer, with None for the others

FEEDBACK = 0.02
MAX_ROUNDS = 1000
_BROAD, _WEAKEST = 512, 0.002  # the layer that gets all of FEEDBACK, and what the narrowest get
_FAINTEST = 1e-4  # the least share of a nudge that may reach the first layer, for single precision to see it
_LOOP_GAIN = 0.5  # what `stabilize` allows; the energy is convex below 1
_POWER_STEPS = 8


@saveable("layered.Network")
class Network(eqx.Module):
    """A continuous Hopfield network in layers. Calling it gives the output layer at rest, or NaN.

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
        if not 0 < self.feedback <= 1:
            raise ValueError(f"feedback must be above 0 and at most 1, got {self.feedback}")

    @property
    def sizes(self) -> tuple[int, ...]:
        """From the inputs to the outputs."""
        return sizes_of(self.weights)

    def layers(self, x: Any) -> Layers:
        """The outputs at rest of each layer above the inputs."""
        return settle(self, x).layers

    def __call__(self, x: Any) -> Float[Array, "... outputs"]:
        return self.layers(x)[-1]


class Rest(NamedTuple):
    """What `settle` returns."""

    layers: Layers
    """The outputs of the hidden layers, and then of the output layer; NaN for a pattern that is not `ok`."""
    ok: Bool[Array, "..."]
    """Whether each pattern came to rest."""
    rounds: Int[Array, ""]
    """Updates of every layer, for the slowest pattern."""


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
        feedback = max(
            FEEDBACK * min(sizes[-2] / _BROAD, 1), _WEAKEST, _FAINTEST ** (1 / max(len(sizes) - 3, 1))
        )
    weights, biases = random_layers(key, sizes, 0.5)
    return stabilize(Network(weights, biases, feedback))


@jax.jit
def stabilize(net: Network) -> Network:
    """Scale down any weights that could give the network a second resting state. Apply it after each step.

    The energy is convex while the matrix of all couplings √γ W between neurons has a norm below 1. This
    holds its square to ½, with each layer's norm estimated by power iteration. The inputs' weights are free.
    """
    chain = 2 * math.cos(math.pi / (len(net.weights) + 1))  # the norm of a path of unit couplings
    limit = math.sqrt(_LOOP_GAIN / net.feedback) / chain
    inner = (w * (limit / jnp.maximum(_norm(w), limit)) for w in net.weights[1:])
    return eqx.tree_at(lambda net: net.weights, net, (net.weights[0], *inner))


def _norm(w: Array) -> Array:
    def step(_: int, u: Array) -> Array:
        return matmul(w, matmul(u / (jnp.linalg.norm(u) + 1e-30), w))

    start = jnp.cos(jnp.arange(len(w), dtype=w.dtype) ** 1.5)
    return jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_STEPS, step, start)) ** 0.5


def as_patterns(net: Network, x: Any) -> tuple[Float[Array, "rows inputs"], tuple[int, ...]]:
    """`x` as a matrix, and the batch axes that it had."""
    if net.weights[0].ndim != 2:
        raise ValueError("this is a batch of networks: use jax.vmap")
    x = as_inputs(x, net.sizes[0])
    return x.reshape(-1, x.shape[-1]), x.shape[:-1]


def settle(
    net: Network, x: Any, current: Any = 0.0, *, tolerance: Any = 1e-5, max_rounds: int = MAX_ROUNDS
) -> Rest:
    """The layers at rest with the inputs clamped to `x`, which is one pattern or any stack of them.

    Derivatives are those of the resting state, by the implicit function theorem, in either mode.

    Args:
        current: added to the net input of the output neurons.
        tolerance: the error allowed in each output, relative to its size plus 1.
    """
    x, batch = as_patterns(net, x)
    require(tolerance, lambda tolerance: tolerance > 0, "tolerance must be positive")
    current = jnp.broadcast_to(as_float(current), (*batch, net.sizes[-1])).reshape(len(x), net.sizes[-1])
    layers, ok, rounds = _settle(net, x, current, as_float(tolerance), whole(max_rounds, "max_rounds", 1))
    return Rest(tuple(layer.reshape(*batch, layer.shape[1]) for layer in layers), ok.reshape(batch), rounds)


@functools.partial(jax.jit, static_argnames="max_rounds", inline=True)
def _settle(net: Network, x: Array, current: Array, tolerance: Array, max_rounds: int) -> Rest:
    descent = Descent.of(net, input_drive(net, x), current)
    half, ok, rounds = fixed_point(descent.round, descent.half(), tolerance, max_rounds)
    return Rest(jax.vmap(nan_unless)(ok, descent.whole(half)), ok, rounds + 1)


def input_drive(net: Network, x: Array) -> Array:
    """What the clamped inputs and the biases give the first layer. It is the same in every round."""
    return matmul(x, net.weights[0].T) + net.biases[0][None]


class Descent(NamedTuple):
    """Block coordinate descent on rows of patterns. Its state is the output layer and every second below."""

    net: Network
    drives: Layers
    """What each layer gets besides its neighbours' outputs: one row, or one for each pattern."""
    rails: tuple[tuple[Any, Any], ...]
    """The least and the greatest output of each hidden layer."""

    @classmethod
    def of(cls, net: Network, drive: Array, current: Any = 0) -> "Descent":
        drives = [drive, *(bias[None] for bias in net.biases[1:])]
        return cls(net, (*drives[:-1], drives[-1] + current), ((0, 1),) * (len(drives) - 1))

    def around(self, rest: Layers, current: Array) -> "Descent":
        """The descent of the displacements from `rest` that a `current` into the outputs makes.

        Carried apart from the resting outputs, they keep all their digits however small they are.
        """
        inputs = [self._input(k, rest) for k in range(len(rest) - 1)]
        outputs = [jnp.clip(v, *rails) for v, rails in zip(inputs, self.rails, strict=True)]
        beyond = (v - x for v, x in zip(inputs, outputs, strict=True))
        rails = tuple((low - x, high - x) for (low, high), x in zip(self.rails, outputs, strict=True))
        return Descent(self.net, (*beyond, current), rails)

    def half(self, layers: Layers | None = None) -> _Half:
        """The state in which to start: that of `layers`, or else zero."""
        dtype = jnp.result_type(*jax.tree.leaves(self))
        layers = layers or tuple(jnp.zeros((len(self.drives[0]), size)) for size in self.net.sizes[1:])
        return tuple(x.astype(dtype) if (len(layers) - k) % 2 else None for k, x in enumerate(layers))

    def _input(self, k: int, layers: Any) -> Array:
        weights = self.net.weights
        v = self.drives[k] + matmul(layers[k - 1], weights[k].T) if k else self.drives[k]
        return v if k == len(layers) - 1 else v + matmul(self.net.feedback * layers[k + 1], weights[k + 1])

    def _others(self, half: Any) -> _Half:
        """The layers that `half` lacks, each at its minimum of the energy."""

        def minimum(k: int) -> Array:
            return (
                self._input(k, half) if k == len(half) - 1 else jnp.clip(self._input(k, half), *self.rails[k])
            )

        return tuple(minimum(k) if layer is None else None for k, layer in enumerate(half))

    def round(self, half: _Half) -> _Half:
        return self._others(self._others(half)) if len(half) > 1 else self.drives

    def whole(self, half: _Half) -> Layers:
        """Every layer, after one more round."""
        others = self._others(half)
        return tuple(jax.tree.leaves(list(zip(others, self._others(others), strict=True))))

    def rest(self, start: Layers | None, tolerance: Any) -> Layers:
        """The layers at rest, with no derivatives; NaN for a pattern that finds none."""
        half = self.half(start)
        for _ in range((len(half) - 1) // 2):  # a change too faint to wait for must still reach every layer
            half = self.round(half)
        half, ok, _ = iterate(self.round, half, tolerance, MAX_ROUNDS)
        return self.whole(jax.tree.map(lambda x: jnp.where(ok[:, None], x, jnp.nan), half))
