"""Gradients through the RC equation, against closed forms and finite differences."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from jax.flatten_util import ravel_pytree

from jaxneuro import dynamics


def network(seed, boost=1.0):
    rng = np.random.default_rng(seed)
    w = rng.normal(size=(3, 3))
    current, (r, c, gain) = rng.normal(size=3), rng.uniform(0.5, 2, (3, 3))
    return dynamics.Network(w + w.T, current, r, c, gain * boost), jnp.asarray(rng.normal(size=3))


def assert_matches_differences(loss, point, tolerance, differentiate=jax.grad, h=1e-4):
    flat, rebuild = ravel_pytree(point)
    value = jax.jit(lambda x: loss(rebuild(x)))
    expected = np.array([(value(flat + h * e) - value(flat - h * e)) / (2 * h) for e in np.eye(len(flat))])
    found = ravel_pytree(jax.jit(differentiate(loss))(point))[0]
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


def test_gradient_at_high_gain(x64):
    def loss(point):
        run = dynamics.simulate(*point, save=3, tolerance=1e-11)
        return (
            jnp.sum(run.v * jnp.arange(1, 4)) + run.trajectory[1, 0] + dynamics.energy(point[0], run.v, 2.0)
        )

    assert_matches_differences(loss, (*network(0, 40), 2.0), 1e-4)


def test_forward_mode(x64):
    def loss(point):
        return dynamics.simulate(*point, 2.0, adjoint=diffrax.ForwardMode()).v[0]

    assert_matches_differences(loss, network(1), 1e-4, jax.jacfwd)


@pytest.mark.parametrize("lifetimes", [0.5, 30])
@pytest.mark.parametrize("current", [0.0, 1e-3])
def test_gradient_in_si_units_even_from_rest(current, lifetimes):
    r, c = 1e3, 1e-9
    net = dynamics.Network([[0]], current, r, c)
    grads = jax.grad(lambda net: dynamics.simulate(net, [0], lifetimes * r * c).v[0])(net)
    decay = np.exp(-lifetimes)
    assert grads.current == pytest.approx(r * (1 - decay), rel=2e-4)
    assert grads.capacitance * c == pytest.approx(-r * current * lifetimes * decay, abs=2e-4)


def test_forward_mode_of_a_settled_state(x64):
    def loss(point):
        run = dynamics.settle(*point, tolerance=1e-12)
        return jnp.sum(run.v * jnp.arange(1, 4)) + run.output[0]

    assert_matches_differences(loss, network(2), 1e-4, jax.jacfwd)


def test_settled_gradient_is_right_from_the_equilibrium_and_nan_when_unsettled():
    def final(current, max_duration):
        net = dynamics.Network([[0]], current, 1e3, 1e-9)
        return dynamics.settle(net, [1.0], max_duration=max_duration).v[0]

    slopes = jax.vmap(jax.grad(final))(jnp.array([1e-3, 2e-3]), jnp.array([1e-4, 5e-7]))
    assert slopes[0] == pytest.approx(1e3, rel=1e-5)
    assert jnp.isnan(slopes[1])


def test_adjoints_that_would_be_wrong_are_refused():
    net, v0 = network(0)
    for adjoint in diffrax.ImplicitAdjoint(), diffrax.BacksolveAdjoint():
        with pytest.raises(ValueError, match=type(adjoint).__name__):
            dynamics.simulate(net, v0, 1, adjoint=adjoint)
    with pytest.raises(ValueError, match="stops early"):
        dynamics.settle(net, v0, adjoint=diffrax.RecursiveCheckpointAdjoint())


def test_training_in_si_units_keeps_the_network_physical():
    params, build = dynamics.parametrize(dynamics.Network(np.zeros((3, 3)), 0, 1e4, np.full(3, 1e-9)))
    target, optimiser = jnp.array([0.8, -0.5, 0.1]), optax.adam(0.05)

    def loss(params):
        return jnp.sum((dynamics.simulate(build(params), [0.1, 0.2, -0.3], 2e-5).v - target) ** 2)

    def step(carry, _):
        value, grads = jax.value_and_grad(loss)(carry[0])
        updates, state = optimiser.update(grads, carry[1])
        return (optax.apply_updates(carry[0], updates), state), value

    (params, _), losses = jax.lax.scan(step, (params, optimiser.init(params)), length=200)
    net = build(params)
    assert losses[-1] < 1e-4
    assert (net.weights == net.weights.T).all() and net.weights[0, 1] != 0


def test_any_parameters_build_a_physical_network():
    matrix = scipy.sparse.csr_array([[0, 1.0], [0, 0]])
    params, build = dynamics.parametrize(
        dynamics.Network(matrix, gain=dynamics.Ramp(1, 2, 5), capacitance=1e-15)
    )
    net = build(jax.tree.map(lambda p: p - 1e3, params))
    np.testing.assert_allclose(net.weights.dense(), [[0, -499.5], [-499.5, 0]])
    assert net.resistance > 0 and net.capacitance > 0 and net.gain.start > 0 and net.gain.duration == 5
    assert jax.grad(lambda p: dynamics.energy(build(p), [1, 1]))(params)["weights"].values[0] < 0


def test_gradient_by_the_time_of_a_step_however_short_its_edge():
    @jax.jit
    @jax.grad
    def slope(time, edge):
        step = dynamics.Piecewise(jnp.stack([time, time + edge]), [0, 1])
        return dynamics.simulate(dynamics.Network([[0]], step), [0], time_of_step + 1).v[0]

    time_of_step = 1.0
    for edge in [1e-9, *(k * 2.0**-23 for k in range(1, 6)), 1e-6, 1e-5, 1e-3, 0.3]:
        assert slope(time_of_step, edge) == pytest.approx(-np.exp(-1) * np.expm1(edge) / edge, rel=1e-3), edge


class Lagging(dynamics.Tanh):
    lag: jax.Array

    def init(self, v):
        return jnp.zeros_like(v)

    def respond(self, v, gain, state):
        return state, (self(v, gain) - state) / self.lag


def test_settle_waits_for_an_amplifier_that_lags_and_differentiates_through_it():
    @jax.jit
    def settled(weights, current, lag):
        def output(current):
            run = dynamics.settle(dynamics.Network(weights, current, amplifier=Lagging(lag)), current)
            return run.output, run

        return jax.jacrev(output, has_aux=True)(current)

    current = np.array([0.1, -0.05])
    for coupling, lag in [(0.8, 0.02), (0.8, 1.0), (0.5, 30.0), (0.0, 30.0)]:
        weights = coupling * np.array([[0, 1], [1, 0]])
        found, run = settled(weights, current, lag)
        slopes = np.diag(1 / np.cosh(run.v) ** 2)
        np.testing.assert_allclose(run.v, weights @ np.tanh(run.v) + current, atol=3e-4)
        np.testing.assert_allclose(run.output, np.tanh(run.v), atol=3e-4)
        np.testing.assert_allclose(found, slopes @ np.linalg.inv(np.eye(2) - weights @ slopes), rtol=2e-3)
    assert not settled(np.array([[0, 2.0], [2, 0]]), np.zeros(2), 30.0)[1].ok


def test_gradient_of_a_settled_assignment():
    rng, sides, size = np.random.default_rng(0), 2, 8
    weights, current = rng.normal(size=(size, size)) / 3, rng.normal(size=size)
    net = dynamics.Network(weights, gain=1.5, amplifier=dynamics.Assignment(2, 0.1, sides))

    def settled(current):
        run = dynamics.settle(eqx.tree_at(lambda net: net.current, net, current), np.zeros(size))
        return run.v, run.v

    found, v = jax.jit(jax.jacrev(settled, has_aux=True))(current)
    slopes = jax.jit(jax.jacfwd(lambda v: dynamics.output(net, v)))(v)
    np.testing.assert_allclose(found, np.linalg.inv(np.eye(size) - weights @ slopes), atol=2e-3)
