"""SAT and Max-SAT problems: DIMACS CNF, and WCNF both with a header and in the form of 2022."""

import itertools
import math
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxneuro import _files, quadratic
from jaxneuro._files import FileError, PathLike, Reading, Report, line_at
from jaxneuro._limits import MAX_VARIABLES, check_variables
from jaxneuro._units import counted
from jaxneuro.io._numbers import Stream

_COMMENT = re.compile(r"[cC#](?<!\S.)(?![nN][fF]\s).*")  # a word that starts so, other than a header's cnf
_SATLIB_END = re.compile(r"%\s*+0?\s*+\Z")
_HARD = re.compile(r"h(?<!\Sh)(?!\S)")
_HEADER = re.compile(r"^[ \t]*p\b.*", re.IGNORECASE | re.MULTILINE)
_COUNTS = re.compile(r"p (cnf|wcnf) ([0-9]{1,30}) ([0-9]{1,30})(?: ([0-9]{1,150}(?:\.[0-9]*)?))?")
_EXACT = 2**53  # whole numbers up to here are floats


class _Header(NamedTuple):
    format: str
    variables: int | None = None
    clauses: int | None = None
    top: Decimal | None = None
    """The weight from which a clause is hard."""
    line: int | None = None


def read_cnf(
    path: PathLike,
    *,
    format: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
    report: Report = None,
) -> quadratic.Constrained:
    """Read the clauses of a CNF or WCNF file. A state's value is the weight of its false soft clauses.

    Variables and clauses are named by their numbers from 1. `format` is "cnf" or "wcnf", and by default what
    the header says, or else the suffix. `skip` and `encoding` are as for `read_table`. `report` is called
    with the `Reading`.
    """
    if format not in (None, "cnf", "wcnf"):
        raise FileError(path, f"the format must be cnf or wcnf, got {format!r}")
    text = _SATLIB_END.sub("", _COMMENT.sub("", _files.read_text(path, encoding, skip)))
    header, text = _header(path, text, format)
    body = Stream(path, _HARD.sub("inf", text) if header.format == "wcnf" else text, 1)
    numbers = body.numbers(len(text))
    starts, ends = _spans(body, numbers, header)

    weights = np.full(len(starts), math.inf)
    if header.format == "wcnf":
        weights = _weights(body, numbers, starts, header.top)
        numbers[starts], starts = 0, starts + 1
    most = header.variables or MAX_VARIABLES
    for wrong in np.flatnonzero((np.abs(numbers) > most) | (numbers != np.rint(numbers)))[:1].tolist():
        got = "h, so a 0 is missing" if numbers[wrong] == math.inf else f"{numbers[wrong]:.15g}"
        raise body.error(wrong, f"a literal is a whole number from -{most} to {most}, got {got}")
    size, literals = header.variables or int(np.abs(numbers).max(initial=1)), numbers.astype(int).tolist()
    with _files.blamed_on(path):
        listed = (literals[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
        clauses = quadratic.Clauses(listed, weights, range(1, len(starts) + 1))
        nothing = quadratic.QUBO(scipy.sparse.csr_array((size, size)), labels=range(1, size + 1))
        problem = quadratic.Constrained(nothing, clauses)
    if report is not None:
        soft = weights[weights < math.inf]
        kinds = f"{len(weights) - len(soft):,} hard and {len(soft):,} soft clauses"
        notes = [counted(size, "variable"), kinds]
        notes += ["the weights are so large that values keep only 15 digits"] if soft.sum() >= _EXACT else []
        report(Reading(header.format, len(clauses), notes=notes))
    return problem


def _header(path: PathLike, text: str, format: str | None) -> tuple[_Header, str]:
    """What the line `p ...` says, and the text without it."""
    if (found := _HEADER.search(text)) is None:
        if _files.format_of(path, format) != "wcnf" and (format or not _HARD.search(text)):
            advice = "if clauses start with weights, name it .wcnf"
            raise FileError(path, f"the line 'p cnf variables clauses' is missing; {advice}")
        if not text.strip():
            raise FileError(path, "no clause was found")
        return _Header("wcnf"), text
    line, counts = line_at(text, found.start()), _COUNTS.fullmatch(" ".join(found[0].lower().split()))
    if counts is None or (counts[1] == "cnf" and counts[4]):
        expected = "'p cnf variables clauses' or 'p wcnf variables clauses top'"
        raise FileError(path, f"expected {expected}, got {found[0].strip()[:40]!r}", line)
    if format not in (None, counts[1]):
        raise FileError(path, f"the file says that its format is {counts[1]}, not {format}", line)
    if early := re.search(r"\S.*", text[: found.start()]):
        cause = f"only comments may come before the line 'p {counts[1]} ...', got {early[0][:40]!r}"
        raise FileError(path, cause, line_at(text, early.start()))
    with _files.blamed_on(path, line):
        check_variables(int(counts[2]))
    top = Decimal(counts[4]) if counts[4] else None
    header = _Header(counts[1], int(counts[2]), int(counts[3]), top, line)
    return header, text[: found.start()] + text[found.end() :]


def _spans(body: Stream, numbers: np.ndarray, header: _Header) -> tuple[np.ndarray, np.ndarray]:
    """Where each clause starts among the numbers, with its weight if it has one, and where its 0 is."""
    ends = np.flatnonzero(numbers == 0)
    if header.format == "wcnf":  # in a run of zeros every other is a weight, as is the file's first number
        runs = np.maximum.accumulate(np.where(np.diff(ends, prepend=-1) > 1, ends, -1))
        ends = ends[(ends - runs) % 2 == 0]
    starts = np.concatenate([[0], ends + 1])
    count, rest = header.clauses, int(starts[-1])
    if count is not None and count <= len(ends) and numbers[starts[count] :].tolist() == [0]:
        return starts[:count], ends[:count]  # a stray 0 closes some files
    if rest < len(numbers):
        if count != len(ends) + 1 or len(numbers) - rest == (header.format == "wcnf"):
            raise body.error(rest, "the last clause does not end in 0: is the file cut short?")
        ends = np.append(ends, len(numbers))  # DIMACS lets the last 0 go
    if count is not None and count != len(ends):
        cause = f"the header gives {counted(count, 'clause')}, but the file has {len(ends):,}"
        raise FileError(body.path, cause, header.line)
    return starts[: len(ends)], ends


def _weights(body: Stream, numbers: np.ndarray, starts: np.ndarray, top: Decimal | None) -> np.ndarray:
    """Infinite for a hard clause."""
    weights = numbers[starts]
    for wrong in starts[weights < 0][:1].tolist():
        raise body.error(wrong, f"a clause starts with h or a weight from 0 up, got {numbers[wrong]:.15g}")
    if top is None:
        return weights
    hard, doubtful = weights >= float(top), weights == float(top)
    if top > _EXACT and doubtful.any():  # a lighter weight may round to the same float
        words = itertools.compress(body.text.split(), np.bincount(starts[doubtful]).tolist())
        hard[doubtful] = [Decimal(word) >= top for word in words]
    return np.where(hard, math.inf, weights)
