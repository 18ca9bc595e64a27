"""What a column's heading says of its role, and when two names in a column may be one."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from jaxneuro._files import option
from jaxneuro.io._layout import MOST_CELLS
from jaxneuro.io._numbers import looks_numeric
from jaxneuro.io._table import Table

_AXES = {
    "latitude": "lat latitude latitud latitudine breite breitengrad",
    "longitude": "lon lng long longitude longitud longitudine lange laenge langengrad",
    "x": "x xcoord coordx easting",
    "y": "y ycoord coordy northing",
    "z": "z zcoord coordz",
}
AXIS_OF = {word: axis for axis, words in _AXES.items() for word in words.split()}
_ROLES = {
    "name": "name city capital stop place location label address id",
    "side": f"ns ew n e hemisphere hem {' '.join(AXIS_OF)}",
    "distance": "distance",
    "weight": "^weight$ ^weights$ ^edge_?weight$ ^w$ ^value$ ^cost$",
    "edge label": "^(|id|edge_?id|index|key|label|type|time_?set|time_?stamp|date|year)$",
    "row number": "^(|no|nr|number)$ ^(id|index|idx|unnamed) (id|index|idx|unnamed)$",
    "measure": "x y z t time step hour day week month year age",
    "class": "class label kind type category species variety digit group cluster",
    "any target": "^((y|target|output)_?)*$",
}
"""Patterns for the words of a heading, with _ between them. The earlier of two patterns is preferred."""
_ENDS = [
    *[("source", "target"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("source", "destination")],
    *[("origin", "destination"), ("u", "v"), ("i", "j"), ("1", "2"), ("a", "b")],
]
_NODE_WORDS = {"node", "vertex", "id"}


def words_of(heading: str) -> list[str]:
    """The words of a heading, in lower case and without accents."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", heading))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", plain).lower())


def headed(table: Table, role: str, among: Iterable[int] | None = None) -> list[int]:
    """The columns whose headings give them this role, the likeliest first. A missing heading has no words."""
    columns = range(table.width) if among is None else among
    headings = {c: "_".join(words_of(table.header[c])) if table.header else "" for c in columns}
    patterns = [re.compile(f"(?<![^_]){pattern}(?![^_])") for pattern in _ROLES[role].split()]
    return list(dict.fromkeys(c for pattern in patterns for c in headings if pattern.search(headings[c])))


def _axis(heading: str) -> tuple[str | None, list[str]]:
    """The axis that a heading names, if just one, and its other words but for a unit in brackets."""
    words = words_of(re.sub(r"(?<=\S)\s*[(\[].*", "", heading))
    words = words if AXIS_OF.keys() & words else words_of(heading)
    axes = {AXIS_OF[word] for word in words if word in AXIS_OF}
    return axes.pop() if len(axes) == 1 else None, _but_axis(" ".join(words))


def _but_axis(heading: str) -> list[str]:
    return [word for word in words_of(heading) if word not in AXIS_OF]


def names_axes(cells: list[str]) -> bool:
    """Whether a row is a header that names coordinates."""
    axes = {_axis(cell)[0] for cell in cells[:MOST_CELLS]}
    return {"x", "y"} <= axes or {"latitude", "longitude"} <= axes


def headed_axes(table: Table, wanted: Sequence[str]) -> dict[str, list[int]]:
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


def _headed_by(table: Table, axis: str) -> dict[int, list[str]]:
    """The other words of each heading that names this axis. Columns of text count only if all are."""
    axes = {c: _axis(heading) for c, heading in enumerate(table.header or ())}
    found = {c: words for c, (named, words) in axes.items() if named == axis}
    return {c: words for c, words in found.items() if any(map(looks_numeric, table.top[c]))} or found


def headed_ends(cells: list[str] | None) -> list[int]:
    """The columns of an edge's ends, headed such as from and to, FromNodeId and ToNodeId, or id1 and id2."""
    headings = [words_of(cell) for cell in (cells or [])[:MOST_CELLS]]
    for first, second in _ENDS:
        for words in sorted((words for words in headings if first in words), key=len):
            twin, beside = [second if word == first else word for word in words], set(words) - {first}
            # A lone character means an end only beside a word such as node, though u and i also do so alone.
            is_telling = len(first) > 1 or (beside <= _NODE_WORDS if beside else first in ("u", "i"))
            if twin in headings and is_telling:
                return [headings.index(words), headings.index(twin)]
    return []


def named_nodes(table: Table, ends: list[int], *, loose: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each row's two nodes, as places among the names; and the names, in the order that they first come."""
    columns = [table.column(c) for c in ends]
    for c, cells in zip(ends, columns, strict=True):
        if "" in cells:
            table.check_no_summary()
            raise table.error(cells.index(""), c, "the cell is empty", advise=True)
    cells = list(itertools.chain.from_iterable(zip(*columns, strict=True)))
    keys = list(map(functools.cache(_loosely), cells)) if loose else cells
    firsts: dict[str, int] = {}  # the cell in which each node first comes
    first_cells = np.fromiter(map(firsts.setdefault, keys, itertools.count()), int, len(keys))
    places = np.cumsum(first_cells == np.arange(len(keys))) - 1
    return places[first_cells].reshape(-1, 2), [cells[k] for k in firsts.values()]


def _loosely(name: str) -> str:
    """A name without what may differ when it is typed twice: letter case, letter width and a full stop."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def first_twins(names: Iterable[str]) -> tuple[str, str, str] | None:
    """Two names that may be meant as one, and what tells them apart."""
    spellings: dict[str, str] = {}
    for name in names:
        if (earlier := spellings.setdefault(_loosely(name), name)) != name:
            return earlier, name, "letter case" if earlier.casefold() == name.casefold() else "spelling"
    return None


def note_of_twins(names: Iterable[str], things: str) -> list[str]:
    twins = first_twins(names)
    return [f"{twins[2]} tells {things} apart, as {twins[0][:30]} and {twins[1][:30]}"] if twins else []
