"""A chip's component values from its waveforms."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import as_float, matmul, require, whole
from jaxneuro.hardware._circuit import RESISTORS, Circuit, check
from jaxneuro.hardware._simulate import simulate
from jaxneuro.hardware._tuning import Limits, Trim, Tuned, parametrize

MAX_UNKNOWNS = 4096

_OUTLIER = 0.03  # of the peak voltage; a run that heads for another attractor counts for little beyond it
_CONVERGED = 3e-4  # a step that changes every value by a smaller share is the last
_FAILED = 1e10  # the residual of values that cannot be simulated, so that the step to them is rejected


class _Problem(eqx.Module):
    trim: Trim
    unknown: Int[Array, " unknowns"]
    """Which of the trim's values, flattened, belong to parts that exist."""
    times: Float[Array, " times"]
    starts: Float[Array, "runs neurons"]
    voltages: Float[Array, "runs times neurons"]

    def circuit(self, changes: Array) -> Circuit:
        flat, unravel = ravel_pytree(self.trim.up)
        return self.trim(unravel(jnp.zeros_like(flat).at[self.unknown].set(changes)))

    def residuals(self, changes: Array, start: Array, measured: Array) -> Array:
        """One run's errors, softened so that their squares are Cauchy's loss; NaN if the solver gave up."""
        run = simulate(
            self.circuit(changes), start, self.times[-1], save=self.times, adjoint=diffrax.ForwardMode()
        )
        errors = (as_float(run.trajectory) - measured).ravel() / (_OUTLIER * jnp.abs(self.voltages).max())
        squares = jnp.maximum(errors**2, jnp.finfo(errors.dtype).eps)
        return errors * jnp.sqrt(jnp.log1p(squares) / squares)

    @eqx.filter_jit
    def reduced(self, changes: Array) -> tuple[Array, Array]:
        """A Jacobian and residuals with one row more than the unknowns, and the same least squares as all.

        They are the triangular factor of a QR decomposition, taken run by run to keep the memory small.
        """

        def add_run(factor: Array, run: tuple[Array, Array]) -> tuple[Array, None]:
            slopes, values = jax.jacfwd(lambda c: (self.residuals(c, *run),) * 2, has_aux=True)(changes)
            return jnp.linalg.qr(jnp.vstack([factor, jnp.column_stack([slopes, values])]), mode="r"), None

        empty = jnp.zeros((len(changes) + 1,) * 2, jnp.result_type(changes, self.voltages))
        factor, _ = jax.lax.scan(add_run, empty, (self.starts, self.voltages))
        # On this scale the solver's first damping is mild, however many samples there are.
        factor = (factor * math.sqrt(len(changes) / self.voltages.size)).astype(changes.dtype)
        factor = jnp.where(jnp.isfinite(factor).all(), factor, _FAILED)
        return factor[:, :-1], factor[:, -1]


class _Progress(NamedTuple):
    steps: Array
    done: Array
    changes: Array
    state: Any
    """The arrays of the solver's state."""
    best: tuple[Array, Array]
    """The best changes before the latest step, and their loss."""
    losses: Array


@eqx.filter_custom_jvp
def _residuals(changes: Array, problem: _Problem) -> Array:
    return problem.reduced(changes)[1]


@_residuals.def_jvp
def _residuals_jvp(primals: tuple[Array, _Problem], tangents: tuple[Array, Any]) -> tuple[Array, Array]:
    jacobian, residuals = primals[1].reduced(primals[0])
    return residuals, matmul(jacobian, tangents[0])


def _objective(changes: Array, problem: _Problem) -> tuple[Array, tuple[Array, Array]]:
    """The residuals; and beside them the changes with their mean loss."""
    residuals = _residuals(changes, problem)
    return residuals, (changes, jnp.sum(residuals**2) / len(changes))


@eqx.filter_jit
def _fitted(problem: _Problem, epochs: int) -> Tuned:
    """The solver is stepped by hand, to keep the history of its losses."""
    solver: Any = optimistix.LevenbergMarquardt(rtol=_CONVERGED, atol=_CONVERGED)
    zero = jnp.zeros(len(problem.unknown), problem.trim.circuit.normal.dtype)
    shapes = eqx.filter_eval_shape(_objective, zero, problem)
    first = solver.init(_objective, zero, problem, {}, *shapes, frozenset())
    static = eqx.filter(first, eqx.is_array, inverse=True)

    def step(run: _Progress) -> _Progress:
        state = eqx.combine(run.state, static)
        changes, state, best = solver.step(_objective, run.changes, problem, {}, state, frozenset())
        done = solver.terminate(_objective, changes, problem, {}, state, frozenset())[0] | (best[1] > _FAILED)
        losses = run.losses.at[run.steps].set(best[1])
        return _Progress(run.steps + 1, done, changes, eqx.filter(state, eqx.is_array), best, losses)

    # The solver's first step only looks at the start, and each later one reports on the step before.
    losses = jnp.full(epochs + 2, jnp.nan, zero.dtype)
    run = _Progress(
        jnp.int32(0), jnp.array(False), zero, eqx.filter(first, eqx.is_array), (zero, losses[0]), losses
    )
    run = jax.lax.while_loop(lambda run: ~run.done & (run.steps < len(losses)), step, run)
    (changes, loss), outlier = run.best, _OUTLIER * jnp.abs(problem.voltages).max()
    ok, before = loss < _FAILED, run.losses.at[1].set(run.losses[0])[1:-1]
    return Tuned(
        problem.circuit(jnp.where(ok, changes, jnp.nan)),
        jnp.where(ok, outlier * jnp.sqrt(loss), jnp.inf),
        jnp.where(ok, outlier * jnp.sqrt(before), jnp.nan),
        ok,
    )


def fit(
    circuit: Circuit,
    times: Any,
    voltages: Any,
    *,
    starts: Any = None,
    parts: Sequence[str] = (*RESISTORS, "current", "input_gain", "gain"),
    factor: Any = 4.0,
    limits: Limits | None = None,
    epochs: int = 20,
) -> Tuned:
    """Find the component values that reproduce a chip's measured waveforms, starting from its design.

    Scaling all of a node's parts together changes no waveform, so the capacitors are taken as known. Use
    short runs from many starts: a chip at rest tells little. The result's `loss` is the error in volts, as a
    root mean square that discounts outliers.

    Args:
        times: rising times in seconds.
        voltages: the node voltages, runs × times × neurons, or times × neurons for one run.
        starts: each run's voltages at time 0; by default its first sample.
        parts: the unknown fields. `factor` and `limits` are those of `parametrize`.
        epochs: the most Levenberg-Marquardt steps.
    """
    check(circuit)
    noise: dict[str, Any] = {"temperature": circuit.temperature, "noise_seed": circuit.noise_seed}
    changes, trim = parametrize(circuit.replace(**dict.fromkeys(noise)), parts, factor=factor, limits=limits)
    times, starts, voltages = _checked(circuit.size, times, starts, voltages)
    present = {
        name: (np.ravel(np.asarray(getattr(circuit, name))) != 0) | (name == "offset") for name in changes
    }
    unknown = np.flatnonzero(np.concatenate(jax.tree.leaves(present)))
    if not 0 < len(unknown) <= MAX_UNKNOWNS:
        raise ValueError(f"a fit needs from 1 to {MAX_UNKNOWNS:,} unknown values, got {len(unknown):,}")

    problem = _Problem(trim, jnp.asarray(unknown), times, starts, voltages)
    tuned = _fitted(problem, whole(epochs, "epochs", 1))
    return tuned._replace(circuit=dataclasses.replace(tuned.circuit, **noise))


def _checked(size: int, times: Any, starts: Any, voltages: Any) -> list[Array]:
    times, voltages = np.asarray(as_float(times)), np.asarray(as_float(voltages))
    voltages = voltages[None] if voltages.ndim == 2 else voltages
    if times.ndim != 1 or len(times) < 2 or voltages.shape[1:] != (len(times), size):
        raise ValueError(
            f"expected two or more times, and voltages of shape runs × times × {size}, "
            f"got shapes {times.shape} and {voltages.shape}"
        )
    require((times, voltages), np.isfinite, "times and voltages must be finite")
    require(np.diff(times), lambda gap: gap > 0, "each gap between times must be positive")
    if not np.any(voltages):
        raise ValueError("the voltages are all zero, which tells nothing about the components")
    if times[0] < 0 or (starts is None and times[0] != 0):
        raise ValueError(f"times must begin at 0, or later with starts given, got {times[0]}")
    starts = voltages[:, 0] if starts is None else np.atleast_2d(np.asarray(as_float(starts)))
    if starts.shape != voltages[:, 0].shape:
        raise ValueError(f"expected starts of shape {voltages[:, 0].shape}, got {starts.shape}")
    require(starts, np.isfinite, "the starts must be finite")
    return [as_float(values) for values in (times, starts, voltages)]
