"""Fit the constants of the salesman's search by CMA-ES, on generated maps. Each part prints what it found.

`descent` fits the road network's `RoadRecipe` and the walk that chooses its windows, for the shortest tours
after a short descent. `crossover` fits the cooling and the first tours' noise, for the shortest tours at the
end. Each takes about half an hour on two cores. `cooling` shows the crossover's constants beside their
neighbours, with the time that each takes. `sizes` does that for the sizes and the shares of effort, and
`brief` for the effort of `tsp.search`.
"""

import argparse
import contextlib
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import _maps
import cma
import jax
import numpy as np
import tsp_peers
from _common import print_header, print_row
from jax.flatten_util import ravel_pytree

from jaxneuro import tsp
from jaxneuro.tsp import _descend, _recombine, _search

SETTINGS = _search.SETTINGS
FAMILIES = (*_maps.PLAIN * 3, _maps.towns, _maps.sparse, _maps.streets, _maps.random_directed)


@functools.cache
def instance(number: int, cities: int) -> tuple[tsp.Problem, float]:
    """A map, and the length of a long run's tour. Missing edges are made long, so that any tour has one."""
    distances = FAMILIES[number % len(FAMILIES)](np.random.default_rng([number, cities]), cities)
    distances = np.where(np.isinf(distances), 3 * distances[np.isfinite(distances)].max(), distances)
    half = cities if (distances == distances.T).all() else cities // 2  # a directed city is two nodes
    problem = tsp.Problem.from_matrix(distances[:half, :half])
    return problem, tsp.solve(jax.random.key(0), problem, restarts=64).length


def gaps(settings: _search.Settings, numbers: Any, cities: int, seed: int, **options: Any) -> np.ndarray:
    """For each map, the percent by which the best tour and the mean one are over the reference."""
    maps = [instance(number, cities) for number in numbers]
    with mock.patch.object(_search, "SETTINGS", settings):
        runs = [tsp.solve(jax.random.key(seed), problem, **options).stages[-1] for problem, _ in maps]
    return 100 * (np.array([(run.length, run.mean) for run in runs]) / [[best] for _, best in maps] - 1)


def fit(start: Any, loss: Callable[[Any, int], float], generations: int) -> None:
    """Each constant moves by factors, and keeps its sign."""
    flat, rebuild = ravel_pytree(start)

    def constants(logs: np.ndarray) -> Any:
        return jax.tree.map(lambda x: float(f"{x:.3g}"), rebuild(flat * np.exp(logs, dtype="f4")))

    strategy = cma.CMAEvolutionStrategy(np.zeros(len(flat)), 0.3, {"popsize": 16, "verbose": -9, "seed": 1})
    for generation in range(generations):
        trials = strategy.ask()
        strategy.tell(trials, [loss(constants(logs), generation) for logs in trials])
        if (generation + 1) % 10 == 0:
            found = constants(strategy.result.xfavorite)
            before, after = (np.mean([loss(x, 1000 + k) for k in range(4)]) for x in (start, found))
            print(f"On other seeds the loss is {after:.3f}, from {before:.3f}:\n{found}", flush=True)


def descent(generations: int) -> None:
    def loss(constants: Any, seed: int) -> float:
        recipe, walk = constants
        settings = SETTINGS._replace(walk=walk, windows=0.4, children=0.0)
        reconnect = jax.tree_util.Partial(tsp.settle_roads, recipe=recipe)
        numbers = np.random.default_rng(seed).choice(2 * len(FAMILIES), 6, replace=False)
        return np.log(gaps(settings, numbers, 250, seed, restarts=16, reconnect=reconnect)[:, 1] + 0.5).mean()

    fit((tsp.RoadRecipe(), SETTINGS.walk), loss, generations or 150)


def crossover(generations: int) -> None:
    def loss(constants: Any, seed: int) -> float:
        settings = SETTINGS._replace(cooling=constants[0], noise=constants[1])
        numbers = np.random.default_rng(seed).choice(2 * len(FAMILIES), 3, replace=False)
        return np.log(np.maximum(gaps(settings, numbers, 1000, seed, restarts=16), 0) + 0.05).mean()

    fit((SETTINGS.cooling, SETTINGS.noise), loss, generations or 60)


def cooling(_: int) -> None:
    rows = {"the defaults": SETTINGS}
    for factor in 1 / 3, 3:
        for name in "hot", "reach":
            changed = SETTINGS.cooling._replace(**{name: getattr(SETTINGS.cooling, name) * factor})
            rows[f"{name} × {factor:.2g}"] = SETTINGS._replace(cooling=changed)
        rows[f"stall × {factor:.2g}"] = SETTINGS._replace(stall=SETTINGS.stall * factor)
        rows[f"noise × {factor:.2g}"] = SETTINGS._replace(noise=tuple(factor * x for x in SETTINGS.noise))
    print_header(["1,000 cities", "best tour, % over: plain maps", "the others", "CPU seconds"])
    numbers = np.arange(len(FAMILIES))
    gaps(SETTINGS, numbers, 1000, 0, restarts=32, windows=1)
    for name, settings in rows.items():
        began = time.process_time()
        plain, others = np.split(gaps(settings, numbers, 1000, 1, restarts=32)[:, 0], [3 * len(_maps.PLAIN)])
        seconds = (time.process_time() - began) / len(numbers)
        print_row([name, f"{plain.mean():.3f}", f"{others.mean():.3f}", seconds])


def sizes(_: int) -> None:
    def shaped(**changes: int) -> Any:
        return mock.patch.object(
            _recombine.Shape, "of", lambda n, of=_recombine.Shape.of: of(n)._replace(**changes)
        )

    shape, same = _recombine.Shape.of(1000), contextlib.nullcontext()
    rows: dict[str, tuple[Any, dict[str, float], int]] = {"the defaults": (same, {}, 32)}
    for factor in 0.5, 1.5:
        rows[f"restarts × {factor}"] = same, {}, int(32 * factor)
        for name in "windows", "children":
            rows[f"{name} × {factor}"] = same, {name: getattr(SETTINGS, name) * factor}, 32
        for name, value in shape._asdict().items():
            rows[f"{name} × {factor}"] = shaped(**{name: int(value * factor)}), {}, 32
    for nodes in _descend.NODES - 4, _descend.NODES + 6:
        rows[f"windows of {nodes} nodes"] = mock.patch.object(_descend, "NODES", nodes), {}, 32
    print_header(["1,000 cities", "best tour, % over", "mean tour", "CPU seconds"])
    for name, (change, settings, restarts) in rows.items():
        run = functools.partial(gaps, SETTINGS._replace(**settings), cities=1000, seed=1, restarts=restarts)
        [instance(number, 1000) for number in range(9)]
        with change:
            jax.clear_caches()
            run([0])
            began = time.process_time()
            found = run(range(9)).mean(axis=0)
        print_row([name, *(f"{gap:.3f}" for gap in found), (time.process_time() - began) / 9])


def brief(_: int) -> None:
    print_header(["cities", "restarts", "windows", "children", "% over LKH", "CPU ms a map"])
    efforts = (0.08, 1.1), (0.16, 0.6), (0.16, 1.1), (0.16, 1.6), (0.3, 1.1)
    keys = jax.random.split(jax.random.key(0), 128)
    for cities in 50, 100:
        rng = np.random.default_rng(cities + 1)
        maps = np.array([_maps.uniform(rng, cities) for _ in keys], "f4")
        best = np.array([tsp.Problem.from_matrix(d).length(tsp_peers.lkh(d, 0)) for d in maps])
        for restarts, (windows, children) in itertools.product((8, 16), efforts):
            search = jax.vmap(functools.partial(tsp.search, restarts=restarts))
            effort = _search.BRIEF._replace(windows=windows, children=children)
            with mock.patch.object(_search, "BRIEF", effort):
                jax.block_until_ready(search(keys, maps))
                began = time.process_time()
                over = 100 * np.mean(np.asarray(search(keys, maps).length) / best - 1)
            print_row([cities, restarts, windows, children, over, 1e3 * (time.process_time() - began) / 128])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["descent", "crossover", "cooling", "sizes", "brief"])
    parser.add_argument("--generations", type=int, default=0)
    options = parser.parse_args()
    globals()[options.part](options.generations)
