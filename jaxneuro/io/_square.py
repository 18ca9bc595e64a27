"""A square table, with a row and a column for each city or node."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxneuro.io._files import FileError
from jaxneuro.io._numbers import GAPS, is_number, is_text
from jaxneuro.io._reading import Reading
from jaxneuro.io._table import Table


class Square(NamedTuple):
    table: Table
    columns: list[int]
    """The column that goes with each row. There may be too few or too many."""
    names: list[str] | None
    named_twice: bool
    """Whether the same names run across the top and down the side."""

    @property
    def is_square(self) -> bool:
        return len(self.columns) == self.table.height

    @property
    def diagonal(self) -> list[str]:
        """The first cells of the diagonal."""
        return [self.table.row(k)[c] for k, c in enumerate(self.columns[: min(self.table.height, 100)])]

    @property
    def has_blank_diagonal(self) -> bool:
        """Whether the diagonal holds nothing but gaps and one filler, such as 0, X or 9999."""
        return (
            self.table.height > 1
            and len({cell.strip("0.,") for cell in self.diagonal if cell not in GAPS}) <= 1
        )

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
        reading = self.table.reading(format, {"": range(self.table.width)}, notes)
        labelled = self.table.width > len(self.columns)
        reading.columns = {"names": [self.table.names[0] if labelled else "the header"]} if self.names else {}
        return reading


def counts_up(cells: list[str] | tuple[str, ...]) -> bool:
    return any(all(cell == str(k) for k, cell in enumerate(cells, first)) for first in (0, 1))


def as_square(table: Table) -> Square:
    """Find the names round a table that may be a matrix."""
    if abs(table.height - table.width) > 1:
        return Square(table, list(range(is_text(table.top[0]), table.width)), None, False)
    if table.header is None and _starts_with_names(table):
        table = table.with_first_row_as_header()
    labels = table.column(0)
    folded = [label.casefold() for label in labels]
    twice = table.header is not None and sorted(table.headings[1:]) == sorted(folded)
    if not (
        twice or is_text(labels) or (table.header and not table.header[0] and table.width > table.height)
    ):
        return Square(table, list(range(table.width)), table.header, False)
    columns = list(range(1, table.width))
    if twice and table.headings[1:] != folded:
        places = {heading: c for c, heading in enumerate(table.headings[1:], 1)}
        if len(places) < len(columns):
            raise FileError(
                table.path, "a name comes twice, so the rows and the columns must be in one order"
            )
        columns = [places[label] for label in folded]
    return Square(table, columns, labels, twice)


def check_names_match(square: Square, entries: str) -> None:
    """Refuse a matrix whose rows and columns are named differently, unless one side merely counts."""
    table = square.table
    if table.header is None or square.named_twice or table.width == table.height:
        return
    if not (counts_up(table.header[1:]) or counts_up(table.column(0))):
        headings = set(table.headings[1:])
        labels = table.column(0)
        row = next((k for k, label in enumerate(labels) if label.casefold() not in headings), 0)
        raise FileError(
            table.path, f"no column of {entries} is headed {labels[row][:40]!r}", table.lines[row]
        )


def _starts_with_names(table: Table) -> bool:
    """Whether the first row holds numbers that name the columns."""
    corner, *labels = first = table.row(0)
    if table.height == table.width + 1 > 3:
        return (
            counts_up(first)
            and Square(
                table.with_first_row_as_header(), list(range(table.width)), None, False
            ).has_blank_diagonal
        )
    if is_number(corner) or len(labels) < 2 or labels != table.column(0)[1:]:
        return False
    # A symmetric matrix with a blank diagonal also has its first row down its side.
    return corner != table.row(1)[1] or counts_up(labels)
