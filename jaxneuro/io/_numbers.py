"""Numbers as spreadsheets spell them: decimal points or commas, and grouped thousands."""

import contextlib
import re
from collections.abc import Sequence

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
_PLAIN = {mark: re.compile(rf"[0-9eE+\-{mark}]*") for mark in _OTHER}


class NumberError(ValueError):
    """The cell at `index` cannot be read as one number."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it."""
    text = cell.translate(_SPELLING)
    return {
        mark: float(text.replace("'", "").replace(_OTHER[mark], "").replace(mark, "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def telling_cell(column: Sequence[str]) -> str | None:
    """A cell that only one decimal mark fits, if the column holds nothing but numbers."""
    telling = next((cell for cell in column if not cell.isdecimal() and len(_readings(cell)) == 1), None)
    return telling if telling and all(map(is_number, column)) else None


def _parse_plain(cells: Sequence[str], semicolons: bool) -> np.ndarray | None:
    """The usual case, quickly: bare numbers with one decimal mark that is beyond doubt."""
    text = "".join(cells)
    mark = "," if "," in text else "."
    certain = mark not in text or (mark == "." and not semicolons)
    if _PLAIN[mark].fullmatch(text) and (certain or any(len(_readings(cell)) == 1 for cell in cells[:1000])):
        with contextlib.suppress(ValueError):
            spelled = cells if mark == "." else (cell.replace(",", ".") for cell in cells)
            return np.fromiter(map(float, spelled), float, len(cells))
    return None


def parse_numbers(cells: Sequence[str], *, semicolons: bool) -> np.ndarray:
    """Read cells from one file, letting those with a clear decimal mark decide the likes of 1,234.

    With no such cell, a point is a decimal mark. So is a comma in a file separated by `semicolons`; but
    there, either mark could group thousands if other cells are plain whole numbers of two or three digits.
    """
    if (plain := _parse_plain(cells, semicolons)) is not None:
        return plain
    readings = {cell: _readings(cell) for cell in dict.fromkeys(cells)}
    marks = {next(iter(found)) for found in readings.values() if len(found) == 1}
    whole = any(cell.isdigit() and len(cell) in (2, 3) for cell in readings)
    values = {}
    for cell, found in readings.items():
        if not found:
            raise NumberError(
                cells.index(cell), f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
            )
        if len(found) == 1 or found["."] == found[","] or np.isnan(found["."]):
            values[cell] = next(iter(found.values()))
        elif len(marks) == 1:
            values[cell] = found[next(iter(marks))]
        elif not marks and (not whole if semicolons else "." in cell):
            values[cell] = min(found.values(), key=abs)
        else:
            cause = f"{cell!r} could be {found['.']:g} or {found[',']:g}; save without thousands separators"
            raise NumberError(cells.index(cell), f"{cause}, with decimal points and commas between cells")
    return np.fromiter(map(values.__getitem__, cells), float, len(cells))
