"""Telling a table's titles, comments and header from its data, by its first rows.

1. The lower half of those rows shows a typical row of data: how many cells it has, and how many numbers.
2. The first row that is like it is surely data.
3. A row down to that one can be the header if the reader knows its headings, or if it has words above the
   numbers of the data. The best by `_Rank` is the header, and the rows above it are titles.
4. Without a header, the rows above the data are titles, unless one could be data with a fault in it.
"""

import re
import statistics
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from jaxneuro.io._numbers import GAPS, looks_numeric

Row = list[str]
Known = Callable[[Row], bool]
"""Whether a row holds headings that the reader is looking for."""

MOST_CELLS = 200
"""Of a row, that are looked at."""
_HASH = re.compile(r"#(?!\d)")  # not a name such as #1


def words_of(heading: str) -> list[str]:
    """The words of a heading, in lower case and without accents."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", heading))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", plain).lower())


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


class _Rank(NamedTuple):
    """What makes one row a better header than another, the weightiest first."""

    known: bool
    without_hash: bool
    columns_named: int


class Top:
    """The first rows of a table, and its `last`. In a `spaced` table a title falls apart into many cells."""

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
        if not ranked:
            return []
        best = max(rank for rank, _ in ranked)
        equals = [header for rank, header in ranked if rank == best]
        return equals[:1] if best.known else equals

    def _as_header(self, k: int) -> Header:
        """Row k, without the # of a comment."""
        row = self.rows[k]
        if not self.is_comment(row):
            return Header(k, row)
        if self.spaced and row[0] == "#":
            return Header(k, row[1:], commented=True)
        return Header(k, [row[0].lstrip("# "), *row[1:]], commented=True)

    def _rank(self, header: Header, known: Known) -> _Rank | None:
        """How good a header this is; None if it cannot be one."""
        k, headings, commented = header
        if not headings or (self.spaced and len(headings) > self.widest):
            return None
        is_known, above_data = known(headings), k < self.first
        if not (is_known and above_data) and self._repeats_a_label(k):
            return None
        in_place = (k == self.first - 1 and len(headings) >= len(self.data)) if commented else above_data
        if not (is_known or (in_place and self._names_the_numbers(headings))):
            return None
        return _Rank(is_known, not _is_hashed(self.rows[k]), min(len(set(headings) - {""}), self.widest))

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
