"""What a search gives the driver: a few pure functions over a pytree state, and the loop that runs them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._xla import in_any_run


class Span(NamedTuple):
    """The steps from `start` up to `stop`, exclusive, that are taken at a time.

    The driver cuts a run into spans by the clock. So that the cuts change no result, draw a step's noise
    from the key and the step's number, and take its place in a schedule from `progress`.
    """

    start: Int[Array, ""]
    stop: Int[Array, ""]
    end: Int[Array, ""]
    """The step at which the schedule ends. A deadline or a request to stop brings it forward."""
    rate: Float[Array, ""]
    """The progress that one step makes."""

    def progress(self, step: Any) -> Float[Array, ""]:
        """How far the schedule has run once `step` is taken: above 0, and 1 from its last step on."""
        return 1 - jnp.maximum(self.end - 1 - step, 0).astype(self.rate.dtype) * self.rate


class Reading(NamedTuple):
    """What a state is worth."""

    cost: Array
    """Lower is better, and NaN is worst. A vector is compared in order, as in (violations, value)."""
    answer: PyTree = None
    """It stays on the device, unless it is the best."""
    record: PyTree = None
    """What the caller wants from every restart."""
    remainder: Array | None = None
    """What rounding took off the cost's last number. It breaks ties, and the host adds it back."""


class Kernel(NamedTuple):
    """Pure functions, written for one restart. Each gets that restart's key, and the shared `problem`.

    Define them once, not as new closures for each call: JAX compiles again for a new function.
    """

    init: Callable[..., PyTree]
    """`init(key, problem)` gives a state. Given `initial`, it is called as `init(key, problem, start)`."""
    step: Callable[..., PyTree]
    """`step(key, state, k, span, problem)` takes step number k, at `span.progress(k)` of the schedule."""
    read: Callable[..., Reading]
    """`read(state, problem)` gives a `Reading`."""
    finished: Callable[..., Array] | None = None
    """`finished(state, problem)` says that further steps would change nothing."""
    merge: Callable[..., PyTree] | None = None
    """`merge(key, state, answers, problem)` lets a restart learn from the stacked answers of all restarts,
    which then run side by side. It is called every `period` steps, with a new key each time."""
    batched: bool = False
    """Whether the functions take a whole chunk's keys and starts, and lay out its state as they like. The
    arrays of a `Reading` then have a first axis of restarts."""
    block: int = 32
    """The steps that an accelerator takes in one call. Give 1 if a step is long, to compile it only once."""
    quick_start: bool = False
    """Whether `init` and `read` do so little that a CPU should compile them unoptimised, in half the time."""

    def take(self, key: PRNGKeyArray, state: PyTree, span: Span, problem: PyTree, count: int) -> PyTree:
        """So many steps from the start of `span`. The count is compiled in, so no host need watch them."""
        return jax.lax.fori_loop(
            0, count, lambda k, state: self._step(key, state, span.start + k, span, problem), state
        )

    def advance(self, key: PRNGKeyArray, state: PyTree, span: Span, problem: PyTree) -> PyTree:
        """The steps of `span`, or fewer once every restart has finished."""

        def unfinished(carry: tuple[Array, PyTree]) -> Array:
            more = carry[0] < span.stop
            return (
                more if self.finished is None else more & in_any_run(~self.finished(carry[1], problem).all())
            )

        def step(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
            return carry[0] + 1, self._step(key, carry[1], carry[0], span, problem)

        return jax.lax.while_loop(unfinished, step, (jnp.asarray(span.start), state))[1]

    def _step(self, key: PRNGKeyArray, state: PyTree, k: Any, span: Span, problem: PyTree) -> PyTree:
        return alike(state, self.step(key, state, k, span, problem), "step")


class Algorithm(NamedTuple):
    """A `Kernel` that takes no steps, or runs its own loop. An accelerator's host waits on its trips."""

    init: Callable[..., PyTree]
    advance: Callable[..., PyTree] | None
    """`advance(key, state, span, problem)` takes the steps of a `Span`. None if `init` does all the work."""
    read: Callable[..., Reading]
    finished: Callable[..., Array] | None = None
    merge: Callable[..., PyTree] | None = None
    batched: bool = False


def alike(before: PyTree, after: PyTree, name: str) -> PyTree:
    """`after`, if it has the structure and the types of `before`."""
    old, new = (
        jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", state)
        for state in (before, after)
    )
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise ValueError(f"{name} must keep the state's structure and types, but turned {old} into {new}")
    return after
