"""`jaxneuro spice`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import hardware

_POINTS = 500
_LISTED_PARTS = 12
_START_SHARE = 0.1  # of the amplifiers' knee


def _option(unit: str, text: str) -> Any:
    return typer.Option(metavar=unit, help=text)


def command(
    network: Annotated[Path, typer.Argument(help="A network or a circuit, saved by io.save.")],
    out: Annotated[Path, typer.Option(metavar="NETLIST", help="The netlist to write.")],
    start: Annotated[
        str | None,
        _option("VOLTS,...", "Each node's first voltage, or one for all; by default small and random."),
    ] = None,
    duration: Annotated[float | None, _option("SECONDS", "By default 30 time constants.")] = None,
    supply: Annotated[float | None, _option("VOLTS", "Rescale to this rail.")] = None,
    resistance: Annotated[
        tuple[float, float] | None, _option("LOW HIGH", "Rescale to resistors in this range of ohms.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Leave out synapses too weak for that range.")
    ] = False,
    time_constant: Annotated[float | None, _option("SECONDS", "Rescale to this longest RC.")] = None,
    series: Annotated[int | None, _option("N", "Round resistors to an E series, such as 24 or 96.")] = None,
    tolerance: Annotated[float | None, _option("SHARE", "Of resistors and capacitors, such as 0.01.")] = None,
    mismatch: Annotated[float | None, _option("SHARE", "The deviation of every part.")] = None,
    offset: Annotated[float | None, _option("VOLTS", "The deviation of the amplifiers' offsets.")] = None,
    bandwidth: Annotated[float | None, _option("HERTZ", "The amplifiers' pole.")] = None,
    slew: Annotated[float | None, _option("VOLTS/S", "The amplifiers' slew rate.")] = None,
    output_resistance: Annotated[float | None, _option("OHMS", "Of each amplifier output.")] = None,
    wire_resistance: Annotated[float | None, _option("OHMS", "Between crosspoints.")] = None,
    temperature: Annotated[float | None, _option("KELVIN", "Add thermal noise.")] = None,
    amplifier: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own `.subckt amplifier in out inv ctl`.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="By default the network's file name.")] = None,
    parts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the parts list (.csv, .tsv).")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Run ngspice and compare its waveforms.")] = False,
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Write NETWORK as a SPICE netlist of resistors, capacitors and amplifiers, and report what it costs."""
    with _shell.session([network, amplifier], [out, parts], plot):
        import jax
        import numpy as np

        from jaxneuro import hardware, io
        from jaxneuro.io._files import read_text

        if check and not hardware.has_ngspice():
            raise ValueError("--check needs the ngspice program, which is not on the path")
        subcircuit = None if amplifier is None else read_text(amplifier)
        scaling = {"supply": supply, "resistance": resistance, "time_constant": time_constant}
        design = _circuit(network, scaling | {"prune": prune or None})
        if series is not None:
            design = hardware.e_series(design, series)
        circuit, keys = design, jax.random.split(jax.random.key(seed), 5)
        for key, scatter, size in (
            (keys[0], hardware.tolerance, tolerance),
            (keys[1], hardware.mismatch, mismatch),
            (keys[2], hardware.random_offset, offset),
            (keys[3], hardware.thermal_noise, temperature),
        ):
            circuit = circuit if size is None else scatter(key, circuit, size)  # type: ignore[operator]
        limits = {"bandwidth": bandwidth, "slew": slew}
        limits |= {"output_resistance": output_resistance, "wire_resistance": wire_resistance}
        circuit = circuit.replace(**{name: value for name, value in limits.items() if value is not None})

        if start is None:
            knee = 1 / (float(np.abs(design.gain).max()) or 1)
            v0 = _START_SHARE * knee * jax.random.uniform(keys[4], (circuit.size,), minval=-1)
        else:
            v0 = _voltages(start, circuit.size)
        if duration is None:
            duration = float(f"{hardware.default_duration(circuit):.3g}")
        title = network.name if title is None else title
        netlist = hardware.to_spice(circuit, v0, duration, title=title, amplifier=subcircuit)
        report, listed = hardware.report(circuit, v0, duration), hardware.parts(design)
        with io.replacing(out) as temporary:
            temporary.write_text(netlist, "utf-8")
        if parts is not None:
            io.write_table(parts, hardware.Part._fields, listed)

        run = hardware.simulate(circuit, v0, duration, save=_POINTS) if check or plot else None
        spice, difference = None, None
        if run is not None and check:
            spice = hardware.run_spice(netlist)
            difference = float(np.abs(spice.at(run.times).trajectory - run.trajectory).max())
        if as_json:
            _shell.print_json(
                {"netlist": str(out), "neurons": circuit.size, "start": v0, "duration": duration}
                | {name: getattr(circuit, name) for name in ("supply", "volt_scale", "time_scale")}
                | report._asdict()
                | {"parts": [part._asdict() for part in listed], "ngspice_difference": difference}
            )
        else:
            _print_text(out, circuit, duration, report, listed, difference)
        if plot is not None:
            _shell.save_picture(
                plot, lambda draw: draw.waveforms(run) if spice is None else draw.beside_spice(run, spice)
            )


def _circuit(path: Path, options: dict[str, Any]) -> "hardware.Circuit":
    from jaxneuro import dynamics, hardware, io

    saved, given = io.load(path), {name: value for name, value in options.items() if value is not None}
    saved = saved.circuit if isinstance(saved, hardware.Converter) else saved
    with io.blamed_on(path):
        if isinstance(saved, hardware.Circuit):
            if given:
                raise ValueError(
                    f"a circuit is already built, so --{next(iter(given)).replace('_', '-')} cannot apply"
                )
            return saved.replace()
        if not isinstance(saved, dynamics.Network):
            raise ValueError(
                f"expected a dynamics.Network or a hardware.Circuit, got a {type(saved).__name__}"
            )
        return hardware.build(saved, **given)


def _voltages(text: str, size: int) -> Any:
    import numpy as np

    try:
        values = [float(word) for word in re.split(r"[,;\s]+", text.strip())]
    except ValueError:
        raise ValueError(f"--start must be numbers in volts, such as 0.1,-2e-3, got {text!r}") from None
    if len(values) not in (1, size):
        raise ValueError(f"--start must give one voltage or {size}, got {len(values)}")
    return np.broadcast_to(values, size)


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
        print("jaxneuro's solver did not reach the end, so there are no figures for time or power")
    elif report.settled:
        print(
            f"Settles in {si(report.settling_time, 's')} on {si(report.energy, 'J')}, "
            f"then draws {si(report.power, 'W')}"
        )
    else:
        print(f"Has not settled by the end, where it draws {si(report.power, 'W')}")
    for kind in dict.fromkeys(part.kind for part in listed):
        same = [part for part in listed if part.kind == kind]
        if len(same) <= _LISTED_PARTS:
            print(*(f"  {part}" for part in same), sep="\n")
        else:
            ends = " to ".join(si(part.value, part.unit) for part in (same[0], same[-1]))
            print(f"  {sum(part.quantity for part in same):,} × {kind}, {len(same):,} values from {ends}")
    if difference is not None:
        noise = "" if circuit.temperature is None else ", with noise of its own"
        print(f"ngspice differs by at most {si(difference, 'V')}{noise}")
