"""The multiple-instance sets Tiger, Elephant and Fox, and the cross-validation of `memory.Pooling` on them.

One design serves every set and fold: a layer of rectifiers embeds each instance, the pooling sums up the bag,
and a linear output scores it. Nine such networks, three for each code of the features, average their logits.
A test fold takes no part in the training or the codes.
"""

import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.io
import scipy.stats

from benchmarks.harness import DATA
from jaxneuro import dynamics, memory, training

FOLDS, SEEDS = 10, 3
WIDTH, HEADS, BETA, DROPOUT, STEPS = 32, 4, 5.0, 0.5, 100
OPTIMIZER = optax.adamw(optax.linear_schedule(0.03, 0, STEPS), weight_decay=1.5)
OCTILES = np.arange(1, 8) / 8
DENSE = 0.1  # the share of a feature's values that must differ from its median
BLOCK = 48  # columns are padded to a multiple of this, so that folds share their compiled code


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


def ranks(x: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The share of its `known` column that lies below each entry, with ties counting half."""
    columns = [
        np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
        for ordered, column in zip(np.sort(known.T), x.T, strict=True)
    ]
    return np.transpose(columns) / (2 * len(known))


def above_octiles(x: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each entry exceeds each distinct octile of its `known` column."""
    octiles = np.quantile(known, OCTILES, axis=0, method="lower")
    distinct = (np.diff(octiles, axis=0, prepend=-np.inf) > 0) & (octiles < known.max(axis=0))
    return (x[:, None] > octiles)[:, distinct]


def coded(bags: Bags, seen: np.ndarray) -> list[Bags]:
    """The bags in three codes, fitted to the `seen`: clipped standard scores, beside a function of rank.

    Many features are sparse and heavy-tailed, so that standard scores alone hide their small values.
    """
    members = bags.members[seen]
    rows = members[members >= 0]
    x = bags.instances[:, np.ptp(bags.instances[rows], axis=0) > 0]
    known = x[rows]
    standard, rank = np.clip((x - known.mean(axis=0)) / known.std(axis=0), -3, 3), ranks(x, known)
    dense = np.mean(known != np.median(known, axis=0), axis=0) > DENSE

    def beside_standard(code: np.ndarray) -> Bags:
        both = np.c_[standard, code - code[rows].mean(axis=0)]
        return bags._replace(instances=jnp.asarray(np.pad(both, ((0, 0), (0, -both.shape[1] % BLOCK)))))

    codes = 12**0.5 * rank, 2.0 * above_octiles(x, known), np.cos(2 * np.pi * rank[:, dense])
    return [beside_standard(code) for code in codes]


def logits(model: tuple, instances: jax.Array, members: jax.Array) -> jax.Array:
    weights, biases, pooling, offset = model
    embedded, mask = jax.nn.relu(instances @ weights + biases)[members], members >= 0
    pooled = embedded.mean(axis=1, where=mask[..., None]) if pooling is None else pooling(embedded, mask=mask)
    return pooled @ offset[1:] + offset[0]


def loss(key: jax.Array, model: tuple, bags: Bags, seen: jax.Array) -> jax.Array:
    kept = 0.5 + dynamics.jitter(key, 0, bags.instances.shape) / 12**0.5 >= DROPOUT
    found = logits(model, bags.instances * kept / (1 - DROPOUT), bags.members)
    return optax.sigmoid_binary_cross_entropy(found, bags.labels.astype(float)).mean(where=seen)


@eqx.filter_jit
def trained_scores(key: jax.Array, bags: Bags, seen: jax.Array, control: bool) -> jax.Array:
    """Every bag's logit, once the labels of the `seen` are learnt. The `control` pools by a plain mean."""
    keys, features = jax.random.split(key, 3), bags.instances.shape[1]
    model = (
        0.03 * jax.random.normal(keys[1], (features, WIDTH)),
        jnp.zeros(WIDTH),
        None if control else memory.Pooling(keys[0], WIDTH, heads=HEADS, beta=BETA, project=False),
        jnp.zeros(WIDTH + 1),
    )
    run = training.minimize_stochastic(keys[2], loss, model, OPTIMIZER, bags, seen, epochs=STEPS)
    return logits(run.params, bags.instances, bags.members)


def area(scores: np.ndarray, labels: np.ndarray) -> float:
    pairs = labels.sum() * (~labels).sum()
    return 100 * scipy.stats.mannwhitneyu(scores[labels], scores[~labels]).statistic / pairs


def folds(rng: np.random.Generator, labels: np.ndarray, count: int) -> np.ndarray:
    """Each bag's fold, with the classes spread evenly."""
    return np.argsort(np.lexsort((rng.random(len(labels)), labels))) % count


def fold_area(key: jax.Array, bags: Bags, test: np.ndarray, control: bool) -> float:
    codes = coded(bags, ~test) * SEEDS
    keys = jax.random.split(key, len(codes))
    scores = [trained_scores(own, code, ~test, control) for own, code in zip(keys, codes, strict=True)]
    return area(np.mean(scores, axis=0)[test], bags.labels[test])


def cross_validated(bags: Bags, seed: int, control: bool) -> float:
    """The mean area over the folds of one split."""
    fold = folds(np.random.default_rng(seed), bags.labels, FOLDS)
    keys = jax.random.split(jax.random.key(seed), FOLDS)
    return np.mean([fold_area(keys[k], bags, fold == k, control) for k in range(FOLDS)])
