"""The admittance of a crossbar with resistive wires, by nested dissection: N³ work and N² memory.

Rows and columns are driven from their near ends, and one length of wire comes before every crosspoint. The
crossbar is cut into small patches, which are solved directly and then joined in pairs until one is left.

A patch is a symmetric hybrid matrix. It takes the volts at the near ends of its wires and the currents drawn
from the far ends, and gives the near currents and the far volts. Unlike an admittance, it has no wire's huge
conductance, so milliohms beside megohms stay accurate in single precision. Its ports are in the order: near
ends of the columns, near ends of the rows, far ends of the columns, far ends of the rows.

Reference: George, "Nested dissection of a regular finite element mesh", 1973.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, cho_solve
from jaxtyping import Array, Float

from jaxneuro._arrays import matmul

MAX_WIRED_NEURONS = 256
_MAX_TILED_NEURONS = 4096

_PATCH_ROWS = 4  # larger patches save joins, which are slow to compile, but take longer to solve

Patches = Float[Array, "_down _across _ports _ports"]


class Admittance(NamedTuple):
    """The blocks of a crossbar's admittance matrix, at the near ends."""

    columns: Array
    mutual: Array
    """Rows × columns."""
    rows: Array


class _Ports(NamedTuple):
    """The numbers of a patch's ports."""

    near_columns: np.ndarray
    near_rows: np.ndarray
    far_columns: np.ndarray
    far_rows: np.ndarray

    @classmethod
    def of(cls, height: int, width: int, start: int) -> "_Ports":
        return cls(*np.split(start + np.arange(2 * (height + width)), np.cumsum([width, height, width])))


def check_wired(neurons: int, *, tiled: bool) -> None:
    if neurons > (most := _MAX_TILED_NEURONS if tiled else MAX_WIRED_NEURONS):
        raise ValueError(f"wire resistance is limited to {most:,} neurons, got {neurons:,}")


def admittances(crossbars: Sequence[Array], wire: Array, side: int) -> list[Admittance]:
    """That of each matrix of devices, cut into tiles of `side` rows and 2 · `side` columns.

    Each tile has wires of its own, and ideal buses join their near ends.
    """
    side = min(side, max(max(len(devices), devices.shape[1] // 2) for devices in crossbars))
    grids = [_cut(devices, side, 2 * side) for devices in crossbars]
    tiles = jnp.concatenate([grid.reshape(-1, side, 2 * side) for grid in grids])
    solved, first, results = jax.vmap(_admittance, (0, None))(tiles, wire), 0, []
    for devices, grid in zip(crossbars, grids, strict=True):
        (height, width), last = devices.shape, first + grid.shape[0] * grid.shape[1]
        columns, mutual, rows = (x[first:last].reshape(*grid.shape[:2], *x.shape[1:]) for x in solved)
        columns, rows = block_diag(*columns.sum(axis=0)), block_diag(*rows.sum(axis=1))
        mutual, first = mutual.swapaxes(1, 2).reshape(len(rows), -1), last
        results.append(Admittance(columns[:width, :width], mutual[:height, :width], rows[:height, :height]))
    return results


def _cut(devices: Array, height: int, width: int) -> Float[Array, "_down _across _height _width"]:
    """A grid of parts. Empty crosspoints at the far ends, which fill the last ones, change nothing."""
    padded = jnp.pad(devices, ((0, -devices.shape[0] % height), (0, -devices.shape[1] % width)))
    return padded.reshape(len(padded) // height, height, -1, width).swapaxes(1, 2)


def _admittance(devices: Float[Array, "rows twice_rows"], wire: Array) -> Admittance:
    rows, columns = devices.shape
    joins = ((rows - 1) // _PATCH_ROWS).bit_length()  # in each direction
    height = -(-rows // 2**joins)
    width, padding = 2 * height, (height << joins) - rows
    padded = jnp.pad(devices, ((0, padding), (0, 2 * padding)))
    patches = _solved(_cut(padded, height, width), wire)
    for _ in range(joins):
        patches, height = _joined(patches, height, width, down=True), 2 * height
        patches, width = _joined(patches, height, width, down=False), 2 * width
    whole, near_rows = patches[0, 0], slice(width, width + rows)
    return Admittance(whole[:columns, :columns], whole[near_rows, :columns], whole[near_rows, near_rows])


def _solved(devices: Float[Array, "down across height width"], wire: Array) -> Patches:
    """Each patch's hybrid matrix, by solving for the currents through all its devices at once.

    The currents obey I = G (drops − wire · shared I), so I = shared⁻¹ (shared⁻¹ + wire · G)⁻¹ G drops.
    """
    *grid, height, width = devices.shape
    row, column = np.indices((height, width)).reshape(2, -1)
    # For each device and each wire: its sign if it lies on that wire, and the lengths of wire before it.
    signs = np.hstack([np.eye(width)[column], -np.eye(height)[row]])
    before = signs * np.repeat(np.stack([row, column], axis=1) + 1, [width, height], axis=1)
    # For each two devices: the lengths of wire that carry both their currents.
    shared = np.minimum(np.abs(before)[:, None], np.abs(before)[None]).sum(axis=-1)
    through, lengths = np.eye(height + width), np.diag(np.repeat([height, width], [width, height]))

    def constant(matrix: np.ndarray) -> Array:
        return jnp.asarray(matrix, devices.dtype)[None, None]

    # The volts across each device for each port's input, and the hybrid matrix, while no device conducts.
    drops = constant(np.hstack([signs, 0 * signs])) - wire * constant(np.hstack([0 * signs, before]))
    empty = constant(np.kron([[0, 1], [1, 0]], through)) - wire * constant(np.kron(np.diag([0, 1]), lengths))
    siemens, inverse = devices.reshape(*grid, -1, 1), constant(np.linalg.inv(shared))
    system = inverse + wire * siemens * constant(np.eye(len(row)))
    solved = cho_solve((jnp.linalg.cholesky(system, symmetrize_input=False), True), siemens * drops)
    return empty + matmul(solved.mT, matmul(inverse, drops)[0, 0])


def _joined(patches: Patches, height: int, width: int, *, down: bool) -> Patches:
    """Each pair of patches as one, by eliminating the volts and the currents of the wires between them."""
    # A pair's ports are numbered through its first patch and on through its second.
    count = patches.shape[-1]
    first, second = (_Ports.of(height, width, start) for start in (0, count))
    if down:
        leaving, entering = first.far_columns, second.near_columns
        near = first.near_columns, first.near_rows, second.near_rows
        far = second.far_columns, first.far_rows, second.far_rows
        pairs = patches.reshape(-1, 2, *patches.shape[1:]).swapaxes(1, 2)
    else:
        leaving, entering = first.far_rows, second.near_rows
        near = first.near_columns, second.near_columns, first.near_rows
        far = first.far_columns, second.far_columns, second.far_rows
        pairs = patches.reshape(len(patches), -1, 2, count, count)
    is_whole = pairs.shape[:2] == (1, 1)  # then nothing is joined to the far ends
    outer = np.concatenate(near if is_whole else near + far)
    in_first = jnp.asarray(outer < count)[None, None, :, None]
    leave, enter = (slice(ports[0] % count, ports[-1] % count + 1) for ports in (leaving, entering))

    # What each outer port does before the two are joined. XLA compiles gathers sooner than concatenations.
    effects = pairs.reshape(*pairs.shape[:2], 2 * count, count)[:, :, outer]
    sent, drawn = jnp.where(in_first, effects[..., leave], 0), jnp.where(in_first, 0, effects[..., enter])
    apart = jnp.where(in_first == in_first.mT, effects.mT[:, :, outer % count], 0)

    minus_impedance, admittance = pairs[:, :, 0, leave, leave], pairs[:, :, 1, enter, enter]
    loop = jnp.eye(len(leaving), dtype=pairs.dtype)[None, None] - matmul(minus_impedance, admittance)
    volts = matmul(sent + matmul(drawn, minus_impedance), jnp.linalg.inv(loop).mT)
    amperes = drawn + matmul(volts, admittance)
    return apart + matmul(sent, amperes.mT) + matmul(drawn, volts.mT)
