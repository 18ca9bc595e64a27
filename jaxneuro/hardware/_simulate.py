"""A circuit's transient."""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix
from jaxtyping import Array, Bool, Float, Int

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, matmul, require
from jaxneuro.dynamics._integrate import MAX_STEPS
from jaxneuro.dynamics._simulate import check_duration, saved_times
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

BOLTZMANN = 1.380649e-23

State = tuple[Vector, Vector | None]
"""The node voltages, and the amplifiers' unloaded outputs if those lag."""


class Run(NamedTuple):
    """The outcome of `simulate`: the fields of `dynamics.Run`, in SI units, and the outputs' course."""

    v: Vector
    output: Vector
    """The final voltage on each normal output pin."""
    time: Float[Array, ""]
    ok: Bool[Array, ""]
    steps: Int[Array, ""]
    result: diffrax.RESULTS
    times: Float[Array, " times"] | None = None
    trajectory: Float[Array, "times neurons"] | None = None
    outputs: Float[Array, "times neurons"] | None = None
    """The normal output pins at `times`."""


def simulate(
    circuit: Circuit,
    v0: Any,
    duration: Any,
    *,
    save: Any = None,
    step: Any = None,
    solver: diffrax.AbstractSolver | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    tolerance: Any = None,
    probe: bool = True,
    max_steps: int = MAX_STEPS,
    throw: bool = False,
) -> Run:
    """Run the circuit for `duration` seconds from the node voltages `v0`, with its amplifiers at rest there.

    The options are those of `dynamics.simulate`. A circuit with thermal noise takes fixed steps, by default
    a twentieth of its shortest time constant.
    """
    v0, duration, times = checked(circuit, v0, duration, save)
    require(step, lambda h: h > 0, "step must be positive")
    options = {"step": step, "solver": solver, "adjoint": adjoint, "tolerance": tolerance, "probe": probe}
    return _simulate(circuit, v0, duration, times, options | {"max_steps": max_steps, "throw": throw})


def checked(circuit: Circuit, v0: Any, duration: Any, save: Any = None) -> tuple[Vector, Array, Any]:
    """The start, the duration and the saved times as arrays."""
    v0, duration = as_float(v0), as_float(duration)
    check(circuit, v0)
    check_duration(duration)
    return v0, duration, saved_times(save, duration)


@eqx.filter_jit
def _simulate(circuit: Circuit, v0: Vector, duration: Array, times: Any, options: dict[str, Any]) -> Run:
    crossbar = ports(circuit)
    solution = transient(circuit, crossbar, v0, duration, times, **options)

    def pins(t: Array, state: State) -> Vector:
        x = unloaded(circuit, t, state)
        if circuit.output_resistance is None:
            return x
        return x - circuit.output_resistance * crossbar.supplied(x, state[0])[::2]

    output = pins(solution.time, solution.state)
    run = Run(solution.state[0], output, solution.time, solution.ok, solution.steps, solution.result)
    if times is None:
        return run
    return run._replace(
        times=times, trajectory=solution.saved[0], outputs=jax.vmap(pins)(times, solution.saved)
    )


def unloaded(circuit: Circuit, t: Any, state: State) -> Vector:
    """The normal outputs, behind any output resistance."""
    return amplified(circuit, t, state[0]) if state[1] is None else state[1]


class _Equation(NamedTuple):
    circuit: Circuit
    weights: Matrix
    load: Array


def _field(t: Array, state: State, equation: _Equation) -> State:
    circuit, (v, lagging) = equation.circuit, state
    synaptic = matmul(equation.weights, unloaded(circuit, t, state))
    charging = (synaptic - product(equation.load, v) + injected(circuit, t)) / circuit.capacitance
    if lagging is None or circuit.pole is None:
        return charging, None
    speed = circuit.pole * (amplified(circuit, t, v) - lagging)
    return charging, speed if circuit.slew is None else circuit.slew * jnp.tanh(speed / circuit.slew)


def transient(
    circuit: Circuit, crossbar: Ports, v0: Vector, duration: Array, times: Any, **options: Any
) -> dynamics.Solution:
    v0 = v0.astype(jnp.result_type(v0, circuit.normal))
    start = v0, None if circuit.pole is None else amplified(circuit, 0.0, v0)
    leak = circuit.leak if crossbar.rows.ndim == 1 else jnp.diag(circuit.leak)
    equation = _Equation(circuit, crossbar.across[:, ::2] - crossbar.across[:, 1::2], crossbar.rows + leak)
    scales, noisy_step = _scales(*jax.lax.stop_gradient((equation, start, duration)))
    if circuit.temperature is not None:
        options["noise"] = _noise(circuit, crossbar)
        # Heun's error in a transient would be a thousand times the noise.
        options["solver"] = options.get("solver") or diffrax.Tsit5()
        options["step"] = noisy_step if options.get("step") is None else options["step"]
    solution = dynamics.integrate(_field, start, duration, equation, times=times, **scales, **options)
    return solution._replace(ok=solution.ok & is_physical(circuit))


def _noise(circuit: Any, crossbar: Ports) -> dynamics.Noise:
    """Nyquist's theorem: a node's noise current follows from the conductance seen there."""
    seen = (crossbar.rows if crossbar.rows.ndim == 1 else jnp.diag(crossbar.rows)) + jnp.abs(circuit.leak)
    rate = 2 * seen / circuit.capacitance * (BOLTZMANN * circuit.temperature / circuit.capacitance)
    amplitude = jnp.where(rate > 0, jnp.sqrt(jnp.where(rate > 0, rate, 1)), 0)
    first, second = circuit.noise_seed.astype(jnp.uint32)
    return dynamics.Noise(jax.random.fold_in(jax.random.key(first), second), (amplitude, 0.0))


def _scales(equation: _Equation, start: State, duration: Array) -> tuple[dict[str, Any], Array]:
    """Units and step limits that suit microvolts and nanoseconds alike, and a step for a run with noise."""
    circuit, span = equation.circuit, jnp.where(duration > 0, duration, 1)
    constants = jnp.minimum(circuit.time_constants, span)
    shortest = constants.min() if circuit.pole is None else jnp.minimum(constants, 1 / circuit.pole).min()
    corners = jnp.concatenate([jnp.zeros(0), *(schedule.corners() for schedule in circuit.schedules)])
    looks = jnp.append(span * jnp.linspace(0, 1, 33) ** 1.5, corners) if circuit.schedules else jnp.zeros(1)
    limits = jnp.stack([span, *(schedule.longest_step(span) for schedule in circuit.schedules)])

    # Errors count against the amplifiers' knee, unless the signals are smaller still.
    gain = jax.vmap(lambda t: jnp.abs(gain_at(circuit, t)))(looks).max(axis=0)
    moves = jax.vmap(lambda t: _field(t, start, equation)[0] * constants)(looks)
    signal, knee = optimistix.max_norm((start[0], moves)), 1 / gain.max()
    unit = jnp.where(signal > 0, jnp.clip(signal, 1e-12 * jnp.minimum(knee, 1), knee), knee)
    unit = jnp.where(jnp.isfinite(unit), unit, 1)
    output_unit = circuit.swing * jnp.where(jnp.isfinite(knee), unit / knee, 1)

    feedback = (matmul(jnp.abs(equation.weights), gain * circuit.swing) / circuit.capacitance).max()
    scales = {
        "time_unit": shortest,
        "state_unit": (unit, None if start[1] is None else output_unit),
        "corners": corners,
        "longest_step": limits.min() if circuit.schedules else None,
    }
    return scales, jnp.minimum(jnp.minimum(shortest, limits.min()) / 20, 0.5 / feedback)
