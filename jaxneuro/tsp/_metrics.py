"""Distances between coordinates, in float64 on the host. Each takes arrays with the axes first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

EARTH_RADIUS_KM = 6371.0088
"""The mean radius of the WGS 84 ellipsoid."""


class Metric(NamedTuple):
    distance: Callable[[np.ndarray, np.ndarray], np.ndarray]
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
    unit = np.ldexp(
        1.0, np.frexp(max(np.abs(a).max(), np.abs(b).max()))[1] - 1
    )  # exact, and keeps squares in range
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
