"""A network as components, in SI units."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, require
from jaxneuro._saveable import saveable
from jaxneuro.hardware._signals import peak_output

Vector = Float[Array, " neurons"]
Matrix = Float[Array, "neurons neurons"]

SYNAPSES = ("normal", "inverted")
RESISTORS = (*SYNAPSES, "leak")
AMPLIFIER = ("gain", "swing", "offset", "bandwidth", "slew", "output_resistance")
PER_NEURON = ("leak", "capacitance", "current", "input_gain", *AMPLIFIER)
COMPONENTS = (*SYNAPSES, *PER_NEURON, "wire_resistance")
"""The fields that describe a physical part."""

_POSITIVE = ("capacitance", "swing", "bandwidth", "slew")
_NOT_NEGATIVE = (*SYNAPSES, "output_resistance", "wire_resistance", "temperature")
_LINEAR_SHARE = 0.05  # of the swing: the error beyond which an amplifier with no stated bandwidth slews


@saveable("hardware.Circuit")
class Circuit(eqx.Module):
    """Resistors, capacitors, current sources and amplifiers. `hardware.build` makes one from a network.

        C_j dv_j/dt = Σ_i normal_ji (x_i − v_j) + Σ_i inverted_ji (−x_i − v_j) − leak_j v_j + I_j
        I_j = current_j + input_gain_j · input(t)
        x_i = swing_i · curve(gain_i · gain_control(t) · (v_i + offset_i))

    Resistors are held as conductances, with zero for an absent part. A field that is None is ideal.
    """

    normal: Matrix
    """Siemens from the normal output of amplifier i to node j, at [j, i]."""
    inverted: Matrix
    """Siemens from the inverted output."""
    leak: Vector
    """Siemens to ground. A negative value is a resistor from a buffer of gain 2, which cancels load."""
    capacitance: Vector
    """Farads to ground."""
    current: Vector
    """The bias into each node, in amperes."""
    gain: Vector
    """Per volt. The voltage gain is `gain · swing` times the slope of the curve."""
    swing: Vector
    """The output, in volts, where the curve is 1: the rail of a tanh amplifier."""
    offset: Vector
    """Volts added to each amplifier's input."""
    curve: dynamics.Amplifier
    input: Array | dynamics.Schedule | None = None
    """The signal in volts, shared or one per neuron."""
    input_gain: Vector | None = None
    """Amperes into each node per volt of input."""
    gain_control: dynamics.Schedule | None = None
    """The voltage on the amplifiers' control pins, which multiplies their gain."""
    bandwidth: Vector | None = None
    """The amplifier's one pole, in hertz."""
    slew: Vector | None = None
    """The fastest change of an output, in volts a second."""
    output_resistance: Vector | None = None
    """Ohms in series with each of an amplifier's two outputs."""
    wire_resistance: Float[Array, ""] | None = None
    """Ohms between neighbouring crosspoints."""
    temperature: Float[Array, ""] | None = None
    """Kelvin, for thermal noise."""
    noise_seed: Float[Array, " 2"] | None = None
    """Whole numbers that choose the noise, held as floats so that `jax.grad` accepts the circuit."""
    volt_scale: Float[Array, ""] = eqx.field(converter=as_float, default=1.0)
    """Volts at a node for one unit of the network's v."""
    time_scale: Float[Array, ""] = eqx.field(converter=as_float, default=1.0)
    """Seconds for one unit of the network's time."""

    @property
    def size(self) -> int:
        """The number of neurons."""
        return self.normal.shape[-1]

    @property
    def supply(self) -> Float[Array, ""]:
        """The highest rail of any amplifier, in volts."""
        return (self.swing * peak_output(self.curve)).max()

    @property
    def time_constants(self) -> Vector:
        """Each node's capacitance over all the conductance that meets there; infinite if there is none."""
        return self.capacitance / ((self.normal + self.inverted).sum(-1) + jnp.maximum(self.leak, 0))

    @property
    def pole(self) -> Vector | None:
        """The amplifiers' pole in radians a second, or None if they answer at once."""
        if self.bandwidth is not None:
            return 2 * math.pi * self.bandwidth
        return None if self.slew is None else self.slew / (_LINEAR_SHARE * self.swing)

    @property
    def schedules(self) -> list[dynamics.Schedule]:
        """Whichever of the input and the gain control vary in time."""
        return [signal for signal in (self.input, self.gain_control) if isinstance(signal, dynamics.Schedule)]

    def replace(self, **fields: Any) -> "Circuit":
        """A copy with new values for some fields. One number stands for every neuron."""
        for name, value in fields.items():
            if value is not None and not isinstance(value, eqx.Module):
                value = as_float(value)
                fields[name] = jnp.full(self.size, value) if name in PER_NEURON and not value.ndim else value
        changed = dataclasses.replace(self, **fields)
        check(changed)
        return changed


def check(circuit: Circuit, v: Array | None = None) -> None:
    """Raise `ValueError` for a wrong shape, or for a wrong value that is not being traced."""
    if not isinstance(circuit, Circuit):
        raise ValueError(f"expected a Circuit, got a {type(circuit).__name__}; hardware.build makes one")
    n = circuit.size
    for name in (*COMPONENTS, "temperature"):
        if (value := getattr(circuit, name)) is None:
            continue
        shape = (n, n) if name in SYNAPSES else (n,) if name in PER_NEURON else ()
        if value.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {value.shape}; use jax.vmap for a batch")
        require(value, np.isfinite, f"{name} must be finite")
        if name in _POSITIVE:
            require(value, lambda x: x > 0, f"{name} must be positive")
        elif name in _NOT_NEGATIVE:
            require(value, lambda x: x >= 0, f"{name} must not be negative")
    for first, second in ("input", "input_gain"), ("temperature", "noise_seed"):
        if (getattr(circuit, first) is None) != (getattr(circuit, second) is None):
            raise ValueError(f"a circuit needs both {first} and {second}, or neither")
    for name in "input", "gain_control":
        if (signal := getattr(circuit, name)) is not None:
            shape = jax.eval_shape(lambda s=signal: dynamics.value_at(s, 0.0)).shape
            if shape not in ((), (1,), (n,)):
                raise ValueError(f"{name} must be one number or {n}, got shape {shape}")
    if v is not None and v.shape != (n,):
        raise ValueError(f"expected {n} voltages, got shape {v.shape}; use jax.vmap for a batch")
    require(v, np.isfinite, "voltages must be finite")


def is_physical(circuit: Circuit) -> Array:
    """The signs that `check` cannot see in traced values."""
    positive = components(circuit, _POSITIVE).values()
    others = [x for name in _NOT_NEGATIVE if (x := getattr(circuit, name)) is not None]
    return jnp.stack([*((x > 0).all() for x in positive), *((x >= 0).all() for x in others)]).all()


def components(circuit: Circuit, parts: Sequence[str]) -> dict[str, Array]:
    """The values of those of the named `parts` that the circuit has."""
    parts = [parts] if isinstance(parts, str) else parts
    if unknown := [name for name in parts if name not in COMPONENTS]:
        raise ValueError(f"unknown parts {unknown}; choose from {list(COMPONENTS)}")
    return {name: value for name in parts if (value := getattr(circuit, name)) is not None}


def injected(circuit: Circuit, t: Any) -> Vector:
    """The current that the bias and the input drive into each node."""
    if circuit.input is None or circuit.input_gain is None:
        return circuit.current
    return circuit.current + circuit.input_gain * dynamics.value_at(circuit.input, t)


def gain_at(circuit: Circuit, t: Any) -> Vector:
    return circuit.gain * (1 if circuit.gain_control is None else dynamics.value_at(circuit.gain_control, t))


def amplified(circuit: Circuit, t: Any, v: Vector) -> Vector:
    """The volts towards which each normal output moves."""
    return circuit.swing * circuit.curve(v + circuit.offset, gain_at(circuit, t))
