"""The readers of graphs, QUBOs and assignments."""

import itertools
import json
import re
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from jaxneuro import io, plot, quadratic

EXAMPLES = Path(__file__).parent.parent / "examples"
PATH = [[0, 2, 0], [2, 0, -1.5], [0, -1.5, 0]]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="input.txt"):
        (tmp_path / name).write_text(text, "utf-8", newline="")
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "3 2\n1 2 2\n2 3 -1.5\n",
        "\ufeff# a path\r\n3 2 \r\n\r\n1\t2\t2\r\n 3 2 -1.5",
        "3 3\n1 2 1\n2 1 1\n2 3 -1.5\n",
        "1 2 2\n2 3 -1.5\n",
        "% from 0\n0,1,2\n1,2,-1.5\n",
        "10 20 2\n20 900 -1.5\n",
        "My graph\nSource;Target;Weight\n1;2;2\n2;3;-1,5\n",
        "Weight,Type,Source,Target,Id\n2,Undirected,a,b,7\n-1.5,Undirected,b,c,8\n",
        'Room 1,"Room, 2",2\n"Room, 2",Room 3,-1.5\n',
        "a b {'weight': 2}\nb c {'weight': -1.5}\n",
        "%%MatrixMarket matrix coordinate real symmetric\n% note\n3 3 2\n2 1 2\n3 2 -1.5\n",
    ],
)
def test_one_graph_in_many_spellings(saved, text):
    assert io.read_graph(saved(text)).matrix.toarray().tolist() == PATH


@pytest.mark.parametrize(
    "text",
    ["1 2\n2 3\n", "a b\nb c\n", "from,to\nNew York,Bonn\nBonn,Room 7\n", "source\ttarget\n0\t1\n1\t2\n"],
)
def test_edges_without_weights(saved, text):
    assert io.read_graph(saved(text)).matrix.toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("top", ["", "3\n", "3\n3 3\n", "c a triangle\n3 3\n", "p edge 3\n", "A triangle\n"])
@pytest.mark.parametrize("edge", ["e {} {}", "a {} {} 1", " E\t{}\t{}"])
def test_the_letter_before_a_dimacs_edge_is_no_node(saved, top, edge):
    graph = io.read_graph(saved(top + "\n".join(edge.format(*ends) for ends in ("12", "23", "13"))))
    assert list(graph.labels) == [1, 2, 3] and (graph.matrix.toarray() == 1 - np.eye(3)).all()


def test_another_word_before_every_edge_is_asked_about(saved):
    path = saved("edge,1,2\nedge,2,3\nedge,1,3\n")
    with pytest.raises(
        io.FileError, match="add source=2 target=3 weight='none' if it is a tag, or else weight=3"
    ):
        io.read_graph(path)
    assert io.read_graph(path, source=2, target=3, weight="none").size == 3
    assert io.read_graph(path, weight=3).matrix.sum() == 16
    assert list(io.read_graph(saved("a 1 2\nb 2 3\ne 1 3\n")).labels) == ["a", "1", "b", "2", "e"]


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("layout", ["bare", "size", "shape", "named", "indexed", "numbered", "commas"])
def test_a_square_table_is_a_qubo(saved, size, layout):
    matrix = np.random.default_rng(size).integers(-9, 0, (size, size)) / 2
    rows = [",".join(f"{value:g}" for value in row) for row in matrix]
    names = list("abcdefg"[:size]) if layout == "named" else list(map(str, range(size)))
    lines = {
        "bare": rows,
        "size": [f"{size}{',' * (size - 1)}", *rows],
        "shape": ["# Q", f"{size} {size}", *rows],
        "numbered": [",".join(names), *rows],
        "commas": [row.replace(",", ";").replace(".", ",") for row in rows],
    }.get(layout, [",".join(["", *names]), *map(",".join, zip(names, rows, strict=True))])
    if size > 1 or layout in ("bare", "size", "shape"):
        assert (io.read_qubo(saved("\n".join(lines))).matrix == matrix).all()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1 1 -2\n1 2 3\n2 2 -1\n", {"matrix": 9, "biqmac": 3, "triples": 0}),
        ("3 3\n1 1 -2\n1 2 3\n2 3 -1\n", {"matrix": 10, "biqmac": 2, "triples": 0}),
        ("i,j,value\n0,0,-2\n0,1,3\n", {"biqmac": 4, "triples": 1}),
        ("2 2\n1 2 3\n2 1 4\n", {"triples": 7}),
        ("value,j,i,note\n2,1,1,a\n3,2,1,b\n", {"biqmac": 8, "triples": 5}),
        ("3 3\n0 0 -2\n0 1 3\n1 1 -1\n", {"matrix": 3}),
    ],
)
def test_a_doubtful_qubo_is_offered_just_the_formats_that_read_it(saved, text, values):
    with pytest.raises(io.FileError) as doubt:
        io.read_qubo(saved(text))
    offered = {
        name: io.read_qubo(saved(text), format=name)
        for name in re.findall(r"format='(\w+)'", str(doubt.value))
    }
    assert {name: problem.value(np.ones(problem.size)) for name, problem in offered.items()} == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3\n-1,2\n0,-1\n", "line 1: the size is given as 3, but 2 rows"),
        ("-1,2,3,4\n0,-1,2,3\n", "not a square"),
        ("-1,2\n,-1\n", "line 2: .*empty"),
        ("2 3\n1 1 -1\n1 2 3\n", "3 entries are announced"),
    ],
)
def test_a_table_that_no_format_reads_is_offered_none(saved, text, cause):
    with pytest.raises(io.FileError, match=cause):
        io.read_qubo(saved(text))


def test_counts_keep_lone_nodes_and_a_doubt_needs_the_format(saved):
    assert io.read_graph(saved("5 1\n1 2 1\n")).size == 5 and io.read_graph(saved("7 0\n")).size == 7
    doubtful = saved("3 2\n1 2\n1 3\n")
    with pytest.raises(io.FileError, match="line 1: this could be an edge or the counts"):
        io.read_graph(doubtful)
    assert [io.read_graph(doubtful, format=name).matrix.sum() for name in ("gset", "edges")] == [4, 6]


def test_long_files_read_as_short_ones_do(saved):
    graph = nx.gnm_random_graph(3000, 12_000, seed=0)
    body = "".join(f"{a + 1} {b + 1} 1\n" for a, b in graph.edges)
    assert (io.read_graph(saved("3000 12000\n" + body)).matrix != nx.adjacency_matrix(graph)).nnz == 0
    for last, cause in (
        ("1 3001 1", "expected a number from 1 to 3000"),
        ("1 2", "column 3: the cell is empty"),
    ):
        with pytest.raises(io.FileError, match=f"line 12003: {cause}"):
            io.read_graph(saved(f"3000 12001\n\n{body}{last}\n"))


def test_each_qubo_format_counts_its_own_way(saved, tmp_path):
    triples = "2 2\n1 1 -1\n1 2 3\n"
    assert io.read_qubo(saved(triples, "a.SPARSE")).value([1, 1]) == 5
    assert io.read_qubo(saved(triples), format="triples").value([1, 1]) == 2
    assert io.read_qubo(saved("c note\np qubo 0 3 1 1\n0 0 -1\nc more\n0 1 3\n")).value([1, 1, 1]) == 2
    with pytest.raises(io.FileError, match="twice or once"):
        io.read_qubo(saved(triples))
    matrix = np.random.default_rng(0).integers(-9, 9, (4, 4)) / 4
    for full, form in itertools.product([matrix, matrix + matrix.T], [np.asarray, scipy.sparse.coo_array]):
        scipy.io.mmwrite(tmp_path / "q.mtx", form(full))
        assert (io.read_qubo(tmp_path / "q.mtx").matrix.toarray() == full).all()


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (io.read_graph, "3 3\n1 2 1\n2 3 1\n", "line 1: 3 entries are announced, but 2 follow"),
        (io.read_graph, "3 2\n1 2 1\n0 2 1\n", "line 3: expected a number from 1 to 3"),
        (io.read_graph, "3 2\n1 2 1\n2 x 1\n", "line 3: .*'x' is not a number"),
        (io.read_graph, "1 2 1\n2 3 nan\n", "line 2"),
        (io.read_graph, "1 2 1\n2.5 3 1\n", "line 2: .*whole"),
        (io.read_graph, "a,b,1\nb,,1\n", "line 2: .*empty"),
        (io.read_graph, "0 1 1 0\n1 0 0 1\n", "got 4 columns"),
        (io.read_graph, "99999999999 1\n1 2 1\n", "line 1: .*from 1 to 10,000,000"),
        (io.read_qubo, "2 2\n1 2 3\n2 1 3\n", "line 3: this format lists one triangle"),
        (io.read_qubo, "p qubo 0 2 1 1\n0 0 1\n", "line 1: 2 entries are announced"),
        (io.read_qubo, "%%MatrixMarket matrix coordinate complex general\n1 1 1\n1 1 1 1\n", "got complex"),
        (io.read_qubo, "%%MatrixMarket matrix array real general\n900000 900000\n1\n", "line 2: .*announced"),
        (io.read_qap, "2\n0 1\n1 0\n0 2\n2\n", "line 5: .*8 numbers, but 7 follow"),
        (io.read_qap, "1\n1\n2\n3\n", "line 4: more numbers"),
        (io.read_qap, "1\n1\nx\n", "line 3: 'x' is not a number"),
        (io.read_qap, "100000\n1\n", "line 1: .*from 1 to 1,000"),
    ],
)
def test_bad_files_name_the_line_and_the_cause(saved, read, text, cause):
    with pytest.raises(io.FileError, match=cause):
        read(saved(text, "input.sparse"))


def test_published_files(data):
    for name in "chr12a", "bur26a", "tai50a":
        _, value, *places = map(int, (data / "qaplib" / f"{name}.sln").read_text().split())
        assert io.read_qap(data / "qaplib" / f"{name}.dat").value(np.array(places) - 1) == value
    graph = io.read_graph(data / "gset" / "G70")
    assert (graph.size, graph.matrix.nnz) == (10_000, 2 * 9999)


@pytest.mark.optimized
def test_a_biq_mac_file_reaches_its_published_value(cli, data):
    assert json.loads(cli("qubo", data / "qubo" / "bqp50-1.sparse", "--json").stdout)["value"] == -2098


def test_an_accent_is_the_same_however_it_is_stored(saved):
    graph = io.read_graph(saved("source,target\nZo\u00eb,Al\nZoe\u0308,Bo\n"))
    assert list(graph.labels) == ["Zo\u00eb", "Al", "Bo"]
    state = saved("Side,note,Node\n0,,Bo\n1,alone,Zoe\u0308\n0,,Al\n")
    assert io.read_state(state, graph).tolist() == [1, 0, 0]


def test_names_stay_text_in_a_table_and_a_picture(saved, tmp_path):
    graph = io.read_graph(saved("=1+1,$a^{$,1\n'b,=1+1,2\n"))
    io.write_state(tmp_path / "out.csv", graph, [1, 0, 0])
    assert "\n'=1+1,1\n" in (tmp_path / "out.csv").read_text()
    assert io.read_state(tmp_path / "out.csv", graph).tolist() == [1, 0, 0]
    plot.cut(graph, [1, 0, 0]).figure.draw_without_rendering()
    with pytest.raises(io.FileError, match="is missing"):
        io.read_state(saved("node,side\n'b,1\n"), graph)
    ring = quadratic.MaxCut.from_networkx(nx.cycle_graph(100))
    assert plot.cut(ring, np.arange(100) % 2).get_title() == "Cut 100: 100 of 100 edges cross"


@pytest.mark.parametrize(
    ("name", "read", "first_row"),
    [
        ("projects.qubo", io.read_qubo, "variable,x\n0,1\n"),
        ("workshop.dat", io.read_qap, "facility,place\n1,2\n"),
    ],
)
def test_a_state_is_written_with_the_numbers_of_its_file_and_read_back(tmp_path, name, read, first_row):
    problem = read(EXAMPLES / name)
    state = [1, 0, *(range(2, problem.size) if read is io.read_qap else [1] * (problem.size - 2))]
    io.write_state(tmp_path / "out.csv", problem, state)
    assert (tmp_path / "out.csv").read_text().startswith(first_row)
    assert io.read_state(tmp_path / "out.csv", problem).tolist() == state


def test_a_dimacs_header_may_count_both_directions(tmp_path):
    (tmp_path / "graph.col").write_text("p edge 3 4\ne 1 2\ne 2 3\n")
    assert io.read_graph(tmp_path / "graph.col").value([0, 1, 0]) == 2
