"""The clock: when a search must end, and how its schedule is cut into spans that meet that deadline."""

import contextlib
import copy
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxneuro import _devices

MAX_STEPS = 2**31 - 2**20
"""Steps are counted in 32 bits."""

_SPAN_SECONDS = 0.25  # long enough to hide the host's work, and short enough to stop promptly
_LONGEST_SPAN = 2**19
_GROWTH = 16  # a span is at most this many times the steps that have been timed
_MEMORY = 0.7  # the weight that the timing of earlier spans keeps after each new one
_WARM_UP = 3  # spans: the first are short and cold, and a plan made from them would end a run far too soon


class Progress(NamedTuple):
    """What a driver tells its `progress` callback."""

    stage: str
    done: float
    """The share of the stage that is finished, from 0 to 1."""
    best: float
    """The best cost so far; infinite before there is one."""


class _Request:
    interrupted = seen = False


class Budget:
    """A limit on wall time, counted from now, and a way for the caller to stop sooner.

    Under `jax.distributed` all hosts get the same answers, so all must ask the same questions.
    """

    def __init__(self, seconds: float | None = None, stop: Callable[[], bool] | None = None) -> None:
        if seconds is not None and not 0 <= seconds < math.inf:
            raise ValueError(f"seconds must be finite and not negative, got {seconds}")
        self.seconds = seconds
        self._stop, self._request = stop, _Request()
        self._start = time.monotonic()

    @property
    def stopped(self) -> bool:
        """Whether `spent` has seen a request to stop."""
        return self._request.seen

    def until(self, seconds: float | None) -> "Budget":
        """The budget of one stage: the same clock and requests to stop, with another deadline."""
        stage = copy.copy(self)
        stage.seconds = seconds
        return stage

    def elapsed(self) -> float:
        return _devices.agreed(time.monotonic() - self._start)

    def spent(self) -> bool:
        if not self.stopped:
            asked = self._request.interrupted or (self._stop is not None and bool(self._stop()))
            self._request.seen = bool(_devices.agreed(asked))
        return self.stopped or (self.seconds is not None and self.elapsed() >= self.seconds)

    @contextlib.contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """Make the first Ctrl-C a request to stop, unless the program handles that signal itself."""
        in_main = threading.current_thread() is threading.main_thread()
        if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def interrupt(*_: Any) -> None:
            self._request.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._request.interrupted:
            warnings.warn("interrupted: the result is the best so far", RuntimeWarning, stacklevel=4)


class Pace:
    """Learns how long a step takes, and plans with it."""

    def __init__(self, budget: Budget, settling: int, period: int | None) -> None:
        self._budget, self._settling, self._period = budget, settling, period
        self._seconds = self._steps = 0.0
        self._timed = 0

    def affordable(self, deadline: float | None) -> float:
        """The steps that leave time to settle by the deadline."""
        if deadline is None or self._timed <= _WARM_UP or not self._seconds:
            return math.inf
        return max(0, (deadline - self._budget.elapsed()) * self._steps / self._seconds - self._settling)

    def spans(self, steps: int, deadline: float | None) -> Iterator[tuple[int, int, int, float]]:
        """The fields of each `Span` of a run of at most `steps`, and of its settling.

        The time until the next is asked for counts as a span's own.
        """
        taken, end, rate = 0, steps, 1 / max(steps, 1)
        while taken < end + self._settling:
            if taken < end:
                left = 0 if self._budget.spent() else int(min(steps - taken, self.affordable(deadline)))
                if left != end - taken:
                    end, rate = taken + left, (end - taken) * rate / max(left, 1)
            stop = min(taken + self._length(), end + self._settling)
            if self._period is not None:
                stop = min(stop, (taken // self._period + 1) * self._period)
            if stop > taken:
                began = self._budget.elapsed()
                yield taken, stop, end, rate
                memory = _MEMORY if self._timed > _WARM_UP else 0
                self._seconds = memory * self._seconds + self._budget.elapsed() - began
                self._steps = memory * self._steps + stop - taken
                self._timed += 1
            taken = stop

    def _length(self) -> int:
        if not self._seconds:
            return 1
        steps = min(_SPAN_SECONDS * self._steps / self._seconds, _GROWTH * self._steps, _LONGEST_SPAN)
        return max(1, int(steps))
