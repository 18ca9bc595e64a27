"""`jaxneuro.quadratic` beside dwave-samplers, CP-SAT, SCIP, HiGHS and exact answers.

jaxneuro runs on every core, and each peer gets as many seconds of one core as jaxneuro had in all. The peers
run side by side, each in a process of its own, since HiGHS and OR-Tools cannot share one.
"""

import csv
import itertools
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize
import scipy.sparse

from benchmarks.harness import CORES, DATA, Table, cell, cold_command, processes, selected, side_by_side
from benchmarks.peers import quadratic as peers
from benchmarks.problems import programmes
from jaxneuro import io, quadratic

SEED = 1000  # tuning uses seeds below it
KEY = jax.random.key(SEED)
SAMPLERS = {
    "one anneal": partial(peers.annealer, reads=1),
    "50 anneals": partial(peers.annealer, reads=50),
    "tabu": peers.tabu,
}
EXACT = {"CP-SAT": peers.cp_sat, "SCIP": peers.scip}

QUADRATIC = {
    "independent": partial(programmes.independent_set, nodes=750, degree=112.5),
    "clique": partial(programmes.clique, nodes=250, density=0.6),
    "colour-3": partial(programmes.colouring, nodes=450, colours=3, degree=4.4),
    "colour-5": partial(programmes.colouring, nodes=450, colours=5, degree=12.5),
    "sudoku": programmes.sudoku,
    "labelling": partial(programmes.labelling, sites=100, labels=6, degree=30, decades=1),
    "frequencies": partial(programmes.frequencies, links=30, channels=30),
    "districts": partial(programmes.districts, nodes=200, parts=5),
    "tour": partial(programmes.tour, cities=25),
    "portfolio": partial(programmes.portfolio, assets=500, held=50),
    "quadratic-knapsack": partial(programmes.quadratic_knapsack, items=200, density=0.5),
    "plants": partial(programmes.plants, machines=40, sites=12, load=0.92),
    "row-layout": partial(programmes.row_layout, rooms=40),
    "shortest-path": partial(programmes.shortest_path, side=14),
}
EVERYDAY = {
    "knapsack": partial(programmes.knapsack, items=200),
    "knapsacks": partial(programmes.multiple_knapsack, items=50, limits=5),
    "cover": partial(programmes.set_cover, elements=100, sets=300, density=0.04),
    "50000-rows": partial(programmes.set_cover, elements=50_000, sets=10_000, density=4e-4),
    "roster": programmes.roster,
    "max-sat": partial(programmes.clauses, bits=200, ratio=6, heaviest=20),
    "partition": partial(programmes.partition, count=50),
    "bisection": partial(programmes.bisection, nodes=500),
    "bisection-geometric": partial(programmes.bisection, nodes=500, geometric=True),
}


class _Result(NamedTuple):
    """The best of some states; a lower one is better."""

    broken: float
    cost: float
    text: str

    @classmethod
    def of(cls, problem: Any, found: peers.Found | None) -> "_Result":
        if found is None or not len(found.states):
            return cls(np.inf, np.inf, "" if found is None else "none found")
        problem = peers.constrained(problem)
        broken, sign = problem.violations(found.states), -1 if problem.maximize else 1
        if broken.min():
            return cls(broken.min(), np.inf, f"{broken.min()} broken")
        cost = min(sign * problem.value(found.states[broken == 0]))
        return cls(0, cost, ("solved" if problem.is_puzzle else _value(sign * cost)) + found.remark)


def _value(value: float) -> str:
    return cell(round(value) if abs(value - round(value)) < 1e-6 else value, digits=5)


def _ours(problem: Any, state: Any) -> _Result:
    bits = np.eye(problem.size, dtype=int)[state] if isinstance(problem, quadratic.QAP) else np.array(state)
    return _Result.of(problem, peers.Found(bits.reshape(1, -1)))


def _peer(solver: Callable[..., Any], problem: Any, seconds: float) -> _Result:
    return _Result.of(
        problem, solver(problem if solver is peers.faq else peers.constrained(problem), seconds)
    )


def _theirs(
    cases: list[tuple[Any, float]], others: dict[str, Callable[..., Any]]
) -> Iterator[dict[str, _Result]]:
    """For each problem and its CPU seconds: the best of the samplers, and each of the others."""
    solvers = others | SAMPLERS
    with processes(max_tasks_per_child=1) as pool:
        for runs in [
            {name: pool.submit(_peer, own, *case) for name, own in solvers.items()} for case in cases
        ]:
            results = {name: run.result() for name, run in runs.items()}
            print(", ".join(f"{name}: {results[name].text}" for name in SAMPLERS))
            yield {"samplers": min(results.pop(name) for name in SAMPLERS), **results}


def _texts(results: dict[str, _Result]) -> dict[str, str]:
    return {name: result.text for name, result in results.items()}


def _library(
    folder: str,
    suffix: str,
    command: str,
    read: Callable[[Path], Any],
    seconds: float,
    others: dict[str, Callable[..., Any]],
    variants: Iterable[str] = (),
) -> Table:
    """The command, cold, on each instance of a public library, and again with each variant's options."""
    rows = csv.DictReader((DATA / folder / "best_known.csv").read_text().splitlines())
    known = {row["name"]: float(row.get("best") or [*row.values()][-1]) for row in rows}
    state, gaps = {"maxcut": "sides", "qubo": "x", "qap": "permutation"}[command], []
    for name in selected(known):
        problem = read(path := DATA / folder / f"{name}{suffix}")
        run = partial(cold_command, command, path, "--seconds", seconds, "--seed", SEED)
        outputs = {"jaxneuro": run().output} | {f"`{own}`": run(*own.split()).output for own in variants}
        results = {heading: _ours(problem, output[state]) for heading, output in outputs.items()}
        (theirs,) = _theirs([(problem, CORES * seconds)], others)
        results |= theirs
        best = -known[name] if getattr(problem, "maximize", False) else known[name]
        gaps.append([100 * (result.cost - best) / abs(best) for result in results.values()])
        method = outputs["jaxneuro"]["method"] + ", merged" * outputs["jaxneuro"]["merged"]
        yield {"instance": name, "best known": _value(known[name]), "`method`": method, **_texts(results)}
    reached, means = np.sum(np.array(gaps) < 1e-6, axis=0), np.clip(gaps, 0, None).mean(axis=0)
    yield {"instance": "**at the best known**", **dict(zip(results, reached, strict=True))}
    finite = {heading: mean for heading, mean in zip(results, means, strict=True) if np.isfinite(mean)}
    yield {"instance": "**mean gap, %**", **finite}


def gset() -> Table:
    yield from _library("gset", "", "maxcut", io.read_graph, 5, EXACT, ["--method rc --no-merge"])


def beasley() -> Table:
    yield from _library("qubo", ".sparse", "qubo", io.read_qubo, 5, EXACT)


def qaplib() -> Table:
    yield from _library("qaplib", ".dat", "qap", io.read_qap, 5, EXACT | {"SciPy": peers.faq})


def qplib() -> Table:
    yield from _library("qplib", ".lp.gz", "qubo", io.read_programme, 10, EXACT)


def _solved(
    builders: dict[str, Callable[..., Any]], seconds: float | None, others: dict[str, Callable[..., Any]]
) -> Table:
    """`quadratic.solve`, with its set-up and compiling, for so long or with its defaults."""
    rows, cases = [], []
    for name in selected(builders):
        problem = builders[name](np.random.default_rng(SEED))
        jax.clear_caches()
        began, used = time.perf_counter(), time.process_time()
        found = quadratic.solve(KEY, problem, seconds=seconds)
        took, used = time.perf_counter() - began, time.process_time() - used
        cases.append((problem, used if seconds is None else CORES * seconds))
        ours = {"`method`": found.method, "seconds": took, "jaxneuro": _ours(problem, found.state).text}
        rows.append({"problem": name + " (max)" * problem.maximize, **ours})
    for row, theirs in zip(rows, _theirs(cases, others), strict=True):
        yield row | _texts(theirs)


def families() -> Table:
    def colouring(name: str, colours: int, _: Any) -> quadratic.Constrained:
        return programmes.coloured(io.read_graph(DATA / "colouring" / f"{name}.col"), colours)

    public = {
        f"{name}, {k} colours": partial(colouring, name, k)
        for name, k in (("le450_15c", 15), ("DSJC500.1", 12))
    }
    yield from _solved(public | QUADRATIC, 10, EXACT)


def defaults() -> Table:
    yield from _solved(EVERYDAY, None, EXACT | {"HiGHS": peers.highs})


def linear() -> Table:
    covers = {path.stem: partial(programmes.read_cover, path) for path in sorted(DATA.glob("cover/*.txt"))}
    models = {path.stem: partial(io.read_programme, path) for path in sorted(DATA.glob("miplib/*.mps"))}
    builders = {name: lambda _, read=read: read() for name, read in (covers | models).items()}
    yield from _solved(builders, 10, EXACT | {"HiGHS": peers.highs})


def penalties() -> Table:
    builders = {name: lambda rng, own=own: own(rng).to_qubo() for name, own in (QUADRATIC | EVERYDAY).items()}
    yield from _solved(builders, 10, EXACT)


def _as_model(problem: quadratic.Constrained) -> Any:
    """For one whose only constraints are one-hot."""
    import dimod

    cost, model = problem.cost(), dimod.ConstrainedQuadraticModel()
    bqm = dimod.BQM(cost.linear, scipy.sparse.csr_array(cost.matrix).toarray(), cost.constant, "BINARY")
    model.set_objective(bqm.relabel_variables({k: f"x{k}" for k in range(cost.size)}, inplace=False))
    for constraint in problem.constraints:
        model.add_constraint([(f"x{bit}", 1) for bit in constraint.variables], "==", 1)
    return model


def forms() -> Table:
    import dimod

    from jaxneuro.quadratic.ocean import HopfieldSampler

    problems: dict[str, Any] = {
        name: io.read_qap(DATA / f"qaplib/{name}.dat") for name in ("bur26a", "kra30a", "tai20a")
    }
    problems["bqp500-1"] = io.read_qubo(DATA / "qubo/bqp500-1.sparse")
    problems["G14"] = io.read_graph(DATA / "gset/G14").to_qubo()
    for name in selected(problems):
        with tempfile.TemporaryDirectory() as folder:
            model, path = _as_model(peers.constrained(problems[name])), Path(folder, "model.lp")
            path.write_text(dimod.lp.dumps(model))
            posed = {"as itself": problems[name], "as an LP file": io.read_programme(path)}
        values = {
            form: [quadratic.solve(jax.random.key(seed), own, seconds=5).value for seed in range(3)]
            for form, own in posed.items()
        }
        reads = (HopfieldSampler().sample_cqm(model, 5, seed=seed) for seed in range(3))
        values["as a dimod model"] = [own.filter(lambda read: read.is_feasible).first.energy for own in reads]
        spans = {form: " to ".join(map(_value, sorted({min(own), max(own)}))) for form, own in values.items()}
        yield {"instance": name, **spans}


def _least_energy(ising: quadratic.Ising) -> float:
    """Every state of one half of the spins, against every state of the other."""
    matrix, half = scipy.sparse.csr_array(ising.matrix).toarray(), ising.size // 2
    sides = [np.array(list(itertools.product([-1.0, 1.0], repeat=own))) for own in (half, ising.size - half)]
    blocks = matrix[:half, :half], matrix[half:, half:]
    left, right = (((side @ block) * side).sum(axis=1) / 2 for side, block in zip(sides, blocks, strict=True))
    return ising.constant - (sides[0] @ matrix[:half, half:] @ sides[1].T + left[:, None] + right).max()


def graphs() -> Table:
    listed = [(family, graph) for family, graph in programmes.structured_graphs(24) if len(graph) <= 24]
    for family in selected(dict(listed)):
        shares: list[float] = []
        for cut in (
            quadratic.MaxCut.from_networkx(graph, weight=None) for own, graph in listed if own == family
        ):
            best = -_least_energy(cut.to_ising())
            shares += (
                np.mean(quadratic.solve(jax.random.key(seed), cut).values == best) for seed in range(10)
            )
        yield {
            "graphs": family,
            "runs": len(shares),
            "missed": shares.count(0),
            "least share of restarts at the best, %": 100 * min(shares),
        }


def _production(rng: np.random.Generator, seed: int, size: int) -> tuple[Any, float]:
    problem = programmes.production(rng, 3 + seed % 6, size)
    limits = problem.rows.matrix, problem.rows.low, problem.rows.high
    exact = scipy.optimize.milp(
        problem.cost().linear, integrality=1, constraints=limits, options={"mip_rel_gap": 0}
    )
    return problem, round(-exact.fun)


def _squares(rng: np.random.Generator, seed: int, size: int) -> tuple[Any, float]:
    skew, point = rng.integers(-2, 3, (2 + seed % 5,) * 2), rng.integers(-size, size, 2 + seed % 5) // 100
    metric = skew.T @ skew + np.eye(len(skew))
    problem = quadratic.IQP(metric, -2 * metric @ point, low=-size, high=size)
    return problem, problem.value(point)


def integers() -> Table:
    kinds = {"production, against HiGHS": _production, "squares, with a planted zero": _squares}
    for kind, size in itertools.product(selected(kinds), (10**3, 10**6, 10**9)):
        cases = [kinds[kind](np.random.default_rng(SEED + seed), seed, size) for seed in range(10)]
        gaps = [
            abs(quadratic.solve(jax.random.key(0), own).value - best) / max(abs(best), 1)
            for own, best in cases
        ]
        yield {"family": kind, "range": size, "exact, of 10": gaps.count(0), "worst gap, %": 100 * max(gaps)}


def traced() -> Table:
    matrices = jax.numpy.asarray(np.random.default_rng(0).normal(size=(500, 32, 32)))
    wiring = quadratic.prepare_constrained(programmes.knapsack(np.random.default_rng(0), 32))
    pairs = (quadratic.prepare, quadratic.bifurcate), (wiring.with_objective, quadratic.satisfy)
    for (prepare, kernel), keys in itertools.product(pairs, (KEY, jax.random.split(KEY, 16))):
        preparing = jax.jit(jax.vmap(lambda matrix, prepare=prepare: prepare(quadratic.QUBO(matrix))))
        running = jax.jit(jax.vmap(partial(kernel, keys)))
        first, second = side_by_side(partial(preparing, matrices), partial(running, preparing(matrices)))
        yield {
            "calls": f"`{prepare.__name__}`, `{kernel.__name__}`",
            "restarts of each": keys.size,
            "preparing, ms": 1e3 * first.seconds,
            "running, ms": 1e3 * second.seconds,
            "ratio": first.seconds / second.seconds,
        }


def dense() -> Table:
    rng, shape = np.random.default_rng(0), (2000, 2000)
    halves = {
        "±1": np.triu(rng.choice([-1.0, 1.0], shape), 1),
        "Gaussian": np.triu(rng.normal(size=shape), 1),
    }
    for name in selected(halves):
        problem = quadratic.Ising(halves[name] + halves[name].T)
        compiling = quadratic.solve(KEY, problem, seconds=0).compile_seconds
        for sweeps in 1000, 4000:
            (energy, seconds), times = peers.anneal_on_each_core(problem, sweeps), []
            for key in jax.random.split(KEY, 5):
                began = time.perf_counter()
                reached = quadratic.solve(key, problem, seconds=seconds, target=energy).value <= energy
                times.append(time.perf_counter() - began if reached else np.inf)
            yield {
                "couplings": name,
                "annealer's sweeps": sweeps,
                "annealer, s": seconds,
                "jaxneuro, s": np.median(times),
                "ratio": seconds / np.median(times),
                "compiling, s": compiling,
            }


def sampler() -> Table:
    import dimod
    import networkx as nx
    from dwave.samplers import SimulatedAnnealingSampler

    from jaxneuro.quadratic.ocean import HopfieldSampler

    for size, density in (5, 1), (50, 1), (200, 0.03), (200, 1):
        model = dimod.generators.ran_r(9, nx.gnp_random_graph(size, density, SEED), seed=SEED)
        jax.clear_caches()
        samplers = HopfieldSampler(), SimulatedAnnealingSampler()
        ours, theirs = side_by_side(*(partial(own.sample, model, num_reads=100, seed=0) for own in samplers))
        yield {
            "spins": size,
            "density": f"{density:g}",
            "jaxneuro, ms": 1e3 * ours.seconds,
            "dwave-samplers, ms": 1e3 * theirs.seconds,
            "ratio": theirs.seconds / ours.seconds,
            "best energy": _value(ours.result.first.energy),
            "theirs": _value(theirs.result.first.energy),
            "compiling, s": ours.compiling,
        }


def large() -> Table:
    for edges in 100_000, 1_000_000:
        nodes = edges // 5
        ends = np.random.default_rng(SEED).integers(1, nodes + 1, (edges, 2))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "graph"
            np.savetxt(path, np.c_[ends, np.ones(edges)], "%d", header=f"{nodes} {edges}", comments="")
            run, graph = cold_command("maxcut", path), io.read_graph(path)
        yield {
            "edges": edges,
            "seconds": run.seconds,
            "MB": run.megabytes,
            "cut": _value(run.output["cut"]),
            "one anneal's": _peer(SAMPLERS["one anneal"], graph, CORES * run.seconds).text,
        }
