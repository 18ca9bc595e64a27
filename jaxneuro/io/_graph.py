"""Graphs for Max-Cut: Gset files, edge lists and Matrix Market."""

import dataclasses
import itertools
import re

import numpy as np

from jaxneuro import quadratic
from jaxneuro.io._files import FileError, PathLike, blamed_on, read_text
from jaxneuro.io._matrix_market import is_matrix_market, parse_matrix_market
from jaxneuro.io._numbers import is_number
from jaxneuro.io._table import Table
from jaxneuro.io._triples import Triples, from_table, parse_plain, parse_rows, without

_FORMATS = ("gset", "edges", "mtx")
_ENDS = [("source", "target"), ("from", "to"), ("src", "dst"), ("node1", "node2"), ("u", "v"), ("i", "j")]
_WEIGHTS = ("weight", "w", "value", "cost")
_NETWORKX_DATA = re.compile(r"\{(?:'weight': ([^,{}]*))?\}")


def read_graph(path: PathLike, *, format: str | None = None) -> quadratic.MaxCut:
    """Read a Gset file, a list of edges or a Matrix Market file. The graph's `labels` name its nodes.

    `format` ("gset", "edges" or "mtx") is needed only if the first line could be an edge or the counts.
    """
    if format not in (None, *_FORMATS):
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, got {format!r}")
    text = read_text(path)
    with blamed_on(path):
        if format == "mtx" or is_matrix_market(text):
            matrix = parse_matrix_market(path, text)
            return quadratic.MaxCut(matrix, labels=range(1, matrix.shape[0] + 1))
        text = _NETWORKX_DATA.sub(lambda found: found[1] or "1", without(r"%|#(?!\w)", text) if "%" in text else text)
        headed = None if format is None else format == "gset"
        triples = parse_plain(path, text, headed=headed)
        if triples is None:
            table = _edge_table(path, text)
            if not all(is_number(cell) for row in table.rows for cell in row[:2]) and _is_named(table):
                return _named(table)
            triples = from_table(table, headed=headed)
        if triples.head is None and format is None:
            triples = _with_head(triples)
        return _numbered(triples) if triples.head is None else _gset(triples)


def _edge_table(path: PathLike, text: str) -> Table:
    """The columns of the two ends, and of the weights if there are any."""
    top = [found[0] for found in itertools.islice(re.finditer(r"(?m)^[^\w\n#]*+\w.*", text), 50)]
    separator = next((mark for mark in "\t;|," if 2 * sum(mark in line for line in top) > len(top)), " ")
    numeric = [any(is_number(cell.strip('" ')) for cell in line.split(separator)) for line in top]
    bare = 2 * sum(numeric) <= len(top) and not all(numeric[-1:])
    if bare:  # the table reader finds its way by numbers, so pairs of names get their weight of 1
        text = re.sub(r"(?m)^(?=[^\w\n#]*+\w)(.*?)[ \t;|,]*$", rf"\1{separator}1", text)
    words = set(re.findall(r"\w+", " ".join(top).casefold()))
    table = parse_rows(path, text, next((ends for ends in _ENDS if words.issuperset(ends) and bare), ()))
    header = [name.casefold() for name in table.header or []]
    ends = next(([header.index(end) for end in ends] for ends in _ENDS if set(ends) <= set(header)), None)
    weight = [header.index(name) for name in _WEIGHTS if name in header][:1]
    if ends is None and not 2 <= table.width <= 3:
        cause = f"expected two nodes and perhaps a weight, or a header such as source,target,weight; got {table.width} columns"
        raise FileError(path, cause, table.lines[max(range(len(table.rows)), key=lambda k: sum(map(bool, table.rows[k])))])
    ends = ends or [column for column in range(table.width) if column not in weight or table.width == 2][:2]
    others = [c for c in range(table.width) if c not in ends and header[c:][:1] != [""] and is_number(table.rows[-1][c] or "0")]
    if not weight and len(others) > 1:
        raise FileError(path, "several columns could hold the weights; head the right one 'weight'")
    columns = ends + [column for column in weight or others if column not in ends]
    if not header:
        return table
    rows = [[row[column] for column in columns] for row in table.rows]
    return dataclasses.replace(table, header=[(table.header or [])[c] for c in columns], rows=rows)


def _is_named(table: Table) -> bool:
    """Whether the nodes have names, and not numbers among which one is mistyped or missing."""
    cells = [cell for row in table.rows for cell in row[:2]]
    return all(table.rows[0]) and 5 * sum(map(is_number, cells)) < 4 * len(cells)


def _named(table: Table) -> quadratic.MaxCut:
    places: dict[str, int] = {}
    for row, cells in enumerate(table.rows):
        if not all(cells[:2]):
            raise table.error(row, cells.index(""), "the cell is empty")
    edges = [[places.setdefault(name, len(places)) for name in row[:2]] for row in table.rows]
    weights = table.numbers([2])[:, 0] if table.width > 2 else 1.0
    return quadratic.MaxCut.from_edges(edges, weights, labels=list(places))


def _with_head(triples: Triples) -> Triples:
    """Split off a first line of counts from a list without weights."""
    first, rest = triples.numbers[0], triples.numbers[1:]
    if len(first) != 2 or first[1] != len(rest) or rest.max(initial=0) > first[0] or rest.min(initial=1) < 1:
        return triples
    if 0 < first[1] <= first[0]:
        raise triples.error(0, "this could be an edge or the counts 'nodes edges'; give the format, gset or edges")
    return Triples(triples.path, first, rest, lambda entry: triples.line(entry + 1))


def _gset(triples: Triples) -> quadratic.MaxCut:
    nodes, edges = triples.counts("nodes edges")
    with blamed_on(triples.path, triples.line(-1)):
        quadratic.check_size(nodes)
    triples.expect(edges, 2 if triples.numbers.shape[1] == 2 else 3)
    return quadratic.MaxCut.from_edges(triples.pairs(1, nodes), triples.values, labels=range(1, nodes + 1))


def _numbered(triples: Triples) -> quadratic.MaxCut:
    """Nodes in rising order, from 0 or 1 with any gaps filled, unless most numbers would be gaps."""
    if not 2 <= triples.numbers.shape[1] <= 3:
        raise triples.error(0, f"expected two nodes and perhaps a weight, got {triples.numbers.shape[1]} numbers")
    ends = triples.numbers[:, :2]
    for entry, column in np.argwhere((ends != np.rint(ends)) | (np.abs(ends) >= 2**53))[:1]:
        raise triples.error(entry, f"a node's number must be whole and below 2^53, got {ends[entry, column]:.15g}")
    labels = np.unique(ends).astype(np.int64)
    if labels[0] >= 0 and labels[-1] <= 2 * len(labels) + 10:
        labels = np.arange(min(labels[0], 1), labels[-1] + 1)
    return quadratic.MaxCut.from_edges(np.searchsorted(labels, ends), triples.values, labels=labels.tolist())
