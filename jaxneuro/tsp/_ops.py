"""Random draws of the search."""

from typing import Any

from jaxtyping import Array, PRNGKeyArray

from jaxneuro import _random


def uniform(key: PRNGKeyArray, tick: Any, *shape: int) -> Array:
    return _random.uniform(key, tick, shape)


def below(uniform: Array, count: Any) -> Array:
    """Whole numbers from 0 up to `count`, exclusive."""
    return (uniform * count).astype(int)
