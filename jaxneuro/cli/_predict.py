"""`jaxneuro predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _shell, _tables


def command(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `fit`.")],
    file: _tables.TableFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table with the predictions (.csv, .tsv).")
    ] = None,
    missing: _tables.Missing = None,
    header: _shell.Header = None,
    decimal: _shell.Decimal = None,
    skip: _shell.Skip = None,
    encoding: _shell.Encoding = "utf-8",
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Apply MODEL to each row of TABLE. If the table has the target too, measure the errors."""
    with _shell.session([model_file, file], [out], plot):
        from jaxneuro import feedforward, io

        model = io.load(model_file)
        if not isinstance(model, feedforward.Model):
            raise io.FileError(model_file, f"this holds a {type(model).__name__}, not a model saved by `fit`")
        patterns = io.read_patterns_for(
            model, file, missing=missing, header=header, decimal=decimal, skip=skip, encoding=encoding
        )
        x, y = patterns.x, patterns.y
        with _files.blamed_on(file):
            predictions = model.predict(x)
        errors = {} if y is None else _tables.errors(model, predictions, y)
        rows = predictions.reshape(len(x), -1).tolist()
        try:
            if out is not None:
                names = model.targets or map(str, range(1, len(rows[0]) + 1))
                patterns.write(out, [f"predicted {name}" for name in names], rows)
        finally:
            if as_json:
                report = {
                    "predictions": predictions,
                    "lines": patterns.lines,
                    "read": _shell.as_json(patterns.reading),
                }
                if model.labels:
                    report |= {"labels": model.labels, "probabilities": model.probabilities(x)}
                _shell.print_json(report | errors)
            else:
                shown = dict(zip(patterns.rows, ("\t".join(map(_shown, row)) for row in rows), strict=True))
                print("\n".join(shown.get(k, "") for k in range(patterns.table.height)))
                print(_shell.printable(patterns.reading), file=sys.stderr)
                if errors:
                    print(f"On these {len(x):,} rows: {_tables.describe(errors)}", file=sys.stderr)
        if plot is not None:
            _shell.save_picture(plot, lambda figures: figures.fit(model, x, y))


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, float) else _shell.printable(str(value))
