"""Tank and Hopfield's circuit for constraints: a neuron for each bit, and one for each constraint."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._arrays import matmul
from jaxneuro.quadratic._circuit import Circuit, draws, expect, noise, run
from jaxneuro.quadratic._lines import Lines, Pick
from jaxneuro.quadratic._recipes import SCATTER, Recipe, values_at
from jaxneuro.quadratic._schedule import Schedule, follow
from jaxneuro.quadratic._wiring import Neurons, Wiring

# Limits that keep the numbers finite. The fitted constants are in `_recipes.py`.
_FADED = 1e-3  # what is left of the objective and of the noise, once they have faded
_FADING = 0.75  # the share of the settling that this takes
_MOST_EMPHASIS = 6.0
_MOST_STRENGTH = 1e4


class State(NamedTuple):
    """A batch of restarts, which come last."""

    voltages: Float[Array, "bits restarts"]
    """From 0 to 1. A bit is on above ½."""
    velocities: Float[Array, "bits restarts"]
    prices: Float[Array, "rows restarts"]
    """The Lagrange multipliers."""
    strengths: Float[Array, "rows restarts"]
    """What each row's penalty has gained while the row was broken."""
    emphasis: Float[Array, "1 restarts"]
    """The logarithm of a gain on the objective, which rises while the bits are feasible."""
    best_bits: Float[Array, "bits restarts"]
    """The latch: the best that the bits have been."""
    best_broken: Float[Array, "1 restarts"]
    best_cost: Float[Array, "1 restarts"]


def start(wiring: Wiring, restarts: int, bits: Array | None = None) -> State:
    """Restarts at rest, or on the rails that `bits` name."""
    rest = jnp.zeros((len(wiring.costs), restarts), wiring.costs.dtype)
    prices = jnp.tile(wiring.neurons.first_price, (1, restarts))
    voltages = rest + wiring.first_output if bits is None else bits.T.astype(rest.dtype)
    return State(voltages, rest, prices, 0 * prices, rest[:1], rest, rest[:1] + len(prices) + 1, rest[:1])


def _bits(state: State) -> Bool[Array, "restarts bits"]:
    return state.best_bits.T > 0.5


def _drawn(keys: Array, recipes: Float[Array, "constants 2"]) -> Float[Array, "constants restarts"]:
    """Each restart's constants: one of the two recipes, scattered a little."""
    luck, scatter = draws(keys, len(recipes) + 1, recipes.dtype), SCATTER[:, None].astype(recipes.dtype)
    return jnp.where(luck[-1:] < 0, recipes[:, :1], recipes[:, 1:]) + scatter * luck[:-1]


def _total(x: Float[Array, "terms restarts"]) -> Float[Array, "1 restarts"]:
    return matmul(jnp.ones((1, len(x)), x.dtype), x)  # XLA does not vectorise a sum over the first axis


def _coupled(wiring: Wiring, x: Array) -> Array:
    couplings = wiring.couplings
    if couplings is None:
        return jnp.zeros_like(x)
    return couplings.times(x) if isinstance(couplings, Lines) else matmul(couplings, x)


def _measure(wiring: Wiring, on: Array) -> tuple[Array, Array, Array]:
    """By how much the bits miss each row, how many hard rows they break, and their cost."""
    meter, soft = wiring.meter, wiring.softness
    sums = meter.sums.times(on.astype(jnp.int32))
    strict = np.arange(on.shape[1])[None] % 2 == 1  # it matters only from seven digits on
    low, high = (jnp.where(strict, bounds[1], bounds[0]) for bounds in (meter.low, meter.high))
    misses = jnp.maximum(low - sums, sums - high).clip(min=0).astype(on.dtype) * meter.unit
    cost = _total(on * (wiring.costs + _coupled(wiring, on) / 2))
    if soft is None:
        return misses, _total((misses > 0).astype(on.dtype)), cost
    paid = soft.weights * jnp.where(soft.squared, misses**2, misses)
    return misses, _total((soft.hard & (misses > 0)).astype(on.dtype)), cost + _total(paid)


def _resistance(value: Array, of_row: Pick, of_bit: Pick, outputs: Array, rows: tuple[Array, ...]) -> Array:
    """How hard one row pushes one bit off: what the bit adds to push · excess + strength · |excess|."""
    excess, push, strength = map(of_row, rows)
    without = excess - value * of_bit(outputs)
    return value * push + strength * (jnp.abs(without + value) - jnp.abs(without))


def _as_kink(neurons: Neurons, sums: Array, push: Array, strength: Array) -> tuple[Array, Array, Array]:
    """The rows for `_resistance`. A miss of the nearer bound is (|excess| ± excess) / 2, or else |excess|."""
    upper = sums - neurons.high > neurons.low - sums
    half = jnp.where(neurons.low == neurons.high, 0, strength / 2)
    excess = sums - jnp.where(upper, neurons.high, neurons.low)
    return excess, push + jnp.where(upper, half, -half), strength - half


class _Pushes(NamedTuple):
    """What the constraint neurons do in one step."""

    push: Array
    """The augmented Lagrangian's force."""
    strength: Array
    """The weight on each row's miss."""
    grown: Array
    """What that weight has just gained."""


class _Change(NamedTuple):
    """What a step adds to the state, and the bits that it has judged."""

    voltages: Array
    prices: Array
    strengths: Array
    emphasis: Array
    bits: Array
    broken: Array
    cost: Array


def _moved(state: State, change: _Change) -> State:
    """An Euler step between the rails, after which the latch holds the best bits so far."""
    cheaper = (change.broken == state.best_broken) & (change.cost < state.best_cost)
    better = (change.broken < state.best_broken) | cheaper
    return State(
        voltages=(state.voltages + change.voltages).clip(0, 1),
        velocities=change.voltages,
        prices=state.prices + change.prices,
        strengths=state.strengths + change.strengths,
        emphasis=(state.emphasis + change.emphasis).clip(-_MOST_EMPHASIS, _MOST_EMPHASIS),
        best_bits=jnp.where(better, change.bits, state.best_bits),
        best_broken=jnp.where(better, change.broken, state.best_broken),
        best_cost=jnp.where(better, change.cost, state.best_cost),
    )


def advance_with(keys: Array, state: State, schedule: Schedule, wiring: Wiring, constants: Array) -> State:
    """The steps of a span, with a column of a recipe's constants for each restart."""
    neurons, soft, fixed = wiring.neurons, wiring.softness, values_at(constants, 0.0)
    length, room, crowding = neurons.log_sizes
    stiffness = fixed.stiffness * jnp.exp(
        -fixed.by_length * length - fixed.by_room * room - fixed.by_crowding * crowding
    )
    share = jnp.exp(-fixed.strength_by_room * room - fixed.strength_by_crowding * crowding)
    speed = jnp.exp(-fixed.by_curvature * wiring.log_stiffness)

    def constraint_neurons(now: Recipe, state: State, gain: Array, sums: Array, misses: Array) -> _Pushes:
        charge = gain * state.prices + stiffness * sums
        push = charge - charge.clip(stiffness * neurons.low, stiffness * neurons.high)
        grown = jnp.where(misses > 0, now.growth + now.compounding * state.strengths, 0)
        grown = jnp.minimum(grown - now.forgetting * state.strengths, _MOST_STRENGTH - state.strengths)
        strength = share * (now.least_strength + state.strengths + grown)
        if soft is not None:  # a soft row pushes no harder than it costs
            most = jnp.where(soft.hard, jnp.inf, gain * soft.weights * (1 + 2 * soft.squared * misses))
            push = push.clip(-most, most)
            strength = jnp.minimum(strength, most - jnp.abs(push))
        return _Pushes(push, strength, grown)

    def change(step: Array, phase: Array, state: State) -> _Change:
        cooled, fade = jnp.minimum(phase, 1), jnp.clip(1 - (phase - 1) / _FADING, _FADED, 1)
        now, x = values_at(constants, cooled), state.voltages
        gain, loudness = fade * now.objective * jnp.exp(state.emphasis), fade * now.noise * jnp.sqrt(speed)

        # The amplifiers, and what the constraint neurons make of their outputs.
        on = (x > 0.5).astype(x.dtype)
        outputs = x + now.hardness * (on - x)
        misses, broken, cost = _measure(wiring, on)
        sums = wiring.to_rows.times(outputs)
        push, strength, grown = constraint_neurons(now, state, gain, sums, misses)

        # The forces on the bits, and their move between the rails.
        rows = _as_kink(neurons, sums, push, strength)
        resistance = wiring.to_bits.sums_of_stored(_resistance, outputs, rows)
        slope = gain * (wiring.costs + _coupled(wiring, outputs)) + resistance
        feedback = now.feedback * (x - 0.5) + now.self_excitation * (on - 0.5)
        drive = (feedback - slope).clip(-now.slew, now.slew)
        kick = loudness * noise(keys, step, len(x), x.dtype)
        move = (speed * drive + kick + now.momentum * state.velocities).clip(-x, 1 - x)

        charging = now.price_rate * (push * (1 / gain) - state.prices)
        emphasis = jnp.where(broken == 0, now.rise, -now.fall * cooled)
        return _Change(move, charging, grown, emphasis, on, broken, cost)

    return follow(schedule, change, state, _moved)


def _advance(keys: Array, state: State, schedule: Schedule, wiring: Wiring) -> State:
    return advance_with(keys, state, schedule, wiring, _drawn(keys, wiring.recipes))


class Latched(NamedTuple):
    """What `satisfy` returns: the best state that a restart passed through."""

    state: Int[Array, "*keys variables"]
    feasible: Bool[Array, "*keys"]
    """Whether it keeps the hard constraints, as checked in double precision."""


def _latched(state: State, wiring: Wiring) -> Latched:
    assert wiring.readout is not None
    low, owners, weights, (first, spacing), misses = wiring.readout
    numbers = jax.vmap(lambda own: low.at[owners].add(weights * own[: len(owners)]))(_bits(state))
    return Latched(first + spacing * numbers, misses(numbers)[0] == 0)


def _answers(state: State, wiring: Wiring) -> tuple[Array, None]:
    return _bits(state), None


CIRCUIT = Circuit(start, _advance, _answers, _latched)


def satisfy(key: PRNGKeyArray, wiring: Wiring, *, steps: int = 2000) -> Latched:
    """Run the network of bits and constraint neurons, and return the best state that it passes through.

        d²x/dt² = sat(−g ∇f(y) − Aᵀp − Σ_j w_j Δmiss_j + feedback) − γ dx/dt + noise,    0 ≤ x ≤ 1,
        p = g λ + ρ (A y − b), rectified,    dλ/dt = η (p / g − λ),    dw/dt = growth while broken − decay.

    The outputs y harden from x to its bits. λ is a constraint's Lagrange multiplier, and Δmiss_j is what
    turning a bit on adds to constraint j's miss. The gain g on the objective f rises while the bits are
    feasible, and fades at the end. `key` is one key or an array of them, as for `bifurcate`. The bits have
    no gradient, and this network has no netlist.

    Examples:
        >>> import jax
        >>> from jaxneuro import quadratic
        >>> cheap = quadratic.Constrained(quadratic.IQP(None, [3, 1, 2]), [quadratic.at_least(range(3), 2)])
        >>> found = quadratic.satisfy(jax.random.key(0), quadratic.prepare_constrained(cheap))
        >>> found.state.tolist(), bool(found.feasible)
        ([0, 1, 1], True)

    Reference: Tank and Hopfield, "Simple 'neural' optimization networks", 1986, whose constraint amplifiers
    have no memory. λ makes it the method of multipliers, and w is the constraint weighting of local search.
    """
    expect(wiring, Wiring, "prepare_constrained")
    return run(key, CIRCUIT, wiring, steps)
