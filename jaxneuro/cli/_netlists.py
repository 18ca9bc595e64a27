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

OPTIONS = {"network", "out", "duration", "nodes", "series", "tolerance", "mismatch", "encoding", "title"}
OPTIONS |= {"check", "plot", "seed", "as_json"}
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
    netlist = netlist if o.series is None else hardware.e_series(netlist, o.series)
    for k, (vary, share) in enumerate([(hardware.tolerance, o.tolerance), (hardware.mismatch, o.mismatch)]):
        if share is not None:
            netlist = vary(jax.random.split(jax.random.key(o.seed))[k], netlist, share)
    nodes = re.findall(r"[^\s,;]+", o.nodes or "") or netlist.outer_nodes or netlist.nodes
    duration = (netlist.schematic.tran.stop or None) if o.duration is None else o.duration
    if duration is not None:
        run = hardware.simulate(netlist, None, duration, save=_POINTS, nodes=nodes)
    elif o.plot is None:
        run = hardware.operating_point(netlist)
    else:
        raise ValueError("--plot needs a --duration, since the netlist has no .tran card")
    volts = np.atleast_2d(run.voltage(nodes))
    if o.out is not None:
        text = hardware.to_spice(netlist, None, duration, title=o.title or o.network.name)
        with _files.replacing(o.out) as temporary:
            temporary.write_text(text, "utf-8")
    if not run.ok and not run.steps:
        _shell.fail(f"{o.network}: no operating point was found", 1)
    if not run.ok:
        _shell.fail(f"{o.network}: the transient was given up after {run.steps:,} steps", 1)

    spice = difference = failure = None
    if o.check:
        spice = _in_ngspice(netlist, duration)
        gaps = np.abs((spice if duration is None else spice.at(run.times)).voltage(nodes) - volts).max(axis=0)
        shares, difference = gaps / np.maximum(np.abs(volts).max(axis=0), _LEAST_VOLTS), float(gaps.max())
        if not shares.max() <= _AGREEMENT:
            failure = f"{nodes[shares.argmax()]} is {si(gaps[shares.argmax()], 'V')} off"
    if o.as_json:
        _shell.print_json(
            {"netlist": o.out and str(o.out), "duration": duration}
            | {"voltages": dict(zip(nodes, volts[-1].tolist(), strict=True))}
            | {"ngspice_difference": difference, "ngspice_agrees": not failure if o.check else None}
        )
    else:
        _print(nodes, volts, duration, listed=len(nodes) if o.nodes else _LISTED)
        if o.check:
            print(f"ngspice differs by at most {si(difference, 'V')}")
    names = [node for node, own in zip(nodes, volts.T, strict=True) if o.nodes or np.ptp(own)] or nodes
    runs = (run, spice) if o.check else (run,)
    _shell.save_picture(o.plot, lambda p: (p.beside_spice if o.check else p.waveforms)(*runs, names=names))
    if failure:
        cause = "The circuit may have several operating points, or edges whose timing is sensitive"
        _shell.fail(f"the check failed: {failure}. {cause}", 1)


def _in_ngspice(netlist: hardware.Netlist, duration: float | None) -> Any:
    """Its own tolerance allows more than 1%, but some vendors' models stall at a tighter one."""
    duration, points = duration and 1.001 * duration, 20 * _POINTS  # ngspice's last point may be wrong
    try:
        return hardware.run_spice(hardware.to_spice(netlist, None, duration, points=points, tolerance=1e-5))
    except hardware.SpiceError:
        return hardware.run_spice(hardware.to_spice(netlist, None, duration, points=points))


def _print(nodes: list[str], volts: np.ndarray, duration: float | None, listed: int) -> None:
    print("At the operating point:" if duration is None else f"After {si(duration, 's')}:")
    for node, own in list(zip(nodes, volts.T, strict=True))[:listed]:
        swing = "" if duration is None else f", between {si(own.min(), 'V')} and {si(own.max(), 'V')}"
        print(f"  {printable(node)}: {si(own[-1], 'V')}{swing}")
    if len(nodes) > listed:
        print(f"  and {len(nodes) - listed:,} more nodes: choose some with --nodes")
