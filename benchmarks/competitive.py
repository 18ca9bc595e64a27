"""Clusterings beside scikit-learn's `KMeans`, and feature maps beside MiniSom."""

import itertools
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.harness import Table, selected, timed
from benchmarks.problems.blobs import blobs
from jaxneuro import competitive

KEY = jax.random.key(0)


def clusters() -> Table:
    from sklearn.cluster import KMeans

    cases = {"1,000,000 × 10": (1_000_000, 10, 20, 1), "20,000 × 500": (20_000, 500, 50, 0.15)}
    for name, restarts in itertools.product(selected(cases), (1, 8)):
        (x, _), k = blobs(*cases[name]), cases[name][2]
        jax.clear_caches()
        ours = timed(partial(competitive.fit, KEY, x, k, restarts=restarts), 1)
        peer = timed(partial(KMeans(k, n_init=restarts, random_state=0).fit, x), 1)
        yield {
            "rows × features": name,
            "clusters": k,
            "restarts": restarts,
            "s": ours.seconds,
            "compiling, s": f"{ours.compiling:.1f}",
            "`KMeans`, s": peer.seconds,
            "ratio": f"{peer.seconds / ours.seconds:.1f}",
            "SSE a row": f"{ours.result.sse / len(x):.4g}",
            "its SSE": f"{peer.result.inertia_ / len(x):.4g}",
        }


def _ours(x: np.ndarray, side: int, **options: Any) -> np.ndarray:
    return competitive.fit_map(KEY, x, (side, side), **options).weights


def _minisom(x: np.ndarray, side: int, sigma: float, epochs: int) -> np.ndarray:
    from minisom import MiniSom

    som = MiniSom(side, side, x.shape[1], sigma=sigma, random_seed=0)
    (som.pca_weights_init if sigma > 1 else som.random_weights_init)(x)
    som.train_random(x, epochs * len(x))
    return som.get_weights()


def maps() -> Table:
    from minisom import MiniSom
    from sklearn.datasets import load_digits

    def minisom(sigma: float, epochs: int) -> dict[str, Any]:
        return {f"MiniSom, σ = {sigma}": partial(_minisom, sigma=sigma, epochs=epochs)}

    small = {"jaxneuro": _ours, "jaxneuro, online": partial(_ours, method="online")}
    cases = {
        "digits, 20 × 20": (load_digits().data, 20, small | minisom(1, 10) | minisom(2, 10) | minisom(3, 10)),
        "50,000 × 16, 50 × 50": (blobs(50_000, 16, 20, 1)[0], 50, {"jaxneuro": _ours} | minisom(2, 1)),
    }
    for case in selected(cases):
        x, side, ways = cases[case]
        judge = MiniSom(side, side, x.shape[1])
        for name, train in ways.items():
            run = timed(partial(train, x, side), 1)
            judge.get_weights()[:] = run.result
            yield {
                "rows, map": case,
                "": name,
                "s": run.seconds,
                "compiling, s": f"{run.compiling:.1f}" if name.startswith("jaxneuro") else None,
                "quantisation error": f"{judge.quantization_error(x[:2000]):.4g}",
                "topographic error, %": 100 * judge.topographic_error(x[:2000]),
            }
