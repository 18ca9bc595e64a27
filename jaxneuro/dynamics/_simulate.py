"""Running a network or a circuit for a given time, in units that are drawn from its own parts."""

import abc
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxneuro._arrays import (
    as_duration,
    as_float,
    jit,
    positive_or,
    require,
    saved_times,
    whole,
    without_gradient,
)
from jaxneuro._roots import max_norm
from jaxneuro.dynamics._amplifiers import Vector
from jaxneuro.dynamics._integrate import MAX_STEPS, Noise, Options, Solution, chosen_solver, concluded, solve
from jaxneuro.dynamics._network import Network, field, time_constants
from jaxneuro.dynamics._probe import direction
from jaxneuro.dynamics._schedules import Schedule, value_at
from jaxneuro.dynamics._steps import amplifies

_FAINT = 16  # a neuron whose signals are this many times smaller gets a unit of its own
_FAINTEST = 1e-9  # the least such unit, beside the others'

State = tuple[Vector, PyTree]
"""The node voltages, and the amplifiers' own state."""


class Equation(eqx.Module):
    """Nodes that amplifiers charge, in the form that `simulate` runs. Networks and circuits each have one."""

    @abc.abstractmethod
    def check(self, v0: Vector) -> None:
        """Raise `ValueError` for a wrong shape, or for a wrong value that is not being traced."""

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
    def time_constants(self) -> Vector:
        """Each node's R C."""

    @abc.abstractmethod
    def fastest_leak(self) -> Float[Array, ""]:
        """The highest rate, per second, at which any part of the state decays when left to itself."""

    def is_physical(self) -> Bool[Array, ""]:
        """Whether the values that `check` could not see have the right signs."""
        return jnp.array(True)

    def schedules(self) -> list[Schedule]:
        """Whatever varies in time."""
        return []

    def shortest_time_constant(self) -> Float[Array, ""]:
        """Of the nodes, and of the amplifiers if theirs are known."""
        return self.time_constants().min()

    def state_unit(self, volts: Array, knee: Array) -> PyTree:
        """The size of each part of the state, for signals of `volts` and amplifiers that bend at `knee`."""
        return volts

    def corners(self) -> Float[Array, " corners"]:
        """The times at which a schedule's derivative jumps."""
        return jnp.concatenate([jnp.zeros(0), *(schedule.corners() for schedule in self.schedules())])

    def peak_gain(self, duration: Array) -> Array:
        """The greatest size of each amplifier's gain during the run."""
        return jnp.abs(jax.vmap(self.gain)(self._sample_times(duration))).max(axis=0)

    def _sample_times(self, duration: Array) -> Array:
        if not self.schedules():
            return jnp.zeros(1)
        return jnp.append(duration * jnp.linspace(0, 1, 33) ** 1.5, jnp.minimum(self.corners(), duration))

    def scales(self, start: State, duration: Array) -> dict[str, Any]:
        """The options of `integrate` that make the solver blind to the user's units."""
        fixed, start, duration = without_gradient((self, start, duration))
        span = jnp.where(duration > 0, duration, 1)
        constants = jnp.minimum(fixed.time_constants(), span)
        # Errors count against the amplifiers' knee, 1 / gain, unless the signals are smaller still.
        drift = jax.vmap(lambda t: fixed.field(t, start)[0] * constants)(fixed._sample_times(span))
        signal, knee = max_norm((start[0], drift)), 1 / fixed.peak_gain(span).max()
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

        def run() -> Solution:
            start = self.start(v0)
            scales = self.scales(start, duration)
            end = solve(_field_of, start, duration, self, Options(**scales, **options))
            ok, result = end.ok & self.is_physical(), end.result
            if step is not None and options.get("watch", True):
                # Saturation can hide this instability from the solver's own steps.
                decay = jnp.minimum(step, duration) * self.fastest_leak()
                too_long = amplifies(chosen_solver(solver, step, options.get("noise")), decay)
                result = diffrax.RESULTS.where(too_long, diffrax.RESULTS.dt_min_reached, result)
                ok &= ~too_long
            state = end.state, self.output(end.time, end.state)
            saved = None if times is None else (end.saved, jax.vmap(self.output)(times, end.saved))
            return end._replace(state=state, saved=saved, ok=ok, result=result)

        return concluded(run, options.get("adjoint"), throw)


def _field_of(t: Any, state: State, equation: Equation) -> State:
    return equation.field(t, state)


class NetworkEquation(Equation):
    """C dv/dt = W φ(v) − v/R + I."""

    net: Network

    def check(self, v0: Vector) -> None:
        self.net.check(v0)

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

    def scales(self, start: State, duration: Array) -> dict[str, Any]:
        """A neuron whose signals are far smaller than the others' is held to its own size."""
        scales = super().scales(start, duration)
        fixed, (v0, inner), span = without_gradient((self, start, positive_or(duration, 1)))
        constants, volts = jnp.minimum(fixed.time_constants(), span), scales["state_unit"]

        def spread(sizes: Array, turn: Array) -> tuple[Array, None]:
            """What the sources give each neuron, and what its neighbours do at their sizes so far."""
            state, times = (sizes * direction(sizes, turn), inner), fixed._sample_times(span)
            drift = jax.vmap(lambda t: fixed.field(t, state)[0] * constants + state[0])(times)
            return jnp.maximum(sizes, jnp.abs(drift).max(axis=0).astype(sizes.dtype)), None

        sizes = jax.lax.scan(spread, jnp.abs(v0), jnp.arange(3))[0]
        own = jnp.where(sizes > 0, jnp.clip(_FAINT * sizes, _FAINTEST * volts, volts), volts)
        return scales | {"state_unit": (own, volts)}

    def solve(self, v0: Vector, duration: Array, **options: Any) -> Solution:
        if self.net.amplifier.iterates and isinstance(options.get("solver"), diffrax.Euler):
            options["watch"] = False
        return super().solve(v0, duration, **options)


class Run(NamedTuple):
    """The outcome of `simulate` or `settle`. Unless it is `ok`, all its voltages and outputs are NaN."""

    v: Vector
    """The final voltages."""
    output: Vector
    """The amplifiers' final outputs; a circuit's are the volts on its normal output pins."""
    time: Float[Array, ""]
    """The time at which the run stopped."""
    ok: Bool[Array, ""]
    """Whether the solver reached the end (`simulate`) or a stable equilibrium (`settle`)."""
    steps: Int[Array, ""]
    """Solver steps, rejected ones included."""
    result: diffrax.RESULTS
    """diffrax's reason for stopping; `dt_min_reached` if a fixed step was too long."""
    times: Float[Array, " times"] | None = None
    """The times of the saved trajectory."""
    trajectory: Float[Array, "times neurons"] | None = None
    """The voltages at `times`."""
    outputs: Float[Array, "times neurons"] | None = None
    """The outputs at `times`."""


def simulate(
    net: Network | Equation,
    v0: Any,
    duration: Any,
    *,
    save: Any = None,
    step: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    probe: bool = True,
    watch: bool = True,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Run:
    """Integrate C dv/dt = W φ(v) − v/R + I from the voltages `v0` for `duration` seconds.

    `save` asks for the trajectory: a number of evenly spaced times from 0 to `duration`, or the times
    themselves. The other options are those of `integrate`. Values that are being traced are not checked;
    a bad one gives `ok=False`. A run that is not `ok` has NaN voltages and outputs.

    Examples:
        >>> from jaxneuro import dynamics
        >>> net = dynamics.Network([[0.0]], current=2e-6, resistance=1e6, capacitance=1e-9)
        >>> print(f"{dynamics.simulate(net, [0.0], 1e-3).v[0]:.4f}")  # R I (1 − 1/e)
        1.2642
    """
    options = {"solver": solver, "adjoint": adjoint, "probe": probe, "watch": watch, "throw": throw}
    return _run(
        net, v0, duration, save, step, max_steps, tolerance=jax.tree.map(as_float, tolerance), **options
    )


def simulate_noisy(
    key: PRNGKeyArray,
    net: Network,
    v0: Any,
    duration: Any,
    *,
    noise: Any,
    step: Any,
    save: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Run:
    """Statistical dynamics: C dv = (W φ(v) − v/R + I) dt + noise · dB, with B a Wiener process a neuron.

    `noise` is a white current, in amperes · √seconds: one number, or one per neuron. A resistor's thermal
    noise is √(2 kT / R). `step` is fixed: take a tenth of the shortest time constant or less. The other
    options are those of `simulate`. Gradients follow the path that `key` draws.
    """
    noise = as_float(noise)
    net.check()
    if noise.shape not in ((), (1,), (net.size,)):
        raise ValueError(f"noise must be one number or {net.size}, got shape {noise.shape}")
    require(noise, lambda size: (size >= 0) & np.isfinite(size), "noise must be finite and not negative")
    options = {"solver": solver, "adjoint": adjoint, "throw": throw}
    kicks = Noise(key, (noise / net.capacitance, 0.0))
    return _run(net, v0, duration, save, step, max_steps, noise=kicks, **options)


def _run(net: Any, v0: Any, duration: Any, save: Any, step: Any, max_steps: int, **options: Any) -> Run:
    equation = net if isinstance(net, Equation) else NetworkEquation(net)
    v0 = as_float(v0)
    equation.check(v0)
    duration = as_duration(duration)
    require(step, lambda h: h > 0, "step must be positive")
    times, step = saved_times(save, duration), jax.tree.map(as_float, step)
    options |= {"step": step, "max_steps": whole(max_steps, "max_steps", 1)}
    return _simulate(equation, v0, duration, times, options)._replace(times=times)


@jit
def _simulate(equation: Equation, v0: Vector, duration: Array, times: Any, options: Any) -> Run:
    solution = equation.solve(v0, duration, times=times, **options)
    (v, _), output = solution.state
    run = Run(v, output, solution.time, solution.ok, solution.steps, solution.result)
    if times is None:
        return run
    (trajectory, _), outputs = solution.saved
    return run._replace(trajectory=trajectory, outputs=outputs)
