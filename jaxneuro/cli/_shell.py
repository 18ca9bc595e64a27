"""What every command shares: options, output paths, errors, progress, Ctrl-C and compiled kernels."""

import contextlib
import glob
import json
import math
import os
import re
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from jaxneuro import _files
from jaxneuro._units import printable

if TYPE_CHECKING:
    from jaxneuro.restarts import Progress

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the result (.png, .svg or .pdf).")]
Seconds = Annotated[float | None, typer.Option(min=0, help="The time for the whole command.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The file's encoding, such as cp1252 or utf-16.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row names the columns, if in doubt."),
]
Decimal = Annotated[str | None, typer.Option(metavar="MARK", help="point or comma, if 1.270 is in doubt.")]
Skip = Annotated[str | None, typer.Option(metavar="LINES", help="Leave out these lines, such as 2 or 1-3,7.")]

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps", ".webp")
_WINDING_UP = 0.5  # seconds kept back for the last batches, the output and leaving
_DRAWING = 1.0
_RENAMED = {"source": "from", "target": "to", "classify": "task"}
_CACHE_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def column(option: str, holds: str) -> Any:
    return typer.Option(option, metavar="COLUMN", help=f"The column of {holds}: a name, or a number from 1.")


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

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._interrupted = threading.Event()

    def seconds_left(self, seconds: float | None, plot: Path | None = None) -> float | None:
        """What remains of `--seconds` for the solver."""
        if seconds is None:
            return None
        if not math.isfinite(seconds):
            raise ValueError(f"--seconds must be finite, got {seconds}")
        kept_back = _WINDING_UP + _DRAWING * (plot is not None)
        return max(0.0, seconds - (time.monotonic() - self._began) - kept_back)

    def interrupted(self) -> bool:
        """Whether Ctrl-C was pressed inside `working`."""
        return self._interrupted.is_set()

    @contextlib.contextmanager
    def working(self) -> Iterator[Callable[["Progress"], None]]:
        """Yield a progress callback. Meanwhile one Ctrl-C or SIGTERM asks for the best so far; two abort."""
        from rich import console, progress

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def interrupt(*_: Any) -> None:
            self._interrupted.set()
            restore()

        def show(state: "Progress") -> None:
            best = f"best {state.best:.7g}" if math.isfinite(state.best) else ""
            bar.update(task, description=state.stage, total=1, completed=min(state.done, 0.999), best=best)

        bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[best]}"),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        task = bar.add_task("compiling", total=None, best="")
        previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with bar if sys.stderr.isatty() else contextlib.nullcontext():
                yield show
        finally:
            restore()


@contextlib.contextmanager
def session(
    inputs: Iterable[Path | None], outputs: Iterable[Path | None] = (), plot: Path | None = None
) -> Iterator[Session]:
    """Check the output paths before any work, and turn bad input into one message and exit status 2."""
    run = Session()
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


def as_json(reading: _files.Reading) -> dict[str, Any]:
    return vars(reading) | {"summary": str(reading)}


def print_json(result: dict[str, Any]) -> None:
    """Print one object; NumPy values are converted, and infinities and NaN become null."""
    text = json.dumps(result, default=lambda value: value.tolist())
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
