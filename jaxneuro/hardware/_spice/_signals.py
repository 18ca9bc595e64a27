"""A circuit's schedules and measured curves as SPICE's sources and tables."""

import math
from typing import Any

import numpy as np

from jaxneuro import dynamics
from jaxneuro.hardware._curves import Scaled
from jaxneuro.hardware._spice._ngspice import number, wrapped


def refusal(part: Any) -> ValueError:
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
        raise refusal(signal)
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
    """The words of a `pwl` function through a `Measured` curve, which carries on its end slopes."""
    pairs = (f",{number(x)},{number(y)}" for x, y in zip(curve.inputs, curve.outputs, strict=True))
    return [f"pwl({argument}", *pairs, ")"]
