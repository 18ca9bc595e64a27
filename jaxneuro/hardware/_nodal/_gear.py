"""Gear's backward differentiation formulas, of variable step and order, as a solver for diffrax.

The history is Newton's divided differences of the unknowns and the states. Its polynomial
predicts each step, gives the rates in it, estimates its error at every order and interpolates it.

Reference: Brenan, Campbell and Petzold, "Numerical solution of initial-value problems in
differential-algebraic equations", 1996.
"""

import math
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from diffrax import RESULTS
from jaxtyping import Array, Float

from jaxneuro._xla import fold, once, peak
from jaxneuro.hardware._nodal._equations import Equations, Moment
from jaxneuro.hardware._nodal._layout import differences
from jaxneuro.hardware._nodal._newton import Limits, newton
from jaxneuro.hardware._nodal._sources import Sources

# `python -m tuning.netlists` shows these four beside their neighbours.
_GROWTH = np.array([6.0, 2.5, 2.0, 1.6, 1.3])  # the most a step may grow at each order, for stability
_SAFETY = 0.15  # the error that a step aims at, as a share of the tolerance
_NEWTON = 0.1  # the tolerance of Newton's method, likewise
_OF_LEVEL = 0.03  # the share of its level that counts towards a signal's swing

_VOLTS, _AMPERES = 1e-2, 1e-5  # what counts as a signal's swing while it has none
_ORDERS = np.arange(1, len(_GROWTH) + 1)
_ERROR_CONSTANTS = np.array([math.factorial(k) for k in _ORDERS]) / np.cumsum(1 / _ORDERS)
_FIRST, _SHORTEST = 1e-6, 1e-13  # steps, as shares of the duration
_SHARP = np.array([0, 1e-7, 1e-4])
"""The steps, as shares of the duration, below which a signal may jump: a state, a node, and an inner node
that was not asked for. Where no capacitor holds a node it may do so, or be lost in rounding."""
_ITERATIONS, _LAST_STEP = 8, 0.1  # of Newton's method


class Transient(eqx.Module):
    equations: Equations
    sources: Sources
    start: Array
    """The unknowns at time 0."""
    tolerance: Array
    longest_step: Array
    kept: tuple[int, ...] | None = eqx.field(static=True)
    """The unknowns that are saved, if not all."""

    def saved(self, y: Array) -> Array:
        return y[..., : self.equations.layout.size] if self.kept is None else y[..., np.array(self.kept)]

    def with_states(self, x: Array) -> Array:
        return jnp.append(x, differences(x, self.equations.layout.states))

    @property
    def duration(self) -> Array:
        return jax.lax.stop_gradient(self.sources.clock.duration)


class _History(NamedTuple):
    times: Float[Array, " points"]
    """The latest first, in the solver's unit."""
    differences: Float[Array, "points signals"]
    order: Array
    low: Float[Array, " signals"]
    high: Float[Array, " signals"]


def _products(gaps: Array) -> Array:
    """1, and the products of the first one, two, and so on. XLA's own scans would each be several kernels."""
    return fold(jnp.multiply, jnp.where(np.tri(len(gaps) + 1, len(gaps), -1, bool).T, gaps[:, None], 1))


class _Polynomial(diffrax.AbstractLocalInterpolation):
    t0: Any  # type: ignore[misc]
    t1: Any  # type: ignore[misc]
    times: Array
    differences: Array

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Any:
        return fold(jnp.add, _products(t0 - self.times[:-1])[:, None] * self.differences), None


class Gear(diffrax.AbstractAdaptiveSolver):
    """It takes its equations from a `Transient` as `integrate`'s args, and not from the field.

    Its error estimate is a pair: the error over that allowed, and the next step's length over this one's.
    """

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = _Polynomial

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        raise NotImplementedError("a netlist's equations are implicit")

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> _History:
        """The circuit is taken to have been in a steady state."""
        y, points = args.args.with_states(args.args.start), len(_ORDERS) + 1
        times, rows = t0 - _FIRST * np.arange(points), jnp.pad(y[None], ((0, points - 1), (0, 0)))
        return _History(times, rows, jnp.array(1), *jax.lax.stop_gradient((y, y)))

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> Any:
        y, error, dense, history = _step(args.args, args.time_unit, t0, t1, solver_state)
        return (y, None), error, dense, history, RESULTS.successful


@jax.jit  # diffrax asks several times, and so it is traced once
def _step(run: Transient, unit: Array, t0: Array, t1: Array, history: _History) -> tuple:
    equations, size, order = run.equations, run.equations.layout.size, history.order
    moves = t1 > t0  # in a batch, a run that has ended takes steps of no length
    gaps = jnp.where(moves, t1, t0 + 1) - history.times
    weights, used = _products(gaps), np.arange(len(gaps)) <= order
    sums = fold(jnp.add, jnp.where(np.tri(len(gaps), k=-1, dtype=bool).T, 1 / gaps[:, None], 0))
    terms = jnp.where(used, weights[:-1], 0)[:, None] * history.differences
    predicted, rates = fold(jnp.add, terms), fold(jnp.add, sums[:, None] * terms[:, size:])
    alpha = sums[order]
    past = (rates - alpha * predicted[size:]) / unit
    moment = Moment(t1 * unit, alpha / unit, past, run.sources.drive(t1 * unit))

    before = history.differences[0, :size]
    limits = Limits(_ITERATIONS * moves, _NEWTON * run.tolerance, _LAST_STEP)
    root = newton(equations, moment, once(predicted[:size]), before, limits)
    x = jnp.where(root.ok, root.x, jax.lax.stop_gradient(before))
    rows = [run.with_states(equations.implicit(lambda x: equations.residual(x, moment), x, root.partials))]
    for older, gap in zip(history.differences, gaps, strict=True):
        rows.append((rows[-1] - older) * (1 / gap))
    new, times = jnp.stack(rows), jnp.append(t1, history.times[:-1])

    y = jax.lax.stop_gradient(rows[0])
    low, high = jnp.minimum(history.low, y), jnp.maximum(history.high, y)
    sizes = _sizes(run, jax.lax.stop_gradient(new[2:]), low, high)
    measures = jax.lax.stop_gradient((sizes, gaps, weights[order + 1] / alpha, run.duration / unit))
    estimate, next_order = _estimate(*measures, order)
    error = jnp.where(root.ok, estimate, np.array([np.inf, 0.125]))
    dense = {"times": times, "differences": jnp.where(used[:, None], run.saved(new[:-1]), 0)}
    return run.saved(rows[0]), error, dense, _History(times, new[:-1], next_order, low, high)


def _sizes(run: Transient, higher: Array, low: Array, high: Array) -> Float[Array, "3 orders"]:
    """The largest of each higher difference, over the error allowed: in each class of `_SHARP`."""
    layout = run.equations.layout
    in_amperes = np.append(layout.is_current, layout.is_current[layout.states[0]])
    least = np.where(in_amperes, _AMPERES, _VOLTS) + _OF_LEVEL * jnp.abs(high)
    units = 1 / (jax.lax.stop_gradient(run.tolerance) * (high - low + least))
    shares, named = jnp.abs(higher) * units[None], [*layout.outer, *(run.kept or ())]
    states, outer = np.arange(layout.size, len(low)), np.intersect1d(layout.nodes, named)
    classes = states, outer, np.setdiff1d(layout.nodes, outer)
    return jnp.stack([peak(shares[:, members.astype(int)], 1) for members in classes])


def _estimate(sizes: Array, gaps: Array, weight: Array, duration: Array, order: Array) -> tuple:
    """The solver's error estimate, and the order at which the next step can be longest."""
    step, sharp = gaps[0], _SHARP * duration
    # After a sudden change, older points vouch for nothing.
    errors = sizes[:, order - 1] * weight / jnp.minimum(gaps[order], (order + 1) * step)
    error = jnp.where(step > sharp, errors, 0).max()
    lengths = (_SAFETY / (_ERROR_CONSTANTS[None] * sizes + 1e-300)) ** (1 / (_ORDERS[None] + 1))
    longest = jnp.minimum(jnp.maximum(lengths, 0.9 * sharp[:, None]).min(axis=0) / step, _GROWTH)
    longest = jnp.where(order + 1 >= _ORDERS, longest, 0)
    retry = jnp.clip((_SAFETY / error) ** (1 / (order + 1)), 0.1, 0.7)
    growth = jnp.where(error <= 1, jnp.maximum(longest.max(), 0.2), retry)
    return jnp.stack([error, growth]), longest.argmax() + 1


class Steps(diffrax.AbstractStepSizeController):
    """Takes the lengths that `Gear` proposes, and lands on each breakpoint of a waveform."""

    def wrap(self, direction: Any) -> "Steps":
        return self

    def _end(self, t: Any, length: Any, args: Any) -> Array:
        run, unit = args.args, args.time_unit
        shortest = _SHORTEST * run.duration / unit
        length, longest = jax.lax.stop_gradient((length, run.longest_step / unit))
        length = jnp.clip(length, shortest, longest)
        corner = run.sources.breakpoint_after((t + shortest) * unit) / unit
        room = jax.lax.stop_gradient(corner - t)
        return jnp.where(room <= length, corner, t + jnp.minimum(length, room / 2))

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, args: Any, *_: Any, **__: Any) -> tuple:
        return self._end(t0, _FIRST, args), None

    def adapt_step_size(
        self, t0: Any, t1: Any, y0: Any, y1_candidate: Any, args: Any, y_error: Any, *_: Any, **__: Any
    ) -> tuple:
        error, growth = y_error
        # What changes within the shortest step is a jump, as of a capacitor across a comparator.
        shortest = t1 - t0 <= 2 * _SHORTEST * args.args.duration / args.time_unit
        keep = (error <= 1) | (shortest & jnp.isfinite(error))
        start = jnp.where(keep, t1, t0)
        result = RESULTS.where(shortest & ~keep, RESULTS.dt_min_reached, RESULTS.successful)
        return keep, start, self._end(start, growth * (t1 - t0), args), False, None, result
