"""The parts of a `Hierarchy`: layers of neurons, and the synapses between them.

Each is written for one pattern. Their arrays are what training changes, and every other number is static.
"""

import abc
import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, as_pytree_callable, float_as_array, matmul, require, whole
from jaxneuro._saveable import saveable
from jaxneuro._xla import correlate, dot_rows, max_pool

Shape = tuple[int, ...]

_POWER_STEPS = 8


def _whole_numbers(numbers: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, np.atleast_1d(numbers).tolist()))


def _or_none(values: Any) -> Array | None:
    return None if values is None else as_float(values)


def _as_amplifier(lagrangian: Any) -> dynamics.Amplifier | None:
    if isinstance(lagrangian, dynamics.Linear):
        return dynamics.Diode(lagrangian.low, lagrangian.high)
    if lagrangian is None or isinstance(lagrangian, dynamics.Amplifier):
        return lagrangian
    if isinstance(lagrangian, type) or not callable(lagrangian):
        raise ValueError(f"expected an amplifier such as dynamics.Tanh(), or a function, got {lagrangian!r}")
    return dynamics.Lagrangian(lagrangian)


@saveable("layered.Layer")
class Layer(eqx.Module):
    """Neurons whose outputs are the gradient of a convex Lagrangian of their voltages: x = ∇L(gain · v).

    Attributes:
        shape: that of the voltages, and of the outputs.
        lagrangian: the function L, or one of the amplifiers in `dynamics`, each of which has its own. None
            makes a layer of clamped inputs, whose outputs are gain · v.
        leak: each neuron's conductance to ground, 1 / R.
        capacitance: by default the leak, with that of any resistors, for a time constant of 1; or else 1.
    """

    shape: Shape = eqx.field(static=True, converter=_whole_numbers)
    lagrangian: Any = eqx.field(converter=_as_amplifier, default=None)
    gain: float = eqx.field(static=True, converter=float, default=1.0)
    leak: float = eqx.field(static=True, converter=float, default=1.0)
    capacitance: float | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        if min(self.shape, default=0) < 1:
            raise ValueError(f"a layer needs at least one neuron, got shape {self.shape}")
        if jax.tree.leaves(self.lagrangian):
            raise ValueError("a layer's Lagrangian cannot hold numbers to train: put them in a synapse")
        for name in "gain", "capacitance":
            require(getattr(self, name), lambda x: (x > 0) & (x < np.inf), f"{name} must be positive")
        require(self.leak, lambda x: (x >= 0) & (x < np.inf), "leak must be finite and not negative")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def clamped(self) -> bool:
        return self.lagrangian is None

    def __call__(self, v: Array) -> Array:
        """The outputs."""
        return self.gain * v if self.clamped else self.lagrangian(v, jnp.asarray(self.gain))

    def displacement(self, v: Array, change: Array) -> Array:
        """φ(v + change) − φ(v), with all its digits however small the change is."""
        if not isinstance(self.lagrangian, dynamics.Diode):  # by the midpoint rule, which is of third order
            return jax.jvp(self, (v + change / 2,), (change,))[1]
        low, high = (rail - self.gain * v for rail in self.lagrangian.rails(v))
        return jnp.clip(self.gain * change, low, high) - jnp.clip(0, low, high)


class Synapse(eqx.Module):
    """An energy of some layers' outputs. Subclass it, or give your function to `Coupling`.

    Attributes:
        layers: their places in the hierarchy, counted from 0.
    """

    layers: tuple[int, ...] = eqx.field(static=True, converter=_whole_numbers)

    @abc.abstractmethod
    def energy(self, *outputs: Array) -> Float[Array, ""]:
        """Of the outputs of `layers`, in that order."""

    def current(self, place: int, outputs: Sequence[Array]) -> Array:
        """What flows into the layer at this `place` among its own: minus the energy's gradient."""
        return -jax.grad(self.energy, place)(*outputs)

    def is_linear(self, layer: int) -> bool:
        """Whether the energy is known to be linear in that layer, so that its own outputs do not count."""
        return False

    def check(self, layers: Sequence[Layer]) -> None:
        """Raise `ValueError` unless it fits these layers."""
        if shape := jnp.shape(_traced(self.energy, layers, self)):
            raise ValueError(f"a synapse's energy must be one number, got shape {shape}")


def _traced(function: Callable[..., Array], layers: Sequence[Layer], synapse: Synapse) -> Any:
    try:
        return jax.eval_shape(lambda: function(*(jnp.zeros(layer.shape) for layer in layers)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{_misfit(synapse, layers)}: {error}") from error


def _misfit(synapse: Synapse, layers: Sequence[Layer]) -> str:
    shapes = ", ".join(str(layer.shape) for layer in layers)
    return f"the {type(synapse).__name__} of layers {synapse.layers} does not fit their shapes, {shapes}"


class Coupling(Synapse):
    """The energy `function(params, *outputs)`, for any pytree `params`."""

    function: Callable[..., Array] = eqx.field(converter=as_pytree_callable)
    params: PyTree = eqx.field(converter=lambda tree: jax.tree.map(float_as_array, tree), default=None)

    def energy(self, *outputs: Array) -> Float[Array, ""]:
        return self.function(self.params, *outputs)


@saveable("layered.Attention")
class Attention(Synapse):
    """E = −(1/β) Σ_heads Σ_i log Σ_j exp(β q_i · k_j), on layers of the shape (tokens, width).

    With two layers, the first gives the queries and the second the keys. One layer attends to itself, and no
    token to its own key.

    Attributes:
        query: heads × depth × width.
        key: the same.
        beta: by default 1 / √depth.

    Reference: Hoover and others, "Energy Transformer", 2023.
    """

    query: Array = eqx.field(converter=as_float)
    key: Array = eqx.field(converter=as_float)
    beta: float | None = eqx.field(static=True, default=None)

    def energy(self, *outputs: Array) -> Float[Array, ""]:
        beta = self.query.shape[1] ** -0.5 if self.beta is None else self.beta
        queries = jnp.einsum("tw,hdw->htd", outputs[0], self.query, precision="highest")
        keys = jnp.einsum("tw,hdw->hdt", outputs[-1], self.key, precision="highest")
        logits = matmul(beta * queries, keys)
        if len(outputs) == 1:
            logits = jnp.where(np.eye(len(outputs[0]), dtype=bool)[None], -jnp.inf, logits)
        return -jax.nn.logsumexp(logits, axis=2).sum() / beta

    def check(self, layers: Sequence[Layer]) -> None:
        require(self.beta, lambda beta: (beta > 0) & (beta < np.inf), "beta must be positive")
        if len(layers) > 2 or (len(layers) == 1 and layers[0].shape[0] < 2):
            raise ValueError("attention needs two layers, or one of at least two tokens")
        super().check(layers)


class Projection(Synapse):
    """E = −strength · upper · (W lower + b), between `layers=(lower, upper)`."""

    weights: Array = eqx.field(converter=as_float)
    biases: Array | None = eqx.field(converter=_or_none, default=None)
    strength: float = eqx.field(static=True, converter=float, default=1.0)

    @property
    def offsets(self) -> Any:
        """b."""
        return 0.0 if self.biases is None else self.biases

    def forward(self, lower: Array) -> Array:
        """W lower + b."""
        return dot_rows(lower.ravel(), self.weights) + self.offsets

    def is_linear(self, layer: int) -> bool:
        return True

    @property
    def matrix(self) -> Float[Array, "neurons inputs"]:
        """The weights into each distinct neuron."""
        return self.weights

    def norm(self) -> Array:
        """Of W as an operator, by power iteration."""
        w = self.matrix

        def step(_: int, u: Array) -> Array:
            return matmul(w, matmul(u / (jnp.linalg.norm(u) + 1e-30), w))

        start = jnp.cos(jnp.arange(len(w), dtype=w.dtype) ** 1.5)
        return jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_STEPS, step, start)) ** 0.5

    def limited(self, most: float) -> "Projection":
        """The synapse with weights that keep the energy convex, given the `most` that a norm may be."""
        limit = most / self.strength
        return dataclasses.replace(self, weights=self.weights * (limit / jnp.maximum(self.norm(), limit)))

    def energy(self, *outputs: Array) -> Float[Array, ""]:
        return -self.strength * (outputs[1].ravel() * self.forward(outputs[0]).ravel()).sum()

    def check(self, layers: Sequence[Layer]) -> None:
        require(self.strength, lambda x: (x > 0) & (x < np.inf), "strength must be positive")
        if len(layers) != 2:
            raise ValueError(f"a {type(self).__name__} joins two layers, got {self.layers}")
        shape = _traced(lambda lower, _: self.forward(lower), layers, self).shape
        biased = self.biases is None or self.biases.shape == shape[-1:]
        if shape not in (layers[1].shape, (layers[1].size,)) or not biased:
            given = jax.tree.map(jnp.shape, [self.weights, self.biases])
            raise ValueError(f"{_misfit(self, layers)}: its arrays are {given}, and its sums {shape}")


@saveable("layered.Dense")
class Dense(Projection):
    """A weight between every neuron of one layer and every neuron of another.

    Attributes:
        weights: upper neurons × lower neurons.
        biases: one for each upper neuron, or None.
        strength: a factor on the whole energy.
    """


@saveable("layered.Convolution")
class Convolution(Projection):
    """Shared weights between layers of the shape (height, width, channels), padded with zeros.

    Attributes:
        weights: rows × columns × lower channels × upper channels.
        biases: one for each upper channel, or None.
        strength: a factor on the whole energy.
        stride: the upper layer's sides are the lower's over this, rounded up.
        pool: each square of this side then gives only its greatest sum, and the sides are rounded up again.
            Above a free layer the energy is then not convex: there may be several equilibria, or none.
    """

    stride: int = eqx.field(static=True, converter=lambda n: whole(n, "stride", 1), default=1)
    pool: int = eqx.field(static=True, converter=lambda n: whole(n, "pool", 1), default=1)

    def forward(self, lower: Array) -> Array:
        if (self.weights.ndim, lower.ndim) != (4, 3):
            raise ValueError(f"its weights need four axes and a layer three, got {self.weights.shape}")
        sums = correlate(lower, self.weights, self.stride)
        sums = max_pool(sums, self.pool) if self.pool > 1 else sums
        return sums + jnp.broadcast_to(self.offsets, sums.shape)

    def is_linear(self, layer: int) -> bool:
        return self.pool == 1 or layer == self.layers[1]

    @property
    def matrix(self) -> Float[Array, "neurons inputs"]:
        return self.weights.reshape(-1, self.weights.shape[3]).T

    def norm(self) -> Array:
        """A bound, from how many patches share a pixel."""
        return super().norm() * math.prod(-(-side // self.stride) for side in self.weights.shape[:2]) ** 0.5


@saveable("layered.Resistors")
class Resistors(Projection):
    """A resistor between every node of one layer and every node of another.

    They add to both layers' leaks, so the whole energy is half the power that they dissipate. The layers must
    be clamped, linear or of diodes.

    Attributes:
        weights: the conductances, upper nodes × lower nodes. A negative one leads from the lower node's
            inverse, which only a clamped input has without an amplifier.
        biases: each upper node's conductance to the `supply`, or if negative to its inverse; or None.
        strength: a factor on every conductance.
        supply: in volts.

    Reference: Scellier, "A fast algorithm to simulate nonlinear resistive networks", 2024.
    """

    supply: float = eqx.field(static=True, converter=float, default=1.0)

    @property
    def offsets(self) -> Any:
        return self.supply * super().offsets

    def load(self, place: int) -> Array:
        """The conductance that each node sees, in the lower layer (0) or the upper (1)."""
        own = jnp.abs(self.weights).sum(axis=place)
        return self.strength * (own if self.biases is None or not place else own + jnp.abs(self.biases))

    def limited(self, most: float) -> "Projection":
        return dataclasses.replace(self, weights=jnp.maximum(self.weights, 0))

    def check(self, layers: Sequence[Layer]) -> None:
        super().check(layers)
        if not all(layer.clamped or isinstance(layer.lagrangian, dynamics.Diode) for layer in layers):
            raise ValueError("resistors join only layers that are clamped, linear or of diodes")
