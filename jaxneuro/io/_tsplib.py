"""TSPLIB problems and tours, after Reinelt's "TSPLIB 95"."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import FileError, PathLike, Reading, blamed_on, option, replacing
from jaxneuro._limits import MAX_MATRIX_CITIES, check_cities
from jaxneuro.io._numbers import GLOBE, MAX_DEGREES, Stream, uncommented
from jaxneuro.io._roads import close_roads, missing_roads

_KEYWORD = re.compile(
    r"[ \t]*(?:(?P<section>[A-Z_]+_SECTION|EOF)\b[ \t]*:?"
    r"|(?P<key>[A-Z_]+(?=[ \t]*[:=])|NAME|TYPE|COMMENT|DIMENSION|EDGE_(?:WEIGHT|DATA)_[A-Z]+)"
    r"\b[ \t]*[:=]?(?P<value>.*))",
    re.IGNORECASE,
)
_BEFORE_A_WORD = re.compile(r"\n(?=[ \t]*[A-Za-z_])")  # far quicker to find than a keyword at ^
_ROW = re.compile(r"\S.*")
_SIGNATURE = re.compile(
    r"^[ \t]*(?:(?:DIMENSION|EDGE_WEIGHT_TYPE)[ \t]*:|(?:NODE_COORD|EDGE_WEIGHT|EDGE_DATA|TOUR)_SECTION\b)",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_NUMBERS = MAX_MATRIX_CITIES * (MAX_MATRIX_CITIES + 1) + 1
_SAMPLED_CITIES = 5000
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


class _Entry(NamedTuple):
    line: int
    text: str


class TsplibFile:
    """The header values and data sections of one file, by upper-case keyword."""

    def __init__(self, path: PathLike, text: str) -> None:
        self.path = path
        self.entries: dict[str, _Entry] = {}
        line, counted, section, pieces = 1, 0, None, []
        starts = itertools.chain([0], (found.end() for found in _BEFORE_A_WORD.finditer(text)))
        for found in filter(None, (_KEYWORD.match(text, start) for start in starts)):
            pieces.append(text[counted : found.start()])
            line, counted = line + text.count("\n", counted, found.start()), found.end()
            if found["key"]:  # which may stand inside a section, and does not end it
                self._add(found["key"].upper(), _Entry(line, found["value"].strip()))
                continue
            self._close(section, pieces)
            if found["section"].upper() == "EOF":
                return
            section, pieces = _Entry(line, found["section"].upper()), []
        self._close(section, [*pieces, text[counted:]])

    def _close(self, heading: _Entry | None, pieces: list[str]) -> None:
        if heading is not None:
            self._add(heading.text, _Entry(heading.line, "".join(pieces)))

    def _add(self, keyword: str, entry: _Entry) -> None:
        if self.entries.setdefault(keyword, entry).text != entry.text and keyword not in ("COMMENT", "NAME"):
            raise FileError(self.path, f"{keyword} is given twice", entry.line)

    def __getitem__(self, keyword: str) -> _Entry:
        if keyword not in self.entries:
            raise FileError(self.path, f"{keyword} is missing")
        return self.entries[keyword]

    def choice(self, keyword: str, allowed: list[str]) -> str:
        """A header's first word, which must be one of `allowed`."""
        word = (self[keyword].text.split() or [""])[0].upper()
        if word not in allowed:
            raise self.error(keyword, f"{keyword} {word[:40]} is not supported; use {', '.join(allowed)}")
        return word

    def dimension(self, *, matrix: bool) -> int:
        line, text = self["DIMENSION"]
        if not re.fullmatch(r"[0-9]{1,30}", text):
            raise FileError(self.path, f"DIMENSION must be a whole number, got {text[:40]!r}", line)
        with blamed_on(self.path, line):
            check_cities(int(text), matrix=matrix)
        return int(text)

    def stream(self, section: str) -> Stream:
        line, text = self[section]
        return Stream(self.path, uncommented(text), line)

    def numbers(self, section: str) -> np.ndarray:
        stream = self.stream(section)
        if len(values := stream.numbers(_MOST_NUMBERS)) > _MOST_NUMBERS:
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
    problem_type = file.choice("TYPE", ["TSP", "ATSP", "HCP"]) if "TYPE" in file.entries else "TSP"
    for section in "FIXED_EDGES_SECTION", "FIXED_EDGES":
        if section in file.entries:
            raise file.error(section, f"{section} is not supported")
    kind = "HCP" if problem_type == "HCP" else file.choice("EDGE_WEIGHT_TYPE", _DISTANCE_TYPES)
    lists_roads = kind == "HCP" or "EDGE_DATA_SECTION" in file.entries
    size = file.dimension(matrix=lists_roads or kind == "EXPLICIT")
    title = file.entries.get("NAME", _Entry(0, "")).text
    reading = Reading(f"TSPLIB {kind}", size)
    if kind in _METRICS:
        problem = _from_coordinates(file, size, _METRICS[kind], title, exact)
        reading.notes += ["distances are not rounded"] if exact else _rounding_notes(problem)
        if not lists_roads:
            return problem, reading
        if problem.names is not None:
            raise ValueError(f"with an EDGE_DATA_SECTION, list the cities in order from 1 to {size}")
        points, matrix = problem.points, problem.matrix()
    elif exact:
        raise ValueError(f"{option('kind', 'xy')} is for coordinates, and this file is {kind}")
    else:
        points = _points_to_draw(file, size)
        matrix = np.ones((size, size)) if kind == "HCP" else _matrix(file, size)
    if lists_roads:
        matrix[~_listed_roads(file, size, both_ways=problem_type != "ATSP")] = np.inf
        reading.notes.append(f"only the listed roads exist{', each of length 1' if kind == 'HCP' else ''}")
    np.fill_diagonal(matrix, 0)
    close_roads(matrix, no_road, lambda _, cause: file.error("EDGE_WEIGHT_SECTION", cause))
    problem = tsp.Problem.from_matrix(matrix, title=title, points=points, forbidden=forbidden)
    reading.notes += [] if lists_roads else missing_roads(problem)
    return problem, reading


def _from_coordinates(file: TsplibFile, size: int, kind: str, title: str, exact: bool) -> tsp.Problem:
    metric = tsp.METRICS[kind]
    numbers, points = _cities(file, "NODE_COORD_SECTION", size, metric.axes)
    if metric.radians is not None and not exact and (outside := np.abs(points) > MAX_DEGREES).any():
        city, axis = np.argwhere(outside)[0]
        cause = f"{points[city, axis]:g} is no {GLOBE[axis]} in degrees"
        advice = f"for points in a plane, add {option('kind', 'xy')}"
        raise file.stream("NODE_COORD_SECTION").error(3 * city, f"{cause}; {advice}")
    in_order = (numbers == np.arange(1, size + 1)).all()
    names = None if in_order else [f"{number:.15g}" for number in numbers.tolist()]
    return tsp.Problem.from_points(points, "euclidean" if exact else kind, names=names, title=title)


def _points_to_draw(file: TsplibFile, size: int) -> np.ndarray | None:
    for section in "DISPLAY_DATA_SECTION", "NODE_COORD_SECTION":
        if section in file.entries:
            numbers, points = _cities(file, section, size, (2, 3))
            return points[np.argsort(numbers)]
    return None


def _rounding_notes(problem: tsp.Problem) -> list[str]:
    """A warning if most cities lie within one unit of another, in a metric that rounds to whole units."""
    assert problem.points is not None and problem.metric is not None
    if problem.metric.startswith(("GEO", "great", "XRAY")) or not (problem.points % 1).any():
        return []
    from scipy.spatial import KDTree  # slow to import, and few files need it

    points = np.unique(problem.points, axis=0)
    to_nearest, _ = KDTree(points).query(points[:: 1 + len(points) // _SAMPLED_CITIES], [2])
    if np.median(to_nearest) >= 1:
        return []
    advice = f"add {option('kind', 'xy')} to keep them"
    return [f"TSPLIB's rounding erases the distances between neighbours: {advice}"]


def _listed_roads(file: TsplibFile, size: int, *, both_ways: bool) -> np.ndarray:
    """Which roads an EDGE_DATA_SECTION lists: as pairs, or as each city followed by its neighbours and -1."""
    section, layout = "EDGE_DATA_SECTION", file.choice("EDGE_DATA_FORMAT", ["EDGE_LIST", "ADJ_LIST"])
    values = file.numbers(section)
    if len(unknown := values[~np.isin(values, [-1, *range(1, size + 1)])]):
        raise file.error(section, f"a road leads to {unknown[0]:.15g}, which is no city from 1 to {size}")
    ends = np.flatnonzero(values == -1)
    is_ended = len(values) > 0 and values[-1] == -1
    if not is_ended or (layout == "EDGE_LIST" and (len(ends) > 1 or ends[0] % 2)):
        raise file.error(section, f"the {layout} is cut short, or does not end in -1")
    cities, roads = values.astype(int) - 1, np.zeros((size, size), bool)
    if layout == "EDGE_LIST":
        roads[cities[:-1:2], cities[1::2]] = True
    else:
        for first, end in zip([0, *ends[:-1] + 1], ends, strict=True):
            if first < end:
                roads[cities[first], cities[first + 1 : end]] = True
    return roads | roads.T if both_ways else roads


def _cities(
    file: TsplibFile, section: str, size: int, axes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Each city's number and its coordinates, in the order of the file."""
    values, stream = file.numbers(section), file.stream(section)
    count = 0
    for count, row in enumerate(_ROW.finditer(stream.text), 1):
        if (found := len(row[0].split())) - 1 not in axes:
            cause = f"expected a city's number and {axes[0]} coordinates, found {found} numbers"
            raise stream.error_at(row.start(), cause)
        if count > size:
            raise stream.error_at(row.start(), f"DIMENSION is {size}, but {section} lists more cities")
        axes = (found - 1,)  # the other cities have as many as the first
    if np.isinf(values).any():
        raise stream.error(int(np.isinf(values).argmax()), "a coordinate is infinite")
    rows = values.reshape(count, 1 + axes[0])
    _, firsts = np.unique(rows[:, 0], return_index=True)
    if len(firsts) < count:
        again = np.setdiff1d(np.arange(count), firsts)[0]
        raise stream.error(again * rows.shape[1], f"city {rows[again, 0]:.10g} is listed twice")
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
