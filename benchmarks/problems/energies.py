"""Energies of one vector, each with a batch of starts."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxneuro import memory

Problem = tuple[Callable[[Array], Array], np.ndarray]


def epanechnikov_memory(count: int, size: int) -> tuple[memory.Modern, np.ndarray]:
    """A dense associative memory, and 500 queries that each start within reach of a pattern."""
    rng, reach = np.random.default_rng(size), 0.29 * size**0.5
    patterns, away = rng.random((count, size), "f4"), rng.normal(size=(500, size))
    away *= 0.9 * reach / np.linalg.norm(away, axis=1, keepdims=True)
    starts = patterns[np.arange(500) % count] + away
    return memory.Modern(patterns, 2 / reach**2, separation="epanechnikov"), np.float32(starts)


def _epanechnikov(count: int, size: int) -> Problem:
    layer, starts = epanechnikov_memory(count, size)
    return lambda x: layer.energy(x), starts


def _spin_glass(size: int = 64) -> Problem:
    """The XY model with Gaussian couplings, from 128 sets of random phases."""
    rng = np.random.default_rng(0)
    couplings = np.float32(np.triu(rng.normal(size=(size, size)), 1) / size**0.5)

    def energy(phases: Array) -> Array:
        return -sum(part @ couplings @ part for part in (jnp.cos(phases), jnp.sin(phases)))

    return energy, np.float32(rng.uniform(-np.pi, np.pi, (128, size)))


def _cluster(atoms: int = 13) -> Problem:
    """Lennard-Jones atoms, from 128 random sets of sites on a shaken cubic lattice."""
    rng, others = np.random.default_rng(0), 1 - np.eye(atoms, dtype="f4")
    sites = rng.permuted(np.tile(np.arange(18), (128, 1)), axis=1)[:, :atoms, None]
    starts = 1.1 * np.concatenate(np.unravel_index(sites, (3, 3, 2)), axis=2)

    def energy(x: Array) -> Array:
        squares = sum((axis[:, None] - axis[None]) ** 2 for axis in x.reshape(atoms, 3).T)
        sixth = others / (squares + (1 - others)) ** 3
        return 2 * jnp.sum(sixth**2 - sixth)

    return energy, np.float32(starts + 0.05 * rng.normal(size=starts.shape)).reshape(128, -1)


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "Epanechnikov, 20 patterns of 8": partial(_epanechnikov, 20, 8),
    "Epanechnikov, 200 patterns of 32": partial(_epanechnikov, 200, 32),
    "XY spin glass, 64 phases": _spin_glass,
    "Lennard-Jones, 13 atoms": _cluster,
}
