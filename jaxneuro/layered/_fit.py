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
from jaxneuro._arrays import as_float, require, whole
from jaxneuro._fitting import (
    Batch,
    Fit,
    Model,
    Plan,
    check_weights,
    further_task,
    new_task,
    one_decay,
    train_restarts,
)
from jaxneuro.layered._network import Network, init, stabilize
from jaxneuro.layered._propagation import NUDGE, as_nudge, nudged_outputs
from jaxneuro.restarts import Budget, Progress

GRADIENTS = ("propagation", "implicit")
_RATE, _REGRESSION_RATE = 0.1, 0.03  # Adam's, for a hidden layer of one input
_FAN_IN = 0.75  # the power of its number of inputs by which a layer divides the rate
_OUTPUT_PACE = 3.0  # how much faster the output layer learns
_WARM_UP = 0.05  # the share of the run in which the rate rises
_WIDE = 50  # inputs from which a classifier gets the next three by default
_SHRINK = 2.5  # decoupled weight decay, summed over the run at the full rate
_DROPOUT, _SMOOTHING = 0.1, 0.1
_MANY_ROWS = 5000  # from which the hidden layer is large
_EPOCHS = 40  # the fewest
_UPDATES = {True: 3000, False: 6000}  # the fewest for a classifier, and for a regression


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
    budget = Budget(seconds, stop)
    _check_choices(gradient, optimizer, rate)
    if initial is None:
        usual = 512 if np.shape(x)[:1] >= (_MANY_ROWS,) else 128
        task = new_task(x, y, classify, lambda _: [usual] if hidden is None else hidden)
    elif hidden is None and classify is None and feedback is None:
        task = further_task(x, y, initial, Network)
    else:
        raise ValueError("an initial model settles hidden, feedback and classify")
    count = 1 if restarts is None else whole(restarts, "restarts", 1)
    check_weights(count, task.weights)
    wide = task.classify and task.sizes[0] >= _WIDE
    dropout = _share(_DROPOUT * wide if dropout is None else dropout, "dropout")
    smoothing = _share(_SMOOTHING * wide if smoothing is None else smoothing, "smoothing")
    if smoothing and not task.classify:
        raise ValueError("smoothing is for the labels of a classifier")

    data, held = task.patterns(key, validation)
    batch_size, epochs, steps = _schedule(len(data[0]), task.classify, batch_size, epochs)
    shrink = min(_SHRINK / steps, 0.01) if wide and weight_decay is None else 0.0
    rate = rate or (_RATE if task.classify else _REGRESSION_RATE)
    error: Any = _cross_entropy if task.classify else _squared_error
    smoothed = eqx.Partial(error, smoothing=as_float(smoothing)) if task.classify else error
    push = as_nudge(nudge) if gradient == "propagation" else None
    plan = Plan(
        data,
        held,
        task.model.network,
        _New(task.sizes, feedback),
        eqx.Partial(_loss, error),
        eqx.Partial(_optimizer, optimizer, as_float(rate), as_float(shrink)),
        epochs,
        batch_size,
        None if patience is None else as_float(whole(patience, "patience", 1)),
        stabilize,
        eqx.Partial(_step_loss, smoothed, push, as_float(dropout) if dropout else None),
    )
    return train_restarts(
        key, task, plan, one_decay(weight_decay), optimizer, count,
        restarts=count if seconds is None else restarts,
        seconds=budget, target=target, chunk=chunk, progress=progress,
    )  # fmt: skip


class _New(eqx.Module):
    """`init`, with a feedback that the driver does not take for data."""

    sizes: tuple[int, ...] = eqx.field(static=True)
    feedback: float | None = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray) -> Network:
        return init(key, self.sizes, feedback=self.feedback)


def _share(share: float, name: str) -> float:
    require(share, lambda share: (share >= 0) & (share < 1), f"{name} must be at least 0 and below 1")
    return share


def _check_choices(gradient: str, optimizer: Any, rate: float | None) -> None:
    if gradient not in GRADIENTS:
        raise ValueError(f"unknown gradient {gradient!r}; choose from {', '.join(GRADIENTS)}")
    if isinstance(optimizer, str) and optimizer != "adam":
        raise ValueError(f"a layered network's optimizer is adam, or one from optax; got {optimizer!r}")
    if rate is not None and optimizer != "adam":
        raise ValueError("only the optimizer adam takes a rate")
    require(rate, lambda rate: (rate > 0) & np.isfinite(rate), "the learning rate must be positive")


def _schedule(rows: int, classify: bool, batch_size: int | None, epochs: int | None) -> tuple[int, int, int]:
    """The rows of a batch, the epochs, and the steps in all."""
    if batch_size is None:
        batch_size = min(max(64, rows // 200), 256)
    batch_size = min(whole(batch_size, "batch_size", 1), rows)
    steps = math.ceil(rows / batch_size)
    epochs = (
        max(_EPOCHS, math.ceil(_UPDATES[classify] / steps)) if epochs is None else whole(epochs, "epochs", 1)
    )
    return batch_size, epochs, epochs * steps


def _cross_entropy(outputs: Array, classes: Array, smoothing: Any = 0.0) -> Array:
    targets = optax.smooth_labels(jax.nn.one_hot(classes.astype(int), outputs.shape[1]), smoothing)
    return optax.softmax_cross_entropy(outputs, targets).mean()


def _squared_error(outputs: Array, targets: Array) -> Array:
    return jnp.sum((outputs - targets) ** 2, axis=1).mean()


def _loss(error: Callable[[Array, Array], Array], net: Network, batch: Batch) -> Array:
    return error(net(batch[0]), batch[1])


def _step_loss(
    error: Callable[[Array, Array], Array],
    nudge: Array | None,
    dropout: Array | None,
    key: PRNGKeyArray,
    net: Network,
    batch: Batch,
) -> Array:
    x, y = batch
    if dropout is not None:
        uniform = 0.5 + dynamics.jitter(key, 0, x.shape, x.dtype) / math.sqrt(12)
        x = jnp.where(uniform < dropout, 0, x * (1 / (1 - dropout)))
    return error(net(x) if nudge is None else nudged_outputs(net, x, nudge), y)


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
        optax.scale_by_adam(b2=0.99), optax.stateless(by_layer), optax.scale_by_learning_rate(schedule)
    )
