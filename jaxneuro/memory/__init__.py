"""Associative memories: storage rules, recall, and measures of how much they hold."""

from jaxneuro.memory._circuit import recall_circuit, to_network
from jaxneuro.memory._energy import energy, field
from jaxneuro.memory._landscape import Attractors, attractors, fixed_points
from jaxneuro.memory._layers import Association, Lookup, Pooling
from jaxneuro.memory._measure import (
    Capacity,
    Robustness,
    basins,
    capacity,
    corrupt,
    crosstalk,
    damage,
    margins,
    robustness,
    stable,
)
from jaxneuro.memory._models import Memory
from jaxneuro.memory._modern import Modern
from jaxneuro.memory._recall import recall, sample
from jaxneuro.memory._result import Recall
from jaxneuro.memory._retrieve import sparsemax
from jaxneuro.memory._sequence import Replay, Sequence, replay, store_sequence
from jaxneuro.memory._store import RULES, add, from_weights, store
from jaxneuro.memory._theory import hebb_bit_error, hebb_overlap, theoretical_capacity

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
