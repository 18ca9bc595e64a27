"""Every element of a circuit, as lines of a netlist."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro._files import option
from jaxneuro.hardware import _follower, _spice_models, _stages
from jaxneuro.hardware import _spice_amplifiers as amplifiers
from jaxneuro.hardware._ngspice import DIALECT
from jaxneuro.hardware._op_amp import BOLTZMANN
from jaxneuro.hardware._rails import Rails
from jaxneuro.hardware._spice_text import number, numbers, signal_sources, table, wrapped


class Models(NamedTuple):
    """The user's own SPICE text, as `to_spice` takes it."""

    amplifier: str | None
    op_amp: str | None
    subcircuit: str | None
    pins: str | Sequence[str] | None


def elements(
    c: Any, models: Models, *, noise_step: float | None = None, kelvin: float = 300.0
) -> Iterator[str]:
    """The models, the sources, the neurons and the synapses of a circuit that is on the host."""
    if models.op_amp is not None and (c.op_amp is None or models.amplifier is not None):
        raise ValueError("an op-amp's model needs a board from hardware.op_amp, and no amplifier= beside it")
    if models.op_amp is None and (models.subcircuit, models.pins) != (None, None):
        raise ValueError(f"{option('subcircuit')} and {option('pins')} describe an {option('op_amp')}")
    control = np.ones(()) if c.gain_control is None else c.gain_control
    controls, sources = signal_sources("ctl", control, c.size)
    supplies, rails = ([], []) if c.op_amp is None else amplifiers.board_supplies(c)
    model = None
    if c.op_amp is None or models.amplifier is not None:
        definition, instances = _behavioural(c, models.amplifier, controls)
    else:
        _stages.check_buildable(c)
        definition, model = _op_amp_model(c, models, kelvin)
        instances = list(amplifiers.op_amp_stages(c, model, controls, rails))
        sources = [] if c.gain_control is None else sources
    yield from (*definition, "", *supplies, *sources)
    signals = {}
    for stem, signal in ("sig", c.input), ("shake", c.noise_current), ("stray", c.read_noise):
        if signal is not None:
            signals[stem], lines = signal_sources(stem, signal, c.size)
            yield from lines
    if isinstance(c.curve, Rails):
        yield from (f"Crail{k} rail{k} 0 {number(c.capacitance.min())}" for k in range(2 * c.curve.size))
    devices = _devices(c)
    seen = devices.sum(axis=1) + np.abs(c.leak) + np.asarray(c.feeds)
    for k, instance in enumerate(instances):
        yield from instance
        yield from _node(c, k, model, {stem: nodes[k] for stem, nodes in signals.items()})
        if noise_step is not None:  # resistors are silent in a transient analysis
            amperes = math.sqrt(2 * BOLTZMANN * float(c.temperature) * float(seen[k]) / noise_step)
            # Normal values, each held for a step. TRNOISE would ignore the seed.
            yield f"Inoise{k} 0 {_junction(c, k)} DC 0 TRRANDOM(2 {noise_step:.6g} 0 {amperes:.6g} 0)"
    yield ""
    yield from (
        _wired_synapses(c, devices) if c.wire_resistance else _synapses(c, devices, signals.get("stray"))
    )


def _behavioural(c: Any, own: str | None, controls: list[str]) -> tuple[list[str], list[list[str]]]:
    """The amplifier's subcircuit, and each neuron's instance of it."""
    parameters = amplifiers.parameters_of(c)
    definition = list(amplifiers.built_in(c)) if own is None else _spice_models.cleaned(own)
    if own is not None:
        ends, declared = _spice_models.subcircuits(definition).get("amplifier", ([], []))
        if len(ends) != 4:
            raise ValueError(
                "the amplifier's text must define `.subckt amplifier in out inv ctl`, with four pins"
            )
        definition = [*_needs(_spice_models.dialect(definition)), *definition]
        parameters = {name: values for name, values in parameters.items() if name in declared}
    if isinstance(c.curve, Rails):
        if own is not None:
            raise ValueError("an amplifier with four pins cannot stand for one that shares rails")
        side, row = c.curve.size, c.curve.size * c.curve.sides
        controls = [f"{pin} rail{k // row} rail{side + k % side}" for k, pin in enumerate(controls)]
    instances = []
    for k, pins in enumerate(controls):
        settings = " ".join(f"{name}={number(values[k])}" for name, values in parameters.items())
        instances.append([f"X{k} n{k} o{k} i{k} {pins} amplifier{settings and ' params: '}{settings}"])
    pins = "* Pins: input, normal output, inverted output, and a voltage that multiplies the gain."
    return [pins, *definition], instances


def _op_amp_model(c: Any, models: Models, kelvin: float) -> tuple[list[str], str]:
    """The lines of a board's op-amp, and its name."""
    pins = "* Pins: the inputs, + and -, the rails, + and -, and the output."
    if models.op_amp is not None:
        lines, name, dialect = _follower.wired(models.op_amp, models.subcircuit, models.pins, float(c.supply))
        return [*_needs(dialect), *lines, pins], name
    ohms = np.unique(0.0 if c.output_resistance is None else c.output_resistance)
    if len(ohms) > 1:
        raise ValueError("a board's op-amps are all of one kind, so they need one output resistance")
    return [pins, *amplifiers.generic_op_amp(c.op_amp, ohms[0], kelvin)], amplifiers.GENERIC_OP_AMP


def _needs(dialect: str) -> list[str]:
    return [f"{DIALECT}{dialect}a"] if dialect else []


def _junction(c: Any, k: int) -> str:
    """Where neuron k's resistors meet."""
    return f"n{k}" if c.inductance is None else f"j{k}"


def _node(c: Any, k: int, model: str | None, signals: dict[str, str]) -> Iterator[str]:
    """Neuron k's capacitor, inductor, leak and sources."""
    node, board = _junction(c, k), c.op_amp is not None
    yield f"C{k} n{k} 0 {number(c.capacitance[k])}"
    if c.inductance is not None:
        yield f"L{k} {node} n{k} {number(c.inductance[k])} ic=0"
    if c.leak[k] < 0:
        yield from [f"Ebuffer{k} b{k} 0 n{k} 0 2"] if model is None else amplifiers.op_amp_buffer(k, model)
    if c.leak[k]:
        yield f"Rleak{k} {node} {f'b{k}' if c.leak[k] < 0 else 0} {number(1 / abs(c.leak[k]))}"
    if c.current[k] and board:
        rail = "vp" if c.current[k] > 0 else "vn"
        yield f"Rbias{k} {node} {rail} {number(c.supply / abs(c.current[k]))}"
    elif c.current[k]:
        yield f"Ibias{k} 0 {node} {number(c.current[k])}"
    if "sig" in signals and c.input_gain[k] and board:
        yield f"Rinput{k} {node} {signals['sig']} {number(1 / c.input_gain[k])}"
    elif "sig" in signals and c.input_gain[k]:
        yield f"Ginput{k} 0 {node} {signals['sig']} 0 {number(c.input_gain[k])}"
    if "shake" in signals:
        yield f"Gshake{k} 0 {node} {signals['shake']} 0 1"


def _devices(c: Any) -> scipy.sparse.csr_array:
    """The siemens from each column of the crossbar to each node."""
    rows, columns = c.wiring.places()
    places = np.tile(rows, 2), np.append(2 * columns, 2 * columns + 1)
    devices = scipy.sparse.csr_array((np.append(c.normal, c.inverted), places), (c.size, 2 * c.size))
    devices.eliminate_zeros()
    return devices


def _output(column: int) -> str:
    return f"{'oi'[column % 2]}{column // 2}"


def _synapses(c: Any, devices: scipy.sparse.csr_array, strays: list[str] | None) -> Iterator[str]:
    """Element R<j>_<output> joins node j to an output, or B<j>_<output> if it is nonlinear."""
    law = "" if c.synapse_curve is None else "synapse"
    if law:
        first, *rest = table("x", c.synapse_curve)
        yield from wrapped(f".func {law}(x) {{{first}", [*rest, "}"])
    names = [_output(column) for column in range(2 * c.size)]
    for j in range(c.size):
        node, entries = _junction(c, j), slice(*devices.indptr[j : j + 2])
        outputs, siemens = [names[column] for column in devices.indices[entries]], devices.data[entries]
        currents = []
        if law or strays:
            pairs = zip(outputs, numbers(siemens), strict=True)
            currents = [f"{value}*{law}(v({output})-v({node}))" for output, value in pairs]
        if law:
            yield from (
                f"B{j}_{o} {o} {node} I={current}" for o, current in zip(outputs, currents, strict=True)
            )
        else:
            yield from (
                f"R{j}_{o} {node} {o} {ohms}" for o, ohms in zip(outputs, numbers(1 / siemens), strict=True)
            )
        if strays and currents:
            unit = number(siemens.max())
            squares = [f"+({current}/{unit})**2" for current in currents]
            yield from wrapped(f"Bstray{j} 0 {node} I={unit}*v({strays[j]})*sqrt(1e-18", [*squares, ")"])


def _wired_synapses(c: Any, devices: scipy.sparse.csr_array) -> Iterator[str]:
    """r and c name the two ends of a crosspoint."""
    wire = number(c.wire_resistance)
    for nodes, drivers in c.wiring.tiles():
        tile = devices[nodes.start : nodes.stop, 2 * drivers.start : 2 * drivers.stop].toarray()
        for j, row in zip(nodes, tile, strict=True):
            before = f"n{j}"
            for column, siemens in enumerate(row, 2 * drivers.start):
                output = _output(column)
                place = f"{j}_{output}"
                yield f"Rrow{place} {before} r{place} {wire}"
                yield f"Rcol{place} {f'c{j - 1}_{output}' if j > nodes.start else output} c{place} {wire}"
                before = f"r{place}"
                if siemens:
                    yield f"R{place} r{place} c{place} {number(1 / siemens)}"
