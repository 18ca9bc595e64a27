"""A netlist's equations F(t, x, dx/dt) = 0, and their Jacobian.

Every analysis seeks a root of them, with the rate of each state u replaced by `alpha` · u + `history`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxneuro._roots import implicit_root
from jaxneuro._xla import in_lanes, take
from jaxneuro.hardware._nodal._elimination import RIGHT
from jaxneuro.hardware._nodal._laws import Parameters
from jaxneuro.hardware._nodal._layout import Group, Layout, Stamps, differences, evaluated


class Moment(NamedTuple):
    """What varies between one root and the next."""

    time: Any
    alpha: Any
    history: Float[Array, " states"]
    drive: Float[Array, " unknowns"]
    """The sources' part of each equation."""
    shunts: Float[Array, " nodes"] | None = None
    """Siemens from each node to ground."""

    def stepping(self, alpha: Array, states: Array) -> "Moment":
        """With a backward Euler step of length 1 / `alpha` from these states."""
        return self._replace(alpha=self.alpha + alpha, history=self.history - alpha * states)


class Companion(NamedTuple):
    """A group of devices, linearised at some values of their controls."""

    u: Float[Array, "controls devices lanes"]
    currents: Float[Array, "outputs devices lanes"]
    partials: Float[Array, "controls outputs devices lanes"]

    def at(self, u: Array) -> Array:
        return self.currents + sum(g * du[None] for g, du in zip(self.partials, u - self.u, strict=True))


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
            rows = evaluated(group.parameters, values).reshape(len(group.names), group.controls.shape[2])
            return group.law.prepared(dict(zip(group.names, rows, strict=True)))

        siemens, farads = evaluated(layout.conductances, values), evaluated(layout.capacitances, values)
        matrix = layout.fixed(layout.elimination.empty(), jax.lax.stop_gradient(siemens))
        return cls(layout, siemens, farads, [*map(prepared, layout.groups)], matrix)

    def controls(self, x: Array) -> list[Array]:
        return [differences(x, group.controls) for group in self.layout.groups]

    def _currents(self, k: int, moment: Moment, *u: Array) -> list[Array]:
        """Those of group k, from its controls."""
        group, rates = self.layout.groups[k], []
        if group.states is not None:
            history = moment.history[group.states].reshape(len(u), *u[0].shape)
            rates = [moment.alpha[None] * own + past for own, past in zip(u, history, strict=True)]
        return group.law.currents(u, rates, self.parameters[k] | {"time": moment.time[None]})

    def linear_currents(self, x: Array, moment: Moment) -> list[Array]:
        history = moment.history[: len(self.capacitances)]
        rates = moment.alpha[None] * differences(x, self.layout.reactive) + history
        return [self.conductances * differences(x, self.layout.resistive), self.capacitances * rates]

    def external(self, x: Array, moment: Moment) -> Array:
        """The sources' and the shunts' part of each equation."""
        if moment.shunts is None:
            return moment.drive
        return moment.drive.at[self.layout.nodes].add(moment.shunts * take(x, self.layout.nodes))

    def residual(self, x: Array, moment: Moment) -> Array:
        """F. Its first entry is the voltage of ground."""
        devices = [i for k, u in enumerate(self.controls(x)) for i in self._currents(k, moment, *u)]
        currents = jnp.concatenate(self.linear_currents(x, moment) + devices)
        return self.layout.currents(self.external(x, moment), currents).at[0].set(x[0])

    def companions(self, controls: list[Array], moment: Moment) -> list[Companion]:
        def companion(k: int, u: Array) -> Companion:
            def varied(j: int, own: Array) -> list[Array]:
                return self._currents(k, moment, *u[:j], own, *u[j + 1 :])

            ones = jnp.ones_like(u[0])
            by_control = (jax.jvp(functools.partial(varied, j), (own,), (ones,)) for j, own in enumerate(u))
            currents, partials = zip(*by_control, strict=True)
            return Companion(u, jnp.stack(currents[0]), jnp.stack([jnp.stack(row) for row in partials]))

        return [companion(k, u) for k, u in enumerate(controls)]

    def partials(self, companions: list[Companion], moment: Moment) -> Array:
        """The entries of the Jacobian that vary."""
        own = [companion.partials.reshape(-1, *moment.alpha.shape) for companion in companions]
        return jnp.concatenate([moment.alpha[None] * self.capacitances, *own])

    def small_signal(self, x: Array, partials: Array, drive: Array) -> Array:
        """F, linearised: the Jacobian with these partials times `x`, plus the sources' `drive`."""
        entries = jnp.concatenate([self.conductances, jnp.zeros(len(self.layout.nodes)), partials])
        currents = entries * differences(x, self.layout.across)
        return Stamps.of_currents(self.layout.through)(drive, currents).at[0].set(x[0])

    def system(self, partials: Array, shunts: Array | None, right: Array) -> Array:
        """The Jacobian and a right side, as the elimination takes them."""
        m = self.matrix.astype(partials.dtype).at[RIGHT : RIGHT + len(right)].set(right)
        m = self.layout.partials(m, partials)
        return m if shunts is None else self.layout.shunts(m, shunts)

    def solve(self, partials: Array, shunts: Array | None, right: Array, transposed: bool = False) -> Array:
        def solved(equations: Equations, *system: Any) -> Array:
            return self.layout.elimination.solve(equations.system(*system), transposed=transposed)

        return in_lanes(solved)(*jax.lax.stop_gradient((self, partials, shunts)), right)

    def implicit(self, residual: Callable, x: Array, partials: Array, shunts: Array | None = None) -> Array:
        """`x`, with the derivatives of a root of `residual`, whose Jacobian has these partials."""

        def solver(transposed: bool) -> Callable[[Any, Array], Array]:
            return lambda _, right: jnp.where(right.any(), self.solve(partials, shunts, right, transposed), 0)

        return implicit_root(residual, x, solver(False), solver(True))
