"""Reduced costs: distances less a *potential* at each end.

Every tour leaves and enters each city once, so potentials change all tours alike. They make good roads cost
about 0, so that a road's cost says how much it is worth replacing.
"""

from typing import Any

HALVES = (0.5, 0.5, 0.5)
"""Shares that leave no cost negative, since a road has two ends."""
WHOLLY = (0.5, 0.5, 1.0)
"""Shares that leave nothing of the way to a remote city."""


def reduce_costs(costs: Any, shares: tuple[float, ...], xp: Any, near: Any = None) -> tuple[Any, Any]:
    """Subtract these shares of each city's cheapest roads, out and in, one after another.

    Args:
        costs: a row for each city, with ∞ for a road that is not there. A NumPy array is overwritten.
        xp: `numpy` or `jax.numpy`.
        near: the city to which each road leads, if the rows list only some roads of a symmetric problem.

    Returns:
        The reduced costs, and each city's mean potential. A tour has lost twice the sum of those.
    """
    potentials = 0
    for share in shares:
        leaving = share * _finite(costs.min(axis=1), xp)
        arriving = share * _finite(costs.min(axis=0), xp) if near is None else leaving
        costs -= leaving[:, None] + (arriving[None] if near is None else arriving[near])
        potentials += (leaving + arriving) / 2
    return costs, potentials


def _finite(cheapest: Any, xp: Any) -> Any:
    return xp.where(cheapest < xp.inf, cheapest, 0)
