"""Every command on a small input, with an empty compilation cache and with a full one."""

import glob
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import ROOT, Table, selected, timed

_COMMANDS = [
    "--help",
    "tsp examples/capitals.csv",
    "tsp examples/capitals.csv --plot route.png",
    "maxcut examples/rivals.csv",
    "qubo examples/projects.qubo",
    "qubo examples/workshop.lp",
    "qap examples/workshop.dat",
    _STORE := "store examples/vowels/*.txt --rule projection --out memory",
    "recall memory examples/vowels/E.txt --noise 0.1",
    "spice memory --out memory.cir",
    _FIT := "fit examples/sincos.dat --target 3 --out model",
    "predict model examples/sincos.dat",
    "cluster examples/sincos.dat --clusters 3",
]
_WRITTEN_BY = {"memory": _STORE, "model": _FIT}


def _run(command: str, folder: str, cache: str) -> None:
    words = [path for word in command.split() for path in sorted(glob.glob(word, root_dir=folder)) or [word]]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    program = [sys.executable, "-m", "jaxneuro", *words]
    subprocess.run(program, cwd=folder, env=environment, capture_output=True, check=True)


def commands() -> Table:
    floor = timed(
        partial(subprocess.check_output, [sys.executable, "-c", "import jax; jax.devices()"])
    ).seconds
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(ROOT / "examples")
        for command in selected(_COMMANDS):
            for file in _WRITTEN_BY.keys() & command.split()[1:2]:
                if not Path(folder, file).exists():
                    _run(_WRITTEN_BY[file], folder, "")
            with tempfile.TemporaryDirectory() as cache:
                run = timed(partial(_run, command, folder, cache), repeats=1)
            yield {
                "jaxneuro": f"`{command}`",
                "cold, s": run.seconds + run.compiling,
                "cached, s": run.seconds,
                "cached ÷ starting JAX": run.seconds / floor,
            }
    yield {"jaxneuro": "starting JAX alone", "cached, s": floor}
