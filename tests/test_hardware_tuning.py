"""Gradients with respect to components, and what is built on them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import dynamics, hardware, memory, restarts

KEY = jax.random.key(2)
NET = dynamics.Network([[0.4, -1.5], [2.0, 0.0]], [0.2, -0.3], gain=1.5)
V0 = np.array([0.3, -0.2])


def built():
    return hardware.build(NET, supply=5.0, resistance=(1e4, 1e6), time_constant=1e-6)


def test_every_sensitivity_matches_finite_differences(x64):
    circuit = built().replace(
        input=0.5,
        input_gain=1e-6,
        bandwidth=1e6,
        slew=5e6,
        output_resistance=2e3,
        wire_resistance=300.0,
        inductance=0.01,
    )

    @jax.jit
    def result(c):
        return hardware.simulate(c, V0, 2e-6, probe=False).output[0]

    gradients = hardware.sensitivity(result, circuit)
    assert set(gradients) == set(hardware.COMPONENTS)
    for name, gradient in jax.device_get(gradients).items():
        value = np.asarray(getattr(circuit, name))
        assert np.abs(gradient).max() > 1e-3, name
        for index in np.ndindex(value.shape):
            change = np.zeros_like(value)
            change[index] = 1e-4 * (1 if name == "offset" else value[index])
            up, down = (float(result(circuit.replace(**{name: value + sign * change}))) for sign in (1, -1))
            assert gradient[index] == pytest.approx((up - down) / 2e-4, rel=1e-3, abs=1e-4), (name, index)


@given(st.floats(-1e3, 1e3), st.floats(1.01, 100))
def test_no_change_leaves_the_range(change, factor):
    circuit = built()
    limits = {"resistance": (1e4, 1e6), "offset": (-0.01, 0.02)}
    params, build = hardware.parametrize(circuit, hardware.COMPONENTS, factor=factor, limits=limits)
    changed = build(jax.tree.map(lambda zero: zero + change, params))
    assert ((changed.offset > -0.0101) & (changed.offset < 0.0201)).all()
    for name in params.keys() - {"offset"}:
        before, after = np.asarray(getattr(circuit, name)), np.asarray(getattr(changed, name))
        assert not after[before == 0].any()
        assert (np.abs(np.log(after[before != 0] / before[before != 0])) < np.log(factor) + 1e-5).all()
        if name in ("normal", "inverted", "leak"):
            assert (np.abs(np.log10(after[before != 0]) + 5) < 1.0001).all()


def test_values_outside_their_limits_are_refused():
    with pytest.raises(ValueError, match="start outside their limits"):
        hardware.parametrize(built(), limits={"resistance": (1, 10)})


def test_design_centres_a_value_in_its_window_and_raises_the_yield():
    circuit = built()

    def process(key, c):
        return hardware.mismatch(key, hardware.e_series(c, 192), 0.05)

    def miss(chip):  # the window is 1.1 ± 0.1 µs, and the design starts on its edge
        return (chip.time_constants - 1.1e-6) / 1e-7

    def works(chip):
        return jnp.abs(miss(chip)) < 1

    tuned = hardware.design(KEY, circuit, process, lambda chip: (miss(chip) ** 2).sum(), epochs=60)
    assert tuned.ok
    np.testing.assert_allclose(tuned.circuit.time_constants, 1.1e-6, rtol=0.02)
    before, after = (
        hardware.monte_carlo(jax.random.key(3), c, process, works) for c in (circuit, tuned.circuit)
    )
    assert before.high < 0.3 < 0.6 < after.low


def test_calibration_repairs_a_converter():
    adc = hardware.converter(3, "triangular")
    chip = hardware.mismatch(KEY, adc.circuit, 0.1)
    tuned = hardware.calibrate(chip, adc.loss, limits={"resistance": (1e3, 1e6)}, epochs=120)
    assert tuned.ok
    assert adc.accuracy(chip, 200) < 0.9 < 0.99 <= adc.accuracy(tuned.circuit, 200)
    np.testing.assert_array_equal(tuned.circuit.gain, chip.gain)


def test_a_loss_that_fails_is_reported():
    assert not hardware.calibrate(built(), lambda chip: jnp.log(-chip.leak).sum(), epochs=2).ok


def test_a_fit_to_an_oscilloscopes_samples_comes_closer_than_the_design():
    net = memory.to_network(memory.store([[1, 1, 1, -1, -1, -1], [1, -1, 1, -1, 1, -1]]), gain=3.0)
    design = hardware.build(net, supply=5.0, resistance=(1e4, 1e6), time_constant=1e-4)
    chip = hardware.tolerance(jax.random.key(0), design, 0.1, parts=["normal", "inverted", "leak"])
    rng, times = np.random.default_rng(0), np.linspace(0, 2e-4, 101)
    starts = rng.uniform(-1, 1, (8, 6))
    clean = np.array([hardware.simulate(chip, v0, 2e-4, save=times, probe=False).trajectory for v0 in starts])

    def off(circuit):
        found, true = (np.asarray(c.normal + c.inverted) for c in (circuit, chip))
        return np.sqrt(np.mean((found[true > 0] / true[true > 0] - 1) ** 2))

    for noise, most in (0.01, 0.02), (0.1, off(design)):
        scope = np.round((clean + rng.normal(0, noise, clean.shape)) * 25.6) / 25.6  # eight bits for ±5 V
        assert off(hardware.fit(design, times, scope).circuit) < most


def test_fit_recovers_a_chip_from_its_waveforms():
    circuit, times = built(), np.linspace(0, 2e-6, 20)
    chip = hardware.mismatch(KEY, circuit, 0.1, ["normal", "inverted", "leak", "current", "gain"])
    starts = jax.random.normal(KEY, (4, 2))
    voltages = jax.vmap(lambda v0: hardware.simulate(chip, v0, 2e-6, save=times, probe=False).trajectory)(
        starts
    )
    fitted = hardware.fit(circuit, times, voltages)
    assert fitted.ok and fitted.loss < 1e-4 < 1e-2 < fitted.losses[0]
    for name in "normal", "inverted", "leak", "current", "gain":
        np.testing.assert_allclose(getattr(fitted.circuit, name), getattr(chip, name), rtol=2e-3)
    late = hardware.fit(circuit, times[5:], voltages[:, 5:], starts=starts)
    np.testing.assert_allclose(late.circuit.leak, chip.leak, rtol=5e-3)
    runaway = hardware.fit(circuit.replace(leak=-1e3 * circuit.leak), times, voltages)
    assert not runaway.ok and runaway.loss == np.inf and np.isnan(runaway.circuit.gain).all()
    with pytest.raises(ValueError, match="runs × times × 2"):
        hardware.fit(circuit, times, voltages.transpose(0, 2, 1))
    with pytest.raises(ValueError, match="begin at 0"):
        hardware.fit(circuit, times - 1e-7, voltages)


@pytest.fixture
def accelerator(monkeypatch):
    """The package plans for a GPU, though the programs run here."""
    monkeypatch.setattr(restarts.Device, "present", lambda: restarts.Device("gpu", 16e9))


def test_an_accelerator_makes_no_more_chips_than_are_wanted(accelerator):
    made = []

    def process(key, circuit):
        chip = hardware.mismatch(key, circuit, 0.05)
        jax.debug.callback(made.append, chip.leak)
        return chip

    found = hardware.monte_carlo(KEY, built(), process, lambda chip: chip.leak > 0, chips=100)
    assert len(found.passed) == len(made) == 100


def test_an_accelerators_batches_give_the_closed_forms(accelerator):
    adc = hardware.converter(2, "triangular")
    assert adc.convert(adc.circuit, [[0.1, 1.2, 1.9, 3.3]]).tolist() == [[0, 1, 2, 3]]
    lone, hertz = hardware.build(dynamics.Network([[0.0]], resistance=3.0)), np.geomspace(0.01, 1, 7)
    response = hardware.frequency_response(lone, [0.0], hertz, into=0)
    np.testing.assert_allclose(response.v[:, 0], 3 / (1 + 6j * np.pi * hertz), rtol=1e-5)
