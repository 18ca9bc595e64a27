"""What every benchmark shares: the data folder, timing, cold runs and tables.

A benchmark is a generator of rows, in the file of its package. A row maps headings to cells.
"""

import fnmatch
import importlib
import json
import math
import numbers
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import jax

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("JAXNEURO_DATA", ROOT.parent / "shared" / "data"))
"""The folder of public instances; see docs/benchmarks.md."""
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
ONLY = "JAXNEURO_ONLY"
"""The environment variable that carries the pattern of `--only`."""

Row = Mapping[str, object]
Table = Iterator[Row]


def selected(names: Iterable[str]) -> list[str]:
    """The cases to run: all of them, unless `--only` asks for a sample."""
    return fnmatch.filter(names, os.environ.get(ONLY, "*"))


def on_one_core() -> None:
    """As ngspice, LKH and NumPy run. It must come before JAX starts its threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def machine() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    named = re.search(r"model name\s*: (.*)", text)
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    device = "" if jax.default_backend() == "cpu" else f"{jax.devices()[0].device_kind}, "
    processor = named[1] if named else platform.machine()
    return f"{device}{CORES} cores of {processor}{vectors}, JAX {jax.__version__}"


class Timing(NamedTuple):
    result: Any
    seconds: float
    """The fastest of the repeats."""
    compiling: float
    """How much longer the first call took."""


def side_by_side(*functions: Callable[[], Any], repeats: int = 3) -> list[Timing]:
    """Time functions in turns, so that a change in the machine's speed falls on them all."""
    results, times = {}, [[] for _ in functions]
    for _ in range(repeats + 1):
        for k, function in enumerate(functions):
            began = time.perf_counter()
            results[k] = jax.block_until_ready(function())
            times[k].append(time.perf_counter() - began)
    return [
        Timing(results[k], min(later), max(0.0, first - min(later)))
        for k, (first, *later) in enumerate(times)
    ]


def timed(function: Callable[[], Any], repeats: int = 3) -> Timing:
    return side_by_side(function, repeats=repeats)[0]


def processes(count: int = CORES, **options: Any) -> ProcessPoolExecutor:
    """New processes, since JAX's threads do not survive a fork."""
    return ProcessPoolExecutor(count, get_context("spawn"), **options)


def apart(function: Callable[..., Any], *args: object) -> Any:
    """Call a function in a new process, which has compiled nothing."""
    with processes(1) as pool:
        return pool.submit(function, *args).result()


# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


class Cold(NamedTuple):
    output: dict[str, Any]
    seconds: float
    megabytes: float


def cold_command(*args: object) -> Cold:
    """Run `jaxneuro ARGS --json` in a new process with no compilation cache, and measure it whole."""
    began = time.perf_counter()
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "jaxneuro", *map(str, args), "--json"]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    output, peak = subprocess.check_output(command, env=environment, text=True).splitlines()
    return Cold(json.loads(output), time.perf_counter() - began, int(peak) / 1e6)


def cell(value: object, digits: int = 3) -> str:
    """Text as it is, None as a blank, and a number to so many digits, or to its units if it has more."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return "" if value is None else str(value)
    if not math.isfinite(value) or 0 < abs(value) < 1e-4:
        return f"{value:.2g}"
    whole = isinstance(value, int) or value == 0
    places = 0 if whole else max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value + 0:,.{places}f}".replace("-", "−")


def show(rows: Iterable[Row]) -> str:
    """Print a table in Markdown as its rows arrive, and return it. The first row has all the headings."""
    lines: list[str] = []
    headings: list[str] = []
    for row in rows:
        new = []
        if not headings:
            headings = list(row)
            new = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
        if unknown := row.keys() - set(headings):
            raise ValueError(f"the first row has no heading {sorted(unknown)}")
        new.append(f"| {' | '.join(cell(row.get(heading)) for heading in headings)} |")
        print(*new, sep="\n", flush=True)
        lines += new
    print()
    return "\n".join(lines)


def measured(name: str) -> str:
    """Run the benchmark `package.function`, and return its table as the page holds it."""
    package, function = name.split(".")
    began = time.perf_counter()
    table = show(getattr(importlib.import_module(f"benchmarks.{package}"), function)())
    minutes = max(1, round((time.perf_counter() - began) / 60))
    return f"<!-- {name} -->\n\n{table}\n\n*`{name}`: {minutes} min on {machine()}.*\n<!-- end -->"
