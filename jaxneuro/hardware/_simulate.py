"""A circuit's transient."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jaxneuro import dynamics
from jaxneuro._arrays import as_duration, as_float, jit, matmul, saved_times, without_gradient
from jaxneuro.dynamics import Run
from jaxneuro.hardware._circuit import (
    Circuit,
    Matrix,
    Vector,
    amplified,
    check,
    gain_at,
    injected,
    is_physical,
)
from jaxneuro.hardware._crossbar import Ports, ports, product
from jaxneuro.hardware._failures import note

BOLTZMANN = 1.380649e-23

State = tuple[Vector, Vector | None]
"""The node voltages, and the amplifiers' unloaded outputs if those lag."""


def simulate(circuit: Circuit, v0: Any, duration: Any, **options: Any) -> Run:
    """Run the circuit for `duration` seconds from the node voltages `v0`, with its amplifiers at rest there.

    The options are those of `dynamics.simulate`. A circuit with thermal noise takes fixed steps, by default
    a twentieth of its shortest time constant.
    """
    check(circuit)
    run = dynamics.simulate(_eliminated(circuit), v0, duration, **options)
    note(run.ok)
    return run


def checked(circuit: Circuit, v0: Any, duration: Any, save: Any = None) -> tuple[Vector, Array, Any]:
    """The start, the duration and the saved times as arrays."""
    v0 = as_float(v0)
    check(circuit, v0)
    duration = as_duration(duration)
    return v0, duration, saved_times(save, duration)


def transient(
    circuit: Circuit, crossbar: Ports, v0: Vector, duration: Array, times: Any
) -> dynamics.Solution:
    """The run with its whole `State`, at the end and at `times`."""
    solution = _Equation(circuit, crossbar).solve(v0, duration, times=times)
    note(solution.ok)
    return solution._replace(state=solution.state[0], saved=solution.saved[0])


def rate(circuit: Circuit, crossbar: Ports, t: Any, state: State) -> State:
    """The state's rate of change."""
    return _Equation(circuit, crossbar).field(t, state)


def unloaded(circuit: Circuit, t: Any, state: State) -> Vector:
    """The normal outputs, behind any output resistance."""
    return amplified(circuit, t, state[0]) if state[1] is None else state[1]


class _Equation(dynamics.Equation):
    """Kirchhoff's current law at each node, with the crossbar seen through its ports."""

    circuit: Circuit
    crossbar: Ports
    weights: Matrix
    load: Array

    def __init__(self, circuit: Circuit, crossbar: Ports) -> None:
        self.circuit, self.crossbar = circuit, crossbar
        self.weights = crossbar.across[:, ::2] - crossbar.across[:, 1::2]
        self.load = crossbar.rows + (circuit.leak if crossbar.rows.ndim == 1 else jnp.diag(circuit.leak))

    def check(self, v0: Array) -> None:
        check(self.circuit, v0)

    def is_physical(self) -> Bool[Array, ""]:
        return is_physical(self.circuit)

    def start(self, v0: Vector) -> State:
        v0 = v0.astype(jnp.result_type(v0, self.circuit.normal))
        return v0, None if self.circuit.pole is None else amplified(self.circuit, 0.0, v0)

    def field(self, t: Any, state: State) -> State:
        circuit, (v, lagging) = self.circuit, state
        synaptic = matmul(self.weights, unloaded(circuit, t, state))
        charging = (synaptic - product(self.load, v) + injected(circuit, t)) / circuit.capacitance
        if lagging is None or circuit.pole is None:
            return charging, None
        speed = circuit.pole * (amplified(circuit, t, v) - lagging)
        return charging, speed if circuit.slew is None else circuit.slew * jnp.tanh(speed / circuit.slew)

    def output(self, t: Any, state: State) -> Vector:
        x, ohms = unloaded(self.circuit, t, state), self.circuit.output_resistance
        return x if ohms is None else x - ohms * self.crossbar.supplied(x, state[0])[::2]

    def gain(self, t: Any) -> Array:
        return gain_at(self.circuit, t)

    def schedules(self) -> list[dynamics.Schedule]:
        return self.circuit.schedules

    def time_constants(self) -> Vector:
        return self.circuit.time_constants

    def fastest_leak(self) -> Float[Array, ""]:
        rates = (self.load if self.load.ndim == 1 else jnp.diag(self.load)) / self.circuit.capacitance
        return (rates if self.circuit.pole is None else jnp.maximum(rates, self.circuit.pole)).max(initial=0)

    def shortest_time_constant(self) -> Float[Array, ""]:
        constants, pole = self.circuit.time_constants, self.circuit.pole
        return (constants if pole is None else jnp.minimum(constants, 1 / pole)).min()

    def state_unit(self, volts: Array, knee: Array) -> PyTree:
        output = self.circuit.swing * jnp.where(jnp.isfinite(knee), volts / knee, 1)
        return volts, None if self.circuit.pole is None else output

    def solve(self, v0: Vector, duration: Array, **options: Any) -> dynamics.Solution:
        if self.circuit.temperature is not None:
            options["noise"] = _noise(self.circuit, self.crossbar)
            # Heun's error in a transient would be a thousand times the noise.
            options["solver"] = options.get("solver") or diffrax.Tsit5()
            if options.get("step") is None:
                options["step"] = _noisy_step(*without_gradient((self, duration)))
        return super().solve(v0, duration, **options)


@jit
def _eliminated(circuit: Circuit) -> _Equation:
    return _Equation(circuit, ports(circuit))


def _noisy_step(equation: _Equation, duration: Array) -> Array:
    circuit, span = equation.circuit, jnp.where(duration > 0, duration, 1)
    limits = [schedule.longest_step(span) for schedule in circuit.schedules]
    shortest = jnp.stack([span, equation.shortest_time_constant(), *limits]).min()
    drive = matmul(jnp.abs(equation.weights), equation.peak_gain(span) * circuit.swing)
    return jnp.minimum(shortest / 20, 0.5 / (drive / circuit.capacitance).max())


def _noise(circuit: Any, crossbar: Ports) -> dynamics.Noise:
    """Nyquist's theorem: a node's noise current follows from the conductance seen there."""
    seen = (crossbar.rows if crossbar.rows.ndim == 1 else jnp.diag(crossbar.rows)) + jnp.abs(circuit.leak)
    rate = 2 * seen / circuit.capacitance * (BOLTZMANN * circuit.temperature / circuit.capacitance)
    amplitude = jnp.where(rate > 0, jnp.sqrt(jnp.where(rate > 0, rate, 1)), 0)
    first, second = circuit.noise_seed.astype(jnp.uint32)
    return dynamics.Noise(jax.random.fold_in(jax.random.key(first), second), (amplitude, 0.0))
