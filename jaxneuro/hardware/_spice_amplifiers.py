"""The amplifiers of a netlist: one behavioural subcircuit, or op-amps with their resistors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxneuro import dynamics
from jaxneuro.hardware import _stages
from jaxneuro.hardware._op_amp import BOLTZMANN, FEEDBACK, UNITY
from jaxneuro.hardware._rails import HIGHEST_EXPONENT, Rails
from jaxneuro.hardware._signals import Measured, Staged
from jaxneuro.hardware._spice_text import number, refuse, table, wrapped

GENERIC_OP_AMP = "datasheet"

_COMPENSATION = 1e-11  # farads


def _clips(c: Any) -> dict[str, np.ndarray]:
    """The rails that a `Linear` curve has; 1e30 stands for one that only some neurons lack."""
    curve = c.curve.hidden if type(c.curve) is Staged else c.curve
    if type(curve) is not dynamics.Linear:
        return {}
    rails = {"low": curve.low, "high": curve.high}
    return {name: np.clip(rail, -1e30, 1e30) for name, rail in rails.items() if np.isfinite(rail).any()}


def parameters_of(c: Any) -> dict[str, np.ndarray]:
    hertz = None if c.pole is None else c.pole / (2 * math.pi)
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
    if type(curve) is Measured:  # pwl would carry the end slopes on
        held = f"min(max({z},{number(curve.inputs[0])}),{number(curve.inputs[-1])})"
        return table(held, curve)
    if type(curve) is Rails:
        return ["v(share)"]
    raise refuse(curve)


def built_in(c: Any) -> Iterator[str]:
    defaults = " ".join(f"{name}={number(values[0])}" for name, values in parameters_of(c).items())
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
    yield from wrapped(f"Bcurve {x if c.pole is None else 'aim'} 0 V={{swing}}*{first}", rest)
    if c.pole is not None:
        speed = "6.283185307180*{bw}*(v(aim)-v(lag))"
        if c.slew is not None:  # the operating point needs a slope, which a slewing amplifier has not
            speed = f"(time>0 ? {{slew}}*tanh({speed}/{{slew}}) : {speed})"
        farads = number(c.capacitance.min())
        yield from (f"Bpole 0 lag I={farads}*{speed}", f"Cpole lag 0 {farads}", f"Eout {x} 0 lag 0 1")
    if loaded:
        yield from ("Rout x out {rout}", "Einv y 0 x 0 -1", "Rinv y inv {rout}")
    else:
        yield "Einv inv 0 out 0 -1"
    yield ".ends amplifier"


def generic_op_amp(part: Any, ohms: float, kelvin: float) -> Iterator[str]:
    """A five-pin model that obeys `OpAmp`'s equation. A resistor that carries no current makes its noise."""
    yield f".subckt {GENERIC_OP_AMP} plus minus vp vn out"
    yield _resistor_or_wire("noise", "plus p", float(part.noise) ** 2 / (4 * BOLTZMANN * kelvin))
    drive = f"(v(p)-v(minus)+({number(part.offset)}))"
    if part.slew is not None:  # the operating point needs a slope, which a slewing amplifier has not
        volts = number(part.slew / part.unity)
        drive = f"(time>0 ? {volts}*tanh({drive}/{volts}) : {drive})"
    room = number(part.headroom)
    siemens, gain = number(_COMPENSATION * part.unity), number(part.open_loop_gain)
    yield f"Bdrive 0 a I={siemens}*min(max({drive}-v(a)/{gain},"
    yield f"+ v(vn)+{room}-v(a)),v(vp)-{room}-v(a))"
    yield from (f"Ca a 0 {_COMPENSATION}", "Eout x 0 a 0 1", _resistor_or_wire("out", "x out", ohms))
    yield from (f"Iidle vp vn {number(part.supply_current)}", f".ends {GENERIC_OP_AMP}")


def _resistor_or_wire(name: str, ends: str, ohms: float) -> str:
    return f"R{name} {ends} {number(ohms)}" if ohms else f"V{name} {ends} 0"


def board_supplies(c: Any) -> tuple[list[str], list[str]]:
    """The sources of a board's rails, and the two that feed each gain stage."""
    nodes = {f"{float(c.supply):.6g}": "vp", f"{-float(c.supply):.6g}": "vn", "0": "0"}

    def node(volts: float) -> str:
        return nodes.setdefault(f"{volts + 0:.6g}", f"vs{len(nodes) - 2}")

    lows, highs = (np.asarray(rails).tolist() for rails in _stages.supplies(c))
    pins = [f"{node(high)} {node(low)}" for low, high in zip(lows, highs, strict=True)]
    return [f"V{name} {name} 0 {volts}" for volts, name in nodes.items() if name != "0"], pins


def op_amp_stages(c: Any, model: str, controls: list[str], rails: list[str]) -> Iterator[list[str]]:
    """For each neuron, the lines of its gain stage and its inverter."""
    to_ground, to_rail = map(np.asarray, _stages.legs(c))
    for k in range(c.size):
        lines, plus = [], f"n{k}"
        if c.offset[k]:
            lines, plus = [f"Voffset{k} p{k} {plus} {number(c.offset[k])}"], f"p{k}"
        if c.gain_control is not None:
            lines, plus = [*lines, f"Bmultiplier{k} q{k} 0 V=v({plus})*v({controls[k]})"], f"q{k}"
        lines += [f"Xgain{k} {plus} f{k} {rails[k]} o{k} {model}", f"Rfeedback{k} o{k} f{k} {FEEDBACK:g}"]
        legs = ("gain", "0", to_ground[k]), ("lift", "vn", to_rail[k])
        lines += [f"R{name}{k} f{k} {end} {number(1 / siemens)}" for name, end, siemens in legs if siemens]
        yield [
            *lines,
            f"Xinvert{k} 0 m{k} vp vn i{k} {model}",
            f"Rinvert{k}a o{k} m{k} {UNITY:g}",
            f"Rinvert{k}b m{k} i{k} {UNITY:g}",
        ]


def op_amp_buffer(k: int, model: str) -> list[str]:
    """A gain of 2 from node k."""
    return [
        f"Xbuffer{k} n{k} h{k} vp vn b{k} {model}",
        f"Rbuffer{k}a b{k} h{k} {UNITY:g}",
        f"Rbuffer{k}b h{k} 0 {UNITY:g}",
    ]
