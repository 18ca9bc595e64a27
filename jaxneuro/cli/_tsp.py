"""`jaxneuro tsp`."""

import contextlib
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files
from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import io, tsp

_CITY = "a name, or a number counted from 1"


def command(
    file: Annotated[
        Path, typer.Argument(help="A TSPLIB file, or a table of coordinates, distances or roads.")
    ],
    start: Annotated[str | None, typer.Option(metavar="CITY", help=f"The first city: {_CITY}.")] = None,
    end: Annotated[
        str | None, typer.Option(metavar="CITY", help=f"The last city of an open path: {_CITY}.")
    ] = None,
    open_path: Annotated[bool, typer.Option("--open", help="Do not return to the start.")] = False,
    kind: Annotated[
        str | None,
        typer.Option(help="What a table holds, if its header does not say: xy, latlon, lonlat or matrix."),
    ] = None,
    x: Annotated[str | None, _shell.column("--x", "x")] = None,
    y: Annotated[str | None, _shell.column("--y", "y")] = None,
    z: Annotated[str | None, _shell.column("--z", "z")] = None,
    lat: Annotated[str | None, _shell.column("--lat", "latitudes")] = None,
    lon: Annotated[str | None, _shell.column("--lon", "longitudes")] = None,
    name: Annotated[str | None, _shell.column("--name", "the cities' names")] = None,
    no_road: Annotated[
        list[str] | None,
        typer.Option(metavar="MARK", help="What marks a missing road: such as -1, 0 or blank; or none."),
    ] = None,
    forbidden: Annotated[
        float | None, typer.Option(metavar="DISTANCE", help="Forbid exactly the roads this long or longer.")
    ] = None,
    header: _shell.Header = None,
    decimal: _shell.Decimal = None,
    skip: _shell.Skip = None,
    encoding: _shell.Encoding = "utf-8",
    tour: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start from this route, such as an earlier --out.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the route: a table (.csv, .tsv) or a TSPLIB tour."),
    ] = None,
    plot: _shell.Plot = None,
    restarts: Annotated[int | None, typer.Option(min=1, help="Tours to work on side by side.")] = None,
    bound: Annotated[
        bool,
        typer.Option("--bound", help="Prove how near the shortest the route is; for up to 5,000 cities."),
    ] = False,
    seconds: _shell.Seconds = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    """Find a short route through the cities in FILE."""
    with _shell.session([file], [out], plot) as session:
        import jax

        from jaxneuro import io, tsp

        readings: list[io.Reading] = []
        problem = io.read_tsp(
            file, kind=kind, x=x, y=y, z=z, lat=lat, lon=lon, name=name, no_road=no_road or (),
            forbidden=forbidden, header=header, decimal=decimal, skip=skip, encoding=encoding,
            report=readings.append,
        )  # fmt: skip
        given = None if tour is None else io.read_tour(tour, problem)

        def checkpoint(route: Any, closed: bool) -> None:
            if out is not None:
                # The search goes on, and the last write will report the error.
                with contextlib.suppress(io.FileError):
                    io.write_tour(out, problem, route, closed=closed)

        with _files.blamed_on(file), session.working() as progress:
            ends: dict[str, Any] = {
                "start": _city(problem, start),
                "end": _city(problem, end),
                "open_path": open_path,
            }
            least = tsp.lower_bound(problem, **ends) if bound else None
            solution = tsp.solve(
                jax.random.key(seed),
                problem,
                **ends,
                restarts=restarts,
                seconds=session.seconds_left(seconds, plot),
                tour=given,
                progress=progress,
                stop=session.interrupted,
                checkpoint=checkpoint,
            )
        try:
            if out is not None:
                io.write_tour(out, problem, solution.tour, closed=solution.closed)
        finally:  # neither a full disk nor a closed pipe costs the other output
            (_print_json if as_json else _print_text)(
                problem, readings[0], solution, least, session.interrupted()
            )
        if plot is not None:
            _shell.save_picture(
                plot, lambda figures: figures.route(problem, solution.tour, closed=solution.closed)
            )


def _city(problem: "tsp.Problem", text: str | None) -> int | str | None:
    if text is None or not text.isdecimal() or text in (problem.names or ()):
        return text
    if not 1 <= int(text) <= problem.size:
        raise ValueError(f"there is no city {text}; they are numbered from 1 to {problem.size}")
    return int(text) - 1


def _print_json(
    problem: "tsp.Problem",
    reading: "io.Reading",
    solution: "tsp.Solution",
    least: float | None,
    interrupted: bool,
) -> None:
    fields = "tour", "length", "closed", "restarts", "valid_restarts", "windows", "device"
    _shell.print_json(
        {name: getattr(solution, name) for name in fields}
        | {
            "names": problem.names and [problem.names[city] for city in solution.tour],
            "metric": problem.metric or "matrix",
            "stages": [{"name": stage.name, "length": stage.length} for stage in solution.stages],
            "lower_bound": least,
            "read": _shell.as_json(reading),
            "interrupted": interrupted,
        }
    )


def _print_text(
    problem: "tsp.Problem",
    reading: "io.Reading",
    solution: "tsp.Solution",
    least: float | None,
    interrupted: bool,
) -> None:
    cities = [*solution.tour, solution.tour[0]] if solution.closed else solution.tour
    names = (
        str(city + 1) if problem.names is None else _shell.printable(problem.names[city]) for city in cities
    )
    print(textwrap.fill(" > ".join(names), 100, break_on_hyphens=False))
    measure = {"euclidean": "straight lines in the plane", "great_circle": "great circles"}.get(
        problem.metric or "",
        problem.metric or ("directed distances" if problem.directed else "given distances"),
    )
    shape = "round trip" if solution.closed else "open path"
    print(f"\n{_shell.printable(reading)}")
    print(
        f"Length {problem.format_length(solution.length)}: {shape} of {problem.size:,} cities, by {measure}"
    )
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
    within = (
        f", so this is within {math.ceil(1e4 * (length / least - 1)) / 100:.2f}% of the shortest"
        if least > 0
        else ""
    )
    return f"No route is shorter than {problem.format_length(least)}, by Held and Karp's bound{within}"
