"""Reading a user's SPICE text as data.

ngspice's input is also a scripting language, and a model is usually downloaded. So none of it is copied as it
stands. It is cut into cards, the files that it includes are read here, and each card is written again on a
line of its own if it is of a kind that only describes a circuit. Any other card is refused.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxneuro._files import FileError, PathLike, option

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
    " spice2poly"
)
_MODEL = re.compile(r"\.model [^ (){}']+ (?:ako: ?[^ (){}']+ )?(\w+)(?![^ (])(.*)")
_HIGH_LEVEL = re.compile(r"level(?! ?=? ?[123](\.0*)?(?![^ ,)]))")  # BSIM's checks write log files
_FUNCTION = re.compile(r"^\.(?:func|params?) ([^ (=]+) ?\(")
_DIALECTS = {
    "lt": re.compile(r"\b(uplim|dnlim) ?\(|^\.model \S+ d\b.*\b(ron|roff|vfwd) ?="),
    "ps": re.compile(r"\b([vi]switch|ako:|t_abs|(if|limit|pwrs?|stp) ?\()|\$[ndg]_"),
}


class Card(NamedTuple):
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
    reader = CardReader(encoding, [Path(folder or ""), Path()])
    return "\n".join(vetted(list(reader.file(Path(path))))) + "\n"


def cleaned(text: str) -> list[str]:
    """The lines of a model's text, as `read_subcircuits` gives those of a file."""
    return list(vetted(list(CardReader("utf-8", [Path()]).cards(text, None))))


class CardReader:
    """Follows `.include` and `.lib`, so that the netlist itself names no file."""

    def __init__(self, encoding: str, folders: Sequence[Path]) -> None:
        self.encoding, self.folders = encoding, folders
        self.files = self.size = 0

    def file(self, path: Path, section: str | None = None) -> Iterator[Card]:
        return self.cards(self.text(path), path, section)

    def text(self, path: Path) -> str:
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
        return text

    def cards(self, text: str, file: Path | None, section: str | None = None) -> Iterator[Card]:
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

    def _included(self, card: Card, include: re.Match[str]) -> Iterator[Card]:
        name = (include[2] or include[3] or include[4]).replace("\\", "/")
        section = include[5].lower() if include[5] and include[1].lower().startswith("lib") else None
        folders = [*([card.file.parent] if card.file else []), *self.folders]
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path is None:
            raise card.error(f"the included file {name!r} was not found")
        yield from self.file(path, section)


def _cut(text: str, file: Path | None) -> list[Card]:
    cards: list[Card] = []
    last, leading, joins = None, True, False
    for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = "".join(map(_visible, raw)).strip()
        if line.startswith("*"):
            cards.append(Card(line, file, number, leading))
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
            cards.append(Card(line, file, number, leading))
    return cards


def _visible(character: str) -> str:
    """Any kind of space as a plain one, and nothing for a mark that has no width."""
    if character.isspace():
        return " "
    return "" if unicodedata.category(character) in ("Cc", "Cf", "Cs") else character


def vetted(cards: list[Card]) -> Iterator[str]:
    shared = {node for card in cards if card.keyword == ".global" for node in card.plain.split()[1:]}
    functions, depth = functions_in(cards), 0
    for card in cards:
        if card.text.startswith("*"):  # a vendor's notice is kept, but not the start of a command
            yield re.sub(r"^\*[ #]*#|^\*(?=\w)", "* ", card.text).replace("\\", "/").strip()
            continue
        outside = not depth and not card.text.startswith(".")
        stray = not shared or (card.line == 1 and shared.isdisjoint(card.plain.split()))
        title = outside and card.leading and stray
        if title or card.keyword in _IGNORED.split():
            continue
        if cause := fault_of(card, functions):
            raise card.error(cause)
        if outside and not shared:
            cause = f"{card.keyword[:20]!r} stands outside every .subckt, so it is no part of a model"
            raise card.error(cause)
        depth += (card.keyword == ".subckt") - (card.keyword == ".ends")
        if depth < 0:
            raise card.error("this .ends closes no .subckt")
        yield " ".join(card.text.split())


def functions_in(cards: list[Card]) -> set[str]:
    return {name for card in cards for name in _FUNCTION.findall(card.plain)}


def fault_of(card: Card, functions: set[str], also: Sequence[str] = ()) -> str | None:
    """Why a card may not go into a netlist, unless it is `also` allowed."""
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
        if others := re.sub(rf" {_OPTION}(?!\S)", "", text).split()[1:]:
            return f"only tolerances and temperatures are allowed in .options, and not {others[0][:20]!r}"
    elif keyword not in (*_PLAIN.split(), *also) and not _PART.match(text):
        return f"{keyword[:20]!r} is not allowed: a file may only describe parts and subcircuits"
    if character := _FORBIDDEN.search(card.text):
        unread = f"; give the file's {option('encoding')}" * (character[0] == "\ufffd")
        return f"the character {character[0]!r} is not allowed outside a comment{unread}"
    return None


def pins_of(card: str) -> list[str]:
    """The words of a `.subckt` or of an instance, up to its parameters."""
    return re.findall(r"[^\s(),]+", re.split(r"params ?:|\b\w+ ?=", card)[0])


def statements(lines: list[str]) -> list[str]:
    return [line.lower() for line in lines if not line.startswith("*")]


def dialect_of(lines: list[str]) -> str:
    """ngspice's `ngbehavior` for a model that has words of PSpice's or LTspice's, and otherwise nothing."""
    cards = statements(lines)
    return "".join(name for name, words in _DIALECTS.items() if any(map(words.search, cards)))
