"""Graphs for Max-Cut: Gset, DIMACS and Matrix Market files, lists of edges and adjacency matrices."""

import itertools
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro import _files, quadratic
from jaxneuro._files import FileError, PathLike, Reading, Report, check_choice, option
from jaxneuro._units import counted, listed
from jaxneuro.io import _entries
from jaxneuro.io._columns import headed, headed_ends, named_nodes, note_of_near_duplicates
from jaxneuro.io._numbers import is_number
from jaxneuro.io._square import Square, as_square
from jaxneuro.io._table import Source, Table, by_name, holding, parse_table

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
    """Indices into `labels`."""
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
            pairs, labels = np.column_stack(matrix.nonzero()), range(1, matrix.shape[0] + 1)
            edges = EdgeList(pairs, matrix.data[matrix.data != 0], labels, reading, is_matrix=True)
        elif format == "dimacs":
            edges = _dimacs(path, text)
        else:
            text = _entries.without_comments(text, r"%(?!\w)")
            text = _NETWORKX_DATA.sub(lambda found: found[1] or "1", text) if "{" in text else text
            file = Source(path, text, header, decimal)
            edges = _gset(file) if format == "gset" else _unannounced(file, format, chosen)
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


def _unannounced(source: Source, format: str | None, chosen: Mapping[str, str]) -> EdgeList:
    """The edges of a Gset file, a list or a matrix, none of which says what it is."""
    edges = None if chosen or source.header or format == "matrix" else _plain(source, format)
    edges = edges or _from_table(source, format, chosen)
    if format is None and not chosen and source.header is None and _starts_with_counts(source, edges):
        return _gset(source)
    return edges


def _plain(source: Source, format: str | None) -> EdgeList | None:
    """The edges of a Gset file or of nothing but numbers; None for what needs the table reader."""
    top = [_entries.CELL.findall(line.lstrip("# ")) for line in source.text[:_TOP].split("\n", 60)[:60]]
    headings = max((len(cells) for cells in top if headed_ends(cells)), default=0)
    if format is None and (counts := _counts_line(source.text)):
        advice = f"{counts.strip()[:40]!r} is read as Gset's counts: if it is an edge, it lacks its weight"
        try:
            with _files.advising(advice, "announced", "a number from 1"):
                return _gset(source)
        except FileError:
            if not headings and not re.search(r"[,;|\t] *$", counts):  # or else an edge's cell is empty
                raise
    entries = _entries.parse_bare(source)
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


def _starts_with_counts(source: Source, edges: EdgeList) -> bool:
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
        raise FileError(source.path, cause, _entries.parse_counts(source, "nodes edges")[1])
    return True


def _gset(source: Source, *, dimacs: bool = False) -> EdgeList:
    (nodes, count), line, body = _entries.parse_counts(source, "nodes edges")
    counts = [count, count / 2] if dimacs else [count]  # DIMACS's own DSJC graphs count both directions
    entries = _entries.parse_entries(body, (3, 2), counts, line)
    reading = Reading("a DIMACS file" if dimacs else "a Gset file", len(entries.numbers))
    return EdgeList(entries.pairs(1, nodes), entries.values, range(1, nodes + 1), reading)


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
            entries = _entries.parse_entries(Source(path, body, None, ".", ["skip"]), (3, 2))
            return _numbered(entries, Reading("a DIMACS file", len(entries.numbers)), weight_is_named=True)
    return _gset(Source(path, body, decimal="."), dimacs=True)


def _numbered(entries: _entries.Entries, reading: Reading, *, weight_is_named: bool = False) -> EdgeList:
    """Nodes in rising order, from 0 or 1 with any gaps filled, unless most numbers would be gaps."""
    ends, weights = np.ascontiguousarray(entries.numbers[:, :2]), entries.values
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


def _table(source: Source, chosen: Mapping[str, str]) -> Table:
    holds_chosen = holding(column for column in by_name(chosen.values()) if column.casefold() != "none")

    def known(cells: list[str]) -> bool:
        return holds_chosen(cells) or ("from" not in chosen and bool(headed_ends(cells)))

    return parse_table(source, known, _entries.MAX_ROWS)


def _from_table(source: Source, format: str | None, chosen: Mapping[str, str]) -> EdgeList:
    """The edges of a list or a matrix. `chosen` holds the columns that the user named."""
    table = _table(source, chosen)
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
    if source.header is None and not weights and not _is_numbered(table, ends):
        table = _check_first_row(source, table, ends)
        ends, weights = _columns(table, chosen)
    reading = table.reading("edges", {"from": ends[:1], "to": ends[1:], "weight": weights})
    if _is_numbered(table, ends):
        entries = _entries.Entries(table.path, table.numbers(ends + weights), table.lines.__getitem__)
        return _numbered(entries, reading, weight_is_named=table.header is not None or "weight" in chosen)
    pairs, names = named_nodes(table, ends)
    reading.notes += note_of_near_duplicates(names, "nodes")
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


def _check_first_row(source: Source, table: Table, ends: list[int]) -> Table:
    """In pairs of names, the first row is a header if its words are known, and an edge if they come again."""
    if table.header and table.width > 2:
        return table
    if table.header and not (headed_ends(table.header) or table.commented_header):
        table = parse_table(source._replace(header=False), max_rows=_entries.MAX_ROWS)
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
    proper, notes = np.not_equal(*edges.pairs.T), edges.reading.notes
    ends, weights = edges.pairs.T.compress(proper, axis=1), edges.weights[proper]
    keys = ends.min(axis=0).astype(np.int64) * len(edges.labels) + ends.max(axis=0)
    distinct = int(np.count_nonzero(np.diff(np.sort(keys), prepend=-1)))
    notes.insert(0, f"{counted(len(edges.labels), 'node')} and {counted(distinct, 'edge')}")
    if loops := len(proper) - len(keys):
        notes.append(f"left out {counted(loops, 'loop')}, which no cut crosses")
    again, both_ways = len(keys) - distinct, False
    if again and (again == distinct or edges.is_matrix or repeats == "once"):  # they may not add up
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        agree = np.allclose(weights, weights[firsts][groups], rtol=1e-6, atol=0)
        rising = np.bincount(groups, ends[0] < ends[1])
        both_ways = bool(agree and (np.bincount(groups) == 2).all() and (rising == 1).all())
        repeats = _repeats(repeats, agree=agree, both_ways=both_ways, is_matrix=edges.is_matrix)
        if repeats == "once":
            ends, weights = ends[:, firsts], weights[firsts]
    repeated = counted(again, "repeated edge")
    if again and repeats != "once":
        notes.append(f"summed {repeated} ({option('repeats', 'once')} counts each once)")
    elif again and not (both_ways and edges.is_matrix):
        cause = "every edge is listed both ways, and counts once" if both_ways else f"left out {repeated}"
        notes.append(f"{cause} ({option('repeats', 'add')} sums them)")
    return quadratic.MaxCut.from_edges(ends.T, weights, labels=edges.labels)


def _repeats(asked: str | None, *, agree: bool, both_ways: bool, is_matrix: bool) -> str:
    """Whether repeated edges "add" up or count "once". They `agree` if each comes with one weight."""
    if both_ways and (is_matrix or asked is None):
        return "once"
    if is_matrix and asked is None:
        advice = f"add {option('repeats', 'add')} to sum the two directions"
        advice += f", or {option('repeats', 'once')}" if agree else ""
        raise ValueError(f"the matrix is not symmetric; {advice}")
    if asked == "once" and not agree:
        cause = "an edge comes again with another weight, so it cannot count once"
        raise ValueError(f"{cause}; use {option('repeats', 'add')}")
    return asked or "add"
