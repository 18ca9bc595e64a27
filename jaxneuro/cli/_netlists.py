"""`jaxneuro spice` on a netlist: its operating point or transient, beside ngspice's. It imports JAX."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxneuro import _files, hardware, io
from jaxneuro._units import engineering as si
from jaxneuro._units import printable
from jaxneuro.cli import _shell

OPTIONS = "network out duration nodes series tolerance mismatch encoding title check plot seed as_json"
"""The command's parameters that apply."""

_POINTS, _LISTED = 1000, 20
_AGREEMENT, _LEAST_VOLTS = 0.01, 1e-3  # of each node's peak, or of this


def loaded(path: Path, encoding: str) -> Any:
    """A netlist, or whatever was saved."""
    with path.open("rb") as file:
        head = file.read(9)
    if path.suffix.lower() != ".safetensors" and head[6:] != b"\0\0{":
        return io.read_netlist(path, encoding=encoding)
    return io.load(path)


def command(netlist: hardware.Netlist, o: Any) -> None:
    """`o` has the values of `OPTIONS`."""
    keys, transient = jax.random.split(jax.random.key(o.seed)), netlist.schematic.transient
    netlist = netlist if o.series is None else hardware.e_series(netlist, o.series)
    netlist = netlist if o.tolerance is None else hardware.tolerance(keys[0], netlist, o.tolerance)
    netlist = netlist if o.mismatch is None else hardware.mismatch(keys[1], netlist, o.mismatch)
    own = netlist.outer_nodes or netlist.nodes
    nodes, duration = (
        re.findall(r"[^\s,;]+", o.nodes or "") or own,
        transient.get("stop") if o.duration is None else o.duration,
    )
    if o.plot is not None and duration is None:
        raise ValueError("--plot needs a --duration, since the netlist has no .tran card")
    if duration is None:
        run = hardware.operating_point(netlist)
    else:
        run = hardware.simulate(netlist, None, duration, save=_POINTS, nodes=nodes)
    volts = np.atleast_2d(run.voltage(nodes))
    if o.out is not None:
        with _files.replacing(o.out) as temporary:
            temporary.write_text(
                hardware.to_spice(netlist, None, duration, title=o.title or o.network.name), "utf-8"
            )
    if not run.ok:
        began = duration is not None and run.steps > 0
        cause = (
            f"the transient was given up after {run.steps:,} steps"
            if began
            else "no operating point was found"
        )
        _shell.fail(f"{o.network}: {cause}", 1)

    spice = _in_ngspice(netlist, duration) if o.check else None
    gaps = None
    if spice is not None:
        gaps = np.abs((spice if duration is None else spice.at(run.times)).voltage(nodes) - volts).max(axis=0)
    shares = None if gaps is None else gaps / np.maximum(np.abs(volts).max(axis=0), _LEAST_VOLTS)
    if o.as_json:
        _shell.print_json(
            {"netlist": o.out and str(o.out), "duration": duration}
            | {"voltages": dict(zip(nodes, volts[-1].tolist(), strict=True))}
            | {"ngspice_difference": None if gaps is None else float(gaps.max())}
            | {"ngspice_agrees": None if shares is None else bool(shares.max() <= _AGREEMENT)}
        )
    else:
        _print(nodes, volts, duration, gaps, listed=len(nodes) if o.nodes else _LISTED)
    moving = [node for node, own in zip(nodes, volts.T, strict=True) if o.nodes or np.ptp(own)] or nodes
    _shell.save_picture(
        o.plot,
        lambda plot: (
            plot.beside_spice(run, spice, names=moving) if o.check else plot.waveforms(run, names=moving)
        ),
    )
    if gaps is not None and shares is not None and not shares.max() <= _AGREEMENT:
        cause = "The circuit may have several operating points, or edges whose timing is sensitive"
        _shell.fail(
            f"the check failed: {nodes[shares.argmax()]} is {si(gaps[shares.argmax()], 'V')} off. {cause}",
            1,
        )


def _in_ngspice(netlist: hardware.Netlist, duration: float | None) -> Any:
    """Its own tolerance allows more than 1%, but some vendors' models stall at a tighter one."""

    duration = duration and 1.001 * duration  # ngspice's last point may be wrong

    def at(tolerance: float | None) -> Any:
        return hardware.run_spice(
            hardware.to_spice(netlist, None, duration, points=20 * _POINTS, tolerance=tolerance)
        )

    try:
        return at(1e-5)
    except hardware.SpiceError:
        return at(None)


def _print(nodes: list[str], volts: np.ndarray, duration: float | None, gaps: Any, listed: int) -> None:
    print("At the operating point:" if duration is None else f"After {si(duration, 's')}:")
    for node, own in list(zip(nodes, volts.T, strict=True))[:listed]:
        swing = "" if duration is None else f", between {si(own.min(), 'V')} and {si(own.max(), 'V')}"
        print(f"  {printable(node)}: {si(own[-1], 'V')}{swing}")
    if len(nodes) > listed:
        print(f"  and {len(nodes) - listed:,} more nodes: choose some with --nodes")
    if gaps is not None:
        print(f"ngspice differs by at most {si(gaps.max(), 'V')}")
