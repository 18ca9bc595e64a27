"""The defaults of `feedforward.fit`, `competitive.fit` and `competitive.fit_map` against their neighbours.

python -m tuning.learning [classifier] [regression] [large-regression] [clusters] [maps]

Every problem is generated, and each seed draws new rows and a new key. The first row of a table holds the
errors of the defaults. Each other row changes one constant, and holds the change in the error, with its
standard error over the seeds: a negative one is better than the default. The last column is the time that the
fits took, compiling apart, as a multiple of the defaults'. It all takes about three minutes on one core.
"""

import argparse
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import scipy.stats

from benchmarks.harness import Table, show
from jaxneuro import _fit_driver, competitive, feedforward, metrics
from jaxneuro.competitive import _clusters as clusters
from jaxneuro.competitive import _map as maps
from jaxneuro.feedforward import _fit as networks

SEEDS = range(4)
FRESH = 5000  # rows on which a network is scored

Rows = tuple[np.ndarray, np.ndarray]
Problem = Callable[[np.random.Generator, int], Rows]


def blobs(features: int, count: int, spread: float) -> Problem:
    """Unit normal clouds of unequal sizes, round centres of this deviation."""

    def draw(rng: np.random.Generator, rows: int) -> Rows:
        labels = rng.choice(count, rows, p=rng.dirichlet(np.full(count, 4)))
        return spread * rng.normal(size=(count, features))[labels] + rng.normal(size=(rows, features)), labels

    return draw


def arms(features: int) -> Problem:
    """Two spirals, laid in a random plane."""

    def draw(rng: np.random.Generator, rows: int) -> Rows:
        turn, arm = rng.uniform(1, 12, rows), rng.integers(2, size=rows)
        points = turn[:, None] * np.c_[np.cos(turn + np.pi * arm), np.sin(turn + np.pi * arm)]
        plane = np.linalg.qr(rng.normal(size=(features, 2)))[0].T
        return points @ plane + 0.4 * rng.normal(size=(rows, features)), arm

    return draw


def teacher(features: int, *, classes: int = 0, noise: float = 0.0, gain: float = 1.5) -> Problem:
    """The outputs of a random network of eight tanh units, or the largest of them as a class."""

    def draw(rng: np.random.Generator, rows: int) -> Rows:
        x, weights = rng.normal(size=(rows, features)), rng.normal(size=(features, 8)) * gain / features**0.5
        y = np.tanh(x @ weights + rng.normal(size=8) / 2) @ rng.normal(size=(8, max(classes, 1)))
        y += noise * y.std() * rng.normal(size=y.shape)
        return x, y.argmax(axis=1) if classes else y[:, 0]

    return draw


def network_error(
    key: jax.Array, problem: Problem, rng: np.random.Generator, rows: int, **options: Any
) -> float:
    x, y = problem(rng, rows + FRESH)
    model = feedforward.fit(key, x[:rows], y[:rows], **options).model
    found, y = model.predict(x[rows:]), y[rows:]
    return 100 * float(1 - metrics.accuracy(found, y) if model.labels else metrics.rmse(found, y) / y.std())


def cluster_error(
    key: jax.Array, problem: Problem, rng: np.random.Generator, rows: int, **options: Any
) -> float:
    x, _ = problem(rng, rows)
    return 100 * np.log(competitive.fit(key, x, 20, **options).sse / x.size)


def map_error(key: jax.Array, problem: Problem, rng: np.random.Generator, rows: int, **options: Any) -> Any:
    x, _ = problem(rng, rows)
    found = competitive.fit_map(key, x, (15, 15), **options)
    return 100 * found.quantization_error / x.var(axis=0).sum() ** 0.5, 100 * found.topographic_error


class Change(NamedTuple):
    """An option of the fit, or else a constant of `module`."""

    name: str
    value: Any
    module: ModuleType | None = None


def around(module: ModuleType, constant: str, factor: float = 3, option: str | None = None) -> list[Change]:
    """The constant divided and multiplied by `factor`. One in a signature is set by its `option`."""
    usual = getattr(module, constant)
    values = [np.multiply(usual, by) for by in (1 / factor, factor)]
    values = [(v.round().astype(int) if np.asarray(usual).dtype == int else v).tolist() for v in values]
    return [Change(constant, value, module) if option is None else Change(option, value) for value in values]


class Study(NamedTuple):
    measure: str
    error: Callable[..., Any]
    problems: dict[str, tuple[Problem, int]]
    changes: list[Change]


STUDIES = {
    "classifier": Study(
        "mistakes on fresh rows, %",
        network_error,
        {
            "spirals": (arms(2), 1000),
            "teacher": (teacher(20, classes=4), 1000),
            "wide": (blobs(200, 10, 0.2), 1000),
        },
        [
            *around(networks, "_ADAM_RATE"),
            *around(networks, "_FEW_INPUTS", 10),
            *around(networks, "_CLASSIFIER_HIDDEN", 2),
            *around(_fit_driver, "_SMALLEST_BATCH", 2),
            *around(networks, "_CLASSIFIER_UPDATES", 2),
            *around(networks, "_CLASSIFIER_WORK"),
            Change("activation", "tanh"),
            Change("validation", 0.15),
        ],
    ),
    "regression": Study(
        "RMSE on fresh rows, % of the targets' deviation",
        network_error,
        {
            "exact": (teacher(3), 80),
            "noisy": (teacher(3, noise=0.3), 80),
            "nearly linear": (teacher(3, noise=0.5, gain=0.3), 80),
        },
        [
            *around(networks, "_LUCK"),
            *around(networks, "_DECAYS"),
            *around(networks, "_LBFGS_PATIENCE"),
            *around(networks, "_LBFGS_EPOCHS"),
            *around(networks, "_LBFGS_RESTARTS", 2),
            *around(networks, "_REGRESSION_HIDDEN", 2),
            *around(_fit_driver, "_HELD_SHARE", 2),
            Change("optimizer", "adam"),
        ],
    ),
    "large-regression": Study(
        "RMSE on fresh rows, % of the targets' deviation; these are just too large for L-BFGS",
        network_error,
        {"exact": (teacher(20), 6000), "noisy": (teacher(20, noise=0.3), 6000)},
        [*around(networks, "_ADAM_RATE"), *around(networks, "_REGRESSION_UPDATES")],
    ),
    "clusters": Study(
        "100 ln(SSE a number) of 20 clusters, so that a change is in %",
        cluster_error,
        {
            "apart": (blobs(5, 20, 3), 2000),
            "overlapping": (blobs(5, 40, 1), 2000),
            "wide": (blobs(100, 20, 0.4), 2000),
        },
        [
            *around(clusters, "_RATE", option="rate"),
            *around(clusters, "_EPOCHS", option="epochs"),
            *around(clusters, "_RESTARTS", 2),
            *around(clusters, "_TYPICAL_MOVE"),
            *around(clusters, "_LARGEST_MOVE"),
        ],
    ),
    "maps": Study(
        "a 15×15 map's quantisation error, % of the data's deviation; and its topographic error, %",
        map_error,
        {"spirals": (arms(10), 2000), "blobs": (blobs(10, 8, 2), 2000)},
        [
            *around(maps, "_FIRST_RADIUS", 2),
            *around(maps, "_LAST_RADIUS", 1.5),
            *around(maps, "_BATCH_EPOCHS"),
            Change("method", "online"),
        ],
    ),
}


def errors(study: Study, **options: Any) -> tuple[np.ndarray, float]:
    """The errors, with axes (problems, seeds, measures); and the CPU time, judged on the later seeds."""
    found, seconds = [], 0.0
    for problem, rows in study.problems.values():
        for seed in SEEDS:
            began = time.process_time()
            found.append(
                study.error(jax.random.key(seed), problem, np.random.default_rng(seed), rows, **options)
            )
            seconds += (time.process_time() - began) * (seed != SEEDS[0])
    return np.reshape(found, (len(study.problems), len(SEEDS), -1)), seconds


def changed_errors(study: Study, change: Change) -> tuple[np.ndarray, float]:
    if change.module is None:
        return errors(study, **{change.name: change.value})
    with mock.patch.object(change.module, change.name, change.value):
        return errors(study)


def summary(differences: np.ndarray) -> str:
    return "; ".join(f"{each.mean():+.2f} ± {scipy.stats.sem(each):.2f}" for each in differences.T)


def compared(study: Study) -> Table:
    usual, usual_seconds = errors(study)
    means = ("; ".join(f"{error:.2f}" for error in row) for row in usual.mean(axis=1))
    yield {"change": "none", **dict(zip(study.problems, means, strict=True)), "time": 1.0}
    for change in study.changes:
        found, seconds = changed_errors(study, change)
        value = change.value if isinstance(change.value, str) else np.round(change.value, 4).tolist()
        cells = dict(zip(study.problems, map(summary, found - usual), strict=True))
        yield {"change": f"{change.name} = {value}", **cells, "time": seconds / usual_seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; by default all")
    names = parser.parse_args().studies or list(STUDIES)
    if unknown := [name for name in names if name not in STUDIES]:
        parser.error(f"unknown study {unknown[0]!r}")
    for name in names:
        print(f"{name}: {STUDIES[name].measure}\n")
        show(compared(STUDIES[name]))
