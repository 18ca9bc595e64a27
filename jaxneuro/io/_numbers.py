"""Numbers as spreadsheets spell them: decimal points or commas, and grouped thousands."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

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


class NumberError(ValueError):
    """The cell at `index` cannot be read as one number."""

    def __init__(self, index: int, cause: str, *, mark_in_doubt: bool = False) -> None:
        super().__init__(cause)
        self.index, self.mark_in_doubt = index, mark_in_doubt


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


def check_values(values: np.ndarray, *, nan: bool, infinite: bool) -> None:
    """Raise `NumberError` for the first NaN or infinity, unless that is allowed."""
    unwanted = (np.isnan(values) & (not nan)) | (np.isinf(values) & (not infinite))
    if unwanted.any():
        index = int(unwanted.argmax())
        raise NumberError(
            index, "NaN is not a number" if np.isnan(values[index]) else "the number is infinite"
        )


def parse_numbers(cells: Sequence[str], mark: str | None, fill: Mapping[str, float]) -> np.ndarray:
    """Read cells, of which `fill` gives the value of some. The decimal `mark` decides the likes of 1,234."""
    values = dict(fill)
    for cell in dict.fromkeys(cell for cell in cells if cell not in fill):
        found = _readings(cell)
        if not found:
            raise NumberError(cells.index(cell), no_number(cell))
        if mark is None and len(found) == 2 and abs(found["."] - found[","]) > 0:
            cause = f"{cell!r} could be {found['.']:g} or {found[',']:g}"
            raise NumberError(cells.index(cell), cause, mark_in_doubt=True)
        values[cell] = found[mark] if mark in found else next(iter(found.values()))
    return np.fromiter(map(values.__getitem__, cells), float, len(cells))
