"""TSPLIB problems and tours, after Reinelt's "TSPLIB 95"."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import FileError, PathLike, blamed_on, option, replacing
from jaxneuro._limits import MAX_MATRIX_CITIES, check_cities
from jaxneuro.io._angles import AXES, LIMITS
from jaxneuro.io._reading import Reading
from jaxneuro.io._roads import close_roads, missing_roads

_KEYWORD = re.compile(
    r"^[ \t]*(?:(?P<section>[A-Z_]+_SECTION|EOF)\b[ \t]*:?"
    r"|(?P<key>[A-Z_]+(?=[ \t]*[:=])|NAME|TYPE|COMMENT|DIMENSION|EDGE_(?:WEIGHT|DATA)_[A-Z]+)"
    r"\b[ \t]*[:=]?(?P<value>.*))",
    re.IGNORECASE | re.MULTILINE,
)
_SIGNATURE = re.compile(
    r"^[ \t]*(?:(?:DIMENSION|EDGE_WEIGHT_TYPE)[ \t]*:|(?:NODE_COORD|EDGE_WEIGHT|EDGE_DATA|TOUR)_SECTION\b)",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_NUMBERS = MAX_MATRIX_CITIES * (MAX_MATRIX_CITIES + 1) + 1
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


class _Document:
    """The header values and data sections of one file, by upper-case keyword."""

    def __init__(self, path: PathLike, text: str) -> None:
        self.path = path
        self.entries: dict[str, _Entry] = {}
        line, counted, section = 1, 0, None
        for found in _KEYWORD.finditer(text):
            if section is not None:
                self._add(section, _Entry(line, text[counted : found.start()]))
            line += text.count("\n", counted, found.start())
            counted, section = found.end(), found["section"] and found["section"].upper()
            if section == "EOF":
                return
            if section is None:
                self._add(found["key"].upper(), _Entry(line, found["value"].strip()))
        if section is not None:
            self._add(section, _Entry(line, text[counted:]))

    def _add(self, keyword: str, entry: _Entry) -> None:
        if self.entries.setdefault(keyword, entry).text != entry.text and keyword not in ("COMMENT", "NAME"):
            raise FileError(self.path, f"{keyword} is given twice", entry.line)

    def __getitem__(self, keyword: str) -> _Entry:
        if keyword not in self.entries:
            raise FileError(self.path, f"{keyword} is missing")
        return self.entries[keyword]

    def choice(self, keyword: str, allowed: list[str]) -> str:
        """A header's first word, which must be one of `allowed`."""
        line, text = self[keyword]
        word = (text.split() or [""])[0].upper()
        if word not in allowed:
            raise FileError(
                self.path, f"{keyword} {word[:40]} is not supported; use {', '.join(allowed)}", line
            )
        return word

    def dimension(self, *, matrix: bool) -> int:
        line, text = self["DIMENSION"]
        if not re.fullmatch(r"[0-9]{1,30}", text):
            raise FileError(self.path, f"DIMENSION must be a whole number, got {text[:40]!r}", line)
        with blamed_on(self.path, line):
            check_cities(int(text), matrix=matrix)
        return int(text)

    def rows(self, section: str) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each line of a section that is not blank, and the values on it."""
        (first, text), count = self[section], 0
        for line, row in enumerate(re.finditer(r".*\n?", text), first):
            if words := row[0].partition("#")[0].split(None, _MOST_NUMBERS):
                if (count := count + len(words)) > _MOST_NUMBERS:
                    raise FileError(
                        self.path, f"{section} is past the limit of {_MOST_NUMBERS:,} numbers", line
                    )
                try:
                    values = np.array(words, dtype=float)
                except ValueError as error:
                    raise FileError(
                        self.path, f"{section} holds only numbers: {str(error)[:80]}", line
                    ) from None
                if np.isnan(values).any():
                    raise FileError(self.path, f"{section} holds NaN", line)
                yield line, values

    def stream(self, section: str) -> np.ndarray:
        """All numbers of a section, in which line breaks mean nothing."""
        return np.concatenate([np.zeros(0), *(values for _, values in self.rows(section))])


def is_tsplib(text: str) -> bool:
    return _SIGNATURE.search(text, 0, 2**16) is not None


def parse_problem(
    path: PathLike, text: str, no_road: Sequence[str], forbidden: float | None, *, exact: bool
) -> tuple[tsp.Problem, Reading]:
    """The problem in a file. `exact` gives straight lines between its coordinates, without rounding."""
    document = _Document(path, text)
    problem_type = document.choice("TYPE", ["TSP", "ATSP", "HCP"]) if "TYPE" in document.entries else "TSP"
    for section in "FIXED_EDGES_SECTION", "FIXED_EDGES":
        if section in document.entries:
            raise FileError(path, f"{section} is not supported", document[section].line)
    kind = "HCP" if problem_type == "HCP" else document.choice("EDGE_WEIGHT_TYPE", _DISTANCE_TYPES)
    sparse = kind == "HCP" or "EDGE_DATA_SECTION" in document.entries
    size = document.dimension(matrix=sparse or kind == "EXPLICIT")
    title = document.entries.get("NAME", _Entry(0, "")).text
    reading = Reading(f"TSPLIB {kind}", size)
    if kind in _METRICS:
        problem = _from_coordinates(document, size, _METRICS[kind], title, exact)
        if exact:
            reading.notes.append("distances are not rounded")
        elif _rounding_erases(problem):
            advice = f"add {option('kind', 'xy')} to keep them"
            reading.notes.append(f"TSPLIB's rounding erases the distances between neighbours: {advice}")
        if not sparse:
            return problem, reading
        matrix, points, names = problem.matrix(), problem.points, problem.names
    else:
        if exact:
            raise FileError(path, f"{option('kind', 'xy')} is for coordinates, and this file is {kind}")
        drawn = [name for name in ("DISPLAY_DATA_SECTION", "NODE_COORD_SECTION") if name in document.entries]
        cities = _cities(document, drawn[0], size, (2, 3)) if drawn else {}
        points, names = np.array([cities[number] for number in sorted(cities)]) if cities else None, None
        matrix = np.ones((size, size)) if kind == "HCP" else _matrix(document, size)
    if sparse:
        if names is not None:
            raise FileError(path, f"with an EDGE_DATA_SECTION, list the cities in order from 1 to {size}")
        matrix[~_listed_roads(document, size, both_ways=problem_type != "ATSP")] = np.inf
        reading.notes.append("only the listed roads exist" + ", each of length 1" * (kind == "HCP"))
    close_roads(
        matrix, no_road, lambda _, cause: FileError(path, cause, document["EDGE_WEIGHT_SECTION"].line)
    )
    problem = tsp.Problem.from_matrix(matrix, title=title, points=points, forbidden=forbidden)
    reading.notes += [] if sparse else missing_roads(problem)
    return problem, reading


def _from_coordinates(document: _Document, size: int, kind: str, title: str, exact: bool) -> tsp.Problem:
    metric = tsp.METRICS[kind]
    cities = _cities(document, "NODE_COORD_SECTION", size, metric.axes)
    points = np.array(list(cities.values()))
    if metric.radians is not None and not exact and (outside := np.abs(points) > LIMITS).any():
        city, axis = np.argwhere(outside)[0]
        line, _ = next(itertools.islice(document.rows("NODE_COORD_SECTION"), city, None))
        cause = f"{points[city, axis]:g} is no {AXES[axis]} in degrees"
        cause += f"; for points in a plane, add {option('kind', 'xy')}"
        raise FileError(document.path, cause, line)
    names = None if list(cities) == list(range(1, size + 1)) else [f"{number:.15g}" for number in cities]
    return tsp.Problem.from_points(points, "euclidean" if exact else kind, names=names, title=title)


def _rounding_erases(problem: tsp.Problem) -> bool:
    """Whether most cities lie within one unit of another, in a metric that rounds to whole units."""
    assert problem.points is not None and problem.metric is not None
    if (
        problem.metric.startswith(("GEO", "great", "XRAY"))
        or (problem.points == np.rint(problem.points)).all()
    ):
        return False
    from scipy.spatial import KDTree  # slow to import, and few files need it

    points = np.unique(problem.points, axis=0)
    return bool(np.median(KDTree(points).query(points, [2])[0]) < 1)


def _listed_roads(document: _Document, size: int, *, both_ways: bool) -> np.ndarray:
    """Which roads an EDGE_DATA_SECTION lists: as pairs, or as each city followed by its neighbours and -1."""
    layout = document.choice("EDGE_DATA_FORMAT", ["EDGE_LIST", "ADJ_LIST"])
    values, line = document.stream("EDGE_DATA_SECTION"), document["EDGE_DATA_SECTION"].line
    if (unknown := ~np.isin(values, [-1, *range(1, size + 1)])).any():
        raise FileError(
            document.path,
            f"a road leads to {values[unknown][0]:.15g}, which is no city from 1 to {size}",
            line,
        )
    ends = np.flatnonzero(values == -1)
    if (
        not len(ends)
        or ends[-1] != len(values) - 1
        or (layout == "EDGE_LIST" and (len(ends) > 1 or ends[0] % 2))
    ):
        raise FileError(document.path, f"the {layout} is cut short, or does not end in -1", line)
    cities, roads = values.astype(int) - 1, np.zeros((size, size), bool)
    if layout == "EDGE_LIST":
        roads[cities[:-1:2], cities[1::2]] = True
    else:
        for first, end in zip([0, *ends[:-1] + 1], ends, strict=True):
            if first < end:
                roads[cities[first], cities[first + 1 : end]] = True
    return roads | roads.T if both_ways else roads


def _cities(document: _Document, section: str, size: int, axes: tuple[int, ...]) -> dict[float, np.ndarray]:
    """The coordinates of each city by its number, in the order of the file."""
    rows: dict[float, np.ndarray] = {}
    for line, values in document.rows(section):
        if len(values) - 1 not in axes:
            cause = f"expected a city's number and {axes[0]} coordinates, found {len(values)} numbers"
        elif not np.isfinite(values).all():
            cause = "a coordinate is infinite"
        elif values[0] in rows:
            cause = f"city {values[0]:.10g} is listed twice"
        elif len(rows) == size:
            cause = f"DIMENSION is {size}, but {section} lists more cities"
        else:
            rows[values[0]], axes = values[1:], (len(values) - 1,)
            continue
        raise FileError(document.path, cause, line)
    if len(rows) < size:
        cause = f"DIMENSION is {size}, but {section} lists {len(rows)} cities"
        raise FileError(document.path, cause, document["DIMENSION"].line)
    return rows


def _matrix(document: _Document, size: int) -> np.ndarray:
    layout = document.choice("EDGE_WEIGHT_FORMAT", ["FULL_MATRIX", *_TRIANGLES])
    upper, diagonal = _TRIANGLES.get(layout, (True, True))
    expected = size * size if layout == "FULL_MATRIX" else size * (size + (1 if diagonal else -1)) // 2
    values = document.stream("EDGE_WEIGHT_SECTION")
    if len(values) != expected:
        cause = f"a {layout} of DIMENSION {size} has {expected} numbers, but the file has {len(values)}"
        raise FileError(document.path, cause, document["EDGE_WEIGHT_SECTION"].line)
    if layout == "FULL_MATRIX":
        return values.reshape(size, size)
    lower = np.tri(size, k=0 if diagonal else -1, dtype=bool)
    matrix = np.zeros((size, size))
    matrix[lower.T if upper else lower] = values
    return matrix + matrix.T


def parse_tour(path: PathLike, text: str) -> np.ndarray:
    """The city numbers of a TOUR_SECTION."""
    document = _Document(path, text)
    values = document.stream("TOUR_SECTION")
    return values[: np.argmax(np.append(values, -1) == -1)]


def write_tour(path: PathLike, numbers: Any, title: str, comment: str) -> None:
    name = " ".join(title.split()) or "route"
    header = [
        f"NAME : {name}",
        f"COMMENT : {comment}",
        "TYPE : TOUR",
        f"DIMENSION : {len(numbers)}",
        "TOUR_SECTION",
    ]
    with replacing(path) as temporary:
        temporary.write_text("\n".join([*header, *map(str, numbers), "-1", "EOF", ""]), encoding="utf-8")
