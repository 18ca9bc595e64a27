"""How long the command takes to answer `--help`, and to solve the shipped cities cold and again."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from _common import describe_machine, print_header, print_row, timed

CAPITALS = Path(__file__).parent.parent / "examples" / "capitals.csv"


def main() -> None:
    describe_machine()
    print_header(["command", "first run, s", "best of three more, s"])
    for args in ["--help"], ["tsp", CAPITALS], ["tsp", CAPITALS, "--plot", "route.png"]:
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}
            command = [sys.executable, "-m", "jaxneuro", *args]
            run = timed(functools.partial(subprocess.check_output, command, env=environment, cwd=folder))
            print_row([" ".join(["jaxneuro", *args[::2]]), run.seconds + run.compiling, run.seconds])


if __name__ == "__main__":
    main()
