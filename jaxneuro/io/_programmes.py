"""Integer programmes in LP and MPS form. HiGHS parses them, and solves nothing."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, is_programme, read_text, suffix_of
from jaxneuro.io._reading import Reading, Report, counted, listed

_IGNORED = re.compile(r"ignored|not found|not defined|duplicate|same name", re.IGNORECASE)


def read_programme(
    path: PathLike, *, format: str | None = None, encoding: str = "utf-8", report: Report = None
) -> quadratic.Constrained:
    """Read an LP or MPS file of binary and integer variables. It needs the `lp` extra.

    The objective may be quadratic, and maximised. Variables and constraints keep their names. `format` is
    "lp" or "mps", and by default the suffix. `report` is called with the `Reading`.
    """
    if not is_programme(path, format):
        raise FileError(path, "expected a name that ends in .lp or .mps, or one of them as the format")
    format = format or suffix_of(path)[1:]
    model = _parsed(path, read_text(path, encoding), format)
    lp = model.lp_
    if not lp.num_col_:
        raise FileError(path, f"no variable was found: is this {format.upper()} format?")
    with blamed_on(path):
        problem = quadratic.Constrained(_objective(model), _constraints(lp))
    if report is not None:
        goal = f"the objective is {'maximised' if problem.maximize else 'minimised'}"
        report(Reading(format, lp.num_row_, notes=[counted(lp.num_col_, "variable"), goal]))
    return problem


def _parsed(path: PathLike, text: str, format: str) -> Any:
    try:
        import highspy
    except ModuleNotFoundError:
        raise FileError(path, "reading LP and MPS files needs highspy: pip install 'jaxneuro[lp]'") from None
    with tempfile.TemporaryDirectory() as folder:  # HiGHS knows one encoding, and goes by the suffix
        copy, log = Path(folder, f"model.{format}"), Path(folder, "log")
        copy.write_text(text, "utf-8")
        highs = highspy.Highs()
        options: dict[str, Any] = {"log_to_console": False, "log_file": str(log), "small_matrix_value": 1e-12}
        for name, value in options.items():
            highs.setOptionValue(name, value)
        failed = highs.readModel(str(copy)) == highspy.HighsStatus.kError
        highs.setOptionValue("log_file", "")
        complaints = re.findall(r"(?m)^(?:ERROR|WARNING): *(.*)", log.read_text("utf-8", "replace"))
    complaints = [own.replace(str(copy), "the file") for own in complaints]
    if failed or (complaints := [own for own in complaints if _IGNORED.search(own)]):
        cause = f": {complaints[0][:200]}" if complaints else ""
        raise FileError(path, f"not valid {format.upper()}, or more than a linear constraint{cause}")
    return highs.getModel()


def _objective(model: Any) -> quadratic.IQP:
    lp, hessian = model.lp_, model.hessian_
    names, low, high = list(lp.col_names_), np.array(lp.col_lower_), np.array(lp.col_upper_)
    kinds = [kind.name for kind in lp.integrality_] or ["kContinuous"] * len(names)
    fixed = (low == high) & (low == np.rint(low))
    if others := [
        name for name, kind, own in zip(names, kinds, fixed, strict=True) if kind != "kInteger" and not own
    ]:
        raise ValueError(
            f"the network takes only binary and integer variables, and {listed(others, 5)} "
            f"{'is' if len(others) == 1 else 'are'} continuous or semi-continuous"
        )
    matrix = None
    if hessian.dim_:  # the lower triangle of H, in ½ xᵀHx
        lower = scipy.sparse.csc_array((hessian.value_, hessian.index_, hessian.start_), (len(names),) * 2)
        matrix = lower - scipy.sparse.diags_array(lower.diagonal() / 2)
    maximize = lp.sense_.name == "kMaximize"
    return quadratic.IQP(
        matrix, lp.col_cost_, lp.offset_, low=low, high=high, maximize=maximize, labels=names
    )


def _constraints(lp: Any) -> list[quadratic.Constraint]:
    held = lp.a_matrix_
    rows = scipy.sparse.csc_array((held.value_, held.index_, held.start_), (lp.num_row_, lp.num_col_)).tocsr()
    names = [name or None for name in lp.row_names_] or [None] * lp.num_row_
    return [
        quadratic.Constraint(rows.indices[first:last], rows.data[first:last], low, high, name=name)
        for first, last, low, high, name in zip(
            rows.indptr[:-1], rows.indptr[1:], lp.row_lower_, lp.row_upper_, names, strict=True
        )
    ]
