"""Tables of edges, and adjacency matrices: which column is which."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro._files import FileError, option
from jaxneuro.io._header import words_of
from jaxneuro.io._numbers import is_number, is_text
from jaxneuro.io._reading import Reading, listed
from jaxneuro.io._square import Square, as_square, check_names_match
from jaxneuro.io._table import Table
from jaxneuro.io._triples import Triples

_ENDS = [
    *[("source", "target"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("source", "destination")],
    *[("origin", "destination"), ("u", "v"), ("i", "j"), ("1", "2"), ("a", "b")],
]
_NODE_WORDS = {"node", "vertex", "id"}
_WEIGHTS = ("weight", "weights", "edgeweight", "w", "value", "cost")
_NO_WEIGHTS = ("", "id", "edgeid", "index", "key", "label", "type", "timeset", "timestamp", "date", "year")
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


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _headed_ends(cells: list[str]) -> list[int]:
    """The columns of the ends, headed such as from and to, FromNodeId and ToNodeId, or id1 and id2."""
    headings = [words_of(cell) for cell in cells[:200]]
    for first, second in _ENDS:
        for words in sorted((words for words in headings if first in words), key=len):
            twin, rest = [second if word == first else word for word in words], set(words) - {first}
            telling = len(first) > 1 or (rest <= _NODE_WORDS and (rest or first in "ui"))
            if telling and twin in headings:
                return [headings.index(words), headings.index(twin)]
    return []


def names_ends(cells: list[str]) -> bool:
    return bool(_headed_ends(cells))


def parse_edges(
    parse: Callable[[bool | None], Table], header: bool | None, format: str | None, chosen: Mapping[str, str]
) -> Edges:
    """The edges in the table that `parse(header)` gives. `chosen` holds the columns that the user named."""
    table = parse(header)
    if format != "edges" and not chosen:
        square = as_square(table)
        if format == "matrix" or _is_matrix(square):
            return _from_matrix(square, by_order=format == "matrix")
    if (
        table.header
        and not table.header[0]
        and is_text(table.top[0])
        and not (chosen or names_ends(table.header))
    ):
        cause = "this could be a title or an edge whose weight is missing"
        cause += f"; if a title, add {option('skip', str(table.header_line))}"
        raise FileError(table.path, cause, table.header_line)
    ends, weights = _columns(table, chosen)
    if header is None and not weights and not _is_numbered(table, ends):
        table = _check_first_row(table, ends, parse)
        ends, weights = _columns(table, chosen)
    reading = table.reading("edges", {"from": ends[:1], "to": ends[1:], "weight": weights})
    if _is_numbered(table, ends):
        triples = Triples(table.path, table.numbers(ends + weights), table.lines.__getitem__)
        return numbered(triples, reading, weight_is_named=table.header is not None or "weight" in chosen)
    return _named(table, ends, weights, reading)


def _is_numbered(table: Table, ends: list[int]) -> bool:
    """Whether the nodes are numbers, with no more words than slips of the hand explain."""
    cells = [cell for c in ends for cell in table.top[c] if cell]
    return 5 * sum(map(is_number, cells)) >= 4 * len(cells)


def _columns(table: Table, chosen: Mapping[str, str]) -> tuple[list[int], list[int]]:
    """The columns of the two ends, and that of the weights if there is one."""
    keys = [_key(heading) for heading in table.header or ()]
    if "weight" in chosen:
        weights = [] if chosen["weight"].casefold() == "none" else table.find([chosen["weight"]])
    else:
        weights = [keys.index(name) for name in _WEIGHTS if name in keys and table.width > 2][:1]
    ends = (
        table.find([chosen["from"], chosen["to"]]) if "from" in chosen else _headed_ends(table.header or [])
    )
    unheaded = table.header is None or (table.commented_header and not ends)
    by_place = not ends
    if by_place:
        ends = [
            c for c in range(table.width) if c not in weights and (unheaded or keys[c] not in _NO_WEIGHTS)
        ]
        if len(ends) < 2 or (len(ends) > 2 and not (table.width == 3 or (unheaded and "weight" in chosen))):
            cause = f"expected two nodes and perhaps a weight, got {table.width} columns"
            advice = f"choose with {column_options()}, or add {option('format', 'matrix')}"
            widest = max(range(len(table.top[0])), key=lambda row: sum(map(bool, table.row(row))))
            raise FileError(table.path, f"{cause}; {advice}", table.lines[widest])
        ends = ends[:2]
    if len(ends) != 2 or len(weights) > 1 or set(weights) & set(ends):
        raise ValueError(f"{column_options()} take one column each, and not the same one")
    if weights or "weight" in chosen:
        return ends, weights
    others = [c for c in range(table.width) if c not in ends]
    if unheaded and len(others) == 1 and not is_text(table.top[others[0]]):
        return ends, others
    numeric = [c for c in others if any(map(is_number, table.top[c]))]
    if doubtful := [
        c for c in others if unheaded or ((by_place or c in numeric) and keys[c] not in _NO_WEIGHTS)
    ]:
        names = listed([repr(table.names[c]) for c in doubtful])
        advice = f"add {option('weight', 'COLUMN')}, or {option('weight', 'none')}"
        raise FileError(table.path, f"{names} could hold the weights; {advice}")
    return ends, []


def _check_first_row(table: Table, ends: list[int], parse: Callable[[bool | None], Table]) -> Table:
    """In pairs of names, the first row is a header if its words are known, and an edge if they come again."""
    if table.header is not None and table.width > 2:
        return table
    if table.header is not None and not (names_ends(table.header) or table.commented_header):
        table = parse(False)
        if table.width != 2:
            return table
    first = table.header or table.row(0)
    rest = table if table.header else table.take(range(1, table.height))
    nodes = {node for c in ends for node in rest.column(c)}
    if table.header is not None:  # node1 and node2 are like node3
        first, nodes = (
            [re.sub(r"\d+$", "", name) for name in first],
            {re.sub(r"\d+$", "", node) for node in nodes},
        )
    recurs = any(first[c] in nodes for c in ends)
    first = table.header or first
    if (table.header is not None and not recurs) or (recurs and not names_ends(first)) or not rest.height:
        return table
    cause = f"{listed(first)} could be an edge or the columns' names"
    raise table.header_in_doubt(cause)


def _named(table: Table, ends: list[int], weights: list[int], reading: Reading) -> Edges:
    """Nodes in the order in which they first appear."""
    columns = [table.column(c) for c in ends]
    for c, cells in zip(ends, columns, strict=True):
        if "" in cells:
            row = cells.index("")
            raise table.error(row, c, f"the cell is empty{table.advice(row)}")
    places: dict[str, int] = {}
    nodes = [places.setdefault(name, len(places)) for pair in zip(*columns, strict=True) for name in pair]
    spellings: dict[str, str] = {}
    if twin := next((name for name in places if spellings.setdefault(name.casefold(), name) != name), None):
        reading.notes.append(
            f"letter case tells nodes apart, as {spellings[twin.casefold()][:30]} and {twin[:30]}"
        )
    values = table.numbers(weights)[:, 0] if weights else np.ones(table.height)
    return Edges(np.reshape(nodes, (-1, 2)), values, list(places), reading)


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
    if (
        least >= 0
        and most <= 2 * ends.size + 10
        and most <= 2 * np.count_nonzero(np.bincount(ends.ravel())) + 10
    ):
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
    corner = [
        [square.table.row(k)[c] for c in square.columns[:8]] for k in range(min(8, square.table.height))
    ]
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
    return Edges(
        np.argwhere(matrix), matrix[matrix != 0], labels, square.reading("an adjacency matrix", []), True
    )
