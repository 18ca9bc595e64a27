import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxneuro import dynamics

KEY = jax.random.key(0)
NEURONS = 20_000  # independent ones: a variance is then known to 1%


@pytest.mark.parametrize(("resistance", "capacitance"), [(1.0, 1.0), (1e4, 1e-15)])
def test_thermal_noise_has_variance_kt_over_c(resistance, capacitance):
    kt, tau = 4.14e-21, resistance * capacitance
    net = dynamics.Network(dynamics.LowRank(np.zeros((1, NEURONS))), 0.0, resistance, capacitance)
    noise = np.sqrt(2 * kt / resistance)
    run = dynamics.simulate_noisy(KEY, net, np.zeros(NEURONS), 8 * tau, noise=noise, step=tau / 10, save=17)
    v = np.asarray(run.trajectory, float) / np.sqrt(kt / capacitance)
    assert run.ok
    np.testing.assert_allclose(v.var(axis=1), 1 - np.exp(-np.arange(17.0)), rtol=0.035)
    assert np.mean(v[-1] * v[-3]) == pytest.approx(np.exp(-1), abs=0.03)


def test_noise_on_a_pytree_in_any_units_has_a_gradient():
    def spread(amplitude):
        state = {"noisy": jnp.zeros(NEURONS), "quiet": jnp.ones(2)}
        final = dynamics.integrate(
            lambda t, y, _: jax.tree.map(jnp.zeros_like, y),
            state,
            2.1e-6,
            step=1e-6,
            noise=dynamics.Noise(KEY, {"noisy": amplitude, "quiet": 0.0}),
            time_unit=1e-6,
            state_unit={"noisy": 1e-3, "quiet": 2.0},
            max_steps=4,
        ).state
        return jnp.mean(final["noisy"] ** 2), final["quiet"]

    (variance, quiet), slope = jax.value_and_grad(spread, has_aux=True)(3.0)
    assert variance == pytest.approx(9 * 2.1e-6, rel=0.035)
    assert slope == pytest.approx(2 * float(variance) / 3, rel=1e-4)
    assert quiet.tolist() == [1, 1]


def test_hot_comparators_do_not_count_as_an_unstable_step():
    net = dynamics.Network([[0, 2], [2, 0]], gain=50.0)
    run = jax.vmap(lambda key: dynamics.simulate_noisy(key, net, [0, 0], 20.0, noise=1.0, step=0.1))
    assert run(jax.random.split(KEY, 200)).ok.all()


def test_a_noisy_step_that_feedback_makes_unstable_fails():
    def run(step):
        net = dynamics.Network([[-2.0]], 0.5, gain=50.0)  # a hundred times faster than its R C
        return dynamics.simulate_noisy(KEY, net, [3.0], 6.0, noise=1e-4, step=step)

    runs = jax.vmap(run)(jnp.geomspace(0.002, 0.3, 40))
    assert runs.ok[0] and not runs.ok[-1]
    np.testing.assert_allclose(runs.output[runs.ok], 0.2475, atol=0.02)


def test_bad_noise_is_refused():
    net = dynamics.Network([[0.0]])
    for noise, message in [(-1.0, "not negative"), ([1, 2], "one number or 1")]:
        with pytest.raises(ValueError, match=message):
            dynamics.simulate_noisy(KEY, net, [0.0], 1.0, noise=noise, step=0.1)
    with pytest.raises(ValueError, match="fixed step"):
        dynamics.integrate(lambda t, y, _: y, jnp.ones(1), 1.0, noise=dynamics.Noise(KEY, 1.0))


@pytest.mark.parametrize("make", [jax.random.key, lambda i: jax.random.fold_in(KEY, i)])
def test_jitter_is_uniform_and_unrelated_between_keys_ticks_and_neurons(make):
    draw = jax.vmap(jax.vmap(lambda i, tick: dynamics.jitter(make(i), tick, (4096,)), (None, 0)), (0, None))
    rows = np.asarray(jax.jit(draw)(jnp.arange(8), jnp.arange(8)), float).reshape(64, -1)
    assert scipy.stats.kstest(rows.ravel(), "uniform", (-(3**0.5), 2 * 3**0.5)).pvalue > 1e-3
    for series in rows, rows**2:
        shifted = np.concatenate([np.roll(series, lag, axis=1) for lag in (0, 1, 2, 64)])
        assert np.abs(np.corrcoef(shifted) - np.eye(256)).max() < 5.5 / 4096**0.5
