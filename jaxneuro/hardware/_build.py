"""From a network or a fitted model to its components, and from a model's devices back to its weights.

A model's weight is a differential pair: a device from the normal output and one from the inverted. With d
their difference and T all the conductance at node j, the node rests at (Σ d x + I) / T, so

    weight = reach · gain_j · (d / T) · volts of the layer that drives it
    bias = reach · gain_j · I / T
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics, feedforward, layered
from jaxneuro._arrays import as_float, as_rows, is_traced, jit, positive_or, require, whole
from jaxneuro._fitting import Model, extents_of
from jaxneuro.hardware._circuit import Circuit, Vector, layout_of, positive, resistance_range
from jaxneuro.hardware._curves import RAIL_LAG, Measured, Rails, Scaled, Staged, peak_output, peak_value
from jaxneuro.hardware._layout import (
    MAX_SPARSE_NEURONS,
    MAX_WIRED_NEURONS,
    Converters,
    Dense,
    Sparse,
    Tiles,
    encoded,
)

_MAX_DENSE_NEURONS = 4096
_LOAD_MARGIN = 1.1  # the most loaded node keeps a leak of a tenth of its load
_ROUNDING = 1 + 1e-5

# For a model.
_SUPPLY, _STRONGEST, _TIME_CONSTANT, _TILE = 1.0, 1e5, 1e-7, 64  # volts, ohms, seconds, rows
HEADROOM = 1.5  # a linear layer's rail, over the largest value seen there
_LEAK = 2.0  # a node's whole conductance over that of its devices, which leaves them room to grow
_LEAST_GAIN = 4.0  # gain · swing, which an op-amp can give with any curve
_FAINT_ROW = 0.02  # of its layer's strongest weight: a weaker neuron does not use the devices' whole range
_ABSENT = 1e-5  # of a neuron's strongest weight: a weaker one gets no device
_MOST_LOAD = 0.8  # the share of a node's conductance that its synapses may come to


def build(
    net: dynamics.Network | Model,
    *,
    supply: Any = None,
    resistance: tuple[Any, Any] | None = None,
    time_constant: Any = None,
    prune: bool = False,
    bits: int | tuple[int | None, int | None] | None = None,
    tile: int | None = None,
    examples: Any = None,
) -> Circuit:
    """The circuit whose node voltages follow the network's, with positive resistors only.

    A weight w becomes a conductance |w| / swing from the normal or the inverted output. That resistor also
    loads its node, so the leak is 1/R − Σ |w| / swing, and the swing is raised from 1 V until every leak is
    positive. A neuron with no leak at all gets a buffer that cancels its load.

    A fitted model becomes rectangular crossbars of differential pairs, for `infer`. By default it has a
    supply of 1 V, devices of 100 kΩ or more, and nodes of 100 ns.

    Args:
        net: a network whose amplifiers each see one neuron, or are an `Assignment`, which becomes `Rails`.
            `Sparse` weights give a sparse circuit. Or the `.model` of `feedforward.fit` or `layered.fit`.
        supply: the amplifiers' rail in volts. Node voltages become `circuit.volt_scale` times the network's.
        resistance: the lowest and the highest resistor, in ohms. It changes no waveform. For a model it
            is the devices' range: both of a pair conduct, and the weight is their difference.
        time_constant: the longest R C in seconds. Times become `circuit.time_scale` times the network's.
        prune: leave out synapses too weak for `resistance`, instead of refusing them.
        bits: of a model's converters, or a pair for its inputs and its outputs. None is exact.
        tile: the most rows, and pairs of columns, of a model's crossbar that share wires; by default 64.
        examples: rows of inputs to fit a model's rails and converters to, in place of its training data.

    Examples:
        >>> from jaxneuro import dynamics, hardware
        >>> net = dynamics.Network([[0, -2e-5], [-2e-5, 0]], resistance=1e4, capacitance=1e-9)
        >>> circuit = hardware.build(net)
        >>> print(f"{1 / circuit.inverted[0, 1]:.0f} and {1 / circuit.leak[0]:.0f} ohms")
        50000 and 12500 ohms
    """
    supply, time_constant = positive(supply, "supply"), positive(time_constant, "time_constant")
    ohms = resistance_range(resistance)
    if isinstance(net, Model):
        if isinstance(net.network, layered.Hierarchy):
            raise ValueError("only dense layers go on crossbars; to_spice writes a resistive model as it is")
        if prune:
            raise ValueError("a differential pair holds any weak weight, so a model has nothing to prune")
        return _build_model(net, supply, ohms, time_constant, bits, tile, examples)
    if not isinstance(net, dynamics.Network):
        raise ValueError(f"expected a dynamics.Network or the .model of a fit, got a {type(net).__name__}")
    if any(option is not None for option in (bits, tile, examples)):
        raise ValueError("bits, tile and examples are for a fitted model, not for a dynamics.Network")
    most = MAX_SPARSE_NEURONS if isinstance(net.weights, dynamics.Sparse) else _MAX_DENSE_NEURONS
    if net.size > most:
        raise ValueError(f"a circuit with such weights may have up to {most:,} neurons, got {net.size:,}")
    net.check()
    _check_amplifier(net)
    if prune and resistance is None:
        raise ValueError("prune needs a resistance range")
    circuit, spread = _build_network(net, supply, ohms, time_constant, prune)
    if spread is not None and not is_traced(spread) and (over := np.asarray(spread)).max() > _ROUNDING:
        raise ValueError(
            f"the resistors of neuron {over.argmax()} need a range {over.max():.3g} times as wide as the "
            f"one given: widen it{'' if prune else ', or prune the weakest synapses'}"
        )
    return circuit


def _check_amplifier(net: dynamics.Network) -> None:
    curve = net.amplifier
    if type(curve) in (dynamics.Tanh, dynamics.Unipolar, dynamics.Linear, dynamics.Assignment, Measured):
        return
    v = jnp.cos(jnp.arange(net.size) ** 1.5)
    alone = curve.init(v) is None
    if alone:  # any two neurons differ in some bit of their numbers
        bits = np.arange(net.size)[None] >> np.arange(net.size.bit_length())[:, None] & 1
        nudged = np.concatenate([bits, 1 - bits]) > 0
        nudges = as_float(nudged * np.sqrt(np.arange(1, net.size + 1)))
        moves = jax.vmap(lambda nudge: jax.jvp(lambda v: curve(v, jnp.ones(())), (v,), (nudge,))[1])(nudges)
        alone = is_traced(moves) or not np.any(np.abs(np.asarray(moves)[~nudged]) > 0)
    if not alone:
        raise ValueError(
            f"this {type(curve).__name__} amplifier has a state or acts on several neurons at once, "
            "and a circuit needs one plain amplifier for each neuron, or the row and column rails of an "
            "Assignment. A spanning-tree amplifier has no circuit: for a salesman, build tsp.annealed_network"
        )


@jit
def _build_network(
    net: dynamics.Network, supply: Array | None, ohms: Array | None, time_constant: Array | None, prune: bool
) -> tuple[Circuit, Vector | None]:
    weights, wiring = _laid_out(net)
    ones = jnp.ones(net.size, weights.dtype)
    total, load = ones / net.resistance, wiring.node_sums(jnp.abs(weights))
    # A neuron with no leak puts no limit on the swing.
    resistance = jnp.where(total > 0, 1 / positive_or(total, 1), 0)
    span = (net.capacitance * resistance).max()
    current, gain = ones * peak_value(net.current, 10 * span), ones * peak_value(net.gain, 10 * span)

    # `ratio` is the swing, in the network's own volts.
    if supply is None:
        ratio = swing = jnp.maximum(1, (_LOAD_MARGIN * resistance * load).max())
    else:
        peak = peak_output(net.amplifier)
        reach = resistance * (_LOAD_MARGIN * load + current / peak)  # no node may leave the rails
        widest_knee = (gain > 0).all() / positive_or(gain.min(), 1)
        ratio, swing = positive_or(jnp.maximum(reach.max(), widest_knee), 1), supply / peak
    volts, synapses = swing / ratio, weights / ratio
    if ohms is not None and prune:
        synapses = jnp.where(_kept(wiring, jnp.abs(synapses), total, ohms[0] / ohms[1]), synapses, 0)
    normal, inverted = jnp.maximum(synapses, 0), jnp.maximum(-synapses, 0)
    load = wiring.node_sums(normal + inverted)
    leak = total - load

    seconds = jnp.ones_like(volts)
    if time_constant is not None:
        meeting = positive_or(total, load)
        longest = jnp.where(meeting > 0, net.capacitance / positive_or(meeting, 1), 0).max()
        seconds = time_constant / positive_or(longest, 1)
    scale, spread = (ones, None) if ohms is None else _impedance(wiring, normal + inverted, leak, ohms)

    fields: dict[str, Any] = {"current": 0 * ones}
    if isinstance(net.current, dynamics.Schedule):
        level = positive_or(current.max(), 1)
        fields |= {"input": Scaled(net.current, 1 / level, seconds), "input_gain": level * volts * scale}
    else:
        fields["current"] = net.current * volts * scale
    if isinstance(net.gain, dynamics.Schedule):
        level = positive_or(gain.max(), 1)
        fields |= {"gain_control": Scaled(net.gain, 1 / level, seconds), "gain": level / volts * ones}
    else:
        fields["gain"] = net.gain / volts * ones
    curve = net.amplifier
    if isinstance(curve, dynamics.Assignment):
        shortest = (net.capacitance / positive_or(total, positive_or(load, 1))).min()
        curve = Rails(curve.size, RAIL_LAG * shortest * seconds, curve.sides)
    circuit = Circuit(
        normal=normal * wiring.at_nodes(scale),
        inverted=inverted * wiring.at_nodes(scale),
        links=wiring.links if isinstance(wiring, Sparse) else None,
        leak=leak * scale,
        capacitance=net.capacitance * seconds * scale,
        swing=swing * ones,
        offset=0 * ones,
        curve=curve,
        volt_scale=volts,
        time_scale=seconds,
        **fields,
    )
    return circuit, spread


def _laid_out(net: dynamics.Network) -> tuple[Array, Dense]:
    weights = net.weights
    if isinstance(weights, dynamics.Sparse):
        links = jnp.stack([weights.rows, weights.columns]).astype(weights.values.dtype)
        return weights.values, Sparse(net.size, links)
    return weights.dense() if isinstance(weights, dynamics.Operator) else weights, Dense(net.size)


def _kept(wiring: Dense, synapses: Array, total: Vector, share: Array) -> Array:
    """The synapses with at least `share` of their node's largest conductance, which may be its leak."""
    synapses, total, share = jax.lax.stop_gradient((synapses, total, share))

    def thinned(kept: Array) -> Array:  # a synapse left out passes its load to the leak
        largest = jnp.maximum(wiring.node_peaks(synapses), jnp.abs(total - wiring.node_sums(synapses * kept)))
        return kept & (synapses >= share * wiring.at_nodes(largest))

    return jax.lax.while_loop(lambda kept: (thinned(kept) != kept).any(), thinned, synapses > 0)


def _impedance(wiring: Dense, synapses: Array, leak: Vector, ohms: Array) -> tuple[Vector, Vector]:
    """A factor for each node's parts, shared where possible, and how far its resistors overflow the range."""
    top = jnp.maximum(wiring.node_peaks(synapses), jnp.abs(leak))
    top = positive_or(top, positive_or(top.max(), 1))
    weakest = -wiring.node_peaks(-positive_or(synapses, wiring.at_nodes(top)))
    bottom = jnp.minimum(weakest, positive_or(jnp.abs(leak), top))
    least, most = 1 / (ohms[1] * bottom), 1 / (ohms[0] * top)
    shared = jnp.sqrt(least.max()) * jnp.sqrt(most.min())
    return jnp.clip(shared, least, most), least / most


class LayerWeights(NamedTuple):
    """A network's numbers, for each layer above the inputs. Biases add."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]


def _build_model(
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
        whole(_TILE if tile is None else tile, "tile", 1, MAX_WIRED_NEURONS),
        as_float([0, 1 / _STRONGEST]) if ohms is None else 1 / ohms[::-1],
    )
    supply = as_float(_SUPPLY if supply is None else supply)
    seconds = as_float(_TIME_CONSTANT if time_constant is None else time_constant)
    circuit, volts, reach = _mapped(
        weights, model.extents, _varying(model), tiles, activation, supply, seconds
    )
    converters = Converters(dataclasses.replace(model, network=None), volts, reach, _bits(bits))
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


def _weights_of(net: Any) -> tuple[LayerWeights, str]:
    """The numbers of either kind of network, and the name of its hidden neurons' curve."""
    if isinstance(net, layered.Network):
        return LayerWeights(net.weights, net.biases), "clip"
    if not isinstance(net, feedforward.Network) or net.output != "linear":
        raise ValueError("a model's network must be a layered one, or a multilayer one with linear outputs")
    activation = net.activation if len(net.weights) > 1 else "linear"
    if activation not in ("linear", "relu", "tanh", "logistic"):
        raise ValueError(f"hidden neurons must be linear, relu, tanh or logistic, got {activation!r}")
    weights = tuple(net.gain * w for w in net.weights)
    return LayerWeights(weights, tuple(-net.gain * threshold for threshold in net.thresholds)), str(
        activation
    )


def _hidden_curve(activation: str) -> tuple[dynamics.Amplifier, float | None]:
    """The amplifier, and the net input for which its argument is 1; None if the data choose that."""
    return {
        "linear": (dynamics.Linear(-1, 1), None),
        "relu": (dynamics.Linear(0, 1), None),
        "clip": (dynamics.Linear(0, 1), 1.0),
        "tanh": (dynamics.Tanh(), 1.0),
        "logistic": (dynamics.Unipolar(), 2.0),
    }[activation]


def _per_volt(
    tiles: Tiles, net: LayerWeights, volts: Array, reach: Array, varying: Any
) -> tuple[Array, Vector]:
    """What each synapse adds to its curve's argument for a volt, and what each bias adds."""
    weights = (jnp.where(varying[None], net.weights[0], 0), *net.weights[1:])
    matrices = [
        (weights[source] if target > source else tiles.feedback * weights[target].T)
        / (volts[source] * reach[target])
        for source, target in tiles.crossbars
    ]
    biases = [bias / own for bias, own in zip(net.biases, reach[1:], strict=True)]
    return tiles.flat(matrices), jnp.concatenate([jnp.zeros(tiles.sizes[0], biases[0].dtype), *biases])


def _device_pairs(tiles: Tiles, differences: Array) -> dict[str, Any]:
    least = tiles.conductances[0]
    return {"normal": least + jnp.maximum(differences, 0), "inverted": least + jnp.maximum(-differences, 0)}


@jit
def _mapped(
    net: LayerWeights,
    extents: Array,
    varying: Any,
    tiles: Tiles,
    activation: str,
    supply: Array,
    seconds: Array,
) -> tuple[Circuit, Array, Array]:
    """The circuit without its converters, and their `volts` and `reach`."""
    curve, knee = _hidden_curve(activation)
    rails = jnp.stack([HEADROOM * positive_or(jnp.abs(seen).max(), 1) for seen in tiles.layers(extents)])
    bent = np.array([False, *[knee is not None] * (len(rails) - 2), False])
    volts, reach = supply / jnp.where(bent, 1, rails), jnp.where(bent, knee or 1, rails)
    weights, biases = _per_volt(tiles, net, volts, reach, varying)

    # Each neuron's strongest weight, or its bias, takes the devices' whole range, and its gain makes up.
    strongest = jnp.maximum(tiles.node_peaks(jnp.abs(weights)), jnp.abs(biases) / supply)
    peaks = jnp.stack([layer.max() for layer in tiles.layers(strongest)])
    floors = positive_or(_FAINT_ROW * peaks, _LEAST_GAIN / supply)
    span = jnp.diff(tiles.conductances)[0]
    siemens = span / jnp.maximum(strongest, tiles.for_each_neuron(floors))
    differences = weights * tiles.at_nodes(siemens)
    # A weight is left out only if it is faint beside its own neuron's others, for the signals seen too.
    signals = jnp.abs(extents).max(axis=0) * tiles.for_each_neuron(volts)
    effects = jnp.abs(weights) * tiles.at_amplifiers(signals)
    kept = [x > _ABSENT * tiles.at_nodes(tiles.node_peaks(x)) for x in (jnp.abs(weights), effects)]
    pairs = _device_pairs(tiles, jnp.where(kept[0] | kept[1], differences, 0))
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
    return circuit, volts, reach


def weights_in(circuit: Circuit) -> LayerWeights:
    """The network that a circuit's values stand for, by its forward crossbars."""
    tiles, converters = layout_of(circuit)
    per_ampere = tiles.for_each_neuron(converters.reach) * circuit.gain / (circuit.load + circuit.leak)
    matrices = tiles.matrices((circuit.normal - circuit.inverted) * tiles.at_nodes(per_ampere))
    weights = [
        matrix * converters.volts[source]
        for (source, target), matrix in zip(tiles.crossbars, matrices, strict=True)
        if target > source
    ]
    return LayerWeights(tuple(weights), tuple(tiles.layers(circuit.current * per_ampere)[1:]))


def programmed(circuit: Circuit, net: LayerWeights) -> Circuit:
    """The circuit with its devices and its bias currents set to `net`, as far as they can be."""
    tiles, converters = layout_of(circuit)
    weights, biases = _per_volt(tiles, net, converters.volts, converters.reach, _varying(converters.model))
    least, most = tiles.conductances
    # Devices and biases are shares of their node's conductance T, which itself grows with each of them.
    shares, bias_volts = weights / tiles.at_nodes(circuit.gain), biases / circuit.gain
    load = tiles.node_sums(jnp.abs(shares)) + circuit.stage.bias_load(bias_volts)
    unbiased = dataclasses.replace(circuit, current=jnp.zeros_like(circuit.current))
    fixed = circuit.leak + unbiased.stage.feeds + tiles.node_sums(jnp.full_like(shares, 2 * least))
    total = fixed / (1 - jnp.minimum(load, _MOST_LOAD))
    differences = jnp.clip(shares * tiles.at_nodes(total), least - most, most - least)
    return dataclasses.replace(circuit, **_device_pairs(tiles, differences), current=bias_volts * total)
