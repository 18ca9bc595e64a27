"""Lists of `i j value` under a line of counts, which graphs and sparse matrices share."""

import contextlib
import io
import itertools
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro._files import FileError, PathLike, blamed_on, read_text
from jaxneuro._limits import check_variables
from jaxneuro.io._ends import headed_ends
from jaxneuro.io._numbers import is_text
from jaxneuro.io._records import line_at
from jaxneuro.io._table_reader import holding, parse_table

MAX_LINES = 15_000_000
MAX_ROWS = 5_000_000  # the table reader holds every row as text

CELL = re.compile(r'[^\s,;|"]+')
NUMERIC_LINE = re.compile(r'^[ \t,;|"]*[0-9].{0,4000}', re.MULTILINE)
_PLAINLY_DECIMAL = re.compile(r"\.(?!\d{3}\b)|\b0\.|\d{4}\.")
_ROW = re.compile(r"\S.*")


class Triples(NamedTuple):
    path: PathLike
    numbers: np.ndarray
    """A row for each entry."""
    line: Callable[[int], int]
    """The line of an entry."""

    def error(self, entry: int, cause: str) -> FileError:
        return FileError(self.path, cause, self.line(entry))

    def pairs(self, first: int, size: int) -> np.ndarray:
        """The first two columns, which number `size` things from `first`, counted from 0."""
        pairs = self.numbers[:, :2] - first
        if (unfit := (pairs != np.rint(pairs)) | (pairs < 0) | (pairs >= size)).any():
            entry, column = np.argwhere(unfit)[0]
            found = self.numbers[entry, column]
            raise self.error(entry, f"expected a number from {first} to {first + size - 1}, got {found:.15g}")
        return pairs.astype(np.int32)

    @property
    def values(self) -> np.ndarray:
        """The third column, or ones if there is none."""
        return self.numbers[:, 2] if self.numbers.shape[1] > 2 else np.ones(len(self.numbers))

    def matrix(self, pairs: np.ndarray, size: int, mirror: int = 0) -> scipy.sparse.csr_array:
        """The values at `pairs`. With a `mirror` of ±1 they are one triangle, and ± them the other."""
        listed = scipy.sparse.csr_array((self.values, pairs.T), shape=(size, size))
        if not mirror:
            return listed
        keys = pairs.astype(np.int64) @ np.array([[size, 1], [1, size]])
        above, below = pairs[:, 0] < pairs[:, 1], pairs[:, 0] > pairs[:, 1]
        if (twice := below & np.isin(keys[:, 1], keys[above, 0])).any():
            entry = int(twice.argmax())
            i, j = self.numbers[entry, :2].astype(int)
            raise self.error(entry, f"this format lists one triangle, but both {i} {j} and {j} {i} are given")
        return listed + mirror * (listed.T - scipy.sparse.diags_array(listed.diagonal()))


def without(pattern: str, text: str) -> str:
    """The text with the lines that start with `pattern` left blank."""
    return re.sub(rf"(?i)\n[ \t]*(?:{pattern}).*", "\n", f"\n{text}")[1:]  # far quicker to find than ^


def from_position(text: str, position: int) -> str:
    """The rest of the text, on the lines where it stood."""
    return "\n" * (line_at(text, position) - 1) + text[position:]


def read_entries(path: PathLike, encoding: str, skip: str | None = None) -> str:
    """The text of a file with an entry on each line."""
    text = read_text(path, encoding, skip)
    if text.count("\n") > MAX_LINES:
        raise FileError(path, f"more lines than the limit of {MAX_LINES:,}")
    return text


def parse_bare(path: PathLike, text: str, decimal: str | None) -> Triples | None:
    """Rows of up to three bare numbers, quickly and in little memory; None for anything else."""
    text = without(r"#(?!\w)", text) if "#" in text else text
    if (first := re.search(r"[^\s,;|].{0,200}", text)) is None:
        return Triples(path, np.zeros((0, 3)), int)
    # The table reader decides a mark that may group thousands, and has limits for wide rows.
    doubtful = decimal not in (".", "point") and "." in text and _PLAINLY_DECIMAL.search(text) is None
    if doubtful or decimal in (",", "comma") or len(CELL.findall(first[0])) > 3:
        return None

    def line(entry: int) -> int:
        return line_at(text, next(itertools.islice(_ROW.finditer(text), entry, None)).start())

    with contextlib.suppress(ValueError):  # the table reader will make sense of it, or name the line
        rows = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
        numbers = np.loadtxt(rows, delimiter="," if "," in text else None, comments=None, ndmin=2)
        if np.isfinite(numbers).all():
            return Triples(path, numbers, line)
    return None


def parse_entries(
    path: PathLike,
    text: str,
    widths: tuple[int, ...],
    decimal: str | None,
    options: Collection[str] = (),
    announced: tuple[int, int] | None = None,
) -> Triples:
    """Rows of numbers, of one of the `widths`. `announced` is their count, and the line that gives it."""
    triples = parse_bare(path, text, decimal)
    if triples is None:
        table = parse_table(path, text, holding([]), decimal=decimal, options=options, max_rows=MAX_ROWS)
        columns = list(range(table.width))
        if ends := headed_ends(table.header or []):
            columns = ends + [c for c in columns if c not in ends and not is_text(table.top[c])]
        triples = Triples(path, table.numbers(columns), table.lines.__getitem__)
    found, width = triples.numbers.shape
    if announced and found != announced[0]:
        raise FileError(path, f"{announced[0]:,} entries are announced, but {found:,} follow", announced[1])
    if found and width not in widths:
        raise triples.error(0, f"expected {widths[0]} numbers on each line, got {width}")
    return triples


class Counted:
    """A file whose first numbers are counts, the first of which is the problem's size."""

    def __init__(
        self,
        path: PathLike,
        text: str,
        meaning: str,
        decimal: str | None = None,
        options: Collection[str] = (),
    ) -> None:
        head = NUMERIC_LINE.search(text)
        cells = CELL.findall(head[0].partition("#")[0]) if head else []
        self.path, self.line = path, line_at(text, head.start()) if head else 1
        whole = all(re.fullmatch(r"[0-9]{1,30}(\.0*)?", cell) for cell in cells)
        if head is None or len(cells) != len(meaning.split()) or not whole:
            raise FileError(path, f"expected the whole numbers '{meaning}'", self.line)
        self.counts = [int(cell.partition(".")[0]) for cell in cells]
        with blamed_on(path, self.line):
            check_variables(self.counts[0])
        self._options = options
        self._body, self._decimal = from_position(text, head.end()), decimal

    def entries(self, count: int, widths: tuple[int, ...] = (3,)) -> Triples:
        """The rest of the file, which is refused if it is cut short or holds more than it says."""
        return parse_entries(self.path, self._body, widths, self._decimal, self._options, (count, self.line))
