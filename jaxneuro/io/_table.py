"""A table's cells, as text or as numbers; and writing tables."""

import contextlib
import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxneuro._files import FileError, PathLike, option, replacing, suffix_of
from jaxneuro.io import _numbers
from jaxneuro.io._reading import Reading, counted, listed
from jaxneuro.io._records import BETWEEN, cells_of, composed

_BLOCK = 2**18  # cells that are held as text at one time
_SUMMARY = re.compile(r"((grand |sub)?total[es]?( [a-z]+)?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_INERT = re.compile(r"-+|\+[\d ]+")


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
    options: Collection[str] = dataclasses.field(default=(), repr=False)
    """The keywords that its reader takes, so that an error advises no other."""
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
        return self._cells(map(composed, self.records), [range(self.width)[index]])

    def take(self, rows: Iterable[int]) -> "Table":
        rows = list(rows)
        return dataclasses.replace(
            self, records=[self.records[k] for k in rows], lines=[self.lines[k] for k in rows]
        )

    def without_empty_columns(self) -> "Table":
        empty = [
            c for c, cells in enumerate(self.top) if not any(cells) and not (self.header and self.header[c])
        ]
        filled = set()
        for cells in self._blocks(empty) if empty else ():
            filled |= {c for k, c in enumerate(empty) if any(cells[k :: len(empty)])}
        kept = sorted(set(range(self.width)) - set(empty) | filled)
        if len(kept) == self.width:
            return self
        if not kept:
            raise FileError(self.path, "no rows were found")
        records = [BETWEEN.join(self._cells([record], kept)) for record in self.records]
        header, places = self.header and [self.header[c] for c in kept], [self.places[c] for c in kept]
        return dataclasses.replace(self, header=header, records=records, places=places)

    def with_first_row_as_header(self) -> "Table":
        header = list(map(composed, self.row(0)))
        return dataclasses.replace(self, header=header, records=self.records[1:], lines=self.lines[1:])

    def error(self, row: int, column: int, cause: str) -> FileError:
        """An error that names a cell."""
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
                advice = self._advice_on_the_mark() if error.mark_in_doubt else self.advice(first + row)
                raise self.error(first + row, columns[column], f"{error}{advice}") from None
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
        if "skip" not in self.options:
            return ""
        skip = option("skip", str(self.lines[row]))
        if row == 0 and self.header is None:
            return (
                f"; if this line names the columns add {option('header', True)}, and if it is a title {skip}"
            )
        if (row == 0 or row >= self.height - 3) and sum(map(_numbers.is_number, self.row(row))) == 0:
            return f"; if this line is no data, such as units or a note, add {skip}"
        return ""

    def _advice_on_the_mark(self) -> str:
        return (
            f"; add {option('decimal', 'point')} or {option('decimal', 'comma')}"
            if "decimal" in self.options
            else ""
        )

    @functools.cached_property
    def _told_marks(self) -> set[str]:
        """The marks that the columns of numbers show, so that one reads the same alone as with the rest."""
        columns = [set(cells[:60]) - _numbers.GAPS for cells in self.top[:200]]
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
        count = 1 if alike or self.separator == ";" else len(columns)
        quantities: list[set[str]] = [set() for _ in range(count)]
        for cells in self._blocks(columns):
            if told := set(filter(None, map(_numbers.told_mark, set(cells)))):
                return told.pop() if len(told) == 1 else None
            for k, quantity in enumerate(quantities):
                quantity.update(cells[k::count])
        return _numbers.usual_mark(quantities, self.separator)

    def _blocks(self, columns: list[int]) -> Iterator[list[str]]:
        step = max(1, _BLOCK // self.width)
        return (self._cells(self.records[k : k + step], columns) for k in range(0, self.height, step))

    def check_no_summary(self) -> None:
        """Refuse a table that ends in a row of totals."""
        for row in range(max(2, self.height - 3), self.height):
            for c, cell in enumerate(self.row(row)):
                if _SUMMARY.fullmatch(cell) and self.column(c).count(cell) == 1:
                    skip = option("skip", str(self.lines[row]))
                    advice = f"add {skip}, or rename it if it is one of them"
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
