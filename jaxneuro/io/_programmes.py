"""Integer programmes in LP and MPS form. HiGHS parses them, and solves nothing.

Other programs' dialects are first put into the form that HiGHS reads rightly. Every line keeps its number
meanwhile, so that an error can name it. HiGHS takes no quadratic constraint, so their products are read here.
"""

import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jaxneuro import _files, quadratic
from jaxneuro._files import FileError, PathLike, Reading, Report, line_at
from jaxneuro._units import counted, listed

_TOLERANCE = 1e-6  # as solvers allow, since a file holds a third as 0.333333333333
_SHARE = 1e-4  # of a row's smallest coefficient, which its tolerance never exceeds
_AS_WRITTEN = {
    "small_matrix_value": 1e-12,  # the least that HiGHS takes; it warns of a smaller one, which is refused
    **dict.fromkeys(["large_matrix_value", "infinite_cost", "infinite_bound"], math.inf),
}
_COMPLAINT = re.compile(r"^(?:ERROR|WARNING): *(.*)(?:\n *--> .*:(\d+):\d+$)?", re.MULTILINE)
_HARMLESS = re.compile("appears more than once|inconsistent bounds")

# HiGHS takes no bracket or sign in a name, so these stand in for them. Unicode keeps them for private use.
_HIDDEN = {ord(mark): 0xF700 + ord(mark) for mark in "[]+-<>=:/ "}
_SHOWN = {hidden: mark for mark, hidden in _HIDDEN.items()}
_ONE = "\uf701"
"""A variable that stands for the number 1, of which a constant on a constraint's left side is a multiple."""
_PRODUCT = "\uf702"
"""With a number after it, a variable that stands for a product in a constraint."""
Pair = tuple[str, str]
Terms = dict[tuple[int, ...], float]

_LP_SOLVE = re.compile(r"\s*(?:/[*/]|(?:max|min)[a-z]*\s*:[^<>=]*;)", re.IGNORECASE)
_INDEX = re.compile(r"\[(?<=\w\[)[^][*^\n]*+(?:\]\[[^][*^\n]*+)*+\]")
_MORE_ROWS = re.compile(
    r"\n[ \t]*(?:lazy[ \t]+constraints(?:[ \t]+\d(?=[ \t]*$))?|user[ \t]+cuts)\b", re.I | re.M
)
_SECTION = re.compile(
    r"\n[ \t]*(?:(?P<rows>subject[ \t]+to|such[ \t]+that|s\.t\.|st\.?)|(?P<bits>bin|binary|binaries)"
    r"|bounds?|gen|generals?|integers?|semi-continuous|semis?|sos|end)(?!\S)(?![ \t]*[:<>=])",
    re.IGNORECASE,
)
_NUMBER = r"(?>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_CONSTANT = re.compile(
    rf"[<>=][-+\s]*{_NUMBER}|:[-+\s]*{_NUMBER}\s*(?=[<>=])"  # a bound, on either side
    rf"|(?P<term>(?<![^-+:\s]){_NUMBER})(?=\s*[-+<>=])"
)
_BRACKET = re.compile(rf"(?:(?P<sign>[-+])\s*+)?\[(?P<terms>[^][]*+)\](?:\s*/\s*(?P<divisor>{_NUMBER}))?")
_NAME = r"[^-+*^\s\d.][^-+*^\s]*+"
_TERM = re.compile(
    rf"(?P<signs>[-+\s]*+)(?:(?P<number>{_NUMBER})\s*)?(?P<first>{_NAME})\s*"
    rf"(?:\*\s*(?P<second>{_NAME})|\^\s*2)\s*(?=[-+]|\Z)"
)
_QCMATRIX = re.compile(  # its lines are indented, or blank, or comments, or of three words
    r"(?im)^QCMATRIX[ \t]+(\S+)[ \t]*((?:\n(?:[ \t*].*|(?:\S+[ \t]+){2}\S+[ \t]*|)$)*+)"
)
_PULP_SENSE = re.compile(r"^\*SENSE:[ \t]*(\w+)", re.MULTILINE)


@dataclass
class _Extras:
    """What the file says that HiGHS does not report."""

    binaries: set[str] = field(default_factory=set)
    """The variables that are binary, whatever bounds they have."""
    stand_ins: dict[Pair, str] = field(default_factory=dict)
    """The variable that stands for each product in an LP file's constraints."""
    matrices: list[tuple[str, int, list[tuple[Pair, float]]]] = field(default_factory=list)
    """The row, the line and the entries of each QCMATRIX section."""
    maximize: bool | None = None
    sign: int = 1
    """That with which the objective is written."""


def read_programme(
    path: PathLike,
    *,
    format: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
    report: Report = None,
) -> quadratic.Constrained:
    """Read an LP or MPS file of binary and integer variables. It needs the `lp` extra.

    The objective may be quadratic, and maximised. A constraint may multiply binary variables. Variables and
    constraints keep their names. `format` is "lp" or "mps", and by default the suffix. `skip` and `encoding`
    are as for `read_table`. `report` is called with the `Reading`.
    """
    if (format := _files.format_of(path, format)) not in ("lp", "mps"):
        raise FileError(path, "expected a name that ends in .lp or .mps, or one of them as the format")
    text = _files.read_text(path, encoding, skip).replace("\u00a0", " ")  # as a web page spaces it
    extras = _Extras()
    model = _parsed(path, (_plain_lp if format == "lp" else _plain_mps)(path, text, extras), format)
    if not model.lp_.num_col_:
        raise FileError(path, f"no variable was found: is this {format.upper()} format?")
    with _files.blamed_on(path):
        problem, slack = _problem(path, model, extras)
    if report is not None:
        goal = f"the objective is {'maximised' if problem.maximize else 'minimised'}"
        notes = [counted(problem.size, "variable"), goal]
        notes += [f"took {listed(slack, 5)} as the slack of a constraint"] if slack else []
        report(Reading(format, len(problem.constraints), notes=notes))
    return problem


def _shown(text: str) -> str:
    """A name or a message, with the file's own characters."""
    return text.translate(_SHOWN)


def _plain_lp(path: PathLike, text: str, extras: _Extras) -> str:
    """The text without names such as x[0], lazy constraints' headings, or a row's constants and products."""
    text = re.sub(r"\\.*", "", text)
    if _LP_SOLVE.match(text):
        advice = "convert it with lp_solve FILE -wfmps NEW.mps"
        raise FileError(path, f"this is lp_solve's dialect of LP, and only CPLEX's is read; {advice}")
    text = _MORE_ROWS.sub("\n", _INDEX.sub(lambda index: index[0].translate(_HIDDEN), text))
    headings = list(_SECTION.finditer(text))
    starts = [*(heading.start() for heading in headings), len(text)]
    sections = [text[: starts[0]]]
    for heading, end in zip(headings, starts[1:], strict=True):
        body = text[heading.end() : end]
        if heading["rows"]:
            body = _linearized(path, body, line_at(text, heading.end()), extras.stand_ins)
            body = _CONSTANT.sub(lambda found: f"{found[0]} {_ONE} " if found["term"] else found[0], body)
        extras.binaries.update(body.split() if heading["bits"] else ())
        sections.append(heading[0] + body)
    return "".join(sections)


def _linearized(path: PathLike, rows: str, line: int, pairs: dict[Pair, str]) -> str:
    """Rows that start on this `line`, with a variable for each product in brackets. It adds to `pairs`."""

    def error(position: int, cause: str) -> FileError:
        return FileError(path, cause, line - 1 + line_at(rows, position))

    def plain(bracket: re.Match[str]) -> str:
        (position, end), terms, divisor = bracket.span("terms"), [], float(bracket["divisor"] or 1)
        before = "" if bracket["sign"] else rows[rows.rfind("\n", 0, position) + 1 : bracket.start()].strip()
        if not divisor or (before and before[-1] not in ":<>="):
            raise error(position, "a bracket may have only a sign before it, and no divisor of 0")
        while position < end and (term := _TERM.match(rows, position, end)):
            pair = term["first"], term["second"] or term["first"]
            sign = "+-"[f"{bracket['sign']}{term['signs']}".count("-") % 2]
            variable = pairs.setdefault(pair, f"{_PRODUCT}{len(pairs)}")
            terms.append(f" {sign}{float(term['number'] or 1) / divisor!r} {variable} ")
            position = term.end()
        if rest := rows[position:end].strip():
            got = _shown(rest.partition("\n")[0])[:40]
            raise error(position, f"brackets hold only terms such as 2 x * y or x ^ 2, got {got!r}")
        return "".join(terms) + "\n" * bracket[0].count("\n")

    return _BRACKET.sub(plain, rows) if "[" in rows else rows


def _without_matrices(path: PathLike, text: str, extras: _Extras) -> str:
    """An MPS file's text without its QCMATRIX sections, whose every entry counts once."""
    line, position = 1, 0
    for section in _QCMATRIX.finditer(text):
        line, position, entries = line + text.count("\n", position, section.start()), section.start(), []
        for below, words in enumerate(map(str.split, section[2].split("\n"))):
            if words and not words[0].startswith("*"):
                if len(words) != 3 or not re.fullmatch(rf"[-+]?{_NUMBER}", words[2]):
                    raise FileError(path, "a line of QCMATRIX has two variables and a number", line + below)
                entries.append(((words[0], words[1]), float(words[2])))
        extras.matrices.append((section[1], line, entries))
    return _QCMATRIX.sub(lambda section: "\n" * section[0].count("\n"), text)


def _plain_mps(path: PathLike, text: str, extras: _Extras) -> str:
    """The text with the objective first, lazy constraints among the rest, and no sense or QCMATRIX."""
    text = _without_matrices(path, text, extras)
    text = re.sub(r"(?i)\n(?:LAZYCONS|USERCUTS)(?:[ \t]+\d)?[ \t]*(?=\n)", "\n", text)
    text, sense = _without_section(text, "OBJSEN[SC]E?")
    text, objective = _without_section(text, "OBJNAME")
    comment = None if sense else _PULP_SENSE.search(text)
    sense = sense or comment
    if sense and not re.fullmatch("M(IN|AX)(IMI[SZ]E)?", sense[1].upper()):
        cause = f"the objective's sense must be MAX or MIN, got {sense[1][:40]!r}"
        raise FileError(path, cause, line_at(sense.string, sense.start(1)))
    if objective:
        free = list(re.finditer(r"(?m)^[ \t]*N[ \t]+(\S+)[ \t]*$", text))
        if (own := next((row for row in free if row[1] == objective[1]), None)) is None:
            cause = f"OBJNAME is {objective[1][:40]!r}, and no row of type N has that name"
            raise FileError(path, cause, line_at(objective.string, objective.start(1)))
        if own is not (first := free[0]):
            between = text[first.end() : own.start()]
            text = text[: first.start()] + own[0] + between + first[0] + text[own.end() :]
    extras.maximize = sense[1].upper().startswith("MAX") if sense else None
    extras.sign = _pulp_sign(path, text) if comment and extras.maximize else 1
    return text


def _pulp_sign(path: PathLike, text: str) -> int:
    """Under the same comment, PuLP 4 negates a maximised objective and earlier versions do not.

    Only the exponents tell them apart: PuLP 4 writes e0 and e-1, where the others write e+00 and e-01.
    """
    exponents = set(re.findall(r"(?<!\S)-?\d\.\d{12}e([-+]?\d+)(?!\S)", text))
    padded = any(exponent.startswith(("+", "-0")) for exponent in exponents)
    bare = any(exponent[0].isdigit() or len(exponent) == 2 for exponent in exponents)
    if exponents and padded == bare:
        cause = "PuLP 4 negates a maximised objective and PuLP 3 does not, and either may have written this"
        raise FileError(path, f"{cause}: write it with with_objsense=True, or as an LP file")
    return -1 if bare else 1


def _without_section(text: str, name: str) -> tuple[str, re.Match[str] | None]:
    """The text without a section that holds one word, on its line or a later one; and that word."""
    pattern = rf"(?im)^[ \t]*{name}(?:\s|^\*.*)++(\S+)[ \t]*$"
    if (found := re.search(pattern, text)) is None:
        return text, None
    return text[: found.start()] + "\n" * found[0].count("\n") + text[found.end() :], found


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
        cause = _shown(cause.replace(str(copy), "the file"))[:200]
        cause = f"cannot be read as {format.upper()}: {cause}"
        raise FileError(path, cause, int(line or 0) or None)
    return highs.getModel()


def _row_products(path: PathLike, lp: Any, matrix: Any, extras: _Extras) -> list[tuple[int, Pair, float]]:
    """The row, the factors and the coefficient of each product in a constraint."""
    found, rows = [], {name: row for row, name in enumerate(lp.row_names_)}
    for name, line, entries in extras.matrices:
        if name not in rows:
            raise FileError(path, f"QCMATRIX names {name[:40]!r}, which is no constraint", line)
        found += [(rows[name], *entry) for entry in entries]
    factors = {variable: pair for pair, variable in extras.stand_ins.items()}
    held, names = matrix.tocoo(), lp.col_names_
    own = np.array([name in factors for name in names])[held.col]
    terms = zip(held.row[own].tolist(), held.col[own].tolist(), held.data[own].tolist(), strict=True)
    return found + [(row, factors[names[column]], value) for row, column, value in terms]


def _problem(path: PathLike, model: Any, extras: _Extras) -> tuple[quadratic.Constrained, list[str]]:
    """The problem, and the continuous variables that only gave a constraint its range."""
    lp, held = model.lp_, model.lp_.a_matrix_
    matrix = scipy.sparse.csc_array((held.value_, held.index_, held.start_), (lp.num_row_, lp.num_col_))
    in_rows = _row_products(path, lp, matrix, extras)
    names, costs, products = np.array(lp.col_names_, object), np.array(lp.col_cost_), _products(model)
    kinds = np.array([kind.name for kind in lp.integrality_] or ["kContinuous"] * len(names))
    real, limits = kinds == "kContinuous", np.array([lp.row_lower_, lp.row_upper_])
    factors = dict.fromkeys(name for _, pair, _ in in_rows for name in pair)
    stand_in, multiplied = np.array([(name.startswith(_PRODUCT), name in factors) for name in names]).T
    linear = ~np.isin(np.arange(lp.num_row_), [row for row, *_ in in_rows])
    bounds = _bounds(lp, extras.binaries, real, matrix.tocsr()[linear], limits[:, linear])

    whole = (kinds == "kInteger") | (real & (bounds[0] == bounds[1]) & (bounds[0] == np.rint(bounds[0])))
    in_one_equality = (np.diff(matrix.indptr) == 1) & ((limits[0] == limits[1]) @ abs(matrix) > 0)
    in_objective = (costs != 0) | (abs(products + products.T).sum(axis=0) > 0)
    slack = real & in_one_equality & ~(whole | in_objective | multiplied | stand_in | (bounds[0] > bounds[1]))
    declared = set(names[multiplied])
    others = [*names[~(whole | slack | stand_in)], *(name for name in factors if name not in declared)]
    if others := list(map(_shown, others)):
        raise ValueError(
            f"the network takes only binary and integer variables, and {listed(others, 5)} "
            f"{'is' if len(others) == 1 else 'are'} continuous or semi-continuous"
        )

    kept = ~slack & (names != _ONE) & ~stand_in
    moved, ends = matrix[:, ~kept & ~stand_in], bounds[:, ~kept & ~stand_in].T
    limits -= (moved.maximum(0) @ ends[:, ::-1] + moved.minimum(0) @ ends).T
    objective = quadratic.IQP(
        extras.sign * products[kept][:, kept],
        extras.sign * costs[kept],
        extras.sign * lp.offset_,
        low=bounds[0, kept] - _TOLERANCE,
        high=bounds[1, kept] + _TOLERANCE,
        maximize=lp.sense_.name == "kMaximize" if extras.maximize is None else extras.maximize,
        labels=list(map(_shown, names[kept])),
    )
    places, by_row = {name: k for k, name in enumerate(names[kept])}, defaultdict[int, Terms](dict)
    for row, pair, value in in_rows:
        own = tuple(sorted(places[name] for name in pair))
        by_row[row][own] = by_row[row].get(own, 0) + value
    constraints = list(_constraints(matrix[:, kept].tocsr(), by_row, limits, lp.row_names_))
    return quadratic.Constrained(objective, constraints), list(map(_shown, names[slack]))


def _bounds(lp: Any, binaries: set[str], real: np.ndarray, rows: Any, limits: np.ndarray) -> np.ndarray:
    """A bit stays a bit. A `real` variable is fixed by an equality of its own, as Pyomo's constant is."""
    low, high = np.array([lp.col_lower_, lp.col_upper_])
    bits, one = np.array([(name in binaries, name == _ONE) for name in lp.col_names_]).T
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


def _constraints(
    rows: Any, products: dict[int, Terms], limits: np.ndarray, names: list[str]
) -> Iterator[quadratic.Constraint]:
    for row, (low, high) in enumerate(limits.T.tolist()):
        own, name = slice(*rows.indptr[row : row + 2]), (_shown(names[row]) or None) if names else None
        terms, more = (rows.indices[own], rows.data[own]), products.get(row)
        sizes = np.abs([*rows.data[own], *filter(None, more.values())] if more else rows.data[own])
        tolerance = min(_TOLERANCE, _SHARE * sizes.min(initial=1))
        yield quadratic.Constraint(*terms, low, high, name=name, tolerance=tolerance, products=more)
