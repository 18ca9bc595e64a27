"""Numbers as people spell them: with decimal commas and grouped thousands, as angles, or in a bare stream."""

import itertools
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxneuro._files import FileError, PathLike, line_at

_SPELLING = str.maketrans({"−": "-", "∞": "inf", "’": "'", "\u00a0": "'", "\u202f": "'", " ": "'"})
_OTHER = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:['{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
        r"|inf|infinity|nan)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in _OTHER.items()
}
_PLACE = re.compile(r"""(?:POINT ?)?[(\[]?[NSEW]? ?[-+−]?\d+[.,°º][-+−\d.,;°º'"′″’” NSEW]*[)\]]?""")
GAPS = frozenset(
    ["", "?", "??", "-", "--", "---", "–", "—", ".", "..", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null"]
    + [f"#{error}" for error in ("N/A", "DIV/0!", "VALUE!", "REF!", "NUM!", "NAME?", "NULL!")]
)
"""What people and programs write for a value that they lack."""

GLOBE = ("latitude", "longitude")
HEMISPHERES = [
    {word: sign for side, sign in sides for word in (side[0], side, f"{side}ern")}
    for sides in ([("north", 1), ("south", -1)], [("east", 1), ("west", -1)])
]
MAX_DEGREES = (90, 360)
_PART = r"(\d+(?:[.,]\d+)?)"
_ANGLE = re.compile(
    rf"""([a-z]*)\s*([-+−]?){_PART}(?:[°º˚:\s]+{_PART}(?:['′’:\s]+{_PART})?)?[°º˚'"′″’”\s]*([a-z]*)""",
    re.ASCII,
)

_PIECE = re.compile(r"\S.{0,262144}\S*", re.DOTALL)  # text that is converted at one time
_WORD = re.compile(r"\S+")


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it."""
    text = cell.translate(_SPELLING)
    return {
        mark: float(text.replace("'", "").replace(_OTHER[mark], "").replace(mark, "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }


def is_number(cell: str) -> bool:
    text = cell.translate(_SPELLING)
    return bool(_PATTERNS["."].fullmatch(text) or _PATTERNS[","].fullmatch(text))


def no_number(cell: str) -> str:
    """Why a cell is refused."""
    return f"{cell[:40]!r} is not a number" if cell else "the cell is empty"


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number, an angle or a pair of them, and so no heading."""
    return is_number(cell) or _PLACE.fullmatch(cell) is not None


def is_text(cells: Iterable[str]) -> bool:
    """Whether most of the cells that hold anything are not numbers."""
    known = [cell for cell in cells if cell not in GAPS]
    return 2 * sum(map(is_number, known)) < len(known)


def told_mark(cell: str) -> str | None:
    """The decimal mark, if only one fits the cell."""
    found = {} if cell.isdecimal() else _readings(cell)
    return next(iter(found)) if len(found) == 1 else None


def usual_mark(quantities: Iterable[Iterable[str]], separator: str) -> str | None:
    """The decimal mark of cells such as 1.270, when no other cell tells it; None if it is in doubt.

    Each of `quantities` holds the cells of one quantity. A mark may group thousands if whole numbers such as
    950 stand beside it. Between commas that is rare, so a point is doubted only if it also ends in a zero.
    """
    marks = set()
    for cells in map(set, quantities):
        marked = [cell for cell in cells if len(set(_readings(cell).values())) == 2 and cell not in GAPS]
        beside_whole = any(re.fullmatch(r"-?[1-9]\d\d?", cell) for cell in cells)
        if marked and beside_whole and (separator != "," or any(cell.endswith("0") for cell in marked)):
            return None
        marks |= {"," if "," in cell else "." for cell in marked}
    if marks <= {"."}:
        return "."
    return "," if marks == {","} and separator == ";" else None


def parse_number(cell: str, mark: str | None) -> float:
    """A cell's value, or a `ValueError`. The decimal `mark` decides the likes of 1,234."""
    if not (found := _readings(cell)):
        raise ValueError(no_number(cell))
    if mark is None and len(found) == 2 and abs(found["."] - found[","]) > 0:
        raise ValueError(f"{cell!r} could be {found['.']:g} or {found[',']:g}")
    return found[mark] if mark in found else next(iter(found.values()))


def parse_degrees(text: str, axis: int) -> float:
    """A latitude (axis 0) or a longitude, such as -3.7, 3.7° W or 3°42'W; or a `ValueError`."""
    try:
        value = float(text.replace(",", "."))  # no angle has thousands to group
    except ValueError:
        value = _spelled_out(text, axis)
    if not abs(value) <= MAX_DEGREES[axis]:
        shown = text if math.isfinite(value) else repr(text[:40])
        raise ValueError(f"{shown} is no {GLOBE[axis]} in degrees" if text.strip() else "the cell is empty")
    return value


def _spelled_out(text: str, axis: int) -> float:
    if (found := _ANGLE.fullmatch(text.lower().strip())) is None:
        return math.nan
    before, sign, *parts, after = found.groups("0")
    whole, minutes, seconds = (float(part.replace(",", ".")) for part in parts)
    side = HEMISPHERES[axis].get(before + after) if before or after else 0
    negative = sign in ("-", "−")
    divided = minutes < 60 and seconds <= 60 and (whole.is_integer() or not minutes)
    if side is None or not divided or (negative and side > 0):
        return math.nan
    return (whole + minutes / 60 + seconds / 3600) * (-1 if negative or side < 0 else 1)


def uncommented(text: str) -> str:
    return re.sub("#.*", "", text) if "#" in text else text


class Stream(NamedTuple):
    """Numbers with white space between them, in which line breaks mean nothing, as in TSPLIB and QAPLIB."""

    path: PathLike
    text: str
    line: int
    """The line of the file on which the text starts."""

    def numbers(self, most: int) -> np.ndarray:
        """All the numbers; or if there are more than `most`, only some more than that."""
        values, count = np.empty(min(most + 2**18, len(self.text) // 2 + 1)), 0
        for piece in _PIECE.finditer(self.text):
            try:
                found = np.loadtxt([piece[0].replace("\n", " ")], comments=None, ndmin=1)
            except ValueError:
                found = np.array([np.nan])
            if np.isnan(found).any():
                found = np.array([self._number(word) for word in _WORD.finditer(self.text, *piece.span())])
            values[count : count + len(found)] = found
            count += len(found)
            if count > most:
                break
        return values[:count]

    def _number(self, word: re.Match[str]) -> float:
        try:
            value = float(word[0].replace("−", "-"))
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise self.error_at(word.start(), no_number(word[0]))
        return value

    def error_at(self, position: int, cause: str) -> FileError:
        """An error that names the line of a character."""
        return FileError(self.path, cause, self.line - 1 + line_at(self.text, position))

    def error(self, index: int, cause: str) -> FileError:
        """An error that names the line of one of the numbers."""
        return self.error_at(next(itertools.islice(_WORD.finditer(self.text), index, None)).start(), cause)
