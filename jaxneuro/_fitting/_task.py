"""From a user's rows to the scaled patterns that a network learns."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows
from jaxneuro._fitting._data import as_labels, looks_like_labels, row_blocks, scaling_of, split
from jaxneuro._fitting._layers import check_sizes
from jaxneuro._fitting._model import Model
from jaxneuro._saveable import KINDS

Batch = tuple[Array, Array]
"""Inputs, and their targets or class numbers."""

# A regression holds out this share of its rows for validation, and at least so many, once it can spare them.
_HELD_SHARE, _FEWEST_HELD, _FEWEST_ROWS = 0.15, 3, 12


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

    @property
    def held_rows(self) -> int:
        return 0 if self.held is None else len(self.held[0])


class Task(NamedTuple):
    """Checked rows, and the model that is to learn them."""

    model: Model
    """Its network is None, unless it has been trained before."""
    x: np.ndarray
    y: np.ndarray
    """Values, or class numbers."""
    sizes: tuple[int, ...]

    @property
    def classify(self) -> bool:
        return self.model.labels is not None

    @property
    def weights(self) -> int:
        return sum((m + 1) * n for m, n in itertools.pairwise(self.sizes))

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
        for block in row_blocks(*scaled.shape):
            scaled[block] = self.model.input_scaling.apply(self.x[rows[block]])
        return as_float(scaled)


def new_task(x: Any, y: Any, classify: bool | None, hidden: Callable[[bool], Sequence[int]]) -> Task:
    """The task of a new network, with the layers `hidden(classify)`."""
    x = as_rows(x, "the inputs")
    classify = looks_like_labels(y) if classify is None else classify
    labels, y = as_labels(y) if classify else (None, as_rows(y, "the targets"))
    sizes = check_sizes((x.shape[1], *hidden(classify), y.shape[1] if labels is None else len(labels)))
    outputs = None if classify else scaling_of(y, exact=True)
    return Task(Model(None, scaling_of(x), outputs, labels), x, _paired(x, y), sizes)


def further_task(x: Any, y: Any, model: Any, kind: type) -> Task:
    """The task of a trained model, whose network must be of this `kind`."""
    if not isinstance(model, Model):
        raise ValueError(f"initial must be the model of an earlier fit, got a {type(model).__name__}")
    if not isinstance(model.network, kind):
        raise ValueError(f"the initial model's network is no {KINDS[kind]}: use the fit that made it")
    x = as_rows(x, "the inputs")
    return Task(model, x, targets_for(model, model.sizes, x, y), model.sizes)


def _paired(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if len(x) != len(y):
        raise ValueError(f"there are {len(x)} rows of inputs but {len(y)} of targets")
    return y


def targets_for(model: Model, sizes: Sequence[int], x: np.ndarray, y: Any) -> np.ndarray:
    """The targets as the values or class numbers of a trained model, whose inputs `x` must fit."""
    inputs, *_, outputs = sizes
    if x.shape[1] != inputs:
        raise ValueError(f"the trained model has {inputs} inputs, but the rows have {x.shape[1]}")
    if model.labels is None:
        if (y := as_rows(y, "the targets")).shape[1] != outputs:
            raise ValueError(f"the trained model has {outputs} outputs, but the targets have {y.shape[1]}")
        return _paired(x, y)
    numbers = {label: number for number, label in enumerate(model.labels)}
    try:
        return _paired(x, np.array([numbers[label] for label in np.ravel(y).tolist()]))
    except KeyError as error:
        raise ValueError(f"the trained model has no class {error}") from None
