"""Each driver's and kernel's rate on the device that is present, and its launches on an H100."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np
import scipy.sparse

from benchmarks import _h100
from benchmarks.harness import Table, selected, timed
from benchmarks.problems import maps
from jaxneuro import competitive, dynamics, feedforward, hardware, layered, memory, quadratic, restarts, tsp

SECONDS = 3.0

Driver = Callable[..., Any]
"""Takes a key, and the options that all drivers share."""


def _drivers() -> dict[str, Driver]:
    rng = np.random.default_rng(0)
    rows, net = rng.normal(size=(5000, 16)), dynamics.Network(rng.normal(size=(32, 32)) / 6)

    def on(driver: Driver, *arguments: Any) -> Driver:
        return lambda key, **options: driver(key, *arguments, **options)

    def sparse(spins: int, density: float) -> quadratic.Ising:
        return quadratic.Ising(scipy.sparse.random_array((spins, spins), density=density, rng=rng))

    def works(circuit: hardware.Circuit) -> jax.Array:
        return hardware.simulate(circuit, np.full(32, 0.1), 1e-3).ok

    def chip(key: jax.Array, circuit: hardware.Circuit) -> hardware.Circuit:
        return hardware.mismatch(key, circuit, 0.05)

    capacity = quadratic.Constraint(range(200), rng.integers(1, 50, 200), 0, 2000)
    problems = {
        "1,000 dense spins": quadratic.Ising(rng.normal(size=(1000, 1000))),
        "2,000 spins of degree 400": sparse(2000, 0.1),
        "10,000 sparse spins": sparse(10_000, 2e-4),
        "a knapsack of 200 items": quadratic.Constrained(quadratic.QUBO(-rng.random((200, 200))), [capacity]),
        "50 facilities": quadratic.QAP(*rng.integers(10, size=(2, 50, 50))),
    }
    return {
        "`tsp.solve`, 1,000 cities": on(tsp.solve, maps.uniform(rng, 1000)),
        **{f"`quadratic.solve`, {name}": on(quadratic.solve, problem) for name, problem in problems.items()},
        "`feedforward.fit`, 5,000 rows": on(feedforward.fit, rows, rows[:, 0] > 0),
        "`layered.fit`, 5,000 rows": on(layered.fit, rows, rows[:, 0] > 0),
        "`competitive.fit`, 5,000 rows": on(competitive.fit, rows, 10),
        "`competitive.fit_map`, 5,000 rows": on(competitive.fit_map, rows, (10, 10)),
        "`hardware.monte_carlo`, 32 neurons": on(hardware.monte_carlo, hardware.build(net), chip, works),
    }


def _spin_steps(solve: Driver, **options: Any) -> int:
    return 200 * solve(steps=200, **options).restarts


def _clusterings(fit: Driver, seconds: float, **options: Any) -> int:
    count = 32 * restarts.lanes() * restarts.chunk_size(50_000)
    fit(restarts=count, **options)
    return count


_WORK: dict[str, tuple[str, Callable[..., int]]] = {
    "`tsp.solve`, 1,000 cities": ("windows, with crossover", lambda solve, **o: solve(**o).windows),
    "`quadratic.solve`, 1,000 dense spins": ("steps of a restart", _spin_steps),
    "`quadratic.solve`, 10,000 sparse spins": ("steps of a restart", _spin_steps),
    "`quadratic.solve`, 50 facilities": ("steps of a restart", _spin_steps),
    "`feedforward.fit`, 5,000 rows": ("fits of 20 epochs", lambda fit, **o: len(fit(epochs=20, **o).scores)),
    "`competitive.fit`, 5,000 rows": ("clusterings", _clusterings),
    "`hardware.monte_carlo`, 32 neurons": ("short runs of a chip", lambda run, **o: len(run(**o).passed)),
}
"""The unit of a driver's work, and a call of it that returns how much it did."""


@contextlib.contextmanager
def _compiled_calls() -> Iterator[list[tuple[float, float]]]:
    """Note when each of the driver's programs starts and ends."""
    spans, call = [], jax.stages.Compiled.__call__

    def noted(*args: Any) -> Any:
        began, result = time.perf_counter(), jax.block_until_ready(call(*args))
        spans.append((began, time.perf_counter()))
        return result

    with mock.patch.object(jax.stages.Compiled, "__call__", noted):
        yield spans


def _driver_rate(work: Callable[..., int], driver: Driver) -> dict[str, float]:
    run, began = partial(work, partial(driver, jax.random.key(0)), seconds=SECONDS), time.perf_counter()
    run(stop=lambda: True)
    compiling = time.perf_counter() - began
    with _compiled_calls() as spans:
        done = run()
    starts, ends = np.transpose(sorted(spans))
    idle = np.maximum(starts[1:] - np.maximum.accumulate(ends)[:-1], 0).sum()
    searching = ends.max() - starts[0]
    return {"a second": done / searching, "compiling, s": compiling, "outside, %": 100 * idle / searching}


def _kernel_rate(kernel: Callable[..., Any], argument: Callable[[], Any], numbers: int) -> dict[str, float]:
    """`numbers` is the size of one restart's working state."""
    chunk, shared = restarts.chunk_size(numbers), argument()
    count = chunk * restarts.lanes()
    run = timed(lambda: list(restarts.run(jax.random.key(0), kernel, count, shared, chunk=chunk)))
    return {"a second": count / run.seconds, "compiling, s": run.compiling}


def _recall(key: jax.Array, stored: Any) -> jax.Array:
    return memory.recall(stored, jax.random.rademacher(key, (512,), float)).state


def _simulate(key: jax.Array, net: dynamics.Network) -> jax.Array:
    return dynamics.simulate(net, jax.random.normal(key, (32,)), 10.0).v


def rates() -> Table:
    rng, drivers = np.random.default_rng(0), _drivers()
    cities = partial(np.asarray, maps.uniform(rng, 50))
    stored = partial(memory.store, rng.choice([-1.0, 1.0], (50, 512)))
    net = partial(dynamics.Network, rng.normal(size=(32, 32)) / 6)
    cases = {name: (unit, partial(_driver_rate, work, drivers[name])) for name, (unit, work) in _WORK.items()}
    cases |= {
        "`tsp.search`, 50 cities": ("maps", partial(_kernel_rate, tsp.search, cities, 2**15)),
        "`tsp.anneal`, 50 cities": ("restarts", partial(_kernel_rate, tsp.anneal, cities, 2500)),
        "`memory.recall`, 512 neurons": ("random probes", partial(_kernel_rate, _recall, stored, 512)),
        "`dynamics.simulate`, 32 neurons": ("runs", partial(_kernel_rate, _simulate, net, 512)),
    }
    for name in selected(cases):
        unit, rate = cases[name]
        row = {"driver or kernel": name, "unit": unit} | rate()
        if jax.default_backend() != "cpu":
            with jax.default_device("cpu"):
                row["times its CPU's rate"] = row["a second"] / rate()["a second"]
        yield row


def launches() -> Table:
    # Both must come before JAX starts a device.
    jax.config.update("jax_platforms", "cpu")
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false"
    drivers = _drivers()
    for name in selected(drivers):
        found = _h100.of_driver(partial(drivers[name], jax.random.key(0)))
        yield {
            "counts for an H100": name,
            "restarts": found.restarts,
            "chunk": found.chunk,
            "steps": found.steps,
            "launches a step": found.step.launches,
            "waits a step": found.step.waits,
            "launches": found.whole.launches,
            "waits": found.whole.waits,
            "loops of unknown count": found.whole.open_loops,
            "GB": f"{found.whole.gigabytes:.2f}",
        }
