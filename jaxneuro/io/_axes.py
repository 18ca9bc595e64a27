"""Finding the columns of coordinates by their headings and their cells."""

import dataclasses
import re
from collections.abc import Sequence

from jaxneuro._files import FileError, option
from jaxneuro.io._angles import AXES, HEMISPHERES
from jaxneuro.io._header import MOST_CELLS, words_of
from jaxneuro.io._numbers import is_text, looks_numeric
from jaxneuro.io._records import BETWEEN
from jaxneuro.io._table import Table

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
_HEMISPHERE_HEADINGS = {"ns", "ew", "n", "e", "hemisphere", "hem", *_AXIS_OF}
_PAIR = re.compile(
    r"(?:POINT ?)?[(\[]?\s*([^,;]+?)\s*[,;]\s*([^,;]+?)\s*[)\]]?|(?:POINT ?)?\(?(\S+) (\S+?)\)?"
)


def _axis(heading: str) -> tuple[str | None, list[str]]:
    """The axis that a heading names, if just one, and its other words but for a unit in brackets."""
    words = words_of(re.sub(r"(?<=\S)\s*[(\[].*", "", heading))
    words = words if _AXIS_OF.keys() & words else words_of(heading)
    axes = {_AXIS_OF[word] for word in words if word in _AXIS_OF}
    return axes.pop() if len(axes) == 1 else None, _but_axis(" ".join(words))


def _but_axis(heading: str) -> list[str]:
    return [word for word in words_of(heading) if word not in _AXIS_OF]


def names_axes(cells: list[str]) -> bool:
    """Whether a row is a header that names coordinates."""
    axes = {_axis(cell)[0] for cell in cells[:MOST_CELLS]}
    return {"x", "y"} <= axes or {"latitude", "longitude"} <= axes


def _headed_by(table: Table, axis: str) -> dict[int, list[str]]:
    """The other words of each heading that names this axis. Columns of text count only if all are."""
    headed = {c: _axis(heading) for c, heading in enumerate(table.header or ())}
    found = {c: words for c, (named, words) in headed.items() if named == axis}
    return {c: words for c, words in found.items() if any(map(looks_numeric, table.top[c]))} or found


def headed_axes(table: Table, wanted: Sequence[str]) -> Axes:
    """The columns headed by these axes with the same other words, as stop_lat and stop_lon are."""
    found = [_headed_by(table, axis) for axis in wanted]
    pairs = [(a, b) for a in found[0] for b in found[1] if found[0][a] == found[1][b]]
    if not pairs and wanted[0] == "latitude":  # no other quantity is called so
        pairs = [(a, b) for a in found[0] for b in found[1]]
    if len(pairs) > 1:
        k = int(pairs[0][0] == pairs[1][0])
        both = " and ".join(repr(table.names[pair[k]]) for pair in pairs[:2])
        options = (option("x"), option("y")) if wanted[0] == "x" else (option("lat"), option("lon"))
        raise ValueError(f"both {both} could be the {wanted[k]}; choose with {' and '.join(options)}")
    if not pairs:
        return {}
    beside_x = _but_axis(table.names[pairs[0][0]])
    heights = [c for third in found[2:] for c in third if _but_axis(table.names[c]) == beside_x]
    return {axis: [c] for axis, c in zip(wanted, [*pairs[0], *heights], strict=False)}


def joined_axes(table: Table, kind: str | None) -> tuple[Table, Axes, list[str]] | None:
    """The table with its one column of pairs, such as "51.5, -0.12", cut in two; its axes; and notes."""
    joined = [c for c, cells in enumerate(table.top) if _holds_pairs(cells)]
    if len(joined) != 1:
        return None
    (c,), records = joined, []
    for row, cells in enumerate(map(table.row, range(table.height))):
        if not (pair := _pair(cells[c])):
            raise table.error(row, c, f"{cells[c][:40]!r} is not a pair of coordinates{table.advice(row)}")
        records.append(BETWEEN.join([*cells[:c], *pair, *cells[c + 1 :]]))
    (first, second), notes = (["x", "y"], []) if kind else _order_in_pairs(table, c)
    header = [*table.names[: c + 1], *table.names[c:]]
    places = [*table.places[: c + 1], *table.places[c:]]
    table = dataclasses.replace(table, header=header, records=records, places=places)
    return table, {first: [c], second: [c + 1]}, notes


def _pair(cell: str) -> list[str]:
    found = _PAIR.fullmatch(cell) if len(cell) < 100 else None
    parts = [part for part in found.groups() if part] if found else []
    return parts if all(map(looks_numeric, parts)) else []


def _holds_pairs(cells: Sequence[str]) -> bool:
    return is_text(cells) and 2 * sum(bool(_pair(cell)) for cell in cells) > len(cells)


def _order_in_pairs(table: Table, column: int) -> tuple[list[str], list[str]]:
    """The two axes of a column of pairs, and a note if their order is assumed."""
    cell = table.top[column][0]
    if cell.startswith("POINT"):  # as WKT defines it
        return ["longitude", "latitude"], []
    headed = [_AXIS_OF[word] for word in re.findall(r"lat|lon|lng|\b[xy]\b", table.names[column].lower())]
    if sorted(headed) in (["latitude", "longitude"], ["x", "y"]):
        return headed, []
    if cell.startswith("[") or not re.search(r"\d[.°]", cell):  # GeoJSON has the longitude first
        advice = f"add {option('kind', 'xy', 'latlon', 'lonlat')}"
        raise table.error(0, column, f"nothing says what {cell!r} holds; {advice}")
    note = f"the latitude is taken to come first: if not, add {option('kind', 'lonlat', 'xy')}"
    return ["latitude", "longitude"], [note]


def hemisphere_columns(table: Table) -> list[list[int]]:
    """The columns that hold nothing but north and south, and those of east and west."""
    words = [{cell.lower() for cell in cells} - {""} for cells in table.top]
    return [[c for c, seen in enumerate(words) if seen and seen <= side.keys()] for side in HEMISPHERES]


def with_hemispheres(table: Table, axes: Axes, *, ask: bool) -> Axes:
    """The axes with their columns of N or S and of E or W, if there are both or the heading is known."""
    sides, axes = hemisphere_columns(table), dict(axes)
    letters = [[c for c in columns if max(map(len, table.top[c])) == 1] for columns in sides]
    headed_hemisphere = [c for c, heading in enumerate(table.headings) if "hemisphere" in heading]
    suspects = []  # columns that could hold the signs which an axis lacks
    for axis, own, own_letters, other in zip(AXES, sides, letters, sides[::-1], strict=True):
        headed = [c for c in own if _HEMISPHERE_HEADINGS & {*words_of(table.names[c])}]
        columns = headed or (own_letters if all(letters) else [])
        if len(columns) == 1 and set(own).isdisjoint(axes[axis]):
            axes[axis] = axes[axis] + columns
        is_signed = any(cell.startswith(("-", "−")) for cell in table.top[axes[axis][0]])
        if not is_signed:
            suspects += (columns or own_letters) + [c for c in headed_hemisphere if c not in other]
    used = [c for columns in axes.values() for c in columns]
    suspects = [c for c in suspects if c not in used and len(set(table.top[c])) > 1]
    if ask and suspects:
        advice = f"give {option('lat')} and {option('lon')}"
        advice += ", each with the column of its hemisphere after a comma if it has one"
        raise FileError(table.path, f"{table.names[suspects[0]]!r} could hold hemispheres; {advice}")
    return axes
