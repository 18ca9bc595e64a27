"""A circuit as a plain SPICE netlist."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.constants

from jaxneuro._arrays import as_float, whole
from jaxneuro.hardware._analysis import checked_hertz, noise_temperature, source_current
from jaxneuro.hardware._circuit import Circuit, check, gain_at, held
from jaxneuro.hardware._rails import Rails
from jaxneuro.hardware._simulate import checked
from jaxneuro.hardware._spice_parts import Models, elements
from jaxneuro.hardware._spice_text import label, number, wrapped

_TRTOL = 7.0
_TIGHT, _BOARD, _VENDOR = 1e-6, 1e-4, 1e-3  # some vendors' models stall below SPICE's own tolerance
_VENDOR_AMPERES = 1e-10  # their models hold amperes, whose rounding exceeds SPICE's abstol


def to_spice(
    circuit: Circuit,
    v0: Any,
    duration: Any,
    *,
    title: str = "",
    names: Sequence[str] | None = None,
    amplifier: str | None = None,
    op_amp: str | None = None,
    subcircuit: str | None = None,
    pins: str | Sequence[str] | None = None,
    points: int = 1000,
    tolerance: float | None = None,
) -> str:
    """A netlist of the transient from `v0`, which `ngspice -b` runs.

    Neuron k's input is node n{k}, its normal output o{k} and its inverted output i{k}. A board from
    `hardware.op_amp` is written with each op-amp and resistor.

    Args:
        title: for the first line.
        names: one for each neuron, written as comments.
        amplifier: SPICE text to stand in place of the built-in `.subckt amplifier in out inv ctl`. Each
            instance passes those of the built-in parameters that it declares. The text is checked as
            `read_subcircuits` checks a file, and what it includes is written into the netlist.
        op_amp: the text of a vendor's model for a board, taken likewise. ngspice first tries it as a
            follower. By default the model has the data sheet's figures.
        subcircuit: that model's name, if the text has several.
        pins: what its pins are, in its own order; by default "in+,in-,v+,v-,out".
        points: the fewest time steps that the simulator may take.
        tolerance: SPICE's `reltol`: by default 1e-6, 1e-4 for a board, and SPICE's own 1e-3 round a vendor's
            model. The absolute tolerances follow it and the circuit's own scale, as does `trtol` with the
            built-in amplifier.
    """
    v0, duration = checked(circuit, v0, duration)
    if not duration > 0:
        raise ValueError(f"duration must be positive, got {duration}")
    if tolerance is None:
        tolerance = _TIGHT if circuit.op_amp is None else _BOARD if op_amp is None else _VENDOR
    if operator.index(points) < 1 or not 0 < tolerance < 1:
        raise ValueError(
            f"points must be at least 1 and tolerance between 0 and 1, got {points} and {tolerance}"
        )
    limits = [float(schedule.longest_step(duration)) / 50 for schedule in circuit.schedules]
    step, noise_step = min([float(duration) / points, *limits]), None
    if circuit.temperature is not None:
        noise_step = min(float(circuit.time_constants.min()) / 50, step)
    c, starts = jax.device_get(circuit), _settings("n", v0)
    if isinstance(circuit.curve, Rails):
        starts += _settings("rail", circuit.curve.resting(v0 + circuit.offset, gain_at(circuit, 0.0)))
    if c.inductance is not None and (c.pole is not None or c.op_amp is not None):
        raise ValueError(
            "a transient with inductors needs ideal amplifiers, since SPICE cannot start others at rest"
        )
    lines = [
        *_heading(c, title, names),
        *elements(c, Models(amplifier, op_amp, subcircuit, pins), noise_step=noise_step),
        "",
        *wrapped(".ic", starts),
        _options(c, tolerance, smooth=amplifier is None and noise_step is None and c.op_amp is None),
        *[f".options abstol={_VENDOR_AMPERES:g}"] * (op_amp is not None),
        f".width out={16 * c.size + 80}",
        # SPICE's first operating point would short the inductors, and start them with a current.
        f".tran {step:.6g} {number(duration)} 0 {step:.6g}{'' if c.inductance is None else ' uic'}",
        *wrapped(".print tran", [f"v(n{k})" for k in range(c.size)]),
        ".end",
    ]
    return "\n".join(lines) + "\n"


def analysis_to_spice(
    circuit: Circuit,
    v: Any,
    analysis: str = "op",
    *,
    hertz: Any = None,
    per_decade: int = 10,
    into: int | None = None,
    node: str = "n0",
    kelvin: Any = None,
    time: Any = None,
    op_amp: str | None = None,
    subcircuit: str | None = None,
    pins: str | Sequence[str] | None = None,
) -> str:
    """The twin of `operating_point` ("op"), `frequency_response` ("ac") or `noise_spectrum` ("noise").

    `v` is SPICE's first guess, and the other options are those of the twin and of `to_spice`.

    Args:
        hertz: the lowest and the highest frequency, between which there are `per_decade` to each decade.
        node: where the noise is measured, such as "n3" or "o3".
    """
    check(circuit, v := as_float(v))
    if analysis not in ("op", "ac", "noise"):
        raise ValueError(f"analysis must be 'op', 'ac' or 'noise', got {analysis!r}")
    kelvin, c = float(noise_temperature(circuit, kelvin)), jax.device_get(held(circuit, time))
    commands = [".op"]
    if analysis != "op":
        ends = np.asarray(checked_hertz(() if hertz is None else hertz))
        if len(ends) != 2 or not 0 < ends[0] < ends[1]:
            raise ValueError(f"hertz must be (lowest, highest), both above zero, got {ends}")
        sweep = f"dec {whole(per_decade, 'per_decade', 1)} {number(ends[0])} {number(ends[1])}"
        amperes = np.asarray(source_current(circuit, into if analysis == "ac" else 0))
        commands = [f"Itest{k} 0 n{k} DC 0 AC {number(size)}" for k, size in enumerate(amperes) if size]
        if analysis == "ac":
            commands += [f".ac {sweep}", *wrapped(".print ac", [f"vdb(n{k})" for k in range(c.size)])]
        elif node not in (f"{stem}{k}" for stem in "noi" for k in range(c.size)):
            raise ValueError(f"node must be n, o or i and a neuron's number, such as 'n0', got {node!r}")
        elif c.synapse_curve is not None:
            raise ValueError(
                "SPICE's behavioural sources are silent, so nonlinear synapses have no noise there"
            )
        else:
            commands += [f".noise v({node}) Itest0 {sweep}", ".print noise onoise_spectrum"]
    lines = [
        *_heading(c, analysis, None),
        *elements(c, Models(None, op_amp, subcircuit, pins), kelvin=kelvin),
        "",
        *wrapped(".nodeset", _settings("n", v)),
        _options(c, _TIGHT, smooth=False),
        f".temp {kelvin - scipy.constants.zero_Celsius:.6g}",
        *commands,
        ".end",
    ]
    return "\n".join(lines) + "\n"


def _heading(c: Any, title: str, names: Sequence[str] | None) -> list[str]:
    if names is not None and len(names) != c.size:
        raise ValueError(f"expected {c.size} names, got {len(names)}")
    return [
        # SPICE obeys some first lines, such as .include, so the user's words never come first.
        f"jaxneuro circuit of {c.size} neurons{': ' if title else ''}{label(title)}",
        "* Neuron k: input n<k>, normal output o<k>, inverted output i<k>. All values are in SI units.",
        *(f"* n{k}: {label(name)}" for k, name in enumerate([] if names is None else names)),
        "",
    ]


def _settings(stem: str, volts: Any) -> list[str]:
    return [f"v({stem}{k})={number(v)}" for k, v in enumerate(np.asarray(volts))]


def _options(c: Any, tolerance: float, *, smooth: bool) -> str:
    # At SPICE's own trtol, errors of a step add up to millivolts where a run passes close to a saddle.
    trtol = min(_TRTOL, 1e4 * tolerance) if smooth else _TRTOL
    gain = float(np.abs(c.gain).max())
    volts = 1e-3 * tolerance * min(1.0, 1 / gain if gain else 1.0)
    siemens = (
        max(float(np.abs(c.leak).max()), float(c.normal.max(initial=0)), float(c.inverted.max(initial=0)))
        or 1e-3
    )
    seed = "" if c.noise_seed is None else f" seed={_seed(c.noise_seed)}"
    if c.op_amp is not None:  # a vendor's model has currents and charges of its own scale
        return f".options reltol={tolerance:g} method=gear noinit nopage{seed}"
    return (
        f".options reltol={tolerance:g} trtol={trtol:g} vntol={volts:.1e} abstol={volts * siemens:.1e} "
        f"chgtol={1e3 * volts * float(c.capacitance.min()):.1e} noinit nopage{seed}"
    )


def _seed(halves: np.ndarray) -> int:
    """Both halves of a circuit's seed as the positive 31-bit number that ngspice takes."""
    return ((int(halves[0]) << 24) + int(halves[1])) % (2**31 - 1) + 1
