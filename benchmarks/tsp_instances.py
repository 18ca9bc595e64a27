"""`jaxneuro tsp` from a cold start on TSPLIB, beside its peers at equal time."""

import argparse
import csv
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tsp_peers
from _common import DATA, cold_command, describe_machine, print_header, print_row

from jaxneuro import io

PEERS = {"OR-Tools": tsp_peers.or_tools, "python-tsp": tsp_peers.python_tsp, "LKH": tsp_peers.lkh}


def run_peer(solver: Callable, distances: np.ndarray, seconds: float) -> tuple[list[int], float]:
    began = time.perf_counter()
    return solver(distances, seconds), time.perf_counter() - began


def sized(least: int, most: int, suffix: str = ".tsp") -> Iterator[tuple[Path, int]]:
    """The instances of so many cities, each with its optimum. The directed ones end in ".atsp"."""
    for entry in csv.DictReader((DATA / "tsplib" / "optima.csv").read_text().splitlines()):
        path = DATA / "tsplib" / (entry["name"] + suffix)
        if least <= int(entry["cities"]) <= most and path.exists():
            yield path, int(entry["optimum"])


def chosen(args: argparse.Namespace) -> Iterator[tuple[Path, int]]:
    if not args.names:
        return sized(*args.cities, ".atsp" if args.directed else ".tsp")
    return (
        found for kind in (".tsp", ".atsp") for found in sized(1, 10**6, kind) if found[0].stem in args.names
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="instances; by default, all within --cities")
    parser.add_argument("--cities", type=int, nargs=2, default=(1, 150), metavar=("LEAST", "MOST"))
    parser.add_argument("--directed", action="store_true")
    parser.add_argument("--seconds", type=float, help="a time budget, instead of the default effort")
    parser.add_argument("--every", type=int, default=1, help="take only every so many, in the table's order")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    args = parser.parse_args()
    peers = [name for name in PEERS if name in args.peers]
    options = ["--seed", args.seed, *(["--seconds", args.seconds] if args.seconds else [])]

    describe_machine()
    print("Lengths are in percent over the optimum.")
    headings = ["instance", "cities", "first tour", "jaxneuro", "seconds", "MB"]
    print_header(headings + [f"{name}{unit}" for name in peers for unit in ("", " s")])
    rows, instances = [], list(chosen(args))[:: args.every]
    # The peers use one core each, so two run at once; none runs while jaxneuro does.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for first in range(0, len(instances), 2):
            pair = []
            for path, optimum in instances[first : first + 2]:
                problem, ours = io.read_tsp(path), cold_command("tsp", path, *options)
                lengths = ours.output["stages"][0]["length"], problem.length(ours.output["tour"])
                row = [*(100 * (length / optimum - 1) for length in lengths), ours.seconds, ours.megabytes]
                pair.append((path, optimum, problem, ours.seconds, row))
            jobs = [
                [pool.submit(run_peer, PEERS[name], problem.matrix(), seconds) for name in peers]
                for _, _, problem, seconds, _ in pair
            ]
            for (path, optimum, problem, _, row), own in zip(pair, jobs, strict=True):
                for tour, seconds in (job.result() for job in own):
                    row += [100 * (problem.length(tour) / optimum - 1), seconds]
                print_row([path.stem, problem.size, *row])
                rows.append(row)
    print_row(["mean", "", *np.mean(rows, axis=0)])
    print_row(["worst", "", *np.max(rows, axis=0)])


if __name__ == "__main__":
    main()
