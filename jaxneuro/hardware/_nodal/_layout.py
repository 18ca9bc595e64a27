"""A schematic as tables of indices: what each term reads, its stamps, and the plan of the elimination."""

import functools
import itertools
import re
from collections import defaultdict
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

FORCING = 1e6
"""The siemens through which `.ic` and `.nodeset` force a node."""

_GMIN = 1e-12  # siemens to ground, from each piece of the circuit that has no path there at DC
# For each sample matrix: one over the step, the share of devices that conduct, and whether nodes are forced.
_DC_SAMPLES = [(0, 0, 0), (0, 1, 0), (0, 0.5, 0), (0, 0.5, 1)]
_STEP_SAMPLES = [(1e3, 0.5, 0), (1e6, 1, 0), (1e9, 0.5, 0), (1e13, 0, 0)]


def _pairs(pairs: Iterable[Pair]) -> np.ndarray:
    return np.array(list(pairs), np.int32).reshape(-1, 2).T


def _joined(*pairs: np.ndarray) -> np.ndarray:
    return np.hstack([own.reshape(2, -1) for own in pairs])


def differences(x: Array, pairs: np.ndarray) -> Array:
    return take(x, pairs[0]) - take(x, pairs[1])


def evaluated(products: Iterable[Product], values: Array) -> Array:
    """Many products of the netlist's values, by a few gathers."""
    products = list(products)
    result = jnp.asarray(np.array([product.scale for product in products], float))
    for factors in itertools.zip_longest(*(product.factors for product in products)):
        places = np.array([factor[0].place if factor else 0 for factor in factors], np.int32)
        powers = np.array([factor[1] if factor else 0 for factor in factors], float)
        for power in np.unique(powers[powers != 0]).tolist():
            base = jnp.where(powers == power, take(values, places), 1)
            result *= base ** (int(power) if power.is_integer() else power)
    return result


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
    names: Sequence[str]
    parameters: list[Product]
    """By name and device."""
    states: slice | None
    """Where its controls lie among the states, if their rates count."""


class Layout:
    """Three lists run in parallel with its tables.

    The states are the differences whose rates count: the reactive terms', and then some groups' controls.
    The currents are the resistive terms', the reactive terms' and the groups'. The partials are the entries
    of the Jacobian that vary: the reactive terms', and then each group's by control, output and device.
    """

    def __init__(self, schematic: Schematic) -> None:
        self.schematic, self.size = schematic, len(schematic.unknowns)
        self.is_current = np.array([name.startswith("i(") for name in schematic.unknowns])
        self.nodes = np.flatnonzero(~self.is_current)[1:].astype(np.int32)
        inner = re.compile(r"[.#]|_int\d$|^0$|^i\(")
        self.outer = [k for name, k in schematic.unknowns.items() if not inner.search(name)]
        """The nodes that the user wrote, outside every subcircuit."""
        self.floating = _floating(schematic, self.is_current)
        resistive = schematic.resistive + [Term((k, 0), (k, 0), Product(_GMIN)) for k in self.floating]
        linear = resistive, schematic.reactive
        self.resistive, self.reactive = (_pairs(term.across for term in terms) for terms in linear)
        self.conductances, self.capacitances = ([term.size for term in terms] for terms in linear)
        self.groups: list[Group] = []
        self.states = self.reactive
        for (law, *_), devices in schematic.devices.items():
            names = sorted({name for device in devices for name in device.parameters})
            outputs, controls = (np.array([device[k] for device in devices], np.int32).T for k in (0, 1))
            own = [d.parameters.get(name) or Product(law.neutral[name]) for name in names for d in devices]
            states = None
            if law.stores(names):
                states = slice(self.states.shape[1], self.states.shape[1] + controls[0].size)
                self.states = _joined(self.states, controls)
            self.groups.append(Group(law, controls, outputs, names, own, states))
        self.waveforms: dict[tuple[str, int], list[int]] = defaultdict(list)
        """The sources of each kind of waveform, and count of numbers."""
        for k, source in enumerate(schematic.sources):
            if source.waveform is not None:
                self.waveforms[source.waveform, len(source.numbers)].append(k)

        through = [_pairs(term.through for term in terms) for terms in linear]
        self.currents = Stamps.of_currents(_joined(*through, *(group.outputs for group in self.groups)))
        self.right_side = self.currents._replace(places=self.currents.places + RIGHT)
        self.sources = Stamps.of_currents(_pairs(source.through for source in schematic.sources))
        partials = [np.broadcast_arrays(g.outputs[:, None], g.controls[:, :, None]) for g in self.groups]
        shunts = np.stack([self.nodes, 0 * self.nodes])
        self.through = _joined(through[0], shunts, through[1], *(pairs[0] for pairs in partials))
        self.across = _joined(self.resistive, shunts, self.reactive, *(pairs[1] for pairs in partials))
        """Where every entry of the Jacobian acts: the conductances, the nodes' shunts and the partials."""
        self._plan(self.through, self.across)

    def _plan(self, through: np.ndarray, across: np.ndarray) -> None:
        side, other, terms = np.nonzero((through[:, None] != 0) & (across[None] != 0))
        rows, columns = through[side, terms].astype(int), across[other, terms]
        signs, samples = 1.0 - 2 * (side ^ other), np.column_stack(self._samples())
        self.elimination = Elimination(self.size, rows, columns, signs[:, None] * samples[terms])

        def stamps(low: int, high: int) -> Stamps:
            own = (low <= terms) & (terms < high)
            places = self.elimination.places[own].astype(np.int32)
            return Stamps(places, (terms[own] - low).astype(np.int32), signs[own])

        ends = np.cumsum([0, len(self.conductances), len(self.nodes), len(samples)])
        self.fixed, self.shunts, self.partials = map(stamps, ends, ends[1:])

    def _samples(self) -> list[np.ndarray]:
        """Likely entries. No pivot may rely on a device's gain, which is zero when it is off."""
        siemens, farads = (np.array([x.nominal for x in xs]) for xs in (self.conductances, self.capacitances))
        shunts, samples = FORCING * np.isin(self.nodes, [*self.schematic.ic, *self.schematic.nodeset]), []
        for seed, (alpha, conducting, forced) in enumerate(_DC_SAMPLES + _STEP_SAMPLES):
            rng, entries = np.random.default_rng(seed), [siemens, forced * shunts, alpha * farads]
            for law, controls, outputs, *_ in self.groups:
                on, size = rng.random(n := controls.shape[2]) < conducting, 10 ** rng.uniform(-6, 0, n)
                own = (outputs[:, None] == controls[:, :, None]).all(axis=0)
                gains = np.where(own, 1, rng.uniform(1, 30, own.shape)) * size * on
                entries.append((gains + own * _GMIN * isinstance(law, Diode | Bipolar | Switch)).ravel())
            samples.append(np.concatenate(entries))
        return samples


def _floating(schematic: Schematic, is_current: np.ndarray) -> np.ndarray:
    """One node of each piece that nothing joins to ground at DC."""
    paths = _pairs(schematic.paths)
    graph = scipy.sparse.coo_array((np.ones(paths.shape[1]), tuple(paths)), (len(is_current),) * 2)
    firsts = np.unique(connected_components(graph, directed=False)[1], return_index=True)[1]
    return firsts[(firsts > 0) & ~is_current[firsts]]


layout_of = functools.lru_cache(maxsize=32)(Layout)
