"""A circuit as a plain SPICE netlist."""

import math
import operator
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxneuro import dynamics
from jaxneuro.hardware import _wrapper
from jaxneuro.hardware._circuit import Circuit
from jaxneuro.hardware._signals import Measured, Scaled
from jaxneuro.hardware._simulate import BOLTZMANN, checked

_LONGEST_LABEL = 200
_TRTOL = 7.0


def to_spice(
    circuit: Circuit,
    v0: Any,
    duration: Any,
    *,
    title: str = "",
    names: Sequence[str] | None = None,
    amplifier: str | None = None,
    points: int = 1000,
    tolerance: float = 1e-6,
) -> str:
    """A netlist of the transient from `v0`, which `ngspice -b` runs as it is.

    Neuron k's input is node n{k}, its normal output o{k} and its inverted output i{k}.

    Args:
        title: for the first line.
        names: one for each neuron, written as comments.
        amplifier: SPICE text to stand in place of the built-in `.subckt amplifier in out inv ctl`, such as a
            wrapper round a vendor's model. It is copied, so it must be text that you trust.
            Each instance passes those of the built-in parameters that it declares.
        points: the fewest time steps that the simulator may take.
        tolerance: SPICE's `reltol`. The absolute tolerances follow it and the circuit's own scale, and so
            does `trtol` with the built-in amplifier. 1e-3 is SPICE's default.
    """
    v0, duration, _ = checked(circuit, v0, duration)
    if not duration > 0:
        raise ValueError(f"duration must be positive, got {duration}")
    if operator.index(points) < 1 or not 0 < tolerance < 1:
        raise ValueError(
            f"points must be at least 1 and tolerance between 0 and 1, got {points} and {tolerance}"
        )
    if names is not None and len(names) != circuit.size:
        raise ValueError(f"expected {circuit.size} names, got {len(names)}")
    limits = [float(schedule.longest_step(duration)) / 50 for schedule in circuit.schedules]
    step, noise_step = min([float(duration) / points, *limits]), None
    if circuit.temperature is not None:
        noise_step = min(float(circuit.time_constants.min()) / 50, step)
    c, every = jax.device_get(circuit), range(circuit.size)
    parameters = _parameters(c)
    subcircuit = list(_subcircuit(c)) if amplifier is None else _wrapper.cleaned(amplifier)
    if amplifier is not None:
        declared = _wrapper.declared(subcircuit)
        parameters = {name: values for name, values in parameters.items() if name in declared}
    lines = [
        # SPICE obeys some first lines, such as .include, so the user's words never come first.
        f"jaxneuro circuit of {c.size} neurons{': ' if title else ''}{_label(title)}",
        "* Neuron k: input n<k>, normal output o<k>, inverted output i<k>. All values are in SI units.",
        *(f"* n{k}: {_label(name)}" for k, name in enumerate([] if names is None else names)),
        "",
        "* Pins: input, normal output, inverted output, and a voltage that multiplies the gain.",
        *subcircuit,
        "",
        *_neurons(c, parameters, noise_step),
        "",
        *_synapses(c),
        "",
        *_wrapped(".ic", [f"v(n{k})={_number(v)}" for k, v in enumerate(np.asarray(v0))]),
        _options(c, tolerance, smooth=amplifier is None and noise_step is None),
        f".width out={16 * c.size + 80}",
        f".tran {step:.6g} {_number(duration)} 0 {step:.6g}",
        *_wrapped(".print tran", [f"v(n{k})" for k in every]),
        ".end",
    ]
    return "\n".join(lines) + "\n"


def _label(text: Any) -> str:
    """Users' text on one line. A final backslash would join the next line to it."""
    return "".join(c if c.isprintable() and c != "\\" else " " for c in str(text)[:_LONGEST_LABEL]).strip()


def _number(value: Any) -> str:
    """Digits and an exponent, never a suffix: SPICE reads M as milli. Rounding error is left out."""
    value = np.asarray(value).reshape(())
    single, short = value.dtype == np.float32, f"{float(value):.5g}"
    if math.isclose(float(short), float(value), rel_tol=3e-7 if single else 1e-13):
        return f"{float(short) + 0:.6g}"
    return f"{float(value):.{8 if single else 12}g}"


def _wrapped(head: str, words: list[str]) -> list[str]:
    return textwrap.wrap(
        " ".join([head, *words]), 100, subsequent_indent="+ ", break_long_words=False, break_on_hyphens=False
    )


def _options(c: Any, tolerance: float, *, smooth: bool) -> str:
    # At SPICE's own trtol, errors of a step add up to millivolts where a run passes close to a saddle.
    trtol = min(_TRTOL, 1e4 * tolerance) if smooth else _TRTOL
    gain = float(np.abs(c.gain).max())
    volts = 1e-3 * tolerance * min(1.0, 1 / gain if gain else 1.0)
    siemens = max(float(np.abs(c.leak).max()), float(c.normal.max()), float(c.inverted.max())) or 1e-3
    seed = "" if c.noise_seed is None else f" seed={_seed(c.noise_seed)}"
    return (
        f".options reltol={tolerance:g} trtol={trtol:g} vntol={volts:.1e} abstol={volts * siemens:.1e} "
        f"chgtol={1e3 * volts * float(c.capacitance.min()):.1e} noinit nopage{seed}"
    )


def _seed(halves: np.ndarray) -> int:
    """Both halves of a circuit's seed as the positive 31-bit number that ngspice takes."""
    return ((int(halves[0]) << 24) + int(halves[1])) % (2**31 - 1) + 1


def _refuse(part: Any) -> ValueError:
    function = getattr(part, "function", part)
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return ValueError(
        f"cannot write {name!r} to a netlist: tabulate it, with hardware.transfer_curve for an amplifier "
        "or dynamics.Piecewise for a schedule"
    )


def _rails(c: Any) -> dict[str, np.ndarray]:
    """The rails that a `Linear` curve has; 1e30 stands for one that only some neurons lack."""
    if type(c.curve) is not dynamics.Linear:
        return {}
    rails = {"low": c.curve.low, "high": c.curve.high}
    return {name: np.clip(rail, -1e30, 1e30) for name, rail in rails.items() if np.isfinite(rail).any()}


def _parameters(c: Any) -> dict[str, np.ndarray]:
    hertz = None if c.pole is None else c.pole / (2 * math.pi)
    values = {"gain": c.gain, "swing": c.swing, "vos": c.offset, "bw": hertz, "slew": c.slew}
    values |= {"rout": c.output_resistance, **_rails(c)}
    return {name: np.broadcast_to(value, c.size) for name, value in values.items() if value is not None}


def _curve(c: Any, z: str) -> list[str]:
    curve = c.curve
    if type(curve) is dynamics.Tanh:
        return [f"tanh({z})"]
    if type(curve) is dynamics.Unipolar:
        return [f"0.5*(1+tanh({z}))"]
    if type(curve) is dynamics.Linear:
        for name in _rails(c):
            z = f"{'max' if name == 'low' else 'min'}({z},{{{name}}})"
        return [z]
    if type(curve) is Measured:  # pwl would carry the end slopes on
        held = f"min(max({z},{_number(curve.inputs[0])}),{_number(curve.inputs[-1])})"
        pairs = (f",{_number(x)},{_number(y)}" for x, y in zip(curve.inputs, curve.outputs, strict=True))
        return [f"pwl({held}", *pairs, ")"]
    raise _refuse(curve)


def _subcircuit(c: Any) -> Iterator[str]:
    defaults = " ".join(f"{name}={_number(values[0])}" for name, values in _parameters(c).items())
    yield f".subckt amplifier in out inv ctl params: {defaults}"
    z = "{gain}*(v(in)+{vos})" + ("" if c.gain_control is None else "*v(ctl)")
    loaded = c.output_resistance is not None
    x = "x" if loaded else "out"
    first, *rest = _curve(c, z)
    yield from _wrapped(f"Bcurve {x if c.pole is None else 'aim'} 0 V={{swing}}*{first}", rest)
    if c.pole is not None:
        speed = "6.283185307180*{bw}*(v(aim)-v(lag))"
        if c.slew is not None:  # the operating point needs a slope, which a slewing amplifier has not
            speed = f"(time>0 ? {{slew}}*tanh({speed}/{{slew}}) : {speed})"
        farads = _number(c.capacitance.min())
        yield from (f"Bpole 0 lag I={farads}*{speed}", f"Cpole lag 0 {farads}", f"Eout {x} 0 lag 0 1")
    if loaded:
        yield from ("Rout x out {rout}", "Einv y 0 x 0 -1", "Rinv y inv {rout}")
    else:
        yield "Einv inv 0 out 0 -1"
    yield ".ends amplifier"


def _source(node: str, signal: Any, k: int) -> list[str]:
    """The voltage source that holds `node` at neuron k's share of a signal."""

    def own(value: Any) -> Any:
        values = np.ravel(value)
        return values[k if len(values) > 1 else 0]

    level, stretch = 1.0, 1.0
    while type(signal) is Scaled:
        signal, level, stretch = signal.schedule, level * own(signal.level), stretch * signal.stretch
    if not isinstance(signal, dynamics.Schedule):
        return [f"V{node} {node} 0 {_number(own(signal))}"]
    if type(signal) is dynamics.Sine:
        offset, amplitude = (_number(level * own(x)) for x in (signal.offset, signal.amplitude))
        angle = (
            f"{_number(2 * math.pi * own(signal.frequency) / stretch)}*time+({_number(own(signal.phase))})"
        )
        return [f"B{node} {node} 0 V={offset}+({amplitude})*sin({angle})"]
    if type(signal) is dynamics.Geometric:
        progress = f"min(max(time/{_number(signal.duration * stretch)},1e-12),1)"
        growth = np.log(own(signal.stop) / own(signal.start))
        rise = f"{_number(growth)}*pow({progress},{_number(own(signal.curve))})"
        return [f"B{node} {node} 0 V={_number(level * own(signal.start))}*exp({rise})"]
    times: Any
    values: Any
    if type(signal) is dynamics.Ramp:
        times, values = np.append(np.float32(0), signal.duration), [signal.start, signal.stop]
    elif type(signal) is dynamics.Piecewise:
        times, values = signal.times, signal.values
    else:
        raise _refuse(signal)
    levels = np.array([level * own(value) for value in values])
    pairs = [(0.0, np.interp(0, times, levels).astype(levels.dtype))]
    pairs += [(t * stretch, value) for t, value in zip(times, levels, strict=True) if t > 0]
    return _wrapped(f"V{node} {node} 0 PWL(", [*(f"{_number(t)} {_number(y)}" for t, y in pairs), ")"])


def _sources(stem: str, signal: Any, size: int) -> tuple[list[str], list[str]]:
    """The node that carries a signal to each neuron, and the lines that drive those nodes."""
    shared = _source(stem, signal, 0)
    nodes = [f"{stem}{k}" for k in range(size)]
    if all(_source(stem, signal, k) == shared for k in range(1, size)):
        return [stem] * size, shared
    return nodes, [line for k, node in enumerate(nodes) for line in _source(node, signal, k)]


def _neurons(c: Any, parameters: dict[str, np.ndarray], noise_step: float | None) -> Iterator[str]:
    controls, lines = _sources("ctl", np.ones(()) if c.gain_control is None else c.gain_control, c.size)
    yield from lines
    if c.input is not None:
        inputs, lines = _sources("sig", c.input, c.size)
        yield from lines
    for k in range(c.size):
        settings = " ".join(f"{name}={_number(values[k])}" for name, values in parameters.items())
        yield f"X{k} n{k} o{k} i{k} {controls[k]} amplifier{settings and ' params: '}{settings}"
        yield f"C{k} n{k} 0 {_number(c.capacitance[k])}"
        if c.leak[k] < 0:
            yield f"Ebuffer{k} b{k} 0 n{k} 0 2"
        if c.leak[k]:
            yield f"Rleak{k} n{k} {f'b{k}' if c.leak[k] < 0 else 0} {_number(1 / abs(c.leak[k]))}"
        if c.current[k]:
            yield f"Ibias{k} 0 n{k} {_number(c.current[k])}"
        if c.input is not None and c.input_gain[k]:
            yield f"Ginput{k} 0 n{k} {inputs[k]} 0 {_number(c.input_gain[k])}"
        if noise_step is not None:  # resistors are silent in a transient analysis
            siemens = float(c.normal[k].sum() + c.inverted[k].sum() + abs(c.leak[k]))
            amperes = math.sqrt(2 * BOLTZMANN * float(c.temperature) * siemens / noise_step)
            # Normal values, each held for a step. TRNOISE would ignore the seed.
            yield f"Inoise{k} 0 n{k} DC 0 TRRANDOM(2 {noise_step:.6g} 0 {amperes:.6g} 0)"


def _synapses(c: Any) -> Iterator[str]:
    """Resistor R<j>_<column> joins node j to an output; r and c name the two ends of a wired crosspoint."""
    wire = _number(c.wire_resistance) if c.wire_resistance else None
    columns = [f"{side}{i}" for i in range(c.size) for side in "oi"]
    devices = np.stack([c.normal, c.inverted], axis=-1).reshape(c.size, -1)
    for j, row in enumerate(devices):
        before = f"n{j}"
        for column, siemens in zip(columns, row, strict=True):
            place, ends = f"{j}_{column}", f"n{j} {column}"
            if wire:
                yield f"Rrow{place} {before} r{place} {wire}"
                yield f"Rcol{place} {f'c{j - 1}_{column}' if j else column} c{place} {wire}"
                before, ends = f"r{place}", f"r{place} c{place}"
            if siemens:
                yield f"R{place} {ends} {_number(1 / siemens)}"
