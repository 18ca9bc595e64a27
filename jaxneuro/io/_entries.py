"""Lists of `i j value` under a line of counts, which graphs and sparse matrices share; and Matrix Market."""

import contextlib
import io
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro._files import FileError, PathLike, Reading, blamed_on, line_at
from jaxneuro._limits import check_variables
from jaxneuro.io._columns import headed_ends
from jaxneuro.io._table import Source, parse_table

MAX_LINES = 15_000_000
MAX_ROWS = 5_000_000  # the table reader holds every row as text

CELL = re.compile(r'[^\s,;|"]+')
NUMERIC_LINE = re.compile(r'^[ \t,;|"]*[0-9].{0,4000}', re.MULTILINE)
_PLAINLY_DECIMAL = re.compile(r"\.(?!\d{3}\b)|\b0\.|\d{4}\.")
_ROW = re.compile(r"\S.*")
_BANNER = re.compile(r"%%?MatrixMarket\b(.*)", re.IGNORECASE)
_MIRRORS = {"general": 0, "symmetric": 1, "skew-symmetric": -1}
_WORDS = (
    ("matrix",),
    ("coordinate", "array"),
    ("real", "double", "integer", "unsigned-integer", "pattern"),
    tuple(_MIRRORS),
)


class Entries(NamedTuple):
    path: PathLike
    numbers: np.ndarray
    """A row for each entry."""
    line: Callable[[int], int]
    """The line of an entry."""

    def error(self, entry: int, cause: str) -> FileError:
        return FileError(self.path, cause, self.line(entry))

    def pairs(self, first: int, size: int) -> np.ndarray:
        """The first two columns, which number `size` things from `first`, counted from 0."""
        ends = np.ascontiguousarray(self.numbers[:, :2].T)
        pairs = ends.clip(first, first + size - 1).astype(np.int32)
        if (unfit := pairs != ends).any():
            entry, column = np.argwhere(unfit.T)[0]
            found = self.numbers[entry, column]
            raise self.error(entry, f"expected a number from {first} to {first + size - 1}, got {found:.15g}")
        return pairs.T - first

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


def without_comments(text: str, start: str) -> str:
    """The text with those lines left blank that match `start`: one character, and perhaps a lookahead."""
    if start[0] not in text and start[0].upper() not in text:
        return text
    return re.sub(rf"(?i)\n[ \t]*{start}.*", "\n", f"\n{text}")[1:]  # far quicker to find than ^


def from_position(text: str, position: int) -> str:
    """The rest of the text, on the lines where it stood."""
    return "\n" * (line_at(text, position) - 1) + text[position:]


def parse_bare(source: Source) -> Entries | None:
    """Rows of up to three bare numbers, quickly and in little memory; None for anything else."""
    path, text, decimal = source.path, without_comments(source.text, r"#(?!\w)"), source.decimal
    if (first := re.search(r"[^\s,;|].{0,200}", text)) is None:
        return Entries(path, np.zeros((0, 3)), int)
    # The table reader decides a mark that may group thousands, and has limits for wide rows.
    doubtful = decimal not in (".", "point") and "." in text and _PLAINLY_DECIMAL.search(text) is None
    if source.header or doubtful or decimal in (",", "comma") or len(CELL.findall(first[0])) > 3:
        return None

    def line(entry: int) -> int:
        return line_at(text, next(itertools.islice(_ROW.finditer(text), entry, None)).start())

    with contextlib.suppress(ValueError):  # the table reader will make sense of it, or name the line
        rows = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
        numbers = np.loadtxt(rows, delimiter="," if "," in text else None, comments=None, ndmin=2)
        if np.isfinite(numbers).all():
            return Entries(path, numbers, line)
    return None


def parse_entries(
    source: Source, widths: tuple[int, ...], counts: Sequence[float] = (), line: int = 0
) -> Entries:
    """Rows of numbers, of one of the `widths`. `counts` holds how many may follow, by what `line` says."""
    if (entries := parse_bare(source)) is None:
        table = parse_table(source, max_rows=MAX_ROWS)
        columns = list(range(table.width))
        if ends := headed_ends(table.header):
            columns = ends + [c for c in columns if c not in ends and not table.holds_text(c)]
        entries = Entries(source.path, table.numbers(columns), table.lines.__getitem__)
    found, width = entries.numbers.shape
    if counts and found not in counts:
        raise FileError(source.path, f"{counts[0]:,} entries are announced, but {found:,} follow", line)
    if found and width not in widths:
        raise entries.error(0, f"expected {widths[0]} numbers on each line, got {width}")
    return entries


def parse_counts(source: Source, meaning: str) -> tuple[list[int], int, Source]:
    """A file's first numbers, of which the first is its problem's size; their line; and the rest of it."""
    path, text, _, decimal, _ = source
    head = NUMERIC_LINE.search(text)
    cells = CELL.findall(head[0].partition("#")[0]) if head else []
    line = line_at(text, head.start()) if head else 1
    whole = all(re.fullmatch(r"[0-9]{1,30}(\.0*)?", cell) for cell in cells)
    if head is None or len(cells) != len(meaning.split()) or not whole:
        raise FileError(path, f"expected the whole numbers '{meaning}'", line)
    counts = [int(cell.partition(".")[0]) for cell in cells]
    with blamed_on(path, line):
        check_variables(counts[0])
    return counts, line, Source(path, from_position(text, head.end()), None, decimal, ("skip", "decimal"))


def is_matrix_market(text: str) -> bool:
    return _BANNER.search(text, 0, 2000) is not None


def parse_matrix_market(path: PathLike, text: str) -> tuple[scipy.sparse.csr_array, Reading]:
    """The square matrix that the file defines; a symmetric file stands for both triangles.

    SciPy's reader takes 1,5 for 1, and allocates whatever the header announces.
    """
    if (banner := _BANNER.search(text, 0, 2000)) is None:
        raise FileError(path, "the line '%%MatrixMarket matrix ...' is missing", 1)
    words = re.findall(r"[\w-]+", banner[1].lower())
    for word, allowed in zip([*words, *["nothing"] * 4], _WORDS, strict=False):
        if word not in allowed:
            cause = f"expected {' or '.join(allowed)} in the banner, got {word[:40]}"
            raise FileError(path, cause, line_at(text, banner.start()))
    _, layout, field, symmetry = words[:4]
    body = without_comments(from_position(text, banner.end()), "%")
    meaning = "rows columns entries" if layout == "coordinate" else "rows columns"
    (size, width, *count), line, rest = parse_counts(Source(path, body, decimal="."), meaning)
    if size != width:
        raise FileError(path, f"the matrix must be square, got {size:,} by {width:,}", line)
    if layout == "coordinate":
        entries = parse_entries(rest, (2 if field == "pattern" else 3,), count, line)
    else:  # the values of the whole matrix, or of its lower triangle, column by column
        whole, skew = symmetry == "general", symmetry == "skew-symmetric"  # which lists no diagonal
        expected = size * size if whole else size * (size + 1) // 2 - skew * size
        entries = parse_entries(rest, (1,), [expected], line)
        columns, rows = np.divmod(np.arange(expected), size) if whole else np.triu_indices(size, skew)
        entries = entries._replace(numbers=np.column_stack([rows + 1, columns + 1, entries.numbers]))
    pairs = entries.pairs(1, size)
    reading = Reading(f"a {symmetry} Matrix Market file", len(pairs))
    return entries.matrix(pairs, size, _MIRRORS[symmetry]), reading
