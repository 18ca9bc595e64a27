"""Numbers, words and signals as SPICE reads them."""

import math
import textwrap
from typing import Any

import numpy as np

from jaxneuro import dynamics
from jaxneuro.hardware._signals import Scaled

_LONGEST_LABEL = 200


def label(text: Any) -> str:
    """Users' text on one line. A final backslash would join the next line to it."""
    return "".join(c if c.isprintable() and c != "\\" else " " for c in str(text)[:_LONGEST_LABEL]).strip()


def number(value: Any) -> str:
    """Digits and an exponent, never a suffix: SPICE reads M as milli. Rounding error is left out."""
    (text,) = numbers(value)
    return text


def numbers(values: Any) -> list[str]:
    """`number` for each of many."""
    values = np.ravel(np.asarray(values))
    digits, rounding = (8, 3e-7) if values.dtype == np.float32 else (12, 1e-13)

    def written(value: float) -> str:
        short = float(f"{value:.5g}")
        return f"{short + 0:.6g}" if math.isclose(short, value, rel_tol=rounding) else f"{value:.{digits}g}"

    return [written(value) for value in values.tolist()]


def wrapped(head: str, words: list[str]) -> list[str]:
    return textwrap.wrap(
        " ".join([head, *words]), 100, subsequent_indent="+ ", break_long_words=False, break_on_hyphens=False
    )


def refuse(part: Any) -> ValueError:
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
        raise refuse(signal)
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
