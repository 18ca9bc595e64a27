"""The targets in a table of patterns: classes or quantities."""

import re
from collections.abc import Sequence

import numpy as np

from jaxneuro._files import FileError, option
from jaxneuro._fitting import looks_like_labels
from jaxneuro.io._header import words_of
from jaxneuro.io._inputs import gaps_among
from jaxneuro.io._numbers import is_number, is_text
from jaxneuro.io._reading import first_twins
from jaxneuro.io._table import Table

_CLASS_HEADING = re.compile("class|label|kind|type|category|species|variety|digit|group|cluster")
_PLAIN_HEADINGS = {"y", "target", "output"}
_QUANTITY = re.compile(r"\W*\d")  # such as 12 kg or $5


def target_gaps(table: Table, columns: Sequence[int], *, literal: bool) -> dict[int, np.ndarray]:
    """Which cells of each column lack a value. If `literal`, the likes of NA are classes."""
    gaps = {}
    for c in columns:
        cells = table.column(c)
        marks = gaps_among(cells, literal=literal and is_text(cells[:1000]))
        gaps[c] = np.fromiter(map(marks.__contains__, cells), bool, len(cells))
    return gaps


def read_targets(table: Table, columns: Sequence[int], classify: bool | None) -> tuple[np.ndarray, bool]:
    """The labels or values to learn, and whether they are labels."""
    if classify and len(columns) > 1:
        raise FileError(table.path, "a classifier has one target column")
    if len(columns) > 1 or classify is False:
        return table.numbers(columns), False
    cells = table.column(columns[0])
    if is_text(cells[:1000]) or (classify and not all(map(is_number, set(cells)))):
        _check_labels(table, columns[0], cells, trusted=bool(classify))
        return np.array(cells, object), True
    values = table.numbers(columns)[:, 0]
    if (values == np.round(values)).all() and np.abs(values).max() < 2**53:
        values = values.astype(np.int64)
        return values, bool(classify or _are_classes(table, columns[0], values))
    return values, bool(classify)


def _are_classes(table: Table, column: int, values: np.ndarray) -> bool:
    """Whether whole numbers are classes. A few that repeat may also be counts or grades."""
    words, distinct = set(words_of(table.header[column]) if table.header else ()), len(np.unique(values))
    if any(map(_CLASS_HEADING.fullmatch, words)) and 2 <= distinct <= len(values) / 2:
        return True
    if not looks_like_labels(values):
        return False
    if distinct == 2 or (words <= _PLAIN_HEADINGS and distinct <= 10):
        return True
    cause = (
        f"its {distinct} whole numbers, from {values.min()} to {values.max()}, could be classes or quantities"
    )
    advice = f"add {option('classify', True)} or {option('classify', False)}"
    raise FileError(table.path, f"the target {table.names[column][:40]!r}: {cause}; {advice}")


def _check_labels(table: Table, column: int, cells: list[str], *, trusted: bool) -> None:
    labels = dict.fromkeys(cells)
    if (broken := next((label for label in labels if "\n" in label), None)) is not None:
        cause = "the label runs over several lines; is a quotation mark left open?"
        raise table.error(cells.index(broken), column, cause)
    if trusted:
        return
    if twins := first_twins(labels):
        cause = f"{twins.later[:40]!r} differs from {twins.earlier[:40]!r} only in {twins.difference}"
        advice = f"if it is a class of its own, add {option('classify', True)}"
        raise table.error(cells.index(twins.later), column, f"{cause}; {advice}")
    many = len(labels) > 20, len(labels) > len(cells) / 2
    if all(many) or (any(many) and all(map(_QUANTITY.match, labels))):
        cause = f"{cells[0][:40]!r} is not a number, and {len(labels):,} different cells are unlike classes"
        raise table.error(0, column, f"{cause}; if they are, add {option('classify', True)}")
