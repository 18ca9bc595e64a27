"""Quantities as people read them."""

import math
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
