"""A flat circuit as a list of terms of its equations, on the host.

The unknowns x are the nodes' voltages, and the currents of the branches that fix a voltage; x[0] is ground.
Each equation says that the currents out of a node add up to zero, or that a branch has its voltage. Every
term is a current from a to b that depends on differences x[c] − x[d].
"""

import dataclasses
import math
from collections import defaultdict
from typing import NamedTuple

from jaxneuro.hardware._nodal._laws import Law

Pair = tuple[int, int]


@dataclasses.dataclass(frozen=True, slots=True)
class Product:
    """A number times some of the netlist's values, each to the power 1, −1 or ½."""

    scale: float
    factors: tuple[tuple[int, float], ...] = ()

    def __mul__(self, other: "Product | float") -> "Product":
        other = other if isinstance(other, Product) else Product(other)
        return Product(self.scale * other.scale, self.factors + other.factors)

    def __truediv__(self, other: "Product") -> "Product":
        return self * other**-1

    def __pow__(self, power: float) -> "Product":
        return Product(self.scale**power, tuple((index, own * power) for index, own in self.factors))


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
    magnitude: Product
    degrees: Product
    waveform: str | None
    numbers: list[Product]


class Value(NamedTuple):
    """A number of the netlist that can be changed, and where its text stands."""

    nominal: float
    line: int
    start: int
    end: int


class Schematic:
    def __init__(self) -> None:
        self.unknowns: dict[str, int] = {"0": 0}
        """A branch's current is named as in i(v1)."""
        self.values: dict[str, Value] = {}
        self.places: dict[str, int] = {}
        """The number of each value."""
        self.nominals: list[float] = []
        self.resistive: list[Term] = []
        self.reactive: list[Term] = []
        self.devices: dict[tuple, list[Device]] = defaultdict(list)
        """By their law, and by what else those side by side must share."""
        self.sources: list[Source] = []
        self.paths: list[Pair] = []
        """The pairs of nodes that conduct at DC."""
        self.initial: dict[int, Product] = {}
        """The `.ic` cards."""
        self.guesses: dict[int, Product] = {}
        """The `.nodeset` cards."""
        self.charged: dict[int, Product] = {}
        """The ic= of a capacitor or an inductor, by the number of its reactive term."""
        self.positive: list[int] = []
        """The values that must be above zero."""
        self.transient: dict[str, float] = {}
        """The `.tran` card's step, stop, start, longest step and uic."""

    def nominal(self, product: Product) -> float:
        return product.scale * math.prod(self.nominals[index] ** power for index, power in product.factors)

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

    def device(
        self, law: Law, outputs: list[Pair], controls: list[Pair], parameters: dict[str, Product]
    ) -> None:
        self.devices[law, len(controls), *sorted(parameters.keys() - law.neutral)].append(
            Device(outputs, controls, parameters)
        )
