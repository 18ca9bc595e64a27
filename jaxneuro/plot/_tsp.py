"""Pictures of routes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from jaxneuro import tsp
from jaxneuro.plot._axes import ACCENT, INK, LINE, PLAIN, axes, label

_MOST_LABELS = 60
_SIDES = [
    ((4, 2), "left", "bottom"),
    ((-4, 2), "right", "bottom"),
    ((4, -2), "left", "top"),
    ((-4, -2), "right", "top"),
]


def route(problem: tsp.Problem, tour: Any, *, closed: bool = True, ax: Axes | None = None) -> Axes:
    """Draw a route, with its first city marked. A bare matrix is laid out by multidimensional scaling."""
    tour, ax = problem.check_tour(tour), axes(ax, (8, 7))
    points = layout(problem, ax)
    thin = min(1.0, (100 / problem.size) ** 0.3)
    ax.plot(*points[np.append(tour, tour[0]) if closed else tour].T, color=LINE, linewidth=1.6 * thin)
    if problem.size <= 2000:
        ax.plot(*points.T, "o", color=INK, markersize=3.5 * thin)
    ax.plot(*points[tour[0]], "o", color=ACCENT, markersize=8)
    if problem.size > 1 and (problem.directed or not closed):
        ax.annotate("", points[tour[1]], points[tour[0]], arrowprops={"arrowstyle": "-|>", "color": ACCENT})
    if problem.names is not None and problem.size <= _MOST_LABELS:
        _label(ax, problem.names, points)
    length = problem.format_length(problem.length(tour, closed=closed))
    ax.set_title(f"{label(problem.title, 60) or 'Route'}: {problem.size:,} cities, length {length}", **PLAIN)
    return ax


def _label(ax: Axes, names: tuple[str, ...], points: np.ndarray) -> None:
    """Put each name on the side of its point where it covers the fewest points and earlier names."""
    ax.margins(0.08)
    ax.figure.draw_without_rendering()  # type: ignore[union-attr]
    taken = [Bbox([spot - 3, spot + 3]) for spot in ax.transData.transform(points)]
    for name, point in zip(names, points, strict=True):
        tries = [
            ax.annotate(
                label(name, 30), point, shift, textcoords="offset points", ha=ha, va=va, size=7.5, **PLAIN
            )
            for shift, ha, va in _SIDES
        ]
        best = min(tries, key=lambda text: text.get_window_extent().count_overlaps(taken))
        taken.append(best.get_window_extent())
        for text in tries:
            if text is not best:
                text.remove()


def layout(problem: tsp.Problem, ax: Axes) -> np.ndarray:
    """Where to draw each city; also sets the labels and the aspect of the axes."""
    ax.set_aspect("equal", adjustable="datalim")
    if problem.points is None:
        ax.set(xticks=[], yticks=[], xlabel="positions estimated from the distances")
        return _scaled(problem.matrix())
    radians = None if problem.metric is None else tsp.METRICS[problem.metric].radians
    if radians is None:
        ax.set(xlabel="x", ylabel="y")
        return np.pad(problem.points, ((0, 0), (0, 1)))[:, :2]
    latitude, longitude = np.degrees(radians(problem.points.T))
    if np.ptp(longitude % 360) < min(180, np.ptp(longitude)) - 1e-9:  # the places straddle the date line
        longitude = longitude % 360
    ax.set(xlabel="longitude", ylabel="latitude")
    ax.set_aspect(1 / max(np.cos(np.radians(latitude.mean())), 0.2), adjustable="datalim")
    return np.stack([longitude, latitude], axis=1)


def _scaled(distances: np.ndarray) -> np.ndarray:
    """Classical scaling: the plane points whose distances best match, from the two leading eigenvectors."""
    import scipy.sparse.linalg  # slow to import

    distances = np.minimum(distances, distances.T)
    longest = np.abs(distances[np.isfinite(distances)]).max()
    if longest == 0 or len(distances) < 3:
        return np.stack([np.arange(len(distances)), np.zeros(len(distances))], axis=1)
    squares = np.minimum(distances / longest, 1) ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    values, vectors = scipy.sparse.linalg.eigsh(
        -squares, 2, which="LA", v0=np.cos(np.arange(len(squares)) ** 1.5)
    )
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]
