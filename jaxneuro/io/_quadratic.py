"""QUBOs and assignments in, and the state of any quadratic problem out and in again."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxneuro import _files, quadratic
from jaxneuro._files import FileError, PathLike, Reading, Report, blamed_on, line_at, option, read_text
from jaxneuro._limits import check_facilities, check_variables
from jaxneuro._units import counted
from jaxneuro.io import _entries
from jaxneuro.io._entries import CELL, from_position
from jaxneuro.io._numbers import Stream, is_number, uncommented
from jaxneuro.io._square import as_square, counts_up
from jaxneuro.io._table import Source, composed, holding, parse_table, write_table

_FORMATS = ("matrix", "biqmac", "triples", "qbsolv", "mtx")
_MEANINGS = {
    "matrix": "the rows are the matrix",
    "biqmac": "they are i j value and an entry off the diagonal counts twice",
    "triples": "they are i j value and every entry counts once",
}
_SUFFIXES = {".sparse": "biqmac", ".qubo": "qbsolv", ".mtx": "mtx"}
_PROGRAM = re.compile(r"^[ \t]*p[ \t]+qubo\b[ \t]*\S*", re.IGNORECASE | re.MULTILINE)
_SIZE = re.compile(r'^[ \t,;|"]*([0-9]{1,9})(?:[ \t,;|"]+\1)?[ \t,;|"]*$', re.MULTILINE)
_FIRST_NUMBER = re.compile(r'^[ \t,;|"]*[-+−.]?[0-9]', re.MULTILINE)
_TRIPLE = re.compile(r'^[ \t"]*\d+[ \t,;|"]+\d+[ \t,;|"]+[^\s,;|]+\s*$', re.MULTILINE)
_SEPARATORS = str.maketrans(',;|"', "    ")
_LINE = re.compile(r"(\S+).*")
_HEADERS = {
    quadratic.Ising: ("variable", "spin"),
    quadratic.QUBO: ("variable", "x"),
    quadratic.IQP: ("variable", "x"),
    quadratic.MaxCut: ("node", "side"),
    quadratic.QAP: ("facility", "place"),
}

Found = tuple[quadratic.QUBO, Reading]
Problem = (
    quadratic.Ising
    | quadratic.QUBO
    | quadratic.MaxCut
    | quadratic.QAP
    | quadratic.IQP
    | quadratic.Constrained
)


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
    _files.check_choice("format", format, _FORMATS)
    text = read_text(path, encoding, skip, _entries.MAX_LINES)
    announced = "mtx" if _entries.is_matrix_market(text) else "qbsolv" if _program(text) else None
    if announced and format not in (None, announced):
        raise FileError(path, f"the file says that its format is {announced}, not {format}")
    format = announced or format or _SUFFIXES.get(_files.suffix_of(path))
    source = Source(path, text, header, decimal)
    problem, reading = _read(source, format) if format else _unannounced(source)
    numbering = f", numbered from {problem.labels[0]}" if isinstance(problem.labels, range) else ""
    reading.notes.insert(0, counted(problem.size, "variable") + numbering)
    if report is not None:
        report(reading)
    return problem


def _program(text: str) -> re.Match[str] | None:
    """qbsolv's line `p qubo topology`."""
    return _PROGRAM.search(text) if "q" in text or "Q" in text else None


def _unannounced(source: Source) -> Found:
    """A table that can only be a matrix. Of any other, the error offers the formats that can read it."""
    found, errors = {}, {}
    for format in _MEANINGS:
        try:
            found[format] = _read(source, format)
        except FileError as error:
            errors[format] = error
        if format == "matrix" and found and not _could_list_entries(found[format][0].matrix):
            return found[format]
    if not found:
        raise errors["triples" if len(_TRIPLE.findall(source.text[:4000])) > 1 else "matrix"]
    advice = "; or ".join(f"{option('format', format)} if {_MEANINGS[format]}" for format in found)
    raise FileError(source.path, f"nothing says how these numbers count, twice or once: add {advice}")


def _could_list_entries(rows: np.ndarray) -> bool:
    return len(rows) == 3 and (rows[:, :2] == np.abs(np.rint(rows[:, :2]))).all()


def _read(source: Source, format: str) -> Found:
    with blamed_on(source.path):
        if format == "mtx":
            matrix, reading = _entries.parse_matrix_market(source.path, source.text)
            return quadratic.QUBO(matrix, labels=range(1, matrix.shape[0] + 1)), reading
        return _square(source) if format == "matrix" else _listed(source, format)


def _square(source: Source) -> Found:
    """A table of Q, perhaps with names round it, or below a line that gives its size."""
    path, text, header, *_ = source
    start = _FIRST_NUMBER.search(text)
    size = start and _SIZE.match(text, start.start())
    if size and len(CELL.findall(text, size.start(), size.start() + 1000)) == len(CELL.findall(size[0])) ** 2:
        size = None  # it is the first row of one or two
    table = parse_table(source._replace(text=from_position(text, size.end())) if size else source)
    has_a_spare_row = header is None and table.header is None and table.height == table.width + 1
    if has_a_spare_row and counts_up(table.row(0)):
        table = table.with_first_row_as_header()  # as pandas writes
    square = as_square(table)
    square.check("numbers", by_order=True)
    table = square.table
    if size and int(size[1]) != table.height:
        cause = f"the size is given as {size[1]}, but {table.height:,} rows follow"
        raise FileError(path, cause, line_at(text, size.start()))
    labels = square.labels("variables")
    problem = quadratic.QUBO(table.numbers(square.columns, alike=True), labels=labels)
    return problem, square.reading("a matrix", ["every entry counts once"])


def _listed(source: Source, format: str) -> Found:
    """Lines of `i j value`."""
    head = _entries.NUMERIC_LINE.search(source.text)
    if format != "qbsolv" and head and len(CELL.findall(head[0].partition("#")[0])) > 2:  # it has no counts
        entries = _entries.parse_entries(source, (3,))
        first = int(entries.numbers[:, :2].min(initial=1) > 0)
        size = int(np.max(entries.numbers[:, :2], initial=first)) + 1 - first
        check_variables(size)
    else:
        meaning = "variables diagonals couplers" if format == "qbsolv" else "variables entries"
        source = _bare_qbsolv(source) if format == "qbsolv" else source
        (size, *counts), line, body = _entries.parse_counts(source, meaning)
        entries = _entries.parse_entries(body, (3,), [sum(counts)], line)
        first = int(format != "qbsolv")
    pairs, twice = entries.pairs(first, size), format == "biqmac"
    note = f"entries off the diagonal count {'twice' if twice else 'once'}"
    problem = quadratic.QUBO(entries.matrix(pairs, size, int(twice)), labels=range(first, first + size))
    return problem, Reading(format, len(pairs), notes=[note])


def _bare_qbsolv(source: Source) -> Source:
    """Only the counts and the entries."""
    path, text, *_ = source
    if (program := _program(text)) is None:
        raise FileError(path, "the line 'p qubo 0 variables diagonals couplers' is missing")
    if early := re.search(r"(?m)^[ \t]*\d+[ \t]+\d+[ \t]+[-+.\d]", text[: program.start()]):
        raise FileError(path, "an entry comes before the line 'p qubo ...'", line_at(text, early.start()))
    return source._replace(text=_entries.without_comments(from_position(text, program.end()), "c"))


def read_qap(path: PathLike, *, encoding: str = "utf-8", report: Report = None) -> quadratic.QAP:
    """Read the size n, the flows and the distances. `report` is called with the `Reading`."""
    size, body = _size_and_body(path, uncommented(read_text(path, encoding)).translate(_SEPARATORS))
    expected = 2 * size * size
    numbers = body.numbers(expected)
    if len(numbers) > expected:
        cause = f"more numbers than two matrices of size {size} hold; decimal commas are not allowed"
        raise body.error(expected, cause)
    if np.isinf(numbers).any():
        raise body.error(int(np.isinf(numbers).argmax()), "the number is infinite")
    if len(numbers) < expected:
        cause = f"two matrices of size {size} hold {expected:,} numbers, but {len(numbers):,} follow"
        raise body.error_at(len(body.text.rstrip()), cause)
    with blamed_on(path):
        problem = quadratic.QAP(*numbers.reshape(-1, size, size))
    if report is not None:
        note = f"the flows, then the distances, each {size:,} by {size:,}"
        report(Reading("a QAPLIB file", 2 * size, notes=[note]))
    return problem


def _size_and_body(path: PathLike, text: str) -> tuple[int, Stream]:
    """The number that starts the first line below any titles, and the matrices that follow it."""
    first = next((found for found in _LINE.finditer(text) if is_number(found[1])), None)
    if first is None:
        raise FileError(path, "no numbers were found")
    line = line_at(text, first.start())
    if not re.fullmatch(r"[0-9]{1,30}", first[1]):
        raise FileError(path, f"the size must be a whole number, got {first[1][:40]}", line)
    with blamed_on(path, line):
        check_facilities(int(first[1]))
    with_best_value = len(first[0].split(None, 2)) == 2  # as some copies have beside the size
    return int(first[1]), Stream(path, text[first.end(0 if with_best_value else 1) :], line)


def _header(problem: Problem) -> tuple[str, str]:
    return _HEADERS[type(problem.objective if isinstance(problem, quadratic.Constrained) else problem)]


def _names(problem: Problem) -> Sequence[Any]:
    labels = None if isinstance(problem, quadratic.QAP) else problem.labels
    if isinstance(labels, range | None):
        return labels or range(1, problem.size + 1)
    return [label if isinstance(label, int) else str(label) for label in labels]


def write_state(path: PathLike, problem: Problem, state: Any) -> None:
    """Write a CSV or TSV table. Facilities and places are numbered from 1, as in QAPLIB."""
    values = problem.check_states(state) + isinstance(problem, quadratic.QAP)
    write_table(path, _header(problem), zip(_names(problem), values.tolist(), strict=True))


def read_state(path: PathLike, problem: Problem) -> np.ndarray:
    """Read what `write_state` writes, with its rows and columns in any order."""
    header = _header(problem)
    table = parse_table(Source(path, read_text(path), options=()), holding(header), problem.size + 1)
    headings = table.headings
    if all(headings.count(name) == 1 for name in header):
        keys, values = map(headings.index, header)
    elif table.width == 2:
        keys, values = 0, 1
    else:
        raise FileError(path, f"expected the columns {' and '.join(header)}", table.lines[0])
    places = {composed(str(name)): k for k, name in enumerate(_names(problem))}
    state = np.zeros(problem.size)
    found = table.numbers([values])[:, 0].tolist()
    for row, (name, value) in enumerate(zip(table.column(keys), found, strict=True)):
        if (place := places.pop(name if name in places else name.removeprefix("'"), None)) is None:
            raise table.error(row, keys, f"{name[:40]!r} is repeated, or is not in the problem")
        state[place] = value
    if places:
        raise FileError(path, f"{header[0]} {next(iter(places))[:40]} is missing")
    if isinstance(problem, quadratic.QAP) and sorted(state) != list(_names(problem)):
        raise FileError(path, f"each place from 1 to {problem.size} must be taken once")
    with blamed_on(path):
        return problem.check_states(state - isinstance(problem, quadratic.QAP))
