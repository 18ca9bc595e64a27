"""One pass over the neurons, for a batch of probes that are rows of ±1 floats.

Every way of updating one neuron at a time gives exactly the result of the plain loop.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxneuro._arrays import matmul
from jaxneuro.memory._models import Exponential, Matrix, Memory, Projection, Quadratic, Wiring, dot_rows

Batch = Float[Array, "probes neurons"]

_BLOCK = 64  # neurons; XLA leaves a shorter inner axis scalar
_MOST_TABLED = 2**16  # neurons whose blocks' weights are kept for the whole run


class State(NamedTuple):
    spins: Batch
    summary: Float[Array, "probes width"]


class Inputs(NamedTuple):
    """What decides a pass, besides the state."""

    free: Bool[Array, "probes neurons"] | None = None
    """Which neurons may change; all, if None."""
    noise: Batch | None = None
    """Added to the fields."""
    keep: bool = True
    """Whether a zero field keeps the state, and does not give +1."""
    keys: PRNGKeyArray | None = None
    """One for each probe, if it is to have an order of its own."""

    def within(self, part: Callable[[Array], Array]) -> "Inputs":
        """The inputs of the neurons that `part` picks from a batch."""
        free, noise = jax.tree.map(part, (self.free, self.noise))
        return self._replace(free=free, noise=noise)

    def only(self, free: Array) -> "Inputs":
        """These inputs, with all but the `free` neurons clamped too."""
        return self._replace(free=free if self.free is None else free & self.free)


Sweep = Callable[[State, Inputs], State]


def keeps_ties(zero: str) -> bool:
    if zero not in ("keep", "plus"):
        raise ValueError(f'zero must be "keep" or "plus", got {zero!r}')
    return zero == "keep"


def state_of(memory: Memory, wiring: Wiring, spins: Array) -> State:
    spins = spins.astype(wiring.rows.dtype)
    return State(spins, memory._summary(wiring.rows, spins))


def fields_of(memory: Memory, wiring: Wiring, state: State) -> tuple[Batch, Array]:
    """The fields and slack of the neurons so wired, whose spins the `state` holds."""
    fields, slack = jax.vmap(memory._fields, (0, None, 0))(state.summary, wiring, state.spins)
    return fields, slack[:, None] if slack.ndim == 1 else slack


def differ(a: Array, b: Array) -> Bool[Array, " probes"]:
    """Which rows differ. XLA takes a product sooner than `any`."""
    return matmul((a != b).astype(float), jnp.ones(a.shape[1])) > 0


def decide(fields: Array, slack: Any, spins: Array, inputs: Inputs) -> Array:
    """sgn(field), where a field within `slack` of zero is a tie."""
    fields = fields if inputs.noise is None else fields + inputs.noise
    tie = spins if inputs.keep else jnp.ones_like(spins)
    new = jnp.where(fields > slack, 1, jnp.where(fields < -slack, -1, tie))
    return new if inputs.free is None else jnp.where(inputs.free, new, spins)


def completed(memory: Memory, wiring: Wiring, clues: Array) -> Array:
    """Set the neurons that are 0 in the `clues` as the others alone would, or off if those are silent."""
    state, unknown = state_of(memory, wiring, clues), clues == 0
    fields, slack = fields_of(memory, wiring, state)
    return decide(fields, slack, jnp.where(unknown, -1, clues), Inputs(unknown))


def rewired(memory: Memory, wiring: Wiring, order: Array) -> Wiring:
    """The same network, with its neurons numbered in `order`."""
    wiring = jax.tree.map(lambda x: x[order], wiring)
    return wiring._replace(rows=wiring.rows[:, order]) if isinstance(memory, Matrix) else wiring


def choose(memory: Memory, wiring: Wiring, synchronous: bool, *, shuffled: bool) -> Sweep:
    """The quickest way to make a pass."""

    def afresh(update: Callable[[Memory, Wiring, State, Inputs], Batch]) -> Sweep:
        return lambda state, inputs: state_of(memory, wiring, update(memory, wiring, state, inputs))

    if synchronous:
        return afresh(_together)
    if isinstance(memory, Matrix) and shuffled:
        return afresh(partial(_by_flips, wiring.rows.T))
    if shuffled or not isinstance(memory, Quadratic):
        return afresh(_in_turn)
    sweep = _in_blocks(memory, wiring, min(_BLOCK, memory.size))
    if isinstance(memory, Projection):  # its running summary would gather rounding from pass to pass
        return lambda state, inputs: state_of(memory, wiring, sweep(state, inputs).spins)
    return sweep


def is_fixed(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Bool[Array, " probes"]:
    return ~differ(_together(memory, wiring, state, inputs), state.spins)


def _together(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Update all neurons at once."""

    def by_fields() -> Batch:
        return decide(*fields_of(memory, wiring, state), state.spins, inputs)

    return _unless_won(memory, wiring, state, inputs, by_fields)


def _winners(wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Set each probe's free neurons to the pattern that it overlaps most."""
    leads = state.summary == state.summary.max(axis=1, keepdims=True)
    return decide(dot_rows(leads.astype(state.spins.dtype), wiring.rows), 0, state.spins, inputs)


def _all_won(memory: Exponential, summary: Array) -> Bool[Array, ""]:
    return jax.vmap(memory._has_winner)(summary).all()


def _unless_won(
    memory: Memory, wiring: Wiring, state: State, inputs: Inputs, update: Callable[[], Batch]
) -> Batch:
    """The spins that `update` gives, without calling it if an exponential memory's winners are plain."""
    if not isinstance(memory, Exponential) or inputs.noise is not None:
        return update()
    return _only_if(~_all_won(memory, state.summary), update, _winners(wiring, state, inputs))


def _only_if(needed: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`lax.cond`, which under `vmap` would copy the weights for each probe."""
    return jax.lax.while_loop(
        lambda pair: pair[0], lambda _: (jnp.bool_(False), compute()), (needed, otherwise)
    )[1]


def from_earlier(weights: Array) -> Array:
    """A column for each neuron of a block, with its weights from those before it."""
    return jnp.triu(weights.T, 1)


def settle_block(fields: Batch, slack: Any, earlier: Array, old: Batch, inputs: Inputs) -> Batch:
    """Update a block of neurons in turn, given their fields at the start and the weights `from_earlier`.

    Each new spin depends only on the changes before it, so the updates are a triangular system with one
    solution. Iterating it fixes at least one more neuron a round, and in practice all within a few.
    """

    def refine(guesses: tuple[Batch, Batch]) -> tuple[Batch, Batch]:
        latest = guesses[1]
        return latest, decide(fields + matmul(latest - old, earlier), slack, old, inputs)

    first = decide(fields, slack, old, inputs)
    return jax.lax.while_loop(lambda pair: differ(*pair).any(), refine, (old, first))[1]


def _in_blocks(memory: Memory, wiring: Wiring, block: int) -> Sweep:
    """Update in index order, by matrix products, `block` neurons at a time. The weights must be pairwise."""
    size, is_matrix = memory.size, isinstance(memory, Matrix)
    ends = jnp.arange(size % block or block, size + 1, block)
    starts = jnp.maximum(ends - block, 0)  # a short first block is filled with clamped neurons of the next

    def part(start: Array, x: Array, axis: int = 0) -> Array:
        return jax.lax.dynamic_slice_in_dim(x, start, block, axis, allow_negative_indices=False)

    def weights_within(start: Array) -> Array:
        if is_matrix:
            return from_earlier(jax.lax.dynamic_slice(wiring.rows, (start, start), (block, block)))
        rows = part(start, wiring.rows)
        return from_earlier(matmul(rows, rows.T))

    table = jax.lax.map(weights_within, starts) if size <= _MOST_TABLED else None

    def visit(before: Batch, inputs: Inputs, state: State, turn: tuple) -> tuple[State, None]:
        start, end, earlier = turn
        columns = partial(part, start, axis=1)
        own, old = jax.tree.map(partial(part, start), wiring), columns(before)
        inputs = inputs.within(columns)
        if size % block:
            inputs = inputs.only(start + jnp.arange(block)[None] < end)
        fields, slack = fields_of(
            memory, own, State(old, columns(state.summary) if is_matrix else state.summary)
        )
        new = settle_block(fields, slack, weights_within(start) if earlier is None else earlier, old, inputs)
        change = memory._summary(columns(wiring.rows) if is_matrix else own.rows, new - old)
        return State(
            jax.lax.dynamic_update_slice_in_dim(state.spins, new, start, 1), state.summary + change
        ), None

    return lambda state, inputs: jax.lax.scan(
        partial(visit, state.spins, inputs), state, (starts, ends, table)
    )[0]


def _by_flips(outgoing: Array, memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Update in an order of each probe's own, jumping from one neuron that flips to the next.

    Each neuron gets a random time, whose last bits are its index, so that the earliest names its neuron.
    """
    size, before = memory.size, state.spins
    index_mask, never = 2 ** (size - 1).bit_length() - 1, jnp.iinfo(jnp.int32).max
    neurons = jnp.arange(size, dtype=jnp.int32)[None]
    bits = jax.vmap(lambda key: jax.random.bits(key, (size,), jnp.uint32))(inputs.keys)
    times = (bits >> 2).astype(jnp.int32) & ~index_mask | neurons

    def next_flip(fields: Batch, now: Array) -> Array:
        wanted = decide(fields, wiring.slack[None], before, inputs)
        return jnp.where((wanted != before) & (times > now[:, None]), times, never).min(axis=1)

    def flip(carry: tuple[State, Array]) -> tuple[State, Array]:
        (spins, fields), now = carry
        probes, neuron = jnp.arange(len(now)), jnp.minimum(now & index_mask, size - 1)
        change = jnp.where(now < never, -2 * before[probes, neuron], 0)
        fields = fields + change[:, None] * outgoing[neuron]
        return State(spins.at[probes, neuron].add(change), fields), next_flip(fields, now)

    first = next_flip(state.summary, jnp.full(len(before), -1, jnp.int32))
    state, _ = jax.lax.while_loop(lambda carry: (carry[1] < never).any(), flip, (state, first))
    return state.spins


def _shuffled(key: PRNGKeyArray, size: int) -> Array:
    """A random order, by Fisher and Yates's method. `jax.random.permutation` sorts, which outlasts a pass."""
    places = jnp.arange(size, dtype=jnp.uint32)
    picks = jax.random.bits(key, (size,), jnp.uint32) % (places + 1)

    def insert(place: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """What is displaced was read a step ahead, since a read before a write makes XLA copy the array."""
        order, displaced = carry
        order = order.at[place].set(displaced).at[picks[place]].set(place.astype(order.dtype))
        return order, order[picks[jnp.minimum(place + 1, size - 1)]]

    return jax.lax.fori_loop(0, size, insert, (places, places[0]))[0]


def _in_turn(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    return _unless_won(memory, wiring, state, inputs, lambda: _one_by_one(memory, wiring, state, inputs))


def _one_by_one(memory: Memory, wiring: Wiring, state: State, inputs: Inputs) -> Batch:
    """Update one neuron a step, in index order or in an order of each probe's own."""
    size = memory.size
    orders = None if inputs.keys is None else jax.vmap(partial(_shuffled, size=size))(inputs.keys)
    may_win = isinstance(memory, Exponential) and inputs.noise is None
    at_rest = inputs.noise is None and not may_win and is_fixed(memory, wiring, state, inputs).all()

    def by_turn(x: Array) -> Array:
        """A row for each step, and a column for each probe."""
        return (x if orders is None else jnp.take_along_axis(x, orders, axis=1, mode="clip")).T

    def by_neuron(x: Array) -> Array:
        return x.T if orders is None else jax.vmap(lambda row, order: row.at[order].set(row))(x.T, orders)

    before, inputs_by_turn = by_turn(state.spins), inputs.within(by_turn)

    def fields(neuron: Array, summary: Array, spin: Array) -> tuple[Array, Array, Array]:
        """Of one probe."""
        own = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, neuron, 1), wiring)
        field, slack = memory._fields(summary, own, spin[None])
        return field[0], jnp.reshape(slack, ()), own.rows[0]

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, after, summary = carry
        neuron, axis = (turn, None) if orders is None else (orders[:, turn], 0)
        field, slack, row = jax.vmap(fields, (axis, 0, 0))(neuron, summary, before[turn])
        new = decide(field, slack, before[turn], inputs_by_turn.within(lambda x: x[turn]))
        return turn + 1, after.at[turn].set(new), summary + (new - before[turn])[:, None] * row

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        turn, _, summary = carry
        if isinstance(memory, Exponential) and may_win:
            return (turn < size) & ~_all_won(memory, summary)
        return turn < size

    turn, after, summary = jax.lax.while_loop(
        unfinished, step, (jnp.where(at_rest, size, 0), before, state.summary)
    )
    if may_win:
        winners = by_turn(_winners(wiring, State(state.spins, summary), inputs))
        after = jnp.where(jnp.arange(size)[:, None] < turn, after, winners)
    return by_neuron(after)
