"""Distances as edge lists, such as from,to,km."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxneuro import io

INF = np.inf
RING = "a,b,3\nb,c,4\nc,d,5\nd,a,6\n"
MATRIX = [[0, 3, INF, 6], [3, 0, 4, INF], [INF, 4, 0, 5], [6, INF, 5, 0]]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "a.csv").write_text(text)
        readings = []
        problem = io.read_tsp(tmp_path / "a.csv", report=readings.append, **options)
        read.said = str(readings[0])
        return problem

    return read


@given(
    st.integers(0, 999),
    st.integers(3, 9),
    st.sampled_from(",;\t "),
    st.sampled_from(["", "n"]),
    st.booleans(),
)
def test_what_networkx_writes_is_read_back(read, seed, size, separator, prefix, directed):
    graph = nx.relabel_nodes(
        nx.connected_watts_strogatz_graph(size, 2, 0.5, seed=seed), lambda k: f"{prefix}{k}"
    )
    graph, lengths = graph.to_directed() if directed else graph, np.random.default_rng(seed)
    nx.set_edge_attributes(graph, {edge: int(lengths.integers(1, 99)) for edge in graph.edges}, "km")
    rows = [separator.join(["from", "to", "km"]), *nx.generate_edgelist(graph, separator, ["km"])]
    problem = read("\n".join(rows))
    expected = nx.to_numpy_array(graph, problem.names, weight="km", nonedge=INF)
    np.fill_diagonal(expected, 0)
    assert problem.matrix().tolist() == expected.tolist()
    assert ("each row is one direction" if directed else "each goes both ways") in read.said


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("My roads,,\nOrigin,Destination,Miles\n" + RING, {}),
        ("from,to,km\n" + RING.replace("b,c", "B,c") + "a,a,0\na,b,7", {}),
        ("id,minutes,to,from,distance (km),road\n1,9,b,a,3,A1\n2,9,c,b,4,A2\n3,9,d,c,5,A1\n4,9,a,d,6,B7", {}),
        ("from,to,km\n" + RING.replace("c,d", "c.,d").replace("d,a", "ｄ,a"), {}),
        ("from,to,km\n" + RING + "a,c,-1", {"no_road": -1}),
        ("from,to,km\n" + RING + "a,c,", {"no_road": "blank"}),
        ("from,to,km\n" + RING + "a,c,99", {"forbidden": 99}),
    ],
)
def test_one_ring_in_many_spellings(read, text, options):
    problem = read(text, **options)
    assert (problem.matrix().tolist(), problem.names) == (MATRIX, tuple("abcd"))


def test_a_one_way_street_among_roads_that_are_listed_both_ways(read):
    assert read("from,to,km\na,b,1\nb,a,2\nb,c,3\nc,b,3\nc,a,4").matrix().tolist() == [
        [0, 1, INF],
        [2, 0, 3],
        [4, 3, 0],
    ]


def test_three_numbered_edges_are_no_matrix(read):
    assert read("from,to,km\n2,1,5\n3,2,4\n1,3,2").length([0, 1, 2]) == 11


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to,km\n" + RING + "b,a,3", "line 2: .* 'a' to 'b' is listed both ways"),
        ("from,to,km,minutes\na,b,1,2\nb,c,3,4", "each of 'km', 'minutes' could hold"),
        ("from,to\na,b\nb,c", "no column holds their lengths"),
        ("from,to,km\n" + RING + "a,c,NA", "line 6: .* add no_road='NA'"),
        ("from,to,km\na,a,0\n" + RING + "a,c,-1", "line 7: .* add no_road=-1"),
        ("from,to,km\n" + RING + "a,,1", "line 6: column 'to': the cell is empty"),
        ("from,to,km\n-,-,km\n" + RING, "line 2: .* no edge joins '-' .* skip='2'"),
        ("from,to,km\n" + "a,b,1\nb,c,9\nc,a,0", "line 4: .* add no_road=0"),
        (RING, "head the columns from, to and distance"),
        ("from,to,km\n" + "".join(f"a{k},b{k},1\n" for k in range(2501)), "5,002 cities is past the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_doubtful_list_names_the_cause(read, text, message):
    with pytest.raises(io.FileError, match=message):
        read(text)
