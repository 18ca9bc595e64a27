"""`integrate` on fields that users write, against closed forms."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxneuro import dynamics


def decay(t, y, rate):
    return -rate * y


def test_a_field_with_no_slope_at_the_start():
    end = dynamics.integrate(lambda t, y, _: 1 - y * jnp.linalg.norm(y), jnp.zeros(1), 2.0)
    assert end.ok and end.steps < 50 and end.state[0] == pytest.approx(np.tanh(2), rel=1e-5)


def test_a_field_with_a_custom_vjp_has_its_gradient_even_at_rest():
    leak = jax.custom_vjp(lambda y: -y)
    leak.defvjp(lambda y: (-y, None), lambda _, cotangent: (-cotangent,))
    slope = jax.grad(lambda i: dynamics.integrate(lambda t, y, i: leak(y) + i, 0.0, 30.0, i).state)
    assert slope(0.0) == pytest.approx(1, rel=1e-3)


def test_a_traced_value_that_the_field_and_the_event_close_over_has_its_gradient_at_equilibrium():
    @jax.jit
    def final(current):
        return dynamics.integrate(
            lambda t, y, _: current - y, 0.0, 30.0, until=lambda t, y, _: y > 1 + current
        )

    assert jax.grad(lambda current: final(current).state)(0.0) == pytest.approx(1, rel=1e-3)
    assert final(0.0).steps < 10  # with no gradient there is no probe, which would hold the steps short


def test_a_field_with_no_derivative_runs():
    def field(t, y, _):
        return jax.pure_callback(np.negative, y, y)

    assert dynamics.integrate(field, 1.0, 1.0).state == pytest.approx(np.exp(-1), rel=1e-5)


def below(t, y, level):
    return y < level


def test_until_stops_when_it_first_holds():
    def run(level, **options):
        return dynamics.integrate(lambda t, y, _: -y, 1.0, 10.0, level, until=below, **options)

    levels = jnp.array([0.999, 0.5, 0.01, 2.0, 0.0])
    expected = [-np.log(0.999), np.log(2), np.log(100), 0, 10]
    ends = jax.vmap(run)(levels)
    assert ends.ok.all() and (ends.state < levels)[:-1].all() and ends.steps.max() < 60
    np.testing.assert_allclose(ends.time, expected, atol=1e-4)
    stepped = run(0.5, step=0.25, solver=diffrax.Euler())
    assert (stepped.time, stepped.state) == (0.75, 0.75**3)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.int32])
def test_a_narrow_state_is_integrated_in_single_precision(dtype):
    end = dynamics.integrate(decay, jnp.ones(2, dtype), 3.0, 1.0)
    np.testing.assert_allclose(end.state, np.exp(-3), rtol=1e-4)


def test_fixed_euler_steps_hold_no_host_callback():
    def run(y):
        return dynamics.integrate(decay, y, 9.0, 0.5, step=0.5, solver=diffrax.Euler(), until=below)

    assert "callback" not in jax.jit(jax.vmap(run)).lower(jnp.ones(3)).as_text()


def test_bare_euler_steps_are_those_of_integrate_wherever_they_are_cut():
    def field(t, y, _):
        return jnp.sin(3 * t) - y**3

    def run(y, start, stop, **options):
        return dynamics.euler(lambda k, y: field(k / 4, y, None), y, stop, step=0.25, start=start, **options)

    y = jnp.array([0.5, -1.0])
    whole = run(y, 0, 12)
    expected = dynamics.integrate(field, y, 3.0, step=0.25, solver=diffrax.Euler()).state
    np.testing.assert_allclose(whole, expected, atol=1e-6)
    part = jax.jit(run)
    assert (part(part(y, 0, 5), 5, 12) == part(y, 0, 12)).all()
    assert run(y, 0, 3, move=lambda y, change: jnp.minimum(y + change, 0.25))[0] == 0.25


def test_a_field_that_is_not_finite_fails_at_once():
    end = dynamics.integrate(decay, jnp.ones(2), 3.0, np.nan)
    assert not end.ok and end.steps < 100 and end.result == diffrax.RESULTS.nonfinite


@pytest.mark.parametrize("solver", [None, dynamics.Rosenbrock()])
def test_a_run_ends_on_its_duration_however_short(solver):
    for duration in np.float32([0, 1e-20, 0.01, 0.7]):
        end = dynamics.integrate(
            decay, 1.0, duration, 1.0, solver=solver, times=[0, duration], corners=[0, 0.7]
        )
        assert end.ok and end.time == duration and end.result == diffrax.RESULTS.successful
        np.testing.assert_allclose([*end.saved, end.state], np.exp([0, -duration, -duration]), rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"step": 0.011, "noise": dynamics.Noise(jax.random.key(0), 1e-4)}])
def test_each_duration_of_a_batch_has_its_gradient(options):
    def final(duration):
        return dynamics.integrate(decay, 1.0, duration, 1.0, max_steps=200, **options).state

    durations = jnp.array([0.0, 0.5, 2.0])
    np.testing.assert_allclose(jax.vmap(jax.grad(final))(durations), -np.exp(-durations), rtol=5e-3)


def test_an_implicit_solver_runs_robertsons_reactions_with_their_gradient():
    def field(t, y, a):
        first, second, third = a * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return jnp.array([second - first, first - second - third, third])

    def run(a):
        end = dynamics.integrate(field, jnp.array([1.0, 0, 0]), 100.0, a, solver=diffrax.Kvaerno5())
        return end.state[0], end

    gradient, end = jax.grad(run, has_aux=True)(0.04)
    np.testing.assert_allclose([*end.state, gradient], [0.617235, 6.1536e-6, 0.382759, -5.1165], rtol=1e-4)
    assert end.steps < 1000


@pytest.mark.parametrize("solver", [None, dynamics.Rosenbrock()])
def test_a_complex_state_turns_and_decays(solver):
    def run(speed):
        def field(t, y, speed):
            return (1j * speed - jnp.abs(y[0]) ** 2) * y[0], -y[1]

        end = dynamics.integrate(field, (1 + 0j, 1.0), 1.5, speed, solver=solver, times=[0.0, 1.5])
        return end.state[0].imag, end

    gradient, end = jax.grad(run, has_aux=True)(2.0)
    found = [end.state[0], end.saved[0][-1], end.state[1], gradient]
    np.testing.assert_allclose(
        found, [np.exp(3j) / 2, np.exp(3j) / 2, np.exp(-1.5), 0.75 * np.cos(3)], rtol=1e-3
    )
    with pytest.raises(ValueError, match="start from a complex state"):
        dynamics.integrate(lambda t, y, _: 1j * y, 1.0, 1.0)


def test_an_edge_too_short_for_the_precision_is_a_step():
    for times in [1.0, 1 + 1e-9], np.float32([1, 1]):
        net = dynamics.Network([[0.0]], dynamics.Piecewise(times, [[0.0], [1.0]]))
        assert dynamics.simulate(net, [0.0], 2.0).v[0] == pytest.approx(1 - np.exp(-1), rel=1e-5)
