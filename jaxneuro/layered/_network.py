"""Hopfield networks in layers, and their resting states.

Layer l of the neurons, counted from 0 above the clamped inputs, rests at

    x_l = φ(W_l x_{l−1} + γ W_{l+1}ᵀ x_{l+1} + b_l)

where φ clips to [0, 1], except in the linear output layer. Those are the stationary points of the energy

    E = Σ_l γ^l (½ x_l · x_l − x_l · W_l x_{l−1} − b_l · x_l)

Given its neighbours, that equation is a layer's exact minimum of E. So updating every second layer, and then
the others, is block coordinate descent: it needs no step size, and never raises the energy.

Equilibrium propagation takes a gradient from Hebb's rule on two resting states. A current pushes the outputs
along the loss's gradient, and then against it. By the symmetry of the energy, the gradient of a weight is the
change in the product of its two neurons, up to the square of the push.

References: Scellier and Bengio, "Equilibrium propagation", 2017; for the two opposite nudges, Laborieux and
others, "Scaling equilibrium propagation to deep ConvNets by drastically reducing its gradient estimator
bias", 2021.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, matmul, require, whole
from jaxneuro._fitting import as_floats, as_inputs, check_layers, check_sizes, random_layers, sizes_of
from jaxneuro._masking import nan_unless
from jaxneuro._roots import default_tolerance, fixed_point, iterate
from jaxneuro._saveable import saveable
from jaxneuro._xla import once

Layers = tuple[Array, ...]
"""The outputs of each layer above the inputs."""
_Half = tuple[Array | None, ...]  # every second layer, with None for the others
Settle = Callable[[Array, Array, Layers | None], Sequence[Any]]

FEEDBACK, NUDGE = 0.02, 0.05
MAX_ROUNDS = 1000
_BROAD, _WEAKEST = 512, 0.002  # the layer that gets all of FEEDBACK, and what the narrowest get
_FAINTEST = 1e-4  # the least share of a nudge that may reach the first layer, for single precision to see it
_LOOP_GAIN = 0.5  # what `stabilize` allows; the energy is convex below 1
_POWER_STEPS = 8
_ROUGHEST = 1e-3  # the error in the free outputs and in the nudges' displacements, at the default nudge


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


def _as_patterns(net: Network, x: Any) -> tuple[Float[Array, "rows inputs"], tuple[int, ...]]:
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
    x, batch = _as_patterns(net, x)
    require(tolerance, lambda tolerance: tolerance > 0, "tolerance must be positive")
    current = jnp.broadcast_to(as_float(current), (*batch, net.sizes[-1])).reshape(len(x), net.sizes[-1])
    layers, ok, rounds = _settle(net, x, current, as_float(tolerance), whole(max_rounds, "max_rounds", 1))
    return Rest(tuple(layer.reshape(*batch, layer.shape[1]) for layer in layers), ok.reshape(batch), rounds)


@functools.partial(jax.jit, static_argnames="max_rounds", inline=True)
def _settle(net: Network, x: Array, current: Array, tolerance: Array, max_rounds: int) -> Rest:
    descent = _Descent.of(net, _input_drive(net, x), current)
    half, ok, rounds = fixed_point(descent.round, descent.half(), tolerance, max_rounds)
    return Rest(jax.vmap(nan_unless)(ok, descent.whole(half)), ok, rounds + 1)


def _input_drive(net: Network, x: Array) -> Array:
    """What the clamped inputs and the biases give the first layer. It is the same in every round."""
    return matmul(x, net.weights[0].T) + net.biases[0][None]


class _Descent(NamedTuple):
    """Block coordinate descent on rows of patterns. Its state is the output layer and every second below."""

    net: Network
    drives: Layers
    """What each layer gets besides its neighbours' outputs: one row, or one for each pattern."""
    resting: Layers | None = None
    """If the state is a displacement from rest, the net input of each hidden layer there."""

    @classmethod
    def of(cls, net: Network, drive: Array, current: Any = 0) -> "_Descent":
        drives = [drive, *(bias[None] for bias in net.biases[1:])]
        return cls(net, (*drives[:-1], drives[-1] + current))

    def around(self, rest: Layers, current: Array) -> "_Descent":
        """The descent of the displacements from `rest` that ± `current` makes: the rows of +, then of −.

        Carried apart from the resting outputs, they keep all their digits however small they are.
        """
        resting = tuple(jnp.tile(self._input(k, rest), (2, 1)) for k in range(len(rest) - 1))
        none = jnp.zeros((1, 1), current.dtype)
        return _Descent(self.net, (*(none for _ in resting), jnp.vstack([current, -current])), resting)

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
            v = self._input(k, half)
            if k == len(half) - 1:
                return v
            if self.resting is None:
                return jnp.clip(v, 0, 1)
            low, high = -self.resting[k], 1 - self.resting[k]
            return jnp.clip(v, low, high) - jnp.clip(0, low, high)

        return tuple(minimum(k) if layer is None else None for k, layer in enumerate(half))

    def round(self, half: _Half) -> _Half:
        return self._others(self._others(half)) if len(half) > 1 else self.drives

    def whole(self, half: _Half) -> Layers:
        """Every layer, after one more round."""
        others = self._others(half)
        return tuple(jax.tree.leaves(list(zip(others, self._others(others), strict=True))))

    def rest(self, start: Layers | None, tolerance: Any, rounds: int | None) -> Layers:
        """The layers at rest, with no derivatives; NaN for a pattern that finds none.

        A network that is known to rest within so many `rounds` takes them all, and is not tested.
        """
        half = self.half(start)
        for _ in range((len(half) - 1) // 2):  # a change too faint to wait for must still reach every layer
            half = self.round(half)
        if rounds is not None:
            return self.whole(jax.lax.fori_loop(0, rounds, lambda _, half: self.round(half), half))
        half, ok, _ = iterate(self.round, half, tolerance, MAX_ROUNDS)
        return self.whole(jax.tree.map(lambda x: jnp.where(ok[:, None], x, jnp.nan), half))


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
    (x, batch), nudge = _as_patterns(net, x), as_nudge(nudge)

    def loss_of_rows(outputs: Array) -> Array:
        return loss(outputs.reshape(*batch, net.sizes[-1]))

    if settle is None:
        return jax.value_and_grad(lambda net: loss_of_rows(nudged_outputs(None, net, x, nudge)))(net)

    def measure(current: Array, start: Layers | None) -> Layers:
        layers = tuple(map(as_float, settle(x, current, start)))
        shapes, expected = [layer.shape for layer in layers], [(len(x), size) for size in net.sizes[1:]]
        if shapes != expected:
            raise ValueError(f"settle must return layers of shapes {expected}, got {shapes}")
        return layers

    free = measure(jnp.zeros((len(x), net.sizes[-1]), x.dtype), None)
    value, by_outputs = jax.value_and_grad(loss_of_rows)(free[-1])
    current, weight = _push(net, by_outputs, nudge)
    plus, minus = (jax.tree.map(jnp.subtract, measure(push, free), free) for push in (current, -current))
    return value, _hebb(net, x, free, plus, minus, weight)[0]


def _push(net: Network, by_outputs: Array, nudge: Array) -> tuple[Array, Array]:
    """The currents, and what each pattern's contrast then counts for.

    Every pattern gets a push of one size, so that neither rounding nor a chip's noise hides a small gradient.
    """
    size, push = jnp.abs(by_outputs).max(axis=1, keepdims=True), nudge.astype(by_outputs.dtype) / net.feedback
    return by_outputs / jnp.where(size > 0, size, 1) * push, size / (2 * push)


def _hebb(
    net: Network, x: Array, free: Layers, plus: Layers, minus: Layers, weight: Array
) -> tuple[Network, Array]:
    """The gradient, from the products' contrast; and the gradient by the first layer's drive.

    `plus` and `minus` are displacements from `free`. The contrast a⁺b⁺ − a⁻b⁻ is taken as
    (a⁺ − a⁻) b̄ + ā (b⁺ − b⁻), which is the same but does not cancel.
    """
    # XLA would fuse these into their transposition, which doubles the time of a whole step.
    changes = [once((up - down) * weight) for up, down in zip(plus, minus, strict=True)]
    means = [rest + (up + down) / 2 for rest, up, down in zip(free, plus, minus, strict=True)]
    weights, biases = [], []
    for k, change in enumerate(changes):
        share = net.feedback ** (k + 1 - len(changes))  # makes up for the nudge's fading on its way down
        contrast = matmul(share * change.T, means[k - 1] if k else x)
        weights.append(contrast + matmul(share * means[k].T, changes[k - 1]) if k else contrast)
        biases.append(share * change.sum(axis=0))
    gradient = eqx.tree_at(lambda net: (net.weights, net.biases), net, (tuple(weights), tuple(biases)))
    gradient = jax.tree.map(lambda own, leaf: own.astype(leaf.dtype), gradient, net)
    return gradient, changes[0] * net.feedback ** (1 - len(changes))


def _tolerance(nudge: Array, dtype: Any) -> Array:
    """A smaller nudge asks for a more exact gradient, and so for more exact resting states."""
    return jnp.clip(_ROUGHEST * nudge / NUDGE, 10 * default_tolerance(dtype), _ROUGHEST).astype(dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def nudged_outputs(rounds: int | None, net: Network, x: Array, nudge: Array) -> Array:
    """The outputs for rows of inputs, whose gradient is found by equilibrium propagation."""
    return _free_phase(rounds, net, x, nudge)[0]


@functools.partial(jax.jit, static_argnums=0)
def _free_phase(rounds: int | None, net: Network, x: Array, nudge: Array) -> tuple[Array, tuple]:
    drive = _input_drive(net, x)
    free = _Descent.of(net, drive).rest(None, _tolerance(nudge, drive.dtype), rounds)
    return free[-1], (net, x, nudge, drive, free)


@functools.partial(jax.jit, static_argnums=0)
def _nudged_phases(rounds: int | None, kept: tuple, by_outputs: Array) -> tuple[Network, Array, None]:
    net, x, nudge, drive, free = kept
    current, weight = _push(net, by_outputs, nudge)
    # As one batch, the two phases take the same number of rounds.
    nudged = _Descent.of(net, drive).around(free, current)
    start = (*map(jnp.zeros_like, nudged.resting or ()), nudged.drives[-1])
    both = nudged.rest(start, _tolerance(nudge, drive.dtype), rounds)
    plus, minus = zip(*(jnp.split(layer, 2) for layer in both), strict=True)
    gradient, by_drive = _hebb(net, x, free, plus, minus, weight)
    return gradient, matmul(by_drive, net.weights[0]).astype(x.dtype), None


nudged_outputs.defvjp(_free_phase, _nudged_phases)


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
    """The RC network whose resting outputs are those of `net` for one pattern `x`, hidden layers first.

    The pattern enters as current. Layer l has a leak and a capacitance of γ^l, so every time constant is 1,
    and the weights γ^l W_l are symmetric. Gradients pass through to `net` and `x`.
    """
    rows, batch = _as_patterns(net, x)
    if batch:
        raise ValueError(f"expected one pattern, got a batch of shape {batch}; use jax.vmap")
    sizes, levels = net.sizes[1:], [net.feedback**k for k in range(len(net.weights))]
    blocks = tuple(level * w for level, w in zip(levels[1:], net.weights[1:], strict=True))
    drive = jnp.concatenate([_input_drive(net, rows)[0], *net.biases[1:]])
    leak = jnp.asarray(np.repeat(levels, sizes), drive.dtype)
    hidden = jnp.arange(len(drive)) < sum(sizes[:-1])
    rails = (jnp.where(hidden, rail, none).astype(drive.dtype) for rail, none in [(0, -np.inf), (1, np.inf)])
    weights = Synapses(blocks) if blocks else jnp.zeros(2 * drive.shape, drive.dtype)
    return dynamics.Network(weights, leak * drive, 1 / leak, leak, amplifier=dynamics.Linear(*rails))
