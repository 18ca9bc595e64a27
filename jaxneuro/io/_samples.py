"""Tables of patterns: their rows, and where a model's columns lie in them."""

import re
from collections.abc import Collection

import numpy as np

from jaxneuro import feedforward
from jaxneuro._files import FileError, PathLike, option
from jaxneuro.io._numbers import is_text
from jaxneuro.io._reading import check_choice, counted, listed
from jaxneuro.io._table import Table
from jaxneuro.io._table_reader import read_table

_DECIMAL_COMMA = re.compile(r"-?\d+,\d*")


def read_samples(
    path: PathLike,
    header: bool | None,
    names: Collection[str],
    *,
    decimal: str | None,
    skip: str | None,
    encoding: str,
) -> Table:
    """`read_table`, refusing a table whose rows could be counted in two ways."""
    table = read_table(path, header=header, names=names, decimal=decimal, skip=skip, encoding=encoding)
    if header is None and table.header is None:
        table = _with_any_header(table)
    table.check_no_summary()
    if table.width == 1 and not table.comments and not skip:  # a blank line is its empty cell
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
    if (
        table.titles
        and table.separator == ","
        and all(_DECIMAL_COMMA.fullmatch(",".join(row)) for row in rows)
    ):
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


def column_names(table: Table) -> list[str]:
    """The names that a model keeps: the headings, or else the positions counted from 1."""
    return table.names if table.header else [str(place + 1) for place in table.places]


def usable_rows(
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
        cell, kind = table.row(row)[column], "category" if is_text(table.top[column]) else "number"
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


def model_columns(table: Table, model: feedforward.Model) -> tuple[list[int], list[int]]:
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
