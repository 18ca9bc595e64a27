"""The example scripts reach the right answers of their worked problems."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.layout_engine import ConstrainedLayoutEngine
from scipy.spatial import KDTree
from scipy.special import softmax

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda *_: None)  # it is most of the drawing
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        assert (tmp_path / f"{name}.png").stat().st_size > 5000
        return SimpleNamespace(**names)

    yield run
    plt.close("all")


def test_logic_gates(example):
    done = example("logic_gates")
    for name, run in done.runs.items():
        learnt = run.params(done.x)[:, 0].tolist() == done.gates[name]
        assert learnt == bool(run.stopped) == (name != "XOR")
    np.testing.assert_allclose(done.xor(done.x)[:, 0], [0, 1, 1, 0], atol=0.1)


def test_linear_classifier(example):
    done = example("linear_classifier")

    def line(run):
        return [*run.params.weights[0][0], -run.params.thresholds[0][0]]

    np.testing.assert_allclose(line(done.runs["linear"]), [1.28, -0.815, 0.384], atol=0.06)
    np.testing.assert_allclose(line(done.summed[0.075]), [1.28, -0.815, 0.384], atol=0.005)
    assert [bool(run.diverged) for run in done.summed.values()] == [False, True, True]
    for run in done.runs.values():
        assert ((run.params(done.points)[:, 0] >= 0.5) == done.classes).all()


def test_circle_and_fault_tolerance(example):
    done = example("circle")
    assert done.accuracy[2, 1] < 0.7 and done.accuracy[2, 5, 1] > 0.93
    falls = -np.diff(list(done.tolerance.values()))
    assert done.tolerance[0] == pytest.approx(done.accuracy[2, 5, 1], abs=1e-3)
    assert 0 < falls.min() <= falls.max() < 0.2


def test_overfitting(example):
    errors = example("overfitting").errors
    for simple, overfitted in ("cubic", "degree 11"), ("1:30:1, stopped early", "1:30:1, last epoch"):
        assert errors[overfitted][0] < errors[simple][0] and errors[overfitted][1] > errors[simple][1]
    assert errors["degree 11"][0] < 1e-9


def test_henon(example):
    done = example("henon")
    assert done.error < 0.001 and done.runs.loss.max() > 1e4 * done.runs.loss.min()
    assert (
        np.diff(done.runs.losses) <= 0.011 * done.runs.losses[:, :-1]
    ).all()  # L-BFGS takes no leap upwards
    redrawn = np.stack([done.orbit[:-1], done.orbit[1:]], axis=1)
    assert KDTree(done.x).query(redrawn)[0].mean() < 0.01 and redrawn.std() > 0.6


def test_sincos_sweep(example):
    done = example("sincos_sweep")
    assert done.errors.min() < 0.03 and done.errors[0, 2] < done.errors[0, 0]
    assert done.runs.diverged.shape == (5, 6, 3) and done.runs.diverged[:, -1].all()


def test_curve(example):
    done = example("curve")
    assert np.abs(done.predictions - done.fresh_y).max() < 0.02


def test_clusters(example):
    done = example("clusters")
    assert done.found["seeded"].labels.tolist() == np.repeat([0, 1, 2], 60).tolist()
    np.testing.assert_allclose(done.found["seeded"].prototypes, done.data.reshape(3, 60, 2).mean(1))
    assert done.found["lecture"].sizes.min() == 0


def test_the_energy_transformer_follows_its_papers_update_and_learns(example):
    done = example("energy_transformer")
    assert done.accuracy > 0.9 and (np.diff(done.energies) < 0).all()
    (attention, memory), x = done.model[0].synapses, np.float64(done.run.trajectory[0]).reshape(8, 32)
    g = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    force = np.maximum(g @ memory.params.T, 0) @ memory.params
    for wq, wk in zip(attention.query, attention.key, strict=True):
        q, k = g @ wq.T, g @ wk.T
        shares = softmax(np.where(np.eye(8), -np.inf, q @ k.T / 4), axis=1)
        force += shares @ k @ wq + shares.T @ q @ wk  # the usual attention, and the paper's second term
    np.testing.assert_allclose(done.run.trajectory[1], (x + done.STEP * force).ravel(), atol=1e-3)


def test_oscillators_recall_exactly_where_the_pattern_is_linearly_stable(example):
    done = example("oscillators")
    assert np.isfinite(done.overlaps).all() and done.overlaps[0] < 0.95
    assert ((done.overlaps > 0.9999) == (done.epsilons > done.threshold)).all()


def test_the_ring_holds_a_bump_of_the_shape_that_theory_gives(example):
    done = example("ring_attractor")
    np.testing.assert_allclose(done.bumps, done.theory, atol=0.01 * done.theory.max())
    np.testing.assert_allclose(done.held, done.cues, atol=0.01)


def test_sampling_gives_the_replica_phase_diagram(example):
    done = example("phase_diagram")
    edge = done.replica_overlap(np.array([0.13, 0.145, 0.05, 0.05]), np.array([0.05, 0.05, 0.5, 0.6]))
    assert (edge > 0.5).tolist() == [True, False, True, False]  # the published boundary
    assert np.abs(done.sampled - done.theory)[done.theory > 0.9].max() < 0.04
    assert done.sampled[done.temperatures > 0.85, 1:].max() < 0.35
