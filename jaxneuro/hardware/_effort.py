"""What an optimiser's answer costs, over sampled chips."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._units import engineering
from jaxneuro.dynamics import Run
from jaxneuro.hardware._circuit import Circuit
from jaxneuro.hardware._equation import Kirchhoff
from jaxneuro.hardware._failures import watched
from jaxneuro.hardware._report import sample_times, watts
from jaxneuro.hardware._simulate import checked
from jaxneuro.hardware._yield import Process, Yield, as_verdict, tested
from jaxneuro.restarts import Algorithm, Progress, Reading

_SAMPLES = 257
_TOLERANCE = 1e-4  # a chip's own errors are a hundred times more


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
    start, duration = checked(circuit, v0(key) if callable(v0) else v0, duration)
    bench = circuit, process, solved, v0 if callable(v0) else start, duration
    options: dict[str, Any] = {"seconds": seconds, "chunk": chunk, "progress": progress, "stop": stop}
    chance, (joules,) = tested(key, _SOLVING, bench, chips, **options)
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
    verdict, failed, _ = watched(lambda run: as_verdict(solved(run), "solved"), run)
    return verdict & end.ok & ~failed, ~end.ok | failed, jnp.trapezoid(power, times)


_SOLVING = Algorithm(_run_chip, None, lambda outcome, _: Reading(jnp.array(jnp.inf), record=outcome))
