"""`jaxneuro qubo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxneuro.cli import _quadratic, _reading, _shell

if TYPE_CHECKING:
    from jaxneuro import quadratic


def command(
    file: Annotated[Path, typer.Argument(help="A Biq Mac .sparse, qbsolv .qubo or Matrix Market file.")],
    format: Annotated[
        str | None,
        typer.Option(help="biqmac (off-diagonal entries count twice), triples (once), qbsolv or mtx."),
    ] = None,
    decimal: _reading.Decimal = None,
    encoding: _reading.Encoding = "utf-8",
    method: _quadratic.Method = "bifurcation",
    out: _quadratic.Out = None,
    plot: _shell.Plot = None,
    initial: _quadratic.Initial = None,
    target: _quadratic.Target = None,
    restarts: _quadratic.Restarts = None,
    steps: _quadratic.Steps = None,
    seconds: _shell.Seconds = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Find bits x that minimise x'Qx for the matrix in FILE."""
    _quadratic.run(
        file,
        lambda io, report: io.read_qubo(
            file, format=format, decimal=decimal, encoding=encoding, report=report
        ),
        _describe,
        initial=initial,
        out=out,
        plot=plot,
        seconds=seconds,
        seed=seed,
        as_json=as_json,
        target=target,
        restarts=restarts,
        steps=steps,
        method=method,
    )


def _describe(problem: "quadratic.QUBO", solution: "quadratic.Solution") -> _quadratic.Report:
    value = _quadratic.exact(solution.value)
    ones = [name for name, bit in zip(problem.labels or (), solution.state, strict=True) if bit]
    return _quadratic.Report(
        {"x": solution.state, "value": value},
        _quadratic.listed("Variables at 1", ones),
        f"Value {value}, with {len(ones):,} of {problem.size:,} variables at 1",
        lambda figures: figures.restart_values(solution),
    )
