"""The RC equation's trajectories and energy, against closed forms and SciPy."""

import subprocess
import sys

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp

from jaxneuro import dynamics

FLIP_FLOP = [[0.0, -2.0], [-2.0, 0.0]]


def random_parts(seed, n=6, symmetric=True):
    rng = np.random.default_rng(seed)
    w = rng.normal(size=(n, n))
    return (
        ((w + w.T) / 2 if symmetric else w),
        rng.normal(size=n),
        *rng.uniform(0.5, 2, (3, n)),
        rng.normal(size=n),
    )


def scipy_run(w, current, r, c, gain, v0, times):
    def rate(t, v):
        return (w @ np.tanh(gain(t) * v) - v / r + current(t)) / c

    return solve_ivp(rate, (0, times[-1]), v0, "DOP853", times, rtol=1e-11, atol=1e-13, max_step=0.05).y.T


@pytest.mark.parametrize(
    ("r", "c", "current"),
    [(1, 1, 1), (1e3, 1e-9, 1e-3), (1e6, 1e-15, 1e-6), (1e3, 1e-9, 1e-12), (1e9, 1e-3, 1e-7)],
)
def test_rc_step_response_in_any_units(r, c, current):
    net = dynamics.Network(np.zeros((2, 2)), [current, -current], r, [c, 2 * c])
    run = dynamics.simulate(net, [0, 0], 3 * r * c, save=7)
    expected = [1, -1] * (1 - np.exp(-np.linspace(0, 3, 7)[:, None] / [1, 2]))
    assert run.ok and run.v.dtype == jnp.float32
    np.testing.assert_allclose(run.trajectory / (r * current), expected, atol=5e-6)
    np.testing.assert_allclose(run.v, run.trajectory[-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("volts", "ohms", "seconds"), [(1, 1, 1), (1, 1e3, 1e-6), (1e-6, 1e5, 1e-9), (100, 1, 1e3)]
)
def test_asymmetric_network_matches_scipy_in_any_units(volts, ohms, seconds):
    w, i, r, c, gain, v0 = random_parts(0, symmetric=False)
    net = dynamics.Network(w * volts / ohms, i * volts / ohms, r * ohms, c * seconds / ohms, gain / volts)
    run = dynamics.simulate(net, v0 * volts, 5 * seconds, save=11)
    expected = scipy_run(w, lambda t: i, r, c, lambda t: gain, v0, np.linspace(0, 5, 11))
    np.testing.assert_allclose(run.trajectory / volts, expected, atol=5e-5)


@pytest.mark.parametrize(
    ("current", "oracle"),
    [
        (dynamics.Sine(2, 0.7, 0.1, 0.3), lambda t: 0.1 + 2 * np.sin(1.4 * np.pi * t + 0.3)),
        (dynamics.Ramp(-1, 1, 2), lambda t: min(t - 1, 1)),
        (dynamics.Piecewise([1, 2, 4], [0, 3, -1]), lambda t: np.interp(t, [1, 2, 4], [0, 3, -1])),
        (jnp.cos, np.cos),
    ],
)
def test_schedules_match_scipy(x64, current, oracle):
    w, _, r, c, _, v0 = random_parts(1)
    run = dynamics.simulate(
        dynamics.Network(w, current, r, c, dynamics.Geometric(0.5, 8, 4, 2)), v0, 5, save=6
    )
    expected = scipy_run(w, oracle, r, c, lambda t: 0.5 * 16 ** min(t / 4, 1) ** 2, v0, np.arange(6.0))
    np.testing.assert_allclose(run.trajectory, expected, atol=1e-6)


def test_a_short_pulse_after_a_long_rest_is_not_missed():
    pulse = dynamics.Piecewise([50, 50.01, 50.02], [0, 100, 0])  # one coulomb
    run = dynamics.simulate(dynamics.Network([[0]], pulse), [0], 51.01)
    assert run.v[0] == pytest.approx(np.exp(-1), rel=2e-3)


def test_a_neuron_without_leak_integrates_its_current():
    run = dynamics.simulate(dynamics.Network([[0]], 1e-6, np.inf, 1e-9), [0.5], 2e-3)
    assert run.v[0] == pytest.approx(2.5, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "error"),
    [({"solver": diffrax.Kvaerno3()}, 1e-4), ({"solver": diffrax.Euler(), "step": 1e-3}, 5e-3)],
)
def test_other_solvers(options, error):
    w, i, r, c, gain, v0 = random_parts(2)
    run = dynamics.simulate(dynamics.Network(w, i, r, c, gain), v0, 2, **options)
    np.testing.assert_allclose(run.v, scipy_run(w, lambda t: i, r, c, lambda t: gain, v0, [2])[0], atol=error)


@given(st.integers(0, 10**6), st.sampled_from([1, 30, 1000]))
def test_energy_never_rises_even_in_saturation(seed, boost):
    w, i, r, c, gain, v0 = random_parts(seed)
    net = dynamics.Network(w, i, r, c, gain * boost)
    run = dynamics.simulate(net, v0, 6, save=60)
    energies = np.asarray(dynamics.energy(net, run.trajectory))
    assert run.ok
    assert np.diff(energies).max() < 1e-5 * np.abs(energies).max()


@pytest.mark.parametrize(
    ("amplifier", "slope"),
    [
        (dynamics.Tanh(), lambda z: 1 - np.tanh(z) ** 2),
        (dynamics.Unipolar(), lambda z: (1 - np.tanh(z) ** 2) / 2),
        (dynamics.Linear(-1, 2), lambda z: float(-1 < z < 2)),
        (dynamics.Network([[0]], amplifier=jnp.arctan).amplifier, lambda z: 1 / (1 + z * z)),
    ],
)
@pytest.mark.parametrize("v", [-1e3, -0.6, 1e-3, 0.4, 20.0])
def test_amplifier_energy_is_the_integral_of_v_dx(amplifier, slope, v):
    expected = (
        quad(lambda z: z * slope(z), 0, 2 * v, points=np.clip([-30, -1, 2, 30], *sorted([0, 2 * v])))[0] / 2
    )
    assert amplifier.integral(jnp.array([v]), jnp.array(2.0))[0] == pytest.approx(expected, rel=3e-4)


def test_energy_gradient_is_the_field_scaled_by_the_amplifier_slope(x64):
    w, i, r, c, gain, v = random_parts(3)
    net = dynamics.Network(w, i, r, c, gain)
    expected = -gain / np.cosh(gain * v) ** 2 * (w @ np.tanh(gain * v) - v / r + i)
    np.testing.assert_allclose(jax.grad(lambda v: dynamics.energy(net, v))(v), expected, atol=1e-12)
    np.testing.assert_allclose(
        -gain / np.cosh(gain * v) ** 2 * c * dynamics.velocity(net, v), expected, atol=1e-12
    )


def test_structured_weights_equal_their_matrices():
    w, i, _, _, _, v0 = random_parts(4, symmetric=False)
    holed = np.where(w > 0, w, 0)
    for weights, matrix in [
        (scipy.sparse.csr_array(holed), holed),
        (dynamics.LowRank(w[:2], [1, -2], i), np.outer(w[0], w[0]) - 2 * np.outer(w[1], w[1]) + np.diag(i)),
    ]:
        net = dynamics.Network(weights, i)
        np.testing.assert_allclose(net.weights.dense(), matrix, atol=1e-5)
        expected = scipy_run(matrix, lambda t: i, 1, 1, lambda t: 1, v0, [1])[0]
        np.testing.assert_allclose(dynamics.simulate(net, v0, 1).v, expected, atol=1e-4)


def test_assignment_amplifier_reaches_the_best_assignment():
    profit = np.random.default_rng(0).random((5, 5))
    empty = dynamics.LowRank(np.zeros((1, 25)))
    net = dynamics.Network(
        empty, profit.ravel(), gain=dynamics.Geometric(1, 300, 30), amplifier=dynamics.Assignment(5, 0.1)
    )
    run = dynamics.simulate(net, np.zeros(25), 30, solver=diffrax.Euler(), step=0.1)
    best = np.eye(5)[scipy.optimize.linear_sum_assignment(-profit)[1]]
    np.testing.assert_allclose(run.output.reshape(5, 5), best, atol=0.02)
    resting = dynamics.output(net, run.v, 10).reshape(5, 5)
    np.testing.assert_allclose([resting.sum(0), resting.sum(1)], 1, atol=1e-4)


def test_jit_and_vmap_over_whole_networks_match_a_loop():
    parts = [random_parts(seed) for seed in range(3)]
    nets = [dynamics.Network(*p[:5], amplifier=jnp.arctan) for p in parts]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *nets)
    runs = jax.jit(jax.vmap(dynamics.simulate))(stacked, np.array([p[5] for p in parts]), jnp.arange(3.0))
    for k, net in enumerate(nets):
        np.testing.assert_allclose(runs.v[k], dynamics.simulate(net, parts[k][5], k).v, atol=2e-5)
    assert runs.ok.all()


@pytest.mark.parametrize(("tau", "nudge"), [(1, 0.1), (1e-4, 0.1), (1e-9, 1e-9)])
def test_settle_leaves_the_unstable_origin_at_any_time_scale(tau, nudge):
    run = dynamics.settle(dynamics.Network(FLIP_FLOP, capacitance=tau), [nudge, 0])
    level = scipy.optimize.brentq(lambda v: v - 2 * np.tanh(v), 1, 3)
    assert run.ok and run.time < 100 * tau
    np.testing.assert_allclose(run.v, [level, -level], atol=3e-4)


def test_settle_reports_balance_and_oscillation_as_unsettled():
    assert not dynamics.settle(dynamics.Network(FLIP_FLOP), [0, 0]).ok
    assert not dynamics.settle(dynamics.Network([[2, -3], [3, 2]]), [0.1, 0]).ok
    assert dynamics.settle(dynamics.Network([[0, 0.5], [0.5, 0]]), [0.3, 0.1]).ok


def test_settle_waits_for_the_schedule():
    run = dynamics.settle(dynamics.Network([[0]], dynamics.Piecewise([40, 41], [0, 2])), [0])
    assert run.ok and run.v[0] == pytest.approx(2, abs=1e-3)


def test_failure_is_a_field():
    net = dynamics.Network(FLIP_FLOP)
    assert not dynamics.simulate(net, [1, 0], 50, max_steps=3).ok
    traced = jax.vmap(
        lambda c: dynamics.simulate(dynamics.Network(FLIP_FLOP, capacitance=c), [1, 0], 1, max_steps=99)
    )
    assert traced(jnp.array([1, -1, jnp.nan])).ok.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dynamics.simulate(dynamics.Network(np.ones((2, 3))), [0, 0], 1), "square"),
        (lambda: dynamics.simulate(dynamics.Network(FLIP_FLOP), [0, 0, 0], 1), "2 voltages"),
        (lambda: dynamics.simulate(dynamics.Network(FLIP_FLOP, [1, 2, 3]), [0, 0], 1), "current"),
        (lambda: dynamics.simulate(dynamics.Network(FLIP_FLOP, resistance=0), [0, 0], 1), "resistance"),
        (lambda: dynamics.simulate(dynamics.Network(FLIP_FLOP, capacitance=-1), [0, 0], 1), "capacitance"),
        (lambda: dynamics.simulate(dynamics.Network([[np.nan]]), [0], 1), "weights must be finite"),
        (lambda: dynamics.simulate(dynamics.Network(FLIP_FLOP), [0, 0], -1), "duration"),
        (lambda: dynamics.simulate(dynamics.Network(FLIP_FLOP), [0, 0], 1, save=[0, 2]), "saved times"),
        (lambda: dynamics.simulate(dynamics.Network(FLIP_FLOP), [0, 0], 1, solver=diffrax.Euler()), "step="),
        (lambda: dynamics.settle(dynamics.Network(FLIP_FLOP, dynamics.Sine(1, 1)), [0, 0]), "never ends"),
        (lambda: dynamics.Piecewise([0, 1, 1], [0, 0, 1]), "gap between times"),
        (lambda: dynamics.Sparse([0], [2], [1.0], 2), "between 0 and 1"),
        (lambda: dynamics.Network(FLIP_FLOP, amplifier="tanh"), "amplifier"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_network_needs_no_solver_imported():
    program = """
import sys
from jaxneuro import dynamics
dynamics.Network([[0.0]])
assert not {"diffrax", "optimistix", "optax", "scipy.sparse"} & set(sys.modules)
assert all(getattr(dynamics, name).__name__ == name and name in dir(dynamics) for name in dynamics.__all__)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_faint_quick_neuron_is_as_accurate_as_its_strong_slow_neighbour():
    sizes, seconds, times = np.array([1.0, 1e-7]), np.array([1.0, 0.01]), np.linspace(0, 5, 200)
    net = dynamics.Network(np.zeros((2, 2)), sizes, capacitance=seconds)
    run = dynamics.simulate(net, [0.0, 0.0], 5.0, save=times, probe=False)
    np.testing.assert_allclose(run.trajectory / sizes, -np.expm1(-times[:, None] / seconds), atol=3e-4)
