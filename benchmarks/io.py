"""The readers and writers on large and small files, beside what a user would otherwise call."""

import csv
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from benchmarks.harness import Table, selected, side_by_side
from benchmarks.problems import io as files
from jaxneuro import io, quadratic, tsp

_SMALL = 20
_ROWS = 1_000_000


def _csv_rows(path: Path) -> list[list[str]]:
    with path.open(newline="") as file:
        return list(csv.reader(file))


def _loadtxt(**options: Any) -> tuple[str, Callable[[Path], Any]]:
    return "numpy.loadtxt", partial(np.loadtxt, **options)


_CSV, _MMREAD = ("csv.reader", _csv_rows), ("scipy.io.mmread", scipy.io.mmread)
_read_kinds = partial(io.read_patterns, targets=["kind"], missing="drop")
_READERS = {
    "5,000-city matrix, CSV": (files.matrix, 5000, io.read_tsp, _loadtxt(delimiter=",")),
    "5,000-city matrix, CSV with names and dashes": (files.named_matrix, 5000, io.read_tsp, _CSV),
    "5,000-city matrix, TSPLIB": (files.tsplib_matrix, 5000, io.read_tsp, _loadtxt(skiprows=4)),
    "200,000 cities, CSV": (files.places, 200_000, io.read_tsp, _CSV),
    "200,000 cities, TSPLIB": (files.tsplib_points, 200_000, io.read_tsp, _loadtxt(skiprows=3)),
    "a million edges, Gset": (files.gset, _ROWS, io.read_graph, _loadtxt(skiprows=1)),
    "a million edges, CSV with names": (files.named_edges, _ROWS, io.read_graph, _CSV),
    "a million entries, Matrix Market": (files.matrix_market, _ROWS, io.read_qubo, _MMREAD),
    "a million rows": (files.patterns, _ROWS, _read_kinds, _CSV),
    "a million rows, with quotes and gaps": (partial(files.patterns, quoted=True), _ROWS, _read_kinds, _CSV),
    "1,000 columns of yes and no": (files.answers, 1000, io.read_patterns, _CSV),
    "1,000 facilities, QAPLIB": (files.qaplib, 1000, io.read_qap, _loadtxt(skiprows=1)),
    "a text grid of 2,048 × 2,048": (files.grid, 2048, io.read_bitmap, _loadtxt(delimiter=",")),
}
"""The lines of a file of any size, the large size, the reader, and its peer."""


def _forked(function: Callable[..., Any], *args: Any) -> Any:
    """Call in a copy of this process, which has the same imports and a peak of memory of its own."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def _seconds_and_megabytes(read: Callable[[Path], Any], path: Path) -> tuple[float, int]:
    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    before, began = peak(), time.perf_counter()
    read(path)
    return time.perf_counter() - began, round((peak() - before) / 1e6)


def _save(path: Path, lines: Callable[[int], Iterable[str]], size: int) -> None:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines(size))


def readers() -> Table:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.csv")
        for name in selected(_READERS):
            lines, size, read, (peer, peer_read) = _READERS[name]
            _save(path, lines, _SMALL)
            small, peer_small = side_by_side(partial(read, path), partial(peer_read, path))
            _forked(_save, path, lines, size)
            seconds, memory = _forked(_seconds_and_megabytes, read, path)
            peer_seconds, peer_memory = _forked(_seconds_and_megabytes, peer_read, path)
            yield {
                "file": name,
                "MB": round(path.stat().st_size / 1e6),
                "s": seconds,
                "memory, MB": memory,
                "peer": peer,
                "peer, s": peer_seconds,
                "peer's memory, MB": peer_memory,
                "our time ÷ peer's": seconds / peer_seconds,
                "small file, ms": 1e3 * small.seconds,
                "peer on it, ms": 1e3 * peer_small.seconds,
            }


Writing = tuple[Callable[[], None], Sequence[Callable[[str], Any]]]
"""What writes a file, and the type of each of its columns."""


def _route(path: Path) -> Writing:
    problem = tsp.Problem.from_points(files.whole(0, 10**6, 200_000, 2) / 7)
    return partial(io.write_tour, path, problem, np.arange(problem.size)), (
        int,
        int,
        str,
        float,
        float,
        float,
    )


def _sides(path: Path) -> Writing:
    graph = quadratic.MaxCut.from_edges([[0, 1]], labels=range(_ROWS))
    return partial(io.write_state, path, graph, np.arange(_ROWS) % 2), (int, int)


def _column_added(path: Path) -> Writing:
    _save(path, files.patterns, _ROWS)
    return partial(_read_kinds(path).write, path, ["cluster"], [[1]] * _ROWS), (*[str] * 9, int)


_WRITERS = {
    "a route of 200,000 cities": _route,
    "the sides of a million nodes": _sides,
    "a million rows with a column added": _column_added,
}


def _typed_rows(path: Path, types: Sequence[Callable[[str], Any]]) -> Iterator[tuple[Any, ...]]:
    columns = zip(*_csv_rows(path)[1:], strict=True)
    return zip(*map(map, types, columns), strict=True)


def _csv_write(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def writers() -> Table:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.csv")
        for name in selected(_WRITERS):
            write, types = _WRITERS[name](path)
            write()
            megabytes, rows = round(path.stat().st_size / 1e6), list(_typed_rows(path, types))
            ours, peer = side_by_side(write, partial(_csv_write, path, rows), repeats=1)
            yield {
                "file": name,
                "MB": megabytes,
                "s": ours.seconds,
                "csv.writer, s": peer.seconds,
                "our time ÷ peer's": ours.seconds / peer.seconds,
            }
