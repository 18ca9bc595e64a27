"""Vendors' models: read as they come, wired by their real pins, and unable to run or write anything."""

import contextlib
import itertools
import json
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import dynamics, hardware, io

needs_ngspice = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")

ROLES = ("in+", "in-", "v+", "v-", "out")
NODES = dict(zip(ROLES, "pnhlo", strict=True))
BODY = """G1 0 a p n 1m
R1 a 0 100Meg
C1 a 0 160p
B1 b 0 V=max(min(V(a),V(h)-1.5),V(l)+1.5)
R2 b o 50
"""
HEAD = ".subckt amp p n h l o\n"
MODEL = f"{HEAD}{BODY}.ends\n"
NET = dynamics.Network([[0, -1], [-1, 0]], current=[0.1, 0], gain=3.0)
OPTIONS = (
    "--supply 5 --resistance 10k 100k --time-constant 1m --gain-bandwidth 1Meg --headroom 1.5 "
    "--start 0.5,0 --duration 8m --check --json"
)


@pytest.fixture(scope="module")
def board():
    circuit = hardware.build(NET, supply=5.0, resistance=(1e4, 1e5), time_constant=1e-3)
    return hardware.op_amp(circuit, 1e6, headroom=1.5)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.save("net", NET)
    return tmp_path


@pytest.fixture
def check(cli, folder):
    return lambda model, *more: cli(
        "spice", "net", "--out", "b.cir", "--op-amp", model, *OPTIONS.split(), *more
    )


def netlist(board, text, **options):
    return hardware.to_spice(board, [0.5, 0], 8e-3, op_amp=text, **options)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@needs_ngspice
def test_of_all_orders_of_the_pins_only_the_real_one_is_taken(board):
    for order in itertools.permutations(ROLES):
        text = f".subckt amp {' '.join(map(NODES.get, order))}\n{BODY}.ends"
        if order != ROLES:
            with pytest.raises(ValueError, match=r"no working follower.*pins="):
                netlist(board, text)
    spice = hardware.run_spice(netlist(board, text, pins=order))
    np.testing.assert_allclose(spice.outputs[-1], [5, -5], atol=0.05)


@needs_ngspice
def test_the_command_asks_for_the_pins_and_then_agrees(check, folder):
    write(folder, {"amp.lib": f".subckt amp n p o h l\n{BODY}.ends"})
    result = check("amp.lib")
    assert result.exit_code == 2 and "--pins" in result.stderr and not (folder / "b.cir").exists()
    assert check("amp.lib", "--pins", "in-,in-,out,v+,v-").exit_code == 2
    result = check("amp.lib", "--pins", "in-,in+,out,v+,v-")
    assert result.exit_code == 0 and json.loads(result.stdout)["ngspice_difference"] < 0.025


def test_pins_that_cannot_be_tested_must_be_given(board, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ValueError, match=r"without ngspice.*pins="):
        netlist(board, MODEL)
    assert "Xgain0 n0 f0 vp vn o0 amp\n" in netlist(board, MODEL, pins=ROLES)


INNER = f".subckt core p n h l o\n{BODY}.ends\n"
SAME_AMPLIFIER = {
    "a title": {"amp.lib": f"My amplifier model\nVersion 2 of 1999\n{MODEL}.END\n"},
    "Windows": {"amp.lib": f"* © 25 °C\n{MODEL}\x1a".upper().replace("\n", "\r\n").encode("cp1252")},
    "remarks": {
        "amp.lib": "*####\n" + MODEL.replace(" 1m", " ; gm\n* c\n\n+ 1m $ `x`").replace("50", "\\\\\n50 // Ω")
    },
    "PSpice's switch": {
        "amp.lib": f"{HEAD}{BODY}S1 p h p h sw\n.model sw VSWITCH(RON=50 ROFF=1e12 VON=0.7 VOFF=0.6)\n.ends"
    },
    "PSpice's limit": {
        "amp.lib": MODEL.replace(
            "B1 b 0 V=max(min(V(a),V(h)-1.5),V(l)+1.5)", "E1 b 0 VALUE={LIMIT(V(a),V(l)+1.5,V(h)-1.5)}"
        )
    },
    "an inner subcircuit": {"amp.lib": f"{INNER}.SUBCKT TL99 1 2\n+ 3 4 5\nX1 1 2 3 4 5 CORE\n.ENDS"},
    "includes": {
        "amp.lib": '.INC "sub dir\\a.lib"',
        "sub dir/a.lib": f"Title\n{HEAD}.include\n+ body\n.ends",
        "sub dir/body": BODY,
    },
    "a section": {
        "amp.lib": ".lib all.lib Typical",
        "all.lib": f".lib bad\n{INNER}.endl\n.LIB typical\n.lib all.lib base\n.ENDL\n.lib base\n{MODEL}.endl",
    },
}


@needs_ngspice
@pytest.mark.parametrize("name", SAME_AMPLIFIER)
def test_a_model_runs_however_it_is_written(check, folder, name):
    write(folder, SAME_AMPLIFIER[name])
    result = check("amp.lib")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["ngspice_difference"] < 0.025
    written = (folder / "b.cir").read_text("utf-8")
    assert ("ngbehavior=psa" in written) == ("PSpice" in name) and ".inc" not in written.lower()


VENDORS = ["LM741.MOD", "Lm358.mod", "OPA197.sub", "OPA227.MOD", "Op07.mod", "TS921.mod", "tl072.mod"]


@needs_ngspice
@pytest.mark.parametrize("name", VENDORS)
def test_a_vendors_model_latches(board, data, name):
    text, pins = hardware.read_subcircuits(data / "spice" / name), None
    if name == "TS921.mod":
        with pytest.raises(ValueError, match="no working follower"):
            netlist(board, text)
        pins = "in-,in+,out,v+,v-"
    high, low = hardware.run_spice(netlist(board, text, pins=pins)).outputs[-1]
    assert 3.5 < high < 6.6 and -6.6 < low < -3.5


@needs_ngspice
def test_a_model_with_right_pins_and_no_gain_runs_and_says_so(check, folder):
    write(folder, {"amp.lib": MODEL.replace("100Meg", "0.1")})
    result = check("amp.lib")
    assert result.exit_code == 1 and json.loads(result.stdout)["ngspice_agrees"] is False
    assert "no working follower" in result.stderr and "ends in another state" in result.stderr


CONTROL = ".control\nshell touch marker\n.endc\n"
MOS = "M1 h p l l m\n"
REFUSED = {
    "control": CONTROL,
    "any case, indented": " \t.CoNtRoL\nshell touch marker\n.ENDC\n",
    "a longer word": CONTROL.replace(".control", ".controls"),
    "an unseen mark": CONTROL.replace(".control", ".con\u200btrol"),
    "after a lone return": f"* note\r{CONTROL}",
    "after .end": f".end\n{CONTROL}",
    "included": ".include a.lib\n",
    "included by a continuation": ".INC\n+ 'a.lib'\n",
    "a library": ".lib b.lib\n",
    "a section": ".LIB c.lib typ\n",
    "itself": ".include amp.lib\n",
    "a missing file": ".include later.lib\n",
    "a part that is hidden as *#": ".subckt unused 1 2\nR#shell touch marker\n.ends\n",
    "backquotes": ".param x=`touch marker`\n",
    "a printed command": ".print tran `touch marker`\n",
    "a debugging option": ".options reltol=1e-3\n+ ngdebug\n",
    "a raw file": ".option rawfile=marker\n",
    "a code model's file": 'A1 %v([z]) f\n.model f filesource(file="marker")\n',
    "a code model's program": ".model f d_process (process_file=marker)\n",
    "a numerical device": "D1 p n f\n.model f numd\n+ output rootfile=marker\n",
    "a compiled device": "N1 p n f\n",
    "a model that logs": f"{MOS}.model m nmos (level=1e1)\n",
    "a level from a parameter": f"{MOS}.param k=10\n.model m nmos level={{k}}\n",
    "a level from a function": f"{MOS}.func f() {{level=10}}\n.model m nmos f()\n",
}
ELSEWHERE = {"a.lib": ".include b.lib", "b.lib": CONTROL, "c.lib": ".lib typ\n.inc a.lib\n.endl"}


@pytest.mark.parametrize("name", REFUSED)
def test_a_card_that_could_run_or_write_is_refused_with_its_place(board, cli, folder, name):
    for text in f"{HEAD}{BODY}{REFUSED[name]}.ends\n", f".global z\n{REFUSED[name]}{MODEL}":
        write(folder, ELSEWHERE | {"amp.lib": text})
        before = set(folder.iterdir())
        for option in "op_amp", "amplifier":
            with pytest.raises(ValueError, match=r"line \d+: |includes itself"):
                hardware.to_spice(board, [0, 0], 1e-3, **{option: text})
            result = cli("spice", "net", "--out", "b.cir", f"--{option.replace('_', '-')}", "amp.lib")
            assert result.exit_code == 2 and ".lib" in result.stderr
        assert set(folder.iterdir()) == before


@needs_ngspice
@pytest.mark.parametrize("dialect", ["", "S1 p h p h sw\n.model sw vswitch(ron=50 roff=1e12 von=1 voff=0)\n"])
def test_commands_in_comments_and_titles_do_nothing_when_the_netlist_is_run(check, folder, dialect):
    commands = (
        "*#shell touch marker\n *# shell touch marker\n*\u200b#shell touch marker\n* # #shell touch marker\n"
    )
    titles = "*ng_script\nshell touch marker\n.title *ng_script\n"
    write(folder, {"in/amp.lib": f"{titles}{commands}{HEAD}{commands}{BODY}{dialect}.ends\n"})
    write(folder, {"in/.spiceinit": "shell touch marker\n"})
    assert check("in/amp.lib").exit_code == 0
    flags = ["-D", "ngbehavior=psa"] * bool(dialect)
    subprocess.run(["ngspice", "-b", *flags, "b.cir"], capture_output=True, check=True)
    assert {path.name for path in folder.rglob("*")} == {"net", "b.cir", "in", "amp.lib", ".spiceinit"}


@needs_ngspice
def test_no_netlist_is_put_beside_a_script_that_came_with_the_model(check, folder):
    write(folder, {"amp.lib": MODEL, ".spiceinit": "* ours\nset ngbehavior=psa\n"})
    assert check("amp.lib").exit_code == 0
    for script in "shell touch marker", "*#shell touch marker", "set x=`touch marker`", "set ngdebug":
        write(folder, {".spiceinit": script})
        result = check("amp.lib")
        assert result.exit_code == 2 and ".spiceinit" in result.stderr
    assert check("amp.lib", "--out", folder.parent / "elsewhere.cir").exit_code == 0
    assert not (folder / "marker").exists()


PIECES = [
    *'*#+.;$"`\\\n\r (){}=\0é',
    "\\\\\n",
    "\n+",
    ".control",
    ".inc ",
    ".lib ",
    ".endl",
    ".ends",
    ".model ",
]


@settings(max_examples=300)
@given(edits=st.lists(st.tuples(st.integers(0, 130), st.integers(0, 6), st.sampled_from(PIECES)), max_size=6))
def test_any_edit_is_refused_or_leaves_only_parts_and_comments(tmp_path, edits):
    text = f"* a\n{MODEL}"
    for place, removed, added in edits:
        text = text[:place] + added + text[place + removed :]
    write(tmp_path, {"amp.lib": text})
    lines = []
    with contextlib.suppress(io.FileError):
        lines = hardware.read_subcircuits(tmp_path / "amp.lib").splitlines()
    for line in filter(None, lines):
        assert line[0].isalpha() or line.startswith(("*", ".subckt", ".ends", ".model"))
        assert line[1:2] != "#" and "\\" not in line and (line[0] == "*" or "`" not in line)
