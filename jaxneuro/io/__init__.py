"""File formats. Every reader raises `FileError`, which names the file, the line and the cause."""

from jaxneuro.io._bitmaps import BITMAP_SUFFIXES, Bitmap, check_bitmap_name, read_bitmap, write_bitmap
from jaxneuro.io._files import FileError, blamed_on, check_writable, read_text, replacing
from jaxneuro.io._graph import read_graph
from jaxneuro.io._grid import format_grid
from jaxneuro.io._patterns import read_patterns, read_patterns_for
from jaxneuro.io._programmes import is_programme, read_programme
from jaxneuro.io._qaplib import read_qap
from jaxneuro.io._qubo import read_qubo
from jaxneuro.io._reading import Reading
from jaxneuro.io._saved import check_network_name, load, save
from jaxneuro.io._states import read_state, write_state
from jaxneuro.io._table import Table, write_table
from jaxneuro.io._table_reader import read_table
from jaxneuro.io._tsp import read_tour, read_tsp, write_tour

__all__ = [
    "BITMAP_SUFFIXES",
    "Bitmap",
    "FileError",
    "Reading",
    "Table",
    "blamed_on",
    "check_bitmap_name",
    "check_network_name",
    "check_writable",
    "format_grid",
    "is_programme",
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
    "read_text",
    "read_tour",
    "read_tsp",
    "replacing",
    "save",
    "write_bitmap",
    "write_state",
    "write_table",
    "write_tour",
]
