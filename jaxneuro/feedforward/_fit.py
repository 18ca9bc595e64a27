"""The driver: scale the data, train restarts and return the best model.

tuning/learning.py compares the defaults with their neighbours, on generated problems.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._fit_driver import MAX_WEIGHTS, Fit, Patterns, Schedule, Task, Training, Variant, train_restarts
from jaxneuro._fitting import Model
from jaxneuro.activations import Activation
from jaxneuro.feedforward._networks import Network, init
from jaxneuro.feedforward._train import (
    check_settings,
    cross_entropy,
    keyless,
    lbfgs,
    mean_squared_error,
    require_gradients,
)
from jaxneuro.restarts import Limits, Progress

OPTIMIZERS = ("adam", "lbfgs", "sgd")
_CLASSIFIER_HIDDEN, _REGRESSION_HIDDEN = 128, 32

# Steps on shuffled batches
_ADAM_RATE, _SGD_RATE = 0.02, 0.01
_FEW_INPUTS = 20  # with more, Adam's rate falls as their square root grows
_LARGEST_BATCH = 512
_FEWEST_EPOCHS = 20
_REGRESSION_UPDATES = 6000
_CLASSIFIER_WORK = 2_000_000  # updates × weights, so that a small classifier takes more steps
_CLASSIFIER_UPDATES = (600, 3000)  # the bounds on those updates

# L-BFGS on all the rows
_LBFGS_WORK = 4_000_000  # rows × weights up to which a regression takes it
_LBFGS_EPOCHS, _LBFGS_PATIENCE, _LBFGS_RESTARTS = 1000, 200, 8
_LBFGS_WEIGHTS = MAX_WEIGHTS // 16  # it keeps 60 vectors
_DECAYS = (0, 1, 0, 3, 0, 0.3, 0, 10)  # λ × rows, restart by restart, for validation to choose among
_LUCK = 10  # on n validation rows, a restart with no decay must score 1 + _LUCK / n times as well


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
    limits = Limits.of(restarts, seconds, target, chunk, progress, stop)
    if initial is None:
        task = Task.new(x, y, classify, hidden, _CLASSIFIER_HIDDEN, _REGRESSION_HIDDEN)
    else:
        task = Task.further(x, y, initial, Network, hidden=hidden, activation=activation, classify=classify)
    activation = activation or ("relu" if task.classify else "tanh")
    if len(task.sizes) > 2:
        require_gradients(activation)
    optimizer = _chosen_optimizer(optimizer, task, rate, batch_size)
    if rate is None:
        rate = _adam_rate(task) if optimizer == "adam" else _SGD_RATE
    patterns, loss = task.patterns(key, validation), cross_entropy if task.classify else mean_squared_error

    plan = Training(
        patterns,
        _schedule(optimizer, task, patterns.rows, batch_size, epochs, patience),
        start=task.model.network,
        new=eqx.Partial(init, sizes=task.sizes, activation=activation),
        loss=loss,
        step_loss=eqx.Partial(keyless, loss),
        optimizer=eqx.Partial(_optimizer, optimizer, *check_settings(rate, momentum)),
    )
    if optimizer == "lbfgs":
        variants = _lbfgs_decays(weight_decay, patterns)
        return train_restarts(key, limits, task, plan, variants, optimizer, _LBFGS_RESTARTS, _LBFGS_WEIGHTS)
    return train_restarts(key, limits, task, plan, Variant.only(weight_decay), optimizer)


def _chosen_optimizer(optimizer: Any, task: Task, rate: float | None, batch_size: int | None) -> Any:
    """By default L-BFGS for a small regression, unless it has been given Adam's options."""
    if optimizer is None:
        small = not task.classify and len(task.x) * task.trained <= _LBFGS_WORK
        return "lbfgs" if small and rate is None and batch_size is None else "adam"
    if isinstance(optimizer, str) and optimizer not in OPTIMIZERS:
        raise ValueError(f"unknown optimizer {optimizer!r}; choose from {', '.join(OPTIMIZERS)}")
    if rate is not None and optimizer not in ("adam", "sgd"):
        raise ValueError("only the optimizers adam and sgd take a rate")
    return optimizer


def _adam_rate(task: Task) -> float:
    """Adam moves every weight about as far, and a neuron adds up the moves of all its inputs."""
    return _ADAM_RATE * min(1, math.sqrt(_FEW_INPUTS / task.sizes[0]))


def _optimizer(
    choice: Any, rate: Array, momentum: Array, falling: Callable[[Array], Any]
) -> optax.GradientTransformation:
    if choice == "adam":
        return optax.adam(lambda step: rate * falling(step))
    if choice == "sgd":
        return optax.sgd(rate, momentum)
    return lbfgs() if choice == "lbfgs" else choice


def _schedule(
    optimizer: Any, task: Task, rows: int, batch_size: int | None, epochs: int | None, patience: int | None
) -> Schedule:
    if optimizer == "lbfgs":
        batch_size = rows if batch_size is None else batch_size
        patience = _LBFGS_PATIENCE if patience is None else patience
        return Schedule.of(rows, batch_size, epochs, patience, fewest_epochs=_LBFGS_EPOCHS)
    updates = _REGRESSION_UPDATES
    if task.classify:
        updates = int(np.clip(_CLASSIFIER_WORK // task.trained, *_CLASSIFIER_UPDATES))
    return Schedule.of(rows, batch_size, epochs, patience, _FEWEST_EPOCHS, updates, _LARGEST_BATCH)


def _lbfgs_decays(weight_decay: float | None, patterns: Patterns) -> Variant:
    """The weight decays that the restarts take in turn, and their handicaps."""
    if weight_decay is not None or patterns.held is None:
        return Variant.only(weight_decay)
    # On a few validation rows an overfitted network often wins by luck, so it must win clearly.
    handicaps = np.where(_DECAYS, 1, 1 + _LUCK / len(patterns.held[0]))
    return Variant(np.divide(_DECAYS, patterns.rows), handicaps)
