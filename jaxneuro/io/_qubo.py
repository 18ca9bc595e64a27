"""QUBO files. The formats differ in whether an entry off the diagonal counts once or twice."""

import re

import scipy.sparse

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, option, suffix_of
from jaxneuro.io._matrix_market import is_matrix_market, mirrored, parse_matrix_market
from jaxneuro.io._reading import Reading, Report, counted
from jaxneuro.io._triples import Counted, line_at, read_entries, without

_FORMATS = ("biqmac", "triples", "qbsolv", "mtx")
_SUFFIXES = {".sparse": "biqmac", ".qubo": "qbsolv", ".mtx": "mtx"}
_PROGRAM = re.compile(r"^[ \t]*p[ \t]+qubo\b(.*)", re.IGNORECASE | re.MULTILINE)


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
    if format not in (None, *_FORMATS):
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, got {format!r}")
    text = read_entries(path, encoding)
    announced = "mtx" if is_matrix_market(text) else "qbsolv" if _PROGRAM.search(text) else None
    if announced and format not in (None, announced):
        raise FileError(path, f"the file says that its format is {announced}, not {format}")
    format = announced or format or _SUFFIXES.get(suffix_of(path))
    if format is None:
        raise FileError(
            path,
            "nothing says whether an entry off the diagonal counts twice or once; "
            f"add {option('format', 'biqmac')} (twice) or triples (once)",
        )
    with blamed_on(path):
        if format == "mtx":
            matrix, reading = parse_matrix_market(path, text)
        else:
            file = (
                _qbsolv(path, text, decimal)
                if format == "qbsolv"
                else Counted(path, text, "variables entries", decimal, ["decimal"])
            )
            matrix, reading = _entries(file, format)
        size, first = matrix.shape[0], int(format != "qbsolv")
        problem = quadratic.QUBO(matrix, labels=range(first, first + size))
    reading.notes.insert(0, f"{counted(size, 'variable')}, numbered from {first}")
    if report is not None:
        report(reading)
    return problem


def _entries(file: Counted, format: str) -> tuple[scipy.sparse.csr_array, Reading]:
    size, *counts = file.counts
    triples = file.entries(sum(counts))
    pairs, twice = triples.pairs(int(format != "qbsolv"), size), format == "biqmac"
    reading = Reading(
        format, len(pairs), notes=[f"entries off the diagonal count {'twice' if twice else 'once'}"]
    )
    if twice:
        return mirrored(triples, pairs, size), reading
    return scipy.sparse.csr_array((triples.values, pairs.T), shape=(size, size)), reading


def _qbsolv(path: PathLike, text: str, decimal: str | None) -> Counted:
    if (program := _PROGRAM.search(text)) is None:
        raise FileError(path, "the line 'p qubo 0 variables diagonals couplers' is missing")
    if stray := re.search(r"(?m)^[ \t]*\d+[ \t]+\d+[ \t]+[-+.\d]", text[: program.start()]):
        raise FileError(path, "an entry comes before the line 'p qubo ...'", line_at(text, stray.start()))
    counts = re.sub(r"^\s*\S+", "", program[1])  # the topology says nothing about the problem
    blank = "\n" * (line_at(text, program.start()) - 1)
    return Counted(
        path,
        blank + counts + without("c", text[program.end() :]),
        "variables diagonals couplers",
        decimal,
        ["decimal"],
    )
