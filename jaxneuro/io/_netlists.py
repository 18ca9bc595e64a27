"""SPICE netlists."""

from pathlib import Path

from jaxneuro import hardware
from jaxneuro._files import PathLike


def read_netlist(path: PathLike, *, encoding: str = "utf-8") -> hardware.Netlist:
    """The circuit in a SPICE file and in those that it includes, for `hardware`'s analyses and tuning.

    It needs the ngspice program, which expands the subcircuits. Nothing in a file can run a command, and a
    part or a parameter that is not modelled is refused by name.
    """
    return hardware.parse_netlist(Path(path), encoding=encoding)
