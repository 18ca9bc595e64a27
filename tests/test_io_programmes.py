"""LP and MPS files: as PuLP, Pyomo, SCIP and Gurobi write them, and as people type them."""

import itertools
import operator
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


BITS = np.array(list(itertools.product((0, 1), repeat=SIZE)))


def row_by_dimod(row, path):
    dimod = pytest.importorskip("dimod")
    x, model = list(dimod.Binaries(f"x{k}" for k in range(SIZE))), dimod.ConstrainedQuadraticModel()
    model.set_objective(x[0] * x[1])
    model.add_constraint(row(x), label="row")
    path.write_text(dimod.lp.dumps(model))


def row_by_pyomo(row, path):
    pyomo = pytest.importorskip("pyomo.environ")
    model = pyomo.ConcreteModel()
    model.x = pyomo.Var(range(SIZE), domain=pyomo.Binary)
    model.goal, model.row = pyomo.Objective(expr=model.x[0]), pyomo.Constraint(expr=row(model.x))
    model.write(str(path), io_options={"symbolic_solver_labels": True})


def row_by_scip(row, path):
    model = pytest.importorskip("pyscipopt").Model()
    model.addCons(row([model.addVar(f"x[{k}]", "B") for k in range(SIZE)]))
    model.writeProblem(str(path), verbose=False)


def row_by_gurobi(row, path):
    gurobi = pytest.importorskip("gurobipy")
    with gurobi.Env(params={"OutputFlag": 0}) as env, gurobi.Model(env=env) as model:
        model.addConstr(row(model.addVars(SIZE, vtype="B", name="x")))
        model.write(str(path))


@pytest.mark.parametrize(
    ("write", "suffix"),
    [(row_by_dimod, ".lp"), *itertools.product([row_by_pyomo, row_by_scip, row_by_gurobi], [".lp", ".mps"])],
)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32 - 1))
def test_quadratic_constraints_as_other_programs_write_them(write, suffix, seed, tmp_path):
    rng = np.random.default_rng(seed)
    matrix, linear = rng.choice([-3, -1, 0.5, 1, 2], (SIZE, SIZE)), rng.integers(-2, 3, SIZE) * (seed % 2)
    sums = np.sum(BITS @ matrix * BITS, axis=1) + BITS @ linear + 3
    relation, bound = [operator.le, operator.ge, operator.eq][seed % 3], float(rng.choice(sums))

    def row(x):
        products = sum(float(matrix[i, j]) * x[i] * x[j] for i, j in np.ndindex(SIZE, SIZE))
        return relation(products + dot(linear.tolist(), x) + 3, bound)

    write(row, path := tmp_path / f"row{suffix}")
    problem = io.read_programme(path)
    order = [int(re.search(r"\d", name)[0]) for name in problem.labels]
    assert ((problem.violations(BITS[:, order]) == 0) == relation(sums, bound)).all()


TWO_BITS = {"bounds": "", "kinds": "Binary\nx y"}


def with_matrix(section, bounds=" UP B x 1\n UP B y 1\n", **parts):
    name, text = mps(MAX, **parts)
    return name, text.replace(" UP B x 4\n UP B y 4\n", f"{bounds}{section}\n")


@pytest.mark.parametrize(
    ("file", "value"),
    [
        (lp(rows="c: x + [ 2 x * y - y ^ 2 ] <= 1", **TWO_BITS), 3),
        (lp(rows="c: 1 - [-2e0x*y\n - y^2+x^2]<=2", **TWO_BITS), 3),
        (lp(rows="x <= 1\n [ x * y + y * x ] / 2 + 1 = 2", **TWO_BITS), 5),
        (lp(rows="c: [ x * y ] + s = 0.5", **TWO_BITS), 3),
        (lp("x", "c: [ x * z ] + [ ] <= 0\n d: [ z * y ] >= 1", "", "Binary\nx y z"), 0),
        (with_matrix("QCMATRIX c\n* note\n x y 2\n\ny x 2"), 3),
    ],
)
def test_typed_products_have_their_optimum(file, value, tmp_path):
    (path := tmp_path / file[0]).write_text(file[1])
    assert best(path) == value


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (lp(rows="c: [ x ^ 2 ] <= 5"), "'c' multiplies variable 'x', which runs from 0 to 4"),
        (lp(rows="c: [ x * s ] + s = 1", **TWO_BITS), "s is continuous"),
        (lp(rows="c: [ x * typo ] <= 1", **TWO_BITS), "typo is continuous"),
        (lp(rows="c: [ x * y\n + x ^ 3 ] <= 1", **TWO_BITS), r"line 5: brackets hold .*x \^ 3"),
        (lp(rows="c: [ x * y * x ] <= 1", **TWO_BITS), "line 4: brackets hold"),
        (lp(rows="c: 2 [ x * y ] <= 1", **TWO_BITS), "line 4: .*only a sign"),
        (lp(rows="c: [ x * y ] / 0 <= 1", **TWO_BITS), "line 4: .*divisor of 0"),
        (lp(rows="c: [ x * y <= 1", **TWO_BITS), "line 4"),
        (lp(rows="c: [ x *\n y\n ] <= 1\n d: 1 <= 2 x <= 5", **TWO_BITS), "line 7"),
        (with_matrix("QCMATRIX d\n x y 2"), "line 17: QCMATRIX names 'd'"),
        (with_matrix("QCMATRIX c\n x y 2\n x y"), "line 19: .*two variables and a number"),
    ],
)
def test_products_that_cannot_be_read_are_refused(file, cause, tmp_path):
    test_what_cannot_be_read_whole_is_refused(file, cause, tmp_path)
