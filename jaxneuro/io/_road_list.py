"""A list of roads, such as from,to,km. Roads that it does not list are forbidden."""

from collections.abc import Sequence

import numpy as np

from jaxneuro import tsp
from jaxneuro._files import FileError, option
from jaxneuro._limits import check_cities
from jaxneuro.io._ends import headed_ends, is_label, named_nodes
from jaxneuro.io._header import words_of
from jaxneuro.io._numbers import GAPS, is_number
from jaxneuro.io._reading import Reading, listed
from jaxneuro.io._roads import advising_no_road, ask_about_gap, check_zeros, close_roads, closing_words
from jaxneuro.io._table import Table


def parse_road_list(
    table: Table, no_road: Sequence[str], forbidden: float | None, title: str
) -> tuple[tsp.Problem, Reading]:
    """The problem in a table whose header names the ends of its roads."""
    ends = headed_ends(table.header or [])
    column = _length_column(table, ends)
    pairs, names = named_nodes(table, ends, loose=True)
    check_cities(len(names), matrix=True)
    is_road = pairs[:, 0] != pairs[:, 1]
    if (cut_off := ~np.isin(pairs[:, 0], pairs[is_road])).any():
        row = int(cut_off.argmax())
        cause = f"no road joins {names[pairs[row, 0]][:40]!r} to another city"
        raise table.error(row, ends[0], f"{cause}{table.advice(row)}")
    table, (starts, stops) = table.take(np.flatnonzero(is_road)), pairs[is_road].T
    lengths = _lengths(table, column, no_road)
    both_ways = _go_both_ways(table, ends, starts, stops, names)
    matrix = np.full((len(names), len(names)), np.inf)
    np.minimum.at(matrix, (starts, stops), lengths)
    if both_ways:
        np.minimum.at(matrix, (stops, starts), lengths)
    if not no_road:
        np.fill_diagonal(matrix, 0)
        check_zeros(
            matrix, lambda odd, cause: table.error(int((odd | odd.T)[starts, stops].argmax()), column, cause)
        )
    notes = [
        f"only the listed roads exist between the {len(names):,} cities",
        "none is listed both ways, so each goes both ways"
        if both_ways
        else "most are listed both ways, so each row is one direction",
    ]
    if (matrix[starts, stops] < lengths).any():
        notes.append("of roads between the same cities, the shortest counts")
    problem = tsp.Problem.from_matrix(matrix, names=names, title=title, forbidden=forbidden)
    return problem, table.reading("roads", {"from": ends[:1], "to": ends[1:], "distance": [column]}, notes)


def _length_column(table: Table, ends: list[int]) -> int:
    """The only other column of numbers, or else the one that is headed distance."""
    headings = table.header or []
    others = [c for c in range(table.width) if c not in ends and not is_label(headings[c])]
    numeric = [c for c in others if any(map(is_number, table.top[c]))]
    headed = [c for c in others if "distance" in words_of(headings[c])]
    if len(found := headed or numeric) == 1:
        return found[0]
    if not found:
        raise ValueError(
            "this is a list of roads, but no column holds their lengths; add one headed distance"
        )
    names = listed([repr(table.names[c]) for c in found])
    advice = (
        f"head just one of them distance, or if they are coordinates give {option('x')} and {option('y')}"
    )
    raise ValueError(f"each of {names} could hold the roads' lengths; {advice}")


def _lengths(table: Table, column: int, no_road: Sequence[str]) -> np.ndarray:
    fill = dict.fromkeys(GAPS, np.nan) | closing_words(no_road)
    try:
        lengths = table.numbers([column], infinite=True, fill=fill)[:, 0]
    except FileError as error:
        raise advising_no_road(error) from None
    if np.isnan(lengths).any():
        row = int(np.isnan(lengths).argmax())
        raise table.error(row, column, ask_about_gap(table.row(row)[column]))
    close_roads(lengths, no_road, lambda where, cause: table.error(int(where.argmax()), column, cause))
    return lengths


def _go_both_ways(
    table: Table, ends: list[int], starts: np.ndarray, stops: np.ndarray, names: list[str]
) -> bool:
    """True if no road is listed both ways, False if most rows have their way back, and else in doubt."""
    is_listed = np.zeros((len(names), len(names)), bool)
    is_listed[starts, stops] = True
    has_way_back = is_listed[stops, starts]
    if has_way_back.any() and has_way_back.mean() <= 0.5:
        row = int(has_way_back.argmax())
        a, b = names[starts[row]][:40], names[stops[row]][:40]
        cause = f"the road from {a!r} to {b!r} is listed both ways, so the others could be one-way or not"
        advice = "list every road once, or every road both ways with inf for a way that is closed"
        raise table.error(row, ends[0], f"{cause}; {advice}")
    return not has_way_back.any()
