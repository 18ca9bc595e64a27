"""The driver: scale the data, train restarts and return the best model."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, whole
from jaxneuro._fitting import (
    MAX_WEIGHTS,
    Fit,
    Model,
    Plan,
    Variant,
    check_weights,
    further_task,
    new_task,
    one_decay,
    train_restarts,
)
from jaxneuro.activations import Activation
from jaxneuro.feedforward._layers import Network, init
from jaxneuro.feedforward._lbfgs import lbfgs
from jaxneuro.feedforward._rules import check_settings
from jaxneuro.feedforward._train import cross_entropy, mean_squared_error, require_slopes
from jaxneuro.restarts import Budget, Progress

OPTIMIZERS = ("adam", "lbfgs", "sgd")
_SMALL = 4_000_000  # rows × weights up to which a regression takes full-batch L-BFGS steps
_LUCK = 10  # on n validation rows, a restart with no decay must score 1 + _LUCK / n times as well
_DECAYS = (0, 1, 0, 3, 0, 0.3, 0, 10)  # λ × rows, restart by restart, for validation to choose among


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
    budget = Budget(seconds, stop)
    if initial is None:
        task = new_task(
            x, y, classify, lambda classify: [128 if classify else 32] if hidden is None else hidden
        )
    elif (hidden, activation, classify) == (None, None, None):
        task = further_task(x, y, initial, Network)
    else:
        raise ValueError("an initial model settles hidden, activation and classify")
    classify, weights = task.classify, task.weights
    activation = activation or ("relu" if classify else "tanh")
    require_slopes(*[activation] * (len(task.sizes) - 2))

    if optimizer is None:
        small = not classify and rate is None and batch_size is None and len(task.x) * weights <= _SMALL
        optimizer = "lbfgs" if small else "adam"
    _check_optimizer(optimizer, rate)
    searching = optimizer == "lbfgs"
    count = (8 if searching else 1) if restarts is None else whole(restarts, "restarts", 1)
    check_weights(count, weights, MAX_WEIGHTS // 16 if searching else MAX_WEIGHTS)  # L-BFGS keeps 60 vectors

    data, held = task.patterns(key, validation)
    batch_size, epochs = _schedule(len(data[0]), weights, classify, searching, batch_size, epochs)
    patience = 200 if patience is None and searching else patience
    settings = check_settings((0.02 if optimizer == "adam" else 0.01) if rate is None else rate, momentum)
    plan = Plan(
        data,
        held,
        task.model.network,
        eqx.Partial(init, sizes=task.sizes, activation=activation),
        cross_entropy if classify else mean_squared_error,
        eqx.Partial(_optimizer, optimizer, *settings),
        epochs,
        batch_size,
        None if patience is None else as_float(whole(patience, "patience", 1)),
    )
    variants = _variants(weight_decay, searching, len(data[0]), 0 if held is None else len(held[0]))
    return train_restarts(
        key, task, plan, variants, optimizer, count, restarts=count if seconds is None else restarts,
        seconds=budget, target=target, chunk=chunk, progress=progress,
    )  # fmt: skip


def _optimizer(
    choice: Any, rate: Array, momentum: Array, falling: Callable[[Array], Any]
) -> optax.GradientTransformation:
    if choice == "adam":
        return optax.adam(lambda step: rate * falling(step))
    if choice == "sgd":
        return optax.sgd(rate, momentum)
    return lbfgs() if choice == "lbfgs" else choice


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
    if weight_decay is None and searching and held:
        # On a few validation rows an overfitted network often wins by luck, so it must win clearly.
        return Variant(np.divide(_DECAYS, kept), np.where(_DECAYS, 1, 1 + _LUCK / held))
    return one_decay(weight_decay)
