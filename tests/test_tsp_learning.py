"""Learnt constants, and the pictures of the search. `tsp.learn` itself runs in its page of the manual."""

import runpy
from pathlib import Path

import jax
import numpy as np
import PIL.Image
import pytest
from scipy.spatial.distance import cdist

from jaxneuro import plot, tsp

KEY = jax.random.key(0)


def maps(seed, count, cities):
    return np.array([cdist(p, p) for p in np.random.default_rng(seed).random((count, cities, 2))])


def runs(family, constants, steps):
    keys = jax.random.split(KEY, len(family))
    return jax.vmap(lambda key, d: tsp.hopfield_tank(key, d, constants, steps=steps))(keys, family)


@pytest.mark.optimized
def test_the_learnt_preset_beats_the_papers_constants():
    family = maps(7, 100, 10)
    paper, learnt = runs(family, tsp.Constants.paper(), 20_000), runs(family, tsp.Constants.learnt(), 1000)
    both = paper.valid & learnt.valid
    assert learnt.valid.mean() > 0.8 and learnt.length[both].mean() < paper.length[both].mean()


def test_the_loss_of_a_tour_is_its_share_of_a_random_tours_length():
    d, tour = maps(2, 1, 7)[0], [3, 1, 0, 6, 2, 5, 4]
    frames = np.tile(np.eye(7)[tour], (3, 1, 1))
    expected = tsp.Problem.from_matrix(d).length(tour) / (d.sum() / 6)
    assert tsp.soft_loss(frames, 1e6 * d) == pytest.approx(expected, rel=5e-3)
    frames[:, 0] = 0
    assert tsp.soft_loss(frames, d) > 1


def test_the_gradient_through_an_anneal_matches_finite_differences(x64):
    d = maps(3, 1, 5)[0]

    @jax.jit
    @jax.value_and_grad
    def loss(hot):
        return tsp.soft_loss(tsp.anneal_frames(KEY, d, 8, steps=20, recipe=tsp.Recipe(hot=hot, cold=0.5)), d)

    np.testing.assert_allclose(loss(2.0)[1], (loss(2 + 1e-6)[0] - loss(2 - 1e-6)[0]) / 2e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "constants", "cause"),
    [
        (np.ones((5, 5)), None, "must stack"),
        (np.full((4, 5, 5), np.nan), None, "is nan"),
        (np.ones((4, 5, 5)), tsp.Constants(1.0, 1.0, 0.0, 1.0), "must be positive"),
    ],
)
def test_learn_refuses_bad_input(family, constants, cause):
    with pytest.raises(ValueError, match=cause):
        tsp.learn(KEY, family, constants)


def test_the_example_animates_the_run_that_anneal_makes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "salesman_condensing.py"))
    frames = names["frames"]
    assert frames[0].max() < 0.1 and tsp.read_tour(frames[-1], names["distances"]).valid
    with PIL.Image.open("condensation.gif") as picture:
        assert picture.n_frames == len(frames)


def test_pictures_of_restarts_and_of_progress():
    for alike in [2.69, 2.69 + 4e-16], [1e20, 1e20], [0, 0]:
        assert sum(bar.get_height() for bar in plot.restart_lengths(alike).patches) == 2
    ax = plot.restart_lengths([3.0, 3.0, 4.0, np.inf], best=2.0)
    assert sum(bar.get_height() for bar in ax.patches) == 3 and "3 of 4" in ax.get_title()
    ax = plot.length_against_time({"$\\frac$": ([1, 2, 3], [220, 240, 202])}, best=200)
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [10, 10, 1])
