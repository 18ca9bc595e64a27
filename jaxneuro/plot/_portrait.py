"""The phase portrait of two neurons."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from jaxneuro import dynamics
from jaxneuro._arrays import jit
from jaxneuro.dynamics import Kind
from jaxneuro.plot._axes import ACCENT, INK, LINE, axes

_ARROWS = 19
_PATIENCE = 30  # of the slowest time constant at a stable equilibrium
_STEPS = 1000
_NEAR = 0.01  # of the axes
_MARKERS = {
    Kind.STABLE_NODE: ("o", INK),
    Kind.STABLE_FOCUS: ("D", INK),
    Kind.UNSTABLE_NODE: ("o", "white"),
    Kind.UNSTABLE_FOCUS: ("D", "white"),
    Kind.SADDLE: ("X", "white"),
    Kind.MARGINAL: ("s", "0.6"),
}


def phase_portrait(
    model: dynamics.Network | dynamics.CohenGrossberg,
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
        if found := [point.v for point in points if point.kind == kind]:
            name = kind.name.lower().replace("_", " ")
            ax.plot(*np.transpose(found), marker, mfc=fill, mec=INK, ms=9, label=name)
    ax.set(xlim=limits[0], ylim=limits[1], xlabel="$v_0$", ylabel="$v_1$", aspect="auto")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=9)
    return ax


@jit
def _ends(model: dynamics.CohenGrossberg, starts: Any, duration: Any, sinks: Any, span: Any) -> Any:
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
    return jax.vmap(lambda v0: simulate(v0, duration, save=times, tolerance=1e-4, probe=False))(
        starts
    ).trajectory
