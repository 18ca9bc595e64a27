"""TSPLIB problems and tours, after Reinelt's "TSPLIB 95"."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import tsp
from jaxneuro.io._files import FileError, PathLike, blamed_on, replacing

_KEYWORD = re.compile(
    r"^[ \t]*(?:(?P<section>[A-Z_]+_SECTION|EOF)\b[ \t]*:?"
    r"|(?P<key>[A-Z_]+(?=[ \t]*[:=])|NAME|TYPE|COMMENT|DIMENSION|EDGE_WEIGHT_[A-Z]+)"
    r"\b[ \t]*[:=]?(?P<value>.*))",
    re.IGNORECASE | re.MULTILINE,
)
_SIGNATURE = re.compile(
    r"^[ \t]*(?:(?:DIMENSION|EDGE_WEIGHT_TYPE)[ \t]*:|(?:NODE_COORD|EDGE_WEIGHT|TOUR)_SECTION\b)",
    re.IGNORECASE | re.MULTILINE,
)
_DISTANCE_TYPES = ["EXPLICIT", *(name for name in tsp.METRICS if name.isupper())]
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
            tsp.check_size(int(text), matrix=matrix)
        return int(text)

    def rows(self, section: str) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each line of a section that is not blank, and the values on it."""
        first, text = self[section]
        for line, row in enumerate(re.finditer(r".*\n?", text), first):
            if words := row[0].partition("#")[0].split():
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
    return _SIGNATURE.search(text) is not None


def parse_problem(path: PathLike, text: str, forbidden: float | None) -> tsp.Problem:
    document = _Document(path, text)
    if "TYPE" in document.entries:
        document.choice("TYPE", ["TSP", "ATSP"])
    for section in "FIXED_EDGES_SECTION", "EDGE_DATA_SECTION":
        if section in document.entries:
            raise FileError(path, f"{section} is not supported", document[section].line)
    kind = document.choice("EDGE_WEIGHT_TYPE", _DISTANCE_TYPES)
    size = document.dimension(matrix=kind == "EXPLICIT")
    title = document.entries.get("NAME", _Entry(0, "")).text
    with blamed_on(path):
        if kind != "EXPLICIT":
            cities = _cities(document, "NODE_COORD_SECTION", size, tsp.METRICS[kind].axes)
            names = (
                None if list(cities) == list(range(1, size + 1)) else [f"{number:.15g}" for number in cities]
            )
            return tsp.Problem.from_points(list(cities.values()), kind, names=names, title=title)
        drawn = [name for name in ("DISPLAY_DATA_SECTION", "NODE_COORD_SECTION") if name in document.entries]
        cities = _cities(document, drawn[0], size, (2, 3)) if drawn else {}
        display = [cities[number] for number in sorted(cities)] or None
        return tsp.Problem.from_matrix(
            _matrix(document, size), title=title, points=display, forbidden=forbidden
        )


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
