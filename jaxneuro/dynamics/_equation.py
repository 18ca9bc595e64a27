"""What `simulate` needs to know of a network or a circuit, and the units that it draws from that."""

import abc
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix
from jaxtyping import Array, Bool, Float, PyTree

from jaxneuro._arrays import without_gradient
from jaxneuro.dynamics._amplifiers import Vector
from jaxneuro.dynamics._fixed_steps import amplifies, is_watched
from jaxneuro.dynamics._integrate import concluded
from jaxneuro.dynamics._network import Network, check, field, time_constants
from jaxneuro.dynamics._rosenbrock import Rosenbrock
from jaxneuro.dynamics._schedules import Schedule, value_at
from jaxneuro.dynamics._solve import Options, Solution, chosen_solver, solve

State = tuple[Vector, PyTree]
"""The node voltages, and the amplifiers' own state."""


class Equation(eqx.Module):
    """Nodes that amplifiers charge, in the form that `simulate` runs. Networks and circuits each have one."""

    @abc.abstractmethod
    def check(self, v0: Vector) -> None:
        """Raise `ValueError` for a wrong shape, or for a wrong value that is not being traced."""

    @abc.abstractmethod
    def is_physical(self) -> Bool[Array, ""]:
        """Whether the values that `check` could not see have the right signs."""

    @abc.abstractmethod
    def start(self, v0: Vector) -> State:
        """The state at time 0."""

    @abc.abstractmethod
    def field(self, t: Any, state: State) -> State:
        """The state's rate of change."""

    @abc.abstractmethod
    def output(self, t: Any, state: State) -> Vector:
        """The amplifiers' outputs."""

    @abc.abstractmethod
    def gain(self, t: Any) -> Array:
        """The amplifiers' gain, per volt."""

    @abc.abstractmethod
    def schedules(self) -> list[Schedule]:
        """Whatever varies in time."""

    @abc.abstractmethod
    def time_constants(self) -> Vector:
        """Each node's R C."""

    @abc.abstractmethod
    def fastest_leak(self) -> Float[Array, ""]:
        """The highest rate, per second, at which any part of the state decays when left to itself."""

    def shortest_time_constant(self) -> Float[Array, ""]:
        """Of the nodes, and of the amplifiers if theirs are known."""
        return self.time_constants().min()

    def state_unit(self, volts: Array, knee: Array) -> PyTree:
        """The size of each part of the state, for signals of `volts` and amplifiers that bend at `knee`."""
        return volts

    def corners(self) -> Float[Array, " corners"]:
        """The times at which a schedule's slope jumps."""
        return jnp.concatenate([jnp.zeros(0), *(schedule.corners() for schedule in self.schedules())])

    def peak_gain(self, duration: Array) -> Array:
        """The greatest size of each amplifier's gain during the run."""
        return jnp.abs(jax.vmap(self.gain)(self._looks(duration))).max(axis=0)

    def _looks(self, duration: Array) -> Array:
        if not self.schedules():
            return jnp.zeros(1)
        return jnp.append(duration * jnp.linspace(0, 1, 33) ** 1.5, jnp.minimum(self.corners(), duration))

    def scales(self, start: State, duration: Array) -> dict[str, Any]:
        """The options of `integrate` that make the solver blind to the user's units."""
        fixed, start, duration = without_gradient((self, start, duration))
        span = jnp.where(duration > 0, duration, 1)
        constants = jnp.minimum(fixed.time_constants(), span)
        # Errors count against the amplifiers' knee, 1 / gain, unless the signals are smaller still.
        drift = jax.vmap(lambda t: fixed.field(t, start)[0] * constants)(fixed._looks(span))
        signal, knee = optimistix.max_norm((start[0], drift)), 1 / fixed.peak_gain(span).max()
        volts = jnp.where(signal > 0, jnp.clip(signal, 1e-12 * jnp.minimum(knee, 1), knee), knee)
        limits = [schedule.longest_step(span) for schedule in fixed.schedules()]
        return {
            "time_unit": jnp.minimum(fixed.shortest_time_constant(), span),
            "state_unit": fixed.state_unit(jnp.where(jnp.isfinite(volts), volts, 1), knee),
            "corners": self.corners(),
            "longest_step": jnp.stack(limits).min() if limits else None,
        }

    def solve(self, v0: Vector, duration: Array, *, throw: bool = False, **options: Any) -> Solution:
        """`integrate` with these options. The solution's `state` and `saved` are pairs (state, outputs)."""
        step, solver, times = options.get("step"), options.get("solver"), options.get("times")
        as_given = step is not None and solver is not None and not is_watched(solver)
        as_given &= not isinstance(solver, Rosenbrock)

        def run() -> Solution:
            start = self.start(v0)
            scales = {} if as_given else self.scales(start, duration)
            end = solve(equation_field, start, duration, self, Options(**scales, **options))
            ok, result = end.ok & self.is_physical(), end.result
            if step is not None:
                # Saturation can hide this instability from the solver's error estimate, and Euler has none.
                decay = jnp.minimum(step, duration) * self.fastest_leak()
                too_long = amplifies(chosen_solver(solver, step, options.get("noise")), decay)
                result = diffrax.RESULTS.where(too_long, diffrax.RESULTS.dt_min_reached, result)
                ok &= ~too_long
            state = end.state, self.output(end.time, end.state)
            saved = None if times is None else (end.saved, jax.vmap(self.output)(times, end.saved))
            return end._replace(state=state, saved=saved, ok=ok, result=result)

        return concluded(run, options.get("adjoint"), throw)


def equation_field(t: Any, state: State, equation: Equation) -> State:
    return equation.field(t, state)


class NetworkEquation(Equation):
    """C dv/dt = W φ(v) − v/R + I."""

    net: Network

    def check(self, v0: Vector) -> None:
        check(self.net, v0)

    def is_physical(self) -> Bool[Array, ""]:
        return (self.net.resistance > 0).all() & (self.net.capacitance > 0).all()

    def start(self, v0: Vector) -> State:
        weights = jax.tree.leaves(eqx.filter(self.net.weights, eqx.is_inexact_array))
        v0 = v0.astype(jnp.result_type(v0, *weights))
        return v0, self.net.amplifier.init(v0)

    def field(self, t: Any, state: State) -> State:
        return field(t, state, self.net)

    def output(self, t: Any, state: State) -> Vector:
        return self.net.amplifier.respond(state[0], self.gain(t), state[1])[0]

    def gain(self, t: Any) -> Array:
        return value_at(self.net.gain, t)

    def schedules(self) -> list[Schedule]:
        return self.net.schedules

    def time_constants(self) -> Vector:
        return time_constants(self.net, 0.0)

    def fastest_leak(self) -> Float[Array, ""]:
        return (1 / (self.net.resistance * self.net.capacitance)).max()
