"""The one integrator: every differential equation in the library is solved here."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxneuro._arrays import as_float, is_traced, jit, require, whole
from jaxneuro._masking import maskable
from jaxneuro.dynamics._noise import Noise
from jaxneuro.dynamics._scaled import Field
from jaxneuro.dynamics._solve import MAX_STEPS, Options, Solution, solve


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
    state, duration = jax.tree.map(as_float, (state, duration))
    times, corners = (None if t is None else as_float(t) for t in (times, corners))
    if times is not None and not is_traced(times):
        gaps = np.diff(times, prepend=0)
        require(gaps, lambda gap: gap >= 0, "times must rise from 0, so no gap between them may be negative")
    quantities = {
        "step": step,
        "tolerance": tolerance,
        "time_unit": time_unit,
        "state_unit": state_unit,
        "longest_step": longest_step,
    }
    options = Options(
        noise=noise,
        solver=solver,
        adjoint=adjoint,
        times=times,
        corners=corners,
        until=until,
        probe=probe,
        max_steps=whole(max_steps, "max_steps", 1),
        **jax.tree.map(as_float, quantities),
    )
    return _integrate(field, state, duration, args, options, throw)


@jit
def _integrate(
    field: Field, state: PyTree, duration: Array, args: Any, options: Options, throw: bool
) -> Solution:
    return concluded(lambda: solve(field, state, duration, args, options), options.adjoint, throw)


def concluded(run: Callable[[], Solution], adjoint: Any, throw: bool) -> Solution:
    """The solution that `run` gives, whose states are NaN if it failed."""

    def outcome() -> tuple[PyTree, Array, PyTree]:
        solution = run()
        return (solution.state, solution.saved), solution.ok, (solution.time, solution.steps, solution.result)

    reverse_only = isinstance(adjoint, diffrax.RecursiveCheckpointAdjoint | None)
    (state, saved), ok, (time, steps, result) = maskable(outcome, reverse_only=reverse_only)
    solution = Solution(state, time, ok, steps, result, saved)
    if throw:
        solution = eqx.error_if(
            solution, result == diffrax.RESULTS.dt_min_reached, "the fixed step is too long: shorten step="
        )
        solution = result.error_if(solution, ~diffrax.is_okay(solution.result))
        solution = eqx.error_if(solution, ~ok, "the state overflowed, or an input is out of its range")
    return solution
