"""Refit the constants of `jaxneuro.quadratic` by CMA-ES, on generated problems only.

It starts from the constants in the source, and prints new ones to put there. On each problem the candidates
are ranked, so that every problem counts alike. Last, old and new meet on problems that the fit has not seen.
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import cma
import jax
import numpy as np
import quadratic_families as families
import scipy.stats

from jaxneuro import quadratic
from jaxneuro.quadratic import _couplings, _neurons, _qap, _recipes, _spins, _squares
from jaxneuro.quadratic._schedule import Schedule

Family = Callable[[np.random.Generator], Any]
Trial = Callable[[Any, np.ndarray], np.ndarray]
"""`trial(key, candidates)` gives each row of constants a cost on one problem."""

OPTIONS = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else None


def square(rng: np.random.Generator, count: int) -> Any:
    return _squares.as_soft_equality(families.partition(rng, count))


def assignment(rng: np.random.Generator, size: int, sparse: bool) -> quadratic.QAP:
    flows = rng.integers(100, size=(size, size)) * (rng.random((size, size)) < (0.2 if sparse else 1))
    places = rng.random((size, 2))
    return quadratic.QAP(flows + flows.T, np.abs(places[:, None] - places).sum(axis=2))


def dense_qubo(rng: np.random.Generator, size: int) -> quadratic.QUBO:
    return quadratic.QUBO(rng.integers(-100, 101, (size, size)) * (rng.random((size, size)) < 0.3))


def penalised(family: Family) -> Family:
    return lambda rng: family(rng).to_qubo()


def of(family: Callable[..., Any], *sizes: Any, **options: Any) -> Family:
    return lambda rng: family(rng, *sizes, **options)


PUZZLES = [families.sudoku, of(families.colouring, 240, 3, 4.6), of(families.clauses, 200, 4.15)]
PACKINGS = [of(families.independent_set, 400, 60), of(families.independent_set, 300, 12, weighted=True)]
LINEAR = [
    of(families.multiple_knapsack, 50, 5),
    of(families.set_cover, 200, 700, 0.025, 40),
    families.roster,
    of(families.jobs, 6, 50),
    of(families.programme, 40, 30),
]
BALANCED = [
    of(families.bisection, 400, geometric=True),
    of(families.districts, 90, 4),
    of(families.tour, 13),
]
RECIPE_FAMILIES: dict[tuple[str, int], list[Family]] = {
    ("feasibility", 0): [
        *PUZZLES,
        of(families.set_partition, 40, 250, priced=False),
        of(families.programme, 150, 200, priced=False),
    ],
    ("feasibility", 1): [of(families.colouring, 450, 5, 12.5)],
    ("soft", 0): [of(families.clauses, 120, 6, 20), of(families.clauses, 100, 8, 1)],
    ("soft", 1): [of(square, 50), of(square, 30)],
    ("packing", 0): [*PACKINGS, of(families.independent_set, 800, 3)],
    ("packing", 1): PACKINGS,
    ("linear", 0): [*LINEAR, of(families.set_partition, 40, 250)],
    ("linear", 1): [*LINEAR, of(families.depots, 8, 30), of(families.programme, 100, 60)],
    ("quadratic", 0): [of(families.quadratic_knapsack, 200, density) for density in (0.25, 0.5, 1)],
    ("quadratic", 1): [
        of(families.quadratic_knapsack, 200, 0.5),
        of(families.quadratic_knapsack, 120, 0.5, limits=4),
        of(families.quadratic_cover, 80, 150),
    ],
    ("balanced", 0): BALANCED,
    ("balanced", 1): [
        *BALANCED,
        of(families.quadratic_knapsack, 120, 0.5),
        of(families.portfolio, 200, 30),
        of(families.bisection, 300),
    ],
}
CUTS = [
    of(families.cut, 600, 20),
    of(families.cut, 600, 6, signed=True),
    of(families.lattice, 24, 24),
    of(families.hubs, 600),
    of(dense_qubo, 128),
]
LOPSIDED = [penalised(of(families.bisection, 120)), penalised(of(families.independent_set, 120, 18))]


class Group(NamedTuple):
    """Constants that are fitted together."""

    constants: Any
    """A pytree of their present values."""
    notable: np.ndarray
    """A change in each that makes a difference."""
    families: list[Family]
    trial: Callable[[Any, int], Trial]
    """From a problem and a number of steps."""
    population: int


@partial(jax.jit, compiler_options=OPTIONS)
def _latched(keys: Any, wiring: Any, schedule: Schedule, constants: Any) -> tuple[Any, Any]:
    state = _neurons.advance_with(keys, _neurons.start(wiring, len(keys)), schedule, wiring, constants)
    return state.best_broken[0], state.best_cost[0]


def recipe_trial(problem: quadratic.Constrained, steps: int) -> Trial:
    """All candidates run side by side, as the restarts of one batch."""
    wiring = quadratic.prepare_constrained(problem)

    def trial(key: Any, candidates: np.ndarray) -> np.ndarray:
        keys = jax.random.split(key, len(candidates))
        broken, costs = _latched(keys, wiring, Schedule.whole(steps), np.float32(candidates.T))
        return np.asarray(broken) + scipy.stats.rankdata(np.float32(costs)) / (len(keys) + 1)

    return trial


def recipe_group(kind: str, number: int) -> Group:
    notable = np.array(jax.tree.leaves(_recipes.NOTABLE))
    return Group(_recipes.RECIPES[kind][number], notable, RECIPE_FAMILIES[kind, number], recipe_trial, 64)


def module_group(
    module: Any, names: str, own: list[Family], run: Callable[[Any, int], Any], traced: bool
) -> Group:
    """Constants that a module holds by name. `run(problem, steps)` gives a kernel and its judge."""
    constants = {name: getattr(module, name) for name in names.split()}
    values, structure = jax.tree.flatten(constants)

    @contextlib.contextmanager
    def replaced(candidate: Any) -> Iterator[None]:
        with mock.patch.multiple(module, **jax.tree.unflatten(structure, list(candidate))):
            yield

    def trial_of(problem: Any, steps: int) -> Trial:
        kernel, judge = run(problem, steps)

        def results(keys: Any, candidate: Any) -> Any:
            with replaced(candidate):
                return kernel(keys)

        each = jax.jit(results, compiler_options=OPTIONS) if traced else results
        return lambda key, candidates: np.array(
            [np.mean(judge(each(jax.random.split(key, 16), np.abs(own).tolist()))) for own in candidates]
        )

    return Group(constants, 0.15 * np.maximum(np.abs(values), 0.05), own, trial_of, 12)


def spins_by(method: str) -> Callable[[Any, int], Any]:
    def run(problem: Any, steps: int) -> Any:
        circuit, ising = _spins.CIRCUITS[method], problem.to_ising()
        couplings, schedule = quadratic.prepare(ising, graded=circuit.graded), Schedule.whole(steps)

        def kernel(keys: Any) -> Any:
            return _spins.bits(circuit.advance(keys, _spins.start(couplings, len(keys)), schedule, couplings))

        return kernel, lambda bits: ising.value(ising.from_bits(np.asarray(bits)[:, couplings.places]))

    return run


def prepared_afresh(problem: Any, steps: int) -> Any:
    ising = problem.to_ising()
    return lambda keys: quadratic.bifurcate(keys, quadratic.prepare(ising), steps=steps), ising.value


def assignments(problem: quadratic.QAP, steps: int) -> Any:
    layout, schedule = quadratic.prepare_qap(problem), Schedule.whole(steps)

    def kernel(key: Any) -> Any:
        return _qap.permutation(
            _qap.outputs(_qap.advance(key, _qap.start(layout), schedule, layout), layout)
        )[0]

    return jax.vmap(kernel), lambda places: problem.value(np.asarray(places))


GROUPS: dict[str, Callable[[], Group]] = {
    **{f"{kind}-{number}": partial(recipe_group, kind, number) for kind, number in RECIPE_FAMILIES},
    "discrete": lambda: module_group(
        _spins, "_COMPARATORS _DRIVE _STEP _MOST_WEAKENING _FULL_STRENGTH", CUTS, spins_by("discrete"), True
    ),
    "ballistic": lambda: module_group(_spins, "_GRADED", LOPSIDED, spins_by("ballistic"), True),
    "rc": lambda: module_group(_spins, "_RC_GAIN _RC_NOISE _RC_STEP", CUTS, spins_by("rc"), True),
    "scaling": lambda: module_group(
        _couplings, "_HUB_POWER _MOBILITY _HIGHEST _FLAT _LOPSIDED", CUTS + LOPSIDED, prepared_afresh, False
    ),
    "assignment": lambda: module_group(
        _qap,
        "_TEMPERATURE _FEEDBACK _NOISE _LAST_FEEDBACK _HOLD _STEP",
        [of(assignment, 16, sparse=False), of(assignment, 24, sparse=True)],
        assignments,
        True,
    ),
}


def merits(trials: list[Trial], key: Any, candidates: np.ndarray) -> np.ndarray:
    """The mean share of the others that each candidate beats. Squared, since only the best restart counts."""
    ranks = [scipy.stats.rankdata(-trial(key, candidates)) / len(candidates) for trial in trials]
    return np.mean(np.square(ranks), axis=0)


def fit(group: Group, generations: int, steps: int, instances: int, seed: int) -> None:
    def trials(first: int, count: int) -> list[list[Trial]]:
        seeds = range(first, first + count)
        return [
            [group.trial(family(np.random.default_rng(own)), steps) for family in group.families]
            for own in seeds
        ]

    old, structure = jax.tree.flatten(group.constants)
    options = {"popsize": group.population, "CMA_diagonal": True, "seed": seed + 1, "verbose": -9}
    strategy, seen = cma.CMAEvolutionStrategy(np.zeros(len(old)), 1.0, options), trials(seed, instances)
    for generation in range(generations):
        shifts = strategy.ask()
        candidates = old + group.notable * np.array(shifts)
        strategy.tell(
            shifts, list(-merits(seen[generation % instances], jax.random.key(generation), candidates))
        )
    new = old + group.notable * strategy.mean
    new = np.round(new if group.trial is recipe_trial else np.abs(new), 2)
    rivals = np.repeat([old, new], group.population // 2, axis=0)
    before, after = (
        merits(trials(seed + instances, 1)[0], jax.random.key(seed), rivals).reshape(2, -1).mean(axis=1)
    )
    print(jax.tree.unflatten(structure, new.tolist()))
    print(f"merit on unseen problems: {before:.2f} as it is, {after:.2f} refitted", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"by default all: {', '.join(GROUPS)}")
    parser.add_argument("--generations", type=int, default=60)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--instances", type=int, default=4, help="of each family")
    parser.add_argument("--seed", type=int, default=100, help="the benchmarks use seeds from 1000")
    args = parser.parse_args()
    for name in args.groups or GROUPS:
        print(name)
        fit(GROUPS[name](), args.generations, args.steps, args.instances, args.seed)


if __name__ == "__main__":
    main()
