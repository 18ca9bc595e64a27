"""The reference designs: their scripts run, their netlists are current, and ngspice answers rightly."""

import functools
import itertools
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

from jaxneuro import dynamics, hardware

CIRCUITS = Path(__file__).parent.parent / "circuits"
NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]\d+)?")

needs_ngspice = pytest.mark.skipif(not hardware.has_ngspice(), reason="ngspice is not installed")


@functools.cache
def script(name):
    return runpy.run_path(str(CIRCUITS / name / "design.py"))


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """The designs without what their scripts write."""
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(CIRCUITS.parent / "examples" / "vowels", root / "examples" / "vowels")
    return shutil.copytree(CIRCUITS, root / "circuits", ignore=shutil.ignore_patterns("*.png", "*.cir"))


def answers(folder, quick=True):
    """What a design's script gets from ngspice, having written every netlist that is kept."""
    found = runpy.run_path(str(folder / "design.py"))["main"](quick)
    assert all((folder / kept.name).exists() for kept in (CIRCUITS / folder.name).glob("*.cir"))
    return found


@pytest.mark.parametrize("path", sorted(CIRCUITS.glob("*/*.cir")), ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_netlist_is_current(path):
    name = path.parent.name
    fresh, kept = (
        script(name)["board" if path.stem == "board" else "bench"]().netlist(),
        path.read_text("utf-8"),
    )
    fresh, kept = (text.replace("\n+ ", " ") for text in (fresh, kept))
    advice = f"run circuits/{name}/design.py"
    assert NUMBER.sub("#", fresh) == NUMBER.sub("#", kept), advice
    # Last digits differ between processors, and the tolerances in .options are written with only two.
    for lines in zip(fresh.splitlines(), kept.splitlines(), strict=True):
        share = 0.11 if lines[0].startswith(".options") else 1e-4
        new, old = ([float(number) for number in NUMBER.findall(line)] for line in lines)
        floor = share * max(map(abs, old)) if lines[0].startswith(".ic") else 0  # a rail may start near 0 V
        assert new == pytest.approx(old, rel=share, abs=floor), advice


@needs_ngspice
def test_flip_flop_holds_and_flips_and_is_drawn(copy, monkeypatch, capsys):
    folder = copy / "flip_flop"
    assert answers(folder, quick=False) == ([True, False, True],) * 2
    assert "2 × capacitor, 680 pF" in capsys.readouterr().out
    monkeypatch.syspath_prepend(folder)
    runpy.run_path(str(folder / "schematic.py"), run_name="__main__")
    assert {path.name for path in folder.glob("*.png")} == {"waveforms.png", "schematic.png"}


@needs_ngspice
def test_letter_memory_mends_an_a(copy):
    assert answers(copy / "letter_memory") == (["..#..", ".#.#.", "#...#", "#####", "#...#"],) * 2


@needs_ngspice
def test_converter_rounds_its_input(copy):
    assert answers(copy / "converter") == (11, 11)


@needs_ngspice
def test_linear_programme_ends_on_its_vertex(copy):
    ideal, board = answers(copy / "linear_program")
    vertex = np.linalg.solve([[1, 2], [3, 1]], [4, 6])
    np.testing.assert_allclose(ideal, vertex, atol=0.01)
    np.testing.assert_allclose(board, vertex, atol=0.03)


@needs_ngspice
def test_salesman_spells_the_shortest_tour(copy):
    distances = script("salesman")["DISTANCES"]
    shortest = min(distances[tour, np.roll(tour, 1)].sum() for tour in itertools.permutations(range(5)))
    assert [found.length for found in answers(copy / "salesman")] == pytest.approx([shortest] * 2)


@needs_ngspice
def test_ten_cities_end_on_the_published_shortest_tour_and_a_chip_where_ngspice_says(copy):
    ideal, ours, theirs = answers(copy / "ten_cities")
    assert ideal.length == pytest.approx(2.6907, abs=1e-4)
    assert np.isfinite(ours) and ours == pytest.approx(theirs)


@needs_ngspice
def test_max_cut_ends_where_no_one_move_helps(copy):
    edges, (signs,) = script("max_cut")["EDGES"], answers(copy / "max_cut")
    assert (signs * ((edges | edges.T) @ signs)).max() <= 0


@pytest.mark.parametrize("seed", range(4))
def test_random_linear_programmes_agree_with_linprog(seed):
    rng = np.random.default_rng(seed)
    costs, matrix = (
        50 * rng.normal(size=3),
        np.vstack([np.eye(3), -np.eye(3), 0.01 * rng.normal(size=(3, 3))]),
    )
    bounds = np.append(-np.ones(6), np.full(3, -0.01))
    run = dynamics.simulate(hardware.linear_program(costs, matrix, bounds), np.zeros(12), 60)
    best = scipy.optimize.linprog(costs, -matrix, -bounds, bounds=(None, None))
    np.testing.assert_allclose(run.v[:3], best.x, atol=0.04)


def test_symmetric_converter_has_the_published_weights_and_converts_a_dense_ramp():
    adc = hardware.converter(4)
    c, worth = adc.circuit, 2.0 ** np.arange(4)
    unit = (c.input_gain * adc.step / worth)[:, None]  # amperes for one unit of the equations
    np.testing.assert_allclose(c.inverted * 5 / unit, np.outer(worth, worth) * (1 - np.eye(4)), rtol=1e-5)
    np.testing.assert_allclose(c.current / unit[:, 0], -(worth**2) / 2, rtol=1e-5)
    assert adc.accuracy(c) >= 0.99


@pytest.mark.parametrize("topology", ["symmetric", "triangular"])
def test_the_widest_converter_fits_its_resistance_range(topology):
    circuit = hardware.converter(16, topology).circuit
    ohms = [part.value for part in hardware.parts(circuit) if part.kind == "resistor"]
    assert min(ohms) >= 1e3 and max(ohms) / min(ohms) < 2**18 and (circuit.leak > 0).all()


@pytest.mark.parametrize(("bits", "topology"), [(1, "symmetric"), (6, "symmetric"), (8, "triangular")])
def test_other_widths(bits, topology):
    adc, codes = hardware.converter(bits, topology), np.arange(2**bits)
    np.testing.assert_array_equal(adc.convert(adc.circuit, codes + 0.3 * (-1) ** codes), codes)
