"""The one integrator: every differential equation in the library is solved here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxneuro._arrays import as_float, is_traced, jit, require
from jaxneuro._masking import maskable
from jaxneuro.dynamics import _probe
from jaxneuro.dynamics._noise import Noise
from jaxneuro.dynamics._noise_term import NoiseTerm
from jaxneuro.dynamics._rosenbrock import Rosenbrock
from jaxneuro.dynamics._steps import AdaptiveSteps, FixedSteps, were_too_long

Field = Callable[[Float[Array, ""], PyTree, Any], PyTree]

MAX_STEPS = 100_000

_STIFF_SLACK = 10.0  # Rosenbrock's estimate is the error of order 2, far above that of the step that it keeps


class Solution(NamedTuple):
    """What `integrate` returns."""

    state: PyTree
    """The state where the solver stopped; NaN unless `ok`."""
    time: Float[Array, ""]
    """The time at which it stopped."""
    ok: Bool[Array, ""]
    """Whether it reached the end, by stable steps, with a finite state."""
    steps: Int[Array, ""]
    """Steps tried, rejected ones included."""
    result: diffrax.RESULTS
    """diffrax's reason for stopping; `dt_min_reached` if a fixed step was too long."""
    saved: PyTree
    """The states at `times`, stacked; NaN unless `ok`, and infinite at times after `until` held."""


def default_tolerance(dtype: Any) -> float:
    """The tightest relative tolerance that the precision reliably meets."""
    return 1e-9 if dtype == jnp.float64 else 1e-6


def integrate(
    field: Field,
    state: PyTree,
    duration: Any,
    args: Any = None,
    *,
    step: Any = None,
    noise: Noise | None = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    time_unit: Any = 1.0,
    state_unit: PyTree = 1.0,
    times: Float[Array, " times"] | None = None,
    corners: Float[Array, " corners"] | None = None,
    longest_step: Any = None,
    until: Callable[[Float[Array, ""], PyTree, Any], Bool[Array, ""]] | None = None,
    probe: bool = True,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Solution:
    """Solve d(state)/dt = field(t, state, args) from time 0 to `duration`, for any pytree state.

    The state is held in single precision or more. A run that fails has `ok=False` and NaN states.

    Args:
        step: a fixed step. Without it, steps adapt to `tolerance`. A solver that estimates its error, as the
            default ones do, fails if the step is unstable. Euler's steps are taken as given.
        noise: adds `noise.amplitude` · dW to the equation, drawn from `noise.key`. It needs a fixed `step`,
            within which `Rosenbrock` holds the noise still and adapts its own.
        solver: a diffrax solver; Tsit5 by default, or Heun with `noise`.
        adjoint: how diffrax differentiates. The default serves `jax.grad`; `diffrax.ForwardMode()` serves
            `jax.jacfwd`. Adjoints that would be wrong here are refused.
        tolerance: the error allowed in a step, relative to each value plus its `state_unit`.
        time_unit: a typical time constant.
        state_unit: the typical size of the state, as one number or a pytree prefix. The solver works in
            these two units, so that nanoseconds and microvolts are as accurate as ones.
        times: rising times at which to save the state.
        corners: times at which the field is not smooth; adaptive steps land on them.
        longest_step: a limit on adaptive steps.
        until: stop once `until(t, state, args)` holds: at the end of that fixed step, or within `tolerance`
            of the moment if steps adapt. Gradients take the stopping time as fixed.
        probe: carry a small perturbation along with adaptive steps, under the same error control. Near an
            equilibrium the state has no error to control, so without it steps outgrow the time constants and
            gradients go wrong. Turning it off halves the work of a run that needs no gradient.
        throw: raise an error on failure, instead of returning `ok=False`.
    """
    quantities = {
        "step": step,
        "tolerance": tolerance,
        "time_unit": time_unit,
        "state_unit": state_unit,
        "longest_step": longest_step,
    }
    state, duration, options = jax.tree.map(as_float, (state, duration, quantities))
    options["times"], options["corners"] = (None if t is None else as_float(t) for t in (times, corners))
    if times is not None and not is_traced(options["times"]):
        gaps = np.diff(options["times"], prepend=0)
        require(gaps, lambda gap: gap >= 0, "times must rise from 0, so no gap between them may be negative")
    options |= {"noise": noise, "solver": solver, "until": until, "probe": probe, "max_steps": max_steps}
    return _integrate(field, state, duration, args, adjoint, throw, options)


@jit
def _integrate(
    field: Field, state: PyTree, duration: Array, args: Any, adjoint: Any, throw: bool, options: Any
) -> Solution:
    return concluded(lambda: solve(field, state, duration, args, adjoint=adjoint, **options), adjoint, throw)


def concluded(run: Callable[[], Solution], adjoint: Any, throw: bool) -> Solution:
    """The solution that `run` gives, whose states are NaN if it failed."""

    def outcome() -> tuple[PyTree, Array, PyTree]:
        solution = run()
        return (solution.state, solution.saved), solution.ok, (solution.time, solution.steps, solution.result)

    reverse_only = isinstance(_checked(adjoint), diffrax.RecursiveCheckpointAdjoint)
    (state, saved), ok, (time, steps, result) = maskable(outcome, reverse_only=reverse_only)
    solution = Solution(state, time, ok, steps, result, saved)
    if throw:
        solution = eqx.error_if(
            solution, result == diffrax.RESULTS.dt_min_reached, "the fixed step is too long: shorten step="
        )
        solution = result.error_if(solution, ~diffrax.is_okay(solution.result))
        solution = eqx.error_if(solution, ~ok, "the state overflowed, or an input is out of its range")
    return solution


def solve(
    field: Field,
    state: PyTree,
    duration: Array,
    args: Any,
    *,
    step: Any = None,
    noise: Noise | None = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    time_unit: Any = 1.0,
    state_unit: PyTree = 1.0,
    times: Any = None,
    corners: Any = None,
    longest_step: Any = None,
    until: Any = None,
    at_rest: Any = None,
    probe: PyTree = True,
    max_steps: int = MAX_STEPS,
) -> Solution:
    """`integrate`, but a failed run keeps its last states.

    `probe` may be the perturbation itself, and `at_rest(t, state, probe, args)` ends the run after a step.
    """
    solver = chosen_solver(solver, step, noise)
    dtype = jnp.result_type(*jax.tree.leaves(state))
    time_unit, state_unit = jax.tree.map(lambda unit: _power_of_two(unit, dtype), (time_unit, state_unit))
    units = jax.tree.broadcast(state_unit, state)
    scaled = _Scaled(args, time_unit, units)

    def to_solver_time(t: Any) -> Array:
        return (as_float(t) / time_unit).astype(dtype)

    start = jax.tree.map(jnp.divide, state, units)
    stiff = isinstance(solver, Rosenbrock)
    adaptive, way = step is None or (stiff and noise is not None), None
    if adaptive and probe is not False:
        way = _probe.linearisation(lambda y: scaled.rate(field, jnp.zeros((), dtype), y), start)
    carried = None if way is None else _probe.direction(start) if probe is True else probe
    terms: Any = diffrax.ODETerm(_Rates(field, None if stiff else way))
    if noise is not None:
        amplitude = jax.tree.map(
            lambda size, unit, y: jnp.broadcast_to(size / unit * jnp.sqrt(time_unit), y.shape).astype(dtype),
            jax.tree.broadcast(noise.amplitude, state),
            units,
            start,
        )
        still = jax.tree.map(jnp.zeros_like, carried)
        kicks = NoiseTerm(noise.key, (amplitude, still), to_solver_time(step), held=adaptive)
        terms = diffrax.MultiTerm(terms, kicks)

    test = None if until is None else _Until(until)
    watched = not adaptive and is_watched(solver)
    controller: Any
    if not adaptive:
        controller = FixedSteps(to_solver_time(step), watched)
    else:
        usual = default_tolerance(dtype) * (_STIFF_SLACK if stiff else 1)
        tolerance = jnp.asarray(usual if tolerance is None else tolerance, dtype)
        limits = jax.lax.stop_gradient((tolerance, jax.tree.map(to_solver_time, longest_step)))
        grid = None if step is None else jax.lax.stop_gradient(to_solver_time(step))
        controller = AdaptiveSteps(*limits, _probe.error_norm, test, grid, stiff)
        if corners is not None and len(corners):
            controller = diffrax.ClipStepSizeController(controller, jump_ts=to_solver_time(corners))
    event = test if at_rest is None else _AtRest(at_rest)

    forwards = duration >= 0 if step is None else (duration >= 0) & (step > 0)
    end = to_solver_time(jnp.where(forwards, duration, 0))
    saves = [diffrax.SubSaveAt(t1=True, fn=_flat)]
    loop, rows = _checked(adjoint), max_steps
    if times is not None:
        forwards &= (jnp.diff(times, prepend=0) >= 0).all()
        saves.append(diffrax.SubSaveAt(steps=True, fn=_without_probe))
        loop, rows = _SavingAt(jnp.minimum(to_solver_time(times), end), loop, max_steps), len(times)
    solution = diffrax.diffeqsolve(  # noqa: TID251
        terms,
        solver,
        jnp.zeros((), dtype),
        end,
        None,
        (start, carried),
        scaled,
        saveat=diffrax.SaveAt(subs=saves, controller_state=watched),
        stepsize_controller=controller,
        adjoint=loop,
        event=None if event is None else diffrax.Event(event),
        max_steps=rows,
        throw=False,
    )

    result = solution.result
    if watched:
        too_long = were_too_long(solution.controller_state, solver.order(terms) or 1, noise is not None)
        result = diffrax.RESULTS.where(too_long, diffrax.RESULTS.dt_min_reached, result)
    final = solution.ys[0][0]
    return Solution(
        state=scaled.restore(ravel_pytree(start)[1](final)),
        time=solution.ts[0][0] * time_unit,
        ok=diffrax.is_okay(result) & jnp.isfinite(final).all() & forwards,
        steps=solution.stats["num_steps"],
        result=result,
        saved=None if times is None else jax.vmap(scaled.restore)(solution.ys[1]),
    )


def _power_of_two(unit: Any, dtype: Any) -> Array:
    """The power of two at or below `unit`, by which scaling is exact.

    A step that ends just before a corner then stays before it. And a state is the same whether or not XLA
    fuses its scaling into a sum, without which the gradient of a maximum can be 0 / 0.
    """
    return jnp.ldexp(dtype.type(0.5), jnp.frexp(jax.lax.stop_gradient(as_float(unit)))[1])


def is_watched(solver: Any) -> bool:
    """Whether the solver's fixed steps can be unstable, and it has an error estimate that would show it."""
    return isinstance(solver, diffrax.AbstractAdaptiveSolver) and not isinstance(
        solver, diffrax.AbstractImplicitSolver | Rosenbrock
    )


def chosen_solver(solver: Any, step: Any, noise: Noise | None) -> diffrax.AbstractSolver:
    """The solver, or its default, if it suits the other two options."""
    if noise is not None and step is None:
        raise ValueError(
            "noise needs a fixed step: pass step=, a tenth of the shortest time constant or less"
        )
    if solver is None:
        return diffrax.Tsit5() if noise is None else diffrax.Heun()
    if step is None and not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        raise ValueError(f"{type(solver).__name__} cannot choose its own steps: pass step=")
    return solver


def _checked(adjoint: diffrax.AbstractAdjoint | None) -> diffrax.AbstractAdjoint:
    if isinstance(adjoint, diffrax.ImplicitAdjoint):
        raise ValueError(
            "ImplicitAdjoint gives the gradient of an equilibrium, which is wrong for a run of fixed "
            "duration: use dynamics.settle, or the default adjoint"
        )
    if isinstance(adjoint, diffrax.BacksolveAdjoint):
        raise ValueError(
            "BacksolveAdjoint runs the circuit backwards, where its leaks are unstable and the gradient "
            "comes out wrong: use the default adjoint"
        )
    return diffrax.RecursiveCheckpointAdjoint() if adjoint is None else adjoint


def _without_probe(t: Any, y: tuple[PyTree, PyTree], args: Any) -> PyTree:
    return y[0]


def _flat(t: Any, y: tuple[PyTree, PyTree], args: Any) -> Array:
    """The state as one vector, which is quicker to compile than a leaf at a time."""
    return ravel_pytree(y[0])[0]


class _SavingAt(diffrax.AbstractAdjoint):
    """Runs `adjoint`'s loop so that it fills the rows set aside for steps with the states at `times`.

    Handed the times directly, diffrax checks them with a host callback. JAX can neither export a program
    that has one, nor keep it in its compilation cache.
    """

    times: Array
    adjoint: diffrax.AbstractAdjoint
    max_steps: int = eqx.field(static=True)

    def loop(self, *, saveat: diffrax.SaveAt, max_steps: Any, **rest: Any) -> Any:  # type: ignore[override]
        at_times = diffrax.SubSaveAt(ts=self.times, fn=_without_probe)
        saveat = eqx.tree_at(lambda saveat: saveat.subs[1], saveat, at_times)
        return self.adjoint.loop(saveat=saveat, max_steps=self.max_steps, **rest)


class _Scaled(eqx.Module):
    """The user's `args`, with the units in which the solver counts time and state."""

    args: Any
    time_unit: Array
    units: PyTree

    def restore(self, state: PyTree) -> PyTree:
        return jax.tree.map(jnp.multiply, state, self.units)

    def rate(self, field: Field, s: Any, state: PyTree) -> PyTree:
        rates = field(s * self.time_unit, self.restore(state), self.args)
        return jax.tree.map(
            lambda r, unit, y: (r * (self.time_unit / unit)).astype(y.dtype), rates, self.units, state
        )


class _Rates(eqx.Module):
    """The field in the solver's units, and its linearisation acting on the probe."""

    field: Field
    way: _probe.Linearisation | None

    def __call__(self, s: Any, y: tuple[PyTree, PyTree], scaled: _Scaled) -> tuple[PyTree, PyTree]:
        if self.way is None:
            return scaled.rate(self.field, s, y[0]), jax.tree.map(jnp.zeros_like, y[1])
        return _probe.rates(self.way, lambda state: scaled.rate(self.field, s, state), *y)


class _Until(eqx.Module):
    test: Callable[..., Any]

    def __call__(self, t: Any, y: tuple[PyTree, PyTree], args: _Scaled, **_: Any) -> Bool[Array, ""]:
        return jnp.asarray(self.test(t * args.time_unit, args.restore(y[0]), args.args))


class _AtRest(eqx.Module):
    test: Callable[..., Any]

    def __call__(self, t: Any, y: tuple[PyTree, PyTree], args: _Scaled, **_: Any) -> Bool[Array, ""]:
        return self.test(t * args.time_unit, args.restore(y[0]), y[1], args.args)
