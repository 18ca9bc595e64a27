"""What small quadratic jobs take, and the set-up of very large ones, beside dwave-samplers."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dimod
import jax
import networkx as nx
import numpy as np
import quadratic_families as families
from _common import describe_machine, print_header, print_row, timed
from dwave.samplers import SimulatedAnnealingSampler

from jaxneuro import quadratic
from jaxneuro.quadratic.ocean import HopfieldSampler

EXAMPLES = Path(__file__).parent.parent / "examples"
KEY = jax.random.key(0)
READS = 100


def once(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def sampler() -> None:
    """After the first model come three more draws, whose median time and mean best energy are given."""
    print_header([f"{READS} reads of", "first, s", "later, s", "energy", "dwave-samplers, s", "its energy"])
    for size, density in (5, 1), (50, 1), (200, 0.03), (200, 1):
        first, *later = (
            dimod.generators.ran_r(9, nx.gnp_random_graph(size, density, k), seed=k) for k in range(4)
        )
        cells: list[Any] = [once(HopfieldSampler().sample, first, num_reads=READS, seed=0)[1]]
        for kind in HopfieldSampler, SimulatedAnnealingSampler:
            runs = [once(kind().sample, model, num_reads=READS, seed=0) for model in later]
            cells += [f"{np.median([took for _, took in runs]):.3f}"]
            cells += [np.mean([reads.first.energy for reads, _ in runs])]
        print_row([f"{size} spins, density {density}", *cells])


def defaults() -> None:
    print_header(["quadratic.solve", "first, s", "another, s"])
    for name, family in {
        "a knapsack of 50 items": partial(families.knapsack, items=50),
        "12 facilities": lambda rng: quadratic.QAP(*rng.integers(10, size=(2, 12, 12))),
    }.items():
        print_row([name, *(once(quadratic.solve, KEY, family(np.random.default_rng(k)))[1] for k in (0, 1))])


def commands() -> None:
    print_header(["command", "cold, s", "cached, s"])
    for name, file in ("maxcut", "rivals.csv"), ("qubo", "workshop.lp"), ("qap", "workshop.dat"):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "jaxneuro", name, EXAMPLES / file]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            run = timed(partial(subprocess.check_output, command, env=environment), repeats=1)
        print_row([f"{name} {file}", run.seconds + run.compiling, run.seconds])


def set_up() -> None:
    """From the user's own arrays or model to what a kernel runs."""
    rng = np.random.default_rng(0)
    matrix, edges = rng.normal(size=(3000, 3000)), rng.integers(200_000, size=(1_000_000, 2))
    graph, rows = nx.Graph(edges[:200_000].tolist()), rng.integers(20_000, size=(100_000, 4))

    def cover() -> quadratic.Constrained:
        return quadratic.Constrained(quadratic.IQP(None, np.ones(20_000)), map(quadratic.at_least, rows))

    print_header(["set-up", "s"])
    for name, prepare in {
        "a dense QUBO of 3,000 bits": lambda: quadratic.prepare(quadratic.QUBO(matrix)),
        "a million edges": lambda: quadratic.prepare(quadratic.MaxCut.from_edges(edges)),
        "200,000 edges from NetworkX": lambda: quadratic.prepare(quadratic.MaxCut.from_networkx(graph)),
        "100,000 constraints": lambda: quadratic.prepare_constrained(cover()),
    }.items():
        print_row([name, once(prepare)[1]])
    model = dimod.BinaryQuadraticModel(matrix[:1500, :1500], "BINARY")
    for kind in HopfieldSampler, SimulatedAnnealingSampler:
        run = timed(partial(kind().sample, model, num_reads=1, num_sweeps=1), repeats=1)
        print_row([f"one sweep of a dense model of 1,500 bits, {kind.__name__}", run.seconds])


PARTS = {part.__name__: part for part in (sampler, defaults, commands, set_up)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(PARTS)}")
    names = parser.parse_args().parts or PARTS
    describe_machine()
    for name in names:
        PARTS[name]()
