"""A `Netlist` as SPICE text again, with its present values."""

import re
from typing import Any

import numpy as np

from jaxneuro._arrays import whole
from jaxneuro.hardware._circuit import positive
from jaxneuro.hardware._nodal._analyses import POINTS, given_volts
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._spice._cards import Card, fault_of
from jaxneuro.hardware._spice._ngspice import label, number, wrapped

_PRINTED = 8  # nodes


def transient_text(netlist: Netlist, v0: Any, duration: Any, title: str, points: int, tolerance: Any) -> str:
    """With no duration and no `.tran` card, it is the operating point's."""
    card = netlist.schematic.transient
    if duration is None and not card:
        return analysis_text(netlist, v0, ".op", title, tolerance)
    stop = float(positive(card["stop"] if duration is None else duration, "duration"))
    times = card.get("step", stop / POINTS), stop, 0, stop / whole(points, "points", 1)
    commands = [f".tran {' '.join(f'{t:.7g}' for t in times)}{' uic' * bool(card.get('uic'))}"]
    return _text(
        netlist, title, tolerance, _settings(netlist, ".ic", v0), commands + _printed(netlist, "tran")
    )


def analysis_text(
    netlist: Netlist, guesses: Any, command: str, title: str = "", tolerance: Any = None
) -> str:
    commands = [command, *(_printed(netlist, "ac") if command.startswith(".ac") else [])]
    return _text(netlist, title, tolerance, _settings(netlist, ".nodeset", guesses), commands)


def _settings(netlist: Netlist, keyword: str, v: Any) -> list[str]:
    names = list(netlist.schematic.unknowns)
    return [f"{keyword} v({names[k]})={number(volts)}" for k, volts in given_volts(netlist, v).items()]


def _printed(netlist: Netlist, analysis: str) -> list[str]:
    nodes = [f"v({node})" for node in netlist.nodes if re.fullmatch(r"\w+", node)]
    return wrapped(f".print {analysis}", nodes[:_PRINTED]) if nodes else []


def _text(netlist: Netlist, title: str, tolerance: Any, settings: list[str], commands: list[str]) -> str:
    lines, values = netlist.checked().cards.splitlines(), np.asarray(netlist.values)
    exact = values.astype(float) + np.asarray(netlist.rounding)
    places = zip(netlist.schematic.values.values(), values, exact, strict=True)
    for place, rounded, value in sorted(places, key=lambda own: -own[0].start):
        if abs(value - place.nominal) > 1e-13 * abs(value):
            line = lines[place.line]
            lines[place.line] = (
                line[: place.start] + number(rounded if rounded == value else value) + line[place.end :]
            )
    lines = [line for line in lines if not line.startswith(".tran")]
    if tolerance is not None:
        lines = [re.sub(r" reltol ?= ?\S+", "", line) if line.startswith(".opt") else line for line in lines]
        lines.append(f".options reltol={float(positive(tolerance, 'tolerance')):g}")
    for k, line in enumerate(lines + settings):  # a saved netlist may have come from anyone
        if cause := fault_of(card := Card(line, None, k + 1, leading=False), set()):
            raise card.error(cause)
    heading = f"jaxneuro netlist{': ' if title else ''}{label(title)}"
    return "\n".join([heading, *lines, *settings, *commands, ".end\n"])
