"""Stable equilibria of a network or a field: at the end of a trajectory, or by fixed-point iteration."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, PyTree

from jaxneuro._arrays import as_duration, as_float, jit, without_gradient
from jaxneuro._masking import nan_unless
from jaxneuro._roots import LinearSolver, Map, frozen, implicit_root, max_norm, solve_linear, vector_solver
from jaxneuro.dynamics._amplifiers import Linear, Tanh, Unipolar, Vector
from jaxneuro.dynamics._integrate import MAX_STEPS, Options, solve
from jaxneuro.dynamics._network import Network, harmless, knee, time_constants, velocity
from jaxneuro.dynamics._probe import direction
from jaxneuro.dynamics._schedules import value_at
from jaxneuro.dynamics._simulate import Equation, NetworkEquation, Run, State
from jaxneuro.dynamics._stable_root import Problem, stable_root
from jaxneuro.dynamics._state import (
    MAX_EVALUATIONS,
    Rest,
    Units,
    checked_limits,
    state_and_unit,
    tolerance_for,
)
from jaxneuro.dynamics._weights import synaptic_current

_PATIENCE = 1000.0  # time constants that `settle` waits by default
_REST_SLACK = 100.0  # the solver's own jitter about an equilibrium stays below this many tolerances
_DECAYED = 1e-2  # the share of a perturbation that may remain when a run stops
_NEAR = 0.05  # of each entry's scale: how far the root may lie from where a run stopped
_REFINING = 4  # evaluations for each step of the run, which takes a dozen
_RELAXATIONS = 5


def settle(
    net: Network,
    v0: Any,
    *,
    max_duration: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    max_steps: int = MAX_STEPS,
) -> Run:
    """Run from `v0` until every schedule has ended and the network reaches a stable equilibrium.

    `ok` is false, and the voltages NaN, if that has not happened by `max_duration` (by default 1,000 of the
    longest R C after the schedules end). A network balanced on an unstable equilibrium has not settled.

    Derivatives are those of the equilibrium, by the implicit function theorem, in forward or reverse mode.
    They are zero with respect to `v0`, so a layer takes its input as current.
    Their linear solve is dense up to 512 neurons, and matrix-free above; if it fails, they are NaN.
    `adjoint=diffrax.ImplicitAdjoint(linear_solver=...)` replaces it.

    `relax` is faster, where any stable equilibrium will do and the settling time does not matter.
    """
    v0 = as_float(v0)
    net.check(v0)
    if max_duration is not None:
        max_duration = as_duration(max_duration)
    if not isinstance(adjoint, diffrax.ImplicitAdjoint | None):
        raise ValueError(
            f"{type(adjoint).__name__} differentiates the steps taken, which is wrong for a run that stops "
            "early: use ImplicitAdjoint, or dynamics.simulate"
        )
    for schedule in net.schedules:
        if schedule.end() is None:
            raise ValueError(
                f"a {type(schedule).__name__} never ends, so nothing settles: use dynamics.simulate"
            )
    return _settle(net, v0, max_duration, solver, adjoint, *checked_limits(tolerance, max_steps))


def relax(net: Network, v0: Any, *, tolerance: Any = None, max_steps: int = MAX_EVALUATIONS) -> Rest:
    """A stable equilibrium of a network, usually far sooner than by `settle`, with the same gradient.

    Of several, it may reach another than the circuit would from `v0`.

    Args:
        tolerance: the error allowed in each voltage, relative to its size plus its amplifier's 1 / gain.

    Examples:
        >>> from jaxneuro import dynamics
        >>> net = dynamics.Network([[0.0]], current=2e-6, resistance=1e6, capacitance=1e-9)
        >>> print(f"{dynamics.relax(net, [0.0]).state[0]:.3f}")  # R I
        2.000
    """
    v0 = as_float(v0)
    net.check(v0)
    if net.schedules:
        raise ValueError("relax needs a constant gain and current: use dynamics.settle to follow a schedule")
    return _relax_network(net, v0, *checked_limits(tolerance, max_steps))


def relax_field(
    field: Callable[[PyTree, Any], PyTree],
    state: PyTree,
    args: Any = None,
    *,
    state_unit: Any = 1.0,
    tolerance: Any = None,
    max_steps: int = MAX_EVALUATIONS,
) -> Rest:
    """A stable equilibrium of d(state)/dt = field(state, args), from any pytree `state`.

    Derivatives by `args`, and by whatever `field` closes over, are those of the equilibrium, by the
    implicit function theorem, in either mode. They are zero by `state`.

    Args:
        state_unit: the typical size of the state, as one number or a pytree prefix.
        tolerance: the error allowed in each entry, relative to its size plus its `state_unit`.
    """
    state, unit = state_and_unit(state, state_unit)
    return _relax_field(field, state, unit, args, *checked_limits(tolerance, max_steps))


@jit
def _relax_field(field: Any, state: PyTree, unit: PyTree, args: Any, tolerance: Any, max_steps: int) -> Rest:
    shapes = [jax.tree.map(jnp.shape, x) for x in (state, jax.eval_shape(lambda: field(state, args)))]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the field must have the state's shapes, {shapes[0]}, got {shapes[1]}")
    units = Units.of(state, unit)
    start = jax.lax.stop_gradient(units.reduce(state))

    def scaled(y: Array) -> Array:
        return units.reduce(field(units.restore(y), args))

    end = stable_root(Problem(frozen(scaled, start), 1, 1, tolerance_for(tolerance, start)), start, max_steps)
    return units.root(scaled, end, start)


def _relative_rates(net: Network, t: Any, seconds: Array) -> Array:
    """Each entry's rate relative to the fastest; or 1, where an energy makes stability independent of it."""
    if type(net.amplifier) not in (Tanh, Unipolar, Linear):
        return seconds.min() / seconds
    probes = jnp.stack([direction(seconds, turn) for turn in range(2)])
    forwards, transposed = jax.vjp(jax.vmap(lambda x: synaptic_current(net.weights, x)), probes)
    gap = jnp.abs(forwards - transposed(probes.astype(forwards.dtype))[0]).sum(axis=0)
    symmetric = (gap <= 1e-3 * jnp.abs(forwards).sum(axis=0)).all()
    return jnp.where(symmetric & (value_at(net.gain, t) >= 0).all(), 1, seconds.min() / seconds)


@jit
def _relax_network(net: Network, v0: Array, tolerance: Array | None, max_steps: int) -> Rest:
    fixed = NetworkEquation(without_gradient(net))
    (v0, inner), seconds = fixed.start(jax.lax.stop_gradient(v0)), fixed.time_constants()
    if jax.tree.leaves(inner):  # an amplifier's own state may decide the stability, so it must run
        run = _settle(net, v0, None, None, None, tolerance, max_steps)
        return Rest(run.v, run.ok, run.steps)
    sound = fixed.is_physical() & jnp.isfinite(velocity(fixed.net, v0)).all()
    seconds, unit = (jnp.where(sound, x, 1) for x in (seconds, knee(fixed.net)))
    units, net = Units.of(v0, unit), harmless(net)

    def drift(y: Array) -> Array:
        return units.reduce(velocity(net, units.restore(y)) * seconds)

    start, fixed_drift = units.reduce(v0), frozen(drift, v0)
    signal = max_norm((start, fixed_drift(start)))
    rates = _relative_rates(fixed.net, 0.0, seconds).astype(start.dtype)
    problem = Problem(fixed_drift, rates, jnp.clip(signal, 1e-12, 1), tolerance_for(tolerance, start))
    end = stable_root(problem, start, max_steps)
    return units.root(drift, end._replace(ok=end.ok & sound), start)


class _Segment(NamedTuple):
    state: State
    time: Array
    ok: Array
    steps: Array
    result: Any
    stopped: Array
    """Whether it ended because all seemed still."""


@jit
def _settle(
    net: Network,
    v0: Vector,
    max_duration: Array | None,
    solver: Any,
    adjoint: diffrax.ImplicitAdjoint | None,
    tolerance: Any,
    max_steps: int,
) -> Run:
    fixed, v0, max_duration = without_gradient((NetworkEquation(net), v0, max_duration))
    start = fixed.start(v0)
    tolerance = tolerance_for(tolerance, start[0])
    quiet_from = jnp.max(jnp.array([0.0, *(schedule.end() for schedule in fixed.schedules())]))
    constants = time_constants(fixed.net, quiet_from)
    duration = quiet_from + _PATIENCE * constants.max() if max_duration is None else max_duration
    scales = Equation.scales(fixed, start, duration)  # one unit will do, since the end is refined
    at_rest = _AtRest(quiet_from, constants, scales["state_unit"], _REST_SLACK * tolerance)
    options = Options(
        solver=solver,
        adjoint=diffrax.ForwardMode(),  # a plain loop: no gradient passes through it
        tolerance=tolerance,
        at_rest=at_rest,
        # An amplifier's states may be tied to each other, and equal shifts keep the ties.
        probe=(direction(start[0]), jax.tree.map(jnp.ones_like, start[1])),
        max_steps=max_steps,
        **scales,
    )
    units = Units.of(start, jnp.where(fixed.is_physical(), scales["state_unit"], 1))

    def drift(equation: NetworkEquation, time: Array, state: State) -> tuple[Map, Array]:
        """The field well past the last corner, times each entry's time constant; and those constants."""
        seconds = ravel_pytree((constants, _lags(fixed, 2 * time, state)[1]))[0]
        seconds = jnp.where(seconds > 0, seconds, 1).astype(units.units.dtype)
        return lambda y: units.reduce(equation.field(2 * time, units.restore(y))) * seconds, seconds

    def run_on(last: _Segment) -> _Segment:
        """Run until all seems still, and refine that to the root. A slow mode may yet have far to go."""
        end = solve(_resumed_field, last.state, duration - last.time, (fixed, last.time), options)
        time, y = last.time + end.time, units.reduce(end.state)
        field, seconds = drift(fixed, time, end.state)
        problem = Problem(field, _relative_rates(fixed.net, time, seconds), 1, tolerance)
        stopped = end.ok & (end.result == diffrax.RESULTS.event_occurred)
        budget = jnp.where(stopped, _REFINING * end.steps + (0 if solver is None else MAX_EVALUATIONS), 0)
        root = stable_root(problem, y, budget, implicit=solver is not None)
        # That search cannot judge a state that conserves something, which stands if each entry is still.
        still = (jnp.abs(field(y)) <= 10 * at_rest.precision * problem.scale(y)).all()
        ok = stopped & (jnp.abs(root.y - y) <= _NEAR * problem.scale(y)).all() & (root.ok | still)
        state = units.restore(jnp.where(ok & root.ok, root.y, y))
        return _Segment(state, time, ok, last.steps + jnp.int32(end.steps), end.result, stopped)

    no_time, result = jnp.zeros((), units.units.dtype), diffrax.RESULTS.successful
    end = jax.lax.while_loop(
        lambda last: last.stopped & ~last.ok & (last.steps < max_steps),
        run_on,
        _Segment(start, no_time, jnp.array(False), jnp.int32(0), result, jnp.array(True)),
    )

    ok, equation = end.ok & fixed.is_physical(), NetworkEquation(harmless(net))
    state, time = jax.tree.map(lambda y: jnp.where(ok, y, 0), end.state), jnp.where(ok, end.time, 1)
    field, seconds = drift(equation, time, state)
    method = solve_linear if adjoint is None else partial(_solve_by_lineax, adjoint)
    if jax.tree.leaves(start[1]):  # the probe died during the run, so whatever decays is faster than this
        method = partial(_solve_conserving, method, seconds / (4 * time))
    state = units.restore(implicit_root(field, units.reduce(state), vector_solver(ok, method)))
    v, output = nan_unless(ok, (state[0], equation.output(2 * time, state)))
    return Run(v, output, end.time, ok, end.steps, end.result)


def _resumed_field(t: Array, state: State, args: tuple[NetworkEquation, Array]) -> State:
    equation, began = args
    return equation.field(began + t, state)


def _solve_conserving(solve: LinearSolver, inertia: Array, matrix: Map, right: Array) -> Array:
    """Backward Euler steps of the linearised flow, which keep what an amplifier's state conserves."""

    def step(_: Any, x: Array) -> Array:
        return solve(lambda x: matrix(x) - inertia * x, right - inertia * x)

    return jax.lax.fori_loop(0, _RELAXATIONS, step, jnp.zeros_like(right))


def _solve_by_lineax(adjoint: diffrax.ImplicitAdjoint, matrix: Map, right: Array) -> Array:
    """NaN in place of a wrong answer. A solver that reports success is allowed a larger residual."""
    like = jax.ShapeDtypeStruct(right.shape, right.dtype)
    operator = lineax.FunctionLinearOperator(matrix, like, adjoint.tags)
    answer = lineax.linear_solve(operator, right, adjoint.linear_solver, throw=False)
    allowed = jnp.where(answer.result == lineax.RESULTS.successful, 1e-2, 1e-4) * jnp.abs(right).max()
    return jnp.where(jnp.abs(matrix(answer.value) - right).max() <= allowed, answer.value, jnp.nan)


def _response(equation: NetworkEquation, t: Array, state: State, shift: PyTree) -> tuple[Vector, PyTree]:
    """How the outputs, and the rates of the amplifiers' state, answer a small shift of that state."""
    v, inner = state
    return jax.jvp(lambda y: equation.net.amplifier.respond(v, equation.gain(t), y), (inner,), (shift,))[1]


def _lags(equation: NetworkEquation, t: Array, state: State) -> tuple[Vector, PyTree]:
    """How far the amplifiers' state can move the outputs, and its time constants, which are at most `t`."""
    shift = jax.tree.map(lambda noise: 1 + noise / 2, direction(state[1]))
    reach, rates = _response(equation, t, state, shift)
    return reach, jax.tree.map(lambda size, rate: jnp.minimum(size / jnp.abs(rate), t), shift, rates)


class _AtRest(eqx.Module):
    """Whether the schedules have ended, nothing drifts, and a perturbation has died out."""

    quiet_from: Array
    constants: Vector
    unit: Array
    precision: Any

    def __call__(self, t: Array, state: State, probe: State, args: tuple) -> Bool[Array, ""]:
        equation, t = args[0], args[1] + t
        decayed, lags = max_norm(probe[0]) < _DECAYED, state[1]
        if jax.tree.leaves(state[1]):
            # Some shifts of a state last for ever and change nothing, so the outputs are the judge.
            reach, lags = _lags(equation, t, state)
            remaining = max_norm(_response(equation, t, state, probe[1])[0])
            rounding = self.precision * max_norm(equation.gain(t) * equation.output(t, state))
            decayed &= remaining <= _DECAYED * max_norm(reach) + rounding
        still = jax.tree.map(self._is_still, state, equation.field(t, state), (self.constants, lags))
        return (t >= self.quiet_from) & decayed & jnp.stack(jax.tree.leaves(still)).all()

    def _is_still(self, y: Array, rate: Array, seconds: Array) -> Bool[Array, ""]:
        """An entry near zero jitters with its larger neighbours, but may not hide behind them."""
        scale = jnp.abs(y) + self.unit
        return (jnp.abs(rate) * seconds <= self.precision * jnp.minimum(scale.max(), 30 * scale)).all()
