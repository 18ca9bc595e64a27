"""`quadratic.solve` beside exact answers and beside itself, and what tracing a problem costs.

`graphs`: structured graphs of up to 24 nodes against brute force. `integers`: wide ranges against HiGHS or a
planted optimum. `forms`: one problem as itself, as an LP file and as a dimod model. `traced`: `prepare` and
`with_objective` under `vmap`, beside the run that follows.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dimod
import jax
import networkx as nx
import numpy as np
import quadratic_families as families
import scipy.optimize
import scipy.sparse
from _common import DATA, describe_machine, print_header, print_row, timed

from jaxneuro import io, quadratic
from jaxneuro.quadratic.ocean import HopfieldSampler

KEY = jax.random.key(0)
MOST_NODES = 24


def structured() -> Iterator[tuple[str, nx.Graph]]:
    for shape in itertools.product(range(2, 13), repeat=2):
        square = nx.grid_2d_graph(*shape)
        slanted = [((i, j), (i + 1, j + 1)) for i, j in square if (i + 1, j + 1) in square]
        yield "triangular", nx.Graph([*square.edges, *slanted])
        yield "triangular", nx.triangular_lattice_graph(*shape)
        wrapped = [((i, j), ((i + 1) % shape[0], (j + 1) % shape[1])) for i, j in square]
        yield "tori", nx.Graph([*(torus := nx.grid_2d_graph(*shape, periodic=True)).edges, *wrapped])
        yield "tori", torus
        yield "king's", nx.strong_product(*map(nx.path_graph, shape))
        yield "rook's", nx.cartesian_product(*map(nx.complete_graph, shape))
        yield "cliques", nx.ring_of_cliques(*shape)
        yield "cliques", nx.barbell_graph(*shape)
        yield "kagome and Petersen", nx.line_graph(nx.hexagonal_lattice_graph(shape[0] - 1, shape[1] - 1))
        if 2 * shape[1] < shape[0]:
            yield "kagome and Petersen", nx.generalized_petersen_graph(*shape)
    for nodes in range(5, MOST_NODES + 1):
        yield from (
            ("circulant", nx.circulant_graph(nodes, own)) for own in ([1, 2], [1, 2, 3], [1, 4], [2, 3, 5])
        )
        yield from (("wheels and Turán", own) for own in (nx.wheel_graph(nodes), nx.turan_graph(nodes, 3)))


def least_energy(ising: quadratic.Ising) -> float:
    """Every state of one half of the spins, against every state of the other."""
    matrix, half = scipy.sparse.csr_array(ising.matrix).toarray(), ising.size // 2
    sides = [np.array(list(itertools.product([-1.0, 1.0], repeat=own))) for own in (half, ising.size - half)]
    blocks = matrix[:half, :half], matrix[half:, half:]
    left, right = (((side @ block) * side).sum(axis=1) / 2 for side, block in zip(sides, blocks, strict=True))
    return ising.constant - (sides[0] @ matrix[:half, half:] @ sides[1].T + left[:, None] + right).max()


def graphs(args: argparse.Namespace) -> None:
    shares: dict[str, list[float]] = {}
    for family, graph in structured():
        if len(graph) <= MOST_NODES:
            ising = (cut := quadratic.MaxCut.from_networkx(graph, weight=None)).to_ising()
            runs = [quadratic.solve(jax.random.key(seed), cut) for seed in range(args.seeds)]
            best = -least_energy(ising)
            shares.setdefault(family, []).extend(np.mean(run.values == best) for run in runs)
    print_header(["graphs", "runs", "missed", "least share of restarts at the best"])
    for family, own in shares.items():
        print_row([family, len(own), own.count(0), min(own)])


def integers(args: argparse.Namespace) -> None:
    print_header(["family", "range", "problems", "exact", "worst miss, as a share of the value"])
    for size in 10**3, 10**6, 10**9:
        misses: dict[str, list[float]] = {"production, against HiGHS": [], "squares, with a planted zero": []}
        for seed in range(args.seeds):
            rng = np.random.default_rng(1000 + seed)
            made = families.production(rng, 3 + seed % 6, size)
            limits = made.rows.matrix, made.rows.low, made.rows.high
            exact = scipy.optimize.milp(
                made.cost().linear, integrality=1, constraints=limits, options={"mip_rel_gap": 0}
            )
            skew, point = (
                rng.integers(-2, 3, (2 + seed % 5,) * 2),
                rng.integers(-size, size, 2 + seed % 5) // 100,
            )
            metric = skew.T @ skew + np.eye(len(skew))
            squares = quadratic.IQP(metric, -2 * metric @ point, low=-size, high=size)
            for own, problem, best in zip(
                misses.values(), (made, squares), (-exact.fun, squares.value(point)), strict=True
            ):
                own.append(abs(quadratic.solve(KEY, problem).value - round(best)) / max(abs(best), 1))
        for family, own in misses.items():
            print_row([family, f"{size:,}", len(own), own.count(0), f"{max(own):.1e}"])


def as_model(problem: Any) -> dimod.ConstrainedQuadraticModel:
    model = dimod.ConstrainedQuadraticModel()
    if isinstance(problem, quadratic.QAP):
        grid = np.arange(problem.size**2).reshape(problem.size, -1)
        cost, lines = (
            quadratic.QUBO(np.kron(problem.flows, problem.distances), problem.costs.ravel()),
            [*grid, *grid.T],
        )
    else:
        cost, lines = problem.to_qubo(), []
    bqm = dimod.BQM(cost.linear, scipy.sparse.csr_array(cost.matrix).toarray(), cost.constant, "BINARY")
    model.set_objective(bqm.relabel_variables({k: f"x{k}" for k in range(cost.size)}, inplace=False))
    for line in lines:
        model.add_constraint([(f"x{bit}", 1) for bit in line], "==", 1)
    return model


def forms(args: argparse.Namespace) -> None:
    print_header([f"cost in {args.seconds:g} s", "as itself", "as an LP file", "as a dimod model"])
    problems: dict[str, Any] = {
        name: io.read_qap(DATA / f"qaplib/{name}.dat") for name in ("bur26a", "kra30a", "tai20a")
    }
    problems |= {
        "bqp500-1": io.read_qubo(DATA / "qubo/bqp500-1.sparse"),
        "G14": io.read_graph(DATA / "gset/G14").to_qubo(),
    }
    for name, problem in problems.items():
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.lp")).write_text(dimod.lp.dumps(model := as_model(problem)))
            values = [
                quadratic.solve(KEY, own, seconds=args.seconds).value
                for own in (problem, io.read_programme(path))
            ]
        reads = (
            HopfieldSampler().sample_cqm(model, args.seconds, seed=0).filter(lambda read: read.is_feasible)
        )
        print_row([name, *(f"{value:,.0f}" for value in (*values, reads.first.energy))])


def traced(args: argparse.Namespace) -> None:
    matrices = jax.numpy.asarray(np.random.default_rng(0).normal(size=(500, 32, 32)))
    wiring = quadratic.prepare_constrained(families.knapsack(np.random.default_rng(0), 32))
    print_header(["500 problems of 32 bits", "restarts of each", "preparing, ms", "running, ms", "ratio"])
    for prepare, kernel in (
        (quadratic.prepare, quadratic.bifurcate),
        (wiring.with_objective, quadratic.satisfy),
    ):
        preparing = jax.jit(jax.vmap(lambda matrix, prepare=prepare: prepare(quadratic.QUBO(matrix))))
        for keys in KEY, jax.random.split(KEY, 16):
            running = jax.jit(jax.vmap(lambda network, kernel=kernel, keys=keys: kernel(keys, network)))
            first, second = (
                timed(partial(*own)).seconds
                for own in ((preparing, matrices), (running, preparing(matrices)))
            )
            print_row([prepare.__name__, keys.size, 1e3 * first, 1e3 * second, f"{first / second:.3f}"])


def main() -> None:
    checks = {own.__name__: own for own in (graphs, integers, forms, traced)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(checks)}")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    describe_machine()
    for name in args.names or checks:
        checks[name](args)


if __name__ == "__main__":
    main()
