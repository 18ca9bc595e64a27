"""Learning networks against scikit-learn and MiniSom: python benchmarks/learning.py [PART]...

The parts are henon, restarts, digits_command, digits, feature_map, large_classifiers, large_clusters,
large_map and stopping.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _common import cold_command, describe_machine, print_header, print_row, timed
from minisom import MiniSom
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxneuro import competitive, feedforward, io, metrics

SEEDS = range(5)


def henon_patterns() -> tuple[np.ndarray, ...]:
    """300 patterns to train on, then 1,000 to test on."""
    series = [0.1, 0.1]
    for _ in range(1400):
        series.append(1 - 1.4 * series[-1] ** 2 + 0.3 * series[-2])
    x, y = feedforward.delay_embed(series[100:], 2)
    return x[:300], y[:300, 0], x[300:], y[300:, 0]


def henon() -> None:
    x, y, fresh, fresh_y = henon_patterns()
    print_header(["seed", "held-out RMSE", "seconds", "compiling"])
    for seed in SEEDS:
        run = timed(partial(feedforward.fit, jax.random.key(seed), x, y, hidden=[3]), 1)
        error = metrics.rmse(run.result.model.predict(fresh), fresh_y)
        print_row([seed, f"{error:.5f}", run.seconds, run.compiling])


@partial(jax.jit, static_argnums=3)
def restarts_by_hand(keys: jax.Array, x: jax.Array, y: jax.Array, steps: int) -> jax.Array:
    """The last loss of each restart, from the loop that a user of JAX would write."""
    adam = optax.adam(0.01)

    def loss(params: tuple) -> jax.Array:
        w, b, v, c = params
        return jnp.mean((v @ jnp.tanh(w @ x.T + b[:, None]) + c - y) ** 2)

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        changes, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], changes), state), None

    def run(key: jax.Array) -> jax.Array:
        draws = 0.55 * jax.random.normal(key, (13,))
        params = draws[:6].reshape(3, 2), draws[6:9], draws[9:12], draws[12]
        return loss(jax.lax.scan(step, (params, adam.init(params)), length=steps)[0][0])

    return jax.vmap(run)(keys)


def restarts(count: int = 1000, peer_count: int = 10, steps: int = 1000) -> None:
    x, y, _, _ = henon_patterns()
    x, y = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()
    options = {"hidden": [3], "optimizer": optax.adam(0.01), "batch_size": len(x), "validation": 0}
    ours = timed(
        partial(feedforward.fit, jax.random.key(0), x, y, restarts=count, epochs=steps, **options), 2
    )

    def peer() -> list[float]:
        settings = {"activation": "tanh", "alpha": 0, "learning_rate_init": 0.01, "batch_size": len(x)}
        settings |= {"max_iter": steps, "n_iter_no_change": steps, "shuffle": False}
        networks = [
            MLPRegressor(hidden_layer_sizes=(3,), random_state=k, **settings) for k in range(peer_count)
        ]
        return [np.mean((network.fit(x, y).predict(x) - y) ** 2) for network in networks]

    keys = jax.random.split(jax.random.key(0), count)
    runs = {
        "jaxneuro": ours._replace(result=ours.result.scores),
        "optax in a scan, under vmap": timed(partial(restarts_by_hand, keys, x, y, steps), 1),
        "MLPRegressor": timed(peer, 1),
    }
    print_header(["", "restarts", "seconds", "compiling", "steps a second", "median RMSE"])
    for name, (losses, seconds, compiling) in runs.items():
        error = f"{np.sqrt(np.median(losses)):.4f}"
        print_row([name, len(losses), seconds, compiling, f"{len(losses) * steps / seconds:,.0f}", error])


def digits_command() -> None:
    x, y = load_digits(return_X_y=True)
    print_header(["seed", "held-out accuracy, %", "seconds, cold"])
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "digits.csv")
        io.write_table(table, [*(f"p{k}" for k in range(64)), "digit"], np.c_[x, y].astype(int).tolist())
        runs = [cold_command("fit", table, "--target", "digit", "--seed", seed) for seed in SEEDS]
    for seed, run in enumerate(runs):
        print_row([seed, 100 * run.output["accuracy"], run.seconds])
    print_row(["mean", 100 * np.mean([run.output["accuracy"] for run in runs]), ""])


def digits() -> None:
    """Each library with its defaults, and then stopped at the fewest epochs that average 97%."""
    x, y = load_digits(return_X_y=True)
    x = x.astype(np.float32)  # in which scikit-learn is quicker
    splits = [feedforward.split(jax.random.key(seed), len(x), 0.2, y) for seed in SEEDS]

    def ours(seed: int, rows: np.ndarray, epochs: int | None) -> Callable:
        return feedforward.fit(jax.random.key(seed), x[rows], y[rows], epochs=epochs).model.predict

    def peer(seed: int, rows: np.ndarray, epochs: int | None, **options: Any) -> Callable:
        scale = StandardScaler().fit(x[rows]).transform
        network = MLPClassifier(random_state=seed, max_iter=epochs or 200, **options).fit(
            scale(x[rows]), y[rows]
        )
        return lambda x: network.predict(scale(x))

    def accuracy(train: Callable, epochs: int | None) -> float:
        scores = [
            metrics.accuracy(train(seed, kept, epochs)(x[held]), y[held])
            for seed, (kept, held) in enumerate(splits)
        ]
        return 100 * float(np.mean(scores))

    print_header(["", "epochs", "mean accuracy, %", "ms a fit", "compiling, s"])
    tuned = partial(peer, learning_rate_init=0.02)
    for name, train in ("jaxneuro", ours), ("MLPClassifier", peer), ("MLPClassifier, rate 0.02", tuned):
        ladder = (
            n
            for n in (2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 30, 40, 50, 65, 80, 100)
            if accuracy(train, n) >= 97
        )
        for epochs in None, next(ladder, 200):
            jax.clear_caches()
            run = timed(partial(accuracy, train, epochs), 1)
            print_row(
                [name, epochs or "default", run.result, 1000 * run.seconds / len(splits), run.compiling]
            )


def feature_map() -> None:
    """MiniSom's own functions measure the errors of every map."""
    x = load_digits().data

    def peer(sigma: float, method: str, count: int, **options: Any) -> np.ndarray:
        som = MiniSom(20, 20, 64, sigma=sigma, random_seed=0, **options)
        som.pca_weights_init(x) if sigma > 1 else som.random_weights_init(x)
        getattr(som, method)(x, count)
        return som.get_weights()

    def ours(**options: Any) -> np.ndarray:
        return competitive.fit_map(jax.random.key(0), x, (20, 20), **options).weights

    to_one = {"sigma_decay_function": "inverse_decay_to_one"}
    runs = {
        "jaxneuro, defaults": ours,
        "jaxneuro, last σ = 0.3": partial(ours, radius=(5, 0.3)),
        "jaxneuro, last σ = 1": partial(ours, radius=(5, 1)),
        "jaxneuro, online": partial(ours, method="online"),
        "MiniSom, σ = 1 (its default), 10 epochs": partial(peer, 1, "train_random", 10 * len(x)),
        "MiniSom, σ = 2, 10 epochs": partial(peer, 2, "train_random", 10 * len(x)),
        "MiniSom, σ = 3, 10 epochs": partial(peer, 3, "train_random", 10 * len(x)),
        "MiniSom, σ = 3, 3 epochs": partial(peer, 3, "train_random", 3 * len(x)),
        "MiniSom, σ = 5 falling to 1, 10 epochs": partial(peer, 5, "train_random", 10 * len(x), **to_one),
        "MiniSom, σ = 3, 10 batch epochs": partial(peer, 3, "train_batch_offline", 10),
    }
    print_header(["", "seconds", "compiling", "quantisation error", "topographic error, %"])
    judge = MiniSom(20, 20, 64)
    for name, train in runs.items():
        run = timed(train, 1)
        judge.get_weights()[:] = run.result
        errors = judge.quantization_error(x), 100 * judge.topographic_error(x)
        print_row([name, f"{run.seconds:.3f}", run.compiling, *errors])


def blobs(rows: int, features: int, count: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Unit normal clouds round centres of this deviation, and each row's cloud."""
    rng = np.random.default_rng(1)
    labels = rng.integers(count, size=rows)
    centres = spread * rng.normal(size=(count, features))
    return (centres[labels] + rng.normal(size=(rows, features))).astype(np.float32), labels


def once(name: str, job: Callable[[], float]) -> None:
    jax.clear_caches()
    began, cpu = time.perf_counter(), time.process_time()
    quality = job()
    print_row([name, time.perf_counter() - began, time.process_time() - cpu, f"{quality:.4g}"])


def large_classifiers(fresh: int = 10_000) -> None:
    """One call each, with scaling and compiling. The peer has our layers and batches, and no more epochs."""

    def compare(rows: int, features: int, spread: float, epochs: int) -> None:
        x, y = blobs(rows + fresh, features, 10, spread)

        def accuracy(predict: Callable) -> float:
            return 100 * metrics.accuracy(predict(x[rows:]), y[rows:])

        def ours() -> float:
            return accuracy(
                feedforward.fit(jax.random.key(0), x[:rows], y[:rows], epochs=epochs).model.predict
            )

        def peer() -> float:
            network = MLPClassifier((128,), batch_size=min(rows // 200, 512), max_iter=epochs, random_state=0)
            return accuracy(make_pipeline(StandardScaler(), network).fit(x[:rows], y[:rows]).predict)

        print_header([f"{rows:,} × {features:,}, {epochs} epochs", "seconds", "CPU seconds", "accuracy, %"])
        once("jaxneuro", ours)
        once("MLPClassifier", peer)

    compare(1_000_000, 20, 0.5, 4)
    compare(20_000, 1000, 0.07, 10)


def large_clusters() -> None:
    """One call each, with compiling."""

    def compare(rows: int, features: int, k: int, spread: float) -> None:
        x, _ = blobs(rows, features, k, spread)

        def ours(restarts: int) -> float:
            return competitive.fit(jax.random.key(0), x, k, restarts=restarts).sse / rows

        def peer(restarts: int) -> float:
            return KMeans(k, n_init=restarts, random_state=0).fit(x).inertia_ / rows

        print_header([f"{rows:,} × {features:,}, {k} clusters", "seconds", "CPU seconds", "SSE a row"])
        for count in 1, 8:
            once(f"jaxneuro, best of {count}", partial(ours, count))
            once(f"KMeans, best of {count}", partial(peer, count))

    compare(1_000_000, 10, 20, 1)
    compare(20_000, 500, 50, 0.15)


def large_map(side: int = 50) -> None:
    """One call each, with compiling. The peer gets one pass over the rows."""
    x, _ = blobs(50_000, 16, 20, 1)

    def error(weights: np.ndarray) -> float:
        return cdist(x[:2000], weights.reshape(side * side, -1)).min(axis=1).mean()

    def peer() -> float:
        som = MiniSom(side, side, x.shape[1], sigma=2, random_seed=0)
        som.pca_weights_init(x)
        som.train_random(x, len(x))
        return error(som.get_weights())

    print_header([f"{side}×{side} map of 50,000 × 16", "seconds", "CPU seconds", "quantisation error"])
    once("jaxneuro", lambda: error(competitive.fit_map(jax.random.key(0), x, (side, side)).weights))
    once("MiniSom, σ = 2", peer)


def stopping() -> None:
    """The wait for a result after a request to stop, made three seconds into a long training."""
    x = np.random.default_rng(0).normal(size=(100_000, 10))
    key = jax.random.key(0)
    jobs = {
        "a 60×60 map": partial(competitive.fit_map, key, x, (60, 60), epochs=1000),
        "500 clusters": partial(competitive.fit, key, x, 500, restarts=1000),
        "a 10:256:256:2 classifier": partial(
            feedforward.fit, key, x, x[:, 0] > 0, hidden=(256, 256), epochs=1000
        ),
    }

    def wait(job: Callable) -> float:
        reports: list[float] = []
        job(
            progress=lambda _: reports.append(time.monotonic()),
            stop=lambda: bool(reports) and time.monotonic() > reports[0] + 3,
        )
        return time.monotonic() - reports[0] - 3

    print_header(["100,000 rows", "seconds from the request to the result"])
    for name, job in jobs.items():
        print_row([name, f"{wait(job):.2f}"])


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    describe_machine()
    small = henon, restarts, digits_command, digits, feature_map
    parts = {part.__name__: part for part in (*small, large_classifiers, large_clusters, large_map, stopping)}
    for name in sys.argv[1:] or parts:
        parts[name]()
