"""Gaussian mixtures, for classifiers and clusterings."""

import numpy as np


def blobs(rows: int, features: int, count: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Unit normal clouds round `count` centres of deviation `spread`, and each row's cloud."""
    rng = np.random.default_rng(1)
    labels = rng.integers(count, size=rows)
    centres = spread * rng.normal(size=(count, features))
    return (centres[labels] + rng.normal(size=(rows, features))).astype(np.float32), labels
