"""Tank and Hopfield's circuit for constraints: a neuron for each bit, and one for each constraint.

The kernel descends an augmented Lagrangian in the bits, with momentum, while it ascends in the multipliers
and adapts each row's exact penalty.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._xla import apart, total
from jaxneuro.quadratic._annealing import SECOND, Annealing, Workload, expect, noise, run
from jaxneuro.quadratic._matrices import Pick
from jaxneuro.quadratic._recipes import BITS, Drawn
from jaxneuro.quadratic._wiring import RowNeurons, Wiring
from jaxneuro.restarts import Kernel, Reading, Span

_VECTOR = 32  # restarts: the fewest for which XLA vectorises a step

# Limits that keep the numbers finite. The fitted constants are in `_recipes.py`.
_FADED = 1e-3  # what is left of the objective and of the noise, once they have faded
_FADING = 0.75  # the share of the settling that this takes
_MOST_LOG_WEIGHT = 6.0  # of the objective
_MOST_ROW_WEIGHT = 1e4
_MISSES_SHARE = 0.9  # of a broken row: the most that the size of all misses counts for


class Incumbent(NamedTuple):
    """The latch: the best that the bits have been."""

    bits: Float[Array, "bits restarts"]
    broken: Float[Array, "1 restarts"]
    """The hard rows that they break, and a fraction that grows with those rows' misses."""
    cost: Float[Array, "1 restarts"]

    @classmethod
    def none_yet(cls, rest: Float[Array, "bits restarts"]) -> "Incumbent":
        return cls(rest, rest[:1] + jnp.inf, rest[:1])

    @classmethod
    def of(cls, bits: Float[Array, "bits restarts"], cost: Float[Array, "1 restarts"]) -> "Incumbent":
        return cls(bits, jnp.zeros_like(cost), cost)

    def updated(self, new: "Incumbent") -> "Incumbent":
        """A tie goes to the new state, so that a warm start can drift along a plateau."""
        wins = (new.broken < self.broken) | ((new.broken == self.broken) & (new.cost <= self.cost))
        return jax.tree.map(lambda kept, own: jnp.where(wins, own, kept), self, new)


def read_latch(state: Any, annealing: Annealing) -> Reading:
    constants, centre = state.drawn
    return annealing.reading(
        state.best.bits.T > 0.5, constants=constants.T, centre=centre, violation=state.best.broken[0]
    )


def judged(rows: RowNeurons, bits: Incumbent) -> tuple[Array, Array, Incumbent]:
    """Each row's sum and its miss; and the bits, with the hard rows they break and the soft ones' cost."""
    exact, soft, on = rows.meter, rows.softness, bits.bits
    sums = exact.matrix.times(on.astype(jnp.int32))
    strict = np.arange(on.shape[1])[None] % 2 == 1  # it matters only from seven digits on
    low, high = (jnp.where(strict, bounds[1], bounds[0]) for bounds in (exact.low, exact.high))
    misses = jnp.maximum(low - sums, sums - high).clip(min=0).astype(on.dtype) * exact.unit
    broken, cost = misses > 0, bits.cost
    if soft is not None:
        broken &= soft.hard
        cost += total(soft.weights * jnp.where(soft.squared, misses**2, misses), 0)[None]
    count = bits.broken + total(broken.astype(on.dtype), 0)[None]
    count += _MISSES_SHARE * (1 - 1 / (1 + total(broken * misses, 0)[None]))
    return sums.astype(on.dtype) * exact.unit, misses, Incumbent(on, count, cost)


class RowState(NamedTuple):
    """The constraint neurons of a batch of restarts, which come last."""

    multipliers: Float[Array, "rows restarts"]
    weights: Float[Array, "rows restarts"]
    """What the weight on each row's miss has gained while the row was broken."""
    penalty: Float[Array, "rows restarts"]
    """Each row's ρ, which a restart keeps, as it does the next."""
    weight_scale: Float[Array, "rows restarts"]

    @classmethod
    def of(cls, rows: RowNeurons, own: Any, multipliers: Any) -> "RowState":
        norm, capacity, degree = rows.log_sizes
        log_size = own.norm_exponent * norm + own.capacity_exponent * capacity + own.degree_exponent * degree
        scale = jnp.exp(-own.weight_capacity_exponent * capacity - own.weight_degree_exponent * degree)
        rest = jnp.zeros_like(scale)
        return cls(rest + multipliers, rest, own.penalty * jnp.exp(-log_size), scale)

    def step(
        self, rows: RowNeurons, now: Any, gain: Any, sums: Array, misses: Array
    ) -> tuple[Array, Array, "RowState"]:
        """Each row's force p and the weight w on its miss, and the next state. `gain` is g."""
        shifted, soft = gain * self.multipliers + self.penalty * sums, rows.softness
        force = shifted - shifted.clip(self.penalty * rows.low, self.penalty * rows.high)
        change = jnp.where(misses > 0, now.weight_increment + now.weight_scaling * self.weights, 0)
        weights = self.weights + jnp.minimum(
            change - now.weight_decay * self.weights, _MOST_ROW_WEIGHT - self.weights
        )
        weight = self.weight_scale * (now.base_weight + weights)
        if soft is not None:  # a soft row pushes no harder than it costs
            most = jnp.where(soft.hard, jnp.inf, gain * soft.weights * (1 + 2 * soft.squared * misses))
            force = force.clip(-most, most)
            weight = jnp.minimum(weight, most - jnp.abs(force))
        multipliers = self.multipliers + now.dual_step * (force * (1 / gain) - self.multipliers)
        return force, weight, self._replace(multipliers=multipliers, weights=weights)


def _constraint_gradient(rows: RowNeurons, outputs: Array, sums: Array, force: Array, weight: Array) -> Array:
    """What turning each bit on adds to Σ force · sum + weight · miss, over its rows.

    With the excess of a sum over its nearer bound, the miss is the hinge (|excess| ± excess) / 2, or for an
    equality |excess|. So each row is one multiple of the excess, and one of its size.
    """
    low, high = rows.low, rows.high
    upper, half = sums - high > low - sums, jnp.where(low == high, 0, weight / 2)
    terms = sums - jnp.where(upper, high, low), force + jnp.where(upper, half, -half), weight - half

    def gradient(outputs: Array, excess: Array, linear: Array, absolute: Array) -> Array:
        def term(value: Array, of_row: Pick, of_bit: Pick) -> Array:
            without = of_row(excess) - value * of_bit(outputs)
            return value * of_row(linear) + of_row(absolute) * (jnp.abs(without + value) - jnp.abs(without))

        return rows.to_bits.sums(term)

    return apart(low[0, 0] <= high[0, 0], gradient, outputs, *terms)


class _NeuronState(NamedTuple):
    """A batch of restarts, which come last."""

    voltages: Float[Array, "bits restarts"]
    """From 0 to 1. A bit is on above ½."""
    velocities: Float[Array, "bits restarts"]
    rows: RowState
    log_weight: Float[Array, "1 restarts"]
    """What the logarithm of the objective's weight has gained while the bits were feasible."""
    best: Incumbent
    drawn: Drawn


def _init(keys: Array, annealing: Annealing, bits: Array | None = None) -> _NeuronState:
    """Restarts at rest, or on their `bits`."""
    wiring = annealing.network
    drawn = BITS.drawn(keys, wiring.recipes)
    rest = jnp.zeros((len(wiring.objective.costs), len(keys)), wiring.recipes.dtype)
    x = annealing.start(rest + wiring.first_output, None if bits is None else bits.T)
    rows = RowState.of(wiring.rows, BITS.at(drawn.constants, 0.0), wiring.first_multipliers)
    return _NeuronState(x, rest, rows, rest[:1], Incumbent.none_yet(rest), drawn)


def _step(keys: Array, state: _NeuronState, k: Array, span: Span, annealing: Annealing) -> _NeuronState:
    wiring, x = annealing.network, state.voltages
    objective, phase = wiring.objective, annealing.phase(k, span).astype(x.dtype)
    cooled, fade = jnp.minimum(phase, 1), jnp.clip(1 - (phase - 1) / _FADING, _FADED, 1)
    now = BITS.at(state.drawn.constants, cooled)
    gain = fade * now.objective_weight * jnp.exp(state.log_weight)
    step_size = jnp.exp(-now.curvature_exponent * wiring.log_stiffness)

    # The amplifiers, and what the constraint neurons make of their outputs.
    on = (x > 0.5).astype(x.dtype)
    outputs = x + now.binarization * (on - x)
    _, misses, bits = judged(wiring.rows, Incumbent.of(on, objective.at(on)[0]))
    sums = wiring.rows.to_rows.times(outputs)
    force, weight, rows = state.rows.step(wiring.rows, now, gain, sums, misses)

    # The bits descend with momentum, and stop dead at the rails.
    gradient = gain * (objective.costs + objective.coupled(outputs))
    gradient += _constraint_gradient(wiring.rows, outputs, sums, force, weight)
    feedback = now.pump * (x - 0.5) + now.self_coupling * (on - 0.5)
    drive = (feedback - gradient).clip(-now.force_limit, now.force_limit)
    kick = fade * now.noise * jnp.sqrt(step_size) * noise(keys, k, len(x), x.dtype)
    move = (step_size * drive + kick + now.momentum * state.velocities).clip(-x, 1 - x)

    adaptation = jnp.where(bits.broken == 0, now.objective_increase, -now.objective_decrease * cooled)
    return state._replace(
        voltages=(x + move).clip(0, 1),
        velocities=move,
        rows=rows,
        log_weight=(state.log_weight + adaptation).clip(-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT),
        best=state.best.updated(bits),
    )


KERNEL = Kernel(_init, _step, read_latch, batched=True)


def latched_workload(kernel: Kernel, numbers: int, work: int, size: int) -> Workload:
    """For a network that has a latch, on a problem of `size` bits."""
    work += 15_000
    steps = int(max(min(40 * size, 3000, 6 * SECOND / work), 400))
    longest, states = max(2 * steps, 4 * size), 2 ** min(size, 10)  # no more restarts than there are states
    return Workload(kernel, numbers, _VECTOR, work, steps, longest, states, 6 * SECOND, adapts=True)


def workload(wiring: Wiring, size: int) -> Workload:
    bits = len(wiring.objective.costs)
    work = wiring.rows.work + 2 * wiring.objective.work + 80 * bits
    return latched_workload(KERNEL, 4 * (bits + len(wiring.rows.low)), work, size)


class Latched(NamedTuple):
    """What `satisfy` returns: the best state that a restart passed through."""

    state: Int[Array, "*keys variables"]
    feasible: Bool[Array, "*keys"]
    """Whether it keeps the hard constraints, as checked to the digits of double precision."""


def _latched(state: _NeuronState, wiring: Wiring) -> Latched:
    assert wiring.readout is not None
    (low, owners, weights, misses, _), bits = wiring.readout, state.best.bits > 0.5
    states = jax.vmap(lambda own: low.at[owners].add(weights * own[: len(owners)]))(bits.T)
    return Latched(states, misses(bits)[0] == 0)


def satisfy(key: PRNGKeyArray, wiring: Wiring, *, steps: int = 2000) -> Latched:
    """Run the network of bits and constraint neurons, and return the best state that it passes through.

        d²x/dt² = sat(−g ∇f(y) − Aᵀp − Σ_j w_j Δmiss_j + pump) − γ dx/dt + noise,    0 ≤ x ≤ 1,
        p = g λ + ρ (A y − b), rectified,    dλ/dt = η (p / g − λ),    dw/dt = increment if broken − decay.

    The outputs y harden from x to its bits. λ is a constraint's Lagrange multiplier, and Δmiss_j is what
    turning a bit on adds to constraint j's miss. The weight g of the objective f rises while the bits are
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
    return run(key, KERNEL, _latched, wiring, steps)
