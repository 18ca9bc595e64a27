"""How long a restart trains, and in what batches."""

import math
from typing import NamedTuple

from jaxtyping import Array

from jaxneuro._arrays import as_float, whole

_SMALLEST_BATCH = 64
_STEPS_AN_EPOCH = 200  # beyond which the usual batch grows


class Schedule(NamedTuple):
    batch_size: int
    steps: int
    """In an epoch."""
    epochs: int
    patience: Array | None

    @property
    def updates(self) -> int:
        return self.epochs * self.steps


def usual_batch_size(rows: int, largest: int) -> int:
    return min(max(_SMALLEST_BATCH, rows // _STEPS_AN_EPOCH), largest)


def checked_schedule(
    rows: int,
    batch_size: int,
    epochs: int | None,
    patience: int | None,
    *,
    fewest_epochs: int,
    fewest_updates: int = 1,
) -> Schedule:
    """Unless `epochs` is given, it is the least that meets both of the `fewest`."""
    batch_size = min(whole(batch_size, "batch_size", 1), rows)
    steps = math.ceil(rows / batch_size)
    if epochs is None:
        epochs = max(fewest_epochs, math.ceil(fewest_updates / steps))
    waiting = None if patience is None else as_float(whole(patience, "patience", 1))
    return Schedule(batch_size, steps, whole(epochs, "epochs", 1), waiting)
