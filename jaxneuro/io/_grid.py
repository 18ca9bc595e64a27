"""Black-and-white pictures typed as text, or saved from a spreadsheet."""

import functools
import itertools
import re
from typing import Any, NamedTuple

import numpy as np

from jaxneuro._files import FileError, PathLike, read_text
from jaxneuro.io._reading import counted

MAX_CELLS = 2**22
_ON, _OFF, _UNKNOWN, _EMPTY, _MINUS = range(5)
_SYMBOLS = (
    dict.fromkeys([*"#x*@+1█■●", "true"], _ON)
    | dict.fromkeys([*".0-–−_·□○░", "false"], _OFF)
    | {"?": _UNKNOWN, "": _EMPTY, " ": _EMPTY}
)
_NUMBERS = {1.0: _ON, 0.0: _OFF, -1.0: _MINUS}
_LAYOUT = ' \t\xa0;|,"'
_HELP = "write # X * or 1 for ink, . - 0 or -1 for background, and ? for unknown"

Line = tuple[int, str]
"""A line's number and its text."""


class Grid(NamedTuple):
    """Which cells are ink, which are known, and the lines that were no rows."""

    ink: np.ndarray
    known: np.ndarray
    left_out: list[str]


class _Style(NamedTuple):
    """How a grid is written."""

    separator: str | None
    drawn: bool
    """Whether a symbol stands for the background, so that spaces and empty cells are only layout."""
    letter_o: str
    """What o stands for: background beside other ink, or else ink."""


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


def _style_of(lines: list[Line]) -> _Style:
    body, trimmed = "\n".join(line for _, line in lines), "\n".join(line.strip() for _, line in lines)
    separator = next((mark for mark in "\t;|," if mark in trimmed), None)
    letter_o = "0" if re.search("[#xX*@+1█■●]", body) else "1"
    drawn = bool(re.search(r"(?i)[-.0–−_·□○░]|false", body) or (letter_o == "0" and re.search("[oO]", body)))
    if separator is None and not drawn and "\t" in body and all(len(row) <= 1 for row in trimmed.split("\n")):
        separator = "\t"  # with one mark in a row, no tab lies between two
    rows = {line.rstrip() for _, line in lines} - {""}
    all_ink = (
        len(rows) == 1 and re.fullmatch(r" *1( 1)*", rows.pop()) is not None
    )  # the spaces part its cells
    return _Style(separator, drawn or all_ink, letter_o)


def _cells(path: PathLike, line: Line, style: _Style) -> list[Any]:
    number, text = line
    if style.separator is not None:
        cells = [cell.strip().strip('"').strip() for cell in text.split(style.separator)]
    elif style.drawn:
        words = text.split()
        cells = list(words[0]) if len(words) == 1 and _cell(words[0]) != _MINUS else words
    else:
        cells = list(text.rstrip().ljust(len(text)))
    while style.drawn and cells and not cells[-1]:
        cells.pop()
    values = [_cell(style.letter_o if cell in ("o", "O") else cell) for cell in cells]
    if None in values:
        raise FileError(path, f"{cells[values.index(None)][:20]!r} is no pixel: {_HELP}", number)
    return values


def _drawn_rows(path: PathLike, lines: list[Line], style: _Style) -> dict[int, list[int]]:
    """The rows by line number, where every pixel has a symbol."""
    rows = {line[0]: cells for line in lines if (cells := _cells(path, line, style))}
    for (above, expected), (number, cells) in itertools.pairwise(rows.items()):
        if len(cells) != len(expected):
            raise FileError(
                path, f"this row has {len(cells)} pixels, but line {above} has {len(expected)}", number
            )
    return rows


def _blank_backed_rows(path: PathLike, lines: list[Line], style: _Style) -> dict[int, list[int]]:
    """The rows by line number, where the background is blank.

    Spaces after the last mark are pixels if they bring all rows to one width. A blank line above or below
    the marks is a row if it spans the picture.
    """
    if style.separator is not None:  # a blank row has its separators
        lines = [(number, text) for number, text in lines if text.strip() or style.separator in text]
    rows = {line[0]: _cells(path, line, style) for line in lines if line[1]}
    marked = {number: text for number, text in lines if text.strip()}
    if style.separator is None and len({len(text) for text in marked.values()}) > 1:
        width = max(len(text.rstrip()) for text in marked.values())
    else:
        width = max((len(rows[number]) for number in marked), default=0)
    spanning = [number for number, cells in rows.items() if number in marked or len(cells) >= width]
    if not spanning:
        return {}
    return {
        number: rows.get(number, [])[:width] for number, _ in lines if spanning[0] <= number <= spanning[-1]
    }


def read_grid(path: PathLike, encoding: str | None = None) -> Grid:
    """Read a text grid."""
    everything = list(enumerate(read_text(path, encoding).removesuffix("\n").split("\n"), 1))
    lines = [line for line in everything if not line[1].startswith("```")]
    heading = itertools.takewhile(lambda line: not line[1].strip(_LAYOUT) or _is_title(line[1]), lines)
    last_title = max((number for number, text in heading if text.strip(_LAYOUT)), default=0)
    lines = [line for line in lines if line[0] > last_title]
    if len(lines) > MAX_CELLS or sum(len(text) for _, text in lines) > 8 * MAX_CELLS:
        raise FileError(path, f"the grid is past the limit of {MAX_CELLS:,} cells")
    style = _style_of(lines)
    rows = (_drawn_rows if style.drawn else _blank_backed_rows)(path, lines, style)
    width = max(map(len, rows.values()), default=0)
    if not width:
        raise FileError(path, f"no grid was found: {_HELP}")
    if width * len(rows) > MAX_CELLS:
        raise FileError(path, f"the grid is past the limit of {MAX_CELLS:,} cells")
    grid = np.full((len(rows), width), _EMPTY, np.int8)
    for row, cells in zip(grid, rows.values(), strict=True):
        row[: len(cells)] = cells

    def refuse(cells: np.ndarray, cause: str) -> None:
        if cells.any():
            raise FileError(
                path, f"{cause}; write ? for an unknown pixel", list(rows)[cells.any(axis=1).argmax()]
            )

    if style.drawn:
        grid = grid[:, (grid != _EMPTY).any(axis=0)]
        refuse(grid == _EMPTY, "a cell is empty")
    if (grid == _MINUS).any():
        refuse(grid == _OFF, "the grid mixes 0 and -1")
    return Grid(
        grid == _ON, grid != _UNKNOWN, _described([line for line in everything if line[0] not in rows])
    )


def _described(lines: list[Line]) -> list[str]:
    """The lines that were left out, in words."""
    worded = [f"line {number} ({text.strip()[:20]!r})" for number, text in lines if text.strip(_LAYOUT)]
    empty = len(lines) - len(worded)
    return [*worded, counted(empty, "empty line")] if empty else worded


def format_grid(ink: np.ndarray) -> str:
    """A picture as rows of # and ., without a final line end."""
    return "\n".join(row.tobytes().decode() for row in np.where(ink, b"#", b"."))
