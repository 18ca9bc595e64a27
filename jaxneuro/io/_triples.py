"""Lists of `i j value`, which graphs and sparse matrices share."""

import contextlib
import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxneuro.io._files import FileError, PathLike
from jaxneuro.io._table import Table, parse_table

MAX_LINES = 15_000_000
_SLOW_ROWS = 2_000_000  # the table reader holds every cell as text
_LONG = 100_000  # characters
_ROW = re.compile(r"\S.*")


class Triples(NamedTuple):
    path: PathLike
    head: np.ndarray | None
    """The numbers of the first row, if it is shorter than the rest or was asked for."""
    numbers: np.ndarray
    """A row for each entry."""
    line: Callable[[int], int]
    """The line of an entry; −1 stands for the head."""

    def error(self, entry: int, cause: str) -> FileError:
        return FileError(self.path, cause, self.line(entry))

    def counts(self, meaning: str) -> list[int]:
        """The head, which must be as many whole numbers as `meaning` has words."""
        head = np.zeros(0) if self.head is None else self.head
        if len(head) != len(meaning.split()) or (head != np.rint(head)).any() or (head < 0).any():
            raise self.error(-1, f"expected the whole numbers '{meaning}'")
        return list(map(int, head))

    def expect(self, count: int, width: int = 3) -> None:
        """Refuse a file that is cut short, or has more than it says."""
        if len(self.numbers) != count:
            raise self.error(-1, f"{count:,} entries are announced, but {len(self.numbers):,} follow")
        if count and self.numbers.shape[1] != width:
            raise self.error(0, f"expected {width} numbers on each line, got {self.numbers.shape[1]}")

    def pairs(self, first: int, size: int) -> np.ndarray:
        """The first two columns, which number `size` things from `first`, counted from 0."""
        pairs = self.numbers[:, :2].reshape(-1, 2) - first
        for entry, column in np.argwhere((pairs != np.rint(pairs)) | (pairs < 0) | (pairs >= size))[:1]:
            found = self.numbers[entry, column]
            raise self.error(entry, f"expected a number from {first} to {first + size - 1}, got {found:.15g}")
        return pairs.astype(np.int32)

    @property
    def values(self) -> np.ndarray:
        """The third column, or ones if there is none."""
        return self.numbers[:, 2] if self.numbers.shape[1] > 2 else np.ones(len(self.numbers))


def without(pattern: str, text: str) -> str:
    """The text with the lines that start with `pattern` left blank."""
    return re.sub(rf"(?im)^[ \t]*(?:{pattern}).*", "", text)


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def parse_plain(path: PathLike, text: str, *, headed: bool | None) -> Triples | None:
    """A long list of bare numbers between spaces, quickly and in little memory; None for anything else."""
    if text.count("\n") >= MAX_LINES:
        raise FileError(path, f"more lines than the limit of {MAX_LINES:,}")
    if len(text) < _LONG or re.search(r"[^0-9eE+\-. \t\n]", text):
        return None

    def line(entry: int) -> int:
        return line_at(text, next(itertools.islice(_ROW.finditer(text), entry + bool(headed), None)).start())

    with contextlib.suppress(ValueError):  # the table reader will name the line
        rows = (found[0] for found in _ROW.finditer(text))
        first, second = itertools.islice(rows, 2)
        headed = len(first.split()) < len(second.split()) if headed is None else headed
        head = np.array(first.split(), float)
        numbers = np.loadtxt(itertools.chain([second] if headed else [first, second], rows), ndmin=2)
        if np.isfinite(numbers).all() and np.isfinite(head).all():
            return Triples(path, head if headed else None, numbers, line)
    return None


def parse_rows(path: PathLike, text: str, names: tuple[str, ...] = ()) -> Table:
    return parse_table(path, text, _SLOW_ROWS, names=names)


def from_table(table: Table, *, headed: bool | None) -> Triples:
    filled = [column for column, cell in enumerate(table.rows[0]) if cell]
    headed = len(filled) < table.width if headed is None else headed
    head = None
    if headed:
        head = Table(table.path, None, table.rows[:1], table.lines, table.separator).numbers(filled)[0]
    body = Table(table.path, table.header, table.rows[headed:], table.lines[headed:], table.separator)
    width = max((column + 1 for column in range(table.width) if any(body.column(column))), default=3)
    return Triples(table.path, head, body.numbers(range(width)), lambda entry: table.lines[max(entry + headed, 0)])


def parse_triples(path: PathLike, text: str) -> Triples:
    """A row of counts, and then entries."""
    return parse_plain(path, text, headed=True) or from_table(parse_rows(path, text), headed=True)
