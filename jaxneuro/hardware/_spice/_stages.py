"""A circuit's `Stage` in SPICE: behavioural sources, a user's subcircuit, or a board's op-amps.

Schedules and measured curves become sources and tables. A circuit named `c` is on the host.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxneuro import dynamics
from jaxneuro._files import option
from jaxneuro.hardware._board import FEEDBACK, UNITY, OpAmps, check_buildable, supplies
from jaxneuro.hardware._circuit import RESISTORS
from jaxneuro.hardware._curves import HIGHEST_EXPONENT, Measured, Rails, Scaled, Staged
from jaxneuro.hardware._spice._amplifiers import amplifier_model, op_amp_model
from jaxneuro.hardware._spice._ngspice import number, wrapped
from jaxneuro.hardware._stage import BOLTZMANN

TIGHT = 1e-6

_BOARD, _VENDOR = 1e-4, 1e-3  # some vendors' models stall below SPICE's own tolerance
_TRTOL = 7.0
_GENERIC_OP_AMP = "datasheet"
_COMPENSATION = 1e-11  # farads in it


@dataclasses.dataclass
class Behavioural:
    """A subcircuit for each amplifier, with ideal sources and buffers. The options are `to_spice`'s."""

    c: Any
    amplifier: str | None
    op_amp: str | None
    subcircuit: str | None
    pins: str | Sequence[str] | None

    @property
    def tolerance(self) -> float:
        """The default `reltol`."""
        return TIGHT

    def options(self, tolerance: float, *, smooth: bool) -> str:
        # At SPICE's own trtol, errors of a step add up to millivolts where a run passes close to a saddle.
        trtol = min(_TRTOL, 1e4 * tolerance) if smooth and self.amplifier is None else _TRTOL
        volts = 1e-3 * tolerance / max(1.0, float(np.abs(self.c.gain).max()))
        siemens = max(float(np.abs(getattr(self.c, name)).max(initial=0)) for name in RESISTORS) or 1e-3
        return (
            f"reltol={tolerance:g} trtol={trtol:g} vntol={volts:.1e} abstol={volts * siemens:.1e} "
            f"chgtol={1e3 * volts * float(self.c.capacitance.min()):.1e}"
        )

    def cards(self, kelvin: float, power: Sequence[str] = ()) -> tuple[list[str], list[list[str]]]:
        """The models and the sources that serve all neurons, and each neuron's amplifier."""
        c, parameters, (controls, sources) = self.c, _parameters_of(self.c), self._controls()
        if self.amplifier is None:
            definition = list(_built_in(c))
        else:
            definition, declared = amplifier_model(self.amplifier)
            parameters = {name: values for name, values in parameters.items() if name in declared}
        if isinstance(c.curve, Rails):
            if self.amplifier is not None:
                raise ValueError("an amplifier with four pins cannot stand for one that shares rails")
            side, row = c.curve.size, c.curve.size * c.curve.sides
            controls = [f"{pin} rail{k // row} rail{side + k % side}" for k, pin in enumerate(controls)]
        instances = []
        for k, pins in enumerate(controls):
            settings = " ".join(f"{name}={number(values[k])}" for name, values in parameters.items())
            instances.append([f"X{k} n{k} o{k} i{k} {pins} amplifier{settings and ' params: '}{settings}"])
        pins = "* Pins: input, normal output, inverted output, and a voltage that multiplies the gain."
        return [pins, *definition, "", *power, *sources], instances

    def _controls(self) -> tuple[list[str], list[str]]:
        control = self.c.gain_control
        return signal_sources("ctl", np.ones(()) if control is None else control, self.c.size)

    def buffer(self, k: int) -> list[str]:
        """A gain of 2 from the node of a neuron whose leak is negative."""
        return [f"Ebuffer{k} b{k} 0 n{k} 0 2"]

    def bias(self, k: int, node: str) -> str:
        return f"Ibias{k} 0 {node} {number(self.c.current[k])}"

    def input(self, k: int, node: str, signal: str) -> str:
        return f"Ginput{k} 0 {node} {signal} 0 {number(self.c.input_gain[k])}"


class Board(Behavioural):
    """Op-amps and resistors, unless a user's amplifier stands for the op-amps."""

    model = _GENERIC_OP_AMP
    """The op-amp's subcircuit, until `cards` finds a vendor's."""

    @property
    def tolerance(self) -> float:
        return _BOARD if self.op_amp is None else _VENDOR

    def options(self, tolerance: float, *, smooth: bool) -> str:
        """A vendor's model has currents and charges of its own scale."""
        return f"reltol={tolerance:g} method=gear"

    def cards(self, kelvin: float, power: Sequence[str] = ()) -> tuple[list[str], list[list[str]]]:
        c, (power, rails) = self.c, _board_supplies(self.c)
        if self.amplifier is not None:
            return super().cards(kelvin, power)
        check_buildable(c)
        controls, sources = self._controls()
        pins = "* Pins: the inputs, + and -, the rails, + and -, and the output."
        if self.op_amp is None:
            definition = [pins, *_generic_op_amp(c, kelvin)]
        else:
            definition, self.model = op_amp_model(self.op_amp, self.subcircuit, self.pins, float(c.supply))
            definition.append(pins)
        shared = [*definition, "", *power, *([] if c.gain_control is None else sources)]
        return shared, list(_op_amp_stages(c, self.model, controls, rails))

    def buffer(self, k: int) -> list[str]:
        if self.amplifier is not None:
            return super().buffer(k)
        divider = f"Rbuffer{k}a b{k} h{k} {UNITY:g}", f"Rbuffer{k}b h{k} 0 {UNITY:g}"
        return [f"Xbuffer{k} n{k} h{k} vp vn b{k} {self.model}", *divider]

    def bias(self, k: int, node: str) -> str:
        amperes = self.c.current[k]
        return f"Rbias{k} {node} {'vp' if amperes > 0 else 'vn'} {number(self.c.supply / abs(amperes))}"

    def input(self, k: int, node: str, signal: str) -> str:
        return f"Rinput{k} {node} {signal} {number(1 / self.c.input_gain[k])}"


def writer_for(circuit: Any, amplifier: Any, op_amp: Any, subcircuit: Any, pins: Any) -> Behavioural:
    board = isinstance((c := jax.device_get(circuit)).stage, OpAmps)
    if op_amp is not None and (not board or amplifier is not None):
        raise ValueError("an op-amp's model needs a board from hardware.op_amp, and no amplifier= beside it")
    if op_amp is None and (subcircuit, pins) != (None, None):
        raise ValueError(f"{option('subcircuit')} and {option('pins')} describe an {option('op_amp')}")
    return (Board if board else Behavioural)(c, amplifier, op_amp, subcircuit, pins)


def _clips(c: Any) -> dict[str, np.ndarray]:
    """The rails that a `Linear` curve has; 1e30 stands for one that only some neurons lack."""
    curve = c.curve.hidden if type(c.curve) is Staged else c.curve
    if type(curve) is not dynamics.Linear:
        return {}
    rails = {"low": curve.low, "high": curve.high}
    return {name: np.clip(rail, -1e30, 1e30) for name, rail in rails.items() if np.isfinite(rail).any()}


def _parameters_of(c: Any) -> dict[str, np.ndarray]:
    hertz = None if c.stage.pole is None else c.stage.pole / (2 * math.pi)
    values = {"gain": c.gain, "swing": c.swing, "vos": c.offset, "bw": hertz, "slew": c.slew}
    values |= {"rout": c.output_resistance, **_clips(c)}
    if type(c.curve) is Staged:
        values["hidden"] = c.curve.is_hidden.astype(float)
    return {name: np.broadcast_to(value, c.size) for name, value in values.items() if value is not None}


def _curve(c: Any, curve: Any, z: str) -> list[str]:
    if type(curve) is Staged:
        return ["({hidden}>0.5", "?", *_curve(c, curve.hidden, z), ":", f"min(max({z},-1),1))"]
    if type(curve) is dynamics.Tanh:
        return [f"tanh({z})"]
    if type(curve) is dynamics.Unipolar:
        return [f"0.5*(1+tanh({z}))"]
    if type(curve) is dynamics.Linear:
        for name in _clips(c):
            z = f"{'max' if name == 'low' else 'min'}({z},{{{name}}})"
        return [z]
    if type(curve) is Measured:  # pwl would extrapolate
        held = f"min(max({z},{number(curve.inputs[0])}),{number(curve.inputs[-1])})"
        return table(held, curve)
    if type(curve) is Rails:
        return ["v(share)"]
    raise _refusal(curve)


def _built_in(c: Any) -> Iterator[str]:
    defaults = " ".join(f"{name}={number(values[0])}" for name, values in _parameters_of(c).items())
    railed, control = type(c.curve) is Rails, "" if c.gain_control is None else "*v(ctl)"
    yield f".subckt amplifier in out inv ctl {'row column ' * railed}params: {defaults}"
    z = f"{{gain}}*(v(in)+{{vos}}{'-v(row)-v(column)' * railed}){control}"
    if railed:
        siemens = number(c.capacitance.min() / c.curve.lag)
        yield f"Bshare share 0 V=exp(min({z},{HIGHEST_EXPONENT:.9g}))"
        for rail in "row", "column":
            yield f"B{rail} 0 {rail} I={siemens}*(v(share)-{c.curve.share:.12g})/({{gain}}{control})"
    loaded = c.output_resistance is not None
    x = "x" if loaded else "out"
    first, *rest = _curve(c, c.curve, z)
    yield from wrapped(f"Bcurve {x if c.stage.pole is None else 'aim'} 0 V={{swing}}*{first}", rest)
    if c.stage.pole is not None:
        speed = "6.283185307180*{bw}*(v(aim)-v(lag))"
        if c.slew is not None:  # the operating point needs a derivative, which a slewing amplifier has not
            speed = f"(time>0 ? {{slew}}*tanh({speed}/{{slew}}) : {speed})"
        farads = number(c.capacitance.min())
        yield from (f"Bpole 0 lag I={farads}*{speed}", f"Cpole lag 0 {farads}", f"Eout {x} 0 lag 0 1")
    if loaded:
        yield from ("Rout x out {rout}", "Einv y 0 x 0 -1", "Rinv y inv {rout}")
    else:
        yield "Einv inv 0 out 0 -1"
    yield ".ends amplifier"


def _generic_op_amp(c: Any, kelvin: float) -> Iterator[str]:
    """A five-pin model that obeys `OpAmp`'s equation. A resistor that carries no current makes its noise."""
    part, (ohms, *others) = c.op_amp, np.unique(0.0 if c.output_resistance is None else c.output_resistance)
    if others:
        raise ValueError("a board's op-amps are all of one kind, so they need one output resistance")
    yield f".subckt {_GENERIC_OP_AMP} plus minus vp vn out"
    yield _resistor_or_wire("noise", "plus p", float(part.noise) ** 2 / (4 * BOLTZMANN * kelvin))
    drive = f"(v(p)-v(minus)+({number(part.offset)}))"
    if part.slew is not None:  # the operating point needs a derivative, which a slewing amplifier has not
        volts = number(part.slew / part.unity)
        drive = f"(time>0 ? {volts}*tanh({drive}/{volts}) : {drive})"
    room = number(part.headroom)
    siemens, gain = number(_COMPENSATION * part.unity), number(part.open_loop_gain)
    yield f"Bdrive 0 a I={siemens}*min(max({drive}-v(a)/{gain},"
    yield f"+ v(vn)+{room}-v(a)),v(vp)-{room}-v(a))"
    yield from (f"Ca a 0 {_COMPENSATION}", "Eout x 0 a 0 1", _resistor_or_wire("out", "x out", ohms))
    yield from (f"Iidle vp vn {number(part.supply_current)}", f".ends {_GENERIC_OP_AMP}")


def _resistor_or_wire(name: str, ends: str, ohms: float) -> str:
    return f"R{name} {ends} {number(ohms)}" if ohms else f"V{name} {ends} 0"


def _board_supplies(c: Any) -> tuple[list[str], list[str]]:
    """The sources of a board's rails, and the two that feed each gain stage."""
    nodes = {f"{float(c.supply):.6g}": "vp", f"{-float(c.supply):.6g}": "vn", "0": "0"}

    def node(volts: float) -> str:
        return nodes.setdefault(f"{volts + 0:.6g}", f"vs{len(nodes) - 2}")

    lows, highs = (np.asarray(rails).tolist() for rails in supplies(c))
    pins = [f"{node(high)} {node(low)}" for low, high in zip(lows, highs, strict=True)]
    return [f"V{name} {name} 0 {volts}" for volts, name in nodes.items() if name != "0"], pins


def _op_amp_stages(c: Any, model: str, controls: list[str], rails: list[str]) -> Iterator[list[str]]:
    """For each neuron, the lines of its gain stage and its inverter."""
    siemens = jax.device_get(c.stage.conductances())
    for k in range(c.size):
        lines, plus = [], f"n{k}"
        if c.offset[k]:
            lines, plus = [f"Voffset{k} p{k} {plus} {number(c.offset[k])}"], f"p{k}"
        if c.gain_control is not None:
            lines, plus = [*lines, f"Bmultiplier{k} q{k} 0 V=v({plus})*v({controls[k]})"], f"q{k}"
        lines += [f"Xgain{k} {plus} f{k} {rails[k]} o{k} {model}", f"Rfeedback{k} o{k} f{k} {FEEDBACK:g}"]
        legs = ("gain", "0", siemens["gain"][k]), ("lift", "vn", siemens["centre"][k])
        lines += [f"R{name}{k} f{k} {end} {number(1 / leg)}" for name, end, leg in legs if leg]
        lines += [f"Xinvert{k} 0 m{k} vp vn i{k} {model}"]
        yield [*lines, f"Rinvert{k}a o{k} m{k} {UNITY:g}", f"Rinvert{k}b m{k} i{k} {UNITY:g}"]


def _refusal(part: Any) -> ValueError:
    function = getattr(part, "function", part)
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return ValueError(
        f"cannot write {name!r} to a netlist: tabulate it, with hardware.transfer_curve for an amplifier "
        "or dynamics.Piecewise for a schedule"
    )


def _source(node: str, signal: Any, k: int) -> list[str]:
    """The voltage source that holds `node` at neuron k's share of a signal."""

    def own(value: Any) -> Any:
        values = np.ravel(value)
        return values[k if len(values) > 1 else 0]

    level, stretch = 1.0, 1.0
    while type(signal) is Scaled:
        signal, level, stretch = signal.schedule, level * own(signal.level), stretch * signal.stretch
    if not isinstance(signal, dynamics.Schedule):
        return [f"V{node} {node} 0 {number(own(signal))}"]
    if type(signal) is dynamics.Sine:
        offset, amplitude = (number(level * own(x)) for x in (signal.offset, signal.amplitude))
        angle = f"{number(2 * math.pi * own(signal.frequency) / stretch)}*time+({number(own(signal.phase))})"
        return [f"B{node} {node} 0 V={offset}+({amplitude})*sin({angle})"]
    if type(signal) is dynamics.Geometric:
        progress = f"min(max(time/{number(signal.duration * stretch)},1e-12),1)"
        growth = np.log(own(signal.stop) / own(signal.start))
        rise = f"{number(growth)}*pow({progress},{number(own(signal.curve))})"
        return [f"B{node} {node} 0 V={number(level * own(signal.start))}*exp({rise})"]
    times: Any
    values: Any
    if type(signal) is dynamics.Ramp:
        times, values = np.append(np.float32(0), signal.duration), [signal.start, signal.stop]
    elif type(signal) is dynamics.Piecewise:
        times, values = signal.times, signal.values
    else:
        raise _refusal(signal)
    levels = np.array([level * own(value) for value in values])
    pairs = [(0.0, np.interp(0, times, levels).astype(levels.dtype))]
    pairs += [(t * stretch, value) for t, value in zip(times, levels, strict=True) if t > 0]
    return wrapped(f"V{node} {node} 0 PWL(", [*(f"{number(t)} {number(y)}" for t, y in pairs), ")"])


def signal_sources(stem: str, signal: Any, size: int) -> tuple[list[str], list[str]]:
    """The node that carries a signal to each neuron, and the lines that drive those nodes."""
    shared = _source(stem, signal, 0)
    nodes = [f"{stem}{k}" for k in range(size)]
    if all(_source(stem, signal, k) == shared for k in range(1, size)):
        return [stem] * size, shared
    return nodes, [line for k, node in enumerate(nodes) for line in _source(node, signal, k)]


def table(argument: str, curve: Any) -> list[str]:
    """The words of a `pwl` function through a `Measured` curve, which extrapolates its end segments."""
    pairs = (f",{number(x)},{number(y)}" for x, y in zip(curve.inputs, curve.outputs, strict=True))
    return [f"pwl({argument}", *pairs, ")"]
