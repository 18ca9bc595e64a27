"""What `feedforward.fit` and `layered.fit` share: the data's preparation, the restarts and the model."""

from jaxneuro._fitting._data import looks_like_labels, split
from jaxneuro._fitting._driver import (
    MAX_WEIGHTS,
    DivergenceError,
    Fit,
    Search,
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
from jaxneuro._fitting._restart import Loss, Plan, Variant
from jaxneuro._fitting._schedule import Schedule, checked_schedule, usual_batch_size
from jaxneuro._fitting._task import Batch, Patterns, Task, further_task, new_task, targets_for

__all__ = [
    "MAX_WEIGHTS",
    "Batch",
    "DivergenceError",
    "Fit",
    "Loss",
    "Model",
    "Patterns",
    "Plan",
    "Scaling",
    "Schedule",
    "Search",
    "Task",
    "Variant",
    "as_floats",
    "as_inputs",
    "check_layers",
    "check_sizes",
    "checked_schedule",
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
    "usual_batch_size",
    "with_width",
]
