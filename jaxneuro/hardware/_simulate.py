"""A circuit's transient."""

import dataclasses
from typing import Any

from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import as_duration, as_float, is_traced, jit
from jaxneuro.dynamics import Run
from jaxneuro.hardware._circuit import Circuit, Vector, check
from jaxneuro.hardware._crossbar import Blocks, Devices, Ports, crossbar_of, wires_of
from jaxneuro.hardware._equation import Kirchhoff
from jaxneuro.hardware._failures import noted
from jaxneuro.hardware._wires import Admittance

_STIFF = 3e4  # of the shortest time constant in a run
_MOST_DENSE = 512  # neurons


def simulate(circuit: Circuit, v0: Any, duration: Any, **options: Any) -> Run:
    """Run the circuit for `duration` seconds from the node voltages `v0`, with its amplifiers at rest there.

    The options are those of `dynamics.simulate`. Without a `step` or a `solver`, the method suits the
    circuit, however stiff.
    """
    check(circuit)
    run = dynamics.simulate(equation_for(circuit, as_duration(duration)), v0, duration, **options)
    return run._replace(ok=noted(run.ok))


def equation_for(circuit: Circuit, duration: Array) -> Kirchhoff:
    """The circuit's equation, marked as stiff if its values are known and some node is far too quick."""
    if circuit.converters is not None:  # each model has its own scaling, which would be compiled in
        circuit = dataclasses.replace(circuit, converters=None)
    crossbar, shortest = _eliminated(circuit, wires_of(circuit))
    known = not is_traced(shortest) and not is_traced(duration)
    stiff = known and circuit.size <= _MOST_DENSE and float(duration) > _STIFF * float(shortest)
    return Kirchhoff(circuit, crossbar, stiff_nodes=stiff)


@jit
def _eliminated(circuit: Circuit, wires: list[Admittance]) -> tuple[Ports | Devices | Blocks, Array]:
    return crossbar_of(circuit, wires), circuit.time_constants.min()


def checked(circuit: Circuit, v0: Any, duration: Any) -> tuple[Vector, Array]:
    """The start and the duration as arrays."""
    check(circuit, v0 := as_float(v0))
    return v0, as_duration(duration)
