"""Users' own devices, the optimisers as hardware, sparse circuits and wires."""

import itertools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
import scipy.stats

from jaxneuro import dynamics, feedforward, hardware, tsp

needs_ngspice = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

KEY = jax.random.key(0)
WEIGHTS = np.array([[0.2, -1.5, 0.7], [2.0, 0.0, -0.4], [-0.9, 1.1, 0.0]])
V0 = np.array([0.3, -0.2, 0.1])


def built(weights=WEIGHTS, **options):
    net = dynamics.Network(weights, [0.1, 0, -0.2], gain=1.5)
    return hardware.build(net, supply=1.0, resistance=(1e4, 1e6), time_constant=1e-5, **options)


def memristive(weights=WEIGHTS):
    return hardware.synapse_curve(built(weights), lambda volts: 1e-6 * jnp.sinh(2 * volts))


CIRCUITS = {
    "nonlinear and noisy": lambda: hardware.read_noise(KEY, memristive(), 0.3, 3e-5, samples=10),
    "nonlinear and noisy, on wires": lambda: hardware.wire_resistance(CIRCUITS["nonlinear and noisy"](), 3e3),
    "noisy and loaded, on wires": lambda: hardware.output_resistance(
        hardware.wire_resistance(hardware.read_noise(KEY, built(), 0.3, 3e-5, samples=10), 1e3), 5e3
    ),
    "inductors, noisy": lambda: hardware.inject_noise(
        KEY, hardware.inductors(built(), 0.7), dynamics.Ramp(0.3, 0, 3e-5), 3e-5, samples=10
    ),
    "nonlinear, loaded": lambda: hardware.output_resistance(memristive(), 5e3),
    "sparse, nonlinear, loaded": lambda: hardware.output_resistance(
        memristive(scipy.sparse.csr_array(WEIGHTS)), 5e3
    ),
    "nonlinear, on a loaded board": lambda: hardware.op_amp(memristive(), 1e7, output_resistance=100.0),
    "inductors, loaded, on wires": lambda: hardware.output_resistance(
        hardware.wire_resistance(hardware.inductors(built(), 0.7), 1e3), 5e3
    ),
    "inductors, nonlinear and noisy": lambda: hardware.inductors(CIRCUITS["nonlinear and noisy"](), 0.7),
    "sparse, loaded": lambda: hardware.output_resistance(built(scipy.sparse.csr_array(WEIGHTS)), 5e3),
}


@needs_ngspice
@pytest.mark.parametrize("name", CIRCUITS)
def test_nodes_and_outputs_agree_with_ngspice(name):
    circuit = CIRCUITS[name]()
    run = hardware.simulate(circuit, V0, 4e-5, save=100, probe=False)
    spice = hardware.run_spice(hardware.to_spice(circuit, V0, 4e-5)).at(run.times)
    np.testing.assert_allclose(run.trajectory, spice.trajectory, atol=2e-4)
    np.testing.assert_allclose(run.outputs[1:], spice.outputs[1:], atol=1e-3)


def test_straight_synapses_on_wires_are_the_linear_crossbar_with_its_gradient():
    model = feedforward.Model(
        feedforward.init(KEY, (5, 7, 2)), feedforward.Scaling((0.0,) * 5, (1.0,) * 5), None
    )
    x = np.random.default_rng(0).normal(size=(3, 5))
    chip = hardware.build(model, examples=x, tile=3)

    def outputs(chip, ohms):
        return hardware.infer(hardware.wire_resistance(chip, ohms), x / 2)

    straight = hardware.synapse_curve(chip, ([-1.0, 1.0], [-1.0, 1.0]))
    (ours, slopes), (exact, true) = (
        jax.jvp(lambda r, c=c: outputs(c, r), (2e3,), (2e3,)) for c in (straight, chip)
    )
    assert np.abs(true).max() > 0.01
    np.testing.assert_allclose([ours, slopes], [exact, true], atol=2e-4)


def test_measured_devices_have_their_published_scatter_and_drift():
    chip = hardware.build(dynamics.Network(np.ones((200, 200))))

    def shares(devices):
        assert not np.any(devices.inverted)
        return np.asarray(devices.normal / chip.normal)

    # At the largest conductance: 1.06 µS of 25 and 3.7% of noise; and then a drift exponent of 0.049.
    fresh, old = (shares(hardware.phase_change(KEY, chip, age)) for age in (0, 2e4 - 20))
    assert (fresh.std(), np.median(old)) == pytest.approx((np.hypot(0.0422, 0.0368), 1000**-0.049), rel=0.02)
    assert [shares(hardware.rram(KEY, chip, age)).std() for age in (1, 86_400)] == pytest.approx(
        [1.103 / 40, 2.651 / 40], rel=0.02
    )


def test_a_synapse_follows_its_formula():
    c = jax.device_get(memristive())

    def rate(_, v):
        x = c.swing * np.tanh(c.gain * v)
        synapses = c.normal * np.sinh(2 * (x - v[:, None])) + c.inverted * np.sinh(2 * (-x - v[:, None]))
        return (synapses.sum(1) / 2 - c.leak * v + c.current) / c.capacitance

    expected = scipy.integrate.solve_ivp(rate, (0, 4e-5), V0, rtol=1e-8, atol=1e-10).y[:, -1]
    quiet = hardware.read_noise(KEY, memristive(), 0.0, 3e-5, samples=10)
    np.testing.assert_allclose(
        hardware.simulate(quiet, V0, 4e-5, save=100, probe=False).v, expected, atol=5e-4
    )


def test_a_measured_table_is_scaled_at_its_read_voltage():
    table = [1.0, 0.5, 0.0, -1.0], [8e-6, 2e-6, 0.0, -1e-6]
    curve = hardware.synapse_curve(built(), table, read=0.5).synapse_curve
    np.testing.assert_allclose(curve.extended(jnp.array([-2, 0.5, 1.5])), [-0.5, 0.5, 3.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: hardware.synapse_curve(c, ([0, 1], [0, 1])), "both signs"),
        (lambda c: hardware.synapse_curve(c, lambda volts: -volts), "sign of its voltage"),
        (lambda c: hardware.synapse_curve(c, ([-2, -1, 1, 2], [-1, 0, 0, 1])), "read="),
        (lambda c: built(scipy.sparse.csr_array(WEIGHTS)).replace(wire_resistance=1.0), "has no crossbar"),
        (lambda c: hardware.rram(KEY, c, 1e6), "age must be from 1 s to two days"),
        (lambda c: hardware.inject_noise(KEY, c, -1.0, 1.0), "not negative"),
        (lambda c: hardware.inductors(c.replace(leak=-1e-5), 2.0), "no buffer"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(built())


def test_a_sparse_circuit_has_the_dense_ones_parts_and_gradient():
    weights = np.where(np.eye(3), 1e-9, WEIGHTS)
    dense, sparse = (built(w, prune=True) for w in (weights, scipy.sparse.csr_array(weights)))
    assert sparse.normal.shape == (9,) and hardware.parts(sparse) == hardware.parts(dense)
    np.testing.assert_allclose(hardware.wire_resistance(sparse, 1.0).inverted, dense.inverted, rtol=1e-6)
    gradient = jax.jit(
        jax.grad(lambda c: hardware.simulate(c, V0, 2e-5, step=2e-6, solver=diffrax.Euler()).v[0])
    )
    np.testing.assert_allclose(gradient(sparse).normal, gradient(dense).normal.ravel(), rtol=1e-3, atol=0.02)


@pytest.mark.parametrize("ohms", [0.0, 1e-3, 2e3, 1e6])
def test_wires_give_the_voltages_of_a_full_nodal_analysis(ohms):
    n, rng = 11, np.random.default_rng(0)  # enough for two joins each way, and for padding
    devices = rng.uniform(0, 1e-4, (n, 2 * n))
    circuit = hardware.build(
        dynamics.Network(np.zeros((n, n)), resistance=1e4, gain=0.0, amplifier=dynamics.Unipolar())
    )
    outputs = np.linspace(1, 3, n)
    circuit = circuit.replace(normal=devices[:, ::2], inverted=devices[:, 1::2], swing=2 * outputs)
    # Rows begin at the nodes and columns at the outputs, which are the last unknowns.
    rows = np.arange(n * (2 * n + 1)).reshape(n, -1)
    columns = rows.size + np.arange((n + 1) * 2 * n).reshape(n + 1, -1)[::-1]
    matrix = np.zeros((rows.size + columns.size,) * 2)
    for a, b, siemens in (
        (rows[:, :-1], rows[:, 1:], 1 / max(ohms, 1e-4)),
        (columns[:-1], columns[1:], 1 / max(ohms, 1e-4)),
        (rows[:, 1:], columns[1:], devices),
    ):
        np.add.at(matrix, (a, b), -siemens)
    matrix += matrix.T
    matrix -= np.diag(matrix.sum(1))
    matrix[rows[:, 0], rows[:, 0]] += np.asarray(circuit.leak)
    volts = np.linalg.solve(
        matrix[: -2 * n, : -2 * n], -matrix[: -2 * n, -2 * n :] @ np.kron(outputs, [1, -1])
    )
    point = hardware.operating_point(hardware.wire_resistance(circuit, ohms), np.zeros(n))
    np.testing.assert_allclose(point.v, volts[rows[:, 0]], atol=2e-6)


def test_time_and_energy_to_solution_follow_from_the_chance():
    lone = built(np.zeros((3, 3))).replace(current=[1e-5, 0, 0])

    def start(key):
        return jax.random.normal(key, (3,))

    def solved(run):
        return run.v[1] > np.exp(-1)

    effort = hardware.time_to_solution(KEY, lone, lambda key, c: c, solved, start, 1e-5, chips=400, chunk=100)
    assert effort.chance.low < scipy.stats.norm.sf(1) < effort.chance.high
    assert (1 - effort.chance.share) ** effort.runs == pytest.approx(0.01)
    assert effort.time == pytest.approx(1e-5 * effort.runs)
    assert effort.energy > 1e-5 * 1.0 * effort.time  # the bias, from a rail of 1 V or more
    assert effort.energy < 1e-5 * 2.0 * effort.time


def test_constraint_neurons_come_near_the_best_of_small_knapsacks():
    states, shares = np.array(list(itertools.product([0, 1], repeat=8))), []
    for seed in range(100, 110):
        values, *weights = np.random.default_rng(seed).uniform(1, 10, (3, 8))
        room = np.sum(weights, axis=1) / 2
        net = hardware.binary_program(-values, -np.array(weights), -room)
        visited = np.asarray(
            dynamics.simulate(net, np.zeros(12), 100.0, save=500, probe=False).trajectory[:, :8] > 0
        )
        found, most = (
            (x @ values)[(x @ np.transpose(weights) <= room).all(1)].max() for x in (visited, states)
        )
        shares.append(found / most)
    assert np.mean(shares) > 0.9 and max(shares) == pytest.approx(1)


def test_the_road_network_is_refused_with_the_network_to_build_instead():
    net, _ = tsp.road_network(KEY, tsp.ten_cities().matrix()[:5, :5])
    with pytest.raises(ValueError, match=r"spanning-tree amplifier has no circuit.*annealed_network"):
        hardware.build(net)
