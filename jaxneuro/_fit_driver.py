"""What `feedforward.fit` and `layered.fit` share: scaled patterns, and restarts of the training on them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxneuro import _fitting, training
from jaxneuro._arrays import as_float, as_rows, require, whole
from jaxneuro._devices import on_cpu
from jaxneuro._fitting import Batch, Model
from jaxneuro._saveable import KINDS
from jaxneuro._xla import block_length
from jaxneuro.restarts import Kernel, Limits, Reading, Span, chunk_size

Loss = Callable[[Any, Batch], Array]

MAX_WEIGHTS = 2**26
"""In all the restarts together."""

# A regression holds out this share of its rows for validation, and at least so many, once it can spare them.
_HELD_SHARE, _FEWEST_HELD, _FEWEST_ROWS = 0.15, 3, 12
_SMALLEST_BATCH = 64
_BATCHES_AN_EPOCH = 200  # beyond which the usual batch grows
_LONGEST_BLOCK = 256  # batches in a step of the kernel, which a stop must wait for
_LOOKS = 50  # times in a run that it is compared with a target
_JUDGED = 2**22  # rows × neurons on which a restart's loss is taken, so that a stop need not wait for all


class DivergenceError(ValueError):
    """Training diverged, so there is no model."""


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


def split(key: PRNGKeyArray, rows: int, share: float, labels: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and a random `share` to hold out, each in order.

    With `labels`, every class gives its share, and keeps at least one row for training.
    """
    if not 0 <= share < 1:
        raise ValueError(f"the share of rows to hold out must be at least 0 and below 1, got {share}")
    held = np.zeros(rows, bool)
    if share:
        classes = np.zeros(rows) if labels is None else np.unique(np.ravel(labels), return_inverse=True)[1]
        if len(classes) != rows:
            raise ValueError(f"there are {rows} rows but {len(classes)} labels")
        shuffled = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(rows)
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        spare = by_class[1:][np.diff(classes[by_class]) == 0]  # all but the first of each class
        count = min(max(1, round(share * rows)), len(spare))
        evenly_spaced = ((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)
        held[spare[evenly_spaced]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


class Patterns(NamedTuple):
    """Scaled rows, on the device."""

    training: Batch
    held: Batch | None
    """For validation."""
    untrained_loss: Array
    """That of a network whose weights are all zero, on whichever of the two it does worse."""

    @property
    def rows(self) -> int:
        """To train on."""
        return len(self.training[0])


class Task(NamedTuple):
    """Checked rows, and the model that is to learn them."""

    model: Model
    """Its network is None, unless it has been trained before."""
    x: np.ndarray
    y: np.ndarray
    """Values, or class numbers."""
    sizes: tuple[int, ...]
    trained: int
    """The number of weights and biases."""

    @classmethod
    def new(
        cls,
        x: Any,
        y: Any,
        classify: bool | None,
        hidden: Sequence[int] | None,
        classifier: int,
        regression: int,
        channels: int | None = None,
    ) -> "Task":
        """That of a new network, by default with one hidden layer of the size given for its kind.

        The pixels of an image with so many `channels` share each channel's scaling.
        """
        x = as_rows(x, "the inputs")
        classify = _fitting.looks_like_labels(y) if classify is None else classify
        labels, y = _fitting.as_labels(y) if classify else (None, as_rows(y, "the targets"))
        hidden = [classifier if classify else regression] if hidden is None else hidden
        sizes = _fitting.check_sizes((x.shape[1], *hidden, len(labels or y[0])))
        outputs = None if classify else _fitting.scaling_of(y, exact=True)
        inputs = _fitting.scaling_of(x.reshape(-1, channels or sizes[0]))
        pixels = sizes[0] // len(inputs.scale)
        inputs = _fitting.Scaling(inputs.offset * pixels, inputs.scale * pixels)
        trained = sum((m + 1) * n for m, n in itertools.pairwise(sizes))
        return cls(Model(None, inputs, outputs, labels), x, _fitting.paired(x, y), sizes, trained)

    @classmethod
    def further(cls, x: Any, y: Any, model: Any, *kinds: type, **settled: Any) -> "Task":
        """That of a trained model with a network of these `kinds`. The `settled` options must be None."""
        if any(option is not None for option in settled.values()):
            *most, last = settled
            raise ValueError(f"an initial model settles {', '.join(most)} and {last}")
        if not isinstance(model, Model):
            raise ValueError(f"initial must be the model of an earlier fit, got a {type(model).__name__}")
        if not isinstance(model.network, kinds):
            raise ValueError(f"the initial model's network is no {KINDS[kinds[0]]}: use the fit that made it")
        x, trained = model.rows(x), sum(map(np.size, jax.tree.leaves(model.network)))
        return cls(model, x, _fitting.targets_for(model, model.sizes, x, y), model.sizes, trained)

    @property
    def classify(self) -> bool:
        return self.model.labels is not None

    def patterns(self, key: PRNGKeyArray, validation: float | None) -> Patterns:
        """The scaled patterns to train on, and the share held for validation: by default, a regression's."""
        rows, scaling = len(self.x), self.model.output_scaling
        if validation is None:
            validation = (
                0.0 if self.classify or rows < _FEWEST_ROWS else max(_HELD_SHARE, _FEWEST_HELD / rows)
            )
        kept, held = split(key, rows, validation, self.y if self.classify else None)
        if scaling is None:
            y, untrained = self.y, math.log(self.sizes[-1])
        else:
            y = scaling.apply(self.y)
            untrained = max(np.sum(y[part] ** 2) / len(part) for part in (kept, held) if len(part))
        return Patterns(
            (self._inputs(kept), as_float(y[kept])),
            (self._inputs(held), as_float(y[held])) if len(held) else None,
            as_float(untrained),
        )

    def _inputs(self, rows: np.ndarray) -> Array:
        """These rows, scaled in float64 and then rounded to JAX's precision, with no copy of them all."""
        scaled = np.empty((len(rows), self.sizes[0]), jax.dtypes.canonicalize_dtype(float))
        for block in _fitting.row_blocks(*scaled.shape):
            scaled[block] = self.model.input_scaling.apply(self.x[rows[block]])
        return as_float(scaled)


class Schedule(NamedTuple):
    """How long a restart trains, and in what batches."""

    batch_size: int
    batches: int
    """In an epoch."""
    epochs: int
    patience: Array | None

    @classmethod
    def of(
        cls,
        rows: int,
        batch_size: int | None,
        epochs: int | None,
        patience: int | None,
        fewest_epochs: int,
        fewest_updates: int = 1,
        largest_batch: int = _SMALLEST_BATCH,
    ) -> "Schedule":
        """From a fit's options, and the bounds on those that are None."""
        if batch_size is None:
            batch_size = min(max(_SMALLEST_BATCH, rows // _BATCHES_AN_EPOCH), largest_batch)
        batch_size = min(whole(batch_size, "batch_size", 1), rows)
        batches = math.ceil(rows / batch_size)
        if epochs is None:
            epochs = max(fewest_epochs, math.ceil(fewest_updates / batches))
        waiting = None if patience is None else as_float(whole(patience, "patience", 1))
        return cls(batch_size, batches, whole(epochs, "epochs", 1), waiting)


class Training(NamedTuple):
    """What the restarts share. Its functions are pytrees, so that their numbers are data."""

    patterns: Patterns
    schedule: Schedule
    start: PyTree
    """A network, or None for `new(key)`."""
    new: Callable[[PRNGKeyArray], PyTree]
    loss: Loss
    """What judges a network."""
    step_loss: Callable[[PRNGKeyArray, PyTree, Batch], Array]
    """What the steps descend."""
    optimizer: Callable[[Callable[[Array], Any]], optax.GradientTransformation]
    """It is given a schedule that falls from 1 to 0 over the run."""
    project: Callable[[PyTree], PyTree] | None = None
    block: int = 1
    """The batches in a step of the kernel."""

    @property
    def blocks(self) -> int:
        """In an epoch."""
        return math.ceil(self.schedule.batches / self.block)


class Variant(NamedTuple):
    """What differs between restarts, besides their keys."""

    weight_decay: Any
    handicap: Any
    """The factor on its score when restarts are compared."""

    @classmethod
    def only(cls, weight_decay: float | None) -> "Variant":
        """The same weight decay for every restart."""
        require(weight_decay, lambda w: (w >= 0) & (w < np.inf), "weight_decay must be finite and ≥ 0")
        return cls(np.array([weight_decay], float) if weight_decay else None, np.ones(1))


class _Restart(NamedTuple):
    variant: Variant
    run: training.EpochState


def _loop(
    key: PRNGKeyArray | None, plan: Training, variant: Variant, span: Span | None = None
) -> training.Loop:
    def falling(updates: Array) -> Any:
        if span is None:
            return 1.0
        rate = jnp.where(span.end > 0, span.rate / (1 + span.rate), 1)  # the settling step counts too
        return (span.end + 1 - updates * (plan.blocks / plan.schedule.batches)) * rate

    held = plan.patterns.held
    return training.Loop(
        key,
        plan.loss if key is None else plan.step_loss,
        plan.optimizer(falling),
        plan.patterns.training,
        batch_size=plan.schedule.batch_size,
        weight_decay=variant.weight_decay,
        validation=None if held is None else eqx.Partial(plan.loss, batch=held),
        patience=plan.schedule.patience,
        project=plan.project,
        block=plan.block,
    )


def _init(key: PRNGKeyArray, plan: Training, variant: Variant) -> _Restart:
    state = training.start(plan.start or plan.new(key), _loop(key, plan, variant).optimizer)
    return _Restart(variant, training.EpochState.of(state, plan.schedule.epochs))


def _step(key: PRNGKeyArray, restart: _Restart, k: Array, span: Span, plan: Training) -> _Restart:
    loop = _loop(key, plan, restart.variant, span)
    return restart._replace(run=training.EPOCHS.step(key, restart.run, k, span, loop))


def _read(restart: _Restart, plan: Training) -> Reading:
    """A restart's score is its best validation loss, or else its loss on an even sample of the rows."""
    (variant, run), (x, y) = restart, plan.patterns.training
    loop = _loop(None, plan, variant)
    network, score = loop.kept(run.state), run.state.best_score
    if plan.patterns.held is None:
        stride = math.ceil(len(x) * max(network.sizes) / _JUDGED)
        score = loop._replace(data=(x[::stride], y[::stride]), batch_size=None).evaluate(network)
    score = jnp.where(loop.diverged(run, score, plan.patterns.untrained_loss), jnp.inf, score)
    return Reading(score * variant.handicap, (network, run.state.epoch, run.curves), score)


_TRAINING = Kernel(_init, _step, _read, finished=lambda restart, _: restart.run.state.ended, block=1)


def train_restarts(
    key: PRNGKeyArray,
    limits: Limits,
    task: Task,
    plan: Training,
    variants: Variant,
    optimizer: Any,
    restarts: int = 1,
    most_weights: int = MAX_WEIGHTS,
) -> Fit:
    """Train restarts, by default so many, which take the `variants` in turn."""
    count, schedule, patterns = limits.restarts or restarts, plan.schedule, plan.patterns
    if count * task.trained > most_weights:
        raise ValueError(
            f"{count:,} restarts of {task.trained:,} weights is past the limit of {most_weights:,}"
        )
    outputs = schedule.batch_size * sum(task.sizes[1:])
    together = count // 2 if on_cpu() else count  # two cores share them
    chunk = limits.chunk or chunk_size(outputs + task.trained, together)
    work = task.trained * (1 + schedule.batch_size / 8) + 16 * outputs  # matrix products count for less
    plan = plan._replace(block=block_length(schedule.batches, chunk * work, _LONGEST_BLOCK))
    found = limits.by_default(restarts=count, chunk=chunk).search(
        key,
        _TRAINING,
        plan,
        steps=schedule.epochs * plan.blocks - 1,
        settling=1,  # it ends the epoch that a stop or a deadline has cut short
        period=None if limits.target is None else plan.blocks * math.ceil(schedule.epochs / _LOOKS),
        initial=jax.tree.map(as_float, variants),
        stage="training",
    )
    network, epochs, curves = found.answer
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((found.cost, network))):
        raise DivergenceError("training diverged in every restart; lower the learning rate")
    network, decays = jax.device_put(network), variants.weight_decay
    rows = np.asarray(patterns.training[0])
    rows = rows if patterns.held is None else np.concatenate([rows, patterns.held[0]])
    return Fit(
        model=dataclasses.replace(
            task.model, network=network, extents=_fitting.extents_on_host(network, rows)
        ),
        losses=curves[:epochs, 0],
        validation_losses=None if patterns.held is None else curves[:epochs, 1],
        scores=found.records,
        optimizer=optimizer if isinstance(optimizer, str) else "optax",
        weight_decay=0.0 if decays is None else float(decays[found.index % len(decays)]),
        device=found.device,
    )
