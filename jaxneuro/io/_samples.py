"""Tables of patterns: which columns are the inputs, which the targets, and what a model needs from them."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from jaxneuro import feedforward
from jaxneuro.io._files import FileError, PathLike
from jaxneuro.io._numbers import is_number
from jaxneuro.io._table import MISSING, Table, read_table

_ROW_NAMES = ("", "#", "id", "index", "unnamed: 0")
_QUANTITY = re.compile(r"\W*\d")  # such as 12 kg or $5, which is no name
_SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
_SAY_WHICH = "add --header or --no-header"


def read_samples(path: PathLike, header: bool | None = None, names: Collection[str] = ()) -> Table:
    """`read_table`, refusing a table whose rows could be counted in two ways."""
    table = read_table(path, header=header, names=names)
    if header is None and table.header is None:
        if _could_be_headings(table.rows[:60]):
            raise FileError(
                path, f"this row could be data or the columns' names; {_SAY_WHICH}", table.lines[0]
            )
        pairs = all(re.fullmatch(r"-?\d+,\d*", ",".join(row)) for row in table.rows[:60])
        if table.titled and table.separator == "," and pairs:
            cause = "this could be one headed column with decimal commas, or two columns under a title"
            raise FileError(path, f"{cause}; {_SAY_WHICH}", table.lines[0])
    for row in np.flatnonzero(np.diff(table.lines) > 1)[:1] if table.width == 1 else ():
        raise FileError(path, "column 1: the cell is empty", table.lines[row] + 1)
    for c, cell in enumerate(table.rows[-1] if len(table.rows) > 2 else ()):
        if _SUMMARY.fullmatch(cell) and table.column(c).count(cell) == 1:
            cause = f"the row {cell!r} seems to sum up the others; delete it, or rename it if it is a pattern"
            raise FileError(path, cause, table.lines[-1])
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
    return (
        len(columns) > 4 or len(rows[0][columns[0]]) > 2 or not all(rows[1][c].isdecimal() for c in columns)
    )


def column_names(table: Table) -> list[str]:
    """The headings; without a header, the positions counted from 1."""
    if table.header is None:
        return [str(c + 1) for c in range(table.width)]
    return [heading or f"column {c + 1}" for c, heading in enumerate(table.header)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:12]) + ", ..." * (len(names) > 12)


def _named(table: Table, wanted: Sequence[str]) -> list[int | None]:
    """The column of each name. Letter case matters only where it tells two columns apart."""
    asked = set(wanted)
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for c, name in enumerate(column_names(table)):
        exact.setdefault(name, []).append(c)
        if name not in asked:
            folded.setdefault(name.casefold(), []).append(c)
    found = [exact.get(name) or folded.get(name.casefold(), []) for name in wanted]
    for name, columns in zip(wanted, found, strict=True):
        if len(columns) > 1:
            raise FileError(table.path, f"{len(columns)} columns are headed {name[:40]!r}; rename them")
    return [columns[0] if columns else None for columns in found]


def find_columns(table: Table, wanted: Sequence[str]) -> list[int]:
    """The columns that a user means by names, by numbers counted from 1, or by lists of them with commas."""
    columns = []
    for name, column in zip(wanted, _named(table, wanted), strict=True):
        if column is not None:
            columns.append(column)
        elif "," in name:
            columns += find_columns(table, [part.strip() for part in name.split(",")])
        elif re.fullmatch(r"-?\d{1,9}", name) and 1 <= abs(int(name)) <= table.width:
            columns.append(int(name) - 1 if int(name) > 0 else table.width + int(name))
        elif table.header is None:
            cause = f"no header was found, so give a number from 1 to {table.width}, or add --header"
            raise FileError(table.path, f"there is no column {name[:40]!r}: {cause}")
        else:
            raise FileError(
                table.path, f"there is no column {name[:40]!r} among {_listed(column_names(table))}"
            )
    return list(dict.fromkeys(columns))


def _is_text(cells: Sequence[str]) -> bool:
    known = [cell for cell in cells[:1000] if cell and not MISSING.fullmatch(cell)]
    return 2 * sum(map(is_number, known)) < len(known)


def _names_rows(table: Table, column: int, *, repeats: bool) -> bool:
    """Whether a column tells the rows apart, or with `repeats` groups them, and measures nothing."""
    top = [row[column] for row in table.rows[:1000]]
    if table.header is not None and table.header[column].casefold() in _ROW_NAMES:
        return len(set(top)) == len(top) and (all(map(str.isdecimal, top)) or _is_text(top))
    return _is_text(top) and not any(map(_QUANTITY.match, top)) and (repeats or len(set(top)) == len(top))


def input_columns(
    table: Table, chosen: Sequence[str], ignored: Sequence[str], targets: Sequence[int] = ()
) -> tuple[list[int], list[int]]:
    """The input columns, and those left out unasked because they hold names or row numbers."""
    taken, left_out = {*targets, *find_columns(table, ignored)}, []
    columns = find_columns(table, chosen)
    if set(columns) & set(targets):
        raise FileError(table.path, "a column cannot be both an input and a target")
    if not chosen:
        columns = list(range(table.width))
        left_out = [c for c in columns if c not in taken and _names_rows(table, c, repeats=not targets)]
    taken.update(left_out)
    columns = [c for c in columns if c not in taken]
    if not columns:
        raise FileError(table.path, "no column of numbers is left to serve as an input")
    return columns, left_out


def check_distinct_names(table: Table, columns: Sequence[int]) -> None:
    """A saved model finds its columns by name."""
    names = column_names(table)
    _named(table, [names[c] for c in columns])


def numbers(table: Table, columns: Sequence[int], advice: str = "") -> np.ndarray:
    """`table.numbers`, saying what to do where the cell may be a heading, or lies in a column of text."""
    try:
        return table.numbers(columns)
    except FileError as error:
        if error.line == table.lines[0] and "is not a number" in str(error.cause):
            if not any(_is_text([row[c] for row in table.rows[:1000]]) for c in columns):
                advice = "" if table.header else "if this row holds the columns' names, add --header"
            if advice:
                raise FileError(table.path, f"{error.cause}; {advice}", error.line) from None
        raise


def read_targets(table: Table, columns: Sequence[int], classify: bool | None) -> tuple[np.ndarray, bool]:
    """The labels or values to learn, and whether they are labels: text, or a few repeated whole numbers."""
    if classify and len(columns) > 1:
        raise FileError(table.path, "a classifier has one target column")
    cells = table.column(columns[0])
    if len(columns) > 1 or classify is False:
        return numbers(table, columns), False
    if _is_text(cells) or (classify and not all(map(is_number, set(cells)))):
        _check_labels(table, columns[0], cells, trusted=bool(classify))
        return np.array(cells, object), True
    values = numbers(table, columns)[:, 0]
    if (values == np.round(values)).all() and np.abs(values).max() < 2**53:
        values = values.astype(np.int64)
    return values, bool(classify or feedforward.looks_like_labels(values))


def _check_labels(table: Table, column: int, cells: list[str], *, trusted: bool) -> None:
    labels = dict.fromkeys(cells)
    spellings: dict[str, str] = {}
    keep = "if it is a class of its own, add --task classification"
    for label in labels:
        other = spellings.setdefault(label.casefold(), label)
        if not label:
            cause = "the cell is empty"
        elif "\n" in label:
            cause = "the label runs over several lines; is a quotation mark left open?"
        elif not trusted and MISSING.fullmatch(label):
            cause = f"{label!r} looks like a missing value; {keep}"
        elif not trusted and other != label:
            cause = f"{label[:40]!r} differs from {other[:40]!r} only in letter case; {keep}"
        else:
            continue
        raise table.error(cells.index(label), column, cause)
    quantities = all(map(_QUANTITY.match, labels))
    if not trusted and len(labels) > (min if quantities else max)(20, len(cells) / 2):
        cause = f"{cells[0][:40]!r} is not a number, and {len(labels):,} different cells are unlike classes"
        raise table.error(0, column, f"{cause}; if they are, add --task classification")


def model_columns(table: Table, model: feedforward.Model) -> tuple[list[int], list[int]]:
    """Where a model's inputs lie in a table, and its targets if they are all there.

    Columns are found by name if both tables have a header, and otherwise by position.
    """
    inputs = model.inputs or tuple(map(str, range(model.sizes[0])))
    targets, columns = model.targets or (), model.columns or inputs
    if model.headed and table.header is not None:
        found = _named(table, [*inputs, *targets])
        if missing := [name for name, column in zip(inputs, found, strict=False) if column is None]:
            cause = (
                f"the model needs the columns {_listed(missing)}, but found {_listed(column_names(table))}"
            )
            raise FileError(table.path, cause)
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
