"""Graphs for Max-Cut: Gset files, edge lists and Matrix Market."""

import dataclasses
import itertools
import re

import numpy as np

from jaxneuro import quadratic
from jaxneuro.io import _triples
from jaxneuro.io._files import FileError, PathLike, blamed_on, read_text
from jaxneuro.io._matrix_market import is_matrix_market, parse_matrix_market
from jaxneuro.io._numbers import is_number
from jaxneuro.io._table import Table
from jaxneuro.io._triples import Triples

_FORMATS = ("gset", "edges", "mtx")
_ENDS = [("source", "target"), ("from", "to"), ("src", "dst"), ("node1", "node2"), ("u", "v"), ("i", "j")]
_WEIGHTS = ("weight", "w", "value", "cost")
_NETWORKX_DATA = re.compile(r"\{(?:'weight': ([^,{}]*))?\}")
_WORDY_LINE = re.compile(r"^([^\w\n#]*+\w.*)", re.MULTILINE)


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
        text = _triples.without(r"[%#](?!\w)", text) if "%" in text or "#" in text else text
        text = _NETWORKX_DATA.sub(lambda found: found[1] or "1", text)
        if format == "gset" or (format is None and _starts_with_counts(text)):
            return _gset(path, text)
        if (triples := _triples.parse_bare(path, text)) is None:
            table = _edge_columns(_parse_edges(path, text))
            ends = [cell for row in table.rows[:1000] for cell in row[:2] if cell]
            if 5 * sum(map(is_number, ends)) < 4 * len(ends):  # more words than slips of the hand explain
                return _named(table)
            triples = _triples.from_table(table)
        return _gset(path, text) if format is None and _counts_the_rest(triples) else _numbered(triples)


def _starts_with_counts(text: str) -> bool:
    """Whether a line of two numbers comes before weighted edges, or announces that there are none."""
    lines = [found[0] for found in itertools.islice(_triples.NUMERIC_LINE.finditer(text), 2)]
    first, second = (_triples.CELL.findall(line.partition("#")[0]) for line in [*lines, "", ""][:2])
    if len(first) != 2 or not all(map(is_number, first + second[:2])):
        return False
    return len(second) > 2 if second else first[1] == "0" and len(text.split()) == 2


def _counts_the_rest(triples: Triples) -> bool:
    """Whether the first row of a list without weights is Gset's counts."""
    first, rest = triples.numbers[:1].ravel(), triples.numbers[1:]
    if len(first) != 2 or not 0 < len(rest) == first[1] or rest.max() > first[0] or rest.min() < 1:
        return False
    if first[1] <= first[0]:
        raise triples.error(
            0, "this could be an edge or the counts 'nodes edges'; give the format, gset or edges"
        )
    return True


def _gset(path: PathLike, text: str) -> quadratic.MaxCut:
    file = _triples.Counted(path, text, "nodes edges")
    nodes, edges = file.counts
    triples = file.entries(edges, (3, 2))
    return quadratic.MaxCut.from_edges(triples.pairs(1, nodes), triples.values, labels=range(1, nodes + 1))


def _parse_edges(path: PathLike, text: str) -> Table:
    """The table reader finds its way by numbers, so pairs of names are first given their weight of 1."""
    top = [found[0] for found in itertools.islice(_WORDY_LINE.finditer(text), 50)]
    mark = next((mark for mark in "\t;|," if 2 * sum(mark in line for line in top) >= len(top)), " ")
    numeric = [any(is_number(cell.strip('" ')) for cell in line.split(mark)) for line in top]
    if all(numeric[-1:]) or 2 * sum(numeric) > len(top):
        return _triples.parse_rows(path, text)
    words = set(re.findall(r"\w+", " ".join(top).casefold()))
    text = _WORDY_LINE.sub(
        lambda line: f"{line[0].rstrip()}{mark}1" if mark in line[0].strip() else line[0], text
    )
    return _triples.parse_rows(path, text, next((ends for ends in _ENDS if words.issuperset(ends)), ()))


def _edge_columns(table: Table) -> Table:
    """The columns of the two ends, then that of the weights if there is one."""
    header, columns = table.headings, range(table.width)
    weights = [header.index(name) for name in _WEIGHTS if name in header and table.width > 2][:1]
    ends = next((list(map(header.index, ends)) for ends in _ENDS if set(ends) <= set(header)), None)
    if ends is None:
        if table.width not in (2, 3):
            widest = max(range(len(table.rows)), key=lambda row: sum(map(bool, table.rows[row])))
            cause = "expected two nodes and perhaps a weight, or a header such as source,target,weight"
            raise FileError(table.path, f"{cause}; got {table.width} columns", table.lines[widest])
        order = sorted(columns, key=weights.__contains__)
    else:
        others = [c for c in columns if c not in ends and header[c] and any(map(is_number, table.column(c)))]
        if not weights and len(others) > 1:
            raise FileError(table.path, "several columns could hold the weights; head the right one 'weight'")
        order = ends + (weights or others)
    names = table.header and [table.header[c] for c in order]
    return dataclasses.replace(table, header=names, rows=[[row[c] for c in order] for row in table.rows])


def _named(table: Table) -> quadratic.MaxCut:
    """Nodes in the order in which they first appear."""
    for row, cells in enumerate(table.rows):
        if not all(cells[:2]):
            raise table.error(row, cells.index(""), "the cell is empty")
    places: dict[str, int] = {}
    edges = [[places.setdefault(name, len(places)) for name in row[:2]] for row in table.rows]
    weights = table.numbers([2])[:, 0] if table.width > 2 else 1.0
    return quadratic.MaxCut.from_edges(edges, weights, labels=list(places))


def _numbered(triples: Triples) -> quadratic.MaxCut:
    """Nodes in rising order, from 0 or 1 with any gaps filled, unless most numbers would be gaps."""
    if not len(triples.numbers):
        raise FileError(triples.path, "no edges were found")
    if (width := triples.numbers.shape[1]) not in (2, 3):
        raise triples.error(0, f"expected two nodes and perhaps a weight, got {width} columns")
    ends = triples.numbers[:, :2]
    for entry, column in np.argwhere((ends != np.rint(ends)) | (np.abs(ends) >= 2**53))[:1]:
        raise triples.error(
            entry, f"a node's number must be whole and below 2^53, got {ends[entry, column]:.15g}"
        )
    labels = np.unique(ends).astype(np.int64)
    if labels[0] >= 0 and labels[-1] <= 2 * len(labels) + 10:
        labels = np.arange(min(labels[0], 1), labels[-1] + 1)
    return quadratic.MaxCut.from_edges(np.searchsorted(labels, ends), triples.values, labels=labels.tolist())
