"""The search round the road network: against classical kernels in its place, on awkward maps, and batched.

python benchmarks/tsp_search.py [controls] [rival] [awkward] [batched]
"""

import functools
import sys
import time

import _maps
import jax
import numpy as np
import scipy.stats
import tsp_peers
from _common import DATA, describe_machine, print_header, print_row, timed
from _controls import CONTROLS
from tsp_instances import optima

from jaxneuro import io, tsp

KEY = jax.random.key(0)
INSTANCES = ("ali535", "rat575", "d657", "gr666", "rat783", "pr1002")
SECONDS = 3.0
RIVAL, SEEDS = "kicked_two_opt", range(1, 6)


def over_lkh(lengths: np.ndarray, maps: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Percent over one run of LKH, and its CPU seconds for a map."""
    began = time.process_time()
    tours = [tsp_peers.lkh(distances, 0) for distances in maps]
    seconds = (time.process_time() - began) / len(maps)
    theirs = [d[tour, np.roll(tour, -1)].sum() for d, tour in zip(maps, tours, strict=True)]
    return 100 * (np.asarray(lengths) / theirs - 1), seconds


def controls() -> None:
    """The same search for the same time, compiled. Each kernel gets two sizes of population."""
    problems, best = [io.read_tsp(DATA / "tsplib" / f"{name}.tsp") for name in INSTANCES], optima()
    print_header(["kernel", "restarts", *INSTANCES, "mean, % over the optimum", "windows a second"])
    for name, kernel in {"road network": tsp.settle_roads, **CONTROLS}.items():
        for restarts in 2, 4:
            tsp.solve(KEY, problems[0], restarts=restarts, windows=1, reconnect=kernel)
            runs = [tsp.solve(KEY, p, restarts=restarts, seconds=SECONDS, reconnect=kernel) for p in problems]
            gaps = [100 * (run.length / best[name] - 1) for run, name in zip(runs, INSTANCES, strict=True)]
            rate = round(np.mean([run.windows for run in runs]) / SECONDS)
            print_row([name, restarts, *gaps, np.mean(gaps), rate])


def rival() -> None:
    """The network and the best of the controls on further seeds, since one seed cannot tell them apart."""
    problems, best = [io.read_tsp(DATA / "tsplib" / f"{name}.tsp") for name in INSTANCES], optima()
    print_header(["kernel", "restarts", *INSTANCES, "mean, % over the optimum", "its standard error"])
    for name, kernel in ("road network", tsp.settle_roads), (RIVAL, CONTROLS[RIVAL]):
        solve = functools.partial(tsp.solve, restarts=4, reconnect=kernel)
        solve(KEY, problems[0], windows=1)
        lengths = [
            [solve(jax.random.key(seed), p, seconds=SECONDS).length for p in problems] for seed in SEEDS
        ]
        gaps = 100 * (np.divide(lengths, [best[instance] for instance in INSTANCES]) - 1)
        print_row([name, 4, *gaps.mean(axis=0), gaps.mean(), f"{scipy.stats.sem(gaps.mean(axis=1)):.3f}"])


def awkward() -> None:
    print_header(["200 cities, defaults", "% over LKH", "seconds, compiled", "LKH's"])
    for family in _maps.AWKWARD:
        distances = family(np.random.default_rng(2027), 200)
        solution = tsp.solve(KEY, distances)
        over, seconds = over_lkh([solution.length], [distances])
        print_row([family.__name__, over[0], solution.stages[-1].seconds - solution.compile_seconds, seconds])


def batched() -> None:
    print_header(["cities", "% over LKH", "maps a CPU second", "LKH's", "compiling, s"])
    for cities in 50, 100:
        rng = np.random.default_rng(cities)
        maps, keys = (
            np.array([_maps.uniform(rng, cities) for _ in range(256)], "f4"),
            jax.random.split(KEY, 256),
        )
        compiled = timed(jax.jit(jax.vmap(tsp.search)).lower(keys, maps).compile, repeats=1)
        began = time.process_time()
        lengths = np.asarray(compiled.result(keys, maps).length)
        rate = len(maps) / (time.process_time() - began)
        over, seconds = over_lkh(lengths, list(maps))
        print_row([cities, float(over.mean()), rate, 1 / seconds, compiled.compiling])


if __name__ == "__main__":
    describe_machine()
    for part in sys.argv[1:] or ("controls", "rival", "awkward", "batched"):
        {"controls": controls, "rival": rival, "awkward": awkward, "batched": batched}[part]()
