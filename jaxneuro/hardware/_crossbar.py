"""Nodal analysis of the synapses between the amplifiers and the nodes.

Amplifier i drives columns 2i (normal) and 2i + 1 (inverted) from the side of row 0. Row j ends in node j, on
the side of column 0. Values for the outputs are stacked: the normal ones, then the inverted.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._arrays import matmul
from jaxneuro.hardware import _stages
from jaxneuro.hardware._circuit import Circuit, Matrix, Vector
from jaxneuro.hardware._signals import Measured
from jaxneuro.hardware._wires import admittance
from jaxneuro.hardware._wiring import Wiring

Outputs = Float[Array, "2 neurons"]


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
    across: Float[Array, "neurons columns"]
    rows: Array
    weights: Matrix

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
        return Flows(driven - _product(self.rows, v), supplied.reshape(2, -1))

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
        unit = jnp.where(self.seen > 0, self.seen, 1)  # squares of picoamperes would underflow
        each = self.wiring.at_nodes(unit)
        squares = self.wiring.node_sums((first / each) ** 2 + (second / each) ** 2)
        return unit * jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)


def crossbar_of(circuit: Circuit) -> Ports | Devices:
    """Eliminate every node inside the crossbar, so that a transient costs no more than an ideal one."""
    n, ohms = circuit.size, circuit.output_resistance
    shunts = jnp.zeros((2, n), circuit.normal.dtype) if circuit.op_amp is None else _stages.shunts(circuit)
    if any(part is not None for part in (circuit.links, circuit.synapse_curve, circuit.read_noise)):
        return Devices(
            circuit.wiring, (circuit.normal, circuit.inverted), circuit.synapse_curve, shunts, ohms
        )
    if circuit.wire_resistance is None:
        devices = jnp.concatenate([circuit.normal, circuit.inverted], axis=1)
        ports = Ports(devices.sum(0) + shunts.ravel(), devices, devices.sum(1))
    else:
        devices = jnp.stack([circuit.normal, circuit.inverted], axis=-1).reshape(n, -1)
        columns, mutual, rows = admittance(devices, circuit.wire_resistance)
        order = np.arange(2 * n).reshape(n, 2).T.ravel()
        ports = Ports(columns[order][:, order] + jnp.diag(shunts.ravel()), -mutual[:, order], rows)
    return ports if ohms is None else ports.behind(jnp.tile(ohms, 2))
