"""Salesman problems in, routes out."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxneuro import tsp
from jaxneuro.io import _city_table, _tsplib
from jaxneuro.io._files import FileError, PathLike, blamed_on, read_text
from jaxneuro.io._table import parse_table, write_table

_TABLE_SUFFIXES = (".csv", ".tsv")
_ROW = "row"


def read_tsp(path: PathLike, *, kind: str | None = None, forbidden: float | None = None) -> tsp.Problem:
    """Read a TSPLIB file, or a table of coordinates or distances; either may be gzipped.

    Args:
        kind: what a table holds, if its header does not say: "xy", "latlon", "lonlat" or "matrix".
        forbidden: the distance from which roads in a matrix are forbidden; see `tsp.Problem.from_matrix`.

    Raises:
        FileError: naming the file, the line and the cause.
    """
    if kind not in (None, *_city_table.KINDS):
        raise ValueError(f"kind must be one of {', '.join(_city_table.KINDS)}, got {kind!r}")
    text = read_text(path)
    if _tsplib.is_tsplib(text):
        if kind is not None:
            raise FileError(path, "a TSPLIB file says what it holds, so it takes no kind")
        problem = _tsplib.parse_problem(path, text, forbidden)
    else:
        table = parse_table(path, text, tsp.MAX_CITIES, tsp.MAX_MATRIX_CITIES + 1)
        problem = _city_table.parse_cities(table, kind, forbidden, Path(path).name.split(".")[0])
    if forbidden is not None and problem.table is None:
        raise FileError(path, "only a matrix of distances can have forbidden roads")
    return problem


def _numbers(problem: tsp.Problem) -> list[int]:
    """The cities' numbers in a TSPLIB tour: their own if they have them, or else their places from 1."""
    names = problem.names or ()
    own = [int(name) for name in names if name.isdecimal() and len(name) < 16]
    return own if len(set(own)) == problem.size else list(range(1, problem.size + 1))


def read_tour(path: PathLike, problem: tsp.Problem) -> np.ndarray:
    """Read a TSPLIB tour, or a table from `write_tour`, as positions from 0, checked against `problem`."""
    text = read_text(path)
    if _tsplib.is_tsplib(text):
        listed, known = _tsplib.parse_tour(path, text), _numbers(problem)
    else:
        table = parse_table(path, text, tsp.MAX_CITIES)
        headings = table.headings
        if _ROW not in headings:
            raise FileError(path, f"expected a TSPLIB tour, or a table with a column headed {_ROW!r}")
        listed, known = table.numbers([headings.index(_ROW)])[:, 0], list(range(1, problem.size + 1))
    if len(listed) != problem.size:
        raise FileError(path, f"the tour has {len(listed)} cities, and the problem {problem.size}")
    positions = {number: position for position, number in enumerate(known)}
    for number in listed:
        if number not in positions:
            raise FileError(path, f"the problem has no city numbered {number:.15g}")
    with blamed_on(path):
        return problem.check_tour([positions[number] for number in listed])


def write_tour(path: PathLike, problem: tsp.Problem, tour: Any, *, closed: bool = True) -> None:
    """Write a route as a table if the name ends in .csv or .tsv, and otherwise as a TSPLIB tour."""
    tour = problem.check_tour(tour)
    if Path(path).suffix.lower() not in _TABLE_SUFFIXES:
        comment = f"{'Tour' if closed else 'Open path'} of length {problem.length(tour, closed=closed)}"
        _tsplib.write_tour(path, np.array(_numbers(problem))[tour], problem.title, comment)
        return
    columns: dict[str, list[Any]] = {
        "order": list(range(1, len(tour) + 1)),
        _ROW: (tour + 1).tolist(),
        "name": [problem.name(city) for city in tour],
    }
    if problem.points is not None:
        on_globe = problem.metric is not None and tsp.METRICS[problem.metric].radians is not None
        axes = ("latitude", "longitude") if on_globe else "xyz"
        columns.update(zip(axes, problem.points[tour].T.tolist(), strict=False))
    columns["distance to next"] = problem.legs(tour, closed=closed).tolist() + ([] if closed else [0.0])
    write_table(path, list(columns), zip(*columns.values(), strict=True))
