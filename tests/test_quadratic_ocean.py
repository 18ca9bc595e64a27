"""The Ocean sampler, against dimod's own checks and the conventions of dwave-samplers' annealer."""

import unittest

import dimod
import numpy as np
import pytest

from jaxneuro.quadratic.ocean import HopfieldSampler

pytestmark = pytest.mark.optimized
RING = dimod.BQM.from_ising({}, {(k, (k + 1) % 12): -1 for k in range(12)})
STARTS = np.random.default_rng(0).choice([-1, 1], (3, 12)), range(12)


def test_initial_states_set_the_reads_and_are_filled_as_asked():
    sample = HopfieldSampler().sample
    assert len(sample(RING, initial_states=STARTS)) == 3
    assert len(sample(RING, initial_states=STARTS, num_reads=2)) == 2
    up = dict.fromkeys(range(12), 1)
    filled = sample(RING, initial_states=up, num_reads=16, num_sweeps=1, seed=0)
    tiled = sample(RING, initial_states=up, num_reads=16, num_sweeps=1, initial_states_generator="tile")
    assert (
        len(filled.aggregate()) > 1 and (tiled.record.sample == 1).all() and len(tiled) == len(filled) == 16
    )
    with pytest.raises(ValueError, match="insufficient"):
        sample(RING, initial_states=STARTS, num_reads=4, initial_states_generator="none")


def test_no_sweeps_return_the_starting_states():
    reads = HopfieldSampler().sample(RING, initial_states=STARTS, num_reads=8, num_sweeps=0, seed=0)
    assert (reads.record.sample[:3] == STARTS[0]).all() and len(reads.aggregate()) == 8
    assert (reads.record.energy == RING.energies(reads)).all()


@pytest.mark.parametrize(("asked", "given"), [(None, 1), (3, 3)])
def test_an_empty_model_has_its_offset_as_energy(asked, given):
    reads = HopfieldSampler().sample(dimod.BQM({}, {}, 2.5, "SPIN"), num_reads=asked)
    assert reads.record.energy.tolist() == [2.5] * given


def test_an_interrupt_returns_the_reads_so_far():
    assert 1 <= len(HopfieldSampler().sample(RING, num_reads=10**6, interrupt_function=lambda: True)) < 10**4


def test_the_sampler_keeps_oceans_conventions():
    sampler = HopfieldSampler()
    dimod.testing.assert_sampler_api(sampler)
    for vartype in "SPIN", "BINARY":
        bqm = dimod.generators.gnp_random_bqm(list("hgfedcba"), 0.6, vartype, random_state=1)
        reads = sampler.sample(bqm, num_reads=20, seed=1)
        assert len(reads) == 20 and reads.vartype is bqm.vartype
        assert reads.first.sample == dimod.ExactSolver().sample(bqm).first.sample
        assert reads == sampler.sample(bqm, num_reads=20, seed=1)
        assert sampler.sample(bqm, initial_states=reads, num_reads=3).first == reads.first
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        sampler.sample(bqm, beta_range=(1, 2), num_reads=1)


class QuickSampler(HopfieldSampler):
    def sample(self, bqm, **parameters):
        return super().sample(bqm, num_reads=2, num_sweeps=5, seed=0, **parameters)


@dimod.testing.load_sampler_bqm_tests(QuickSampler)
class TestDimodsOwnChecks(unittest.TestCase):
    pass


def test_a_constrained_model_of_every_kind_matches_the_exact_solver():
    a, b, s, n = (
        *dimod.Binaries("ab"),
        dimod.Spin(("s", 0)),
        dimod.Integer("n", lower_bound=-2, upper_bound=3),
    )
    model = dimod.ConstrainedQuadraticModel()
    model.set_objective(n * n - 5 * n + 2 * a * s - b + 0.5 * s * n + 7)
    model.add_discrete(["x", "y", "z"], label="choice")
    model.add_constraint(0.5 * n + a + 0.25 * s <= 1.5, label="room")
    model.add_constraint(a * b + b * s + dimod.Binary("y") >= 2, label="product")
    model.add_constraint(a + b == 0, label="wish", weight=0.75, penalty="quadratic")
    model.add_constraint(n - s <= -1, label="hope", weight=0.5)
    exact = dimod.ExactCQMSolver().sample_cqm(model).filter(lambda read: read.is_feasible)
    reads = HopfieldSampler().sample_cqm(model, num_reads=64, seed=0)
    assert len(reads) == 64 and reads.info["broken"] == ()
    assert reads.filter(lambda read: read.is_feasible).first.energy == exact.first.energy
    model.add_constraint(n >= 4, label="too much")
    reads = HopfieldSampler().sample_cqm(model, num_reads=64, seed=0)
    assert not reads.record.is_feasible.any() and reads.info["broken"] == ("too much",)


@pytest.mark.parametrize(
    ("objective", "side", "cause"),
    [
        (dimod.Real("flow"), dimod.Binary("a"), "'flow' is real"),
        (-dimod.Integer("n"), dimod.Binary("a"), "'n' needs bounds"),
        (dimod.Binary("a"), dimod.Integer("n") * dimod.Binary("a"), "'row' multiplies"),
    ],
)
def test_what_a_constrained_model_may_not_hold_is_named(objective, side, cause):
    model = dimod.ConstrainedQuadraticModel()
    model.set_objective(objective)
    model.add_constraint(side <= 1, label="row")
    with pytest.raises(ValueError, match=cause):
        HopfieldSampler().sample_cqm(model)


@pytest.mark.parametrize(
    ("coefficients", "total"),
    [([0.3333333] * 3, 1), ([0.3333333, 0.6666666, 0.142857], 1), ([1, 1, 1], 2.000001)],
)
def test_a_constraint_has_dimods_tolerance(coefficients, total):
    model = dimod.ConstrainedQuadraticModel()
    model.set_objective(sum(dimod.Binaries("abc")))
    model.add_constraint(zip("abc", coefficients, strict=True), "==", total)
    exact = dimod.ExactCQMSolver().sample_cqm(model).filter(lambda read: read.is_feasible)
    reads = HopfieldSampler().sample_cqm(model, num_reads=64, seed=0)
    assert (
        reads.record.is_feasible.all()
        and reads.first.energy == exact.first.energy
        and not reads.info["broken"]
    )


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_a_polynomial_matches_the_exact_solver(vartype):
    terms = {(): 4, "a": 1, "ab": -2, "abc": 2.5, "bcd": -3, "aacd": 1, ("d", 0, ("e", 1)): -1.5, "z": 0}
    polynomial = dimod.BinaryPolynomial(terms, vartype)
    best = dimod.ExactPolySolver().sample_poly(polynomial).first
    reads = HopfieldSampler().sample_poly(polynomial, num_reads=64, seed=0)
    assert len(reads) == 64 and reads.vartype is polynomial.vartype and reads.first.energy == best.energy
    assert (reads.record.energy == polynomial.energies(reads)).all()
    assert HopfieldSampler().sample_poly(polynomial, num_sweeps=0, initial_states=best.sample).first == best


def test_higher_order_models_come_in_dimods_other_forms():
    sampler, options = HopfieldSampler(), {"num_reads": 64, "seed": 0}
    assert sampler.sample_hising({"a": 1}, {("a", "b", "c"): 2}, **options).first.energy == -3
    assert (
        dimod.PolyScaleComposite(sampler).sample_hubo({(0, 1, 2): -8, (0,): 1}, **options).first.energy == -7
    )
    assert sampler.sample_hubo({(0, 1): -1}, **options).info["method"] != "constraints"
    assert sampler.sample_hubo({(): 3}).first.energy == 3
