"""Netlists, with ngspice as the oracle, and the spice command."""

import json
import re
import subprocess

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jaxneuro import dynamics, hardware, io, memory

needs_ngspice = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

KEY = jax.random.key(1)
WEIGHTS = 1e-4 * np.array([[0.2, -1.5, 0.7], [2.0, 0.0, -0.4], [-0.9, 1.1, 0.0]])
V0, DURATION = np.array([0.3, -0.2, 0.1]), 4e-5


def network(**changes):
    fields = {"current": [1e-5, 0, -2e-5], "resistance": 1e4, "capacitance": 1e-9, "gain": 1.5}
    return dynamics.Network(WEIGHTS, **fields | changes)


def built(**changes):
    return hardware.build(network(**changes))


def everything():
    c = hardware.build(network(current=dynamics.Sine([1e-4, 0, 5e-5], 5e4, 1e-5, 1.0)), time_constant=2e-5)
    c = hardware.faults(KEY, hardware.memristors(hardware.mismatch(KEY, c, 0.1), 8, 20), open=0.2)
    c = hardware.transfer_curve(hardware.offset(c, [0.05, 0, -0.1]), [-1, -0.2, 0.3, 1], [-3, -1, 2, 2.5])
    c = hardware.slew(hardware.bandwidth(c, [1e5, 2e5, 5e4]), 2e5)
    return hardware.wire_resistance(hardware.output_resistance(c, [3e3, 1e3, 0]), 500.0)


PULSE = dynamics.Piecewise(
    [-1e-5, 1e-5, 1.1e-5, 3e-5], [[0, 0, 0], [1e-4, 0, 0], [0, 0, -2e-4], [0, 1e-4, 0]]
)
CIRCUITS = {
    "ideal": built,
    "no leak": lambda: built(resistance=[1e4, np.inf, 2e4]),
    "every imperfection": everything,
    "unipolar, pulsed, rising gain, loaded outputs": lambda: hardware.output_resistance(
        built(amplifier=dynamics.Unipolar(), current=PULSE, gain=dynamics.Geometric(0.5, 4, 2e-5, 2.0)), 5e3
    ),
    "clipped, ramped, slewing": lambda: hardware.slew(
        built(amplifier=dynamics.Linear([-0.5, -np.inf, 0], 0.8), gain=dynamics.Ramp(1, [2, 3, -1], 2e-5)),
        1e5,
    ),
}


def assert_agree(circuit, v0, duration):
    spice = hardware.run_spice(hardware.to_spice(circuit, v0, duration))
    run = hardware.simulate(circuit, v0, duration, save=500, probe=False)
    for ours, theirs in zip(run[-2:], spice.at(run.times)[1:3], strict=True):
        assert np.abs(ours - theirs).max() < 2e-4 * np.abs(theirs).max()


@needs_ngspice
@pytest.mark.parametrize("name", CIRCUITS)
def test_nodes_and_outputs_agree_with_ngspice(name):
    assert_agree(CIRCUITS[name](), V0, DURATION)


@needs_ngspice
@pytest.mark.parametrize(("supply", "ohms", "seconds"), [(1e-3, 1e7, 1e-9), (15, 1e6, 10.0), (1, 1e-1, 1e-6)])
def test_agreement_holds_at_any_scale(supply, ohms, seconds):
    circuit = hardware.build(network(), supply=supply, resistance=(ohms, 100 * ohms), time_constant=seconds)
    assert_agree(circuit, V0 * circuit.volt_scale, 4 * seconds)


@needs_ngspice
def test_the_default_netlist_stays_accurate_beside_a_saddle():
    # A latch multiplies its start by e¹⁰ here, and with it every error of ngspice's steps.
    latch = hardware.build(dynamics.Network([[2e-4]], 0, 1e4, 1e-9, amplifier=dynamics.Linear(-1, 1)))
    spice = hardware.run_spice(hardware.to_spice(latch, [2e-5], 1e-3))
    early = spice.times < 1e-4
    np.testing.assert_allclose(spice.trajectory[early, 0], 2e-5 * np.exp(1e5 * spice.times[early]), atol=5e-4)


@needs_ngspice
def test_ngspice_alone_prints_every_node_from_its_start(tmp_path):
    (tmp_path / "a.cir").write_text(hardware.to_spice(built(), V0, DURATION))
    done = subprocess.run(
        ["ngspice", "-b", "a.cir"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    first = re.search(r"^0\t.*", done.stdout, re.MULTILINE)[0]
    np.testing.assert_allclose([float(word) for word in first.split()[1:]], [0, *V0], atol=1e-6)


@needs_ngspice
def test_the_netlists_noise_has_the_variance_kt_over_c():
    circuit = hardware.thermal_noise(KEY, built(gain=0.0, current=0.0))
    spice = hardware.run_spice(hardware.to_spice(circuit, np.zeros(3), 5e-3, tolerance=1e-3))
    volts = spice.at(np.linspace(1e-4, 5e-3, 2000)).trajectory
    assert volts.var() == pytest.approx(1.380649e-23 * 300 / 1e-9, rel=0.2, abs=0)


@needs_ngspice
def test_one_key_gives_a_netlist_one_noise():
    def waveform(seed):
        circuit = hardware.thermal_noise(KEY, built(gain=0.0, current=0.0)).replace(noise_seed=seed)
        return hardware.run_spice(hardware.to_spice(circuit, np.zeros(3), 1e-5, points=50)).trajectory[-1]

    first, again, *others = map(waveform, [(5, 7), (5, 7), (5, 8), (6, 7)])
    np.testing.assert_array_equal(first, again)
    assert len({*first, *others[0], *others[1]}) == 9


# A clipping amplifier, in words that ngspice knows only once it has translated them.
PSPICE = """.SUBCKT clipper in out PARAMS: gain=1 swing=5
E1 out 0 VALUE={IF(V(in)>100, 0, LIMIT(gain*swing*V(in), -swing, swing))}
.ENDS
"""
WRAPPER = """.subckt amplifier in out inv ctl params: gain=1 swing=5
X1 in out clipper params: gain={gain} swing={swing}
Einv inv 0 out 0 -1
.ends
"""


@needs_ngspice
@pytest.mark.parametrize(
    ("model_at", "first_lines"),
    [
        (None, PSPICE),
        ("out put/model.lib", ".include model.lib\n"),
        ("own parts/model.lib", ".INC model.lib\n"),
        ("own parts/v 2/model.lib", '.include "v 2/model.lib"\n'),
        ("model.lib", ".include\u00a0model.lib\n"),
    ],
)
def test_command_checks_a_pspice_model_pasted_or_included(cli, tmp_path, monkeypatch, model_at, first_lines):
    monkeypatch.chdir(tmp_path)
    for folder in "out put", "own parts/v 2":
        (tmp_path / folder).mkdir(parents=True)
    if model_at:
        (tmp_path / model_at).write_text(PSPICE)
    (tmp_path / "own parts/amp.cir").write_text(f"* © 25 °C\n{first_lines}{WRAPPER}", "cp1252")
    io.save("net", network(amplifier=dynamics.Linear(-1, 1)))
    options = [
        "--amplifier",
        "own parts/amp.cir",
        "--encoding",
        "cp1252",
        "--behavior",
        "ps",
        "--check",
        "--json",
    ]
    result = cli("spice", "net", "--out", "out put/a.cir", "--duration", "40u", *options)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["ngspice_difference"] < 1e-3


@pytest.mark.parametrize(
    ("plain", "typeset"),
    [
        (" ", "\u00a0"),
        (" ", "\u202f"),
        ("-1", "−1"),
        ("10u", "10μ"),
        ("X1", "\ufeffX\u200b1"),
        ("s\n", "s\x1a\n"),
    ],
)
def test_an_amplifier_pasted_from_a_data_sheet_gives_the_plain_netlist(plain, typeset):
    text = WRAPPER.replace(".ends", "C1 out 0 10u\n.ends")
    clean, pasted = (
        hardware.to_spice(built(), V0, DURATION, amplifier=own)
        for own in (text, text.replace(plain, typeset))
    )
    assert pasted == clean


@needs_ngspice
def test_a_users_amplifier_replaces_ours():
    own = ".SUBCKT amplifier in out inv ctl\nVout out 0 2\nVinv inv 0 -2\n.ENDS"
    c = built()
    spice = hardware.run_spice(hardware.to_spice(c, V0, 3e-4, amplifier=own), behavior="ps")
    np.testing.assert_allclose(
        spice.trajectory[-1], 1e4 * (2 * (c.normal - c.inverted).sum(1) + c.current), atol=1e-5
    )
    wrapper = own.replace("ctl", "ctl\n+ params: swing=1").replace("out 0 2", "out 0 {swing}")
    outputs = hardware.run_spice(hardware.to_spice(c, V0, 1e-5, amplifier=wrapper)).outputs
    np.testing.assert_allclose(outputs[-1], c.swing, rtol=1e-6)
    with pytest.raises(hardware.SpiceError, match=r"(?i)unknown subckt"):
        hardware.run_spice(
            hardware.to_spice(c, V0, 1e-5, amplifier=own.replace("Vout out 0 2", "X1 out nothing"))
        )


@pytest.mark.parametrize(
    "head",
    [
        ".subckt amplifier in out inv ctl swing=1",
        "  .SUBCKT\tAmplifier in out inv ctl PARAMS: Swing = 1 ; gain=2",
        ".subckt amplifier\r\n+ in out inv ctl\r\n* gain=2\r\n\r\n  + params: swing=1 $ vos=0\r",
    ],
)
def test_a_wrapper_gets_its_parameters_however_it_is_typed(head):
    lines = hardware.to_spice(built(), V0, DURATION, amplifier=f"{head}\n.ends\n.END\n").splitlines()
    assert any(re.fullmatch(r"X0 n0 o0 i0 ctl amplifier params: swing=\S+", line) for line in lines)
    assert ".END" not in lines
    with pytest.raises(ValueError, match="four pins"):
        hardware.to_spice(built(), V0, DURATION, amplifier=head.replace(" ctl", ""))


def test_a_missing_ngspice_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(hardware.SpiceError, match="not on the path"):
        hardware.run_spice("")


@pytest.fixture(scope="module")
def plain_netlist():
    return (circuit := built()), hardware.to_spice(circuit, V0, DURATION, names="abc").splitlines()


@given(words=st.text())
@example(words="two\nlines\r.end\x85\u2028\0")
@example(words="joins the next line \\\\")
@example(words=".include other.cir")
def test_users_words_add_no_line(plain_netlist, words):
    circuit, plain = plain_netlist
    lines = hardware.to_spice(circuit, V0, DURATION, title=words, names=[words] * 3).splitlines()
    assert lines[5:] == plain[5:]
    assert lines[0].startswith("jaxneuro") and all(line.startswith("* ") for line in lines[1:5])
    assert not any("\\" in line for line in lines)


def test_values_are_plain_numbers():
    circuit = built().replace(leak=[1 / 4.7e6, 1 / 2200, 1e3])
    values = re.findall(r"^Rleak\d \S+ 0 (.*)", hardware.to_spice(circuit, V0, DURATION), re.MULTILINE)
    assert values == ["4.7e+06", "2200", "0.001"]


def test_a_users_function_is_refused_by_name():
    def wiggle(x):
        return jax.numpy.sin(x)

    for circuit in built(amplifier=wiggle), built(gain=wiggle):
        with pytest.raises(ValueError, match="wiggle"):
            hardware.to_spice(circuit, V0, DURATION)


@pytest.fixture
def saved(tmp_path):
    io.save(tmp_path / "net.safetensors", network())
    return tmp_path / "net.safetensors"


@needs_ngspice
def test_command_writes_a_netlist_that_ends_where_it_reports(cli, saved, tmp_path):
    out, parts, picture = (tmp_path / name for name in ("a.cir", "parts.csv", "a.png"))
    options = "--supply 5V --resistance 1k 1Meg --series 12 --tolerance 1% --duration 40us --check --json"
    result = cli("spice", saved, "--out", out, "--parts", parts, "--plot", picture, *options.split())
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    np.testing.assert_allclose(hardware.run_spice(out.read_text()).trajectory[-1], report["v"], atol=1e-3)
    assert report["supply"] == 5 and 0 < report["ngspice_difference"] < 1e-3
    assert sum(part["quantity"] for part in report["parts"] if part["kind"] == "resistor") == 10
    assert len(parts.read_text("utf-8").splitlines()) == len(report["parts"]) + 1
    assert picture.read_bytes().startswith(b"\x89PNG")


@needs_ngspice
def test_command_fails_a_check_that_rounding_decides(cli, tmp_path):
    # A flip-flop beside a lone neuron, which gives it the shape that the other tests have compiled.
    io.save(tmp_path / "latch", dynamics.Network([[0, -1, 0], [-1, 0, 0], [0, 0, 0]], gain=3.0))
    command = (
        "spice",
        tmp_path / "latch",
        "--out",
        tmp_path / "a.cir",
        "--supply",
        5,
        "--time-constant",
        "10u",
    )
    for options in ["--start", 0], ["--duration", "1n"]:
        result = cli(*command, *options, "--check")
        assert result.exit_code == 0 and "Has not settled" in result.stdout
    result = cli(*command, "--start", 0.1, "--check", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and "unstable" in result.stderr and "--start" in result.stderr
    assert report["ngspice_difference"] > 4 and report["ngspice_agrees"] is False
    assert not report["settled"] and report["settling_time"] is None
    result = cli(*command, "--start", "0.1,0,0", "--check", "--temperature", 300)
    assert result.exit_code == 0 and "Settles in" in result.stdout


def test_command_takes_a_circuit_and_a_start(cli, tmp_path):
    io.save(tmp_path / "chip", built())
    result = cli("spice", tmp_path / "chip", "--out", tmp_path / "a.cir", "--start", "0.3, -0.2, 0.1")
    assert "3 neurons" in result.stdout and "3 × capacitor, 1 nF" in result.stdout
    assert (tmp_path / "a.cir").read_text() == hardware.to_spice(built(), V0, 3e-4, title="chip")


@pytest.mark.parametrize(
    ("typed", "volts"), [("4.7k", 4700), ("2µV", 2e-6), ("-.5e1m", -5e-3), ("1MEG", 1e6), ("3.", 3)]
)
def test_command_reads_prefixes(cli, saved, tmp_path, typed, volts):
    result = cli("spice", saved, "--out", tmp_path / "a.cir", "--start", typed, "--json")
    assert json.loads(result.stdout)["start"] == [volts] * 3


def test_command_draws_no_unfinished_run(cli, saved, tmp_path):
    io.save(saved, network(amplifier=dynamics.Linear(), gain=30.0))  # it runs away
    result = cli(
        "spice", saved, "--out", tmp_path / "a.cir", "--duration", 1e-2, "--plot", tmp_path / "a.png"
    )
    assert result.exit_code == 2 and "--duration is too long" in result.stderr
    assert (tmp_path / "a.cir").exists() and not (tmp_path / "a.png").exists()


def test_command_builds_a_memory_that_recalls(cli, tmp_path):
    io.save(tmp_path / "memory", memory.store([[1, -1, 1]]))
    options = ["--out", tmp_path / "a.cir", "--start", "1 -1 -0.2", "--json"]
    new, old = (
        json.loads(cli("spice", tmp_path / "memory", *options, *more).stdout)
        for more in ([], ["--levels", 2, "--age", "1k"])
    )
    assert new["supply"] == 5 and new["settled"] and np.sign(new["v"]).tolist() == [1, -1, 1]
    assert 0.5 * new["v"][0] < old["v"][0] < 0.99 * new["v"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--start 1,2", "one voltage or 3"),
        ("--start 1mA", "--start: expected a number"),
        ("--resistance 1k 1M", "reads the M of '1M' as milli"),
        ("--bandwidth 1MHz", "Meg"),
        ("--supply 5%", "expected a number"),
        ("--supply nan", "expected a number"),
        ("--broken 60% --stuck 60%", "more than 1"),
        ("--parts parts.txt", "must end in .csv or .tsv"),
        ("--duration 0", "duration must be positive"),
        ("--mismatch 5", "write 5% as 0.05"),
        ("--resistance 1000 1100", "net.safetensors: the resistors of neuron"),
    ],
)
def test_command_refuses_bad_input_and_keeps_the_old_netlist(cli, saved, tmp_path, options, message):
    (tmp_path / "a.cir").write_text("old")
    result = cli("spice", saved, "--out", tmp_path / "a.cir", *options.split())
    assert result.exit_code == 2 and message in result.stderr
    assert (tmp_path / "a.cir").read_text() == "old"
