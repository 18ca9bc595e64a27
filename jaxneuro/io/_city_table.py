"""Tables of cities: which columns are the coordinates, or whether it holds distances instead."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import option
from jaxneuro._limits import check_cities
from jaxneuro.io._angles import AXES, read_degrees
from jaxneuro.io._axes import Axes, headed_axes, hemisphere_columns, joined_axes, names_axes, with_hemispheres
from jaxneuro.io._ends import names_ends
from jaxneuro.io._header import words_of
from jaxneuro.io._numbers import is_text, looks_numeric
from jaxneuro.io._reading import Reading
from jaxneuro.io._road_list import parse_road_list
from jaxneuro.io._roads import parse_roads
from jaxneuro.io._square import Square, as_square, counts_up
from jaxneuro.io._table import Table

KINDS = ("xy", "latlon", "lonlat", "matrix")

_PLANE = ("x", "y", "z")
_NAME_HEADINGS = ("name", "city", "capital", "stop", "place", "location", "label", "address", "id")


def pairs_of_axes(between: str) -> str:
    return f"{option('x')} and {option('y')}{between} {option('lat')} and {option('lon')}"


def is_header(cells: list[str]) -> bool:
    """Whether a row names coordinates, or the ends of roads."""
    return names_axes(cells) or (names_ends(cells) and not any(map(looks_numeric, cells)))


def parse_cities(
    table: Table,
    kind: str | None,
    chosen: Mapping[str, str],
    no_road: Sequence[str],
    forbidden: float | None,
    title: str,
) -> tuple[tsp.Problem, Reading]:
    """The problem that a table describes. `chosen` holds the columns that the user named, by their parts."""
    table.check_no_summary()
    axes = {part: table.find([name]) for part, name in chosen.items() if part != "name"}
    if axes:
        return _parse_points(table, axes, [], kind, chosen, title)
    square = as_square(table)
    if kind == "matrix" or (kind is None and _is_matrix(square)):
        square.check_square()
        return parse_roads(square, no_road, forbidden, title, by_order=kind == "matrix")
    if named := _named_axes(table, kind):
        return _parse_points(*named, kind, chosen, title)
    if kind is None and _lists_roads(table):
        return parse_road_list(table, no_road, forbidden, title)
    return _parse_points(table, _unnamed_axes(table, kind, square), [], kind, chosen, title)


def _parse_points(
    table: Table, axes: Axes, notes: list[str], kind: str | None, chosen: Mapping[str, str], title: str
) -> tuple[tsp.Problem, Reading]:
    check_cities(table.height, matrix=False)
    axes = _as_kind(axes, kind)
    if "latitude" in axes:
        metric, format = "great_circle", "places on the globe"
        axes = with_hemispheres(table, axes, ask="latitude" not in chosen)
        points = np.column_stack([read_degrees(table, axes[axis], k) for k, axis in enumerate(AXES)])
    else:
        metric, format = "euclidean", "points"
        if any(len(columns) > 1 for columns in axes.values()):
            raise ValueError(f"{option('x')}, {option('y')} and {option('z')} take one column each")
        points = table.numbers([c for (c,) in axes.values()], alike=True)
        if kind is None and _could_be_degrees(points):
            advice = f"if they are degrees, add {option('kind', 'latlon', 'lonlat')}"
            notes = [*notes, f"taken as x and y in a plane: {advice}"]
    label = table.find([chosen["name"]])[:1] if "name" in chosen else _name_column(table, axes)
    names = [cell or f"city {k}" for k, cell in enumerate(table.column(label[0]), 1)] if label else None
    problem = tsp.Problem.from_points(points, metric, names=names, title=title)
    return problem, table.reading(format, axes | {"names": label}, notes)


def _lists_roads(table: Table) -> bool:
    return names_ends(table.header or []) and (table.width > 2 or not table.commented_header)


def _is_matrix(square: Square) -> bool:
    """Whether a table can only be a matrix of distances."""
    table = square.table
    if square.named_twice or square.shares_names:
        return True
    if not (square.is_square and square.has_blank_diagonal) or (table.header and names_axes(table.header)):
        return False
    if _lists_roads(table) and not square.has_zero_diagonal:
        return False
    if table.height == 2 and (table.header is None or table.width == 2):
        if square.has_zero_diagonal:
            advice = f"add {option('kind', 'xy', 'matrix')}"
            raise ValueError(f"two rows with a zero diagonal could be points or distances; {advice}")
        return False
    return True


def _named_axes(table: Table, kind: str | None) -> tuple[Table, Axes, list[str]] | None:
    """The columns that the header names, or a column of pairs; with the table that has them, and notes."""
    for wanted in (_PLANE, AXES) if kind == "xy" else (AXES, _PLANE):
        if axes := headed_axes(table, wanted):
            return table, axes, []
    return joined_axes(table, kind)


def _unnamed_axes(table: Table, kind: str | None, square: Square) -> Axes:
    """The only columns that can be coordinates."""
    columns = [
        c
        for c, cells in enumerate(table.top)
        if 2 * sum(map(looks_numeric, cells)) >= sum(map(bool, cells)) > 0
    ]
    if len(columns) == 3 and counts_up(table.column(columns[0])):
        columns = columns[1:]
    unheaded = table.header is None or table.commented_header
    if len(columns) > 2 and square.has_zero_diagonal and kind is None:
        square.check_square()
    if (len(columns) == 2 and (kind or unheaded)) or (len(columns) == 3 and kind == "xy"):
        if kind is None and (all(hemisphere_columns(table)) or any(is_text(table.top[c]) for c in columns)):
            advice = f"add {option('kind', 'latlon', 'lonlat')}"
            raise ValueError(f"these seem to be degrees, but no header gives their order; {advice}")
        return {axis: [c] for axis, c in zip(_PLANE, columns, strict=False)}
    if table.header is None and table.width > 1 and not any(table.row(0)[1:]):
        raise table.error(0, 1, f"the cell is empty{table.advice(0)}")
    if table.header is None:
        cause = f"{len(columns)} columns of numbers, and no telling which are the coordinates"
    else:
        cause = f"the header {', '.join(table.header)[:80]} names no coordinates"
    advice = f"head the columns x and y, or choose them with {pairs_of_axes(' or')}"
    advice += f"; for distances, add {option('kind', 'matrix')}"
    if table.width == 3 and len(columns) != 2:
        advice += "; for a list of roads, head the columns from, to and distance"
    raise ValueError(f"{cause}; {advice}")


def _as_kind(axes: Axes, kind: str | None) -> Axes:
    """The axes in their order, renamed if the user says that x and y are degrees, or degrees x and y."""
    if "latitude" in axes:
        renamed = {"x": "longitude", "y": "latitude"} if kind == "xy" else {axis: axis for axis in AXES}
        return {new: axes[old] for new, old in renamed.items()}
    if kind in ("latlon", "lonlat"):
        first, second = ("x", "y") if kind == "latlon" else ("y", "x")
        return {"latitude": axes[first], "longitude": axes[second]}
    return dict(sorted(axes.items()))


def _could_be_degrees(points: np.ndarray) -> bool:
    if points.shape[1] != 2 or (points == np.rint(points)).all():
        return False
    lesser, greater = sorted(np.abs(points).max(axis=0))
    return bool(lesser <= 90 and 1 < greater <= 180)


def _name_column(table: Table, axes: Axes) -> list[int]:
    """A column of text, best one headed as names are; or else numbers that are so headed."""
    others = [c for c in range(table.width) if not any(c in columns for columns in axes.values())]
    words = {c: words_of(table.header[c]) if table.header else [] for c in others}
    headed = [c for name in _NAME_HEADINGS for c in others if name in words[c]]
    headed.sort(key=lambda c: len(words[c]) > 1)  # city before country_name
    return ([c for c in headed + others if is_text(table.top[c])] + headed)[:1]
