"""The one table reader and writer: separators, titles and headers as people save them."""

import csv
import dataclasses
import functools
import itertools
import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxneuro.io._files import FileError, PathLike, read_text, replacing
from jaxneuro.io._numbers import NumberError, is_number, parse_numbers, telling_cell

MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
_SAMPLE = 60  # rows that decide the layout
_SAMPLE_COLUMNS = 200
_COMMENT = re.compile(r"#(?!\d|[A-Z/0]+[!?]?$)")  # not a name such as #1, or an error such as #N/A
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MISSING = re.compile(r"\?+|-+|NA|[Nn]/[Aa]|NaN|nan|NULL|null|#[A-Z/0]+[!?]?")
"""What people and programs write for a value that they lack."""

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
    titled: bool = False
    """Whether lines other than comments and the header were passed over."""

    @property
    def width(self) -> int:
        return len(self.rows[0])

    @property
    def headings(self) -> list[str]:
        """The header without letter case, for finding columns; empty if there is none."""
        return [name.casefold() for name in self.header or []]

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def error(self, row: int, column: int, cause: str) -> FileError:
        """An error that names a cell."""
        name = repr(self.header[column][:40]) if self.header and self.header[column] else column + 1
        return FileError(self.path, f"column {name}: {cause}", self.lines[row])

    @functools.cached_property
    def _telling_cells(self) -> list[str]:
        """Cells that show the file's decimal mark, so that a column reads the same alone as with the rest."""
        columns = itertools.islice(zip(*self.rows[:_SAMPLE], strict=True), _SAMPLE_COLUMNS)
        return list(filter(None, map(telling_cell, columns)))

    def numbers(self, columns: Sequence[int], *, infinite: bool = False) -> np.ndarray:
        """Those columns as floats. Text, an empty cell, NaN or an unwanted infinity is an error."""
        cells = [row[column] for row in self.rows for column in columns]
        try:
            values = parse_numbers(cells + self._telling_cells, semicolons=self.separator == ";")[
                : len(cells)
            ]
            for index in np.flatnonzero(np.isnan(values) if infinite else ~np.isfinite(values))[:1]:
                raise NumberError(
                    index, "NaN is not a number" if np.isnan(values[index]) else "the number is infinite"
                )
        except NumberError as error:
            row, column = divmod(error.index, len(columns))
            raise self.error(row, columns[column], str(error)) from None
        return values.reshape(len(self.rows), len(columns))


def read_table(path: PathLike, *, header: bool | None = None, names: Collection[str] = ()) -> Table:
    """Read a table separated by commas, semicolons, tabs, bars or spaces, with or without a header.

    Blank rows, empty columns, `#` comments and titles above the header are passed over; no other row is.
    A first row with numbers in it counts as data, unless `header` is true or it holds all of `names`.
    """
    return parse_table(path, read_text(path), headed=header, names=names)


def parse_table(
    path: PathLike,
    text: str,
    max_rows: int = MAX_ROWS,
    max_columns: int = MAX_COLUMNS,
    *,
    headed: bool | None = None,
    names: Collection[str] = (),
) -> Table:
    text = unicodedata.normalize("NFC", text)  # or one accented name could pass for two
    expected = {name.casefold() for name in names}
    separator = _separator(path, text, headed, expected)
    rows: list[Row] = []
    for line, cells in _split(path, text, separator, whole=True):
        if len(cells) > max_columns and any(cells[max_columns:]):
            raise FileError(path, f"{len(cells):,} columns is past the limit of {max_columns:,}", line)
        if len(rows) == max_rows + _SAMPLE:
            raise FileError(path, f"more rows than the limit of {max_rows:,}", line)
        rows.append((line, cells))
    top = rows[:_SAMPLE]
    header, rows = _find_header(rows, separator, headed, expected)
    if not rows:
        raise FileError(path, "no rows of numbers were found")
    titled = sum(line < rows[0][0] and not _COMMENT.match(cells[0]) for line, cells in top) > bool(header)
    width = max(len(cells) for _, cells in rows) if header is None else len(header)
    if width * len(rows) > 4 * len(text) + _SAMPLE**2:  # padding them would take memory out of all proportion
        line, cells = max(rows, key=lambda row: len(row[1]))
        raise FileError(path, f"the table is {width} cells wide, but most rows are far shorter", line)
    for line, cells in rows:
        if any(cells[width:]):
            raise FileError(path, f"{len(cells)} cells under a header of {width}", line)
        if len(cells) != width:
            cells[:] = cells[:width] + [""] * (width - len(cells))
    body = [cells for _, cells in rows]
    used = [c for c in range(width) if (header and header[c]) or any(cells[c] for cells in body)]
    if len(used) < width:
        header, body = header and [header[c] for c in used], [[cells[c] for c in used] for cells in body]
    return Table(path, header, body, [line for line, _ in rows], separator, titled)


def _split(path: PathLike, text: str, separator: str, *, whole: bool = False) -> Iterator[Row]:
    """The rows that are not blank, each with its first line. The `whole` of a file must close its quotes."""
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        for found in re.finditer(r".*\n?", text):
            yield found[0].replace("\t", " ").strip() + "\n" if separator == " " else found[0]
        ended = True

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if ended and whole:
                raise csv.Error("the file ends inside a cell")
            cells = list(map(str.strip, cells))
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, f"{error}; is a quotation mark left open?", line) from None


def _count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells[:_SAMPLE_COLUMNS]))


def _is_one_column(lines: list[str], headed: bool | None, expected: set[str]) -> bool:
    """Whether the lines are single numbers, whose decimal commas or heading might pass for two columns."""
    first, *rest = [line.strip() for line in lines if not _COMMENT.match(line)] or [""]
    if not is_number(first) and re.search(r"[\t;|,]", re.sub(r'".*"', "", first)):
        return False
    bare = [line for line in rest if " " not in line and is_number(line)]
    if (headed or expected == {first.strip('"').casefold()}) and not is_number(first):
        return len(bare) == len(rest)
    return 2 * sum("," not in line for line in bare) > len(rest)


def _separator(path: PathLike, text: str, headed: bool | None, expected: set[str]) -> str:
    """The separator that cuts the first rows into numbers."""
    head = "\n".join(
        found[0][:4000] for found in itertools.islice(re.finditer(r"(?m)^[^\w\n]*+\w.*", text), _SAMPLE)
    )
    if _is_one_column(head.split("\n"), headed, expected):
        return ";" if "," in head else "\t"
    shares = {}
    for separator in "\t;|, ":
        rows = [cells[:_SAMPLE_COLUMNS] for _, cells in _split(path, head, separator) if len(cells) > 1]
        shares[separator] = [count / len(cells) for cells in rows if (count := _count_numbers(cells))]
    most = max(map(len, shares.values()))
    fitting = [separator for separator, rows in shares.items() if rows and 2 * len(rows) >= most]
    if fitting == [",", " "]:  # "1, 2" or "1,5 2,5"
        return max(fitting, key=lambda separator: statistics.mean(shares[separator]))
    return fitting[0] if fitting else max("\t;|,", key=head.count)


def _repeats_a_label(cells: list[str], below: list[Row]) -> bool:
    """Whether one of `cells` comes again in its column, as a label does and a heading does not."""
    words = [(c, cell) for c, cell in enumerate(cells[:_SAMPLE_COLUMNS]) if cell and not is_number(cell)]
    textual = [(c, cell) for c, cell in words if below and not any(map(is_number, below[0][1][c : c + 1]))]
    return any(
        len(row) == len(cells) and row[c] == cell and row != cells for c, cell in textual for _, row in below
    )


def _find_header(
    rows: list[Row], separator: str, headed: bool | None, expected: set[str]
) -> tuple[list[str] | None, list[Row]]:
    """Split off the header, and drop titles and comments."""
    sample = [cells for _, cells in rows[:_SAMPLE]]
    counts = [_count_numbers(cells) for cells in sample]
    if not any(counts):
        return None, []
    typical = statistics.median_high(count for count in counts if count)

    def is_comment(cells: list[str]) -> bool:
        if not _COMMENT.match(cells[0]):
            return False
        return (cells[0] == "#" and separator == " ") or 2 * _count_numbers(cells) <= typical

    first = next(
        (k for k, cells in enumerate(sample) if 2 * counts[k] > typical and not is_comment(cells)), 0
    )
    width, filled = len(sample[first]), sum(map(bool, sample[first]))

    candidates, has_row_names = [], not is_number(sample[first][0])
    for k, cells in enumerate(sample[:first] if headed is not False else []):
        cells = (
            cells[1:] if cells[0] == "#" and len(cells) > width else [cells[0].removeprefix("# "), *cells[1:]]
        )
        names = [cell for cell in cells if cell]
        indexed = len(cells) == width and not cells[0] and sample[first][0] in ("0", "1")  # as pandas writes
        fits = (
            not counts[k] and len(names) + indexed >= min(2, filled) and len(cells) >= width - has_row_names
        )
        lacking = any(map(MISSING.fullmatch, cells[has_row_names:]))
        if fits and not lacking and not _repeats_a_label(cells, rows[first:]):
            candidates.append((min(len(set(names)), filled), k, cells))
    if candidates:
        _, above, header = max(candidates)
        body = [row for row in rows[above + 1 :] if not is_comment(row[1])]
        if has_row_names and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
            header = ["", *header]  # as R writes tables
        return header, body

    def is_title(k: int, cells: list[str]) -> bool:
        several = sum(map(bool, cells)) >= min(2, filled) and (separator != " " or headed is False)
        lacking = any(map(MISSING.fullmatch, cells))
        could_be_data = len(cells) == width and (
            counts[k] or has_row_names or several or lacking or _repeats_a_label(cells, rows[first:])
        )
        return not is_number(cells[0]) and not could_be_data

    body = [
        row
        for k, row in enumerate(rows)
        if not (k < first and is_title(k, row[1])) and not is_comment(row[1])
    ]
    for k, (_, cells) in enumerate(body[:_SAMPLE] if headed is not False else []):
        if sum(map(bool, cells)) >= min(2, filled):
            named = expected and expected <= {cell.casefold() for cell in cells}
            if headed or (named and not _repeats_a_label(cells, body[k + 1 :])):
                return cells, body[k + 1 :]
            break
    return None, body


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
