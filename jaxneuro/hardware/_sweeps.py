"""The state at rest of a model's circuit, for many rows at once.

The nodes are solved a layer at a time, by Gauss-Seidel on Kirchhoff's current law. One sweep is exact unless
something leads back: feedback, shared wires, output resistance, or devices that are not linear.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._masking import nan_unless
from jaxneuro._roots import fixed_point
from jaxneuro.hardware._circuit import PER_NEURON, Circuit, Vector, held, is_physical, noise_key
from jaxneuro.hardware._crossbar import Blocks, Devices, Flows, Ports, states_at_once
from jaxneuro.hardware._equation import Kirchhoff, own_current
from jaxneuro.hardware._mapping import parts_of
from jaxneuro.hardware._op_amp import BOLTZMANN
from jaxneuro.hardware._signals import Staged

Rows = Float[Array, "rows neurons"]

_TOLERANCE, _MOST_SWEEPS = 1e-5, 1000


class Rest(NamedTuple):
    """The volts of each layer, for each row."""

    v: list[Array]
    outputs: list[Array]


def at_rest(circuit: Circuit, blocks: Any, inputs: Array, nudges: Array | None = None) -> Rest:
    """The nodes and the normal outputs, for rows of volts on the inputs and on the nudging pins.

    Args:
        blocks: `crossbar_of(circuit)`.
    """
    tiles, _ = parts_of(circuit)
    quiet = held(circuit)
    chip = _Chip([_stage(quiet, layer) for layer in range(len(tiles.sizes))], blocks)
    unfed = [None] * (len(tiles.sizes) - 2)

    def block(rows: tuple) -> Rest:
        numbers, inputs, nudges = rows
        shakes, strays = (
            [None] * len(tiles.sizes) if x is None else tiles.layers(x) for x in _noise(circuit, numbers)
        )
        return chip.at_rest(
            [_Drive(*each) for each in zip([inputs, *unfed, nudges], shakes, strays, strict=True)]
        )

    rest = _in_blocks(block, (jnp.arange(len(inputs)), inputs, nudges), states_at_once(circuit, len(inputs)))
    return jax.tree.map(lambda volts: jnp.where(is_physical(circuit), volts, jnp.nan), rest)


def _in_blocks(function: Any, rows: tuple, most: int) -> Any:
    """`function(rows)`, by equal blocks of at most `most` rows.

    `jax.lax.map(batch_size=)` would put the sweeps' loop under `vmap`, and compile any remainder apart.
    """
    count = len(rows[0])
    if count <= most:
        return function(rows)
    blocks = math.ceil(count / most)
    index = np.minimum(np.arange(blocks * math.ceil(count / blocks)), count - 1).reshape(blocks, -1)
    results = jax.lax.map(lambda chosen: function(jax.tree.map(lambda x: x[chosen], rows)), index)
    return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[:count], results)


def _noise(circuit: Circuit, rows: Array) -> tuple[Rows | None, Rows | None]:
    """The noise currents and the read noise that these rows meet. Each takes a waveform's next sample."""

    def sampled(noise: dynamics.Schedule | None) -> Array | None:
        if noise is None:
            return None
        times = noise.corners()[1:-1] if len(noise.corners()) > 2 else jnp.zeros(1)
        return jax.vmap(lambda t: jnp.broadcast_to(noise(t), (circuit.size,)))(times[rows % len(times)])

    amperes = sampled(circuit.noise_current)
    if circuit.temperature is not None:  # a node has the variance kT / C
        size = jnp.sqrt(BOLTZMANN * circuit.temperature / circuit.capacitance)
        size *= circuit.capacitance / circuit.time_constants
        keys = jax.vmap(jax.random.fold_in, (None, 0))(noise_key(circuit), rows)
        thermal = jax.vmap(lambda key: size * jax.random.normal(key, size.shape, size.dtype))(keys)
        amperes = thermal if amperes is None else amperes + thermal
    return amperes, sampled(circuit.read_noise)


def _stage(circuit: Circuit, layer: int) -> Circuit:
    """One layer's nodes and amplifiers, without their synapses or their lags."""
    neurons = parts_of(circuit)[0].neurons(layer)
    fields: dict[str, Any] = {
        name: value[neurons] for name in PER_NEURON if (value := getattr(circuit, name)) is not None
    }
    if circuit.op_amp is not None:
        fields["op_amp"] = dataclasses.replace(circuit.op_amp, centre=circuit.op_amp.centre[neurons])
    if isinstance(circuit.curve, Staged):
        fields["curve"] = circuit.curve.of(neurons.start)
    fields |= dict.fromkeys(("bandwidth", "slew", "inductance", "input", "tiles", "converters"))
    return dataclasses.replace(circuit, **fields)


class _Drive(NamedTuple):
    """What a layer gets from outside. None is nothing."""

    input: Array | None
    noise_current: Any
    read_noise: Array | None


class _Load(eqx.Module):
    """The crossbar that a layer drives, with its nodes held at `v`."""

    block: Ports | Devices
    v: Array

    def flows(self, normal: Vector, inverted: Vector | None, _: Vector) -> Flows:
        return self.block.flows(normal, inverted, self.v)


class _Chip(NamedTuple):
    """A circuit cut into layers. Apart from `at_rest`, its methods are for one pattern."""

    stages: Sequence[Circuit]
    blocks: Blocks

    def amplifiers(self, layer: int, v: Sequence[Array]) -> tuple[Kirchhoff, Any]:
        """A layer's equation, and its state with the amplifiers at rest."""
        load: Any = _Load(self.blocks.blocks[layer], self.blocks.driven_by(layer, v))
        equation = Kirchhoff(self.stages[layer], load)
        return equation, equation.start(v[layer])

    def sources(self, layer: int, v: Sequence[Array]) -> tuple[Vector, Vector | None]:
        equation, state = self.amplifiers(layer, v)
        return equation.sources(0.0, state)

    def output(self, layer: int, v: Sequence[Array]) -> Vector:
        equation, state = self.amplifiers(layer, v)
        return equation.output(0.0, state)

    def balanced(self, layer: int, v: Sequence[Array], drive: _Drive, first: Array | None) -> Vector:
        """A layer's voltages after one Newton step. `first` is what the inputs drive into nodes at 0 V."""
        stage = dataclasses.replace(self.stages[layer], input=drive.input, noise_current=drive.noise_current)
        feeding = [source for source, target in self.blocks.tiles.crossbars if target == layer]
        sources = {source: self.sources(source, v) for source in feeding if source or first is None}

        def inflow(own: Vector) -> Vector:
            nodes = [*v[:layer], own, *v[layer + 1 :]]
            current = own_current(stage, 0.0, own) + self.blocks.received_at(layer, sources, nodes)
            if layer == 1 and first is not None:
                current += first - self.blocks.blocks[0].drawn(own)  # type: ignore[union-attr]
            if drive.read_noise is not None:
                current += drive.read_noise * self.blocks.spread_at(layer, sources, nodes)
            return current

        if stage.synapse_curve is None:
            return v[layer] + inflow(v[layer]) / (self.blocks.seen_at(layer) + stage.leak + stage.feeds)
        current, slope = jax.jvp(inflow, (v[layer],), (jnp.ones_like(v[layer]),))
        return v[layer] - current / jax.lax.stop_gradient(slope)

    def at_rest(self, drives: Sequence[_Drive]) -> Rest:
        """For rows of drives."""
        circuit, layers = self.stages[0], range(len(self.stages))
        linear = isinstance(self.blocks.blocks[0], Ports)
        dtype = jnp.result_type(drives[0].input, circuit.normal)
        v = [jnp.zeros((len(drives[0].input), len(stage.leak)), dtype) for stage in self.stages]  # type: ignore[arg-type]

        def balanced(layer: int, v: Sequence[Array], first: Array | None) -> Array:
            return jax.vmap(lambda *row: self.balanced(layer, *row))(v, drives[layer], first).astype(dtype)

        v[0], first = balanced(0, v, None), None
        if linear and (circuit.op_amp is None or circuit.output_resistance is None):
            # The inputs' crossbar is most of the work, and what it drives is the same in every sweep.
            first = jax.vmap(lambda v: self.blocks.blocks[0].flows(*self.sources(0, v), v[1]).received)(v)

        def swept(v: Sequence[Array]) -> list[Array]:
            v = list(v)
            for layer in layers[1:]:
                v[layer] = balanced(layer, v, first)
            return v

        def outputs(v: list[Array]) -> Rest:
            return Rest(v, jax.vmap(lambda row: [self.output(layer, row) for layer in layers])(v))

        shared = circuit.wire_resistance is not None or circuit.output_resistance is not None
        if linear and not shared and not self.blocks.tiles.feedback:
            return outputs(swept(v))
        # The iteration counts its errors against each neuron's knee.
        knees = [1 / jnp.maximum(jnp.abs(s.gain), 1 / s.swing)[None] for s in self.stages[1:]]
        knees, ends = jax.lax.stop_gradient(knees), np.cumsum(self.blocks.tiles.sizes[1:-1])

        def in_volts(state: Array) -> list[Array]:
            return [v[0], *jax.tree.map(jnp.multiply, jnp.split(state, ends, axis=1), knees)]

        def step(state: Array) -> Array:
            return jnp.hstack(jax.tree.map(jnp.divide, swept(in_volts(state))[1:], knees))

        state, ok, _ = fixed_point(step, jnp.hstack(v[1:]), _TOLERANCE, _MOST_SWEEPS)
        return jax.vmap(nan_unless)(ok, outputs(in_volts(state)))
