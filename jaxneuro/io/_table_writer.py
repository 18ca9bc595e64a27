"""Writing tables that a spreadsheet can open safely."""

import csv
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from jaxneuro._files import SEPARATORS, PathLike, replacing, suffix_of
from jaxneuro.io._numbers import is_number

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_FIRST_CHARACTERS = {" ", *_FORMULA_STARTS}
_INERT = re.compile(r"-[0-9]+\.?[0-9]*|-+|\+[\d ]+")  # a plain number, a dash, a telephone number


def _disarmed(cell: str) -> str:
    is_formula = cell.lstrip(" ").startswith(_FORMULA_STARTS) and not (
        _INERT.fullmatch(cell) or is_number(cell)
    )
    return f"'{cell}" if is_formula else cell


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file, or a TSV file if the name ends in .tsv; either is gzipped if .gz follows.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. A number is no formula.
    """
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=SEPARATORS.get(suffix_of(path), ","), lineterminator="\n")
        writer.writerows(
            [
                _disarmed(cell) if isinstance(cell, str) and cell[:1] in _FIRST_CHARACTERS else cell
                for cell in row
            ]
            for row in itertools.chain([header], rows)
        )
