"""`feedforward.fit` beside scikit-learn and a loop written by hand."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.harness import Table, selected, timed
from benchmarks.problems.blobs import blobs
from jaxneuro import competitive, feedforward, metrics

KEY, SEEDS = jax.random.key(0), range(5)

warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations")


def _henon_patterns() -> tuple[np.ndarray, ...]:
    """300 patterns to train on, then 1,000 to test on."""
    series = [0.1, 0.1]
    for _ in range(1400):
        series.append(1 - 1.4 * series[-1] ** 2 + 0.3 * series[-2])
    x, y = feedforward.delay_embed(series[100:], 2)
    return x[:300], y[:300, 0], x[300:], y[300:, 0]


def henon() -> Table:
    from sklearn.neural_network import MLPRegressor

    x, y, fresh, fresh_y = _henon_patterns()

    def ours(seed: int) -> Any:
        return feedforward.fit(jax.random.key(seed), x, y, hidden=[3]).model

    def peer(seed: int) -> Any:
        settings = {"activation": "tanh", "solver": "lbfgs", "alpha": 0, "tol": 0, "max_iter": 1000}
        networks = [
            MLPRegressor(hidden_layer_sizes=(3,), random_state=8 * seed + k, **settings) for k in range(8)
        ]
        return min((network.fit(x, y) for network in networks), key=lambda network: network.loss_)

    for name, train in ("jaxneuro", ours), ("`MLPRegressor`", peer):
        with warnings.catch_warnings(action="ignore"):
            run = timed(lambda train=train: [train(seed) for seed in SEEDS], 1)
        errors = [metrics.rmse(model.predict(fresh), fresh_y) for model in run.result]
        row = {"": name, "least held-out RMSE": min(errors), "greatest": max(errors)}
        yield row | {"ms a fit": 1e3 * run.seconds / len(SEEDS), "compiling, s": f"{run.compiling:.1f}"}


@partial(jax.jit, static_argnums=3)
def _restarts_by_hand(keys: jax.Array, x: jax.Array, y: jax.Array, steps: int) -> jax.Array:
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


def restarts() -> Table:
    from sklearn.neural_network import MLPRegressor

    count, steps = 1000, 1000
    x, y = ((each - each.mean(axis=0)) / each.std(axis=0) for each in _henon_patterns()[:2])
    options = {"hidden": [3], "optimizer": optax.adam(0.01), "batch_size": len(x), "validation": 0}

    def peer() -> list[float]:
        settings = {"activation": "tanh", "alpha": 0, "learning_rate_init": 0.01, "batch_size": len(x)}
        settings |= {"max_iter": steps, "n_iter_no_change": steps, "shuffle": False}
        networks = [MLPRegressor(hidden_layer_sizes=(3,), random_state=k, **settings) for k in range(10)]
        return [np.mean((network.fit(x, y).predict(x) - y) ** 2) for network in networks]

    ways = {
        "jaxneuro": lambda: feedforward.fit(KEY, x, y, restarts=count, epochs=steps, **options).scores,
        "optax in a scan, under `vmap`": partial(
            _restarts_by_hand, jax.random.split(KEY, count), x, y, steps
        ),
        "`MLPRegressor`": peer,
    }
    for name in selected(ways):
        losses, seconds, compiling = timed(ways[name], 2)
        row = {"": name, "restarts": len(losses), "steps a second": round(len(losses) * steps / seconds, -2)}
        yield row | {"median RMSE": np.sqrt(np.median(losses)), "compiling, s": f"{compiling:.1f}"}


def digits() -> Table:
    from sklearn.datasets import load_digits
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = load_digits(return_X_y=True)
    x = x.astype(np.float32)  # in which scikit-learn is quicker
    splits = [feedforward.split(jax.random.key(seed), len(x), 0.2, y) for seed in SEEDS]

    def ours(seed: int, rows: np.ndarray, epochs: int | None) -> Any:
        return feedforward.fit(jax.random.key(seed), x[rows], y[rows], epochs=epochs).model

    def peer(seed: int, rows: np.ndarray, epochs: int | None) -> Any:
        options = {} if epochs is None else {"max_iter": epochs, "learning_rate_init": 0.02}
        return make_pipeline(StandardScaler(), MLPClassifier(random_state=seed, **options)).fit(
            x[rows], y[rows]
        )

    def accuracy(train: Callable, epochs: int | None) -> float:
        found = [
            train(seed, kept, epochs).predict(x[held]) == y[held] for seed, (kept, held) in enumerate(splits)
        ]
        return 100 * np.mean(found)

    ways = {"jaxneuro": ours, "`MLPClassifier`": peer}
    for name in selected(ways):
        ladder = (n for n in (2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100) if accuracy(ways[name], n) >= 97)
        for epochs in None, next(ladder, 200):
            jax.clear_caches()
            run = timed(partial(accuracy, ways[name], epochs), 1)
            row = {"": name, "epochs": epochs or "default", "held out, %": f"{run.result:.2f}"}
            yield row | {"ms a fit": 1e3 * run.seconds / len(splits), "compiling, s": f"{run.compiling:.1f}"}


def large() -> Table:
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    cases = {"1,000,000 × 20": (1_000_000, 20, 0.5, 4), "20,000 × 1,000": (20_000, 1000, 0.07, 10)}
    for name in selected(cases):
        rows, features, spread, epochs = cases[name]
        (x, fresh), (y, fresh_y) = (
            np.split(each, [rows]) for each in blobs(rows + 10_000, features, 10, spread)
        )
        network = MLPClassifier((128,), batch_size=min(rows // 200, 512), max_iter=epochs, random_state=0)
        ours = timed(partial(feedforward.fit, KEY, x, y, epochs=epochs), 1)
        peer = timed(partial(make_pipeline(StandardScaler(), network).fit, x, y), 1)
        yield {
            "rows × features": name,
            "epochs": epochs,
            "s": ours.seconds,
            "compiling, s": f"{ours.compiling:.1f}",
            "`MLPClassifier`, s": peer.seconds,
            "ratio": f"{peer.seconds / ours.seconds:.1f}",
            "accuracy, %": 100 * metrics.accuracy(ours.result.model.predict(fresh), fresh_y),
            "its accuracy, %": 100 * metrics.accuracy(peer.result.predict(fresh), fresh_y),
        }


def stopping() -> Table:
    x = np.random.default_rng(0).normal(size=(100_000, 10))
    jobs = {
        "a 10:256:256:2 classifier": partial(
            feedforward.fit, KEY, x, x[:, 0] > 0, hidden=(256, 256), epochs=1000
        ),
        "500 clusters": partial(competitive.fit, KEY, x, 500, restarts=1000),
        "a 60 × 60 map": partial(competitive.fit_map, KEY, x, (60, 60), epochs=1000),
    }

    def wait(job: Callable) -> float:
        reports: list[float] = []
        job(
            progress=lambda _: reports.append(time.monotonic()),
            stop=lambda: bool(reports) and time.monotonic() > reports[0] + 3,
        )
        return time.monotonic() - reports[0] - 3

    for name in selected(jobs):
        yield {"job": name, "from the request to the result, s": f"{wait(jobs[name]):.2f}"}
