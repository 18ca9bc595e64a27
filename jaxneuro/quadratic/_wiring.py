"""A constrained problem without its units, as a device runs it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its subpackages load on first use
from jaxtyping import Array, Bool, Float, Int

from jaxneuro._arrays import as_float
from jaxneuro.quadratic._constraints import Constrained
from jaxneuro.quadratic._costs import Misses
from jaxneuro.quadratic._integers import IQP, Encoding
from jaxneuro.quadratic._lines import WIDEST, Lines, power_of_two
from jaxneuro.quadratic._matrices import (
    Matrix,
    dense,
    each_entry,
    filled_share,
    largest,
    outer_eigenvalues,
    pairs,
    rounded,
)
from jaxneuro.quadratic._presolve import Presolved, are_packings
from jaxneuro.quadratic._recipes import RECIPES
from jaxneuro.quadratic._rows import Rows

_FULL_SCALE = 2**29  # a row's coefficients, as integers, add up to this in size
_ENDLESS = 1e9  # stands for an infinite bound or price
_DENSE_SHARE = 0.1  # of couplings that are not zero, above which a dense product is the faster
_SMALL = 128  # bits and rows; up to here sizes are rounded up, so that like problems share compiled programs
_SOFTEST = 4.0  # an eigenvalue of the couplings, in units of the objective, that slows nothing


class Neurons(NamedTuple):
    """The constraint neurons: a column of numbers for each. A row's typical coefficient is 1."""

    low: Float[Array, "rows 1"]
    high: Float[Array, "rows 1"]
    log_sizes: Float[Array, "3 rows 1"]
    """The row's length, how many of its bits may be on (or off), and how many rows each of them is in."""
    first_price: Float[Array, "rows 1"]
    """The multiplier that best cancels the objective, for an equality."""


class Meter(NamedTuple):
    """The rows in fixed point, whose sums are exact, to tell a feasible state at every step."""

    sums: Lines
    low: Int[Array, "2 rows 1"]
    """With `high`, bounds that pass every feasible state, and bounds that pass no other."""
    high: Int[Array, "2 rows 1"]
    unit: Float[Array, "rows 1"]


class Softness(NamedTuple):
    hard: Bool[Array, "rows 1"]
    squared: Bool[Array, "rows 1"]
    weights: Float[Array, "rows 1"]


class Readout(NamedTuple):
    """The problem's variables from the bits, and the check of its constraints on them."""

    low: Int[Array, " variables"]
    owners: Int[Array, " bits"]
    weights: Int[Array, " bits"]
    states: Int[Array, " 2"]
    """A state is the first plus the second times the numbers that the constraints count."""
    misses: Misses


class Wiring(NamedTuple):
    """What `prepare_constrained` returns and `satisfy` runs.

    The objective is ½ xᵀ couplings x + costsᵀx, in units of a typical bit's cost.
    """

    couplings: Float[Array, "bits bits"] | Lines | None
    costs: Float[Array, "bits 1"]
    log_stiffness: Float[Array, ""]
    first_output: Float[Array, ""]
    """The level, common to all bits, that comes nearest to keeping the constraints."""
    to_rows: Lines
    to_bits: Lines
    neurons: Neurons
    meter: Meter
    softness: Softness | None
    recipes: Float[Array, "constants 2"]
    """Each restart draws one of the two."""
    readout: Readout | None

    @property
    def work(self) -> int:
        """The cost of a step of 32 restarts, in the units of `Couplings.work`."""
        bits, entries = len(self.costs), self.to_rows.entries + self.to_bits.entries
        if isinstance(self.couplings, Lines):
            entries += self.couplings.entries
        crowded = bits**2 if isinstance(self.couplings, jax.Array) else 0
        return 5 * entries + 3 * crowded + 80 * bits + 200 * len(self.neurons.low) + 15_000


def _divided(rows: Rows, typical: np.ndarray) -> Rows:
    matrix = scipy.sparse.csr_array(rows.matrix, copy=True)
    matrix.data /= each_entry(typical, matrix)
    low, high, tolerance = np.stack([rows.low, rows.high, rows.tolerance]) / typical
    weights = rows.weights * typical ** (1 + rows.squared)
    return rows._replace(matrix=matrix, low=low, high=high, tolerance=tolerance, weights=weights)


def _first_output(rows: Rows) -> float:
    tail = 0.5 * 0.8 ** np.arange(40)
    levels, totals = np.concatenate([tail, 1 - tail]), rows.matrix.sum(axis=1)
    misses = [np.sum((totals * level - (totals * level).clip(rows.low, rows.high)) ** 2) for level in levels]
    return float(levels[np.argmin(np.round(misses, 6))])


def _log_sizes(rows: Rows) -> np.ndarray:
    sizes, (least, most) = abs(rows.matrix), rows.reach()
    lengths = sizes.sum(axis=1)
    room = np.minimum(rows.high.clip(max=most) - least, most - rows.low.clip(min=least))
    return np.log([lengths, room.clip(min=1), sizes @ sizes.sum(axis=0) / lengths])


class _Objective(NamedTuple):
    couplings: Matrix
    costs: np.ndarray
    prices: np.ndarray
    weights: np.ndarray
    """Of the soft rows."""
    stiffness: float


def _objective(presolved: Presolved, rows: Rows, level: float) -> _Objective:
    """In units of the median force on a bit, less what the equalities take up."""
    couplings, costs = pairs(presolved.cost.matrix), presolved.cost.linear + presolved.cost.matrix.diagonal()
    greatest = max(2 * largest(couplings), largest(costs), largest(rows.weights)) or 1.0
    couplings /= greatest / 2
    costs, weights = costs / greatest, rows.weights / greatest

    slopes, prices = costs + level * couplings.sum(axis=1), np.zeros(len(rows.low))
    if (equalities := rows.hard & (rows.low == rows.high)).any():
        prices[equalities] = -scipy.sparse.linalg.lsqr(rows.matrix[equalities].T, slopes, iter_lim=30)[0]
    scatter = level * (1 - level) * (couplings * couplings).sum(axis=1)
    forces = np.sqrt((slopes + rows.matrix.T @ prices) ** 2 + scatter)
    forces = np.concatenate([forces[forces > 1e-6 * np.abs(slopes)], weights[~rows.hard]])
    unit = rounded(max(np.median(forces), 1e-15)) if len(forces) else 1.0
    prices[:] = np.round(prices / unit, 3)
    couplings /= unit
    highest = outer_eigenvalues(couplings, np.ones(len(costs)))[1] if largest(couplings) else 0.0
    return _Objective(couplings, costs / unit, prices, weights / unit, highest)


def kind_of(rows: Rows, couplings: Matrix, costs: np.ndarray) -> str:
    """Which of the `RECIPES` suit a problem."""
    if largest(couplings):
        return "balanced" if (rows.low == rows.high).any() else "quadratic"
    if not costs.any():
        return "feasibility" if rows.hard.all() else "soft"
    return "packing" if are_packings(rows).all() else "linear"


class _Layout(NamedTuple):
    """The sizes on the device. All tiny problems share one compiled program, and like small ones do."""

    rows: int
    bits: int
    small: bool
    tiny: bool

    @classmethod
    def of(cls, rows: int, bits: int) -> "_Layout":
        if max(rows, bits) <= WIDEST:
            return cls(WIDEST, WIDEST, small=True, tiny=True)
        if max(rows, bits) <= _SMALL:
            return cls(power_of_two(max(rows, 1)), bits + -bits % WIDEST, small=True, tiny=False)
        return cls(max(rows, 1), bits, small=False, tiny=False)

    def column(self, values: np.ndarray, fill: Any = 0, dtype: Any = None) -> Array:
        padding = [(0, 0)] * (values.ndim - 1) + [(0, self.rows - values.shape[-1])]
        padded = np.pad(values, padding, constant_values=fill)[..., None]
        return as_float(padded) if dtype is None else jax.device_put(padded.astype(dtype))

    def lines(self, matrix: Matrix, shape: tuple[int, int], dtype: Any = None) -> Lines:
        matrix = scipy.sparse.csr_array(matrix, copy=True)
        typical = min(power_of_two(max(1, -(-matrix.nnz // max(matrix.shape[0], 1)))), WIDEST)
        matrix.resize(shape)
        matrix.sort_indices()
        width = WIDEST if self.tiny else typical if self.small else None
        return Lines.of(matrix, dtype or jnp.result_type(float), width)

    def couplings(self, matrix: Matrix) -> Array | Lines | None:
        share = filled_share(matrix)
        if self.tiny or share > (0 if self.small else _DENSE_SHARE):
            return as_float(np.pad(dense(matrix), (0, self.bits - matrix.shape[0])))
        return self.lines(matrix, matrix.shape) if share else None


def _meter(rows: Rows, typical: np.ndarray, layout: _Layout) -> Meter:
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
    return Meter(
        layout.lines(fixed, (layout.rows, layout.bits), np.int32),
        layout.column(low, dtype=np.int32),
        layout.column(high, dtype=np.int32),
        layout.column(1 / (scale * typical)),
    )


def wiring_of(presolved: Presolved) -> Wiring:
    exact = presolved.open_rows()
    typical = rounded((exact.matrix * exact.matrix).sum(axis=1) / abs(exact.matrix).sum(axis=1))
    rows, size = _divided(exact, typical), presolved.encoding.size
    layout = _Layout.of(len(rows.low), size)
    level = _first_output(rows)
    objective = _objective(presolved, rows, level)
    recipes = RECIPES[kind_of(rows, objective.couplings, objective.costs)]
    low, high = np.clip([rows.low, rows.high], -_ENDLESS, _ENDLESS)
    softness = Softness(
        layout.column(rows.hard, True, bool),
        layout.column(rows.squared, False, bool),
        layout.column(objective.weights),
    )
    return Wiring(
        couplings=layout.couplings(objective.couplings),
        costs=as_float(np.pad(objective.costs, (0, layout.bits - size))[:, None]),
        log_stiffness=as_float(np.log(max(objective.stiffness / _SOFTEST, 1))),
        first_output=as_float(level),
        to_rows=layout.lines(rows.matrix, (layout.rows, layout.bits)),
        to_bits=layout.lines(rows.matrix.T, (layout.bits, layout.rows)),
        neurons=Neurons(*map(layout.column, (low, high, _log_sizes(rows), objective.prices))),
        meter=_meter(exact, typical, layout),
        softness=softness if layout.tiny or not rows.hard.all() else None,
        recipes=as_float(np.transpose(list(map(jax.tree.leaves, recipes)))),
        readout=None,
    )


def _readout(problem: Constrained, encoding: Encoding) -> Readout:
    first = 0 if isinstance(problem.objective, IQP) else problem.objective.low
    variables = np.arange(problem.size)
    numbers = encoding.low, each_entry(variables, encoding.matrix), encoding.matrix.data, [first, 1 - first]
    low, owners, weights, states = (jax.device_put(np.asarray(own, np.int32)) for own in numbers)
    return Readout(
        low, owners, weights, states, Misses.of(problem.rows.only(problem.rows.hard), variables, 1)
    )


def prepare_constrained(problem: Constrained) -> Wiring:
    """Presolve and scale a `Constrained` problem, and lay it out for `satisfy`."""
    if not isinstance(problem, Constrained):
        raise ValueError(f"expected a Constrained problem, got a {type(problem).__name__}")
    presolved = Presolved.of(problem)
    return wiring_of(presolved)._replace(readout=_readout(problem, presolved.encoding))
