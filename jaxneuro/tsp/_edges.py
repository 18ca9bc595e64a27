"""Arrays for a batch of small problems: a row for each edge, and a column for each problem.

Edge r joins node i to an earlier node j, with r = i (i − 1) / 2 + j. The problems lie along the last axis
so that each instruction of a CPU serves several of them.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._xla import fold, once, take


def count_nodes(edges: int) -> int:
    return math.isqrt(2 * edges) + 1


def ends(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The later and the earlier node of each edge."""
    later, earlier = np.tril_indices(nodes, -1)
    return later, earlier


def others(nodes: int) -> np.ndarray:
    """A column for each node, which lists the other nodes."""
    rank = np.arange(nodes - 1)[:, None]
    return rank + (rank >= np.arange(nodes))


def number(a: Any, b: Any) -> Any:
    """The edge between two nodes."""
    later, earlier = (a + b + abs(a - b)) >> 1, (a + b - abs(a - b)) >> 1
    return (later * (later - 1) >> 1) + earlier


def at_nodes(edges: Float[Array, "edges batch"]) -> Float[Array, "others nodes batch"]:
    """Each node's edges, in the order of `others`."""
    nodes = count_nodes(len(edges))
    return take(edges, number(others(nodes), np.arange(nodes)))


def degrees(edges: Float[Array, "edges batch"]) -> Float[Array, "nodes batch"]:
    """For each node, the sum of the values of its edges."""
    return once(fold(jnp.add, at_nodes(edges)))


def both_ends(nodes: Float[Array, "nodes batch"]) -> Float[Array, "edges batch"]:
    """For each edge, the sum of the values at its two nodes."""
    later, earlier = ends(len(nodes))
    return take(nodes, later) + take(nodes, earlier)
