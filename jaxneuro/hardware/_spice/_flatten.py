"""A user's netlist to flat cards, and back to text with its present values.

ngspice expands the subcircuits and parameters, and runs nothing. Only cards that have been checked reach it,
in a file of our own.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxneuro._arrays import whole
from jaxneuro._files import FileError, PathLike
from jaxneuro.hardware._circuit import positive
from jaxneuro.hardware._nodal._analyses import given_volts
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._spice._cards import Card, CardReader, dialect_of, fault_of, functions_in, pins_of
from jaxneuro.hardware._spice._fields import Word
from jaxneuro.hardware._spice._flat import PartError
from jaxneuro.hardware._spice._ngspice import SpiceError, label, listing, number, wrapped

MAX_PARTS = 200_000

# What to work out or to show, which leaves the circuit as it is.
_REQUESTS = "op ac dc noise tf sens pz disto four print plot probe save meas measure width title end backanno"
_VIEWING = f"{_REQUESTS} tran run let set unset echo write wrdata hardcopy gnuplot asciiplot fft fourier"
_VIEWING += " linearize setplot display show showmod listing rusage destroy quit exit"
_CONDITION = re.compile(r"set \S*(temp|tnom|gmin|scale)\b")
_QUIET_OPTIONS = re.compile(
    r"(?<!\S)(no(acct|init|page|mod|opiter)|acct|list|node|opts|klu|sparse|savecurrents|keepopinfo|interp"
    r"|post|probe|numdgt|plotwinsize|filetype|seed|limpts)( ?= ?[\w.]+)?(?!\S)"
)
_PLAIN_PART = re.compile(
    r"[rclvi]\S* (\S+) (\S+) (dc |ac |pulse|sin|pwl|[-.\d{])|[bdefghjmqx]\S* (\S+) (\S+) \S"
)
_LONG = 2000  # letters of a waveform's points; ngspice lists no more than 4,095 of a card
_POINTS = re.compile(rf"(?<=pwl) ?\(([-+\w., ]{{{_LONG},}})\)")
_STAND_IN = "(0 0 1 00000000{})"
_PRINTED = 8  # nodes


def parse_netlist(source: PathLike, *, encoding: str = "utf-8") -> Netlist:
    """The netlist in some SPICE text, or in the file at a `Path`. As in SPICE, the first line is a title.

    Included files are sought beside the file that names them, and in the working folder.
    """
    reader, file = CardReader(encoding, [Path()]), None if isinstance(source, str) else Path(source)
    text = (str(source) if file is None else reader.text(file)).lstrip("\ufeff")
    first, *others = re.split(r"\r\n?|\n", text)
    body = "\n".join([first if first.lstrip().startswith(".") else "", *others])
    cards = [card for card in reader.cards(body, file) if card.text[0] != "*"]
    _check_title(Card(first, file, 1, leading=True), cards)
    cards = list(_vetted(cards))
    try:
        _check_size(cards)
        netlist = Netlist.of(_flattened([card.plain for card in cards]))
        netlist.layout  # noqa: B018, which may refuse it
    except ValueError as error:
        if (card := _blamed(error, cards)) is not None:
            raise card.error(str(error)) from None
        raise (error if file is None else FileError(file, error)) from None
    return netlist


def _check_title(title: Card, cards: list[Card]) -> None:
    if found := _PLAIN_PART.match(title.plain):
        words = {word for card in cards for word in card.plain.split()[1:]} | {"0"}
        if words.issuperset(filter(None, found.group(1, 2, 4, 5))):
            cause = "SPICE takes the first line for a title, but this one is a part: put a title above it"
            raise title.error(cause)


def _vetted(cards: list[Card]) -> Iterator[Card]:
    functions, script = functions_in(cards), None
    for card in cards:
        if card.keyword in (".control", ".endc"):
            script = card if card.keyword == ".control" else None
        elif script is not None:
            if card.keyword not in _VIEWING.split() or _CONDITION.match(card.plain):
                name = card.keyword[:20]
                raise card.error(f"a script is never run, and its {name!r} may change the circuit: remove it")
        elif card.keyword.removeprefix(".") not in _REQUESTS.split() or card.keyword[0] != ".":
            if card.keyword in (".opt", ".option", ".options", ".temp"):  # ngspice would not list .temp
                card = card._replace(text=_options(card))
            if cause := fault_of(card, functions, also=(".tran",)):
                raise card.error(cause)
            if card.text != ".options":
                yield card
    if script is not None:
        raise script.error("this .control has no .endc")


def _options(card: Card) -> str:
    rest = card.plain.removeprefix(card.keyword).strip(" =")
    return f".options {f'temp={rest}' if card.keyword == '.temp' else _QUIET_OPTIONS.sub('', rest)}".strip()


def _check_size(cards: list[Card]) -> None:
    """Subcircuits of subcircuits multiply."""
    bodies: dict[str | None, list[str | None]] = defaultdict(list)
    inside = [""]
    for card in cards:
        words = pins_of(card.plain)
        if card.keyword == ".subckt":
            inside.append([*words, ""][1] or "?")
        elif card.keyword == ".ends":
            del inside[max(len(inside) - 1, 1) :]
        elif card.text[0] != ".":
            bodies[inside[-1]].append(words[-1] if words and words[0][0] == "x" else None)

    @functools.cache
    def parts(name: str | None) -> int:
        return 1 if name not in bodies else sum(parts(part) for part in bodies[name])

    try:
        count = parts("") if "" in bodies else 0
    except RecursionError:
        raise ValueError("one of its subcircuits contains itself") from None
    if not count:
        raise ValueError("it has no parts outside its subcircuits, and so is no circuit")
    if count > MAX_PARTS:
        raise ValueError(f"it has {count:,} parts, and the limit is {MAX_PARTS:,}")


def _flattened(lines: list[str]) -> str:
    waveforms: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        if not all(Word(text, 0, 0).is_number for text in re.findall(r"[^ ,]+", found[1])):
            return found[0]
        waveforms.append(found[0])
        return _STAND_IN.format(len(waveforms) - 1)

    # In a subcircuit, ngspice can take a diode's bare area for its model.
    lines = [re.sub(r"^(d\S* \S+ \S+ \S+) (?=[\d.{])", r"\1 area=", line) for line in lines]
    dialect = dialect_of(lines)
    flat = listing([_POINTS.sub(set_aside, line) if line[0] in "vi" else line for line in lines], dialect)
    # ngspice lists a space after a function's name, which it would not read.
    flat = [re.sub(r"(?<=\w) \(", "(", line) if line[0] == "b" else line for line in flat]
    if "lt" in dialect and any(re.search(r"\^|\*\*|pow ?\(", line) for line in flat):
        raise ValueError("LTspice's powers, which keep a sign, are not modelled: write pwr() or a product")
    stand_in = re.escape(_STAND_IN).replace(r"\{\}", r"(\d+)")
    text = "\n".join(flat)
    return re.sub(stand_in, lambda found: waveforms[int(found[1])], text) if waveforms else text


def _blamed(error: ValueError, cards: list[Card]) -> Card | None:
    """The card that an error is about."""
    if isinstance(error, SpiceError):
        return next((card for card in cards if f"/ {card.plain} /" in str(error)), None)
    if not isinstance(error, PartError):
        return None
    names = error.name.split(".")
    found = [card for card in cards if card.keyword in (error.name, names[-1])]
    return found[0] if len(found) == 1 else next((card for card in cards if card.keyword == names[0]), None)


def transient_text(netlist: Netlist, v0: Any, duration: Any, title: str, points: int, tolerance: Any) -> str:
    """With no duration and no `.tran` card, it is the operating point's."""
    tran = netlist.schematic.tran
    if duration is None and not tran.stop:
        return flat_text(netlist, v0, ".op", title, tolerance)
    stop = float(positive(tran.stop if duration is None else duration, "duration"))
    times = tran.step_in(stop), stop, 0, stop / whole(points, "points", 1)
    command = f".tran {' '.join(f'{t:.7g}' for t in times)}{' uic' * tran.uic}"
    return flat_text(netlist, v0, command, title, tolerance)


def flat_text(netlist: Netlist, v: Any, command: str, title: str = "", tolerance: Any = None) -> str:
    """With one analysis. The voltages `v` are a transient's `.ic`, and otherwise a `.nodeset`."""
    lines = [line for line in _present_cards(netlist) if not line.startswith(".tran")]
    if tolerance is not None:
        lines = [re.sub(r" reltol ?= ?\S+", "", line) if line.startswith(".opt") else line for line in lines]
        lines.append(f".options reltol={float(positive(tolerance, 'tolerance')):g}")
    analysis, names = command.split()[0][1:], list(netlist.schematic.unknowns)
    keyword = ".ic" if analysis == "tran" else ".nodeset"
    lines += [f"{keyword} v({names[k]})={number(volts)}" for k, volts in given_volts(netlist, v).items()]
    for k, line in enumerate(lines):  # a saved netlist may have come from anyone
        if cause := fault_of(card := Card(line, None, k + 1, leading=False), set()):
            raise card.error(cause)
    nodes = [f"v({node})" for node in netlist.nodes if re.fullmatch(r"\w+", node)]
    printed = wrapped(f".print {analysis}", nodes[:_PRINTED]) if nodes and analysis != "op" else []
    heading = f"jaxneuro netlist{': ' if title else ''}{label(title)}"
    return "\n".join([heading, *lines, command, *printed, ".end\n"])


def _present_cards(netlist: Netlist) -> list[str]:
    lines, rounded = netlist.checked().cards.splitlines(), np.asarray(netlist.values)
    exact = rounded.astype(float) + np.asarray(netlist.rounding)
    for k, nominal, _, line, start, end in sorted(netlist.schematic.values.values(), key=lambda v: -v.start):
        if abs(exact[k] - nominal) > 1e-13 * abs(exact[k]):
            text = number(rounded[k] if rounded[k] == exact[k] else exact[k])
            lines[line] = lines[line][:start] + text + lines[line][end:]
    return lines
