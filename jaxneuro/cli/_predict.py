"""`jaxneuro predict`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro.cli import _shell, _tables

if TYPE_CHECKING:
    from jaxneuro import feedforward, io


def command(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `fit`.")],
    file: _tables.TableFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table with the predictions (.csv, .tsv).")
    ] = None,
    header: _tables.Header = None,
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Apply MODEL to each row of TABLE. If the table has the target too, measure the errors."""
    with _shell.session([model_file, file], [out], plot):
        from jaxneuro import feedforward, io
        from jaxneuro.io import _samples

        model = io.load(model_file)
        if not isinstance(model, feedforward.Model):
            raise io.FileError(model_file, f"this holds a {type(model).__name__}, not a model saved by `fit`")
        table = _samples.read_samples(file, header, model.inputs if model.headed and model.inputs else ())
        columns, targets = _samples.model_columns(table, model)
        x, y = _samples.numbers(table, columns), _known_targets(table, targets, model)
        with io.blamed_on(file):
            predictions = model.predict(x)
        errors = {} if y is None else _tables.errors(model, predictions, y)
        rows = predictions.reshape(len(x), -1).tolist()
        try:
            if out is not None:
                names = model.targets or map(str, range(1, len(rows[0]) + 1))
                _tables.write_beside(out, table, columns, x, [f"predicted {name}" for name in names], rows)
        finally:
            if as_json:
                classes = model.labels and {"labels": model.labels, "probabilities": model.probabilities(x)}
                _shell.print_json(
                    {"predictions": predictions, "lines": table.lines} | (classes or {}) | errors
                )
            else:
                print("\n".join("\t".join(map(_shown, row)) for row in rows))
                if errors:
                    print(f"On these {len(x):,} rows: {_tables.describe(errors)}", file=sys.stderr)
        if plot is not None:
            _shell.save_picture(plot, lambda figures: figures.fit(model, x, y))


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, float) else _shell.printable(str(value))


def _known_targets(table: "io.Table", columns: list[int], model: "feedforward.Model") -> Any:
    """The targets, or None unless every row has them: they are what a user predicts for want of."""
    from jaxneuro import io
    from jaxneuro.io import _samples

    with contextlib.suppress(io.FileError):
        if columns and model.labels and isinstance(model.labels[0], str):
            cells = table.column(columns[0])
            unknown = any(not cell or _samples.MISSING.fullmatch(cell) for cell in {*cells} - {*model.labels})
            return None if unknown else cells
        if columns:
            return table.numbers(columns)
    return None
