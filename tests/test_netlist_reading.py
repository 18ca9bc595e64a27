"""Netlists as users write them, what is refused, and writing them again."""

import dataclasses
import json

import numpy as np
import pytest

from jaxneuro import hardware, io

pytestmark = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

DIVIDER = "a divider\nV1 in 0 3\nR1 in out 2k\nR2 out 0 1k\n"


@pytest.mark.parametrize(
    "text",
    [
        DIVIDER.upper(),
        DIVIDER.replace("\n", "\r\n\r\n").replace(" ", "\t"),
        "\ufeff" + DIVIDER + ".op\n.END\n",
        DIVIDER.replace("2k", "\n+ 2000Ohm ; a remark").replace("0 3", "GND DC 3V"),
        DIVIDER.replace("2k", "{2*r}") + ".param r=1k\n.options noacct savecurrents\n.print dc v(out)\n",
        DIVIDER + ".control\nop\nprint v(out)\nwrite out.raw\n.endc\n",
        DIVIDER.replace("a divider", ".title a divider"),
    ],
)
def test_a_netlist_as_users_type_it_is_the_clean_one(text, tmp_path):
    (tmp_path / "a.cir").write_text(text, "utf-8", newline="")
    netlist = io.read_netlist(tmp_path / "a.cir")
    assert dict(zip(netlist.names, netlist.values.tolist(), strict=True)) == {"v1": 3, "r1": 2e3, "r2": 1e3}
    assert netlist.nodes == ["in", "out"] and [p.name for p in tmp_path.iterdir()] == ["a.cir"]


def test_parts_of_subcircuits_and_models_go_by_name(tmp_path):
    (tmp_path / "cell.lib").write_text(
        ".subckt cell a b params: r=1k\nR1 a m {r}\nD1 m b dx 2\n.model dx d is=1n\n.ends\n"
    )
    (tmp_path / "a.cir").write_text(
        "t\n.include cell.lib\nV1 a 0 sin(0 1 2k)\nX1 a 0 cell r=3k\nX2 a 0 cell\n"
    )
    netlist = io.read_netlist(tmp_path / "a.cir").with_values({"X*.dx.is": 2e-9, "x2.DX.is": 3e-9})
    assert netlist.matching("X*.R*") == ["x1.r1", "x2.r1"] and netlist.outer_nodes == ["a"]
    names = "X1.R1", "r.x2.r1", "X1.D1.area", "V1.freq", "x1.dx.is", "x2.dx.is"
    np.testing.assert_allclose(
        [netlist.value(name) for name in names], [3e3, 1e3, 2, 2e3, 2e-9, 3e-9], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ("T1 in 0 out 0 z0=50 td=1n", "line 5: t1: a transmission line"),
        ("S1 in out in 0 s\n.model s sw vh=1", "s1: a switch"),
        ("D1 in out d\n.model d d jsw=1n", "'jsw' of d is not modelled"),
        ("D1 in out d\n.model d d isr=1n", "needs nr="),
        ("M1 in out 0 0 n\n.model n nmos level=3", "level=3"),
        ("Q1 in out 0 q\n.model q npn ptf=30", "ptf=30"),
        ("R3 in 0 4k7", "write it as 4.7k"),
        ("V2 a 0 trnoise(1 1n)", "waveform trnoise"),
        ("B1 a 0 v=v(in)*temper", "'temper'"),
        ("E1 a 0 nowhere 0 2", "nowhere, which nothing in the netlist sets"),
        ("X1 in out missing", "(?i)unknown subckt"),
        (".step param r 1 2 1", "'.step'"),
        (".options scale=1e-6", "scale"),
        (".options rshunt=1e6", "rshunt"),
        (".tran 1u 0", "line 5: .*TSTOP"),
        ("L1 in a -1m\nL2 a 0 1m\nK1 L1 L2 0.5", "k1: a coupled inductance cannot be negative"),
        (".ic v(typo)=1", "'typo' is no node"),
        (".control\nalter r1=1\n.endc", "line 6: a script is never run"),
        (".subckt s a\nX1 a s\n.ends\nX1 in s", "contains itself"),
        (
            ".subckt s0 a\nR1 a 0 1\n.ends\nX1 in s9\n"
            + "".join(
                f".subckt s{k + 1} a\n" + "".join(f"X{j} a s{k}\n" for j in range(9)) + ".ends\n"
                for k in range(9)
            ),
            "the limit is 200,000",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_modelled_is_refused_by_name(cards, cause):
    with pytest.raises(ValueError, match=cause):
        hardware.parse_netlist(DIVIDER + cards)


def test_a_part_in_the_place_of_the_title_is_not_dropped():
    with pytest.raises(ValueError, match="line 1: SPICE takes the first line for a title"):
        hardware.parse_netlist(DIVIDER.removeprefix("a divider\n"))


@pytest.mark.parametrize(
    "attack",
    [
        ".control\nshell touch {}\n.endc",
        "*#shell touch {}",
        "R3 in 0 `touch {}`",
        ".control\necho `touch {}`\n.endc",
    ],
)
def test_nothing_in_a_netlist_or_an_included_file_runs_a_command(attack, tmp_path):
    (tmp_path / "a.lib").write_text(attack.format(tmp_path / "ran") + "\n")
    for cards in attack.format(tmp_path / "ran"), ".include a.lib":
        (tmp_path / "a.cir").write_text(DIVIDER + cards + "\n")
        try:
            hardware.run_spice(hardware.to_spice(io.read_netlist(tmp_path / "a.cir")))
        except io.FileError as error:
            assert "never run" in str(error) or "not allowed" in str(error)
    assert not (tmp_path / "ran").exists()


def test_a_forged_saved_netlist_writes_no_command():
    netlist = hardware.parse_netlist(DIVIDER)
    for cards in netlist.cards + "\n.control\nshell true\n.endc", netlist.cards.replace("out", "`true`"):
        with pytest.raises(ValueError, match=r"not modelled|not allowed"):
            hardware.to_spice(dataclasses.replace(netlist, cards=cards))


def test_without_ngspice_one_message_says_how_to_install_it_and_a_saved_netlist_still_runs(
    tmp_path, monkeypatch
):
    io.save(tmp_path / "saved", hardware.parse_netlist(DIVIDER).with_values({"R2": 4e3}))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(hardware.SpiceError, match="apt-get install ngspice"):
        hardware.parse_netlist(DIVIDER)
    assert hardware.operating_point(io.load(tmp_path / "saved")).voltage("out") == pytest.approx(2)


def test_a_long_waveform_is_whole_and_tuned_values_reach_ngspice():
    points = " ".join(f"{k}u {k % 7}" for k in range(2000))
    netlist = hardware.parse_netlist(DIVIDER.replace("0 3", f"0 pwl({points})") + "B1 b 0 v=2*tanh(v(out))\n")
    tuned = netlist.with_values({"R1": 1234.56789, "B1.k1": -3, "V1.v2000": 9})
    spice = hardware.run_spice(hardware.to_spice(tuned, None, 2.1e-3, title="x\n.control"))
    out = 9e3 / 2234.56789
    np.testing.assert_allclose(spice.voltage(["out", "B"])[-1], [out, -3 * np.tanh(out)], rtol=1e-8)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"R3": 1}, "no value 'R3'"),
        ({"R1": -1}, "r1 must be finite and positive"),
        ({"R*": [1, 2, 3]}, "one number or 2"),
    ],
)
def test_a_wrong_value_is_named(values, cause):
    with pytest.raises(ValueError, match=cause):
        hardware.parse_netlist(DIVIDER).with_values(values)


def test_the_command_simulates_checks_plots_and_writes_a_netlist(cli, tmp_path):
    (file := tmp_path / "a.cir").write_text(DIVIDER + "C1 out 0 1.5u\n.ic v(out)=0\n")
    assert "out: 1 V" in cli("spice", file, "--check").stdout
    flags = (
        "--duration",
        "1ms",
        "--check",
        "--json",
        "--plot",
        tmp_path / "a.png",
        "--out",
        tmp_path / "b.cir",
    )
    found = json.loads(cli("spice", file, *flags).stdout)
    assert found["ngspice_agrees"] and found["voltages"]["out"] == pytest.approx(1 - np.exp(-1), abs=2e-4)
    assert (tmp_path / "a.png").stat().st_size > 5000 and ".tran" in (tmp_path / "b.cir").read_text()
    for flags, cause in (
        (["--levels", 4], "--levels is for a network"),
        (["--nodes", "typo"], "no node 'typo'"),
    ):
        result = cli("spice", file, *flags)
        assert result.exit_code == 2 and cause in result.stderr
