"""How the host lays a constrained problem out for a device, without its units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its subpackages load on first use
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import as_float, matmul
from jaxneuro._xla import total
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._matrices import (
    WIDEST,
    Ellpack,
    Matrix,
    dense,
    each_entry,
    is_better_dense,
    largest,
    outer_eigenvalues,
    pairs,
    power_of_two,
    rounded,
    xp_of,
)
from jaxneuro.quadratic._presolve import Presolved, open_rows, with_cliques
from jaxneuro.quadratic._problems import IQP, QUBO, Ising
from jaxneuro.quadratic._recipes import BITS
from jaxneuro.quadratic._rows import Rows
from jaxneuro.quadratic._scoring import Misses

_FULL_SCALE = 2**29  # a row's coefficients, as integers, add up to this in size
_ENDLESS = 1e9  # stands for an infinite bound
_DENSE_SHARE = 0.1  # of couplings that are not zero, above which a CPU's dense product is the faster
_SMALL = 128  # bits and rows; up to here sizes are rounded up, so that like problems share compiled programs
_SOFTEST = 4.0  # an eigenvalue of the couplings, in units of the objective, that slows nothing
_PROJECTION_STEPS = 30  # towards the multipliers that best cancel the objective's gradient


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


class RowNeurons(NamedTuple):
    """The constraint neurons: a column of numbers for each. A row's typical coefficient is 1."""

    to_rows: Ellpack
    to_bits: Ellpack
    low: Float[Array, "rows 1"]
    high: Float[Array, "rows 1"]
    log_sizes: Float[Array, "3 rows 1"]
    """Its 1-norm; its capacity, or how many of its bits may be on (or off); and their mean degree."""
    meter: _FixedPointRows
    softness: _SoftRows | None

    @classmethod
    def of(cls, exact: Rows, padded: "Padding", unit: float) -> "RowNeurons":
        """Beside an objective of this `unit`."""
        rows = exact.divided(typical := _typical(exact))
        low, high = np.clip([rows.low, rows.high], -_ENDLESS, _ENDLESS)
        softness = _SoftRows(
            padded.column(rows.hard, True, bool),
            padded.column(rows.squared, False, bool),
            padded.column(rows.weights / unit),
        )
        return cls(
            padded.tables(rows.matrix, (padded.rows, padded.bits)),
            padded.tables(rows.matrix.T, (padded.bits, padded.rows)),
            low=padded.column(low),
            high=padded.column(high),
            log_sizes=padded.column(_log_sizes(rows)),
            meter=_in_fixed_point(exact, typical, padded),
            softness=softness if padded.tiny or not rows.hard.all() else None,
        )

    @property
    def work(self) -> int:
        return 5 * (self.to_rows.entries + self.to_bits.entries) + 200 * len(self.low)


class Objective(NamedTuple):
    """½ xᵀ couplings x + costsᵀx."""

    couplings: Float[Array, "bits bits"] | Ellpack | None
    costs: Float[Array, "bits 1"]

    @classmethod
    def of(cls, couplings: Matrix, costs: np.ndarray, padded: "Padding") -> "Objective":
        return cls(padded.couplings(couplings), padded.each_bit(costs))

    def coupled(self, x: Float[Array, "bits restarts"]) -> Float[Array, "bits restarts"]:
        if self.couplings is None:
            return jnp.zeros_like(x)
        return self.couplings.times(x) if isinstance(self.couplings, Ellpack) else matmul(self.couplings, x)

    def at(self, on: Float[Array, "bits restarts"]) -> tuple[Array, Float[Array, "bits restarts"]]:
        """Its value at each restart's bits, as a row, and its gradient."""
        coupled = self.coupled(on)
        return total(on * (self.costs + coupled / 2), 0)[None], self.costs + coupled

    @property
    def is_zero(self) -> bool:
        return not any(np.any(np.asarray(x)) for x in jax.tree.leaves(self) if x.dtype.kind == "f")

    def dropped(self) -> "Objective":
        """Zeros in the same shapes, so that nothing is compiled again."""

        def zeros(x: Array) -> Array:
            return jax.device_put(np.zeros(x.shape, x.dtype)) if x.dtype.kind == "f" else x

        return jax.tree.map(zeros, self)

    @property
    def work(self) -> int:
        if self.couplings is None:
            return 0
        return (
            5 * self.couplings.entries // 2
            if isinstance(self.couplings, Ellpack)
            else 3 * self.couplings.size // 2
        )


class _Decoding(NamedTuple):
    """The problem's state from the bits, and the exact check of its hard constraints."""

    low: Int[Array, " variables"]
    """The state when no bit is on."""
    owners: Int[Array, " bits"]
    weights: Int[Array, " bits"]
    misses: Misses
    log_unit: Float[Array, ""]
    """Of the objective and of the soft rows' weights."""


class Wiring(NamedTuple):
    """What `prepare_constrained` returns and `satisfy` runs, in units of a typical bit's cost."""

    objective: Objective
    rows: RowNeurons
    first_output: Float[Array, ""]
    """The level, common to all bits, that comes nearest to keeping the constraints."""
    first_multipliers: Float[Array, "rows 1"]
    """Those that best cancel the objective's gradient, for the equalities."""
    log_stiffness: Float[Array, ""]
    recipes: Float[Array, "constants centres"]
    readout: _Decoding | None
    """None in `solve`, so that problems of other sizes can share its programs."""

    def with_objective(self, objective: QUBO | Ising) -> "Wiring":
        """The same constraints, hard and soft, with another objective to minimise, which may be traced.

        It is a function of the states that `satisfy` returns, and is held dense.

        Examples:
            >>> import jax
            >>> import jax.numpy as jnp
            >>> from jaxneuro import quadratic
            >>> choice = quadratic.Constrained(3, [quadratic.one_hot(range(3))])
            >>> wiring = quadratic.prepare_constrained(choice)
            >>> def cheapest(costs):
            ...     posed = wiring.with_objective(quadratic.QUBO(jnp.diag(costs)))
            ...     return quadratic.satisfy(jax.random.key(0), posed, steps=100).state
            >>> jax.vmap(cheapest)(jnp.array([[3.0, 1, 2], [1, 5, 4]])).tolist()
            [[0, 1, 0], [1, 0, 0]]
        """
        if not isinstance(objective, QUBO | Ising):
            raise ValueError(f"expected a QUBO or an Ising objective, got a {type(objective).__name__}")
        assert self.readout is not None
        if objective.size != len(self.readout.low):
            raise ValueError(
                f"expected an objective of {len(self.readout.low)} variables, got {objective.size}"
            )
        matrix, linear = dense(objective.matrix), objective.linear
        matrix, linear = (matrix, linear) if isinstance(objective, QUBO) else (matrix / -2, -linear)
        return _with_objective(self, as_float(matrix), as_float(linear))


@jax.jit
def _with_objective(wiring: Wiring, matrix: Array, linear: Array) -> Wiring:
    rows, readout, dtype = wiring.rows, wiring.readout, wiring.first_output.dtype
    assert readout is not None
    padding = 0, len(wiring.objective.costs) - len(readout.owners)
    owners, weights = jnp.pad(readout.owners, padding), jnp.pad(readout.weights, padding).astype(dtype)
    matrix, linear = matrix.astype(dtype), linear.astype(dtype)
    linear = (linear + matmul(matrix + matrix.T, readout.low.astype(dtype)))[owners] * weights
    cost = QUBO(matrix[owners][:, owners] * jnp.outer(weights, weights), linear)
    soft = (
        jnp.zeros_like(rows.low)
        if rows.softness is None
        else rows.softness.weights * jnp.exp(readout.log_unit)
    )
    equalities = (rows.low == rows.high) & (soft == 0)

    def cancelling(gradient: Array) -> tuple[Array, Array]:
        def sums(x: Array) -> Array:
            return jnp.where(equalities, rows.to_rows.times(x), 0)

        multipliers, _ = jax.scipy.sparse.linalg.cg(
            lambda own: sums(rows.to_bits.times(own)),
            sums(-gradient[:, None]),
            tol=1e-4,
            maxiter=_PROJECTION_STEPS,
        )
        return multipliers, rows.to_bits.times(multipliers)[:, 0]

    scaled = _Scaled.of(cost, soft[:, 0], wiring.first_output, cancelling)
    softness = rows.softness and rows.softness._replace(weights=soft / scaled.unit)
    return wiring._replace(
        objective=Objective(scaled.couplings, scaled.costs[:, None]),
        rows=rows._replace(softness=softness),
        first_multipliers=scaled.multipliers,
        log_stiffness=scaled.log_stiffness,
        recipes=BITS.centres(has_objective=True).astype(dtype),
        readout=readout._replace(log_unit=jnp.log(scaled.unit)),
    )


def _typical(rows: Rows) -> np.ndarray:
    return rounded((rows.matrix * rows.matrix).sum(axis=1) / abs(rows.matrix).sum(axis=1))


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


def terms_of(cost: QUBO, weights: Any = 0.0) -> tuple[Matrix, Any, Any]:
    """The couplings and the costs, over the greatest of them and of the soft rows' `weights`; and that."""
    couplings, costs, xp = pairs(cost.matrix), cost.linear + cost.matrix.diagonal(), xp_of(cost.matrix)
    greatest = xp.array([2 * largest(couplings), largest(costs), xp.max(weights, initial=0)]).max()
    greatest = greatest + (greatest == 0)
    couplings /= greatest / 2
    return couplings, costs / greatest, greatest


def median_unit(sizes: Any) -> Any:
    """The median of those that are not zero, or else 1."""
    xp = xp_of(sizes)
    ranked, zeros = xp.sort(xp.append(sizes, 0)), (sizes == 0).sum()
    median = ranked[xp.minimum((len(ranked) + zeros + 1) // 2, len(sizes))]
    return rounded(xp.where(median > 0, xp.maximum(median, 1e-15), 1))


class _Scaled(NamedTuple):
    """An objective in units of the median force on a bit, less what the equalities take up."""

    couplings: Matrix
    costs: Any
    multipliers: Any
    log_stiffness: Any
    unit: Any

    @classmethod
    def of(cls, cost: QUBO, weights: Any, level: Any, cancelling: Any) -> "_Scaled":
        """`cancelling(gradient)` gives the equalities' multipliers, and what they add to the gradient."""
        (couplings, costs, greatest), xp = terms_of(cost, weights), xp_of(cost.matrix)
        gradient = costs + level * couplings.sum(axis=1)
        multipliers, pushes = cancelling(gradient)
        variance = level * (1 - level) * (couplings * couplings).sum(axis=1)
        forces = xp.sqrt((gradient + pushes) ** 2 + variance)
        felt = forces > np.finfo(forces.dtype).eps ** 0.4 * abs(gradient)
        unit = median_unit(xp.append(forces * felt, weights / greatest))
        couplings /= unit
        highest = outer_eigenvalues(couplings, xp.ones_like(costs))[1]
        stiffness = xp.log(xp.maximum(highest / _SOFTEST, 1))
        return cls(couplings, costs / unit, xp.round(multipliers / unit, 3), stiffness, greatest * unit)


class Padding(NamedTuple):
    """The sizes on the device. All tiny problems share one compiled program, and like small ones do."""

    rows: int
    bits: int
    small: bool
    tiny: bool

    @classmethod
    def of(cls, rows: int, bits: int) -> "Padding":
        if max(rows, bits) <= WIDEST:
            return cls(WIDEST, WIDEST, small=True, tiny=True)
        if max(rows, bits) <= _SMALL:
            return cls(power_of_two(max(rows, 1)), bits + -bits % WIDEST, small=True, tiny=False)
        return cls(max(rows, 1), bits, small=False, tiny=False)

    def column(self, values: np.ndarray, fill: Any = 0, dtype: Any = None) -> Array:
        padding = [(0, 0)] * (values.ndim - 1) + [(0, self.rows - values.shape[-1])]
        column = np.pad(values, padding, constant_values=fill)[..., None]
        return jax.device_put(column.astype(dtype or jnp.result_type(float)))

    def each_bit(self, values: np.ndarray, fill: Any = 0) -> Array:
        return as_float(np.pad(values, (0, self.bits - len(values)), constant_values=fill)[:, None])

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


def _in_fixed_point(rows: Rows, typical: np.ndarray, padded: Padding) -> _FixedPointRows:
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


def wiring_of(cost: QUBO, rows: Rows) -> tuple[Wiring, float]:
    """From a presolved problem's open rows; and the unit of its objective."""
    exact = with_cliques(rows)
    rows, padded = exact.divided(_typical(exact)), Padding.of(len(exact.low), cost.size)

    def cancelling(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        multipliers = np.zeros(len(rows.low))
        if (equalities := rows.hard & (rows.low == rows.high)).any():
            normals = rows.matrix[equalities].T
            multipliers[equalities] = -scipy.sparse.linalg.lsqr(
                normals, gradient, iter_lim=_PROJECTION_STEPS
            )[0]
        return multipliers, rows.matrix.T @ multipliers

    scaled = _Scaled.of(cost, rows.weights, level := _first_output(rows), cancelling)
    wiring = Wiring(
        Objective.of(scaled.couplings, scaled.costs, padded),
        RowNeurons.of(exact, padded, scaled.unit),
        first_output=as_float(level),
        first_multipliers=padded.column(scaled.multipliers),
        log_stiffness=as_float(scaled.log_stiffness),
        recipes=BITS.centres(bool(largest(scaled.couplings) or scaled.costs.any() or rows.weights.any())),
        readout=None,
    )
    return wiring, float(scaled.unit)


def prepare_constrained(problem: Constrained) -> Wiring:
    """Presolve and scale a `Constrained` problem, and lay it out for `satisfy`."""
    if not isinstance(problem, Constrained):
        raise ValueError(f"expected a Constrained problem, got a {type(problem).__name__}")
    presolved = Presolved.of(problem, by_cost=False)
    encoding, rows = presolved.encoding, presolved.rows
    off = 0 if isinstance(problem.objective, IQP) else problem.objective.low  # −1 for a spin
    shown = encoding.matrix[: problem.size]  # hidden bits come last
    owners = each_entry(np.arange(problem.size), shown)
    numbers = off + (1 - off) * encoding.low[: problem.size], owners, (1 - off) * shown.data
    low, owners, weights = (jax.device_put(own.astype(np.int32)) for own in numbers)
    wiring, unit = wiring_of(presolved.cost, open_rows(rows))
    misses = Misses.of(rows.only(rows.hard))
    return wiring._replace(readout=_Decoding(low, owners, weights, misses, as_float(np.log(unit))))
