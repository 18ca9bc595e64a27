"""Distances between cities, as a matrix or an edge list such as from,to,km; and which edges are missing."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import Cell, FileError, Reading, advising, option
from jaxneuro._limits import check_cities
from jaxneuro._units import counted, listed
from jaxneuro.io._columns import headed, headed_ends, named_nodes
from jaxneuro.io._numbers import is_number, no_number
from jaxneuro.io._square import Square
from jaxneuro.io._table import GAPS_AS_NAN, Table

Blame = Callable[[np.ndarray, str], FileError]
"""Makes the error for the first of some entries."""
Distances = tuple[np.ndarray, list[str] | None, Reading]
"""A matrix with infinity for a missing edge, the cities' names, and how they were read."""


def parse_matrix(square: Square, no_road: Sequence[str], *, by_order: bool) -> Distances:
    """The distances in a square table."""

    def blame(where: np.ndarray, cause: str) -> FileError:
        row, column, _ = square.first(where)
        return square.table.error(row, column, cause)

    square.check("distances", by_order=by_order)
    check_cities(square.table.height, matrix=True)
    matrix, notes = _distances(square.values, no_road), []
    if _mirror(matrix, marked=any(map(_is_word, no_road))):
        if not square.has_blank_diagonal:
            raise ValueError("a triangle of distances needs its diagonal of zeros or blanks")
        notes.append("one triangle stands for both")
    if (gaps := np.isnan(matrix)).any():
        raise blame(gaps, _ask_about_gap(square.first(gaps)[2]))
    if not no_road:
        _check_zeros(matrix, blame)
    mark_missing(matrix, no_road, blame)
    names = square.names and [name or f"city {k}" for k, name in enumerate(square.names, 1)]
    return matrix, names, square.reading("a matrix of distances, from row to column", notes)


def _mirror(matrix: np.ndarray, *, marked: bool) -> bool:
    """Fill a triangle that was left blank, or as zeros, from the other. Return whether there was one."""
    below = np.tri(len(matrix), k=-1, dtype=bool)
    ways_to_be_unset = [~np.isfinite(matrix) if marked else np.isnan(matrix)]
    if len(matrix) > 2:  # two cities may have a distance of 0 one way
        ways_to_be_unset.append(matrix == 0)
    for unset in ways_to_be_unset:
        for side in below.T, below:
            if unset[side].all() and not unset[side.T].all():
                np.copyto(matrix, matrix.T, where=side)
                return True
    return False


def parse_edge_list(table: Table, no_road: Sequence[str]) -> Distances:
    """The distances in a table whose header names the ends of its edges. Any other edge is missing."""

    def blame(where: np.ndarray, cause: str) -> FileError:
        return table.error(int(where.argmax()), column, cause)

    ends = headed_ends(table.header)
    column = _length_column(table, ends)
    pairs, names = named_nodes(table, ends, loose=True)
    check_cities(len(names), matrix=True)
    proper = pairs[:, 0] != pairs[:, 1]
    if (cut_off := ~np.isin(pairs[:, 0], pairs[proper])).any():
        row = int(cut_off.argmax())
        cause = f"no edge joins {names[pairs[row, 0]][:40]!r} to another city"
        raise table.error(row, ends[0], cause, advise=True)
    table, (starts, stops) = table.take(np.flatnonzero(proper)), pairs[proper].T
    lengths = _distances(lambda fill: table.numbers([column], infinite=True, fill=fill)[:, 0], no_road)
    if (gaps := np.isnan(lengths)).any():
        raise blame(gaps, _ask_about_gap(table.row(int(gaps.argmax()))[column]))
    mark_missing(lengths, no_road, blame)
    matrix = np.full((len(names), len(names)), np.inf)
    np.minimum.at(matrix, (starts, stops), lengths)
    notes = [f"only the listed edges exist between the {len(names):,} cities"]
    if _go_both_ways(table, ends, starts, stops, names):
        np.minimum.at(matrix, (stops, starts), lengths)
        notes.append("none is listed both ways, so each goes both ways")
    else:
        notes.append("most are listed both ways, so each row is one direction")
    if not no_road:
        np.fill_diagonal(matrix, 0)
        _check_zeros(matrix, lambda odd, cause: blame((odd | odd.T)[starts, stops], cause))
    if (matrix[starts, stops] < lengths).any():
        notes.append("of parallel edges, the shortest counts")
    columns = {"from": ends[:1], "to": ends[1:], "distance": [column]}
    return matrix, names, table.reading("edges", columns, notes)


def _length_column(table: Table, ends: list[int]) -> int:
    """The column that is headed distance, or else the only other one of numbers."""
    others = sorted(set(range(table.width)) - {*ends, *headed(table, "edge label")})
    found = headed(table, "distance", others) or [c for c in others if any(map(is_number, table.top[c]))]
    if len(found) == 1:
        return found[0]
    if not found:
        cause = "this is a list of edges, but no column holds their lengths"
        raise ValueError(f"{cause}; add one headed distance")
    cause = f"each of {listed([repr(table.names[c]) for c in found])} could hold the edges' lengths"
    axes = f"{option('x')} and {option('y')}"
    raise ValueError(f"{cause}; head just one of them distance, or if they are coordinates give {axes}")


def _go_both_ways(
    table: Table, ends: list[int], starts: np.ndarray, stops: np.ndarray, names: list[str]
) -> bool:
    """True if no edge is listed both ways, False if most rows have their way back, and else in doubt."""
    is_listed = np.zeros((len(names), len(names)), bool)
    is_listed[starts, stops] = True
    has_way_back = is_listed[stops, starts]
    if has_way_back.any() and has_way_back.mean() <= 0.5:
        row = int(has_way_back.argmax())
        a, b = names[starts[row]][:40], names[stops[row]][:40]
        cause = f"the edge from {a!r} to {b!r} is listed both ways, so the others could be one-way or not"
        advice = "list every edge once, or every edge both ways with inf for a missing direction"
        raise table.error(row, ends[0], f"{cause}; {advice}")
    return not has_way_back.any()


def _is_word(mark: str) -> bool:
    return not is_number(mark) or mark.casefold() == "nan"


def _distances(numbers: Callable[[Mapping[str, float]], np.ndarray], no_road: Sequence[str]) -> np.ndarray:
    """`numbers(fill)`, with infinity for the marks that are words, and NaN for any other gap."""
    words = ["" if mark.casefold() in ("blank", "empty") else mark for mark in no_road if _is_word(mark)]
    with advising(f"if that means no road, give it to {option('no_road')}", "is not a number"):
        return numbers(GAPS_AS_NAN | dict.fromkeys(words, math.inf))


def mark_missing(lengths: np.ndarray, no_road: Sequence[str], blame: Blame) -> None:
    """Make the lengths that `no_road` marks infinite. One negative value looks like such a mark."""
    for mark in filter(is_number, no_road):
        lengths[lengths == float(mark.replace("−", "-").replace(",", "."))] = np.inf
    least = float(lengths.min())
    if least == -math.inf:
        raise blame(lengths == least, "a distance cannot be minus infinity")
    if least < 0 and "none" not in no_road and (lengths[lengths < 0] == least).all():
        raise blame(lengths == least, _ask_about(least))


def _check_zeros(matrix: np.ndarray, blame: Blame) -> None:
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


def note_of_missing(problem: tsp.Problem) -> list[str]:
    count = 0 if problem.table is None else np.count_nonzero(np.isinf(problem.table))
    return [f"no edge in {counted(int(count), 'cell')}"] if count else []


def _ask_about_gap(cell: str) -> str:
    mark = Cell(cell) if cell else "blank"
    return f"{no_number(cell)}; if that means no road, add {option('no_road', mark)}"


def _ask_about(value: float) -> str:
    mark = int(value) if value.is_integer() else value
    advice = f"add {option('no_road', mark)}, or {option('no_road', 'none')}"
    return f"{mark} could be a distance or mean no road; {advice}"
