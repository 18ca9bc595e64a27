"""LP and MPS files: as PuLP, Pyomo, SCIP and Gurobi write them, and as people type them."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxneuro import io

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SIZE = 4


class Model:
    """A random programme, with the value of every state and whether it is feasible. Rows are in thirds."""

    def __init__(self, seed, *, quadratic):
        rng = np.random.default_rng(seed)
        self.bit = rng.random(SIZE) < 0.4
        self.low = np.where(self.bit, 0, rng.integers(-3, 3, SIZE))
        self.high = np.where(self.bit, 1, self.low + rng.integers(0, 4, SIZE))
        self.x = np.array(list(itertools.product(*map(range, self.low, self.high + 1))))
        self.maximize, self.constant = bool(rng.integers(2)), float(rng.choice([0, 7, -2.5]))
        self.costs = rng.choice([-7, -1, 1, 2.5, 1 / 3, 3e6], SIZE)
        self.products = np.triu(rng.integers(-2, 3, (SIZE, SIZE))) * quadratic
        self.values = self.constant + self.x @ self.costs + np.sum(self.x @ self.products * self.x, axis=1)
        self.rows, self.feasible = [], np.ones(len(self.x), bool)
        for below, above in rng.permutation([(0, 0), (np.inf, 0), (2, np.inf), (4, 1)])[:3]:
            thirds, unit = rng.choice([-3, -1, 1, 2, 3, 6], SIZE), rng.choice([1e-4, 1, 1, 1e3]) / 3
            low, high = thirds @ rng.choice(self.x) + np.array([-below, above])
            self.feasible &= (low <= self.x @ thirds) & (self.x @ thirds <= high)
            self.rows.append(((unit * thirds).tolist(), float(unit * low), float(unit * high)))

    def variables(self):
        return zip(range(SIZE), self.bit.tolist(), self.low.tolist(), self.high.tolist(), strict=True)

    def objective(self, x):
        products = (int(self.products[i, j]) * x[i] * x[j] for i, j in np.argwhere(self.products).tolist())
        return dot(self.costs.tolist(), x) + sum(products) + self.constant


def dot(numbers, x):
    return sum(number * x[k] for k, number in enumerate(numbers))


def by_pulp(model, path, **options):
    pulp = pytest.importorskip("pulp")
    problem = pulp.LpProblem("plan", pulp.LpMaximize if model.maximize else pulp.LpMinimize)
    x = [
        problem.add_variable(f"x_{k}", *ends, "Binary" if bit else "Integer")
        for k, bit, *ends in model.variables()
    ]
    model.constant, model.values = 0, model.values - model.constant  # PuLP writes none
    problem += model.objective(x)
    for numbers, low, high in model.rows:
        if low == high:
            problem += dot(numbers, x) == low
        for sign, bound in (1, high), (-1, low):
            if low < high and np.isfinite(bound):
                problem += sign * dot(numbers, x) <= sign * bound
    problem.writeLP(str(path)) if path.suffix == ".lp" else problem.writeMPS(str(path), **options)


def by_pulp_with_objsense(model, path):
    by_pulp(model, path, with_objsense=True)


def by_pyomo(model, path):
    pyomo = pytest.importorskip("pyomo.environ")
    problem = pyomo.ConcreteModel()
    problem.x, problem.rows = pyomo.Var(range(SIZE)), pyomo.ConstraintList()
    for k, bit, *ends in model.variables():
        problem.x[k].domain, problem.x[k].bounds = pyomo.Binary if bit else pyomo.Integers, ends
    problem.goal = pyomo.Objective(expr=model.objective(problem.x), sense=-1 if model.maximize else 1)
    for numbers, low, high in model.rows:
        problem.rows.add((low, dot(numbers, problem.x), high))
    problem.write(str(path), io_options={"symbolic_solver_labels": True})


def by_scip(model, path):
    scip = pytest.importorskip("pyscipopt")
    problem = scip.Model()
    problem.hideOutput()
    x = [problem.addVar(f"x[{k}]", "B" if bit else "I", *ends) for k, bit, *ends in model.variables()]
    problem.setObjective(model.objective(x), "maximize" if model.maximize else "minimize")
    for numbers, low, high in model.rows:
        problem.addCons(max(low, -1e20) <= (dot(numbers, x) <= min(high, 1e20)))
    problem.writeProblem(str(path), verbose=False)


def by_gurobi(model, path):
    gurobi = pytest.importorskip("gurobipy")
    with gurobi.Env(params={"OutputFlag": 0}) as env, gurobi.Model(env=env) as problem:
        x = [problem.addVar(*ends, 0, "B" if bit else "I", f"x[{k}]") for k, bit, *ends in model.variables()]
        problem.setObjective(model.objective(x), -1 if model.maximize else 1)
        for lazy, (numbers, low, high) in enumerate(model.rows):
            problem.addRange(dot(numbers, x), low, high).Lazy = lazy
        problem.write(str(path))


@pytest.mark.parametrize("suffix", [".lp", ".mps"])
@pytest.mark.parametrize("write", [by_pulp, by_pulp_with_objsense, by_pyomo, by_scip, by_gurobi])
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32 - 1))
def test_what_other_programs_write_matches_brute_force(write, suffix, seed, tmp_path):
    model = Model(seed, quadratic=write in (by_pyomo, by_gurobi) and seed % 2)
    write(model, path := tmp_path / f"model{suffix}")
    problem = io.read_programme(path)
    states, held = np.tile(problem.objective.low, (len(model.x), 1)), problem.objective
    places = {
        int(own[1]): k for k, name in enumerate(problem.labels) if (own := re.match(r"x\W*_?(\d)", name))
    }
    places = [places[k] for k in range(SIZE)]
    states[:, places] = model.x
    assert (held.low[places] == model.low).all() and (held.high[places] == model.high).all()
    assert (held.high - held.low).sum() == (
        model.high - model.low
    ).sum() and problem.maximize == model.maximize
    np.testing.assert_allclose(problem.value(states), model.values, atol=1e-7)
    assert ((problem.violations(states) == 0) == model.feasible).all()


def best(path: Path):
    problem = io.read_programme(path)
    ranges = map(range, problem.objective.low.astype(int), problem.objective.high.astype(int) + 1)
    states = np.array(list(itertools.product(*ranges)))
    return (max if problem.maximize else min)(problem.value(states[problem.violations(states) == 0]))


def lp(
    goal="3 x + 2 y", rows="c: x + y <= 5", bounds="x <= 4\ny <= 4", kinds="General\nx y", sense="Maximize"
):
    return "a.lp", f"{sense}\n obj: {goal}\nSubject To\n {rows}\nBounds\n{bounds}\n{kinds}\nEnd\n"


def mps(head="NAME t", rows=" N obj\n L c", columns="", rest="RHS\n R c 5"):
    columns = f" M 'MARKER' 'INTORG'\n x obj 3 c 1\n{columns} y obj 2 c 1\n M 'MARKER' 'INTEND'"
    return (
        "a.mps",
        f"{head}\nROWS\n{rows}\nCOLUMNS\n{columns}\n{rest}\nBOUNDS\n UP B x 4\n UP B y 4\nENDATA\n",
    )


def as_pulp(sign, exponent):
    """Maximise 3 x + 2 y, with the objective's sign and the exponents of a version of PuLP."""
    _, text = mps("*SENSE:Maximize\nNAME t")
    return re.sub(r"obj (\d)", rf"obj {sign}\1.000000000000{exponent}", text)


def test_pulps_versions_differ_in_the_sign_of_a_maximised_objective(tmp_path):
    for sign, exponent in ("", "e+00"), ("-", "e0"):
        (path := tmp_path / "a.mps").write_text(as_pulp(sign, exponent))
        assert best(path) == 14
    path.write_text(as_pulp("-", "e-12"))
    with pytest.raises(io.FileError, match="with_objsense=True"):
        io.read_programme(path)


MAX, TWO_GOALS = "NAME t\nOBJSENSE\n MAX", {"rows": " N obj\n L c\n N other", "columns": " x other 7\n"}


@pytest.mark.parametrize(
    ("file", "value"),
    [
        (lp("3 x + 2 y + 4 x", "c: x + y + x <= 5"), 16),
        (lp(rows="c: x + y + 3 <= 5"), 6),
        (lp(rows="c: - 2e-1 + x\n + 1.2 + 10e-1 y - 1 <= 2\n d: x >= -3\n -x >= -1"), 5),
        (lp("1 + 3 x - 4 + 2 y"), 11),
        (lp(kinds="Binary\nx y"), 5),
        (lp("3 x - 2 y", bounds="x = 0\n -3 <= y <= 9", kinds="Binaries x\n y"), 0),
        (lp(bounds="x <= 3.99999999999\ny <= 0.5"), 12),
        (lp(rows="c: 0.666666666667 x + 0.666666666667 y <= 2"), 9),
        (lp(rows="c: 1e21 x + 1e21 y <= 2e21"), 6),
        (lp("3 x[a,-1] + [ 4 x[a,-1]*y[0][1] ]/2", "c[0]: y[0][1] <= 1", "", "Bin\nx[a,-1] y[0][1]"), 5),
        (lp(rows="c: x + y <= 5\nLazy Constraints\u00a02 \n l: x <= 2\nUser Cuts\n u: y <= 1"), 8),
        (lp(rows="c: x + y + 2 s = 5", bounds="x <= 4\ny <= 4\ns >= 1.25"), 6),
        (lp("3 x + 4 y", "c: 2 x + 3 y >= 7", "", sense="Minimize"), 10),
        (mps("*SENSE:Maximize\nNAME t"), 14),
        (mps("*SENSE:Maximize\nNAME t\nOBJSENSE\n MIN"), 0),
        (mps("NAME t\nOBJSENSE MAXIMIZE"), 14),
        (mps("objsense\n* note\nmax\nNAME t"), 14),
        (mps(f"{MAX}\nOBJNAME\n other", **TWO_GOALS), 28),
        (mps(f"{MAX}\nOBJNAME other", **TWO_GOALS, rest="RHS\n R c 3 obj 50\n R other -1"), 22),
        (mps(f"{MAX}\nOBJNAME obj", **TWO_GOALS), 14),
        (mps(MAX, " N obj\nLAZYCONS\n L c"), 14),
        (mps(MAX, rest="RHS\n R c 5.6\nRANGES\n R c 1e15"), 14),
    ],
)
def test_typed_files_have_their_optimum(file, value, tmp_path):
    (path := tmp_path / file[0]).write_text(file[1], "utf-8")
    assert best(path) == value


def test_names_keep_their_brackets(tmp_path):
    name, text = lp("x[a, -1]", "c[0]: x[a, -1] + 1 <= 1", "", "Binary\nx[a, -1]")
    (tmp_path / name).write_text(text)
    problem = io.read_programme(tmp_path / name)
    assert problem.labels == ("x[a, -1]",) and problem.broken([1]) == ("c[0]",)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (lp(bounds="5 <= x <= 5\ny <= 9", kinds="General\ny\nSemi-continuous\nx"), "x is continuous or semi"),
        (lp(kinds="General\nx y\nSemi-continuous\nx"), "x is continuous or semi"),
        (lp(bounds="2 <= x <= 5", kinds="Binary\nx y"), "no whole number .* 'x'"),
        (lp(rows="c: 1 <= 2 x + y <= 5"), "line 4"),
        (lp(rows="c: x <= 2 + y"), "line 4"),
        (lp(rows="c: 1e-13 x + 1e-13 y <= 1e-13"), "1e-12"),
        (lp(rows="c: x - y <= 2", bounds=""), "'x' needs bounds"),
        (("a.lp", "/* picnic */\nmax: 3 a;\nc: a <= 2;\nint a;\n"), "lp_solve"),
        (("a.lp", "max: 3 a\n + b;\nc: a <= 2;\n"), "lp_solve"),
        (mps("NAME t\nOBJSENSE\n MOST"), "line 3: .*MAX or MIN"),
        (mps("NAME t\nOBJNAME\n c"), "line 3: OBJNAME is 'c'"),
        (mps(columns=" x c 2\n"), "duplicate"),
        (mps(rows=" N  obj\n L  c d"), "with spaces"),
    ],
)
def test_what_cannot_be_read_whole_is_refused(file, cause, tmp_path):
    (path := tmp_path / file[0]).write_text(file[1])
    with pytest.raises(io.FileError, match=cause):
        io.read_programme(path)
