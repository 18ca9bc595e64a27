"""TSPLIB problems and tours, after Reinelt's "TSPLIB 95"."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import FileError, PathLike, Reading, blamed_on, option, replacing
from jaxneuro._limits import MAX_MATRIX_CITIES, check_cities
from jaxneuro.io._distances import mark_missing, note_of_missing
from jaxneuro.io._numbers import GLOBE, MAX_DEGREES, Stream, uncommented

_KEYWORD = re.compile(
    r"[ \t]*(?:(?P<section>[A-Z_]+_SECTION|EOF)\b[ \t]*:?"
    r"|(?P<key>[A-Z_]+(?=[ \t]*[:=])|NAME|TYPE|COMMENT|DIMENSION|EDGE_(?:WEIGHT|DATA)_[A-Z]+)"
    r"\b[ \t]*[:=]?(?P<value>.*))",
    re.IGNORECASE,
)
_BEFORE_A_WORD = re.compile(r"\n(?=[ \t]*[A-Za-z_])")  # far quicker to find than a keyword at ^
_SIGNATURE = re.compile(
    r"^[ \t]*(?:(?:DIMENSION|EDGE_WEIGHT_TYPE)[ \t]*:|(?:NODE_COORD|EDGE_WEIGHT|EDGE_DATA|TOUR)_SECTION\b)",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_NUMBERS = MAX_MATRIX_CITIES * (MAX_MATRIX_CITIES + 1) + 1
_SAMPLED_CITIES = 1000
_NEIGHBOURS = 16  # among which one at another place is looked for
_METRICS = {"GEOM": "great_circle"} | {name: name for name in tsp.METRICS if name.isupper()}
_DISTANCE_TYPES = ["EXPLICIT", *_METRICS]
# layout: (it lists the upper triangle row by row, it includes the diagonal). Reading one triangle by columns
# gives the same numbers as reading the other by rows.
_TRIANGLES = {
    f"{half}{diagonal}_{way}": ((half == "UPPER") == (way == "ROW"), bool(diagonal))
    for half in ("UPPER", "LOWER")
    for diagonal in ("", "_DIAG")
    for way in ("ROW", "COL")
}


class TsplibFile(dict[str, Stream]):
    """The header values and data sections of one file, by upper-case keyword."""

    def __init__(self, path: PathLike, text: str) -> None:
        self.path = path
        line, position, pieces = 1, 0, list[str]()
        sections: list[tuple[str, list[str], int]] = []
        starts = itertools.chain([0], (found.end() for found in _BEFORE_A_WORD.finditer(text)))
        for found in filter(None, (_KEYWORD.match(text, start) for start in starts)):
            pieces.append(text[position : found.start()])
            line, position = line + text.count("\n", position, found.start()), found.end()
            if found["key"]:  # which may stand inside a section, and does not end it
                self._add(found["key"], found["value"].strip(), line)
            elif found["section"].upper() == "EOF":
                break
            else:
                pieces = []
                sections.append((found["section"], pieces, line))
        else:
            pieces.append(text[position:])
        for section, pieces, line in sections:
            self._add(section, uncommented("".join(pieces)), line)

    def _add(self, keyword: str, text: str, line: int) -> None:
        first = self.setdefault(keyword := keyword.upper(), Stream(self.path, text, line))
        if first.text != text and keyword not in ("COMMENT", "NAME"):
            raise FileError(self.path, f"{keyword} is given twice", line)

    def __missing__(self, keyword: str) -> Stream:
        raise FileError(self.path, f"{keyword} is missing")

    def choice(self, keyword: str, allowed: list[str]) -> str:
        """A header's first word, which must be one of `allowed`."""
        word = (self[keyword].text.split() or [""])[0].upper()
        if word not in allowed:
            raise self.error(keyword, f"{keyword} {word[:40]} is not supported; use {', '.join(allowed)}")
        return word

    def dimension(self, *, matrix: bool) -> int:
        _, text, line = self["DIMENSION"]
        with blamed_on(self.path, line):
            if not re.fullmatch(r"[0-9]{1,30}", text):
                raise ValueError(f"DIMENSION must be a whole number, got {text[:40]!r}")
            check_cities(int(text), matrix=matrix)
        return int(text)

    def numbers(self, section: str) -> np.ndarray:
        if len(values := self[section].numbers(_MOST_NUMBERS)) > _MOST_NUMBERS:
            raise self.error(section, f"{section} is past the limit of {_MOST_NUMBERS:,} numbers")
        return values

    def error(self, keyword: str, cause: str) -> FileError:
        return FileError(self.path, cause, self[keyword].line)


def is_tsplib(text: str) -> bool:
    return _SIGNATURE.search(text, 0, 2**16) is not None


def parse_problem(
    file: TsplibFile, no_road: Sequence[str], forbidden: float | None, *, exact: bool
) -> tuple[tsp.Problem, Reading]:
    """The problem in a file. `exact` gives straight lines between its coordinates, without rounding."""
    problem_type = file.choice("TYPE", ["TSP", "ATSP", "HCP"]) if "TYPE" in file else "TSP"
    for section in "FIXED_EDGES_SECTION", "FIXED_EDGES":
        if section in file:
            raise file.error(section, f"{section} is not supported")
    kind = "HCP" if problem_type == "HCP" else file.choice("EDGE_WEIGHT_TYPE", _DISTANCE_TYPES)
    lists_edges = kind == "HCP" or "EDGE_DATA_SECTION" in file
    size = file.dimension(matrix=lists_edges or kind == "EXPLICIT")
    title = file["NAME"].text if "NAME" in file else ""
    reading = Reading(f"TSPLIB {kind}", size)
    if kind in _METRICS:
        problem = _from_coordinates(file, size, _METRICS[kind], title, exact)
        reading.notes += ["distances are not rounded"] if exact else _rounding_notes(problem)
        if not lists_edges:
            return problem, reading
        if problem.names is not None:
            raise ValueError(f"with an EDGE_DATA_SECTION, list the cities in order from 1 to {size}")
        points, matrix = problem.points, problem.matrix()
    elif exact:
        raise ValueError(f"{option('kind', 'xy')} is for coordinates, and this file is {kind}")
    else:
        points = _points_to_draw(file, size)
        matrix = np.ones((size, size)) if kind == "HCP" else _matrix(file, size)
    if lists_edges:
        matrix[~_listed_edges(file, size, both_ways=problem_type != "ATSP")] = np.inf
        reading.notes.append(f"only the listed edges exist{', each of length 1' if kind == 'HCP' else ''}")
    np.fill_diagonal(matrix, 0)
    mark_missing(matrix, no_road, lambda _, cause: file.error("EDGE_WEIGHT_SECTION", cause))
    problem = tsp.Problem.from_matrix(matrix, title=title, points=points, forbidden=forbidden)
    reading.notes += [] if lists_edges else note_of_missing(problem)
    return problem, reading


def _from_coordinates(file: TsplibFile, size: int, kind: str, title: str, exact: bool) -> tsp.Problem:
    metric = tsp.METRICS[kind]
    numbers, points = _cities(file, "NODE_COORD_SECTION", size, metric.axes)
    if metric.radians is not None and not exact and (outside := np.abs(points) > MAX_DEGREES).any():
        city, axis = np.argwhere(outside)[0]
        cause = f"{points[city, axis]:g} is no {GLOBE[axis]} in degrees"
        advice = f"for points in a plane, add {option('kind', 'xy')}"
        raise file["NODE_COORD_SECTION"].error(3 * city, f"{cause}; {advice}")
    in_order = (numbers == np.arange(1, size + 1)).all()
    names = None if in_order else [f"{number:.15g}" for number in numbers.tolist()]
    return tsp.Problem.from_points(points, "euclidean" if exact else kind, names=names, title=title)


def _points_to_draw(file: TsplibFile, size: int) -> np.ndarray | None:
    for section in "DISPLAY_DATA_SECTION", "NODE_COORD_SECTION":
        if section in file:
            numbers, points = _cities(file, section, size, (2, 3))
            return points[np.argsort(numbers)]
    return None


def _rounding_notes(problem: tsp.Problem) -> list[str]:
    """A warning if most cities lie within one unit of another, in a metric that rounds to whole units."""
    assert problem.points is not None and problem.metric is not None
    if problem.metric.startswith(("GEO", "great", "XRAY")) or not (problem.points % 1).any():
        return []
    from scipy.spatial import KDTree  # slow to import, and few files need it

    tree = KDTree(problem.points, balanced_tree=False, compact_nodes=False)  # which is the quickest to build
    distances, _ = tree.query(problem.points[:: 1 + problem.size // _SAMPLED_CITIES], _NEIGHBOURS)
    if np.median(distances.min(axis=1, where=distances > 0, initial=np.inf)) >= 1:
        return []
    advice = f"add {option('kind', 'xy')} to keep them"
    return [f"TSPLIB's rounding erases the distances between neighbours: {advice}"]


def _listed_edges(file: TsplibFile, size: int, *, both_ways: bool) -> np.ndarray:
    """Which edges an EDGE_DATA_SECTION lists: as pairs, or as each city followed by its neighbours and -1."""
    section, layout = "EDGE_DATA_SECTION", file.choice("EDGE_DATA_FORMAT", ["EDGE_LIST", "ADJ_LIST"])
    values = file.numbers(section)
    if len(unknown := values[~np.isin(values, [-1, *range(1, size + 1)])]):
        raise file.error(section, f"an edge leads to {unknown[0]:.15g}, which is no city from 1 to {size}")
    ends = np.flatnonzero(values == -1)
    is_ended = len(values) > 0 and values[-1] == -1
    if not is_ended or (layout == "EDGE_LIST" and (len(ends) > 1 or ends[0] % 2)):
        raise file.error(section, f"the {layout} is cut short, or does not end in -1")
    cities, edges = values.astype(int) - 1, np.zeros((size, size), bool)
    if layout == "EDGE_LIST":
        edges[cities[:-1:2], cities[1::2]] = True
    else:
        for first, end in zip([0, *ends[:-1] + 1], ends, strict=True):
            if first < end:
                edges[cities[first], cities[first + 1 : end]] = True
    return edges | edges.T if both_ways else edges


def _cities(file: TsplibFile, section: str, size: int, axes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each city's number and its coordinates, in the order of the file."""
    values, stream = file.numbers(section), file[section]
    widths = np.fromiter(filter(None, map(len, map(str.split, stream.text.split("\n")))), int)
    count, width = len(widths), widths[0] if len(widths) and widths[0] - 1 in axes else axes[0] + 1
    for city in np.flatnonzero(widths[: size + 1] != width)[:1]:
        cause = f"expected a city's number and {width - 1} coordinates, found {widths[city]} numbers"
        raise stream.error(city * width, cause)
    if count > size:
        raise stream.error(size * width, f"DIMENSION is {size}, but {section} lists more cities")
    if np.isinf(values).any():
        raise stream.error(int(np.isinf(values).argmax()), "a coordinate is infinite")
    rows = values.reshape(count, width)
    _, firsts = np.unique(rows[:, 0], return_index=True)
    if len(firsts) < count:
        again = np.setdiff1d(np.arange(count), firsts)[0]
        raise stream.error(again * width, f"city {rows[again, 0]:.10g} is listed twice")
    if count < size:
        raise file.error("DIMENSION", f"DIMENSION is {size}, but {section} lists {count} cities")
    return rows[:, 0], rows[:, 1:]


def _matrix(file: TsplibFile, size: int) -> np.ndarray:
    layout = file.choice("EDGE_WEIGHT_FORMAT", ["FULL_MATRIX", *_TRIANGLES])
    upper, diagonal = _TRIANGLES.get(layout, (True, True))
    expected = size * size if layout == "FULL_MATRIX" else size * (size + (1 if diagonal else -1)) // 2
    values = file.numbers("EDGE_WEIGHT_SECTION")
    if len(values) != expected:
        cause = f"a {layout} of DIMENSION {size} has {expected} numbers, but the file has {len(values)}"
        raise file.error("EDGE_WEIGHT_SECTION", cause)
    if layout == "FULL_MATRIX":
        return values.reshape(size, size)
    lower = np.tri(size, k=0 if diagonal else -1, dtype=bool)
    matrix = np.zeros((size, size))
    matrix[lower.T if upper else lower] = values
    return matrix + matrix.T


def parse_tour(path: PathLike, text: str) -> np.ndarray:
    """The city numbers of a TOUR_SECTION."""
    values = TsplibFile(path, text).numbers("TOUR_SECTION")
    return values[: np.argmax(np.append(values, -1) == -1)]


def write_tour(path: PathLike, numbers: Any, title: str, comment: str) -> None:
    name = " ".join(title.split()) or "route"
    header = f"NAME : {name}\nCOMMENT : {comment}\nTYPE : TOUR\nDIMENSION : {len(numbers)}\nTOUR_SECTION"
    with replacing(path) as temporary:
        temporary.write_text("\n".join([header, *map(str, numbers), "-1", "EOF", ""]), encoding="utf-8")
