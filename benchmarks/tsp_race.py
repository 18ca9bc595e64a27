"""Draw length against time for jaxneuro and its peers on one TSPLIB instance, one solver after another."""

import argparse
import csv
import time

import jax
import numpy as np
import tsp_peers
from _common import DATA, describe_machine, print_header, print_row

from jaxneuro import io, plot, tsp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="pcb442")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--plot", default="race.png")
    args = parser.parse_args()
    optima = csv.DictReader((DATA / "tsplib" / "optima.csv").read_text().splitlines())
    optimum = next(int(entry["optimum"]) for entry in optima if entry["name"] == args.name)
    problem = io.read_tsp(next((DATA / "tsplib").glob(f"{args.name}.*tsp")))
    distances, marks = problem.matrix(), []

    def mark(length: float) -> None:
        if np.isfinite(length):
            marks.append((time.perf_counter(), length))

    def ours() -> np.ndarray:
        return tsp.solve(
            jax.random.key(0), problem, seconds=args.seconds, progress=lambda state: mark(state.best)
        ).tour

    solvers = {
        "jaxneuro, compiling": ours,
        "jaxneuro, compiled": ours,
        "OR-Tools": lambda: tsp_peers.or_tools(distances, args.seconds, mark),
        "python-tsp": lambda: tsp_peers.python_tsp(distances, args.seconds),
        "LKH": lambda: tsp_peers.lkh(distances, args.seconds),
    }
    describe_machine()
    print_header([args.name, "% over the optimum", "seconds"])
    runs = {}
    for name, solver in solvers.items():
        began = time.perf_counter()
        mark(problem.length(solver()))
        times, lengths = np.transpose(marks)
        runs[name] = times - began, lengths
        print_row([name, 100 * (lengths[-1] / optimum - 1), times[-1] - began])
        marks.clear()
    ax = plot.length_against_time(runs, best=optimum)
    ax.set_title(args.name)
    ax.figure.savefig(args.plot)


if __name__ == "__main__":
    main()
