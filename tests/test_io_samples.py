"""Tables of patterns: no row is lost, and no column is mistaken."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jaxneuro import io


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
        ("1,abc,3\n4,5,6\n7,8,9", [], "line 1: column 2: 'abc' .* header=True"),
        ("0,1,2\n0.5,0.1,7", [], "line 1: .* header=True or header=False"),
        ("land,1990,2000,2010\nPeru,5,3,4\nChad,1,7,2", [], "line 1: .* header=True or header=False"),
        ("x\n1,5\n2,25", [], "decimal commas"),
        ('x\n1\n""\n3', [], "line 3: column 1: the cell is empty"),
        ('x,k\n1,a\n2,"b\n3,a\n4,b', ["k"], "line 3: .* left open"),
        ('x,k\n1,a\n2,"b\n3,"a\n4,b', ["k"], "line 3: .* left open"),
        ("x,k\n1,a\n2,\n3,b", ["k"], "line 3: column 'k': the cell is empty"),
        ("x,k\n1,a\n2,?\n3,b", ["k"], "line 3: column 'k': .* missing"),
        ("x,k\n1,a\n2,A\n3,b", ["k"], "line 3: column 'k': .* letter case"),
        ("x,k\n1,a\n2,a.\n3,b", ["k"], "line 3: column 'k': .* only in spelling"),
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


PARTS_OF_A_NUMBER = ["", "-"], ["0", "1", "01", "10"], ["", ".", ",", "e"], ["", "2", "01", "120", "002"]


@settings(max_examples=80)
@given(
    st.lists(
        st.sampled_from(["", " ", ".", "-", "NA", "nan", " 1"])
        | st.tuples(*map(st.sampled_from, PARTS_OF_A_NUMBER)).map("".join),
        min_size=4,
        max_size=4,
    ),
    st.sampled_from(".,"),
)
def test_the_quick_way_reads_numbers_as_the_careful_way_does(tmp_path, cells, mark):
    def numbers(last):
        (tmp_path / "a.csv").write_text(
            "sep=;\nx;y;z\n{};{};0\n{};{};0\n1;{};0".format(*cells, last), "utf-8"
        )
        table = io.read_table(tmp_path / "a.csv", names=["x"], decimal=mark)
        return table.numbers([0, 1], fill={"": 7.5, ".": -1.0, "-": 0.0, "NA": 2.0, "nan": 3.0}).tolist()

    try:
        quick = numbers("-1")
    except io.FileError:
        assume(False)
    assert quick == numbers("−1")  # NumPy cannot read this minus sign


def numbered(heading, numbers):
    return f"{heading},a\n" + "".join(f"{number},{k % 3}.5\n" for k, number in enumerate(numbers))


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        (numbered("CustomerID", [7, 90, 12]), 1),
        (numbered("passenger", range(1, 9)), 1),
        (numbered("n", [f"{7 * k % 20}.0" for k in range(20)]), 1),
        (numbered("n", range(1, 9)).partition("\n")[2], 1),
        (numbered("name", ["Ann", "Bob", "7-Eleven", "Dee"]), 1),
        (numbered("ticket", [f"{'PC ' * (k % 4 == 0)}{1700 + k}" for k in range(60)]), 1),
        (numbered("day", range(1, 9)), 2),
        (numbered("born", range(1990, 1999)), 2),
        (numbered("store_id", [1, 2, 1, 3]), 2),
        (numbered("member", ["yes", "No", "no"]), 2),
    ],
    ids=lambda value: str(value)[:12],
)
def test_names_and_row_numbers_are_no_inputs(read, text, inputs):
    assert len(read(text)[0]) == inputs


def test_a_counter_is_an_input_if_it_is_named_or_alone(read):
    assert read(numbered("id", range(6)), inputs=["id"]) == [[k] for k in range(6)]
    assert read(numbered("n", range(6)), ["a"])[0] == [[k] for k in range(6)]


def test_columns_are_numbered_as_in_the_file(read):
    assert read(",a,b,c\n,1,2,3\n,4,5,6", inputs=["2,3"]) == [[1, 2], [4, 5]]
    assert read("1\t2\t3.5\n4\t\t5\t6\n7\t8\t9", inputs=["2"]) == [[2], [5], [8]]


def test_categories_and_booleans(read):
    text = "sex,colour,ok,deck,y\nm,red,TRUE,1,.5\nf,Blue,false,3,.2\nM,green,True,1,.1\nf,blue,FALSE,2,.3"
    assert read(text, ["y"])[0] == [
        [1, 0, 0, 1, 1, 1],
        [0, 1, 0, 0, 0, 3],
        [1, 0, 1, 0, 1, 1],
        [0, 1, 0, 0, 0, 2],
    ]
    assert read(text, ["y"], inputs=["ok"], categories=["deck"])[0][:2] == [[1, 1, 0, 0], [0, 0, 0, 1]]
    assert read(text)[0] == [1, 1, 0.5] and read(text, categories=["sex"])[0] == [1, 1, 1, 0.5]
    words = "p,x\ne,b\n" * 5
    assert read(words) == read("class,cap\n" + words) == [[1, 1], [0, 0]] * 5
    assert read("a,k\nx,+\ny,-\nx,-", ["k"]) == ([[0], [1], [0]], ["+", "-", "-"])


def test_gaps_are_dropped_or_filled_only_when_told(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,sex,k\n1,m,x\n,f,y\n5,NA,x\n3,f,?\n6,f,y\n")
    with pytest.raises(io.FileError, match=r"line 3: .*3 of 5 rows incomplete.*missing='drop'"):
        io.read_patterns(path, ["k"])
    dropped, filled = (io.read_patterns(path, ["k"], missing=how) for how in ("drop", "fill"))
    assert dropped.x.tolist() == [[1, 1], [6, 0]] and "3 incomplete rows (lines 3, 4, 5)" in str(
        dropped.reading
    )
    assert filled.filled().tolist() == [[1, 1], [4, 0], [5, 1 / 3], [6, 0]] and filled.lines == [2, 3, 4, 6]
    with pytest.raises(ValueError, match="must be drop or fill"):
        io.read_patterns(path, ["k"], missing="skip")
    assert filled.filled([0, 1, 2])[1, 0] == 3 and "2 rows" in str(filled.reading)


@pytest.mark.parametrize(
    ("heading", "values", "classes"),
    [("rooms", 15, None), ("stars", 5, None), ("y", 15, None), ("Type", 30, True), ("y", 3, True),
     ("died", 2, True), ("rings", 28, False)],
)  # fmt: skip
def test_whole_numbers_are_classes_only_beyond_doubt(tmp_path, heading, values, classes):
    (path := tmp_path / "a.csv").write_text(numbered(heading, list(range(values)) * 3))
    if classes is None:
        with pytest.raises(io.FileError, match="classify=True or classify=False"):
            io.read_patterns(path, [heading])
    assert io.read_patterns(path, [heading], classify=False if classes is None else None).classify == bool(
        classes
    )


@pytest.mark.parametrize(
    ("price", "written"), [("1.270,5", "1270.5"), ("1'270.5", "1270.5"), ("1.50", "1.50")]
)
def test_only_the_numbers_that_need_it_are_respelled(tmp_path, price, written):
    (path := tmp_path / "a.csv").write_text(f"code;price;n\n1,0;{price};07\n2,0;NA;8\n")
    io.read_patterns(path, ignore=["code"], missing="drop", decimal="," if "," in price else ".").write(
        path, ["n"], [[5]]
    )
    assert path.read_text() == f'code,price,n,new n\n"1,0",{written},07,5\n"2,0",NA,8,\n'


def test_a_row_of_units_is_neither_the_header_nor_data(read):
    text = "length,mass\nm,kg\n1.5,2\n3,4"
    with pytest.raises(io.FileError, match="skip='2'"):
        read(text)
    assert read(text, ["mass"], skip="2") == ([[1.5], [3]], [2, 4])
