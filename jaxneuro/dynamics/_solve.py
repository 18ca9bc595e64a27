"""The one call of diffrax, and the terms, steps and saved times that it is handed."""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from diffrax import RESULTS
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxneuro.dynamics import _probe
from jaxneuro.dynamics._adaptive_steps import AdaptiveSteps
from jaxneuro.dynamics._ending import AdaptiveEnding, Ending
from jaxneuro.dynamics._fixed_steps import FixedSteps, is_watched, were_too_long
from jaxneuro.dynamics._noise import Noise
from jaxneuro.dynamics._noise_term import NoiseTerm
from jaxneuro.dynamics._rosenbrock import Rosenbrock
from jaxneuro.dynamics._runge_kutta import RungeKutta
from jaxneuro.dynamics._scaled import Carried, Field, Rates, Scaled, Until, UntilProbed

MAX_STEPS = 100_000

_CHECKPOINTS = 100  # the most states that a gradient keeps by default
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


class Options(NamedTuple):
    """Those of `integrate`, and two for `settle`."""

    step: Any = None
    noise: Noise | None = None
    solver: Any = None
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
    at_rest: Any = None
    """`at_rest(t, state, probe, args)` ends the run after a step."""

    @property
    def stiff(self) -> bool:
        return isinstance(self.solver, Rosenbrock)

    @property
    def adaptive(self) -> bool:
        return self.step is None or (self.stiff and self.noise is not None)

    @property
    def has_corners(self) -> bool:
        return self.corners is not None and len(self.corners) > 0

    @property
    def reuses_stage(self) -> bool:
        """See `RungeKutta`."""
        return type(self.solver) is diffrax.Tsit5 and self.adaptive and not self.has_corners


def solve(field: Field, state: PyTree, duration: Array, args: Any, options: Options) -> Solution:
    """`integrate`, but a failed run keeps its last states."""
    solver = chosen_solver(options.solver, options.step, options.noise)
    options = options._replace(solver=solver)
    scaled = Scaled.of(state, args, options.time_unit, options.state_unit)
    zero = jnp.zeros_like(scaled.time_unit)
    terms, start = _terms(field, scaled.reduce(state), scaled, options)

    forwards = duration >= 0 if options.step is None else (duration >= 0) & (options.step > 0)
    end = scaled.time(jnp.where(forwards, duration, 0))
    saves, adjoint = [diffrax.SubSaveAt(t1=True, fn=_flat)], _adjoint(options)
    rows = options.max_steps + options.reuses_stage
    if options.times is not None:
        forwards &= (jnp.diff(options.times, prepend=0) >= 0).all()
        saves.append(diffrax.SubSaveAt(steps=True, fn=_without_probe))
        adjoint = _SavingAt(jnp.minimum(scaled.time(options.times), end), adjoint, rows)
        rows = len(options.times)
    if options.until is not None:
        end = jnp.where(Until(options.until)(zero, start, scaled), 0, end)

    solution = diffrax.diffeqsolve(  # noqa: TID251
        terms,
        RungeKutta(solver, options.reuses_stage) if type(solver) in (diffrax.Tsit5, diffrax.Heun) else solver,
        zero,
        zero + jnp.inf,
        None,
        start,
        scaled,
        saveat=diffrax.SaveAt(subs=saves, controller_state=True),
        stepsize_controller=_controller(start[0], end, scaled, options),
        adjoint=adjoint,
        max_steps=rows,
        throw=False,
    )

    result = solution.controller_state.outcome(solution.result)
    if not options.adaptive and is_watched(solver):
        order = solver.order(terms) or 1
        too_long = were_too_long(solution.controller_state.inner, order, options.noise is not None)
        result = RESULTS.where(too_long, RESULTS.dt_min_reached, result)
    final = solution.ys[0][0]
    return Solution(
        state=scaled.restore(ravel_pytree(start[0])[1](final)),
        time=jnp.where(end > 0, solution.ts[0][0], end) * scaled.time_unit,
        ok=diffrax.is_okay(result) & jnp.isfinite(final).all() & forwards,
        steps=jnp.where(end > 0, solution.stats["num_steps"] - options.reuses_stage, 0),
        result=result,
        saved=None if options.times is None else jax.vmap(scaled.restore)(solution.ys[1]),
    )


def _terms(field: Field, start: PyTree, scaled: Scaled, options: Options) -> tuple[Any, Carried]:
    """The equation's terms, and its start with the probe beside it."""
    way = probe = None
    if options.adaptive and options.probe is not False:
        way = _probe.linearisation(lambda y: scaled.rate(field, jnp.zeros_like(scaled.time_unit), y), start)
    if way is not None:
        probe = _probe.direction(start) if options.probe is True else options.probe
    drift: Any = diffrax.ODETerm(Rates(field, None if options.stiff else way))
    if options.noise is None:
        return drift, (start, probe)
    amplitude, still = _amplitude(options.noise, start, scaled), jax.tree.map(jnp.zeros_like, probe)
    kicks = NoiseTerm(options.noise.key, (amplitude, still), scaled.time(options.step), held=options.adaptive)
    return diffrax.MultiTerm(drift, kicks), (start, probe)


def _amplitude(noise: Noise, start: PyTree, scaled: Scaled) -> PyTree:
    """In the solver's units, for each entry of the state."""

    def spread(amplitude: Array, y: Array) -> Array:
        return jnp.broadcast_to(amplitude * jnp.sqrt(scaled.time_unit), y.shape).astype(y.dtype)

    return jax.tree.map(spread, scaled.reduce(jax.tree.broadcast(noise.amplitude, start)), start)


def _controller(start: PyTree, end: Array, scaled: Scaled, options: Options) -> Ending:
    until = None if options.until is None else Until(options.until)
    test = until if options.at_rest is None else UntilProbed(options.at_rest)
    if not options.adaptive:
        noise = None if options.noise is None else _amplitude(options.noise, start, scaled)
        return Ending(FixedSteps(scaled.time(options.step), is_watched(options.solver), noise), end, test)
    usual = default_tolerance(end.dtype) * (_STIFF_SLACK if options.stiff else 1)
    tolerance = jnp.asarray(usual if options.tolerance is None else options.tolerance, end.dtype)
    tolerance, longest, grid = jax.lax.stop_gradient(
        (tolerance, scaled.time(options.longest_step), scaled.time(options.step))
    )
    if options.reuses_stage:  # even a run of no length needs a step after the pause, for its gradient
        end += jnp.where(end > 0, 0, 2 * jnp.finfo(end.dtype).tiny)
    accuracy: dict[str, Any] = {"rtol": tolerance, "atol": tolerance, "norm": _probe.error_norm}
    steps: Any = AdaptiveSteps(
        **accuracy, longest=longest, until=until, grid=grid, stiff=options.stiff, pauses=options.reuses_stage
    )
    if options.has_corners:
        steps = diffrax.ClipStepSizeController(steps, jump_ts=scaled.time(options.corners))
    return AdaptiveEnding(steps=steps, end=end, test=test, **accuracy)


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
    return diffrax.RecursiveCheckpointAdjoint(
        _CHECKPOINTS if 2 * options.max_steps > _CHECKPOINTS**2 else None
    )


def _without_probe(t: Any, y: Carried, args: Any) -> PyTree:
    return y[0]


def _flat(t: Any, y: Carried, args: Any) -> Array:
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
