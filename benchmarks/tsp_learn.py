"""Learn both salesman networks' constants on generated maps, and try them on unseen ones.

It prints the values of `tsp.Constants.learnt()`; another processor's rounding leads to slightly other ones.
"""

import time
from functools import partial

import jax
import numpy as np
from _common import describe_machine, print_header, print_row
from scipy.spatial.distance import cdist

from jaxneuro import dynamics, tsp

KEY = jax.random.key(0)


def random_maps(seed: int, count: int, cities: int) -> np.ndarray:
    return np.array([cdist(p, p) for p in np.random.default_rng(seed).random((count, cities, 2))])


def clustered_maps(seed: int, count: int, cities: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    centres = rng.random((count, 5, 2))[:, np.arange(cities) % 5]
    return np.array([cdist(p, p) for p in rng.normal(centres, 0.04)])


def learn(name: str, family: np.ndarray, start: tsp.Constants | tsp.Recipe) -> tsp.Constants | tsp.Recipe:
    began = time.perf_counter()
    constants = tsp.learn(KEY, family, start).constants
    values = ", ".join(f"{field}={value:.3g}" for field, value in constants._asdict().items())
    print(f"\n{name}, learnt in {time.perf_counter() - began:.0f} s with compilation: {values}")
    return constants


def adaptive(key: jax.Array, distances: jax.Array, constants: tsp.Constants) -> tsp.Restart:
    """The same circuit under error control, to show that the tours are no artefact of Euler's method."""
    net = tsp.hopfield_tank_network(distances, constants)
    v0 = tsp.hopfield_tank_start(key, len(distances), constants)
    run = dynamics.simulate(net, v0, constants.duration, probe=False)
    return tsp.read_tour(run.output.reshape(distances.shape), distances)


def compare(kernels: dict[str, partial], maps: np.ndarray, kind: str = "uniform") -> None:
    title = f"{len(maps):,} unseen {kind} maps of {maps.shape[1]} cities"
    print_header([title, "valid %", "mean valid length", "% longer"])
    first = None
    for name, kernel in kernels.items():
        runs = jax.device_get(jax.vmap(kernel)(jax.random.split(KEY, len(maps)), maps))
        first = first or runs
        both = runs.valid & first.valid
        longer = 100 * (runs.length[both].mean() / first.length[both].mean() - 1)
        print_row([name, 100 * runs.valid.mean(), f"{runs.length[runs.valid].mean():.3f}", float(longer)])


def main() -> None:
    describe_machine()
    print("The last column compares each row with the first, on the maps where both ended on a tour.")
    fresh = learn("Hopfield and Tank's network", random_maps(0, 640, 10), tsp.Constants.graded())
    presets = {
        "graded, before learning": tsp.Constants.graded(),
        "learnt in this run": fresh,
        "Constants.learnt()": tsp.Constants.learnt(),
    }
    kernels = {"the paper's constants": partial(tsp.hopfield_tank)}
    kernels |= {name: partial(tsp.hopfield_tank, constants=c, steps=2000) for name, c in presets.items()}
    kernels["the same, with adaptive steps"] = partial(adaptive, constants=tsp.Constants.learnt())
    compare(kernels, random_maps(1, 500, 10))

    recipe = learn("The annealed network", random_maps(2, 256, 20), tsp.Recipe())
    kernels = {"the defaults": partial(tsp.anneal), "learnt": partial(tsp.anneal, recipe=recipe)}
    for kind, maps in [
        ("uniform", random_maps(3, 500, 20)),
        ("uniform", random_maps(3, 100, 50)),
        ("clustered", clustered_maps(4, 100, 50)),
        ("directed", np.random.default_rng(5).random((100, 50, 50)) * (1 - np.eye(50))),
    ]:
        compare(kernels, maps, kind)


if __name__ == "__main__":
    main()
