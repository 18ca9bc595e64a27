"""`quadratic.solve` on constrained problems, lattices and cuts, beside peers at equal CPU time.

jaxneuro runs on every core that it may use, and its time includes set-up and compiling. Each peer gets as
many seconds of one core as jaxneuro had in all, not counting the building of its model. They run side by
side, each in a process of its own, since HiGHS and OR-Tools cannot share one.
"""

import argparse
import csv
import fnmatch
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import quadratic_families as families
from _common import DATA, cold_command, describe_machine, print_header, print_row
from quadratic_peers import CORES
from quadratic_rivals import RIVALS

from jaxneuro import io, quadratic


class Case(NamedTuple):
    build: Callable[[np.random.Generator], Any]
    timed: bool = True
    """Whether jaxneuro gets `--seconds`, instead of its defaults."""
    best: float | None = None
    """The published optimum, or best known value."""
    path: Path | None = None
    """A file for `jaxneuro qubo`, whose seconds then include starting Python and reading."""


def public(folder: str, suffix: str, read: Callable[..., Any], cold: bool = False) -> dict[str, Case]:
    if not (table := DATA / folder / "best_known.csv").exists():
        return {}
    rows = csv.DictReader(table.read_text().splitlines())
    listed = [(row["name"], float(row.get("best") or [*row.values()][-1])) for row in rows]
    paths = {name: DATA / folder / f"{name}{suffix}" for name, _ in listed}
    return {
        name: Case(lambda _, path=paths[name]: read(path), True, best, paths[name] if cold else None)
        for name, best in listed
    }


def as_penalties(name: str) -> Case:
    """A family's QUBO, at the default strength, as another program might hand it over."""
    return Case(lambda rng: FAMILIES[name].build(rng).to_qubo())


FAMILIES = {
    "knapsack": Case(partial(families.knapsack, items=200), timed=False),
    "knapsacks": Case(partial(families.multiple_knapsack, items=50, limits=5), timed=False),
    "cover": Case(partial(families.set_cover, elements=100, sets=300, density=0.04), timed=False),
    "roster": Case(families.roster, timed=False),
    "quadratic-knapsack": Case(partial(families.quadratic_knapsack, items=200, density=0.5)),
    "portfolio": Case(partial(families.portfolio, assets=500, held=50)),
    "sudoku": Case(families.sudoku),
    "colour-3": Case(partial(families.colouring, nodes=450, colours=3, degree=4.4)),
    "colour-5": Case(partial(families.colouring, nodes=450, colours=5, degree=12.5)),
    "max-sat": Case(partial(families.clauses, bits=200, ratio=6, heaviest=20), timed=False),
    "independent": Case(partial(families.independent_set, nodes=750, degree=112.5)),
    "partition": Case(partial(families.partition, count=50), timed=False),
    "bisection": Case(partial(families.bisection, nodes=500), timed=False),
    "bisection-geometric": Case(partial(families.bisection, nodes=500, geometric=True), timed=False),
    "50000-rows": Case(partial(families.set_cover, elements=50_000, sets=10_000, density=4e-4), timed=False),
    "labelling": Case(partial(families.labelling, sites=100, labels=6, degree=30, decades=1)),
    "frequencies": Case(partial(families.frequencies, links=30, channels=30)),
    "plants": Case(partial(families.plants, machines=40, sites=12, load=0.92)),
    "row-layout": Case(partial(families.row_layout, rooms=40)),
    "shortest-path": Case(partial(families.shortest_path, side=14)),
    "clique": Case(partial(families.clique, nodes=250, density=0.6)),
    "districts": Case(partial(families.districts, nodes=200, parts=5)),
    "tour": Case(partial(families.tour, cities=25)),
}
PENALISED = (
    *(
        "independent",
        "clique",
        "colour-5",
        "sudoku",
        "labelling",
        "frequencies",
        "districts",
        "tour",
        "roster",
    ),
    *("bisection", "portfolio", "knapsacks", "quadratic-knapsack", "cover", "plants"),
)
CASES = {
    **FAMILIES,
    **{f"qubo-{name}": as_penalties(name) for name in PENALISED},
    "le450_15c": Case(lambda _: families.coloured(io.read_graph(DATA / "colouring/le450_15c.col"), 15)),
    "DSJC500.1": Case(lambda _: families.coloured(io.read_graph(DATA / "colouring/DSJC500.1.col"), 12)),
    **public("qplib", ".lp.gz", io.read_programme, cold=True),
    **public("cover", ".txt", families.read_cover),
    **public("miplib", ".mps", io.read_programme),
    **public("gset", "", io.read_graph),
}


def cell(problem: Any, states: np.ndarray) -> str:
    """The best value among the feasible states, or else the fewest constraints broken."""
    if not len(states):
        return "none found"
    constrained = isinstance(problem, quadratic.Constrained)
    broken = problem.violations(states) if constrained else np.zeros(len(states), int)
    if broken.min():
        return f"{broken.min()} broken"
    values = problem.value(states[broken == 0])
    return (
        "solved" if constrained and problem.is_puzzle else f"{(max if problem.maximize else min)(values):.8g}"
    )


def rival_cell(name: str, problem: Any, seconds: float) -> str:
    found = RIVALS[name](problem, seconds)
    return "" if found is None else cell(problem, found.states) + found.remark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"or patterns; by default all: {', '.join(CASES)}")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1000, help="tuning uses seeds below 1000")
    parser.add_argument("--peers", nargs="*", choices=RIVALS, default=list(RIVALS))
    args = parser.parse_args()

    describe_machine()
    print_header(
        ["problem", "best known", "equation", "jaxneuro", "seconds", "peers' CPU seconds", *args.peers]
    )
    for name in [own for pattern in args.names or ["*"] for own in fnmatch.filter(CASES, pattern)]:
        case = CASES[name]
        problem = case.build(np.random.default_rng(args.seed))
        began, used = time.perf_counter(), time.process_time()
        if case.path is None:
            found = quadratic.solve(
                jax.random.key(args.seed), problem, seconds=args.seconds if case.timed else None
            )
            method, ours = found.method, cell(problem, found.state[None])
            if found.merged:
                ours += f" (the network alone: {(max if problem.maximize else min)(found.values):.8g})"
        else:
            output = cold_command("qubo", case.path, "--seconds", args.seconds, "--seed", args.seed).output
            method, ours = output["method"], cell(problem, np.array([output["x"]]))
        took, used = time.perf_counter() - began, time.process_time() - used
        allowed = CORES * args.seconds if case.timed else used
        with ProcessPoolExecutor(CORES, get_context("spawn"), max_tasks_per_child=1) as pool:
            theirs = list(pool.map(partial(rival_cell, problem=problem, seconds=allowed), args.peers))
        best = "" if case.best is None else f"{case.best:.8g}"
        print_row([name, best, method, ours, f"{took:.1f}", f"{allowed:.1f}", *theirs])


if __name__ == "__main__":
    main()
