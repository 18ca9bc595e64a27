"""Draws the flip-flop with the values of its design."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from design import bench
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxneuro.hardware import Circuit

sys.path.append(str(Path(__file__).parent.parent))
from _bench import save, si

INK = {"color": "#222222", "linewidth": 1.3}


def wire(ax: Axes, *points: tuple[float, float]) -> None:
    ax.plot(*np.transpose(points), **INK)


def resistor(ax: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    a, b = complex(*start), complex(*end)
    zigzag = np.array([-6, -5 + 2j, -3 - 2j, -1 + 2j, 1 - 2j, 3 + 2j, 5 - 2j, 6]) * 0.065
    points = np.array([a, *((a + b) / 2 + zigzag * (b - a) / abs(b - a)), b])
    ax.plot(points.real, points.imag, **INK)


def neuron(ax: Axes, circuit: Circuit, k: int, y: float) -> None:
    """Synapse, input, leak, capacitor and amplifier, from left to right along the height `y`."""
    resistor(ax, (0, y), (1.6, y))
    ax.text(0.8, y + 0.25, si(1 / circuit.inverted[k, 1 - k], "Ω"), ha="center")
    wire(ax, (1.6, y), (6.6, y))
    ax.text(6.1, y + 0.15, f"n{k}", ha="center")
    for x in 2.0, 3.5, 5.1:
        ax.plot(x, y, "o", markersize=4, **INK)
        for depth, half in (1.3, 0.2), (1.39, 0.13), (1.48, 0.05):
            wire(ax, (x - half, y - depth), (x + half, y - depth))
    wire(ax, (2, y), (2, y - 0.35))
    wire(ax, (2, y - 0.95), (2, y - 1.3))
    ax.add_patch(plt.Circle((2, y - 0.65), 0.3, fill=False, **INK))
    ax.arrow(2, y - 0.83, 0, 0.22, head_width=0.1, **INK)
    ax.text(1.6, y - 0.65, ("set", "reset")[k], ha="right", va="center")
    resistor(ax, (3.5, y), (3.5, y - 1.3))
    ax.text(3.75, y - 0.65, si(1 / circuit.leak[k], "Ω"), va="center")
    for lead, plate in (y, y - 0.57), (y - 1.3, y - 0.73):
        wire(ax, (5.1, lead), (5.1, plate), (4.85, plate), (5.35, plate))
    ax.text(5.45, y - 0.65, si(circuit.capacitance[k], "F"), va="center")
    wire(ax, (6.6, y - 0.65), (6.6, y + 0.65), (7.9, y), (6.6, y - 0.65))
    ax.text(6.68, y, f"×{circuit.gain[k] * circuit.swing[k]:.3g}", va="center")
    wire(ax, (7.3, y + 0.3), (8.3, y + 0.3))
    ax.text(8.35, y + 0.3, f"o{k}: {('Q', 'not Q')[k]}", va="center")
    ax.add_patch(plt.Circle((7.36, y - 0.36), 0.08, fill=False, **INK))
    ax.text(7.8, y - 0.66, f"i{k}")


def draw(circuit: Circuit) -> Figure:
    figure, ax = plt.subplots(figsize=(7.5, 4.4), layout="constrained")
    ax.set(aspect="equal", xlim=(-0.8, 9.8))
    ax.set_axis_off()
    neuron(ax, circuit, 0, 3.3)
    neuron(ax, circuit, 1, 0)
    wire(ax, (7.44, 2.94), (8.4, 2.94), (8.4, 1.3), (0, 1.3), (0, 0))
    wire(ax, (7.44, -0.36), (8.4, -0.36), (8.4, -1.9), (-0.6, -1.9), (-0.6, 3.3), (0, 3.3))
    return figure


if __name__ == "__main__":
    save(draw(bench().circuit), Path(__file__).with_name("schematic.png"))
