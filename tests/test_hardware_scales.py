"""No node's, part's or time constant's size sets another's tolerance: circuits that span many decades."""

import json

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import dynamics, feedforward, hardware, io

needs_ngspice = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

KEY, N = jax.random.key(0), 3
SEEDS = st.integers(0, 2**16)


class Mixed:
    """A network with one rest, whose neurons each have their own volts, ohms and seconds.

    With `faint`, a small node is small beside its amplifier's knee too.
    """

    def __init__(self, seed, *, faint=False, volts=6, ohms=6, seconds=6):
        rng = np.random.default_rng(seed)
        self.volts, self.ohms, self.seconds = (10 ** -rng.uniform(0, x, N) for x in (volts, ohms, seconds))
        self.ohms = 1e8 * self.ohms
        self.weights = rng.uniform(-0.3, 0.3, (N, N)) * self.volts[:, None]
        self.drive = rng.choice([-1, 1], N) * rng.uniform(1.2, 2, N) * self.volts
        self.gain = np.ones(N) if faint else 1 / self.volts
        net = dynamics.Network(
            self.weights / self.ohms[:, None],
            self.drive / self.ohms,
            self.ohms,
            self.seconds / self.ohms,
            gain=self.gain,
        )
        self.circuit = hardware.build(net)

    def rate(self, _, y):
        """Of each node in its own volts."""
        return (
            (self.weights @ np.tanh(self.gain * self.volts * y) + self.drive) / self.volts - y
        ) / self.seconds

    def course(self, times):
        options = {"t_eval": times, "method": "LSODA", "rtol": 1e-9, "atol": 1e-9}
        return scipy.integrate.solve_ivp(self.rate, (0, times[-1]), np.zeros(N), **options).y.T

    @property
    def rest(self):
        return scipy.optimize.fsolve(lambda y: self.rate(0, y) * self.seconds, np.zeros(N), xtol=1e-12)


@given(SEEDS, st.booleans())
def test_each_node_settles_within_its_own_band(seed, faint):
    mixed = Mixed(seed, faint=faint)
    report = hardware.report(mixed.circuit, np.zeros(N))
    times = np.geomspace(mixed.seconds.min() / 10, 30 * mixed.seconds.max(), 5000)
    y = mixed.course(times)
    outside = (np.abs(y - y[-1]) > 0.01 * np.abs(y).max(axis=0)).any(axis=1)
    assert report.settled and report.settling_time == pytest.approx(times[outside][-1], rel=0.02)
    np.testing.assert_allclose(report.v / mixed.volts, y[-1], rtol=1e-3)
    assert not hardware.report(mixed.circuit, np.zeros(N), mixed.seconds.max()).settled


@pytest.mark.parametrize("slow", [1e-3, 1e1, 1e5])
def test_a_slow_node_at_rest_does_not_blur_a_quick_ones_settling(slow):
    net = dynamics.Network(np.zeros((N, N)), [0, 0, 1e-3], 1e3, np.array([slow, 1e-3, 1e-9]) / 1e3)
    report = hardware.report(hardware.build(net), np.zeros(N))
    assert report.settling_time == pytest.approx(1e-9 * np.log(100), rel=0.02)


@pytest.mark.parametrize("slow", [1e-6, 1e0, 1e6])
def test_a_slow_balanced_latch_is_seen_beside_a_quick_node(slow):
    net = dynamics.Network(np.diag([2.0, 0, 0]), capacitance=[slow, 1e-9, 1e-9])
    assert not hardware.report(hardware.build(net), np.zeros(N), 1e-6).settled


def test_a_node_whose_currents_cancel_does_not_keep_a_circuit_from_settling():
    net = dynamics.Network([[0, 0, 0], [0, 0, 0], [0.3, -0.3, 0]], [1, 3, 0], [1, 1 / 3, 1], [1, 3, 1])
    report = hardware.report(hardware.build(net), np.zeros(N))
    assert report.settled and report.settling_time == pytest.approx(np.log(100), rel=0.01)


def test_a_short_transient_costs_its_own_energy_however_long_the_run():
    # The amplifier of the first node feeds 1 kΩ while that node, far below the knee, dies away in 1 µs.
    circuit = hardware.build(dynamics.Network([[0, 0], [0.5e-3, 0]], 0, 1e3, [1e-9, 1e-3]))
    effort = hardware.time_to_solution(KEY, circuit, lambda _, c: c, lambda _: True, [0.01, 0], 3e-3, chips=1)
    assert effort.energy == pytest.approx(0.01 * 0.5e-3 * 1e-6, rel=0.05)


@given(SEEDS, st.booleans())
def test_the_operating_point_and_its_poles_are_each_nodes_own(seed, faint):
    mixed = Mixed(seed, faint=faint, volts=9, seconds=9)
    point, rest = hardware.operating_point(mixed.circuit, np.zeros(N)), mixed.rest
    np.testing.assert_allclose(point.v / mixed.volts, rest, rtol=1e-4)
    slopes = mixed.gain * mixed.volts / np.cosh(mixed.gain * mixed.volts * rest) ** 2
    jacobian = (mixed.weights / mixed.volts[:, None] * slopes - np.eye(N)) / mixed.seconds[:, None]
    assert point.stable
    np.testing.assert_allclose(
        np.sort(point.poles.real), np.sort(np.linalg.eigvals(jacobian).real), rtol=0.01
    )


@needs_ngspice
@settings(max_examples=8)
@given(SEEDS, st.booleans())
def test_both_simulators_follow_every_node(seed, faint):
    mixed = Mixed(seed, faint=faint, seconds=3)
    times = np.geomspace(mixed.seconds.min(), 5 * mixed.seconds.max(), 50)
    run = hardware.simulate(mixed.circuit, np.zeros(N), times[-1], save=times)
    spice = hardware.run_spice(hardware.to_spice(mixed.circuit, np.zeros(N), times[-1])).at(times)
    for volts in run.trajectory, spice.trajectory:
        np.testing.assert_allclose(volts / mixed.volts, mixed.course(times), atol=3e-3)


@given(st.floats(-10, -2), st.floats(1, 4))
def test_a_faint_pair_rings_truly_beside_a_large_slow_node(volts, slow):
    weights = np.array([[0.9, -5, 0], [5, 0.9, 0], [0, 0, 0]])
    circuit = hardware.build(dynamics.Network(weights, [0, 0, 1], capacitance=[1, 1, 10**slow]))
    run = hardware.simulate(circuit, [10**volts, 0, 1], 10.0, save=np.linspace(0, 10, 30), probe=False)
    np.testing.assert_allclose(
        run.v[:2] / 10**volts, np.exp(-1) * np.array([np.cos(50), np.sin(50)]), atol=1e-3
    )


@needs_ngspice
def test_the_check_holds_a_small_node_to_its_own_size(cli, tmp_path):
    # A latch of millivolts, which rounding tips over, beside a node of volts.
    weights = 1e-3 * np.array([[0, -1, 0], [-1, 0, 0], [0, 0, 0]])
    io.save(tmp_path / "net", dynamics.Network(weights, [0, 0, 5], gain=[3e3, 3e3, 1]))
    command = "spice", tmp_path / "net", "--out", tmp_path / "a.cir", "--check", "--json", "--start"
    result = cli(*command, "0.1m,0.1m,0")
    assert result.exit_code == 1 and json.loads(result.stdout)["ngspice_difference"] < 0.01 * 5
    assert cli(*command, "0.1m,0,0").exit_code == 0


@given(SEEDS)
def test_wires_of_any_size_leave_each_node_where_nodal_analysis_does(seed):
    rng = np.random.default_rng(seed)
    devices, wire = 10 ** -rng.uniform(3, 9, (N, 1)) * rng.uniform(0.1, 1, (N, N)), 10 ** rng.uniform(-4, 3)
    pinned = dynamics.Network(np.zeros((N, N)), amplifier=hardware.Measured([0, 1], [1, 1]))
    circuit = hardware.build(pinned).replace(normal=devices, leak=devices.sum(axis=1))
    # The unknowns are the devices' currents. Amplifier i drives column 2i, and a leak ends each row.
    row, column = np.indices((N, N)).reshape(2, -1)
    same_row, same_column = row[:, None] == row, column[:, None] == column
    ohms = wire * (
        same_row * (2 * np.minimum.outer(column, column) + 1) + same_column * (np.minimum.outer(row, row) + 1)
    )
    ohms += np.diag(1 / devices.ravel()) + same_row / devices.sum(axis=1)[row]
    expected = np.linalg.solve(ohms, np.ones(N * N)).reshape(N, N).sum(axis=1) / devices.sum(axis=1)
    point = hardware.operating_point(hardware.wire_resistance(circuit, wire), np.zeros(N))
    np.testing.assert_allclose(point.v, expected, rtol=1e-4)


def miss(goal, chip):
    return ((chip.time_constants - goal) ** 2 * (goal > 0)).sum()


@given(SEEDS)
def test_calibration_trims_every_node_whatever_the_size_of_its_loss(seed):
    circuit = Mixed(seed, seconds=13).circuit
    goal = 1.3 * circuit.time_constants
    tuned = hardware.calibrate(circuit, jax.tree_util.Partial(miss, goal))
    np.testing.assert_allclose(tuned.circuit.time_constants, goal, rtol=0.01)


@settings(max_examples=6)
@given(SEEDS)
def test_a_fit_finds_the_parts_of_small_nodes_too(seed):
    mixed = Mixed(seed, seconds=0.5)
    chip = hardware.mismatch(jax.random.key(seed), mixed.circuit, 0.2, ["leak", "current"])
    rng, times = np.random.default_rng(seed), np.linspace(0, 2, 30)
    clean = [
        hardware.simulate(chip, start, 2.0, save=times, probe=False).trajectory
        for start in rng.uniform(-2, 2, (4, N)) * mixed.volts
    ]
    measured = clean + 1e-3 * mixed.volts * rng.normal(size=np.shape(clean))
    fitted = hardware.fit(mixed.circuit, times, measured, parts=["leak", "current"]).circuit
    np.testing.assert_allclose([fitted.leak, fitted.current], [chip.leak, chip.current], rtol=0.01)


X = np.random.default_rng(0).normal(size=(12, 5))


def model_of(network):
    return feedforward.Model(network, feedforward.Scaling((0.0,) * 5, (1.0,) * 5), None)


@given(SEEDS)
def test_a_chip_keeps_neurons_of_any_size(seed):
    net = feedforward.init(KEY, (5, 4, 2), activation="relu")
    sizes = 10 ** np.random.default_rng(seed).uniform(-4, 4, 4)  # which change nothing that it computes
    weights = net.weights[0] * sizes[:, None], net.weights[1] / sizes
    scaled = eqx.tree_at(lambda n: (n.weights, n.thresholds[0]), net, (weights, net.thresholds[0] * sizes))
    outputs = hardware.infer(hardware.build(model_of(scaled), examples=X), X)
    np.testing.assert_allclose(outputs, net(X), atol=1e-3)


@pytest.mark.parametrize("ohms", [1e1, 1e3, 3e4])
def test_an_op_amps_loop_hides_its_resistance_under_any_load(ohms):
    net = feedforward.init(KEY, (5, 4, 2), activation="linear")
    net = eqx.tree_at(lambda n: n.thresholds, net, replace_fn=lambda x: jax.tree.map(np.zeros_like, x))
    design = hardware.build(model_of(net), examples=1e3 * X, resistance=(1e3, 1e9))
    board = hardware.op_amp(design, 1e8, open_loop_gain=1e12, output_resistance=ohms)
    np.testing.assert_allclose(hardware.infer(board, X), net(X), atol=0.01)
