"""`jaxneuro maxcut`, `qubo` and `qap`, against brute force on the shipped examples."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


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


def test_qubo_finds_the_least_value(cli):
    entries = np.loadtxt(EXAMPLES / "projects.qubo", skiprows=2)

    def value(x):
        return sum(q * x[int(i)] * x[int(j)] for i, j, q in entries)

    found = solved(cli, "qubo", EXAMPLES / "projects.qubo")
    assert found["value"] == value(found["x"]) == min(map(value, itertools.product((0, 1), repeat=6)))


def test_qubo_never_guesses_whether_entries_count_twice(cli, tmp_path):
    (path := tmp_path / "problem.txt").write_text("2 3\n1 1 -3\n2 2 -4\n1 2 2\n")
    result = cli("qubo", path)
    assert result.exit_code == 2 and "twice" in result.stderr
    assert solved(cli, "qubo", path, "--format", "triples")["value"] == -5
    assert solved(cli, "qubo", path, "--format", "biqmac")["value"] == -4


def test_qap_finds_the_least_cost(cli):
    flows, distances = np.loadtxt(EXAMPLES / "workshop.dat", skiprows=1).reshape(2, 6, 6)

    def cost(places):
        return (flows * distances[np.ix_(places, places)]).sum()

    found = solved(cli, "qap", EXAMPLES / "workshop.dat")
    assert found["value"] == cost(found["permutation"]) == min(map(cost, itertools.permutations(range(6))))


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
