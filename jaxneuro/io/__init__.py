"""File formats. Every reader raises `FileError`, which names the file, the line and the cause."""

from jaxneuro._files import FileError
from jaxneuro.io._bitmaps import Bitmap, read_bitmap, write_bitmap
from jaxneuro.io._graph import read_graph
from jaxneuro.io._grid import format_grid
from jaxneuro.io._patterns import read_patterns, read_patterns_for
from jaxneuro.io._programmes import read_programme
from jaxneuro.io._qaplib import read_qap
from jaxneuro.io._qubo import read_qubo
from jaxneuro.io._reading import Reading
from jaxneuro.io._saved import load, save
from jaxneuro.io._states import read_state, write_state
from jaxneuro.io._table import Table, write_table
from jaxneuro.io._table_reader import read_table
from jaxneuro.io._tsp import read_tour, read_tsp, write_tour

__all__ = [
    "Bitmap",
    "FileError",
    "Reading",
    "Table",
    "format_grid",
    "load",
    "read_bitmap",
    "read_graph",
    "read_patterns",
    "read_patterns_for",
    "read_programme",
    "read_qap",
    "read_qubo",
    "read_state",
    "read_table",
    "read_tour",
    "read_tsp",
    "save",
    "write_bitmap",
    "write_state",
    "write_table",
    "write_tour",
]
