"""The check that the learning drivers apply to a user's patterns."""

from typing import Any

import numpy as np


def as_rows(x: Any, name: str) -> np.ndarray:
    """`x` on the host as a float64 matrix of finite numbers, with a row for each pattern."""
    x = np.asarray(x)
    if x.dtype.kind in "cmM" or not x.ndim or not x.size:
        raise ValueError(
            f"{name} must be real, with a row for each pattern; got {x.dtype} of shape {x.shape}"
        )
    x = x.astype(float, copy=False).reshape(len(x), -1)
    if not (finite := np.isfinite(x)).all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(f"{name} must be finite, got {x[row, column]} at [{row}, {column}]")
    return x
