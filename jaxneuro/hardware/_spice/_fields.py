"""The words and numbers of a flat card, and the named values that they become."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxneuro.hardware._nodal._schematic import ZERO, Product, Schematic, Value

_WORD = re.compile(r"[^\s()\[\],=]+|=")
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))(?:e([-+]?\d+))?(meg|mil|[tgkmunpf]|)([a-z]*)(\d*)")
_POWERS = {"t": 12, "g": 9, "meg": 6, "k": 3, "": 0, "m": -3, "u": -6, "mil": -6, "n": -9, "p": -12, "f": -15}


class Word(NamedTuple):
    text: str
    line: int
    start: int

    @property
    def is_number(self) -> bool:
        return _NUMBER.fullmatch(self.text) is not None

    @property
    def number(self) -> float:
        """Letters after the prefix are a unit."""
        if not (found := _NUMBER.fullmatch(self.text)):
            raise ValueError(f"expected a number, got {self.text[:40]!r}")
        if found[5]:
            meant = f"{found[1]}.{found[5]}{found[3]}"
            raise ValueError(f"ngspice would drop the last digits of {self.text!r}: write it as {meant}")
        value = float(f"{found[1]}e{int(found[2] or 0) + _POWERS[found[3]]}")
        value *= 25.4 if found[3] == "mil" else 1
        if not math.isfinite(value):
            raise ValueError(f"{self.text[:40]!r} is too large")
        return value


def words_of(text: str, line: int) -> list[Word]:
    return [Word(found[0], line, found.start()) for found in _WORD.finditer(text)]


def split_settings(words: list[Word]) -> tuple[list[Word], dict[str, Word]]:
    """The words that stand alone, and those of the form name=value."""
    signs = [k for k, word in enumerate(words) if word.text == "="]
    if signs and not 0 < signs[0] <= signs[-1] < len(words) - 1:
        raise ValueError("an = needs a name before it and a value after it")
    taken = {k + side for k in signs for side in (-1, 0, 1)}
    alone = [word for k, word in enumerate(words) if k not in taken]
    return alone, {words[k - 1].text: words[k + 1] for k in signs}


def value_of(schematic: Schematic, name: str, word: Word, *, positive: bool = False) -> Product:
    """The netlist's value of this name, which is the number in `word`."""
    if (value := schematic.values.get(name)) is None:
        span = word.line, word.start, word.start + len(word.text)
        value = schematic.values[name] = Value(len(schematic.values), word.number, positive, *span)
    if (value.line, value.start) != (word.line, word.start):
        raise ValueError(f"two numbers would have the name {name!r}: rename one of their parts or models")
    if value.positive and not value.nominal > 0:
        raise ValueError(f"{name} must be positive, got {word.text}")
    return Product(1.0, ((value, 1),))


class Settings:
    """The parameters of a part or of a model. Each becomes a value of the netlist when it is first read."""

    def __init__(self, schematic: Schematic, owner: str, words: dict[str, Word]) -> None:
        self.schematic, self.owner, self.words = schematic, owner, words

    def only(self, known: Iterable[str], **aliases: str) -> "Settings":
        """Refuse any other parameter."""
        words = {aliases.get(name, name): word for name, word in self.words.items()}
        if unknown := sorted(words.keys() - set(known)):
            raise ValueError(f"the parameter {unknown[0]!r} of {self.owner} is not modelled")
        return Settings(self.schematic, self.owner, words)

    def __contains__(self, name: str) -> bool:
        """Whether it is given and not zero, which to SPICE is absent."""
        return name in self.words and self.words[name].number != 0

    def __call__(self, name: str, default: Any = None, *, positive: bool = False) -> Product:
        if name not in self.words and default is None:
            raise ValueError(f"{self.owner} needs {name}=")
        if name not in self.words:
            return default if isinstance(default, Product) else Product(default)
        return value_of(self.schematic, f"{self.owner}.{name}", self.words[name], positive=positive)

    def fixed(self, name: str, default: float) -> float:
        """One that decides the circuit's form, and so is no value."""
        return self.words[name].number if name in self.words else default

    def needs(self, **values: float) -> None:
        for name, value in values.items():
            if self.fixed(name, value) != value:
                given = f"{name}={self.words[name].text}"
                raise ValueError(f"{given} of {self.owner} is not modelled; only {value:g} is")

    def optional(self, name: str) -> Product:
        """A positive one, or zero if it is absent."""
        return self(name, positive=True) if name in self else ZERO

    def given(self, names: str, factor: Any = 1.0) -> dict[str, Product]:
        """Those of the `names` that are present, each times the `factor`."""
        return {name: self(name, positive=True) * factor for name in names.split() if name in self}
