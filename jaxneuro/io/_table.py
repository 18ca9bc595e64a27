"""The one table reader, and the writer.

A row is kept as a record: one string, unquoted, with a NUL between its cells, which NumPy converts directly.
A list for each row, as `csv.reader` gives, takes several times the memory. No other module sees a record.
"""

import csv
import functools
import itertools
import math
import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxneuro._files import SEPARATORS, FileError, PathLike, Reading, option, read_text, replacing, suffix_of
from jaxneuro._units import counted, listed
from jaxneuro.io._layout import SAMPLE, Known, Top, find_separator
from jaxneuro.io._numbers import GAPS, is_number, is_text, looks_numeric, parse_number, told_mark, usual_mark

MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 60_000_000
GAPS_AS_NAN = dict.fromkeys(GAPS, math.nan)

_LONGEST_LINE = 2**22
_NUL = "\0"
_BLANK = f"{_NUL} \t\u00a0"
_BLOCK = 2**18  # cells that are held as text at one time
_WRITTEN = 200  # rows that are searched for formulas at one time
_BAND = 16  # columns
_MARKS = {None: None, ".": ".", "point": ".", ",": ",", "comma": ","}
_EXCEL_SEPARATOR = re.compile(r'\s*"?sep=([^\n"])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_SUMMARY = re.compile(r"((grand |sub)?total[es]?( [a-z]+)?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_FORMULA = re.compile(r"\0 *+(?=[-=+@\t\r])(?!(?:-[0-9]+\.?[0-9]*|-+|\+[\d ]+)\0)")
"""The start of a cell between NULs, unless it is a plain number, a dash or a telephone number."""


class Source(NamedTuple):
    """A file's text, and what its user said of it."""

    path: PathLike
    text: str
    header: bool | None = None
    decimal: str | None = None
    options: Collection[str] = ("header", "skip", "decimal")
    """The keywords that its reader takes, so that an error advises no other."""


def composed(text: str) -> str:
    """The text with each accent stored in one way, or one name could pass for two."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def factorize(cells: Iterable[str]) -> tuple[np.ndarray, list[str]]:
    """Each cell's index among the distinct cells; and those, in the order that they first come."""
    indices = defaultdict[str, int](itertools.count().__next__)
    return np.fromiter(map(indices.__getitem__, cells), np.int32), list(indices)


def _pick(records: list[str], width: int, columns: Sequence[int]) -> Iterator[str]:
    """The trimmed cells of those columns, row after row. No more of a row is split than is needed."""
    if not columns:
        return iter(())
    split, cuts = str.split, max(columns) + 1
    if width - min(columns) < cuts:
        split, cuts, columns = str.rsplit, width - min(columns), [c - width for c in columns]
    rows = map(split, records, itertools.repeat(_NUL), itertools.repeat(cuts))
    picked = map(operator.itemgetter(*columns), rows)
    return map(str.strip, picked if len(columns) == 1 else itertools.chain.from_iterable(picked))


def _cells_of(record: str, most: int = -1) -> list[str]:
    """The trimmed cells of a record, or the first `most` of them."""
    cells = record.split(_NUL, most)
    return list(map(str.strip, cells if most < 0 else cells[:most]))


def _padded(record: str, width: int) -> str:
    """A record of at most `width` cells, with empty ones added to make it that many."""
    return record + _NUL * (width - 1 - record.count(_NUL))


@dataclass(frozen=True)
class Table:
    """The cells of a table as trimmed text, every row of one width."""

    path: PathLike
    header: list[str] | None
    records: list[str] = field(repr=False)
    """Each row as one string, with a NUL between its `width` cells."""
    lines: list[int] = field(repr=False)
    """The line of the file on which each row starts."""
    places: list[int]
    """The place of each column in the file, where empty columns count too."""
    separator: str
    decimal: str | None = None
    """The decimal mark, if the user gave it."""
    options: Collection[str] = field(default=(), repr=False)
    titles: int = 0
    comments: int = 0
    commented_header: bool = False
    header_line: int | None = None

    @property
    def width(self) -> int:
        return len(self.places)

    @property
    def height(self) -> int:
        return len(self.records)

    @property
    def headings(self) -> list[str]:
        """The header without letter case, for finding columns; empty if there is none."""
        return [name.casefold() for name in self.header or []]

    @functools.cached_property
    def names(self) -> list[str]:
        """What to call each column: its heading, or else its number."""
        headings = self.header or [""] * self.width
        return [name or f"column {place + 1}" for name, place in zip(headings, self.places, strict=True)]

    def row(self, index: int) -> list[str]:
        return _cells_of(self.records[index])

    @functools.cached_property
    def rows(self) -> list[list[str]]:
        """The cells below the header, row by row."""
        return [self.row(index) for index in range(self.height)]

    @functools.cached_property
    def top(self) -> list[tuple[str, ...]]:
        """The first cells of each column, which show what it holds."""
        count = min(self.height, 1000, max(5, _BLOCK // 4 // self.width))
        return list(zip(*map(self.row, range(count)), strict=True))

    def holds_text(self, column: int) -> bool:
        return is_text(self.top[column])

    def column(self, index: int) -> list[str]:
        """One column's cells, with each accent stored in one way."""
        index = range(self.width)[index]
        if _BAND <= index < self.width - _BAND:
            cells = list(_pick(self._bands[index // _BAND], _BAND + 1, [index % _BAND]))
        else:
            cells = list(self.cells([index]))
        return cells if all(map(str.isascii, cells)) else list(map(composed, cells))

    @functools.cached_property
    def _bands(self) -> list[list[str]]:
        """The records cut into narrow bands, or reading every column would take time as the width squared."""
        band = re.compile(f"(?:[^{_NUL}]*{_NUL}){{1,{_BAND}}}")
        return list(map(list, zip(*(band.findall(record + _NUL) for record in self.records), strict=True)))

    def _blocks(self) -> Iterator[slice]:
        """The rows, a few at a time."""
        step = max(1, _BLOCK // self.width)
        return (slice(first, first + step) for first in range(0, self.height, step))

    def cells(self, columns: Sequence[int], rows: slice = slice(None)) -> Iterator[str]:
        """The cells of those columns, row after row."""
        return _pick(self.records[rows], self.width, columns)

    def take(self, rows: Iterable[int]) -> "Table":
        rows = rows.tolist() if isinstance(rows, np.ndarray) else list(rows)
        return replace(self, records=[self.records[k] for k in rows], lines=[self.lines[k] for k in rows])

    def rewritten(self, header: list[str], rows: Iterable[Sequence[str]], **changes: Any) -> "Table":
        """The table with other cells. Short rows are filled with empty ones."""
        records = [_padded(_NUL.join(row), len(header)) for row in rows]
        return replace(self, header=header, records=records, **changes)

    def _without_empty_columns(self) -> "Table":
        headings = self.header or [""] * self.width
        empty = [c for c, cells in enumerate(self.top) if not (headings[c] or any(cells))]
        for rows in self._blocks():
            if not empty:
                break
            cells = list(self.cells(empty, rows))
            empty = [c for k, c in enumerate(empty) if not any(cells[k :: len(empty)])]
        if not empty:
            return self
        if len(empty) == self.width:
            raise FileError(self.path, "no rows were found")
        kept = np.isin(range(self.width), empty, invert=True).tolist()
        return replace(
            self,
            header=self.header and list(itertools.compress(self.header, kept)),
            records=[_NUL.join(itertools.compress(record.split(_NUL), kept)) for record in self.records],
            places=list(itertools.compress(self.places, kept)),
        )

    def with_first_row_as_header(self) -> "Table":
        header = list(map(composed, self.row(0)))
        return replace(self, header=header, records=self.records[1:], lines=self.lines[1:])

    def error(self, row: int, column: int, cause: str, *, advise: bool = False) -> FileError:
        """An error that names a cell. It may `advise` on a first or last row that could be no data at all."""
        if advise and "skip" in self.options:
            header, skip = option("header", True), option("skip", str(self.lines[row]))
            if row == 0 and self.header is None and "header" in self.options:
                cause += f"; if this line names the columns add {header}, and if it is a title {skip}"
            elif (row == 0 or row >= self.height - 3) and not any(map(is_number, self.row(row))):
                cause += f"; if this line is no data, such as units or a note, add {skip}"
        heading = self.header and self.header[column]
        name = repr(heading[:40]) if heading else self.places[column] + 1
        return FileError(self.path, f"column {name}: {cause}", self.lines[row])

    def header_in_doubt(self, cause: str) -> FileError:
        """An error that asks whether the first row names the columns."""
        advice = f"add {option('header', True)} or {option('header', False)}"
        return FileError(self.path, f"{cause}; {advice}", self.header_line or self.lines[0])

    def named(self, wanted: Sequence[str]) -> list[int | None]:
        """The column of each name. Letter case matters only where it tells two columns apart."""
        wanted = list(map(composed, wanted))
        asked = set(wanted)
        exact: dict[str, list[int]] = {}
        folded: dict[str, list[int]] = {}
        for c, name in enumerate(self.names):
            exact.setdefault(name, []).append(c)
            if name not in asked:
                folded.setdefault(name.casefold(), []).append(c)
        found = [exact.get(name) or folded.get(name.casefold(), []) for name in wanted]
        for name, columns in zip(wanted, found, strict=True):
            if len(columns) > 1:
                raise FileError(self.path, f"{len(columns)} columns are headed {name[:40]!r}; rename them")
        return [columns[0] if columns else None for columns in found]

    def find(self, wanted: Sequence[str]) -> list[int]:
        """The columns that a user means by names, by numbers from 1, or by lists of them with commas."""
        columns = []
        for name, column in zip(wanted, self.named(wanted), strict=True):
            number = int(name) if re.fullmatch(r"-?\d{1,9}", name) else 0
            if column is not None:
                columns.append(column)
            elif "," in name:
                columns += self.find([part.strip() for part in name.split(",")])
            elif number - 1 in self.places:
                columns.append(self.places.index(number - 1))
            elif -self.width <= number < 0:
                columns.append(self.width + number)
            elif 0 < number <= self.places[-1]:
                raise FileError(self.path, f"column {number} is empty")
            elif self.header is None:
                cause = f"no header was found, so give a number from 1 to {self.places[-1] + 1}"
                cause += f", or add {option('header', True)}"
                raise FileError(self.path, f"there is no column {name[:40]!r}: {cause}")
            else:
                among = listed([repr(name[:28]) for name in self.names])
                raise FileError(self.path, f"there is no column {name[:40]!r} among {among}")
        return list(dict.fromkeys(columns))

    def numbers(
        self,
        columns: Sequence[int],
        *,
        infinite: bool = False,
        fill: Mapping[str, float] | None = None,
        alike: bool = False,
    ) -> np.ndarray:
        """Those columns as floats. Text, an empty cell, NaN or an unwanted infinity is an error.

        Args:
            fill: the values of cells that are not numbers, such as `{"": np.nan}`. NaN is then allowed.
            alike: whether the columns hold one quantity, so that 950 in one casts doubt on 1.270 in another.
        """
        columns = [range(self.width)[c] for c in columns]
        values = np.empty((self.height, len(columns)))
        if not columns:
            return values
        mark = self._decimal_mark(columns, alike)
        for rows in self._blocks():
            block = values[rows] = self._parse(rows, columns, mark, fill or {})
            if (unwanted := (np.isnan(block) & (not fill)) | (np.isinf(block) & (not infinite))).any():
                row, k = np.argwhere(unwanted)[0].tolist()
                cause = "NaN is not a number" if np.isnan(block[row, k]) else "the number is infinite"
                raise self.error(rows.start + row, columns[k], cause, advise=True)
        return values

    def _parse(
        self, rows: slice, columns: list[int], mark: str | None, fill: Mapping[str, float]
    ) -> np.ndarray:
        if mark and (numbers := _load_numbers(self.records[rows], columns, mark, fill)) is not None:
            return numbers
        codes, cells = factorize(self.cells(columns, rows))
        codes, values = codes.reshape(-1, len(columns)), np.empty(len(cells))
        for code, cell in enumerate(cells):
            try:
                values[code] = fill[cell] if cell in fill else parse_number(cell, mark)
            except ValueError as error:
                (row, k), cause = np.argwhere(codes == code)[0].tolist(), str(error)
                if is_number(cell) and "decimal" in self.options:  # then its mark is in doubt
                    cause += f"; add {option('decimal', 'point')} or {option('decimal', 'comma')}"
                raise self.error(rows.start + row, columns[k], cause, advise=not is_number(cell)) from None
        return values[codes]

    def respelled(self, columns: list[int]) -> Iterator[list[Any]]:
        """The rows, with a float for each cell of those columns that has a decimal comma or grouping."""
        mark = self._decimal_mark(columns, alike=False) if columns else "."
        for rows in self._blocks():
            records = self.records[rows]
            if mark == "." and _load_numbers(records, columns, mark, GAPS_AS_NAN) is not None:
                yield from map(_cells_of, records)
                continue
            for record, values in zip(records, self._parse(rows, columns, mark, GAPS_AS_NAN), strict=True):
                cells: list[Any] = _cells_of(record)
                for c, value in zip(columns, values.tolist(), strict=True):
                    cells[c] = cells[c] if _spells(cells[c], value) else value
                yield cells

    @functools.cached_property
    def _told_marks(self) -> set[str]:
        """The marks that the columns of numbers show, so that one reads the same alone as with the rest."""
        columns = [set(cells[:60]) - GAPS for cells in self.top[:200]]
        numeric = [cells for cells in columns if all(map(is_number, cells))]
        return set(filter(None, map(told_mark, itertools.chain(*numeric))))

    def _decimal_mark(self, columns: list[int], alike: bool) -> str | None:
        """The user's mark, or the one that the cells show; None if that is in doubt."""
        if self.decimal is not None:
            return self.decimal
        if self._told_marks:
            return next(iter(self._told_marks)) if len(self._told_marks) == 1 else None
        first = min(columns)  # names such as St. Louis often come before it
        rests = (record.split(_NUL, first)[-1] for record in self.records)
        if not any("." in rest or "," in rest for rest in rests):
            return "."
        count = 1 if alike or self.separator == ";" else len(columns)
        quantities: list[set[str]] = [set() for _ in range(count)]
        for rows in self._blocks():
            cells = list(self.cells(columns, rows))
            if told := set(filter(None, map(told_mark, set(cells)))):
                return told.pop() if len(told) == 1 else None
            for k, quantity in enumerate(quantities):
                quantity.update(cells[k::count])
        return usual_mark(quantities, self.separator)

    def check_no_summary(self) -> None:
        """Refuse a table that ends in a row of totals."""
        for row in range(max(2, self.height - 3), self.height):
            for c, cell in enumerate(self.row(row)):
                if _SUMMARY.fullmatch(cell) and self.column(c).count(cell) == 1:
                    cause, line = f"the row {cell!r} seems to sum up the others", self.lines[row]
                    advice = f"add {option('skip', str(line))}, or rename it if it is one of them"
                    raise FileError(self.path, f"{cause}; {advice}", line)

    def reading(self, format: str, parts: Mapping[str, Sequence[int]], notes: Iterable[str] = ()) -> Reading:
        """How the table was read, if its columns played these parts."""
        used = {c for columns in parts.values() for c in columns}
        counts = {"title line": self.titles, "comment": self.comments}
        if passed := [counted(count, what) for what, count in counts.items() if count]:
            notes = [f"passed over {' and '.join(passed)}", *notes]
        return Reading(
            format,
            self.height,
            {part: [self.names[c] for c in columns] for part, columns in parts.items() if columns},
            [name for c, name in enumerate(self.names) if c not in used],
            list(notes),
        )


def _load_numbers(
    records: list[str], columns: Sequence[int], mark: str, fill: Mapping[str, float]
) -> np.ndarray | None:
    """Those columns at NumPy's speed; None unless each cell is a plain number or in `fill`."""
    # With a NUL on both sides of every cell, one can be replaced whole. No text holds a carriage return.
    text = _NUL + f"{_NUL}\r{_NUL}".join(records) + _NUL
    if fill and " " in text:
        text = text.replace(f"{_NUL} ", _NUL)
    for cell, value in fill.items():
        old, new = (f"{_NUL}{each}{_NUL}" for each in (cell, repr(float(value)).replace(".", mark)))
        if cell[:1] in text and old in text:  # one character is far quicker to look for
            text = text.replace(old, new).replace(old, new)  # twice, since neighbours share a NUL
    if mark == ",":
        text = text.replace(".", "!").replace(",", ".")
    try:
        wanted = [c + 1 for c in columns]
        return np.loadtxt(text.split("\r"), delimiter=_NUL, comments=None, usecols=wanted, ndmin=2)
    except ValueError:
        return None


def _spells(cell: str, value: float) -> bool:
    """Whether the cell is a gap, or Python would read this value from it."""
    try:
        return math.isnan(value) or float(cell) == value
    except ValueError:
        return False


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
    return parse_table(Source(path, read_text(path, encoding, skip), header, decimal), holding(names))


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
    source: Source, known: Known = lambda _: False, max_rows: int = MAX_ROWS, max_columns: int = MAX_COLUMNS
) -> Table:
    """`read_table` for a text. `known` tests for the headings that the reader is looking for."""
    path, text, header, decimal, options = source
    if decimal not in _MARKS:
        raise ValueError(f"{option('decimal')} must be point or comma, got {decimal!r}")
    if declared := _EXCEL_SEPARATOR.match(text):
        separator, text = declared[1], "\n" * declared[0].count("\n") + text[declared.end() :]
    else:
        first_line = text[:4000].strip().partition("\n")[0]
        separator = find_separator(text, bool(header) or known([first_line.strip('"')]))
    _check_length(path, text, separator, max_rows)
    lines, records = _split(path, text, separator)
    if len(records) > max_rows + SAMPLE:
        raise FileError(path, f"more rows than the limit of {max_rows:,}", lines[max_rows])
    if not records:
        raise FileError(path, "no rows were found")
    table = Table(path, None, records, lines, [], separator, _MARKS[decimal], options)
    return _evened(_below_the_header(table, known, header), max_columns, len(text))._without_empty_columns()


def _check_length(path: PathLike, text: str, separator: str, max_rows: int) -> None:
    """Refuse, before any row is made, a text that is surely past the limits."""
    lines = text.count("\n")
    if lines > 2 * max(max_rows, MAX_ROWS):  # every other line may be blank
        raise FileError(path, f"more rows than the limit of {max_rows:,}")
    if len(text) > MAX_CELLS:
        padding = 2 * text.count("  ") if separator == " " else 0
        if text.count(separator) - padding > MAX_CELLS:
            raise FileError(path, f"more cells than the limit of {MAX_CELLS:,}")


def _split(path: PathLike, text: str, separator: str) -> tuple[list[int], list[str]]:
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
            record = row.replace(separator, _NUL)
        else:  # str.split would also cut at the no-break spaces that group thousands
            record = _NUL.join(row.split() if row.isascii() else re.findall(r"[^ \t]+", row))
        if record.strip(_BLANK) and not record.startswith("```"):  # or the fence round a pasted table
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
        return _NUL.join(next(reader))

    return unquoted


def _below_the_header(table: Table, known: Known, headed: bool | None) -> Table:
    """The rows of a file, parted into titles, header, comments and data."""
    records, lines = table.records, table.lines
    uncommented = next((k for k, record in enumerate(records) if record[0] != "#"), 0)
    preamble = max(0, uncommented - SAMPLE // 4)  # any number of comments may come first
    *sample, last = (
        _cells_of(row, MAX_COLUMNS + 1) for row in [*records[preamble : preamble + SAMPLE], records[-1]]
    )
    top = Top(sample, last, spaced=table.separator == " ")

    headers = [] if headed is False else top.headers(known)
    if len(headers) > 1:
        upper, lower = (lines[preamble + header.row] for header in headers[:2])
        cause = f"lines {upper} and {lower} could each be the header"
        if "skip" in table.options:
            units, title = option("skip", str(lower)), option("skip", str(upper))
            cause += f"; add {units} if that holds units, or {title} if that is a title"
        raise FileError(table.path, cause, upper)
    if headed and not headers:
        headers = [top.first_full_row()]
    start = preamble + (headers[0].row + 1 if headers else top.start())

    hashed = (k for k, record in enumerate(records) if "#" in record and "#" in record[:8])
    comments = {k for k in hashed if k < preamble or top.is_comment(_cells_of(records[k]))}
    if headers:
        comments.discard(start - 1)
        headings, commented = list(map(composed, headers[0].headings)), headers[0].commented
        table = replace(table, header=headings, header_line=lines[start - 1], commented_header=commented)
    titles = start - len(headers) - sum(k < start for k in comments)
    table = table.take(itertools.filterfalse(comments.__contains__, range(start, len(records))))
    if not table.height:
        raise FileError(table.path, "no rows were found below the header")
    return replace(table, titles=titles, comments=len(comments))


def _evened(table: Table, max_columns: int, characters: int) -> Table:
    """The table with every row at one width. No row may be wider than the header."""
    path, lines, header = table.path, table.lines, table.header
    records = [record.rstrip(_BLANK) for record in table.records]
    widths = np.array([record.count(_NUL) for record in records]) + 1
    if header and _lacks_a_corner(header, widths, _cells_of(records[0], 1)[0]):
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
    if width * len(lines) > 4 * characters + SAMPLE**2:  # padding would take memory out of all proportion
        cause = f"the table is {width} cells wide, but most rows are far shorter"
        raise FileError(path, cause, lines[widest])
    for row in np.flatnonzero(widths < width).tolist():
        records[row] = _padded(records[row], width)
    return replace(table, records=records, header=header and header[:width], places=list(range(width)))


def _lacks_a_corner(headings: list[str], widths: np.ndarray, first_name: str) -> bool:
    """Whether the rows' names have no heading, as R writes tables and people type matrices."""
    one_more = widths == len(headings) + 1
    if first_name and first_name in headings and not looks_numeric(first_name):
        return bool(one_more.any())
    return bool(one_more.all()) and not looks_numeric(first_name) and headings[0].casefold() != "name"


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file, or a TSV file if the name ends in .tsv; .gz, .bz2 or .xz after that compresses it.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. A number is no formula.
    """
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=SEPARATORS.get(suffix_of(path), ","), lineterminator="\n")
        remaining = map(tuple, itertools.chain([header], rows))
        while block := list(itertools.islice(remaining, _WRITTEN)):
            texts = filter(str.__instancecheck__, itertools.chain.from_iterable(block))
            is_suspect = _FORMULA.search(f"{_NUL}{_NUL.join(texts)}{_NUL}")
            writer.writerows((map(_escaped, row) for row in block) if is_suspect else block)


def _escaped(cell: Any) -> Any:
    if not isinstance(cell, str) or cell[:1] not in " -=+@\t\r":
        return cell
    return f"'{cell}" if _FORMULA.match(f"{_NUL}{cell}{_NUL}") and not is_number(cell) else cell
