"""Salesman problems in, routes out; and which columns of a table of cities are its coordinates."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxneuro import _files, tsp
from jaxneuro._files import FileError, PathLike, Reading, Report, blamed_on, option, read_text
from jaxneuro._limits import MAX_CITIES, MAX_MATRIX_CITIES, check_cities
from jaxneuro.io import _distances, _tsplib
from jaxneuro.io._columns import AXIS_OF, headed, headed_axes, headed_ends, names_axes, words_of
from jaxneuro.io._numbers import GLOBE, HEMISPHERES, looks_numeric, parse_degrees
from jaxneuro.io._square import Square, as_square, counts_up
from jaxneuro.io._table import Source, Table, by_name, holding, parse_table, write_table

Axes = dict[str, list[int]]
"""The columns of x, y and perhaps z, or of the latitude and the longitude."""

_PLANE = ("x", "y", "z")
_PAIR = re.compile(
    r"(?:POINT ?)?[(\[]?\s*([^,;]+?)\s*[,;]\s*([^,;]+?)\s*[)\]]?|(?:POINT ?)?\(?(\S+) (\S+?)\)?"
)
_ROW = "row"
_WIDEST = MAX_MATRIX_CITIES + 1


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
    """Read a TSPLIB file, or a table of coordinates, a distance matrix or an edge list.

    `x`, `y`, `z`, `lat`, `lon` and `name` choose columns, by heading or by number from 1. `header`,
    `decimal`, `skip` and `encoding` are as for `read_table`.

    Args:
        kind: what a table holds, if its header does not say: "xy", "latlon", "lonlat" or "matrix". For
            TSPLIB coordinates, "xy" gives straight lines without rounding.
        no_road: what marks a missing edge, such as -1 or "blank"; or "none".
        forbidden: the distance from which the edges of a matrix or a list are forbidden.
        report: is called with the `Reading`.
    """
    _files.check_choice("kind", kind, ("xy", "latlon", "lonlat", "matrix"))
    parts = {"x": x, "y": y, "z": z, "latitude": lat, "longitude": lon, "name": name}
    chosen = {part: str(column) for part, column in parts.items() if column is not None}
    axes = chosen.keys() - {"name"}
    if axes and (kind == "matrix" or axes not in ({"x", "y"}, {"x", "y", "z"}, {"latitude", "longitude"})):
        raise ValueError(f"coordinates need {_pairs_of_axes(', or else')}; a matrix takes neither")
    marks = [str(mark).strip() for mark in np.atleast_1d(np.array(no_road, object))]
    text = read_text(path, encoding, skip)
    with blamed_on(path):
        if _tsplib.is_tsplib(text):
            if chosen or kind not in (None, "xy"):
                raise ValueError("a TSPLIB file says what it holds: it takes no columns, and no kind but xy")
            file = _tsplib.TsplibFile(path, text)
            del text  # which may be as large as the problem
            problem, reading = _tsplib.parse_problem(file, marks, forbidden, exact=kind == "xy")
        else:
            known = holding(by_name(chosen.values())) if axes else _is_header
            with _files.advising(f"a route has at most {MAX_CITIES:,} cities", "more rows than"):
                table = parse_table(Source(path, text, header, decimal), known, max_columns=_WIDEST)
            del text
            problem, reading = _parse_cities(table, kind, chosen, marks, forbidden)
    if (forbidden is not None or marks) and problem.table is None:
        raise FileError(path, "only a matrix of distances or a list of edges can have forbidden edges")
    if report is not None:
        report(reading)
    return problem


def _pairs_of_axes(between: str) -> str:
    return f"{option('x')} and {option('y')}{between} {option('lat')} and {option('lon')}"


def _is_header(cells: list[str]) -> bool:
    """Whether a row names coordinates, or the ends of edges."""
    return names_axes(cells) or (bool(headed_ends(cells)) and not any(map(looks_numeric, cells)))


def _parse_cities(
    table: Table, kind: str | None, chosen: Mapping[str, str], no_road: list[str], forbidden: float | None
) -> tuple[tsp.Problem, Reading]:
    """The problem that a table describes. `chosen` holds the columns that the user named, by their parts."""
    table.check_no_summary()
    title, notes = Path(table.path).name.split(".")[0], list[str]()
    axes = {part: table.find([name]) for part, name in chosen.items() if part != "name"}
    if not axes:
        square = as_square(table)
        if kind == "matrix" or (kind is None and _is_matrix(square)):
            matrix, names, reading = _distances.parse_matrix(square, no_road, by_order=kind == "matrix")
            problem = tsp.Problem.from_matrix(matrix, names=names, title=title, forbidden=forbidden)
            reading.notes += _distances.note_of_missing(problem)
            return problem, reading
        first, second = (_PLANE, GLOBE) if kind == "xy" else (GLOBE, _PLANE)
        axes = headed_axes(table, first) or headed_axes(table, second)
    if not axes:
        if len(joined := [c for c in range(table.width) if _holds_pairs(table, c)]) == 1:
            table, axes, notes = _split_pairs(table, joined[0], kind)
        elif kind is None and _lists_edges(table):
            matrix, names, reading = _distances.parse_edge_list(table, no_road)
            return tsp.Problem.from_matrix(matrix, names=names, title=title, forbidden=forbidden), reading
        else:
            axes = _unnamed_axes(table, kind, square)

    check_cities(table.height, matrix=False)
    axes = _as_kind(axes, kind)
    if "latitude" in axes:
        metric, format = "great_circle", "places on the globe"
        axes = _with_hemispheres(table, axes, ask="latitude" not in chosen)
        points = np.column_stack([_degrees(table, axes[axis], k) for k, axis in enumerate(GLOBE)])
    else:
        metric, format = "euclidean", "points"
        if any(len(columns) > 1 for columns in axes.values()):
            raise ValueError(f"{option('x')}, {option('y')} and {option('z')} take one column each")
        points = table.numbers([c for (c,) in axes.values()], alike=True)
        if kind is None and _could_be_degrees(points):
            advice = f"if they are degrees, add {option('kind', 'latlon', 'lonlat')}"
            notes.append(f"taken as x and y in a plane: {advice}")
    label = table.find([chosen["name"]])[:1] if "name" in chosen else _name_column(table, axes)
    names = [cell or f"city {k}" for k, cell in enumerate(table.column(label[0]), 1)] if label else None
    problem = tsp.Problem.from_points(points, metric, names=names, title=title)
    return problem, table.reading(format, axes | {"names": label}, notes)


def _lists_edges(table: Table) -> bool:
    return bool(headed_ends(table.header)) and (table.width > 2 or not table.commented_header)


def _is_matrix(square: Square) -> bool:
    """Whether a table can only be a matrix of distances."""
    table = square.table
    if square.named_twice or square.shares_names:
        return True
    if not (square.is_square and square.has_blank_diagonal) or (table.header and names_axes(table.header)):
        return False
    if _lists_edges(table) and not square.has_zero_diagonal:
        return False
    if table.height == 2 and (table.header is None or table.width == 2):
        if square.has_zero_diagonal:
            advice = f"add {option('kind', 'xy', 'matrix')}"
            raise ValueError(f"two rows with a zero diagonal could be points or distances; {advice}")
        return False
    return True


def _pair(cell: str) -> list[str]:
    found = _PAIR.fullmatch(cell) if len(cell) < 100 else None
    parts = [part for part in found.groups() if part] if found else []
    return parts if all(map(looks_numeric, parts)) else []


def _holds_pairs(table: Table, column: int) -> bool:
    cells = table.top[column]
    return table.holds_text(column) and 2 * sum(bool(_pair(cell)) for cell in cells) > len(cells)


def _split_pairs(table: Table, c: int, kind: str | None) -> tuple[Table, Axes, list[str]]:
    """The table with its column of pairs, such as "51.5, -0.12", cut in two; its axes; and notes."""

    def split(row: int) -> list[str]:
        cells = table.row(row)
        if not (pair := _pair(cells[c])):
            raise table.error(row, c, f"{cells[c][:40]!r} is not a pair of coordinates", advise=True)
        return [*cells[:c], *pair, *cells[c + 1 :]]

    header, places = [*table.names[: c + 1], *table.names[c:]], [*table.places[: c + 1], *table.places[c:]]
    wider = table.rewritten(header, map(split, range(table.height)), places=places)
    (first, second), notes = (["x", "y"], []) if kind else _order_in_pairs(table, c)
    return wider, {first: [c], second: [c + 1]}, notes


def _order_in_pairs(table: Table, column: int) -> tuple[list[str], list[str]]:
    """The two axes of a column of pairs, and a note if their order is assumed."""
    cell = table.top[column][0]
    if cell.startswith("POINT"):  # as WKT defines it
        return ["longitude", "latitude"], []
    named = [AXIS_OF[word] for word in re.findall(r"lat|lon|lng|\b[xy]\b", table.names[column].lower())]
    if sorted(named) in (["latitude", "longitude"], ["x", "y"]):
        return named, []
    if cell.startswith("[") or not re.search(r"\d[.°]", cell):  # GeoJSON has the longitude first
        advice = f"add {option('kind', 'xy', 'latlon', 'lonlat')}"
        raise table.error(0, column, f"nothing says what {cell!r} holds; {advice}")
    note = f"the latitude is taken to come first: if not, add {option('kind', 'lonlat', 'xy')}"
    return ["latitude", "longitude"], [note]


def _unnamed_axes(table: Table, kind: str | None, square: Square) -> Axes:
    """The only columns that can be coordinates."""
    filled = [list(filter(None, cells)) for cells in table.top]
    columns = [c for c, cells in enumerate(filled) if 2 * sum(map(looks_numeric, cells)) >= len(cells) > 0]
    if len(columns) == 3 and counts_up(table.column(columns[0])):
        columns = columns[1:]
    unheaded = table.header is None or table.commented_header
    if len(columns) > 2 and square.has_zero_diagonal and kind is None and not square.is_square:
        square.check("distances", by_order=False)
    if (len(columns) == 2 and (kind or unheaded)) or (len(columns) == 3 and kind == "xy"):
        if kind is None and (all(_hemisphere_columns(table)) or any(map(table.holds_text, columns))):
            advice = f"add {option('kind', 'latlon', 'lonlat')}"
            raise ValueError(f"these seem to be degrees, but no header gives their order; {advice}")
        return {axis: [c] for axis, c in zip(_PLANE, columns, strict=False)}
    if table.header is None and table.width > 1 and not any(table.row(0)[1:]):
        raise table.error(0, 1, "the cell is empty", advise=True)
    if table.header is None:
        cause = f"{len(columns)} columns of numbers, and no telling which are the coordinates"
    else:
        cause = f"the header {', '.join(table.header)[:80]} names no coordinates"
    advice = f"head the columns x and y, or choose them with {_pairs_of_axes(' or')}"
    advice += f"; for distances, add {option('kind', 'matrix')}"
    if table.width == 3 and len(columns) != 2:
        advice += "; for a list of edges, head the columns from, to and distance"
    raise ValueError(f"{cause}; {advice}")


def _as_kind(axes: Axes, kind: str | None) -> Axes:
    """The axes in their order, renamed if the user says that x and y are degrees, or degrees x and y."""
    if "latitude" in axes:
        renamed = {"x": "longitude", "y": "latitude"} if kind == "xy" else {axis: axis for axis in GLOBE}
        return {new: axes[old] for new, old in renamed.items()}
    if kind in ("latlon", "lonlat"):
        first, second = ("x", "y") if kind == "latlon" else ("y", "x")
        return {"latitude": axes[first], "longitude": axes[second]}
    return dict(sorted(axes.items()))


def _hemisphere_columns(table: Table) -> list[list[int]]:
    """The columns that hold nothing but north and south, and those of east and west."""
    words = [{cell.lower() for cell in cells} - {""} for cells in table.top]
    return [[c for c, seen in enumerate(words) if seen and seen <= side.keys()] for side in HEMISPHERES]


def _with_hemispheres(table: Table, axes: Axes, *, ask: bool) -> Axes:
    """The axes with their columns of N or S and of E or W, if there are both or the heading is known."""
    sides, axes = _hemisphere_columns(table), dict(axes)
    letters = [[c for c in columns if max(map(len, table.top[c])) == 1] for columns in sides]
    suspects = []  # columns that could hold the signs which an axis lacks
    for axis, own, own_letters, other in zip(GLOBE, sides, letters, sides[::-1], strict=True):
        columns = sorted(headed(table, "side", own)) or (own_letters if all(letters) else [])
        if len(columns) == 1 and set(own).isdisjoint(axes[axis]):
            axes[axis] = axes[axis] + columns
        is_signed = any(cell.startswith(("-", "−")) for cell in table.top[axes[axis][0]])
        if not is_signed:
            suspects += (columns or own_letters) + [c for c in headed(table, "hemisphere") if c not in other]
    used = [c for columns in axes.values() for c in columns]
    suspects = [c for c in suspects if c not in used and len(set(table.top[c])) > 1]
    if ask and suspects:
        advice = f"give {option('lat')} and {option('lon')}"
        advice += ", each with the column of its hemisphere after a comma if it has one"
        raise FileError(table.path, f"{table.names[suspects[0]]!r} could hold hemispheres; {advice}")
    return axes


def _degrees(table: Table, columns: Sequence[int], axis: int) -> np.ndarray:
    """The angles in one column, or spread over several, such as degrees, minutes and hemisphere."""
    values = np.empty(table.height)
    for row, cells in enumerate(zip(*map(table.column, columns), strict=True)):
        try:
            values[row] = parse_degrees(" ".join(cells), axis)
        except ValueError as error:
            raise table.error(row, columns[0], str(error), advise=True) from None
    return values


def _could_be_degrees(points: np.ndarray) -> bool:
    if points.shape[1] != 2 or (points == np.rint(points)).all():
        return False
    lesser, greater = sorted(np.abs(points).max(axis=0))
    return bool(lesser <= 90 and 1 < greater <= 180)


def _name_column(table: Table, axes: Axes) -> list[int]:
    """A column of text, best one headed as names are; or else numbers that are so headed."""
    others = [c for c in range(table.width) if not any(c in columns for columns in axes.values())]
    named = headed(table, "name", others)
    named.sort(key=lambda c: len(words_of(table.names[c])) > 1)  # city before country_name
    return [*filter(table.holds_text, named + others), *named][:1]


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
        table = parse_table(Source(path, text, options=()), holding([_ROW]), MAX_CITIES)
        if _ROW not in table.headings:
            raise FileError(path, f"expected a TSPLIB tour, or a table with a column headed {_ROW!r}")
        listed, known = table.numbers([table.headings.index(_ROW)])[:, 0], list(range(1, problem.size + 1))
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
    if _files.suffix_of(path) not in _files.SEPARATORS:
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
