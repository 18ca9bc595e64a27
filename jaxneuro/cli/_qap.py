"""`jaxneuro qap`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxneuro.cli import _quadratic

if TYPE_CHECKING:
    from jaxneuro import quadratic


@_quadratic.command(without=("method", "merge"))
def command(
    file: Annotated[Path, typer.Argument(help="A QAPLIB file: the size, then two matrices.")],
) -> _quadratic.Job:
    """Put each facility in FILE at its own place, so that flows times distances are least."""
    return _quadratic.Job(file, lambda io, **shared: io.read_qap(file, **shared), _describe)


def _describe(problem: "quadratic.QAP", solution: "quadratic.Solution") -> _quadratic.Report:
    value = _quadratic.exact(solution.value)
    rounded = "; the outputs were rounded to a permutation" if solution.rounded else ""
    return _quadratic.Report(
        {"permutation": solution.state, "value": value, "rounded": solution.rounded},
        _quadratic.listed("The place of each facility, from 1", solution.state + 1),
        f"Value {value}, for {problem.size:,} facilities{rounded}",
        lambda figures: figures.restart_values(solution),
    )
