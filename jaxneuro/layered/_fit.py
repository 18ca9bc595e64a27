"""The driver: scale the data, train restarts and return the best model.

benchmarks/tune_layered.py compares the defaults with their neighbours, on validation rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, require
from jaxneuro._fitting import (
    Batch,
    Fit,
    Model,
    Plan,
    Schedule,
    Search,
    Task,
    checked_schedule,
    further_task,
    new_task,
    one_decay,
    train_restarts,
    usual_batch_size,
)
from jaxneuro.layered._network import Network, init, stabilize
from jaxneuro.layered._propagation import NUDGE, as_nudge, nudged_outputs
from jaxneuro.restarts import Budget, Progress

Error = Callable[[Array, Array], Array]
"""Of outputs against targets."""

GRADIENTS = ("propagation", "implicit")
_RATE, _REGRESSION_RATE = 0.1, 0.03  # Adam's, for a hidden layer of one input
_FAN_IN = 0.75  # the power of its number of inputs by which a layer divides the rate
_OUTPUT_PACE = 3.0  # how much faster the output layer learns
_WARM_UP = 0.05  # the share of the run in which the rate rises
_WIDE = 50  # inputs from which a classifier gets the next three by default
_SHRINK = 2.5  # decoupled weight decay, summed over the run at the full rate
_DROPOUT, _SMOOTHING = 0.1, 0.1
_MOST_SHRINK = 0.01  # in one step
_SQUARES_DECAY = 0.99  # Adam's β₂
_HIDDEN, _LARGE_HIDDEN, _MANY_ROWS = 128, 512, 5000  # the hidden layer is large from so many rows on
_LARGEST_BATCH = 256
_FEWEST_EPOCHS = 40
_CLASSIFIER_UPDATES, _REGRESSION_UPDATES = 3000, 6000  # the fewest


def fit(
    key: PRNGKeyArray,
    x: Any,
    y: Any,
    *,
    hidden: Sequence[int] | None = None,
    classify: bool | None = None,
    gradient: str = "propagation",
    feedback: float | None = None,
    nudge: float = NUDGE,
    optimizer: str | optax.GradientTransformation = "adam",
    rate: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    dropout: float | None = None,
    smoothing: float | None = None,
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
    """Fit a layered Hopfield network to the rows of `x`. Options left as None follow the data's size.

    The options that are not listed here, and the result, are those of `feedforward.fit`.

    Args:
        gradient: "propagation", for equilibrium propagation with this `nudge`, or "implicit".
        feedback: as in `init`. The weights are held small enough for the resting state to be unique, so
            strong feedback leaves less room to learn.
        optimizer: "adam", or one from optax.
        rate: Adam's at its peak. A layer of n inputs divides it by n^0.75, and the output layer triples it.
        dropout: the share of a pattern's inputs that each step sets to their mean.
        smoothing: the share of a label that is spread over all classes. It makes probabilities cautious.
        weight_decay: λ in loss + λ Σ w². By default, Adam shrinks a wide classifier's weights directly.

    Raises:
        DivergenceError: if every restart diverged.
    """
    search = Search(restarts, Budget(seconds, stop), target, chunk, progress)
    _check_choices(gradient, optimizer, rate)
    task = _task(x, y, hidden, feedback, classify, initial)
    count = search.restart_count(1, task.weights)
    patterns = task.patterns(key, validation)
    schedule = _schedule(task, patterns.rows, batch_size, epochs, patience)

    if rate is None:
        rate = _RATE if task.classify else _REGRESSION_RATE
    shrink = min(_SHRINK / schedule.updates, _MOST_SHRINK) if _is_wide(task) and weight_decay is None else 0.0

    plan = Plan(
        patterns,
        schedule,
        start=task.model.network,
        new=_New(task.sizes, feedback),
        loss=eqx.Partial(_loss, _cross_entropy if task.classify else _squared_error),
        optimizer=eqx.Partial(_optimizer, optimizer, as_float(rate), as_float(shrink)),
        project=stabilize,
        step_loss=_StepLoss(
            error=_smoothed_error(task, smoothing),
            nudge=as_nudge(nudge) if gradient == "propagation" else None,
            dropout=_dropout(task, dropout),
        ),
    )
    return train_restarts(key, task, plan, one_decay(weight_decay), optimizer, count, search)


def _task(
    x: Any,
    y: Any,
    hidden: Sequence[int] | None,
    feedback: float | None,
    classify: bool | None,
    initial: Model | None,
) -> Task:
    if initial is None:
        usual = _LARGE_HIDDEN if np.shape(x)[:1] >= (_MANY_ROWS,) else _HIDDEN
        return new_task(x, y, classify, lambda _: (usual,) if hidden is None else hidden)
    if any(option is not None for option in (hidden, feedback, classify)):
        raise ValueError("an initial model settles hidden, feedback and classify")
    return further_task(x, y, initial, Network)


def _is_wide(task: Task) -> bool:
    return task.classify and task.sizes[0] >= _WIDE


class _New(eqx.Module):
    """`init`, with a feedback that the driver does not take for data."""

    sizes: tuple[int, ...] = eqx.field(static=True)
    feedback: float | None = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray) -> Network:
        return init(key, self.sizes, feedback=self.feedback)


def _share(share: float | None, usual: float, name: str) -> float:
    require(share, lambda share: (share >= 0) & (share < 1), f"{name} must be at least 0 and below 1")
    return usual if share is None else share


def _dropout(task: Task, dropout: float | None) -> Array | None:
    dropout = _share(dropout, _DROPOUT if _is_wide(task) else 0, "dropout")
    return as_float(dropout) if dropout else None


def _smoothed_error(task: Task, smoothing: float | None) -> Error:
    smoothing = _share(smoothing, _SMOOTHING if _is_wide(task) else 0, "smoothing")
    if task.classify:
        return eqx.Partial(_cross_entropy, smoothing=as_float(smoothing))
    if smoothing:
        raise ValueError("smoothing is for the labels of a classifier")
    return _squared_error


def _check_choices(gradient: str, optimizer: Any, rate: float | None) -> None:
    if gradient not in GRADIENTS:
        raise ValueError(f"unknown gradient {gradient!r}; choose from {', '.join(GRADIENTS)}")
    if isinstance(optimizer, str) and optimizer != "adam":
        raise ValueError(f"a layered network's optimizer is adam, or one from optax; got {optimizer!r}")
    if rate is not None and optimizer != "adam":
        raise ValueError("only the optimizer adam takes a rate")
    require(rate, lambda rate: (rate > 0) & np.isfinite(rate), "the learning rate must be positive")


def _schedule(
    task: Task, rows: int, batch_size: int | None, epochs: int | None, patience: int | None
) -> Schedule:
    if batch_size is None:
        batch_size = usual_batch_size(rows, _LARGEST_BATCH)
    updates = _CLASSIFIER_UPDATES if task.classify else _REGRESSION_UPDATES
    return checked_schedule(
        rows, batch_size, epochs, patience, fewest_epochs=_FEWEST_EPOCHS, fewest_updates=updates
    )


def _cross_entropy(outputs: Array, classes: Array, smoothing: Any = 0.0) -> Array:
    targets = optax.smooth_labels(jax.nn.one_hot(classes.astype(int), outputs.shape[1]), smoothing)
    return optax.softmax_cross_entropy(outputs, targets).mean()


def _squared_error(outputs: Array, targets: Array) -> Array:
    return optax.squared_error(outputs, targets).sum(axis=1).mean()


def _loss(error: Error, net: Network, batch: Batch) -> Array:
    return error(net(batch[0]), batch[1])


class _StepLoss(eqx.Module):
    """The loss that a step descends: on inputs with dropout, and with its gradient from a `nudge` if any."""

    error: Error
    nudge: Array | None
    dropout: Array | None

    def __call__(self, key: PRNGKeyArray, step: Array, net: Network, batch: Batch) -> Array:
        x, y = batch
        if self.dropout is not None:
            uniform = 0.5 + dynamics.jitter(key, step, x.shape, x.dtype) / math.sqrt(12)
            x = jnp.where(uniform < self.dropout, 0, x * (1 / (1 - self.dropout)))
        return self.error(net(x) if self.nudge is None else nudged_outputs(net, x, self.nudge), y)


def _optimizer(
    choice: Any, rate: Array, shrink: Array, falling: Callable[[Array], Any]
) -> optax.GradientTransformation:
    def by_layer(updates: Network, net: Network) -> Network:
        rates = [rate / inputs**_FAN_IN for inputs in net.sizes[:-1]]
        rates[-1] *= _OUTPUT_PACE
        both = jax.tree.unflatten(jax.tree.structure(net), rates + rates)  # for weights, and for biases
        return jax.tree.map(lambda update, own, w: own * update + shrink * w, updates, both, net)

    def schedule(step: Array) -> Array:
        left = falling(step)
        return left * jnp.clip((1 - left) / _WARM_UP, _WARM_UP, 1)

    if choice != "adam":
        return choice
    return optax.chain(
        optax.scale_by_adam(b2=_SQUARES_DECAY),
        optax.stateless(by_layer),
        optax.scale_by_learning_rate(schedule),
    )
