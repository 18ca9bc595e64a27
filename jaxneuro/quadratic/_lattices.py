"""The classical stage on a large lattice, where each restart is right in other regions."""

from typing import Any

import numpy as np
import scipy  # its subpackages load on first use

from jaxneuro.quadratic._problems import Ising
from jaxneuro.restarts import Budget

POPULATION = 256
"""The most restarts that are merged."""

_SURVIVING = 0.9  # the share of a round of merging that goes on to the next
_TIE = 2.0**-44  # of the bonds round a cluster: a smaller change is rounding
_SMALLEST_LATTICE = 500  # spins; the network alone solves smaller problems
_MOST_NEIGHBOURS = 8.5  # in a lattice, on average
_LEAST_DEPTH = 2.5  # of a lattice, times log₂(spins), which is about the depth of a random graph


def is_lattice(ising: Ising) -> bool:
    """Whether these are spins whose couplings are few and local, so that restarts are worth merging."""
    if not scipy.sparse.issparse(matrix := ising.matrix):
        return False
    if ising.size < _SMALLEST_LATTICE or matrix.nnz > _MOST_NEIGHBOURS * ising.size:
        return False
    order, parents = scipy.sparse.csgraph.breadth_first_order(matrix, np.diff(matrix.indptr).argmax())
    depth, node = 0, order[-1]
    while (node := parents[node]) >= 0:
        depth += 1
    return depth > _LEAST_DEPTH * np.log2(ising.size)


def merged(lattice: Ising, spins: np.ndarray, budget: Budget) -> np.ndarray:
    """The best state after rounds in which each takes the better regions of another, on the host.

    The worst drop out after each round. Every other round the partner is mirrored, so that the regions in
    which the two agree get their turn.
    """
    mirror = 1
    edges, rng = scipy.sparse.triu(lattice.matrix, format="coo"), np.random.default_rng(0)
    while (count := len(spins)) > 1 and not budget.spent():
        for own, offset in enumerate(rng.integers(1, count, count)):
            partner = mirror * spins[(own + offset) % count]
            spins[own] = _cluster_move(rng, edges, lattice.linear, spins[own], partner)
        survivors = np.argsort(lattice.value(spins), kind="stable")[: int(_SURVIVING * count)]
        spins, mirror = spins[survivors], -mirror
    return spins[0]


def _cluster_move(
    rng: np.random.Generator, edges: Any, fields: np.ndarray, own: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """`own`, with the clusters of `other` that lower its energy, and half of those that tie.

    Where two states differ, the spins fall into clusters that no coupling joins (Houdayer and Martin's), so
    each can be taken from whichever is the better there.
    """
    (first, second), differ = edges.coords, own != other
    here, there = differ[first], differ[second]
    inside, border = np.flatnonzero(here & there), np.flatnonzero(here ^ there)
    links = scipy.sparse.coo_array((np.ones(len(inside)), (first[inside], second[inside])), edges.shape)
    count, clusters = scipy.sparse.csgraph.connected_components(links, directed=False)
    first, second = first[border], second[border]
    bonds = edges.data[border] * own[first] * own[second]
    owners = clusters[np.where(here[border], first, second)]
    rise = np.bincount(clusters, fields * own, count) + np.bincount(owners, bonds, count)
    sizes = np.bincount(clusters, np.abs(fields), count) + np.bincount(owners, np.abs(bonds), count)
    taken = np.where(np.abs(rise) <= _TIE * sizes, rng.random(count) < 0.5, rise < 0)
    return np.where(taken[clusters], other, own)
