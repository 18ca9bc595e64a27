"""`jaxneuro tsp`, as a user runs it."""

import json
import signal
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest

from jaxneuro import io, plot, tsp

pytestmark = pytest.mark.optimized


@pytest.fixture
def ten(tmp_path):
    names = ["$\\frac$", "b\x1b[2J", *"cdefghij"]
    io.write_table(
        tmp_path / "ten.csv", ["name", "x", "y"], zip(names, *tsp.ten_cities().points.T.tolist(), strict=True)
    )
    return tmp_path / "ten.csv"


def test_solves_draws_writes_and_resumes(cli, ten, tmp_path):
    out, picture = tmp_path / "r.tour", tmp_path / "r.png"
    result = cli("tsp", ten, "--json", "--start", "D", "--out", out, "--plot", picture)
    found = json.loads(result.stdout)
    assert result.exit_code == 0 and result.stderr == ""
    assert found["length"] == pytest.approx(2.690671, abs=1e-6) and found["tour"][0] == 3
    assert io.read_tour(out, io.read_tsp(ten)).tolist() == found["tour"]
    assert matplotlib.image.imread(picture).std() > 0
    resumed = json.loads(cli("tsp", ten, "--json", "--tour", out, "--out", out).stdout)
    assert resumed["stages"][0] == {"name": "given", "length": found["length"]}


def test_text_output(cli, ten):
    text = cli("tsp", ten, "--start", 5).stdout
    assert text.startswith("e > ") and "Length 2.690671" in text and "greedy matching" in text
    assert "\x1b" not in text


def test_a_bound_says_how_near_the_shortest_a_route_is(cli, ten, tmp_path):
    assert "No route is shorter, by" in cli("tsp", ten, "--bound").stdout
    # Two triangles of edges of 2, joined by three of 1: the shortest tour is 10, and the relaxation 9.
    prism = np.kron(np.eye(2), 2 - 2 * np.eye(3)) + np.kron(1 - np.eye(2), 3 - 2 * np.eye(3))
    np.savetxt(tmp_path / "prism.csv", prism, "%d", ",")
    assert (
        "than 9, by Held and Karp's bound, so this is within 11.12%"
        in cli("tsp", tmp_path / "prism.csv", "--bound").stdout
    )
    path = json.loads(cli("tsp", tmp_path / "prism.csv", "--bound", "--open", "--json").stdout)
    assert path["lower_bound"] == path["length"] == 7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_prints_the_best_so_far(cli, ten, monkeypatch, number):
    solve, raised = tsp.solve, []

    def interrupt(state):
        if not raised:
            raised.append(signal.raise_signal(number))

    monkeypatch.setattr(
        tsp, "solve", lambda *args, **options: solve(*args, **options | {"progress": interrupt})
    )
    found = json.loads(cli("tsp", ten, "--json").stdout)
    assert found["interrupted"] and sorted(found["tour"]) == list(range(10))


def test_a_run_that_dies_resumes_from_its_checkpoint(cli, ten, tmp_path, monkeypatch):
    out, solve = tmp_path / "r.csv", tsp.solve

    def die(state):
        if out.exists():
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr("jaxneuro.restarts._search._CHECKPOINT_SECONDS", 0)
        patch.setattr(tsp, "solve", lambda *args, **options: solve(*args, **options | {"progress": die}))
        cli("tsp", ten, "--out", out)
    problem = io.read_tsp(ten)
    saved = problem.length(io.read_tour(out, problem))
    resumed = json.loads(cli("tsp", ten, "--json", "--tour", out).stdout)
    assert resumed["stages"][0]["length"] == pytest.approx(saved)
    assert resumed["length"] == pytest.approx(2.690671, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "missing/r.csv"], "cannot be written"),
        (["--out", "ten.csv"], "would overwrite"),
        (["--plot", "r.txt"], "must end in"),
        (["--start", "11"], "ten.csv: there is no city 11"),
        (["--tour", "nothing.tour"], "nothing.tour: No such file"),
        (["--kind", "polar"], "kind must be"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, ten, monkeypatch, options, cause):
    monkeypatch.chdir(ten.parent)
    before = ten.read_bytes()
    result = cli("tsp", "ten.csv", *options)
    assert result.exit_code == 2 and result.stdout == "" and ten.read_bytes() == before
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxneuro", "tsp", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--restarts" in result.stdout
    assert not {"jax", "numpy"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_the_salesman_imports_no_solver_or_optimiser():
    program = "import sys; from jaxneuro.tsp import solve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "jaxneuro.tsp._solve" in loaded and not {"diffrax", "optax", "scipy.sparse"} & set(loaded)


def test_a_bare_matrix_is_drawn_to_scale():
    distances = tsp.ten_cities().matrix()
    line = plot.route(tsp.Problem.from_matrix(distances), np.arange(10)).lines[0].get_xydata()
    drawn = np.linalg.norm(np.diff(line, axis=0), axis=1)
    legs = distances[np.arange(10), np.roll(np.arange(10), -1)]
    np.testing.assert_allclose(drawn / drawn.sum(), legs / legs.sum(), rtol=1e-6)
