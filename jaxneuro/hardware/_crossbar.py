"""Nodal analysis of the synapses between the amplifiers and the nodes, and of their wires.

Amplifier i drives columns 2i (normal) and 2i + 1 (inverted) from the side of row 0. Row j ends in node j, on
the side of column 0. Values for the outputs are stacked: the normal ones, then the inverted.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, cho_solve
from jaxtyping import Array, Float

from jaxneuro._arrays import is_traced, matmul, positive_or
from jaxneuro._devices import on_cpu
from jaxneuro._roots import default_tolerance, fixed_point
from jaxneuro._xla import in_blocks
from jaxneuro.hardware._circuit import Circuit
from jaxneuro.hardware._curves import Measured
from jaxneuro.hardware._layout import Dense, Layout, Tiles

Values = Float[Array, " _"]  # a model's crossbars have other numbers of nodes than of amplifiers
Outputs = Float[Array, "2 _"]
Sources = tuple[Values, Values | None]
"""The volts of the two outputs before any load. None stands for an exact inverse."""
Pair = tuple[Array, Array]
"""The devices from the normal outputs, and those from the inverted."""
Patches = Float[Array, "_down _across _ports _ports"]

_MOST_ROUNDS = 2000  # of relaxation
_PATCH_ROWS = 4  # larger patches save joins, which are slow to compile, but take longer to solve
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**22, 2**26  # numbers in an array, for rows that are worked on together


class Admittance(NamedTuple):
    """The blocks of a crossbar's admittance matrix, at the near ends."""

    columns: Array
    mutual: Array
    """Rows × columns."""
    rows: Array


class Flows(NamedTuple):
    received: Values
    """The current into each node."""
    supplied: Outputs
    """The current out of each output."""


def both(sources: Sources) -> Outputs:
    normal, inverted = sources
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
    def seen(self) -> Values:
        """The conductance at each node."""
        return self.rows if self.rows.ndim == 1 else jnp.diag(self.rows)

    def flows(self, sources: Sources, v: Values) -> Flows:
        volts = both(sources).ravel()
        driven = matmul(self.weights, sources[0]) if sources[1] is None else matmul(self.across, volts)
        supplied = _product(self.columns, volts) - matmul(v, self.across)
        return Flows(driven - self.drawn(v), supplied.reshape(2, -1))

    def drawn(self, v: Values) -> Values:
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


class Synapses(eqx.Module):
    """Synapses taken one by one, because they are sparse, nonlinear or noisy."""

    wiring: Dense
    conductances: tuple[Array, Array]
    curve: Measured | None
    shunts: Outputs
    ohms: Values | None

    @property
    def seen(self) -> Values:
        """The conductance at each node."""
        return self.wiring.node_sums(jnp.add(*self.conductances))

    def _pins(self, sources: Outputs, v: Values) -> Outputs:
        if self.ohms is None:
            return sources
        wiring, ohms = self.wiring, self.ohms[None]
        load = jnp.stack([wiring.amplifier_sums(g) for g in self.conductances]) + self.shunts
        back = jnp.stack([wiring.amplifier_sums(g * wiring.at_nodes(v)) for g in self.conductances])
        return (sources + ohms * back) / (1 + ohms * load)

    def _currents(self, pins: Outputs, v: Values) -> list[Array]:
        drops = [self.wiring.at_amplifiers(x) - self.wiring.at_nodes(v) for x in pins]
        drops = drops if self.curve is None else [self.curve.extended(drop) for drop in drops]
        return [g * drop for g, drop in zip(self.conductances, drops, strict=True)]

    def _solved(self, sources: Sources, v: Values) -> tuple[Outputs, Any]:
        """The volts on the output pins, and the two currents at each crosspoint."""
        pins = self._pins(both(sources), v)
        return pins, self._currents(pins, v)

    def flows(self, sources: Sources, v: Values) -> Flows:
        pins, currents = self._solved(sources, v)
        supplied = jnp.stack([self.wiring.amplifier_sums(i) for i in currents]) + self.shunts * pins
        return Flows(self.wiring.node_sums(jnp.add(*currents)), supplied)

    def spread(self, sources: Sources, v: Values) -> Values:
        """The root of the sum of the squares of the synapses' currents into each node."""
        first, second = self._solved(sources, v)[1]
        unit = positive_or(self.seen, 1)  # squares of picoamperes would underflow
        each = self.wiring.at_nodes(unit)
        squares = self.wiring.node_sums((first / each) ** 2 + (second / each) ** 2)
        return unit * jnp.where(squares > 0, jnp.sqrt(positive_or(squares, 1)), 0)


class LoadedSynapses(Synapses):
    """Such synapses behind resistance that has no closed form: its drops are found by relaxation."""

    def _drops(self, currents: Array, ohms: Outputs) -> Array:
        """The volts that each device loses in its output's `ohms`."""
        return jax.vmap(self.wiring.at_amplifiers)(ohms * jax.vmap(self.wiring.amplifier_sums)(currents))

    def _solved(self, sources: Sources, v: Values) -> tuple[Outputs, Any]:
        ohms = jnp.zeros_like(self.shunts) + (0 if self.ohms is None else self.ohms[None])
        volts, ohms = (x / (1 + ohms * self.shunts) for x in (both(sources), ohms))
        unloaded = jnp.stack([self.wiring.at_amplifiers(x) - self.wiring.at_nodes(v) for x in volts])
        siemens = jnp.stack(self.conductances)
        if not unloaded.size:
            return volts, unloaded

        def currents(across: Array) -> Array:
            return siemens * (across if self.curve is None else self.curve.extended(across))

        def relaxed(flat: Array) -> Array:
            """The sums of the Jacobian's rows bound its eigenvalues, so no error grows in this step."""
            across = flat.reshape(unloaded.shape)
            flows, slopes = jax.jvp(currents, (across,), (jnp.ones_like(across),))
            stiffness = jax.lax.stop_gradient(self._drops(jnp.abs(slopes), ohms))
            return flat + ((unloaded - self._drops(flows, ohms) - across) / (1 + stiffness / 2)).reshape(
                1, -1
            )

        across, ok, _ = fixed_point(
            relaxed, unloaded.reshape(1, -1), default_tolerance(unloaded.dtype), _MOST_ROUNDS
        )
        flows = currents(across.reshape(unloaded.shape)) * jnp.where(ok[0], 1, jnp.nan)
        return volts - ohms * jax.vmap(self.wiring.amplifier_sums)(flows), flows


class WiredSynapses(LoadedSynapses):
    """They lie on wires that have resistance too."""

    wire: Array
    heights: tuple[int, ...] = eqx.field(static=True)
    """Of the crossbars, which lie one below another."""
    side: int = eqx.field(static=True)

    def _drops(self, currents: Array, ohms: Outputs) -> Array:
        """With the volts that each device loses in its row's and its column's wire."""

        def along_rows(flows: Array, span: int) -> Array:
            """Two crosspoints of a tile share the wire up to the nearer one."""
            span = min(span, max(count := flows.shape[1], 1))
            shared = np.minimum.outer(*[np.arange(1, span + 1, dtype=flows.dtype)] * 2)
            tiles = jnp.pad(flows, ((0, 0), (0, -count % span))).reshape(len(flows), -(-count // span), span)
            return matmul(tiles, shared[None]).reshape(len(flows), -(-count // span) * span)[:, :count]

        _, height, width = currents.shape
        grid = jnp.moveaxis(currents, 0, 2).reshape(height, 2 * width)
        columns = [along_rows(part.T, self.side).T for part in jnp.split(grid, np.cumsum(self.heights)[:-1])]
        lengths = (along_rows(grid, 2 * self.side) + jnp.vstack(columns)).reshape(height, width, 2)
        return self.wire * jnp.moveaxis(lengths, 2, 0) + super()._drops(currents, ohms)


class LayerCrossbars(eqx.Module):
    """A model's crossbars: for each layer, one block of all the synapses that it drives.

    The methods that end in `_at` are for one layer's nodes. They take the `sources` of the layers that count,
    by number, and the voltages `v` of every layer.
    """

    tiles: Tiles
    blocks: Sequence[Ports | Synapses]

    def driven_by(self, source: int, v: Sequence[Array]) -> Array:
        """The voltages of the nodes on a block's rows."""
        return jnp.concatenate([v[source][:0], *(v[target] for target in self.tiles.targets(source))])

    def _at(self, layer: int, of_block: Callable[[int], Array], sources: Iterable[int]) -> list[Array]:
        """The layer's rows of each block that feeds it. They come last in the block below, else first."""
        size, feeding = self.tiles.sizes[layer], [k for k in sources if layer in self.tiles.targets(k)]
        rows = [of_block(k)[-size:] if k < layer else of_block(k)[:size] for k in feeding]
        return rows or [jnp.zeros(size, self.tiles.conductances.dtype)]

    def _flows(self, source: int, sources: Mapping[int, Sources], v: Sequence[Array]) -> Flows:
        return self.blocks[source].flows(sources[source], self.driven_by(source, v))

    def seen_at(self, layer: int) -> Array:
        every = range(len(self.blocks))
        return functools.reduce(jnp.add, self._at(layer, lambda k: self.blocks[k].seen, every))

    def received_at(self, layer: int, sources: Mapping[int, Sources], v: Sequence[Array]) -> Array:
        currents = self._at(layer, lambda k: self._flows(k, sources, v).received, sources)
        return functools.reduce(jnp.add, currents)

    def spread_at(self, layer: int, sources: Mapping[int, Sources], v: Sequence[Array]) -> Array:
        def spread(source: int) -> Array:
            return self.blocks[source].spread(sources[source], self.driven_by(source, v))  # type: ignore[union-attr]

        return functools.reduce(jnp.hypot, self._at(layer, spread, sources))

    # The rest is the contract of `Synapses`, for the whole circuit.

    def _by_layer(self, sources: Sources, v: Values) -> tuple[dict[int, Sources], list[Array]]:
        slices = map(self.tiles.neurons, range(len(self.blocks)))
        cut = [jax.tree.map(operator.itemgetter(neurons), sources) for neurons in slices]
        return dict(enumerate(cut)), self.tiles.layers(v)

    @property
    def seen(self) -> Values:
        return jnp.concatenate([self.seen_at(layer) for layer in range(len(self.blocks))])

    def flows(self, sources: Sources, v: Values) -> Flows:
        outputs, nodes = self._by_layer(sources, v)
        received = jnp.concatenate([self.received_at(layer, outputs, nodes) for layer in outputs])
        return Flows(received, jnp.hstack([self._flows(layer, outputs, nodes).supplied for layer in outputs]))

    def spread(self, sources: Sources, v: Values) -> Values:
        outputs, nodes = self._by_layer(sources, v)
        return jnp.concatenate([self.spread_at(layer, outputs, nodes) for layer in outputs])


Crossbar = Ports | Synapses | LayerCrossbars


def pin_volts(crossbar: Crossbar, ohms: Values | None, sources: Sources, v: Values) -> Outputs:
    """The volts on the output pins, behind which lies an output resistance of `ohms`."""
    return both(sources) if ohms is None else both(sources) - ohms[None] * crossbar.flows(sources, v).supplied


def crossbar_of(circuit: Circuit, wires: Sequence[Admittance] | None = None) -> Crossbar:
    """Eliminate every node inside the crossbar, so that a transient costs no more than an ideal one.

    Args:
        wires: `wires_of(circuit)`, if it was found before tracing began.
    """
    tiles, ohms, dtype = circuit.tiles, circuit.output_resistance, circuit.normal.dtype
    shunts = circuit.stage.shunts
    pairs = _pairs(circuit.normal, circuit.inverted, circuit.wiring)
    wires = wires_of(circuit) if wires is None else wires
    if tiles is None:
        return _block(circuit, pairs, wires, shunts, ohms)

    def driven_by(layer: int) -> Ports | Synapses:
        own, neurons = [k for k, ends in enumerate(tiles.crossbars) if ends[0] == layer], tiles.neurons(layer)
        return _block(
            circuit,
            [pairs[k] for k in own] or [(jnp.zeros((0, tiles.sizes[layer]), dtype),) * 2],
            wires and [wires[k] for k in own],
            shunts[:, neurons],
            None if ohms is None else ohms[neurons],
        )

    return LayerCrossbars(tiles, [driven_by(layer) for layer in range(len(tiles.sizes))])


def _pairs(normal: Array, inverted: Array, layout: Layout) -> list[Pair]:
    """The devices of each crossbar."""
    return list(zip(layout.matrices(normal), layout.matrices(inverted), strict=True))


def _block(
    circuit: Circuit, pairs: Sequence[Pair], wired: Sequence[Admittance], shunts: Array, ohms: Array | None
) -> Ports | Synapses:
    """Crossbars that the same amplifiers drive, as one."""
    normal, inverted = (jnp.concatenate(devices) for devices in zip(*pairs, strict=True))
    if _one_by_one(circuit):
        layout = circuit.wiring
        block = layout if isinstance(layout, Dense) else Dense(circuit.size)  # a layer's is a matrix too
        parts = block, (normal, inverted), circuit.synapse_curve, shunts, ohms
        if circuit.wire_resistance is not None:
            heights = tuple(len(pair[0]) for pair in pairs)
            return WiredSynapses(*parts, circuit.wire_resistance, heights, layout.side)
        return (Synapses if ohms is None or circuit.synapse_curve is None else LoadedSynapses)(*parts)
    if wired:
        columns, mutual, rows = zip(*wired, strict=True)
        order = np.arange(shunts.size).reshape(-1, 2).T.ravel()
        columns = functools.reduce(jnp.add, columns)[order][:, order] + jnp.diag(shunts.ravel())
        ports = Ports(columns, -jnp.concatenate(mutual)[:, order], block_diag(*rows))
    else:
        devices = jnp.concatenate([normal, inverted], axis=1)
        ports = Ports(devices.sum(0) + shunts.ravel(), devices, devices.sum(1))
    return ports if ohms is None else ports.behind(jnp.tile(ohms, 2))


def for_each(function: Callable[[Any], Any], rows: Any, numbers: int) -> Any:
    """A long `function` of each row, whose arrays hold so many `numbers`: a run, or a linear solve.

    A CPU takes one at a time, since a batch compiles a third longer, and waits for its slowest run.
    """
    if on_cpu():
        return jax.lax.map(function, rows)
    return in_blocks(jax.vmap(function), rows, max(1, _ACCELERATOR_BLOCK // numbers))


def states_at_once(circuit: Circuit) -> int:
    """How many states to work on together, so that the arrays stay small."""
    numbers = circuit.size + (circuit.normal.size if _one_by_one(circuit) else 0)
    return max(1, (_CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK) // numbers)


def _one_by_one(circuit: Circuit) -> bool:
    """Whether each synapse's current must be worked out, in place of a matrix product."""
    return any(part is not None for part in (circuit.links, circuit.synapse_curve, circuit.read_noise))


_latest_wires: dict[tuple, tuple] = {}


def wires_of(circuit: Circuit) -> list[Admittance]:
    """The admittance of each crossbar, if the wires have resistance.

    The latest answer is kept, since one chip is often run many times. JAX's arrays never change, so their
    identity stands for their values for as long as the entry holds on to them.
    """
    if circuit.wire_resistance is None or _one_by_one(circuit):
        return []
    values = circuit.normal, circuit.inverted, circuit.wire_resistance
    identity = (*map(id, values), jax.tree.structure(circuit.wiring))
    if (kept := _latest_wires.get(identity)) is not None:
        return kept[1]
    wires = _solved_wires(*values, circuit.wiring)
    if all(isinstance(value, jax.Array) for value in values) and not is_traced(wires[0].mutual):
        _latest_wires.clear()
        _latest_wires[identity] = values, wires
    return wires


@jax.jit
def _solved_wires(normal: Array, inverted: Array, ohms: Array, layout: Layout) -> list[Admittance]:
    pairs = _pairs(normal, inverted, layout)
    interleaved = [jnp.stack(pair, axis=-1).reshape(len(pair[0]), -1) for pair in pairs]
    return _admittances(interleaved, ohms, layout.side)


def _admittances(crossbars: Sequence[Array], wire: Array, side: int) -> list[Admittance]:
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
    """That of one tile, by nested dissection: N³ work and N² memory.

    Rows and columns are driven from their near ends, and one length of wire comes before every crosspoint.
    The tile is cut into small patches, which are solved directly and then joined in pairs until one is left.

    A patch is a symmetric hybrid matrix. It takes the volts at the near ends of its wires and the currents
    drawn from the far ends, and gives the near currents and the far volts. Unlike an admittance, it has no
    wire's huge conductance, so milliohms beside megohms stay accurate in single precision.

    Reference: George, "Nested dissection of a regular finite element mesh", 1973.
    """
    rows, columns = devices.shape
    joins = ((rows - 1) // _PATCH_ROWS).bit_length()  # in each direction
    height = -(-rows // 2**joins)
    width, padding = 2 * height, (height << joins) - rows
    padded = jnp.pad(devices, ((0, padding), (0, 2 * padding)))
    patches = _solved_patches(_cut(padded, height, width), wire)
    for _ in range(joins):
        patches, height = _joined(patches, height, width, down=True), 2 * height
        patches, width = _joined(patches, height, width, down=False), 2 * width
    whole, near_rows = patches[0, 0], slice(width, width + rows)
    return Admittance(whole[:columns, :columns], whole[near_rows, :columns], whole[near_rows, near_rows])


def _solved_patches(devices: Float[Array, "down across height width"], wire: Array) -> Patches:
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


class _PatchPorts(NamedTuple):
    """The numbers of a patch's ports, which come in this order."""

    near_columns: np.ndarray
    near_rows: np.ndarray
    far_columns: np.ndarray
    far_rows: np.ndarray

    @classmethod
    def of(cls, height: int, width: int, start: int) -> "_PatchPorts":
        return cls(*np.split(start + np.arange(2 * (height + width)), np.cumsum([width, height, width])))


def _joined(patches: Patches, height: int, width: int, *, down: bool) -> Patches:
    """Each pair of patches as one, by eliminating the volts and the currents of the wires between them."""
    # A pair's ports are numbered through its first patch and on through its second.
    count = patches.shape[-1]
    first, second = (_PatchPorts.of(height, width, start) for start in (0, count))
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
