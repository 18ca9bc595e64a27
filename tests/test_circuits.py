"""The reference designs: their netlists are current, and ngspice reads the right answers from them."""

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


def script(name):
    return runpy.run_path(str(CIRCUITS / name / "design.py"))


def answer(name, file="circuit.cir"):
    netlist = (CIRCUITS / name / file).read_text("utf-8")
    return script(name)["read"](hardware.run_spice(netlist, folder=CIRCUITS / name))


both_netlists = pytest.mark.parametrize("file", ["circuit.cir", "board.cir"])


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
def test_the_scripts_write_their_files(tmp_path, monkeypatch, capsys):
    shutil.copytree(CIRCUITS, tmp_path / "circuits", ignore=shutil.ignore_patterns("*.png", "*.cir"))
    folder = tmp_path / "circuits" / "flip_flop"
    monkeypatch.syspath_prepend(folder)
    for name in "design.py", "schematic.py":
        runpy.run_path(str(folder / name), run_name="__main__")
    assert "Q: [True, False, True]" in capsys.readouterr().out
    assert {"circuit.cir", "board.cir", "waveforms.png", "schematic.png"} <= {
        path.name for path in folder.iterdir()
    }


@needs_ngspice
@both_netlists
def test_flip_flop_holds_and_flips(file):
    assert answer("flip_flop", file) == [True, False, True]


@needs_ngspice
@both_netlists
def test_letter_memory_mends_an_a(file):
    assert answer("letter_memory", file) == ["..#..", ".#.#.", "#...#", "#####", "#...#"]


@needs_ngspice
@both_netlists
def test_converter_rounds_its_input(file):
    assert answer("converter", file) == 11


@needs_ngspice
@both_netlists
def test_linear_programme_agrees_with_linprog(file):
    problem = script("linear_program")
    best = scipy.optimize.linprog(
        problem["COSTS"], -problem["MATRIX"], -problem["BOUNDS"], bounds=(None, None)
    )
    np.testing.assert_allclose(
        answer("linear_program", file), best.x, atol=0.01 if file == "circuit.cir" else 0.03
    )


@needs_ngspice
@both_netlists
def test_salesman_spells_the_shortest_tour(file):
    distances, found = script("salesman")["DISTANCES"], answer("salesman", file)
    shortest = min(distances[tour, np.roll(tour, 1)].sum() for tour in itertools.permutations(range(5)))
    assert found.valid and found.length == pytest.approx(shortest)


@needs_ngspice
def test_ten_cities_end_on_the_published_shortest_tour():
    assert answer("ten_cities").length == pytest.approx(2.6907, abs=1e-4)


@needs_ngspice
def test_max_cut_ends_where_no_one_move_helps():
    edges = script("max_cut")["EDGES"]
    signs = np.sign(hardware.run_spice((CIRCUITS / "max_cut/circuit.cir").read_text("utf-8")).trajectory[-1])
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
