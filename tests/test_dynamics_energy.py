"""An energy of one's own: bounds, clamped entries, and equilibrium propagation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from jaxneuro import dynamics


def squares(x, problem):
    return jnp.sum((problem[0] @ x - problem[1]) ** 2) / 2


def test_bounded_least_squares_match_scipy_whatever_the_columns_scales():
    rng = np.random.default_rng(0)
    a = np.float32(rng.normal(size=(60, 14, 9)) * 10 ** rng.uniform(-1.5, 1.5, (60, 1, 9)))
    b, starts = np.float32(3 * rng.normal(size=(60, 14))), np.float32(rng.normal(size=(60, 9)))
    low = np.where(rng.random((60, 9)) < 0.2, -np.inf, rng.uniform(-1, 0, (60, 9))).astype("f4")
    high = np.where(rng.random((60, 9)) < 0.2, np.inf, rng.uniform(0.01, 1, (60, 9))).astype("f4")

    def lowest(x, problem, bounds):
        return dynamics.relax_energy(squares, x, problem, bounds=bounds, state_unit=0.7)

    rest = jax.jit(jax.vmap(lowest))(starts, (a, b), (low, high))
    exact = [
        scipy.optimize.lsq_linear(*map(np.float64, case[:2]), np.float64(case[2:]), "bvls", tol=1e-14).x
        for case in zip(a, b, low, high, strict=True)
    ]
    assert rest.ok.all() and (low <= rest.state).all() and (rest.state <= high).all()
    np.testing.assert_allclose(rest.state, exact, rtol=2e-3, atol=2e-4)


def test_a_concave_energy_leaves_its_summit_on_a_bound_and_a_linear_one_ends_in_a_corner():
    def lowest(a):
        bounds = [0, -1, 0, -1], [2, 0, 2, 0]
        return dynamics.relax_energy(
            lambda x, a: a[0] * x.sum() - a[1] * x @ x, np.zeros(4), a, bounds=bounds
        )

    rest = jax.vmap(lowest)(np.float32([[0, 1], [1, 0], [-1, 0]]))
    np.testing.assert_array_equal(rest.state, [[2, -1, 2, -1], [0, -1, 0, -1], [2, 0, 2, 0]])


def test_a_chain_of_springs_has_gradients_by_its_clamped_end_and_by_the_wall_that_it_meets():
    def middle(end, wall, pull):
        state = {"x": jnp.array([end, 0.0, 0.0]), "idle": 5.0}
        return dynamics.relax_energy(
            lambda s, pull: jnp.sum(jnp.diff(s["x"]) ** 2) / 2 - pull * s["x"][2] + s["idle"] ** 2,
            state,
            pull,
            bounds=(None, {"x": wall, "idle": None}),
            clamped={"x": [True, False, False], "idle": False},
        ).state["x"][1]

    both = jax.jit(jax.value_and_grad(middle, (0, 1, 2)))
    np.testing.assert_allclose(jax.tree.leaves(both(1.0, 9.0, 2.0)), [3, 1, 0, 1], atol=1e-5)
    np.testing.assert_allclose(jax.tree.leaves(both(1.0, 4.0, 2.0)), [2.5, 0.5, 0.5, 0], atol=1e-5)


def test_a_large_energy_has_its_gradient_by_conjugate_gradients_beside_bounds_and_a_flat_direction():
    rng, size = np.random.default_rng(0), 600
    stiffness, pull = np.float32(10 ** rng.uniform(-1, 3, size)), np.float32(rng.normal(size=size))

    def energy(state, pull):
        x, phases = state
        return (stiffness @ x**2 + jnp.sum(jnp.diff(x) ** 2)) / 2 - pull @ x - jnp.cos(phases[0] - phases[1])

    def total(pull, wall):
        start = np.zeros(size), [0.3, 0.0]
        x = dynamics.relax_energy(energy, start, pull, bounds=(None, (wall, None))).state[0]
        return x.sum(), x

    (by_pull, by_wall), x = jax.device_get(jax.jit(jax.grad(total, (0, 1), has_aux=True))(pull, 0.125))
    differences, free = np.diff(np.eye(size), axis=0), x < 0.125
    hessian, exact = np.diag(stiffness) + differences.T @ differences, np.zeros(size)
    exact[free] = np.linalg.solve(hessian[np.ix_(free, free)], np.ones(free.sum()))
    assert 20 < (~free).sum() < 300
    np.testing.assert_allclose(by_pull, exact, rtol=1e-3)
    assert by_wall == pytest.approx((1 - hessian @ exact)[~free].sum(), rel=1e-3)


def test_a_failure_can_keep_its_last_state_but_has_no_gradient():
    def last(tilt):
        rest = dynamics.relax_energy(lambda x, tilt: tilt * x, 0.0, tilt, keep_last=True, max_steps=30)
        return rest.state, rest.ok

    (state, ok), gradient = jax.value_and_grad(last, has_aux=True)(1.0)
    assert -np.inf < state < 0 and not ok and np.isnan(gradient)


def test_wrong_options_are_named():
    for options, cause in [
        ({"bounds": (1, 0)}, "above its upper"),
        ({"bounds": (np.nan, 0)}, "NaN"),
        ({"bounds": 1}, "a pair"),
        ({"bounds": ([0, 0, 0], 1)}, r"shape \(2,\)"),
        ({"clamped": [0, 1]}, "booleans"),
        ({"nudge": 0}, "nudge"),
        ({"rounds": 3, "settle": print}, "not both"),
        ({"settle": lambda *_: np.zeros(3)}, "settle must return"),
    ]:
        with pytest.raises(ValueError, match=cause):
            dynamics.equilibrium_propagation(lambda x, k: k * x @ x, jnp.sum, [1, 1], 1.0, **options)


def hopfield(state, params):
    hidden, out = state
    inner = (hidden @ hidden + out @ out) / 2 - hidden @ params["drive"] - out @ params["w"] @ hidden
    return params["volume"] * (inner + jnp.sum(out**4) / 4)


def test_propagation_gives_the_implicit_gradient_in_any_units_with_no_nudge_given():
    rng = np.random.default_rng(0)
    start, bounds = (np.zeros(8, "f4"), np.zeros(3, "f4")), ((0, None), (1, None))
    params = {"drive": rng.uniform(-0.5, 1.5, (20, 8)), "w": rng.normal(size=(20, 3, 8)) / 6}
    params["volume"], weights = 10 ** rng.uniform(-6, 6, (2, 20))

    def both(params, weight):
        def cost(state):
            return weight * jnp.sum((state[1] - 1) ** 2)

        def implicit(params):
            return cost(dynamics.relax_energy(hopfield, start, params, bounds=bounds).state)

        found = dynamics.equilibrium_propagation(hopfield, cost, start, params, bounds=bounds)
        return found, jax.value_and_grad(implicit)(params)

    (value, gradient), (exact_value, exact) = jax.jit(jax.vmap(both))(params, weights)
    np.testing.assert_allclose(value, exact_value, rtol=1e-4)
    for name in "drive", "w":
        error, size = (
            np.linalg.norm(x.reshape(20, -1), axis=1) for x in (gradient[name] - exact[name], exact[name])
        )
        assert (error <= 2e-3 * size).all()


def test_a_soft_mode_shrinks_the_nudge_and_a_failed_phase_gives_nan():
    def energy(x, k):  # x[0] rests at x[1], and that at the root of k (x + x³) = 2e-4
        return (x[0] - x[1]) ** 2 + k * (x[1] ** 2 / 2 + x[1] ** 4 / 4) - 2e-4 * x[1]

    run = jax.vmap(lambda k: dynamics.equilibrium_propagation(energy, lambda x: x[0], [0.0, 0.0], k))
    np.testing.assert_allclose(run(np.float32([1e-4, -1])), [[1, np.nan], [-5000, np.nan]], rtol=2e-3)


def test_an_output_that_is_pressed_on_its_bound_has_no_gradient_however_faint_the_energy():
    found = dynamics.equilibrium_propagation(
        lambda x, k: 1e-6 * (x - k) ** 2, lambda x: (x - 5) ** 2, 0.5, -1.0, bounds=(0, None)
    )
    np.testing.assert_array_equal(found, [25, 0])


def spring(x, k):
    return k * x**2 / 2 - x


def by_scipy(energy, start, bounds):
    assert bounds == (-np.inf, np.inf)
    return scipy.optimize.brentq(lambda x: float(jax.grad(energy)(x)), start - 9.0, start + 9.0)


@pytest.mark.parametrize("way", [{}, {"rounds": (60, 40), "step": 0.3}, {"settle": by_scipy}])
def test_finite_nudges_follow_their_closed_forms(way):
    def contrast(beta):  # under the nudge, x rests at 1 / (k + β)
        return 1 / (2 + beta) ** 2 / 2

    def found(**options):
        return dynamics.equilibrium_propagation(spring, lambda x: x**2 / 2, 0.0, 2.0, **way, **options)

    np.testing.assert_allclose(found(nudge=0.5), [1 / 8, contrast(0.5) - contrast(-0.5)], rtol=1e-4)
    np.testing.assert_allclose(found(nudge=-1, centred=False)[1], contrast(0) - contrast(-1), rtol=1e-4)
    np.testing.assert_allclose(found()[1], -1 / 8, rtol=1e-3)


def test_coupled_learning_follows_the_change_in_each_resistors_power():
    def power(v, conductances):  # a divider, from 1 V through the output to 0 V
        return conductances @ jnp.diff(v) ** 2 / 2

    value, gradient = dynamics.equilibrium_propagation(
        power,
        lambda v: (v[1] - 0.9) ** 2 / 2,
        [1.0, 0.0, 0.0],
        np.ones(2),
        clamped=[True, False, True],
        outputs=[False, True, False],
        nudge=0.25,
        centred=False,
    )
    np.testing.assert_allclose(value, 0.08, rtol=1e-5)  # the output is then clamped at 0.6 V
    np.testing.assert_allclose(gradient, (np.square([0.4, 0.6]) - 0.25) / 2 / 0.25, rtol=1e-4)
