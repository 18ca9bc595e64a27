"""The RC equation C dv/dt = W φ(v) − v/R + I, its Lyapunov energy, and its trainable parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxneuro._arrays import as_float, jit, positive_or, require
from jaxneuro._saveable import saveable
from jaxneuro.dynamics._amplifiers import Amplifier, Tanh, Vector, as_amplifier
from jaxneuro.dynamics._schedules import Schedule, Signal, as_signal, value_at
from jaxneuro.dynamics._weights import Operator, Weights, as_weights, synaptic_current

_POSITIVE = ("resistance", "capacitance", "gain")
_TRAINABLE = ("weights", "current", *_POSITIVE)
_TIMING = ("times", "duration", "curve", "frequency", "phase")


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
        if not isinstance(self.weights, Operator):
            shape = self.weights.shape
            if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
                raise ValueError(
                    f"weights must be a square matrix, got shape {shape}; use jax.vmap for a batch"
                )
        if v is not None and v.shape != (self.size,):
            raise ValueError(f"expected {self.size} voltages, got shape {v.shape}; use jax.vmap for a batch")
        values = {name: value_at(getattr(self, name), 0.0) for name in ("current", *_POSITIVE)}
        for name, value in values.items():
            if value.shape not in ((), (1,), (self.size,)):
                raise ValueError(f"{name} must be one number or {self.size}, got shape {value.shape}")
        require(self.weights, np.isfinite, "weights must be finite")
        require(values["current"], np.isfinite, "current must be finite")
        require(values["gain"], np.isfinite, "gain must be finite")
        require(self.resistance, lambda r: r > 0, "resistance must be positive")
        require(self.capacitance, lambda c: (c > 0) & (c < np.inf), "capacitance must be positive and finite")
        require(v, np.isfinite, "voltages must be finite")


class Setup(NamedTuple):
    """A network that poses a problem, and the voltages from which it starts."""

    network: Network
    v0: Vector


def check_constant(net: Network) -> None:
    net.check()
    if net.schedules:
        name = type(net.schedules[0]).__name__
        raise ValueError(f"this needs a constant gain and current, but the network has a {name}")


def knee(net: Network) -> Vector:
    """The voltage over which each amplifier bends."""
    return jnp.broadcast_to(1 / positive_or(jnp.abs(as_float(net.gain)), 1), (net.size,))


def harmless(model: Any) -> Any:
    """The model with finite numbers in place of those that fail a run, so that a zero cotangent stays 0."""
    if isinstance(model, Network):
        parts = positive_or(model.resistance, 1), positive_or(model.capacitance, 1)
        model = eqx.tree_at(lambda net: (net.resistance, net.capacitance), model, parts)
    return jax.tree.map(lambda x: jnp.where(jnp.isnan(x), 1, x) if eqx.is_inexact_array(x) else x, model)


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
    outputs = jnp.cos(jnp.arange(net.size) ** 1.5) * value_at(net.gain, t)
    synaptic = positive_or(jnp.abs(synaptic_current(net.weights, outputs)).max(), 1)
    conductance = jnp.where(jnp.isinf(net.resistance), synaptic, 1 / net.resistance)
    return jnp.broadcast_to(net.capacitance / conductance, (net.size,))


def output(net: Network, v: Any, t: Any = 0.0) -> Float[Array, "*batch neurons"]:
    """The amplifiers' outputs φ(v) at time `t`. Leading axes of `v` and `t` broadcast."""
    return _over_states(_output, "(n)", net, *_checked(net, v, t))


def velocity(net: Network, v: Any, t: Any = 0.0) -> Float[Array, "*batch neurons"]:
    """dv/dt at time `t`. Leading axes of `v` and `t` broadcast."""
    return _over_states(_velocity, "(n)", net, *_checked(net, v, t))


def energy(net: Network, v: Any, t: Any = 0.0) -> Float[Array, "*batch"]:
    """The Lyapunov energy E = −½ xᵀWx − Iᵀx + Σ_j (1/R_j) ∫₀^x_j φ⁻¹(s) ds, with x = φ(v).

    It never rises along a trajectory if W is symmetric, φ increases, and gain and current are constant.
    Leading axes of `v` and `t` broadcast, so `energy(net, run.trajectory, run.times)` is a whole curve.
    """
    return _over_states(_energy, "()", net, *_checked(net, v, t))


def _output(net: Network, v: Vector, t: Array) -> Vector:
    return net.amplifier(v, value_at(net.gain, t))


def _velocity(net: Network, v: Vector, t: Array) -> Vector:
    return _charging(net, t, v, _output(net, v, t))


def _energy(net: Network, v: Vector, t: Array) -> Array:
    x = _output(net, v, t)
    drive = synaptic_current(net.weights, x) / 2 + value_at(net.current, t)
    return jnp.sum(net.amplifier.integral(v, value_at(net.gain, t)) / net.resistance - x * drive)


def _checked(net: Network, v: Any, t: Any) -> tuple[Array, Array]:
    net.check()
    if (v := as_float(v)).shape[-1:] != (net.size,):
        raise ValueError(f"expected {net.size} voltages along the last axis, got shape {v.shape}")
    return v, as_float(t)


@jit
def _over_states(function: Callable[..., Array], result: str, net: Network, v: Array, t: Array) -> Array:
    with jax.numpy_rank_promotion("allow"):
        return jnp.vectorize(partial(function, net), signature=f"(n),()->{result}")(v, t)


def parametrize(
    net: Network, train: Sequence[str] = _TRAINABLE, *, symmetric: bool = True
) -> tuple[dict[str, PyTree], Callable[[dict[str, PyTree]], Network]]:
    """Return `(params, build)`, where `build(params)` is a valid network whatever an optimiser does.

    The parameters start at zero and measure the change from `net` in its own scale, so one learning rate
    suits siemens, nanofarads and ones. Resistance, capacitance and gain change by a factor and stay
    positive. The weights are made symmetric unless `symmetric` is false. A schedule's levels are trained
    and its timing is kept.

    Args:
        net: the starting point.
        train: the fields that may change.

    Examples:
        >>> from jaxneuro import dynamics
        >>> params, build = dynamics.parametrize(dynamics.Network([[0, 2], [0, 0]]), ["weights"])
        >>> build(params).weights.tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """
    net.check()
    if unknown := [name for name in train if name not in _TRAINABLE]:
        raise ValueError(f"cannot train {unknown}; choose from {list(_TRAINABLE)}")
    # A field that is all zeros takes its scale from the leak current at the amplifiers' knee.
    leak = jnp.mean(1 / (net.resistance * jnp.abs(value_at(net.gain, 0.0))))
    fallback = jnp.where(jnp.isfinite(leak) & (leak > 0), leak, 1)

    def zeros(path: tuple[Any, ...], leaf: Any) -> Array | None:
        fixed = not eqx.is_inexact_array(leaf) or getattr(path[-1], "name", None) in _TIMING
        return None if fixed else jnp.zeros_like(leaf)

    def change(name: str, delta: Array | None, leaf: Any) -> Any:
        if delta is None:
            return leaf
        if name in _POSITIVE:
            return leaf * jnp.exp(jnp.clip(delta, -20, 20))  # no underflow to zero
        size = jnp.abs(leaf).max()
        return leaf + delta * jnp.where(size > 0, size, fallback)

    def build(params: dict[str, PyTree]) -> Network:
        fields = {name: getattr(net, name) for name in _TRAINABLE}
        for name, deltas in params.items():
            changed = partial(change, name)
            fields[name] = jax.tree.map(changed, deltas, fields[name], is_leaf=lambda x: x is None)
        if symmetric:
            w = fields["weights"]
            fields["weights"] = w.symmetrized() if isinstance(w, Operator) else (w + w.T) / 2
        return Network(**fields, amplifier=net.amplifier)

    return jax.tree.map_with_path(zeros, {name: getattr(net, name) for name in train}), build
