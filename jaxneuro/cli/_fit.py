"""`jaxneuro fit`."""

import dataclasses
import enum
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _shell, _tables

if TYPE_CHECKING:
    from jaxneuro import feedforward

_HOLDOUT, _FEWEST_TO_HOLD_OUT = 0.2, 10


class Task(enum.StrEnum):
    regression = "regression"
    classification = "classification"


class Kind(enum.StrEnum):
    feedforward = "feedforward"
    layered = "layered"


class Gradient(enum.StrEnum):
    propagation = "propagation"
    implicit = "implicit"


def command(
    file: _tables.TableFile,
    target: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="What to predict: a name, or a number counted from 1.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model for `predict`.")] = None,
    inputs: _tables.Inputs = None,
    ignore: _tables.Ignore = None,
    categories: _tables.Categories = None,
    missing: _tables.Missing = None,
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
        Kind, typer.Option(help="A multilayer perceptron, or a Hopfield network in layers.")
    ] = Kind.feedforward,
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

        from jaxneuro import feedforward, io

        own = _own_options(network, activation=activation, momentum=momentum, gradient=gradient)
        own |= {} if optimizer is None else {"optimizer": optimizer}
        layers = None if hidden is None else _tables.whole_numbers(hidden, "--hidden", "8 or 32,16")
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
        x, driver = patterns.filled(kept), _driver(network)
        seconds = session.seconds_left(seconds, plot)
        with _files.blamed_on(file), session.working() as progress:
            fit = driver(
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
            predictions = fit.model.predict(x)
        model = _with_names(fit.model, patterns)
        training_errors, held_errors = (
            _tables.errors(model, predictions[rows], y[rows]) if len(rows) else {} for rows in (kept, held)
        )
        report = held_errors | {
            "training_rows": len(kept),
            "held_out_rows": patterns.rows[held],
            "training": training_errors,
            **_table_facts(patterns, model),
            **_fit_facts(fit, network, gradient),
            "interrupted": session.interrupted(),
        }
        try:
            if out is not None:
                io.save(out, model)
        finally:
            if as_json:
                _shell.print_json(report)
            else:
                print(_shell.printable(patterns.reading))
                _print_text(model, report, held_errors)
        if plot is not None:
            _shell.save_picture(plot, lambda figures: _draw(figures, fit, model, x, y))


def _own_options(network: Kind, **options: Any) -> dict[str, Any]:
    """Those of the options that were given, each of which suits only one kind of network."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        owner = Kind.layered if name == "gradient" else Kind.feedforward
        if owner != network:
            raise ValueError(f"--{name} needs --network {owner}")
    return given


def _driver(network: Kind) -> Callable[..., "feedforward.Fit"]:
    """Only the package that is needed is imported."""
    return importlib.import_module(f"jaxneuro.{network}").fit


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


def _table_facts(patterns: Any, model: "feedforward.Model") -> dict[str, Any]:
    return {
        "task": "classification" if model.labels else "regression",
        "rows": len(patterns.rows),
        "inputs": model.inputs,
        "targets": model.targets,
        "left_out": [patterns.names[column] for column in patterns.left_out],
        "read": _shell.as_json(patterns.reading),
        "labels": model.labels,
    }


def _fit_facts(fit: "feedforward.Fit", network: Kind, gradient: Gradient | None) -> dict[str, Any]:
    return {
        "network": str(network),
        "gradient": str(gradient or Gradient.propagation) if network == Kind.layered else "backpropagation",
        "sizes": fit.model.sizes,
        "optimizer": fit.optimizer,
        "weight_decay": fit.weight_decay,
        "epochs": len(fit.losses),
        "restarts": len(fit.scores),
        "diverged": int((fit.scores == float("inf")).sum()),
        "device": fit.device,
    }


def _print_text(model: "feedforward.Model", report: dict[str, Any], held_errors: dict[str, float]) -> None:
    target = ("" if model.headed else "column ") + _tables.listed(report["targets"])
    if labels := report["labels"]:
        doubt = "" if isinstance(labels[0], str) else " (if these are quantities, add --task regression)"
        print(f"Classes of {target}: {_tables.listed(labels)}{doubt}")
    else:
        print(f"Regression of {target}")
    among = f", best of {report['restarts']:,} restarts" * (report["restarts"] > 1)
    among += f" ({report['diverged']:,} diverged)" * bool(report["diverged"])
    name = "Layered Hopfield network" if report["network"] == Kind.layered else "Network"
    by = {"propagation": " by equilibrium propagation", "implicit": " by implicit gradients"}
    among = by.get(report["gradient"], "") + among
    print(
        f"{name} {':'.join(map(str, report['sizes']))}, {report['epochs']:,} epochs of {report['optimizer']}"
        f"{among}, on {report['device']}{'; interrupted' * report['interrupted']}\n"
    )
    print(f"Training, {report['training_rows']:,} rows: {_tables.describe(report['training'])}")
    if held_errors:
        print(f"Held out, {len(report['held_out_rows']):,} rows: {_tables.describe(held_errors)}")
    else:
        print("No rows were held out, so the error on new data is unknown")


def _draw(figures: Any, fit: "feedforward.Fit", model: "feedforward.Model", x: Any, y: Any) -> Any:
    import matplotlib.pyplot as plt

    left, right = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")[1]
    figures.learning_curve(fit.losses, fit.validation_losses, ax=left)
    return figures.fit(model, x, y, ax=right)
