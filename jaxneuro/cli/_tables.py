"""What the commands that read tables of patterns share."""

import enum
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import feedforward

TableFile = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or whitespace-separated table.")]
Inputs = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Use only these columns as inputs.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave these columns out.")]
Categories = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Take these columns as categories, even if numbers."),
]


class Gaps(enum.StrEnum):
    drop = "drop"
    fill = "fill"


Missing = Annotated[Gaps | None, typer.Option(help="Drop incomplete rows, or fill their gaps with means.")]


def whole_numbers(text: str, option: str, example: str) -> tuple[int, ...]:
    parts = text.lower().replace("x", " ").replace("×", " ").replace(",", " ").replace(":", " ").split()
    if not parts or not all(map(str.isdecimal, parts)):
        raise ValueError(f"{option} takes whole numbers, such as {example}; got {text!r}")
    return tuple(map(int, parts))


def listed(names: Sequence[Any]) -> str:
    shown = ", ".join(_shell.printable(str(name))[:30] for name in names[:8])
    return shown if len(names) <= 8 else f"{shown} and {len(names) - 8:,} more"


def errors(model: "feedforward.Model", predictions: Any, targets: Any) -> dict[str, float]:
    from jaxneuro import metrics

    measures = [metrics.accuracy] if model.labels else [metrics.sse, metrics.rmse, metrics.max_error]
    return {measure.__name__: float(measure(predictions, targets)) for measure in measures}


def describe(errors: dict[str, float]) -> str:
    if "accuracy" in errors:
        return f"accuracy {errors['accuracy']:.1%}"
    return f"SSE {errors['sse']:.5g}, RMSE {errors['rmse']:.5g}, maximum error {errors['max_error']:.5g}"
