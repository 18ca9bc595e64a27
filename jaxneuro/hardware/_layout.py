"""How a circuit is laid out: where its synapses lie, and the converters round a model's crossbars."""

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

from jaxneuro._arrays import as_float, is_traced, require, straight_through
from jaxneuro._fitting import Model, with_width
from jaxneuro._saveable import saveable

MAX_SPARSE_NEURONS = 2**24  # single precision holds every number up to here
MAX_WIRED_NEURONS = 256

_MAX_TILED_NEURONS = 4096
_ROUNDING = 1e-6


class Dense(eqx.Module):
    """A synapse at every crosspoint. Like each `Layout`, it moves values between neurons and synapses."""

    size: int = eqx.field(static=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a value for each synapse."""
        return self.size, self.size

    @property
    def side(self) -> int:
        """The most rows, and the most pairs of columns, that share their wires."""
        return self.size

    def check_wired(self) -> None:
        """Refuse wires that have resistance, if they cannot be solved."""
        _check_wired(self.size, MAX_WIRED_NEURONS)

    def matrices(self, values: Any) -> list[Any]:
        """A value for each synapse, as an array for each crossbar."""
        return [values]

    def at_nodes(self, values: Array) -> Array:
        """For each synapse, the value of the node that it feeds."""
        return values[:, None]

    def at_amplifiers(self, values: Array) -> Array:
        """For each synapse, the value of the amplifier that drives it."""
        return values[None]

    def node_sums(self, values: Array) -> Array:
        return values.sum(-1)

    def amplifier_sums(self, values: Array) -> Array:
        return values.sum(-2)

    def node_peaks(self, values: Array) -> Array:
        """The greatest value at each node; −∞ at one with no synapse."""
        return values.max(-1)

    def largest(self, values: Array) -> Array:
        """For each synapse, the greatest value in its crossbar."""
        return jnp.full_like(values, values.max(initial=0))

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The node and the amplifier of each synapse, on the host."""
        nodes, amplifiers = np.indices(self.shape).reshape(2, -1)
        return nodes, amplifiers

    def tiles(self) -> list[tuple[range, range]]:
        """The nodes and the amplifiers of each part of the crossbar that has wires of its own."""
        return [(range(self.size), range(self.size))]


class Sparse(Dense):
    """A list of synapses."""

    links: Float[Array, "2 links"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.links.shape[-1:]

    def check_wired(self) -> None:
        raise ValueError("a sparse circuit has no crossbar: hardware.wire_resistance lays one out")

    def at_nodes(self, values: Array) -> Array:
        return values[self.links[0].astype(int)]

    def at_amplifiers(self, values: Array) -> Array:
        return values[self.links[1].astype(int)]

    def node_sums(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.links[0].astype(int), self.size)

    def amplifier_sums(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.links[1].astype(int), self.size)

    def node_peaks(self, values: Array) -> Array:
        return jnp.full(self.size, -jnp.inf, values.dtype).at[self.links[0].astype(int)].max(values)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, amplifiers = np.asarray(self.links, int)
        return nodes, amplifiers


def _check_wired(neurons: int, most: int) -> None:
    if neurons > most:
        raise ValueError(f"wire resistance is limited to {most:,} neurons, got {neurons:,}")


@saveable("hardware.Tiles")
class Tiles(eqx.Module):
    """Where a model's synapses lie. Neurons are numbered layer by layer, from the inputs' line drivers.

    A circuit's `normal` and `inverted` hold its `crossbars` one after another, each row by row.
    """

    sizes: tuple[int, ...] = eqx.field(static=True)
    feedback: float = eqx.field(static=True)
    """A layered network's γ, or 0 if signals only run forward."""
    side: int = eqx.field(static=True)
    """The most rows, and the most pairs of columns, that share their wires."""
    conductances: Float[Array, " 2"]
    """The least and the most siemens to which a device can be set."""

    @property
    def crossbars(self) -> list[tuple[int, int]]:
        """The layer that drives each crossbar, and the layer that it feeds."""
        return [(source, target) for source in range(len(self.sizes)) for target in self.targets(source)]

    def targets(self, source: int) -> list[int]:
        """The layers that one drives. Nothing feeds the inputs."""
        back = [source - 1] if self.feedback and source > 1 else []
        return back + [source + 1] * (source + 1 < len(self.sizes))

    @property
    def count(self) -> int:
        """The number of synapses."""
        forward = [below * above for below, above in itertools.pairwise(self.sizes)]
        return sum(forward) + (sum(forward[1:]) if self.feedback else 0)

    def neurons(self, layer: int) -> slice:
        return slice(sum(self.sizes[:layer]), sum(self.sizes[: layer + 1]))

    def layers(self, values: Any) -> list[Any]:
        """A value for each neuron, along the last axis, as an array for each layer."""
        return [values[..., self.neurons(layer)] for layer in range(len(self.sizes))]

    def for_each_neuron(self, values: Array) -> Array:
        """A value for each layer, repeated for each of its neurons."""
        return jnp.concatenate([jnp.full(size, x) for size, x in zip(self.sizes, values, strict=True)])

    def matrices(self, values: Any) -> list[Any]:
        """A value for each synapse, as a matrix for each of the `crossbars`: [j, i] is from i into j."""
        shapes = [(self.sizes[target], self.sizes[source]) for source, target in self.crossbars]
        ends = itertools.accumulate((rows * columns for rows, columns in shapes), initial=0)
        return [
            values[first:last].reshape(shape)
            for (first, last), shape in zip(itertools.pairwise(ends), shapes, strict=True)
        ]

    def flat(self, matrices: Sequence[Array]) -> Array:
        """The inverse of `matrices`."""
        return jnp.concatenate([matrix.ravel() for matrix in matrices])

    # The rest is the contract of `Dense`.

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count,)

    def check_wired(self) -> None:
        _check_wired(sum(self.sizes), _MAX_TILED_NEURONS)

    def at_nodes(self, values: Array) -> Array:
        layers = self.layers(values)
        return self.flat([jnp.repeat(layers[to], self.sizes[source]) for source, to in self.crossbars])

    def at_amplifiers(self, values: Array) -> Array:
        layers = self.layers(values)
        return self.flat([jnp.tile(layers[source], self.sizes[to]) for source, to in self.crossbars])

    def node_sums(self, values: Array) -> Array:
        return jnp.concatenate([rows.sum(axis=1) for rows in self._by_node(values)])

    def node_peaks(self, values: Array) -> Array:
        return jnp.concatenate([rows.max(axis=1, initial=-jnp.inf) for rows in self._by_node(values)])

    def _by_node(self, values: Array) -> list[Array]:
        """For each layer, a row of values for each of its nodes."""
        parts = [[jnp.zeros((size, 0), values.dtype)] for size in self.sizes]
        for (_, target), matrix in zip(self.crossbars, self.matrices(values), strict=True):
            parts[target].append(matrix)
        return [jnp.hstack(part) for part in parts]

    def largest(self, values: Array) -> Array:
        return self.flat([jnp.full_like(matrix, matrix.max()) for matrix in self.matrices(values)])

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        numbers = self.layers(np.arange(sum(self.sizes)))
        grids = [np.meshgrid(numbers[to], numbers[source], indexing="ij") for source, to in self.crossbars]
        nodes, amplifiers = np.hstack([np.reshape(grid, (2, -1)) for grid in grids])
        return nodes, amplifiers

    def tiles(self) -> list[tuple[range, range]]:
        def cut(layer: int) -> list[range]:
            neurons = range(sum(self.sizes))[self.neurons(layer)]
            return [neurons[first : first + self.side] for first in range(0, len(neurons), self.side)]

        return [tile for source, to in self.crossbars for tile in itertools.product(cut(to), cut(source))]


Layout = Dense | Tiles


@saveable("hardware.Converters")
class Converters(eqx.Module):
    """A digital-to-analog converter for each input, and an analog-to-digital one for each output."""

    model: Model
    """The scaling, labels and extents of the model, without its network."""
    volts: Float[Array, " layers"]
    """At each layer's outputs, for an activity of 1 in the network."""
    reach: Float[Array, " layers"]
    """The network's net input for which the argument of each layer's curve is 1."""
    bits: tuple[int | None, int | None] = eqx.field(static=True)
    """Of the inputs and of the outputs. None is exact."""

    def scaled(self, x: Any) -> Float[Array, "... inputs"]:
        """Inputs as the model's `predict` takes them, as its network does."""
        scaling = self.model.input_scaling
        width = len(scaling.scale)
        # On the host they are scaled in float64, which keeps the digits of a column far from zero.
        x = as_float(x) if any(map(is_traced, jax.tree.leaves(x))) else encoded(self.model, x)
        if x.ndim > 2 and x.shape[-1] != width == math.prod(x.shape[1:]):  # such as pictures
            x = x.reshape(len(x), width)
        return as_float(scaling.apply(with_width(x, width)))

    def bare(self) -> "Converters":
        """Without the model's scaling, labels and names, for which a kernel would be compiled anew."""
        return dataclasses.replace(self, model=Model(None, None, None, extents=self.model.extents))  # type: ignore[arg-type]

    def applied(self, scaled: Array) -> Array:
        """What the input converters make of such inputs. Each one's codes span its column's extent."""
        extents: Any = self.model.extents
        inputs = scaled.shape[-1]
        return _coded(scaled, extents[0, :inputs], extents[1, :inputs], self.bits[0])

    def beyond(self, scaled: Array) -> Array:
        """Whether each input lies further outside its converter's codes than rounding would move it."""
        extents: Any = self.model.extents
        if self.bits[0] is None:
            return jnp.zeros(scaled.shape, bool)
        low, high = (jnp.broadcast_to(end[: scaled.shape[-1]], scaled.shape) for end in extents)
        slack = (high - low) / (2 ** self.bits[0] - 1) / 2 + _ROUNDING * jnp.abs(scaled)
        return (scaled < low - slack) | (scaled > high + slack)

    def read(self, volts: Array) -> Array:
        """The network's outputs for these volts on the output pins. The codes span the rails."""
        return _coded(volts / self.volts[-1], -self.reach[-1], self.reach[-1], self.bits[1])

    def unscaled(self, outputs: Array) -> Array:
        """The network's outputs in the data's units."""
        scaling = self.model.output_scaling
        return outputs if scaling is None else as_float(scaling.invert(outputs))


def encoded(model: Model, x: Any) -> np.ndarray:
    """One row of inputs or many, as finite numbers on the host. Categories become their indicators."""
    x = np.asarray(x)
    if model.categories is not None and x.dtype.kind in "OU":
        x = model.encode(x)[0] if x.ndim == 1 else model.encode(x)
    if x.dtype.kind in "cmM":
        raise ValueError(f"the inputs must be real numbers, got {x.dtype}")
    x = x if x.dtype.kind == "f" else x.astype(float)
    require(x, np.isfinite, "the inputs must be finite")
    return x


def _coded(x: Array, low: Array, high: Array, bits: int | None) -> Array:
    """The nearest of 2^bits even levels from `low` to `high`."""
    if bits is None:
        return x
    low, high = (jnp.broadcast_to(end, x.shape) for end in (low, high))
    x, step = jnp.clip(x, low, high), jnp.where(high > low, high - low, 1) / (2**bits - 1)
    return straight_through(x, low + step * jnp.round((x - low) / step))
