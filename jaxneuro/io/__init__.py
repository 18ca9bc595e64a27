"""File formats. Every reader raises `FileError`, which names the file, the line and the cause."""

import importlib
from typing import TYPE_CHECKING

from jaxneuro._files import FileError

# A reader is imported when it is first used, since each brings a model package or a library with it.
_MODULES = {
    "_bitmaps": ("Bitmap", "read_bitmap", "write_bitmap"),
    "_graph": ("read_graph",),
    "_grid": ("format_grid",),
    "_patterns": ("read_patterns", "read_patterns_for"),
    "_programmes": ("read_programme",),
    "_qaplib": ("read_qap",),
    "_qubo": ("read_qubo",),
    "_reading": ("Reading",),
    "_saved": ("load", "save"),
    "_states": ("read_state", "write_state"),
    "_table": ("Table",),
    "_table_writer": ("write_table",),
    "_table_reader": ("read_table",),
    "_tsp": ("read_tour", "read_tsp", "write_tour"),
}

if TYPE_CHECKING:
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
    from jaxneuro.io._table import Table
    from jaxneuro.io._table_reader import read_table
    from jaxneuro.io._table_writer import write_table
    from jaxneuro.io._tsp import read_tour, read_tsp, write_tour
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
