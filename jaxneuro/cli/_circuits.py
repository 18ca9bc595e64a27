"""`jaxneuro spice` on a network: building it, reporting on it, and checking it. It imports JAX.

`o` holds the command's options.
"""

import re
import sys
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jaxneuro import _files, dynamics, feedforward, hardware, io, memory
from jaxneuro._units import engineering as si
from jaxneuro._units import printable
from jaxneuro.cli import _shell

_UNFINISHED = "the circuit diverges, or --duration is too long beside its fastest part"
_MEMORY_UNITS = {"resistance": 1e4, "capacitance": 1e-9}
_MEMORY_SUPPLY = 5.0
_START_SHARE = 0.1  # of the amplifiers' knee
_GUESSED_ROWS, _GUESSED_DEVIATIONS = 256, 3
_LISTED_PARTS = 12
# The lines of ngspice's start-up file that run no command.
_HARMLESS = re.compile(r"\s*(\*(?!#).*|(un)?set +(?!ngdebug|rawfile)\w+( *= *\w+)?|)\s*")
_POINTS = 500
_AGREEMENT = 0.01  # of each node's peak voltage
_NOISE_REACH = 20.0  # deviations of a lone node's thermal noise
_PERTURBATION = 0.01  # of the difference that is allowed
_ENDING = 0.1  # the last share of a run, which shows the state that it ends in


def command(saved: Any, o: Any) -> None:
    files = {"amplifier": o.amplifier, "op_amp": o.op_amp}
    models: Any = {name: _read_model(file, o.encoding, o.out) for name, file in files.items() if file}
    keys, (design, row) = jax.random.split(jax.random.key(o.seed), 6), _built(saved, o)
    design = _with_parts(design, o)
    circuit, v0 = _chip(keys, design, o), _start(keys[5], design, o.start)
    clipped = None if row is None else bool(hardware.clipped(circuit, row))
    duration = float(f"{hardware.default_duration(circuit):.3g}") if o.duration is None else o.duration
    title = o.network.name if o.title is None else o.title
    text = hardware.to_spice(circuit, v0, duration, title=title, **models, **_given(o, "subcircuit", "pins"))
    parts = hardware.parts(design)
    with _files.replacing(o.out) as temporary:
        temporary.write_text(text, "utf-8")
    if o.parts is not None:
        io.write_table(o.parts, hardware.Part._fields, parts)

    report, run = hardware.report(circuit, v0, duration), None
    if o.check or o.plot:
        run = hardware.simulate(circuit, v0, duration, save=_sample_times(circuit, duration), probe=False)
        if not run.ok:
            raise ValueError(f"wrote {o.out}, but there are no waveforms to check or plot: {_UNFINISHED}")
    spice = hardware.run_spice(text, behavior=o.behavior) if o.check else None
    comparison, answer = spice and _compare(circuit, run, report, spice), _answer(circuit, report)
    if o.as_json:
        _shell.print_json(
            {"netlist": str(o.out), "neurons": circuit.size, "start": v0, "duration": duration}
            | {name: getattr(circuit, name) for name in ("supply", "volt_scale", "time_scale")}
            | report._asdict()
            | {"parts": [part._asdict() for part in parts]}
            | {f"ngspice_{x}": getattr(comparison, x, None) for x in ("difference", "agrees", "ends_alike")}
            | {"answer": answer, "clipped": clipped}
        )
    else:
        _print_report(o.out, circuit, duration, report, parts)
        if comparison:
            noise = "" if circuit.temperature is None else ", with noise of its own"
            print(f"ngspice differs by at most {si(comparison.difference, 'V')}{noise}")
        if answer is not None:
            print("Answers", printable(answer) + ", CLIPPED" * bool(clipped))
        if models:
            print("Time and power are those of the built-in amplifier; only ngspice runs yours")
        if dialect := re.search(r"(?m)^\* (The model below needs: [\w =-]+)$", text):
            print(dialect[1])
    if clipped:
        _shell.note("the circuit clips this --input, which is beyond its ranges, and departs from its model")
    _shell.save_picture(o.plot, lambda plot: plot.beside_spice(run, spice) if spice else plot.waveforms(run))
    if comparison and models:
        flags = "--gain-bandwidth, --slew and --headroom" if o.op_amp else "--bandwidth and --slew"
        _judge_model(comparison, report, flags)
    elif comparison and not comparison.agrees:
        _fail_check(circuit, run, comparison)


def _given(o: Any, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(o, name)) is not None and value is not False}


def _built(saved: Any, o: Any) -> tuple[hardware.Circuit, Any]:
    """The file's circuit, and the row that `--input` gives."""
    given = _given(o, "supply", "resistance", "time_constant", "prune", "bits")
    saved = saved.circuit if isinstance(saved, hardware.Converter) else saved
    row = None if o.inputs is None else _row(saved, o.inputs)
    with _files.blamed_on(o.network):
        if isinstance(saved, hardware.Circuit):
            for name in given:
                raise ValueError(f"a circuit is already built, so {_files.option(name)} cannot apply")
            circuit = saved.replace()  # which checks it
        elif isinstance(saved, memory.Memory):
            given.setdefault("supply", _MEMORY_SUPPLY)
            circuit = hardware.build(memory.to_network(saved, **_MEMORY_UNITS), **given)
        elif isinstance(saved, feedforward.Model) and saved.extents is None:
            circuit = hardware.build(saved, examples=_guessed_examples(saved, row), **given)
        elif isinstance(saved, dynamics.Network | feedforward.Model):
            circuit = hardware.build(saved, **given)
        else:
            kind = type(saved).__name__
            raise ValueError(f"expected a network, a memory, a model or a circuit, got a {kind}")
    return circuit if row is None else hardware.present(circuit, row), row


def _with_parts(c: hardware.Circuit, o: Any) -> hardware.Circuit:
    """The design, made of parts that can be bought."""
    if o.gain_bandwidth is not None:
        c = hardware.op_amp(c, o.gain_bandwidth, slew=o.slew, headroom=o.headroom or 0.0, supply=o.rails)
    elif _given(o, "headroom", "rails") or (o.op_amp is not None and c.op_amp is None):
        raise ValueError("--headroom, --rails and --op-amp describe a board: give its --gain-bandwidth too")
    c = c if o.series is None else hardware.e_series(c, o.series)
    return c if o.levels is None else hardware.memristors(c, o.levels)


def _chip(keys: Any, c: hardware.Circuit, o: Any) -> hardware.Circuit:
    """One sample of the design, with its imperfections."""
    c = c if o.tolerance is None else hardware.tolerance(keys[0], c, o.tolerance)
    c = c if o.mismatch is None else hardware.mismatch(keys[1], c, o.mismatch)
    c = c if o.offset is None else hardware.random_offset(keys[2], c, o.offset)
    c = c if o.temperature is None else hardware.thermal_noise(keys[3], c, o.temperature)
    if o.broken or o.stuck:
        c = hardware.faults(keys[4], c, open=o.broken or 0, stuck=o.stuck or 0)
    c = c if o.age is None else hardware.drift(c, o.age)
    c = c if o.wire_resistance is None else hardware.wire_resistance(c, o.wire_resistance)
    slew = ["slew"] if o.gain_bandwidth is None else []  # a board's is its op-amps'
    return c.replace(**_given(o, "bandwidth", "output_resistance", *slew))


def _row(saved: Any, text: str) -> Any:
    """The inputs that `--input` gives a model, or a model's circuit."""
    model = saved.converters.model if getattr(saved, "converters", None) else saved
    try:
        if not isinstance(model, feedforward.Model):
            raise ValueError("only a fitted model has a row of inputs")
        row = model.encode([cell.strip() for cell in text.split(",")])[0]
        if not np.isfinite(row).all():
            raise ValueError("every value must be finite")
    except ValueError as error:
        raise ValueError(f"--input: {error}") from None
    return row


def _guessed_examples(model: Any, row: Any) -> Any:
    """Rows that stand for the training data of a model that has not recorded their ranges."""
    _shell.note(
        "this model does not record the ranges of its signals, so the rails allow for "
        f"inputs within {_GUESSED_DEVIATIONS} deviations of their means. A new fit records them"
    )
    normal = np.random.default_rng(0).normal(size=(_GUESSED_ROWS, model.sizes[0]))
    scaled = np.clip(normal, -_GUESSED_DEVIATIONS, _GUESSED_DEVIATIONS)
    scaled[0], scaled[1] = -_GUESSED_DEVIATIONS, _GUESSED_DEVIATIONS
    rows = model.input_scaling.invert(scaled)
    return rows if row is None else np.vstack([row, rows])


def _read_model(file: Path, encoding: str, netlist: Path) -> str:
    """The text of a model, unless ngspice would obey a start-up file that came with it."""
    text = hardware.read_subcircuits(file, encoding=encoding, folder=netlist.parent)
    for script in file.with_name(".spiceinit"), file.with_name("spice.rc"):
        if script.is_file() and file.parent.samefile(netlist.parent):
            lines = script.read_text("utf-8", "replace").lower().splitlines()
            if not all(map(_HARMLESS.fullmatch, lines)):
                cause = "ngspice would run these commands before any netlist here"
                raise io.FileError(script, f"{cause}: give --out another folder")
    return text


def _start(key: Any, circuit: hardware.Circuit, given: list[float] | None) -> Any:
    """By default, voltages that are small beside the amplifiers' knee, but not balanced."""
    if given is not None:
        if len(given) not in (1, circuit.size):
            raise ValueError(f"--start must give one voltage or {circuit.size}, got {len(given)}")
        return given * (circuit.size // len(given))
    knee = 1 / (float(np.abs(circuit.gain).max()) or 1)
    return _START_SHARE * knee * np.asarray(jax.random.uniform(key, (circuit.size,), minval=-1))


def _answer(circuit: Any, report: hardware.Report) -> Any:
    """A model's label or values at the end of the run; None if the run failed, or is no model's."""
    if circuit.converters is None or not report.ok:
        return None
    outputs, labels = np.asarray(hardware.read_out(circuit, report.output)), circuit.converters.model.labels
    return [float(f"{value:.6g}") for value in outputs] if labels is None else labels[outputs.argmax()]


def _print_report(out: Path, circuit: Any, duration: float, report: hardware.Report, parts: list) -> None:
    name = printable(out)
    print(f"Wrote {name}: {circuit.size:,} neurons on ±{si(circuit.supply, 'V')}, for {si(duration, 's')}")
    if not report.ok:
        print(f"There are no figures for time or power: {_UNFINISHED}")
    elif report.settled:
        time, energy = si(report.settling_time, "s"), si(report.energy, "J")
        print(f"Settles in {time} on {energy}, then draws {si(report.power, 'W')}")
    else:
        print(f"Has not settled by the end, where it draws {si(report.power, 'W')}")
        print("  It is still moving or is balanced between two states: see --duration and --start")
    ohm = "Ω" if "Ω".encode(sys.stdout.encoding or "utf-8", "ignore") else "ohm"
    for kind in dict.fromkeys(part.kind for part in parts):
        same = [part for part in parts if part.kind == kind]
        if len(same) <= _LISTED_PARTS:
            print("\n".join(f"  {part}" for part in same).replace("Ω", ohm))
        else:
            ends = " to ".join(si(part.value, part.unit) for part in (same[0], same[-1])).replace("Ω", ohm)
            print(f"  {sum(part.quantity for part in same):,} × {kind}, {len(same):,} values from {ends}")


class _Comparison(NamedTuple):
    """ngspice's run beside ours."""

    difference: float
    """The largest at any node, in volts."""
    allowed: np.ndarray
    """The volts by which each node may differ."""
    excess: float
    """The largest ratio of a node's difference to that."""
    endings: np.ndarray
    """The mean difference of each output towards the end, in volts."""
    margin: float
    """An output that ends further than this from its prediction is in another state."""

    @property
    def agrees(self) -> bool:
        return self.excess <= 1

    @property
    def ends_alike(self) -> bool:
        return bool(self.endings.max() <= self.margin)


def _sample_times(circuit: hardware.Circuit, duration: float) -> Any:
    """Even times, and some that crowd towards the start, where the quickest node does its work."""
    first = min(float(circuit.time_constants.min()), duration / _POINTS)
    early = np.geomspace(first, duration, _POINTS // 5, endpoint=False)
    return np.sort(np.append(np.linspace(0, duration, _POINTS), early))


def _compare(circuit: hardware.Circuit, run: Any, report: hardware.Report, spice: Any) -> _Comparison:
    import scipy.constants  # slow to import

    spice = spice.at(run.times)
    differences = np.abs(spice.trajectory - run.trajectory).max(axis=0)
    # The report's band is wider for a node whose currents cancel. One that stays at 0 V has none.
    allowed = np.fmax(_AGREEMENT * np.abs(run.trajectory).max(axis=0), report.band).astype(float) + 1e-15
    if circuit.op_amp is not None:  # an op-amp's pins are held to SPICE's own vntol
        allowed += 1e-6
    if circuit.temperature is not None:
        variance = scipy.constants.k * float(circuit.temperature) / np.asarray(circuit.capacitance, float)
        allowed += _NOISE_REACH * variance**0.5
    ending = np.asarray(run.times >= (1 - _ENDING) * run.times[-1])
    endings = np.abs(spice.outputs - run.outputs)[ending].mean(axis=0)
    # A dead amplifier rests between its rails, half a full output or more from either state, so a third
    # tells it apart. Where all outputs are near 0 V, an amplifier's offset is no other state.
    margin = max(float(np.abs(run.outputs).max()) / 3, _AGREEMENT * float(circuit.supply))
    excess = float((differences / allowed).max())
    return _Comparison(float(differences.max()), allowed, excess, endings, margin)


def _judge_model(comparison: _Comparison, report: hardware.Report, flags: str) -> None:
    """With the user's amplifier ngspice runs another circuit, which may differ but must end in our state."""
    if not comparison.ends_alike:
        worst = comparison.endings.argmax()
        cause = f"output {worst} is {si(comparison.endings[worst], 'V')} from its prediction"
        cause += f". See that the model works on this supply, and set {flags} to suit it"
        cause += "" if report.settled else ". The prediction has not settled either: try another --duration"
        _shell.fail(f"the check failed: with your model the circuit ends in another state, where {cause}", 1)
    if not comparison.agrees:
        _shell.note(
            f"ngspice, with your model, is {si(comparison.difference, 'V')} from the built-in amplifier, so "
            f"the time and power are not your model's: set {flags} to suit it"
        )


def _fail_check(circuit: hardware.Circuit, run: Any, comparison: _Comparison) -> NoReturn:
    """Say why the two disagree. A run from a start close by shows whether any two simulators would."""
    offsets = _PERTURBATION * comparison.allowed * np.random.default_rng(0).uniform(-1, 1, circuit.size)
    start = run.trajectory[0] + offsets
    nearby = hardware.simulate(circuit, start, run.times[-1], save=run.times, probe=False)
    changes = np.abs(nearby.trajectory - run.trajectory).max(axis=0)
    if (changes / comparison.allowed).max() > comparison.excess / 10:
        decider = "rounding" if circuit.temperature is None else "noise"
        cause = (
            f"this run is unstable, so each simulator's own {decider} decides it: moving the start by "
            f"{si(np.abs(offsets).max(), 'V')} changes it by {si(changes.max(), 'V')}. Give a --start that "
            "is not balanced between two states, or a shorter --duration"
        )
    elif circuit.temperature is not None:
        cause = "the circuit magnifies its thermal noise, and each simulator draws its own"
    else:
        cause = "the run is not sensitive to its start, so one of the two is inaccurate"
        cause += ": try a shorter --duration"
    _shell.fail(f"the check failed, by {si(comparison.difference, 'V')}: {cause}", 1)
