"""Training restarts on the search driver, and the best as a model."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import as_float, require
from jaxneuro._fitting._model import Model, extents_of
from jaxneuro._fitting._restart import TRAINING, Plan, Variant
from jaxneuro._fitting._task import Task
from jaxneuro.restarts import chunk_size, search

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


def check_weights(restarts: int, weights: int, most: int = MAX_WEIGHTS) -> None:
    if restarts * weights > most:
        raise ValueError(f"{restarts:,} restarts of {weights:,} weights is past the limit of {most:,}")


def one_decay(weight_decay: float | None) -> Variant:
    """The same weight decay for every restart."""
    require(
        weight_decay, lambda decay: (decay >= 0) & (decay < np.inf), "weight_decay must be finite and ≥ 0"
    )
    return Variant(np.array([weight_decay], float) if weight_decay else None, np.ones(1))


def train_restarts(
    key: PRNGKeyArray,
    task: Task,
    plan: Plan,
    variants: Variant,
    optimizer: Any,
    count: int,
    *,
    target: float | None,
    chunk: int | None,
    **options: Any,
) -> Fit:
    """Train about `count` restarts, which take the `variants` in turn. The options are those of `search`."""
    steps = math.ceil(len(plan.data[0]) / plan.batch_size)
    numbers = plan.batch_size * sum(task.sizes[1:]) + task.weights
    found = search(
        key,
        TRAINING,
        plan,
        steps=plan.epochs * steps - 1,
        settling=1,
        target=target,
        period=None if target is None else steps * math.ceil(plan.epochs / _LOOKS),
        initial=jax.tree.map(as_float, variants),
        chunk=chunk_size(numbers, count // 2) if chunk is None else chunk,
        stage="training",
        **options,
    )
    if not np.isfinite(found.cost).all():
        raise DivergenceError("training diverged in every restart; lower the learning rate")
    network, ran, curves = found.answer
    network = jax.device_put(network)
    rows = plan.data[0] if plan.held is None else np.concatenate([plan.data[0], plan.held[0]])
    return Fit(
        dataclasses.replace(task.model, network=network, extents=extents_of(network, rows)),
        curves[:ran, 0],
        None if plan.held is None else curves[:ran, 1],
        found.records,
        optimizer if isinstance(optimizer, str) else "optax",
        0.0 if variants.weight_decay is None else float(variants.weight_decay.take(found.index, mode="wrap")),
        found.device,
    )
