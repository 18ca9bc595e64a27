"""Time to the annealer's energy on 2,000 fully connected spins, and memory on large sparse graphs."""

import argparse
import functools
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import quadratic_peers
from _common import cold_command, describe_machine, print_header, print_row, timed

from jaxneuro import quadratic

SPINS = 2000
SEEDS = 5


def dense(name: str, couplings: np.ndarray, efforts: list[tuple[int, int]]) -> None:
    upper = np.triu(couplings, 1)
    problem = quadratic.Ising(upper + upper.T)
    peer = quadratic_peers.Annealer(problem)
    compiling = timed(lambda: quadratic.solve(jax.random.key(0), problem, seconds=0)).compiling
    print(f"\n{name} couplings. jaxneuro compiles in {compiling:.1f} s; its times include its set-up.")
    print_header(
        ["reads a core × sweeps", "energy", "annealer, s", "jaxneuro, median s", "ratio", "each seed"]
    )
    for reads, sweeps in efforts:
        spins, seconds = peer.run(reads, sweeps)
        energy, times = problem.value(spins), []
        for seed in range(SEEDS):
            solve = functools.partial(quadratic.solve, jax.random.key(seed), problem, seconds=seconds)
            began = time.perf_counter()
            reached = solve(target=energy).value <= energy
            times.append(time.perf_counter() - began if reached else np.inf)
        median, each = float(np.median(times)), " ".join(f"{own:.2f}" for own in times)
        print_row([f"{reads} × {sweeps}", energy, seconds, median, seconds / median, each])


def sparse(sizes: list[int]) -> None:
    print_header(["nodes", "edges", "share of edges cut", "seconds", "MB"])
    with tempfile.TemporaryDirectory() as folder:
        for edges in sizes:
            path, nodes = Path(folder) / "graph", edges // 5
            ends = np.random.default_rng(edges).integers(1, nodes + 1, (edges, 2))
            np.savetxt(path, np.c_[ends, np.ones(edges)], "%d", header=f"{nodes} {edges}", comments="")
            run = cold_command("maxcut", path)
            print_row([nodes, edges, f"{run.output['cut'] / edges:.4f}", run.seconds, run.megabytes])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="add long anneals, and a million edges")
    long = parser.parse_args().long
    describe_machine()
    rng, shape = np.random.default_rng(0), (SPINS, SPINS)
    efforts = [(1, 1000), (1, 4000), (16, 2000), (1, 32_000)] if long else [(1, 1000), (1, 4000)]
    dense("±1", rng.choice([-1.0, 1.0], shape), efforts)
    dense("Gaussian", rng.normal(size=shape), efforts)
    sparse([100_000, 1_000_000] if long else [100_000])
