"""The driver of feature maps.

benchmarks/tune_learning.py compares the defaults with their neighbours, on generated problems.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, as_rows, whole
from jaxneuro._epochs import shuffled, through_epochs
from jaxneuro._saveable import saveable
from jaxneuro.competitive._labels import nearest, squared_errors
from jaxneuro.competitive._map import (
    Weights,
    apart,
    check_radius,
    init_map,
    map_step,
    quantization_error,
    shrunk,
    smoothed,
    tally,
)
from jaxneuro.competitive._rows import Frame, block_rows, check_rate, even_sample, in_units, restart_count
from jaxneuro.competitive._winner import MAX_PRESENTED, MAX_UNITS
from jaxneuro.restarts import Algorithm, Budget, Progress, Reading, Span, chunk_size, search

_FIRST_RADIUS = 0.25  # of the grid's longer side, and at least one unit
_LAST_RADIUS = 0.65
_BATCH_EPOCHS = 30
_ONLINE_RATE, _ONLINE_PATTERNS = 0.5, 20_000  # the first rate, and the fewest rows presented


@saveable("competitive.FeatureMap")
class FeatureMap(NamedTuple):
    """A trained map in the data's units."""

    weights: np.ndarray
    """Of shape (rows, columns, features)."""
    labels: np.ndarray
    """Each row's winner, as row × columns + column."""
    quantization_error: float
    topographic_error: float
    device: str


class _Plan(NamedTuple):
    data: Array
    shape: tuple[int, ...]
    online: bool
    radius: Array
    rate: Array

    @property
    def units(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> int:
        """In an epoch. A step takes one row online, and otherwise a block of them."""
        return len(self.data) if self.online else math.ceil(len(self.data) / block_rows(self.units))

    @property
    def numbers(self) -> int:
        """In a restart's working state."""
        rows, features = self.data.shape
        return self.units * (features + (1 if self.online else min(block_rows(self.units), rows))) + rows


class _Run(NamedTuple):
    weights: Weights
    epoch: Array
    """What an epoch carries: its order of the rows online, and otherwise its `tally` so far."""


def _init(key: PRNGKeyArray, plan: _Plan, weights: Array | None = None) -> _Run:
    data = plan.data
    weights = init_map(key, data, plan.shape) if weights is None else weights
    if plan.online:
        return _Run(weights, jnp.arange(len(data)))
    return _Run(weights, jnp.zeros((plan.units, data.shape[1] + 1), data.dtype))


def _advance_online(key: PRNGKeyArray, run: _Run, span: Span, plan: _Plan) -> _Run:
    def begin(epoch: Array, run: _Run) -> _Run:
        return run._replace(epoch=shuffled(key, epoch, plan.steps))

    def present(epoch: Array, index: Array, run: _Run) -> _Run:
        row, done = plan.data[run.epoch[index]], span.progress(epoch * plan.steps + index) - span.rate
        return run._replace(
            weights=map_step(run.weights, row, plan.rate * (1 - done), shrunk(plan.radius, done))
        )

    return through_epochs(span.start, span.stop, plan.steps, run, begin, present)


def _advance_batch(_: PRNGKeyArray, run: _Run, span: Span, plan: _Plan) -> _Run:
    centre = jnp.zeros_like(plan.data[0])

    def begin(_: Array, run: _Run) -> _Run:
        return run._replace(epoch=jnp.zeros_like(run.epoch))

    def add(_: Array, index: Array, run: _Run) -> _Run:
        return run._replace(
            epoch=run.epoch + tally(run.weights, plan.data, index * block_rows(plan.units), centre)
        )

    def end(epoch: Array, _: Array, run: _Run) -> _Run:
        last = (epoch + 2) * plan.steps > span.end  # a deadline may fall within the next epoch, which is lost
        done = jnp.where(last, 1, span.progress((epoch + 1) * plan.steps - 1))
        return run._replace(weights=smoothed(run.weights, run.epoch, shrunk(plan.radius, done)))

    return through_epochs(span.start, span.stop, plan.steps, run, begin, add, end)


def _read(run: _Run, plan: _Plan) -> Reading:
    return Reading(quantization_error(run.weights, even_sample(plan.data, plan.units)), run.weights)


_METHODS = {
    "batch": Algorithm(_init, _advance_batch, _read),
    "online": Algorithm(_init, _advance_online, _read),
}


def fit_map(
    key: PRNGKeyArray,
    data: Any,
    shape: Sequence[int],
    *,
    method: str = "batch",
    epochs: int | None = None,
    radius: tuple[float, float] | None = None,
    rate: float = _ONLINE_RATE,
    restarts: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    initial: Any = None,
    chunk: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> FeatureMap:
    """Train a map of `shape` (rows, columns) from `init_map`; a chain has one row.

    By default σ falls from a quarter of the longer side to 0.65, over 30 batch epochs, or online over as
    many as present 20,000 patterns. A smaller last σ lowers the quantisation error and raises the other.

    `restarts` (one by default), `seconds`, `chunk`, `progress` and `stop` are those of `restarts.search`.
    The lowest quantisation error wins, and training ends once it is as low as `target`. `initial` gives
    weights to start from, or a stack of them; a small first `radius` keeps their order.
    """
    budget, data, shape = Budget(seconds, stop), as_rows(data, "the data"), tuple(map(operator.index, shape))
    if len(shape) != 2 or min(shape) < 1 or math.prod(shape) > MAX_UNITS:
        raise ValueError(f"a map has rows and columns, and from 1 to {MAX_UNITS:,} units; got {shape}")
    if method not in _METHODS:
        raise ValueError(f"the method must be 'batch' or 'online', got {method!r}")
    if radius is None:
        radius = max(_FIRST_RADIUS * max(shape), 1.0), _LAST_RADIUS
    frame = Frame.of(data)
    inside, starts = frame.inside(data), frame.starts(initial, (*shape, data.shape[1]))
    plan = _Plan(as_float(inside), shape, method == "online", check_radius(radius), check_rate(rate))
    if epochs is None:
        epochs = math.ceil(_ONLINE_PATTERNS / len(data)) if plan.online else _BATCH_EPOCHS
    count = restart_count(restarts, starts, usual=1)
    with budget.catching_interrupt():
        found = search(
            key,
            _METHODS[method],
            plan,
            steps=whole(epochs, "epochs", 1, MAX_PRESENTED // plan.steps) * plan.steps,
            restarts=count if seconds is None else restarts,
            seconds=budget,
            period=None if target is None else plan.steps,
            initial=starts,
            chunk=chunk_size(plan.numbers, count // 2) if chunk is None else chunk,
            stage="mapping",
            **in_units(target, progress, frame.size),
        )
        units = np.asarray(found.answer, float).reshape(plan.units, -1)
        labels, runners_up, _ = nearest(units, inside)
    return FeatureMap(
        weights=frame.outside(found.answer),
        labels=labels,
        quantization_error=frame.size * float(np.sqrt(squared_errors(units, inside, labels)).mean()),
        topographic_error=float(apart(labels, runners_up, shape[1]).mean()),
        device=found.device,
    )
