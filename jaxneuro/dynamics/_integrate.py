"""The one integrator: every differential equation in the library is solved here, by diffrax."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from diffrax import RESULTS
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, is_traced, jit, require, whole, without_gradient
from jaxneuro._masking import maskable
from jaxneuro._roots import default_tolerance, frozen
from jaxneuro.dynamics import _probe
from jaxneuro.dynamics._rosenbrock import Rosenbrock
from jaxneuro.dynamics._state import power_of_two
from jaxneuro.dynamics._steps import AdaptiveSteps, FixedSteps, chatters, were_too_long

Field = Callable[[Float[Array, ""], PyTree, Any], PyTree]
Carried = tuple[PyTree, PyTree]
"""The state in the solver's units, and the probe or None."""

MAX_STEPS = 100_000

_CHECKPOINTS = 100  # the most states that a gradient keeps by default
_STIFF_SLACK = 10.0  # Rosenbrock's estimate is the error of order 2, far above that of the step that it keeps
_TICKS = 4  # diffrax shortens fixed steps to fit the duration, but to no less than a third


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


class Noise(NamedTuple):
    """The term `amplitude` · dW of an equation, with an independent Wiener process W for each number."""

    key: PRNGKeyArray
    amplitude: PyTree
    """In the state's units per √time: one number, or a pytree prefix of the state."""


def integrate(
    field: Field,
    state: PyTree,
    duration: Any,
    args: Any = None,
    *,
    step: Any = None,
    noise: Noise | None = None,
    solver: diffrax.AbstractSolver | None = None,
    controller: diffrax.AbstractStepSizeController | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    time_unit: Any = 1.0,
    state_unit: PyTree = 1.0,
    times: Float[Array, " times"] | None = None,
    corners: Float[Array, " corners"] | None = None,
    longest_step: Any = None,
    until: Callable[[Float[Array, ""], PyTree, Any], Bool[Array, ""]] | None = None,
    probe: bool = True,
    watch: bool = True,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Solution:
    """Solve d(state)/dt = field(t, state, args) from time 0 to `duration`, for any pytree state.

    The state may be complex, and is held in single precision or more.
    A run that fails has `ok=False` and NaN states.

    Args:
        step: a fixed step. Without it, steps adapt to `tolerance`.
        noise: adds `noise.amplitude` · dW to the equation, drawn from `noise.key`. It needs a fixed `step`,
            within which `Rosenbrock` holds the noise still and adapts its own.
        solver: a diffrax solver; Tsit5 by default, or Heun with `noise`.
        controller: a diffrax controller of the steps, in place of ours and of the options that set it.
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
            gradients go wrong. An explicit solver carries it only when the run is differentiated.
        watch: fail a run whose fixed step is unstable. An annealer, whose long steps are a discrete algorithm
            and whose answer is checked, turns it off.
        throw: raise an error on failure, instead of returning `ok=False`.
    """
    state = jax.tree.map(lambda y: jnp.asarray(y) if jnp.iscomplexobj(y) else as_float(y), state)
    times, corners = (None if t is None else as_float(t) for t in (times, corners))
    if times is not None and not is_traced(times):
        gaps = np.diff(times, prepend=0)
        require(gaps, lambda gap: gap >= 0, "times must rise from 0, so no gap between them may be negative")
    step, tolerance, time_unit, state_unit, longest_step = jax.tree.map(
        as_float, (step, tolerance, time_unit, state_unit, longest_step)
    )
    options = Options(
        step=step,
        noise=noise,
        solver=solver,
        controller=controller,
        adjoint=adjoint,
        tolerance=tolerance,
        time_unit=time_unit,
        state_unit=state_unit,
        times=times,
        corners=corners,
        longest_step=longest_step,
        until=until,
        probe=probe,
        watch=watch,
        max_steps=whole(max_steps, "max_steps", 1),
    )
    return _integrate(field, state, as_float(duration), args, options, throw)


@jit
def _integrate(
    field: Field, state: PyTree, duration: Array, args: Any, options: "Options", throw: bool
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
            solution, result == RESULTS.dt_min_reached, "the fixed step is too long: shorten step="
        )
        solution = result.error_if(solution, ~diffrax.is_okay(solution.result))
        solution = eqx.error_if(solution, ~ok, "the state overflowed, or an input is out of its range")
    return solution


class Options(NamedTuple):
    """Those of `integrate`, and two for `settle`."""

    step: Any = None
    noise: Noise | None = None
    solver: Any = None
    controller: Any = None
    adjoint: diffrax.AbstractAdjoint | None = None
    tolerance: Any = None
    time_unit: Any = 1.0
    state_unit: PyTree = 1.0
    times: Any = None
    corners: Any = None
    longest_step: Any = None
    until: Any = None
    max_steps: int = MAX_STEPS
    probe: PyTree = True
    """May be the perturbation itself."""
    watch: bool = True
    at_rest: Any = None
    """`at_rest(t, state, probe, args)` ends the run after a step."""

    @property
    def stiff(self) -> bool:
        return isinstance(self.solver, Rosenbrock)

    @property
    def implicit(self) -> bool:
        return self.stiff or isinstance(self.solver, diffrax.AbstractImplicitSolver)

    @property
    def adaptive(self) -> bool:
        return self.step is None or (self.stiff and self.noise is not None)

    @property
    def watched(self) -> bool:
        return self.watch and not self.adaptive and not self.implicit

    @property
    def estimates_error(self) -> bool:
        return isinstance(self.solver, diffrax.AbstractAdaptiveSolver)


def solve(field: Field, state: PyTree, duration: Array, args: Any, options: Options) -> Solution:
    """`integrate`, but a failed run keeps its last states."""
    options = options._replace(solver=chosen_solver(options.solver, options.step, options.noise))
    scaled = _Scaled.of(state, args, options.time_unit, options.state_unit)
    # An implicit solver damps a growing mode that it steps over, so its values need the probe too.
    if options.probe is not True or not options.adaptive or options.implicit:
        return _solve(field, state, duration, scaled, options)

    def closed(function: Field) -> Field:
        """JAX traces a custom derivative later, when it may no longer close over traced values."""
        example = scaled.time_unit, scaled.restore(scaled.reduce(state)), None
        return eqx.filter_closure_convert(lambda t, y, _: function(t, y, args), *example)

    options = options._replace(until=options.until and closed(options.until))
    return _solve_lazily(closed(field), state, duration, dataclasses.replace(scaled, args=None), options)


@eqx.filter_custom_jvp
def _solve_lazily(field: Field, state: PyTree, duration: Array, scaled: Any, options: Options) -> Solution:
    """`_solve`, with the probe only if it is differentiated. That halves the work of a plain run."""
    return _solve(field, state, duration, scaled, options._replace(probe=False))


_solve_lazily.def_jvp(lambda run, tangents: eqx.filter_jvp(_solve, run, tangents))


def _solve(field: Field, state: PyTree, duration: Array, scaled: "_Scaled", options: Options) -> Solution:
    terms, start = _terms(field, scaled.reduce(state), scaled, options)
    forwards = duration >= 0 if options.step is None else (duration >= 0) & (options.step > 0)
    end = scaled.time(jnp.where(forwards, duration, 0))
    saves, adjoint, rows = [diffrax.SubSaveAt(t1=True, fn=_state)], _adjoint(options), options.max_steps
    if options.times is not None:
        rounding = 2 * jnp.finfo(options.times.dtype).eps * jnp.abs(options.times)  # XLA may part equal times
        forwards &= (jnp.diff(options.times, prepend=0) >= -rounding).all()
        saves.append(diffrax.SubSaveAt(steps=True, fn=_state))
        adjoint = _SavingAt(jnp.minimum(scaled.time(options.times), end), adjoint, rows)
        rows = len(options.times)
    until = None if options.until is None else _Test(options.until, probed=False)
    test = until if options.at_rest is None else _Test(options.at_rest, probed=True)

    solution = diffrax.diffeqsolve(  # noqa: TID251
        terms,
        options.solver,
        jnp.zeros_like(end),
        end + jnp.where(end > 0, 0, _instant(end)),  # a gradient by the duration needs a step
        None,
        start,
        scaled,
        saveat=diffrax.SaveAt(subs=saves, controller_state=True),
        stepsize_controller=options.controller or _controller(start[0], until, scaled, options),
        event=None if test is None else diffrax.Event(test),
        adjoint=adjoint,
        max_steps=rows,
        throw=False,
    )

    result, time = solution.result, jnp.where(end > 0, solution.ts[0][0], end)
    final = jax.tree.map(lambda rows: rows[0], solution.ys[0])
    if options.watched:
        if options.estimates_error:
            order = options.solver.order(terms) or 1
            too_long = were_too_long(solution.controller_state, order, options.noise is not None)
        else:
            at, y, step = jax.lax.stop_gradient((time, final, jnp.minimum(scaled.time(options.step), end)))
            too_long = chatters(frozen(lambda y: scaled.rate(field, at, y), y), y, step)
        result = RESULTS.where(too_long, RESULTS.dt_min_reached, result)
    return Solution(
        state=scaled.restore(final),
        time=time * scaled.time_unit,
        ok=diffrax.is_okay(result) & jnp.isfinite(ravel_pytree(final)[0]).all() & forwards,
        steps=jnp.where(end > 0, solution.stats["num_steps"], 0),
        result=result,
        saved=None if options.times is None else jax.vmap(scaled.restore)(solution.ys[1]),
    )


def _instant(time: Array) -> float:
    """A time too short to change a state."""
    return float(jnp.finfo(time.dtype).tiny) ** 0.75


class _Scaled(eqx.Module):
    """The user's `args`, with the units in which the solver counts time and each leaf of the state.

    The solver sees a complex leaf as its two real parts, along a last axis.
    """

    args: Any
    time_unit: Array
    units: PyTree
    is_complex: PyTree

    @classmethod
    def of(cls, state: PyTree, args: Any, time_unit: Any, state_unit: PyTree) -> "_Scaled":
        dtype = np.dtype(jnp.finfo(jnp.result_type(*jax.tree.leaves(state))).dtype)
        time_unit, state_unit = jax.tree.map(lambda unit: power_of_two(unit, dtype), (time_unit, state_unit))
        return cls(
            args, time_unit, jax.tree.broadcast(state_unit, state), jax.tree.map(jnp.iscomplexobj, state)
        )

    def time(self, seconds: Any) -> Any:
        """In the solver's unit. None stays None."""
        return None if seconds is None else as_float(seconds).astype(self.time_unit.dtype) / self.time_unit

    def reduce(self, state: PyTree, factor: Any = 1) -> PyTree:
        def one(y: Array, unit: Array, is_complex: bool) -> Array:
            if jnp.iscomplexobj(y) and not is_complex:
                raise ValueError("the field is complex where the state is real: start from a complex state")
            y = y * (factor / unit)
            return jnp.stack([y.real, y.imag], axis=-1) if is_complex else y

        return jax.tree.map(one, state, self.units, self.is_complex)

    def restore(self, state: PyTree) -> PyTree:
        def one(y: Array, unit: Array, is_complex: bool) -> Array:
            return (jax.lax.complex(y[..., 0], y[..., 1]) if is_complex else y) * unit

        return jax.tree.map(one, state, self.units, self.is_complex)

    @eqx.filter_jit  # diffrax asks several times, and so the field is traced once
    def rate(self, field: Field, s: Any, state: PyTree) -> PyTree:
        rates = self.reduce(field(s * self.time_unit, self.restore(state), self.args), self.time_unit)
        return jax.tree.map(lambda r, y: jnp.broadcast_to(r, y.shape).astype(y.dtype), rates, state)


class _Rates(eqx.Module):
    """The field in the solver's units, and its linearisation acting on the probe."""

    field: Field
    way: _probe.Linearisation | None
    implicit: bool

    def __call__(self, s: Any, y: Carried, scaled: _Scaled) -> Carried:
        if self.way is None:
            return scaled.rate(self.field, s, y[0]), jax.tree.map(jnp.zeros_like, y[1])
        return _probe.rates(self.way, lambda state: scaled.rate(self.field, s, state), *y, self.implicit)


class _Test(eqx.Module):
    """Asks `test(t, state, args)`, or if `probed` `test(t, state, probe, args)`, in the user's units."""

    test: Callable[..., Any]
    probed: bool

    def __call__(self, t: Any, y: Carried, args: _Scaled, **_: Any) -> Bool[Array, ""]:
        probe = y[1:] if self.probed else ()
        return jnp.asarray(self.test(t * args.time_unit, args.restore(y[0]), *probe, args.args), bool)


class _NoiseTerm(diffrax.AbstractTerm):
    """Draws each fixed step's increment from that step's own key.

    A step that is run again draws the same increment, so every adjoint sees one path. diffrax's
    `UnsafeBrownianPath` is refused in reverse mode, and its `VirtualBrownianTree` is many times slower.
    """

    key: PRNGKeyArray
    amplitude: PyTree
    step: Array
    held: bool = eqx.field(static=True, default=False)
    """Whether the solver may take several steps within one `step`, over which the noise then holds still."""

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return self.amplitude

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> PyTree:
        flat, unravel = ravel_pytree(self.amplitude)
        if self.held:
            tick, size = jnp.floor((t0 + t1) / 2 / self.step), (t1 - t0) / jnp.sqrt(self.step)
        else:
            # In a batch, a run that has ended takes steps of no length, where a root has no derivative.
            tick = jnp.round(_TICKS * t0 / self.step)
            lasts = t1 - t0 > 2 * _instant(t0)
            size = jnp.where(lasts, jnp.sqrt(jnp.where(lasts, t1 - t0, 1)), 0)
        key = jax.random.fold_in(self.key, tick.astype(jnp.uint32))
        return unravel(size * jax.random.normal(key, flat.shape, flat.dtype))

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return jax.tree.map(jnp.multiply, vf, control)


def _terms(field: Field, start: PyTree, scaled: _Scaled, options: Options) -> tuple[Any, Carried]:
    """The equation's terms, and its start with the probe beside it."""
    way = probe = None
    if options.adaptive and options.probe is not False:
        way = _probe.linearisation(lambda y: scaled.rate(field, jnp.zeros_like(scaled.time_unit), y), start)
        probe = _probe.direction(start) if options.probe is True else options.probe
    drift: Any = diffrax.ODETerm(_Rates(field, None if options.stiff else way, options.implicit))
    if options.noise is None:
        return drift, (start, probe)
    amplitude, still = _amplitude(options.noise, start, scaled), jax.tree.map(jnp.zeros_like, probe)
    kicks = _NoiseTerm(options.noise.key, (amplitude, still), scaled.time(options.step), options.adaptive)
    return diffrax.MultiTerm(drift, kicks), (start, probe)


def _amplitude(noise: Noise, start: PyTree, scaled: _Scaled) -> PyTree:
    """In the solver's units, for each entry of the state. A complex one's two parts share its variance."""

    def spread(amplitude: Array, y: Array) -> Array:
        parts = (1 + 1j) / 2**0.5 if jnp.iscomplexobj(y) else 1
        return jnp.broadcast_to(amplitude * parts, y.shape).astype(y.dtype)

    amplitudes = jax.tree.map(spread, jax.tree.broadcast(noise.amplitude, start), scaled.restore(start))
    amplitudes = scaled.reduce(amplitudes, jnp.sqrt(scaled.time_unit))
    return jax.tree.map(lambda a, y: a.astype(y.dtype), amplitudes, start)


def _controller(start: PyTree, until: _Test | None, scaled: _Scaled, options: Options) -> Any:
    if not options.adaptive:
        noise = None if options.noise is None else _amplitude(options.noise, start, scaled)
        return FixedSteps(scaled.time(options.step), options.watched and options.estimates_error, noise)
    dtype = scaled.time_unit.dtype
    usual = default_tolerance(dtype) * (_STIFF_SLACK if options.stiff else 1)
    tolerance = jnp.asarray(usual if options.tolerance is None else options.tolerance, dtype)
    tolerance, longest, grid = without_gradient(
        (tolerance, scaled.time(options.longest_step), scaled.time(options.step))
    )
    steps = AdaptiveSteps(
        tolerance, tolerance, _probe.error_norm, dtmax=longest, until=until, grid=grid, stiff=options.stiff
    )
    if options.corners is None or not len(options.corners):
        return steps
    return diffrax.ClipStepSizeController(steps, jump_ts=scaled.time(options.corners))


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


def _adjoint(options: Options) -> diffrax.AbstractAdjoint:
    """The adjoint, or its default, if it gives the right gradient."""
    adjoint = options.adjoint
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
    if adjoint is not None:
        return adjoint
    # diffrax sets aside √(2 max_steps) states, and clearing so many would outlast a usual run.
    long = 2 * options.max_steps > _CHECKPOINTS**2
    return diffrax.RecursiveCheckpointAdjoint(_CHECKPOINTS if long else None)


def _state(t: Any, y: Carried, args: Any) -> PyTree:
    """What is saved: not the probe."""
    return y[0]


class _SavingAt(diffrax.AbstractAdjoint):
    """Runs `adjoint`'s loop so that it fills the rows set aside for steps with the states at `times`.

    Handed the times directly, diffrax checks them with a host callback. JAX can neither export a program
    that has one, nor keep it in its compilation cache.
    """

    times: Array
    adjoint: diffrax.AbstractAdjoint
    max_steps: int = eqx.field(static=True)

    def loop(self, *, saveat: diffrax.SaveAt, max_steps: Any, **rest: Any) -> Any:  # type: ignore[override]
        at_times = diffrax.SubSaveAt(ts=self.times, fn=_state)
        saveat = eqx.tree_at(lambda saveat: saveat.subs[1], saveat, at_times)
        return self.adjoint.loop(saveat=saveat, max_steps=self.max_steps, **rest)
