"""CNF and WCNF files, against the truth of their clauses in every state."""

import bz2
import gzip
import itertools
import json
import lzma
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import io

STATES = list(itertools.product((0, 1), repeat=3))
LITERALS = st.lists(st.sampled_from([-3, -2, -1, 1, 2, 3]), max_size=4)
CLAUSES = st.lists(st.tuples(st.sampled_from([0, 0, 1, 7, 2**40, math.inf]), LITERALS), max_size=6)
GAPS = st.lists(st.sampled_from([" ", "\t", "\n", " \r\n  ", "\nc 1 h p cnf 0\n", " c %\n"]), min_size=1)


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.wcnf", **options):
        (tmp_path / name).write_text(text, "utf-8", newline="")
        return io.read_cnf(tmp_path / name, **options)

    return read


@settings(max_examples=100)
@given(CLAUSES, GAPS, st.sampled_from(["cnf", "old", "new"]), st.sampled_from(["", "\n%\n0\n\n", "\n0\n"]))
def test_any_layout_means_what_its_clauses_do(read, clauses, gaps, form, end):
    clauses = [(math.inf if form == "cnf" else weight, own) for weight, own in [*clauses, (2, [3, -3])]]
    top, count = 2**50, len(clauses)
    header = {"cnf": f"p cnf 3  {count} \n", "old": f"p wcnf 3 {count} {top}\n", "new": ""}[form]
    words = []
    for weight, own in clauses:
        words += {"cnf": [], "old": [min(weight, top)], "new": ["h" if weight == math.inf else weight]}[form]
        words += [*own, 0]
    body = "".join(f"{word}{gap}" for word, gap in zip(words, itertools.cycle(gaps)))
    problem = read(f"c made up\nc\n{header}{body}{end * (form != 'new')}")
    assert list(problem.labels) == [1, 2, 3] and len(problem.constraints) == count
    for x in STATES:
        false = {k: w for k, (w, own) in enumerate(clauses, 1) if all(x[abs(v) - 1] != (v > 0) for v in own)}
        assert problem.broken(x) == tuple(k for k, weight in false.items() if weight == math.inf)
        assert problem.value(x) == sum(weight for weight in false.values() if weight < math.inf)


def test_a_weight_just_below_a_huge_top_is_soft(read):
    readings, top = [], 2**63 - 1
    problem = read(f"p wcnf 1 3 {top}\n{top - 1} 1 0\n{top} 1 0\n{top + 1} 1 0\n", report=readings.append)
    assert problem.broken([0]) == (2, 3) and problem.value([0]) == float(top - 1)
    assert "2 hard and 1 soft clauses; the weights are so large" in str(readings[0])


def test_headers_and_endings_that_differ(read):
    assert read("p wcnf 2 2\n99 1 0\n0.5 2 0\n").value([0, 0]) == 99.5  # without a top all are soft
    assert read("p cnf 2 2\n1 0\n-1 2").broken([1, 0]) == (2,)
    assert read("p cnf 4 0\n").size == 4
    assert (
        read("h 1 0\n2 -1 0\n", "a.txt").value([1]) == read("2 -1 0", "a.txt", format="wcnf").value([1]) == 2
    )


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files(suffix, codec, tmp_path):
    (path := tmp_path / f"a.wcnf.{suffix}").write_bytes(packed := codec.compress(b"3 1 0\n"))
    problem = io.read_cnf(path)
    io.write_state(out := tmp_path / f"x.tsv.{suffix}", problem, [1])
    assert problem.value([0]) == 3 and codec.decompress(out.read_bytes()).split() == b"variable x 1 1".split()
    for damaged in packed[:-9], b"3 1 0\n" * 9:
        path.write_bytes(damaged)
        with pytest.raises(io.FileError, match=r"a\.wcnf"):
            io.read_cnf(path)


def test_many_clauses_are_read_in_bulk(read):
    rng = np.random.default_rng(0)
    literals, x = (
        rng.integers(1, 1000, (50_000, 3)) * rng.choice([-1, 1], (50_000, 3)),
        rng.integers(0, 2, 999),
    )
    problem = read("".join(f"2 {a} {b} {c} 0\n" for a, b, c in literals.tolist()))
    assert problem.value(x) == 2 * (x[abs(literals) - 1] != (literals > 0)).all(axis=1).sum()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p cnf 2 2\n1 0\nc\n2 -3 0\n", "line 4: a literal .* from -2 to 2, got -3"),
        ("p cnf 2 1\n1.5 0\n", "line 2: .*got 1.5"),
        ("p cnf 2 1\nx1 2 0\n", "line 2: 'x1' is not a number"),
        ("p cnf 2 1\nh 1 0\n", "line 2: 'h' is not a number"),
        ("c\np cnf 2 3\n1 0\n", "line 2: the header gives 3 clauses, but the file has 1"),
        ("p cnf 2 1\n1 0\n2 0\n", "gives 1 clause, but the file has 2"),
        ("p cnf 2 3\n1 0\n2 -1", "line 3: the last clause does not end in 0"),
        ("p wcnf 2 2 9\n1 1 0\n9", "line 3: the last clause"),
        ("h 1 0\n3 2", "line 2: the last clause"),
        ("h 1\nh 2 0\n", "line 2: .*a 0 is missing"),
        ("h 1 0\n-1 2 0\n", "line 2: .*weight from 0 up, got -1"),
        ("h 99999999999 0\n", "line 1: .* to 10000000"),
        ("p cnf 99999999999 1\n1 0\n", "line 1: .*10,000,000 variables"),
        ("p edge 2 1\ne 1 2\n", "line 1: expected 'p cnf"),
        ("My problem\np cnf 1 1\n1 0\n", "line 1: only comments"),
        ("1 2 0\n", "'p cnf variables clauses' is missing"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, cause):
    with pytest.raises(io.FileError, match=f"a.cnf.*{cause}"):
        read(text, "a.cnf")


def test_the_format_must_suit_the_file(read):
    for text, format, cause in (
        ("p cnf 1 0", "wcnf", "is cnf, not"),
        ("1 0", "lp", "cnf or"),
        ("c", None, "no cl"),
    ):
        with pytest.raises(io.FileError, match=cause):
            read(text, format=format)


def test_the_command_solves_clauses(cli, tmp_path):
    briefly = "--restarts", 32, "--steps", 200
    (path := tmp_path / "a.wcnf").write_text("h 1 2 0\n3 -1 0\n2 -2 0\n0 1 0\n5 0\n")
    found = json.loads(cli("qubo", path, "--json", "--out", tmp_path / "x.csv", *briefly).stdout)
    assert (found["x"], found["value"], found["variables"], found["broken_soft"]) == (
        [0, 1],
        7,
        [1, 2],
        [3, 5],
    )
    result = cli("qubo", path, "--initial", tmp_path / "x.csv", *briefly)
    assert "Value 7, keeping all 1 hard constraints and 2 of 4 soft ones" in result.stdout
    (path := tmp_path / "a.txt").write_text("p cnf 2 2\n1 -2 0\n0\n")
    result = cli("qubo", path, "--format", "cnf", *briefly)
    assert result.exit_code == 1 and "Broken constraints: 2" in result.stdout
