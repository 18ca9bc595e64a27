"""The one table reader and writer: separators, titles and headers as people save them."""

import contextlib
import csv
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxneuro.io import _numbers
from jaxneuro.io._files import FileError, PathLike, read_text, replacing, suffix_of
from jaxneuro.io._header import Known, Top
from jaxneuro.io._reading import Reading, counted, listed
from jaxneuro.io._records import BETWEEN, BLANK, cells_of, find_separator, split

MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 60_000_000
_SAMPLE = 60  # rows that decide the layout
_BLOCK = 2**18  # cells that are held as text at one time
_MARKS = {None: None, ".": ".", "point": ".", ",": ",", "comma": ","}
_EXCEL_SEPARATOR = re.compile(r'\s*"?sep=([^\n"])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_SUMMARY = re.compile(r"((grand |sub)?total[es]?( [a-z]+)?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_INERT = re.compile(r"-+|\+[\d ]+")


def _composed(text: str) -> str:
    """The text with each accent stored in one way, or one name could pass for two."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


@dataclasses.dataclass(frozen=True)
class Table:
    """The cells of a table as trimmed text, every row of one width."""

    path: PathLike
    header: list[str] | None
    records: list[str] = dataclasses.field(repr=False)
    """Each row as one string, with a NUL between its cells."""
    lines: list[int] = dataclasses.field(repr=False)
    """The line of the file on which each row starts."""
    places: list[int]
    """The place of each column in the file, where empty columns count too."""
    separator: str
    decimal: str | None = None
    """The decimal mark, if the user gave it."""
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
        cells = cells_of(self.records[index], self.width)
        return cells + [""] * (self.width - len(cells))

    @functools.cached_property
    def rows(self) -> list[list[str]]:
        return [self.row(index) for index in range(self.height)]

    @functools.cached_property
    def top(self) -> list[tuple[str, ...]]:
        """The first cells of each column, which show what it holds."""
        count = min(self.height, 1000, max(5, _BLOCK // 4 // self.width))
        return list(zip(*map(self.row, range(count)), strict=True))

    def _cells(self, records: Iterable[str], columns: Sequence[int]) -> list[str]:
        """The cells of those columns, row after row."""
        most = max(columns, default=0) + 1
        padding = BETWEEN * most
        rows = ((record + padding).split(BETWEEN, most) for record in records)
        return [row[c].strip() for row in rows for c in columns]

    def column(self, index: int) -> list[str]:
        return self._cells(map(_composed, self.records), [range(self.width)[index]])

    def take(self, rows: Iterable[int]) -> "Table":
        rows = list(rows)
        return dataclasses.replace(
            self, records=[self.records[k] for k in rows], lines=[self.lines[k] for k in rows]
        )

    def with_first_row_as_header(self) -> "Table":
        header = list(map(_composed, self.row(0)))
        return dataclasses.replace(self, header=header, records=self.records[1:], lines=self.lines[1:])

    def error(self, row: int, column: int, cause: str) -> FileError:
        """An error that names a cell."""
        heading = self.header and self.header[column]
        name = repr(heading[:40]) if heading else self.places[column] + 1
        return FileError(self.path, f"column {name}: {cause}", self.lines[row])

    def named(self, wanted: Sequence[str]) -> list[int | None]:
        """The column of each name. Letter case matters only where it tells two columns apart."""
        wanted = list(map(_composed, wanted))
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
                cause = (
                    f"no header was found, so give a number from 1 to {self.places[-1] + 1}, or add --header"
                )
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
        mark, step = self._decimal_mark(columns, alike), max(1, _BLOCK // self.width)
        for first in range(0, self.height if columns else 0, step):
            try:
                block = self._parse(self.records[first : first + step], columns, mark, fill or {})
                unwanted = (np.isnan(block) & (not fill)) | (np.isinf(block) & (not infinite))
                if unwanted.any():
                    index = int(unwanted.argmax())
                    cause = "NaN is not a number" if np.isnan(block[index]) else "the number is infinite"
                    raise _numbers.NumberError(index, cause)
            except _numbers.NumberError as error:
                row, column = divmod(error.index, len(columns))
                raise self.error(
                    first + row,
                    columns[column],
                    f"{error}{self.advice(first + row) * ('--' not in str(error))}",
                ) from None
            values[first : first + step] = block.reshape(-1, len(columns))
        return values

    def _parse(
        self, records: list[str], columns: list[int], mark: str | None, fill: Mapping[str, float]
    ) -> np.ndarray:
        if mark is not None:
            with contextlib.suppress(ValueError):  # the careful way will make sense of it, or name the cell
                pointed = records if mark == "." else [r.replace(".", "!").replace(",", ".") for r in records]
                return np.loadtxt(pointed, delimiter=BETWEEN, comments=None, usecols=columns).ravel()
        return _numbers.parse_numbers(self._cells(records, columns), mark, fill)

    def advice(self, row: int) -> str:
        """What to do about a first or last row that may be no data at all."""
        if row == 0 and self.header is None:
            return (
                f"; if this line names the columns add --header, and if it is a title --skip {self.lines[0]}"
            )
        if (row == 0 or row >= self.height - 3) and sum(map(_numbers.is_number, self.row(row))) == 0:
            return f"; if this line is no data, such as units or a note, add --skip {self.lines[row]}"
        return ""

    @functools.cached_property
    def _told_marks(self) -> set[str]:
        """The marks that the columns of numbers show, so that one reads the same alone as with the rest."""
        columns = [set(cells[:_SAMPLE]) - _numbers.GAPS for cells in self.top[:200]]
        numeric = [cells for cells in columns if all(map(_numbers.is_number, cells))]
        return set(filter(None, map(_numbers.told_mark, itertools.chain(*numeric))))

    def _decimal_mark(self, columns: list[int], alike: bool) -> str | None:
        """The user's mark, or the one that the cells show; None if that is in doubt."""
        if self.decimal is not None:
            return self.decimal
        if self._told_marks:
            return next(iter(self._told_marks)) if len(self._told_marks) == 1 else None
        if not any("." in record or "," in record for record in self.records):
            return "."
        quantities: list[set[str]] = (
            [set()] * len(columns) if alike or self.separator == ";" else [set() for _ in columns]
        )
        for cells in self._blocks(columns):
            if told := set(filter(None, map(_numbers.told_mark, set(cells)))):
                return told.pop() if len(told) == 1 else None
            for k, quantity in enumerate(quantities):
                quantity.update(cells[k :: len(columns)])
        return _numbers.usual_mark({id(cells): cells for cells in quantities}.values(), self.separator)

    def _blocks(self, columns: list[int]) -> Iterator[list[str]]:
        step = max(1, _BLOCK // self.width)
        return (self._cells(self.records[k : k + step], columns) for k in range(0, self.height, step))

    def check_no_summary(self) -> None:
        """Refuse a table that ends in a row of totals."""
        for row in range(max(2, self.height - 3), self.height):
            for c, cell in enumerate(self.row(row)):
                if _SUMMARY.fullmatch(cell) and self.column(c).count(cell) == 1:
                    advice = f"add --skip {self.lines[row]}, or rename it if it is one of them"
                    raise FileError(
                        self.path, f"the row {cell!r} seems to sum up the others; {advice}", self.lines[row]
                    )

    def reading(self, format: str, parts: Mapping[str, Sequence[int]], notes: Iterable[str] = ()) -> Reading:
        """How the table was read, if its columns played these parts."""
        used = {c for columns in parts.values() for c in columns}
        passed = [
            counted(n, what) for n, what in ((self.titles, "title line"), (self.comments, "comment")) if n
        ]
        return Reading(
            format,
            self.height,
            {part: [self.names[c] for c in columns] for part, columns in parts.items() if columns},
            [name for c, name in enumerate(self.names) if c not in used],
            [*[f"passed over {' and '.join(passed)}"] * bool(passed), *notes],
        )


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
    wanted = [_composed(name).casefold() for name in names]

    def known(cells: list[str]) -> bool:
        found = {_composed(cell).casefold() for cell in cells}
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
    max_rows: int = MAX_ROWS,
    max_columns: int = MAX_COLUMNS,
) -> Table:
    if decimal not in _MARKS:
        raise ValueError(f"--decimal must be point or comma, got {decimal!r}")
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

    # Any number of comments may come first.
    preamble = max(0, next((k for k, record in enumerate(records) if record[0] != "#"), 0) - _SAMPLE // 4)
    window = slice(preamble, preamble + _SAMPLE)
    sample = [cells_of(record, max_columns + 1) for record in [*records[window], records[-1]]]
    top = Top(path, lines[window], sample[:-1], sample[-1], separator == " ")
    found = None if header is False else top.header(known, required=bool(header))
    start = preamble + (top.start() if found is None else found.row + 1)
    hashed = [k for k, record in enumerate(records) if "#" in record[:8]]
    comments = {k for k in hashed if k < preamble or top.is_comment(cells_of(records[k]))}
    if found is not None:
        comments.discard(start - 1)
    titles = start - (found is not None) - sum(k < start for k in comments)
    header_line = found and lines[start - 1]
    lines, records = lines[start:], records[start:]
    if max(comments, default=-1) >= start:
        kept = [k not in comments for k in range(start, start + len(records))]
        lines, records = list(itertools.compress(lines, kept)), list(itertools.compress(records, kept))
    if not records:
        raise FileError(path, "no rows were found below the header")

    headings = found and [_composed(heading) for heading in found.headings]
    widths = np.array([record.rstrip(BLANK).count(BETWEEN) + 1 for record in records])
    if headings and top.named_rows and _lacks_a_corner(headings, widths, cells_of(records[0], 1)[0]):
        headings = ["", *headings]
    width = _checked_width(path, lines, widths, headings, max_columns, len(text))
    table = Table(
        path, headings and headings[:width], records, lines, list(range(width)), separator, _MARKS[decimal],
        titles, len(comments), found is not None and found.commented, header_line,
    )  # fmt: skip
    return _without_empty_columns(table)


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
    return bool(
        one_more.any() if first_name in headings else one_more.all() and headings[0].casefold() != "name"
    )


def _checked_width(
    path: PathLike, lines: list[int], widths: np.ndarray, header: list[str] | None, most: int, characters: int
) -> int:
    widest = int(widths.argmax())
    if header is not None and widths[widest] > len(header):
        row = int(np.argmax(widths > len(header)))
        raise FileError(path, f"{widths[row]} cells under a header of {len(header)}", lines[row])
    width = max(int(widths[widest]), max((c + 1 for c, name in enumerate(header or ()) if name), default=0))
    if width > most:
        raise FileError(path, f"more columns than the limit of {most:,}", lines[widest])
    if width * len(lines) > MAX_CELLS:
        raise FileError(path, f"more cells than the limit of {MAX_CELLS:,}")
    if width * len(lines) > 4 * characters + _SAMPLE**2:  # padding would take memory out of all proportion
        raise FileError(
            path, f"the table is {width} cells wide, but most rows are far shorter", lines[widest]
        )
    return width


def _without_empty_columns(table: Table) -> Table:
    empty = [
        c for c, cells in enumerate(table.top) if not any(cells) and not (table.header and table.header[c])
    ]
    if empty:
        filled = {
            empty[k % len(empty)] for cells in table._blocks(empty) for k, cell in enumerate(cells) if cell
        }
        empty = [c for c in empty if c not in filled]
    if not empty:
        return table
    places = sorted(set(table.places) - set(empty))
    if not places:
        raise FileError(table.path, "no rows were found")
    records = [BETWEEN.join(table._cells([record], places)) for record in table.records]
    header = table.header and [table.header[c] for c in places]
    return dataclasses.replace(table, header=header, records=records, places=places)


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file, or a TSV file if the name ends in .tsv; either is gzipped if .gz follows.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. A number is no formula.
    """

    def inert(cell: Any) -> Any:
        if not (isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)):
            return cell
        return cell if _numbers.is_number(cell) or _INERT.fullmatch(cell) else f"'{cell}"

    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if suffix_of(path) == ".tsv" else ",", lineterminator="\n")
        writer.writerows(map(inert, row) for row in itertools.chain([header], rows))
