"""A flat SPICE netlist as a pytree, and what its analyses return."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from jaxneuro._arrays import as_float, is_traced
from jaxneuro._saveable import saveable
from jaxneuro.hardware._nodal._layout import Layout, layout_of
from jaxneuro.hardware._nodal._schematic import Schematic
from jaxneuro.hardware._spice._flat import plain_name, schematic_of


@saveable("hardware.Netlist")
class Netlist(eqx.Module):
    """Any circuit that SPICE describes. `io.read_netlist` makes one.

    Its values are the numbers that its cards give. A part's own goes by its name, such as "R1", or "X2.R1"
    inside a subcircuit. The others add their own: "M1.w", "V1.freq", or "DX.is" of a model. Letter case does
    not count, and in a pattern such as "X*.R*" a * stands for any letters but a dot.
    """

    values: Float[Array, " values"]
    """In the order of `names`."""
    rounding: Float[Array, " values"]
    """What single precision has taken from each, which the analyses add again."""
    cards: str = eqx.field(static=True)
    """As they were read, with no subcircuits."""
    labels: str = eqx.field(static=True)
    """The names, with a space between."""

    @classmethod
    def of(cls, cards: str) -> "Netlist":
        schematic = schematic_of(cards)
        values, rounding = with_rounding(np.array([value.nominal for value in schematic.values.values()]))
        return cls(as_float(values), as_float(rounding), cards, schematic.labels)

    @property
    def schematic(self) -> Schematic:
        if (schematic := schematic_of(self.cards)).labels != self.labels:
            raise ValueError("the netlist is damaged: its values' names are not those of its cards")
        return schematic

    @property
    def layout(self) -> Layout:
        return layout_of(self.schematic)

    @property
    def names(self) -> list[str]:
        """Of all the values."""
        return self.labels.split()

    @property
    def nodes(self) -> list[str]:
        """Their names, without ground."""
        return [name for name in self.schematic.unknowns if name != "0" and not name.startswith("i(")]

    @property
    def outer_nodes(self) -> list[str]:
        """Those outside every subcircuit and device."""
        names = list(self.schematic.unknowns)
        return [names[k] for k in self.layout.outer]

    def places(self, pattern: str) -> np.ndarray:
        """The number of the value with this name, or a list of those that match a pattern."""
        name = plain_name(_lowered(pattern))
        if value := self.schematic.values.get(name):
            return np.array(value.place)
        matches = re.compile(re.escape(name).replace(r"\*", "[^.]*").replace(r"\?", "[^.]")).fullmatch
        if found := [k for k, own in enumerate(self.schematic.values) if matches(own)]:
            return np.array(found)
        advice = "Only the numbers on a part's or a model's card are values, and not a .param"
        raise ValueError(f"the netlist has no value {pattern!r}{_nearest(name, self.names)}. {advice}")

    def matching(self, pattern: str) -> list[str]:
        """The names that match a pattern, in the order that `value` and `with_values` take them."""
        names = self.names
        return [names[k] for k in np.ravel(self.places(pattern))]

    def value(self, name: str) -> Array:
        """In SI units. A pattern gives a list."""
        return jnp.take(self.values, self.places(name), axis=-1)

    def with_values(self, values: Mapping[str, Any]) -> "Netlist":
        """A copy with new values, by name or by pattern. They may be traced."""
        pieces, count = [(self.checked().values, self.rounding)], len(self.values)
        origins = np.arange(count)  # of each value among the pieces, so that the last name to match wins
        for name, value in values.items():
            where, (new, rounding) = self.places(name), with_rounding(value, self.values.dtype)
            if new.shape not in ((), where.shape, (where.size,)):
                raise ValueError(f"{name} takes one number or {where.size}, got shape {new.shape}; use vmap")
            origins[where.ravel()], count = count + np.arange(new.size), count + new.size
            pieces.append((new.ravel(), rounding.ravel()))
        xp: Any = jnp if any(map(is_traced, jax.tree.leaves(pieces))) else np  # which compiles nothing
        merged, rounding = (as_float(xp.concatenate(own)[origins]) for own in zip(*pieces, strict=True))
        return Netlist(merged, rounding, self.cards, self.labels).checked()

    def checked(self) -> "Netlist":
        """Itself, unless its shape is wrong, or a value that is not being traced."""
        positive = self.schematic.positive
        if (shape := jnp.shape(self.values)) != positive.shape:
            raise ValueError(f"the netlist has {len(positive)} values, got shape {shape}; use jax.vmap")
        if not is_traced(self.values):
            values = np.asarray(self.values)
            for k in np.flatnonzero(~np.isfinite(values) | (positive & (values <= 0))):
                rule = "finite and positive" if positive[k] else "finite"
                raise ValueError(f"{self.names[k]} must be {rule}, got {values[k]}")
        return self

    def exact(self) -> tuple[Array, Bool[Array, ""]]:
        """The values for an analysis in double precision, and whether they have the right signs."""
        values = self.values + jax.lax.stop_gradient(self.rounding)
        return values, (jnp.isfinite(values) & (~self.schematic.positive | (values > 0))).all()

    def __repr__(self) -> str:
        return f"Netlist({len(self.nodes):,} nodes, {len(self.names):,} values)"


def with_rounding(value: Any, dtype: Any = float) -> tuple[Any, Any]:
    """In JAX's precision, and what that leaves out. A number on the host stays there."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if any(isinstance(leaf, jax.Array) or np.iscomplexobj(leaf) for leaf in jax.tree.leaves(value)):
        rounded = as_float(value).astype(dtype)
        return rounded, np.zeros(rounded.shape, dtype)
    with np.errstate(all="ignore"):
        exact = np.asarray(value, float)
        return exact.astype(dtype), np.asarray(exact - exact.astype(dtype), dtype)


def _lowered(name: Any) -> str:
    if not isinstance(name, str | int):
        raise ValueError(f"expected a name, got a {type(name).__name__}")
    return str(name).strip().lower()


def _nearest(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known))
    return f"; the nearest are {', '.join(near)}" if near else ""


def unknown_named(name: Any, known: Mapping[str, int]) -> int:
    """The number of a node, or of a branch's current such as "i(V1)"."""
    key = re.sub(r"^v\((.*)\)$", r"\1", _lowered(name))
    if (key := "0" if key == "gnd" else key) in known:
        return known[key]
    if key.startswith("i("):
        cause = f"no current {key}: only voltage sources and inductors have one"
    else:
        cause = f"no node {name!r}"
    raise ValueError(f"there is {cause}{_nearest(key, known)}")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Columns:
    """What the last axis of some `Signals` holds."""

    cards: str
    kept: tuple[int, ...] | None = None

    @functools.cached_property
    def index(self) -> dict[str, int]:
        unknowns = schematic_of(self.cards).unknowns
        names = list(unknowns)
        return unknowns if self.kept is None else {names[k]: column for column, k in enumerate(self.kept)}

    def __repr__(self) -> str:
        return f"Columns({len(self.index):,})"


class Signals(NamedTuple):
    """A netlist's voltages and currents: at DC, at each of some times, or as phasors. NaN unless `ok`."""

    unknowns: Inexact[Array, "... columns"]
    columns: Columns
    ok: Bool[Array, ""]
    times: Float[Array, " times"] | None = None
    steps: Int[Array, ""] | None = None
    """A transient's, rejected ones included."""
    result: Any = None
    """diffrax's reason for ending a transient; `nonlinear_divergence` if it had no operating point."""

    def _named(self, names: Any) -> Array:
        many = isinstance(names, Sequence) and not isinstance(names, str)
        found = [unknown_named(name, self.columns.index) for name in (names if many else [names])]
        return jnp.take(self.unknowns, np.array(found if many else found[0], int), axis=-1)

    def voltage(self, node: str | Sequence[str], reference: str | Sequence[str] | None = None) -> Array:
        """Of a node, over ground or a `reference`. A list of nodes adds a last axis."""
        volts = self._named(node)
        if reference is None:
            return volts
        other = self._named(reference)
        return volts - (other if other.ndim == volts.ndim else other[..., None])

    def current(self, part: str | Sequence[str]) -> Array:
        """Through a voltage source or an inductor, from its first node to its second."""
        return self._named(f"i({part})" if isinstance(part, str) else [f"i({name})" for name in part])
