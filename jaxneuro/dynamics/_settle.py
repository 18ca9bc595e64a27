"""Running a network until it rests at a stable equilibrium."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix
from jaxtyping import Array, Bool, PyTree

from jaxneuro._arrays import as_duration, as_float, jit, whole, without_gradient
from jaxneuro._masking import nan_unless
from jaxneuro.dynamics._amplifiers import Vector
from jaxneuro.dynamics._equation import NetworkEquation, State, equation_field
from jaxneuro.dynamics._implicit import harmless, implicit_root
from jaxneuro.dynamics._network import Network, check, time_constants
from jaxneuro.dynamics._probe import direction
from jaxneuro.dynamics._simulate import Run
from jaxneuro.dynamics._solve import MAX_STEPS, Options, default_tolerance, solve

_PATIENCE = 1000.0  # time constants that `settle` waits by default
_REST_SLACK = 100.0  # the solver's own jitter about an equilibrium stays below this many tolerances
_DECAYED = 1e-2  # the share of a perturbation that may remain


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

    `ok` is false, and the voltages NaN, if that has not happened by `max_duration` (by default 1,000 of the
    longest R C after the schedules end). A network balanced on an unstable equilibrium has not settled.

    Derivatives are those of the equilibrium, by the implicit function theorem, in forward or reverse mode.
    They are zero with respect to `v0`, so a layer takes its input as current.
    Their linear solve is dense up to 512 neurons, and matrix-free above; if it fails, they are NaN.
    `adjoint=diffrax.ImplicitAdjoint(linear_solver=...)` replaces it.

    `relax` is quicker, where any stable resting state will do and its time does not matter.
    """
    v0 = as_float(v0)
    check(net, v0)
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
    max_steps = whole(max_steps, "max_steps", 1)
    return _settle(net, v0, max_duration, solver, adjoint, jax.tree.map(as_float, tolerance), max_steps)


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
    fixed, v0, max_duration, tolerance = without_gradient((NetworkEquation(net), v0, max_duration, tolerance))
    start = fixed.start(v0)
    tolerance = default_tolerance(start[0].dtype) if tolerance is None else tolerance
    quiet_from = jnp.max(jnp.array([0.0, *(schedule.end() for schedule in fixed.schedules())]))
    constants = time_constants(fixed.net, quiet_from)
    duration = quiet_from + _PATIENCE * constants.max() if max_duration is None else max_duration
    scales = fixed.scales(start, duration)
    options = Options(
        solver=solver,
        adjoint=diffrax.ForwardMode(),  # a plain loop: no gradient passes through it
        tolerance=tolerance,
        at_rest=_AtRest(quiet_from, constants, scales["state_unit"], _REST_SLACK * tolerance),
        # An amplifier's states may be tied to each other, and equal shifts keep the ties.
        probe=(direction(start[0]), jax.tree.map(jnp.ones_like, start[1])),
        max_steps=max_steps,
        **scales,
    )
    end = solve(equation_field, start, duration, fixed, options)
    ok = end.ok & (end.result == diffrax.RESULTS.event_occurred) & fixed.is_physical()

    equation = NetworkEquation(harmless(net))
    found = jax.tree.map(lambda y: jnp.where(ok, y, 0), end.state)
    later = jnp.where(ok, 2 * end.time, 1)  # well past the last corner
    lags = _lags(without_gradient(equation), later, found)[1]
    seconds = jax.tree.map(jnp.nan_to_num, (constants, lags))
    state = implicit_root(
        lambda state: equation.field(later, state),
        found,
        ok,
        seconds,
        adjoint,
        # The probe died out during the run, so every mode that decays at all is faster than this.
        horizon=2 * later if jax.tree.leaves(lags) else None,
    )
    v, output = nan_unless(ok, (state[0], equation.output(later, state)))
    return Run(v, output, end.time, ok, end.steps, end.result)


def _response(equation: NetworkEquation, t: Array, state: State, shift: PyTree) -> tuple[Vector, PyTree]:
    """How the outputs, and the rates of the amplifiers' state, answer a small shift of that state."""
    v, inner = state
    return jax.jvp(lambda y: equation.net.amplifier.respond(v, equation.gain(t), y), (inner,), (shift,))[1]


def _lags(equation: NetworkEquation, t: Array, state: State) -> tuple[Vector, PyTree]:
    """How far the amplifiers' state can move the outputs, and its time constants, which are at most `t`."""
    shift = jax.tree.map(lambda wobble: 1 + wobble / 2, direction(state[1]))
    reach, rates = _response(equation, t, state, shift)
    return reach, jax.tree.map(lambda size, rate: jnp.minimum(size / jnp.abs(rate), t), shift, rates)


class _AtRest(eqx.Module):
    """Whether the schedules have ended, nothing drifts, and a perturbation has died out."""

    quiet_from: Array
    constants: Vector
    unit: Array
    precision: Any

    def __call__(self, t: Array, state: State, probe: State, equation: NetworkEquation) -> Bool[Array, ""]:
        decayed, lags = optimistix.max_norm(probe[0]) < _DECAYED, state[1]
        if jax.tree.leaves(state[1]):
            # Some shifts of a state last for ever and change nothing, so the outputs are the judge.
            reach, lags = _lags(equation, t, state)
            remaining = optimistix.max_norm(_response(equation, t, state, probe[1])[0])
            rounding = self.precision * optimistix.max_norm(equation.gain(t) * equation.output(t, state))
            decayed &= remaining <= _DECAYED * optimistix.max_norm(reach) + rounding
        still = jax.tree.map(self._is_still, state, equation.field(t, state), (self.constants, lags))
        return (t >= self.quiet_from) & decayed & jnp.stack(jax.tree.leaves(still)).all()

    def _is_still(self, y: Array, rate: Array, seconds: Array) -> Bool[Array, ""]:
        return (jnp.abs(rate) * seconds <= self.precision * (jnp.abs(y).max() + self.unit)).all()
