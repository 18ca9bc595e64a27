"""The one search driver: keys, chunks, devices and hosts, the time budget, and the best so far."""

from jaxneuro._devices import Device, chunk_size, lanes
from jaxneuro.restarts._budget import Budget, Progress
from jaxneuro.restarts._kernel import Algorithm, Kernel, Reading, Span
from jaxneuro.restarts._search import Found, Limits, run, search

__all__ = [
    "Algorithm",
    "Budget",
    "Device",
    "Found",
    "Kernel",
    "Limits",
    "Progress",
    "Reading",
    "Span",
    "chunk_size",
    "lanes",
    "run",
    "search",
]
