"""Values as the users of `jaxneuro spice` type them."""

import re
from collections.abc import Sequence
from typing import Any

import typer

_DIGITS = r"([-+]?(?:\d+(?:\.\d*)?|\.\d+))(?:e([-+]?\d+))?"
_POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "%": -2, "": 0, "k": 3, "meg": 6, "g": 9}
_UNITS = {"VOLTS": "v", "SECONDS": "s", "OHMS": "ohms?|ω", "HERTZ": "hz", "VOLTS/S": "v/s", "SHARE": ""}


def _parsed(text: str, unit: str) -> float:
    """A number as SPICE users write it, such as 4.7k, 10us or 5%."""
    prefixes = "%" if unit == "SHARE" else "meg|[fpnuμmkg]"
    found = re.fullmatch(rf"{_DIGITS} ?({prefixes}|)(?:{_UNITS[unit]})?", text.strip().casefold())
    if found is None:
        example = "0.05 or 5%" if unit == "SHARE" else "0.5, 2e-3, 10u or 4.7k"
        raise ValueError(f"expected a number such as {example}, got {text!r}")
    if found[3] == "m" and "M" in text.replace("OHM", ""):
        raise ValueError(f"SPICE reads the M of {text!r} as milli: write Meg for mega, or m for milli")
    return float(f"{found[1]}e{int(found[2] or 0) + _POWERS[found[3]]}")


def quantity(unit: str, text: str) -> Any:
    """An option that takes one such number, with the help `text`."""

    def parse(word: str) -> float:
        try:
            return _parsed(word, unit)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(metavar=unit, help=text, parser=parse)


def quantities(option: str, words: Sequence[str], unit: str) -> list[float]:
    try:
        return [_parsed(word, unit) for word in words]
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None


def start_voltages(text: str, size: int) -> list[float]:
    values = quantities("--start", re.split(r"[,;\s]+", text.strip()), "VOLTS")
    if len(values) not in (1, size):
        raise ValueError(f"--start must give one voltage or {size}, got {len(values)}")
    return values * (size // len(values))
