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
