"""`memory.Pooling` on the bags Tiger, Elephant and Fox: the area under the ROC curve, in ten folds.

python benchmarks/memory_bags.py [tiger] [elephant] [fox]

A test fold takes no part in any choice, or in the scaling. The other nine are split five ways. Each design is
trained on four fifths and scored on the fifth, and the models of the better half of the designs vote.
"""

import functools
import itertools
import sys
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.io
import scipy.stats
from _common import DATA, describe_machine, print_header, print_row

from jaxneuro import dynamics, memory, training

PUBLISHED = {"tiger": 91.3, "elephant": 94.9, "fox": 64.1}  # Ramsauer and others, 2020
FOLDS, INNER, WIDTH, HEADS, STEPS = 10, 5, 32, 4, 50
OPTIMIZER = optax.adamw(optax.linear_schedule(0.01, 0, STEPS), weight_decay=1.0)


class Design(NamedTuple):
    beta: float
    dropout: float
    leak: float
    """The embedding's slope below zero: 0 makes it a rectifier, and 1 linear."""


DESIGNS = [Design(*each) for each in itertools.product([0.3, 3.0], [0.3, 0.75], [0.0, 1.0])]


class Bags(NamedTuple):
    instances: Any
    members: Any
    """Each bag's rows of `instances`, padded with −1."""
    labels: Any


def read(name: str) -> Bags:
    file = scipy.io.loadmat(DATA / "bags" / f"{name}.mat")
    owners, signs = file["bag_ids"].ravel(), file["labels"].toarray().ravel()
    rows = [np.flatnonzero(owners == bag) for bag in np.unique(owners)]
    members = np.array(list(itertools.zip_longest(*rows, fillvalue=-1))).T
    return Bags(file["features"].toarray(), members, np.array([signs[own].max() > 0 for own in rows]))


def scaled(bags: Bags, seen: np.ndarray) -> Bags:
    members = bags.members[seen]
    known = bags.instances[members[members >= 0]]
    deviation = np.where(known.std(axis=0) > 0, known.std(axis=0), np.inf)
    return bags._replace(instances=np.clip((bags.instances - known.mean(axis=0)) / deviation, -3, 3))


def logits(model: tuple, instances: jax.Array, members: jax.Array, leak: float) -> jax.Array:
    weights, biases, pooling, offset = model
    embedded = jax.nn.leaky_relu(instances @ weights + biases, leak)
    return pooling(embedded[members], mask=members >= 0) @ offset[1:] + offset[0]


def loss(key: jax.Array, model: tuple, bags: Bags, seen: jax.Array, design: Design) -> jax.Array:
    kept = 0.5 + dynamics.jitter(key, 0, bags.instances.shape) / 12**0.5 >= design.dropout
    found = logits(model, bags.instances * kept / (1 - design.dropout), bags.members, design.leak)
    return optax.sigmoid_binary_cross_entropy(found, bags.labels.astype(float)).mean(where=seen)


@jax.jit
def trained_scores(key: jax.Array, bags: Bags, seen: jax.Array, design: Design) -> jax.Array:
    """Every bag's logit, under a model that has learnt the labels of the `seen`."""
    keys, features = jax.random.split(key, 3), bags.instances.shape[1]
    pooling = memory.Pooling(keys[0], WIDTH, heads=HEADS, beta=design.beta, project=False)
    model = (
        0.03 * jax.random.normal(keys[1], (features, WIDTH)),
        jnp.zeros(WIDTH),
        pooling,
        jnp.zeros(WIDTH + 1),
    )
    run = training.minimize_stochastic(keys[2], loss, model, OPTIMIZER, bags, seen, design, epochs=STEPS)
    return logits(run.params, bags.instances, bags.members, design.leak)


def area(scores: np.ndarray, labels: np.ndarray) -> float:
    return (
        100
        * scipy.stats.mannwhitneyu(scores[labels], scores[~labels]).statistic
        / labels.sum()
        / (~labels).sum()
    )


def folds(rng: np.random.Generator, labels: np.ndarray, count: int) -> np.ndarray:
    """Each bag's fold, with the classes spread evenly."""
    return np.argsort(np.lexsort((rng.random(len(labels)), labels))) % count


def fold_area(bags: Bags, test: np.ndarray, seed: int) -> float:
    bags, inner = scaled(bags, ~test), np.full(len(test), -1)
    inner[~test] = folds(np.random.default_rng(seed), bags.labels[~test], INNER)
    keys = jax.random.split(jax.random.key(seed), (len(DESIGNS), INNER))
    train = functools.partial(trained_scores, bags=jax.device_put(bags))
    scores = np.array([
        [train(keys[d, k], seen=~test & (inner != k), design=design) for k in range(INNER)]
        for d, design in enumerate(DESIGNS)
    ])  # fmt: skip
    merits = [
        np.mean([area(own[k, inner == k], bags.labels[inner == k]) for k in range(INNER)]) for own in scores
    ]
    better = scores[np.argsort(merits)[len(DESIGNS) // 2 :]]
    return area(better.mean(axis=(0, 1))[test], bags.labels[test])


if __name__ == "__main__":
    describe_machine()
    print_header(["bags", "area, %", "its standard error", "published", "CPU seconds"])
    for name in sys.argv[1:] or PUBLISHED:
        bags, began = read(name), time.process_time()
        outer = folds(np.random.default_rng(0), bags.labels, FOLDS)
        areas = [fold_area(bags, outer == k, k) for k in range(FOLDS)]
        print_row(
            [name, np.mean(areas), scipy.stats.sem(areas), PUBLISHED[name], time.process_time() - began]
        )
