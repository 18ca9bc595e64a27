"""The lines of a file of each format, at any size."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

Lines = Iterator[str]


def whole(low: int, high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, shape)


def _joined(rows: Iterable[Sequence[Any]], between: str = ",") -> Lines:
    return (between.join(map(str, row)) for row in rows)


def _distances(cities: int) -> Iterator[list[int]]:
    return (row.tolist() for row in whole(1, 10_000, cities, cities) * ~np.eye(cities, dtype=bool))


def matrix(cities: int) -> Lines:
    return _joined(_distances(cities))


def named_matrix(cities: int) -> Lines:
    yield ",".join(["", *(f"stop {k}" for k in range(cities))])
    yield from _joined(
        [f"stop {k}", *row[:k], "-", *row[k + 1 :]] for k, row in enumerate(_distances(cities))
    )


def tsplib_matrix(cities: int) -> Lines:
    yield f"DIMENSION: {cities}\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: FULL_MATRIX"
    yield "EDGE_WEIGHT_SECTION"
    yield from _joined((row[k : k + 10] for row in _distances(cities) for k in range(0, cities, 10)), " ")


def _points(cities: int) -> Iterator[tuple[int, list[float]]]:
    return enumerate((whole(0, 9 * 10**6, cities, 2) / 1e5).tolist(), 1)


def places(cities: int) -> Lines:
    yield "name,lat,lon"
    yield from (f"stop {k},{lat},{lon}" for k, (lat, lon) in _points(cities))


def tsplib_points(cities: int) -> Lines:
    yield f"DIMENSION: {cities}\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION"
    yield from (f"{k} {x} {y}" for k, (x, y) in _points(cities))


def _edges(count: int, form: str) -> Lines:
    """Between a tenth as many nodes."""
    return (form.format(a, b, 1 + c % 9) for a, b, c in whole(1, count // 10 + 1, count, 3).tolist())


def gset(edges: int) -> Lines:
    yield f"{edges // 10} {edges}"
    yield from _edges(edges, "{} {} {}")


def named_edges(edges: int) -> Lines:
    yield "from,to,weight"
    yield from _edges(edges, "n{},n{},{}")


def matrix_market(entries: int) -> Lines:
    yield f"%%MatrixMarket matrix coordinate real general\n{entries // 10} {entries // 10} {entries}"
    yield from _edges(entries, "{} {} {}")


def patterns(rows: int, *, quoted: bool = False) -> Lines:
    """Eight numbers and a class; or as R writes them, with quoted text and a gap now and then."""
    yield "a,b,c,d,e,f,g,h,kind"
    for k, row in enumerate((whole(0, 10**5, rows, 8) / 100).tolist()):
        row[0] = "NA" if quoted and k % 997 == 5 else row[0]
        yield ",".join([*map(str, row), f'"kind {k % 3}"' if quoted else f"kind {k % 3}"])


def answers(columns: int) -> Lines:
    return _joined(np.where(whole(0, 2, 2 * columns, columns), "yes", "no").tolist())


def qaplib(facilities: int) -> Lines:
    yield str(facilities)
    yield from _joined(whole(0, 100, 2 * facilities, facilities).tolist(), " ")


def grid(side: int) -> Lines:
    return _joined(whole(0, 2, side, side).tolist())
