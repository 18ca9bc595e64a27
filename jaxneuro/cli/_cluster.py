"""`jaxneuro cluster`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxneuro.cli import _shell, _tables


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
    header: _tables.Header = None,
    scale: Annotated[
        bool, typer.Option(help="Divide each column by its range, so that units do not matter.")
    ] = True,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the table with each row's cluster (.csv, .tsv)."),
    ] = None,
    restarts: _shell.Restarts = 8,
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Group the rows of TABLE by winner-take-all learning."""
    with _shell.session([file], [out], plot) as session:
        import jax
        import numpy as np

        from jaxneuro import competitive, io
        from jaxneuro.io import _samples

        if (clusters is None) == (grid is None):
            raise ValueError("give either --clusters K or --map ROWSxCOLUMNS")
        shape = grid and _tables.whole_numbers(grid, "--map", "10x10")
        table = _samples.read_samples(file, header)
        columns, left_out = _samples.input_columns(table, inputs or [], ignore or [])
        x, names = _samples.numbers(table, columns, _tables.TEXT_ADVICE), _samples.column_names(table)
        units = np.where(scale & (np.ptp(x, axis=0) > 0), np.ptp(x, axis=0), 1)
        key = jax.random.key(seed)
        result: Any
        with io.blamed_on(file), session.working() as progress:
            if clusters is not None:
                result = competitive.fit(
                    key, x / units, clusters, restarts=restarts, progress=progress, stop=session.interrupted
                )
                result = result._replace(prototypes=result.prototypes * units, path=result.path * units)
                report = {"prototypes": result.prototypes, "sizes": result.sizes, "sse": result.sse}
            else:
                result = competitive.fit_map(key, x / units, shape or ())
                report = {"prototypes": (result.weights * units).reshape(-1, len(units))} | {
                    name: getattr(result, name) for name in ("quantization_error", "topographic_error")
                }
        used, unused = [names[c] for c in columns], [names[c] for c in left_out]
        try:
            if out is not None:
                _tables.write_beside(out, table, columns, x, ["cluster"], result.labels[:, None].tolist())
        finally:
            if as_json:
                facts = {"inputs": used, "left_out": unused, "scaled": scale, "device": result.device}
                _shell.print_json(
                    {"labels": result.labels} | report | facts | {"interrupted": session.interrupted()}
                )
            else:
                _tables.print_reading(table, used, unused)
                _print_text(report, result.labels if out is None else None, scale)
        if plot is not None:
            _shell.save_picture(
                plot,
                lambda figures: (
                    figures.u_matrix(result.weights)
                    if grid
                    else figures.prototypes(result.path, x, result.labels, names=used)
                ),
            )


def _print_text(report: dict[str, Any], labels: Any, scaled: bool) -> None:
    units = ", with each column divided by its range" * scaled
    if "sizes" in report:
        print("\ncluster     rows  prototype")
        for k, (size, prototype) in enumerate(zip(report["sizes"], report["prototypes"], strict=True)):
            print(f"{k:>7} {size:>8,}  {_tables.listed([f'{value:.5g}' for value in prototype])}")
        print(f"\nSSE {report['sse']:.5g}{units}")
    else:
        print(f"\nQuantisation error {report['quantization_error']:.5g}{units}")
        print(f"Topographic error {report['topographic_error']:.1%}")
    if labels is not None:
        more = " ... (--out or --json gives them all)" * (len(labels) > 200)
        print(f"Each row's cluster: {' '.join(map(str, labels[:200]))}{more}")
