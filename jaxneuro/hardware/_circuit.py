"""A network as components, in SI units, and the checks on them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxneuro import dynamics
from jaxneuro._arrays import as_float, is_traced, require
from jaxneuro._saveable import saveable
from jaxneuro.hardware._board import OpAmp, OpAmps
from jaxneuro.hardware._curves import Measured, Rails
from jaxneuro.hardware._layout import Converters, Dense, Layout, Sparse, Tiles
from jaxneuro.hardware._nodal._netlist import Netlist
from jaxneuro.hardware._stage import OnePole, Stage

Vector = Float[Array, " neurons"]
Number = Float[Array, ""]

SYNAPSES = ("normal", "inverted")
RESISTORS = (*SYNAPSES, "leak")
AMPLIFIER = ("gain", "swing", "offset", "bandwidth", "slew", "output_resistance")
PER_NEURON = ("leak", "capacitance", "current", "input_gain", "inductance", *AMPLIFIER)
COMPONENTS = (*SYNAPSES, *PER_NEURON, "wire_resistance")
"""The fields that describe a physical part."""

SIGNALS = ("input", "gain_control", "read_noise", "noise_current")

_VALUES = (*COMPONENTS, "temperature")
_NOISES = ("read_noise", "noise_current", "temperature", "noise_seed")
_POSITIVE = ("capacitance", "inductance", "swing", "bandwidth", "slew")
_NOT_NEGATIVE = (*SYNAPSES, "output_resistance", "wire_resistance", "temperature")
_MAX_JACOBIAN = 4096  # neurons


@saveable("hardware.Circuit")
class Circuit(eqx.Module):
    """Resistors, capacitors, current sources and amplifiers. `hardware.build` makes one from a network.

        C_j dv_j/dt = Σ_i normal_ji (x_i − v_j) + Σ_i inverted_ji (−x_i − v_j) − leak_j v_j + I_j
        I_j = current_j + input_gain_j · input(t)
        x_i = swing_i · curve(gain_i · gain_control(t) · (v_i + offset_i))

    Resistors are held as conductances, with zero for an absent part. A field that is None is ideal.
    """

    normal: Float[Array, "..."]
    """Siemens from the normal output of amplifier i to node j: at [j, i], or as `links` or `tiles` say."""
    inverted: Float[Array, "..."]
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
    wire_resistance: Number | None = None
    """Ohms between neighbouring crosspoints."""
    temperature: Number | None = None
    """Kelvin, for thermal noise."""
    noise_seed: Float[Array, " 2"] | None = None
    """Whole numbers that choose the noise, held as floats so that `jax.grad` accepts the circuit."""
    volt_scale: Number = eqx.field(converter=as_float, default=1.0)
    """Volts at a node for one unit of the network's v."""
    time_scale: Number = eqx.field(converter=as_float, default=1.0)
    """Seconds for one unit of the network's time."""
    links: Float[Array, "2 links"] | None = None
    """The node j and the amplifier i of each synapse of a sparse circuit, held as floats too."""
    op_amp: OpAmp | None = None
    """The op-amp of which a board's amplifiers are made. Its bias and its input come through resistors."""
    inductance: Vector | None = None
    """Henries between the point where a neuron's resistors meet and its capacitor."""
    synapse_curve: Measured | None = None
    """A synapse's current over its conductance, against the volts across it."""
    read_noise: dynamics.Schedule | None = None
    """Each node's error, as a share of the root of the sum of the squares of its synapses' currents."""
    noise_current: dynamics.Schedule | None = None
    """Amperes of noise that are injected into each node."""
    tiles: Tiles | None = None
    """The layout of a model's circuit, whose synapses lie in rectangular crossbars."""
    converters: Converters | None = None
    """Those of a model's circuit, which turn its data into volts and back."""

    @property
    def size(self) -> int:
        """The number of neurons."""
        return (self.normal if self.links is None and self.tiles is None else self.capacitance).shape[-1]

    @property
    def stage(self) -> Stage:
        """The amplifiers."""
        if self.op_amp is not None:
            return OpAmps(self)
        return Stage(self) if self.bandwidth is None and self.slew is None else OnePole(self)

    @property
    def wiring(self) -> Layout:
        """Where the synapses lie."""
        if self.tiles is not None:
            return self.tiles
        return Dense(self.size) if self.links is None else Sparse(self.size, self.links)

    @property
    def supply(self) -> Number:
        """The highest rail of any amplifier, in volts."""
        return self.stage.supply

    @property
    def load(self) -> Vector:
        """The siemens that meet at each node, beside its leak."""
        return self.wiring.node_sums(self.normal + self.inverted) + self.stage.feeds

    @property
    def time_constants(self) -> Vector:
        """Each node's capacitance over all the conductance that meets there; infinite if there is none."""
        return self.capacitance / (self.load + jnp.maximum(self.leak, 0))

    @property
    def schedules(self) -> list[dynamics.Schedule]:
        """Whichever of the input, the gain control and the noises vary in time."""
        signals = (getattr(self, name) for name in SIGNALS)
        return [signal for signal in signals if isinstance(signal, dynamics.Schedule)]

    def replace(self, **fields: Any) -> "Circuit":
        """A copy with new values for some fields. One number stands for every neuron."""
        for name, value in fields.items():
            if value is not None and not isinstance(value, eqx.Module):
                fields[name] = _per_neuron(self.size, value) if name in PER_NEURON else as_float(value)
        changed = dataclasses.replace(self, **fields)
        _check_layout(changed)
        _check_values(changed, fields or _VALUES)
        return changed


def _per_neuron(neurons: int, value: Any) -> Array:
    value = as_float(value)
    if value.ndim:
        return value
    return jnp.full(neurons, value) if is_traced(value) else jnp.asarray(np.full(neurons, value))


def check(circuit: Circuit, v: Array | None = None) -> None:
    """Raise `ValueError` for a wrong shape, or for a wrong value that is not being traced."""
    if isinstance(circuit, Netlist):
        raise ValueError("this takes the Circuit of a built network, and not a Netlist")
    if not isinstance(circuit, Circuit):
        raise ValueError(f"expected a Circuit, got a {type(circuit).__name__}; hardware.build makes one")
    _check_layout(circuit)
    _check_values(circuit, _VALUES)
    if v is not None:
        check_voltages(circuit, v)


def check_jacobian(circuit: Circuit) -> None:
    if circuit.size > _MAX_JACOBIAN:
        raise ValueError(
            f"this takes the whole Jacobian, so the limit is {_MAX_JACOBIAN:,} neurons, got {circuit.size:,}"
        )


def check_voltages(circuit: Circuit, v: Array) -> None:
    if v.shape != (circuit.size,):
        raise ValueError(f"expected {circuit.size} voltages, got shape {v.shape}; use jax.vmap for a batch")
    require(v, np.isfinite, "voltages must be finite")


def _check_layout(circuit: Circuit) -> None:
    """The shapes, and which fields go together."""
    n, synapses = circuit.size, circuit.wiring.shape
    for name in _VALUES:
        shape = synapses if name in SYNAPSES else (n,) if name in PER_NEURON else ()
        if (value := getattr(circuit, name)) is not None and value.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {value.shape}; use jax.vmap for a batch")
    for first, second in ("input", "input_gain"), ("temperature", "noise_seed"):
        if (getattr(circuit, first) is None) != (getattr(circuit, second) is None):
            raise ValueError(f"a circuit needs both {first} and {second}, or neither")
    for name in SIGNALS:
        if (shape := _signal_shape(getattr(circuit, name))) not in ((), (1,), (n,)):
            raise ValueError(f"{name} must be one number or {n}, got shape {shape}")
    circuit.stage.check()
    if circuit.wire_resistance is not None:
        circuit.wiring.check_wired()
    if isinstance(circuit.curve, Rails) and circuit.curve.neurons != n:
        raise ValueError(f"the rails serve {circuit.curve.neurons} neurons, but the circuit has {n}")


_signal_at = eqx.filter_jit(dynamics.value_at)  # so that each kind of schedule is traced once


def _signal_shape(signal: Any) -> tuple[int, ...]:
    if isinstance(signal, dynamics.Schedule):
        return jax.eval_shape(lambda: _signal_at(signal, 0.0)).shape
    return getattr(signal, "shape", ())


def _check_values(circuit: Circuit, names: Iterable[str]) -> None:
    for name in names:
        if name not in _VALUES or (value := getattr(circuit, name)) is None or is_traced(value):
            continue
        values = np.asarray(value)
        ends = np.array([values.min(initial=1), values.max(initial=1)])  # either is NaN if any value is
        require(ends, np.isfinite, f"{name} must be finite")
        if name in _POSITIVE:
            require(ends, lambda x: x > 0, f"{name} must be positive")
        elif name in _NOT_NEGATIVE:
            require(ends, lambda x: x >= 0, f"{name} must not be negative")


def one_number(value: Any, name: str) -> Number:
    value = as_float(value)
    if value.ndim:
        raise ValueError(f"{name} must be one number, got shape {value.shape}")
    return value


def positive(value: Any, name: str) -> Any:
    """One positive, finite number as an array; None passes through."""
    value = None if value is None else one_number(value, name)
    require(value, lambda x: (x > 0) & np.isfinite(x), f"{name} must be positive and finite")
    return value


def not_negative(values: Any, name: str) -> Array:
    """One number or many as an array, if each is finite and 0 or more."""
    values = as_float(values)
    require(values, lambda x: (x >= 0) & np.isfinite(x), f"{name} must be finite and not negative")
    return values


def resistance_range(ohms: Any) -> Array | None:
    if ohms is None:
        return None
    ohms = as_float(ohms)
    if ohms.shape != (2,):
        raise ValueError(f"resistance must be (lowest, highest) in ohms, got shape {ohms.shape}")
    require(ohms, lambda r: (r > 0) & np.isfinite(r), "resistance must be positive and finite")
    require(ohms, lambda r: r >= r[0], "the highest resistance must not be below the lowest")
    return ohms


def is_physical(circuit: Circuit) -> Array:
    """The signs that `check` cannot see in traced values."""
    above_zero = components(circuit, _POSITIVE).values()
    others = [x for name in _NOT_NEGATIVE if (x := getattr(circuit, name)) is not None]
    return jnp.stack([*((x > 0).all() for x in above_zero), *((x >= 0).all() for x in others)]).all()


def components(circuit: Circuit, parts: Sequence[str]) -> dict[str, Array]:
    """The values of those of the named `parts` that the circuit has."""
    parts = [parts] if isinstance(parts, str) else parts
    if unknown := [name for name in parts if name not in COMPONENTS]:
        raise ValueError(f"unknown parts {unknown}; choose from {list(COMPONENTS)}")
    return {name: value for name in parts if (value := getattr(circuit, name)) is not None}


def injected(circuit: Circuit, t: Any) -> Vector:
    """The current that the bias, the input and any injected noise drive into each node at 0 V."""
    current = circuit.current
    if circuit.noise_current is not None:
        current += dynamics.value_at(circuit.noise_current, t)
    if circuit.input is None or circuit.input_gain is None:
        return current
    return current + circuit.input_gain * dynamics.value_at(circuit.input, t)


def noise_key(circuit: Any) -> PRNGKeyArray:
    """The key of a circuit's thermal noise."""
    first, second = circuit.noise_seed.astype(jnp.uint32)
    return jax.random.fold_in(jax.random.key(first), second)


def schedules_end(circuit: Circuit) -> Number:
    """The time by which every schedule that ends has ended."""
    ends = [end for schedule in circuit.schedules if (end := schedule.end()) is not None]
    return jnp.max(jnp.array([0.0, *ends]))


def longest_time_constant(circuit: Circuit) -> Number:
    """That of the slowest node or amplifier, or the network's unit of time if none has one."""
    constants = jnp.where(jnp.isfinite(circuit.time_constants), circuit.time_constants, 0)
    if circuit.inductance is not None:  # ringing dies away in 2 L / R
        ringing = 2 * circuit.inductance * circuit.capacitance / circuit.time_constants
        constants = jnp.maximum(constants, ringing)
    longest = jnp.maximum(constants, circuit.stage.slowest).max()
    return jnp.where(longest > 0, longest, circuit.time_scale)


def held(circuit: Circuit, t: Any = None) -> Circuit:
    """The circuit with no noise, and its input and gain fixed as at `t`; by default, once they have ended."""
    t = schedules_end(circuit) if t is None else t
    quiet: dict[str, Any] = dict.fromkeys(_NOISES) | circuit.stage.held(t)
    if circuit.input is not None:
        quiet["input"] = dynamics.value_at(circuit.input, t)
    return dataclasses.replace(circuit, **quiet)


def layout_of(circuit: Any) -> tuple[Tiles, Converters]:
    """The layout and the converters of a circuit that was built from a model."""
    if getattr(circuit, "converters", None) is None:
        raise ValueError("expected a circuit that hardware.build made from a fitted model")
    return circuit.tiles, circuit.converters
