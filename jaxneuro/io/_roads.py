"""Matrices of distances: which entries are roads."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import Cell, FileError, option
from jaxneuro._limits import check_cities
from jaxneuro.io._numbers import is_number
from jaxneuro.io._reading import Reading, counted
from jaxneuro.io._square import Square, check_names_match

Blame = Callable[[np.ndarray, str], FileError]
"""Makes the error for the first of some entries."""


def parse_roads(
    square: Square, no_road: Sequence[str], forbidden: float | None, title: str, *, by_order: bool
) -> tuple[tsp.Problem, Reading]:
    """The problem that a square table describes."""

    def blame(where: np.ndarray, cause: str) -> FileError:
        row, column, _ = square.first(where)
        return square.table.error(row, column, cause)

    check_cities(square.table.height, matrix=True)
    check_names_match(square, "distances", by_order=by_order)
    words = ["" if mark.casefold() in ("blank", "empty") else mark for mark in no_road if not is_number(mark)]
    notes = []
    try:
        matrix = square.values(dict.fromkeys(words, np.inf))
    except FileError as error:
        raise error.advising(
            "is not a number", f"if that means no road, give it to {option('no_road')}"
        ) from None
    if _mirror(matrix, marked=bool(words)):
        if not square.has_blank_diagonal:
            raise FileError(
                square.table.path, "a triangle of distances needs its diagonal of zeros or blanks"
            )
        notes.append("one triangle stands for both")
    if (gaps := np.isnan(matrix)).any():
        cell = square.first(gaps)[2]
        cause = f"{cell!r} is not a number" if cell else "the cell is empty"
        mark = Cell(cell) if cell else "blank"
        raise blame(gaps, f"{cause}; if that means no road, add {option('no_road', mark)}")
    if not no_road and (zeros := _odd_zeros(matrix)).any():
        raise blame(zeros, _ask(0.0))
    close_roads(matrix, no_road, blame)
    names = square.names and [name or f"city {k}" for k, name in enumerate(square.names, 1)]
    problem = tsp.Problem.from_matrix(matrix, names=names, title=title, forbidden=forbidden)
    return problem, square.reading(
        "a matrix of distances, from row to column", notes + missing_roads(problem)
    )


def close_roads(matrix: np.ndarray, no_road: Sequence[str], blame: Blame) -> None:
    """Make the entries that are marked as no road infinite. One negative value looks like such a mark."""
    np.fill_diagonal(matrix, 0)
    for mark in filter(is_number, no_road):
        matrix[matrix == float(mark.replace("−", "-").replace(",", "."))] = np.inf
    np.fill_diagonal(matrix, 0)
    if (endless := matrix == -np.inf).any():
        raise blame(endless, "a distance cannot be minus infinity")
    negative = matrix < 0
    if "none" not in no_road and negative.any() and np.ptp(matrix[negative]) == 0:
        raise blame(negative, _ask(float(matrix.min())))


def missing_roads(problem: tsp.Problem) -> list[str]:
    count = 0 if problem.table is None else int(np.isinf(problem.table).sum())
    return [f"no road in {counted(count, 'cell')}"] * bool(count)


def _ask(value: float) -> str:
    mark = int(value) if value.is_integer() else value
    advice = f"add {option('no_road', mark)}, or {option('no_road', 'none')}"
    return f"{mark} could be a distance or mean no road; {advice}"


def _mirror(matrix: np.ndarray, *, marked: bool) -> bool:
    """Fill a triangle that was left blank, or as zeros, from the other. Return whether there was one."""
    below = np.tri(len(matrix), k=-1, dtype=bool)
    blank = ~np.isfinite(matrix) if marked else np.isnan(matrix)
    for unset in (blank, matrix == 0)[: len(matrix) - 1]:  # two cities may have a free road one way
        for side in below.T, below:
            if unset[side].all() and not unset[side.T].all():
                np.copyto(matrix, matrix.T, where=side)
                return True
    return False


def _odd_zeros(matrix: np.ndarray) -> np.ndarray:
    """Zero distances between cities that are not at one place, as their other distances show."""
    zeros = matrix == 0
    np.fill_diagonal(zeros, False)
    odd = np.zeros_like(zeros)
    for a in np.flatnonzero(zeros.any(axis=1))[:100]:
        b = zeros[a].argmax()
        both = matrix[[a, b]][:, np.isfinite(matrix[[a, b]]).all(axis=0)]
        odd[a, b] = np.abs(both[0] - both[1]).max(initial=0) > np.abs(both).max(initial=0) / 4
    return odd
