"""Cutting a run into spans by the clock, and fitting its schedule to a deadline."""

import math
from collections.abc import Iterator

from jaxneuro.restarts._budget import Budget

MAX_STEPS = 2**31 - 2**20
"""Steps are counted in 32 bits."""

_SPAN_SECONDS = 0.25  # long enough to hide the host's work, and short enough to stop promptly
_LONGEST_SPAN = 2**19
_GROWTH = 16  # a span is at most this many times the steps that have been timed
_MEMORY = 0.7  # the weight that the timing of earlier spans keeps after each new one
_WARM_UP = 3  # spans: the first are short and cold, and a plan made from them would end a run far too soon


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
