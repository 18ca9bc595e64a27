"""The networks: a neuron, layers of them, graphs of units, and Elman's recurrent network for time series."""

import functools
import graphlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxneuro import activations
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro._fitting import as_floats, as_inputs, check_layers, check_sizes, random_layers, sizes_of
from jaxneuro._saveable import saveable
from jaxneuro.activations import Activation

Node = str | int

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


@saveable("feedforward.Elman")
class Elman(eqx.Module):
    """h(t) = f(W x(t) + U h(t − 1) − θ) and y(t) = g(V h(t) − θ′), with h = 0 before the first input.

    `layers` holds W, V and the thresholds, and `recurrent` is U. Gradients run back through time.
    """

    layers: Network
    recurrent: Float[Array, "hidden hidden"] = eqx.field(converter=as_float)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.layers.sizes

    def rest(self, x: Array) -> Float[Array, " hidden"]:
        """The state before the first input, in the precision that the inputs `x` will give it."""
        return jnp.zeros(self.sizes[1], jnp.result_type(x, *jax.tree.leaves(self)))

    def _step(self, state: Array, x: Any) -> tuple[Array, Array]:
        (w, v), (hidden, out), gain = self.layers.weights, self.layers.thresholds, self.layers.gain
        net = matmul(w, as_inputs(x, self.sizes[0])) + matmul(self.recurrent, state) - hidden
        state = activations.get(self.layers.activation)(gain * net)
        return state, gain * (matmul(v, state) - out)

    def step(self, state: Float[Array, " hidden"], x: Any) -> tuple[Array, Float[Array, " outputs"]]:
        """The next state and the output, for one input."""
        state, net = self._step(state, x)
        return state, activations.get(self.layers.output)(net)

    def net_input(self, x: Any) -> Float[Array, "... time outputs"]:
        """The outputs before their activation."""
        x = as_inputs(x, self.sizes[0])
        if x.ndim < 2:
            raise ValueError(f"expected a sequence of shape (time, {self.sizes[0]}), got {x.shape}")
        return self._run(x)

    @eqx.filter_jit
    def _run(self, x: Array) -> Array:
        if x.ndim > 2:
            return jax.vmap(lambda sequence: self._run(sequence))(x)
        return jax.lax.scan(lambda state, row: self._step(state, row), self.rest(x), x)[1]

    def __call__(self, x: Any) -> Float[Array, "... time outputs"]:
        return activations.get(self.layers.output)(self.net_input(x))


def init_elman(
    key: PRNGKeyArray,
    sizes: Sequence[int],
    *,
    activation: Activation = "tanh",
    output: Activation = "linear",
    gain: float = 1.0,
) -> Elman:
    """An Elman network of `sizes` (inputs, hidden, outputs), for sequences of shape (..., time, inputs)."""
    if len(sizes) != 3:
        raise ValueError(f"sizes must be (inputs, hidden, outputs), got {tuple(sizes)}")
    first, second = jax.random.split(key)
    layers = init(first, sizes, activation=activation, output=output, gain=gain)
    return Elman(layers, 0.5 / math.sqrt(sizes[1]) * jax.random.normal(second, (sizes[1], sizes[1])))


def _span(shape: tuple[int, ...], lags: int, delay: int, after: int) -> int:
    """The length of series that one window covers."""
    if min(lags, delay) < 1:
        raise ValueError(f"lags and delay must be at least 1, got {lags} and {delay}")
    span = (lags - 1) * delay + 1
    if len(shape) not in (1, 2) or shape[0] < span + after:
        raise ValueError(
            f"expected a series (time,) or (time, channels) of ≥ {span + after} steps, got {shape}"
        )
    return span


def delay_embed(series: Any, lags: int, *, delay: int = 1, horizon: int = 1) -> tuple[Any, Any]:
    """Cut a series into patterns: `lags` values `delay` apart, oldest first, and the `horizon` that follow.

    The channels of a series (time, channels) lie side by side within each lag. NumPy input stays NumPy.

    Examples:
        >>> x, y = delay_embed([0, 1, 2, 3], 2)
        >>> x.tolist(), y.tolist()
        ([[0.0, 1.0], [1.0, 2.0]], [[2.0], [3.0]])
    """
    series = as_float(series) if isinstance(series, jax.Array) else np.asarray(series, float)
    if horizon < 1:
        raise ValueError(f"horizon must be at least 1, got {horizon}")
    span = _span(series.shape, lags, delay, horizon)
    starts = np.arange(len(series) - span - horizon + 1)[:, None]
    x, y = series[starts + delay * np.arange(lags)], series[starts + span + np.arange(horizon)]
    return x.reshape(len(starts), -1), y.reshape(len(starts), -1)


def forecast(params: Callable[[Array], Array], history: Any, steps: int, *, delay: int = 1) -> Array:
    """Continue `history` for `steps` more values, feeding the network its own predictions.

    `params` is a network or `Model` trained on `delay_embed` with this `delay`, or an `Elman` network trained
    to give the next value. With a longer horizon, the first value of each prediction is used.
    """
    return _forecast(params, as_float(history), steps, delay)


@eqx.filter_jit
def _forecast(params: Callable[[Array], Array], history: Array, steps: int, delay: int) -> Array:
    series = history.astype(jnp.result_type(history, *map(as_float, jax.tree.leaves(params))))
    series = series[:, None] if series.ndim == 1 else series
    channels, inputs = series.shape[-1] if series.ndim else 1, params.sizes[0]  # type: ignore[attr-defined]
    if inputs % channels:
        raise ValueError(f"a network of {inputs} inputs cannot read a series of {channels} channels")
    if isinstance(params, Elman):
        _span(history.shape, 1, delay, 0)
        state = jax.lax.scan(lambda h, x: params.step(h, x), params.rest(series), series[:-1])[0]
        start: Any = (state, series[-1])

        def advance(carry: Any, _: None) -> tuple[Any, Array]:
            state, value = params.step(*carry)
            return (state, value), value
    else:
        start = series[-_span(history.shape, inputs // channels, delay, 0) :]

        def advance(carry: Any, _: None) -> tuple[Any, Array]:
            value = params(carry[::delay].reshape(-1))[:channels]
            return jnp.concatenate([carry[1:], value[None]]), value

    return jax.lax.scan(advance, start, length=steps)[1].reshape(steps, *history.shape[1:])
