"""Counts of an H100's kernel launches and of its host's waits, from programs compiled with no GPU.

They are counts, not speeds: nothing runs. A launch takes some 5 µs whatever its size, and a wait some 10 µs.
The host waits on each trip of a loop whose count is data, and on each conditional.

Needs `pip install "jax-cuda13-plugin==<JAX's version>" nvidia-cuda-nvcc`.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from jaxneuro import restarts
from jaxneuro.restarts import _programs, _search

MEMORY = 84_942_979_072
_SPAN_LAUNCHES = 50_000  # a quarter of a second of launches alone
_CARD = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": MEMORY,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}
_TARGET = (
    f"gpu_device_info {{ {' '.join(f'{name}: {value}' for name, value in _CARD.items())} }} "
    'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100"'
)
_INSTRUCTION = re.compile(r" (fusion|custom-call|copy|sort|dot|scatter|while|conditional|call)\(")


class Count(NamedTuple):
    launches: int = 0
    waits: int = 0
    open_loops: int = 0
    """Loops whose count is data. One trip of each is counted, so with any the figures are lower bounds."""
    gigabytes: float = 0.0
    """Of temporaries."""

    def plus(self, other: "Count", times: int = 1) -> "Count":
        return Count(
            self.launches + times * other.launches,
            self.waits + times * other.waits,
            self.open_loops + other.open_loops * (times > 0),
            max(self.gigabytes, other.gigabytes),
        )


def _of_text(hlo: str) -> Count:
    bodies: dict[str, list[str]] = {}
    for line in hlo.splitlines():
        if heading := re.match(r"(ENTRY )?%?([\w.\-]+) \(.*\{$", line):
            body = bodies.setdefault("ENTRY" if heading[1] else heading[2], [])
        elif line.startswith("  ") and bodies:
            body.append(line)

    def of_body(name: str) -> Count:
        total = Count()
        for line in bodies[name]:
            head = line.split(", metadata=")[0]
            if (kind := _INSTRUCTION.search(head)) is None:
                continue
            if kind[1] not in ("while", "conditional", "call"):
                total = total.plus(Count(1))
                continue
            inner = max(
                of_body(word) for word in re.findall(r"[\w.\-]+", head[kind.end() :]) if word in bodies
            )
            trips = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
            total = total.plus(inner, int(trips[1]) if trips else 1)
            if not trips and kind[1] != "call":
                total = total.plus(Count(0, 1, kind[1] == "while"))
        return total

    return of_body("ENTRY")


def as_on_an_h100() -> Any:
    """A context in which the library sizes its work for that card."""
    return mock.patch.object(restarts.Device, "present", lambda: restarts.Device("gpu", MEMORY))


def of_function(function: Callable[..., Any], *arrays: Any) -> Count:
    """Of one call. The arrays may be `jax.ShapeDtypeStruct`s."""
    device = topologies.get_topology_desc(platform="cuda", target_config=_TARGET, topology="1x1x1").devices[0]
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arrays)
    with as_on_an_h100():
        program = jax.jit(function).lower(*shapes).compile()
    return _of_text(program.as_text())._replace(gigabytes=program.memory_analysis().temp_size_in_bytes / 1e9)


class Search(NamedTuple):
    """A driver's first search, if no restart finishes early."""

    restarts: int
    chunk: int
    steps: int
    step: Count
    whole: Count


class _Planned(Exception):
    pass


def of_driver(call: Callable[[], Any]) -> Search:
    """Let a driver plan its search for the card, and count that plan in place of running it."""

    def planned(rounds: Any, steps: int, count: int, _: Any) -> None:
        raise _Planned(rounds._programs, steps + rounds._pace._settling, count, rounds._period)

    with (
        as_on_an_h100(),
        mock.patch.object(_programs.Programs, "_compile", lambda *_: math.inf),
        mock.patch.object(_search._Rounds, "run", planned),
    ):
        try:
            call()
        except _Planned as plan:
            programs, steps, count, period = plan.args

    def program(function: Callable[..., Any], whole: tuple, split: tuple) -> tuple[Count, Any]:
        def run(whole: tuple, split: tuple) -> Any:
            return _programs._on_each_device(function, None, programs._static, whole, split)

        whole = programs._arrays, *whole
        with as_on_an_h100():
            return of_function(run, whole, split), jax.eval_shape(run, whole, split)

    first, groups = programs._firsts(0), -(-count // programs.chunk)
    each, started = program(_programs._init, (), (first,))
    group, step = (first, *started), Count()
    read, summary = program(_programs._read, (), group)
    if programs._counts:
        step, _ = program(_programs._Advance(programs._counts[-1]), (programs._span(0, 0, 0, 0),), group)
    looks = 1 + (steps // period if period else 0)
    each = each.plus(step, steps).plus(read, looks)
    if programs._algorithm.merge is not None:
        merge, _ = program(_programs._merge, (np.uint32(0), [summary.answers] * groups), group)
        each = each.plus(merge, looks - 1).plus(Count(0, 1), looks - 1)
    spans = math.ceil(math.log(max(steps, 1), 16)) + step.launches * steps // _SPAN_LAUNCHES
    each = each.plus(Count(0, 1), 1 + spans + 2 * looks)
    return Search(count, programs.chunk, steps, step, Count().plus(each, groups))
