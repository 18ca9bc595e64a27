"""The crossbar trainers' learning rate and the rails' lag beside their neighbours, on generated problems."""

import argparse
import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import make_classification, make_friedman1

from benchmarks.harness import Table, selected, show
from jaxneuro import feedforward, hardware, layered, tsp
from jaxneuro.hardware._tuning import RATE

CITIES, MAPS = 8, 12


def spread(key: jax.Array, design: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(key, hardware.memristors(design, 4), 0.1)


def one_chip(design: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(jax.random.key(1), design, 0.2)


def mean_error(design: hardware.Circuit, in_place: bool, x: Any, y: Any) -> float:
    def error(chip: hardware.Circuit) -> jax.Array:
        outputs = hardware.infer(chip, x)
        return jnp.std(outputs[:, 0] - y) if y.dtype.kind == "f" else jnp.mean(outputs.argmax(axis=1) != y)

    if in_place:
        return float(error(one_chip(design)))
    return float(jax.vmap(error)(hardware.sample(jax.random.key(2), design, spread, 16)).mean())


def rate() -> Table:
    """The error on unseen rows, over that of the untrained design: lower is better."""
    problems = {
        "blobs": make_classification(2000, 20, n_informative=10, n_classes=5, class_sep=1.5, random_state=0),
        "wide": make_classification(2000, 80, n_informative=30, n_classes=3, class_sep=2.0, random_state=1),
        "friedman": make_friedman1(2000, noise=0.5, random_state=0),
    }
    key = jax.random.key(0)
    for name, in_place in itertools.product(selected(problems), (False, True)):
        x, y = problems[name]
        seen, unseen = (x[:1200], y[:1200]), (x[1200:], y[1200:])
        design = hardware.build((layered if in_place else feedforward).fit(key, *seen, hidden=(48,)).model)
        train, process = (hardware.train_in_place, one_chip) if in_place else (hardware.train, spread)
        row, untrained = {"data": name, "trainer": train.__name__}, mean_error(design, in_place, *unseen)
        for factor in 0.1, 0.3, 1, 3, 10:
            tuned = train(key, design, process, *seen, rate=factor * RATE).circuit
            row[f"rate × {factor}"] = mean_error(tuned, in_place, *unseen) / untrained
        yield row


def tour_length(seed: int, factor: float) -> float:
    """On one chip with 5% mismatch; infinite if it ends on no tour."""
    points = np.random.default_rng(seed).random((CITIES, 2))
    distances = np.linalg.norm(points[:, None] - points[None], axis=-1)
    first, second = jax.random.split(jax.random.key(seed))
    net, v0 = tsp.annealed_network(first, distances)
    chip = hardware.mismatch(second, hardware.build(net), 0.05)
    chip = chip.replace(curve=dataclasses.replace(chip.curve, lag=factor * chip.curve.lag))
    run = hardware.simulate(chip, v0, net.gain.duration, probe=False)
    return float(tsp.read_tour((run.output / chip.swing).reshape(CITIES, CITIES), distances).length)


def lag() -> Table:
    """A slower rail is easier to make, so the default should be within ten times of one that costs tours."""
    factors, seeds = (0.3, 1, 3, 10, 30, 100), selected(map(str, range(MAPS)))
    lengths = np.array([[tour_length(int(seed), factor) for seed in seeds] for factor in factors])
    for factor, found in zip(factors, lengths, strict=True):
        tours = np.isfinite(found)
        yield {
            "lag, over the default": factor,
            f"tours, of {len(seeds)}": tours.sum(),
            "as short as at any lag": (tours & (found <= 1.0001 * lengths.min(axis=0))).sum(),
        }


if __name__ == "__main__":
    constants = {"rate": rate, "lag": lag}
    parser = argparse.ArgumentParser("python -m tuning.hardware", description=__doc__)
    parser.add_argument("--constants", nargs="+", choices=constants, default=constants)
    for name in parser.parse_args().constants:
        show(constants[name]())
