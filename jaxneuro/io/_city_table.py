"""Tables of cities: coordinates, or a matrix of distances."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from jaxneuro import tsp
from jaxneuro.io._files import FileError, blamed_on
from jaxneuro.io._numbers import is_number
from jaxneuro.io._table import Table

KINDS = ("xy", "latlon", "lonlat", "matrix")

_HEADINGS = {
    "latitude": {"lat", "latitude", "latitud", "latitudine", "breite", "breitengrad"},
    "longitude": {
        "lon",
        "lng",
        "long",
        "longitude",
        "longitud",
        "longitudine",
        "lange",
        "laenge",
        "langengrad",
    },
    "x": {"x", "xcoord", "coordx", "easting"},
    "y": {"y", "ycoord", "coordy", "northing"},
    "z": {"z", "zcoord", "coordz"},
}
_NAME_HEADINGS = ("name", "city", "capital", "stop", "place", "location", "label", "address", "id")
_ADVICE = "head the columns x and y, or latitude and longitude, or give a square matrix of distances"


def parse_cities(table: Table, kind: str | None, forbidden: float | None, title: str) -> tsp.Problem:
    """The problem that a table describes. `kind` settles what the header does not."""
    with blamed_on(table.path):
        if kind != "matrix" and (found := _headed_axes(table, kind) or _unheaded_axes(table, kind)):
            return _from_coordinates(table, *found, title)
        return _from_matrix(table, forbidden, title)


def _words(heading: str) -> set[str]:
    plain = unicodedata.normalize("NFKD", heading).encode("ascii", "ignore").decode()
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", plain).lower()))


def _headed_axes(table: Table, kind: str | None) -> tuple[list[int], bool] | None:
    """The coordinate columns that the header names, and whether they are latitude and longitude."""
    if table.header is None or (kind is None and _lists_its_own_columns(table)):
        return None
    words = [_words(heading) for heading in table.header]
    found = {axis: [c for c, seen in enumerate(words) if seen & names] for axis, names in _HEADINGS.items()}
    on_globe = bool(found["latitude"] and found["longitude"])
    if on_globe and not (kind == "xy" and found["x"] and found["y"]):
        axes = ["longitude", "latitude"] if kind == "xy" else ["latitude", "longitude"]
    elif found["x"] and found["y"] and kind in (None, "xy"):
        axes = ["x", "y", "z"] if found["z"] else ["x", "y"]
    else:
        return None
    for axis in axes:
        if len(found[axis]) > 1:
            headings = " and ".join(repr(table.header[c]) for c in found[axis][:2])
            raise ValueError(f"both {headings} could be the {axis}; rename one")
    columns = [found[axis][0] for axis in axes]
    return (columns, axes[0] == "latitude") if len(set(columns)) == len(columns) else None


def _lists_its_own_columns(table: Table) -> bool:
    """Whether the header names the rows' cities, even if they are called x and y."""
    assert table.header is not None
    if table.width == len(table.rows) + 1:
        return sorted(table.header[1:]) == sorted(table.column(0))
    return table.width == len(table.rows) > 3 and _has_empty_diagonal(table.rows)


def _unheaded_axes(table: Table, kind: str | None) -> tuple[list[int], bool] | None:
    """The coordinate columns of a table that does not name them; None if it may be a matrix."""
    if kind is None and (table.header is not None or _has_corner(table)):
        return None
    columns = [c for c in range(table.width) if not _is_text(table.column(c))]
    if (
        kind is None
        and len(columns) > 2
        and _has_empty_diagonal([[row[c] for c in columns] for row in table.rows[:3]])
    ):
        return None
    if len(columns) == 3 and _counts_up(table.column(columns[0])):
        columns = columns[1:]
    if (
        kind is None
        and len(columns) == len(table.rows) == 2
        and _has_empty_diagonal([r[-2:] for r in table.rows])
    ):
        raise ValueError(
            "two rows with a zero diagonal could be points or distances; set the kind to xy or matrix"
        )
    if len(columns) == 2 or (len(columns) == 3 and kind == "xy"):
        return (columns[::-1] if kind == "lonlat" else columns), kind in ("latlon", "lonlat")
    if kind is not None or len(columns) == len(table.rows) == 3:
        raise ValueError(
            f"{len(columns)} columns of numbers, and no telling which are the coordinates; {_ADVICE}"
        )
    return None


def _is_blank(cell: str) -> bool:
    return cell in ("", "-", "–", "—")


def _is_text(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells[:100] if not _is_blank(cell)]
    return 2 * sum(map(is_number, filled)) < len(filled)


def _counts_up(cells: Sequence[str]) -> bool:
    return any(all(cell == str(k) for k, cell in enumerate(cells, first)) for first in (0, 1))


def _has_empty_diagonal(rows: list[list[str]]) -> bool:
    diagonal = (row[k] for k, row in enumerate(rows) if k < len(row))
    return all(
        _is_blank(cell) or re.fullmatch(r"0([.,]0*)?(e\+0+)?|inf", cell, re.IGNORECASE) for cell in diagonal
    )


def _has_corner(table: Table) -> bool:
    """Whether the first row and column hold the same numeric labels round a corner cell."""
    corner, *labels = table.rows[0]
    if is_number(corner) or len(labels) < 2 or labels != table.column(0)[1:]:
        return False
    return not (_is_blank(corner) and _is_blank(table.rows[1][1])) or _counts_up(labels)


def _from_coordinates(table: Table, columns: list[int], on_globe: bool, title: str) -> tsp.Problem:
    tsp.check_size(len(table.rows), matrix=False)
    points = table.numbers(columns)
    for row, axis in np.argwhere(np.abs(points) > [90, 360])[:1] if on_globe else ():
        cause = f"{points[row, axis]:g} is no {('latitude', 'longitude')[axis]} in degrees"
        raise table.error(row, columns[axis], cause)
    others = [c for c in range(table.width) if c not in columns]
    headed = [
        c for name in _NAME_HEADINGS for c in others if table.header and name in _words(table.header[c])
    ]
    labelled = (
        [c for c in headed if _is_text(table.column(c))]
        + [c for c in others if _is_text(table.column(c))]
        + headed
    )
    names = _names(table.column(labelled[0])) if labelled else None
    return tsp.Problem.from_points(
        points, "great_circle" if on_globe else "euclidean", names=names, title=title
    )


def _names(cells: Sequence[str]) -> list[str]:
    return [cell or f"city {k}" for k, cell in enumerate(cells, 1)]


def _from_matrix(table: Table, forbidden: float | None, title: str) -> tsp.Problem:
    numbered = len(table.rows) == table.width + 1 and _counts_up(table.rows[0])
    if table.header is None and (numbered or _has_corner(table)):
        table = dataclasses.replace(table, header=table.rows[0], rows=table.rows[1:], lines=table.lines[1:])
    size, header, labels = len(table.rows), table.header, table.column(0)
    labelled = _is_text(labels) or (
        header is not None and table.width == size + 1 and _lists_its_own_columns(table)
    )
    columns = list(range(labelled, table.width))
    if len(columns) != size:
        raise ValueError(
            f"{size} rows and {len(columns)} columns of distances are not a square matrix; {_ADVICE}"
        )
    tsp.check_size(size, matrix=True)
    if labelled and header is not None:
        columns = _match_columns(table, labels)
    blank = np.array([[_is_blank(row[c]) for c in columns] for row in table.rows])
    above = ~np.tri(size, dtype=bool)
    half = next((side for side in (above, above.T) if blank[side].all() and size > 1), np.zeros_like(blank))
    rows = [row.copy() for row in table.rows]
    for row, column in np.argwhere(half | np.eye(size, dtype=bool)):
        rows[row][columns[column]] = "0"
    if size <= 3 and not labelled and header and not _has_empty_diagonal(table.rows):
        raise ValueError(f"the header {', '.join(header)[:80]} names no coordinates; {_ADVICE}")
    matrix = dataclasses.replace(table, rows=rows).numbers(columns, infinite=True)
    for row, column in np.argwhere(matrix == -np.inf)[:1]:
        raise table.error(row, columns[column], "a distance cannot be minus infinity")
    names = labels if labelled else header
    matrix = np.where(half, matrix.T, matrix)
    return tsp.Problem.from_matrix(matrix, names=names and _names(names), title=title, forbidden=forbidden)


def _match_columns(table: Table, labels: list[str]) -> list[int]:
    """The column of each row's city."""
    assert table.header is not None
    headings = table.headings[1:]
    if headings == [label.casefold() for label in labels]:
        return list(range(1, table.width))
    columns = {heading: c for c, heading in enumerate(headings, 1)}
    matched = []
    for line, label in zip(table.lines, labels, strict=True):
        if label.casefold() not in columns:
            raise FileError(table.path, f"no column of distances is headed {label[:40]!r}; {_ADVICE}", line)
        matched.append(columns.pop(label.casefold()))
    return matched
