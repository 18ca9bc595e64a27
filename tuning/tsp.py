"""The salesman's constants, on generated maps. Each part prints what it found.

- `descent` fits `RoadRecipe` and the walk that chooses the windows by CMA-ES, for the shortest tours after a
  short descent. `crossover` fits the cooling and the first tours' noise, for the shortest tours at the end.
  Each takes about half an hour on two cores.
- `cooling`, `sizes` and `brief` show constants beside their neighbours: the crossover's, the sizes and shares
  of effort, and the effort of `tsp.search`. So do `small` for the windows of small tours, `annealed` for
  `tsp.Recipe`, and `soft` for the multipliers of `tsp.soft_tour`.
- `learnt` gives `tsp.Constants.learnt()`. Another processor's rounding leads to slightly other values.
"""

import argparse
import contextlib
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import cma
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist

from benchmarks.harness import Table, show
from benchmarks.peers import lkh
from benchmarks.problems import maps
from jaxneuro import tsp
from jaxneuro.tsp import _descend, _recombine, _search, _soft

FACTOR = 1.3
SETTINGS = _search.SETTINGS
FAMILIES = (*maps.PLAIN * 3, maps.towns, maps.sparse, maps.streets, maps.random_directed)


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
    cases = [instance(number, cities) for number in numbers]
    with mock.patch.object(_search, "SETTINGS", settings):
        runs = [tsp.solve(jax.random.key(seed), problem, **options).stages[-1] for problem, _ in cases]
    return 100 * (np.array([(run.length, run.mean) for run in runs]) / [[best] for _, best in cases] - 1)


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


def descent(generations: int = 150) -> None:
    def loss(constants: Any, seed: int) -> float:
        recipe, walk = constants
        settings = SETTINGS._replace(walk=walk, windows=0.4, children=0.0)
        reconnect = jax.tree_util.Partial(tsp.settle_roads, recipe=recipe)
        numbers = np.random.default_rng(seed).choice(2 * len(FAMILIES), 6, replace=False)
        return np.log(gaps(settings, numbers, 250, seed, restarts=16, reconnect=reconnect)[:, 1] + 0.5).mean()

    fit((tsp.RoadRecipe(), SETTINGS.walk), loss, generations)


def crossover(generations: int = 60) -> None:
    def loss(constants: Any, seed: int) -> float:
        settings = SETTINGS._replace(cooling=constants[0], noise=constants[1])
        numbers = np.random.default_rng(seed).choice(2 * len(FAMILIES), 3, replace=False)
        return np.log(np.maximum(gaps(settings, numbers, 1000, seed, restarts=16), 0) + 0.05).mean()

    fit((SETTINGS.cooling, SETTINGS.noise), loss, generations)


def cooling() -> Table:
    rows = {"the defaults": SETTINGS}
    for factor in 1 / 3, 3:
        for name in "hot", "reach":
            changed = SETTINGS.cooling._replace(**{name: getattr(SETTINGS.cooling, name) * factor})
            rows[f"{name} × {factor:.2g}"] = SETTINGS._replace(cooling=changed)
        rows[f"stall × {factor:.2g}"] = SETTINGS._replace(stall=SETTINGS.stall * factor)
        rows[f"noise × {factor:.2g}"] = SETTINGS._replace(noise=tuple(factor * x for x in SETTINGS.noise))
    numbers = np.arange(len(FAMILIES))
    gaps(SETTINGS, numbers, 1000, 0, restarts=32, windows=1)
    for name, settings in rows.items():
        began = time.process_time()
        plain, others = np.split(gaps(settings, numbers, 1000, 1, restarts=32)[:, 0], [3 * len(maps.PLAIN)])
        seconds = (time.process_time() - began) / len(numbers)
        yield {
            "1,000 cities": name,
            "% over: plain maps": plain.mean(),
            "others": others.mean(),
            "CPU s": seconds,
        }


def sizes() -> Table:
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
    for name, (change, settings, restarts) in rows.items():
        run = functools.partial(gaps, SETTINGS._replace(**settings), cities=1000, seed=1, restarts=restarts)
        [instance(number, 1000) for number in range(9)]
        with change:
            jax.clear_caches()
            run([0])
            began = time.process_time()
            found = run(range(9)).mean(axis=0)
        seconds = (time.process_time() - began) / 9
        yield {"1,000 cities": name, "best tour, % over": found[0], "mean tour": found[1], "CPU s": seconds}


def brief() -> Table:
    efforts = (0.08, 1.1), (0.16, 0.6), (0.16, 1.1), (0.16, 1.6), (0.3, 1.1)
    keys = jax.random.split(jax.random.key(0), 128)
    for cities in 50, 100:
        rng = np.random.default_rng(cities + 1)
        matrices = np.array([maps.uniform(rng, cities) for _ in keys], "f4")
        best = np.array([lkh.length(distances)[0] for distances in matrices])
        for restarts, (windows, children) in itertools.product((8, 16), efforts):
            search = jax.vmap(functools.partial(tsp.search, restarts=restarts))
            effort = _search.BRIEF._replace(windows=windows, children=children)
            with mock.patch.object(_search, "BRIEF", effort):
                jax.block_until_ready(search(keys, matrices))
                began = time.process_time()
                over = 100 * np.mean(np.asarray(search(keys, matrices).length) / best - 1)
            yield {
                "cities": cities,
                "restarts": restarts,
                "windows": windows,
                "children": children,
                "% over LKH": over,
                "CPU ms a map": 1e3 * (time.process_time() - began) / len(keys),
            }


def small() -> Table:
    """The mean % over LKH of `tsp.search`, and of `tsp.solve`, which uses no crossover on maps this small."""
    keys = jax.random.split(jax.random.key(0), 120)
    families, cases = (*maps.PLAIN, maps.streets, maps.random_directed), {}
    for cities in 6, 10, 14, 20, 28:
        rng = np.random.default_rng(cities)
        matrices = np.array([families[k % len(families)](rng, cities) for k in range(len(keys))], "f4")
        cases[cities] = matrices, np.array([lkh.length(distances, runs=3)[0] for distances in matrices])
    for spare in 0, 0.25, 0.5, 0.75:
        jax.clear_caches()
        for cities, (matrices, best) in cases.items():
            with mock.patch.object(_descend, "_SPARE", spare):
                searched = jax.vmap(tsp.search)(keys, matrices).length
                solved = [tsp.solve(*case).length for case in zip(keys, matrices, strict=True)]
            search, solve = (100 * np.mean(np.asarray(lengths) / best - 1) for lengths in (searched, solved))
            yield {"_SPARE": spare, "cities": cities, "search": search, "solve": solve}


def annealed() -> Table:
    """A cell has the percentage of runs that end on a tour, and how much longer their tours are."""

    def generated(cities: int, count: int) -> np.ndarray:
        rng, families = np.random.default_rng(cities), (*maps.PLAIN, maps.streets)
        return np.array([family(rng, cities) for family in families for _ in range(count)], "f4")

    def lengths(recipe: tsp.Recipe) -> np.ndarray:
        run = jax.vmap(lambda key, distances: tsp.anneal(key, distances, recipe=recipe).length)
        return np.concatenate([run(jax.random.split(jax.random.key(0), len(some)), some) for some in batches])

    def cell(found: np.ndarray) -> str:
        both = np.isfinite(found) & np.isfinite(usual)
        longer = 100 * (found[both] / usual[both] - 1)
        change = f"{longer.mean():+.2f} ± {longer.std() / both.sum() ** 0.5:.2f}" if both.any() else ""
        return f"{100 * np.isfinite(found).mean():.1f}; {change}"

    batches, recipe = (generated(20, 48), generated(50, 24)), tsp.Recipe()
    usual = lengths(recipe)
    for name, value in recipe._asdict().items():
        yield {"constant": name, "default": value, "× 1": cell(usual)} | {
            f"× {factor:.2g}": cell(lengths(recipe._replace(**{name: value * factor})))
            for factor in (1 / FACTOR, FACTOR)
        }


def soft() -> Table:
    """A cell has the greatest error of a row's sum, as a mean over maps of 30 cities."""
    rng = np.random.default_rng(0)
    matrices = np.array([family(rng, 30) for family in (*maps.PLAIN, maps.towns) for _ in range(8)])

    def error(name: str, factor: float) -> float:
        jax.clear_caches()
        with mock.patch.object(_soft, name, getattr(_soft, name) * factor):
            marginals = np.array([tsp.soft_tour(distances) for distances in matrices])
        return np.abs(marginals.sum(axis=2) - 2).max(axis=1).mean()

    for name in "_RATE", "_MOMENTUM":
        errors = {f"× {factor:.2g}": error(name, factor) for factor in (1, 1 / FACTOR, FACTOR)}
        yield {"constant": name, "default": getattr(_soft, name)} | errors


def learnt() -> Table:
    family = np.array([cdist(points, points) for points in np.random.default_rng(0).random((640, 10, 2))])
    yield tsp.learn(jax.random.key(0), family).constants._asdict()


if __name__ == "__main__":
    fits = {part.__name__: part for part in (descent, crossover)}
    tables = {part.__name__: part for part in (cooling, sizes, brief, small, annealed, soft, learnt)}
    parser = argparse.ArgumentParser("python -m tuning.tsp", description=__doc__)
    parser.add_argument("part", choices=[*fits, *tables])
    parser.add_argument("--generations", type=int, help="of CMA-ES")
    args = parser.parse_args()
    if args.part in tables:
        show(tables[args.part]())
    else:
        fits[args.part](*([args.generations] if args.generations else []))
