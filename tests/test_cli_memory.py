import json
import math
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image, ImageDraw

from jaxneuro import dynamics, io, memory, plot
from jaxneuro.cli import _pictures

EXAMPLES = Path(__file__).parent.parent / "examples"
PAIRWISE = "--rule", "projection"
HEBB = "--rule", "hebb"
VOWELS = sorted(EXAMPLES.glob("vowels/*.txt"))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_store_and_recall(cli):
    report = json.loads(cli("store", *VOWELS, "--out", "m", "--json", "--plot", "all.svg", *PAIRWISE).stdout)
    assert (report["rule"], report["unstable"]) == ("projection", [])
    Path("bad.txt").write_text("####.\n#...#\n###..\n.....\n####.\n")
    result = cli("recall", "m", "bad.txt", "--out", "good.png", "--plot", "film.png")
    assert result.stdout == VOWELS[1].read_text() + "\nRecalled E.txt (settled after 1 step)\n"
    assert np.array_equal(io.read_bitmap("good.png").ink, io.read_bitmap(VOWELS[1]).ink)
    assert Path("film.png").stat().st_size and "U.txt" in Path("all.svg").read_text()
    io.write_bitmap("inverse.png", ~io.read_bitmap(VOWELS[0]).ink)
    report = json.loads(cli("recall", "m", "inverse.png", "--json").stdout)
    assert (report["match"], report["converged"], report["inverse_of"]) == (None, True, "A.txt")
    Path("half.txt").write_text("#...#\n#...#\n?????\n?????\n?????\n")
    assert json.loads(cli("recall", "m", "half.txt", "--json").stdout)["match"] == "U.txt"


def test_the_default_rule_is_pairwise_only_where_that_recalls_well(cli):
    files = [f"{letter}.png" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"]
    for file in files:
        image = Image.new("RGBA", (32, 32))
        ImageDraw.Draw(image).text((6, 0), file[0], "white", font_size=26)
        image.save(file)
    assert "projection" in cli("store", *files[:3], "--out", "m").stdout
    assert "exponential" in cli("store", *files, "--out", "m").stdout
    mem = io.load("m")
    probes = mem.patterns ^ (np.random.default_rng(0).random((36, 32, 32)) < 0.15)
    assert np.array_equal(memory.recall(mem, probes, synchronous=True).state, mem.patterns)


def test_a_probe_that_resembles_nothing_is_no_match(cli):
    cli("store", *VOWELS, "--out", "m")
    vowels = np.asarray(io.load("m").patterns)

    def recalled(probe, *options):
        io.write_bitmap("probe.txt", probe)
        return cli("recall", "m", "probe.txt", *options).stdout

    assert "No match: the probe differs from I.txt in 8 of 25 pixels" in recalled(~vowels[0])
    blank, noise = np.zeros((5, 5), bool), np.random.default_rng(0).random((3, 5, 5)) < 0.5
    for probe in *~vowels, blank, ~blank, *noise:
        report = json.loads(recalled(probe, "--json"))
        assert report["match"] is None
        assert report["probe_distance"] == (probe != vowels).sum(axis=(1, 2)).min()
    for vowel, file in zip(vowels, VOWELS, strict=True):
        assert f"Recalled {file.name}" in recalled(vowel ^ np.diag([True, False, True, False, True]))


def test_a_blank_page_is_no_line_drawing_but_a_very_noisy_copy_is(cli):
    line, blank = np.eye(32, dtype=bool), np.zeros((32, 32), bool)
    noise = np.random.default_rng(0).random((32, 32)) < 0.2
    pictures = {"down": line, "up": line[::-1], "blank": blank, "noisy": line ^ noise, "specks": noise}
    for name, picture in pictures.items():
        io.write_bitmap(f"{name}.png", picture)

    def match(name):
        return json.loads(cli("recall", "m", f"{name}.png", "--json", "--synchronous").stdout)["match"]

    cli("store", "down.png", "up.png", "--out", "m", "--rule", "exponential")
    assert [match(name) for name in ("noisy", "blank", "specks")] == ["down.png", None, None]
    cli("store", "down.png", "blank.png", "--out", "m", "--rule", "exponential")
    assert [match(name) for name in ("noisy", "blank", "specks")] == ["down.png", "blank.png", "blank.png"]


@pytest.mark.parametrize(
    ("size", "ink", "strewn", "hits"), [(25, 12, 14, 9), (25, 20, 9, 4), (1024, 32, 230, 27)]
)
def test_a_match_is_judged_by_fishers_exact_test(size, ink, strewn, hits):
    ways = sum(math.comb(ink, k) * math.comb(size - ink, strewn - k) for k in range(hits, strewn + 1))
    assert _pictures._p_value(size, ink, strewn, hits) == pytest.approx(
        ways / math.comb(size, strewn), rel=1e-9, abs=0
    )
    tosses = sum(math.comb(size, k) for k in range(strewn + 1)) / 2**size
    assert _pictures._p_value(size, 0, strewn, 0) == pytest.approx(tosses, rel=1e-9, abs=0)


def test_both_commands_say_how_they_read_their_files(cli):
    Path("a.txt").write_text("Letter A\n" + VOWELS[0].read_text() + "\n")
    io.write_bitmap("e.png", np.kron(io.read_bitmap(VOWELS[1]).ink, np.ones((2, 3))))
    assert cli("store", "a.txt", "e.png", "--size", "5", "--out", "m", *HEBB).stderr == (
        "Read 1 text grid of 5x5 with marked cells as ink, 1 image of 15x10 with dark pixels as ink, "
        "scaled to 5x5; left out line 1 ('Letter A') of a.txt, 1 empty line of a.txt\n"
    )
    cli("store", "a.txt", "--out", "m", *HEBB)
    assert cli("recall", "m", VOWELS[0]).stderr == "Read 1 text grid of 5x5 with marked cells as ink\n"
    image = {
        "file": "e.png",
        "kind": "image",
        "width": 15,
        "height": 10,
        "ink": "dark pixels",
        "left_out": [],
    }
    for command in (
        ("recall", "m", "e.png", "--resize"),
        ("store", "e.png", "--size", "5", "--out", "other", *HEBB),
    ):
        assert json.loads(cli(*command, "--json").stdout)["read"]["files"] == [image]
    Path("wide.txt").write_text(VOWELS[0].read_text(), encoding="utf-16")
    assert "--encoding" in cli("store", "wide.txt", "--out", "m").stderr
    cli("store", "wide.txt", "--out", "other", "--encoding", "utf-16", *HEBB)
    assert "Recalled a.txt" in cli("recall", "m", "wide.txt", "--encoding", "utf-16").stdout


def test_store_says_what_it_cannot_recall(cli):
    assert "cannot recall 5 of the pictures" in cli("store", *VOWELS, "--out", "m", "--rule", "Hebb").stderr
    result = cli("store", *VOWELS, VOWELS[0], "--out", "m")
    assert "exponential" in result.stdout and "is the same as" in result.stderr


def test_bad_input_exits_2_and_loses_nothing(cli):
    three = EXAMPLES / "digits" / "3.txt"
    cli("store", *VOWELS, "--out", "m", *PAIRWISE)
    io.save("net", dynamics.Network([[0]]))
    before = Path("m").read_bytes()
    for args, message in [
        (("store", VOWELS[0], three, "--out", "m"), "3.txt: 10x12 pixels"),
        (("store", "absent.png", "--out", "m"), "absent.png: No such file"),
        (("store", three, "--out", "m", "--rule", "heb"), "no rule 'heb'"),
        (("store", three, "--out", "m", "--size", "big"), "like 32x24"),
        (("store", three, "--out", "first.png"), "no picture"),
        (("recall", "m", three), "--resize"),
        (("recall", "m", VOWELS[0], "--out", "m"), "overwrite"),
        (("recall", "net", three), "no memory"),
        (("recall", three, "m"), "not a saved network"),
    ]:
        result = cli(*args)
        assert result.exit_code == 2 and message in result.stderr and not result.stdout
    assert Path("m").read_bytes() == before


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_hand_worked_example(capsys):
    example("memory_by_hand")
    assert "mended in 1 step: [ 1  1  1 -1]" in capsys.readouterr().out


def test_the_vowels_example():
    names = example("memory_vowels")
    assert np.array_equal(names["recalled"].state, names["vowels"][:3]) and np.any(names["ends"].spurious)
    assert np.asarray(names["three"].weights)[0, 1] == np.float32(1 / 25) and not np.any(names["ends"].stored)


def test_the_noisy_three_is_recalled():
    names = example("memory_digits")
    assert names["right"].mean() > 0.85 and np.median(names["steps"]) <= 7


def test_the_capacity_example(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "200", "0.37"])
    curve = example("memory_capacity")["curve"]
    assert curve.bit_error.mean() == pytest.approx(0.05, abs=0.003) and curve.overlap.mean() < 0.6


def test_the_phase_portrait_colours_each_side_of_the_saddle():
    basins = example("phase_portrait")["ax"].images[0].get_array()
    assert basins[0, 0] == 0 and basins[-1, -1] == 1 and (np.diff(basins, axis=0) >= 0).all()


def test_hinton_squares_have_the_weights_areas():
    squares = plot.hinton([[0, 4], [-1, 0]]).collections[0]
    large, small = (path.get_extents() for path in squares.get_paths())
    assert large.width == pytest.approx(2 * small.width) and large.contains(1, 0) and small.contains(0, 1)
    assert squares.get_facecolor()[:, 0].tolist() == [1, 0]
