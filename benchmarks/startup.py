"""How long the command takes to answer `--help`, and to solve the shipped cities cold and again."""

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
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        for args in ["--help"], ["tsp", CAPITALS]:
            command = [sys.executable, "-m", "jaxneuro", *args]
            run = timed(lambda command=command: subprocess.check_output(command, env=environment))
            print_row([f"jaxneuro {args[0]}", run.seconds + run.compiling, run.seconds])


if __name__ == "__main__":
    main()
