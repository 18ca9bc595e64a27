"""Black-and-white pictures typed as text, or saved from a spreadsheet."""

import functools
import re
from typing import Any

import numpy as np

from jaxneuro.io._files import FileError, PathLike, read_text

MAX_CELLS = 2**22
_ON, _OFF, _UNKNOWN, _EMPTY, _MINUS = range(5)
_SYMBOLS = (
    dict.fromkeys([*"#x*@+1█■●", "true"], _ON)
    | dict.fromkeys([*".0-–−_·□○░", "false"], _OFF)
    | {"?": _UNKNOWN, "": _EMPTY, " ": _EMPTY}
)
_NUMBERS = {1.0: _ON, 0.0: _OFF, -1.0: _MINUS}
_HELP = "write # X * or 1 for ink, . - 0 or -1 for background, and ? for unknown"


@functools.lru_cache(256)
def _cell(text: str) -> int | None:
    if text.lower() in _SYMBOLS:
        return _SYMBOLS[text.lower()]
    try:
        return _NUMBERS.get(float(text.replace("−", "-").replace(",", ".")))
    except ValueError:
        return None


def _is_title(line: str) -> bool:
    """Whether a line is words, and no row with a slip in it."""
    cells = [cell for cell in re.split(r'[\t,;|"]', line) if cell.strip()]
    if 2 * sum(_cell(cell.strip()) is not None for cell in cells) >= len(cells):
        return False
    text = re.sub(r"(?i)true|false|\bnan\b|(?<=\d)e[+-]\d+|[\s,;|\"]", "", line)
    letters = len(re.findall(r"(?i)[^\W\d_xo]", text))
    return letters >= 2 and 4 * letters > len(text)


def _split(line: str, separator: str | None, spaced: bool) -> list[str]:
    if separator is not None:
        return [cell.strip().strip('"').strip() for cell in line.split(separator)]
    if not spaced:
        return list(line.rstrip())
    words = line.split()
    return list(words[0]) if len(words) == 1 and _cell(words[0]) != _MINUS else words


def read_grid(path: PathLike) -> tuple[np.ndarray, np.ndarray]:
    """Which cells of a text grid are ink, and which are known."""
    lines = [line for line in enumerate(read_text(path).split("\n"), 1) if not line[1].startswith("```")]
    while lines and (not lines[0][1].strip() or _is_title(lines[0][1])):
        del lines[0]
    while lines and not lines[-1][1].strip():
        lines.pop()
    body = "\n".join(line for _, line in lines)
    if len(body) > 8 * MAX_CELLS:
        raise FileError(path, f"the grid is past the limit of {MAX_CELLS:,} cells")
    trimmed = "\n".join(line.strip() for _, line in lines)
    separator = next((mark for mark in "\t;|," if mark in trimmed), None)
    letter_o = "0" if re.search("[#xX*@+1█■●]", body) else "1"  # background beside other ink
    # Where a symbol stands for the background, spaces and empty cells are only layout.
    drawn = bool(re.search(r"(?i)[-.0–−_·□○░]|false", body) or (letter_o == "0" and re.search("[oO]", body)))
    drawn |= separator is None and bool(re.fullmatch(r"[1\s]*", body))
    rows = []
    for number, line in lines:
        cells = [letter_o if cell in ("o", "O") else cell for cell in _split(line, separator, drawn)]
        while drawn and cells and not cells[-1]:
            cells.pop()
        values: list[Any] = list(map(_cell, cells))
        if None in values:
            raise FileError(path, f"{cells[values.index(None)][:20]!r} is no pixel: {_HELP}", number)
        if values or not drawn:
            rows.append((number, values))
    width = max((len(values) for _, values in rows), default=0)
    if not width:
        raise FileError(path, f"no grid was found: {_HELP}")
    if width * len(rows) > MAX_CELLS:
        raise FileError(path, f"the grid is past the limit of {MAX_CELLS:,} cells")
    grid = np.full((len(rows), width), _EMPTY, np.int8)
    for row, (number, values) in zip(grid, rows, strict=True):
        if drawn and len(values) != len(rows[0][1]):
            cause = f"this row has {len(values)} pixels, but line {rows[0][0]} has {len(rows[0][1])}"
            raise FileError(path, cause, number)
        row[: len(values)] = values
    if drawn:
        grid = grid[:, (grid != _EMPTY).any(axis=0)]
        for index in np.flatnonzero((grid == _EMPTY).any(axis=1))[:1]:
            raise FileError(path, "a cell is empty; write ? for an unknown pixel", rows[index][0])
    if (grid == _MINUS).any():
        for index in np.flatnonzero((grid == _OFF).any(axis=1))[:1]:
            raise FileError(path, "the grid mixes 0 and -1; write ? for an unknown pixel", rows[index][0])
    return grid == _ON, grid != _UNKNOWN


def format_grid(ink: np.ndarray) -> str:
    """A picture as rows of # and ., without a final line end."""
    return "\n".join("".join(row) for row in np.where(ink, "#", "."))
