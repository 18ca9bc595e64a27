"""How a file was read, for its user to check; and the wording that readers share."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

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


def case_twins(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two of some distinct names that differ only in letter case."""
    spellings: dict[str, str] = {}
    for name in names:
        if (earlier := spellings.setdefault(name.casefold(), name)) != name:
            return earlier, name
    return None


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
