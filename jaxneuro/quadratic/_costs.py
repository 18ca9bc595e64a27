"""The costs by which a device ranks restarts.

Single precision cannot rank the states of a problem with large penalties, and JAX passes nothing wider
unless the user asks it to. So numbers travel as single-precision parts, and are summed in double. A cost
is a share of its problem's `scale`, rounded to `RESOLUTION`: equal values then tie, and whole ones are exact.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool, Float32, Int, Shaped

from jaxneuro.quadratic import _matrices
from jaxneuro.quadratic._problems import Ising
from jaxneuro.quadratic._qap import QAP
from jaxneuro.quadratic._rows import Rows

RESOLUTION = 2.0**-48
_COARSE = 2.0**-24
_ENDLESS = 2.0**126  # stands for infinity
_AT_ONCE = 2**20  # terms in memory
_PADDED = (256, 1024, 4096)  # lengths to which short lists are padded, so that small problems share programs

Costs = tuple[Float32[Array, "*restarts"], Float32[Array, "*restarts"]]
"""The nearest multiple of 2⁻²⁴, and the remainder."""


class _Wide(NamedTuple):
    """Numbers as sums of single-precision parts. Three hold every digit."""

    parts: tuple[Array, ...]

    @classmethod
    def of(cls, values: np.ndarray, count: int = 2) -> "_Wide":
        parts = [values.astype(np.float32)]
        for _ in range(count - 1):
            values = values - parts[-1]
            parts.append(values.astype(np.float32))
        return cls(jax.device_put(tuple(parts)))

    def joined(self) -> Array:
        first, *others = (part.astype(jnp.float64) for part in self.parts)
        return sum(others, first)


def _parts(cost: Array) -> Costs:
    cost = jnp.round(cost / RESOLUTION) * RESOLUTION
    high = jnp.round(cost / _COARSE) * _COARSE
    return high.astype(jnp.float32), (cost - high).astype(jnp.float32)


def _scale(bound: float) -> float:
    """A power of two above `bound`, by which numbers divide exactly."""
    return math.ldexp(1, math.frexp(bound)[1])


def _padded(values: np.ndarray) -> np.ndarray:
    length = next((length for length in _PADDED if length >= len(values)), len(values))
    return np.pad(values, (0, length - len(values)))


class _Listed(NamedTuple):
    """The entries of a sparse matrix."""

    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    values: _Wide

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, parts: int = 2) -> "_Listed":
        rows, columns, values = map(_padded, (rows, columns, values))
        places = jax.device_put((rows.astype(np.int32), columns.astype(np.int32)))
        return cls(places[0], places[1], _Wide.of(values, parts))

    def at_once(self) -> int:
        return max(1, _AT_ONCE // len(self.rows))


class Energy(NamedTuple):
    """An Ising problem's energy, less its constant."""

    pairs: _Wide | _Listed
    """What multiplies s_i s_j."""
    linear: _Wide

    def __call__(self, bits: Bool[Array, "restarts spins"], extra: Array | None = None) -> Costs:
        with jax.enable_x64():
            pairs, spins = self.pairs, 2 * bits.astype(jnp.float64) - 1
            if isinstance(pairs, _Wide):
                rows = max(1, _AT_ONCE // len(pairs.parts[0]))
                inputs = jax.lax.map(lambda row: spins @ row.joined(), pairs, batch_size=rows)
                coupled = (inputs.T * spins).sum(axis=1)
            else:
                values = pairs.values.joined()
                coupled = jax.lax.map(
                    lambda own: jnp.where(own[pairs.rows] == own[pairs.columns], values, -values).sum(),
                    bits,
                    batch_size=pairs.at_once(),
                )
            return _parts(coupled + spins @ self.linear.joined() + (0 if extra is None else extra))


def energy_of(
    ising: Ising, places: np.ndarray, spins: int, *, dense: bool, extra: float = 0.0
) -> tuple[Energy, float]:
    """The energy of so many spins, among which the problem's stand at `places`, and its scale.

    The scale leaves room for so much `extra` cost.
    """
    matrix, linear = ising.matrix, np.zeros(spins)
    scale = _scale(np.abs(_matrices.entries(matrix)).sum() / 2 + np.abs(ising.linear).sum() + extra)
    linear[places] = ising.linear / -scale
    if dense:  # then the spins keep their order
        matrix = np.pad(_matrices.dense(matrix), (0, spins - ising.size))
        matrix /= -2 * scale
        return Energy(_Wide.of(matrix), _Wide.of(linear)), scale
    upper = scipy.sparse.triu(matrix, format="coo")
    pairs = _Listed.of(places[upper.row], places[upper.col], upper.data / -scale)
    return Energy(pairs, _Wide.of(linear)), scale


class Misses(NamedTuple):
    """Counts the hard rows that each restart breaks, and adds up what the soft ones cost."""

    matrix: _Listed
    low: _Wide
    high: _Wide
    tolerance: _Wide
    rounding: _Wide
    weights: _Wide
    """As shares of the scale."""
    hard: Bool[Array, " rows"]
    squared: Bool[Array, " rows"]

    @classmethod
    def of(cls, rows: Rows, places: np.ndarray, scale: float) -> "Misses":
        listed = rows.matrix.tocoo()
        return cls(
            _Listed.of(listed.row, places[listed.col], listed.data, 3),
            low=_Wide.of(_padded(rows.low.clip(-_ENDLESS, _ENDLESS)), 3),
            high=_Wide.of(_padded(rows.high.clip(-_ENDLESS, _ENDLESS)), 3),
            tolerance=_Wide.of(_padded(rows.tolerance)),
            rounding=_Wide.of(_padded(rows.rounding), 1),
            weights=_Wide.of(_padded(rows.weights / scale)),
            hard=jax.device_put(_padded(rows.hard)),
            squared=jax.device_put(_padded(rows.squared)),
        )

    def __call__(self, numbers: Shaped[Array, "restarts spins"]) -> tuple[Int[Array, " restarts"], Array]:
        def judge(own: Array) -> tuple[Array, Array]:
            terms = own[self.matrix.columns].astype(jnp.float64) * self.matrix.values.joined()
            both = jnp.stack([terms, jnp.abs(terms)], axis=1)
            sums, sizes = jax.ops.segment_sum(both, self.matrix.rows, len(self.hard)).T
            misses = jnp.maximum(self.low.joined() - sums, sums - self.high.joined())
            broken = misses > self.tolerance.joined() + self.rounding.joined() * sizes
            costs = self.weights.joined() * jnp.where(self.squared, misses**2, misses)
            return (broken & self.hard).sum(dtype=jnp.int32), jnp.where(broken, costs, 0).sum()

        with jax.enable_x64():
            return jax.lax.map(judge, numbers, batch_size=self.matrix.at_once())


class AssignmentCost(NamedTuple):
    flows: _Wide
    distances: _Wide
    costs: _Wide

    def __call__(self, places: Int[Array, "restarts facilities"]) -> Costs:
        def cost(own: Array) -> Array:
            moving = self.flows.joined() * self.distances.joined()[own][:, own]
            return moving.sum() + jnp.take_along_axis(self.costs.joined(), own[:, None], axis=1).sum()

        with jax.enable_x64():
            return _parts(jax.vmap(cost)(places))


def assignment_cost_of(problem: QAP) -> tuple[AssignmentCost, float]:
    """The cost, and its scale."""
    longest = np.abs(problem.distances).max()
    scale = _scale(np.abs(problem.flows).sum() * longest + np.abs(problem.costs).max(axis=1).sum())
    unit = _scale(longest) if longest else 0.0
    parts = problem.flows * unit / scale, problem.distances / _scale(longest), problem.costs / scale
    return AssignmentCost(*map(_Wide.of, parts)), scale
