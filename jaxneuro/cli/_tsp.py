"""`jaxneuro tsp`."""

import contextlib
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxneuro import _files, io
from jaxneuro._units import printable
from jaxneuro.cli import _shell
from jaxneuro.cli._shell import UNSET, column, option

if TYPE_CHECKING:
    from jaxneuro import tsp

_CITY = "a name, or a number counted from 1"
_KINDS = "What a table holds, if its header does not say: xy, latlon, lonlat or matrix."
_MARKS = "What marks a missing edge: such as -1, 0 or blank; or none."
_BOUND = "Prove how near the shortest the route is; for up to 5,000 cities."
_MEASURES = {"euclidean": "straight lines in the plane", "great_circle": "great circles"}


class Cities(NamedTuple):
    """The options of `io.read_tsp`."""

    kind: Annotated[str | None, option(_KINDS)] = None
    x: Annotated[str | None, column("x")] = None
    y: Annotated[str | None, column("y")] = None
    z: Annotated[str | None, column("z")] = None
    lat: Annotated[str | None, column("latitudes")] = None
    lon: Annotated[str | None, column("longitudes")] = None
    name: Annotated[str | None, column("the cities' names")] = None
    no_road: Annotated[list[str], option(_MARKS, "MARK")] = UNSET
    forbidden: Annotated[float | None, option("Forbid the edges this long or longer.", "DISTANCE")] = None


@_shell.with_groups
def command(
    file: Annotated[Path, typer.Argument(help="A TSPLIB file, or a table of coordinates or distances.")],
    *,
    start: Annotated[str | None, option(f"The first city: {_CITY}.", "CITY")] = None,
    end: Annotated[str | None, option(f"The last city of an open path: {_CITY}.", "CITY")] = None,
    open_path: Annotated[bool, typer.Option("--open", help="Do not return to the start.")] = False,
    cities: Cities,
    table: _shell.Table,
    tour: Annotated[Path | None, option("Start from this route, such as an earlier --out.", "FILE")] = None,
    out: Annotated[Path | None, option("Write the route: .csv, .tsv or a TSPLIB tour.", "FILE")] = None,
    restarts: Annotated[int | None, option("Tours to work on side by side.", min=1)] = None,
    bound: Annotated[bool, typer.Option("--bound", help=_BOUND)] = False,
    seconds: _shell.Seconds = None,
    common: _shell.Common,
) -> None:
    """Find a short route through the cities in FILE."""
    with _shell.session([file], [out], common.plot) as session:
        from jaxneuro import tsp

        readings: list[io.Reading] = []
        problem = io.read_tsp(file, **cities._asdict(), **table._asdict(), report=readings.append)
        given = None if tour is None else io.read_tour(tour, problem)

        def write(path: Path, route: Any, closed: bool) -> None:
            io.write_tour(path, problem, route, closed=closed)

        def checkpoint(route: Any, closed: bool) -> None:
            if out is not None:
                with contextlib.suppress(io.FileError):  # the search goes on, and the last write reports it
                    write(out, route, closed)

        with _files.blamed_on(file), session.working():
            ends: Any = {"start": _city(problem, start), "end": _city(problem, end), "open_path": open_path}
            least = tsp.lower_bound(problem, **ends) if bound else None
            options = ends | session.limits(seconds) | {"restarts": restarts, "tour": given}
            solution = tsp.solve(common.key, problem, checkpoint=checkpoint, **options)
        with _shell.after_writing(out, write, solution.tour, solution.closed):
            if common.as_json:
                outcome = {"lower_bound": least, "read": readings[0], "interrupted": session.interrupted}
                _shell.print_json(_fields(problem, solution) | outcome)
            else:
                _print(problem, readings[0], solution, least, session.interrupted)
        _shell.save_picture(
            common.plot, lambda plot: plot.route(problem, solution.tour, closed=solution.closed)
        )


def _city(problem: "tsp.Problem", text: str | None) -> int | str | None:
    if text is None or not text.isdecimal() or text in (problem.names or ()):
        return text
    if not 1 <= int(text) <= problem.size:
        raise ValueError(f"there is no city {text}; they are numbered from 1 to {problem.size}")
    return int(text) - 1


def _fields(problem: "tsp.Problem", solution: "tsp.Solution") -> dict[str, Any]:
    fields = "tour", "length", "closed", "restarts", "valid_restarts", "windows", "device"
    return {name: getattr(solution, name) for name in fields} | {
        "names": problem.names and [problem.names[city] for city in solution.tour],
        "metric": problem.metric or "matrix",
        "stages": [{"name": stage.name, "length": stage.length} for stage in solution.stages],
    }


def _print(
    problem: "tsp.Problem", reading: object, solution: "tsp.Solution", least: float | None, interrupted: bool
) -> None:
    cities = [*solution.tour, solution.tour[0]] if solution.closed else solution.tour
    names = (str(city + 1) if problem.names is None else printable(problem.names[city]) for city in cities)
    print(textwrap.fill(" > ".join(names), 100, break_on_hyphens=False))
    measure = problem.metric or ("directed distances" if problem.directed else "given distances")
    shape = "round trip" if solution.closed else "open path"
    length, measure = problem.format_length(solution.length), _MEASURES.get(measure, measure)
    print(f"\n{printable(reading)}\nLength {length}: {shape} of {problem.size:,} cities, by {measure}")
    before = 0.0
    for stage in solution.stages:
        gain = f"  ({1 - stage.length / before:.1%} shorter)" if 0 < before < float("inf") else ""
        print(f"  {stage.name:<17} {problem.format_length(stage.length)}{gain}")
        before = stage.length
    if least is not None:
        print(_proof(problem, solution.length, least))
    effort = f"{solution.windows:,} windows of {solution.restarts} tours settled on {solution.device}"
    print(f"{effort}{'; interrupted' if interrupted else ''}")


def _proof(problem: "tsp.Problem", length: float, least: float) -> str:
    if length - least <= 1e-9 * abs(length):
        return "No route is shorter, by Held and Karp's bound"
    proof = f"No route is shorter than {problem.format_length(least)}, by Held and Karp's bound"
    if least <= 0:
        return proof
    return f"{proof}, so this is within {math.ceil(1e4 * (length / least - 1)) / 100:.2f}% of the shortest"
