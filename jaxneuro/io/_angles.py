"""Latitudes and longitudes as people write them: -3.7, 3.7° W or 3°42'W."""

import math
import re
from collections.abc import Sequence

import numpy as np

from jaxneuro.io._table import Table

AXES = ("latitude", "longitude")
HEMISPHERES = [
    {word: sign for side, sign in sides for word in (side[0], side, f"{side}ern")}
    for sides in ([("north", 1), ("south", -1)], [("east", 1), ("west", -1)])
]
LIMITS = (90, 360)
_PART = r"(\d+(?:[.,]\d+)?)"
_ANGLE = re.compile(
    rf"""([a-z]*)\s*([-+−]?){_PART}(?:[°º˚:\s]+{_PART}(?:['′’:\s]+{_PART})?)?[°º˚'"′″’”\s]*([a-z]*)""",
    re.ASCII,
)


def degrees(text: str, axis: int) -> float:
    """The signed degrees of a latitude (axis 0) or a longitude, or a `ValueError`."""
    try:
        value = float(text.replace(",", "."))  # no angle has thousands to group
    except ValueError:
        value = _spelled_out(text, axis)
    if not abs(value) <= LIMITS[axis]:
        shown = text if math.isfinite(value) else repr(text[:40])
        raise ValueError(f"{shown} is no {AXES[axis]} in degrees" if text.strip() else "the cell is empty")
    return value


def _spelled_out(text: str, axis: int) -> float:
    if (found := _ANGLE.fullmatch(text.lower().strip())) is None:
        return math.nan
    before, sign, *parts, after = found.groups("0")
    whole, minutes, seconds = (float(part.replace(",", ".")) for part in parts)
    side = HEMISPHERES[axis].get(before + after) if before or after else 0
    negative = sign in ("-", "−")
    divided = minutes < 60 and seconds <= 60 and (whole.is_integer() or not minutes)
    if side is None or not divided or (negative and side > 0):
        return math.nan
    return (whole + minutes / 60 + seconds / 3600) * (-1 if negative or side < 0 else 1)


def read_degrees(table: Table, columns: Sequence[int], axis: int) -> np.ndarray:
    """The angles in one column, or spread over several, such as degrees, minutes and hemisphere."""
    values = np.empty(table.height)
    for row, cells in enumerate(zip(*map(table.column, columns), strict=True)):
        try:
            values[row] = degrees(" ".join(cells), axis)
        except ValueError as error:
            raise table.error(row, columns[0], f"{error}{table.advice(row)}") from None
    return values
