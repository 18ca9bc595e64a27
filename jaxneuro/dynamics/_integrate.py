"""The one integrator: every differential equation in the library is solved here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import optimistix
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxneuro._arrays import as_float
from jaxneuro.dynamics._noise import Noise, NoiseTerm

Field = Callable[[Float[Array, ""], PyTree, Any], PyTree]

MAX_STEPS = 100_000
_FIRST_STEP = 1e-2
_PROBE_SLACK = 30.0  # gradients may be this many times less accurate than values
_PROBE_CEILING = 1e6
_PROBE_DECAYED = 1e-2


class Solution(NamedTuple):
    """What `integrate` returns."""

    state: PyTree
    """The state where the solver stopped."""
    time: Float[Array, ""]
    """The time at which it stopped."""
    ok: Bool[Array, ""]
    """Whether it reached the end with a finite state."""
    steps: Int[Array, ""]
    """Steps tried, rejected ones included."""
    result: diffrax.RESULTS
    """diffrax's reason for stopping."""
    saved: PyTree
    """The states at `times`, stacked; infinite at times that were not reached."""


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

    Args:
        step: a fixed step. Without it, steps adapt to `tolerance`.
        noise: adds `noise.amplitude` · dW to the equation, drawn from `noise.key`. It needs a fixed `step`.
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
        until: stop early once `until(t, state, args)` holds and the probe has died out.
        probe: carry a small perturbation along, under the same error control. Near an equilibrium the
            state has no error to control, so without it adaptive steps outgrow the time constants and
            gradients go wrong. Turning it off halves the work of a run that needs no gradient.
        throw: raise an error on failure, instead of returning `ok=False`.
    """
    adjoint = _checked(adjoint)
    if solver is None:
        solver = diffrax.Tsit5() if noise is None else diffrax.Heun()
    if noise is not None and step is None:
        raise ValueError(
            "noise needs a fixed step: pass step=, a tenth of the shortest time constant or less"
        )
    if step is None and not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        raise ValueError(f"{type(solver).__name__} cannot choose its own steps: pass step=")

    dtype = jnp.result_type(*jax.tree.leaves(state))
    # A power of two scales times exactly, so that a step that ends just before a corner stays before it.
    time_unit = jnp.ldexp(dtype.type(0.5), jnp.frexp(jax.lax.stop_gradient(as_float(time_unit)))[1])
    units = jax.tree.broadcast(jax.lax.stop_gradient(state_unit), state)
    if tolerance is None:
        tolerance = default_tolerance(dtype)

    def to_solver_time(t: Any) -> Array:
        return (as_float(t) / time_unit).astype(dtype)

    start = jax.tree.map(lambda y, unit: (y / unit).astype(dtype), state, units)
    probe = probe and noise is None and (step is None or until is not None)
    carried = _perturbation(start) if probe else None
    terms: Any = diffrax.ODETerm(_Scaled(field))
    if noise is not None:
        amplitude = jax.tree.map(
            lambda size, unit, y: jnp.broadcast_to(size / unit * jnp.sqrt(time_unit), y.shape).astype(dtype),
            jax.tree.broadcast(noise.amplitude, state),
            units,
            start,
        )
        terms = diffrax.MultiTerm(terms, NoiseTerm(noise.key, (amplitude, None), to_solver_time(step)))
    controller: Any
    if step is not None:
        controller = _FixedSteps(to_solver_time(step))
    else:
        longest, landings = jax.lax.stop_gradient(jax.tree.map(to_solver_time, (longest_step, corners)))
        controller = _AdaptiveSteps(rtol=tolerance, atol=tolerance, dtmax=longest, norm=_error_norm)
        if landings is not None and len(landings):
            controller = diffrax.ClipStepSizeController(controller, jump_ts=landings)

    forwards = as_float(duration) >= 0
    if step is not None:
        forwards &= as_float(step) > 0
    end = to_solver_time(jnp.where(forwards, duration, 0))
    saves = [diffrax.SubSaveAt(t1=True, fn=_without_probe)]
    if times is not None:
        saves.append(diffrax.SubSaveAt(ts=jnp.minimum(to_solver_time(times), end), fn=_without_probe))
    solution = diffrax.diffeqsolve(  # noqa: TID251
        terms,
        solver,
        jnp.zeros((), dtype),
        end,
        None,
        (start, carried),
        (args, time_unit, units),
        saveat=diffrax.SaveAt(subs=saves),
        stepsize_controller=controller,
        adjoint=adjoint,
        event=None if until is None else diffrax.Event(_AtRest(until)),
        max_steps=max_steps,
        throw=throw,
    )
    final = _restore(jax.tree.map(lambda y: y[0], solution.ys[0]), units)
    finite = jnp.stack([jnp.isfinite(y).all() for y in jax.tree.leaves(final)]).all()
    saved = None if times is None else jax.vmap(_restore, (0, None))(solution.ys[1], units)
    return Solution(
        state=final,
        time=solution.ts[0][0] * time_unit,
        ok=diffrax.is_okay(solution.result) & finite & forwards,
        steps=solution.stats["num_steps"],
        result=solution.result,
        saved=saved,
    )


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


def _error_norm(errors: tuple[PyTree, PyTree]) -> Array:
    state, probe = errors
    return optimistix.max_norm((state, jax.tree.map(lambda e: e / _PROBE_SLACK, probe)))


def _perturbation(state: PyTree) -> PyTree:
    """A fixed direction with no symmetry, so that it excites every mode."""
    return jax.tree.map(lambda y: jnp.cos(jnp.arange(y.size, dtype=y.dtype) ** 1.5).reshape(y.shape), state)


def _restore(state: PyTree, units: PyTree) -> PyTree:
    return jax.tree.map(jnp.multiply, state, units)


def _without_probe(t: Array, y: tuple[PyTree, PyTree], args: Any) -> PyTree:
    return y[0]


# The controllers supply the first step themselves. Given `dt0`, diffrax checks its sign with a host callback,
# and JAX keeps no program that has one in its compilation cache.
class _FixedSteps(diffrax.ConstantStepSize):
    step: Array

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # type: ignore[override]
        return super().init(terms, t0, t1, y0, self.step, *rest)


class _AdaptiveSteps(diffrax.PIDController):
    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # type: ignore[override]
        return super().init(terms, t0, t1, y0, jnp.full_like(t0, _FIRST_STEP), *rest)


class _Scaled(eqx.Module):
    """The field in the solver's units, and its linearisation acting on the probe."""

    field: Field

    def __call__(self, s: Any, y: tuple[PyTree, PyTree], packed: Any) -> tuple[PyTree, PyTree]:
        args, time_unit, units = packed

        def rate(state: PyTree) -> PyTree:
            rates = self.field(s * time_unit, _restore(state, units), args)
            return jax.tree.map(
                lambda r, unit, z: (r * (time_unit / unit)).astype(z.dtype), rates, units, state
            )

        state, probe = y
        if probe is None:
            return rate(state), None
        state_rate, probe_rate = jax.jvp(rate, (state,), (probe,))
        # On a chaotic orbit the probe would overflow; near the ceiling, its growth is cancelled.
        size = optax.tree.vdot(probe, probe)
        damping = jnp.maximum(optax.tree.vdot(probe, probe_rate), 0) / (size + _PROBE_CEILING**2)
        return state_rate, jax.tree.map(lambda r, p: r - damping * p, probe_rate, probe)


class _AtRest(eqx.Module):
    """The user's stopping test, held back while a perturbation would still matter."""

    until: Callable[..., Bool[Array, ""]]

    def __call__(self, t: Array, y: tuple[PyTree, PyTree], args: Any, **_: Any) -> Bool[Array, ""]:
        inner, time_unit, units = args
        state, probe = y
        return self.until(t * time_unit, _restore(state, units), inner) & (
            optimistix.max_norm(probe) < _PROBE_DECAYED
        )
