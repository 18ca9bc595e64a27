"""Each driver's and kernel's rate on the device that is present, beside this machine's CPU.

It needs no data, and takes under eight minutes. Drivers run with their defaults for a few seconds, and
kernels in the batch that `restarts.chunk_size` picks. Name some rows to run only those.

With `counts` first, it needs no accelerator: it compiles each driver's default search for an H100, and
counts launches and waits. `_launches.py` says what that needs.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

if sys.argv[1:2] == ["counts"]:
    import _launches

import _maps
import jax
import numpy as np
import scipy.sparse
from _common import describe_machine, print_header, print_row, timed

from jaxneuro import competitive, dynamics, feedforward, hardware, layered, memory, quadratic, restarts, tsp

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
SECONDS = 3.0

ROUTE, SMALL_ROUTE = _maps.uniform(RNG, 1000), _maps.uniform(RNG, 50)
DENSE = quadratic.Ising(RNG.normal(size=(1000, 1000)))
SPARSE = quadratic.Ising(scipy.sparse.random_array((10_000, 10_000), density=2e-4, rng=RNG))
FLOWS = quadratic.QAP(*RNG.integers(10, size=(2, 50, 50)))
ROWS = RNG.normal(size=(5000, 16))
PATTERNS = RNG.choice([-1.0, 1.0], (50, 512))
NET = dynamics.Network(RNG.normal(size=(32, 32)) / 6)


def chip(key: jax.Array, circuit: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(key, circuit, 0.05)


def works(circuit: hardware.Circuit) -> jax.Array:
    return hardware.simulate(circuit, np.full(32, 0.1), 1e-3).ok


def spin_steps(problem: Any, **options: Any) -> float:
    return quadratic.solve(KEY, problem, steps=200, **options).restarts * 200


def clusterings(seconds: float, **options: Any) -> float:
    count = 4 * restarts.lanes() * restarts.chunk_size(10 * len(ROWS))
    competitive.fit(KEY, ROWS, 10, restarts=count, **options)
    return count


DRIVERS: dict[str, tuple[str, Callable[..., float]]] = {
    "tsp.solve": ("windows of 1,000 cities", lambda **o: tsp.solve(KEY, ROUTE, **o).windows),
    "quadratic.solve, dense": ("steps of 1,000 spins", lambda **o: spin_steps(DENSE, **o)),
    "quadratic.solve, sparse": ("steps of 10,000 spins", lambda **o: spin_steps(SPARSE, **o)),
    "quadratic.solve, QAP": ("steps of 50 facilities", lambda **o: spin_steps(FLOWS, **o)),
    "feedforward.fit": (
        "fits of 20 epochs",
        lambda **o: len(feedforward.fit(KEY, ROWS, ROWS[:, 0] > 0, epochs=20, **o).scores),
    ),
    "competitive.fit": ("clusterings", clusterings),
    "hardware.monte_carlo": (
        "chips of 32 neurons",
        lambda **o: len(hardware.monte_carlo(KEY, hardware.build(NET), chip, works, **o).passed),
    ),
}
"""The unit of each one's work, and a call that returns how much it did."""


CROWDED = quadratic.Ising(scipy.sparse.random_array((2000, 2000), density=0.1, rng=RNG))
KNAPSACK = quadratic.Constrained(
    quadratic.QUBO(-RNG.random((200, 200))),
    [quadratic.Constraint(range(200), RNG.integers(1, 50, 200), 0, 2000)],
)
DEFAULTS: dict[str, Callable[[], Any]] = {
    "tsp.solve, 1,000 cities": lambda: tsp.solve(KEY, ROUTE),
    "quadratic.solve, 1,000 dense spins": lambda: quadratic.solve(KEY, DENSE),
    "quadratic.solve, 2,000 spins of degree 400": lambda: quadratic.solve(KEY, CROWDED),
    "quadratic.solve, 10,000 sparse spins": lambda: quadratic.solve(KEY, SPARSE),
    "quadratic.solve, 200 items of a knapsack": lambda: quadratic.solve(KEY, KNAPSACK),
    "quadratic.solve, 50 facilities": lambda: quadratic.solve(KEY, FLOWS),
    "feedforward.fit, 5,000 rows": lambda: feedforward.fit(KEY, ROWS, ROWS[:, 0] > 0),
    "layered.fit, 5,000 rows": lambda: layered.fit(KEY, ROWS, ROWS[:, 0] > 0),
    "competitive.fit, 5,000 rows": lambda: competitive.fit(KEY, ROWS, 10),
    "competitive.fit_map, 5,000 rows": lambda: competitive.fit_map(KEY, ROWS, (10, 10)),
    "hardware.monte_carlo, 32 neurons": lambda: hardware.monte_carlo(KEY, hardware.build(NET), chip, works),
}


def counts(names: list[str]) -> None:
    """A loop whose count is data is counted for one trip, so with any, the figures are lower bounds."""
    step, whole = ["launches a step", "waits a step"], ["launches", "waits", "loops of unknown count", "GB"]
    print_header(["counts for an H100", "restarts", "chunk", "steps", *step, *whole])
    for name, call in DEFAULTS.items():
        if not names or any(word in name for word in names):
            found = _launches.of_driver(call)
            print_row(
                [name, *(f"{n:,}" for n in (*found[:3], *found.step[:2], *found.whole[:3])), found.whole[3]]
            )


def recall(key: jax.Array, stored: Any) -> jax.Array:
    return memory.recall(stored, jax.random.rademacher(key, (512,), float)).state


def simulate(key: jax.Array, net: dynamics.Network) -> jax.Array:
    return dynamics.simulate(net, jax.random.normal(key, (32,)), 10.0).v


KERNELS: dict[str, tuple[str, Callable[..., Any], Callable[[], Any], int]] = {
    "tsp.search": ("maps of 50 cities", tsp.search, lambda: SMALL_ROUTE, 2**15),
    "tsp.anneal": ("restarts of 50 cities", tsp.anneal, lambda: SMALL_ROUTE, 2500),
    "memory.recall": ("probes of 512 neurons", recall, lambda: memory.store(PATTERNS), 512),
    "dynamics.simulate": ("runs of 32 neurons", simulate, lambda: NET, 512),
}
"""The unit, the kernel, its argument, and the numbers in its working state."""


@contextlib.contextmanager
def compiled_calls() -> Iterator[list[tuple[float, float]]]:
    """Note when each of the driver's programs starts and ends."""
    spans, call = [], jax.stages.Compiled.__call__

    def noted(*args: Any) -> Any:
        began, result = time.perf_counter(), jax.block_until_ready(call(*args))
        spans.append((began, time.perf_counter()))
        return result

    with mock.patch.object(jax.stages.Compiled, "__call__", noted):
        yield spans


def driver_rate(work: Callable[..., float]) -> tuple[float, float, float]:
    """The rate, the time to compile, and the percentage of the search during which no program ran."""
    began = time.perf_counter()
    work(seconds=SECONDS, stop=lambda: True)
    compiling = time.perf_counter() - began
    with compiled_calls() as spans:
        done = work(seconds=SECONDS)
    starts, ends = np.transpose(sorted(spans))
    idle = np.maximum(starts[1:] - np.maximum.accumulate(ends)[:-1], 0).sum()
    searching = ends.max() - starts[0]
    return done / searching, compiling, 100 * idle / searching


def kernel_rate(
    kernel: Callable[..., Any], argument: Callable[[], Any], numbers: int
) -> tuple[float, float, str]:
    chunk, shared = restarts.chunk_size(numbers), argument()
    count = chunk * restarts.lanes()
    run = timed(lambda: list(restarts.run(KEY, kernel, count, shared, chunk=chunk)))
    return count / run.seconds, run.compiling, ""


def main() -> None:
    describe_machine()
    platforms = list(dict.fromkeys([jax.default_backend(), "cpu"]))
    columns = [
        f"{what} on the {platform}"
        for platform in platforms
        for what in ("a second", "compiling, s", "% outside")
    ]
    print_header(["driver or kernel", "unit", *columns, "ratio"])
    for name, (unit, *job) in (DRIVERS | KERNELS).items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            rows = []
            for platform in platforms:
                with jax.default_device(platform):
                    rows.append((driver_rate if name in DRIVERS else kernel_rate)(*job))
            print_row([name, unit, *(cell for row in rows for cell in row), rows[0][0] / rows[-1][0]])


if __name__ == "__main__":
    counts(sys.argv[2:]) if sys.argv[1:2] == ["counts"] else main()
