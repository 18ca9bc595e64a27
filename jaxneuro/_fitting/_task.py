"""From a user's rows to the scaled patterns that a network learns."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows
from jaxneuro._fitting._data import as_labels, looks_like_labels, scaling_of, split
from jaxneuro._fitting._layers import check_sizes
from jaxneuro._fitting._model import Model
from jaxneuro._fitting._restart import Batch
from jaxneuro._saveable import KINDS

_FEWEST = 12  # rows from which a regression can spare three for validation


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

    def patterns(self, key: PRNGKeyArray, validation: float | None) -> tuple[Batch, Batch | None]:
        """The scaled patterns to train on, and the share held for validation: by default, a regression's."""
        rows = len(self.x)
        if validation is None:
            validation = 0.0 if self.classify or rows < _FEWEST else max(0.15, 3 / rows)
        kept, held = split(key, rows, validation, self.y if self.classify else None)
        return (self._scaled(kept), self._scaled(held)) if len(held) else (self._scaled(slice(None)), None)

    def _scaled(self, rows: Any) -> Batch:
        inputs, outputs, y = self.model.input_scaling, self.model.output_scaling, self.y[rows]
        return as_float(inputs.apply(self.x[rows])), as_float(y if outputs is None else outputs.apply(y))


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
