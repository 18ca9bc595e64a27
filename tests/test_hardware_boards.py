"""Op-amps, stiff circuits and the small-signal analyses, against ngspice and closed forms."""

import dataclasses
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.linalg

from jaxneuro import dynamics, hardware, io

needs_ngspice = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

MODEL = Path(__file__).parent.parent / "circuits" / "opamp.lib"
SHEET = {"gain_bandwidth": 3e6, "supply": 5.0, "slew": 13e6, "headroom": 1.5, "output_resistance": 100.0}
KEY = jax.random.key(0)
WEIGHTS = np.array([[0.2, -1.5, 0.7], [2.0, 0.0, -0.4], [-0.9, 1.1, 0.0]])
LATCH = np.array([[0.0, -1.0, 0.5], [-1.0, 0.0, -0.3], [0.5, -0.3, 0.0]])
V0 = np.array([0.3, -0.2, 0.1])


def ideal(weights=LATCH, seconds=1e-5, **fields):
    net = dynamics.Network(weights, **{"current": [0.1, 0, -0.2], "gain": 4.0} | fields)
    return hardware.build(net, supply=5.0, resistance=(1e3, 1e6), time_constant=seconds)


def board(circuit, **figures):
    return hardware.op_amp(circuit, **SHEET | figures)


def in_ngspice(circuit, v0, run, **options):
    netlist = hardware.to_spice(circuit, v0, run.times[-1], **options)
    return hardware.run_spice(netlist, seconds=60).at(run.times)


PULSE = dynamics.Piecewise([0, 3, 3.1, 6], [[0, 0, 0], [0, 0, 0], [-2, 0, 0], [0, 0, 0]])
BOARDS = {
    "tanh": lambda: board(ideal()),
    "overdriven, on wider rails": lambda: board(hardware.offset(ideal(gain=300.0), 0.01), supply=12.0),
    "slow, with a buffer": lambda: board(ideal(resistance=[1, 1, np.inf], current=0.0, weights=-np.eye(3))),
    "unipolar, pulsed, rising gain": lambda: board(
        ideal(amplifier=dynamics.Unipolar(), current=PULSE, gain=dynamics.Ramp(2, 8, 2)), supply=6.5
    ),
}


@needs_ngspice
@pytest.mark.parametrize("name", BOARDS)
def test_a_board_agrees_with_its_own_netlist_and_with_a_vendors_model(name):
    circuit = hardware.e_series(BOARDS[name](), 96)
    run = hardware.simulate(circuit, V0, 1e-4, save=200, probe=False)
    own = in_ngspice(circuit, V0, run, tolerance=1e-6)
    assert np.abs(own.trajectory - run.trajectory).max() < 2e-3
    vendor = in_ngspice(circuit, V0, run, op_amp=MODEL.read_text())
    assert np.abs(vendor.trajectory - run.trajectory).max() < 0.1
    assert np.abs(vendor.outputs[-1] - run.output).max() < 0.02 * circuit.supply


def test_a_board_rests_where_the_clipped_network_does():
    rails = dynamics.Linear([-1, -1, 0], [1, 0, 1])
    circuit = ideal(amplifier=rails)
    net = dynamics.Network(LATCH, [0.1, 0, -0.2], gain=4.0, amplifier=rails)
    expected = dynamics.simulate(net, V0 / circuit.volt_scale, 20, probe=False).v * circuit.volt_scale
    point = hardware.operating_point(hardware.op_amp(circuit, 3e6, headroom=1.5, supply=15.0), expected + 0.1)
    np.testing.assert_allclose(point.v, expected, atol=1e-3)


def test_the_parts_list_is_the_netlist_in_preferred_values():
    circuit = hardware.e_series(board(ideal(amplifier=dynamics.Unipolar(), resistance=[1, 1, np.inf])), 12)
    netlist = hardware.to_spice(circuit, V0, 1e-4).partition(".ends")[2]
    listed = hardware.parts(circuit)
    ohms = sorted(part.value for part in listed if part.kind == "resistor" for _ in range(part.quantity))
    np.testing.assert_allclose(sorted(map(float, re.findall(r"(?m)^R.* (\S+)$", netlist))), ohms, rtol=1e-4)
    assert {f"{value:.3e}"[:5] for value in ohms} <= {
        f"{m / 10:.3f}" for m in (10, 12, 15, 18, 22, 27, 33, 39, 47, 56, 68, 82)
    }
    assert hardware.Part("op-amp", 3e6, "Hz", 7) in listed and len(re.findall(r"(?m)^X", netlist)) == 7
    assert not re.search(r"(?m)^[IGEB]", netlist)
    assert [part.value for part in listed if part.kind == "supply"] == [-5, -1.5, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: board(hardware.transfer_curve(c, [-1, 1], [-1, 1])), "cannot stand for a Measured"),
        (lambda c: board(c.replace(gain=0.1)), "cannot attenuate"),
        (lambda c: board(c, headroom=5.0), "supply less the headroom"),
        (lambda c: board(c, open_loop_gain=106), "not dB"),
        (lambda c: board(hardware.bandwidth(c, 1e6)), "cannot also have bandwidth"),
        (lambda c: hardware.to_spice(c, V0, 1, op_amp=MODEL.read_text()), "needs a board"),
        (lambda c: hardware.to_spice(board(c), V0, 1, op_amp=".subckt a 1 2 3\n.ends"), "five pins"),
        (
            lambda c: hardware.to_spice(board(c), V0, 1, op_amp=MODEL.read_text(), subcircuit="a\n.end"),
            "no subcircuit",
        ),
        (lambda c: hardware.frequency_response(c, V0, [1.0]), "has no input"),
        (lambda c: hardware.analysis_to_spice(c, V0, "noise", hertz=(1, 2), node="n9"), "node must be"),
        (lambda c: hardware.design(KEY, c, lambda key, c: c, margin=0.5), "at="),
    ],
)
def test_what_cannot_be_built_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ideal())


@pytest.mark.parametrize("headroom", [0.1, 1.5, 6.0])
def test_the_default_supply_leaves_the_headroom(headroom):
    adc = hardware.converter(3, "triangular")
    chip = hardware.op_amp(adc.circuit, 3e7, headroom=headroom)
    np.testing.assert_array_equal(adc.convert(chip, np.arange(8) + 0.1), np.arange(8))
    assert chip.supply == hardware.op_amp(chip, 1e6, headroom=headroom).supply == pytest.approx(5 + headroom)


@needs_ngspice
def test_the_command_checks_a_board_round_a_vendors_model(cli, tmp_path):
    io.save(tmp_path / "circuit", ideal())
    options = "--gain-bandwidth 3Meg --slew 13Meg --headroom 1.5 --output-resistance 100 --series 24 --json"
    files = "--out", tmp_path / "a.cir", "--op-amp", MODEL
    result = cli("spice", tmp_path / "circuit", *files, "--check", *options.split())
    report = json.loads(result.stdout)
    assert report["settled"] and 0 < report["ngspice_difference"] < 0.1
    assert {"kind": "op-amp", "value": 3e6, "unit": "Hz", "quantity": 6} in report["parts"]


def test_a_stiff_circuit_and_its_gradient_match_the_matrix_exponential():
    net = dynamics.Network(1e-4 * WEIGHTS, 0.0, 1e4, 1e-7, gain=0.5, amplifier=dynamics.Linear())
    circuit = hardware.bandwidth(hardware.build(net), 1e7)

    def exact(gain):
        pole, one = 2e7 * np.pi, np.eye(3)
        jacobian = np.block([[-1e3 * one, 1e3 * WEIGHTS], [pole * gain * one, -pole * one]])
        return (scipy.linalg.expm(3e-3 * jacobian) @ np.append(V0, gain * V0))[0]

    def simulated(gain):
        run = hardware.simulate(dataclasses.replace(circuit, gain=gain + 0 * circuit.gain), V0, 3e-3)
        return run.v[0], run.steps

    (value, steps), gradient = jax.jit(jax.value_and_grad(simulated, has_aux=True))(0.5)
    assert steps < 200 and value == pytest.approx(exact(0.5), abs=1e-5)
    assert gradient == pytest.approx((exact(0.501) - exact(0.499)) / 0.002, rel=1e-3)


def test_a_board_of_seconds_ends_where_one_of_milliseconds_does():
    slow, quick = (
        hardware.simulate(board(ideal(seconds=s)), V0, 3 * s, save=200, probe=False) for s in (100.0, 1e-3)
    )
    np.testing.assert_allclose(slow.trajectory, quick.trajectory, atol=2e-3)


def test_one_quick_node_needs_no_options():
    circuit = ideal(seconds=1e-3)
    run = hardware.simulate(
        circuit.replace(capacitance=circuit.capacitance * np.array([1, 1e-6, 1])), V0, 0.05
    )
    assert run.ok and run.steps < 1000
    np.testing.assert_allclose(run.v, hardware.operating_point(circuit, run.v).v, atol=1e-4)


def test_thermal_noise_behind_quick_amplifiers_has_the_variance_of_its_loop():
    net = dynamics.Network(-1e-4 * np.eye(3), 0.0, 1e4, 1e-7, gain=1.0)
    circuit = hardware.thermal_noise(KEY, hardware.bandwidth(hardware.build(net), 1e7))
    run = hardware.simulate(circuit, np.zeros(3), 0.3, save=600, probe=False)
    # The feedback doubles each node's rate of decay, and adds no noise.
    assert np.var(np.asarray(run.trajectory, float)) == pytest.approx(
        1.380649e-23 * 300 / 2e-7, rel=0.12, abs=0
    )


ANALYSED = {
    "op-amps": lambda: board(ideal(WEIGHTS, 1e-6, gain=1.0), noise=18e-9, offset=3e-3),
    "wires": lambda: hardware.wire_resistance(
        hardware.output_resistance(
            hardware.slew(hardware.bandwidth(ideal(WEIGHTS, gain=1.0), 1e5), 1e6), 3e3
        ),
        500.0,
    ),
}


@needs_ngspice
@pytest.mark.parametrize("name", ANALYSED)
def test_the_three_analyses_agree_with_their_twins(name):
    circuit = ANALYSED[name]()
    point = hardware.operating_point(circuit, V0)

    def twin(analysis, **options):
        return hardware.run_spice(hardware.analysis_to_spice(circuit, point.v, analysis, **options))

    np.testing.assert_allclose([point.v, point.output], twin("op")[1:3], atol=1e-4)
    sweep = {"hertz": (1e2, 1e6), "per_decade": 3}
    ac = twin("ac", into=1, **sweep)
    ours = hardware.frequency_response(circuit, V0, ac.hertz, into=1)
    np.testing.assert_allclose(ours[:2], ac[1:3], rtol=5e-3)
    noise = hardware.noise_spectrum(circuit, V0, ac.hertz)
    np.testing.assert_allclose(noise.v[:, 2], twin("noise", node="n2", **sweep).v, rtol=0.02)
    np.testing.assert_allclose(noise.output[:, 0], twin("noise", node="o0", **sweep).v, rtol=0.02)


def test_poles_are_numpys_however_stiff():
    circuit = hardware.bandwidth(ideal(WEIGHTS, 1.0, current=0.0, gain=1.0), 1e7)
    pole, one = 2e7 * np.pi, np.eye(3)
    expected = np.linalg.eigvals(np.block([[-one, WEIGHTS], [pole * one, -pole * one]]))
    point = hardware.operating_point(circuit, V0 / 10)
    np.testing.assert_allclose(
        np.sort_complex(point.poles.round(3)), np.sort_complex(expected.round(3)), rtol=2e-3
    )
    assert point.stable and point.margin == pytest.approx((-expected.real / np.abs(expected)).min(), rel=1e-3)


def test_design_steadies_a_ring_that_oscillates():
    def scatter(key, circuit):
        return hardware.tolerance(key, circuit, 0.01)

    ring, rest = ideal(-np.roll(np.eye(3), 1, 0), current=0.0, gain=2.5), np.zeros(3)
    before = hardware.operating_point(ring, rest)
    assert not before.stable and before.margin == pytest.approx(
        -0.25 / np.hypot(0.25, 1.25 * 3**0.5), rel=1e-3
    )
    tuned = hardware.design(KEY, ring, scatter, margin=0.3, at=rest, parts=["gain"], chips=2, epochs=100)
    assert hardware.operating_point(tuned.circuit, rest).margin > 0.29
