"""Pictures of circuits' waveforms."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxneuro import hardware
from jaxneuro.plot._axes import ACCENT, PLAIN, axes, label

_MOST_NAMES = 10


def waveforms(
    run: Any, *, outputs: bool = False, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the node voltages, or the outputs, of a saved `hardware.Run` or ngspice's waveforms."""
    if run.times is None:
        raise ValueError("the run has no waveforms: simulate it with save=")
    volts = np.asarray(run.outputs if outputs else run.trajectory)
    if names is None:
        names = [f"{'o' if outputs else 'n'}{k}" for k in range(volts.shape[1])]
    if len(names) != volts.shape[1]:
        raise ValueError(f"expected {volts.shape[1]} names, got {len(names)}")
    ax = axes(ax)
    lines = ax.plot(np.asarray(run.times), volts, linewidth=1.2)
    if len(lines) <= _MOST_NAMES:
        labels = [label(str(name), 30) for name in names]
        legend = ax.legend(lines, labels, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text in legend.get_texts():
            text.set(**PLAIN)
    ax.set_ylabel("outputs" if outputs else "node voltages")
    return _in_si_units(ax)


def beside_spice(
    run: hardware.Run, spice: hardware.Waveforms, *, outputs: bool = False, names: Sequence[str] | None = None
) -> Figure:
    """A saved run, ngspice's waveforms and their largest difference, side by side on a new figure."""
    figure, (ours, theirs, apart) = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    waveforms(run, outputs=outputs, names=names, ax=ours).set_title("jaxneuro")
    waveforms(spice, outputs=outputs, ax=theirs).set(title="ngspice", ylabel="", ylim=ours.get_ylim())
    theirs.tick_params(labelleft=False)
    if legend := theirs.get_legend():
        legend.remove()
    field = "outputs" if outputs else "trajectory"
    difference = np.abs(getattr(run, field) - getattr(spice.at(run.times), field)).max(axis=1)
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
