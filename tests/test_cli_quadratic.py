"""`jaxneuro maxcut`, `qubo` and `qap`, against brute force on the shipped examples."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
BRIEFLY = "--restarts", 8, "--steps", 100


def solved(cli, *args):
    result = cli(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_maxcut_finds_the_best_cut_and_resumes_from_its_table(cli, tmp_path):
    _, *edges = csv.reader((EXAMPLES / "rivals.csv").read_text().splitlines())
    out, picture = tmp_path / "sides.csv", tmp_path / "cut.png"
    found = solved(cli, "maxcut", EXAMPLES / "rivals.csv", "--out", out, "--plot", picture)

    def cut(sides):
        side = dict(zip(found["nodes"], sides, strict=True))
        return sum(int(weight) for a, b, weight in edges if side[a] != side[b])

    assert found["cut"] == cut(found["sides"]) == max(map(cut, itertools.product((0, 1), repeat=10)))
    assert picture.read_bytes().startswith(b"\x89PNG")
    resumed = solved(cli, "maxcut", EXAMPLES / "rivals.csv", "--initial", out, "--steps", 1, "--restarts", 1)
    assert resumed["sides"] == found["sides"]


def test_qubo_finds_the_least_value(cli, tmp_path):
    entries = np.loadtxt(EXAMPLES / "projects.qubo", skiprows=2)

    def value(x):
        return sum(q * x[int(i)] * x[int(j)] for i, j, q in entries)

    found = solved(cli, "qubo", EXAMPLES / "projects.qubo", "--plot", picture := tmp_path / "values.svg")
    assert "<svg" in picture.read_text("utf-8")
    assert found["value"] == value(found["x"]) == min(map(value, itertools.product((0, 1), repeat=6)))


def test_qubo_never_guesses_whether_entries_count_twice(cli, tmp_path):
    (path := tmp_path / "problem.txt").write_text("2 3\n1 1 -3\n2 2 -4\n1 2 2\n")
    result = cli("qubo", path)
    assert result.exit_code == 2 and "twice" in result.stderr
    assert solved(cli, "qubo", path, "--format", "triples")["value"] == -5
    assert solved(cli, "qubo", path, "--format", "biqmac")["value"] == -4


def test_qap_finds_the_least_cost_and_resumes_from_its_table(cli, tmp_path):
    flows, distances = np.loadtxt(EXAMPLES / "workshop.dat", skiprows=1).reshape(2, 6, 6)

    def cost(places):
        return (flows * distances[np.ix_(places, places)]).sum()

    out, picture = tmp_path / "places.csv", tmp_path / "values.svg"
    found = solved(cli, "qap", EXAMPLES / "workshop.dat", "--out", out, "--plot", picture)
    assert found["value"] == cost(found["permutation"]) == min(map(cost, itertools.permutations(range(6))))
    resumed = solved(cli, "qap", EXAMPLES / "workshop.dat", "--initial", out, "--steps", 1, "--restarts", 1)
    assert resumed["permutation"] == found["permutation"] and "<svg" in picture.read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "file", "options", "equation"),
    [
        ("maxcut", "rivals.csv", ["--method", "discrete"], "simulated bifurcation (discrete)"),
        ("qubo", "projects.qubo", ["--method", "discrete", "--no-merge"], "simulated bifurcation (discrete)"),
        ("qap", "workshop.dat", [], "the RC equation"),
    ],
)
def test_the_commands_share_their_options_and_name_their_equation(command, file, options, equation, cli):
    shared = ["--restarts", 3, "--steps", 7, "--seed", 1, "--encoding", "ascii"]
    assert f"of 3 restarts reached it, in up to 7 steps of {equation} on" in (
        cli(command, EXAMPLES / file, *options, *shared).stdout
    )


def test_maxcut_says_when_it_merged(cli, tmp_path):
    (path := tmp_path / "path").write_text("600 599\n" + "".join(f"{k} {k + 1} 1\n" for k in range(1, 600)))
    arguments = "maxcut", path, "--restarts", 64, "--steps", 10
    alone, merged = solved(cli, *arguments, "--no-merge"), cli(*arguments).stdout
    assert not alone["merged"] and alone["method"] == "discrete"
    assert "Cut 599," in merged and f"classically from 64 restarts, whose best was {alone['cut']}," in merged


def test_names_stay_text(cli, tmp_path):
    (path := tmp_path / "edges.csv").write_text("source,target,weight\n=1+1,$a^$,1\n$a^$,@b,1\n")
    out = tmp_path / "sides.csv"
    assert solved(cli, "maxcut", path, "--out", out, "--plot", tmp_path / "cut.png")["cut"] == 2
    assert [row.split(",")[0] for row in out.read_text("utf-8-sig").split()[1:]] == ["'=1+1", "$a^$", "'@b"]
    assert solved(cli, "maxcut", path, "--initial", out)["cut"] == 2


@pytest.mark.parametrize(
    ("command", "name", "text", "cause"),
    [
        ("maxcut", "graph", "3 3\n1 2 1\n2 3 1\n", "3 entries are announced"),
        ("maxcut", "graph", "3 2\n1 2 1\n2 4 1\n", "from 1 to 3"),
        ("qubo", "problem.sparse", "2 1\n1 2 nan\n", "line 2"),
        ("qap", "places.dat", "2\n0 1\n1 0\n0 1\n", "6 follow"),
    ],
)
def test_bad_input_gets_one_message(command, name, text, cause, cli, tmp_path):
    (tmp_path / name).write_text(text)
    result = cli(command, tmp_path / name)
    assert result.exit_code == 2 and not result.stdout
    assert name in result.stderr and cause in result.stderr


def test_maxcut_says_how_it_read_the_file_and_takes_columns(cli, tmp_path):
    (path := tmp_path / "edges.csv").write_text("km;who;whom;age\n2;Zoë;b;7\n3;b;c;8\n", "cp1252")
    options = ["--encoding", "cp1252", "--from", "who", "--to", "whom"]
    asked = cli("maxcut", path, *options)
    assert asked.exit_code == 2 and "'km', 'age' could hold the weights; add --weight" in asked.stderr
    found = solved(cli, "maxcut", path, *options, "--weight", "km")
    assert found["cut"] == 5 and found["nodes"][0] == "Zoë" and found["read"]["left_out"] == ["age"]
    assert f"\n{found['read']['summary']}\nCut 5," in cli("maxcut", path, *options, "--weight", "km").stdout


PAIR = """Minimize
 cost: - 3 größe + y + [ 2 größe^2 - 6 größe * y ] / 2 + 4
Subject To
 room: größe + y <= 4
 {}
Bounds
 -1 <= größe <= 3
General
 größe
Binary
 y
End
"""
PAIR_AS_MPS = """NAME pair
OBJSENSE
 MAX
ROWS
 N cost
 L room
COLUMNS
 m 'MARKER' 'INTORG'
 x cost 3 room 2
 y cost 2 room 1.5
 m 'MARKER' 'INTEND'
RHS
 b room 5.5
RANGES
 r room 1
BOUNDS
 UP b x 3
 UP b y 3
ENDATA
"""


def test_qubo_solves_programmes_by_name(cli, tmp_path):
    (path := tmp_path / "pair.LP").write_text(PAIR.format(""), "utf-8-sig", newline="\r\n")
    found = solved(cli, "qubo", path, "--out", tmp_path / "x.csv", *BRIEFLY)
    assert (
        found["value"] == min(x * x - 3 * x * y - 3 * x + y + 4 for x in range(-1, 4) for y in (0, 1)) == -4
    )
    assert found["feasible"] and dict(zip(found["variables"], found["x"], strict=True)) == {
        "größe": 3,
        "y": 1,
    }
    assert (
        "größe=3, y=1"
        in cli("qubo", path, "--initial", tmp_path / "x.csv", "--steps", 1, "--restarts", 1).stdout
    )
    (path := tmp_path / "pair.txt").write_text(PAIR_AS_MPS)
    assert solved(cli, "qubo", path, "--format", "mps", *BRIEFLY)["value"] == 8


def test_qubo_says_when_nothing_is_feasible_and_when_it_overruns(cli, tmp_path):
    (path := tmp_path / "pair.lp").write_text(PAIR.format("odd: 2 größe + 4 y = 3"), "utf-8")
    result = cli("qubo", path, *BRIEFLY)
    assert (
        result.exit_code == 1 and "Broken constraints: odd" in result.stdout and "Value" not in result.stdout
    )
    result = cli("qubo", path, "--json", "--seconds", 0)
    assert json.loads(result.stdout)["broken"] == ["odd"] and "compiling" in result.stderr


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("flow.lp", PAIR.format("pipe: flow + y >= 1"), "flow is continuous"),
        ("product.lp", PAIR.format("both: [ größe * y ] <= 1"), "'both' multiplies variable 'größe'"),
        ("prose.lp", "Dear all,\nsee below.\n", "LP"),
        ("typo.mps", PAIR_AS_MPS.replace("2 room", "2 rom"), "rom"),
        ("cut.mps", PAIR_AS_MPS[:120], "MPS"),
    ],
)
def test_a_programme_that_cannot_be_taken_whole_is_refused(name, text, cause, cli, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    result = cli("qubo", tmp_path / name)
    assert result.exit_code == 2 and name in result.stderr and cause in result.stderr and not result.stdout
