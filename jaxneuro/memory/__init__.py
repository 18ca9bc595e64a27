"""Associative memories: storage rules, recall, and measures of how much they hold."""

from jaxneuro.memory._circuit import recall_circuit, to_network
from jaxneuro.memory._layers import Association, Lookup, Pooling
from jaxneuro.memory._measure import (
    Attractors,
    Capacity,
    Robustness,
    attractors,
    basins,
    capacity,
    corrupt,
    crosstalk,
    damage,
    fixed_points,
    hebb_bit_error,
    hebb_overlap,
    margins,
    robustness,
    stable,
    theoretical_capacity,
)
from jaxneuro.memory._models import Memory, energy, field
from jaxneuro.memory._modern import Modern, sparsemax
from jaxneuro.memory._recall import Recall, recall, sample
from jaxneuro.memory._rules import RULES, add, from_weights, store
from jaxneuro.memory._sequence import Replay, Sequence, replay, store_sequence

__all__ = [
    "RULES",
    "Association",
    "Attractors",
    "Capacity",
    "Lookup",
    "Memory",
    "Modern",
    "Pooling",
    "Recall",
    "Replay",
    "Robustness",
    "Sequence",
    "add",
    "attractors",
    "basins",
    "capacity",
    "corrupt",
    "crosstalk",
    "damage",
    "energy",
    "field",
    "fixed_points",
    "from_weights",
    "hebb_bit_error",
    "hebb_overlap",
    "margins",
    "recall",
    "recall_circuit",
    "replay",
    "robustness",
    "sample",
    "sparsemax",
    "stable",
    "store",
    "store_sequence",
    "theoretical_capacity",
    "to_network",
]
