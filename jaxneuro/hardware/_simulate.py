"""A circuit's transient."""

from typing import Any

from jaxtyping import Array

from jaxneuro import dynamics
from jaxneuro._arrays import as_duration, as_float, is_traced, jit, saved_times
from jaxneuro.dynamics import Run
from jaxneuro.hardware._circuit import Circuit, Vector, check
from jaxneuro.hardware._equation import Kirchhoff
from jaxneuro.hardware._failures import note

_STIFF = 3e4  # of the shortest time constant in a run
_MOST_DENSE = 512  # neurons


def simulate(circuit: Circuit, v0: Any, duration: Any, **options: Any) -> Run:
    """Run the circuit for `duration` seconds from the node voltages `v0`, with its amplifiers at rest there.

    The options are those of `dynamics.simulate`. Without a `step` or a `solver`, the method suits the
    circuit, however stiff.
    """
    check(circuit)
    run = dynamics.simulate(equation_for(circuit, as_duration(duration)), v0, duration, **options)
    note(run.ok)
    return run


def equation_for(circuit: Circuit, duration: Array) -> Kirchhoff:
    """The circuit's equation, marked as stiff if its values are known and some node is far too quick."""
    equation, shortest = _eliminated(circuit)
    known = not is_traced(shortest) and not is_traced(duration)
    stiff = known and circuit.size <= _MOST_DENSE and float(duration) > _STIFF * float(shortest)
    return Kirchhoff(equation.circuit, equation.crossbar, stiff_nodes=True) if stiff else equation


@jit
def _eliminated(circuit: Circuit) -> tuple[Kirchhoff, Array]:
    return Kirchhoff.of(circuit), circuit.time_constants.min()


def checked(circuit: Circuit, v0: Any, duration: Any, save: Any = None) -> tuple[Vector, Array, Any]:
    """The start, the duration and the saved times as arrays."""
    v0 = as_float(v0)
    check(circuit, v0)
    duration = as_duration(duration)
    return v0, duration, saved_times(save, duration)


def transient(
    equation: Kirchhoff, v0: Vector, duration: Array, times: Any, **options: Any
) -> dynamics.Solution:
    """The run with its whole `State`, at the end and at `times`."""
    solution = equation.solve(v0, duration, times=times, **options)
    note(solution.ok)
    return solution._replace(state=solution.state[0], saved=solution.saved[0])
