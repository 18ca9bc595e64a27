"""From a network to the components that follow its trajectory."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, is_traced, positive_or, require
from jaxneuro._fitting import Model
from jaxneuro.hardware._circuit import Circuit, Vector
from jaxneuro.hardware._mapping import build_model
from jaxneuro.hardware._rails import RAIL_LAG, Rails
from jaxneuro.hardware._signals import Measured, Scaled, peak_output, peak_value
from jaxneuro.hardware._wiring import MAX_SPARSE_NEURONS, Wiring

_MAX_DENSE_NEURONS = 4096
_HEADROOM = 1.1  # the most loaded node keeps a leak of a tenth of its load
_ROUNDING = 1 + 1e-5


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
    if isinstance(net, Model):
        if prune:
            raise ValueError("a differential pair holds any weak weight, so a model has nothing to prune")
        return build_model(net, supply, resistance_range(resistance), time_constant, bits, tile, examples)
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
    circuit, spread = _build(net, supply, resistance_range(resistance), time_constant, prune)
    if spread is not None and not is_traced(spread) and (over := np.asarray(spread)).max() > _ROUNDING:
        raise ValueError(
            f"the resistors of neuron {over.argmax()} need a range {over.max():.3g} times as wide as the "
            f"one given: widen it{'' if prune else ', or prune the weakest synapses'}"
        )
    return circuit


def positive(value: Any, name: str) -> Any:
    """One positive, finite number as an array; None passes through."""
    if value is None:
        return None
    value = as_float(value)
    if value.ndim:
        raise ValueError(f"{name} must be one number, got shape {value.shape}")
    require(value, lambda x: (x > 0) & np.isfinite(x), f"{name} must be positive and finite")
    return value


def resistance_range(ohms: Any) -> Array | None:
    if ohms is None:
        return None
    ohms = as_float(ohms)
    if ohms.shape != (2,):
        raise ValueError(f"resistance must be (lowest, highest) in ohms, got shape {ohms.shape}")
    require(ohms, lambda r: (r > 0) & np.isfinite(r), "resistance must be positive and finite")
    require(ohms, lambda r: r >= r[0], "the highest resistance must not be below the lowest")
    return ohms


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


@eqx.filter_jit
def _build(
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
        ratio = swing = jnp.maximum(1, (_HEADROOM * resistance * load).max())
    else:
        peak = peak_output(net.amplifier)
        reach = resistance * (_HEADROOM * load + current / peak)  # no node may leave the rails
        ratio, swing = (
            positive_or(jnp.maximum(reach.max(), (gain > 0).all() / positive_or(gain.min(), 1)), 1),
            supply / peak,
        )
    volts, synapses = swing / ratio, weights / ratio
    if ohms is not None and prune:
        synapses = jnp.where(_kept(wiring, jnp.abs(synapses), total, ohms[0] / ohms[1]), synapses, 0)
    normal, inverted = jnp.maximum(synapses, 0), jnp.maximum(-synapses, 0)
    load = wiring.node_sums(normal + inverted)
    leak = total - load

    seconds = jnp.ones_like(volts)
    if time_constant is not None:
        meeting = positive_or(total, load)
        seconds = time_constant / positive_or(
            jnp.where(meeting > 0, net.capacitance / positive_or(meeting, 1), 0).max(), 1
        )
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
        links=wiring.links,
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


def _laid_out(net: dynamics.Network) -> tuple[Array, Wiring]:
    weights = net.weights
    if isinstance(weights, dynamics.Sparse):
        links = jnp.stack([weights.rows, weights.columns]).astype(weights.values.dtype)
        return weights.values, Wiring(links, net.size)
    return weights.dense() if isinstance(weights, dynamics.Operator) else weights, Wiring(None, net.size)


def _kept(wiring: Wiring, synapses: Array, total: Vector, share: Array) -> Array:
    """The synapses with at least `share` of their node's largest conductance, which may be its leak."""
    synapses, total, share = jax.lax.stop_gradient((synapses, total, share))

    def thinned(kept: Array) -> Array:  # a synapse left out passes its load to the leak
        largest = jnp.maximum(wiring.node_peaks(synapses), jnp.abs(total - wiring.node_sums(synapses * kept)))
        return kept & (synapses >= share * wiring.at_nodes(largest))

    return jax.lax.while_loop(lambda kept: (thinned(kept) != kept).any(), thinned, synapses > 0)


def _impedance(wiring: Wiring, synapses: Array, leak: Vector, ohms: Array) -> tuple[Vector, Vector]:
    """A factor for each node's parts, shared where possible, and how far its resistors overflow the range."""
    top = jnp.maximum(wiring.node_peaks(synapses), jnp.abs(leak))
    top = positive_or(top, positive_or(top.max(), 1))
    weakest = -wiring.node_peaks(-positive_or(synapses, wiring.at_nodes(top)))
    bottom = jnp.minimum(weakest, positive_or(jnp.abs(leak), top))
    least, most = 1 / (ohms[1] * bottom), 1 / (ohms[0] * top)
    shared = jnp.sqrt(least.max()) * jnp.sqrt(most.min())
    return jnp.clip(shared, least, most), least / most
