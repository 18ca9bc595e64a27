"""When a search must end, and what it says meanwhile."""

import contextlib
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxneuro import _devices


class Progress(NamedTuple):
    """What a driver tells its `progress` callback."""

    stage: str
    done: float
    """The share of the stage that is finished, from 0 to 1."""
    best: float
    """The best cost so far; infinite before there is one."""


class Budget:
    """A limit on wall time, counted from now, and a way for the caller to stop sooner.

    Under `jax.distributed` all hosts get the same answers, so all must ask the same questions.
    """

    def __init__(self, seconds: float | None = None, stop: Callable[[], bool] | None = None) -> None:
        if seconds is not None and not 0 <= seconds < math.inf:
            raise ValueError(f"seconds must be finite and not negative, got {seconds}")
        self.seconds = seconds
        self.stopped = False
        """Whether `spent` has seen a request to stop."""
        self._stop, self._interrupted = stop, False
        self._start = time.monotonic()

    def elapsed(self) -> float:
        return _devices.agreed(time.monotonic() - self._start)

    def spent(self) -> bool:
        if not self.stopped:
            asked = self._interrupted or (self._stop is not None and bool(self._stop()))
            self.stopped = bool(_devices.agreed(asked))
        return self.stopped or (self.seconds is not None and self.elapsed() >= self.seconds)

    @contextlib.contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """Make the first Ctrl-C a request to stop, unless the program handles that signal itself."""
        in_main = threading.current_thread() is threading.main_thread()
        if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def interrupt(*_: Any) -> None:
            self._interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._interrupted:
            warnings.warn("interrupted: the result is the best so far", RuntimeWarning, stacklevel=4)
