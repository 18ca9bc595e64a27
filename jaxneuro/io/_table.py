"""The one table reader and writer: separators, titles and headers as people save them."""

import csv
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxneuro.io._files import FileError, PathLike, read_text, replacing
from jaxneuro.io._numbers import NumberError, is_number, parse_numbers

MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
_SAMPLE = 60  # rows that decide the layout
_SAMPLE_COLUMNS = 200
_COMMENT = re.compile(r"#(?!\d|[A-Z/0]+[!?]?$)")  # not a name such as #1, or an error such as #N/A
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Row = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class Table:
    """The cells of a table as trimmed text, every row of one width."""

    path: PathLike
    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]
    """The line of the file on which each row starts."""
    separator: str

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def error(self, row: int, column: int, cause: str) -> FileError:
        """An error that names a cell."""
        name = repr(self.header[column][:40]) if self.header and self.header[column] else column + 1
        return FileError(self.path, f"column {name}: {cause}", self.lines[row])

    def numbers(self, columns: Sequence[int], *, infinite: bool = False) -> np.ndarray:
        """Those columns as floats. Text, an empty cell, NaN or an unwanted infinity is an error."""
        cells = [row[column] for row in self.rows for column in columns]
        try:
            values = parse_numbers(cells, semicolons=self.separator == ";")
            for index in np.flatnonzero(np.isnan(values) if infinite else ~np.isfinite(values))[:1]:
                raise NumberError(
                    index, "NaN is not a number" if np.isnan(values[index]) else "the number is infinite"
                )
        except NumberError as error:
            row, column = divmod(error.index, len(columns))
            raise self.error(row, columns[column], str(error)) from None
        return values.reshape(len(self.rows), len(columns))


def read_table(path: PathLike) -> Table:
    """Read a table separated by commas, semicolons, tabs, bars or spaces, with or without a header.

    Blank rows, empty columns, `#` comments and titles above the header are passed over; no other row is.
    """
    return parse_table(path, read_text(path))


def parse_table(path: PathLike, text: str, max_rows: int = MAX_ROWS, max_columns: int = MAX_COLUMNS) -> Table:
    separator = _separator(path, text)
    rows: list[Row] = []
    for line, cells in _split(path, text, separator):
        if len(cells) > max_columns and any(cells[max_columns:]):
            raise FileError(path, f"{len(cells):,} columns is past the limit of {max_columns:,}", line)
        if len(rows) == max_rows + _SAMPLE:
            raise FileError(path, f"more rows than the limit of {max_rows:,}", line)
        rows.append((line, cells))
    header, rows = _find_header(rows)
    if not rows:
        raise FileError(path, "no rows of numbers were found")
    width = max(len(cells) for _, cells in rows) if header is None else len(header)
    if width * len(rows) > 4 * len(text) + _SAMPLE**2:  # padding them would take memory out of all proportion
        line, cells = max(rows, key=lambda row: len(row[1]))
        raise FileError(path, f"the table is {width} cells wide, but most rows are far shorter", line)
    for line, cells in rows:
        if any(cells[width:]):
            raise FileError(path, f"{len(cells)} cells under a header of {width}", line)
        cells[:] = cells[:width] + [""] * (width - len(cells))
    body = [cells for _, cells in rows]
    used = [c for c in range(width) if (header and header[c]) or any(cells[c] for cells in body)]
    if len(used) < width:
        header, body = header and [header[c] for c in used], [[cells[c] for c in used] for cells in body]
    return Table(path, header, body, [line for line, _ in rows], separator)


def _split(path: PathLike, text: str, separator: str) -> Iterator[Row]:
    """The rows that are not blank, each with its first line."""
    lines: Iterable[str] = (found[0] for found in re.finditer(r".*\n?", text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, f"{error}; is a quotation mark left open?", line) from None


def _count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells[:_SAMPLE_COLUMNS]))


def _separator(path: PathLike, text: str) -> str:
    """The separator that cuts the first rows into numbers."""
    head = "\n".join(
        found[0][:4000] for found in itertools.islice(re.finditer(r"(?m)^[^\w\n]*+\w.*", text), _SAMPLE)
    )
    shares = {}
    for separator in "\t;|, ":
        rows = [cells[:_SAMPLE_COLUMNS] for _, cells in _split(path, head, separator) if len(cells) > 1]
        shares[separator] = [count / len(cells) for cells in rows if (count := _count_numbers(cells))]
    most = max(map(len, shares.values()))
    fitting = [separator for separator, rows in shares.items() if rows and 2 * len(rows) >= most]
    if fitting == [",", " "]:  # "1, 2" or "1,5 2,5"
        return max(fitting, key=lambda separator: statistics.mean(shares[separator]))
    return fitting[0] if fitting else max("\t;|,", key=head.count)


def _find_header(rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
    """Split off the header, and drop titles and comments."""
    sample = [cells for _, cells in rows[:_SAMPLE]]
    counts = [_count_numbers(cells) for cells in sample]
    if not any(counts):
        return None, []
    typical = statistics.median_high(count for count in counts if count)

    def is_comment(cells: list[str]) -> bool:
        return bool(_COMMENT.match(cells[0])) and (cells[0] == "#" or 2 * _count_numbers(cells) <= typical)

    first = next(
        (k for k, cells in enumerate(sample) if 2 * counts[k] > typical and not is_comment(cells)), 0
    )
    width, filled = len(sample[first]), sum(map(bool, sample[first]))

    candidates, has_row_names = [], not is_number(sample[first][0])
    for k, cells in enumerate(sample[:first]):
        cells = (
            cells[1:] if cells[0] == "#" and len(cells) > width else [cells[0].removeprefix("# "), *cells[1:]]
        )
        names = [cell for cell in cells if cell]
        if not counts[k] and len(names) >= min(2, filled) and len(cells) >= width - has_row_names:
            candidates.append((min(len(set(names)), filled), k, cells))
    if candidates:
        _, above, header = max(candidates)
        body = [row for row in rows[above + 1 :] if not is_comment(row[1])]
        if has_row_names and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
            header = ["", *header]  # as R writes tables
        return header, body

    def is_title(k: int, cells: list[str]) -> bool:
        could_be_data = len(cells) == width and (counts[k] or has_row_names)
        return k < first and not is_number(cells[0]) and not could_be_data

    return None, [row for k, row in enumerate(rows) if not is_title(k, row[1]) and not is_comment(row[1])]


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file, or a TSV file if the name ends in .tsv.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell

    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        separator = "\t" if str(path).lower().endswith(".tsv") else ","
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerows(map(inert, row) for row in itertools.chain([header], rows))
