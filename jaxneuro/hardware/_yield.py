"""Many chips of one design."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, PRNGKeyArray

from jaxneuro import restarts
from jaxneuro._arrays import whole
from jaxneuro.hardware._circuit import Circuit, check

Process = Callable[[PRNGKeyArray, Circuit], Circuit]
"""Makes one chip from a key and the design, such as `lambda key, c: hardware.mismatch(key, c, 0.05)`."""

_CHUNK = 128
_CHUNK_CROSSPOINTS = 2**17


class Yield(NamedTuple):
    """The share of chips that work, with its exact (Clopper-Pearson) confidence interval."""

    share: float
    low: float
    high: float
    passed: np.ndarray
    """Each chip's verdict; chip i is `process(jax.random.fold_in(key, i), circuit)`."""

    def __str__(self) -> str:
        return f"{self.share:.1%} ({self.low:.1%} to {self.high:.1%}) of {len(self.passed):,} chips"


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
    chips: int = 1000,
    confidence: float = 0.95,
    progress: Callable[[restarts.Progress], None] | None = None,
) -> Yield:
    """The yield of a design: the share of chips from `process(key, circuit)` for which `works(chip)` holds.

    `works` returns booleans, all of which must be true. Chips run in batches, so memory does not grow with
    their number.
    """
    check(circuit)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, got {confidence}")
    chips, chunk = whole(chips, "chips", 1), max(1, min(_CHUNK, _CHUNK_CROSSPOINTS // circuit.size**2))
    verdicts = []
    for batch in restarts.run(key, _verdict, chips, circuit, process, works, chunk=chunk):
        verdicts.append(batch)
        if progress is not None:
            progress(restarts.Progress("sampling chips", min(1, len(verdicts) * chunk / chips), np.inf))
    passed = np.concatenate(verdicts)
    good, tail = int(passed.sum()), (1 - confidence) / 2
    low = scipy.special.betaincinv(good, chips - good + 1, tail) if good else 0
    high = scipy.special.betaincinv(good + 1, chips - good, 1 - tail) if good < chips else 1
    return Yield(good / chips, float(low), float(high), passed)


def _verdict(key: PRNGKeyArray, circuit: Circuit, process: Process, works: Callable[[Circuit], Any]) -> Array:
    verdict = jnp.asarray(works(process(key, circuit)))
    if verdict.dtype != bool:
        raise ValueError(f"works must return true or false, got {verdict.dtype} values")
    return verdict.all()
