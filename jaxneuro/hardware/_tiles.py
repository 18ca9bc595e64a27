"""The layout of a model in layers: rectangular crossbars between neighbouring layers, and nothing else."""

import itertools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._saveable import saveable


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

    # The rest is the contract of `Wiring`.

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
