"""Layers and synapses together: their energy, and the equation that descends it.

With x = ∇L(v) in each layer, and a leak of G,

    E = Σ_layers G (v · x − L(v)) + Σ_synapses E_s(x)          C dv/dt = −∂(Σ E_s)/∂x − G v

That is the RC equation, and since each L is convex, E never rises.

Reference: Krotov, "Hierarchical associative memory", 2021.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, positive_or, require
from jaxneuro._fitting import with_width
from jaxneuro._saveable import saveable
from jaxneuro.layered._parts import Layer, Projection, Resistors, Shape, Synapse
from jaxneuro.layered._settle import Layers, settle

State = tuple[Array, None]

_LOOP_GAIN = 0.5  # what `stabilize` allows; the energy is convex below 1


@saveable("layered.Hierarchy")
class Hierarchy(dynamics.Equation):
    """Any layers, joined by any synapses. Calling it gives the last layer's outputs at equilibrium, or NaN.

    A pattern enters at layer 0. It is held there if that layer is clamped, and is otherwise where that
    layer's voltages start. `dynamics.simulate` runs it on one vector of all the `voltages`.

    Attributes:
        neurons: the layers.
        differential: whether an output is the difference of two neurons: the last layer's shape is (2, n).

    Examples:
        >>> from jaxneuro import dynamics, layered
        >>> patterns = [[1.0, 1.0, -1.0], [-1.0, 1.0, 1.0]]
        >>> layers = layered.Layer(3, dynamics.Tanh(), gain=9), layered.Layer(2, dynamics.Softmax(), gain=9)
        >>> net = layered.Hierarchy(layers, [layered.Dense((0, 1), patterns)])
        >>> layered.settle(net, [0.5, 0.0, 0.0]).layers[0].round(2).tolist()
        [1.0, 1.0, -1.0]
    """

    neurons: Sequence[Layer] = eqx.field(converter=tuple)
    synapses: Sequence[Synapse] = eqx.field(converter=tuple)
    differential: bool = eqx.field(static=True, default=False)

    def __check_init__(self) -> None:
        for parts, kind in (self.neurons, Layer), (self.synapses, Synapse):
            if wrong := [part for part in parts if not isinstance(part, kind)]:
                raise ValueError(f"expected a layered.{kind.__name__}, got a {type(wrong[0]).__name__}")
        if not self.free or any(layer.clamped for layer in self.neurons[1:]):
            raise ValueError("a hierarchy needs a layer with a Lagrangian, and only layer 0 may have none")
        if self.differential and (len(shape := self.neurons[-1].shape), shape[0]) != (2, 2):
            raise ValueError(f"differential outputs need a last layer of the shape (2, n), got {shape}")
        for synapse in self.synapses:
            if not 0 < len(synapse.layers) == len(set(synapse.layers) & set(range(len(self.neurons)))):
                last = len(self.neurons) - 1
                raise ValueError(f"a synapse joins different layers from 0 to {last}, got {synapse.layers}")
            synapse.check([self.neurons[k] for k in synapse.layers])

    def hierarchy(self) -> "Hierarchy":
        """Itself, so that it serves wherever a `Network` does."""
        return self

    @property
    def free(self) -> list[int]:
        """The layers that are not clamped."""
        return [k for k, layer in enumerate(self.neurons) if not layer.clamped]

    @property
    def input_shape(self) -> Shape:
        return self.neurons[0].shape

    @property
    def output_shape(self) -> Shape:
        return self.neurons[-1].shape[self.differential :]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The neurons in each layer but the last, and then the outputs."""
        return *(layer.size for layer in self.neurons[:-1]), math.prod(self.output_shape)

    @property
    def feedback(self) -> float:
        """How weakly the last layer acts on the one before: the ratio of their leaks, up to 1."""
        leaks = [self.neurons[k].leak for k in self.free[-2:]]
        return min(leaks[-1] / leaks[0], 1) if min(leaks) else 1

    def leak(self, k: int) -> Any:
        """All the conductance that the neurons of layer k see."""
        layer, resistors = self.neurons[k], [s for s in self.synapses if isinstance(s, Resistors)]
        loads = [s.load(s.layers.index(k)).reshape(layer.shape) for s in resistors if k in s.layers]
        return sum(loads, layer.leak)

    def read(self, last: Array) -> Array:
        """The outputs, from those of the last layer."""
        return last[..., 0, :] - last[..., 1, :] if self.differential else last

    def __call__(self, x: Any) -> Array:
        return self.read(settle(self, x).layers[-1])

    def layers(self, x: Any) -> Layers:
        """The outputs at equilibrium of each free layer but the last, and then its own; each as vectors."""
        *hidden, last = settle(self, x).layers
        batch = last.shape[: last.ndim - len(self.neurons[-1].shape)]
        parts = zip((*hidden, self.read(last)), self.sizes[self.free[0] :], strict=True)
        return tuple(layer.reshape(*batch, size) for layer, size in parts)

    def voltages(self, x: Any) -> Float[Array, " neurons"]:
        """The voltages of all the layers as one vector: the pattern `x`, and then zeros."""
        x = with_width(as_float(x), self.neurons[0].size, self.input_shape)
        if x.ndim > 1:
            raise ValueError(f"expected one pattern, got a batch of shape {x.shape[:-1]}; use jax.vmap")
        return jnp.pad(x, (0, sum(layer.size for layer in self.neurons[1:])))

    def split(self, v: Any) -> Layers:
        """Each layer's part of all the voltages or outputs, in its shape. Leading axes are kept."""
        v, ends = as_float(v), list(itertools.accumulate(layer.size for layer in self.neurons))
        if v.shape[-1:] != (ends[-1],):
            raise ValueError(f"expected {ends[-1]} voltages along the last axis, got shape {v.shape}")
        parts = zip(jnp.split(v, ends[:-1], axis=-1), self.neurons, strict=True)
        return tuple(part.reshape(*v.shape[:-1], *layer.shape) for part, layer in parts)

    def outputs(self, v: Any) -> Layers:
        """Each layer's outputs, in its shape, for one vector of all the voltages."""
        return tuple(layer(own) for layer, own in zip(self.neurons, self.split(v), strict=True))

    def interaction(self, outputs: Sequence[Array]) -> Any:
        """The synapses' energy, for the outputs of every layer."""
        return sum((s.energy(*(outputs[k] for k in s.layers)) for s in self.synapses), 0.0)

    def energy(self, v: Any) -> Float[Array, "*batch"]:
        """E for all the voltages. Leading axes are kept, so `energy(run.trajectory)` is a whole curve."""

        def one(v: Array) -> Array:
            total = self.interaction(self.outputs(v))
            for k, (layer, own) in enumerate(zip(self.neurons, self.split(v), strict=True)):
                if isinstance(layer.lagrangian, dynamics.Amplifier):
                    total += (self.leak(k) * layer.lagrangian.integral(own, jnp.asarray(layer.gain))).sum()
                else:  # only resistors take power from a source
                    total += ((self.leak(k) - layer.leak) * layer(own) ** 2).sum() / 2
            return total

        return jnp.vectorize(one, signature="(n)->()")(as_float(v))

    def velocity(self, v: Any) -> Float[Array, " neurons"]:
        """dv/dt, for one vector of all the voltages."""
        gradients, voltages = jax.grad(self.interaction)(self.outputs(v)), self.split(v)
        rates = {k: -(gradients[k] + self.leak(k) * voltages[k]) / self._capacitance(k) for k in self.free}
        return self._joined([rates.get(k, 0) for k in range(len(voltages))]).astype(voltages[0].dtype)

    def stabilized(self) -> "Hierarchy":
        """See `stabilize`."""
        coupled = [isinstance(s, Projection) and {*s.layers} <= {*self.free} for s in self.synapses]
        links = np.zeros(2 * (len(self.neurons),))
        for synapse in itertools.compress(self.synapses, coupled):
            links[synapse.layers] += 1

        def limited(synapse: Any) -> Synapse:
            stiffness = math.prod(self.neurons[k].leak / self.neurons[k].gain for k in synapse.layers)
            if not stiffness and not isinstance(synapse, Resistors):
                raise ValueError(
                    f"no {type(synapse).__name__} between layers {synapse.layers} leaves one equilibrium "
                    "unless both have a leak"
                )
            return synapse.limited(math.sqrt(_LOOP_GAIN * stiffness) / np.linalg.norm(links + links.T, 2))

        synapses = (limited(s) if loops else s for s, loops in zip(self.synapses, coupled, strict=True))
        return dataclasses.replace(self, synapses=tuple(synapses))

    # What `dynamics.simulate` asks of an equation.

    def _capacitance(self, k: int) -> Any:
        return self.neurons[k].capacitance or positive_or(self.leak(k), 1)

    def _joined(self, parts: Sequence[Any]) -> Array:
        pairs = zip(parts, self.neurons, strict=True)
        return jnp.concatenate([jnp.broadcast_to(part, layer.shape).ravel() for part, layer in pairs])

    def check(self, v0: Array) -> None:
        if v0.shape != (size := sum(layer.size for layer in self.neurons),):
            raise ValueError(f"expected {size} voltages, as net.voltages(x) gives; got shape {v0.shape}")
        require(v0, np.isfinite, "voltages must be finite")

    def start(self, v0: Array) -> State:
        return v0.astype(jnp.result_type(v0, *jax.tree.leaves(self))), None

    def field(self, t: Any, state: State) -> State:
        return self.velocity(state[0]), None

    def output(self, t: Any, state: State) -> Array:
        return self._joined(self.outputs(state[0]))

    def gain(self, t: Any) -> Array:
        return jnp.array([self.neurons[k].gain for k in self.free])

    def time_constants(self) -> Array:
        layers = range(len(self.neurons))
        return self._joined([self._capacitance(k) / positive_or(self.leak(k), 1) for k in layers])

    def fastest_leak(self) -> Float[Array, ""]:
        return jnp.stack([jnp.max(self.leak(k) / self._capacitance(k)) for k in self.free]).max()
