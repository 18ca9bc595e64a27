"""`jaxneuro fit`, `predict` and `cluster`, which learn from the rows of a table."""

import dataclasses
import enum
import importlib
import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxneuro import _files, io
from jaxneuro._units import listed, printable
from jaxneuro.cli import _shell
from jaxneuro.cli._shell import UNSET, option

if TYPE_CHECKING:
    from jaxneuro import feedforward

_HOLDOUT, _FEWEST_TO_HOLD_OUT = 0.2, 10
_MOST_LABELS = 200  # that the text lists
_MOST_NAMES = 8
_NETWORKS = "A multilayer perceptron, a Hopfield network in layers, or one of resistors and diodes."
_TITLES = {"feedforward": "Network", "layered": "Layered Hopfield network", "resistive": "Resistive network"}
_GRADIENTS = {"propagation": " by equilibrium propagation", "implicit": " by implicit gradients"}

Task = enum.StrEnum("Task", ["regression", "classification"])
Architecture = enum.StrEnum("Architecture", ["feedforward", "layered", "resistive"])
Gradient = enum.StrEnum("Gradient", ["propagation", "implicit"])
Gaps = enum.StrEnum("Gaps", ["drop", "fill"])

TableFile = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or whitespace-separated table.")]
Missing = Annotated[Gaps | None, option("Drop incomplete rows, or fill their gaps with means.")]


class Columns(NamedTuple):
    """The options of `io.read_patterns`."""

    inputs: Annotated[list[str], option("Use only these columns as inputs.", "COLUMN")] = UNSET
    ignore: Annotated[list[str], option("Leave these columns out.", "COLUMN")] = UNSET
    categories: Annotated[list[str], option("Take these as categories, even if numbers.", "COLUMN")] = UNSET
    missing: Missing = None


class Training(NamedTuple):
    """The options that go straight to a network's `fit`, if they are given."""

    gradient: Annotated[Gradient | None, option("How layered networks learn.  [default: propagation]")] = None
    activation: Annotated[str | None, option("tanh, logistic, relu or linear.")] = None
    optimizer: Annotated[str | None, option("lbfgs, adam or sgd.")] = None
    rate: Annotated[float | None, option("The learning rate of adam or sgd.")] = None
    momentum: Annotated[float | None, option("The momentum of sgd.  [default: 0.9]")] = None
    weight_decay: Annotated[float | None, option("λ in loss + λ Σ w².", min=0)] = None
    epochs: Annotated[int | None, option("Passes over the training rows.", min=1)] = None
    batch_size: Annotated[int | None, option("Rows in each step.", min=1)] = None
    validation: Annotated[
        float | None, option("The share of training rows used to stop early.", min=0, max=0.9)
    ] = None
    restarts: Annotated[int | None, option("Networks to train; the best is kept.", min=1)] = None

    def given(self, network: Architecture) -> dict[str, Any]:
        """The keywords for this kind of network. Some options suit only some kinds."""
        given = {name: value for name, value in self._asdict().items() if value is not None}
        for name in filter(given.__contains__, ["activation", "momentum", "gradient"]):
            owners = ["layered", "resistive"] if name == "gradient" else ["feedforward"]
            if network not in owners:
                raise ValueError(f"--{name} needs --network {' or '.join(owners)}")
        return given | ({"network": "resistive"} if network == Architecture.resistive else {})


@_shell.with_groups
def fit(
    file: TableFile,
    *,
    target: Annotated[list[str], option("What to predict: a name, or a number counted from 1.", "COLUMN")],
    out: Annotated[Path | None, option("Save the model for `predict`.", "MODEL")] = None,
    columns: Columns,
    table: _shell.Table,
    task: Annotated[Task | None, option("Whether the target is a quantity or a class, if in doubt.")] = None,
    holdout: Annotated[
        float | None, option("The share of rows kept for testing.  [default: 0.2]", min=0, max=0.9)
    ] = None,
    network: Annotated[Architecture, option(_NETWORKS)] = Architecture.feedforward,
    hidden: Annotated[str | None, option("Hidden layers, such as 8 or 32,16; 0 for none.", "SIZES")] = None,
    training: Training,
    seconds: _shell.Seconds = None,
    common: _shell.Common,
) -> None:
    """Train a network to predict a column of TABLE, and test it on held-out rows."""
    with _shell.session([file], [out], common.plot) as session:
        import jax

        from jaxneuro import feedforward

        options = training.given(network)
        layers = None if hidden is None else _whole_numbers(hidden, "--hidden", "8 or 32,16")
        if out is not None:
            _files.check_network_name(out)
        classify = None if task is None else task == Task.classification
        patterns = io.read_patterns(file, target, classify=classify, **columns._asdict(), **table._asdict())
        y, classify = patterns.y, patterns.classify
        if holdout is None:
            holdout = _HOLDOUT if len(y) >= _FEWEST_TO_HOLD_OUT else 0.0
        splitting, key = jax.random.split(common.key)
        kept, held = feedforward.split(splitting, len(y), holdout, y if classify else None)
        package = "feedforward" if network == Architecture.feedforward else "layered"
        x, driver = patterns.filled(kept), importlib.import_module(f"jaxneuro.{package}").fit
        with _files.blamed_on(file), session.working():
            options |= session.limits(seconds) | {"hidden": () if layers == (0,) else layers}
            result = driver(key, x[kept], y[kept], classify=classify, **options)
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
            **{name: getattr(model, name) for name in ("inputs", "targets", "labels", "sizes")},
            **{name: getattr(result, name) for name in ("optimizer", "weight_decay", "device")},
            "left_out": [patterns.names[column] for column in patterns.left_out],
            "read": patterns.reading,
            "network": network,
            "gradient": (training.gradient or "propagation") if package == "layered" else "backpropagation",
            "epochs": len(result.losses),
            "restarts": len(result.scores),
            "diverged": int((result.scores == math.inf).sum()),
            "interrupted": session.interrupted,
        }
        with _shell.after_writing(out, io.save, model):
            if common.as_json:
                _shell.print_json(report)
            else:
                _print_fit(model, report, held_errors)
        _shell.save_picture(common.plot, lambda plot: _draw(plot, result, model, x, y))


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
    print(printable(report["read"]))
    target = ("" if model.headed else "column ") + _listed(report["targets"])
    if labels := report["labels"]:
        doubt = "" if isinstance(labels[0], str) else " (if these are quantities, add --task regression)"
        print(f"Classes of {target}: {_listed(labels)}{doubt}")
    else:
        print(f"Regression of {target}")
    among = f", best of {report['restarts']:,} restarts" * (report["restarts"] > 1)
    among += f" ({report['diverged']:,} diverged)" * bool(report["diverged"])
    network = f"{_TITLES[report['network']]} {':'.join(map(str, model.sizes))}"
    effort = f"{report['epochs']:,} epochs of {report['optimizer']}{_GRADIENTS.get(report['gradient'], '')}"
    print(f"{network}, {effort}{among}, on {report['device']}{'; interrupted' * report['interrupted']}\n")
    print(f"Training, {report['training_rows']:,} rows: {_in_words(report['training'])}")
    if held_errors:
        print(f"Held out, {len(report['held_out_rows']):,} rows: {_in_words(held_errors)}")
    else:
        print("No rows were held out, so the error on new data is unknown")


def _draw(plot: Any, result: "feedforward.Fit", model: "feedforward.Model", x: Any, y: Any) -> Any:
    import matplotlib.pyplot as plt

    left, right = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")[1]
    plot.learning_curve(result.losses, result.validation_losses, ax=left)
    return plot.fit(model, x, y, ax=right)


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


def _whole_numbers(text: str, flag: str, example: str) -> tuple[int, ...]:
    parts = re.sub("[xX×,:]", " ", text).split()
    if not parts or not all(map(str.isdecimal, parts)):
        raise ValueError(f"{flag} takes whole numbers, such as {example}; got {text!r}")
    return tuple(map(int, parts))


@_shell.with_groups
def predict(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `fit`.")],
    file: TableFile,
    *,
    out: Annotated[Path | None, option("Write the table with the predictions (.csv, .tsv).", "FILE")] = None,
    missing: Missing = None,
    table: _shell.Table,
    common: _shell.Common,
) -> None:
    """Apply MODEL to each row of TABLE. If the table has the target too, measure the errors."""
    with _shell.session([model_file, file], [out], common.plot):
        from jaxneuro import feedforward

        model = io.load(model_file)
        if not isinstance(model, feedforward.Model):
            raise io.FileError(model_file, f"this holds a {type(model).__name__}, not a model saved by `fit`")
        patterns = io.read_patterns_for(model, file, missing=missing, **table._asdict())
        x, y = patterns.x, patterns.y
        with _files.blamed_on(file):
            predictions = model.predict(x)
        errors = {} if y is None else _errors(model, predictions, y)
        rows = predictions.reshape(len(x), -1).tolist()
        headings = [f"predicted {name}" for name in model.targets or range(1, len(rows[0]) + 1)]
        with _shell.after_writing(out, patterns.write, headings, rows):
            if common.as_json:
                report = {"predictions": predictions, "lines": patterns.lines, "read": patterns.reading}
                if model.labels:
                    report |= {"labels": model.labels, "probabilities": model.probabilities(x)}
                _shell.print_json(report | errors)
            else:
                shown = dict(zip(patterns.rows, ("\t".join(map(_shown, row)) for row in rows), strict=True))
                print("\n".join(shown.get(k, "") for k in range(patterns.table.height)))
                print(printable(patterns.reading), file=sys.stderr)
                if errors:
                    print(f"On these {len(x):,} rows: {_in_words(errors)}", file=sys.stderr)
        _shell.save_picture(common.plot, lambda plot: plot.fit(model, x, y))


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, float) else printable(value)


@_shell.with_groups
def cluster(
    file: TableFile,
    *,
    clusters: Annotated[int | None, option("How many clusters to find.", "K", min=1)] = None,
    grid: Annotated[
        str | None, typer.Option("--map", metavar="ROWSxCOLUMNS", help="Train a feature map instead.")
    ] = None,
    columns: Columns,
    table: _shell.Table,
    scale: Annotated[bool, option("Divide each column by its range, so that units do not matter.")] = True,
    out: Annotated[Path | None, option("Write the table with the clusters (.csv, .tsv).", "FILE")] = None,
    restarts: Annotated[int | None, option("Independent runs.  [default: 8, or 1 of a map]", min=1)] = None,
    seconds: _shell.Seconds = None,
    common: _shell.Common,
) -> None:
    """Group the rows of TABLE by winner-take-all learning."""
    with _shell.session([file], [out], common.plot) as session:
        import numpy as np

        from jaxneuro import competitive

        if (clusters is None) == (grid is None):
            raise ValueError("give either --clusters K or --map ROWSxCOLUMNS")
        shape = () if grid is None else _whole_numbers(grid, "--map", "10x10")
        patterns = io.read_patterns(file, **columns._asdict(), **table._asdict())
        x, inputs = patterns.filled(), patterns.inputs.names(patterns.names)
        ranges = np.ptp(x, axis=0)
        units = np.where(scale & (ranges > 0), ranges, 1)
        result: Any
        with _files.blamed_on(file), session.working():
            options: Any = session.limits(seconds) | {"restarts": restarts}
            if clusters is not None:
                result = competitive.fit(common.key, x / units, clusters, **options)
                result = result._replace(prototypes=result.prototypes * units, path=result.path * units)
                report = {"prototypes": result.prototypes, "sizes": result.sizes, "sse": result.sse}
            else:
                result = competitive.fit_map(common.key, x / units, shape, **options)
                report = {name: getattr(result, name) for name in ("quantization_error", "topographic_error")}
                report["prototypes"] = (result.weights * units).reshape(-1, len(units))
        report |= {
            "labels": result.labels,
            "lines": patterns.lines,
            "read": patterns.reading,
            "inputs": inputs,
            "left_out": [patterns.names[column] for column in patterns.left_out],
            "scaled": scale,
            "device": result.device,
            "interrupted": session.interrupted,
        }
        with _shell.after_writing(out, patterns.write, ["cluster"], zip(result.labels.tolist())):
            if common.as_json:
                _shell.print_json(report)
            else:
                _print_clusters(report, with_labels=out is None)
        if grid:
            _shell.save_picture(common.plot, lambda plot: plot.u_matrix(result))
        else:
            _shell.save_picture(common.plot, lambda plot: plot.prototypes(result, x, names=inputs))


def _print_clusters(report: dict[str, Any], *, with_labels: bool) -> None:
    print(printable(report["read"]))
    labels, units = report["labels"], ", with each column divided by its range" * report["scaled"]
    if "sizes" in report:
        print(f"\ncluster     rows  prototype ({_listed(report['inputs'])})")
        prototypes = zip(*map(_told_apart, report["prototypes"].T.tolist()), strict=True)
        for k, (size, prototype) in enumerate(zip(report["sizes"], prototypes, strict=True)):
            print(f"{k:>7} {size:>8,}  {_listed(prototype)}")
        print(f"\nSSE {report['sse']:.5g}{units}")
    else:
        print(f"\nQuantisation error {report['quantization_error']:.5g}{units}")
        print(f"Topographic error {report['topographic_error']:.1%}")
    if with_labels:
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
