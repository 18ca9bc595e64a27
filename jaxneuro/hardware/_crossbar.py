"""Nodal analysis of the resistors between the amplifiers and the nodes.

Amplifier i drives columns 2i (normal) and 2i + 1 (inverted) from the side of row 0. Row j ends in node j, on
the side of column 0. One length of wire comes before every crosspoint of a row and of a column.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxneuro._arrays import matmul
from jaxneuro.hardware._circuit import Circuit, Vector

MAX_WIRED_NEURONS = 256


class Ports(NamedTuple):
    """The crossbar as seen from its sources s and its nodes v; a vector stands for a diagonal matrix.

    The sources supply `columns` s − `across`ᵀ v, and the nodes receive `across` s − `rows` v.
    """

    columns: Array
    across: Float[Array, "neurons columns"]
    rows: Array

    def supplied(self, x: Vector, v: Vector) -> Float[Array, " columns"]:
        """The current out of each output, when the normal ones stand at `x` before any load."""
        return product(self.columns, sources(x)) - matmul(v, self.across)


def product(matrix: Array, x: Array) -> Array:
    return matrix * x if matrix.ndim == 1 else matmul(matrix, x)


def sources(x: Vector) -> Float[Array, " columns"]:
    return jnp.stack([x, -x], axis=-1).ravel()


def check_wired(circuit: Circuit) -> None:
    if circuit.size > MAX_WIRED_NEURONS:
        raise ValueError(f"wire resistance is limited to {MAX_WIRED_NEURONS} neurons, got {circuit.size:,}")


def ports(circuit: Circuit) -> Ports:
    """Eliminate every node inside the crossbar, so that a transient costs no more than an ideal one."""
    devices = jnp.stack([circuit.normal, circuit.inverted], axis=-1).reshape(circuit.size, -1)
    if circuit.wire_resistance is None:
        seen = Ports(devices.sum(0), devices, devices.sum(1))
    else:
        check_wired(circuit)
        seen = _with_wires(devices, circuit.wire_resistance)
    if circuit.output_resistance is None:
        return seen
    return _behind(seen, jnp.repeat(circuit.output_resistance, 2))


def _behind(seen: Ports, ohms: Float[Array, " columns"]) -> Ports:
    """The ports through a resistor in series with each column.

    Working in ohms here, not siemens, keeps milliohms beside megohms accurate in single precision.
    """
    if seen.columns.ndim == 1:
        divider = 1 / (1 + seen.columns * ohms)
        columns, across = seen.columns * divider, seen.across * divider[None]
    else:
        system = jnp.eye(len(ohms), dtype=ohms.dtype) + seen.columns * ohms[None]
        solved = jnp.linalg.solve(system, jnp.column_stack([seen.columns, seen.across.T]))
        columns, across = solved[:, : len(ohms)], solved[:, len(ohms) :].T
    rows = jnp.diag(seen.rows) if seen.rows.ndim == 1 else seen.rows
    return Ports(columns, across, rows - matmul(seen.across * ohms[None], across.T))


def _with_wires(devices: Float[Array, "neurons columns"], wire: Array) -> Ports:
    """Add the rows one at a time, from the far end of the columns: N⁴ work and N² memory."""
    height, width = devices.shape
    place = jnp.arange(1, width + 1, dtype=devices.dtype)
    shared = wire * jnp.minimum(place[:, None], place[None])  # the wire that two crosspoints' currents share

    @jax.checkpoint
    def add_row(seen: Ports, j: Array) -> tuple[Ports, None]:
        row = jnp.linalg.solve(
            jnp.eye(width, dtype=devices.dtype) + devices[j][:, None] * shared, jnp.diag(devices[j])
        )
        seen = Ports(seen.columns + row, seen.across.at[j].add(row.sum(0)), seen.rows.at[j, j].add(row.sum()))
        return _behind(seen, jnp.full(width, wire)), None

    shapes = (width, width), (height, width), (height, height)
    empty = Ports(*(jnp.zeros(shape, shared.dtype) for shape in shapes))
    return jax.lax.scan(add_row, empty, jnp.arange(height), reverse=True)[0]
