"""How a table is laid out, as its first rows show: its separator, and its titles, comments and header."""

import itertools
import re
import statistics
from collections.abc import Callable
from typing import NamedTuple

from jaxneuro.io._numbers import GAPS, is_number, looks_numeric

Row = list[str]
Known = Callable[[Row], bool]
"""Whether a row holds headings that the reader is looking for."""

SAMPLE = 60
"""The rows that decide the layout."""
MOST_CELLS = 200
"""Of a row, that are looked at."""
_HASH = re.compile(r"#(?!\d)")  # not a name such as #1
_QUOTED = re.compile(r'"[^"]*"')
_WORDY_LINE = re.compile(r"^[^\w\n]*+\w.{0,4000}", re.MULTILINE)
_TWO_NUMBERS = re.compile(r"\d\s+[-+.]?\d")


def find_separator(text: str, headed: bool) -> str:
    """The first of tab, semicolon, bar and comma that cuts most rows, best into numbers; or else spaces."""
    lines = [found[0] for found in itertools.islice(_WORDY_LINE.finditer(text), SAMPLE)]
    lines = [line for line in lines if not re.match(r"\s*#[# ]", line)] or lines
    if _is_one_column([line.strip() for line in lines], headed):
        return ";" if any("," in line for line in lines[1:]) else "\t"
    if _is_aligned_with_tabs(lines):
        return " "
    # Titles are at the top, and what is quoted holds no separator.
    lines = lines[len(lines) // 3 :]
    lines = [_QUOTED.sub(lambda cell: "0" if is_number(cell[0][1:-1]) else "text", line) for line in lines]
    cutting = [mark for mark in "\t;|," if 2 * sum(mark in line.strip() for line in lines) >= len(lines)]
    cells = {mark: [cell.strip() for line in lines for cell in line.split(mark)] for mark in cutting}
    mark = next((mark for mark in cutting if any(map(looks_numeric, cells[mark]))), [*cutting, " "][0])
    if mark != " " and any(_TWO_NUMBERS.search(cell) and not is_number(cell) for cell in cells[mark]):
        words = " ".join(lines).split()  # as in "1,5 2,5", or where spaces and tabs are mixed
        if _share_of_numbers(words) > max(0.5, _share_of_numbers(cells[mark])):
            return " "
    return mark


def _is_one_column(lines: list[str], headed: bool) -> bool:
    """Whether the lines are single numbers, whose decimal commas or heading might pass for two columns."""
    first, *rest = lines or [""]
    if not is_number(first) and re.search(r"[\t;|,]", _QUOTED.sub("", first)):
        return False
    bare = [line for line in rest if " " not in line and is_number(line)]
    if headed and not is_number(first):
        return len(bare) == len(rest)
    return 2 * sum("," not in line for line in bare) > len(rest)


def _is_aligned_with_tabs(lines: list[str]) -> bool:
    """Whether rows with the same count of numbers have different counts of tabs between them."""
    rows = [line.strip() for line in lines if all(map(is_number, line.split()))]
    tabs = {row.count("\t") for row in rows}
    return len(tabs) > 1 and len({len(row.split()) for row in rows}) == 1 and 2 * len(rows) > len(lines)


def _share_of_numbers(cells: list[str]) -> float:
    return sum(map(is_number, cells)) / len(cells)


def _numbers(row: Row) -> int:
    return sum(map(looks_numeric, row[:MOST_CELLS]))


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_hashed(row: Row) -> bool:
    return _HASH.match(row[0]) is not None and row[0] not in GAPS


class Header(NamedTuple):
    row: int
    headings: Row
    commented: bool = False


class Top:
    """The first rows of a table, and its `last`. In a `spaced` table a title falls apart into many cells.

    1. The lower half of those rows shows a typical row of data: how many cells it has, and how many numbers.
    2. The first row that is like it is surely data.
    3. A row down to that one can be the header if the reader knows its headings, or if it has words above the
       numbers of the data. The best by `_rank` is the header, and the rows above it are titles.
    4. Without a header, the rows above the data are titles, unless one could be data with a fault in it.
    """

    def __init__(self, rows: list[Row], last: Row, *, spaced: bool) -> None:
        self.rows, self.spaced = rows, spaced
        unhashed = [row for row in rows if not _is_hashed(row)] or rows
        lower_half = unhashed[len(unhashed) // 2 :]
        self.typical_numbers = statistics.median_high(map(_numbers, lower_half))
        self.typical_width = statistics.median_high(map(len, lower_half))
        self.first = next((k for k, row in enumerate(rows) if self._is_typical(row)), 0)
        """The first row that is surely data, or in a table without numbers, the first full one."""
        self.data = rows[self.first]
        self.widest = max(map(len, [*rows[self.first :], last]))
        self.name_columns = 0 if looks_numeric(self.data[0]) else 1

    def _is_full(self, row: Row) -> bool:
        return _filled(row) >= min(2, self.typical_width)

    def _has_its_numbers(self, row: Row) -> bool:
        return 2 * _numbers(row) > self.typical_numbers > 0

    def _is_typical(self, row: Row) -> bool:
        if self.is_comment(row):
            return False
        if self.typical_numbers:
            return self._has_its_numbers(row)
        return self._is_full(row) and (len(row) == self.typical_width or not self.spaced)

    def is_comment(self, row: Row) -> bool:
        """Whether a row starts with # and is unlike the data, in which a name may start so too."""
        if not _is_hashed(row):
            return False
        if self.spaced and not row[0].strip("#"):
            return True
        if self._has_its_numbers(row):
            return False
        prose = row[0].startswith(("# ", "##")) or (self.spaced and self.typical_numbers > 0)
        return prose or len(row) != self.typical_width or _filled(row) < 2

    def headers(self, known: Known) -> list[Header]:
        """The row that is the best header, if any; or several, if nothing tells them apart."""
        candidates = [self._as_header(k) for k in range(self.first + 1)]
        ranked = [(rank, header) for header in candidates if (rank := self._rank(header, known))]
        best = max((rank for rank, _ in ranked), default=None)
        equals = [header for rank, header in ranked if rank == best]
        return equals[:1] if equals and known(equals[0].headings) else equals

    def _as_header(self, k: int) -> Header:
        """Row k, without the # of a comment."""
        row = self.rows[k]
        if not self.is_comment(row):
            return Header(k, row)
        if self.spaced and row[0] == "#":
            return Header(k, row[1:], commented=True)
        return Header(k, [row[0].lstrip("# "), *row[1:]], commented=True)

    def _rank(self, header: Header, known: Known) -> tuple[bool, bool, int] | None:
        """None for no header. The best has known headings; then no #; then it names the most columns."""
        k, headings, commented = header
        if not headings or (self.spaced and len(headings) > self.widest):
            return None
        is_known, above_data = known(headings), k < self.first
        if not (is_known and above_data) and self._repeats_a_label(k):
            return None
        in_place = (k == self.first - 1 and len(headings) >= len(self.data)) if commented else above_data
        if not (is_known or (in_place and self._names_the_numbers(headings))):
            return None
        return is_known, not _is_hashed(self.rows[k]), min(len(set(headings) - {""}), self.widest)

    def _repeats_a_label(self, k: int) -> bool:
        """Whether a word of row k comes again in a column of words, as labels do and headings do not."""
        row = self.rows[k]
        below = [
            other for other in self.rows[max(k + 1, self.first) :] if len(other) == len(row) and other != row
        ]
        return any(
            cell and cell in column and not looks_numeric(cell) and not looks_numeric(column[0])
            for cell, column in zip(row[:MOST_CELLS], zip(*below, strict=True), strict=False)
        )

    def _names_the_numbers(self, headings: Row) -> bool:
        """Whether these are words, and enough of them, that stand above the numbers of the data."""
        if not self.typical_numbers or _numbers(headings):
            return False
        if any(cell in GAPS for cell in headings[self.name_columns :] if cell):
            return False
        unnamed_index = not headings[0] and self.data[0] in ("0", "1")  # as pandas writes
        if _filled(headings) + unnamed_index < min(2, _filled(self.data)):
            return False
        if len(headings) != len(self.data):  # the rows' names may lack a heading
            return len(headings) >= len(self.data) - self.name_columns
        columns = zip(headings, self.data[:MOST_CELLS], strict=False)
        return any(heading and looks_numeric(cell) for heading, cell in columns)

    def first_full_row(self) -> Header:
        """The header of a table that is said to have one, where no row looks like it."""
        k = next((k for k in range(self.start(), self.first) if self._is_full(self.rows[k])), self.first)
        return Header(k, self.rows[k])

    def start(self) -> int:
        """The first row below the titles."""
        return next((k for k in range(self.first) if self._could_be_faulty_data(self.rows[k])), self.first)

    def _could_be_faulty_data(self, row: Row) -> bool:
        if self.is_comment(row):
            return False
        if looks_numeric(row[0]) or (row[0] and row[0] in GAPS):
            return True
        if self.typical_numbers and len(row) == len(self.data):  # its numbers are blank or misspelt
            return bool(self.name_columns) or self._is_full(row)
        if not self.spaced:  # it has a name, and is cut short
            return bool(self.typical_numbers and self.name_columns) and 1 < len(row) < len(self.data)
        names = {cell for data in self.rows[self.first :] for cell in data[:2] if not looks_numeric(cell)}
        return len(row) <= len(self.data) + 1 and not names.isdisjoint(row[:2])  # as an edge's ends do
