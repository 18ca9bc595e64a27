"""Pictures of networks at work: weights, recall and capacity, phase portraits, and circuits' waveforms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxneuro import dynamics, memory
from jaxneuro._arrays import jit
from jaxneuro.plot._axes import ACCENT, INK, LINE, PLAIN, axes, label, legend

if TYPE_CHECKING:  # a picture of a memory needs no simulator
    from jaxneuro import hardware

_MOST_SQUARES = 512**2
_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_MEASURES = {
    "overlap": "overlap after recall",
    "stable": "share of patterns that are stable",
    "bit_error": "share of bits wrong after one step",
}
_ARROWS = 19
_PATIENCE = 30  # of the slowest time constant at a stable equilibrium
_STEPS = 1000
_NEAR = 0.01  # of the axes
_MARKERS = {
    "STABLE_NODE": ("o", INK),
    "STABLE_FOCUS": ("D", INK),
    "UNSTABLE_NODE": ("o", "white"),
    "UNSTABLE_FOCUS": ("D", "white"),
    "SADDLE": ("X", "white"),
    "MARGINAL": ("s", "0.6"),
}
_MOST_NAMES = 10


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
        expected = f"a finite matrix of up to {_MOST_SQUARES:,} entries"
        raise ValueError(f"expected {expected}, got shape {matrix.shape}")
    ax, largest = axes(ax, (5.6, 5.6)), np.abs(matrix).max()
    rows, columns = np.nonzero(matrix)
    values = matrix[rows, columns]
    sides = 0.92 * np.sqrt(np.abs(values) / largest)
    squares = np.stack([columns, rows], axis=1)[:, None] + sides[:, None, None] * _CORNERS
    ax.add_collection(PolyCollection(list(squares), facecolors=np.where(values > 0, "white", "black"), lw=0))
    ax.set(xlim=(-0.6, matrix.shape[1] - 0.4), ylim=(len(matrix) - 0.4, -0.6))
    ax.set(aspect="equal", facecolor="0.55")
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
        line, *_ = ax.errorbar(curve.loads, values.mean(axis=1), error, fmt="o-", ms=4, label=name)
        colour = line.get_color()
        if curve.rule == "hebb" and measure != "stable":
            loads = np.linspace(0, end, 1000)[1:]
            theory = memory.hebb_overlap if measure == "overlap" else memory.hebb_bit_error
            ax.plot(loads, theory(loads), "--", color=colour, lw=1, label="hebb, theory for many neurons")
        elif curve.theory / curve.neurons < end:
            ax.axvline(curve.theory / curve.neurons, color=colour, ls=":", label=f"{curve.rule}, theory")
    ax.set(xlabel="patterns per neuron", ylabel=_MEASURES[measure], xlim=(0, end))
    ax.legend(fontsize=8)
    return ax


def phase_portrait(
    model: "dynamics.Network | dynamics.CohenGrossberg",
    *,
    limits: Any = None,
    starts: Any = (),
    resolution: int = 120,
    ax: Axes | None = None,
) -> Axes:
    """Draw the vector field, energy contours, equilibria and basins of a two-neuron network.

    A point is left white if it reaches no stable equilibrium. The contours are left out if the weights are
    not symmetric, since the energy then says nothing of the motion.

    Args:
        limits: (low, high) for both axes, or a pair for each; by default, round all the equilibria.
        starts: states from which to draw trajectories.
        resolution: the states simulated along each axis, to find the basins.
    """
    if model.size != 2:
        raise ValueError(f"a phase portrait needs 2 neurons, got {model.size}")
    points = dynamics.equilibria(model)
    velocity: Callable[[Any], Any]
    energy: Callable[[Any], Any]
    if isinstance(model, dynamics.Network):
        velocity, energy = partial(dynamics.velocity, model), partial(dynamics.energy, model)
        general = dynamics.CohenGrossberg.from_network(model)
    else:
        velocity, energy, general = model.velocity, model.energy, model
    starts = np.asarray(starts, float).reshape(-1, 2)
    if limits is None:
        corners = np.concatenate([np.zeros((1, 2)), starts, *(point.v[None] for point in points)])
        margin = max(0.25 * np.ptp(corners, axis=0).max(), float(general.state_unit))
        limits = np.stack([corners.min(axis=0) - margin, corners.max(axis=0) + margin], axis=1)
    limits = np.broadcast_to(np.asarray(limits, float), (2, 2))
    if not (np.isfinite(limits).all() and (limits[:, 0] < limits[:, 1]).all()):
        raise ValueError(f"limits must be finite and rising, got {limits.tolist()}")
    ax, span = axes(ax, (6.2, 6.2)), limits[:, 1] - limits[:, 0]

    def grid(count: int) -> np.ndarray:
        # The offsets differ, to keep the points off the diagonals, where symmetric networks have borders.
        ticks = limits[:, :1] + span[:, None] * (np.arange(count) + np.array([[0.5], [0.47]])) / count
        return np.stack(np.meshgrid(*ticks), axis=-1)

    sinks = [point for point in points if point.stable]
    slowest = max([-1 / point.eigenvalues.real.max() for point in sinks] + [float(general.time_unit)])
    duration, fine = np.float64(_PATIENCE * slowest), grid(resolution)
    if sinks:
        places = np.array([point.v for point in sinks])
        ends = np.asarray(_ends(general, fine.reshape(-1, 2), duration, places, span))
        gaps = np.abs((ends[:, None] - places) / span).max(axis=2)
        basin = np.ma.masked_array(gaps.argmin(axis=1), ~(gaps.min(axis=1) < _NEAR)).reshape(resolution, -1)
        colours = ListedColormap(matplotlib.colormaps["Pastel1"]((np.arange(len(sinks)) + 1) % 8))
        ax.imshow(basin, colours, vmin=-0.5, vmax=len(sinks) - 0.5, extent=limits.ravel(), origin="lower")
    if np.allclose(general.coupling, general.coupling.T, rtol=1e-5, atol=0):
        heights = np.asarray(energy(fine))
        low, high = np.quantile(heights, [0.01, 0.95])
        levels = np.unique(np.linspace(low, high, 12))
        ax.contour(*fine.T.swapaxes(1, 2), heights, levels, colors=LINE, linewidths=0.6, linestyles="-")
        ax.plot([], [], color=LINE, lw=0.6, label="equal energy")
    coarse = grid(_ARROWS)
    arrows = np.asarray(velocity(coarse), float)
    lengths = np.linalg.norm(arrows / span, axis=-1, keepdims=True)
    arrows *= 0.6 / _ARROWS / np.where(lengths > 0, lengths, 1)
    ax.quiver(*coarse.T, *arrows.T, color="0.4", angles="xy", scale_units="xy", scale=1, pivot="mid")
    if len(starts):
        for path in np.asarray(_paths(model, starts, duration, duration * np.linspace(0, 1, 600) ** 2)):
            ax.plot(*path.T, color=ACCENT, lw=1.5, marker="o", markevery=[0], ms=4)
        ax.plot([], [], color=ACCENT, lw=1.5, label="trajectory")
    for kind, (marker, fill) in _MARKERS.items():
        if found := [point.v for point in points if point.kind == dynamics.Kind[kind]]:
            name = kind.lower().replace("_", " ")
            ax.plot(*np.transpose(found), marker, mfc=fill, mec=INK, ms=9, label=name)
    ax.set(xlim=limits[0], ylim=limits[1], xlabel="$v_0$", ylabel="$v_1$", aspect="auto")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=9)
    return ax


@jit
def _ends(model: "dynamics.CohenGrossberg", starts: Any, duration: Any, sinks: Any, span: Any) -> Any:
    """Where each start goes. A run stops close to a sink, and is NaN if it takes too many steps."""
    units: dict[str, Any] = {"time_unit": model.time_unit, "state_unit": model.state_unit}
    options = {"tolerance": 1e-4, "probe": False, "max_steps": _STEPS, **units}
    return jax.vmap(
        lambda v0: dynamics.integrate(_field, v0, duration, (model, sinks, span), until=_arrived, **options)
    )(starts).state


def _field(t: Any, v: Any, args: Any) -> Any:
    return args[0].velocity(v)


def _arrived(t: Any, v: Any, args: Any) -> Any:
    _, sinks, span = args
    return abs((v[None] - sinks) / span[None]).max(axis=1).min() < _NEAR / 2


@jit
def _paths(model: Any, starts: Any, duration: Any, times: Any) -> Any:
    """The states from each start at `times`."""
    simulate = partial(dynamics.simulate, model) if isinstance(model, dynamics.Network) else model.simulate
    run = partial(simulate, save=times, tolerance=1e-4, probe=False)
    return jax.vmap(lambda v0: run(v0, duration))(starts).trajectory


def waveforms(
    run: Any, *, outputs: bool = False, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the node voltages, or the outputs, of a saved `hardware.Run` or ngspice's waveforms.

    Of a netlist's `Signals`, it draws the nodes that have these `names`.
    """
    if run.times is None:
        raise ValueError("the run has no waveforms: simulate it with save=")
    volts = _volts(run, outputs, names if not hasattr(run, "trajectory") else None)
    return _drawn_waveforms(run.times, volts, outputs, names, ax)


def _volts(run: Any, outputs: bool, nodes: Sequence[str] | None) -> np.ndarray:
    if nodes is None and not hasattr(run, "trajectory"):
        raise ValueError("give the names= of the netlist's nodes to draw")
    return np.asarray(run.voltage(list(nodes)) if nodes else run.outputs if outputs else run.trajectory)


def _drawn_waveforms(times: Any, volts: np.ndarray, outputs: bool, names: Any, ax: Axes | None) -> Axes:
    if names is None:
        names = [f"{'o' if outputs else 'n'}{k}" for k in range(volts.shape[1])]
    if len(names) != volts.shape[1]:
        raise ValueError(f"expected {volts.shape[1]} names, got {len(names)}")
    ax = axes(ax)
    lines = ax.plot(np.asarray(times), volts, linewidth=1.2)
    if len(lines) <= _MOST_NAMES:
        legend(ax, lines, names, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set_ylabel("outputs" if outputs else "node voltages")
    return _in_si_units(ax)


def beside_spice(
    run: "hardware.Run | hardware.Signals",
    spice: "hardware.Waveforms",
    *,
    outputs: bool = False,
    names: Sequence[str] | None = None,
) -> Figure:
    """A saved run, ngspice's waveforms and their largest difference, side by side on a new figure."""
    figure, (ours, theirs, apart) = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    waveforms(run, outputs=outputs, names=names, ax=ours).set_title("jaxneuro")
    nodes = None if hasattr(run, "trajectory") else names
    _drawn_waveforms(spice.times, _volts(spice, outputs, nodes), outputs, None, theirs)
    theirs.set(title="ngspice", ylabel="", ylim=ours.get_ylim())
    theirs.tick_params(labelleft=False)
    if repeated := theirs.get_legend():
        repeated.remove()
    difference = np.abs(_volts(run, outputs, nodes) - _volts(spice.at(run.times), outputs, nodes)).max(axis=1)
    apart.plot(np.asarray(run.times), difference, color=ACCENT, linewidth=1)
    _in_si_units(apart).set(title="largest difference", ylim=(0, None))
    return figure


def _in_si_units(ax: Axes) -> Axes:
    ax.xaxis.set_major_formatter(EngFormatter("s"))
    ax.yaxis.set_major_formatter(EngFormatter("V"))
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel("time")
    ax.margins(x=0)
    return ax
