from ._bitmaps import Bitmap, format_grid, read_bitmap, write_bitmap
from ._cnf import read_cnf
from ._graph import read_graph
from ._netlists import read_netlist
from ._patterns import read_patterns, read_patterns_for
from ._programmes import read_programme
from ._quadratic import read_qap, read_qubo, read_state, write_state
from ._saved import load, save
from ._table import FileError, Reading, Table, read_table, write_table
from ._tsp import read_tour, read_tsp, write_tour

__all__ = [
    "Bitmap",
    "FileError",
    "Reading",
    "Table",
    "format_grid",
    "load",
    "read_bitmap",
    "read_cnf",
    "read_graph",
    "read_netlist",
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
