"""The training loop, against closed forms and plain Python loops."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from accelerated import as_on_an_accelerator, waits

from jaxneuro import _random, training

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(10, 2)).astype(np.float32)
Y = X @ np.float32([2, -1]) + np.float32(0.1) * np.cos(np.arange(10, dtype=np.float32))
ZERO, SGD = np.zeros(2, np.float32), optax.sgd(0.1)


def squares(w, batch):
    return jnp.mean((batch[0] @ w - batch[1]) ** 2)


def bowl(w):
    return (w - 3) ** 2


@pytest.mark.parametrize("size", [1, 4, None])
def test_batches_and_momentum_match_a_plain_loop(size):
    optimizer = optax.sgd(0.05, momentum=0.5)
    result = training.minimize(squares, ZERO, optimizer, data=(X, Y), epochs=3, batch_size=size)
    size, w, change, losses = size or 10, np.zeros(2), 0, []
    for step in range(3 * math.ceil(10 / size)):
        rows = (step * size + np.arange(size)) % 10
        error = X[rows] @ w - Y[rows]
        losses.append(np.mean(error**2))
        change = -0.05 * 2 * error @ X[rows] / size + 0.5 * change
        w = w + change
    np.testing.assert_allclose(result.params, w, rtol=1e-4)
    np.testing.assert_allclose(result.losses, np.reshape(losses, (3, -1)).mean(1), rtol=1e-4)
    assert result.loss == pytest.approx(np.mean((X @ w - Y) ** 2), rel=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lbfgs_with_weight_decay_is_ridge_regression(x64, dtype):
    data, start = (X.astype(dtype), Y.astype(dtype)), ZERO.astype(dtype)
    result = training.minimize(squares, start, optax.lbfgs(), data=data, epochs=200, weight_decay=0.3)
    assert result.params.dtype == dtype and not result.diverged
    ridge = np.linalg.solve(X.T @ X / 10 + 0.3 * np.eye(2), X.T @ Y / 10)
    np.testing.assert_allclose(result.params, ridge, rtol=1e-3)


def test_a_sweep_reports_divergence_run_by_run():
    rates = jnp.array([0.25, 1.1, 1e6])  # the second grows but stays finite
    result = jax.jit(jax.vmap(lambda rate: training.minimize(bowl, 0.0, optax.sgd(rate), epochs=20)))(rates)
    assert result.diverged.tolist() == [False, True, True]
    assert result.params[0] == pytest.approx(3, abs=1e-4) and np.isnan(result.params[1:]).all()
    assert result.loss.argmin() == 0 and result.epochs[2] < 20 == result.epochs[0]


def test_fine_tuning_is_no_divergence_in_any_units():
    def line(w, unit, goal):
        return (unit * (w - goal)) ** 2

    def tuned(unit, goal, optimizer, epochs):
        return training.minimize(line, goal + 1e-4, optimizer, unit, goal, epochs=epochs)

    adam = optax.adam(0.05, eps=1e-20)
    unstable = optax.chain(optax.normalize_by_update_norm(), optax.scale(1.0))
    for unit in 1e-3, 1.0, 1e3:
        kicked = tuned(unit, 3.0, adam, 1)
        assert not kicked.diverged and kicked.params == pytest.approx(2.95, abs=1e-3)
        assert tuned(unit, 3.0, unstable, 50).diverged
        assert abs(tuned(unit, 0.0, adam, 50).params) < 0.01 and tuned(unit, 0.0, unstable, 50).diverged


def test_a_run_that_ends_far_worse_than_it_began_has_diverged_however_small_its_loss():
    adam = optax.adam(0.05, eps=1e-30)
    for unit, diverged in (1, False), (1e-6, True), (1e-12, True):
        result = training.minimize(squares, ZERO, adam, data=(X, Y * np.float32(unit)), epochs=60)
        assert result.diverged == diverged


def test_new_numbers_compile_nothing():
    traces = []

    def loss(w, goal):
        traces.append(goal)
        return (w - goal) ** 2

    for n in 1, 2:
        traces.clear()
        options = {"weight_decay": 0.1 * n, "patience": 5 * n, "target": -n, "growth": 5 * n}
        result = training.minimize(loss, 0.0, SGD, 3.0 * n, epochs=50, **options)
        assert result.params == pytest.approx(3 * n / (1 + 0.1 * n), rel=1e-2)
        assert len(traces) == (3 if n == 1 else 0)  # for the steps, the result and zero parameters


def test_early_stopping_returns_the_best_and_a_run_can_be_continued():
    options = {"validation": lambda w: jnp.abs(w - 1.5), "patience": 4, "record": lambda w: w}
    path = 3 * (1 - 0.8 ** np.arange(1, 8))
    first = training.minimize(bowl, 0.0, SGD, epochs=5, **options)
    rest = training.minimize(bowl, first.state, SGD, epochs=5, **options)
    np.testing.assert_allclose([*first.records, *rest.records[:2]], path, rtol=1e-5)
    assert (first.stopped, rest.stopped, rest.epochs) == (False, True, 7)
    assert rest.params == pytest.approx(path[2]) and rest.loss == pytest.approx(bowl(path[2]))
    assert np.isnan(rest.validation_losses[2:]).all()


def test_an_accelerator_takes_epochs_in_blocks_and_stops_at_the_same_one():
    def run():
        return training.minimize(lambda w: bowl(w), 0.0, SGD, epochs=60, target=1e-6)

    plain = run()
    with as_on_an_accelerator():
        blocked = run()
        assert waits(jax.make_jaxpr(run)()) == 2 + 1  # two blocks of 30 epochs, and the judgement
    assert plain.stopped and blocked.epochs == plain.epochs == 37
    np.testing.assert_allclose(blocked.losses, plain.losses, rtol=1e-3)
    assert blocked.params == pytest.approx(float(plain.params))


def test_target_projection_and_fixed_leaves():
    result = training.minimize(
        lambda p: bowl(p["w"][p["index"]]) + bowl(p["w"][1]),
        {"w": ZERO, "index": jnp.array(0)},
        SGD,
        epochs=50,
        target=5.0,
        project=lambda p: p | {"w": jnp.minimum(p["w"], jnp.array([9, 1]))},
    )
    assert result.stopped and result.epochs == 6 and result.params["index"] == 0
    np.testing.assert_allclose(result.params["w"], [3 * (1 - 0.8**5), 1], rtol=1e-5)


def test_every_step_has_a_fresh_key_and_every_epoch_sees_every_row():
    def loss(key, p, rows):
        return -p["seen"][rows].sum() - p["noise"] * jax.random.normal(key)

    params = {"seen": jnp.zeros(10), "noise": 0.0}
    result = training.minimize_stochastic(
        KEY, loss, params, optax.sgd(1.0), data=jnp.arange(10), epochs=200, batch_size=4, record=lambda p: p
    )
    seen = np.diff(result.records["seen"], axis=0)
    assert seen.min() == 1 and (seen.sum(1) == 12).all() and seen.mean(0).max() < 1.35
    assert np.diff(result.records["noise"]).var() == pytest.approx(3, rel=0.3)


def test_every_order_of_the_rows_is_as_likely_and_epochs_are_independent():
    orders = np.asarray(
        jax.jit(jax.vmap(lambda epoch: _random.shuffled(KEY, epoch, 5, np.arange(5))))(np.arange(12_000))
    )
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert kinds.tolist() == list(map(list, itertools.permutations(range(5))))
    assert scipy.stats.chisquare(counts).pvalue > 0.01
    assert scipy.stats.chisquare(np.bincount(5 * orders[1:, 0] + orders[:-1, 0])).pvalue > 0.01


def test_a_long_shuffle_parts_neighbours():
    order = np.asarray(jax.jit(_random.shuffled, static_argnums=2)(KEY, 0, 100_003, np.arange(100_003)))
    assert np.array_equal(np.sort(order), np.arange(100_003))
    for before in np.arange(100_002), order[:-1]:
        assert scipy.stats.chisquare(np.histogram2d(before, order[1:])[0].ravel()).pvalue > 0.01


def test_divergence_in_batches_is_judged_from_the_first_parameters():
    def run(rate):
        return training.minimize(squares, ZERO + 9, optax.sgd(rate), data=(X, Y), epochs=1, batch_size=3)

    result = jax.jit(jax.vmap(run))(np.float32([1e-6, 9]))
    assert result.diverged.tolist() == [False, True] and np.isfinite(result.losses).all()
    np.testing.assert_allclose(result.state.first_loss, np.mean((X @ (ZERO + 9) - Y) ** 2), rtol=1e-5)


def test_gradient_with_respect_to_the_learning_rate():
    derivative = jax.grad(lambda rate: training.minimize(bowl, 0.0, optax.sgd(rate), epochs=3).params)(0.1)
    assert derivative == pytest.approx(18 * 0.8**2, rel=1e-5)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        (ZERO, {"epochs": 0}, "epochs must be at least 1"),
        (ZERO, {"epochs": 1, "batch_size": 2}, "needs data"),
        (ZERO, {"epochs": 1, "data": (X, Y[:3])}, "share a first axis"),
        (ZERO, {"epochs": 1, "weight_decay": -1}, "not be negative"),
        (ZERO, {"epochs": 1, "patients": 1}, "unknown option 'patients'"),
        (jnp.arange(2), {"epochs": 1}, "nothing to train"),
    ],
)
def test_bad_arguments(params, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        training.minimize(squares, params, SGD, **options)
