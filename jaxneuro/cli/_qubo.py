"""`jaxneuro qubo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _quadratic, _shell

if TYPE_CHECKING:
    from jaxneuro import quadratic


@_quadratic.command()
def command(
    file: Annotated[
        Path,
        typer.Argument(
            help="A square table, or a .sparse (Biq Mac), .qubo (qbsolv), .mtx, .lp or .mps file."
        ),
    ],
    format: Annotated[
        str | None,
        typer.Option(
            help="matrix, biqmac (off-diagonal entries count twice), triples (once), qbsolv, mtx, lp or mps."
        ),
    ] = None,
    header: _shell.Header = None,
    decimal: _shell.Decimal = None,
    skip: _shell.Skip = None,
) -> _quadratic.Job:
    """Find bits x that minimise x'Qx for the matrix in FILE, or solve its integer programme."""

    def read(io: Any, **shared: Any) -> Any:
        if _files.is_programme(file, format):
            return io.read_programme(file, format=format, skip=skip, **shared)
        return io.read_qubo(file, format=format, header=header, decimal=decimal, skip=skip, **shared)

    return _quadratic.Job(file, read, _describe)


def _describe(
    problem: "quadratic.QUBO | quadratic.Constrained", solution: "quadratic.Solution"
) -> _quadratic.Report:
    from jaxneuro import quadratic

    if isinstance(problem, quadratic.Constrained):
        return _describe_programme(problem, solution)
    value = _quadratic.exact(solution.value)
    ones = [name for name, bit in zip(problem.labels or (), solution.state, strict=True) if bit]
    return _quadratic.Report(
        {"x": solution.state, "value": value},
        _quadratic.listed("Variables at 1", ones),
        f"Value {value}, with {len(ones):,} of {problem.size:,} variables at 1",
        lambda figures: figures.restart_values(solution),
    )


def _describe_programme(
    problem: "quadratic.Constrained", solution: "quadratic.Solution"
) -> _quadratic.Report:
    value, names = _quadratic.exact(solution.value), list(problem.labels or ())
    count = len(problem.constraints)
    chosen = [f"{name}={x}" for name, x in zip(names, solution.state, strict=True) if x]
    listing = _quadratic.listed("Variables other than 0", chosen)
    summary = f"Value {value}, keeping all {count:,} constraints"
    if not solution.feasible:
        listing += "\n" + _quadratic.listed("Broken constraints", solution.broken, "--json")
        summary = (
            f"Nothing feasible was found. This state breaks {len(solution.broken):,} of {count:,} constraints"
        )
    outcome = {"value": value, "feasible": solution.feasible, "broken": solution.broken}
    return _quadratic.Report(
        {"x": solution.state, "variables": names} | outcome,
        listing,
        summary,
        lambda figures: figures.restart_values(solution),
    )
