"""Recall: running a memory from probes, and saying where it ended."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Int8, PRNGKeyArray

from jaxneuro._arrays import as_float, flag, is_traced, matmul, require, whole
from jaxneuro.memory._models import Matrix, Memory, Projection, Rows, Spins, require_memory
from jaxneuro.memory._patterns import (
    Binary,
    as_array,
    as_mask,
    batch_size,
    check_recorded,
    from_spins,
    in_batches,
)
from jaxneuro.memory._sweep import Neurons, decide, in_turn, together


class Recall(NamedTuple):
    """Where recall ended. Every field has the probes' batch axes in front."""

    state: Any
    """The final state, in the probes' shape, coding and dtype."""
    converged: Bool[Array, "*batch"]
    """Whether it is a fixed point."""
    cycled: Bool[Array, "*batch"]
    """Whether it fell into a 2-cycle."""
    steps: Int[Array, "*batch"]
    """The passes over the neurons; 0 for a probe that is a fixed point."""
    stored: Bool[Array, "*batch"]
    """Whether the state is a stored pattern."""
    inverse: Bool[Array, "*batch"]
    """Whether it is not, but is a stored pattern with every bit flipped."""
    nearest: Int[Array, "*batch"]
    """The stored pattern nearest in Hamming distance; the first of equals."""
    distance: Int[Array, "*batch"]
    """The bits by which the state differs from that pattern."""
    overlaps: Float[Array, "*batch patterns"]
    """ξ · x / N for each stored pattern: 1 on it, and −1 on its inverse."""
    energy: Float[Array, "*batch"]
    trajectory: Any = None
    """The state at the start and after each of `max_steps` steps, the last one repeated after `steps`."""
    energies: Float[Array, "*batch times"] | None = None
    """The energy along `trajectory`."""
    probe_distance: Int[Array, "*batch"] | None = None
    """The known bits by which the probe differs from the pattern `nearest`. Noise too can end on a stored
    pattern, and this tells it from a damaged copy."""

    @property
    def spurious(self) -> Bool[Array, "*batch"]:
        """Whether the state is a fixed point that is neither a stored pattern nor an inverse."""
        return self.converged & ~self.stored & ~self.inverse

    @property
    def out_of_steps(self) -> Bool[Array, "*batch"]:
        return ~self.converged & ~self.cycled


class _Settings(NamedTuple):
    synchronous: bool
    zero: str
    max_steps: Any
    recorded: int
    order: Any = None
    temperature: Any = None


def recall(
    memory: Memory,
    probes: Any,
    *,
    synchronous: bool = False,
    order: Any = None,
    zero: str = "keep",
    known: Any = None,
    max_steps: int = 100,
    trajectory: bool = False,
) -> Recall:
    """Update x_i = sgn(field_i) from one probe or a batch, until nothing changes.

    Args:
        probes: ±1, 0/1 or booleans, in the patterns' shape, with any batch axes in front. A traced probe
            with other values is not run, and gives `converged=False`.
        synchronous: update all neurons at once, which can end in a 2-cycle. By default they update one at
            a time, and with symmetric weights and no negative diagonal the energy never rises.
        order: the order of one-at-a-time updates, as a permutation of the flattened neurons.
        zero: what a neuron does in a zero field: "keep" its state, or go to "plus" one.
        known: a mask of the pixels to clamp. The probe's other values are ignored: those neurons start as
            the known ones alone would set them.
        max_steps: the most passes over the neurons.
        trajectory: also return the state and the energy after every pass.

    Examples:
        >>> from jaxneuro import memory
        >>> result = memory.recall(memory.store([[1, 1, 1, 0]]), [1, 0, 1, 0])
        >>> result.state.tolist(), bool(result.stored), int(result.steps)
        ([1, 1, 1, 0], True, 1)

    Reference: Hopfield, "Neural networks and physical systems with emergent collective computational
    abilities", 1982.
    """
    settings = _settings(memory, synchronous, zero, max_steps, trajectory)
    if order is not None:
        order = as_array(order, "order")
        if synchronous:
            raise ValueError("synchronous updates have no order")
        fits = order.shape == (memory.size,) and order.dtype.kind in "iu"
        if not fits or not (is_traced(order) or (np.sort(order) == np.arange(memory.size)).all()):
            raise ValueError(f"order must hold each of the neurons 0 to {memory.size - 1} once")
    return _drive(None, memory, probes, known, settings._replace(order=order))


def sample(
    key: PRNGKeyArray,
    memory: Memory,
    probes: Any,
    *,
    temperature: Any = 0.0,
    synchronous: bool = False,
    zero: str = "keep",
    known: Any = None,
    max_steps: int = 100,
    trajectory: bool = False,
) -> Recall:
    """Recall in a new random order each pass, and at a `temperature` if one is given.

    At temperature T a neuron turns on with probability 1 / (1 + exp(−2 field / T)), so that one-at-a-time
    updates sample exp(−E / T) if the weights are symmetric. They leave out a neuron's weight on itself,
    which only adds a constant to E. Such a run takes all `max_steps` passes, and `converged` says whether its
    last state would be a fixed point when cold. Probe i draws from `fold_in(key, i)`. The other options are
    those of `recall`.
    """
    settings = _settings(memory, synchronous, zero, max_steps, trajectory)
    temperature = as_float(temperature)
    if temperature.ndim:
        raise ValueError(f"temperature must be one number, got shape {temperature.shape}; use jax.vmap")
    require(temperature, lambda t: (t >= 0) & np.isfinite(t), "temperature must be finite and not negative")
    return _drive(key, memory, probes, known, settings._replace(temperature=temperature))


def _settings(memory: Memory, synchronous: bool, zero: str, max_steps: int, trajectory: bool) -> _Settings:
    require_memory(memory)
    if zero not in ("keep", "plus"):
        raise ValueError(f'zero must be "keep" or "plus", got {zero!r}')
    max_steps = whole(max_steps, "max_steps", 0, 2**31 - 1)
    recorded = max_steps + 1 if flag(trajectory, "trajectory") else 0
    return _Settings(flag(synchronous, "synchronous"), zero, np.int32(max_steps), recorded)


def _drive(key: Any, memory: Memory, probes: Any, known: Any, settings: _Settings) -> Recall:
    probes = as_array(probes, "probes")
    known = None if known is None else as_mask(known, probes.shape)
    binary, batch = memory.stored.states(probes, "probes", known)
    check_recorded(binary.spins, settings.recorded)
    free = None if known is None else ~known.reshape(binary.spins.shape)
    return as_given(_run(key, memory, binary.spins, free, binary.valid, settings), memory, binary, batch)


def as_given(result: Recall, memory: Memory, binary: Binary, batch: tuple[int, ...]) -> Recall:
    """Restore the batch axes, shape and coding of the probes to a result over rows of spins."""

    def decoded(spins: Array) -> Any:
        return from_spins(spins.reshape(*spins.shape[:-1], *memory.shape), binary.off, binary.dtype)

    result = result if len(batch) == 1 else _reshaped(result, batch)
    state, trajectory = jax.tree.map(decoded, (result.state, result.trajectory))
    return result._replace(state=state, trajectory=trajectory)


@partial(jax.jit, static_argnums=1)
def _reshaped(result: Recall, batch: tuple[int, ...]) -> Recall:
    return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), result)


def describe(
    memory: Memory,
    rows: Rows,
    clue: Array,
    spins: Spins,
    summary: Array,
    converged: Any,
    cycled: Any,
    steps: Any,
) -> Recall:
    """Compare one final state with the stored patterns. `clue` is its probe, with 0 for an unknown bit."""
    sums = matmul(memory.stored.spins.astype(spins.dtype), spins)
    stored = sums.max() == memory.size
    return Recall(
        state=spins.astype(jnp.int8),
        converged=converged,
        cycled=cycled,
        steps=steps,
        stored=stored,
        inverse=~stored & (sums.min() == -memory.size),
        nearest=sums.argmax(),
        distance=(memory.size - sums.max().astype(int)) // 2,
        overlaps=sums / memory.size,
        energy=memory._energy(summary, rows),
        probe_distance=jnp.sum(clue * memory.stored.spins[sums.argmax()] < 0),
    )


class _Progress(NamedTuple):
    spins: Int8[Array, " neurons"]
    before: Int8[Array, " neurons"]
    summary: Array
    steps: Int[Array, ""]
    fixed: Bool[Array, ""]
    cycled: Bool[Array, ""]


def _is_fixed(memory: Memory, rows: Rows, summary: Array, neurons: Neurons, zero: str) -> Bool[Array, ""]:
    return (together(memory, rows, summary, neurons._replace(noise=None), zero) == neurons.spins).all()


def _start(memory: Memory, rows: Rows, zero: str, probe: Array, free: Any) -> _Progress:
    spins = probe.astype(rows.dtype)
    if free is not None:
        clue = jnp.where(free, 0, spins)
        fields, slack = memory._fields(memory._summary(rows, clue), rows, clue)
        spins = decide(fields, slack, Neurons(jnp.where(free, -1, spins), free), "keep")
    summary = memory._summary(rows, spins)
    fixed = _is_fixed(memory, rows, summary, Neurons(spins, free), zero)
    return _Progress(spins.astype(probe.dtype), 0 * probe, summary, jnp.int32(0), fixed, jnp.bool_(False))


def _step(
    key: Any, memory: Memory, rows: Rows, settings: _Settings, number: Array, now: _Progress, free: Any
) -> _Progress:
    """One pass over the neurons of probe `number`."""
    neurons, order, zero = Neurons(now.spins.astype(rows.dtype), free), settings.order, settings.zero
    repeats: Any = True  # coming back proves a cycle only if every pass is the same
    if key is not None:
        shuffle, heat = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, number), now.steps))
        order = jax.random.permutation(shuffle, memory.size)
        noise = jax.random.logistic(heat, (memory.size,)) * settings.temperature / (2 * memory._unit)
        if isinstance(memory, Matrix) and not settings.synchronous:  # the other memories have no diagonal
            noise -= jnp.where(settings.temperature > 0, jnp.diagonal(rows) * neurons.spins, 0)
        neurons = neurons._replace(noise=noise.astype(rows.dtype))
        repeats = settings.synchronous & (settings.temperature == 0)
    if settings.synchronous:
        spins = together(memory, rows, now.summary, neurons, zero)
    else:
        spins, summary = in_turn(memory, rows, now.summary, neurons, zero, order, shared_order=key is None)
    if settings.synchronous or isinstance(memory, Projection):  # whose running sums would gather rounding
        summary = memory._summary(rows, spins)
    fixed = _is_fixed(memory, rows, summary, neurons._replace(spins=spins), zero)
    spins = spins.astype(now.spins.dtype)
    cycled = repeats & ~fixed & (spins == now.before).all()
    return _Progress(spins, now.spins, summary, now.steps + 1, fixed, cycled)


@eqx.filter_jit
def _run(key: Any, memory: Memory, probes: Array, free: Any, valid: Array, settings: _Settings) -> Recall:
    """Run the probes through a few slots, each refilled as its probe ends, so none waits for the slowest."""
    rows, count, numbers = memory._rows(), len(probes), memory.size + memory.count
    hot = False if key is None else settings.temperature > 0

    def unfinished(now: _Progress) -> Array:
        return (now.steps < settings.max_steps) & (hot | ~(now.fixed | now.cycled))

    def advance(carry: tuple) -> tuple:
        slots, taken, everyone, history = carry
        inputs = jax.tree.map(lambda x: x.at[slots].get(mode="clip"), (everyone, free))
        now = jax.vmap(partial(_step, key, memory, rows, settings))(slots, *inputs)
        everyone = jax.tree.map(lambda x, new: x.at[slots].set(new, mode="drop"), everyone, now)
        history = jax.tree.map(lambda x: x.at[slots, now.steps].set(now.spins, mode="drop"), history)
        vacant = ~unfinished(now)
        waiting = queue.at[taken + jnp.cumsum(vacant) - 1].get(mode="fill", fill_value=count)
        return jnp.where(vacant, waiting, slots), taken + vacant.sum(), everyone, history

    def finish(end: _Progress, clue: Array, valid: Array, history: Any) -> Recall:
        spins = end.spins.astype(rows.dtype)
        result = describe(memory, rows, clue, spins, end.summary, end.fixed & valid, end.cycled, end.steps)
        if history is None:
            return result
        states = history[jnp.minimum(jnp.arange(settings.recorded), end.steps)]
        return result._replace(
            trajectory=states, energies=jax.lax.map(partial(_energy, memory, rows), states)
        )

    everyone = in_batches(partial(_start, memory, rows, settings.zero), (probes, free), numbers)
    history = jnp.repeat(everyone.spins[:, None], settings.recorded, axis=1) if settings.recorded else None
    if count:
        (queue,) = jnp.nonzero(valid & unfinished(everyone), size=count, fill_value=count)
        slots = queue[: batch_size(count, numbers)]
        *_, everyone, history = jax.lax.while_loop(
            lambda carry: (carry[0] < count).any(), advance, (slots, len(slots), everyone, history)
        )
    clues = probes if free is None else jnp.where(free, 0, probes)
    return in_batches(finish, (everyone, clues, valid, history), numbers)


def field(memory: Memory, states: Any) -> Float[Array, "*batch"]:
    """The field on each neuron, in the states' shape: W x, or half the energy saved by being on, not off."""
    binary, batch = require_memory(memory).stored.states(states, "states")
    return _fields(memory, binary.spins).reshape(*batch, *memory.shape)


@eqx.filter_jit
def _fields(memory: Memory, states: Array) -> Array:
    rows = memory._rows()

    def one(spins: Spins) -> Spins:
        fields, slack = memory._fields(memory._summary(rows, spins), rows, spins)
        return (fields - jax.lax.stop_gradient(jnp.where(jnp.abs(fields) > slack, 0, fields))) * memory._unit

    return in_batches(one, (states.astype(rows.dtype),), memory.size + memory.count)


def energy(memory: Memory, states: Any) -> Float[Array, "*batch"]:
    """The energy of one state or a batch, taken as ±1: −½ xᵀWx, or that of a dense memory."""
    binary, batch = require_memory(memory).stored.states(states, "states")
    return _energies(memory, binary.spins).reshape(batch)


def _energy(memory: Memory, rows: Rows, spins: Array) -> Float[Array, ""]:
    return memory._energy(memory._summary(rows, spins.astype(rows.dtype)), rows)


@eqx.filter_jit
def _energies(memory: Memory, states: Array) -> Array:
    return in_batches(partial(_energy, memory, memory._rows()), (states,), memory.size + memory.count)
