"""What `maxcut`, `qubo` and `qap` share: their options, and solving and reporting."""

import functools
import inspect
import sys
import textwrap
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import io, quadratic

_EQUATIONS = {
    "discrete": "simulated bifurcation (discrete)",
    "ballistic": "simulated bifurcation (ballistic)",
    "rc": "the RC equation",
    "constraints": "constraint neurons",
}
_OVERRUN = 1.1  # times --seconds
_MOST_LISTED = 1000


class Report(NamedTuple):
    fields: dict[str, Any]
    """The command's own part of the JSON object."""
    listing: str
    summary: str
    draw: Callable[[Any], Any]


class Job(NamedTuple):
    """What a command makes of its own options."""

    file: Path
    read: Callable[..., Any]
    """`read(jaxneuro.io, encoding=, report=)` gives the problem."""
    describe: Callable[[Any, "quadratic.Solution"], Report]


def listed(title: str, items: Iterable[object], whole_list: str = "--out") -> str:
    """A wrapped list, cut short if it is very long."""
    words = [_shell.printable(str(item)) for item in items]
    more = f" and {len(words) - _MOST_LISTED:,} more (see {whole_list})" if len(words) > _MOST_LISTED else ""
    text = f"{title}: {', '.join(words[:_MOST_LISTED]) or 'none'}{more}"
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)


def exact(value: float) -> int | float:
    """A whole value as an integer, so that it prints as one."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value + 0.0


def command(*, without: Collection[str] = ()) -> Callable[[Callable[..., Job]], Callable[..., None]]:
    """Make a command of a function that gives a `Job`. Its own options come first, and then `_run`'s."""
    _, *options = inspect.signature(_run).parameters.values()
    shared = [option for option in options if option.name not in without]

    def decorate(own: Callable[..., Job]) -> Callable[..., None]:
        @functools.wraps(own, assigned=("__doc__",))
        def whole(**given: Any) -> None:
            common = {option.name: given.pop(option.name) for option in shared}
            _run(own(**given), **common)

        parameters = [*inspect.signature(own).parameters.values(), *shared]
        vars(whole).update(__signature__=inspect.Signature(parameters))
        return whole

    return decorate


def _run(
    job: Job,
    encoding: _shell.Encoding = "utf-8",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the answer as a table (.csv, .tsv).")
    ] = None,
    plot: _shell.Plot = None,
    initial: Annotated[Path | None, typer.Option(metavar="FILE", help="Start from an earlier --out.")] = None,
    target: Annotated[
        float | None, typer.Option(metavar="VALUE", help="Stop at this value or a better one.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(help="The equation: bifurcation, discrete, ballistic, rc or constraints.")
    ] = None,
    merge: Annotated[
        bool, typer.Option(help="Merge a large lattice's restarts, in a classical stage.")
    ] = True,
    restarts: Annotated[int | None, typer.Option(min=1, help="Runs of the network.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps in each run.")] = None,
    seconds: _shell.Seconds = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    began = time.monotonic()
    with _shell.session([job.file], [out], plot) as session:
        import jax

        from jaxneuro import io, quadratic

        readings: list[io.Reading] = []
        problem = job.read(io, encoding=encoding, report=readings.append)
        given = None if initial is None else io.read_state(initial, problem)
        reading = time.monotonic() - began
        with session.working() as progress:
            solution = quadratic.solve(
                jax.random.key(seed),
                problem,
                restarts=restarts,
                steps=steps,
                seconds=session.seconds_left(seconds, plot),
                target=target,
                initial=given,
                method=method,
                merge=merge,
                progress=progress,
                stop=session.interrupted,
            )
        if seconds is not None and (took := time.monotonic() - began) > _OVERRUN * seconds:
            print(
                f"jaxneuro: took {took:.1f} s, not {seconds:g}: starting and reading took {reading:.1f} s, "
                f"compiling {solution.compile_seconds:.1f} s, and the first restarts always settle",
                file=sys.stderr,
            )
        report = job.describe(problem, solution)
        try:
            if out is not None:
                io.write_state(out, problem, solution.state)
        finally:  # neither a full disk nor a closed pipe costs the other output
            _print(readings[0], report, solution, as_json, session.interrupted())
        if plot is not None:
            _shell.save_picture(plot, report.draw)
    if not solution.feasible:
        _shell.fail("found no state that keeps every constraint", 1)


def _print(
    reading: "io.Reading", report: Report, solution: "quadratic.Solution", as_json: bool, interrupted: bool
) -> None:
    hits = int(((solution.values == solution.value) & (solution.violations == len(solution.broken))).sum())
    if as_json:
        effort = {
            name: getattr(solution, name) for name in ("method", "restarts", "steps", "device", "merged")
        }
        outcome = {"read": _shell.as_json(reading), "restarts_at_best": hits, "interrupted": interrupted}
        _shell.print_json(report.fields | effort | outcome)
        return
    origin = f"{hits:,} of {solution.restarts:,} restarts reached it"
    if solution.merged:
        nearest = exact(float(min(solution.values, key=lambda value: abs(value - solution.value))))
        origin = f"Merged classically from {solution.restarts:,} restarts, whose best was {nearest}"
    steps = f"up to {solution.steps:,} steps of {_EQUATIONS[solution.method]} on {solution.device}"
    print(f"{report.listing}\n\n{_shell.printable(reading)}\n{report.summary}")
    print(f"{origin}, in {steps}{'; interrupted' if interrupted else ''}")
