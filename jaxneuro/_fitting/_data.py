"""Preparing patterns on the host: labels, held-out rows and scaling."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxneuro._fitting._model import Scaling

MAX_CLASSES = 1000
_FEW = 20  # distinct integers that may be taken for classes
_SPAN = 6  # a column's range is at most this many of its scaled units, so that rare values stay moderate
_BLOCK, _FEWEST_ROWS = 2**17, 64  # numbers in a block of rows, so that it stays in the cache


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
    missing = np.flatnonzero((y != y) | (np.equal(y, np.array(None)) if y.dtype == object else False))
    if len(missing):
        raise ValueError(f"label {missing[0]}, counted from 0, is missing")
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
        classes = np.zeros(rows) if labels is None else np.unique(np.ravel(labels), return_inverse=True)[1]
        if len(classes) != rows:
            raise ValueError(f"there are {rows} rows but {len(classes)} labels")
        shuffled = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(rows)
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        spare = by_class[1:][np.diff(classes[by_class]) == 0]  # all but the first of each class
        count = min(max(1, round(share * rows)), len(spare))
        evenly_spaced = ((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)
        held[spare[evenly_spaced]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def row_blocks(rows: int, columns: int) -> list[slice]:
    size = max(_BLOCK // columns, _FEWEST_ROWS)
    return [slice(first, first + size) for first in range(0, rows, size)]


def scaling_of(x: np.ndarray, *, exact: bool = False) -> Scaling:
    """Centre each column, and divide it by its deviation; unless `exact`, by no less than range / 6."""
    low, high, blocks = x.min(axis=0), x.max(axis=0), row_blocks(*x.shape)
    constant = low == high
    size = np.maximum(-low, high)  # the sums are in this unit, since squares of the original could overflow
    size[size == 0] = 1
    mean = sum((x[block] / size).sum(axis=0) for block in blocks) / len(x)
    variance = sum(((x[block] / size - mean) ** 2).sum(axis=0) for block in blocks) / len(x)
    scale = np.maximum(np.sqrt(variance) * size, 0 if exact else high / _SPAN - low / _SPAN)
    offset = np.where(constant, low, mean * size)
    return Scaling(tuple(offset.tolist()), tuple(np.where(constant, 0.0, scale).tolist()))
