"""What every command shares: options, output paths, errors, progress, Ctrl-C and compiled kernels."""

import contextlib
import functools
import glob
import inspect
import json
import math
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NoReturn

import typer

from jaxneuro import _files
from jaxneuro._units import printable

if TYPE_CHECKING:
    from jaxneuro.restarts import Progress


def option(help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, **settings)


def column(holds: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="COLUMN", help=f"The column of {holds}: a name, or a number from 1.")


Seed = Annotated[int, option("The random seed.", min=0, max=2**32 - 1)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Plot = Annotated[Path | None, option("Draw the result (.png, .svg or .pdf).", "FILE")]
Seconds = Annotated[float | None, option("The time for the whole command.", min=0)]
Encoding = Annotated[str, option("The file's encoding, such as cp1252 or utf-16.", "NAME")]
UNSET: list[str] = []
"""The default of an option that may be repeated."""

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps", ".webp")
_WINDING_UP = 0.5  # seconds kept back for the last batches, the output and leaving
_DRAWING = 1.0
_RENAMED = {"source": "from", "target": "to", "classify": "task"}
_CACHE_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


class Table(NamedTuple):
    """The options that every reader of tables takes."""

    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the first row names the columns, if in doubt."),
    ] = None
    decimal: Annotated[str | None, option("point or comma, if 1.270 is in doubt.", "MARK")] = None
    skip: Annotated[str | None, option("Leave out these lines, such as 2 or 1-3,7.", "LINES")] = None
    encoding: Encoding = "utf-8"


class Common(NamedTuple):
    """The options that end every command."""

    plot: Plot = None
    seed: Seed = 0
    as_json: AsJson = False

    @property
    def key(self) -> Any:
        import jax

        return jax.random.key(self.seed)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give Typer the fields of each named tuple that a command takes, as options of their own."""
    groups, options = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            groups[name] = parameter.annotation
        options += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    @functools.wraps(command, assigned=("__doc__",))
    def spread(**given: Any) -> None:
        packed = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**packed, **given)

    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in options]
    vars(spread).update(__signature__=inspect.Signature(keywords))
    return spread


def as_flag(keyword: str, values: tuple[object, ...]) -> tuple[str, list[str]]:
    """Spell `no_road=-1` as `--no-road -1`, and `header=False` as `--no-header`."""
    name = _RENAMED.get(keyword, keyword).replace("_", "-")
    if keyword == "classify":
        values = tuple("classification" if value else "regression" for value in values)
    elif values and isinstance(values[0], bool):
        return f"--{name}" if values[0] else f"--no-{name}", []
    return f"--{name} " if values else f"--{name}", list(map(str, values))


class Session:
    """One run of a command."""

    def __init__(self, plot: Path | None) -> None:
        self._began, self._kept_back = time.monotonic(), _WINDING_UP + _DRAWING * (plot is not None)
        self._progress: Callable[[Progress], None] | None = None
        self.interrupted = False
        """Whether Ctrl-C was pressed inside `working`."""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def limits(self, seconds: float | None) -> dict[str, Any]:
        """A driver's `seconds`, `progress` and `stop`. It gets what remains of `--seconds`."""
        if seconds is not None and not math.isfinite(seconds):
            fail(f"--seconds must be finite, got {seconds}")
        left = None if seconds is None else max(0.0, seconds - self.elapsed - self._kept_back)
        return {"seconds": left, "progress": self._progress, "stop": lambda: self.interrupted}

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Show progress on a terminal. One Ctrl-C or SIGTERM asks for the best so far; two abort."""

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def interrupt(*_: Any) -> None:
            self.interrupted = True
            restore()

        previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with _progress_bar() if sys.stderr.isatty() else contextlib.nullcontext() as self._progress:
                yield
        finally:
            restore()


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[["Progress"], None]]:
    from rich import console, progress

    def show(state: "Progress") -> None:
        best = f"best {state.best:.7g}" if math.isfinite(state.best) else ""
        bar.update(task, description=state.stage, total=1, completed=min(state.done, 0.999), best=best)

    columns = "{task.description}", progress.BarColumn(), progress.TimeElapsedColumn(), "{task.fields[best]}"
    terminal = console.Console(stderr=True)
    bar = progress.Progress(*columns, console=terminal, transient=True, refresh_per_second=4)
    task = bar.add_task("compiling", total=None, best="")
    with bar:
        yield show


@contextlib.contextmanager
def session(
    inputs: Iterable[Path | None], outputs: Iterable[Path | None] = (), plot: Path | None = None
) -> Iterator[Session]:
    """Check the output paths before any work, and turn bad input into one message and exit status 2."""
    run = Session(plot)
    try:
        _check_outputs([path for path in inputs if path], [path for path in (*outputs, plot) if path], plot)
        with _cached_compilations(), _files.spelling_options(as_flag):
            yield run
    except ValueError as error:
        fail(str(error))
    except OSError as error:
        fail(str(error) if error.filename is None else f"{error.filename}: {error.strerror}")


@contextlib.contextmanager
def _cached_compilations() -> Iterator[None]:
    """Keep compiled kernels in the user's cache folder, unless JAX has been told where to keep them.

    JAX writes an entry in place and never replaces it, so one that a full disk or a killed process cut short
    would be compiled anew for ever. JAX's warning names the kernel, whose entries are then deleted in time
    for it to write a whole one.
    """
    import jax
    import platformdirs

    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if folder is None:
        with contextlib.suppress(OSError):
            own = platformdirs.user_cache_path("jaxneuro")
            own.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", folder := str(own))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def heal(message: Any, *details: Any) -> None:
        if not folder or (trouble := re.match(_CACHE_TROUBLE, str(message))) is None:
            return show(message, *details)
        with contextlib.suppress(OSError):
            for entry in Path(folder).glob(f"{glob.escape(trouble[2])}-*-cache"):
                entry.unlink(missing_ok=True)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _CACHE_TROUBLE)
        warnings.showwarning = heal  # type: ignore[assignment]
        yield


def note(message: object) -> None:
    print(f"jaxneuro: {printable(message)}", file=sys.stderr)


def fail(message: str, status: int = 2) -> NoReturn:
    """End the command with one message."""
    note(message)
    raise typer.Exit(status)


def _check_outputs(inputs: list[Path], outputs: list[Path], plot: Path | None) -> None:
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise _files.FileError(plot, f"a picture's name must end in one of {', '.join(_PICTURES)}")
    for count, path in enumerate(outputs):
        _files.check_writable(path)
        if any(_same_file(path, other) for other in (*inputs, *outputs[:count])):
            raise _files.FileError(path, "writing here would overwrite another file of this command")


def _same_file(path: Path, other: Path) -> bool:
    if os.path.exists(path) and os.path.exists(other):
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


@contextlib.contextmanager
def after_writing(out: Path | None, write: Callable[..., object], *args: Any) -> Iterator[None]:
    """Call `write(out, *args)` if there is an `out`. If it fails, the block still prints the result."""
    try:
        if out is not None:
            write(out, *args)
    finally:
        yield


def print_json(result: dict[str, Any]) -> None:
    """Print one object; NumPy values and readings are converted, and infinities and NaN become null."""

    def plain(value: Any) -> Any:
        return vars(value) | {"summary": str(value)} if isinstance(value, _files.Reading) else value.tolist()

    text = json.dumps(result, default=plain)
    print(json.dumps(json.loads(text, parse_constant=lambda _: None)))


def save_picture(path: Path | None, draw: Callable[[Any], Any]) -> None:
    """If there is a `path`, save the axes or figure that `draw(jaxneuro.plot)` returns, with no window."""
    if path is None:
        return
    import matplotlib

    matplotlib.use("agg")
    from jaxneuro import plot

    with _files.replacing(path) as temporary:
        draw(plot).figure.savefig(temporary, dpi=130, format=path.suffix[1:].lower())
