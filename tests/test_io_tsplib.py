"""The TSPLIB reader, against published tours and hand-worked distances."""

import csv
import gzip

import numpy as np
import pytest

from jaxneuro import io

SQUARE = "NAME : s\nTYPE : TSP\nDIMENSION : 4\nEDGE_WEIGHT_TYPE : EUC_2D\n"
SQUARE += "NODE_COORD_SECTION\n1 0 0\n2 3 0\n3 3 4\n4 0 4\nEOF\n"
EXPLICIT = (
    "TYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {}\nEDGE_WEIGHT_SECTION\n{}\n"
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "a.tsp").write_bytes(text.encode())
        return io.read_tsp(tmp_path / "a.tsp")

    return read


def test_every_published_file_reads_and_every_published_tour_has_its_length(data):
    folder, tours = data / "tsplib", 0
    for row in csv.DictReader((folder / "optima.csv").read_text().splitlines()):
        problem = io.read_tsp(next(folder.glob(f"{row['name']}.*tsp")))
        assert problem.size == int(row["cities"])
        if (path := folder / f"{row['name']}.opt.tour").exists():
            assert problem.length(io.read_tour(path, problem)) == int(row["optimum"]), row["name"]
            tours += 1
    assert tours == 27


@pytest.mark.parametrize(
    ("kind", "point", "distance"),
    [
        ("EUC_2D", "1.5 2", 3), ("EUC_3D", "2 3 6", 7), ("CEIL_2D", "1 1", 2), ("MAN_2D", "1.2 -2.3", 4),
        ("MAN_3D", "1 2 3", 6), ("MAX_2D", "1 -2.5", 3), ("MAX_3D", "1 9 3", 9), ("ATT", "30 40", 16),
        ("GEO", "-0.30 0", 56), ("XRAY1", "350 2 3", 1000), ("XRAY2", "1 3 1", 200),
    ],
)  # fmt: skip
def test_distance_types(read, kind, point, distance):
    origin = " 0" * len(point.split())
    problem = read(f"DIMENSION: 2\nEDGE_WEIGHT_TYPE: {kind}\nNODE_COORD_SECTION\n1{origin}\n2 {point}")
    assert problem.matrix().tolist() == [[0, distance], [distance, 0]]


@pytest.mark.parametrize(
    ("layout", "numbers"),
    [
        ("FULL_MATRIX", "9 1 2 3 1 9 4\n5 2 4 9 6 3 5 6 9"),
        ("UPPER_ROW", "1 2 3 4 5 6"), ("LOWER_COL", "1 2 3 4 5 6"),
        ("LOWER_ROW", "1 2 4 3 5 6"), ("UPPER_COL", "1 2 4 3 5 6"),
        ("UPPER_DIAG_ROW", "0 1 2 3 0 4 5 0 6 0"), ("LOWER_DIAG_COL", "0 1 2 3 0 4 5 0 6 0"),
        ("LOWER_DIAG_ROW", "0 1 0 2 4 0 3 5 6 0"), ("UPPER_DIAG_COL", "0 1 0 2 4 0 3 5 6 0"),
    ],
)  # fmt: skip
def test_matrix_layouts(read, layout, numbers):
    expected = [[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]]
    assert read(EXPLICIT.format(layout, numbers)).matrix().tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        SQUARE.lower(),
        "\ufeff" + SQUARE.replace("\n", "\r\n\r\n"),
        "My square\n" + SQUARE.replace(" : ", ":").replace(" ", "\t").replace("EOF", ""),
        SQUARE.replace(" : ", " ").replace("SECTION", "SECTION:"),
    ],
)
def test_typed_variations(read, text):
    assert read(text).length([0, 2, 1, 3]) == 18


def test_gzip(tmp_path):
    path = tmp_path / "a.tsp.gz"
    path.write_bytes(gzip.compress(SQUARE.encode()))
    assert io.read_tsp(path).length([0, 1, 2, 3]) == 14
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(io.FileError, match="ended before"):
        io.read_tsp(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SQUARE.replace(": 4", ": 5"), "line 3: DIMENSION is 5, but NODE_COORD_SECTION lists 4"),
        (SQUARE.replace(": 4", ": 3"), "line 9: DIMENSION is 3"),
        (SQUARE.replace(": 4", ": 1000000000"), "line 3: 1,000,000,000 cities is past the limit"),
        (SQUARE.replace(": 4", ": four"), "line 3: DIMENSION must be a whole number"),
        (SQUARE.replace("3 4", "nan 4"), "line 8: 'nan' is not a number"),
        (SQUARE.replace("3 4", "inf 4"), "line 8: a coordinate is infinite"),
        (SQUARE.replace("3 3 4", "3 3"), "line 8: expected a city's number and 2 coordinates"),
        (SQUARE.replace("3 3 4", "2 3 4"), "line 8: city 2 is listed twice"),
        (SQUARE.replace(": TSP", ": CVRP"), "line 2: TYPE CVRP is not supported"),
        (SQUARE.replace("EUC_2D", "SPECIAL"), "line 4: EDGE_WEIGHT_TYPE SPECIAL"),
        (SQUARE.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n-1"), "line 10: FIXED_EDGES_SECTION"),
        (
            EXPLICIT.format("UPPER_ROW", "1 2 3 4 5"),
            "line 5: .* has 6 numbers, but the file has 5",
        ),
        (EXPLICIT.format("UPPER_ROW", "1 2 3\n4 x 6"), "line 7: .*'x'"),
        (EXPLICIT.format("UPPER_ROW", "1").replace(": 4", ": 5001"), "past the limit of 5,000"),
        (" \n", "empty"),
    ],
)
def test_bad_files_name_the_line_and_cause(read, text, message):
    with pytest.raises(io.FileError, match=rf"a\.tsp.*{message}"):
        read(text)


@pytest.mark.parametrize("name", ["r.tour", "r.csv", "r.tsv"])
def test_routes_round_trip_and_keep_the_files_own_numbers(read, tmp_path, name):
    problem = read(SQUARE.replace("1 0 0", "7 0 0"))
    io.write_tour(tmp_path / name, problem, [2, 0, 3, 1])
    assert io.read_tour(tmp_path / name, problem).tolist() == [2, 0, 3, 1]
    assert name != "r.tour" or (tmp_path / name).read_text().endswith("TOUR_SECTION\n3\n7\n4\n2\n-1\nEOF\n")


def test_a_long_section_reads_as_a_short_one_does(read):
    matrix = np.random.default_rng(0).integers(1, 9999, (300, 300)) * ~np.eye(300, dtype=bool)
    body = "\n".join(" ".join(map(str, row)) + " # a note" for row in matrix.reshape(-1, 10).tolist())
    text = EXPLICIT.replace(": 4", ": 300").format("FULL_MATRIX", body)
    assert (read(text).matrix() == matrix).all()
    with pytest.raises(io.FileError, match="line 9006: 'oops' is not a number"):
        read(f"{text}1 oops")


@pytest.mark.parametrize("place", range(1, 6))
@pytest.mark.parametrize("keyword", ["DIMENSION: 4", "EDGE_WEIGHT_TYPE: EUC_2D"])
def test_a_keyword_inside_a_section_does_not_end_it(tmp_path, place, keyword):
    lines = ["NODE_COORD_SECTION", "1 0 0", "2 10 0", "3 10 10", "4 0 10", "EOF"]
    lines.insert(place, keyword)
    head = {"DIMENSION: 4", "EDGE_WEIGHT_TYPE: EUC_2D"} - {keyword}
    (path := tmp_path / "late.tsp").write_text("\n".join([*head, *lines]))
    assert io.read_tsp(path).length(range(4)) == 40
    path.write_text(path.read_text().replace("4 0 10", "4 0 x"))
    with pytest.raises(io.FileError, match=f"line {lines.index('4 0 10') + 2}: 'x'"):
        io.read_tsp(path)
