"""The two ends of an edge or a road in a table: their headings, and the nodes that they name."""

import functools
import itertools

import numpy as np

from jaxneuro.io._header import MOST_CELLS, words_of
from jaxneuro.io._reading import loosely
from jaxneuro.io._table import Table

_ENDS = [
    *[("source", "target"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("source", "destination")],
    *[("origin", "destination"), ("u", "v"), ("i", "j"), ("1", "2"), ("a", "b")],
]
_NODE_WORDS = {"node", "vertex", "id"}
_LABELS = ("", "id", "edgeid", "index", "key", "label", "type", "timeset", "timestamp", "date", "year")


def squeezed(heading: str) -> str:
    """A heading in lower case, as one word."""
    return "".join(words_of(heading))


def is_label(heading: str) -> bool:
    """Whether a column so headed says which edge this is, and so holds no weights."""
    return squeezed(heading) in _LABELS


def headed_ends(cells: list[str]) -> list[int]:
    """The columns of the ends, headed such as from and to, FromNodeId and ToNodeId, or id1 and id2."""
    headings = [words_of(cell) for cell in cells[:MOST_CELLS]]
    for first, second in _ENDS:
        for words in sorted((words for words in headings if first in words), key=len):
            twin = [second if word == first else word for word in words]
            if twin in headings and _is_telling(first, set(words) - {first}):
                return [headings.index(words), headings.index(twin)]
    return []


def _is_telling(word: str, beside: set[str]) -> bool:
    """A lone character means an end only beside a word such as node, though u and i also do so alone."""
    return len(word) > 1 or (beside <= _NODE_WORDS if beside else word in ("u", "i"))


def names_ends(cells: list[str]) -> bool:
    return bool(headed_ends(cells))


def named_nodes(table: Table, ends: list[int], *, loose: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each row's two nodes, as places among the names; and the names, in the order that they first come."""
    columns = [table.column(c) for c in ends]
    for c, cells in zip(ends, columns, strict=True):
        if "" in cells:
            table.check_no_summary()
            row = cells.index("")
            raise table.error(row, c, f"the cell is empty{table.advice(row)}")
    cells = list(itertools.chain.from_iterable(zip(*columns, strict=True)))
    keys = list(map(functools.cache(loosely), cells)) if loose else cells
    firsts: dict[str, int] = {}  # the cell in which each node first comes
    first_cells = np.fromiter(map(firsts.setdefault, keys, itertools.count()), int, len(keys))
    places = np.cumsum(first_cells == np.arange(len(keys))) - 1
    return places[first_cells].reshape(-1, 2), [cells[k] for k in firsts.values()]
