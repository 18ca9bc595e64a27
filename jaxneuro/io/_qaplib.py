"""QAPLIB problems: the size, then two matrices, as a stream of numbers in which line breaks mean nothing."""

import itertools
import re

import numpy as np

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, read_text
from jaxneuro._limits import check_facilities
from jaxneuro.io._numbers import NumberError, is_number, parse_numbers
from jaxneuro.io._reading import Reading, Report
from jaxneuro.io._triples import CELL

_MOST_WORDS = 2**21  # on one line: more than the largest problem holds


def read_qap(path: PathLike, *, encoding: str = "utf-8", report: Report = None) -> quadratic.QAP:
    """Read the size n, the flows and the distances. `report` is called with the `Reading`."""
    cells: list[str] = []
    lines: list[int] = []
    size = 0
    for line, row in enumerate(re.finditer(r".*\n?", read_text(path, encoding)), 1):
        found = itertools.islice(CELL.finditer(row[0].partition("#")[0]), _MOST_WORDS)
        words = [word[0] for word in found]
        if not size and words and is_number(words[0]):  # titles may come first
            if not re.fullmatch(r"[0-9]{1,30}", words[0]):
                raise FileError(path, f"the size must be a whole number, got {words[0][:40]}", line)
            with blamed_on(path, line):
                check_facilities(size := int(words[0]))
            words = words[1:] if len(words) > 2 else []  # some copies put the best value beside the size
        if size:
            cells += words
            lines += [line] * len(words)
            if len(cells) > 2 * size * size:
                raise FileError(
                    path,
                    f"more numbers than two matrices of size {size} hold; decimal commas are not allowed",
                    line,
                )
    if not size:
        raise FileError(path, "no numbers were found")
    try:
        numbers = parse_numbers(cells, ".", {})
        if not np.isfinite(numbers).all():
            index = int(np.isfinite(numbers).argmin())
            raise NumberError(index, f"{cells[index][:40]} is not a finite number")
    except NumberError as error:
        raise FileError(path, error, lines[error.index]) from None
    if len(numbers) < 2 * size * size:
        cause = f"two matrices of size {size} hold {2 * size * size:,} numbers, but {len(numbers):,} follow"
        raise FileError(path, cause, lines[-1] if lines else None)
    with blamed_on(path):
        problem = quadratic.QAP(*numbers.reshape(-1, size, size))
    if report is not None:
        report(
            Reading(
                "a QAPLIB file", 2 * size, notes=[f"the flows, then the distances, each {size:,} by {size:,}"]
            )
        )
    return problem
