"""Tables of patterns: no row is lost, and no column is mistaken."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import io
from jaxneuro.io import _numbers


@pytest.fixture
def read(tmp_path):
    def read(text, target=(), header=None, classify=None, **options):
        (tmp_path / "a.csv").write_bytes(text.encode())
        found = io.read_patterns(tmp_path / "a.csv", target, header=header, classify=classify, **options)
        return (found.x.tolist(), found.y.tolist()) if target else found.x.tolist()

    return read


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("1.5\n2\n-3.25", None),
        ("depth 1\n1.5\n2\n-3.25\n\n", None),
        ('"depth, m"\n1.5\n2\n-3.25', None),
        ("# a note\nx\n1,5\n2\n-3,25", True),
        ('x\n"1,5"\n2\n"-3,25"', None),
        ("2020\n1.5\n2\n-3.25", True),
        ("name,x\nAda,1.5\nBo,2\nCy,-3.25", None),
        (",x\n0,1.5\n1,2\n2,-3.25", None),
    ],
)
def test_one_column(read, text, header):
    assert read(text, header=header) == [[1.5], [2], [-3.25]]


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("1.5,2,a b\n3,4,c\n5,6,a b", "3"),
        ("a b;1,5;2\nc;3;4\na b;5;6", "1"),
        ('x y kind\n1.5 2 "a b"\n3 4 c\n5 6 "a b"', "KIND"),
        ("Flowers,,\n0,1,kind\n1.5,2,a b\n3,4,c\n5,6,a b", "kind"),
        ('"","x","y","kind"\n"1","1.5","2","a b"\n"2","3","4","c"\n"3","5","6","a b"', "kind"),
        ("Id\t400\t410\tkind\n7\t1.5\t2\ta b\n8\t3\t4\tc\n9\t5\t6\ta b", "kind"),
    ],
)
def test_text_labels(read, text, target):
    assert read(text, [target]) == ([[1.5, 2], [3, 4], [5, 6]], ["a b", "c", "a b"])


def test_the_whole_table_decides_each_column_s_decimal_mark(read):
    assert read("area;price\n59,3;846.531\n195,7;532.611", ["price"])[1] == [846531, 532611]
    assert read('area,price\n59.3,"846,531"\n195.7,"532,611"', ["price"])[1] == [846531, 532611]
    assert read("mass;y\n1.250;0,5\n2.500;1,5", ["y"]) == ([[1250], [2500]], [0.5, 1.5])


def test_rows_that_look_like_something_else_are_kept(read):
    assert read("#,1,2\n+,3,4\n#,5,6", ["1"])[1] == ["#", "+", "#"]
    assert read("0,1,2\n0.5,0.1,7", header=False) == [[0, 1, 2], [0.5, 0.1, 7]]
    assert read("1,2,3\n2,4,6") == [[1, 2, 3], [2, 4, 6]]
    assert read("x,y\n1,<=5k\n2,>5k\n3,>5k\n4,<=5k", ["y"])[1] == ["<=5k", ">5k", ">5k", "<=5k"]
    assert read("x,y\n1,sum\n2,mean\n3,sum", ["y"])[1] == ["sum", "mean", "sum"]
    assert read("x,y\n1,NA\n2,EU", ["y"], classify=True)[1] == ["NA", "EU"]


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("?,?,a\n1,2,b\n3,4,c", ["3"], "line 1: column 1: '\\?' is not a number"),
        ("NA NA\n1 2\n3 4", [], "line 1: column 1: 'NA'"),
        ("one,two,a\n1,2,b\n3,4,a", ["3"], "line 1: column 1: 'one'"),
        ("x,y,k\none,two,a\n1,2,b\n3,4,a", ["k"], "line 2: column 'x': 'one'"),
        ("x,y\nNA,n/a\n1,2\n3,4", [], "line 2: column 'x': 'NA'"),
        ("1,abc,3\n4,5,6\n7,8,9", [], "line 1: column 2: 'abc' .* --header"),
        ("0,1,2\n0.5,0.1,7", [], "line 1: .* --header or --no-header"),
        ("land,1990,2000,2010\nPeru,5,3,4\nChad,1,7,2", [], "line 1: .* --header or --no-header"),
        ("x\n1,5\n2,25", [], "decimal commas"),
        ('x\n1\n""\n3', [], "line 3: column 1: the cell is empty"),
        ('x,k\n1,a\n2,"b\n3,a\n4,b', ["k"], "line 3: .* left open"),
        ('x,k\n1,a\n2,"b\n3,"a\n4,b', ["k"], "line 3: .* left open"),
        ("x,k\n1,a\n2,\n3,b", ["k"], "line 3: column 'k': the cell is empty"),
        ("x,k\n1,a\n2,?\n3,b", ["k"], "line 3: column 'k': .* missing"),
        ("x,k\n1,a\n2,A\n3,b", ["k"], "line 3: column 'k': .* letter case"),
        ("x,y\n1,1.5\n2,oops\n3,2.5", ["y"], "line 3: column 'y': 'oops' is not a number"),
        ("x,y\n1,$15\n2,$20\n3,$24", ["y"], r"line 2: column 'y': '\$15' is not a number"),
        ("name,x,y\nA,1,2\nB,3,4\nTotal,4,6", [], "line 4: the row 'Total' seems to sum up"),
        ("x,y,y\n1,2,3", ["y"], "2 columns are headed 'y'"),
        ("x,y\n1,2", ["z"], "no column 'z' among 'x', 'y'"),
    ],
)
def test_doubt_names_the_place_and_the_cause(read, text, target, message):
    with pytest.raises(io.FileError, match=message):
        read(text, target)


@settings(max_examples=300)
@given(st.lists(st.text("01234.,-e", max_size=6), min_size=1, max_size=3), st.sampled_from(".,"))
def test_the_quick_way_reads_numbers_as_the_careful_way_does(cells, mark):
    if (quick := _numbers._parse_plain(cells, mark, {})) is not None:
        assert quick.tolist() == _numbers.parse_numbers([*cells, "−1"], mark, {})[:-1].tolist()
