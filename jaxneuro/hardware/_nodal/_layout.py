"""A schematic as tables of indices: what each term reads, where it adds, and the plan of the elimination."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array
from scipy.sparse.csgraph import connected_components

from jaxneuro._xla import add_rows, take
from jaxneuro.hardware._nodal._elimination import RIGHT, Elimination
from jaxneuro.hardware._nodal._laws import Bipolar, Diode, Law, Switch
from jaxneuro.hardware._nodal._schematic import Pair, Product, Schematic, Term

HELD = 1e6
"""The siemens through which `.ic` and `.nodeset` hold a node."""

_ANCHOR = 1e-12  # siemens to ground, from each piece of the circuit that has no path there at DC
_SAMPLES = [
    (0, 0, 0),
    (0, 1, 0),
    (0, 0.5, 0),
    (0, 0.5, 1),
    (1e3, 0.5, 0),
    (1e6, 1, 0),
    (1e9, 0.5, 0),
    (1e13, 0, 0),
]
"""For each matrix: one over the step, the share of devices that conduct, and whether nodes are held."""


def _pairs(pairs: Iterable[Pair]) -> np.ndarray:
    return np.array(list(pairs), np.int32).reshape(-1, 2).T


def differences(x: Array, pairs: np.ndarray) -> Array:
    return take(x, pairs[0]) - take(x, pairs[1])


class Products:
    """Many of them, as one function of the netlist's values."""

    def __init__(self, products: Sequence[Product]) -> None:
        self.scales = np.array([product.scale for product in products])
        width = max((len(product.factors) for product in products), default=0)
        padded = [product.factors + ((0, 0),) * (width - len(product.factors)) for product in products]
        index, self.powers = np.array(padded, float).reshape(len(products), width, 2).T
        self.index = index.astype(np.int32)

    def __call__(self, values: Array) -> Array:
        result = jnp.asarray(self.scales)
        for index, powers in zip(self.index, self.powers, strict=True):
            for power in np.unique(powers[powers != 0]).tolist():
                base = jnp.where(powers == power, take(values, index), 1)
                result *= base ** (int(power) if power.is_integer() else power)
        return result

    def at(self, values: np.ndarray) -> np.ndarray:
        """On the host."""
        return self.scales * (values[self.index] ** self.powers).prod(axis=0)


class Stamps(NamedTuple):
    """Adds some of a list of numbers, with signs, to places in an array."""

    places: np.ndarray
    terms: np.ndarray
    signs: np.ndarray

    @classmethod
    def of_currents(cls, through: np.ndarray) -> "Stamps":
        """Into the nodes' equations."""
        side, terms = np.nonzero(through)
        return cls(through[side, terms], terms.astype(np.int32), 1.0 - 2 * side)

    def __call__(self, onto: Array, numbers: Array) -> Array:
        if not len(self.places):
            return onto
        signs = self.signs.reshape(-1, *[1] * (numbers.ndim - 1))
        return add_rows(onto, self.places, signs * take(numbers, self.terms))


class Group(NamedTuple):
    """The devices of one law."""

    law: Law
    controls: np.ndarray
    """2 × controls × devices."""
    outputs: np.ndarray
    names: tuple[str, ...]
    parameters: Products
    stored: slice | None
    """Where its controls lie among the stored differences, if their rates count."""


class Layout:
    """Three lists run in parallel with its tables.

    The stored differences are those whose rates count: the reactive terms', and then some groups' controls.
    The currents are the resistive terms', the reactive terms' and the groups'. The slopes are the entries of
    the Jacobian that vary: the reactive terms', and then each group's by control, output and device.
    """

    def __init__(self, schematic: Schematic) -> None:
        self.schematic, self.size = schematic, len(schematic.unknowns)
        self.is_current = np.array([name.startswith("i(") for name in schematic.unknowns])
        self.nodes = np.flatnonzero(~self.is_current)[1:].astype(np.int32)
        self.outer = [
            k for name, k in schematic.unknowns.items() if not re.search(r"[.#]|_int\d$|^0$|^i\(", name)
        ]
        """The nodes that the user wrote, outside every subcircuit."""
        self.anchored = _floating(schematic, self.is_current)
        resistive = schematic.resistive + [Term((k, 0), (k, 0), Product(_ANCHOR)) for k in self.anchored]
        linear = resistive, schematic.reactive
        self.resistive, self.reactive = (_pairs(term.across for term in terms) for terms in linear)
        self.conductances, self.capacitances = (Products([term.size for term in terms]) for terms in linear)
        self.groups: list[Group] = []
        self.stored = self.reactive
        for (law, *_), devices in schematic.devices.items():
            names = tuple(sorted({name for device in devices for name in device.parameters}))
            neutral = {name: Product(value) for name, value in law.neutral.items()}
            outputs, controls = (np.array([device[k] for device in devices], np.int32).T for k in (0, 1))
            stored = None
            if law.stores(names):
                stored = slice(self.stored.shape[1], self.stored.shape[1] + controls[0].size)
                self.stored = np.hstack([self.stored, controls.reshape(2, -1)])
            parameters = Products(
                [device.parameters.get(name) or neutral[name] for name in names for device in devices]
            )
            self.groups.append(Group(law, controls, outputs, names, parameters, stored))

        through = [_pairs(term.through for term in terms) for terms in linear]
        self.currents = Stamps.of_currents(
            np.hstack(through + [g.outputs.reshape(2, -1) for g in self.groups])
        )
        self.sources = Stamps.of_currents(_pairs(source.through for source in schematic.sources))
        slopes = [np.broadcast_arrays(g.outputs[:, None], g.controls[:, :, None]) for g in self.groups]
        shunts = np.stack([self.nodes, 0 * self.nodes])
        self._plan(
            np.hstack([through[0], shunts, through[1], *(pairs[0].reshape(2, -1) for pairs in slopes)]),
            np.hstack(
                [self.resistive, shunts, self.reactive, *(pairs[1].reshape(2, -1) for pairs in slopes)]
            ),
        )

    def _plan(self, through: np.ndarray, across: np.ndarray) -> None:
        """From where every entry of the Jacobian acts: the conductances, the nodes' shunts and the slopes."""
        side, other, terms = np.nonzero((through[:, None] != 0) & (across[None] != 0))
        rows, columns, signs = (
            through[side, terms].astype(int),
            across[other, terms],
            1.0 - 2 * (side ^ other),
        )
        samples = np.column_stack([self._sample(k, *settings) for k, settings in enumerate(_SAMPLES)])
        self.elimination = Elimination(self.size, rows, columns, signs[:, None] * samples[terms])
        ends = np.cumsum([0, self.resistive.shape[1], len(self.nodes), len(samples)])
        self.fixed, self.shunts, self.slopes = (
            Stamps(
                self.elimination.places[own].astype(np.int32), (terms[own] - low).astype(np.int32), signs[own]
            )
            for low, high in itertools.pairwise(ends)
            for own in [(low <= terms) & (terms < high)]
        )

    def _sample(self, seed: int, quickness: float, conducting: float, held: float) -> np.ndarray:
        """Likely entries. No pivot may rely on a device's gain, which is zero when it is off."""
        rng, values = (
            np.random.default_rng(seed),
            np.array(self.schematic.nominals),
        )
        shunts = held * HELD * np.isin(self.nodes, [*self.schematic.initial, *self.schematic.guesses])
        entries = [self.conductances.at(values), shunts, quickness * self.capacitances.at(values)]
        for group in self.groups:
            on, size = (
                rng.random(count := group.controls.shape[2]) < conducting,
                10 ** rng.uniform(-6, 0, count),
            )
            own = (group.outputs[:, None] == group.controls[:, :, None]).all(axis=0)
            gains = np.where(own, 1, rng.uniform(1, 30, own.shape)) * size * on
            entries.append((gains + own * _ANCHOR * isinstance(group.law, Diode | Bipolar | Switch)).ravel())
        return np.concatenate(entries)

    @functools.cached_property
    def residuals(self) -> Stamps:
        """The currents, into the right side of the elimination."""
        return self.currents._replace(places=self.currents.places + RIGHT)


def _floating(schematic: Schematic, is_current: np.ndarray) -> np.ndarray:
    """One node of each piece that nothing joins to ground at DC."""
    paths = _pairs(schematic.paths)
    graph = scipy.sparse.coo_array((np.ones(paths.shape[1]), tuple(paths)), (len(is_current),) * 2)
    firsts = np.unique(connected_components(graph, directed=False)[1], return_index=True)[1]
    return firsts[(firsts > 0) & ~is_current[firsts]]


layout_of = functools.lru_cache(maxsize=32)(Layout)
