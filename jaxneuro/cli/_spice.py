"""`jaxneuro spice`, and values as its users type them."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from jaxneuro import _files, io
from jaxneuro._units import printable
from jaxneuro.cli import _shell

_DIGITS = r"([-+]?(?:\d+(?:\.\d*)?|\.\d+))(?:e([-+]?\d+))?"
_POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "%": -2, "": 0, "k": 3, "meg": 6, "g": 9}
_UNITS = {"VOLTS": "v", "SECONDS": "s", "OHMS": "ohms?|ω", "HERTZ": "hz", "VOLTS/S": "v/s", "SHARE": ""}
_START = "Each node's first voltage, or one for all; by default small and random."


def _parsed(text: str, unit: str) -> float:
    """A number as SPICE users write it, such as 4.7k, 10us or 5%."""
    prefixes = "%" if unit == "SHARE" else "meg|[fpnuμmkg]"
    found = re.fullmatch(rf"{_DIGITS} ?({prefixes}|)(?:{_UNITS[unit]})?", text.strip().casefold())
    if found is None:
        example = "0.05 or 5%" if unit == "SHARE" else "0.5, 2e-3, 10u or 4.7k"
        raise ValueError(f"expected a number such as {example}, got {text!r}")
    if found[3] == "m" and "M" in text.replace("OHM", ""):
        raise ValueError(f"SPICE reads the M of {text!r} as milli: write Meg for mega, or m for milli")
    return float(f"{found[1]}e{int(found[2] or 0) + _POWERS[found[3]]}")


def _quantity(unit: str, text: str) -> Any:
    """An option that takes one such number, with the help `text`."""

    def parse(word: str) -> float:
        try:
            return _parsed(word, unit)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(metavar=unit, help=text, parser=parse)


def _quantities(option: str, words: Sequence[str], unit: str) -> list[float]:
    try:
        return [_parsed(word, unit) for word in words]
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None


def _start_voltages(text: str, size: int) -> list[float]:
    values = _quantities("--start", re.split(r"[,;\s]+", text.strip()), "VOLTS")
    if len(values) not in (1, size):
        raise ValueError(f"--start must give one voltage or {size}, got {len(values)}")
    return values * (size // len(values))


def command(
    context: typer.Context,
    network: Annotated[
        Path, typer.Argument(help="A saved network, memory, model or circuit, or a SPICE netlist.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="NETLIST", help="The netlist to write.")] = None,
    nodes: Annotated[str | None, typer.Option(metavar="NAME,...", help="A netlist's nodes to show.")] = None,
    start: Annotated[str | None, typer.Option(metavar="VOLTS,...", help=_START)] = None,
    duration: Annotated[
        float | None, _quantity("SECONDS", "By default 30 time constants, or a .tran card's.")
    ] = None,
    supply: Annotated[float | None, _quantity("VOLTS", "Rescale to this rail.")] = None,
    resistance: Annotated[
        tuple[str, str] | None, typer.Option(metavar="LOW HIGH", help="Rescale to resistors in this range.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Leave out synapses too weak for that range.")
    ] = False,
    time_constant: Annotated[float | None, _quantity("SECONDS", "Rescale to this longest RC.")] = None,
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
    tolerance: Annotated[float | None, _quantity("SHARE", "Of resistors and capacitors, such as 1%.")] = None,
    mismatch: Annotated[float | None, _quantity("SHARE", "The deviation of every part.")] = None,
    broken: Annotated[float | None, _quantity("SHARE", "Of the synapses, left open.")] = None,
    stuck: Annotated[
        float | None, _quantity("SHARE", "Of the synapses, stuck at the strongest value.")
    ] = None,
    age: Annotated[float | None, _quantity("SECONDS", "Let the synapses drift for this long.")] = None,
    offset: Annotated[float | None, _quantity("VOLTS", "The deviation of the amplifiers' offsets.")] = None,
    bandwidth: Annotated[float | None, _quantity("HERTZ", "The amplifiers' pole.")] = None,
    slew: Annotated[float | None, _quantity("VOLTS/S", "The amplifiers' slew rate.")] = None,
    output_resistance: Annotated[float | None, _quantity("OHMS", "Of each amplifier output.")] = None,
    gain_bandwidth: Annotated[float | None, _quantity("HERTZ", "Make it a board of such op-amps.")] = None,
    headroom: Annotated[float | None, _quantity("VOLTS", "Between an op-amp's output and rails.")] = None,
    rails: Annotated[
        float | None, _quantity("VOLTS", "The op-amps' supply; by default the circuit's and the headroom.")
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
    wire_resistance: Annotated[float | None, _quantity("OHMS", "Between crosspoints.")] = None,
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

    If NETWORK is a netlist already, simulate it. Values may be written as 4.7k, 1Meg, 10us or 5%.
    """
    options = SimpleNamespace(**locals())
    with _shell.session([network, amplifier, op_amp], [out, parts], plot), _warnings_as_messages():
        import jax

        from jaxneuro import hardware
        from jaxneuro.cli import _circuits, _netlists

        if parts is not None and parts.suffix.lower() not in (".csv", ".tsv"):
            raise io.FileError(parts, "a parts list's name must end in .csv or .tsv")
        if check and not hardware.has_ngspice():
            raise ValueError("--check needs the ngspice program, which is not on the path")
        if isinstance(given := _netlists.loaded(network, encoding), hardware.Netlist):
            for option in context.command.params:
                if (
                    option.name not in _netlists.OPTIONS.split()
                    and vars(options)[str(option.name)] != option.default
                ):
                    raise ValueError(f"{option.opts[0]} is for a network, and {network} is a netlist")
            return _netlists.command(given, options)
        if out is None or nodes is not None:
            raise ValueError("a network needs the --out netlist to write, and takes no --nodes")
        models: dict[str, Any] = {
            name: _circuits.read_model(file, encoding, out)
            for name, file in (("amplifier", amplifier), ("op_amp", op_amp))
            if file is not None
        }
        ohms = resistance and _quantities("--resistance", resistance, "OHMS")
        building = {"supply": supply, "resistance": ohms, "time_constant": time_constant}
        design, row = _circuits.built(
            network, given, building | {"prune": prune or None, "bits": bits}, inputs
        )
        if gain_bandwidth is not None:
            headroom = headroom or 0.0
            design = hardware.op_amp(design, gain_bandwidth, slew=slew, headroom=headroom, supply=rails)
            slew = None
        elif headroom is not None or rails is not None or (op_amp is not None and design.op_amp is None):
            flags = "--headroom, --rails and --op-amp"
            raise ValueError(f"{flags} describe a board: give its --gain-bandwidth too")
        design = design if series is None else hardware.e_series(design, series)
        design = design if levels is None else hardware.memristors(design, levels)

        keys = jax.random.split(jax.random.key(seed), 6)
        circuit = design if tolerance is None else hardware.tolerance(keys[0], design, tolerance)
        circuit = circuit if mismatch is None else hardware.mismatch(keys[1], circuit, mismatch)
        circuit = circuit if offset is None else hardware.random_offset(keys[2], circuit, offset)
        circuit = circuit if temperature is None else hardware.thermal_noise(keys[3], circuit, temperature)
        if broken or stuck:
            circuit = hardware.faults(keys[4], circuit, open=broken or 0, stuck=stuck or 0)
        circuit = circuit if age is None else hardware.drift(circuit, age)
        circuit = circuit if wire_resistance is None else hardware.wire_resistance(circuit, wire_resistance)
        limits = {"bandwidth": bandwidth, "slew": slew, "output_resistance": output_resistance}
        circuit = circuit.replace(**{name: value for name, value in limits.items() if value is not None})
        clipped = None if row is None else bool(hardware.clipped(circuit, row))

        v0 = _circuits.random_start(keys[5], design) if start is None else _start_voltages(start, design.size)
        if duration is None:
            duration = float(f"{hardware.default_duration(circuit):.3g}")
        title = network.name if title is None else title
        vendor = {"subcircuit": subcircuit, "pins": pins, **models}
        netlist = hardware.to_spice(circuit, v0, duration, title=title, **vendor)
        listed = hardware.parts(design)
        with _files.replacing(out) as temporary:
            temporary.write_text(netlist, "utf-8")
        if parts is not None:
            io.write_table(parts, hardware.Part._fields, listed)

        report = hardware.report(circuit, v0, duration)
        times = _circuits.sample_times(circuit, duration)
        run = hardware.simulate(circuit, v0, duration, save=times, probe=False) if check or plot else None
        if run is not None and not run.ok:
            cause = f"there are no waveforms to check or plot: {_circuits.UNFINISHED}"
            raise ValueError(f"wrote {out}, but {cause}")
        spice = hardware.run_spice(netlist, behavior=behavior) if check else None
        comparison = spice and _circuits.compare(circuit, run, report, spice)
        difference = comparison and comparison.difference
        answer = None if circuit.converters is None else _circuits.answer(circuit, report)
        if as_json:
            _shell.print_json(
                {"netlist": str(out), "neurons": circuit.size, "start": v0, "duration": duration}
                | {name: getattr(circuit, name) for name in ("supply", "volt_scale", "time_scale")}
                | report._asdict()
                | {"parts": [part._asdict() for part in listed], "ngspice_difference": difference}
                | {"ngspice_agrees": comparison and comparison.agrees}
                | {"ngspice_ends_alike": comparison and comparison.ends_alike}
                | {"answer": answer, "clipped": clipped}
            )
        else:
            _circuits.print_report(out, circuit, duration, report, listed, difference)
            if answer is not None:
                print("Answers", printable(answer) + ", CLIPPED" * bool(clipped))
            if models:
                print("Time and power are those of the built-in amplifier; only ngspice runs yours")
            for line in re.findall(r"(?m)^\* (The model below needs: [\w =-]+)$", netlist)[:1]:
                print(line)
        if clipped:
            cause = "the circuit clips this --input, which lies beyond its ranges"
            _shell.note(f"{cause}, and departs from its model")
        _shell.save_picture(
            plot, lambda figures: figures.beside_spice(run, spice) if check else figures.waveforms(run)
        )
        if comparison and models:
            flags = "--gain-bandwidth, --slew and --headroom" if op_amp else "--bandwidth and --slew"
            _circuits.judge_model(comparison, report, flags)
        elif comparison and not comparison.agrees:
            _circuits.fail_check(circuit, run, comparison)


@contextlib.contextmanager
def _warnings_as_messages() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _shell.note(message)
        warnings.simplefilter("default", RuntimeWarning)
        warnings.filterwarnings("ignore", "the circuit clips")  # it is said of the finished chip
        yield
