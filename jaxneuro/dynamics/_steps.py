"""What diffrax's step controllers lack: the moment of `until`, and signs that a fixed step is too long."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from diffrax import RESULTS
from jaxtyping import Array, Bool, PyTree

_FIRST_STEP = 1e-2
_FINEST = 2.0  # rounding errors of the time
_ON_GRID = 0.02  # of its spacing

_COARSEST = 0.4  # the longest sound step, as a share of a time constant: an error of 1% for Tsit5
_MEMORY = 4  # steps
_NEGLIGIBLE = 1e-3  # a state of fewer units than this may be rounding error alone
_TRIAL_STEPS = 8


class AdaptiveSteps(diffrax.PIDController):
    """diffrax's steps, which close in by bisection on the moment when `until` first holds."""

    until: Callable[..., Array] | None = None
    grid: Array | None = None
    """Steps land on its multiples."""
    stiff: bool = eqx.field(static=True, default=False)
    """Whether to keep a step that is as short as the clock can tell apart.

    A stiff solver damps what it cannot resolve, such as an amplifier that clips in nanoseconds after seconds.
    """

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # type: ignore[override]
        first, state = super().init(terms, t0, t1, y0, _FIRST_STEP, *rest)
        return self._on_grid(t0, first), (state, jnp.array(False), jnp.full_like(t0, jnp.inf))

    def adapt_step_size(  # type: ignore[override]
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, order: Any, state: Any
    ) -> Any:
        inner, at_shortest, too_late = state
        begin, end, y0, tried, error = jax.lax.stop_gradient((t0, t1, y0, y1, error))
        keep, _, proposal, _, inner, _ = super().adapt_step_size(
            begin, end, y0, tried, None, error, order, inner
        )
        if self.stiff:
            length, keep = proposal - jnp.where(keep, end, begin), keep | at_shortest
            shortest = _FINEST * jnp.finfo(end.dtype).eps * end
            at_shortest = length <= shortest
            proposal = jnp.where(keep, end, begin) + jnp.maximum(length, shortest)
        # If even a step of no length is rejected, the field is not finite, and no step will ever be kept.
        result = RESULTS.where(~keep & (end <= begin), RESULTS.nonfinite, RESULTS.successful)
        if self.until is not None:
            holds = self.until(t1, y1, args)
            keep, proposal, too_late = self._bisect(begin, end, keep, proposal, holds, too_late)
        # The steps after a corner move with it, and keep their lengths. So the gradient by a corner's time
        # is right even for an edge that is too short to sample.
        start = jnp.where(keep, t1, t0)
        proposal = self._on_grid(jax.lax.stop_gradient(start), proposal)
        proposal += start - jax.lax.stop_gradient(start)
        return keep, start, proposal, False, (inner, at_shortest, too_late), result

    def _bisect(
        self, begin: Array, end: Array, keep: Any, proposal: Any, holds: Array, too_late: Array
    ) -> tuple[Array, Array, Array]:
        """Take back a long step after which `until` holds, and aim halfway to the earliest such end."""
        precision = jnp.maximum(self.rtol, 8 * jnp.finfo(end.dtype).eps)
        resolution = precision * jnp.maximum(end, precision)
        # Rounding may carry the steps past the bracket with the test still false; they then grow freely.
        overshot = keep & holds & (end - begin > 2 * resolution) & (begin < too_late) & (end < too_late)
        too_late, keep = jnp.where(overshot, end, too_late), keep & ~overshot
        reached = jnp.where(keep, end, begin)
        halfway = reached + jnp.maximum((too_late - reached) / 2, resolution)
        return keep, jnp.where(reached < too_late, jnp.minimum(proposal, halfway), proposal), too_late

    def _on_grid(self, start: Array, end: Any) -> Array:
        if self.grid is None:
            return end
        line = (jnp.floor(start / self.grid + _ON_GRID) + 1) * self.grid
        return jnp.minimum(end, line)


def _largest(tree: PyTree) -> Array:
    """The greatest size in each leaf."""
    return jnp.stack([jnp.abs(leaf).max(initial=0) for leaf in jax.tree.leaves(tree)])


class _Record(NamedTuple):
    """What fixed steps have shown so far, for each leaf of the state."""

    size: Array
    error: Array
    """The solver's largest estimate."""
    lasting: Array
    """A running mean of the error beyond the noise, as a share of each entry plus the unit."""

    def after(self, y0: PyTree, y1: PyTree, error: PyTree, kicks: Array | None) -> "_Record":
        size = jnp.maximum(self.size, _largest(y1))
        floors = jnp.minimum(size + _NEGLIGIBLE, 1)
        shares = []
        for leaf, (e, a, b) in enumerate(zip(*map(jax.tree.leaves, (error, y0, y1)), strict=True)):
            excess = jnp.abs(e) if kicks is None else jnp.maximum(jnp.abs(e) - kicks[leaf], 0)
            shares.append(excess / (jnp.maximum(jnp.abs(a), jnp.abs(b)) + floors[leaf]))
        lasting = self.lasting + (_largest(shares) - self.lasting) / _MEMORY
        return _Record(size, jnp.maximum(self.error, _largest(error)), lasting)


class FixedSteps(diffrax.ConstantStepSize):
    """Equal steps. If `watched`, it keeps a record of the solver's error estimates.

    It supplies the first step itself. Given `dt0`, diffrax checks its sign with a host callback, and JAX
    keeps no program that has one in its compilation cache.
    """

    step: Array
    watched: bool = eqx.field(static=True)
    noise: PyTree
    """Its amplitude in the solver's units, for each leaf of the state; or None."""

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
            kicks = None if self.noise is None else _largest(self.noise) * jnp.sqrt(self.step)
            record = record.after(*jax.lax.stop_gradient((y0, y1, error, kicks)))
        return *choice, (count, record), result


def were_too_long(state: Any, order: int, noisy: bool) -> Bool[Array, ""]:
    """Whether watched steps were unstable or far too coarse, judging by the controller's final `state`.

    The error of a sound step is a power of step / time constant. An unstable mode grows until the error is a
    share of the whole state, or until an amplifier saturates and leaves it chattering about the knee. Noise
    costs an order, and by right shakes an amplifier across its knee, so errors below its kicks do not count.
    """
    record, allowed = state[1], _COARSEST ** (order - noisy)
    coarse = (record.error > allowed * (record.size + _NEGLIGIBLE)).any()
    return coarse | (record.lasting > _COARSEST**order).any()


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


def chatters(rate: Callable[[PyTree], PyTree], y: PyTree, step: Array) -> Bool[Array, ""]:
    """Whether further Euler steps from `y` oscillate: the test for a solver with no error estimate."""

    def advance(carry: tuple[PyTree, PyTree], _: None) -> tuple[tuple[PyTree, PyTree], Array]:
        y, last = carry
        move = jax.tree.map(lambda r: step * r, rate(y))
        return (jax.tree.map(jnp.add, y, move), move), _largest(jax.tree.map(reversal, y, last, move))

    def reversal(y: Array, last: Array, move: Array) -> Array:
        floor = jnp.minimum(jnp.abs(y).max(initial=0) + _NEGLIGIBLE, 1)
        return jnp.where(last * move < 0, jnp.minimum(jnp.abs(last), jnp.abs(move)), 0) / (jnp.abs(y) + floor)

    _, reversals = jax.lax.scan(advance, (y, jax.tree.map(jnp.zeros_like, y)), length=_TRIAL_STEPS)
    return (reversals > _COARSEST**2).any()
