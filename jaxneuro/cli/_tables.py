"""What the commands that read tables of patterns share."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import feedforward, io

TableFile = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or whitespace-separated table.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row names the columns, if in doubt."),
]
Inputs = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Use only these columns as inputs.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave these columns out.")]
TEXT_ADVICE = "inputs must be numbers, so leave a column of text out with --ignore"


def whole_numbers(text: str, option: str, example: str) -> tuple[int, ...]:
    parts = text.lower().replace("x", " ").replace("×", " ").replace(",", " ").replace(":", " ").split()
    if not parts or not all(map(str.isdecimal, parts)):
        raise ValueError(f"{option} takes whole numbers, such as {example}; got {text!r}")
    return tuple(map(int, parts))


def listed(names: Sequence[Any]) -> str:
    shown = ", ".join(_shell.printable(str(name))[:30] for name in names[:8])
    return shown if len(names) <= 8 else f"{shown} and {len(names) - 8:,} more"


def print_reading(table: "io.Table", inputs: Sequence[str], left_out: Sequence[str]) -> None:
    print(f"Read {len(table.rows):,} rows, from lines {table.lines[0]:,} to {table.lines[-1]:,}")
    print(f"Inputs: {'' if table.header else 'columns '}{listed(inputs)}")
    if left_out:
        print(f"Left out, as names or row numbers: {listed(left_out)}")


def errors(model: "feedforward.Model", predictions: Any, targets: Any) -> dict[str, float]:
    from jaxneuro import metrics

    measures = [metrics.accuracy] if model.labels else [metrics.sse, metrics.rmse, metrics.max_error]
    return {measure.__name__: float(measure(predictions, targets)) for measure in measures}


def describe(errors: dict[str, float]) -> str:
    if "accuracy" in errors:
        return f"accuracy {errors['accuracy']:.1%}"
    return f"SSE {errors['sse']:.5g}, RMSE {errors['rmse']:.5g}, maximum error {errors['max_error']:.5g}"


def write_beside(
    path: Path,
    table: "io.Table",
    numeric: Sequence[int],
    x: Any,
    headings: Sequence[str],
    added: Iterable[Any],
) -> None:
    """Write the table with columns added. Numbers get decimal points, whatever they were read with."""
    from jaxneuro import io
    from jaxneuro.io import _samples

    columns: list[Any] = [table.column(c) for c in range(table.width)]
    for c, values in zip(numeric, x.T, strict=True):
        if not all(map(str.isdecimal, columns[c])):
            columns[c] = values.tolist()
    for c in set(range(table.width)) - set(numeric):
        with contextlib.suppress(io.FileError):
            if not all(map(str.isdecimal, columns[c])):  # an identifier keeps its every digit
                columns[c] = table.numbers([c])[:, 0].tolist()
    names = _samples.column_names(table) if table.header else [f"column {c + 1}" for c in range(table.width)]
    for heading in headings:
        while heading in names:
            heading = f"new {heading}"
        names.append(heading)
    io.write_table(path, names, ([*row, *more] for *row, more in zip(*columns, added, strict=True)))
