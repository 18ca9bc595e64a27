"""A travelling-salesman problem on the host, with its metrics and exact distances in float64."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro._arrays import is_traced
from jaxneuro._limits import check_cities

_MAX_MAGNITUDE = 1e150  # squares and sums of anything smaller stay finite
EARTH_RADIUS_KM = 6371.0088
"""The mean radius of the WGS 84 ellipsoid."""


class Metric(NamedTuple):
    distance: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Between arrays of coordinates that have the axes first."""
    axes: tuple[int, ...]
    """How many coordinates a city may have."""
    radians: Callable[[np.ndarray], np.ndarray] | None = None
    """For places on the globe, the conversion of latitude and longitude."""
    norm: float = 2
    """The p-norm that the search measures with, between coordinates or points on the unit sphere."""
    stretch: float | tuple[float, ...] = 1
    """By which it multiplies each coordinate first."""
    lift: float | None = None
    """What it adds before rounding down, if it rounds. Just under 1 rounds up, but spares whole numbers."""
    period: float = 0
    """After which the first coordinate wraps round, if it does."""


def _nearest(d: np.ndarray) -> np.ndarray:
    return np.floor(d + 0.5)  # TSPLIB rounds halves up, where NumPy's round goes to the even number


def _squared(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return sum(((p - q) ** 2 for p, q in zip(a[1:], b[1:], strict=True)), start=(a[0] - b[0]) ** 2)


def _euclidean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # A power of two is exact, and keeps the squares in range.
    unit = np.ldexp(1.0, np.frexp(max(np.abs(a).max(), np.abs(b).max()))[1] - 1)
    return np.sqrt(_squared(a / unit, b / unit)) * unit


def _great_circle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    p, q = on_sphere(np.radians(a)), on_sphere(np.radians(b))
    return 2 * EARTH_RADIUS_KM * np.arctan2(np.sqrt(_squared(p, q)), np.sqrt(_squared(p, -q)))


def on_sphere(angles: np.ndarray) -> np.ndarray:
    """Unit vectors for latitudes and longitudes in radians."""
    latitude, longitude = angles
    return np.stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )


def _geo_radians(x: np.ndarray) -> np.ndarray:
    degrees = np.trunc(x)  # the rest is minutes; the published optima use this short π
    return 3.141592 * (degrees + 5 * (x - degrees) / 3) / 180


def _geo(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    cosine = 1 - _squared(on_sphere(_geo_radians(a)), on_sphere(_geo_radians(b))) / 2
    return np.floor(6378.388 * np.arccos(np.clip(cosine, -1, 1)) + 1)


def _diffractometer(*speeds: float) -> Metric:
    """Hundredths of the time that the slowest of three motors needs; the first turns full circle."""

    def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        turns = np.abs(a - b)
        turns[0] = np.minimum(turns[0], np.abs(turns[0] - 360))
        return _nearest(
            100 * np.max([turn / speed for turn, speed in zip(turns, speeds, strict=True)], axis=0)
        )

    return Metric(distance, (3,), None, np.inf, tuple(100 / speed for speed in speeds), 0.5, 360)


METRICS = {
    "euclidean": Metric(_euclidean, (1, 2, 3)),
    "great_circle": Metric(_great_circle, (2,), np.radians, stretch=EARTH_RADIUS_KM),
    **{f"EUC_{n}D": Metric(lambda a, b: _nearest(np.sqrt(_squared(a, b))), (n,), lift=0.5) for n in (2, 3)},
    **{
        f"MAN_{n}D": Metric(lambda a, b: _nearest(np.abs(a - b).sum(axis=0)), (n,), norm=1, lift=0.5)
        for n in (2, 3)
    },
    **{
        f"MAX_{n}D": Metric(lambda a, b: _nearest(np.abs(a - b).max(axis=0)), (n,), norm=np.inf, lift=0.5)
        for n in (2, 3)
    },
    "CEIL_2D": Metric(lambda a, b: np.ceil(np.sqrt(_squared(a, b))), (2,), lift=0.999),
    "ATT": Metric(lambda a, b: np.ceil(np.sqrt(_squared(a, b) / 10)), (2,), stretch=0.1**0.5, lift=0.999),
    "GEO": Metric(_geo, (2,), _geo_radians, stretch=6378.388, lift=1),
    "XRAY1": _diffractometer(1, 1, 1),
    "XRAY2": _diffractometer(1.25, 1.5, 1.15),
}


def check_matrix(distances: Any) -> None:
    """Raise `ValueError` unless `distances` is square and, if concrete, free of NaN off the diagonal."""
    if distances.ndim != 2 or distances.shape[0] != distances.shape[1] or not len(distances):
        raise ValueError(
            f"distances must be a square matrix of one or more cities, got shape {distances.shape}"
        )
    if not is_traced(distances):
        values = np.asarray(distances)
        bad = ~(values > -np.inf)
        np.fill_diagonal(bad, False)
        if bad.any():
            a, b = np.argwhere(bad)[0]
            raise ValueError(f"distances[{a}, {b}] is {values[a, b]}; use inf for a forbidden edge")


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """Cities and the distances between them. Make one with `from_points`, `from_matrix` or `io.read_tsp`."""

    points: np.ndarray | None
    """One row of coordinates a city. Beside a matrix they serve for drawing only."""
    metric: str | None
    """How `points` give distances, or None if `table` holds them."""
    table: np.ndarray | None = None
    names: tuple[str, ...] | None = None
    title: str = ""

    def __post_init__(self) -> None:
        for what, items in ("names", self.names), ("points", self.points):
            if items is not None and len(items) != self.size:
                raise ValueError(f"expected {self.size} {what}, got {len(items)}")

    @classmethod
    def from_points(
        cls, points: Any, metric: str = "euclidean", *, names: Sequence[str] | None = None, title: str = ""
    ) -> "Problem":
        """Cities at `points`, one row each.

        `metric` is "euclidean", "great_circle" (latitude then longitude in degrees, giving kilometres) or
        a TSPLIB distance type such as "EUC_2D".
        """
        if metric not in METRICS:
            raise ValueError(f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")
        points = np.array(points, dtype=float)
        axes = METRICS[metric].axes
        if points.ndim != 2 or points.shape[1] not in axes:
            wanted = " or ".join(map(str, axes))
            raise ValueError(
                f"{metric} needs a row of {wanted} coordinates for each city, got shape {points.shape}"
            )
        check_cities(len(points), matrix=False)
        limits = np.array([90, 360] if metric == "great_circle" else [_MAX_MAGNITUDE] * points.shape[1])
        if not (within := np.abs(points) <= limits).all():
            city, axis = np.argwhere(~within)[0]
            what = ("latitude", "longitude")[axis] if metric == "great_circle" else "coordinate"
            raise ValueError(f"points[{city}] has the {what} {points[city, axis]}, outside ±{limits[axis]:g}")
        return cls(points, metric, None, _as_names(names), title)

    @classmethod
    def from_matrix(
        cls,
        distances: Any,
        *,
        names: Sequence[str] | None = None,
        title: str = "",
        points: Any = None,
        forbidden: float | None = None,
    ) -> "Problem":
        """Cities with the edge from a to b in `distances[a, b]`; the diagonal is ignored.

        Infinite entries are forbidden edges, and so are those from `forbidden` up, if it is given. Any other
        edge may be taken, however long.
        """
        distances = np.asarray(distances)
        if distances.ndim:
            check_cities(len(distances), matrix=True)
        table = distances.astype(float)
        check_matrix(table)
        if forbidden is not None:
            table[table >= forbidden] = np.inf
        np.fill_diagonal(table, 0)
        if max(table.max(where=table < np.inf, initial=0), -table.min()) > _MAX_MAGNITUDE:
            raise ValueError(
                f"distances past {_MAX_MAGNITUDE:g} cannot be added up; use inf for a forbidden edge"
            )
        return cls(
            None if points is None else np.array(points, dtype=float), None, table, _as_names(names), title
        )

    @property
    def size(self) -> int:
        """The number of cities."""
        return len(self.points if self.table is None else self.table)  # type: ignore[arg-type]

    @functools.cached_property
    def directed(self) -> bool:
        """Whether any edge differs from the way back."""
        return self.table is not None and not np.array_equal(self.table, self.table.T)

    def distance(self, a: Any, b: Any) -> np.ndarray:
        """The edges from cities `a` to cities `b`, which broadcast against each other."""
        a, b = np.asarray(a), np.asarray(b)
        if self.table is not None:
            return self.table[a, b]
        assert self.points is not None and self.metric is not None
        ndim = max(a.ndim, b.ndim, 1)
        ends = [np.moveaxis(self.points[np.array(c, ndmin=ndim)], -1, 0).copy() for c in (a, b)]
        return np.where(a == b, 0, METRICS[self.metric].distance(*ends)).reshape(
            np.broadcast_shapes(a.shape, b.shape)
        )

    def matrix(self) -> np.ndarray:
        """All distances, as the kernels take them."""
        check_cities(self.size, matrix=True)
        cities = np.arange(self.size)
        return self.distance(cities[:, None], cities[None])

    def check_tour(self, tour: Any) -> np.ndarray:
        """Return `tour` as an array, or raise `ValueError` unless it visits each city once."""
        tour = np.asarray(tour)
        if tour.shape != (self.size,) or tour.dtype.kind not in "iu":
            raise ValueError(
                f"a tour lists {self.size} whole numbers, got {tour.dtype} of shape {tour.shape}"
            )
        if not (visited := np.isin(np.arange(self.size), tour)).all():
            raise ValueError(f"the tour leaves out {self.name(int(visited.argmin()))}")
        return tour.astype(np.intp)

    def legs(self, tour: Any, *, closed: bool = True) -> np.ndarray:
        """The length of each leg of a tour, with the way home last if `closed`."""
        tour = self.check_tour(tour)
        return self.distance(tour, np.roll(tour, -1))[: None if closed else -1]

    def length(self, tour: Any, *, closed: bool = True) -> float:
        """The exact length of a tour; an `int` if every leg is whole."""
        legs = self.legs(tour, closed=closed)
        total = math.fsum(legs)
        return int(total) if abs(total) < 2**53 and (legs == np.floor(legs)).all() else total

    def format_length(self, length: float) -> str:
        """A length for people to read, with its unit if it has one."""
        text = str(length) if isinstance(length, int) else f"{length:.7g}"
        return f"{text} km" if self.metric == "great_circle" else text

    def name(self, city: int) -> str:
        """A city's name, or else its number counted from 1, as in TSPLIB files."""
        return f"city {city + 1}" if self.names is None else self.names[city]

    def index(self, city: int | str) -> int:
        """The position, from 0, of a city given by position or by name in any letter case."""
        if not isinstance(city, str):
            if not isinstance(city, int | np.integer) or not 0 <= city < self.size:
                raise ValueError(f"a city's position is a whole number from 0 to {self.size - 1}, got {city}")
            return int(city)
        names = list(enumerate(self.names or ()))
        found = [k for k, name in names if name == city] or [
            k for k, name in names if name.casefold() == city.casefold()
        ]
        if len(found) != 1:
            raise ValueError(f"{len(found) or 'no'} cities are named {city!r}")
        return found[0]


def _as_names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(map(str, names))


def ten_cities() -> Problem:
    """The classic ten cities of the Hopfield-Tank literature, whose shortest tour is 2.690671."""
    x = [0.4, 0.2439, 0.1707, 0.2293, 0.5171, 0.8732, 0.6878, 0.8488, 0.6683, 0.6195]
    y = [0.4439, 0.1463, 0.2293, 0.761, 0.9414, 0.6536, 0.5219, 0.3609, 0.2536, 0.2634]
    return Problem.from_points(np.stack([x, y], axis=1), title="ten cities")
