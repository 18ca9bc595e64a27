"""What `feedforward.fit` and `layered.fit` share: the data's preparation, the restarts and the model."""

from jaxneuro._fitting._data import looks_like_labels, split
from jaxneuro._fitting._driver import (
    MAX_WEIGHTS,
    DivergenceError,
    Fit,
    check_weights,
    one_decay,
    train_restarts,
)
from jaxneuro._fitting._layers import (
    as_floats,
    as_inputs,
    check_layers,
    check_sizes,
    random_layers,
    sizes_of,
    with_width,
)
from jaxneuro._fitting._model import Model, Scaling, extents_of, indicators
from jaxneuro._fitting._restart import Batch, Loss, Plan, Variant
from jaxneuro._fitting._task import further_task, new_task, targets_for

__all__ = [
    "MAX_WEIGHTS",
    "Batch",
    "DivergenceError",
    "Fit",
    "Loss",
    "Model",
    "Plan",
    "Scaling",
    "Variant",
    "as_floats",
    "as_inputs",
    "check_layers",
    "check_sizes",
    "check_weights",
    "extents_of",
    "further_task",
    "indicators",
    "looks_like_labels",
    "new_task",
    "one_decay",
    "random_layers",
    "sizes_of",
    "split",
    "targets_for",
    "train_restarts",
    "with_width",
]
