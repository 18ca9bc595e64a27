"""The two salesman networks, with no driver around them."""

import itertools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from scipy.spatial.distance import cdist

from jaxneuro import dynamics, tsp

TEN = tsp.ten_cities().matrix()


def batch(kernel, count, distances, axis=None):
    return jax.vmap(kernel, (0, axis))(jax.random.split(jax.random.key(0), count), distances)


def test_the_ten_city_optimum_is_the_published_one():
    tours = np.array([(0, *rest) for rest in itertools.permutations(range(1, 10))])
    assert TEN[tours, np.roll(tours, -1, axis=1)].sum(axis=1).min() == pytest.approx(2.690671, abs=1e-6)


def test_restarts_end_on_short_tours_unaided():
    cities = 30
    distances = np.array([cdist(p, p) for p in np.random.default_rng(0).random((64, cities, 2))])
    runs = jax.device_get(batch(tsp.anneal, 64, distances, 0))
    assert runs.valid.mean() >= 0.95
    for d, tour, length, output in zip(
        *(a[runs.valid] for a in (distances, *runs[:2], runs.output)), strict=True
    ):
        assert sorted(tour) == list(range(cities))
        assert length == pytest.approx(d[tour, np.roll(tour, -1)].sum(), rel=1e-5)
        assert (output > 0.5).tolist() == np.eye(cities, dtype=bool)[tour].tolist()
    assert runs.length[runs.valid].mean() < 4.55 * 1.08  # the known mean optimum


@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_anneal_finds_the_optimum_in_any_unit(unit):
    assert batch(tsp.anneal, 64, TEN * unit).length.min() / unit == pytest.approx(2.690671, rel=1e-5)


@pytest.mark.parametrize("other", [5, np.inf, 1e9])
def test_anneal_follows_a_one_way_ring(other):
    ring = np.random.default_rng(0).permutation(10)
    distances = np.full((10, 10), float(other))
    distances[ring, np.roll(ring, -1)] = 1
    assert batch(tsp.anneal, 64, distances).length.min() == 10


@pytest.mark.parametrize("long", [1e3, 1e30])
def test_long_roads_neither_drown_the_others_nor_are_forbidden(long):
    assert batch(tsp.anneal, 64, np.where(TEN > 0.6, long, TEN)).length.min() == pytest.approx(2.690671)
    remote = TEN.copy()
    remote[3] = long
    assert batch(tsp.anneal, 64, remote).length.min() == pytest.approx(long, rel=0.003)


def test_the_gradient_by_the_distances_matches_finite_differences(x64):
    @jax.jit
    @jax.value_and_grad
    def output(distances):
        return tsp.anneal(jax.random.key(0), distances, steps=6, recipe=tsp.Recipe(cold=2.0)).output[0, 0]

    distances, direction = np.random.default_rng(0).random((2, 5, 5))
    distances[0, 1], distances[2, 3] = np.inf, 50
    slope = (output(distances + 1e-7 * direction)[0] - output(distances - 1e-7 * direction)[0]) / 2e-7
    assert jnp.vdot(output(distances)[1], direction) == pytest.approx(float(slope), rel=1e-4)
    assert abs(slope) > 1e-4


def test_starting_voltages_are_independent_noise():
    starts = np.array([tsp.annealed_network(jax.random.key(seed), TEN).v0 for seed in range(40)])
    starts /= starts.std()
    assert abs(starts.mean()) < 0.06
    for a, b in (starts[1:], starts[:-1]), (starts[:, 1:], starts[:, :-1]):
        assert abs((a * b).mean()) < 0.06


def test_coincident_cities_still_give_tours():
    assert batch(tsp.anneal, 64, np.zeros((10, 10))).valid.mean() >= 0.95


def test_a_restart_with_no_allowed_tour_is_marked():
    distances = TEN.copy()
    distances[3] = np.inf
    runs = batch(tsp.anneal, 64, distances)
    assert not runs.valid.any() and jnp.isinf(runs.length).all()
    assert not tsp.read_tour(np.full((3, 3), 1 / 3) + np.eye(3) / 10, np.ones((3, 3))).valid


@pytest.mark.parametrize("kernel", [tsp.anneal, tsp.hopfield_tank])
def test_a_traced_road_that_is_no_number_is_not_taken_for_a_forbidden_one(kernel):
    maps = np.repeat(TEN[None], 4, axis=0)
    maps[:, 1, 6] = np.nan, -np.inf, np.nan, -np.inf
    runs = batch(kernel, 4, maps, 0)
    assert not runs.valid.any() and np.isnan(runs.output).all()


def test_a_restart_and_its_frames_are_the_simulation_of_its_network(x64):
    key, step = jax.random.key(0), tsp.Recipe().step
    setup = tsp.annealed_network(key, TEN, steps=11)
    run = dynamics.simulate(
        *setup, 11 * step, solver=diffrax.Euler(), step=step, save=step * np.array([0, 5, 11])
    )
    np.testing.assert_allclose(tsp.anneal(key, TEN, steps=11).output.ravel(), run.output, atol=1e-9)
    np.testing.assert_allclose(
        tsp.anneal_frames(key, TEN, 3, steps=11).reshape(3, -1), run.outputs, atol=1e-9
    )


def test_an_adaptive_solver_follows_the_equation_itself():
    key, constants = jax.random.key(0), tsp.Constants.graded()._replace(duration=1.0)
    net, v0 = tsp.hopfield_tank_network(TEN, constants), tsp.hopfield_tank_start(key, 10, constants)
    rate = jax.jit(lambda t, v: dynamics.velocity(net, v, t))
    exact = scipy.integrate.solve_ivp(rate, (0, 1.0), np.array(v0), rtol=1e-6).y[:, -1]
    found = tsp.hopfield_tank(key, TEN, constants, steps=1, solver=diffrax.Bosh3())
    np.testing.assert_allclose(found.output.ravel(), dynamics.output(net, exact, 1.0), atol=1e-3)
    assert tsp.anneal(key, TEN, solver=diffrax.Tsit5()).length == pytest.approx(2.690671)


def test_hopfield_tank_circuit_descends_the_published_energy(x64):
    c = tsp.Constants(3.0, 5.0, 7.0, 11.0, 1.2, 0.5)
    other = 1 - np.eye(10)

    def energy(v):
        return (
            c.A / 2 * jnp.einsum("ix,jx,ij", v, v, other)
            + c.B / 2 * jnp.einsum("ix,iy,xy", v, v, other)
            + c.C / 2 * (v.sum() - 12) ** 2
            + c.D / 2 * jnp.einsum("xy,ix,iy", TEN, v, jnp.roll(v, 1, 0) + jnp.roll(v, -1, 0))
        )

    u = np.random.default_rng(0).normal(size=(10, 10))
    v = (1 + np.tanh(u / c.u0)) / 2
    assert tsp.hopfield_tank_energy(v, TEN, c) == pytest.approx(energy(v))
    found = dynamics.velocity(tsp.hopfield_tank_network(TEN * 1000, c), u.ravel())
    np.testing.assert_allclose(found, (-u - jax.grad(energy)(v)).ravel())


def test_hopfield_tank_share_of_tours_is_the_reproduced_one():
    assert 0.1 < batch(tsp.hopfield_tank, 100, TEN).valid.mean() < 0.35  # about 21 in 100
    lecture = tsp.Constants.lecture(10)
    assert lecture.C == 7500
    assert not batch(lambda key, d: tsp.hopfield_tank(key, d, lecture), 8, TEN).valid.any()


@pytest.mark.parametrize("kernel", [tsp.anneal, tsp.hopfield_tank, tsp.solve])
@pytest.mark.parametrize(
    ("distances", "cause"), [(np.ones((2, 3)), "square"), ([[0, np.nan], [1, 0]], r"\[0, 1\] is nan")]
)
def test_bad_matrices_are_refused(kernel, distances, cause):
    with pytest.raises(ValueError, match=cause):
        kernel(jax.random.key(0), distances)
