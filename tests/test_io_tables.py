"""Tables as people save them."""

import csv
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import io, tsp

POINTS = [[48.5, 2.25], [41.75, 12.5], [-3, -70.5]]
MATRIX = [[0, 1, 2], [1, 0, 3.5], [2, 3.5, 0]]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "a.csv").write_bytes(text.encode())
        return io.read_tsp(tmp_path / "a.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "name,lat,lon\nA,48.5,2.25\nB,41.75,12.5\nC,-3,-70.5",
        "\ufeffNAME;LATITUDE;LONGITUDE\r\nA;48,5;2,25\r\n;;\r\nB;41,75;12,5\r\n\r\nC;−3;-70,5\r\n",
        "Stops for 2027,,,\n,,,\nid,Longitude (°),Latitude (°),City\n"
        "1,2.25,48.5,A\n2,12.5,41.75,B\n3,-70.5,-3,C\n",
        "My 3 stops\n# name lat lng\nA   48.5\t2.25\n# a note\nB 41.75 12.5\n  C -3 -70.5\n",
        "sep=,\ncountry,stop_name,stop_lat,stop_lon,\n"
        '"F, r",A,"48,5","2,25",\nI,B,"41,75","12,5",\nP,C,-3,"-70,5",\n',
        "name\tlat\tlong\tnote\nA\t48.5\t2.25\nB\t41.75\t12.5\tgate 4; ring, twice\nC\t-3\t-70.5\n",
    ],
)
def test_places_on_the_globe(read, text):
    problem = read(text)
    assert (problem.metric, problem.points.tolist(), problem.names) == (
        "great_circle",
        POINTS,
        ("A", "B", "C"),
    )


@pytest.mark.parametrize(
    "text",
    [
        "48.5,2.25\n41.75,12.5\n-3,-70.5",
        "48.5, 2.25\n41.75, 12.5\n-3, -70.5",
        "48,5 2,25\n41,75 12,5\n-3 -70,5",
        "Three stops\n1 48.5 2.25\n2 41.75 12.5\n3 -3 -70.5",
        "Y|X\n2.25|48.5\n12.5|41.75\n-70.5|-3",
        "#1 depot,48.5,2.25\nStop 2,41.75,12.5\nStop 3,-3,-70.5",
    ],
)
def test_points_in_the_plane(read, text):
    problem = read(text)
    assert (problem.metric, problem.points.tolist()) == ("euclidean", POINTS)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,1,2\n1,0,3.5\n2,3.5,0", None),
        ("a,b,c\n0,1,2\n1,0,3.5\n2,3.5,0", "abc"),
        (",x,y,z\nx,0,1,2\ny,1,0,3.5\nz,2,3.5,0", "xyz"),
        ("km;C;A;B\na;2;-;1\nb;3,5;1;-\nc;-;2;3,5", "abc"),
        ("a b c\na 0 1 2\nb 1 0 3.5\nc 2 3.5 0", "abc"),
        (",a,b,c\na,0\nb,1,0\nc,2,3.5,0", "abc"),
        (",a,b,c\na,,,\nb,1,,\nc,2,3.5,", "abc"),
        (",0,1,2\n0,0,1,2\n1,1,0,3.5\n2,2,3.5,0", "012"),
        ("0,1,2\n0,1,2\n1,0,3.5\n2,3.5,0", "012"),
    ],
)
def test_matrices(read, text, names):
    problem = read(text)
    assert (problem.matrix().tolist(), problem.names) == (MATRIX, names and tuple(names))


def test_great_circles_and_the_kind(read):
    quarter = np.pi / 2 * 6371.0088
    distances = read("90,0\n0,179\n0,-1\n0,-179", kind="latlon").matrix()
    np.testing.assert_allclose(
        [distances[0, 1], distances[1, 2], distances[1, 3]], [quarter, 2 * quarter, quarter / 45]
    )
    assert read("e,n\n170,10\n5,3", kind="lonlat").points.tolist() == [[10, 170], [3, 5]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1.234;5,5", [1234, 5.5]),
        ("1,234;5.5", [1234, 5.5]),
        ("1,234;5,678", [1.234, 5.678]),
        ("1 234,5;1e3", [1234.5, 1000]),
    ],
)
def test_other_cells_decide_the_decimal_mark(read, cells, values):
    assert read(f"x;y\n{cells}").points.tolist() == [values]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,NaN", "line 3: column 'y': NaN"),
        ("name,x,y\nA,,\nB,1,2\nC,3,4", "line 2: column 'x': the cell is empty"),
        ("A,,\nB,1,2\nC,3,4\nD,4,5", "line 1: column 2: the cell is empty"),
        ("name,x,y\nA,?,?\nB,1,2\nC,3,4", "line 2: column 'x': '\\?' is not a number"),
        ("#DIV/0!,2\n3,4\n5,6", "line 1: column 1: '#DIV/0!' is not a number"),
        ("x,y\n1,2\n#N/A,#N/A\n5,6", "line 3: column 'x': '#N/A'"),
        ("x,y\n1,2\n3,4,5", "line 3: 3 cells under a header of 2"),
        ("x;y\n1.234;987", "line 2: .* could be 1.234 or 1234"),
        ("lat,lon\n1,2\n95,3", "line 3: column 'lat': 95 is no latitude"),
        ("0,1,2,3\n1,0,4,5\n2,4,0,6", "3 rows and 4 columns .* not a square"),
        ("0,1,2,3\n1,0,4,5\n2,4,0,6\n3,5", "line 4: column 3: the cell is empty"),
        (",a,b\na,0,1\nc,1,0", "line 3: no column of distances is headed 'c'"),
        ("north,east\n1,2\n3,4\n5,6", "head the columns x and y"),
        ("0,5\n5,0", "points or distances"),
        ("start lat,end lat,lon\n1,2,3", "both 'start lat' and 'end lat'"),
        ("name,x,y", "no rows"),
        ("1,2\n" * (200_100), "limit of 200,000"),
        (",".join(["1"] * 6000), "limit of 5,001"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_tables_name_the_cause(read, text, message):
    with pytest.raises(io.FileError, match=rf"a\.csv.*{message}"):
        read(text)


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from([*',,,;\t \n\n\n"#-', "0", "1", "2.5", "x", "y", "lat", "lon", "inf", "a"]),
        max_size=24,
    )
)
def test_any_text_gives_a_problem_or_our_error(read, pieces):
    try:
        problem = read("".join(pieces))
    except io.FileError:
        return
    assert not np.isnan(problem.matrix()).any()


@pytest.mark.parametrize("width", [2, 17, 33, 70])
def test_each_column_of_a_ragged_table_is_what_csv_reads(tmp_path, width):
    rows = [[f"{r}.{c}" for c in range(width if r % 2 else 1 + 7 * r % width)] for r in range(1, 9)]
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    table = io.read_table(tmp_path / "a.csv", header=False)
    expected = list(map(list, itertools.zip_longest(*rows, fillvalue="")))
    assert [table.column(c) for c in range(width)] == expected


def test_names_cannot_become_formulas(tmp_path):
    problem = tsp.Problem.from_points(POINTS, names=["=1+1", "@a", 'Évora, "old"'])
    io.write_tour(tmp_path / "r.csv", problem, [0, 1, 2])
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text("utf-8").splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", "'@a", 'Évora, "old"']
    assert rows[2]["x"] == "-3.0"
    assert sum(float(row["distance to next"]) for row in rows) == pytest.approx(problem.length([0, 1, 2]))


def test_a_formula_is_escaped_in_any_row_and_a_number_in_none(tmp_path):
    inert, formulas = ["-1.5", "-1e-3", "--", "+49 30 1", "a=1", " ", ""], ["=1", " @a", "-1+A1", "\t1", "+a"]
    cells = [*inert * 300, *formulas]
    io.write_table(tmp_path / "a.csv", ["a", "=b"], ([-2, cell] for cell in cells))
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header == ["a", "'=b"] and rows == [["-2", "'" * (cell in formulas) + cell] for cell in cells]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "r.csv"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError):
        io.write_table(path, ["a"], ([1 / k] for k in (1, 0)))
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
