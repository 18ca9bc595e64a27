"""What a circuit costs: time, power and parts."""

import dataclasses
from collections import Counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from jaxneuro._arrays import as_duration, as_float, jit, positive_or, require, without_gradient
from jaxneuro._masking import Outcome, maskable, nan_unless
from jaxneuro._roots import LinearFlow
from jaxneuro._units import engineering
from jaxneuro._xla import in_blocks
from jaxneuro.hardware._circuit import (
    RESISTORS,
    Circuit,
    Vector,
    check,
    check_jacobian,
    injected,
    longest_time_constant,
    not_negative,
    schedules_end,
)
from jaxneuro.hardware._crossbar import both, states_at_once
from jaxneuro.hardware._curves import peak_value
from jaxneuro.hardware._equation import CircuitState, Kirchhoff, equation_for
from jaxneuro.hardware._failures import noted
from jaxneuro.hardware._stage import BOLTZMANN

_SAMPLES = 1001
_PATIENCE = 30.0  # time constants
_LAST_DIGITS = 50.0  # rounding errors
_SAME_COURSE = 0.1  # of a node's size
_CANCELLED = 0.01  # of the volts that a node's currents would give if none cancelled another
_NOISE_REACH = 20.0  # deviations of a lone node's thermal noise
_HORIZON = 1000.0  # of the longest time constant: how far ahead a state must stay
_MOST_GROWTH = 10.0  # of a disturbance by then; one along a line of equilibria neither grows nor dies


class Report(NamedTuple):
    """What one answer costs, in seconds, watts and joules."""

    ok: Bool[Array, ""]
    """Whether the solver reached the end. If not, every figure is NaN."""
    settled: Bool[Array, ""]
    """Whether the run came to rest at a stable state that rounding did not choose. If not, the settling time
    and the energy are NaN."""
    settling_time: Float[Array, ""]
    """When the last node came for good within its `band` about its final voltage."""
    power: Float[Array, ""]
    """Drawn from the supply at the end."""
    peak_power: Float[Array, ""]
    heat: Float[Array, ""]
    """The part of `power` that the resistors dissipate."""
    energy: Float[Array, ""]
    """Drawn from the supply up to the settling time."""
    v: Vector
    """The final node voltages."""
    output: Vector
    """The final volts on the normal outputs."""
    band: Vector
    """The volts within which each node counts as settled."""


class _Transient(NamedTuple):
    """A run, with the circuit's whole state at each of its times."""

    ok: Bool[Array, ""]
    times: Float[Array, " times"]
    states: PyTree
    end: CircuitState
    output: Vector


@jit
def default_duration(circuit: Circuit) -> Float[Array, ""]:
    """Thirty of the longest time constant, after every schedule that ends has ended."""
    return schedules_end(circuit) + _PATIENCE * longest_time_constant(circuit)


def report(circuit: Circuit, v0: Any, duration: Any = None, *, band: Any = 0.01, idle: Any = 0.0) -> Report:
    """Settling time, power and energy of the run from `v0`. It is a kernel, and has gradients.

    Every output and current source draws its current from a rail, as a class-B stage does.

    Args:
        duration: how long to watch; by default 30 of the longest time constant after the schedules end.
        band: the share of its own peak voltage within which a node counts as settled.
        idle: the watts that each amplifier takes for itself.
    """
    check(circuit, v0 := as_float(v0))
    check_jacobian(circuit)
    require(band, lambda share: (share > 0) & (share < 1), "band must lie between 0 and 1")
    idle = not_negative(idle, "idle")
    duration = as_duration(default_duration(circuit) if duration is None else duration)
    run = equation_for(circuit, duration), v0, duration
    # A second run shows whether rounding chose the course. Any noise chooses, as it would on the bench.
    twin = _transient(*without_gradient(run), _LAST_DIGITS).states[0] if circuit.temperature is None else None
    return noted(_report(run[0], _transient(*run, 0.0), twin, as_float(band), idle))


@jit
def _transient(equation: Kirchhoff, v0: Vector, duration: Array, roundings: Any) -> _Transient:
    """The run with its start and its capacitors changed by up to so many rounding errors."""
    circuit, dtype = equation.circuit, equation.circuit.capacitance.dtype
    perturbation = np.finfo(dtype).eps * np.cos(np.arange(1, circuit.size + 1) ** 1.5).astype(dtype)
    factor = 1 + roundings * perturbation
    circuit = dataclasses.replace(circuit, capacitance=circuit.capacitance * factor)
    times = sample_times(equation, duration, np.linspace(0, 1, _SAMPLES) ** 2)
    solution = dataclasses.replace(equation, circuit=circuit).solve(v0 * factor, duration, times=times)
    return _Transient(solution.ok, times, solution.saved[0], *solution.state)


def sample_times(equation: Kirchhoff, duration: Array, shares: np.ndarray) -> Array:
    """These shares of the run, and a quarter as many again that crowd towards 0 for the quickest part."""
    shortest, span = without_gradient((equation.shortest_time_constant(), positive_or(duration, 1)))
    first = jnp.clip(shortest / span / 8, jnp.finfo(span.dtype).tiny, shares[1] / 2)
    first = 2 ** jnp.floor(jnp.log2(first))  # so that a small change of a part moves no sample
    early = first ** as_float(np.linspace(1, 0, len(shares) // 4, endpoint=False)).astype(first.dtype)
    return jnp.sort(duration * jnp.append(as_float(shares).astype(first.dtype), early))


def _sizes(equation: Kirchhoff, course: _Transient, band: Array) -> Vector:
    """Each node's peak voltage; more for one that holds only noise, or what cancelling currents leave."""
    c, peaks = equation.circuit, jax.vmap(_peak, 1)(jnp.abs(course.states[0]))
    amperes = c.wiring.node_sums((c.normal + c.inverted) * c.wiring.at_amplifiers(jnp.abs(course.output)))
    amperes += jnp.abs(c.current)
    floor = _CANCELLED * amperes / positive_or(c.load + jnp.maximum(c.leak, 0), jnp.inf)
    if c.temperature is not None:
        deviation = jnp.sqrt(BOLTZMANN * c.temperature / c.capacitance)
        floor += jax.lax.stop_gradient(_NOISE_REACH * deviation / band)
    return jnp.maximum(peaks, jnp.minimum(floor, _peak(peaks)))


@jit
def _report(equation: Kirchhoff, course: _Transient, twin: Array | None, band: Array, idle: Array) -> Report:
    times, v = course.times, course.states[0]
    sizes = _sizes(*without_gradient((equation, course, band)))
    late = jnp.where(times[:, None] >= 0.8 * times[-1], jnp.abs(v - v[-1:]), 0).max(axis=0)
    settled = course.ok & (late <= band * sizes / 2).all()
    settled &= _stays(*without_gradient((equation, times[-1], course.end, band * sizes)))
    if twin is not None:  # if it departs, the run came so close to a saddle that rounding chose the way
        settled &= (jnp.abs(twin - v).max(axis=0) <= _SAME_COURSE * sizes).all()

    def figures() -> Outcome:
        power, heat = watts(equation, times, course.states)
        power += jnp.broadcast_to(idle, v[0].shape).sum()
        bands = band * _sizes(equation, course, band)
        settling_time = _settling_time(times, v, bands)
        energy = jnp.trapezoid(power, jnp.minimum(times, settling_time))
        return (settling_time, energy, power[-1], _peak(power), heat[-1], bands), jnp.isfinite(v).all(), None

    (settling_time, energy, power, peak_power, heat, bands), *_ = maskable(figures)
    settling_time, energy = nan_unless(settled, (settling_time, energy))
    costs = settling_time, power, peak_power, heat, energy
    return Report(course.ok, settled, *costs, v[-1], course.output, bands)


def _stays(equation: Kirchhoff, t: Array, state: CircuitState, volts: Vector) -> Bool[Array, ""]:
    """Whether, with the inputs as at `t`, no node would move beyond its `volts` and no disturbance grow.

    A run alone cannot tell: one that is too short barely moves, and nor does one that is balanced between
    two states.
    """
    circuit, (flat, unravel) = equation.circuit, ravel_pytree(state)
    rate, linear = jax.linearize(lambda y: ravel_pytree(equation.field(t, unravel(y)))[0], flat)
    columns = in_blocks(jax.vmap(linear), jnp.eye(len(flat), dtype=flat.dtype), states_at_once(circuit))
    horizon = _HORIZON * longest_time_constant(circuit)
    flow = jax.lax.while_loop(
        lambda flow: (flow.time > 0) & (flow.time < 1) & ~flow.forgotten,
        LinearFlow.doubled,
        LinearFlow.start(horizon * columns.T, horizon * rate),
    )
    # Only the diagonal is free of the nodes' units, and its sum is that of every mode's growth.
    bounded = (jnp.abs(jnp.diag(flow.propagator)) < _MOST_GROWTH).all()
    return bounded & (jnp.abs(flow.response[: circuit.size]) <= volts).all()


def _peak(values: Array) -> Array:
    """The largest. The gradient of `max` is 0 / 0 if XLA computes the values twice and rounds them apart."""
    return values[values.argmax()]


def watts(equation: Kirchhoff, times: Array, states: PyTree) -> tuple[Array, Array]:
    """At each time, the power that is drawn from the rails, and the part of it that heats the resistors."""
    at_each = jax.vmap(lambda moment: _watts(equation, *moment))
    return in_blocks(at_each, (times, states), states_at_once(equation.circuit))


def _watts(equation: Kirchhoff, t: Array, state: CircuitState) -> tuple[Array, Array]:
    circuit, v, sources = equation.circuit, equation.junctions(t, state), equation.sources(t, state)
    received, supplied = equation.crossbar.flows(sources, v)
    x, fed = both(sources), injected(circuit, t) - circuit.stage.feeds * v
    heat = (x * supplied).sum() + (v * (jnp.abs(circuit.leak) * v - received)).sum()
    heat += (fed**2 / jnp.where(circuit.stage.feeds > 0, circuit.stage.feeds, jnp.inf)).sum()
    buffers = jnp.maximum(-circuit.leak, 0) * jnp.abs(v)
    drawn = jnp.abs(supplied).sum() + (jnp.abs(fed) + buffers).sum()
    highest = _peak(jnp.maximum(jnp.abs(x[0]), jnp.where(circuit.leak < 0, 2, 1) * jnp.abs(v)))
    return equation.stage.watts(drawn, highest), heat


def _settling_time(times: Array, v: Float[Array, "times neurons"], bands: Vector) -> Array:
    """When the last node enters its band for good, between the samples on either side."""
    excess = jax.vmap(_peak)(jnp.abs(v - v[-1:]) / positive_or(bands, 1)[None]) - 1
    last = jnp.where(excess > 0, jnp.arange(len(times)), 0).max()
    fall = jnp.where(excess[last] > 0, excess[last] - excess[last + 1], 1)
    return times[last] + (times[last + 1] - times[last]) * jnp.maximum(excess[last], 0) / fall


class Part(NamedTuple):
    """A line of the parts list."""

    kind: str
    value: float
    """To four figures. An amplifier's is its voltage gain where its curve is steepest, and an op-amp's
    its gain-bandwidth product."""
    unit: str
    quantity: int

    def __str__(self) -> str:
        return f"{self.quantity} × {self.kind}, {engineering(self.value, self.unit)}"


def parts(circuit: Circuit) -> list[Part]:
    """The parts list, by kind and then by value."""
    check(circuit)
    c = jax.device_get(circuit)
    resistors = [getattr(c, name) for name in RESISTORS]
    devices = [] if c.synapse_curve is None else [resistors.pop(0), resistors.pop(0)]
    kinds: dict[tuple[str, str], Any] = {
        ("resistor", "Ω"): _ohms(*resistors, *circuit.stage.resistors()),
        ("nonlinear synapse", "Ω"): _ohms(*devices),
        ("capacitor", "F"): c.capacitance,
        ("inductor", "H"): [] if c.inductance is None else c.inductance,
        ("noise source", "A"): [] if c.noise_current is None else _noise_peaks(circuit),
        **circuit.stage.parts(),
        **({} if c.converters is None else _converters(c)),
    }
    return [
        Part(kind, value, unit, quantity)
        for (kind, unit), values in kinds.items()
        for value, quantity in sorted(Counter(float(f"{value:.4g}") for value in values).items())
    ]


def _ohms(*conductances: Any) -> np.ndarray:
    siemens = np.abs(np.concatenate([np.zeros(0), *map(np.ravel, conductances)]))
    return 1 / siemens[siemens > 0]


def _converters(c: Any) -> dict[tuple[str, str], Any]:
    kinds = zip(("input converter", "output converter"), c.converters.bits, (0, -1), strict=True)
    return {(kind, "bit"): [bits] * c.tiles.sizes[layer] for kind, bits, layer in kinds if bits}


def _noise_peaks(circuit: Any) -> np.ndarray:
    return np.full(circuit.size, peak_value(circuit.noise_current, schedules_end(circuit)).max())
