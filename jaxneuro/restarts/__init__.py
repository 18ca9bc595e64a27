"""The one search driver: keys, chunks, devices and hosts, the time budget, and the best so far."""

from jaxneuro.restarts._algorithm import Algorithm, Reading, Span
from jaxneuro.restarts._budget import Budget, Progress
from jaxneuro.restarts._chunks import Device, chunk_size, lanes
from jaxneuro.restarts._search import Found, run, search

__all__ = [
    "Algorithm",
    "Budget",
    "Device",
    "Found",
    "Progress",
    "Reading",
    "Span",
    "chunk_size",
    "lanes",
    "run",
    "search",
]
