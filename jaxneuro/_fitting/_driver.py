"""Training restarts on the search driver, and the best as a model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import as_float, require, whole
from jaxneuro._fitting._model import Model, extents_on_host
from jaxneuro._fitting._restart import TRAINING, Plan, Variant
from jaxneuro._fitting._task import Task
from jaxneuro.restarts import Budget, Progress, chunk_size, search

MAX_WEIGHTS = 2**26
"""In all the restarts together."""
_LOOKS = 50  # times in a run that it is compared with a target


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


class Search(NamedTuple):
    """The options of a fit that it hands to `restarts.search`."""

    restarts: int | None
    budget: Budget
    target: float | None
    chunk: int | None
    progress: Callable[[Progress], None] | None

    def restart_count(self, usual: int, weights: int, most_weights: int = MAX_WEIGHTS) -> int:
        """The restarts that were asked for, or else the `usual`, if their weights are within the limit."""
        count = usual if self.restarts is None else whole(self.restarts, "restarts", 1)
        if count * weights > most_weights:
            raise ValueError(
                f"{count:,} restarts of {weights:,} weights is past the limit of {most_weights:,}"
            )
        return count


def one_decay(weight_decay: float | None) -> Variant:
    """The same weight decay for every restart."""
    require(
        weight_decay, lambda decay: (decay >= 0) & (decay < np.inf), "weight_decay must be finite and ≥ 0"
    )
    return Variant(np.array([weight_decay], float) if weight_decay else None, np.ones(1))


def train_restarts(
    key: PRNGKeyArray, task: Task, plan: Plan, variants: Variant, optimizer: Any, count: int, options: Search
) -> Fit:
    """Train `count` restarts, which take the `variants` in turn; or as many as fit in a budget of time."""
    schedule, patterns = plan.schedule, plan.patterns
    numbers = schedule.batch_size * sum(task.sizes[1:]) + task.weights
    found = search(
        key,
        TRAINING,
        plan,
        steps=schedule.updates - 1,
        settling=1,
        restarts=count if options.budget.seconds is None else options.restarts,
        seconds=options.budget,
        target=options.target,
        period=None if options.target is None else schedule.steps * math.ceil(schedule.epochs / _LOOKS),
        initial=jax.tree.map(as_float, variants),
        chunk=chunk_size(numbers, count // 2) if options.chunk is None else options.chunk,
        progress=options.progress,
        stage="training",
    )
    network, epochs, curves = found.answer
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((found.cost, network))):
        raise DivergenceError("training diverged in every restart; lower the learning rate")
    network, decays = jax.device_put(network), variants.weight_decay
    rows = np.asarray(patterns.training[0])
    rows = rows if patterns.held is None else np.concatenate([rows, patterns.held[0]])
    return Fit(
        model=dataclasses.replace(task.model, network=network, extents=extents_on_host(network, rows)),
        losses=curves[:epochs, 0],
        validation_losses=None if patterns.held is None else curves[:epochs, 1],
        scores=found.records,
        optimizer=optimizer if isinstance(optimizer, str) else "optax",
        weight_decay=0.0 if decays is None else float(decays[found.index % len(decays)]),
        device=found.device,
    )
