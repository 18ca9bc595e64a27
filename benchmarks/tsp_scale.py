"""`jaxneuro tsp` with its default effort on 10,000 and 100,000 uniform cities, from a cold start."""

import tempfile
from pathlib import Path

import numpy as np
from _common import cold_command, describe_machine, print_header, print_row

from jaxneuro import io


def main() -> None:
    describe_machine()
    print_header(["cities", "% over 0.7124 √(N · area)", "windows", "seconds", "MB"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "uniform.csv"
        for count in 10_000, 100_000:
            io.write_table(path, ["x", "y"], np.random.default_rng(count).random((count, 2)).tolist())
            run = cold_command("tsp", path)
            over = 100 * (run.output["length"] / (0.7124 * count**0.5) - 1)
            print_row([count, over, run.output["windows"], run.seconds, run.megabytes])


if __name__ == "__main__":
    main()
