"""A network of resistors and diodes as a netlist. Its only other parts are the sources.

The network's diodes are ideal. A real one stands on a source that makes up for its drop at a typical current,
as in Kendall and others, "Training end-to-end analog neural networks with equilibrium propagation", 2020.
"""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxneuro import layered
from jaxneuro._arrays import as_rows
from jaxneuro._fitting import Model, with_width
from jaxneuro.hardware._circuit import positive
from jaxneuro.hardware._spice._ngspice import label, number, numbers, wrapped

_VOLTS = 0.1  # which puts a volt or two on the hidden nodes of a fitted model
_STRONGEST, _WEAKEST = 1e5, 1e13  # ohms; a weaker resistor is left out
_SATURATION, _THERMAL = 1e-14, 0.025865  # a silicon junction's amperes, and kT/q at SPICE's 27 °C
_TYPICAL = 1.0  # the volts by which a diode holds its node back


def resistive_netlist(model: Model | layered.Hierarchy, x: Any, title: str, volts: float | None) -> str:
    """See `to_spice`."""
    net = _checked(model.network if isinstance(model, Model) else model)
    volts, source = _VOLTS if volts is None else float(positive(volts, "volts")), net.neurons[0]
    x = as_rows(np.atleast_2d(with_width(np.asarray(x), source.size, source.shape)), "the pattern")
    if x.shape != (1, source.size):
        raise ValueError(f"a netlist takes one pattern, got {len(x)}")
    inputs = volts * source.gain * (model.input_scaling.apply(x) if isinstance(model, Model) else x)[0]
    strongest = max(s.strength * np.abs(leaf).max() for s in net.synapses for leaf in jax.tree.leaves(s))
    siemens, nodes = 1 / (_STRONGEST * float(strongest)), _nodes(net)
    lines = [
        f"jaxneuro network of resistors and diodes{': ' if title else ''}{label(title)}",
        f"* {number(volts)} V stands for 1. Input k is on p<k>, and inverted on m<k>.",
        f"* Output k is v(o<k>){' - v(i<k>)' * net.differential}.",
        f".model junction D(IS={_SATURATION:g})",
        *(f"Vp{k} p{k} 0 {number(v)}\nVm{k} m{k} 0 {number(-v)}" for k, v in enumerate(inputs)),
    ]
    for index, synapse in enumerate(net.synapses):
        lines += _resistors(index, synapse, nodes, siemens, volts)
    for k in net.free:
        lines += _layer(net, k, nodes[k], siemens, volts)
    outputs = wrapped(".print op", [f"v({node})" for node in nodes[-1]])
    return "\n".join([*lines, ".options reltol=1e-6 itl1=1000 noinit nopage", ".op", *outputs, ".end\n"])


def _checked(net: Any) -> Any:
    """The network on the host, if sources, resistors and diodes can make it."""
    resistive = isinstance(net, layered.Hierarchy) and {*map(type, net.synapses)} == {layered.Resistors}
    if not resistive:
        raise ValueError("only a resistive model is a netlist as it is: give another to hardware.build first")
    net = jax.device_get(net)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(net)):
        raise ValueError("the conductances must be finite")
    inverted = any(s.layers[0] and (s.weights < 0).any() for s in net.synapses)
    linked = {k for synapse in net.synapses for k in synapse.layers} == set(range(len(net.neurons)))
    if not net.neurons[0].clamped or not linked or not all(s.layers[1] for s in net.synapses):
        raise ValueError("resistors must lead from the clamped inputs, and reach every layer")
    if inverted or any(net.neurons[k].gain != 1 for k in net.free):
        raise ValueError("a gain or a negative conductance between free layers would need an amplifier")
    return net


def _nodes(net: layered.Hierarchy) -> list[list[str]]:
    """Each layer's names: p for the inputs, n for the hidden nodes, and o and i for the outputs."""
    ends = np.cumsum([0, *net.sizes[1:-1]])
    hidden = [[f"n{k}" for k in range(ends[j], ends[j + 1])] for j in range(len(ends) - 1)]
    outputs = [f"{stem}{k}" for stem in "oi"[: 1 + net.differential] for k in range(net.sizes[-1])]
    return [[f"p{k}" for k in range(net.sizes[0])], *hidden, outputs]


def _resistors(index: int, synapse: Any, nodes: list, siemens: float, volts: float) -> Iterator[str]:
    lower, upper = (nodes[k] for k in synapse.layers)
    conductances = synapse.weights.astype(float)
    if synapse.biases is not None:
        lower, conductances = [*lower, f"pb{index}"], np.c_[conductances, synapse.biases]
        for stem, sign in ("p", 1), ("m", -1):
            yield f"V{stem}b{index} {stem}b{index} 0 {number(sign * volts * synapse.supply)}"
    conductances = conductances * synapse.strength * siemens
    rows, columns = np.nonzero(np.abs(conductances) > 1 / _WEAKEST)
    present = conductances[rows, columns]
    values = numbers(np.float32(1 / np.abs(present)))
    for j, i, negative, ohms in zip(rows, columns, present < 0, values, strict=True):
        yield f"R{index}_{j}_{i} {upper[j]} {'m' + lower[i][1:] if negative else lower[i]} {ohms}"


def _layer(net: layered.Hierarchy, k: int, nodes: list[str], siemens: float, volts: float) -> Iterator[str]:
    """Its leaks, its diodes and the sources on which they stand."""
    layer = net.neurons[k]
    if layer.leak:
        yield from (f"R{node} {node} 0 {number(1 / (siemens * layer.leak))}" for node in nodes)
    drop = _THERMAL * math.log1p(_TYPICAL * siemens * float(np.median(net.leak(k))) / _SATURATION)
    for side, rails in zip(("low", "high"), layer.lagrangian.rails(np.zeros(len(nodes))), strict=True):
        rails = np.broadcast_to(rails, len(nodes))
        for count, rail in enumerate(np.unique(rails[np.isfinite(rails)])):
            name = f"{side}{k}_{count}"
            yield f"V{name} {name} 0 {number(volts * rail + (drop if side == 'low' else -drop))}"
            for node in np.array(nodes)[rails == rail]:
                anode, cathode = (name, node) if side == "low" else (node, name)
                yield f"D{side}_{node} {anode} {cathode} junction"
