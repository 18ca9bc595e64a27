"""Reading pictures for `store` and `recall`, and saying how they were read."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import io

_MOST_LISTED = 4


class Pictures:
    """Reads pictures at one size, or each at its own, and keeps an account of them."""

    def __init__(self, shape: tuple[int, int] | None, encoding: str) -> None:
        self._shape, self._encoding = shape, encoding
        self._readings: list[dict[str, Any]] = []

    def read(self, path: Path) -> "io.Bitmap":
        from jaxneuro import io

        return io.read_bitmap(
            path,
            self._shape,
            encoding=self._encoding,
            explain=lambda reading: self._readings.append({"file": str(path), **reading}),
        )

    def as_json(self) -> dict[str, Any]:
        return {"files": self._readings, "summary": self.as_line()}

    def as_line(self) -> str:
        """One line on all that has been read."""
        kinds = Counter((each["kind"], each["width"], each["height"], each["ink"]) for each in self._readings)
        parts = [
            f"{count:,} {kind}{'s' * (count > 1)} of {width}x{height} with {ink} as ink"
            for (kind, width, height, ink), count in kinds.items()
        ]
        line = f"Read {_listed(parts)}"
        if self._shape is not None:
            line += f", scaled to {self._shape[1]}x{self._shape[0]}"
        if omitted := [f"{part} of {each['file']}" for each in self._readings for part in each["left_out"]]:
            line += f"; left out {_listed(omitted)}"
        return _shell.printable(line)


def _listed(parts: list[str]) -> str:
    more = len(parts) - _MOST_LISTED
    return ", ".join(parts[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)
