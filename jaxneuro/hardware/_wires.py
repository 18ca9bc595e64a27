"""The admittance of a crossbar with resistive wires, by nested dissection: N³ work and N² memory.

Rows and columns are driven from their near ends, and one length of wire comes before every crosspoint. A tile
of the crossbar is a symmetric hybrid matrix. It takes the volts at the near ends of its wires and the
currents drawn from the far ends, and gives the near currents and the far volts. Unlike an admittance, it has
no wire's huge conductance, so milliohms beside megohms stay accurate in single precision.

A tile's ports are in the order: near ends along, near ends across, far ends across, far ends along, where
"along" is the direction in which it is joined next.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from jaxneuro._arrays import matmul

MAX_WIRED_NEURONS = 256
_MAX_TILED_NEURONS = 4096

Admittance = tuple[Array, Array, Array]
"""Its blocks columns × columns, rows × columns and rows × rows, at the near ends."""

Tiles = Float[Array, "_lines _tiles _ports _ports"]


def check_wired(neurons: int, *, tiled: bool) -> None:
    if neurons > (most := _MAX_TILED_NEURONS if tiled else MAX_WIRED_NEURONS):
        raise ValueError(f"wire resistance is limited to {most:,} neurons, got {neurons:,}")


def admittances(crossbars: Sequence[Array], wire: Array, side: int) -> list[Admittance]:
    """That of each matrix of devices, cut into parts of `side` rows and 2 · `side` columns.

    Each part has wires of its own, and ideal buses join their near ends.
    """
    side = min(side, max(max(len(devices), devices.shape[1] // 2) for devices in crossbars))
    grids = []
    for devices in crossbars:
        padded = jnp.pad(devices, ((0, -devices.shape[0] % side), (0, -devices.shape[1] % (2 * side))))
        grids.append(padded.reshape(len(padded) // side, side, -1, 2 * side).swapaxes(1, 2))
    parts = jnp.concatenate([grid.reshape(-1, side, 2 * side) for grid in grids])
    solved, first, results = jax.vmap(_admittance, (0, None))(parts, wire), 0, []
    for devices, grid in zip(crossbars, grids, strict=True):
        (height, width), last = devices.shape, first + grid.shape[0] * grid.shape[1]
        columns, mutual, rows = (x[first:last].reshape(*grid.shape[:2], *x.shape[1:]) for x in solved)
        columns, rows = block_diag(*columns.sum(axis=0)), block_diag(*rows.sum(axis=1))
        mutual, first = mutual.swapaxes(1, 2).reshape(len(rows), -1), last
        results.append((columns[:width, :width], mutual[:height, :width], rows[:height, :height]))
    return results


def _admittance(devices: Float[Array, "rows twice_rows"], wire: Array) -> Admittance:
    height, width = devices.shape
    side = 1 << (height - 1).bit_length()  # empty crosspoints at the far ends change nothing
    tiles, along = _crosspoints(jnp.pad(devices, ((0, side - height), (0, 2 * side - width))), wire), 1
    while tiles.shape[1] > 1:
        across = tiles.shape[-1] // 2 - along
        tiles, along = _turned(_joined(tiles, along), along, across), 2 * across
    whole, columns, rows = tiles[0, 0], slice(width), slice(2 * side, 2 * side + height)
    return whole[columns, columns], whole[rows, columns], whole[rows, rows]


def _crosspoints(devices: Array, wire: Array) -> Tiles:
    """Each device, with the two lengths of wire before it."""
    through = devices / (1 + 2 * wire * devices)
    drop = jnp.stack([1, -1, wire, -wire])  # across the device, for each port's input
    wires = jnp.eye(4, dtype=devices.dtype)[::-1] - jnp.diag(wire * jnp.array([0, 0, 1, 1]))
    return through[:, :, None, None] * jnp.outer(drop, drop)[None, None] + wires[None, None]


def _joined(tiles: Tiles, along: int) -> Tiles:
    """Each pair of tiles as one, by eliminating the volts and the currents of the wires between them."""
    pairs = tiles.reshape(len(tiles), -1, 2, *tiles.shape[2:])
    near, far = pairs[:, :, 0], pairs[:, :, 1]
    sent, minus_impedance = near[..., -along:, :-along], near[..., -along:, -along:]
    drawn, admittance = far[..., :along, along:], far[..., :along, :along]
    system = jnp.eye(along, dtype=tiles.dtype)[None, None] - matmul(minus_impedance, admittance)
    volts = matmul(_inverse(system), jnp.concatenate([sent, matmul(minus_impedance, drawn)], axis=-1))
    amperes = matmul(admittance, volts) + jnp.concatenate([jnp.zeros_like(sent), drawn], axis=-1)
    first, second, zero = near[..., :-along, :-along], far[..., along:, along:], 0 * near[..., along:, along:]
    apart = jnp.block([[first, zero], [zero, second]])
    return apart + jnp.concatenate([matmul(sent.mT, amperes), matmul(drawn.mT, volts)], axis=-2)


def _inverse(matrices: Array) -> Array:
    return 1 / matrices if matrices.shape[-1] == 1 else jnp.linalg.inv(matrices)


def _turned(tiles: Tiles, along: int, across: int) -> Tiles:
    """Joined tiles, with their grid and their ports in order for joining the other way."""
    cuts = np.cumsum([along, across, across, across, across])
    for axis in 2, 3:
        near, near_first, far_first, near_second, far_second, far = jnp.split(tiles, cuts, axis)
        tiles = jnp.concatenate([near_first, near_second, near, far, far_first, far_second], axis)
    return tiles.swapaxes(0, 1)
