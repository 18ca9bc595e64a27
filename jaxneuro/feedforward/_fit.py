"""The driver: scale the data, train restarts and return the best model."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import training
from jaxneuro._arrays import as_float, as_rows, require
from jaxneuro.activations import Activation
from jaxneuro.feedforward._data import as_labels, looks_like_labels, scaling_of, split
from jaxneuro.feedforward._layers import check_sizes, init
from jaxneuro.feedforward._lbfgs import lbfgs
from jaxneuro.feedforward._model import Model
from jaxneuro.feedforward._rules import check_settings
from jaxneuro.feedforward._train import (
    Batch,
    DivergenceError,
    cross_entropy,
    mean_squared_error,
    train_shuffled,
)
from jaxneuro.restarts import Budget, Progress, chunk_size, device_name, stream

OPTIMIZERS = ("adam", "lbfgs", "sgd")
MAX_WEIGHTS = 2**26
"""In all the restarts together; a sixteenth of this for L-BFGS, which remembers 60 vectors of them."""
_SMALL = 4_000_000  # rows × weights up to which a regression takes full-batch L-BFGS steps
_FEWEST = 12  # rows from which a regression can spare three for validation
_LUCK = 10  # on n validation rows, a restart with no decay must score 1 + _LUCK / n times as well
_DECAYS = (0, 1, 0, 3, 0, 0.3, 0, 10)  # λ × rows, restart by restart, for validation to choose among
_SEGMENT = 1e10  # rows × weights × epochs between looks at the progress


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


class _Plan(NamedTuple):
    """What one restart needs to know. The arrays can change without a new compilation."""

    sizes: tuple[int, ...]
    activation: Activation
    classify: bool
    optimizer: str | optax.GradientTransformation
    rate: Array
    momentum: Array
    steps: Array
    batch_size: int | None
    patience: int | None

    def solver(self) -> optax.GradientTransformation:
        if self.optimizer == "adam":
            return optax.adam(lambda step: self.rate * (1 - step / self.steps))
        if self.optimizer == "sgd":
            return optax.sgd(self.rate, self.momentum)
        return lbfgs() if self.optimizer == "lbfgs" else self.optimizer


def _start(key: PRNGKeyArray, plan: _Plan) -> training.State:
    return training.start(
        init(jax.random.split(key)[0], plan.sizes, activation=plan.activation), plan.solver()
    )


def _advance(
    key: PRNGKeyArray,
    state: training.State | None,
    weight_decay: Array | None,
    plan: _Plan,
    epochs: int,
    data: Batch,
    held: Batch | None,
) -> training.Result:
    return train_shuffled(
        jax.random.split(key)[1],
        _start(key, plan) if state is None else state,
        *data,
        plan.solver(),
        epochs=epochs,
        loss=cross_entropy if plan.classify else mean_squared_error,
        batch_size=plan.batch_size,
        weight_decay=weight_decay,
        validation=held,
        patience=plan.patience,
    )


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
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Fit:
    """Fit a multilayer perceptron to the rows of `x`. Options left as None are chosen from the data's size.

    Args:
        y: a label for each row, or a value or row of values.
        hidden: the sizes of the hidden layers; () gives a linear model.
        classify: by default, true for text, booleans and integer arrays of a few repeated values.
        optimizer: "lbfgs", "adam" (whose `rate` falls to zero), "sgd" (with `momentum`), or one from optax.
        weight_decay: by default none; but with validation, every second L-BFGS restart tries one.
        validation: the share of rows kept from the training to stop it early and to choose a restart.
        progress: called with a `restarts.Progress` every few seconds.
        stop: polled as often; when it returns true, the best model so far is returned.

    Raises:
        DivergenceError: if every restart diverged.
    """
    x = as_rows(x, "the inputs")
    classify = looks_like_labels(y) if classify is None else classify
    labels, y = as_labels(y) if classify else (None, as_rows(y, "the targets"))
    if len(x) != len(y):
        raise ValueError(f"there are {len(x)} rows of inputs but {len(y)} of targets")
    hidden = ((128,) if classify else (32,)) if hidden is None else hidden
    sizes = check_sizes((x.shape[1], *hidden, y.shape[1] if labels is None else len(labels)))
    weights = sum((m + 1) * n for m, n in itertools.pairwise(sizes))
    if optimizer is None:
        small = not classify and rate is None and batch_size is None and len(x) * weights <= _SMALL
        optimizer = "lbfgs" if small else "adam"
    if isinstance(optimizer, str) and optimizer not in OPTIMIZERS:
        raise ValueError(f"unknown optimizer {optimizer!r}; choose from {', '.join(OPTIMIZERS)}")
    if rate is not None and optimizer not in ("adam", "sgd"):
        raise ValueError("only the optimizers adam and sgd take a rate")
    searching = optimizer == "lbfgs"
    restarts = (8 if searching else 1) if restarts is None else restarts
    if min(restarts, 1 if batch_size is None else batch_size, 1 if epochs is None else epochs) < 1:
        raise ValueError("restarts, epochs and batch_size must be at least 1")
    if restarts * weights > (most := MAX_WEIGHTS // 16 if searching else MAX_WEIGHTS):
        raise ValueError(f"{restarts:,} restarts of {weights:,} weights is past the limit of {most:,}")

    if validation is None:
        validation = 0.0 if classify or len(x) < _FEWEST else max(0.15, 3 / len(x))
    kept, held = split(key, len(x), validation, y if classify else None)
    inputs, outputs = scaling_of(x), None if classify else scaling_of(y, exact=True)

    def patterns(rows: np.ndarray) -> Batch:
        return as_float(inputs.apply(x[rows])), as_float(
            y[rows] if outputs is None else outputs.apply(y[rows])
        )

    if batch_size is None and not searching:
        batch_size = min(max(64, len(kept) // 200), 512)
    steps = math.ceil(len(kept) / (batch_size or len(kept)))
    if epochs is None:
        updates = min(max(600, 2_000_000 // weights), 3000) if classify else 6000
        epochs = 1000 if searching else max(20, math.ceil(updates / steps))
    if patience is None and searching:
        patience = 200
    require(
        weight_decay, lambda decay: (decay >= 0) & (decay < np.inf), "weight_decay must be finite and ≥ 0"
    )
    plan = _Plan(
        sizes,
        activation or ("relu" if classify else "tanh"),
        classify,
        optimizer,
        *check_settings((0.02 if optimizer == "adam" else 0.01) if rate is None else rate, momentum),
        as_float(epochs * steps),
        batch_size,
        patience,
    )
    data, budget = (patterns(kept), patterns(held) if len(held) else None), Budget(stop=stop)
    chunk = chunk_size((batch_size or len(kept)) * sum(sizes[1:]), max(1, restarts // 2))
    segment = max(1, int(_SEGMENT / (1 + 4 * searching) / (len(kept) * weights * chunk + 1e5 * steps)))
    ids = np.arange(-(-restarts // chunk) * chunk).reshape(-1, chunk)
    decays = np.full(ids.shape, weight_decay or 0.0, float)
    if weight_decay is None and searching and len(held):
        decays = np.resize(_DECAYS, ids.shape) / len(kept)
    runs: dict[int, training.Result] = {}
    for done in _run(key, plan, data, runs, ids, decays, epochs, segment):
        if progress is not None:
            progress(Progress("training", done, float(_scores(runs)[:restarts].min())))
        if budget.spent():
            break

    scores = _scores(runs)[:restarts]
    if not np.isfinite(scores.min()):
        raise DivergenceError("training diverged in every restart; lower the learning rate")
    # On a few validation rows an overfitted network often wins by luck, so it must win clearly.
    handicap = np.where(decays.flat[:restarts] > 0, 1, 1 + _LUCK / max(len(held), 1))
    index, place = divmod(int((scores * handicap).argmin()), chunk)
    run = jax.tree.map(lambda leaf: leaf[place], runs[index])
    return Fit(
        Model(jax.device_put(run.params), inputs, outputs, labels),
        run.losses[: run.epochs],
        None if run.validation_losses is None else run.validation_losses[: run.epochs],
        scores,
        optimizer if isinstance(optimizer, str) else "optax",
        float(decays[index, place]),
        device_name(),
    )


def _scores(runs: dict[int, training.Result]) -> np.ndarray:
    return np.concatenate(
        [
            run.loss
            if run.validation_losses is None
            else np.where(run.diverged, np.inf, run.state.best_score)
            for run in runs.values()
        ]
    )


def _run(
    key: PRNGKeyArray,
    plan: _Plan,
    data: tuple,
    runs: dict[int, training.Result],
    ids: np.ndarray,
    decays: np.ndarray,
    epochs: int,
    segment: int,
) -> Iterator[float]:
    """Fill `runs` with each chunk's latest result, `segment` epochs at a time, yielding the share done."""
    before = 0
    for after in range((epochs - 1) % segment + 1, epochs + 1, segment):
        live = [
            c for c in range(len(ids)) if not before or not (runs[c].stopped | runs[c].state.diverged).all()
        ]
        chunks = (
            (c, ids[c], (runs[c].state if before else None, decays[c] if decays.any() else None))
            for c in live
        )
        for c, run in stream(key, _advance, chunks, plan, after - before, *data):
            if before:
                curves = [(each.losses, each.validation_losses) for each in (runs[c], run)]
                losses, scores = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *curves)
                run = run._replace(losses=losses, validation_losses=scores)
            runs[c] = run
            yield (before + (after - before) * (c + 1) / len(ids)) / epochs
        before = after
