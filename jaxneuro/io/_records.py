"""Cutting text into rows of cells.

A row is kept as a record: one string, unquoted, with `BETWEEN` between its cells. A list of cells would take
fifteen times the memory, and NumPy reads records directly.
"""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from jaxneuro._files import FileError, PathLike
from jaxneuro.io._numbers import is_number, looks_numeric

BETWEEN = "\0"
BLANK = f"{BETWEEN} \t\u00a0"
_LONGEST_LINE = 2**22
_QUOTED = re.compile(r'"[^"]*"')
_WORDY_LINE = re.compile(r"^[^\w\n]*+\w.{0,4000}", re.MULTILINE)
_TWO_NUMBERS = re.compile(r"\d\s+[-+.]?\d")


def composed(text: str) -> str:
    """The text with each accent stored in one way, or one name could pass for two."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def cells_of(record: str, most: int = -1) -> list[str]:
    """The trimmed cells of a record, or the first `most` of them."""
    cells = record.split(BETWEEN, most)
    return list(map(str.strip, cells if most < 0 else cells[:most]))


def padded(record: str, width: int) -> str:
    """A record of at most `width` cells, with empty ones added to make it that many."""
    return record + BETWEEN * (width - 1 - record.count(BETWEEN))


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def split(path: PathLike, text: str, separator: str) -> tuple[list[int], list[str]]:
    """The first line and the record of each row that is not blank."""
    lines, records = [], []
    rows = enumerate(text.split("\n"), 1)
    unquoted = _unquoter(rows, separator)
    for line, row in rows:
        if len(row) > _LONGEST_LINE:
            raise FileError(path, f"the line is past the limit of {_LONGEST_LINE:,} characters", line)
        if '"' in row and not (row.startswith("# ") and row.count('"') % 2):
            try:
                record = unquoted(row)
            except csv.Error as error:
                raise FileError(path, f"{error}; is a quotation mark left open?", line) from None
        elif separator != " ":
            record = row.replace(separator, BETWEEN)
        else:  # str.split would also cut at the no-break spaces that group thousands
            record = BETWEEN.join(row.split() if row.isascii() else re.findall(r"[^ \t]+", row))
        if record.strip(BLANK) and not record.startswith("```"):  # or the fence round a pasted table
            lines.append(line)
            records.append(record)
    return lines, records


def _unquoter(rest: Iterator[tuple[int, str]], separator: str) -> Callable[[str], str]:
    """What makes the record of a row with quotation marks, which may go on over lines taken from `rest`."""
    begun: list[str] = []

    def next_line() -> str:
        _, row = (0, begun.pop()) if begun else next(rest, (0, None))
        if row is None:
            raise csv.Error("the file ends inside a cell")
        return (row.replace("\t", " ").strip() if separator == " " else row) + "\n"

    reader = csv.reader(iter(next_line, None), delimiter=separator, skipinitialspace=True)

    def unquoted(row: str) -> str:
        begun.append(row)
        return BETWEEN.join(next(reader))

    return unquoted


def load_numbers(
    records: list[str], columns: Sequence[int], mark: str, fill: Mapping[str, float]
) -> np.ndarray:
    """Those columns, row after row, at NumPy's speed. `ValueError` unless each cell is plain or in `fill`."""
    # With BETWEEN on both sides of every cell, one can be replaced whole. No text holds a carriage return.
    text = BETWEEN + f"{BETWEEN}\r{BETWEEN}".join(records) + BETWEEN
    if fill and " " in text:
        text = text.replace(f"{BETWEEN} ", BETWEEN)
    for cell, value in fill.items():
        old, new = (f"{BETWEEN}{each}{BETWEEN}" for each in (cell, repr(float(value)).replace(".", mark)))
        if cell[:1] in text and old in text:  # one character is far quicker to look for
            text = text.replace(old, new).replace(old, new)  # twice, since neighbours share a BETWEEN
    if mark == ",":
        text = text.replace(".", "!").replace(",", ".")
    return np.loadtxt(
        text.split("\r"), delimiter=BETWEEN, comments=None, usecols=[c + 1 for c in columns]
    ).ravel()


def find_separator(text: str, headed: bool) -> str:
    """The first of tab, semicolon, bar and comma that cuts most rows, best into numbers; or else spaces."""
    lines = [found[0] for found in itertools.islice(_WORDY_LINE.finditer(text), 60)]
    lines = [line for line in lines if not re.match(r"\s*#[# ]", line)] or lines
    if _is_one_column([line.strip() for line in lines], headed):
        return ";" if any("," in line for line in lines[1:]) else "\t"
    if _is_aligned_with_tabs(lines):
        return " "
    # Titles are at the top, and what is quoted holds no separator.
    lines = [_QUOTED.sub(_placeholder, line) for line in lines[len(lines) // 3 :]]
    cutting = [mark for mark in "\t;|," if 2 * sum(mark in line.strip() for line in lines) >= len(lines)]
    cells = {mark: [cell.strip() for line in lines for cell in line.split(mark)] for mark in cutting}
    mark = next((mark for mark in cutting if any(map(looks_numeric, cells[mark]))), [*cutting, " "][0])
    if mark != " " and any(_TWO_NUMBERS.search(cell) and not is_number(cell) for cell in cells[mark]):
        words = " ".join(lines).split()  # as in "1,5 2,5", or where spaces and tabs are mixed
        if _share_of_numbers(words) > max(0.5, _share_of_numbers(cells[mark])):
            return " "
    return mark


def _is_aligned_with_tabs(lines: list[str]) -> bool:
    """Whether rows with the same count of numbers have different counts of tabs between them."""
    rows = [line.strip() for line in lines if all(map(is_number, line.split()))]
    tabs = {row.count("\t") for row in rows}
    return len(tabs) > 1 and len({len(row.split()) for row in rows}) == 1 and 2 * len(rows) > len(lines)


def _placeholder(quoted: re.Match[str]) -> str:
    return "0" if is_number(quoted[0][1:-1]) else "text"


def _share_of_numbers(cells: list[str]) -> float:
    return sum(map(is_number, cells)) / len(cells)


def _is_one_column(lines: list[str], headed: bool) -> bool:
    """Whether the lines are single numbers, whose decimal commas or heading might pass for two columns."""
    first, *rest = lines or [""]
    if not is_number(first) and re.search(r"[\t;|,]", _QUOTED.sub("", first)):
        return False
    bare = [line for line in rest if " " not in line and is_number(line)]
    if headed and not is_number(first):
        return len(bare) == len(rest)
    return 2 * sum("," not in line for line in bare) > len(rest)
