"""Pictures of memories: weights, recall and capacity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from jaxneuro import dynamics, memory
from jaxneuro.plot._axes import INK, PLAIN, axes, label

_MOST_SQUARES = 512**2
_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_MEASURES = {
    "overlap": "overlap after recall",
    "stable": "share of patterns that are stable",
    "bit_error": "share of bits wrong after one step",
}


def hinton(weights: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a matrix, or the weights of a memory or a network, as squares: white if positive, black if not.

    A square's area is in proportion to its weight's size.
    """
    square = isinstance(weights, memory.Memory | memory.Sequence | dynamics.Network | dynamics.Operator)
    if square and weights.size**2 > _MOST_SQUARES:
        raise ValueError(f"{weights.size:,} neurons are past the diagram's limit of 512")
    if isinstance(weights, memory.Memory | memory.Modern) and not hasattr(weights, "weights"):
        raise ValueError("a dense or modern memory has no weight matrix to draw")
    weights = getattr(weights, "weights", weights)
    matrix = np.asarray(weights.dense() if isinstance(weights, dynamics.Operator) else weights, float)
    if matrix.ndim != 2 or not 0 < matrix.size <= _MOST_SQUARES or not np.isfinite(matrix).all():
        raise ValueError(
            f"expected a finite matrix of up to {_MOST_SQUARES:,} entries, got shape {matrix.shape}"
        )
    ax, largest = axes(ax, (5.6, 5.6)), np.abs(matrix).max()
    rows, columns = np.nonzero(matrix)
    values = matrix[rows, columns]
    sides = 0.92 * np.sqrt(np.abs(values) / largest)
    squares = np.stack([columns, rows], axis=1)[:, None] + sides[:, None, None] * _CORNERS
    ax.add_collection(PolyCollection(list(squares), facecolors=np.where(values > 0, "white", "black"), lw=0))
    ax.set(
        xlim=(-0.6, matrix.shape[1] - 0.4), ylim=(len(matrix) - 0.4, -0.6), aspect="equal", facecolor="0.55"
    )
    ax.set(xlabel="from neuron", ylabel="to neuron", title=f"Weights: a full square is {largest:.3g}")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
    return ax


def filmstrip(
    states: Any, *, labels: Sequence[str] | None = None, most: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw binary patterns side by side, a replay, or the steps of one recall made with `trajectory=True`.

    Of more than `most` steps, the first ones and the last are drawn. Patterns are all drawn, `most` a row.
    """
    if most < 1:
        raise ValueError(f"most must be 1 or more, got {most}")
    if isinstance(states, memory.Replay):
        if np.ndim(states.nearest) != 1:
            raise ValueError("a filmstrip needs the replay of one probe")
        states = states.states
    if isinstance(states, memory.Recall):
        states, steps = _steps(states, most)
        labels = steps if labels is None else labels
    frames = np.asarray(states) > 0
    frames = frames[:, None] if frames.ndim == 2 else frames
    if frames.ndim != 3 or not frames.size:
        raise ValueError(f"expected one or more patterns of one or two axes, got shape {frames.shape}")
    if labels is not None and len(labels) != len(frames):
        raise ValueError(f"expected {len(frames)} labels, got {len(labels)}")
    columns, rows = min(len(frames), most), -(-len(frames) // most)
    height = float(np.clip(frames.shape[1] / frames.shape[2], 0.1, 3))
    pitch = height + (0.15 if labels is None else 0.5)
    ax = axes(ax, (max(1.2 * columns, 3.2), 1.05 * rows * pitch + 0.4))
    colours = ListedColormap(["white", INK])
    for index, frame in enumerate(frames):
        left, top = 1.15 * (index % most), pitch * (index // most)
        extent = (left, left + 1, top + height, top)
        ax.imshow(frame, colours, vmin=0, vmax=1, extent=extent, interpolation="nearest")
        ax.plot(*(np.array([left, top]) + (_CORNERS[[0, 1, 2, 3, 0]] + 0.5) * [1, height]).T, "0.6", lw=0.8)
        if labels is not None:
            text = "\n".join(label(line, 16) for line in str(labels[index]).split("\n")[:2])
            ax.text(left + 0.5, top + height + 0.07, text, ha="center", va="top", size=8, **PLAIN)
    ax.set(xlim=(-0.05, 1.15 * columns - 0.1), ylim=(rows * pitch - 0.1, -0.05))
    ax.set_axis_off()
    return ax


def _steps(result: memory.Recall, most: int) -> tuple[np.ndarray, list[str]]:
    if result.trajectory is None or result.energies is None or np.ndim(result.steps):
        raise ValueError("a filmstrip needs the recall of one probe, made with trajectory=True")
    last = int(result.steps)
    steps = np.append(np.arange(min(last, most - 1)), last)
    labels = [f"{f'step {k}' if k else 'probe'}\nE = {float(result.energies[k]):.4g}" for k in steps]
    return np.asarray(result.trajectory[steps]), labels


def capacity(*curves: memory.Capacity, measure: str = "overlap", ax: Axes | None = None) -> Axes:
    """Draw what `memory.capacity` measured, with standard errors, against theory.

    `measure` is "overlap", "stable" or "bit_error". A dotted line marks each rule's theoretical capacity.
    """
    if measure not in _MEASURES:
        raise ValueError(f"there is no measure {measure!r}; choose from {', '.join(_MEASURES)}")
    if not curves:
        raise ValueError("there is no curve to draw")
    ax, end = axes(ax), 1.05 * max(curve.loads.max() for curve in curves)
    for curve in curves:
        values = getattr(curve, measure)
        trials = values.shape[1]
        error = values.std(axis=1) / np.sqrt(max(trials - 1, 1))
        name = f"{curve.rule}, {curve.neurons:,} neurons"
        colour = ax.errorbar(curve.loads, values.mean(axis=1), error, fmt="o-", ms=4, label=name)[
            0
        ].get_color()
        if curve.rule == "hebb" and measure != "stable":
            loads = np.linspace(0, end, 1000)[1:]
            theory = memory.hebb_overlap if measure == "overlap" else memory.hebb_bit_error
            ax.plot(loads, theory(loads), "--", color=colour, lw=1, label="hebb, theory for many neurons")
        elif curve.theory / curve.neurons < end:
            ax.axvline(curve.theory / curve.neurons, color=colour, ls=":", label=f"{curve.rule}, theory")
    ax.set(xlabel="patterns per neuron", ylabel=_MEASURES[measure], xlim=(0, end))
    ax.legend(fontsize=8)
    return ax
