"""`jaxneuro spice`."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _reading, _shell, _spice_check

if TYPE_CHECKING:
    from jaxneuro import hardware

_POINTS = 500
_LISTED_PARTS = 12
_START_SHARE = 0.1  # of the amplifiers' knee
_MEMORY_UNITS = {"resistance": 1e4, "capacitance": 1e-9}
_MEMORY_SUPPLY = 5.0
_UNFINISHED = "the circuit diverges, or --duration is too long beside its fastest part"

_DIGITS = r"([-+]?(?:\d+(?:\.\d*)?|\.\d+))(?:e([-+]?\d+))?"
_POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "%": -2, "": 0, "k": 3, "meg": 6, "g": 9}
_UNITS = {"VOLTS": "v", "SECONDS": "s", "OHMS": "ohms?|ω", "HERTZ": "hz", "VOLTS/S": "v/s", "SHARE": ""}


def _quantity(text: str, unit: str) -> float:
    """A number as SPICE users write it, such as 4.7k, 10us or 5%."""
    prefixes = "%" if unit == "SHARE" else "meg|[fpnuμmkg]"
    found = re.fullmatch(rf"{_DIGITS} ?({prefixes}|)(?:{_UNITS[unit]})?", text.strip().casefold())
    if found is None:
        example = "0.05 or 5%" if unit == "SHARE" else "0.5, 2e-3, 10u or 4.7k"
        raise ValueError(f"expected a number such as {example}, got {text!r}")
    if found[3] == "m" and "M" in text.replace("OHM", ""):
        raise ValueError(f"SPICE reads the M of {text!r} as milli: write Meg for mega, or m for milli")
    return float(f"{found[1]}e{int(found[2] or 0) + _POWERS[found[3]]}")


def _option(unit: str, text: str) -> Any:
    def parse(word: str) -> float:
        try:
            return _quantity(word, unit)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(metavar=unit, help=text, parser=parse)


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
    duration: Annotated[float | None, _option("SECONDS", "By default 30 time constants.")] = None,
    supply: Annotated[float | None, _option("VOLTS", "Rescale to this rail.")] = None,
    resistance: Annotated[
        tuple[str, str] | None, typer.Option(metavar="LOW HIGH", help="Rescale to resistors in this range.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Leave out synapses too weak for that range.")
    ] = False,
    time_constant: Annotated[float | None, _option("SECONDS", "Rescale to this longest RC.")] = None,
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
    tolerance: Annotated[float | None, _option("SHARE", "Of resistors and capacitors, such as 1%.")] = None,
    mismatch: Annotated[float | None, _option("SHARE", "The deviation of every part.")] = None,
    broken: Annotated[float | None, _option("SHARE", "Of the synapses, left open.")] = None,
    stuck: Annotated[float | None, _option("SHARE", "Of the synapses, stuck at the strongest value.")] = None,
    age: Annotated[float | None, _option("SECONDS", "Let the synapses drift for this long.")] = None,
    offset: Annotated[float | None, _option("VOLTS", "The deviation of the amplifiers' offsets.")] = None,
    bandwidth: Annotated[float | None, _option("HERTZ", "The amplifiers' pole.")] = None,
    slew: Annotated[float | None, _option("VOLTS/S", "The amplifiers' slew rate.")] = None,
    output_resistance: Annotated[float | None, _option("OHMS", "Of each amplifier output.")] = None,
    gain_bandwidth: Annotated[float | None, _option("HERTZ", "Make it a board of such op-amps.")] = None,
    headroom: Annotated[float | None, _option("VOLTS", "Between an op-amp's output and rails.")] = None,
    rails: Annotated[float | None, _option("VOLTS", "The op-amps' supply; by default the circuit's.")] = None,
    op_amp: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A vendor's five-pin model for the board.")
    ] = None,
    subcircuit: Annotated[
        str | None, typer.Option(metavar="NAME", help="That model's, among several.")
    ] = None,
    wire_resistance: Annotated[float | None, _option("OHMS", "Between crosspoints.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="KELVIN", help="Add thermal noise.")] = None,
    amplifier: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own `.subckt amplifier in out inv ctl`.")
    ] = None,
    encoding: _reading.Encoding = "utf-8",
    title: Annotated[str | None, typer.Option(help="By default the network's file name.")] = None,
    parts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the parts list (.csv, .tsv).")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Fail unless ngspice's waveforms agree.")] = False,
    behavior: Annotated[
        str | None, typer.Option(metavar="MODE", help="ngspice's ngbehavior for --check, such as ps.")
    ] = None,
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Write NETWORK as a SPICE netlist of resistors, capacitors and amplifiers, and report what it costs.

    Values may be written as 4.7k, 1Meg, 10us or 5%.
    """
    with _shell.session([network, amplifier, op_amp], [out, parts], plot):
        import jax
        import numpy as np

        from jaxneuro import hardware, io

        if parts is not None and parts.suffix.lower() not in (".csv", ".tsv"):
            raise io.FileError(parts, "a parts list's name must end in .csv or .tsv")
        if check and not hardware.has_ngspice():
            raise ValueError("--check needs the ngspice program, which is not on the path")
        models: dict[str, Any] = {
            name: _spice_check.with_includes_found(_files.read_text(file, encoding), file, out)
            for name, file in (("amplifier", amplifier), ("op_amp", op_amp))
            if file is not None
        }
        ohms = resistance and _quantities("--resistance", resistance, "OHMS")
        scaling = {"supply": supply, "resistance": ohms, "time_constant": time_constant}
        design = _circuit(network, scaling | {"prune": prune or None, "bits": bits})
        if inputs is not None:
            design = _presented(design, inputs)
        if gain_bandwidth is not None:
            design = hardware.op_amp(
                design, gain_bandwidth, slew=slew, headroom=headroom or 0.0, supply=rails
            )
            slew = None
        elif headroom is not None or rails is not None or (op_amp is not None and design.op_amp is None):
            raise ValueError(
                "--headroom, --rails and --op-amp describe a board: give its --gain-bandwidth too"
            )
        if series is not None:
            design = hardware.e_series(design, series)
        if levels is not None:
            design = hardware.memristors(design, levels)
        circuit, keys = design, jax.random.split(jax.random.key(seed), 6)
        for key, scatter, size in (
            (keys[0], hardware.tolerance, tolerance),
            (keys[1], hardware.mismatch, mismatch),
            (keys[2], hardware.random_offset, offset),
            (keys[3], hardware.thermal_noise, temperature),
        ):
            circuit = circuit if size is None else scatter(key, circuit, size)  # type: ignore[operator]
        if broken or stuck:
            circuit = hardware.faults(keys[4], circuit, open=broken or 0, stuck=stuck or 0)
        if age is not None:
            circuit = hardware.drift(circuit, age)
        if wire_resistance is not None:
            circuit = hardware.wire_resistance(circuit, wire_resistance)
        limits = {"bandwidth": bandwidth, "slew": slew, "output_resistance": output_resistance}
        circuit = circuit.replace(**{name: value for name, value in limits.items() if value is not None})

        v0: Any
        if start is None:
            knee = 1 / (float(np.abs(design.gain).max()) or 1)
            v0 = _START_SHARE * knee * jax.random.uniform(keys[5], (circuit.size,), minval=-1)
        else:
            v0 = _voltages(start, circuit.size)
        if duration is None:
            duration = float(f"{hardware.default_duration(circuit):.3g}")
        title = network.name if title is None else title
        netlist = hardware.to_spice(circuit, v0, duration, title=title, subcircuit=subcircuit, **models)
        listed = hardware.parts(design)
        with _files.replacing(out) as temporary:
            temporary.write_text(netlist, "utf-8")
        if parts is not None:
            io.write_table(parts, hardware.Part._fields, listed)

        report = hardware.report(circuit, v0, duration)
        run = hardware.simulate(circuit, v0, duration, save=_POINTS, probe=False) if check or plot else None
        if run is not None and not run.ok:
            raise ValueError(f"wrote {out}, but there are no waveforms to check or plot: {_UNFINISHED}")
        spice = hardware.run_spice(netlist, behavior=behavior, folder=out.parent) if check else None
        comparison = spice and _spice_check.compare(circuit, run, spice)
        difference = comparison and comparison.difference
        answer = None if circuit.converters is None else _answer(circuit, v0, duration)
        if as_json:
            _shell.print_json(
                {"netlist": str(out), "neurons": circuit.size, "start": v0, "duration": duration}
                | {name: getattr(circuit, name) for name in ("supply", "volt_scale", "time_scale")}
                | report._asdict()
                | {"parts": [part._asdict() for part in listed], "ngspice_difference": difference}
                | {"ngspice_agrees": comparison and comparison.agrees, "answer": answer}
            )
        else:
            _print_text(out, circuit, duration, report, listed, difference)
            if answer is not None:
                print("Answers", _shell.printable(str(answer)))
            if models:
                print("Time and power are those of the built-in amplifier; only ngspice runs yours")
        if plot is not None:
            _shell.save_picture(
                plot, lambda draw: draw.waveforms(run) if spice is None else draw.beside_spice(run, spice)
            )
        # With the user's amplifier ngspice runs another circuit, and the difference is the finding.
        if comparison and not comparison.agrees and not models:
            cause = _spice_check.cause(circuit, run, comparison)
            _shell.fail(f"the check failed, by {hardware.engineering(difference, 'V')}: {cause}", status=1)


def _circuit(path: Path, options: dict[str, Any]) -> "hardware.Circuit":
    from jaxneuro import dynamics, feedforward, hardware, io, memory

    saved, given = io.load(path), {name: value for name, value in options.items() if value is not None}
    saved = saved.circuit if isinstance(saved, hardware.Converter) else saved
    with _files.blamed_on(path):
        if isinstance(saved, hardware.Circuit):
            if given:
                raise ValueError(
                    f"a circuit is already built, so --{next(iter(given)).replace('_', '-')} cannot apply"
                )
            return saved.replace()
        if isinstance(saved, memory.Memory):
            saved, given = memory.to_network(saved, **_MEMORY_UNITS), {"supply": _MEMORY_SUPPLY} | given
        if not isinstance(saved, dynamics.Network | feedforward.Model):
            raise ValueError(
                f"expected a network, a memory, a model or a circuit, got a {type(saved).__name__}"
            )
        return hardware.build(saved, **given)


def _presented(circuit: "hardware.Circuit", text: str) -> "hardware.Circuit":
    from jaxneuro import hardware

    try:
        if circuit.converters is None:
            raise ValueError("only a fitted model has a row of inputs")
        cells = [cell.strip() for cell in text.split(",")]
        return hardware.present(circuit, circuit.converters.model.encode(cells)[0])
    except ValueError as error:
        raise ValueError(f"--input: {error}") from None


def _answer(circuit: Any, v0: Any, duration: float) -> Any:
    """A model's label or values at the end of the run; None if the run failed."""
    from jaxneuro import hardware

    run, labels = hardware.simulate(circuit, v0, duration, probe=False), circuit.converters.model.labels
    if not run.ok:
        return None
    outputs = hardware.read_out(circuit, run.output)
    return [float(f"{value:.5g}") for value in outputs] if labels is None else labels[outputs.argmax()]


def _quantities(option: str, words: Sequence[str], unit: str) -> list[float]:
    try:
        return [_quantity(word, unit) for word in words]
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None


def _voltages(text: str, size: int) -> list[float]:
    values = _quantities("--start", re.split(r"[,;\s]+", text.strip()), "VOLTS")
    if len(values) not in (1, size):
        raise ValueError(f"--start must give one voltage or {size}, got {len(values)}")
    return values * (size // len(values))


def _print_text(
    out: Path,
    circuit: "hardware.Circuit",
    duration: float,
    report: "hardware.Report",
    listed: list["hardware.Part"],
    difference: float | None,
) -> None:
    from jaxneuro.hardware import engineering as si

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
