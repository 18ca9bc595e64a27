"""Pictures of learning: curves, decision regions, fits, prototypes and feature maps."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxneuro import competitive, feedforward
from jaxneuro.plot._axes import ACCENT, INK, LINE, PLAIN, axes, label, legend

_MOST_POINTS = 5000
_MOST_NAMED = 20
_PIXELS = 240  # along each side of the decision regions


def _colours(count: int) -> np.ndarray:
    palette = matplotlib.colormaps["tab10" if count <= 10 else "tab20"]
    return palette(np.arange(count) % palette.N)


def _thinned(rows: int) -> Any:
    """The rows to draw, of more than a picture can show."""
    return slice(None) if rows <= _MOST_POINTS else np.random.default_rng(0).choice(rows, _MOST_POINTS, False)


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any]) -> None:
    if len(handles) <= _MOST_NAMED:
        legend(ax, handles, names, fontsize="small")


def _name_axes(ax: Axes, across: str, up: str) -> None:
    ax.set_xlabel(label(across, 60), **PLAIN)
    ax.set_ylabel(label(up, 60), **PLAIN)


def _names(model: Any, field: str, default: Sequence[str]) -> Sequence[str]:
    names = getattr(model, field, None)
    return default if not names else names if model.headed else [f"column {name}" for name in names]


def learning_curve(
    losses: Any, validation_losses: Any = None, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Loss against epoch, for one history or any stack of them, or for the result of training."""
    if hasattr(losses, "losses"):
        losses, validation_losses = losses.losses, losses.validation_losses
    ax, curves = axes(ax), np.asarray(losses, float).reshape(-1, np.shape(losses)[-1])
    epochs = np.arange(1, curves.shape[1] + 1)
    style = {} if names is not None else {"color": LINE, "alpha": max(0.15, len(curves) ** -0.3)}
    lines = ax.plot(epochs, curves.T, linewidth=1.3, **style)  # type: ignore[arg-type]
    if validation_losses is not None:
        held = ax.plot(epochs, np.reshape(validation_losses, curves.shape).T, color=ACCENT, linewidth=1)
        if not names:
            lines, names = lines[:1], ["training"]
        lines, names = [*lines, held[0]], [*names, "validation"]
    if names is not None:
        _legend(ax, lines, names)
    finite = curves[np.isfinite(curves)]
    if finite.size and finite.min() > 0:
        ax.set_yscale("log")
        top = 100 * np.nanmedian(curves[:, 0])
        if finite.min() < top < finite.max():  # a diverging run would flatten the rest
            ax.set_ylim(finite.min() / 2, top)
    ax.set(xlabel="epoch", ylabel="loss")
    return ax


def decision_regions(
    model: Any, x: Any, y: Any = None, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Colour the plane by the class that a network or `Model` of two inputs gives, under the points `x`.

    The largest output wins. One output is cut at `threshold`, by default midway between the classes in `y`.
    """
    ax, x = axes(ax), np.asarray(x, float)
    if x.ndim != 2 or x.shape[1] != 2:
        raise ValueError(f"decision regions need points of two inputs, got shape {x.shape}")
    margin = np.where(np.ptp(x, axis=0) > 0, 0.1 * np.ptp(x, axis=0), 1)
    across, up = np.linspace(x.min(axis=0) - margin, x.max(axis=0) + margin, _PIXELS).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    y = None if y is None else np.reshape(y, (len(x), -1))
    y = None if y is None else y[:, 0] if y.shape[1] == 1 else y.argmax(axis=1)
    if getattr(model, "labels", None):
        classes, regions = list(model.labels), model.probabilities(grid).argmax(axis=1)
    elif (outputs := np.asarray(model(grid)).reshape(len(grid), -1)).shape[1] > 1:
        classes, regions = list(range(outputs.shape[1])), outputs.argmax(axis=1)
    else:
        classes = [0, 1] if y is None or y.min() == y.max() else [y.min().item(), y.max().item()]
        regions = (outputs[:, 0] >= (sum(classes) / 2 if threshold is None else threshold)).astype(int)
    colours = _colours(len(classes))
    extent = (across[0], across[-1], up[0], up[-1])
    image = colours[regions.reshape(_PIXELS, _PIXELS)]
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", alpha=0.25)
    shown, colour_of = _thinned(len(x)), dict(zip(classes, colours, strict=True))
    fills: Any = INK if y is None else [colour_of.get(name, (0, 0, 0, 1)) for name in y[shown].tolist()]
    ax.scatter(x[shown, 0], x[shown, 1], color=fills, s=26, edgecolors="white", linewidths=0.5)
    _legend(ax, [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours], classes)
    _name_axes(ax, *_names(model, "inputs", ["x₁", "x₂"]))
    return ax


def fit(model: Any, x: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """A network or `Model` against its data.

    One input gives a curve through the points, and more give predictions against targets. A classifier
    gives its decision regions if it has two inputs, and otherwise a count of predicted against true classes.
    """
    ax, x = axes(ax), np.asarray(x, float).reshape(len(x), -1)
    if getattr(model, "labels", None):
        return decision_regions(model, x, y, ax=ax) if x.shape[1] == 2 else _confusion(model, x, y, ax)

    def outputs(x: np.ndarray) -> np.ndarray:
        predict = model.predict if isinstance(model, feedforward.Model) else model
        return np.reshape(predict(x), (len(x), -1))

    shown = _thinned(len(x))
    x, y = x[shown], None if y is None else np.asarray(y, float).reshape(len(x), -1)[shown]
    predicted = outputs(x)
    count = predicted.shape[1]
    names = _names(model, "targets", [f"y{k + 1}" for k in range(count)] if count > 1 else ["y"])
    what, colours = names[0] if len(names) == 1 else "value", _colours(len(names))
    if x.shape[1] == 1:
        dense = np.linspace(x.min(axis=0), x.max(axis=0), 400)
        for curve, colour in zip(outputs(dense).T, colours, strict=True):
            ax.plot(dense[:, 0], curve, color=colour)
        across, up, titles = x, predicted if y is None else y, (_names(model, "inputs", ["x"])[0], what)
    elif y is None:
        across, up, titles = np.arange(1, len(x) + 1)[:, None], predicted, ("row", f"predicted {what}")
    else:
        ax.plot([y.min(), y.max()], [y.min(), y.max()], color=INK, linewidth=0.8)
        across, up, titles = y, predicted, (what, f"predicted {what}")
    points = zip(np.broadcast_to(across, up.shape).T, up.T, colours, strict=True)
    dots = [ax.scatter(a, b, color=colour, s=14, alpha=0.6, linewidths=0) for a, b, colour in points]
    if len(names) > 1:
        _legend(ax, dots, names)
    _name_axes(ax, *titles)
    return ax


def _confusion(model: feedforward.Model, x: np.ndarray, y: Any, ax: Axes) -> Axes:
    known = list(model.labels or ())
    truth = ["unknown"] * len(x) if y is None else np.ravel(y).tolist()
    rows = {name: k for k, name in enumerate(dict.fromkeys(truth if y is None else known + truth))}
    counts = np.zeros((len(rows), len(known)), int)
    np.add.at(counts, ([rows[name] for name in truth], model.probabilities(x).argmax(axis=1)), 1)
    ax.imshow(counts, cmap="Blues", aspect="auto", vmin=0)
    if max(counts.shape) <= _MOST_NAMED:
        ax.set_xticks(range(len(known)), [label(name, 12) for name in known], **PLAIN)
        ax.set_yticks(range(len(rows)), [label(name, 12) for name in rows], **PLAIN)
        for row, column in np.argwhere(counts):
            shade = "white" if 2 * counts[row, column] > counts.max() else INK
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=shade, size=8)
    _name_axes(ax, "predicted class", "true class")
    return ax


def prototypes(
    path: Any, data: Any, labels: Any = None, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """The paths (epochs, units, features) of prototypes among the data, or those of a `Clustering`.

    More than two features are shown along the two principal directions of the data, scaled by its ranges.
    """
    if isinstance(path, competitive.Clustering):
        path, labels = path.path, path.labels if labels is None else labels
    ax, path, data = axes(ax), np.asarray(path, float), np.asarray(data, float).reshape(len(data), -1)
    path, shown = path[None] if path.ndim == 2 else path, _thinned(len(data))
    data, titles = data[shown], [*(names or ["x₁", "x₂"][: data.shape[1]]), ""]
    if data.shape[1] > 2:
        centre, ranges = data.mean(axis=0), np.where(np.ptp(data, axis=0) > 0, np.ptp(data, axis=0), 1)
        plane = np.linalg.svd((data - centre) / ranges, full_matrices=False)[2][:2] / ranges
        data, path = (data - centre) @ plane.T, (path - centre) @ plane.T
        titles = ["first principal direction", "second principal direction"]
    data, path = (np.concatenate([a, 0 * a], axis=-1)[..., :2] for a in (data, path))
    colours = _colours(path.shape[1])
    fills: Any = "grey" if labels is None else colours[np.asarray(labels)[shown]]
    ax.scatter(data[:, 0], data[:, 1], color=fills, s=12, alpha=0.4, linewidths=0)
    ax.plot(path[..., 0], path[..., 1], ".-", color=INK, linewidth=0.9, markersize=3)
    ax.scatter(path[-1, :, 0], path[-1, :, 1], color=colours, marker="*", s=220, edgecolors=INK, zorder=3)
    _name_axes(ax, *titles[:2])
    return ax


def u_matrix(weights: Any, *, ax: Axes | None = None) -> Axes:
    """The U-matrix of a `FeatureMap`, or of its weights: dark ridges separate the clusters."""
    ax, weights = axes(ax, (5.6, 4.6)), np.asarray(getattr(weights, "weights", weights), float)
    image = ax.imshow(competitive.u_matrix(weights), cmap="bone_r")
    ax.figure.colorbar(image, ax=ax, label="mean distance to the neighbours")
    ax.locator_params(integer=True)
    ax.set(xlabel="column", ylabel="row")
    return ax
