"""Resting states without their course, and gradients without a matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

from jaxneuro import dynamics


def test_relax_ends_on_stable_equilibria_in_any_units():
    rng = np.random.default_rng(0)
    for _ in range(30):
        w, current, v0 = rng.normal(size=(6, 6)), rng.normal(size=6), rng.normal(size=6)
        gain, volts, ohms = 10 ** rng.uniform(-1, 1.5), 10 ** rng.uniform(-6, 2), 10 ** rng.uniform(-2, 7)
        net = dynamics.Network((w + w.T) * volts / ohms, current * volts / ohms, ohms, 1e-9, gain / volts)
        rest = dynamics.relax(net, v0 * volts)
        v = np.asarray(rest.state, float) / volts
        assert rest.ok
        np.testing.assert_allclose(v, (w + w.T) @ np.tanh(gain * v) + current, atol=5e-3)
        assert np.linalg.eigvals((w + w.T) * gain * (1 - np.tanh(gain * v) ** 2)).real.max() < 1


def test_it_leaves_a_saddle_and_finds_no_rest_for_an_oscillator():
    latch, ring = np.kron(np.eye(3), [[0, 2], [2, 0]]), np.kron(np.eye(3), [[2, -3], [3, 2]])
    for v0 in np.zeros(6), np.tile([0.5, -0.5], 3):
        v = np.asarray(dynamics.relax(dynamics.Network(latch, np.zeros(6)), v0).state)
        np.testing.assert_allclose(np.abs(v), 1.915008, rtol=1e-4)  # v = 2 tanh v
    rest = dynamics.relax(dynamics.Network(ring, np.zeros(6)), np.ones(6))
    assert not rest.ok and np.isnan(rest.state).all()
    with pytest.raises(ValueError, match="constant gain"):
        dynamics.relax(dynamics.Network(latch, dynamics.Ramp(0, 1, 1)), np.zeros(6))


def test_an_energy_with_three_body_terms_has_the_implicit_gradient():
    def energy(x, tilt, coupling):
        return (x**2 / 2 + x**4 / 4 - tilt * x).sum() - coupling * x.prod()

    def lowest(tilt, coupling):
        state = dynamics.relax_energy(
            lambda s, tilt: energy(s["x"], tilt, coupling), {"x": [0, 0, 0]}, tilt
        ).state
        return state["x"].sum()

    def exact(*point):
        def slope(x):
            return x + x**3 - point[:3] - point[3] * x.prod() / x

        return scipy.optimize.fsolve(slope, np.ones(3), xtol=1e-12).sum()

    point = np.array([1.0, 2.0, -0.5, 0.4])
    value, slopes = jax.jit(jax.value_and_grad(lowest, (0, 1)))(point[:3], point[3])
    assert value == pytest.approx(exact(*point), rel=1e-4)
    expected = [(exact(*(point + h)) - exact(*(point - h))) / 2e-4 for h in 1e-4 * np.eye(4)]
    np.testing.assert_allclose(np.hstack(slopes), expected, rtol=1e-3)


def test_the_gradient_of_a_large_network_forms_no_matrix():
    size, rng = 1500, np.random.default_rng(0)
    ring = scipy.sparse.diags_array([0.5, 0.45], offsets=[-1, 1], shape=(size, size))
    weights, current = dynamics.Sparse.from_matrix(ring), 0.02 * rng.normal(size=size)

    def total(current):
        v = dynamics.settle(dynamics.Network(weights, current), jnp.zeros(size)).v
        return v.sum(), v

    program = jax.jit(jax.grad(total, has_aux=True)).lower(current).compile()
    assert program.memory_analysis().temp_size_in_bytes < size**2
    found, v = jax.device_get(program(current))
    matrix = scipy.sparse.eye_array(size) - ring @ scipy.sparse.diags_array(1 - np.tanh(v) ** 2)
    np.testing.assert_allclose(found, scipy.sparse.linalg.spsolve(matrix.T.tocsc(), np.ones(size)), rtol=1e-3)


def mixed_networks(count, size, symmetry, decades):
    """Weights, currents, resistances, capacitances and gains, each neuron's on a scale of its own."""
    rng = np.random.default_rng(size)
    w, shape = rng.normal(size=(count, size, size)) / size**0.5, (count, size)
    w = w + symmetry * w.mT - np.eye(size) * rng.uniform(0, 2, (count, size, 1))
    currents, ohms, seconds, gains = 10 ** rng.uniform(0, decades, (4, *shape))
    return tuple(map(np.float32, (w, rng.normal(size=shape) / currents, ohms, seconds / ohms, gains)))


def stiffly_settled(net, v0):
    return dynamics.settle(net, v0, solver=dynamics.Rosenbrock(), max_steps=3000)


@pytest.mark.optimized
@pytest.mark.parametrize(("method", "share"), [(dynamics.relax, 0.9), (stiffly_settled, 0.8)])
def test_ok_means_a_stable_root_for_every_neuron_whatever_the_others_scales(method, share):
    run = jax.jit(jax.vmap(lambda parts: method(dynamics.Network(*parts), jnp.zeros(5))))
    for symmetry, decades in (1, 3), (0, 2):
        batch = mixed_networks(40, 5, symmetry, decades)
        found = run(batch)
        assert found.ok.mean() >= share
        for k in np.flatnonzero(found.ok):
            (w, current, r, c, gain), v = (np.float64(part[k]) for part in batch), np.float64(found[0][k])
            jacobian = w * gain * (1 - np.tanh(gain * v) ** 2) - np.diag(1 / r)
            error = np.linalg.solve(jacobian, w @ np.tanh(gain * v) - v / r + current)
            assert (np.abs(error) <= 2e-4 * (np.abs(v) + 1 / gain)).all()
            assert np.linalg.eigvals(jacobian / c[:, None]).real.max() < 0


def test_a_fast_neuron_sets_no_tolerance_for_a_slow_one_and_capacitances_decide_stability():
    def rest(weights, current, resistance, capacitance, gain):
        parts = (np.broadcast_to(np.float32(x), 2) for x in (current, resistance, capacitance, gain))
        return dynamics.relax(dynamics.Network(weights, *parts), [0.1, 0.0])

    for gain in 100.0, 300.0, 1e5:
        v = rest([[-1.0, 0], [0, 0]], [0.5, 1.0], 100, 1, gain).state
        np.testing.assert_allclose([np.tanh(gain * v[0]), v[1]], [0.5, 100], rtol=2e-4)
    # The origin's trace is 1 − 4 / C: a stable focus for C = 2, and an unstable one for 10.
    assert (
        rest([[2.0, -3], [3, -3]], 0, 1, [1, 2], 1).ok and not rest([[2.0, -3], [3, -3]], 0, 1, [1, 10], 1).ok
    )


def test_settle_waits_for_a_nearly_critical_mode():
    v = dynamics.settle(dynamics.Network([[0.99]], 0.01, amplifier=dynamics.Linear()), [0.0]).v
    assert v[0] == pytest.approx(1, rel=1e-4)


def test_a_large_stiff_field_rests_with_no_matrix():
    rates = np.geomspace(1, 1e3, 600, dtype="f4")
    rest = dynamics.relax_field(lambda y, rates: rates * (2 - y - jnp.tanh(y - 2)), np.zeros(600), rates)
    np.testing.assert_allclose(rest.state, 2, rtol=1e-4)


def descents(energy, starts, args=None, **options):
    run = jax.jit(jax.vmap(lambda x, args: dynamics.relax_energy(energy, x, args, **options)))
    return run(np.float32(starts), args)


def minima(energy, starts, args=None, **options):
    rest = descents(energy, starts, args, **options)
    assert rest.ok.all()
    return np.asarray(rest.state, float)


def test_every_variable_reaches_its_minimum_whatever_the_others_curvatures():
    rng = np.random.default_rng(0)
    stiffness, centres = (
        10 ** rng.uniform(-5, 5, (30, 20)),
        rng.normal(size=(30, 20)) * np.geomspace(0.1, 100, 20),
    )
    found = minima(lambda x, a: 1e4 + (a[0] * (x - a[1]) ** 2).sum(), 0 * centres, (stiffness, centres))
    np.testing.assert_allclose(found, centres, rtol=1e-5, atol=1e-5)

    def rosenbrock(x, k):
        return k * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2

    starts = np.vstack([[-1.2, 1], rng.uniform(-2, 2, (29, 2))])
    np.testing.assert_allclose(minima(rosenbrock, starts, np.geomspace(100, 1e4, 30)), 1, atol=1e-4)


def test_every_variable_stays_in_its_valley():
    rng = np.random.default_rng(0)
    depths, waves = 10 ** rng.uniform(-2, 2, (100, 6)), 10 ** rng.uniform(-1, 1, (100, 6))
    phases = np.vstack([np.full(6, 1.57), rng.uniform(-3.1, 3.1, (99, 6))])

    def energy(x, a):  # the last variable has far to go meanwhile
        return x[-1] ** 2 - (a[0] * jnp.cos(a[1] * x[:-1])).sum()

    starts = np.column_stack([phases / waves, rng.uniform(-300, 300, 100)])
    # The steps suffice only if no stiff variable swings across its well, which would hold the last one back.
    np.testing.assert_allclose(minima(energy, starts, (depths, waves), max_steps=600), 0, atol=1e-4)
    np.testing.assert_allclose(minima(lambda x, _: -jnp.exp(-(x**2) / 2), [0.99, 1, 3, -5]), 0, atol=1e-5)


def test_the_curvature_of_a_wall_is_forgotten_on_leaving_it():
    def energy(x, a):
        return ((x - a[1]) ** 2).sum() + (x - a[1]).sum() ** 2 + a[0] * (jax.nn.relu(x - 1) ** 2).sum()

    rng = np.random.default_rng(0)
    walls, centres = np.geomspace(1e2, 1e16, 200), rng.uniform(-1, 0.5, (200, 3))
    found = minima(energy, rng.uniform(0.5, 1.5, (200, 3)), (walls, centres))
    np.testing.assert_allclose(found, centres, atol=2e-5)


def roots(energy, starts, args):
    def field(x, args):
        return -jax.grad(energy)(x, args)

    return jax.vmap(lambda x, args: dynamics.relax_field(field, x, args, max_steps=3000))(starts, args)


def test_the_foot_of_a_wall_is_no_rest_though_it_has_the_walls_curvature():
    def energy(x, a):
        return ((x - a[1]) ** 2).sum() + a[0] * (jnp.maximum(x - 1, 0) ** 2).sum()

    rng = np.random.default_rng(0)
    starts, centres = rng.uniform(0, 3, (200, 6)), rng.uniform(-1, 0.9, (200, 6))
    args = np.geomspace(1e2, 1e13, 200), centres
    np.testing.assert_allclose(minima(energy, starts, args), centres, atol=2e-5)
    np.testing.assert_allclose(roots(energy, starts, args).state, centres, atol=2e-5)


def test_a_field_whose_slow_modes_are_lost_in_its_jacobians_rounding_is_not_ok():
    rng = np.random.default_rng(0)
    normal, starts, weights = (
        np.float32([0.6, 0.48, 0.64]),
        rng.normal(size=(100, 3)),
        np.logspace(3, 13, 100),
    )
    rest = roots(lambda x, weight: x @ x + weight * (normal @ x - 1) ** 2, starts, weights)
    ok = np.asarray(rest.ok)
    assert ok[weights < 1e5].all()
    np.testing.assert_allclose(rest.state[ok], np.outer(1 / (1 + 1 / weights[ok]), normal), atol=1e-3)


@pytest.mark.parametrize("size", [3, 20])
def test_a_heavy_penalty_that_mixes_the_variables_does_not_hide_the_rest(size):
    def energy(x, args):
        weight, normal, centre, floor = args
        return ((x - centre) ** 2).sum() + weight * jnp.maximum(normal @ x - 1, floor) ** 2

    rng = np.random.default_rng(0)
    normals, centres, starts = rng.normal(size=(3, 200, size))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    past = np.vecdot(normals, centres)[:, None] - 1
    weights = np.geomspace(1e3, 1e9, 200)
    found = minima(energy, starts, (weights, normals, centres, np.full(200, -np.inf)))
    np.testing.assert_allclose(found, centres - past * normals / (1 + 1 / weights[:, None]), atol=1e-4)

    centres -= (past + 1) * normals  # inside a wall, on which the descent lands
    args = np.geomspace(1e6, 1e11, 200), normals, centres, np.zeros(200)
    rest = descents(energy, starts + 4 * normals, args)
    assert rest.ok.mean() > 0.9  # the wall's edge is not smooth, and may stop it
    np.testing.assert_allclose(rest.state[rest.ok], centres[np.asarray(rest.ok)], atol=1e-4)


def hinges(x, args):
    rows, weight, ridge = args
    return weight * (jnp.maximum(1 - rows @ x, 0) ** 2).sum() + ridge * x @ x


def hinge_problems(weights, size=5, lean=0.2):
    """Starts, rows, and the minima for a ridge of 1, which the dual gives."""

    def by_the_dual(rows, weight):
        stacked = np.vstack([rows.T, np.eye(10) / weight**0.5])
        return rows.T @ scipy.optimize.nnls(stacked, np.r_[np.zeros(size), np.full(10, weight**0.5)])[0]

    rng = np.random.default_rng(0)
    rows, starts = rng.normal(size=(len(weights), 10, size)), rng.normal(size=(len(weights), size))
    rows[..., 0] = abs(rows[..., 0]) + lean  # so that some state has no penalty
    return starts, rows, np.array(list(map(by_the_dual, rows, weights)))


@pytest.mark.parametrize(
    ("weights", "size", "lean", "light"),
    [(np.logspace(2, 7, 60), 8, 0, 1e4), (np.r_[np.logspace(2, 8, 60), np.logspace(8, 9, 140)], 5, 0.2, 3e3)],
)
def test_a_step_that_kinks_bar_is_no_rest_unless_it_would_gain_nothing(weights, size, lean, light):
    starts, rows, exact = hinge_problems(weights, size, lean)
    run = jax.jit(jax.vmap(lambda x, *args: dynamics.relax_energy(hinges, x, args), (0, 0, 0, None)))
    rest = run(starts, rows, weights, 1.0)
    ok = np.asarray(rest.ok)
    assert ok[weights < light].all()
    np.testing.assert_allclose(rest.state[ok], exact[ok], atol=3e-3)
    assert run(starts, rows, weights, 0.0).ok.mean() > 0.99


def test_a_corner_of_walls_is_no_root_if_the_field_leads_off_one_of_them():
    weights = np.geomspace(3e3, 5e4, 300)
    starts, rows, exact = hinge_problems(weights)
    rest = roots(hinges, starts, (rows, weights, np.ones(300)))
    ok = np.asarray(rest.ok)
    assert ok.mean() > 0.95
    np.testing.assert_allclose(rest.state[ok], exact[ok], atol=3e-3)


def test_slow_progress_along_a_curved_valley_is_no_rest():
    def energy(x, weight):
        return x @ (np.arange(4.0) * x) + weight * (x @ x - 1) ** 2

    lowest, weights = np.eye(4)[0], np.logspace(3, 8.5, 110)
    starts = lowest + np.random.default_rng(0).normal(0, 0.3, (110, 4))
    for rest in descents(energy, starts, weights), roots(energy, starts, weights):
        wrong = np.asarray(rest.ok & (abs(abs(rest.state) - lowest).max(axis=1) > 1e-2))
        assert rest.ok[weights < 1e4].all() and not wrong[weights < 5e6].any()
        assert wrong.sum() <= 2  # of the 36 heavier ones, whose rounding changes the valley's curvature


def test_a_valley_of_equal_minima_is_a_rest_with_a_gradient_and_a_summit_is_none():
    starts = np.vstack([np.zeros(3), np.random.default_rng(0).normal(size=(20, 3))])
    found = minima(lambda x, _: 10 + (x @ x - 1) ** 2, starts)
    np.testing.assert_allclose((found**2).sum(axis=1), 1, atol=1e-4)

    def lag(torque):
        x = dynamics.relax_energy(
            lambda x, t: -jnp.cos(x[0] - x[1]) - t * (x[0] - x[1]), [0.3, 0.0], torque
        ).state
        return x[0] - x[1]

    np.testing.assert_allclose(jax.value_and_grad(lag)(0.6), [np.arcsin(0.6), 1 / 0.8], rtol=1e-4)


def test_an_energy_with_kinks_rests_at_the_mean_of_the_patterns_in_reach():
    rng = np.random.default_rng(0)
    stored, way = np.float32(rng.uniform(size=(20, 8))), rng.normal(size=(200, 8))
    queries = np.tile(stored, (10, 1)) + 0.75 * way / np.linalg.norm(way, axis=1, keepdims=True)

    def epanechnikov(x, _):
        return -jnp.log(1e-9 + jax.nn.relu(1 - 1.5 * ((x - stored) ** 2).sum(1)).sum())

    found = minima(epanechnikov, queries)
    reached = 1.5 * ((found[:, None] - stored) ** 2).sum(axis=2) < 1
    np.testing.assert_allclose(found, reached @ stored / reached.sum(axis=1, keepdims=True), atol=1e-4)


def test_an_energy_with_no_smooth_minimum_is_not_ok():
    def energy(x, a):
        return a[0] * x[0] + a[1] * jnp.abs(x[0]) + (x[1] - 1) ** 2

    for a in [1.0, 0.0], [0.0, 10.0], [np.nan, 0.0]:
        rest = dynamics.relax_energy(energy, [0.3, 0.0], np.float32(a))
        assert np.isnan(rest.state).all() and not rest.ok
