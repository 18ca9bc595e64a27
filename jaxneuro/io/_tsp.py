"""Salesman problems in, routes out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import SEPARATORS, FileError, PathLike, blamed_on, read_text, suffix_of
from jaxneuro._limits import MAX_CITIES, MAX_MATRIX_CITIES
from jaxneuro.io import _city_table, _tsplib
from jaxneuro.io._reading import Report, check_choice
from jaxneuro.io._table_reader import by_name, holding, parse_table
from jaxneuro.io._table_writer import write_table

_ROW = "row"


def read_tsp(
    path: PathLike,
    *,
    kind: str | None = None,
    x: str | None = None,
    y: str | None = None,
    z: str | None = None,
    lat: str | None = None,
    lon: str | None = None,
    name: str | None = None,
    no_road: str | float | Sequence[str | float] = (),
    forbidden: float | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
    report: Report = None,
) -> tsp.Problem:
    """Read a TSPLIB file, or a table of coordinates, distances or roads; either may be gzipped.

    `x`, `y`, `z`, `lat`, `lon` and `name` choose columns, by heading or by number from 1. `header`,
    `decimal`, `skip` and `encoding` are as for `read_table`.

    Args:
        kind: what a table holds, if its header does not say: "xy", "latlon", "lonlat" or "matrix". For
            TSPLIB coordinates, "xy" gives straight lines without rounding.
        no_road: what marks a missing road, such as -1 or "blank"; or "none".
        forbidden: the distance from which the roads of a matrix or a list are forbidden.
        report: is called with the `Reading`.

    Raises:
        FileError: naming the file, the line and the cause.
    """
    check_choice("kind", kind, _city_table.KINDS)
    parts = {"x": x, "y": y, "z": z, "latitude": lat, "longitude": lon, "name": name}
    chosen = {part: str(column) for part, column in parts.items() if column is not None}
    axes = chosen.keys() - {"name"}
    if axes and (kind == "matrix" or axes not in ({"x", "y"}, {"x", "y", "z"}, {"latitude", "longitude"})):
        raise ValueError(f"coordinates need {_city_table.pairs_of_axes(', or else')}; a matrix takes neither")
    marks = [str(mark).strip() for mark in np.atleast_1d(np.array(no_road, object))]
    text = read_text(path, encoding, skip)
    with blamed_on(path):
        if _tsplib.is_tsplib(text):
            if chosen or kind not in (None, "xy"):
                raise ValueError("a TSPLIB file says what it holds: it takes no columns, and no kind but xy")
            document = _tsplib.Document(path, text)
            del text  # which may be as large as the problem
            problem, reading = _tsplib.parse_problem(document, marks, forbidden, exact=kind == "xy")
        else:
            known = holding(by_name(chosen.values())) if axes else _city_table.is_header
            try:
                table = parse_table(
                    path, text, known, header=header, decimal=decimal, max_columns=MAX_MATRIX_CITIES + 1
                )
            except FileError as error:
                raise error.advising("more rows than", f"a route has at most {MAX_CITIES:,} cities") from None
            del text
            title = Path(path).name.split(".")[0]
            problem, reading = _city_table.parse_cities(table, kind, chosen, marks, forbidden, title)
    if (forbidden is not None or marks) and problem.table is None:
        raise FileError(path, "only a matrix of distances or a list of roads can have forbidden roads")
    if report is not None:
        report(reading)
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
        table = parse_table(path, text, holding([_ROW]), options=(), max_rows=MAX_CITIES)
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
    if suffix_of(path) not in SEPARATORS:
        comment = f"{'Tour' if closed else 'Open path'} of length {problem.length(tour, closed=closed)}"
        _tsplib.write_tour(path, np.array(_numbers(problem))[tour], problem.title, comment)
        return
    columns: dict[str, list[Any]] = {
        "order": list(range(1, len(tour) + 1)),
        _ROW: (tour + 1).tolist(),
        "name": list(map(problem.name, tour.tolist())),
    }
    if problem.points is not None:
        on_globe = problem.metric is not None and tsp.METRICS[problem.metric].radians is not None
        axes = ("latitude", "longitude") if on_globe else "xyz"
        columns.update(zip(axes, problem.points[tour].T.tolist(), strict=False))
    columns["distance to next"] = problem.legs(tour, closed=closed).tolist() + ([] if closed else [0.0])
    write_table(path, list(columns), zip(*columns.values(), strict=True))
