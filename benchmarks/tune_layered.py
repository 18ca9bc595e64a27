"""The defaults of `layered.fit` against their neighbours, on validation rows. No test set is read.

python benchmarks/tune_layered.py [spirals] [checks] [teacher] [curve] [deep] [digits] [fashion]

A classifier's score is its accuracy in %, and a regression's is its RMSE in % of the targets' deviation.
"""

import sys
from typing import Any
from unittest import mock

import jax
import numpy as np
from _common import describe_machine, print_header, print_row
from layered_fashion import fashion

from jaxneuro import feedforward, layered, metrics
from jaxneuro.layered import _fit

CONSTANTS = ["_RATE", "_REGRESSION_RATE", "_OUTPUT_PACE", "_SHRINK", "_DROPOUT", "_SMOOTHING"]
FACTORS = [1 / 3, 3]
KEY, ROWS = jax.random.key(0), 1200


def problem(name: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    if name == "fashion":
        return fashion("train")
    if name == "digits":
        from sklearn.datasets import load_digits

        return load_digits(return_X_y=True)
    if name in ("spirals", "deep"):
        turn, arm = rng.uniform(1, 12, ROWS), rng.integers(2, size=ROWS)
        points = turn * np.exp(1j * (turn + np.pi * arm))
        return np.c_[points.real, points.imag] + 0.4 * rng.normal(size=(ROWS, 2)), arm
    if name == "teacher":
        x = rng.normal(size=(ROWS, 20))
        return x, (np.tanh(x @ rng.normal(size=(20, 8)) / 3) @ rng.normal(size=(8, 4))).argmax(axis=1)
    x = rng.uniform(-1, 1, (ROWS, 2))
    if name == "checks":
        return x, np.floor(2 * x).sum(axis=1) % 2 == 0
    return x, np.sin(4 * x[:, 0]) * x[:, 1]


def score(fit: Any, x: np.ndarray, y: np.ndarray, **options: Any) -> float:
    kept = len(x) * 5 // 6
    model = fit(KEY, x[:kept], y[:kept], **options).model
    found = model.predict(x[kept:])
    return 100 * (
        metrics.accuracy(found, y[kept:]) if model.labels else metrics.rmse(found, y[kept:]) / y.std()
    )


if __name__ == "__main__":
    describe_machine()
    changes = [(constant, factor) for constant in CONSTANTS for factor in FACTORS]
    print_header(["", "feedforward", "layered", *(f"{name} × {factor:.2g}" for name, factor in changes)])
    for name in sys.argv[1:] or ["spirals", "checks", "teacher", "curve", "deep", "digits", "fashion"]:
        data, options = problem(name), {"hidden": (32,) * 4} if name == "deep" else {}
        row = [score(fit, *data, **options) for fit in (feedforward.fit, layered.fit)]
        unused = ["_RATE" if name == "curve" else "_REGRESSION_RATE"]
        unused += CONSTANTS[3:] if data[0].shape[1] < _fit._WIDE else []
        for constant, factor in changes:
            if constant in unused:
                row.append("")
                continue
            if constant == "_OUTPUT_PACE":  # it is compiled in
                jax.clear_caches()
            with mock.patch.object(_fit, constant, factor * getattr(_fit, constant)):
                row.append(score(layered.fit, *data, **options))
            if constant == "_OUTPUT_PACE":
                jax.clear_caches()
        print_row([name, *row])
