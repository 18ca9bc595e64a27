"""The RC equation C dv/dt = W φ(v) − v/R + I, and its Lyapunov energy."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxneuro._arrays import as_float, require
from jaxneuro._saveable import saveable
from jaxneuro.dynamics._amplifiers import Amplifier, Tanh, Vector, as_amplifier
from jaxneuro.dynamics._schedules import Schedule, Signal, as_signal, value_at
from jaxneuro.dynamics._weights import Operator, Weights, as_weights, synaptic_current


@saveable("dynamics.Network")
class Network(eqx.Module):
    """A continuous Hopfield network, C dv/dt = W φ(v) − v/R + I, in any consistent units.

    Args:
        weights: W, in siemens. `weights[j, i]` carries neuron i into neuron j. A matrix, a SciPy sparse
            matrix or an `Operator`.
        current: I, in amperes. One number, one per neuron, a `Schedule` or a function of time.
        resistance: R, in ohms; one number or one per neuron. Infinity means no leak.
        capacitance: C, in farads; one number or one per neuron.
        gain: per volt; takes the same forms as `current`.
        amplifier: φ; `tanh(gain · v)` unless replaced by an `Amplifier` or a function of `gain · v`.

    Reference: Hopfield, "Neurons with graded response have collective computational properties like those
    of two-state neurons", 1984.
    """

    weights: Weights
    current: Signal
    resistance: Array
    capacitance: Array
    gain: Signal
    amplifier: Amplifier

    def __init__(
        self,
        weights: Any,
        current: Any = 0.0,
        resistance: Any = 1.0,
        capacitance: Any = 1.0,
        gain: Any = 1.0,
        amplifier: Any = None,
    ) -> None:
        self.weights = as_weights(weights)
        self.current = as_signal(current)
        self.resistance = as_float(resistance)
        self.capacitance = as_float(capacitance)
        self.gain = as_signal(gain)
        self.amplifier = Tanh() if amplifier is None else as_amplifier(amplifier)

    @property
    def size(self) -> int:
        """The number of neurons."""
        return self.weights.size if isinstance(self.weights, Operator) else self.weights.shape[-1]

    @property
    def schedules(self) -> list[Schedule]:
        """Whichever of the current and the gain vary in time."""
        return [signal for signal in (self.current, self.gain) if isinstance(signal, Schedule)]

    def check(self, v: Array | None = None) -> None:
        """Raise `ValueError` for a wrong shape, or for a wrong value that is not being traced."""
        check(self, v)


class Setup(NamedTuple):
    """A network that poses a problem, and the voltages from which it starts."""

    network: Network
    v0: Vector


def check(net: Network, v: Array | None = None) -> None:
    """Raise `ValueError` for a wrong shape, or for a wrong value that is not being traced."""
    if not isinstance(net.weights, Operator):
        shape = net.weights.shape
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            raise ValueError(f"weights must be a square matrix, got shape {shape}; use jax.vmap for a batch")
    if v is not None and v.shape != (net.size,):
        raise ValueError(f"expected {net.size} voltages, got shape {v.shape}; use jax.vmap for a batch")
    values = {
        name: value_at(getattr(net, name), 0.0) for name in ("current", "resistance", "capacitance", "gain")
    }
    for name, value in values.items():
        if value.shape not in ((), (1,), (net.size,)):
            raise ValueError(f"{name} must be one number or {net.size}, got shape {value.shape}")
    require(net.weights, np.isfinite, "weights must be finite")
    require(values["current"], np.isfinite, "current must be finite")
    require(values["gain"], np.isfinite, "gain must be finite")
    require(net.resistance, lambda r: r > 0, "resistance must be positive")
    require(net.capacitance, lambda c: (c > 0) & np.isfinite(c), "capacitance must be positive and finite")
    require(v, np.isfinite, "voltages must be finite")


def field(t: Float[Array, ""], state: tuple[Vector, PyTree], net: Network) -> tuple[Vector, PyTree]:
    """The rates of change of (voltages, amplifier state): the RC equation as a field for `integrate`."""
    v, inner = state
    x, inner_rate = net.amplifier.respond(v, value_at(net.gain, t), inner)
    return _charging(net, t, v, x), inner_rate


def _charging(net: Network, t: Any, v: Vector, x: Vector) -> Vector:
    inflow = synaptic_current(net.weights, x) - v / net.resistance + value_at(net.current, t)
    return inflow / net.capacitance


def time_constants(net: Network, t: Any) -> Vector:
    """Each neuron's R C; for one with no leak, the time in which its synapses move it across the knee."""
    wobble = jnp.cos(jnp.arange(net.size) ** 1.5) * value_at(net.gain, t)
    synaptic = jnp.abs(synaptic_current(net.weights, wobble)).max()
    conductance = jnp.where(
        jnp.isinf(net.resistance), jnp.where(synaptic > 0, synaptic, 1), 1 / net.resistance
    )
    return jnp.broadcast_to(net.capacitance / conductance, (net.size,))


def output(net: Network, v: Any, t: Any = 0.0) -> Float[Array, "*batch neurons"]:
    """The amplifiers' outputs φ(v) at time `t`. Leading axes of `v` and `t` broadcast."""
    return _over_states(net, v, t, "(n)", lambda v, t: net.amplifier(v, value_at(net.gain, t)))


def velocity(net: Network, v: Any, t: Any = 0.0) -> Float[Array, "*batch neurons"]:
    """dv/dt at time `t`. Leading axes of `v` and `t` broadcast."""
    return _over_states(
        net, v, t, "(n)", lambda v, t: _charging(net, t, v, net.amplifier(v, value_at(net.gain, t)))
    )


def energy(net: Network, v: Any, t: Any = 0.0) -> Float[Array, "*batch"]:
    """The Lyapunov energy E = −½ xᵀWx − Iᵀx + Σ_j (1/R_j) ∫₀^x_j φ⁻¹(s) ds, with x = φ(v).

    It never rises along a trajectory if W is symmetric, φ increases, and gain and current are constant.
    Leading axes of `v` and `t` broadcast, so `energy(net, run.trajectory, run.times)` is a whole curve.
    """

    def one(v: Vector, t: Array) -> Array:
        gain = value_at(net.gain, t)
        x = net.amplifier(v, gain)
        drive = synaptic_current(net.weights, x) / 2 + value_at(net.current, t)
        return jnp.sum(net.amplifier.integral(v, gain) / net.resistance - x * drive)

    return _over_states(net, v, t, "()", one)


def _over_states(net: Network, v: Any, t: Any, result: str, function: Any) -> Array:
    v = as_float(v)
    check(net)
    if v.shape[-1:] != (net.size,):
        raise ValueError(f"expected {net.size} voltages along the last axis, got shape {v.shape}")
    with jax.numpy_rank_promotion("allow"):
        return jnp.vectorize(function, signature=f"(n),()->{result}")(v, as_float(t))
