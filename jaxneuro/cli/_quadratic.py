"""What `maxcut`, `qubo` and `qap` share: their options, and solving and reporting."""

import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxneuro.cli import _reading, _shell

if TYPE_CHECKING:
    from jaxneuro import io, quadratic

Restarts = Annotated[int | None, typer.Option(min=1, help="Runs of the network.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Steps in each run.")]
Target = Annotated[float | None, typer.Option(metavar="VALUE", help="Stop at this value or a better one.")]
Initial = Annotated[Path | None, typer.Option(metavar="FILE", help="Start from an earlier --out.")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the answer as a table (.csv, .tsv).")]
Method = Annotated[str, typer.Option(help="The circuit: bifurcation, discrete, ballistic or rc.")]

_MOST_LISTED = 1000


class Report(NamedTuple):
    fields: dict[str, Any]
    """The command's own part of the JSON object."""
    listing: str
    summary: str
    draw: Callable[[Any], Any]


def listed(title: str, items: Iterable[object]) -> str:
    """A wrapped list, cut short if it is very long."""
    words = [_shell.printable(str(item)) for item in items]
    more = f" and {len(words) - _MOST_LISTED:,} more (see --out)" if len(words) > _MOST_LISTED else ""
    text = f"{title}: {', '.join(words[:_MOST_LISTED]) or 'none'}{more}"
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)


def exact(value: float) -> int | float:
    """A whole value as an integer, so that it prints as one."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value + 0.0


def run(
    file: Path,
    read: Callable[[Any, Any], Any],
    describe: Callable[[Any, "quadratic.Solution"], Report],
    *,
    initial: Path | None,
    out: Path | None,
    plot: Path | None,
    seconds: float | None,
    seed: int,
    as_json: bool,
    **options: Any,
) -> None:
    """Solve the problem that `read(jaxneuro.io, report)` returns; `options` go to `quadratic.solve`."""
    with _shell.session([file], [out], plot) as session:
        import jax

        from jaxneuro import io, quadratic

        readings: list[io.Reading] = []
        problem = read(io, readings.append)
        given = None if initial is None else io.read_state(initial, problem)
        with session.working() as progress:
            solution = quadratic.solve(
                jax.random.key(seed),
                problem,
                initial=given,
                seconds=session.seconds_left(seconds, plot),
                progress=progress,
                stop=session.interrupted,
                **options,
            )
        report = describe(problem, solution)
        try:
            if out is not None:
                io.write_state(out, problem, solution.state)
        finally:  # neither a full disk nor a closed pipe costs the other output
            _print(readings[0], report, solution, as_json, session.interrupted())
        if plot is not None:
            _shell.save_picture(plot, report.draw)


def _print(
    reading: "io.Reading", report: Report, solution: "quadratic.Solution", as_json: bool, interrupted: bool
) -> None:
    hits = int((solution.values == solution.value).sum())
    if as_json:
        effort = {name: getattr(solution, name) for name in ("restarts", "steps", "device")}
        _shell.print_json(
            report.fields
            | effort
            | {"read": _reading.as_json(reading), "restarts_at_best": hits, "interrupted": interrupted}
        )
    else:
        print(f"{report.listing}\n\n{_reading.as_line(reading)}\n{report.summary}")
        print(
            f"{hits:,} of {solution.restarts:,} restarts reached it, in up to {solution.steps:,} steps on "
            f"{solution.device}{'; interrupted' if interrupted else ''}"
        )
