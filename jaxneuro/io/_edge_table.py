"""Tables of edges, and adjacency matrices: which column is which."""

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro._files import FileError, option
from jaxneuro.io._ends import headed_ends, is_label, named_nodes, names_ends, squeezed
from jaxneuro.io._numbers import is_number, is_text
from jaxneuro.io._reading import Reading, listed, note_of_twins
from jaxneuro.io._square import Square, as_square, check_names_match
from jaxneuro.io._table import Table
from jaxneuro.io._triples import Triples

_WEIGHTS = ("weight", "weights", "edgeweight", "w", "value", "cost")
_TIMES = (6e8, 4e9)  # seconds since 1970, from 1989 to 2096


class Edges(NamedTuple):
    pairs: np.ndarray
    """Places in `labels`."""
    weights: np.ndarray
    labels: Sequence[Any]
    reading: Reading
    is_matrix: bool = False


def column_options() -> str:
    return f"{option('source')}, {option('target')} and {option('weight')}"


def parse_edges(
    parse: Callable[[bool | None], Table], header: bool | None, format: str | None, chosen: Mapping[str, str]
) -> Edges:
    """The edges in the table that `parse(header)` gives. `chosen` holds the columns that the user named."""
    table = parse(header)
    if format != "edges" and not chosen:
        square = as_square(table)
        if format == "matrix" or _is_matrix(square):
            return _from_matrix(square, by_order=format == "matrix")
    if table.header and not chosen:
        _check_not_a_title(table, table.header)
    ends, weights = _columns(table, chosen)
    if not chosen and table.header is None:
        _check_not_tagged(table)
    if header is None and not weights and not _is_numbered(table, ends):
        table = _check_first_row(table, ends, parse)
        ends, weights = _columns(table, chosen)
    reading = table.reading("edges", {"from": ends[:1], "to": ends[1:], "weight": weights})
    if _is_numbered(table, ends):
        triples = Triples(table.path, table.numbers(ends + weights), table.lines.__getitem__)
        return numbered(triples, reading, weight_is_named=table.header is not None or "weight" in chosen)
    return _named(table, ends, weights, reading)


def _check_not_a_title(table: Table, header: list[str]) -> None:
    """Refuse two words above edges between names, which were taken for a header without its corner."""
    if not header[0] and is_text(table.top[0]) and not names_ends(header):
        cause = "this could be a title or an edge whose weight is missing"
        advice = f"if a title, add {option('skip', str(table.header_line))}"
        raise FileError(table.path, f"{cause}; {advice}", table.header_line)


def _check_not_tagged(table: Table) -> None:
    """Refuse one word before each pair of numbers, as in `edge 1 2`."""
    first, *others = table.top
    if (
        table.height > 1
        and len(set(first)) == 1
        and is_text(first)
        and len(others) == 2
        and not is_text(others[0])
    ):
        cause = f"{first[0][:40]!r} starts every line, and could be a node or a mere tag"
        tag = f"{option('source', 2)} {option('target', 3)} {option('weight', 'none')}"
        advice = f"add {tag} if it is a tag, or else {option('weight', 3)}"
        raise FileError(table.path, f"{cause}; {advice}", table.lines[0])


def _is_numbered(table: Table, ends: list[int]) -> bool:
    """Whether the nodes are numbers, with no more words than slips of the hand explain."""
    cells = [cell for c in ends for cell in table.top[c] if cell]
    return 5 * sum(map(is_number, cells)) >= 4 * len(cells)


def _columns(table: Table, chosen: Mapping[str, str]) -> tuple[list[int], list[int]]:
    """The columns of the two ends, and that of the weights if there is one."""
    header, weight_chosen = table.header or [], "weight" in chosen
    if weight_chosen:
        weights = [] if chosen["weight"].casefold() == "none" else table.find([chosen["weight"]])
    else:
        keys = list(map(squeezed, header)) if table.width > 2 else []
        weights = [keys.index(name) for name in _WEIGHTS if name in keys][:1]
    headed = table.find([chosen["from"], chosen["to"]]) if "from" in chosen else headed_ends(header)
    unheaded = not header or (table.commented_header and not headed)
    free = [c for c in range(table.width) if c not in weights and (unheaded or not is_label(header[c]))]
    ends = headed or _first_two(table, free, among_more=table.width == 3 or (unheaded and weight_chosen))
    if len(ends) != 2 or len(weights) > 1 or set(weights) & set(ends):
        raise ValueError(f"{column_options()} take one column each, and not the same one")
    if weights or weight_chosen:
        return ends, weights
    others = [c for c in free if c not in ends]
    if unheaded and len(others) == 1 and not is_text(table.top[others[0]]):
        return ends, others
    if doubtful := [c for c in others if unheaded or not headed or any(map(is_number, table.top[c]))]:
        names = listed([repr(table.names[c]) for c in doubtful])
        advice = f"add {option('weight', 'COLUMN')}, or {option('weight', 'none')}"
        raise FileError(table.path, f"{names} could hold the weights; {advice}")
    return ends, []


def _first_two(table: Table, columns: list[int], *, among_more: bool) -> list[int]:
    """The ends, where no heading names them."""
    if len(columns) == 2 or (len(columns) > 2 and among_more):
        return columns[:2]
    cause = f"expected two nodes and perhaps a weight, got {table.width} columns"
    advice = f"choose with {column_options()}, or add {option('format', 'matrix')}"
    widest = max(range(len(table.top[0])), key=lambda row: sum(map(bool, table.row(row))))
    raise FileError(table.path, f"{cause}; {advice}", table.lines[widest])


def _check_first_row(table: Table, ends: list[int], parse: Callable[[bool | None], Table]) -> Table:
    """In pairs of names, the first row is a header if its words are known, and an edge if they come again."""
    if table.header and table.width > 2:
        return table
    if table.header and not (names_ends(table.header) or table.commented_header):
        table = parse(False)
        if table.width != 2:
            return table
    if table.header:
        first = table.header
        nodes = {node.rstrip(string.digits) for c in ends for node in table.column(c)}
        in_doubt = any(first[c].rstrip(string.digits) in nodes for c in ends)  # node1 is like node3
        in_doubt &= names_ends(first)
    else:
        first = table.row(0)
        nodes = {node for c in ends for node in table.column(c)[1:]}
        in_doubt = bool(nodes) and (names_ends(first) or not any(first[c] in nodes for c in ends))
    if in_doubt:
        raise table.header_in_doubt(f"{listed(first)} could be an edge or the columns' names")
    return table


def _named(table: Table, ends: list[int], weights: list[int], reading: Reading) -> Edges:
    pairs, names = named_nodes(table, ends)
    reading.notes += note_of_twins(names, "nodes")
    return Edges(pairs, table.numbers(weights)[:, 0] if weights else np.ones(table.height), names, reading)


def numbered(triples: Triples, reading: Reading, *, weight_is_named: bool = False) -> Edges:
    """Nodes in rising order, from 0 or 1 with any gaps filled, unless most numbers would be gaps."""
    ends, weights = triples.numbers[:, :2], triples.values
    if (unfit := (ends != np.rint(ends)) | (np.abs(ends) >= 2**53)).any():
        cause = f"a node's number must be whole and below 2^53, got {ends[unfit][0]:.15g}"
        raise triples.error(int(unfit.argmax()) // 2, cause)
    if not weight_is_named and _TIMES[0] < weights.min() < weights.max() < _TIMES[1]:
        advice = f"add {option('weight', 3)}, or {option('weight', 'none')}"
        raise triples.error(0, f"the third column could hold times or weights; {advice}")
    ends = ends.astype(np.int64)
    least, most = int(ends.min()), int(ends.max())
    could_be_dense = least >= 0 and most <= 2 * ends.size + 10  # which bounds the memory of the count
    if could_be_dense and most <= 2 * np.count_nonzero(np.bincount(ends.ravel())) + 10:
        return Edges(ends - min(least, 1), weights, range(min(least, 1), most + 1), reading)
    labels, pairs = np.unique(ends, return_inverse=True)
    return Edges(pairs.reshape(-1, 2), weights, labels.tolist(), reading)


def _is_matrix(square: Square) -> bool:
    """Whether a table can only be an adjacency matrix."""
    table = square.table
    if (square.named_twice and table.height > 1) or square.shares_names:
        return True
    if not square.is_square or table.height < 2 or names_ends(table.header or []):
        return False
    if any(is_text(table.top[c]) for c in square.columns[:4]) or "weight" in table.headings:
        return False
    no_loops = square.has_zero_diagonal
    if table.width > 3:
        return no_loops or _is_symmetric(square)
    if no_loops or (table.height == 3 and _is_symmetric(square)):
        advice = f"add {option('format', 'edges', 'matrix')}"
        raise ValueError(f"this could be a list of edges or an adjacency matrix; {advice}")
    return False


def _is_symmetric(square: Square) -> bool:
    rows = map(square.table.row, range(min(8, square.table.height)))
    corner = [[row[c] for c in square.columns[:8]] for row in rows]
    return corner == list(map(list, zip(*corner, strict=True)))


def _from_matrix(square: Square, *, by_order: bool) -> Edges:
    """An edge for each entry; a blank or a dash is no edge."""
    table = square.table
    table.check_no_summary()
    square.check_square()
    check_names_match(square, "weights", by_order=by_order)
    matrix = square.values(dict.fromkeys(["", "-", "–", "—"], 0.0))
    if (unknown := ~np.isfinite(matrix)).any():
        row, column, cell = square.first(unknown)
        raise table.error(row, column, f"{cell!r} is no weight; write 0 for no edge")
    labels = square.names or range(1, table.height + 1)
    if len(set(labels)) < len(labels):
        raise ValueError("two nodes of the matrix have one name")
    reading = square.reading("an adjacency matrix", [])
    return Edges(np.argwhere(matrix), matrix[matrix != 0], labels, reading, is_matrix=True)
