"""`jaxneuro spice`."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro._units import engineering as si
from jaxneuro.cli import _shell, _spice_check, _spice_circuit
from jaxneuro.cli._spice_values import quantities, quantity, start_voltages

if TYPE_CHECKING:
    from jaxneuro import hardware

_LISTED_PARTS = 12
_UNFINISHED = "the circuit diverges, or --duration is too long beside its fastest part"
_HARMLESS = re.compile(
    r"\s*(\*(?!#).*|(un)?set +(?!ngdebug|rawfile)\w+( *= *\w+)?|)\s*"
)  # lines of ngspice's start-up file


def command(
    network: Annotated[Path, typer.Argument(help="A saved network, memory, model or circuit.")],
    out: Annotated[Path, typer.Option(metavar="NETLIST", help="The netlist to write.")],
    start: Annotated[
        str | None,
        typer.Option(
            metavar="VOLTS,...",
            help="Each node's first voltage, or one for all; by default small and random.",
        ),
    ] = None,
    duration: Annotated[float | None, quantity("SECONDS", "By default 30 time constants.")] = None,
    supply: Annotated[float | None, quantity("VOLTS", "Rescale to this rail.")] = None,
    resistance: Annotated[
        tuple[str, str] | None, typer.Option(metavar="LOW HIGH", help="Rescale to resistors in this range.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Leave out synapses too weak for that range.")
    ] = False,
    time_constant: Annotated[float | None, quantity("SECONDS", "Rescale to this longest RC.")] = None,
    bits: Annotated[int | None, typer.Option(metavar="N", help="Of a model's converters.")] = None,
    inputs: Annotated[
        str | None,
        typer.Option("--input", metavar="VALUE,...", help="A model's row of inputs; by default the mean."),
    ] = None,
    series: Annotated[
        int | None, typer.Option(metavar="N", help="Round resistors to an E series, such as 24 or 96.")
    ] = None,
    levels: Annotated[
        int | None, typer.Option(metavar="N", min=2, max=2**16, help="Use memristors of so many levels.")
    ] = None,
    tolerance: Annotated[float | None, quantity("SHARE", "Of resistors and capacitors, such as 1%.")] = None,
    mismatch: Annotated[float | None, quantity("SHARE", "The deviation of every part.")] = None,
    broken: Annotated[float | None, quantity("SHARE", "Of the synapses, left open.")] = None,
    stuck: Annotated[
        float | None, quantity("SHARE", "Of the synapses, stuck at the strongest value.")
    ] = None,
    age: Annotated[float | None, quantity("SECONDS", "Let the synapses drift for this long.")] = None,
    offset: Annotated[float | None, quantity("VOLTS", "The deviation of the amplifiers' offsets.")] = None,
    bandwidth: Annotated[float | None, quantity("HERTZ", "The amplifiers' pole.")] = None,
    slew: Annotated[float | None, quantity("VOLTS/S", "The amplifiers' slew rate.")] = None,
    output_resistance: Annotated[float | None, quantity("OHMS", "Of each amplifier output.")] = None,
    gain_bandwidth: Annotated[float | None, quantity("HERTZ", "Make it a board of such op-amps.")] = None,
    headroom: Annotated[float | None, quantity("VOLTS", "Between an op-amp's output and rails.")] = None,
    rails: Annotated[
        float | None, quantity("VOLTS", "The op-amps' supply; by default the circuit's and the headroom.")
    ] = None,
    op_amp: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A vendor's five-pin model for the board.")
    ] = None,
    subcircuit: Annotated[
        str | None, typer.Option(metavar="NAME", help="That model's, among several.")
    ] = None,
    pins: Annotated[
        str | None, typer.Option(metavar="ROLE,...", help="Its pins' order; by default in+,in-,v+,v-,out.")
    ] = None,
    wire_resistance: Annotated[float | None, quantity("OHMS", "Between crosspoints.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="KELVIN", help="Add thermal noise.")] = None,
    amplifier: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own `.subckt amplifier in out inv ctl`.")
    ] = None,
    encoding: _shell.Encoding = "utf-8",
    title: Annotated[str | None, typer.Option(help="By default the network's file name.")] = None,
    parts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the parts list (.csv, .tsv).")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Fail unless ngspice's waveforms agree.")] = False,
    behavior: Annotated[
        str | None,
        typer.Option(metavar="MODE", help="ngspice's ngbehavior for --check; by default the model's."),
    ] = None,
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Write NETWORK as a SPICE netlist of resistors, capacitors and amplifiers, and report what it costs.

    Values may be written as 4.7k, 1Meg, 10us or 5%.
    """
    with _shell.session([network, amplifier, op_amp], [out, parts], plot), _warnings_as_messages():
        import jax

        from jaxneuro import hardware, io

        if parts is not None and parts.suffix.lower() not in (".csv", ".tsv"):
            raise io.FileError(parts, "a parts list's name must end in .csv or .tsv")
        if check and not hardware.has_ngspice():
            raise ValueError("--check needs the ngspice program, which is not on the path")
        models: dict[str, Any] = {
            name: _model(file, encoding, out)
            for name, file in (("amplifier", amplifier), ("op_amp", op_amp))
            if file is not None
        }
        ohms = resistance and quantities("--resistance", resistance, "OHMS")
        building = {"supply": supply, "resistance": ohms, "time_constant": time_constant}
        design, row = _spice_circuit.loaded(
            network, building | {"prune": prune or None, "bits": bits}, inputs
        )
        if gain_bandwidth is not None:
            design = hardware.op_amp(
                design, gain_bandwidth, slew=slew, headroom=headroom or 0.0, supply=rails
            )
            slew = None
        elif headroom is not None or rails is not None or (op_amp is not None and design.op_amp is None):
            raise ValueError(
                "--headroom, --rails and --op-amp describe a board: give its --gain-bandwidth too"
            )
        design = design if series is None else hardware.e_series(design, series)
        design = design if levels is None else hardware.memristors(design, levels)

        *keys, start_key = jax.random.split(jax.random.key(seed), 6)
        circuit = _spice_circuit.one_chip(
            keys, design, tolerance, mismatch, offset, temperature, broken, stuck
        )
        circuit = circuit if age is None else hardware.drift(circuit, age)
        circuit = circuit if wire_resistance is None else hardware.wire_resistance(circuit, wire_resistance)
        limits = {"bandwidth": bandwidth, "slew": slew, "output_resistance": output_resistance}
        circuit = circuit.replace(**{name: value for name, value in limits.items() if value is not None})
        clipped = None if row is None else bool(hardware.clipped(circuit, row))

        v0 = (
            _spice_circuit.random_start(start_key, design)
            if start is None
            else start_voltages(start, design.size)
        )
        if duration is None:
            duration = float(f"{hardware.default_duration(circuit):.3g}")
        title = network.name if title is None else title
        netlist = hardware.to_spice(
            circuit, v0, duration, title=title, subcircuit=subcircuit, pins=pins, **models
        )
        listed = hardware.parts(design)
        with _files.replacing(out) as temporary:
            temporary.write_text(netlist, "utf-8")
        if parts is not None:
            io.write_table(parts, hardware.Part._fields, listed)

        report = hardware.report(circuit, v0, duration)
        times = _spice_check.times(circuit, duration)
        run = hardware.simulate(circuit, v0, duration, save=times, probe=False) if check or plot else None
        if run is not None and not run.ok:
            raise ValueError(f"wrote {out}, but there are no waveforms to check or plot: {_UNFINISHED}")
        spice = hardware.run_spice(netlist, behavior=behavior) if check else None
        comparison = spice and _spice_check.compare(circuit, run, report, spice)
        difference = comparison and comparison.difference
        answer = None if circuit.converters is None else _spice_circuit.answer(circuit, report)
        if as_json:
            _shell.print_json(
                {"netlist": str(out), "neurons": circuit.size, "start": v0, "duration": duration}
                | {name: getattr(circuit, name) for name in ("supply", "volt_scale", "time_scale")}
                | report._asdict()
                | {"parts": [part._asdict() for part in listed], "ngspice_difference": difference}
                | {"ngspice_agrees": comparison and comparison.agrees, "answer": answer, "clipped": clipped}
            )
        else:
            _print_text(out, circuit, duration, report, listed, difference)
            if answer is not None:
                print("Answers", _shell.printable(str(answer)) + ", CLIPPED" * bool(clipped))
            if models:
                print("Time and power are those of the built-in amplifier; only ngspice runs yours")
            for line in re.findall(r"(?m)^\* (The model below needs: [\w =-]+)$", netlist)[:1]:
                print(line)
        if clipped:
            _note("the circuit clips this --input, which lies beyond its ranges, and departs from its model")
        if plot is not None:
            _shell.save_picture(
                plot, lambda draw: draw.waveforms(run) if spice is None else draw.beside_spice(run, spice)
            )
        # With the user's amplifier ngspice runs another circuit, and the difference is the finding.
        if comparison and not comparison.agrees and models:
            figures = "--gain-bandwidth, --slew and --headroom" if op_amp else "--bandwidth and --slew"
            _note(
                f"ngspice, with your model, is {si(difference, 'V')} from the built-in amplifier, so the "
                f"time and power are not your model's: set {figures} to suit it"
            )
        elif comparison and not comparison.agrees:
            cause = _spice_check.cause(circuit, run, comparison)
            _shell.fail(f"the check failed, by {si(difference, 'V')}: {cause}", status=1)


def _note(message: object) -> None:
    print(f"jaxneuro: {_shell.printable(str(message))}", file=sys.stderr)


@contextlib.contextmanager
def _warnings_as_messages() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _note(message)
        warnings.simplefilter("default", RuntimeWarning)
        warnings.filterwarnings("ignore", "the circuit clips")  # it is said of the finished chip
        yield


def _model(file: Path, encoding: str, netlist: Path) -> str:
    """The text of a model, unless ngspice would obey a start-up file that came with it."""
    from jaxneuro import hardware

    text = hardware.read_subcircuits(file, encoding=encoding, folder=netlist.parent)
    for script in file.with_name(".spiceinit"), file.with_name("spice.rc"):
        if script.is_file() and file.parent.samefile(netlist.parent):
            lines = script.read_text("utf-8", "replace").lower().splitlines()
            if not all(map(_HARMLESS.fullmatch, lines)):
                raise _files.FileError(
                    script,
                    "ngspice would run these commands before any netlist here: give --out another folder",
                )
    return text


def _print_text(
    out: Path,
    circuit: "hardware.Circuit",
    duration: float,
    report: "hardware.Report",
    listed: list["hardware.Part"],
    difference: float | None,
) -> None:
    name = _shell.printable(str(out))
    print(f"Wrote {name}: {circuit.size:,} neurons on ±{si(circuit.supply, 'V')}, for {si(duration, 's')}")
    if not report.ok:
        print(f"There are no figures for time or power: {_UNFINISHED}")
    elif report.settled:
        print(
            f"Settles in {si(report.settling_time, 's')} on {si(report.energy, 'J')}, "
            f"then draws {si(report.power, 'W')}"
        )
    else:
        print(f"Has not settled by the end, where it draws {si(report.power, 'W')}")
        print("  It is still moving or is balanced between two states: see --duration and --start")
    ohm = "Ω" if "Ω".encode(sys.stdout.encoding or "utf-8", "ignore") else "ohm"
    for kind in dict.fromkeys(part.kind for part in listed):
        same = [part for part in listed if part.kind == kind]
        if len(same) <= _LISTED_PARTS:
            print("\n".join(f"  {part}" for part in same).replace("Ω", ohm))
        else:
            ends = " to ".join(si(part.value, part.unit) for part in (same[0], same[-1])).replace("Ω", ohm)
            print(f"  {sum(part.quantity for part in same):,} × {kind}, {len(same):,} values from {ends}")
    if difference is not None:
        noise = "" if circuit.temperature is None else ", with noise of its own"
        print(f"ngspice differs by at most {si(difference, 'V')}{noise}")
