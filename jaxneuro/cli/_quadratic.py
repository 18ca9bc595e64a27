"""`jaxneuro maxcut`, `qubo` and `qap`. Each reads its own kind of file, and all solve and report alike."""

import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxneuro import _files, io
from jaxneuro._units import printable
from jaxneuro.cli import _shell
from jaxneuro.cli._shell import column, option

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
_METHODS = "The equation: bifurcation, discrete, ballistic, rc, constraints, potts."
_GRAPH_FORMATS = "gset, dimacs, mtx, edges or matrix, if the file leaves it in doubt."
_QUBO_FILES = "A square table, or a .sparse (Biq Mac), .qubo (qbsolv), .mtx, .lp, .mps, .cnf or .wcnf file."
_QUBO_FORMATS = (
    "matrix, biqmac (off-diagonal entries count twice), triples (once), qbsolv, mtx, lp, mps, cnf or wcnf."
)

Reader = Callable[[_files.Report], Any]


class Search(NamedTuple):
    out: Annotated[Path | None, option("Write the answer as a table (.csv, .tsv).", "FILE")] = None
    initial: Annotated[Path | None, option("Start from an earlier --out.", "FILE")] = None
    target: Annotated[float | None, option("Stop at this value or a better one.", "VALUE")] = None
    restarts: Annotated[int | None, option("Runs of the network.", min=1)] = None
    steps: Annotated[int | None, option("Steps in each run.", min=1)] = None
    seconds: _shell.Seconds = None


class Method(NamedTuple):
    method: Annotated[str | None, option(_METHODS)] = None
    merge: Annotated[bool, option("Let restarts share states: warm starts, and merging on a lattice.")] = True


@_shell.with_groups
def maxcut(
    file: Annotated[Path, typer.Argument(help="Edges, an adjacency matrix, or a Gset, DIMACS or .mtx file.")],
    *,
    format: Annotated[str | None, option(_GRAPH_FORMATS)] = None,
    source: Annotated[str | None, column("each edge's first node", "--from")] = None,
    to: Annotated[str | None, column("each edge's second node")] = None,
    weight: Annotated[str | None, column("weights, or none")] = None,
    repeats: Annotated[str | None, option("add or once: how edges between the same two nodes count.")] = None,
    table: _shell.Table,
    search: Search,
    method: Method,
    common: _shell.Common,
) -> None:
    """Split the graph in FILE into two sides, with the most weight between them."""

    def read(report: _files.Report) -> Any:
        options: Any = {"source": source, "target": to, "weight": weight, "repeats": repeats}
        return io.read_graph(file, format=format, **options, **table._asdict(), report=report)

    _solve(file, read, search, method, common)


@_shell.with_groups
def qubo(
    file: Annotated[Path, typer.Argument(help=_QUBO_FILES)],
    *,
    format: Annotated[str | None, option(_QUBO_FORMATS)] = None,
    table: _shell.Table,
    search: Search,
    method: Method,
    common: _shell.Common,
) -> None:
    """Find bits x that minimise x'Qx for the matrix in FILE, or solve its integer programme or clauses."""

    def read(report: _files.Report) -> Any:
        if (kind := _files.format_of(file, format)) not in ("cnf", "wcnf", "lp", "mps"):
            return io.read_qubo(file, format=format, **table._asdict(), report=report)
        reader = io.read_cnf if kind.endswith("cnf") else io.read_programme
        return reader(file, format=format, skip=table.skip, encoding=table.encoding, report=report)

    _solve(file, read, search, method, common)


@_shell.with_groups
def qap(
    file: Annotated[Path, typer.Argument(help="A QAPLIB file: the size, then two matrices.")],
    *,
    encoding: _shell.Encoding = "utf-8",
    search: Search,
    common: _shell.Common,
) -> None:
    """Put each facility in FILE at its own place, so that flows times distances are least."""
    _solve(file, lambda report: io.read_qap(file, encoding=encoding, report=report), search, Method(), common)


def _solve(file: Path, read: Reader, search: Search, method: Method, common: _shell.Common) -> None:
    out, initial, target, restarts, steps, seconds = search
    with _shell.session([file], [out], common.plot) as session:
        from jaxneuro import quadratic

        readings: list[io.Reading] = []
        problem = read(readings.append)
        given = None if initial is None else io.read_state(initial, problem)
        reading = session.elapsed
        with session.working():
            options: Any = method._asdict() | session.limits(seconds) | {"restarts": restarts, "steps": steps}
            solution = quadratic.solve(common.key, problem, target=target, initial=given, **options)
        if seconds is not None and session.elapsed > _OVERRUN * seconds:
            _shell.note(
                f"took {session.elapsed:.1f} s, not {seconds:g}: starting and reading took {reading:.1f} s, "
                f"compiling {solution.compile_seconds:.1f} s, and the first restarts always settle"
            )
        with _shell.after_writing(out, io.write_state, problem, solution.state):
            _print(problem, readings[0], solution, common.as_json, session.interrupted)
        if isinstance(problem, quadratic.MaxCut):
            _shell.save_picture(common.plot, lambda plot: plot.cut(problem, solution.state))
        else:
            _shell.save_picture(common.plot, lambda plot: plot.restart_values(solution))
    if not solution.feasible:
        _shell.fail("found no state that keeps every constraint", 1)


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
        outcome = {"read": reading, "restarts_at_best": hits, "interrupted": interrupted}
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
