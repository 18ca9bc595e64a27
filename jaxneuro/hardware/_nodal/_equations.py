"""A netlist's equations F(t, x, dx/dt) = 0, and their root by Newton's method.

Every analysis is such a root, with the rate of each stored difference u replaced by `quickness` · u + `past`.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro._roots import implicit_root
from jaxneuro._xla import fold, in_lanes, take, total
from jaxneuro.hardware._nodal._elimination import RIGHT
from jaxneuro.hardware._nodal._laws import Parameters
from jaxneuro.hardware._nodal._layout import Group, Layout, Products, differences
from jaxneuro.hardware._nodal._schematic import ZERO
from jaxneuro.hardware._nodal._waveforms import WAVEFORMS, Clock, Wave

_AMPERES = 1e-13  # by which a device's current may always miss its tangent


class Moment(NamedTuple):
    """What varies between one root and the next."""

    time: Any
    quickness: Any
    past: Float[Array, " stored"]
    drive: Float[Array, " unknowns"]
    """The sources' part of each equation."""
    shunts: Float[Array, " nodes"] | None = None
    """Siemens from each node to ground."""


class _Tangent(NamedTuple):
    """A group of devices near some values of its controls."""

    u: Float[Array, "controls devices lanes"]
    currents: Float[Array, "outputs devices lanes"]
    slopes: Float[Array, "controls outputs devices lanes"]

    def at(self, u: Array) -> Array:
        return self.currents + sum(
            slope * change[None] for slope, change in zip(self.slopes, u - self.u, strict=True)
        )

    def misses(self, other: "_Tangent", u: Array, accuracy: Array) -> Float[Array, "devices lanes"]:
        """Positive unless the other is at `u`, and on this tangent within `accuracy` of each control."""
        room = sum(jnp.abs(slope * own[None]) for slope, own in zip(other.slopes, other.u, strict=True))
        errors = jnp.abs(other.currents - self.at(other.u)) - accuracy[None, None] * room - _AMPERES
        return fold(jnp.maximum, jnp.concatenate([errors, jnp.abs(u - other.u)]))


class Root(NamedTuple):
    x: Float[Array, " unknowns"]
    ok: Any
    slopes: Float[Array, " slopes"]


class Equations(eqx.Module):
    """A layout with numbers. Inside `in_lanes`, every array has one more axis."""

    layout: Layout = eqx.field(static=True)
    conductances: Array
    capacitances: Array
    parameters: list[Parameters]
    matrix: Array
    """The conductances, as the elimination takes them."""

    @classmethod
    def of(cls, layout: Layout, values: Array) -> "Equations":
        def prepared(group: Group) -> Parameters:
            rows = group.parameters(values).reshape(len(group.names), group.controls.shape[2])
            return group.law.prepared(dict(zip(group.names, rows, strict=True)))

        conductances = layout.conductances(values)
        matrix = layout.fixed(layout.elimination.empty(1)[:, 0], jax.lax.stop_gradient(conductances))
        return cls(layout, conductances, layout.capacitances(values), [*map(prepared, layout.groups)], matrix)

    def _laws(self, moment: Moment) -> list[Callable[..., list[Array]]]:
        """Each group's currents, as a function of its controls."""

        def law(group: Group, p: Parameters) -> Callable[..., list[Array]]:
            def currents(*u: Array) -> list[Array]:
                past: Any = (
                    [] if group.stored is None else moment.past[group.stored].reshape(len(u), *u[0].shape)
                )
                rates = [moment.quickness[None] * own + before for own, before in zip(u, past, strict=False)]
                return list(group.law.currents(u, rates, p | {"time": moment.time[None]}))

            return currents

        return [law(*pair) for pair in zip(self.layout.groups, self.parameters, strict=True)]

    def _linear(self, x: Array, moment: Moment) -> list[Array]:
        rates = (
            moment.quickness[None] * differences(x, self.layout.reactive)
            + moment.past[: len(self.capacitances)]
        )
        return [self.conductances * differences(x, self.layout.resistive), self.capacitances * rates]

    def _outside(self, x: Array, moment: Moment) -> Array:
        nodes = self.layout.nodes
        return (
            moment.drive
            if moment.shunts is None
            else moment.drive.at[nodes].add(moment.shunts * take(x, nodes))
        )

    def residual(self, x: Array, moment: Moment) -> Array:
        """F. Its first entry is the voltage of ground."""
        laws = zip(self._laws(moment), self.layout.groups, strict=True)
        currents = [i for law, group in laws for i in law(*differences(x, group.controls))]
        left = self.layout.currents(
            self._outside(x, moment), jnp.concatenate(self._linear(x, moment) + currents)
        )
        return left.at[0].set(x[0])

    def _tangents(self, u: list[Array], moment: Moment) -> list[_Tangent]:
        def tangent(law: Callable[..., list[Array]], u: Array) -> _Tangent:
            def by(k: int) -> tuple[list[Array], list[Array]]:
                return jax.jvp(lambda own: law(*u[:k], own, *u[k + 1 :]), (u[k],), (jnp.ones_like(u[k]),))

            currents, slopes = zip(*map(by, range(len(u))), strict=True)
            return _Tangent(u, jnp.stack(currents[0]), jnp.stack([jnp.stack(row) for row in slopes]))

        return [tangent(*pair) for pair in zip(self._laws(moment), u, strict=True)]

    def _slopes(self, tangents: list[_Tangent], moment: Moment) -> Array:
        own = [tangent.slopes.reshape(-1, *moment.quickness.shape) for tangent in tangents]
        return jnp.concatenate([moment.quickness[None] * self.capacitances, *own])

    def slopes(self, x: Array, moment: Moment) -> Array:
        return self._slopes(
            self._tangents([differences(x, g.controls) for g in self.layout.groups], moment), moment
        )

    def _system(self, slopes: Array, shunts: Array | None, right: Array) -> Array:
        m = self.layout.slopes(
            self.matrix.astype(slopes.dtype).at[RIGHT : RIGHT + len(right)].set(right), slopes
        )
        return m if shunts is None else self.layout.shunts(m, shunts)

    def differentiable(
        self, residual: Callable[[Array], Array], x: Array, slopes: Array, shunts: Any = None
    ) -> Array:
        """`x`, with the derivatives of a root of `residual`, whose Jacobian has these slopes."""

        def solver(transposed: bool) -> Callable[[Any, Array], Array]:
            return lambda _, right: jnp.where(right.any(), self.solve(slopes, right, shunts, transposed), 0)

        return implicit_root(residual, x, solver(False), solver(True))

    def solve(self, slopes: Array, right: Array, shunts: Any = None, transposed: bool = False) -> Array:
        def in_each(equations: Equations, slopes: Array, shunts: Any, right: Array) -> Array:
            return self.layout.elimination.solve(
                equations._system(slopes, shunts, right), transposed=transposed
            )

        return in_lanes(in_each)(*jax.lax.stop_gradient((self, slopes, shunts)), right)

    def newton(self, moment: Moment, guess: Array, before: Array, **limits: Any) -> Root:
        """The root near `guess`, with no derivative. `_newton` describes the rest."""
        limits = {name: jnp.asarray(limit) for name, limit in limits.items()}
        return in_lanes(Equations._newton)(*jax.lax.stop_gradient((self, moment, guess, before, limits)))

    def _newton(self, moment: Moment, guess: Array, before: Array, limits: dict[str, Array]) -> Root:
        """As in SPICE, each device takes its tangent at a limited distance from its last one.

        Args:
            before: the unknowns from which that distance first counts.
            limits: `most` iterations; the `accuracy` of the devices' controls; the `stride` that the last
                iteration may take, beside each voltage plus 1; and whether to start `afresh`, from each
                device's own guess.
        """
        groups, elimination = (
            list(zip(self.layout.groups, self.parameters, strict=True)),
            self.layout.elimination,
        )

        def iteration(carry: tuple) -> tuple:
            x, old, settled, ok, _, count = carry
            u = [differences(x, group.controls) for group, _ in groups]
            near = [
                jnp.stack(g.law.limited(own, t.u, p)) for (g, p), own, t in zip(groups, u, old, strict=True)
            ]
            if "afresh" in limits:
                afresh = (limits["afresh"] & (count == 0))[None, None]
                near = [
                    jnp.where(afresh, jnp.stack(g.law.first(v, p)), v)
                    for (g, p), v in zip(groups, near, strict=True)
                ]
            new = self._tangents(near, moment)
            for own, last, tangent in zip(u, old, new, strict=True):
                settled &= total(jnp.maximum(last.misses(tangent, own, limits["accuracy"]), 0), 0) == 0
            ok |= settled & (count <= limits["most"])
            stops = ok | (count >= limits["most"]) | jnp.isnan(x[1])

            def stepped() -> tuple[Array, Array]:
                currents = [tangent.at(own).reshape(-1, len(ok)) for tangent, own in zip(new, u, strict=True)]
                m = self._system(self._slopes(new, moment), moment.shunts, self._outside(x, moment))
                step = elimination.solve(
                    self.layout.residuals(m, jnp.concatenate(self._linear(x, moment) + currents))
                )
                short = jnp.abs(step) <= jnp.where(
                    self.layout.is_current[:, None], 1e30, limits["stride"][None] * (1 + jnp.abs(x))
                )
                return jnp.where(stops[None], x, x - step), short.all(axis=0)

            x, settled = jax.lax.cond(stops.all(), lambda: (x, settled), stepped)
            return x, new, settled, ok, ~stops.all(), count + 1

        def blank(group: Group) -> _Tangent:
            u, outputs = differences(before, group.controls), group.outputs.shape[1]
            return _Tangent(u, jnp.zeros((outputs, *u.shape[1:])), jnp.zeros((len(u), outputs, *u.shape[1:])))

        no = jnp.zeros(guess.shape[1], bool)
        first = guess, [*map(blank, self.layout.groups)], no, no, True, 0
        x, tangents, _, ok, *_ = jax.lax.while_loop(lambda carry: carry[4], iteration, first)
        return Root(x, ok, self._slopes(tangents, moment))


class Sources(eqx.Module):
    """A netlist's independent sources."""

    layout: Layout = eqx.field(static=True)
    multipliers: Array
    levels: Array
    numbers: list[Array]
    """For each kind of waveform."""
    clock: Clock

    @classmethod
    def of(cls, layout: Layout, values: Array, clock: Clock) -> "Sources":
        sources = layout.schematic.sources
        numbers = [
            Products([x for k in members for x in sources[k].numbers])(values).reshape(len(members), -1).T
            for members in _by_waveform(layout).values()
        ]
        multipliers, levels = (
            Products([s.multiplier for s in sources]),
            Products([s.level or ZERO for s in sources]),
        )
        return cls(layout, multipliers(values), levels(values), numbers, clock)

    @property
    def waves(self) -> list[Wave]:
        kinds = zip(_by_waveform(self.layout), self.numbers, strict=True)
        return [WAVEFORMS[kind][0](numbers, self.clock) for (kind, _), numbers in kinds]

    def drive(self, t: Array | None) -> Array:
        """Their part of the equations at time `t`, or at DC."""
        levels, sources = self.levels, self.layout.schematic.sources
        for wave, members in zip(self.waves, _by_waveform(self.layout).values(), strict=True):
            follows = np.array([t is not None or sources[k].level is None for k in members])
            now = wave.level(jnp.zeros(()) if t is None else t)
            levels = levels.at[np.array(members)].set(jnp.where(follows, now, self.levels[np.array(members)]))
        return self.layout.sources(jnp.zeros(self.layout.size), self.multipliers * levels)

    def corner_after(self, t: Array) -> Array:
        corners = jnp.concatenate([jnp.full(1, jnp.inf), *(wave.corners(t).ravel() for wave in self.waves)])
        return corners[jnp.where(corners > t, corners, jnp.inf).argmin()]


def _by_waveform(layout: Layout) -> dict[tuple[str, int], list[int]]:
    members = defaultdict(list)
    for k, source in enumerate(layout.schematic.sources):
        if source.waveform is not None:
            members[source.waveform, len(source.numbers)].append(k)
    return members
