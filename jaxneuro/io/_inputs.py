"""Which columns of a table of patterns are inputs, and their cells as numbers."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxneuro._files import FileError, option
from jaxneuro._fitting import indicators
from jaxneuro.io._header import words_of
from jaxneuro.io._numbers import GAPS, is_number, is_text
from jaxneuro.io._reading import listed, note_of_twins
from jaxneuro.io._table import Table
from jaxneuro.io._table_reader import MAX_CELLS

Categories = tuple[str, ...] | None

MAX_CATEGORIES = 1000
_MOST_UNASKED = 100  # categories; a column with more holds names
_ROW_NAMES = {"id", "index", "idx", "unnamed"}
_MEASURES = {"x", "y", "z", "t", "time", "step", "hour", "day", "week", "month", "year", "age"}
_WHOLE = re.compile(r"[0-9]{1,30}([.,]0{1,2})?")
_BOOLEANS = ({"false", "true"}, {"no", "yes"})
_QUANTITY = re.compile(r"([-+]?[$€£¥]?) ?\d[\d.,]*(?: ?([%$€£¥]|°\w?)| ([^\W\d]{1,8}))?")  # $5, 12 kg


class Inputs(NamedTuple):
    columns: list[int]
    categories: list[Categories]
    """For each column, its categories, or None if it holds numbers."""

    def names(self, names: Sequence[str]) -> list[str]:
        """A name for each column of `values`."""
        found = []
        for c, known in zip(self.columns, self.categories, strict=True):
            if known is None:
                found.append(names[c])
            else:  # two categories need only the second's column
                found += [f"{names[c]}={name}" for name in (known[1:] if len(known) == 2 else known)]
        return found

    @property
    def parts(self) -> dict[str, list[int]]:
        categorical = [c for c, known in zip(self.columns, self.categories, strict=True) if known]
        return {"inputs": self.columns, "as categories": categorical}


def gaps_among(cells: Collection[str], *, literal: bool = False) -> frozenset[str]:
    """What marks a gap in a column of text. Beside + a minus is a value; if `literal`, all text is."""
    if literal:
        return frozenset([""])
    return GAPS - {"-"} if "+" in cells else GAPS


def choose_inputs(
    table: Table,
    chosen: Sequence[str],
    ignored: Sequence[str],
    categorical: Sequence[str],
    targets: Sequence[int] = (),
    *,
    literal: bool = False,
) -> tuple[Inputs, list[int], list[str]]:
    """The inputs, the columns that were left out unasked, and notes of why.

    Without targets, a column of categories is likely to be the answer, so it is an input only if the user
    names it or there is no other. With `literal`, the likes of NA are values in the `categorical` columns.
    """
    forced, named = table.find(categorical), table.find(chosen)
    if set(named + forced) & set(targets):
        raise FileError(table.path, "a column cannot be both an input and a target")
    taken = {*targets, *table.find(ignored)}
    columns = [c for c in dict.fromkeys((named or list(range(table.width))) + forced) if c not in taken]
    kinds = {c: "categories" if c in forced else _kind(table, c, named=c in named) for c in columns}
    unasked = [c for c in columns if c not in named + forced]
    wanted = {"numbers", "booleans", "categories"}
    if not targets and any(kinds[c] in ("numbers", "booleans") or c in forced for c in columns):
        wanted.remove("categories")
    if not any(kinds[c] in wanted for c in columns) and table.width - len(targets) == 1:
        kinds = {c: "numbers" if kind == "row numbers" else kind for c, kind in kinds.items()}
    left_out = [c for c in unasked if kinds[c] not in wanted]
    columns = [c for c in columns if c not in left_out]
    reasons = [
        f"{kind}: {listed([table.names[c] for c in left_out if kinds[c] == kind])}"
        for kind in dict.fromkeys(kinds[c] for c in left_out)
    ]
    notes = [f"as {', as '.join(reasons)} ({option('inputs')} takes them)"] if reasons else []
    if not columns:
        raise FileError(table.path, "; ".join(["no column is left to serve as an input", *notes]))
    categories = [
        None if kinds[c] == "numbers" else _categories(table, c, literal=literal and c in forced)
        for c in columns
    ]
    notes += [note for known in categories for note in note_of_twins(known or (), "categories")]
    return Inputs(columns, categories), left_out, notes


def _kind(table: Table, column: int, *, named: bool) -> str:
    """What a column holds. One that the user `named` is an input, whatever it looks like."""
    cells = [cell for cell in table.top[column] if cell not in GAPS]
    cells = cells or [cell for cell in table.column(column) if cell not in GAPS]
    if not cells:
        return "numbers" if named else "gaps"
    distinct = set(cells)
    words = {cell for cell in distinct if not cell.isdecimal() and not is_number(cell)}
    if not words:
        return "row numbers" if not named and _counts_rows(table, column) else "numbers"
    if not is_text(cells):  # with a few slips, which will be named; or codes, of which some have letters
        are_slips = len(words) < max(10, len(distinct) / 10) or _have_units(words)
        return "numbers" if named or are_slips else "names"
    if words == distinct and _have_units(words):  # which will be named too
        return "numbers"
    values = {cell.casefold() for cell in distinct}
    if any(values <= pair for pair in _BOOLEANS):
        return "booleans"
    repeated = len(values) < len(cells) and len(values) <= min(_MOST_UNASKED, max(4, len(cells) / 2))
    return "categories" if named or repeated else "names"


def _have_units(words: set[str]) -> bool:
    """Whether all are numbers with one of at most two units."""
    units = {found.groups() if (found := _QUANTITY.fullmatch(word)) else None for word in words}
    return None not in units and len(units) <= 2


def _counts_rows(table: Table, column: int) -> bool:
    """Whether a column runs from 0 or 1 through the rows, or tells them apart under a heading like id."""
    top = table.top[column]
    if not all(map(_WHOLE.fullmatch, top)) or len(set(top)) < len(top):
        return False
    words = words_of(table.header[column]) if table.header else None
    if words in ([], ["no"], ["nr"], ["number"]) or (words and _ROW_NAMES & {words[0], words[-1]}):
        return True
    if words and _MEASURES & set(words):
        return False
    cells = table.column(column)
    if not all(map(_WHOLE.fullmatch, cells)):
        return False
    numbers = [int(re.split("[.,]", cell)[0]) for cell in cells]
    order = numbers if table.height < 20 else sorted(numbers)  # a few small numbers may be shuffled by chance
    return table.height >= 5 and order[0] <= 1 and order == list(range(order[0], order[0] + len(order)))


def _categories(table: Table, column: int, *, literal: bool) -> tuple[str, ...]:
    cells = dict.fromkeys(table.column(column))
    gaps = gaps_among(cells, literal=literal)
    spellings = {cell.casefold(): cell for cell in reversed(cells) if cell not in gaps}
    if not 1 <= len(spellings) <= MAX_CATEGORIES:
        cause = f"{len(spellings):,} categories are outside the limits of 1 to {MAX_CATEGORIES:,}"
        raise table.error(0, column, cause)
    if any(spellings.keys() <= pair for pair in _BOOLEANS):
        return ("false", "true")
    return tuple(spellings[key] for key in sorted(spellings))


def input_values(
    table: Table, inputs: Inputs, *, unknown_is_gap: bool = False
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """A row of numbers for each row, with NaN in its gaps; and which cells of each column are gaps."""
    width = len(inputs.names(table.names))
    if width * table.height > MAX_CELLS:
        cause = f"with a column for each category, there are more cells than the limit of {MAX_CELLS:,}"
        raise FileError(table.path, cause)
    numeric = [c for c, known in zip(*inputs, strict=True) if known is None]
    numbers = _numbers(table, numeric)
    blocks = dict(zip(numeric, numbers.T[:, :, None], strict=True))
    for c, known in zip(*inputs, strict=True):
        if known is not None:
            cells = table.column(c)
            blocks[c] = indicators(cells, known)
            unmatched = np.flatnonzero(np.isnan(blocks[c][:, 0])).tolist()
            unknown = [row for row in unmatched if cells[row] not in GAPS]
            if unknown and not unknown_is_gap:
                cause = f"{cells[unknown[0]][:40]!r} is none of the model's categories, {listed(known)}"
                advice = f"{option('missing', 'drop', 'fill')} takes it for a gap"
                raise table.error(unknown[0], c, f"{cause}; {advice}")
    values = numbers if numeric == inputs.columns else np.hstack([blocks[c] for c in inputs.columns])
    return values, {c: np.isnan(block[:, 0]) for c, block in blocks.items()}


def _numbers(table: Table, columns: list[int]) -> np.ndarray:
    try:
        return table.numbers(columns, fill=dict.fromkeys(GAPS, np.nan))
    except FileError as error:
        if "ignore" not in table.options:
            raise
        advice = f"a column can be named in {option('categories')} or {option('ignore')}"
        raise error.advising("is not a number", advice) from None


def filled(
    x: np.ndarray, means: np.ndarray | None = None, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """`x` with each gap at its column's mean, which is given or taken over `rows`."""
    gaps = np.isnan(x)
    if not gaps.any():
        return x
    if means is None:
        means = np.nansum(x[rows], axis=0) / np.maximum(1, (~gaps[rows]).sum(axis=0))
    return np.where(gaps, means, x)
