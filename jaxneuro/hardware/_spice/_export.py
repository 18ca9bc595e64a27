"""A circuit as a plain SPICE netlist.

The file runs from the whole to its parts: the analyses, the neurons and synapses, the amplifiers, and last
the signals. A circuit named `c` is on the host.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from jaxneuro import dynamics, layered
from jaxneuro._arrays import as_duration, as_float, whole
from jaxneuro._files import option
from jaxneuro._fitting import Model
from jaxneuro.hardware._analysis import checked_hertz, noise_temperature, source_current
from jaxneuro.hardware._board import FEEDBACK, UNITY, board_conductances, check_buildable, supplies
from jaxneuro.hardware._circuit import BOLTZMANN, RESISTORS, Circuit, check, gain_at, held
from jaxneuro.hardware._curves import HIGHEST_EXPONENT, Measured, Rails, Scaled, Staged
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._spice._amplifiers import amplifier_model, op_amp_model
from jaxneuro.hardware._spice._flat_export import analysis_text, transient_text
from jaxneuro.hardware._spice._flatten import parse_netlist
from jaxneuro.hardware._spice._ngspice import label, number, numbers, wrapped
from jaxneuro.hardware._spice._resistive import resistive_netlist

_TRTOL = 7.0
_TIGHT, _BOARD, _VENDOR = 1e-6, 1e-4, 1e-3  # some vendors' models stall below SPICE's own tolerance
_VENDOR_AMPERES = 1e-10  # their models hold amperes, whose rounding exceeds SPICE's abstol
_GENERIC_OP_AMP = "datasheet"
_COMPENSATION = 1e-11  # farads in it
_FREEZING = 273.15  # kelvin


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
    if isinstance(circuit, Netlist):
        if any(option is not None for option in (names, amplifier, op_amp, subcircuit, pins, volts)):
            raise ValueError(
                "a netlist has its own parts and names: it takes a title, points and a tolerance"
            )
        return transient_text(circuit, v0, duration, title, points, tolerance)
    if v0 is None:
        raise ValueError("give the starting voltages of a circuit, or the pattern of a model")
    if isinstance(circuit, Model | layered.Hierarchy):
        if any(
            option is not None for option in (duration, names, amplifier, op_amp, subcircuit, pins, tolerance)
        ):
            raise ValueError(
                "a model's netlist takes a pattern, a title and volts; hardware.build makes a circuit"
            )
        return resistive_netlist(circuit, v0, title, volts)
    if duration is None or volts is not None:
        raise ValueError("a circuit's netlist needs a duration, and takes no volts")
    check(circuit, v0 := as_float(v0))
    duration = as_duration(duration)
    if not duration > 0:
        raise ValueError(f"duration must be positive, got {duration}")
    if tolerance is None:
        tolerance = _TIGHT if circuit.op_amp is None else _BOARD if op_amp is None else _VENDOR
    if operator.index(points) < 1 or not 0 < tolerance < 1:
        raise ValueError(
            f"points must be at least 1 and tolerance between 0 and 1, got {points} and {tolerance}"
        )
    limits = [float(schedule.longest_step(duration)) / 50 for schedule in circuit.schedules]
    step, noise_step = min([float(duration) / points, *limits]), None
    if circuit.temperature is not None:
        noise_step = min(float(circuit.time_constants.min()) / 50, step)
    c, starts = jax.device_get(circuit), _settings("n", v0)
    if isinstance(circuit.curve, Rails):
        starts += _settings("rail", circuit.curve.resting(v0 + circuit.offset, gain_at(circuit, 0.0)))
    if c.inductance is not None and (c.pole is not None or c.op_amp is not None):
        raise ValueError(
            "a transient with inductors needs ideal amplifiers, since SPICE cannot start others at rest"
        )
    lines = [
        *_heading(c, title, names),
        *_elements(c, _UserModels(amplifier, op_amp, subcircuit, pins), noise_step=noise_step),
        "",
        *wrapped(".ic", starts),
        _options(c, tolerance, smooth=amplifier is None and noise_step is None and c.op_amp is None),
        *[f".options abstol={_VENDOR_AMPERES:g}"] * (op_amp is not None),
        f".width out={16 * c.size + 80}",
        # SPICE's first operating point would short the inductors, and start them with a current.
        f".tran {step:.6g} {number(duration)} 0 {step:.6g}{'' if c.inductance is None else ' uic'}",
        *wrapped(".print tran", [f"v(n{k})" for k in range(c.size)]),
        ".end",
    ]
    return "\n".join(lines) + "\n"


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
    c = jax.device_get(circuit)
    cards = _elements(c, _UserModels(amplifier, op_amp, subcircuit, pins))
    return parse_netlist("\n".join([*_heading(c, "", None), *cards]))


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
    """The twin of `operating_point` ("op"), `frequency_response` ("ac") or `noise_spectrum` ("noise").

    `v` is SPICE's first guess, and the other options are those of the twin and of `to_spice`.

    Args:
        hertz: the lowest and the highest frequency, between which there are `per_decade` to each decade.
        node: where the noise is measured, such as "n3" or "o3".
    """
    if analysis not in ("op", "ac", "noise"):
        raise ValueError(f"analysis must be 'op', 'ac' or 'noise', got {analysis!r}")
    if isinstance(circuit, Netlist):
        if analysis == "noise" or any(x is not None for x in (into, kelvin, time, op_amp, subcircuit, pins)):
            raise ValueError("a netlist's analysis is 'op', or 'ac' with its hertz and per_decade")
        return analysis_text(circuit, v, ".op" if analysis == "op" else f".ac {_sweep(hertz, per_decade)}")
    if v is None:
        raise ValueError("a circuit needs the node voltages from which to seek its operating point")
    check(circuit, v := as_float(v))
    kelvin, c = float(noise_temperature(circuit, kelvin)), jax.device_get(held(circuit, time))
    commands = [".op"]
    if analysis != "op":
        sweep = _sweep(hertz, per_decade)
        amperes = np.asarray(source_current(circuit, into if analysis == "ac" else 0))
        commands = [f"Itest{k} 0 n{k} DC 0 AC {number(size)}" for k, size in enumerate(amperes) if size]
        if analysis == "ac":
            commands += [f".ac {sweep}", *wrapped(".print ac", [f"vdb(n{k})" for k in range(c.size)])]
        elif node not in (f"{stem}{k}" for stem in "noi" for k in range(c.size)):
            raise ValueError(f"node must be n, o or i and a neuron's number, such as 'n0', got {node!r}")
        elif c.synapse_curve is not None:
            raise ValueError(
                "SPICE's behavioural sources are silent, so nonlinear synapses have no noise there"
            )
        else:
            commands += [f".noise v({node}) Itest0 {sweep}", ".print noise onoise_spectrum"]
    lines = [
        *_heading(c, analysis, None),
        *_elements(c, _UserModels(None, op_amp, subcircuit, pins), kelvin=kelvin),
        "",
        *wrapped(".nodeset", _settings("n", v)),
        _options(c, _TIGHT, smooth=False),
        f".temp {kelvin - _FREEZING:.6g}",
        *commands,
        ".end",
    ]
    return "\n".join(lines) + "\n"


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


def _options(c: Any, tolerance: float, *, smooth: bool) -> str:
    # At SPICE's own trtol, errors of a step add up to millivolts where a run passes close to a saddle.
    trtol = min(_TRTOL, 1e4 * tolerance) if smooth else _TRTOL
    gain = float(np.abs(c.gain).max())
    volts = 1e-3 * tolerance * min(1.0, 1 / gain if gain else 1.0)
    siemens = max(float(np.abs(getattr(c, name)).max(initial=0)) for name in RESISTORS) or 1e-3
    seed = "" if c.noise_seed is None else f" seed={_seed(c.noise_seed)}"
    if c.op_amp is not None:  # a vendor's model has currents and charges of its own scale
        return f".options reltol={tolerance:g} method=gear noinit nopage{seed}"
    return (
        f".options reltol={tolerance:g} trtol={trtol:g} vntol={volts:.1e} abstol={volts * siemens:.1e} "
        f"chgtol={1e3 * volts * float(c.capacitance.min()):.1e} noinit nopage{seed}"
    )


def _seed(halves: np.ndarray) -> int:
    """Both halves of a circuit's seed as the positive 31-bit number that ngspice takes."""
    return ((int(halves[0]) << 24) + int(halves[1])) % (2**31 - 1) + 1


class _UserModels(NamedTuple):
    """The user's own SPICE text, as `to_spice` takes it."""

    amplifier: str | None
    op_amp: str | None
    subcircuit: str | None
    pins: str | Sequence[str] | None


def _elements(
    c: Any, models: _UserModels, *, noise_step: float | None = None, kelvin: float = 300.0
) -> Iterator[str]:
    """The models, the sources, the neurons and the synapses of a circuit that is on the host."""
    if models.op_amp is not None and (c.op_amp is None or models.amplifier is not None):
        raise ValueError("an op-amp's model needs a board from hardware.op_amp, and no amplifier= beside it")
    if models.op_amp is None and (models.subcircuit, models.pins) != (None, None):
        raise ValueError(f"{option('subcircuit')} and {option('pins')} describe an {option('op_amp')}")
    control = np.ones(()) if c.gain_control is None else c.gain_control
    controls, sources = _signal_sources("ctl", control, c.size)
    power, rails = ([], []) if c.op_amp is None else _board_supplies(c)
    model = None
    if c.op_amp is None or models.amplifier is not None:
        definition, instances = _behavioural(c, models.amplifier, controls)
    else:
        check_buildable(c)
        definition, model = _op_amp_model(c, models, kelvin)
        instances = list(_op_amp_stages(c, model, controls, rails))
        sources = [] if c.gain_control is None else sources
    yield from (*definition, "", *power, *sources)
    signals = {}
    for stem, signal in ("sig", c.input), ("injected", c.noise_current), ("error", c.read_noise):
        if signal is not None:
            signals[stem], lines = _signal_sources(stem, signal, c.size)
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
    yield from _synapses(c, devices, signals.get("error"))


def _behavioural(c: Any, own: str | None, controls: list[str]) -> tuple[list[str], list[list[str]]]:
    """The amplifier's subcircuit, and each neuron's instance of it."""
    parameters = _parameters_of(c)
    if own is None:
        definition = list(_built_in(c))
    else:
        definition, declared = amplifier_model(own)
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


def _op_amp_model(c: Any, models: _UserModels, kelvin: float) -> tuple[list[str], str]:
    """The lines of a board's op-amp, and its name."""
    pins = "* Pins: the inputs, + and -, the rails, + and -, and the output."
    if models.op_amp is not None:
        lines, name = op_amp_model(models.op_amp, models.subcircuit, models.pins, float(c.supply))
        return [*lines, pins], name
    ohms = np.unique(0.0 if c.output_resistance is None else c.output_resistance)
    if len(ohms) > 1:
        raise ValueError("a board's op-amps are all of one kind, so they need one output resistance")
    return [pins, *_generic_op_amp(c.op_amp, ohms[0], kelvin)], _GENERIC_OP_AMP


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
        yield from [f"Ebuffer{k} b{k} 0 n{k} 0 2"] if model is None else _op_amp_buffer(k, model)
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
        first, *rest = _table("x", c.synapse_curve)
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
        for o, (row, column), value in zip(
            outputs, ends, currents if law else numbers(1 / siemens), strict=True
        ):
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
            before = f"n{j}"
            for output in map(_output, range(2 * drivers.start, 2 * drivers.stop)):
                place = f"{j}_{output}"
                yield f"Rrow{place} {before} r{place} {wire}"
                yield f"Rcol{place} {f'c{j - 1}_{output}' if j > nodes.start else output} c{place} {wire}"
                before = f"r{place}"


def _clips(c: Any) -> dict[str, np.ndarray]:
    """The rails that a `Linear` curve has; 1e30 stands for one that only some neurons lack."""
    curve = c.curve.hidden if type(c.curve) is Staged else c.curve
    if type(curve) is not dynamics.Linear:
        return {}
    rails = {"low": curve.low, "high": curve.high}
    return {name: np.clip(rail, -1e30, 1e30) for name, rail in rails.items() if np.isfinite(rail).any()}


def _parameters_of(c: Any) -> dict[str, np.ndarray]:
    hertz = None if c.pole is None else c.pole / (2 * math.pi)
    values = {"gain": c.gain, "swing": c.swing, "vos": c.offset, "bw": hertz, "slew": c.slew}
    values |= {"rout": c.output_resistance, **_clips(c)}
    if type(c.curve) is Staged:
        values["hidden"] = c.curve.is_hidden.astype(float)
    return {name: np.broadcast_to(value, c.size) for name, value in values.items() if value is not None}


def _curve(c: Any, curve: Any, z: str) -> list[str]:
    if type(curve) is Staged:
        return ["({hidden}>0.5", "?", *_curve(c, curve.hidden, z), ":", f"min(max({z},-1),1))"]
    if type(curve) is dynamics.Tanh:
        return [f"tanh({z})"]
    if type(curve) is dynamics.Unipolar:
        return [f"0.5*(1+tanh({z}))"]
    if type(curve) is dynamics.Linear:
        for name in _clips(c):
            z = f"{'max' if name == 'low' else 'min'}({z},{{{name}}})"
        return [z]
    if type(curve) is Measured:  # pwl would carry the end slopes on
        held = f"min(max({z},{number(curve.inputs[0])}),{number(curve.inputs[-1])})"
        return _table(held, curve)
    if type(curve) is Rails:
        return ["v(share)"]
    raise _refuse(curve)


def _built_in(c: Any) -> Iterator[str]:
    defaults = " ".join(f"{name}={number(values[0])}" for name, values in _parameters_of(c).items())
    railed, control = type(c.curve) is Rails, "" if c.gain_control is None else "*v(ctl)"
    yield f".subckt amplifier in out inv ctl {'row column ' * railed}params: {defaults}"
    z = f"{{gain}}*(v(in)+{{vos}}{'-v(row)-v(column)' * railed}){control}"
    if railed:
        siemens = number(c.capacitance.min() / c.curve.lag)
        yield f"Bshare share 0 V=exp(min({z},{HIGHEST_EXPONENT:.9g}))"
        for rail in "row", "column":
            yield f"B{rail} 0 {rail} I={siemens}*(v(share)-{c.curve.share:.12g})/({{gain}}{control})"
    loaded = c.output_resistance is not None
    x = "x" if loaded else "out"
    first, *rest = _curve(c, c.curve, z)
    yield from wrapped(f"Bcurve {x if c.pole is None else 'aim'} 0 V={{swing}}*{first}", rest)
    if c.pole is not None:
        speed = "6.283185307180*{bw}*(v(aim)-v(lag))"
        if c.slew is not None:  # the operating point needs a derivative, which a slewing amplifier has not
            speed = f"(time>0 ? {{slew}}*tanh({speed}/{{slew}}) : {speed})"
        farads = number(c.capacitance.min())
        yield from (f"Bpole 0 lag I={farads}*{speed}", f"Cpole lag 0 {farads}", f"Eout {x} 0 lag 0 1")
    if loaded:
        yield from ("Rout x out {rout}", "Einv y 0 x 0 -1", "Rinv y inv {rout}")
    else:
        yield "Einv inv 0 out 0 -1"
    yield ".ends amplifier"


def _generic_op_amp(part: Any, ohms: float, kelvin: float) -> Iterator[str]:
    """A five-pin model that obeys `OpAmp`'s equation. A resistor that carries no current makes its noise."""
    yield f".subckt {_GENERIC_OP_AMP} plus minus vp vn out"
    yield _resistor_or_wire("noise", "plus p", float(part.noise) ** 2 / (4 * BOLTZMANN * kelvin))
    drive = f"(v(p)-v(minus)+({number(part.offset)}))"
    if part.slew is not None:  # the operating point needs a derivative, which a slewing amplifier has not
        volts = number(part.slew / part.unity)
        drive = f"(time>0 ? {volts}*tanh({drive}/{volts}) : {drive})"
    room = number(part.headroom)
    siemens, gain = number(_COMPENSATION * part.unity), number(part.open_loop_gain)
    yield f"Bdrive 0 a I={siemens}*min(max({drive}-v(a)/{gain},"
    yield f"+ v(vn)+{room}-v(a)),v(vp)-{room}-v(a))"
    yield from (f"Ca a 0 {_COMPENSATION}", "Eout x 0 a 0 1", _resistor_or_wire("out", "x out", ohms))
    yield from (f"Iidle vp vn {number(part.supply_current)}", f".ends {_GENERIC_OP_AMP}")


def _resistor_or_wire(name: str, ends: str, ohms: float) -> str:
    return f"R{name} {ends} {number(ohms)}" if ohms else f"V{name} {ends} 0"


def _board_supplies(c: Any) -> tuple[list[str], list[str]]:
    """The sources of a board's rails, and the two that feed each gain stage."""
    nodes = {f"{float(c.supply):.6g}": "vp", f"{-float(c.supply):.6g}": "vn", "0": "0"}

    def node(volts: float) -> str:
        return nodes.setdefault(f"{volts + 0:.6g}", f"vs{len(nodes) - 2}")

    lows, highs = (np.asarray(rails).tolist() for rails in supplies(c))
    pins = [f"{node(high)} {node(low)}" for low, high in zip(lows, highs, strict=True)]
    return [f"V{name} {name} 0 {volts}" for volts, name in nodes.items() if name != "0"], pins


def _op_amp_stages(c: Any, model: str, controls: list[str], rails: list[str]) -> Iterator[list[str]]:
    """For each neuron, the lines of its gain stage and its inverter."""
    siemens = jax.device_get(board_conductances(c))
    for k in range(c.size):
        lines, plus = [], f"n{k}"
        if c.offset[k]:
            lines, plus = [f"Voffset{k} p{k} {plus} {number(c.offset[k])}"], f"p{k}"
        if c.gain_control is not None:
            lines, plus = [*lines, f"Bmultiplier{k} q{k} 0 V=v({plus})*v({controls[k]})"], f"q{k}"
        lines += [f"Xgain{k} {plus} f{k} {rails[k]} o{k} {model}", f"Rfeedback{k} o{k} f{k} {FEEDBACK:g}"]
        legs = ("gain", "0", siemens["gain"][k]), ("lift", "vn", siemens["centre"][k])
        lines += [f"R{name}{k} f{k} {end} {number(1 / leg)}" for name, end, leg in legs if leg]
        yield [
            *lines,
            f"Xinvert{k} 0 m{k} vp vn i{k} {model}",
            f"Rinvert{k}a o{k} m{k} {UNITY:g}",
            f"Rinvert{k}b m{k} i{k} {UNITY:g}",
        ]


def _op_amp_buffer(k: int, model: str) -> list[str]:
    """A gain of 2 from node k."""
    return [
        f"Xbuffer{k} n{k} h{k} vp vn b{k} {model}",
        f"Rbuffer{k}a b{k} h{k} {UNITY:g}",
        f"Rbuffer{k}b h{k} 0 {UNITY:g}",
    ]


def _refuse(part: Any) -> ValueError:
    function = getattr(part, "function", part)
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return ValueError(
        f"cannot write {name!r} to a netlist: tabulate it, with hardware.transfer_curve for an amplifier "
        "or dynamics.Piecewise for a schedule"
    )


def _source(node: str, signal: Any, k: int) -> list[str]:
    """The voltage source that holds `node` at neuron k's share of a signal."""

    def own(value: Any) -> Any:
        values = np.ravel(value)
        return values[k if len(values) > 1 else 0]

    level, stretch = 1.0, 1.0
    while type(signal) is Scaled:
        signal, level, stretch = signal.schedule, level * own(signal.level), stretch * signal.stretch
    if not isinstance(signal, dynamics.Schedule):
        return [f"V{node} {node} 0 {number(own(signal))}"]
    if type(signal) is dynamics.Sine:
        offset, amplitude = (number(level * own(x)) for x in (signal.offset, signal.amplitude))
        angle = f"{number(2 * math.pi * own(signal.frequency) / stretch)}*time+({number(own(signal.phase))})"
        return [f"B{node} {node} 0 V={offset}+({amplitude})*sin({angle})"]
    if type(signal) is dynamics.Geometric:
        progress = f"min(max(time/{number(signal.duration * stretch)},1e-12),1)"
        growth = np.log(own(signal.stop) / own(signal.start))
        rise = f"{number(growth)}*pow({progress},{number(own(signal.curve))})"
        return [f"B{node} {node} 0 V={number(level * own(signal.start))}*exp({rise})"]
    times: Any
    values: Any
    if type(signal) is dynamics.Ramp:
        times, values = np.append(np.float32(0), signal.duration), [signal.start, signal.stop]
    elif type(signal) is dynamics.Piecewise:
        times, values = signal.times, signal.values
    else:
        raise _refuse(signal)
    levels = np.array([level * own(value) for value in values])
    pairs = [(0.0, np.interp(0, times, levels).astype(levels.dtype))]
    pairs += [(t * stretch, value) for t, value in zip(times, levels, strict=True) if t > 0]
    return wrapped(f"V{node} {node} 0 PWL(", [*(f"{number(t)} {number(y)}" for t, y in pairs), ")"])


def _signal_sources(stem: str, signal: Any, size: int) -> tuple[list[str], list[str]]:
    """The node that carries a signal to each neuron, and the lines that drive those nodes."""
    shared = _source(stem, signal, 0)
    nodes = [f"{stem}{k}" for k in range(size)]
    if all(_source(stem, signal, k) == shared for k in range(1, size)):
        return [stem] * size, shared
    return nodes, [line for k, node in enumerate(nodes) for line in _source(node, signal, k)]


def _table(argument: str, curve: Any) -> list[str]:
    """The words of a `pwl` function through a `Measured` curve, which carries on its end slopes."""
    pairs = (f",{number(x)},{number(y)}" for x, y in zip(curve.inputs, curve.outputs, strict=True))
    return [f"pwl({argument}", *pairs, ")"]
