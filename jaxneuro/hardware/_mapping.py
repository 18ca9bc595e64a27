"""From a fitted model to crossbars, and between a crossbar's devices and its network's weights.

A weight is a differential pair: a device from the normal output and one from the inverted. With d their
difference and T all the conductance at node j, the node rests at (Σ d x + I) / T, so

    weight = reach · gain_j · (d / T) · volts of the layer that drives it
    bias = reach · gain_j · I / T
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics, feedforward, layered
from jaxneuro._arrays import as_float, as_rows, positive_or, require, whole
from jaxneuro._fitting import Model, extents_of
from jaxneuro.hardware._circuit import Circuit, Vector
from jaxneuro.hardware._converters import Converters, encoded
from jaxneuro.hardware._signals import Staged
from jaxneuro.hardware._tiles import Tiles
from jaxneuro.hardware._wires import MAX_WIRED_NEURONS

SUPPLY, STRONGEST, TIME_CONSTANT, TILE = 1.0, 1e5, 1e-7, 64  # volts, ohms, seconds, rows

HEADROOM = 1.5  # a linear layer's rail, over the largest value seen there
_LEAK = 2.0  # a node's whole conductance over that of its devices, which leaves them room to grow
_LEAST_GAIN = 4.0  # gain · swing, which an op-amp can give with any curve
_FAINT_ROW = 0.02  # of its layer's strongest weight: a weaker neuron does not use the devices' whole range
_ABSENT = 1e-5  # of a neuron's strongest weight: a weaker one gets no device
_MOST_LOAD = 0.8  # the share of a node's conductance that its synapses may come to


class Weights(NamedTuple):
    """A network's numbers, for each layer above the inputs. Biases add."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]


class _Scale(NamedTuple):
    """Each layer's `volts` and `reach`, as in `Converters`, and which inputs vary."""

    volts: Array
    reach: Array
    varying: Any


def build_model(
    model: Model, supply: Any, ohms: Any, time_constant: Any, bits: Any, tile: int | None, examples: Any
) -> Circuit:
    """`hardware.build` for a model. The supply, the resistance and the time constant have been checked."""
    net = model.network
    weights, activation = _weights_of(net)
    require(weights, np.isfinite, "the model's weights must be finite")
    if examples is not None:
        rows = as_rows(encoded(model, examples), "the examples")
        if rows.shape[1] != net.sizes[0]:
            raise ValueError(f"expected examples of {net.sizes[0]} inputs, got shape {np.shape(examples)}")
        model = dataclasses.replace(model, extents=extents_of(net, as_float(model.input_scaling.apply(rows))))
    if model.extents is None or model.extents.shape != (2, sum(net.sizes)):
        raise ValueError(
            "this model does not record the range of its signals: pass rows of data as examples="
        )
    if ohms is not None:
        require(ohms[1] / ohms[0], lambda ratio: ratio > 1, "the devices' on/off ratio must be above 1")
    tiles = Tiles(
        net.sizes,
        getattr(net, "feedback", 0.0),
        whole(TILE if tile is None else tile, "tile", 1, MAX_WIRED_NEURONS),
        as_float([0, 1 / STRONGEST]) if ohms is None else 1 / ohms[::-1],
    )
    bits = _bits(bits)
    supply = as_float(SUPPLY if supply is None else supply)
    seconds = as_float(TIME_CONSTANT if time_constant is None else time_constant)
    circuit, scale = _mapped(weights, model.extents, _varying(model), tiles, activation, supply, seconds)
    converters = Converters(dataclasses.replace(model, network=None), scale.volts, scale.reach, bits)
    return dataclasses.replace(circuit, converters=converters)


def _varying(model: Model) -> np.ndarray:
    """Which inputs need devices. One that was constant in training is always 0 once it is scaled."""
    return np.array(model.input_scaling.scale) != 0


def _bits(bits: Any) -> tuple[int | None, int | None]:
    pair = tuple(bits) if isinstance(bits, tuple | list) else (bits, bits)
    if len(pair) != 2:
        raise ValueError(
            f"bits must be one number, or one for the inputs and one for the outputs, got {bits}"
        )
    inputs, outputs = (None if count is None else whole(count, "bits", 1, 24) for count in pair)
    return inputs, outputs


def _weights_of(net: Any) -> tuple[Weights, str]:
    """The numbers of either kind of network, and the name of its hidden neurons' curve."""
    if isinstance(net, layered.Network):
        return Weights(net.weights, net.biases), "clip"
    if not isinstance(net, feedforward.Network) or net.output != "linear":
        raise ValueError("a model's network must be a layered one, or a multilayer one with linear outputs")
    activation = net.activation if len(net.weights) > 1 else "linear"
    if activation not in ("linear", "relu", "tanh", "logistic"):
        raise ValueError(f"hidden neurons must be linear, relu, tanh or logistic, got {activation!r}")
    weights = tuple(net.gain * w for w in net.weights)
    return Weights(weights, tuple(-net.gain * threshold for threshold in net.thresholds)), str(activation)


def _hidden_curve(activation: str) -> tuple[dynamics.Amplifier, float | None]:
    """The amplifier, and the net input for which its argument is 1; None if the data choose that."""
    return {
        "linear": (dynamics.Linear(-1, 1), None),
        "relu": (dynamics.Linear(0, 1), None),
        "clip": (dynamics.Linear(0, 1), 1.0),
        "tanh": (dynamics.Tanh(), 1.0),
        "logistic": (dynamics.Unipolar(), 2.0),
    }[activation]


def _for_each_neuron(tiles: Tiles, values: Array) -> Vector:
    return jnp.concatenate([jnp.full(size, value) for size, value in zip(tiles.sizes, values, strict=True)])


def _per_volt(tiles: Tiles, scale: _Scale, net: Weights) -> tuple[Array, Vector]:
    """What each synapse adds to its curve's argument for a volt, and what each bias adds."""
    weights = (jnp.where(scale.varying[None], net.weights[0], 0), *net.weights[1:])
    matrices = [
        (weights[source] if target > source else tiles.feedback * weights[target].T)
        / (scale.volts[source] * scale.reach[target])
        for source, target in tiles.crossbars
    ]
    biases = [bias / reach for bias, reach in zip(net.biases, scale.reach[1:], strict=True)]
    return tiles.flat(matrices), jnp.concatenate([jnp.zeros(tiles.sizes[0], biases[0].dtype), *biases])


def _pairs(tiles: Tiles, differences: Array) -> dict[str, Any]:
    least = tiles.conductances[0]
    return {"normal": least + jnp.maximum(differences, 0), "inverted": least + jnp.maximum(-differences, 0)}


@eqx.filter_jit
def _mapped(
    net: Weights, extents: Array, varying: Any, tiles: Tiles, activation: str, supply: Array, seconds: Array
) -> tuple[Circuit, _Scale]:
    """The circuit, without its converters."""
    curve, knee = _hidden_curve(activation)
    rails = jnp.stack([HEADROOM * positive_or(jnp.abs(seen).max(), 1) for seen in tiles.layers(extents)])
    bent = np.array([False, *[knee is not None] * (len(rails) - 2), False])
    scale = _Scale(supply / jnp.where(bent, 1, rails), jnp.where(bent, knee or 1, rails), varying)
    weights, biases = _per_volt(tiles, scale, net)

    # Each neuron's strongest weight, or its bias, takes the devices' whole range, and its gain makes up.
    strongest = jnp.maximum(tiles.node_peaks(jnp.abs(weights)), jnp.abs(biases) / supply)
    floors = jnp.stack(
        [positive_or(_FAINT_ROW * layer.max(), _LEAST_GAIN / supply) for layer in tiles.layers(strongest)]
    )
    span = jnp.diff(tiles.conductances)[0]
    siemens = span / jnp.maximum(strongest, _for_each_neuron(tiles, floors))
    differences = weights * tiles.at_nodes(siemens)
    # A weight is left out only if it is faint beside its own neuron's others, for the signals seen too.
    effects = jnp.abs(weights) * tiles.at_amplifiers(
        jnp.abs(extents).max(axis=0) * _for_each_neuron(tiles, scale.volts)
    )
    kept = [x > _ABSENT * tiles.at_nodes(tiles.node_peaks(x)) for x in (jnp.abs(weights), effects)]
    pairs = _pairs(tiles, jnp.where(kept[0] | kept[1], differences, 0))
    load, current = tiles.node_sums(pairs["normal"] + pairs["inverted"]), biases * siemens
    total = jnp.maximum(_LEAK * (load + jnp.abs(current) / supply), _LEAST_GAIN / supply * siemens)

    # A volt of input adds a volt to the output of a line driver, or nudges an output neuron by as much.
    driven = np.repeat([1, *[0] * (len(rails) - 2), bool(tiles.feedback)], tiles.sizes) > 0
    circuit = Circuit(
        **pairs,
        leak=total - load,
        capacitance=seconds * total,
        current=current,
        gain=total / siemens,
        swing=jnp.full_like(total, supply),
        offset=jnp.zeros_like(total),
        curve=Staged(curve, (tiles.sizes[0], sum(tiles.sizes[1:-1]), tiles.sizes[-1])),
        input=jnp.zeros_like(total),
        input_gain=jnp.where(driven, siemens / supply, 0),
        time_scale=seconds,
        tiles=tiles,
    )
    return circuit, scale


def parts_of(circuit: Any) -> tuple[Tiles, Converters]:
    """The layout and the converters of a circuit that was built from a model."""
    if getattr(circuit, "converters", None) is None:
        raise ValueError("expected a circuit that hardware.build made from a fitted model")
    return circuit.tiles, circuit.converters


def weights_in(circuit: Circuit) -> Weights:
    """The network that a circuit's values stand for, by its forward crossbars."""
    tiles, converters = parts_of(circuit)
    total = tiles.node_sums(circuit.normal + circuit.inverted) + circuit.leak + circuit.feeds
    per_ampere = _for_each_neuron(tiles, converters.reach) * circuit.gain / total
    matrices = tiles.matrices((circuit.normal - circuit.inverted) * tiles.at_nodes(per_ampere))
    weights = [
        matrix * converters.volts[source]
        for (source, target), matrix in zip(tiles.crossbars, matrices, strict=True)
        if target > source
    ]
    return Weights(tuple(weights), tuple(tiles.layers(circuit.current * per_ampere)[1:]))


def programmed(circuit: Circuit, net: Weights) -> Circuit:
    """The circuit with its devices and its bias currents set to `net`, as far as they can be."""
    tiles, converters = parts_of(circuit)
    weights, biases = _per_volt(
        tiles, _Scale(converters.volts, converters.reach, _varying(converters.model)), net
    )
    least, most = tiles.conductances
    # Devices and biases are shares of their node's conductance T, which itself grows with each of them.
    shares, bias_volts = weights / tiles.at_nodes(circuit.gain), biases / circuit.gain
    load = tiles.node_sums(jnp.abs(shares))
    if circuit.op_amp is not None:  # a board's bias comes through a resistor
        load += jnp.abs(bias_volts) / circuit.supply
    unbiased = dataclasses.replace(circuit, current=jnp.zeros_like(circuit.current))
    fixed = circuit.leak + unbiased.feeds + tiles.node_sums(jnp.full_like(shares, 2 * least))
    total = fixed / (1 - jnp.minimum(load, _MOST_LOAD))
    differences = jnp.clip(shares * tiles.at_nodes(total), least - most, most - least)
    return dataclasses.replace(circuit, **_pairs(tiles, differences), current=bias_volts * total)
