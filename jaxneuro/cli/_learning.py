"""`jaxneuro fit`, `predict` and `cluster`, which learn from the rows of a table."""

import dataclasses
import enum
import importlib
import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files, io
from jaxneuro._units import listed, printable
from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import feedforward

_HOLDOUT, _FEWEST_TO_HOLD_OUT = 0.2, 10
_MOST_LABELS = 200  # that the text lists
_MOST_NAMES = 8

Task = enum.StrEnum("Task", ["regression", "classification"])
Architecture = enum.StrEnum("Architecture", ["feedforward", "layered", "resistive"])
Gradient = enum.StrEnum("Gradient", ["propagation", "implicit"])
Gaps = enum.StrEnum("Gaps", ["drop", "fill"])

TableFile = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or whitespace-separated table.")]
Inputs = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Use only these columns as inputs.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave these columns out.")]
Categories = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Take these columns as categories, even if numbers."),
]
Missing = Annotated[Gaps | None, typer.Option(help="Drop incomplete rows, or fill their gaps with means.")]


def fit(
    file: TableFile,
    target: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="What to predict: a name, or a number counted from 1.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model for `predict`.")] = None,
    inputs: Inputs = None,
    ignore: Ignore = None,
    categories: Categories = None,
    missing: Missing = None,
    header: _shell.Header = None,
    decimal: _shell.Decimal = None,
    skip: _shell.Skip = None,
    encoding: _shell.Encoding = "utf-8",
    task: Annotated[
        Task | None, typer.Option(help="Whether the target holds quantities or classes, if in doubt.")
    ] = None,
    holdout: Annotated[
        float | None, typer.Option(min=0, max=0.9, help="The share of rows kept for testing.  [default: 0.2]")
    ] = None,
    network: Annotated[
        Architecture,
        typer.Option(
            help="A multilayer perceptron, a Hopfield network in layers, or one of resistors and diodes."
        ),
    ] = Architecture.feedforward,
    gradient: Annotated[
        Gradient | None, typer.Option(help="How a layered network learns.  [default: propagation]")
    ] = None,
    hidden: Annotated[
        str | None, typer.Option(metavar="SIZES", help="Hidden layers, such as 8 or 32,16; 0 for none.")
    ] = None,
    activation: Annotated[str | None, typer.Option(help="tanh, logistic, relu or linear.")] = None,
    optimizer: Annotated[str | None, typer.Option(help="lbfgs, adam or sgd.")] = None,
    rate: Annotated[float | None, typer.Option(help="The learning rate of adam or sgd.")] = None,
    momentum: Annotated[float | None, typer.Option(help="The momentum of sgd.  [default: 0.9]")] = None,
    weight_decay: Annotated[float | None, typer.Option(min=0, help="λ in loss + λ Σ w².")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Passes over the training rows.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Rows in each step.")] = None,
    validation: Annotated[
        float | None, typer.Option(min=0, max=0.9, help="The share of training rows used to stop early.")
    ] = None,
    restarts: Annotated[int | None, typer.Option(min=1, help="Networks to train; the best is kept.")] = None,
    seconds: _shell.Seconds = None,
    plot: _shell.Plot = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Train a network to predict a column of TABLE, and test it on held-out rows."""
    with _shell.session([file], [out], plot) as session:
        import jax

        from jaxneuro import feedforward

        own = _own_options(network, activation=activation, momentum=momentum, gradient=gradient)
        own |= {} if optimizer is None else {"optimizer": optimizer}
        layers = None if hidden is None else _whole_numbers(hidden, "--hidden", "8 or 32,16")
        if out is not None:
            _files.check_network_name(out)
        patterns = io.read_patterns(
            file, target, inputs=inputs or (), ignore=ignore or (), categories=categories or (),
            classify=None if task is None else task == Task.classification,
            missing=missing, header=header, decimal=decimal, skip=skip, encoding=encoding,
        )  # fmt: skip
        y, classify = patterns.y, patterns.classify
        if holdout is None:
            holdout = _HOLDOUT if len(y) >= _FEWEST_TO_HOLD_OUT else 0.0
        splitting, training = jax.random.split(jax.random.key(seed))
        kept, held = feedforward.split(splitting, len(y), holdout, y if classify else None)
        package = "feedforward" if network == Architecture.feedforward else "layered"
        x, driver = patterns.filled(kept), importlib.import_module(f"jaxneuro.{package}").fit
        seconds = session.seconds_left(seconds, plot)
        with _files.blamed_on(file), session.working() as progress:
            result = driver(
                training,
                x[kept],
                y[kept],
                hidden=() if layers == (0,) else layers,
                classify=classify,
                rate=rate,
                epochs=epochs,
                batch_size=batch_size,
                weight_decay=weight_decay,
                validation=validation,
                restarts=restarts,
                seconds=seconds,
                progress=progress,
                stop=session.interrupted,
                **own,
            )
            predictions = result.model.predict(x)
        model = _with_names(result.model, patterns)
        training_errors, held_errors = (
            _errors(model, predictions[rows], y[rows]) if len(rows) else {} for rows in (kept, held)
        )
        report = held_errors | {
            "training_rows": len(kept),
            "held_out_rows": patterns.rows[held],
            "training": training_errors,
            "task": "classification" if model.labels else "regression",
            "rows": len(patterns.rows),
            "inputs": model.inputs,
            "targets": model.targets,
            "left_out": [patterns.names[column] for column in patterns.left_out],
            "read": _shell.as_json(patterns.reading),
            "labels": model.labels,
            "network": network,
            "gradient": (gradient or "propagation") if package == "layered" else "backpropagation",
            "sizes": model.sizes,
            "optimizer": result.optimizer,
            "weight_decay": result.weight_decay,
            "epochs": len(result.losses),
            "restarts": len(result.scores),
            "diverged": int((result.scores == math.inf).sum()),
            "device": result.device,
            "interrupted": session.interrupted(),
        }
        try:
            if out is not None:
                io.save(out, model)
        finally:
            if as_json:
                _shell.print_json(report)
            else:
                print(printable(patterns.reading))
                _print_fit(model, report, held_errors)
        _shell.save_picture(plot, lambda figures: _draw(figures, result, model, x, y))


def _own_options(network: Architecture, **options: Any) -> dict[str, Any]:
    """Those of the options that were given, each of which suits only some kinds of network."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        owners = ["layered", "resistive"] if name == "gradient" else ["feedforward"]
        if network not in owners:
            raise ValueError(f"--{name} needs --network {' or '.join(owners)}")
    return given | ({"network": "resistive"} if network == Architecture.resistive else {})


def _with_names(model: "feedforward.Model", patterns: Any) -> "feedforward.Model":
    """The model, with what `predict` needs to find and to read its columns in another table."""
    names, categories = patterns.names, patterns.inputs.categories
    return dataclasses.replace(
        model,
        inputs=tuple(names[column] for column in patterns.inputs.columns),
        targets=tuple(names[column] for column in patterns.targets),
        columns=tuple(names),
        headed=patterns.table.header is not None,
        categories=tuple(categories) if any(categories) else None,
    )


def _print_fit(model: "feedforward.Model", report: dict[str, Any], held_errors: dict[str, float]) -> None:
    target = ("" if model.headed else "column ") + _listed(report["targets"])
    if labels := report["labels"]:
        doubt = "" if isinstance(labels[0], str) else " (if these are quantities, add --task regression)"
        print(f"Classes of {target}: {_listed(labels)}{doubt}")
    else:
        print(f"Regression of {target}")
    among = f", best of {report['restarts']:,} restarts" * (report["restarts"] > 1)
    among += f" ({report['diverged']:,} diverged)" * bool(report["diverged"])
    name = {"layered": "Layered Hopfield network", "resistive": "Resistive network"}.get(
        report["network"], "Network"
    )
    by = {"propagation": " by equilibrium propagation", "implicit": " by implicit gradients"}
    among = by.get(report["gradient"], "") + among
    print(
        f"{name} {':'.join(map(str, report['sizes']))}, {report['epochs']:,} epochs of {report['optimizer']}"
        f"{among}, on {report['device']}{'; interrupted' * report['interrupted']}\n"
    )
    print(f"Training, {report['training_rows']:,} rows: {_in_words(report['training'])}")
    if held_errors:
        print(f"Held out, {len(report['held_out_rows']):,} rows: {_in_words(held_errors)}")
    else:
        print("No rows were held out, so the error on new data is unknown")


def _draw(figures: Any, result: "feedforward.Fit", model: "feedforward.Model", x: Any, y: Any) -> Any:
    import matplotlib.pyplot as plt

    left, right = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")[1]
    figures.learning_curve(result.losses, result.validation_losses, ax=left)
    return figures.fit(model, x, y, ax=right)


def _errors(model: "feedforward.Model", predictions: Any, targets: Any) -> dict[str, float]:
    from jaxneuro import metrics

    measures = [metrics.accuracy] if model.labels else [metrics.sse, metrics.rmse, metrics.max_error]
    return {measure.__name__: float(measure(predictions, targets)) for measure in measures}


def _in_words(errors: dict[str, float]) -> str:
    if "accuracy" in errors:
        return f"accuracy {errors['accuracy']:.1%}"
    return f"SSE {errors['sse']:.5g}, RMSE {errors['rmse']:.5g}, maximum error {errors['max_error']:.5g}"


def _listed(names: Any) -> str:
    return printable(listed(names, _MOST_NAMES))


def _whole_numbers(text: str, option: str, example: str) -> tuple[int, ...]:
    parts = re.sub("[xX×,:]", " ", text).split()
    if not parts or not all(map(str.isdecimal, parts)):
        raise ValueError(f"{option} takes whole numbers, such as {example}; got {text!r}")
    return tuple(map(int, parts))


def predict(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `fit`.")],
    file: TableFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table with the predictions (.csv, .tsv).")
    ] = None,
    missing: Missing = None,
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
        from jaxneuro import feedforward

        model = io.load(model_file)
        if not isinstance(model, feedforward.Model):
            raise io.FileError(model_file, f"this holds a {type(model).__name__}, not a model saved by `fit`")
        patterns = io.read_patterns_for(
            model, file, missing=missing, header=header, decimal=decimal, skip=skip, encoding=encoding
        )
        x, y = patterns.x, patterns.y
        with _files.blamed_on(file):
            predictions = model.predict(x)
        errors = {} if y is None else _errors(model, predictions, y)
        rows = predictions.reshape(len(x), -1).tolist()
        try:
            if out is not None:
                names = model.targets or map(str, range(1, len(rows[0]) + 1))
                patterns.write(out, [f"predicted {name}" for name in names], rows)
        finally:
            if as_json:
                read = _shell.as_json(patterns.reading)
                report = {"predictions": predictions, "lines": patterns.lines, "read": read}
                if model.labels:
                    report |= {"labels": model.labels, "probabilities": model.probabilities(x)}
                _shell.print_json(report | errors)
            else:
                shown = dict(zip(patterns.rows, ("\t".join(map(_shown, row)) for row in rows), strict=True))
                print("\n".join(shown.get(k, "") for k in range(patterns.table.height)))
                print(printable(patterns.reading), file=sys.stderr)
                if errors:
                    print(f"On these {len(x):,} rows: {_in_words(errors)}", file=sys.stderr)
        _shell.save_picture(plot, lambda figures: figures.fit(model, x, y))


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, float) else printable(value)


def cluster(
    file: TableFile,
    clusters: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="How many clusters to find.")
    ] = None,
    grid: Annotated[
        str | None, typer.Option("--map", metavar="ROWSxCOLUMNS", help="Train a feature map instead.")
    ] = None,
    inputs: Inputs = None,
    ignore: Ignore = None,
    categories: Categories = None,
    missing: Missing = None,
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

        from jaxneuro import competitive

        if (clusters is None) == (grid is None):
            raise ValueError("give either --clusters K or --map ROWSxCOLUMNS")
        shape = () if grid is None else _whole_numbers(grid, "--map", "10x10")
        patterns = io.read_patterns(
            file, inputs=inputs or (), ignore=ignore or (), categories=categories or (),
            missing=missing, header=header, decimal=decimal, skip=skip, encoding=encoding,
        )  # fmt: skip
        x, names = patterns.filled(), patterns.names
        ranges = np.ptp(x, axis=0)
        units, key = np.where(scale & (ranges > 0), ranges, 1), jax.random.key(seed)
        seconds = session.seconds_left(seconds, plot)
        search: dict[str, Any] = {"restarts": restarts, "seconds": seconds, "stop": session.interrupted}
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
                print(printable(patterns.reading))
                _print_clusters(report, used, result.labels if out is None else None, scale)
        if grid:
            _shell.save_picture(plot, lambda figures: figures.u_matrix(result))
        else:
            _shell.save_picture(plot, lambda figures: figures.prototypes(result, x, names=used))


def _print_clusters(report: dict[str, Any], names: list[str], labels: Any, scaled: bool) -> None:
    units = ", with each column divided by its range" * scaled
    if "sizes" in report:
        print(f"\ncluster     rows  prototype ({_listed(names)})")
        prototypes = zip(*map(_told_apart, report["prototypes"].T.tolist()), strict=True)
        for k, (size, prototype) in enumerate(zip(report["sizes"], prototypes, strict=True)):
            print(f"{k:>7} {size:>8,}  {_listed(prototype)}")
        print(f"\nSSE {report['sse']:.5g}{units}")
    else:
        print(f"\nQuantisation error {report['quantization_error']:.5g}{units}")
        print(f"Topographic error {report['topographic_error']:.1%}")
    if labels is not None:
        more = " ... (--out or --json gives them all)" * (len(labels) > _MOST_LABELS)
        print(f"Each row's cluster: {' '.join(map(str, labels[:_MOST_LABELS]))}{more}")


def _told_apart(values: list[float]) -> list[str]:
    """The values with five digits, or as many as show their spread to three and keep them all apart."""

    def shown(digits: int) -> list[str]:
        return [f"{value:.{digits}g}" for value in values]

    size, spread = max(map(abs, values)), max(values) - min(values)
    digits = min(15, max(5, 3 + math.ceil(math.log10(size / spread)))) if spread else 7
    while len(set(shown(digits))) < len(set(shown(12))):
        digits += 1
    return shown(digits)
