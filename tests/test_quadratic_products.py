"""Products in constraints and objectives, and clauses, against sums over every state."""

import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import quadratic
from jaxneuro.quadratic import IQP, QUBO, Clauses, Constrained, Constraint, Ising, MaxCut, at_least, at_most

KEY = jax.random.key(0)
SIZE = 5
KINDS = "qubo", "ising", "maxcut", "iqp"
BRIEFLY = {"restarts": 64, "steps": 300}


def polynomial(products, x):
    return sum((c * x[:, list(factors)].prod(axis=1) for factors, c in products.items()), np.zeros(len(x)))


class Model:
    """A random problem, with each state's value and the constraints that it breaks."""

    def __init__(self, seed, kind, *, terms=4, rules=3):
        rng = np.random.default_rng(seed)
        matrix, linear = np.triu(rng.integers(-3, 4, (SIZE, SIZE)), 1), rng.integers(-3, 4, SIZE)
        objective = {
            "qubo": QUBO(matrix, linear, 2),
            "ising": Ising(matrix, linear),
            "maxcut": MaxCut(matrix),
            "iqp": IQP(matrix, linear, low=[0, 0, 0, 0, -1], high=[1, 1, 1, 1, 2], maximize=True),
        }[kind]
        ranges = [(-1, 1) if kind == "ising" else (0, 1)] * SIZE
        self.x = np.array(
            list(itertools.product(*ranges[:-1], range(-1, 3) if kind == "iqp" else ranges[-1]))
        )
        counted, self.sign = (
            self.x.clip(min=0) if kind == "ising" else self.x,
            -1 if objective.maximize else 1,
        )

        def draw(count):  # factors repeat, and come in any order
            factors = (rng.integers(0, SIZE - (kind == "iqp"), rng.integers(1, 6)) for _ in range(count))
            return {tuple(own): rng.integers(-8, 9) / 2 for own in factors}

        products, constraints = draw(terms), []
        self.values = objective.value(self.x) + polynomial(products, self.x)
        self.broken = np.zeros((2, len(self.x), rules), bool)
        for row in range(rules):
            own, coefficients, power = draw(2), rng.integers(-1, 2, SIZE), rng.integers(3)
            sums = counted @ coefficients + polynomial(own, counted)
            low, high = sums[seed % len(sums)] + np.array([-rng.choice([0, 1, np.inf]), rng.choice([0, 1])])
            options = {"weight": 1.5, "squared": power == 2} if power else {}
            constraints.append(Constraint(range(SIZE), coefficients, low, high, products=own, **options))
            misses = np.abs(sums - sums.clip(low, high))
            self.values += self.sign * 1.5 * misses**power * (power > 0)
            self.broken[min(power, 1), :, row] = misses > 0
        self.feasible = ~self.broken[0].any(axis=1)
        self.best = self.sign * (self.sign * self.values[self.feasible]).min()
        self.problem = Constrained(objective, constraints, products)


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), kind=st.sampled_from(KINDS))
def test_every_state_is_judged_as_by_its_products(seed, kind):
    model = Model(seed, kind)
    problem, x = model.problem, model.x
    assert problem.size == SIZE and (problem.value(x) == model.values).all()
    assert (problem.violations(x) == model.broken[0].sum(axis=1)).all()
    numbers, rows, cost = problem.numbers(x), problem.rows, problem.cost()
    assert (problem.states(numbers) == x).all()

    # What the network sees gives the same values, and no other hidden bits give better ones.
    posed = np.sum(numbers * (cost.matrix @ numbers.T).T, axis=1) + numbers @ cost.linear + cost.constant
    assert np.allclose(posed + rows.penalties(rows.misses(numbers)).sum(axis=1), model.sign * model.values)
    hidden = np.array(list(itertools.product((0, 1), repeat=numbers.shape[1] - SIZE)))
    for state, feasible, base in zip(x, model.feasible, model.sign * model.values - posed, strict=True):
        misses = rows.misses(np.c_[np.tile(problem.numbers(state)[:SIZE], (len(hidden), 1)), hidden])
        paid = rows.penalties(misses).sum(axis=1)[~misses[:, rows.hard].any(axis=1)]
        assert paid.min(initial=np.inf) == pytest.approx(base if feasible else np.inf)

    qubo = problem.to_qubo()
    for k in range(seed % 5, len(x), 5):
        for soft in False, True:
            assert problem.broken(x[k], soft=soft) == tuple(np.flatnonzero(model.broken[int(soft), k]))
        excess = qubo.value(problem.with_slack(x[k])) - model.sign * problem.value(x[k])
        assert abs(excess) < 1e-6 if model.feasible[k] else excess > problem.strength - 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_solve_finds_the_best_state(kind):
    model = Model(1, kind, terms=2, rules=2)
    found = quadratic.solve(KEY, model.problem, keep_states=True, initial=model.x[0], reheat=1, **BRIEFLY)
    assert model.problem.hidden.shape[0] and found.states.shape == (64, SIZE)
    assert found.feasible and found.value == model.best


def test_the_kernel_and_the_penalties_give_only_the_variables():
    both = at_least([], 1, products={(0, 1): 1, (1, 2): -1})
    problem = Constrained(Ising(np.zeros((3, 3)), -1), [both], strength=9)
    latched = quadratic.satisfy(KEY, quadratic.prepare_constrained(problem), steps=300)
    assert latched.feasible and latched.state.tolist() == [1, 1, -1]
    assert quadratic.solve(KEY, problem, method="bifurcation", **BRIEFLY).state.tolist() == [1, 1, -1]


def test_products_stand_beside_a_wide_variable_without_bounds():
    room = at_most([3], 300, products={(0, 1): -200})
    objective = IQP(None, [1, 1, 1, -1], high=[1, 1, 1, np.inf])
    problem = Constrained(objective, [room], {(0, 1, 2): -3})
    found = quadratic.solve(KEY, problem, **BRIEFLY)
    assert problem.objective.high[3] == 500 and found.state.tolist() == [1, 1, 1, 500] and found.value == -500


def test_a_product_is_one_hidden_bit_however_it_is_written():
    rules = [at_most([[0], [1]], products={(0, 1): 1, (2, 2): 1}), at_most([], products={(1, 0, 1): 2})]
    problem = Constrained(3, rules, {(0, 1, 2): 1})
    assert problem.numbers([1, 1, 0]).tolist() == [1, 1, 0, 1] and not problem.is_puzzle
    assert Constrained(3, rules).is_puzzle


def test_a_small_term_keeps_its_digits_beside_a_large_one():
    assert Constrained(4, products={(0, 1, 2): -1e20, (1, 2, 3): 0.1}).value([0, 1, 1, 1]) == 0.1


def test_many_terms_are_posed_in_bulk():
    rng = np.random.default_rng(0)
    products = dict(zip(map(tuple, rng.integers(0, 999, (20_000, 3)).tolist()), itertools.cycle([1, -2])))
    spins = rng.choice([-1, 1], 999)
    problem = Constrained(Ising(np.zeros((999, 999))), products=products)
    assert problem.value(spins) == spins[np.array(list(products))].prod(axis=1) @ list(products.values())


LITERALS = st.lists(st.sampled_from([-3, -2, -1, 1, 2, 3]), max_size=4)


@given(st.lists(st.tuples(LITERALS, st.sampled_from([0, 1, 2.5, math.inf])), max_size=6))
def test_clauses_mean_what_they_do_in_logic(listed):
    clauses = Clauses([own for own, _ in listed], [weight for _, weight in listed], "abcdef"[: len(listed)])
    for problem in (
        Constrained(4, clauses),
        Constrained(4, clauses[:]),
        Constrained(IQP(None, [0] * 4), clauses),
    ):
        for x in itertools.product((0, 1), repeat=3):
            false = [k for k, (own, _) in enumerate(listed) if all(x[abs(v) - 1] != (v > 0) for v in own)]
            hard = [k for k in false if listed[k][1] == math.inf]
            assert problem.value([*x, 0]) == sum(listed[k][1] for k in false if k not in hard)
            assert problem.broken([*x, 0]) == tuple("abcdef"[k] for k in hard)


WIDE = IQP(None, [1, 1], high=[1, 5], labels=["on", "n"])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Constrained(WIDE, [at_most([], products={(1, 1): 1}, name="a")]), "'a' multiplies .*'n'"),
        (lambda: Constrained(WIDE, products={(0, 1): 1}), "objective multiplies variable 'n'.* 0 to 5"),
        (lambda: Constrained(3, products={(0, 3): 1}), "from 0 to 2, got 3"),
        (lambda: Constrained(3, products={(0, 10**30): 1}), "from 0 to 2, got 1000"),
        (lambda: Constrained(3, [at_most([], products={(-1, 0): 1})]), "from 0 to 2, got -1"),
        (lambda: Constrained(3, products=[(0, 1)]), "must be a dict"),
        (lambda: at_most([], products={0: 1}), "tuple of variables' positions"),
        (lambda: at_most([], products={(): 1}), "tuple of variables' positions"),
        (lambda: at_most([], products={("a", "b"): 1}), "tuple of variables' positions"),
        (lambda: at_most([], products={(0, 1): np.nan}), "finite"),
        (lambda: at_most([], products={(0, 1): [1, 2]}), "one coefficient"),
        (lambda: Constrained(Ising(np.eye(60)), products={tuple(range(60)): 1}), "at most 12 spins"),
        (lambda: Constrained(20_000, products={tuple(range(20_000)): -1}), "literals, past the limit"),
        (lambda: Clauses([1, 2]), "a list of literals for each clause"),
        (lambda: Clauses([[1, 0]]), "count from 1"),
        (lambda: Clauses([[1]], -1), "from 0 to infinity"),
        (lambda: Clauses([[1]], [1, 2]), "one weight or 1"),
        (lambda: Clauses([[1]], names="ab"), "1 names"),
        (lambda: Constrained(2, Clauses([[1, -3]])), "number of variables, 2; got 3"),
    ],
)
def test_bad_products_and_clauses_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
