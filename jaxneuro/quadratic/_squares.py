"""Energies that are the square of one sum, as in splitting numbers into two equal heaps.

Their good states lie scattered, so annealing cannot home in on one. But a constraint neuron keeps the sum
near zero while the bits wander, and the latch judges every step.
"""

import numpy as np
import scipy.sparse

from jaxneuro.quadratic._constraints import Constrained, equality
from jaxneuro.quadratic._matrices import dense, entries
from jaxneuro.quadratic._problems import QUBO, Ising

_FEWEST = 17  # spins; the restarts of a smaller problem see enough of its states


def as_soft_equality(ising: Ising) -> Constrained | None:
    """The same energy on bits, if it is (aᵀs − t)² and a constant, with no zero in a."""
    size, matrix = ising.size, ising.matrix
    if size < _FEWEST or np.count_nonzero(entries(matrix)) < size * (size - 1):
        return None
    matrix = dense(matrix)
    own = matrix[0, 1] / matrix[1, 2] * matrix[0, 2]  # what the first diagonal entry would be
    sizes = np.concatenate([[1], matrix[0, 1:] / own])
    fields = ising.linear[0] * sizes
    noise = 1e-13 * np.abs(own * sizes) * np.abs(sizes).sum()
    if own > 0 or (np.abs(ising.linear - fields) > noise).any():
        return None
    for row in range(1, size):
        if not np.allclose(matrix[row, :row], own * sizes[row] * sizes[:row], rtol=1e-13, atol=0):
            return None
    weight, target = -own / 2, -ising.linear[0] / own
    constant = ising.constant - weight * (sizes @ sizes + target**2)
    heaps = equality(range(size), (target + sizes.sum()) / 2, sizes, weight=4 * weight, squared=True)
    return Constrained(QUBO(scipy.sparse.csr_array((size, size)), constant=constant), [heaps])
