"""Telling a table's titles, comments and header from its data, by its first rows."""

import re
import statistics
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from jaxneuro._files import FileError, PathLike, option
from jaxneuro.io._numbers import GAPS, looks_numeric

Known = Callable[[list[str]], bool]
"""Whether a row holds headings that the reader is looking for."""

_MOST_CELLS = 200  # of a row, that are looked at
_HASH = re.compile(r"#(?!\d)")  # not a name such as #1


def words_of(heading: str) -> list[str]:
    """The words of a heading, in lower case and without accents."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", heading))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", plain).lower())


def _numbers(cells: list[str]) -> int:
    return sum(map(looks_numeric, cells[:_MOST_CELLS]))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_hashed(cells: list[str]) -> bool:
    return _HASH.match(cells[0]) is not None and cells[0] not in GAPS


class Header(NamedTuple):
    row: int
    headings: list[str]
    commented: bool = False


class Top:
    """The first rows of a table. Their lower half shows what a row of data is like."""

    def __init__(
        self, path: PathLike, lines: list[int], rows: list[list[str]], last: list[str], spaced: bool
    ) -> None:
        self.path, self.lines, self.rows, self.spaced = path, lines, rows, spaced
        plain = [cells for cells in rows if not _is_hashed(cells)] or rows
        lower = plain[len(plain) // 2 :]
        self.numbers = statistics.median_high(map(_numbers, lower))
        self.width = statistics.median_high(map(len, lower))
        self.first = next((k for k, cells in enumerate(rows) if self._is_data(cells)), 0)
        """The first row that is surely data, or in a table without numbers, the first full one."""
        self.data = rows[self.first]
        self.widest = max(map(len, [*rows[self.first :], last]))
        self.named_rows = not looks_numeric(self.data[0])

    def _is_full(self, cells: list[str]) -> bool:
        return _filled(cells) >= min(2, self.width)

    def _is_data(self, cells: list[str]) -> bool:
        if self.is_comment(cells):
            return False
        if self.numbers:
            return 2 * _numbers(cells) > self.numbers
        return self._is_full(cells) and (len(cells) == self.width or not self.spaced)

    def is_comment(self, cells: list[str]) -> bool:
        """Whether a row starts with # and is unlike the data, in which a name may start so too."""
        if not _is_hashed(cells):
            return False
        if self.spaced and not cells[0].strip("#"):
            return True
        if self.numbers and 2 * _numbers(cells) > self.numbers:
            return False
        prose = cells[0].startswith(("# ", "##")) or (self.spaced and self.numbers > 0)
        return prose or len(cells) != self.width or _filled(cells) < 2

    def _repeats_a_label(self, k: int) -> bool:
        """Whether a word of row k comes again in its column, as a label does and a heading does not."""
        cells = self.rows[k]
        below = [
            row for row in self.rows[max(k + 1, self.first) :] if len(row) == len(cells) and row != cells
        ]
        return any(
            cell
            and not looks_numeric(cell)
            and not looks_numeric(below[0][c])
            and any(row[c] == cell for row in below)
            for c, cell in enumerate(cells[:_MOST_CELLS] if below else [])
        )

    def _headings(self, k: int) -> list[str]:
        cells = self.rows[k]
        if not self.is_comment(cells):
            return cells
        return cells[1:] if self.spaced and cells[0] == "#" else [cells[0].lstrip("# "), *cells[1:]]

    def _spans_the_data(self, cells: list[str]) -> bool:
        """Whether the cells are words that stand above the numbers of the data."""
        if _numbers(cells) or len(cells) < len(self.data) - self.named_rows:
            return False
        if self.spaced and len(cells) > self.widest:
            return False
        if any(cell in GAPS for cell in cells[self.named_rows :] if cell):
            return False
        indexed = not cells[0] and self.data[0] in ("0", "1")  # as pandas writes
        above = any(
            cell and looks_numeric(value) for cell, value in zip(cells, self.data[:_MOST_CELLS], strict=False)
        )
        enough = _filled(cells) + indexed >= min(2, _filled(self.data))
        return enough and (above or len(cells) != len(self.data))

    def header(self, known: Known, *, required: bool, advise: bool) -> Header | None:
        """The row with `known` headings, or else the one that names most columns of numbers."""
        ranked = []
        for k in range(self.first + 1):
            cells, comment = self._headings(k), self.is_comment(self.rows[k])
            is_known = known(cells) and not (self.spaced and len(cells) > self.widest)
            if not cells or (not (is_known and k < self.first) and self._repeats_a_label(k)):
                continue
            placed = not comment or (k == self.first - 1 and len(cells) >= len(self.data))
            if is_known or (k < self.first and self.numbers and placed and self._spans_the_data(cells)):
                names = min(len(set(cells) - {""}), self.widest)
                ranked.append(((is_known, not _is_hashed(self.rows[k]), names), Header(k, cells, comment)))
        if ranked:
            best = max(rank for rank, _ in ranked)
            header, *rivals = [header for rank, header in ranked if rank == best]
            if rivals and not best[0]:
                upper, lower = self.lines[header.row], self.lines[rivals[0].row]
                cause = f"lines {upper} and {lower} could each be the header"
                if advise:
                    cause += f"; add {option('skip', str(lower))} if that holds units,"
                    cause += f" or {option('skip', str(upper))} if that is a title"
                raise FileError(self.path, cause, upper)
            return header
        if not required:
            return None
        row = next((k for k in range(self.start(), self.first) if self._is_full(self.rows[k])), self.first)
        return Header(row, self.rows[row])

    def start(self) -> int:
        """The first row below the titles. One that could be data with a fault in it is no title."""
        return next(k for k in range(self.first + 1) if k == self.first or self._could_be_data(self.rows[k]))

    def _could_be_data(self, cells: list[str]) -> bool:
        if self.is_comment(cells):
            return False
        if looks_numeric(cells[0]) or (cells[0] and cells[0] in GAPS):
            return True
        if self.numbers and len(cells) == len(self.data):
            return self.named_rows or self._is_full(cells)
        if not self.spaced:
            return self.numbers > 0 and self.named_rows and 1 < len(cells) < len(self.data)
        names = {cell for row in self.rows[self.first :] for cell in row[:2] if not looks_numeric(cell)}
        return len(cells) <= len(self.data) + 1 and not names.isdisjoint(cells[:2])  # as an edge's ends do
