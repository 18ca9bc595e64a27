"""What all figures share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from jaxneuro._units import printable

LINE, ACCENT, INK = "#2a6fbb", "#d1495b", "#222222"

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text options that keep users' words, with their $ and \\, as they are."""


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    """`ax`, or the axes of a new figure."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def label(text: object, most: int) -> str:
    """The first `most` characters of users' text."""
    return printable(str(text)[:most])


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], most: int = 30, **options: Any) -> None:
    """A legend of users' names, of which matplotlib would hide any that starts with an underscore."""
    texts = ax.legend(handles, [""] * len(handles), **options).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set(text=label(name, most), **PLAIN)
