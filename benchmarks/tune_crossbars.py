"""Compare the default rate of `hardware.train` and `train_in_place` with its neighbours, on generated data.

Each figure is the error of unseen chips on unseen rows, over that of the untrained design: lower is better.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import make_classification, make_friedman1

from jaxneuro import feedforward, hardware, layered
from jaxneuro.hardware._tuning import RATE

KEY = jax.random.key(0)
PROBLEMS = {
    "blobs": make_classification(2000, 20, n_informative=10, n_classes=5, class_sep=1.5, random_state=0),
    "wide": make_classification(2000, 80, n_informative=30, n_classes=3, class_sep=2.0, random_state=1),
    "friedman": make_friedman1(2000, noise=0.5, random_state=0),
}
RATES = RATE * np.array([0.1, 0.3, 1, 3, 10])


def spread(key: jax.Array, design: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(key, hardware.memristors(design, 4), 0.1)


def one_chip(design: hardware.Circuit) -> hardware.Circuit:
    return hardware.mismatch(jax.random.key(1), design, 0.2)


def error(chip: hardware.Circuit, x: Any, y: Any) -> jax.Array:
    outputs = hardware.infer(chip, x)
    return jnp.std(outputs[:, 0] - y) if y.dtype.kind == "f" else jnp.mean(outputs.argmax(axis=1) != y)


def score(design: hardware.Circuit, in_place: bool, x: Any, y: Any) -> float:
    if in_place:
        return float(error(one_chip(design), x, y))
    chips = hardware.sample(jax.random.key(2), design, spread, 16)
    return float(jax.vmap(lambda chip: error(chip, x, y))(chips).mean())


if __name__ == "__main__":
    print(f"{'rate':20}", *(f"{rate:6.3f}" for rate in RATES))
    for (name, (x, y)), in_place in itertools.product(PROBLEMS.items(), (False, True)):
        seen, unseen = (x[:1200], y[:1200]), (x[1200:], y[1200:])
        design = hardware.build((layered if in_place else feedforward).fit(KEY, *seen, hidden=(48,)).model)
        train, process = (hardware.train_in_place, one_chip) if in_place else (hardware.train, spread)
        designs = [train(KEY, design, process, *seen, rate=rate).circuit for rate in RATES]
        ratios = [score(each, in_place, *unseen) / score(design, in_place, *unseen) for each in designs]
        print(
            f"{name + (', in place' if in_place else ', spread'):20}",
            *(f"{r:6.3f}" for r in ratios),
            flush=True,
        )
