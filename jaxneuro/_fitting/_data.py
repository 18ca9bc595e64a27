"""Preparing patterns on the host: labels, held-out rows and scaling."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._fitting._model import Scaling

MAX_CLASSES = 1000
_FEW = 20


def looks_like_labels(y: Any) -> bool:
    """Whether `y` holds text, booleans, or up to 20 distinct integers that come twice each on average."""
    y = np.asarray(y)
    if y.dtype.kind in "iu" and y.ndim and y.size == len(y):
        return 2 <= len(np.unique(y)) <= min(_FEW, len(y) / 2)
    return y.dtype.kind in "USb" or (y.dtype.kind == "O" and any(isinstance(label, str) for label in y.flat))


def as_labels(y: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    """The distinct labels in order, and each row's position among them."""
    y = np.asarray(y)
    if not y.ndim or y.size != len(y):
        raise ValueError(f"a classifier needs one label for each row, got shape {y.shape}")
    for row in [k for k, label in enumerate(y.flat) if label is None or label != label][:1]:
        raise ValueError(f"label {row}, counted from 0, is missing")
    labels, classes = np.unique(y.astype(str) if y.dtype.kind == "S" else y.ravel(), return_inverse=True)
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise ValueError(f"a classifier needs 2 to {MAX_CLASSES:,} different labels, got {len(labels):,}")
    return tuple(labels.tolist()), classes.ravel()


def split(key: PRNGKeyArray, rows: int, share: float, labels: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and a random `share` to hold out, each in order.

    With `labels`, every class gives its share, and keeps at least one row for training.
    """
    if not 0 <= share < 1:
        raise ValueError(f"the share of rows to hold out must be at least 0 and below 1, got {share}")
    held = np.zeros(rows, bool)
    if share:
        order = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(rows)
        classes = np.zeros(rows) if labels is None else np.unique(np.ravel(labels), return_inverse=True)[1]
        if len(classes) != rows:
            raise ValueError(f"there are {rows} rows but {len(classes)} labels")
        order = order[np.argsort(classes[order], kind="stable")]
        spare = order[1:][np.diff(classes[order]) == 0]
        count = min(max(1, round(share * rows)), len(spare))
        held[spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def scaling_of(x: np.ndarray, *, exact: bool = False) -> Scaling:
    """Centre each column, and divide it by its deviation."""
    low, high = x.min(axis=0), x.max(axis=0)
    size = np.maximum(-low, high)
    size[size == 0] = 1
    unit = x / size  # squares of the original could overflow
    constant = low == high
    offset, scale = np.where(constant, x[0], unit.mean(axis=0) * size), unit.std(axis=0) * size
    if not exact:
        scale = np.maximum(scale, (high - low) / 6)
    return Scaling(tuple(offset.tolist()), tuple(np.where(constant, 0.0, scale).tolist()))
