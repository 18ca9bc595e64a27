"""A square table, with a row and a column for each city or node."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxneuro._files import FileError, Reading, option
from jaxneuro.io._numbers import GAPS, is_number
from jaxneuro.io._table import Table


class Square(NamedTuple):
    table: Table
    columns: list[int]
    """The column that goes with each row. There may be too few or too many."""
    label: int | None
    """The column of the rows' names."""
    names: list[str] | None
    named_twice: bool = False
    """Whether the same names run across the top and down the side."""

    @property
    def is_square(self) -> bool:
        return len(self.columns) == self.table.height

    @property
    def shares_names(self) -> bool:
        """Whether most headings name rows too, as in a matrix with a fault in it."""
        shared = {name.casefold() for name in self.table.top[0]} & {*self.table.headings[1:]} - {""}
        return len(shared) > max(2, min(len(self.table.top[0]), self.table.width) / 2)

    def check(self, entries: str, *, by_order: bool) -> None:
        """Refuse a matrix that is not square, or whose rows and columns are named differently.

        One side may merely count; and `by_order`, the two may have no name in common.
        """
        table = self.table
        if not self.is_square:
            shape = f"{table.height:,} rows and {len(self.columns):,} columns of numbers"
            advice = f"{option('skip')} leaves out lines that are no part of it"
            raise FileError(table.path, f"{shape} are not a square matrix; {advice}")
        if table.header is None or self.named_twice or table.width == table.height:
            return
        headings, labels = set(table.headings[1:]), table.column(0)
        unrelated = by_order and headings.isdisjoint(map(str.casefold, labels))
        if not (unrelated or counts_up(table.header[1:]) or counts_up(labels)):
            row = next((k for k, label in enumerate(labels) if label.casefold() not in headings), 0)
            cause = f"no column of {entries} is headed {labels[row][:40]!r}"
            raise FileError(table.path, cause, table.lines[row])

    def labels(self, things: str) -> Sequence[str] | range:
        """The names, which must differ, or else the numbers from 1."""
        if self.names and len(set(self.names)) < len(self.names):
            raise FileError(self.table.path, f"two {things} of the matrix have one name")
        return self.names or range(1, self.table.height + 1)

    @property
    def diagonal(self) -> list[str]:
        """The first cells of the diagonal."""
        return [self.table.row(k)[c] for k, c in enumerate(self.columns[: min(self.table.height, 100)])]

    @property
    def has_blank_diagonal(self) -> bool:
        """Whether the diagonal holds nothing but gaps and one filler, such as 0, X or 9999."""
        fillers = {re.sub(r"[.,]0*(e\+0+)?$", "", cell) for cell in self.diagonal if cell not in GAPS}
        return self.table.height > 1 and len(fillers) <= 1

    @property
    def has_zero_diagonal(self) -> bool:
        return all(cell in GAPS or re.fullmatch(r"0([.,]0*(e\+0+)?)?", cell) for cell in self.diagonal)

    def values(self, fill: Mapping[str, float]) -> np.ndarray:
        """The matrix, with NaN for gaps and a zero diagonal. `fill` gives other values for some cells."""
        fillers = [cell for cell in self.diagonal if not is_number(cell)]
        fill = dict.fromkeys([*GAPS, *fillers], np.nan) | dict(fill)
        matrix = self.table.numbers(self.columns, infinite=True, fill=fill, alike=True)
        np.fill_diagonal(matrix, 0)
        return matrix

    def first(self, where: np.ndarray) -> tuple[int, int, str]:
        """The row, the table's column and the text of the first of some entries."""
        row, k = divmod(int(where.argmax()), len(where))
        return row, self.columns[k], self.table.row(row)[self.columns[k]]

    def reading(self, format: str, notes: list[str]) -> Reading:
        label = [] if self.label is None else [self.label]
        reading = self.table.reading(format, {"names": label, "entries": self.columns}, notes)
        del reading.columns["entries"]
        return reading


def counts_up(cells: Sequence[str]) -> bool:
    return any(all(cell == str(k) for k, cell in enumerate(cells, first)) for first in (0, 1))


def as_square(table: Table) -> Square:
    """Find the names round a table that may be a matrix."""
    if abs(table.height - table.width) >= 10:  # it is none, so only its shape matters
        return Square(table, list(range(table.holds_text(0), table.width)), None, None)
    if table.header is None and _starts_with_names(table):
        table = table.with_first_row_as_header()
    if table.header:
        table = _completed(table, table.header)
        for label in dict.fromkeys([0, table.width - 1, min(1, table.width - 1)]):
            if (columns := _columns_named_by(table, label)) is not None:
                return Square(table, columns, label, table.column(label), named_twice=True)
    if table.holds_text(0) or (table.header and not table.header[0] and table.width > table.height):
        return Square(table, list(range(1, table.width)), 0, table.column(0))
    return Square(table, list(range(table.width)), None, table.header)


def _columns_named_by(table: Table, label: int) -> list[int] | None:
    """The column that each cell of the column `label` heads; None unless they head all columns of numbers."""
    headings, names = table.headings, [name.casefold() for name in table.column(label)]
    others = [c for c in range(table.width) if c != label]
    if [headings[c] for c in others] == names:
        return others
    places = {headings[c]: c for c in others}
    by_chance = table.height <= 2 and table.height != len(others)
    if by_chance or len(set(names)) < len(names) or not places.keys() >= set(names):
        return None
    columns = [places[name] for name in names]
    return columns if all(map(table.holds_text, set(others) - set(columns))) else None


def _completed(table: Table, header: list[str]) -> Table:
    """A triangle without its diagonal, as in a mileage chart, with its empty row and column put back."""
    down, (corner, *across) = table.column(0), header
    if len(across) != len(down) or len(down) < 2 or down == across:
        return table
    rows, lines = map(table.row, range(table.height)), table.lines
    if across[1:] == down[:-1]:  # the lower triangle lacks the first row and the last column
        header, lines = [corner, *across, down[-1]], [lines[0], *lines]
        whole = itertools.chain([across[:1]], rows)
    elif across[:-1] == down[1:]:  # the upper one lacks the first column and the last row
        header, lines = [corner, down[0], *across], [*lines, lines[-1]]
        whole = itertools.chain(([name, "", *cells] for name, *cells in rows), [across[-1:]])
    else:
        return table
    return table.rewritten(header, whole, lines=lines, places=list(range(len(header))))


def _starts_with_names(table: Table) -> bool:
    """Whether the first row holds numbers that name the columns."""
    corner, *labels = first = table.row(0)
    if table.height == table.width + 1 > 3:
        below = Square(table.with_first_row_as_header(), list(range(table.width)), None, None)
        return counts_up(first) and below.has_blank_diagonal
    if is_number(corner) or len(labels) < 2 or labels != table.column(0)[1:]:
        return False
    # A symmetric matrix with a blank diagonal also has its first row down its side.
    return corner != table.row(1)[1] or counts_up(labels)
