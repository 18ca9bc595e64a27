"""The driver: scale the data, train restarts and return the best model."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, require, whole
from jaxneuro.activations import Activation
from jaxneuro.feedforward._data import as_labels, looks_like_labels, scaling_of, split
from jaxneuro.feedforward._layers import check_sizes
from jaxneuro.feedforward._model import Model
from jaxneuro.feedforward._restart import TRAINING, Plan, Variant
from jaxneuro.feedforward._rules import check_settings
from jaxneuro.feedforward._train import (
    Batch,
    DivergenceError,
    cross_entropy,
    mean_squared_error,
    require_slopes,
)
from jaxneuro.restarts import Budget, Progress, chunk_size, search

OPTIMIZERS = ("adam", "lbfgs", "sgd")
MAX_WEIGHTS = 2**26
"""In all the restarts together; a sixteenth of this for L-BFGS, which remembers 60 vectors of them."""
_SMALL = 4_000_000  # rows × weights up to which a regression takes full-batch L-BFGS steps
_FEWEST = 12  # rows from which a regression can spare three for validation
_LUCK = 10  # on n validation rows, a restart with no decay must score 1 + _LUCK / n times as well
_DECAYS = (0, 1, 0, 3, 0, 0.3, 0, 10)  # λ × rows, restart by restart, for validation to choose among
_LOOKS = 50  # times in a run that it is compared with a target


class Fit(NamedTuple):
    """The best restart's model and learning curves, which are in scaled units, and how the others did."""

    model: Model
    losses: np.ndarray
    validation_losses: np.ndarray | None
    scores: np.ndarray
    """Each restart's validation loss, or else its training loss; infinite if it diverged."""
    optimizer: str
    weight_decay: float
    device: str


def fit(
    key: PRNGKeyArray,
    x: Any,
    y: Any,
    *,
    hidden: Sequence[int] | None = None,
    activation: Activation | None = None,
    classify: bool | None = None,
    optimizer: str | optax.GradientTransformation | None = None,
    rate: float | None = None,
    momentum: float = 0.9,
    epochs: int | None = None,
    batch_size: int | None = None,
    weight_decay: float | None = None,
    validation: float | None = None,
    patience: int | None = None,
    restarts: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Model | None = None,
    chunk: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Fit:
    """Fit a multilayer perceptron to the rows of `x`. Options left as None are chosen from the data's size.

    `restarts`, `seconds`, `chunk`, `progress` and `stop` are those of `restarts.search`.

    Args:
        y: a label for each row, or a value or row of values.
        hidden: the sizes of the hidden layers; () gives a linear model.
        classify: by default, true for text, booleans and integer arrays of a few repeated values.
        optimizer: "lbfgs", "adam" (whose `rate` falls to zero), "sgd" (with `momentum`), or one from optax.
        weight_decay: by default none; but with validation, every second L-BFGS restart tries one.
        validation: the share of rows kept from the training to stop it early and to choose a restart.
        target: end once a restart's score, as in `Fit.scores`, is this low.
        initial: a model to train further, with its layers, scaling and labels.

    Raises:
        DivergenceError: if every restart diverged.
    """
    budget, x = Budget(seconds, stop), as_rows(x, "the inputs")
    if initial is None:
        blank, y, sizes = _new_model(x, y, classify, hidden)
    elif (hidden, activation, classify) == (None, None, None):
        blank, y, sizes = initial, _targets_for(initial, x, y), initial.network.sizes
    else:
        raise ValueError("an initial model settles hidden, activation and classify")
    if len(x) != len(y):
        raise ValueError(f"there are {len(x)} rows of inputs but {len(y)} of targets")
    classify, weights = blank.labels is not None, sum((m + 1) * n for m, n in itertools.pairwise(sizes))
    activation = activation or ("relu" if classify else "tanh")
    require_slopes(*[activation] * (len(sizes) - 2))

    if optimizer is None:
        small = not classify and rate is None and batch_size is None and len(x) * weights <= _SMALL
        optimizer = "lbfgs" if small else "adam"
    _check_optimizer(optimizer, rate)
    searching = optimizer == "lbfgs"
    count = (8 if searching else 1) if restarts is None else whole(restarts, "restarts", 1)
    if count * weights > (most := MAX_WEIGHTS // 16 if searching else MAX_WEIGHTS):
        raise ValueError(f"{count:,} restarts of {weights:,} weights is past the limit of {most:,}")

    if validation is None:
        validation = 0.0 if classify or len(x) < _FEWEST else max(0.15, 3 / len(x))
    kept, held = split(key, len(x), validation, y if classify else None)
    batch_size, epochs = _schedule(len(kept), weights, classify, searching, batch_size, epochs)
    patience = 200 if patience is None and searching else patience
    plan = Plan(
        _patterns(blank, x[kept], y[kept]),
        _patterns(blank, x[held], y[held]) if len(held) else None,
        sizes,
        activation,
        blank.network,
        cross_entropy if classify else mean_squared_error,
        optimizer,
        *check_settings((0.02 if optimizer == "adam" else 0.01) if rate is None else rate, momentum),
        epochs,
        batch_size,
        None if patience is None else as_float(whole(patience, "patience", 1)),
    )
    variants = _variants(weight_decay, searching, len(kept), len(held))
    steps = math.ceil(len(kept) / batch_size)
    found = search(
        key,
        TRAINING,
        plan,
        steps=epochs * steps - 1,
        settling=1,
        restarts=count if seconds is None else restarts,
        seconds=budget,
        target=target,
        period=None if target is None else steps * math.ceil(epochs / _LOOKS),
        initial=jax.tree.map(as_float, variants),
        chunk=chunk_size(batch_size * sum(sizes[1:]) + weights, count // 2) if chunk is None else chunk,
        progress=progress,
        stage="training",
    )
    if not np.isfinite(found.cost).all():
        raise DivergenceError("training diverged in every restart; lower the learning rate")
    network, ran, curves = found.answer
    return Fit(
        dataclasses.replace(blank, network=jax.device_put(network)),
        curves[:ran, 0],
        curves[:ran, 1] if len(held) else None,
        found.records,
        optimizer if isinstance(optimizer, str) else "optax",
        0.0 if variants.weight_decay is None else float(variants.weight_decay.take(found.index, mode="wrap")),
        found.device,
    )


def _new_model(
    x: np.ndarray, y: Any, classify: bool | None, hidden: Sequence[int] | None
) -> tuple[Model, np.ndarray, tuple[int, ...]]:
    """A model that lacks only its network; the targets as values or class numbers; and the layers' sizes."""
    classify = looks_like_labels(y) if classify is None else classify
    labels, y = as_labels(y) if classify else (None, as_rows(y, "the targets"))
    hidden = ((128,) if classify else (32,)) if hidden is None else hidden
    sizes = check_sizes((x.shape[1], *hidden, y.shape[1] if labels is None else len(labels)))
    outputs = None if classify else scaling_of(y, exact=True)
    return Model(None, scaling_of(x), outputs, labels), y, sizes  # type: ignore[arg-type]


def _targets_for(model: Model, x: np.ndarray, y: Any) -> np.ndarray:
    """The targets as the values or class numbers of a trained model, whose inputs `x` must fit."""
    if not isinstance(model, Model):
        raise ValueError(f"initial must be the model of an earlier fit, got a {type(model).__name__}")
    inputs, *_, outputs = model.network.sizes
    if x.shape[1] != inputs:
        raise ValueError(f"the initial model has {inputs} inputs, but the rows have {x.shape[1]}")
    if model.labels is None:
        if (y := as_rows(y, "the targets")).shape[1] != outputs:
            raise ValueError(f"the initial model has {outputs} outputs, but the targets have {y.shape[1]}")
        return y
    numbers = {label: number for number, label in enumerate(model.labels)}
    try:
        return np.array([numbers[label] for label in np.ravel(y).tolist()])
    except KeyError as error:
        raise ValueError(f"the initial model has no class {error}") from None


def _patterns(model: Model, x: np.ndarray, y: np.ndarray) -> Batch:
    outputs = model.output_scaling
    return as_float(model.input_scaling.apply(x)), as_float(y if outputs is None else outputs.apply(y))


def _check_optimizer(optimizer: Any, rate: float | None) -> None:
    if isinstance(optimizer, str) and optimizer not in OPTIMIZERS:
        raise ValueError(f"unknown optimizer {optimizer!r}; choose from {', '.join(OPTIMIZERS)}")
    if rate is not None and optimizer not in ("adam", "sgd"):
        raise ValueError("only the optimizers adam and sgd take a rate")


def _schedule(
    rows: int, weights: int, classify: bool, searching: bool, batch_size: int | None, epochs: int | None
) -> tuple[int, int]:
    """The rows of a batch, and the epochs."""
    if batch_size is None:
        batch_size = rows if searching else min(max(64, rows // 200), 512)
    batch_size = min(whole(batch_size, "batch_size", 1), rows)
    if epochs is None:
        updates = min(max(600, 2_000_000 // weights), 3000) if classify else 6000
        epochs = 1000 if searching else max(20, math.ceil(updates / math.ceil(rows / batch_size)))
    return batch_size, whole(epochs, "epochs", 1)


def _variants(weight_decay: float | None, searching: bool, kept: int, held: int) -> Variant:
    """The weight decays that the restarts take in turn, and their handicaps."""
    require(
        weight_decay, lambda decay: (decay >= 0) & (decay < np.inf), "weight_decay must be finite and ≥ 0"
    )
    if weight_decay is None and searching and held:
        # On a few validation rows an overfitted network often wins by luck, so it must win clearly.
        return Variant(np.divide(_DECAYS, kept), np.where(_DECAYS, 1, 1 + _LUCK / held))
    return Variant(np.array([weight_decay], float) if weight_decay else None, np.ones(1))
