"""Steps whose length follows the solver's estimate of its error."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix
from diffrax import RESULTS
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxneuro.dynamics._ending import Test
from jaxneuro.dynamics._probe import weighted

_FIRST_STEP = 1e-2
_FINEST = 2.0  # rounding errors of the time
_ON_GRID = 0.02  # of its spacing


class AdaptiveSteps(diffrax.AbstractAdaptiveStepSizeController):
    """Steps that meet a tolerance, and close in by bisection on the moment when `until` first holds."""

    rtol: Any
    atol: Any
    norm: Any
    """For an implicit solver's iteration."""
    longest: Array | None
    until: Test | None
    grid: Array | None
    """Steps land on its multiples."""
    stiff: bool = eqx.field(static=True)
    """Whether to keep a step that is as short as the clock can tell apart.

    A stiff solver damps what it cannot resolve, such as an amplifier that clips in nanoseconds after seconds.
    """
    pauses: bool = eqx.field(static=True)
    """Whether to begin with a step of no length."""

    def wrap(self, direction: Any) -> "AdaptiveSteps":
        return self

    def init(self, terms: Any, t0: Any, *_: Any) -> Any:  # type: ignore[override]
        first = t0 if self.pauses else self._on_grid(t0, self._first_step(t0))
        at_shortest = jnp.array(False) if self.stiff else None
        return first, (at_shortest, None if self.until is None else jnp.full_like(t0, jnp.inf))

    def adapt_step_size(  # type: ignore[override]
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, order: Any, state: Any
    ) -> Any:
        at_shortest, too_late = state
        begin, end = jax.lax.stop_gradient((t0, t1))
        keep, proposal = self._by_error(begin, end, y0, y1, error, order)
        if self.stiff:
            shortest = _FINEST * jnp.finfo(end.dtype).eps * end
            keep |= at_shortest
            soonest = jnp.where(keep, end, begin) + shortest
            at_shortest, proposal = proposal <= soonest, jnp.maximum(proposal, soonest)
        # If even a step of no length is rejected, the field is not finite, and no step will ever be kept.
        result = RESULTS.where(~keep & (end <= begin), RESULTS.nonfinite, RESULTS.successful)
        if self.pauses:
            proposal = jnp.where(end == 0, self._first_step(end), proposal)
        if self.until is not None:
            keep, proposal, too_late = self._bisect(
                begin, end, keep, proposal, self.until(t1, y1, args), too_late
            )
        # The steps after a corner move with it, and keep their lengths. So the gradient by a corner's time
        # is right even for an edge that is too short to sample.
        start = jnp.where(keep, t1, t0)
        proposal = self._on_grid(jax.lax.stop_gradient(start), proposal)
        proposal += start - jax.lax.stop_gradient(start)
        return keep, start, proposal, False, (at_shortest, too_late), result

    def _first_step(self, like: Array) -> Array:
        first = jnp.full_like(like, _FIRST_STEP)
        return first if self.longest is None else jnp.minimum(first, self.longest)

    def _by_error(
        self, begin: Array, end: Array, y0: PyTree, y1: PyTree, error: PyTree, order: Any
    ) -> tuple[Any, Any]:
        """Whether the step meets the tolerance, and where the next should end, by integral control."""
        control: Any = diffrax.PIDController(
            self.rtol, self.atol, norm=optimistix.max_norm, dtmax=self.longest
        )
        # One vector compiles sooner than a leaf at a time, and integral control needs no earlier errors.
        y0, y1, error = (ravel_pytree(x)[0] for x in jax.lax.stop_gradient((y0, y1, weighted(error))))
        no_history = control.init(None, begin, end, y0, end - begin, None, None, order)[1]
        keep, _, proposal, *_ = control.adapt_step_size(begin, end, y0, y1, None, error, order, no_history)
        return keep, proposal

    def _bisect(
        self, begin: Array, end: Array, keep: Array, proposal: Array, holds: Array, too_late: Array
    ) -> tuple[Array, Array, Array]:
        """Take back a long step after which `until` holds, and aim halfway to the earliest such end."""
        precision = jnp.maximum(self.rtol, 8 * jnp.finfo(end.dtype).eps)
        resolution = precision * jnp.maximum(end, precision)
        # Rounding may carry the steps past the bracket with the test still false; they then grow freely.
        overshot = keep & holds & (end - begin > 2 * resolution) & (begin < too_late)
        too_late, keep = jnp.where(overshot, end, too_late), keep & ~overshot
        reached = jnp.where(keep, end, begin)
        halfway = reached + jnp.maximum((too_late - reached) / 2, resolution)
        return keep, jnp.where(reached < too_late, jnp.minimum(proposal, halfway), proposal), too_late

    def _on_grid(self, start: Array, end: Any) -> Array:
        if self.grid is None:
            return end
        line = (jnp.floor(start / self.grid + _ON_GRID) + 1) * self.grid
        return jnp.minimum(end, line)
