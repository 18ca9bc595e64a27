"""QAPLIB problems: the size, then two matrices."""

import re

import numpy as np

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, read_text
from jaxneuro._limits import check_facilities
from jaxneuro.io._numbers import is_number
from jaxneuro.io._reading import Reading, Report
from jaxneuro.io._records import line_at
from jaxneuro.io._stream import Stream, uncommented

_SEPARATORS = str.maketrans(',;|"', "    ")
_LINE = re.compile(r"(\S+).*")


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
