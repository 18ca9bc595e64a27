"""A table as patterns to learn from, to group, or to apply a model to."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import feedforward
from jaxneuro._files import FileError, PathLike
from jaxneuro.io import _inputs, _samples, _targets
from jaxneuro.io._numbers import GAPS
from jaxneuro.io._reading import Reading
from jaxneuro.io._table import Table
from jaxneuro.io._table_reader import by_name
from jaxneuro.io._table_writer import write_table


class Patterns(NamedTuple):
    """The rows of a table as numbers."""

    table: Table
    rows: np.ndarray
    """The rows of the table that were not dropped."""
    inputs: _inputs.Inputs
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
        return _samples.column_names(self.table)

    @property
    def lines(self) -> list[int]:
        return [self.table.lines[row] for row in self.rows.tolist()]

    def filled(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`x`, with each gap at the mean of its column over `rows`."""
        return _inputs.filled(self.x, rows=rows)

    def write(self, path: PathLike, headings: Sequence[str], added: Iterable[Sequence[Any]]) -> None:
        """Write the whole table with columns added, which stay empty beside a row that was dropped.

        Cells keep their text, except that inputs and targets with decimal commas or grouped thousands are
        written plainly, as the added numbers are.
        """
        table, names = self.table, list(self.table.names)
        for heading in headings:
            while heading in names:
                heading = f"new {heading}"
            names.append(heading)
        numeric = [c for c, known in zip(*self.inputs, strict=True) if known is None]
        if self.y is not None and not self.classify:
            numeric += self.targets
        values = table.numbers(numeric, fill=dict.fromkeys(GAPS, np.nan))
        beside, nothing = dict(zip(self.rows.tolist(), added, strict=True)), [""] * len(headings)

        def row(k: int) -> list[Any]:
            cells: list[Any] = table.row(k)
            for c, value in zip(numeric, values[k].tolist(), strict=True):
                if not (_spells(cells[c], value) or math.isnan(value)):
                    cells[c] = value
            return [*cells, *beside.get(k, nothing)]

        write_table(path, names, map(row, range(table.height)))


def _spells(cell: str, value: float) -> bool:
    try:
        return float(cell) == value
    except ValueError:
        return False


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
) -> Patterns:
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
    table = _samples.read_samples(path, header, names, decimal=decimal, skip=skip, encoding=encoding)
    table = dataclasses.replace(table, options=[*table.options, "ignore", "categories"])
    aims = table.find(targets)
    chosen, left_out, notes = _inputs.choose_inputs(
        table, inputs, ignore, categories, aims, literal=not missing
    )
    if aims:  # a saved model finds its columns by name
        table.named([table.names[c] for c in chosen.columns + aims])
    x, gaps = _inputs.input_values(table, chosen)
    unknown = _targets.target_gaps(table, aims, literal=bool(classify) and not missing)
    rows, dropped = _samples.usable_rows(table, gaps, unknown, missing)
    used, x = (table.take(rows), x[rows]) if len(rows) < table.height else (table, x)
    y, classify = _targets.read_targets(used, aims, classify) if aims else (None, False)
    reading = used.reading("patterns", chosen.parts | {"target": aims}, notes + dropped)
    return Patterns(table, rows, chosen, x, reading, left_out, aims, y, classify)


def read_patterns_for(
    model: feedforward.Model,
    path: PathLike,
    *,
    missing: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
) -> Patterns:
    """Read a model's inputs, with gaps at the means it was trained on; and its targets, if all are there."""
    names = model.inputs if model.headed and model.inputs else ()
    table = _samples.read_samples(path, header, names, decimal=decimal, skip=skip, encoding=encoding)
    columns, targets = _samples.model_columns(table, model)
    inputs = _inputs.Inputs(columns, list(model.categories or [None] * len(columns)))
    x, gaps = _inputs.input_values(table, inputs, unknown_is_gap=bool(missing))
    rows, notes = _samples.usable_rows(table, gaps, {}, missing)
    used, x = (table.take(rows), x[rows]) if len(rows) < table.height else (table, x)
    y = _known_targets(used, targets, model)
    targets = [] if y is None else targets
    reading = used.reading("patterns", inputs.parts | {"target": targets}, notes)
    x = _inputs.filled(x, np.array(model.input_scaling.offset))
    return Patterns(table, rows, inputs, x, reading, (), targets, y, bool(model.labels))


def _known_targets(table: Table, columns: list[int], model: feedforward.Model) -> Any:
    """The targets, or None unless every row has them: they are what a user predicts for want of."""
    with contextlib.suppress(FileError):
        if columns and model.labels and isinstance(model.labels[0], str):
            cells = table.column(columns[0])
            return cells if GAPS.isdisjoint({*cells} - {*model.labels}) else None
        if columns:
            return table.numbers(columns)
    return None
