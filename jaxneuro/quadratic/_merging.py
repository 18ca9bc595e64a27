"""Merging the restarts of a large, sparse problem. This is a classical stage, on the host.

Each restart is right in other regions. Where two differ, the spins fall into clusters that no coupling joins,
so each cluster can be taken from whichever restart is the better there (Houdayer and Martin's clusters).
"""

from collections.abc import Callable

import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro.quadratic._problems import Ising

POPULATION = 256
SECONDS_A_SPIN = 5e-7
"""What merging takes for each spin of each restart."""
_FEWEST_SPINS = 500  # the network alone solves smaller problems
_MOST_NEIGHBOURS = 8.5  # on average
_DEPTH = 2.5  # times log₂(spins), which is about the depth of a random graph
_SURVIVING = 0.9
_ROUNDING = 2.0**-44  # of the bonds round a cluster: a smaller change is a tie


def is_lattice(ising: Ising) -> bool:
    """Whether the couplings are few and local. Otherwise all differences form one cluster."""
    matrix, size = ising.matrix, ising.size
    if not scipy.sparse.issparse(matrix) or size < _FEWEST_SPINS or matrix.nnz > _MOST_NEIGHBOURS * size:
        return False
    order, parents = scipy.sparse.csgraph.breadth_first_order(matrix, np.diff(matrix.indptr).argmax())
    depth, node = 0, order[-1]
    while (node := parents[node]) >= 0:
        depth += 1
    return depth > _DEPTH * np.log2(size)


class _Merger:
    def __init__(self, ising: Ising) -> None:
        self._ising, self._edges = ising, scipy.sparse.triu(ising.matrix, format="coo")
        self._rng = np.random.default_rng(0)

    def merged(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """`own`, with the clusters of `other` that lower its energy, and half of those that tie."""
        ising, (first, second), differ = self._ising, self._edges.coords, own != other
        here, there = differ[first], differ[second]
        inside, border = np.flatnonzero(here & there), np.flatnonzero(here ^ there)
        links = scipy.sparse.coo_array(
            (np.ones(len(inside)), (first[inside], second[inside])), self._edges.shape
        )
        count, clusters = scipy.sparse.csgraph.connected_components(links, directed=False)
        first, second = first[border], second[border]
        bonds = self._edges.data[border] * own[first] * own[second]
        rise = np.bincount(clusters, ising.linear * own, count)
        owners = clusters[np.where(here[border], first, second)]
        rise += np.bincount(owners, bonds, count)
        sizes = np.bincount(clusters, np.abs(ising.linear), count) + np.bincount(owners, np.abs(bonds), count)
        taken = np.where(np.abs(rise) <= _ROUNDING * sizes, self._rng.random(count) < 0.5, rise < 0)
        return np.where(taken[clusters], other, own)


def merge(ising: Ising, spins: np.ndarray, spent: Callable[[], bool]) -> np.ndarray:
    """The best state after rounds in which each merges with another, and the worst drop out.

    `spins` has the best first. Every other round the partner is mirrored, so that the regions in which the
    two agree get their turn.
    """
    merger, rng = _Merger(ising), np.random.default_rng(0)
    population, mirror = spins.copy(), 1
    while (count := len(population)) > 1 and not spent():
        for own, offset in enumerate(rng.integers(1, count, count)):
            population[own] = merger.merged(population[own], mirror * population[(own + offset) % count])
        survivors = np.argsort(ising.value(population), kind="stable")[: int(_SURVIVING * count)]
        population, mirror = population[survivors], -mirror
    return population[0]
