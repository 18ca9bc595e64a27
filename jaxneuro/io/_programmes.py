"""Integer programmes in LP and MPS form. HiGHS parses them, and solves nothing."""

import math
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, is_programme, read_text, suffix_of
from jaxneuro.io._dialects import ONE, Plain, plain_lp, plain_mps, shown
from jaxneuro.io._reading import Reading, Report, counted, listed

_TOLERANCE = 1e-6  # as solvers allow, since a file holds a third as 0.333333333333
_SHARE = 1e-4  # of a row's smallest coefficient, which its tolerance never exceeds
_AS_WRITTEN = {
    "small_matrix_value": 1e-12,  # the least that HiGHS takes; it warns of a smaller one, which is refused
    **dict.fromkeys(["large_matrix_value", "infinite_cost", "infinite_bound"], math.inf),
}
_COMPLAINT = re.compile(r"^(?:ERROR|WARNING): *(.*)(?:\n *--> .*:(\d+):\d+$)?", re.MULTILINE)
_HARMLESS = re.compile("appears more than once|inconsistent bounds")


def read_programme(
    path: PathLike,
    *,
    format: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
    report: Report = None,
) -> quadratic.Constrained:
    """Read an LP or MPS file of binary and integer variables. It needs the `lp` extra.

    The objective may be quadratic, and maximised. Variables and constraints keep their names. `format` is
    "lp" or "mps", and by default the suffix. `skip` and `encoding` are as for `read_table`. `report` is
    called with the `Reading`.
    """
    if not is_programme(path, format):
        raise FileError(path, "expected a name that ends in .lp or .mps, or one of them as the format")
    format = format or suffix_of(path)[1:]
    text = read_text(path, encoding, skip).replace("\u00a0", " ")  # as a web page spaces it
    plain = (plain_lp if format == "lp" else plain_mps)(path, text)
    model = _parsed(path, plain.text, format)
    if not model.lp_.num_col_:
        raise FileError(path, f"no variable was found: is this {format.upper()} format?")
    with blamed_on(path):
        problem, slack = _problem(model, plain)
    if report is not None:
        goal = f"the objective is {'maximised' if problem.maximize else 'minimised'}"
        notes = [counted(problem.size, "variable"), goal]
        notes += [f"took {listed(slack, 5)} as the slack of a constraint"] if slack else []
        report(Reading(format, len(problem.constraints), notes=notes))
    return problem


def _parsed(path: PathLike, text: str, format: str) -> Any:
    """HiGHS's model. It warns where it leaves a part of the file out, so a warning is an error."""
    try:
        import highspy
    except ModuleNotFoundError:
        raise FileError(path, "reading LP and MPS files needs highspy: pip install 'jaxneuro[lp]'") from None
    with tempfile.TemporaryDirectory() as folder:  # HiGHS knows one encoding, and goes by the suffix
        copy, log = Path(folder, f"model.{format}"), Path(folder, "log")
        copy.write_text(text, "utf-8")
        highs = highspy.Highs()
        options: dict[str, Any] = {"log_to_console": False, "log_file": str(log), **_AS_WRITTEN}
        for name, value in options.items():
            highs.setOptionValue(name, value)
        failed = highs.readModel(str(copy)) == highspy.HighsStatus.kError
        highs.setOptionValue("log_file", "")
        complaints = _COMPLAINT.findall(log.read_text("utf-8", "replace"))
    complaints = [own for own in complaints if not _HARMLESS.search(own[0])]
    if failed or complaints:
        cause, line = [*complaints, ("HiGHS gives no reason", "")][0]
        cause = shown(cause.replace(str(copy), "the file"))[:200]
        raise FileError(
            path,
            f"cannot be read as {format.upper()} with linear constraints: {cause}",
            int(line or 0) or None,
        )
    return highs.getModel()


def _problem(model: Any, plain: Plain) -> tuple[quadratic.Constrained, list[str]]:
    """The problem, and the continuous variables that only gave a constraint its range."""
    lp, held = model.lp_, model.lp_.a_matrix_
    matrix = scipy.sparse.csc_array((held.value_, held.index_, held.start_), (lp.num_row_, lp.num_col_))
    names, costs, products = np.array(lp.col_names_, object), np.array(lp.col_cost_), _products(model)
    kinds = np.array([kind.name for kind in lp.integrality_] or ["kContinuous"] * len(names))
    real, limits = kinds == "kContinuous", np.array([lp.row_lower_, lp.row_upper_])
    bounds = _bounds(lp, plain, real, matrix.tocsr(), limits)

    whole = (kinds == "kInteger") | (real & (bounds[0] == bounds[1]) & (bounds[0] == np.rint(bounds[0])))
    in_one_equality = (np.diff(matrix.indptr) == 1) & ((limits[0] == limits[1]) @ abs(matrix) > 0)
    priced = (costs != 0) | (abs(products + products.T).sum(axis=0) > 0)
    slack = real & ~whole & in_one_equality & ~priced & (bounds[0] <= bounds[1])
    if others := list(map(shown, names[~whole & ~slack])):
        raise ValueError(
            f"the network takes only binary and integer variables, and {listed(others, 5)} "
            f"{'is' if len(others) == 1 else 'are'} continuous or semi-continuous"
        )

    kept = ~slack & (names != ONE)
    moved, ends = matrix[:, ~kept], bounds[:, ~kept].T
    limits -= (moved.maximum(0) @ ends[:, ::-1] + moved.minimum(0) @ ends).T
    objective = quadratic.IQP(
        products[kept][:, kept],
        costs[kept],
        lp.offset_,
        low=bounds[0, kept] - _TOLERANCE,
        high=bounds[1, kept] + _TOLERANCE,
        maximize=lp.sense_.name == "kMaximize" if plain.maximize is None else plain.maximize,
        labels=list(map(shown, names[kept])),
    )
    constraints = _constraints(matrix[:, kept].tocsr(), limits, lp.row_names_)
    return quadratic.Constrained(objective, constraints), list(map(shown, names[slack]))


def _bounds(lp: Any, plain: Plain, real: np.ndarray, rows: Any, limits: np.ndarray) -> np.ndarray:
    """A bit stays a bit. A `real` variable is fixed by an equality of its own, as Pyomo's constant is."""
    low, high = np.array([lp.col_lower_, lp.col_upper_])
    bits, one = np.array([(name in plain.bits, name == ONE) for name in lp.col_names_]).T
    low[bits], high[bits] = low[bits].clip(min=0), high[bits].clip(max=1)
    low[one] = high[one] = 1
    alone = (limits[0] == limits[1]) & (np.diff(rows.indptr) == 1)
    columns, values = rows[alone].indices, limits[0, alone] / rows[alone].data
    np.maximum.at(low, columns, np.where(real[columns], values, -np.inf))
    np.minimum.at(high, columns, np.where(real[columns], values, np.inf))
    return np.stack([low, high])


def _products(model: Any) -> scipy.sparse.csc_array:
    """The Q of xᵀQx, from the lower triangle of the H of ½ xᵀHx."""
    hessian, shape = model.hessian_, (model.lp_.num_col_,) * 2
    if not hessian.dim_:
        return scipy.sparse.csc_array(shape)
    lower = scipy.sparse.csc_array((hessian.value_, hessian.index_, hessian.start_), shape)
    return lower - scipy.sparse.diags_array(lower.diagonal() / 2)


def _constraints(rows: Any, limits: np.ndarray, names: list[str]) -> list[quadratic.Constraint]:
    constraints = []
    for row, (low, high) in enumerate(limits.T.tolist()):
        own, name = slice(*rows.indptr[row : row + 2]), shown(names[row]) if names else None
        tolerance = min(_TOLERANCE, _SHARE * np.abs(rows.data[own]).min(initial=1))
        constraints.append(
            quadratic.Constraint(
                rows.indices[own], rows.data[own], low, high, tolerance=tolerance, name=name or None
            )
        )
    return constraints
