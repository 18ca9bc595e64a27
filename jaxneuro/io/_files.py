"""Reading text, and replacing files without losing them."""

import contextlib
import gzip
import os
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]

MAX_CHARACTERS = 2**28
"""The longest text that is read, after decompression."""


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


def read_text(path: PathLike) -> str:
    """The UTF-8 text of a file, gzipped if its name ends in .gz, with every line ending as a line feed."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise FileError(path, 'not UTF-8 text; from a spreadsheet, save it as "CSV UTF-8"') from None
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(path, getattr(error, "strerror", None) or error) from None
    if len(text) > MAX_CHARACTERS:
        raise FileError(path, f"longer than the limit of {MAX_CHARACTERS:,} characters")
    if not text or text.isspace():
        raise FileError(path, "the file is empty")
    return text


def _beside(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}{target.suffix}")


def check_writable(path: PathLike) -> None:
    """Raise `FileError` now if `replacing(path)` would fail later."""
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise FileError(path, "cannot be written: it is a folder, a device or read-only")
    try:
        trial = _beside(target)
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once the block has succeeded."""
    check_writable(path)
    target = Path(path).resolve()
    temporary = _beside(target)
    try:
        temporary.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from None
    finally:
        temporary.unlink(missing_ok=True)
