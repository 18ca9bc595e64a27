"""The integrator's step controllers.

Both supply the first step themselves. Given `dt0`, diffrax checks its sign with a host callback, and JAX
keeps no program that has one in its compilation cache.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

_FIRST_STEP = 1e-2
_MEMORY = 4  # steps
_FINEST = 2.0  # rounding errors of the time
_ON_GRID = 0.02  # of its spacing
_NEGLIGIBLE = 1e-3  # a state of fewer units than this may be rounding error alone


def _largest(tree: PyTree) -> Array:
    """The greatest size in each leaf."""
    return jnp.stack([jnp.abs(leaf).max(initial=0) for leaf in jax.tree.leaves(tree)])


class _Record(NamedTuple):
    """What fixed steps have shown so far, for each leaf of the state."""

    size: Array
    error: Array
    """The solver's largest estimate."""
    lasting: Array
    """A running mean of the error as a share of each entry, or of the unit if that is more."""

    def after(self, y0: PyTree, y1: PyTree, error: PyTree) -> "_Record":
        size = jnp.maximum(self.size, _largest(y1))
        floors = jax.tree.unflatten(jax.tree.structure(y1), list(jnp.minimum(size + _NEGLIGIBLE, 1)))
        shares = jax.tree.map(
            lambda e, a, b, floor: e / (jnp.maximum(jnp.abs(a), jnp.abs(b)) + floor), error, y0, y1, floors
        )
        lasting = self.lasting + (_largest(shares) - self.lasting) / _MEMORY
        return _Record(size, jnp.maximum(self.error, _largest(error)), lasting)


class FixedSteps(diffrax.ConstantStepSize):
    """Equal steps. If `watched`, it keeps a record of the solver's error estimates."""

    step: Array
    watched: bool = eqx.field(static=True)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # type: ignore[override]
        first, count = super().init(terms, t0, t1, y0, self.step, *rest)
        if not self.watched:
            return first, (count, None)
        size = _largest(jax.lax.stop_gradient(y0))
        return first, (count, _Record(size, jnp.zeros_like(size), jnp.zeros_like(size)))

    def adapt_step_size(  # type: ignore[override]
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, order: Any, state: Any
    ) -> Any:
        count, record = state
        *choice, count, result = super().adapt_step_size(t0, t1, y0, y1, args, error, order, count)
        if self.watched:
            record = record.after(*jax.lax.stop_gradient((y0, y1, error)))
        return *choice, (count, record), result


def were_too_long(state: Any, order: int, noisy: bool) -> Bool[Array, ""]:
    """Whether watched steps were unstable or far too coarse, judging by the controller's final `state`.

    The error of a sound step is a power of step / time constant, and that share may reach 0.4: an error of
    1% for Tsit5. An unstable mode grows until the error is a share of the whole state, or until an amplifier
    saturates and leaves it chattering about the knee. Noise costs an order, and chatters by right.
    """
    record, allowed = state[1], 0.4 ** (order - noisy)
    coarse = (record.error > allowed * (record.size + _NEGLIGIBLE)).any()
    return coarse if noisy else coarse | (record.lasting > allowed).any()


def amplifies(solver: Any, decay: Array) -> Bool[Array, ""]:
    """Whether one step of an explicit Runge-Kutta solver makes y grow, where dy/dt = −y · `decay` / step."""
    if isinstance(solver, diffrax.Euler):
        return decay > 2
    if not isinstance(solver, diffrax.AbstractERK):
        return jnp.array(False)
    tableau: Any = solver.tableau
    stages = [jnp.ones_like(decay)]
    for row in (*tableau.a_lower, tableau.b_sol):
        stages.append(1 - decay * sum(float(weight) * y for weight, y in zip(row, stages, strict=True)))
    return ~(jnp.abs(stages[-1]) <= 1)


class AdaptiveSteps(diffrax.PIDController):
    """Steps that meet a tolerance, and close in by bisection on the moment when `until` first holds."""

    until: Callable[[Array, PyTree, Any], Bool[Array, ""]] | None = None
    grid: Array | None = None
    """Steps land on its multiples."""
    stiff: bool = eqx.field(static=True, default=False)
    """Whether to keep a step that is as short as the clock can tell apart.

    A stiff solver damps what it cannot resolve, such as an amplifier that clips in nanoseconds after seconds.
    """

    def __init__(self, tolerance: Any, longest: Any, norm: Any, until: Any, grid: Any, stiff: bool) -> None:
        super().__init__(rtol=tolerance, atol=tolerance, dtmax=longest, norm=norm)
        self.until, self.grid, self.stiff = until, grid, stiff

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # type: ignore[override]
        first, history = super().init(terms, t0, t1, y0, jnp.full_like(t0, _FIRST_STEP), *rest)
        first = self._on_grid(t0, first)
        return first, (history, None if self.until is None else jnp.full_like(t0, jnp.inf))

    def adapt_step_size(  # type: ignore[override]
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, order: Any, state: Any
    ) -> Any:
        history, too_late = state
        begin, end = jax.lax.stop_gradient((t0, t1))
        control = self
        if self.stiff:
            shortest = _FINEST * jnp.finfo(end.dtype).eps * end
            control = eqx.tree_at(lambda pid: pid.dtmin, self, shortest, is_leaf=lambda x: x is None)
        keep, _, proposal, jumped, history, result = diffrax.PIDController.adapt_step_size(
            control, begin, end, y0, y1, args, error, order, history
        )
        if self.until is not None:
            precision = jnp.maximum(jax.lax.stop_gradient(self.rtol), 8 * jnp.finfo(end.dtype).eps)
            resolution = precision * jnp.maximum(end, precision)
            # Rounding may carry the steps past the bracket with the test still false; they then grow freely.
            overshot = keep & self.until(t1, y1, args) & (end - begin > 2 * resolution) & (begin < too_late)
            too_late, keep = jnp.where(overshot, end, too_late), keep & ~overshot
            reached = jnp.where(keep, end, begin)
            halfway = reached + jnp.maximum((too_late - reached) / 2, resolution)
            proposal = jnp.where(reached < too_late, jnp.minimum(proposal, halfway), proposal)
        # The steps after a corner move with it, and keep their lengths. So the gradient by a corner's time
        # is right even for an edge that is too short to sample.
        start = jnp.where(keep, t1, t0)
        proposal = self._on_grid(jax.lax.stop_gradient(start), proposal)
        return (
            keep,
            start,
            proposal + (start - jax.lax.stop_gradient(start)),
            jumped,
            (history, too_late),
            result,
        )

    def _on_grid(self, start: Array, end: Any) -> Array:
        if self.grid is None:
            return end
        line = (jnp.floor(start / self.grid + _ON_GRID) + 1) * self.grid
        return jnp.minimum(end, line)
