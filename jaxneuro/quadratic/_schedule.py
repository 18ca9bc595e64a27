"""What the networks share: a schedule that cools and then settles, and its fixed steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, whole
from jaxneuro.restarts import Span

MAX_STEPS = 2 * 10**9
SETTLING = 50
"""The steps of settling, beside a share of the run's own, so that a long run also settles slowly."""
_SETTLING_SHARE = 0.04
_MOST_AT_ONCE = 2**15  # steps; beyond about 2^17, diffrax merges the last ones in single precision


class Schedule(NamedTuple):
    """Gives each step a phase, which rises to 1 while the network cools and on to 2 while it settles."""

    span: Span
    begin: Float[Array, ""]
    """The phase at the start, which is above 0 for a warm one."""
    settling: Int[Array, ""]
    """The steps that follow the span's `end`, even a sudden one. The rest of the settling comes before it."""

    @classmethod
    def whole(cls, steps: int) -> "Schedule":
        """A run from rest, in one span."""
        steps = whole(steps, "steps", 1, MAX_STEPS)
        start, stop, end, settling = map(jnp.int32, (0, steps + SETTLING, steps, SETTLING))
        return cls(Span(start, stop, end, as_float(1 / steps)), as_float(0), settling)

    def phase(self, step: Array) -> Float[Array, ""]:
        span = self.span
        share = jnp.minimum(_SETTLING_SHARE + (SETTLING - self.settling) * span.rate, 0.5)
        cooled = self.begin + (1 - self.begin) * span.progress(step) / (1 - share)
        unsettled = (span.end + self.settling - 1 - step) / (self.settling + share / span.rate)
        return jnp.where(unsettled < 1, 2 - unsettled, cooled)


def between(phase: Array, first: Any, last: Any) -> Array:
    """A value that goes from `first` to `last` while cooling, and to zero in the first half of settling."""
    return (first + (last - first) * jnp.minimum(phase, 1)) * jnp.clip(3 - 2 * phase, 0, 1)


def noise(keys: Array, step: Array, like: Array) -> Float[Array, "neurons restarts"]:
    return jax.vmap(lambda key: dynamics.jitter(key, step, like.shape[:1], like.dtype), out_axes=1)(keys)


def typed(key: PRNGKeyArray) -> PRNGKeyArray:
    """One key or an array of them, even if they came from `jax.random.PRNGKey`."""
    return key if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)


class UnitEuler(diffrax.Euler):
    """Euler steps of exactly 1. diffrax's own differ in the last bit, by how many it is asked for."""

    def move(self, rates: Callable[[list[Array]], list[Array]], state: list[Array]) -> list[Array]:
        return list(map(jnp.add, state, rates(state)))

    def step(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any, *_: Any) -> tuple:  # type: ignore[override]
        state, structure = jax.tree.flatten(y0)
        moved = self.move(
            lambda y: jax.tree.leaves(terms.vf(t0, jax.tree.unflatten(structure, y), args)), state
        )
        y1 = jax.tree.unflatten(structure, moved)
        return y1, None, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


def follow(
    schedule: Schedule, change: Callable[[Array, Array, PyTree], PyTree], state: PyTree, solver: UnitEuler
) -> PyTree:
    """Take the steps of the schedule's span. `change(step, phase, state)` is what one step adds."""

    def field(t: Array, state: PyTree, first: Array) -> PyTree:
        step = first + jnp.round(t).astype(first.dtype)
        return change(step, schedule.phase(step).astype(t.dtype), state)

    # Traced once, and with its arrays in the open: diffrax's caches would keep a closure's tracers alive.
    span, time = schedule.span, jnp.zeros((), jax.tree.leaves(state)[0].dtype)
    traced = eqx.filter_closure_convert(field, time, state, span.start)

    def some_steps(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        first, state = carry
        count = jnp.minimum(span.stop - first, _MOST_AT_ONCE)
        adjoint = diffrax.ForwardMode()  # a plain loop, which keeps no checkpoints
        run = dynamics.integrate(traced, state, count, first, step=1.0, solver=solver, adjoint=adjoint)
        return first + count, run.state

    return jax.lax.while_loop(lambda carry: carry[0] < span.stop, some_steps, (span.start, state))[1]
