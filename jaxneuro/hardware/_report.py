"""What a circuit costs: time, power and parts."""

from collections import Counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxneuro._arrays import as_float, jit, matmul, require
from jaxneuro._masking import Outcome, maskable, nan_unless
from jaxneuro.hardware._circuit import RESISTORS, Circuit, Vector, check, injected
from jaxneuro.hardware._crossbar import Ports, ports, product, sources
from jaxneuro.hardware._rest import longest_time_constant, repeats, stays
from jaxneuro.hardware._signals import steepest_slope
from jaxneuro.hardware._simulate import State, checked, transient, unloaded

_SAMPLES = 1001
_PATIENCE = 30.0  # time constants
_PREFIXES = dict(zip(range(-18, 13, 3), [*"afpnµm", "", *"kMGT"], strict=True))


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
    ends = [end for schedule in circuit.schedules if (end := schedule.end()) is not None]
    return jnp.max(jnp.array([0.0, *ends])) + _PATIENCE * longest_time_constant(circuit)


def report(circuit: Circuit, v0: Any, duration: Any = None, *, band: Any = 0.01, idle: Any = 0.0) -> Report:
    """Settling time, power and energy of the run from `v0`. It is a kernel, and has gradients.

    Every output and current source draws its current from a rail, as a class-B stage does.

    Args:
        duration: how long to watch; by default 30 of the longest time constant after the schedules end.
        band: the share of the largest node voltage within which a node counts as settled.
        idle: the watts that each amplifier takes for itself.
    """
    check(circuit)
    require(band, lambda share: (share > 0) & (share < 1), "band must lie between 0 and 1")
    require(idle, lambda watts: (watts >= 0) & np.isfinite(watts), "idle must be finite and not negative")
    v0, duration, _ = checked(circuit, v0, default_duration(circuit) if duration is None else duration)
    return _report(circuit, v0, duration, as_float(band), as_float(idle))


@jit
def _report(circuit: Circuit, v0: Vector, duration: Array, band: Array, idle: Array) -> Report:
    crossbar = ports(circuit)
    times = duration * jnp.linspace(0, 1, _SAMPLES) ** 2  # finest where a fast circuit does its work
    solution = transient(circuit, crossbar, v0, duration, times)
    v = solution.saved[0]
    allowed = band * jnp.abs(v).max()
    still = jnp.abs(v[_SAMPLES * 9 // 10 :] - v[-1:]).max() <= allowed / 2
    settled = solution.ok & still & stays(circuit, crossbar, duration, solution.state, allowed)
    settled &= repeats(circuit, crossbar, times, v)

    def figures() -> Outcome:
        power, heat = jax.vmap(lambda t, state: _watts(circuit, crossbar, t, state))(times, solution.saved)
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


def _watts(circuit: Circuit, crossbar: Ports, t: Array, state: State) -> tuple[Array, Array]:
    """The power that is drawn from the rails, and the part of it that heats the resistors."""
    v, x = state[0], unloaded(circuit, t, state)
    supplied = crossbar.supplied(x, v)
    received = matmul(crossbar.across, sources(x)) - product(crossbar.rows, v)
    heat = (sources(x) * supplied).sum() + (v * (jnp.abs(circuit.leak) * v - received)).sum()
    buffers = jnp.maximum(-circuit.leak, 0) * jnp.abs(v)
    drawn = jnp.abs(supplied).sum() + (jnp.abs(injected(circuit, t)) + buffers).sum()
    highest = _peak(jnp.maximum(jnp.abs(x), jnp.where(circuit.leak < 0, 2, 1) * jnp.abs(v)))
    return drawn * jnp.maximum(circuit.supply, highest), heat


def _settling_time(times: Array, v: Float[Array, "times neurons"], band: Array) -> Array:
    """When the last node enters the band for good, between the samples on either side."""
    excess = jax.vmap(_peak)(jnp.abs(v - v[-1:])) - band * _peak(jnp.abs(v).ravel())
    last = jnp.where(excess > 0, jnp.arange(len(times)), 0).max()
    fall = jnp.where(excess[last] > 0, excess[last] - excess[last + 1], 1)
    return times[last] + (times[last + 1] - times[last]) * jnp.maximum(excess[last], 0) / fall


def engineering(value: Any, unit: str) -> str:
    """Four figures with an SI prefix, for people to read; never for SPICE, where M is milli.

    Examples:
        >>> engineering(4.7e6, "Ω")
        '4.7 MΩ'
    """
    value = float(f"{float(value):.4g}")
    power = 3 * int(np.log10(abs(value)) // 3) if value and np.isfinite(value) else 0
    power = power if power in _PREFIXES and unit else 0
    return f"{value / 10.0**power:.4g} {_PREFIXES[power]}{unit}".strip()


class Part(NamedTuple):
    """A line of the parts list."""

    kind: str
    value: float
    """To four figures. An amplifier's is its voltage gain where its curve is steepest."""
    unit: str
    quantity: int

    def __str__(self) -> str:
        return f"{self.quantity} × {self.kind}, {engineering(self.value, self.unit)}"


def parts(circuit: Circuit) -> list[Part]:
    """The parts list, by kind and then by value."""
    check(circuit)
    c = jax.device_get(circuit)
    conductances = np.abs(np.concatenate([getattr(c, name).ravel() for name in RESISTORS]))
    kinds = {
        ("resistor", "Ω"): 1 / conductances[conductances > 0].astype(float),
        ("capacitor", "F"): c.capacitance,
        ("current source", "A"): c.current[c.current != 0],
        ("input transconductor", "A/V"): [] if c.input_gain is None else c.input_gain[c.input_gain != 0],
        ("amplifier", "V/V"): c.gain * c.swing * np.asarray(steepest_slope(circuit.curve, c.size)),
        ("buffer", "V/V"): [2] * int((c.leak < 0).sum()),
    }
    return [
        Part(kind, value, unit, quantity)
        for (kind, unit), values in kinds.items()
        for value, quantity in sorted(Counter(float(f"{value:.4g}") for value in values).items())
    ]
