"""QUBO files. The formats differ in whether an entry off the diagonal counts once or twice."""

import re

import numpy as np
import scipy.sparse

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, option, suffix_of
from jaxneuro._limits import check_variables
from jaxneuro.io._matrix_market import is_matrix_market, parse_matrix_market
from jaxneuro.io._reading import Reading, Report, check_choice, counted
from jaxneuro.io._records import line_at
from jaxneuro.io._square import as_square, check_names_match, counts_up
from jaxneuro.io._table_reader import holding, parse_table
from jaxneuro.io._triples import (
    CELL,
    NUMERIC_LINE,
    Counted,
    from_position,
    parse_entries,
    read_entries,
    without,
)

_FORMATS = ("matrix", "biqmac", "triples", "qbsolv", "mtx")
_MEANINGS = {
    "matrix": "the rows are the matrix",
    "biqmac": "they are i j value and an entry off the diagonal counts twice",
    "triples": "they are i j value and every entry counts once",
}
_SUFFIXES = {".sparse": "biqmac", ".qubo": "qbsolv", ".mtx": "mtx"}
_PROGRAM = re.compile(r"^[ \t]*p[ \t]+qubo\b[ \t]*\S*", re.IGNORECASE | re.MULTILINE)  # and its topology
_SIZE = re.compile(r'^[ \t,;|"]*([0-9]{1,9})(?:[ \t,;|"]+\1)?[ \t,;|"]*$', re.MULTILINE)
_FIRST_NUMBER = re.compile(r'^[ \t,;|"]*[-+−.]?[0-9]', re.MULTILINE)

Found = tuple[quadratic.QUBO, Reading]


def read_qubo(
    path: PathLike,
    *,
    format: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
    report: Report = None,
) -> quadratic.QUBO:
    """Read a QUBO to minimise. Its `labels` are the variables' numbers or names in the file.

    `format` is "matrix" (a square table), "biqmac" (lines of `i j value`, where an entry off the diagonal
    counts twice), "triples" (the same, but it counts once), "qbsolv" or "mtx". The last two announce
    themselves, and the suffix .sparse means Biq Mac; any other list of entries needs it. `header`, `decimal`,
    `skip` and `encoding` are as for `read_table`. `report` is called with the `Reading`.
    """
    check_choice("format", format, _FORMATS)
    text = read_entries(path, encoding, skip)
    announced = "mtx" if is_matrix_market(text) else "qbsolv" if _PROGRAM.search(text) else None
    if announced and format not in (None, announced):
        raise FileError(path, f"the file says that its format is {announced}, not {format}")
    format = announced or format or _SUFFIXES.get(suffix_of(path))
    if format is None:
        problem, reading = _unannounced(path, text, header, decimal)
    else:
        problem, reading = _read(path, text, format, header, decimal)
    numbering = f", numbered from {problem.labels[0]}" if isinstance(problem.labels, range) else ""
    reading.notes.insert(0, counted(problem.size, "variable") + numbering)
    if report is not None:
        report(reading)
    return problem


def _unannounced(path: PathLike, text: str, header: bool | None, decimal: str | None) -> Found:
    """A table that can only be a matrix. Of any other, the error offers the formats that can read it."""
    found, errors = {}, {}
    for format in _MEANINGS:
        try:
            found[format] = _read(path, text, format, header, decimal)
        except FileError as error:
            errors[format] = error
        if format == "matrix" and found and not _could_list_entries(found[format][0].matrix):
            return found[format]
    if not found:
        lists_entries = (
            len(re.findall(r'(?m)^[ \t"]*\d+[ \t,;|"]+\d+[ \t,;|"]+[^\s,;|]+\s*$', text[:4000])) > 1
        )
        raise errors["triples" if lists_entries else "matrix"]
    advice = "; or ".join(f"{option('format', format)} if {_MEANINGS[format]}" for format in found)
    raise FileError(path, f"nothing says how these numbers count, twice or once: add {advice}")


def _could_list_entries(rows: np.ndarray) -> bool:
    return len(rows) == 3 and (rows[:, :2] == np.abs(np.rint(rows[:, :2]))).all()


def _read(path: PathLike, text: str, format: str, header: bool | None, decimal: str | None) -> Found:
    with blamed_on(path):
        if format == "matrix":
            return _square(path, text, header, decimal)
        if format == "mtx":
            (matrix, reading), first = parse_matrix_market(path, text), 1
        else:
            matrix, reading, first = _entries(path, text, format, decimal)
        return quadratic.QUBO(matrix, labels=range(first, first + matrix.shape[0])), reading


def _square(path: PathLike, text: str, header: bool | None, decimal: str | None) -> Found:
    """A table of Q, perhaps with names round it, or below a line that gives its size."""
    start = _FIRST_NUMBER.search(text)
    size = start and _SIZE.match(text, start.start())
    if size and len(CELL.findall(text[size.start() :][:1000])) == len(CELL.findall(size[0])) ** 2:
        size = None  # it is the first row of one or two
    body = from_position(text, size.end()) if size else text
    table = parse_table(path, body, holding([]), header=header, decimal=decimal)
    if (
        header is None
        and table.header is None
        and table.height == table.width + 1
        and counts_up(table.row(0))
    ):
        table = table.with_first_row_as_header()  # as pandas writes
    square = as_square(table)
    table = square.table
    square.check_square()
    check_names_match(square, "numbers", by_order=True)
    if size and int(size[1]) != table.height:
        cause = f"the size is given as {size[1]}, but {table.height:,} rows follow"
        raise FileError(path, cause, line_at(text, size.start()))
    labels = square.names or range(1, table.height + 1)
    if len(set(labels)) < len(labels):
        raise ValueError("two variables of the matrix have one name")
    problem = quadratic.QUBO(table.numbers(square.columns, alike=True), labels=labels)
    return problem, square.reading("a matrix", ["every entry counts once"])


def _entries(
    path: PathLike, text: str, format: str, decimal: str | None
) -> tuple[scipy.sparse.csr_array, Reading, int]:
    """The matrix, and the number of its first variable."""
    head = NUMERIC_LINE.search(text)
    if format != "qbsolv" and head and len(CELL.findall(head[0].partition("#")[0])) > 2:  # it has no counts
        triples = parse_entries(path, text, (3,), decimal, ["decimal"])
        first = int(triples.numbers[:, :2].min(initial=1) > 0)
        size = int(np.max(triples.numbers[:, :2], initial=first)) + 1 - first
        check_variables(size)
    else:
        meaning = "variables diagonals couplers" if format == "qbsolv" else "variables entries"
        text = _bare_qbsolv(path, text) if format == "qbsolv" else text
        file = Counted(path, text, meaning, decimal, ["decimal"])
        (size, *counts), first = file.counts, int(format != "qbsolv")
        triples = file.entries(sum(counts))
    pairs, twice = triples.pairs(first, size), format == "biqmac"
    note = f"entries off the diagonal count {'twice' if twice else 'once'}"
    return triples.matrix(pairs, size, mirror=int(twice)), Reading(format, len(pairs), notes=[note]), first


def _bare_qbsolv(path: PathLike, text: str) -> str:
    """Only the counts and the entries."""
    if (program := _PROGRAM.search(text)) is None:
        raise FileError(path, "the line 'p qubo 0 variables diagonals couplers' is missing")
    if stray := re.search(r"(?m)^[ \t]*\d+[ \t]+\d+[ \t]+[-+.\d]", text[: program.start()]):
        raise FileError(path, "an entry comes before the line 'p qubo ...'", line_at(text, stray.start()))
    return without("c", from_position(text, program.end()))
