"""Fit `tsp.RoadRecipe` by CMA-ES, on windows that the search poses on generated maps.

A window counts if some run of the network, out of several long ones, shortens its tour. The fit maximises
the share of that gain which one run finds. It takes about five minutes, and prints the recipe.
"""

import argparse
import contextlib
import functools

import _maps
import cma
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxneuro import tsp
from jaxneuro.tsp import _moves
from jaxneuro.tsp._effort import BANK
from jaxneuro.tsp._road_network import STEPS
from jaxneuro.tsp._roads import FORBIDDEN

CITIES, WINDOWS_A_CITY = 240, 30


def is_one_loop(mates: jax.Array) -> jax.Array:
    onward = (((mates + 1) ^ 1) - 1) % len(mates)  # along the new road, then to the other end of that stop
    _, ends = jax.lax.scan(lambda end, _: (onward[end],) * 2, jnp.zeros((), int), length=len(mates) // 2 - 1)
    return (ends != 0).all()


@functools.partial(jax.jit, static_argnums=3, compiler_options={"xla_cpu_prefer_vector_width": 512})
def gains(key: jax.Array, banks: jax.Array, recipe: tsp.RoadRecipe, steps: int) -> jax.Array:
    def bank(costs: jax.Array) -> jax.Array:
        moves = _moves.read(costs, tsp.settle_roads(key, costs, recipe, steps), jnp.zeros(BANK))
        return jnp.where(jax.vmap(jax.vmap(is_one_loop, 1))(moves.mates), moves.gain, 0).max(axis=0)

    return jax.lax.map(bank, banks)


POSED: list[np.ndarray] = []


def recording(key: jax.Array, costs: jax.Array) -> jax.Array:
    jax.debug.callback(lambda costs: POSED.append(np.array(costs)), costs)
    return tsp.settle_roads(key, costs)


def improvable(distances: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Some windows of a search, as rows, and the greatest gain that was found in each."""
    POSED.clear()
    with contextlib.suppress(tsp.NoTourError):
        tsp.solve(
            jax.random.key(0), distances, restarts=4, windows=WINDOWS_A_CITY * CITIES, reconnect=recording
        )
    banks, recipe = np.array(POSED)[rng.permutation(len(POSED))[:48]], tsp.RoadRecipe()
    trials = [
        recipe._replace(noise=(noise, noise), ceiling=(top, top))
        for noise, top in ((0.003, 50.0), (0.1, 3.0))
    ]
    best = np.max(
        [gains(jax.random.key(k), banks, r, 2 * STEPS) for k, r in enumerate([*trials, recipe])], axis=0
    )
    rows, best = banks.transpose(0, 2, 1).reshape(best.size, -1), best.ravel()
    rounding = 1e-6 * np.abs(rows).max(axis=1, where=np.abs(rows) < FORBIDDEN / 2, initial=0)
    chosen = rng.permutation(np.flatnonzero(best > rounding))[:count]
    return rows[chosen], best[chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--generations", type=int, default=100)
    options = parser.parse_args()
    rng, families = np.random.default_rng(0), [*_maps.PLAIN * 3, *_maps.AWKWARD]
    samples = [improvable(family(rng, CITIES), 192, rng) for family in families]
    kinds = np.repeat([family.__name__ for family in families], [len(best) for _, best in samples])
    rows, best = map(np.concatenate, zip(*samples, strict=True))

    def found(recipe: tsp.RoadRecipe, windows: np.ndarray, seed: int) -> np.ndarray:
        banks = rows[windows].reshape(-1, BANK, rows.shape[1]).transpose(0, 2, 1)
        gain = np.ravel(gains(jax.random.key(seed), banks, recipe, options.steps))
        return np.clip(gain / best[windows], 0, 1)

    def report(recipe: tsp.RoadRecipe) -> None:
        shares = found(recipe, np.resize(np.arange(len(best)), len(best) + -len(best) % BANK), 0)[: len(best)]
        print(
            {
                str(kind): f"{shares[kinds == kind].mean():.2f} of {(kinds == kind).sum()}"
                for kind in np.unique(kinds)
            }
        )
        print(jax.tree.map(lambda x: float(f"{x:.3g}"), recipe), flush=True)

    start, as_recipe = ravel_pytree(tsp.RoadRecipe())
    report(as_recipe(start))
    strategy = cma.CMAEvolutionStrategy(np.log(start), 0.3, {"popsize": 16, "verbose": -9, "seed": 1})
    for generation in range(options.generations):
        windows, trials = rng.permutation(len(best))[: 8 * BANK], strategy.ask()
        strategy.tell(
            trials, [-found(as_recipe(np.exp(x, dtype="f4")), windows, generation).mean() for x in trials]
        )
    report(as_recipe(np.exp(strategy.result.xfavorite, dtype="f4")))


if __name__ == "__main__":
    main()
