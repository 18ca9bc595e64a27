"""Standard output and error that never stop a command, so that its files are written whatever they meet."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any


class _Outlet(io.RawIOBase):
    """Passes bytes on to a stream until it fails, then keeps the failure and drops the rest."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, data: Any) -> int | None:
        if self.failure is None:
            try:
                return self._stream.write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def _guard(name: str) -> _Outlet | None:
    """Put an outlet behind `sys.stdout` or `sys.stderr`, unless the shell closed that stream."""
    if (stream := getattr(sys, name)) is None:
        return None
    outlet = _Outlet(getattr(stream.buffer, "raw", stream.buffer))  # `python -u` leaves no buffer between
    text = io.TextIOWrapper(
        io.BufferedWriter(outlet), stream.encoding, errors="backslashreplace", line_buffering=True
    )
    setattr(sys, name, text)
    return outlet


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Print what the encoding lacks as an escape, and report output that was lost once the command has ended.

    A reader that has left, as `head` does, is no failure.
    """
    output, _ = _guard("stdout"), _guard("stderr")
    try:
        yield
    finally:
        if output is not None:
            sys.stdout.flush()
            if output.failure is not None and not isinstance(output.failure, BrokenPipeError):
                cause = output.failure.strerror
                print(f"jaxneuro: standard output cannot be written: {cause}", file=sys.stderr)
                raise SystemExit(2)
