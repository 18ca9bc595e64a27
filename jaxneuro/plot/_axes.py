"""What all figures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

LINE, ACCENT, INK = "#2a6fbb", "#d1495b", "#222222"

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text options that keep users' words, with their $ and \\, as they are."""


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    """`ax`, or the axes of a new figure."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def label(text: str, most: int) -> str:
    """The first `most` characters of users' text, without control characters, which spoil an SVG file."""
    return "".join(character if character.isprintable() else " " for character in text[:most])
