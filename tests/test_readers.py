"""For every reader, any text gives a result or our own error, and no header can take the memory."""

import contextlib
import functools
import inspect
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import _files, io, tsp

TSPLIB = "TYPE: TSP\nDIMENSION: {}\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 3 4\n3 5 1\nEOF\n"
EXPLICIT = (
    "TYPE: ATSP\nDIMENSION: {}\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: FULL_MATRIX\n"
    "EDGE_WEIGHT_SECTION\n0 1 2\n3 0 4\n5 6 0\n"
)
MPS = "ROWS\n N z\n L c\nCOLUMNS\n x z 2 c 1\nRHS\n b c 7\nBOUNDS\n BV b x\nENDATA\n"
SIZED = {
    "cities.tsp": ("read_tsp", TSPLIB),
    "roads.atsp": ("read_tsp", EXPLICIT),
    "graph": ("read_graph", "{} 2\n1 2 1\n2 3 -1\n"),
    "graph.mtx": ("read_graph", "%%MatrixMarket matrix coordinate real symmetric\n{0} {0} 2\n2 1 1\n3 2 4\n"),
    "problem.sparse": ("read_qubo", "{} 2\n1 1 -1\n2 3 4\n"),
    "problem.qubo": ("read_qubo", "p qubo 0 {} 1 1\n0 0 -1\n1 2 4\n"),
    "logic.cnf": ("read_cnf", "c three\np cnf {} 2\n1 -2 0\n2 3 0\n"),
    "logic.wcnf": ("read_cnf", "p wcnf {} 3 9\n9 1 -2 0\n0 2 3 0\n4 -3 0\n"),
    "places.dat": ("read_qap", "{}\n0 1 2\n1 0 3\n2 3 0\n\n0 5 6\n5 0 7\n6 7 0\n"),
}
"""Files whose header gives their size, which is 3."""


def read_patterns(path):
    found = io.read_patterns(path, ["-1"])
    return found.x, found.y


read_tour = functools.partial(io.read_tour, problem=tsp.Problem.from_points([[0, 0], [1, 0], [0, 1]]))
SAMPLES = {name: (getattr(io, reader), text.format(3)) for name, (reader, text) in SIZED.items()} | {
    "stops.csv": (io.read_tsp, "name;lat;lon\nA;48,2;16,4\nB;47,1;15,4\nC;46,6;14,3\n"),
    "roads.csv": (io.read_tsp, ",A,B,C\nA,0,1,2\nB,1,0,3\nC,2,3,0\n"),
    "listed.csv": (io.read_tsp, "from,to,km\nA,B,1.5\nB,C,2\nC,A,3\n"),
    "route.tour": (read_tour, "TYPE: TOUR\nDIMENSION: 3\nTOUR_SECTION\n1\n3\n2\n-1\n"),
    "route.csv": (read_tour, "order,row,name\n1,1,a\n2,3,c\n3,2,b\n"),
    "edges.csv": (io.read_graph, "from,to,weight\nA,B,1.5\nB,C,2\n"),
    "patterns.csv": (read_patterns, "id,x,y,kind\n1,0.5,2,a\n2,1.5,3,b\n3,2.5,1,a\n"),
    "square.csv": (io.read_qubo, ",a,b\na,-1,2.5\nb,0,-3\n"),
    "plan.lp": (io.read_programme, "Max\n z: 2 x + y\nst\n c: x + 3 y <= 7\nBinary\n x\nGeneral\n y\nEnd\n"),
    "pairs.lp": (io.read_programme, "Max\n z: x\nst\n c: x - [ 2 x * y - y ^ 2 ] <= 1\nBinary\n x y\nEnd\n"),
    "pairs.mps": (io.read_programme, MPS.replace("ENDATA", "QCMATRIX c\n x x 2\nENDATA")),
    "new.wcnf": (io.read_cnf, "h 1 -2 0\n3 2 0\n"),
    "plan.mps": (io.read_programme, MPS),
    "drawn.txt": (io.read_bitmap, "#.#\n.?.\n##.\n"),
    "cells.csv": (io.read_bitmap, "1,0,1\n0,1,0\n"),
}
PIECES = [*'0123-+.,;:\t\n "#%?e\0é²٣', "", "nan", "inf", "1e999", "9" * 12, "9" * 5000, "\n\n", "EOF", "p "]


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=60)
@given(edits=st.lists(st.tuples(st.integers(0, 130), st.integers(0, 6), st.sampled_from(PIECES)), max_size=4))
def test_any_edit_gives_a_result_or_our_error(name, edits, tmp_path):
    reader, text = SAMPLES[name]
    for place, removed, added in edits:
        place %= len(text) + 1
        text = text[:place] + added + text[place + removed :]
    (tmp_path / name).write_text(text, "utf-8")

    def only_its_own(keyword, values):
        assert (
            keyword in inspect.signature(io.read_patterns if reader is read_patterns else reader).parameters
        )
        return keyword, []

    with contextlib.suppress(io.FileError) if edits else contextlib.nullcontext():
        with _files.spelling_options(only_its_own):
            found = reader(tmp_path / name)
        assert "nan" not in repr([getattr(found, "table", None), getattr(found, "points", None)])


@pytest.mark.parametrize("name", SAMPLES)
def test_windows_files_read_alike(name, tmp_path):
    reader, text = SAMPLES[name]
    (tmp_path / name).write_text(text, "utf-8")
    clean = content(reader(tmp_path / name))
    (tmp_path / name).write_text(f"\n{text}\n\n", "utf-8-sig", newline="\r\n")
    assert content(reader(tmp_path / name)) == clean


def test_a_text_past_the_limit_is_refused_and_one_at_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "MAX_CHARACTERS", 16)
    monkeypatch.setattr(_files, "_PIECE", 4)
    (path := tmp_path / "a.csv").write_text("1,2\n" * 4, newline="\r\n")
    assert io.read_table(path).rows == [["1", "2"]] * 4
    path.write_text("1,2\n" * 5)
    with pytest.raises(io.FileError, match="longer than the limit of 16"):
        io.read_table(path)


def content(result):
    fields = getattr(result, "__dict__", {"": result})
    return repr({name: x.toarray() if hasattr(x, "toarray") else x for name, x in fields.items()})


def test_a_reader_is_imported_only_when_it_is_used(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2")
    script = "import sys; from jaxneuro import io; io.read_table(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.csv"], text=True).split()
    assert "numpy" in imported and not {"jax", "scipy", "PIL", "safetensors"} & set(imported)
    assert all(getattr(io, name).__name__ == name and name in dir(io) for name in io.__all__)
    assert not hasattr(io, "read_nothing")


CAPPED = """
import resource, sys
from jaxneuro import io
readers = [getattr(io, name) for name in sys.argv[1::2]]
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**27, -1))
resource.setrlimit(resource.RLIMIT_CPU, (60, -1))
for reader, path in zip(readers, sys.argv[2::2]):
    try:
        reader(path)
    except io.FileError as error:
        print(error.cause)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_a_header_that_claims_a_billion_is_refused_under_a_memory_cap(tmp_path):
    files, arguments = SIZED | {"picture.pgm": ("read_bitmap", "P5 1000 {} 255\n")}, []
    for name, (reader, text) in files.items():
        (tmp_path / name).write_text(text.format(10**9))
        arguments += [reader, tmp_path / name]
    causes = subprocess.check_output([sys.executable, "-c", CAPPED, *arguments], text=True).splitlines()
    assert len(causes) == len(files)
    assert all("limit" in cause or "from 1 to" in cause for cause in causes), causes
