"""Nodal analysis of the synapses between the amplifiers and the nodes.

Amplifier i drives columns 2i (normal) and 2i + 1 (inverted) from the side of row 0. Row j ends in node j, on
the side of column 0. Values for the outputs are stacked: the normal ones, then the inverted.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from jaxneuro._arrays import is_traced, matmul, positive_or
from jaxneuro.hardware import _stages
from jaxneuro.hardware._circuit import Circuit
from jaxneuro.hardware._signals import Measured
from jaxneuro.hardware._tiles import Tiles
from jaxneuro.hardware._wires import Admittance, admittances, check_wired
from jaxneuro.hardware._wiring import Wiring

Vector = Float[Array, " _"]  # a model's blocks have other numbers of nodes than of amplifiers
Outputs = Float[Array, "2 _"]
Pair = tuple[Array, Array]
"""The devices from the normal outputs, and those from the inverted."""
Sources = Mapping[int, tuple[Vector, Vector | None]]

_BLOCK = 2**22  # numbers in an array, for states that are worked on together


class Flows(NamedTuple):
    received: Vector
    """The current into each node."""
    supplied: Outputs
    """The current out of each output."""


def both(normal: Vector, inverted: Vector | None) -> Outputs:
    """The two outputs of each amplifier, where None stands for an exact inverse."""
    return jnp.stack([normal, -normal if inverted is None else inverted])


def _product(matrix: Array, x: Array) -> Array:
    return matrix * x if matrix.ndim == 1 else matmul(matrix, x)


class Ports(eqx.Module):
    """A linear crossbar as seen from its sources s and its nodes v; a vector stands for a diagonal matrix.

    The sources supply `columns` s − `across`ᵀ v, and the nodes receive `across` s − `rows` v.
    """

    columns: Array
    across: Float[Array, "nodes columns"]
    rows: Array
    weights: Array

    def __init__(self, columns: Array, across: Array, rows: Array) -> None:
        self.columns, self.across, self.rows = columns, across, rows
        self.weights = jnp.subtract(*jnp.split(across, 2, axis=1))

    @property
    def seen(self) -> Vector:
        """The conductance at each node."""
        return self.rows if self.rows.ndim == 1 else jnp.diag(self.rows)

    def flows(self, normal: Vector, inverted: Vector | None, v: Vector) -> Flows:
        """The currents, when the outputs stand at these volts before any load."""
        sources = both(normal, inverted).ravel()
        driven = matmul(self.weights, normal) if inverted is None else matmul(self.across, sources)
        supplied = _product(self.columns, sources) - matmul(v, self.across)
        return Flows(driven - self.drawn(v), supplied.reshape(2, -1))

    def drawn(self, v: Vector) -> Vector:
        """The current that the nodes would lose if the sources stood at 0 V."""
        return _product(self.rows, v)

    def behind(self, ohms: Float[Array, " columns"]) -> "Ports":
        """The ports through a resistor in series with each column.

        Working in ohms here, not siemens, keeps milliohms beside megohms accurate in single precision.
        """
        if self.columns.ndim == 1:
            divider = 1 / (1 + self.columns * ohms)
            columns, across = self.columns * divider, self.across * divider[None]
        else:
            system = jnp.eye(len(ohms), dtype=ohms.dtype) + self.columns * ohms[None]
            solved = jnp.linalg.solve(system, jnp.column_stack([self.columns, self.across.T]))
            columns, across = solved[:, : len(ohms)], solved[:, len(ohms) :].T
        rows = jnp.diag(self.rows) if self.rows.ndim == 1 else self.rows
        return Ports(columns, across, rows - matmul(self.across * ohms[None], across.T))


class Devices(eqx.Module):
    """Synapses taken one by one, because they are sparse, nonlinear or noisy."""

    wiring: Wiring
    conductances: tuple[Array, Array]
    curve: Measured | None
    shunts: Outputs
    ohms: Vector | None

    @property
    def seen(self) -> Vector:
        """The conductance at each node."""
        return self.wiring.node_sums(jnp.add(*self.conductances))

    def _pins(self, sources: Outputs, v: Vector) -> Outputs:
        if self.ohms is None:
            return sources
        wiring, ohms = self.wiring, self.ohms[None]
        load = jnp.stack([wiring.amplifier_sums(g) for g in self.conductances]) + self.shunts
        back = jnp.stack([wiring.amplifier_sums(g * wiring.at_nodes(v)) for g in self.conductances])
        return (sources + ohms * back) / (1 + ohms * load)

    def _currents(self, pins: Outputs, v: Vector) -> list[Array]:
        drops = [self.wiring.at_amplifiers(x) - self.wiring.at_nodes(v) for x in pins]
        drops = drops if self.curve is None else [self.curve.extended(drop) for drop in drops]
        return [g * drop for g, drop in zip(self.conductances, drops, strict=True)]

    def flows(self, normal: Vector, inverted: Vector | None, v: Vector) -> Flows:
        """The currents, when the outputs stand at these volts before any load."""
        pins = self._pins(both(normal, inverted), v)
        currents = self._currents(pins, v)
        supplied = jnp.stack([self.wiring.amplifier_sums(i) for i in currents]) + self.shunts * pins
        return Flows(self.wiring.node_sums(jnp.add(*currents)), supplied)

    def spread(self, normal: Vector, inverted: Vector | None, v: Vector) -> Vector:
        """The root of the sum of the squares of the synapses' currents into each node."""
        first, second = self._currents(self._pins(both(normal, inverted), v), v)
        unit = positive_or(self.seen, 1)  # squares of picoamperes would underflow
        each = self.wiring.at_nodes(unit)
        squares = self.wiring.node_sums((first / each) ** 2 + (second / each) ** 2)
        return unit * jnp.where(squares > 0, jnp.sqrt(positive_or(squares, 1)), 0)


class Blocks(eqx.Module):
    """A model's crossbars: for each layer, one block of all the synapses that it drives.

    The methods that end in `_at` are for one layer's nodes. They take the `sources` of the layers that count,
    by number, and every layer's voltages.
    """

    tiles: Tiles
    blocks: Sequence[Ports | Devices]

    def driven_by(self, source: int, v: Sequence[Array]) -> Array:
        """The voltages of the nodes on a block's rows."""
        return jnp.concatenate([v[source][:0], *(v[target] for target in self.tiles.targets(source))])

    def _at(self, layer: int, of_block: Callable[[int], Array], sources: Iterable[int]) -> list[Array]:
        """The layer's rows of each block that feeds it. They come last in the block below, else first."""
        size, feeding = self.tiles.sizes[layer], [k for k in sources if layer in self.tiles.targets(k)]
        rows = [of_block(k)[-size:] if k < layer else of_block(k)[:size] for k in feeding]
        return rows or [jnp.zeros(size, self.tiles.conductances.dtype)]

    def _flows(self, source: int, sources: Sources, v: Sequence[Array]) -> Flows:
        return self.blocks[source].flows(*sources[source], self.driven_by(source, v))

    def seen_at(self, layer: int) -> Array:
        return functools.reduce(jnp.add, self._at(layer, lambda k: self.blocks[k].seen, self._layers))

    def received_at(self, layer: int, sources: Sources, v: Sequence[Array]) -> Array:
        return functools.reduce(
            jnp.add, self._at(layer, lambda k: self._flows(k, sources, v).received, sources)
        )

    def spread_at(self, layer: int, sources: Sources, v: Sequence[Array]) -> Array:
        def spread(source: int) -> Array:
            return self.blocks[source].spread(*sources[source], self.driven_by(source, v))  # type: ignore[union-attr]

        return functools.reduce(jnp.hypot, self._at(layer, spread, sources))

    @property
    def _layers(self) -> range:
        return range(len(self.blocks))

    def _by_layer(self, normal: Vector, inverted: Vector | None, v: Vector) -> tuple[Sources, list[Array]]:
        others = [None] * len(self.blocks) if inverted is None else self.tiles.layers(inverted)
        return dict(enumerate(zip(self.tiles.layers(normal), others, strict=True))), self.tiles.layers(v)

    @property
    def seen(self) -> Vector:
        """The conductance at each node."""
        return jnp.concatenate([self.seen_at(layer) for layer in self._layers])

    def flows(self, normal: Vector, inverted: Vector | None, v: Vector) -> Flows:
        """The currents, when the outputs stand at these volts before any load."""
        state = self._by_layer(normal, inverted, v)
        received = jnp.concatenate([self.received_at(layer, *state) for layer in self._layers])
        return Flows(received, jnp.hstack([self._flows(layer, *state).supplied for layer in self._layers]))

    def spread(self, normal: Vector, inverted: Vector | None, v: Vector) -> Vector:
        """The root of the sum of the squares of the synapses' currents into each node."""
        state = self._by_layer(normal, inverted, v)
        return jnp.concatenate([self.spread_at(layer, *state) for layer in self._layers])


def crossbar_of(circuit: Circuit, wires: Sequence[Admittance] | None = None) -> Ports | Devices | Blocks:
    """Eliminate every node inside the crossbar, so that a transient costs no more than an ideal one.

    Args:
        wires: `wires_of(circuit)`, if it was found before tracing began.
    """
    tiles, ohms, dtype = circuit.tiles, circuit.output_resistance, circuit.normal.dtype
    shunts = jnp.zeros((2, circuit.size), dtype) if circuit.op_amp is None else _stages.shunts(circuit)
    pairs = _pairs(circuit.normal, circuit.inverted, tiles)
    wires = wires_of(circuit) if wires is None else wires
    if tiles is None:
        return _block(circuit, pairs, wires, shunts, ohms)

    def driven_by(layer: int) -> Ports | Devices:
        own, neurons = [k for k, ends in enumerate(tiles.crossbars) if ends[0] == layer], tiles.neurons(layer)
        return _block(
            circuit,
            [pairs[k] for k in own] or [(jnp.zeros((0, tiles.sizes[layer]), dtype),) * 2],
            wires and [wires[k] for k in own],
            shunts[:, neurons],
            None if ohms is None else ohms[neurons],
        )

    return Blocks(tiles, [driven_by(layer) for layer in range(len(tiles.sizes))])


def _pairs(normal: Array, inverted: Array, tiles: Tiles | None) -> list[Pair]:
    """The devices of each crossbar."""
    if tiles is None:
        return [(normal, inverted)]
    return list(zip(tiles.matrices(normal), tiles.matrices(inverted), strict=True))


_latest_wires: dict[tuple, tuple] = {}


def wires_of(circuit: Circuit) -> list[Admittance]:
    """The admittance of each crossbar, if the wires have resistance.

    The latest answer is kept, since one chip is often run many times. JAX's arrays never change, so their
    identity stands for their values for as long as the entry holds on to them.
    """
    if circuit.wire_resistance is None:
        return []
    check_wired(circuit.size, tiled=circuit.tiles is not None)
    values = circuit.normal, circuit.inverted, circuit.wire_resistance
    identity = (*map(id, values), jax.tree.structure(circuit.tiles))
    if (kept := _latest_wires.get(identity)) is not None:
        return kept[1]
    wires = _solved_wires(*values, circuit.tiles)
    if all(isinstance(value, jax.Array) for value in values) and not is_traced(wires[0].mutual):
        _latest_wires.clear()
        _latest_wires[identity] = values, wires
    return wires


@jax.jit
def _solved_wires(normal: Array, inverted: Array, ohms: Array, tiles: Tiles | None) -> list[Admittance]:
    pairs = _pairs(normal, inverted, tiles)
    interleaved = [jnp.stack(pair, axis=-1).reshape(len(pair[0]), -1) for pair in pairs]
    return admittances(interleaved, ohms, len(normal) if tiles is None else tiles.side)


def states_at_once(circuit: Circuit, count: int) -> int:
    """How many of `count` states to work on together, so that the arrays stay small.

    It divides `count` if it can, since a remainder is compiled apart.
    """
    numbers = circuit.size + (circuit.normal.size if _one_by_one(circuit) else 0)
    most = max(1, min(count, _BLOCK // numbers))
    return next((size for size in range(most, most // 2, -1) if count % size == 0), most)


def _one_by_one(circuit: Circuit) -> bool:
    """Whether each synapse's current must be worked out, in place of a matrix product."""
    return any(part is not None for part in (circuit.links, circuit.synapse_curve, circuit.read_noise))


def _block(
    circuit: Circuit, pairs: Sequence[Pair], wired: Sequence[Admittance], shunts: Array, ohms: Array | None
) -> Ports | Devices:
    """Crossbars that the same amplifiers drive, as one."""
    normal, inverted = (jnp.concatenate(devices) for devices in zip(*pairs, strict=True))
    if _one_by_one(circuit):
        wiring = Wiring(circuit.links, circuit.size)
        return Devices(wiring, (normal, inverted), circuit.synapse_curve, shunts, ohms)
    if wired:
        columns, mutual, rows = zip(*wired, strict=True)
        order = np.arange(shunts.size).reshape(-1, 2).T.ravel()
        columns = functools.reduce(jnp.add, columns)[order][:, order] + jnp.diag(shunts.ravel())
        ports = Ports(columns, -jnp.concatenate(mutual)[:, order], block_diag(*rows))
    else:
        devices = jnp.concatenate([normal, inverted], axis=1)
        ports = Ports(devices.sum(0) + shunts.ravel(), devices, devices.sum(1))
    return ports if ohms is None else ports.behind(jnp.tile(ohms, 2))
