"""Building, imperfections, yield and reports, against closed forms and NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from compiling import no_compiling
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import dynamics, hardware, io

KEY = jax.random.key(0)
WEIGHTS = np.array([[0.2, -1.5, 0.7], [2.0, 0.0, -0.4], [-0.9, 1.1, 0.0]])
V0 = np.array([0.3, -0.2, 0.1])


@pytest.fixture(scope="module")
def circuit():
    net = dynamics.Network(1e-4 * WEIGHTS, [1e-5, 0, -2e-5], 1e4, 1e-9, gain=1.5)
    return hardware.build(net, supply=5.0, resistance=(1e3, 1e6), time_constant=1e-5)


def resistors(circuit):
    siemens = np.abs(np.concatenate([circuit.normal.ravel(), circuit.inverted.ravel(), circuit.leak]))
    return 1 / siemens[siemens > 0]


def reference(weights, current, resistance, capacitance, gain, times):
    def rate(t, v):
        return (weights @ np.tanh(gain(t) * v) - v / resistance + current(t)) / capacitance

    return scipy.integrate.solve_ivp(rate, (0, times[-1]), V0, t_eval=times, rtol=1e-9, atol=1e-11).y.T


@given(st.integers(0, 2**16), st.integers(-9, 3), st.integers(-12, 0), st.floats(0.5, 15), st.booleans())
def test_a_rescaled_circuit_follows_the_network_within_its_limits(seed, ohms, seconds, supply, rescale):
    rng = np.random.default_rng(seed)
    weights, current = WEIGHTS * rng.uniform(0.5, 2, (3, 3)), rng.normal(size=3)
    resistance, capacitance = rng.uniform(0.5, 2, (2, 3))
    times = np.linspace(0, 2, 9)
    expected = reference(weights, lambda t: current, resistance, capacitance, lambda t: 1.5, times)
    unit = 10.0**ohms
    net = dynamics.Network(weights * unit, current * unit, resistance / unit, capacitance * unit, 1.5)
    options = {"supply": supply, "resistance": (1e3, 1e6), "time_constant": 10.0**seconds}
    circuit = hardware.build(net, **(options if rescale else {}))
    run = hardware.simulate(circuit, V0 * circuit.volt_scale, 2 * circuit.time_scale, save=9)
    assert run.ok
    np.testing.assert_allclose(run.trajectory / circuit.volt_scale, expected, atol=2e-4)
    assert (circuit.leak > 0).all() and (circuit.normal * circuit.inverted == 0).all()
    if rescale:
        assert 999 < resistors(circuit).min() < resistors(circuit).max() < 1.001e6
        assert circuit.supply == pytest.approx(supply)
        assert circuit.time_constants.max() == pytest.approx(10.0**seconds, rel=1e-5, abs=0)
    else:
        assert circuit.volt_scale == circuit.time_scale == 1


def test_schedules_and_a_neuron_with_no_leak_follow_the_network_in_float64(x64):
    resistance, amplitude = np.array([1.0, np.inf, 2.0]), np.array([1.0, 0.0, -2.0])
    net = dynamics.Network(WEIGHTS, dynamics.Sine(amplitude, 0.7), resistance, gain=dynamics.Ramp(0.5, 3, 1))
    circuit = hardware.build(net, supply=3.3, time_constant=1e-6)
    times = np.linspace(0, 2, 9)
    expected = reference(
        WEIGHTS,
        lambda t: amplitude * np.sin(1.4 * np.pi * t),
        resistance,
        1,
        lambda t: min(0.5 + 2.5 * t, 3),
        times,
    )
    run = hardware.simulate(circuit, V0 * circuit.volt_scale, 2 * circuit.time_scale, save=9, probe=False)
    np.testing.assert_allclose(run.trajectory / circuit.volt_scale, expected, atol=1e-6)
    assert hardware.Part("buffer", 2, "V/V", 1) in hardware.parts(circuit)


def test_pruning_drops_only_what_does_not_fit_and_keeps_the_time_constants():
    net = dynamics.Network(np.where(WEIGHTS == 0, 1e-9, WEIGHTS))
    with pytest.raises(ValueError, match=r"neuron \d need a range .* prune"):
        hardware.build(net, resistance=(1e3, 1e5))
    circuit = hardware.build(net, resistance=(1e3, 1e5), prune=True)
    np.testing.assert_array_equal(circuit.normal + circuit.inverted > 0, WEIGHTS != 0)
    np.testing.assert_allclose(circuit.time_constants, 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: hardware.build(c), "expected a dynamics.Network"),
        (lambda c: hardware.build(dynamics.Network(WEIGHTS), supply=-5), "supply must be positive"),
        (lambda c: hardware.build(dynamics.Network(WEIGHTS), resistance=(1e6, 1e3)), "highest resistance"),
        (lambda c: hardware.build(dynamics.Network(WEIGHTS, amplifier=jax.nn.softmax)), "several neurons"),
        (lambda c: hardware.build(dynamics.Network(np.eye(4), amplifier=hardware.Rails(2, 1))), "a state"),
        (lambda c: hardware.build(dynamics.Network(dynamics.LowRank(np.ones((1, 10**5))))), "up to 4,096"),
        (lambda c: hardware.simulate(dynamics.Network(WEIGHTS), V0, 1), "hardware.build makes one"),
        (lambda c: hardware.simulate(c, [0, 0], 1), "expected 3 voltages"),
        (lambda c: hardware.mismatch(KEY, c, 5), "write 5% as 0.05"),
        (lambda c: hardware.tolerance(KEY, c, 0.1, ["resistor"]), "unknown parts"),
        (lambda c: hardware.e_series(c, 10), "series must be one of"),
        (lambda c: hardware.memristors(c, 1), "two or more"),
        (lambda c: hardware.faults(KEY, c, open=0.7, stuck=0.7), "more than 1"),
        (lambda c: hardware.bandwidth(c, 0), "bandwidth must be positive"),
        (lambda c: hardware.offset(c, [1, 2]), r"offset must have shape \(3,\)"),
        (lambda c: hardware.wire_resistance(c, -1), "must not be negative"),
        (lambda c: hardware.transfer_curve(c, [1, 0], [0, 1]), "gap between inputs"),
        (lambda c: hardware.monte_carlo(KEY, c, lambda k, c: c, lambda c: c.leak), "true or false"),
        (lambda c: hardware.converter(0), "bits must be"),
        (lambda c: hardware.linear_program([1, 1], [[1, 0]], [0, 0]), "a bound for each row"),
    ],
)
def test_bad_input_is_named(circuit, call, message):
    with pytest.raises(ValueError, match=message):
        call(circuit)


def test_random_imperfections_have_their_stated_distributions(circuit):
    def process(key, c):
        return (
            hardware.tolerance(key, c, 0.1),
            hardware.mismatch(key, c, 0.1),
            hardware.faults(key, c, open=0.1, stuck=0.2, stuck_at=1.0),
            hardware.random_offset(key, hardware.offset(c, 0.5), 0.01),
        )

    bought, etched, broken, shifted = jax.jit(lambda: hardware.sample(KEY, circuit, process, 2000))()
    for values, law in [
        (circuit.normal[1, 0] / bought.normal[:, 1, 0], scipy.stats.uniform(0.9, 0.2)),
        (bought.capacitance[:, 0] / circuit.capacitance[0], scipy.stats.uniform(0.9, 0.2)),
        (etched.gain[:, 2] / circuit.gain[2], scipy.stats.lognorm(0.1)),
        (
            etched.leak[:, 0] / etched.leak[:, 1] * circuit.leak[1] / circuit.leak[0],
            scipy.stats.lognorm(0.02**0.5),
        ),
        (shifted.offset[:, 1], scipy.stats.norm(0.5, 0.01)),
    ]:
        assert scipy.stats.kstest(np.asarray(values, float), law.cdf).pvalue > 0.001
    devices = np.asarray(broken.normal)[:, WEIGHTS > 0]
    assert ((devices == 0).mean(), (devices == 1).mean()) == pytest.approx((0.1, 0.2), abs=0.015)
    assert not any(np.asarray(chips.normal)[:, WEIGHTS <= 0].any() for chips in (bought, etched, broken))


@pytest.mark.parametrize(
    ("series", "wanted", "marked"),
    [
        (12, [4.3e3, 9.1e4, 1.09], [4.7e3, 1e5, 1.0]),
        (24, [2.62e6, 31.4, 8.6e3], [2.7e6, 30, 8.2e3]),
        (96, [5e3, 1.235e5, 9.9e2], [4.99e3, 1.24e5, 1e3]),
        (192, [9.19e3, 1.011e3, 6.5e9], [9.2e3, 1.01e3, 6.49e9]),
    ],
)
def test_e_series_gives_published_values(circuit, series, wanted, marked):
    rounded = hardware.e_series(circuit.replace(leak=1 / np.array(wanted)), series)
    np.testing.assert_allclose(1 / rounded.leak, marked, rtol=1e-6)
    np.testing.assert_array_equal(rounded.normal == 0, circuit.normal == 0)


def test_memristors_drift_and_measured_curves(circuit):
    devices = circuit.replace(normal=np.diag([1.0, 0.6, 0.3]), inverted=np.zeros((3, 3)))
    np.testing.assert_allclose(np.diag(hardware.memristors(devices, 3).normal), [1, 0.5, 0.5])
    leaky = hardware.memristors(devices, 4, on_off=10)
    np.testing.assert_allclose([*np.diag(leaky.normal), leaky.inverted[0, 1]], [1, 0.7, 0.4, 0.1], rtol=1e-6)
    np.testing.assert_allclose(hardware.drift(devices, 1e4, 0.25).normal, devices.normal / 10, rtol=1e-6)
    np.testing.assert_array_equal(hardware.drift(devices, 0).normal, devices.normal)
    c = hardware.transfer_curve(circuit, [-1, 0, 2], [-4, 0.5, 4.5])
    np.testing.assert_allclose(c.swing * c.curve(jnp.array([-9.0, 1, 9]), c.gain), [-4, 2.5, 4.5], rtol=1e-6)
    line, v = hardware.Measured([-1, 0.5, 2], [-1, 0.5, 2]), jnp.array([-3.0, 0.2, 0.7])
    np.testing.assert_allclose(line.integral(v, 2.0), dynamics.Linear(-1, 2).integral(v, 2.0), rtol=1e-5)


def test_thermal_noise_has_the_variance_kt_over_c():
    # The synapses carry no signal at zero gain, but their noise and their load both count.
    farads = np.array([1e-15, 1e-12, 1e-9])
    net = dynamics.Network(WEIGHTS * farads[:, None] * 1e6, 0, 1e-6 / farads, farads, gain=0.0)
    circuit = hardware.build(net)
    chips = hardware.sample(KEY, circuit, lambda key, c: hardware.thermal_noise(key, c, 300.0), 3000)
    simulate = jax.jit(jax.vmap(hardware.simulate, (0, None, None)))
    runs = simulate(chips, np.zeros(3), 3e-6)
    assert runs.ok.all()
    np.testing.assert_allclose(
        np.var(np.asarray(runs.v, float), axis=0), 1.380649e-23 * 300 / farads, rtol=0.08
    )

    # With feedback and no heat, the fixed steps add no error of their own.
    cold = dataclasses.replace(chips, gain=chips.gain + 1.5, temperature=0 * chips.temperature)
    expected = reference(WEIGHTS, lambda t: 0, 1, 1, lambda t: 1.5, [2.0])[0]
    np.testing.assert_allclose(simulate(cold, V0, 2e-6).v[0], expected, atol=1e-5)


def test_yield_and_its_interval_match_the_binomial(circuit):
    def process(key, c):
        return hardware.random_offset(key, c, 1.0)

    found = hardware.monte_carlo(
        KEY, circuit, process, lambda chip: chip.offset < 1, chips=1500, confidence=0.99
    )
    assert found.low < scipy.stats.norm.cdf(1) ** 3 < found.high
    exact = scipy.stats.binomtest(found.passed.sum(), 1500).proportion_ci(0.99)
    assert (found.low, found.high) == pytest.approx(exact)
    np.testing.assert_array_equal(
        found.passed[:20], (hardware.sample(KEY, circuit, process, 20).offset < 1).all(1)
    )
    perfect = hardware.monte_carlo(KEY, circuit, process, lambda chip: True, chips=10)
    assert perfect[:3] == pytest.approx((1, 0.025**0.1, 1))


def test_monte_carlo_takes_the_options_of_every_driver(circuit):
    def sampled(**options):
        return hardware.monte_carlo(KEY, circuit, shifted, is_low, chunk=16, **options)

    def shifted(key, c):
        return hardware.random_offset(key, c, 1.0)

    def is_low(chip):
        return chip.offset < 1

    reports = []
    whole = sampled(restarts=4000, progress=reports.append)
    assert len(whole.passed) == 4000 and not whole.stopped and reports[-1].done == 1
    cut, timed = sampled(chips=4000, stop=lambda: True), sampled(seconds=0)
    assert cut.stopped and not timed.stopped
    for part in cut, timed:
        count = len(part.passed)
        np.testing.assert_array_equal(part.passed, whole.passed[:count])
        exact = scipy.stats.binomtest(part.passed.sum(), count).proportion_ci()
        assert count < 4000 and (part.low, part.high) == pytest.approx(exact)


def test_new_numbers_compile_nothing(circuit):
    def is_low(chip, most):
        return chip.offset < most

    def sampled(sigma, chips):
        process = jax.tree_util.Partial(hardware.random_offset, sigma=sigma)
        hardware.report(circuit, V0 * sigma, 1e-4 * sigma, band=sigma / 100, idle=sigma)
        return hardware.monte_carlo(
            KEY, circuit, process, jax.tree_util.Partial(is_low, most=1.0), chips=chips
        )

    narrow = sampled(0.1, 500)
    with no_compiling():
        wide = sampled(3.0, 700)
    assert narrow.share == 1 and wide.high < 0.4


def test_report_matches_a_lone_rc_and_ohms_law(circuit):
    lone = hardware.build(dynamics.Network(np.zeros((3, 3)), [2e-4, 0, 0], 1e4, 1e-9), supply=5.0)
    lone = lone.replace(current=[2e-4, 0, 0])
    report = hardware.report(lone, np.zeros(3), idle=1e-3)
    assert report.settled
    assert report.settling_time == pytest.approx(1e-5 * np.log(100), rel=1e-3)
    assert (report.power, report.heat) == pytest.approx((5 * 2e-4 + 3e-3, 4e-4), rel=1e-4)
    assert report.energy == pytest.approx(4e-3 * float(report.settling_time), rel=1e-4)
    assert not hardware.report(lone, np.zeros(3), 2e-5).settled

    report = hardware.report(circuit, V0)
    c, v = jax.device_get(circuit), np.asarray(report.v)
    x = c.swing * np.tanh(c.gain * v)
    drops = np.hstack([x[None] - v[:, None], -x[None] - v[:, None]])
    amperes = np.hstack([c.normal, c.inverted]) * drops
    assert report.heat == pytest.approx((amperes * drops).sum() + c.leak @ v**2, rel=1e-4)
    assert report.power == pytest.approx(
        5 * (np.abs(amperes.sum(0)).sum() + np.abs(c.current).sum()), rel=1e-4
    )


def test_parts_list():
    circuit = hardware.build(dynamics.Network([[0, -2e-5], [-2e-5, 0]], [1e-6, 0], 1e4, 1e-9, gain=30))
    assert list(map(str, hardware.parts(circuit))) == [
        "2 × resistor, 12.5 kΩ",
        "2 × resistor, 50 kΩ",
        "2 × capacitor, 1 nF",
        "1 × current source, 1 µA",
        "2 × amplifier, 30 V/V",
    ]


@pytest.mark.parametrize(
    "curve",
    [
        dynamics.Tanh(),
        dynamics.Unipolar(),
        dynamics.Linear(low=0),
        hardware.Measured([-2, -0.1, 0.3, 2], [1, 0.6, -0.6, -1]),
        jax.nn.sigmoid,
    ],
)
def test_the_listed_gain_is_the_steepest_slope(curve):
    c = hardware.build(dynamics.Network(WEIGHTS, gain=3.0, amplifier=curve), supply=5.0)
    v = np.linspace(-1, 1, 2001)
    slopes = np.diff(c.swing[0] * c.curve(jnp.array(v), c.gain[0])) / np.diff(v)
    (listed,) = (part.value for part in hardware.parts(c) if part.kind == "amplifier")
    assert listed == pytest.approx(max(slopes, key=abs), rel=2e-3)


def test_a_saved_chip_writes_the_same_netlist(tmp_path):
    chip = hardware.build(dynamics.Network(WEIGHTS, gain=dynamics.Ramp(1, 2, 3)))
    chip = hardware.thermal_noise(KEY, hardware.transfer_curve(hardware.slew(chip, 9.0), [-1, 1], [-2, 2]))
    io.save(tmp_path / "chip", chip)
    assert hardware.to_spice(io.load(tmp_path / "chip"), V0, 1) == hardware.to_spice(chip, V0, 1)
