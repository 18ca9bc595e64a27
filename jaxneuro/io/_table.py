"""A table's cells, as text or as numbers."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress

import numpy as np

from jaxneuro._files import FileError, PathLike, option
from jaxneuro.io import _numbers
from jaxneuro.io._reading import Reading, counted, listed
from jaxneuro.io._records import BETWEEN, cells_of, composed, load_numbers

_BLOCK = 2**18  # cells that are held as text at one time
_BAND = 16  # columns
_SUMMARY = re.compile(r"((grand |sub)?total[es]?( [a-z]+)?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Table:
    """The cells of a table as trimmed text, every row of one width."""

    path: PathLike
    header: list[str] | None
    records: list[str] = dataclasses.field(repr=False)
    """Each row as one string, with a NUL between its `width` cells."""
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
        return cells_of(self.records[index])

    @functools.cached_property
    def rows(self) -> list[list[str]]:
        """The cells below the header, row by row."""
        return [self.row(index) for index in range(self.height)]

    @functools.cached_property
    def top(self) -> list[tuple[str, ...]]:
        """The first cells of each column, which show what it holds."""
        count = min(self.height, 1000, max(5, _BLOCK // 4 // self.width))
        return list(zip(*map(self.row, range(count)), strict=True))

    def column(self, index: int) -> list[str]:
        """One column's cells, with each accent stored in one way."""
        records, before = self.records, range(self.width)[index]
        after = self.width - 1 - before
        if after < min(before, _BAND):  # cut no more of a row than is needed
            cells = [record.rsplit(BETWEEN, after + 1)[1].strip() for record in records]
        else:
            if before >= _BAND:
                records, before = self._bands[before // _BAND], before % _BAND
            cells = [record.split(BETWEEN, before + 1)[before].strip() for record in records]
        return cells if all(map(str.isascii, cells)) else list(map(composed, cells))

    @functools.cached_property
    def _bands(self) -> list[list[str]]:
        """The records cut into narrow bands, or reading every column would take time as the width squared."""
        band = re.compile(f"(?:[^{BETWEEN}]*{BETWEEN}){{1,{_BAND}}}")
        return list(map(list, zip(*(band.findall(record + BETWEEN) for record in self.records), strict=True)))

    def _blocks(self) -> Iterator[slice]:
        """The rows, a few at a time."""
        step = max(1, _BLOCK // self.width)
        return (slice(first, first + step) for first in range(0, self.height, step))

    def _cells(self, rows: slice, columns: Sequence[int]) -> list[str]:
        """The cells of those rows and columns, row after row."""
        most = max(columns) + 1
        cut = (record.split(BETWEEN, most) for record in self.records[rows])
        return [cells[c].strip() for cells in cut for c in columns]

    def take(self, rows: Iterable[int]) -> "Table":
        rows = rows.tolist() if isinstance(rows, np.ndarray) else list(rows)
        return dataclasses.replace(
            self, records=[self.records[k] for k in rows], lines=[self.lines[k] for k in rows]
        )

    def without_empty_columns(self) -> "Table":
        headings = self.header or [""] * self.width
        empty = [c for c, cells in enumerate(self.top) if not (headings[c] or any(cells))]
        for rows in self._blocks():
            if not empty:
                break
            cells = self._cells(rows, empty)
            empty = [c for k, c in enumerate(empty) if not any(cells[k :: len(empty)])]
        if not empty:
            return self
        if len(empty) == self.width:
            raise FileError(self.path, "no rows were found")
        kept = np.isin(range(self.width), empty, invert=True).tolist()
        return dataclasses.replace(
            self,
            header=self.header and list(compress(self.header, kept)),
            records=[BETWEEN.join(compress(record.split(BETWEEN), kept)) for record in self.records],
            places=list(compress(self.places, kept)),
        )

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
        if not columns:
            return values
        mark = self._decimal_mark(columns, alike)
        for rows in self._blocks():
            try:
                block = self._parse(rows, columns, mark, fill or {})
                _numbers.check_values(block, nan=bool(fill), infinite=infinite)
            except _numbers.NumberError as error:
                row, column = divmod(error.index, len(columns))
                advice = self._advice_on_the_mark() if error.mark_in_doubt else self.advice(rows.start + row)
                raise self.error(rows.start + row, columns[column], f"{error}{advice}") from None
            values[rows] = block.reshape(-1, len(columns))
        return values

    def _parse(
        self, rows: slice, columns: list[int], mark: str | None, fill: Mapping[str, float]
    ) -> np.ndarray:
        if mark is not None:
            with contextlib.suppress(ValueError):  # the careful way will make sense of it, or name the cell
                return load_numbers(self.records[rows], columns, mark, fill)
        return _numbers.parse_numbers(self._cells(rows, columns), mark, fill)

    def advice(self, row: int) -> str:
        """What to do about a first or last row that may be no data at all."""
        if "skip" not in self.options:
            return ""
        header, skip = option("header", True), option("skip", str(self.lines[row]))
        if row == 0 and self.header is None:
            return f"; if this line names the columns add {header}, and if it is a title {skip}"
        if (row == 0 or row >= self.height - 3) and not any(map(_numbers.is_number, self.row(row))):
            return f"; if this line is no data, such as units or a note, add {skip}"
        return ""

    def _advice_on_the_mark(self) -> str:
        point, comma = option("decimal", "point"), option("decimal", "comma")
        return f"; add {point} or {comma}" if "decimal" in self.options else ""

    @functools.cached_property
    def _told_marks(self) -> set[str]:
        """The marks that the columns of numbers show, so that one reads the same alone as with the rest."""
        columns = [set(cells[:60]) - _numbers.GAPS for cells in self.top[:200]]
        numeric = [cells for cells in columns if all(map(_numbers.is_number, cells))]
        return set(filter(None, map(_numbers.told_mark, chain(*numeric))))

    def _decimal_mark(self, columns: list[int], alike: bool) -> str | None:
        """The user's mark, or the one that the cells show; None if that is in doubt."""
        if self.decimal is not None:
            return self.decimal
        if self._told_marks:
            return next(iter(self._told_marks)) if len(self._told_marks) == 1 else None
        first = min(columns)  # names such as St. Louis often come before it
        if not any(
            "." in rest or "," in rest for rest in (row.split(BETWEEN, first)[-1] for row in self.records)
        ):
            return "."
        count = 1 if alike or self.separator == ";" else len(columns)
        quantities: list[set[str]] = [set() for _ in range(count)]
        for rows in self._blocks():
            cells = self._cells(rows, columns)
            if told := set(filter(None, map(_numbers.told_mark, set(cells)))):
                return told.pop() if len(told) == 1 else None
            for k, quantity in enumerate(quantities):
                quantity.update(cells[k::count])
        return _numbers.usual_mark(quantities, self.separator)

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
        passed = {"title line": self.titles, "comment": self.comments}
        if any(passed.values()):
            notes = [
                f"passed over {' and '.join(counted(n, what) for what, n in passed.items() if n)}",
                *notes,
            ]
        return Reading(
            format,
            self.height,
            {part: [self.names[c] for c in columns] for part, columns in parts.items() if columns},
            [name for c, name in enumerate(self.names) if c not in used],
            list(notes),
        )
