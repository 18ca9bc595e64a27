"""A table as patterns to learn from, to group, or to apply a model to: its inputs, targets and gaps."""

import contextlib
import dataclasses
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import feedforward
from jaxneuro._files import FileError, PathLike, Reading, advising, check_choice, option
from jaxneuro._fitting import indicators, looks_like_labels
from jaxneuro._units import counted, listed
from jaxneuro.io._columns import first_near_duplicates, headed, note_of_near_duplicates
from jaxneuro.io._numbers import GAPS, is_number, is_text
from jaxneuro.io._table import GAPS_AS_NAN, MAX_CELLS, Table, by_name, composed, read_table, write_table

MAX_CATEGORIES = 1000
_MOST_UNASKED = 100  # categories; a column with more holds names
_WHOLE = re.compile(r"[0-9]{1,30}([.,]0{1,2})?")
_BOOLEANS = ({"false", "true"}, {"no", "yes"})
_QUANTITY = re.compile(r"([-+]?[$€£¥]?) ?\d[\d.,]*(?: ?([%$€£¥]|°\w?)| ([^\W\d]{1,8}))?")  # $5, 12 kg
_DECIMAL_COMMA = re.compile(r"-?\d+,\d*")


Factors = dict[int, tuple[np.ndarray, list[str]]]
"""For some columns: each row's index among the column's distinct cells, and those cells."""


class InputColumns(NamedTuple):
    columns: list[int]
    categories: list[tuple[str, ...] | None]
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
    def numeric(self) -> list[int]:
        return [c for c, known in zip(self.columns, self.categories, strict=True) if known is None]

    @property
    def categorical(self) -> list[int]:
        return list(itertools.compress(self.columns, self.categories))

    @property
    def parts(self) -> dict[str, list[int]]:
        return {"inputs": self.columns, "as categories": self.categorical}


class PatternTable(NamedTuple):
    """The rows of a table as numbers."""

    table: Table
    rows: np.ndarray
    """The rows of the table that were not dropped."""
    inputs: InputColumns
    x: np.ndarray
    """A row for each of `rows`, with NaN in any gaps."""
    reading: Reading
    left_out: Sequence[int] = ()
    """The columns that were left out unasked."""
    targets: Sequence[int] = ()
    y: Any = None
    classify: bool = False

    @property
    def names(self) -> list[str]:
        """The table's headings, or else its columns' numbers."""
        return self.table.names if self.table.header else [str(place + 1) for place in self.table.places]

    @property
    def lines(self) -> list[int]:
        return [self.table.lines[row] for row in self.rows.tolist()]

    def filled(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`x`, with each gap at the mean of its column over `rows`."""
        if not (gaps := np.isnan(self.x)).any():
            return self.x
        means = np.nansum(self.x[rows], axis=0) / np.maximum(1, (~gaps[rows]).sum(axis=0))
        return np.where(gaps, means, self.x)

    def write(self, path: PathLike, headings: Sequence[str], added: Iterable[Sequence[Any]]) -> None:
        """Write the whole table with columns added, which stay empty beside a row that was dropped.

        Cells keep their text, except that inputs and targets with decimal commas or grouped thousands are
        written plainly, as the added numbers are.
        """
        names = list(self.table.names)
        for heading in headings:
            while heading in names:
                heading = f"new {heading}"
            names.append(heading)
        numeric = [*self.inputs.numeric, *(() if self.classify else self.targets)]
        more: list[Sequence[Any]] = [[""] * len(headings)] * self.table.height
        for row, cells in zip(self.rows.tolist(), added, strict=True):
            more[row] = cells
        write_table(path, names, map(operator.iadd, self.table.respelled(numeric), more))


def read_patterns(
    path: PathLike,
    targets: Sequence[str] = (),
    *,
    inputs: Sequence[str] = (),
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    classify: bool | None = None,
    missing: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
) -> PatternTable:
    """Read a table to learn the `targets` from, or with none, to find groups in.

    Columns are given by heading or by number from 1. `header`, `decimal`, `skip` and `encoding` are as for
    `read_table`.

    Args:
        inputs: the only columns to use as inputs.
        ignore: columns to leave out.
        categories: columns to take as categories, even if they hold numbers.
        classify: whether the target holds classes or quantities, if its cells leave that in doubt.
        missing: whether to "drop" the rows that have gaps, or "fill" the gaps. By default a gap is an error.
    """
    names = by_name(targets) or by_name([*inputs, *ignore, *categories])
    table = _read_samples(path, header, names, decimal=decimal, skip=skip, encoding=encoding)
    table = dataclasses.replace(table, options=[*table.options, "ignore", "categories"])
    aims = table.find(targets)
    forced = table.find(categories)
    kinds, left_out, notes = _choose_inputs(table, table.find(inputs), table.find(ignore), forced, aims)
    factors = _factorize(table, [c for c in kinds if kinds[c] != "numbers"])
    known = {c: _categories(table, c, factors[c][1], literal=c in forced and not missing) for c in factors}
    notes += [note for own in known.values() for note in note_of_near_duplicates(own, "categories")]
    chosen = InputColumns(list(kinds), list(map(known.get, kinds)))
    if aims:  # a saved model finds its columns by name
        table.named([table.names[c] for c in chosen.columns + aims])
    x, gaps = _input_values(table, chosen, factors)
    unknown = _target_gaps(table, aims, literal=bool(classify) and not missing)
    rows, dropped = _usable_rows(table, gaps, unknown, missing)
    used, x = (table.take(rows), x[rows]) if len(rows) < table.height else (table, x)
    y, classify = _read_targets(used, aims, classify) if aims else (None, False)
    reading = used.reading("patterns", chosen.parts | {"target": aims}, notes + dropped)
    return PatternTable(table, rows, chosen, x, reading, left_out, aims, y, classify)


def read_patterns_for(
    model: feedforward.Model,
    path: PathLike,
    *,
    missing: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
) -> PatternTable:
    """Read a model's inputs, with gaps at the means it was trained on; and its targets, if all are there."""
    names = model.inputs if model.headed and model.inputs else ()
    table = _read_samples(path, header, names, decimal=decimal, skip=skip, encoding=encoding)
    columns, targets = _model_columns(table, model)
    inputs = InputColumns(columns, list(model.categories or [None] * len(columns)))
    x, gaps = _input_values(
        table, inputs, _factorize(table, inputs.categorical), unknown_is_gap=bool(missing)
    )
    rows, notes = _usable_rows(table, gaps, {}, missing)
    used, x = (table.take(rows), x[rows]) if len(rows) < table.height else (table, x)
    y = _known_targets(used, targets, model)
    targets = [] if y is None else targets
    reading = used.reading("patterns", inputs.parts | {"target": targets}, notes)
    x = np.where(np.isnan(x), np.array(model.input_scaling.offset), x)
    return PatternTable(table, rows, inputs, x, reading, (), targets, y, bool(model.labels))


def _read_samples(path: PathLike, header: bool | None, names: Collection[str], **options: Any) -> Table:
    """`read_table`, refusing a table whose rows could be counted in two ways."""
    table = read_table(path, header=header, names=names, **options)
    if header is None and table.header is None:
        table = _with_any_header(table)
    table.check_no_summary()
    if table.width == 1 and not table.comments and not options["skip"]:  # a blank line is its empty cell
        missed = sorted(set(range(table.lines[0], table.lines[-1])) - set(table.lines))
        if missed:
            advice = f"if the line is no row, add {option('skip', str(missed[0]))}"
            raise FileError(path, f"column 1: the cell is empty; {advice}", missed[0])
    return table


def _with_any_header(table: Table) -> Table:
    """Look again at the first row of a table in which no words stand above numbers."""
    rows = [table.row(k) for k in range(min(60, table.height))]
    words_of_its_own = all(is_text(cells) and cells[0] not in cells[1:] for cells in table.top)
    repeating = sum(4 * len(set(cells[1:])) <= len(cells) for cells in table.top)
    if words_of_its_own and table.height > 1 and 2 * repeating >= table.width:  # it heads categories
        return table.with_first_row_as_header()
    if words_of_its_own or _could_be_headings(rows[:2]):
        raise table.header_in_doubt("this row could be data or the columns' names")
    could_be_one = table.separator == "," and all(_DECIMAL_COMMA.fullmatch(",".join(row)) for row in rows)
    if table.titles and could_be_one:
        cause = "this could be one headed column with decimal commas, or two columns under a title"
        raise table.header_in_doubt(cause)
    return table


def _could_be_headings(rows: list[list[str]]) -> bool:
    """Whether the first row alone climbs in even whole steps, as column numbers, years and wavelengths do."""
    columns = [c for c, cell in enumerate(rows[0]) if cell.isdecimal()]

    def climbs(row: list[str]) -> bool:
        cells = [row[c] for c in columns]
        steps = set(np.diff(np.array(cells, float))) if all(map(str.isdecimal, cells)) else set()
        return len(steps) == 1 and min(steps) > 0

    if len(columns) < max(3, len(rows[0]) - 2) or not climbs(rows[0]) or len(rows) < 2 or climbs(rows[1]):
        return False
    by_chance = len(columns) <= 4 and len(rows[0][columns[0]]) <= 2  # a few small numbers
    return not (by_chance and all(rows[1][c].isdecimal() for c in columns))


def _choose_inputs(
    table: Table, named: list[int], ignored: list[int], forced: list[int], targets: list[int]
) -> tuple[dict[int, str], list[int], list[str]]:
    """What each input column holds, the columns that were left out unasked, and notes of why.

    `forced` are those to take as categories. Without targets, any other column of categories is likely to be
    the answer, so it is an input only if the user names it or there is no other.
    """
    if set(named + forced) & set(targets):
        raise FileError(table.path, "a column cannot be both an input and a target")
    taken = {*targets, *ignored}
    columns = [c for c in dict.fromkeys((named or list(range(table.width))) + forced) if c not in taken]
    kinds = {c: "categories" if c in forced else _kind(table, c, named=c in named) for c in columns}
    unasked = [c for c in columns if c not in named + forced]
    wanted = {"numbers", "booleans", "categories"}
    if not targets and any(kinds[c] in ("numbers", "booleans") or c in forced for c in columns):
        wanted.remove("categories")
    if not any(kinds[c] in wanted for c in columns) and table.width - len(targets) == 1:
        kinds = {c: "numbers" if kind == "row numbers" else kind for c, kind in kinds.items()}
    left_out = [c for c in unasked if kinds[c] not in wanted]
    reasons = [
        f"{kind}: {listed([table.names[c] for c in left_out if kinds[c] == kind])}"
        for kind in dict.fromkeys(kinds[c] for c in left_out)
    ]
    notes = [f"as {', as '.join(reasons)} ({option('inputs')} takes them)"] if reasons else []
    if len(left_out) == len(columns):
        raise FileError(table.path, "; ".join(["no column is left to serve as an input", *notes]))
    return {c: kinds[c] for c in columns if c not in left_out}, left_out, notes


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
    if table.header and headed(table, "row number", [column]):
        return True
    if headed(table, "measure", [column]):
        return False
    cells = table.column(column)
    if not all(map(_WHOLE.fullmatch, cells)):
        return False
    numbers = [int(re.split("[.,]", cell)[0]) for cell in cells]
    order = numbers if table.height < 20 else sorted(numbers)  # a few small numbers may be shuffled by chance
    return table.height >= 5 and order[0] <= 1 and order == list(range(order[0], order[0] + len(order)))


def _gaps_among(cells: Collection[str], *, literal: bool = False) -> frozenset[str]:
    """What marks a gap in a column of text. Beside + a minus is a value; if `literal`, all text is."""
    if literal:
        return frozenset([""])
    return GAPS - {"-"} if "+" in cells else GAPS


def _factorize(table: Table, columns: list[int]) -> Factors:
    """Read the columns in one pass over the table."""
    indices = [defaultdict[str, int](itertools.count().__next__) for _ in columns]
    codes = np.fromiter(map(operator.getitem, itertools.cycle(indices), table.cells(columns)), np.int32)
    return {c: (codes[k :: len(columns)], list(map(composed, indices[k]))) for k, c in enumerate(columns)}


def _categories(table: Table, column: int, cells: list[str], *, literal: bool) -> tuple[str, ...]:
    gaps = _gaps_among(cells, literal=literal)
    spellings = {cell.casefold(): cell for cell in reversed(cells) if cell not in gaps}
    if not 1 <= len(spellings) <= MAX_CATEGORIES:
        cause = f"{len(spellings):,} categories are outside the limits of 1 to {MAX_CATEGORIES:,}"
        raise table.error(0, column, cause)
    if any(spellings.keys() <= pair for pair in _BOOLEANS):
        return ("false", "true")
    return tuple(spellings[key] for key in sorted(spellings))


def _input_values(
    table: Table, inputs: InputColumns, factors: Factors, *, unknown_is_gap: bool = False
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """A row of numbers for each row, with NaN in its gaps; and which cells of each column are gaps."""
    width = len(inputs.names(table.names))
    if width * table.height > MAX_CELLS:
        cause = f"with a column for each category, there are more cells than the limit of {MAX_CELLS:,}"
        raise FileError(table.path, cause)
    advice = f"a column can be named in {option('categories')} or {option('ignore')}"
    with advising(advice, "is not a number") if "ignore" in table.options else contextlib.nullcontext():
        numbers = table.numbers(inputs.numeric, fill=GAPS_AS_NAN)
    blocks = dict(zip(inputs.numeric, numbers.T[:, :, None], strict=True))
    for c, known in zip(*inputs, strict=True):
        if known is not None:
            codes, cells = factors[c]
            coded = indicators(cells, known)
            unknown = [k for k in np.flatnonzero(np.isnan(coded[:, 0])) if cells[k] not in GAPS]
            if unknown and not unknown_is_gap:
                cause = f"{cells[unknown[0]][:40]!r} is none of the model's categories, {listed(known)}"
                advice = f"{option('missing', 'drop', 'fill')} takes it for a gap"
                raise table.error(int(np.argmax(codes == unknown[0])), c, f"{cause}; {advice}")
            blocks[c] = coded.take(codes, axis=0)
    values = np.hstack([blocks[c] for c in inputs.columns]) if factors else numbers
    return values, {c: np.isnan(block[:, 0]) for c, block in blocks.items()}


def _target_gaps(table: Table, columns: Sequence[int], *, literal: bool) -> dict[int, np.ndarray]:
    """Which cells of each column lack a value. If `literal`, the likes of NA are classes."""
    gaps = {}
    for c in columns:
        cells = table.column(c)
        marks = _gaps_among(cells, literal=literal and is_text(cells[:1000]))
        gaps[c] = np.fromiter(map(marks.__contains__, cells), bool, len(cells))
    return gaps


def _usable_rows(
    table: Table, inputs: dict[int, np.ndarray], targets: dict[int, np.ndarray], missing: str | None
) -> tuple[np.ndarray, list[str]]:
    """The rows to use, and a note of the others. `inputs` and `targets` mark the gaps in each column.

    `missing` is "drop", "fill", or None to refuse gaps. A row without its target cannot be filled.
    """
    check_choice("missing", missing, ("drop", "fill"))
    gaps = {c: where for c, where in sorted((inputs | targets).items()) if where.any()}
    if not gaps:
        return np.arange(table.height), []
    incomplete = np.any(list(gaps.values()), axis=0)
    where = listed([table.names[c] for c in gaps])
    if missing is None:
        row = int(incomplete.argmax())
        column = next(c for c in gaps if gaps[c][row])
        cell, kind = table.row(row)[column], "category" if table.holds_text(column) else "number"
        cause = f"{cell!r} is not a {kind}, but marks a missing value" if cell else "the cell is empty"
        count = f"{int(incomplete.sum()):,} of {counted(table.height, 'row')} incomplete, in {where}"
        advice = f"add {option('missing', 'drop')} or {option('missing', 'fill')}"
        if cell and kind == "category" and "categories" in table.options:
            literally = option("classify", True) if column in targets else option("categories")
            advice += f", or {literally} if it is a value"
        raise table.error(row, column, f"{cause} ({count}); {advice}")
    without_target = np.any([np.zeros_like(incomplete), *targets.values()], axis=0)
    dropped = incomplete if missing == "drop" else without_target
    if dropped.all():
        advice = f"; {option('ignore')} the emptiest columns" if "ignore" in table.options else ""
        raise FileError(table.path, f"every row lacks a value, in {where}{advice}")
    notes = []
    if dropped.any():
        lines = np.array(table.lines)[dropped].tolist()
        places = f"line{'s' * (len(lines) > 1)} {listed(lines, 5)}"
        notes.append(f"dropped {counted(len(lines), 'incomplete row')} ({places})")
    if filled := int((incomplete & ~dropped).sum()):
        notes.append(f"filled the gaps of {counted(filled, 'row')} with the column's mean")
    return np.flatnonzero(~dropped), notes


def _read_targets(table: Table, columns: Sequence[int], classify: bool | None) -> tuple[np.ndarray, bool]:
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
    count = len(np.unique(values))
    if headed(table, "class", [column]) and 2 <= count <= len(values) / 2:
        return True
    if not looks_like_labels(values):
        return False
    if count == 2 or (headed(table, "any target", [column]) and count <= 10):
        return True
    least, most = values.min(), values.max()
    cause = f"its {count} whole numbers, from {least} to {most}, could be classes or quantities"
    advice = f"add {option('classify', True)} or {option('classify', False)}"
    raise FileError(table.path, f"the target {table.names[column][:40]!r}: {cause}; {advice}")


def _check_labels(table: Table, column: int, cells: list[str], *, trusted: bool) -> None:
    labels = dict.fromkeys(cells)
    if (broken := next((label for label in labels if "\n" in label), None)) is not None:
        cause = "the label runs over several lines; is a quotation mark left open?"
        raise table.error(cells.index(broken), column, cause)
    if trusted:
        return
    if found := first_near_duplicates(labels):
        earlier, later, difference = found
        cause = f"{later[:40]!r} differs from {earlier[:40]!r} only in {difference}"
        advice = f"if it is a class of its own, add {option('classify', True)}"
        raise table.error(cells.index(later), column, f"{cause}; {advice}")
    many = len(labels) > 20, len(labels) > len(cells) / 2
    if all(many) or (any(many) and all(re.match(r"\W*\d", label) for label in labels)):  # as 12 kg or $5
        cause = f"{cells[0][:40]!r} is not a number, and {len(labels):,} different cells are unlike classes"
        raise table.error(0, column, f"{cause}; if they are, add {option('classify', True)}")


def _model_columns(table: Table, model: feedforward.Model) -> tuple[list[int], list[int]]:
    """Where a model's inputs lie in a table, and its targets if they are all there.

    Columns are found by name if both tables have a header, and otherwise by position.
    """
    inputs = model.inputs or tuple(map(str, range(model.sizes[0])))
    targets, columns = model.targets or (), model.columns or inputs
    if model.headed and table.header is not None:
        found = table.named([*inputs, *targets])
        if missing := [name for name, column in zip(inputs, found, strict=False) if column is None]:
            needed, present = (listed(list(map(repr, names))) for names in (missing, table.names))
            raise FileError(table.path, f"the model needs the columns {needed}, but found {present}")
    else:
        layouts = [columns, [name for name in columns if name not in targets], inputs]
        layout = next((layout for layout in layouts if len(layout) == table.width), None)
        if layout is None:
            widths = " or ".join(map(str, sorted({len(layout) for layout in layouts})))
            raise FileError(table.path, f"the model needs a table of {widths} columns, not {table.width}")
        places = {name: c for c, name in enumerate(layout)}
        found = [places.get(name) for name in (*inputs, *targets)]
    known = [c for c in found if c is not None]
    return known[: len(inputs)], known[len(inputs) :] if len(known) == len(found) else []


def _known_targets(table: Table, columns: list[int], model: feedforward.Model) -> Any:
    """The targets, or None unless every row has them: they are what a user predicts for want of."""
    with contextlib.suppress(FileError):
        if columns and model.labels and isinstance(model.labels[0], str):
            cells = table.column(columns[0])
            return cells if GAPS.isdisjoint({*cells} - {*model.labels}) else None
        if columns:
            return table.numbers(columns)
    return None
