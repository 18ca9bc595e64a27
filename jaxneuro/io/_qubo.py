"""QUBO files. The formats differ in whether an entry off the diagonal counts once or twice."""

import re
from pathlib import Path

import scipy.sparse

from jaxneuro import quadratic
from jaxneuro.io._files import FileError, PathLike, blamed_on, read_text
from jaxneuro.io._matrix_market import is_matrix_market, mirrored, parse_matrix_market
from jaxneuro.io._triples import Counted, line_at, without

_FORMATS = ("biqmac", "triples", "qbsolv", "mtx")
_SUFFIXES = {".sparse": "biqmac", ".qubo": "qbsolv", ".mtx": "mtx"}
_PROGRAM = re.compile(r"^[ \t]*p[ \t]+qubo\b(.*)", re.IGNORECASE | re.MULTILINE)


def read_qubo(path: PathLike, *, format: str | None = None) -> quadratic.QUBO:
    """Read a QUBO to minimise. Its `labels` are the variables' numbers in the file.

    `format` is "biqmac" (an entry off the diagonal counts twice), "triples" (the same layout, but it counts
    once), "qbsolv" or "mtx". The last two announce themselves, and the suffix .sparse means Biq Mac; for any
    other file it must be given.
    """
    if format not in (None, *_FORMATS):
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, got {format!r}")
    text = read_text(path)
    announced = "mtx" if is_matrix_market(text) else "qbsolv" if _PROGRAM.search(text) else None
    if announced and format not in (None, announced):
        raise FileError(path, f"the file says that its format is {announced}, not {format}")
    format = announced or format or _SUFFIXES.get(Path(str(path).lower().removesuffix(".gz")).suffix)
    if format is None:
        raise FileError(
            path,
            "nothing says whether an entry off the diagonal counts twice or once; "
            "give the format, biqmac (twice) or triples (once)",
        )
    with blamed_on(path):
        if format == "qbsolv":
            matrix = _qbsolv(path, text)
            return quadratic.QUBO(matrix, labels=range(matrix.shape[0]))
        matrix = (
            parse_matrix_market(path, text) if format == "mtx" else _counted(path, text, format == "biqmac")
        )
        return quadratic.QUBO(matrix, labels=range(1, matrix.shape[0] + 1))


def _counted(path: PathLike, text: str, twice: bool) -> scipy.sparse.csr_array:
    file = Counted(path, text, "variables entries")
    size, count = file.counts
    triples = file.entries(count)
    pairs = triples.pairs(1, size)
    if twice:
        return mirrored(triples, pairs, size)
    return scipy.sparse.csr_array((triples.values, pairs.T), shape=(size, size))


def _qbsolv(path: PathLike, text: str) -> scipy.sparse.csr_array:
    if (program := _PROGRAM.search(text)) is None:
        raise FileError(path, "the line 'p qubo 0 variables diagonals couplers' is missing")
    if stray := re.search(r"(?m)^[ \t]*\d+[ \t]+\d+[ \t]+[-+.\d]", text[: program.start()]):
        raise FileError(path, "an entry comes before the line 'p qubo ...'", line_at(text, stray.start()))
    counts = re.sub(r"^\s*\S+", "", program[1])  # the topology says nothing about the problem
    blank = "\n" * (line_at(text, program.start()) - 1)
    file = Counted(path, blank + counts + without("c", text[program.end() :]), "variables diagonals couplers")
    size, diagonals, couplers = file.counts
    triples = file.entries(diagonals + couplers)
    return scipy.sparse.csr_array((triples.values, triples.pairs(0, size).T), shape=(size, size))
