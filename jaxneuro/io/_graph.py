"""Graphs for Max-Cut: Gset, DIMACS and Matrix Market files, lists of edges and adjacency matrices."""

import itertools
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import _files, quadratic
from jaxneuro._files import FileError, PathLike, Reading, Report, check_choice, option
from jaxneuro._units import counted, listed
from jaxneuro.io import _entries
from jaxneuro.io._columns import headed, headed_ends, named_nodes, note_of_twins
from jaxneuro.io._numbers import is_number
from jaxneuro.io._square import Square, as_square
from jaxneuro.io._table import TABLE_OPTIONS, Table, by_name, holding, parse_table

_FORMATS = ("gset", "dimacs", "mtx", "edges", "matrix")
_NETWORKX_DATA = re.compile(r"\{(?:'weight': ([^,{}]*))?\}")
_DIMACS_PROBLEM = re.compile(
    r"^[ \t]*p[ \t]+[a-z]+(?=[ \t]+\d+[ \t]+\d+[ \t]*$)", re.IGNORECASE | re.MULTILINE
)
_DIMACS_EDGE = re.compile(r"^[ \t]*[ea][ \t]+\d+[ \t]+\d+(?!\S)", re.IGNORECASE | re.MULTILINE)
_TOP = 2**16  # characters in which a file says what it is
_TIMES = (6e8, 4e9)  # seconds since 1970, from 1989 to 2096


class EdgeList(NamedTuple):
    pairs: np.ndarray
    """Places in `labels`."""
    weights: np.ndarray
    labels: Sequence[Any]
    reading: Reading
    is_matrix: bool = False


def read_graph(
    path: PathLike,
    *,
    format: str | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    repeats: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: str | None = None,
    encoding: str = "utf-8",
    report: Report = None,
) -> quadratic.MaxCut:
    """Read a graph, whose `labels` name its nodes.

    `source`, `target` and `weight` choose columns, by heading or by number from 1; the weight may be "none".
    `header`, `decimal`, `skip` and `encoding` are as for `read_table`.

    Args:
        format: "gset", "dimacs", "mtx", "edges" or "matrix", if the file leaves it in doubt.
        repeats: whether edges between the same two nodes "add" up or count "once". By default they add up,
            unless every edge is listed once in each direction.
        report: is called with the `Reading`.
    """
    check_choice("format", format, _FORMATS)
    check_choice("repeats", repeats, ("add", "once"))
    if (source is None) != (target is None):
        raise ValueError(f"give both {option('source')} and {option('target')}, or neither")
    parts = {"from": source, "to": target, "weight": weight}
    chosen = {part: str(column) for part, column in parts.items() if column is not None}
    text = _files.read_text(path, encoding, skip, _entries.MAX_LINES)
    with _files.blamed_on(path):
        if format is None and _entries.is_matrix_market(text):
            format = "mtx"
        elif format is None and (_DIMACS_PROBLEM.search(text, 0, _TOP) or (not chosen and _has_tags(text))):
            format = "dimacs"
        if chosen and format not in (None, "edges"):
            raise ValueError(f"{_column_options()} are for a list of edges, and this is read as {format}")
        if format == "mtx":
            matrix, reading = _entries.parse_matrix_market(path, text)
            pairs = np.column_stack(matrix.nonzero())
            edges = EdgeList(
                pairs, matrix.data[matrix.data != 0], range(1, matrix.shape[0] + 1), reading, True
            )
        elif format == "dimacs":
            edges = _dimacs(path, text)
        else:
            edges = _rows_of_edges(path, text, format, chosen, header, decimal)
        graph = _graph(edges, repeats)
    if report is not None:
        report(edges.reading)
    return graph


def _column_options() -> str:
    return f"{option('source')}, {option('target')} and {option('weight')}"


def _has_tags(text: str) -> bool:
    """Whether all edges start with one of DIMACS's letters, which is then no node's name."""
    if (first := _DIMACS_EDGE.search(text, 0, _TOP)) is None:
        return False
    lines = [line for line in text[:_TOP].split("\n", 1000)[:1000] if line.strip()]
    tagged = [line.split()[0].lower() for line in lines if re.match(r"\s*[A-Za-z]\w*\s+\d+\s+\d", line)]
    return set(tagged) - {"c", "n"} == {first[0].split()[0].lower()}


def _rows_of_edges(
    path: PathLike,
    text: str,
    format: str | None,
    chosen: dict[str, str],
    header: bool | None,
    decimal: str | None,
) -> EdgeList:
    """The edges of a Gset file, a list or a matrix, none of which says what it is."""
    text = _entries.without(r"%(?!\w)", text) if "%" in text else text
    text = _NETWORKX_DATA.sub(lambda found: found[1] or "1", text) if "{" in text else text
    holds_chosen = holding(column for column in by_name(chosen.values()) if column.casefold() != "none")

    def known(cells: list[str]) -> bool:
        return holds_chosen(cells) or ("from" not in chosen and bool(headed_ends(cells)))

    def parse(header: bool | None) -> Table:
        return parse_table(path, text, known, header=header, decimal=decimal, max_rows=_entries.MAX_ROWS)

    edges = None if chosen or header or format == "matrix" else _plain(path, text, format, decimal)
    edges = edges or _from_table(parse, header, format, chosen)
    if format is None and not chosen and header is None and _starts_with_counts(path, text, edges):
        return _gset(path, text, decimal)
    return edges


def _plain(path: PathLike, text: str, format: str | None, decimal: str | None) -> EdgeList | None:
    """The edges of a Gset file or of nothing but numbers; None for what needs the table reader."""
    top = [_entries.CELL.findall(line.lstrip("# ")) for line in text[:_TOP].split("\n", 60)[:60]]
    headings = max((len(cells) for cells in top if headed_ends(cells)), default=0)
    if format == "gset":
        return _gset(path, text, decimal)
    if format is None and (counts := _counts_line(text)):
        advice = f"{counts.strip()[:40]!r} is read as Gset's counts: if it is an edge, it lacks its weight"
        try:
            with _files.advising(advice, "announced", "a number from 1"):
                return _gset(path, text, decimal)
        except FileError:
            if not headings and not re.search(r"[,;|\t] *$", counts):  # or else an edge's cell is empty
                raise
    entries = _entries.parse_bare(path, text, decimal)
    if entries is None or headings > 2:
        return None
    rows, width = entries.numbers.shape
    if width not in (2, 3) or rows <= width + 1:  # it may be a matrix
        return None
    columns = {part: [f"column {c + 1}"] for c, part in enumerate(["from", "to", "weight"][:width])}
    return _numbered(entries, Reading("edges", rows, columns))


def _counts_line(text: str) -> str | None:
    """The line of two numbers that comes before weighted edges, or announces that there are none."""
    lines = [found[0] for found in itertools.islice(_entries.NUMERIC_LINE.finditer(text, 0, _TOP), 2)]
    first, second = (_entries.CELL.findall(re.sub(r"\s#.*", "", line)) for line in [*lines, "", ""][:2])
    if len(first) != 2 or not all(map(is_number, first + second[:2])):
        return None
    announces_none = first[1] == "0" and not second and len(text.split()) == 2
    return lines[0] if len(second) > 2 or announces_none else None


def _starts_with_counts(path: PathLike, text: str, edges: EdgeList) -> bool:
    """Whether the first of a list of numbered pairs is Gset's counts."""
    unheaded_pairs = list(edges.reading.columns.values()) == [["column 1"], ["column 2"]]
    if not unheaded_pairs or isinstance(edges.labels[0], str):
        return False
    nodes, count = (edges.labels[place] for place in edges.pairs[0])
    rest = edges.pairs[1:]
    if not 0 < len(rest) == count or edges.labels[rest.max()] > nodes or edges.labels[rest.min()] < 1:
        return False
    if count <= nodes:
        cause = f"this could be an edge or the counts 'nodes edges'; add {option('format', 'gset', 'edges')}"
        raise FileError(path, cause, _entries.parse_counts(path, text, "nodes edges")[1])
    return True


def _gset(path: PathLike, text: str, decimal: str | None, *, or_half: bool = False) -> EdgeList:
    (nodes, count), line, body = _entries.parse_counts(path, text, "nodes edges")
    entries = _entries.parse_entries(
        path, body, (3, 2), decimal, TABLE_OPTIONS, (count, line), or_half=or_half
    )
    return EdgeList(
        entries.pairs(1, nodes),
        entries.values,
        range(1, nodes + 1),
        Reading("a Gset file", len(entries.numbers)),
    )


def _dimacs(path: PathLike, text: str) -> EdgeList:
    """`p edge nodes edges`, then `e i j` or `a i j weight`. Lines of `c` are comments, and of `n` nodes."""
    if (problem := _DIMACS_PROBLEM.search(text)) is not None:
        text = _entries.from_position(text, problem.end())
    body = re.sub(r"(?im)^[ \t]*(?:[cn].*|[ea](?=[ \t]))", "", text)
    if problem is None:  # then a line may give the nodes, and one the counts
        if (first := _DIMACS_EDGE.search(text)) is None:
            raise FileError(path, "the line 'p edge nodes edges' is missing")
        *above, rest = body.split("\n", text.count("\n", 0, first.start()))
        above = [line if re.fullmatch(r"\s*\d+\s+\d+\s*", line) else "" for line in above]
        body = "\n".join([*above, rest])
        if not any(above):
            entries = _entries.parse_entries(path, body, (3, 2), ".")
            return _numbered(entries, Reading("a DIMACS file", len(entries.numbers)), weight_is_named=True)
    edges = _gset(path, body, ".", or_half=True)  # the challenge's own DSJC graphs count both directions
    edges.reading.format = "a DIMACS file"
    return edges


def _numbered(entries: _entries.Entries, reading: Reading, *, weight_is_named: bool = False) -> EdgeList:
    """Nodes in rising order, from 0 or 1 with any gaps filled, unless most numbers would be gaps."""
    ends, weights = entries.numbers[:, :2], entries.values
    if (unfit := (ends != np.rint(ends)) | (np.abs(ends) >= 2**53)).any():
        cause = f"a node's number must be whole and below 2^53, got {ends[unfit][0]:.15g}"
        raise entries.error(int(unfit.argmax()) // 2, cause)
    if not weight_is_named and _TIMES[0] < weights.min() < weights.max() < _TIMES[1]:
        advice = f"add {option('weight', 3)}, or {option('weight', 'none')}"
        raise entries.error(0, f"the third column could hold times or weights; {advice}")
    ends = ends.astype(np.int64)
    least, most = int(ends.min()), int(ends.max())
    could_be_dense = least >= 0 and most <= 2 * ends.size + 10  # which bounds the memory of the count
    if could_be_dense and most <= 2 * np.count_nonzero(np.bincount(ends.ravel())) + 10:
        return EdgeList(ends - min(least, 1), weights, range(min(least, 1), most + 1), reading)
    labels, pairs = np.unique(ends, return_inverse=True)
    return EdgeList(pairs.reshape(-1, 2), weights, labels.tolist(), reading)


def _from_table(
    parse: Callable[[bool | None], Table], header: bool | None, format: str | None, chosen: Mapping[str, str]
) -> EdgeList:
    """The edges in the table that `parse(header)` gives. `chosen` holds the columns that the user named."""
    table = parse(header)
    if format != "edges" and not chosen:
        square = as_square(table)
        if format == "matrix" or _is_matrix(square):
            return _from_matrix(square, by_order=format == "matrix")
    lacks_a_corner = table.header and not table.header[0] and table.holds_text(0)
    if not chosen and lacks_a_corner and not headed_ends(table.header):
        cause = "this could be a title or an edge whose weight is missing"
        advice = f"if a title, add {option('skip', str(table.header_line))}"
        raise FileError(table.path, f"{cause}; {advice}", table.header_line)
    ends, weights = _columns(table, chosen)
    if not chosen and table.header is None and table.width == 3 and table.height > 1:
        _check_not_tagged(table)
    if header is None and not weights and not _is_numbered(table, ends):
        table = _check_first_row(table, ends, parse)
        ends, weights = _columns(table, chosen)
    reading = table.reading("edges", {"from": ends[:1], "to": ends[1:], "weight": weights})
    if _is_numbered(table, ends):
        entries = _entries.Entries(table.path, table.numbers(ends + weights), table.lines.__getitem__)
        return _numbered(entries, reading, weight_is_named=table.header is not None or "weight" in chosen)
    pairs, names = named_nodes(table, ends)
    reading.notes += note_of_twins(names, "nodes")
    return EdgeList(pairs, table.numbers(weights)[:, 0] if weights else np.ones(table.height), names, reading)


def _is_matrix(square: Square) -> bool:
    """Whether a table can only be an adjacency matrix."""
    table = square.table
    if (square.named_twice and table.height > 1) or square.shares_names:
        return True
    if not square.is_square or table.height < 2 or headed_ends(table.header):
        return False
    if any(map(table.holds_text, square.columns[:4])) or "weight" in table.headings:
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


def _from_matrix(square: Square, *, by_order: bool) -> EdgeList:
    """An edge for each entry; a blank or a dash is no edge."""
    table = square.table
    table.check_no_summary()
    square.check("weights", by_order=by_order)
    matrix = square.values(dict.fromkeys(["", "-", "–", "—"], 0.0))
    if (unknown := ~np.isfinite(matrix)).any():
        row, column, cell = square.first(unknown)
        raise table.error(row, column, f"{cell!r} is no weight; write 0 for no edge")
    labels, reading = square.labels("nodes"), square.reading("an adjacency matrix", [])
    return EdgeList(np.argwhere(matrix), matrix[matrix != 0], labels, reading, is_matrix=True)


def _columns(table: Table, chosen: Mapping[str, str]) -> tuple[list[int], list[int]]:
    """The columns of the two ends, and that of the weights if there is one."""
    if "weight" in chosen:
        weights = [] if chosen["weight"].casefold() == "none" else table.find([chosen["weight"]])
    else:
        weights = headed(table, "weight")[:1] if table.width > 2 else []
    known = table.find([chosen["from"], chosen["to"]]) if "from" in chosen else headed_ends(table.header)
    unheaded = not table.header or (table.commented_header and not known)
    free = sorted(set(range(table.width)) - {*weights, *([] if unheaded else headed(table, "edge label"))})
    among_more = table.width == 3 or (unheaded and "weight" in chosen)
    if not known and not (len(free) == 2 or (len(free) > 2 and among_more)):
        cause = f"expected two nodes and perhaps a weight, got {table.width} columns"
        advice = f"choose with {_column_options()}, or add {option('format', 'matrix')}"
        widest = max(range(len(table.top[0])), key=lambda row: sum(map(bool, table.row(row))))
        raise FileError(table.path, f"{cause}; {advice}", table.lines[widest])
    ends = known or free[:2]
    if len(ends) != 2 or len(weights) > 1 or set(weights) & set(ends):
        raise ValueError(f"{_column_options()} take one column each, and not the same one")
    if weights or "weight" in chosen:
        return ends, weights
    others = [c for c in free if c not in ends]
    if unheaded and len(others) == 1 and not table.holds_text(others[0]):
        return ends, others
    if doubtful := [c for c in others if unheaded or not known or any(map(is_number, table.top[c]))]:
        names = listed([repr(table.names[c]) for c in doubtful])
        advice = f"add {option('weight', 'COLUMN')}, or {option('weight', 'none')}"
        raise FileError(table.path, f"{names} could hold the weights; {advice}")
    return ends, []


def _check_not_tagged(table: Table) -> None:
    """Refuse one word before each pair of numbers, as in `edge 1 2`."""
    if len(set(table.top[0])) == 1 and table.holds_text(0) and not table.holds_text(1):
        cause = f"{table.top[0][0][:40]!r} starts every line, and could be a node or a mere tag"
        tag = f"{option('source', 2)} {option('target', 3)} {option('weight', 'none')}"
        advice = f"add {tag} if it is a tag, or else {option('weight', 3)}"
        raise FileError(table.path, f"{cause}; {advice}", table.lines[0])


def _is_numbered(table: Table, ends: list[int]) -> bool:
    """Whether the nodes are numbers, with no more words than slips of the hand explain."""
    cells = [cell for c in ends for cell in table.top[c] if cell]
    return 5 * sum(map(is_number, cells)) >= 4 * len(cells)


def _check_first_row(table: Table, ends: list[int], parse: Callable[[bool | None], Table]) -> Table:
    """In pairs of names, the first row is a header if its words are known, and an edge if they come again."""
    if table.header and table.width > 2:
        return table
    if table.header and not (headed_ends(table.header) or table.commented_header):
        table = parse(False)
        if table.width != 2:
            return table
    if table.header:
        first = table.header
        nodes = {node.rstrip(string.digits) for c in ends for node in table.column(c)}
        in_doubt = any(first[c].rstrip(string.digits) in nodes for c in ends)  # node1 is like node3
        in_doubt &= bool(headed_ends(first))
    else:
        first = table.row(0)
        nodes = {node for c in ends for node in table.column(c)[1:]}
        in_doubt = bool(nodes) and (bool(headed_ends(first)) or not any(first[c] in nodes for c in ends))
    if in_doubt:
        raise table.header_in_doubt(f"{listed(first)} could be an edge or the columns' names")
    return table


def _graph(edges: EdgeList, repeats: str | None) -> quadratic.MaxCut:
    """The graph, with a note in the reading of its size and of what became of loops and repeated edges."""
    proper = edges.pairs[:, 0] != edges.pairs[:, 1]
    edges = edges._replace(pairs=edges.pairs[proper].astype(np.int64), weights=edges.weights[proper])
    keys = edges.pairs.min(axis=1) * len(edges.labels) + edges.pairs.max(axis=1)
    distinct = int(np.count_nonzero(np.diff(np.sort(keys), prepend=-1)))
    edges.reading.notes.insert(0, f"{counted(len(edges.labels), 'node')} and {counted(distinct, 'edge')}")
    if loops := int((~proper).sum()):
        edges.reading.notes.append(f"left out {counted(loops, 'loop')}, which no cut crosses")
    if distinct < len(keys):
        edges = _with_repeats(edges, keys, repeats)
    return quadratic.MaxCut.from_edges(edges.pairs, edges.weights, labels=edges.labels)


def _with_repeats(edges: EdgeList, keys: np.ndarray, repeats: str | None) -> EdgeList:
    """The edges to add up, of which those between the same two nodes share a key."""
    order = np.argsort(keys, kind="stable")
    pairs, weights, is_new = edges.pairs[order], edges.weights[order], np.diff(keys[order], prepend=-1) > 0
    agree = np.allclose(weights, weights[is_new][np.cumsum(is_new) - 1], rtol=1e-6, atol=0)
    both_ways = agree and 2 * is_new.sum() == len(pairs) and (pairs[::2] == pairs[1::2, ::-1]).all()
    once = edges._replace(pairs=pairs[is_new], weights=weights[is_new])
    if edges.is_matrix and both_ways:
        return once
    if edges.is_matrix and repeats is None:
        advice = f"add {option('repeats', 'add')} to sum the two directions"
        advice += f", or {option('repeats', 'once')}" if agree else ""
        raise ValueError(f"the matrix is not symmetric; {advice}")
    if repeats == "once" and not agree:
        cause = "an edge comes again with another weight, so it cannot count once"
        raise ValueError(f"{cause}; use {option('repeats', 'add')}")
    again = counted(int((~is_new).sum()), "repeated edge")
    if repeats == "once" or (repeats is None and both_ways):
        cause = "every edge is listed both ways, and counts once" if both_ways else f"left out {again}"
        edges.reading.notes.append(f"{cause} ({option('repeats', 'add')} sums them)")
        return once
    edges.reading.notes.append(f"summed {again} ({option('repeats', 'once')} counts each once)")
    return edges
