"""The defaults of `layered.fit` against their neighbours, on validation rows. No test set is read.

python -m tuning.layered [spirals] [checks] [teacher] [curve] [deep] [digits] [fashion] [all-fashion]
    [--network resistive|convolutional]

A classifier's error is its share of mistakes, and a regression's is its RMSE over the targets' deviation,
both in %. Each seed draws new rows and weights. A neighbour's cell is its change in the error, with the
standard error over the seeds, so a negative one is better than the default.

The default problems take about five minutes on one core. "fashion" trains on 5,000 images. "all-fashion"
trains on 50,000, and is run only when named.
"""

import argparse
import math
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import jax
import numpy as np
import scipy.stats

from benchmarks.harness import Row, show
from benchmarks.problems.images import fashion_mnist
from jaxneuro import feedforward, layered, metrics
from jaxneuro.layered import _fit, _network

USUAL = ["spirals", "checks", "teacher", "curve", "deep", "digits", "fashion"]
TRAINING_ROWS = dict.fromkeys(USUAL, 1000) | {"fashion": 5000, "all-fashion": 50_000}
VALIDATION_ROWS = 10_000  # at most
KINDS = {"dense": layered.Synapse, "resistive": layered.Resistors, "convolutional": layered.Convolution}
FOR_WIDE = ["decay", "dropout", "_SMOOTHING"]
CONSTANTS = {
    "dense": ["rate", "_REGRESSION_FACTOR", *FOR_WIDE, "_OUTPUT_FACTOR"],
    "resistive": ["rate", "decay", "dropout", "epochs", "_SWING", "_LEAST_GAIN"],
    "convolutional": ["_MUON_RATE", "_BESIDE_MUON", "decay", "epochs"],
}
"""The fields of the network's recipe, and the constants of its modules."""
COMPILED_IN = "_OUTPUT_FACTOR", "_SWING", "_LEAST_GAIN", "_BESIDE_MUON"
FACTORS = 1 / 3, 3
SEEDS = 3

Rows = tuple[np.ndarray, np.ndarray]


def problem(name: str, rng: np.random.Generator, rows: int) -> Rows:
    if name in ("fashion", "all-fashion"):
        return fashion_mnist()
    if name == "digits":
        from sklearn.datasets import load_digits

        return load_digits(return_X_y=True)
    if name in ("spirals", "deep"):
        turn, arm = rng.uniform(1, 12, rows), rng.integers(2, size=rows)
        points = turn * np.exp(1j * (turn + np.pi * arm))
        return np.c_[points.real, points.imag] + 0.4 * rng.normal(size=(rows, 2)), arm
    if name == "teacher":
        x = rng.normal(size=(rows, 20))
        return x, (np.tanh(x @ rng.normal(size=(20, 8)) / 3) @ rng.normal(size=(8, 4))).argmax(axis=1)
    x = rng.uniform(-1, 1, (rows, 2))
    if name == "checks":
        return x, np.floor(2 * x).sum(axis=1) % 2 == 0
    return x, np.sin(4 * x[:, 0]) * x[:, 1]


def split(name: str, seed: int) -> list[Rows]:
    """The training rows and the validation rows."""
    rng, rows = np.random.default_rng(seed), TRAINING_ROWS[name] + VALIDATION_ROWS
    x, y = problem(name, rng, rows)
    return [(x[part], y[part]) for part in np.split(rng.permutation(len(x))[:rows], [TRAINING_ROWS[name]])]


def error(fit: Any, seed: int, training: Rows, validation: Rows, **options: Any) -> float:
    model, (x, y) = fit(jax.random.key(seed), *training, **options).model, validation
    found = model.predict(x)
    return 100 * float(1 - metrics.accuracy(found, y) if model.labels else metrics.rmse(found, y) / y.std())


def changed(network: str, constant: str, factor: float) -> AbstractContextManager:
    if constant.islower():
        value = getattr(recipe := _fit._RECIPES[KINDS[network]], constant)
        return mock.patch.dict(
            _fit._RECIPES, {KINDS[network]: recipe._replace(**{constant: type(value)(factor * value)})}
        )
    module = _fit if hasattr(_fit, constant) else _network
    return mock.patch.object(module, constant, factor * getattr(module, constant))


def compare(name: str, network: str) -> Row:
    """The errors of both networks, and what each change does to the layered one's."""
    splits = [split(name, seed) for seed in range(SEEDS)]
    options, inputs = {"hidden": (32,) * 4} if name == "deep" else {}, splits[0][0][0].shape[1]
    if network == "convolutional":
        splits = [[(x.reshape(len(x), math.isqrt(inputs), -1), y) for x, y in parts] for parts in splits]

    def errors(fit: Any, **own: str) -> np.ndarray:
        return np.array([error(fit, seed, *rows, **options, **own) for seed, rows in enumerate(splits)])

    def effect(constant: str, factor: float) -> str:
        with changed(network, constant, factor):
            if constant in COMPILED_IN:
                jax.clear_caches()
            change = errors(layered.fit, network=network) - usual
            if constant in COMPILED_IN:
                jax.clear_caches()
        return f"{change.mean():+.2f} ± {scipy.stats.sem(change):.2f}"

    plain, usual = errors(feedforward.fit), errors(layered.fit, network=network)
    unused = ["_REGRESSION_FACTOR"] * (name != "curve") + FOR_WIDE * (inputs < _fit._WIDE)
    effects = {
        f"{constant} × {factor:.2g}": None if constant in unused else effect(constant, factor)
        for constant in CONSTANTS[network]
        for factor in FACTORS
    }
    return {"problem": name, "feedforward": plain.mean(), network: usual.mean(), **effects}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(TRAINING_ROWS))
    parser.add_argument("--network", choices=KINDS, default="dense")
    args = parser.parse_args()
    names = args.names or (["digits", "fashion"] if args.network == "convolutional" else USUAL)
    if unknown := [name for name in names if name not in TRAINING_ROWS]:
        parser.error(f"unknown problem {unknown[0]!r}")
    show(compare(name, args.network) for name in names)
