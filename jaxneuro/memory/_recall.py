"""`recall` and `sample`: repeating a sweep until each probe rests, or for so many passes at a temperature."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Int8, PRNGKeyArray

from jaxneuro._arrays import as_float, flag, is_traced, require, whole
from jaxneuro._random import logistic, shuffled
from jaxneuro._xla import argmax
from jaxneuro.memory import _sweeps
from jaxneuro.memory._gibbs import Colouring
from jaxneuro.memory._models import Memory, require_memory
from jaxneuro.memory._patterns import Probe, States, as_array, batch_size, from_spins, in_batches, read_states
from jaxneuro.memory._sweeps import State, Update, Wiring, differ, inverse, repeat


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

    These are discrete updates of ±1 spins. `recall_circuit` runs the RC equation instead.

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
    states, options, limit = _checked(memory, probes, known, synchronous, zero, max_steps, trajectory)
    if order is not None:
        order = as_array(order, "order")
        if synchronous:
            raise ValueError("synchronous updates have no order")
        fits = order.shape == (memory.size,) and order.dtype.kind in "iu"
        if not fits or not (is_traced(order) or (np.sort(order) == np.arange(memory.size)).all()):
            raise ValueError(f"order must hold each of the neurons 0 to {memory.size - 1} once")
    return widened(_descend(None, memory, states, limit, order, options), states)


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
    """Recall in a new random order each pass, or with a `temperature`, draw states by Gibbs sampling.

    At temperature T a neuron turns on with probability 1 / (1 + exp(−2 field / T)), so that one-at-a-time
    updates sample exp(−E / T) if the weights are symmetric. They leave out a neuron's weight on itself,
    which only adds a constant to E. The distribution does not depend on the order, so a quick one is kept:
    neurons that share no weight, such as a layer of a restricted Boltzmann machine, update together.

    Such a run takes all `max_steps` passes, and `converged` says whether its last state is a fixed point
    at T = 0. Probe i draws from `fold_in(key, i)`. The other options are those of `recall`.

    Reference: Geman and Geman, "Stochastic relaxation, Gibbs distributions, and the Bayesian restoration of
    images", 1984.
    """
    states, options, limit = _checked(memory, probes, known, synchronous, zero, max_steps, trajectory)
    temperature = (
        np.asarray(temperature, float) if isinstance(temperature, int | float) else as_float(temperature)
    )
    if temperature.ndim:
        raise ValueError(f"temperature must be one number, got shape {temperature.shape}; use jax.vmap")
    require(temperature, lambda t: (t >= 0) & np.isfinite(t), "temperature must be finite and not negative")

    def heated(limit: Any) -> Recall:
        plan = None if synchronous else memory._plan()
        return _heat(key, memory, states, limit, temperature, plan, options)

    def cold(limit: Any) -> Recall:
        return _descend(None if synchronous else key, memory, states, limit, None, options)

    if not is_traced(temperature):
        return widened(heated(limit) if np.asarray(temperature) > 0 else cold(limit), states)
    # The run that does not apply takes no steps. Under `vmap`, `lax.cond` would copy the weights.
    states, hot = states.valid_if((temperature >= 0) & (temperature < jnp.inf)), temperature > 0
    return jax.tree.map(partial(jnp.where, hot), heated(limit * hot), cold(limit * ~hot))


class _Options(NamedTuple):
    """The options that decide what is compiled."""

    synchronous: bool
    keep: bool
    recorded: int
    """The states in a trajectory, or 0."""


def keeps_ties(zero: str) -> bool:
    if zero not in ("keep", "plus"):
        raise ValueError(f'zero must be "keep" or "plus", got {zero!r}')
    return zero == "keep"


def _checked(
    memory: Memory, probes: Any, known: Any, synchronous: bool, zero: str, max_steps: int, trajectory: bool
) -> tuple[States, _Options, np.int32]:
    states = read_states(require_memory(memory).stored, probes, "probes", known)
    max_steps = whole(max_steps, "max_steps", 0, 2**31 - 1)
    recorded = max_steps + 1 if flag(trajectory, "trajectory") else 0
    states.check_recorded(recorded)
    return states, _Options(flag(synchronous, "synchronous"), keeps_ties(zero), recorded), np.int32(max_steps)


def widened(result: Recall, states: States) -> Recall:
    return result._replace(state=states.widened(result.state), trajectory=states.widened(result.trajectory))


class Chain(NamedTuple):
    """How far one probe has come. Spins rest here as bytes, which are quicker to move."""

    spins: Int8[Array, " neurons"]
    summary: Float[Array, " width"]
    steps: Int[Array, ""]
    fixed: Bool[Array, ""]
    cycled: Bool[Array, ""]
    history: Int8[Array, "times neurons"] | None = None
    """The state at the start and after each pass, up to `steps`."""


def _start(memory: Memory, wiring: Wiring, recorded: int, probe: Probe) -> Chain:
    """The neurons that are not known start as the others alone would set them, or off if those are silent."""
    spins = probe.spins
    if probe.known is not None:
        fields, tolerance = memory._fields(wiring, memory._state(wiring, jnp.where(probe.known, spins, 0)))
        spins = Update(memory, wiring, probe.free).sign(fields, tolerance, jnp.where(probe.known, spins, -1))
    history, no = jnp.tile(spins, (recorded, 1)) if recorded else None, jnp.bool_(False)
    return Chain(spins, memory._state(wiring, spins).summary, jnp.int32(0), no, no, history)


def _record(history: Array | None, step: Array, state: State) -> Array | None:
    return None if history is None else history.at[step].set(state.spins.astype(jnp.int8))


def _in_order(arrays: Any, order: Array | None) -> Any:
    return arrays if order is None else jax.tree.map(lambda x: x[..., order], arrays)


# `jax.jit` itself, since `_arrays.jit` takes longer to call than one small probe takes to recall.
@partial(jax.jit, static_argnames="options")
def _descend(
    key: PRNGKeyArray | None, memory: Memory, states: States, limit: Array, order: Any, options: _Options
) -> Recall:
    """Pass until each probe rests, cycles or reaches the `limit`. With a `key`, passes have random orders."""
    if order is not None:  # run the same memory with its neurons numbered in that order
        is_permutation = jnp.zeros(len(order), bool).at[order].set(True, wrap_negative_indices=False).all()
        spins, known = _in_order((states.spins, states.known), order)
        states = dataclasses.replace(states.valid_if(is_permutation), spins=spins, known=known)
        memory = memory._renumbered(order)
    wiring, numbers = jax.lax.stop_gradient(memory._wiring()), memory.size + memory.count

    def sweep(update: Update, state: State, probe: Probe, step: Array) -> State:
        if key is None:
            return (_sweeps.synchronous if options.synchronous else memory._sweep())(update, state)
        own_key, places = jax.random.fold_in(key, probe.number), jnp.arange(memory.size)
        return _sweeps.flip_by_flip(update, state, partial(shuffled, own_key, step, memory.size, places))

    def step(carry: tuple[Chain, Array], probe: Probe) -> tuple[tuple[Chain, Array], Array]:
        run, previous = carry
        update = Update(memory, wiring, probe.free, options.keep, batch=len(states.spins))
        running = probe.valid & ~run.fixed & ~run.cycled & (run.steps < limit)
        old = State(run.spins.astype(wiring.rows.dtype), run.summary)
        new = sweep(update.only(running), old, probe, run.steps)
        moved = differ(new.spins, old.spins)
        steps, fixed = run.steps + moved, run.fixed | (running & ~moved) | update.is_fixed(new)
        # Coming back proves a cycle only if every pass is the same.
        cycled = run.cycled | (moved & ~differ(new.spins, previous.astype(new.spins.dtype)) & (key is None))
        after = Chain(
            new.spins.astype(jnp.int8), new.summary, steps, fixed, cycled, _record(run.history, steps, new)
        )
        return (after, run.spins), moved & ~fixed & ~cycled & (steps < limit)

    runs = in_batches(partial(_start, memory, wiring, options.recorded), numbers, states.rows)
    runs, _ = _in_slots(step, (runs, runs.spins), states.rows, batch_size(numbers))
    return describe(memory, states, runs, order)


def _in_slots(
    step: Callable[[Any, Probe], tuple[Any, Array]], carries: Any, probes: Probe, width: int
) -> Any:
    """Step each probe, `width` at a time, for as long as the step says that it is still running.

    A slot is refilled as its probe ends. Near a memory's capacity a few probes take ten times the usual
    passes, and this is 3 to 4 times as fast as waiting for the slowest of each batch.
    """
    count, steps = len(probes.spins), jax.vmap(step)
    if count <= width:
        first = carries, jnp.ones(count, bool)
        return repeat(lambda loop: steps(loop[0], probes), lambda loop: loop[1].any(), first)[0]

    def advance(loop: tuple) -> tuple:
        """An empty slot holds `count`."""
        carries, slots, last_taken = loop
        new, running = steps(*jax.tree.map(lambda x: x.at[slots].get(mode="clip"), (carries, probes)))
        carries = jax.tree.map(lambda x, new: x.at[slots].set(new, mode="drop"), carries, new)
        refills = jnp.minimum(last_taken + jnp.cumsum(~running), count)
        return carries, jnp.where(running, slots, refills), refills[-1]

    return repeat(advance, lambda loop: loop[1].min() < count, (carries, jnp.arange(width), width - 1))[0]


@partial(jax.jit, static_argnames="options")
def _heat(
    key: PRNGKeyArray,
    memory: Memory,
    states: States,
    limit: Array,
    temperature: Array,
    plan: Colouring | None,
    options: _Options,
) -> Recall:
    """Make `limit` passes with logistic noise on the fields, which is Gibbs sampling."""
    wiring = jax.lax.stop_gradient(memory._wiring())
    dtype = wiring.rows.dtype
    order, sweep = (None, _sweeps.synchronous) if options.synchronous else memory._gibbs(wiring, plan)
    spread = (temperature / (2 * memory._unit)).astype(dtype)

    def chain(probe: Probe) -> Chain:
        run, own_key = _start(memory, wiring, options.recorded, probe), jax.random.fold_in(key, probe.number)
        spins, history, free = _in_order((run.spins, run.history, probe.free & probe.valid), order)

        def step(k: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            noise = spread * logistic(jax.random.fold_in(own_key, k), memory.size, dtype)
            state = sweep(Update(memory, wiring, free, noise=noise, batch=len(states.spins)), carry[0])
            return state, _record(carry[1], k + 1, state)

        last, history = jax.lax.fori_loop(0, limit, step, (State(spins.astype(dtype), run.summary), history))
        spins, history = _in_order((last.spins.astype(jnp.int8), history), inverse(order))
        state = memory._state(wiring, spins)
        fixed = Update(memory, wiring, probe.free, options.keep).is_fixed(state)
        return Chain(spins, state.summary, limit * probe.valid, fixed, run.cycled, history)

    return describe(memory, states, in_batches(chain, memory.size + memory.count, states.rows))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(kind: type[Memory], summary: Array, rows: Array, spins: Array) -> Array:
    """A run's summary, with the derivative with respect to the rows that its loops lack."""
    return summary


@_differentiable.defjvp
def _(kind: type[Memory], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    summary, _, spins = primals
    return summary, kind._summary(tangents[1], spins)


def describe(memory: Memory, states: States, runs: Chain, order: Array | None = None) -> Recall:
    """Compare where the runs from these `states` ended with the stored patterns.

    If the memory's neurons have been renumbered in `order`, the results get their old numbers back.
    """
    wiring, size, places = memory._wiring(), memory.size, inverse(order)

    def as_given(spins: Array) -> Array:
        spins = _in_order(spins, places).reshape(*spins.shape[:-1], *memory.shape)
        return from_spins(spins, states.off, states.dtype)

    def energy(spins: Array) -> Array:
        return memory._energy(wiring, memory._state(wiring, spins))

    def one(run: Chain, probe: Probe) -> Recall:
        spins = run.spins.astype(wiring.rows.dtype)
        if memory._counts_overlaps:  # which have no derivative
            state, sums = State(spins, run.summary), run.summary
        else:
            summary = _differentiable(type(memory), run.summary, wiring.rows, spins)
            state, sums = State(spins, summary), memory._overlaps(spins)
        nearest, stored = argmax(sums), sums.max() == size
        wrong = (probe.spins != memory.stored.spins[nearest]) & (True if probe.known is None else probe.known)
        result = Recall(
            state=as_given(run.spins),
            converged=probe.valid & run.fixed & jnp.isfinite(run.summary).all(),
            cycled=run.cycled,
            steps=run.steps,
            stored=stored,
            inverse=~stored & (sums.min() == -size),
            nearest=nearest.astype(int),
            distance=(size - sums.max().astype(int)) // 2,
            overlaps=sums / size,
            energy=memory._energy(wiring, state),
            probe_distance=wrong.sum(dtype=spins.dtype).astype(int),
        )
        if run.history is None:
            return result
        history = run.history[jnp.minimum(jnp.arange(len(run.history)), run.steps)]
        return result._replace(trajectory=as_given(history), energies=in_batches(energy, numbers, history))

    numbers, times = size + memory.count, 1 if runs.history is None else runs.history.shape[1]
    return states.in_shape(in_batches(one, times * numbers, runs, states.rows))
