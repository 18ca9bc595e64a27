"""Show each constant of `tsp.Recipe`, and the two of `tsp.soft_tour`'s offsets, beside its neighbours.

Each is divided and multiplied by one factor, alone, and tried on the same generated maps with the same keys.
It takes under a minute.
"""

from unittest import mock

import _maps
import jax
import numpy as np
from _common import print_header, print_row

from jaxneuro import tsp
from jaxneuro.tsp import _soft

FACTOR = 1.3
FAMILIES = (*_maps.PLAIN, _maps.streets)
MAPS = {20: 48, 50: 24}
"""Of each family, for each number of cities."""


def generated(cities: int, count: int) -> np.ndarray:
    rng = np.random.default_rng(cities)
    return np.array([family(rng, cities) for family in FAMILIES for _ in range(count)], np.float32)


def annealed() -> None:
    maps = [generated(cities, count) for cities, count in MAPS.items()]

    def lengths(recipe: tsp.Recipe) -> np.ndarray:
        run = jax.vmap(lambda key, distances: tsp.anneal(key, distances, recipe=recipe).length)
        return np.concatenate([run(jax.random.split(jax.random.key(0), len(some)), some) for some in maps])

    def cell(found: np.ndarray) -> str:
        both = np.isfinite(found) & np.isfinite(usual)
        longer = 100 * (found[both] / usual[both] - 1)
        change = f"{longer.mean():+.2f} ± {longer.std() / both.sum() ** 0.5:.2f}" if both.any() else ""
        return f"{100 * np.isfinite(found).mean():.1f}; {change}"

    recipe = tsp.Recipe()
    usual = lengths(recipe)
    print(f"With the defaults, {np.isfinite(usual).mean():.1%} of {len(usual)} runs end on a tour.")
    print("Each cell has that percentage, and by how many percent the tours are longer than the defaults'.")
    print_header(["constant", "default", f"÷ {FACTOR}", f"× {FACTOR}"])
    for name, value in recipe._asdict().items():
        neighbours = (recipe._replace(**{name: value * factor}) for factor in (1 / FACTOR, FACTOR))
        print_row([name, f"{value:g}", *(cell(lengths(neighbour)) for neighbour in neighbours)])


def soft() -> None:
    rng = np.random.default_rng(0)
    maps = np.array([family(rng, 30) for family in (*_maps.PLAIN, _maps.towns) for _ in range(8)])

    def unrest(name: str, factor: float) -> str:
        jax.clear_caches()
        with mock.patch.object(_soft, name, getattr(_soft, name) * factor):
            shares = np.array([tsp.soft_tour(distances) for distances in maps])
        return f"{np.abs(shares.sum(axis=2) - 2).max(axis=1).mean():.4f}"

    print("\nThe greatest error of a row's sum in `soft_tour`, as a mean over maps of 30 cities.")
    print_header(["constant", "default", "error", f"÷ {FACTOR}", f"× {FACTOR}"])
    for name in "_RATE", "_MOMENTUM":
        print_row([name, getattr(_soft, name), *(unrest(name, factor) for factor in (1, 1 / FACTOR, FACTOR))])


if __name__ == "__main__":
    annealed()
    soft()
