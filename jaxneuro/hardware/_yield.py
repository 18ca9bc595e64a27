"""Many chips of one design."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import whole
from jaxneuro.hardware._circuit import COMPONENTS, Circuit, check, components
from jaxneuro.hardware._failures import watched
from jaxneuro.restarts import Algorithm, Progress, Reading, chunk_size, search

Process = Callable[[PRNGKeyArray, Circuit], Circuit]
"""Makes one chip from a key and the design, such as `lambda key, c: hardware.mismatch(key, c, 0.05)`."""

_CHIPS = 1000
_SOLVER_NUMBERS = 1024  # the least that a chip counts as, since it may be simulated many times over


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


def sample(key: PRNGKeyArray, circuit: Circuit, process: Process, chips: int) -> Circuit:
    """The first `chips` chips that `monte_carlo` makes from this key, stacked for `jax.vmap`."""
    return jax.vmap(lambda i: process(jax.random.fold_in(key, i), circuit))(
        jnp.arange(whole(chips, "chips", 1))
    )


def monte_carlo(
    key: PRNGKeyArray,
    circuit: Circuit,
    process: Process,
    works: Callable[[Circuit], Any],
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
    check(circuit)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, got {confidence}")
    if chips is not None and restarts is not None:
        raise ValueError("chips and restarts are the same count: give one of them")
    count = restarts if chips is None else whole(chips, "chips", 1)
    options = {"seconds": seconds, "chunk": chunk, "progress": progress, "stop": stop}
    return tested(key, _TESTING, (circuit, process, works), count, confidence, **options)[0]


def tested(
    key: PRNGKeyArray,
    test: Algorithm,
    bench: tuple,
    count: int | None,
    confidence: float = 0.95,
    **options: Any,
) -> tuple[Yield, list[np.ndarray]]:
    """The yield of the circuit `bench[0]`, and what `test` records after each chip's verdict and failure."""
    if count is None and options["seconds"] is None:
        count = _CHIPS
    if options["chunk"] is None:
        options["chunk"] = chunk_size(max(bench[0].normal.size, _SOLVER_NUMBERS))
    found = search(key, test, bench, restarts=count, stage="sampling chips", **options)
    passed, failed, *others = found.records
    total, good, possible = len(passed), int(passed.sum()), int((passed | failed).sum())
    if failed.any():
        warnings.warn(
            f"the simulation failed for {failed.sum():,} of {total:,} chips, which count as not passing: "
            "simulate one of them to see its `result`",
            RuntimeWarning,
            stacklevel=3,
        )
    low, high = _interval(good, possible, total, confidence)
    return Yield(good / total, low, high, passed, failed, found.stopped, found.device), others


def _interval(good: int, possible: int, total: int, confidence: float) -> tuple[float, float]:
    """The lowest share that `good` chips of `total` allow, and the highest that `possible` ones do."""
    import scipy.stats  # slow to import

    one_sided = (1 + confidence) / 2
    low = scipy.stats.binomtest(good, total, alternative="greater").proportion_ci(one_sided).low
    high = scipy.stats.binomtest(possible, total, alternative="less").proportion_ci(one_sided).high
    return float(low), float(high)


def _test_chip(key: PRNGKeyArray, bench: tuple[Circuit, Process, Callable]) -> tuple[Array, Array]:
    """Whether one chip passed, and whether its simulation failed."""
    circuit, process, works = bench
    chip = process(key, circuit)
    verdict, failed, _ = watched(lambda chip: as_verdict(works(chip), "works"), chip)
    # A process that trims its chips leaves NaN where that failed.
    failed |= jnp.array([jnp.isnan(x).any() for x in components(chip, COMPONENTS).values()]).any()
    return verdict & ~failed, failed


def as_verdict(verdict: Any, name: str) -> Array:
    verdict = jnp.asarray(verdict)
    if verdict.dtype != bool:
        raise ValueError(f"{name} must return true or false, got {verdict.dtype} values")
    return verdict.all()


_TESTING = Algorithm(_test_chip, None, lambda outcome, _: Reading(jnp.array(jnp.inf), record=outcome))
