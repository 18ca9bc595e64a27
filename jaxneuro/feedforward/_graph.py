"""A network given as a graph of units, whose links may run forward, sideways or back."""

import graphlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import activations
from jaxneuro._arrays import as_float
from jaxneuro._saveable import saveable
from jaxneuro.activations import Activation
from jaxneuro.feedforward._layers import as_inputs, neuron

Node = str | int


@saveable("feedforward.Unit")
class Unit(eqx.Module):
    """A neuron that reads the nodes `inputs` and writes the node `output`. Its weights default to 1."""

    inputs: tuple[Node, ...] = eqx.field(static=True)
    activation: Activation = eqx.field(static=True)
    output: Node = eqx.field(static=True)
    weights: Float[Array, " inputs"]
    threshold: Float[Array, ""]
    gain: float = eqx.field(static=True)

    def __init__(
        self,
        inputs: Sequence[Node],
        activation: Activation,
        output: Node,
        weights: Any = None,
        threshold: Any = 0.0,
        gain: float = 1.0,
    ) -> None:
        self.inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        self.activation, self.output, self.gain = activation, output, float(gain)
        self.weights = as_float(np.ones(len(self.inputs)) if weights is None else weights)
        self.threshold = as_float(threshold)
        activations.get(activation)
        if not self.inputs or (self.weights.shape, self.threshold.shape) != ((len(self.inputs),), ()):
            raise ValueError(
                f"unit {output!r} needs inputs, a weight for each and one threshold; got {len(self.inputs)} "
                f"inputs and shapes {self.weights.shape} and {self.threshold.shape}"
            )


@saveable("feedforward.Graph")
class Graph(eqx.Module):
    """Units over named nodes. Nodes are listed in the order in which the units first name them.

    Input nodes are no unit's output, and output nodes are no unit's input unless `outputs` names others.

    Examples:
        >>> xor = Graph([
        ...     Unit(["a", "b"], "step", "both", [1, 1], 2),
        ...     Unit(["a", "b", "both"], "step", "xor", [1, 1, -2], 1),
        ... ])
        >>> xor.input_nodes, xor.hidden_nodes, xor.output_nodes
        (('a', 'b'), ('both',), ('xor',))
        >>> xor([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 0].tolist()
        [0.0, 1.0, 1.0, 0.0]
    """

    units: tuple[Unit, ...]
    output_nodes: tuple[Node, ...] = eqx.field(static=True)

    def __init__(self, units: Sequence[Unit], outputs: Sequence[Node] | None = None) -> None:
        self.units = tuple(units)
        written = Counter(unit.output for unit in self.units)
        read = {node for unit in self.units for node in unit.inputs}
        self.output_nodes = tuple(
            [node for node in written if node not in read] if outputs is None else outputs
        )
        if not written:
            raise ValueError("a graph needs at least one unit")
        for node in (*written, *self.output_nodes):
            if written[node] != 1:
                raise ValueError(f"node {node!r} must be the output of one unit, not of {written[node]}")

    @property
    def unit_nodes(self) -> tuple[Node, ...]:
        """The node that each unit writes: the layout of the state in `step` and `run`."""
        return tuple(unit.output for unit in self.units)

    @property
    def input_nodes(self) -> tuple[Node, ...]:
        written = set(self.unit_nodes)
        return tuple(
            dict.fromkeys(node for unit in self.units for node in unit.inputs if node not in written)
        )

    @property
    def hidden_nodes(self) -> tuple[Node, ...]:
        return tuple(node for node in self.unit_nodes if node not in self.output_nodes)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.input_nodes + self.unit_nodes

    @property
    def links(self) -> dict[tuple[Node, Node], str]:
        """Whether each link (from, to) is "forward", "lateral" or "recurrent".

        A link is recurrent if it is a loop or returns to an earlier layer, and lateral if it stays within
        one. A node's layer is the fewest links from an input, except that the outputs form the last layer.
        """
        layers: dict[Node, float] = dict.fromkeys(self.input_nodes, 0)
        depth = 0
        while reached := [
            u.output for u in self.units if u.output not in layers and layers.keys() & u.inputs
        ]:
            depth += 1
            layers |= dict.fromkeys(reached, depth)
        layers = dict.fromkeys(self.nodes, depth + 1) | layers | dict.fromkeys(self.output_nodes, math.inf)

        def kind(source: Node, sink: Node) -> str:
            if source == sink or layers[source] > layers[sink]:
                return "recurrent"
            return "lateral" if layers[source] == layers[sink] else "forward"

        return {(node, unit.output): kind(node, unit.output) for unit in self.units for node in unit.inputs}

    def __call__(self, x: Any) -> Float[Array, "... outputs"]:
        """The output nodes of a graph without cycles, given the input nodes."""
        units = {unit.output: unit for unit in self.units}
        try:
            order = list(graphlib.TopologicalSorter({n: u.inputs for n, u in units.items()}).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"the links {error.args[1]} form a cycle: use `run` or `step`") from None
        values = _by_node(self.input_nodes, x)
        for node in filter(units.__contains__, order):
            values[node] = _fire(units[node], values)
        return jnp.stack([values[node] for node in self.output_nodes], axis=-1)

    def step(self, state: Any, x: Any) -> Float[Array, " units"]:
        """One tick: every unit fires at once, from the inputs `x` and the last tick's `state`."""
        values = _by_node(self.unit_nodes, state) | _by_node(self.input_nodes, x)
        return jnp.stack([_fire(unit, values) for unit in self.units], axis=-1)

    def run(self, sequence: Any, state: Any = None) -> Float[Array, "time units"]:
        """The state after each row of inputs, starting from `state` or zeros. Each link takes one tick."""
        sequence = as_float(sequence)
        state = jnp.zeros(len(self.units), sequence.dtype) if state is None else as_float(state)
        return self._run(sequence, state)

    @eqx.filter_jit
    def _run(self, sequence: Array, state: Array) -> Array:
        dtype = jnp.result_type(sequence, state, *jax.tree.leaves(self))
        return jax.lax.scan(lambda state, x: (self.step(state, x),) * 2, state.astype(dtype), sequence)[1]


def _by_node(nodes: tuple[Node, ...], x: Any) -> dict[Node, Array]:
    x = as_inputs(x, len(nodes))
    return {node: x[..., k] for k, node in enumerate(nodes)}


def _fire(unit: Unit, values: dict[Node, Array]) -> Array:
    x = jnp.stack([values[node] for node in unit.inputs], axis=-1)
    return neuron(unit.weights, unit.threshold, x, unit.activation, unit.gain)


def init_graph(key: PRNGKeyArray, units: Sequence[Unit], outputs: Sequence[Node] | None = None) -> Graph:
    """A graph of these units, with random weights and thresholds as `init` draws them."""
    fresh = []
    for unit, own in zip(units, jax.random.split(key, len(units)), strict=True):
        draw = jax.random.normal(own, (len(unit.inputs) + 1,)) / math.sqrt(len(unit.inputs) + 1)
        fresh.append(Unit(unit.inputs, unit.activation, unit.output, draw[:-1], draw[-1], unit.gain))
    return Graph(fresh, outputs)
