"""`jaxneuro tsp` on uniform cities, from a cold start."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from _common import cold_command, describe_machine, print_header, print_row

from jaxneuro import io

LKH_MEANS = {1000: 23.12, 10_000: 71.77, 100_000: 225.95, 200_000: 225.95 * 2**0.5}
"""On the unit square, as the papers on neural solvers report them. The last is scaled as √cities."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cities", type=int, choices=LKH_MEANS)
    parser.add_argument("--seconds", type=float, help="a time budget, instead of the default effort")
    args = parser.parse_args()
    describe_machine()
    print_header(["cities", "first tour, % over LKH's mean", "network", "in all", "windows", "seconds", "MB"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "uniform.csv"
        io.write_table(path, ["x", "y"], np.random.default_rng(args.cities).random((args.cities, 2)).tolist())
        run = cold_command("tsp", path, *(["--seconds", args.seconds] if args.seconds else []))
    first, network, *_ = run.output["stages"]
    over = (100 * (found["length"] / LKH_MEANS[args.cities] - 1) for found in (first, network, run.output))
    print_row([args.cities, *over, run.output["windows"], run.seconds, run.megabytes])


if __name__ == "__main__":
    main()
