"""What the kernels for spins, constraints and assignments share: a schedule, noise, a reading and a run.

Each is a batched `restarts.Kernel`, whose problem is an `Annealing`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxneuro._arrays import as_float, jit, whole
from jaxneuro._devices import is_key, on_cpu
from jaxneuro._random import jitter
from jaxneuro.quadratic._penalties import Slack
from jaxneuro.quadratic._scoring import Costs
from jaxneuro.restarts import Kernel, Reading, Span

MAX_STEPS = 2 * 10**9
SETTLING = 50
"""The steps of settling, beside a share of the run's own, so that a long run also settles slowly."""
_SETTLING_SHARE = 0.04
SECOND = 2e9
"""The work that a core does in about a second, in entries of a dense matrix that multiplies 16 restarts."""


class Annealing(NamedTuple):
    """A prepared network, how it cools, and how its restarts are read."""

    network: PyTree
    begin: Any = 0.0
    """The phase at the start, which is above 0 for a warm one."""
    settling: Any = np.int32(SETTLING)
    """The steps that follow the span's `end`, even a sudden one. The rest of the settling comes before it."""
    score: Callable[[Array], Costs] | None = None
    keep_answers: bool = False
    warm: Any = np.True_
    """Whether restarts take the starts that they are given. As data, it lets cold ones share the program."""
    slack: Slack | None = None
    """Bits of the answers that the network does not hold."""

    def start(self, cold: Array, given: Array | None) -> Array:
        return cold if given is None else jnp.where(self.warm, given.astype(cold.dtype), cold)

    def phase(self, step: Array, span: Span) -> Float[Array, ""]:
        """It rises to 1 while the network cools, and on to 2 while it settles."""
        share = jnp.minimum(_SETTLING_SHARE + (SETTLING - self.settling) * span.rate, 0.5)
        cooled = self.begin + (1 - self.begin) * span.progress(step) / (1 - share)
        unsettled = (span.end + self.settling - 1 - step) / (self.settling + share / span.rate)
        return jnp.where(unsettled < 1, 2 - unsettled, cooled)

    def reading(self, answers: Array, **notes: Array) -> Reading:
        """Its record has the `Costs`, the `notes` and any kept answers. Feasible restarts rank first."""
        assert self.score is not None
        answers = answers if self.slack is None else self.slack.filled(answers)
        costs = self.score(answers)
        ranking = costs.whole if costs.broken is None else jnp.stack([costs.broken, costs.whole], axis=1)
        record = costs, notes, answers if self.keep_answers else None
        return Reading(ranking, answers, record, costs.fraction)


class Workload(NamedTuple):
    """What `solve` plans a search from. The defaults trade time for quality, and are chosen, not fitted."""

    kernel: Kernel
    numbers: int
    """In a restart's working state."""
    narrowest: int
    """Fewer restarts than this take no less time on a CPU."""
    work: float
    """The cost of a step of that many."""
    steps: int
    """The steps of a restart, by default."""
    most_steps: int
    """Beyond this many steps, time is better spent on more restarts."""
    most_restarts: int = 256
    """By default."""
    default_work: float = 2 * SECOND
    adapts: bool = False
    """Whether the network has `recipes`, which generations of restarts can move."""


def noise(keys: Array, step: Any, neurons: int, dtype: Any) -> Float[Array, "neurons restarts"]:
    """A step's noise, of mean 0 and variance 1."""
    return jax.vmap(lambda key: jitter(key, step, (neurons,), dtype), out_axes=1)(keys)


def draws(keys: Array, count: int, dtype: Any) -> Float[Array, "count restarts"]:
    """Numbers from −1 to 1 that a restart keeps for its whole run."""
    return noise(keys, np.int32(-1), count, dtype) / 3**0.5


def expect(network: Any, kind: type, maker: str) -> None:
    """Refuse a problem that has not been prepared for this kernel."""
    if not isinstance(network, kind):
        raise ValueError(f"expected what quadratic.{maker} returns, got a {type(network).__name__}")


def whole_run(steps: int) -> Span:
    """So many steps, and their settling."""
    steps = whole(steps, "steps", 1, MAX_STEPS)
    start, stop, end = jax.device_put([*map(np.int32, (0, steps + SETTLING, steps))])
    return Span(start, stop, end, as_float(1 / steps))


def run(key: PRNGKeyArray, kernel: Kernel, result: Callable, network: PyTree, steps: int) -> Any:
    """`result(state, network)` after a whole run from rest, for one key or for each of an array.

    On a CPU the number of steps is data, so a new one compiles nothing. An accelerator's host would then
    wait on every step, so there it is compiled in.
    """
    span = whole_run(steps)
    return _run(key, kernel, result, network, span, None if on_cpu() else int(steps) + SETTLING)


@jit
def _run(key: Array, kernel: Kernel, result: Callable, network: PyTree, span: Span, count: int | None) -> Any:
    key = key if is_key(key) else jax.random.wrap_key_data(key)  # from `jax.random.PRNGKey`
    keys, annealing = key.ravel(), Annealing(network)
    batch = kernel._replace(step=lambda _, *rest: kernel.step(keys, *rest))  # the loops are typed for one key
    start = keys[0], kernel.init(keys, annealing), span, annealing
    state = batch.advance(*start) if count is None else batch.take(*start, count)
    return jax.tree.map(lambda x: x.reshape(key.shape + x.shape[1:]), result(state, network))
