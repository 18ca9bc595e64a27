"""`fit`, `predict` and `cluster`, from file to answer."""

import csv
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.layout_engine import ConstrainedLayoutEngine

from jaxneuro import feedforward, io, metrics

RANDOM = np.random.default_rng(0)
KINDS = np.repeat(["=low", "mid $x^$", "high"], 20)
X = np.c_[np.repeat([0, 1e4, 2e4], 20), np.zeros(60)] + RANDOM.normal(size=(60, 2)) * [1e3, 1e-3]
Y = 1e6 + 3 * np.sin(X[:, 0] / 1e4) + 500 * X[:, 1]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda *_: None)  # it is most of the drawing


def write(name, columns, separator=",", header=True):
    rows = [list(columns)] * header + [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
    with open(name, "w", encoding="utf-8") as file:
        text = "\n".join(map(separator.join, rows))
        file.write(text.replace(".", ",") if separator == ";" else text)
    return name


def answer(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_regression_reports_held_out_errors_and_predicts_on_any_layout(cli):
    table = write("t.csv", {"a": X[:, 0], "y": Y, "b": X[:, 1]}, ";")
    report = answer(cli("fit", table, "--target", "y", "--out", "m", "--json"))
    held = report["held_out_rows"]
    np.testing.assert_allclose(io.load("m").input_scaling.offset, np.delete(X, held, axis=0).mean(0))

    predictions = answer(cli("predict", "m", table, "--json"))["predictions"]
    errors = np.abs(predictions - Y)[held]
    assert len(held) == 12 and report["rmse"] < 0.05 * Y.std()
    measured = [(errors**2).sum(), np.sqrt((errors**2).mean()), errors.max()]
    assert [report["sse"], report["rmse"], report["max_error"]] == pytest.approx(measured)
    for other in (
        write("reordered.tsv", {"note": KINDS, "B": X[:, 1], "y": ["?"] * 60, "a": X[:, 0]}, "\t"),
        write("bare.dat", {"a": X[:, 0], "b": X[:, 1]}, " ", header=False),
    ):
        assert list(map(float, cli("predict", "m", other).stdout.split())) == predictions

    missing = cli("predict", "m", write("short.csv", {"a": X[:, 0], "c": X[:, 1]}))
    assert missing.exit_code == 2 and "needs the columns 'b'" in missing.stderr


def test_the_defaults_do_not_learn_the_noise_of_a_small_table():
    """It has the shapes of the test above, and shares its compilation."""
    random = np.random.default_rng(0)
    x, errors, decays = random.uniform(-1, 1, (200, 2)), [], []
    for noise in random.normal(0, 0.3, (3, 48)):
        fit = feedforward.fit(jax.random.key(0), x[:48], x[:48] @ [2, -1] + noise)
        errors.append(metrics.rmse(fit.model.predict(x), x @ [2, -1]))
        decays.append(fit.weight_decay)
    assert np.mean(errors) < 0.3 and max(decays) > 0


def test_classification_keeps_its_labels(cli):
    table = write("t.csv", {"id": range(60), "0": X[:, 0], "1": X[:, 1], "kind": KINDS})
    text = cli("fit", table, "--target", "kind", "--out", "m", "--plot", "f.svg").stdout
    assert "Held out, 12 rows: accuracy 100.0%" in text and "row numbers: id" in text
    other = write("new.csv", {"1": X[:, 1], "0": X[:, 0]})
    assert answer(cli("predict", "m", other, "--json", "--out", "p.csv"))["predictions"] == KINDS.tolist()
    with open("p.csv", encoding="utf-8") as file:
        assert next(csv.DictReader(file)) == {"1": str(X[0, 1]), "0": str(X[0, 0]), "predicted kind": "'=low"}

    numbered = write("n.dat", {"a": X[:, 0], "b": X[:, 1], "k": np.repeat([7, -1, 3], 20)}, " ", header=False)
    assert answer(cli("fit", numbered, "--target", 3, "--out", "m", "--json"))["labels"] == [-1, 3, 7]
    result = answer(cli("predict", "m", numbered, "--json"))
    assert result["predictions"][::20] == [7, -1, 3] and result["accuracy"] == 1
    assert answer(cli("fit", numbered, "--target", 3, "--seconds", 0, "--json"))["epochs"] == 1


def test_cluster(cli):
    table = write("t.csv", {"kind": KINDS, "a": X[:, 0] / 1e9, "b": np.repeat([0, 5, 0], 20) + 100 * X[:, 1]})
    report = answer(cli("cluster", table, "--clusters", 3, "--json", "--out", "c.tsv"))
    assert report["labels"] == np.repeat([0, 1, 2], 20).tolist() and report["left_out"] == ["kind"]
    np.testing.assert_allclose(np.array(report["prototypes"])[:, 0], X[:, 0].reshape(3, 20).mean(1) / 1e9)
    assert io.read_table("c.tsv").numbers([3]).ravel().tolist() == report["labels"]
    hurried = answer(cli("cluster", table, "--clusters", 3, "--seconds", 0, "--json"))
    assert min(hurried["sizes"]) > 0 and hurried["sse"] > report["sse"]
    units = np.reshape(answer(cli("cluster", table, "--map", "3x4", "--json"))["labels"], (3, 20))
    assert sum(len(set(row)) for row in units) == len(set(units.flat))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("fit t.csv --target y --out m", "t.csv, line 3: column 'x': the cell is empty"),
        ("fit t.csv --target y --out t.csv", "would overwrite"),
        ("fit t.csv --target y --hidden two", "--hidden takes whole numbers"),
        ("fit t.csv --target y --ignore x --optimizer sgd --rate 1000 --out m", "diverged"),
        ("predict t.csv t.csv", "not a saved network"),
        ("fit t.csv --target y --ignore x --seconds inf", "--seconds must be finite"),
        ("cluster t.csv", "either --clusters"),
        ("cluster t.csv --ignore x --clusters 4", "from 1 to 3"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, tmp_path, args, message):
    write("t.csv", {"x": [1, "", 3], "z": [5, 1, 2], "y": [0.5, 1.5, 2]})
    result = cli(*args.split())
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "m").exists()


def test_the_saved_model_remembers_categories_and_means(cli):
    """The two inputs have the shapes of the regression above."""
    colour, member = ["red", "blue", "Red", "blue"] * 15, ["TRUE", "TRUE", "FALSE"] * 20
    y = [0.5 + 2 * (a != "blue") + (b == "TRUE") for a, b in zip(colour, member, strict=True)]
    table = write("t.csv", {"colour": colour, "member": ["NA", *member[1:]], "y": y})
    report = answer(cli("fit", table, "--target", "y", "--missing", "fill", "--out", "m", "--json"))
    assert report["read"]["columns"]["as categories"] == ["colour", "member"]
    assert io.load("m").predict([["RED", True], ["blue", 0]]) == pytest.approx([3.5, 0.5], abs=0.1)

    new = write("new.csv", {"member": ["no", "yes", "yes"], "colour": ["red", "pink", "blue"]})
    assert "line 3: column 'colour': 'pink' is none of" in cli("predict", "m", new).stderr
    result = cli("predict", "m", new, "--missing", "drop", "--out", "p.csv")
    first, dropped, last = result.stdout.splitlines()
    assert [float(first), float(last)] == pytest.approx([2.5, 1.5], abs=0.1) and not dropped
    assert (
        io.read_table("p.csv").column(2) == [first, "", last] and "dropped 1 incomplete row" in result.stderr
    )
    filled = answer(cli("predict", "m", new, "--missing", "fill", "--json"))["predictions"]
    means = io.load("m").input_scaling.offset
    assert filled[1] == pytest.approx(io.load("m").predict([[means[0], 1]])[0])


def test_cluster_keeps_the_text_of_other_cells_and_tells_prototypes_apart(cli):
    carried = {
        "id": "1E5",
        "zip": "01134",
        "phone": "+49301231",
        "v": "1.10",
        "d": "-1",
        "f": "-1+A1",
        "n": "é",
    }
    east, north = 500_000 + np.repeat([0.25, 1, 2], 20), np.full(60, "5400000.50")
    write("t.csv", {name: [cell] * 60 for name, cell in carried.items()} | {"e": east, "north": north})
    Path("t.csv").write_text(Path("t.csv").read_text("utf-8"), "utf-16")
    options = "--clusters 3 --no-scale --inputs e,north --encoding utf-16 --out o.csv"
    text = cli("cluster", "t.csv", *options.split()).stdout
    assert text.startswith("Read 60 rows as patterns; inputs: e, north; left out: id, zip, phone")
    assert all(f" {value}, 5400000" in text for value in ("500000.25", "500001", "500002"))
    row = Path("o.csv").read_text("utf-8").splitlines()[1]
    assert row == "1E5,01134,+49301231,1.10,-1,'-1+A1,é,500000.25,5400000.50,0"
