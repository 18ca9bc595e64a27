"""The salesman's search once compiled: beside LKH, with other kernels in the network's place, and batched.

python benchmarks/tsp_search.py [medium] [large] [controls] [awkward] [batched] [bound]
"""

import functools
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import _maps
import jax
import numpy as np
import tsp_peers
from _common import describe_machine, print_header, print_row, timed
from _controls import CONTROLS
from tsp_instances import sized

from jaxneuro import io, restarts, tsp
from jaxneuro.tsp import _search

KEY = jax.random.key(0)
INSTANCES = ("ali535", "rat575", "d657", "gr666", "rat783", "pr1002")
RESTARTS, DESCENT_SECONDS = 32, (0.5, 1.5)


def over_lkh(lengths: np.ndarray, maps: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Percent over one run of LKH, and its CPU seconds for a map."""
    began = time.process_time()
    tours = [tsp_peers.lkh(distances, 0) for distances in maps]
    seconds = (time.process_time() - began) / len(maps)
    theirs = [d[tour, np.roll(tour, -1)].sum() for d, tour in zip(maps, tours, strict=True)]
    return 100 * (np.asarray(lengths) / theirs - 1), seconds


def for_lkh(path: Path, problem: tsp.Problem) -> str:
    """The file's text. elkai's LKH reads listed distances only as a full matrix."""
    if "EXPLICIT" not in (text := path.read_text()):
        return text
    head = ["TYPE : TSP", f"DIMENSION : {problem.size}", "EDGE_WEIGHT_TYPE : EXPLICIT"]
    head += ["EDGE_WEIGHT_FORMAT : FULL_MATRIX", "EDGE_WEIGHT_SECTION"]
    matrix = np.where(np.eye(problem.size), 0, problem.matrix()).astype(int)
    return "\n".join([*head, *(" ".join(map(str, row)) for row in matrix), ""])


def at_equal_time(least: int, most: int, seconds: float, seeds: int) -> None:
    """Every symmetric instance of these sizes. LKH runs as long on each core; its best tour counts."""
    stages = ["first tours", "network", "its mean restart", "crossover"]
    print_header(
        ["% over the optimum", "restarts", *stages, "optimal", "s", "LKH", "optimal", "CPU s a core"]
    )
    rows, cores = [], restarts.lanes()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for path, optimum in sized(least, most):
            problem, own = io.read_tsp(path), []
            count = tsp.solve(KEY, problem, seconds=seconds, stop=lambda: True).restarts
            for seed in range(seeds):
                first, network, last = tsp.solve(jax.random.key(seed), problem, seconds=seconds).stages
                peer = functools.partial(
                    tsp_peers.lkh_for, for_lkh(path, problem), problem.size, seconds, optimum
                )
                tours, took = zip(*pool.map(peer, range(seed * cores, (seed + 1) * cores)), strict=True)
                lengths = (
                    first.length,
                    network.length,
                    network.mean,
                    last.length,
                    min(map(problem.length, tours)),
                )
                *ours, theirs = 100 * (np.array(lengths) / optimum - 1)
                own.append([*ours, ours[-1] == 0, last.seconds, theirs, theirs == 0, np.mean(took)])
            rows += own
            print_row([path.stem, count, *(f"{x:.3f}" for x in np.mean(own, axis=0))])
    for name, summary in ("mean", np.mean), ("worst", np.max):
        print_row([name, "", *(f"{x:.3f}" for x in summary(rows, axis=0))])


def controls() -> None:
    """The mean restart after a descent of equal time, and a whole search's best tour."""
    problems = [(io.read_tsp(path), optimum) for path, optimum in sized(500, 1002) if path.stem in INSTANCES]

    def gaps(measure: str, **options: object) -> tuple[float, float]:
        runs = []
        for problem, optimum in problems:
            tsp.solve(KEY, problem, **options, stop=lambda: True)  # compiles
            runs.append((tsp.solve(KEY, problem, **options), optimum))
        over = np.mean([100 * (getattr(run.stages[-1], measure) / optimum - 1) for run, optimum in runs])
        return over, np.mean([run.windows for run, _ in runs]) / options["seconds"]

    descents = [f"restarts after {seconds} s" for seconds in DESCENT_SECONDS]
    print_header(["% over the optimum", *descents, "windows a second", "with crossover, 3 s"])
    for name, kernel in {"road network": tsp.settle_roads, **CONTROLS}.items():
        with mock.patch.object(_search, "SETTINGS", _search.SETTINGS._replace(children=0.0)):
            alone = [
                gaps("mean", restarts=RESTARTS, seconds=seconds, reconnect=kernel)
                for seconds in DESCENT_SECONDS
            ]
        whole = gaps("length", seconds=3.0, reconnect=kernel)[0]
        print_row([name, *(gap for gap, _ in alone), round(alone[-1][1], -2), f"{whole:.3f}"])


def bound() -> None:
    print_header(["uniform cities", "% under LKH's tour", "seconds"])
    for cities, seed in (100, 0), *((1000, seed) for seed in range(5)):
        distances = _maps.uniform(np.random.default_rng([cities, seed]), cities)
        found = timed(functools.partial(tsp.lower_bound, distances), repeats=1)
        print_row([cities, -over_lkh([found.result], [distances])[0][0], found.seconds])
    distances = _maps.uniform(np.random.default_rng(0), 5000)
    print_row([5000, "", timed(functools.partial(tsp.lower_bound, distances), repeats=1).seconds])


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
    parts = {
        "medium": functools.partial(at_equal_time, 151, 1002, 3.0, 3),
        "large": functools.partial(at_equal_time, 1003, 13_509, 60.0, 1),
        **{part.__name__: part for part in (controls, awkward, batched, bound)},
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
