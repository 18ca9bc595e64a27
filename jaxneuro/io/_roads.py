"""Matrices of distances: which entries are roads."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import Cell, FileError, option
from jaxneuro._limits import check_cities
from jaxneuro.io._numbers import is_number, no_number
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
    words, notes = closing_words(no_road), []
    try:
        matrix = square.values(words)
    except FileError as error:
        raise advising_no_road(error) from None
    if _mirror(matrix, marked=bool(words)):
        if not square.has_blank_diagonal:
            raise ValueError("a triangle of distances needs its diagonal of zeros or blanks")
        notes.append("one triangle stands for both")
    if (gaps := np.isnan(matrix)).any():
        raise blame(gaps, ask_about_gap(square.first(gaps)[2]))
    if not no_road:
        check_zeros(matrix, blame)
    close_roads(matrix, no_road, blame)
    names = square.names and [name or f"city {k}" for k, name in enumerate(square.names, 1)]
    problem = tsp.Problem.from_matrix(matrix, names=names, title=title, forbidden=forbidden)
    return problem, square.reading(
        "a matrix of distances, from row to column", notes + missing_roads(problem)
    )


def closing_words(no_road: Sequence[str]) -> dict[str, float]:
    """The marks that are no numbers, as cells that stand for an infinite distance."""
    words = [mark for mark in no_road if not is_number(mark) or mark.casefold() == "nan"]
    return {"" if word.casefold() in ("blank", "empty") else word: math.inf for word in words}


def close_roads(lengths: np.ndarray, no_road: Sequence[str], blame: Blame) -> None:
    """Make the lengths that are marked as no road infinite. One negative value looks like such a mark."""
    for mark in filter(is_number, no_road):
        lengths[lengths == float(mark.replace("−", "-").replace(",", "."))] = np.inf
    least = float(lengths.min())
    if least == -math.inf:
        raise blame(lengths == least, "a distance cannot be minus infinity")
    if least < 0 and "none" not in no_road and (lengths[lengths < 0] == least).all():
        raise blame(lengths == least, _ask_about(least))


def missing_roads(problem: tsp.Problem) -> list[str]:
    count = 0 if problem.table is None else np.count_nonzero(np.isinf(problem.table))
    return [f"no road in {counted(int(count), 'cell')}"] if count else []


def advising_no_road(error: FileError) -> FileError:
    return error.advising("is not a number", f"if that means no road, give it to {option('no_road')}")


def ask_about_gap(cell: str) -> str:
    return (
        f"{no_number(cell)}; if that means no road, add {option('no_road', Cell(cell) if cell else 'blank')}"
    )


def _ask_about(value: float) -> str:
    mark = int(value) if value.is_integer() else value
    advice = f"add {option('no_road', mark)}, or {option('no_road', 'none')}"
    return f"{mark} could be a distance or mean no road; {advice}"


def _mirror(matrix: np.ndarray, *, marked: bool) -> bool:
    """Fill a triangle that was left blank, or as zeros, from the other. Return whether there was one."""
    below = np.tri(len(matrix), k=-1, dtype=bool)
    ways_to_be_unset = [~np.isfinite(matrix) if marked else np.isnan(matrix)]
    if len(matrix) > 2:  # two cities may have a free road one way
        ways_to_be_unset.append(matrix == 0)
    for unset in ways_to_be_unset:
        for side in below.T, below:
            if unset[side].all() and not unset[side.T].all():
                np.copyto(matrix, matrix.T, where=side)
                return True
    return False


def check_zeros(matrix: np.ndarray, blame: Blame) -> None:
    """Ask about zero distances between cities that are not at one place, as their other distances show."""
    zeros = matrix == 0
    np.fill_diagonal(zeros, False)
    odd = np.zeros_like(zeros)
    for a in np.flatnonzero(zeros.any(axis=1))[:100]:
        b = zeros[a].argmax()
        both = matrix[[a, b]][:, np.isfinite(matrix[[a, b]]).all(axis=0)]
        odd[a, b] = np.abs(both[0] - both[1]).max(initial=0) > np.abs(both).max(initial=0) / 4
    if odd.any():
        raise blame(odd, _ask_about(0.0))
