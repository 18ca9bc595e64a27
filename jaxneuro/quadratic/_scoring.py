"""The costs by which a device ranks restarts: 14 digits, from single precision alone.

One float32 cannot rank the states of a problem with large penalties, and a TPU has nothing wider. But a
number can be cut into float32 pieces whose sums or products do not round: sums as in the scheme of Ozaki,
Ogita, Oishi and Rump, and products as in Dekker's. A cost is a list of such exact terms, added in fixed
point. Equal values then tie, and whole ones are exact.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool, Float32, Int, Int32

from jaxneuro._arrays import matmul
from jaxneuro._xla import in_blocks, sums, take
from jaxneuro.quadratic._matrices import Ellpack, Matrix, dense, each_entry, entries, is_better_dense
from jaxneuro.quadratic._problems import QAP, Ising
from jaxneuro.quadratic._rows import Rows
from jaxneuro.restarts import chunk_size

RESOLUTION = 2.0**-18
"""Costs are multiples of this, in a unit in which none passes 2³⁰."""
_HEAVIEST = 2.0**120  # weight of a soft row, which keeps products finite
_SMALL, _DENSE_SHARE = 256, 0.1  # couplings are dense up to so many spins, or above this share of entries
_FEWEST_ROWS, _FEWEST_ENTRIES = 32, 512  # short lists are padded, so that small problems share programs


class Costs(NamedTuple):
    """Of each restart."""

    whole: Int32[Array, " restarts"]
    fraction: Float32[Array, " restarts"]
    broken: Int32[Array, " restarts"] | None = None
    """The number of hard rows."""


def _above(bound: Any) -> Any:
    """A power of two above `bound`, by which numbers divide exactly."""
    return np.ldexp(1.0, np.frexp(bound)[1].clip(-990, 1023))


def _unit_for(bound: float) -> float:
    """The unit of the costs, if the sizes of their terms add up to `bound` at most."""
    return float(_above(bound)) / 2**30


def _nearest(values: Any, quantum: Any) -> Any:
    return (values / quantum).round() * quantum


def _double_float(values: np.ndarray) -> Float32[Array, "2 ..."]:
    """The nearest float32, and what that leaves out."""
    nearest = values.astype(np.float32)
    return jax.device_put(np.stack([nearest, (values - nearest).astype(np.float32)]))


def _added(terms: Any) -> tuple[Array, Array]:
    """A few terms as one double-float, by compensated summation."""
    total, error = terms[0], jnp.zeros_like(terms[0])
    for term in terms[1:]:
        before, total = total, total + term
        taken = total - before
        error += (before - (total - taken)) + (term - taken)
    return total, error


def _product(a: Any, b: Any) -> list[Array]:
    """Terms that add up to the product of two double-floats. Halves of 12 bits multiply exactly."""
    a_head, b_head = (jax.lax.reduce_precision(own[0], 8, 11) for own in (a, b))
    a_tail, b_tail = a[0] - a_head, b[0] - b_head
    return [a_head * b_head, a_head * b_tail, a_tail * b_head, a_tail * b_tail + a[0] * b[1] + a[1] * b[0]]


def _total(*terms: Float32[Array, "*_ restarts"]) -> Costs:
    """Each restart's sum: whole parts and as many further bits as cannot overflow are added as integers."""
    listed = jnp.concatenate([own.reshape(-1, own.shape[-1]) for own in terms])
    bits, whole = 31 - len(listed).bit_length(), jnp.round(listed)
    rest = (listed - whole) * 2**bits
    digits = jnp.round(rest)
    whole, digits, rest = sums(whole.astype(jnp.int32), digits.astype(jnp.int32), rest - digits, axis=0)
    fraction = _nearest(((digits & (2**bits - 1)).astype(jnp.float32) + rest) / 2**bits, RESOLUTION)
    carry = jnp.floor(fraction)
    return Costs(whole + (digits >> bits) + carry.astype(jnp.int32), fraction - carry)


def _padded(values: np.ndarray, least: int) -> np.ndarray:
    """Along the last axis, to `least`, or 4 or 16 times that."""
    count = values.shape[-1]
    length = next((least * k for k in (1, 4, 16) if least * k >= count), count)
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, length - count)])


class _Sliced(NamedTuple):
    """`matrix @ x + offsets`, for x of 0 and ±1, as slices that add up to it.

    In each slice but the last, a row's numbers are such coarse multiples that no sum of them rounds.
    """

    values: Float32[Array, "slices rows columns"] | Float32[Array, "slices entries"]
    offsets: Float32[Array, "slices rows"]
    places: Int32[Array, "2 entries"] | None
    """The row and the column of each entry, unless the matrix is dense."""

    @classmethod
    def of(cls, matrix: Matrix, offsets: np.ndarray, count: int) -> "_Sliced":
        """It uses up `matrix` and `offsets`."""
        rest = entries(matrix)
        values, shifts = (np.empty((count, *own.shape), np.float32) for own in (rest, offsets))
        for k in range(count - 1):
            quanta = _above(abs(matrix).sum(axis=1) + np.abs(offsets)) / 2**23
            values[k], shifts[k] = _nearest(rest, each_entry(quanta, matrix)), _nearest(offsets, quanta)
            rest -= values[k]
            offsets -= shifts[k]
        values[-1], shifts[-1], places = rest, offsets, None
        if scipy.sparse.issparse(matrix):
            places = np.array([each_entry(np.arange(len(offsets)), matrix), matrix.indices], np.int32)
            values, places = _padded(values, _FEWEST_ENTRIES), _padded(places, _FEWEST_ENTRIES)
        return cls(*jax.device_put((values, shifts, places)))

    def __call__(self, x: Float32[Array, "columns restarts"]) -> Float32[Array, "slices rows restarts"]:
        if self.places is None:
            return matmul(self.values, x) + self.offsets[..., None]
        rows, columns = self.places

        def of_block(x: Array) -> Array:
            terms = take(x.T, columns)[:, None] * self.values.T[..., None]
            return jax.ops.segment_sum(terms, rows, self.offsets.shape[1]).T

        products = in_blocks(of_block, x.T, chunk_size(len(rows), least=32))
        return products.transpose(1, 2, 0) + self.offsets[..., None]


class Misses(NamedTuple):
    """The sides of the rows that bits can break, each divided by the total size of its numbers."""

    excess: _Sliced
    excused: _Sliced
    hard: Bool[Array, "rows 1"]
    squared: Bool[Array, "rows 1"]
    weights: Float32[Array, "2 rows 1"]
    whole: tuple[Ellpack, Int32[Array, "whole 1"]] | None
    """Many hard sides of small whole numbers are held apart, with their bounds, and summed as integers."""

    @classmethod
    def of(cls, rows: Rows, unit: float = 1.0) -> "Misses":
        sides = rows.one_sided()
        sides = sides.only(sides.worst_misses() > 0)
        plain = (
            sides.hard & (sides.rounding == 0) & (abs(sides.matrix).sum(axis=1) + np.abs(sides.high) < 2**30)
        )
        whole = None
        if plain.sum() > _FEWEST_ENTRIES:
            bounds = np.floor(sides.high + sides.tolerance)[plain, None].astype(np.int32)
            whole, sides = (
                (Ellpack.of(sides.matrix[plain], np.int32), jax.device_put(bounds)),
                sides.only(~plain),
            )
        sides = sides.divided(_above(abs(sides.matrix).sum(axis=1) + np.abs(sides.high)))
        sides = Rows(sides.matrix, *(_padded(own, _FEWEST_ROWS) for own in sides[1:]))
        sides.matrix.resize(len(sides.high), sides.matrix.shape[1])
        rounding = abs(sides.matrix)
        rounding.data *= each_entry(sides.rounding, rounding)
        return cls(
            excess=_Sliced.of(sides.matrix, -sides.high, 4),
            excused=_Sliced.of(rounding, sides.tolerance.clip(max=1), 1),
            hard=jax.device_put(sides.hard[:, None]),
            squared=jax.device_put(sides.squared[:, None]),
            weights=_double_float((sides.weights[:, None] / unit).clip(max=_HEAVIEST)),
            whole=whole,
        )

    def __call__(self, bits: Bool[Array, "bits restarts"]) -> tuple[Array, Array]:
        """How many hard rows each restart breaks, and the terms of what the soft ones cost."""
        x = bits.astype(jnp.float32)
        miss = jnp.stack(_added(self.excess(x)))
        broken = miss.sum(axis=0) > self.excused(x)[0]
        paid = jnp.where(self.squared[None], jnp.stack(_added(_product(miss, miss))), miss)
        terms = jnp.where(broken[None], jnp.stack(_product(self.weights, paid)), 0)
        count = (broken & self.hard).sum(axis=0, dtype=jnp.int32)
        if self.whole is not None:
            count += (self.whole[0].times(bits.astype(jnp.int32)) > self.whole[1]).sum(
                axis=0, dtype=jnp.int32
            )
        return count, terms


class Energy(NamedTuple):
    """An Ising problem's energy, less its constant, plus what its soft rows cost."""

    inputs: _Sliced
    """What multiplies each spin."""
    misses: Misses | None

    @classmethod
    def of(cls, ising: Ising, rows: Rows | None, spins: int) -> tuple["Energy", float]:
        """For the first of so many `spins`; and the unit of its costs."""
        bound = np.abs(entries(ising.matrix)).sum() / 2 + np.abs(ising.linear).sum()
        if rows is not None:
            soft = rows.only(~rows.hard)
            bound += soft.penalties(soft.worst_misses()).sum()
        unit, padding = _unit_for(bound), (0, spins - ising.size)
        if spins <= _SMALL or is_better_dense(ising.matrix, _DENSE_SHARE):
            matrix = np.pad(dense(ising.matrix), padding)
            matrix /= -2 * unit
        else:
            matrix = scipy.sparse.csr_array(scipy.sparse.triu(ising.matrix)) / -unit
            matrix.resize(spins, spins)
        inputs = _Sliced.of(matrix, np.pad(ising.linear, padding) / -unit, 2)
        return cls(inputs, None if rows is None else Misses.of(rows, unit)), unit

    def __call__(self, bits: Bool[Array, "restarts spins"]) -> Costs:
        spins = 2 * bits.T.astype(jnp.float32) - 1
        terms = self.inputs(spins) * spins[None]
        if self.misses is None:
            return _total(terms)
        broken, paid = self.misses(bits.T)
        return _total(terms, paid)._replace(broken=broken)


class AssignmentCost(NamedTuple):
    """A QAP's value, from its matrices as double-floats."""

    flows: Float32[Array, "2 facilities facilities"]
    distances: Float32[Array, "2 places places"]
    costs: Float32[Array, "2 facilities places"]

    @classmethod
    def of(cls, problem: QAP) -> tuple["AssignmentCost", float]:
        """With the unit of its costs."""
        longest = np.abs(problem.distances).max()
        unit = _unit_for(np.abs(problem.flows).sum() * longest + np.abs(problem.costs).max(axis=1).sum())
        flows = problem.flows * (_above(longest) if longest else 0) / unit
        numbers = flows, problem.distances / _above(longest), problem.costs / unit
        return cls(*map(_double_float, numbers)), unit

    def __call__(self, places: Int[Array, "restarts facilities"]) -> Costs:
        places = places.T
        moving = _product(self.flows[..., None], self.distances[:, places[:, None], places[None]])
        return _total(*moving, self.costs[:, np.arange(len(places))[:, None], places])
