"""Graphs for Max-Cut: Gset, DIMACS and Matrix Market files, lists of edges and adjacency matrices."""

import itertools
import re

import numpy as np
import scipy.sparse

from jaxneuro import quadratic
from jaxneuro._files import FileError, PathLike, blamed_on, option
from jaxneuro.io import _triples
from jaxneuro.io._edge_table import Edges, column_options, numbered, parse_edges
from jaxneuro.io._ends import names_ends
from jaxneuro.io._matrix_market import is_matrix_market, parse_matrix_market
from jaxneuro.io._numbers import is_number
from jaxneuro.io._reading import Reading, Report, check_choice, counted
from jaxneuro.io._table import Table
from jaxneuro.io._table_reader import TABLE_OPTIONS, by_name, holding, parse_table

_FORMATS = ("gset", "dimacs", "mtx", "edges", "matrix")
_NETWORKX_DATA = re.compile(r"\{(?:'weight': ([^,{}]*))?\}")
_DIMACS_PROBLEM = re.compile(
    r"^[ \t]*p[ \t]+[a-z]+(?=[ \t]+\d+[ \t]+\d+[ \t]*$)", re.IGNORECASE | re.MULTILINE
)
_DIMACS_EDGE = re.compile(r"^[ \t]*[ea][ \t]+\d+[ \t]+\d+(?!\S)", re.IGNORECASE | re.MULTILINE)
_TOP = 2**16  # characters in which a file says what it is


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
    text = _triples.read_entries(path, encoding, skip)
    with blamed_on(path):
        format = format or _announced_format(text, chosen)
        if chosen and format not in (None, "edges"):
            raise ValueError(f"{column_options()} are for a list of edges, and this is read as {format}")
        if format == "mtx":
            edges = _matrix_market(path, text)
        elif format == "dimacs":
            edges = _dimacs(path, text)
        else:
            edges = _rows_of_edges(path, text, format, chosen, header, decimal)
        graph = _graph(edges, repeats)
    if report is not None:
        report(edges.reading)
    return graph


def _announced_format(text: str, chosen: dict[str, str]) -> str | None:
    if is_matrix_market(text):
        return "mtx"
    return "dimacs" if _DIMACS_PROBLEM.search(text, 0, _TOP) or (not chosen and _has_tags(text)) else None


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
) -> Edges:
    """The edges of a Gset file, a list or a matrix, none of which says what it is."""
    text = _triples.without(r"%(?!\w)", text) if "%" in text else text
    text = _NETWORKX_DATA.sub(lambda found: found[1] or "1", text) if "{" in text else text
    holds_chosen = holding(column for column in by_name(chosen.values()) if column.casefold() != "none")

    def known(cells: list[str]) -> bool:
        return holds_chosen(cells) or ("from" not in chosen and names_ends(cells))

    def parse(header: bool | None) -> Table:
        return parse_table(path, text, known, header=header, decimal=decimal, max_rows=_triples.MAX_ROWS)

    edges = None if chosen or header or format == "matrix" else _plain(path, text, format, decimal)
    edges = edges or parse_edges(parse, header, format, chosen)
    if format is None and not chosen and header is None and _starts_with_counts(path, text, edges):
        return _gset(path, text, decimal)
    return edges


def _plain(path: PathLike, text: str, format: str | None, decimal: str | None) -> Edges | None:
    """The edges of a Gset file or of nothing but numbers; None for what needs the table reader."""
    top = [_triples.CELL.findall(line.lstrip("# ")) for line in text[:_TOP].split("\n", 60)[:60]]
    headed = max((len(cells) for cells in top if names_ends(cells)), default=0)
    if format == "gset":
        return _gset(path, text, decimal)
    if format is None and (counts := _counts_line(text)):
        try:
            return _gset(path, text, decimal)
        except FileError as error:
            if not headed and not re.search(r"[,;|\t] *$", counts):  # or else an edge's cell is empty
                advice = f"{counts.strip()[:40]!r} is read as Gset's counts"
                advice += ": if it is an edge, it lacks its weight"
                raise error.advising("announced", advice).advising("a number from 1", advice) from None
    triples = _triples.parse_bare(path, text, decimal)
    if triples is None or headed > 2:
        return None
    rows, width = triples.numbers.shape
    if width not in (2, 3) or rows <= width + 1:  # it may be a matrix
        return None
    columns = {part: [f"column {c + 1}"] for c, part in enumerate(["from", "to", "weight"][:width])}
    return numbered(triples, Reading("edges", rows, columns))


def _counts_line(text: str) -> str | None:
    """The line of two numbers that comes before weighted edges, or announces that there are none."""
    lines = [found[0] for found in itertools.islice(_triples.NUMERIC_LINE.finditer(text, 0, _TOP), 2)]
    first, second = (_triples.CELL.findall(re.sub(r"\s#.*", "", line)) for line in [*lines, "", ""][:2])
    if len(first) != 2 or not all(map(is_number, first + second[:2])):
        return None
    announces_none = first[1] == "0" and not second and len(text.split()) == 2
    return lines[0] if len(second) > 2 or announces_none else None


def _starts_with_counts(path: PathLike, text: str, edges: Edges) -> bool:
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
        raise FileError(path, cause, _triples.Counted(path, text, "nodes edges").line)
    return True


def _gset(path: PathLike, text: str, decimal: str | None) -> Edges:
    file = _triples.Counted(path, text, "nodes edges", decimal, TABLE_OPTIONS)
    nodes, count = file.counts
    triples = file.entries(count, (3, 2))
    return Edges(triples.pairs(1, nodes), triples.values, range(1, nodes + 1), Reading("a Gset file", count))


def _dimacs(path: PathLike, text: str) -> Edges:
    """`p edge nodes edges`, then `e i j` or `a i j weight`. Lines of `c` are comments, and of `n` nodes."""
    if (problem := _DIMACS_PROBLEM.search(text)) is not None:
        text = _triples.from_position(text, problem.end())
    body = re.sub(r"(?im)^[ \t]*(?:[cn].*|[ea](?=[ \t]))", "", text)
    if problem is None:  # then a line may give the nodes, and one the counts
        if (first := _DIMACS_EDGE.search(text)) is None:
            raise FileError(path, "the line 'p edge nodes edges' is missing")
        *above, rest = body.split("\n", text.count("\n", 0, first.start()))
        above = [line if re.fullmatch(r"\s*\d+\s+\d+\s*", line) else "" for line in above]
        body = "\n".join([*above, rest])
        if not any(above):
            triples = _triples.parse_entries(path, body, (3, 2), ".")
            return numbered(triples, Reading("a DIMACS file", len(triples.numbers)), weight_is_named=True)
    edges = _gset(path, body, ".")
    edges.reading.format = "a DIMACS file"
    return edges


def _matrix_market(path: PathLike, text: str) -> Edges:
    matrix, reading = parse_matrix_market(path, text)
    listed = scipy.sparse.coo_array(matrix)
    listed.eliminate_zeros()
    return Edges(np.column_stack(listed.coords), listed.data, range(1, matrix.shape[0] + 1), reading, True)


def _graph(edges: Edges, repeats: str | None) -> quadratic.MaxCut:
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


def _with_repeats(edges: Edges, keys: np.ndarray, repeats: str | None) -> Edges:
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
