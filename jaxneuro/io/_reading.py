"""How a file was read, for its user to check; and the wording that readers share."""

import dataclasses
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jaxneuro._files import option


def listed(names: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(str(name)[:30] for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def check_choice(keyword: str, value: object, choices: Sequence[str]) -> None:
    """Raise `ValueError` unless an option is None or one of its choices."""
    if value is not None and value not in choices:
        allowed = " or ".join(choices) if len(choices) == 2 else f"one of {', '.join(choices)}"
        raise ValueError(f"{option(keyword)} must be {allowed}, got {value!r}")


def loosely(name: str) -> str:
    """A name without what may differ when it is typed twice: letter case, letter width and a full stop."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


class Twins(NamedTuple):
    """Two names that may be meant as one."""

    earlier: str
    later: str
    difference: str


def first_twins(names: Iterable[str]) -> Twins | None:
    spellings: dict[str, str] = {}
    for name in names:
        if (earlier := spellings.setdefault(loosely(name), name)) != name:
            return Twins(
                earlier, name, "letter case" if earlier.casefold() == name.casefold() else "spelling"
            )
    return None


def note_of_twins(names: Iterable[str], things: str) -> list[str]:
    twins = first_twins(names)
    return (
        [f"{twins.difference} tells {things} apart, as {twins.earlier[:30]} and {twins.later[:30]}"]
        if twins
        else []
    )


@dataclasses.dataclass
class Reading:
    """What a reader made of a file. `str` gives it as one line."""

    format: str
    rows: int
    """The rows, cities or entries that were used."""
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The columns that played each part."""
    left_out: list[str] = dataclasses.field(default_factory=list)
    """The columns that played none."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """The lines that were passed over, and whatever was assumed."""

    def __str__(self) -> str:
        parts = [f"{part}: {listed(names)}" for part, names in self.columns.items()]
        if self.left_out:
            parts.append(f"left out: {listed(self.left_out)}")
        return "; ".join([f"Read {counted(self.rows, 'row')} as {self.format}", *parts, *self.notes])


Report = Callable[[Reading], object] | None
