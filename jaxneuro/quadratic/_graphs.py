"""The numbers on a NetworkX graph's nodes and edges. A name that finds none is refused, not taken as 1."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

_USUAL = ("weight", "field", "bias")


def _names(records: Sequence[Mapping[str, Any]]) -> set[str]:
    """The attributes that hold a number."""
    return {name for own in records for name, value in own.items() if isinstance(value, numbers.Real)}


def edges(graph: Any, weight: str | None) -> tuple[list[tuple[int, int]], list[Any]]:
    """Each edge's ends, counted in the graph's order, and its `weight`, or 1."""
    place, listed = {node: k for k, node in enumerate(graph)}, list(graph.edges(data=True))
    records = [data for *_, data in listed]
    if weight is not None and records and not any(weight in own for own in records):
        others = sorted(map(repr, _names(records)))
        if others or weight != "weight":
            raise ValueError(
                f"no edge has a {weight!r}, and their numbers are {', '.join(others) or 'none'}: "
                "name one with weight=, or pass weight=None to count each edge as 1"
            )
    return [(place[a], place[b]) for a, b, _ in listed], [own.get(weight, 1) for own in records]


def nodes(graph: Any, name: str) -> list[Any]:
    """Each node's attribute `name`, or 0."""
    records = list(graph.nodes.values())
    if (name not in _USUAL or vartype(graph)) and not any(name in own for own in records):
        others = ", ".join(sorted(map(repr, _names(records)))) or "none"
        raise ValueError(f"no node has a {name!r}, and their numbers are {others}: name the linear terms")
    return [own.get(name, 0) for own in records]


def vartype(graph: Any) -> str | None:
    """SPIN or BINARY, if `dimod.to_networkx_graph` wrote the graph; it marks every node."""
    _, mark = next(iter(graph.nodes(data="vartype")), (None, None))
    return getattr(mark, "name", None)


def dimod_names(graph: Any, weight: str | None, linear: str) -> tuple[str | None, str]:
    """dimod calls both kinds of coefficient "bias", unless it was told other names."""
    if weight == "weight" and weight not in _names([data for *_, data in graph.edges(data=True)]):
        weight = "bias"
    if linear == "field" and linear not in _names(list(graph.nodes.values())):
        linear = "bias"
    return weight, linear
