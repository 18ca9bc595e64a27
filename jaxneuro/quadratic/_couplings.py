"""An Ising problem without a unit, as a device runs it."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int

from jaxneuro._arrays import as_float
from jaxneuro.quadratic._matrices import (
    Matrix,
    dense,
    each_entry,
    entries,
    filled_share,
    largest,
    outer_eigenvalues,
)
from jaxneuro.quadratic._neighbours import Neighbours, as_neighbours
from jaxneuro.quadratic._packed import Packed, signs, times
from jaxneuro.quadratic._presolve import with_tight_penalties
from jaxneuro.quadratic._problems import Binary
from jaxneuro.quadratic._signs import Signs, as_signs

_SMALL = 256  # spins; up to here the product is dense, and sizes are rounded up to share compiled kernels
_SMALL_STEP = 32
_DENSE_SHARE = 0.25  # of entries that are not zero, above which a dense product is the faster

# `benchmarks/tune_quadratic.py scaling` shows each of these beside its neighbours; they are not its fit. Rows
# of unit length and random signs have eigenvalues from −2 to 2, and penalties push the highest towards 0.
_HIGHEST = 1.7  # linear amplifiers get couplings whose highest eigenvalue is at least this
_FLAT = 1.3  # they are chosen if it is below this,
_LOPSIDED = 6.0  # or if the lowest is so many times its size
_HUB_POWER = 0.62  # a spin's mobility falls with this power of its row's length,
_MOBILITY = (0.2, 2.0)  # within these bounds


class Couplings(eqx.Module):
    """What `prepare` returns: each spin's couplings and field, divided by that spin's load."""

    weights: Float[Array, "spins spins"] | Neighbours | Signs
    fields: Float[Array, " spins"]
    mobility: Float[Array, " spins"]
    """How readily each spin moves: below 1 for hubs, which would otherwise freeze long before the rest."""
    stiffness: Float[Array, ""]
    """Minus the lowest eigenvalue of `weights`, which limits the step."""
    highest: Float[Array, ""]
    """The highest eigenvalue of `weights`. Clusters of spins that move as one raise it."""
    places: Int[Array, " variables"]
    """The row of each variable of the problem. Any other rows are padding."""
    graded: bool = eqx.field(static=True)
    """Whether `bifurcate` uses linear amplifiers instead of comparators."""

    @property
    def work(self) -> int:
        """The cost of a step of 16 restarts, in entries of a dense matrix; a core does 2·10⁹ a second."""
        spins = 30 * len(self.fields)
        if isinstance(self.weights, Neighbours):
            links = sum(table.columns.size for table in (*self.weights.tables, self.weights.overflow))
            return (8 if self.graded else 3) * links + spins
        return len(self.fields) ** 2 // (5 if isinstance(self.weights, Signs) else 1) + spins

    def drive(self, x: Array) -> Float[Array, "spins restarts"]:
        """The scaled J φ(x) + h, with a column for each restart: φ(x) is x if `graded`, or else sgn x."""
        if self.graded:
            current = times(self.weights, x)
        elif isinstance(self.weights, Packed):
            current = self.weights.times_signs(x)
        else:
            current = times(self.weights, signs(x, self.weights.dtype))
        return current + self.fields[:, None]


class Scaled(NamedTuple):
    """An Ising problem without a unit."""

    matrix: Matrix
    """The couplings over the largest of them, with each row divided by its load."""
    fields: np.ndarray
    loads: np.ndarray
    """The typical current into each spin, over its `mobility`."""
    mobility: np.ndarray
    stiffness: float
    highest: float
    graded: bool


def scaled(problem: Binary, graded: bool | None) -> Scaled:
    """Divide each row by its load, and choose the amplifiers by the spectrum unless `graded` does."""
    if not isinstance(problem, Binary):
        raise ValueError(f"expected an Ising, QUBO or MaxCut problem, got a {type(problem).__name__}")
    ising = problem.to_ising()
    unit = largest(ising.matrix) or 1.0
    matrix, fields = ising.matrix / unit, ising.linear / unit
    if ising.size <= _SMALL or filled_share(matrix) > _DENSE_SHARE:
        matrix = dense(matrix)
        lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    else:
        matrix = scipy.sparse.csr_array(matrix).sorted_indices()
        lengths = np.sqrt((matrix * matrix).sum(axis=1))

    coupled = lengths > 0
    typical = np.sqrt(np.mean(lengths[coupled] ** 2)) if coupled.any() else 1.0
    mobility = np.clip((typical / np.where(coupled, lengths, typical)) ** _HUB_POWER, *_MOBILITY)
    loads = np.where(coupled, lengths, np.where(fields != 0, np.abs(fields), 1.0)) / mobility
    if fields.any():  # a field that outweighs all of a spin's couplings decides it, and need be no stronger
        limit = abs(matrix).sum(axis=1) + 2 * loads
        fields = np.clip(fields, -limit, limit)
    entries(matrix)[...] /= each_entry(loads, matrix)
    matrix = matrix.astype(jnp.result_type(float), copy=False)

    lowest, highest = -1.0, _HIGHEST
    if coupled.any():
        lowest, highest = outer_eigenvalues(matrix, np.where(coupled, loads, typical))
    if graded is None:
        graded = highest < _FLAT or -lowest > _LOPSIDED * highest
    if graded and highest < _HIGHEST:
        boost = _HIGHEST / max(highest, 1 / ising.size)
        matrix, loads, lowest, highest = matrix * boost, loads / boost, lowest * boost, _HIGHEST
    return Scaled(matrix, fields / loads, loads, mobility, max(-lowest, 1), highest, graded)


def prepare(problem: Binary, *, graded: bool | None = None) -> Couplings:
    """Scale an Ising, QUBO or Max-Cut problem, and lay it out for `bifurcate` and `anneal`.

    `graded` chooses linear amplifiers for `bifurcate` instead of comparators. By default they are chosen
    when the spectrum is lopsided, as penalties make it: there comparators would swing all spins together.
    """
    matrix, fields, _, mobility, stiffness, highest, graded = scaled(with_tight_penalties(problem), graded)
    size, spins = len(fields), np.stack([fields, mobility])
    weights: Any
    places = np.arange(size)
    if size <= _SMALL:
        padding = -size % _SMALL_STEP
        weights, spins = as_float(np.pad(matrix, (0, padding))), np.pad(spins, ((0, 0), (0, padding)))
    elif not scipy.sparse.issparse(matrix):
        weights = (None if graded else as_signs(matrix)) or as_float(matrix)
    else:
        weights, places = as_neighbours(matrix, whole=not graded)
        spins = spins[:, np.argsort(places)]
    own, mobile, stiff, high = map(as_float, (*spins, stiffness, highest))
    return Couplings(weights, own, mobile, stiff, high, jax.device_put(places), graded)
