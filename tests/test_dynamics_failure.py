"""A failed run cannot pass for an answer, and can be masked out of a batch."""

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import pytest

from jaxneuro import dynamics, hardware

FLIP_FLOP = [[0.0, -2.0], [-2.0, 0.0]]


def test_every_value_of_a_run_that_gave_up_is_nan():
    run = dynamics.simulate(dynamics.Network(FLIP_FLOP, amplifier=jnp.sign), [1, -1], 50, save=3, max_steps=3)
    assert not run.ok and run.result == diffrax.RESULTS.max_steps_reached and 0 < run.time < 50
    assert all(np.isnan(values).all() for values in (run.v, run.output, run.trajectory, run.outputs))


def linear(weight, current, capacitance):
    """One neuron, which rests at current / (1 − weight), and overflows if its capacitance is negative."""
    return dynamics.Network(weight[None, None], current, 1.0, capacitance, amplifier=dynamics.Linear())


RUNS = {
    "simulate": lambda *parts: dynamics.simulate(linear(*parts), [0.0], 40.0, max_steps=200)[:4:3],
    "integrate": lambda weight, current, capacitance: dynamics.integrate(
        lambda t, v, _: ((weight - 1) * v + current) / capacitance, jnp.zeros(1), 40.0, max_steps=200
    )[:3:2],
    "settle": lambda *parts: dynamics.settle(linear(*parts), [0.0], max_steps=200)[:4:3],
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_failures_can_be_masked_before_or_after_the_loss_but_not_ignored(run):
    currents = jnp.array([1.0, np.nan, np.inf, 1.0, 1.0, 1.0])
    capacitances = jnp.array([1.0, 1.0, 1.0, 0.0, -0.01, np.nan])

    def loss(weight, way):
        v, ok = jax.vmap(run, (None, 0, 0))(weight, currents, capacitances)
        before, after, ignored = (jnp.where(way == k, v[:, 0], 0) for k in range(3))
        return (jnp.where(ok, before, 0) ** 2 + jnp.where(ok, after**2, 0) + ignored).sum(), ok

    slope = jax.jit(jax.grad(loss, has_aux=True))
    (before, ok), (after, _), (ignored, _) = (slope(0.5, way) for way in range(3))
    assert ok.tolist() == [True] + [False] * 5
    assert before == after == pytest.approx(2 / 0.5**3, rel=1e-3)
    assert np.isnan(ignored)


def test_an_unstable_fixed_step_fails_and_a_sound_one_does_not():
    net = dynamics.Network(FLIP_FLOP, capacitance=1e-6)
    board = hardware.build(net, supply=5.0, time_constant=1e-5)
    board = hardware.slew(hardware.bandwidth(board, 3e6), 13e6)
    exact = hardware.simulate(board, [0.5, -0.3], 30e-6, probe=False)
    for step in np.geomspace(2e-8, 1e-5, 25):
        run = hardware.simulate(board, [0.5, -0.3], 30e-6, step=step)
        assert run.ok or step > 1e-7
        if run.ok:
            np.testing.assert_allclose([run.v, run.output], [exact.v, exact.output], atol=0.02)
        else:
            assert np.isnan(run.v).all() and run.result == diffrax.RESULTS.dt_min_reached


@pytest.mark.parametrize(("solver", "limit"), [(None, 3.6), (diffrax.Heun(), 2.01), (diffrax.Euler(), 2.01)])
def test_fixed_steps_fail_past_their_stability_limit_in_any_units(solver, limit):
    for volts in 1.0, 1e-9:
        net = dynamics.Network([[0.0]], volts)
        sound = dynamics.simulate(net, [0.0], 20, step=0.5, solver=solver)
        assert sound.v[0] == pytest.approx(volts, rel=1e-4)
        assert not dynamics.simulate(net, [0.0], 6 * limit, step=limit, solver=solver).ok


@pytest.mark.parametrize("solver", [None, diffrax.Euler()])
def test_a_step_that_feedback_makes_unstable_fails(solver):
    net = dynamics.Network([[-2.0]], 0.5, gain=50.0)  # a hundred times faster than its R C
    runs = jax.vmap(lambda step: dynamics.simulate(net, [0.5], 3.0, step=step, solver=solver))(
        jnp.geomspace(0.005, 1, 30)
    )
    assert runs.ok[0] and not runs.ok[-1]
    np.testing.assert_allclose(runs.output[runs.ok], 0.2475, atol=0.02)


def test_throw_raises_for_every_kind_of_failure():
    for duration, step, cause in [(40, 4, "too long"), (40, 0.1, "maximum number"), (-1, 0.1, "its range")]:
        with pytest.raises(Exception, match=cause):
            dynamics.integrate(decay, 1.0, duration, step=step, max_steps=20, throw=True)


def decay(t, y, _):
    return -y


def test_a_linear_solve_that_stops_short_gives_no_finite_gradient():
    rng = np.random.default_rng(0)
    weights, current = 0.25 * rng.normal(size=(12, 12)), rng.normal(size=12) / 10

    def slope(solver, scale=1.0):
        adjoint = diffrax.ImplicitAdjoint(linear_solver=solver)
        run = lambda i: dynamics.settle(dynamics.Network(weights, i), np.zeros(12), adjoint=adjoint)  # noqa: E731
        return jax.grad(lambda i: (scale * run(i).v[0], run(i).v), has_aux=True)(current)

    found, v = slope(lineax.GMRES(1e-5, 1e-5), 1e-9)
    exact = np.linalg.inv(np.eye(12) - weights / np.cosh(v)[None] ** 2)[0]
    np.testing.assert_allclose(found * 1e9, exact, atol=1e-3)
    assert np.isnan(slope(lineax.GMRES(1e-5, 1e-5, max_steps=2, restart=2))[0]).all()
