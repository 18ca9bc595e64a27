"""The one search driver: keys, chunks, devices and hosts, the time budget, and the best so far."""

from jaxneuro.restarts._algorithm import Algorithm, Reading, Span
from jaxneuro.restarts._budget import Budget, Progress
from jaxneuro.restarts._chunks import Device, chunk_size, device_name, lanes
from jaxneuro.restarts._search import Found, run, search
from jaxneuro.restarts._stream import Batched, Kernel, host_generator, stream, warm_up

__all__ = [
    "Algorithm",
    "Batched",
    "Budget",
    "Device",
    "Found",
    "Kernel",
    "Progress",
    "Reading",
    "Span",
    "chunk_size",
    "device_name",
    "host_generator",
    "lanes",
    "run",
    "search",
    "stream",
    "warm_up",
]
