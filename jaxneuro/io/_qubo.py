"""QUBO files. The formats differ in whether an entry off the diagonal counts once or twice."""

import re

import scipy.sparse

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, option, suffix_of
from jaxneuro.io._matrix_market import is_matrix_market, parse_matrix_market
from jaxneuro.io._reading import Reading, Report, check_choice, counted
from jaxneuro.io._records import line_at
from jaxneuro.io._triples import Counted, from_position, read_entries, without

_FIRST = {"biqmac": 1, "triples": 1, "qbsolv": 0, "mtx": 1}  # each format's first variable
_SUFFIXES = {".sparse": "biqmac", ".qubo": "qbsolv", ".mtx": "mtx"}
_PROGRAM = re.compile(r"^[ \t]*p[ \t]+qubo\b[ \t]*\S*", re.IGNORECASE | re.MULTILINE)  # and its topology


def read_qubo(
    path: PathLike,
    *,
    format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    report: Report = None,
) -> quadratic.QUBO:
    """Read a QUBO to minimise. Its `labels` are the variables' numbers in the file.

    `format` is "biqmac" (an entry off the diagonal counts twice), "triples" (the same layout, but it counts
    once), "qbsolv" or "mtx". The last two announce themselves, and the suffix .sparse means Biq Mac; for any
    other file it must be given. `report` is called with the `Reading`.
    """
    check_choice("format", format, list(_FIRST))
    text = read_entries(path, encoding)
    announced = "mtx" if is_matrix_market(text) else "qbsolv" if _PROGRAM.search(text) else None
    if announced and format not in (None, announced):
        raise FileError(path, f"the file says that its format is {announced}, not {format}")
    format = announced or format or _SUFFIXES.get(suffix_of(path))
    if format is None:
        cause = "nothing says whether an entry off the diagonal counts twice or once"
        raise FileError(path, f"{cause}; add {option('format', 'biqmac')} (twice) or triples (once)")
    with blamed_on(path):
        if format == "mtx":
            matrix, reading = parse_matrix_market(path, text)
        else:
            matrix, reading = _entries(path, text, format, decimal)
        size, first = matrix.shape[0], _FIRST[format]
        problem = quadratic.QUBO(matrix, labels=range(first, first + size))
    reading.notes.insert(0, f"{counted(size, 'variable')}, numbered from {first}")
    if report is not None:
        report(reading)
    return problem


def _entries(
    path: PathLike, text: str, format: str, decimal: str | None
) -> tuple[scipy.sparse.csr_array, Reading]:
    meaning = "variables diagonals couplers" if format == "qbsolv" else "variables entries"
    file = Counted(
        path, _bare_qbsolv(path, text) if format == "qbsolv" else text, meaning, decimal, ["decimal"]
    )
    size, *counts = file.counts
    triples = file.entries(sum(counts))
    pairs, twice = triples.pairs(_FIRST[format], size), format == "biqmac"
    note = f"entries off the diagonal count {'twice' if twice else 'once'}"
    return triples.matrix(pairs, size, mirror=int(twice)), Reading(format, len(pairs), notes=[note])


def _bare_qbsolv(path: PathLike, text: str) -> str:
    """Only the counts and the entries."""
    if (program := _PROGRAM.search(text)) is None:
        raise FileError(path, "the line 'p qubo 0 variables diagonals couplers' is missing")
    if stray := re.search(r"(?m)^[ \t]*\d+[ \t]+\d+[ \t]+[-+.\d]", text[: program.start()]):
        raise FileError(path, "an entry comes before the line 'p qubo ...'", line_at(text, stray.start()))
    return without("c", from_position(text, program.end()))
