"""What a search gives the driver: a few pure functions over a pytree state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree


class Span(NamedTuple):
    """The steps from `start` up to `stop`, exclusive, that one call of `advance` must take.

    The driver cuts a run into spans by the clock. So that the cuts change no result, draw a step's noise
    from the key and the step's number, and take its place in a schedule from `progress`.
    """

    start: Int[Array, ""]
    stop: Int[Array, ""]
    end: Int[Array, ""]
    """The step at which the schedule ends. A deadline or a request to stop brings it forward."""
    rate: Float[Array, ""]
    """The progress that one step makes."""

    def progress(self, step: Any) -> Float[Array, ""]:
        """How far the schedule has run once `step` is taken: above 0, and 1 from its last step on."""
        return 1 - jnp.maximum(self.end - 1 - step, 0).astype(self.rate.dtype) * self.rate


class Reading(NamedTuple):
    """What a state is worth."""

    cost: Array
    """Lower is better, and NaN is worst. A vector is compared in order, as in (violations, value)."""
    answer: PyTree = None
    """It stays on the device, unless it is the best."""
    record: PyTree = None
    """What the caller wants from every restart."""
    remainder: Array | None = None
    """What rounding took off the cost's last number. It breaks ties, and the host adds it back."""


class Algorithm(NamedTuple):
    """Pure functions, written for one restart. Each gets that restart's key, and the shared `problem`.

    Define them once, not as new closures for each call: JAX compiles again for a new function.
    """

    init: Callable[..., PyTree]
    """`init(key, problem)` gives a state. Given `initial`, it is called as `init(key, problem, start)`."""
    advance: Callable[..., PyTree] | None
    """`advance(key, state, span, problem)` takes the steps of a `Span`. None if `init` does all the work."""
    read: Callable[..., Reading]
    """`read(state, problem)` gives a `Reading`."""
    finished: Callable[..., Array] | None = None
    """`finished(state, problem)` says that further steps would change nothing."""
    merge: Callable[..., PyTree] | None = None
    """`merge(key, state, answers, problem)` lets a restart learn from the stacked answers of all restarts,
    which then run side by side. It is called every `period` steps, with a new key each time."""
    batched: bool = False
    """Whether the functions take a whole chunk's keys and starts, and lay out its state as they like. The
    arrays of a `Reading` then have a first axis of restarts."""
