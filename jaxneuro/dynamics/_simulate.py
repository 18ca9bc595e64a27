"""Running a network for a given time, or until it settles."""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, is_traced, require
from jaxneuro.dynamics._amplifiers import Vector
from jaxneuro.dynamics._integrate import MAX_STEPS, Solution, default_tolerance, integrate
from jaxneuro.dynamics._network import Network, check, field
from jaxneuro.dynamics._noise import Noise
from jaxneuro.dynamics._schedules import value_at
from jaxneuro.dynamics._weights import synaptic_current

_PATIENCE = 1000.0  # time constants that `settle` waits by default
_REST_SLACK = 100.0  # the solver's own jitter about an equilibrium stays below this many tolerances


class Run(NamedTuple):
    """The outcome of `simulate` or `settle`."""

    v: Vector
    """The final voltages."""
    output: Vector
    """The amplifiers' final outputs."""
    time: Float[Array, ""]
    """The time at which the run stopped."""
    ok: Bool[Array, ""]
    """Whether the solver reached the end (`simulate`) or a stable equilibrium (`settle`)."""
    steps: Int[Array, ""]
    """Solver steps, rejected ones included."""
    result: diffrax.RESULTS
    """diffrax's reason for stopping."""
    times: Float[Array, " times"] | None = None
    """The times of the saved trajectory."""
    trajectory: Float[Array, "times neurons"] | None = None
    """The voltages at `times`; infinite at times that a failed run did not reach."""


def simulate(
    net: Network,
    v0: Any,
    duration: Any,
    *,
    save: Any = None,
    step: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    probe: bool = True,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Run:
    """Integrate C dv/dt = W φ(v) − v/R + I from the voltages `v0` for `duration` seconds.

    `save` asks for the trajectory: a number of evenly spaced times from 0 to `duration`, or the times
    themselves. The other options are those of `integrate`. Values that are being traced are not checked;
    a bad one gives `ok=False`.

    Examples:
        >>> from jaxneuro import dynamics
        >>> net = dynamics.Network([[0.0]], current=2e-6, resistance=1e6, capacitance=1e-9)
        >>> print(f"{dynamics.simulate(net, [0.0], 1e-3).v[0]:.4f}")  # R I (1 − 1/e)
        1.2642
    """
    options = {"solver": solver, "adjoint": adjoint, "max_steps": max_steps, "throw": throw}
    return _run(net, v0, duration, save, step, options | {"tolerance": tolerance, "probe": probe})


def simulate_noisy(
    key: PRNGKeyArray,
    net: Network,
    v0: Any,
    duration: Any,
    *,
    noise: Any,
    step: Any,
    save: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Run:
    """Statistical dynamics: C dv = (W φ(v) − v/R + I) dt + noise · dB, with B a Wiener process a neuron.

    `noise` is a white current, in amperes · √seconds: one number, or one per neuron. A lone neuron's
    voltage then has the stationary variance noise² R / 2C; a resistor's thermal noise is √(2 kT / R), for
    a variance of kT/C. `step` is fixed: a tenth of the shortest time constant leaves Heun's method within
    0.3% of that variance. Times saved between steps are interpolated, and so a little too smooth. The other
    options are those of `simulate`. Gradients follow the path that `key` draws.
    """
    noise = as_float(noise)
    check(net)
    if noise.shape not in ((), (1,), (net.size,)):
        raise ValueError(f"noise must be one number or {net.size}, got shape {noise.shape}")
    require(noise, lambda size: (size >= 0) & np.isfinite(size), "noise must be finite and not negative")
    options = {"solver": solver, "adjoint": adjoint, "max_steps": max_steps, "throw": throw}
    kicks = Noise(key, (noise / net.capacitance, 0.0))
    return _run(net, v0, duration, save, as_float(step), options | {"noise": kicks})


def _run(net: Network, v0: Any, duration: Any, save: Any, step: Any, options: dict[str, Any]) -> Run:
    v0, duration = as_float(v0), as_float(duration)
    check(net, v0)
    check_duration(duration)
    require(step, lambda h: h > 0, "step must be positive")
    times = saved_times(save, duration)
    return _simulate(net, v0, duration, times, step, options)._replace(times=times)


@eqx.filter_jit
def _simulate(net: Network, v0: Vector, duration: Array, times: Any, step: Any, options: Any) -> Run:
    scales = _scales(net, v0, duration) if step is None else {}
    solution = integrate(field, _start(net, v0), duration, net, times=times, step=step, **scales, **options)
    run = _as_run(net, solution)
    return run._replace(
        ok=run.ok & _is_physical(net), trajectory=None if times is None else solution.saved[0]
    )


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
    """Run from `v0` until every schedule has ended and the network rests at a stable equilibrium.

    `ok` is false if that has not happened by `max_duration` (by default 1,000 of the longest R C after the
    schedules end). A network balanced on an unstable equilibrium has not settled.

    Derivatives are those of the equilibrium, by the implicit function theorem, in forward or reverse mode.
    They are zero with respect to `v0`, so a layer takes its input as current, and NaN when `ok` is false.
    Pass `adjoint=diffrax.ImplicitAdjoint(linear_solver=...)` to replace the dense linear solve.
    """
    v0 = as_float(v0)
    check(net, v0)
    if max_duration is not None:
        max_duration = as_float(max_duration)
        check_duration(max_duration)
    adjoint = diffrax.ImplicitAdjoint() if adjoint is None else adjoint
    if not isinstance(adjoint, diffrax.ImplicitAdjoint):
        raise ValueError(
            f"{type(adjoint).__name__} differentiates the steps taken, which is wrong for a run that stops "
            "early: use ImplicitAdjoint, or dynamics.simulate"
        )
    for schedule in net.schedules:
        if schedule.end() is None:
            raise ValueError(
                f"a {type(schedule).__name__} never ends, so nothing settles: use dynamics.simulate"
            )
    return _settle(net, v0, max_duration, solver, adjoint, tolerance, max_steps)


@eqx.filter_jit
def _settle(
    net: Network,
    v0: Vector,
    max_duration: Array | None,
    solver: Any,
    adjoint: diffrax.ImplicitAdjoint,
    tolerance: Any,
    max_steps: int,
) -> Run:
    frozen, start, max_duration = _without_gradient((net, _start(net, v0), max_duration))
    tolerance = default_tolerance(start[0].dtype) if tolerance is None else tolerance
    quiet_from = jnp.max(jnp.array([0.0, *(schedule.end() for schedule in frozen.schedules)]))
    constants = time_constants(frozen, quiet_from)
    duration = quiet_from + _PATIENCE * constants.max() if max_duration is None else max_duration
    scales = _scales(frozen, start[0], duration)

    def at_rest(t: Array, state: tuple[Vector, PyTree], net: Network) -> Bool[Array, ""]:
        drift = jnp.abs(field(t, state, net)[0]) * constants
        allowed = _REST_SLACK * tolerance * (jnp.abs(state[0]).max() + scales["state_unit"])
        return (t >= quiet_from) & (drift <= allowed).all()

    solution = integrate(
        field,
        start,
        duration,
        frozen,
        solver=solver,
        tolerance=tolerance,
        until=at_rest,
        max_steps=max_steps,
        **scales,
    )
    ok = solution.ok & (solution.result == diffrax.RESULTS.event_occurred) & _is_physical(frozen)

    def imbalance(v: Vector) -> Vector:
        rate = field(2 * solution.time, (v, solution.state[1]), net)[0]  # well past the last corner
        return (rate * constants).astype(v.dtype)

    def solve(jacobian: Any, right: Vector) -> Vector:
        operator = lineax.FunctionLinearOperator(jacobian, jax.eval_shape(lambda: right), adjoint.tags)
        answer = lineax.linear_solve(operator, right, adjoint.linear_solver, throw=False)
        return jnp.where(ok, answer.value, jnp.nan)

    def solve_either_way(jacobian: Any, right: Vector) -> Vector:
        return jax.lax.custom_linear_solve(
            jacobian, right, solve, solve
        )  # Lineax's own transpose would throw

    v = jax.lax.custom_root(imbalance, solution.state[0], lambda _, found: found, solve_either_way)
    return _as_run(net, solution._replace(state=(v, solution.state[1]), ok=ok))


def _without_gradient(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, tree)


def _start(net: Network, v0: Vector) -> tuple[Vector, PyTree]:
    v0 = v0.astype(jnp.result_type(v0, *jax.tree.leaves(eqx.filter(net.weights, eqx.is_inexact_array))))
    return v0, net.amplifier.init(v0)


def _as_run(net: Network, solution: Solution) -> Run:
    v, inner = solution.state
    output, _ = net.amplifier.respond(v, value_at(net.gain, solution.time), inner)
    return Run(v, output, solution.time, solution.ok, solution.steps, solution.result)


def _is_physical(net: Network) -> Bool[Array, ""]:
    return (net.resistance > 0).all() & (net.capacitance > 0).all()


def time_constants(net: Network, t: Any) -> Vector:
    """Each neuron's R C; for one with no leak, the time in which its synapses move it across the knee."""
    wobble = jnp.cos(jnp.arange(net.size) ** 1.5) * value_at(net.gain, t)
    synaptic = jnp.abs(synaptic_current(net.weights, wobble)).max()
    conductance = jnp.where(
        jnp.isinf(net.resistance), jnp.where(synaptic > 0, synaptic, 1), 1 / net.resistance
    )
    return jnp.broadcast_to(net.capacitance / conductance, (net.size,))


def _scales(net: Network, v0: Vector, duration: Array) -> dict[str, Any]:
    """The units and step limits that make the adaptive solver blind to the user's units."""
    net, v0, duration = _without_gradient((net, v0, duration))
    span = jnp.where(duration > 0, duration, 1)
    constants = jnp.minimum(time_constants(net, 0.0), span)
    corners = jnp.concatenate([jnp.zeros(0), *(schedule.corners() for schedule in net.schedules)])
    looks = jnp.zeros(1)
    if net.schedules:
        looks = jnp.append(span * jnp.linspace(0, 1, 33) ** 1.5, jnp.minimum(corners, span))
    # Errors count against the amplifiers' knee, 1 / gain, unless the signals are smaller still.
    drift = jax.vmap(lambda t: field(t, _start(net, v0), net)[0] * constants)(looks)
    signal = optimistix.max_norm((v0, drift))
    knee = 1 / jnp.abs(jax.vmap(lambda t: value_at(net.gain, t))(looks)).max()
    unit = jnp.where(signal > 0, jnp.clip(signal, 1e-12 * jnp.minimum(knee, 1), knee), knee)
    limits = [schedule.longest_step(span) for schedule in net.schedules]
    return {
        "time_unit": constants.min(),
        "state_unit": jnp.where(jnp.isfinite(unit), unit, 1),
        "corners": corners,
        "longest_step": jnp.stack(limits).min() if limits else None,
    }


def check_duration(duration: Array) -> None:
    if duration.ndim:
        raise ValueError(f"duration must be one number, got shape {duration.shape}")
    require(duration, lambda d: (d >= 0) & np.isfinite(d), "duration must be finite and not negative")


def saved_times(save: Any, duration: Array) -> Array | None:
    if save is None:
        return None
    if isinstance(save, int | np.integer):
        if save < 2:
            raise ValueError(f"save must be two or more points, or the times themselves, got {save}")
        return jnp.linspace(0, 1, int(save)) * duration
    times = as_float(save)
    if times.ndim != 1 or not len(times):
        raise ValueError(f"save must be a count or a list of times, got shape {times.shape}")
    if not is_traced(times) and not is_traced(duration):
        end = float(duration) * (1 + 1e-6)
        require(times, lambda t: (t >= 0) & (t <= end), "saved times must lie between 0 and the duration")
        require(np.diff(times), lambda gap: gap >= 0, "no gap between saved times may be negative")
    return times
