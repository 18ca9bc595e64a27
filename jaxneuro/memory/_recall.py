"""`recall` and `sample`: checking their arguments, and choosing how a pass is made."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxneuro._arrays import as_float, flag, is_traced, require, whole
from jaxneuro.memory import _blocks, _gibbs, _runs, _sweep, _turns
from jaxneuro.memory._batches import in_chunks
from jaxneuro.memory._models import Matrix, Memory, Projection, Quadratic, Wiring, require_memory
from jaxneuro.memory._patterns import as_array, as_mask, check_recorded, read_states
from jaxneuro.memory._result import Coding, Ending, Recall, describe, widened
from jaxneuro.memory._sweep import Batch, Inputs, State, Sweep, state_of


class _Style(NamedTuple):
    """The options that decide what is compiled."""

    synchronous: bool
    keep: bool
    recorded: int
    hot: bool | None = False
    """Whether the temperature is above zero; None if it is traced."""


class _Numbers(NamedTuple):
    """The options that are data."""

    max_steps: Any
    order: Any = None
    key: Any = None
    temperature: Any = None
    plan: _gibbs.Plan | None = None

    def are_valid(self) -> Any:
        """Traced ones could not be refused."""
        if self.order is not None:
            counted = jnp.zeros(len(self.order), bool).at[self.order].set(True, wrap_negative_indices=False)
            return counted.all()
        return True if self.temperature is None else (self.temperature >= 0) & (self.temperature < jnp.inf)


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
    style, numbers = _options(memory, synchronous, zero, max_steps, trajectory)
    if order is not None:
        order = as_array(order, "order")
        if synchronous:
            raise ValueError("synchronous updates have no order")
        fits = order.shape == (memory.size,) and order.dtype.kind in "iu"
        if not fits or not (is_traced(order) or (np.sort(order) == np.arange(memory.size)).all()):
            raise ValueError(f"order must hold each of the neurons 0 to {memory.size - 1} once")
    return _drive(memory, probes, known, style, numbers._replace(order=order))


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

    Such a run takes all `max_steps` passes, and `converged` says whether its last state would be a fixed
    point when cold. Probe i draws from `fold_in(key, i)`. The other options are those of `recall`.

    Reference: Geman and Geman, "Stochastic relaxation, Gibbs distributions, and the Bayesian restoration of
    images", 1984.
    """
    style, numbers = _options(memory, synchronous, zero, max_steps, trajectory)
    temperature = (
        np.asarray(temperature, float) if isinstance(temperature, int | float) else as_float(temperature)
    )
    if temperature.ndim:
        raise ValueError(f"temperature must be one number, got shape {temperature.shape}; use jax.vmap")
    require(temperature, lambda t: (t >= 0) & np.isfinite(t), "temperature must be finite and not negative")
    hot = None if is_traced(temperature) else bool(np.asarray(temperature) > 0)
    numbers = numbers._replace(key=key, temperature=temperature)
    if isinstance(memory, Matrix) and not synchronous and hot is not False:
        numbers = numbers._replace(plan=_gibbs.plan(memory.weights))
    return _drive(memory, probes, known, style._replace(hot=hot), numbers)


def _options(
    memory: Memory, synchronous: bool, zero: str, max_steps: int, trajectory: bool
) -> tuple[_Style, _Numbers]:
    require_memory(memory)
    max_steps = whole(max_steps, "max_steps", 0, 2**31 - 1)
    recorded = max_steps + 1 if flag(trajectory, "trajectory") else 0
    style = _Style(flag(synchronous, "synchronous"), _sweep.keeps_ties(zero), recorded)
    return style, _Numbers(np.int32(max_steps))


def _drive(memory: Memory, probes: Any, known: Any, style: _Style, numbers: _Numbers) -> Recall:
    probes = as_array(probes, "probes")
    known = None if known is None else as_mask(known, probes.shape)
    binary, batch = read_states(memory.stored, probes, "probes", known)
    check_recorded(binary.spins, style.recorded)
    free = None if known is None else ~known.reshape(binary.spins.shape)
    result = _run(
        memory, binary.spins, free, binary.valid, binary.off, numbers, style, Coding.of(binary, batch)
    )
    return widened(result, binary.dtype)


@partial(jax.jit, static_argnames=("style", "coding"))
def _run(
    memory: Memory,
    probes: Array,
    free: Any,
    valid: Any,
    off: Any,
    numbers: _Numbers,
    style: _Style,
    coding: Coding,
) -> Recall:
    differentiable = memory._wiring()
    wiring, clues, starts = jax.lax.stop_gradient(differentiable), probes, probes
    if free is not None:
        clues = jnp.where(free, 0, probes)
        starts = in_chunks(partial(_sweep.completed, memory, wiring), (clues,), memory.size + memory.count)
    valid = jnp.broadcast_to(numbers.are_valid() & (True if valid is None else valid), len(probes))
    limits = jnp.where(valid, numbers.max_steps, 0)
    start = _runs.Start(starts, free, limits, jnp.arange(len(probes)))
    if style.hot is None:  # the run that does not apply takes no steps; `lax.cond` would batch the weights
        hot = numbers.temperature > 0
        heated = _heat(memory, wiring, start._replace(limit=jnp.where(hot, limits, 0)), numbers, style)
        cooled = _descend(memory, wiring, start._replace(limit=jnp.where(hot, 0, limits)), numbers, style)
        ending = jax.tree.map(partial(jnp.where, hot), heated, cooled)
    else:
        ending = (_heat if style.hot else _descend)(memory, wiring, start, numbers, style)
    return describe(memory, differentiable, ending, clues, valid, off, coding)


def _choose(memory: Memory, wiring: Wiring, synchronous: bool, *, shuffled: bool) -> Sweep:
    """The quickest way to make a pass."""

    def afresh(update: Callable[[Memory, Wiring, State, Inputs], Batch]) -> Sweep:
        return lambda state, inputs: state_of(memory, wiring, update(memory, wiring, state, inputs))

    if synchronous:
        return afresh(_sweep.together)
    if isinstance(memory, Matrix) and shuffled:
        return afresh(partial(_turns.by_flips, wiring.rows.T))
    if shuffled or not isinstance(memory, Quadratic):
        return afresh(_turns.in_turn)
    sweep = _blocks.in_blocks(memory, wiring)
    if isinstance(memory, Projection):  # its running summary would gather rounding from pass to pass
        return lambda state, inputs: state_of(memory, wiring, sweep(state, inputs).spins)
    return sweep


def _descend(memory: Memory, wiring: Wiring, start: _runs.Start, numbers: _Numbers, style: _Style) -> Ending:
    """Run without noise, until each probe rests."""
    if numbers.order is not None:
        wiring, start = _sweep.rewired(memory, wiring, numbers.order), start.reordered(numbers.order)
    key = None if style.synchronous else numbers.key
    sweep = _choose(memory, wiring, style.synchronous, shuffled=key is not None)
    ending = _runs.descend(key, memory, wiring, sweep, start, style.keep, style.recorded, style.synchronous)
    if numbers.order is None:
        return ending
    in_order = ending.summary if isinstance(memory, Matrix) else None
    spins, history, summary = _restored((ending.spins, ending.history, in_order), numbers.order)
    return ending._replace(
        spins=spins, history=history, summary=ending.summary if summary is None else summary
    )


def _heat(memory: Memory, wiring: Wiring, start: _runs.Start, numbers: _Numbers, style: _Style) -> Ending:
    """Run at the temperature, for every step that is allowed."""
    dtype, width = wiring.rows.dtype, memory.size + memory.count
    spread = (numbers.temperature / (2 * memory._unit)).astype(dtype)
    heat = partial(_runs.heat, numbers.key, spread=spread, recorded=style.recorded, numbers=width)
    if isinstance(memory, Matrix) and not style.synchronous:
        order, sweep = _gibbs.sampler(wiring.rows, numbers.plan)
        ends = heat(sweep, lambda spins: State(spins.astype(dtype), jnp.zeros(())), start.reordered(order))
        spins, history = _restored(ends, order)
    else:
        sweep = _choose(memory, wiring, style.synchronous, shuffled=False)
        spins, history = heat(sweep, partial(state_of, memory, wiring), start)

    def when_cold(spins: Array, free: Any) -> tuple[Array, Array]:
        state = state_of(memory, wiring, spins)
        return state.summary, _sweep.is_fixed(memory, wiring, state, Inputs(free, keep=style.keep))

    summary, fixed = in_chunks(when_cold, (spins, start.free), width)
    return Ending(spins, summary, start.limit, fixed, jnp.zeros_like(fixed), history)


def _restored(arrays: Any, order: Array) -> Any:
    """Put the neurons, which lie in `order` along the last axis, back in their own."""
    place = jnp.zeros_like(order, int).at[order].set(jnp.arange(len(order)))
    return jax.tree.map(lambda x: x[..., place], arrays)
