"""A circuit as a plain SPICE netlist.

The file runs from the whole to its parts: the analyses, the neurons and the synapses. A circuit named `c` is
on the host.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from jaxneuro import layered
from jaxneuro._arrays import as_duration, as_float, whole
from jaxneuro._fitting import Model
from jaxneuro.hardware._analysis import checked_hertz, noise_temperature, source_current
from jaxneuro.hardware._circuit import Circuit, check, held
from jaxneuro.hardware._curves import Rails
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._spice._flatten import flat_text, parse_netlist, transient_text
from jaxneuro.hardware._spice._ngspice import label, number, numbers, wrapped
from jaxneuro.hardware._spice._resistive import resistive_netlist
from jaxneuro.hardware._spice._stages import TIGHT, Behavioural, signal_sources, table, writer_for
from jaxneuro.hardware._stage import BOLTZMANN

_FREEZING = 273.15  # kelvin
_VENDOR_ABSTOL = 1e-10  # vendors' models hold amperes, whose rounding exceeds SPICE's own


def to_spice(
    circuit: Circuit | Netlist | Model | layered.Hierarchy,
    v0: Any = None,
    duration: Any = None,
    *,
    title: str = "",
    names: Sequence[str] | None = None,
    amplifier: str | None = None,
    op_amp: str | None = None,
    subcircuit: str | None = None,
    pins: str | Sequence[str] | None = None,
    points: int = 1000,
    tolerance: float | None = None,
    volts: float | None = None,
) -> str:
    """A netlist of the transient from `v0`, which `ngspice -b` runs.

    Neuron k's input is node n{k}, its normal output o{k} and its inverted output i{k}. A board from
    `hardware.op_amp` is written with each op-amp and resistor.

    `to_spice(model, x)` writes a model of resistors and diodes, and its operating point for the pattern `x`.
    Output k is then the voltage of node o{k}, less that of i{k} if the outputs are differential.

    A `Netlist` is written flat, with its present values. `v0` and `duration` are as in `simulate`; with no
    duration and no `.tran` card, the analysis is the operating point. It takes a title, points and a
    tolerance.

    Args:
        title: for the first line.
        names: one for each neuron, written as comments.
        amplifier: SPICE text to stand in place of the built-in `.subckt amplifier in out inv ctl`. Each
            instance passes those of the built-in parameters that it declares. The text is checked as
            `read_subcircuits` checks a file, and what it includes is written into the netlist.
        op_amp: the text of a vendor's model for a board, taken likewise. ngspice first tries it as a
            follower. By default the model has the data sheet's figures.
        subcircuit: that model's name, if the text has several.
        pins: what its pins are, in its own order; by default "in+,in-,v+,v-,out".
        points: the fewest time steps that the simulator may take.
        tolerance: SPICE's `reltol`: by default 1e-6, 1e-4 for a board, and SPICE's own 1e-3 round a vendor's
            model. The absolute tolerances follow it and the circuit's own scale, as does `trtol` with the
            built-in amplifier.
        volts: for resistors and diodes, the voltage that stands for 1 in the network; 0.1 by default.
    """
    models = amplifier, op_amp, subcircuit, pins
    if isinstance(circuit, Netlist):
        if _any_given(names, volts, *models):
            raise ValueError("a netlist has its own parts and names: it takes a title, points and tolerance")
        return transient_text(circuit, v0, duration, title, points, tolerance)
    if v0 is None:
        raise ValueError("give the starting voltages of a circuit, or the pattern of a model")
    if isinstance(circuit, Model | layered.Hierarchy):
        if _any_given(duration, names, tolerance, *models):
            cause = "a model's netlist takes a pattern, a title and volts"
            raise ValueError(f"{cause}; hardware.build makes a circuit")
        return resistive_netlist(circuit, v0, title, volts)
    if duration is None or volts is not None:
        raise ValueError("a circuit's netlist needs a duration, and takes no volts")
    check(circuit, v0 := as_float(v0))
    duration = as_duration(duration)
    if not duration > 0:
        raise ValueError(f"duration must be positive, got {duration}")
    stage = writer_for(circuit, *models)
    c, tolerance = stage.c, stage.tolerance if tolerance is None else tolerance
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, got {tolerance}")
    limits = [float(schedule.longest_step(duration)) / 50 for schedule in circuit.schedules]
    step, noise_step = min([float(duration) / whole(points, "points", 1), *limits]), None
    if circuit.temperature is not None:
        noise_step = min(float(circuit.time_constants.min()) / 50, step)
    starts = _settings("n", v0)
    if isinstance(circuit.curve, Rails):
        starts += _settings("rail", circuit.curve.resting(v0 + circuit.offset, circuit.stage.gain_at(0.0)))
    if c.inductance is not None and c.stage.lags:
        cause = "SPICE cannot start others in a steady state"
        raise ValueError(f"a transient with inductors needs ideal amplifiers, since {cause}")
    lines = [
        *_heading(c, title, names),
        *_elements(stage, noise_step=noise_step),
        "",
        *wrapped(".ic", starts),
        _options(stage, tolerance, smooth=noise_step is None),
        *([] if op_amp is None else [f".options abstol={_VENDOR_ABSTOL:g}"]),
        f".width out={16 * c.size + 80}",
        # SPICE's first operating point would short the inductors, and start them with a current.
        f".tran {step:.6g} {number(duration)} 0 {step:.6g}{'' if c.inductance is None else ' uic'}",
        *wrapped(".print tran", [f"v(n{k})" for k in range(c.size)]),
    ]
    return "\n".join([*lines, ".end\n"])


def to_netlist(
    circuit: Circuit,
    *,
    amplifier: str | None = None,
    op_amp: str | None = None,
    subcircuit: str | None = None,
    pins: str | Sequence[str] | None = None,
) -> Netlist:
    """A built network with any subcircuit as its neurons, to simulate and differentiate part by part.

    The options, and the names of the nodes and the parts, are those of `to_spice`. The netlist takes a list
    of the nodes' voltages wherever the circuit does.
    """
    check(circuit)
    if circuit.temperature is not None or circuit.inductance is not None or isinstance(circuit.curve, Rails):
        raise ValueError("thermal noise, inductors and rails need the circuit's own simulation")
    stage = writer_for(circuit, amplifier, op_amp, subcircuit, pins)
    return parse_netlist("\n".join([*_heading(stage.c, "", None), *_elements(stage)]))


def analysis_to_spice(
    circuit: Circuit | Netlist,
    v: Any = None,
    analysis: str = "op",
    *,
    hertz: Any = None,
    per_decade: int = 10,
    into: int | None = None,
    node: str = "n0",
    kelvin: Any = None,
    time: Any = None,
    op_amp: str | None = None,
    subcircuit: str | None = None,
    pins: str | Sequence[str] | None = None,
) -> str:
    """A netlist for `operating_point` ("op"), `frequency_response` ("ac") or `noise_spectrum` ("noise").

    `v` is SPICE's first guess, and the other options are those of that function and of `to_spice`.

    Args:
        hertz: the lowest and the highest frequency, between which there are `per_decade` to each decade.
        node: where the noise is measured, such as "n3" or "o3".
    """
    if analysis not in ("op", "ac", "noise"):
        raise ValueError(f"analysis must be 'op', 'ac' or 'noise', got {analysis!r}")
    if isinstance(circuit, Netlist):
        if analysis == "noise" or _any_given(into, kelvin, time, op_amp, subcircuit, pins):
            raise ValueError("a netlist's analysis is 'op', or 'ac' with its hertz and per_decade")
        return flat_text(circuit, v, ".op" if analysis == "op" else f".ac {_sweep(hertz, per_decade)}")
    if v is None:
        raise ValueError("a circuit needs the node voltages from which to seek its operating point")
    check(circuit, v := as_float(v))
    stage = writer_for(held(circuit, time), None, op_amp, subcircuit, pins)
    c, kelvin, commands = stage.c, float(noise_temperature(circuit, kelvin)), [".op"]
    if analysis != "op":
        sweep = _sweep(hertz, per_decade)
        amperes = np.asarray(source_current(circuit, into if analysis == "ac" else 0))
        commands = [f"Itest{k} 0 n{k} DC 0 AC {number(size)}" for k, size in enumerate(amperes) if size]
        if analysis == "ac":
            commands += [f".ac {sweep}", *wrapped(".print ac", [f"vdb(n{k})" for k in range(c.size)])]
        elif node not in (f"{stem}{k}" for stem in "noi" for k in range(c.size)):
            raise ValueError(f"node must be n, o or i and a neuron's number, such as 'n0', got {node!r}")
        elif c.synapse_curve is not None:
            raise ValueError("SPICE's behavioural sources are silent, so nonlinear synapses have no noise")
        else:
            commands += [f".noise v({node}) Itest0 {sweep}", ".print noise onoise_spectrum"]
    lines = [
        *_heading(c, analysis, None),
        *_elements(stage, kelvin=kelvin),
        "",
        *wrapped(".nodeset", _settings("n", v)),
        _options(stage, TIGHT, smooth=False),
        f".temp {kelvin - _FREEZING:.6g}",
    ]
    return "\n".join([*lines, *commands, ".end\n"])


def _any_given(*options: Any) -> bool:
    return any(option is not None for option in options)


def _sweep(hertz: Any, per_decade: int) -> str:
    ends = np.asarray(checked_hertz(() if hertz is None else hertz))
    if len(ends) != 2 or not 0 < ends[0] < ends[1]:
        raise ValueError(f"hertz must be (lowest, highest), both above zero, got {ends}")
    return f"dec {whole(per_decade, 'per_decade', 1)} {number(ends[0])} {number(ends[1])}"


def _heading(c: Any, title: str, names: Sequence[str] | None) -> list[str]:
    if names is not None and len(names) != c.size:
        raise ValueError(f"expected {c.size} names, got {len(names)}")
    return [
        # SPICE obeys some first lines, such as .include, so the user's words never come first.
        f"jaxneuro circuit of {c.size} neurons{': ' if title else ''}{label(title)}",
        "* Neuron k: input n<k>, normal output o<k>, inverted output i<k>. All values are in SI units.",
        *(f"* n{k}: {label(name)}" for k, name in enumerate([] if names is None else names)),
        "",
    ]


def _settings(stem: str, volts: Any) -> list[str]:
    return [f"v({stem}{k})={number(v)}" for k, v in enumerate(np.asarray(volts))]


def _options(stage: Behavioural, tolerance: float, *, smooth: bool) -> str:
    seed = "" if stage.c.noise_seed is None else f" seed={_seed(stage.c.noise_seed)}"
    return f".options {stage.options(tolerance, smooth=smooth)} noinit nopage{seed}"


def _seed(halves: np.ndarray) -> int:
    """Both halves of a circuit's seed as the positive 31-bit number that ngspice takes."""
    return ((int(halves[0]) << 24) + int(halves[1])) % (2**31 - 1) + 1


def _elements(stage: Behavioural, *, noise_step: float | None = None, kelvin: float = 300.0) -> Iterator[str]:
    """The models, the sources, the neurons and the synapses."""
    c, (shared, instances) = stage.c, stage.cards(kelvin)
    yield from shared
    signals = {}
    for stem, signal in ("sig", c.input), ("injected", c.noise_current), ("error", c.read_noise):
        if signal is not None:
            signals[stem], lines = signal_sources(stem, signal, c.size)
            yield from lines
    if isinstance(c.curve, Rails):
        yield from (f"Crail{k} rail{k} 0 {number(c.capacitance.min())}" for k in range(2 * c.curve.size))
    devices = _devices(c)
    seen = devices.sum(axis=1) + np.abs(c.leak) + np.asarray(c.stage.feeds)
    for k, instance in enumerate(instances):
        yield from instance
        yield from _node(stage, k, {stem: nodes[k] for stem, nodes in signals.items()})
        if noise_step is not None:  # resistors are silent in a transient analysis
            amperes = math.sqrt(2 * BOLTZMANN * float(c.temperature) * float(seen[k]) / noise_step)
            # Normal values, each held for a step. TRNOISE would ignore the seed.
            yield f"Inoise{k} 0 {_junction(c, k)} DC 0 TRRANDOM(2 {noise_step:.6g} 0 {amperes:.6g} 0)"
    yield ""
    yield from _synapses(c, devices, signals.get("error"))


def _junction(c: Any, k: int) -> str:
    """Where neuron k's resistors meet."""
    return f"n{k}" if c.inductance is None else f"j{k}"


def _node(stage: Behavioural, k: int, signals: dict[str, str]) -> Iterator[str]:
    """Neuron k's capacitor, inductor, leak and sources."""
    c, node = stage.c, _junction(stage.c, k)
    yield f"C{k} n{k} 0 {number(c.capacitance[k])}"
    if c.inductance is not None:
        yield f"L{k} {node} n{k} {number(c.inductance[k])} ic=0"
    if c.leak[k] < 0:
        yield from stage.buffer(k)
    if c.leak[k]:
        yield f"Rleak{k} {node} {f'b{k}' if c.leak[k] < 0 else 0} {number(1 / abs(c.leak[k]))}"
    if c.current[k]:
        yield stage.bias(k, node)
    if "sig" in signals and c.input_gain[k]:
        yield stage.input(k, node, signals["sig"])
    if "injected" in signals:
        yield f"Ginjected{k} 0 {node} {signals['injected']} 0 1"


def _devices(c: Any) -> scipy.sparse.csr_array:
    """The siemens from each column of the crossbar to each node."""
    rows, columns = c.wiring.places()
    places = np.tile(rows, 2), np.append(2 * columns, 2 * columns + 1)
    devices = scipy.sparse.csr_array((np.append(c.normal, c.inverted), places), (c.size, 2 * c.size))
    devices.eliminate_zeros()
    return devices


def _output(column: int) -> str:
    return f"{'oi'[column % 2]}{column // 2}"


def _synapses(c: Any, devices: scipy.sparse.csr_array, errors: list[str] | None) -> Iterator[str]:
    """Element R<j>_<output> joins node j to an output, or B<j>_<output> if it is nonlinear."""
    law = "" if c.synapse_curve is None else "synapse"
    if law:
        first, *rest = table("x", c.synapse_curve)
        yield from wrapped(f".func {law}(x) {{{first}", [*rest, "}"])
    names = [_output(column) for column in range(2 * c.size)]
    if c.wire_resistance:
        yield from _wires(c)
    for j in range(c.size):
        node, entries = _junction(c, j), slice(*devices.indptr[j : j + 2])
        outputs, siemens = [names[column] for column in devices.indices[entries]], devices.data[entries]
        ends = [(f"r{j}_{o}", f"c{j}_{o}") if c.wire_resistance else (node, o) for o in outputs]
        currents = []
        if law or errors:
            pairs = zip(ends, numbers(siemens), strict=True)
            currents = [f"{value}*{law}(v({column})-v({row}))" for (row, column), value in pairs]
        values = currents if law else numbers(1 / siemens)
        for o, (row, column), value in zip(outputs, ends, values, strict=True):
            yield f"B{j}_{o} {column} {row} I={value}" if law else f"R{j}_{o} {row} {column} {value}"
        if errors and currents:
            unit = number(siemens.max())
            squares = [f"+({current}/{unit})**2" for current in currents]
            yield from wrapped(f"Bread{j} 0 {node} I={unit}*v({errors[j]})*sqrt(1e-18", [*squares, ")"])


def _wires(c: Any) -> Iterator[str]:
    """r and c name the two ends of a crosspoint."""
    wire = number(c.wire_resistance)
    for nodes, drivers in c.wiring.tiles():
        for j in nodes:
            before = _junction(c, j)
            for output in map(_output, range(2 * drivers.start, 2 * drivers.stop)):
                place = f"{j}_{output}"
                yield f"Rrow{place} {before} r{place} {wire}"
                yield f"Rcol{place} {f'c{j - 1}_{output}' if j > nodes.start else output} c{place} {wire}"
                before = f"r{place}"
