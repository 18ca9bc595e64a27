"""`jaxneuro spice`, and values as its users type them."""

# Each default describes its option, and is never changed.
# ruff: noqa: B008

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import typer

from jaxneuro import io
from jaxneuro.cli import _shell

_DIGITS = r"([-+]?(?:\d+(?:\.\d*)?|\.\d+))(?:e([-+]?\d+))?"
_POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "%": -2, "": 0, "k": 3, "meg": 6, "g": 9}
_UNITS = {"VOLTS": "v", "SECONDS": "s", "OHMS": "ohms?|ω", "HERTZ": "hz", "VOLTS/S": "v/s", "SHARE": ""}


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


def _option(metavar: str, text: str, *names: str, **settings: Any) -> Any:
    """One that is None by default, with the help `text`."""
    return typer.Option(None, *names, metavar=metavar, help=text, **settings)


def _quantity(unit: str, text: str) -> Any:
    """An option that takes one such number."""

    def parse(word: str) -> float:
        try:
            return _parsed(word, unit)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return _option(unit, text, parser=parse)


def _quantities(option: str, words: Sequence[str], unit: str) -> list[float]:
    try:
        return [_parsed(word, unit) for word in words]
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None


def command(
    context: typer.Context,
    network: Path = typer.Argument(help="A saved network, memory, model or circuit, or a SPICE netlist."),
    out: Path | None = _option("NETLIST", "The netlist to write."),
    nodes: str | None = _option("NAME,...", "A netlist's nodes to show."),
    start: str | None = _option("VOLTS,...", "Each node's first voltage, or one for all; by default random."),
    duration: float | None = _quantity("SECONDS", "By default 30 time constants, or a .tran card's."),
    supply: float | None = _quantity("VOLTS", "Rescale to this rail."),
    resistance: tuple[str, str] | None = _option("LOW HIGH", "Rescale to resistors in this range."),
    prune: bool = typer.Option(False, "--prune", help="Leave out synapses too weak for that range."),
    time_constant: float | None = _quantity("SECONDS", "Rescale to this longest RC."),
    bits: int | None = _option("N", "Of a model's converters."),
    inputs: str | None = _option("VALUE,...", "A model's row of inputs; by default the mean.", "--input"),
    series: int | None = _option("N", "Round resistors to an E series, such as 24 or 96."),
    levels: int | None = _option("N", "Use memristors of so many levels.", min=2, max=2**16),
    tolerance: float | None = _quantity("SHARE", "Of resistors and capacitors, such as 1%."),
    mismatch: float | None = _quantity("SHARE", "The deviation of every part."),
    broken: float | None = _quantity("SHARE", "Of the synapses, left open."),
    stuck: float | None = _quantity("SHARE", "Of the synapses, stuck at the strongest value."),
    age: float | None = _quantity("SECONDS", "Let the synapses drift for this long."),
    offset: float | None = _quantity("VOLTS", "The deviation of the amplifiers' offsets."),
    bandwidth: float | None = _quantity("HERTZ", "The amplifiers' pole."),
    slew: float | None = _quantity("VOLTS/S", "The amplifiers' slew rate."),
    output_resistance: float | None = _quantity("OHMS", "Of each amplifier output."),
    gain_bandwidth: float | None = _quantity("HERTZ", "Make it a board of such op-amps."),
    headroom: float | None = _quantity("VOLTS", "Between an op-amp's output and rails."),
    rails: float | None = _quantity("VOLTS", "The op-amps' supply; by default the circuit's plus headroom."),
    op_amp: Path | None = _option("FILE", "A vendor's five-pin model for the board."),
    subcircuit: str | None = _option("NAME", "That model's, among several."),
    pins: str | None = _option("ROLE,...", "Its pins' order; by default in+,in-,v+,v-,out."),
    wire_resistance: float | None = _quantity("OHMS", "Between crosspoints."),
    temperature: float | None = _option("KELVIN", "Add thermal noise."),
    amplifier: Path | None = _option("FILE", "Your own `.subckt amplifier in out inv ctl`."),
    encoding: _shell.Encoding = "utf-8",
    title: str | None = _option("TEXT", "By default the network's file name."),
    parts: Path | None = _option("FILE", "Write the parts list (.csv, .tsv)."),
    check: bool = typer.Option(False, "--check", help="Fail unless ngspice's waveforms agree."),
    behavior: str | None = _option("MODE", "ngspice's ngbehavior for --check; by default the model's."),
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Write NETWORK as a SPICE netlist of resistors, capacitors and amplifiers, and report what it costs.

    If NETWORK is a netlist already, simulate it. Values may be written as 4.7k, 1Meg, 10us or 5%.
    """
    options = SimpleNamespace(**locals())
    with _shell.session([network, amplifier, op_amp], [out, parts], plot), _warnings_as_messages():
        from jaxneuro import hardware
        from jaxneuro.cli import _circuits, _netlists

        if parts is not None and parts.suffix.lower() not in (".csv", ".tsv"):
            raise io.FileError(parts, "a parts list's name must end in .csv or .tsv")
        if check and not hardware.has_ngspice():
            raise ValueError("--check needs the ngspice program, which is not on the path")
        if isinstance(given := _netlists.loaded(network, encoding), hardware.Netlist):
            for option in context.command.params:
                if option.name not in _netlists.OPTIONS and vars(options)[str(option.name)] != option.default:
                    raise ValueError(f"{option.opts[0]} is for a network, and {network} is a netlist")
            return _netlists.command(given, options)
        if out is None or nodes is not None:
            raise ValueError("a network needs the --out netlist to write, and takes no --nodes")
        options.resistance = resistance and _quantities("--resistance", resistance, "OHMS")
        if start is not None:
            options.start = _quantities("--start", re.split(r"[,;\s]+", start.strip()), "VOLTS")
        _circuits.command(given, options)


@contextlib.contextmanager
def _warnings_as_messages() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _shell.note(message)
        warnings.simplefilter("default", RuntimeWarning)
        warnings.filterwarnings("ignore", "the circuit clips")  # it is said of the finished chip
        yield
