"""Pictures of the salesman's search: one run condensing, many restarts, and progress in time."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm

from jaxneuro import tsp
from jaxneuro.plot._axes import ACCENT, INK, LINE, PLAIN, axes, label
from jaxneuro.plot._tsp import layout

_FAINTEST = 0.01


def condensation(problem: tsp.Problem, frames: Any, *, seconds: float = 6.0) -> FuncAnimation:
    """Animate the outputs from `tsp.anneal_frames` beside the map, where a road is as dark as it is likely.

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
    points = layout(problem, chart)
    roads = LineCollection([], colors=LINE, linewidths=1.6)
    chart.add_collection(roads)
    chart.plot(*points.T, "o", color=INK, markersize=3.5)

    def draw(frame: int) -> list[Any]:
        output = frames[frame]
        onward = output.T @ np.roll(output, -1, axis=0)
        likely = np.triu(onward + onward.T, 1)
        pairs = np.argwhere(likely > _FAINTEST)
        image.set_data(output.T[order])
        roads.set_segments(list(points[pairs]))
        roads.set_alpha(np.minimum(likely[tuple(pairs.T)], 1) if len(pairs) else 1.0)
        grid.set_title(f"Outputs at {frame / max(len(frames) - 1, 1):.0%} of the run")
        return [image, roads]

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
    if best is not None:
        ax.set_yscale("symlog", linthresh=1)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylim(bottom=min(-0.1, ax.dataLim.ymin - 0.1))
    for text in ax.legend(lines, [label(name, 40) for name in runs]).get_texts():
        text.set(**PLAIN)
    return ax
