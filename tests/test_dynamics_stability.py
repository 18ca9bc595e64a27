import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize

from jaxneuro import dynamics
from jaxneuro._spectrum import by_shifted_qr
from jaxneuro.dynamics import Kind


def network(weights, resistance=1.0, capacitance=1.0, gain=1.0):
    return dynamics.Network(np.divide(weights, resistance * gain), 0.0, resistance, capacitance, gain)


@pytest.mark.parametrize(("resistance", "capacitance", "gain"), [(1.0, 1.0, 1.0), (1e4, 1e-12, 1e5)])
def test_two_latches_have_nine_equilibria_in_any_units(resistance, capacitance, gain):
    points = dynamics.equilibria(network(2 * np.eye(2), resistance, capacitance, gain))
    level = scipy.optimize.brentq(lambda v: 2 * np.tanh(v) - v, 1, 3)
    expected = [(a, b) for a in (-level, 0, level) for b in (-level, 0, level)]
    np.testing.assert_allclose([gain * point.v for point in points], expected, atol=1e-4)
    for point, z in zip(points, expected, strict=True):
        rates = 2 / np.cosh(z) ** 2 - 1
        np.testing.assert_allclose(point.jacobian * resistance * capacitance, np.diag(rates), atol=1e-4)
        np.testing.assert_allclose(point.eigenvalues * resistance * capacitance, -np.sort(-rates), atol=1e-4)
        assert point.kind == [Kind.STABLE_NODE, Kind.SADDLE, Kind.UNSTABLE_NODE][z.count(0)]


@pytest.mark.parametrize(
    ("weights", "kind"),
    [
        ([[0, -2], [2, 0]], Kind.STABLE_FOCUS),
        ([[2, -2], [2, 2]], Kind.UNSTABLE_FOCUS),
        ([[1, -2], [2, 1]], Kind.MARGINAL),
        ([[0, 1], [1, 0]], Kind.MARGINAL),  # a triple root
    ],
)
def test_a_lone_equilibrium_has_its_kind(weights, kind):
    (point,) = dynamics.equilibria(network(weights))
    assert point.kind == kind and point.stable == (kind == Kind.STABLE_FOCUS)


def test_a_network_may_have_no_equilibrium():
    assert dynamics.equilibria(dynamics.Network(np.zeros((2, 2)), 1.0, np.inf)) == []
    with pytest.raises(ValueError, match="has a Ramp"):
        dynamics.equilibria(dynamics.Network([[0]], dynamics.Ramp(0, 1, 1)))


def test_the_energy_descends_only_with_symmetric_weights():
    for weights, descends in [([[0, 2], [2, 0]], True), ([[2, -2], [2, 2]], False)]:
        net = network(weights)
        run = dynamics.simulate(net, [0.5, -0.3], 20.0, save=100)
        descent = eqx.filter_jit(dynamics.energy_descent)(net, run)
        assert descent.ok == descends and (descent.rise > 0.1) != descends


def test_hopfields_model_is_a_case_of_cohen_and_grossbergs():
    net = dynamics.Network([[0, 2e-4], [2e-4, 0]], [1e-5, 0], [1e4, 2e4], 1e-9, 30.0)
    model, v = dynamics.CohenGrossberg.from_network(net), np.float32([[0.02, -0.01], [2, 1]])
    np.testing.assert_allclose(
        eqx.filter_jit(model.velocity)(v), jax.jit(dynamics.velocity)(net, v), rtol=1e-5
    )
    np.testing.assert_allclose(eqx.filter_jit(model.energy)(v), jax.jit(dynamics.energy)(net, v), rtol=1e-4)


def test_competing_species_descend_to_coexistence():
    coupling, growth = np.array([[1, 0.5], [0.5, 1]]), np.array([1.0, 0.8])
    model = dynamics.CohenGrossberg(coupling, lambda v: v, lambda v: growth + 0 * v, lambda v: v)
    run = model.simulate([0.1, 1.5], 60.0, save=30)
    np.testing.assert_allclose(run.v, np.linalg.solve(coupling, growth), atol=1e-3)
    exact = scipy.integrate.odeint(
        lambda v, t: v * (growth - coupling @ v), [0.1, 1.5], np.asarray(run.times)
    )
    np.testing.assert_allclose(run.trajectory, exact, atol=1e-4)
    descent = eqx.filter_jit(dynamics.energy_descent)(model, run)
    assert descent.ok
    np.testing.assert_allclose(
        descent.energies, np.sum(exact * (exact @ coupling / 2 - growth), 1), atol=1e-4
    )


def test_the_eigenvalues_for_accelerators_match_lapack():
    rng, ring = np.random.default_rng(0), np.roll(np.eye(7), 1, axis=0)
    general = rng.normal(size=(40, 7, 7))
    awkward = [ring, ring - ring.T, np.eye(7), 0 * ring, np.ones((7, 7)), np.triu(general[0])]
    stiff = np.geomspace(1, 1e4, 7)[:, None] * (general[:10] / 4 - np.eye(7))
    matrices = np.float32([*general, *(general + general.mT), *awkward, *stiff, *(1e12 * general[:3])])
    for batch in matrices, matrices[:5, :1, :1]:
        for matrix, found in zip(batch, np.asarray(jax.jit(jax.vmap(by_shifted_qr))(batch)), strict=True):
            gaps = np.abs(found[:, None] - np.linalg.eigvals(matrix.astype(float)))
            assert gaps[scipy.optimize.linear_sum_assignment(gaps)].max() <= 2e-5 * np.abs(matrix).max()


def test_each_mode_has_its_sign_and_size_beside_one_that_is_far_faster():
    for self_weight, kind in (0.5, Kind.STABLE_NODE), (2.0, Kind.SADDLE):
        weights = np.array([[0, 0.1], [0.1, self_weight]])
        point = dynamics.equilibrium(dynamics.Network(weights, capacitance=[1e-9, 1.0]), [0.0, 0.0])
        np.testing.assert_allclose(point.eigenvalues, [self_weight - 0.99, -1e9], rtol=1e-4)
        assert point.kind == kind


def test_eigenvalues_have_their_gradient():
    matrix = np.random.default_rng(0).normal(size=(5, 5))
    cubes = jax.grad(lambda m: (dynamics.eigenvalues(m) ** 3).sum().real)(matrix)  # the trace of the cube
    np.testing.assert_allclose(cubes, 3 * (matrix @ matrix).T, atol=1e-3)

    def slowest(coupling):
        return dynamics.equilibrium(dynamics.Network(coupling * (1 - np.eye(2))), [0, 0]).eigenvalues[0].real

    assert jax.grad(slowest)(0.5) == pytest.approx(1, rel=1e-4)
