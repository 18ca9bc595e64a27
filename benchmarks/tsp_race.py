"""Draw length against time beside LKH on uniform cities. The best of an LKH on each core counts."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import matplotlib.pyplot as plt
import numpy as np
import tsp_peers
from _common import describe_machine, print_header, print_row

from jaxneuro import plot, restarts, tsp

RACES = {100: (1.0, (1, 10, 100)), 1000: (6.0, (1, 10, 100, 1000)), 10_000: (20.0, (1, 10, 50))}
"""For each number of cities, jaxneuro's seconds and LKH's trials."""


def ours(key: jax.Array, problem: tsp.Problem, seconds: float) -> tuple[np.ndarray, float]:
    """The curve of a compiled run, and the time to compile."""
    marks = []
    compiling = tsp.solve(key, problem, seconds=seconds, stop=lambda: True).compile_seconds
    began = time.perf_counter()

    def mark(length: float) -> None:
        marks.append((time.perf_counter() - began, length))

    mark(tsp.solve(key, problem, seconds=seconds, progress=lambda state: mark(state.best)).length)
    return np.transpose(marks), compiling


def lkh(pool: ProcessPoolExecutor, problem: tsp.Problem, trials: int) -> tuple[float, float]:
    orders = [np.random.default_rng(core).permutation(problem.size) for core in range(restarts.lanes())]
    began = time.perf_counter()
    tours = list(
        pool.map(tsp_peers.lkh_on_points, [problem.points[o] for o in orders], [trials] * len(orders))
    )
    seconds = time.perf_counter() - began
    return seconds, min(problem.length(order[tour]) for order, tour in zip(orders, tours, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="race.png")
    parser.add_argument("--seed", type=int, default=0, help="of the maps and the search")
    args = parser.parse_args()
    describe_machine()
    print_header(["cities", "solver", "seconds", "% over the best found", "compiling, s"])
    figure, axes = plt.subplots(1, len(RACES), figsize=(11, 3.4), layout="constrained")
    with ProcessPoolExecutor(restarts.lanes(), multiprocessing.get_context("spawn")) as pool:
        for ax, (cities, (seconds, trials)) in zip(axes, RACES.items(), strict=True):
            points = np.rint(1e6 * np.random.default_rng(cities + args.seed).random((cities, 2)))
            problem = tsp.Problem.from_points(points, "EUC_2D")
            lkh(pool, tsp.Problem.from_points(points[:20], "EUC_2D"), 1)  # start the processes
            curve, compiling = ours(jax.random.key(args.seed), problem, seconds)
            theirs = np.transpose([lkh(pool, problem, count) for count in trials])
            best = min(curve[1, -1], theirs[1].min())
            print_row([cities, "jaxneuro", curve[0, -1], 100 * (curve[1, -1] / best - 1), compiling])
            for count, (took, length) in zip(trials, theirs.T, strict=True):
                print_row([cities, f"LKH, {count} trials", took, 100 * (length / best - 1), ""])
            plot.length_against_time({"jaxneuro, compiled": curve, "LKH": theirs}, best=best, ax=ax)
            ax.set_title(f"{cities:,} cities")
    figure.savefig(args.plot)


if __name__ == "__main__":
    main()
