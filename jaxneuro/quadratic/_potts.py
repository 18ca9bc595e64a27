"""Potts neurons: each one-hot group shares an amplifier on the RC equation, so it cannot be broken.

    dv/dt = −v − (∇f(y) + w C y + the rows' gradient + γ y) / load − κ ȳ + noise

The amplifier is a softmax at infinite gain, so y is 1 for the group's highest v; with the noise, that samples
the softmax. One product then serves both the equation and the latch, where a finite gain takes two.
A group that may be empty, such as a lone bit, has one more choice, held at 0 V.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import as_float, matmul
from jaxneuro._xla import apart, once, pick, take, total
from jaxneuro.quadratic._annealing import Annealing, Workload, noise
from jaxneuro.quadratic._matrices import (
    Ellpack,
    Matrix,
    Pick,
    Signs,
    dense,
    each_entry,
    is_better_dense,
    largest,
    power_of_two,
    rounded,
)
from jaxneuro.quadratic._neurons import Incumbent, RowState, judged, latched_workload, read_latch
from jaxneuro.quadratic._problems import QUBO
from jaxneuro.quadratic._recipes import POTTS, Drawn
from jaxneuro.quadratic._structure import Choices
from jaxneuro.quadratic._wiring import Objective, Padding, RowNeurons, median_unit, terms_of
from jaxneuro.restarts import Kernel, Span

_DENSE_SHARE = 0.2  # of pairs in conflict, above which a CPU counts bits sooner than it reads a table
_FAINTEST = 1e-3  # of the typical input
_ROUNDED_OFF = 1e-4  # of a typical coefficient: the root of a smaller miss would magnify rounding
_START = 0.01  # the spread of the first voltages


class _Groups(NamedTuple):
    members: Int[Array, "choices groups"]
    """A short group repeats its last."""
    owners: Int[Array, " bits"]
    """Each bit's group, or −1."""


class Potts(NamedTuple):
    """A problem without units, in those of a typical group's inputs."""

    objective: Objective
    groups: _Groups | None
    floor: Float[Array, "bits 1"]
    """The voltage of the choice of none of a bit's group: 0, or −∞ if there is no such choice."""
    conflicts: Float[Array, "bits bits"] | Ellpack | Signs | None
    degrees: Float[Array, "bits 1"]
    """How many conflicts each bit has."""
    rows: RowNeurons | None
    log_loads: Float[Array, "bits 1"]
    """The typical difference between the inputs of a bit's group."""
    log_spreads: Float[Array, "bits 1"]
    """How much a bit's input varies with the other groups' choices."""
    recipes: Float[Array, "constants centres"]


def _sizes_of_inputs(
    couplings: Matrix, costs: np.ndarray, member: Matrix, may_be_empty: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each bit's load and spread, under random choices. What all of a group feels does not count."""
    chance = member.T @ (1 / (member.sum(axis=1) + may_be_empty))
    averaging = scipy.sparse.csr_array(member * chance)

    def variances(matrix: Matrix) -> np.ndarray:
        means = matrix @ averaging.T
        return ((matrix * matrix) @ chance - (means * means).sum(axis=1)).clip(min=0)

    own, means = variances(couplings), costs + couplings @ chance
    whole = averaging @ own
    varying = (whole - variances(averaging @ couplings)).clip(min=0)
    centred = means - member.T @ (averaging @ means)
    steady = averaging @ centred**2 + may_be_empty * (1 - averaging.sum(axis=1)) * (averaging @ means) ** 2
    share = np.divide(varying, whole, out=np.zeros_like(whole), where=whole > 0)
    sizes = np.sqrt([member.T @ (varying + steady), own * (member.T @ share)])
    return tuple(np.where(sizes > 1e-7 * np.sqrt(member.T @ (whole + averaging @ means**2)), sizes, 0))


def _held(conflicts: Matrix, padded: Padding) -> Array | Ellpack | Signs | None:
    if not conflicts.nnz and not padded.tiny:
        return None
    if padded.small:
        return padded.couplings(conflicts)
    if is_better_dense(conflicts, _DENSE_SHARE):
        return Signs.of(dense(conflicts)) or as_float(dense(conflicts))
    return Ellpack.of(conflicts, np.int16)._replace(unit=padded.each_bit(np.ones(padded.bits)))


def _grouped(groups: Matrix, padded: Padding) -> _Groups | None:
    lengths, owners = np.diff(groups.indptr), np.full(padded.bits, -1, np.int32)
    if not len(lengths):
        return None
    owners[groups.indices] = each_entry(np.arange(len(lengths)), groups)
    width = power_of_two(int(lengths.max())) if padded.small else lengths.max()
    members = groups.indices[groups.indptr[:-1] + np.minimum(np.arange(width)[:, None], lengths - 1)]
    if padded.small:
        members = np.pad(members, ((0, 0), (0, power_of_two(len(lengths)) - len(lengths))))
    return jax.device_put(_Groups(members.astype(np.int32), owners))  # type: ignore[arg-type]


def potts_of(cost: QUBO, choices: Choices) -> Potts:
    (groups, conflicts, rest), size = choices, cost.size
    lone = scipy.sparse.eye_array(size, format="csr")[groups.matrix.sum(axis=0) == 0]
    member = scipy.sparse.vstack([groups.matrix, lone], format="csr")
    may_be_empty = np.append(groups.low < 1, np.ones(lone.shape[0]))
    owners = member.tocsc().indices

    def between_groups(matrix: Matrix) -> Matrix:
        """Two bits of one group are never on together."""
        if not scipy.sparse.issparse(matrix):
            return matrix * (owners[:, None] != owners)
        matrix = scipy.sparse.csr_array(matrix, copy=True)
        matrix.data *= each_entry(owners, matrix) != owners[matrix.indices]
        matrix.eliminate_zeros()
        return matrix

    couplings, costs, greatest = terms_of(cost, rest.weights)
    couplings, conflicts = between_groups(couplings), between_groups(conflicts)
    costs = costs - member.T @ ((1 - may_be_empty) * (member @ costs) / member.sum(axis=1))
    loads, spreads = _sizes_of_inputs(couplings, costs, member, may_be_empty)
    unit, padded = median_unit(np.append(loads, rest.weights / greatest)), Padding.of(len(rest.low), size)
    loads, spreads = (
        rounded(np.where(own > 0, own / unit, 1).clip(min=_FAINTEST)) for own in (loads, spreads)
    )
    return Potts(
        Objective.of(couplings / unit, costs / unit, padded),
        _grouped(groups.matrix, padded),
        floor=padded.each_bit(np.where(may_be_empty[owners], 0, -np.inf), np.inf),
        conflicts=_held(conflicts, padded),
        degrees=padded.each_bit(conflicts.sum(axis=1)),
        rows=RowNeurons.of(rest, padded, greatest * unit) if len(rest.low) else None,
        log_loads=padded.each_bit(np.log(loads)),
        log_spreads=padded.each_bit(np.log(spreads)),
        recipes=POTTS.centres(bool(largest(couplings) or costs.any() or rest.weights.any())),
    )


class _PottsState(NamedTuple):
    """A batch of restarts, which come last."""

    voltages: Float[Array, "bits restarts"]
    adaptation: Float[Array, "bits restarts"]
    conflict_weights: Float[Array, "bits restarts"] | None
    """What each bit's has gained."""
    rows: RowState | None
    best: Incumbent
    drawn: Drawn
    mobility: Float[Array, "bits restarts"]
    """One over the load. A restart keeps it, as it does the next."""
    inhibition_scale: Float[Array, "bits restarts"]


def _init(keys: Array, annealing: Annealing, bits: Array | None = None) -> _PottsState:
    net = annealing.network
    drawn = POTTS.drawn(keys, net.recipes)
    own, rest = POTTS.at(drawn.constants, 0.0), jnp.zeros((len(net.floor), len(keys)), net.recipes.dtype)
    v = _START * noise(keys, np.int32(-2), len(rest), rest.dtype)
    return _PottsState(
        annealing.start(v, None if bits is None else bits.T - 0.5),
        adaptation=rest,
        conflict_weights=None if net.conflicts is None else rest,
        rows=None if net.rows is None else RowState.of(net.rows, own, 0),
        best=Incumbent.none_yet(rest),
        drawn=drawn,
        mobility=jnp.exp(-own.load_exponent * net.log_loads),
        inhibition_scale=jnp.exp(own.inhibition_exponent * net.log_spreads),
    )


def _outputs(net: Potts, v: Float[Array, "bits restarts"]) -> Float[Array, "bits restarts"]:
    on = v > net.floor
    if net.groups is not None:
        members, owners = net.groups
        rivals = take(v, members)
        winners = pick(rivals, jnp.broadcast_to(members[..., None], rivals.shape), axis=0)[1]
        on &= (take(winners, owners.clip(min=0)) == jnp.arange(len(v))[:, None]) | (owners < 0)[:, None]
    return once(on.astype(v.dtype))


def _clashes(net: Potts, on: Array) -> Array:
    """How many of each bit's conflicts are with bits that are on."""
    assert net.conflicts is not None
    if isinstance(net.conflicts, Ellpack | Signs):
        return (net.conflicts.times_signs(on - 0.5) + net.degrees) / 2
    return matmul(net.conflicts, on)


def _row_gradient(rows: RowNeurons, on: Array, sums: Array, force: Array, weight: Array) -> Array:
    """What turning each bit on adds to Σ force · sum + weight · √miss, or for a soft row the miss itself.

    The root makes a slight overflow worth mending. Without it, tight capacities are seldom all kept at once.
    """

    def gradient(on: Array, sums: Array, force: Array, weight: Array) -> Array:
        def term(value: Array, of_row: Pick, of_bit: Pick) -> Array:
            def paid(total: Array) -> Array:
                miss = jnp.maximum(of_row(rows.low) - total, total - of_row(rows.high)).clip(min=0)
                root = jnp.sqrt(miss + _ROUNDED_OFF)
                return root if rows.softness is None else jnp.where(of_row(rows.softness.hard), root, miss)

            without = of_row(sums) - value * of_bit(on)
            return value * of_row(force) + of_row(weight) * (paid(without + value) - paid(without))

        return rows.to_bits.sums(term)

    return apart(rows.low[0, 0] <= rows.high[0, 0], gradient, on, sums, force, weight)


def _step(keys: Array, state: _PottsState, k: Array, span: Span, annealing: Annealing) -> _PottsState:
    """An Euler step."""
    net, v = annealing.network, state.voltages
    phase, on = annealing.phase(k, span).astype(v.dtype), _outputs(net, v)
    now, (cost, gradient) = POTTS.at(state.drawn.constants, jnp.minimum(phase, 1)), net.objective.at(on)
    bits = Incumbent.of(on, cost)
    if (weights := state.conflict_weights) is not None:
        clashes = _clashes(net, on)
        weights += jnp.where(on * clashes > 0, now.conflict_increment, 0) - now.conflict_decay * weights
        gradient += (now.conflict_weight + weights) * clashes
        bits = bits._replace(broken=total(on * clashes, 0)[None] / 2)
    if (rows := state.rows) is not None:
        sums, misses, bits = judged(net.rows, bits)
        force, weight, rows = rows.step(net.rows, now, 1.0, sums, misses)
        gradient += _row_gradient(net.rows, on, sums, force, weight)

    settled = jnp.maximum(phase - 1, 0)
    adaptation = state.adaptation + now.adaptation_rate * (on - state.adaptation)
    inhibition = state.mobility * state.inhibition_scale * now.inhibition * on + now.adaptation * adaptation
    kick = (1 - settled) * now.noise * jnp.sqrt(now.leak) * noise(keys, k, len(v), v.dtype)
    v += now.leak * (-state.mobility * gradient - (1 - settled) * inhibition - v) + kick
    return state._replace(
        voltages=v, adaptation=adaptation, conflict_weights=weights, rows=rows, best=state.best.updated(bits)
    )


KERNEL = Kernel(_init, _step, read_latch, batched=True)


def workload(net: Potts, size: int) -> Workload:
    bits, rows, work = len(net.floor), 0, net.objective.work
    if net.rows is not None:
        rows, work = len(net.rows.low), work + net.rows.work
    if net.conflicts is not None:
        work += 2 * net.conflicts.entries if isinstance(net.conflicts, Ellpack) else bits**2 // 3
    return latched_workload(KERNEL, 4 * (bits + rows), work + 80 * bits, size)
