"""Cutting and splicing, against plain sets of edges."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import tsp
from jaxneuro.tsp import _cuts, _windows
from jaxneuro.tsp._roads import HUB, Roads
from jaxneuro.tsp._tours import Tours


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(7, 60), st.integers(3, 5), st.booleans(), st.booleans())
def test_any_answers_leave_tours_whose_cost_moved_as_claimed(seed, size, cuts, directed, path):
    rng = np.random.default_rng(seed)
    d = rng.integers(100, size=(size, size))
    cities = np.append(HUB, np.arange(size - 1)) if path else np.arange(size)
    roads = Roads(tsp.Problem.from_matrix(d if directed else d + d.T), cities, pinned=2 * path)
    tours = Tours([[2, 0, 1, *3 + rng.permutation(size - 3)] for _ in range(2)], directed)
    ends = _cuts.choose(rng, roads, tours, 40, cuts)
    answers = rng.permuted(np.tile(np.arange(cuts), (40, 1)), axis=1) + cuts * rng.integers(
        2 - directed, size=(40, cuts)
    )
    mates, change = _windows.reconnections(roads, ends, answers)

    costs = _windows.costs(roads, ends)[np.arange(40)[:, None], answers, np.roll(answers, -1, axis=1)].sum(
        axis=1
    )
    was = roads.cost(ends[:, 0::2], ends[:, 1::2]).sum(axis=1)
    claimed = was + np.where(np.isfinite(change), change, 0)
    np.testing.assert_allclose(
        np.minimum(costs * roads.unit, 2 * was), np.minimum(claimed, 2 * was), atol=1e-3
    )

    own = np.flatnonzero(np.isfinite(change) & (np.arange(40) % 2 == 0))
    before = roads.total(tours.order[0])
    fitted = tours.splice(0, ends[own], mates[own])
    order = tours.order[0]
    assert fitted[0] and sorted(order) == list(range(size))
    assert (tours.place[0][order] == np.arange(size)).all()
    assert roads.total(order) - before == change[own][fitted].sum()
    assert not path or roads.is_pinned(order, np.roll(order, -1)).sum() == 2


def test_windows_go_where_the_tour_has_been_tried_least():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    roads = Roads(tsp.Problem.from_points(np.stack([np.cos(angles), np.sin(angles)], axis=1)), np.arange(400))
    tours = Tours([np.arange(400)], directed=False)
    tours.tried[0, 100:] = 1000
    assert np.mean(_cuts.choose(np.random.default_rng(0), roads, tours, 500, 12) < 100) > 0.9
