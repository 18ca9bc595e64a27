"""What a column's heading says of its role, and when two names in a column may be one."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from jaxneuro._files import option
from jaxneuro.io._layout import MOST_CELLS
from jaxneuro.io._numbers import GLOBE, looks_numeric
from jaxneuro.io._table import Table, composed, factorize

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
    "hemisphere": r"\w*hemisphere\w*",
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


def _beside(heading: str, names: Collection[str]) -> list[str]:
    """The words of a heading other than these."""
    return [word for word in words_of(heading) if word not in names]


def _twins(first: Mapping[int, list[str]], second: Mapping[int, list[str]]) -> list[tuple[int, int]]:
    """The pairs of columns whose other words agree, as those of stop_lat and stop_lon do."""
    return [(a, b) for a in first for b in second if first[a] == second[b]]


def _headed_by(headings: Sequence[str], axis: str) -> dict[int, list[str]]:
    """The other words, but for a unit in brackets, of each heading that names this axis and no other."""
    found = {}
    for c, heading in enumerate(headings):
        bare = re.sub(r"(?<=\S)\s*[(\[].*", "", heading)
        heading = bare if AXIS_OF.keys() & words_of(bare) else heading
        if {AXIS_OF[word] for word in words_of(heading) if word in AXIS_OF} == {axis}:
            found[c] = _beside(heading, AXIS_OF)
    return found


def names_axes(cells: list[str]) -> bool:
    """Whether a row is a header that names coordinates."""
    return any(all(_headed_by(cells[:MOST_CELLS], axis) for axis in pair) for pair in ("xy", GLOBE))


def headed_axes(table: Table, wanted: Sequence[str]) -> dict[str, list[int]]:
    """The column of each of these axes. Columns of text count only if all with that heading are."""
    found = [_headed_by(table.header or (), axis) for axis in wanted]
    found = [{c: own[c] for c in own if any(map(looks_numeric, table.top[c]))} or own for own in found]
    pairs = _twins(*found[:2])
    if not pairs and wanted == GLOBE:  # no other quantity is called so
        pairs = [(a, b) for a in found[0] for b in found[1]]
    if len(pairs) > 1:
        k = int(pairs[0][0] == pairs[1][0])
        both = " and ".join(repr(table.names[pair[k]]) for pair in pairs[:2])
        options = (option("x"), option("y")) if wanted[0] == "x" else (option("lat"), option("lon"))
        raise ValueError(f"both {both} could be the {wanted[k]}; choose with {' and '.join(options)}")
    if not pairs:
        return {}
    beside_x = _beside(table.names[pairs[0][0]], AXIS_OF)
    heights = [c for third in found[2:] for c in third if _beside(table.names[c], AXIS_OF) == beside_x]
    return {axis: [c] for axis, c in zip(wanted, [*pairs[0], *heights], strict=False)}


def headed_ends(cells: list[str] | None) -> list[int]:
    """The columns of an edge's ends, headed such as from and to, FromNodeId and ToNodeId, or id1 and id2."""
    headings = dict(enumerate(map(words_of, (cells or [])[:MOST_CELLS])))
    for names in _ENDS:
        first, second = (
            {c: [word for word in words if word != name] for c, words in headings.items() if name in words}
            for name in names
        )
        for a, b in sorted(_twins(first, second), key=lambda pair: len(first[pair[0]])):
            # A lone character means an end only beside a word such as node, though u and i also do so alone.
            if len(names[0]) > 1 or (set(first[a]) <= _NODE_WORDS if first[a] else names[0] in "ui"):
                return [a, b]
    return []


def named_nodes(table: Table, ends: list[int], *, loose: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each row's two nodes, as indices among the names; and the names, in the order that they first come."""
    codes, cells = factorize(table.cells(ends))
    if "" in cells:
        table.check_no_summary()
        row, end = divmod(int(np.argmax(codes == cells.index(""))), 2)
        raise table.error(row, ends[end], "the cell is empty", advise=True)
    nodes, _ = factorize(map(_loosely if loose else composed, cells))
    firsts = np.unique(nodes, return_index=True)[1].tolist()
    return nodes[codes].reshape(-1, 2), [composed(cells[k]) for k in firsts]


def _loosely(name: str) -> str:
    """A name without what may differ when it is typed twice: letter case, letter width and a full stop."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def first_near_duplicates(names: Iterable[str]) -> tuple[str, str, str] | None:
    """Two names that may be meant as one, and what tells them apart."""
    spellings: dict[str, str] = {}
    for name in names:
        if (earlier := spellings.setdefault(_loosely(name), name)) != name:
            return earlier, name, "letter case" if earlier.casefold() == name.casefold() else "spelling"
    return None


def note_of_near_duplicates(names: Iterable[str], things: str) -> list[str]:
    found = first_near_duplicates(names)
    return [f"{found[2]} tells {things} apart, as {found[0][:30]} and {found[1][:30]}"] if found else []
