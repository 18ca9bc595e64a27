"""`jaxneuro maxcut`, `qubo` and `qap`. Each reads its own kind of file, and all solve and report alike."""

import functools
import inspect
import textwrap
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxneuro import _files, io
from jaxneuro._units import printable
from jaxneuro.cli import _shell

if TYPE_CHECKING:
    from jaxneuro import quadratic

_EQUATIONS = {
    "discrete": "simulated bifurcation (discrete)",
    "ballistic": "simulated bifurcation (ballistic)",
    "rc": "the RC equation",
    "constraints": "constraint neurons",
    "potts": "Potts neurons",
    "orders": "the ordering network",
}
_OVERRUN = 1.1  # times --seconds
_MOST_LISTED = 1000
_QUBO_FILES = "A square table, or a .sparse (Biq Mac), .qubo (qbsolv), .mtx, .lp, .mps, .cnf or .wcnf file."
_QUBO_FORMATS = (
    "matrix, biqmac (off-diagonal entries count twice), triples (once), qbsolv, mtx, lp, mps, cnf or wcnf."
)


def _solve(
    file: Path,
    read: Callable[..., Any],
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
        str | None,
        typer.Option(help="The equation: bifurcation, discrete, ballistic, rc, constraints, potts."),
    ] = None,
    merge: Annotated[
        bool, typer.Option(help="Let restarts share states: warm starts, and merging on a lattice.")
    ] = True,
    restarts: Annotated[int | None, typer.Option(min=1, help="Runs of the network.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps in each run.")] = None,
    seconds: _shell.Seconds = None,
    seed: _shell.Seed = 0,
    as_json: _shell.AsJson = False,
) -> None:
    began = time.monotonic()
    with _shell.session([file], [out], plot) as session:
        import jax

        from jaxneuro import quadratic

        readings: list[_files.Reading] = []
        problem = read(encoding=encoding, report=readings.append)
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
            _shell.note(
                f"took {took:.1f} s, not {seconds:g}: starting and reading took {reading:.1f} s, "
                f"compiling {solution.compile_seconds:.1f} s, and the first restarts always settle"
            )
        try:
            if out is not None:
                io.write_state(out, problem, solution.state)
        finally:  # neither a full disk nor a closed pipe costs the other output
            _print(problem, readings[0], solution, as_json, session.interrupted())
        if isinstance(problem, quadratic.MaxCut):
            _shell.save_picture(plot, lambda figures: figures.cut(problem, solution.state))
        else:
            _shell.save_picture(plot, lambda figures: figures.restart_values(solution))
    if not solution.feasible:
        _shell.fail("found no state that keeps every constraint", 1)


def _solver(*, without: Collection[str] = ()) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Make a command of a function that reads a problem. Its own options come first, and then `_solve`'s."""
    _, _, *options = inspect.signature(_solve).parameters.values()
    shared = [option for option in options if option.name not in without]

    def decorate(read: Callable[..., Any]) -> Callable[..., None]:
        @functools.wraps(read, assigned=("__doc__",))
        def command(**given: Any) -> None:
            common = {option.name: given.pop(option.name) for option in shared}
            _solve(given["file"], functools.partial(read, **given), **common)

        *own, _ = inspect.signature(read).parameters.values()  # the last takes the encoding and the report
        vars(command).update(__signature__=inspect.Signature([*own, *shared]))
        return command

    return decorate


@_solver()
def maxcut(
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
    **options: Any,
) -> "quadratic.MaxCut":
    """Split the graph in FILE into two sides, with the most weight between them."""
    options |= {"source": source, "target": to, "weight": weight, "repeats": repeats}
    return io.read_graph(file, format=format, header=header, decimal=decimal, skip=skip, **options)


@_solver()
def qubo(
    file: Annotated[Path, typer.Argument(help=_QUBO_FILES)],
    format: Annotated[str | None, typer.Option(help=_QUBO_FORMATS)] = None,
    header: _shell.Header = None,
    decimal: _shell.Decimal = None,
    skip: _shell.Skip = None,
    **options: Any,
) -> "quadratic.QUBO | quadratic.Constrained":
    """Find bits x that minimise x'Qx for the matrix in FILE, or solve its integer programme or clauses."""
    if (format or _files.suffix_of(file)[1:]) in _files.CLAUSE_FORMATS:
        return io.read_cnf(file, format=format, skip=skip, **options)
    if _files.is_programme(file, format):
        return io.read_programme(file, format=format, skip=skip, **options)
    return io.read_qubo(file, format=format, header=header, decimal=decimal, skip=skip, **options)


@_solver(without=("method", "merge"))
def qap(
    file: Annotated[Path, typer.Argument(help="A QAPLIB file: the size, then two matrices.")], **options: Any
) -> "quadratic.QAP":
    """Put each facility in FILE at its own place, so that flows times distances are least."""
    return io.read_qap(file, **options)


def _described(problem: Any, solution: "quadratic.Solution") -> tuple[dict[str, Any], str, str]:
    """The answer in the problem's own terms: its part of the JSON object, a listing and a summary."""
    from jaxneuro import quadratic

    fields: dict[str, Any]
    state, value = solution.state, _exact(solution.value)
    if isinstance(problem, quadratic.QAP):
        fields = {"permutation": state, "value": value, "rounded": solution.rounded}
        rounded = "; the outputs were rounded to a permutation" if solution.rounded else ""
        listing = _listing("The place of each facility, from 1", state + 1)
        return fields, listing, f"Value {value}, for {problem.size:,} facilities{rounded}"
    names = list(problem.labels)
    if isinstance(problem, quadratic.MaxCut):
        sides = [[name for name, own in zip(names, state, strict=True) if own == side] for side in (0, 1)]
        listing = "\n".join(_listing(f"Side {side}", own) for side, own in enumerate(sides))
        summary = f"Cut {value}, between {len(sides[0]):,} and {len(sides[1]):,} nodes"
        return {"sides": state, "cut": value, "nodes": names}, listing, summary
    chosen = [(name, x) for name, x in zip(names, state, strict=True) if x]
    if not isinstance(problem, quadratic.Constrained):
        summary = f"Value {value}, with {len(chosen):,} of {problem.size:,} variables at 1"
        return {"x": state, "value": value}, _listing("Variables at 1", (name for name, _ in chosen)), summary
    broken, soft = solution.broken, int((~problem.rows.hard).sum())
    count, kind = len(problem.constraints) - soft, "hard constraints" if soft else "constraints"
    fields = {"x": state, "variables": names, "value": value, "feasible": solution.feasible, "broken": broken}
    listing = _listing("Variables other than 0", (f"{name}={x}" for name, x in chosen))
    if soft:
        fields["broken_soft"] = paid = problem.broken(state, soft=True)
    if solution.feasible:
        kept = f" and {soft - len(paid):,} of {soft:,} soft ones" if soft else ""
        return fields, listing, f"Value {value}, keeping all {count:,} {kind}{kept}"
    summary = f"Nothing feasible was found. This state breaks {len(broken):,} of {count:,} {kind}"
    return fields, f"{listing}\n{_listing('Broken constraints', broken, '--json')}", summary


def _print(
    problem: Any, reading: _files.Reading, solution: "quadratic.Solution", as_json: bool, interrupted: bool
) -> None:
    fields, listing, summary = _described(problem, solution)
    at_best = (solution.values == solution.value) & (solution.violations == len(solution.broken))
    hits, warm = int((at_best & ~solution.warm).sum()), int(solution.warm.sum())
    if as_json:
        names = "method", "restarts", "steps", "device", "merged"
        effort = {name: getattr(solution, name) for name in names}
        outcome = {"read": _shell.as_json(reading), "restarts_at_best": hits, "interrupted": interrupted}
        _shell.print_json(fields | effort | outcome)
        return
    origin = f"{hits:,} of {solution.restarts - warm:,} restarts reached it"
    if warm:
        origin += f" from cold, and {int((at_best & solution.warm).sum()):,} of {warm:,} from earlier answers"
    if solution.merged:
        nearest = _exact(float(min(solution.values, key=lambda value: abs(value - solution.value))))
        origin = f"Merged classically from {solution.restarts:,} restarts, whose best was {nearest}"
    steps = f"up to {solution.steps:,} steps of {_EQUATIONS[solution.method]} on {solution.device}"
    print(f"{listing}\n\n{printable(reading)}\n{summary}")
    print(f"{origin}, in {steps}{'; interrupted' if interrupted else ''}")


def _listing(title: str, items: Iterable[object], whole_list: str = "--out") -> str:
    """A wrapped list, cut short if it is very long."""
    words = [printable(item) for item in items]
    more = f" and {len(words) - _MOST_LISTED:,} more (see {whole_list})" if len(words) > _MOST_LISTED else ""
    text = f"{title}: {', '.join(words[:_MOST_LISTED]) or 'none'}{more}"
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)


def _exact(value: float) -> int | float:
    """A whole value as an integer, so that it prints as one."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value + 0.0
