"""The driver: scale the data, train restarts and return the best model.

benchmarks/tune_layered.py compares the defaults with their neighbours, on validation rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, require
from jaxneuro._devices import on_cpu
from jaxneuro._fit_driver import Fit, Schedule, Task, Training, Variant, train_restarts
from jaxneuro._fitting import Batch, Model
from jaxneuro._random import uniform
from jaxneuro.layered._network import NUDGE, Network, as_nudge, init, nudged_outputs, stabilize
from jaxneuro.restarts import Limits, Progress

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
_STABLE_ROUNDS = 16  # after `stabilize`, each round at least halves the error of a resting state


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
    limits = Limits.of(restarts, seconds, target, chunk, progress, stop)
    _check_choices(gradient, optimizer, rate)
    if initial is None:
        usual = _LARGE_HIDDEN if np.shape(x)[:1] >= (_MANY_ROWS,) else _HIDDEN
        task = Task.new(x, y, classify, hidden, usual, usual)
    else:
        task = Task.further(x, y, initial, Network, hidden=hidden, feedback=feedback, classify=classify)
    patterns = task.patterns(key, validation)
    fewest = _CLASSIFIER_UPDATES if task.classify else _REGRESSION_UPDATES
    schedule = Schedule.of(
        patterns.rows, batch_size, epochs, patience, _FEWEST_EPOCHS, fewest, _LARGEST_BATCH
    )

    if rate is None:
        rate = _RATE if task.classify else _REGRESSION_RATE
    wide, updates = task.classify and task.sizes[0] >= _WIDE, schedule.epochs * schedule.batches
    shrink = min(_SHRINK / updates, _MOST_SHRINK) if wide and weight_decay is None else 0.0
    dropout = _share(dropout, _DROPOUT if wide else 0, "dropout")
    smoothing = _share(smoothing, _SMOOTHING if wide else 0, "smoothing")
    if smoothing and not task.classify:
        raise ValueError("smoothing is for the labels of a classifier")

    plan = Training(
        patterns,
        schedule,
        start=task.model.network,
        new=_New(task.sizes, feedback),
        loss=eqx.Partial(_loss, _cross_entropy if task.classify else _squared_error),
        optimizer=eqx.Partial(_optimizer, optimizer, as_float(rate), as_float(shrink)),
        project=stabilize,
        step_loss=_StepLoss(
            error=eqx.Partial(_cross_entropy, smoothing=as_float(smoothing))
            if task.classify
            else _squared_error,
            nudge=as_nudge(nudge) if gradient == "propagation" else None,
            dropout=as_float(dropout) if dropout else None,
            rounds=None if on_cpu() else _STABLE_ROUNDS,
        ),
    )
    return train_restarts(key, limits, task, plan, Variant.only(weight_decay), optimizer)


class _New(eqx.Module):
    """`init`, with a feedback that the driver does not take for data."""

    sizes: tuple[int, ...] = eqx.field(static=True)
    feedback: float | None = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray) -> Network:
        return init(key, self.sizes, feedback=self.feedback)


def _share(share: float | None, usual: float, name: str) -> float:
    require(share, lambda share: (share >= 0) & (share < 1), f"{name} must be at least 0 and below 1")
    return usual if share is None else share


def _check_choices(gradient: str, optimizer: Any, rate: float | None) -> None:
    if gradient not in GRADIENTS:
        raise ValueError(f"unknown gradient {gradient!r}; choose from {', '.join(GRADIENTS)}")
    if isinstance(optimizer, str) and optimizer != "adam":
        raise ValueError(f"a layered network's optimizer is adam, or one from optax; got {optimizer!r}")
    if rate is not None and optimizer != "adam":
        raise ValueError("only the optimizer adam takes a rate")
    require(rate, lambda rate: (rate > 0) & np.isfinite(rate), "the learning rate must be positive")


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
    rounds: int | None
    """Of each phase, so that an accelerator's host need not wait to hear that the network rests."""

    def __call__(self, key: PRNGKeyArray, net: Network, batch: Batch) -> Array:
        x, y = batch
        if self.dropout is not None:
            x = jnp.where(uniform(key, 0, x.shape, x.dtype) < self.dropout, 0, x * (1 / (1 - self.dropout)))
        return self.error(
            net(x) if self.nudge is None else nudged_outputs(self.rounds, net, x, self.nudge), y
        )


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
