"""The salesman's search once compiled: beside LKH, with other kernels in the network's place, and batched.

python benchmarks/tsp_search.py [medium] [large] [controls] [crossed] [awkward] [batched] [bound]
"""

import functools
import itertools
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

KEYS = [jax.random.key(seed) for seed in range(3)]
KEY = KEYS[0]
KERNELS = {"road network": tsp.settle_roads, **CONTROLS}
INSTANCES = ("ali535", "rat575", "d657", "gr666", "rat783", "pr1002")
RESTARTS, DESCENT_SECONDS = 32, 1.5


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
                first, network, last = warm_solve(KEYS[seed], problem, seconds=seconds).stages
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


def warm_solve(key: jax.Array, problem: tsp.Problem, **options: object) -> tsp.Solution:
    for _ in range(2):  # a process that has compiled much forgets its programs, at the start of the next call
        tsp.solve(key, problem, **options, stop=lambda: True)
    return tsp.solve(key, problem, **options)


def controls() -> None:
    """The mean restart after a descent of equal time, with no crossover."""
    print_header(["% over the optimum", *KERNELS])
    rows, options = [], {"restarts": RESTARTS, "seconds": DESCENT_SECONDS}
    with mock.patch.object(_search, "SETTINGS", _search.SETTINGS._replace(children=0.0)):
        for path, optimum in sorted(sized(151, 1002), key=lambda found: io.read_tsp(found[0]).size):
            problem = io.read_tsp(path)
            runs = [
                [warm_solve(key, problem, **options, reconnect=k) for key in KEYS] for k in KERNELS.values()
            ]
            gaps = [[100 * (run.stages[-1].mean / optimum - 1) for run in own] for own in runs]
            rates = [[run.windows / DESCENT_SECONDS for run in own] for own in runs]
            rows.append(np.mean([gaps, rates], axis=2))
            print_row([path.stem, *rows[-1][0]])
    for name, row in zip(["mean", "windows a second"], np.mean(rows, axis=0), strict=True):
        print_row([name, *row])


def crossed() -> None:
    """The best tour of a whole search with each kernel, on six instances."""
    problems = [(io.read_tsp(path), optimum) for path, optimum in sized(500, 1002) if path.stem in INSTANCES]
    print_header(["kernel", "% over the optimum with crossover, in 3 s"])
    for name, kernel in KERNELS.items():
        ratios = [warm_solve(KEY, p, seconds=3.0, reconnect=kernel).length / best for p, best in problems]
        print_row([name, f"{100 * (np.mean(ratios) - 1):.3f}"])


def bound() -> None:
    print_header(["uniform cities", "% under LKH's tour", "seconds"])
    for cities, seed in (100, 0), *((1000, seed) for seed in range(5)):
        distances = _maps.uniform(np.random.default_rng([cities, seed]), cities)
        found = timed(functools.partial(tsp.lower_bound, distances), repeats=1)
        print_row([cities, -over_lkh([found.result], [distances])[0][0], found.seconds])
    distances = _maps.uniform(np.random.default_rng(0), 5000)
    print_row([5000, "", timed(functools.partial(tsp.lower_bound, distances), repeats=1).seconds])


def awkward() -> None:
    print_header(["200 cities, defaults", "% over LKH", "worst", "seconds, compiled", "LKH's"])
    for family in _maps.AWKWARD:
        maps = [family(np.random.default_rng(2027 + seed), 200) for seed in range(len(KEYS))]
        runs = [tsp.solve(key, distances) for key, distances in zip(KEYS, maps, strict=True)]
        over, seconds = over_lkh([run.length for run in runs], maps)
        ours = np.mean([run.stages[-1].seconds - run.compile_seconds for run in runs])
        print_row([family.__name__, over.mean(), over.max(), ours, seconds])


def batched() -> None:
    print_header(["cities", "seed", "% over LKH", "maps a CPU second", "LKH's", "compiling, s"])
    for cities, (seed, key) in itertools.product((50, 100), enumerate(KEYS)):
        rng = np.random.default_rng(cities + seed)
        maps, keys = (
            np.array([_maps.uniform(rng, cities) for _ in range(256)], "f4"),
            jax.random.split(key, 256),
        )
        compiled = timed(jax.jit(jax.vmap(tsp.search)).lower(keys, maps).compile, repeats=1)
        began = time.process_time()
        lengths = np.asarray(compiled.result(keys, maps).length)
        rate = len(maps) / (time.process_time() - began)
        over, seconds = over_lkh(lengths, list(maps))
        print_row([cities, seed, float(over.mean()), rate, 1 / seconds, compiled.compiling])


if __name__ == "__main__":
    describe_machine()
    parts = {
        "medium": functools.partial(at_equal_time, 151, 1002, 3.0, 3),
        "large": functools.partial(at_equal_time, 1003, 13_509, 60.0, 1),
        **{part.__name__: part for part in (controls, crossed, awkward, batched, bound)},
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
