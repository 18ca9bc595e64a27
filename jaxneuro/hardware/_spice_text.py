"""Numbers, users' words and long lines, as SPICE reads them."""

import math
import textwrap
from typing import Any

import numpy as np

_LONGEST_LABEL = 200


def label(text: Any) -> str:
    """Users' text on one line. A final backslash would join the next line to it."""
    return "".join(c if c.isprintable() and c != "\\" else " " for c in str(text)[:_LONGEST_LABEL]).strip()


def number(value: Any) -> str:
    """Digits and an exponent, never a suffix: SPICE reads M as milli. Rounding error is left out."""
    (text,) = numbers(value)
    return text


def numbers(values: Any) -> list[str]:
    """`number` for each of many."""
    values = np.ravel(np.asarray(values))
    digits, rounding = (8, 3e-7) if values.dtype == np.float32 else (12, 1e-13)

    def written(value: float) -> str:
        short = float(f"{value:.5g}")
        return f"{short + 0:.6g}" if math.isclose(short, value, rel_tol=rounding) else f"{value:.{digits}g}"

    return [written(value) for value in values.tolist()]


def wrapped(head: str, words: list[str]) -> list[str]:
    return textwrap.wrap(
        " ".join([head, *words]), 100, subsequent_indent="+ ", break_long_words=False, break_on_hyphens=False
    )
