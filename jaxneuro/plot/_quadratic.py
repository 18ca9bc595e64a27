"""Pictures of cuts, and of what the restarts of a quadratic problem reached."""

from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from jaxneuro import quadratic
from jaxneuro.plot._axes import ACCENT, INK, LINE, PLAIN, axes, label

_MOST_DRAWN = 80  # nodes
_MOST_PIXELS = 200


def cut(graph: quadratic.MaxCut, sides: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the two sides and the edges between them; a large graph, as its matrix sorted by side."""
    sides, ax = graph.check_states(sides), axes(ax, (7, 6.4))
    edges = scipy.sparse.triu(graph.matrix, format="coo")
    (_draw_arcs if graph.size <= _MOST_DRAWN else _draw_matrix)(ax, graph, sides, edges)
    crossing = np.count_nonzero(sides[edges.row] != sides[edges.col])
    ax.set_title(f"Cut {graph.value(sides):.10g}: {crossing:,} of {edges.nnz:,} edges cross")
    return ax


def _draw_arcs(ax: Axes, graph: quadratic.MaxCut, sides: np.ndarray, edges: Any) -> None:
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
        where: dict[str, Any] = {
            "textcoords": "offset points",
            "ha": "left" if side else "right",
            "va": "center",
        }
        ax.annotate(label(str(node), 16), point, (7 if side else -7, 0), size=8, **where, **PLAIN)
    ax.set(xlim=(-1.4, 1.4), ylim=(-1.1, 1.1), xticks=[-1, 1], xticklabels=["side 0", "side 1"], yticks=[])
    ax.legend(loc="upper center", ncols=2, frameon=False)


def _draw_matrix(ax: Axes, graph: quadratic.MaxCut, sides: np.ndarray, edges: Any) -> None:
    size, pixels = graph.size, min(graph.size, _MOST_PIXELS)
    places = np.argsort(np.argsort(sides, kind="stable"))
    grid = np.histogram2d(places[edges.row], places[edges.col], pixels, [(0, size)] * 2, weights=edges.data)[
        0
    ]
    grid += grid.T
    top = np.quantile(np.abs(grid[grid != 0]), 0.98) if grid.any() else 1
    image = ax.imshow(
        grid, cmap="RdBu", vmin=-top, vmax=top, extent=(0, size, size, 0), interpolation="nearest"
    )
    border = int(np.count_nonzero(sides == 0))
    ax.axhline(border, color=INK, linewidth=0.8)
    ax.axvline(border, color=INK, linewidth=0.8)
    ticks, names = [border / 2, (border + size) / 2], ["side 0", "side 1"]
    ax.set(xticks=ticks, xticklabels=names, yticks=ticks, yticklabels=names)
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="weight")


def restart_values(solution: quadratic.Solution, *, ax: Axes | None = None) -> Axes:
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
