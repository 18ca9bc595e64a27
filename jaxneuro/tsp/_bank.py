"""Arrays for a bank of small problems: a row for each road, and a column for each problem.

Road r joins stop i to an earlier stop j, with r = i (i − 1) / 2 + j. The problems lie along the last axis
so that each instruction of a CPU serves several of them.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._xla import fold, once, take


def count_stops(roads: int) -> int:
    return math.isqrt(2 * roads) + 1


def ends(stops: int) -> tuple[np.ndarray, np.ndarray]:
    """The later and the earlier stop of each road."""
    later, earlier = np.tril_indices(stops, -1)
    return later, earlier


def others(stops: int) -> np.ndarray:
    """A column for each stop, which lists the other stops."""
    rank = np.arange(stops - 1)[:, None]
    return rank + (rank >= np.arange(stops))


def number(a: Any, b: Any) -> Any:
    """The road between two stops."""
    later, earlier = (a + b + abs(a - b)) >> 1, (a + b - abs(a - b)) >> 1
    return (later * (later - 1) >> 1) + earlier


def at_stops(roads: Float[Array, "roads bank"]) -> Float[Array, "others stops bank"]:
    """Each stop's roads, in the order of `others`."""
    stops = count_stops(len(roads))
    return take(roads, number(others(stops), np.arange(stops)))


def degrees(roads: Float[Array, "roads bank"]) -> Float[Array, "stops bank"]:
    """For each stop, the sum of the values of its roads."""
    return once(fold(jnp.add, at_stops(roads)))


def both_ends(stops: Float[Array, "stops bank"]) -> Float[Array, "roads bank"]:
    """For each road, the sum of the values at its two stops."""
    later, earlier = ends(len(stops))
    return take(stops, later) + take(stops, earlier)
