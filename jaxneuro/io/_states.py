"""The state of a quadratic problem as a table: a row for each node, variable or facility."""

from typing import Any

import numpy as np

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, read_text
from jaxneuro.io._records import composed
from jaxneuro.io._table_reader import holding, parse_table
from jaxneuro.io._table_writer import write_table

Problem = (
    quadratic.Ising
    | quadratic.QUBO
    | quadratic.MaxCut
    | quadratic.QAP
    | quadratic.IQP
    | quadratic.Constrained
)

_HEADERS = {
    quadratic.Ising: ("variable", "spin"),
    quadratic.QUBO: ("variable", "x"),
    quadratic.IQP: ("variable", "x"),
    quadratic.MaxCut: ("node", "side"),
    quadratic.QAP: ("facility", "place"),
}


def _header(problem: Problem) -> tuple[str, str]:
    return _HEADERS[type(problem.objective if isinstance(problem, quadratic.Constrained) else problem)]


def _names(problem: Problem) -> list[Any]:
    if isinstance(problem, quadratic.QAP) or problem.labels is None:
        return list(range(1, problem.size + 1))
    return [label if isinstance(label, int) else str(label) for label in problem.labels]


def write_state(path: PathLike, problem: Problem, state: Any) -> None:
    """Write a CSV or TSV table. Facilities and places are numbered from 1, as in QAPLIB."""
    values = problem.check_states(state) + isinstance(problem, quadratic.QAP)
    write_table(path, _header(problem), zip(_names(problem), values.tolist(), strict=True))


def read_state(path: PathLike, problem: Problem) -> np.ndarray:
    """Read what `write_state` writes, with its rows and columns in any order."""
    header = _header(problem)
    table = parse_table(path, read_text(path), holding(header), options=(), max_rows=problem.size + 1)
    headings = table.headings
    if all(headings.count(name) == 1 for name in header):
        keys, values = map(headings.index, header)
    elif table.width == 2:
        keys, values = 0, 1
    else:
        raise FileError(path, f"expected the columns {' and '.join(header)}", table.lines[0])
    places = {composed(str(name)): k for k, name in enumerate(_names(problem))}
    state = np.zeros(problem.size)
    found = table.numbers([values])[:, 0].tolist()
    for row, (name, value) in enumerate(zip(table.column(keys), found, strict=True)):
        if (place := places.pop(name if name in places else name.removeprefix("'"), None)) is None:
            raise table.error(row, keys, f"{name[:40]!r} is repeated, or is not in the problem")
        state[place] = value
    if places:
        raise FileError(path, f"{header[0]} {next(iter(places))[:40]} is missing")
    if isinstance(problem, quadratic.QAP) and sorted(state) != _names(problem):
        raise FileError(path, f"each place from 1 to {problem.size} must be taken once")
    with blamed_on(path):
        return problem.check_states(state - isinstance(problem, quadratic.QAP))
