"""Repeating a pass: until each probe rests, or at a temperature for a given number of passes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Int8, PRNGKeyArray

from jaxneuro.memory._batches import batch_size, in_chunks
from jaxneuro.memory._models import Memory, Wiring
from jaxneuro.memory._result import Ending
from jaxneuro.memory._sweep import Inputs, State, Sweep, differ, is_fixed, state_of

_FEWEST_SLOTS = 64
_FEWEST_SHUFFLED = 16  # probes in orders of their own share no product, so fewer slots will do
_STEP_NUMBERS = 2**13  # numbers that outweigh what a step of a loop costs in itself
_PROBES_PER_SLOT = 8  # with fewer, most slots would stand empty while the slowest probes end


class Start(NamedTuple):
    """What a run starts from, with a row for each probe."""

    spins: Int8[Array, "probes neurons"]
    free: Bool[Array, "probes neurons"] | None
    limit: Int[Array, " probes"]
    """The most passes."""
    number: Int[Array, " probes"]
    """Its place among the probes, which decides its random numbers."""

    def reordered(self, order: Array) -> "Start":
        spins, free = jax.tree.map(lambda x: x[:, order], (self.spins, self.free))
        return self._replace(spins=spins, free=free)


class _Progress(NamedTuple):
    ending: Ending
    """How it would be if the run ended now."""
    before: Int8[Array, "probes neurons"]
    """The state a pass earlier."""
    done: Bool[Array, " probes"]


def _pass_key(key: PRNGKeyArray, probe: Array, step: Array) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.fold_in(key, probe), step)


def _logistic(key: PRNGKeyArray, size: int, dtype: Any) -> Array:
    """Logistic noise for half the work of `jax.random.logistic`, which would outlast the rest of a pass.

    That folds the two words of each hash into one, where `split` gives both, and it takes two logarithms.
    """
    words = jax.random.key_data(jax.random.split(key, -(-size // 2))).ravel()[:size]
    bits = min(jnp.finfo(dtype).nmant, 32)
    share = ((words >> 32 - bits).astype(dtype) + 0.5) * 2.0**-bits
    return jnp.log(share / (1 - share))


def _new_history(spins: Array, recorded: int) -> Array | None:
    return jnp.repeat(spins[:, None], recorded, axis=1) if recorded else None


def _where(rows: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(rows[:, None], a, b), new, old)


def _slots(count: int, numbers: int, summary: int, *, shuffled: bool) -> int:
    """How many of `count` probes to run at once, with `numbers` numbers each and so many in a `summary`."""
    fewest = (
        min(max(_STEP_NUMBERS // summary, _FEWEST_SHUFFLED), _FEWEST_SLOTS) if shuffled else _FEWEST_SLOTS
    )
    return min(batch_size(count, numbers), max(count // _PROBES_PER_SLOT, fewest))


def descend(
    key: PRNGKeyArray | None,
    memory: Memory,
    wiring: Wiring,
    sweep: Sweep,
    start: Start,
    keep: bool,
    recorded: int,
    synchronous: bool,
) -> Ending:
    """Pass until each probe rests, cycles or reaches its limit. With a `key`, passes have random orders.

    A pass that changes nothing shows a fixed point, so a probe at its limit gets one more, on trial. Unless
    it is `synchronous`, a pass costs more than testing for a fixed point, which is then done after each.
    """
    count, numbers = len(start.spins), memory.size + memory.count

    def step(start: Start, now: _Progress) -> _Progress:
        old, inputs = now.ending, Inputs(start.free, keep=keep)
        keys = None if key is None else jax.vmap(partial(_pass_key, key))(start.number, old.steps)
        state = sweep(State(old.spins.astype(wiring.rows.dtype), old.summary), inputs._replace(keys=keys))
        spins = state.spins.astype(jnp.int8)
        fixed = old.fixed | ~differ(spins, old.spins)
        moves = ~now.done & ~fixed & (old.steps < start.limit)
        # Coming back proves a cycle only if every pass is the same.
        cycled = old.cycled | (moves & ~differ(spins, now.before)) if key is None else old.cycled
        if not synchronous:
            fixed |= moves & is_fixed(memory, wiring, state, inputs)
        spins, summary = _where(moves, (spins, state.summary), (old.spins, old.summary))
        ending = Ending(spins, summary, old.steps + moves, fixed, cycled)
        return _Progress(ending, old.spins, fixed | cycled | ~moves)

    def record(history: Any, probes: Array, now: _Progress) -> Any:
        if history is None:
            return None
        return history.at[probes, now.ending.steps].set(now.ending.spins, mode="drop")

    def advance_all(carry: tuple) -> tuple:
        everyone, history = carry
        everyone = step(start, everyone)
        return everyone, record(history, start.number, everyone)

    def advance_slots(carry: tuple) -> tuple:
        """A few slots, each refilled as its probe ends, so that no probe waits for the slowest."""
        everyone, history, slots, taken = carry
        now = step(*jax.tree.map(lambda x: x.at[slots].get(mode="clip"), (start, everyone)))
        everyone = jax.tree.map(lambda x, new: x.at[slots].set(new, mode="drop"), everyone, now)
        refilled = jnp.where(now.done, jnp.minimum(taken + jnp.cumsum(now.done) - 1, count), slots)
        return everyone, record(history, slots, now), refilled, taken + now.done.sum()

    summary = in_chunks(lambda spins: state_of(memory, wiring, spins).summary, (start.spins,), numbers)
    no = jnp.zeros(count, bool)
    ending = Ending(start.spins, summary, jnp.zeros(count, jnp.int32), no, no)
    carry: tuple = _Progress(ending, jnp.zeros_like(start.spins), no), _new_history(start.spins, recorded)
    width = _slots(count, numbers, summary.shape[1], shuffled=key is not None)
    if width < count:
        carry += jnp.arange(width), width
    advance = advance_slots if width < count else advance_all
    everyone, history, *_ = jax.lax.while_loop(lambda carry: ~carry[0].done.all(), advance, carry)
    return everyone.ending._replace(history=history)


def heat(
    key: PRNGKeyArray,
    sweep: Sweep,
    begin: Callable[[Array], State],
    start: Start,
    spread: Array,
    recorded: int,
    numbers: int,
) -> tuple[Array, Array | None]:
    """Pass with logistic noise of this `spread` on the fields, and give the last states and the history.

    `begin` makes a state from spins, which holds `numbers` numbers for each probe.
    """
    size, passes = start.spins.shape[1], start.limit.max(initial=0)

    def noise(step: Array, probe: Array) -> Array:
        return spread * _logistic(_pass_key(key, probe, step), size, spread.dtype)

    def run(start: Start) -> tuple[Array, Array | None]:
        def advance(step: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            state, history = carry
            state = sweep(state, Inputs(start.free, jax.vmap(partial(noise, step))(start.number)))
            if history is not None:
                history = history.at[:, step + 1].set(state.spins.astype(jnp.int8))
            return state, history

        first = begin(start.spins), _new_history(start.spins, recorded)
        last, history = jax.lax.fori_loop(0, passes, advance, first)
        return _where(start.limit > 0, last.spins.astype(jnp.int8), start.spins), history

    return in_chunks(run, (start,), numbers)
