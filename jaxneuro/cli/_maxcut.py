"""`jaxneuro maxcut`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxneuro.cli import _quadratic, _shell

if TYPE_CHECKING:
    from jaxneuro import quadratic


def command(
    file: Annotated[Path, typer.Argument(help="A Gset file, a list of edges or a Matrix Market file.")],
    format: Annotated[
        str | None, typer.Option(help="gset, edges or mtx, if the file leaves it in doubt.")
    ] = None,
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
    """Split the graph in FILE into two sides, with the most weight between them."""
    _quadratic.run(
        file,
        lambda io: io.read_graph(file, format=format),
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


def _describe(graph: "quadratic.MaxCut", solution: "quadratic.Solution") -> _quadratic.Report:
    nodes, cut = list(graph.labels or ()), _quadratic.exact(solution.value)
    sides = [
        [node for node, own in zip(nodes, solution.state, strict=True) if own == side] for side in (0, 1)
    ]
    return _quadratic.Report(
        {"sides": solution.state, "cut": cut, "nodes": nodes},
        "\n".join(_quadratic.listed(f"Side {side}", own) for side, own in enumerate(sides)),
        f"Cut {cut}, between {len(sides[0]):,} and {len(sides[1]):,} nodes",
        lambda figures: figures.cut(graph, solution.state),
    )
