"""The options that say how to read a file, and the line that says how it was read."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import io

Encoding = Annotated[str, typer.Option(metavar="NAME", help="The file's encoding, such as cp1252 or utf-16.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row names the columns, if in doubt."),
]
Decimal = Annotated[str | None, typer.Option(metavar="MARK", help="point or comma, if 1.270 is in doubt.")]
Skip = Annotated[str | None, typer.Option(metavar="LINES", help="Leave out these lines, such as 2 or 1-3,7.")]


def column(option: str, holds: str) -> Any:
    return typer.Option(option, metavar="COLUMN", help=f"The column of {holds}: a name, or a number from 1.")


def as_line(reading: "io.Reading") -> str:
    return _shell.printable(str(reading))


def as_json(reading: "io.Reading") -> dict[str, Any]:
    return dataclasses.asdict(reading) | {"summary": str(reading)}
