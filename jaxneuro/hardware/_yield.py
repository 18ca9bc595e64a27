"""Many chips of one design: the share that works, and what an optimiser's answer costs."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_duration, as_float, whole
from jaxneuro._units import engineering
from jaxneuro.dynamics import Run
from jaxneuro.hardware._circuit import COMPONENTS, Circuit, check, components
from jaxneuro.hardware._equation import Kirchhoff
from jaxneuro.hardware._failures import watched
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._report import sample_times, watts
from jaxneuro.hardware._values import Design, check_design
from jaxneuro.restarts import Algorithm, Limits, Progress, Reading, chunk_size

Process = Callable[[PRNGKeyArray, Design], Design]
"""Makes one chip from a key and the design, such as `lambda key, c: hardware.mismatch(key, c, 0.05)`."""

_CHIPS = 1000
_SOLVER_NUMBERS = 1024  # the least that a chip counts as, since it may be simulated many times over
_SAMPLES = 257  # of a run's power
_TOLERANCE = 1e-4  # of a run; a chip's own errors are a hundred times more


class Yield(NamedTuple):
    """The share of chips that were seen to work, with its exact (Clopper-Pearson) confidence interval."""

    share: float
    low: float
    high: float
    """It allows for every chip that `failed` to work."""
    passed: np.ndarray
    """Each chip's verdict; chip i is `process(jax.random.fold_in(key, i), circuit)`."""
    failed: np.ndarray
    """The chips for which a simulation failed. They have no verdict, and have not passed."""
    stopped: bool
    """Whether `stop` or Ctrl-C ended the sampling."""
    device: str

    def __str__(self) -> str:
        unknown = f"; the simulation failed for {self.failed.sum():,}" if self.failed.any() else ""
        return f"{self.share:.1%} ({self.low:.1%} to {self.high:.1%}) of {len(self.passed):,} chips{unknown}"


def sample(key: PRNGKeyArray, circuit: Design, process: Process, chips: int) -> Design:
    """The first `chips` chips that `monte_carlo` makes from this key, stacked for `jax.vmap`."""
    numbers = jnp.arange(whole(chips, "chips", 1))
    return jax.vmap(lambda i: process(jax.random.fold_in(key, i), circuit))(numbers)


def monte_carlo(
    key: PRNGKeyArray,
    circuit: Design,
    process: Process,
    works: Callable[[Design], Any],
    *,
    chips: int | None = None,
    restarts: int | None = None,
    seconds: float | None = None,
    confidence: float = 0.95,
    progress: Callable[[Progress], Any] | None = None,
    stop: Callable[[], bool] | None = None,
    chunk: int | None = None,
) -> Yield:
    """The yield of a design: the share of chips from `process(key, circuit)` for which `works(chip)` holds.

    `works` returns booleans, all of which must be true. A chip for which a simulation fails does not pass,
    whatever `works` makes of it. `seconds`, `stop` and Ctrl-C end the sampling after the chunks under way.

    Args:
        chips: how many to make; by default 1,000, or as many as `seconds` allows.
        restarts: the same count, under the name that it has in every driver.
        confidence: that of the interval.
        chunk: the chips that run together on a device. Give fewer if `works` takes long.
    """
    check_design(circuit)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, got {confidence}")
    if chips is not None and restarts is not None:
        raise ValueError("chips and restarts are the same count: give one of them")
    count = restarts if chips is None else whole(chips, "chips", 1)
    limits = Limits.of(count, seconds, None, chunk, progress, stop)
    return _sampled(key, _test_chip, (circuit, process, works), limits, confidence)[0]


def _sampled(
    key: PRNGKeyArray, test: Callable[..., tuple], bench: tuple, limits: Limits, confidence: float = 0.95
) -> tuple[Yield, list[np.ndarray]]:
    """The yield of the circuit `bench[0]`, and what `test` records after each chip's verdict and failure."""
    size = bench[0].layout.elimination.slots if isinstance(bench[0], Netlist) else bench[0].normal.size
    limits, numbers = limits.by_default(restarts=_CHIPS), max(size, _SOLVER_NUMBERS)
    limits = limits.by_default(chunk=chunk_size(numbers, limits.restarts))
    found = limits.search(key, Algorithm(test, None, _recorded), bench, stage="sampling chips")
    passed, failed, *others = found.records
    total, good, bad = len(passed), int(passed.sum()), int((~passed & ~failed).sum())
    if failed.any():
        warnings.warn(
            f"the simulation failed for {failed.sum():,} of {total:,} chips, which count as not passing: "
            "simulate one of them to see its `result`",
            RuntimeWarning,
            stacklevel=3,
        )
    low, high = _lowest_share(good, total, confidence), 1 - _lowest_share(bad, total, confidence)
    return Yield(good / total, low, high, passed, failed, found.stopped, found.device), others


def _recorded(outcome: tuple, _: tuple) -> Reading:
    return Reading(jnp.array(jnp.inf), record=outcome)


def _lowest_share(count: int, total: int, confidence: float) -> float:
    """The lower end of Clopper and Pearson's interval."""
    from scipy.special import betaincinv  # slow to import

    return float(betaincinv(count, total - count + 1, (1 - confidence) / 2)) if count else 0.0


def _test_chip(key: PRNGKeyArray, bench: tuple[Circuit, Process, Callable]) -> tuple[Array, Array]:
    """Whether one chip passed, and whether its simulation failed."""
    circuit, process, works = bench
    chip = process(key, circuit)
    verdict, failed, _ = watched(lambda chip: _as_verdict(works(chip), "works"), chip)
    # A process that trims its chips leaves NaN where that failed.
    values = [chip.values] if isinstance(chip, Netlist) else components(chip, COMPONENTS).values()
    failed |= jnp.array([jnp.isnan(x).any() for x in values]).any()
    return verdict & ~failed, failed


def _as_verdict(verdict: Any, name: str) -> Array:
    verdict = jnp.asarray(verdict)
    if verdict.dtype != bool:
        raise ValueError(f"{name} must return true or false, got {verdict.dtype} values")
    return verdict.all()


class Effort(NamedTuple):
    """What `time_to_solution` returns."""

    chance: Yield
    """The share of runs that solved the problem, with its interval and each chip's verdict."""
    runs: float
    """How many it takes to solve it with the wanted certainty: at least 1, and infinite if none did."""
    time: float
    """The seconds of that many runs."""
    energy: float
    """Their joules."""

    def __str__(self) -> str:
        costs = f"{engineering(self.time, 's')} and {engineering(self.energy, 'J')}"
        return f"solved by {self.chance}: {self.runs:.3g} runs, {costs} to a solution"


def time_to_solution(
    key: PRNGKeyArray,
    circuit: Circuit,
    process: Process,
    solved: Callable[[Run], Any],
    v0: Any,
    duration: Any,
    *,
    certainty: float = 0.99,
    chips: int | None = None,
    seconds: float | None = None,
    chunk: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Effort:
    """Run each of many chips once, for the chance p of success and the time and energy to a solution.

    That takes ln(1 − certainty) / ln(1 − p) runs, each on a fresh chip: one chip may fail every time. Energy
    is counted as in `report`, with nothing for loading the start or reading the answer. The other options are
    those of `monte_carlo`.

    Args:
        process: makes a chip, with any injected noise.
        solved: says whether the `Run` of a chip ended on a solution.
        v0: the starting voltages, or a function that draws them from a key.
    """
    if not 0 < certainty < 1:
        raise ValueError(f"certainty must lie between 0 and 1, got {certainty}")
    limits = Limits.of(
        None if chips is None else whole(chips, "chips", 1), seconds, None, chunk, progress, stop
    )
    check(circuit, start := as_float(v0(key) if callable(v0) else v0))
    bench = circuit, process, solved, v0 if callable(v0) else start, as_duration(duration)
    chance, (joules,) = _sampled(key, _run_chip, bench, limits)
    if not chance.share:
        return Effort(chance, math.inf, math.inf, math.inf)
    runs = 1.0 if chance.share >= certainty else math.log1p(-certainty) / math.log1p(-chance.share)
    return Effort(chance, runs, runs * float(duration), runs * float(joules[~chance.failed].mean()))


def _run_chip(key: PRNGKeyArray, bench: tuple) -> tuple[Array, Array, Array]:
    """Whether one chip solved the problem, whether its simulation failed, and its joules."""
    circuit, process, solved, v0, duration = bench
    equation = Kirchhoff.of(process(key, circuit))
    start = v0(jax.random.fold_in(key, 2**31)) if callable(v0) else v0
    times = sample_times(equation, duration, np.linspace(0, 1, _SAMPLES))
    end = equation.solve(start, duration, times=times, probe=False, tolerance=_TOLERANCE)
    ((v, _), output), (states, outputs) = end.state, end.saved
    run = Run(v, output, end.time, end.ok, end.steps, end.result, times, states[0], outputs)
    power = watts(equation, times, states)[0]
    verdict, failed, _ = watched(lambda run: _as_verdict(solved(run), "solved"), run)
    return verdict & end.ok & ~failed, ~end.ok | failed, jnp.trapezoid(power, times)
