"""The component values of a design by name, whether it is a `Circuit` or a `Netlist`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxtyping import Array

from jaxneuro.hardware._circuit import Circuit, check, components
from jaxneuro.hardware._nodal._netlist import Netlist

Design = Any
"""Either kind, of which a function returns the one that it was given."""

DATA_SHEET = ("gain_bandwidth", "open_loop_gain", "slew", "headroom")
"""The figures of a board's op-amp that can be tuned."""


def check_design(design: Design) -> None:
    design.checked() if isinstance(design, Netlist) else check(design)


def values_of(
    design: Design, parts: Sequence[str] | None, usual: Sequence[str], letters: str
) -> dict[str, Array]:
    """Those of the `parts` that it has: a circuit's fields, or a netlist's names and patterns.

    By default they are a circuit's `usual` ones, or a netlist's parts of these `letters` outside subcircuits.
    """
    parts = [parts] if isinstance(parts, str) else parts
    if isinstance(design, Netlist):
        if parts is None:
            present = {name[0] for name in design.names if "." not in name}
            parts = [f"{letter}*" for letter in letters if letter in present]
        if not parts:
            raise ValueError('name the parts, such as parts=["X*.R*"] for the resistors in subcircuits')
        return {name: design.value(name) for name in parts}
    parts = usual if parts is None else parts
    figures = _figures(design, parts)
    return components(design, [name for name in parts if name not in figures]) | figures


def _figures(circuit: Circuit, names: Any) -> dict[str, Array]:
    figures = {name: getattr(circuit.op_amp, name, None) for name in names if name in DATA_SHEET}
    return {name: value for name, value in figures.items() if value is not None}


def with_values(design: Design, values: dict[str, Array]) -> Design:
    """The design with new values for what `values_of` gave."""
    if isinstance(design, Netlist):
        return design.with_values(values)
    fields: dict[str, Any] = dict(values)
    if figures := {name: fields.pop(name) for name in _figures(design, values)}:
        fields["op_amp"] = dataclasses.replace(design.op_amp, **figures)
    return design.replace(**fields)
