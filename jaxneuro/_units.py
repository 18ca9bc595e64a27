"""Quantities, counts, lists and users' text as people read them."""

import math
from collections.abc import Sequence
from typing import Any


def engineering(value: Any, unit: str) -> str:
    """Four figures with an SI prefix; never for SPICE, where M is milli.

    Examples:
        >>> engineering(4.7e6, "Ω"), engineering(0.99999e-3, "s"), engineering(math.inf, "J")
        ('4.7 MΩ', '1 ms', 'inf J')
    """
    from matplotlib.ticker import EngFormatter  # slow to import

    value = float(f"{float(value):.4g}")
    if not math.isfinite(value):
        return f"{value} {unit}"
    return EngFormatter(unit)(value).replace("\N{MINUS SIGN}", "-")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 12, width: int | None = 30) -> str:
    """The first `most` names, each cut to `width` characters, and a count of the rest."""
    shown = ", ".join(str(name)[:width] for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def printable(text: object) -> str:
    """`text` on one line, without the control characters that a terminal obeys and that spoil an SVG file."""
    return "".join(character if character.isprintable() else " " for character in str(text))
