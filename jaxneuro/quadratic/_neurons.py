"""Tank and Hopfield's circuit for constraints: a neuron for each bit, and one for each constraint.

The host lays a problem out without its units, as a `Wiring`. The kernel then descends an augmented Lagrangian
in the bits, with momentum, while it ascends in the multipliers and adapts each row's exact penalty.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its subpackages load on first use
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxneuro._arrays import as_float, matmul
from jaxneuro._xla import apart, total
from jaxneuro.quadratic._annealing import SECOND, Annealing, Workload, draws, expect, noise, run
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._matrices import (
    WIDEST,
    Ellpack,
    Matrix,
    Pick,
    dense,
    each_entry,
    is_better_dense,
    largest,
    outer_eigenvalues,
    pairs,
    power_of_two,
    rounded,
)
from jaxneuro.quadratic._presolve import Presolved, are_packings
from jaxneuro.quadratic._problems import IQP
from jaxneuro.quadratic._recipes import RECIPES, SCATTER, Recipe, values_at
from jaxneuro.quadratic._rows import Rows
from jaxneuro.quadratic._scoring import Misses
from jaxneuro.restarts import Kernel, Reading, Span

_FULL_SCALE = 2**29  # a row's coefficients, as integers, add up to this in size
_ENDLESS = 1e9  # stands for an infinite bound
_DENSE_SHARE = 0.1  # of couplings that are not zero, above which a CPU's dense product is the faster
_SMALL = 128  # bits and rows; up to here sizes are rounded up, so that like problems share compiled programs
_SOFTEST = 4.0  # an eigenvalue of the couplings, in units of the objective, that slows nothing
_VECTOR = 32  # restarts: the fewest for which XLA vectorises a step

# Limits that keep the numbers finite. The fitted constants are in `_recipes.py`.
_FADED = 1e-3  # what is left of the objective and of the noise, once they have faded
_FADING = 0.75  # the share of the settling that this takes
_MOST_LOG_WEIGHT = 6.0  # of the objective
_MOST_ROW_WEIGHT = 1e4


class _RowNeurons(NamedTuple):
    """The constraint neurons: a column of numbers for each. A row's typical coefficient is 1."""

    low: Float[Array, "rows 1"]
    high: Float[Array, "rows 1"]
    log_sizes: Float[Array, "3 rows 1"]
    """Its 1-norm; its capacity, or how many of its bits may be on (or off); and their mean degree."""
    first_multiplier: Float[Array, "rows 1"]
    """The one that best cancels the objective's gradient, for an equality."""


class _FixedPointRows(NamedTuple):
    """The rows in integers, whose sums are exact, to tell a feasible state at every step."""

    matrix: Ellpack
    low: Int[Array, "2 rows 1"]
    """With `high`, bounds that pass every feasible state, and bounds that pass no other."""
    high: Int[Array, "2 rows 1"]
    unit: Float[Array, "rows 1"]


class _SoftRows(NamedTuple):
    hard: Bool[Array, "rows 1"]
    squared: Bool[Array, "rows 1"]
    weights: Float[Array, "rows 1"]


class _Decoding(NamedTuple):
    """The problem's state from the bits, and the exact check of its hard constraints."""

    low: Int[Array, " variables"]
    """The state when no bit is on."""
    owners: Int[Array, " bits"]
    weights: Int[Array, " bits"]
    misses: Misses


class Wiring(NamedTuple):
    """What `prepare_constrained` returns and `satisfy` runs.

    The objective is ½ xᵀ couplings x + costsᵀx, in units of a typical bit's cost.
    """

    couplings: Float[Array, "bits bits"] | Ellpack | None
    costs: Float[Array, "bits 1"]
    log_stiffness: Float[Array, ""]
    first_output: Float[Array, ""]
    """The level, common to all bits, that comes nearest to keeping the constraints."""
    to_rows: Ellpack
    to_bits: Ellpack
    neurons: _RowNeurons
    meter: _FixedPointRows
    softness: _SoftRows | None
    recipes: Float[Array, "constants 2"]
    """Each restart draws one of the two."""
    readout: _Decoding | None
    """None in `solve`, so that problems of other sizes can share its programs."""


def _first_output(rows: Rows) -> float:
    tail = 0.5 * 0.8 ** np.arange(40)
    levels, totals = np.concatenate([tail, 1 - tail]), rows.matrix.sum(axis=1)
    misses = [np.sum((totals * level - (totals * level).clip(rows.low, rows.high)) ** 2) for level in levels]
    return float(levels[np.argmin(np.round(misses, 6))])


def _log_sizes(rows: Rows) -> np.ndarray:
    sizes, (least, most) = abs(rows.matrix), rows.reach()
    norms = sizes.sum(axis=1)
    capacities = np.minimum(rows.high.clip(max=most) - least, most - rows.low.clip(min=least))
    return np.log([norms, capacities.clip(min=1), sizes @ sizes.sum(axis=0) / norms])


class _Objective(NamedTuple):
    couplings: Matrix
    costs: np.ndarray
    multipliers: np.ndarray
    weights: np.ndarray
    """Of the soft rows."""
    curvature: float
    """The highest eigenvalue of the couplings."""


def _objective(presolved: Presolved, rows: Rows, level: float) -> _Objective:
    """In units of the median force on a bit, less what the equalities take up."""
    couplings, costs = pairs(presolved.cost.matrix), presolved.cost.linear + presolved.cost.matrix.diagonal()
    greatest = max(2 * largest(couplings), largest(costs), largest(rows.weights)) or 1.0
    couplings /= greatest / 2
    costs, weights = costs / greatest, rows.weights / greatest

    gradient, multipliers = costs + level * couplings.sum(axis=1), np.zeros(len(rows.low))
    if (equalities := rows.hard & (rows.low == rows.high)).any():
        normals = rows.matrix[equalities].T
        multipliers[equalities] = -scipy.sparse.linalg.lsqr(normals, gradient, iter_lim=30)[0]
    variance = level * (1 - level) * (couplings * couplings).sum(axis=1)
    forces = np.sqrt((gradient + rows.matrix.T @ multipliers) ** 2 + variance)
    forces = np.concatenate([forces[forces > 1e-6 * np.abs(gradient)], weights[~rows.hard]])
    unit = rounded(max(np.median(forces), 1e-15)) if len(forces) else 1.0
    multipliers[:] = np.round(multipliers / unit, 3)
    couplings /= unit
    highest = outer_eigenvalues(couplings, np.ones(len(costs)))[1] if largest(couplings) else 0.0
    return _Objective(couplings, costs / unit, multipliers, weights / unit, highest)


def _kind_of(rows: Rows, couplings: Matrix, costs: np.ndarray) -> str:
    """Which of the `RECIPES` suit a problem."""
    if largest(couplings):
        return "balanced" if (rows.low == rows.high).any() else "quadratic"
    if not costs.any():
        return "feasibility" if rows.hard.all() else "soft"
    return "packing" if are_packings(rows).all() else "linear"


class _Padding(NamedTuple):
    """The sizes on the device. All tiny problems share one compiled program, and like small ones do."""

    rows: int
    bits: int
    small: bool
    tiny: bool

    @classmethod
    def of(cls, rows: int, bits: int) -> "_Padding":
        if max(rows, bits) <= WIDEST:
            return cls(WIDEST, WIDEST, small=True, tiny=True)
        if max(rows, bits) <= _SMALL:
            return cls(power_of_two(max(rows, 1)), bits + -bits % WIDEST, small=True, tiny=False)
        return cls(max(rows, 1), bits, small=False, tiny=False)

    def column(self, values: np.ndarray, fill: Any = 0, dtype: Any = None) -> Array:
        padding = [(0, 0)] * (values.ndim - 1) + [(0, self.rows - values.shape[-1])]
        column = np.pad(values, padding, constant_values=fill)[..., None]
        return jax.device_put(column.astype(dtype or jnp.result_type(float)))

    def tables(self, matrix: Matrix, shape: tuple[int, int], dtype: Any = None) -> Ellpack:
        matrix = scipy.sparse.csr_array(matrix, copy=True)
        typical = min(power_of_two(max(1, -(-matrix.nnz // max(matrix.shape[0], 1)))), WIDEST)
        matrix.resize(shape)
        matrix.sort_indices()
        width = WIDEST if self.tiny else typical if self.small else None
        return Ellpack.of(matrix, dtype or jnp.result_type(float), width)

    def couplings(self, matrix: Matrix) -> Array | Ellpack | None:
        if not self.tiny and not largest(matrix):
            return None
        if self.small or is_better_dense(matrix, _DENSE_SHARE):
            return as_float(np.pad(dense(matrix), (0, self.bits - matrix.shape[0])))
        return self.tables(matrix, matrix.shape)


def _in_fixed_point(rows: Rows, typical: np.ndarray, padded: _Padding) -> _FixedPointRows:
    """Its bounds give way, or tighten, by the most that rounding can add to a sum."""
    scale, fixed = _FULL_SCALE / abs(rows.matrix).sum(axis=1), rows.matrix.copy()
    exact = fixed.data * each_entry(scale, fixed)
    fixed.data = np.rint(exact) - exact
    over, under = fixed.maximum(0).sum(axis=1), fixed.minimum(0).sum(axis=1)
    spare = np.where(rows.hard & (rows.rounding == 0), 0.5, rows.tolerance)  # whole sums miss by 1 or more
    low, high = (rows.low - spare) * scale, (rows.high + spare) * scale
    lenient = np.array([np.floor(low + under), np.ceil(high + over)])
    strict = np.where(rows.hard, [np.ceil(low + over), np.floor(high + under)], lenient)
    low, high = np.stack([lenient, strict], axis=1).clip(-2 * _FULL_SCALE, 2 * _FULL_SCALE)
    fixed.data = np.rint(exact)
    return _FixedPointRows(
        padded.tables(fixed, (padded.rows, padded.bits), np.int32),
        padded.column(low, dtype=np.int32),
        padded.column(high, dtype=np.int32),
        padded.column(1 / (scale * typical)),
    )


def wiring_of(presolved: Presolved) -> Wiring:
    exact = presolved.open_rows()
    typical = rounded((exact.matrix * exact.matrix).sum(axis=1) / abs(exact.matrix).sum(axis=1))
    rows, size = exact.divided(typical), presolved.encoding.size
    padded = _Padding.of(len(rows.low), size)
    level = _first_output(rows)
    objective = _objective(presolved, rows, level)
    recipes = RECIPES[_kind_of(rows, objective.couplings, objective.costs)]
    low, high = np.clip([rows.low, rows.high], -_ENDLESS, _ENDLESS)
    softness = _SoftRows(
        padded.column(rows.hard, True, bool),
        padded.column(rows.squared, False, bool),
        padded.column(objective.weights),
    )
    return Wiring(
        couplings=padded.couplings(objective.couplings),
        costs=as_float(np.pad(objective.costs, (0, padded.bits - size))[:, None]),
        log_stiffness=as_float(np.log(max(objective.curvature / _SOFTEST, 1))),
        first_output=as_float(level),
        to_rows=padded.tables(rows.matrix, (padded.rows, padded.bits)),
        to_bits=padded.tables(rows.matrix.T, (padded.bits, padded.rows)),
        neurons=_RowNeurons(*map(padded.column, (low, high, _log_sizes(rows), objective.multipliers))),
        meter=_in_fixed_point(exact, typical, padded),
        softness=softness if padded.tiny or not rows.hard.all() else None,
        recipes=as_float(np.transpose(list(map(jax.tree.leaves, recipes)))),
        readout=None,
    )


def prepare_constrained(problem: Constrained) -> Wiring:
    """Presolve and scale a `Constrained` problem, and lay it out for `satisfy`."""
    if not isinstance(problem, Constrained):
        raise ValueError(f"expected a Constrained problem, got a {type(problem).__name__}")
    presolved = Presolved.of(problem)
    encoding, rows = presolved.encoding, presolved.rows
    off = 0 if isinstance(problem.objective, IQP) else problem.objective.low  # −1 for a spin
    shown = encoding.matrix[: problem.size]  # hidden bits come last
    owners = each_entry(np.arange(problem.size), shown)
    numbers = off + (1 - off) * encoding.low[: problem.size], owners, (1 - off) * shown.data
    low, owners, weights = (jax.device_put(own.astype(np.int32)) for own in numbers)
    readout = _Decoding(low, owners, weights, Misses.of(rows.only(rows.hard)))
    return wiring_of(presolved)._replace(readout=readout)


class _Drawn(NamedTuple):
    """What a restart keeps for its whole run."""

    constants: Float[Array, "constants restarts"]
    """Those of a `Recipe`."""
    penalty: Float[Array, "rows restarts"]
    """Each row's ρ."""
    weight_scale: Float[Array, "rows restarts"]
    step_size: Float[Array, "1 restarts"]


class _Incumbent(NamedTuple):
    """The latch: the best that the bits have been."""

    bits: Float[Array, "bits restarts"]
    broken: Float[Array, "1 restarts"]
    cost: Float[Array, "1 restarts"]


class _NeuronState(NamedTuple):
    """A batch of restarts, which come last."""

    voltages: Float[Array, "bits restarts"]
    """From 0 to 1. A bit is on above ½."""
    velocities: Float[Array, "bits restarts"]
    multipliers: Float[Array, "rows restarts"]
    row_weights: Float[Array, "rows restarts"]
    """What the weight on each row's miss has gained while the row was broken."""
    log_weight: Float[Array, "1 restarts"]
    """What the logarithm of the objective's weight has gained while the bits were feasible."""
    best: _Incumbent
    drawn: _Drawn


def start(wiring: Wiring, constants: Float[Array, "constants restarts"]) -> _NeuronState:
    """Restarts at rest, each with its own column of a recipe's constants."""
    own, (norm, capacity, degree) = values_at(constants, 0.0), wiring.neurons.log_sizes
    log_size = own.norm_exponent * norm + own.capacity_exponent * capacity + own.degree_exponent * degree
    drawn = _Drawn(
        constants,
        penalty=own.penalty * jnp.exp(-log_size),
        weight_scale=jnp.exp(-own.weight_capacity_exponent * capacity - own.weight_degree_exponent * degree),
        step_size=jnp.exp(-own.curvature_exponent * wiring.log_stiffness),
    )
    rest = jnp.zeros((len(wiring.costs), constants.shape[1]), wiring.costs.dtype)
    x, multipliers = rest + wiring.first_output, rest[:1] + wiring.neurons.first_multiplier
    none_yet = _Incumbent(rest, rest[:1] + len(multipliers) + 1, rest[:1])
    return _NeuronState(x, rest, multipliers, jnp.zeros_like(multipliers), rest[:1], none_yet, drawn)


def _init(keys: Array, annealing: Annealing, bits: Array | None = None) -> _NeuronState:
    """Each restart draws one of the two recipes, scattered a little. It starts at rest, or on its `bits`."""
    recipes = annealing.network.recipes
    luck, scatter = draws(keys, len(recipes) + 1, recipes.dtype), SCATTER[:, None].astype(recipes.dtype)
    constants = jnp.where(luck[-1:] < 0, recipes[:, :1], recipes[:, 1:]) + scatter * luck[:-1]
    state = start(annealing.network, constants)
    return state if bits is None else state._replace(voltages=bits.T.astype(recipes.dtype))


def _coupled(wiring: Wiring, x: Array) -> Array:
    if wiring.couplings is None:
        return jnp.zeros_like(x)
    return wiring.couplings.times(x) if isinstance(wiring.couplings, Ellpack) else matmul(wiring.couplings, x)


def _judged(wiring: Wiring, on: Array) -> tuple[Array, _Incumbent]:
    """By how much the bits miss each row; and the bits, with how many hard rows they break and their cost."""
    exact, soft = wiring.meter, wiring.softness
    sums = exact.matrix.times(on.astype(jnp.int32))
    strict = np.arange(on.shape[1])[None] % 2 == 1  # it matters only from seven digits on
    low, high = (jnp.where(strict, bounds[1], bounds[0]) for bounds in (exact.low, exact.high))
    misses = jnp.maximum(low - sums, sums - high).clip(min=0).astype(on.dtype) * exact.unit
    broken, cost = misses > 0, total(on * (wiring.costs + _coupled(wiring, on) / 2), 0)
    if soft is not None:
        broken &= soft.hard
        cost += total(soft.weights * jnp.where(soft.squared, misses**2, misses), 0)
    return misses, _Incumbent(on, total(broken.astype(on.dtype), 0)[None], cost[None])


def _better(best: _Incumbent, new: _Incumbent) -> _Incumbent:
    wins = (new.broken < best.broken) | ((new.broken == best.broken) & (new.cost < best.cost))
    return jax.tree.map(lambda kept, own: jnp.where(wins, own, kept), best, new)


def _row_forces(
    wiring: Wiring, state: _NeuronState, now: Recipe, gain: Array, sums: Array, misses: Array
) -> tuple[Array, Array, Array]:
    """The augmented Lagrangian's gradient p by each row's sum, the weight w on its miss, and w's change."""
    neurons, soft, penalty = wiring.neurons, wiring.softness, state.drawn.penalty
    shifted = gain * state.multipliers + penalty * sums
    force = shifted - shifted.clip(penalty * neurons.low, penalty * neurons.high)
    change = jnp.where(misses > 0, now.weight_increment + now.weight_scaling * state.row_weights, 0)
    change = jnp.minimum(change - now.weight_decay * state.row_weights, _MOST_ROW_WEIGHT - state.row_weights)
    weight = state.drawn.weight_scale * (now.base_weight + state.row_weights + change)
    if soft is not None:  # a soft row pushes no harder than it costs
        most = jnp.where(soft.hard, jnp.inf, gain * soft.weights * (1 + 2 * soft.squared * misses))
        force = force.clip(-most, most)
        weight = jnp.minimum(weight, most - jnp.abs(force))
    return force, weight, change


def _constraint_gradient(wiring: Wiring, outputs: Array, sums: Array, force: Array, weight: Array) -> Array:
    """What turning each bit on adds to Σ force · sum + weight · miss, over its rows.

    With the excess of a sum over its nearer bound, the miss is the hinge (|excess| ± excess) / 2, or for an
    equality |excess|. So each row is one multiple of the excess, and one of its size.
    """
    low, high = wiring.neurons.low, wiring.neurons.high
    upper, half = sums - high > low - sums, jnp.where(low == high, 0, weight / 2)
    rows = sums - jnp.where(upper, high, low), force + jnp.where(upper, half, -half), weight - half

    def gradient(outputs: Array, excess: Array, linear: Array, absolute: Array) -> Array:
        def term(value: Array, of_row: Pick, of_bit: Pick) -> Array:
            without = of_row(excess) - value * of_bit(outputs)
            return value * of_row(linear) + of_row(absolute) * (jnp.abs(without + value) - jnp.abs(without))

        return wiring.to_bits.sums(term)

    return apart(wiring.log_stiffness >= 0, gradient, outputs, *rows)


def _step(keys: Array, state: _NeuronState, k: Array, span: Span, annealing: Annealing) -> _NeuronState:
    wiring, x, step_size = annealing.network, state.voltages, state.drawn.step_size
    phase = annealing.phase(k, span).astype(x.dtype)
    cooled, fade = jnp.minimum(phase, 1), jnp.clip(1 - (phase - 1) / _FADING, _FADED, 1)
    now = values_at(state.drawn.constants, cooled)
    gain = fade * now.objective_weight * jnp.exp(state.log_weight)

    # The amplifiers, and what the constraint neurons make of their outputs.
    on = (x > 0.5).astype(x.dtype)
    outputs = x + now.binarization * (on - x)
    misses, judged = _judged(wiring, on)
    sums = wiring.to_rows.times(outputs)
    force, weight, weight_change = _row_forces(wiring, state, now, gain, sums, misses)

    # The bits descend with momentum, and stop dead at the rails.
    gradient = gain * (wiring.costs + _coupled(wiring, outputs))
    gradient += _constraint_gradient(wiring, outputs, sums, force, weight)
    feedback = now.pump * (x - 0.5) + now.self_coupling * (on - 0.5)
    drive = (feedback - gradient).clip(-now.force_limit, now.force_limit)
    kick = fade * now.noise * jnp.sqrt(step_size) * noise(keys, k, len(x), x.dtype)
    move = (step_size * drive + kick + now.momentum * state.velocities).clip(-x, 1 - x)

    adaptation = jnp.where(judged.broken == 0, now.objective_increase, -now.objective_decrease * cooled)
    return state._replace(
        voltages=(x + move).clip(0, 1),
        velocities=move,
        multipliers=state.multipliers + now.dual_step * (force * (1 / gain) - state.multipliers),
        row_weights=state.row_weights + weight_change,
        log_weight=(state.log_weight + adaptation).clip(-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT),
        best=_better(state.best, judged),
    )


def _read(state: _NeuronState, annealing: Annealing) -> Reading:
    return annealing.reading(state.best.bits.T > 0.5)


KERNEL = Kernel(_init, _step, _read, batched=True)


def workload(wiring: Wiring, size: int) -> Workload:
    """For a problem of `size` bits."""
    bits, rows = len(wiring.costs), len(wiring.neurons.low)
    work = 5 * (wiring.to_rows.entries + wiring.to_bits.entries) + 80 * bits + 200 * rows + 15_000
    if wiring.couplings is not None:
        work += 5 * wiring.couplings.entries if isinstance(wiring.couplings, Ellpack) else 3 * bits**2
    steps = int(max(min(40 * size, 3000, 6 * SECOND / work), 400))
    longest, states = max(2 * steps, 4 * size), 2 ** min(size, 10)  # no more restarts than there are states
    return Workload(KERNEL, 4 * (bits + rows), _VECTOR, work, steps, longest, states, 6 * SECOND)


class Latched(NamedTuple):
    """What `satisfy` returns: the best state that a restart passed through."""

    state: Int[Array, "*keys variables"]
    feasible: Bool[Array, "*keys"]
    """Whether it keeps the hard constraints, as checked to the digits of double precision."""


def _latched(state: _NeuronState, wiring: Wiring) -> Latched:
    assert wiring.readout is not None
    (low, owners, weights, misses), bits = wiring.readout, state.best.bits > 0.5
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
