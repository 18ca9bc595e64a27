"""Check the fitted constants of `jaxneuro.quadratic`, or fit them afresh, on generated problems only.

By default each constant of the source is set beside its two neighbours: the table gives the share of trials
in which a neighbour beats it, so 50% is a draw. With `--fit`, seeded CMA-ES starts from the round numbers in
this file, and its result meets the source's constants on problems that it has not seen. A recipe is
written to the package; other constants are worth copying only if they win at both lengths. The networks are
chaotic, so a fit repeats to the digit only with one version of JAX on one kind of processor.
"""

import argparse
import collections
import functools
import json
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import scipy.stats

from benchmarks.harness import show
from benchmarks.problems import programmes as families
from jaxneuro import quadratic
from jaxneuro.quadratic import _entrants, _penalties, _presolve, _qap, _race, _recipes, _spins
from jaxneuro.quadratic._annealing import Annealing, whole_run
from jaxneuro.restarts import Kernel, Span

Family = Callable[[np.random.Generator], Any]
Trial = Callable[[int, int, np.ndarray], np.ndarray]
"""`trial(seed, steps, candidates)` gives each row of constants a cost on one problem."""

OPTIONS = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else None
BATCH = 64  # recipes that run side by side
RESTARTS, COUNTED = 16, 4  # any other candidate costs the mean of its best few restarts
PULL = 1e-3  # towards the start of a fit, so that a constant that matters little does not wander off
UNSEEN = 500  # added to the seed of the problems that judge a fit


def square(rng: np.random.Generator, count: int) -> Any:
    return _penalties.as_soft_equality(families.partition(rng, count))


def assignment(rng: np.random.Generator, size: int, sparse: bool) -> quadratic.QAP:
    flows = rng.integers(100, size=(size, size)) * (rng.random((size, size)) < (0.2 if sparse else 1))
    places = rng.random((size, 2))
    return quadratic.QAP(flows + flows.T, np.abs(places[:, None] - places).sum(axis=2))


def uniform_assignment(rng: np.random.Generator, size: int) -> quadratic.QAP:
    halves = np.triu(rng.integers(100, size=(2, size, size)), 1)
    return quadratic.QAP(*(half + half.T for half in halves))


def dense_qubo(rng: np.random.Generator, size: int) -> quadratic.QUBO:
    return quadratic.QUBO(rng.integers(-100, 101, (size, size)) * (rng.random((size, size)) < 0.3))


def penalised(family: Family) -> Family:
    return lambda rng: family(rng).to_qubo()


def of(family: Callable[..., Any], *sizes: Any, **options: Any) -> Family:
    return lambda rng: family(rng, *sizes, **options)


COLOURINGS = [families.sudoku, of(families.colouring, 240, 3, 4.6), of(families.colouring, 300, 5, 12.5)]
PACKINGS = [of(families.independent_set, 400, 60), of(families.independent_set, 300, 12, weighted=True)]
ALLOCATIONS = [families.roster, of(families.jobs, 6, 50), of(families.depots, 8, 30)]
PARTITIONS = [of(families.districts, 90, 4), of(families.set_partition, 40, 250)]
RECIPE_FAMILIES: dict[tuple[str, str], list[Family]] = {
    ("constraints", "puzzle"): [
        *COLOURINGS[:2],
        of(families.clauses, 200, 4.15),
        of(families.set_partition, 40, 250, costed=False),
        of(families.programme, 150, 200, costed=False),
    ],
    ("constraints", "soft"): [
        of(families.clauses, 120, 6, 20),
        of(families.clauses, 100, 8, 1),
        of(square, 40),
    ],
    ("constraints", "linear"): [
        of(families.multiple_knapsack, 50, 5),
        of(families.set_cover, 200, 700, 0.025, 40),
        *ALLOCATIONS,
        of(families.programme, 100, 60),
        PARTITIONS[1],
    ],
    ("constraints", "quadratic"): [
        of(families.quadratic_knapsack, 200, 0.5),
        of(families.quadratic_knapsack, 120, 0.5, limits=4),
        of(families.quadratic_cover, 80, 150),
        of(families.bisection, 400, geometric=True),
        of(families.bisection, 300),
        of(families.portfolio, 200, 30),
        of(families.shortest_path, 9),
    ],
    ("potts", "puzzle"): [
        *COLOURINGS,
        of(families.colouring, 150, 10, 45),
        of(families.colouring, 260, 12, 52),
    ],
    ("potts", "labels"): [
        of(families.labelling, 80, 3, 10, 1),
        of(families.labelling, 60, 7, 25),
        of(families.labelling, 30, 12, 29, 2),
        of(families.frequencies, 20, 24),
    ],
    ("potts", "capacities"): [
        of(families.plants, *own) for own in ((30, 8, 0.85), (28, 14, 0.93), (36, 22, 0.95))
    ],
    ("potts", "conflicts"): [*PACKINGS, of(families.independent_set, 800, 3), of(families.clique, 150, 0.5)],
    ("potts", "rows"): [*ALLOCATIONS, *PARTITIONS, of(families.tour, 13)],
    ("orders", "any"): [
        of(families.tournament, 45),
        of(families.row_layout, 30),
        of(families.row_layout, 24, 0.1),
    ],
}
IDLE = {
    ("constraints", "puzzle"): ("objective", "curvature"),
    ("potts", "puzzle"): ("inhibition_exponent", "load"),
    ("potts", "labels"): ("conflict", *_recipes.ROWS),
    ("potts", "conflicts"): tuple(_recipes.ROWS),
    ("potts", "capacities"): ("conflict",),
    ("potts", "rows"): ("conflict",),
}
"""How the names of the constants begin that a recipe's families do not feel. They stay neutral."""
CUTS = [
    of(families.cut, 600, 20),
    of(families.cut, 600, 6, signed=True),
    of(families.lattice, 24, 24),
    of(families.hubs, 600),
    of(dense_qubo, 128),
    of(families.cut, 500, 10, geometric=True),
]
PLACEMENTS = [of(assignment, 16, sparse=False), of(assignment, 24, sparse=True), of(uniform_assignment, 24)]
LOPSIDED = [penalised(of(families.bisection, 120)), penalised(of(families.independent_set, 120, 18))]
FRUSTRATED = [of(families.triangles, 5), of(families.triangles, 15), penalised(of(families.districts, 40, 3))]
WIDE = [
    *(of(families.least_squares, *sizes) for sizes in ((4, 10**9), (12, 10**4), (12, 60), (8, 30))),
    *(of(families.production, *sizes) for sizes in ((6, 10**8), (12, 10**4), (20, 600))),
]


class Group(NamedTuple):
    """Constants that are fitted together."""

    constants: Any
    """A pytree of their values in the source."""
    start: np.ndarray
    notable: np.ndarray
    """A change in each that makes a difference."""
    least: float
    families: list[Family]
    trial: Callable[[Any], Trial]
    """From a problem."""
    population: int

    def trials(self, seed: int) -> list[Trial]:
        return [self.trial(family(np.random.default_rng(seed))) for family in self.families]


def flat(constants: Any) -> np.ndarray:
    return np.array(jax.tree.leaves(constants), float)


@partial(jax.jit, static_argnums=0, compiler_options=OPTIONS)
def latched(kernel: Kernel, seed: Any, network: Any, span: Span, constants: Any) -> tuple[Any, Any]:
    keys, annealing = jax.random.split(jax.random.key(seed), BATCH), Annealing(network)
    with mock.patch.object(_recipes.Recipes, "drawn", lambda *_: _recipes.Drawn(constants, constants[0])):
        best = kernel.advance(keys, kernel.init(keys, annealing), span, annealing).best
    return best.broken[0], best.cost[0]


def recipe_trial(method: str | None, problem: quadratic.Constrained) -> Trial:
    """The candidates take turns to fill one batch of restarts, and each gets its mean rank."""
    entrant = _entrants.entries(problem, method)[0]()

    def trial(seed: int, steps: int, candidates: np.ndarray) -> np.ndarray:
        owners = np.arange(BATCH) % len(candidates)
        found = latched(entrant.load.kernel, seed, entrant.network, whole_run(steps), candidates[owners].T)
        broken, costs = jax.device_get(found)
        ranks = scipy.stats.rankdata(scipy.stats.rankdata(broken) * (BATCH + 1) + scipy.stats.rankdata(costs))
        return np.bincount(owners, ranks) / np.bincount(owners)

    return trial


def recipe_group(network: str, kind: str) -> Group:
    recipes = next(own for own in (_recipes.BITS, _recipes.POTTS, _recipes.ORDERS) if own.network == network)
    source, trial = (
        _recipes.FITTED[network].get(kind, recipes.neutral),
        partial(recipe_trial, None if network == "orders" else network),
    )
    names = [
        name + end
        for name, own in recipes.constants.items()
        for end in ([""], [" first", " last"])[np.ndim(own.neutral)]
    ]
    notable = recipes.notable * [not name.startswith(IDLE.get((network, kind), ())) for name in names]
    constants = collections.OrderedDict(zip(names, source, strict=True))
    return Group(constants, recipes.neutral, notable, -np.inf, RECIPE_FAMILIES[network, kind], trial, BATCH)


class Network(NamedTuple):
    """How a problem is run, and judged."""

    prepare: Callable[[Any], Any]
    kernel: Kernel
    answers: Callable[[Any, Any], Any]
    """`answers(state, prepared)`."""
    costs: Callable[[Any, np.ndarray], np.ndarray]
    """`costs(problem, answers)`."""


def spins_by(kernel: Kernel, graded: bool | None) -> Network:
    def costs(problem: Any, spins: np.ndarray) -> np.ndarray:
        values = problem.value(problem.from_bits(spins > 0))
        return -values if problem.maximize else values

    return Network(partial(quadratic.prepare, graded=graded), kernel, _spins._spins, costs)


def permutations(state: Any, layout: quadratic.Layout) -> Any:
    return jax.vmap(_qap.permutation)(_qap._outputs(state, layout))[0]


BY_COMPARATORS, BY_LINEAR, BY_EITHER = (spins_by(_spins.BIFURCATION, own) for own in (False, True, None))
ASSIGNMENTS = Network(quadratic.prepare_qap, _qap.KERNEL, permutations, quadratic.QAP.value)


def module_group(
    module: Any, start: dict[str, Any], own: list[Family], network: Network, prepared: Sequence[str] = ()
) -> Group:
    """Constants that a module holds by name. Those that are `prepared` act on the host."""
    constants = {name: getattr(module, name) for name in start}

    @partial(jax.jit, compiler_options=OPTIONS)
    def answers(seed: Any, arrays: Any, span: Span, candidate: dict[str, Any]) -> Any:
        keys, annealing = jax.random.split(jax.random.key(seed), RESTARTS), Annealing(arrays)
        with mock.patch.multiple(module, **candidate):
            state = network.kernel.advance(keys, network.kernel.init(keys, annealing), span, annealing)
            return network.answers(state, arrays)

    def trial_of(problem: Any) -> Trial:
        @functools.lru_cache(32)
        def prepare(*values: Any) -> Any:
            with mock.patch.multiple(module, **constants | dict(zip(prepared, values, strict=True))):
                return network.prepare(problem)

        def cost(seed: int, steps: int, row: np.ndarray) -> float:
            candidate = jax.tree.unflatten(jax.tree.structure(constants), row.tolist())
            arrays = prepare(*(candidate[name] for name in prepared))
            found = np.asarray(answers(seed, arrays, whole_run(steps), candidate))
            return np.sort(network.costs(problem, found))[:COUNTED].mean()

        return lambda seed, steps, candidates: np.array([cost(seed, steps, row) for row in candidates])

    first = flat(start)
    return Group(constants, first, np.where(first, 0.2 * first, 0.05), 0.0, own, trial_of, 12)


DISCRETE = {
    "_COMPARATORS": ((1, 0.4), (0.2, 0.2), (0.1, 0.1), 0.2),
    "_COUPLING": 0.6,
    "_STEP": 1,
    "_MOST_WEAKENING": 4,
    "_FULL_STRENGTH": 0.6,
}
BALLISTIC = {"_GRADED": ((1, 0), (0, 0), (0.6, 0.2), 0.1)}
BINARIZATION = {"_MOST_BINARIZATION": 1.5, "_BINARY_STIFFNESS": 4}
RC = {"_RC_GAIN": (0.6, 4), "_RC_NOISE": (0.6, 0.2), "_RC_STEP": 0.8, "_RC_LEAST_STIFFNESS": 1.6}
SCALING = {"_HUB_POWER": 0.6, "_MOBILITY": (0.2, 2), "_HIGHEST": 1.7}
ASSIGNMENT = {
    "_TEMPERATURE": (0.07, 0.03),
    "_FEEDBACK": (0.08, 0),
    "_NOISE": (1, 0.07),
    "_LAST_FEEDBACK": 0.8,
    "_MOST_EXTRA_FEEDBACK": 8,
    "_LOCALITY": 1.5,
    "_STEP": 0.7,
}
GROUPS: dict[str, Callable[[], Group]] = {
    "discrete": partial(module_group, _spins, DISCRETE, CUTS, BY_COMPARATORS),
    "ballistic": partial(module_group, _spins, BALLISTIC, LOPSIDED, BY_LINEAR),
    "binarization": partial(module_group, _spins, BINARIZATION, FRUSTRATED + LOPSIDED, BY_LINEAR),
    "rc": partial(module_group, _spins, RC, CUTS[:3] + LOPSIDED + FRUSTRATED[1:], spins_by(_spins.RC, True)),
    "scaling": partial(module_group, _spins, SCALING, CUTS + LOPSIDED, BY_EITHER, [*SCALING]),
    "assignment": partial(module_group, _qap, ASSIGNMENT, PLACEMENTS, ASSIGNMENTS, ["_LOCALITY"]),
    **{f"{network}-{kind}": partial(recipe_group, network, kind) for network, kind in RECIPE_FAMILIES},
}


def wins(costs: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """The share of the trials, along the first axis, in which `costs` are the lower. A tie counts half."""
    return np.mean((costs < rivals) + (costs == rivals) / 2, axis=0)


def neighbours(group: Group, args: argparse.Namespace) -> None:
    """Copies of the source fill up a batch of recipes, and a neighbour meets them all."""
    source, shifts = flat(group.constants), np.diag(group.notable)
    lower, higher = (source - shifts).clip(min=group.least), source + shifts
    copies = BATCH - 2 * len(source) if group.population == BATCH else 1
    candidates = np.vstack([lower, higher, np.tile(source, (copies, 1))])
    trials = group.trials(args.seed + UNSEEN)
    runs = range(-(-args.trials // len(trials)))
    costs = np.array([trial(seed, args.steps, candidates) for trial in trials for seed in runs])
    shares = wins(costs[:, :-copies, None], costs[:, None, -copies:]).mean(axis=1).reshape(2, -1)
    print(f"{len(costs)} trials: chance alone moves a share by up to {100 / len(costs) ** 0.5:.0f} points")
    show(
        {
            "constant": jax.tree_util.keystr(path, simple=True, separator=" "),
            "value": f"{value:g}",
            "lower": lower[k, k],
            "it wins, %": 100 * shares[0, k],
            "higher": higher[k, k],
            "that wins, %": 100 * shares[1, k],
        }
        for k, (path, value) in enumerate(jax.tree.leaves_with_path(group.constants))
    )


def fit(group: Group, args: argparse.Namespace) -> list[float]:
    """On each problem the candidates are ranked, so that every problem counts alike."""
    import cma

    def constants(shifts: Any) -> np.ndarray:
        return (group.start + group.notable * np.array(shifts)).clip(min=group.least)

    options = {"popsize": group.population, "CMA_diagonal": True, "seed": args.seed + 1, "verbose": -9}
    strategy = cma.CMAEvolutionStrategy(np.zeros(len(group.start)), 1.0, options)
    seen = [group.trials(args.seed + instance) for instance in range(args.instances)]
    for generation in range(args.generations):
        shifts = strategy.ask()
        costs = [trial(generation, args.steps, constants(shifts)) for trial in seen[generation % len(seen)]]
        beaten = scipy.stats.rankdata(np.negative(costs), axis=1)
        fitness = np.mean((beaten / len(shifts)) ** 2, axis=0)  # squared, as only the best restart counts
        strategy.tell(shifts, list(PULL * np.square(shifts).sum(axis=1) - fitness))
    fitted = np.array([float(f"{value:.3g}") for value in constants(strategy.mean)])
    print(jax.tree.unflatten(jax.tree.structure(group.constants), fitted.tolist()))

    rivals, trials = np.array([fitted, flat(group.constants)]), group.trials(args.seed + UNSEEN)
    runs = range(-(-args.trials // len(trials)))
    for steps in args.steps, 4 * args.steps:
        shares = [wins(*np.transpose([trial(seed, steps, rivals) for seed in runs])) for trial in trials]
        each = ", ".join(f"{share:.0%}" for share in shares)
        print(f"unseen, {steps} steps: the fit beats the source in {np.mean(shares):.0%} (by family: {each})")
    return fitted.tolist()


def record(network: str, kind: str, recipe: list[float]) -> None:
    """Put a recipe in the package's table, on a line of its own."""
    path = Path(_recipes.__file__).with_name("recipes.json")
    table = json.loads(path.read_text("utf-8"))
    table[network][kind] = recipe
    path.write_text(re.sub(r"\s+(?=[-\d\]])", " ", json.dumps(table, indent=1)) + "\n", "utf-8")


def drivers(
    module: Any, names: Sequence[str], own: list[Family], options: dict[str, Any], args: argparse.Namespace
) -> None:
    """These constants act on the driver, so whole solves are compared, with each halved and doubled."""
    source = {name: getattr(module, name) for name in names}
    changes = [{}, *({name: type(value)(value * k)} for name, value in source.items() for k in (0.5, 2))]
    problems = [family(np.random.default_rng(args.seed + k)) for family in own for k in range(args.instances)]
    costs, seconds = np.zeros((len(problems), len(changes))), np.zeros(len(changes))
    for row, problem in enumerate(problems):
        jax.clear_caches()
        quadratic.solve(jax.random.key(args.seed), problem, steps=1)  # so that none pays for compiling
        for column, change in enumerate(changes):
            with mock.patch.multiple(module, **source | change):
                began = time.monotonic()
                found = quadratic.solve(jax.random.key(args.seed), problem, **options)
            seconds[column] += time.monotonic() - began - found.compile_seconds
            costs[row, column] = (-1) ** problem.maximize * found.value if found.feasible else np.inf
    show(
        {
            "change": change or source,
            "wins, %": 100 * wins(own, costs[:, 0]),
            f"best of all, of {len(problems)}": sum(own == costs.min(axis=1)),
            "seconds": took,
        }
        for change, own, took in zip(changes, costs.T, seconds, strict=True)
    )


HARD = [
    of(families.plants, 40, 20, 0.94),
    of(families.labelling, 120, 8, 40, 1),
    of(families.row_layout, 50),
    of(families.set_cover, 500, 2000, 0.01, 3),
]
RACE = "_PARENTS", "_SELECTED", "_MEMORY", "_COLD_FIRST", "_MOST_REHEAT", "_GROWTH", "_TRIAL_SHARE"
DRIVERS = {
    "grids": partial(drivers, _presolve, ("_WIDE", "_REACH", "_FINER"), WIDE, {"restarts": 128}),
    "race": partial(drivers, _race, RACE, HARD, {"seconds": 2}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"by default all: {', '.join([*GROUPS, *DRIVERS])}")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=40, help="in a comparison, shared among the families")
    parser.add_argument("--generations", type=int, default=120)
    parser.add_argument("--instances", type=int, default=3, help="of each family, in a fit or for a driver")
    parser.add_argument("--seed", type=int, default=100, help="the benchmarks use seeds from 1000")
    args = parser.parse_args()
    for name in args.groups or [*GROUPS, *DRIVERS]:
        print(f"\n{name}", flush=True)
        if name in DRIVERS:
            DRIVERS[name](args)
        elif not args.fit:
            neighbours(GROUPS[name](), args)
        elif (fitted := fit(GROUPS[name](), args)) and tuple(name.split("-")) in RECIPE_FAMILIES:
            record(*name.split("-"), recipe=fitted)


if __name__ == "__main__":
    main()
