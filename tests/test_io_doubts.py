"""Cities and graphs in files that can be read in two ways: the reader asks, and its option settles it."""

import gzip
import itertools
import re

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import io, tsp

INF = np.inf
ROADS = [[0, 4, INF, 6], [4, 0, 5, 9], [INF, 5, 0, 3], [6, 9, 3, 0]]
CHART = [[0, 1270, 950], [1270, 0, 840], [950, 840, 0]]
PLACES = [[40.5, -3.75], [-33.9, 151.2], [48.9, 2.4]]
POINTS = [[1, 2], [3, 4], [5, 1]]
SQUARE = "DIMENSION: 4\nEDGE_WEIGHT_TYPE: {}\nNODE_COORD_SECTION\n1 {} .1\n2 .4 .4\n3 .1 .4\n4 .4 .1\n"


@pytest.fixture
def read(tmp_path):
    def read(reader, text, **options):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        readings = []
        result = reader(tmp_path / "a.csv", report=readings.append, **options)
        (read.reading,) = readings
        return result

    return read


def cities(problem):
    return (problem.points if problem.table is None else problem.table).round(9).tolist()


def roads(mark, diagonal="0"):
    return ",a,b,c,d\na,=,4,_,6\nb,4,=,5,9\nc,_,5,=,3\nd,6,9,3,=".replace("_", f"{mark}").replace(
        "=", f"{diagonal}"
    )


def shortest(problem):
    return min(problem.length([0, *rest]) for rest in itertools.permutations(range(1, problem.size)))


def best_cut(graph):
    return graph.value(list(itertools.product([0, 1], repeat=graph.size))).max()


def short(value):
    return value[:30] if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("text", "advice", "options", "expected"),
    [
        (roads(-1, -1), "no_road=-1", {"no_road": -1}, ROADS),
        (roads("", ""), "no_road='blank'", {"no_road": "blank"}, ROADS),
        (roads(0), "no_road=0", {"no_road": 0}, ROADS),
        (roads("NA"), "no_road='NA'", {"no_road": "NA"}, ROADS),
        (roads("NaN"), "no_road='NaN'", {"no_road": "NaN"}, ROADS),
        (roads("nan"), "no_road='nan'", {"no_road": np.nan}, ROADS),
        (roads("closed", "X"), "`no_road`", {"no_road": ["closed", "-"]}, ROADS),
        (roads(-1), "no_road='none'", {"no_road": "none"}, np.nan_to_num(ROADS, posinf=-1).tolist()),
        (
            "\tA\tB\tC\nA\t0\t1.270\t950\nB\t1.270\t0\t840\nC\t950\t840\t0",
            "decimal='comma'",
            {"decimal": ","},
            CHART,
        ),
        ("0,1.270,950\n1.270,0,840\n950,840,0", "decimal='comma'", {"decimal": "comma"}, CHART),
        (',A,B\nB,"1,270"\nC,950,840', "decimal='point'", {"decimal": "point"}, CHART),
        ("id,east,north\n1,1,2\n2,3,4\n3,5,1", "`x` and `y`", {"x": "East", "y": 3}, POINTS),
        ("7,1270,950\n1270,8,840\n950,840,9", "kind='matrix'", {"kind": "matrix"}, CHART),
        ("name,x,y\nA,1,2\nB,3,4\nC,5,1\nTotal,9,7", "skip='5'", {"skip": "5"}, POINTS),
        ("name,x,y\n,m,m\nA,1,2\nB,3,4\nC,5,1", "skip='2'", {"skip": "2"}, POINTS),
        ("3\n0 1270 950\n1270 0 840\n950 840 0", "skip='1'", {"skip": "1"}, CHART),
        ('name,at\nA,"(1, 2)"\nB,"(3, 4)"\nC,"(5, 1)"', "kind='xy'", {"kind": "xy"}, POINTS),
        ("A,40.5,N,3.75,W\nB,33.9,S,151.2,E\nC,48.9,N,2.4,E", "kind='latlon'", {"kind": "latlon"}, PLACES),
        (
            "lat,lon,h\n40.5,-3.75,N\n33.9,151.2,S\n48.9,2.4,N",
            "`lat` and `lon`",
            {"lat": "lat,h", "lon": "lon"},
            PLACES,
        ),
        (
            "LatD,LatM,NS,LonD,LonM,EW\n40,30,N,3,45,W\n33,54,S,151,12,E\n48,54,N,2,24,E",
            "`lat` and `lon`",
            {"lat": "LatD,LatM", "lon": "4,5"},
            PLACES,
        ),
        ("x,y,n\n1,2,é\n3,4,b\n5,1,c".encode("cp1252"), "`encoding`", {"encoding": "cp1252"}, POINTS),
        ("x\ty\n1\t2\n3\t4\n5\t1".encode("utf-16"), "`encoding`", {"encoding": "utf-16"}, POINTS),
        ("x\ty\n1\t2\n3\t4\n5\t1".encode("utf-16-le"), "`encoding`", {"encoding": "utf-16-le"}, POINTS),
    ],
    ids=short,
)
def test_a_doubt_about_cities_names_the_option_that_settles_it(read, text, advice, options, expected):
    with pytest.raises(io.FileError, match=re.escape(advice)):
        read(io.read_tsp, text)
    assert cities(read(io.read_tsp, text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("city,lat,NS,lon,EW\nA,40.5,N,3.75,W\nB,33.9,S,151.2,E\nC,48.9,N,2.4,E", PLACES),
        ("lat,lat_dir,lon,lon_dir\n40.5,North,3.75,West\n33.9,South,151.2,East\n48.9,North,2.4,East", PLACES),
        ("lat,lon,region\n40.5,-3.75,South\n-33.9,151.2,North\n48.9,2.4,South", PLACES),
        ("name,lat,lon\nA,40.5°,-3.75°\nB,-33.9°,151.2°\nC,48.9°,2.4°", PLACES),
        ("lat;lon\n40°30'N;3°45'00\"W\nS 33°54';151,2 E\n48.9° N;2°24′", PLACES),
        ('stop,coordinates\nA,"40.5, -3.75"\nB,"-33.9, 151.2"\nC,"48.9, 2.4"', PLACES),
        ("stop;lon/lat\nA;-3.75,40.5\nB;151.2,-33.9\nC;2.4,48.9", PLACES),
        ("name,WKT\nA,POINT (-3.75 40.5)\nB,POINT (151.2 -33.9)\nC,POINT (2.4 48.9)", PLACES),
        ("name,x,y,z score\nA,1,2,100\nB,3,4,900\nC,5,1,100", POINTS),
        ("x (m),y (m),z (rank),x error\n1,2,1,0\n3,4,9,0\n5,1,1,0", POINTS),
        ("sep=;\nx;y;note\n1;2;a,1\n3;4;b,2\n5;1;c,3", POINTS),
        ("```csv\nx,y\n1,2\n3,4\n5,1\n```", POINTS),
        ("Miles\n,A,B\nB,1270\nC,950,840", CHART),
        (",B,C\nA,1270,950\nB,,840", CHART),
        ("0,1270,950\n0,0,840\n0,0,0", CHART),
        ("C,B,A,from\n950,1270,0,A\n840,0,1270,B\n0,840,950,C", CHART),
        ("0,0,7\n0,0,7\n7,7,0", [[0, 0, 7], [0, 0, 7], [7, 7, 0]]),
        ("0,5,12000\n5,0,12000\n12000,12000,0", [[0, 5, 12000], [5, 0, 12000], [12000, 12000, 0]]),
        ("id x y\n10 1.270 9.500\n11 2.320 8.400", [[1.27, 9.5], [2.32, 8.4]]),
    ],
    ids=short,
)
def test_cities_with_one_reading(read, text, expected):
    assert cities(read(io.read_tsp, text)) == expected


def test_the_reading_says_what_was_used_and_assumed(read):
    assert shortest(read(io.read_tsp, roads(-1), no_road=-1)) == 18
    assert read.reading.notes == ["no edge in 2 cells"]
    read(io.read_tsp, "Stops\n# mine\nname,x,y,z score\nA,1,2,100\nB,3,4,900")
    assert str(read.reading) == (
        "Read 2 rows as points; x: x; y: y; names: name; left out: z score; "
        "passed over 1 title line and 1 comment"
    )
    read(io.read_tsp, "Amsterdam,52.37,4.90\nAthens,37.98,23.73\nBern,46.95,7.45")
    assert "kind='latlon'" in str(read.reading)


def test_tsplib_rounding_and_degrees(read):
    assert shortest(read(io.read_tsp, SQUARE.format("EUC_2D", 0.1))) == 0
    assert "rounding erases" in str(read.reading)
    pairs = "".join(f"{k + 1} {k // 2 * 7.5} 0\n" for k in range(4))  # two places, with two cities at each
    read(io.read_tsp, f"DIMENSION: 4\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n{pairs}")
    assert not read.reading.notes
    assert shortest(read(io.read_tsp, SQUARE.format("EUC_2D", 0.1), kind="xy")) == pytest.approx(1.2)
    quarter = read(io.read_tsp, "DIMENSION: 2\nEDGE_WEIGHT_TYPE: GEOM\nNODE_COORD_SECTION\n1 0 7.5\n2 0 97.5")
    assert quarter.matrix()[0, 1] == pytest.approx(np.pi / 2 * 6371.0088)
    with pytest.raises(io.FileError, match="line 4: 730 is no latitude"):
        read(io.read_tsp, SQUARE.format("GEO", 730))


@pytest.mark.parametrize(
    ("layout", "listed"), [("EDGE_LIST", "1 2\n3 2\n3 4\n4 1\n-1"), ("ADJ_LIST", "1 2 4 -1\n3 2 4 -1\n-1")]
)
def test_listed_edges_are_the_only_edges(read, layout, listed):
    section = f"EDGE_DATA_FORMAT : {layout}\nEDGE_DATA_SECTION\n{listed}\nEOF\n"
    ring = [[0, 1, INF, 1], [1, 0, 1, INF], [INF, 1, 0, 1], [1, INF, 1, 0]]
    assert cities(read(io.read_tsp, f"TYPE : HCP\nDIMENSION : 4\n{section}")) == ring
    sparse = read(io.read_tsp, SQUARE.format("EUC_2D", 0.1) + section, kind="xy")
    assert shortest(sparse) == pytest.approx(0.6 + 0.6 * 2**0.5)
    for fault, cause in (
        (section.replace("\n-1\nEOF", " 3"), "cut short"),
        (section.replace("4", "5"), "no city"),
    ):
        with pytest.raises(io.FileError, match=cause):
            read(io.read_tsp, f"TYPE : HCP\nDIMENSION : 4\n{fault}")


@pytest.mark.parametrize(
    ("text", "cut"),
    [
        ("Source,Target,Type,Id\n1,2,Undirected,0\n2,3,Undirected,1\n3,1,Undirected,2\n3,4,Undirected,3", 3),
        ("#ai,#ml\n#ml,#jax\n#jax,#ai\nbob,#ai\nann,bob", 4),
        ("1,2\n2,1\n2,3\n3,2\n1,3\n3,1", 2),
        ("c a five-ring\np edge 5 5\ne 1 2\ne 2 3\ne 3 4\ne 4 5\ne 5 1", 4),
        ("p sp 3 4\na 1 2 7\na 2 1 7\nc between\na 2 3 4\na 3 2 4", 11),
        (",a,b,c,d\na,0,1,0,1\nb,1,0,1,0\nc,0,1,0,1\nd,1,0,1,0", 4),
        (";a;b;c\na;;2,5;\nb;2,5;;1\nc;;1;", 3.5),
        ("0 1 1 0\n1 0 0 1\n1 0 0 1\n0 1 1 0", 4),
        ("Vertex1\tVertex2\tweight\tid\na\tb\t2\te1\nb\tc\t3\te2", 5),
        ("weight,to_city,from_city\n2,a,b\n3,b,c", 5),
        ("# SNAP\n" * 99 + "# FromNodeId\tToNodeId\n0\t1\n0\t2\n2\t3\n3\t1", 4),
        ("# weight source target\n5 1 2\n6 2 3\n7 3 4\n8 4 5\n9 5 6", 35),
        ("source,target,weight\nsource,a,1\na,target,2", 3),
    ],
    ids=short,
)
def test_graphs_with_one_reading(read, text, cut):
    assert best_cut(read(io.read_graph, text)) == cut


@pytest.mark.parametrize(
    ("text", "advice", "options", "cut"),
    [
        ("person1,person2\nAnn,Bob\nBob,Cy\nCy,Ann", "header=True", {"header": True}, 2),
        ("Al,Di\nAnn,Bob\nBob,Cy\nCy,Ann", "header=False", {"header": False}, 3),
        ("node1,node2\nnode3,node4\nnode4,node5", "header=False", {"header": False}, 3),
        ("0,5,1\n5,0,2\n1,2,0", "format='edges' or 'matrix'", {"format": "matrix"}, 7),
        ("from,to,km\na,b,3\nb,c,4", "weight='COLUMN'", {"weight": "km"}, 7),
        ("from,to,rank\na,b,3\nb,c,4", "weight='none'", {"weight": "none"}, 2),
        ("1 2 1082040961\n2 3 1082155839", "weight='none'", {"weight": "none"}, 2),
        ("1,2,4,1289\n2,3,2,1290", "`weight`", {"weight": 3}, 6),
        ("n,who,km,whom\n1,a,3,b\n2,b,4,c", "`source`", {"source": "who", "target": 4, "weight": "KM"}, 7),
        (",a,b,c\na,0,1,0\nb,2,0,1\nc,0,0,0", "repeats='add'", {"repeats": "add"}, 4),
        ("My graph\na b 2\nb c 3", "skip='1'", {"skip": "1"}, 5),
        ("1\t2\t1.270\n2\t3\t950", "decimal='comma'", {"decimal": "comma"}, 2220),
        ("u,v\nZürich,b".encode("cp1252"), "`encoding`", {"encoding": "cp1252"}, 1),
    ],
    ids=short,
)
def test_a_doubt_about_a_graph_names_the_option_that_settles_it(read, text, advice, options, cut):
    with pytest.raises(io.FileError, match=advice):
        read(io.read_graph, text)
    assert best_cut(read(io.read_graph, text, **options)) == cut


@pytest.mark.parametrize("header", ["", "source,target,weight\n"])
@pytest.mark.parametrize("nodes", ["1234", "abcd"])
@pytest.mark.parametrize("row", range(4))
def test_an_edge_without_its_weight_is_named(read, header, nodes, row):
    text = header + "".join(f"{nodes[k]},{nodes[k - 3]},{'2' * (k != row)}\n" for k in range(4))
    with pytest.raises(io.FileError, match=f"line {row + 1 + bool(header)}: column .*: the cell is empty"):
        read(io.read_graph, text)


def test_names_that_may_be_one_are_pointed_out(read):
    assert read(io.read_graph, "Ann,Bo,1\nBo,Cy,2\nCy,Ann.,3").size == 4
    assert "spelling tells nodes apart, as Ann and Ann." in read.reading.notes


def test_repeated_edges(read):
    both, some = "a,b\nb,a\nb,c\nc,b", "a,b\nb,a\nb,c"
    for text, repeats, cut in (both, None, 2), (both, "add", 4), (some, None, 3), (some, "once", 2):
        assert best_cut(read(io.read_graph, text, repeats=repeats)) == cut
        assert "repeats=" in str(read.reading)
    with pytest.raises(io.FileError, match="another weight"):
        read(io.read_graph, "a,b,1\nb,a,2", repeats="once")


@settings(max_examples=30)
@given(
    st.integers(0, 999), st.integers(5, 9), st.sampled_from(",;\t| "), st.sampled_from(["", "n", "#n", "é-"])
)
def test_what_networkx_writes_is_read_back(read, seed, size, separator, prefix):
    graph = nx.relabel_nodes(
        nx.connected_watts_strogatz_graph(size, 4, 0.5, seed=seed), lambda k: f"{prefix}{k}"
    )
    for a, b in graph.edges:
        graph[a][b]["weight"] = (seed + 7 * int(a[-1]) * int(b[-1])) % 9 + 0.5
    edges = "\n".join(nx.generate_edgelist(graph, separator, ["weight"]))
    rows = [[name, *map(str, row)] for name, row in zip(graph, nx.to_numpy_array(graph), strict=True)]
    matrix = "\n".join(map(separator.join, [["node", *graph], *rows]))
    for text in edges, separator.join(["from", "to", "weight"]) + "\n" + edges, matrix:
        found = read(io.read_graph, text)
        assert (found.matrix.toarray() == nx.to_numpy_array(graph, list(map(str, found.labels)))).all()


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
def test_what_scipy_writes_is_read_back(tmp_path, form):
    matrix = np.arange(16).reshape(4, 4)
    for full, symmetry in (matrix.astype(np.uint32), "general"), (matrix - matrix.T, "skew-symmetric"):
        scipy.io.mmwrite(tmp_path / "q.mtx", form(full), symmetry=symmetry)
        assert (io.read_qubo(tmp_path / "q.mtx").matrix.toarray() == full).all()


def test_the_format_and_the_header_are_both_obeyed(read):
    assert read(io.read_graph, "9 2\n1 2\n2 3\n", format="gset", header=True).size == 9
    numbered = "0 1 2\n1 1 -1\n1 2 3\n"
    assert read(io.read_qubo, numbered, format="triples", header=True).value([1, 1]) == 2


def test_comments_may_come_anywhere_in_a_qubo(read):
    text = (
        "# two bits\n2 3\n# first come the entries on the diagonal\n1 1 -1\n2 2 -2\n# then the rest\n1 2 2\n"
    )
    assert read(io.read_qubo, text, format="biqmac").value([[0, 1], [1, 1]]).tolist() == [-2, 1]
    assert "count twice" in str(read.reading)


def test_limits_are_checked_before_any_cell_is_converted(read, tmp_path, monkeypatch):
    monkeypatch.setattr(io.Table, "numbers", None)
    monkeypatch.setattr("jaxneuro._limits.MAX_MATRIX_CITIES", 3)
    with pytest.raises(io.FileError, match="4 cities is past the limit"):
        read(io.read_tsp, roads(1))
    monkeypatch.setattr("jaxneuro.io._table.MAX_CELLS", 1000)
    monkeypatch.setattr("jaxneuro.io._table._split", None)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1,2,3,4\n" * 400))
    for reader in io.read_table, io.read_tsp, io.read_graph:
        with pytest.raises(io.FileError, match="more cells than the limit"):
            reader(tmp_path / "a.gz")


def test_a_long_table_reads_as_a_short_one_does(read, monkeypatch):
    monkeypatch.setattr("jaxneuro.io._table._BLOCK", 16)
    rows = "1.250;3\n" * 70
    assert cities(read(io.read_tsp, f"x;y\n{rows}2,5;3"))[::70] == [[1250, 3], [2.5, 3]]
    with pytest.raises(io.FileError, match="line 72: column 'y': 'oops'"):
        read(io.read_tsp, f"x;y\n{rows}2;oops")


@pytest.mark.parametrize("name", ["r.csv.gz", "r.tsv.gz", "r.tour.GZ"])
def test_a_name_that_ends_in_gz_is_compressed(tmp_path, name):
    problem = tsp.Problem.from_points(POINTS)
    io.write_tour(tmp_path / name, problem, [2, 0, 1])
    start = {"csv": b"order,row", "tsv": b"order\trow", "tour": b"NAME"}[name.split(".")[1]]
    assert gzip.decompress((tmp_path / name).read_bytes()).startswith(start)
    assert io.read_tour(tmp_path / name, problem).tolist() == [2, 0, 1] and len(list(tmp_path.iterdir())) == 1


def test_outputs_that_would_be_lost_or_misnamed_are_refused(tmp_path):
    with open(tmp_path / "log", "a") as log:
        for path in "/dev/stdout", f"/dev/fd/{log.fileno()}", tmp_path / ("n" * 300), tmp_path / "r.xlsx":
            with pytest.raises(io.FileError, match="written"):
                io.write_table(path, ["a"], [[1]])
    with pytest.raises(io.FileError, match="not compressed"):
        io.save(tmp_path / "net.gz", [1])
