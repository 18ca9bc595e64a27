"""`jaxneuro maxcut`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxneuro.cli import _quadratic, _shell

if TYPE_CHECKING:
    from jaxneuro import quadratic


@_quadratic.command()
def command(
    file: Annotated[Path, typer.Argument(help="Edges, an adjacency matrix, or a Gset, DIMACS or .mtx file.")],
    format: Annotated[
        str | None, typer.Option(help="gset, dimacs, mtx, edges or matrix, if the file leaves it in doubt.")
    ] = None,
    source: Annotated[str | None, _shell.column("--from", "each edge's first node")] = None,
    to: Annotated[str | None, _shell.column("--to", "each edge's second node")] = None,
    weight: Annotated[str | None, _shell.column("--weight", "weights, or none")] = None,
    repeats: Annotated[
        str | None, typer.Option(help="add or once: how edges between the same two nodes count.")
    ] = None,
    header: _shell.Header = None,
    decimal: _shell.Decimal = None,
    skip: _shell.Skip = None,
) -> _quadratic.Job:
    """Split the graph in FILE into two sides, with the most weight between them."""
    return _quadratic.Job(
        file,
        lambda io, **shared: io.read_graph(
            file,
            format=format,
            source=source,
            target=to,
            weight=weight,
            repeats=repeats,
            header=header,
            decimal=decimal,
            skip=skip,
            **shared,
        ),
        _describe,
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
