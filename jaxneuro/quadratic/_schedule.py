"""What the networks share: a schedule that cools and then settles, and its fixed steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, whole
from jaxneuro.restarts import Span

MAX_STEPS = 2 * 10**9
SETTLING = 50
"""The steps of settling, beside a share of the run's own, so that a long run also settles slowly."""
_SETTLING_SHARE = 0.04


class Schedule(NamedTuple):
    """Gives each step a phase, which rises to 1 while the network cools and on to 2 while it settles."""

    span: Span
    begin: Float[Array, ""]
    """The phase at the start, which is above 0 for a warm one."""
    settling: Int[Array, ""]
    """The steps that follow the span's `end`, even a sudden one. The rest of the settling comes before it."""

    @classmethod
    def whole(cls, steps: int) -> "Schedule":
        """A run from rest, in one span."""
        steps = whole(steps, "steps", 1, MAX_STEPS)
        start, stop, end, settling = jax.device_put([*map(np.int32, (0, steps + SETTLING, steps, SETTLING))])
        return cls(Span(start, stop, end, as_float(1 / steps)), as_float(0), settling)

    def phase(self, step: Array) -> Float[Array, ""]:
        span = self.span
        share = jnp.minimum(_SETTLING_SHARE + (SETTLING - self.settling) * span.rate, 0.5)
        cooled = self.begin + (1 - self.begin) * span.progress(step) / (1 - share)
        unsettled = (span.end + self.settling - 1 - step) / (self.settling + share / span.rate)
        return jnp.where(unsettled < 1, 2 - unsettled, cooled)


def between(phase: Array, first: Any, last: Any) -> Array:
    """A value that goes from `first` to `last` while cooling, and to zero in the first half of settling."""
    return (first + (last - first) * jnp.minimum(phase, 1)) * jnp.clip(3 - 2 * phase, 0, 1)


def follow(
    schedule: Schedule,
    change: Callable[[Array, Array, PyTree], PyTree],
    state: PyTree,
    move: Callable[[PyTree, PyTree], PyTree] | None = None,
) -> PyTree:
    """Take the Euler steps of the schedule's span. `move` applies what `change(step, phase, state)` gives."""
    span, dtype = schedule.span, jax.tree.leaves(state)[0].dtype

    def rate(step: Array, state: PyTree) -> PyTree:
        return change(step, schedule.phase(step).astype(dtype), state)

    return dynamics.euler(rate, state, span.stop, start=span.start, move=move)
