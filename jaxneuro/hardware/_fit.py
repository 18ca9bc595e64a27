"""A chip's component values from its waveforms."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import as_float, jit, matmul, positive_or, require, whole
from jaxneuro.hardware._circuit import RESISTORS
from jaxneuro.hardware._crossbar import for_each
from jaxneuro.hardware._equation import simulate
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._tuning import Ranges, Trim, Tuned, parametrize
from jaxneuro.hardware._values import Design, check_design, values_of

MAX_UNKNOWNS = 4096

_NOISE = ("temperature", "noise_seed")
_OUTLIER = 0.03  # of a node's peak; a run that heads for another attractor counts for little beyond it
_NOISE_REACH = 3.0  # of a node's typical error, within which no error is an outlier
_LEAST_NOISE = 1e-5  # of a node's peak, near the solver's own error
_CONVERGED = 3e-4  # a step that changes every value by a smaller share is the last
_FIRST_SPREAD, _LEAST_SPREAD = 0.2, 0.005  # of the values about their design
_POOLED = 0.3  # the share of the nodes' mean variance that is left in each one's after a step
_FIRST_DAMPING, _DAMPING_FACTOR = 10.0, 8.0


class _Guess(NamedTuple):
    changes: Float[Array, " unknowns"]
    starts: Float[Array, "runs starts"]


class _Factors(NamedTuple):
    """The least squares at a guess, as triangular factors whose last column holds the residuals."""

    shared: Array
    """In the changes, once each run's start has made up for what it can."""
    own: Array
    """For each run, the rows in its start and the changes that then give that start."""


class _WaveformFit(eqx.Module):
    trim: Trim
    unknown: Int[Array, " unknowns"]
    """Which of the trim's values, flattened, belong to parts that exist."""
    kinds: Int[Array, " unknowns"]
    """The number of each one's field."""
    times: Float[Array, " times"]
    voltages: Float[Array, "runs times probes"]
    """NaN in a gap."""
    unknown_starts: Any
    """Like the starts: the typical size of each that is fitted, and 0 if it is known. None if all are."""
    probes: tuple = eqx.field(static=True)
    started: tuple[str, ...] = eqx.field(static=True)
    """The nodes of a netlist that have a start."""

    @property
    def peaks(self) -> Float[Array, " probes"]:
        peaks = jnp.abs(jnp.nan_to_num(self.voltages)).max(axis=(0, 1))
        return positive_or(peaks, peaks.max())

    def mean(self, values: Array) -> Float[Array, "1 1 probes"]:
        """Over each probe's samples, of values that are 0 in the gaps."""
        return values.sum(axis=(0, 1), keepdims=True) / jnp.isfinite(self.voltages).sum(
            axis=(0, 1), keepdims=True
        )

    def circuit(self, changes: Array) -> Design:
        flat, unravel = ravel_pytree(self.trim.up)
        return self.trim(unravel(jnp.zeros_like(flat).at[self.unknown].set(changes.astype(flat.dtype))))

    def run_errors(self, changes: Array, start: Array, measured: Array) -> Array:
        """One run's errors as shares of each probe's peak; NaN if the solver gave up."""
        chip, end = self.circuit(changes), self.times[-1]
        options: dict[str, Any] = {"save": self.times, "adjoint": diffrax.ForwardMode()}
        if isinstance(chip, Netlist):
            held = dict(zip(self.started, start, strict=True))
            volts = simulate(chip, held, end, nodes=self.probes, tolerance=_LEAST_NOISE, **options).voltage(
                self.probes
            )
        else:
            volts = simulate(chip, start, end, **options).trajectory[:, np.array(self.probes)]
        return jnp.where(jnp.isnan(measured), 0, as_float(volts) - measured) / self.peaks[None]

    def errors(self, guess: _Guess) -> Float[Array, "runs times probes"]:
        runs = guess.starts, self.voltages
        return for_each(lambda run: self.run_errors(guess.changes, *run), runs, self.voltages[0].size)

    def linearised(self, guess: _Guess, weights: Array, errors: Array, spreads: Array) -> _Factors:
        """QR decompositions, taken run by run to keep the memory small."""
        free, count = guess.starts.shape[1] * (self.unknown_starts is not None), len(guess.changes)

        def add_run(shared: Array, run: tuple) -> tuple[Array, Array]:
            start, size, measured, weight, error = run

            def moved(step: Array) -> Array:
                own = start + step[:free] * size if free else start
                return (weight * self.run_errors(guess.changes + step[free:], own, measured)).ravel()

            jacobian = jax.jacfwd(moved)(jnp.zeros(free + count, shared.dtype))
            rows = jnp.column_stack([jacobian, (weight * error).ravel()]).astype(shared.dtype)
            loose = jnp.eye(free, free + count + 1, dtype=shared.dtype)  # no start moves far beyond its peak
            factor = jnp.linalg.qr(jnp.vstack([loose, jnp.pad(shared, ((0, 0), (free, 0))), rows]), mode="r")
            return factor[free:, free:], factor[:free]

        # The prior: each change is normal about the design.
        prior = jnp.column_stack([jnp.diag(1 / spreads), guess.changes / spreads])
        runs = guess.starts, self.unknown_starts, self.voltages, weights, errors
        return _Factors(*jax.lax.scan(add_run, jnp.pad(prior, ((0, 1), (0, 0))), runs))

    def likely_spreads(self, guess: _Guess, factors: _Factors, spreads: Array) -> Array:
        """How far each field's values lie from the design, by MacKay's rule for the greatest evidence."""
        root = solve_triangular(factors.shared[:-1, :-1], jnp.eye(len(spreads), dtype=spreads.dtype))
        best = guess.changes - matmul(root, factors.shared[:-1, -1])
        measured = 1 - (root**2).sum(axis=1) / spreads**2
        squares, count = (jax.ops.segment_sum(x, self.kinds, len(self.trim.up)) for x in (best**2, measured))
        return jnp.clip(jnp.sqrt(squares / positive_or(count, jnp.inf)), _LEAST_SPREAD, 1)[self.kinds]

    def stepped(self, guess: _Guess, factors: _Factors, damping: Array) -> _Guess:
        count, free = len(guess.changes), factors.own.shape[1]

        def damped(rows: Array, unknowns: int) -> Array:
            ridge = damping * jnp.eye(unknowns, rows.shape[1], dtype=rows.dtype)
            return jnp.linalg.qr(jnp.vstack([rows, ridge]), mode="r")

        # A start that is held back makes up for less, which leaves more rows for the changes.
        own = jax.vmap(lambda rows: damped(rows, free))(factors.own) if free else factors.own
        shared = damped(jnp.vstack([factors.shared, own[:, free:, free:].reshape(-1, count + 1)]), count)
        step = -solve_triangular(shared[:count, :count], shared[:count, -1])
        if not free:
            return guess._replace(changes=guess.changes + step)

        def start_step(rows: Array) -> Array:
            return -solve_triangular(rows[:, :free], matmul(rows[:, free:], jnp.append(step, 1)))

        return _Guess(
            guess.changes + step, guess.starts + self.unknown_starts * jax.vmap(start_step)(own[:, :free])
        )


def _cauchy(errors: Array, outlier: Array) -> Array:
    """The squares of small errors, by Cauchy's loss."""
    return outlier**2 * jnp.log1p((errors / outlier) ** 2)


class _Iterate(NamedTuple):
    steps: Array
    done: Array
    guess: _Guess
    errors: Array
    spreads: Array
    damping: Array
    losses: Array


@jit
def _fitted(problem: _WaveformFit, starts: Array, epochs: int) -> Tuned:
    """Levenberg and Marquardt's method, reweighted at each step for outliers and for each node's own noise.

    Every run has unknowns of its own, which are eliminated as in bundle adjustment. A general solver would
    hold the Jacobian of all of them at once.
    """

    sizes = 1 if problem.unknown_starts is None else positive_or(problem.unknown_starts, 1)

    def in_volts(errors: Array) -> Array:
        return jnp.sqrt((problem.mean(_cauchy(errors, jnp.array(_OUTLIER)))[0, 0] * problem.peaks**2).mean())

    def step(run: _Iterate) -> _Iterate:
        typical = jnp.nanmedian(jnp.abs(run.errors) + 0 * problem.voltages, axis=(0, 1), keepdims=True)
        outlier = jnp.maximum(_OUTLIER, _NOISE_REACH * typical)
        variance = problem.mean(_cauchy(run.errors, outlier)) + _LEAST_NOISE**2
        # At first the errors are the model's and not noise, and nodes that happen to fit would bar any step.
        variance += variance.mean() * _POOLED ** run.steps.astype(variance.dtype)
        weights = jax.lax.rsqrt(variance * (1 + (run.errors / outlier) ** 2))
        factors = problem.linearised(run.guess, weights, run.errors, run.spreads)

        def cost(guess: _Guess, errors: Array) -> Array:
            return (_cauchy(errors, outlier) / variance).sum() + ((guess.changes / run.spreads) ** 2).sum()

        def moved(guess: _Guess) -> Array:
            return jnp.maximum(
                jnp.abs(guess.changes - run.guess.changes).max(),
                jnp.abs((guess.starts - run.guess.starts) / sizes).max(initial=0),
            )

        def attempt(last: tuple) -> tuple:
            guess = problem.stepped(run.guess, factors, last[2])
            errors = problem.errors(guess)
            better = cost(guess, errors) < cost(run.guess, run.errors)
            damping = jnp.where(better, last[2] / _DAMPING_FACTOR, last[2] * _DAMPING_FACTOR)
            return guess, errors, damping, better, moved(guess)

        first = run.guess, run.errors, run.damping, jnp.array(False), jnp.ones_like(run.damping)
        guess, errors, damping, better, change = jax.lax.while_loop(
            lambda last: ~last[3] & (last[4] > _CONVERGED), attempt, first
        )
        guess, errors = jax.tree.map(lambda new, old: jnp.where(better, new, old), (guess, errors), first[:2])
        errors = jnp.where(jnp.isfinite(change), errors, jnp.nan)
        losses = run.losses.at[run.steps].set(in_volts(run.errors))
        spreads, done = problem.likely_spreads(run.guess, factors, run.spreads), ~(change > _CONVERGED)
        return _Iterate(run.steps + 1, done, guess, errors, spreads, jnp.maximum(damping, 0.1), losses)

    dtype = jnp.result_type(*problem.trim.values.values(), problem.voltages)
    guess = _Guess(jnp.zeros(len(problem.unknown), dtype), starts.astype(dtype))
    errors = problem.errors(guess)
    run = _Iterate(
        jnp.int32(0),
        jnp.isnan(errors).any(),
        guess,
        errors,
        jnp.full_like(guess.changes, _FIRST_SPREAD),
        jnp.array(_FIRST_DAMPING, dtype),
        jnp.full(epochs, jnp.nan, dtype),
    )
    run = jax.lax.while_loop(lambda run: ~run.done & (run.steps < epochs), step, run)
    ok = jnp.isfinite(loss := in_volts(run.errors))
    circuit = problem.circuit(jnp.where(ok, run.guess.changes, jnp.nan))
    return Tuned(circuit, jnp.where(ok, loss, jnp.inf), run.losses, ok)


def fit(
    circuit: Design,
    times: Any,
    voltages: Any,
    *,
    nodes: Sequence[Any] | None = None,
    starts: Any = None,
    parts: Sequence[str] | None = None,
    factor: Any = 4.0,
    limits: Ranges | None = None,
    epochs: int = 40,
) -> Tuned:
    """Find the component values that reproduce a chip's measured waveforms, starting from its design.

    Scaling all of a node's parts together changes no waveform, so by default the capacitors are taken as
    known. Use short runs from many starts: a chip at rest tells little. The result's `loss` is the error in
    volts, as a root mean square that discounts outliers.

    Args:
        times: rising times in seconds, from 0 or later.
        voltages: runs × times × probes, or times × probes for one run. NaN marks a gap.
        nodes: those that were probed: a circuit's by number, and by default all; a netlist's by name.
        starts: a circuit's voltages at time 0 in each run, with NaN for those to fit; by default all are.
            A netlist starts as in `simulate`, and this is a dictionary of such voltages by node.
        parts: the unknown values; by default the resistors, and a circuit's currents and gains. A board
            also has "gain_bandwidth", "open_loop_gain", "slew" and "headroom". `factor` and `limits` are
            those of `parametrize`.
        epochs: the most Levenberg-Marquardt steps.
    """
    check_design(circuit)
    noise = {} if isinstance(circuit, Netlist) else {name: getattr(circuit, name) for name in _NOISE}
    parts = list(values_of(circuit, parts, (*RESISTORS, "current", "input_gain", "gain"), "r")) or parts
    quiet = dataclasses.replace(circuit, **dict.fromkeys(noise))
    _, trim = parametrize(quiet, parts, factor=factor, limits=limits)
    present = {name: (np.ravel(np.asarray(x)) != 0) | (name == "offset") for name, x in trim.values.items()}
    unknown = np.flatnonzero(np.concatenate(jax.tree.leaves(present)))
    if not 0 < len(unknown) <= MAX_UNKNOWNS:
        raise ValueError(f"a fit needs from 1 to {MAX_UNKNOWNS:,} unknown values, got {len(unknown):,}")
    kinds = np.repeat(np.arange(len(present)), [len(mask) for mask in jax.tree.leaves(present)])[unknown]

    probes = _probes(circuit, nodes)
    times, voltages = _checked(len(probes), times, voltages)
    started, starts = _starts(circuit, starts, len(voltages))
    guesses, sizes = _guessed_starts(started, probes, voltages)
    free = np.isnan(starts)
    problem = _WaveformFit(
        trim,
        jnp.asarray(unknown),
        jnp.asarray(kinds),
        as_float(times),
        as_float(voltages),
        as_float(free * sizes) if free.any() else None,
        probes,
        started,
    )
    tuned = _fitted(problem, as_float(np.where(free, guesses, starts)), whole(epochs, "epochs", 1))
    return tuned._replace(circuit=dataclasses.replace(tuned.circuit, **noise))


def _probes(circuit: Design, nodes: Any) -> tuple:
    if not isinstance(circuit, Netlist):
        every = range(circuit.size) if nodes is None else np.ravel(nodes)
        return tuple(whole(k, "a probed node", 0, circuit.size - 1) for k in every)
    if nodes is None:
        raise ValueError("give the names of the nodes= that were probed")
    return tuple(str(node).lower() for node in np.ravel(nodes))


def _checked(probes: int, times: Any, voltages: Any) -> tuple[np.ndarray, np.ndarray]:
    times, voltages = np.asarray(as_float(times)), np.asarray(as_float(voltages))
    voltages = voltages[:, None] if voltages.ndim == 1 == probes else voltages
    voltages = voltages[None] if voltages.ndim == 2 else voltages
    if times.ndim != 1 or len(times) < 2 or voltages.shape[1:] != (len(times), probes):
        raise ValueError(
            f"expected two or more times, and voltages of shape runs × times × {probes}, "
            f"got shapes {times.shape} and {voltages.shape}"
        )
    require((times, voltages[~np.isnan(voltages)]), np.isfinite, "times and voltages must be finite")
    require(np.diff(times), lambda gap: gap > 0, "each gap between times must be positive")
    require(times[0], lambda first: first >= 0, "times must begin at 0 or later")
    if np.isnan(voltages).all(axis=(0, 1)).any():
        raise ValueError("a probe has nothing but gaps: leave it out of nodes=")
    if not np.any(np.nan_to_num(voltages)):
        raise ValueError("the voltages are all zero, which tells nothing about the components")
    return times, voltages


def _starts(circuit: Design, starts: Any, runs: int) -> tuple[tuple, np.ndarray]:
    """The nodes that have a start, and its voltage or NaN in each run."""
    if isinstance(circuit, Netlist):
        if not isinstance(starts, Mapping | None):
            raise ValueError("a netlist's starts are a dictionary by node")
        nodes: tuple = tuple(str(node).lower() for node in starts or {})
        columns = [np.asarray(volts, float) for volts in (starts or {}).values()]
        if any(column.shape not in ((), (runs,)) for column in columns):
            raise ValueError(f"expected one start for each node, or one for each of {runs} runs")
        starts = np.reshape([np.broadcast_to(column, runs) for column in columns], (len(nodes), runs)).T
    else:
        nodes, shape = tuple(range(circuit.size)), (runs, circuit.size)
        starts = np.full(shape, np.nan) if starts is None else np.atleast_2d(np.asarray(as_float(starts)))
        if starts.shape != shape:
            raise ValueError(f"expected starts of shape {shape}, got {starts.shape}")
    require(starts[~np.isnan(starts)], np.isfinite, "the starts must be finite")
    return nodes, starts


def _guessed_starts(nodes: tuple, probes: tuple, voltages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A probed node's first sample and its peak; for any other, 0 V and the highest peak."""
    first = np.take_along_axis(voltages, np.isnan(voltages).argmin(axis=1, keepdims=True), axis=1)[:, 0]
    peaks = np.nanmax(np.abs(voltages), axis=(0, 1))
    columns = np.array([probes.index(node) if node in probes else -1 for node in nodes], int)
    sizes = np.append(np.where(peaks > 0, peaks, peaks.max()), peaks.max())
    return np.pad(np.nan_to_num(first), ((0, 0), (0, 1)))[:, columns], sizes[columns]
