"""A flat circuit as a list of terms of its equations, on the host.

The unknowns x are the nodes' voltages, and the currents of the branches that fix a voltage; x[0] is ground.
Each equation says that the currents out of a node add up to zero, or that a branch has its voltage. Every
term is a current from a to b that depends on differences x[c] − x[d].
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxneuro.hardware._nodal._laws import Law

Pair = tuple[int, int]

_POINTS = 1000  # SPICE's steps in a run, if no .tran card gives their length


class Value(NamedTuple):
    """A number of the netlist that can be changed: its place among them, and where its text stands."""

    place: int
    nominal: float
    positive: bool
    line: int
    start: int
    end: int


@dataclasses.dataclass(frozen=True, slots=True)
class Product:
    """A number times some of the netlist's values, each to the power 1, −1 or ½."""

    scale: float
    factors: tuple[tuple[Value, float], ...] = ()

    @property
    def nominal(self) -> float:
        return self.scale * math.prod(value.nominal**power for value, power in self.factors)

    def __mul__(self, other: "Product | float") -> "Product":
        other = other if isinstance(other, Product) else Product(other)
        return Product(self.scale * other.scale, self.factors + other.factors)

    def __truediv__(self, other: "Product") -> "Product":
        return self * other**-1

    def __pow__(self, power: float) -> "Product":
        return Product(self.scale**power, tuple((value, own * power) for value, own in self.factors))


ZERO, ONE = Product(0.0), Product(1.0)


class Term(NamedTuple):
    """A current `through` two nodes, of `size` times the difference `across` two unknowns, or its rate."""

    through: Pair
    across: Pair
    size: Product


class Device(NamedTuple):
    outputs: list[Pair]
    controls: list[Pair]
    parameters: dict[str, Product]


class Source(NamedTuple):
    through: Pair
    multiplier: Product
    level: Product | None
    """Its DC value, unless that is its waveform's at time 0."""
    waveform: str | None = None
    numbers: Sequence[Product] = ()
    magnitude: Product = ZERO
    degrees: Product = ZERO


class Tran(NamedTuple):
    """A `.tran` card. A time that it does not give is 0."""

    step: float = 0.0
    stop: float = 0.0
    start: float = 0.0
    longest: float = 0.0
    uic: bool = False

    def step_in(self, duration: Any) -> Any:
        return self.step or duration / _POINTS


class Schematic:
    def __init__(self) -> None:
        self.unknowns: dict[str, int] = {"0": 0}
        """A branch's current is named as in i(v1)."""
        self.values: dict[str, Value] = {}
        self.resistive: list[Term] = []
        self.reactive: list[Term] = []
        self.devices: dict[tuple, list[Device]] = defaultdict(list)
        """By their law, and by what else those in one array must share."""
        self.sources: list[Source] = []
        self.paths: list[Pair] = []
        """The pairs of nodes that conduct at DC."""
        self.ic: dict[int, Product] = {}
        self.nodeset: dict[int, Product] = {}
        self.charged: dict[int, Product] = {}
        """The ic= of a capacitor or an inductor, by the number of its reactive term."""
        self.tran = Tran()
        self.uses_time = False
        """Whether any formula does."""

    @functools.cached_property
    def labels(self) -> str:
        return " ".join(self.values)

    @functools.cached_property
    def positive(self) -> np.ndarray:
        return np.array([value.positive for value in self.values.values()], bool)

    def node(self, name: str) -> int:
        return self.unknowns.setdefault(name, len(self.unknowns))

    def current(self, part: str) -> Pair:
        return self.node(f"i({part})"), 0

    def branch(self, part: str, ends: Pair) -> Pair:
        """Give a part its own current. Its voltage is then the sum of the terms through the pair returned."""
        current = self.current(part)
        self.resistive += [Term(ends, current, ONE), Term(current, ends, ONE)]
        self.paths.append(ends)
        return current[::-1]

    def conductor(self, ends: Pair, siemens: Product) -> None:
        self.resistive.append(Term(ends, ends, siemens))
        self.paths.append(ends)

    def capacitor(self, ends: Pair, farads: Product) -> None:
        self.reactive.append(Term(ends, ends, farads))

    def device(self, law: Law, outputs: list[Pair], controls: list[Pair], p: dict[str, Product]) -> None:
        kind = law, len(controls), *sorted(p.keys() - law.neutral)
        self.devices[kind].append(Device(outputs, controls, p))
