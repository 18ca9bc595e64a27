"""Fit the search's `Tactics` by simultaneous perturbation, on generated maps.

Each trial multiplies or divides every constant by one factor at random, and is compared with its mirror
image on the same map. The constants then move against the mean slope, as far as it stands out of the noise.
A round of 80 pairs takes about five minutes on two cores, and prints the new constants.

`--population` instead shows the driver's default number of restarts beside half and twice as many.
"""

import argparse

import _maps
import jax
import numpy as np
from _common import print_header, print_row

from jaxneuro import tsp
from jaxneuro.tsp import _tactics

CITIES, RESTARTS, WINDOWS = 1000, 4, 40_000
FACTOR = 1.6
SHARES = ("dear_start", "jump", "guided", "leap", "own_guide")  # these are tuned as odds


def as_tactics(logs: np.ndarray) -> _tactics.Tactics:
    values = dict(zip(_tactics.Tactics._fields, np.exp(logs).tolist(), strict=True))
    return _tactics.Tactics(**values | {name: values[name] / (1 + values[name]) for name in SHARES})


def length(logs: np.ndarray, distances: np.ndarray, seed: int) -> float:
    _tactics.TACTICS = as_tactics(logs)
    solution = tsp.solve(jax.random.key(seed), distances, restarts=RESTARTS, windows=WINDOWS)
    return (solution.length + solution.restart_lengths.mean()) / 2


def population(rng: np.random.Generator, cities: int) -> None:
    print_header([f"{cities} cities", "restarts", "half as many, % longer", "twice as many"])
    for family in _maps.PLAIN:
        distances, key = family(rng, cities), jax.random.key(0)
        usual = tsp.solve(key, distances)
        counts = max(usual.restarts // 2, 1), 2 * usual.restarts
        others = (tsp.solve(key, distances, restarts=count, windows=usual.windows) for count in counts)
        print_row([family.__name__, usual.restarts, *(100 * (x.length / usual.length - 1) for x in others)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=80)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--population", type=int, metavar="CITIES")
    options = parser.parse_args()
    if options.population:
        return population(np.random.default_rng(options.seed), options.population)
    rng, start = np.random.default_rng(options.seed), _tactics.Tactics()._asdict()
    logs = np.log([value / (1 - value) if name in SHARES else value for name, value in start.items()])
    signs, changes = rng.choice([-1, 1], (options.pairs, len(logs))), []
    for pair, sign in enumerate(signs):
        distances = _maps.PLAIN[pair % len(_maps.PLAIN)](rng, CITIES)
        up, down = (length(logs + way * sign * np.log(FACTOR), distances, pair) for way in (1, -1))
        changes.append(np.tanh(300 * np.log(up / down)))  # one stuck run must not outweigh the others
    slopes, residual = np.linalg.lstsq(signs, changes)[:2]
    scores = slopes / np.sqrt(residual / (options.pairs - len(logs)) / options.pairs)
    print({name: round(float(score), 1) for name, score in zip(start, scores, strict=True)})
    steps = -np.sign(scores) * np.clip(np.abs(scores) - 0.7, 0, 2) / 1.5
    print(jax.tree.map(lambda x: float(f"{x:.2g}"), as_tactics(logs + steps * np.log(FACTOR))))


if __name__ == "__main__":
    main()
