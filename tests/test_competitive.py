"""Winner-take-all learning and feature maps, against their definitions in NumPy."""

import signal
from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
from accelerated import as_on_an_accelerator, planned
from compiling import no_compiling
from crossing import counting
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from jaxneuro import competitive, io, restarts
from jaxneuro.competitive import _clusters

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
DATA, WEIGHTS = RANDOM.normal(size=(30, 2)), RANDOM.normal(size=(3, 4, 2))
GRID = np.argwhere(np.ones((3, 4)))
DISTANCES = cdist(DATA, WEIGHTS.reshape(12, 2))
NEAR = np.exp(-cdist(GRID, GRID[DISTANCES.argmin(1)], "sqeuclidean") / (2 * 1.5**2))


def test_only_the_winner_learns():
    step = jax.jit(competitive.step, static_argnames="by")
    assert step(np.uint8([[2, 0], [8, 0]]), np.uint8([0, 4]), 0.5).tolist() == [[1, 2], [8, 0]]
    assert step(np.uint8([[2, 0], [8, 0]]), np.uint8([2, 4]), 0.5, by="output").tolist() == [[2, 0], [5, 2]]


@given(st.lists(st.integers(0, 4), min_size=30, max_size=30), st.integers(-30, 30), st.integers(0, 99))
def test_no_unit_is_dead_in_any_units(values, exponent, seed):
    data = (np.outer(10.0 ** (3 * np.array(values)), [1, -1]) + 1e9) * 10.0**exponent
    if len(set(values)) < 3:
        with pytest.raises(ValueError, match="as many different rows"):
            competitive.fit(jax.random.key(seed), data, 3)
        return
    result = competitive.fit(jax.random.key(seed), data, 3)
    assert result.sizes.min() > 0 and (result.labels == cdist(data, result.prototypes).argmin(1)).all()


def test_a_tiny_far_cluster_is_found_and_the_result_is_saved(tmp_path):
    data = DATA + np.repeat([[0, 0], [30, 0], [0, 300]], [15, 14, 1], axis=0)
    io.save(tmp_path / "clusters", competitive.fit(KEY, data, 3))
    result = io.load(tmp_path / "clusters")
    assert result.sizes.tolist() == [15, 14, 1]
    assert result.sse == pytest.approx(15 * data[:15].var(0).sum() + 14 * data[15:29].var(0).sum())


@given(st.integers(0, 99), st.integers(1, 12), st.sampled_from([0, 1e9]))
def test_settling_is_lloyds_algorithm_and_revives_dead_units(seed, k, gap):
    random = np.random.default_rng(seed)
    data = random.normal(size=(80, 3)) + gap * (np.arange(80)[:, None] % 2)
    expected = start = data[:k]
    with mock.patch.object(_clusters, "_LARGEST_MOVE", 0):
        prototypes, labels = _clusters._settle(start, data, restarts.Budget())
        revived, winners = _clusters._settle(np.zeros((k, 3)), data, restarts.Budget())
    for _ in range(60):
        won = cdist(data, expected).argmin(1) == np.arange(k)[:, None]
        expected = won @ data / won.sum(1, keepdims=True)
    np.testing.assert_allclose(prototypes, expected, atol=1e-5, rtol=0)
    assert np.array_equal(labels, won.argmax(0))
    assert np.array_equal(winners, cdist(data, revived).argmin(1)) and len(set(winners)) == k


@pytest.mark.parametrize("wide", [1, 1e3, 1e6, 1e9])
def test_a_wide_cluster_does_not_end_the_settling_of_tight_ones(wide):
    random = np.random.default_rng(0)
    data = np.r_[random.random((3000, 2)), wide * random.normal(3, 0.05, (300, 2))]
    start = np.r_[0.1 * random.random((8, 2)), data[-1:]]
    found = competitive.fit(KEY, data, 9, initial=start, epochs=1, rate=1e-6)
    for unit, prototype in enumerate(found.prototypes):
        rows = data[found.labels == unit]
        assert np.linalg.norm(rows.mean(0) - prototype) < 0.015 * np.sqrt(rows.var(0).sum())


@pytest.mark.parametrize("copies", [1, 3])
def test_a_batch_step_ranks_the_units_within_groups_that_lie_far_apart(copies):
    weights, data = np.r_[WEIGHTS, WEIGHTS + 1e4], np.r_[DATA, DATA + 1e4]
    won = DISTANCES.argmin(1) == np.arange(12)[:, None]
    means = np.where(
        won.any(1)[:, None], won @ DATA / np.maximum(won.sum(1), 1)[:, None], WEIGHTS.reshape(12, 2)
    )
    found = competitive.map_batch_step(np.tile(weights, copies), np.tile(data, copies), 0.05)[..., :2]
    np.testing.assert_allclose(found.reshape(2, 12, 2), [means, means + 1e4], atol=0.01, rtol=0)


def test_a_remote_row_does_not_blur_a_map():
    errors = []
    for far in 1e3, 1e6, 1e9, 1e12:
        found = competitive.fit_map(KEY, np.r_[np.tile(DATA, (6, 1)), [[far, far]]], (8, 8))
        errors.append(cdist(DATA, found.weights.reshape(64, 2)).min(1).mean())
    assert max(errors) < 2.5 * errors[0] < 0.35


@pytest.mark.parametrize(("unit", "offset"), [(1e-15, 0), (1e12, 0), (1, 1e9)])
def test_winners_measures_and_a_maps_start_in_any_unit(unit, offset):
    weights, data = unit * WEIGHTS + offset, unit * DATA + offset
    assert np.array_equal(competitive.winner(weights.reshape(12, 2), data), DISTANCES.argmin(1))
    assert competitive.quantization_error(weights, data) / unit == pytest.approx(DISTANCES.min(1).mean())
    assert competitive.topographic_error(weights, data) == competitive.topographic_error(WEIGHTS, DATA) > 0
    np.testing.assert_allclose(competitive.u_matrix(weights) / unit, competitive.u_matrix(WEIGHTS), 1e-5)
    starts = [competitive.init_map(KEY, scale * DATA, (3, 4)) / scale for scale in (unit, 1)]
    np.testing.assert_allclose(*starts, atol=1e-4)


def test_a_row_that_is_not_finite_has_no_winner():
    rows = np.array([[np.nan, 0], DATA[3], [0, np.inf]])
    assert jax.jit(competitive.winner)(DATA, rows).tolist() == [-1, 3, -1]
    assert np.isnan(jax.jit(competitive.topographic_error)(WEIGHTS, rows))
    with pytest.raises(ValueError, match=r"nan at \[0, 0\]"):
        competitive.winner(DATA, rows)


def test_no_unit_starves_among_many_noisy_features():
    random, labels = np.random.default_rng(0), np.arange(400) % 8
    data = 0.4 * random.normal(size=(8, 400))[labels] + random.normal(size=(400, 400))
    assert np.array_equal(competitive.fit(KEY, data, 8, epochs=1, chunk=1).labels, labels)


def test_the_lecture_form_finds_two_directions():
    centres = np.repeat([[5, 5], [-5, -5]], 15, axis=0)
    result = competitive.fit(KEY, centres + 0.3 * DATA, 2, form="lecture")
    assert np.abs(result.path[0]).max() < 0.1
    np.testing.assert_allclose(result.prototypes[result.labels], centres, atol=0.3)


def test_map_steps_follow_their_formulas(x64):
    online = WEIGHTS + 0.3 * NEAR[:, 0].reshape(3, 4, 1) * (DATA[0] - WEIGHTS)
    np.testing.assert_allclose(jax.jit(competitive.map_step)(WEIGHTS, DATA[0], 0.3, 1.5), online)
    batch = (NEAR @ DATA / NEAR.sum(1, keepdims=True)).reshape(3, 4, 2)
    np.testing.assert_allclose(jax.jit(competitive.map_batch_step)(WEIGHTS, DATA, 1.5), batch)


@pytest.mark.parametrize("platform", ["cpu", "default"])
def test_a_large_map_takes_its_rows_in_blocks_on_any_platform(platform, monkeypatch):
    monkeypatch.setattr("jaxneuro.competitive._winner._CPU_BLOCK", 70 * 7)
    monkeypatch.setattr("jax.lax.platform_dependent", lambda *args, **ways: ways[platform](*args))
    weights = np.random.default_rng(1).normal(size=(7, 10, 2) if platform == "cpu" else (10, 7, 2))
    grid, winners = np.argwhere(np.ones(weights.shape[:2])), cdist(DATA, weights.reshape(70, 2)).argmin(1)
    near = np.exp(-cdist(grid, grid[winners], "sqeuclidean") / 8)
    expected = near @ DATA / near.sum(1, keepdims=True)
    np.testing.assert_allclose(
        competitive.map_batch_step(weights, DATA, 2).reshape(70, 2), expected, atol=1e-5
    )
    doubled = np.tile(weights.reshape(70, 2), (2, 1))  # ties go to the first
    assert np.array_equal(jax.jit(competitive.winner)(doubled, DATA), winners)


@pytest.mark.parametrize("method", ["batch", "online"])
def test_the_map_driver_is_the_kernel_however_it_is_cut(method, monkeypatch):
    options, own = {"method": method, "epochs": 4, "radius": (1.5, 0.5)}, jax.random.fold_in(KEY, 0)
    expected = competitive.learn_map(own, WEIGHTS, DATA, **options)
    for module in "jaxneuro._xla", "jaxneuro.competitive._map":
        monkeypatch.setattr(f"{module}.block_length", lambda *_: 7)  # of the 30 rows
    with counting() as crossed:
        whole = competitive.fit_map(KEY, DATA, (3, 4), initial=WEIGHTS, **options)
    np.testing.assert_allclose(whole.weights, expected, atol=1e-4)
    monkeypatch.setattr("jaxneuro.restarts._budget._LONGEST_SPAN", 2)
    with counting() as crossed_in_pieces:
        cut = competitive.fit_map(KEY, DATA, (3, 4), initial=WEIGHTS, **options)
    assert np.array_equal(cut.weights, whole.weights) and crossed_in_pieces.bytes == crossed.bytes
    with no_compiling():
        early = competitive.fit_map(KEY, DATA[::-1], (3, 4), initial=WEIGHTS, target=0.9, **options)
    assert whole.quantization_error < early.quantization_error <= 0.9


@pytest.mark.parametrize("block", [None, 4])
def test_the_cluster_driver_is_the_kernels_however_it_is_cut(block, monkeypatch):
    for module in ("jaxneuro._xla", "jaxneuro.competitive._clusters") if block else ():
        monkeypatch.setattr(f"{module}.block_length", lambda *_: block)  # of the 7 seeds and the 30 rows
    own = jax.random.fold_in(KEY, 0)
    won = cdist(competitive.init(own, DATA, 7), DATA).argmin(0) == np.arange(7)[:, None]
    path = competitive.learn(own, won @ DATA / won.sum(1, keepdims=True), DATA)
    whole = competitive.fit(KEY, DATA, 7, restarts=1)
    order = cdist(whole.path[0], path[0]).argmin(1)
    np.testing.assert_allclose(whole.path[:-1], path[:, order], atol=1e-5)
    monkeypatch.setattr("jaxneuro.restarts._budget._LONGEST_SPAN", 2)
    assert np.array_equal(competitive.fit(KEY, DATA, 7, restarts=1).path, whole.path)


def test_an_accelerator_takes_all_restarts_at_once_and_no_step_waits():
    wide = np.tile(DATA, 3)
    with as_on_an_accelerator():
        assert planned(lambda: competitive.fit(KEY, wide, 3)) == (8, 0)
        for method in "batch", "online":
            assert planned(partial(competitive.fit_map, KEY, wide, (3, 4), method=method, restarts=8)) == (
                8,
                0,
            )


def test_a_traced_setting_that_is_out_of_range_gives_nan():
    def learn(rate):
        online = partial(competitive.learn_map, KEY, WEIGHTS, DATA, epochs=1, method="online")
        return (
            competitive.learn(KEY, DATA[:3], DATA, rate=rate),
            online(radius=(1, 1), rate=rate),
            online(radius=(1, 1 - abs(rate - 0.6) * 2)),
        )

    for weights in jax.jit(jax.vmap(learn))(np.float32([0.5, 1, 0, -0.1, 1.5, np.nan])):
        assert np.isfinite(weights[:2]).all() and np.isnan(weights[2:]).all()


def test_clusters_start_where_they_are_told_and_report_in_the_datas_units():
    corners, seen = 1e3 * np.array([[0, 0], [0, 1], [9, 0], [9, 1]]), []
    stuck, good = corners.reshape(2, 2, 2).mean(0), corners.reshape(2, 2, 2).mean(1)
    assert competitive.fit(KEY, corners, 2, initial=[stuck, stuck], rate=1e-3).sse == pytest.approx(81e6)
    best = competitive.fit(KEY, corners, 2, initial=[stuck, good], rate=1e-3, progress=seen.append)
    assert best.sse == pytest.approx(1e6) and seen[-1].best == pytest.approx(1e6, rel=1e-3)


@pytest.mark.parametrize("gap", [0, 1e4])
def test_a_large_map_labels_every_row_with_its_nearest_unit(gap):
    data = np.random.default_rng(2).normal(size=(200, 3)) + gap * (np.arange(200)[:, None] % 2)
    found = competitive.fit_map(KEY, data, (10, 14), epochs=5)
    distances = cdist(data, found.weights.reshape(140, 3))
    np.testing.assert_allclose(distances[np.arange(200), found.labels], distances.min(1), atol=1e-6 * gap)
    if not gap:
        first, second = np.argwhere(np.ones((10, 14)))[distances.argsort(1)[:, :2].T]
        assert found.topographic_error == (np.abs(first - second).max(1) > 1).mean() > 0


def test_ctrl_c_gives_the_best_so_far():
    def press(_):
        if not pressed:
            pressed.append(signal.raise_signal(signal.SIGINT))

    pressed = []
    with pytest.warns(RuntimeWarning, match="interrupted"):
        found = competitive.fit_map(KEY, DATA, (3, 4), initial=WEIGHTS, epochs=10**8, progress=press)
    assert np.array_equal(found.labels, cdist(DATA, found.weights.reshape(12, 2)).argmin(1))
    pressed = []
    with pytest.warns(RuntimeWarning, match="interrupted"):
        found = competitive.fit(KEY, DATA, 3, restarts=10**8, chunk=4, progress=press)
    assert found.sizes.min() > 0 and np.array_equal(found.labels, cdist(DATA, found.prototypes).argmin(1))


def test_map_measures(monkeypatch):
    monkeypatch.setattr("jaxneuro.competitive._winner._CPU_BLOCK", 12 * 7)
    first, second = GRID[DISTANCES.argsort(1)[:, :2].T]
    apart = (np.abs(first - second).max(1) > 1).mean()
    assert 0 < apart == pytest.approx(jax.jit(competitive.topographic_error)(WEIGHTS, DATA))
    assert jax.jit(competitive.quantization_error)(WEIGHTS, DATA) == pytest.approx(DISTANCES.min(1).mean())
    beside, between = cdist(GRID, GRID) == 1, cdist(*[WEIGHTS.reshape(12, 2)] * 2)
    np.testing.assert_allclose(
        jax.jit(competitive.u_matrix)(WEIGHTS).ravel(), between.mean(1, where=beside), 1e-5
    )


@pytest.mark.parametrize("method", ["batch", "online"])
def test_a_chain_orders_itself_along_an_arc(method):
    angles = np.linspace(0, 4, 100)
    data = 1e6 + np.c_[np.cos(angles), np.sin(angles)]
    result = competitive.fit_map(KEY, data, (1, 10), method=method, epochs=20)
    assert set(np.diff(result.labels)) in ({0, 1}, {0, -1}) and result.topographic_error == 0
    assert result.quantization_error == pytest.approx(cdist(data, result.weights[0]).min(1).mean())
    assert result.quantization_error < 0.14


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: competitive.fit(KEY, DATA, 31), "from 1 to 30"),
        (lambda: competitive.fit(KEY, [[0, 1], [np.nan, 1]], 1), r"nan at \[1, 0\]"),
        (lambda: competitive.fit(KEY, DATA, 2, form="lectures"), "form must be"),
        (lambda: competitive.fit_map(KEY, DATA, (1000, 1000)), "10,000 units"),
        (lambda: competitive.fit_map(KEY, DATA, (2, 2), radius=(1, 0)), "radius must be positive"),
        (lambda: competitive.fit_map(KEY, DATA, (4, 3), initial=WEIGHTS), r"shape \(4, 3, 2\)"),
        (lambda: competitive.fit(KEY, DATA, 2, epochs=0), "epochs must be"),
        (lambda: competitive.learn(KEY, DATA[:2], DATA, epochs=0), "at least one epoch"),
        (lambda: competitive.learn_map(KEY, WEIGHTS, DATA, epochs=1, radius=(1, 1), rate=2), "rate must be"),
        (lambda: competitive.winner(DATA, [1, 2, 3]), "share their last axis"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
