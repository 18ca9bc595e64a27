"""CPU time and memory of the readers and writers on large files, beside what a user would otherwise call.

A peer only converts cells. Our readers also find the layout, check every value and build the problem.
"""

import argparse
import csv
import functools
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from _common import print_header, print_row

from jaxneuro import io, quadratic, tsp

CITIES, MATRIX_CITIES, ROWS, NODES, FACILITIES, SIDE = 200_000, 5000, 1_000_000, 100_000, 1000, 2048


def lines(rows: Iterable[Sequence[Any]], between: str = ",") -> Iterator[str]:
    return (between.join(map(str, row)) for row in rows)


def whole(low: int, high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, shape)


def distances() -> Iterator[list[Any]]:
    return (
        row.tolist() for row in whole(1, 10_000, *[MATRIX_CITIES] * 2) * ~np.eye(MATRIX_CITIES, dtype=bool)
    )


def named_distances() -> Iterator[str]:
    yield ",".join(["", *(f"stop {k}" for k in range(MATRIX_CITIES))])
    yield from lines([f"stop {k}", *row[:k], "-", *row[k + 1 :]] for k, row in enumerate(distances()))


def tsplib_distances() -> Iterator[str]:
    yield f"DIMENSION: {MATRIX_CITIES}\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: FULL_MATRIX"
    yield "EDGE_WEIGHT_SECTION"
    yield from lines((row[k : k + 10] for row in distances() for k in range(0, MATRIX_CITIES, 10)), " ")


def places(prefix: str = "") -> list[list[Any]]:
    return [
        [f"{prefix}{k}", *row] for k, row in enumerate((whole(0, 9 * 10**6, CITIES, 2) / 1e5).tolist(), 1)
    ]


def edges(prefix: str = "") -> list[list[Any]]:
    return [[f"{prefix}{a}", f"{prefix}{b}", 1 + c % 9] for a, b, c in whole(1, NODES + 1, ROWS, 3).tolist()]


def patterns(*, quoted: bool) -> Iterator[str]:
    """Eight numbers and a class; or as R writes them, with quoted text and a gap now and then."""
    yield "a,b,c,d,e,f,g,h,kind"
    for k, row in enumerate((whole(0, 10**5, ROWS, 8) / 100).tolist()):
        row[0] = "NA" if quoted and k % 997 == 5 else row[0]
        yield ",".join([*map(str, row), f'"kind {k % 3}"' if quoted else f"kind {k % 3}"])


def loadtxt(**options: Any) -> tuple[str, Callable[[Path], Any]]:
    return "numpy.loadtxt", functools.partial(np.loadtxt, **options)


def _csv_rows(path: Path) -> Any:
    with path.open(newline="") as file:
        return list(csv.reader(file))


class Case(NamedTuple):
    text: Callable[[], Iterable[str]]
    read: Callable[[Path], Any]
    peer: tuple[str, Callable[[Path], Any]]


CSV = "csv.reader", _csv_rows
TSPLIB = f"DIMENSION: {CITIES}\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION"
MARKET = f"%%MatrixMarket matrix coordinate real general\n{NODES} {NODES} {ROWS}"
read_kinds = functools.partial(io.read_patterns, targets=["kind"], missing="drop")
READERS = {
    "5,000-city matrix, CSV": Case(lambda: lines(distances()), io.read_tsp, loadtxt(delimiter=",")),
    "5,000-city matrix, CSV with names and dashes": Case(named_distances, io.read_tsp, CSV),
    "5,000-city matrix, TSPLIB": Case(tsplib_distances, io.read_tsp, loadtxt(skiprows=4)),
    "200,000 cities, CSV": Case(lambda: ["name,lat,lon", *lines(places("stop "))], io.read_tsp, CSV),
    "200,000 cities, TSPLIB": Case(lambda: [TSPLIB, *lines(places(), " ")], io.read_tsp, loadtxt(skiprows=3)),
    "a million edges, Gset": Case(
        lambda: [f"{NODES} {ROWS}", *lines(edges(), " ")], io.read_graph, loadtxt(skiprows=1)
    ),
    "a million edges, CSV with names": Case(
        lambda: ["from,to,weight", *lines(edges("n"))], io.read_graph, CSV
    ),
    "a million entries, Matrix Market": Case(
        lambda: [MARKET, *lines(edges(), " ")], io.read_qubo, ("scipy.io.mmread", scipy.io.mmread)
    ),
    "a million rows": Case(lambda: patterns(quoted=False), read_kinds, CSV),
    "a million rows, with quotes and gaps": Case(lambda: patterns(quoted=True), read_kinds, CSV),
    "1,000 columns of yes and no": Case(
        lambda: lines(np.where(whole(0, 2, 2000, 1000), "yes", "no").tolist()), io.read_patterns, CSV
    ),
    "1,000 facilities, QAPLIB": Case(
        lambda: [str(FACILITIES), *lines(whole(0, 100, 2 * FACILITIES, FACILITIES).tolist(), " ")],
        io.read_qap,
        loadtxt(skiprows=1),
    ),
    "a text grid of 2,048 × 2,048": Case(
        lambda: lines(whole(0, 2, SIDE, SIDE).tolist()), io.read_bitmap, loadtxt(delimiter=",")
    ),
}


def write_route(path: Path) -> Callable[[], Any]:
    problem = tsp.Problem.from_points(whole(0, 10**6, CITIES, 2) / 7)
    return lambda: io.write_tour(path, problem, np.arange(CITIES))


def write_state(path: Path) -> Callable[[], Any]:
    graph = quadratic.MaxCut.from_edges([[0, 1]], labels=range(ROWS))
    return lambda: io.write_state(path, graph, np.arange(ROWS) % 2)


def write_patterns(path: Path) -> Callable[[], Any]:
    path.write_text("\n".join(patterns(quoted=False)))
    table = read_kinds(path)
    return lambda: table.write(path, ["cluster"], [[1]] * ROWS)


def write_again(path: Path) -> Callable[[], Any]:
    rows = _csv_rows(path)
    return lambda: csv.writer(path.open("w", newline="")).writerows(rows)


WRITERS = {
    "writing a route of 200,000 cities": write_route,
    "writing the sides of a million nodes": write_state,
    "writing a million rows with a column added": write_patterns,
}


def _measured(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> tuple[float, int]:
    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    job = prepare(*arguments)
    before, began = peak(), time.process_time()
    job()
    return time.process_time() - began, round((peak() - before) / 1e6)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call in a process of its own, which has a peak of memory of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def make(name: str, path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in READERS[name].text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the names of the cases to run")
    only = parser.parse_args().only
    print_header(["file", "MB", "CPU seconds", "MB of memory", "peer", "CPU seconds", "MB of memory"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.csv")
        for name, (_, read, (peer, peer_read)) in READERS.items():
            if only in name:
                apart(make, name, path)
                ours, theirs = (apart(_measured, functools.partial, each, path) for each in (read, peer_read))
                print_row([name, round(path.stat().st_size / 1e6), *ours, peer, *theirs])
        for name, write in WRITERS.items():
            if only in name:
                ours, theirs = (apart(_measured, each, path) for each in (write, write_again))
                print_row([name, round(path.stat().st_size / 1e6), *ours, "csv.writer", *theirs])


if __name__ == "__main__":
    main()
