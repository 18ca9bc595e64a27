"""The one table reader: separators, titles and headers as people save them."""

import itertools
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from jaxneuro._files import FileError, PathLike, option, read_text
from jaxneuro.io._header import Known, Top
from jaxneuro.io._numbers import looks_numeric
from jaxneuro.io._records import BETWEEN, BLANK, cells_of, composed, find_separator, padded, split
from jaxneuro.io._table import Table

MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 60_000_000
TABLE_OPTIONS = ("header", "skip", "decimal")
_SAMPLE = 60  # rows that decide the layout
_MARKS = {None: None, ".": ".", "point": ".", ",": ",", "comma": ","}
_EXCEL_SEPARATOR = re.compile(r'\s*"?sep=([^\n"])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)


def read_table(
    path: PathLike,
    *,
    header: bool | None = None,
    names: Collection[str] = (),
    encoding: str = "utf-8",
    decimal: str | None = None,
    skip: str | None = None,
) -> Table:
    """Read a table separated by commas, semicolons, tabs, bars or spaces, with or without a header.

    Blank rows, empty columns, `#` comments and titles above the header are passed over; no other row is.

    Args:
        header: whether the first row names the columns. By default words above numbers do, as does a row
            that holds all of `names`.
        decimal: "point" or "comma", for a file whose cells leave the decimal mark in doubt.
        skip: lines to leave out, counted from 1, such as "1-3,7".
    """
    return parse_table(path, read_text(path, encoding, skip), holding(names), header=header, decimal=decimal)


def by_name(columns: Iterable[str]) -> list[str]:
    """Those of a user's columns that are not given by number."""
    return [column for column in columns if not re.fullmatch(r"[-\d, ]+", column)]


def holding(names: Iterable[str]) -> Known:
    """A test for a row that holds all these headings."""
    wanted = [composed(name).casefold() for name in names]

    def known(cells: list[str]) -> bool:
        found = {composed(cell).casefold() for cell in cells}
        return bool(wanted) and all(
            name in found or ("," in name and not found.isdisjoint(map(str.strip, name.split(","))))
            for name in wanted
        )

    return known


def parse_table(
    path: PathLike,
    text: str,
    known: Known,
    *,
    header: bool | None = None,
    decimal: str | None = None,
    options: Collection[str] = TABLE_OPTIONS,
    max_rows: int = MAX_ROWS,
    max_columns: int = MAX_COLUMNS,
) -> Table:
    if decimal not in _MARKS:
        raise ValueError(f"{option('decimal')} must be point or comma, got {decimal!r}")
    if declared := _EXCEL_SEPARATOR.match(text):
        separator, text = declared[1], "\n" * declared[0].count("\n") + text[declared.end() :]
    else:
        first_line = text[:4000].strip().partition("\n")[0]
        separator = find_separator(text, bool(header) or known([first_line.strip('"')]))
    _check_length(path, text, separator, max_rows)
    lines, records = split(path, text, separator)
    if len(records) > max_rows + _SAMPLE:
        raise FileError(path, f"more rows than the limit of {max_rows:,}", lines[max_rows])
    if not records:
        raise FileError(path, "no rows were found")
    table = Table(path, None, records, lines, [], separator, _MARKS[decimal], options)
    return _evened(_below_the_header(table, known, header), max_columns, len(text)).without_empty_columns()


def _below_the_header(table: Table, known: Known, headed: bool | None) -> Table:
    """The rows of a file, parted into titles, header, comments and data."""
    records, lines = table.records, table.lines
    uncommented = next((k for k, record in enumerate(records) if record[0] != "#"), 0)
    preamble = max(0, uncommented - _SAMPLE // 4)  # any number of comments may come first
    *sample, last = (
        cells_of(row, MAX_COLUMNS + 1) for row in [*records[preamble : preamble + _SAMPLE], records[-1]]
    )
    top = Top(sample, last, spaced=table.separator == " ")

    headers = [] if headed is False else top.headers(known)
    if len(headers) > 1:
        raise _two_headers(table, *(lines[preamble + header.row] for header in headers[:2]))
    if headed and not headers:
        headers = [top.first_full_row()]
    start = preamble + (headers[0].row + 1 if headers else top.start())

    hashed = (k for k, record in enumerate(records) if "#" in record and "#" in record[:8])
    comments = {k for k in hashed if k < preamble or top.is_comment(cells_of(records[k]))}
    if headers:
        comments.discard(start - 1)
        headings, commented = list(map(composed, headers[0].headings)), headers[0].commented
        table = replace(table, header=headings, header_line=lines[start - 1], commented_header=commented)
    titles = start - len(headers) - sum(k < start for k in comments)
    table = table.take(itertools.filterfalse(comments.__contains__, range(start, len(records))))
    if not table.height:
        raise FileError(table.path, "no rows were found below the header")
    return replace(table, titles=titles, comments=len(comments))


def _two_headers(table: Table, upper: int, lower: int) -> FileError:
    cause = f"lines {upper} and {lower} could each be the header"
    if "skip" in table.options:
        units, title = option("skip", str(lower)), option("skip", str(upper))
        cause += f"; add {units} if that holds units, or {title} if that is a title"
    return FileError(table.path, cause, upper)


def _evened(table: Table, max_columns: int, characters: int) -> Table:
    """The table with every row at one width. No row may be wider than the header."""
    path, lines, header = table.path, table.lines, table.header
    records = [record.rstrip(BLANK) for record in table.records]
    widths = np.array([record.count(BETWEEN) for record in records]) + 1
    if header and _lacks_a_corner(header, widths, cells_of(records[0], 1)[0]):
        header = ["", *header]
    widest = int(widths.argmax())
    if header is not None and widths[widest] > len(header):
        row = int(np.argmax(widths > len(header)))
        raise FileError(path, f"{widths[row]} cells under a header of {len(header)}", lines[row])
    width = max([int(widths[widest]), *(c + 1 for c, name in enumerate(header or ()) if name)])
    if width > max_columns:
        raise FileError(path, f"more columns than the limit of {max_columns:,}", lines[widest])
    if width * len(lines) > MAX_CELLS:
        raise FileError(path, f"more cells than the limit of {MAX_CELLS:,}")
    if width * len(lines) > 4 * characters + _SAMPLE**2:  # padding would take memory out of all proportion
        cause = f"the table is {width} cells wide, but most rows are far shorter"
        raise FileError(path, cause, lines[widest])
    for row in np.flatnonzero(widths < width).tolist():
        records[row] = padded(records[row], width)
    return replace(table, records=records, header=header and header[:width], places=list(range(width)))


def _check_length(path: PathLike, text: str, separator: str, max_rows: int) -> None:
    """Refuse, before any row is made, a text that is surely past the limits."""
    lines = text.count("\n")
    if lines > 2 * max(max_rows, MAX_ROWS):  # every other line may be blank
        raise FileError(path, f"more rows than the limit of {max_rows:,}")
    if len(text) > MAX_CELLS:
        padding = 2 * text.count("  ") if separator == " " else 0
        if text.count(separator) - padding > MAX_CELLS:
            raise FileError(path, f"more cells than the limit of {MAX_CELLS:,}")


def _lacks_a_corner(headings: list[str], widths: np.ndarray, first_name: str) -> bool:
    """Whether the rows' names have no heading, as R writes tables and people type matrices."""
    one_more = widths == len(headings) + 1
    if first_name and first_name in headings and not looks_numeric(first_name):
        return bool(one_more.any())
    return bool(one_more.all()) and not looks_numeric(first_name) and headings[0].casefold() != "name"
