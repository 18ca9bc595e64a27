"""What the benchmark scripts share: the data folder, timing, cold runs and tables."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

DATA = Path(os.environ.get("JAXNEURO_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
"""The folder of public instances; see docs/benchmarks.md."""


def describe_machine() -> None:
    device = jax.devices()[0].device_kind
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, device {device}, JAX {jax.__version__}\n", flush=True
    )


class Timing(NamedTuple):
    result: Any
    seconds: float
    """The fastest of the repeats."""
    compiling: float
    """How much longer the first call took."""


def timed(function: Callable[[], Any], repeats: int = 3) -> Timing:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        result = jax.block_until_ready(function())
        times.append(time.perf_counter() - began)
    return Timing(result, min(times[1:]), max(0.0, times[0] - min(times[1:])))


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


def print_row(cells: Iterable[object]) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def print_header(headings: Sequence[str]) -> None:
    print()
    print_row(headings)
    print("|---" * len(headings) + "|")
