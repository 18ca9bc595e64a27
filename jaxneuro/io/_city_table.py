"""Tables of cities: which columns are the coordinates, or whether it is a matrix of distances."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxneuro import tsp
from jaxneuro.io import _angles
from jaxneuro.io._files import FileError
from jaxneuro.io._header import words_of
from jaxneuro.io._numbers import GAPS, is_text, looks_numeric
from jaxneuro.io._reading import Reading
from jaxneuro.io._records import BETWEEN
from jaxneuro.io._roads import parse_roads
from jaxneuro.io._square import Square, as_square, counts_up
from jaxneuro.io._table import Table

KINDS = ("xy", "latlon", "lonlat", "matrix")

Axes = dict[str, list[int]]
"""The columns of x, y and perhaps z, or of the latitude and the longitude."""

_HEADINGS = {
    "latitude": "lat latitude latitud latitudine breite breitengrad",
    "longitude": "lon lng long longitude longitud longitudine lange laenge langengrad",
    "x": "x xcoord coordx easting",
    "y": "y ycoord coordy northing",
    "z": "z zcoord coordz",
}
_AXIS_OF = {word: axis for axis, words in _HEADINGS.items() for word in words.split()}
_NAME_HEADINGS = ("name", "city", "capital", "stop", "place", "location", "label", "address", "id")
_HEMISPHERE_HEADINGS = {"ns", "ew", "n", "e", "hemisphere", "hem", *_AXIS_OF}
_PAIR = re.compile(
    r"(?:POINT ?)?[(\[]?\s*([^,;]+?)\s*[,;]\s*([^,;]+?)\s*[)\]]?|(?:POINT ?)?\(?(\S+) (\S+?)\)?"
)
_ADVICE = (
    "head the columns x and y, or choose them with --x and --y or --lat and --lon; "
    "for distances, add --kind matrix"
)


def _axis(heading: str) -> tuple[str | None, list[str]]:
    """The axis that a heading names, if just one, and its other words but for a unit in brackets."""
    words = words_of(re.sub(r"(?<=\S)\s*[(\[].*", "", heading))
    words = words if _AXIS_OF.keys() & words else words_of(heading)
    axes = {_AXIS_OF[word] for word in words if word in _AXIS_OF}
    return axes.pop() if len(axes) == 1 else None, [word for word in words if word not in _AXIS_OF]


def names_axes(cells: list[str]) -> bool:
    """Whether a row is a header that names coordinates."""
    axes = {_axis(cell)[0] for cell in cells[:200]}
    return {"x", "y"} <= axes or {"latitude", "longitude"} <= axes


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
    notes: list[str] = []
    if not axes:
        square = as_square(table)
        if kind == "matrix" or (kind is None and _is_matrix(square)):
            _check_square(square)
            return parse_roads(square, no_road, forbidden, title)
        table, axes, notes = _find_axes(table, kind, square)
    tsp.check_size(table.height, matrix=False)
    axes = _as_kind(axes, kind)
    if on_globe := "latitude" in axes:
        axes = _with_hemispheres(table, axes, ask="latitude" not in chosen)
        points = np.column_stack(
            [_angles.read_degrees(table, axes[a], k) for k, a in enumerate(_angles.AXES)]
        )
    else:
        if any(len(columns) > 1 for columns in axes.values()):
            raise ValueError("--x, --y and --z take one column each")
        points = table.numbers([c for (c,) in axes.values()], alike=True)
        if kind is None and _could_be_degrees(points):
            notes.append("taken as x and y in a plane: if they are degrees, add --kind latlon or lonlat")
    label = table.find([chosen["name"]])[:1] if "name" in chosen else _name_column(table, axes)
    names = [cell or f"city {k}" for k, cell in enumerate(table.column(label[0]), 1)] if label else None
    problem = tsp.Problem.from_points(
        points, "great_circle" if on_globe else "euclidean", names=names, title=title
    )
    return problem, table.reading(
        "places on the globe" if on_globe else "points", axes | {"names": label}, notes
    )


def _is_matrix(square: Square) -> bool:
    """Whether a table can only be a matrix of distances."""
    table = square.table
    if square.named_twice:
        return True
    if not (square.is_square and square.has_blank_diagonal) or (table.header and names_axes(table.header)):
        return False
    if table.height == 2 and (table.header is None or table.width == 2):
        if square.diagonal[0].strip("0.,") in GAPS:
            raise ValueError(
                "two rows with a zero diagonal could be points or distances; add --kind xy or matrix"
            )
        return False
    return True


def _check_square(square: Square) -> None:
    if not square.is_square:
        shape = f"{square.table.height:,} rows and {len(square.columns):,} columns of numbers"
        raise ValueError(
            f"{shape} are not a square matrix; for coordinates, give --x and --y or --lat and --lon"
        )


def _find_axes(table: Table, kind: str | None, square: Square) -> tuple[Table, Axes, list[str]]:
    """The columns that the header names, or else the only ones that can be coordinates."""
    globe, plane = ("latitude", "longitude"), ("x", "y", "z")
    for wanted in (plane, globe) if kind == "xy" else (globe, plane):
        if axes := _headed_axes(table, wanted):
            return table, axes, []
    if joined := _joined_axes(table, kind):
        return joined
    columns = [
        c
        for c, cells in enumerate(table.top)
        if 2 * sum(map(looks_numeric, cells)) >= sum(map(bool, cells)) > 0
    ]
    if len(columns) == 3 and counts_up(table.column(columns[0])):
        columns = columns[1:]
    unheaded = table.header is None or table.commented_header
    if len(square.columns) > 2 and square.has_blank_diagonal and kind is None and len(columns) != 2:
        _check_square(square)
    if (len(columns) == 2 and (kind or unheaded)) or (len(columns) == 3 and kind == "xy"):
        return table, {axis: [c] for axis, c in zip("xyz", columns, strict=False)}, []
    if table.header is None:
        raise ValueError(
            f"{len(columns)} columns of numbers, and no telling which are the coordinates; {_ADVICE}"
        )
    raise ValueError(f"the header {', '.join(table.header)[:80]} names no coordinates; {_ADVICE}")


def _headed_axes(table: Table, wanted: Sequence[str]) -> Axes:
    """The columns headed by these axes with the same other words, as stop_lat and stop_lon are."""
    headed = [(c, *_axis(heading)) for c, heading in enumerate(table.header or ())]
    found = [{c: rest for c, axis, rest in headed if axis == name} for name in wanted]
    found = [
        {c: rest for c, rest in one.items() if any(map(looks_numeric, table.top[c]))} or one for one in found
    ]
    pairs = [(a, b) for a in found[0] for b in found[1] if found[0][a] == found[1][b]]
    if not pairs and wanted[0] == "latitude":  # no other quantity is called so
        pairs = [(a, b) for a in found[0] for b in found[1]]
    if len(pairs) > 1:
        k = int(pairs[0][0] == pairs[1][0])
        both = " and ".join(repr(table.names[pair[k]]) for pair in pairs[:2])
        options = "--x and --y" if wanted[0] == "x" else "--lat and --lon"
        raise ValueError(f"both {both} could be the {wanted[k]}; choose with {options}")
    if not pairs:
        return {}
    heights = [c for third in found[2:] for c, rest in third.items() if rest == found[0][pairs[0][0]]]
    return {axis: [c] for axis, c in zip(wanted, [*pairs[0], *heights], strict=False)}


def _joined_axes(table: Table, kind: str | None) -> tuple[Table, Axes, list[str]] | None:
    """The table with its one column of pairs, such as "51.5, -0.12", cut in two."""

    def pair(cell: str) -> list[str]:
        found = _PAIR.fullmatch(cell) if len(cell) < 100 else None
        parts = [part for part in found.groups() if part] if found else []
        return parts if all(map(looks_numeric, parts)) else []

    joined = [
        c
        for c, cells in enumerate(table.top)
        if is_text(cells) and 2 * sum(map(bool, map(pair, cells))) > len(cells)
    ]
    if len(joined) != 1:
        return None
    (c,), records = joined, []
    for row, cells in enumerate(table.rows):
        if not pair(cells[c]):
            raise table.error(row, c, f"{cells[c][:40]!r} is not a pair of coordinates{table.advice(row)}")
        records.append(BETWEEN.join([*cells[:c], *pair(cells[c]), *cells[c + 1 :]]))
    order = [_AXIS_OF[word] for word in re.findall("lat|lon|lng|\\b[xy]\\b", table.names[c].lower())]
    first, notes = table.top[c][0], []
    if kind is not None:
        order = ["x", "y"]
    elif first.startswith("POINT"):  # as WKT defines it
        order = ["longitude", "latitude"]
    elif sorted(order) not in (["latitude", "longitude"], ["x", "y"]):
        if first.startswith("[") or not re.search(r"\d[.°]", first):  # GeoJSON has the longitude first
            raise table.error(0, c, f"nothing says what {first!r} holds; add --kind xy, latlon or lonlat")
        order, notes = (
            ["latitude", "longitude"],
            ["the latitude is taken to come first: if not, add --kind lonlat or xy"],
        )
    header = [*table.names[: c + 1], *table.names[c:]]
    places = [*table.places[: c + 1], *table.places[c:]]
    table = dataclasses.replace(table, header=header, records=records, places=places)
    return table, {order[0]: [c], order[1]: [c + 1]}, notes


def _as_kind(axes: Axes, kind: str | None) -> Axes:
    """The axes in their order, renamed if the user says that x and y are degrees, or degrees x and y."""
    if "latitude" in axes:
        latitude, longitude = axes["latitude"], axes["longitude"]
        return (
            {"x": longitude, "y": latitude}
            if kind == "xy"
            else {"latitude": latitude, "longitude": longitude}
        )
    if kind in ("latlon", "lonlat"):
        first, second = ("x", "y") if kind == "latlon" else ("y", "x")
        return {"latitude": axes[first], "longitude": axes[second]}
    return dict(sorted(axes.items()))


def _with_hemispheres(table: Table, axes: Axes, *, ask: bool) -> Axes:
    """The axes with their columns of N or S and of E or W, if there are both or the heading is known."""
    sides = [
        [
            c
            for c, cells in enumerate(table.top)
            if any(cells) and {cell.lower() for cell in cells} <= {"", *names}
        ]
        for names in _angles.HEMISPHERES
    ]
    letters = [[c for c in columns if max(map(len, table.top[c])) == 1] for columns in sides]
    axes = dict(axes)
    for k, axis in enumerate(_angles.AXES):
        headed = [c for c in sides[k] if _HEMISPHERE_HEADINGS & {*words_of(table.names[c])}]
        columns = headed or (letters[k] if all(letters) else [])
        if set(axes[axis]) & set(sides[k]):
            continue
        if len(columns) == 1:
            axes[axis] = axes[axis] + columns
        elif ask and (mixed := [c for c in columns or letters[k] if len(set(table.top[c])) > 1]):
            side, angle = table.names[mixed[0]], table.names[axes[axis][0]]
            advice = f"give --lat and --lon, with --{axis[:3]} '{angle},{side}' if it is"
            raise FileError(table.path, f"{side!r} could be the hemisphere of the {axis}; {advice}")
    return axes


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
