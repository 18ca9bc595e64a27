"""Where a run ends: at a time, or once a test holds.

diffrax is told that the run never ends, and the step controller stops it. Handed an end that is no constant,
diffrax compiles a hundred roundings of it, which takes as long as all the rest of a run of Euler steps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax.numpy as jnp
from diffrax import RESULTS
from jaxtyping import Array, Bool, PyTree

from jaxneuro._arrays import positive_or

Test = Callable[[Array, PyTree, Any], Bool[Array, ""]]

_SLIVER = 4  # rounding errors: a step that would leave less to go is lengthened


class Progress(NamedTuple):
    """The state of an `Ending`."""

    inner: PyTree
    """Of the controller that chooses the steps."""
    held: Any
    """Whether the test held after the last step; None if there is none."""

    def outcome(self, result: RESULTS) -> RESULTS:
        """diffrax's `result`, in which reaching the end counts as success."""
        stopped = result == RESULTS.event_occurred
        return RESULTS.where(
            stopped if self.held is None else stopped & ~self.held, RESULTS.successful, result
        )


class Ending(diffrax.AbstractStepSizeController):
    """Takes `steps` up to the time `end`, or until `test(t, y, args)` holds, then says `event_occurred`."""

    steps: diffrax.AbstractStepSizeController
    end: Array
    test: Test | None

    def wrap(self, direction: Any) -> "Ending":
        return self

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # type: ignore[override]
        span = positive_or(self.end, 1)  # fixed steps divide it
        first, inner = self.steps.init(terms, t0, span, y0, dt0, *rest)
        return self._clipped(t0, first, True), Progress(
            inner, None if self.test is None else jnp.array(False)
        )

    def adapt_step_size(  # type: ignore[override]
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, order: Any, state: Progress
    ) -> Any:
        return _adapt(self, t0, t1, y0, y1, args, error, order, state)

    def _clipped(self, start: Any, proposal: Any, kept: Any) -> Array:
        """A step to the end that has just been rejected is not lengthened again."""
        near = self.end * (1 - _SLIVER * jnp.finfo(self.end.dtype).eps)
        last = self.end if kept is True else jnp.where(kept, self.end, start + (self.end - start) / 2)
        return jnp.where(proposal < near, proposal, last)


@eqx.filter_jit  # diffrax asks several times, and so it is traced once
def _adapt(
    ending: Ending, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, order: Any, state: Any
) -> Any:
    keep, start, proposal, jumped, inner, result = ending.steps.adapt_step_size(
        t0, t1, y0, y1, args, error, order, state.inner
    )
    held = None if ending.test is None else keep & ending.test(t1, y1, args)
    arrived = keep & (t1 >= ending.end)
    result = RESULTS.where(arrived if held is None else arrived | held, RESULTS.event_occurred, result)
    start = jnp.where(start < ending.end, start, ending.end)  # a corner may have pushed it past
    return keep, start, ending._clipped(start, proposal, keep), jumped, Progress(inner, held), result


class AdaptiveEnding(Ending, diffrax.AbstractAdaptiveStepSizeController):
    """An `Ending` of adaptive steps, whose tolerances an implicit solver takes for its own."""

    rtol: Any
    atol: Any
    norm: Any
