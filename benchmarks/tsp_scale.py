"""`jaxneuro tsp` on uniform cities, from a cold start."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tsp_peers
from _common import cold_command, describe_machine, print_header, print_row

from jaxneuro import io

LKH_MEANS = {1000: 23.12, 10_000: 71.77, 100_000: 225.95, 200_000: 225.95 * 2**0.5}
"""On the unit square, as the papers on neural solvers report them. The last is scaled as √cities."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cities", type=int, choices=LKH_MEANS)
    parser.add_argument("--seconds", type=float, help="a time budget, instead of the default effort")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lkh", type=int, metavar="TRIALS", help="also run LKH on the same map, on one core")
    args = parser.parse_args()
    describe_machine()
    print_header(["cities", "first tour, % over LKH's mean", "network", "in all", "windows", "seconds", "MB"])
    points = np.random.default_rng(args.cities).random((args.cities, 2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "uniform.csv"
        io.write_table(path, ["x", "y"], points.tolist())
        run = cold_command(
            "tsp", path, "--seed", args.seed, *(["--seconds", args.seconds] if args.seconds else [])
        )
    first, network, *_ = run.output["stages"]
    over = (100 * (found["length"] / LKH_MEANS[args.cities] - 1) for found in (first, network, run.output))
    print_row([args.cities, *over, run.output["windows"], run.seconds, run.megabytes])
    if args.lkh:
        began = time.perf_counter()
        tour = points[tsp_peers.lkh_on_points(np.rint(1e6 * points), args.lkh)]
        length = np.linalg.norm(tour - np.roll(tour, 1, axis=0), axis=1).sum()
        print_row(
            ["LKH", "", "", 100 * (length / LKH_MEANS[args.cities] - 1), "", time.perf_counter() - began, ""]
        )


if __name__ == "__main__":
    main()
