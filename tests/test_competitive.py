"""Winner-take-all learning and feature maps, against their definitions in NumPy."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from jaxneuro import competitive, io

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


def test_map_measures(monkeypatch):
    monkeypatch.setattr("jaxneuro.competitive._rows._BLOCK", 12 * 7)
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
        (lambda: competitive.winner(DATA, [1, 2, 3]), "share their last axis"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
