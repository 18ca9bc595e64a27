"""Pictures of optimisation: routes and cuts, a run that condenses, and what the restarts reached."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Bbox

from jaxneuro import tsp
from jaxneuro.plot._axes import ACCENT, INK, LINE, PLAIN, axes, label, legend

if TYPE_CHECKING:  # a picture of a route needs no other solver
    from jaxneuro import quadratic

_MOST_LABELS = 60
_SIDES = [
    ((4, 2), "left", "bottom"),
    ((-4, 2), "right", "bottom"),
    ((4, -2), "left", "top"),
    ((-4, -2), "right", "top"),
]
_FAINTEST = 0.01
_MOST_DRAWN = 80  # nodes
_MOST_PIXELS = 200


def route(problem: "tsp.Problem", tour: Any, *, closed: bool = True, ax: Axes | None = None) -> Axes:
    """Draw a route, with its first city marked. A bare matrix is laid out by multidimensional scaling."""
    tour, ax = problem.check_tour(tour), axes(ax, (8, 7))
    points = _layout(problem, ax)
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
        shown = label(name, 30)
        tries = [
            ax.annotate(shown, point, shift, textcoords="offset points", ha=ha, va=va, size=7.5, **PLAIN)
            for shift, ha, va in _SIDES
        ]
        best = min(tries, key=lambda text: text.get_window_extent().count_overlaps(taken))
        taken.append(best.get_window_extent())
        for text in tries:
            if text is not best:
                text.remove()


def _layout(problem: "tsp.Problem", ax: Axes) -> np.ndarray:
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
    start = np.cos(np.arange(len(squares)) ** 1.5)
    values, vectors = scipy.sparse.linalg.eigsh(-squares, 2, which="LA", v0=start)
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]


def condensation(problem: "tsp.Problem", frames: Any, *, seconds: float = 6.0) -> FuncAnimation:
    """Animate the outputs from `tsp.anneal_frames` beside the map, where an edge is as dark as it is likely.

    Keep the result with `.save("tour.gif")`, or show it in a notebook with `.to_jshtml()`.
    """
    frames = np.asarray(frames)
    if frames.shape[1:] != (problem.size, problem.size) or not len(frames):
        raise ValueError(f"expected frames of {problem.size} × {problem.size} outputs, got {frames.shape}")
    figure, (grid, chart) = plt.subplots(1, 2, figsize=(9, 4.4), layout="constrained")
    # With the cities in their final order, the tour appears as a diagonal.
    order = np.argsort(frames[-1].argmax(axis=0), kind="stable")
    image = grid.imshow(frames[0].T[order], cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    grid.set(xlabel="position", ylabel="city, in the order of the final tour", yticks=[])
    points = _layout(problem, chart)
    edges = LineCollection([], colors=LINE, linewidths=1.6)
    chart.add_collection(edges)
    chart.plot(*points.T, "o", color=INK, markersize=3.5)

    def draw(frame: int) -> list[Any]:
        output = frames[frame]
        onward = output.T @ np.roll(output, -1, axis=0)
        likely = np.triu(onward + onward.T, 1)
        pairs = np.argwhere(likely > _FAINTEST)
        image.set_data(output.T[order])
        edges.set_segments(list(points[pairs]))
        edges.set_alpha(np.minimum(likely[tuple(pairs.T)], 1) if len(pairs) else 1.0)
        grid.set_title(f"Outputs at {frame / max(len(frames) - 1, 1):.0%} of the run")
        return [image, edges]

    draw(0)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # laying out each frame would be slow, and make the axes jitter
    return FuncAnimation(figure, draw, len(frames), interval=1000 * seconds / len(frames))


def restart_lengths(lengths: Any, *, best: float | None = None, ax: Axes | None = None) -> Axes:
    """A histogram of restarts' lengths; infinite ones are counted in the title. A line marks `best`."""
    lengths, ax = np.ravel(lengths), axes(ax)
    valid = lengths[np.isfinite(lengths)].astype(float)
    span = None
    if valid.size and np.ptp(valid) <= (rounding := 1e-6 * np.abs(valid).max()):  # they are all one tour
        span = valid.min() - 1e3 * rounding, valid.max() + 1e3 * rounding
    ax.hist(valid, bins=30, range=span, color=LINE)
    if best is not None:
        ax.axvline(best, color=ACCENT, label="best known")
        ax.legend()
    ax.set(xlabel="length", ylabel="restarts")
    ax.set_title(f"{len(valid):,} of {len(lengths):,} restarts ended on a tour")
    return ax


def length_against_time(
    runs: Mapping[str, tuple[Any, Any]], *, best: float | None = None, ax: Axes | None = None
) -> Axes:
    """Each named run's `(seconds, lengths)` as a staircase of its best so far, in percent over any `best`."""
    ax, lines = axes(ax), []
    for seconds, lengths in runs.values():
        lengths = np.minimum.accumulate(np.asarray(lengths, float))
        lengths = lengths if best is None else 100 * (lengths / best - 1)
        lines += ax.plot(seconds, lengths, drawstyle="steps-post", marker="o", markevery=[-1])
    ax.set(xscale="log", xlabel="seconds", ylabel="length" if best is None else "percent over the best known")
    if ax.dataLim.xmax < 100 * ax.dataLim.minposx:  # Matplotlib's own labels within a decade would overlap
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_minor_formatter("")
    ax.xaxis.set_major_formatter("{x:g}")
    if best is not None:
        ax.set_yscale("symlog", linthresh=1)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylim(bottom=min(-0.1, ax.dataLim.ymin - 0.1))
    legend(ax, lines, list(runs), 40)
    return ax


def cut(graph: "quadratic.MaxCut", sides: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the two sides and the edges between them; a large graph, as its matrix sorted by side."""
    import scipy.sparse  # slow to import

    sides, ax = graph.check_states(sides), axes(ax, (7, 6.4))
    edges = scipy.sparse.triu(graph.matrix, format="coo")
    (_draw_arcs if graph.size <= _MOST_DRAWN else _draw_matrix)(ax, graph, sides, edges)
    crossing = np.count_nonzero(sides[edges.row] != sides[edges.col])
    ax.set_title(f"Cut {graph.value(sides):.10g}: {crossing:,} of {edges.nnz:,} edges cross")
    return ax


def _draw_arcs(ax: Axes, graph: "quadratic.MaxCut", sides: np.ndarray, edges: Any) -> None:
    angles = np.zeros(graph.size)
    for side in 0, 1:
        angles[sides == side] = np.linspace(1.3, -1.3, np.count_nonzero(sides == side) + 2)[1:-1]
    points = np.column_stack([(2 * sides - 1) * np.cos(angles), np.sin(angles)])
    for crosses, colour, name in (True, LINE, "cut"), (False, ACCENT, "not cut"):
        own = (sides[edges.row] != sides[edges.col]) == crosses
        ends = points[np.column_stack([edges.row[own], edges.col[own]])]
        widths = 0.4 + 1.4 * np.abs(edges.data[own]) / np.abs(edges.data).max(initial=1e-300)
        ax.add_collection(LineCollection(list(ends), colors=colour, linewidths=widths, alpha=0.6))
        ax.plot([], [], color=colour, label=name)
    ax.plot(*points.T, "o", color=INK, markersize=5)
    for node, point, side in zip(graph.labels or range(graph.size), points, sides, strict=True):
        shift, ha = ((7, 0), "left") if side else ((-7, 0), "right")
        text = label(node, 16)
        ax.annotate(text, point, shift, textcoords="offset points", ha=ha, va="center", size=8, **PLAIN)
    ax.set(xlim=(-1.4, 1.4), ylim=(-1.1, 1.1), xticks=[-1, 1], xticklabels=["side 0", "side 1"], yticks=[])
    ax.legend(loc="upper center", ncols=2, frameon=False)


def _draw_matrix(ax: Axes, graph: "quadratic.MaxCut", sides: np.ndarray, edges: Any) -> None:
    size, pixels = graph.size, min(graph.size, _MOST_PIXELS)
    places = np.argsort(np.argsort(sides, kind="stable"))
    rows, columns = places[edges.row], places[edges.col]
    grid, *_ = np.histogram2d(rows, columns, pixels, [(0, size)] * 2, weights=edges.data)
    grid += grid.T
    top = np.quantile(np.abs(grid[grid != 0]), 0.98) if grid.any() else 1
    extent = (0, size, size, 0)
    image = ax.imshow(grid, cmap="RdBu", vmin=-top, vmax=top, extent=extent, interpolation="nearest")
    border = int(np.count_nonzero(sides == 0))
    ax.axhline(border, color=INK, linewidth=0.8)
    ax.axvline(border, color=INK, linewidth=0.8)
    ticks, names = [border / 2, (border + size) / 2], ["side 0", "side 1"]
    ax.set(xticks=ticks, xticklabels=names, yticks=ticks, yticklabels=names)
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="weight")


def restart_values(solution: "quadratic.Solution", *, ax: Axes | None = None) -> Axes:
    """A histogram of the restarts' values, with the best marked and infeasible restarts apart."""
    ax, broken = axes(ax), solution.violations > 0
    low, high = solution.values.min(), solution.values.max()
    margin = 0.02 * max(high - low, 1e-6 * abs(high)) or 0.5
    bins = np.linspace(low - margin, high + margin, 42).tolist()
    groups = [solution.values[~broken], solution.values[broken]]
    names = ["feasible", "infeasible"] if broken.any() else ["restarts", "_none"]
    ax.hist(groups, bins, stacked=True, color=[LINE, "#bbbbbb"], label=names)
    ax.axvline(solution.value, color=ACCENT, label=f"best: {solution.value:.10g}")
    ax.set(xlabel="value", ylabel="restarts", title=f"{solution.restarts:,} restarts")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax
