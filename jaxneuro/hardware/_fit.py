"""A chip's component values from its waveforms."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from jaxneuro import training
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro.hardware._circuit import RESISTORS, Circuit, check
from jaxneuro.hardware._simulate import simulate
from jaxneuro.hardware._tuning import Limits, Trim, Tuned, parametrize

MAX_UNKNOWNS = 4096

_OUTLIER = 0.03  # of the peak voltage; a run that heads for another attractor counts for little beyond it
_DAMPINGS = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6)
_PATIENCE = 2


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

    def errors(self, changes: Array, start: Array, measured: Array) -> Array:
        """One run's errors, in units of an outlier; NaN if the solver gave up."""
        run = simulate(
            self.circuit(changes), start, self.times[-1], save=self.times, adjoint=diffrax.ForwardMode()
        )
        return (as_float(run.trajectory) - measured).ravel() / (_OUTLIER * jnp.abs(self.voltages).max())

    @eqx.filter_jit
    def misfit(self, changes: Array) -> Array:
        errors = jax.vmap(self.errors, (None, 0, 0))(changes, self.starts, self.voltages)
        return jnp.log1p(errors**2).mean()


def _step(_: Any, problem: _Problem, changes: Any) -> tuple[Array, _Problem]:
    """Levenberg-Marquardt: the best of several dampings of the Gauss-Newton step."""

    def add_run(totals: tuple[Array, Array], run: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        slopes, errors = jax.jacfwd(lambda c: (problem.errors(c, *run),) * 2, has_aux=True)(changes)
        weighted = slopes.T / (1 + errors[None] ** 2)
        return (totals[0] + matmul(weighted, slopes), totals[1] + matmul(weighted, errors)), None

    zero = jnp.zeros_like(changes)
    totals = jnp.outer(zero, zero), zero
    (curvature, gradient), _ = jax.lax.scan(add_run, totals, (problem.starts, problem.voltages))
    sizes, directions = jnp.linalg.eigh(curvature)
    typical = jnp.maximum(jnp.median(jnp.diag(curvature)), 1e-6 * sizes.max()) + 1e-30
    damped = jnp.abs(sizes)[None] + typical * jnp.array(_DAMPINGS, sizes.dtype)[:, None]
    steps = -matmul(matmul(gradient, directions)[None] / damped, directions.T)
    steps = jnp.concatenate([steps, steps[:1] / 10])
    misfits = jax.lax.map(lambda step: problem.misfit(changes + step), steps)
    return steps[jnp.nanargmin(misfits)], problem


# The problem is the optimiser's state, so that a new chip needs no new compilation.
_OPTIMIZER = optax.GradientTransformation(lambda _: (), _step)  # type: ignore[arg-type]


def _loss(changes: Array, problem: _Problem) -> Array:
    return problem.misfit(jax.lax.stop_gradient(changes))  # `_step` takes the whole Jacobian instead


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
    times, voltages = as_float(times), as_float(voltages)
    voltages = voltages[None] if voltages.ndim == 2 else voltages
    if times.ndim != 1 or len(times) < 2 or voltages.shape[1:] != (len(times), circuit.size):
        raise ValueError(
            f"expected two or more times, and voltages of shape runs × times × {circuit.size}, "
            f"got shapes {times.shape} and {voltages.shape}"
        )
    require((times, voltages), np.isfinite, "times and voltages must be finite")
    require(np.diff(times), lambda gap: gap > 0, "each gap between times must be positive")
    if not np.any(voltages):
        raise ValueError("the voltages are all zero, which tells nothing about the components")
    if times[0] < 0 or (starts is None and times[0] != 0):
        raise ValueError(f"times must begin at 0, or later with starts given, got {times[0]}")
    starts = voltages[:, 0] if starts is None else jnp.atleast_2d(as_float(starts))
    if starts.shape != voltages[:, 0].shape:
        raise ValueError(f"expected starts of shape {voltages[:, 0].shape}, got {starts.shape}")
    present = {name: (getattr(circuit, name) != 0) | (name == "offset") for name in changes}
    unknown = np.flatnonzero(ravel_pytree(present)[0])
    if not 0 < len(unknown) <= MAX_UNKNOWNS:
        raise ValueError(f"a fit needs from 1 to {MAX_UNKNOWNS:,} unknown values, got {len(unknown):,}")

    problem = _Problem(trim, jnp.asarray(unknown), times, starts, voltages)
    start = jnp.zeros(len(unknown), circuit.normal.dtype)
    state = training.start(start, _OPTIMIZER)._replace(optimizer=problem)
    result = training.minimize(
        _loss, state, _OPTIMIZER, problem, epochs=epochs, patience=_PATIENCE, growth=np.inf
    )
    volts = _OUTLIER * jnp.abs(voltages).max()
    fitted = dataclasses.replace(problem.circuit(result.params), **noise)
    return Tuned(fitted, volts * jnp.sqrt(result.loss), volts * jnp.sqrt(result.losses), ~result.diverged)
