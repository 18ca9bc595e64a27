"""Room on Python's stack, which saves a tenth of the time of tracing."""

from types import FunctionType
from typing import TypeVar, cast

_Function = TypeVar("_Function")
_SLOTS = 2**15


def with_deep_stack(function: _Function) -> _Function:
    """The function, with a frame so large that the chunk which holds it has room for all that it calls.

    CPython keeps frames in chunks of 16 kB, and maps or unmaps one whenever a call crosses a chunk's end. A
    trace is hundreds of frames deep, and does that tens of thousands of times.
    """
    plain = cast(FunctionType, function)
    plain.__code__ = plain.__code__.replace(co_stacksize=_SLOTS)
    return function
