"""Runs that fail or do not settle, and what is built on them."""

import dataclasses

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import dynamics, hardware

KEY = jax.random.key(0)
V0 = np.array([0.1, 0.0])


def flip_flop(gain=3.0, time_constant=1e-5):
    net = dynamics.Network([[0, -1], [-1, 0]], gain=gain)
    return hardware.build(net, supply=5.0, resistance=(1e4, 1e7), time_constant=time_constant)


@pytest.mark.parametrize("gain", [1.05, 3.0, 1e4])
@pytest.mark.parametrize("start", [0.0, 0.1])
def test_a_flip_flop_balanced_between_its_states_has_not_settled(gain, start):
    report = hardware.report(flip_flop(gain), np.full(2, start))
    assert not report.settled and np.isnan([report.settling_time, report.energy]).all()


@given(st.floats(1.5, 30), st.floats(0.01, 2), st.sampled_from([0.0, 1e-5]))
def test_a_flip_flop_that_only_rounding_tips_over_has_not_settled(gain, start, bias):
    circuit, v0 = flip_flop(gain).replace(current=bias), np.full(2, start, np.float32)
    v0[0] = np.nextafter(v0[0], 9)
    assert not hardware.report(circuit, v0, 1e-3).settled
    assert hardware.report(circuit, v0 * np.array([1.05, 1]), 1e-3).settled


def test_a_latch_takes_one_time_of_regeneration_for_each_factor_of_e():
    circuit = flip_flop()
    late, early = (hardware.report(circuit, [volts, -volts]).settling_time for volts in (1e-6 / np.e, 1e-6))
    assert late - early == pytest.approx(1e-5 / (3.0 - 1), rel=0.02)


@pytest.mark.parametrize("duration", [0, 1e-12, 1e-9, 1e-7])
def test_a_run_too_short_to_move_has_not_settled(duration):
    for gain in 0.5, 3.0:
        report = hardware.report(flip_flop(gain), [1.0, -1.0], duration)
        assert report.ok and not report.settled and np.isnan(report.settling_time)


def test_a_run_that_starts_at_a_stable_state_settles_at_once():
    integrators = hardware.build(dynamics.Network(np.zeros((2, 2)), resistance=np.inf))
    held = hardware.report(flip_flop(), V0).v
    for circuit, v0 in (flip_flop(), held), (flip_flop(0.5), np.zeros(2)), (integrators, V0):
        report = hardware.report(circuit, v0, 1e-9)
        assert report.settled and report.settling_time == 0


@given(st.integers(0, 2**16), st.integers(-9, 0), st.floats(-0.5, 5))
def test_rest_at_the_origin_is_settled_where_numpys_eigenvalues_say(seed, seconds, speed):
    weights = 1.5 * np.random.default_rng(seed).normal(size=(2, 2))
    jacobian = np.block([[-np.eye(2), weights], [10**speed * np.eye(2), -(10**speed) * np.eye(2)]])
    growth = np.linalg.eigvals(jacobian).real.max()
    circuit = hardware.build(dynamics.Network(weights), supply=5.0, time_constant=10.0**seconds)
    circuit = hardware.bandwidth(circuit, 10 ** (speed - seconds) / (2 * np.pi))
    settled = hardware.report(circuit, np.zeros(2), 10.0 ** (seconds - 6)).settled
    assert settled == (growth < 0) or abs(growth) < 0.01


def ringing():
    """An oscillator, for which the solver gives up within a few thousand cycles."""
    net = dynamics.Network([[1, -3], [3, 1]], gain=3.0)
    return hardware.build(net, supply=5.0, resistance=(1e4, 1e7), time_constant=1e-5)


def coarse_run(chip):
    """Fixed steps of 3 µs, which are unstable for a pole of 3 MHz but not of 30 kHz."""
    return hardware.simulate(chip, V0, 3e-5, step=3e-6, solver=diffrax.Euler())


def some_fast(key, circuit):
    return hardware.bandwidth(circuit, jnp.where(jax.random.bernoulli(key, 0.25), 3e6, 3e4))


def doubled(values):
    """A loop of the kind that checkify refuses."""
    return jax.vmap(lambda x: jax.lax.while_loop(lambda x: x < 1, lambda x: 2 * x, x))(values)


compiled = jax.jit(lambda chip: coarse_run(chip).v[0])
# Each would pass a chip whose voltage is NaN.
HIDING = {
    "compiled before": lambda chip: ~(compiled(chip) < 0),
    "under vmap and cond": lambda chip: jax.vmap(
        lambda x: jax.lax.cond(x > 0, lambda: ~(compiled(chip) < 0), lambda: True)
    )(chip.leak),
    "beside a batched loop": lambda chip: (doubled(chip.leak) > 0) & ~(compiled(chip) < 0),
    "in a loop in a scan, with a batched loop": lambda chip: jax.lax.map(
        lambda _: jax.lax.while_loop(
            lambda x: x[0] < 2,
            lambda x: (x[0] + 1, x[1] & (doubled(chip.leak) > 0).all() & ~(compiled(chip) < 0)),
            (0, True),
        )[1],
        np.arange(2),
    ),
    "under grad and checkpoint": lambda chip: (
        ~(jax.grad(jax.checkpoint(lambda x: x * compiled(chip)))(1.0) < 0)
    ),
}


@pytest.mark.parametrize("name", HIDING)
def test_a_chip_whose_simulation_fails_has_no_verdict(name):
    assert compiled(hardware.bandwidth(flip_flop(), 3e4)) > 0
    with pytest.warns(RuntimeWarning, match=r"failed for \d+ of 50 chips"):
        found = hardware.monte_carlo(KEY, flip_flop(), some_fast, HIDING[name], chips=50)
    fast = np.asarray(hardware.sample(KEY, flip_flop(), some_fast, 50).bandwidth[:, 0] > 1e6)
    assert fast.any() and f"failed for {fast.sum()}" in str(found)
    np.testing.assert_array_equal([found.failed, found.passed], [fast, ~fast])
    assert found.low == pytest.approx(scipy.stats.binomtest((~fast).sum(), 50).proportion_ci().low)
    assert found.share == (~fast).mean() and found.high == 1


def test_simulations_that_cannot_be_watched_are_refused():
    def works(chip):
        def repeated(count):
            return jax.lax.while_loop(lambda x: x < count, lambda x: x + 1 + (compiled(chip) > 9), 0)

        return jax.vmap(repeated)(np.arange(2)) >= 0

    with pytest.raises(ValueError, match="cannot tell whether a simulation fails"):
        hardware.monte_carlo(KEY, flip_flop(), some_fast, works, chips=5)


def test_operating_points_are_watched_under_vmap():
    def unphysical(key, circuit):
        return circuit.replace(capacitance=circuit.capacitance * jax.random.rademacher(key, ()))

    def works(chip):
        return ~(jax.vmap(lambda v: hardware.operating_point(chip, v).v)(np.eye(2)) > 9)

    with pytest.warns(RuntimeWarning, match="failed"):
        found = hardware.monte_carlo(KEY, flip_flop(), unphysical, works, chips=8)
    sound = hardware.sample(KEY, flip_flop(), unphysical, 8).capacitance[:, 0] > 0
    np.testing.assert_array_equal([found.passed, found.failed], [sound, ~sound])


def test_a_chip_that_its_process_left_nan_has_failed():
    with pytest.warns(RuntimeWarning, match="failed for 3 of 3"):
        hardware.monte_carlo(
            KEY, flip_flop(), lambda _, c: c.replace(leak=jnp.log(-c.leak)), lambda c: ~(c.leak > 1), chips=3
        )


def test_nothing_is_tuned_on_a_simulation_that_fails_unless_the_loss_sees_to_that():
    def hiding(chip):
        return jnp.where((v := compiled(chip)) < 9, 9 - v, 0)

    def masking(chip):
        run = coarse_run(chip)
        return jnp.where(run.ok, 9 - run.v[0], 0)

    tuned = hardware.design(KEY, flip_flop(), some_fast, hiding, chips=16, epochs=2)
    assert not tuned.ok and tuned.loss == np.inf and np.isnan(tuned.circuit.leak).all()
    assert not hardware.calibrate(hardware.bandwidth(flip_flop(), 3e6), hiding, epochs=2).ok
    tuned = hardware.design(KEY, flip_flop(), some_fast, masking, chips=16, epochs=2)
    assert tuned.ok and tuned.loss < tuned.losses[0]


@pytest.mark.parametrize(
    ("judge", "heeds"),
    [
        (lambda runs: (runs.v < 9).mean(), False),
        (lambda runs: ((runs.v < 9) & runs.ok[:, None]).mean(), True),
        (lambda runs: jax.lax.cond(runs.ok[0], lambda: 1.0, lambda: 2.0), True),
    ],
)
def test_an_ok_counts_as_read_only_if_the_loss_depends_on_it(judge, heeds):
    """The whole run passes out of a loop and one compiled function, and into another."""

    def loss(chip):
        runs = jax.jit(lambda: jax.lax.map(lambda _: coarse_run(jax.lax.stop_gradient(chip)), np.arange(2)))()
        return jax.jit(judge)(runs) + chip.leak.sum()

    assert hardware.calibrate(hardware.bandwidth(flip_flop(), 3e6), loss, epochs=1).ok == heeds


def test_a_result_that_is_nan_has_no_sensitivity():
    chip = flip_flop()
    gradients = hardware.sensitivity(
        lambda c: {"loss": jnp.where(True, jnp.nan, c.gain), "leak": c.leak}, chip
    )
    assert all(np.isnan(x).all() for x in gradients["loss"].values())
    np.testing.assert_allclose(gradients["leak"]["leak"], np.diag(chip.leak))


def test_a_report_that_fails_has_no_figures_and_can_be_masked():
    report = hardware.report(ringing(), V0, 0.2)
    assert not report.ok and not report.settled and all(np.isnan(x).all() for x in report[2:])

    @jax.jit
    @jax.value_and_grad
    def masked(leak, farads):
        def cost(capacitance):
            report = hardware.report(dataclasses.replace(chip, leak=leak, capacitance=capacitance), V0, 3e-4)
            return jnp.where(report.ok, report.power + 1e4 * report.energy, 0)

        return jax.vmap(cost)(farads[:, None] * chip.capacitance[None]).sum()

    chip = flip_flop()
    (one, gradient), (two, twice) = (masked(chip.leak, jnp.array([1.0, other])) for other in (-1.0, 1.0))
    assert two == pytest.approx(2 * float(one)) and np.abs(gradient).min() > 0
    np.testing.assert_allclose(2 * gradient, twice, rtol=1e-4)


def test_a_converter_that_fails_has_no_code_and_no_accuracy():
    adc = hardware.converter(2, "triangular", time_constant=1e-2)
    chip = adc.circuit.replace(leak=-1e3 * adc.circuit.leak)  # it runs away
    assert np.isnan(adc.accuracy(chip, 1))
    assert adc.read([[np.nan, np.nan], [-1, 1]]).tolist() == [-1, 2]
