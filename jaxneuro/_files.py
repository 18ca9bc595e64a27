"""What all readers and writers share: what they tell their user, reading text, and replacing files safely."""

import bz2
import contextlib
import dataclasses
import gzip
import itertools
import lzma
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from jaxneuro._units import counted, listed

PathLike = str | os.PathLike[str]

MAX_CHARACTERS = 2**28
"""The longest text that is read, after decompression."""
_PIECE = 2**22
IMAGE_FORMATS = {
    ".png": "PNG",
    ".gif": "GIF",
    ".bmp": "BMP",
    ".webp": "WEBP",
    **dict.fromkeys((".jpg", ".jpeg", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".pbm", ".pgm", ".ppm", ".pnm"), "PPM"),
}
SEPARATORS = {".csv": ",", ".tsv": "\t"}
BITMAP_SUFFIXES = (*IMAGE_FORMATS, *SEPARATORS, ".txt")
_CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_NOT_TEXT = (".zip", ".zst", ".7z", ".xlsx", ".xls", ".ods", ".parquet")


def _as_keyword(keyword: str, values: tuple[object, ...]) -> tuple[str, list[str]]:
    return f"{keyword}=" if values else f"`{keyword}`", list(map(repr, values))


Spelling = Callable[[str, tuple[object, ...]], tuple[str, list[str]]]
"""How the caller writes an option: the text before its values, and each value."""
_spelling: ContextVar[Spelling] = ContextVar("spelling", default=_as_keyword)


def option(keyword: str, *values: object) -> str:
    """A reader's keyword, with any values to choose from, as its caller would write it.

    >>> option("kind", "xy", "latlon", "lonlat")
    "kind='xy', 'latlon' or 'lonlat'"
    """
    start, shown = _spelling.get()(keyword, values)
    return start + " or ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@contextlib.contextmanager
def spelling_options(spelling: Spelling) -> Iterator[None]:
    """Meanwhile messages spell options this way. They are spelt as they are made, and never rewritten."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def check_choice(keyword: str, value: object, choices: Sequence[str]) -> None:
    """Raise `ValueError` unless an option is None or one of its choices."""
    if value is not None and value not in choices:
        allowed = " or ".join(choices) if len(choices) == 2 else f"one of {', '.join(choices)}"
        raise ValueError(f"{option(keyword)} must be {allowed}, got {value!r}")


class Cell(str):
    """A file's own text as the value of an option, which is quoted in any spelling."""

    __str__ = str.__repr__


class FileError(ValueError):
    """A file that cannot be used. The message names the file, the line if there is one, and the cause."""

    def __init__(self, path: PathLike, cause: object, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = path, cause, line

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f', line {self.line}'}: {self.cause}"


@contextlib.contextmanager
def blamed_on(path: PathLike, line: int | None = None) -> Iterator[None]:
    """Turn a model's `ValueError` into a `FileError` that names the file."""
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(path, error, line) from None


@contextlib.contextmanager
def advising(advice: str, *faults: str) -> Iterator[None]:
    """Add advice to a `FileError` whose cause holds one of the `faults`."""
    try:
        yield
    except FileError as error:
        if any(fault in str(error.cause) for fault in faults):
            raise FileError(error.path, f"{error.cause}; {advice}", error.line) from None
        raise


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


@dataclasses.dataclass
class Reading:
    """What a reader made of a file. `str` gives it as one line."""

    format: str
    rows: int
    """The rows, cities or entries that were used."""
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The columns that played each part."""
    left_out: list[str] = dataclasses.field(default_factory=list)
    """The columns that played none."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """The lines that were passed over, and whatever was assumed."""

    def __str__(self) -> str:
        parts = [f"{part}: {listed(names)}" for part, names in self.columns.items()]
        if self.left_out:
            parts.append(f"left out: {listed(self.left_out)}")
        return "; ".join([f"Read {counted(self.rows, 'row')} as {self.format}", *parts, *self.notes])


Report = Callable[[Reading], object] | None


def _codec(path: PathLike) -> ModuleType | None:
    """The module for the compression that the name ends in."""
    return _CODECS.get(Path(path).suffix.lower())


def suffix_of(path: PathLike) -> str:
    """The suffix in lower case, before any .gz, .bz2 or .xz."""
    return Path(Path(path).stem if _codec(path) else path).suffix.lower()


def format_of(path: PathLike, format: str | None) -> str:
    """The format that the user gave, or else the suffix without its dot."""
    return format or suffix_of(path)[1:]


def check_bitmap_name(path: PathLike) -> None:
    """Raise `FileError` unless `write_bitmap` knows the format that the name asks for."""
    if Path(path).suffix.lower() not in BITMAP_SUFFIXES:
        raise FileError(path, f"the name must end in one of {', '.join(BITMAP_SUFFIXES)}")


def check_network_name(path: PathLike) -> None:
    """Raise `FileError` for a name that `save` refuses."""
    if _codec(path):
        cause = f"a saved network is not compressed, so its name cannot end in {Path(path).suffix.lower()}"
        raise FileError(path, cause)


def read_text(
    path: PathLike, encoding: str | None = None, skip: str | None = None, max_lines: int = 30_000_000
) -> str:
    """The text of a file, compressed if its name says so, with every line ending as a line feed.

    Args:
        encoding: any that Python knows; UTF-8 by default.
        skip: lines to leave blank, counted from 1, such as "1-3,7".
    """
    if suffix_of(path) in _NOT_TEXT:
        raise FileError(path, f"{suffix_of(path)} files are not read; save it as CSV, or unpack it")
    opener = codec.open if (codec := _codec(path)) else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8") as file:
            pieces = iter(lambda: file.read(_PIECE), "")  # one read would reserve room for the whole limit
            text = "".join(itertools.islice(pieces, MAX_CHARACTERS // _PIECE + 1)).removeprefix("\ufeff")
    except LookupError:
        raise FileError(path, f"{encoding!r} is no text encoding; try cp1252 or utf-16") from None
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise FileError(path, getattr(error, "strerror", None) or error) from None
    if len(text) > MAX_CHARACTERS:
        raise FileError(path, f"longer than the limit of {MAX_CHARACTERS:,} characters")
    if text.count("\n") > max_lines:
        raise FileError(path, f"more lines than the limit of {max_lines:,}")
    if "\0" in text:
        raise _wrong_encoding(path, encoding)
    text = _without_lines(text, skip) if skip else text
    if not text or text.isspace():
        raise FileError(path, "the file is empty")
    return text


def _wrong_encoding(path: PathLike, encoding: str | None) -> FileError:
    advice = "" if encoding is None else f"give its {option('encoding')}, such as cp1252 or utf-16, or "
    return FileError(path, f'not {(encoding or "utf-8").upper()} text; {advice}save it as "CSV UTF-8"')


def _without_lines(text: str, skip: str) -> str:
    spans = [re.fullmatch(r"\s*([1-9]\d{0,6})(?:-([1-9]\d{0,6}))?\s*", part) for part in skip.split(",")]
    bounds = [(int(span[1]), int(span[2] or span[1])) for span in spans if span]
    if len(bounds) < len(spans) or any(first > last for first, last in bounds):
        raise ValueError(f"{option('skip')} takes lines counted from 1, such as 2 or 1-3,7; got {skip!r}")
    lines = text.split("\n", max(last for _, last in bounds))
    for first, last in bounds:
        lines[first - 1 : last] = [""] * len(lines[first - 1 : last])
    return "\n".join(lines)


def _beside(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}{suffix_of(target)[:16]}")


def _is_open_stream(path: Path) -> bool:
    """Whether the shell holds this file open for us, so that replacing it would lose what it has."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return True
    return re.fullmatch(r"/dev/fd|/proc/\d+/fd", os.path.realpath(path.parent)) is not None


def check_writable(path: PathLike) -> None:
    """Raise `FileError` now if `replacing(path)` would fail later."""
    if suffix_of(path) in _NOT_TEXT:
        raise FileError(path, f"{suffix_of(path)} files are not written; use .csv, or .csv.gz to compress")
    if _is_open_stream(Path(path)):
        raise FileError(path, "cannot be written: this command's output goes there; name a file of its own")
    target = Path(os.path.realpath(path))
    try:
        with contextlib.suppress(FileNotFoundError):
            target.stat()  # fails for a name that is too long, or a loop of links
            if not (target.is_file() and os.access(target, os.W_OK)):
                raise FileError(path, "cannot be written: it is a folder, a device or read-only")
        trial = _beside(target)
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once the block has succeeded.

    If the name ends in .gz, .bz2 or .xz, what the block wrote is compressed.
    """
    check_writable(path)
    target = Path(path).resolve()
    written, packed = _beside(target), _beside(target)
    try:
        mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
        written.touch(mode, exist_ok=False)
        yield written
        if codec := _codec(path):
            packed.touch(mode, exist_ok=False)
            packed.write_bytes(codec.compress(written.read_bytes()))
        (packed if codec else written).replace(target)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from None
    finally:
        written.unlink(missing_ok=True)
        packed.unlink(missing_ok=True)
