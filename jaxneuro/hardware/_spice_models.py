"""Reading the SPICE text with which a user replaces the built-in amplifier or op-amp.

ngspice's input is also a scripting language, and a model is usually downloaded. So none of it is copied as it
stands. It is cut into cards, the files that it includes are read here, and each card is written again on a
line of its own if it is of a kind that only describes a circuit. Any other card is refused.

SPICE numbers pins and gives them no meaning, and vendors order them in several ways. So ngspice tries an
op-amp's model on a small bench before it goes on a board.
"""

import functools
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxneuro._files import FileError, PathLike, option
from jaxneuro.hardware._ngspice import DIALECT, SpiceError, has_ngspice, run_spice

MAX_BYTES, MAX_FILES = 2**24, 100

# As a data sheet or a web page sets them. SPICE would skip a Greek mu, and read 10μ as 10.
_TYPESET = str.maketrans("µμ−–‐‑‘’", "uu----''")
_REMARK = re.compile(r";|//|(?:^|(?<=[\s,]))\$(?![ndg]_)", re.IGNORECASE)  # PSpice has nodes such as $N_0001
_INCLUDE = re.compile(r"""\.(inc\w*|lib\w*)\s+(?:"([^"]+)"|'([^']+)'|([^\s;]+))\s*(\w[^\s;]*)?""", re.I)

# A backquote runs a shell, a quoted string may be pasted into any card, and a backslash joins lines. ngspice
# hides a card by writing * over its first letter, and then obeys a line that starts with *#.
_FORBIDDEN = re.compile(r'[^ -~]|[`"\\#]')
_PART = re.compile(r"[a-mqrstvwxz]\S* +\S+ +\S")  # other letters are compiled, digital or numerical devices
_PLAIN = ".subckt .ends .param .params .func .global .ic .nodeset .temp .if .elseif .else .endif"
_IGNORED = ".end .title .backanno"
_OPTION = (  # any other would set a variable of the interpreter
    r"(reltol|abstol|vntol|chgtol|trtol|pivtol|pivrel|gmin|gminsteps|srcsteps|itl\d|rshunt|cshunt|tnom|temp"
    r"|method|maxord) ?= ?[\w.+-]+"
)
_DEVICES = "r res c cap l ind d npn pnp lpnp njf pjf nmf pmf nmos pmos vdmos sw csw vswitch iswitch"
_CODE_MODELS = (  # others open files or start programs
    "gain summer mult divide limit climit ilimit slew hyst pwl int d_dt s_xfer aswitch pswitch sidiode zener"
)
_MODEL = re.compile(r"\.model [^ (){}']+ (?:ako: ?[^ (){}']+ )?(\w+)(?![^ (])(.*)")
_HIGH_LEVEL = re.compile(r"level(?! ?=? ?[123](\.0*)?(?![^ ,)]))")  # BSIM's checks write log files
_FUNCTION = re.compile(r"^\.(?:func|params?) ([^ (=]+) ?\(")
_DIALECTS = {
    "lt": re.compile(r"\b(uplim|dnlim) ?\(|^\.model \S+ d\b.*\b(ron|roff|vfwd) ?="),
    "ps": re.compile(r"\b([vi]switch|ako:|t_abs|(if|limit|pwrs?|stp) ?\()|\$[ndg]_"),
}

# For the bench on which an op-amp is tried.
_ROLES = ("in+", "in-", "v+", "v-", "out")
_NODES = dict(zip(_ROLES, ("plus", "minus", "vp", "vn", "out"), strict=True))
_SIGNAL = 0.1  # of the supply
_FOLLOWS = 0.25  # of the signal: the most by which a follower may miss it
_BALANCED = 1e-3  # the most by which the effects of a differential amplifier's two inputs may differ in size
_FAINT = 1e-6  # of the signal: a smaller effect may be rounding
_SECONDS = 60.0


class _Card(NamedTuple):
    """A statement with its continuation lines, or a comment."""

    text: str
    file: Path | None
    line: int
    leading: bool
    """Whether it comes before its file's first dot command, where a title may stand."""

    @property
    def plain(self) -> str:
        return " ".join(self.text.lower().split())

    @property
    def keyword(self) -> str:
        return re.split(r"[ (]", self.plain)[0]

    def error(self, cause: str) -> ValueError:
        if self.file is None:
            return ValueError(f"the SPICE text, line {self.line}: {cause}")
        return FileError(self.file, cause, self.line)


def read_subcircuits(path: PathLike, *, encoding: str = "utf-8", folder: PathLike | None = None) -> str:
    """The text of a SPICE model and of the files that it includes, as `op_amp=` and `amplifier=` take it.

    A card that could run a command or write a file is refused.

    Args:
        folder: an included file is sought beside the one that names it, here, and in the working folder.
    """
    reader = _CardReader(encoding, [Path(folder or ""), Path()])
    return "\n".join(_vetted(list(reader.file(Path(path))))) + "\n"


def _cleaned(text: str) -> list[str]:
    """The lines of a model's text, as `read_subcircuits` gives those of a file."""
    return list(_vetted(list(_CardReader("utf-8", [Path()]).cards(text, None))))


class _CardReader:
    """Follows `.include` and `.lib`, so that the netlist itself names no file."""

    def __init__(self, encoding: str, folders: Sequence[Path]) -> None:
        self.encoding, self.folders = encoding, folders
        self.files = self.size = 0

    def file(self, path: Path, section: str | None = None) -> Iterator[_Card]:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            text = data.decode(self.encoding, "replace")  # a © in a comment does no harm
        except LookupError:
            raise FileError(path, f"{self.encoding!r} is no text encoding; try cp1252 or utf-16") from None
        except OSError as error:
            raise FileError(path, error.strerror) from None
        self.files, self.size = self.files + 1, self.size + len(data)
        if self.size > MAX_BYTES or self.files > MAX_FILES:
            raise FileError(path, f"includes itself, or passes {MAX_BYTES:,} bytes or {MAX_FILES} files")
        if "\0" in text:
            raise FileError(path, f"not {self.encoding.upper()} text; give its {option('encoding')}")
        yield from self.cards(text, path, section)

    def cards(self, text: str, file: Path | None, section: str | None = None) -> Iterator[_Card]:
        """Those outside any `.lib name` ... `.endl`, or else those of that `section`."""
        cards = _cut(text, file)
        sectioned = any(card.keyword == ".endl" for card in cards)
        inside: str | None = None
        sections = {inside}
        for card in cards:
            include = _INCLUDE.match(card.text)
            if card.keyword == ".endl":
                inside = None
            elif include and include[1].lower() == "lib" and sectioned and not include[5] and not inside:
                inside = card.plain.split()[1]
                sections.add(inside)
            elif inside == section:
                yield from self._included(card, include) if include else [card]
        if section not in sections:
            raise FileError(file or "the SPICE text", f"it has no section {section!r}")

    def _included(self, card: _Card, include: re.Match[str]) -> Iterator[_Card]:
        name = (include[2] or include[3] or include[4]).replace("\\", "/")
        section = include[5].lower() if include[5] and include[1].lower().startswith("lib") else None
        folders = [*([card.file.parent] if card.file else []), *self.folders]
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path is None:
            raise card.error(f"the included file {name!r} was not found")
        yield from self.file(path, section)


def _cut(text: str, file: Path | None) -> list[_Card]:
    cards: list[_Card] = []
    last, leading, joins = None, True, False
    for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = "".join(map(_visible, raw)).strip()
        if line.startswith("*"):
            cards.append(_Card(line, file, number, leading))
            continue
        if not _INCLUDE.match(line):  # whose file may have any name
            line = _REMARK.split(line.translate(_TYPESET))[0].strip()
        if not line:
            continue
        continues, joins = joins or line.startswith("+"), line.endswith("\\\\")
        line = line.removesuffix("\\\\")
        if continues and last is not None:
            cards[last] = cards[last]._replace(text=f"{cards[last].text} {line.removeprefix('+').strip()}")
        else:
            leading &= not line.startswith(".")
            last = len(cards)
            cards.append(_Card(line, file, number, leading))
    return cards


def _visible(character: str) -> str:
    """Any kind of space as a plain one, and nothing for a mark that has no width."""
    if character.isspace():
        return " "
    return "" if unicodedata.category(character) in ("Cc", "Cf", "Cs") else character


def _vetted(cards: list[_Card]) -> Iterator[str]:
    shared = {node for card in cards if card.keyword == ".global" for node in card.plain.split()[1:]}
    functions = {name for card in cards for name in _FUNCTION.findall(card.plain)}
    depth = 0
    for card in cards:
        if card.text.startswith("*"):  # a vendor's notice is kept, but not the start of a command
            yield re.sub(r"^\*[ #]*#|^\*(?=\w)", "* ", card.text).replace("\\", "/").strip()
            continue
        outside = not depth and not card.text.startswith(".")
        title = (
            outside
            and card.leading
            and (not shared or (card.line == 1 and shared.isdisjoint(card.plain.split())))
        )
        if title or card.keyword in _IGNORED.split():
            continue
        if cause := _fault(card, functions):
            raise card.error(cause)
        if outside and not shared:
            raise card.error(
                f"{card.keyword[:20]!r} stands outside every .subckt, so it is no part of a model"
            )
        depth += (card.keyword == ".subckt") - (card.keyword == ".ends")
        if depth < 0:
            raise card.error("this .ends closes no .subckt")
        yield " ".join(card.text.split())


def _fault(card: _Card, functions: set[str]) -> str | None:
    """Why a card may not go into a netlist."""
    text, keyword = card.plain, card.keyword
    if keyword == ".model":
        model = _MODEL.fullmatch(text)
        if model is None or model[1] not in f"{_DEVICES} {_CODE_MODELS}".split():
            return f"a .model of {'this form' if model is None else f'type {model[1]!r}'} is not allowed"
        if _HIGH_LEVEL.search(model[2]):
            return "a .model above level 3 is not allowed, since ngspice writes log files for those"
        if functions.intersection(re.findall(r"([^ (){}',=*/+-]+) ?\(", text)):
            return "a .model may not call a .func, which could stand for any text"
    elif keyword in (".option", ".options"):
        if not re.fullmatch(rf"\S+( {_OPTION})*", text):
            return "only tolerances and temperatures are allowed in a model's .options"
    elif keyword not in _PLAIN.split() and not _PART.match(text):
        return f"{keyword[:20]!r} is not allowed: a model may only describe parts and subcircuits"
    if character := _FORBIDDEN.search(card.text):
        unread = f"; give the file's {option('encoding')}" * (character[0] == "\ufffd")
        return f"the character {character[0]!r} is not allowed outside a comment{unread}"
    return None


def _statements(lines: list[str]) -> list[str]:
    return [line.lower() for line in lines if not line.startswith("*")]


def _dialect(lines: list[str]) -> str:
    """ngspice's `ngbehavior` for a model that has words of PSpice's or LTspice's, and otherwise nothing."""
    cards = _statements(lines)
    return "".join(name for name, words in _DIALECTS.items() if any(map(words.search, cards)))


def _subcircuits(lines: list[str]) -> dict[str, tuple[list[str], list[str]]]:
    """The pins and the parameters of each subcircuit that is not defined inside another."""
    found, depth = {}, 0
    for card in _statements(lines):
        if (heading := re.match(r"\.subckt ([^ (]+)(.*)", card)) and not depth:
            pins = re.findall(r"[^ (),]+", re.split(r"params ?:|\b\w+ ?=", heading[2])[0])
            found[heading[1]] = pins, re.findall(r"\b(\w+) ?=", heading[2])
        depth += card.startswith(".subckt") - card.startswith(".ends")
    return found


def _instantiated(lines: list[str]) -> set[str]:
    """Every word of the cards that use a subcircuit."""
    return {word for card in _statements(lines) if card.startswith("x") for word in card.split()}


def _with_dialect(dialect: str, lines: list[str]) -> list[str]:
    return [f"{DIALECT}{dialect}a", *lines] if dialect else lines


def amplifier_model(text: str) -> tuple[list[str], list[str]]:
    """The lines of a user's own amplifier, and the parameters that it declares."""
    lines = _cleaned(text)
    pins, declared = _subcircuits(lines).get("amplifier", ([], []))
    if len(pins) != 4:
        raise ValueError(
            "the amplifier's text must define `.subckt amplifier in out inv ctl`, with four pins"
        )
    return _with_dialect(_dialect(lines), lines), declared


def op_amp_model(
    text: str, subcircuit: str | None, pins: str | Sequence[str] | None, supply: float
) -> tuple[list[str], str]:
    """The lines of a vendor's op-amp, and the name of a subcircuit there with its pins as in `_ROLES`."""
    lines = _cleaned(text)
    name, own_pins = _op_amp_among(lines, subcircuit)
    order, dialect, model = _order(pins), _dialect(lines), name
    if order != _ROLES:
        model, nodes = f"{name}_wired", " ".join(_NODES[role] for role in order)
        lines += [f".subckt {model} {' '.join(_NODES.values())}", f"X1 {nodes} {name}", f".ends {model}"]
    advice = (
        f"Say what its pins {' '.join(own_pins)} are, in that order, "
        f"such as {option('pins', 'in-,in+,out,v+,v-')}"
    )
    if not has_ngspice():
        if pins is None:
            raise ValueError(f"without ngspice, the order of {name}'s pins cannot be tested. {advice}")
        return _with_dialect(dialect, lines), model
    dialect, fault, differential = _tried("\n".join(lines), model, supply, dialect)
    complaint = f"{name} is no working follower on ±{supply:.3g} V"
    if not differential:
        raise ValueError(
            f"{complaint} with its pins taken as {','.join(order)}: {fault}. {advice}; "
            "or give it the supply that it needs"
        )
    if fault:
        warnings.warn(f"{complaint}, though its pins are right: {fault}", RuntimeWarning, stacklevel=2)
    return _with_dialect(dialect, lines), model


def _op_amp_among(lines: list[str], wanted: str | None) -> tuple[str, list[str]]:
    """The name and pins of the `wanted` subcircuit, or else of the one with five pins that no other uses."""
    fives = {name: pins for name, (pins, _) in _subcircuits(lines).items() if len(pins) == 5}
    if wanted is not None:
        if wanted.lower() not in fives:
            raise ValueError(f"the op-amp's text has no subcircuit {wanted!r} with five pins")
        return wanted, fives[wanted.lower()]
    names = sorted(fives.keys() - _instantiated(lines))
    if len(names) != 1:
        raise ValueError(
            "the op-amp's text must define one subcircuit with five pins, or else "
            f"{option('subcircuit')} must name it; it has {', '.join(names) or 'none'}"
        )
    return names[0], fives[names[0]]


def _order(pins: str | Sequence[str] | None) -> tuple[str, ...]:
    if pins is None:
        return _ROLES
    words = re.findall(r"[^\s,]+", pins) if isinstance(pins, str) else pins
    order = tuple(str(word).lower().replace("−", "-") for word in words)
    if sorted(order) != sorted(_ROLES):
        raise ValueError(f"{option('pins')} must list {','.join(_ROLES)} in the model's order, got {pins!r}")
    return order


@functools.lru_cache(maxsize=8)  # many chips are written round one model
def _tried(text: str, model: str, supply: float, dialect: str) -> tuple[str, str | None, bool]:
    """The dialect in which ngspice reads the model, and what `_FollowerBench.verdict` finds there."""
    complaints = []
    for tried in dict.fromkeys([dialect, "ps"]):
        try:
            return tried, *_FollowerBench(text, model, supply, tried).verdict()
        except SpiceError as error:
            complaints.append(str(error))
    return dialect, complaints[0][:300], False


class _FollowerBench(NamedTuple):
    text: str
    model: str
    supply: float
    dialect: str

    def output(self, plus: float, minus: float | None) -> float:
        """The volts out for these volts in. With None, the output drives the inverting input."""
        lines = [
            *("one op-amp", self.text, f"X1 plus minus vp vn out {self.model}", "Rload out 0 10k"),
            *(f"Vp vp 0 {self.supply}", f"Vn vn 0 {-self.supply}", f"Va a 0 {plus}", f"Vb b 0 {minus or 0}"),
            *("Ra a plus 1k", f"Rb {'out' if minus is None else 'b'} minus 1k", ".op", ".end"),
        ]
        point = run_spice("\n".join(lines), behavior=self.dialect, seconds=_SECONDS)
        return float(point.signals["v(out)"][0])

    def verdict(self) -> tuple[str | None, bool]:
        """Why it is no working follower, if so, and whether it amplifies the difference of its inputs.

        A follower alone proves too little: with its inputs exchanged, it has the same operating point.
        """
        signal = _SIGNAL * self.supply
        rise = self.output(signal, 0) - self.output(-signal, 0)
        for volts in signal, -signal:
            if not abs((got := self.output(volts, None)) - volts) < _FOLLOWS * signal:
                fall = self.output(0, -signal) - self.output(0, signal)
                differential = rise > _FAINT * signal and abs(rise - fall) < _BALANCED * rise
                return f"for {volts:.3g} V it gives {got:.3g} V", differential
        if rise > 3 * signal:
            return None, True
        return f"with no feedback, a rise of {2 * signal:.3g} V at in+ moves it by {rise:.3g} V", False
