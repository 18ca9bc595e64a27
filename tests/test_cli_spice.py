"""`jaxneuro spice --check` with the user's amplifier: it may differ from ours, but must end in our state."""

import json

import pytest

from jaxneuro import dynamics, hardware, io

pytestmark = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

FLIP_FLOP = [[0, -1], [-1, 0]]
BUILD = "--supply 5 --resistance 10k 100k --time-constant 1m --duration 8m --check --json"
BOARD = "--gain-bandwidth 1Meg --headroom 1.5 --start 0.5,0 --op-amp"
OP_AMP = """.subckt amp p n h l o
G1 0 a p n {}
R1 a 0 100Meg
C1 a 0 160p
B1 o 0 V=max(min(V(a),V(h)-{headroom}),V(l)+{headroom})
.ends
"""
AMPLIFIER = ".subckt amplifier in out inv ctl params: gain=1 swing=5\nB1 out 0 V={}\nE1 inv 0 out 0 -1\n.ends"
TANH = "{swing}*tanh({gain}*V(in))"


@pytest.fixture
def check(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(options, model, weights=FLIP_FLOP):
        io.save("net", dynamics.Network(weights, current=[0.1, 0], gain=3.0))
        (tmp_path / "amp.lib").write_text(model)
        result = cli("spice", "net", "--out", "a.cir", *BUILD.split(), *options.split(), "amp.lib")
        report = json.loads(result.stdout)
        assert (tmp_path / "a.cir").exists() and result.exit_code == (not report["ngspice_ends_alike"])
        assert ("ends in another state" in result.stderr) == bool(result.exit_code)
        return report["ngspice_agrees"], report["ngspice_ends_alike"], result.stderr

    return check


@pytest.mark.parametrize(
    ("transconductance", "headroom", "verdicts"),
    [
        ("1m", 1.5, (True, True)),
        ("1m", 0, (False, True)),
        ("1m", 3, (False, True)),
        ("1p", 1.5, (False, False)),
    ],
    ids=["the data sheet's", "rail to rail", "weak", "dead"],
)
def test_an_op_amp_may_differ_but_must_end_in_the_same_state(check, transconductance, headroom, verdicts):
    agrees, ends_alike, said = check(BOARD, OP_AMP.format(transconductance, headroom=headroom))
    assert (agrees, ends_alike) == verdicts
    assert ("set --gain-bandwidth, --slew and --headroom" in said) != agrees


@pytest.mark.parametrize(
    ("output", "ends_alike"),
    [
        (f"{TANH}*min(1,time/2m)", True),
        (f"0.75*{TANH}", True),
        (f"0.5*{TANH}", False),
        (f"-{TANH}", False),
        (f"{TANH}*cos(6.2832*time/0.4m)", False),  # at the last instant it is right
    ],
    ids=["slow to start", "three quarters", "half", "flipped", "oscillating"],
)
def test_what_counts_as_another_state(check, output, ends_alike):
    assert check("--start 2,-2 --amplifier", AMPLIFIER.format(output), [[1, 0], [-1, 0]])[1] == ends_alike


def test_a_dead_amplifier_that_drives_no_node_is_found(check):
    assert check("--start 2,-2 --amplifier", AMPLIFIER.format("0"), [[0, 0], [0, 0]])[:2] == (True, False)


def test_vendors_models(check, data):
    working, dead = ((data / "spice" / name).read_text("latin-1") for name in ("Op07.mod", "OP275.sub"))
    assert check(BOARD, working)[:2] == (False, True) and check(BOARD, dead)[:2] == (False, False)
