"""What a circuit costs: time, power and parts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxneuro._arrays import as_float, jit, require
from jaxneuro._masking import Outcome, maskable, nan_unless
from jaxneuro.hardware import _stages
from jaxneuro.hardware._circuit import Circuit, Vector, check, injected, schedules_end
from jaxneuro.hardware._crossbar import both
from jaxneuro.hardware._equation import Kirchhoff, State, check_jacobian
from jaxneuro.hardware._rest import longest_time_constant, repeats, stays
from jaxneuro.hardware._simulate import checked, equation_for, transient

_SAMPLES = 1001
_PATIENCE = 30.0  # time constants


class Report(NamedTuple):
    """What one answer costs, in seconds, watts and joules."""

    ok: Bool[Array, ""]
    """Whether the solver reached the end. If not, every figure is NaN."""
    settled: Bool[Array, ""]
    """Whether the run came to rest at a stable state that rounding did not choose. If not, the settling time
    and the energy are NaN."""
    settling_time: Float[Array, ""]
    """When the last node came for good within the band about its final voltage."""
    power: Float[Array, ""]
    """Drawn from the supply at the end."""
    peak_power: Float[Array, ""]
    heat: Float[Array, ""]
    """The part of `power` that the resistors dissipate."""
    energy: Float[Array, ""]
    """Drawn from the supply up to the settling time."""
    v: Vector
    """The final node voltages."""


def default_duration(circuit: Circuit) -> Float[Array, ""]:
    """Thirty of the longest time constant, after every schedule that ends has ended."""
    return schedules_end(circuit) + _PATIENCE * longest_time_constant(circuit)


def report(circuit: Circuit, v0: Any, duration: Any = None, *, band: Any = 0.01, idle: Any = 0.0) -> Report:
    """Settling time, power and energy of the run from `v0`. It is a kernel, and has gradients.

    Every output and current source draws its current from a rail, as a class-B stage does.

    Args:
        duration: how long to watch; by default 30 of the longest time constant after the schedules end.
        band: the share of the largest node voltage within which a node counts as settled.
        idle: the watts that each amplifier takes for itself.
    """
    check(circuit)
    check_jacobian(circuit)
    require(band, lambda share: (share > 0) & (share < 1), "band must lie between 0 and 1")
    require(idle, lambda watts: (watts >= 0) & np.isfinite(watts), "idle must be finite and not negative")
    v0, duration, _ = checked(circuit, v0, default_duration(circuit) if duration is None else duration)
    return _report(equation_for(circuit, duration), v0, duration, as_float(band), as_float(idle))


@jit
def _report(equation: Kirchhoff, v0: Vector, duration: Array, band: Array, idle: Array) -> Report:
    times = duration * jnp.linspace(0, 1, _SAMPLES) ** 2  # finest where a fast circuit does its work
    solution = transient(equation, v0, duration, times)
    v = solution.saved[0]
    allowed = band * jnp.abs(v).max()
    still = jnp.abs(v[_SAMPLES * 9 // 10 :] - v[-1:]).max() <= allowed / 2
    settled = solution.ok & still & stays(equation, duration, solution.state, allowed)
    settled &= repeats(equation, times, v)

    def figures() -> Outcome:
        power, heat = jax.vmap(lambda t, state: watts(equation, t, state))(times, solution.saved)
        power += jnp.broadcast_to(idle, v0.shape).sum()
        settling_time = _settling_time(times, v, band)
        energy = jnp.trapezoid(power, jnp.minimum(times, settling_time))
        return (settling_time, energy, power[-1], _peak(power), heat[-1]), jnp.isfinite(v).all(), None

    (settling_time, energy, power, peak_power, heat), *_ = maskable(figures)
    settling_time, energy = nan_unless(settled, (settling_time, energy))
    return Report(solution.ok, settled, settling_time, power, peak_power, heat, energy, v[-1])


def _peak(values: Array) -> Array:
    """The largest. The gradient of `max` is 0 / 0 if XLA computes the values twice and rounds them apart."""
    return values[values.argmax()]


def watts(equation: Kirchhoff, t: Array, state: State) -> tuple[Array, Array]:
    """The power that is drawn from the rails, and the part of it that heats the resistors."""
    circuit, v, sources = equation.circuit, equation.junctions(t, state), equation.sources(t, state)
    received, supplied = equation.crossbar.flows(*sources, v)
    x, fed = both(*sources), injected(circuit, t) - circuit.feeds * v
    heat = (x * supplied).sum() + (v * (jnp.abs(circuit.leak) * v - received)).sum()
    heat += (fed**2 / jnp.where(circuit.feeds > 0, circuit.feeds, jnp.inf)).sum()
    buffers = jnp.maximum(-circuit.leak, 0) * jnp.abs(v)
    drawn = jnp.abs(supplied).sum() + (jnp.abs(fed) + buffers).sum()
    if circuit.op_amp is not None:
        drawn += 2 * _stages.count(circuit) * circuit.op_amp.supply_current  # it passes from rail to rail
        return drawn * circuit.supply, heat
    highest = _peak(jnp.maximum(jnp.abs(x[0]), jnp.where(circuit.leak < 0, 2, 1) * jnp.abs(v)))
    return drawn * jnp.maximum(circuit.supply, highest), heat


def _settling_time(times: Array, v: Float[Array, "times neurons"], band: Array) -> Array:
    """When the last node enters the band for good, between the samples on either side."""
    excess = jax.vmap(_peak)(jnp.abs(v - v[-1:])) - band * _peak(jnp.abs(v).ravel())
    last = jnp.where(excess > 0, jnp.arange(len(times)), 0).max()
    fall = jnp.where(excess[last] > 0, excess[last] - excess[last + 1], 1)
    return times[last] + (times[last + 1] - times[last]) * jnp.maximum(excess[last], 0) / fall
