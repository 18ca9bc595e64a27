"""`jaxneuro cluster`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _shell, _tables

_MOST_LABELS = 200  # that the text lists


def command(
    file: _tables.TableFile,
    clusters: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="How many clusters to find.")
    ] = None,
    grid: Annotated[
        str | None, typer.Option("--map", metavar="ROWSxCOLUMNS", help="Train a feature map instead.")
    ] = None,
    inputs: _tables.Inputs = None,
    ignore: _tables.Ignore = None,
    categories: _tables.Categories = None,
    missing: _tables.Missing = None,
    header: _shell.Header = None,
    decimal: _shell.Decimal = None,
    skip: _shell.Skip = None,
    encoding: _shell.Encoding = "utf-8",
    scale: Annotated[
        bool, typer.Option(help="Divide each column by its range, so that units do not matter.")
    ] = True,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the table with each row's cluster (.csv, .tsv)."),
    ] = None,
    restarts: Annotated[
        int | None, typer.Option(min=1, help="Runs of the network.  [default: 8, or 1 of a map]")
    ] = None,
    seconds: _shell.Seconds = None,
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Group the rows of TABLE by winner-take-all learning."""
    with _shell.session([file], [out], plot) as session:
        import jax
        import numpy as np

        from jaxneuro import competitive, io

        if (clusters is None) == (grid is None):
            raise ValueError("give either --clusters K or --map ROWSxCOLUMNS")
        shape = () if grid is None else _tables.whole_numbers(grid, "--map", "10x10")
        patterns = io.read_patterns(
            file, inputs=inputs or (), ignore=ignore or (), categories=categories or (),
            missing=missing, header=header, decimal=decimal, skip=skip, encoding=encoding,
        )  # fmt: skip
        x, names = patterns.filled(), patterns.names
        ranges = np.ptp(x, axis=0)
        units, key = np.where(scale & (ranges > 0), ranges, 1), jax.random.key(seed)
        search: dict[str, Any] = {
            "restarts": restarts,
            "seconds": session.seconds_left(seconds, plot),
            "stop": session.interrupted,
        }
        result: Any
        with _files.blamed_on(file), session.working() as progress:
            if clusters is not None:
                result = competitive.fit(key, x / units, clusters, progress=progress, **search)
                result = result._replace(prototypes=result.prototypes * units, path=result.path * units)
                report = {"prototypes": result.prototypes, "sizes": result.sizes, "sse": result.sse}
            else:
                result = competitive.fit_map(key, x / units, shape, progress=progress, **search)
                report = {
                    "prototypes": (result.weights * units).reshape(-1, len(units)),
                    "quantization_error": result.quantization_error,
                    "topographic_error": result.topographic_error,
                }
        used, unused = patterns.inputs.names(names), [names[c] for c in patterns.left_out]
        try:
            if out is not None:
                patterns.write(out, ["cluster"], result.labels[:, None].tolist())
        finally:
            if as_json:
                facts = {
                    "labels": result.labels,
                    "lines": patterns.lines,
                    "read": _shell.as_json(patterns.reading),
                    "inputs": used,
                    "left_out": unused,
                    "scaled": scale,
                    "device": result.device,
                    "interrupted": session.interrupted(),
                }
                _shell.print_json(report | facts)
            else:
                print(_shell.printable(patterns.reading))
                _print_text(report, used, result.labels if out is None else None, scale)
        if plot is not None and grid:
            _shell.save_picture(plot, lambda figures: figures.u_matrix(result))
        elif plot is not None:
            _shell.save_picture(plot, lambda figures: figures.prototypes(result, x, names=used))


def _told_apart(values: list[float]) -> list[str]:
    """The values with five digits, or as many as show their spread to three and keep them all apart."""

    def shown(digits: int) -> list[str]:
        return [f"{value:.{digits}g}" for value in values]

    size, spread = max(map(abs, values)), max(values) - min(values)
    digits = min(15, max(5, 3 + math.ceil(math.log10(size / spread)))) if spread else 7
    while len(set(shown(digits))) < len(set(shown(12))):
        digits += 1
    return shown(digits)


def _print_text(report: dict[str, Any], names: list[str], labels: Any, scaled: bool) -> None:
    units = ", with each column divided by its range" * scaled
    if "sizes" in report:
        print(f"\ncluster     rows  prototype ({_tables.listed(names)})")
        prototypes = zip(*map(_told_apart, report["prototypes"].T.tolist()), strict=True)
        for k, (size, prototype) in enumerate(zip(report["sizes"], prototypes, strict=True)):
            print(f"{k:>7} {size:>8,}  {_tables.listed(prototype)}")
        print(f"\nSSE {report['sse']:.5g}{units}")
    else:
        print(f"\nQuantisation error {report['quantization_error']:.5g}{units}")
        print(f"Topographic error {report['topographic_error']:.1%}")
    if labels is not None:
        more = " ... (--out or --json gives them all)" * (len(labels) > _MOST_LABELS)
        print(f"Each row's cluster: {' '.join(map(str, labels[:_MOST_LABELS]))}{more}")
